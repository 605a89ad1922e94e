-- Format 1 of node.db. A blank line ends each statement. Times are UTC, in ISO 8601.
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- A name that is invited again after a revocation is a new user, with a new number.
CREATE TABLE users (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    token_hash TEXT UNIQUE,  -- NULL once revoked
    invited TEXT NOT NULL
);

CREATE TABLE datasets (
    name TEXT PRIMARY KEY,
    public INTEGER NOT NULL,
    transient INTEGER NOT NULL,  -- named on serve's command line, and hosted only while that run lasts
    digest TEXT NOT NULL,  -- of the values, columns and classes
    about TEXT NOT NULL,  -- JSON: description, tags, columns, classes, and each tensor's dtype and shape
    file TEXT NOT NULL,  -- safetensors: data, targets
    mock_file TEXT,
    policy TEXT NOT NULL  -- JSON: epsilon, delta, require, paused
);

CREATE TABLE charges (digest TEXT NOT NULL, epsilon REAL NOT NULL, delta REAL NOT NULL);

CREATE TABLE audit (
    number INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    details TEXT NOT NULL,  -- JSON
    hash TEXT NOT NULL  -- of the other columns and the hash before
);

CREATE TRIGGER audit_keeps_rows BEFORE DELETE ON audit BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;

CREATE TRIGGER audit_keeps_text BEFORE UPDATE ON audit BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;

CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    user INTEGER NOT NULL,
    user_name TEXT NOT NULL,
    reason TEXT NOT NULL,
    filed TEXT NOT NULL,
    status TEXT NOT NULL,
    note TEXT,  -- from the owner to the requester
    error TEXT,  -- for the owner alone
    review TEXT NOT NULL,  -- JSON: what the owner is shown
    digest TEXT NOT NULL,  -- SHA-256 of the program's file
    program_file TEXT,  -- NULL once withdrawn
    result_file TEXT,
    size INTEGER NOT NULL,  -- of the program and its result, in bytes
    collected INTEGER NOT NULL DEFAULT 0,
    rounds_used INTEGER NOT NULL DEFAULT 0,  -- this and the rest are for training jobs
    last_round TEXT,  -- SHA-256 of what the requester sent for it
    by_budget INTEGER NOT NULL DEFAULT 0  -- it became active without an approval
);

CREATE INDEX requests_by_status ON requests (status);

CREATE TABLE published (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    user INTEGER NOT NULL,
    user_name TEXT NOT NULL,
    tags TEXT NOT NULL,  -- JSON, sorted
    description TEXT,
    facts TEXT NOT NULL,  -- JSON: its type code and layout
    file TEXT NOT NULL,
    size INTEGER NOT NULL
);

CREATE TABLE peers (
    name TEXT PRIMARY KEY,
    identity TEXT NOT NULL UNIQUE,  -- its TLS key's pin, or on loopback what it claims
    signer TEXT NOT NULL,  -- the Ed25519 key that it signs with, in hex
    link TEXT NOT NULL  -- with the token that the peer gave this node
);

CREATE VIEW disk_use (user, size) AS
    SELECT user, size + length(review) + length(reason) FROM requests UNION ALL SELECT user, size FROM published;

CREATE VIEW named_files (file) AS
    SELECT file FROM datasets UNION SELECT mock_file FROM datasets UNION SELECT file FROM published
    UNION SELECT program_file FROM requests UNION SELECT result_file FROM requests

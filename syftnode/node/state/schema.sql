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
    mock_file TEXT
);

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

CREATE VIEW named_files (file) AS SELECT file FROM datasets UNION SELECT mock_file FROM datasets

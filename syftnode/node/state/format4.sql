-- What format 4 of node.db adds to format 3. format4.py then fills it in.

ALTER TABLE requests ADD COLUMN kind TEXT NOT NULL DEFAULT 'program';

-- Who allowed or denied it: the owner, or 'budget'.
ALTER TABLE requests ADD COLUMN decided_by TEXT;

ALTER TABLE requests ADD COLUMN decided TEXT;

-- Whose action gave it its last status: the owner, its requester, or 'node'.
ALTER TABLE requests ADD COLUMN ended_by TEXT;

ALTER TABLE requests ADD COLUMN ended TEXT;

-- When its requester withdrew it. If it had ended before that, it keeps its status.
ALTER TABLE requests ADD COLUMN withdrawn TEXT;

CREATE TABLE releases (  -- each time that something computed from private rows left the node
    number INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    job TEXT,  -- NULL for a query that was answered under an earlier format
    user_name TEXT NOT NULL,
    datasets TEXT NOT NULL,  -- JSON: each one's version, by its name
    what TEXT NOT NULL,
    round INTEGER,  -- NULL for a job with no steps
    bytes INTEGER,  -- NULL if it left under an earlier format, which did not keep the size
    decided_by TEXT
);

CREATE INDEX requests_by_kind ON requests (kind, status);

CREATE INDEX releases_by_job ON releases (job)

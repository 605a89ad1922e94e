-- What format 3 of node.db adds to format 2. format3.py then fills it in.
CREATE TABLE records (  -- one for each private dataset, which may outlast it
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    account INTEGER NOT NULL,  -- shared by the records that have a name or rows in common
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    fingerprint BLOB,  -- npz: hashes of its rows. NULL if it was removed under an earlier format
    rules TEXT NOT NULL DEFAULT '{"require": [], "paused": false}'
);

-- NULL if it is public. `about` gains `labels`, and its classes have placeholders for rare names.
ALTER TABLE datasets ADD COLUMN record INTEGER;

-- JSON: the true name behind each placeholder.
ALTER TABLE datasets ADD COLUMN rare_labels TEXT NOT NULL DEFAULT '{}';

ALTER TABLE charges ADD COLUMN account INTEGER NOT NULL DEFAULT 0;

-- The job that pays by the round. NULL for a query, and for a job that was charged whole under an earlier format.
ALTER TABLE charges ADD COLUMN job TEXT;

ALTER TABLE charges ADD COLUMN rounds INTEGER NOT NULL DEFAULT 0;

ALTER TABLE charges ADD COLUMN rounds_charged INTEGER NOT NULL DEFAULT 0;

-- JSON: pairs of a Rényi order and what one round costs at it.
ALTER TABLE charges ADD COLUMN renyi TEXT;

CREATE INDEX charges_by_account ON charges (account);

-- Whether budget is set aside for the job's remaining rounds.
ALTER TABLE requests ADD COLUMN reserved INTEGER NOT NULL DEFAULT 0

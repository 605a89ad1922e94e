-- What format 3 of node.db adds to format 2. format3.py then fills it in.
CREATE TABLE records (  -- one for each private dataset, which may outlast it
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    account INTEGER NOT NULL,  -- shared by the records that have a name or rows in common
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    has_name INTEGER NOT NULL DEFAULT 1,  -- 0 once a later record has taken the name over
    rules TEXT NOT NULL DEFAULT '{"require": [], "paused": false}'
);

-- npz: hashes of a record's rows. One that was removed under an earlier format has none.
CREATE TABLE fingerprints (record INTEGER PRIMARY KEY, hashes BLOB NOT NULL);

-- JSON: each privacy filter's Rényi order, or null for the sum, and its share of delta. The first job fixes them.
CREATE TABLE filters (account INTEGER PRIMARY KEY, shares TEXT NOT NULL);

-- NULL if it is public. `about` gains `labels`, `extremes` and `gaps`, and its classes have placeholders for rare names.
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

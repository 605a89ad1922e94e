-- What format 5 of node.db adds to format 4. format5.py then fills it in.

-- Counts the dataset's versions, from 1.
ALTER TABLE datasets ADD COLUMN number INTEGER NOT NULL DEFAULT 1;

-- Of all that is stored and published. `digest` covers only `data` and `targets`.
ALTER TABLE datasets ADD COLUMN checksum TEXT NOT NULL DEFAULT '';

-- JSON, for the owner alone: how it was read. It never has a database's URL. `about` gains `schema`, `targets` and
-- `people`, and `policy` and a record's `rules` may have `users`.
ALTER TABLE datasets ADD COLUMN origin TEXT NOT NULL DEFAULT '{}';

UPDATE datasets SET checksum = digest

-- What format 7 of node.db adds to format 6.

-- Whether the person decides on requests, and files none.
ALTER TABLE users ADD COLUMN steward INTEGER NOT NULL DEFAULT 0;

-- JSON, for stewards alone: the warnings that came of running a program with other rows swapped in. NULL until then.
ALTER TABLE requests ADD COLUMN measured TEXT;

-- What `held` was when a command last printed it.
ALTER TABLE requests ADD COLUMN shown TEXT NOT NULL DEFAULT '[]';

-- A warning was text alone.
UPDATE requests SET review = json_set(review, '$.warnings', json((
    SELECT json_group_array(json_object('gravity', 'serious', 'text', value)) FROM json_each(review, '$.warnings')
)));

-- The number that a steward knows each version of a dataset by. It outlasts the version, as a job's result can.
CREATE TABLE versions (file TEXT PRIMARY KEY, number INTEGER NOT NULL);

CREATE TRIGGER versions_of_datasets AFTER INSERT ON datasets
BEGIN INSERT OR REPLACE INTO versions VALUES (NEW.file, NEW.number); END;

-- Of a later step of a release, the number of its first. Such a row has none of the columns below.
ALTER TABLE releases ADD COLUMN part_of INTEGER;

-- This and the rest are `Facts`, in record/writing.py. format7.py fills them in. A public download has no job.
ALTER TABLE releases ADD COLUMN kind TEXT;

ALTER TABLE releases ADD COLUMN words TEXT;

ALTER TABLE releases ADD COLUMN versions TEXT;

ALTER TABLE releases ADD COLUMN decider TEXT;

ALTER TABLE releases ADD COLUMN allowed TEXT;

ALTER TABLE releases ADD COLUMN reason TEXT;

ALTER TABLE releases ADD COLUMN study TEXT;

ALTER TABLE releases ADD COLUMN title TEXT;

CREATE INDEX releases_listed ON releases (number, user_name, versions, study, time) WHERE part_of IS NULL;

CREATE INDEX releases_steps ON releases (part_of, time, bytes) WHERE part_of IS NOT NULL;

-- For `audit.landmarks`.
CREATE INDEX audit_landmarks ON audit (json_extract(details, '$.request'))
WHERE action IN ('approve request', 'hold release', 'add dataset', 'restore', 'seal record')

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
)))

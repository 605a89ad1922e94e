-- What format 6 of node.db adds to format 5.

-- The study that an analysis or an amendment was filed in, by one of its members.
ALTER TABLE requests ADD COLUMN study TEXT;

-- Why that study does not cover it. Its requester is told.
ALTER TABLE requests ADD COLUMN outside TEXT;

-- JSON, for the owner alone: why an analysis is held or a study paused, and then the reasons that they have allowed.
ALTER TABLE requests ADD COLUMN held TEXT NOT NULL DEFAULT '[]';

ALTER TABLE requests ADD COLUMN waived TEXT NOT NULL DEFAULT '[]';

-- Of a study, its holds that no steward has allowed since it was last approved. Of an analysis, 1 if it is among those.
ALTER TABLE requests ADD COLUMN holds INTEGER NOT NULL DEFAULT 0;

CREATE INDEX requests_by_study ON requests (study);

CREATE INDEX requests_by_digest ON requests (digest);

CREATE TABLE coverage (  -- which rows each analysis covered. Only job processes read the entries; see privacy/coverage.py.
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    record INTEGER NOT NULL,
    name TEXT NOT NULL UNIQUE,
    entry BLOB NOT NULL
);

CREATE INDEX coverage_by_record ON coverage (record);

-- How often a training job has scored its model.
ALTER TABLE requests ADD COLUMN evaluations_used INTEGER NOT NULL DEFAULT 0;

CREATE TABLE personal (  -- the layers that a model keeps at this site. Only job processes read them.
    name BLOB NOT NULL,
    part INTEGER NOT NULL,
    job TEXT NOT NULL,
    model INTEGER NOT NULL,
    token BLOB NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (name, part)
);

CREATE INDEX personal_by_job ON personal (job);

DROP VIEW disk_use;

CREATE VIEW disk_use (user, size) AS
    SELECT user, size + length(review) + length(reason) FROM requests UNION ALL SELECT user, size FROM published
    UNION ALL SELECT user, length(data) FROM personal JOIN requests ON id = job WHERE program_file IS NULL

-- What format 2 of node.db adds to format 1.
CREATE TABLE rounds (  -- what this site measured in each round of a job, for the owner alone
    job TEXT NOT NULL,
    round INTEGER NOT NULL,
    seconds REAL NOT NULL,
    loss REAL,  -- NULL under differential privacy, which computes none
    accuracy REAL,  -- of an evaluation
    change REAL,  -- the update's Euclidean norm
    PRIMARY KEY (job, round)
);

-- Under format 1 the owner's link could not approve, and may have been passed on. It keeps just the rights that it had.
UPDATE settings SET name = 'owner_client_token' WHERE name = 'owner_token'

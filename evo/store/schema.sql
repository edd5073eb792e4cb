-- Format 4. docs/reference/run-directory.md describes every column.

CREATE TABLE search (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE candidates (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    config TEXT NOT NULL,
    parents TEXT NOT NULL,
    step INTEGER NOT NULL,
    outside TEXT
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    candidate INTEGER REFERENCES candidates,
    batch TEXT,
    replicate INTEGER NOT NULL,
    seed INTEGER,
    from_epoch INTEGER NOT NULL,
    to_epoch INTEGER NOT NULL,
    reasons TEXT,
    step INTEGER NOT NULL,
    repeat INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE attempts (
    job INTEGER NOT NULL REFERENCES jobs,
    attempt INTEGER NOT NULL,
    worker INTEGER NOT NULL,
    from_epoch INTEGER NOT NULL,
    to_epoch INTEGER NOT NULL,
    started_s REAL NOT NULL,
    status TEXT NOT NULL,
    converged INTEGER NOT NULL,
    value REAL,
    cost REAL NOT NULL,
    finished_s REAL,
    cause TEXT,
    error TEXT,
    retried INTEGER NOT NULL,
    step INTEGER,
    in_place INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (job, attempt)
) WITHOUT ROWID;

CREATE TABLE metrics (
    job INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    name TEXT NOT NULL,
    value REAL,
    PRIMARY KEY (job, attempt, epoch, name),
    FOREIGN KEY (job, attempt) REFERENCES attempts
) WITHOUT ROWID;

CREATE TABLE proxies (
    candidate INTEGER NOT NULL REFERENCES candidates,
    name TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (candidate, name)
) WITHOUT ROWID;

CREATE TABLE attributes (
    candidate INTEGER NOT NULL REFERENCES candidates,
    name TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (candidate, name)
) WITHOUT ROWID;

CREATE TABLE notes (
    candidate INTEGER NOT NULL REFERENCES candidates,
    replicate INTEGER NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (candidate, replicate, name)
);

CREATE TABLE predictions (
    step INTEGER NOT NULL,
    candidate INTEGER NOT NULL REFERENCES candidates,
    rung INTEGER NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (step, candidate, rung)
) WITHOUT ROWID;

CREATE TABLE fits (
    step INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    results INTEGER NOT NULL,
    settings TEXT NOT NULL,
    summary TEXT NOT NULL
);

CREATE TABLE checkpoints (
    name TEXT PRIMARY KEY,
    job INTEGER NOT NULL REFERENCES jobs,
    epoch INTEGER NOT NULL,
    size INTEGER NOT NULL,
    digest TEXT NOT NULL,
    damaged INTEGER NOT NULL
);

CREATE TABLE workers (
    worker INTEGER PRIMARY KEY,
    activity TEXT NOT NULL
);

CREATE TABLE requests (
    name TEXT NOT NULL UNIQUE,
    candidate INTEGER NOT NULL REFERENCES candidates,
    step INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE orders (
    name TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    details TEXT NOT NULL,
    given_at REAL NOT NULL,
    clock_s REAL NOT NULL,
    refusal TEXT
);

CREATE VIEW trainings AS
SELECT attempts.*, candidate, key, config, replicate, seed, jobs.to_epoch AS target_epoch, reasons
FROM attempts
JOIN jobs ON jobs.id = attempts.job
JOIN candidates ON candidates.id = jobs.candidate;

-- How far each transcript has been brought in. A row is written with the events that it stands for.
CREATE TABLE imports (
    -- The transcript's own id. An agent's starts with the id of its root here.
    source TEXT PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    -- JSON.
    checkpoint TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX imports_by_session ON imports (session);

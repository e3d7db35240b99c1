-- How far the user has read each session. It is not derived from events.
CREATE TABLE seen (
    session TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    -- When they last looked.
    time INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

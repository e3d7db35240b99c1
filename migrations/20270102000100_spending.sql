-- What requests cost, added up by day. It outlives deleted sessions, or deleting one would lift
-- the daily budget.
CREATE TABLE spending (
    -- In the daemon's time zone, as YYYY-MM-DD.
    day TEXT NOT NULL,
    session TEXT NOT NULL,
    model TEXT NOT NULL,
    purpose TEXT NOT NULL,
    cwd TEXT NOT NULL,
    requests INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    -- Null once a price was not known.
    cost_usd REAL,
    PRIMARY KEY (day, session, model, purpose)
) STRICT, WITHOUT ROWID;

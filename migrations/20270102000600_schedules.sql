-- Jobs, routines and subscriptions. The columns beside `state` are what they are looked up by.
CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    name TEXT UNIQUE,
    cwd TEXT NOT NULL,
    -- The session that its runs go to.
    session TEXT,
    -- The events that it listens for.
    topic TEXT,
    -- Null while it is paused, has a run under way, or has no time.
    due_at INTEGER,
    -- What the clock said when `due_at` was worked out.
    armed_at INTEGER,
    state TEXT NOT NULL
) STRICT;
CREATE INDEX schedules_by_session ON schedules (session) WHERE session IS NOT NULL;
CREATE INDEX schedules_by_topic ON schedules (topic) WHERE topic IS NOT NULL;
CREATE INDEX schedules_by_due_time ON schedules (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX schedules_by_arming ON schedules (armed_at) WHERE armed_at IS NOT NULL;

-- What is large, and needed only for a run: how its sessions are set up, and the files that it saw.
CREATE TABLE schedule_parts (
    schedule TEXT NOT NULL REFERENCES schedules ON DELETE CASCADE,
    part TEXT NOT NULL,
    value TEXT NOT NULL,
    UNIQUE (schedule, part)
) STRICT;

-- A run is written in the transaction that takes its occasion, and is open until it has ended.
CREATE TABLE runs (
    schedule TEXT NOT NULL REFERENCES schedules ON DELETE CASCADE,
    number INTEGER NOT NULL,
    open INTEGER NOT NULL,
    state TEXT NOT NULL,
    UNIQUE (schedule, number)
) STRICT;
CREATE INDEX open_runs ON runs (schedule, number) WHERE open;

-- Recognises a delivery or a call that is sent again.
CREATE TABLE deliveries (
    schedule TEXT NOT NULL REFERENCES schedules ON DELETE CASCADE,
    key TEXT NOT NULL,
    run INTEGER NOT NULL,
    PRIMARY KEY (schedule, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX deliveries_by_run ON deliveries (schedule, run);

-- A session's jobs end in the commit that closes it. One that can start sessions goes on in those.
CREATE TRIGGER end_jobs_at_close AFTER UPDATE OF busy ON sessions
WHEN EXISTS (SELECT 1 FROM schedules WHERE session = new.id) AND new.state ->> 'status' = 'closed'
BEGIN
    DELETE FROM schedules WHERE session = new.id
        AND NOT EXISTS (SELECT 1 FROM schedule_parts WHERE schedule = id AND part = 'template');
    UPDATE schedules SET session = NULL WHERE session = new.id;
END;

CREATE TRIGGER end_jobs_at_delete AFTER DELETE ON sessions
BEGIN
    DELETE FROM schedules WHERE session = old.id
        AND NOT EXISTS (SELECT 1 FROM schedule_parts WHERE schedule = id AND part = 'template');
    UPDATE schedules SET session = NULL WHERE session = old.id;
END;

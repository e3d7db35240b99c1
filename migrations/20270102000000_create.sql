-- `events` is the truth. Every other table is derived from it in the same transaction, but for
-- `search`, which catches up on its own.

CREATE TABLE daemon (
    -- Marks this home's child processes.
    instance TEXT NOT NULL,
    -- For the fingerprints of keys.
    salt TEXT NOT NULL,
    -- The last row of `events` that `search` has seen.
    indexed_event INTEGER NOT NULL
) STRICT;
INSERT INTO daemon VALUES (hex(randomblob(6)), hex(randomblob(16)), 0);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    cwd TEXT NOT NULL,
    archived INTEGER NOT NULL,
    -- It has a turn, a queue or tasks, so the next start must look at it.
    busy INTEGER NOT NULL,
    -- Orders lists. It moves when the status does, which spares most commits the indexes.
    active_at INTEGER NOT NULL,
    -- The wire type `Session`, as JSON.
    state TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_by_activity ON sessions (active_at, id);
CREATE INDEX sessions_by_cwd ON sessions (cwd, active_at, id);
CREATE INDEX busy_sessions ON sessions (id) WHERE busy;

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    time INTEGER NOT NULL,
    -- 1: loading may start here. 2: it holds text to search. 0: neither.
    mark INTEGER NOT NULL,
    version INTEGER NOT NULL,
    -- JSON. As a blob, it is compressed: its size in four bytes, lowest first, and an LZ4 block.
    payload ANY NOT NULL,
    UNIQUE (session, seq)
) STRICT;
CREATE INDEX snapshots ON events (session, seq) WHERE mark = 1;

CREATE TABLE blobs (
    id TEXT PRIMARY KEY,
    -- Compressed as a payload is. The id is the hash of the bytes before that.
    data BLOB NOT NULL
) STRICT;

CREATE TABLE blob_refs (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    blob TEXT NOT NULL REFERENCES blobs,
    -- The first event that needed it.
    seq INTEGER NOT NULL,
    PRIMARY KEY (session, blob)
) STRICT, WITHOUT ROWID;
CREATE INDEX blob_refs_by_blob ON blob_refs (blob);

CREATE TRIGGER free_blob AFTER DELETE ON blob_refs
WHEN NOT EXISTS (SELECT 1 FROM blob_refs WHERE blob = old.blob)
BEGIN
    DELETE FROM blobs WHERE id = old.blob;
END;

-- Recognises a prompt that is sent again.
CREATE TABLE prompts (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    content_hash TEXT NOT NULL,
    PRIMARY KEY (session, id)
) STRICT, WITHOUT ROWID;

-- Finds the session of an approval, also after it was answered.
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE
) STRICT, WITHOUT ROWID;
CREATE INDEX approvals_by_session ON approvals (session);

-- Each change to a file. A null hash stands for a file that does not exist.
CREATE TABLE file_changes (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    path TEXT NOT NULL,
    before_blob TEXT,
    after_hash TEXT,
    PRIMARY KEY (session, seq, path)
) STRICT, WITHOUT ROWID;

-- Its rowid is that of the event, which holds the text.
CREATE VIRTUAL TABLE search USING fts5 (
    text,
    content = '',
    contentless_delete = 1,
    tokenize = 'unicode61 remove_diacritics 2'
);

-- The roots of the projects whose own settings may take effect. It alone is not derived from events.
CREATE TABLE trusted_projects (
    path TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

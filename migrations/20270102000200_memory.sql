-- The model's notes. They are not derived from events, and outlive the sessions that wrote them.

CREATE TABLE memory_notes (
    id INTEGER PRIMARY KEY,
    -- A scope together with whose it is, such as one project's.
    shelf TEXT NOT NULL,
    name TEXT NOT NULL,
    -- These four follow the newest version, so that a list is ordered without reading any text.
    version INTEGER NOT NULL,
    deleted INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    time INTEGER NOT NULL,
    UNIQUE (shelf, name)
) STRICT;
CREATE INDEX memory_notes_by_use ON memory_notes (shelf, deleted, priority DESC, time DESC, name);

CREATE TABLE memory_versions (
    note INTEGER NOT NULL REFERENCES memory_notes ON DELETE CASCADE,
    version INTEGER NOT NULL,
    time INTEGER NOT NULL,
    -- No foreign key: the id stays when the session is deleted. Null if the user wrote it.
    session TEXT,
    project TEXT NOT NULL,
    -- A deletion keeps the text that it removed.
    deleted INTEGER NOT NULL,
    kind TEXT NOT NULL,
    description TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (note, version)
) STRICT;

-- Its rowid is that of the note. The engine has already made the text into terms, so that it can
-- judge rows and files alike.
CREATE VIRTUAL TABLE memory_search USING fts5 (head, body, tokenize = 'ascii');
INSERT INTO memory_search (memory_search, rank) VALUES ('secure-delete', 1);

-- The snapshot that an agent's shelf was last filled from.
CREATE TABLE memory_snapshots (
    shelf TEXT PRIMARY KEY,
    stamp INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Each project's latest dream.
CREATE TABLE memory_dreams (
    project TEXT PRIMARY KEY,
    time INTEGER NOT NULL,
    -- Where its digest began.
    since INTEGER NOT NULL,
    session TEXT NOT NULL,
    prompt TEXT NOT NULL
) STRICT, WITHOUT ROWID;

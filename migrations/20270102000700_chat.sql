-- What was typed and not yet sent.
CREATE TABLE drafts (
    -- The wire type `DraftPlace`, as JSON.
    place TEXT PRIMARY KEY,
    -- Null for a chat that has no session yet.
    session TEXT REFERENCES sessions ON DELETE CASCADE,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX drafts_by_session ON drafts (session);

-- Apart from the text, so that typing does not write an image again.
CREATE TABLE draft_attachments (
    place TEXT PRIMARY KEY REFERENCES drafts ON DELETE CASCADE,
    -- An array of the wire type `Attachment`, as JSON.
    attachments TEXT NOT NULL
) STRICT;

-- What was typed and sent. The prompts of scripts and agents are not here.
CREATE TABLE prompt_history (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    cwd TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX prompt_history_by_cwd ON prompt_history (cwd, id);
CREATE INDEX prompt_history_by_session ON prompt_history (session);

-- One row at most. All else about it follows from the daemon's instance.
CREATE TABLE buddy (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    name TEXT NOT NULL,
    muted INTEGER NOT NULL
) STRICT;

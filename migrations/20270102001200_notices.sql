-- What happened before this time has been notified of, so a restart knows what is still due.
CREATE TABLE notified (
    one INTEGER PRIMARY KEY CHECK (one = 1),
    until INTEGER NOT NULL
) STRICT;

-- Gives each conversation that has events a short number.
CREATE TABLE logs (
    conversation TEXT PRIMARY KEY,
    log INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- In order of arrival, so that a flush fills the same few pages however many conversations take part in it.
CREATE TABLE events (
    log INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    version INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    round INTEGER NOT NULL,
    second INTEGER NOT NULL,
    nanosecond INTEGER NOT NULL,
    json TEXT NOT NULL,
    UNIQUE (log, sequence)
) STRICT;

-- Values stay out of the index, so that a large one does not slow the search for its neighbours.
CREATE TABLE rows (
    tbl TEXT NOT NULL,
    key TEXT NOT NULL,
    json TEXT NOT NULL,
    UNIQUE (tbl, key)
) STRICT;

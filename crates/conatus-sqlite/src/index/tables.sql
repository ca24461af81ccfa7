-- The index is derived from the rows and events, so it is no part of the file's format.

-- An index that lacks one of today's tables is made again.
DROP TABLE IF EXISTS search_entries;
DROP TABLE IF EXISTS search_passages;
DROP TABLE IF EXISTS search_backlog;
DROP TABLE IF EXISTS search_cursor;

-- In the order of their keys, so that a list reads one table's entries and nothing else. Times are nanoseconds.
CREATE TABLE search_entries (
    tbl TEXT NOT NULL,
    key TEXT NOT NULL,
    id INTEGER NOT NULL UNIQUE,
    position TEXT NOT NULL,
    began INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    labels TEXT NOT NULL,
    scope TEXT NOT NULL,
    text_digest INTEGER NOT NULL,
    PRIMARY KEY (tbl, key)
) STRICT, WITHOUT ROWID;

CREATE INDEX search_order ON search_entries (tbl, position);

-- How many entries have exactly these labels, so that a list need not count them.
CREATE TABLE search_counts (
    tbl TEXT NOT NULL,
    labels TEXT NOT NULL,
    entries INTEGER NOT NULL,
    PRIMARY KEY (tbl, labels)
) STRICT, WITHOUT ROWID;

-- One row for each passage. The core makes the terms, and does the ranking.
CREATE VIRTUAL TABLE search_passages USING fts5 (
    tokens, content = '', contentless_delete = 1, detail = none, tokenize = ascii
);

-- The entries whose events below a sequence have no passages yet.
CREATE TABLE search_backlog (
    id INTEGER PRIMARY KEY,
    below INTEGER NOT NULL
) STRICT;

-- While it has a row, the rows after this one may have no entries yet.
CREATE TABLE search_cursor (
    tbl TEXT NOT NULL,
    key TEXT NOT NULL
) STRICT;
INSERT INTO search_cursor SELECT '', '' FROM rows LIMIT 1;

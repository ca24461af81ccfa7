-- Keys and JSON are bytes, so that they may hold any character whatever the database's encoding is, and sort by their bytes.

-- An index cannot hold a long key. So `head` is how it begins, and `tail` the rest, which `digest` stands for.
CREATE TABLE rows (
    tbl text COLLATE "C" NOT NULL,
    head bytea NOT NULL,
    digest bytea NOT NULL,
    tail bytea NOT NULL,
    json bytea NOT NULL,
    PRIMARY KEY (tbl, head, digest)
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.02);

-- A join with a list of keys would read the whole table, if it was planned while the table was small.
CREATE FUNCTION delete_row(text, bytea, bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM rows WHERE tbl = $1 AND head = $2 AND digest = $3;
END $$;

CREATE TABLE events (
    log bytea NOT NULL,
    sequence bigint NOT NULL,
    json bytea NOT NULL,
    terms tsvector,
    PRIMARY KEY (log, sequence)
);
CREATE INDEX events_by_term ON events USING gin (terms) WHERE terms IS NOT NULL;

-- What search knows of a row. Times are nanoseconds. A conversation's `id` is the `log` of its events.
CREATE TABLE entries (
    tbl text COLLATE "C" NOT NULL,
    id bytea NOT NULL,
    key bytea NOT NULL,
    position bytea NOT NULL,
    began bigint NOT NULL,
    changed bigint NOT NULL,
    labels bytea NOT NULL,
    scope bytea NOT NULL,
    terms tsvector NOT NULL,
    PRIMARY KEY (tbl, id)
) WITH (fillfactor = 80);
CREATE INDEX entries_by_term ON entries USING gin (terms);

-- `OFFSET 0` keeps the join from starting with the entries. Without fresh statistics the server would choose that, and search
-- the events' index once for each entry.
CREATE VIEW passages AS
    SELECT tbl, id, key, position, scope, 0::bigint AS sequence, terms FROM entries
    UNION ALL
    SELECT 'conversations' COLLATE "C", log, key, position, scope, sequence, terms
    FROM events, LATERAL (SELECT key, position, scope FROM entries WHERE tbl = 'conversations' AND id = log OFFSET 0) AS entry
    WHERE terms IS NOT NULL;

-- Equal requests are one row. `at` is when to serve it next, and is null while a worker has it and nobody has asked again.
CREATE TABLE wakes (
    mailbox bytea NOT NULL,
    due text COLLATE "C" NOT NULL,
    name bytea NOT NULL,
    at timestamptz,
    worker bigint,
    failures integer NOT NULL DEFAULT 0,
    PRIMARY KEY (mailbox, due)
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX wakes_waiting ON wakes (at) WHERE worker IS NULL;
CREATE UNIQUE INDEX wakes_taken ON wakes (mailbox) WHERE worker IS NOT NULL;

-- Orders the percepts of a mailbox, and the shares of a resource.
CREATE SEQUENCE arrivals;

-- Each process's latest commit, by which it learns what became of one whose answer was lost.
CREATE TABLE writers (
    id bigint PRIMARY KEY,
    latest bigint NOT NULL,
    at timestamptz NOT NULL
) WITH (fillfactor = 10);

-- `backend` is the server's process for the worker's own connection.
CREATE TABLE workers (
    id bigint PRIMARY KEY,
    backend integer NOT NULL,
    seen timestamptz NOT NULL
) WITH (fillfactor = 10);

-- When a worker first reached the server after it last started. A crash empties this, and a restart changes `started`.
CREATE UNLOGGED TABLE uptime (
    started timestamptz PRIMARY KEY,
    since timestamptz NOT NULL
);

-- The queue for each budget, and for each model that has a limit on its requests.
CREATE TABLE shares (
    owner bigint NOT NULL,
    number bigint NOT NULL,
    resource bigint NOT NULL,
    arrival bigint NOT NULL,
    amount bigint NOT NULL,
    until timestamptz NOT NULL,
    PRIMARY KEY (owner, number)
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX shares_in_order ON shares (resource, arrival);

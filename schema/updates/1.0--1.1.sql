
-- From 1.0 to 1.1: the changes to tables, types and arguments.

ALTER TABLE reorg_guard.chain ADD is_current boolean NOT NULL DEFAULT true,
    ADD finalized_recorded bigint NOT NULL DEFAULT -1, ADD halted_cause "char",
    ADD sparse_below bigint NOT NULL DEFAULT -1, ADD next_prune_needed bigint;
UPDATE reorg_guard.chain
SET halted_cause = CASE split_part(halted_reason, ' ', 2) WHEN 'has' THEN 'a' WHEN 'forks' THEN 'f'
                        WHEN 'replaces' THEN 'd' WHEN 'outruns' THEN 'u' END;

-- The C code reads columns by number, so tables that lose a column are made anew. With new
-- names for these indexes, a session that still has 1.0's library fails and misreads nothing.
ALTER INDEX reorg_guard.chain_pkey RENAME TO chain_by_id;
ALTER INDEX reorg_guard.chain_name_key RENAME TO chain_by_name;

ALTER TABLE reorg_guard.guard RENAME TO old_guard;
ALTER SEQUENCE reorg_guard.guard_id_seq RENAME TO old_guard_id_seq;
ALTER TABLE reorg_guard.header RENAME TO old_header;
ALTER TABLE reorg_guard.old_header DROP CONSTRAINT header_pkey;
DROP INDEX reorg_guard.guard_chain, reorg_guard.header_canonical, reorg_guard.header_rival,
    reorg_guard.header_child, reorg_guard.header_waiting;

CREATE TABLE reorg_guard.header (
    chain_id      bigint NOT NULL,
    height        bigint NOT NULL,
    parent_height bigint,
    seen_at       timestamptz NOT NULL,
    block_time    timestamptz,
    status        "char" NOT NULL,
    released      boolean NOT NULL,
    key           bytea NOT NULL,
    parent_key    bytea,
    hash          text NOT NULL,
    parent_hash   text,
    work          numeric,
    arrival       bigint,
    waiting_count bigint,
    reorg_id      bigint,
    peak_tip      bigint,
    prior_key     bytea,
    PRIMARY KEY (chain_id, key)
);
INSERT INTO reorg_guard.header
SELECT chain_id, height, parent_height, seen_at, block_time, status, released, key, parent_key,
       hash, parent_hash, work, arrival, waiting_count, reorg_id, peak_tip, prior_key
FROM reorg_guard.old_header WHERE NOT stand_in ORDER BY chain_id, height;
CREATE UNIQUE INDEX header_canonical ON reorg_guard.header (chain_id, height)
    WHERE status = 'c';
CREATE INDEX header_rival ON reorg_guard.header (chain_id, height) WHERE status <> 'c';
CREATE INDEX header_child ON reorg_guard.header (chain_id, parent_key) WHERE status <> 'c';
CREATE INDEX header_waiting ON reorg_guard.header (chain_id, arrival) WHERE status = 'w';
CREATE INDEX header_unlinked ON reorg_guard.header (chain_id, height)
    WHERE status = 'c' AND parent_height IS NULL;

CREATE TABLE reorg_guard.guard (
    id                bigserial CONSTRAINT guard_by_id PRIMARY KEY,
    chain_id          bigint NOT NULL,
    verified_height   bigint NOT NULL DEFAULT -1,
    released_height   bigint NOT NULL DEFAULT -1,
    undo_height       bigint NOT NULL DEFAULT -1,
    loader_id         bigint,
    tbl               regclass,
    view              regclass,
    active            boolean NOT NULL DEFAULT true,
    kind              "char" NOT NULL,
    restore           boolean NOT NULL DEFAULT false,
    height_column     text,
    hash_column       text,
    chain_column      text,
    chain_value       text,
    parent_column     text,
    work_column       text,
    time_column       text,
    last_error        text,
    view_name         text NOT NULL,
    undo_blocks       int,
    undo_batch        bigint,
    suspect_span      bigint NOT NULL DEFAULT 0,
    canonical_column  text,
    via_id            bigint,
    via_column        text,
    doubted           int8range,
    overruled_to      bigint
);
INSERT INTO reorg_guard.guard
SELECT id, chain_id, verified_height, released_height, undo_height, loader_id, tbl, view, active,
       kind, restore, height_column, hash_column, chain_column, chain_value, parent_column,
       work_column, time_column, last_error, view_name, undo_blocks, undo_batch
FROM reorg_guard.old_guard;
CREATE INDEX guard_chain ON reorg_guard.guard (chain_id, id) WHERE active;
SELECT setval('reorg_guard.guard_id_seq', last_value) FROM reorg_guard.old_guard_id_seq;

CREATE TABLE reorg_guard.suspect (
    guard_id    bigint NOT NULL,
    from_height bigint NOT NULL,
    id          bigserial,
    to_height   bigint NOT NULL,
    reorg_id    bigint,
    released    boolean NOT NULL,
    owed        boolean NOT NULL,
    key         bytea,
    unswept     boolean NOT NULL DEFAULT false,
    PRIMARY KEY (guard_id, from_height, id)
);
CREATE INDEX suspect_owed ON reorg_guard.suspect (guard_id, from_height) WHERE owed;
CREATE INDEX suspect_unswept ON reorg_guard.suspect (guard_id, from_height) WHERE unswept;

INSERT INTO reorg_guard.suspect (guard_id, from_height, to_height, reorg_id, released, owed, key)
SELECT id, pending_from, pending_to, NULL, false, true,
       CASE WHEN pending_by_height THEN ''::bytea END
FROM reorg_guard.old_guard WHERE pending_from >= 0 AND tbl IS NOT NULL
UNION ALL
SELECT g.id, h.height, h.height, h.reorg_id, h.released, false, h.key
FROM reorg_guard.old_header h JOIN reorg_guard.old_guard g USING (chain_id)
WHERE h.stand_in AND h.status = 'x' AND g.kind = 'r' AND g.tbl IS NOT NULL

-- With retraction off, 1.0 lost track of some rows that it verified. Until a sweep has
-- looked again, all of them are suspect.
UNION ALL
SELECT g.id, 0, g.verified_height, NULL, false, false, NULL
FROM reorg_guard.old_guard g JOIN reorg_guard.chain c ON c.id = g.chain_id
WHERE g.active AND g.verified_height >= 0
  AND (c.retraction = 'off'
       OR c.id IN (SELECT chain_id FROM reorg_guard.old_header WHERE stand_in));

UPDATE reorg_guard.guard g SET suspect_span = s.longest
FROM (SELECT guard_id, max(to_height - from_height + 1) AS longest
      FROM reorg_guard.suspect GROUP BY guard_id) s
WHERE s.guard_id = g.id;

ALTER EXTENSION reorg_guard DROP TABLE reorg_guard.old_guard;
ALTER EXTENSION reorg_guard DROP SEQUENCE reorg_guard.old_guard_id_seq;
ALTER EXTENSION reorg_guard DROP TABLE reorg_guard.old_header;
DROP TABLE reorg_guard.old_guard, reorg_guard.old_header;
ANALYZE reorg_guard.header;

CREATE INDEX event_breached ON reorg_guard.event (chain_id, id) WHERE breached;

ALTER TYPE reorg_guard.row_group ADD ATTRIBUTE tally text, ADD ATTRIBUTE due boolean,
    ADD ATTRIBUTE reorg_id bigint, ADD ATTRIBUTE losing boolean;

ALTER TABLE reorg_guard.hole ADD noted bigint, ADD noted_at timestamptz;
UPDATE reorg_guard.hole SET noted = id, noted_at = now();
ALTER TABLE reorg_guard.hole ALTER noted SET NOT NULL, ALTER noted_at SET NOT NULL;
CREATE INDEX hole_growing ON reorg_guard.hole (guard_id) WHERE to_height IS NULL;
ALTER TYPE @extschema@.reorg_missing_range ADD ATTRIBUTE ticket bigint;

CREATE TYPE @extschema@.reorg_range AS (from_height bigint, to_height bigint);
COMMENT ON TYPE @extschema@.reorg_range IS 'a row of reorg_repairable()';

CREATE TABLE reorg_guard.sighting (
    guard_id   bigint NOT NULL,
    member     regclass NOT NULL,
    member_oid oid NOT NULL,
    filenode   oid NOT NULL,
    bytes      bigint,
    low        bigint,
    high       bigint,
    last_chunk bigint NOT NULL,
    last_reorg bigint NOT NULL,
    grew_at    timestamptz NOT NULL,
    PRIMARY KEY (guard_id, member)
);

CREATE TABLE reorg_guard.table_name (
    name        text COLLATE "C" NOT NULL,
    schema_name text COLLATE "C" NOT NULL,
    guard_id    bigint NOT NULL,
    watched     boolean NOT NULL,
    PRIMARY KEY (name, schema_name, guard_id)
);
CREATE INDEX table_name_guard ON reorg_guard.table_name (guard_id);

CREATE TABLE reorg_guard.damage (
    guard_id bigint NOT NULL,
    problem  text NOT NULL,
    since    timestamptz NOT NULL,
    PRIMARY KEY (guard_id, problem)
);

CREATE TABLE reorg_guard.cut (
    id         bigint CONSTRAINT cut_by_id PRIMARY KEY
               DEFAULT nextval('reorg_guard.guard_id_seq'),
    height     bigint NOT NULL DEFAULT -1,
    chain_id   bigint NOT NULL,
    revision   bigint NOT NULL DEFAULT 0,
    setbacks   bigint NOT NULL DEFAULT 0,
    moved_at   timestamptz,
    fell_in    xid8,
    pace_id    bigint,
    lag        int,
    delay      interval,
    name       text COLLATE "C" NOT NULL,
    release_on text,
    hash       text,
    held_by    text NOT NULL,
    CONSTRAINT cut_by_name UNIQUE (chain_id, name)
);

CREATE TABLE reorg_guard.setback (
    cut_id      bigint NOT NULL,
    number      bigint NOT NULL,
    from_height bigint NOT NULL,
    to_height   bigint NOT NULL,
    fell_at     timestamptz NOT NULL,
    cause       text NOT NULL,
    PRIMARY KEY (cut_id, number)
);

CREATE TABLE reorg_guard.mirror (
    id            bigint PRIMARY KEY
                  DEFAULT nextval('reorg_guard.guard_id_seq'),
    cut_id        bigint NOT NULL,
    guard_id      bigint NOT NULL,
    height        bigint NOT NULL,
    top           bigint NOT NULL,
    setbacks      bigint NOT NULL,
    copied_rows   bigint NOT NULL DEFAULT 0,
    caught_up_at  timestamptz NOT NULL DEFAULT now(),
    failing_since timestamptz,
    batch_rows    int NOT NULL DEFAULT 1000,
    target        regclass NOT NULL UNIQUE,
    height_column text NOT NULL,
    columns       text[] NOT NULL,
    given_columns text[] NOT NULL,
    last_error    text
);

CREATE TABLE reorg_guard.cut_table (
    guard_id  bigint NOT NULL,
    cut_id    bigint NOT NULL,
    view      regclass,
    view_name text NOT NULL,
    PRIMARY KEY (guard_id, cut_id)
);

INSERT INTO reorg_guard.table_name
SELECT c.relname, n.nspname, g.id, g.active
FROM reorg_guard.guard g JOIN pg_class c ON c.oid = g.tbl
JOIN pg_namespace n ON n.oid = c.relnamespace;

CREATE TYPE reorg_guard.trouble AS (
    subject text, problem text, since timestamptz, detail text, fix text
);

CREATE TYPE reorg_guard.bound AS (height bigint, why text);

CREATE TYPE @extschema@.reorg_settlement AS (chain text, cut text, height bigint);
COMMENT ON TYPE @extschema@.reorg_settlement IS 'a row of reorg_settle()';

CREATE TABLE reorg_guard.upkeep (
    kind    text PRIMARY KEY,
    seen_at timestamptz NOT NULL,
    every   interval
);

CREATE TYPE @extschema@.reorg_problem AS (
    chain text, subject text, problem text, state text, since timestamptz, detail text, fix text
);
COMMENT ON TYPE @extschema@.reorg_problem IS 'a row of reorg_health()';

ALTER TABLE reorg_guard.loader ADD added_at timestamptz NOT NULL DEFAULT now(),
    ADD stale_after interval, ADD loads_events boolean NOT NULL DEFAULT false;

ALTER TABLE reorg_guard.follower RENAME TO old_follower;
ALTER TABLE reorg_guard.old_follower DROP CONSTRAINT follower_pkey;
ALTER SEQUENCE reorg_guard.follower_revision_seq RENAME TO old_follower_revision_seq;

CREATE TABLE reorg_guard.follower (
    chain_id       bigint CONSTRAINT follower_by_chain PRIMARY KEY,
    revision       bigserial,
    first_revision bigserial,
    protocol       text NOT NULL,
    start_height   bigint,
    poll           interval NOT NULL,
    timeout        interval NOT NULL,
    patience       interval NOT NULL,
    batch_size     int NOT NULL,
    quorum         int NOT NULL,
    use_finality   boolean NOT NULL,
    check_parents  boolean NOT NULL,
    passed         bigint[] NOT NULL DEFAULT '{}',
    backfilled     boolean NOT NULL DEFAULT false,
    network        text,
    genesis_key    bytea
);

CREATE TABLE reorg_guard.endpoint (
    chain_id       bigint NOT NULL,
    id             bigserial,
    name           text COLLATE "C" NOT NULL,
    url            text NOT NULL,
    http_headers   text[] NOT NULL,
    cookie_file    text,
    ca_file        text,
    timeout        interval,
    batch_size     int,
    trouble        text,
    trouble_height bigint,
    trouble_since  timestamptz,
    last_error     text,
    PRIMARY KEY (chain_id, id),
    UNIQUE (chain_id, name)
);

INSERT INTO reorg_guard.follower (chain_id, protocol, start_height, poll, timeout, patience,
                                  batch_size, quorum, use_finality, check_parents, backfilled,
                                  network)
SELECT chain_id, protocol, start_height, poll, timeout, '1 min', batch_size, 1, use_finality, true,
       backfilled, network
FROM reorg_guard.old_follower;
INSERT INTO reorg_guard.endpoint (chain_id, name, url, http_headers, cookie_file, ca_file)
SELECT chain_id, 'main', url, http_headers, cookie_file, ca_file FROM reorg_guard.old_follower;

ALTER EXTENSION reorg_guard DROP TABLE reorg_guard.old_follower;
ALTER EXTENSION reorg_guard DROP SEQUENCE reorg_guard.old_follower_revision_seq;
DROP TABLE reorg_guard.old_follower;

-- These gain arguments. finish/update.sql gives the new ones their grants.
DROP FUNCTION @extschema@.reorg_follow;
DROP FUNCTION @extschema@.reorg_guard_table, @extschema@.reorg_track_headers,
    @extschema@.reorg_add_chain, @extschema@.reorg_add_loader, @extschema@.reorg_guard_state_table;

CREATE TABLE reorg_guard.undo_filter (
    guard_id bigint NOT NULL,
    batch_id bigint NOT NULL,
    scheme   bigint NOT NULL,
    bits     bytea NOT NULL,
    PRIMARY KEY (guard_id, batch_id)
) WITH (toast_tuple_target = 8160);
ALTER TABLE reorg_guard.undo_filter ALTER bits SET STORAGE EXTERNAL;

CREATE TABLE reorg_guard.feed (
    chain_id       bigint NOT NULL,
    guard_id       bigint NOT NULL,
    start_height   bigint,
    factory_id     bigint,
    stopped        boolean NOT NULL DEFAULT false,
    binary_hashes  boolean NOT NULL,
    loader         text COLLATE "C" NOT NULL,
    event          text NOT NULL,
    addresses      text[] NOT NULL,
    matching       jsonb,
    factory_place  bigint,
    last_error     text,
    problem_at     timestamptz,
    dropped_columns text[],
    column_names   text[] NOT NULL,
    PRIMARY KEY (chain_id, guard_id)
);

-- The extension's own tables.
--
-- The C code reads and writes most of them directly, so the order of their
-- columns is mirrored by an enum in the C file that owns each. A height of -1
-- means "none". There are no foreign keys and no triggers: a restore may load
-- these tables in any order, and nothing happens while it does.

\echo Use "CREATE EXTENSION reorg_guard" to load this file. \quit

-- So that nothing in the target schema can stand in for a built-in.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE SCHEMA reorg_guard;
GRANT USAGE ON SCHEMA reorg_guard TO PUBLIC;

-- The tip is not kept here: updating one row for every header would make a long
-- transaction quadratic.
CREATE TABLE reorg_guard.chain (
    id                 bigserial CONSTRAINT chain_by_id PRIMARY KEY,
    name               text COLLATE "C" NOT NULL CONSTRAINT chain_by_name UNIQUE,
    lag                int NOT NULL,
    retraction         text NOT NULL,
    fork_choice        text NOT NULL,
    max_depth          int NOT NULL,
    release_on         text NOT NULL,
    released_floor     bigint NOT NULL DEFAULT -1,  -- released whatever the lag is now
    released_peak      bigint NOT NULL DEFAULT -1,  -- the most that a reorg took back
    safe_height        bigint NOT NULL DEFAULT -1,
    finalized_height   bigint NOT NULL DEFAULT -1,
    waiting            boolean NOT NULL DEFAULT false,
    halted_key         bytea,                       -- head of the refused branch
    halted_reason      text,
    backfilled_below   bigint NOT NULL DEFAULT -1,  -- lower headers came later, as history
    keep_blocks        bigint NOT NULL,
    stale_after        interval NOT NULL,
    acknowledged_reorg bigint NOT NULL DEFAULT 0,
    pruned_blocks      bigint NOT NULL DEFAULT 0,
    next_prune_height  bigint NOT NULL DEFAULT 0,
    is_current         boolean NOT NULL,            -- see finish/old_dumps.sql
    finalized_recorded bigint NOT NULL DEFAULT -1,  -- the highest mark that was not above the tip
    halted_cause       "char",                      -- see HaltCause in src/catalog/chain.h
    sparse_below       bigint NOT NULL DEFAULT -1,  -- the gaps under it are left on purpose
    next_prune_needed  bigint                       -- prune sooner if lowest_needed() gets here
);

CREATE TABLE reorg_guard.header (
    chain_id      bigint NOT NULL,
    height        bigint NOT NULL,
    parent_height bigint,               -- set once a parent link was checked
    seen_at       timestamptz NOT NULL,
    block_time    timestamptz,
    status        "char" NOT NULL,      -- canonical, superseded (x), side, waiting
    released      boolean NOT NULL,     -- its rows had been released when it was superseded
    key           bytea NOT NULL,       -- the hash in comparable form
    parent_key    bytea,
    hash          text NOT NULL,
    parent_hash   text,
    work          numeric,
    arrival       bigint,               -- order among waiting headers
    waiting_count bigint,               -- at most this many were waiting, itself included
    reorg_id      bigint,               -- the reorg that last superseded it
    peak_tip      bigint,               -- highest tip it has been under, if since lowered
    prior_key     bytea,                -- the canonical header below it at that reorg
    PRIMARY KEY (chain_id, key)
);
CREATE UNIQUE INDEX header_canonical ON reorg_guard.header (chain_id, height)
    WHERE status = 'c';
CREATE INDEX header_rival ON reorg_guard.header (chain_id, height) WHERE status <> 'c';
CREATE INDEX header_child ON reorg_guard.header (chain_id, parent_key) WHERE status <> 'c';
CREATE INDEX header_waiting ON reorg_guard.header (chain_id, arrival) WHERE status = 'w';
CREATE INDEX header_unlinked ON reorg_guard.header (chain_id, height)
    WHERE status = 'c' AND parent_height IS NULL;
CREATE SEQUENCE reorg_guard.arrival_seq;

CREATE TABLE reorg_guard.event (
    id              bigserial PRIMARY KEY,
    chain_id        bigint NOT NULL,
    detected_at     timestamptz NOT NULL,
    fork_height     bigint NOT NULL,
    depth           int NOT NULL,
    exact           boolean NOT NULL,
    old_head        text NOT NULL,
    new_head        text NOT NULL,
    old_height      bigint NOT NULL,
    new_height      bigint NOT NULL,
    lag             int NOT NULL,
    breached        boolean NOT NULL,
    burial          bigint NOT NULL     -- the longest lag that would have released any of it
);
CREATE INDEX event_chain ON reorg_guard.event (chain_id, id);
CREATE INDEX event_breached ON reorg_guard.event (chain_id, id) WHERE breached;

-- One row for each table and chain. It outlives unguarding, because the archive does.
CREATE TABLE reorg_guard.guard (
    id                bigserial CONSTRAINT guard_by_id PRIMARY KEY,
    chain_id          bigint NOT NULL,
    verified_height   bigint NOT NULL DEFAULT -1,
    released_height   bigint NOT NULL DEFAULT -1,   -- when it was last verified
    undo_height       bigint NOT NULL DEFAULT -1,   -- lowest position undo can reach
    loader_id         bigint,
    tbl               regclass,                     -- NULL once dropped
    view              regclass,
    active            boolean NOT NULL DEFAULT true,
    kind              "char" NOT NULL,              -- rows, headers, mutable state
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
    undo_batch        bigint,                       -- the undo log starts after this batch
    suspect_span      bigint NOT NULL DEFAULT 0,    -- the length of its longest suspect range
    canonical_column  text,
    via_id            bigint,                       -- the guard of the rows that these refer to
    via_column        text,                         -- in that foreign key, and in no other to it
    doubted           int8range,                    -- heights whose hashes match no header
    overruled_to      bigint                        -- up to here such hashes are wrong for sure
);
CREATE INDEX guard_chain ON reorg_guard.guard (chain_id, id) WHERE active;

-- Views and triggers name their guard by id. Those that a schema-only restore brings
-- from another database must not meet a new guard with the same.
SELECT setval('reorg_guard.guard_id_seq',
              (extract(epoch FROM clock_timestamp()) * 1000000)::bigint);

-- Heights at which a table holds wrong rows, or may. See src/catalog/suspect.h.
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

-- Heights that a table may lack. reorg_missing() subtracts what has arrived since.
CREATE TABLE reorg_guard.hole (
    guard_id    bigint NOT NULL,
    id          bigserial,
    from_height bigint NOT NULL,
    to_height   bigint,                 -- NULL: up to the tip, wherever it goes
    reason      text NOT NULL,
    noted       bigint NOT NULL,        -- its id, or that of the hole that it is a part of
    noted_at    timestamptz NOT NULL,
    PRIMARY KEY (guard_id, id)
);
CREATE INDEX hole_growing ON reorg_guard.hole (guard_id) WHERE to_height IS NULL;

-- What upkeep last saw in each table or partition that holds a guard's rows.
CREATE TABLE reorg_guard.sighting (
    guard_id   bigint NOT NULL,
    member     regclass NOT NULL,
    member_oid oid NOT NULL,            -- not member's after a restore or ALTER's rewrite
    filenode   oid NOT NULL,
    bytes      bigint,                  -- NULL until it has been looked at
    low        bigint,                  -- its lowest and highest height; NULL if it had no row
    high       bigint,
    last_chunk bigint NOT NULL,         -- the guard's newest in the archive, and the chain's
    last_reorg bigint NOT NULL,         -- newest reorg: later ones may explain a loss
    grew_at    timestamptz NOT NULL,    -- when high last rose
    PRIMARY KEY (guard_id, member)
);

-- Every name that a guarded table has had, since a loader may go on writing to it.
CREATE TABLE reorg_guard.table_name (
    name        text COLLATE "C" NOT NULL,
    schema_name text COLLATE "C" NOT NULL,
    guard_id    bigint NOT NULL,
    watched     boolean NOT NULL,       -- false once the table is unguarded on purpose
    PRIMARY KEY (name, schema_name, guard_id)
);
CREATE INDEX table_name_guard ON reorg_guard.table_name (guard_id);

-- When DDL broke a guard. Whether it is broken is always read from the catalogs.
CREATE TABLE reorg_guard.damage (
    guard_id bigint NOT NULL,
    problem  text NOT NULL,
    since    timestamptz NOT NULL,
    PRIMARY KEY (guard_id, problem)
);

-- The columns that a run of row images was written with.
CREATE TABLE reorg_guard.layout (
    guard_id    bigint NOT NULL,
    id          bigserial,
    names       text[] NOT NULL,        -- NULL for a column dropped since
    types       oid[] NOT NULL,         -- a built-in type stored as it is, or 0 for text
    typmods     int[] NOT NULL,
    key_columns boolean[] NOT NULL,
    encoding    text NOT NULL,
    big_endian  boolean NOT NULL,
    added_names  text[] NOT NULL,       -- columns added since,
    added_values text[] NOT NULL,       -- and what the table's own rows were given
    relabeled   text[] NOT NULL,        -- a column for each enum label renamed since, in order
    old_labels  text[] NOT NULL,
    new_labels  text[] NOT NULL,
    outdated    boolean NOT NULL,       -- the table was changed in a way that it cannot follow
    PRIMARY KEY (guard_id, id)
);

-- Retracted rows, packed by block. A purge clears the images and keeps the counts.
CREATE TABLE reorg_guard.archive (
    guard_id     bigint NOT NULL,
    height       bigint NOT NULL,
    id           bigserial,
    pass         bigint NOT NULL,       -- the same for all that one retraction took
    retracted_at timestamptz NOT NULL,
    layout_id    bigint NOT NULL,
    row_count    bigint NOT NULL,
    reorg_id     bigint,
    burial       bigint,                -- the longest lag that would have released it
    cause        "char" NOT NULL,       -- corrected, discarded, rewound
    key          bytea,                 -- the rows' own block hash
    anchor_key   bytea,                 -- the nearest header at or above, on their branch
    images       bytea,
    PRIMARY KEY (guard_id, id)
);
CREATE INDEX archive_height ON reorg_guard.archive (guard_id, height);
CREATE INDEX archive_reorg ON reorg_guard.archive (reorg_id);
CREATE SEQUENCE reorg_guard.pass_seq;

-- The position is the end of the last live batch, or base_height if there is none.
CREATE TABLE reorg_guard.loader (
    id           bigserial PRIMARY KEY,
    chain_id     bigint NOT NULL,
    start_height bigint NOT NULL,
    first_height bigint NOT NULL,       -- lowest height that its tables cover
    base_height  bigint NOT NULL,
    name         text COLLATE "C" NOT NULL,
    added_at     timestamptz NOT NULL DEFAULT now(),
    stale_after  interval,              -- NULL: the chain's
    loads_events boolean NOT NULL DEFAULT false,
    UNIQUE (chain_id, name)
);

CREATE TABLE reorg_guard.batch (
    loader_id   bigint NOT NULL,
    id          bigserial,
    from_height bigint NOT NULL,
    to_height   bigint NOT NULL,
    advanced_at timestamptz NOT NULL,
    logged      boolean NOT NULL,       -- false below finality, where no undo is kept
    undone      boolean NOT NULL,
    to_key      bytea,
    PRIMARY KEY (loader_id, id)
);
CREATE INDEX batch_live ON reorg_guard.batch (loader_id, to_height) WHERE NOT undone;

CREATE TABLE reorg_guard.cut (
    id         bigint CONSTRAINT cut_by_id PRIMARY KEY      -- views name it, as they do a guard
               DEFAULT nextval('reorg_guard.guard_id_seq'),
    height     bigint NOT NULL DEFAULT -1,
    chain_id   bigint NOT NULL,
    revision   bigint NOT NULL DEFAULT 0,   -- rises with whatever could have lowered it
    setbacks   bigint NOT NULL DEFAULT 0,
    moved_at   timestamptz,
    fell_in    xid8,                        -- the transaction of its last move, if that was down
    pace_id    bigint,                      -- a guard
    lag        int,
    delay      interval,
    name       text COLLATE "C" NOT NULL,
    release_on text,
    hash       text,
    held_by    text NOT NULL,
    CONSTRAINT cut_by_name UNIQUE (chain_id, name)
);

CREATE TABLE reorg_guard.cut_table (
    guard_id  bigint NOT NULL,
    cut_id    bigint NOT NULL,
    view      regclass,                     -- NULL once dropped
    view_name text NOT NULL,
    PRIMARY KEY (guard_id, cut_id)
);

-- Each fall of a cut, so that whoever copies its rows can tell which to take back.
CREATE TABLE reorg_guard.setback (
    cut_id      bigint NOT NULL,
    number      bigint NOT NULL,            -- the cut's setbacks, this one included
    from_height bigint NOT NULL,
    to_height   bigint NOT NULL,
    fell_at     timestamptz NOT NULL,
    cause       text NOT NULL,
    PRIMARY KEY (cut_id, number)
);

-- A table that receives a cut's rows. No reorg reads or writes this.
CREATE TABLE reorg_guard.mirror (
    id            bigint PRIMARY KEY            -- it has a pulse, so no chain may have its id
                  DEFAULT nextval('reorg_guard.guard_id_seq'),
    cut_id        bigint NOT NULL,
    guard_id      bigint NOT NULL,
    height        bigint NOT NULL,              -- the target has the cut's rows up to here
    top           bigint NOT NULL,              -- the highest of them
    setbacks      bigint NOT NULL,              -- those of the cut that it has followed
    copied_rows   bigint NOT NULL DEFAULT 0,
    caught_up_at  timestamptz NOT NULL DEFAULT now(),
    failing_since timestamptz,
    batch_rows    int NOT NULL DEFAULT 1000,
    target        regclass NOT NULL UNIQUE,
    height_column text NOT NULL,                -- the target's
    columns       text[] NOT NULL,              -- those of the target that it has been filling
    given_columns text[] NOT NULL,              -- those of the source that it was added with
    last_error    text
);

-- What state rows were before a batch changed them.
CREATE TABLE reorg_guard.undo (
    guard_id  bigint NOT NULL,
    batch_id  bigint NOT NULL,
    id        bigserial,
    command   bigint NOT NULL,          -- of a batch's entries for a key, the lowest counts
    layout_id bigint NOT NULL,
    row_count bigint NOT NULL,
    existed   boolean NOT NULL,         -- false: keys only, of rows that were not there
    images    bytea NOT NULL,
    PRIMARY KEY (guard_id, batch_id, id)
);

-- Images are mostly hashes, and compressing them would double the time of a reorg.
ALTER TABLE reorg_guard.archive ALTER images SET STORAGE EXTERNAL;
ALTER TABLE reorg_guard.undo ALTER images SET STORAGE EXTERNAL;

-- The keys that a batch may have changed. Any row may be missing. See src/state/key_filter.c.
CREATE TABLE reorg_guard.undo_filter (
    guard_id bigint NOT NULL,
    batch_id bigint NOT NULL,
    scheme   bigint NOT NULL,           -- how they were hashed
    bits     bytea NOT NULL,
    PRIMARY KEY (guard_id, batch_id)
) WITH (toast_tuple_target = 8160);
ALTER TABLE reorg_guard.undo_filter ALTER bits SET STORAGE EXTERNAL;

-- The upkeep that has run in this database, and is expected to go on. A dump leaves it out.
CREATE TABLE reorg_guard.upkeep (
    kind    text PRIMARY KEY,           -- 'worker' or 'job'
    seen_at timestamptz NOT NULL,       -- the worker's first pass, or the job's last
    every   interval                    -- between the job's last two
);

CREATE TABLE reorg_guard.follower (
    chain_id       bigint CONSTRAINT follower_by_chain PRIMARY KEY,
    revision       bigserial,                   -- new with each change, also of an endpoint
    first_revision bigserial,                   -- new with each reorg_follow()
    protocol       text NOT NULL,
    start_height   bigint,
    poll           interval NOT NULL,
    timeout        interval NOT NULL,
    patience       interval NOT NULL,
    batch_size     int NOT NULL,
    quorum         int NOT NULL,
    use_finality   boolean NOT NULL,
    check_parents  boolean NOT NULL,
    passed         bigint[] NOT NULL DEFAULT '{}',      -- given to reorg_pass_gap()
    backfilled     boolean NOT NULL DEFAULT false,      -- lineage has reached start_height
    network        text,                        -- what the endpoints said they serve
    genesis_key    bytea
);

-- What the worker loads into each event table. A stopped one is kept, so that it can go on.
CREATE TABLE reorg_guard.feed (
    chain_id       bigint NOT NULL,
    guard_id       bigint NOT NULL,
    start_height   bigint,                      -- NULL until the node's head is known
    factory_id     bigint,                      -- a guard
    stopped        boolean NOT NULL DEFAULT false,
    binary_hashes  boolean NOT NULL,
    loader         text COLLATE "C" NOT NULL,   -- its guard has another while it catches up
    event          text NOT NULL,
    addresses      text[] NOT NULL,             -- empty: any, or the factory's
    matching       jsonb,
    factory_place  bigint,                      -- of the children, in the factory's column_names
    last_error     text,
    problem_at     timestamptz,                 -- when that error makes the chain stale
    dropped_columns text[],                     -- of the table, so not to be written
    column_names   text[] NOT NULL,             -- what the columns that it made are now called
    PRIMARY KEY (chain_id, guard_id)
);

-- Holds secrets. No view shows url or http_headers.
CREATE TABLE reorg_guard.endpoint (
    chain_id       bigint NOT NULL,
    id             bigserial,
    name           text COLLATE "C" NOT NULL,
    url            text NOT NULL,
    http_headers   text[] NOT NULL,
    cookie_file    text,
    ca_file        text,
    timeout        interval,                    -- NULL, here and next: the follower's
    batch_size     int,
    trouble        text,                        -- see TroubleKind in src/follow/follower.h
    trouble_height bigint,
    trouble_since  timestamptz,
    last_error     text,
    PRIMARY KEY (chain_id, id),
    UNIQUE (chain_id, name)
);

-- The types of rows that functions return. Fields are only ever added, at the end.

-- Rows of one block, and their fate. A block may come in several groups.
CREATE TYPE reorg_guard.row_group AS (
    height bigint, key bytea, rows bigint,
    proven boolean, disproved boolean, superseded boolean, released boolean,
    tally text,         -- 'held', 'orphaned' or NULL
    due boolean,        -- a sweep will take it, once it is deep
    reorg_id bigint,    -- that replaced its block
    losing boolean      -- its block is recorded, and has never won
);

CREATE TYPE @extschema@.reorg_outcome AS (
    outcome text, depth int, resume_height bigint,
    need_height bigint, need_hash text, reorg_id bigint
);
COMMENT ON TYPE @extschema@.reorg_outcome IS 'what a header did to its chain';

CREATE TYPE @extschema@.reorg_depth_bucket AS (
    chain text, depth int, reorgs bigint, inexact bigint,
    share numeric, cumulative_share numeric, bar text
);
COMMENT ON TYPE @extschema@.reorg_depth_bucket IS 'a row of reorg_depth_histogram()';

CREATE TYPE @extschema@.reorg_finding AS (severity text, problem text, fix text);
COMMENT ON TYPE @extschema@.reorg_finding IS 'a row of reorg_check_table()';

CREATE TYPE @extschema@.reorg_missing_range AS (
    chain text, tbl regclass, from_height bigint, to_height bigint, reason text, ticket bigint
);
COMMENT ON TYPE @extschema@.reorg_missing_range IS 'a row of reorg_missing()';

-- The branch that ends at a block: the height up to which it is canonical, its own
-- height, and its headers in between.
CREATE TYPE reorg_guard.branch AS (base bigint, top bigint, keys bytea[]);

CREATE TYPE @extschema@.reorg_range AS (from_height bigint, to_height bigint);
COMMENT ON TYPE @extschema@.reorg_range IS 'a row of reorg_repairable()';

CREATE TYPE @extschema@.reorg_retraction AS (
    chain text, tbl regclass, corrected bigint, discarded bigint
);
COMMENT ON TYPE @extschema@.reorg_retraction IS 'a row of reorg_retract()';

CREATE TYPE @extschema@.reorg_table_counts AS (
    chain text, tbl regclass, held bigint, orphaned bigint, corrected bigint, discarded bigint
);
COMMENT ON TYPE @extschema@.reorg_table_counts IS 'a row of reorg_row_counts()';

CREATE TYPE @extschema@.reorg_lag_choice AS (
    lag int, reorgs_escaped bigint, wrong_rows bigint, wrong_share numeric,
    held_rows bigint, delay interval
);
COMMENT ON TYPE @extschema@.reorg_lag_choice IS 'a row of reorg_lag_table()';

CREATE TYPE @extschema@.reorg_lag_advice AS (
    lag int, reorgs_observed bigint, blocks_observed bigint, caveat text
);
COMMENT ON TYPE @extschema@.reorg_lag_advice IS 'the row of reorg_recommend_lag()';

CREATE TYPE @extschema@.reorg_audit_finding AS (
    from_height bigint, to_height bigint, finding text, rows bigint, fix text
);
COMMENT ON TYPE @extschema@.reorg_audit_finding IS 'a row of reorg_audit()';

CREATE TYPE @extschema@.reorg_manifest_entry AS (
    height bigint, count bigint, sum numeric,
    content_digest bigint, order_digest bigint, distinct_count bigint
);
COMMENT ON TYPE @extschema@.reorg_manifest_entry IS 'a row of reorg_manifest()';

CREATE TYPE @extschema@.reorg_difference AS (
    height bigint, finding text, expected_count bigint, found_count bigint
);
COMMENT ON TYPE @extschema@.reorg_difference IS 'a row of reorg_reconcile()';

CREATE TYPE @extschema@.reorg_metric AS (name text, labels jsonb, value numeric);
COMMENT ON TYPE @extschema@.reorg_metric IS 'a row of reorg_metrics()';

-- A problem of a known chain and state.
CREATE TYPE reorg_guard.trouble AS (
    subject text, problem text, since timestamptz, detail text, fix text
);

-- A height that a cut may not pass, and the reason in words.
CREATE TYPE reorg_guard.bound AS (height bigint, why text);

CREATE TYPE @extschema@.reorg_settlement AS (chain text, cut text, height bigint);
COMMENT ON TYPE @extschema@.reorg_settlement IS 'a row of reorg_settle()';

CREATE TYPE @extschema@.reorg_problem AS (
    chain text, subject text, problem text, state text, since timestamptz, detail text, fix text
);
COMMENT ON TYPE @extschema@.reorg_problem IS 'a row of reorg_health()';

-- What the C code offers to the rest of this script, and to generated views and triggers.
--
-- Functions in the schema reorg_guard are private. Unless finish/rights.sql lets others
-- call one, it only runs as the extension's owner with search_path pinned.

-- Arguments, chains and users' tables.

CREATE OR REPLACE FUNCTION reorg_guard.hash_key(hash "any") RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_hash_key';
CREATE OR REPLACE FUNCTION reorg_guard.checked_key(hash "any") RETURNS bytea
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_checked_key';
CREATE OR REPLACE FUNCTION reorg_guard.checked_height(height bigint, what text) RETURNS bigint
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_checked_height';
CREATE OR REPLACE FUNCTION reorg_guard.caller() RETURNS regrole
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_caller';
CREATE OR REPLACE FUNCTION reorg_guard.chain_id(chain text) RETURNS bigint
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_chain_id';
CREATE OR REPLACE FUNCTION reorg_guard.lock_chain(chain text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_lock_chain';
CREATE OR REPLACE FUNCTION reorg_guard.lock_loader(chain text, loader text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_lock_loader';
CREATE OR REPLACE FUNCTION reorg_guard.released_height(chain_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_released_height';
CREATE OR REPLACE FUNCTION reorg_guard.waiting_root(chain_id bigint) RETURNS bytea
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_waiting_root';
CREATE OR REPLACE FUNCTION reorg_guard.sweep_depth() RETURNS int
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'reorg_guard_sweep_depth';
CREATE OR REPLACE FUNCTION reorg_guard.cannot_wait(append_only boolean, owned boolean,
    has_hash boolean) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_cannot_wait';

CREATE OR REPLACE FUNCTION reorg_guard.chain_filter(guard_id bigint, with_flag boolean DEFAULT true)
    RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_chain_filter';
CREATE OR REPLACE FUNCTION reorg_guard.cheap_to_probe(guard_id bigint) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_cheap_to_probe';
CREATE OR REPLACE FUNCTION reorg_guard.key_is_hashable(tbl regclass) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_key_is_hashable';
CREATE OR REPLACE FUNCTION reorg_guard.try_lock(tbl regclass) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_try_lock';
CREATE OR REPLACE FUNCTION reorg_guard.has_other_writers(tbl regclass) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_has_other_writers';
-- Its cost puts it after a DELETE's other conditions, so it meets only the guard's own rows.
CREATE OR REPLACE FUNCTION reorg_guard.is_due(height "any", hash "any") RETURNS boolean
    LANGUAGE c STABLE COST 10 AS 'MODULE_PATHNAME', 'reorg_guard_is_due';
CREATE OR REPLACE FUNCTION reorg_guard.read_as_owner(tbl regclass, query text,
    locking boolean DEFAULT false)
    RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_read_as_owner';
CREATE OR REPLACE FUNCTION reorg_guard.run_as_owner(tbl regclass, statement text) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_run_as_owner';
CREATE OR REPLACE FUNCTION reorg_guard.height_bounds(guard_id bigint, member regclass,
    from_height bigint DEFAULT 0, to_height bigint DEFAULT NULL, OUT low bigint, OUT high bigint)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_height_bounds';
CREATE OR REPLACE FUNCTION reorg_guard.survey(guard_id bigint, from_height bigint, to_height bigint,
    auditing boolean DEFAULT false)
    RETURNS SETOF reorg_guard.row_group
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_survey';
CREATE OR REPLACE FUNCTION reorg_guard.survey(guard_id bigint, ascending_heights bigint[])
    RETURNS SETOF reorg_guard.row_group
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_survey';
CREATE OR REPLACE FUNCTION reorg_guard.archived_rows(template anyelement, guard_id bigint,
    chunk_ids bigint[])
    RETURNS SETOF anyelement LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_archived_rows';

CREATE OR REPLACE FUNCTION reorg_guard.outside_extension(statement text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_outside_extension';
CREATE OR REPLACE FUNCTION reorg_guard.sweep(chain text, from_height bigint) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_sweep';
CREATE OR REPLACE FUNCTION reorg_guard.clear_range(chain text, guard_ids bigint[],
    from_height bigint, to_height bigint) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_clear_range';
CREATE OR REPLACE FUNCTION reorg_guard.evict_heights(chain text, guard_id bigint,
    ascending_heights bigint[]) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_evict_heights';
CREATE OR REPLACE FUNCTION reorg_guard.wake_worker() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_wake_worker';
CREATE OR REPLACE FUNCTION reorg_guard.pulse(chain_id bigint, OUT beat_at timestamptz,
    OUT failing_since timestamptz, OUT put_off_since timestamptz, OUT put_off_at timestamptz)
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_pulse';
CREATE OR REPLACE FUNCTION reorg_guard.worker_state(endpoint_id bigint, OUT pid int,
    OUT last_pass timestamptz, OUT last_error text, OUT node_height bigint,
    OUT last_poll timestamptz)
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_worker_state';

-- For mirrors.

CREATE OR REPLACE FUNCTION reorg_guard.read_source(source regclass, query text) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_read_source';
CREATE OR REPLACE FUNCTION reorg_guard.read_target(target regclass, query text) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_read_target';
CREATE OR REPLACE FUNCTION reorg_guard.copy_rows(source regclass, query text, target regclass,
    statement text, OUT rows_read bigint, OUT rows_written bigint, OUT top bigint,
    OUT write_seconds float8)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_copy_rows';

-- For public views, so that their readers' conditions reach our indexes.

CREATE OR REPLACE FUNCTION reorg_guard.implied_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_implied_support';
CREATE OR REPLACE FUNCTION reorg_guard.implied(condition boolean, given text) RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE SUPPORT reorg_guard.implied_support
    AS 'MODULE_PATHNAME', 'reorg_guard_implied';
CREATE OR REPLACE FUNCTION reorg_guard.id_of_chain(name text) RETURNS bigint
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_id_of_chain';
CREATE OR REPLACE FUNCTION reorg_guard.header_key(hash text) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_header_key';

-- For filling a column of a state table.

CREATE OR REPLACE FUNCTION reorg_guard.fill_sources(tbl regclass, query text) RETURNS regclass[]
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_fill_sources';
CREATE OR REPLACE FUNCTION reorg_guard.run_unlogged(tbl regclass, loader_ids bigint[],
    statement text) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_run_unlogged';
CREATE OR REPLACE FUNCTION reorg_guard.log_saved_rows(guard_id bigint, query text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_log_saved_rows';

-- Users' views and triggers name these, so every later release must keep them.

CREATE OR REPLACE FUNCTION reorg_guard.shows_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_shows_support';
CREATE OR REPLACE FUNCTION reorg_guard.shows(guard_id bigint, height "any", hash "any")
    RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE COST 0.25 SUPPORT reorg_guard.shows_support
    AS 'MODULE_PATHNAME', 'reorg_guard_shows';
CREATE OR REPLACE FUNCTION reorg_guard.disproved(guard_id bigint, height "any", hash "any")
    RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_disproved';
CREATE OR REPLACE FUNCTION reorg_guard.view_bound(guard_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_view_bound';

CREATE OR REPLACE FUNCTION reorg_guard.cut_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_cut_support';
CREATE OR REPLACE FUNCTION reorg_guard.cut_height(cut_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_cut_height';
CREATE OR REPLACE FUNCTION reorg_guard.within_cut(cut_id bigint, height "any") RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE COST 0.25 SUPPORT reorg_guard.cut_support
    AS 'MODULE_PATHNAME', 'reorg_guard_within_cut';
CREATE OR REPLACE FUNCTION reorg_guard.cut_shows(cut_id bigint, height "any", hash "any",
    guard_id bigint) RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE COST 0.25 SUPPORT reorg_guard.cut_support
    AS 'MODULE_PATHNAME', 'reorg_guard_cut_shows';

CREATE OR REPLACE FUNCTION reorg_guard.track_header() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_track_header';

CREATE OR REPLACE FUNCTION reorg_guard.capture() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_capture';
CREATE OR REPLACE FUNCTION reorg_guard.undo_images(template anyelement, guard_id bigint,
    batch_ids bigint[])
    RETURNS TABLE (batch bigint, command bigint, existed boolean, image anyelement)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'reorg_guard_undo_images';
CREATE OR REPLACE FUNCTION reorg_guard.undo_images(template anyelement, guard_id bigint,
    batch_ids bigint[], cut_id bigint)
    RETURNS TABLE (batch bigint, command bigint, existed boolean, image anyelement)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'reorg_guard_undo_images';

CREATE OR REPLACE FUNCTION reorg_guard.untouched_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_untouched_support';
CREATE OR REPLACE FUNCTION reorg_guard.untouched(guard_id bigint, batch_ids bigint[],
    cut_id bigint, VARIADIC key "any") RETURNS boolean
    LANGUAGE c STABLE PARALLEL RESTRICTED COST 4 SUPPORT reorg_guard.untouched_support
    AS 'MODULE_PATHNAME', 'reorg_guard_untouched';
CREATE OR REPLACE FUNCTION reorg_guard.earlier_rows_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_earlier_rows_support';
CREATE OR REPLACE FUNCTION reorg_guard.earlier_rows(template anyelement, guard_id bigint,
    batch_ids bigint[], cut_id bigint, VARIADIC wanted "any") RETURNS SETOF anyelement
    LANGUAGE c STABLE PARALLEL RESTRICTED ROWS 100 SUPPORT reorg_guard.earlier_rows_support
    AS 'MODULE_PATHNAME', 'reorg_guard_earlier_rows';

-- For the event triggers.

CREATE OR REPLACE FUNCTION reorg_guard.default_varies(tbl regclass, attnum smallint) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_default_varies';
CREATE OR REPLACE FUNCTION reorg_guard.present_columns(tbl regclass) RETURNS name[]
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_present_columns';
CREATE OR REPLACE FUNCTION reorg_guard.await_writers(tbl regclass) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_await_writers';

CREATE OR REPLACE FUNCTION reorg_guard.require_fresh_snapshot(relid oid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_require_fresh_snapshot';
CREATE OR REPLACE FUNCTION reorg_guard.before_rewrite() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_before_rewrite';
CREATE OR REPLACE FUNCTION reorg_guard.after_type_change() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_after_type_change';
CREATE OR REPLACE FUNCTION reorg_guard.before_migration() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_before_migration';
CREATE OR REPLACE FUNCTION reorg_guard.after_migration() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_after_migration';

-- For manifests.

CREATE OR REPLACE FUNCTION reorg_guard.row_digest(VARIADIC "any") RETURNS bigint
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_row_digest';
CREATE OR REPLACE FUNCTION reorg_guard.block_digest_step(internal, bigint, bigint) RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'reorg_guard_block_digest_step';
CREATE OR REPLACE FUNCTION reorg_guard.block_digest_final(internal) RETURNS bigint[]
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_block_digest_final';

-- Checks of arguments, and small helpers.

CREATE OR REPLACE FUNCTION reorg_guard.max_height() RETURNS bigint
    LANGUAGE sql IMMUTABLE RETURN 1::bigint << 62;

CREATE OR REPLACE FUNCTION reorg_guard.tip_height(chain_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT h.height FROM reorg_guard.header h
                     WHERE h.chain_id = tip_height.chain_id AND h.status = 'c'
                     ORDER BY h.height DESC LIMIT 1), -1);
END $$;

-- The heights from one to the other, inclusive.
CREATE OR REPLACE FUNCTION reorg_guard.span(from_height bigint, to_height bigint) RETURNS int8range
    LANGUAGE sql IMMUTABLE
    RETURN int8range(from_height, greatest(from_height, to_height + 1));

CREATE OR REPLACE FUNCTION reorg_guard.as_heights(heights bigint[]) RETURNS int8multirange
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT coalesce(range_agg(reorg_guard.span(h, h)), '{}') FROM unnest(heights) h);

CREATE OR REPLACE FUNCTION reorg_guard.fail(code text, message text, hint text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE USING ERRCODE = code, MESSAGE = message, HINT = hint;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.require(value anyelement, what text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s must not be NULL', what),
            HINT = format('Pass a value for %s.', what);
    END IF;
END $$;

-- "rule" completes the hint "It must be ...".
CREATE OR REPLACE FUNCTION reorg_guard.check_value(value anyelement, what text, valid boolean,
    rule text)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.require(value, what);
    IF valid IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid value for %s: "%s"', what, value),
            HINT = format('It must be %s.', rule);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.check_choice(value text, what text, VARIADIC choices text[])
RETURNS void LANGUAGE sql STABLE
RETURN reorg_guard.check_value(value, what, value = ANY (choices),
                               'one of ''' || array_to_string(choices, ''', ''') || '''');

CREATE OR REPLACE FUNCTION reorg_guard.check_name(name text, what text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(name, what, name <> '', 'a name that is not empty');
    IF octet_length(name) > 63 THEN
        RAISE name_too_long USING
            MESSAGE = format('%s name "%s" is too long', what, left(name, 80)),
            HINT = 'Use a name of at most 63 bytes.';
    END IF;
END $$;

-- A NULL bound is open.
CREATE OR REPLACE FUNCTION reorg_guard.checked_range(INOUT from_height bigint,
    INOUT to_height bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    from_height := reorg_guard.checked_height(coalesce(from_height, 0), 'from_height');
    to_height := reorg_guard.checked_height(coalesce(to_height, reorg_guard.max_height()),
                                            'to_height');
    IF from_height > to_height THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('from_height %s is above to_height %s', from_height, to_height),
            HINT = 'Give the lower height first.';
    END IF;
END $$;

-- For a chain argument whose NULL means every chain.
CREATE OR REPLACE FUNCTION reorg_guard.check_chain(chain text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF chain IS NOT NULL THEN
        PERFORM reorg_guard.chain_id(chain);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.own_objects() RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE AS $$
    SELECT d.classid, d.objid FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
    WHERE d.deptype = 'e' AND e.extname = 'reorg_guard'
$$;

-- The public functions of these names, for each type of hash.
CREATE OR REPLACE FUNCTION reorg_guard.overloads(names text[]) RETURNS SETOF regprocedure
LANGUAGE sql STABLE AS $$
    SELECT oid FROM pg_proc
    WHERE (tableoid, oid) IN (SELECT * FROM reorg_guard.own_objects())
      AND proname = ANY (names) AND pronamespace <> 'reorg_guard'::regnamespace
$$;

CREATE OR REPLACE FUNCTION reorg_guard.describe(name text, comment text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    overload regprocedure;
BEGIN
    FOR overload IN SELECT reorg_guard.overloads(ARRAY[name]) LOOP
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', overload, comment);
    END LOOP;
END $$;

-- The block that a height belongs to, or that a link over it starts from. NULL in a gap.
CREATE OR REPLACE FUNCTION reorg_guard.hash_at(chain_id bigint, height bigint) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(CASE WHEN h.height = $2 THEN h.hash END, parent.hash)
    FROM reorg_guard.header h
    LEFT JOIN reorg_guard.header parent
           ON (parent.chain_id, parent.key) = (h.chain_id, h.parent_key) AND h.parent_height <= $2
    WHERE h.chain_id = $1 AND h.status = 'c' AND h.height >= $2
    ORDER BY h.height LIMIT 1
$$;

-- For if_not_exists: what is there must be what was asked for.
CREATE OR REPLACE FUNCTION reorg_guard.require_same(what text, existing jsonb, wanted jsonb,
    hint text)
RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    different text := string_agg(key, ', ' ORDER BY key) FROM jsonb_each(wanted)
                      WHERE value IS DISTINCT FROM existing -> key;
BEGIN
    IF different IS NOT NULL THEN
        RAISE duplicate_object USING
            MESSAGE = format('%s already exists, with other settings: %s', what, different),
            HINT = hint;
    END IF;
END $$;

-- Reading a user's table in the catalogs: its columns, keys and partitions.

CREATE OR REPLACE FUNCTION reorg_guard.base_type(type oid) RETURNS regtype LANGUAGE sql STABLE AS $$
    WITH RECURSIVE below (type) AS (
        SELECT $1
        UNION ALL
        SELECT t.typbasetype FROM below b JOIN pg_type t ON t.oid = b.type WHERE t.typtype = 'd')
    SELECT b.type FROM below b JOIN pg_type t ON t.oid = b.type WHERE t.typtype <> 'd'
$$;

CREATE OR REPLACE FUNCTION reorg_guard.columns(tbl regclass)
RETURNS TABLE (number smallint, name name, type regtype, generated boolean)
LANGUAGE sql STABLE AS $$
    SELECT attnum, attname, reorg_guard.base_type(atttypid), attgenerated <> ''
    FROM pg_attribute WHERE attrelid = tbl AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum
$$;

-- With a width, only that many columns.
CREATE OR REPLACE FUNCTION reorg_guard.column_list(tbl regclass, prefix text DEFAULT '',
    writable_only boolean DEFAULT false, width int DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT string_agg(prefix || quote_ident(name), ', ' ORDER BY number)
    FROM (SELECT * FROM reorg_guard.columns(tbl) LIMIT width) c
    WHERE NOT (writable_only AND generated)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.column_types(tbl regclass, width int)
    RETURNS text[] LANGUAGE sql STABLE
    RETURN ARRAY(SELECT concat_ws(' ', atttypid, atttypmod, attcollation) FROM pg_attribute
                 WHERE attrelid = tbl AND attnum > 0 AND NOT attisdropped
                 ORDER BY attnum LIMIT width);

CREATE OR REPLACE FUNCTION reorg_guard.number_types() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{smallint, integer, bigint, numeric}'::text[];
CREATE OR REPLACE FUNCTION reorg_guard.hash_types() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{text, character varying, character, bytea}'::text[];

-- The column that was given for a parameter, or else the one with a usual name.
-- Usual names are in lower case; NULL types accepts any.
CREATE OR REPLACE FUNCTION reorg_guard.find_column(tbl regclass, parameter text, given name,
    usual text[], types text[], required boolean DEFAULT false)
RETURNS name LANGUAGE plpgsql STABLE AS $$
DECLARE
    candidates name[];
    found_type text;
BEGIN
    IF given IS NULL THEN
        SELECT array_agg(c.name ORDER BY c.number) INTO candidates
        FROM reorg_guard.columns(tbl) c
        WHERE lower(c.name) = ANY (usual) AND (types IS NULL OR c.type::text = ANY (types));
        IF cardinality(candidates) > 1 THEN
            RAISE ambiguous_column USING
                MESSAGE = format('%s of %s is ambiguous: it could be %s', parameter, tbl,
                                 array_to_string(candidates, ' or ')),
                HINT = format('Name it, as in %s => %L.', parameter, candidates[1]);
        END IF;

        -- Failing that, one of the wrong type deserves the error below.
        given := coalesce(candidates[1], (SELECT c.name FROM reorg_guard.columns(tbl) c
                                          WHERE lower(c.name) = ANY (usual) LIMIT 1));
    END IF;
    IF given IS NULL AND required THEN
        RAISE undefined_column USING
            MESSAGE = format('could not find %s in %s', parameter, tbl),
            DETAIL = format('It has no column named %s.', array_to_string(usual, ', ')),
            HINT = format('Name it with %s => ''...''. The columns are %s.', parameter,
                          reorg_guard.column_list(tbl));
    ELSIF given IS NULL THEN
        RETURN NULL;
    END IF;

    SELECT c.type INTO found_type FROM reorg_guard.columns(tbl) c WHERE c.name = given;
    IF NOT FOUND THEN
        RAISE undefined_column USING
            MESSAGE = format('column "%s" of %s does not exist', given, tbl),
            HINT = format('Check %s. The columns are %s.', parameter,
                          reorg_guard.column_list(tbl));
    ELSIF found_type <> ALL (types) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('column "%s" of %s has type %s', given, tbl, found_type),
            HINT = format('%s must be one of: %s.', parameter, array_to_string(types, ', '));
    END IF;
    RETURN given;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.height_names() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{block_number, blocknumber, block_height, block_num, height, number, slot}'::text[];

CREATE OR REPLACE FUNCTION reorg_guard.height_column(tbl regclass, given name) RETURNS name
LANGUAGE sql STABLE
RETURN reorg_guard.find_column(tbl, 'height_column', given, reorg_guard.height_names(),
                               reorg_guard.number_types(), true);

-- Outside a table of headers, a bare "hash" is the transaction's.
CREATE OR REPLACE FUNCTION reorg_guard.hash_column(tbl regclass, given name, of_headers boolean)
RETURNS name LANGUAGE sql STABLE
RETURN reorg_guard.find_column(tbl, 'hash_column', given,
    '{block_hash, blockhash}'::text[] || CASE WHEN of_headers THEN '{hash}'::text[] END,
    reorg_guard.hash_types(), of_headers);

CREATE OR REPLACE FUNCTION reorg_guard.parent_names() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{parent_hash, parenthash, parent_block_hash, previous_block_hash, previousblockhash,
             previous_blockhash, previous_hash, prev_block_hash, prev_hash}'::text[];

CREATE OR REPLACE FUNCTION reorg_guard.looks_like_headers(tbl regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT bool_or(lower(name) = ANY (reorg_guard.parent_names()))
       AND bool_or(name = 'hash') AND bool_or(name IN ('number', 'height', 'slot'))
       AND NOT bool_or(lower(name) IN ('block_hash', 'blockhash'))
    FROM reorg_guard.columns(tbl)
$$;

-- It only feeds reports, so in doubt there is none.
CREATE OR REPLACE FUNCTION reorg_guard.time_column(tbl regclass, given name) RETURNS name
LANGUAGE plpgsql STABLE AS $$
DECLARE
    types text[] := reorg_guard.number_types()
        || '{timestamp with time zone, timestamp without time zone}'::text[];
BEGIN
    RETURN reorg_guard.find_column(tbl, 'time_column', coalesce(given, (
        SELECT c.name FROM reorg_guard.columns(tbl) c
        WHERE lower(c.name) IN ('timestamp', 'block_timestamp', 'block_time', 'blocktime', 'time')
          AND c.type::text = ANY (types) LIMIT 1)), '{}', types);
END $$;

-- A table with its partitions or children.
CREATE OR REPLACE FUNCTION reorg_guard.members(tbl regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE ROWS 2 AS $$
    WITH RECURSIVE tree (member) AS (
        SELECT tbl::oid
        UNION
        SELECT i.inhrelid FROM tree t JOIN pg_inherits i ON i.inhparent = t.member)
    SELECT member FROM tree
$$;

-- The tables of which this one is a member, itself included.
CREATE OR REPLACE FUNCTION reorg_guard.containers(tbl regclass) RETURNS regclass[]
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree (container) AS (
        SELECT tbl::oid
        UNION
        SELECT i.inhparent FROM tree t JOIN pg_inherits i ON i.inhrelid = t.container)
    SELECT array_agg(container::regclass) FROM tree
$$;

CREATE OR REPLACE FUNCTION reorg_guard.has_foreign_members(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
                   WHERE c.relkind = 'f');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.is_distributed(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid = tbl);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.check_guardable(tbl regclass) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation pg_class := c FROM pg_class c WHERE c.oid = tbl;
BEGIN
    PERFORM reorg_guard.require(tbl, 'tbl');
    IF relation.relkind NOT IN ('r', 'p', 'f') OR relation.oid IS NULL
       OR relation.relnamespace::regnamespace::text IN ('pg_catalog', 'reorg_guard') THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table to guard', tbl),
            HINT = 'Name the table that the loader writes to; its view is made for you.';
    ELSIF relation.relpersistence = 't' THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is a temporary table', tbl),
            HINT = 'Guard a table that every session can see.';
    ELSIF relation.relrowsecurity AND current_setting('server_version_num')::int < 150000 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('a view of %s would bypass its row security', tbl),
            HINT = 'Guarding a table with row security needs PostgreSQL 15 or later.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.operator_sql(operator oid) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
            FROM pg_operator WHERE oid = operator);

-- A primary key as SQL: its columns in the image u, its columns in the row t in the table's
-- order, and their equality.
CREATE OR REPLACE FUNCTION reorg_guard.key_sql(tbl regclass, OUT columns text,
    OUT live_columns text, OUT equality text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT string_agg(format('(u.image).%I', a.attname), ', ' ORDER BY place),
           string_agg(format('t.%I', a.attname), ', ' ORDER BY a.attnum),
           string_agg(format('t.%1$I %2$s (u.image).%1$I', a.attname, op), ' AND ' ORDER BY place)
    INTO columns, live_columns, equality
    FROM pg_index i
    CROSS JOIN generate_series(0, i.indnkeyatts - 1) place
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[place])
    JOIN pg_opclass c ON c.oid = i.indclass[place]
    JOIN pg_amop o ON (o.amopfamily, o.amoplefttype, o.amoprighttype, o.amopstrategy)
                    = (c.opcfamily, c.opcintype, c.opcintype, 3)
    CROSS JOIN reorg_guard.operator_sql(o.amopopr) op
    WHERE i.indrelid = tbl AND i.indisprimary AND i.indimmediate;
    IF columns IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('state table %s needs a primary key that is not deferrable', tbl),
            HINT = format('Undo finds rows by it: ALTER TABLE %s ADD PRIMARY KEY (...);', tbl);
    END IF;
END $$;

-- The deferrable constraints that a change to a table can reach through foreign
-- keys, as a list for SET CONSTRAINTS.
CREATE OR REPLACE FUNCTION reorg_guard.deferrable_constraints(tbl regclass, only_deferred boolean)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    owner oid := relowner FROM pg_class WHERE oid = tbl;
BEGIN
    RETURN (
        WITH RECURSIVE reached (relid) AS (
            SELECT reorg_guard.members(tbl)::oid
            UNION
            SELECT k.conrelid FROM reached r JOIN pg_constraint k ON k.confrelid = r.relid
            WHERE k.confdeltype IN ('c', 'n', 'd'))
        SELECT string_agg(DISTINCT format('%s.%I', k.connamespace::regnamespace, k.conname), ', ')
        FROM reached r
        JOIN pg_trigger t ON t.tgrelid = r.relid AND t.tgdeferrable
        JOIN pg_constraint k ON k.oid = t.tgconstraint
        WHERE (k.condeferred OR NOT only_deferred)
          AND has_schema_privilege(owner, k.connamespace, 'USAGE')
          -- The name would also fire another owner's pending trigger, as this owner.
          AND NOT EXISTS (
              SELECT FROM pg_constraint namesake JOIN pg_class c ON c.oid = namesake.conrelid
              WHERE (namesake.conname, namesake.connamespace) = (k.conname, k.connamespace)
                AND namesake.contype <> 'f' AND c.relowner <> owner));
END $$;

-- Unique keys under which an orphan can collide with its replacement. A key is
-- safe if it includes the block's hash, or a value made up for each row.
CREATE OR REPLACE FUNCTION reorg_guard.risky_keys(tbl regclass, height_column text,
    hash_column text)
RETURNS TABLE (index regclass, within_height boolean, columns text)
LANGUAGE sql STABLE AS $$
    SELECT i.indexrelid, coalesce(bool_or(a.attname = height_column), false),
           string_agg(pg_get_indexdef(i.indexrelid, k.place, true), ', ' ORDER BY k.place)
    FROM reorg_guard.members(tbl) m
    JOIN pg_index i ON i.indrelid = m AND (i.indisunique OR i.indisexclusion)
    CROSS JOIN generate_series(1, i.indnkeyatts) k (place)
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[k.place - 1])
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = i.indexrelid)
    GROUP BY i.indexrelid
    HAVING bool_or(a.attname = hash_column OR a.attidentity <> '' OR pg_get_expr(d.adbin, d.adrelid)
                   ~ '^(\w+\.)?(nextval|gen_random_uuid|uuid_generate_v[14]|uuidv[47])\(')
           IS NOT TRUE
$$;

-- Suspect ranges: the heights at which a table holds wrong rows, or may.
-- The writers hold the chain's lock, and return the guard's new suspect_span.

CREATE OR REPLACE FUNCTION reorg_guard.add_suspects(guard_id bigint, heights int8multirange,
    owed boolean, key bytea DEFAULT NULL, reorg_id bigint DEFAULT NULL,
    released boolean DEFAULT false, unswept boolean DEFAULT false)
RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    longest bigint := max(upper(r) - lower(r)) FROM unnest(heights) r;
BEGIN
    INSERT INTO reorg_guard.suspect (guard_id, from_height, to_height, reorg_id, released, owed,
                                     key, unswept)
    SELECT guard_id, lower(r), upper(r) - 1, reorg_id, released, owed, key, unswept
    FROM unnest(heights) r;
    UPDATE reorg_guard.guard SET suspect_span = longest
    WHERE id = guard_id AND suspect_span < longest;
    RETURN suspect_span FROM reorg_guard.guard WHERE id = guard_id;
END $$;

-- The sweep has been over the ranges "visited", and found a row at each of "heights" that still
-- needs the range in "needed". It has done what deletes it can, so only rows with no hash that
-- retraction 'off' made it leave are still owed.
CREATE OR REPLACE FUNCTION reorg_guard.narrow_suspects(guard_id bigint, visited bigint[],
    needed bigint[], heights bigint[])
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    longest bigint;
BEGIN
    WITH narrowed AS MATERIALIZED (
        SELECT s.*, coalesce(found.heights, '{}') AS kept, (s.owed AND s.key = '') IS TRUE AS owes
        FROM reorg_guard.suspect s JOIN unnest(visited) v (id) USING (id)
        LEFT JOIN (SELECT id, reorg_guard.as_heights(array_agg(height)) AS heights
                   FROM unnest($3, $4) f (id, height) GROUP BY id) found USING (id)
        WHERE s.guard_id = $1),
    changed AS (
        DELETE FROM reorg_guard.suspect s USING narrowed n
        WHERE (s.guard_id, s.from_height, s.id) = (n.guard_id, n.from_height, n.id)
          AND (n.kept, n.owes) <> (multirange(reorg_guard.span(s.from_height, s.to_height)), s.owed)
        RETURNING n.*)
    INSERT INTO reorg_guard.suspect (guard_id, from_height, to_height, reorg_id, released, owed,
                                     key)
    SELECT $1, lower(r), upper(r) - 1, c.reorg_id, c.released, c.owes, c.key
    FROM changed c, unnest(c.kept) r;

    longest := coalesce(max(to_height - from_height + 1), 0) FROM reorg_guard.suspect s
               WHERE s.guard_id = $1;
    UPDATE reorg_guard.guard SET suspect_span = longest WHERE id = $1 AND suspect_span <> longest;
    RETURN longest;
END $$;

-- Where wrong rows are known to be.
CREATE OR REPLACE FUNCTION reorg_guard.suspect_heights(guard_id bigint,
    only_owed boolean DEFAULT false)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(range_agg(reorg_guard.span(from_height, to_height)), '{}')
    FROM reorg_guard.suspect s
    WHERE s.guard_id = $1 AND (s.owed OR NOT only_owed) AND NOT s.unswept;
END $$;

-- Where the sweep has yet to compare the rows with lineage as it is now.
CREATE OR REPLACE FUNCTION reorg_guard.unverified_heights(g reorg_guard.guard)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    above int8multirange := multirange(reorg_guard.span(g.verified_height + 1,
                                                        reorg_guard.max_height()));
BEGIN
    IF g.suspect_span = 0 THEN
        RETURN above;
    END IF;
    RETURN above + coalesce(range_agg(reorg_guard.span(from_height, to_height)), '{}')
    FROM reorg_guard.suspect WHERE guard_id = g.id AND unswept;
END $$;

-- Where a table may have rows of blocks that lost or were replaced.
CREATE OR REPLACE FUNCTION reorg_guard.contested_heights(g reorg_guard.guard)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.as_heights(array_agg(height)) + reorg_guard.suspect_heights(g.id)
    FROM reorg_guard.header WHERE chain_id = g.chain_id AND status <> 'c'
$$;

-- Chains and their settings.

CREATE OR REPLACE FUNCTION reorg_guard.check_settings(settings reorg_guard.chain) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(settings.lag, 'lag', settings.lag >= 0, '0 or more'),
        reorg_guard.check_choice(settings.retraction, 'retraction',
                                 'immediate', 'deferred', 'off'),
        reorg_guard.check_choice(settings.fork_choice, 'fork_choice', 'latest', 'heaviest'),
        reorg_guard.check_value(settings.max_depth, 'max_depth', settings.max_depth >= -1,
                                '0 or more, or -1 for no limit'),
        reorg_guard.check_choice(settings.release_on, 'release_on', 'lag', 'safe', 'finalized'),
        reorg_guard.check_value(settings.keep_blocks, 'keep_blocks',
                                settings.keep_blocks BETWEEN 1 AND reorg_guard.max_height(),
                                'from 1 to 2^62'),
        reorg_guard.check_value(settings.stale_after, 'stale_after',
                                settings.stale_after > '0', 'a positive interval');
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_chain(chain text, lag int DEFAULT 0,
    retraction text DEFAULT 'immediate', fork_choice text DEFAULT 'latest',
    max_depth int DEFAULT -1, release_on text DEFAULT 'lag', keep_blocks bigint DEFAULT 1000000,
    stale_after interval DEFAULT '2 hours', if_not_exists boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    settings reorg_guard.chain;
BEGIN
    PERFORM reorg_guard.check_name(chain, 'chain');
    SELECT lag, retraction, fork_choice, max_depth, release_on, keep_blocks, stale_after
    INTO settings.lag, settings.retraction, settings.fork_choice, settings.max_depth,
         settings.release_on, settings.keep_blocks, settings.stale_after;
    PERFORM reorg_guard.check_settings(settings);

    INSERT INTO reorg_guard.chain (name, lag, retraction, fork_choice, max_depth, release_on,
                                   keep_blocks, stale_after, is_current)
    VALUES (chain, lag, retraction, fork_choice, max_depth, release_on, keep_blocks, stale_after,
            true)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND AND if_not_exists THEN
        PERFORM reorg_guard.require_same(format('chain "%s"', chain), to_jsonb(c),
                                         jsonb_strip_nulls(to_jsonb(settings)),
                                         'Change its settings with reorg_alter_chain().')
        FROM reorg_guard.chain c WHERE c.name = $1;
    ELSIF NOT FOUND THEN
        RAISE duplicate_object USING MESSAGE = format('chain "%s" already exists', chain),
            HINT = 'Change its settings with reorg_alter_chain().';
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_add_chain IS 'name a chain and give its settings';

-- Whether a table's rows must be retracted in the transaction of the reorg.
CREATE OR REPLACE FUNCTION reorg_guard.needs_retraction(g reorg_guard.guard) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN reorg_guard.cannot_wait(g.kind = 'r', g.loader_id IS NOT NULL,
                                   g.hash_column IS NOT NULL);

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_chain(chain text, lag int DEFAULT NULL,
    retraction text DEFAULT NULL, fork_choice text DEFAULT NULL, max_depth int DEFAULT NULL,
    release_on text DEFAULT NULL, keep_blocks bigint DEFAULT NULL,
    stale_after interval DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    chain_id bigint := reorg_guard.lock_chain(chain);
    was_off boolean := c.retraction = 'off' FROM reorg_guard.chain c WHERE c.id = chain_id;
    settings reorg_guard.chain;
    blocker regclass;
BEGIN
    UPDATE reorg_guard.chain c
    SET released_floor = reorg_guard.released_height(c.id),
        next_prune_height = 0,
        lag = coalesce(lag, c.lag),
        retraction = coalesce(retraction, c.retraction),
        fork_choice = coalesce(fork_choice, c.fork_choice),
        max_depth = coalesce(max_depth, c.max_depth),
        release_on = coalesce(release_on, c.release_on),
        keep_blocks = coalesce(keep_blocks, c.keep_blocks),
        stale_after = coalesce(stale_after, c.stale_after)
    WHERE c.id = chain_id
    RETURNING c.* INTO settings;
    PERFORM reorg_guard.check_settings(settings);

    IF retraction = 'off' AND NOT was_off THEN
        SELECT g.tbl INTO blocker FROM reorg_guard.guard g
        WHERE g.chain_id = chain_id AND g.active AND reorg_guard.needs_retraction(g);
        IF FOUND THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('cannot turn retraction off while %s is guarded', blocker),
                DETAIL = 'Owned, state, header and hashless tables are always retracted.',
                HINT = format('Call reorg_unguard_table(%L) first.', blocker);
        END IF;
    ELSIF was_off AND retraction <> 'off' THEN
        PERFORM reorg_guard.add_suspects(g.id, reorg_guard.contested_heights(g), owed => true)
        FROM reorg_guard.guard g WHERE g.chain_id = chain_id AND g.active;
        UPDATE reorg_guard.suspect s SET owed = true FROM reorg_guard.guard g
        WHERE g.chain_id = chain_id AND g.active AND s.guard_id = g.id
          AND NOT s.owed AND NOT s.unswept;
        PERFORM reorg_guard.wake_worker();
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_alter_chain IS
    'change a chain''s settings; NULL leaves one alone';

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_chain(chain text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped bigint := reorg_guard.lock_chain(chain);
    guarded regclass := tbl FROM reorg_guard.guard WHERE chain_id = dropped AND active LIMIT 1;
BEGIN
    IF guarded IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot drop chain "%s" while it guards %s', chain, guarded),
            HINT = format('Call reorg_unguard_table(%L, %L) first.', guarded, chain);
    END IF;
    PERFORM @extschema@.reorg_drop_loader(chain, name)
    FROM reorg_guard.loader WHERE chain_id = dropped ORDER BY name;
    PERFORM reorg_guard.forget_cut(id) FROM reorg_guard.cut WHERE chain_id = dropped;
    PERFORM @extschema@.reorg_unfollow(chain);
    DELETE FROM reorg_guard.header WHERE chain_id = dropped;
    DELETE FROM reorg_guard.event WHERE chain_id = dropped;
    DELETE FROM reorg_guard.chain WHERE id = dropped;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_drop_chain IS
    'forget a chain that guards no table: its headers, events and loaders';

CREATE OR REPLACE FUNCTION @extschema@.reorg_acknowledge(chain text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen bigint := reorg_guard.lock_chain(chain);
BEGIN
    UPDATE reorg_guard.chain
    SET acknowledged_reorg = (SELECT coalesce(max(id), 0) FROM reorg_guard.event
                              WHERE chain_id = seen),
        halted_key = NULL, halted_reason = NULL, halted_cause = NULL
    WHERE id = seen;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_acknowledge IS
    'clear the state breached, and turn down a halted branch';

-- Recording headers, and reading them back.

CREATE OR REPLACE FUNCTION @extschema@.reorg_record_block(chain text, height bigint, hash text,
    parent_hash text, work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_block(chain text, height bigint, hash bytea,
    parent_hash bytea, work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head bytea DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
-- This overload, like reorg_set_head()'s, is chosen only if text and bytea are mixed.
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_block(chain text, height bigint, hash "any",
    parent_hash "any", work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head "any" DEFAULT NULL::text)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_record_block',
    'record a header, and retract the rows of any blocks that it replaces');

CREATE OR REPLACE FUNCTION @extschema@.reorg_record_blocks(chain text, heights bigint[],
    hashes text[], parent_hashes text[], work numeric[] DEFAULT NULL,
    block_times timestamptz[] DEFAULT NULL, expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 100 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_blocks(chain text, heights bigint[],
    hashes bytea[], parent_hashes bytea[], work numeric[] DEFAULT NULL,
    block_times timestamptz[] DEFAULT NULL, expected_head bytea DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 100 LANGUAGE c AS 'MODULE_PATHNAME';
-- Many drivers send an array with no type, which would fit both of those. PostgreSQL prefers text.
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_blocks(chain text, heights bigint[],
    hashes text, parent_hashes text, work numeric[] DEFAULT NULL,
    block_times timestamptz[] DEFAULT NULL, expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 100 LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_record_blocks',
    'record headers in turn, and return the outcome of each');

CREATE OR REPLACE FUNCTION @extschema@.reorg_set_head(chain text, hash text,
    expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_set_head(chain text, hash bytea,
    expected_head bytea DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_set_head(chain text, hash "any", expected_head "any")
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_set_head', 'make a recorded block the head');

CREATE OR REPLACE FUNCTION @extschema@.reorg_accept(chain text)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_accept IS 'take the halted or waiting branch as it is';

CREATE OR REPLACE FUNCTION @extschema@.reorg_set_finality(chain text, safe bigint DEFAULT NULL,
    finalized bigint DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_set_finality IS 'raise the safe and finalized heights';

CREATE OR REPLACE FUNCTION @extschema@.reorg_lower_finality(chain text, safe bigint DEFAULT NULL,
    finalized bigint DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lowered bigint := reorg_guard.lock_chain(chain);
BEGIN
    PERFORM reorg_guard.checked_height(coalesce(safe, 0), 'safe'),
            reorg_guard.checked_height(coalesce(finalized, 0), 'finalized');
    UPDATE reorg_guard.chain
    SET released_floor = reorg_guard.released_height(id), safe_height = least(safe_height, safe),
        finalized_height = least(finalized_height, finalized),
        finalized_recorded = least(finalized_recorded, finalized)
    WHERE id = lowered;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_lower_finality IS
    'take back a safe or finalized height that was given by mistake';

CREATE OR REPLACE FUNCTION @extschema@.reorg_confirmations(chain text, height bigint, hash text)
    RETURNS bigint LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_confirmations(chain text, height bigint, hash bytea)
    RETURNS bigint LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_confirmations',
    'how deep a block is: 1 at the tip, -1 if disproved, NULL if unknown');

-- In two halves, one for each partial index. The planner merges them in order of height only
-- if their conditions are outside the UNION. src/read/implied.c explains the rest.
CREATE OR REPLACE VIEW @extschema@.reorg_blocks AS
    SELECT c.name AS chain, height, hash, parent_hash, shown AS status, seen_at, block_time, work
    FROM (SELECT *, true AS is_canonical, 'canonical' AS shown FROM reorg_guard.header
          UNION ALL
          SELECT *, false,
                 CASE status WHEN 'x' THEN 'superseded' WHEN 's' THEN 'side' ELSE 'waiting' END
          FROM reorg_guard.header) h
    JOIN reorg_guard.chain c ON c.id = h.chain_id
    WHERE CASE WHEN is_canonical THEN status = 'c' ELSE status <> 'c' END
      AND reorg_guard.implied(h.chain_id = reorg_guard.id_of_chain(c.name), c.name)
      AND reorg_guard.implied(key = reorg_guard.header_key(hash), hash)
      AND reorg_guard.implied(is_canonical = (shown = 'canonical'), shown);
COMMENT ON VIEW @extschema@.reorg_blocks IS 'every recorded header';

CREATE OR REPLACE VIEW @extschema@.reorg_events AS
    SELECT c.name AS chain, e.id AS reorg_id, e.detected_at, e.fork_height, e.depth, e.exact,
           e.old_head, e.new_head, e.lag, e.breached,
           (SELECT coalesce(sum(a.row_count), 0)::bigint FROM reorg_guard.archive a
            WHERE a.reorg_id = e.id AND a.cause = 'c') AS corrected,
           (SELECT coalesce(sum(a.row_count), 0)::bigint FROM reorg_guard.archive a
            WHERE a.reorg_id = e.id AND a.cause = 'd') AS discarded,
           e.old_height, e.new_height, e.burial + 1 AS lag_needed
    FROM reorg_guard.event e JOIN reorg_guard.chain c ON c.id = e.chain_id;
COMMENT ON VIEW @extschema@.reorg_events IS 'every reorg, and the rows that it took';

CREATE OR REPLACE FUNCTION @extschema@.reorg_depth_histogram(chain text DEFAULT NULL,
    since timestamptz DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_depth_bucket ROWS 10
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_depth_histogram IS 'how many reorgs each depth has had';

-- Named loaders.

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_loader(chain text, loader text,
    start_height bigint, if_not_exists boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner_id bigint := reorg_guard.lock_chain(chain);
BEGIN
    PERFORM reorg_guard.check_name(loader, 'loader'),
            reorg_guard.checked_height(start_height, 'start_height');
    INSERT INTO reorg_guard.loader (chain_id, name, start_height, first_height, base_height)
    VALUES (owner_id, loader, start_height, start_height, start_height)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND AND if_not_exists THEN
        PERFORM reorg_guard.require_same(format('loader "%s"', loader), to_jsonb(l),
                                         jsonb_build_object('start_height', $3),
                                         'reorg_rewind() moves it back.')
        FROM reorg_guard.loader l WHERE (l.chain_id, l.name) = (owner_id, loader);
    ELSIF NOT FOUND THEN
        RAISE duplicate_object USING
            MESSAGE = format('loader "%s" already exists on chain "%s"', loader, chain),
            HINT = 'reorg_resume() gives its position, and reorg_rewind() moves it back.';
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_add_loader IS
    'name a loader, whose position reorgs will move back';

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_loader(chain text, loader text,
    stale_after interval)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    altered bigint;
BEGIN
    PERFORM reorg_guard.check_value(stale_after, 'stale_after', stale_after > '0',
                                    'a positive interval, or NULL for the chain''s')
    WHERE stale_after IS NOT NULL;
    altered := reorg_guard.lock_loader(chain, loader);
    UPDATE reorg_guard.loader SET stale_after = $3 WHERE id = altered;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_alter_loader IS
    'say how long a loader may be behind without advancing; NULL is the chain''s stale_after';

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_loader(chain text, loader text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped bigint := reorg_guard.lock_loader(chain, loader);
    owned regclass := tbl FROM reorg_guard.guard WHERE loader_id = dropped AND active LIMIT 1;
BEGIN
    IF owned IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot drop loader "%s" while it owns %s', loader, owned),
            HINT = format('Call reorg_unguard_table(%L, %L) first.', owned, chain);
    END IF;
    DELETE FROM reorg_guard.batch WHERE loader_id = dropped;
    DELETE FROM reorg_guard.loader WHERE id = dropped;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_drop_loader IS 'forget a loader that owns no table';

CREATE OR REPLACE FUNCTION @extschema@.reorg_resume(chain text, loader text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_resume IS 'the next height that a loader should load';

CREATE OR REPLACE FUNCTION @extschema@.reorg_advance(chain text, loader text, from_height bigint,
    to_height bigint, to_hash text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_advance(chain text, loader text, from_height bigint,
    to_height bigint, to_hash bytea) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_advance',
    'claim a range of heights, before writing its rows in the same transaction');

CREATE OR REPLACE FUNCTION @extschema@.reorg_record_and_advance(chain text, loader text,
    from_height bigint, to_height bigint, to_hash text, parent_hash text,
    work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head text DEFAULT NULL) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_and_advance(chain text, loader text,
    from_height bigint, to_height bigint, to_hash bytea, parent_hash bytea,
    work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head bytea DEFAULT NULL) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_and_advance(chain text, loader text,
    from_height bigint, to_height bigint, to_hash "any", parent_hash "any",
    work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head "any" DEFAULT NULL::text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_record_and_advance',
    'record a header and claim the range of heights that ends at it, or do neither');

CREATE OR REPLACE FUNCTION @extschema@.reorg_rewind(chain text, loader text, height bigint)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_rewind IS
    'retract a loader''s rows from a height, so that it loads them again';

CREATE OR REPLACE VIEW reorg_guard.loader_position AS
    SELECT l.*, coalesce(b.to_height + 1, l.base_height) AS position, b.advanced_at
    FROM reorg_guard.loader l
    LEFT JOIN LATERAL (SELECT * FROM reorg_guard.batch b
                       WHERE b.loader_id = l.id AND NOT b.undone
                       ORDER BY b.to_height DESC LIMIT 1) b ON true;

CREATE OR REPLACE VIEW @extschema@.reorg_loaders AS
    SELECT c.name AS chain, l.name AS loader, l.position, l.start_height,
           (SELECT greatest(max(h.height) + 1 - l.position, 0) FROM reorg_guard.header h
            WHERE h.chain_id = c.id AND h.status = 'c') AS behind,
           l.advanced_at, l.stale_after
    FROM reorg_guard.loader_position l JOIN reorg_guard.chain c ON c.id = l.chain_id;
COMMENT ON VIEW @extschema@.reorg_loaders IS 'each loader and the next height it will load';

-- A cut's stored height, and lowering it. The writers hold the chain's lock.
-- whole/settle.sql raises it.

CREATE OR REPLACE FUNCTION reorg_guard.cut_guards(cut_id bigint)
RETURNS SETOF reorg_guard.guard LANGUAGE sql STABLE AS $$
    SELECT g.* FROM reorg_guard.cut_table t JOIN reorg_guard.guard g ON g.id = t.guard_id
    WHERE t.cut_id = $1 AND g.active ORDER BY g.id
$$;

-- A table that is dropped keeps its place, for one that is guarded under its name.
CREATE OR REPLACE FUNCTION reorg_guard.dropped_members(cut_id bigint)
RETURNS SETOF reorg_guard.cut_table LANGUAGE sql STABLE AS $$
    SELECT t.* FROM reorg_guard.cut_table t JOIN reorg_guard.guard g ON g.id = t.guard_id
    WHERE t.cut_id = $1 AND NOT g.active ORDER BY g.id
$$;

-- As one of its tables, or as its pace.
CREATE OR REPLACE FUNCTION reorg_guard.cuts_using(guard_id bigint)
RETURNS SETOF reorg_guard.cut LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.cut
    WHERE pace_id = $1 OR id IN (SELECT cut_id FROM reorg_guard.cut_table WHERE guard_id = $1)
    ORDER BY id
$$;

-- State tables can be read only as of a batch's end that their undo logs reach. This gives the
-- highest such height up to the one wanted, or -1.
CREATE OR REPLACE FUNCTION reorg_guard.at_batch_end(cut_id bigint, wanted bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    state record;
    reached bigint;
BEGIN
    SELECT min(loader_id) AS loader_id, max(undo_height) - 1 AS lowest INTO state
    FROM reorg_guard.cut_guards(cut_id) WHERE kind = 's';
    IF state.loader_id IS NULL THEN
        RETURN wanted;
    END IF;

    SELECT coalesce(min(b.from_height), (SELECT position FROM reorg_guard.loader_position
                                         WHERE id = state.loader_id)) - 1
    INTO reached FROM reorg_guard.batch b
    WHERE b.loader_id = state.loader_id AND NOT b.undone AND b.to_height > wanted
    HAVING bool_and(b.logged) IS NOT FALSE;
    RETURN CASE WHEN reached BETWEEN state.lowest AND wanted THEN reached ELSE -1 END;
END $$;

-- A NULL guard stands for all.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_mirrored(cut_id bigint, guard_id bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.fail('2BP01', format('the mirror into %s reads cut "%s"', m.target, k.name),
                            format('Call reorg_drop_mirror(%L) first.', m.target))
    FROM reorg_guard.mirror m JOIN reorg_guard.cut k ON k.id = m.cut_id
    WHERE m.cut_id = $1 AND m.guard_id = coalesce($2, m.guard_id)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.forget_cut(cut_id bigint) RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.refuse_if_mirrored($1, NULL);
    DELETE FROM reorg_guard.setback WHERE cut_id = $1;
    DELETE FROM reorg_guard.cut_table WHERE cut_id = $1;
    DELETE FROM reorg_guard.cut WHERE id = $1;
$$;

-- Falls in one transaction are one setback, since nobody can see between them.
CREATE OR REPLACE FUNCTION reorg_guard.move_cut(k reorg_guard.cut, new_height bigint, why text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    falls boolean := new_height < k.height;
BEGIN
    IF new_height = k.height THEN
        UPDATE reorg_guard.cut SET held_by = why, revision = revision + 1 WHERE id = k.id;
        RETURN;
    END IF;
    UPDATE reorg_guard.cut
    SET height = new_height, hash = reorg_guard.hash_at(chain_id, new_height), held_by = why,
        moved_at = clock_timestamp(), revision = revision + 1,
        setbacks = setbacks + (falls AND fell_in IS DISTINCT FROM pg_current_xact_id())::int,
        fell_in = CASE WHEN falls THEN pg_current_xact_id() END
    WHERE id = k.id;
    INSERT INTO reorg_guard.setback
    SELECT id, setbacks, k.height, height, moved_at, why FROM reorg_guard.cut
    WHERE id = k.id AND falls
    ON CONFLICT (cut_id, number) DO UPDATE SET to_height = new_height, cause = why;
    PERFORM pg_notify('reorg_guard_cut', jsonb_build_object(
        'chain', c.name, 'cut', k.name, 'height', nullif(new_height, -1), 'setback', falls)::text)
    FROM reorg_guard.chain c WHERE c.id = k.chain_id;
END $$;

-- What each of these guards shows above its height is in question. A NULL guard stands for all.
-- A cut that is low enough gets a new revision all the same: a rise may be under way.
CREATE OR REPLACE FUNCTION reorg_guard.lower_cuts(chain_id bigint, guard_ids bigint[],
    heights bigint[], why text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    touched record;
BEGIN
    FOR touched IN
        SELECT k, min(doubted.height) AS height
        FROM reorg_guard.cut k, unnest(guard_ids, heights) doubted (guard_id, height)
        WHERE k.chain_id = $1 AND (doubted.guard_id IS NULL OR EXISTS (
            SELECT FROM reorg_guard.cut_table t
            WHERE (t.guard_id, t.cut_id) = (doubted.guard_id, k.id)))
        GROUP BY k.id ORDER BY k.id
    LOOP
        IF touched.height < (touched.k).height THEN
            PERFORM reorg_guard.move_cut(
                touched.k, reorg_guard.at_batch_end((touched.k).id, touched.height), why);
        ELSE
            PERFORM reorg_guard.move_cut(touched.k, (touched.k).height, (touched.k).held_by);
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE VIEW @extschema@.reorg_cuts AS
    SELECT c.name AS chain, k.name AS cut,
           ARRAY(SELECT g.tbl FROM reorg_guard.cut_table t
                 JOIN reorg_guard.guard g ON g.id = t.guard_id
                 WHERE t.cut_id = k.id AND g.active ORDER BY g.id) AS tables,
           nullif(k.height, -1) AS height, k.hash, k.moved_at, k.setbacks, k.held_by,
           k.lag, k.release_on, k.delay,
           (SELECT tbl FROM reorg_guard.guard WHERE id = k.pace_id AND active) AS pace
    FROM reorg_guard.cut k JOIN reorg_guard.chain c ON c.id = k.chain_id;
COMMENT ON VIEW @extschema@.reorg_cuts IS 'each cut, its height, and what holds it there';

CREATE OR REPLACE VIEW @extschema@.reorg_setbacks AS
    SELECT c.name AS chain, k.name AS cut, s.number AS setback, s.from_height, s.to_height,
           s.fell_at, s.cause
    FROM reorg_guard.setback s JOIN reorg_guard.cut k ON k.id = s.cut_id
    JOIN reorg_guard.chain c ON c.id = k.chain_id;
COMMENT ON VIEW @extschema@.reorg_setbacks IS
    'each fall of a cut; what it had shown above to_height is in question';

-- Holes: the heights at which a table may lack rows. The writers hold the chain's lock.

CREATE OR REPLACE FUNCTION reorg_guard.survey_heights(guard_id bigint, heights int8multirange)
RETURNS SETOF reorg_guard.row_group LANGUAGE plpgsql STABLE AS $$
DECLARE
    long_stretch constant int := 64;
BEGIN
    RETURN QUERY
        SELECT * FROM reorg_guard.survey(guard_id, ARRAY(
            SELECT generate_series(lower(r), upper(r) - 1) FROM unnest(heights) r
            WHERE upper(r) - lower(r) < long_stretch ORDER BY 1))
        UNION ALL
        SELECT s.* FROM (SELECT r FROM unnest(heights) r
                         WHERE upper(r) - lower(r) >= long_stretch OFFSET 0) long,
                        reorg_guard.survey(guard_id, lower(r), upper(r) - 1) s;
END $$;

-- Heights that parent links skip, of those given.
CREATE OR REPLACE FUNCTION reorg_guard.skipped_heights(chain_id bigint, heights int8multirange)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(int8range(h.parent_height + 1, h.height)), '{}') * heights
    FROM unnest(heights) r, LATERAL (
        SELECT * FROM reorg_guard.header h
        WHERE h.chain_id = $1 AND h.status = 'c' AND h.height >= lower(r) AND h.height < upper(r)
        UNION ALL
        (SELECT * FROM reorg_guard.header h
         WHERE h.chain_id = $1 AND h.status = 'c' AND h.height >= upper(r)
         ORDER BY h.height LIMIT 1)) h
    WHERE h.parent_height < h.height - 1
$$;

-- Of these heights, those that have their rows or can have none.
CREATE OR REPLACE FUNCTION reorg_guard.filled_heights(g reorg_guard.guard, heights int8multirange)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(g.chain_id);
BEGIN
    IF heights IS NULL OR isempty(heights) THEN
        RETURN '{}';
    END IF;
    RETURN reorg_guard.skipped_heights(g.chain_id, heights) + reorg_guard.as_heights(ARRAY(
        SELECT DISTINCT s.height FROM reorg_guard.survey_heights(g.id, heights) s
        WHERE NOT s.disproved AND (s.height <= tip OR s.key IS NULL)));
END $$;

-- Most holes are filled by any row of the canonical block. With these reasons, a block may have
-- only some of its rows.
CREATE OR REPLACE FUNCTION reorg_guard.rows_can_fill(reason text)
    RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN reason NOT IN ('swallowed', 'thinned', 'reloading', 'unchecked');

CREATE OR REPLACE FUNCTION reorg_guard.heights_of(h reorg_guard.hole)
    RETURNS int8range LANGUAGE sql IMMUTABLE
    RETURN reorg_guard.span(h.from_height, coalesce(h.to_height, reorg_guard.max_height()));

CREATE OR REPLACE FUNCTION reorg_guard.holes(guard_id bigint)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE sql STABLE AS $$
    SELECT range_agg(reorg_guard.heights_of(h)), reason
    FROM reorg_guard.hole h WHERE guard_id = $1 GROUP BY reason
$$;

-- A cut stays where rows already fill the holes, unless those rows are leaving.
CREATE OR REPLACE FUNCTION reorg_guard.add_holes(g reorg_guard.guard, heights int8multirange,
    reason text, rows_are_leaving boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO reorg_guard.hole (guard_id, id, from_height, to_height, reason, noted, noted_at)
    SELECT g.id, n, lower(r), nullif(upper(r) - 1, reorg_guard.max_height()), $3, n,
           clock_timestamp()
    FROM (SELECT r, nextval('reorg_guard.hole_id_seq') FROM unnest(heights) r) added (r, n);

    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- A repair says for itself which tables it reloads.
    PERFORM reorg_guard.add_holes(o, heights, reason, rows_are_leaving) FROM reorg_guard.guard o
    WHERE reason <> 'reloading' AND o.chain_id = g.chain_id AND o.active AND o.via_id = g.id;

    IF EXISTS (SELECT FROM reorg_guard.cut_table WHERE guard_id = g.id) THEN
        IF reorg_guard.rows_can_fill(reason) AND g.loader_id IS NULL AND NOT rows_are_leaving THEN
            heights := heights - reorg_guard.filled_heights(g, heights);
        END IF;
        PERFORM reorg_guard.lower_cuts(g.chain_id, ARRAY[g.id], ARRAY[lower(heights) - 1],
                                       format('missing rows in %s', g.tbl));
    END IF;
END $$;

-- Of holes that rows can fill, or of all.
CREATE OR REPLACE FUNCTION reorg_guard.remove_holes(guard_id bigint, gone int8multirange,
    any_reason boolean)
RETURNS void LANGUAGE sql AS $$
    WITH touched AS (
        DELETE FROM reorg_guard.hole h
        WHERE h.guard_id = $1 AND reorg_guard.heights_of(h) && gone
          AND (any_reason OR reorg_guard.rows_can_fill(h.reason))
        -- A subtraction reads all of "gone", where the test only searches it.
        RETURNING h.*, CASE WHEN NOT reorg_guard.heights_of(h) <@ gone
                            THEN multirange(reorg_guard.heights_of(h)) - gone END AS rest)
    INSERT INTO reorg_guard.hole (guard_id, from_height, to_height, reason, noted, noted_at)
    SELECT $1, lower(r), nullif(upper(r) - 1, reorg_guard.max_height()), reason, noted, noted_at
    FROM touched, unnest(rest) r
$$;

-- A hole that grows with the chain ends at this height.
CREATE OR REPLACE FUNCTION reorg_guard.close_holes(guard_id bigint, height bigint)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.hole WHERE guard_id = $1 AND to_height IS NULL AND from_height > height;
    UPDATE reorg_guard.hole SET to_height = height WHERE guard_id = $1 AND to_height IS NULL;
$$;

-- The newest holes, which are likeliest to be filled, and as many in a row from any place.
CREATE OR REPLACE FUNCTION reorg_guard.sample_holes(guard_id bigint, at_most bigint)
RETURNS SETOF reorg_guard.hole LANGUAGE plpgsql AS $$
DECLARE
    start bigint := min(id) + floor(random() * (max(id) - min(id))) FROM reorg_guard.hole h
                    WHERE h.guard_id = $1;
BEGIN
    RETURN QUERY
        (SELECT * FROM reorg_guard.hole h WHERE h.guard_id = $1 ORDER BY id DESC LIMIT at_most)
        UNION
        (SELECT * FROM reorg_guard.hole h WHERE h.guard_id = $1 AND id >= start
         ORDER BY id LIMIT at_most);
END $$;

-- Forget holes that are filled, so that they need not be looked at again, and return how many.
-- One that lies over a hole that rows cannot fill stays: it tells reorg_confirm() that the height
-- has changed. With no "sample_size", all are looked at.
CREATE OR REPLACE FUNCTION reorg_guard.settle_holes(g reorg_guard.guard,
    sample_size bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    sample int8range[] := ARRAY(
        SELECT reorg_guard.heights_of(h) FROM reorg_guard.sample_holes(g.id, sample_size) h
        WHERE reorg_guard.rows_can_fill(h.reason) AND g.loader_id IS NULL);
    filled int8multirange;
BEGIN
    filled := reorg_guard.filled_heights(g, (SELECT range_agg(r) FROM unnest(sample) r));
    IF NOT isempty(filled) THEN
        filled := filled - (
            SELECT coalesce(range_agg(reorg_guard.heights_of(h)), '{}') FROM reorg_guard.hole h
            WHERE h.guard_id = g.id AND NOT reorg_guard.rows_can_fill(h.reason));
        PERFORM reorg_guard.remove_holes(g.id, filled, false);
    END IF;

    -- With retraction back on and the orphans gone, nothing is left to swallow rows.
    PERFORM reorg_guard.close_holes(g.id, reorg_guard.tip_height(c.id)) FROM reorg_guard.chain c
    WHERE c.id = g.chain_id AND c.retraction <> 'off'
      AND isempty(reorg_guard.suspect_heights(g.id, only_owed => true));
    RETURN count(*) FROM unnest(sample) r WHERE r <@ filled;
EXCEPTION WHEN OTHERS THEN
    RETURN 0; -- The holes stay listed, and the sweep reports a table that cannot be read.
END $$;

-- The endpoints of a followed chain. No error here repeats a URL or an HTTP header.

-- Returns the id of the chain, which must be followed.
CREATE OR REPLACE FUNCTION reorg_guard.revise_follower(chain text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    followed bigint := reorg_guard.lock_chain(chain);
BEGIN
    UPDATE reorg_guard.follower SET revision = DEFAULT WHERE chain_id = followed;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('chain "%s" is not followed', chain),
            HINT = 'Call reorg_follow() first.';
    END IF;
    PERFORM reorg_guard.wake_worker();
    RETURN followed;
END $$;

-- Called first, since an error about another argument would quote a URL that is out of place.
CREATE OR REPLACE FUNCTION reorg_guard.check_address(names text[], url text, http_headers text[])
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM unnest(names) name WHERE name ~ '://') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a name is a URL',
            HINT = 'Give the chain first, then an endpoint''s name, and then the URL.';
    END IF;
    IF (url ~* '^https?://[^/?#[:space:][:cntrl:]][^[:space:][:cntrl:]]*$') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'url is not an http or https URL',
            HINT = 'Write it as in http://127.0.0.1:8545, with no spaces. '
                   'WebSockets are not supported.';
    END IF;
    IF EXISTS (SELECT FROM unnest(http_headers) header
               WHERE (header ~ '^[A-Za-z0-9_-]+:[^[:cntrl:]]+$') IS NOT TRUE) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an element of http_headers is malformed',
            HINT = 'Write each on one line, as in ARRAY[''Authorization: Bearer ...''].';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.check_requests(timeout interval, batch_size int)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(timeout, 'timeout', timeout BETWEEN '10 ms' AND '1 hour',
                                    'from 10 ms to 1 hour'),
        reorg_guard.check_value(batch_size, 'batch_size', batch_size BETWEEN 1 AND 10000,
                                'from 1 to 10000');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.max_endpoints() RETURNS int LANGUAGE sql IMMUTABLE RETURN 16;

CREATE OR REPLACE FUNCTION reorg_guard.add_endpoint(chain text, endpoint text, url text,
    http_headers text[], cookie_file text, ca_file text, timeout interval, batch_size int,
    if_not_exists boolean)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    followed bigint;
    twin text;
BEGIN
    PERFORM reorg_guard.check_address(ARRAY[chain, endpoint], url, http_headers);
    followed := reorg_guard.revise_follower(chain);
    PERFORM reorg_guard.check_name(endpoint, 'endpoint'),
        reorg_guard.check_requests(coalesce(timeout, f.timeout), coalesce(batch_size, f.batch_size))
    FROM reorg_guard.follower f WHERE f.chain_id = followed;

    twin := min(e.name) FROM reorg_guard.endpoint e WHERE e.chain_id = followed AND e.url = url;
    INSERT INTO reorg_guard.endpoint (chain_id, name, url, http_headers, cookie_file, ca_file,
                                      timeout, batch_size)
    VALUES (followed, endpoint, url, coalesce(http_headers, '{}'), cookie_file, ca_file, timeout,
            batch_size)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND AND if_not_exists THEN
        PERFORM reorg_guard.require_same(format('endpoint "%s"', endpoint), to_jsonb(e),
            jsonb_build_object('url', url, 'http_headers', coalesce(http_headers, '{}'),
                               'cookie_file', cookie_file, 'ca_file', ca_file, 'timeout', timeout,
                               'batch_size', batch_size),
            'Drop it first with reorg_drop_endpoint().')
        FROM reorg_guard.endpoint e WHERE (e.chain_id, e.name) = (followed, endpoint);
        RETURN;
    ELSIF NOT FOUND THEN
        RAISE duplicate_object USING
            MESSAGE = format('endpoint "%s" already exists on chain "%s"', endpoint, chain),
            HINT = 'Drop it first with reorg_drop_endpoint(). reorg_follow() replaces "main".';
    END IF;
    IF count(*) > reorg_guard.max_endpoints() FROM reorg_guard.endpoint WHERE chain_id = followed
    THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('a chain can have at most %s endpoints', reorg_guard.max_endpoints()),
            HINT = 'Drop one with reorg_drop_endpoint().';
    END IF;
    IF twin IS NOT NULL THEN
        RAISE WARNING USING MESSAGE = format('endpoint "%s" has the URL of "%s"', endpoint, twin),
            HINT = 'One node that counts twice makes a quorum worth less.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_endpoint(chain text, endpoint text, url text,
    http_headers text[] DEFAULT NULL, cookie_file text DEFAULT NULL, ca_file text DEFAULT NULL,
    timeout interval DEFAULT NULL, batch_size int DEFAULT NULL, if_not_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_add_endpoint IS
    'give a followed chain another node, with its own credentials';

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_endpoint(chain text, endpoint text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    followed bigint := reorg_guard.revise_follower(chain);
    remaining int;
BEGIN
    PERFORM reorg_guard.require(endpoint, 'endpoint');
    DELETE FROM reorg_guard.endpoint WHERE chain_id = followed AND name = $2;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('chain "%s" has no endpoint of that name', chain),
            HINT = 'reorg_endpoints lists the names.';
    END IF;

    remaining := count(*) FROM reorg_guard.endpoint WHERE chain_id = followed;
    IF remaining = 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot drop the last endpoint of chain "%s"', chain),
            HINT = format('Add another first, or call reorg_unfollow(%L).', chain);
    ELSIF remaining < (SELECT quorum FROM reorg_guard.follower WHERE chain_id = followed) THEN
        RAISE WARNING USING
            MESSAGE = format('chain "%s" now has too few endpoints for its quorum', chain),
            HINT = 'Add another, or lower the quorum with reorg_alter_follow().';
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_drop_endpoint IS 'stop asking one of a chain''s nodes';

-- The worker's word on an endpoint, unless the settings that it went by have changed.
CREATE OR REPLACE FUNCTION reorg_guard.note_endpoint(revision bigint, endpoint_id bigint,
    trouble text, height bigint, error text)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.endpoint e
    SET trouble = $3, trouble_height = nullif($4, -1), last_error = $5,
        trouble_since = CASE WHEN e.trouble = $3 THEN e.trouble_since
                             WHEN $3 IS NOT NULL THEN clock_timestamp() END
    FROM reorg_guard.follower f
    WHERE f.revision = $1 AND (e.chain_id, e.id) = (f.chain_id, $2)
      AND (e.last_error IS DISTINCT FROM $5 OR e.trouble_height <> $4)
$$;

-- In order of preference, with what the worker last heard.
CREATE OR REPLACE VIEW reorg_guard.endpoint_state AS
    SELECT e.chain_id, e.name, e.trouble, e.trouble_height, e.trouble_since, e.last_error,
           w.node_height, w.last_poll, CASE e.name WHEN 'main' THEN 0 ELSE e.id END AS preference
    FROM reorg_guard.endpoint e, reorg_guard.worker_state(e.id) w;

-- The highest head that a quorum has reached, and when the chain's nodes last answered.
CREATE OR REPLACE FUNCTION reorg_guard.heard(chain_id bigint, OUT node_height bigint,
    OUT last_poll timestamptz)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT (array_agg(e.node_height ORDER BY e.trouble IS NOT DISTINCT FROM 'failing',
                                             e.node_height DESC))[least(f.quorum, count(*))],
           max(e.last_poll)
    FROM reorg_guard.follower f JOIN reorg_guard.endpoint_state e USING (chain_id)
    WHERE f.chain_id = $1 AND e.last_poll IS NOT NULL
      AND e.trouble IS DISTINCT FROM 'other_network'
    GROUP BY f.quorum
$$;

CREATE OR REPLACE VIEW @extschema@.reorg_endpoints AS
    SELECT c.name AS chain, e.name AS endpoint, e.node_height,
           CASE WHEN e.trouble IS NOT NULL THEN e.trouble IN ('behind', 'history')
                WHEN e.last_poll IS NOT NULL THEN true END AS agrees,
           e.last_poll, e.last_error, f.quorum
    FROM reorg_guard.endpoint_state e JOIN reorg_guard.chain c ON c.id = e.chain_id
    JOIN reorg_guard.follower f ON f.chain_id = c.id
    ORDER BY c.name, e.preference;
COMMENT ON VIEW @extschema@.reorg_endpoints IS
    'each node of each followed chain, and whether it agrees with lineage';

-- Following a node. No error here repeats a URL or an HTTP header.

CREATE OR REPLACE FUNCTION reorg_guard.check_following(poll interval, patience interval, quorum int,
    use_finality boolean, check_parents boolean)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(poll, 'poll', poll BETWEEN '1 ms' AND '1 day',
                                    'from 1 ms to 1 day'),
        reorg_guard.check_value(patience, 'patience', patience > '0' AND patience <= '100 years',
                                'a positive interval, of at most 100 years'),
        reorg_guard.check_value(quorum, 'quorum', quorum BETWEEN 1 AND reorg_guard.max_endpoints(),
                                'from 1 to ' || reorg_guard.max_endpoints()),
        reorg_guard.require(use_finality, 'use_finality'),
        reorg_guard.require(check_parents, 'check_parents');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.follow(chain text, url text, protocol text,
    start_height bigint, poll interval, http_headers text[], cookie_file text, ca_file text,
    timeout interval, batch_size int, use_finality boolean, patience interval, quorum int,
    check_parents boolean)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    followed bigint;
    was reorg_guard.follower;
BEGIN
    PERFORM reorg_guard.check_address(ARRAY[chain], url, http_headers);
    followed := reorg_guard.lock_chain(chain);
    PERFORM reorg_guard.checked_height(coalesce(start_height, 0), 'start_height'),
        reorg_guard.check_requests(timeout, batch_size),
        reorg_guard.check_following(poll, patience, quorum, use_finality, check_parents);

    -- A new URL must serve the network that the old one did.
    DELETE FROM reorg_guard.follower f WHERE f.chain_id = followed RETURNING f.* INTO was;
    INSERT INTO reorg_guard.follower (chain_id, protocol, start_height, poll, timeout, patience,
                                      batch_size, quorum, use_finality, check_parents, passed,
                                      network, genesis_key)
    VALUES (followed, protocol, start_height, poll, timeout, patience, batch_size, quorum,
            use_finality, check_parents, coalesce(was.passed, '{}'), was.network, was.genesis_key);
    DELETE FROM reorg_guard.endpoint e WHERE e.chain_id = followed AND e.name = 'main';
    PERFORM reorg_guard.add_endpoint(chain, 'main', url, http_headers, cookie_file, ca_file, NULL,
                                     NULL, false);

    IF quorum < was.quorum THEN
        RAISE WARNING USING
            MESSAGE = format('the quorum of chain "%s" was %s, and is now %s', chain, was.quorum,
                             quorum),
            HINT = 'reorg_follow() replaces every setting. Pass quorum to keep it.';
    END IF;
    IF (reorg_guard.worker_state(0)).pid IS NULL THEN
        RAISE NOTICE USING MESSAGE = 'no worker runs in this database, so nothing is followed yet',
            HINT = 'SELECT reorg_start_worker();';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_follow(chain text, url text,
    protocol text DEFAULT 'evm', start_height bigint DEFAULT NULL, poll interval DEFAULT '1 s',
    http_headers text[] DEFAULT NULL, cookie_file text DEFAULT NULL, ca_file text DEFAULT NULL,
    timeout interval DEFAULT '10 s', batch_size int DEFAULT 100, use_finality boolean DEFAULT true,
    patience interval DEFAULT '1 min', quorum int DEFAULT 1, check_parents boolean DEFAULT true)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_follow IS
    'have the worker record a chain''s headers from a node''s JSON-RPC endpoint';

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_follow(chain text, poll interval DEFAULT NULL,
    use_finality boolean DEFAULT NULL, patience interval DEFAULT NULL, quorum int DEFAULT NULL,
    check_parents boolean DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    followed bigint := reorg_guard.revise_follower(chain);
BEGIN
    UPDATE reorg_guard.follower f
    SET poll = coalesce(poll, f.poll), use_finality = coalesce(use_finality, f.use_finality),
        patience = coalesce(patience, f.patience), quorum = coalesce(quorum, f.quorum),
        check_parents = coalesce(check_parents, f.check_parents)
    WHERE f.chain_id = followed;
    PERFORM reorg_guard.check_following(f.poll, f.patience, f.quorum, f.use_finality,
                                        f.check_parents)
    FROM reorg_guard.follower f WHERE f.chain_id = followed;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_alter_follow IS
    'change how a chain is followed; NULL leaves a setting alone';

CREATE OR REPLACE FUNCTION @extschema@.reorg_pass_gap(chain text, height bigint)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    followed bigint := reorg_guard.revise_follower(chain);
BEGIN
    UPDATE reorg_guard.follower
    SET passed = array_remove(passed, height) || reorg_guard.checked_height(height, 'height')
    WHERE chain_id = followed;
    UPDATE reorg_guard.endpoint
    SET trouble = NULL, trouble_height = NULL, trouble_since = NULL, last_error = NULL
    WHERE chain_id = followed AND trouble_height = height;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_pass_gap IS
    'let the worker go on where the header at this height cannot be had or linked';

CREATE OR REPLACE FUNCTION @extschema@.reorg_unfollow(chain text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    followed bigint := reorg_guard.lock_chain(chain);
BEGIN
    PERFORM reorg_guard.wake_worker();
    DELETE FROM reorg_guard.endpoint WHERE chain_id = followed;
    DELETE FROM reorg_guard.follower WHERE chain_id = followed;
    RETURN FOUND;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_unfollow IS
    'stop following a chain''s node, and say whether it was followed';

-- Finding a table's guard.

-- A table's guard. The chain may be left out unless several share the table.
CREATE OR REPLACE FUNCTION reorg_guard.guard_of(tbl regclass, chain text) RETURNS reorg_guard.guard
LANGUAGE plpgsql STABLE AS $$
DECLARE
    wanted bigint := CASE WHEN chain IS NOT NULL THEN reorg_guard.chain_id(chain) END;
    guards reorg_guard.guard[] := ARRAY(
        SELECT g FROM reorg_guard.guard g
        WHERE g.tbl = guard_of.tbl AND g.active AND g.chain_id = coalesce(wanted, g.chain_id));
BEGIN
    PERFORM reorg_guard.require(tbl, 'tbl');
    IF cardinality(guards) = 0 THEN
        RAISE undefined_object USING
            MESSAGE = format('%s is not guarded%s', tbl, ' on chain "' || chain || '"'),
            HINT = 'reorg_tables lists the guarded tables; name the table, not its view.';
    ELSIF cardinality(guards) > 1 THEN
        RAISE ambiguous_parameter USING MESSAGE = format('several chains share %s', tbl),
            HINT = 'Say which, with chain => ''...''.';
    END IF;
    RETURN guards[1];
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.chain_name(chain_id bigint) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT name FROM reorg_guard.chain WHERE id = chain_id);

-- As guard_of(), holding its chain's lock.
CREATE OR REPLACE FUNCTION reorg_guard.lock_guard(tbl regclass, chain text)
RETURNS reorg_guard.guard
LANGUAGE plpgsql AS $$
BEGIN
    chain := reorg_guard.chain_name((reorg_guard.guard_of(tbl, chain)).chain_id);
    PERFORM reorg_guard.lock_chain(chain);
    RETURN reorg_guard.guard_of(tbl, chain);
END $$;

-- The guards of a table, or of one that it is a partition of.
CREATE OR REPLACE FUNCTION reorg_guard.guards_over(tbl regclass) RETURNS SETOF reorg_guard.guard
LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.guard g
    WHERE g.active AND (g.tbl = $1 OR g.tbl IN (SELECT pg_partition_ancestors($1)))
$$;

-- The guards of tables that must all be on one chain. With no chain, the first table's.
CREATE OR REPLACE FUNCTION reorg_guard.guards_of(tables regclass[], chain text)
RETURNS SETOF reorg_guard.guard
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(tables, 'tables', cardinality(tables) > 0
                                    AND NOT EXISTS (SELECT FROM unnest(tables) t WHERE t IS NULL),
                                    'one table or more, as in ARRAY[''logs'']::regclass[]');
    chain := reorg_guard.chain_name(
        (reorg_guard.guard_of((SELECT t FROM unnest(tables) t LIMIT 1), chain)).chain_id);
    RETURN QUERY SELECT g.* FROM (SELECT DISTINCT t FROM unnest(tables) t) distinct_tables,
                                 reorg_guard.guard_of(t, chain) g ORDER BY g.id;
END $$;

-- For a private twin whose gate has not checked this table.
CREATE OR REPLACE FUNCTION reorg_guard.require_owner(tbl regclass)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('42501', format('must be owner of table %s', tbl),
                            'Run this as the table''s owner, or as a member of that role.')
    FROM pg_class WHERE oid = tbl AND NOT pg_has_role(reorg_guard.caller(), relowner, 'USAGE')
$$;

-- The columns of its table that a guard reads.
CREATE OR REPLACE FUNCTION reorg_guard.named_columns(g reorg_guard.guard) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN ARRAY[CASE WHEN g.via_id IS NULL THEN g.height_column END,
                 CASE WHEN g.via_id IS NULL THEN g.hash_column END, g.chain_column, g.parent_column,
                 g.work_column, g.time_column, g.canonical_column, g.via_column];

-- Tables with no height, whose foreign keys lead to a table that has one: their root.
--
-- Such a guard names its height and hash as ancestors_sql() does, and is read through that
-- join. Its loader and its doubts are those of its root.

CREATE OR REPLACE FUNCTION reorg_guard.root_of(g reorg_guard.guard) RETURNS reorg_guard.guard
LANGUAGE plpgsql STABLE AS $$
BEGIN
    WHILE g.via_id IS NOT NULL LOOP
        g := o FROM reorg_guard.guard o WHERE o.id = g.via_id;
    END LOOP;
    RETURN g;
END $$;

-- The guard itself, and those that reach their block through it, parents first.
CREATE OR REPLACE FUNCTION reorg_guard.with_descendants(guard_id bigint) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE family (id) AS (
        SELECT $1
        UNION ALL
        SELECT g.id FROM family f JOIN reorg_guard.guard g ON g.via_id = f.id AND g.active)
    TABLE family
$$;

CREATE OR REPLACE FUNCTION reorg_guard.keys_between(tbl regclass, parent regclass,
    having_column text)
RETURNS SETOF pg_constraint LANGUAGE sql STABLE AS $$
    SELECT * FROM pg_constraint k
    WHERE k.conrelid = tbl AND k.confrelid = parent AND k.contype = 'f'
      AND (having_column IS NULL OR EXISTS (SELECT FROM reorg_guard.columns(tbl) c
                                            WHERE c.number = ANY (k.conkey) AND c.name = $3))
    ORDER BY k.oid
$$;

-- The column that best tells a foreign key from others to the same table.
CREATE OR REPLACE FUNCTION reorg_guard.key_column(k pg_constraint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT c.name FROM reorg_guard.columns(k.conrelid) c WHERE c.number = ANY (k.conkey)
    ORDER BY (SELECT count(*) FROM reorg_guard.keys_between(k.conrelid, k.confrelid, c.name)),
             c.number DESC
    LIMIT 1
$$;

-- NULL if it, or the parent's guard, is gone.
CREATE OR REPLACE FUNCTION reorg_guard.find_via_key(g reorg_guard.guard) RETURNS pg_constraint
LANGUAGE sql STABLE AS $$
    SELECT k.* FROM reorg_guard.guard p, reorg_guard.keys_between(g.tbl, p.tbl, g.via_column) k
    WHERE p.id = g.via_id AND p.active LIMIT 1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.via_key(g reorg_guard.guard) RETURNS pg_constraint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    k pg_constraint := reorg_guard.find_via_key(g);
BEGIN
    IF k.oid IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the foreign key by which %s reaches its block is gone', g.tbl),
            HINT = format('Add it again, or call reorg_unguard_table(%L).', g.tbl);
    END IF;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.key_pairs(k pg_constraint)
RETURNS TABLE (place bigint, parent name, operator text, child name) LANGUAGE sql STABLE AS $$
    SELECT place, p.name, reorg_guard.operator_sql(pair.op), c.name
    FROM unnest(k.confkey, k.conkey, k.conpfeqop) WITH ORDINALITY pair (above, below, op, place)
    JOIN reorg_guard.columns(k.confrelid) p ON p.number = pair.above
    JOIN reorg_guard.columns(k.conrelid) c ON c.number = pair.below
$$;

-- Joins a table's own columns, which it does not qualify, to its ancestors.
CREATE OR REPLACE FUNCTION reorg_guard.ancestor_link_sql(guard_id bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('%I %s %I', 'reorg_guard ' || place, operator, child), ' AND ')
    FROM reorg_guard.guard g, reorg_guard.key_pairs(reorg_guard.via_key(g)) WHERE g.id = $1
$$;

-- A subquery with the parent's key, and the root's height and hash, under names of our own.
CREATE OR REPLACE FUNCTION reorg_guard.ancestors_sql(guard_id bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    p reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = g.via_id;
    key text := string_agg(format('%I AS %I', parent, 'reorg_guard ' || place), ', ')
                FROM reorg_guard.key_pairs(reorg_guard.via_key(g));
BEGIN
    RETURN format('(SELECT %s, %I AS %I%s FROM %s WHERE %s) "reorg_guard ancestors"', key,
                  p.height_column, g.height_column,
                  CASE WHEN g.hash_column IS NOT NULL
                       THEN format(', %I AS %I', p.hash_column, g.hash_column) END,
                  CASE WHEN p.via_id IS NULL THEN p.tbl::text
                       ELSE format('%s, %s', p.tbl, reorg_guard.ancestors_sql(p.id)) END,
                  CASE WHEN p.via_id IS NULL THEN reorg_guard.chain_filter(p.id)
                       ELSE reorg_guard.ancestor_link_sql(p.id) END);
END $$;

-- "FROM ... WHERE ...", for the chain's rows with their height and hash.
CREATE OR REPLACE FUNCTION reorg_guard.rows_sql(g reorg_guard.guard) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN g.via_id IS NULL
                THEN format('FROM %s WHERE %s', g.tbl, reorg_guard.chain_filter(g.id))
                ELSE format('FROM %s, %s WHERE %s', g.tbl, reorg_guard.ancestors_sql(g.id),
                            reorg_guard.ancestor_link_sql(g.id)) END
$$;

-- Does an index of this member lead with that foreign key's columns, or with some of them?
CREATE OR REPLACE FUNCTION reorg_guard.indexes_key(member regclass, k pg_constraint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_index i
        WHERE i.indrelid = member AND i.indisvalid AND i.indpred IS NULL
          AND quote_ident(reorg_guard.key_column(k)) IN (
              SELECT pg_get_indexdef(i.indexrelid, place, true)
              FROM generate_series(1, cardinality(k.conkey)) place)
          AND pg_get_indexdef(i.indexrelid, 1, true) IN (
              SELECT quote_ident(child) FROM reorg_guard.key_pairs(k)))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.has_via_index(guard_id bigint, member oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.indexes_key(member, reorg_guard.find_via_key(g))
    FROM reorg_guard.guard g WHERE g.id = $1
$$;

-- Make a draft guard one that goes by its foreign key to a guarded table.
CREATE OR REPLACE FUNCTION reorg_guard.with_via(g reorg_guard.guard, via regclass, via_column name)
RETURNS reorg_guard.guard LANGUAGE plpgsql STABLE AS $$
DECLARE
    chain text := reorg_guard.chain_name(g.chain_id);
    p reorg_guard.guard := o FROM reorg_guard.guard o
                           WHERE o.tbl = via AND o.chain_id = g.chain_id AND o.active;
    columns text[] := ARRAY(SELECT DISTINCT reorg_guard.key_column(k)
                            FROM reorg_guard.keys_between(g.tbl, via, via_column) k ORDER BY 1);
    owner regrole := relowner FROM pg_class WHERE oid = via;
BEGIN
    IF p.id IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('%s is not guarded on chain "%s"', via, chain),
            HINT = format('Guard it first: %s', reorg_guard.guarding_advice(via, chain));
    ELSIF p.kind = 's' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is a state table, whose rows belong to no block', via),
            HINT = reorg_guard.guarding_advice(g.tbl, chain);
    ELSIF columns = '{}' THEN
        RAISE invalid_foreign_key USING
            MESSAGE = format('%s has no foreign key to %s%s', g.tbl, via,
                             ' with column "' || via_column || '"'),
            HINT = 'Name the table that it refers to directly, or add the key. NOT VALID will do.';
    ELSIF cardinality(columns) > 1 THEN
        RAISE ambiguous_column USING
            MESSAGE = format('%s has several foreign keys to %s', g.tbl, via),
            HINT = format('Name the one to the row that it was written with, as via_column => %s.',
                          (SELECT string_agg(quote_literal(c), ' or ') FROM unnest(columns) c));
    ELSIF owner <> (SELECT relowner FROM pg_class WHERE oid = g.tbl) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s and %s have different owners', g.tbl, via),
            HINT = format('ALTER TABLE %s OWNER TO %s;', g.tbl, owner);
    ELSIF reorg_guard.is_distributed(g.tbl) OR reorg_guard.is_distributed(via) THEN
        RAISE feature_not_supported USING MESSAGE = 'via cannot be used with distributed tables',
            HINT = 'Give the table a height column of its own.';
    END IF;
    PERFORM reorg_guard.check_value(l.name, 'loader', g.loader_id = p.loader_id,
                                    format('left out, since it is that of %s', via))
    FROM reorg_guard.loader l WHERE l.id = g.loader_id;

    g.via_id := p.id;
    g.via_column := columns[1];
    g.loader_id := p.loader_id;
    g.restore := g.restore OR p.restore;
    g.doubted := p.doubted;
    g.height_column := 'reorg_guard height';
    g.hash_column := CASE WHEN p.hash_column IS NOT NULL THEN 'reorg_guard hash' END;
    RETURN g;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_parent(g reorg_guard.guard, verb text) RETURNS void
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail(
        '2BP01', format('cannot %s %s while %s reaches its block through it', verb, g.tbl, o.tbl),
        format('Call reorg_unguard_table(%L) first.', o.tbl))
    FROM reorg_guard.with_descendants(g.id) WITH ORDINALITY family (id, place)
    JOIN reorg_guard.guard o USING (id) WHERE id <> g.id ORDER BY place DESC LIMIT 1
$$;

-- Queries that read a state table as it was before some of its batches.

-- A view that held a constant of the table's row type would block ADD COLUMN ... DEFAULT.
CREATE OR REPLACE FUNCTION reorg_guard.template_sql(tbl regclass) RETURNS text LANGUAGE sql STABLE
    RETURN format('(SELECT coalesce(t.*) FROM %s t WHERE false)', tbl);

CREATE OR REPLACE FUNCTION reorg_guard.images_sql(g reorg_guard.guard, batches text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('reorg_guard.undo_images(%s, %s, %s) u', reorg_guard.template_sql(g.tbl), g.id,
                  batches);

-- Each key that the images have, as it was before their batches.
CREATE OR REPLACE FUNCTION reorg_guard.earliest_sql(tbl regclass, images text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('SELECT DISTINCT ON (%1$s) u.existed, u.image FROM %2$s '
                  'ORDER BY %1$s, u.batch, u.command, u.existed DESC',
                  (reorg_guard.key_sql(tbl)).columns, images);

-- For a key of a type such as bit, which can only be sorted. This reads every image. No two
-- chains have a key in common, so their undo logs can be read as one.
CREATE OR REPLACE FUNCTION reorg_guard.sorted_state_query(tbl regclass,
    guards reorg_guard.guard[], moments text[], width int)
RETURNS text LANGUAGE sql STABLE AS $body$
    SELECT format($$
            SELECT %s FROM %s t WHERE NOT EXISTS (SELECT FROM %s WHERE %s)
            UNION ALL SELECT %s FROM (%s) u WHERE u.existed$$,
        reorg_guard.column_list(tbl, 't.', width => width), tbl, images,
        (reorg_guard.key_sql(tbl)).equality,
        reorg_guard.column_list(tbl, '(u.image).', width => width),
        reorg_guard.earliest_sql(tbl, images))
    FROM (SELECT format('(%s) u', string_agg(
                     'SELECT * FROM ' || reorg_guard.images_sql(guards[i], moments[i]),
                     ' UNION ALL ' ORDER BY i))
          FROM generate_subscripts(guards, 1) i) logs (images)
$body$;

-- The table as it was at each guard's moment: 'batch_ids, cut_id', as src/state/undo.h reads them.
--
-- The planner keeps ordered and parameterised scans only if the live rows' condition is outside
-- the UNION, and the earlier rows have one inside it. It replaces their last argument with the
-- keys that a query asks for.
CREATE OR REPLACE FUNCTION reorg_guard.state_query(tbl regclass, guards reorg_guard.guard[],
    moments text[], width int DEFAULT NULL)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    key text := (reorg_guard.key_sql(tbl)).live_columns;
    columns text := reorg_guard.column_list(tbl, 't.', width => width);
BEGIN
    IF NOT reorg_guard.key_is_hashable(tbl) THEN
        RETURN reorg_guard.sorted_state_query(tbl, guards, moments, width);
    END IF;
    RETURN format(
        'SELECT %1$s FROM (SELECT %1$s, true AS "reorg_guard live" FROM %2$s t %3$s) t '
        'WHERE NOT t."reorg_guard live" OR %4$s', columns, tbl,
        string_agg(format('UNION ALL SELECT %s, false '
                          'FROM reorg_guard.earlier_rows(%s, %s, %s, NULL) t WHERE %s',
                          columns, reorg_guard.template_sql(tbl), guards[i].id, moments[i], own),
                   ' ' ORDER BY i),
        string_agg(format('(NOT (%s) OR reorg_guard.untouched(%s, %s, %s))', own, guards[i].id,
                          moments[i], key), ' AND ' ORDER BY i))
    FROM generate_subscripts(guards, 1) i, reorg_guard.chain_filter(guards[i].id) own;
END $$;

-- A view's condition in built-in SQL.

CREATE OR REPLACE FUNCTION reorg_guard.hash_sql(g reorg_guard.guard)
    RETURNS text LANGUAGE sql IMMUTABLE
    RETURN coalesce(quote_ident(g.hash_column), 'NULL::pg_catalog.text');

-- This is the view's half of src/verdict/fate.c again, and tests hold it to that.
--
-- The workers of a Citus cluster cannot read lineage. So for a distributed table
-- the coordinator works out, once in each query, the heights at which a hash must
-- be checked and the hashes to show there, and the rest is built-in SQL.

CREATE OR REPLACE FUNCTION reorg_guard.canonical_headers(chain_id bigint, heights int8multirange)
RETURNS SETOF reorg_guard.header LANGUAGE sql STABLE AS $$
    SELECT h.* FROM unnest(heights) r JOIN reorg_guard.header h
      ON h.chain_id = $1 AND h.status = 'c' AND h.height >= lower(r) AND h.height < upper(r)
$$;

-- Up to a height: those where lineage can disprove a row, and the sweep has not ruled that out.
CREATE OR REPLACE FUNCTION reorg_guard.doubtful_heights(g reorg_guard.guard, top bigint)
RETURNS int8multirange
LANGUAGE plpgsql STABLE AS $$
DECLARE
    doubtful int8multirange := reorg_guard.unverified_heights(g)
                               * multirange(reorg_guard.span(0, top))
                               + reorg_guard.contested_heights(g);
BEGIN
    RETURN reorg_guard.skipped_heights(g.chain_id, doubtful) + reorg_guard.as_heights(ARRAY(
        SELECT height FROM reorg_guard.canonical_headers(g.chain_id, doubtful)));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.checked_heights(guard_id bigint) RETURNS int8multirange
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT reorg_guard.doubtful_heights(g, released)
           + multirange(reorg_guard.span(released + 1, reorg_guard.view_bound(g.id)))
    FROM reorg_guard.guard g, reorg_guard.released_height(g.chain_id) released WHERE g.id = $1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.cut_checked_heights(guard_id bigint, cut_id bigint)
RETURNS int8multirange
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT reorg_guard.doubtful_heights(g, height) * multirange(reorg_guard.span(0, height))
    FROM reorg_guard.guard g, reorg_guard.cut_height(cut_id) height WHERE g.id = $1
$$;

-- As spelling_sql() gives it, after the height.
CREATE OR REPLACE FUNCTION reorg_guard.row_label(height bigint, key bytea)
    RETURNS text LANGUAGE sql STABLE
    RETURN height::text || ':' || CASE
        WHEN key = '' THEN ''
        WHEN get_byte(key, 0) = 0 THEN 'x' || ltrim(encode(substr(key, 2), 'hex'), '0')
        ELSE 'v' || convert_from(substr(key, 2), getdatabaseencoding()) END;

CREATE OR REPLACE FUNCTION reorg_guard.cut_hashes(guard_id bigint, cut_id bigint) RETURNS jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_object_agg(reorg_guard.row_label(h.height, shown.key), true), '{}')
    FROM reorg_guard.guard g,
         reorg_guard.canonical_headers(g.chain_id, reorg_guard.cut_checked_heights($1, $2)) h,
         unnest(ARRAY[h.key, '']) shown (key)
    WHERE g.id = $1
$$;

-- Has a key 'height:hash' for each row to show at a checked height.
CREATE OR REPLACE FUNCTION reorg_guard.shown_hashes(guard_id bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    keeps_released boolean := retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id;
    released_now bigint := reorg_guard.released_height(g.chain_id);
BEGIN
    RETURN (
        WITH shown AS (
            SELECT * FROM reorg_guard.canonical_headers(g.chain_id,
                                                        reorg_guard.checked_heights(guard_id)) h
            WHERE h.height <= released_now OR keeps_released AND h.released
            UNION ALL
            SELECT * FROM reorg_guard.header h
            WHERE keeps_released AND h.chain_id = g.chain_id AND h.status <> 'c' AND h.released),
        keys AS (
            SELECT height, key FROM shown
            UNION ALL
            SELECT height, '' FROM shown WHERE status = 'c' AND height <= released_now
            UNION ALL
            SELECT generate_series(s.from_height, s.to_height), s.key FROM reorg_guard.suspect s
            WHERE keeps_released AND s.guard_id = g.id AND s.key IS NOT NULL AND s.released)
        SELECT coalesce(jsonb_object_agg(reorg_guard.row_label(height, key), true), '{}')
        FROM keys);
END $$;

-- Where rows with no hash are hidden, because some of them are waiting to be deleted.
CREATE OR REPLACE FUNCTION reorg_guard.hidden_without_hash(guard_id bigint) RETURNS int8multirange
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(range_agg(reorg_guard.span(from_height, to_height)), '{}')
    FROM reorg_guard.suspect WHERE guard_id = $1 AND key = '' AND owed
$$;

-- A query for one shard is sent to it whole, except for subqueries over a local table.
CREATE OR REPLACE FUNCTION reorg_guard.on_coordinator() RETURNS text LANGUAGE sql IMMUTABLE
    RETURN 'FROM pg_catalog.pg_am LIMIT 1';

-- A row's hash as shown_hashes() spells it: '' if it has none, or one of zeros.
CREATE OR REPLACE FUNCTION reorg_guard.spelling_sql(g reorg_guard.guard) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format($$coalesce(nullif(nullif(%s, 'x'), 'x%s'), '')$$,
        format(CASE (SELECT type FROM reorg_guard.columns(g.tbl) WHERE name = g.hash_column)
               WHEN 'bytea'::regtype THEN $$CASE
                   WHEN encode(%1$s, 'escape') ~ '^0[xX][0-9a-fA-F]+$'
                   THEN 'x' || ltrim(lower(substr(encode(%1$s, 'escape'), 3)), '0')
                   ELSE 'x' || ltrim(encode(%1$s, 'hex'), '0') END$$
               ELSE $$CASE WHEN %1$s::text ~ E'^([0\\\\][xX])?[0-9a-fA-F]*$'
                   THEN 'x' || ltrim(lower(regexp_replace(%1$s::text, '^.[xX]', '')), '0')
                   ELSE 'v' || %1$s::text END$$ END,
               reorg_guard.hash_sql(g)),
        repeat('1', 32))
$body$;

-- A call that gives the height above which a view shows nothing.
CREATE OR REPLACE FUNCTION reorg_guard.bound_sql(guard_id bigint, cut_id bigint)
    RETURNS text LANGUAGE sql STABLE
    RETURN CASE WHEN cut_id IS NULL THEN format('reorg_guard.view_bound(%s)', guard_id)
                ELSE format('reorg_guard.cut_height(%s)', cut_id) END;

CREATE OR REPLACE FUNCTION reorg_guard.plain_condition(g reorg_guard.guard,
    cut_id bigint DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format($$%1$I >= 0 AND CASE
            WHEN %1$I::bigint <@ (SELECT reorg_guard.hidden_without_hash(%2$s) %4$s) AND %3$s = ''
            THEN false
            WHEN %1$I::bigint <@ (SELECT reorg_guard.%5$s(%7$s) %4$s)
            THEN (SELECT reorg_guard.%6$s(%7$s) %4$s) ? (%1$I::bigint::text || ':' || %3$s)
            ELSE %1$I <= (SELECT %8$s %4$s) END$$,
        g.height_column, g.id, reorg_guard.spelling_sql(g), reorg_guard.on_coordinator(),
        CASE WHEN cut_id IS NULL THEN 'checked_heights' ELSE 'cut_checked_heights' END,
        CASE WHEN cut_id IS NULL THEN 'shown_hashes' ELSE 'cut_hashes' END,
        concat_ws(', ', g.id, cut_id), reorg_guard.bound_sql(g.id, cut_id))
$body$;

-- The views of each guarded table: <table>_final, and one for each of its cuts. Chains that
-- share a table share its views, and so do their cuts of one name.

-- "cut" is NULL for <table>_final.
CREATE OR REPLACE VIEW reorg_guard.generated_view AS
    SELECT id AS guard_id, tbl, NULL::text COLLATE "C" AS cut, NULL::bigint AS cut_id, view,
           view_name
    FROM reorg_guard.guard WHERE active
    UNION ALL
    SELECT g.id, g.tbl, k.name, k.id, t.view, t.view_name
    FROM reorg_guard.cut_table t
    JOIN reorg_guard.cut k ON k.id = t.cut_id JOIN reorg_guard.guard g ON g.id = t.guard_id
    WHERE g.active;

-- Below its loader's position an owned table has only right rows, unless it keeps losing headers.
CREATE OR REPLACE FUNCTION reorg_guard.view_condition(g reorg_guard.guard, cut_id bigint)
RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN reorg_guard.is_distributed(g.tbl) THEN
            CASE WHEN by_height
                 THEN format('%I BETWEEN 0 AND (SELECT %s %s)', g.height_column,
                             reorg_guard.bound_sql(g.id, cut_id), reorg_guard.on_coordinator())
                 ELSE reorg_guard.plain_condition(g, cut_id) END
        WHEN by_height THEN format('reorg_guard.within_cut(%s, %I)', cut_id, g.height_column)
        WHEN cut_id IS NOT NULL THEN format('reorg_guard.cut_shows(%s, %I, %s, %s)', cut_id,
                                            g.height_column, reorg_guard.hash_sql(g), g.id)
        ELSE format('reorg_guard.shows(%s, %I, %s)', g.id, g.height_column, reorg_guard.hash_sql(g))
        END
    FROM (SELECT cut_id IS NOT NULL AND g.loader_id IS NOT NULL AND g.kind = 'r') t (by_height)
$$;

-- A row with no height is shown when its root's is.
CREATE OR REPLACE FUNCTION reorg_guard.root_condition(g reorg_guard.guard, cut_id bigint)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    root reorg_guard.guard := reorg_guard.root_of(g);
BEGIN
    root.height_column := g.height_column;
    root.hash_column := g.hash_column;
    RETURN reorg_guard.view_condition(root, cut_id);
END $$;

-- With the chain's filter.
CREATE OR REPLACE FUNCTION reorg_guard.shown_rows_sql(g reorg_guard.guard, cut_id bigint)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF g.via_id IS NULL THEN
        RETURN concat_ws(' AND ', nullif(reorg_guard.chain_filter(g.id), 'true'),
                         reorg_guard.view_condition(g, cut_id));
    END IF;
    RETURN format('EXISTS (SELECT FROM %s WHERE %s AND %s)', reorg_guard.ancestors_sql(g.id),
                  reorg_guard.ancestor_link_sql(g.id), reorg_guard.root_condition(g, cut_id));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.state_view_query(tbl regclass, cut text, width int)
RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    guards reorg_guard.guard[];
    moments text[];
    condition text;
    query text;
BEGIN
    SELECT array_agg(g ORDER BY g.id), array_agg(format('NULL, %L', v.cut_id) ORDER BY g.id),
           string_agg(concat_ws(' AND ', nullif(reorg_guard.chain_filter(g.id), 'true'),
                                'reorg_guard.cut_height(' || v.cut_id || ') >= 0'),
                      ' OR ' ORDER BY g.id)
    INTO guards, moments, condition
    FROM reorg_guard.generated_view v JOIN reorg_guard.guard g ON g.id = v.guard_id
    WHERE v.tbl = $1 AND v.cut IS NOT DISTINCT FROM $2;

    query := reorg_guard.state_query(tbl, guards, moments, width);
    RETURN CASE condition WHEN '' THEN query
                          ELSE format('SELECT * FROM (%s) t WHERE %s', query, condition) END;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.view_query(tbl regclass, cut text, width int DEFAULT NULL)
RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    distributed boolean := reorg_guard.is_distributed(tbl);
    chains record;
BEGIN
    SELECT (array_agg(g))[1] AS g, min(v.cut_id) AS cut_id,
           string_agg(reorg_guard.bound_sql(g.id, v.cut_id), ', ' ORDER BY g.id) AS bounds,
           string_agg(reorg_guard.shown_rows_sql(g, v.cut_id), ' OR ' ORDER BY g.id)
               FILTER (WHERE g.kind <> 's') AS condition
    INTO chains FROM reorg_guard.generated_view v JOIN reorg_guard.guard g ON g.id = v.guard_id
    WHERE v.tbl = $1 AND v.cut IS NOT DISTINCT FROM $2;

    IF (chains.g).kind = 's' THEN
        RETURN reorg_guard.state_view_query(tbl, cut, width);
    END IF;

    -- A subquery's value is sent to the shards; a function call is not.
    IF distributed OR reorg_guard.has_foreign_members(tbl) THEN
        chains.condition := format('%I <= (SELECT greatest(%s) %s) AND (%s)',
                                   (chains.g).height_column, chains.bounds,
                                   CASE WHEN distributed THEN reorg_guard.on_coordinator() END,
                                   chains.condition);
    END IF;
    RETURN format('SELECT %s FROM %s WHERE %s', reorg_guard.column_list(tbl, width => width), tbl,
                  chains.condition);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.role_sql(role oid) RETURNS text LANGUAGE sql STABLE
    RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END;

-- A view has its table's owner, and runs as its reader where policies must apply.
CREATE OR REPLACE FUNCTION reorg_guard.secure_view(tbl regclass, view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t pg_class := c FROM pg_class c WHERE c.oid = tbl;
    v pg_class := c FROM pg_class c WHERE c.oid = view;
BEGIN
    PERFORM reorg_guard.check_guardable(tbl);
    IF v.relowner <> t.relowner THEN
        EXECUTE format('ALTER VIEW %s OWNER TO %s', view, t.relowner::regrole);
    END IF;
    IF t.relrowsecurity AND ('security_invoker=true' = ANY (v.reloptions)) IS NOT TRUE THEN
        EXECUTE format('ALTER VIEW %s SET (security_invoker = true)', view);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.copy_grants(source regclass, view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT SELECT %s ON %s TO %s %s', acls.columns, view,
                      reorg_guard.role_sql(a.grantee),
                      CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END)
        FROM (SELECT relacl, '' FROM pg_class WHERE oid = source
              UNION ALL
              SELECT attacl, format('(%I)', attname) FROM pg_attribute
              WHERE attrelid = source AND attnum > 0 AND NOT attisdropped
                AND attname IN (SELECT name FROM reorg_guard.columns(view))) acls (acl, columns),
             aclexplode(acls.acl) a
        WHERE a.privilege_type = 'SELECT'
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Take back what default privileges gave on a relation that we have just made.
CREATE OR REPLACE FUNCTION reorg_guard.revoke_defaults(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    role oid;
BEGIN
    FOR role IN SELECT DISTINCT a.grantee FROM pg_class c, aclexplode(c.relacl) a
                WHERE c.oid = relation AND a.grantee <> c.relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', relation, reorg_guard.role_sql(role));
    END LOOP;
END $$;

-- CREATE OR REPLACE cannot rename a column. In two rounds, in case names were swapped.
CREATE OR REPLACE FUNCTION reorg_guard.rename_view_columns(tbl regclass, view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        WITH renamed AS (
            SELECT place, v.name AS old, t.name AS new, 'reorg_guard ' || place AS interim
            FROM reorg_guard.columns(view) WITH ORDINALITY v (number, name, type, generated, place)
            JOIN reorg_guard.columns(tbl) WITH ORDINALITY t (number, name, type, generated, place)
                USING (place)
            WHERE v.name <> t.name)
        SELECT format('ALTER VIEW %s RENAME COLUMN %I TO %I', view, step.old, step.new)
        FROM renamed r,
             LATERAL (VALUES (1, r.old::text, r.interim),
                             (2, r.interim, r.new)) step (round, old, new)
        ORDER BY step.round
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Owning a table gives a right to the name <table>_final. Any other takes CREATE on its schema.
CREATE OR REPLACE FUNCTION reorg_guard.checked_view_name(tbl regclass, wanted text,
    named_with text DEFAULT 'view_name') RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_class := c FROM pg_class c WHERE c.oid = tbl;
    name text := coalesce(wanted, t.relname || '_final');
BEGIN
    IF octet_length(name) > 63 THEN
        RAISE name_too_long USING MESSAGE = format('view name "%s" is too long', name),
            HINT = format('Choose one of at most 63 bytes with %s.', named_with);
    ELSIF name <> t.relname || '_final'
          AND NOT has_schema_privilege(reorg_guard.caller(), t.relnamespace, 'CREATE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for schema %s', t.relnamespace::regnamespace),
            DETAIL = format('Making view "%s" there needs CREATE.', name),
            HINT = format('GRANT CREATE ON SCHEMA %s TO %s;', t.relnamespace::regnamespace,
                          reorg_guard.caller());
    END IF;
    RETURN name;
END $$;

-- Does its query still read this table, through a function of ours?
CREATE OR REPLACE FUNCTION reorg_guard.view_reads(view regclass, tbl regclass)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(bool_or((d.refclassid, d.refobjid) = ('pg_class'::regclass, tbl))
                    AND bool_or(p.pronamespace = 'reorg_guard'::regnamespace), false)
    FROM pg_rewrite r JOIN pg_depend d ON (d.classid, d.objid) = (r.tableoid, r.oid)
    LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (d.refclassid, d.refobjid)
    WHERE r.ev_class = view;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.create_view(tbl regclass, cut text, name text, query text)
RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    mark constant text := CASE WHEN cut IS NULL THEN 'released rows, kept by reorg_guard'
                               ELSE 'the rows of a cut, kept by reorg_guard' END;
    qualified text := format('%s.%I', relnamespace::regnamespace, name) FROM pg_class
        WHERE oid = tbl;
    existing regclass := to_regclass(qualified);
BEGIN
    IF existing IS NULL THEN
        EXECUTE format('CREATE VIEW %s AS %s', qualified, query);
        EXECUTE format('COMMENT ON VIEW %s IS %L', qualified, mark);
        PERFORM reorg_guard.revoke_defaults(qualified::regclass);
        RETURN qualified::regclass;
    END IF;

    -- A schema-only restore brings a table's views without its guard, and a migration tool may
    -- make one again without its comment.
    IF coalesce(obj_description(existing, 'pg_class'), mark) <> mark
       OR NOT reorg_guard.view_reads(existing, tbl)
       OR existing IN (SELECT view FROM reorg_guard.generated_view) THEN
        RAISE duplicate_table USING MESSAGE = format('relation %s already exists', qualified),
            HINT = 'Rename it, or choose another name for the '
                   || CASE WHEN cut IS NULL THEN 'view with view_name.' ELSE 'cut.' END;
    END IF;
    EXECUTE format('CREATE OR REPLACE VIEW %s AS %s', qualified, query);
    RETURN existing;
END $$;

-- CREATE OR REPLACE would reset them.
CREATE OR REPLACE FUNCTION reorg_guard.view_options(view regclass) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT 'WITH (' || array_to_string(reloptions, ', ') || ')' FROM pg_class
            WHERE oid = view);

-- A NULL view has been dropped, under the name given.
CREATE OR REPLACE FUNCTION reorg_guard.register_view(tbl regclass, cut text, view regclass,
    name text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.guard g SET view = $3, view_name = coalesce($4, g.view_name)
    WHERE g.tbl = $1 AND g.active AND $2 IS NULL AND g.view IS DISTINCT FROM $3;
    UPDATE reorg_guard.cut_table t SET view = $3, view_name = coalesce($4, t.view_name)
    FROM reorg_guard.generated_view v
    WHERE (v.guard_id, v.cut_id) = (t.guard_id, t.cut_id) AND v.tbl = $1 AND v.cut = $2
      AND t.view IS DISTINCT FROM $3;
$$;

-- Make one of a table's views, or bring it up to date. Runs none of its owner's code.
CREATE OR REPLACE FUNCTION reorg_guard.build_view(tbl regclass, cut text DEFAULT NULL,
    with_grants boolean DEFAULT true)
RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    v reorg_guard.generated_view := o FROM reorg_guard.generated_view o
        WHERE o.tbl = $1 AND o.cut IS NOT DISTINCT FROM $2
        ORDER BY o.view IS NULL, o.guard_id LIMIT 1;
    query text := reorg_guard.view_query(tbl, cut);
BEGIN
    IF v.view IS NULL THEN
        v.view := reorg_guard.create_view(tbl, cut, v.view_name, query);
    ELSE
        PERFORM reorg_guard.rename_view_columns(tbl, v.view);
        EXECUTE format('CREATE OR REPLACE VIEW %s %s AS %s', v.view,
                       reorg_guard.view_options(v.view), query);
    END IF;
    PERFORM reorg_guard.secure_view(tbl, v.view);
    PERFORM reorg_guard.copy_grants(tbl, v.view) WHERE with_grants;
    PERFORM reorg_guard.copy_grants(g.view, v.view) FROM reorg_guard.guard g
    WHERE g.id = v.guard_id AND cut IS NOT NULL AND with_grants;
    PERFORM reorg_guard.register_view(tbl, cut, v.view);
    RETURN v.view;
END $$;

-- After a chain or a cut has let go of a view: drop it, unless another still shares it.
CREATE OR REPLACE FUNCTION reorg_guard.release_view(tbl regclass, cut text, view regclass)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.generated_view v
               WHERE v.tbl = $1 AND v.cut IS NOT DISTINCT FROM $2) THEN
        PERFORM reorg_guard.build_view(tbl, cut);
    ELSIF view IS NOT NULL THEN
        EXECUTE format('DROP VIEW %s', view);
    END IF;
END $$;

-- Our triggers, on tables of headers and on state tables.

-- It fires under session_replication_role = replica too, which bulk loaders set.
CREATE OR REPLACE FUNCTION reorg_guard.add_trigger(g reorg_guard.guard, tbl regclass, purpose text,
    event text, level text, function text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text := format('reorg_guard_%s_%s', purpose, g.id);
BEGIN
    EXECUTE format('CREATE OR REPLACE TRIGGER %I %s ON %s FOR EACH %s '
                   'EXECUTE FUNCTION reorg_guard.%I(%s)', name, event, tbl, level, function, g.id);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', tbl, name);
END $$;

-- Partitions do not inherit a TRUNCATE trigger.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_truncate(g reorg_guard.guard, member regclass)
    RETURNS void
    LANGUAGE sql
    RETURN reorg_guard.add_trigger(g, member, 'truncate', 'BEFORE TRUNCATE', 'STATEMENT',
                                   'capture');

-- Drop those of our triggers on a table that belong to no active guard of it.
CREATE OR REPLACE FUNCTION reorg_guard.drop_idle_triggers(tbl regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
        WHERE tgfoid IN ('reorg_guard.capture'::regproc, 'reorg_guard.track_header'::regproc)
          AND tgrelid IN (SELECT reorg_guard.members(tbl)) AND tgparentid = 0
          AND NOT EXISTS (SELECT FROM reorg_guard.guards_over(tgrelid) g
                          WHERE tgargs = convert_to(g.id::text, 'UTF8') || decode('00', 'hex'))
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- At any level. The columns of a partition key are internal to their table.
CREATE OR REPLACE FUNCTION reorg_guard.is_partitioned_by(tbl regclass, column_name text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM reorg_guard.members(tbl) m, reorg_guard.columns(m) c, pg_depend d
        WHERE c.name = column_name AND d.classid = 'pg_class'::regclass AND d.objid = m
          AND d.objsubid = c.number AND d.refobjid = m AND d.deptype = 'i')
$$;

CREATE OR REPLACE FUNCTION reorg_guard.add_triggers(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    changes constant text := 'AFTER INSERT OR UPDATE OR DELETE';
    of_chain text := CASE WHEN g.chain_column IS NOT NULL
                          THEN 'NEW.' || reorg_guard.chain_filter(g.id, with_flag => false) END;
    flag text := quote_ident(g.canonical_column);
    is_header text := nullif(concat_ws(' AND ', of_chain, 'NEW.' || flag), '');
BEGIN
    IF g.kind = 'h' THEN
        PERFORM reorg_guard.add_trigger(g, g.tbl, 'track', 'BEFORE INSERT',
                                        concat('ROW', ' WHEN (' || is_header || ')'),
                                        'track_header');

        -- Afterwards, one statement can flag two rivals. Before, the loser leaves its key in time.
        PERFORM reorg_guard.add_trigger(g, g.tbl, 'flag',
            CASE WHEN EXISTS (SELECT FROM reorg_guard.risky_keys(g.tbl, g.height_column,
                                                                 g.hash_column))
                 THEN 'BEFORE UPDATE' ELSE 'AFTER UPDATE' END,
            format('ROW WHEN (%s AND OLD.%s IS NOT TRUE)', is_header, flag), 'track_header')
        WHERE flag IS NOT NULL;

        -- A row that moves to another partition fires no trigger after its UPDATE.
        PERFORM reorg_guard.add_trigger(g, g.tbl, 'unflag',
            CASE WHEN reorg_guard.is_partitioned_by(g.tbl, g.canonical_column)
                 THEN 'BEFORE UPDATE' ELSE 'AFTER UPDATE' END,
            format('ROW WHEN (%sOLD.%s AND NEW.%2$s IS NOT TRUE)', of_chain || ' AND ', flag),
            'track_header')
        WHERE flag IS NOT NULL;
    ELSIF g.kind = 's' THEN
        PERFORM reorg_guard.add_trigger(g, g.tbl, 'capture', changes, 'ROW', 'capture'),
                reorg_guard.add_trigger(g, g.tbl, 'flush', changes, 'STATEMENT', 'capture');
        PERFORM reorg_guard.refuse_truncate(g, m) FROM reorg_guard.members(g.tbl) m;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.header_triggers(g reorg_guard.guard) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN '{track}' || CASE WHEN g.canonical_column IS NOT NULL THEN '{flag, unflag}'::text[] END;

-- The triggers that a guard needs, and that are gone or do not fire.
CREATE OR REPLACE FUNCTION reorg_guard.failed_triggers(g reorg_guard.guard)
RETURNS TABLE (member regclass, name text, disabled boolean) LANGUAGE sql STABLE AS $$
    SELECT m, needed.name, t.oid IS NOT NULL
    FROM reorg_guard.members(g.tbl) m
    JOIN pg_class c ON c.oid = m AND (m = g.tbl OR c.relispartition)
    CROSS JOIN unnest(CASE WHEN g.kind = 'h' THEN reorg_guard.header_triggers(g)
                           WHEN m = g.tbl THEN '{capture, flush, truncate}'
                           ELSE '{capture, truncate}' END) purpose
    CROSS JOIN format('reorg_guard_%s_%s', purpose, g.id) needed (name)
    LEFT JOIN pg_trigger t ON (t.tgrelid, t.tgname) = (m, needed.name)
    WHERE g.kind <> 'r' AND (t.tgenabled IN ('O', 'A')) IS NOT TRUE
$$;

-- The names that a guarded table has had. A loader writes to a name, so if another table takes
-- one, the guard is left watching a table that no longer changes.

CREATE OR REPLACE VIEW reorg_guard.named_table AS
    SELECT n.*, c.oid::regclass AS bearer
    FROM reorg_guard.table_name n
    JOIN pg_namespace s ON s.nspname = n.schema_name
    JOIN pg_class c ON (c.relname, c.relnamespace) = (n.name, s.oid)
    WHERE c.relkind IN ('r', 'p', 'f');

-- The watched names whose bearer that chain does not guard.
CREATE OR REPLACE VIEW reorg_guard.taken_name AS
    SELECT n.*, g.chain_id
    FROM reorg_guard.named_table n JOIN reorg_guard.guard g ON g.id = n.guard_id
    WHERE n.watched AND n.bearer IS DISTINCT FROM g.tbl
      AND NOT EXISTS (SELECT FROM reorg_guard.guards_over(n.bearer) o
                      WHERE o.chain_id = g.chain_id);

CREATE OR REPLACE FUNCTION reorg_guard.add_name(g reorg_guard.guard) RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.table_name
    SELECT c.relname, s.nspname, g.id, true
    FROM pg_class c JOIN pg_namespace s ON s.oid = c.relnamespace WHERE c.oid = g.tbl
    ON CONFLICT DO NOTHING
$$;

-- A guard that is new to its table has only that table's name, which no other of its chain keeps.
CREATE OR REPLACE FUNCTION reorg_guard.take_name(g reorg_guard.guard)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.table_name n USING reorg_guard.guard o
    WHERE o.id = n.guard_id AND o.chain_id = g.chain_id
      AND (o.id = g.id OR (n.name, n.schema_name) IN (
               SELECT name, schema_name FROM reorg_guard.named_table WHERE bearer = g.tbl));
    SELECT reorg_guard.add_name(g);
$$;

-- True if this table had taken a name.
CREATE OR REPLACE FUNCTION reorg_guard.give_up_name(tbl regclass, chain text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM reorg_guard.table_name n USING reorg_guard.taken_name t, reorg_guard.chain c
    WHERE (n.name, n.schema_name, n.guard_id) = (t.name, t.schema_name, t.guard_id)
      AND t.bearer = tbl AND c.id = t.chain_id AND c.name = coalesce(chain, c.name);
    RETURN FOUND;
END $$;

-- Doubt deletes nothing.
--
-- A row whose hash matches no header at all is of a block that lost unseen. But a long
-- stretch of such rows is better explained by a mistake in the set-up, so there the sweep
-- stops until the mistake is mended, or an admin says that there is none.

-- Unseen forks are a few blocks long.
CREATE OR REPLACE FUNCTION reorg_guard.longest_unseen_fork() RETURNS int LANGUAGE sql IMMUTABLE
    RETURN 31;

CREATE OR REPLACE FUNCTION reorg_guard.is_stranger(s reorg_guard.row_group) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN s.disproved AND NOT s.superseded AND NOT s.losing AND s.key IS NOT NULL;

-- Fewer heights with such rows say nothing about a table.
CREATE OR REPLACE FUNCTION reorg_guard.fewest_telling_heights() RETURNS int LANGUAGE sql IMMUTABLE
    RETURN 3;

-- Of these heights, those around which most rows match no header. NULL if there are none.
-- A table with few rows never has many such heights, so it is enough that it has no other row
-- there, and that one fork cannot explain them.
CREATE OR REPLACE FUNCTION reorg_guard.strange_stretch(g reorg_guard.guard, heights int8multirange)
RETURNS int8range LANGUAGE sql STABLE AS $$
    WITH judged AS (
        SELECT height, sum(rows) AS rows,
               sum(rows) FILTER (WHERE reorg_guard.is_stranger(s)) AS strange
        FROM reorg_guard.survey_heights(g.id, heights * multirange(reorg_guard.span(
                 coalesce(g.overruled_to + 1, 0), reorg_guard.tip_height(g.chain_id)))) s
        WHERE key IS NOT NULL AND (proven OR disproved) GROUP BY height),
    stretches AS (
        SELECT min(height) FILTER (WHERE strange > 0) OVER latest AS low, height,
               strange > 0 AND 2 * sum(strange) OVER latest > sum(rows) OVER latest
                   AND count(strange) OVER latest > reorg_guard.longest_unseen_fork()
               OR sum(strange) OVER everywhere = sum(rows) OVER everywhere
                   AND count(*) OVER everywhere >= reorg_guard.fewest_telling_heights()
                   AND max(height) OVER everywhere - min(height) OVER everywhere
                       >= reorg_guard.longest_unseen_fork() AS is_strange
        FROM judged
        WINDOW latest AS (ORDER BY height ROWS 2 * reorg_guard.longest_unseen_fork() PRECEDING),
               everywhere AS ())
    SELECT reorg_guard.span(min(low), max(height)) FROM stretches WHERE is_strange
    HAVING count(*) > 0
$$;

-- The table's newest height that lineage can judge, if any of its rows there match no header.
CREATE OR REPLACE FUNCTION reorg_guard.strange_top(g reorg_guard.guard) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(g.chain_id);
    last_seen bigint := least(max(high), tip - reorg_guard.sweep_depth())
                        FROM reorg_guard.sighting WHERE guard_id = g.id;

    -- Looking from there first leaves out the older partitions.
    top bigint := coalesce(
        (reorg_guard.height_bounds(g.id, NULL, greatest(last_seen, 0), tip)).high,
        (reorg_guard.height_bounds(g.id, NULL, 0, tip)).high);
BEGIN
    RETURN array_agg(s.height) FROM reorg_guard.survey(g.id, ARRAY[top]) s
           WHERE reorg_guard.is_stranger(s);
END $$;

-- Judge a table around these heights, or with none, at its top. The caller holds the chain's lock.
CREATE OR REPLACE FUNCTION reorg_guard.weigh_doubt(guard_id bigint, heights bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.root_of(o) FROM reorg_guard.guard o WHERE o.id = guard_id;
    reach constant int := reorg_guard.sweep_depth();
    strange int8range;
BEGIN
    IF g.doubted IS NOT NULL THEN
        heights := ARRAY[lower(g.doubted), upper(g.doubted) - 1];
    ELSIF heights = '{}' AND reorg_guard.cheap_to_probe(g.id) THEN
        heights := reorg_guard.strange_top(g);
    END IF;
    IF cardinality(heights) > 0 THEN
        strange := reorg_guard.strange_stretch(g, range_agg(reorg_guard.span(
                       greatest(height - reach, 0), height + reach))) FROM unnest(heights) height;
    END IF;

    -- A doubt that still holds keeps the heights that raised it.
    IF (strange IS NULL) <> (g.doubted IS NULL) THEN
        UPDATE reorg_guard.guard SET doubted = strange
        WHERE id IN (SELECT reorg_guard.with_descendants(g.id));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.reversed_key(key bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE AS $$
    SELECT '\x00'::bytea || ltrim(string_agg(substr(padded, place, 1), '' ORDER BY place DESC),
                                  '\x00')
    FROM decode(lpad(encode(substr(key, 2), 'hex'), 64, '0'), 'hex') padded,
         generate_series(1, 32) place
$$;

-- Why rows at these heights may have these hashes, which are not those of the headers there.
CREATE OR REPLACE FUNCTION reorg_guard.likely_mistake(chain_id bigint, heights bigint[],
    keys bytea[])
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT format('The hash at its height %s is that of block %s, so its height column is '
                       'off, or counts something else.', s.height, h.height)
         FROM unnest(heights, keys) s (height, key)
         JOIN reorg_guard.header h ON (h.chain_id, h.key) = ($1, s.key) LIMIT 1),
        (SELECT 'Its hashes are in the opposite byte order to the headers''.'
         FROM unnest(keys) s (key) JOIN reorg_guard.header h
           ON (h.chain_id, h.key) = ($1, reorg_guard.reversed_key(s.key)) LIMIT 1),
        'Its hash column may hold another kind of hash than the headers do, or its rows may be of '
        'another network.')
$$;

CREATE OR REPLACE FUNCTION reorg_guard.doubt_damage(g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
DECLARE
    root reorg_guard.guard := reorg_guard.root_of(g);
    cause text;
BEGIN
    BEGIN
        cause := reorg_guard.likely_mistake(g.chain_id, array_agg(s.height), array_agg(s.key))
                 FROM reorg_guard.survey(root.id, ARRAY[lower(g.doubted), upper(g.doubted) - 1]) s
                 WHERE reorg_guard.is_stranger(s);
    EXCEPTION WHEN OTHERS THEN
        NULL; -- The sweep reports a table that cannot be read.
    END;
    RETURN QUERY VALUES (g.tbl::text, 'hashes_unknown', NULL::timestamptz,
        format('Most rows of %s from height %s to %s match no header, so the sweep has stopped '
               'there, and the views hide them. %s Correct the rows, or unguard the table and '
               'guard it with the right columns.', root.tbl, lower(g.doubted), upper(g.doubted) - 1,
               cause),
        format(E'-- Only if those rows are really of blocks that lost. They will be retracted:\n'
                'SELECT reorg_overrule(%L, %L);', root.tbl, reorg_guard.chain_name(g.chain_id)));
END $$;

-- For whatever would delete a table's rows because they look wrong.
CREATE OR REPLACE FUNCTION reorg_guard.require_no_doubt(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.weigh_doubt(g.id, '{}') WHERE g.hash_column IS NOT NULL;
    PERFORM reorg_guard.fail('55000', format('the hashes of %s match no header', g.tbl), t.detail)
    FROM (SELECT o FROM reorg_guard.guard o WHERE o.id = g.id AND o.doubted IS NOT NULL OFFSET 0) d,
         reorg_guard.doubt_damage(d.o) t;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_overrule(tbl regclass, chain text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.root_of(reorg_guard.lock_guard(tbl, chain));
    highest bigint := (reorg_guard.height_bounds(g.id, NULL)).high;
BEGIN
    UPDATE reorg_guard.guard SET doubted = NULL, overruled_to = greatest(overruled_to, highest)
    WHERE id IN (SELECT reorg_guard.with_descendants(g.id));
    PERFORM reorg_guard.wake_worker();
END $$;
COMMENT ON FUNCTION @extschema@.reorg_overrule IS
    'say that a table''s present rows which match no header are wrong, and may be swept';

-- The ways in which DDL can keep a guard from doing its job.

-- The statement that guards a table as this guard did.
CREATE OR REPLACE FUNCTION reorg_guard.guarding_sql(g reorg_guard.guard, tbl regclass)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT %s(%L, %L%s);',
                  CASE g.kind WHEN 'r' THEN 'reorg_guard_table' WHEN 'h' THEN 'reorg_track_headers'
                              ELSE 'reorg_guard_state_table' END,
                  tbl, reorg_guard.chain_name(g.chain_id),
                  string_agg(format(', %s => %L', key, value), ''))
    FROM json_each_text(json_build_object(
        'loader', (SELECT name FROM reorg_guard.loader WHERE id = g.loader_id),
        'height_column', (reorg_guard.named_columns(g))[1],
        'hash_column', (reorg_guard.named_columns(g))[2], 'canonical_column', g.canonical_column,
        'via', (SELECT p.tbl FROM reorg_guard.guard p WHERE p.id = g.via_id),
        'via_column', g.via_column,
        'parent_column', g.parent_column, 'work_column', g.work_column,
        'time_column', g.time_column, 'chain_column', g.chain_column, 'chain_value', g.chain_value,
        'restore', nullif(g.restore, false), 'undo_blocks', g.undo_blocks,
        'view_name', nullif(g.view_name,
                            (SELECT relname || '_final' FROM pg_class WHERE oid = tbl))))
    WHERE value IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION reorg_guard.name_damage(g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble LANGUAGE sql STABLE AS $$
    SELECT bearer::text, 'name_taken', NULL::timestamptz,
           format('%s has the name of a guarded table that %s, and is not guarded. Run %s If it '
                  'is another table altogether, call reorg_unguard_table(%1$L).', bearer,
                  CASE WHEN g.active THEN format('is now %s', g.tbl) ELSE 'was dropped' END, fix),
           fix
    FROM reorg_guard.taken_name, LATERAL (SELECT CASE
        WHEN g.active THEN format('SELECT reorg_move_guard(%L, %L);', g.tbl, bearer)
        ELSE reorg_guard.guarding_sql(g, bearer) END) mending (fix)
    WHERE guard_id = g.id
$$;

-- Reads only the catalogs. A guard whose table was dropped can have only its name taken.
CREATE OR REPLACE FUNCTION reorg_guard.damage_to(g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble
LANGUAGE plpgsql STABLE AS $$
DECLARE
    refresh text := format('SELECT reorg_refresh_view(%L);', g.tbl);
BEGIN
    RETURN QUERY SELECT * FROM reorg_guard.name_damage(g);
    IF NOT g.active THEN
        RETURN;
    END IF;

    IF g.doubted IS NOT NULL THEN
        RETURN QUERY SELECT * FROM reorg_guard.doubt_damage(g);
    END IF;
    IF g.via_id IS NOT NULL AND (reorg_guard.find_via_key(g)).oid IS NULL THEN
        RETURN QUERY
            SELECT g.tbl::text, 'foreign_key_gone', NULL::timestamptz,
                   format('The foreign key on %I by which %s reaches its block is gone, so its '
                          'rows cannot be retracted. Add it again.', g.via_column, g.tbl),
                   format(E'-- Only if the key is not coming back:\n'
                           'SELECT reorg_unguard_table(%L);', g.tbl);
    END IF;
    RETURN QUERY
        SELECT g.tbl::text, CASE WHEN view IS NULL THEN 'view_dropped' ELSE 'view_replaced' END,
               NULL::timestamptz,
               format('The view %I of %s %s. Run %s', view_name, g.tbl,
                      CASE WHEN view IS NULL THEN 'was dropped' ELSE 'has another query' END, fix),
               fix
        FROM reorg_guard.generated_view, LATERAL (
            SELECT concat((SELECT format('DROP VIEW %s; ', v.oid::regclass)
                           FROM pg_class t JOIN pg_class v USING (relnamespace)
                           WHERE t.oid = g.tbl AND v.relkind = 'v' AND CASE
                               WHEN view IS NULL
                               THEN v.relname = view_name::name
                                    AND NOT reorg_guard.view_reads(v.oid, g.tbl)
                               ELSE v.oid = view AND reorg_guard.column_types(view, v.relnatts)
                                    IS DISTINCT FROM reorg_guard.column_types(g.tbl, v.relnatts)
                               END), refresh)) mending (fix)
        WHERE guard_id = g.id AND (view IS NULL OR NOT reorg_guard.view_reads(view, g.tbl));
    IF g.kind <> 'r' THEN
        RETURN QUERY
            SELECT g.tbl::text, 'trigger_off', NULL::timestamptz,
                   format('Trigger %I on %s is %s, so %s. Run %s', t.name, t.member,
                          CASE WHEN t.disabled THEN 'disabled' ELSE 'gone' END,
                          CASE g.kind WHEN 'h' THEN 'its headers are not recorded'
                                      ELSE 'its changes cannot be undone' END, refresh),
                   refresh
            FROM reorg_guard.failed_triggers(g) t LIMIT 1;
    END IF;
END $$;

-- Keep the time at which each kind of damage began. A restore makes triggers last, so one that
-- is absent counts only if we saw it dropped.
CREATE OR REPLACE FUNCTION reorg_guard.note_damage(g reorg_guard.guard,
    after_drop boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    problems text[] := ARRAY(SELECT DISTINCT problem FROM reorg_guard.damage_to(g));
    mended reorg_guard.damage;
BEGIN
    INSERT INTO reorg_guard.damage SELECT g.id, problem, now() FROM unnest(problems) problem
    WHERE problem <> 'trigger_off' OR after_drop
       OR EXISTS (SELECT FROM reorg_guard.failed_triggers(g) WHERE disabled)
    ON CONFLICT DO NOTHING;

    FOR mended IN DELETE FROM reorg_guard.damage
                  WHERE guard_id = g.id AND problem <> ALL (problems) RETURNING *
    LOOP
        -- These batches may have written what the undo log lacks, so a reorg of them must halt.
        UPDATE reorg_guard.batch SET logged = false
        WHERE mended.problem = 'trigger_off' AND g.kind = 's' AND loader_id = g.loader_id
          AND advanced_at >= mended.since AND NOT undone;
    END LOOP;
END $$;

-- Noticing rows that are gone with no retraction.
--
-- Append-only tables get no trigger, so upkeep notes the lowest and highest height in each, and
-- compares them in its next pass. Retention takes the oldest rows and leaves the newest. Any other
-- loss is a hole.

-- The members whose rows are on this server.
CREATE OR REPLACE FUNCTION reorg_guard.local_members(tbl regclass)
RETURNS SETOF pg_class LANGUAGE sql STABLE AS $$
    SELECT c.* FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
    WHERE c.relkind = 'r' AND NOT reorg_guard.is_distributed(tbl)
$$;

-- This reads no row.
CREATE OR REPLACE FUNCTION reorg_guard.start_sighting(g reorg_guard.guard)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.sighting
    SELECT g.id, oid, oid, relfilenode, NULL, NULL, NULL, 0, 0, now()
    FROM reorg_guard.local_members(g.tbl)
    ON CONFLICT DO NOTHING
$$;

-- Each member as it is now. Unless "all_members", only those that are likely to change are read.
CREATE OR REPLACE FUNCTION reorg_guard.look_at(g reorg_guard.guard, all_members boolean)
RETURNS SETOF reorg_guard.sighting
LANGUAGE plpgsql STABLE AS $$
DECLARE
    top bigint := max(high) FROM reorg_guard.sighting WHERE guard_id = g.id;
    cheap boolean := g.kind <> 's' AND g.via_id IS NULL AND reorg_guard.cheap_to_probe(g.id);
    m record;
    seen reorg_guard.sighting;

    -- A reorg explains losses for as long as its rows are still in the table.
    last_reorg bigint := least(
        (SELECT coalesce(max(id), 0) FROM reorg_guard.event WHERE chain_id = g.chain_id),
        (SELECT min(reorg_id) - 1 FROM reorg_guard.suspect WHERE guard_id = g.id));
BEGIN
    FOR m IN SELECT c.oid, c.relfilenode, c.relpersistence, pg_relation_size(c.oid) AS bytes, s
             FROM reorg_guard.local_members(g.tbl) c
             LEFT JOIN reorg_guard.sighting s ON (s.guard_id, s.member) = (g.id, c.oid)
    LOOP
        seen := m.s;
        IF (seen.filenode, seen.bytes) IS DISTINCT FROM (m.relfilenode, m.bytes)
           OR cheap AND (all_members OR m.relpersistence = 'u' OR seen.high = top
                         OR seen.high IS NULL AND m.bytes > 0) THEN
            seen := ROW(g.id, m.oid, m.oid, m.relfilenode, m.bytes, NULL, NULL,
                (SELECT coalesce(max(id), 0) FROM reorg_guard.archive WHERE guard_id = g.id),
                last_reorg, coalesce(seen.grew_at, now()));
            IF cheap THEN
                SELECT * INTO seen.low, seen.high FROM reorg_guard.height_bounds(g.id, m.oid);
            END IF;
            IF seen.high > coalesce((m.s).high, -1) THEN
                seen.grew_at := now();
            END IF;
        END IF;
        RETURN NEXT seen;
    END LOOP;
END $$;

-- TRUNCATE gives a table a new file and no row count; VACUUM FULL and CLUSTER count the rows.
CREATE OR REPLACE FUNCTION reorg_guard.was_truncated(was reorg_guard.sighting)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_class
                   WHERE oid = was.member AND oid = was.member_oid AND reltuples < 0
                     AND relfilenode NOT IN (was.filenode, oid))
$$;

-- ALTER TABLE is about to rewrite it, which would look the same.
CREATE OR REPLACE FUNCTION reorg_guard.expect_new_file(member regclass)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.sighting s SET member_oid = 0
    WHERE s.member = $1 AND NOT reorg_guard.was_truncated(s)
$$;

-- The heights that a table should cover, as far as we can tell without its rows.
CREATE OR REPLACE FUNCTION reorg_guard.expected_heights(g reorg_guard.guard)
RETURNS int8range LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT reorg_guard.span(first_height, position - 1) FROM reorg_guard.loader_position
         WHERE id = g.loader_id),
        (SELECT reorg_guard.span(coalesce(min(height), 0), coalesce(max(height), -1))
         FROM reorg_guard.header WHERE chain_id = g.chain_id AND status = 'c'))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.heights_in(s reorg_guard.sighting)
    RETURNS int8range LANGUAGE sql IMMUTABLE
    RETURN reorg_guard.span(coalesce(s.low, 0), coalesce(s.high, -1));

-- What one member has lost. "others" are the rest of them, as they are now.
CREATE OR REPLACE FUNCTION reorg_guard.member_loss(g reorg_guard.guard, was reorg_guard.sighting,
    is_top boolean, seen reorg_guard.sighting, others reorg_guard.sighting[], OUT heights int8range,
    OUT reason text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    dropped boolean := seen.member IS NULL;
    emptied boolean := reorg_guard.was_truncated(was)
        OR EXISTS (SELECT FROM pg_class WHERE oid = seen.member AND relpersistence = 'u')
           AND coalesce(seen.low > was.high, true);
    retracted bigint := least(
        (SELECT min(height) FROM reorg_guard.archive WHERE guard_id = g.id AND id > was.last_chunk),
        (SELECT min(fork_height) + 1 FROM reorg_guard.event
         WHERE chain_id = g.chain_id AND id > was.last_reorg), reorg_guard.max_height());
    top bigint := greatest(upper(reorg_guard.expected_heights(g)) - 1, was.high);
    around record;
BEGIN
    -- A default partition may keep a few old rows for ever.
    SELECT bool_or(o.low <= was.high AND p.partdefid IS NULL) AS older,
           min(o.low) FILTER (WHERE o.low > was.high) AS next,
           bool_or(o.low <= was.high AND o.high >= was.low AND p.partdefid IS NULL) AS interleaved,
           range_agg(reorg_guard.heights_in(o)) FILTER (
               WHERE NOT reorg_guard.heights_in(before) && reorg_guard.heights_in(was)) AS gained
    INTO around FROM unnest(others) o
    LEFT JOIN reorg_guard.sighting before ON (before.guard_id, before.member) = (g.id, o.member)
    LEFT JOIN pg_partitioned_table p ON p.partdefid = o.member;
    reason := CASE WHEN around.interleaved THEN 'thinned' ELSE 'lost' END;

    IF around.gained @> was.low AND around.gained @> was.high THEN
        RETURN; -- Its rows have moved to other partitions.
    ELSIF emptied AND seen.low <= was.low THEN
        heights := range_merge(multirange(reorg_guard.heights_in(was))
                   - reorg_guard.filled_heights(g, multirange(reorg_guard.heights_in(was))));
    ELSIF was.low >= retracted AND NOT emptied THEN
        RETURN;
    ELSIF coalesce(seen.low > CASE WHEN emptied THEN was.low ELSE was.high END, true) THEN
        IF emptied OR around.older OR NOT dropped AND around.next IS NULL THEN
            heights := reorg_guard.span(was.low, coalesce(seen.low - 1, around.next - 1, top));
        END IF;
    ELSIF is_top AND was.high < retracted AND (around.gained @> was.high) IS NOT TRUE THEN
        heights := reorg_guard.span(
            (reorg_guard.height_bounds(g.id, seen.member, 0, was.high)).high + 1,
            coalesce((reorg_guard.height_bounds(g.id, seen.member, was.high)).low - 1, top));
    END IF;
END $$;

-- What a table has lost between its stored sightings and these.
CREATE OR REPLACE FUNCTION reorg_guard.losses(g reorg_guard.guard, now_seen reorg_guard.sighting[])
RETURNS TABLE (heights int8range, reason text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    top bigint := max(high) FROM reorg_guard.sighting WHERE guard_id = g.id;
    limits int8range := reorg_guard.span(0, reorg_guard.max_height() - 1);
    cheap boolean := reorg_guard.cheap_to_probe(g.id);
BEGIN
    IF g.loader_id IS NOT NULL THEN
        limits := reorg_guard.span(0, coalesce(upper(reorg_guard.expected_heights(g)), 0) - 1);
    END IF;

    -- With no height ever seen, only the way in which its file changed can tell.
    IF top IS NULL THEN
        RETURN QUERY
            SELECT reorg_guard.expected_heights(g)
                   * int8range(0, (SELECT min(low) FROM unnest(now_seen))), 'lost'
            FROM reorg_guard.sighting was JOIN unnest(now_seen) seen USING (member)
            JOIN pg_class c ON c.oid = member
            WHERE was.guard_id = g.id
              AND CASE g.kind
                  WHEN 's' THEN c.relpersistence = 'u' AND was.bytes > 0 AND seen.bytes = 0
                  ELSE reorg_guard.was_truncated(was) AND cheap END
            LIMIT 1;
        RETURN;
    END IF;

    RETURN QUERY
        SELECT loss.heights * limits, loss.reason
        FROM (SELECT was, seen FROM reorg_guard.sighting was
              LEFT JOIN unnest(now_seen) seen ON seen.member = was.member
              WHERE was.guard_id = g.id AND was.low IS NOT NULL
                AND ((seen.low <= was.low AND seen.high >= was.high) IS NOT TRUE
                     OR seen.filenode <> was.filenode OR was.high = top AND seen.high > top)
                AND (seen.member IS NULL OR cheap) OFFSET 0) shrunk,
             reorg_guard.member_loss(g, was, (was).high = top, seen, ARRAY(
                 SELECT o FROM unnest(now_seen) o WHERE o.member <> (was).member)) loss
        WHERE NOT isempty(loss.heights);
END $$;

-- Losses that upkeep has yet to note. Status is polled, so this looks only if a file has changed.
CREATE OR REPLACE FUNCTION reorg_guard.fresh_losses(g reorg_guard.guard)
RETURNS TABLE (heights int8range, reason text) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.sighting s LEFT JOIN pg_class c ON c.oid = s.member
               WHERE s.guard_id = g.id AND c.relfilenode IS DISTINCT FROM s.filenode) THEN
        IF reorg_guard.try_lock(g.tbl) THEN
            RETURN QUERY SELECT * FROM reorg_guard.losses(
                g, ARRAY(SELECT s FROM reorg_guard.look_at(g, false) s)) l
            WHERE NOT isempty(l.heights);
        END IF;
    END IF;
END $$;

-- The caller holds the chain's lock. To an older snapshot, a rewritten table would look empty.
CREATE OR REPLACE FUNCTION reorg_guard.note_losses(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    now_seen reorg_guard.sighting[];
    retired boolean := false;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed'
       OR NOT reorg_guard.try_lock(g.tbl) THEN
        RETURN;
    END IF;
    now_seen := ARRAY(SELECT s FROM reorg_guard.look_at(g, false) s);
    IF EXISTS (SELECT FROM reorg_guard.losses(g, now_seen)) THEN
        now_seen := ARRAY(SELECT s FROM reorg_guard.look_at(g, true) s);
        PERFORM reorg_guard.add_holes(g, range_agg(heights), reason)
        FROM reorg_guard.losses(g, now_seen) GROUP BY reason;
    ELSE
        retired := EXISTS (SELECT member FROM reorg_guard.sighting WHERE guard_id = g.id
                           EXCEPT SELECT member FROM unnest(now_seen));
    END IF;

    -- Retention has caught up with a loss, as when old partitions are dropped out of order.
    PERFORM reorg_guard.remove_holes(g.id, multirange(passed), false)
    FROM reorg_guard.span((SELECT min(low) FROM reorg_guard.sighting WHERE guard_id = g.id),
                          (SELECT coalesce(min(low), 0) - 1 FROM unnest(now_seen))) passed
    WHERE retired AND NOT lower_inf(passed);

    DELETE FROM reorg_guard.sighting WHERE (guard_id, member) IN (
        SELECT guard_id, member FROM (SELECT * FROM reorg_guard.sighting WHERE guard_id = g.id
                                      EXCEPT SELECT * FROM unnest(now_seen)) changed);
    INSERT INTO reorg_guard.sighting
    SELECT * FROM unnest(now_seen) EXCEPT SELECT * FROM reorg_guard.sighting WHERE guard_id = g.id;
EXCEPTION WHEN datatype_mismatch OR undefined_column OR lock_not_available THEN
    NULL; -- The sweep reports a table that cannot be read.
END $$;

-- A loader is going back to this height, and so will load again what was lost from there up.
CREATE OR REPLACE FUNCTION reorg_guard.forgive_losses(loader_id bigint, from_height bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.note_losses(g) FROM reorg_guard.guard g WHERE g.loader_id = $1 AND g.active;
    SELECT reorg_guard.remove_holes(id, multirange(int8range($2, NULL)), true)
    FROM reorg_guard.guard WHERE loader_id = $1 AND active;
$$;

-- A table that takes the place of a guarded one.

-- A table has taken over from one that had rows at these heights. Note the ends that it lacks.
CREATE OR REPLACE FUNCTION reorg_guard.note_shortfall(g reorg_guard.guard, had int8range)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    has record := reorg_guard.height_bounds(g.id, NULL);
BEGIN
    PERFORM reorg_guard.add_holes(g, multirange(had) - multirange(
        reorg_guard.span(coalesce(has.low, 0), coalesce(has.high, -1))), 'lost');
END $$;

-- A table that is guarded under the name of an earlier one should have what that one had.
CREATE OR REPLACE FUNCTION reorg_guard.succeed_namesake(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    earlier bigint := max(o.id)
        FROM reorg_guard.named_table n JOIN reorg_guard.guard o ON o.id = n.guard_id
        WHERE n.bearer = g.tbl AND o.chain_id = g.chain_id AND NOT o.active
          AND o.tbl IS DISTINCT FROM g.tbl;
    expected int8range;
    had int8range;
BEGIN
    IF earlier IS NULL THEN
        RETURN;
    END IF;
    expected := reorg_guard.expected_heights(g);
    had := reorg_guard.span(min(low), max(high)) FROM reorg_guard.sighting
           WHERE guard_id = earlier AND low IS NOT NULL HAVING count(*) > 0;
    DELETE FROM reorg_guard.sighting WHERE guard_id = earlier;
    UPDATE reorg_guard.cut_table SET guard_id = g.id WHERE guard_id = earlier;
    UPDATE reorg_guard.mirror SET guard_id = g.id WHERE guard_id = earlier;
    UPDATE reorg_guard.cut SET pace_id = g.id WHERE pace_id = earlier;

    -- Their heights say nothing of the new table.
    PERFORM reorg_guard.lower_cuts(g.chain_id, ARRAY[g.id], '{-1}', format('the new %s', g.tbl));

    IF g.loader_id IS NOT NULL AND reorg_guard.run_as_owner(g.tbl, format(
           'SELECT %s LIMIT 1', reorg_guard.rows_sql(g))) = 0 THEN
        PERFORM reorg_guard.add_holes(
            g, multirange(expected * int8range(lower(had), NULL)), 'lost');

        -- An empty state table is as it was at the start, so its loader can be rewound.
        UPDATE reorg_guard.guard SET undo_height = lower(expected)
        WHERE id = g.id AND kind = 's' AND NOT isempty(expected);
    ELSIF had IS NOT NULL AND g.kind <> 's' THEN
        PERFORM reorg_guard.note_shortfall(
            g, CASE WHEN g.loader_id IS NULL THEN had ELSE had * expected END);
    END IF;
END $$;

-- What it takes for chains to share a state table: no row may ever be two chains' to undo.

CREATE OR REPLACE FUNCTION reorg_guard.check_state_sharing(g reorg_guard.guard,
    other reorg_guard.guard)
RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    chain text := reorg_guard.chain_name(other.chain_id);
    hint text := CASE
        WHEN other.kind <> g.kind THEN
            format('A table is a state table on all its chains or on none. Guard it as that chain '
                   'does, or call reorg_unguard_table(%L) first.', g.tbl)
        WHEN other.chain_column IS NULL THEN
            format('Call reorg_unguard_table(%L), and guard it on each chain with chain_column. '
                   'That makes its rows final, so stop its loader and let the lag pass.', g.tbl)
        WHEN other.chain_column IS DISTINCT FROM g.chain_column THEN
            format('Pass chain_column => %L, as that chain does.', other.chain_column)
        WHEN other.chain_value = g.chain_value THEN
            format('Pass what column "%s" holds for this chain as chain_value.', g.chain_column)
        END;
BEGIN
    IF hint IS NOT NULL THEN
        RAISE duplicate_object USING HINT = hint,
            MESSAGE = format('chain "%s" already guards these rows of %s', chain, g.tbl);
    END IF;
END $$;

-- The statements that drop these constraints, and those that add them again.
CREATE OR REPLACE FUNCTION reorg_guard.constraints_sql(constraints oid[], OUT dropping text,
    OUT adding text)
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I; ', conrelid::regclass, conname),
                      '' ORDER BY contype, oid),
           string_agg(format(' ALTER TABLE %s ADD CONSTRAINT %I %s;', conrelid::regclass, conname,
                             pg_get_constraintdef(oid)), '' ORDER BY contype DESC, oid)
    FROM pg_constraint WHERE oid = ANY (constraints) AND conparentid = 0
$$;

-- The hint keeps the old key as a unique one, for the upserts and foreign keys that name it.
CREATE OR REPLACE FUNCTION reorg_guard.check_chain_in_key(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    k pg_constraint := c FROM pg_constraint c WHERE c.conrelid = g.tbl AND c.contype = 'p';
    names name[] := ARRAY(SELECT c.name FROM unnest(k.conkey) WITH ORDINALITY key (number, place)
                          JOIN reorg_guard.columns(g.tbl) c USING (number) ORDER BY place);
    foreign_keys record;
BEGIN
    IF g.chain_column IS NULL OR g.chain_column = ANY (names) THEN
        RETURN;
    END IF;
    foreign_keys := reorg_guard.constraints_sql(ARRAY(
        SELECT oid FROM pg_constraint WHERE contype = 'f' AND conindid = k.conindid));
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('the primary key of state table %s lacks column "%s"', g.tbl,
                         g.chain_column),
        DETAIL = 'A reorg of one chain could overwrite another''s row. If two chains may have '
                 'the same value of the present key, leave UNIQUE out of the statement below.',
        HINT = format('%sALTER TABLE %s DROP CONSTRAINT %I, ADD PRIMARY KEY (%I, %5$s), '
                      'ADD UNIQUE (%5$s);%6$s', foreign_keys.dropping, g.tbl, k.conname,
                      g.chain_column,
                      (SELECT string_agg(quote_ident(n), ', ') FROM unnest(names) n),
                      foreign_keys.adding);
END $$;

-- Can this foreign key, between two tables of a loader, join its rows with another chain's?
CREATE OR REPLACE FUNCTION reorg_guard.may_cross_chains(k pg_constraint, loader_id bigint)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM reorg_guard.guard child, reorg_guard.guard parent
        WHERE (child.tbl, parent.tbl) = (k.conrelid, k.confrelid) AND child.active AND parent.active
          AND (child.loader_id, parent.loader_id) = ($2, $2)
          AND coalesce(child.chain_column, parent.chain_column) IS NOT NULL
          AND NOT EXISTS (
              SELECT FROM unnest(k.conkey, k.confkey) pair (below, above)
              JOIN reorg_guard.columns(k.conrelid) c ON c.number = pair.below
              JOIN reorg_guard.columns(k.confrelid) p ON p.number = pair.above
              WHERE (c.name, p.name, child.chain_value)
                  = (child.chain_column, parent.chain_column, parent.chain_value)))
$$;

-- From the shape of a table to the statement that guards it.

-- A foreign key that makes this column the id of another table's row, and not its height.
CREATE OR REPLACE FUNCTION reorg_guard.id_reference(tbl regclass, column_name text)
RETURNS pg_constraint LANGUAGE sql STABLE AS $$
    SELECT k.* FROM pg_constraint k, reorg_guard.key_pairs(k) pair
    JOIN pg_attribute a ON a.attname = pair.parent
    WHERE k.conrelid = tbl AND k.contype = 'f' AND k.confrelid <> tbl AND pair.child = column_name
      AND a.attrelid = k.confrelid AND coalesce(
          (SELECT bool_and(g.height_column <> a.attname) FROM reorg_guard.guard g
           WHERE g.tbl = k.confrelid AND g.active AND g.kind <> 's'),
          lower(a.attname) <> ALL (reorg_guard.height_names())
          AND pg_get_serial_sequence(k.confrelid::regclass::text, a.attname) IS NOT NULL)
    LIMIT 1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.usual_height_column(tbl regclass) RETURNS name
LANGUAGE sql STABLE AS $$
    SELECT name FROM reorg_guard.columns(tbl)
    WHERE lower(name) = ANY (reorg_guard.height_names())
      AND type::text = ANY (reorg_guard.number_types())
      AND (reorg_guard.id_reference(tbl, name)).oid IS NULL
    ORDER BY array_position(reorg_guard.height_names(), lower(name)) LIMIT 1
$$;

-- The foreign keys that are likeliest to lead to a table's block: they start a path to a guard.
CREATE OR REPLACE FUNCTION reorg_guard.likely_via_keys(tbl regclass) RETURNS SETOF pg_constraint
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE paths (first_key, reached) AS (
        SELECT oid, confrelid FROM pg_constraint
        WHERE conrelid = tbl AND contype = 'f' AND confrelid <> tbl AND conparentid = 0
        UNION
        SELECT p.first_key, k.confrelid FROM paths p
        JOIN pg_constraint k ON k.conrelid = p.reached AND k.contype = 'f' AND k.confrelid <> tbl),
    best AS (
        SELECT k.oid, p.reached <> k.confrelid AS indirect
        FROM paths p JOIN pg_constraint k ON k.oid = p.first_key
        JOIN reorg_guard.guard g ON g.tbl = p.reached AND g.active
        ORDER BY g.kind = 's',
                 (SELECT bool_and(attnotnull) FROM pg_attribute
                  WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)) DESC
        FETCH FIRST ROW WITH TIES)
    SELECT k.* FROM (SELECT oid, bool_and(indirect) AS indirect FROM best GROUP BY oid) b
    JOIN pg_constraint k USING (oid) ORDER BY b.indirect, k.conkey
$$;

CREATE OR REPLACE FUNCTION reorg_guard.likely_via_key(tbl regclass) RETURNS pg_constraint
LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.likely_via_keys(tbl) LIMIT 1
$$;

-- A bare "number", "slot" or "height" may be that of an output, a storage cell or an image.
CREATE OR REPLACE FUNCTION reorg_guard.may_be_no_height(tbl regclass, column_name text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT lower(column_name) = ANY (reorg_guard.height_names()) AND column_name !~* '^block'
       AND NOT reorg_guard.looks_like_headers(tbl)
       AND NOT EXISTS (SELECT FROM reorg_guard.columns(tbl) WHERE name ~* '^block_?hash$')
       AND NOT EXISTS (SELECT FROM pg_constraint k, reorg_guard.key_pairs(k) pair
                       WHERE k.conrelid = tbl AND k.contype = 'f' AND pair.child = column_name)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.prefers_via(tbl regclass, height_column text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.may_be_no_height(tbl, height_column) AND EXISTS (
        SELECT FROM reorg_guard.likely_via_keys(tbl) k
        WHERE NOT EXISTS (SELECT FROM reorg_guard.guard g
                          WHERE g.tbl = k.confrelid AND g.active AND g.kind = 's'))
$$;

-- With the statements for any tables on the way to its block.
CREATE OR REPLACE FUNCTION reorg_guard.guarding_advice(tbl regclass, chain text,
    seen regclass[] DEFAULT '{}')
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    k pg_constraint := reorg_guard.likely_via_key(tbl);
    height name := reorg_guard.usual_height_column(tbl);
    parent reorg_guard.guard := g FROM reorg_guard.guard g
                                WHERE g.tbl = k.confrelid AND g.active
                                ORDER BY reorg_guard.chain_name(g.chain_id) = chain DESC, g.id
                                LIMIT 1;

    -- Chains that share the parent share this table too, if its key carries their column.
    sharing text := (SELECT format(', chain_column => %L, chain_value => %L', pair.child,
                                   parent.chain_value)
                     FROM reorg_guard.key_pairs(k) pair WHERE pair.parent = parent.chain_column);
    ways text[];
BEGIN
    chain := coalesce(chain, reorg_guard.chain_name(parent.chain_id), 'your chain');

    -- Only the parent's guard on this chain can say which rows are the chain's.
    IF sharing IS NOT NULL AND reorg_guard.chain_name(parent.chain_id) <> chain THEN
        RETURN translate(format('-- Guard %s on chain %L first, and then check it again.',
                                parent.tbl, chain), E'\n\r', '  ');
    ELSIF height IS NOT NULL AND NOT reorg_guard.prefers_via(tbl, height)
       OR k.oid IS NULL OR k.confrelid = ANY (seen) THEN
        RETURN format('SELECT %s(%L, %L, height_column => %L%s);',
                      CASE WHEN reorg_guard.looks_like_headers(tbl) THEN 'reorg_track_headers'
                           ELSE 'reorg_guard_table' END, tbl, chain, coalesce(height, '...'),
                      sharing);
    ELSIF parent.kind = 's' THEN
        RETURN format('SELECT reorg_guard_state_table(%L, %L, %L%s);', tbl, chain,
                      (SELECT name FROM reorg_guard.loader WHERE id = parent.loader_id), sharing);
    END IF;

    ways := ARRAY(
        SELECT format('%sSELECT reorg_guard_table(%L, %L, via => %L%s);',
            CASE WHEN NOT EXISTS (SELECT FROM reorg_guard.guard g
                                  WHERE g.tbl = way.confrelid AND g.active)
                 THEN reorg_guard.guarding_advice(way.confrelid, chain, seen || tbl) || E'\n' END,
            tbl, chain, way.confrelid::regclass,
            (SELECT format(', via_column => %L', reorg_guard.key_column(way))
             FROM reorg_guard.keys_between(tbl, way.confrelid, NULL) HAVING count(*) > 1))
        FROM reorg_guard.likely_via_keys(tbl) way WHERE way.confrelid <> ALL (seen));
    IF cardinality(ways) = 1 THEN
        RETURN ways[1];
    END IF;

    -- The catalogs cannot tell an input's transaction from the older one that it spends.
    RETURN regexp_replace(
        format(E'Choose the parent that a row of %s is written with, and not an older one:\n%s',
               tbl, array_to_string(ways, E'\nor:\n')), '(^|[\n\r])', '\1-- ', 'g');
END $$;

-- Whether the table has no height of its own, and a way to one.
CREATE OR REPLACE FUNCTION reorg_guard.needs_via(tbl regclass) RETURNS boolean LANGUAGE sql STABLE
    RETURN reorg_guard.usual_height_column(tbl) IS NULL
       AND (reorg_guard.likely_via_key(tbl)).oid IS NOT NULL;

CREATE OR REPLACE FUNCTION reorg_guard.checked_height_column(tbl regclass, given name, chain text)
RETURNS name LANGUAGE plpgsql STABLE AS $$
DECLARE
    k pg_constraint;
BEGIN
    IF given IS NULL AND reorg_guard.needs_via(tbl) THEN
        RAISE undefined_column USING
            MESSAGE = format('could not find height_column in %s', tbl),
            DETAIL = 'Its rows can go with those that its foreign key refers to.',
            HINT = reorg_guard.guarding_advice(tbl, chain);
    END IF;
    given := reorg_guard.height_column(tbl, given);
    k := reorg_guard.id_reference(tbl, given);
    IF k.oid IS NOT NULL THEN
        RAISE invalid_column_reference USING
            MESSAGE = format('column "%s" of %s is not a height: it refers to a row of %s', given,
                             tbl, k.confrelid::regclass),
            DETAIL = 'Taken for a height, it would have right rows retracted.',
            HINT = CASE WHEN reorg_guard.needs_via(tbl) THEN reorg_guard.guarding_advice(tbl, chain)
                        ELSE format('Guard %s first. Then: SELECT reorg_guard_table(%L, %L, '
                                    'via => %1$L);', k.confrelid::regclass, tbl, chain) END;
    END IF;
    RETURN given;
END $$;

-- Signs that a table is not what it is taken for.

CREATE OR REPLACE FUNCTION reorg_guard.shape_findings(g reorg_guard.guard, chain text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    WITH unguard (first) AS (
        SELECT CASE WHEN g.id IS NOT NULL
                    THEN format('SELECT reorg_unguard_table(%L); ', g.tbl) ELSE '' END)
    (SELECT 'error',
            format('%s is unique by height only where %I, so its other rows may be no headers',
                   g.tbl, c.name),
            first || format('SELECT reorg_track_headers(%L, %L, height_column => %L, '
                            'hash_column => %L, canonical_column => %L);', g.tbl,
                            coalesce(chain, 'your chain'), g.height_column, g.hash_column, c.name)
     FROM unguard, pg_index i, reorg_guard.columns(g.tbl) c
     WHERE (g.kind = 'h' OR reorg_guard.looks_like_headers(g.tbl)) AND g.canonical_column IS NULL
       AND i.indrelid = g.tbl AND i.indisunique AND c.type = 'boolean'::regtype
       AND quote_ident(g.height_column) IN (SELECT pg_get_indexdef(i.indexrelid, place, true)
                                            FROM generate_series(1, i.indnkeyatts) place)
       AND pg_get_expr(i.indpred, i.indrelid, true) IN (
           quote_ident(c.name), quote_ident(c.name) || ' = true', quote_ident(c.name) || ' IS TRUE')
     LIMIT 1)
    UNION ALL
    -- A transaction's key is its hash. Any other that lacks the height, or the way to it, names a
    -- thing that lasts.
    (SELECT 'warning',
            format('%s has one row for each (%s). If that row is updated in place, a reorg '
                   'deletes it, and this should be a state table', g.tbl, k.columns),
            format(E'-- If so, have its loader call reorg_advance(), and:\n%s'
                    'SELECT reorg_add_loader(%L, %L, %s, if_not_exists => true), '
                    'reorg_guard_state_table(%L, %2$L, %3$L);', first,
                   coalesce(chain, 'your chain'), coalesce(l.name, c.relname),
                   coalesce(l.start_height, (SELECT reorg_guard.tip_height(o.id) + 1
                                             FROM reorg_guard.chain o WHERE o.name = $2), 0), g.tbl)
     FROM unguard,
          reorg_guard.risky_keys(g.tbl, coalesce(g.via_column, g.height_column), g.hash_column) k
     JOIN pg_index i ON i.indexrelid = k.index AND i.indisprimary
     JOIN pg_class c ON c.oid = g.tbl LEFT JOIN reorg_guard.loader l ON l.id = g.loader_id
     WHERE g.kind = 'r' AND NOT k.within_height
       AND (pg_stat_get_tuples_updated(g.tbl) > 0
            OR k.columns ~* 'account|address|pubkey|owner|holder|wallet'
               AND k.columns !~* 'hash|signature|tx')
     LIMIT 1)
    UNION ALL
    SELECT 'warning',
           format('if column %I of %s is not the height of a block, a reorg deletes right rows',
                  g.height_column, g.tbl),
           E'-- If it is not, guard the table through its foreign key:\n' || first
               || reorg_guard.guarding_advice(g.tbl, chain)
    FROM unguard
    WHERE g.kind = 'r' AND g.hash_column IS NULL AND reorg_guard.prefers_via(g.tbl, g.height_column)
$$;

-- Compare the hashes at the table's newest heights with lineage.
CREATE OR REPLACE FUNCTION reorg_guard.hash_findings(g reorg_guard.guard, chain text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE plpgsql STABLE AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(reorg_guard.chain_id(chain));
    sample jsonb := reorg_guard.read_as_owner(g.tbl, format(
        'SELECT pg_catalog.jsonb_agg(s)::pg_catalog.text FROM (SELECT DISTINCT ON (%1$I) '
        '%1$I::pg_catalog.int8 AS height, reorg_guard.hash_key(%2$I) AS key FROM %3$s '
        'WHERE %4$s AND %1$I OPERATOR(pg_catalog.<=) %5$s AND %2$I IS NOT NULL '
        'ORDER BY %1$I DESC LIMIT %6$s) s', g.height_column, g.hash_column, g.tbl,
        CASE WHEN g.id IS NULL THEN 'true' ELSE reorg_guard.chain_filter(g.id) END,
        tip, 2 * reorg_guard.longest_unseen_fork()));
BEGIN
    RETURN QUERY
        WITH judged AS (
            SELECT s.*, NOT EXISTS (SELECT FROM reorg_guard.header h WHERE h.height = s.height
                                    AND (h.chain_id, h.key) = (c.chain_id, s.key)) AS is_strange
            FROM jsonb_to_recordset(sample) s (height bigint, key bytea)
            JOIN reorg_guard.header c ON c.status = 'c' AND c.height = s.height
            WHERE c.chain_id = reorg_guard.chain_id(chain))
        SELECT CASE WHEN count(*) FILTER (WHERE is_strange) > reorg_guard.longest_unseen_fork()
                    THEN 'error' ELSE 'warning' END,
               format('at %s of its newest %s heights, column %I of %s matches no header. %s',
                      count(*) FILTER (WHERE is_strange), count(*), g.hash_column, g.tbl,
                      (SELECT reorg_guard.likely_mistake(reorg_guard.chain_id(chain),
                                                         array_agg(height), array_agg(key))
                       FROM judged WHERE is_strange)),
               '-- Name the height_column and hash_column that hold what reorg_blocks does.'
        FROM judged HAVING count(*) >= reorg_guard.fewest_telling_heights()
                       AND 2 * count(*) FILTER (WHERE is_strange) > count(*);
END $$;

-- Tables on other servers.

-- 0 for a local table.
CREATE OR REPLACE FUNCTION reorg_guard.server_of(tbl regclass) RETURNS oid LANGUAGE sql STABLE
    RETURN (SELECT coalesce(min(f.ftserver), 0) FROM reorg_guard.members(tbl) m
            JOIN pg_foreign_table f ON f.ftrelid = m);

CREATE OR REPLACE FUNCTION reorg_guard.remote_findings(tbl regclass)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT DISTINCT 'warning', format('server %I has no %s, so %s', s.srvname, name, harm),
           format('ALTER SERVER %I OPTIONS (ADD %s %L);', s.srvname, name, advised)
    FROM reorg_guard.members(tbl) m
    JOIN pg_foreign_table f ON f.ftrelid = m JOIN pg_foreign_server s ON s.oid = f.ftserver
    JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw JOIN pg_proc p ON p.oid = w.fdwhandler,
    (VALUES ('batch_size', '1000', 'postgres_fdw sends it one row at a time'),
            ('connect_timeout', '10', 'connecting can wait for ever')) wanted (name, advised, harm)
    WHERE p.proname = 'postgres_fdw_handler'
      AND name NOT IN (SELECT option_name FROM pg_options_to_table(f.ftoptions || s.srvoptions))
$$;

-- What would make a table's retraction slow, fail or lose rows.

CREATE OR REPLACE FUNCTION reorg_guard.height_index_findings(tbl regclass, chain_column text,
    height_column text, scanner text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'warning',
           format('%s has no index on %I, so every %s scans it', tbl, height_column, scanner),
           format('CREATE INDEX ON %s (%s);', tbl,
                  concat_ws(', ', quote_ident(chain_column), quote_ident(height_column)))
    WHERE EXISTS (
        SELECT FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
        WHERE (c.relkind = 'r' OR c.relkind = 'p' AND NOT c.relhassubclass) AND NOT EXISTS (
            SELECT FROM pg_index i
            WHERE i.indrelid = m AND i.indisvalid AND i.indpred IS NULL
              AND (SELECT amname <> 'hash' FROM pg_class x JOIN pg_am ON pg_am.oid = x.relam
                   WHERE x.oid = i.indexrelid)
              AND (pg_get_indexdef(i.indexrelid, 1, true) = quote_ident(height_column)
                   OR pg_get_indexdef(i.indexrelid, 1, true) = quote_ident(chain_column)
                  AND pg_get_indexdef(i.indexrelid, 2, true) = quote_ident(height_column))))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.publication_findings(tbl regclass)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%s is published without a replica identity, so DELETE fails', m),
           format('ALTER TABLE %s REPLICA IDENTITY FULL;', m)
    FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
    WHERE c.relkind = 'r' AND c.relreplident <> 'f' AND pg_get_replica_identity_index(m) IS NULL
      AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
                  WHERE p.pubdelete AND t.relid IN (m, tbl))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.index_findings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.height_index_findings(g.tbl, g.chain_column, g.height_column, 'reorg')
    WHERE g.height_column IS NOT NULL AND g.via_id IS NULL
    UNION ALL
    SELECT 'warning',
           format('unique key %s (%s) lacks %s, so an orphan can swallow its replacement',
                  k.index, k.columns, coalesce(quote_ident(g.via_column), 'the block hash')),
           format(E'CREATE UNIQUE INDEX ON %s (%s, %I); %s;\n'
                  '-- A loader that names the old key, as in ON CONFLICT (%5$s), then fails. If it '
                  'cannot be changed, keep the key %6$s.',
                  i.indrelid::regclass, k.columns, block_column,
                  CASE WHEN c.oid IS NULL THEN format('DROP INDEX %s', k.index)
                       ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', i.indrelid::regclass,
                                   c.conname) END,
                  translate(k.columns, E'\n\r', '  '),
                  CASE WHEN g.via_id IS NULL THEN 'and run reorg_repair'
                       ELSE 'only if its upsert moves the row to the new parent' END)
    FROM coalesce(g.via_column, g.hash_column) block_column
    CROSS JOIN reorg_guard.risky_keys(g.tbl, g.height_column, block_column) k
    JOIN pg_index i ON i.indexrelid = k.index
    LEFT JOIN pg_constraint c ON (c.conindid, c.conrelid) = (k.index, i.indrelid)
                             AND c.contype <> 'f'
    -- The children of a block whose flag is cleared are never retracted.
    WHERE CASE WHEN g.via_id IS NULL THEN NOT reorg_guard.needs_retraction(g)
               ELSE (reorg_guard.root_of(g)).canonical_column IS NOT NULL END
$$;

CREATE OR REPLACE FUNCTION reorg_guard.delete_findings(g reorg_guard.guard, chain text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.publication_findings(g.tbl)
    UNION ALL
    SELECT CASE WHEN k.confdeltype IN ('a', 'r') THEN 'error' ELSE 'warning' END,
           format('%s is not guarded and has foreign key %I to %s, so %s', k.conrelid::regclass,
                  k.conname, g.tbl,
                  CASE WHEN k.confdeltype IN ('a', 'r') OR g.kind = 's' THEN 'a retraction can fail'
                       ELSE 'its rows change without being archived' END),
           CASE WHEN g.id IS NULL
                     AND (height IS NULL OR reorg_guard.may_be_no_height(k.conrelid, height))
                THEN format(E'-- Once its parent is guarded, if the two are written together:\n'
                             'SELECT reorg_guard_table(%L, %L, via => %L, via_column => %L);',
                            k.conrelid::regclass, coalesce(chain, 'your chain'), g.tbl,
                            reorg_guard.key_column(k))
                ELSE reorg_guard.guarding_advice(k.conrelid, chain) END
    FROM pg_constraint k, reorg_guard.containers(k.conrelid),
         reorg_guard.usual_height_column(k.conrelid) height
    WHERE k.confrelid = ANY (ARRAY(SELECT reorg_guard.members(g.tbl))) AND k.conparentid = 0
      AND g.tbl <> ALL (containers)

      -- If chains share both tables, each chain must guard both.
      AND NOT EXISTS (SELECT FROM reorg_guard.guard o WHERE o.active AND o.tbl = ANY (containers)
                      AND (g.id IS NULL OR o.chain_id = g.chain_id
                           OR (reorg_guard.root_of(g)).chain_column IS NULL
                           OR (reorg_guard.root_of(o)).chain_column IS NULL))
    UNION ALL
    SELECT 'error', format('rule %I rewrites DELETE on %s', rulename, g.tbl),
           format('DROP RULE %I ON %s;', rulename, g.tbl)
    FROM pg_rewrite WHERE ev_class = g.tbl AND ev_type = '4'
    UNION ALL
    SELECT 'warning', format('%s is unlogged, so a crash empties it unnoticed', m),
           format('ALTER TABLE %s SET LOGGED;', m)
    FROM reorg_guard.members(g.tbl) m JOIN pg_class c ON c.oid = m WHERE c.relpersistence = 'u'
    UNION ALL
    SELECT 'warning', format('%s has columns that %s lacks, which are not archived', m, g.tbl),
           format('ALTER TABLE %s NO INHERIT %s;', m, g.tbl)
    FROM reorg_guard.members(g.tbl) m
    WHERE (SELECT count(*) FROM reorg_guard.columns(m))
        > (SELECT count(*) FROM reorg_guard.columns(g.tbl))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.key_findings(k pg_constraint)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'warning',
           format('%s has no index on its foreign key %I, so every reorg scans it',
                  k.conrelid::regclass, k.conname),
           format('CREATE INDEX ON %s (%s);', k.conrelid::regclass,
                  (SELECT string_agg(quote_ident(child), ', ' ORDER BY place)
                   FROM reorg_guard.key_pairs(k)))
    WHERE EXISTS (SELECT FROM reorg_guard.members(k.conrelid) m JOIN pg_class c ON c.oid = m
                  WHERE (c.relkind = 'r' OR NOT c.relhassubclass)
                    AND NOT reorg_guard.indexes_key(m, k))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.findings(g reorg_guard.guard, chain text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.delete_findings(g, chain)
    UNION ALL
    SELECT * FROM reorg_guard.index_findings(g)
    UNION ALL
    SELECT * FROM reorg_guard.key_findings(reorg_guard.find_via_key(g))
    UNION ALL
    SELECT * FROM reorg_guard.shape_findings(g, chain)
    ORDER BY 1, 2
$$;

CREATE OR REPLACE FUNCTION reorg_guard.target_findings(m reorg_guard.mirror)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.publication_findings(m.target)
    UNION ALL
    SELECT * FROM reorg_guard.height_index_findings(m.target, NULL, m.height_column,
                                                    'step of its mirror')
    UNION ALL
    SELECT * FROM reorg_guard.remote_findings(m.target)
    ORDER BY 1, 2
$$;

-- Anyone may read the catalogs. The table is sampled only for those who may read it.
CREATE OR REPLACE FUNCTION @extschema@.reorg_check_table(tbl regclass, chain text DEFAULT NULL,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL, chain_column name DEFAULT NULL,
    loader text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_finding
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    g reorg_guard.guard;
    of_headers boolean;
BEGIN
    PERFORM reorg_guard.check_guardable(tbl), reorg_guard.check_chain(chain);
    RETURN QUERY SELECT f.* FROM reorg_guard.mirror m, reorg_guard.target_findings(m) f
                 WHERE m.target = tbl
                    OR m.guard_id IN (SELECT id FROM reorg_guard.guard o WHERE o.tbl = tbl);
    IF tbl IN (SELECT target FROM reorg_guard.mirror) THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.remote_findings(tbl);

    SELECT o.* INTO g FROM reorg_guard.guard o JOIN reorg_guard.chain c ON c.id = o.chain_id
    WHERE o.tbl = tbl AND o.active AND c.name = coalesce(chain, c.name) LIMIT 1;
    chain := coalesce(chain, (SELECT c.name FROM reorg_guard.chain c WHERE c.id = g.chain_id));

    IF g.id IS NULL AND height_column IS NULL AND reorg_guard.needs_via(tbl) THEN
        RETURN QUERY VALUES ('error', format('%s has no height, so it must be guarded through its '
                                             'foreign key', tbl),
                             reorg_guard.guarding_advice(tbl, chain));
        RETURN QUERY SELECT * FROM reorg_guard.key_findings(reorg_guard.likely_via_key(tbl));
        g.tbl := tbl;
        g.kind := 'r';
        g.via_column := reorg_guard.key_column(reorg_guard.likely_via_key(tbl));
        RETURN QUERY SELECT * FROM reorg_guard.shape_findings(g, chain);
        RETURN;
    ELSIF g.kind IS DISTINCT FROM 's' AND g.via_id IS NULL THEN
        of_headers := reorg_guard.looks_like_headers(tbl);
        g.tbl := tbl;
        g.kind := coalesce(g.kind, 'r');
        g.height_column := reorg_guard.checked_height_column(
            tbl, coalesce(height_column, g.height_column), chain);
        g.hash_column := reorg_guard.hash_column(tbl, coalesce(hash_column, g.hash_column),
                                                 of_headers);
        g.chain_column := reorg_guard.find_column(tbl, 'chain_column',
                                                  coalesce(chain_column, g.chain_column), '{}',
                                                  NULL);
        g.loader_id := CASE WHEN loader IS NULL THEN g.loader_id ELSE 0 END;
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.findings(g, chain);
    IF chain IS NOT NULL AND g.hash_column IS NOT NULL AND g.via_id IS NULL
       AND (g.id IS NOT NULL OR g.chain_column IS NULL) AND has_table_privilege(
           coalesce(nullif(current_setting('role'), 'none'), session_user), tbl, 'SELECT') THEN
        RETURN QUERY SELECT * FROM reorg_guard.hash_findings(g, chain);
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_check_table IS
    'what would make retracting from a table slow, fail or lose rows, and how to fix it';

-- Guarding and unguarding tables.
--
-- Each public function here is a gate in src/base/gate.c: it checks that the caller
-- owns the table, and calls the private function of the same name.

CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_target(tbl regclass) RETURNS void
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('42809', format('%s is the target of a mirror', m.target),
                            format('Call reorg_drop_mirror(%L) first.', m.target))
    FROM reorg_guard.mirror m
    WHERE m.target IN (SELECT reorg_guard.members(tbl))
       OR tbl IN (SELECT reorg_guard.members(m.target))
$$;

-- What every kind of guard begins with.
CREATE OR REPLACE FUNCTION reorg_guard.draft_guard(tbl regclass, chain text, kind "char",
    loader text, view_name name)
RETURNS reorg_guard.guard LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.check_guardable(tbl), reorg_guard.refuse_if_target(tbl);
    g.tbl := tbl;
    g.kind := kind;
    g.restore := false;
    g.undo_height := -1;
    g.chain_id := reorg_guard.lock_chain(chain);
    IF loader IS NOT NULL THEN
        g.loader_id := reorg_guard.lock_loader(chain, loader);
    END IF;
    g.view_name := reorg_guard.checked_view_name(tbl, view_name);
    RETURN g;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.with_chain_column(g reorg_guard.guard, chain_column name,
    chain_value text)
RETURNS reorg_guard.guard LANGUAGE plpgsql AS $$
DECLARE
    column_type regtype;
BEGIN
    IF chain_column IS NULL THEN
        PERFORM reorg_guard.check_value(chain_value, 'chain_value', false,
                                        'given with chain_column')
        WHERE chain_value IS NOT NULL;
        RETURN g;
    END IF;
    g.chain_column := reorg_guard.find_column(g.tbl, 'chain_column', chain_column, '{}', NULL);
    SELECT type INTO column_type FROM reorg_guard.columns(g.tbl) WHERE name = chain_column;

    -- Reading a value of any other type could run its owner's code, with our rights.
    PERFORM reorg_guard.check_value(chain_column, 'chain_column',
                                    typtype IN ('b', 'e') AND typcategory <> 'A',
                                    'a column of text, a number or an enum')
    FROM pg_type WHERE oid = column_type;

    g.chain_value := coalesce(chain_value, reorg_guard.chain_name(g.chain_id));
    EXECUTE format('SELECT format(''%%s'', %L::%s)', g.chain_value, format_type(column_type, -1))
    INTO g.chain_value;
    RETURN g;
EXCEPTION WHEN invalid_text_representation OR numeric_value_out_of_range THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('"%s" is not a value of column "%s", of type %s', g.chain_value,
                         chain_column, column_type),
        HINT = 'Pass what the column holds for this chain as chain_value.';
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.check_sharing(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    other reorg_guard.guard;
BEGIN
    FOR other IN SELECT * FROM reorg_guard.guard o WHERE o.active
                 AND o.tbl IN (SELECT reorg_guard.members(g.tbl)
                               UNION SELECT pg_partition_ancestors(g.tbl))
    LOOP
        IF other.tbl <> g.tbl OR other.chain_id = g.chain_id THEN
            RAISE duplicate_object USING
                MESSAGE = format('%s is already guarded on chain "%s"', other.tbl,
                                 reorg_guard.chain_name(other.chain_id)),
                HINT = format('To change how, call reorg_unguard_table(%L) first.', other.tbl);
        ELSIF other.via_id IS NOT NULL AND g.via_id IS NOT NULL
              AND (reorg_guard.root_of(other)).tbl = (reorg_guard.root_of(g)).tbl THEN
            CONTINUE; -- Their roots keep the chains apart.
        ELSIF 's' IN (other.kind, g.kind) THEN
            PERFORM reorg_guard.check_state_sharing(g, other);
        ELSIF (other.chain_column = g.chain_column AND other.chain_value <> g.chain_value
               AND other.height_column = g.height_column) IS NOT TRUE THEN
            RAISE duplicate_object USING
                MESSAGE = format('chain "%s" already guards these rows of %s',
                                 reorg_guard.chain_name(other.chain_id), g.tbl),
                HINT = 'Chains that share a table need the same chain_column and height_column, '
                       'and each its own chain_value.';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.has_rows(g reorg_guard.guard, comparison text, height bigint)
RETURNS boolean LANGUAGE sql
RETURN reorg_guard.run_as_owner(g.tbl, format(
    'SELECT %s AND %2$I OPERATOR(pg_catalog.%s) %s ORDER BY %2$I LIMIT 1',
    reorg_guard.rows_sql(g), g.height_column, comparison, height)) > 0;

CREATE OR REPLACE FUNCTION reorg_guard.adopt_owned_rows(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    l reorg_guard.loader_position := p FROM reorg_guard.loader_position p WHERE p.id = g.loader_id;
BEGIN
    IF g.kind <> 's' AND reorg_guard.has_rows(g, '>=', l.position) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has rows at or above height %s, the position of loader "%s"',
                             g.tbl, l.position, l.name),
            HINT = 'Delete them, or add the loader with a start_height above them.';
    END IF;

    -- Rows from before the loader started are its to replace, too.
    IF (CASE g.kind WHEN 's'
        THEN reorg_guard.run_as_owner(g.tbl, format('SELECT FROM %s WHERE %s LIMIT 1', g.tbl,
                                                    reorg_guard.chain_filter(g.id))) > 0
        ELSE reorg_guard.has_rows(g, '<', l.first_height) END) THEN
        UPDATE reorg_guard.loader SET first_height = 0 WHERE id = l.id;
    END IF;
END $$;

-- A table that was guarded before gets its id back, and with it its archive, its holes
-- and its suspect ranges.
CREATE OR REPLACE FUNCTION reorg_guard.store_guard(g reorg_guard.guard) RETURNS reorg_guard.guard
LANGUAGE plpgsql AS $$
BEGIN
    -- What was seen of its rows holds only if they are picked out as before.
    DELETE FROM reorg_guard.sighting s USING reorg_guard.guard o
    WHERE s.guard_id = o.id AND (o.tbl, o.chain_id) = (g.tbl, g.chain_id)
      AND (o.height_column, o.chain_value) IS DISTINCT FROM (g.height_column, g.chain_value);
    DELETE FROM reorg_guard.guard
    WHERE tbl = g.tbl AND chain_id = g.chain_id AND (kind = 's') = (g.kind = 's')
    RETURNING id, suspect_span INTO g.id, g.suspect_span;
    INSERT INTO reorg_guard.guard (id, chain_id, tbl, kind, loader_id, restore, view_name,
        height_column, hash_column, chain_column, chain_value, parent_column, work_column,
        time_column, undo_height, undo_blocks, undo_batch, suspect_span, canonical_column, via_id,
        via_column, doubted)
    VALUES (coalesce(g.id, nextval('reorg_guard.guard_id_seq')), g.chain_id, g.tbl, g.kind,
        g.loader_id, g.restore, g.view_name, g.height_column, g.hash_column, g.chain_column,
        g.chain_value, g.parent_column, g.work_column, g.time_column, g.undo_height,
        g.undo_blocks, g.undo_batch, coalesce(g.suspect_span, 0), g.canonical_column, g.via_id,
        g.via_column, g.doubted)
    RETURNING * INTO g;

    -- A reorg whose snapshot lacks this guard must fail.
    UPDATE reorg_guard.chain SET name = name WHERE id = g.chain_id;
    RETURN g;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.guard_settings(g reorg_guard.guard) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_object_agg(key, value)
           || jsonb_build_object('loader', g.loader_id, 'via', g.via_id)
    FROM jsonb_each(to_jsonb(g))
    WHERE key ~ '_column$' OR key IN ('kind', 'restore', 'chain_value', 'view_name', 'undo_blocks')
$$;

CREATE OR REPLACE FUNCTION reorg_guard.install_guard(g reorg_guard.guard, if_not_exists boolean)
RETURNS reorg_guard.guard LANGUAGE plpgsql AS $$
DECLARE
    existing reorg_guard.guard := o FROM reorg_guard.guard o
                                  WHERE (o.tbl, o.chain_id) = (g.tbl, g.chain_id) AND o.active;
    finding @extschema@.reorg_finding;
BEGIN
    IF if_not_exists AND existing.id IS NOT NULL THEN
        PERFORM reorg_guard.require_same(format('the guard of %s', g.tbl),
            reorg_guard.guard_settings(existing), reorg_guard.guard_settings(g),
            format('To change how, call reorg_unguard_table(%L) first.', g.tbl));
        RETURN existing;
    END IF;

    -- Sharing first: a table that must be unguarded should keep its key until then.
    PERFORM reorg_guard.check_sharing(g);
    PERFORM reorg_guard.check_chain_in_key(g) WHERE g.kind = 's';
    IF reorg_guard.needs_retraction(g)
       AND (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot guard %s while retraction is off', g.tbl),
            DETAIL = 'Owned, state, header and hashless tables are always retracted.',
            HINT = 'Turn it on with reorg_alter_chain(..., retraction => ''immediate'').';
    END IF;
    PERFORM reorg_guard.check_value(g.restore, 'restore',
        NOT g.restore OR g.loader_id IS NULL AND g.hash_column IS NOT NULL,
        'false for a table that has a loader, or no hash column');

    PERFORM reorg_guard.drop_idle_triggers(g.tbl);
    g := reorg_guard.store_guard(g);
    IF g.loader_id IS NOT NULL THEN
        PERFORM reorg_guard.adopt_owned_rows(g);
    END IF;
    PERFORM reorg_guard.succeed_namesake(g);
    PERFORM reorg_guard.take_name(g), reorg_guard.start_sighting(g);
    g.view := reorg_guard.build_view(g.tbl);
    PERFORM reorg_guard.build_view(g.tbl, cut) FROM reorg_guard.generated_view
    WHERE guard_id = g.id AND cut IS NOT NULL;
    PERFORM reorg_guard.add_triggers(g);

    FOR finding IN SELECT * FROM reorg_guard.findings(g, reorg_guard.chain_name(g.chain_id)) LOOP
        RAISE WARNING USING MESSAGE = finding.problem, HINT = finding.fix;
    END LOOP;
    RETURN g;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.guard_table(tbl regclass, chain text, height_column name,
    hash_column name, chain_column name, chain_value text, loader text, restore boolean,
    view_name name, via regclass, if_not_exists boolean, via_column name)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.draft_guard(tbl, chain, 'r', loader, view_name);
BEGIN
    g.restore := restore;
    IF via IS NOT NULL THEN
        PERFORM reorg_guard.check_value(
            via, 'via', num_nonnulls(height_column, hash_column, chain_column, chain_value) = 0,
            'given without height_column, hash_column and chain_column, which are its parent''s');
        RETURN (reorg_guard.install_guard(reorg_guard.with_via(g, via, via_column),
                                          if_not_exists)).view;
    END IF;

    PERFORM reorg_guard.check_value(via_column, 'via_column', false, 'given with via')
    WHERE via_column IS NOT NULL;
    g.height_column := reorg_guard.checked_height_column(tbl, height_column, chain);
    g.hash_column := reorg_guard.hash_column(tbl, hash_column, reorg_guard.looks_like_headers(tbl));
    g := reorg_guard.install_guard(reorg_guard.with_chain_column(g, chain_column, chain_value),
                                   if_not_exists);
    IF g.hash_column IS NULL AND loader IS NULL THEN
        RAISE NOTICE USING
            MESSAGE = format('%s has no block hash, so it is retracted by height', tbl),
            HINT = 'If it has one under another name, guard it again with hash_column.';
    END IF;
    RETURN g.view;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_guard_table(tbl regclass, chain text,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL, chain_column name DEFAULT NULL,
    chain_value text DEFAULT NULL, loader text DEFAULT NULL, restore boolean DEFAULT false,
    view_name name DEFAULT NULL, via regclass DEFAULT NULL, if_not_exists boolean DEFAULT false,
    via_column name DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_guard_table IS
    'guard an append-only table, and return its view of released rows';

CREATE OR REPLACE FUNCTION reorg_guard.track_headers(tbl regclass, chain text, height_column name,
    hash_column name, parent_column name, work_column name, time_column name, chain_column name,
    chain_value text, loader text, restore boolean, view_name name, canonical_column name,
    check_parents boolean, if_not_exists boolean)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.draft_guard(tbl, chain, 'h', loader, view_name);
BEGIN
    g.restore := restore;
    g.height_column := reorg_guard.height_column(tbl, height_column);
    g.hash_column := reorg_guard.hash_column(tbl, hash_column, true);
    PERFORM reorg_guard.require(check_parents, 'check_parents');
    IF check_parents THEN
        g.parent_column := reorg_guard.find_column(
            tbl, 'parent_column', parent_column, reorg_guard.parent_names(),
            reorg_guard.hash_types());
    END IF;
    g.canonical_column := reorg_guard.find_column(tbl, 'canonical_column', canonical_column, '{}',
                                                  '{boolean}');
    g.work_column := reorg_guard.find_column(tbl, 'work_column', work_column, '{}',
                                             reorg_guard.number_types());
    g.time_column := reorg_guard.time_column(tbl, time_column);
    g := reorg_guard.install_guard(reorg_guard.with_chain_column(g, chain_column, chain_value),
                                   if_not_exists);
    IF g.parent_column IS NULL AND check_parents THEN
        RAISE NOTICE USING
            MESSAGE = format('%s has no parent hash, so its blocks are checkpoints', tbl),
            HINT = 'A reorg is then seen only when a height is loaded again; '
                   'reorg_follow() sees all.';
    END IF;
    RETURN g.view;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_track_headers(tbl regclass, chain text,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL, parent_column name DEFAULT NULL,
    work_column name DEFAULT NULL, time_column name DEFAULT NULL, chain_column name DEFAULT NULL,
    chain_value text DEFAULT NULL, loader text DEFAULT NULL, restore boolean DEFAULT false,
    view_name name DEFAULT NULL, canonical_column name DEFAULT NULL,
    check_parents boolean DEFAULT true, if_not_exists boolean DEFAULT false)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_track_headers IS
    'guard a table of blocks, and record lineage from what is inserted into it';

CREATE OR REPLACE FUNCTION reorg_guard.check_capturable(tbl regclass)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.key_sql(tbl);
    IF reorg_guard.has_foreign_members(tbl) OR reorg_guard.is_distributed(tbl)
       OR (SELECT relkind = 'r' AND count(*) > 1 FROM pg_class, reorg_guard.members(tbl)
           WHERE oid = tbl GROUP BY relkind) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot capture every change to %s', tbl),
            HINT = 'A state table must be an ordinary or partitioned table on this server.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.guard_state_table(tbl regclass, chain text, loader text,
    undo_blocks int, view_name name, chain_column name, chain_value text, if_not_exists boolean)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.draft_guard(tbl, chain, 's', loader, view_name);
BEGIN
    PERFORM reorg_guard.require(loader, 'loader'), reorg_guard.check_capturable(tbl),
            reorg_guard.check_value(undo_blocks, 'undo_blocks', undo_blocks >= 0, '0 or more');

    g := reorg_guard.with_chain_column(g, chain_column, chain_value);
    g.undo_blocks := undo_blocks;
    g.undo_height := position FROM reorg_guard.loader_position WHERE id = g.loader_id;
    g.undo_batch := nextval('reorg_guard.batch_id_seq');
    RETURN (reorg_guard.install_guard(g, if_not_exists)).view;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_guard_state_table(tbl regclass, chain text,
    loader text, undo_blocks int DEFAULT 1024, view_name name DEFAULT NULL,
    chain_column name DEFAULT NULL, chain_value text DEFAULT NULL,
    if_not_exists boolean DEFAULT false)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_guard_state_table IS
    'guard a table that is updated in place, and return its view as of the lag';

-- The archive stays, and so do the holes: guarding again does not fill them.
CREATE OR REPLACE FUNCTION reorg_guard.retire_guard(guard_id bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.undo WHERE guard_id = $1;
    DELETE FROM reorg_guard.undo_filter WHERE guard_id = $1;
    UPDATE reorg_guard.cut_table SET view = NULL WHERE guard_id = $1;
    DELETE FROM reorg_guard.damage WHERE guard_id = $1;
    DELETE FROM reorg_guard.feed WHERE guard_id = $1;
    UPDATE reorg_guard.guard SET active = false, view = NULL, loader_id = NULL WHERE id = $1;
$$;

CREATE OR REPLACE FUNCTION reorg_guard.unguard_table(tbl regclass, chain text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    chains text[] := ARRAY(SELECT reorg_guard.chain_name(g.chain_id) FROM reorg_guard.guard g
                           WHERE g.tbl = unguard_table.tbl AND g.active AND chain IS NULL
                           ORDER BY g.chain_id);
    g reorg_guard.guard;
BEGIN
    -- A table that only bears the name of a guarded one is declared to be another.
    IF reorg_guard.give_up_name(tbl, chain) AND chains = '{}' THEN
        RETURN;
    END IF;

    FOREACH chain IN ARRAY coalesce(nullif(chains, '{}'), ARRAY[chain]) LOOP
        g := reorg_guard.lock_guard(tbl, chain);
        PERFORM reorg_guard.fail(
            '2BP01', format('cannot unguard %s while cut "%s" uses it', tbl, k.name),
            format('Take it out with reorg_alter_cut(), or call reorg_drop_cut(%L, %L).',
                   reorg_guard.chain_name(k.chain_id), k.name))
        FROM reorg_guard.cuts_using(g.id) k;
        PERFORM reorg_guard.refuse_if_parent(g, 'unguard'), reorg_guard.retire_guard(g.id);
        UPDATE reorg_guard.table_name SET watched = false WHERE guard_id = g.id;
    END LOOP;
    PERFORM reorg_guard.drop_idle_triggers(tbl), reorg_guard.release_view(tbl, NULL, g.view);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_unguard_table(tbl regclass, chain text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_unguard_table IS
    'stop guarding a table, and drop its view; its rows and archive stay';

CREATE OR REPLACE FUNCTION reorg_guard.refresh_view(tbl regclass, chain text) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, coalesce(chain, (
        SELECT min(reorg_guard.chain_name(o.chain_id)) FROM reorg_guard.guard o
        WHERE o.tbl = refresh_view.tbl AND o.active)));
BEGIN
    g.view := reorg_guard.build_view(tbl);
    PERFORM reorg_guard.build_view(tbl, cut)
    FROM (SELECT DISTINCT cut FROM reorg_guard.generated_view v WHERE v.tbl = $1) c
    WHERE cut IS NOT NULL;
    PERFORM reorg_guard.add_triggers(o) FROM reorg_guard.guard o
    WHERE CASE WHEN o.tbl = $1 AND o.active
               THEN EXISTS (SELECT FROM reorg_guard.failed_triggers(o)) END;
    PERFORM reorg_guard.note_damage(o) FROM reorg_guard.guard o WHERE o.tbl = $1 AND o.active;
    RETURN g.view;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_refresh_view(tbl regclass, chain text DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_refresh_view IS
    'bring a guarded table''s views and triggers up to date, and copy its grants again';

CREATE OR REPLACE VIEW @extschema@.reorg_tables AS
    SELECT c.name AS chain, g.tbl, g.view,
           CASE g.kind WHEN 'r' THEN 'rows' WHEN 'h' THEN 'headers' ELSE 'state' END AS kind,
           CASE WHEN g.via_id IS NULL THEN g.height_column END::name AS height_column,
           CASE WHEN g.via_id IS NULL THEN g.hash_column END::name AS hash_column,
           g.chain_column::name, g.chain_value,
           l.name AS loader, g.restore,
           nullif(g.verified_height, -1) AS verified_height,
           EXISTS (SELECT FROM reorg_guard.suspect s WHERE s.guard_id = g.id AND s.owed) AS pending,
           g.last_error, g.undo_blocks,
           nullif(g.undo_height, -1) AS undo_height,
           retracted.corrected, retracted.discarded,
           (SELECT p.tbl FROM reorg_guard.guard p WHERE p.id = g.via_id) AS via,
           g.canonical_column::name
    FROM reorg_guard.guard g
    JOIN reorg_guard.chain c ON c.id = g.chain_id
    LEFT JOIN reorg_guard.loader l ON l.id = g.loader_id
    LEFT JOIN LATERAL (
        SELECT coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'c'), 0)::bigint AS corrected,
               coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'd'), 0)::bigint AS discarded
        FROM reorg_guard.archive a WHERE a.guard_id = g.id) retracted ON true
    WHERE g.active;
COMMENT ON VIEW @extschema@.reorg_tables IS 'each guarded table, once for each of its chains';

-- Keeping saved rows readable while their table's columns and types change. See catalog/layout.c.

CREATE OR REPLACE FUNCTION reorg_guard.replace_in_layouts(guard_id bigint, old_name text,
    new_name text)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.layout
    SET names = array_replace(names, old_name, new_name),
        added_names = array_replace(added_names, old_name, new_name),
        relabeled = array_replace(relabeled, old_name, new_name)
    WHERE guard_id = $1 AND old_name = ANY (names || added_names)
$$;

-- We are told only the new name. The old is the one that the table no longer has.
CREATE OR REPLACE FUNCTION reorg_guard.follow_rename(g reorg_guard.guard, new_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    old_name text;
    renamed text[];
BEGIN
    SELECT stored INTO old_name
    FROM (SELECT unnest(names || added_names) FROM reorg_guard.layout WHERE guard_id = g.id
          UNION
          SELECT unnest(reorg_guard.named_columns(g)) WHERE g.active) known (stored)
    WHERE stored NOT IN (SELECT name FROM reorg_guard.columns(g.tbl));
    IF old_name IS NOT NULL THEN
        PERFORM reorg_guard.replace_in_layouts(g.id, old_name, new_name);
        renamed := array_replace(reorg_guard.named_columns(g), old_name, new_name);
        UPDATE reorg_guard.guard
        SET (height_column, hash_column, chain_column, parent_column, work_column, time_column,
             canonical_column, via_column)
          = (coalesce(renamed[1], height_column), coalesce(renamed[2], hash_column), renamed[3],
             renamed[4], renamed[5], renamed[6], renamed[7], renamed[8])
        WHERE id = g.id;
    END IF;
END $$;

-- An undo with wrong values would corrupt the table. The archive can still be read.
CREATE OR REPLACE FUNCTION reorg_guard.cannot_follow(g reorg_guard.guard, change text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.undo WHERE guard_id = g.id) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot apply %s to the undo log of %s', change, g.tbl),
            HINT = 'Call reorg_unguard_table() first, and guard the table again afterwards. '
                   'That makes its rows final, so stop its loader and let the lag pass.';
    ELSIF EXISTS (SELECT FROM reorg_guard.archive WHERE guard_id = g.id AND images IS NOT NULL) THEN
        RAISE WARNING USING
            MESSAGE = format('%s is not applied to the archived rows of %s', change, g.tbl),
            HINT = 'They keep their saved values, read as text, and cannot be restored. '
                   'reorg_purge() removes them.';
        UPDATE reorg_guard.layout SET outdated = true WHERE guard_id = g.id AND NOT outdated;
    END IF;
END $$;

-- What a table's rows got from ADD COLUMN, as text.
CREATE OR REPLACE FUNCTION reorg_guard.added_value(g reorg_guard.guard, a pg_attribute) RETURNS text
LANGUAGE plpgsql SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres
    SET extra_float_digits = 3 SET lc_monetary = 'C' AS $$
DECLARE
    as_text constant text := 'SELECT CASE WHEN num_nulls(v) = 0 THEN concat(v) END FROM (%s) s (v)';
    fallback text := coalesce(
        (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
         WHERE (adrelid, adnum) = (a.attrelid, a.attnum)),
        (SELECT pg_get_expr(typdefaultbin, 0) FROM pg_type WHERE oid = a.atttypid));
    query text := format('SELECT (%s)::%s', coalesce(fallback, 'NULL'),
                         format_type(reorg_guard.base_type(a.atttypid), a.atttypmod));
    value text;
BEGIN
    SELECT array_to_string(m.attmissingval, '') INTO value
    FROM reorg_guard.members(g.tbl) member
    JOIN pg_attribute m ON m.attrelid = member AND m.attname = a.attname AND m.atthasmissing;
    IF FOUND THEN
        RETURN value;
    ELSIF reorg_guard.default_varies(g.tbl, a.attnum) THEN
        PERFORM reorg_guard.cannot_follow(g, format('the default of column "%s"', a.attname));
        RETURN NULL;
    END IF;

    -- The same statement may have changed the default since, so ask a row if there is one.
    IF NOT reorg_guard.has_foreign_members(g.tbl) AND NOT reorg_guard.is_distributed(g.tbl) THEN
        query := format('(SELECT %I FROM %s LIMIT 1) UNION ALL %s LIMIT 1', a.attname, g.tbl,
                        query);
    END IF;
    value := reorg_guard.read_as_owner(g.tbl, format(as_text, query));
    IF value IS NOT NULL AND fallback IS NULL THEN
        PERFORM reorg_guard.cannot_follow(g, format('what filled column "%s"', a.attname));
        RETURN NULL;
    END IF;
    RETURN value;
END $$;

-- Saved rows get the value that the table's own rows got. It is noted now, because the
-- default may change and a rewrite forgets it. image/decode.c computes generated columns.
CREATE OR REPLACE FUNCTION reorg_guard.note_added_columns(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    added pg_attribute;
    value text;
BEGIN
    FOR added.attrelid, added.attnum, added.attname, added.atttypid, added.atttypmod IN
        SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod FROM pg_attribute a
        WHERE a.attrelid = g.tbl AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
          AND EXISTS (SELECT FROM reorg_guard.layout l WHERE l.guard_id = g.id
                      AND array_position(l.names || l.added_names, a.attname::text) IS NULL)
    LOOP
        value := reorg_guard.added_value(g, added);
        UPDATE reorg_guard.layout l
        SET added_names = l.added_names || added.attname::text,
            added_values = l.added_values || value
        WHERE l.guard_id = g.id
          AND array_position(l.names || l.added_names, added.attname::text) IS NULL;
    END LOOP;
END $$;

-- Does reading a saved value's text as the new type give what the cast gave?
CREATE OR REPLACE FUNCTION reorg_guard.converts_through_text(l reorg_guard.layout, name text,
    new regtype)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    widening constant regtype[] := '{int2, int4, int8, numeric, float8}';
    strings constant regtype[] := '{text, varchar, bpchar}';
    saved regtype := l.types[array_position(l.names, name)];
    added text := l.added_values[array_position(l.added_names, name)];
BEGIN
    -- The type is not known of a column added since, nor of one that is saved as text.
    RETURN CASE WHEN saved IS NULL THEN added IS NULL OR added ~ '^\d+$' AND new = ANY (widening)
                WHEN saved = 0 THEN new = ANY ('{text, varchar, jsonb}'::regtype[])
                WHEN saved = new THEN true
                WHEN new = ANY (strings)
                THEN saved = ANY ('{int2, int4, int8, numeric, uuid, text, varchar}'::regtype[])
                ELSE (array_position(widening, saved) < array_position(widening, new)) IS TRUE END;
END $$;

-- Called while a table is about to be rewritten, for each column that changes type.
CREATE OR REPLACE FUNCTION reorg_guard.check_conversion(column_name text, has_using boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    rewritten regclass := pg_event_trigger_table_rewrite_oid();
    g reorg_guard.guard;
BEGIN
    FOR g IN SELECT * FROM reorg_guard.guard o
             WHERE o.tbl IN (SELECT unnest(reorg_guard.containers(rewritten)))
    LOOP
        IF has_using THEN
            PERFORM reorg_guard.cannot_follow(g, 'USING');
        ELSIF EXISTS (SELECT FROM reorg_guard.layout l, reorg_guard.columns(rewritten) c
                      WHERE l.guard_id = g.id AND c.name = column_name
                        AND NOT reorg_guard.converts_through_text(l, column_name, c.type)) THEN
            PERFORM reorg_guard.cannot_follow(g, format('the cast of column "%s"', column_name));
        END IF;
    END LOOP;
END $$;

-- The guarded columns whose values can contain this type, at any depth.
CREATE OR REPLACE FUNCTION reorg_guard.columns_holding(held regtype)
RETURNS TABLE (guard_id bigint, tbl regclass, name text, directly boolean)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE holder (type) AS (
        SELECT held::oid
        UNION
        SELECT CASE d.objsubid WHEN 0 THEN d.objid
                               ELSE (SELECT reltype FROM pg_class WHERE oid = d.objid) END
        FROM holder h JOIN pg_depend d
          ON (d.refclassid, d.refobjid) = ('pg_type'::regclass, h.type)
        WHERE d.classid = 'pg_type'::regclass OR d.objsubid > 0)
    SELECT g.id, g.tbl, a.attname::text, reorg_guard.base_type(a.atttypid) = held
    FROM reorg_guard.guard g JOIN pg_attribute a ON a.attrelid = g.tbl
    WHERE a.atttypid IN (TABLE holder) ORDER BY g.id
$$;

-- An enum's label was renamed or, with NULL labels, a composite gained or lost a field.
CREATE OR REPLACE FUNCTION reorg_guard.follow_type_change(changed regtype, old_label text,
    new_label text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c record;
BEGIN
    FOR c IN SELECT * FROM reorg_guard.columns_holding(changed) LOOP
        PERFORM reorg_guard.await_writers(c.tbl), reorg_guard.require_fresh_snapshot(c.tbl);
        IF old_label IS NOT NULL AND c.directly THEN
            UPDATE reorg_guard.layout
            SET relabeled = relabeled || c.name, old_labels = old_labels || old_label,
                new_labels = new_labels || new_label
            WHERE guard_id = c.guard_id AND c.name = ANY (names || added_names);
            UPDATE reorg_guard.guard SET chain_value = new_label
            WHERE (id, chain_column, chain_value) = (c.guard_id, c.name, old_label);
        ELSE
            PERFORM reorg_guard.cannot_follow(g, format('the change to type %s', changed))
            FROM reorg_guard.guard g WHERE g.id = c.guard_id;
        END IF;
    END LOOP;
END $$;

-- Keeping up with DDL on guarded tables.
--
-- These triggers fire for everybody's commands, so they touch nothing unless a
-- guarded table, its view or a type in it is involved. They take no chain's lock: a
-- reorg may hold it while it waits for the table.

-- Not in a restore, which brings its own triggers: there the partition is older than
-- this transaction, or the guard is as new.
CREATE OR REPLACE FUNCTION reorg_guard.cover_new_partitions(changed regclass, created boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    FOR g IN SELECT * FROM reorg_guard.guard o
             WHERE o.active AND o.kind = 's'
               AND o.tbl IN (SELECT relid FROM pg_partition_ancestors(changed))
               AND (created OR age(o.xmin) > 0)
    LOOP
        PERFORM reorg_guard.refuse_truncate(g, member)
        FROM pg_inherits i, reorg_guard.members(i.inhrelid) member
        WHERE changed IN (i.inhrelid, i.inhparent) AND age(i.xmin) <= 0
          AND NOT EXISTS (SELECT FROM pg_trigger
                          WHERE tgrelid = member AND tgname = 'reorg_guard_truncate_' || g.id);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.refuse_inheritance(child regclass)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.fail('0A000', format('cannot inherit from state table %s', g.tbl),
                            'Partition it, or call reorg_unguard_table() first.')
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid AND NOT c.relispartition
    JOIN reorg_guard.guard g ON g.tbl = i.inhparent AND g.active AND g.kind = 's'
    WHERE i.inhrelid = child
$$;

-- A restore may not have brought the guard's names yet.
CREATE OR REPLACE FUNCTION reorg_guard.follow_name(g reorg_guard.guard)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_name(g)
    WHERE g.active AND EXISTS (SELECT FROM reorg_guard.table_name WHERE guard_id = g.id)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.warn_of_taken_names(tbl regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    FOR g IN SELECT o.* FROM reorg_guard.taken_name n
             JOIN reorg_guard.guard o ON o.id = n.guard_id
             JOIN reorg_guard.chain c ON c.id = o.chain_id WHERE n.bearer = $1
    LOOP
        RAISE WARNING USING ERRCODE = 'object_not_in_prerequisite_state',
            MESSAGE = format('%s has taken the name of a guarded table, and is not guarded', tbl),
            HINT = (SELECT fix FROM reorg_guard.name_damage(g) WHERE subject = tbl::text);
        PERFORM reorg_guard.note_damage(g);
    END LOOP;
END $$;

-- A column of a mirror's target has got this name. If the mirror fills it, its old one is gone.
CREATE OR REPLACE FUNCTION reorg_guard.follow_target_rename(tbl regclass, new_name text)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.mirror m
    SET columns = array_replace(m.columns, old.name, new_name),
        height_column = CASE m.height_column WHEN old.name THEN new_name ELSE m.height_column END
    FROM (SELECT o.id, unnest(o.columns) AS name FROM reorg_guard.mirror o
          WHERE o.target IN (SELECT reorg_guard.members(tbl))) old
    WHERE m.id = old.id AND old.name NOT IN (SELECT c.name FROM reorg_guard.columns(m.target) c)
$$;

-- Without their table the images cannot be read. The counts stay, and so does what the table
-- held and which loader owned it: another may take its name.
CREATE OR REPLACE FUNCTION reorg_guard.forget_table(g reorg_guard.guard)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.retire_guard(g.id);
    UPDATE reorg_guard.archive SET images = NULL WHERE guard_id = g.id AND images IS NOT NULL;
    DELETE FROM reorg_guard.layout WHERE guard_id = g.id;
    DELETE FROM reorg_guard.hole WHERE guard_id = g.id;
    DELETE FROM reorg_guard.suspect WHERE guard_id = g.id;
    UPDATE reorg_guard.guard SET tbl = NULL, loader_id = g.loader_id WHERE id = g.id;
$$;

CREATE OR REPLACE FUNCTION reorg_guard.after_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command record;
    g reorg_guard.guard;
BEGIN
    FOR command IN
        SELECT DISTINCT c.objid, c.objsubid, c.command_tag FROM pg_event_trigger_ddl_commands() c
        WHERE c.classid = 'pg_class'::regclass
    LOOP
        PERFORM reorg_guard.cover_new_partitions(command.objid,
                                                 command.command_tag = 'CREATE TABLE');
        PERFORM reorg_guard.refuse_inheritance(command.objid);
        PERFORM reorg_guard.warn_of_taken_names(command.objid);
        PERFORM reorg_guard.note_damage(o) FROM reorg_guard.generated_view v
        JOIN reorg_guard.guard o ON o.id = v.guard_id
        WHERE v.view = command.objid AND command.command_tag = 'CREATE VIEW';
        CONTINUE WHEN command.command_tag NOT LIKE 'ALTER %';
        PERFORM reorg_guard.require_fresh_snapshot(command.objid);
        IF command.objsubid > 0 THEN
            PERFORM reorg_guard.follow_target_rename(command.objid, attname) FROM pg_attribute
            WHERE (attrelid, attnum) = (command.objid, command.objsubid);
        END IF;

        -- A change to a parent reaches its partitions without a command of theirs.
        FOR g IN SELECT * FROM reorg_guard.guard o
                 WHERE o.tbl IN (SELECT reorg_guard.members(command.objid))
        LOOP
            IF command.objsubid > 0 THEN
                PERFORM reorg_guard.follow_rename(g, attname) FROM pg_attribute
                WHERE (attrelid, attnum) = (command.objid, command.objsubid);
            END IF;
            PERFORM reorg_guard.follow_in_feeds(g, (
                SELECT attname FROM pg_attribute
                WHERE (attrelid, attnum) = (command.objid, command.objsubid)))
            FROM reorg_guard.feed WHERE guard_id = g.id;
            PERFORM reorg_guard.note_added_columns(g);
            PERFORM reorg_guard.secure_view(g.tbl, view) FROM reorg_guard.generated_view
            WHERE guard_id = g.id AND view IS NOT NULL;
            PERFORM reorg_guard.follow_name(g);
        END LOOP;
        PERFORM reorg_guard.note_damage(o) FROM reorg_guard.guards_over(command.objid) o;
    END LOOP;

    IF TG_TAG = 'ALTER SCHEMA' THEN
        PERFORM reorg_guard.follow_name(o) FROM reorg_guard.guard o;
        PERFORM reorg_guard.warn_of_taken_names(c.oid)
        FROM pg_event_trigger_ddl_commands() s JOIN pg_class c ON c.relnamespace = s.objid;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.after_drop() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped record;
    damaged regclass[];
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.require_fresh_snapshot(objid) FROM pg_event_trigger_dropped_objects()
    WHERE classid = 'pg_class'::regclass;
    PERFORM reorg_guard.follow_type_change(c.reltype, NULL, NULL)
    FROM pg_event_trigger_dropped_objects() d JOIN pg_class c ON c.oid = d.objid
    WHERE d.classid = 'pg_class'::regclass AND d.objsubid > 0;

    DELETE FROM reorg_guard.mirror m USING pg_event_trigger_dropped_objects() d
    WHERE (d.classid, d.objid, d.objsubid) = ('pg_class'::regclass, m.target, 0);
    FOR dropped IN SELECT objid, address_names FROM pg_event_trigger_dropped_objects()
                   WHERE classid = 'pg_class'::regclass AND objsubid > 0
    LOOP
        UPDATE reorg_guard.mirror SET columns = array_remove(columns, dropped.address_names[3])
        WHERE target = dropped.objid;
    END LOOP;

    FOR dropped IN
        SELECT v.tbl, v.cut, d.address_names FROM pg_event_trigger_dropped_objects() d
        JOIN reorg_guard.generated_view v ON v.view = d.objid WHERE d.classid = 'pg_class'::regclass
    LOOP
        PERFORM reorg_guard.register_view(dropped.tbl, dropped.cut, NULL, dropped.address_names[2]);
        damaged := damaged || dropped.tbl;
    END LOOP;

    FOR dropped IN
        SELECT d.objsubid, d.address_names, o AS guard FROM pg_event_trigger_dropped_objects() d
        JOIN reorg_guard.guard o ON o.tbl = d.objid WHERE d.classid = 'pg_class'::regclass
    LOOP
        g := dropped.guard;
        IF dropped.objsubid = 0 THEN
            PERFORM reorg_guard.forget_table(g);
        ELSIF g.active AND dropped.address_names[3] = ANY (reorg_guard.named_columns(g)) THEN
            RAISE dependent_objects_still_exist USING
                MESSAGE = format('cannot drop column "%s" of %s, because reorg_guard reads it',
                                 dropped.address_names[3], g.tbl),
                HINT = format('Call reorg_unguard_table(%L) first.', g.tbl);
        ELSE
            PERFORM reorg_guard.replace_in_layouts(g.id, dropped.address_names[3], NULL);
            PERFORM reorg_guard.drop_from_feeds(g, dropped.address_names[3]);
        END IF;
    END LOOP;

    PERFORM reorg_guard.note_damage(o, after_drop => true) FROM reorg_guard.guard o
    WHERE o.active AND (o.tbl = ANY (damaged) OR o.id::text IN (
        SELECT substring(address_names[3] FROM '^reorg_guard_[a-z]+_(\d+)$')
        FROM pg_event_trigger_dropped_objects() WHERE object_type = 'trigger'));
END $$;

-- Views that step aside for a change to their table. See src/image/migration.c.

-- Our views that read a column of a table, or with no column any of it. One that somebody has
-- replaced is theirs. Citus has copies of a view on its workers, whose columns we cannot reach.
CREATE OR REPLACE FUNCTION reorg_guard.views_in_the_way(changed regclass, column_name text,
    dropping boolean, with_children boolean)
RETURNS TABLE (view regclass, tbl regclass, shows_column boolean)
LANGUAGE sql STABLE AS $$
    SELECT v.view, v.tbl, bool_or(member = v.tbl AND column_name IS NOT NULL)
    FROM reorg_guard.members(changed) member
    LEFT JOIN pg_attribute a ON a.attrelid = member AND a.attname = column_name
    JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_class'::regclass, member)
                    AND (column_name IS NULL OR d.refobjsubid = a.attnum)
    JOIN pg_rewrite r ON (r.tableoid, r.oid) = (d.classid, d.objid) AND r.rulename = '_RETURN'
    JOIN reorg_guard.generated_view v ON v.view = r.ev_class
    JOIN pg_class c ON c.oid = v.view
    WHERE member = changed
       OR with_children AND (dropping AND (a.attislocal OR a.attinhcount > 1)) IS NOT TRUE
    GROUP BY v.view, v.tbl, c.relnatts
    HAVING bool_and(reorg_guard.view_reads(v.view, v.tbl) AND NOT reorg_guard.is_distributed(v.tbl)
                    AND reorg_guard.column_types(v.view, c.relnatts)
                        = reorg_guard.column_types(v.tbl, c.relnatts))
    ORDER BY v.view
$$;

CREATE OR REPLACE FUNCTION reorg_guard.set_aside(view regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE VIEW %s %s AS SELECT %s WHERE false', view,
                   reorg_guard.view_options(view), string_agg(
                       format('NULL::%s %s AS %I', format_type(atttypid, atttypmod),
                              'COLLATE ' || nullif(attcollation, 0)::regcollation, attname),
                       ', ' ORDER BY attnum))
    FROM pg_attribute WHERE attrelid = view;

    -- Their conditions would keep the chain's column from changing type. No row can come meanwhile.
    PERFORM reorg_guard.add_trigger(g, g.tbl, purpose, 'BEFORE INSERT', 'ROW', 'track_header')
    FROM reorg_guard.guard g, unnest(reorg_guard.header_triggers(g)) purpose
    WHERE CASE WHEN g.view = $1 AND g.kind = 'h' AND g.chain_column IS NOT NULL
               THEN NOT EXISTS (SELECT FROM reorg_guard.failed_triggers(g)) END;
END $$;

-- Otherwise the views would be made, and fail when they are read.
CREATE OR REPLACE FUNCTION reorg_guard.check_column_types(g reorg_guard.guard) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.fail(
        '42804', format('column "%s" of %s cannot have type %s, because reorg_guard reads it',
                        c.name, g.tbl, c.type),
        format('Choose one of: %s. Or call reorg_unguard_table(%L) first.',
               array_to_string(usable, ', '), g.tbl))
    FROM reorg_guard.columns(g.tbl) c, LATERAL (SELECT CASE
        WHEN c.name IN (g.height_column, g.work_column) THEN reorg_guard.number_types()
        WHEN c.name IN (g.hash_column, g.parent_column) THEN reorg_guard.hash_types()
        WHEN c.name = g.time_column THEN reorg_guard.number_types()
            || '{timestamp with time zone, timestamp without time zone}'::text[] END) t (usable)
    WHERE c.type::text <> ALL (usable)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.put_back(view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v reorg_guard.generated_view := o FROM reorg_guard.generated_view o WHERE o.view = $1 LIMIT 1;
BEGIN
    IF v.tbl IS NULL THEN
        EXECUTE format('DROP VIEW %s', view);
        RETURN;
    END IF;
    PERFORM reorg_guard.check_column_types(g) FROM reorg_guard.guard g
    WHERE g.tbl = v.tbl AND g.active;
    PERFORM reorg_guard.build_view(v.tbl, v.cut, with_grants => false);
    PERFORM reorg_guard.add_triggers(g)
    FROM reorg_guard.guard g
    JOIN pg_trigger t ON (t.tgrelid, t.tgname) = (g.tbl, 'reorg_guard_track_' || g.id)
    WHERE g.view = $1 AND g.chain_column IS NOT NULL AND t.tgqual IS NULL;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.undecoded_column(f reorg_guard.feed)
    RETURNS text LANGUAGE sql IMMUTABLE
    RETURN f.column_names[cardinality(f.column_names)];

-- An event table's loader leaves out a column that was dropped.
CREATE OR REPLACE FUNCTION reorg_guard.drop_from_feeds(g reorg_guard.guard, column_name text)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.fail(
        '2BP01', format('cannot drop column "%s" of %s, because reorg_guard reads it', $2, g.tbl),
        format('Call reorg_unguard_table(%L) first.', reader.tbl))
    FROM reorg_guard.feed f JOIN reorg_guard.guard reader ON reader.id = f.guard_id
    JOIN reorg_guard.feed own ON own.guard_id = g.id
    WHERE f.factory_id = g.id AND $2 = own.column_names[f.factory_place]
       OR f.guard_id = g.id AND $2 = reorg_guard.undecoded_column(own);
    UPDATE reorg_guard.feed SET dropped_columns = array_remove(dropped_columns, $2) || $2
    WHERE guard_id = g.id;
$$;

-- It follows a column that is renamed, and writes one that takes the name of a dropped one.
-- "new_name" is NULL if the command renamed nothing.
CREATE OR REPLACE FUNCTION reorg_guard.follow_in_feeds(g reorg_guard.guard, new_name text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    present text[] := ARRAY(SELECT name FROM reorg_guard.columns(g.tbl));
    old_name text := name FROM reorg_guard.feed, unnest(column_names) name
                     WHERE guard_id = g.id AND name <> ALL (present || dropped_columns) LIMIT 1;
BEGIN
    UPDATE reorg_guard.feed
    SET column_names = array_replace(array_replace(column_names, new_name, NULL),
                                     old_name, new_name)
    WHERE guard_id = g.id AND old_name <> new_name;
    UPDATE reorg_guard.feed
    SET dropped_columns = ARRAY(SELECT unnest(dropped_columns) EXCEPT SELECT unnest(present))
    WHERE guard_id = g.id AND dropped_columns && present;
END $$;

-- A view that is read with SELECT * or by an old name would change under its readers, so new
-- columns and names wait to be asked for.
CREATE OR REPLACE FUNCTION reorg_guard.mention_old_views(changed regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    behind record;
BEGIN
    FOR behind IN
        SELECT v.tbl, string_agg(DISTINCT quote_ident(c.name), ', ') AS names
        FROM reorg_guard.members(changed) member
        JOIN reorg_guard.generated_view v ON v.tbl = member AND v.view IS NOT NULL,
        LATERAL (SELECT name, row_number() OVER (ORDER BY number) FROM reorg_guard.columns(v.tbl)
                 EXCEPT SELECT name, number FROM reorg_guard.columns(v.view)) c
        GROUP BY v.tbl
    LOOP
        RAISE NOTICE USING
            MESSAGE = format('the views of %s do not show %s yet', behind.tbl, behind.names),
            HINT = format('SELECT reorg_refresh_view(%L);', behind.tbl);
    END LOOP;
END $$;

-- Filling a column of a state table: in its rows, and in every earlier row that undo has saved.

CREATE OR REPLACE FUNCTION reorg_guard.check_fillable(tbl regclass, column_name name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    refusal text := format('cannot fill column "%s" of %s', column_name, tbl);
    target record := c FROM reorg_guard.columns(tbl) c WHERE c.name = column_name;

    -- Triggers enforce these, and are silent during a fill.
    unchecked record := reorg_guard.constraints_sql(ARRAY(
        SELECT k.oid FROM reorg_guard.members(tbl) m, reorg_guard.columns(m) c, pg_constraint k
        WHERE c.name = column_name AND (k.contype = 'f' OR k.condeferrable)
          AND (k.conrelid = m AND c.number = ANY (k.conkey)
               OR k.confrelid = m AND c.number = ANY (k.confkey))));
BEGIN
    PERFORM reorg_guard.fail('22023', refusal || ', which is in its primary key',
                             'Undo finds rows by their key. Change it within a batch.')
    FROM pg_constraint WHERE conrelid = tbl AND contype = 'p' AND target.number = ANY (conkey);

    -- PostgreSQL 14 notes what a generated column reads under the column, and not its expression.
    PERFORM reorg_guard.fail('22023', refusal || ', which its primary key is computed from',
                             'Undo finds rows by their key. Change it within a batch.')
    FROM reorg_guard.members(tbl) m, reorg_guard.columns(m) c, pg_constraint k, pg_attrdef e,
         pg_depend d
    WHERE c.name = column_name AND k.conrelid = m AND k.contype = 'p'
      AND e.adrelid = m AND e.adnum = ANY (k.conkey)
      AND (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, m, c.number)
      AND (d.classid, d.objid, d.objsubid) IN ((e.tableoid, e.oid, 0), (d.refclassid, m, e.adnum));
    PERFORM reorg_guard.fail('22023', refusal || ', which is generated',
                             'Fill the columns that it is computed from.')
    WHERE target.generated;
    PERFORM reorg_guard.fail('55000', refusal || ' under a foreign key or a deferrable constraint',
                             format('Before the fill, run: %sAfter it, run:%s', unchecked.dropping,
                                    unchecked.adding))
    WHERE unchecked.dropping IS NOT NULL;

    -- What such a trigger wrote would be in no undo log.
    PERFORM reorg_guard.fail('55000', format('%s while trigger "%s" would fire', refusal, tgname),
        format('Before the fill, run: ALTER TABLE %1$s DISABLE TRIGGER %2$I; '
               'After it, run: ALTER TABLE %1$s ENABLE %3$s TRIGGER %2$I;', m, tgname,
               CASE tgenabled WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END))
    FROM reorg_guard.members(tbl) m JOIN pg_trigger ON tgrelid = m
    WHERE tgenabled IN ('A', 'R') AND tgtype & 16 <> 0 AND tgfoid <> 'reorg_guard.capture'::regproc;
END $$;

-- Whether a type is, or is made of, a string of limited length. Only the length functions of those
-- take a third argument, which says whether the cast is explicit.
CREATE OR REPLACE FUNCTION reorg_guard.limits_length(type oid, modifier int) RETURNS boolean
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE part (type, modifier) AS (
        SELECT $1, $2
        UNION
        SELECT below.* FROM part JOIN pg_type t ON t.oid = part.type, LATERAL (
            VALUES (t.typbasetype, t.typtypmod), (t.typelem, part.modifier)
            UNION ALL
            SELECT atttypid, atttypmod FROM pg_attribute WHERE attrelid = t.typrelid) below)
    SELECT EXISTS (
        SELECT FROM part JOIN pg_cast c ON (c.castsource, c.casttarget) = (part.type, part.type)
        JOIN pg_proc p ON p.oid = c.castfunc WHERE p.pronargs = 3 AND part.modifier >= 0)
$$;

-- A plain cast would cut a string that is too long. The type's input function refuses it, and
-- jsonb_to_record() calls that. The new line ends any comment.
CREATE OR REPLACE FUNCTION reorg_guard.cast_sql(expression text, type oid, modifier int)
RETURNS text LANGUAGE sql STABLE
RETURN format(CASE WHEN reorg_guard.limits_length(type, modifier)
                   THEN '(SELECT v FROM pg_catalog.jsonb_to_record(pg_catalog.jsonb_build_object('
                        '''v'', (%s)::pg_catalog.text)) given (v %s))'
                   ELSE '(%s)::%s' END, expression || E'\n', format_type(type, modifier));

-- The image u with the value in its column, and with its generated columns computed again.
CREATE OR REPLACE FUNCTION reorg_guard.filled_image_sql(tbl regclass, column_name name, value text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT %s FROM (SELECT %s FROM (SELECT (u.image).*) %I) t',
        string_agg(format('%s AS %I', CASE attgenerated WHEN '' THEN quote_ident(attname)
                                      ELSE reorg_guard.cast_sql(pg_get_expr(adbin, adrelid),
                                                                atttypid, atttypmod) END,
                          attname), ', '),
        string_agg(format('%s AS %I', CASE attname WHEN column_name THEN value
                                      ELSE quote_ident(attname) END, attname), ', '),
        (SELECT relname FROM pg_class WHERE oid = tbl))
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = tbl AND attnum > 0 AND NOT attisdropped
$$;

CREATE OR REPLACE FUNCTION reorg_guard.fill_undo(g reorg_guard.guard, column_name name, value text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    saved record;
BEGIN
    SELECT array_agg(DISTINCT batch_id) AS batches, max(id) AS last_id INTO saved
    FROM reorg_guard.undo WHERE guard_id = g.id AND existed;
    IF saved.batches IS NOT NULL THEN
        PERFORM reorg_guard.log_saved_rows(g.id, format(
            'SELECT u.batch AS "reorg_guard batch", u.command AS "reorg_guard command", filled.* '
            'FROM %s, LATERAL (%s) filled WHERE u.existed',
            reorg_guard.images_sql(g, quote_literal(saved.batches)),
            reorg_guard.filled_image_sql(g.tbl, column_name, value)));
        DELETE FROM reorg_guard.undo WHERE guard_id = g.id AND existed AND id <= saved.last_id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.fill_column(tbl regclass, column_name name, expression text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    guards reorg_guard.guard[];
    value text;
    filled bigint;
BEGIN
    PERFORM reorg_guard.require(column_name, 'column_name'),
            reorg_guard.require(expression, 'expression'), reorg_guard.check_guardable(tbl);
    PERFORM reorg_guard.fail('25001', 'cannot fill a column above READ COMMITTED',
                             'Start the transaction with BEGIN ISOLATION LEVEL READ COMMITTED.')
    WHERE current_setting('transaction_isolation') IN ('repeatable read', 'serializable');

    -- This holds off loaders and reorgs. Their own locks would deadlock with a migration that
    -- has just altered the table.
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', tbl);
    guards := ARRAY(SELECT g FROM reorg_guard.guard g
                    WHERE g.tbl = $1 AND g.active AND g.kind = 's');
    PERFORM reorg_guard.fail('42809', format('%s is not a state table', tbl),
                             'Name a table of kind ''state'' in reorg_tables. '
                             'Fill any other with UPDATE.')
    WHERE cardinality(guards) = 0;

    PERFORM reorg_guard.find_column(tbl, 'column_name', column_name, '{}', NULL);
    PERFORM reorg_guard.check_fillable(tbl, column_name);

    value := reorg_guard.cast_sql(expression, atttypid, atttypmod)
             FROM pg_attribute WHERE attrelid = tbl AND attname = column_name;
    PERFORM reorg_guard.fail('22023', format('cannot fill a column from guarded table %s', source),
                             'Earlier rows would get values of its present state. Use the row''s '
                             'own columns and tables that blocks do not change, or have the loader '
                             'write the column within a batch.')
    FROM pg_class c, unnest(reorg_guard.fill_sources(tbl, format(
        'SELECT %s FROM (SELECT (NULL::%s).*) %I', value, tbl, c.relname))) source
    WHERE c.oid = tbl AND EXISTS (SELECT FROM reorg_guard.guards_over(source));

    filled := reorg_guard.run_unlogged(tbl, ARRAY(SELECT loader_id FROM unnest(guards)),
                                       format('UPDATE %s SET %I = %s', tbl, column_name, value));
    PERFORM reorg_guard.fill_undo(g, column_name, value) FROM unnest(guards) g;
    RETURN filled;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_fill_column(tbl regclass, column_name name,
    expression text)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_fill_column IS
    'set a column of a state table from each row''s other columns, in its undo log too';

-- Checking foreign keys that a retraction or an undo would break unnoticed.
--
-- Each table is read as its own owner, who may have no rights on the other, so the
-- keys travel between the two as JSON.

-- A foreign key's values in "source" rows, as JSON that matching_sql() reads.
CREATE OR REPLACE FUNCTION reorg_guard.references_json(tbl regclass, columns smallint[],
    prefix text, source text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT jsonb_agg(DISTINCT jsonb_build_array(%1$s))::text FROM %2$s '
                  'AND num_nulls(%1$s) = 0',
                  string_agg(format('%s%I::text', prefix, c.name), ', ' ORDER BY place), source)
    FROM unnest(columns) WITH ORDINALITY key (number, place)
    JOIN reorg_guard.columns(tbl) c USING (number)
$$;

-- A foreign key's condition between two sides. A side is a prefix for its columns,
-- or NULL for an element x.v of references_json().
CREATE OR REPLACE FUNCTION reorg_guard.matching_sql(k pg_constraint, parent text, child text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('%s %s %s',
        coalesce(parent || quote_ident(p.name),
                 format('(x.v ->> %s)::%s', place - 1, format_type(p.type, -1))),
        reorg_guard.operator_sql(pair.op),
        coalesce(child || quote_ident(c.name),
                 format('(x.v ->> %s)::%s', place - 1, format_type(c.type, -1)))), ' AND ')
    FROM unnest(k.confkey, k.conkey, k.conpfeqop) WITH ORDINALITY pair (above, below, op, place)
    JOIN reorg_guard.columns(k.confrelid) p ON p.number = pair.above
    JOIN reorg_guard.columns(k.conrelid) c ON c.number = pair.below
$$;

-- Finds a row of an append-only table that referred to the row $1, and does not refer to
-- $2. NULL if the key is of another kind of table.
CREATE OR REPLACE FUNCTION reorg_guard.lost_children_sql(foreign_key oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT format('SELECT ''found'' FROM %s t WHERE %s AND (%s) IS NOT TRUE LIMIT 1',
                          k.conrelid::regclass, reorg_guard.matching_sql(k, '($1).', 't.'),
                          reorg_guard.matching_sql(k, '($2).', 't.'))
            FROM pg_constraint k
            WHERE k.oid = foreign_key
              AND EXISTS (SELECT FROM reorg_guard.guards_over(k.conrelid) WHERE kind <> 's'));
END $$;

-- Each cascade from a table to a guarded one. keys_sql locks the rows that meet the
-- condition and gives their keys; join_sql matches a key x.v with a row t of the child.
CREATE OR REPLACE FUNCTION reorg_guard.cascades(tbl regclass, condition text)
RETURNS TABLE (name text, child oid, guarded oid, keys_sql text, join_sql text)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
        SELECT k.conname::text COLLATE "default", k.conrelid, g.tbl::oid,
               reorg_guard.references_json(k.confrelid, k.confkey, 't.', format(
                   '(SELECT * FROM %s WHERE %s %s %s) t WHERE true', tbl, condition,
                   CASE WHEN k.confrelid <> tbl THEN format('AND tableoid = ANY (%L)', ARRAY(
                       SELECT m::oid FROM reorg_guard.members(k.confrelid) m)) END,
                   CASE WHEN NOT reorg_guard.is_distributed(tbl) THEN 'FOR UPDATE' END)),
               reorg_guard.matching_sql(k, NULL, 't.')
        FROM pg_constraint k, LATERAL (SELECT * FROM reorg_guard.guards_over(k.conrelid) LIMIT 1) g
        WHERE k.confdeltype = 'c' AND k.conparentid = 0
          AND k.confrelid IN (SELECT reorg_guard.members(tbl));
END $$;

-- Has an undo taken out a row that is referred to, or put in one that refers to none?
CREATE OR REPLACE FUNCTION reorg_guard.undo_violates(g reorg_guard.guard, k pg_constraint,
    undo_batch bigint)
RETURNS boolean LANGUAGE plpgsql SET extra_float_digits = 3 AS $$
DECLARE
    images text := reorg_guard.images_sql(g, quote_literal(ARRAY[undo_batch]));
    parent_to_itself pg_constraint := k;
    suspects text;
    dangling boolean;
BEGIN
    IF k.confrelid = g.tbl THEN
        SELECT k.confrelid, k.confkey, k.conppeqop
        INTO parent_to_itself.conrelid, parent_to_itself.conkey, parent_to_itself.conpfeqop;
        suspects := reorg_guard.read_as_owner(g.tbl, reorg_guard.references_json(
            g.tbl, k.confkey, '(u.image).',
            format('%s WHERE u.existed AND NOT EXISTS (SELECT FROM %s t WHERE %s)', images, g.tbl,
                   reorg_guard.matching_sql(parent_to_itself, 't.', '(u.image).'))));
        dangling := reorg_guard.read_as_owner(k.conrelid, format(
            'SELECT ''found'' FROM jsonb_array_elements(%L) x (v) JOIN %s t ON %s LIMIT 1',
            suspects, k.conrelid::regclass, reorg_guard.matching_sql(k, NULL, 't.'))) IS NOT NULL;
        IF dangling OR k.conrelid <> g.tbl THEN
            RETURN dangling;
        END IF;
    END IF;

    suspects := reorg_guard.read_as_owner(g.tbl, reorg_guard.references_json(
        g.tbl, k.conkey, 't.',
        format('%s, %s t WHERE %s', images, g.tbl, (reorg_guard.key_sql(g.tbl)).equality)));
    RETURN reorg_guard.read_as_owner(k.confrelid, format(
        'SELECT ''found'' FROM jsonb_array_elements(%L) x (v) '
        'WHERE NOT EXISTS (SELECT FROM %s t WHERE %s FOR KEY SHARE) LIMIT 1',
        suspects, k.confrelid::regclass, reorg_guard.matching_sql(k, 't.', NULL)),
        locking => true) IS NOT NULL;
END $$;

-- Taking a state table back through its undo log.

-- Updating rows in place is cheaper than replacing them. It is not
-- possible under a second unique constraint, which no order of updates may satisfy,
-- nor for a column that is always generated as an identity and is not in the key.
CREATE OR REPLACE FUNCTION reorg_guard.can_undo_in_place(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM reorg_guard.members(tbl) m JOIN pg_index i ON i.indrelid = m
        WHERE CASE WHEN i.indisprimary
                   THEN EXISTS (SELECT FROM pg_attribute a
                                WHERE a.attrelid = m AND NOT a.attisdropped
                                  AND a.attidentity = 'a'
                                  AND a.attnum <> ALL (i.indkey[0:i.indnkeyatts - 1]))
                   ELSE i.indisunique OR i.indisexclusion END);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.undo_batches(guard_id bigint, batches bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    images text := reorg_guard.images_sql(g, quote_literal(batches));
    earliest text := reorg_guard.earliest_sql(g.tbl, images);
    equality text := (reorg_guard.key_sql(g.tbl)).equality;
    key_name name := conname FROM pg_constraint WHERE conrelid = g.tbl AND contype = 'p';
    put_back text;
    updates text;
    restored bigint;
BEGIN
    SELECT format('INSERT INTO %s AS t (%s) OVERRIDING SYSTEM VALUE '
                  'SELECT %s FROM earliest u WHERE u.existed',
                  g.tbl, string_agg(quote_ident(attname), ', '),
                  string_agg(format('(u.image).%I', attname), ', ')),
           string_agg(format('%1$I = excluded.%1$I', attname), ', ')
               FILTER (WHERE attidentity <> 'a')
    INTO put_back, updates FROM pg_attribute
    WHERE attrelid = g.tbl AND attnum > 0 AND NOT attisdropped AND attgenerated = '';

    IF updates IS NOT NULL AND reorg_guard.can_undo_in_place(g.tbl) THEN
        restored := reorg_guard.run_as_owner(g.tbl, format(
            'WITH earliest AS MATERIALIZED (%s), '
            'gone AS (DELETE FROM %s t USING earliest u WHERE NOT u.existed AND %s) '
            '%s ON CONFLICT ON CONSTRAINT %I DO UPDATE SET %s',
            earliest, g.tbl, equality, put_back, key_name, updates));
    ELSE
        PERFORM reorg_guard.run_as_owner(g.tbl, format(
            'DELETE FROM %s t WHERE EXISTS (SELECT FROM %s WHERE %s)', g.tbl, images, equality));
        restored := reorg_guard.run_as_owner(
            g.tbl, format('WITH earliest AS (%s) %s', earliest, put_back));
    END IF;

    -- Only a BEFORE ROW trigger that fires on a replica can have kept a row as it was.
    IF EXISTS (SELECT FROM reorg_guard.members(g.tbl) m JOIN pg_trigger ON tgrelid = m
               WHERE tgenabled IN ('A', 'R') AND tgtype & 3 = 3) THEN
        IF reorg_guard.run_as_owner(g.tbl, format(
               'SELECT FROM (%s) u WHERE u.existed OR EXISTS (SELECT FROM %s t WHERE %s)',
               earliest, g.tbl, equality)) <> restored THEN
            RAISE triggered_action_exception USING
                MESSAGE = format('a trigger on %s kept rows from being undone', g.tbl),
                HINT = 'Make it return the row, or enable it without ALWAYS or REPLICA.';
        END IF;
    END IF;
EXCEPTION WHEN integrity_constraint_violation OR data_exception THEN
    RAISE USING ERRCODE = SQLSTATE,
        MESSAGE = format('cannot undo state table %s: %s', g.tbl, SQLERRM),
        DETAIL = 'Its earlier rows do not fit the table as it has since been altered.',
        HINT = 'Relax that constraint or type, record the header again, and then tighten it.';
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.finish_undo(guard_id bigint, undo_batch bigint,
    new_position bigint, reorg_id bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    pass bigint := nextval('reorg_guard.pass_seq');
    k pg_constraint;
BEGIN
    -- The undo was captured like any change, so its batch has the rows that it replaced.
    INSERT INTO reorg_guard.archive (guard_id, height, pass, retracted_at, layout_id, row_count,
                                     reorg_id, cause, images)
    SELECT g.id, new_position, pass, clock_timestamp(), u.layout_id, u.row_count, reorg_id, 'r',
           u.images
    FROM reorg_guard.undo u WHERE u.guard_id = g.id AND u.batch_id = $2 AND u.existed;

    -- A loader's own tables go back together, so keys between them still hold, unless
    -- a key is newer than a batch that was undone, or can lead to another chain's rows.
    FOR k IN SELECT * FROM pg_constraint c
             WHERE c.contype = 'f' AND c.conparentid = 0 AND g.tbl IN (c.conrelid, c.confrelid)
               AND (NOT ARRAY[c.conrelid, c.confrelid] <@ ARRAY(
                        SELECT o.tbl::oid FROM reorg_guard.guard o
                        WHERE o.active AND o.loader_id = g.loader_id)
                    OR reorg_guard.may_cross_chains(c, g.loader_id)
                    OR c.convalidated AND age(c.xmin) <= ANY (
                        SELECT age(b.xmin) FROM reorg_guard.batch b
                        WHERE b.loader_id = g.loader_id AND NOT b.undone
                          AND b.to_height >= new_position))
    LOOP
        IF reorg_guard.undo_violates(g, k, undo_batch) THEN
            RAISE foreign_key_violation USING
                MESSAGE = format('undoing %s would violate foreign key "%s" of %s', g.tbl,
                                 k.conname, k.conrelid::regclass),
                HINT = 'Give both tables to the same loader, or remove the rows that refer. '
                       'A key that is newer than the reorg''s blocks can be added again after it.';
        END IF;
    END LOOP;
END $$;

-- Which heights a table with no named loader may lack, after wrong rows were found in it.

-- The heights between the fork and these, on recorded branches that never won.
CREATE OR REPLACE FUNCTION reorg_guard.below_on_losing_branch(chain_id bigint, heights bigint[])
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    WITH RECURSIVE down (from_height, to_height, parent_key) AS (
        SELECT height, height, parent_key FROM reorg_guard.header
        WHERE chain_id = $1 AND status <> 'c' AND status <> 'x' AND height = ANY (heights)
        UNION
        SELECT p.height + (p.status = 'c')::int, d.from_height,
               CASE WHEN p.status <> 'c' THEN p.parent_key END
        FROM down d JOIN reorg_guard.header p ON (p.chain_id, p.key) = ($1, d.parent_key)
        WHERE p.height < d.from_height)
    SELECT coalesce(range_agg(reorg_guard.span(from_height, to_height)), '{}') FROM down
$$;

-- The blocks whose rows are wrong at these heights, or were until this transaction took them.
CREATE OR REPLACE FUNCTION reorg_guard.wrong_blocks(g reorg_guard.guard, heights bigint[])
RETURNS TABLE (height bigint, key bytea) LANGUAGE sql STABLE AS $$
    SELECT height, key FROM reorg_guard.survey_heights(g.id, reorg_guard.as_heights(heights))
    WHERE NOT proven
    UNION
    SELECT height, key FROM reorg_guard.archive
    WHERE guard_id = g.id AND height = ANY (heights) AND retracted_at >= now()
$$;

-- Of the reorgs that replaced these blocks. If one is not known, any at that height may have.
CREATE OR REPLACE FUNCTION reorg_guard.lowest_fork(g reorg_guard.guard, height bigint, keys bytea[])
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN count(*) FILTER (WHERE h.key = ANY (keys)) = cardinality(keys)
                THEN min(e.fork_height) FILTER (WHERE h.key = ANY (keys))
                ELSE min(e.fork_height) END
    FROM reorg_guard.header h JOIN reorg_guard.event e ON e.id = h.reorg_id
    WHERE h.chain_id = g.chain_id AND h.status <> 'c' AND h.height = $2
$$;

-- Where orphans at these heights can have taken the place of a row. A transaction
-- comes back anywhere above the fork, and nearly always within the sweep's depth;
-- "for_good" drops that limit.
CREATE OR REPLACE FUNCTION reorg_guard.exposed_heights(g reorg_guard.guard, orphaned bigint[],
    for_good boolean)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    within_height boolean := bool_and(k.within_height)
        FROM reorg_guard.risky_keys(g.tbl, g.height_column, g.hash_column) k WHERE g.kind = 'r';
    owed int8multirange := reorg_guard.suspect_heights(g.id, only_owed => true);
BEGIN
    IF within_height IS NULL THEN
        RETURN '{}';
    ELSIF within_height THEN
        RETURN reorg_guard.as_heights(orphaned);
    END IF;
    RETURN (SELECT coalesce(range_agg(reorg_guard.span(
                least(orphan, reorg_guard.lowest_fork(g, orphan, keys) + 1),
                CASE WHEN for_good OR orphan <@ owed
                     THEN reorg_guard.max_height()
                     ELSE least(orphan + reorg_guard.sweep_depth(), reorg_guard.max_height())
                END)), '{}')
            FROM (SELECT orphan, array_agg(w.key) FILTER (WHERE w.height IS NOT NULL) AS keys
                  FROM unnest(orphaned) orphan
                  LEFT JOIN reorg_guard.wrong_blocks(g, orphaned) w ON w.height = orphan
                  GROUP BY orphan) blocks)
        + reorg_guard.below_on_losing_branch(g.chain_id, orphaned);
END $$;

-- Split exposed heights into those with rows, which may be short, and those without.
-- Once the orphans are gone, disproved rows count too: their block may yet win.
CREATE OR REPLACE FUNCTION reorg_guard.assess_exposure(g reorg_guard.guard, exposed int8multirange,
    orphans_gone boolean, OUT swallowed int8multirange, OUT unloaded int8multirange)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    swallowed := reorg_guard.as_heights(ARRAY(
        SELECT DISTINCT s.height FROM reorg_guard.survey_heights(g.id, exposed) s
        WHERE orphans_gone OR NOT (s.disproved OR s.losing)));
    unloaded := (exposed - swallowed) * multirange(reorg_guard.span(
        0, greatest(reorg_guard.tip_height(g.chain_id), upper(swallowed) - 1)));
END $$;

-- The orphans have just been deleted. A transaction that is still writing may have lost rows to
-- them at a height where we see none yet, and so we ask about those before we look.
--
-- Orphans that shared the table with another branch may be short themselves, which matters if
-- they can come back from the archive.
CREATE OR REPLACE FUNCTION reorg_guard.note_exposure(g reorg_guard.guard, exposed int8multirange,
    orphaned bigint[], mixed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    being_written boolean := reorg_guard.has_other_writers(g.tbl);
    e record;
BEGIN
    IF isempty(exposed) THEN
        RETURN;
    END IF;
    e := reorg_guard.assess_exposure(g, exposed, true);
    IF g.restore AND (mixed OR NOT isempty(e.swallowed)) THEN
        e.swallowed := e.swallowed + reorg_guard.as_heights(orphaned);
    END IF;
    PERFORM reorg_guard.add_holes(g, e.swallowed, 'swallowed'),
            reorg_guard.add_holes(g, e.unloaded,
                                  CASE WHEN being_written THEN 'swallowed' ELSE 'replaced' END);
END $$;

-- A reorg found orphans at these heights, and other rows may have met them or will.
CREATE OR REPLACE FUNCTION reorg_guard.note_swallowed(guard_id bigint, orphaned bigint[],
    mixed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    exposed int8multirange := reorg_guard.exposed_heights(g, orphaned, true);
BEGIN
    IF (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) THEN
        PERFORM reorg_guard.add_holes(g, exposed, 'swallowed');
    ELSE
        PERFORM reorg_guard.note_exposure(g, exposed, orphaned, mixed);
    END IF;
END $$;

-- A loader that offered the wrong header passed that height in its other tables too.
CREATE OR REPLACE FUNCTION reorg_guard.note_disproved(g reorg_guard.guard, heights int8multirange)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_holes(o, heights, 'disproved') FROM reorg_guard.guard o
    WHERE o.id = g.id
       OR g.kind = 'h' AND o.chain_id = g.chain_id AND o.active AND o.loader_id IS NULL
$$;

-- A losing header was kept out of its table, and so leaves nothing for the sweep to find.
CREATE OR REPLACE FUNCTION reorg_guard.note_kept_out(guard_id bigint, height bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.note_disproved(g, heights - reorg_guard.filled_heights(g, heights))
    FROM reorg_guard.guard g, reorg_guard.as_heights(ARRAY[height]) heights WHERE g.id = guard_id
$$;

-- Its row may be about to lose its flag, and so still seem to fill the hole.
CREATE OR REPLACE FUNCTION reorg_guard.note_block_lost(guard_id bigint, height bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_holes(g, reorg_guard.as_heights(ARRAY[height]), 'lost',
                                 rows_are_leaving => true)
    FROM reorg_guard.guard g WHERE g.id = guard_id
$$;

-- Wrong rows were found at these heights. No reorg has listed those that are "unlisted".
-- Rows with no hash may have been right ones, so other rows beside them prove nothing.
CREATE OR REPLACE FUNCTION reorg_guard.note_swept(guard_id bigint, swept bigint[],
    unlisted bigint[], without_hash bigint[], mixed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
BEGIN
    PERFORM reorg_guard.note_disproved(g, reorg_guard.as_heights(unlisted));
    PERFORM reorg_guard.add_holes(
        g, reorg_guard.filled_heights(g, reorg_guard.as_heights(without_hash)), 'thinned');
    PERFORM reorg_guard.note_exposure(g, reorg_guard.exposed_heights(g, swept, false), swept,
                                      mixed);
END $$;

-- Reading the archive, bringing its rows back, and emptying it.

CREATE OR REPLACE FUNCTION reorg_guard.table_of_type(type regtype) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tbl regclass := nullif(typrelid, 0) FROM pg_type WHERE oid = type;
BEGIN
    IF tbl IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not the row type of a table', type),
            HINT = 'Name the table as in NULL::transfers.';
    END IF;
    RETURN tbl;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.archive_sql(g reorg_guard.guard, chunk_ids bigint[])
    RETURNS text
    LANGUAGE sql STABLE
    RETURN format('SELECT * FROM reorg_guard.archived_rows(NULL::%s, %s, %L)', g.tbl, g.id,
                  chunk_ids);

CREATE OR REPLACE FUNCTION reorg_guard.retracted_query(tbl regclass, reorg_id bigint, chain text)
RETURNS text LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
    wanted bigint := CASE WHEN chain IS NOT NULL THEN reorg_guard.chain_id(chain) END;
    statement text;
BEGIN
    SELECT string_agg(reorg_guard.archive_sql(g, ARRAY(
               SELECT a.id FROM reorg_guard.archive a
               WHERE a.guard_id = g.id AND (reorg_id IS NULL OR a.reorg_id = reorg_id)
               ORDER BY a.id)), ' UNION ALL ' ORDER BY g.id)
    INTO statement FROM reorg_guard.guard g
    WHERE g.tbl = tbl AND g.chain_id = coalesce(wanted, g.chain_id);

    -- The archive outlives the guard, so this fails only for a table never guarded.
    IF statement IS NULL THEN
        PERFORM reorg_guard.guard_of(tbl, chain);
    END IF;
    RETURN statement;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.reorg_retracted_query(tbl regclass, reorg_id bigint,
    chain text)
    RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

CREATE OR REPLACE FUNCTION @extschema@.reorg_retracted(tbl anyelement, reorg_id bigint DEFAULT NULL,
    chain text DEFAULT NULL)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE reorg_guard.reorg_retracted_query(
        reorg_guard.table_of_type(pg_typeof(tbl)), reorg_id, chain);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_retracted IS
    'the archived rows of a table, named as NULL::table: all, or those of one reorg';

-- NULL if that header is not on the branch.
CREATE OR REPLACE FUNCTION reorg_guard.height_on(branch reorg_guard.branch, chain_id bigint,
    key bytea)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT h.height FROM reorg_guard.header h
    WHERE (h.chain_id, h.key) = ($2, $3)
      AND (h.status = 'c' AND h.height <= branch.base OR h.key = ANY (branch.keys))
$$;

-- The archive's chunks that hold a branch's rows, where the table does not have them.
--
-- A block can be loaded, retracted and loaded again, and is archived each time that it goes.
-- Taking every copy would double its rows, so we take those of its latest removal: one reorg,
-- or one pass of a rewind or a sweep. If its loader has been over the block since then and
-- wrote no row, the block has none, and we take no copy.
CREATE OR REPLACE FUNCTION reorg_guard.chunks_of_branch(g reorg_guard.guard,
    branch reorg_guard.branch, from_height bigint)
RETURNS TABLE (id bigint, key bytea, purged boolean) LANGUAGE sql STABLE AS $$
    WITH on_branch AS MATERIALIZED (
        SELECT a.id, a.height, a.key, a.images IS NULL AS purged,
               CASE WHEN a.cause = 'r' OR a.reorg_id IS NULL THEN -a.pass
                    ELSE a.reorg_id END AS removal
        FROM reorg_guard.archive a
        WHERE a.guard_id = g.id AND a.height BETWEEN from_height AND branch.top
          AND (reorg_guard.height_on(branch, g.chain_id, a.key) = a.height
               OR reorg_guard.height_on(branch, g.chain_id, a.anchor_key)
                  >= a.height + (a.key IS NOT NULL)::int)
          AND NOT EXISTS (
              SELECT FROM reorg_guard.loader_position l
              WHERE l.id = g.loader_id AND a.height >= l.first_height
                AND a.height < l.position AND a.height <= branch.base)
          AND NOT (a.cause = 'r' AND EXISTS (
              SELECT FROM reorg_guard.batch b
              WHERE b.loader_id = g.loader_id AND b.advanced_at > a.retracted_at
                AND a.height BETWEEN b.from_height AND b.to_height
                AND reorg_guard.height_on(branch, g.chain_id, b.to_key) IS NOT NULL))),
    -- Rows that still await the sweep complete what their reorg has already archived.
    live AS (
        SELECT s.height, max(s.reorg_id) FILTER (WHERE s.superseded) AS removal
        FROM reorg_guard.survey(g.id, ARRAY(SELECT DISTINCT height FROM on_branch ORDER BY 1)) s
        WHERE CASE WHEN s.height > branch.base THEN s.key = ANY (branch.keys)
                   ELSE NOT s.disproved END
        GROUP BY s.height)
    SELECT c.id, c.key, bool_or(c.purged) OVER (PARTITION BY height)
    FROM (SELECT *, first_value(removal) OVER (PARTITION BY height ORDER BY id DESC) AS latest
          FROM on_branch) c
    LEFT JOIN live USING (height)
    WHERE c.removal = CASE WHEN live.height IS NULL THEN c.latest ELSE live.removal END
$$;

-- Put back the archived rows of the canonical blocks in a range that have none.
CREATE OR REPLACE FUNCTION reorg_guard.restore_blocks(guard_id bigint, from_height bigint,
    to_height bigint, except_key bytea)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    ids bigint[] := array_agg(id ORDER BY id)
        FROM reorg_guard.chunks_of_branch(g, (to_height, to_height, '{}'), from_height)
        WHERE NOT purged AND (key = except_key) IS NOT TRUE;
BEGIN
    IF ids IS NULL THEN
        RETURN 0;
    ELSIF EXISTS (SELECT FROM reorg_guard.archive a
                  JOIN reorg_guard.layout l ON (l.guard_id, l.id) = (a.guard_id, a.layout_id)
                  WHERE a.guard_id = g.id AND a.id = ANY (ids) AND l.outdated) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s was altered in a way that its archived rows did not follow',
                             g.tbl),
            HINT = 'Load them again.';
    END IF;
    RETURN reorg_guard.run_as_owner(g.tbl, format(
        'INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM (%3$s) archived',
        g.tbl, reorg_guard.column_list(g.tbl, '', true), reorg_guard.archive_sql(g, ids)));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.restore_block(tbl regclass, key bytea, chain text)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
    block reorg_guard.header := h FROM reorg_guard.header h
        WHERE (h.chain_id, h.key) = (g.chain_id, $2);
    restored bigint[];
BEGIN
    IF g.loader_id IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot restore rows to %s, which a loader owns', tbl),
            HINT = 'The loader loads them again; reorg_rewind() sends it back.';
    ELSIF block.status IS DISTINCT FROM 'c' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot restore a block that is not %s',
                             CASE WHEN block.key IS NULL THEN 'recorded' ELSE 'canonical' END),
            HINT = 'Check the hash against reorg_blocks. '
                   'reorg_retracted() reads any archived rows.';
    ELSIF EXISTS (SELECT FROM reorg_guard.chunks_of_branch(g, (block.height, block.height, '{}'),
                                                           block.height) WHERE purged) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the rows of block %s were purged from the archive', block.hash),
            HINT = 'Load the block again.';
    END IF;
    restored := ARRAY(SELECT reorg_guard.restore_blocks(id, block.height, block.height, NULL)
                      FROM reorg_guard.with_descendants(g.id) id);
    RETURN restored[1];
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.restore(tbl regclass, hash text, chain text) RETURNS bigint
    LANGUAGE sql RETURN reorg_guard.restore_block(tbl, reorg_guard.checked_key(hash), chain);
CREATE OR REPLACE FUNCTION reorg_guard.restore(tbl regclass, hash bytea, chain text) RETURNS bigint
    LANGUAGE sql RETURN reorg_guard.restore_block(tbl, reorg_guard.checked_key(hash), chain);

CREATE OR REPLACE FUNCTION @extschema@.reorg_restore(tbl regclass, hash text,
    chain text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';
CREATE OR REPLACE FUNCTION @extschema@.reorg_restore(tbl regclass, hash bytea,
    chain text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';
SELECT reorg_guard.describe('reorg_restore',
    'put back the archived rows of a block that is canonical again, and count them');

CREATE OR REPLACE FUNCTION @extschema@.reorg_purge(chain text, before timestamptz) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted bigint := CASE WHEN chain IS NOT NULL THEN reorg_guard.lock_chain(chain) END;
    purged bigint;
BEGIN
    PERFORM reorg_guard.require(before, 'before');
    WITH cleared AS (
        UPDATE reorg_guard.archive a SET images = NULL FROM reorg_guard.guard g
        WHERE g.id = a.guard_id AND g.chain_id = coalesce(wanted, g.chain_id)
          AND a.retracted_at < before AND a.images IS NOT NULL
        RETURNING a.row_count)
    SELECT coalesce(sum(row_count), 0) INTO purged FROM cleared;
    RETURN purged;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_purge IS
    'delete rows archived before a time, and count them; NULL is every chain';

-- Counting the released rows of replaced blocks that a table still has.

-- Where a table may have rows of blocks that were once canonical.
CREATE OR REPLACE FUNCTION reorg_guard.replaced_heights(g reorg_guard.guard)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(heights), '{}')
    FROM (SELECT reorg_guard.span(height, height) FROM reorg_guard.header
          WHERE chain_id = g.chain_id AND status <> 'c' AND status = 'x'
          UNION ALL
          SELECT reorg_guard.span(from_height, to_height) FROM reorg_guard.suspect
          WHERE guard_id = g.id AND key IS NOT NULL) replaced (heights)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.orphaned_rows(g reorg_guard.guard) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    heights int8multirange;
BEGIN
    IF (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) THEN
        heights := reorg_guard.replaced_heights(g);
    ELSE
        -- A table with retraction on has orphans only where its rows were once released.
        heights := reorg_guard.suspect_heights(g.id) + reorg_guard.as_heights(ARRAY(
            SELECT height FROM reorg_guard.header
            WHERE chain_id = g.chain_id AND status <> 'c' AND released));
    END IF;
    RETURN coalesce(sum(rows), 0) FROM reorg_guard.survey_heights(g.id, heights)
    WHERE tally = 'orphaned';
END $$;

-- Tickets: when a list of missing heights was read.
--
-- Reading writes nothing, so a ticket carries its own facts in 63 bits: the last 26 of the
-- number of the chain's newest hole, the last 22 of its tip, and 15 that check both in full.
-- Holes are numbered under the chain's lock, so one that is noted later has a higher number.

CREATE OR REPLACE FUNCTION reorg_guard.make_ticket(chain_id bigint, noted bigint, tip bigint)
    RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN ((noted & ((1 << 26) - 1)) << 37) | ((tip & ((1 << 22) - 1)) << 15)
         | (('x' || left(md5(chain_id::text || ' ' || noted::text || ' ' || tip::text), 4))
            ::bit(15)::bigint);

CREATE OR REPLACE FUNCTION reorg_guard.ticket(chain_id bigint)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.make_ticket($1, coalesce(max(h.noted), 0), reorg_guard.tip_height($1))
    FROM reorg_guard.guard g JOIN reorg_guard.hole h ON h.guard_id = g.id WHERE g.chain_id = $1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.read_ticket(chain_id bigint, ticket bigint, OUT noted bigint,
    OUT tip bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hole_numbers constant bigint := 1 << 26;
    tips constant bigint := 1 << 22;
    lowest_tip bigint := reorg_guard.tip_height(chain_id) - tips / 2;
BEGIN
    PERFORM reorg_guard.require(ticket, 'ticket');
    tip := lowest_tip + (((ticket >> 15) - lowest_tip) & (tips - 1));
    SELECT n INTO noted
    FROM reorg_guard.hole_id_seq s,
         generate_series(greatest(ticket >> 37, 0), s.last_value, hole_numbers) n
    WHERE reorg_guard.make_ticket(chain_id, n, tip) = ticket;
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('ticket %s was never given for this chain, or is too old', ticket),
            HINT = 'Read a ticket from reorg_missing(), and load the heights after that.';
    END IF;
END $$;

-- The heights at which a table may lack rows: its holes, less what has arrived since.

-- Status must stay quick, so of a large table only the newest blocks are read.
CREATE OR REPLACE FUNCTION reorg_guard.first_height_to_probe(g reorg_guard.guard) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    newest bigint := reorg_guard.tip_height(g.chain_id) - reorg_guard.sweep_depth() + 1;
BEGIN
    IF lower(reorg_guard.unverified_heights(g)) >= newest THEN
        RETURN newest;
    END IF;
    RETURN CASE WHEN sum(pg_relation_size(m)) <= pg_size_bytes('8 MB')
                     AND NOT reorg_guard.has_foreign_members(g.tbl)
                     AND NOT reorg_guard.is_distributed(g.tbl) THEN 0 ELSE newest END
           FROM reorg_guard.members(g.tbl) m;
END $$;

-- Rows that a sweep will take, and those above the tip of a block that has lost so far. All of
-- them may hold a key that a right row needs. "probe_from" reads further down than status would.
CREATE OR REPLACE FUNCTION reorg_guard.wrong_rows(g reorg_guard.guard,
    probe_from bigint DEFAULT NULL)
RETURNS SETOF reorg_guard.row_group LANGUAGE plpgsql STABLE AS $$
DECLARE
    owed int8multirange := reorg_guard.suspect_heights(g.id, only_owed => true);
BEGIN
    IF g.hash_column IS NULL AND isempty(owed)
       OR probe_from IS NULL AND isempty(owed) AND NOT reorg_guard.cheap_to_probe(g.id) THEN
        RETURN;
    END IF;
    RETURN QUERY
        SELECT * FROM reorg_guard.survey_heights(
            g.id, owed + reorg_guard.unverified_heights(g) * multirange(int8range(
                least(reorg_guard.first_height_to_probe(g), probe_from), NULL))) s
        WHERE s.due OR s.losing AND s.height > reorg_guard.tip_height(g.chain_id);
END $$;

-- The holes that the sweep will add for wrong rows that are still in the table.
CREATE OR REPLACE FUNCTION reorg_guard.coming_holes(g reorg_guard.guard, probe_from bigint)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- The rows that a reorg left behind have their holes already.
    known int8multirange := reorg_guard.suspect_heights(g.id);
    wrong bigint[];
    unlisted bigint[];
    exposure record;
BEGIN
    SELECT array_agg(DISTINCT s.height),
           array_agg(DISTINCT s.height)
               FILTER (WHERE s.disproved AND NOT (s.superseded AND s.height <@ known))
    INTO wrong, unlisted FROM reorg_guard.wrong_rows(g, probe_from) s;

    IF wrong IS NOT NULL THEN
        exposure := reorg_guard.assess_exposure(
            g, reorg_guard.exposed_heights(g, wrong, false), false);
        RETURN QUERY VALUES (exposure.swallowed, 'swallowed'), (exposure.unloaded, 'replaced'),
                            (reorg_guard.as_heights(unlisted), 'disproved');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.missing_heights(g reorg_guard.guard,
    probe_from bigint DEFAULT NULL)
RETURNS TABLE (heights int8range, reason text)
LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(g.chain_id);
    sets int8multirange[];
    reasons text[];
    filled int8multirange := '{}';
    listed int8multirange := '{}';
    hole record;
BEGIN
    SELECT array_agg(h.heights), array_agg(h.reason) INTO sets, reasons
    FROM reorg_guard.holes(g.id) h;
    BEGIN
        SELECT sets || array_agg(h.heights), reasons || array_agg(h.reason) INTO sets, reasons
        FROM reorg_guard.guard o, reorg_guard.coming_holes(o, probe_from) h
        WHERE o.chain_id = g.chain_id AND o.active AND (o.id = g.id OR o.kind = 'h')
          AND (o.id = g.id OR h.reason = 'disproved');
        SELECT sets || array_agg(multirange(l.heights)), reasons || array_agg(l.reason)
        INTO sets, reasons FROM reorg_guard.fresh_losses(g) l;
        IF sets IS NULL THEN
            RETURN;
        END IF;
        SELECT reorg_guard.filled_heights(g, range_agg(r)) INTO filled
        FROM unnest(sets, reasons) h (heights, reason), unnest(h.heights) r
        WHERE reorg_guard.rows_can_fill(h.reason);
    EXCEPTION WHEN OTHERS THEN
        -- While a table cannot be read, none of its holes counts as filled. That will do for a
        -- list, but not for a caller that needs to know that there are no more.
        IF probe_from IS NOT NULL THEN
            RAISE;
        END IF;
    END;

    FOR hole IN
        SELECT h.reason, range_agg(CASE
                   WHEN upper(r) <= reorg_guard.max_height() THEN r
                   ELSE reorg_guard.span(lower(r), tip) END) AS heights
        FROM unnest(sets, reasons) h (heights, reason), unnest(h.heights) r
        GROUP BY h.reason ORDER BY reorg_guard.rows_can_fill(h.reason), h.reason DESC
    LOOP
        reason := hole.reason;
        hole.heights := hole.heights - listed
                        - CASE WHEN reorg_guard.rows_can_fill(reason) THEN filled ELSE '{}' END;
        listed := listed + hole.heights;
        RETURN QUERY SELECT unnest(hole.heights), reason;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_missing(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_missing_range
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    RETURN QUERY
        WITH chains AS MATERIALIZED (
            SELECT c.id, c.name, reorg_guard.ticket(c.id) FROM reorg_guard.chain c
            WHERE c.name = coalesce(chain, c.name)),
        unowned AS MATERIALIZED (
            SELECT c.name, c.ticket, g FROM chains c JOIN reorg_guard.guard g ON g.chain_id = c.id
            WHERE g.active AND g.loader_id IS NULL)
        SELECT name::text COLLATE "default", (g).tbl, lower(m.heights), upper(m.heights) - 1,
               m.reason, ticket
        FROM unowned, reorg_guard.missing_heights(g) m
        ORDER BY name, (g).tbl::text, 3;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_missing IS
    'heights at which a table without a named loader may lack rows';

-- The highest height from one to the other with a row that is not disproved, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.highest_right_row(g reorg_guard.guard, from_height bigint,
    to_height bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    stride bigint := 1;
    highest bigint;
BEGIN
    WHILE highest IS NULL LOOP
        to_height := (reorg_guard.height_bounds(g.id, NULL, from_height, to_height)).high;
        EXIT WHEN to_height IS NULL;
        highest := max(s.height) FROM reorg_guard.survey(
                       g.id, greatest(to_height - stride + 1, from_height), to_height) s
                   WHERE NOT s.disproved;
        to_height := to_height - stride;
        stride := least(2 * stride, reorg_guard.sweep_depth());
    END LOOP;
    RETURN highest;
END $$;

-- The lowest height from which a loader must load its table again, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.lost_from(g reorg_guard.guard)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT min(height) FROM (SELECT from_height FROM reorg_guard.hole WHERE guard_id = g.id
                             UNION ALL
                             SELECT lower(heights) FROM reorg_guard.fresh_losses(g)) lost (height)
    WHERE height < (SELECT position FROM reorg_guard.loader_position WHERE id = g.loader_id)
$$;

-- The lowest height at which an owned table has rows of a block that is not canonical, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.wrong_from(g reorg_guard.guard,
    probe_from bigint DEFAULT NULL) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT min(height) FROM reorg_guard.wrong_rows(g, probe_from) WHERE g.kind = 'r' AND due
$$;

-- Mending holes: clearing heights for a new load, and saying that it is done.

CREATE OR REPLACE FUNCTION reorg_guard.require_unowned(g reorg_guard.guard)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('55000', format('%s belongs to loader "%s"', g.tbl, l.name),
                            'That loader loads it again; reorg_rewind() sends it back.')
    FROM reorg_guard.loader l WHERE l.id = g.loader_id
$$;

CREATE OR REPLACE FUNCTION reorg_guard.require_retraction(chain_id bigint)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('55000', format('retraction is off on chain "%s"', name),
                            format('SELECT reorg_alter_chain(%L, retraction => ''immediate'');',
                                   name))
    FROM reorg_guard.chain WHERE id = chain_id AND retraction = 'off'
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_dismiss(tbl regclass, from_height bigint,
    to_height bigint, chain text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
BEGIN
    SELECT * INTO from_height, to_height FROM reorg_guard.checked_range(from_height, to_height);
    PERFORM reorg_guard.note_losses(g);
    IF to_height >= reorg_guard.tip_height(g.chain_id) THEN
        PERFORM reorg_guard.close_holes(g.id, to_height);
    END IF;
    PERFORM reorg_guard.remove_holes(g.id, multirange(reorg_guard.span(from_height, to_height)),
                                     true);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_dismiss IS
    'say that a table is complete at these heights, whatever has happened there';

-- Has a cleared range been given rows that no reorg since then explains? Its source is then on
-- another branch, and says nothing of the heights at which it gave no row either.
CREATE OR REPLACE FUNCTION reorg_guard.was_misloaded(h reorg_guard.hole)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM (SELECT reorg_id FROM reorg_guard.survey(h.guard_id, h.from_height, h.to_height)
                     WHERE disproved
                     UNION ALL
                     SELECT reorg_id FROM reorg_guard.archive
                     WHERE guard_id = h.guard_id AND height BETWEEN h.from_height AND h.to_height
                       AND retracted_at > h.noted_at AND cause <> 'r') wrong
        LEFT JOIN reorg_guard.event e ON e.id = wrong.reorg_id
        WHERE (e.detected_at > h.noted_at) IS NOT TRUE)
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_confirm(tbl regclass, from_height bigint,
    to_height bigint, ticket bigint, chain text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
    given record;
    cleared int8multirange;
BEGIN
    PERFORM reorg_guard.require_unowned(g), reorg_guard.require(from_height, 'from_height'),
            reorg_guard.require(to_height, 'to_height'),
            reorg_guard.checked_range(from_height, to_height);
    given := reorg_guard.read_ticket(g.chain_id, ticket);
    PERFORM reorg_guard.note_losses(g);

    SELECT coalesce(range_agg(reorg_guard.heights_of(h)), '{}')
           * multirange(reorg_guard.span($2, least($3, given.tip)))
           - coalesce(range_agg(reorg_guard.heights_of(h)) FILTER (WHERE CASE
                 WHEN noted > given.noted THEN true
                 WHEN reason = 'reloading' AND h.from_height <= $3 AND h.to_height >= $2
                 THEN reorg_guard.was_misloaded(h) END), '{}')
    INTO cleared FROM reorg_guard.hole h WHERE h.guard_id = g.id;
    PERFORM reorg_guard.remove_holes(g.id, cleared, true);
    RETURN coalesce(sum(upper(r) - lower(r)), 0) FROM unnest(cleared) r;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_confirm IS
    'say that these heights were loaded again after this ticket was read, and count them';

CREATE OR REPLACE FUNCTION reorg_guard.evict(g reorg_guard.guard) RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.evict_heights(reorg_guard.chain_name(g.chain_id), g.id,
                                     array_agg(DISTINCT height ORDER BY height))
    FROM reorg_guard.wrong_rows(g)
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_evict(tbl regclass, chain text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
    last_chunk bigint := nextval('reorg_guard.archive_id_seq');
BEGIN
    PERFORM reorg_guard.require_unowned(g), reorg_guard.require_retraction(g.chain_id);
    PERFORM reorg_guard.require_no_doubt(g), reorg_guard.evict(g);
    RETURN coalesce(sum(row_count), 0) FROM reorg_guard.archive
    WHERE guard_id = g.id AND id > last_chunk;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_evict IS
    'retract now the rows of blocks that have not won, which may hold keys, and count them';

-- The loader is taken to have passed every height below its highest right row.
CREATE OR REPLACE FUNCTION @extschema@.reorg_repairable(tables regclass[], chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_range
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guards reorg_guard.guard[] := ARRAY(SELECT g FROM reorg_guard.guards_of(tables, chain) g);
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = (guards[1]).chain_id;
    missing int8multirange;
    passed bigint;
BEGIN
    PERFORM reorg_guard.require_unowned(g), reorg_guard.require_retraction(c.id)
    FROM unnest(guards) g;
    missing := range_agg(m.heights) FROM unnest(guards) g, reorg_guard.missing_heights(g) m;

    -- While the chain is halted, a node would serve the branch that was refused.
    IF missing IS NULL OR c.halted_key IS NOT NULL
       OR EXISTS (SELECT FROM unnest(guards) WHERE doubted IS NOT NULL) THEN
        RETURN;
    END IF;
    SELECT max(reorg_guard.highest_right_row(g, lower(missing), reorg_guard.tip_height(c.id))) - 1
    INTO passed FROM unnest(guards) g;
    RETURN QUERY SELECT lower(r), upper(r) - 1
                 FROM unnest(missing * multirange(reorg_guard.span(0, coalesce(passed, -1)))) r;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_repairable IS
    'the ranges that any of these tables may lack, and that their loader has passed';

CREATE OR REPLACE FUNCTION @extschema@.reorg_clear(tables regclass[], from_height bigint,
    to_height bigint, chain text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cleared bigint := min(chain_id) FROM reorg_guard.guards_of(tables, chain);
    guards reorg_guard.guard[];
BEGIN
    chain := reorg_guard.chain_name(cleared);
    PERFORM reorg_guard.require(from_height, 'from_height'),
            reorg_guard.require(to_height, 'to_height'),
            reorg_guard.checked_range(from_height, to_height), reorg_guard.lock_chain(chain);
    guards := ARRAY(SELECT g FROM reorg_guard.guards_of(tables, chain) g);
    PERFORM reorg_guard.require_unowned(g), reorg_guard.require_retraction(cleared)
    FROM unnest(guards) g;

    PERFORM reorg_guard.require_no_doubt(g), reorg_guard.note_losses(g), reorg_guard.evict(g)
    FROM unnest(guards) g;
    PERFORM reorg_guard.clear_range(chain, array_agg(g.id), from_height, to_height)
    FROM unnest(guards) g;

    -- One hole for the range, however often its load is tried.
    PERFORM reorg_guard.remove_holes(g.id, heights, true),
            reorg_guard.add_holes(g, heights, 'reloading')
    FROM unnest(guards) g, multirange(reorg_guard.span(from_height, to_height)) heights;
    RETURN reorg_guard.ticket(cleared);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_clear IS
    'archive all rows at these heights so that they can be loaded again, and return a ticket';

-- Working out how high a cut can be, and moving it there.

CREATE OR REPLACE FUNCTION reorg_guard.lower_bound(INOUT bound reorg_guard.bound, height bigint,
    why text)
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN height < bound.height THEN ROW(height, why)::reorg_guard.bound ELSE bound END;

-- The lag and the mark.
CREATE OR REPLACE FUNCTION reorg_guard.release_bound(k reorg_guard.cut, c reorg_guard.chain)
RETURNS reorg_guard.bound
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.lower_bound(
        (reorg_guard.tip_height(c.id) - coalesce(k.lag, c.lag), 'the lag'),
        CASE mark WHEN 'safe' THEN greatest(c.safe_height, c.finalized_height)
                  WHEN 'finalized' THEN c.finalized_height END,
        format('the %s mark', mark))
    FROM coalesce(k.release_on, c.release_on) mark
$$;

-- One below the first block above the cut that is too young, or NULL if none up to "top" is. The
-- rows of a gap are as young as the header above it.
CREATE OR REPLACE FUNCTION reorg_guard.delay_bound(k reorg_guard.cut, top bigint)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN h.parent_height IS NOT NULL THEN h.height - 1
                ELSE (SELECT coalesce(max(height), -1) FROM reorg_guard.header
                      WHERE chain_id = k.chain_id AND status = 'c' AND height < h.height) END
    FROM reorg_guard.header h
    WHERE h.chain_id = k.chain_id AND h.status = 'c' AND h.height > k.height
      AND h.height <= (SELECT min(height) FROM reorg_guard.header
                       WHERE chain_id = k.chain_id AND status = 'c' AND height >= top)
      AND h.seen_at > clock_timestamp() - k.delay
    ORDER BY h.height LIMIT 1
$$;

-- The highest right row that can be found cheaply. A via table is searched block by block, so
-- only at the two ends of its root's rows: it keeps up with them, or is catching up.
CREATE OR REPLACE FUNCTION reorg_guard.highest_written(g reorg_guard.guard, from_height bigint,
    to_height bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    reach constant int := reorg_guard.sweep_depth();
    root record;
BEGIN
    IF g.via_id IS NULL THEN
        RETURN reorg_guard.highest_right_row(g, from_height, to_height);
    END IF;
    root := reorg_guard.height_bounds((reorg_guard.root_of(g)).id, NULL, from_height, to_height);
    RETURN CASE WHEN root.low IS NOT NULL THEN coalesce(
        reorg_guard.highest_right_row(g, greatest(root.low, root.high - reach), root.high),
        reorg_guard.highest_right_row(g, root.low, least(root.low + reach, root.high - reach))) END;
END $$;

-- How far its loaders have come. With no name, one is taken to have passed every height below
-- its highest right row, and at least those up to "vouched".
CREATE OR REPLACE FUNCTION reorg_guard.loader_bound(k reorg_guard.cut, vouched bigint)
RETURNS reorg_guard.bound
LANGUAGE plpgsql STABLE AS $$
DECLARE
    bound reorg_guard.bound := (reorg_guard.max_height(), NULL);
    g reorg_guard.guard;
BEGIN
    -- A loader that has loaded nothing makes nothing whole.
    bound := coalesce((
        SELECT ROW(reached, format('loader %s', l.name))::reorg_guard.bound
        FROM reorg_guard.cut_guards(k.id) o
        JOIN reorg_guard.loader_position l ON l.id = o.loader_id,
        least(l.position - 1, CASE WHEN l.position <= l.first_height THEN k.height END) reached
        ORDER BY reached LIMIT 1), bound);
    FOR g IN SELECT * FROM reorg_guard.guard WHERE id IN (
        SELECT coalesce((SELECT id FROM reorg_guard.guard WHERE id = k.pace_id AND active),
                        o.id)
        FROM reorg_guard.cut_guards(k.id) o WHERE o.loader_id IS NULL) ORDER BY id
    LOOP
        bound := reorg_guard.lower_bound(bound, coalesce(reorg_guard.highest_written(
            g, vouched + 2, reorg_guard.tip_height(k.chain_id)) - 1, vouched),
            format('the pace of %s', g.tbl));
    END LOOP;
    RETURN bound;
END $$;

-- One below the first height that a table lacks, or has wrong. What is above "vouched" and not yet
-- verified must be read to know that. If it is much, and the caller cannot wait, the sweep will.
CREATE OR REPLACE FUNCTION reorg_guard.hole_bound(k reorg_guard.cut, vouched bigint,
    patient boolean) RETURNS reorg_guard.bound
LANGUAGE plpgsql STABLE AS $$
DECLARE
    long_read constant int := 10000;
    bound reorg_guard.bound := (reorg_guard.max_height(), NULL);
    g reorg_guard.guard;
    unread int8multirange;
    probe_from bigint;
BEGIN
    FOR g IN SELECT * FROM reorg_guard.cut_guards(k.id) LOOP
        probe_from := vouched + 1;
        unread := CASE WHEN NOT patient AND g.hash_column IS NOT NULL THEN
            reorg_guard.unverified_heights(g)
            * multirange(reorg_guard.span(probe_from, reorg_guard.first_height_to_probe(g) - 1))
        END;
        IF (SELECT sum(upper(r) - lower(r)) FROM unnest(unread) r) > long_read THEN
            bound := reorg_guard.lower_bound(bound, lower(unread) - 1,
                                             format('the sweep of %s', g.tbl));
            probe_from := reorg_guard.max_height();
        END IF;
        bound := reorg_guard.lower_bound(bound, CASE
            WHEN g.loader_id IS NULL
            THEN (SELECT min(lower(heights)) FROM reorg_guard.missing_heights(g, probe_from))
            ELSE least(reorg_guard.lost_from(g), reorg_guard.wrong_from(g, probe_from)) END - 1,
            format('missing rows in %s', g.tbl));
    END LOOP;

    -- Where the pace lacks a block, its loader may have missed the rows of the others too.
    FOR g IN SELECT * FROM reorg_guard.guard WHERE id = k.pace_id AND active AND loader_id IS NULL
    LOOP
        bound := reorg_guard.lower_bound(bound, (
            SELECT greatest(min(lower(heights)) - 1, vouched) FROM reorg_guard.missing_heights(g)
            WHERE upper(heights) > vouched + 1 HAVING count(*) > 0),
            format('missing rows in %s', g.tbl));
    END LOOP;
    RETURN bound;
END $$;

-- Why it may not rise at all, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.why_frozen(k reorg_guard.cut, c reorg_guard.chain)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN c.halted_key IS NOT NULL THEN 'a halted branch'
                WHEN c.waiting THEN 'a waiting header'
                WHEN EXISTS (SELECT FROM reorg_guard.dropped_members(k.id)) THEN 'a dropped table'
                ELSE (SELECT format('the broken guard of %s', g.tbl)
                      FROM reorg_guard.cut_guards(k.id) g, reorg_guard.damage_to(g) LIMIT 1) END
$$;

-- Where a cut belongs, by one snapshot. Its tables are known to be loaded up to "vouched". Release
-- only holds it back; a loader or a hole can lower it. A "quick" look is only for a rise.
CREATE OR REPLACE FUNCTION reorg_guard.plan_cut(k reorg_guard.cut, vouched bigint, manner text)
RETURNS reorg_guard.bound
LANGUAGE plpgsql STABLE AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = k.chain_id;
    frozen text := reorg_guard.why_frozen(k, c);
    bound reorg_guard.bound := reorg_guard.release_bound(k, c);
    other reorg_guard.bound := reorg_guard.loader_bound(k, vouched);
BEGIN
    IF frozen IS NOT NULL THEN
        bound := (k.height, frozen);
    ELSIF k.delay IS NOT NULL AND least(bound.height, other.height) > k.height THEN
        bound := reorg_guard.lower_bound(
            bound, reorg_guard.delay_bound(k, least(bound.height, other.height)), 'the delay');
    END IF;
    bound.height := greatest(bound.height, k.height);
    bound := reorg_guard.lower_bound(bound, other.height, other.why);

    IF manner <> 'quick' OR bound.height > k.height THEN
        other := reorg_guard.hole_bound(k, vouched, patient => manner = 'thorough');
        bound := reorg_guard.lower_bound(bound, other.height, other.why);
    END IF;
    RETURN reorg_guard.lower_bound(bound, reorg_guard.at_batch_end(k.id, bound.height),
                                   'the batches of its state tables');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.try_plan_cut(k reorg_guard.cut, manner text)
RETURNS reorg_guard.bound
LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN reorg_guard.plan_cut(k, k.height, manner);
EXCEPTION WHEN OTHERS THEN
    RETURN ROW(k.height, 'a table that cannot be read: ' || SQLERRM)::reorg_guard.bound;
END $$;

-- Planning reads tables, so it is done without the chain's lock. Whatever could make the plan
-- wrong has raised the cut's revision by the time that we get it.
CREATE OR REPLACE FUNCTION reorg_guard.settle_cuts(chain_id bigint, manner text)
RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    plans record;
    k reorg_guard.cut;
    planned reorg_guard.bound;
BEGIN
    FOR plans IN WITH all_first AS MATERIALIZED (
                     SELECT o AS k, reorg_guard.try_plan_cut(o, manner) AS bound
                     FROM reorg_guard.cut o WHERE o.chain_id = $1)
                 SELECT * FROM all_first a ORDER BY (a.k).id
    LOOP
        planned := plans.bound;
        CONTINUE WHEN (planned.height, planned.why) = ((plans.k).height, (plans.k).held_by);
        PERFORM reorg_guard.lock_chain(reorg_guard.chain_name(chain_id));
        k := o FROM reorg_guard.cut o WHERE o.id = (plans.k).id;
        CONTINUE WHEN k.id IS NULL;
        IF k.revision <> (plans.k).revision
           OR (SELECT waiting FROM reorg_guard.chain WHERE id = $1) THEN
            -- Headers would queue behind us while we waited for a table.
            CONTINUE WHEN EXISTS (
                SELECT FROM reorg_guard.guard g
                WHERE CASE WHEN g.active AND (g.id = k.pace_id OR g.id IN (
                               SELECT id FROM reorg_guard.cut_guards(k.id)))
                           THEN NOT reorg_guard.try_lock(g.tbl) END);
            planned := reorg_guard.try_plan_cut(k, manner);
        END IF;
        PERFORM reorg_guard.move_cut(k, planned.height, planned.why);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_settle(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_settlement
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    PERFORM reorg_guard.settle_cuts(id, 'thorough')
    FROM (SELECT id FROM reorg_guard.chain WHERE name = coalesce($1, name) ORDER BY name) chains;
    RETURN QUERY
        SELECT k.chain::text COLLATE "default", k.cut::text COLLATE "default", k.height
        FROM @extschema@.reorg_cuts k WHERE k.chain = coalesce($1, k.chain) ORDER BY k.chain, k.cut;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_settle IS 'move cuts now, and return their heights';

-- Adding, changing and dropping cuts. Each needs the ownership of all the cut's tables.

CREATE OR REPLACE FUNCTION reorg_guard.cut_named(chain_id bigint, cut text)
RETURNS reorg_guard.cut LANGUAGE plpgsql STABLE AS $$
DECLARE
    k reorg_guard.cut := o FROM reorg_guard.cut o WHERE (o.chain_id, o.name) = ($1, $2);
BEGIN
    PERFORM reorg_guard.require(cut, 'cut');
    IF k.id IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('cut "%s" does not exist on chain "%s"', cut,
                             reorg_guard.chain_name(chain_id)),
            HINT = 'Add it with reorg_add_cut(); reorg_cuts lists them.';
    END IF;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.lock_cut(chain text, cut text)
RETURNS reorg_guard.cut LANGUAGE plpgsql AS $$
DECLARE
    locked bigint := reorg_guard.lock_chain(chain);
    k reorg_guard.cut := reorg_guard.cut_named(locked, cut);
BEGIN
    PERFORM reorg_guard.require_owner(tbl) FROM reorg_guard.cut_guards(k.id);
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.save_cut_settings(k reorg_guard.cut, pace regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    pacer reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.check_value(coalesce(k.lag, 0), 'lag', k.lag < 0 IS NOT TRUE, '0 or more'),
        reorg_guard.check_choice(coalesce(k.release_on, 'lag'), 'release_on',
                                 'lag', 'safe', 'finalized'),
        reorg_guard.check_value(coalesce(k.delay, '0'), 'delay',
                                coalesce(k.delay, '0') BETWEEN '0' AND '100 years',
                                'from 0 to 100 years');
    IF pace IS NOT NULL THEN
        pacer := reorg_guard.guard_of(pace, reorg_guard.chain_name(k.chain_id));
        PERFORM reorg_guard.check_value(pace, 'pace', pacer.kind <> 's', 'a table with heights');
    END IF;
    UPDATE reorg_guard.cut
    SET (lag, release_on, delay) = (k.lag, k.release_on, k.delay),
        pace_id = coalesce(pacer.id, k.pace_id), revision = revision + 1
    WHERE id = k.id;
    PERFORM reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.remove_from_cut(k reorg_guard.cut, kept bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gone record;
BEGIN
    FOR gone IN DELETE FROM reorg_guard.cut_table t USING reorg_guard.guard g
                WHERE t.cut_id = k.id AND g.id = t.guard_id AND g.id <> ALL (kept)
                RETURNING g.tbl, t.view, g.id
    LOOP
        PERFORM reorg_guard.refuse_if_mirrored(k.id, gone.id);
        PERFORM reorg_guard.release_view(gone.tbl, k.name, gone.view);
    END LOOP;
END $$;

-- True if any of them is new to the cut.
CREATE OR REPLACE FUNCTION reorg_guard.set_cut_tables(k reorg_guard.cut, tables regclass[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    chain text := reorg_guard.chain_name(k.chain_id);
    guards reorg_guard.guard[] := ARRAY(SELECT o FROM reorg_guard.guards_of(tables, chain) o);
    state_loaders text[] := ARRAY(SELECT name FROM reorg_guard.loader WHERE id IN (
        SELECT loader_id FROM unnest(guards) WHERE kind = 's') ORDER BY name);
    g reorg_guard.guard;
    added boolean := false;
BEGIN
    PERFORM reorg_guard.require_owner(tbl) FROM unnest(guards);
    IF cardinality(state_loaders) > 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the state tables of a cut must share one loader, not "%s" and "%s"',
                             state_loaders[1], state_loaders[2]),
            HINT = 'Their batches end at different heights. Add a cut for each loader.';
    END IF;

    -- A batch that is under way may be keeping no undo, and a later one must see this cut.
    PERFORM reorg_guard.lock_loader(chain, state_loaders[1]) WHERE state_loaders <> '{}';
    UPDATE reorg_guard.chain SET name = name WHERE id = k.chain_id;

    PERFORM reorg_guard.remove_from_cut(k, ARRAY(SELECT id FROM unnest(guards)));
    FOR g IN SELECT * FROM unnest(guards)
             WHERE id NOT IN (SELECT id FROM reorg_guard.cut_guards(k.id))
    LOOP
        INSERT INTO reorg_guard.cut_table (guard_id, cut_id, view_name)
        SELECT g.id, k.id,
               reorg_guard.checked_view_name(g.tbl, relname || '_' || k.name, 'the cut''s name')
        FROM pg_class WHERE oid = g.tbl;
        PERFORM reorg_guard.build_view(g.tbl, k.name);
        added := true;
    END LOOP;
    RETURN added;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.add_cut(chain text, cut text, tables regclass[], lag int,
    release_on text, delay interval, pace regclass, if_not_exists boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    k reorg_guard.cut;
BEGIN
    PERFORM reorg_guard.check_name(cut, 'cut');
    INSERT INTO reorg_guard.cut (chain_id, name, held_by)
    VALUES (reorg_guard.lock_chain(chain), cut, 'not having been settled yet')
    ON CONFLICT DO NOTHING RETURNING * INTO k;
    IF NOT FOUND AND if_not_exists THEN
        k := reorg_guard.lock_cut(chain, cut);
        PERFORM reorg_guard.require_same(format('cut "%s"', cut),
            to_jsonb(k) || jsonb_build_object(
                'pace', (SELECT tbl FROM reorg_guard.guard WHERE id = k.pace_id),
                'tables', ARRAY(SELECT id FROM reorg_guard.cut_guards(k.id))),
            jsonb_build_object('lag', lag, 'release_on', release_on, 'delay', delay, 'pace', pace,
                               'tables',
                               ARRAY(SELECT id FROM reorg_guard.guards_of(tables, chain))),
            'Change it with reorg_alter_cut().');
        RETURN;
    ELSIF NOT FOUND THEN
        RAISE duplicate_object USING
            MESSAGE = format('cut "%s" already exists on chain "%s"', cut, chain),
            HINT = 'Change it with reorg_alter_cut().';
    END IF;
    SELECT lag, release_on, delay INTO k.lag, k.release_on, k.delay;
    PERFORM reorg_guard.save_cut_settings(k, pace), reorg_guard.set_cut_tables(k, tables);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_cut(chain text, cut text, tables regclass[],
    lag int DEFAULT NULL, release_on text DEFAULT NULL, delay interval DEFAULT NULL,
    pace regclass DEFAULT NULL, if_not_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_add_cut IS
    'give tables views that end at one height, up to which all of them are whole';

CREATE OR REPLACE FUNCTION reorg_guard.alter_cut(chain text, cut text, tables regclass[], lag int,
    release_on text, delay interval, pace regclass, reset text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    k reorg_guard.cut := reorg_guard.lock_cut(chain, cut);
    whole reorg_guard.bound;
    added boolean;
BEGIN
    PERFORM reorg_guard.check_choice(setting, 'reset', 'lag', 'release_on', 'delay', 'pace')
    FROM unnest(reset) setting;
    k.lag := coalesce(lag, CASE WHEN array_position(reset, 'lag') IS NULL THEN k.lag END);
    k.release_on := coalesce(
        release_on, CASE WHEN array_position(reset, 'release_on') IS NULL THEN k.release_on END);
    k.delay := coalesce(delay, CASE WHEN array_position(reset, 'delay') IS NULL THEN k.delay END);
    k.pace_id := CASE WHEN array_position(reset, 'pace') IS NULL THEN k.pace_id END;
    PERFORM reorg_guard.save_cut_settings(k, pace);
    IF tables IS NOT NULL THEN
        added := reorg_guard.set_cut_tables(k, tables);
    END IF;

    -- Its height says nothing of a new table.
    IF added THEN
        k := reorg_guard.lock_cut(chain, cut);
        whole := reorg_guard.plan_cut(k, -1, 'thorough');
        PERFORM reorg_guard.move_cut(k, least(k.height, whole.height), whole.why);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_cut(chain text, cut text,
    tables regclass[] DEFAULT NULL, lag int DEFAULT NULL, release_on text DEFAULT NULL,
    delay interval DEFAULT NULL, pace regclass DEFAULT NULL, reset text[] DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_alter_cut IS
    'change a cut''s tables or settings; NULL leaves one alone, and reset names those to unset';

CREATE OR REPLACE FUNCTION reorg_guard.drop_cut(chain text, cut text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    k reorg_guard.cut := reorg_guard.lock_cut(chain, cut);
BEGIN
    PERFORM reorg_guard.remove_from_cut(k, '{}');
    PERFORM reorg_guard.forget_cut(k.id);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_cut(chain text, cut text)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_drop_cut IS 'drop a cut and its views';

-- Moving a guard to a table that has been rebuilt.

-- Saved rows are matched with the new table's columns by name.
CREATE OR REPLACE FUNCTION reorg_guard.move_layouts(g reorg_guard.guard, from_tbl regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c record;
BEGIN
    FOR c IN SELECT name::text, old.type AS old_type, new.type AS new_type, new.generated
             FROM reorg_guard.columns(from_tbl) old
             FULL JOIN reorg_guard.columns(g.tbl) new USING (name)
             WHERE old.type IS DISTINCT FROM new.type
    LOOP
        IF c.new_type IS NULL THEN
            PERFORM reorg_guard.replace_in_layouts(g.id, c.name, NULL);
        ELSIF c.old_type IS NULL AND NOT c.generated
           OR EXISTS (SELECT FROM reorg_guard.layout l WHERE l.guard_id = g.id
                      AND NOT reorg_guard.converts_through_text(l, c.name, c.new_type)) THEN
            PERFORM reorg_guard.cannot_follow(g, format('the new column "%s"', c.name));
        END IF;
    END LOOP;
END $$;

-- A view is replaced if the new table begins with its columns, which keeps the views that depend
-- on it. Otherwise it is made anew, and only its options and grants are kept.
CREATE OR REPLACE FUNCTION reorg_guard.move_view(from_tbl regclass, to_tbl regclass, cut text,
    view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v pg_class := c FROM pg_class c WHERE c.oid = view;
    options text := reorg_guard.view_options(view);
    built regclass;
BEGIN
    IF view IS NULL
       OR reorg_guard.column_list(from_tbl, width => v.relnatts)
          = reorg_guard.column_list(to_tbl, width => v.relnatts)
      AND reorg_guard.column_types(view, v.relnatts)
          = reorg_guard.column_types(to_tbl, v.relnatts) THEN
        PERFORM reorg_guard.build_view(to_tbl, cut);
        RETURN;
    END IF;

    EXECUTE format('ALTER VIEW %s RENAME TO %I', view, 'reorg_guard ' || v.oid);
    PERFORM reorg_guard.register_view(to_tbl, cut, NULL, v.relname);
    built := reorg_guard.build_view(to_tbl, cut);
    PERFORM reorg_guard.copy_grants(view, built);
    IF options IS NOT NULL THEN
        EXECUTE format('ALTER VIEW %s SET %s', built, substr(options, length('WITH ') + 1));
    END IF;
    EXECUTE format('DROP VIEW %s', view);
EXCEPTION WHEN dependent_objects_still_exist THEN
    RAISE dependent_objects_still_exist USING
        MESSAGE = format('view %s must be made anew, and other objects depend on it', view),
        HINT = format('Give %s the columns of %s first, in that order and with those types; or '
                      'drop what depends on the view.', to_tbl, from_tbl);
END $$;

-- The copy may have missed reorgs and rows since it was made. "had" are the old table's heights,
-- and "since" is when the loader can have begun on the new one.
CREATE OR REPLACE FUNCTION reorg_guard.check_copy(g reorg_guard.guard, bounds int8range,
    had int8multirange, since timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    l reorg_guard.loader_position := p FROM reorg_guard.loader_position p WHERE p.id = g.loader_id;
    missed bigint := min(fork_height) + 1 FROM reorg_guard.event
                     WHERE chain_id = g.chain_id AND detected_at >= since;
BEGIN
    PERFORM reorg_guard.note_shortfall(g, bounds);
    PERFORM reorg_guard.add_holes(g, had - reorg_guard.filled_heights(g, had), 'lost');
    IF g.loader_id IS NULL THEN
        PERFORM reorg_guard.add_holes(g, multirange(reorg_guard.span(
                    missed, reorg_guard.tip_height(g.chain_id))), 'thinned')
        WHERE missed IS NOT NULL AND g.hash_column IS NULL;
        RETURN;
    END IF;

    missed := least(missed, (SELECT min(height) FROM reorg_guard.survey_heights(
                                 g.id, reorg_guard.contested_heights(g)) WHERE disproved),
                    CASE WHEN reorg_guard.has_rows(g, '>=', l.position) THEN l.position END);
    IF missed IS NOT NULL AND l.position > 0 THEN
        PERFORM @extschema@.reorg_rewind(reorg_guard.chain_name(g.chain_id), l.name,
                                         least(greatest(missed, l.first_height), l.position - 1));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.move_one_guard(g reorg_guard.guard, to_tbl regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    from_tbl regclass := g.tbl;
    since timestamptz := d.since FROM reorg_guard.damage d
                         WHERE (guard_id, problem) = (g.id, 'name_taken');
    bounds int8range;
    had int8multirange;
BEGIN
    PERFORM reorg_guard.refuse_if_parent(g, 'move the guard of');
    PERFORM reorg_guard.find_column(to_tbl, 'the new table', name, '{}', CASE
                WHEN name IN (g.height_column, g.work_column) THEN reorg_guard.number_types()
                WHEN name IN (g.hash_column, g.parent_column) THEN reorg_guard.hash_types() END)
    FROM unnest(reorg_guard.named_columns(g)) name WHERE name IS NOT NULL;

    IF g.kind = 's' THEN
        PERFORM reorg_guard.check_capturable(to_tbl);
        PERFORM reorg_guard.check_value(to_tbl, 'to_tbl', (reorg_guard.key_sql(to_tbl)).columns
                                        = (reorg_guard.key_sql(from_tbl)).columns,
                                        'a table with the same primary key');
    ELSE
        bounds := reorg_guard.span(coalesce(low, 0), coalesce(high, -1))
                  FROM reorg_guard.height_bounds(g.id, NULL);
        had := reorg_guard.as_heights(ARRAY(
            SELECT height FROM reorg_guard.survey(g.id, 0, reorg_guard.max_height())
            WHERE NOT disproved));
    END IF;

    g.tbl := to_tbl;
    PERFORM reorg_guard.check_sharing(g);
    UPDATE reorg_guard.guard SET tbl = NULL WHERE tbl = to_tbl AND chain_id = g.chain_id;
    UPDATE reorg_guard.guard SET tbl = to_tbl, verified_height = -1, last_error = NULL
    WHERE id = g.id RETURNING * INTO g;
    UPDATE reorg_guard.chain SET name = name WHERE id = g.chain_id;
    DELETE FROM reorg_guard.sighting WHERE guard_id = g.id;
    PERFORM reorg_guard.move_layouts(g, from_tbl), reorg_guard.take_name(g),
            reorg_guard.start_sighting(g), reorg_guard.add_triggers(g);

    IF g.kind <> 's' THEN
        PERFORM reorg_guard.check_copy(g, bounds, had, since);
    ELSE
        -- What was written to the new table meanwhile was not captured.
        UPDATE reorg_guard.batch SET logged = false
        WHERE loader_id = g.loader_id AND advanced_at >= since AND NOT undone;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.move_guard(from_tbl regclass, to_tbl regclass)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    chains text[] := ARRAY(SELECT reorg_guard.chain_name(chain_id) FROM reorg_guard.guard
                           WHERE tbl = from_tbl AND active ORDER BY 1);
    v record;
BEGIN
    PERFORM reorg_guard.guard_of(from_tbl, chains[1]), reorg_guard.require(to_tbl, 'to_tbl'),
            reorg_guard.check_guardable(to_tbl), reorg_guard.require_owner(to_tbl),
            reorg_guard.refuse_if_target(to_tbl);
    PERFORM reorg_guard.fail('42710', format('%s is already guarded', to_tbl),
                             format('Call reorg_unguard_table(%L) first.', tbl))
    FROM reorg_guard.guards_over(to_tbl);

    PERFORM reorg_guard.lock_chain(chain) FROM unnest(chains) chain;
    PERFORM reorg_guard.lock_loader(reorg_guard.chain_name(l.chain_id), l.name)
    FROM reorg_guard.loader l WHERE l.id IN (SELECT loader_id FROM reorg_guard.guard
                                             WHERE tbl = from_tbl AND active);
    PERFORM reorg_guard.drop_idle_triggers(to_tbl);
    PERFORM reorg_guard.move_one_guard(reorg_guard.guard_of(from_tbl, chain), to_tbl)
    FROM unnest(chains) chain;
    PERFORM reorg_guard.drop_idle_triggers(from_tbl);

    FOR v IN SELECT DISTINCT cut, view FROM reorg_guard.generated_view WHERE tbl = to_tbl
             ORDER BY cut NULLS FIRST
    LOOP
        PERFORM reorg_guard.move_view(from_tbl, to_tbl, v.cut, v.view);
    END LOOP;
    PERFORM reorg_guard.note_damage(g), reorg_guard.wake_worker()
    FROM reorg_guard.guards_over(to_tbl) g;
    RETURN (reorg_guard.guard_of(to_tbl, chains[1])).view;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_move_guard(from_tbl regclass, to_tbl regclass)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_move_guard IS
    'have a rebuilt table take over a guard, its views and its archive, and return its view';

-- What becomes of tables when lineage goes on across a gap, or starts afresh.

-- No header will tell whether rows at these heights are right, nor whether a reorg left some out.
CREATE OR REPLACE FUNCTION reorg_guard.note_gap(chain_id bigint, from_height bigint,
    to_height bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gap int8multirange := multirange(reorg_guard.span(from_height, to_height));
BEGIN
    PERFORM reorg_guard.add_holes(g, loaded, 'unchecked'),
            reorg_guard.add_holes(g, gap - loaded, 'gap')
    FROM reorg_guard.guard g, reorg_guard.filled_heights(g, gap) loaded
    WHERE g.chain_id = $1 AND g.active AND g.loader_id IS NULL;
END $$;

-- A state table can go back only to its opening state, and any other to nothing.
CREATE OR REPLACE FUNCTION reorg_guard.restart_loader(chain text, l reorg_guard.loader)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.guard WHERE loader_id = l.id AND active AND kind = 's') THEN
        PERFORM @extschema@.reorg_rewind(chain, l.name, l.first_height);
    ELSE
        PERFORM @extschema@.reorg_rewind(chain, l.name, 0);
        UPDATE reorg_guard.loader SET first_height = start_height, base_height = start_height
        WHERE id = l.id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_restart_chain(chain text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    restarted bigint := reorg_guard.lock_chain(chain);
    guards bigint[] := ARRAY(SELECT id FROM reorg_guard.guard
                             WHERE chain_id = restarted AND active);
    head bigint := max(node_height) FROM reorg_guard.endpoint_state WHERE chain_id = restarted;
    unowned bigint[];
    lowest bigint[];
BEGIN
    PERFORM reorg_guard.require_retraction(restarted);
    SELECT array_agg(id), array_agg((reorg_guard.height_bounds(id, NULL)).low) INTO unowned, lowest
    FROM reorg_guard.guard WHERE id = ANY (guards) AND loader_id IS NULL;

    PERFORM reorg_guard.lower_cuts(restarted, '{NULL}', '{-1}', 'a fresh start');
    PERFORM reorg_guard.restart_loader(chain, l)
    FROM reorg_guard.loader l WHERE chain_id = restarted ORDER BY name;
    PERFORM reorg_guard.clear_range(chain, unowned, 0, reorg_guard.max_height())
    WHERE unowned IS NOT NULL;

    DELETE FROM reorg_guard.header WHERE chain_id = restarted;
    DELETE FROM reorg_guard.suspect WHERE guard_id = ANY (guards);
    DELETE FROM reorg_guard.hole WHERE guard_id = ANY (guards);
    DELETE FROM reorg_guard.sighting WHERE guard_id = ANY (guards);
    UPDATE reorg_guard.guard SET verified_height = -1, released_height = -1, last_error = NULL,
                                 doubted = NULL, overruled_to = NULL
    WHERE id = ANY (guards);
    UPDATE reorg_guard.chain
    SET released_floor = -1, released_peak = -1, safe_height = -1, finalized_height = -1,
        finalized_recorded = -1, waiting = false, backfilled_below = -1, sparse_below = -1,
        next_prune_height = 0
    WHERE id = restarted;
    PERFORM @extschema@.reorg_acknowledge(chain);

    -- A loader that nobody has told may already be past these heights of the new chain.
    PERFORM reorg_guard.add_holes(g, multirange(reorg_guard.span(low, head)), 'rewound')
    FROM reorg_guard.guard g, coalesce(lowest[array_position(unowned, g.id)], head + 1) low
    WHERE g.id = ANY (guards) AND head IS NOT NULL;
    PERFORM reorg_guard.start_sighting(g) FROM reorg_guard.guard g WHERE g.id = ANY (guards);

    UPDATE reorg_guard.follower
    SET revision = DEFAULT, first_revision = DEFAULT, passed = DEFAULT, backfilled = false,
        network = NULL, genesis_key = NULL,
        start_height = CASE WHEN start_height <= head THEN start_height END
    WHERE chain_id = restarted;
    PERFORM reorg_guard.wake_worker();
END $$;
COMMENT ON FUNCTION @extschema@.reorg_restart_chain IS
    'archive every row of a chain and forget its headers, as after a devnet''s restart';

-- Which of a table's columns a mirror's target takes, and the queries that read them.

-- A column's length or precision, which may come from a domain, or -1.
CREATE OR REPLACE FUNCTION reorg_guard.type_modifier(a pg_attribute) RETURNS int
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE below (type, modifier) AS (
        SELECT a.atttypid, a.atttypmod
        UNION ALL
        SELECT t.typbasetype, t.typtypmod FROM below b JOIN pg_type t ON t.oid = b.type
        WHERE t.typtype = 'd')
    SELECT max(modifier) FROM below
$$;

-- Does a column hold every value of another unchanged?
CREATE OR REPLACE FUNCTION reorg_guard.holds_values_of(wide pg_attribute, narrow pg_attribute)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT (to_type, to_modifier) = (from_type, from_modifier) OR to_modifier = -1 AND (
               to_type = from_type
               OR array_position(reorg_guard.number_types(), to_type::text)
                  > array_position(reorg_guard.number_types(), from_type::text)
               OR to_type = ANY ('{text, varchar}'::regtype[])
                  AND (SELECT typcategory IN ('S', 'E') FROM pg_type WHERE oid = from_type))
           IS TRUE
    FROM reorg_guard.base_type(wide.atttypid) to_type, reorg_guard.type_modifier(wide) to_modifier,
         reorg_guard.base_type(narrow.atttypid) from_type,
         reorg_guard.type_modifier(narrow) from_modifier
$$;

-- A value becomes text as it is read. That cast may be its owner's code, and may change it.
CREATE OR REPLACE FUNCTION reorg_guard.source_value_sql(source text, target pg_attribute)
RETURNS text LANGUAGE sql STABLE
RETURN quote_ident(source) || CASE
    WHEN reorg_guard.base_type(target.atttypid) = ANY ('{text, varchar}'::regtype[])
    THEN '::pg_catalog.text' ELSE '' END;

-- Raises an error unless the target's owner could read all of this column itself.
CREATE OR REPLACE FUNCTION reorg_guard.check_may_take(target regclass, s pg_attribute) RETURNS void
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('42501', format(
        'the owner of %s may not read its new column "%s" in %s', target, s.attname,
        c.oid::regclass), remedy)
    FROM pg_class c, pg_class t JOIN pg_roles owner ON owner.oid = t.relowner,
    LATERAL (SELECT CASE
        WHEN c.relrowsecurity AND NOT owner.rolbypassrls
             AND NOT pg_has_role(owner.oid, c.relowner, 'USAGE')
        THEN 'Row security applies to it. Drop the column, or empty the target and add the mirror '
             'again.'
        WHEN NOT has_schema_privilege(owner.oid, c.relnamespace, 'USAGE')
        THEN format('GRANT USAGE ON SCHEMA %s TO %I;', c.relnamespace::regnamespace, owner.rolname)
        WHEN NOT has_column_privilege(owner.oid, c.oid, s.attnum, 'SELECT')
        THEN format('GRANT SELECT (%I) ON %s TO %I;', s.attname, c.oid::regclass, owner.rolname)
        END) lacking (remedy)
    WHERE c.oid = s.attrelid AND t.oid = target AND remedy IS NOT NULL
$$;

-- Each column of the target that is written, its height first, and the SQL for its value.
-- A table with no height gives its root's. Raises an error unless the two tables fit.
CREATE OR REPLACE FUNCTION reorg_guard.mirrored_columns(m reorg_guard.mirror, g reorg_guard.guard,
    OUT targets text[], OUT sources text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    root reorg_guard.guard := reorg_guard.root_of(g);
    remotely text := CASE WHEN reorg_guard.server_of(m.target) <> 0
                          THEN ' -- and likewise on the other server' END;
    t pg_attribute;
    s pg_attribute;
    is_height boolean;
BEGIN
    PERFORM reorg_guard.find_column(m.target, 'height_column', m.height_column, '{}',
                                    reorg_guard.number_types());
    FOR t IN SELECT * FROM pg_attribute
             WHERE attrelid = m.target AND attnum > 0 AND NOT attisdropped
             ORDER BY attname <> m.height_column, attnum
    LOOP
        is_height := t.attname = m.height_column;
        IF t.attgenerated <> '' THEN
            CONTINUE WHEN NOT is_height;
            RAISE generated_always USING
                MESSAGE = format('the height column "%s" of %s is generated', t.attname, m.target),
                HINT = format('ALTER TABLE %s ALTER %I DROP EXPRESSION;%s', m.target, t.attname,
                              remotely);
        END IF;
        s := a FROM pg_attribute a WHERE a.attnum > 0
             AND a.attrelid = CASE WHEN is_height THEN root.tbl ELSE g.tbl END
             AND a.attname = CASE WHEN is_height THEN root.height_column ELSE t.attname END;
        IF s.attname IS NULL THEN
            -- A default must not take over from a column that was renamed or dropped.
            CONTINUE WHEN (t.atthasdef OR t.attidentity <> '') AND t.attname <> ALL (m.columns);
            RAISE undefined_column USING
                MESSAGE = format('%s has column "%s", which %s lacks', m.target, t.attname, g.tbl),
                HINT = format('Drop it, %sor rename it to one of %s.',
                              CASE WHEN t.attname <> ALL (m.columns) THEN 'give it a default, ' END,
                              reorg_guard.column_list(g.tbl));
        END IF;

        -- Whoever added the mirror gave away only the columns that it had then.
        IF NOT is_height AND s.attname <> ALL (m.given_columns) THEN
            PERFORM reorg_guard.check_may_take(m.target, s);
        END IF;
        IF NOT reorg_guard.holds_values_of(t, s) THEN
            RAISE datatype_mismatch USING
                MESSAGE = format('column "%s" is %s in %s, and %s in %s', t.attname,
                                 format_type(t.atttypid, t.atttypmod), m.target,
                                 format_type(s.atttypid, s.atttypmod), s.attrelid::regclass),
                HINT = format('ALTER TABLE %s ALTER %I TYPE %s%s;%s', m.target, t.attname,
                              format_type(s.atttypid, s.atttypmod),
                              CASE WHEN remotely IS NULL THEN format(
                                  ' USING %I::text::%s', t.attname,
                                  format_type(s.atttypid, s.atttypmod)) END, remotely);
        END IF;
        targets := targets || t.attname::text;
        sources := sources || reorg_guard.source_value_sql(
            CASE WHEN is_height THEN g.height_column ELSE s.attname::text END, t);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.name_list(names text[]) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN (SELECT string_agg(quote_ident(name), ', ') FROM unnest(names) name);

CREATE OR REPLACE FUNCTION reorg_guard.heights_sql(height_column text, above bigint, up_to bigint)
RETURNS text LANGUAGE sql IMMUTABLE
RETURN format('%1$I OPERATOR(pg_catalog.>) %2$s AND %1$I OPERATOR(pg_catalog.<=) %3$s',
              height_column, above, up_to);

-- "FROM ... WHERE ...", for the rows that the cut shows at these heights.
CREATE OR REPLACE FUNCTION reorg_guard.source_rows_sql(m reorg_guard.mirror, g reorg_guard.guard,
    above bigint, up_to bigint)
RETURNS text LANGUAGE sql STABLE
RETURN concat_ws(' AND ', reorg_guard.rows_sql(g), reorg_guard.root_condition(g, m.cut_id),
                 reorg_guard.heights_sql(g.height_column, above, up_to));

CREATE OR REPLACE FUNCTION reorg_guard.target_rows_sql(m reorg_guard.mirror, above bigint,
    up_to bigint DEFAULT reorg_guard.max_height())
RETURNS text LANGUAGE sql STABLE
RETURN format('FROM %s WHERE %s', m.target, reorg_guard.heights_sql(m.height_column, above, up_to));

-- It begins with the number of rows.
CREATE OR REPLACE FUNCTION reorg_guard.digest_sql(value_list text, rows_sql text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format('SELECT pg_catalog.concat_ws('' '', pg_catalog.count(*), pg_catalog.sum('
              'pg_catalog.hashtextextended(ROW(%s)::pg_catalog.text COLLATE "C", 0))) %s',
              value_list, rows_sql);

CREATE OR REPLACE FUNCTION reorg_guard.source_digest(m reorg_guard.mirror, g reorg_guard.guard,
    sources text[], above bigint, up_to bigint)
RETURNS text LANGUAGE sql
RETURN reorg_guard.read_source(g.tbl, reorg_guard.digest_sql(
    array_to_string(sources, ', '), reorg_guard.source_rows_sql(m, g, above, up_to)));

CREATE OR REPLACE FUNCTION reorg_guard.target_digest(m reorg_guard.mirror, targets text[],
    above bigint, up_to bigint)
RETURNS text LANGUAGE sql
RETURN reorg_guard.read_target(m.target, reorg_guard.digest_sql(
    reorg_guard.name_list(targets), reorg_guard.target_rows_sql(m, above, up_to)));

-- The highest height in the target, or -1.
CREATE OR REPLACE FUNCTION reorg_guard.target_top(m reorg_guard.mirror) RETURNS bigint LANGUAGE sql
RETURN coalesce(reorg_guard.read_target(m.target, format(
    'SELECT pg_catalog.max(%I)::pg_catalog.text FROM %s', m.height_column, m.target))::numeric, -1);

-- One step of a mirror: a transaction that deletes or appends one batch of whole blocks.
--
-- The other server commits before ours does, and either commit can be lost. So a step begins by
-- asking the target how far it is. It takes no lock that a header or a reorg needs.

-- "fall" is the lowest that the cut has fallen since the mirror last looked, or NULL.
--
-- It "waits" while another target of the cut on its server has rows to take back. New rows could
-- be joined to those, or keep them from being deleted by a foreign key.
CREATE OR REPLACE VIEW reorg_guard.mirror_state AS
    SELECT m.id, k.chain_id, k.name AS cut, m.guard_id, m.target, k.height AS cut_height,
           k.setbacks AS cut_setbacks, fall, least(m.height, fall) AS height,
           m.height < k.height AND NOT waits OR m.setbacks < k.setbacks AS has_work,
           m.copied_rows, m.caught_up_at, m.failing_since, m.last_error, waits
    FROM reorg_guard.mirror m JOIN reorg_guard.cut k ON k.id = m.cut_id,
    LATERAL (SELECT min(to_height) AS fall FROM reorg_guard.setback
             WHERE cut_id = k.id AND number > m.setbacks) owed,
    LATERAL (SELECT bool_or(reorg_guard.server_of(o.target) = reorg_guard.server_of(m.target))
                    IS TRUE AS waits
             FROM reorg_guard.mirror o JOIN reorg_guard.setback s USING (cut_id)
             WHERE cut_id = k.id AND o.id <> m.id AND s.number > o.setbacks
               AND o.top > s.to_height) others;

-- A full batch should take about a second, however slow the link or wide the rows.
CREATE OR REPLACE FUNCTION reorg_guard.next_batch_rows(batch_rows int, done bigint, seconds float8)
RETURNS int LANGUAGE sql IMMUTABLE
RETURN CASE WHEN done < batch_rows AND seconds < 1 THEN batch_rows
            ELSE greatest(1, least(250000, 8 * batch_rows, done / greatest(seconds, 0.001))) END;

-- From the top down, so that the target always has all blocks up to some height.
CREATE OR REPLACE FUNCTION reorg_guard.take_back(INOUT m reorg_guard.mirror, fall bigint)
LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    kept bigint := coalesce(reorg_guard.read_target(m.target, format(
        'SELECT h::pg_catalog.text FROM (SELECT %1$I %2$s ORDER BY %1$I DESC OFFSET %3$s LIMIT 1) '
        'batch (h)', m.height_column, reorg_guard.target_rows_sql(m, fall),
        m.batch_rows))::numeric - 1, fall);
    deleted bigint := reorg_guard.run_as_owner(m.target,
                                               'DELETE ' || reorg_guard.target_rows_sql(m, kept));
BEGIN
    IF deleted = 0 THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger, rule or policy keeps the rows of %s above height %s from being deleted',
            m.target, kept);
    END IF;
    m.batch_rows := reorg_guard.next_batch_rows(m.batch_rows, deleted,
                                                extract(epoch FROM clock_timestamp() - began));
END $$;

-- The last setback that took this height back, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.setback_across(m reorg_guard.mirror, height bigint)
RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT max(number) FROM reorg_guard.setback
        WHERE cut_id = m.cut_id AND height > to_height AND height <= from_height);

-- Is the target's last block the cut's? It is compared unless it is where we left it, and no
-- setback can have given that height two blocks.
CREATE OR REPLACE FUNCTION reorg_guard.can_go_on_from(m reorg_guard.mirror, g reorg_guard.guard,
    top bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    crossed boolean := reorg_guard.setback_across(m, top) IS NOT NULL;
    targets text[];
    sources text[];
    hash int;
    wanted text;
BEGIN
    IF top < 0 OR top = m.top AND NOT crossed THEN
        RETURN true;
    END IF;

    -- Other values may have changed since they were copied, so they are a last resort.
    SELECT * INTO targets, sources FROM reorg_guard.mirrored_columns(m, g);
    hash := array_position(targets, g.hash_column);
    IF hash IS NOT NULL OR top = m.top OR NOT crossed THEN
        targets := targets[1] || coalesce(targets[hash:hash], '{}');
        sources := sources[1] || coalesce(sources[hash:hash], '{}');
    END IF;

    -- A block that we copied may have gone from the source by retention.
    wanted := reorg_guard.source_digest(m, g, sources, top - 1, top);
    IF wanted = '0' THEN
        RETURN top = m.top OR top < m.top AND NOT crossed;
    END IF;
    RETURN wanted = reorg_guard.target_digest(m, targets, top - 1, top);
END $$;

-- A setback explains a wrong block if the other server has lost the DELETE, or committed a step
-- late. The mirror follows it again, and no longer knows where its target ends.
CREATE OR REPLACE FUNCTION reorg_guard.repeat_setback(INOUT m reorg_guard.mirror, top bigint)
LANGUAGE plpgsql AS $$
DECLARE
    undone bigint := reorg_guard.setback_across(m, top);
BEGIN
    IF undone IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            '%s has rows at height %s that the cut does not show. If something else wrote them, '
            'delete them', m.target, top);
    END IF;
    m.setbacks := least(m.setbacks, undone - 1);
    m.top := reorg_guard.max_height();
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.append(INOUT m reorg_guard.mirror, g reorg_guard.guard,
    up_to bigint)
LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    columns record := reorg_guard.mirrored_columns(m, g);
    batch record;
    after reorg_guard.mirror := m;
    is_intact boolean;
BEGIN
    batch := reorg_guard.copy_rows(
        g.tbl, format('SELECT %s %s ORDER BY 1 FETCH FIRST %s ROWS WITH TIES',
                      array_to_string(columns.sources, ', '),
                      reorg_guard.source_rows_sql(m, g, m.height, up_to), m.batch_rows),
        m.target, format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE TABLE reorg_guard_batch',
                         m.target, reorg_guard.name_list(columns.targets)));

    after.top := coalesce(batch.top, m.top);
    is_intact := reorg_guard.can_go_on_from(after, g, after.top);

    -- After a setback meanwhile, these rows may be of another branch than those below them.
    IF EXISTS (SELECT FROM reorg_guard.setback
               WHERE cut_id = m.cut_id AND number > m.setbacks AND to_height < up_to) THEN
        RAISE SQLSTATE 'RG001';
    ELSIF batch.rows_written <> batch.rows_read THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger or rule lets only %s of %s rows into %s', batch.rows_written,
            batch.rows_read, m.target);
    ELSIF NOT is_intact THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger or rule changes the hashes or the number of the rows in %s', m.target);
    END IF;
    m.top := after.top;
    m.columns := columns.targets;
    m.height := CASE WHEN batch.rows_read < m.batch_rows THEN up_to ELSE batch.top END;
    m.copied_rows := m.copied_rows + batch.rows_written;
    m.batch_rows := reorg_guard.next_batch_rows(m.batch_rows, batch.rows_read, batch.write_seconds);
    IF m.height = up_to THEN
        m.caught_up_at := clock_timestamp();
    END IF;
EXCEPTION WHEN SQLSTATE 'RG001' THEN
    RETURN;
END $$;

-- True if another step should follow. A setback that comes meanwhile is left to that one.
CREATE OR REPLACE FUNCTION reorg_guard.mirror_step(mirror_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    m reorg_guard.mirror := o FROM reorg_guard.mirror o WHERE o.id = mirror_id;
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = m.guard_id;
    state reorg_guard.mirror_state := s FROM reorg_guard.mirror_state s WHERE s.id = mirror_id;
    found_top bigint;
    is_as_left boolean;
    is_right boolean;
BEGIN
    IF m.id IS NULL THEN
        RETURN false;
    ELSIF NOT g.active THEN
        RAISE undefined_table USING MESSAGE = 'its table was dropped';
    END IF;

    found_top := reorg_guard.target_top(m);
    is_as_left := found_top = m.top;
    is_right := CASE WHEN found_top > state.fall THEN false
                     ELSE reorg_guard.can_go_on_from(m, g, found_top) END;

    -- Locking the row is a write, and an idle mirror should make none.
    IF is_right AND is_as_left AND NOT state.has_work AND m.last_error IS NULL THEN
        RETURN false;
    END IF;
    PERFORM FROM reorg_guard.mirror o WHERE o.id = m.id AND o IS NOT DISTINCT FROM m
    FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false; -- Another process has it.
    END IF;

    IF found_top > state.fall THEN
        m := reorg_guard.take_back(m, state.fall);
        IF is_as_left THEN
            m.top := reorg_guard.target_top(m);
        END IF;
    ELSE
        m.height := state.height;
        m.setbacks := state.cut_setbacks;
        IF NOT is_right THEN
            m := reorg_guard.repeat_setback(m, found_top);
        ELSIF NOT is_as_left THEN
            -- A step of its own, since others may wait for this, and appending may fail.
            m.height := found_top;
            m.top := found_top;
        ELSIF m.height < state.cut_height AND NOT state.waits THEN
            m := reorg_guard.append(m, g, state.cut_height);
        END IF;
    END IF;

    UPDATE reorg_guard.mirror
    SET (height, top, setbacks, copied_rows, caught_up_at, batch_rows, columns)
      = (m.height, m.top, m.setbacks, m.copied_rows, m.caught_up_at, m.batch_rows, m.columns),
        failing_since = NULL, last_error = NULL
    WHERE id = m.id;
    RETURN NOT is_as_left OR m.setbacks < state.cut_setbacks
           OR m.height < state.cut_height AND NOT state.waits;
END $$;

-- True if the error is news. The batch starts small again, in case its size was the cause.
CREATE OR REPLACE FUNCTION reorg_guard.note_mirror_error(mirror_id bigint, error text)
RETURNS boolean LANGUAGE sql AS $$
    WITH noted AS (
        UPDATE reorg_guard.mirror
        SET last_error = error, failing_since = coalesce(failing_since, clock_timestamp()),
            batch_rows = 1
        WHERE id = (SELECT id FROM reorg_guard.mirror
                    WHERE id = mirror_id AND last_error IS DISTINCT FROM error
                    FOR UPDATE SKIP LOCKED)
        RETURNING id)
    SELECT EXISTS (TABLE noted)
$$;

-- Adding and dropping mirrors. Neither takes the chain's lock, since both may wait for another
-- server.

CREATE OR REPLACE FUNCTION reorg_guard.check_target(target regclass) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class
                   WHERE oid = target AND relkind IN ('r', 'p', 'f') AND relpersistence <> 't'
                     AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'reorg_guard')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s cannot be a mirror''s target', target),
            HINT = 'Name a permanent table, or a foreign table.';
    END IF;
    PERFORM reorg_guard.fail('42809', format('%s is guarded, so it cannot be a target', g.tbl),
                             'Give the mirror a table that nothing else writes to.')
    FROM reorg_guard.members(target) member, reorg_guard.guards_over(member) g;
    PERFORM reorg_guard.fail('42710', format('%s is already a mirror''s target', m.target),
                             format('Choose another, or call reorg_drop_mirror(%L).', m.target))
    FROM reorg_guard.mirror m
    WHERE m.target IN (SELECT reorg_guard.members($1))
       OR $1 IN (SELECT reorg_guard.members(m.target));
END $$;

-- The target's column for the height, which a step needs to know where to go on.
CREATE OR REPLACE FUNCTION reorg_guard.target_height_column(g reorg_guard.guard, target regclass,
    given name)
RETURNS name LANGUAGE plpgsql STABLE AS $$
DECLARE
    root reorg_guard.guard := reorg_guard.root_of(g);
    wanted name := coalesce(given, root.height_column);
BEGIN
    IF wanted <> g.height_column AND wanted IN (SELECT name FROM reorg_guard.columns(g.tbl)) THEN
        RAISE ambiguous_column USING
            MESSAGE = format('column "%s" of %s is not its height', wanted, g.tbl),
            HINT = format('Give %s another column for the height, and name it with height_column.',
                          target);
    ELSIF given IS NULL AND wanted NOT IN (SELECT name FROM reorg_guard.columns(target)) THEN
        RAISE undefined_column USING
            MESSAGE = format('%s lacks the height column "%s"', target, wanted),
            DETAIL = 'A mirror goes on from its highest row, and deletes by height.',
            HINT = format('Add the column %I bigint, or name another with height_column.', wanted);
    END IF;
    RETURN wanted;
END $$;

-- Rows that the target has are kept if they are the cut's, as after reorg_drop_mirror(). Those
-- below the source's first cannot be checked: retention may have taken them from it.
CREATE OR REPLACE FUNCTION reorg_guard.adopt_target(INOUT m reorg_guard.mirror, g reorg_guard.guard)
LANGUAGE plpgsql AS $$
DECLARE
    columns record := reorg_guard.mirrored_columns(m, g);

    -- It names every column, so that the other server refuses one that it lacks.
    has_rows boolean := reorg_guard.read_target(m.target, format(
        'SELECT ROW(%s)::pg_catalog.text FROM %s LIMIT 1', reorg_guard.name_list(columns.targets),
        m.target)) IS NOT NULL;
    above bigint;
BEGIN
    m.columns := columns.targets;
    m.given_columns := columns.targets[2:];
    m.top := reorg_guard.target_top(m);
    m.height := m.top;
    IF NOT has_rows THEN
        RETURN;
    END IF;
    above := coalesce(reorg_guard.read_source(g.tbl, format(
        'SELECT pg_catalog.min(%I)::pg_catalog.text %s', g.height_column,
        reorg_guard.source_rows_sql(m, g, -1, m.top)))::numeric - 1, -1);
    IF m.top < 0 OR reorg_guard.target_digest(m, columns.targets, above, m.top)
                    <> reorg_guard.source_digest(m, g, columns.sources, above, m.top) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has rows, and they are not the cut''s', m.target),
            HINT = format('Choose another table, or empty this one: DELETE FROM %s;', m.target);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.add_mirror(chain text, cut text, tbl regclass,
    target regclass, height_column name, if_not_exists boolean)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    k reorg_guard.cut := reorg_guard.cut_named(reorg_guard.chain_id(chain), cut);
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    m reorg_guard.mirror := o FROM reorg_guard.mirror o WHERE o.target = target;
    finding @extschema@.reorg_finding;
BEGIN
    PERFORM reorg_guard.require(target, 'target'), reorg_guard.require_owner(tbl),
            reorg_guard.require_owner(target);
    IF g.kind = 's' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is a state table, whose rows cannot be appended by height', tbl),
            HINT = 'Mirror the table that it is computed from, and keep it by a trigger on the '
                   'target, for INSERT and DELETE.';
    ELSIF if_not_exists AND m.id IS NOT NULL THEN
        PERFORM reorg_guard.require_same(format('the mirror into %s', target),
            jsonb_build_object('cut', m.cut_id, 'tbl', m.guard_id, 'height_column',
                               m.height_column),
            jsonb_build_object('cut', k.id, 'tbl', g.id, 'height_column',
                               coalesce(height_column, m.height_column)),
            format('To change it, call reorg_drop_mirror(%L) first.', target));
        RETURN;
    END IF;
    PERFORM reorg_guard.check_target(target);

    m.cut_id := k.id;
    m.target := target;
    m.columns := '{}';
    m.given_columns := ARRAY(SELECT name FROM reorg_guard.columns(tbl));
    m.height_column := reorg_guard.target_height_column(g, target, height_column);
    m := reorg_guard.adopt_target(m, g);

    PERFORM FROM reorg_guard.cut_table WHERE (guard_id, cut_id) = (g.id, k.id) FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('%s is not in cut "%s"', tbl, cut),
            HINT = 'Add it to the cut''s tables with reorg_alter_cut().';
    END IF;
    INSERT INTO reorg_guard.mirror (cut_id, guard_id, height, top, setbacks, target, height_column,
                                    columns, given_columns)
    VALUES (k.id, g.id, m.height, m.top, k.setbacks, target, m.height_column, m.columns,
            m.given_columns);
    FOR finding IN SELECT * FROM reorg_guard.target_findings(m) LOOP
        RAISE WARNING USING MESSAGE = finding.problem, HINT = finding.fix;
    END LOOP;
    PERFORM reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_mirror(chain text, cut text, tbl regclass,
    target regclass, height_column name DEFAULT NULL, if_not_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_add_mirror IS
    'have upkeep copy a table''s rows in a cut to a local or foreign table';

CREATE OR REPLACE FUNCTION reorg_guard.drop_mirror(target regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source regclass := g.tbl FROM reorg_guard.mirror m JOIN reorg_guard.guard g ON g.id = m.guard_id
                       WHERE m.target = $1;
BEGIN
    PERFORM reorg_guard.require(target, 'target');
    PERFORM reorg_guard.require_owner(target) WHERE NOT EXISTS (
        SELECT FROM pg_class WHERE oid = source
                               AND pg_has_role(reorg_guard.caller(), relowner, 'USAGE'));
    DELETE FROM reorg_guard.mirror m WHERE m.target = $1;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('%s is not a mirror''s target', target),
            HINT = 'reorg_mirrors lists them.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_mirror(target regclass)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_drop_mirror IS 'stop copying to a table; its rows stay';

CREATE OR REPLACE VIEW @extschema@.reorg_mirrors AS
    SELECT c.name AS chain, m.cut, g.tbl, m.target, nullif(m.height, -1) AS height,
           m.cut_height - m.height AS behind, m.last_error, m.copied_rows, m.caught_up_at
    FROM reorg_guard.mirror_state m
    JOIN reorg_guard.chain c ON c.id = m.chain_id JOIN reorg_guard.guard g ON g.id = m.guard_id;
COMMENT ON VIEW @extschema@.reorg_mirrors IS 'each mirror, and how far it is behind its cut';

-- Which loader an event table belongs to.
--
-- A loader's tables all stand at its position. So a table that starts lower than that, or
-- is stopped while the others go on, has a loader of its own until it is level with them.
-- The callers hold the chain's lock.

CREATE OR REPLACE FUNCTION reorg_guard.loader_of(guard_id bigint)
RETURNS reorg_guard.loader_position LANGUAGE sql STABLE AS $$
    SELECT l.* FROM reorg_guard.guard g JOIN reorg_guard.loader_position l ON l.id = g.loader_id
    WHERE g.id = $1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.has_loaded(loader_id bigint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM reorg_guard.batch WHERE loader_id = $1 AND NOT undone)
$$;

-- One of a loader's tables that is stopped, and so holds it where it is. NULL if none is.
CREATE OR REPLACE FUNCTION reorg_guard.stopped_table(loader_id bigint) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT g.tbl FROM reorg_guard.feed f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE g.loader_id = $1 AND f.stopped ORDER BY g.id LIMIT 1
$$;

-- Whether its triggers may write other tables of the loader that it asked for, such as state
-- tables. Those would be wrong if that loader went on, or back, without it.
CREATE OR REPLACE FUNCTION reorg_guard.is_tied(f reorg_guard.feed) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM reorg_guard.guard g JOIN pg_trigger t ON t.tgrelid = g.tbl
                   WHERE g.id = f.guard_id AND NOT t.tgisinternal)
       AND EXISTS (SELECT FROM reorg_guard.loader l JOIN reorg_guard.guard g ON g.loader_id = l.id
                   WHERE (l.chain_id, l.name) = (f.chain_id, f.loader) AND l.loads_events
                     AND g.active AND g.via_id IS NULL
                     AND g.id NOT IN (SELECT guard_id FROM reorg_guard.feed))
$$;

-- When a leader goes back, so does its follower: a table with the loader that it asked for, and
-- children with their factory. A reorg reaches each loader by itself, so there only triggers count.
CREATE OR REPLACE FUNCTION reorg_guard.loader_ties(chain_id bigint, in_reorg boolean)
RETURNS TABLE (leader_id bigint, follower_id bigint) LANGUAGE sql STABLE AS $$
    SELECT leader.id, g.loader_id
    FROM reorg_guard.feed f JOIN reorg_guard.guard g ON g.id = f.guard_id,
    LATERAL (SELECT id FROM reorg_guard.loader l
             WHERE (l.chain_id, l.name) = (f.chain_id, f.loader) AND l.loads_events
             UNION
             SELECT loader_id FROM reorg_guard.guard
             WHERE id = f.factory_id AND active AND NOT in_reorg) leader
    WHERE f.chain_id = $1
      AND CASE WHEN leader.id <> g.loader_id THEN NOT in_reorg OR reorg_guard.is_tied(f) END
$$;

-- The table has all its rows from the one height up to, and not including, the other.
CREATE OR REPLACE FUNCTION reorg_guard.give_own_loader(f reorg_guard.feed, first_height bigint,
    next_height bigint)
RETURNS void LANGUAGE sql AS $$
    WITH own AS (
        INSERT INTO reorg_guard.loader (chain_id, name, start_height, first_height, base_height,
                                        stale_after, loads_events)
        VALUES (f.chain_id, format('events %s', f.guard_id), $2, $2, $3,
                (reorg_guard.loader_of(f.guard_id)).stale_after, true) RETURNING id)
    UPDATE reorg_guard.guard SET loader_id = (SELECT id FROM own)
    WHERE id IN (SELECT reorg_guard.with_descendants(f.guard_id))
$$;

-- So that a stopped table holds up no more than it must. Tied tables never leave their loader. The
-- stopped ones leave if they can, and otherwise those that run do.
CREATE OR REPLACE FUNCTION reorg_guard.part_from_stopped(loader_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    those_stopped boolean;
BEGIN
    FOREACH those_stopped IN ARRAY ARRAY[true, false] LOOP
        PERFORM reorg_guard.give_own_loader(f, l.first_height, l.position)
        FROM reorg_guard.feed f, reorg_guard.loader_of(f.guard_id) l
        WHERE l.id = $1 AND f.stopped = those_stopped AND NOT reorg_guard.is_tied(f) AND EXISTS (
            SELECT FROM reorg_guard.feed o JOIN reorg_guard.guard g ON g.id = o.guard_id
            WHERE g.loader_id = $1 AND o.stopped <> those_stopped);
    END LOOP;
END $$;

-- A loader that has loaded nothing can begin wherever its tables do.
CREATE OR REPLACE FUNCTION reorg_guard.move_start(loader_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lowest bigint := min(f.start_height) FROM reorg_guard.feed f
                     JOIN reorg_guard.guard g ON g.id = f.guard_id WHERE g.loader_id = $1;
BEGIN
    UPDATE reorg_guard.loader
    SET start_height = lowest, base_height = lowest,
        first_height = CASE WHEN first_height < start_height THEN least(first_height, lowest)
                            ELSE lowest END
    WHERE id = $1;
    UPDATE reorg_guard.guard g SET undo_height = lowest
    WHERE g.loader_id = $1 AND g.active AND g.kind = 's';
END $$;

-- The empty table, which is with the loader that it asked for, begins at this height.
CREATE OR REPLACE FUNCTION reorg_guard.start_feed(chain_id bigint, guard_id bigint, height bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    f reorg_guard.feed;
    l reorg_guard.loader_position;
BEGIN
    PERFORM reorg_guard.lock_loader(reorg_guard.chain_name($1), (reorg_guard.loader_of($2)).name);
    UPDATE reorg_guard.feed o SET start_height = height
    WHERE (o.chain_id, o.guard_id) = ($1, $2) AND o.start_height IS NULL RETURNING * INTO f;
    l := reorg_guard.loader_of(f.guard_id);

    IF l.id IS NULL THEN
        RETURN;
    ELSIF NOT reorg_guard.has_loaded(l.id) AND l.position = l.start_height THEN
        PERFORM reorg_guard.move_start(l.id);
    ELSIF height < l.position THEN
        PERFORM reorg_guard.give_own_loader(f, height, height);

        -- A state table that can be undone to empty is empty at any lower height too.
        UPDATE reorg_guard.guard g SET undo_height = least(undo_height, height)
        WHERE g.loader_id = l.id AND g.active AND g.kind = 's' AND undo_height <= l.first_height;
    END IF;
END $$;

-- Nothing happens unless the table is level with the loader that it asked for. If that went while
-- the table was apart, it is made again. One that another program has added since is left alone.
CREATE OR REPLACE FUNCTION reorg_guard.join_loader(chain_id bigint, guard_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    chain text := reorg_guard.chain_name(chain_id);
    own reorg_guard.loader_position;
    wanted reorg_guard.loader_position;
BEGIN
    PERFORM reorg_guard.lock_chain(chain);
    PERFORM reorg_guard.lock_loader(chain, l.name)
    FROM (SELECT name FROM reorg_guard.loader o WHERE o.chain_id = $1 ORDER BY name) l;
    own := reorg_guard.loader_of(guard_id);
    INSERT INTO reorg_guard.loader (chain_id, name, start_height, first_height, base_height,
                                    stale_after, loads_events)
    SELECT $1, f.loader, own.start_height, own.first_height, own.position, own.stale_after, true
    FROM reorg_guard.feed f
    WHERE (f.chain_id, f.guard_id) = ($1, $2) AND NOT f.stopped AND NOT EXISTS (
        SELECT FROM reorg_guard.loader l WHERE (l.chain_id, l.name) = ($1, f.loader));
    wanted := l FROM reorg_guard.feed f
              JOIN reorg_guard.loader_position l ON (l.chain_id, l.name) = (f.chain_id, f.loader)
              WHERE (f.chain_id, f.guard_id) = ($1, $2) AND NOT f.stopped;
    IF own.id <> wanted.id AND own.position = wanted.position AND wanted.loads_events
       AND reorg_guard.stopped_table(wanted.id) IS NULL THEN
        UPDATE reorg_guard.guard SET loader_id = wanted.id
        WHERE id IN (SELECT reorg_guard.with_descendants($2));
        UPDATE reorg_guard.loader SET start_height = least(start_height, own.start_height),
                                      first_height = least(first_height, own.first_height)
        WHERE id = wanted.id;
        PERFORM reorg_guard.drop_idle_loaders($1);
    END IF;
END $$;

-- An event loader goes with its last table.
CREATE OR REPLACE FUNCTION reorg_guard.drop_idle_loaders(chain_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @extschema@.reorg_drop_loader(reorg_guard.chain_name($1), l.name)
    FROM reorg_guard.loader l
    WHERE l.chain_id = $1 AND l.loads_events
      AND NOT EXISTS (SELECT FROM reorg_guard.guard g WHERE g.loader_id = l.id AND g.active);
END $$;

-- Event tables: starting and stopping them. src/events/api.c reads the arguments.

CREATE OR REPLACE FUNCTION reorg_guard.find_feed(tbl regclass) RETURNS reorg_guard.feed
LANGUAGE sql STABLE AS $$
    SELECT f.* FROM reorg_guard.feed f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE g.tbl = $1 AND g.active
$$;

CREATE OR REPLACE FUNCTION reorg_guard.feed_of(tbl regclass) RETURNS reorg_guard.feed
LANGUAGE plpgsql STABLE AS $$
DECLARE
    f reorg_guard.feed := reorg_guard.find_feed(tbl);
BEGIN
    IF f.guard_id IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('%s is not an event table', tbl),
            HINT = 'reorg_event_tables lists those that reorg_load_events() has made.';
    END IF;
    RETURN f;
END $$;

-- What the columns that the table was made with are called now. NULL for each that was dropped.
CREATE OR REPLACE FUNCTION reorg_guard.written_columns(tbl regclass) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    f reorg_guard.feed := reorg_guard.feed_of(tbl);
BEGIN
    RETURN QUERY SELECT CASE WHEN (name = ANY (f.dropped_columns)) IS NOT TRUE THEN name END
                 FROM unnest(f.column_names) name;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.check_resumable(tbl regclass, caller regrole,
    if_not_exists boolean)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (SELECT stopped OR if_not_exists FROM reorg_guard.find_feed(tbl)
        WHERE guard_id IS NOT NULL) IS NOT TRUE THEN
        RAISE duplicate_table USING MESSAGE = format('relation %s already exists', tbl),
            HINT = 'reorg_load_events() creates its table. Choose another name, or drop this one.';
    ELSIF NOT pg_has_role(caller, (SELECT relowner FROM pg_class WHERE oid = tbl), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', tbl),
            HINT = 'Run this as the table''s owner, or as a member of that role.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.resume_feed(tbl regclass, was reorg_guard.feed,
    wanted reorg_guard.feed)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (was.chain_id, was.event, was.addresses, was.matching, was.factory_id, was.factory_place,
        was.binary_hashes, was.loader, was.start_height)
       IS DISTINCT FROM
       (wanted.chain_id, wanted.event, wanted.addresses, wanted.matching, wanted.factory_id,
        wanted.factory_place, wanted.binary_hashes, wanted.loader,
        coalesce(wanted.start_height, was.start_height)) THEN
        RAISE duplicate_table USING
            MESSAGE = format('event table %s already exists, with other settings', tbl),
            HINT = 'Repeat the call that made it to go on loading. Or drop it first.';
    END IF;
    UPDATE reorg_guard.feed SET stopped = false
    WHERE (chain_id, guard_id) = (was.chain_id, was.guard_id);
    PERFORM reorg_guard.lock_loader(reorg_guard.chain_name(was.chain_id), l.name),
            reorg_guard.part_from_stopped(l.id)
    FROM reorg_guard.loader_of(was.guard_id) l;
END $$;

-- A loader that exists is shared, unless a program of the user's has advanced it or is to fill
-- its tables. One that was added ahead, for state tables, is taken over.
CREATE OR REPLACE FUNCTION reorg_guard.claim_loader(chain text, f reorg_guard.feed) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    l reorg_guard.loader;
BEGIN
    PERFORM reorg_guard.check_name(f.loader, 'loader'), reorg_guard.drop_idle_loaders(f.chain_id);
    l := o FROM reorg_guard.loader o WHERE (o.chain_id, o.name) = (f.chain_id, f.loader);
    IF l.id IS NULL THEN
        PERFORM @extschema@.reorg_add_loader(chain, f.loader, coalesce(f.start_height, 0));
    END IF;

    -- First, since that program's first batch may be under way.
    PERFORM reorg_guard.lock_loader(chain, f.loader);
    IF NOT l.loads_events AND (
        EXISTS (SELECT FROM reorg_guard.batch WHERE loader_id = l.id)
        OR EXISTS (SELECT FROM reorg_guard.guard WHERE loader_id = l.id AND active AND kind <> 's'))
    THEN
        RAISE object_in_use USING
            MESSAGE = format('loader "%s" was added for another program', f.loader),
            HINT = 'Choose another name with loader => ''...''. This call adds the loader itself.';
    END IF;
    UPDATE reorg_guard.loader SET loads_events = true
    WHERE (chain_id, name) = (f.chain_id, f.loader) AND NOT loads_events;
END $$;

-- The table's name, with its schema if a namesake in another one has that loader.
CREATE OR REPLACE FUNCTION reorg_guard.default_loader(chain_id bigint, tbl regclass) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN EXISTS (
        SELECT FROM reorg_guard.feed f JOIN reorg_guard.guard g ON g.id = f.guard_id
        JOIN pg_class namesake ON namesake.oid = g.tbl
        WHERE f.chain_id = $1 AND f.loader = c.relname AND namesake.relname = c.relname)
        THEN format('%s.%s', n.nspname, c.relname) ELSE c.relname::text END
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $2
$$;

-- Children count from where their factory does. Any other table begins at the head, if known.
CREATE OR REPLACE FUNCTION reorg_guard.default_start(f reorg_guard.feed, factory reorg_guard.feed)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN factory.guard_id IS NOT NULL THEN factory.start_height
                WHEN tip >= 0 THEN greatest(
                    tip, (reorg_guard.heard(f.chain_id)).node_height,
                    (SELECT position FROM reorg_guard.loader_position
                     WHERE (chain_id, name) = (f.chain_id, f.loader)
                       AND reorg_guard.has_loaded(id))) END
    FROM reorg_guard.tip_height(f.chain_id) tip
$$;

CREATE OR REPLACE FUNCTION reorg_guard.add_feed(tbl regclass, chain text, event text,
    addresses text[], start_height bigint, matching jsonb, factory regclass, factory_place bigint,
    loader text, binary_hashes boolean)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    f reorg_guard.feed;
    maker reorg_guard.feed;
    was reorg_guard.feed;
BEGIN
    f.chain_id := reorg_guard.lock_chain(chain);
    PERFORM reorg_guard.checked_height(coalesce(start_height, 0), 'start_height');
    IF NOT EXISTS (SELECT FROM reorg_guard.follower o
                   WHERE o.chain_id = f.chain_id AND o.protocol = 'evm') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('chain "%s" is not followed with protocol ''evm''', chain),
            HINT = format('Call reorg_follow(%L, ''http://...'') first.', chain);
    END IF;
    IF factory IS NOT NULL THEN
        maker := reorg_guard.feed_of(factory);
        PERFORM reorg_guard.check_value(factory, 'factory',
                                        maker.chain_id = f.chain_id AND NOT maker.stopped,
                                        'an event table of this chain that is not stopped');
    END IF;

    was := reorg_guard.find_feed(tbl);
    SELECT event, start_height, matching, maker.guard_id, factory_place, binary_hashes, false,
           ARRAY(SELECT DISTINCT lower(a COLLATE "C") FROM unnest(addresses) a ORDER BY 1),
           coalesce(loader, was.loader, maker.loader, reorg_guard.default_loader(f.chain_id, tbl))
    INTO f.event, f.start_height, f.matching, f.factory_id, f.factory_place, f.binary_hashes,
         f.stopped, f.addresses, f.loader;

    IF was.guard_id IS NOT NULL THEN
        PERFORM reorg_guard.resume_feed(tbl, was, f);
    ELSE
        PERFORM reorg_guard.claim_loader(chain, f);
        start_height := coalesce(start_height, reorg_guard.default_start(f, maker));

        PERFORM reorg_guard.guard_table(tbl, chain, 'block_number', 'block_hash', NULL, NULL,
                                        f.loader, false, NULL, NULL, false, NULL);
        f.guard_id := (reorg_guard.guard_of(tbl, chain)).id;

        -- It is to be loaded anew, so it lacks nothing that an earlier table of its name had.
        DELETE FROM reorg_guard.hole h WHERE h.guard_id = f.guard_id;

        f.start_height := NULL;
        f.column_names := ARRAY(SELECT c.name FROM reorg_guard.columns(tbl) c ORDER BY c.number);
        INSERT INTO reorg_guard.feed VALUES (f.*);
        PERFORM reorg_guard.start_feed(f.chain_id, f.guard_id, start_height)
        WHERE start_height IS NOT NULL;
        PERFORM reorg_guard.part_from_stopped((reorg_guard.loader_of(f.guard_id)).id);
    END IF;

    PERFORM reorg_guard.wake_worker();
    IF (reorg_guard.worker_state(0)).pid IS NULL THEN
        RAISE NOTICE USING MESSAGE = 'no worker runs in this database, so nothing is loaded yet',
            HINT = 'SELECT reorg_start_worker();';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_load_events(tbl text, chain text, event text,
    addresses text[] DEFAULT NULL, start_height bigint DEFAULT NULL, matching jsonb DEFAULT NULL,
    factory regclass DEFAULT NULL, factory_column name DEFAULT NULL, loader text DEFAULT NULL,
    binary_hashes boolean DEFAULT false, if_not_exists boolean DEFAULT false)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_load_events IS
    'create a table for a contract event, guard it, and have the worker keep it loaded';

CREATE OR REPLACE FUNCTION reorg_guard.stop_events(tbl regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    chain text := reorg_guard.chain_name((reorg_guard.feed_of(tbl)).chain_id);
    f reorg_guard.feed;
    loader_id bigint;
BEGIN
    PERFORM reorg_guard.lock_chain(chain);
    f := reorg_guard.feed_of(tbl);
    loader_id := reorg_guard.lock_loader(chain, (reorg_guard.loader_of(f.guard_id)).name);
    PERFORM reorg_guard.fail('2BP01', format('cannot stop %s while it is the factory of %s',
                                             $1, g.tbl),
                             format('Call reorg_stop_events(%L) first.', g.tbl))
    FROM reorg_guard.feed child JOIN reorg_guard.guard g ON g.id = child.guard_id
    WHERE child.factory_id = f.guard_id AND NOT child.stopped;

    UPDATE reorg_guard.feed SET stopped = true, last_error = NULL, problem_at = NULL
    WHERE (chain_id, guard_id) = (f.chain_id, f.guard_id);
    PERFORM reorg_guard.part_from_stopped(loader_id), reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_stop_events(tbl regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_stop_events IS
    'stop loading an event table; it stays, and stays guarded';

-- How far each event table is, and what stops it.

-- The worker's word on a loader's tables, or with no loader on all of a chain's.
CREATE OR REPLACE FUNCTION reorg_guard.note_feed_error(chain_id bigint, loader_id bigint,
    error text, grace_ms bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.feed f
    SET last_error = error,
        problem_at = CASE WHEN error IS NOT NULL
                          THEN least(problem_at, clock_timestamp() + grace_ms * interval '1 ms') END
    FROM reorg_guard.guard g
    WHERE f.chain_id = $1 AND g.id = f.guard_id AND g.loader_id = coalesce($2, g.loader_id)
      AND NOT f.stopped AND f.last_error IS DISTINCT FROM error
$$;

CREATE OR REPLACE FUNCTION reorg_guard.no_slot_error() RETURNS text LANGUAGE sql IMMUTABLE
    RETURN 'no worker slot is free; raise max_worker_processes, and restart the server';

CREATE OR REPLACE FUNCTION reorg_guard.note_no_slot(chain_id bigint) RETURNS void LANGUAGE sql
    RETURN reorg_guard.note_feed_error(chain_id, NULL, reorg_guard.no_slot_error(), 0);

-- Over its newest batches and the time since, so that it falls while the loader is stuck.
CREATE OR REPLACE FUNCTION reorg_guard.blocks_per_second(loader_id bigint) RETURNS float8
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    WITH newest AS (
        SELECT to_height, advanced_at FROM (
            (SELECT to_height, advanced_at FROM reorg_guard.batch
             WHERE loader_id = $1 AND NOT undone ORDER BY to_height DESC LIMIT 32)
            UNION ALL
            SELECT least(base_height, first_height) - 1, added_at FROM reorg_guard.loader
            WHERE id = $1) points
        ORDER BY to_height DESC LIMIT 32)
    SELECT (max(to_height) - min(to_height))
           / greatest(extract(epoch FROM clock_timestamp() - min(advanced_at)), 0.001)::float8
    FROM newest
$$;

-- NULL while the table is locked or cannot be read.
CREATE OR REPLACE FUNCTION reorg_guard.undecoded_rows(guard_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass := g.tbl FROM reorg_guard.feed f JOIN reorg_guard.guard g ON g.id = f.guard_id
                    WHERE g.id = $1;
BEGIN
    RETURN CASE WHEN reorg_guard.try_lock(tbl) THEN reorg_guard.read_as_owner(tbl, format(
        'SELECT pg_catalog.count(*)::pg_catalog.text FROM %s WHERE %I IS NOT NULL', tbl,
        reorg_guard.undecoded_column(reorg_guard.find_feed(tbl)))) END;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;

CREATE OR REPLACE VIEW reorg_guard.running_feed AS
    SELECT f.chain_id, f.guard_id, g.tbl, f.event, f.loader, f.start_height, l.id AS loader_id,
           CASE WHEN f.start_height IS NOT NULL THEN l.position END AS position,
           CASE WHEN o.protocol = 'evm' THEN f.last_error
                ELSE 'the chain is not followed with protocol ''evm''' END AS last_error,
           CASE WHEN o.protocol = 'evm' THEN f.problem_at ELSE '-infinity' END AS problem_at,
           (SELECT tbl FROM reorg_guard.guard WHERE id = f.factory_id) AS factory
    FROM reorg_guard.feed f JOIN reorg_guard.guard g ON g.id = f.guard_id
    JOIN reorg_guard.loader_position l ON l.id = g.loader_id
    LEFT JOIN reorg_guard.follower o ON o.chain_id = f.chain_id
    WHERE NOT f.stopped;

CREATE OR REPLACE VIEW @extschema@.reorg_event_tables AS
    SELECT c.name AS chain, f.tbl, f.event, f.loader, f.position, p.behind, p.blocks_per_second,
           CASE WHEN p.behind = 0 THEN '0'
                WHEN p.behind < p.blocks_per_second * extract(epoch FROM interval '100 years')
                THEN make_interval(secs => ceil(p.behind / p.blocks_per_second)) END AS eta,
           reorg_guard.undecoded_rows(f.guard_id) AS undecoded, f.last_error,
           f.start_height, f.factory
    FROM reorg_guard.running_feed f JOIN reorg_guard.chain c ON c.id = f.chain_id,
    LATERAL (SELECT CASE WHEN tip + 1 > f.position THEN tip + 1 - f.position
                         WHEN tip + 1 <= f.position THEN 0 END AS behind,
                    reorg_guard.blocks_per_second(f.loader_id)
             FROM (SELECT greatest(max(height), (reorg_guard.heard(c.id)).node_height) AS tip
                   FROM reorg_guard.header WHERE chain_id = c.id AND status = 'c') highest
             OFFSET 0) p;
COMMENT ON VIEW @extschema@.reorg_event_tables IS 'each event table that is loaded, and how far';

-- The sweep, as a user calls it.

CREATE OR REPLACE FUNCTION @extschema@.reorg_retract(chain text DEFAULT NULL,
    from_height bigint DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_retraction
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    swept record;
    last_chunk bigint;
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    FOR swept IN SELECT c.id, c.name FROM reorg_guard.chain c
                 WHERE c.name = coalesce(chain, c.name) ORDER BY c.name
    LOOP
        PERFORM reorg_guard.lock_chain(swept.name);
        last_chunk := nextval('reorg_guard.archive_id_seq');
        PERFORM reorg_guard.sweep(swept.name, from_height);
        PERFORM reorg_guard.note_losses(g), reorg_guard.settle_holes(g) FROM reorg_guard.guard g
        WHERE g.chain_id = swept.id AND g.active;

        RETURN QUERY
            SELECT swept.name::text COLLATE "default", g.tbl,
                   coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'c'), 0)::bigint,
                   coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'd'), 0)::bigint
            FROM reorg_guard.guard g
            LEFT JOIN reorg_guard.archive a ON a.guard_id = g.id AND a.id > last_chunk
            WHERE g.chain_id = swept.id AND g.active AND g.kind <> 's'
            GROUP BY g.id ORDER BY g.tbl::text;
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_retract IS
    'retract the rows that lineage disproves now, and count them';

-- With no table to sweep, every height that is deep enough counts as verified.
CREATE OR REPLACE FUNCTION reorg_guard.verified_height(chain_id bigint) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(min(g.verified_height),
                    greatest(reorg_guard.tip_height($1) - reorg_guard.sweep_depth(), -1))
    FROM reorg_guard.guard g WHERE g.chain_id = $1 AND g.active AND g.kind <> 's'
$$;

-- Forgetting the headers, batches and undo that nothing needs.

-- A walk is abandoned once the head has moved on, and it has grown old or deep.
CREATE OR REPLACE FUNCTION reorg_guard.expire_walks(c reorg_guard.chain, tip bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lowest bigint;
BEGIN
    SELECT min(height) INTO lowest FROM reorg_guard.header
    WHERE chain_id = c.id AND status = 'w' AND NOT c.waiting
    HAVING now() - max(seen_at) > c.stale_after OR max(height) <= tip - reorg_guard.sweep_depth();
    IF lowest IS NOT NULL THEN
        DELETE FROM reorg_guard.header WHERE chain_id = c.id AND status = 'w';

        -- The view compared hashes at those heights only because they were contested.
        UPDATE reorg_guard.guard SET verified_height = lowest - 1
        WHERE chain_id = c.id AND active AND verified_height >= lowest;
    END IF;
END $$;

-- Undo is kept for undo_blocks, and for every batch that a view still takes back.
CREATE OR REPLACE FUNCTION reorg_guard.prune_undo(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    horizon bigint := least(position - 1 - g.undo_blocks, reorg_guard.released_height(g.chain_id),
                            (SELECT min(k.height) FROM reorg_guard.cut_table t
                             JOIN reorg_guard.cut k ON k.id = t.cut_id WHERE t.guard_id = g.id))
                      FROM reorg_guard.loader_position WHERE id = g.loader_id;
    last reorg_guard.batch := b FROM reorg_guard.batch b
        WHERE b.loader_id = g.loader_id AND NOT b.undone AND b.to_height <= horizon
        ORDER BY b.to_height DESC LIMIT 1;
BEGIN
    IF last.id > g.undo_batch THEN
        DELETE FROM reorg_guard.undo WHERE guard_id = g.id AND batch_id <= last.id;
        DELETE FROM reorg_guard.undo_filter WHERE guard_id = g.id AND batch_id <= last.id;
        UPDATE reorg_guard.guard SET undo_batch = last.id, undo_height = last.to_height + 1
        WHERE id = g.id;
    END IF;
EXCEPTION WHEN lock_not_available THEN
    NULL; -- A migration has changed these rows. The rest of the pass need not wait for it.
END $$;

-- Headers from this height up are needed, however many that is.
CREATE OR REPLACE FUNCTION reorg_guard.lowest_needed(c reorg_guard.chain) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT least(
        reorg_guard.verified_height(c.id) + 1,
        (SELECT min(position) - 1 FROM reorg_guard.loader_position WHERE chain_id = c.id),
        (SELECT max(height) FROM reorg_guard.header
         WHERE chain_id = c.id AND status = 'c' AND height <= reorg_guard.released_height(c.id)),
        (SELECT start_height FROM reorg_guard.follower WHERE chain_id = c.id AND NOT backfilled))
$$;

-- Pruning reads every header that it keeps or spares. If they are many, it waits until the tip,
-- or whatever held it below the oldest to keep, has moved by 1% of them.
CREATE OR REPLACE FUNCTION reorg_guard.put_off_pruning(c reorg_guard.chain, tip bigint,
    horizon bigint, oldest_kept bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.chain
    SET next_prune_height = tip + read / 100,
        next_prune_needed = CASE WHEN horizon < oldest_kept
                                 THEN least(horizon + read / 100, oldest_kept) END
    FROM (SELECT c.keep_blocks + count(*) FROM reorg_guard.header
          WHERE chain_id = c.id AND status = 'c' AND height < horizon) headers (read)
    WHERE id = c.id AND read >= 10000
$$;

-- Returns how many it deleted, which is at most one step's worth.
CREATE OR REPLACE FUNCTION reorg_guard.prune_headers(c reorg_guard.chain, tip bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    step constant int := 20000;
    oldest_kept bigint;
    horizon bigint;
    suspect int8multirange;
    pruned bigint;
BEGIN
    IF tip < c.keep_blocks THEN
        RETURN 0;
    END IF;
    horizon := reorg_guard.lowest_needed(c);
    IF tip < c.next_prune_height AND (horizon >= c.next_prune_needed) IS NOT TRUE THEN
        RETURN 0;
    END IF;
    oldest_kept := coalesce((
        SELECT height FROM reorg_guard.header WHERE chain_id = c.id AND status = 'c'
        ORDER BY height DESC OFFSET c.keep_blocks - 1 LIMIT 1), 0);
    horizon := least(horizon, oldest_kept);
    suspect := coalesce(range_agg(reorg_guard.span(s.from_height, s.to_height)), '{}')
               FROM reorg_guard.suspect s JOIN reorg_guard.guard g ON g.id = s.guard_id
               WHERE g.chain_id = c.id;

    -- A header stays while it may be what disproves a row.
    DELETE FROM reorg_guard.header WHERE ctid = ANY (ARRAY(
        SELECT h.ctid FROM reorg_guard.header h
        WHERE h.chain_id = c.id AND h.status = 'c' AND h.height < horizon AND NOT EXISTS (
            SELECT FROM reorg_guard.header rival
            WHERE rival.chain_id = c.id AND rival.status <> 'c'
              AND rival.height BETWEEN coalesce(h.parent_height + 1, h.height) AND h.height
            OFFSET 0)
          AND NOT suspect && reorg_guard.span(coalesce(h.parent_height + 1, h.height), h.height)
        ORDER BY h.height LIMIT step));
    GET DIAGNOSTICS pruned = ROW_COUNT;

    -- An undone batch is what tells reorg_as_of() that a branch's state is out of reach.
    DELETE FROM reorg_guard.batch b USING reorg_guard.loader l
    WHERE l.chain_id = c.id AND b.loader_id = l.id AND b.to_height < horizon AND pruned > 0
      AND NOT (b.undone AND b.to_key IS NOT NULL)
      AND b.id < ALL (SELECT g.undo_batch FROM reorg_guard.guard g
                      WHERE g.loader_id = l.id AND g.kind = 's' AND g.active);

    UPDATE reorg_guard.chain SET pruned_blocks = pruned_blocks + pruned
    WHERE id = c.id AND pruned > 0;
    IF pruned < step THEN
        PERFORM reorg_guard.put_off_pruning(c, tip, horizon, oldest_kept);
    END IF;
    RETURN pruned;
END $$;

-- Called with the chain's lock until it returns 0.
CREATE OR REPLACE FUNCTION reorg_guard.prune(chain_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = chain_id;
    tip bigint := reorg_guard.tip_height(chain_id);
    hole_sample constant int := 256;
    g reorg_guard.guard;
    settled bigint := 0;
BEGIN
    PERFORM reorg_guard.expire_walks(c, tip), reorg_guard.drop_idle_loaders(c.id);
    FOR g IN SELECT * FROM reorg_guard.guard o WHERE o.chain_id = c.id AND o.active LOOP
        -- It can have been dropped while the event triggers were off.
        IF NOT EXISTS (SELECT FROM pg_class WHERE oid = g.tbl) THEN
            PERFORM reorg_guard.forget_table(g);
            CONTINUE;
        END IF;
        PERFORM reorg_guard.note_losses(g);
        IF g.kind = 's' THEN
            PERFORM reorg_guard.prune_undo(g);
        ELSIF EXISTS (SELECT FROM reorg_guard.hole WHERE guard_id = g.id)
              AND reorg_guard.cheap_to_probe(g.id) THEN
            settled := greatest(settled, reorg_guard.settle_holes(g, hole_sample));
        END IF;
    END LOOP;

    -- If most of a sample was filled, there are likely to be more.
    RETURN reorg_guard.prune_headers(c, tip) + (settled > hole_sample / 2)::int;
END $$;

-- The two ways to run upkeep: the worker and a pg_cron job.

CREATE OR REPLACE PROCEDURE @extschema@.reorg_maintain() LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE @extschema@.reorg_maintain IS
    'sweep and prune every chain, committing in steps';

CREATE OR REPLACE FUNCTION @extschema@.reorg_start_worker()
RETURNS int LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_start_worker IS
    'start this database''s background worker unless it runs, and return its pid';

CREATE OR REPLACE FUNCTION @extschema@.reorg_stop_worker()
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_stop_worker IS
    'stop this database''s background worker, and say whether it ran';

-- pg_cron cuts a name at 63 bytes.
CREATE OR REPLACE FUNCTION reorg_guard.job_name() RETURNS text LANGUAGE sql STABLE
    RETURN 'reorg_guard ' || CASE WHEN octet_length(current_database()) <= 50
                                  THEN current_database()::text ELSE md5(current_database()) END;

-- Unless pg_cron is installed here, fail with the statement that comes next.
-- The settings that it reads are for superusers only.
CREATE OR REPLACE FUNCTION reorg_guard.require_cron(statement_elsewhere text) RETURNS void
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home text := setting FROM pg_settings WHERE name = 'cron.database_name';
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
        RETURN;
    ELSIF home IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'pg_cron is not loaded',
            DETAIL = 'Install its package, run the hint, restart the server, and then '
                     'CREATE EXTENSION pg_cron. reorg_start_worker() needs none of that.',
            HINT = format('ALTER SYSTEM SET shared_preload_libraries = %s;', (
                SELECT string_agg(quote_literal(btrim(library, ' "')), ', ')
                FROM unnest(string_to_array(current_setting('shared_preload_libraries'), ',')
                            || 'pg_cron'::text) library));
    ELSIF home = current_database() THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'pg_cron is not installed in this database',
            HINT = 'CREATE EXTENSION pg_cron;';
    END IF;
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('pg_cron lives in database "%s"', home),
        DETAIL = 'Run the hint there, after CREATE EXTENSION pg_cron.',
        HINT = statement_elsewhere;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_schedule(schedule text DEFAULT '* * * * *')
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text := format('CALL %s.reorg_maintain()', extnamespace::regnamespace)
                    FROM pg_extension WHERE extname = 'reorg_guard';
BEGIN
    PERFORM reorg_guard.require(schedule, 'schedule'),
            reorg_guard.require_cron(format('SELECT cron.schedule_in_database(%L, %L, %L, %L);',
                                            reorg_guard.job_name(), schedule, command,
                                            current_database()));
    RETURN cron.schedule(reorg_guard.job_name(), schedule, command);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_schedule IS
    'have pg_cron call reorg_maintain(), and return the job''s id';

CREATE OR REPLACE FUNCTION @extschema@.reorg_unschedule() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.require_cron(format('SELECT cron.unschedule(%L);', reorg_guard.job_name()));
    PERFORM cron.unschedule(jobid) FROM cron.job WHERE jobname = reorg_guard.job_name();
    RETURN FOUND;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_unschedule IS
    'remove the pg_cron job, and say whether there was one';

-- The worker's row never changes, so that an idle one writes nothing.
CREATE OR REPLACE FUNCTION reorg_guard.note_upkeep(kind text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.upkeep AS u SELECT $1, now()
    WHERE $1 = 'job' OR NOT EXISTS (SELECT FROM reorg_guard.upkeep WHERE kind = $1)
    ON CONFLICT (kind) DO UPDATE SET seen_at = now(), every = now() - u.seen_at
$$;

CREATE OR REPLACE FUNCTION reorg_guard.job_is_overdue(u reorg_guard.upkeep)
    RETURNS boolean LANGUAGE sql
    RETURN u.kind = 'job' AND clock_timestamp() - u.seen_at > 2 * u.every + interval '1 min';

-- The problems of following a chain's nodes.

CREATE OR REPLACE FUNCTION reorg_guard.worker_is_absent() RETURNS boolean LANGUAGE sql STABLE
    RETURN (reorg_guard.worker_state(0)).pid IS NULL AND NOT pg_is_in_recovery();

-- What the endpoints say, unless those with no error make a quorum.
CREATE OR REPLACE FUNCTION reorg_guard.follower_error(chain_id bigint) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN count(*) < f.quorum
                THEN format('the quorum is %s endpoints, and the chain has %s', f.quorum, count(*))
                WHEN count(*) = 1 THEN min(e.last_error)
                ELSE string_agg(e.name || ': ' || e.last_error, '; ' ORDER BY e.preference) END
    FROM reorg_guard.follower f JOIN reorg_guard.endpoint_state e USING (chain_id)
    WHERE f.chain_id = $1 GROUP BY f.quorum
    HAVING count(*) FILTER (WHERE e.last_error IS NULL) < f.quorum
$$;

CREATE OR REPLACE FUNCTION reorg_guard.follower_trouble(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN reorg_guard.worker_is_absent()
                THEN 'The chain is followed, and no worker runs. Call reorg_start_worker().'
                ELSE 'Following its node: ' || reorg_guard.follower_error(c.id) || '.' END
    FROM reorg_guard.follower WHERE chain_id = c.id
$$;

-- The statement that lets the worker go on despite this endpoint's trouble, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.endpoint_fix(c reorg_guard.chain,
    e reorg_guard.endpoint_state)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN e.trouble = 'other_network' THEN format(
            E'-- Only if the chain has begun again. Every row of its tables is archived:\n'
             '%sSELECT reorg_restart_chain(%L);',
            (SELECT string_agg(format(E'-- First unguard and empty %s, which cannot be undone.\n',
                                      translate(g.tbl::text, E'\n\r', '  ')), '' ORDER BY g.id)
             FROM reorg_guard.guard g JOIN reorg_guard.loader l ON l.id = g.loader_id
             WHERE g.chain_id = c.id AND g.active AND g.undo_height > l.first_height), c.name)
        WHEN e.trouble = 'broken_link' AND NOT EXISTS (
            SELECT FROM reorg_guard.header
            WHERE chain_id = c.id AND status = 'c' AND parent_height IS NOT NULL) THEN format(
            E'-- If this chain''s parent hashes never match:\n'
             'SELECT reorg_alter_follow(%L, check_parents => false);', c.name)
        WHEN e.trouble_height IS NOT NULL THEN format(
            E'-- Only if no node can give what is lacking:\nSELECT reorg_pass_gap(%L, %s);',
            c.name, e.trouble_height)
        WHEN e.trouble = 'other_branch' AND c.halted_key IS NULL
             AND NOT EXISTS (SELECT FROM reorg_guard.endpoint
                             WHERE chain_id = c.id AND name <> e.name) THEN (
            SELECT format(E'-- Only if the node has left the recorded tip for good:\n'
                           'SELECT reorg_set_head(%L, %L);', c.name, hash)
            FROM reorg_guard.header
            WHERE chain_id = c.id AND height = e.node_height AND status <> 'c' AND status <> 'w'
            ORDER BY seen_at DESC LIMIT 1) END
$$;

-- A statement is offered only if it would give the chain a quorum again.
CREATE OR REPLACE FUNCTION reorg_guard.following_fix(c reorg_guard.chain, f reorg_guard.follower)
RETURNS text LANGUAGE sql STABLE AS $$
    WITH endpoints AS (SELECT * FROM reorg_guard.endpoint_state WHERE chain_id = c.id)
    SELECT coalesce(
        (SELECT format(E'-- Unless you add endpoints:\n'
                       'SELECT reorg_alter_follow(%L, quorum => %s);', c.name, count(*))
         FROM endpoints HAVING count(*) < f.quorum),
        (SELECT fix FROM reorg_guard.endpoint_state e, reorg_guard.endpoint_fix(c, e) fix
         WHERE e.chain_id = c.id AND fix IS NOT NULL AND e.trouble <> 'history'
           AND f.quorum <= (SELECT count(*) FROM endpoints o
                            WHERE coalesce(o.trouble, e.trouble) = e.trouble)
           AND (e.trouble <> 'other_network'
                OR (SELECT count(*) FILTER (WHERE o.trouble = e.trouble) >= f.quorum
                           AND count(*) FILTER (WHERE o.trouble IS DISTINCT FROM e.trouble)
                               < f.quorum FROM endpoints o))
         ORDER BY e.preference LIMIT 1),
        format(E'-- Mend the node, or give the chain another:\n'
                '-- SELECT reorg_add_endpoint(%L, ''spare'', ''https://...'');', c.name))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.following_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    f reorg_guard.follower := o FROM reorg_guard.follower o WHERE o.chain_id = c.id;
    beat_at timestamptz;
BEGIN
    IF f.chain_id IS NULL OR reorg_guard.worker_is_absent() THEN
        RETURN;
    END IF;

    beat_at := (reorg_guard.pulse(c.id)).beat_at;
    IF clock_timestamp() - beat_at - f.poll > f.patience THEN
        RETURN QUERY
            SELECT c.name, 'node_not_followed', beat_at,
                   format('The head of its node could not be recorded for more than %s. %s',
                          f.patience, coalesce(
                              reorg_guard.follower_trouble(c),
                              'The worker has not reached it. ' || string_agg(
                                  format('Endpoint %s: %s.', e.name, coalesce(
                                      e.last_error, 'at height ' || e.node_height,
                                      'no answer yet')),
                                  ' ' ORDER BY e.preference))),
                   reorg_guard.following_fix(c, f)
            FROM reorg_guard.endpoint_state e WHERE e.chain_id = c.id;
    END IF;

    RETURN QUERY
        SELECT c.name, 'history_blocked', e.trouble_since,
               format('Older headers are wanted, and %s. Add an endpoint that has them, or go on '
                      'without.', e.last_error), reorg_guard.endpoint_fix(c, e)
        FROM reorg_guard.endpoint_state e
        WHERE e.chain_id = c.id AND e.trouble = 'history'
          AND f.quorum > (SELECT count(*) FROM reorg_guard.endpoint o
                          WHERE o.chain_id = c.id AND o.trouble IS NULL)
        ORDER BY e.preference LIMIT 1;
END $$;

-- The problems of event tables.

CREATE OR REPLACE FUNCTION reorg_guard.more_slots_sql() RETURNS text LANGUAGE sql STABLE
RETURN format(E'-- Then restart the server.\nALTER SYSTEM SET max_worker_processes = %s;',
              current_setting('max_worker_processes')::int
              + (SELECT count(DISTINCT chain_id) FROM reorg_guard.running_feed)
              + (SELECT count(DISTINCT reorg_guard.server_of(target)) FROM reorg_guard.mirror));

CREATE OR REPLACE FUNCTION reorg_guard.event_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT f.tbl::text, CASE WHEN no_slot THEN 'no_worker_slot' ELSE 'events_failing' END,
               nullif(f.problem_at, '-infinity'),
               format('%s is not being loaded: %s. %s', f.tbl, rtrim(f.last_error, '.'), CASE
                   WHEN is_apart THEN format(
                       'It has yet to catch up with loader %s, so its triggers cannot write that '
                       'loader''s state tables. Send the loader back to it: %s', f.loader, rewind)
                   ELSE 'Loading goes on when the cause is gone.' END),
               CASE WHEN no_slot THEN reorg_guard.more_slots_sql() WHEN is_apart THEN rewind END
        FROM reorg_guard.running_feed f,
             format('SELECT reorg_rewind(%L, %L, %s);', c.name, f.loader, f.position) rewind,
             LATERAL (SELECT f.last_error = reorg_guard.no_slot_error() AS no_slot,
                             f.last_error LIKE '%state table % outside a batch' AND f.position < (
                                 SELECT l.position FROM reorg_guard.loader_position l
                                 WHERE (l.chain_id, l.name) = (c.id, f.loader)) AS is_apart) cause
        WHERE f.chain_id = c.id AND f.problem_at <= clock_timestamp()
        ORDER BY f.guard_id;
END $$;

-- The problems of mirrors.

-- A process that waits for another server may be unable to say so, but its pulse does.
CREATE OR REPLACE FUNCTION reorg_guard.mirror_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    m reorg_guard.mirror_state;
    busy_since timestamptz;
    allowed interval;
BEGIN
    FOR m IN SELECT * FROM reorg_guard.mirror_state WHERE chain_id = c.id ORDER BY id LOOP
        busy_since := (reorg_guard.pulse(m.id)).failing_since;
        allowed := least(c.stale_after, current_setting('reorg_guard.mirror_timeout')::interval);
        IF m.last_error = reorg_guard.no_slot_error() THEN
            RETURN QUERY VALUES (m.target::text, 'no_worker_slot', m.failing_since,
                format('Nothing is copied to %s: %s.', m.target, m.last_error),
                reorg_guard.more_slots_sql());
        ELSIF m.last_error IS NOT NULL THEN
            RETURN QUERY VALUES (m.target::text, 'mirror_failing', m.failing_since,
                format('Nothing is copied to %s: %s. Copying goes on when the cause is gone.',
                       m.target, rtrim(m.last_error, '.')), NULL);
        ELSIF clock_timestamp() - busy_since > allowed THEN
            RETURN QUERY VALUES (m.target::text, 'mirror_failing', busy_since + allowed,
                format('A step of the mirror into %s has not ended in %s. Check that its server '
                       'answers, and that nothing has locked the table.', m.target, allowed), NULL);
        ELSIF m.fall IS NOT NULL THEN
            RETURN QUERY
                SELECT m.target::text, 'mirror_behind', max(s.fell_at),
                       format('Cut %s fell, and %s may still have wrong rows above height %s. '
                              'Upkeep deletes them.', m.cut, m.target, m.fall),
                       'CALL reorg_maintain();'
                FROM reorg_guard.setback s JOIN reorg_guard.mirror o USING (cut_id)
                WHERE o.id = m.id;
        ELSIF m.has_work AND clock_timestamp() - m.caught_up_at > c.stale_after THEN
            RETURN QUERY VALUES (m.target::text, 'mirror_behind', m.caught_up_at + c.stale_after,
                format('%s is %s blocks behind cut %s, and has not caught up for more than %s. '
                       'Check that upkeep runs, and what reorg_check_table(%1$L) finds.', m.target,
                       m.cut_height - m.height, m.cut, c.stale_after), 'CALL reorg_maintain();');
        END IF;
    END LOOP;
END $$;

-- The problems of what feeds a chain: headers that stop coming, and loaders that fall behind.

CREATE OR REPLACE FUNCTION reorg_guard.head_moved_at(chain_id bigint) RETURNS timestamptz
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT greatest((SELECT seen_at FROM reorg_guard.header WHERE chain_id = $1 AND status = 'c'
                     ORDER BY height DESC LIMIT 1),
                    (SELECT detected_at FROM reorg_guard.event WHERE chain_id = $1
                     ORDER BY id DESC LIMIT 1))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.header_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    moved_at timestamptz := reorg_guard.head_moved_at(c.id);
BEGIN
    RETURN QUERY
        SELECT c.name, 'no_new_headers', moved_at + c.stale_after,
               format('No new header for more than %s. %s', c.stale_after,
                      coalesce(reorg_guard.follower_trouble(c), 'Check the loader and its node.')),
               NULL
        WHERE clock_timestamp() - moved_at > c.stale_after;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.loader_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT l.name, 'loader_stalled', last.at + allowed,
               format('Loader %s is %s blocks behind, and has not advanced for more than %s. Start '
                      'it again. If it runs seldom, allow for that with reorg_alter_loader(%L, '
                      '%1$L, stale_after => ...).', l.name, tip + 1 - l.position, allowed, c.name),
               NULL
        FROM reorg_guard.loader_position l, reorg_guard.tip_height(c.id) tip,
             coalesce(l.stale_after, c.stale_after) allowed,
             greatest(l.added_at, (SELECT advanced_at FROM reorg_guard.batch
                                   WHERE loader_id = l.id AND to_key IS NOT NULL
                                   ORDER BY id DESC LIMIT 1)) last (at)
        WHERE l.chain_id = c.id AND l.position <= tip AND clock_timestamp() - last.at > allowed
        ORDER BY l.name;
END $$;

-- A table of headers, or a cut's pace, has a row for every block. So it shows that a loader with
-- no name has stopped, which any other table could not: it may just be quiet.
CREATE OR REPLACE FUNCTION reorg_guard.pace_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard;
    highest bigint;
    since timestamptz;
BEGIN
    FOR g IN SELECT * FROM reorg_guard.guard
             WHERE chain_id = c.id AND active AND loader_id IS NULL
               AND (kind = 'h' OR id IN (SELECT pace_id FROM reorg_guard.cut)) ORDER BY id
    LOOP
        since := max(grew_at) FROM reorg_guard.sighting WHERE guard_id = g.id;
        CONTINUE WHEN (clock_timestamp() - since > c.stale_after) IS NOT TRUE;
        CONTINUE WHEN NOT reorg_guard.try_lock(g.tbl) OR NOT reorg_guard.cheap_to_probe(g.id);
        highest := coalesce((reorg_guard.height_bounds(g.id, NULL)).high, -1);
        CONTINUE WHEN highest > (SELECT max(high) FROM reorg_guard.sighting WHERE guard_id = g.id);
        RETURN QUERY
            SELECT g.tbl::text, 'table_stalled', greatest(since, seen_at) + c.stale_after,
                   format('%s lacks the blocks from %s up, and has not grown for more than %s. '
                          'Start its loader again.', g.tbl, height, c.stale_after), NULL
            FROM (SELECT height, seen_at FROM reorg_guard.header
                  WHERE chain_id = c.id AND status = 'c' AND height > highest
                  ORDER BY height LIMIT 1) lacking
            WHERE clock_timestamp() - seen_at > c.stale_after;
    END LOOP;
EXCEPTION WHEN datatype_mismatch OR undefined_column OR lock_not_available THEN
    NULL; -- The sweep reports a table that cannot be read.
END $$;

-- The problems of the worker and the job.

CREATE OR REPLACE FUNCTION reorg_guard.worker_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    followed boolean := EXISTS (SELECT FROM reorg_guard.follower WHERE chain_id = c.id);
    whole_worker record := reorg_guard.pulse(0);
    this_chain record := reorg_guard.pulse(c.id);

    -- The worker wakes once a second.
    longest_silence interval := least(c.stale_after, '1 min') + '1 s';
BEGIN
    IF reorg_guard.worker_is_absent() THEN
        RETURN QUERY
            SELECT 'worker', 'worker_stopped',
                   coalesce(whole_worker.beat_at, pg_postmaster_start_time()),
                   CASE WHEN followed THEN reorg_guard.follower_trouble(c)
                        ELSE 'The worker no longer runs. Call reorg_start_worker(), or '
                             'reorg_stop_worker() if it is not wanted.' END,
                   'SELECT reorg_start_worker();'
            WHERE followed OR EXISTS (SELECT FROM reorg_guard.upkeep WHERE kind = 'worker');
    ELSIF clock_timestamp() - whole_worker.beat_at > longest_silence THEN
        RETURN QUERY VALUES ('worker', 'worker_stuck', whole_worker.beat_at,
            format('The worker has done nothing for more than %s. pg_stat_activity shows what '
                   'process %s waits for.', longest_silence, (reorg_guard.worker_state(0)).pid),
            'SELECT reorg_stop_worker(); SELECT reorg_start_worker();');
    END IF;

    RETURN QUERY
        SELECT 'upkeep', 'upkeep_failing', since,
               format('Upkeep fails: %s. Remove the cause, then run CALL reorg_maintain().',
                      coalesce((reorg_guard.worker_state(0)).last_error, 'see the server log')),
               'CALL reorg_maintain();'
        FROM least(whole_worker.failing_since, this_chain.failing_since) since
        WHERE since IS NOT NULL;
    IF NOT FOUND AND this_chain.put_off_at - this_chain.put_off_since > longest_silence THEN
        RETURN QUERY VALUES ('upkeep', 'upkeep_failing', this_chain.put_off_since,
            format('For more than %s, every pass of upkeep has given up waiting for a lock. '
                   'Keep transactions that record headers under a second, or run '
                   'CALL reorg_maintain(), which waits its turn.', longest_silence),
            'CALL reorg_maintain();');
    END IF;
END $$;

-- Where pg_cron lives in another database, all that we know is when the job last ran.
CREATE OR REPLACE FUNCTION reorg_guard.job_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    overdue reorg_guard.upkeep := u FROM reorg_guard.upkeep u WHERE reorg_guard.job_is_overdue(u);
    job record;
    last_run record;
    replacement text;
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN;
    ELSIF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
        RETURN QUERY
            SELECT 'job', 'job_stopped', overdue.seen_at + overdue.every,
                   'The pg_cron job no longer runs. cron.job_run_details, in the database of '
                   'pg_cron, says why. If the job was removed, CALL reorg_maintain() forgets it.',
                   'CALL reorg_maintain();'
            WHERE overdue.kind IS NOT NULL;
        RETURN;
    END IF;

    FOR job IN SELECT * FROM cron.job
               WHERE database = current_database() AND command ~* 'reorg_maintain' ORDER BY jobid
    LOOP
        replacement := format('SELECT cron.unschedule(%s), reorg_start_worker();', job.jobid);
        SELECT * INTO last_run FROM cron.job_run_details
        WHERE jobid = job.jobid AND status IN ('failed', 'succeeded') ORDER BY runid DESC LIMIT 1;

        IF NOT job.active THEN
            RETURN QUERY VALUES ('job', 'job_stopped', last_run.end_time,
                format('pg_cron job %s is not active. Activate it, or unschedule it.', job.jobid),
                format('SELECT cron.alter_job(%s, active => true);', job.jobid));
        ELSIF last_run.status = 'failed' THEN
            RETURN QUERY VALUES ('job', 'job_failing', last_run.end_time,
                format('pg_cron job %s fails: %s. %s Or use the worker: %s', job.jobid,
                       rtrim(last_run.return_message, E'.\n'),
                       CASE WHEN last_run.return_message ~ 'connection'
                            THEN 'Let its role in by pg_hba.conf, or set '
                                 'cron.use_background_workers = on and restart.'
                            ELSE 'Remove the cause.' END, replacement),
                replacement);
        ELSIF overdue.kind IS NOT NULL
              OR NOT EXISTS (SELECT FROM pg_settings WHERE name = 'cron.database_name'
                                                       AND setting = current_database()) THEN
            RETURN QUERY VALUES ('job', 'job_stopped', overdue.seen_at + overdue.every,
                format('pg_cron does not run job %s. Check shared_preload_libraries and '
                       'cron.database_name. Or use the worker: %s', job.jobid, replacement),
                replacement);
        END IF;
    END LOOP;
END $$;

-- The problems of a chain's headers and reorgs.

CREATE OR REPLACE FUNCTION reorg_guard.empty_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT c.name, 'no_headers', NULL::timestamptz,
               'No header is recorded. ' || coalesce(reorg_guard.follower_trouble(c),
                   'Use reorg_record_block(), reorg_track_headers() or reorg_follow().'), NULL
        WHERE reorg_guard.tip_height(c.id) < 0;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.halted_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    outrun boolean := c.halted_cause IS NOT DISTINCT FROM 'u';
BEGIN
    RETURN QUERY
        SELECT c.name,
               CASE WHEN outrun THEN 'undo_outrun' ELSE 'reorg_halted' END, h.seen_at,
               format('The branch ending at %s (height %s) was refused: %s. %s, or keep the '
                      'present one with reorg_acknowledge(%L).%s', h.hash, h.height,
                      c.halted_reason,
                      format(CASE WHEN outrun
                                  THEN 'Unguard that table to take it with reorg_accept(%L)'
                                  ELSE 'Take it with reorg_accept(%L)' END, c.name), c.name,
                      (SELECT format(' If the node calls blocks finalized too early, as devnets '
                                     'do, first call reorg_alter_follow(%L, use_finality => '
                                     'false).', c.name)
                       FROM reorg_guard.follower
                       WHERE chain_id = c.id AND use_finality AND c.halted_cause = 'f')),
               CASE WHEN NOT outrun THEN format(
                   E'-- Once you know that this branch is the real one:\nSELECT reorg_accept(%L);',
                   c.name) END
        FROM reorg_guard.header h WHERE (h.chain_id, h.key) = (c.id, c.halted_key);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.waiting_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    h reorg_guard.header;
BEGIN
    IF NOT c.waiting THEN
        RETURN;
    END IF;
    h := o FROM reorg_guard.header o
         WHERE (o.chain_id, o.key) = (c.id, (SELECT reorg_guard.waiting_root(c.id)));
    RETURN QUERY VALUES (c.name, 'header_unlinked', h.seen_at,
        CASE WHEN h.key IS NULL
             THEN 'A recorded block names a parent that is not recorded. '
                  'Record the need_hash that was returned.'
             ELSE format('Block %s at height %s is not linked. Record or reload its parent %s at '
                         'height %s, and go on down until one links; or take the branch as it is '
                         'with reorg_accept(%L).', h.hash, h.height, h.parent_hash, h.height - 1,
                         c.name) END,
        format(E'-- Only if its parent cannot be had:\nSELECT reorg_accept(%L);', c.name));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.breached_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT c.name, 'lag_breached', min(e.detected_at) OVER (),
               format('Reorg %s replaced released blocks; a lag of %s would have held them. Check '
                      'what was reported since height %s, then call reorg_acknowledge(%L).',
                      e.id, e.burial + 1, e.fork_height + 1, c.name),
               -- It would turn down a halted branch as well.
               CASE WHEN c.halted_key IS NULL
                    THEN format('SELECT reorg_acknowledge(%L);', c.name) END
        FROM reorg_guard.event e
        WHERE e.chain_id = c.id AND e.id > c.acknowledged_reorg AND e.breached
        ORDER BY e.burial DESC, e.id DESC LIMIT 1;
END $$;

-- The problems of guarded tables.

CREATE OR REPLACE FUNCTION reorg_guard.suspect_since(g reorg_guard.guard)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT detected_at FROM reorg_guard.event
    WHERE id = (SELECT min(reorg_id) FROM reorg_guard.suspect WHERE guard_id = g.id)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.retracting_sql(c reorg_guard.chain, turn_on boolean)
RETURNS text LANGUAGE sql STABLE
RETURN format(CASE WHEN turn_on THEN 'SELECT reorg_alter_chain(%1$L, retraction => ''immediate''); '
                   ELSE '' END || 'SELECT * FROM reorg_retract(%1$L);', c.name);

CREATE OR REPLACE FUNCTION reorg_guard.retracting_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT g.tbl::text,
               CASE WHEN g.last_error IS NULL THEN 'deletes_deferred' ELSE 'deletes_failing' END,
               reorg_guard.suspect_since(g),
               CASE WHEN g.last_error IS NOT NULL
                    THEN format('Retracting from %s fails: %s. Remove the cause, then call '
                                'reorg_retract(%L).', g.tbl, g.last_error, c.name)
                    WHEN c.retraction = 'off'
                    THEN format('Rows of replaced blocks in %s were to be deleted, and retraction '
                                'is off. Call reorg_retract(%L); for rows with no hash, first '
                                'reorg_alter_chain(%2$L, retraction => ''immediate'').',
                                g.tbl, c.name)
                    ELSE format('Rows of replaced blocks in %s are hidden, and await the sweep. '
                                'Call reorg_retract(%L), or reorg_start_worker().', g.tbl, c.name)
               END,
               reorg_guard.retracting_sql(c, c.retraction = 'off')
        FROM reorg_guard.guard g
        WHERE g.chain_id = c.id AND g.active
          AND (g.last_error IS NOT NULL
               OR EXISTS (SELECT FROM reorg_guard.suspect s WHERE s.guard_id = g.id AND s.owed))
        ORDER BY g.last_error IS NULL, g.id;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.broken_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT t.subject, t.problem, d.since, t.detail, t.fix
        FROM reorg_guard.guard g CROSS JOIN reorg_guard.damage_to(g) t
        LEFT JOIN reorg_guard.damage d ON (d.guard_id, d.problem) = (g.id, t.problem)
        WHERE g.chain_id = c.id ORDER BY g.id, t.problem;

    RETURN QUERY
        SELECT k.name::text, 'cut_table_dropped', NULL::timestamptz,
               format('The table behind %I was dropped, so cut %s stands still. Make the table '
                      'again and guard it, or give it up: %s', lost.view_name, k.name, fix), fix
        FROM reorg_guard.cut k, reorg_guard.dropped_members(k.id) lost, LATERAL (
            SELECT CASE count(*)
                   WHEN 0 THEN format('SELECT reorg_drop_cut(%L, %L);', c.name, k.name)
                   ELSE format('SELECT reorg_alter_cut(%L, %L, tables => %L);', c.name, k.name,
                               array_agg(tbl)) END
            FROM reorg_guard.cut_guards(k.id)) giving_up (fix)
        WHERE k.chain_id = c.id ORDER BY k.name;

    RETURN QUERY
        SELECT evtname::text, 'event_trigger_off', NULL::timestamptz,
               format('Event trigger %s is disabled, so guards do not follow changes to their '
                      'tables. Run %s', evtname, fix), fix
        FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid,
             format('ALTER EVENT TRIGGER %I ENABLE ALWAYS;', evtname) fix
        WHERE p.pronamespace = 'reorg_guard'::regnamespace AND evtenabled NOT IN ('O', 'A')
          AND EXISTS (SELECT FROM reorg_guard.guard WHERE chain_id = c.id AND active)
        ORDER BY 1;
END $$;

-- Wrong rows come first: while they hold keys, loading again may change nothing.
CREATE OR REPLACE FUNCTION reorg_guard.unowned_table_problems(c reorg_guard.chain,
    g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
DECLARE
    missing int8multirange := range_agg(heights) FROM reorg_guard.missing_heights(g);
    first_range int8range := r FROM unnest(missing) r LIMIT 1;
    since timestamptz;
    ticket bigint;
BEGIN
    IF missing IS NULL THEN
        RETURN;
    END IF;
    since := min(noted_at) FROM reorg_guard.hole h
             WHERE guard_id = g.id AND reorg_guard.heights_of(h) && missing;
    ticket := reorg_guard.ticket(c.id);
    BEGIN
        RETURN QUERY
            SELECT g.tbl::text, 'wrong_rows', since,
                   format('%s may lack rows at heights %s to %s, and has rows of blocks that have '
                          'not won, which may hold their keys. First call reorg_evict(%1$L, '
                          '%4$L). Then load again what reorg_missing(%4$L) lists, and call '
                          'reorg_confirm() with its ticket; the program reorg_repair does all '
                          'this.', g.tbl, lower(first_range), upper(first_range) - 1, c.name),
                   format('SELECT reorg_evict(%L, %L);', g.tbl, c.name)
            WHERE c.retraction <> 'off' AND EXISTS (SELECT FROM reorg_guard.wrong_rows(g));
    EXCEPTION WHEN OTHERS THEN
        NULL; -- The sweep reports a table that cannot be read.
    END;
    RETURN QUERY VALUES (g.tbl::text, 'rows_missing', since,
        format('%s may lack rows at heights %s to %s. Load them again, then call '
               'reorg_confirm(%1$L, %2$s, %3$s, %4$s, %5$L); the program reorg_repair does all '
               'this. reorg_missing(%5$L) lists all.',
               g.tbl, lower(first_range), upper(first_range) - 1, ticket, c.name),
        format(E'-- Only after loading again what reorg_missing() lists for this table:\n'
               'SELECT reorg_confirm(%L, %s, %s, %s, %L);',
               g.tbl, lower(missing), upper(missing) - 1, ticket, c.name));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.owned_table_problems(c reorg_guard.chain,
    g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
DECLARE
    l reorg_guard.loader_position := o FROM reorg_guard.loader_position o WHERE o.id = g.loader_id;
    rewind constant text := 'SELECT reorg_rewind(%L, %L, %s);';
    height bigint := min(from_height) FROM reorg_guard.hole WHERE guard_id = g.id;
    wrong bigint;
BEGIN
    BEGIN
        height := reorg_guard.lost_from(g);
        wrong := reorg_guard.wrong_from(g);
    EXCEPTION WHEN OTHERS THEN
        NULL; -- The sweep reports a table that cannot be read.
    END;
    RETURN QUERY
        SELECT g.tbl::text, 'rows_lost',
               (SELECT min(noted_at) FROM reorg_guard.hole WHERE guard_id = g.id),
               format('%s has lost rows from height %s up, which loader %s has passed. %s If they '
                      'are back, or are not wanted, call reorg_dismiss(%1$L, %2$s, %5$s, %6$L).',
                      g.tbl, height, l.name,
                      coalesce('Have it load them again: ' || fix,
                               'Its state tables cannot be undone that far, so put the rows back '
                               'by hand.'), l.position, c.name), fix
        FROM (SELECT CASE WHEN greatest(height, l.first_height) >= ALL (
                              SELECT undo_height FROM reorg_guard.guard
                              WHERE loader_id = l.id AND kind = 's' AND active)
                          THEN format(rewind, c.name, l.name, greatest(height, l.first_height))
                     END) rewinding (fix)
        WHERE height IS NOT NULL
        UNION ALL
        SELECT g.tbl::text, 'wrong_rows', NULL,
               format('%s has rows of a block that is not canonical at height %s. The sweep will '
                      'send loader %s back; to do it now, run %s', g.tbl, wrong, l.name, fix), fix
        FROM format(rewind, c.name, l.name, wrong) fix
        WHERE wrong IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.missing_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    -- The advice for a table in doubt would be to delete its rows.
    FOR g IN SELECT * FROM reorg_guard.guard WHERE chain_id = c.id AND active AND doubted IS NULL
             ORDER BY tbl::text
    LOOP
        IF g.loader_id IS NULL THEN
            RETURN QUERY SELECT * FROM reorg_guard.unowned_table_problems(c, g);
        ELSE
            RETURN QUERY SELECT * FROM reorg_guard.owned_table_problems(c, g);
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.shows_orphans(g reorg_guard.guard) RETURNS boolean
LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN reorg_guard.orphaned_rows(g) > 0;
EXCEPTION WHEN OTHERS THEN
    RETURN EXISTS (SELECT FROM reorg_guard.header
                   WHERE chain_id = g.chain_id AND status = 'x' AND released);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.orphaned_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF c.retraction <> 'off' THEN
        RETURN;
    END IF;
    RETURN QUERY
        SELECT g.tbl::text, 'orphans_shown', reorg_guard.suspect_since(g),
               format('Retraction is off, and %s shows rows of replaced blocks. Remove them with '
                      'reorg_alter_chain(%L, retraction => ''immediate'') and reorg_retract(%2$L); '
                      'in a gap between checkpoints, by hand.', g.view, c.name),
               reorg_guard.retracting_sql(c, true)
        FROM reorg_guard.guard g
        WHERE CASE WHEN g.chain_id = c.id AND g.active THEN reorg_guard.shows_orphans(g) END
        ORDER BY g.id;
END $$;

-- Every problem of a chain. Its state, its reason, the metrics and the alerts all come from here.
-- The problems of a state are given by the function that is named after it.

-- In order of precedence; 'ok' is none of them.
CREATE OR REPLACE FUNCTION reorg_guard.bad_states() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{empty, halted, waiting, retracting, broken, missing, orphaned, breached, stale}'::text[];

CREATE OR REPLACE FUNCTION reorg_guard.stale_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT * FROM reorg_guard.worker_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.following_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.header_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.event_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.loader_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.pace_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.mirror_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.job_problems(c);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.problems(c reorg_guard.chain, first_state_only boolean)
RETURNS SETOF @extschema@.reorg_problem LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    state text;
BEGIN
    FOREACH state IN ARRAY reorg_guard.bad_states() LOOP
        RETURN QUERY EXECUTE format('SELECT $2, subject, problem, $3, since, detail, fix '
                                    'FROM reorg_guard.%s_problems($1)', state)
                     USING c, c.name, state;
        EXIT WHEN FOUND AND first_state_only;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_health(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_problem
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c reorg_guard.chain;
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    FOR c IN SELECT * FROM reorg_guard.chain WHERE name = coalesce($1, name) ORDER BY name LOOP
        RETURN QUERY SELECT * FROM reorg_guard.problems(c, false);
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_health IS
    'every problem that holds now, gravest first, and how to fix it';

CREATE OR REPLACE FUNCTION reorg_guard.health(chain_id bigint, OUT state text, OUT reason text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = chain_id;
BEGIN
    SELECT p.state, p.detail INTO state, reason FROM reorg_guard.problems(c, true) p LIMIT 1;
    IF NOT FOUND THEN
        state := 'ok';
        reason := reorg_guard.follower_trouble(c);
    END IF;
END $$;

-- The rows that a table had on any recorded branch.

CREATE OR REPLACE FUNCTION reorg_guard.refuse_bookmark(problem text, hint text) RETURNS void
    LANGUAGE sql STABLE
    RETURN reorg_guard.fail('55000', 'cannot read as of that block: ' || problem, hint);

CREATE OR REPLACE FUNCTION reorg_guard.branch_to(chain_id bigint, key bytea)
RETURNS reorg_guard.branch
LANGUAGE plpgsql STABLE AS $$
DECLARE
    branch reorg_guard.branch;
BEGIN
    WITH RECURSIVE down AS (
        SELECT h.* FROM reorg_guard.header h WHERE (h.chain_id, h.key) = ($1, $2)
        UNION ALL
        SELECT below.* FROM down d, LATERAL (
            SELECT * FROM reorg_guard.header h
            WHERE h.chain_id = $1 AND h.key IN (d.parent_key, d.prior_key) AND h.height < d.height
            ORDER BY h.key = d.parent_key DESC LIMIT 1) below
        WHERE d.status <> 'c')
    SELECT max(d.height) FILTER (WHERE d.status = 'c'), max(d.height),
           coalesce(array_agg(d.key) FILTER (WHERE d.status <> 'c'), '{}')
    INTO branch FROM down d;

    IF branch.top IS NULL THEN
        RAISE undefined_object USING MESSAGE = 'cannot read as of that block: it is not recorded',
            HINT = 'Check the hash against reorg_blocks. Headers past keep_blocks are pruned.';
    ELSIF branch.base IS NULL THEN
        PERFORM reorg_guard.refuse_bookmark('its branch does not link to the recorded chain',
                                            'Record its ancestors, which may have been pruned.');
    END IF;
    RETURN branch;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.rows_as_of(g reorg_guard.guard, branch reorg_guard.branch)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    chunks record;
BEGIN
    SELECT array_agg(id ORDER BY id) AS ids, bool_or(purged) AS purged
    INTO chunks FROM reorg_guard.chunks_of_branch(g, branch, 0);
    IF chunks.purged THEN
        PERFORM reorg_guard.refuse_bookmark('rows of its branch were purged from the archive',
                                            'Only a backup from before reorg_purge() has them.');
    ELSIF (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) AND EXISTS (
        SELECT FROM reorg_guard.header h
        WHERE h.chain_id = g.chain_id AND h.key = ANY (branch.keys) AND h.parent_key IS NULL) THEN
        PERFORM reorg_guard.refuse_bookmark('its branch has gaps, and retraction is off',
            'Rows in a gap can be placed only when they are retracted.');
    END IF;

    -- On a sharded table, the rows must come here before lineage can judge them.
    RETURN format('WITH live AS %s MATERIALIZED (SELECT * %3$s AND %4$I <= %5$s) '
                  'SELECT %2$s FROM live WHERE CASE WHEN %4$I <= %6$s '
                  'THEN NOT reorg_guard.disproved(%7$s, %4$I, %8$s) '
                  'ELSE reorg_guard.hash_key(%8$s) = ANY (%9$L::bytea[]) END UNION ALL %10$s',
                  CASE WHEN NOT reorg_guard.is_distributed(g.tbl) THEN 'NOT' END,
                  reorg_guard.column_list(g.tbl), reorg_guard.rows_sql(g), g.height_column,
                  branch.top, branch.base, (reorg_guard.root_of(g)).id,
                  reorg_guard.hash_sql(g), branch.keys,
                  reorg_guard.archive_sql(g, chunks.ids));
END $$;

-- The undo log is one line of history, undos included. Find the last batch that
-- ended on the branch, and take back everything since.
CREATE OR REPLACE FUNCTION reorg_guard.state_as_of(g reorg_guard.guard, branch reorg_guard.branch)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    moment reorg_guard.batch := b FROM reorg_guard.batch b
        WHERE b.loader_id = g.loader_id AND b.to_height <= branch.top
          AND (reorg_guard.height_on(branch, g.chain_id, b.to_key) IS NOT NULL
               OR NOT b.undone AND b.to_height <= branch.base)
          AND NOT (b.undone AND b.id <= g.undo_batch AND b.to_height <= branch.base)
        ORDER BY b.to_height DESC, b.id DESC LIMIT 1;
    first_height bigint := l.first_height FROM reorg_guard.loader l WHERE l.id = g.loader_id;
    since record;
BEGIN
    SELECT coalesce(array_agg(b.id), '{}') AS ids, bool_and(b.logged) AS logged INTO since
    FROM reorg_guard.batch b
    WHERE b.loader_id = g.loader_id AND b.id > greatest(moment.id, g.undo_batch);

    -- An older moment will do only if it is the very state at which the log begins.
    IF NOT since.logged OR coalesce(moment.id, 0) <= g.undo_batch
       AND (moment.undone OR branch.base < g.undo_height - 1 AND g.undo_height > first_height) THEN
        PERFORM reorg_guard.refuse_bookmark(
            format('the undo log of %s does not reach back to it', g.tbl),
            'A state table keeps undo_blocks of history, and none below the finalized block.');
    END IF;
    RETURN format('SELECT * FROM (%s) t WHERE %s',
                  reorg_guard.state_query(g.tbl, ARRAY[g], ARRAY[format('%L, NULL', since.ids)]),
                  reorg_guard.chain_filter(g.id));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.as_of_query(tbl regclass, key bytea, chain text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    branch reorg_guard.branch := reorg_guard.branch_to(g.chain_id, key);
BEGIN
    IF reorg_guard.present_columns(tbl) <> ARRAY(SELECT name FROM reorg_guard.columns(tbl)) THEN
        RAISE serialization_failure USING
            MESSAGE = format('%s was altered after this snapshot was taken', tbl),
            HINT = 'Retry the transaction.';
    END IF;
    RETURN CASE g.kind WHEN 's' THEN reorg_guard.state_as_of(g, branch)
                       ELSE reorg_guard.rows_as_of(g, branch) END;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.reorg_as_of_query(tbl regclass, key bytea, chain text)
    RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

CREATE OR REPLACE FUNCTION @extschema@.reorg_as_of(tbl anyelement, hash text,
    chain text DEFAULT NULL)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE reorg_guard.reorg_as_of_query(
        reorg_guard.table_of_type(pg_typeof(tbl)), reorg_guard.checked_key(hash), chain);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_as_of(tbl anyelement, hash bytea,
    chain text DEFAULT NULL)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE reorg_guard.reorg_as_of_query(
        reorg_guard.table_of_type(pg_typeof(tbl)), reorg_guard.checked_key(hash), chain);
END $$;
SELECT reorg_guard.describe('reorg_as_of',
    'the rows of a table, named as NULL::table, on the branch that ends at a block');

-- Each table's counts.

CREATE OR REPLACE FUNCTION reorg_guard.may_read(tbl regclass) RETURNS boolean LANGUAGE sql STABLE
    RETURN has_table_privilege(tbl, 'SELECT') AND NOT row_security_active(tbl);

CREATE OR REPLACE FUNCTION reorg_guard.live_counts(tbl regclass, chain text, OUT held bigint,
    OUT orphaned bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
BEGIN
    SELECT coalesce(sum(s.rows), 0) INTO held
    FROM (SELECT * FROM reorg_guard.survey(g.id, reorg_guard.released_height(g.chain_id) + 1,
                                           reorg_guard.max_height())
          UNION ALL
          SELECT * FROM reorg_guard.survey(g.id, NULL, NULL)) s
    WHERE s.tally = 'held';
    orphaned := reorg_guard.orphaned_rows(g);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.reorg_live_counts(tbl regclass, chain text, OUT held bigint,
    OUT orphaned bigint)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

CREATE OR REPLACE FUNCTION @extschema@.reorg_row_counts(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_table_counts
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    counts @extschema@.reorg_table_counts;
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    FOR counts IN SELECT t.chain, t.tbl, NULL, NULL, t.corrected, t.discarded
                  FROM @extschema@.reorg_tables t
                  WHERE t.chain = coalesce($1, t.chain) AND t.kind <> 'state'
                  ORDER BY t.chain, t.tbl::text
    LOOP
        BEGIN
            IF reorg_guard.may_read(counts.tbl) THEN
                SELECT * INTO counts.held, counts.orphaned
                FROM reorg_guard.reorg_live_counts(counts.tbl, counts.chain);
            END IF;
        EXCEPTION WHEN OTHERS THEN
            -- One table, or one of its shards, must not silence the metrics.
            RAISE WARNING USING ERRCODE = SQLSTATE,
                MESSAGE = format('could not count the rows of %s: %s', counts.tbl, SQLERRM);
        END;
        RETURN NEXT counts;
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_row_counts IS
    'each table''s held, orphaned, corrected and discarded rows';

-- Each chain's state.

CREATE OR REPLACE VIEW @extschema@.reorg_status AS
    SELECT c.name AS chain, (derived.health).state, (derived.health).reason,
           tip.height AS tip_height, tip.hash AS tip_hash,
           nullif(derived.released, -1) AS released_height,
           reorg_guard.hash_at(c.id, derived.released) AS released_hash,
           nullif(reorg_guard.verified_height(c.id), -1) AS verified_height,
           c.lag,
           (SELECT count(*) FROM reorg_guard.event e WHERE e.chain_id = c.id AND e.breached)
               AS lag_breaches,
           nullif(c.safe_height, -1) AS safe_height,
           nullif(c.finalized_height, -1) AS finalized_height,
           reorg_guard.head_moved_at(c.id) AS head_moved_at,
           (derived.worker).pid AS worker_pid, (derived.worker).last_pass,
           coalesce((SELECT g.last_error FROM reorg_guard.guard g
                     WHERE g.chain_id = c.id AND g.active AND g.last_error IS NOT NULL LIMIT 1),
                    reorg_guard.follower_error(f.chain_id),
                    (derived.worker).last_error) AS last_error,
           f.protocol AS followed_by,
           (derived.heard).node_height, (derived.heard).last_poll,
           c.retraction, c.fork_choice, c.max_depth, c.release_on, c.keep_blocks, c.stale_after
    FROM reorg_guard.chain c
    LEFT JOIN reorg_guard.follower f ON f.chain_id = c.id
    LEFT JOIN LATERAL (SELECT h.height, h.hash FROM reorg_guard.header h
                       WHERE h.chain_id = c.id AND h.status = 'c'
                       ORDER BY h.height DESC LIMIT 1) tip ON true
    -- OFFSET has each of these computed once, and only if it is selected.
    CROSS JOIN LATERAL (SELECT reorg_guard.health(c.id) AS health,
                               reorg_guard.released_height(c.id) AS released,
                               reorg_guard.heard(c.id) AS heard,
                               reorg_guard.worker_state(0) AS worker OFFSET 0) derived;
COMMENT ON VIEW @extschema@.reorg_status IS
    'each chain''s state, what to do about it, and its settings';

-- What a chain's history says about its lag.

-- How many rows the recorded blocks have. Past 10,000 blocks, from the newest 10,000.
CREATE OR REPLACE FUNCTION reorg_guard.standing_rows(g reorg_guard.guard, tip bigint)
RETURNS numeric
LANGUAGE sql STABLE AS $$
    SELECT (SELECT coalesce(sum(s.rows), 0) FROM reorg_guard.survey(g.id, tip + 1 - sampled, tip) s
            WHERE NOT s.disproved) * blocks / greatest(sampled, 1)
    FROM (SELECT coalesce(tip + 1 - min(height), 0) AS blocks FROM reorg_guard.header
          WHERE chain_id = g.chain_id AND status = 'c') recorded,
         least(blocks, 10000) sampled
$$;

-- For each lag: the wrong rows that it would have shown, those it holds now, and
-- the right ones that it shows.
CREATE OR REPLACE FUNCTION reorg_guard.lag_evidence(tbl regclass, chain text, max_lag int)
RETURNS TABLE (lag int, wrong numeric, held numeric, shown numeric)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    tip bigint := reorg_guard.tip_height(g.chain_id);
    total numeric := reorg_guard.standing_rows(g, tip);
BEGIN
    RETURN QUERY
        WITH replaced (burial, rows) AS (
            SELECT a.burial, a.row_count FROM reorg_guard.archive a
            WHERE a.guard_id = g.id AND a.burial IS NOT NULL
            UNION ALL
            SELECT coalesce(h.peak_tip, e.old_height) - s.height, s.rows
            FROM reorg_guard.survey_heights(g.id, reorg_guard.replaced_heights(g)) s
            JOIN reorg_guard.event e ON e.id = s.reorg_id
            LEFT JOIN reorg_guard.header h ON (h.chain_id, h.key) = (g.chain_id, s.key)
            WHERE s.superseded),
        by_burial AS (
            SELECT least(r.burial, max_lag) AS depth, sum(r.rows) AS rows
            FROM replaced r GROUP BY 1),
        by_depth AS (
            SELECT greatest(tip - s.height + 1, 0) AS depth, sum(s.rows) AS rows,
                   sum(s.rows) FILTER (WHERE s.height <= tip AND NOT s.disproved) AS standing
            FROM reorg_guard.survey(g.id, greatest(tip - max_lag + 1, 0),
                                    reorg_guard.max_height()) s
            WHERE NOT s.superseded GROUP BY 1)
        SELECT l, coalesce(sum(b.rows) OVER (ORDER BY l DESC), 0),
               coalesce(sum(d.rows) OVER (ORDER BY l), 0),
               total - coalesce(sum(d.standing) OVER (ORDER BY l), 0)
        FROM generate_series(0, max_lag) l
        LEFT JOIN by_burial b ON b.depth = l
        LEFT JOIN by_depth d ON d.depth = l;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.reorg_lag_evidence(tbl regclass, chain text, max_lag int)
    RETURNS TABLE (lag int, wrong numeric, held numeric, shown numeric)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

-- The mean time from one height to the next, over the newest 1,000 headers.
CREATE OR REPLACE FUNCTION reorg_guard.block_interval(chain text) RETURNS interval
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((max(block_time) - min(block_time))
                    / nullif(max(height) FILTER (WHERE block_time IS NOT NULL)
                             - min(height) FILTER (WHERE block_time IS NOT NULL), 0),
                    (max(seen_at) - min(seen_at)) / nullif(max(height) - min(height), 0))
    FROM (SELECT * FROM reorg_guard.header
          WHERE chain_id = (SELECT reorg_guard.chain_id(chain)) AND status = 'c'
          ORDER BY height DESC LIMIT 1000) newest
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_lag_table(chain text, max_lag int DEFAULT 12)
RETURNS SETOF @extschema@.reorg_lag_choice
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    per_block interval;
BEGIN
    PERFORM reorg_guard.chain_id(chain),
        reorg_guard.check_value(max_lag, 'max_lag', max_lag BETWEEN 0 AND 1000000,
                                'from 0 to 1000000');
    per_block := reorg_guard.block_interval(chain);
    RETURN QUERY
        WITH tables AS MATERIALIZED (
            SELECT t.tbl FROM @extschema@.reorg_tables t WHERE t.chain = $1 AND t.kind <> 'state'),
        counted AS (
            SELECT e.lag, sum(e.wrong) AS wrong, sum(e.held) AS held, sum(e.shown) AS shown
            FROM tables t, reorg_guard.reorg_lag_evidence(t.tbl, $1, max_lag) e GROUP BY e.lag),
        reorgs AS (
            SELECT least(e.lag_needed - 1, max_lag) AS lag, count(*)
            FROM @extschema@.reorg_events e WHERE e.chain = $1 GROUP BY 1)
        SELECT l, coalesce(sum(r.count) OVER (ORDER BY l DESC), 0)::bigint,
               coalesce(c.wrong, 0)::bigint,
               round(coalesce(c.wrong / nullif(c.wrong + c.shown, 0), 0), 4),
               coalesce(c.held, 0)::bigint, justify_hours(date_trunc('millisecond', l * per_block))
        FROM generate_series(0, max_lag) l
        LEFT JOIN counted c ON c.lag = l
        LEFT JOIN reorgs r ON r.lag = l
        ORDER BY l;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_lag_table IS
    'what each lag would have let through, and what it holds back';

CREATE OR REPLACE FUNCTION reorg_guard.lag_caveat(reorgs bigint, inexact bigint, blocks bigint,
    deepest int, percentile float8)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN reorgs = 0 THEN format(
            'No reorg of known depth in %s blocks, so there is no evidence for any lag. '
            'Go by the chain''s own finality.', blocks)
        -- With fewer, the sample's deepest falls short of the percentile more than 1 time in 20.
        WHEN percentile >= 1 OR reorgs < 30 OR percentile ^ reorgs > 0.05 THEN format(
            'Thin evidence: only %s reorg%s, the deepest %s. The next has about 1 chance in %s of '
            'being deeper than any of them, so treat this lag as a minimum.',
            reorgs, CASE WHEN reorgs > 1 THEN 's' END, deepest, reorgs + 1)
        ELSE format('From %s reorgs, the deepest %s. Faults and attacks go deeper than ordinary '
                    'history shows, so keep retraction on.', reorgs, deepest) END
        || CASE WHEN inexact > 0 THEN format(' Left out: %s of inexact depth.', inexact) ELSE '' END
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_recommend_lag(chain text,
    percentile float8 DEFAULT 0.99)
RETURNS SETOF @extschema@.reorg_lag_advice ROWS 1
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    observed bigint := reorg_guard.chain_id(chain);
    blocks bigint := (SELECT count(*) FROM reorg_guard.header
                      WHERE chain_id = observed AND status = 'c')
                     + pruned_blocks FROM reorg_guard.chain WHERE id = observed;
BEGIN
    PERFORM reorg_guard.check_value(percentile, 'percentile', percentile BETWEEN 0 AND 1,
                                    'from 0 to 1, as in 0.99');
    -- A lag counts heights, which is more than blocks where heights skip.
    RETURN QUERY
        SELECT percentile_disc(percentile)
                   WITHIN GROUP (ORDER BY least(e.old_height - e.fork_height, e.burial + 1,
                                                2e9)::int)
                   FILTER (WHERE e.exact),
               count(*) FILTER (WHERE e.exact), blocks,
               reorg_guard.lag_caveat(count(*) FILTER (WHERE e.exact),
                                      count(*) FILTER (WHERE NOT e.exact), blocks,
                                      max(e.depth) FILTER (WHERE e.exact), percentile)
        FROM reorg_guard.event e WHERE e.chain_id = observed;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_recommend_lag IS
    'the lag that would have covered a share of the reorgs seen, and how far to trust it';

-- Checking the rows that are already in a table against lineage.

-- Canonical headers whose named parent is not the one recorded just below them.
CREATE OR REPLACE FUNCTION reorg_guard.lineage_breaks(chain_id bigint, from_height bigint,
    to_height bigint)
RETURNS SETOF @extschema@.reorg_audit_finding LANGUAGE sql STABLE AS $$
    SELECT below.height, h.height, 'break', 0::bigint,
           format('-- Record block %s, then follow need_hash.', h.parent_hash)
    FROM reorg_guard.header h
    JOIN reorg_guard.header below
      ON below.chain_id = $1 AND below.status = 'c' AND below.height = h.height - 1
    WHERE h.chain_id = $1 AND h.status = 'c' AND h.height BETWEEN $2 AND $3 + 1
      AND h.parent_height IS NULL AND h.parent_key <> below.key
$$;

CREATE OR REPLACE FUNCTION reorg_guard.audit(tbl regclass, from_height bigint, to_height bigint,
    chain text)
RETURNS SETOF @extschema@.reorg_audit_finding LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = g.chain_id;
    heights record := reorg_guard.checked_range(from_height, to_height);
    turn_on text := CASE c.retraction WHEN 'off' THEN
        format('SELECT reorg_alter_chain(%L, retraction => ''immediate''); ', c.name) END;
BEGIN
    IF g.kind = 's' THEN
        RAISE wrong_object_type USING MESSAGE = format('cannot audit state table %s', tbl),
            HINT = 'Its rows belong to no block. Audit the tables that it is computed from.';
    END IF;

    RETURN QUERY
        WITH doubtful AS MATERIALIZED (
            SELECT s.height, s.disproved, sum(s.rows)::bigint AS rows,
                   count(DISTINCT s.key) AS hashes
            FROM reorg_guard.survey(g.id, heights.from_height, heights.to_height,
                                    auditing => true) s
            WHERE s.height IS NOT NULL GROUP BY s.height, s.disproved),
        runs AS (
            SELECT d.*, d.height - row_number() OVER (ORDER BY d.height) AS run
            FROM doubtful d WHERE d.disproved)

        SELECT min(r.height), max(r.height), 'disproved', sum(r.rows)::bigint,
               concat(turn_on,
                      format('SELECT * FROM reorg_retract(%L, %s);', c.name, min(r.height)))
        FROM runs r GROUP BY r.run
        UNION ALL
        SELECT min(d.height), max(d.height), 'unverified', sum(d.rows)::bigint,
               format('-- Record the headers from %s to %s.', min(d.height), max(d.height))
        FROM doubtful d WHERE NOT d.disproved
        GROUP BY (SELECT min(h.height) FROM reorg_guard.header h
                  WHERE h.chain_id = c.id AND h.status = 'c' AND h.height > d.height)
        UNION ALL
        SELECT s.height, s.height, 'two_hashes', sum(s.rows)::bigint, NULL
        FROM reorg_guard.survey(g.id, ARRAY(SELECT DISTINCT d.height FROM doubtful d
                                            WHERE d.disproved OR d.hashes > 1 ORDER BY 1)) s
        GROUP BY s.height HAVING count(DISTINCT s.key) > 1
        UNION ALL
        SELECT * FROM reorg_guard.lineage_breaks(c.id, heights.from_height, heights.to_height)
        ORDER BY 1, 3;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_audit(tbl regclass, from_height bigint DEFAULT NULL,
    to_height bigint DEFAULT NULL, chain text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_audit_finding
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';
COMMENT ON FUNCTION @extschema@.reorg_audit IS
    'compare a table''s rows with lineage, changing nothing';

-- Manifests: finding loss, duplication, corruption and reordering, block by block.
-- All of this runs with the caller's own rights, on guarded tables and others.

CREATE OR REPLACE AGGREGATE reorg_guard.block_digest(content bigint, place bigint) (
    STYPE = internal, SSPACE = 4096,
    SFUNC = reorg_guard.block_digest_step, FINALFUNC = reorg_guard.block_digest_final
);

-- What a table's guard knows, if it has one.
CREATE OR REPLACE FUNCTION reorg_guard.placement(tbl regclass, chain text, OUT height_column name,
    OUT chain_filter text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.require(tbl, 'tbl');
    IF chain IS NOT NULL
        OR EXISTS (SELECT FROM reorg_guard.guard o WHERE o.tbl = $1 AND o.active) THEN
        g := reorg_guard.guard_of(tbl, chain);
    END IF;
    height_column := (reorg_guard.named_columns(g))[1];
    chain_filter := coalesce(reorg_guard.chain_filter(g.id), 'true');
END $$;

-- By name, so that the order of columns does not matter; in groups that fit a call.
CREATE OR REPLACE FUNCTION reorg_guard.content_sql(tbl regclass, left_out name[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE count(*) WHEN 0 THEN '0' WHEN 1 THEN min(digest)
           ELSE format('reorg_guard.row_digest(%s)', string_agg(digest, ', ' ORDER BY part)) END
    FROM (SELECT place / 90 AS part,
                 format('reorg_guard.row_digest(%s)',
                        string_agg(quote_ident(name), ', ' ORDER BY place)) AS digest
          FROM (SELECT name, row_number() OVER (ORDER BY name) AS place
                FROM reorg_guard.columns(tbl)
                WHERE array_position(left_out, name) IS NULL) named
          GROUP BY 1) parts
$$;

-- A whole number is the same place in a column of any type.
CREATE OR REPLACE FUNCTION reorg_guard.place_sql(tbl regclass, sequence_column name) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT coalesce(min(format(CASE type WHEN 'numeric'::regtype THEN $$
        CASE WHEN %1$I = trunc(%1$I) AND abs(%1$I) < 9e18 THEN reorg_guard.row_digest(%1$I::bigint)
             ELSE reorg_guard.row_digest(%1$I) END$$ ELSE 'reorg_guard.row_digest(%I)' END, name)),
             '0')
    FROM reorg_guard.columns(tbl) WHERE name = sequence_column
$body$;

-- The query for a table's manifest, which takes a range of heights as $1 and $2.
CREATE OR REPLACE FUNCTION reorg_guard.manifest_query(tbl regclass, sum_column name,
    sequence_column name, chain text, exclude_columns name[], height_column name,
    with_content boolean)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    guarded record := reorg_guard.placement(tbl, chain);
    digests text := 'NULL::bigint[]';
BEGIN
    height_column := reorg_guard.height_column(tbl, coalesce(height_column, guarded.height_column));
    PERFORM reorg_guard.find_column(tbl, 'sum_column', sum_column, '{}',
                reorg_guard.number_types() || '{real, double precision}'::text[]),
            reorg_guard.find_column(tbl, 'sequence_column', sequence_column, '{}', NULL);
    PERFORM reorg_guard.find_column(tbl, 'exclude_columns', excluded, '{}', NULL)
    FROM unnest(exclude_columns) excluded;

    IF with_content OR sequence_column IS NOT NULL THEN
        digests := format('reorg_guard.block_digest(%s, %s)',
            CASE WHEN with_content THEN reorg_guard.content_sql(tbl,
                ARRAY[height_column, sequence_column] || exclude_columns)
                 ELSE '0' END,
            reorg_guard.place_sql(tbl, sequence_column));
    END IF;

    -- Floats are summed as numeric, where the order of rows does not matter.
    RETURN format('SELECT height::bigint, count, sum::numeric, digests[2] AS content_digest, '
                  'CASE WHEN %L THEN digests[3] END AS order_digest, digests[1] AS distinct_count '
                  'FROM (SELECT %2$I AS height, count(*), %3$s AS sum, %4$s AS digests FROM %5$s '
                  'WHERE %6$s AND %2$I BETWEEN $1 AND $2 GROUP BY 1) blocks',
                  sequence_column IS NOT NULL, height_column,
                  coalesce((SELECT format(CASE WHEN type IN ('real'::regtype, 'float8'::regtype)
                                               THEN 'sum(%I::numeric)' ELSE 'sum(%I)' END, name)
                            FROM reorg_guard.columns(tbl) WHERE name = sum_column), 'NULL'),
                  digests, tbl, guarded.chain_filter);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_manifest(tbl regclass, sum_column name DEFAULT NULL,
    sequence_column name DEFAULT NULL, from_height bigint DEFAULT NULL,
    to_height bigint DEFAULT NULL, exclude_columns name[] DEFAULT NULL,
    height_column name DEFAULT NULL, chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_manifest_entry
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    heights record := reorg_guard.checked_range(from_height, to_height);
BEGIN
    RETURN QUERY EXECUTE reorg_guard.manifest_query(tbl, sum_column, sequence_column, chain,
                                                    exclude_columns, height_column, true)
                         || ' ORDER BY 1'
    USING heights.from_height, heights.to_height;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_manifest IS
    'for each block of a table: its count, its sum, and digests of content and order';

-- The query that reads a manifest in the shape of ours, with NULL for what it lacks.
CREATE OR REPLACE FUNCTION reorg_guard.manifest_reader(manifest regclass, count_column name,
    sum_column name, OUT query text, OUT has_content boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    names name[] := ARRAY(SELECT name FROM reorg_guard.columns(manifest));
    height_column name := CASE WHEN 'height' = ANY (names) THEN 'height'::name END;
BEGIN
    PERFORM reorg_guard.require(manifest, 'manifest');
    has_content := 'content_digest' = ANY (names);
    IF sum_column IS NOT NULL AND 'sum' <> ALL (names) THEN
        RAISE WARNING USING
            MESSAGE = format('manifest %s has no column "sum", so sums are not compared', manifest),
            HINT = 'Read it through a view that gives its sums that name.';
    END IF;
    BEGIN
        height_column := reorg_guard.height_column(manifest, height_column);
    EXCEPTION WHEN undefined_column OR ambiguous_column THEN
        RAISE undefined_column USING
            MESSAGE = format('manifest %s has no column "height"', manifest),
            HINT = 'Give it one, or read it through a view that does.';
    END;
    count_column := reorg_guard.find_column(manifest, 'count_column', count_column,
        '{count, rows, row_count, transaction_count, tx_count}', reorg_guard.number_types(), true);

    SELECT format('SELECT %I::bigint AS height, %I::bigint AS count, %s FROM %s',
                  height_column, count_column,
                  string_agg(format('%s::%s AS %I',
                                    CASE WHEN name = ANY (names) THEN quote_ident(name)
                                         ELSE 'NULL' END, type, name), ', '),
                  manifest)
    INTO query
    FROM (VALUES ('sum'::name, 'numeric'), ('content_digest', 'bigint'), ('order_digest', 'bigint'),
                 ('distinct_count', 'bigint')) optional (name, type);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_reconcile(tbl regclass, manifest regclass,
    sum_column name DEFAULT NULL, sequence_column name DEFAULT NULL,
    from_height bigint DEFAULT NULL, to_height bigint DEFAULT NULL,
    exclude_columns name[] DEFAULT NULL, height_column name DEFAULT NULL,
    count_column name DEFAULT NULL, chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_difference
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
DECLARE
    heights record := reorg_guard.checked_range(from_height, to_height);
    theirs record := reorg_guard.manifest_reader(manifest, count_column, sum_column);
    ours text := reorg_guard.manifest_query(tbl, sum_column, sequence_column, chain,
                                            exclude_columns, height_column, theirs.has_content);
    -- The other end may have summed floats as floats. NULL if no sum is wanted.
    tolerance numeric := CASE type WHEN 'real'::regtype THEN 1e-5 WHEN 'float8'::regtype THEN 1e-11
                                   ELSE 0 END
                         FROM reorg_guard.columns(tbl) WHERE name = sum_column;
    covered record;
BEGIN
    EXECUTE format('SELECT min(height), max(height), '
                   'min(height) FILTER (WHERE entries > 1) AS twice '
                   'FROM (SELECT height, count(*) AS entries FROM (%s) manifest '
                   'WHERE height BETWEEN $1 AND $2 GROUP BY height) heights', theirs.query)
    INTO covered USING heights.from_height, heights.to_height;
    IF covered.twice IS NOT NULL THEN
        RAISE cardinality_violation USING
            MESSAGE = format('manifest %s has several rows for height %s', manifest, covered.twice),
            HINT = 'Read it through a view of one chain''s canonical blocks.';
    ELSIF covered.min IS NULL AND (from_height IS NULL OR to_height IS NULL) THEN
        RAISE WARNING USING
            MESSAGE = format('manifest %s lists no block here, so nothing is compared', manifest),
            HINT = 'Pass from_height and to_height to require that a range is empty.';
    END IF;

    -- Distinct rows are counted too, so that one lost and one doubled do not cancel.
    RETURN QUERY EXECUTE format($$
        SELECT height, finding, expected, found
        FROM (%s) o
        FULL JOIN (SELECT * FROM (%s) m WHERE height BETWEEN $1 AND $2) t USING (height),
        LATERAL (SELECT coalesce(o.count, 0) AS found,
                        CASE WHEN t.height IS NULL THEN 0 ELSE t.count END AS expected,
                        coalesce(t.distinct_count,
                                 CASE WHEN $3 THEN t.count END) AS expected_distinct) n,
        LATERAL (SELECT found < expected OR o.distinct_count < expected_distinct AS lost,
                        found > expected
                        OR found - o.distinct_count > expected - expected_distinct AS doubled) d,
        LATERAL (SELECT CASE WHEN lost AND doubled THEN '{lost, duplicated}'
                             WHEN lost THEN '{lost}'
                             WHEN doubled THEN '{duplicated}'
                             WHEN coalesce(o.sum, 0) <> t.sum AND abs(coalesce(o.sum, 0) - t.sum)
                                      > $5 * (1 + least(abs(o.sum), abs(t.sum), 1e300))
                                  OR o.content_digest <> t.content_digest AND $4 THEN '{changed}'
                             WHEN o.order_digest <> t.order_digest AND $4 THEN '{reordered}'::text[]
                        END AS findings) f,
        unnest(findings) finding
        WHERE findings IS NOT NULL ORDER BY 1, 2$$, ours, theirs.query)
    USING coalesce(from_height, covered.min), coalesce(to_height, covered.max),
          sequence_column IS NOT NULL, theirs.has_content, tolerance;
END $body$;
COMMENT ON FUNCTION @extschema@.reorg_reconcile IS
    'the blocks in which a table differs from a manifest made at the other end';

-- The same facts again: for a monitoring system, and for a person.

-- Health is the costly part, so the states are worked out from one list of the problems.
CREATE OR REPLACE FUNCTION reorg_guard.chain_metrics() RETURNS SETOF @extschema@.reorg_metric
LANGUAGE sql STABLE AS $$
    WITH problems AS MATERIALIZED (SELECT * FROM @extschema@.reorg_health()),
    status AS MATERIALIZED (
        SELECT chain, tip_height, released_height, verified_height, node_height, lag, lag_breaches,
               head_moved_at, worker_pid, coalesce(gravest.state, 'ok') AS state
        FROM @extschema@.reorg_status LEFT JOIN (
            SELECT DISTINCT ON (1) chain COLLATE "C" AS chain, state FROM problems
            ORDER BY 1, array_position(reorg_guard.bad_states(), state)) gravest USING (chain))
    SELECT m.name, jsonb_build_object('chain', s.chain), m.value
    FROM status s, LATERAL (VALUES
        ('reorg_tip_height', s.tip_height::numeric),
        ('reorg_released_height', s.released_height),
        ('reorg_verified_height', s.verified_height),
        ('reorg_node_height', s.node_height),
        ('reorg_lag_blocks', s.lag),
        ('reorg_lag_breaches_total', s.lag_breaches),
        ('reorg_head_age_seconds', extract(epoch FROM clock_timestamp() - s.head_moved_at)),
        ('reorg_worker_up', (s.worker_pid IS NOT NULL)::int),
        ('reorg_missing_heights', (SELECT coalesce(sum(to_height - from_height + 1), 0)
                                   FROM @extschema@.reorg_missing(s.chain)
                                   WHERE s.state <> 'ok'))) m (name, value)
    UNION ALL
    SELECT 'reorg_chain_in_state', jsonb_build_object('chain', s.chain, 'state', possible),
           (s.state = possible)::int
    FROM status s, unnest(reorg_guard.bad_states() || 'ok'::text) possible
    UNION ALL
    SELECT 'reorg_health_problems', jsonb_build_object(
               'chain', chain, 'subject', subject, 'problem', problem, 'state', state), 1
    FROM problems GROUP BY chain, subject, problem, state
$$;

-- Fixed bounds, since a series that appears late breaks a rate.
CREATE OR REPLACE FUNCTION reorg_guard.depth_metrics() RETURNS SETOF @extschema@.reorg_metric
LANGUAGE sql STABLE AS $$
    WITH depths AS MATERIALIZED (
        SELECT s.chain, h.depth, h.reorgs FROM @extschema@.reorg_status s
        LEFT JOIN @extschema@.reorg_depth_histogram() h ON h.chain = s.chain COLLATE "C")
    SELECT 'reorg_depth_bucket', jsonb_build_object('chain', chain, 'le', le),
           coalesce(sum(reorgs) FILTER (WHERE depth <= le::float8), 0)
    FROM depths, unnest('{1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024, +Inf}'::text[]) le
    GROUP BY chain, le
    UNION ALL
    SELECT 'reorg_depth_sum', jsonb_build_object('chain', chain), coalesce(sum(depth * reorgs), 0)
    FROM depths GROUP BY chain
    UNION ALL
    SELECT 'reorg_depth_count', jsonb_build_object('chain', chain), coalesce(sum(reorgs), 0)
    FROM depths GROUP BY chain
$$;

-- A table that a migration has locked goes without its live counts.
CREATE OR REPLACE FUNCTION reorg_guard.table_metrics() RETURNS SETOF @extschema@.reorg_metric
LANGUAGE sql STABLE SET lock_timeout = '100ms' AS $$
    SELECT m.name, jsonb_build_object('chain', c.chain, 'table', c.tbl::text), m.value
    FROM @extschema@.reorg_row_counts() c, LATERAL (VALUES
        ('reorg_table_held_rows', c.held), ('reorg_table_orphaned_rows', c.orphaned),
        ('reorg_table_corrected_rows_total', c.corrected),
        ('reorg_table_discarded_rows_total', c.discarded)) m (name, value)
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_metrics() RETURNS SETOF @extschema@.reorg_metric
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT * FROM (
        SELECT * FROM reorg_guard.chain_metrics()
        UNION ALL
        SELECT * FROM reorg_guard.depth_metrics()
        UNION ALL
        SELECT * FROM reorg_guard.table_metrics()
        UNION ALL
        SELECT m.name, jsonb_build_object('chain', chain, 'loader', loader), m.value
        FROM @extschema@.reorg_loaders, LATERAL (VALUES
            ('reorg_loader_position', position), ('reorg_loader_behind_blocks', behind)
        ) m (name, value)
        UNION ALL
        SELECT m.name, jsonb_build_object('chain', chain, 'cut', cut), m.value
        FROM @extschema@.reorg_cuts, LATERAL (VALUES
            ('reorg_cut_height', height), ('reorg_cut_setbacks_total', setbacks)) m (name, value)
        UNION ALL
        SELECT m.name, jsonb_build_object('chain', chain, 'endpoint', endpoint), m.value
        FROM @extschema@.reorg_endpoints, LATERAL (VALUES
            ('reorg_endpoint_height', node_height::numeric),
            ('reorg_endpoint_agrees', (agrees IS TRUE)::int),
            ('reorg_endpoint_failing', (last_error IS NOT NULL)::int),
            ('reorg_endpoint_poll_age_seconds', extract(epoch FROM clock_timestamp() - last_poll))
        ) m (name, value)
        UNION ALL
        SELECT m.name, jsonb_build_object('chain', chain, 'table', tbl::text), m.value
        FROM @extschema@.reorg_event_tables, LATERAL (VALUES
            ('reorg_events_position', position::numeric), ('reorg_events_behind_blocks', behind),
            ('reorg_events_blocks_per_second', blocks_per_second::numeric),
            ('reorg_events_eta_seconds', extract(epoch FROM eta)),
            ('reorg_events_undecoded_rows', undecoded)) m (name, value)
        UNION ALL
        SELECT m.name, jsonb_build_object('chain', chain, 'cut', cut, 'target', target::text),
               m.value
        FROM @extschema@.reorg_mirrors, LATERAL (VALUES
            ('reorg_mirror_height', height), ('reorg_mirror_behind_blocks', behind),
            ('reorg_mirror_copied_rows_total', copied_rows)) m (name, value)) metrics
    WHERE value IS NOT NULL
    ORDER BY name COLLATE "C", labels - 'le', (labels ->> 'le')::float8
$$;
COMMENT ON FUNCTION @extschema@.reorg_metrics IS
    'every figure worth graphing, as Prometheus samples';

CREATE OR REPLACE FUNCTION reorg_guard.wrap(label text, prose text) RETURNS SETOF text
LANGUAGE sql IMMUTABLE AS $$
    SELECT format('%-9s %s', CASE place WHEN 1 THEN label END, line[1])
    FROM regexp_matches(prose, '(\S.{0,65}|\S+)(?:\s+|$)', 'g') WITH ORDINALITY lines (line, place)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.report_lags(chain text, lag int) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    shape constant text := '%5s%1s %8s %11s %8s %10s  %s';
    needed int := least(coalesce(max(e.lag_needed), 0), 1000000)
                  FROM @extschema@.reorg_events e WHERE e.chain = $1;
BEGIN
    IF EXISTS (SELECT FROM @extschema@.reorg_tables t
               WHERE t.chain = $1 AND t.kind <> 'state' AND NOT reorg_guard.may_read(t.tbl)) THEN
        RETURN NEXT 'The lag table needs SELECT on every guarded table.';
        RETURN;
    END IF;
    lag := least(lag, 1000000);
    RETURN NEXT format(shape, 'lag', '', 'escaped', 'wrong rows', 'share', 'held rows', 'delay');
    RETURN QUERY
        SELECT format(shape, l.lag, CASE l.lag WHEN $2 THEN '*' END, l.reorgs_escaped, l.wrong_rows,
                      round(100 * l.wrong_share, 2) || '%', l.held_rows,
                      date_trunc('second', l.delay))
        FROM @extschema@.reorg_lag_table(chain, greatest(12, needed, lag)) l
        WHERE l.lag IN (0, 1, 2, 3, 6, 12, needed, $2);
EXCEPTION WHEN OTHERS THEN
    RETURN NEXT format('The lag table cannot be made: %s.', SQLERRM);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.report_events(chain text) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    shape constant text := '%-30s %10s %10s %10s %10s';
BEGIN
    IF EXISTS (SELECT FROM @extschema@.reorg_event_tables e WHERE e.chain = $1) THEN
        RETURN QUERY VALUES (''),
            (format(shape, 'events', 'position', 'behind', 'blocks/s', 'time left'));
        RETURN QUERY SELECT format(shape, tbl, position, behind,
                                   round(blocks_per_second::numeric, 1), eta)
                     FROM @extschema@.reorg_event_tables e WHERE e.chain = $1 ORDER BY tbl::text;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_report(chain text) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    counts_shape constant text := '%-30s %10s %10s %10s %10s';
    s @extschema@.reorg_status;
    advice @extschema@.reorg_lag_advice := a FROM @extschema@.reorg_recommend_lag(chain) a;
BEGIN
    SELECT * INTO s FROM @extschema@.reorg_status o WHERE o.chain = $1;
    RETURN QUERY VALUES
        (format('chain     %s: %s', chain, s.state)),
        (format('tip       %s %s', s.tip_height, s.tip_hash)),
        (format('released  %s, with lag %s and retraction %s',
                coalesce(s.released_height::text, 'nothing'), s.lag, s.retraction)),
        (''), ('depth  reorgs');
    RETURN QUERY
        SELECT format('%5s %7s  %s', depth, reorgs, bar)
        FROM (SELECT *, row_number() OVER () AS place, count(*) OVER () AS depths
              FROM @extschema@.reorg_depth_histogram(chain)) h
        WHERE place <= 6 OR place > depths - 2;
    IF NOT FOUND THEN
        RETURN NEXT '    no reorg yet';
    END IF;

    RETURN NEXT '';
    RETURN QUERY SELECT * FROM reorg_guard.report_lags(chain, s.lag);
    RETURN QUERY VALUES (''),
        (format(counts_shape, 'table', 'held', 'orphaned', 'corrected', 'discarded'));
    RETURN QUERY SELECT format(counts_shape, tbl, held, orphaned, corrected, discarded)
                 FROM @extschema@.reorg_row_counts(chain);
    RETURN QUERY SELECT * FROM reorg_guard.report_events(chain);

    RETURN NEXT '';
    RETURN QUERY SELECT reorg_guard.wrap('advice',
                                         concat('Lag ' || advice.lag || '. ', advice.caveat));
    RETURN QUERY SELECT reorg_guard.wrap('next', coalesce(s.reason, 'Nothing to do.'));
END $$;
COMMENT ON FUNCTION @extschema@.reorg_report IS 'one screen about a chain, and what to do next';

-- pg_dump does not record an extension's version, so a restore creates the newest. The rows
-- of an older one may not fit its tables, and would mean something else if they did.

CREATE OR REPLACE FUNCTION reorg_guard.refuse_dump_of_1_0() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'a dump of reorg_guard 1.0 must be restored into version 1.0, and then updated',
        HINT = 'In an empty database, run CREATE EXTENSION reorg_guard VERSION ''1.0'', '
               'restore the dump, and run ALTER EXTENSION reorg_guard UPDATE.';
END $$;

-- Only a restore leaves this column out, and it comes to this table before any that changed.
ALTER TABLE reorg_guard.chain ALTER is_current SET DEFAULT reorg_guard.refuse_dump_of_1_0();

-- Who may call what. Everything starts revoked, and the lists below are the exceptions.

CREATE OR REPLACE FUNCTION reorg_guard.names_of(level text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    loader constant text[] := '{reorg_record_block, reorg_set_head, reorg_set_finality,
        reorg_add_loader, reorg_advance, reorg_rewind, reorg_retract, reorg_maintain,
        reorg_dismiss, reorg_restore, reorg_guard_table, reorg_track_headers,
        reorg_guard_state_table, reorg_unguard_table, reorg_refresh_view, reorg_confirm,
        reorg_evict, reorg_repairable, reorg_clear, reorg_add_cut, reorg_alter_cut,
        reorg_drop_cut, reorg_settle, reorg_move_guard, reorg_alter_loader, reorg_load_events,
        reorg_stop_events, reorg_fill_column, reorg_record_blocks, reorg_record_and_advance,
        reorg_add_mirror, reorg_drop_mirror}';
    admin constant text[] := '{reorg_add_chain, reorg_alter_chain, reorg_drop_chain, reorg_accept,
        reorg_acknowledge, reorg_drop_loader, reorg_purge, reorg_start_worker, reorg_stop_worker,
        reorg_schedule, reorg_unschedule, reorg_unfollow, reorg_lower_finality,
        reorg_alter_follow, reorg_drop_endpoint, reorg_pass_gap, reorg_restart_chain,
        reorg_overrule}';
    follow constant text[] := '{reorg_follow, reorg_unfollow, reorg_alter_follow,
        reorg_add_endpoint, reorg_drop_endpoint}';
BEGIN
    PERFORM reorg_guard.check_choice(level, 'level', 'loader', 'admin', 'follow');
    RETURN CASE level WHEN 'loader' THEN loader WHEN 'admin' THEN loader || admin
                      ELSE follow END;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.routines_of(level text) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT string_agg(routine::text, ', ')
            FROM reorg_guard.overloads(reorg_guard.names_of(level)) routine);

CREATE OR REPLACE FUNCTION @extschema@.reorg_grant(role regrole, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.require(role, 'role');
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', reorg_guard.routines_of(level), role);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_grant IS
    'let a role act as a ''loader'' or an ''admin'', or ''follow'' nodes';

CREATE OR REPLACE FUNCTION @extschema@.reorg_revoke(role regrole, level text DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.require(role, 'role');
    FOREACH level IN ARRAY CASE WHEN level IS NULL THEN '{admin, follow}' ELSE ARRAY[level] END LOOP
        EXECUTE format('REVOKE EXECUTE ON ROUTINE %s FROM %s', reorg_guard.routines_of(level),
                       role);
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_revoke IS
    'take back a level from a role; NULL is every level';

-- Give the script's new objects their rights, and have pg_dump keep the data of new tables.
CREATE OR REPLACE FUNCTION reorg_guard.adopt_objects(spared oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    open_to_all constant name[] := '{reorg_confirmations, reorg_depth_histogram, reorg_resume,
        reorg_check_table, reorg_missing, reorg_retracted, reorg_as_of, reorg_row_counts,
        reorg_lag_table, reorg_recommend_lag, reorg_audit, reorg_manifest, reorg_reconcile,
        reorg_metrics, reorg_report, reorg_health}';

    -- Private, but called by views, triggers and the functions above with the user's
    -- rights. Each shows only what is public, or checks for SELECT on the table.
    called_as_user constant name[] := '{shows, disproved, view_bound, checked_heights, is_due,
        shown_hashes, hidden_without_hash, hash_key, checked_key, checked_height, checked_range,
        max_height, chain_id, check_chain, require, check_value, released_height, verified_height,
        head_moved_at, health, bad_states, worker_state, capture, track_header, undo_images,
        untouched, earlier_rows, implied, id_of_chain, header_key,
        archived_rows, table_of_type, reorg_retracted_query, reorg_as_of_query, reorg_live_counts,
        may_read, reorg_lag_evidence, block_interval, base_type, columns, column_list,
        number_types, find_column, height_column, placement, row_digest, block_digest,
        content_sql, place_sql, manifest_query, manifest_reader, chain_metrics, depth_metrics,
        table_metrics, wrap, report_lags, job_name, require_cron, hash_at, cut_height, within_cut,
        cut_shows, cut_checked_heights, cut_hashes, follower_error, heard, blocks_per_second,
        undecoded_rows, report_events, height_names}';
    statement text;
    member pg_class;
BEGIN
    -- Default privileges may have given away more than PUBLIC's EXECUTE.
    FOR statement IN
        WITH routines AS (
            SELECT * FROM pg_proc
            WHERE (tableoid, oid) IN (SELECT * FROM reorg_guard.own_objects())
              AND oid <> ALL (spared))
        SELECT format('REVOKE ALL ON ROUTINE %s FROM %s', r.oid::regprocedure,
                      reorg_guard.role_sql(a.grantee))
        FROM routines r, aclexplode(coalesce(r.proacl, acldefault('f', r.proowner))) a
        WHERE a.grantee <> r.proowner AND r.proname <> ALL (open_to_all || called_as_user)
        UNION ALL
        SELECT format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', r.oid::regprocedure)
        FROM routines r WHERE r.proname = ANY (open_to_all || called_as_user)
        UNION ALL
        SELECT format('REVOKE CREATE ON SCHEMA reorg_guard FROM %s',
                      reorg_guard.role_sql(a.grantee))
        FROM pg_namespace n, aclexplode(n.nspacl) a
        WHERE n.nspname = 'reorg_guard' AND a.grantee <> n.nspowner AND n.oid <> ALL (spared)
    LOOP
        EXECUTE statement;
    END LOOP;

    FOR member IN SELECT * FROM pg_class
                  WHERE (tableoid, oid) IN (SELECT * FROM reorg_guard.own_objects())
                    AND oid <> ALL (spared)
    LOOP
        PERFORM reorg_guard.revoke_defaults(member.oid);
        IF member.relkind <> 'v' THEN
            PERFORM pg_extension_config_dump(member.oid, '') WHERE member.relname <> 'upkeep';
        ELSIF member.relnamespace <> 'reorg_guard'::regnamespace THEN
            EXECUTE format('GRANT SELECT ON %s TO PUBLIC', member.oid::regclass);
        END IF;
    END LOOP;
END $$;

-- Last, so that they fire for none of this script. An update drops them first.

CREATE EVENT TRIGGER reorg_guard_after_type_change ON ddl_command_end
    WHEN TAG IN ('ALTER TYPE', 'ALTER TABLE') EXECUTE FUNCTION reorg_guard.after_type_change();
CREATE EVENT TRIGGER reorg_guard_before_rewrite ON table_rewrite
    EXECUTE FUNCTION reorg_guard.before_rewrite();
CREATE EVENT TRIGGER reorg_guard_after_ddl ON ddl_command_end
    -- Each of these can rename a table's column, give a table a name, or replace a view.
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW',
                 'ALTER TYPE', 'ALTER SCHEMA', 'CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO',
                 'CREATE FOREIGN TABLE', 'CREATE VIEW')
    EXECUTE FUNCTION reorg_guard.after_ddl();
CREATE EVENT TRIGGER reorg_guard_after_drop ON sql_drop EXECUTE FUNCTION reorg_guard.after_drop();
CREATE EVENT TRIGGER reorg_guard_before_migration ON ddl_command_start
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'DROP TABLE', 'DROP FOREIGN TABLE')
    EXECUTE FUNCTION reorg_guard.before_migration();
CREATE EVENT TRIGGER reorg_guard_after_migration ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'DROP TABLE', 'DROP FOREIGN TABLE')
    EXECUTE FUNCTION reorg_guard.after_migration();
ALTER EVENT TRIGGER reorg_guard_after_type_change ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_before_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_before_migration ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_migration ENABLE ALWAYS;

-- The end of an install.

SELECT reorg_guard.adopt_objects(spared => '{}');

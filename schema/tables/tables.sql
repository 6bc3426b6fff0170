-- The extension's own tables.
--
-- The C code reads and writes most of them directly, so the order of their
-- columns is mirrored by an enum in the C file that owns each. A height of -1
-- means "none". There are no foreign keys and no triggers: a restore may load
-- these tables in any order, and nothing happens while it does. The tables
-- that every block writes have no CHECK, which each of those writes would pay for.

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
    next_prune_needed  bigint,                      -- prune sooner if lowest_needed() gets here
    after_1_1          boolean NOT NULL,            -- see finish/old_dumps.sql
    max_drop           int NOT NULL,
    low_key            bytea,                       -- head of a growing branch that it kept out
    low_under          bigint NOT NULL DEFAULT -1,  -- our tip at that time
    break_height       bigint NOT NULL DEFAULT -1,  -- the last whose header contradicted its child
    dropped_from       bigint NOT NULL DEFAULT -1,  -- the tip before shorter branches lowered it
    dropped_to         bigint NOT NULL DEFAULT -1,  -- and where they left it
    CONSTRAINT chain_halt CHECK (halted_cause IN ('a', 'f', 'd', 'u'))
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
    view              regclass,                     -- from a dump of 1.0 or 1.1; see guard_view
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
    overruled_to      bigint,                       -- up to here such hashes are wrong for sure
    guarded_at        timestamptz NOT NULL DEFAULT now(),
    held_from         bigint,                       -- see src/retract/hold.c
    error_code        text,                         -- the SQLSTATE of last_error
    allowed           text[] NOT NULL DEFAULT '{}', -- the codes of findings that were accepted
    unvetted          boolean NOT NULL DEFAULT false,   -- made when set-up refused nothing
    CONSTRAINT guard_kind CHECK (kind IN ('r', 'h', 's')),
    CONSTRAINT guard_span CHECK (suspect_span >= 0)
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
    PRIMARY KEY (guard_id, from_height, id),
    CONSTRAINT suspect_heights CHECK (from_height <= to_height),
    CONSTRAINT suspect_kind CHECK (NOT (owed AND unswept))
);
CREATE INDEX suspect_owed ON reorg_guard.suspect (guard_id, from_height) WHERE owed;
CREATE INDEX suspect_unswept ON reorg_guard.suspect (guard_id, from_height) WHERE unswept;

-- What a table has and lacks. See chain/coverage.sql.
CREATE SEQUENCE reorg_guard.hole_id_seq;
CREATE TABLE reorg_guard.coverage (
    guard_id    bigint NOT NULL,
    id          bigint NOT NULL DEFAULT nextval('reorg_guard.hole_id_seq'),
    from_height bigint NOT NULL,
    to_height   bigint,                 -- NULL: up to the tip, wherever it goes
    reason      text NOT NULL,
    generation  bigint NOT NULL,        -- what a ticket must reach; the parts of a hole share it
    noted_at    timestamptz NOT NULL,
    state       text NOT NULL,
    PRIMARY KEY (guard_id, id),
    CONSTRAINT coverage_state CHECK (
        state IN ('loaded', 'unproven', 'lacking', 'retired', 'uncompared', 'ambiguous',
                  'vacated')),
    CONSTRAINT coverage_heights CHECK (from_height >= 0 AND to_height >= from_height)
);
ALTER SEQUENCE reorg_guard.hole_id_seq OWNED BY reorg_guard.coverage.id;
CREATE INDEX coverage_growing ON reorg_guard.coverage (guard_id) WHERE to_height IS NULL;
CREATE INDEX coverage_moved ON reorg_guard.coverage (guard_id) WHERE reason = 'moved';
CREATE INDEX coverage_kept ON reorg_guard.coverage (guard_id, state) WHERE state <> 'lacking';

-- Users' writes that upkeep has yet to fold in. See chain/writes.sql.
CREATE TABLE reorg_guard.write (
    chain_id    bigint NOT NULL,
    guard_id    bigint NOT NULL,
    from_height bigint NOT NULL,        -- the lowest of its heights
    id          bigserial,
    xid         xid8 NOT NULL,
    written_at  timestamptz NOT NULL,
    kind        "char" NOT NULL,        -- rows inserted, updated, or arrived unread at any of them
    snapshot    pg_snapshot NOT NULL,
    heights     int8multirange NOT NULL,
    PRIMARY KEY (chain_id, guard_id, from_height, id)
);

-- The same, of rows that went.
CREATE TABLE reorg_guard.removal (
    chain_id   bigint NOT NULL,
    guard_id   bigint NOT NULL,
    generation bigint NOT NULL DEFAULT nextval('reorg_guard.hole_id_seq'),
    xid        xid8 NOT NULL DEFAULT pg_current_xact_id(),
    written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind       text NOT NULL,
    reason     text,                    -- of the hole that it is, or may become
    snapshot   pg_snapshot NOT NULL DEFAULT pg_current_snapshot(),
    heights    int8multirange NOT NULL,
    key        bytea,                   -- of the block, if its rows were wrong
    PRIMARY KEY (chain_id, guard_id, generation),
    CONSTRAINT removal_kind CHECK (kind IN ('lacking', 'emptied', 'retired', 'wrong', 'unlogged')),
    CONSTRAINT removal_heights CHECK (NOT isempty(heights))
);
CREATE INDEX removal_by_height ON reorg_guard.removal USING gist (heights);

-- The guards whose unlogged tables have met no crash, which empties this table too.
CREATE UNLOGGED TABLE reorg_guard.survivor (guard_id bigint PRIMARY KEY);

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

-- Guards that set-up might now refuse, or whose triggers have "written" where no undo reaches.
-- It has no key, so that nobody waits to add a row.
CREATE TABLE reorg_guard.misfit (
    guard_id bigint NOT NULL,
    since    timestamptz NOT NULL DEFAULT now(),
    written  regclass
);
ALTER TABLE reorg_guard.misfit REPLICA IDENTITY FULL;

-- The grants on our views that follow their tables'. See guard/grants.sql.
CREATE TABLE reorg_guard.copied_grant (
    view       regclass NOT NULL,
    view_id    oid NOT NULL,            -- differs from view after a restore
    role_name  text NOT NULL,
    role_id    oid NOT NULL,
    on_columns boolean NOT NULL,
    suspended  boolean NOT NULL DEFAULT false,
    PRIMARY KEY (view, view_id, role_id, on_columns)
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
    PRIMARY KEY (guard_id, id),
    CONSTRAINT layout_columns CHECK (cardinality(names) = ALL (
        ARRAY[cardinality(types), cardinality(typmods), cardinality(key_columns)])),
    CONSTRAINT layout_added CHECK (cardinality(added_names) = cardinality(added_values)),
    CONSTRAINT layout_labels CHECK (cardinality(relabeled) = ALL (
        ARRAY[cardinality(old_labels), cardinality(new_labels)]))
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
    cause        "char" NOT NULL,       -- corrected, discarded, rewound, updated by a key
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
    held_from    bigint,                -- a reorg has yet to send it back to here
    UNIQUE (chain_id, name),
    CONSTRAINT loader_heights CHECK (least(start_height, first_height, base_height) >= 0)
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
    is_empty    boolean NOT NULL DEFAULT false,     -- the worker wrote nothing in it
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
    falls      bigint NOT NULL DEFAULT 0,   -- the setbacks that lowered it
    peak       bigint NOT NULL DEFAULT -1,  -- the highest that it has been
    CONSTRAINT cut_by_name UNIQUE (chain_id, name),
    CONSTRAINT cut_heights CHECK (height BETWEEN -1 AND peak),
    CONSTRAINT cut_falls CHECK (falls BETWEEN 0 AND setbacks)
);

-- Each guard's <table>_final. It is apart from the guard's row, since a reorg may hold that row
-- while it waits for the ALTER TABLE that makes the view anew.
CREATE TABLE reorg_guard.guard_view (
    guard_id bigint PRIMARY KEY,
    view     regclass NOT NULL
);

CREATE TABLE reorg_guard.cut_table (
    guard_id  bigint NOT NULL,
    cut_id    bigint NOT NULL,
    view      regclass,                     -- NULL once dropped
    view_name text NOT NULL,
    PRIMARY KEY (guard_id, cut_id)
);

-- Each fall of a cut and each change below it, for whoever copies its rows.
CREATE TABLE reorg_guard.setback (
    cut_id      bigint NOT NULL,
    number      bigint NOT NULL,            -- the cut's setbacks, this one included
    from_height bigint NOT NULL,
    to_height   bigint NOT NULL,
    fell_at     timestamptz NOT NULL,
    cause       text NOT NULL,
    changed_to  bigint NOT NULL,
    fell_to     bigint,                     -- NULL if the cut stayed
    xid         xid8,
    PRIMARY KEY (cut_id, number),
    CONSTRAINT setback_heights CHECK (to_height < changed_to AND changed_to <= from_height),
    CONSTRAINT setback_fall CHECK (fell_to >= to_height AND fell_to < from_height)
);

-- A table that receives a cut's rows. No reorg reads or writes this.
CREATE TABLE reorg_guard.mirror (
    id            bigint PRIMARY KEY            -- it has a heartbeat, so no chain may have its id
                  DEFAULT nextval('reorg_guard.guard_id_seq'),
    cut_id        bigint NOT NULL,
    guard_id      bigint NOT NULL,
    height        bigint NOT NULL,              -- it has copied the cut's rows up to here
    top           bigint NOT NULL,              -- the highest of them
    setbacks      bigint NOT NULL,              -- those of the cut that it has followed
    copied_rows   bigint NOT NULL DEFAULT 0,
    caught_up_at  timestamptz NOT NULL DEFAULT now(),
    failing_since timestamptz,
    batch_rows    int NOT NULL DEFAULT 1000,
    target        regclass NOT NULL UNIQUE,
    height_column text,                         -- the target's; NULL if it mirrors state
    columns       text[] NOT NULL,              -- those of the target that it has been filling
    given_columns text[] NOT NULL,              -- those of the source that it was added with
    last_error    text,
    unchecked     int8multirange NOT NULL DEFAULT '{}',  -- where the source may differ since
    bookmark      bytea,                        -- a header whose branch its rows are of
    wrong_above   bigint,                       -- replaced, where the bookmark cannot tell
    bottom        bigint,                       -- the lowest row that the target has had
    gaps          int8multirange NOT NULL DEFAULT '{}',  -- it lacks these, as the source does
    deferred      int8multirange NOT NULL DEFAULT '{}',  -- unchecked, and tied together by keys
    stamp         text,                         -- see mirror/state.sql
    CONSTRAINT mirror_counts CHECK (setbacks >= 0 AND batch_rows >= 1),
    CONSTRAINT mirror_failure CHECK ((failing_since IS NULL) = (last_error IS NULL))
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
    kind    text PRIMARY KEY,           -- or 'stopped': the worker is not wanted
    seen_at timestamptz NOT NULL,       -- the worker's first pass, or the job's last
    every   interval,                   -- between the job's last two
    CONSTRAINT upkeep_kind CHECK (kind IN ('worker', 'job', 'stopped'))
);

-- What must not leave this database. See chain/local.sql.
CREATE TABLE reorg_guard.local_value (
    id    bigint NOT NULL,
    kind  text COLLATE "C" NOT NULL,
    part  int NOT NULL,
    value text GENERATED ALWAYS AS (NULL) STORED
);
CREATE INDEX local_value_by_id ON reorg_guard.local_value (id, kind, part);
ALTER TABLE reorg_guard.local_value ENABLE ROW LEVEL SECURITY, REPLICA IDENTITY NOTHING,
    ALTER value SET STORAGE PLAIN, ALTER value SET STATISTICS 0;

CREATE TABLE reorg_guard.follower (
    chain_id       bigint CONSTRAINT follower_by_chain PRIMARY KEY,
    revision       bigserial,                   -- new with each change, also of an endpoint
    first_revision bigserial,                   -- new with each reorg_follow()
    protocol       text NOT NULL DEFAULT 'evm',
    start_height   bigint,
    poll           interval,                    -- NULL: by the chain's pace
    timeout        interval NOT NULL DEFAULT '10 s',
    patience       interval NOT NULL DEFAULT '1 min',
    batch_size     int NOT NULL DEFAULT 100,
    quorum         int NOT NULL DEFAULT 1,
    use_finality   boolean NOT NULL DEFAULT true,
    check_parents  boolean NOT NULL DEFAULT true,
    passed         bigint[] NOT NULL DEFAULT '{}',      -- given to reorg_pass_gap()
    backfilled     boolean NOT NULL DEFAULT false,      -- lineage has reached start_height
    network        text,                        -- what the endpoints said they serve
    genesis_key    bytea,
    proof          text NOT NULL DEFAULT 'recent',
    receipts_from  bigint,                      -- see Precedent in src/catalog/endpoint.h
    hashes_from    bigint,
    sound_blooms   int NOT NULL DEFAULT 0
);

-- What the worker loads into each event table. A stopped one is kept, so that it can go on.
CREATE TABLE reorg_guard.event_table (
    chain_id        bigint NOT NULL,
    guard_id        bigint NOT NULL,
    revision        bigint NOT NULL DEFAULT 0,  -- rises when the worker must read it again
    start_height    bigint,                     -- NULL until the node's head is known
    factory_id      bigint,                     -- a guard
    factory_place   bigint,                     -- of the children, in the factory's column_names
    contracts_below bigint NOT NULL DEFAULT 0,  -- the table "contract" has all of its lower ones
    source_id       bigint,                     -- the guard of the table that names its calls
    watch           regclass,
    stopped         boolean NOT NULL DEFAULT false,
    binary_hashes   boolean NOT NULL,
    loader          text COLLATE "C" NOT NULL,  -- its guard has another while it catches up
    kind            text NOT NULL,
    spec            jsonb NOT NULL,             -- see its kind's file in src/dataset
    dropped_columns text[],                     -- of the table, so not to be written
    column_names    text[] NOT NULL,            -- what the columns that it made are now called
    unproved        int8multirange NOT NULL,    -- see events/proof.sql
    owed            int8multirange NOT NULL,
    served_by       jsonb NOT NULL,
    shaped          int8multirange NOT NULL,    -- places of columns that triggers have changed
    PRIMARY KEY (chain_id, guard_id),
    CONSTRAINT event_table_heights CHECK (start_height >= 0 AND contracts_below >= 0)
);

-- The heights of an event table that the worker is to make equal the chain again.
CREATE TABLE reorg_guard.reloading (
    id          bigserial PRIMARY KEY,
    chain_id    bigint NOT NULL,
    guard_id    bigint NOT NULL,
    from_height bigint NOT NULL,
    next_height bigint NOT NULL,
    to_height   bigint NOT NULL,
    generation  bigint NOT NULL DEFAULT nextval('reorg_guard.hole_id_seq'),
    purpose     text NOT NULL DEFAULT 'asked',  -- or 'proof', 'recheck' or 'history'
    reason      text,                           -- for a recheck
    spec        jsonb,                          -- for history: these parts replace the table's
    CONSTRAINT reload_heights CHECK (from_height BETWEEN 0 AND least(next_height, to_height))
);

-- A table that equals a query over guarded ones. See aggregate/statements.sql.
CREATE TABLE reorg_guard.aggregate (
    guard_id bigint PRIMARY KEY,
    tbl      regclass NOT NULL,
    rows     regclass NOT NULL,     -- a view: its query, short of the grouping
    retired  regclass NOT NULL,     -- a table: what retention has taken
    query    text NOT NULL          -- as it was given
);

CREATE TABLE reorg_guard.aggregate_source (
    source_id    bigint NOT NULL,
    aggregate_id bigint NOT NULL,
    PRIMARY KEY (source_id, aggregate_id)
);

-- An aggregate's columns.
CREATE TABLE reorg_guard.measure (
    aggregate_id bigint NOT NULL,
    place        int NOT NULL,
    counter      int,                   -- the place of the count of its inputs
    is_shown     boolean NOT NULL,
    is_witness   boolean NOT NULL,      -- if rows that go have this value, the group is read again
    role         text NOT NULL,
    ordering     text,                  -- of a pick; or the equality operator of a key
    PRIMARY KEY (aggregate_id, place)
);

-- Changes to watch lists, until they have had their effect on a table. See events/lists.sql.
CREATE TABLE reorg_guard.list_change (
    guard_id  bigint NOT NULL,
    since     bigint NOT NULL,
    xid       xid8,
    kind      "char" NOT NULL,      -- added, removed, retracted (x), or unseen
    address   bytea,
    below     bigint,               -- once it is taken: its history ends below this
    reload_id bigint                -- which fetches that
);
CREATE INDEX list_change_new ON reorg_guard.list_change (guard_id) WHERE below IS NULL;
CREATE INDEX list_change_taken ON reorg_guard.list_change (guard_id, reload_id)
    WHERE below IS NOT NULL;
ALTER TABLE reorg_guard.list_change REPLICA IDENTITY FULL;

-- Rows that have left an event table after its triggers had seen them. See chain/counted.sql.
CREATE TABLE reorg_guard.counted (
    guard_id bigint NOT NULL,
    id       bigserial,
    left_by  int,       -- DELETE or TRUNCATE, as in tgtype; or 0. NULL if some may not have left
    heights  int8multirange NOT NULL,
    marks    bigint[],  -- see src/dataset/marks.c. NULL for all rows at those heights
    PRIMARY KEY (guard_id, id)
);

-- What the newest headers commit to. See src/catalog/commitment.c.
CREATE UNLOGGED TABLE reorg_guard.commitment (
    chain_id bigint NOT NULL,
    slot     bigint NOT NULL,
    key      bytea NOT NULL,
    bytes    bytea NOT NULL,
    PRIMARY KEY (chain_id, slot)
);

-- How many logs of a block had an event table's signature, and were of another event.
CREATE TABLE reorg_guard.skipped (
    guard_id bigint NOT NULL,
    height   bigint NOT NULL,
    logs     bigint NOT NULL,
    PRIMARY KEY (guard_id, height)
);

-- Why a loader's event tables do not get on, or one reload does not.
CREATE TABLE reorg_guard.load_status (
    loader_id    bigint NOT NULL,
    reload_id    bigint NOT NULL,       -- or 0
    cause        text NOT NULL,         -- see Cause in src/load/status.h; or 'no_slot'
    error        text NOT NULL,
    guard_id     bigint,                -- of the table that was being written
    trigger_name text,
    problem_at   timestamptz NOT NULL,  -- when it makes the chain stale
    PRIMARY KEY (loader_id, reload_id)
);

-- The contracts that a table's factory has created, kept whatever leaves the factory's table.
CREATE TABLE reorg_guard.contract (
    guard_id bigint NOT NULL,
    height   bigint NOT NULL,
    address  bytea NOT NULL,
    PRIMARY KEY (guard_id, height, address),
    CONSTRAINT contract_height CHECK (height >= 0)
);

-- Its HTTP headers, and a URL that could hold a key, are local values.
CREATE TABLE reorg_guard.endpoint (
    chain_id       bigint NOT NULL,
    id             bigserial,
    name           text COLLATE "C" NOT NULL,
    url            text,
    has_headers    boolean NOT NULL,
    cookie_file    text,
    ca_file        text,
    timeout        interval,                    -- NULL, here and next: the follower's
    batch_size     int,
    trouble        text,                        -- see TroubleKind in src/follow/follower.h
    trouble_height bigint,
    trouble_since  timestamptz,
    last_error     text,
    url_file       text,
    max_rate       float8,
    caught_at      bigint,                      -- a block that it was wrong about; NULL if trusted
    caught_for     text,
    PRIMARY KEY (chain_id, id),
    UNIQUE (chain_id, name)
);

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
    id                 bigserial PRIMARY KEY,
    name               text COLLATE "C" NOT NULL UNIQUE,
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
    next_prune_height  bigint NOT NULL DEFAULT 0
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
    stand_in      boolean NOT NULL,     -- known only from rows that retraction 'off' keeps
    PRIMARY KEY (chain_id, key)
);
CREATE UNIQUE INDEX header_canonical ON reorg_guard.header (chain_id, height)
    WHERE status = 'c';
CREATE INDEX header_rival ON reorg_guard.header (chain_id, height) WHERE status <> 'c';
CREATE INDEX header_child ON reorg_guard.header (chain_id, parent_key) WHERE status <> 'c';
CREATE INDEX header_waiting ON reorg_guard.header (chain_id, arrival) WHERE status = 'w';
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

-- One row for each table and chain. It outlives unguarding, because the archive does.
CREATE TABLE reorg_guard.guard (
    id                bigserial PRIMARY KEY,
    chain_id          bigint NOT NULL,
    verified_height   bigint NOT NULL DEFAULT -1,
    released_height   bigint NOT NULL DEFAULT -1,   -- when it was last verified
    pending_from      bigint NOT NULL DEFAULT -1,   -- heights with deletes outstanding
    pending_to        bigint NOT NULL DEFAULT -1,
    undo_height       bigint NOT NULL DEFAULT -1,   -- lowest position undo can reach
    loader_id         bigint,
    tbl               regclass,                     -- NULL once dropped
    view              regclass,
    active            boolean NOT NULL DEFAULT true,
    kind              "char" NOT NULL,              -- rows, headers, mutable state
    restore           boolean NOT NULL DEFAULT false,
    pending_by_height boolean NOT NULL DEFAULT false,   -- they include NULL hashes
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
    undo_batch        bigint                        -- the undo log starts after this batch
);
CREATE INDEX guard_chain ON reorg_guard.guard (chain_id, id) WHERE active;

-- Views and triggers name their guard by id. Those that a schema-only restore brings
-- from another database must not meet a new guard with the same.
SELECT setval('reorg_guard.guard_id_seq',
              (extract(epoch FROM clock_timestamp()) * 1000000)::bigint);

-- Heights that a table may lack. reorg_missing() subtracts what has arrived since.
CREATE TABLE reorg_guard.hole (
    guard_id    bigint NOT NULL,
    id          bigserial,
    from_height bigint NOT NULL,
    to_height   bigint,                 -- NULL: up to the tip, wherever it goes
    reason      text NOT NULL,
    PRIMARY KEY (guard_id, id)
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

-- Holds secrets. No view shows url or http_headers.
CREATE TABLE reorg_guard.follower (
    chain_id     bigint PRIMARY KEY,
    revision     bigserial,
    protocol     text NOT NULL,
    url          text NOT NULL,
    http_headers text[] NOT NULL,
    cookie_file  text,
    ca_file      text,
    start_height bigint,
    poll         interval NOT NULL,
    timeout      interval NOT NULL,
    batch_size   int NOT NULL,
    use_finality boolean NOT NULL,
    backfilled   boolean NOT NULL DEFAULT false,    -- lineage has reached start_height
    network      text,                              -- what the node said it serves
    last_error   text
);

DO $$
DECLARE
    member regclass;
BEGIN
    FOR member IN SELECT oid FROM pg_class
                  WHERE relnamespace = 'reorg_guard'::regnamespace AND relkind IN ('r', 'S')
    LOOP
        PERFORM pg_extension_config_dump(member, '');
    END LOOP;
END $$;

-- What the C code offers to the rest of this script, and small helpers.
--
-- Functions in the schema reorg_guard are private. Unless rights.sql lets others
-- call one, it only runs as the extension's owner with search_path pinned.

CREATE FUNCTION reorg_guard.hash_key(hash "any") RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_hash_key';
CREATE FUNCTION reorg_guard.checked_key(hash "any") RETURNS bytea
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_checked_key';
CREATE FUNCTION reorg_guard.checked_height(height bigint, what text) RETURNS bigint
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_checked_height';

CREATE FUNCTION reorg_guard.chain_id(chain text) RETURNS bigint
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_chain_id';
CREATE FUNCTION reorg_guard.lock_chain(chain text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_lock_chain';
CREATE FUNCTION reorg_guard.lock_loader(chain text, loader text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_lock_loader';
CREATE FUNCTION reorg_guard.released_height(chain_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_released_height';
CREATE FUNCTION reorg_guard.waiting_root(chain_id bigint) RETURNS bytea
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_waiting_root';

CREATE FUNCTION reorg_guard.chain_filter(guard_id bigint) RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_chain_filter';
CREATE FUNCTION reorg_guard.cheap_to_probe(guard_id bigint) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_cheap_to_probe';
CREATE FUNCTION reorg_guard.read_as_owner(tbl regclass, query text, locking boolean DEFAULT false)
    RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_read_as_owner';
CREATE FUNCTION reorg_guard.run_as_owner(tbl regclass, statement text) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_run_as_owner';

-- A block may come in several groups.
CREATE TYPE reorg_guard.row_group AS (
    height bigint, key bytea, rows bigint,
    proven boolean, disproved boolean, superseded boolean, released boolean
);
CREATE FUNCTION reorg_guard.survey(guard_id bigint, from_height bigint, to_height bigint,
                                   auditing boolean DEFAULT false)
    RETURNS SETOF reorg_guard.row_group
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_survey';
CREATE FUNCTION reorg_guard.survey(guard_id bigint, ascending_heights bigint[])
    RETURNS SETOF reorg_guard.row_group
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_survey';

CREATE FUNCTION reorg_guard.wake_worker() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_wake_worker';
CREATE FUNCTION reorg_guard.worker_state(chain_id bigint,
        OUT pid int, OUT last_pass timestamptz, OUT last_error text,
        OUT node_height bigint, OUT last_poll timestamptz)
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_worker_state';

CREATE FUNCTION reorg_guard.max_height() RETURNS bigint
    LANGUAGE sql IMMUTABLE RETURN 1::bigint << 62;

-- As SWEEP_DEPTH in retract.h.
CREATE FUNCTION reorg_guard.sweep_depth() RETURNS int LANGUAGE sql IMMUTABLE RETURN 256;

CREATE FUNCTION reorg_guard.tip_height(chain_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT h.height FROM reorg_guard.header h
                     WHERE h.chain_id = tip_height.chain_id AND h.status = 'c'
                     ORDER BY h.height DESC LIMIT 1), -1);
END $$;

-- The heights from one to the other, inclusive.
CREATE FUNCTION reorg_guard.span(from_height bigint, to_height bigint) RETURNS int8range
    LANGUAGE sql IMMUTABLE
    RETURN int8range(from_height, greatest(from_height, to_height + 1));

CREATE FUNCTION reorg_guard.fail(code text, message text, hint text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE USING ERRCODE = code, MESSAGE = message, HINT = hint;
END $$;

CREATE FUNCTION reorg_guard.require(value anyelement, what text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s must not be NULL', what),
            HINT = format('Pass a value for %s.', what);
    END IF;
END $$;

-- "rule" completes the hint "It must be ...".
CREATE FUNCTION reorg_guard.check_value(value anyelement, what text, valid boolean, rule text)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.require(value, what);
    IF valid IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid value for %s: "%s"', what, value),
            HINT = format('It must be %s.', rule);
    END IF;
END $$;

CREATE FUNCTION reorg_guard.check_choice(value text, what text, VARIADIC choices text[])
RETURNS void LANGUAGE sql STABLE
RETURN reorg_guard.check_value(value, what, value = ANY (choices),
                               'one of ''' || array_to_string(choices, ''', ''') || '''');

CREATE FUNCTION reorg_guard.check_name(name text, what text) RETURNS void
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
CREATE FUNCTION reorg_guard.checked_range(INOUT from_height bigint, INOUT to_height bigint)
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
CREATE FUNCTION reorg_guard.check_chain(chain text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF chain IS NOT NULL THEN
        PERFORM reorg_guard.chain_id(chain);
    END IF;
END $$;

-- The public functions of a name: one for text hashes and one for bytea.
CREATE FUNCTION reorg_guard.overloads(names text[]) RETURNS SETOF regprocedure
LANGUAGE sql STABLE AS $$
    SELECT p.oid FROM pg_proc p
    JOIN pg_depend d ON (d.classid, d.objid, d.deptype) = (p.tableoid, p.oid, 'e')
    JOIN pg_extension e ON (e.oid, e.extnamespace) = (d.refobjid, p.pronamespace)
    WHERE e.extname = 'reorg_guard' AND p.proname = ANY (names)
$$;

CREATE FUNCTION reorg_guard.describe(name text, comment text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    overload regprocedure;
BEGIN
    FOR overload IN SELECT reorg_guard.overloads(ARRAY[name]) LOOP
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', overload, comment);
    END LOOP;
END $$;

-- Chains and their settings.

CREATE FUNCTION reorg_guard.check_settings(settings reorg_guard.chain) RETURNS void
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

CREATE FUNCTION @extschema@.reorg_add_chain(chain text, lag int DEFAULT 0,
    retraction text DEFAULT 'immediate', fork_choice text DEFAULT 'latest',
    max_depth int DEFAULT -1, release_on text DEFAULT 'lag',
    keep_blocks bigint DEFAULT 1000000, stale_after interval DEFAULT '2 hours')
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
                                   keep_blocks, stale_after)
    VALUES (chain, lag, retraction, fork_choice, max_depth, release_on, keep_blocks, stale_after)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RAISE duplicate_object USING MESSAGE = format('chain "%s" already exists', chain),
            HINT = 'Change its settings with reorg_alter_chain().';
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_add_chain IS 'name a chain and give its settings';

-- Whether a table's rows must be retracted in the transaction of the reorg.
CREATE FUNCTION reorg_guard.needs_retraction(g reorg_guard.guard) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN g.kind <> 'r' OR g.loader_id IS NOT NULL OR g.hash_column IS NULL;

CREATE FUNCTION @extschema@.reorg_alter_chain(chain text, lag int DEFAULT NULL,
    retraction text DEFAULT NULL, fork_choice text DEFAULT NULL,
    max_depth int DEFAULT NULL, release_on text DEFAULT NULL,
    keep_blocks bigint DEFAULT NULL, stale_after interval DEFAULT NULL)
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
        UPDATE reorg_guard.guard g SET pending_from = r.low, pending_to = r.high
        FROM (SELECT min(h.height) AS low, max(h.height) AS high FROM reorg_guard.header h
              WHERE h.chain_id = chain_id AND h.status <> 'c') r
        WHERE g.chain_id = chain_id AND g.active AND r.low IS NOT NULL;
        PERFORM reorg_guard.wake_worker();
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_alter_chain IS
    'change a chain''s settings; NULL leaves one alone';

CREATE FUNCTION @extschema@.reorg_drop_chain(chain text)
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
    DELETE FROM reorg_guard.follower WHERE chain_id = dropped;
    DELETE FROM reorg_guard.header WHERE chain_id = dropped;
    DELETE FROM reorg_guard.event WHERE chain_id = dropped;
    DELETE FROM reorg_guard.chain WHERE id = dropped;
    PERFORM reorg_guard.wake_worker();
END $$;
COMMENT ON FUNCTION @extschema@.reorg_drop_chain IS
    'forget a chain that guards no table: its headers, events and loaders';

CREATE FUNCTION @extschema@.reorg_acknowledge(chain text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen bigint := reorg_guard.lock_chain(chain);
BEGIN
    UPDATE reorg_guard.chain
    SET acknowledged_reorg = (SELECT coalesce(max(id), 0) FROM reorg_guard.event
                              WHERE chain_id = seen),
        halted_key = NULL, halted_reason = NULL
    WHERE id = seen;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_acknowledge IS
    'clear the state breached, and turn down a halted branch';

-- Recording headers, and reading them back.

CREATE TYPE @extschema@.reorg_outcome AS (
    outcome text, depth int, resume_height bigint,
    need_height bigint, need_hash text, reorg_id bigint
);
COMMENT ON TYPE @extschema@.reorg_outcome IS 'what a header did to its chain';

CREATE FUNCTION @extschema@.reorg_record_block(chain text, height bigint, hash text,
    parent_hash text, work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION @extschema@.reorg_record_block(chain text, height bigint, hash bytea,
    parent_hash bytea, work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head bytea DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_record_block',
    'record a header, and retract the rows of any blocks that it replaces');

CREATE FUNCTION @extschema@.reorg_set_head(chain text, hash text,
    expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION @extschema@.reorg_set_head(chain text, hash bytea,
    expected_head bytea DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_set_head', 'make a recorded block the head');

CREATE FUNCTION @extschema@.reorg_accept(chain text)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_accept IS 'take the halted or waiting branch as it is';

CREATE FUNCTION @extschema@.reorg_set_finality(chain text, safe bigint DEFAULT NULL,
    finalized bigint DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_set_finality IS 'raise the safe and finalized heights';

CREATE FUNCTION @extschema@.reorg_confirmations(chain text, height bigint, hash text)
    RETURNS bigint LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE FUNCTION @extschema@.reorg_confirmations(chain text, height bigint, hash bytea)
    RETURNS bigint LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_confirmations',
    'how deep a block is: 1 at the tip, -1 if disproved, NULL if unknown');

CREATE VIEW @extschema@.reorg_blocks AS
    WITH headers AS NOT MATERIALIZED (
        SELECT c.name AS chain, h.*
        FROM reorg_guard.header h JOIN reorg_guard.chain c ON c.id = h.chain_id)
    -- In two halves, so that a search by height can use the partial indexes.
    SELECT chain, height, hash, parent_hash, 'canonical' AS status, seen_at, block_time, work
    FROM headers WHERE status = 'c'
    UNION ALL
    SELECT chain, height, hash, parent_hash,
           CASE status WHEN 'x' THEN 'superseded' WHEN 's' THEN 'side' ELSE 'waiting' END,
           seen_at, block_time, work
    FROM headers WHERE status <> 'c' AND NOT stand_in;
COMMENT ON VIEW @extschema@.reorg_blocks IS 'every recorded header';

CREATE VIEW @extschema@.reorg_events AS
    SELECT c.name AS chain, e.id AS reorg_id, e.detected_at, e.fork_height, e.depth, e.exact,
           e.old_head, e.new_head, e.lag, e.breached,
           (SELECT coalesce(sum(a.row_count), 0)::bigint FROM reorg_guard.archive a
            WHERE a.reorg_id = e.id AND a.cause = 'c') AS corrected,
           (SELECT coalesce(sum(a.row_count), 0)::bigint FROM reorg_guard.archive a
            WHERE a.reorg_id = e.id AND a.cause = 'd') AS discarded,
           e.old_height, e.new_height, e.burial + 1 AS lag_needed
    FROM reorg_guard.event e JOIN reorg_guard.chain c ON c.id = e.chain_id;
COMMENT ON VIEW @extschema@.reorg_events IS 'every reorg, and the rows that it took';

CREATE TYPE @extschema@.reorg_depth_bucket AS (
    chain text, depth int, reorgs bigint, inexact bigint,
    share numeric, cumulative_share numeric, bar text
);
COMMENT ON TYPE @extschema@.reorg_depth_bucket IS 'a row of reorg_depth_histogram()';

CREATE FUNCTION @extschema@.reorg_depth_histogram(chain text DEFAULT NULL,
    since timestamptz DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_depth_bucket ROWS 10
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_depth_histogram IS 'how many reorgs each depth has had';

-- Named loaders.

CREATE FUNCTION @extschema@.reorg_add_loader(chain text, loader text, start_height bigint)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner_id bigint := reorg_guard.lock_chain(chain);
BEGIN
    PERFORM reorg_guard.check_name(loader, 'loader'),
            reorg_guard.checked_height(start_height, 'start_height');
    INSERT INTO reorg_guard.loader (chain_id, name, start_height, first_height, base_height)
    VALUES (owner_id, loader, start_height, start_height, start_height)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RAISE duplicate_object USING
            MESSAGE = format('loader "%s" already exists on chain "%s"', loader, chain),
            HINT = 'reorg_resume() gives its position, and reorg_rewind() moves it back.';
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_add_loader IS
    'name a loader, whose position reorgs will move back';

CREATE FUNCTION @extschema@.reorg_drop_loader(chain text, loader text)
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

CREATE FUNCTION @extschema@.reorg_resume(chain text, loader text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_resume IS 'the next height that a loader should load';

CREATE FUNCTION @extschema@.reorg_advance(chain text, loader text, from_height bigint,
    to_height bigint, to_hash text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION @extschema@.reorg_advance(chain text, loader text, from_height bigint,
    to_height bigint, to_hash bytea) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_advance',
    'claim a range of heights, before writing its rows in the same transaction');

CREATE FUNCTION @extschema@.reorg_rewind(chain text, loader text, height bigint)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_rewind IS
    'retract a loader''s rows from a height, so that it loads them again';

CREATE VIEW reorg_guard.loader_position AS
    SELECT l.*, coalesce(b.to_height + 1, l.base_height) AS position, b.advanced_at
    FROM reorg_guard.loader l
    LEFT JOIN LATERAL (SELECT * FROM reorg_guard.batch b
                       WHERE b.loader_id = l.id AND NOT b.undone
                       ORDER BY b.to_height DESC LIMIT 1) b ON true;

CREATE VIEW @extschema@.reorg_loaders AS
    SELECT c.name AS chain, l.name AS loader, l.position, l.start_height,
           (SELECT greatest(max(h.height) + 1 - l.position, 0) FROM reorg_guard.header h
            WHERE h.chain_id = c.id AND h.status = 'c') AS behind,
           l.advanced_at
    FROM reorg_guard.loader_position l JOIN reorg_guard.chain c ON c.id = l.chain_id;
COMMENT ON VIEW @extschema@.reorg_loaders IS 'each loader and the next height it will load';

-- Finding the columns of a user's table.

CREATE FUNCTION reorg_guard.base_type(type oid) RETURNS regtype LANGUAGE sql STABLE AS $$
    WITH RECURSIVE below (type) AS (
        SELECT $1
        UNION ALL
        SELECT t.typbasetype FROM below b JOIN pg_type t ON t.oid = b.type WHERE t.typtype = 'd')
    SELECT b.type FROM below b JOIN pg_type t ON t.oid = b.type WHERE t.typtype <> 'd'
$$;

CREATE FUNCTION reorg_guard.columns(tbl regclass)
RETURNS TABLE (number smallint, name name, type regtype, generated boolean)
LANGUAGE sql STABLE AS $$
    SELECT attnum, attname, reorg_guard.base_type(atttypid), attgenerated <> ''
    FROM pg_attribute WHERE attrelid = tbl AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum
$$;

CREATE FUNCTION reorg_guard.column_list(tbl regclass, prefix text DEFAULT '',
                                        writable_only boolean DEFAULT false)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT string_agg(prefix || quote_ident(name), ', ' ORDER BY number)
    FROM reorg_guard.columns(tbl) WHERE NOT (writable_only AND generated)
$$;

CREATE FUNCTION reorg_guard.number_types() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{smallint, integer, bigint, numeric}'::text[];
CREATE FUNCTION reorg_guard.hash_types() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{text, character varying, character, bytea}'::text[];

-- The column that was given for a parameter, or else the one with a usual name.
-- Usual names are in lower case; NULL types accepts any.
CREATE FUNCTION reorg_guard.find_column(tbl regclass, parameter text, given name,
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

CREATE FUNCTION reorg_guard.height_column(tbl regclass, given name) RETURNS name
LANGUAGE sql STABLE
RETURN reorg_guard.find_column(tbl, 'height_column', given,
    '{block_number, blocknumber, block_height, block_num, height, number, slot}',
    reorg_guard.number_types(), true);

-- Outside a table of headers, a bare "hash" is the transaction's.
CREATE FUNCTION reorg_guard.hash_column(tbl regclass, given name, of_headers boolean)
RETURNS name LANGUAGE sql STABLE
RETURN reorg_guard.find_column(tbl, 'hash_column', given,
    '{block_hash, blockhash}'::text[] || CASE WHEN of_headers THEN '{hash}'::text[] END,
    reorg_guard.hash_types(), of_headers);

CREATE FUNCTION reorg_guard.parent_names() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{parent_hash, parenthash, parent_block_hash, previous_block_hash, previousblockhash,
             previous_blockhash, previous_hash, prev_block_hash, prev_hash}'::text[];

CREATE FUNCTION reorg_guard.looks_like_headers(tbl regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT bool_or(lower(name) = ANY (reorg_guard.parent_names()))
       AND bool_or(name = 'hash') AND bool_or(name IN ('number', 'height', 'slot'))
       AND NOT bool_or(lower(name) IN ('block_hash', 'blockhash'))
    FROM reorg_guard.columns(tbl)
$$;

-- It only feeds reports, so in doubt there is none.
CREATE FUNCTION reorg_guard.time_column(tbl regclass, given name) RETURNS name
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
CREATE FUNCTION reorg_guard.members(tbl regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE ROWS 2 AS $$
    WITH RECURSIVE tree (member) AS (
        SELECT tbl::oid
        UNION
        SELECT i.inhrelid FROM tree t JOIN pg_inherits i ON i.inhparent = t.member)
    SELECT member FROM tree
$$;

CREATE FUNCTION reorg_guard.has_foreign_members(tbl regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
                   WHERE c.relkind = 'f')
$$;

CREATE FUNCTION reorg_guard.is_distributed(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid = tbl);
END $$;

CREATE FUNCTION reorg_guard.check_guardable(tbl regclass) RETURNS void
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

-- What would make a table's retraction slow, fail or lose rows.

-- Unique keys under which an orphan can collide with its replacement. A key is
-- safe if it includes the block's hash, or a value made up for each row.
CREATE FUNCTION reorg_guard.risky_keys(tbl regclass, height_column text, hash_column text)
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

-- The deferrable constraints that a change to a table can reach through foreign
-- keys, as a list for SET CONSTRAINTS.
CREATE FUNCTION reorg_guard.deferrable_constraints(tbl regclass, only_deferred boolean)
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

CREATE TYPE @extschema@.reorg_finding AS (severity text, problem text, fix text);
COMMENT ON TYPE @extschema@.reorg_finding IS 'a row of reorg_check_table()';

CREATE FUNCTION reorg_guard.index_findings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'warning',
           format('%s has no index on %I, so every reorg scans it', g.tbl, g.height_column),
           format('CREATE INDEX ON %s (%s);', g.tbl,
                  concat_ws(', ', quote_ident(g.chain_column), quote_ident(g.height_column)))
    WHERE g.height_column IS NOT NULL AND EXISTS (
        SELECT FROM reorg_guard.members(g.tbl) m JOIN pg_class c ON c.oid = m
        WHERE (c.relkind = 'r' OR c.relkind = 'p' AND NOT c.relhassubclass) AND NOT EXISTS (
            SELECT FROM pg_index i
            WHERE i.indrelid = m AND i.indisvalid AND i.indpred IS NULL
              AND (SELECT amname <> 'hash' FROM pg_class x JOIN pg_am ON pg_am.oid = x.relam
                   WHERE x.oid = i.indexrelid)
              AND (pg_get_indexdef(i.indexrelid, 1, true) = quote_ident(g.height_column)
                   OR pg_get_indexdef(i.indexrelid, 1, true) = quote_ident(g.chain_column)
                  AND pg_get_indexdef(i.indexrelid, 2, true) = quote_ident(g.height_column))))
    UNION ALL
    SELECT 'warning',
           format('unique key %s (%s) lacks the block hash, so an orphan can swallow its '
                  'replacement', k.index, k.columns),
           format('CREATE UNIQUE INDEX ON %s (%s, %I); %s;', i.indrelid::regclass, k.columns,
                  g.hash_column,
                  CASE WHEN c.oid IS NULL THEN format('DROP INDEX %s', k.index)
                       ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', i.indrelid::regclass,
                                   c.conname) END)
    FROM reorg_guard.risky_keys(g.tbl, g.height_column, g.hash_column) k
    JOIN pg_index i ON i.indexrelid = k.index
    LEFT JOIN pg_constraint c ON (c.conindid, c.conrelid) = (k.index, i.indrelid)
                             AND c.contype <> 'f'
    WHERE NOT reorg_guard.needs_retraction(g)
$$;

CREATE FUNCTION reorg_guard.delete_findings(g reorg_guard.guard, chain text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%s is published without a replica identity, so DELETE fails', m),
           format('ALTER TABLE %s REPLICA IDENTITY FULL;', m)
    FROM reorg_guard.members(g.tbl) m JOIN pg_class c ON c.oid = m
    WHERE c.relkind = 'r' AND c.relreplident <> 'f' AND pg_get_replica_identity_index(m) IS NULL
      AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
                  WHERE p.pubdelete AND t.relid IN (m, g.tbl))
    UNION ALL
    SELECT CASE WHEN k.confdeltype IN ('a', 'r') THEN 'error' ELSE 'warning' END,
           format('%s is not guarded and has foreign key %I to %s, so %s', k.conrelid::regclass,
                  k.conname, g.tbl,
                  CASE WHEN k.confdeltype IN ('a', 'r') OR g.kind = 's' THEN 'a retraction can fail'
                       ELSE 'its rows change without being archived' END),
           format('SELECT reorg_guard_table(%L, %L);', k.conrelid::regclass,
                  coalesce(chain, 'your chain'))
    FROM pg_constraint k
    WHERE k.confrelid IN (SELECT reorg_guard.members(g.tbl)) AND k.conparentid = 0
      AND NOT EXISTS (SELECT FROM (SELECT tbl FROM reorg_guard.guard WHERE active
                                   UNION SELECT g.tbl) o
                      WHERE k.conrelid IN (SELECT reorg_guard.members(o.tbl)))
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

CREATE FUNCTION reorg_guard.findings(g reorg_guard.guard, chain text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.delete_findings(g, chain)
    UNION ALL
    SELECT * FROM reorg_guard.index_findings(g)
    ORDER BY 1, 2
$$;

-- Reads only the catalogs, which anyone may.
CREATE FUNCTION @extschema@.reorg_check_table(tbl regclass, chain text DEFAULT NULL,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL,
    chain_column name DEFAULT NULL, loader text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_finding
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    g reorg_guard.guard;
    of_headers boolean;
BEGIN
    PERFORM reorg_guard.check_guardable(tbl), reorg_guard.check_chain(chain);
    SELECT o.* INTO g FROM reorg_guard.guard o JOIN reorg_guard.chain c ON c.id = o.chain_id
    WHERE o.tbl = tbl AND o.active AND c.name = coalesce(chain, c.name) LIMIT 1;
    chain := coalesce(chain, (SELECT c.name FROM reorg_guard.chain c WHERE c.id = g.chain_id));

    IF g.kind IS DISTINCT FROM 's' THEN
        of_headers := reorg_guard.looks_like_headers(tbl);
        g.tbl := tbl;
        g.kind := coalesce(g.kind, 'r');
        g.height_column := reorg_guard.height_column(tbl, coalesce(height_column, g.height_column));
        g.hash_column := reorg_guard.hash_column(tbl, coalesce(hash_column, g.hash_column),
                                                 of_headers);
        g.chain_column := reorg_guard.find_column(tbl, 'chain_column',
                                                  coalesce(chain_column, g.chain_column), '{}',
                                                  NULL);
        g.loader_id := CASE WHEN loader IS NULL THEN g.loader_id ELSE 0 END;
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.findings(g, chain);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_check_table IS
    'what would make retracting from a table slow, fail or lose rows, and how to fix it';

-- The view of each guarded table.

CREATE FUNCTION reorg_guard.shows_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_shows_support';
CREATE FUNCTION reorg_guard.shows(guard_id bigint, height "any", hash "any") RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE COST 0.25 SUPPORT reorg_guard.shows_support
    AS 'MODULE_PATHNAME', 'reorg_guard_shows';
CREATE FUNCTION reorg_guard.disproved(guard_id bigint, height "any", hash "any") RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_disproved';
CREATE FUNCTION reorg_guard.view_bound(guard_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_view_bound';

CREATE FUNCTION reorg_guard.hash_sql(g reorg_guard.guard) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN coalesce(quote_ident(g.hash_column), 'NULL::pg_catalog.text');

-- Heights that parent links skip, of those given.
CREATE FUNCTION reorg_guard.skipped_heights(chain_id bigint, heights int8multirange)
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

-- The workers of a Citus cluster cannot read lineage. So for a distributed table
-- the coordinator works out, once in each query, the heights at which a hash must
-- be checked and the hashes to show there, and the rest is built-in SQL.

CREATE FUNCTION reorg_guard.checked_heights(guard_id bigint) RETURNS int8multirange
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    released bigint := reorg_guard.released_height(g.chain_id);
    doubtful int8multirange := multirange(reorg_guard.span(g.verified_height + 1, released))
        + (SELECT coalesce(range_agg(reorg_guard.span(height, height)), '{}')
           FROM reorg_guard.header WHERE chain_id = g.chain_id AND status <> 'c');
BEGIN
    RETURN reorg_guard.skipped_heights(g.chain_id, doubtful)
        + multirange(reorg_guard.span(released + 1, reorg_guard.view_bound(guard_id)))
        + (SELECT coalesce(range_agg(reorg_guard.span(h.height, h.height)), '{}')
           FROM unnest(doubtful) r JOIN reorg_guard.header h
             ON h.chain_id = g.chain_id AND h.status = 'c'
            AND h.height >= lower(r) AND h.height < upper(r));
END $$;

-- Has a key 'height:hash' for each row to show at a checked height.
CREATE FUNCTION reorg_guard.shown_hashes(guard_id bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    keeps_released boolean := retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id;
    released_height bigint := reorg_guard.released_height(g.chain_id);
BEGIN
    RETURN (
        WITH shown AS (
            SELECT h.* FROM unnest(reorg_guard.checked_heights(guard_id)) r
            JOIN reorg_guard.header h ON h.chain_id = g.chain_id AND h.status = 'c'
                                     AND h.height >= lower(r) AND h.height < upper(r)
            WHERE h.height <= released_height OR keeps_released AND h.released
            UNION ALL
            SELECT * FROM reorg_guard.header h
            WHERE keeps_released AND h.chain_id = g.chain_id AND h.status <> 'c' AND h.released)
        SELECT coalesce(jsonb_object_agg(height || ':' || spelling, true), '{}')
        FROM (SELECT height, CASE get_byte(key, 0)
                             WHEN 0 THEN 'x' || ltrim(encode(substr(key, 2), 'hex'), '0')
                             ELSE 'v' || hash END AS spelling
              FROM shown
              UNION ALL
              SELECT height, '' FROM shown
              WHERE status = 'c' AND height <= released_height
                AND NOT (g.pending_by_height
                         AND height BETWEEN g.pending_from AND g.pending_to)) s);
END $$;

-- A query for one shard is sent to it whole, except for subqueries over a local table.
CREATE FUNCTION reorg_guard.on_coordinator() RETURNS text LANGUAGE sql IMMUTABLE
    RETURN 'FROM pg_catalog.pg_am LIMIT 1';

CREATE FUNCTION reorg_guard.plain_condition(g reorg_guard.guard) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format($$%1$I >= 0 AND CASE
            WHEN %1$I::bigint <@ (SELECT reorg_guard.checked_heights(%2$s) %4$s)
            THEN (SELECT reorg_guard.shown_hashes(%2$s) %4$s)
                 ? (%1$I::bigint::text || ':' || coalesce(%3$s, ''))
            ELSE %1$I <= (SELECT reorg_guard.view_bound(%2$s) %4$s) END$$,
        g.height_column, g.id,
        format(CASE (SELECT type FROM reorg_guard.columns(g.tbl) WHERE name = g.hash_column)
               WHEN 'bytea'::regtype THEN $$CASE WHEN length(%1$s) = 0 THEN ''
                   WHEN encode(%1$s, 'escape') ~ '^0[xX][0-9a-fA-F]+$'
                   THEN 'x' || ltrim(lower(substr(encode(%1$s, 'escape'), 3)), '0')
                   ELSE 'x' || ltrim(encode(%1$s, 'hex'), '0') END$$
               ELSE $$CASE WHEN %1$s::text ~ E'^([0\\\\][xX])?$' THEN ''
                   WHEN %1$s::text ~ E'^([0\\\\][xX])?[0-9a-fA-F]+$'
                   THEN 'x' || ltrim(lower(regexp_replace(%1$s::text, '^.[xX]', '')), '0')
                   ELSE 'v' || %1$s::text END$$ END,
               reorg_guard.hash_sql(g)),
        reorg_guard.on_coordinator())
$body$;

CREATE FUNCTION reorg_guard.view_query(tbl regclass) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    guards reorg_guard.guard[] := ARRAY(SELECT g FROM reorg_guard.guard g
                                        WHERE g.tbl = view_query.tbl AND g.active ORDER BY g.id);
    distributed boolean := reorg_guard.is_distributed(tbl);
    condition text;
BEGIN
    IF (guards[1]).kind = 's' THEN
        RETURN reorg_guard.state_query(guards[1], 'NULL');
    END IF;

    SELECT string_agg(concat_ws(' AND ', nullif(reorg_guard.chain_filter(g.id), 'true'),
                                CASE WHEN distributed THEN reorg_guard.plain_condition(g)
                                     ELSE format('reorg_guard.shows(%s, %I, %s)', g.id,
                                                 g.height_column, reorg_guard.hash_sql(g)) END),
                      ' OR ')
    INTO condition FROM unnest(guards) g;

    -- A subquery's value is sent to the shards; a function call is not.
    IF distributed OR reorg_guard.has_foreign_members(tbl) THEN
        SELECT format('%I <= (SELECT greatest(%s) %s) AND (%s)', min(g.height_column),
                      string_agg(format('reorg_guard.view_bound(%s)', g.id), ', '),
                      CASE WHEN distributed THEN reorg_guard.on_coordinator() END, condition)
        INTO condition FROM unnest(guards) g;
    END IF;
    RETURN format('SELECT %s FROM %s WHERE %s', reorg_guard.column_list(tbl), tbl, condition);
END $$;

CREATE FUNCTION reorg_guard.role_sql(role oid) RETURNS text LANGUAGE sql STABLE
    RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END;

-- A view has its table's owner, and runs as its reader where policies must apply.
CREATE FUNCTION reorg_guard.secure_view(tbl regclass, view regclass) RETURNS void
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

CREATE FUNCTION reorg_guard.copy_grants(tbl regclass, view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT SELECT %s ON %s TO %s %s', acls.columns, view,
                      reorg_guard.role_sql(a.grantee),
                      CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END)
        FROM (SELECT relacl, '' FROM pg_class WHERE oid = tbl
              UNION ALL
              SELECT attacl, format('(%I)', attname) FROM pg_attribute
              WHERE attrelid = tbl AND attnum > 0 AND NOT attisdropped) acls (acl, columns),
             aclexplode(acls.acl) a
        WHERE a.privilege_type = 'SELECT'
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Take back what default privileges gave on a relation that we have just made.
CREATE FUNCTION reorg_guard.revoke_defaults(relation regclass) RETURNS void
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
CREATE FUNCTION reorg_guard.rename_view_columns(tbl regclass, view regclass) RETURNS void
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

CREATE FUNCTION reorg_guard.create_view(tbl regclass, name text) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    mark constant text := 'released rows, kept by reorg_guard';
    qualified text := format('%s.%I', relnamespace::regnamespace, name) FROM pg_class
        WHERE oid = tbl;
BEGIN
    -- A schema-only restore brings a table's view without its guard.
    IF to_regclass(qualified) IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_rewrite r
        JOIN pg_depend d ON (d.classid, d.objid, d.refobjid) = (r.tableoid, r.oid, tbl)
        WHERE r.ev_class = to_regclass(qualified)
          AND obj_description(r.ev_class, 'pg_class') = mark) THEN
        RAISE duplicate_table USING MESSAGE = format('relation %s already exists', qualified),
            HINT = 'Rename it, or choose another name for the view with view_name.';
    END IF;
    IF to_regclass(qualified) IS NOT NULL THEN
        EXECUTE format('CREATE OR REPLACE VIEW %s AS %s', qualified, reorg_guard.view_query(tbl));
        RETURN qualified::regclass;
    END IF;
    EXECUTE format('CREATE VIEW %s AS %s', qualified, reorg_guard.view_query(tbl));
    EXECUTE format('COMMENT ON VIEW %s IS %L', qualified, mark);
    PERFORM reorg_guard.revoke_defaults(qualified::regclass);
    RETURN qualified::regclass;
END $$;

-- Make a table's view, or bring it up to date. Runs none of its owner's code.
CREATE FUNCTION reorg_guard.build_view(tbl regclass) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.tbl = build_view.tbl AND o.active
                           ORDER BY o.id LIMIT 1;
    built regclass := o.view FROM reorg_guard.guard o
                      WHERE o.tbl = build_view.tbl AND o.active AND o.view IS NOT NULL LIMIT 1;
    options text := array_to_string(reloptions, ', ') FROM pg_class WHERE oid = built;
BEGIN
    IF built IS NULL THEN
        built := reorg_guard.create_view(tbl, g.view_name);
    ELSE
        PERFORM reorg_guard.rename_view_columns(tbl, built);
        EXECUTE format('CREATE OR REPLACE VIEW %s %s AS %s', built, 'WITH (' || options || ')',
                       reorg_guard.view_query(tbl));
    END IF;
    PERFORM reorg_guard.secure_view(tbl, built), reorg_guard.copy_grants(tbl, built);
    UPDATE reorg_guard.guard o SET view = built
    WHERE o.tbl = build_view.tbl AND o.active AND o.view IS NULL;
    RETURN built;
END $$;

-- Guarding and unguarding tables.
--
-- Each public function here is a gate in privilege.c: it checks that the caller
-- owns the table, and calls the private function of the same name.

CREATE FUNCTION reorg_guard.track_header() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_track_header';

-- A table's guard. The chain may be left out unless several share the table.
CREATE FUNCTION reorg_guard.guard_of(tbl regclass, chain text) RETURNS reorg_guard.guard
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

CREATE FUNCTION reorg_guard.chain_name(chain_id bigint) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT name FROM reorg_guard.chain WHERE id = chain_id);

-- As guard_of(), holding its chain's lock.
CREATE FUNCTION reorg_guard.lock_guard(tbl regclass, chain text) RETURNS reorg_guard.guard
LANGUAGE plpgsql AS $$
BEGIN
    chain := reorg_guard.chain_name((reorg_guard.guard_of(tbl, chain)).chain_id);
    PERFORM reorg_guard.lock_chain(chain);
    RETURN reorg_guard.guard_of(tbl, chain);
END $$;

-- What every kind of guard begins with.
CREATE FUNCTION reorg_guard.draft_guard(tbl regclass, chain text, kind "char", loader text,
                                        view_name name)
RETURNS reorg_guard.guard LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.check_guardable(tbl);
    g.tbl := tbl;
    g.kind := kind;
    g.restore := false;
    g.undo_height := -1;
    g.chain_id := reorg_guard.lock_chain(chain);
    IF loader IS NOT NULL THEN
        g.loader_id := reorg_guard.lock_loader(chain, loader);
    END IF;

    g.view_name := coalesce(view_name::text,
                            (SELECT relname || '_final' FROM pg_class WHERE oid = tbl));
    IF octet_length(g.view_name) > 63 THEN
        RAISE name_too_long USING MESSAGE = format('view name "%s" is too long', g.view_name),
            HINT = 'Choose one of at most 63 bytes with view_name.';
    END IF;
    RETURN g;
END $$;

CREATE FUNCTION reorg_guard.with_chain_column(g reorg_guard.guard, chain_column name,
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

CREATE FUNCTION reorg_guard.check_sharing(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    other reorg_guard.guard;
BEGIN
    FOR other IN SELECT * FROM reorg_guard.guard o WHERE o.active
                 AND (o.tbl IN (SELECT reorg_guard.members(g.tbl))
                      OR g.tbl IN (SELECT pg_partition_tree.relid FROM pg_partition_tree(o.tbl)))
    LOOP
        IF other.tbl <> g.tbl OR other.chain_id = g.chain_id THEN
            RAISE duplicate_object USING
                MESSAGE = format('%s is already guarded on chain "%s"', other.tbl,
                                 reorg_guard.chain_name(other.chain_id)),
                HINT = format('To change how, call reorg_unguard_table(%L) first.', other.tbl);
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

CREATE FUNCTION reorg_guard.has_rows(g reorg_guard.guard, comparison text, height bigint)
RETURNS boolean LANGUAGE sql
RETURN reorg_guard.run_as_owner(g.tbl, format(
    'SELECT FROM %s WHERE %s AND %3$I OPERATOR(pg_catalog.%s) %s ORDER BY %3$I LIMIT 1',
    g.tbl, reorg_guard.chain_filter(g.id), g.height_column, comparison, height)) > 0;

CREATE FUNCTION reorg_guard.adopt_owned_rows(g reorg_guard.guard) RETURNS void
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
        THEN reorg_guard.run_as_owner(g.tbl, format('SELECT FROM %s LIMIT 1', g.tbl)) > 0
        ELSE reorg_guard.has_rows(g, '<', l.first_height) END) THEN
        UPDATE reorg_guard.loader SET first_height = 0 WHERE id = l.id;
    END IF;
END $$;

-- A table that was guarded before gets its id back, and with it its archive.
CREATE FUNCTION reorg_guard.store_guard(g reorg_guard.guard) RETURNS reorg_guard.guard
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM reorg_guard.guard
    WHERE tbl = g.tbl AND chain_id = g.chain_id AND (kind = 's') = (g.kind = 's')
    RETURNING id INTO g.id;
    INSERT INTO reorg_guard.guard (id, chain_id, tbl, kind, loader_id, restore, view_name,
        height_column, hash_column, chain_column, chain_value, parent_column, work_column,
        time_column, undo_height, undo_blocks, undo_batch)
    VALUES (coalesce(g.id, nextval('reorg_guard.guard_id_seq')), g.chain_id, g.tbl, g.kind,
        g.loader_id, g.restore, g.view_name, g.height_column, g.hash_column, g.chain_column,
        g.chain_value, g.parent_column, g.work_column, g.time_column, g.undo_height,
        g.undo_blocks, g.undo_batch)
    RETURNING * INTO g;

    -- A reorg whose snapshot lacks this guard must fail.
    UPDATE reorg_guard.chain SET name = name WHERE id = g.chain_id;
    RETURN g;
END $$;

CREATE FUNCTION reorg_guard.install_guard(g reorg_guard.guard) RETURNS reorg_guard.guard
LANGUAGE plpgsql AS $$
DECLARE
    finding @extschema@.reorg_finding;
BEGIN
    PERFORM reorg_guard.check_sharing(g);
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
    g.view := reorg_guard.build_view(g.tbl);

    FOR finding IN SELECT * FROM reorg_guard.findings(g, reorg_guard.chain_name(g.chain_id)) LOOP
        RAISE WARNING USING MESSAGE = finding.problem, HINT = finding.fix;
    END LOOP;
    RETURN g;
END $$;

-- It fires under session_replication_role = replica too, which bulk loaders set.
CREATE FUNCTION reorg_guard.add_trigger(g reorg_guard.guard, tbl regclass, purpose text,
                                        event text, level text, function text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text := format('reorg_guard_%s_%s', purpose, g.id);
BEGIN
    EXECUTE format('CREATE OR REPLACE TRIGGER %I %s ON %s FOR EACH %s '
                   'EXECUTE FUNCTION reorg_guard.%I(%s)', name, event, tbl, level, function, g.id);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', tbl, name);
END $$;

CREATE FUNCTION reorg_guard.guard_table(tbl regclass, chain text, height_column name,
    hash_column name, chain_column name, chain_value text, loader text, restore boolean,
    view_name name)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.draft_guard(tbl, chain, 'r', loader, view_name);
BEGIN
    g.restore := restore;
    g.height_column := reorg_guard.height_column(tbl, height_column);
    g.hash_column := reorg_guard.hash_column(tbl, hash_column, reorg_guard.looks_like_headers(tbl));
    g := reorg_guard.install_guard(reorg_guard.with_chain_column(g, chain_column, chain_value));
    IF g.hash_column IS NULL AND loader IS NULL THEN
        RAISE NOTICE USING
            MESSAGE = format('%s has no block hash, so it is retracted by height', tbl),
            HINT = 'If it has one under another name, guard it again with hash_column.';
    END IF;
    RETURN g.view;
END $$;

CREATE FUNCTION @extschema@.reorg_guard_table(tbl regclass, chain text,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL,
    chain_column name DEFAULT NULL, chain_value text DEFAULT NULL,
    loader text DEFAULT NULL, restore boolean DEFAULT false, view_name name DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_guard_table IS
    'guard an append-only table, and return its view of released rows';

CREATE FUNCTION reorg_guard.track_headers(tbl regclass, chain text, height_column name,
    hash_column name, parent_column name, work_column name, time_column name, chain_column name,
    chain_value text, loader text, restore boolean, view_name name)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.draft_guard(tbl, chain, 'h', loader, view_name);
BEGIN
    g.restore := restore;
    g.height_column := reorg_guard.height_column(tbl, height_column);
    g.hash_column := reorg_guard.hash_column(tbl, hash_column, true);
    g.parent_column := reorg_guard.find_column(tbl, 'parent_column', parent_column,
                                               reorg_guard.parent_names(),
                                               reorg_guard.hash_types());
    g.work_column := reorg_guard.find_column(tbl, 'work_column', work_column, '{}',
                                             reorg_guard.number_types());
    g.time_column := reorg_guard.time_column(tbl, time_column);
    g := reorg_guard.install_guard(reorg_guard.with_chain_column(g, chain_column, chain_value));

    PERFORM reorg_guard.add_trigger(g, tbl, 'track', 'BEFORE INSERT',
        'ROW' || CASE WHEN g.chain_column IS NULL THEN ''
                      ELSE format(' WHEN (NEW.%s)', reorg_guard.chain_filter(g.id)) END,
        'track_header');
    IF g.parent_column IS NULL THEN
        RAISE NOTICE USING
            MESSAGE = format('%s has no parent hash, so its blocks are checkpoints', tbl),
            HINT = 'A reorg is then seen only when a height is loaded again; '
                   'reorg_follow() sees all.';
    END IF;
    RETURN g.view;
END $$;

CREATE FUNCTION @extschema@.reorg_track_headers(tbl regclass, chain text,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL,
    parent_column name DEFAULT NULL, work_column name DEFAULT NULL, time_column name DEFAULT NULL,
    chain_column name DEFAULT NULL, chain_value text DEFAULT NULL,
    loader text DEFAULT NULL, restore boolean DEFAULT false, view_name name DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_track_headers IS
    'guard a table of blocks, and record lineage from what is inserted into it';

-- The archive stays, and so do the holes: guarding again does not fill them.
CREATE FUNCTION reorg_guard.retire_guard(guard_id bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.undo WHERE guard_id = $1;
    UPDATE reorg_guard.guard SET active = false, view = NULL, loader_id = NULL WHERE id = $1;
$$;

-- Drop those of our triggers on a table that belong to no active guard.
CREATE FUNCTION reorg_guard.drop_idle_triggers(tbl regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
        WHERE tgfoid IN ('reorg_guard.capture'::regproc, 'reorg_guard.track_header'::regproc)
          AND tgrelid IN (SELECT reorg_guard.members(tbl)) AND tgparentid = 0
          AND NOT EXISTS (SELECT FROM reorg_guard.guard g
                          WHERE g.active
                            AND tgargs = convert_to(g.id::text, 'UTF8') || decode('00', 'hex'))
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

CREATE FUNCTION reorg_guard.unguard_table(tbl regclass, chain text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    chains text[] := ARRAY(SELECT reorg_guard.chain_name(g.chain_id) FROM reorg_guard.guard g
                           WHERE g.tbl = unguard_table.tbl AND g.active AND chain IS NULL
                           ORDER BY g.chain_id);
    g reorg_guard.guard;
BEGIN
    FOREACH chain IN ARRAY coalesce(nullif(chains, '{}'), ARRAY[chain]) LOOP
        g := reorg_guard.lock_guard(tbl, chain);
        PERFORM reorg_guard.retire_guard(g.id);
    END LOOP;
    PERFORM reorg_guard.drop_idle_triggers(tbl);

    IF EXISTS (SELECT FROM reorg_guard.guard o WHERE o.tbl = g.tbl AND o.active) THEN
        PERFORM reorg_guard.build_view(tbl);
    ELSIF g.view IS NOT NULL THEN
        EXECUTE format('DROP VIEW %s', g.view);
    END IF;
END $$;

CREATE FUNCTION @extschema@.reorg_unguard_table(tbl regclass, chain text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_unguard_table IS
    'stop guarding a table, and drop its view; its rows and archive stay';

CREATE FUNCTION reorg_guard.refresh_view(tbl regclass, chain text) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, coalesce(chain, (
        SELECT min(reorg_guard.chain_name(o.chain_id)) FROM reorg_guard.guard o
        WHERE o.tbl = refresh_view.tbl AND o.active)));
BEGIN
    IF g.kind = 's' THEN
        PERFORM reorg_guard.refuse_truncate(g, m) FROM reorg_guard.members(tbl) m;
    END IF;
    RETURN reorg_guard.build_view(tbl);
END $$;

CREATE FUNCTION @extschema@.reorg_refresh_view(tbl regclass, chain text DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_refresh_view IS
    'bring a guarded table''s view up to date with its columns, and copy its grants again';

CREATE VIEW @extschema@.reorg_tables AS
    SELECT c.name AS chain, g.tbl, g.view,
           CASE g.kind WHEN 'r' THEN 'rows' WHEN 'h' THEN 'headers' ELSE 'state' END AS kind,
           g.height_column::name, g.hash_column::name, g.chain_column::name, g.chain_value,
           l.name AS loader, g.restore,
           nullif(g.verified_height, -1) AS verified_height,
           g.pending_from >= 0 AS pending, g.last_error, g.undo_blocks,
           nullif(g.undo_height, -1) AS undo_height,
           (SELECT coalesce(sum(a.row_count), 0)::bigint FROM reorg_guard.archive a
            WHERE a.guard_id = g.id AND a.cause = 'c') AS corrected,
           (SELECT coalesce(sum(a.row_count), 0)::bigint FROM reorg_guard.archive a
            WHERE a.guard_id = g.id AND a.cause = 'd') AS discarded
    FROM reorg_guard.guard g
    JOIN reorg_guard.chain c ON c.id = g.chain_id
    LEFT JOIN reorg_guard.loader l ON l.id = g.loader_id
    WHERE g.active;
COMMENT ON VIEW @extschema@.reorg_tables IS 'each guarded table, once for each of its chains';

-- Checking foreign keys that a retraction or an undo would break unnoticed.
--
-- Each table is read as its own owner, who may have no rights on the other, so the
-- keys travel between the two as JSON.

CREATE FUNCTION reorg_guard.operator_sql(operator oid) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
            FROM pg_operator WHERE oid = operator);

-- A foreign key's values in "source" rows, as JSON that matching_sql() reads.
CREATE FUNCTION reorg_guard.references_json(tbl regclass, columns smallint[], prefix text,
                                            source text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT jsonb_agg(DISTINCT jsonb_build_array(%1$s))::text FROM %2$s '
                  'AND num_nulls(%1$s) = 0',
                  string_agg(format('%s%I::text', prefix, c.name), ', ' ORDER BY place), source)
    FROM unnest(columns) WITH ORDINALITY key (number, place)
    JOIN reorg_guard.columns(tbl) c USING (number)
$$;

-- A foreign key's condition between two sides. A side is a prefix for its columns,
-- or NULL for an element x.v of references_json().
CREATE FUNCTION reorg_guard.matching_sql(k pg_constraint, parent text, child text)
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

-- The guards of a table, or of one that it is a partition of.
CREATE FUNCTION reorg_guard.guards_over(tbl regclass) RETURNS SETOF reorg_guard.guard
LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.guard g
    WHERE g.active AND (g.tbl = $1 OR g.tbl IN (SELECT pg_partition_ancestors($1)))
$$;

-- Finds a row of an append-only table that referred to the row $1, and does not refer to
-- $2. NULL if the key is of another kind of table.
CREATE FUNCTION reorg_guard.lost_children_sql(foreign_key oid) RETURNS text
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
-- condition and gives their keys; probe_sql finds another row that refers to one of them.
CREATE FUNCTION reorg_guard.cascades(tbl regclass, condition text)
RETURNS TABLE (name text, child oid, keys_sql text, probe_sql text) LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
        SELECT k.conname::text COLLATE "default", k.conrelid,
               reorg_guard.references_json(k.confrelid, k.confkey, 't.', format(
                   '(SELECT * FROM %s WHERE %s %s %s) t WHERE true', tbl, condition,
                   CASE WHEN k.confrelid <> tbl THEN format('AND tableoid = ANY (%L)', ARRAY(
                       SELECT m::oid FROM reorg_guard.members(k.confrelid) m)) END,
                   CASE WHEN NOT reorg_guard.is_distributed(tbl) THEN 'FOR UPDATE' END)),
               format('SELECT ''found'' FROM doomed, jsonb_array_elements(doomed.keys) x (v) '
                      'JOIN (SELECT * FROM %s WHERE (%s) IS NOT TRUE) t ON %s LIMIT 1',
                      k.conrelid::regclass,
                      CASE g.tbl WHEN tbl THEN condition ELSE 'false' END,
                      reorg_guard.matching_sql(k, NULL, 't.'))
        FROM pg_constraint k, LATERAL (SELECT * FROM reorg_guard.guards_over(k.conrelid) LIMIT 1) g
        WHERE k.confdeltype = 'c' AND k.conparentid = 0
          AND k.confrelid IN (SELECT reorg_guard.members(tbl));
END $$;

-- Has an undo taken out a row that is referred to, or put in one that refers to none?
CREATE FUNCTION reorg_guard.undo_violates(g reorg_guard.guard, k pg_constraint, undo_batch bigint)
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

-- State tables: guarding them, and the statements that read their undo log.

CREATE FUNCTION reorg_guard.capture() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_capture';
CREATE FUNCTION reorg_guard.undo_images(template anyelement, guard_id bigint, batch_ids bigint[])
    RETURNS TABLE (batch bigint, command bigint, existed boolean, image anyelement)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'reorg_guard_undo_images';

-- A primary key as SQL: its columns in the image u and in the row t, and their equality.
CREATE FUNCTION reorg_guard.key_sql(tbl regclass, OUT columns text, OUT live_columns text,
                                    OUT equality text, OUT hashed_operator text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT string_agg(format('(u.image).%I', a.attname), ', ' ORDER BY place),
           string_agg(format('t.%I', a.attname), ', ' ORDER BY place),
           string_agg(format('t.%1$I %2$s (u.image).%1$I', a.attname, op), ' AND ' ORDER BY place),
           CASE WHEN count(DISTINCT op) = 1 AND bool_and(p.oprcanhash) THEN min(op) END
    INTO columns, live_columns, equality, hashed_operator
    FROM pg_index i
    CROSS JOIN generate_series(0, i.indnkeyatts - 1) place
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[place])
    JOIN pg_opclass c ON c.oid = i.indclass[place]
    JOIN pg_amop o ON (o.amopfamily, o.amoplefttype, o.amoprighttype, o.amopstrategy)
                    = (c.opcfamily, c.opcintype, c.opcintype, 3)
    JOIN pg_operator p ON p.oid = o.amopopr
    CROSS JOIN reorg_guard.operator_sql(p.oid) op
    WHERE i.indrelid = tbl AND i.indisprimary AND i.indimmediate;
    IF columns IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('state table %s needs a primary key that is not deferrable', tbl),
            HINT = format('Undo finds rows by it: ALTER TABLE %s ADD PRIMARY KEY (...);', tbl);
    END IF;
END $$;

-- A view that held a constant of the table's row type would block ADD COLUMN ... DEFAULT.
CREATE FUNCTION reorg_guard.images_sql(g reorg_guard.guard, batches text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('reorg_guard.undo_images((SELECT coalesce(t.*) FROM %s t WHERE false), %s, %s) u',
                  g.tbl, g.id, batches);

-- Each key that the batches touched, as it was before them.
CREATE FUNCTION reorg_guard.earliest_sql(g reorg_guard.guard, batches text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('SELECT DISTINCT ON (%1$s) u.existed, u.image FROM %2$s '
                  'ORDER BY %1$s, u.batch, u.command, u.existed DESC',
                  (reorg_guard.key_sql(g.tbl)).columns, reorg_guard.images_sql(g, batches));

-- The table as it was before the batches. With the condition outside the UNION, the
-- planner keeps ordered and parameterised scans; as "<> 1" it expects most rows to pass.
-- That form is quick only if its subquery can be hashed.
CREATE FUNCTION reorg_guard.state_query(g reorg_guard.guard, batches text) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format(CASE WHEN k.hashed_operator IS NOT NULL THEN $$
            SELECT %1$s FROM (SELECT %1$s, true AS "reorg_guard live" FROM %2$s t
                              UNION ALL SELECT %3$s, false FROM (%4$s) u WHERE u.existed) t
            WHERE (t."reorg_guard live" AND (%7$s) %8$s ANY (SELECT %9$s FROM %5$s))::int <> 1$$
        ELSE $$
            SELECT %1$s FROM %2$s t WHERE NOT EXISTS (SELECT FROM %5$s WHERE %6$s)
            UNION ALL SELECT %3$s FROM (%4$s) u WHERE u.existed$$ END,
        reorg_guard.column_list(g.tbl, 't.'), g.tbl, reorg_guard.column_list(g.tbl, '(u.image).'),
        reorg_guard.earliest_sql(g, batches), reorg_guard.images_sql(g, batches), k.equality,
        k.live_columns, k.hashed_operator, k.columns)
    FROM reorg_guard.key_sql(g.tbl) k
$body$;

-- Updating rows in place is cheaper than replacing them. It is not
-- possible under a second unique constraint, which no order of updates may satisfy,
-- nor for a column that is always generated as an identity and is not in the key.
CREATE FUNCTION reorg_guard.can_undo_in_place(tbl regclass) RETURNS boolean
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

CREATE FUNCTION reorg_guard.undo(guard_id bigint, batches bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    earliest text := reorg_guard.earliest_sql(g, quote_literal(batches));
    equality text := (reorg_guard.key_sql(g.tbl)).equality;
    key_name name := conname FROM pg_constraint WHERE conrelid = g.tbl AND contype = 'p';
    put_back text;
    updates text;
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
        PERFORM reorg_guard.run_as_owner(g.tbl, format(
            'WITH earliest AS MATERIALIZED (%s), '
            'gone AS (DELETE FROM %s t USING earliest u WHERE NOT u.existed AND %s) '
            '%s ON CONFLICT ON CONSTRAINT %I DO UPDATE SET %s',
            earliest, g.tbl, equality, put_back, key_name, updates));
    ELSE
        PERFORM reorg_guard.run_as_owner(g.tbl, format(
            'DELETE FROM %s t WHERE EXISTS (SELECT FROM %s WHERE %s)',
            g.tbl, reorg_guard.images_sql(g, quote_literal(batches)), equality));
        PERFORM reorg_guard.run_as_owner(g.tbl,
                                         format('WITH earliest AS (%s) %s', earliest, put_back));
    END IF;
EXCEPTION WHEN integrity_constraint_violation OR data_exception THEN
    RAISE USING ERRCODE = SQLSTATE,
        MESSAGE = format('cannot undo state table %s: %s', g.tbl, SQLERRM),
        DETAIL = 'Its earlier rows do not fit the table as it has since been altered.',
        HINT = 'Relax that constraint or type, record the header again, and then tighten it.';
END $$;

CREATE FUNCTION reorg_guard.finish_undo(guard_id bigint, undo_batch bigint, new_position bigint,
                                        reorg_id bigint)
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
    -- a key is newer than a batch that was undone.
    FOR k IN SELECT * FROM pg_constraint c
             WHERE c.contype = 'f' AND c.conparentid = 0 AND g.tbl IN (c.conrelid, c.confrelid)
               AND (NOT ARRAY[c.conrelid, c.confrelid] <@ ARRAY(
                        SELECT o.tbl::oid FROM reorg_guard.guard o
                        WHERE o.active AND o.loader_id = g.loader_id)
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

-- Partitions do not inherit a TRUNCATE trigger.
CREATE FUNCTION reorg_guard.refuse_truncate(g reorg_guard.guard, member regclass) RETURNS void
    LANGUAGE sql
    RETURN reorg_guard.add_trigger(g, member, 'truncate', 'BEFORE TRUNCATE', 'STATEMENT',
                                   'capture');

CREATE FUNCTION reorg_guard.guard_state_table(tbl regclass, chain text, loader text,
                                              undo_blocks int, view_name name)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.draft_guard(tbl, chain, 's', loader, view_name);
    changes constant text := 'AFTER INSERT OR UPDATE OR DELETE';
BEGIN
    PERFORM reorg_guard.require(loader, 'loader'), reorg_guard.key_sql(tbl),
            reorg_guard.check_value(undo_blocks, 'undo_blocks', undo_blocks >= 0, '0 or more');
    IF reorg_guard.has_foreign_members(tbl) OR reorg_guard.is_distributed(tbl)
       OR (SELECT relkind = 'r' AND count(*) > 1 FROM pg_class, reorg_guard.members(tbl)
           WHERE oid = tbl GROUP BY relkind) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot capture every change to %s', tbl),
            HINT = 'A state table must be an ordinary or partitioned table on this server.';
    END IF;

    g.undo_blocks := undo_blocks;
    g.undo_height := position FROM reorg_guard.loader_position WHERE id = g.loader_id;
    g.undo_batch := nextval('reorg_guard.batch_id_seq');
    g := reorg_guard.install_guard(g);

    PERFORM reorg_guard.add_trigger(g, tbl, 'capture', changes, 'ROW', 'capture'),
            reorg_guard.add_trigger(g, tbl, 'flush', changes, 'STATEMENT', 'capture');
    PERFORM reorg_guard.refuse_truncate(g, m) FROM reorg_guard.members(tbl) m;
    RETURN g.view;
END $$;

CREATE FUNCTION @extschema@.reorg_guard_state_table(tbl regclass, chain text, loader text,
    undo_blocks int DEFAULT 1024, view_name name DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_guard_state_table IS
    'guard a table that is updated in place, and return its view as of the lag';

-- Heights at which a table without a named loader may lack rows.
--
-- A hole is filled when the table has rows of the canonical block there. One whose
-- reason is 'swallowed' is not: some rows may have been lost to an orphan's key.

CREATE FUNCTION reorg_guard.as_heights(heights bigint[]) RETURNS int8multirange
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT coalesce(range_agg(reorg_guard.span(h, h)), '{}') FROM unnest(heights) h);

CREATE FUNCTION reorg_guard.survey_heights(guard_id bigint, heights int8multirange)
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

CREATE FUNCTION reorg_guard.add_holes(guard_id bigint, heights int8multirange, reason text)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.hole (guard_id, from_height, to_height, reason)
    SELECT $1, lower(r), nullif(upper(r) - 1, reorg_guard.max_height()), $3 FROM unnest(heights) r
$$;

CREATE FUNCTION reorg_guard.holes(guard_id bigint)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE sql STABLE AS $$
    SELECT range_agg(reorg_guard.span(from_height, coalesce(to_height, reorg_guard.max_height()))),
           reason
    FROM reorg_guard.hole WHERE guard_id = $1 GROUP BY reason
$$;

CREATE FUNCTION reorg_guard.remove_holes(guard_id bigint, gone int8multirange,
                                         even_swallowed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    hole record;
BEGIN
    FOR hole IN SELECT * FROM reorg_guard.holes(guard_id) h
                WHERE h.heights && gone AND (even_swallowed OR h.reason <> 'swallowed')
    LOOP
        DELETE FROM reorg_guard.hole h
        WHERE h.guard_id = remove_holes.guard_id AND h.reason = hole.reason;
        PERFORM reorg_guard.add_holes(guard_id, hole.heights - gone, hole.reason);
    END LOOP;
END $$;

-- Of these heights, those that have their rows or can have none.
CREATE FUNCTION reorg_guard.filled_heights(g reorg_guard.guard, heights int8multirange)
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

-- The heights between the fork and these, on recorded branches that never won.
CREATE FUNCTION reorg_guard.below_on_losing_branch(chain_id bigint, heights bigint[])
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

-- Where orphans at these heights can have taken the place of a row. A transaction
-- comes back anywhere above the fork, and nearly always within the sweep's depth;
-- "for_good" drops that limit.
CREATE FUNCTION reorg_guard.exposed_heights(g reorg_guard.guard, orphaned bigint[],
                                            for_good boolean)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    within_height boolean := bool_and(k.within_height)
        FROM reorg_guard.risky_keys(g.tbl, g.height_column, g.hash_column) k WHERE g.kind = 'r';
BEGIN
    IF within_height IS NULL THEN
        RETURN '{}';
    ELSIF within_height THEN
        RETURN reorg_guard.as_heights(orphaned);
    END IF;
    RETURN (SELECT coalesce(range_agg(reorg_guard.span(
                least(orphan, (SELECT min(e.fork_height) + 1 FROM reorg_guard.header h
                               JOIN reorg_guard.event e ON e.id = h.reorg_id
                               WHERE h.chain_id = g.chain_id AND h.status <> 'c'
                                 AND h.height = orphan)),
                CASE WHEN for_good OR orphan BETWEEN g.pending_from AND g.pending_to
                     THEN reorg_guard.max_height()
                     ELSE least(orphan + reorg_guard.sweep_depth(), reorg_guard.max_height())
                END)), '{}')
            FROM unnest(orphaned) orphan)
        + reorg_guard.below_on_losing_branch(g.chain_id, orphaned);
END $$;

-- Split exposed heights into those with rows, which may be short, and those without.
-- Once the orphans are gone, disproved rows count too: their block may yet win.
CREATE FUNCTION reorg_guard.assess_exposure(g reorg_guard.guard, exposed int8multirange,
    orphans_gone boolean, OUT swallowed int8multirange, OUT unloaded int8multirange)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    swallowed := reorg_guard.as_heights(ARRAY(
        SELECT DISTINCT s.height FROM reorg_guard.survey_heights(g.id, exposed) s
        WHERE orphans_gone OR NOT s.disproved));
    unloaded := (exposed - swallowed) * multirange(reorg_guard.span(
        0, greatest(reorg_guard.tip_height(g.chain_id), upper(swallowed) - 1)));
END $$;

-- Orphans that shared the table with another branch may be short themselves, which
-- matters if they can come back from the archive.
CREATE FUNCTION reorg_guard.note_exposure(g reorg_guard.guard, exposed int8multirange,
                                          orphaned bigint[], mixed boolean)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_holes(g.id, e.swallowed + CASE
               WHEN g.restore AND (mixed OR NOT isempty(e.swallowed))
               THEN reorg_guard.as_heights(orphaned) ELSE '{}' END, 'swallowed'),
           reorg_guard.add_holes(g.id, e.unloaded, 'replaced')
    FROM reorg_guard.assess_exposure(g, exposed, true) e WHERE NOT isempty(exposed)
$$;

-- A reorg found orphans at these heights, beside other rows or to be left there.
CREATE FUNCTION reorg_guard.note_swallowed(guard_id bigint, orphaned bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    exposed int8multirange := reorg_guard.exposed_heights(g, orphaned, true);
BEGIN
    IF (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) THEN
        PERFORM reorg_guard.add_holes(g.id, exposed, 'swallowed');
    ELSE
        PERFORM reorg_guard.note_exposure(g, exposed, orphaned, true);
    END IF;
END $$;

-- A loader that offered the wrong header passed that height in its other tables too.
CREATE FUNCTION reorg_guard.note_disproved(g reorg_guard.guard, heights int8multirange)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_holes(o.id, heights, 'disproved') FROM reorg_guard.guard o
    WHERE o.id = g.id
       OR g.kind = 'h' AND o.chain_id = g.chain_id AND o.active AND o.loader_id IS NULL
$$;

-- A losing header was kept out of its table, and so leaves nothing for the sweep to find.
CREATE FUNCTION reorg_guard.note_kept_out(guard_id bigint, height bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.note_disproved(g, heights - reorg_guard.filled_heights(g, heights))
    FROM reorg_guard.guard g, reorg_guard.as_heights(ARRAY[height]) heights WHERE g.id = guard_id
$$;

-- The sweep found disproved rows at these heights. A deferred reorg listed its own.
CREATE FUNCTION reorg_guard.note_swept(guard_id bigint, swept bigint[], mixed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
BEGIN
    PERFORM reorg_guard.note_disproved(g, reorg_guard.as_heights(swept)
        - multirange(reorg_guard.span(g.pending_from, g.pending_to)));
    PERFORM reorg_guard.note_exposure(g, reorg_guard.exposed_heights(g, swept, false), swept,
                                      mixed);
END $$;

-- Forget holes that are filled, so that they need not be looked at again.
CREATE FUNCTION reorg_guard.settle_holes(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.remove_holes(g.id, reorg_guard.filled_heights(g, range_agg(r)), false)
    FROM reorg_guard.holes(g.id) h, unnest(h.heights) r WHERE h.reason <> 'swallowed';
EXCEPTION WHEN OTHERS THEN
    NULL; -- The holes stay listed, and the sweep reports a table that cannot be read.
END $$;

-- Status must stay quick, so of a large table only the newest blocks are read.
CREATE FUNCTION reorg_guard.first_height_to_probe(g reorg_guard.guard) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT 1 + CASE WHEN sum(pg_relation_size(m)) <= pg_size_bytes('8 MB')
                         AND NOT reorg_guard.has_foreign_members(g.tbl)
                         AND NOT reorg_guard.is_distributed(g.tbl) THEN g.verified_height
                    ELSE greatest(g.verified_height,
                                  reorg_guard.tip_height(g.chain_id)
                                      - reorg_guard.sweep_depth()) END
    FROM reorg_guard.members(g.tbl) m
$$;

-- The holes that the sweep will add for disproved rows that are still in the table.
CREATE FUNCTION reorg_guard.coming_holes(g reorg_guard.guard)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- Such a reorg has noted all that its orphans can do.
    keeps_orphans boolean := retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id;
    orphaned bigint[];
    strays bigint[];
    exposure record;
BEGIN
    IF g.pending_from < 0 AND NOT reorg_guard.cheap_to_probe(g.id) THEN
        RETURN;
    END IF;
    SELECT array_agg(DISTINCT s.height),
           array_agg(DISTINCT s.height) FILTER (WHERE NOT s.superseded)
    INTO orphaned, strays
    FROM reorg_guard.survey_heights(g.id,
             int8multirange(reorg_guard.span(reorg_guard.first_height_to_probe(g),
                                             reorg_guard.max_height()),
                            reorg_guard.span(g.pending_from, g.pending_to))) s
    WHERE s.disproved AND NOT (keeps_orphans AND s.superseded);

    IF orphaned IS NOT NULL THEN
        exposure := reorg_guard.assess_exposure(
            g, reorg_guard.exposed_heights(g, orphaned, false), false);
        RETURN QUERY VALUES (exposure.swallowed, 'swallowed'), (exposure.unloaded, 'replaced'),
                            (reorg_guard.as_heights(strays), 'disproved');
    END IF;
END $$;

CREATE FUNCTION reorg_guard.missing_heights(g reorg_guard.guard)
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
        FROM reorg_guard.guard o, reorg_guard.coming_holes(o) h
        WHERE o.chain_id = g.chain_id AND o.active AND (o.id = g.id OR o.kind = 'h')
          AND (o.id = g.id OR h.reason = 'disproved');
        SELECT reorg_guard.filled_heights(g, range_agg(r)) INTO filled
        FROM unnest(sets, reasons) h (heights, reason), unnest(h.heights) r
        WHERE h.reason <> 'swallowed';
    EXCEPTION WHEN OTHERS THEN
        NULL; -- While a table cannot be read, none of its holes counts as filled.
    END;

    FOR hole IN
        SELECT h.reason, range_agg(CASE
                   WHEN upper(r) <= reorg_guard.max_height() THEN r
                   ELSE reorg_guard.span(lower(r), greatest(tip, lower(r))) END) AS heights
        FROM unnest(sets, reasons) h (heights, reason), unnest(h.heights) r
        GROUP BY h.reason ORDER BY h.reason <> 'swallowed', h.reason DESC
    LOOP
        reason := hole.reason;
        hole.heights := hole.heights - listed
                        - CASE reason WHEN 'swallowed' THEN '{}' ELSE filled END;
        listed := listed + hole.heights;
        RETURN QUERY SELECT unnest(hole.heights), reason;
    END LOOP;
END $$;

CREATE TYPE @extschema@.reorg_missing_range AS (
    chain text, tbl regclass, from_height bigint, to_height bigint, reason text
);
COMMENT ON TYPE @extschema@.reorg_missing_range IS 'a row of reorg_missing()';

CREATE FUNCTION @extschema@.reorg_missing(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_missing_range
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    RETURN QUERY
        WITH unowned AS MATERIALIZED (
            SELECT c.name, g FROM reorg_guard.chain c JOIN reorg_guard.guard g ON g.chain_id = c.id
            WHERE c.name = coalesce(chain, c.name) AND g.active AND g.loader_id IS NULL)
        SELECT name::text COLLATE "default", (g).tbl, lower(m.heights), upper(m.heights) - 1,
               m.reason
        FROM unowned, reorg_guard.missing_heights(g) m
        ORDER BY name, (g).tbl::text, 3;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_missing IS
    'heights at which a table without a named loader may lack rows';

CREATE FUNCTION @extschema@.reorg_dismiss(tbl regclass, from_height bigint, to_height bigint,
    chain text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
BEGIN
    SELECT * INTO from_height, to_height FROM reorg_guard.checked_range(from_height, to_height);

    -- A hole that grows with the chain ends when it is dismissed up to the tip.
    IF to_height >= reorg_guard.tip_height(g.chain_id) THEN
        UPDATE reorg_guard.hole h SET to_height = greatest(h.from_height, reorg_dismiss.to_height)
        WHERE h.guard_id = g.id AND h.to_height IS NULL;
    END IF;
    PERFORM reorg_guard.remove_holes(g.id, multirange(reorg_guard.span(from_height, to_height)),
                                     true);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_dismiss IS
    'say that a table is complete at these heights, so that reorg_missing() drops them';

-- Reading the archive: what was retracted, what a branch held, and bringing it back.

CREATE FUNCTION reorg_guard.archived_rows(template anyelement, guard_id bigint, chunk_ids bigint[])
    RETURNS SETOF anyelement LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_archived_rows';

CREATE FUNCTION reorg_guard.table_of_type(type regtype) RETURNS regclass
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

CREATE FUNCTION reorg_guard.archive_sql(g reorg_guard.guard, chunk_ids bigint[]) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('SELECT * FROM reorg_guard.archived_rows(NULL::%s, %s, %L)', g.tbl, g.id,
                  chunk_ids);

CREATE FUNCTION reorg_guard.retracted_query(tbl regclass, reorg_id bigint, chain text)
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

CREATE FUNCTION reorg_guard.reorg_retracted_query(tbl regclass, reorg_id bigint, chain text)
    RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

CREATE FUNCTION @extschema@.reorg_retracted(tbl anyelement, reorg_id bigint DEFAULT NULL,
    chain text DEFAULT NULL)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE reorg_guard.reorg_retracted_query(
        reorg_guard.table_of_type(pg_typeof(tbl)), reorg_id, chain);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_retracted IS
    'the archived rows of a table, named as NULL::table: all, or those of one reorg';

CREATE FUNCTION reorg_guard.refuse_bookmark(problem text, hint text) RETURNS void
    LANGUAGE sql STABLE
    RETURN reorg_guard.fail('55000', 'cannot read as of that block: ' || problem, hint);

-- The branch that ends at a block: the height up to which it is canonical, its own
-- height, and its headers in between.
CREATE TYPE reorg_guard.branch AS (base bigint, top bigint, keys bytea[]);

CREATE FUNCTION reorg_guard.branch_to(chain_id bigint, key bytea) RETURNS reorg_guard.branch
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

-- NULL if that header is not on the branch.
CREATE FUNCTION reorg_guard.height_on(branch reorg_guard.branch, chain_id bigint, key bytea)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT h.height FROM reorg_guard.header h
    WHERE (h.chain_id, h.key) = ($2, $3)
      AND (h.status = 'c' AND h.height <= branch.base OR h.key = ANY (branch.keys))
$$;

-- The chunks that hold a branch's rows where the table does not. A block that left
-- more than once was archived each time, so only its last stay counts. Where a loader
-- has been over it since, its last stay may have had no rows at all.
CREATE FUNCTION reorg_guard.chunks_of_branch(g reorg_guard.guard, branch reorg_guard.branch,
                                             from_height bigint)
RETURNS TABLE (id bigint, key bytea, purged boolean) LANGUAGE sql STABLE AS $$
    WITH on_branch AS MATERIALIZED (
        SELECT a.id, a.height, a.key, a.images IS NULL AS purged,
               CASE WHEN a.cause = 'r' OR a.reorg_id IS NULL THEN -a.pass
                    ELSE a.reorg_id END AS stay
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
    -- Rows of a superseded block that await the sweep are part of its last stay.
    live AS (
        SELECT s.height, max(h.reorg_id) FILTER (WHERE s.superseded) AS stay
        FROM reorg_guard.survey(g.id, ARRAY(SELECT DISTINCT height FROM on_branch ORDER BY 1)) s
        LEFT JOIN reorg_guard.header h ON (h.chain_id, h.key) = (g.chain_id, s.key)
        WHERE CASE WHEN s.height > branch.base THEN s.key = ANY (branch.keys)
                   ELSE NOT s.disproved END
        GROUP BY s.height)
    SELECT c.id, c.key, bool_or(c.purged) OVER (PARTITION BY height)
    FROM (SELECT *, first_value(stay) OVER (PARTITION BY height ORDER BY id DESC) AS last_stay
          FROM on_branch) c
    LEFT JOIN live USING (height)
    WHERE c.stay = CASE WHEN live.height IS NULL THEN c.last_stay ELSE live.stay END
$$;

CREATE FUNCTION reorg_guard.rows_as_of(g reorg_guard.guard, branch reorg_guard.branch)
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
    RETURN format('WITH live AS %s MATERIALIZED (SELECT * FROM %s WHERE %s AND %4$I <= %5$s) '
                  'SELECT * FROM live WHERE CASE WHEN %4$I <= %6$s '
                  'THEN NOT reorg_guard.disproved(%7$s, %4$I, %8$s) '
                  'ELSE reorg_guard.hash_key(%8$s) = ANY (%9$L::bytea[]) END UNION ALL %10$s',
                  CASE WHEN NOT reorg_guard.is_distributed(g.tbl) THEN 'NOT' END,
                  g.tbl, reorg_guard.chain_filter(g.id), g.height_column, branch.top, branch.base,
                  g.id, reorg_guard.hash_sql(g), branch.keys,
                  reorg_guard.archive_sql(g, chunks.ids));
END $$;

-- The undo log is one line of history, undos included. Find the last batch that
-- ended on the branch, and take back everything since.
CREATE FUNCTION reorg_guard.state_as_of(g reorg_guard.guard, branch reorg_guard.branch)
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
    RETURN reorg_guard.state_query(g, quote_literal(since.ids));
END $$;

CREATE FUNCTION reorg_guard.present_columns(tbl regclass) RETURNS name[]
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_present_columns';

CREATE FUNCTION reorg_guard.as_of_query(tbl regclass, key bytea, chain text) RETURNS text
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

CREATE FUNCTION reorg_guard.reorg_as_of_query(tbl regclass, key bytea, chain text)
    RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

CREATE FUNCTION @extschema@.reorg_as_of(tbl anyelement, hash text, chain text DEFAULT NULL)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE reorg_guard.reorg_as_of_query(
        reorg_guard.table_of_type(pg_typeof(tbl)), reorg_guard.checked_key(hash), chain);
END $$;

CREATE FUNCTION @extschema@.reorg_as_of(tbl anyelement, hash bytea, chain text DEFAULT NULL)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE reorg_guard.reorg_as_of_query(
        reorg_guard.table_of_type(pg_typeof(tbl)), reorg_guard.checked_key(hash), chain);
END $$;
SELECT reorg_guard.describe('reorg_as_of',
    'the rows of a table, named as NULL::table, on the branch that ends at a block');

-- Put back the archived rows of the canonical blocks in a range that have none.
CREATE FUNCTION reorg_guard.restore_blocks(guard_id bigint, from_height bigint, to_height bigint,
                                           except_key bytea)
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

CREATE FUNCTION reorg_guard.restore_block(tbl regclass, key bytea, chain text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
    block reorg_guard.header := h FROM reorg_guard.header h
        WHERE (h.chain_id, h.key) = (g.chain_id, $2);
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
    RETURN reorg_guard.restore_blocks(g.id, block.height, block.height, NULL);
END $$;

CREATE FUNCTION reorg_guard.restore(tbl regclass, hash text, chain text) RETURNS bigint
    LANGUAGE sql RETURN reorg_guard.restore_block(tbl, reorg_guard.checked_key(hash), chain);
CREATE FUNCTION reorg_guard.restore(tbl regclass, hash bytea, chain text) RETURNS bigint
    LANGUAGE sql RETURN reorg_guard.restore_block(tbl, reorg_guard.checked_key(hash), chain);

CREATE FUNCTION @extschema@.reorg_restore(tbl regclass, hash text, chain text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';
CREATE FUNCTION @extschema@.reorg_restore(tbl regclass, hash bytea, chain text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';
SELECT reorg_guard.describe('reorg_restore',
    'put back the archived rows of a block that is canonical again, and count them');

CREATE FUNCTION @extschema@.reorg_purge(chain text, before timestamptz) RETURNS bigint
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

-- The sweep, pruning, and the two ways to run them: the worker and a pg_cron job.

CREATE FUNCTION reorg_guard.sweep(chain text, from_height bigint) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_sweep';

CREATE TYPE @extschema@.reorg_retraction AS (
    chain text, tbl regclass, corrected bigint, discarded bigint
);
COMMENT ON TYPE @extschema@.reorg_retraction IS 'a row of reorg_retract()';

CREATE FUNCTION @extschema@.reorg_retract(chain text DEFAULT NULL, from_height bigint DEFAULT NULL)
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
        PERFORM reorg_guard.settle_holes(g) FROM reorg_guard.guard g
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
CREATE FUNCTION reorg_guard.verified_height(chain_id bigint) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(min(g.verified_height),
                    greatest(reorg_guard.tip_height($1) - reorg_guard.sweep_depth(), -1))
    FROM reorg_guard.guard g WHERE g.chain_id = $1 AND g.active AND g.kind <> 's'
$$;

-- A walk is abandoned once the head has moved on, and it has grown old or deep.
CREATE FUNCTION reorg_guard.expire_walks(c reorg_guard.chain, tip bigint) RETURNS void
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

-- Undo is kept for undo_blocks, and for every batch that the view still takes back.
CREATE FUNCTION reorg_guard.prune_undo(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    horizon bigint := least(position - 1 - g.undo_blocks, reorg_guard.released_height(g.chain_id))
                      FROM reorg_guard.loader_position WHERE id = g.loader_id;
    last reorg_guard.batch := b FROM reorg_guard.batch b
        WHERE b.loader_id = g.loader_id AND NOT b.undone AND b.to_height <= horizon
        ORDER BY b.to_height DESC LIMIT 1;
BEGIN
    IF last.id > g.undo_batch THEN
        DELETE FROM reorg_guard.undo WHERE guard_id = g.id AND batch_id <= last.id;
        UPDATE reorg_guard.guard SET undo_batch = last.id, undo_height = last.to_height + 1
        WHERE id = g.id;
    END IF;
END $$;

-- Headers from this height up are needed, however many that is.
CREATE FUNCTION reorg_guard.lowest_needed(c reorg_guard.chain) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT least(
        reorg_guard.verified_height(c.id) + 1,
        (SELECT min(position) - 1 FROM reorg_guard.loader_position WHERE chain_id = c.id),
        (SELECT max(height) FROM reorg_guard.header
         WHERE chain_id = c.id AND status = 'c' AND height <= reorg_guard.released_height(c.id)),
        (SELECT start_height FROM reorg_guard.follower WHERE chain_id = c.id AND NOT backfilled))
$$;

-- Returns how many it deleted, which is at most one step's worth.
CREATE FUNCTION reorg_guard.prune_headers(c reorg_guard.chain, tip bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    step constant int := 20000;
    oldest_kept bigint;
    horizon bigint;
    pruned bigint;
BEGIN
    IF tip < greatest(c.keep_blocks, c.next_prune_height) THEN
        RETURN 0;
    END IF;
    SELECT height INTO oldest_kept FROM reorg_guard.header WHERE chain_id = c.id AND status = 'c'
    ORDER BY height DESC OFFSET c.keep_blocks - 1 LIMIT 1;
    horizon := least(coalesce(oldest_kept, 0), reorg_guard.lowest_needed(c));

    DELETE FROM reorg_guard.header WHERE ctid = ANY (ARRAY(
        SELECT h.ctid FROM reorg_guard.header h
        WHERE h.chain_id = c.id AND h.status = 'c' AND h.height < horizon AND NOT EXISTS (
            SELECT FROM reorg_guard.header rival
            WHERE rival.chain_id = c.id AND rival.status <> 'c'
              AND rival.height BETWEEN coalesce(h.parent_height + 1, h.height) AND h.height
            OFFSET 0)
        ORDER BY h.height LIMIT step));
    GET DIAGNOSTICS pruned = ROW_COUNT;

    -- An undone batch is what tells reorg_as_of() that a branch's state is out of reach.
    DELETE FROM reorg_guard.batch b USING reorg_guard.loader l
    WHERE l.chain_id = c.id AND b.loader_id = l.id AND b.to_height < horizon AND pruned > 0
      AND NOT (b.undone AND b.to_key IS NOT NULL)
      AND b.id < ALL (SELECT g.undo_batch FROM reorg_guard.guard g
                      WHERE g.loader_id = l.id AND g.kind = 's');

    -- Counting a million headers is slow, so next time wait for 1% more.
    IF pruned < step AND c.keep_blocks >= 10000 AND horizon = coalesce(oldest_kept, 0) THEN
        c.next_prune_height := tip + c.keep_blocks / 100;
    END IF;
    UPDATE reorg_guard.chain
    SET pruned_blocks = pruned_blocks + pruned, next_prune_height = c.next_prune_height
    WHERE id = c.id AND (pruned > 0 OR next_prune_height <> c.next_prune_height);
    RETURN pruned;
END $$;

-- Called with the chain's lock until it returns 0.
CREATE FUNCTION reorg_guard.prune(chain_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = chain_id;
    tip bigint := reorg_guard.tip_height(chain_id);
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.expire_walks(c, tip);
    FOR g IN SELECT * FROM reorg_guard.guard o WHERE o.chain_id = c.id AND o.active LOOP
        IF g.kind = 's' THEN
            PERFORM reorg_guard.prune_undo(g);
        ELSIF EXISTS (SELECT FROM reorg_guard.hole WHERE guard_id = g.id)
              AND reorg_guard.cheap_to_probe(g.id) THEN
            PERFORM reorg_guard.settle_holes(g);
        END IF;
    END LOOP;
    RETURN reorg_guard.prune_headers(c, tip);
END $$;

CREATE PROCEDURE @extschema@.reorg_maintain() LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE @extschema@.reorg_maintain IS
    'sweep and prune every chain, committing in steps';

CREATE FUNCTION @extschema@.reorg_start_worker() RETURNS int LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_start_worker IS
    'start this database''s background worker unless it runs, and return its pid';

CREATE FUNCTION @extschema@.reorg_stop_worker() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_stop_worker IS
    'stop this database''s background worker, and say whether it ran';

-- pg_cron cuts a name at 63 bytes.
CREATE FUNCTION reorg_guard.job_name() RETURNS text LANGUAGE sql STABLE
    RETURN 'reorg_guard ' || CASE WHEN octet_length(current_database()) <= 50
                                  THEN current_database()::text ELSE md5(current_database()) END;

-- Unless pg_cron is installed here, fail with the statement that comes next.
-- The settings that it reads are for superusers only.
CREATE FUNCTION reorg_guard.require_cron(statement_elsewhere text) RETURNS void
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

CREATE FUNCTION @extschema@.reorg_schedule(schedule text DEFAULT '* * * * *') RETURNS bigint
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

CREATE FUNCTION @extschema@.reorg_unschedule() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.require_cron(format('SELECT cron.unschedule(%L);', reorg_guard.job_name()));
    PERFORM cron.unschedule(jobid) FROM cron.job WHERE jobname = reorg_guard.job_name();
    RETURN FOUND;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_unschedule IS
    'remove the pg_cron job, and say whether there was one';

-- Following a node. No error here repeats a URL or an HTTP header.

CREATE FUNCTION reorg_guard.follow(chain text, url text, protocol text, start_height bigint,
    poll interval, http_headers text[], cookie_file text, ca_file text, timeout interval,
    batch_size int, use_finality boolean)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    followed bigint;
    network text;
BEGIN
    IF chain ~ '://' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the chain''s name is a URL',
            HINT = 'Give the chain first, and then the URL.';
    END IF;
    IF (url ~* '^https?://[^/?#[:space:][:cntrl:]][^[:space:][:cntrl:]]*$') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'url is not an http or https URL',
            HINT = 'Write it as in http://127.0.0.1:8545, with no spaces. '
                   'WebSockets are not supported.';
    END IF;
    followed := reorg_guard.lock_chain(chain);
    IF EXISTS (SELECT FROM unnest(http_headers) header
               WHERE (header ~ '^[A-Za-z0-9_-]+:[^[:cntrl:]]+$') IS NOT TRUE) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an element of http_headers is malformed',
            HINT = 'Write each on one line, as in ARRAY[''Authorization: Bearer ...''].';
    END IF;
    PERFORM reorg_guard.checked_height(coalesce(start_height, 0), 'start_height'),
        reorg_guard.check_value(poll, 'poll', poll BETWEEN '1 ms' AND '1 day',
                                'from 1 ms to 1 day'),
        reorg_guard.check_value(timeout, 'timeout', timeout BETWEEN '10 ms' AND '1 hour',
                                'from 10 ms to 1 hour'),
        reorg_guard.check_value(batch_size, 'batch_size', batch_size BETWEEN 1 AND 10000,
                                'from 1 to 10000'),
        reorg_guard.require(use_finality, 'use_finality');

    -- A new URL must serve the network that the old one did.
    DELETE FROM reorg_guard.follower f WHERE f.chain_id = followed RETURNING f.network INTO network;
    INSERT INTO reorg_guard.follower (chain_id, protocol, url, http_headers, cookie_file, ca_file,
                                      start_height, poll, timeout, batch_size, use_finality,
                                      network)
    VALUES (followed, protocol, url, coalesce(http_headers, '{}'), cookie_file, ca_file,
            start_height, make_interval(secs => extract(epoch FROM poll)),
            make_interval(secs => extract(epoch FROM timeout)), batch_size, use_finality, network);
    PERFORM reorg_guard.wake_worker();

    IF (reorg_guard.worker_state(followed)).pid IS NULL THEN
        RAISE NOTICE USING MESSAGE = 'no worker runs in this database, so nothing is followed yet',
            HINT = 'SELECT reorg_start_worker();';
    END IF;
END $$;

CREATE FUNCTION @extschema@.reorg_follow(chain text, url text, protocol text DEFAULT 'evm',
    start_height bigint DEFAULT NULL, poll interval DEFAULT '1 s',
    http_headers text[] DEFAULT NULL, cookie_file text DEFAULT NULL, ca_file text DEFAULT NULL,
    timeout interval DEFAULT '10 s', batch_size int DEFAULT 100, use_finality boolean DEFAULT true)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_follow IS
    'have the worker record a chain''s headers from a node''s JSON-RPC endpoint';

CREATE FUNCTION @extschema@.reorg_unfollow(chain text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    followed bigint := reorg_guard.lock_chain(chain);
BEGIN
    PERFORM reorg_guard.wake_worker();
    DELETE FROM reorg_guard.follower WHERE chain_id = followed;
    RETURN FOUND;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_unfollow IS
    'stop following a chain''s node, and say whether it was followed';

-- Keeping saved rows readable while their table's columns and types change. See src/layout.c.

CREATE FUNCTION reorg_guard.named_columns(g reorg_guard.guard) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN ARRAY[g.height_column, g.hash_column, g.chain_column, g.parent_column, g.work_column,
                 g.time_column];

CREATE FUNCTION reorg_guard.replace_in_layouts(guard_id bigint, old_name text, new_name text)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.layout
    SET names = array_replace(names, old_name, new_name),
        added_names = array_replace(added_names, old_name, new_name),
        relabeled = array_replace(relabeled, old_name, new_name)
    WHERE guard_id = $1 AND old_name = ANY (names || added_names)
$$;

-- We are told only the new name. The old is the one that the table no longer has.
CREATE FUNCTION reorg_guard.follow_rename(g reorg_guard.guard, new_name text) RETURNS void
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
        SET (height_column, hash_column, chain_column, parent_column, work_column, time_column)
          = (renamed[1], renamed[2], renamed[3], renamed[4], renamed[5], renamed[6])
        WHERE id = g.id;
    END IF;
END $$;

-- An undo with wrong values would corrupt the table. The archive can still be read.
CREATE FUNCTION reorg_guard.cannot_follow(g reorg_guard.guard, change text) RETURNS void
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

CREATE FUNCTION reorg_guard.default_varies(tbl regclass, attnum smallint) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_default_varies';

-- What a table's rows got from ADD COLUMN, as text.
CREATE FUNCTION reorg_guard.added_value(g reorg_guard.guard, a pg_attribute) RETURNS text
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
-- default may change and a rewrite forgets it. row_decode.c computes generated columns.
CREATE FUNCTION reorg_guard.note_added_columns(g reorg_guard.guard) RETURNS void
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
CREATE FUNCTION reorg_guard.converts_through_text(l reorg_guard.layout, name text, new regtype)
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
CREATE FUNCTION reorg_guard.check_conversion(column_name text, has_using boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    rewritten regclass := pg_event_trigger_table_rewrite_oid();
    g reorg_guard.guard;
BEGIN
    FOR g IN SELECT * FROM reorg_guard.guard o
             WHERE rewritten IN (SELECT reorg_guard.members(o.tbl))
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
CREATE FUNCTION reorg_guard.columns_holding(held regtype)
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

CREATE FUNCTION reorg_guard.await_writers(tbl regclass) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_await_writers';

-- An enum's label was renamed or, with NULL labels, a composite gained or lost a field.
CREATE FUNCTION reorg_guard.follow_type_change(changed regtype, old_label text, new_label text)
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
CREATE FUNCTION reorg_guard.cover_new_partitions(changed regclass, created boolean) RETURNS void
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

CREATE FUNCTION reorg_guard.refuse_inheritance(child regclass) RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.fail('0A000', format('cannot inherit from state table %s', g.tbl),
                            'Partition it, or call reorg_unguard_table() first.')
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid AND NOT c.relispartition
    JOIN reorg_guard.guard g ON g.tbl = i.inhparent AND g.active AND g.kind = 's'
    WHERE i.inhrelid = child
$$;

CREATE FUNCTION reorg_guard.require_fresh_snapshot(relid oid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_require_fresh_snapshot';

CREATE FUNCTION reorg_guard.after_ddl() RETURNS event_trigger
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
        CONTINUE WHEN command.command_tag = 'CREATE TABLE';
        PERFORM reorg_guard.require_fresh_snapshot(command.objid);

        -- A change to a parent reaches its partitions without a command of theirs.
        FOR g IN SELECT * FROM reorg_guard.guard o
                 WHERE o.tbl IN (SELECT reorg_guard.members(command.objid))
        LOOP
            IF command.objsubid > 0 THEN
                PERFORM reorg_guard.follow_rename(g, attname) FROM pg_attribute
                WHERE (attrelid, attnum) = (command.objid, command.objsubid);
            END IF;
            PERFORM reorg_guard.note_added_columns(g);
            IF g.view IS NOT NULL THEN
                PERFORM reorg_guard.secure_view(g.tbl, g.view);
            END IF;
        END LOOP;
    END LOOP;
END $$;

CREATE FUNCTION reorg_guard.after_drop() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped record;
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.require_fresh_snapshot(objid) FROM pg_event_trigger_dropped_objects()
    WHERE classid = 'pg_class'::regclass;
    PERFORM reorg_guard.follow_type_change(c.reltype, NULL, NULL)
    FROM pg_event_trigger_dropped_objects() d JOIN pg_class c ON c.oid = d.objid
    WHERE d.classid = 'pg_class'::regclass AND d.objsubid > 0;

    FOR dropped IN
        SELECT d.objid, d.objsubid, d.address_names, o AS guard
        FROM pg_event_trigger_dropped_objects() d
        JOIN reorg_guard.guard o ON d.objid IN (o.tbl::oid, o.view::oid)
        WHERE d.classid = 'pg_class'::regclass
    LOOP
        g := dropped.guard;
        IF dropped.objid = g.view::oid THEN
            UPDATE reorg_guard.guard SET view = NULL, view_name = dropped.address_names[2]
            WHERE id = g.id;
        ELSIF dropped.objsubid = 0 THEN
            -- Without their table the images cannot be read. The counts stay.
            PERFORM reorg_guard.retire_guard(g.id);
            UPDATE reorg_guard.archive SET images = NULL
            WHERE guard_id = g.id AND images IS NOT NULL;
            DELETE FROM reorg_guard.layout WHERE guard_id = g.id;
            DELETE FROM reorg_guard.hole WHERE guard_id = g.id;
            UPDATE reorg_guard.guard SET tbl = NULL WHERE id = g.id;
        ELSIF g.active AND dropped.address_names[3] = ANY (reorg_guard.named_columns(g)) THEN
            RAISE dependent_objects_still_exist USING
                MESSAGE = format('cannot drop column "%s" of %s, because reorg_guard reads it',
                                 dropped.address_names[3], g.tbl),
                HINT = format('Call reorg_unguard_table(%L) first.', g.tbl);
        ELSE
            PERFORM reorg_guard.replace_in_layouts(g.id, dropped.address_names[3], NULL);
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION reorg_guard.before_rewrite() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_before_rewrite';
CREATE FUNCTION reorg_guard.after_type_change() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_after_type_change';

CREATE EVENT TRIGGER reorg_guard_after_type_change ON ddl_command_end
    WHEN TAG IN ('ALTER TYPE', 'ALTER TABLE') EXECUTE FUNCTION reorg_guard.after_type_change();
CREATE EVENT TRIGGER reorg_guard_before_rewrite ON table_rewrite
    EXECUTE FUNCTION reorg_guard.before_rewrite();
CREATE EVENT TRIGGER reorg_guard_after_ddl ON ddl_command_end
    -- Each ALTER here can rename a table's column.
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW',
                 'ALTER TYPE', 'CREATE TABLE')
    EXECUTE FUNCTION reorg_guard.after_ddl();
CREATE EVENT TRIGGER reorg_guard_after_drop ON sql_drop EXECUTE FUNCTION reorg_guard.after_drop();
ALTER EVENT TRIGGER reorg_guard_after_type_change ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_before_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_drop ENABLE ALWAYS;

-- Each chain's state, and each table's counts.

-- Released rows of replaced blocks that are still in a table. With retraction off, those
-- in a gap count too: they are shown beside whatever was loaded in their place.
CREATE FUNCTION reorg_guard.orphaned_rows(g reorg_guard.guard) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    shown_in_gaps bigint := CASE retraction WHEN 'off' THEN reorg_guard.released_height(id)
                                            ELSE -1 END
                            FROM reorg_guard.chain WHERE id = g.chain_id;
    heights bigint[] := ARRAY(
        SELECT DISTINCT height FROM reorg_guard.header
        WHERE chain_id = g.chain_id AND status <> 'c'
          AND (released OR status = 'x' AND height <= shown_in_gaps) ORDER BY 1);
BEGIN
    RETURN coalesce(sum(s.rows), 0) FROM reorg_guard.survey(g.id, heights) s
    WHERE s.superseded AND s.released
       OR NOT s.disproved AND NOT s.proven AND s.height <= shown_in_gaps
          AND (SELECT status = 'x' FROM reorg_guard.header
               WHERE (chain_id, key) = (g.chain_id, s.key));
END $$;

CREATE FUNCTION reorg_guard.shows_orphans(g reorg_guard.guard) RETURNS boolean
LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN reorg_guard.orphaned_rows(g) > 0;
EXCEPTION WHEN OTHERS THEN
    RETURN EXISTS (SELECT FROM reorg_guard.header
                   WHERE chain_id = g.chain_id AND status = 'x' AND released);
END $$;

-- Each of the next functions gives the reason for one state, or NULL.

CREATE FUNCTION reorg_guard.why_halted(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('The branch ending at %s (height %s) was refused: %s. %s, or keep the present '
                  'one with reorg_acknowledge(%L).', h.hash, h.height, c.halted_reason,
                  format(CASE WHEN c.halted_reason LIKE 'it outruns%'
                              THEN 'Unguard that table to take it with reorg_accept(%L)'
                              ELSE 'Take it with reorg_accept(%L)' END, c.name), c.name)
    FROM reorg_guard.header h WHERE (h.chain_id, h.key) = (c.id, c.halted_key)
$$;

CREATE FUNCTION reorg_guard.why_waiting(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT format('Block %s at height %s is not linked. Record or reload its parent %s at '
                       'height %s, and go on down until one links; or take the branch as it is '
                       'with reorg_accept(%L).', h.hash, h.height, h.parent_hash, h.height - 1,
                       c.name)
         FROM reorg_guard.header h
         WHERE (h.chain_id, h.key) = (c.id, (SELECT reorg_guard.waiting_root(c.id)))),
        'A recorded block names a parent that is not recorded. '
        'Record the need_hash that was returned.')
    WHERE c.waiting
$$;

CREATE FUNCTION reorg_guard.why_retracting(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN g.last_error IS NULL
                THEN format('Rows of replaced blocks in %s are hidden, and await the sweep. '
                            'Call reorg_retract(%L), or reorg_start_worker().', g.tbl, c.name)
                ELSE format('Retracting from %s fails: %s. Remove the cause, then call '
                            'reorg_retract(%L).', g.tbl, g.last_error, c.name) END
    FROM reorg_guard.guard g
    WHERE g.chain_id = c.id AND g.active AND (g.pending_from >= 0 OR g.last_error IS NOT NULL)
    ORDER BY g.last_error IS NULL, g.id LIMIT 1
$$;

CREATE FUNCTION reorg_guard.why_missing(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('%s may lack rows at heights %s to %s. Load them again, or if it is complete '
                  'call reorg_dismiss(%1$L, %2$s, %3$s). reorg_missing(%4$L) lists all.',
                  m.tbl, m.from_height, m.to_height, c.name)
    FROM @extschema@.reorg_missing(c.name) m LIMIT 1
$$;

CREATE FUNCTION reorg_guard.why_orphaned(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('Retraction is off, and %s shows rows of replaced blocks. Remove them with '
                  'reorg_alter_chain(%L, retraction => ''immediate'') and reorg_retract(%2$L); '
                  'in a gap between checkpoints, by hand.', g.view, c.name)
    FROM reorg_guard.guard g
    WHERE CASE WHEN g.chain_id = c.id AND g.active AND c.retraction = 'off'
               THEN reorg_guard.shows_orphans(g) END
    LIMIT 1
$$;

CREATE FUNCTION reorg_guard.why_breached(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('Reorg %s replaced released blocks; a lag of %s would have held them. Check what '
                  'was reported since height %s, then call reorg_acknowledge(%L).',
                  e.id, e.burial + 1, e.fork_height + 1, c.name)
    FROM reorg_guard.event e WHERE e.chain_id = c.id AND e.id > c.acknowledged_reorg AND e.breached
    ORDER BY e.burial DESC, e.id DESC LIMIT 1
$$;

CREATE FUNCTION reorg_guard.head_moved_at(chain_id bigint) RETURNS timestamptz
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT greatest((SELECT seen_at FROM reorg_guard.header WHERE chain_id = $1 AND status = 'c'
                     ORDER BY height DESC LIMIT 1),
                    (SELECT detected_at FROM reorg_guard.event WHERE chain_id = $1
                     ORDER BY id DESC LIMIT 1))
$$;

CREATE FUNCTION reorg_guard.follower_trouble(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN (reorg_guard.worker_state(c.id)).pid IS NULL AND NOT pg_is_in_recovery()
                THEN 'The chain is followed, and no worker runs. Call reorg_start_worker().'
                ELSE 'Following its node: ' || last_error || '.' END
    FROM reorg_guard.follower WHERE chain_id = c.id
$$;

CREATE FUNCTION reorg_guard.why_stale(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN EXISTS (SELECT FROM reorg_guard.follower WHERE chain_id = c.id)
                     AND (reorg_guard.worker_state(c.id)).pid IS NULL AND NOT pg_is_in_recovery()
                THEN reorg_guard.follower_trouble(c)
                WHEN clock_timestamp() - reorg_guard.head_moved_at(c.id) > c.stale_after
                THEN format('No new header for more than %s. %s', c.stale_after,
                            coalesce(reorg_guard.follower_trouble(c),
                                     'Check the loader and its node.'))
           END
$$;

CREATE FUNCTION reorg_guard.why_empty(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT 'No header is recorded. ' || coalesce(reorg_guard.follower_trouble(c),
        'Use reorg_record_block(), reorg_track_headers() or reorg_follow().')
    WHERE reorg_guard.tip_height(c.id) < 0
$$;

-- In order of precedence; 'ok' is none of them.
CREATE FUNCTION reorg_guard.bad_states() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{empty, halted, waiting, retracting, missing, orphaned, breached, stale}'::text[];

CREATE FUNCTION reorg_guard.health(chain_id bigint, OUT state text, OUT reason text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = chain_id;
BEGIN
    FOREACH state IN ARRAY reorg_guard.bad_states() LOOP
        EXECUTE format('SELECT reorg_guard.why_%s($1)', state) INTO reason USING c;
        EXIT WHEN reason IS NOT NULL;
    END LOOP;
    IF reason IS NULL THEN
        state := 'ok';
        reason := reorg_guard.follower_trouble(c);
    END IF;
END $$;

CREATE VIEW @extschema@.reorg_status AS
    SELECT c.name AS chain, (derived.health).state, (derived.health).reason,
           tip.height AS tip_height, tip.hash AS tip_hash,
           nullif(derived.released, -1) AS released_height,
           -- None in a gap: rows above the header below it are released too.
           (SELECT coalesce(CASE WHEN h.height = derived.released THEN h.hash END, parent.hash)
            FROM reorg_guard.header h
            LEFT JOIN reorg_guard.header parent
                   ON (parent.chain_id, parent.key) = (h.chain_id, h.parent_key)
                  AND h.parent_height <= derived.released
            WHERE h.chain_id = c.id AND h.status = 'c' AND h.height >= derived.released
            ORDER BY h.height LIMIT 1) AS released_hash,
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
                    f.last_error, (derived.worker).last_error) AS last_error,
           f.protocol AS followed_by,
           CASE WHEN f.chain_id IS NOT NULL THEN (derived.worker).node_height END AS node_height,
           CASE WHEN f.chain_id IS NOT NULL THEN (derived.worker).last_poll END AS last_poll,
           c.retraction, c.fork_choice, c.max_depth, c.release_on, c.keep_blocks, c.stale_after
    FROM reorg_guard.chain c
    LEFT JOIN reorg_guard.follower f ON f.chain_id = c.id
    LEFT JOIN LATERAL (SELECT h.height, h.hash FROM reorg_guard.header h
                       WHERE h.chain_id = c.id AND h.status = 'c'
                       ORDER BY h.height DESC LIMIT 1) tip ON true
    -- OFFSET has each of these computed once, and only if it is selected.
    CROSS JOIN LATERAL (SELECT reorg_guard.health(c.id) AS health,
                               reorg_guard.released_height(c.id) AS released,
                               reorg_guard.worker_state(c.id) AS worker OFFSET 0) derived;
COMMENT ON VIEW @extschema@.reorg_status IS
    'each chain''s state, what to do about it, and its settings';

CREATE FUNCTION reorg_guard.may_read(tbl regclass) RETURNS boolean LANGUAGE sql STABLE
    RETURN has_table_privilege(tbl, 'SELECT') AND NOT row_security_active(tbl);

CREATE FUNCTION reorg_guard.live_counts(tbl regclass, chain text, OUT held bigint,
                                        OUT orphaned bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    keeps_released boolean := retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id;
BEGIN
    SELECT coalesce(sum(s.rows), 0) INTO held
    FROM (SELECT * FROM reorg_guard.survey(g.id, reorg_guard.released_height(g.chain_id) + 1,
                                           reorg_guard.max_height())
          UNION ALL
          SELECT * FROM reorg_guard.survey(g.id, NULL, NULL)) s
    WHERE NOT s.superseded AND NOT (keeps_released AND s.released);
    orphaned := reorg_guard.orphaned_rows(g);
END $$;

CREATE FUNCTION reorg_guard.reorg_live_counts(tbl regclass, chain text,
                                              OUT held bigint, OUT orphaned bigint)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

CREATE TYPE @extschema@.reorg_table_counts AS (
    chain text, tbl regclass, held bigint, orphaned bigint, corrected bigint, discarded bigint
);
COMMENT ON TYPE @extschema@.reorg_table_counts IS 'a row of reorg_row_counts()';

CREATE FUNCTION @extschema@.reorg_row_counts(chain text DEFAULT NULL)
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

-- What a chain's history says about its lag.

-- How many rows the recorded blocks have. Past 10,000 blocks, from the newest 10,000.
CREATE FUNCTION reorg_guard.standing_rows(g reorg_guard.guard, tip bigint) RETURNS numeric
LANGUAGE sql STABLE AS $$
    SELECT (SELECT coalesce(sum(s.rows), 0) FROM reorg_guard.survey(g.id, tip + 1 - sampled, tip) s
            WHERE NOT s.disproved) * blocks / greatest(sampled, 1)
    FROM (SELECT coalesce(tip + 1 - min(height), 0) AS blocks FROM reorg_guard.header
          WHERE chain_id = g.chain_id AND status = 'c') recorded,
         least(blocks, 10000) sampled
$$;

-- For each lag: the wrong rows that it would have shown, those it holds now, and
-- the right ones that it shows.
CREATE FUNCTION reorg_guard.lag_evidence(tbl regclass, chain text, max_lag int)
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
            SELECT h.peak_tip - s.height, s.rows
            FROM reorg_guard.survey(g.id, ARRAY(
                SELECT DISTINCT height FROM reorg_guard.header
                WHERE chain_id = g.chain_id AND status <> 'c' ORDER BY 1)) s
            JOIN reorg_guard.header h ON (h.chain_id, h.key) = (g.chain_id, s.key)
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

CREATE FUNCTION reorg_guard.reorg_lag_evidence(tbl regclass, chain text, max_lag int)
    RETURNS TABLE (lag int, wrong numeric, held numeric, shown numeric)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

-- The mean time from one height to the next, over the newest 1,000 headers.
CREATE FUNCTION reorg_guard.block_interval(chain text) RETURNS interval
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((max(block_time) - min(block_time))
                    / nullif(max(height) FILTER (WHERE block_time IS NOT NULL)
                             - min(height) FILTER (WHERE block_time IS NOT NULL), 0),
                    (max(seen_at) - min(seen_at)) / nullif(max(height) - min(height), 0))
    FROM (SELECT * FROM reorg_guard.header
          WHERE chain_id = (SELECT reorg_guard.chain_id(chain)) AND status = 'c'
          ORDER BY height DESC LIMIT 1000) newest
$$;

CREATE TYPE @extschema@.reorg_lag_choice AS (
    lag int, reorgs_escaped bigint, wrong_rows bigint, wrong_share numeric,
    held_rows bigint, delay interval
);
COMMENT ON TYPE @extschema@.reorg_lag_choice IS 'a row of reorg_lag_table()';

CREATE FUNCTION @extschema@.reorg_lag_table(chain text, max_lag int DEFAULT 12)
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

CREATE FUNCTION reorg_guard.lag_caveat(reorgs bigint, inexact bigint, blocks bigint,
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

CREATE TYPE @extschema@.reorg_lag_advice AS (
    lag int, reorgs_observed bigint, blocks_observed bigint, caveat text
);
COMMENT ON TYPE @extschema@.reorg_lag_advice IS 'the row of reorg_recommend_lag()';

CREATE FUNCTION @extschema@.reorg_recommend_lag(chain text, percentile float8 DEFAULT 0.99)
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

CREATE TYPE @extschema@.reorg_audit_finding AS (
    from_height bigint, to_height bigint, finding text, rows bigint, fix text
);
COMMENT ON TYPE @extschema@.reorg_audit_finding IS 'a row of reorg_audit()';

-- Canonical headers whose named parent is not the one recorded just below them.
CREATE FUNCTION reorg_guard.lineage_breaks(chain_id bigint, from_height bigint, to_height bigint)
RETURNS SETOF @extschema@.reorg_audit_finding LANGUAGE sql STABLE AS $$
    SELECT below.height, h.height, 'break', 0::bigint,
           format('-- Record block %s, then follow need_hash.', h.parent_hash)
    FROM reorg_guard.header h
    JOIN reorg_guard.header below
      ON below.chain_id = $1 AND below.status = 'c' AND below.height = h.height - 1
    WHERE h.chain_id = $1 AND h.status = 'c' AND h.height BETWEEN $2 AND $3 + 1
      AND h.parent_height IS NULL AND h.parent_key <> below.key
$$;

CREATE FUNCTION reorg_guard.audit(tbl regclass, from_height bigint, to_height bigint, chain text)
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

CREATE FUNCTION @extschema@.reorg_audit(tbl regclass, from_height bigint DEFAULT NULL,
    to_height bigint DEFAULT NULL, chain text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_audit_finding
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';
COMMENT ON FUNCTION @extschema@.reorg_audit IS
    'compare a table''s rows with lineage, changing nothing';

-- Manifests: finding loss, duplication, corruption and reordering, block by block.
-- All of this runs with the caller's own rights, on guarded tables and others.

CREATE FUNCTION reorg_guard.row_digest(VARIADIC "any") RETURNS bigint
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_row_digest';
CREATE FUNCTION reorg_guard.block_digest_step(internal, bigint, bigint) RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'reorg_guard_block_digest_step';
CREATE FUNCTION reorg_guard.block_digest_final(internal) RETURNS bigint[]
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_block_digest_final';
CREATE AGGREGATE reorg_guard.block_digest(content bigint, place bigint) (
    STYPE = internal, SSPACE = 4096,
    SFUNC = reorg_guard.block_digest_step, FINALFUNC = reorg_guard.block_digest_final
);

-- What a table's guard knows, if it has one.
CREATE FUNCTION reorg_guard.placement(tbl regclass, chain text,
    OUT height_column name, OUT chain_filter text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.require(tbl, 'tbl');
    IF chain IS NOT NULL
        OR EXISTS (SELECT FROM reorg_guard.guard o WHERE o.tbl = $1 AND o.active) THEN
        g := reorg_guard.guard_of(tbl, chain);
    END IF;
    height_column := g.height_column;
    chain_filter := coalesce(reorg_guard.chain_filter(g.id), 'true');
END $$;

-- By name, so that the order of columns does not matter; in groups that fit a call.
CREATE FUNCTION reorg_guard.content_sql(tbl regclass, left_out name[]) RETURNS text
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
CREATE FUNCTION reorg_guard.place_sql(tbl regclass, sequence_column name) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT coalesce(min(format(CASE type WHEN 'numeric'::regtype THEN $$
        CASE WHEN %1$I = trunc(%1$I) AND abs(%1$I) < 9e18 THEN reorg_guard.row_digest(%1$I::bigint)
             ELSE reorg_guard.row_digest(%1$I) END$$ ELSE 'reorg_guard.row_digest(%I)' END, name)),
             '0')
    FROM reorg_guard.columns(tbl) WHERE name = sequence_column
$body$;

-- The query for a table's manifest, which takes a range of heights as $1 and $2.
CREATE FUNCTION reorg_guard.manifest_query(tbl regclass, sum_column name, sequence_column name,
    chain text, exclude_columns name[], height_column name, with_content boolean)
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

CREATE TYPE @extschema@.reorg_manifest_entry AS (
    height bigint, count bigint, sum numeric,
    content_digest bigint, order_digest bigint, distinct_count bigint
);
COMMENT ON TYPE @extschema@.reorg_manifest_entry IS 'a row of reorg_manifest()';

CREATE FUNCTION @extschema@.reorg_manifest(tbl regclass, sum_column name DEFAULT NULL,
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
CREATE FUNCTION reorg_guard.manifest_reader(manifest regclass, count_column name, sum_column name,
    OUT query text, OUT has_content boolean)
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

CREATE TYPE @extschema@.reorg_difference AS (
    height bigint, finding text, expected_count bigint, found_count bigint
);
COMMENT ON TYPE @extschema@.reorg_difference IS 'a row of reorg_reconcile()';

CREATE FUNCTION @extschema@.reorg_reconcile(tbl regclass, manifest regclass,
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

CREATE TYPE @extschema@.reorg_metric AS (name text, labels jsonb, value numeric);
COMMENT ON TYPE @extschema@.reorg_metric IS 'a row of reorg_metrics()';

CREATE FUNCTION reorg_guard.chain_metrics() RETURNS SETOF @extschema@.reorg_metric
LANGUAGE sql STABLE AS $$
    WITH status AS MATERIALIZED (SELECT * FROM @extschema@.reorg_status)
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
                                   FROM @extschema@.reorg_missing(s.chain)))) m (name, value)
    UNION ALL
    SELECT 'reorg_chain_in_state', jsonb_build_object('chain', s.chain, 'state', possible),
           (s.state = possible)::int
    FROM status s, unnest(reorg_guard.bad_states() || 'ok'::text) possible
$$;

-- Fixed bounds, since a series that appears late breaks a rate.
CREATE FUNCTION reorg_guard.depth_metrics() RETURNS SETOF @extschema@.reorg_metric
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
CREATE FUNCTION reorg_guard.table_metrics() RETURNS SETOF @extschema@.reorg_metric
LANGUAGE sql STABLE SET lock_timeout = '100ms' AS $$
    SELECT m.name, jsonb_build_object('chain', c.chain, 'table', c.tbl::text), m.value
    FROM @extschema@.reorg_row_counts() c, LATERAL (VALUES
        ('reorg_table_held_rows', c.held), ('reorg_table_orphaned_rows', c.orphaned),
        ('reorg_table_corrected_rows_total', c.corrected),
        ('reorg_table_discarded_rows_total', c.discarded)) m (name, value)
$$;

CREATE FUNCTION @extschema@.reorg_metrics() RETURNS SETOF @extschema@.reorg_metric
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT * FROM (
        SELECT * FROM reorg_guard.chain_metrics()
        UNION ALL
        SELECT * FROM reorg_guard.depth_metrics()
        UNION ALL
        SELECT * FROM reorg_guard.table_metrics()
        UNION ALL
        SELECT 'reorg_loader_position', jsonb_build_object('chain', chain, 'loader', loader),
               position
        FROM @extschema@.reorg_loaders) metrics
    WHERE value IS NOT NULL
    ORDER BY name COLLATE "C", labels - 'le', (labels ->> 'le')::float8
$$;
COMMENT ON FUNCTION @extschema@.reorg_metrics IS
    'every figure worth graphing, as Prometheus samples';

CREATE FUNCTION reorg_guard.wrap(label text, prose text) RETURNS SETOF text
LANGUAGE sql IMMUTABLE AS $$
    SELECT format('%-9s %s', CASE place WHEN 1 THEN label END, line[1])
    FROM regexp_matches(prose, '(\S.{0,65}|\S+)(?:\s+|$)', 'g') WITH ORDINALITY lines (line, place)
$$;

CREATE FUNCTION reorg_guard.report_lags(chain text, lag int) RETURNS SETOF text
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

CREATE FUNCTION @extschema@.reorg_report(chain text) RETURNS SETOF text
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

    RETURN NEXT '';
    RETURN QUERY SELECT reorg_guard.wrap('advice',
                                         concat('Lag ' || advice.lag || '. ', advice.caveat));
    RETURN QUERY SELECT reorg_guard.wrap('next', coalesce(s.reason, 'Nothing to do.'));
END $$;
COMMENT ON FUNCTION @extschema@.reorg_report IS 'one screen about a chain, and what to do next';

-- Who may call what. Everything starts revoked, and the lists below are the exceptions.

CREATE FUNCTION reorg_guard.routines_of(level text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    loader constant text[] := '{reorg_record_block, reorg_set_head, reorg_set_finality,
        reorg_add_loader, reorg_advance, reorg_rewind, reorg_retract, reorg_maintain,
        reorg_dismiss, reorg_restore, reorg_guard_table, reorg_track_headers,
        reorg_guard_state_table, reorg_unguard_table, reorg_refresh_view}';
    admin constant text[] := '{reorg_add_chain, reorg_alter_chain, reorg_drop_chain, reorg_accept,
        reorg_acknowledge, reorg_drop_loader, reorg_purge, reorg_start_worker, reorg_stop_worker,
        reorg_schedule, reorg_unschedule, reorg_unfollow}';
BEGIN
    PERFORM reorg_guard.check_choice(level, 'level', 'loader', 'admin', 'follow');
    RETURN string_agg(routine::text, ', ') FROM reorg_guard.overloads(
        CASE level WHEN 'loader' THEN loader WHEN 'admin' THEN loader || admin
                   ELSE '{reorg_follow, reorg_unfollow}' END) routine;
END $$;

CREATE FUNCTION @extschema@.reorg_grant(role regrole, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.require(role, 'role');
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', reorg_guard.routines_of(level), role);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_grant IS
    'let a role act as a ''loader'' or an ''admin'', or ''follow'' nodes';

CREATE FUNCTION @extschema@.reorg_revoke(role regrole, level text DEFAULT NULL) RETURNS void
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

DO $$
DECLARE
    open_to_all constant name[] := '{reorg_confirmations, reorg_depth_histogram, reorg_resume,
        reorg_check_table, reorg_missing, reorg_retracted, reorg_as_of, reorg_row_counts,
        reorg_lag_table, reorg_recommend_lag, reorg_audit, reorg_manifest, reorg_reconcile,
        reorg_metrics, reorg_report}';

    -- Private, but called by views, triggers and the functions above with the user's
    -- rights. Each shows only what is public, or checks for SELECT on the table.
    called_as_user constant name[] := '{shows, disproved, view_bound, checked_heights,
        shown_hashes, hash_key, checked_key, checked_height, checked_range, max_height, chain_id,
        check_chain, require, check_value, released_height, verified_height, head_moved_at,
        health, bad_states, worker_state, capture, track_header, undo_images, archived_rows,
        table_of_type, reorg_retracted_query, reorg_as_of_query, reorg_live_counts, may_read,
        reorg_lag_evidence, block_interval, base_type, columns, column_list, number_types,
        find_column, height_column, placement, row_digest, block_digest, content_sql,
        place_sql, manifest_query, manifest_reader, chain_metrics, depth_metrics, table_metrics,
        wrap, report_lags, job_name, require_cron}';
    statement text;
    member regclass;
BEGIN
    -- Default privileges may have given away more than PUBLIC's EXECUTE.
    FOR statement IN
        WITH routines AS (
            SELECT p.* FROM pg_proc p
            JOIN pg_depend d ON (d.classid, d.objid, d.deptype) = (p.tableoid, p.oid, 'e')
            JOIN pg_extension e ON e.oid = d.refobjid AND e.extname = 'reorg_guard')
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
        WHERE n.nspname = 'reorg_guard' AND a.grantee <> n.nspowner
    LOOP
        EXECUTE statement;
    END LOOP;

    FOR member IN
        SELECT c.oid FROM pg_class c
        JOIN pg_depend d ON (d.classid, d.objid, d.deptype) = (c.tableoid, c.oid, 'e')
        JOIN pg_extension e ON e.oid = d.refobjid AND e.extname = 'reorg_guard'
    LOOP
        PERFORM reorg_guard.revoke_defaults(member);
    END LOOP;
END $$;

GRANT SELECT ON @extschema@.reorg_status, @extschema@.reorg_events, @extschema@.reorg_blocks,
    @extschema@.reorg_tables, @extschema@.reorg_loaders TO PUBLIC;

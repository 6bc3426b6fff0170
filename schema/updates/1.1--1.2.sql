
-- From 1.1 to 1.2: the changes to tables, types and arguments.

ALTER TABLE reorg_guard.chain ADD after_1_1 boolean NOT NULL DEFAULT true,
    ADD max_drop int NOT NULL DEFAULT 128, ADD low_key bytea,
    ADD low_under bigint NOT NULL DEFAULT -1, ADD break_height bigint NOT NULL DEFAULT -1,
    ADD dropped_from bigint NOT NULL DEFAULT -1, ADD dropped_to bigint NOT NULL DEFAULT -1;
UPDATE reorg_guard.chain c SET break_height = coalesce((
    SELECT max(below.height) FROM reorg_guard.header h JOIN reorg_guard.header below
      ON (below.chain_id, below.height, below.status) = (c.id, h.height - 1, 'c')
    WHERE h.chain_id = c.id AND h.status = 'c' AND h.parent_height IS NULL
      AND h.parent_key <> below.key), -1);
ALTER TABLE reorg_guard.chain ALTER max_drop DROP DEFAULT;
DROP FUNCTION IF EXISTS @extschema@.reorg_add_chain, @extschema@.reorg_alter_chain;

ALTER TABLE reorg_guard.hole RENAME TO coverage;
ALTER TABLE reorg_guard.coverage RENAME noted TO generation;
ALTER INDEX reorg_guard.hole_pkey RENAME TO coverage_pkey;
ALTER INDEX reorg_guard.hole_growing RENAME TO coverage_growing;
ALTER TABLE reorg_guard.coverage ADD state text NOT NULL DEFAULT 'lacking',
    ADD CONSTRAINT coverage_state CHECK (
        state IN ('loaded', 'unproven', 'lacking', 'retired', 'uncompared', 'ambiguous',
                  'vacated')),
    ADD CONSTRAINT coverage_heights CHECK (from_height >= 0 AND to_height >= from_height);
ALTER TABLE reorg_guard.coverage ALTER state DROP DEFAULT;
CREATE INDEX coverage_moved ON reorg_guard.coverage (guard_id) WHERE reason = 'moved';
CREATE INDEX coverage_kept ON reorg_guard.coverage (guard_id, state) WHERE state <> 'lacking';

-- Nothing saw the writes so far. So any row may be unproven, and the sweep must look again at the
-- heights that it has passed, in ranges that are short enough for its steps.
INSERT INTO reorg_guard.coverage (guard_id, from_height, to_height, reason, generation, noted_at,
                                  state)
SELECT id, verified_height + 1, 1::bigint << 62, '', 0, now(), 'unproven'
FROM reorg_guard.guard WHERE active AND kind <> 's';
INSERT INTO reorg_guard.coverage (guard_id, from_height, to_height, reason, generation, noted_at,
                                  state)
SELECT id, 0, verified_height, '', 0, now(), 'uncompared' FROM reorg_guard.guard
WHERE active AND verified_height >= 0 AND hash_column IS NOT NULL AND loader_id IS NULL
  AND via_id IS NULL;
INSERT INTO reorg_guard.suspect (guard_id, from_height, to_height, released, owed, unswept)
SELECT g.id, step.low, least(step.high, g.verified_height), false, false, true
FROM reorg_guard.guard g JOIN (
    SELECT chain_id, min(coalesce(parent_height + 1, height)) AS low, max(height) AS high
    FROM reorg_guard.header WHERE status = 'c'
    GROUP BY chain_id, height / 1024) step USING (chain_id)
WHERE g.active AND g.kind <> 's' AND step.low <= g.verified_height;
UPDATE reorg_guard.guard g SET suspect_span = s.longest
FROM (SELECT guard_id, max(to_height - from_height + 1) AS longest
      FROM reorg_guard.suspect GROUP BY guard_id) s
WHERE s.guard_id = g.id AND g.suspect_span < s.longest;

CREATE TABLE reorg_guard.write (
    chain_id    bigint NOT NULL,
    guard_id    bigint NOT NULL,
    from_height bigint NOT NULL,
    id          bigserial,
    xid         xid8 NOT NULL,
    written_at  timestamptz NOT NULL,
    kind        "char" NOT NULL,
    snapshot    pg_snapshot NOT NULL,
    heights     int8multirange NOT NULL,
    PRIMARY KEY (chain_id, guard_id, from_height, id)
);

CREATE TABLE reorg_guard.removal (
    chain_id   bigint NOT NULL,
    guard_id   bigint NOT NULL,
    generation bigint NOT NULL DEFAULT nextval('reorg_guard.hole_id_seq'),
    xid        xid8 NOT NULL DEFAULT pg_current_xact_id(),
    written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind       text NOT NULL,
    reason     text,
    snapshot   pg_snapshot NOT NULL DEFAULT pg_current_snapshot(),
    heights    int8multirange NOT NULL,
    key        bytea,
    PRIMARY KEY (chain_id, guard_id, generation),
    CONSTRAINT removal_kind CHECK (kind IN ('lacking', 'emptied', 'retired', 'wrong', 'unlogged')),
    CONSTRAINT removal_heights CHECK (NOT isempty(heights))
);
CREATE INDEX removal_by_height ON reorg_guard.removal USING gist (heights);

-- What upkeep last saw of each table is what it has loaded. A table whose rows it never saw may
-- have any that are expected.
INSERT INTO reorg_guard.coverage (guard_id, from_height, to_height, reason, generation, noted_at,
                                  state)
SELECT g.id, known.low, known.high, '', 0, coalesce(seen.grew_at, now()), 'loaded'
FROM reorg_guard.guard g,
LATERAL (SELECT min(low) AS low, max(high) AS high, max(grew_at) AS grew_at
         FROM reorg_guard.sighting WHERE guard_id = g.id AND low IS NOT NULL) seen,
LATERAL (SELECT seen.low, seen.high
         UNION ALL
         SELECT first_height, coalesce((SELECT max(to_height) FROM reorg_guard.batch
                                        WHERE loader_id = l.id AND NOT undone), base_height - 1)
         FROM reorg_guard.loader l WHERE l.id = g.loader_id AND seen.low IS NULL
         UNION ALL
         SELECT min(height), max(height) FROM reorg_guard.header
         WHERE chain_id = g.chain_id AND status = 'c' AND g.loader_id IS NULL
           AND seen.low IS NULL) known
WHERE g.active AND g.kind <> 's' AND known.low <= known.high;

-- A TRUNCATE since then is a hole, and so is a partition that was dropped from above an older one.
-- As removals they lower the cuts too.
INSERT INTO reorg_guard.removal (chain_id, guard_id, kind, reason, heights)
SELECT g.chain_id, g.id, 'lacking', 'lost', multirange(int8range(s.low, s.high + 1))
FROM reorg_guard.sighting s JOIN reorg_guard.guard g ON g.id = s.guard_id AND g.active
LEFT JOIN pg_class c ON c.oid = s.member
WHERE s.low IS NOT NULL AND CASE
    WHEN c.oid IS NULL
    THEN EXISTS (SELECT FROM reorg_guard.sighting older JOIN pg_class k ON k.oid = older.member
                 WHERE older.guard_id = s.guard_id AND older.low <= s.high)
    ELSE c.oid = s.member_oid AND c.reltuples < 0 AND c.relfilenode NOT IN (s.filenode, c.oid) END;

ALTER EXTENSION reorg_guard DROP TABLE reorg_guard.sighting;
DROP TABLE reorg_guard.sighting;

CREATE UNLOGGED TABLE reorg_guard.survivor (guard_id bigint PRIMARY KEY);

CREATE TYPE reorg_guard.change AS (
    guard_id bigint, xid xid8, snapshot pg_snapshot, written_at timestamptz,
    heights int8multirange, lacking boolean
);

ALTER TABLE reorg_guard.cut ADD falls bigint NOT NULL DEFAULT 0,
    ADD peak bigint NOT NULL DEFAULT -1;
UPDATE reorg_guard.cut SET falls = setbacks, peak = height;
ALTER TABLE reorg_guard.setback ADD changed_to bigint, ADD fell_to bigint, ADD xid xid8;
UPDATE reorg_guard.setback SET changed_to = from_height, fell_to = to_height;
ALTER TABLE reorg_guard.setback ALTER changed_to SET NOT NULL;

ALTER TABLE reorg_guard.guard ADD guarded_at timestamptz NOT NULL DEFAULT now();

CREATE TABLE reorg_guard.contract (
    guard_id bigint NOT NULL,
    height   bigint NOT NULL,
    address  bytea NOT NULL,
    PRIMARY KEY (guard_id, height, address)
);

ALTER TABLE reorg_guard.chain
    ADD CONSTRAINT chain_halt CHECK (halted_cause IN ('a', 'f', 'd', 'u'));
ALTER TABLE reorg_guard.guard
    ADD CONSTRAINT guard_kind CHECK (kind IN ('r', 'h', 's')),
    ADD CONSTRAINT guard_span CHECK (suspect_span >= 0);
ALTER TABLE reorg_guard.suspect
    ADD CONSTRAINT suspect_heights CHECK (from_height <= to_height),
    ADD CONSTRAINT suspect_kind CHECK (NOT (owed AND unswept));
ALTER TABLE reorg_guard.layout
    ADD CONSTRAINT layout_columns CHECK (cardinality(names) = ALL (
        ARRAY[cardinality(types), cardinality(typmods), cardinality(key_columns)])),
    ADD CONSTRAINT layout_added CHECK (cardinality(added_names) = cardinality(added_values)),
    ADD CONSTRAINT layout_labels CHECK (cardinality(relabeled) = ALL (
        ARRAY[cardinality(old_labels), cardinality(new_labels)]));
ALTER TABLE reorg_guard.loader
    ADD CONSTRAINT loader_heights CHECK (least(start_height, first_height, base_height) >= 0);
ALTER TABLE reorg_guard.cut
    ADD CONSTRAINT cut_heights CHECK (height BETWEEN -1 AND peak),
    ADD CONSTRAINT cut_falls CHECK (falls BETWEEN 0 AND setbacks);
ALTER TABLE reorg_guard.setback
    ADD CONSTRAINT setback_heights CHECK (to_height < changed_to AND changed_to <= from_height),
    ADD CONSTRAINT setback_fall CHECK (fell_to >= to_height AND fell_to < from_height);
ALTER TABLE reorg_guard.mirror
    ADD CONSTRAINT mirror_counts CHECK (setbacks >= 0 AND batch_rows >= 1),
    ADD CONSTRAINT mirror_failure CHECK ((failing_since IS NULL) = (last_error IS NULL));
ALTER TABLE reorg_guard.upkeep
    ADD CONSTRAINT upkeep_kind CHECK (kind IN ('worker', 'job', 'stopped'));
ALTER TABLE reorg_guard.contract
    ADD CONSTRAINT contract_height CHECK (height >= 0);

ALTER TABLE reorg_guard.guard ADD held_from bigint, ADD error_code text;
ALTER TABLE reorg_guard.loader ADD held_from bigint;

ALTER TABLE reorg_guard.follower ALTER protocol SET DEFAULT 'evm', ALTER poll DROP NOT NULL,
    ALTER timeout SET DEFAULT '10 s', ALTER patience SET DEFAULT '1 min',
    ALTER batch_size SET DEFAULT 100, ALTER quorum SET DEFAULT 1,
    ALTER use_finality SET DEFAULT true, ALTER check_parents SET DEFAULT true,
    ADD proof text NOT NULL DEFAULT 'recent', ADD receipts_from bigint, ADD hashes_from bigint,
    ADD sound_blooms int NOT NULL DEFAULT 0;
UPDATE reorg_guard.follower SET poll = NULL WHERE poll = '1 s';
DROP FUNCTION IF EXISTS @extschema@.reorg_follow, @extschema@.reorg_alter_follow,
    @extschema@.reorg_add_endpoint, @extschema@.reorg_load_events;

CREATE TABLE reorg_guard.local_value (
    id    bigint NOT NULL,
    kind  text COLLATE "C" NOT NULL,
    part  int NOT NULL,
    value text GENERATED ALWAYS AS (NULL) STORED
);
CREATE INDEX local_value_by_id ON reorg_guard.local_value (id, kind, part);
ALTER TABLE reorg_guard.local_value ENABLE ROW LEVEL SECURITY, REPLICA IDENTITY NOTHING,
    ALTER value SET STORAGE PLAIN, ALTER value SET STATISTICS 0;
CREATE FUNCTION reorg_guard.add_local(kind text, id bigint, value text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_add_local';

-- Changing a type rewrites the table and drops the column's statistics, so no copy of a key stays.
ALTER TABLE reorg_guard.endpoint ALTER url DROP NOT NULL, ADD url_file text, ADD max_rate float8,
    ADD caught_at bigint, ADD caught_for text;
WITH keyed AS (
    SELECT id, url FROM reorg_guard.endpoint
    WHERE url !~* '^https?://([0-9.]+|\[[0-9a-f:.]+\]|[a-z0-9_-]+)(:[0-9]+)?/?$'),
kept AS (SELECT id, reorg_guard.add_local('url', id, url) FROM keyed)
UPDATE reorg_guard.endpoint SET url = NULL WHERE id IN (SELECT id FROM kept);
SELECT reorg_guard.add_local('headers', id, array_to_string(http_headers, E'\n'))
FROM reorg_guard.endpoint WHERE http_headers <> '{}';
ALTER TABLE reorg_guard.endpoint ALTER url TYPE text USING url || '',
    ALTER http_headers TYPE boolean USING http_headers <> '{}';
ALTER TABLE reorg_guard.endpoint RENAME http_headers TO has_headers;

-- Nothing recorded which database this is. It is a restored dump if it was made after its last
-- header came, and upkeep, which no dump has, has never run in it.
SELECT reorg_guard.add_local(mark.kind, mark.id, d.oid::text)
FROM pg_database d, (SELECT 'database', 0 UNION ALL
                     SELECT 'mirror', id FROM reorg_guard.mirror) mark (kind, id)
WHERE datname = current_database() AND EXISTS (SELECT FROM reorg_guard.chain) AND (
    EXISTS (SELECT FROM reorg_guard.upkeep) OR (
        (pg_stat_file(regexp_replace(pg_relation_filepath('reorg_guard.chain'), '\d+$',
                                     'PG_VERSION'), true)).modification
        > (SELECT max((SELECT seen_at FROM reorg_guard.header WHERE chain_id = c.id AND status = 'c'
                       ORDER BY height DESC LIMIT 1)) FROM reorg_guard.chain c)) IS NOT TRUE)
  AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = 'reorg_guard.chain'::regclass);

ALTER TABLE reorg_guard.mirror ADD unchecked int8multirange NOT NULL DEFAULT '{}',
    ADD bookmark bytea, ADD wrong_above bigint, ADD bottom bigint,
    ADD gaps int8multirange NOT NULL DEFAULT '{}',
    ADD deferred int8multirange NOT NULL DEFAULT '{}', ADD stamp text,
    ALTER height_column DROP NOT NULL;
UPDATE reorg_guard.mirror m
SET bookmark = (SELECT key FROM reorg_guard.header h JOIN reorg_guard.cut k USING (chain_id)
                WHERE k.id = m.cut_id AND status = 'c' AND h.height >= m.height
                ORDER BY h.height LIMIT 1),
    wrong_above = (SELECT min(to_height) FROM reorg_guard.setback
                   WHERE cut_id = m.cut_id AND number > m.setbacks
                     AND cause IN ('a reorg', 'a fresh start'));

CREATE TYPE reorg_guard.route AS (
    m reorg_guard.mirror, g reorg_guard.guard,
    is_direct boolean,  -- the target is reached by libpq
    relation text,      -- its name there
    targets text[],     -- the columns that are written, its height first
    columns text[],     -- their names there
    sources text[],     -- the SQL for their values
    top bigint, bottom bigint   -- the heights at which it was found to end
);

ALTER TYPE @extschema@.reorg_finding ADD ATTRIBUTE code text;
DROP FUNCTION IF EXISTS @extschema@.reorg_guard_table, @extschema@.reorg_track_headers,
    @extschema@.reorg_guard_state_table;
ALTER TABLE reorg_guard.guard ADD allowed text[] NOT NULL DEFAULT '{}',
    ADD unvetted boolean NOT NULL DEFAULT false;
UPDATE reorg_guard.guard SET unvetted = true;

CREATE TABLE reorg_guard.misfit (
    guard_id bigint NOT NULL,
    since    timestamptz NOT NULL DEFAULT now(),
    written  regclass
);
ALTER TABLE reorg_guard.misfit REPLICA IDENTITY FULL;
INSERT INTO reorg_guard.misfit (guard_id) SELECT id FROM reorg_guard.guard WHERE active;

-- A grant that a view shares with its table, or with the table's first view, was copied from it.
CREATE TABLE reorg_guard.copied_grant (
    view       regclass NOT NULL,
    view_id    oid NOT NULL,            -- differs from view after a restore
    role_name  text NOT NULL,
    role_id    oid NOT NULL,
    on_columns boolean NOT NULL,
    suspended  boolean NOT NULL DEFAULT false,
    PRIMARY KEY (view, view_id, role_id, on_columns)
);
WITH views (view, source) AS (
    SELECT view, tbl FROM reorg_guard.guard
    UNION
    SELECT t.view, unnest(ARRAY[g.tbl, g.view])
    FROM reorg_guard.cut_table t JOIN reorg_guard.guard g ON g.id = t.guard_id),
grants AS (
    SELECT relation, grantee, on_columns
    FROM (SELECT oid, relacl, false FROM pg_class
          UNION ALL
          SELECT attrelid, attacl, true FROM pg_attribute) acls (relation, acl, on_columns),
         aclexplode(acl)
    WHERE privilege_type = 'SELECT' AND grantee <> grantor)
INSERT INTO reorg_guard.copied_grant
SELECT DISTINCT view, view, grantee::regrole::text, grantee, on_columns
FROM views, grants copy JOIN grants original USING (grantee, on_columns)
WHERE (copy.relation, original.relation) = (view, source);

ALTER TABLE reorg_guard.batch ADD is_empty boolean NOT NULL DEFAULT false;

CREATE TABLE reorg_guard.event_table (
    chain_id        bigint NOT NULL,
    guard_id        bigint NOT NULL,
    revision        bigint NOT NULL DEFAULT 0,
    start_height    bigint,
    factory_id      bigint,
    factory_place   bigint,
    contracts_below bigint NOT NULL DEFAULT 0,
    source_id       bigint,                     -- the guard of the table that names its calls
    watch           regclass,
    stopped         boolean NOT NULL DEFAULT false,
    binary_hashes   boolean NOT NULL,
    loader          text COLLATE "C" NOT NULL,
    kind            text NOT NULL,
    spec            jsonb NOT NULL,
    dropped_columns text[],
    column_names    text[] NOT NULL,            -- what the columns that it made are now called
    unproved        int8multirange NOT NULL,    -- see events/proof.sql
    owed            int8multirange NOT NULL,
    served_by       jsonb NOT NULL,
    shaped          int8multirange NOT NULL,
    PRIMARY KEY (chain_id, guard_id),
    CONSTRAINT event_table_heights CHECK (start_height >= 0 AND contracts_below >= 0)
);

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

CREATE TABLE reorg_guard.skipped (
    guard_id bigint NOT NULL,
    height   bigint NOT NULL,
    logs     bigint NOT NULL,
    PRIMARY KEY (guard_id, height)
);

CREATE TABLE reorg_guard.load_status (
    loader_id    bigint NOT NULL,
    reload_id    bigint NOT NULL,
    cause        text NOT NULL,
    error        text NOT NULL,
    guard_id     bigint,
    trigger_name text,
    problem_at   timestamptz NOT NULL,
    PRIMARY KEY (loader_id, reload_id)
);

INSERT INTO reorg_guard.event_table
SELECT chain_id, guard_id, 0, start_height, factory_id, factory_place, 0, NULL, NULL, stopped,
       binary_hashes, loader, 'events',
       jsonb_strip_nulls(jsonb_build_object('event', event, 'addresses', nullif(addresses, '{}'),
                                            'matching', matching)),
       dropped_columns, column_names, '{[0,)}', '{}',
       coalesce((SELECT jsonb_object_agg(name, 0) FROM reorg_guard.endpoint e
                 WHERE e.chain_id = feed.chain_id), '{}'),
       -- A trigger for ROW, BEFORE and INSERT may have changed any column. The places of the key
       -- are left out, since a reload sees such a change for itself, and stops.
       CASE WHEN EXISTS (SELECT FROM reorg_guard.guard g JOIN pg_trigger t ON t.tgrelid = g.tbl
                         WHERE g.id = feed.guard_id AND tgtype & 7 = 7)
            THEN int8multirange('[2,2]', '[4,4]', int8range(6, cardinality(column_names)))
            ELSE '{}' END
FROM reorg_guard.feed;
ALTER EXTENSION reorg_guard DROP TABLE reorg_guard.feed;
DROP TABLE reorg_guard.feed;

-- Triggers have seen the rows of a hole. Below the oldest, retention may have taken some, or the
-- node may have withheld them.
INSERT INTO reorg_guard.counted (guard_id, left_by, heights)
SELECT guard_id, left_by, range_agg(r)
FROM (SELECT guard_id, CASE state WHEN 'lacking' THEN 0 END,
             CASE state WHEN 'lacking' THEN int8range(from_height, to_height, '[]')
                        ELSE int8range(0, from_height) END
      FROM reorg_guard.coverage WHERE state = 'loaded' OR reason IN ('lost', 'thinned')
      UNION ALL
      SELECT guard_id, 0, unnest(heights) FROM reorg_guard.removal) gone (guard_id, left_by, r)
WHERE guard_id IN (SELECT guard_id FROM reorg_guard.event_table) GROUP BY guard_id, left_by;

-- So too a factory may have created contracts there, of which nothing else has kept a list.
INSERT INTO reorg_guard.reloading (chain_id, guard_id, from_height, next_height, to_height)
SELECT f.chain_id, f.guard_id, f.start_height, f.start_height, c.from_height - 1
FROM reorg_guard.event_table f JOIN reorg_guard.coverage c USING (guard_id)
WHERE c.state = 'loaded' AND f.start_height < c.from_height
  AND f.guard_id IN (SELECT factory_id FROM reorg_guard.event_table);

CREATE TABLE reorg_guard.guard_view (
    guard_id bigint PRIMARY KEY,
    view     regclass NOT NULL
);

INSERT INTO reorg_guard.guard_view SELECT id, view FROM reorg_guard.guard WHERE view IS NOT NULL;
UPDATE reorg_guard.guard SET view = NULL;

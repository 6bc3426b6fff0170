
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

CREATE TYPE @extschema@.reorg_finding AS (severity text, problem text, fix text, code text);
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

-- What a transaction did to a guarded table at some heights, as a cut sees it.
CREATE TYPE reorg_guard.change AS (
    guard_id bigint, xid xid8, snapshot pg_snapshot, written_at timestamptz,
    heights int8multirange, lacking boolean
);

-- A mirror, and how its rows get to its target.
CREATE TYPE reorg_guard.route AS (
    m reorg_guard.mirror, g reorg_guard.guard,
    is_direct boolean,  -- the target is reached by libpq
    relation text,      -- its name there
    targets text[],     -- the columns that are written, its height first
    columns text[],     -- their names there
    sources text[],     -- the SQL for their values
    top bigint, bottom bigint   -- the heights at which it was found to end
);

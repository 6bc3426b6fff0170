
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
            SELECT t.tbl FROM @extschema@.reorg_tables t WHERE t.chain = $1
                AND t.kind IN ('rows', 'headers')),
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

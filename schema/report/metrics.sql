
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
LANGUAGE sql STABLE SET lock_timeout = '100ms' SET reorg_guard.patience = fixed AS $$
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
            ('reorg_cut_height', height), ('reorg_cut_setbacks_total', falls)) m (name, value)
        UNION ALL
        SELECT m.name, jsonb_build_object('chain', chain, 'endpoint', endpoint), m.value
        FROM @extschema@.reorg_endpoints, LATERAL (VALUES
            ('reorg_endpoint_height', node_height::numeric),
            ('reorg_endpoint_agrees', (agrees IS TRUE)::int),
            ('reorg_endpoint_failing', (last_error IS NOT NULL)::int),
            ('reorg_endpoint_trusted', trusted::int), ('reorg_endpoint_calls_total', calls),
            ('reorg_endpoint_poll_age_seconds', extract(epoch FROM clock_timestamp() - last_poll))
        ) m (name, value)
        UNION ALL
        SELECT m.name, jsonb_build_object('chain', chain, 'table', tbl::text), m.value
        FROM @extschema@.reorg_event_tables, LATERAL (VALUES
            ('reorg_events_position', position::numeric), ('reorg_events_behind_blocks', behind),
            ('reorg_events_blocks_per_second', blocks_per_second::numeric),
            ('reorg_events_eta_seconds', extract(epoch FROM eta)),
            ('reorg_events_proved_blocks', coalesce(position - proved_from, 0)),
            ('reorg_events_undecoded_rows', undecoded)) m (name, value)
        WHERE NOT stopped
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
               WHERE t.chain = $1 AND t.kind IN ('rows', 'headers')
                   AND NOT reorg_guard.may_read(t.tbl)) THEN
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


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
           CASE WHEN f.start_height IS NOT NULL THEN l.position END AS position, e.last_error,

           -- A loader's error is kept with each of its tables, and may quote a row of any.
           reorg_guard.error_for_reader(e.last_error, coalesce(
               (SELECT min(tbl::oid) FROM reorg_guard.guard other
                WHERE e.last_error IS NOT NULL AND other.loader_id = l.id AND active
                  AND NOT reorg_guard.session_may_read(tbl)), g.tbl)) AS shown_error,
           CASE WHEN o.protocol = 'evm' THEN f.problem_at ELSE '-infinity' END AS problem_at,
           (SELECT tbl FROM reorg_guard.guard WHERE id = f.factory_id) AS factory
    FROM reorg_guard.feed f JOIN reorg_guard.guard g ON g.id = f.guard_id
    JOIN reorg_guard.loader_position l ON l.id = g.loader_id
    LEFT JOIN reorg_guard.follower o ON o.chain_id = f.chain_id,
    LATERAL (SELECT CASE WHEN o.protocol = 'evm' THEN f.last_error
                         ELSE 'the chain is not followed with protocol ''evm''' END) e (last_error)
    WHERE NOT f.stopped;

CREATE OR REPLACE VIEW @extschema@.reorg_event_tables AS
    SELECT c.name AS chain, f.tbl, f.event, f.loader, f.position, p.behind, p.blocks_per_second,
           CASE WHEN p.behind = 0 THEN '0'
                WHEN p.behind < p.blocks_per_second * extract(epoch FROM interval '100 years')
                THEN make_interval(secs => ceil(p.behind / p.blocks_per_second)) END AS eta,
           reorg_guard.undecoded_rows(f.guard_id) AS undecoded, f.shown_error AS last_error,
           f.start_height, f.factory
    FROM reorg_guard.running_feed f JOIN reorg_guard.chain c ON c.id = f.chain_id,
    LATERAL (SELECT CASE WHEN tip + 1 > f.position THEN tip + 1 - f.position
                         WHEN tip + 1 <= f.position THEN 0 END AS behind,
                    reorg_guard.blocks_per_second(f.loader_id)
             FROM (SELECT greatest(max(height), (reorg_guard.heard(c.id)).node_height) AS tip
                   FROM reorg_guard.header WHERE chain_id = c.id AND status = 'c') highest
             OFFSET 0) p;
COMMENT ON VIEW @extschema@.reorg_event_tables IS 'each event table that is loaded, and how far';

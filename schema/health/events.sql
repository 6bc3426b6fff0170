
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
               format('%s is not being loaded: %s. Loading goes on when the cause is gone.', f.tbl,
                      rtrim(f.last_error, '.')),
               CASE WHEN no_slot THEN reorg_guard.more_slots_sql() END
        FROM reorg_guard.running_feed f,
             LATERAL (SELECT f.last_error = reorg_guard.no_slot_error() AS no_slot) cause
        WHERE f.chain_id = c.id AND f.problem_at <= clock_timestamp()
        ORDER BY f.guard_id;
END $$;

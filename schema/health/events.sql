
-- The problems of event tables.

CREATE OR REPLACE FUNCTION reorg_guard.more_slots_sql() RETURNS text LANGUAGE sql STABLE
RETURN format(E'-- Then restart the server.\nALTER SYSTEM SET max_worker_processes = %s;',
              current_setting('max_worker_processes')::int
              + (SELECT count(DISTINCT chain_id) FROM reorg_guard.running_feed)
              + (SELECT count(DISTINCT reorg_guard.server_of(target)) FROM reorg_guard.mirror));

CREATE OR REPLACE FUNCTION reorg_guard.event_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    stopped record;
BEGIN
    FOR stopped IN SELECT loader_id, nullif(min(problem_at), '-infinity') AS since
                   FROM reorg_guard.running_feed
                   WHERE chain_id = c.id AND problem_at <= clock_timestamp()
                   GROUP BY loader_id ORDER BY min(guard_id)
    LOOP
        CONTINUE WHEN reorg_guard.is_behind_reorg(stopped.loader_id);
        RETURN QUERY
            SELECT * FROM reorg_guard.loader_lock_problems(stopped.loader_id, stopped.since);
        IF NOT FOUND THEN
            RETURN QUERY SELECT * FROM reorg_guard.feed_problems(c, stopped.loader_id);
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.feed_problems(c reorg_guard.chain, loader_id bigint)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT f.tbl::text, CASE WHEN no_slot THEN 'no_worker_slot' ELSE 'events_failing' END,
               nullif(f.problem_at, '-infinity'),
               format('%s is not being loaded: %s. %s', f.tbl, rtrim(f.shown_error, '.'), CASE
                   WHEN is_apart THEN format(
                       'It has yet to catch up with loader %s, so its triggers cannot write that '
                       'loader''s state tables. Send the loader back to it: %s', f.loader, rewind)
                   ELSE 'Loading goes on when the cause is gone.' END),
               CASE WHEN no_slot THEN reorg_guard.more_slots_sql() WHEN is_apart THEN rewind END
        FROM reorg_guard.running_feed f,
             format('SELECT reorg_rewind(%L, %L, %s);', c.name, f.loader, f.position) rewind,
             LATERAL (SELECT f.last_error = reorg_guard.no_slot_error() AS no_slot,
                             f.last_error LIKE '% outside a batch' AND f.position < (
                                 SELECT l.position FROM reorg_guard.loader_position l
                                 WHERE (l.chain_id, l.name) = (c.id, f.loader)) AS is_apart) cause
        WHERE f.chain_id = c.id AND f.problem_at <= clock_timestamp() AND f.loader_id = $2
        ORDER BY f.guard_id;
END $$;


-- Tables that are locked, and who has locked them.

-- The processes whose locks keep writers out of a table. If there are none and we have met a lock
-- all the same, it is on a row, and so is one of its writers'.
CREATE OR REPLACE FUNCTION reorg_guard.blockers(g reorg_guard.guard) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN string_agg(DISTINCT coalesce('pid ' || pid, 'a prepared transaction'), ', ')
    FROM pg_locks l
    WHERE locktype = 'relation' AND granted AND pid IS DISTINCT FROM pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN (SELECT m FROM reorg_guard.members(g.tbl) m
                       UNION ALL
                       SELECT indexrelid FROM pg_index
                       WHERE indrelid IN (SELECT reorg_guard.members(g.tbl)))
      AND (mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
           OR mode IN ('RowShareLock', 'RowExclusiveLock') AND g.error_code = '55P03'
              AND NOT reorg_guard.is_remote(g.tbl)
              AND pid IS DISTINCT FROM (reorg_guard.worker_state(0)).pid)
    GROUP BY mode LIKE 'Row%' ORDER BY mode LIKE 'Row%' LIMIT 1;
END $$;

-- No row unless the table is locked, here or on a shard. "waiter" is whatever waits for it.
CREATE OR REPLACE FUNCTION reorg_guard.lock_problem(g reorg_guard.guard, waiter text,
    since timestamptz)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    blockers text := reorg_guard.blockers(g);
BEGIN
    IF blockers IS NOT NULL THEN
        RETURN QUERY VALUES (g.tbl::text, 'table_locked', since,
            format('%s is locked by %s, and %s waits for it. All else goes on, and so will this '
                   'when that transaction ends.', g.tbl, blockers, waiter), NULL);
    ELSIF g.error_code = '55P03' AND g.last_error LIKE '% does not answer' THEN
        RETURN QUERY VALUES (g.tbl::text, 'table_locked', since,
            format('%s waits, because %s. Look for a lock there. If it is only slow, raise '
                   'reorg_guard.table_timeout. All else goes on.', upper(left(waiter, 1))
                   || substr(waiter, 2), reorg_guard.error_for_reader(g.last_error, g.tbl)), NULL);
    END IF;
END $$;

-- The same for each table of a loader that has stopped.
CREATE OR REPLACE FUNCTION reorg_guard.loader_lock_problems(loader_id bigint, since timestamptz)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT p.* FROM reorg_guard.guard g JOIN reorg_guard.loader l ON l.id = g.loader_id,
                        reorg_guard.lock_problem(g, 'loader ' || l.name, since) p
        WHERE l.id = $1 AND g.active ORDER BY g.id;
END $$;

-- Is it held by a reorg, with rows to lose? Then the problem of its tables stands for its own.
CREATE OR REPLACE FUNCTION reorg_guard.is_behind_reorg(loader_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN has_orphans IS TRUE FROM reorg_guard.loader_position WHERE id = $1;
END $$;

-- A table is also held while its loader is in a batch below the fork, and then has no orphans.
CREATE OR REPLACE FUNCTION reorg_guard.is_held_with_orphans(g reorg_guard.guard)
    RETURNS boolean LANGUAGE sql STABLE
    RETURN g.held_from IS NOT NULL
           AND (g.loader_id IS NULL OR reorg_guard.is_behind_reorg(g.loader_id));

-- Who is in the middle of one of this loader's batches, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.loader_holder(loader_id bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce('pid ' || pid, 'a prepared transaction') FROM pg_locks
    WHERE locktype = 'object' AND granted AND classid = 'reorg_guard.loader'::regclass
      AND (objid::bigint, objsubid) = ($1, 0)
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

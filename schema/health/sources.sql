
-- The problems of what feeds a chain: headers that stop coming, and loaders that fall behind.

CREATE OR REPLACE FUNCTION reorg_guard.head_moved_at(chain_id bigint) RETURNS timestamptz
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT greatest((SELECT seen_at FROM reorg_guard.header WHERE chain_id = $1 AND status = 'c'
                     ORDER BY height DESC LIMIT 1),
                    (SELECT detected_at FROM reorg_guard.event WHERE chain_id = $1
                     ORDER BY id DESC LIMIT 1))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.header_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    moved_at timestamptz := reorg_guard.head_moved_at(c.id);
BEGIN
    RETURN QUERY
        SELECT c.name, 'no_new_headers', moved_at + c.stale_after,
               format('No new header for more than %s. %s', c.stale_after,
                      coalesce(reorg_guard.follower_trouble(c), 'Check the loader and its node.')),
               NULL
        WHERE clock_timestamp() - moved_at > c.stale_after;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.loader_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    l record;
BEGIN
    FOR l IN
        SELECT o.id, o.name, tip + 1 - o.position AS behind, allowed, last.at + allowed AS since
        FROM reorg_guard.loader_position o, reorg_guard.tip_height(c.id) tip,
             coalesce(o.stale_after, c.stale_after) allowed,
             greatest(o.added_at, (SELECT advanced_at FROM reorg_guard.batch
                                   WHERE loader_id = o.id AND to_key IS NOT NULL
                                   ORDER BY id DESC LIMIT 1)) last (at)
        WHERE o.chain_id = c.id AND o.position <= tip AND clock_timestamp() - last.at > allowed
          AND o.has_orphans IS NOT TRUE
        ORDER BY o.name
    LOOP
        -- The worker has said why.
        CONTINUE WHEN EXISTS (SELECT FROM reorg_guard.table_trouble
                              WHERE (chain_id, loader_id, reload_id) = (c.id, l.id, 0)
                                AND problem_at <= clock_timestamp());
        RETURN QUERY SELECT * FROM reorg_guard.loader_lock_problems(l.id, l.since);
        CONTINUE WHEN FOUND;
        RETURN QUERY VALUES (l.name::text, 'loader_stalled', l.since,
            format('Loader %s is %s blocks behind, and has not advanced for more than %s. Start '
                   'it again. If it runs seldom, allow for that with reorg_alter_loader(%L, '
                   '%1$L, stale_after => ...).', l.name, l.behind, l.allowed, c.name), NULL);
    END LOOP;
END $$;

-- A table of headers, or a cut's pace, has a row for every block. So it shows that a loader with
-- no name has stopped, which any other table could not: it may just be quiet.
CREATE OR REPLACE FUNCTION reorg_guard.pace_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard;
    highest bigint;
    since timestamptz;
BEGIN
    FOR g IN SELECT * FROM reorg_guard.guard
             WHERE chain_id = c.id AND active AND loader_id IS NULL
               AND (kind = 'h' OR id IN (SELECT pace_id FROM reorg_guard.cut WHERE chain_id = c.id))
             ORDER BY id
    LOOP
        since := reorg_guard.grew_at(g);
        CONTINUE WHEN (clock_timestamp() - since > c.stale_after) IS NOT TRUE
                   OR NOT reorg_guard.sees_writes(g.id);
        highest := coalesce(upper(reorg_guard.loaded_heights(g)) - 1, -1);
        RETURN QUERY
            SELECT g.tbl::text, 'table_stalled', greatest(since, seen_at) + c.stale_after,
                   format('%s lacks the blocks from %s up, and has not grown for more than %s. '
                          'Start its loader again.', g.tbl, height, c.stale_after), NULL
            FROM (SELECT height, seen_at FROM reorg_guard.header
                  WHERE chain_id = c.id AND status = 'c' AND height > highest
                  ORDER BY height LIMIT 1) lacking
            WHERE clock_timestamp() - seen_at > c.stale_after;
    END LOOP;
END $$;

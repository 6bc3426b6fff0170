
-- The problems of orphans that are still in their tables.

CREATE OR REPLACE FUNCTION reorg_guard.suspect_since(g reorg_guard.guard)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT detected_at FROM reorg_guard.event
    WHERE id = coalesce((SELECT min(reorg_id) FROM reorg_guard.suspect WHERE guard_id = g.id),
                        (SELECT max(id) FROM reorg_guard.event
                         WHERE chain_id = g.chain_id AND g.held_from IS NOT NULL))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.retracting_sql(c reorg_guard.chain, turn_on boolean)
RETURNS text LANGUAGE sql STABLE
RETURN format(CASE WHEN turn_on THEN 'SELECT reorg_alter_chain(%1$L, retraction => ''immediate''); '
                   ELSE '' END || 'SELECT * FROM reorg_retract(%1$L);', c.name);

-- The tables with orphans that a reorg has left, or whose sweep fails.
CREATE OR REPLACE FUNCTION reorg_guard.unretracted(chain_id bigint)
RETURNS SETOF reorg_guard.guard LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT * FROM reorg_guard.guard g
        WHERE g.chain_id = $1 AND active AND (
            last_error IS NOT NULL OR reorg_guard.is_held_with_orphans(g)
            OR EXISTS (SELECT FROM reorg_guard.suspect s WHERE s.guard_id = g.id AND s.owed))
        ORDER BY last_error IS NULL, id;
END $$;

-- A loader's tables wait together, so only those that are the cause are named.
CREATE OR REPLACE FUNCTION reorg_guard.retracting_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard;
    since timestamptz;
    explained bigint[] := '{}';
    waiting reorg_guard.guard[] := '{}';
BEGIN
    FOR g IN SELECT * FROM reorg_guard.unretracted(c.id) LOOP
        since := reorg_guard.suspect_since(g);
        RETURN QUERY SELECT * FROM reorg_guard.lock_problem(g, coalesce(
            (SELECT 'loader ' || name FROM reorg_guard.loader
             WHERE id = g.loader_id AND held_from IS NOT NULL), 'the sweep'), since);
        IF NOT FOUND THEN
            RETURN QUERY
                SELECT g.tbl::text, 'deletes_failing', since,
                       format('Retracting from %s fails: %s. Remove the cause, then call '
                              'reorg_retract(%L).', g.tbl,
                              reorg_guard.error_for_reader(g.last_error, g.tbl), c.name),
                       reorg_guard.retracting_sql(c, c.retraction = 'off')
                WHERE g.last_error IS NOT NULL;
        END IF;
        IF NOT FOUND THEN
            waiting := waiting || g;
        ELSIF g.loader_id IS NOT NULL THEN
            explained := explained || g.loader_id;
        END IF;
    END LOOP;

    FOREACH g IN ARRAY waiting LOOP
        CONTINUE WHEN g.loader_id = ANY (explained);
        explained := array_remove(explained || g.loader_id, NULL);
        RETURN QUERY VALUES (g.tbl::text, 'deletes_deferred', reorg_guard.suspect_since(g), CASE
            WHEN c.retraction = 'off'
            THEN format('Rows of replaced blocks in %s were to be deleted, and retraction is off. '
                        'Call reorg_retract(%L); for rows with no hash, first '
                        'reorg_alter_chain(%2$L, retraction => ''immediate'').', g.tbl, c.name)
            ELSE format('Rows of replaced blocks in %s are hidden, and await %s. Call '
                        'reorg_retract(%L), or reorg_start_worker().', g.tbl,
                        coalesce('the end of its loader''s transaction, in '
                                 || reorg_guard.loader_holder(g.loader_id), 'the sweep'), c.name)
            END, reorg_guard.retracting_sql(c, c.retraction = 'off'));
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.shows_orphans(g reorg_guard.guard) RETURNS boolean
LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN reorg_guard.orphaned_rows(g) > 0;
EXCEPTION WHEN OTHERS THEN
    RETURN EXISTS (SELECT FROM reorg_guard.header
                   WHERE chain_id = g.chain_id AND status = 'x' AND released);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.orphaned_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT g.tbl::text, 'orphans_shown', reorg_guard.suspect_since(g),
               format('Retraction is off, and %s shows rows of replaced blocks. Remove them with '
                      'reorg_alter_chain(%L, retraction => ''immediate'') and reorg_retract(%2$L); '
                      'in a gap between checkpoints, by hand.', reorg_guard.view_of(g), c.name),
               reorg_guard.retracting_sql(c, true)
        FROM reorg_guard.guard g
        WHERE CASE WHEN g.chain_id = c.id AND g.active THEN reorg_guard.shows_orphans(g) END
        ORDER BY g.id;
END $$;

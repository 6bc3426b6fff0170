
-- The problems of guarded tables that are broken, or may lack rows.

CREATE OR REPLACE FUNCTION reorg_guard.broken_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT t.subject, t.problem, d.since, t.detail, t.fix
        FROM reorg_guard.guard g CROSS JOIN reorg_guard.damage_to(g) t
        LEFT JOIN reorg_guard.damage d ON (d.guard_id, d.problem) = (g.id, t.problem)
        WHERE g.chain_id = c.id ORDER BY g.id, t.problem;

    RETURN QUERY
        SELECT k.name::text, 'cut_table_dropped', NULL::timestamptz,
               format('The table behind %I was dropped, so cut %s stands still. Make the table '
                      'again and guard it, or give it up: %s', lost.view_name, k.name, fix), fix
        FROM reorg_guard.cut k, reorg_guard.dropped_members(k.id) lost, LATERAL (
            SELECT CASE count(*)
                   WHEN 0 THEN format('SELECT reorg_drop_cut(%L, %L);', c.name, k.name)
                   ELSE format('SELECT reorg_alter_cut(%L, %L, tables => %L);', c.name, k.name,
                               array_agg(tbl)) END
            FROM reorg_guard.cut_guards(k.id)) giving_up (fix)
        WHERE k.chain_id = c.id ORDER BY k.name;

    RETURN QUERY
        SELECT k.name::text, 'cut_pace_dropped', NULL::timestamptz,
               format('The pace of cut %s was dropped, so the cut stands still. Make the table '
                      'again and guard it, or go on without: %s', k.name, fix), fix
        FROM reorg_guard.cut k JOIN reorg_guard.guard pace ON pace.id = k.pace_id,
             format('SELECT reorg_alter_cut(%L, %L, reset => ''{pace}'');', c.name, k.name) fix
        WHERE k.chain_id = c.id AND NOT pace.active ORDER BY k.name;

    RETURN QUERY
        SELECT evtname::text, 'event_trigger_off', NULL::timestamptz,
               format('Event trigger %s is disabled, so guards do not follow changes to their '
                      'tables. Run %s', evtname, fix), fix
        FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid,
             format('ALTER EVENT TRIGGER %I ENABLE ALWAYS;', evtname) fix
        WHERE p.pronamespace = 'reorg_guard'::regnamespace AND evtenabled NOT IN ('O', 'A')
          AND EXISTS (SELECT FROM reorg_guard.guard WHERE chain_id = c.id AND active)
        ORDER BY 1;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.lacking_since(g reorg_guard.guard, heights int8multirange)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT least((SELECT min(noted_at) FROM reorg_guard.hole h
                  WHERE guard_id = g.id AND reorg_guard.heights_of(h) && heights),
                 (SELECT min(written_at) FROM reorg_guard.removals(g) r
                  WHERE kind = 'lacking' AND r.heights && $2))
$$;

-- Wrong rows come first: while they hold keys, loading again may change nothing.
CREATE OR REPLACE FUNCTION reorg_guard.unowned_table_problems(c reorg_guard.chain,
    g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
DECLARE
    missing int8multirange := range_agg(heights) FROM reorg_guard.missing_heights(g);
    first_range int8range := r FROM unnest(missing) r LIMIT 1;
    since timestamptz;
    ticket bigint;
BEGIN
    IF missing IS NULL THEN
        RETURN;
    END IF;
    since := reorg_guard.lacking_since(g, missing);
    ticket := reorg_guard.ticket(c.id);
    RETURN QUERY
        SELECT g.tbl::text, 'rows_moved', reorg_guard.lacking_since(g, h.heights),
               format('An UPDATE took a row of %s out of block %s, which is still canonical. If '
                      'its rows are updated in place, a reorg will delete them: unguard it, and '
                      'guard it as a state table with reorg_guard_state_table(). If the row was '
                      'only corrected, run %s', g.tbl, lower(h.heights), fix),
               E'-- Only if this is not a table whose rows are updated in place:\n' || fix
        FROM reorg_guard.holes(g) h,
             format('SELECT reorg_confirm(%L, %s, %s, %s, %L);', g.tbl, lower(h.heights),
                    upper(h.heights) - 1, ticket, c.name) fix
        WHERE h.reason = 'moved';
    BEGIN
        RETURN QUERY
            SELECT g.tbl::text, 'wrong_rows', since,
                   format('%s may lack rows at heights %s to %s, and has rows of blocks that have '
                          'not won, which may hold their keys. First call reorg_evict(%1$L, '
                          '%4$L). Then load again what reorg_missing(%4$L) lists, and call '
                          'reorg_confirm() with its ticket; the program reorg_repair does all '
                          'this.', g.tbl, lower(first_range), upper(first_range) - 1, c.name),
                   format('SELECT reorg_evict(%L, %L);', g.tbl, c.name)
            WHERE c.retraction <> 'off' AND g.error_code IS DISTINCT FROM '55P03'
              AND EXISTS (SELECT FROM reorg_guard.wrong_rows(g));
    EXCEPTION WHEN OTHERS THEN
        NULL; -- The sweep reports a table that cannot be read.
    END;
    RETURN QUERY VALUES (g.tbl::text, 'rows_missing', since,
        format('%s may lack rows at heights %s to %s. Load them again, then call '
               'reorg_confirm(%1$L, %2$s, %3$s, %4$s, %5$L); the program reorg_repair does all '
               'this. reorg_missing(%5$L) lists all.',
               g.tbl, lower(first_range), upper(first_range) - 1, ticket, c.name),
        format(E'-- Only after loading again what reorg_missing() lists for this table:\n'
               'SELECT reorg_confirm(%L, %s, %s, %s, %L);',
               g.tbl, lower(missing), upper(missing) - 1, ticket, c.name));
END $$;

-- Of what the sweep has yet to see, this reads as much as the search for wrong rows does.
CREATE OR REPLACE FUNCTION reorg_guard.ambiguity_problems(c reorg_guard.chain, g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
DECLARE
    heights int8multirange := reorg_guard.heights_in(g.id, 'ambiguous');
    unread int8multirange;
BEGIN
    IF NOT reorg_guard.can_be_ambiguous(g) THEN
        RETURN;
    END IF;
    BEGIN
        unread := reorg_guard.headerless(c.id, reorg_guard.unproven_heights(g))
                  + reorg_guard.heights_in(g.id, 'uncompared');
        IF NOT isempty(unread) AND reorg_guard.cheap_to_probe(g.id) THEN
            unread := unread * reorg_guard.upwards(reorg_guard.first_height_to_probe(g, unread));
            heights := reorg_guard.read_ambiguity(g, heights + unread);
        ELSE
            heights := reorg_guard.read_ambiguity(g, heights);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        NULL; -- The sweep reports a table that cannot be read.
    END;
    RETURN QUERY
        SELECT g.tbl::text, 'two_hashes', NULL::timestamptz,
               format('%s has rows of two blocks at height %s, and no header says which is right, '
                      'so its views show both. %s', g.tbl, upper(heights) - 1, CASE
                   WHEN EXISTS (SELECT FROM reorg_guard.follower WHERE chain_id = c.id)
                   THEN 'The worker asks its node for that header. If the node lacks it, record'
                   ELSE 'Record' END || format(
                       ' that block with reorg_record_block(), or delete the wrong rows. '
                       'reorg_audit(%L, 0) lists all such heights.', g.tbl)), NULL
        WHERE NOT isempty(heights);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.owned_table_problems(c reorg_guard.chain,
    g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
DECLARE
    l reorg_guard.loader_position := o FROM reorg_guard.loader_position o WHERE o.id = g.loader_id;
    rewind constant text := 'SELECT reorg_rewind(%L, %L, %s);';
    missing int8range := range_merge(range_agg(heights)) FROM reorg_guard.missing_heights(g);
    height bigint := lower(missing);
    wrong bigint;
BEGIN
    BEGIN
        wrong := reorg_guard.wrong_from(g);
    EXCEPTION WHEN OTHERS THEN
        NULL; -- The sweep reports a table that cannot be read.
    END;
    RETURN QUERY
        SELECT g.tbl::text, 'rows_lost',
               reorg_guard.lacking_since(g, reorg_guard.upwards(height)),
               format('%s has lost rows from height %s up, which loader %s has passed. %s If they '
                      'are back, or are not wanted, call reorg_dismiss(%1$L, %2$s, %5$s, %6$L).',
                      g.tbl, height, l.name,
                      coalesce('Have it load them again: ' || fix,
                               'Its state tables cannot be undone that far, so put the rows back '
                               'by hand.'), l.position, c.name), fix
        FROM (SELECT CASE WHEN EXISTS (SELECT FROM reorg_guard.event_table
                                       WHERE guard_id = g.id AND NOT stopped)
                          THEN format('SELECT reorg_reload(%L, %s, %s);', g.tbl, height,
                                      upper(missing) - 1)
                          WHEN greatest(height, l.first_height) >= ALL (
                              SELECT undo_height FROM reorg_guard.guard
                              WHERE loader_id = l.id AND kind = 's' AND active)
                          THEN format(rewind, c.name, l.name, greatest(height, l.first_height))
                     END) rewinding (fix)
        WHERE height IS NOT NULL
        UNION ALL
        SELECT g.tbl::text, 'wrong_rows', NULL,
               format('%s has rows of a block that is not canonical at height %s. The sweep will '
                      'send loader %s back; to do it now, run %s', g.tbl, wrong, l.name, fix), fix
        FROM format(rewind, c.name, l.name, wrong) fix
        WHERE wrong IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.missing_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    -- Where we see every write, only these can tell of missing rows.
    IF NOT EXISTS (SELECT FROM reorg_guard.write WHERE chain_id = c.id)
       AND NOT EXISTS (SELECT FROM reorg_guard.removal WHERE chain_id = c.id)
       AND NOT EXISTS (
           SELECT FROM reorg_guard.guard o
           WHERE chain_id = c.id AND active AND (
               suspect_span > 0 OR NOT reorg_guard.sees_writes(id) OR EXISTS (
                   SELECT FROM reorg_guard.coverage
                   WHERE guard_id = o.id AND state NOT IN ('loaded', 'retired', 'vacated'))))
    THEN
        RETURN;
    END IF;

    -- The advice for a table in doubt would be to delete its rows.
    FOR g IN SELECT * FROM reorg_guard.guard o
             WHERE chain_id = c.id AND active AND doubted IS NULL
               AND NOT reorg_guard.is_held_with_orphans(o) AND NOT reorg_guard.is_aggregate(o)
             ORDER BY tbl::text
    LOOP
        IF g.loader_id IS NULL THEN
            RETURN QUERY SELECT * FROM reorg_guard.unowned_table_problems(c, g);
            RETURN QUERY SELECT * FROM reorg_guard.ambiguity_problems(c, g);
        ELSE
            RETURN QUERY SELECT * FROM reorg_guard.owned_table_problems(c, g);
        END IF;
    END LOOP;
END $$;

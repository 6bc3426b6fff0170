
-- The ways in which DDL can keep a guard from doing its job.

-- The statement that guards a table as this guard did.
CREATE OR REPLACE FUNCTION reorg_guard.guarding_sql(g reorg_guard.guard, tbl regclass)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT %s(%L, %L%s);',
                  CASE g.kind WHEN 'r' THEN 'reorg_guard_table' WHEN 'h' THEN 'reorg_track_headers'
                              ELSE 'reorg_guard_state_table' END,
                  tbl, coalesce(reorg_guard.chain_name(g.chain_id), 'your chain'),
                  string_agg(format(', %s => %L', key, value), ''))
    FROM json_each_text(json_build_object(
        'loader', (SELECT name FROM reorg_guard.loader WHERE id = g.loader_id),
        'height_column', (reorg_guard.named_columns(g))[1],
        'hash_column', (reorg_guard.named_columns(g))[2], 'canonical_column', g.canonical_column,
        'via', (SELECT p.tbl FROM reorg_guard.guard p WHERE p.id = g.via_id),
        'via_column', g.via_column,
        'parent_column', g.parent_column, 'work_column', g.work_column,
        'time_column', g.time_column, 'chain_column', g.chain_column, 'chain_value', g.chain_value,
        'restore', nullif(g.restore, false), 'undo_blocks', g.undo_blocks,
        'check_parents', CASE WHEN g.parent_column IS NULL AND 'no_parent' = ANY (g.allowed)
                              THEN false END,
        'allow', nullif(array_remove(g.allowed, 'height_guessed'), '{}')::text,
        'view_name', nullif(g.view_name,
                            (SELECT relname || '_final' FROM pg_class WHERE oid = tbl))))
    WHERE value IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION reorg_guard.name_damage(g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble LANGUAGE sql STABLE AS $$
    SELECT bearer::text, 'name_taken', NULL::timestamptz,
           format('%s has the name of a guarded table that %s, and is not guarded. Run %s If it '
                  'is another table altogether, call reorg_unguard_table(%1$L).', bearer,
                  CASE WHEN g.active THEN format('is now %s', g.tbl) ELSE 'was dropped' END, fix),
           fix
    FROM reorg_guard.taken_name, LATERAL (SELECT CASE
        WHEN g.active THEN format('SELECT reorg_move_guard(%L, %L);', g.tbl, bearer)
        ELSE reorg_guard.guarding_sql(g, bearer) END) mending (fix)
    WHERE guard_id = g.id
$$;

-- Reads only the catalogs. A guard whose table was dropped can have only its name taken.
CREATE OR REPLACE FUNCTION reorg_guard.damage_to(g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble
LANGUAGE plpgsql STABLE AS $$
DECLARE
    refresh text := format('SELECT reorg_refresh_view(%L);', g.tbl);
BEGIN
    RETURN QUERY SELECT * FROM reorg_guard.name_damage(g);
    IF NOT g.active THEN
        RETURN;
    END IF;

    -- Enabling its trigger again does not bring the rows that it has missed.
    RETURN QUERY
        SELECT g.tbl::text, 'trigger_off', NULL::timestamptz,
               format('A trigger that keeps aggregate %s is off or gone, or has been. Build it '
                      'again: %s', g.tbl, refresh), refresh
        WHERE CASE WHEN reorg_guard.is_aggregate(g)
                   THEN EXISTS (SELECT FROM reorg_guard.failed_aggregate_triggers(g.id))
                        OR EXISTS (SELECT FROM reorg_guard.damage
                                   WHERE (guard_id, problem) = (g.id, 'trigger_off')) END;
    IF g.doubted IS NOT NULL THEN
        RETURN QUERY SELECT * FROM reorg_guard.doubt_damage(g);
    END IF;
    IF g.via_id IS NOT NULL AND (reorg_guard.find_via_key(g)).oid IS NULL THEN
        RETURN QUERY
            SELECT g.tbl::text, 'foreign_key_gone', NULL::timestamptz,
                   format('The foreign key on %I by which %s reaches its block is gone, so its '
                          'rows cannot be retracted. Add it again.', g.via_column, g.tbl),
                   format(E'-- Only if the key is not coming back:\n'
                           'SELECT reorg_unguard_table(%L);', g.tbl);
    END IF;
    RETURN QUERY
        SELECT g.tbl::text, CASE WHEN view IS NULL THEN 'view_dropped' ELSE 'view_replaced' END,
               NULL::timestamptz,
               format('The view %I of %s %s. Run %s', view_name, g.tbl,
                      CASE WHEN view IS NULL THEN 'was dropped' ELSE 'has another query' END, fix),
               fix
        FROM reorg_guard.generated_view, LATERAL (
            SELECT concat((SELECT format('DROP VIEW %s; ', v.oid::regclass)
                           FROM pg_class t JOIN pg_class v USING (relnamespace)
                           WHERE t.oid = g.tbl AND v.relkind = 'v' AND CASE
                               WHEN view IS NULL
                               THEN v.relname = view_name::name
                                    AND NOT reorg_guard.view_reads(v.oid, g.tbl)
                               ELSE v.oid = view AND reorg_guard.column_types(view, v.relnatts)
                                    IS DISTINCT FROM reorg_guard.column_types(g.tbl, v.relnatts)
                               END), refresh)) mending (fix)
        WHERE guard_id = g.id AND (view IS NULL OR NOT reorg_guard.view_reads(view, g.tbl));
    RETURN QUERY
        SELECT g.tbl::text, 'trigger_off', NULL::timestamptz,
               format('Trigger %I on %s %s, so %s. Run %s', t.name, t.member,
                      CASE WHEN t.enabled IS NULL THEN 'is gone'
                           WHEN t.enabled = 'D' THEN 'is disabled'
                           ELSE 'no longer fires always' END,
                      CASE WHEN g.kind = 's' THEN 'its changes may not be undone'
                           WHEN t.purpose IN ('track', 'flag')
                           THEN 'its headers may not be recorded'
                           ELSE 'writes may go unseen' END, refresh),
               refresh
        FROM reorg_guard.needed_triggers(g.id, only_failed => true) t LIMIT 1;
END $$;

-- Keep the time at which each kind of damage began. A restore makes triggers last, so one that
-- is absent counts only if we saw it dropped.
CREATE OR REPLACE FUNCTION reorg_guard.note_damage(g reorg_guard.guard,
    after_drop boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    problems text[] := ARRAY(SELECT DISTINCT problem FROM reorg_guard.damage_to(g));
    mended reorg_guard.damage;
BEGIN
    INSERT INTO reorg_guard.damage SELECT g.id, problem, now() FROM unnest(problems) problem
    WHERE problem <> 'trigger_off' OR after_drop
       OR EXISTS (SELECT FROM reorg_guard.needed_triggers(g.id, true) WHERE enabled IS NOT NULL)
    ON CONFLICT DO NOTHING;

    FOR mended IN DELETE FROM reorg_guard.damage
                  WHERE guard_id = g.id AND problem <> ALL (problems) RETURNING *
    LOOP
        -- These batches may have written what the undo log lacks, so a reorg of them must halt.
        UPDATE reorg_guard.batch SET logged = false
        WHERE mended.problem = 'trigger_off' AND g.kind = 's' AND loader_id = g.loader_id
          AND advanced_at >= mended.since AND NOT undone;
        PERFORM reorg_guard.note_unread_rows(g), reorg_guard.note_unread_orphans(g)
        WHERE mended.problem = 'trigger_off' AND g.active;
    END LOOP;
END $$;

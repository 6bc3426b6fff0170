
-- A state table's trigger or foreign key has written where no undo reaches. src/state/strays.c
-- finds such writes.

CREATE OR REPLACE FUNCTION reorg_guard.judge_stray(guard_id bigint, written regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE id = guard_id;
    is_guarded boolean := EXISTS (SELECT FROM reorg_guard.guards_over(written));
    is_allowed boolean := 'unguarded_writes' = ANY (g.allowed);
    k pg_constraint;
BEGIN
    -- The statement may have written other tables too, whose triggers did it.
    IF NOT EXISTS (SELECT FROM reorg_guard.members(g.tbl) m JOIN pg_trigger ON tgrelid = m
                   JOIN pg_proc p ON p.oid = tgfoid
                   WHERE pronamespace <> 'reorg_guard'::regnamespace) THEN
        RETURN;
    END IF;
    k := o FROM pg_constraint o
         WHERE conrelid = ANY (reorg_guard.containers(written)) AND contype = 'f'
           AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
           AND EXISTS (SELECT FROM reorg_guard.guards_over(confrelid) WHERE kind = 's')
         ORDER BY conparentid LIMIT 1;

    -- An older guard's loader must go on working, so health speaks of it instead. Nothing allows
    -- a cascade to guarded rows.
    IF (g.unvetted OR is_allowed) AND NOT (is_guarded AND k.oid IS NOT NULL) THEN
        INSERT INTO reorg_guard.misfit (guard_id, written) SELECT $1, $2 WHERE NOT is_allowed
        AND NOT EXISTS (SELECT FROM reorg_guard.misfit m WHERE (m.guard_id, m.written) = ($1, $2));
    ELSIF k.oid IS NOT NULL THEN
        RAISE foreign_key_violation USING
            MESSAGE = format('foreign key "%s" would change rows of %s table %s', k.conname,
                             CASE WHEN is_guarded THEN 'append-only' ELSE 'unguarded' END, written),
            DETAIL = format('A reorg could undo the change to %s, and not those.', g.tbl),
            HINT = 'Keep the row that they refer to, or guard their table with '
                   'reorg_guard_state_table().';
    ELSE
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('a trigger on state table %s writes to %s, which a reorg cannot undo',
                             g.tbl, written),
            HINT = format('Guard it with reorg_guard_state_table(). If it need not be undone, as '
                          'a log need not, call reorg_allow(%L, ''{unguarded_writes}'').', g.tbl);
    END IF;
END $$;


-- A table that takes the place of a guarded one.

-- A table has taken over from one that had rows at these heights. Note the ends that it lacks.
CREATE OR REPLACE FUNCTION reorg_guard.note_shortfall(g reorg_guard.guard, had int8range)
RETURNS void LANGUAGE sql
RETURN reorg_guard.add_holes(g, multirange(had) - multirange(reorg_guard.extent(g.id)), 'lost');

-- From its floor to its highest row, or the tip if that is lower. NULL if it never had a row.
CREATE OR REPLACE FUNCTION reorg_guard.heights_had(guard_id bigint) RETURNS int8range
LANGUAGE sql STABLE AS $$
    SELECT nullif(reorg_guard.loaded_heights(g) * reorg_guard.span(
                      reorg_guard.floor_of(g), reorg_guard.tip_height(g.chain_id)), 'empty')
    FROM reorg_guard.guard g WHERE id = $1
$$;

-- A table that is guarded under the name of an earlier one should have what that one had.
CREATE OR REPLACE FUNCTION reorg_guard.succeed_namesake(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    earlier bigint := max(o.id)
        FROM reorg_guard.named_table n JOIN reorg_guard.guard o ON o.id = n.guard_id
        WHERE n.bearer = g.tbl AND o.chain_id = g.chain_id AND NOT o.active
          AND o.tbl IS DISTINCT FROM g.tbl;
    expected int8range;
    had int8range;
BEGIN
    IF earlier IS NULL THEN
        -- The table itself may have been emptied while it was not guarded.
        had := reorg_guard.heights_had(g.id);
        IF had IS NOT NULL AND reorg_guard.run_as_owner(g.tbl, format(
               'SELECT %s LIMIT 1', reorg_guard.rows_sql(g))) = 0 THEN
            PERFORM reorg_guard.note_shortfall(g, had);
        END IF;
        RETURN;
    END IF;
    expected := reorg_guard.expected_heights(g);
    had := reorg_guard.heights_had(earlier);
    PERFORM reorg_guard.forget_coverage(earlier, '{loaded, retired}');
    UPDATE reorg_guard.cut_table SET guard_id = g.id WHERE guard_id = earlier;
    UPDATE reorg_guard.mirror SET guard_id = g.id WHERE guard_id = earlier;
    UPDATE reorg_guard.cut SET pace_id = g.id WHERE pace_id = earlier;

    -- Their heights say nothing of the new table.
    PERFORM reorg_guard.lower_cuts(g.chain_id, ARRAY[g.id], '{-1}', format('the new %s', g.tbl));

    IF g.loader_id IS NOT NULL AND reorg_guard.run_as_owner(g.tbl, format(
           'SELECT %s LIMIT 1', reorg_guard.rows_sql(g))) = 0 THEN
        PERFORM reorg_guard.add_holes(
            g, multirange(expected * int8range(lower(had), NULL)), 'lost');

        -- An empty state table is as it was at the start, so its loader can be rewound.
        UPDATE reorg_guard.guard SET undo_height = lower(expected)
        WHERE id = g.id AND kind = 's' AND NOT isempty(expected);
    ELSIF had IS NOT NULL AND g.kind <> 's' THEN
        PERFORM reorg_guard.note_shortfall(
            g, CASE WHEN g.loader_id IS NULL THEN had ELSE had * expected END);
    END IF;
END $$;


-- Which heights a table with no named loader may lack, after wrong rows were found in it.

-- The heights between the fork and these, on recorded branches that never won.
CREATE OR REPLACE FUNCTION reorg_guard.below_on_losing_branch(chain_id bigint, heights bigint[])
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    WITH RECURSIVE down (from_height, to_height, parent_key) AS (
        SELECT height, height, parent_key FROM reorg_guard.header
        WHERE chain_id = $1 AND status <> 'c' AND status <> 'x' AND height = ANY (heights)
        UNION
        SELECT p.height + (p.status = 'c')::int, d.from_height,
               CASE WHEN p.status <> 'c' THEN p.parent_key END
        FROM down d JOIN reorg_guard.header p ON (p.chain_id, p.key) = ($1, d.parent_key)
        WHERE p.height < d.from_height)
    SELECT coalesce(range_agg(reorg_guard.span(from_height, to_height)), '{}') FROM down
$$;

-- The blocks whose rows are wrong at these heights, or were until this transaction took them.
CREATE OR REPLACE FUNCTION reorg_guard.wrong_blocks(g reorg_guard.guard, heights bigint[])
RETURNS TABLE (height bigint, key bytea) LANGUAGE sql STABLE AS $$
    SELECT height, key FROM reorg_guard.survey_heights(g.id, reorg_guard.as_heights(heights))
    WHERE NOT proven
    UNION
    SELECT height, key FROM reorg_guard.archive
    WHERE guard_id = g.id AND height = ANY (heights) AND retracted_at >= now()
$$;

-- Of the reorgs that replaced these blocks. If one is not known, any at that height may have.
CREATE OR REPLACE FUNCTION reorg_guard.lowest_fork(g reorg_guard.guard, height bigint, keys bytea[])
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN count(*) FILTER (WHERE h.key = ANY (keys)) = cardinality(keys)
                THEN min(e.fork_height) FILTER (WHERE h.key = ANY (keys))
                ELSE min(e.fork_height) END
    FROM reorg_guard.header h JOIN reorg_guard.event e ON e.id = h.reorg_id
    WHERE h.chain_id = g.chain_id AND h.status <> 'c' AND h.height = $2
$$;

-- Where orphans at these heights can have taken the place of a row. A transaction
-- comes back anywhere above the fork, and nearly always within the sweep's depth;
-- "for_good" drops that limit.
CREATE OR REPLACE FUNCTION reorg_guard.exposed_heights(g reorg_guard.guard, orphaned bigint[],
    for_good boolean)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    within_height boolean := bool_and(k.within_height)
        FROM reorg_guard.risky_keys(g.tbl, g.height_column, g.hash_column) k WHERE g.kind = 'r';
    owed int8multirange := reorg_guard.suspect_heights(g.id, only_owed => true);
BEGIN
    IF within_height IS NULL THEN
        RETURN '{}';
    ELSIF within_height THEN
        RETURN reorg_guard.as_heights(orphaned);
    END IF;
    RETURN (SELECT coalesce(range_agg(reorg_guard.span(
                least(orphan, reorg_guard.lowest_fork(g, orphan, keys) + 1),
                CASE WHEN for_good OR orphan <@ owed
                     THEN reorg_guard.max_height()
                     ELSE least(orphan + reorg_guard.sweep_depth(), reorg_guard.max_height())
                END)), '{}')
            FROM (SELECT orphan, array_agg(w.key) FILTER (WHERE w.height IS NOT NULL) AS keys
                  FROM unnest(orphaned) orphan
                  LEFT JOIN reorg_guard.wrong_blocks(g, orphaned) w ON w.height = orphan
                  GROUP BY orphan) blocks)
        + reorg_guard.below_on_losing_branch(g.chain_id, orphaned);
END $$;

-- Split exposed heights into those with rows, which may be short, and those without.
-- Once the orphans are gone, disproved rows count too: their block may yet win.
CREATE OR REPLACE FUNCTION reorg_guard.assess_exposure(g reorg_guard.guard, exposed int8multirange,
    orphans_gone boolean, OUT swallowed int8multirange, OUT unloaded int8multirange)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    swallowed := reorg_guard.as_heights(ARRAY(
        SELECT DISTINCT s.height FROM reorg_guard.survey_heights(g.id, exposed) s
        WHERE orphans_gone OR NOT (s.disproved OR s.losing)));
    unloaded := (exposed - swallowed) * multirange(reorg_guard.span(
        0, greatest(reorg_guard.tip_height(g.chain_id), upper(swallowed) - 1)));
END $$;

-- The orphans have just been deleted. A transaction that is still writing may have lost rows to
-- them at a height where we see none yet, and so we ask about those before we look.
--
-- Orphans that shared the table with another branch may be short themselves, which matters if
-- they can come back from the archive.
CREATE OR REPLACE FUNCTION reorg_guard.note_exposure(g reorg_guard.guard, exposed int8multirange,
    orphaned bigint[], mixed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- Nor do we see the children of a block whose flag has yet to be set.
    being_written boolean := reorg_guard.has_other_writers(g.tbl) OR g.via_id IS NOT NULL
                             AND (reorg_guard.root_of(g)).canonical_column IS NOT NULL;
    e record;
BEGIN
    IF isempty(exposed) THEN
        RETURN;
    END IF;
    e := reorg_guard.assess_exposure(g, exposed, true);
    IF g.restore AND (mixed OR NOT isempty(e.swallowed)) THEN
        e.swallowed := e.swallowed + reorg_guard.as_heights(orphaned);
    END IF;
    PERFORM reorg_guard.add_holes(g, e.swallowed, 'swallowed'),
            reorg_guard.add_holes(g, e.unloaded,
                                  CASE WHEN being_written THEN 'swallowed' ELSE 'replaced' END);
END $$;

-- A reorg found orphans at these heights, and other rows may have met them or will.
CREATE OR REPLACE FUNCTION reorg_guard.note_swallowed(guard_id bigint, orphaned bigint[],
    mixed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    exposed int8multirange := reorg_guard.exposed_heights(g, orphaned, true);
BEGIN
    IF (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) THEN
        PERFORM reorg_guard.add_holes(g, exposed, 'swallowed');
    ELSE
        PERFORM reorg_guard.note_exposure(g, exposed, orphaned, mixed);
    END IF;
END $$;

-- A loader that offered the wrong header passed that height in its other tables too.
CREATE OR REPLACE FUNCTION reorg_guard.note_disproved(g reorg_guard.guard, heights int8multirange)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_holes(o, heights, 'disproved') FROM reorg_guard.guard o
    WHERE o.id = g.id
       OR g.kind = 'h' AND o.chain_id = g.chain_id AND o.active AND o.loader_id IS NULL
$$;

-- A losing header was kept out of its table, and so leaves nothing for the sweep to find.
CREATE OR REPLACE FUNCTION reorg_guard.note_kept_out(guard_id bigint, height bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.note_disproved(g, heights - reorg_guard.filled_heights(g, heights))
    FROM reorg_guard.guard g, reorg_guard.as_heights(ARRAY[height]) heights WHERE g.id = guard_id
$$;

-- Wrong rows were found at these heights. No reorg has listed those that are "unlisted".
-- Rows with no hash may have been right ones, so other rows beside them prove nothing.
CREATE OR REPLACE FUNCTION reorg_guard.note_swept(guard_id bigint, swept bigint[],
    unlisted bigint[], without_hash bigint[], mixed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
BEGIN
    PERFORM reorg_guard.note_disproved(g, reorg_guard.as_heights(unlisted));
    PERFORM reorg_guard.add_holes(
        g, reorg_guard.filled_heights(g, reorg_guard.as_heights(without_hash)), 'thinned');
    PERFORM reorg_guard.note_exposure(g, reorg_guard.exposed_heights(g, swept, false), swept,
                                      mixed);
END $$;

-- A reorg or a rewind lists these heights. It lowers the cuts itself.
CREATE OR REPLACE FUNCTION reorg_guard.note_retracted(guard_id bigint, from_height bigint,
    to_height bigint, reason text)
RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM reorg_guard.store_holes(guard_id, multirange(reorg_guard.span(from_height, to_height)),
                                    reason);

    -- A row that an UPDATE took out of a block is not missed once that block is gone for good.
    IF reason = 'replaced' AND EXISTS (SELECT FROM reorg_guard.coverage c
                                       WHERE c.guard_id = $1 AND c.reason = 'moved') THEN
        PERFORM reorg_guard.remove_holes(
            id, multirange(reorg_guard.span(from_height, to_height))
                - reorg_guard.suspect_heights(id), '{moved}')
        FROM reorg_guard.guard WHERE id = $1 AND NOT restore;
    END IF;
END $$;

-- A loader has gone back to this height, and so will load all from there up.
CREATE OR REPLACE FUNCTION reorg_guard.forgive_losses(chain_id bigint, loader_id bigint,
    from_height bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.fold_if_rows_went(chain_id);
    PERFORM reorg_guard.take_back_retired(aggregate_id, source_id, from_height)
    FROM reorg_guard.aggregate_source JOIN reorg_guard.guard o ON o.id = source_id
    WHERE o.loader_id = $2 ORDER BY aggregate_id;
    PERFORM reorg_guard.note_vacated(o.id, reorg_guard.upwards(from_height), on_purpose => true)
    FROM reorg_guard.mirror m JOIN reorg_guard.guard o ON o.id = m.guard_id
    WHERE o.loader_id = $2 AND o.kind <> 's';
    FOR g IN SELECT * FROM reorg_guard.guard o
             WHERE o.chain_id = $1 AND o.active AND o.loader_id = $2 AND EXISTS (
                 SELECT FROM reorg_guard.coverage c
                 WHERE guard_id = o.id AND state IN ('lacking', 'retired') AND c.to_height >= $3)
    LOOP
        PERFORM reorg_guard.remove_holes(g.id, reorg_guard.upwards(from_height));
        IF reorg_guard.floor_of(g) > from_height THEN
            PERFORM FROM reorg_guard.move_floor(g.id, from_height);
        END IF;
    END LOOP;
END $$;

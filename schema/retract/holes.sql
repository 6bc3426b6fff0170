
-- Heights at which a table without a named loader may lack rows.
--
-- A hole is filled when the table has rows of the canonical block there. One whose
-- reason is 'swallowed' is not: some rows may have been lost to an orphan's key.

CREATE OR REPLACE FUNCTION reorg_guard.survey_heights(guard_id bigint, heights int8multirange)
RETURNS SETOF reorg_guard.row_group LANGUAGE plpgsql STABLE AS $$
DECLARE
    long_stretch constant int := 64;
BEGIN
    RETURN QUERY
        SELECT * FROM reorg_guard.survey(guard_id, ARRAY(
            SELECT generate_series(lower(r), upper(r) - 1) FROM unnest(heights) r
            WHERE upper(r) - lower(r) < long_stretch ORDER BY 1))
        UNION ALL
        SELECT s.* FROM (SELECT r FROM unnest(heights) r
                         WHERE upper(r) - lower(r) >= long_stretch OFFSET 0) long,
                        reorg_guard.survey(guard_id, lower(r), upper(r) - 1) s;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.add_holes(guard_id bigint, heights int8multirange,
    reason text)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.hole (guard_id, from_height, to_height, reason)
    SELECT $1, lower(r), nullif(upper(r) - 1, reorg_guard.max_height()), $3 FROM unnest(heights) r
$$;

CREATE OR REPLACE FUNCTION reorg_guard.holes(guard_id bigint)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE sql STABLE AS $$
    SELECT range_agg(reorg_guard.span(from_height, coalesce(to_height, reorg_guard.max_height()))),
           reason
    FROM reorg_guard.hole WHERE guard_id = $1 GROUP BY reason
$$;

CREATE OR REPLACE FUNCTION reorg_guard.remove_holes(guard_id bigint, gone int8multirange,
    even_swallowed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    hole record;
BEGIN
    FOR hole IN SELECT * FROM reorg_guard.holes(guard_id) h
                WHERE h.heights && gone AND (even_swallowed OR h.reason <> 'swallowed')
    LOOP
        DELETE FROM reorg_guard.hole h
        WHERE h.guard_id = remove_holes.guard_id AND h.reason = hole.reason;
        PERFORM reorg_guard.add_holes(guard_id, hole.heights - gone, hole.reason);
    END LOOP;
END $$;

-- Of these heights, those that have their rows or can have none.
CREATE OR REPLACE FUNCTION reorg_guard.filled_heights(g reorg_guard.guard, heights int8multirange)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(g.chain_id);
BEGIN
    IF heights IS NULL OR isempty(heights) THEN
        RETURN '{}';
    END IF;
    RETURN reorg_guard.skipped_heights(g.chain_id, heights) + reorg_guard.as_heights(ARRAY(
        SELECT DISTINCT s.height FROM reorg_guard.survey_heights(g.id, heights) s
        WHERE NOT s.disproved AND (s.height <= tip OR s.key IS NULL)));
END $$;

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
                least(orphan, (SELECT min(e.fork_height) + 1 FROM reorg_guard.header h
                               JOIN reorg_guard.event e ON e.id = h.reorg_id
                               WHERE h.chain_id = g.chain_id AND h.status <> 'c'
                                 AND h.height = orphan)),
                CASE WHEN for_good OR orphan <@ owed
                     THEN reorg_guard.max_height()
                     ELSE least(orphan + reorg_guard.sweep_depth(), reorg_guard.max_height())
                END)), '{}')
            FROM unnest(orphaned) orphan)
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
        WHERE orphans_gone OR NOT s.disproved));
    unloaded := (exposed - swallowed) * multirange(reorg_guard.span(
        0, greatest(reorg_guard.tip_height(g.chain_id), upper(swallowed) - 1)));
END $$;

-- Orphans that shared the table with another branch may be short themselves, which
-- matters if they can come back from the archive.
CREATE OR REPLACE FUNCTION reorg_guard.note_exposure(g reorg_guard.guard, exposed int8multirange,
    orphaned bigint[], mixed boolean)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_holes(g.id, e.swallowed + CASE
               WHEN g.restore AND (mixed OR NOT isempty(e.swallowed))
               THEN reorg_guard.as_heights(orphaned) ELSE '{}' END, 'swallowed'),
           reorg_guard.add_holes(g.id, e.unloaded, 'replaced')
    FROM reorg_guard.assess_exposure(g, exposed, true) e WHERE NOT isempty(exposed)
$$;

-- A reorg found orphans at these heights, beside other rows or to be left there.
CREATE OR REPLACE FUNCTION reorg_guard.note_swallowed(guard_id bigint, orphaned bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    exposed int8multirange := reorg_guard.exposed_heights(g, orphaned, true);
BEGIN
    IF (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) THEN
        PERFORM reorg_guard.add_holes(g.id, exposed, 'swallowed');
    ELSE
        PERFORM reorg_guard.note_exposure(g, exposed, orphaned, true);
    END IF;
END $$;

-- A loader that offered the wrong header passed that height in its other tables too.
CREATE OR REPLACE FUNCTION reorg_guard.note_disproved(g reorg_guard.guard, heights int8multirange)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_holes(o.id, heights, 'disproved') FROM reorg_guard.guard o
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
CREATE OR REPLACE FUNCTION reorg_guard.note_swept(guard_id bigint, swept bigint[],
    unlisted bigint[], mixed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
BEGIN
    PERFORM reorg_guard.note_disproved(g, reorg_guard.as_heights(unlisted));
    PERFORM reorg_guard.note_exposure(g, reorg_guard.exposed_heights(g, swept, false), swept,
                                      mixed);
END $$;

-- Forget holes that are filled, so that they need not be looked at again.
CREATE OR REPLACE FUNCTION reorg_guard.settle_holes(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.remove_holes(g.id, reorg_guard.filled_heights(g, range_agg(r)), false)
    FROM reorg_guard.holes(g.id) h, unnest(h.heights) r WHERE h.reason <> 'swallowed';
EXCEPTION WHEN OTHERS THEN
    NULL; -- The holes stay listed, and the sweep reports a table that cannot be read.
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_dismiss(tbl regclass, from_height bigint,
    to_height bigint, chain text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
BEGIN
    SELECT * INTO from_height, to_height FROM reorg_guard.checked_range(from_height, to_height);

    -- A hole that grows with the chain ends when it is dismissed up to the tip.
    IF to_height >= reorg_guard.tip_height(g.chain_id) THEN
        UPDATE reorg_guard.hole h SET to_height = greatest(h.from_height, reorg_dismiss.to_height)
        WHERE h.guard_id = g.id AND h.to_height IS NULL;
    END IF;
    PERFORM reorg_guard.remove_holes(g.id, multirange(reorg_guard.span(from_height, to_height)),
                                     true);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_dismiss IS
    'say that a table is complete at these heights, so that reorg_missing() drops them';

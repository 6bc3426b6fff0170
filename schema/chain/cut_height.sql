
-- A cut's stored height, and lowering it. The writers hold the chain's lock.
-- whole/settle.sql raises it.

CREATE OR REPLACE FUNCTION reorg_guard.cut_guards(cut_id bigint)
RETURNS SETOF reorg_guard.guard LANGUAGE sql STABLE AS $$
    SELECT g.* FROM reorg_guard.cut_table t JOIN reorg_guard.guard g ON g.id = t.guard_id
    WHERE t.cut_id = $1 AND g.active ORDER BY g.id
$$;

-- A table that is dropped keeps its place, for one that is guarded under its name.
CREATE OR REPLACE FUNCTION reorg_guard.dropped_members(cut_id bigint)
RETURNS SETOF reorg_guard.cut_table LANGUAGE sql STABLE AS $$
    SELECT t.* FROM reorg_guard.cut_table t JOIN reorg_guard.guard g ON g.id = t.guard_id
    WHERE t.cut_id = $1 AND NOT g.active ORDER BY g.id
$$;

-- As one of its tables, or as its pace.
CREATE OR REPLACE FUNCTION reorg_guard.cuts_using(guard_id bigint)
RETURNS SETOF reorg_guard.cut LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.cut
    WHERE pace_id = $1 OR id IN (SELECT cut_id FROM reorg_guard.cut_table WHERE guard_id = $1)
    ORDER BY id
$$;

-- State tables can be read only as of a batch's end that their undo logs reach. This gives the
-- highest such height up to the one wanted, or -1.
CREATE OR REPLACE FUNCTION reorg_guard.at_batch_end(cut_id bigint, wanted bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    state record;
    reached bigint;
BEGIN
    SELECT min(loader_id) AS loader_id, max(undo_height) - 1 AS lowest INTO state
    FROM reorg_guard.cut_guards(cut_id) WHERE kind = 's';
    IF state.loader_id IS NULL THEN
        RETURN wanted;
    END IF;

    SELECT coalesce(min(CASE WHEN b.is_empty THEN greatest(b.from_height, wanted + 1)
                             ELSE b.from_height END),
                    (SELECT position FROM reorg_guard.loader_position
                     WHERE id = state.loader_id)) - 1
    INTO reached FROM reorg_guard.batch b
    WHERE b.loader_id = state.loader_id AND NOT b.undone AND b.to_height > wanted
    HAVING bool_and(b.logged) IS NOT FALSE;
    RETURN CASE WHEN reached BETWEEN state.lowest AND wanted THEN reached ELSE -1 END;
END $$;

-- Has a cut shown the canonical block at this height? It may have fallen since, as for a halt.
CREATE OR REPLACE FUNCTION reorg_guard.cut_has_shown(chain_id bigint, height bigint)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM reorg_guard.cut k
        WHERE k.chain_id = $1 AND k.peak >= $2 AND (k.height >= $2 OR EXISTS (
            SELECT FROM reorg_guard.setback
            WHERE cut_id = k.id AND from_height >= $2 AND fell_at > (
                SELECT seen_at FROM reorg_guard.header h
                WHERE h.chain_id = $1 AND status = 'c' AND h.height >= $2
                ORDER BY h.height LIMIT 1))));
END $$;

-- A NULL guard stands for all.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_mirrored(cut_id bigint, guard_id bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.fail('2BP01', format('the mirror into %s reads cut "%s"', m.target, k.name),
                            format('Call reorg_drop_mirror(%L) first.', m.target))
    FROM reorg_guard.mirror m JOIN reorg_guard.cut k ON k.id = m.cut_id
    WHERE m.cut_id = $1 AND m.guard_id = coalesce($2, m.guard_id)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.forget_mirror(mirror_id bigint) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM reorg_guard.mirror WHERE id = $1;
    SELECT reorg_guard.set_local('mirror', $1, NULL), reorg_guard.set_local('filled', $1, NULL);
$$;

CREATE OR REPLACE FUNCTION reorg_guard.forget_cut(cut_id bigint) RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.refuse_if_mirrored($1, NULL);
    DELETE FROM reorg_guard.setback WHERE cut_id = $1;
    DELETE FROM reorg_guard.cut_table WHERE cut_id = $1;
    DELETE FROM reorg_guard.cut WHERE id = $1;
$$;

-- A rise that was planned before now must be planned again.
CREATE OR REPLACE FUNCTION reorg_guard.outdate_plans(guard_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE reorg_guard.cut SET revision = revision + 1
    WHERE pace_id = $1 OR id IN (SELECT cut_id FROM reorg_guard.cut_table t WHERE t.guard_id = $1);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.announce_cut(cut_id bigint, setback boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('reorg_guard_cut', jsonb_build_object(
        'chain', c.name, 'cut', k.name, 'height', nullif(k.height, -1), 'setback', $2)::text)
    FROM reorg_guard.cut k JOIN reorg_guard.chain c ON c.id = k.chain_id WHERE k.id = $1;
END $$;

-- Falls in one transaction are one setback, since nobody can see between them.
CREATE OR REPLACE FUNCTION reorg_guard.move_cut(k reorg_guard.cut, new_height bigint, why text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    is_fall boolean := new_height < k.height;
    counted int := (is_fall AND k.fell_in IS DISTINCT FROM pg_current_xact_id())::int;
BEGIN
    IF new_height = k.height THEN
        UPDATE reorg_guard.cut SET held_by = why, revision = revision + 1 WHERE id = k.id;
        RETURN;
    END IF;
    UPDATE reorg_guard.cut
    SET height = new_height, hash = reorg_guard.hash_at(chain_id, new_height), held_by = why,
        moved_at = clock_timestamp(), revision = revision + 1, peak = greatest(peak, new_height),
        setbacks = setbacks + counted, falls = falls + counted,
        fell_in = CASE WHEN is_fall THEN pg_current_xact_id() END
    WHERE id = k.id;
    INSERT INTO reorg_guard.setback AS s
    SELECT id, setbacks, k.height, height, moved_at, why, k.height, height, fell_in
    FROM reorg_guard.cut WHERE id = k.id AND is_fall
    ON CONFLICT (cut_id, number) DO UPDATE
    SET to_height = least(s.to_height, new_height), fell_to = new_height, cause = why;
    PERFORM reorg_guard.announce_cut(k.id, is_fall);
END $$;

-- What each of these guards shows above its height is in question. A NULL guard stands for all.
-- A cut that is low enough gets a new revision all the same: a rise may be under way.
CREATE OR REPLACE FUNCTION reorg_guard.lower_cuts(chain_id bigint, guard_ids bigint[],
    heights bigint[], why text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    touched record;
BEGIN
    -- So that setbacks keep their order.
    PERFORM reorg_guard.fold_writes($1) FROM reorg_guard.cut k
    WHERE k.chain_id = $1 AND k.height > ANY (heights) LIMIT 1;
    FOR touched IN
        SELECT k, min(ceiling.height) AS height
        FROM reorg_guard.cut k, unnest(guard_ids, heights) ceiling (guard_id, height)
        WHERE k.chain_id = $1 AND (ceiling.guard_id IS NULL OR EXISTS (
            SELECT FROM reorg_guard.cut_table t
            WHERE (t.guard_id, t.cut_id) = (ceiling.guard_id, k.id)))
        GROUP BY k.id ORDER BY k.id
    LOOP
        IF touched.height < (touched.k).height THEN
            PERFORM reorg_guard.move_cut(
                touched.k, reorg_guard.at_batch_end((touched.k).id, touched.height), why);
        ELSE
            PERFORM reorg_guard.move_cut(touched.k, (touched.k).height, (touched.k).held_by);
        END IF;
    END LOOP;
END $$;

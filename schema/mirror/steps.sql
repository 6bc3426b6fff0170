
-- One step of a mirror: a transaction that moves one batch of whole blocks. For state
-- tables and aggregates, see state.sql.
--
-- A step does the first of these that there is to do:
--   take back  lineage has replaced the blocks above some height. The mirror's bookmark shows it
--   rewrite    a setback has put heights in question, and the cut is back above them
--   append     the cut is above the mirror
--
-- If the target's keys refuse a batch of a rewrite, it is deferred. All such batches are tried
-- together at the end, once the cut is back above every unchecked height.
--
-- So a fall of the cut deletes nothing. It leaves heights unchecked, until the cut has them again.
--
-- The other server commits before ours does, and either commit can be lost. So a step begins by
-- asking the target where it ends. It takes no lock that a header or a reorg needs.

-- For a mirror of state whose blocks all stand.
CREATE OR REPLACE FUNCTION reorg_guard.state_is_due(height bigint, stamp text, cut_height bigint)
    RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN height < cut_height OR stamp IS NULL AND height = cut_height AND height >= 0;

-- A mirror "waits" while another target of the cut on its server has rows to take back, since new
-- rows could be joined to those. It is "paused" in a copy of the database that it was added in.
CREATE OR REPLACE VIEW reorg_guard.mirror_state AS
    WITH forks AS MATERIALIZED (
        SELECT m.*, k.chain_id, k.name AS cut, k.height AS cut_height, k.setbacks AS cut_setbacks,
               least(m.wrong_above, reorg_guard.fork_below(k.chain_id, m.bookmark)) AS fork,
               reorg_guard.server_of(m.target) AS server,
               NOT reorg_guard.is_claimed('mirror', m.id) AS paused
        FROM reorg_guard.mirror m JOIN reorg_guard.cut k ON k.id = m.cut_id)
    SELECT *, NOT paused AND (fork IS NOT NULL OR setbacks < cut_setbacks OR NOT waits AND CASE
        WHEN height_column IS NULL THEN reorg_guard.state_is_due(height, stamp, cut_height)
        ELSE least(height, lower(unchecked - deferred) - 1) < cut_height
             OR upper(unchecked) - 1 <= cut_height END IS TRUE) AS has_work
    FROM (SELECT *, bool_or(fork < top AND NOT paused) OVER (PARTITION BY cut_id, server) IS TRUE
                    AS waits FROM forks) f;

-- The target does not end where we left it. It has lost rows, or has those of a step whose commit
-- we lost, or was restored from a backup that knows nothing of some setbacks.
CREATE OR REPLACE FUNCTION reorg_guard.accept_ends(r reorg_guard.route, cut_height bigint)
RETURNS reorg_guard.mirror LANGUAGE plpgsql AS $$
DECLARE
    m reorg_guard.mirror := r.m;
    is_older boolean;
BEGIN
    m.height := r.top;
    is_older := r.top < m.top OR reorg_guard.questioned(m, 0) @> r.top;
    IF NOT is_older AND (r.top > cut_height OR NOT reorg_guard.has_cuts_block(r, r.top)) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            '%s has rows at height %s that the cut does not show. If something else wrote them, '
            'delete them', m.target, r.top);
    END IF;
    m.unchecked := (m.unchecked + multirange(reorg_guard.span(least(m.top + 1, r.top), r.top))
                    + CASE WHEN is_older THEN reorg_guard.questioned(m, 0) ELSE '{}' END)
                   * multirange(reorg_guard.span(0, r.top));
    m.bookmark := coalesce(reorg_guard.key_over((r.g).chain_id, r.top), m.bookmark);
    m.bottom := CASE WHEN r.top >= 0 THEN least(m.bottom, r.bottom) END;
    m.top := r.top;
    RETURN m;
END $$;

-- Bring what we know of a mirror up to date. "fork" is NULL unless it has rows to take back.
CREATE OR REPLACE FUNCTION reorg_guard.take_stock(INOUT r reorg_guard.route, cut_height bigint,
    OUT fork bigint)
LANGUAGE plpgsql AS $$
DECLARE
    m reorg_guard.mirror := r.m;
    chain_id bigint := (r.g).chain_id;
    folded bigint := setbacks FROM reorg_guard.cut WHERE id = m.cut_id;
    ends record := reorg_guard.find_ends(r);
BEGIN
    r := ends.r;
    m.unchecked := m.unchecked + reorg_guard.questioned(m, m.setbacks, folded);
    m.setbacks := folded;
    m.columns := r.targets;
    m.bottom := coalesce(m.bottom, nullif(r.bottom, -1));

    fork := least(m.wrong_above, reorg_guard.fork_below(chain_id, m.bookmark),
                  reorg_guard.fork_below(chain_id, ends.replaced));
    IF fork >= r.top THEN
        m.height := least(m.height, fork);
        m.unchecked := m.unchecked - reorg_guard.upwards(m.height + 1);
        m.bookmark := coalesce((SELECT key FROM reorg_guard.down_to_chain(chain_id, m.bookmark)
                                WHERE status = 'c'), reorg_guard.key_over(chain_id, m.height));
        m.wrong_above := NULL;
        fork := NULL;
    END IF;
    r.m := m;
    IF r.top <> m.top AND (fork IS NULL OR r.top > (SELECT greatest(m.top, peak)
                                                    FROM reorg_guard.cut WHERE id = m.cut_id)) THEN
        r.m := reorg_guard.accept_ends(r, cut_height);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.save_mirror(m reorg_guard.mirror, cut_height bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.mirror
    SET (height, top, bottom, setbacks, unchecked, bookmark, wrong_above, copied_rows, batch_rows,
         columns, gaps, deferred, stamp)
      = (m.height, m.top, m.bottom, m.setbacks, m.unchecked, m.bookmark, m.wrong_above,
         m.copied_rows, m.batch_rows, m.columns, m.gaps, m.deferred, m.stamp),
        caught_up_at = CASE WHEN least(m.height, lower(m.unchecked) - 1) >= cut_height
                            THEN clock_timestamp() ELSE caught_up_at END,
        failing_since = NULL, last_error = NULL
    WHERE id = m.id
$$;

-- False if there was nothing to do, or another process has one of the family.
CREATE OR REPLACE FUNCTION reorg_guard.move_family(first reorg_guard.route, k reorg_guard.cut,
    is_second_try boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := reorg_guard.family_of(first);
    stored reorg_guard.mirror[] := ARRAY(
        SELECT o FROM unnest(ids) WITH ORDINALITY f (id, place) JOIN reorg_guard.mirror o USING (id)
        ORDER BY place);
    family reorg_guard.route[];
    forks bigint[];
    m reorg_guard.mirror;
    r reorg_guard.route;
    stock record;
    is_news boolean := false;
    is_behind boolean := false;
    unchecked int8multirange := '{}';
    deferred int8multirange := '{}';
BEGIN
    FOREACH m IN ARRAY stored LOOP
        r := CASE WHEN m = first.m THEN first ELSE reorg_guard.route_of(m) END;
        PERFORM reorg_guard.hold_target(r);
        stock := reorg_guard.take_stock(r, k.height);
        r := stock.r;
        family := family || r;
        forks := forks || stock.fork;
        is_news := is_news OR r.m <> m OR stock.fork IS NOT NULL;
        is_behind := is_behind OR (r.m).height < k.height;
        unchecked := unchecked + (r.m).unchecked;
        deferred := deferred + (r.m).deferred * (r.m).unchecked;
    END LOOP;
    IF (SELECT waits FROM reorg_guard.mirror_state WHERE id = (first.m).id) THEN
        SELECT false, '{}', '{}' INTO is_behind, unchecked, deferred;
    ELSIF upper(unchecked) - 1 > k.height THEN
        SELECT unchecked - deferred - reorg_guard.upwards(k.height + 1), '{}'
        INTO unchecked, deferred;
    END IF;

    -- Locking a row is a write, and an idle mirror should make none.
    IF NOT (is_news OR is_behind OR NOT isempty(unchecked) OR (first.m).last_error IS NOT NULL) THEN
        RETURN false;
    ELSIF cardinality(stored) > count(*) FROM (
        SELECT FROM reorg_guard.mirror o WHERE o = ANY (stored) FOR UPDATE SKIP LOCKED) ours THEN
        RETURN false;
    END IF;

    -- News is stored first, since retention goes by it and the rest may fail.
    IF num_nonnulls(VARIADIC forks) > 0 THEN
        family := reorg_guard.take_back(family, forks);
    ELSIF is_news THEN
        NULL;
    ELSIF NOT isempty(unchecked - deferred) THEN
        unchecked := reorg_guard.batch_to_rewrite(family, unchecked - deferred);
        family := CASE WHEN is_second_try THEN reorg_guard.defer(family, unchecked)
                       ELSE reorg_guard.rewrite(family, unchecked, at_last => false,
                                                deletes_first => true) END;
    ELSIF NOT isempty(deferred) THEN
        family := reorg_guard.rewrite(family, deferred, at_last => true,
                                      deletes_first => is_second_try);
    ELSIF is_behind THEN
        family := reorg_guard.append(family, k.height);
    END IF;
    PERFORM reorg_guard.save_mirror(f.m, k.height) FROM unnest(family) f;
    RETURN true;
END $$;

-- True if another step should follow.
CREATE OR REPLACE FUNCTION reorg_guard.mirror_step(mirror_id bigint,
    is_second_try boolean DEFAULT false)
RETURNS boolean LANGUAGE plpgsql SET session_replication_role = origin AS $$
DECLARE
    m reorg_guard.mirror := o FROM reorg_guard.mirror o WHERE o.id = mirror_id;
    k reorg_guard.cut;
    has_moved boolean;
BEGIN
    IF m.id IS NULL OR NOT reorg_guard.is_claimed('mirror', m.id) THEN
        RETURN false;
    END IF;
    k := reorg_guard.cut_now(m.cut_id);

    -- If the cut falls meanwhile, the source may seem to lack rows, or have another branch's.
    BEGIN
        has_moved := CASE
            WHEN m.height_column IS NULL THEN reorg_guard.move_state(reorg_guard.route_of(m), k)
            ELSE reorg_guard.move_family(reorg_guard.route_of(m), k, is_second_try) END;
        IF has_moved AND (reorg_guard.cut_now(k.id)).falls <> k.falls THEN
            RAISE object_not_in_prerequisite_state;
        END IF;
    EXCEPTION
        WHEN object_not_in_prerequisite_state THEN
            IF (reorg_guard.cut_now(k.id)).falls = k.falls THEN
                RAISE;
            END IF;
            RETURN true;
        WHEN SQLSTATE 'RG001' THEN -- from move_state(), which must begin again
            RETURN true;
        WHEN unique_violation OR foreign_key_violation OR restrict_violation THEN
            IF is_second_try OR m.height_column IS NULL THEN
                RAISE;
            END IF;
            RETURN reorg_guard.mirror_step(mirror_id, is_second_try => true);
    END;
    PERFORM reorg_guard.commit_remote(is_last => false);
    RETURN has_moved AND EXISTS (SELECT FROM reorg_guard.mirror_state
                                 WHERE cut_id = k.id AND has_work);
END $$;

-- True if the error is news. The batch starts small again, in case its size was the cause.
CREATE OR REPLACE FUNCTION reorg_guard.note_mirror_error(mirror_id bigint, error text)
RETURNS boolean LANGUAGE sql AS $$
    WITH noted AS (
        UPDATE reorg_guard.mirror
        SET last_error = error, failing_since = coalesce(failing_since, clock_timestamp()),
            batch_rows = 1
        WHERE id = (SELECT id FROM reorg_guard.mirror
                    WHERE id = mirror_id AND last_error IS DISTINCT FROM error
                    FOR UPDATE SKIP LOCKED)
        RETURNING id)
    SELECT EXISTS (TABLE noted)
$$;

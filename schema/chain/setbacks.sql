
-- What users' writes mean for a cut: a fall, or a change that leaves it whole.
--
-- Each transaction that wrote at or below the cut is one setback. Readers number them as the fold
-- will, so nothing that they see changes when it runs.
--
-- They are in order of transaction, and not of commit, so a late commit moves those behind it
-- up by one. A reader that remembers the last number must still miss nothing. So a setback also
-- covers every one before it that its transaction could not see.

CREATE OR REPLACE FUNCTION reorg_guard.setbacks_for(k reorg_guard.cut, changes reorg_guard.change[])
RETURNS SETOF reorg_guard.setback LANGUAGE plpgsql STABLE AS $$
DECLARE
    recent reorg_guard.setback[];
    t record;
    unseen record;
    s reorg_guard.setback := ROW(k.id, k.setbacks);
    height bigint := k.height;
BEGIN
    IF cardinality(changes) = 0 THEN
        RETURN;
    END IF;

    -- After a restore, a stored setback may name a transaction that has yet to begin.
    recent := ARRAY(
        SELECT o FROM reorg_guard.setback o
        WHERE cut_id = k.id AND xid < pg_snapshot_xmax(pg_current_snapshot())
          AND xid >= (SELECT reorg_guard.oldest(pg_snapshot_xmin(snapshot)) FROM unnest(changes)));
    FOR t IN
        SELECT xid, (array_agg(snapshot ORDER BY written_at))[1] AS snapshot,
               max(written_at) AS written_at, range_agg(r) AS heights,
               min(lower(r)) FILTER (WHERE lacking) AS lacks_from,
               (array_agg(guard_id ORDER BY lower(r), guard_id))[1] AS changed_guard,
               (array_agg(guard_id ORDER BY NOT lacking, lower(r), guard_id))[1] AS lacking_guard,
               reorg_guard.oldest(reorg_guard.oldest(pg_snapshot_xmin(snapshot)))
                   OVER (ORDER BY xid DESC) AS all_ended
        FROM unnest(changes) c, unnest(c.heights) r GROUP BY xid ORDER BY xid
    LOOP
        recent := ARRAY(SELECT o FROM unnest(recent) o WHERE o.xid >= t.all_ended);
        SELECT max(from_height) AS from_height, min(to_height) AS to_height,
               max(changed_to) AS changed_to INTO unseen
        FROM unnest(recent) o
        WHERE o.xid <> t.xid AND NOT pg_visible_in_snapshot(o.xid, t.snapshot);
        s.from_height := greatest(height, unseen.from_height);
        CONTINUE WHEN lower(t.heights) > s.from_height;

        s.fell_to := CASE WHEN t.lacks_from <= height
                          THEN reorg_guard.at_batch_end(k.id, t.lacks_from - 1) END;
        s.to_height := least(lower(t.heights) - 1, s.fell_to, unseen.to_height);
        s.changed_to := greatest(upper(t.heights - reorg_guard.upwards(s.from_height + 1)) - 1,
                                 CASE WHEN s.fell_to IS NOT NULL THEN height END,
                                 unseen.changed_to);
        s.cause := CASE WHEN s.fell_to IS NULL THEN 'a write to ' ELSE 'missing rows in ' END
                   || coalesce(tbl::text, 'a dropped table')
                   FROM reorg_guard.guard
                   WHERE id = CASE WHEN s.fell_to IS NULL THEN t.changed_guard
                                   ELSE t.lacking_guard END;
        SELECT s.number + 1, t.written_at, t.xid INTO s.number, s.fell_at, s.xid;
        height := coalesce(s.fell_to, height);
        recent := recent || s;
        RETURN NEXT s;
    END LOOP;
END $$;

-- The cut as it is after these setbacks.
CREATE OR REPLACE FUNCTION reorg_guard.cut_after(k reorg_guard.cut, setbacks reorg_guard.setback[])
RETURNS reorg_guard.cut LANGUAGE plpgsql STABLE AS $$
DECLARE
    s reorg_guard.setback;
BEGIN
    FOREACH s IN ARRAY setbacks LOOP
        k.setbacks := s.number;
        k.fell_in := CASE WHEN s.fell_to IS NOT NULL THEN s.xid END;
        CONTINUE WHEN s.fell_to IS NULL;
        SELECT s.fell_to, reorg_guard.hash_at(k.chain_id, s.fell_to), s.cause, s.fell_at,
               k.falls + 1
        INTO k.height, k.hash, k.held_by, k.moved_at, k.falls;
    END LOOP;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.store_setbacks(k reorg_guard.cut,
    changes reorg_guard.change[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    added reorg_guard.setback[] := ARRAY(SELECT s FROM reorg_guard.setbacks_for(k, changes) s);
BEGIN
    IF cardinality(added) = 0 THEN
        RETURN;
    END IF;
    k := reorg_guard.cut_after(k, added);
    INSERT INTO reorg_guard.setback SELECT * FROM unnest(added);
    UPDATE reorg_guard.cut
    SET (height, hash, held_by, moved_at, setbacks, falls, fell_in, revision)
      = (k.height, k.hash, k.held_by, k.moved_at, k.setbacks, k.falls, k.fell_in, revision + 1)
    WHERE id = k.id;
    PERFORM reorg_guard.announce_cut(k.id, true);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.unfolded_setbacks(cut_id bigint)
RETURNS SETOF reorg_guard.setback
LANGUAGE plpgsql STABLE ROWS 1 SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
        SELECT s.* FROM reorg_guard.cut k,
                        reorg_guard.setbacks_for(k, reorg_guard.changes_under(k, NULL, NULL)) s
        WHERE k.id = $1;
END $$;

-- Folded or not, those after this number.
CREATE OR REPLACE FUNCTION reorg_guard.setbacks_after(cut_id bigint, number bigint)
RETURNS SETOF reorg_guard.setback LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.setback WHERE cut_id = $1 AND number > $2
    UNION ALL
    SELECT * FROM reorg_guard.unfolded_setbacks($1) WHERE number > $2
$$;

CREATE OR REPLACE FUNCTION reorg_guard.cut_now(cut_id bigint) RETURNS reorg_guard.cut
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k reorg_guard.cut := o FROM reorg_guard.cut o WHERE id = cut_id;
BEGIN
    RETURN reorg_guard.cut_after(k, ARRAY(SELECT s FROM reorg_guard.unfolded_setbacks(cut_id) s));
END $$;

-- What cut_now() gives as its height, for views, which need no more.
CREATE OR REPLACE FUNCTION reorg_guard.height_after_removals(cut_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    k reorg_guard.cut := o FROM reorg_guard.cut o WHERE id = cut_id;
    lacks_from bigint := min(lower(heights))
                         FROM unnest(reorg_guard.changes_under(k, '{}', NULL)) WHERE lacking;
BEGIN
    RETURN CASE WHEN lacks_from <= k.height THEN reorg_guard.at_batch_end(k.id, lacks_from - 1)
                ELSE k.height END;
END $$;

CREATE OR REPLACE VIEW @extschema@.reorg_cuts AS
    SELECT c.name AS chain, k.name AS cut,
           ARRAY(SELECT g.tbl FROM reorg_guard.cut_table t
                 JOIN reorg_guard.guard g ON g.id = t.guard_id
                 WHERE t.cut_id = k.id AND g.active ORDER BY g.id) AS tables,
           nullif(n.height, -1) AS height, n.hash, n.moved_at, n.setbacks, n.held_by,
           k.lag, k.release_on, k.delay,
           (SELECT tbl FROM reorg_guard.guard WHERE id = k.pace_id AND active) AS pace, n.falls
    FROM reorg_guard.cut k JOIN reorg_guard.chain c ON c.id = k.chain_id,
         reorg_guard.cut_now(k.id) n
    WHERE reorg_guard.library_is_loaded();
COMMENT ON VIEW @extschema@.reorg_cuts IS 'each cut, its height, and what holds it there';

CREATE OR REPLACE VIEW @extschema@.reorg_setbacks AS
    SELECT c.name AS chain, k.name AS cut, s.number AS setback, s.from_height, s.to_height,
           s.fell_at, s.cause, s.changed_to, s.fell_to IS NOT NULL AS fell
    FROM reorg_guard.cut k JOIN reorg_guard.chain c ON c.id = k.chain_id,
    LATERAL (SELECT * FROM reorg_guard.setback WHERE cut_id = k.id
             UNION ALL
             SELECT * FROM reorg_guard.unfolded_setbacks(k.id)) s;
COMMENT ON VIEW @extschema@.reorg_setbacks IS
    'each fall of a cut or change below it; what it had shown above to_height is in question';

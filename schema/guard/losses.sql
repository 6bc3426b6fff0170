
-- Noticing rows that are gone with no retraction.
--
-- Append-only tables get no trigger, so upkeep notes the lowest and highest height in each, and
-- compares them in its next pass. Retention takes the oldest rows and leaves the newest. Any other
-- loss is a hole.

-- The members whose rows are on this server.
CREATE OR REPLACE FUNCTION reorg_guard.local_members(tbl regclass)
RETURNS SETOF pg_class LANGUAGE sql STABLE AS $$
    SELECT c.* FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
    WHERE c.relkind = 'r' AND NOT reorg_guard.is_distributed(tbl)
$$;

-- This reads no row.
CREATE OR REPLACE FUNCTION reorg_guard.start_sighting(g reorg_guard.guard)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.sighting
    SELECT g.id, oid, oid, relfilenode, NULL, NULL, NULL, 0, 0, now()
    FROM reorg_guard.local_members(g.tbl)
    ON CONFLICT DO NOTHING
$$;

-- Each member as it is now. Unless "all_members", only those that are likely to change are read.
CREATE OR REPLACE FUNCTION reorg_guard.look_at(g reorg_guard.guard, all_members boolean)
RETURNS SETOF reorg_guard.sighting
LANGUAGE plpgsql STABLE AS $$
DECLARE
    top bigint := max(high) FROM reorg_guard.sighting WHERE guard_id = g.id;
    cheap boolean := g.kind <> 's' AND g.via_id IS NULL AND reorg_guard.cheap_to_probe(g.id);
    m record;
    seen reorg_guard.sighting;

    -- A reorg explains losses for as long as its rows are still in the table.
    last_reorg bigint := least(
        (SELECT coalesce(max(id), 0) FROM reorg_guard.event WHERE chain_id = g.chain_id),
        (SELECT min(reorg_id) - 1 FROM reorg_guard.suspect WHERE guard_id = g.id));
BEGIN
    FOR m IN SELECT c.oid, c.relfilenode, c.relpersistence, pg_relation_size(c.oid) AS bytes, s
             FROM reorg_guard.local_members(g.tbl) c
             LEFT JOIN reorg_guard.sighting s ON (s.guard_id, s.member) = (g.id, c.oid)
    LOOP
        seen := m.s;
        IF (seen.filenode, seen.bytes) IS DISTINCT FROM (m.relfilenode, m.bytes)
           OR cheap AND (all_members OR m.relpersistence = 'u' OR seen.high = top
                         OR seen.high IS NULL AND m.bytes > 0) THEN
            seen := ROW(g.id, m.oid, m.oid, m.relfilenode, m.bytes, NULL, NULL,
                (SELECT coalesce(max(id), 0) FROM reorg_guard.archive WHERE guard_id = g.id),
                last_reorg, coalesce(seen.grew_at, now()));
            IF cheap THEN
                SELECT * INTO seen.low, seen.high FROM reorg_guard.height_bounds(g.id, m.oid);
            END IF;
            IF seen.high > coalesce((m.s).high, -1) THEN
                seen.grew_at := now();
            END IF;
        END IF;
        RETURN NEXT seen;
    END LOOP;
END $$;

-- TRUNCATE gives a table a new file and no row count; VACUUM FULL and CLUSTER count the rows.
CREATE OR REPLACE FUNCTION reorg_guard.was_truncated(was reorg_guard.sighting)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_class
                   WHERE oid = was.member AND oid = was.member_oid AND reltuples < 0
                     AND relfilenode NOT IN (was.filenode, oid))
$$;

-- ALTER TABLE is about to rewrite it, which would look the same.
CREATE OR REPLACE FUNCTION reorg_guard.expect_new_file(member regclass)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.sighting s SET member_oid = 0
    WHERE s.member = $1 AND NOT reorg_guard.was_truncated(s)
$$;

-- The heights that a table should cover, as far as we can tell without its rows.
CREATE OR REPLACE FUNCTION reorg_guard.expected_heights(g reorg_guard.guard)
RETURNS int8range LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT reorg_guard.span(first_height, position - 1) FROM reorg_guard.loader_position
         WHERE id = g.loader_id),
        (SELECT reorg_guard.span(coalesce(min(height), 0), coalesce(max(height), -1))
         FROM reorg_guard.header WHERE chain_id = g.chain_id AND status = 'c'))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.heights_in(s reorg_guard.sighting)
    RETURNS int8range LANGUAGE sql IMMUTABLE
    RETURN reorg_guard.span(coalesce(s.low, 0), coalesce(s.high, -1));

-- What one member has lost. "others" are the rest of them, as they are now.
CREATE OR REPLACE FUNCTION reorg_guard.member_loss(g reorg_guard.guard, was reorg_guard.sighting,
    is_top boolean, seen reorg_guard.sighting, others reorg_guard.sighting[], OUT heights int8range,
    OUT reason text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    dropped boolean := seen.member IS NULL;
    emptied boolean := reorg_guard.was_truncated(was)
        OR EXISTS (SELECT FROM pg_class WHERE oid = seen.member AND relpersistence = 'u')
           AND coalesce(seen.low > was.high, true);
    retracted bigint := least(
        (SELECT min(height) FROM reorg_guard.archive WHERE guard_id = g.id AND id > was.last_chunk),
        (SELECT min(fork_height) + 1 FROM reorg_guard.event
         WHERE chain_id = g.chain_id AND id > was.last_reorg), reorg_guard.max_height());
    top bigint := greatest(upper(reorg_guard.expected_heights(g)) - 1, was.high);
    around record;
BEGIN
    -- A default partition may keep a few old rows for ever.
    SELECT bool_or(o.low <= was.high AND p.partdefid IS NULL) AS older,
           min(o.low) FILTER (WHERE o.low > was.high) AS next,
           bool_or(o.low <= was.high AND o.high >= was.low AND p.partdefid IS NULL) AS interleaved,
           range_agg(reorg_guard.heights_in(o)) FILTER (
               WHERE NOT reorg_guard.heights_in(before) && reorg_guard.heights_in(was)) AS gained
    INTO around FROM unnest(others) o
    LEFT JOIN reorg_guard.sighting before ON (before.guard_id, before.member) = (g.id, o.member)
    LEFT JOIN pg_partitioned_table p ON p.partdefid = o.member;
    reason := CASE WHEN around.interleaved THEN 'thinned' ELSE 'lost' END;

    IF around.gained @> was.low AND around.gained @> was.high THEN
        RETURN; -- Its rows have moved to other partitions.
    ELSIF emptied AND seen.low <= was.low THEN
        heights := range_merge(multirange(reorg_guard.heights_in(was))
                   - reorg_guard.filled_heights(g, multirange(reorg_guard.heights_in(was))));
    ELSIF was.low >= retracted AND NOT emptied THEN
        RETURN;
    ELSIF coalesce(seen.low > CASE WHEN emptied THEN was.low ELSE was.high END, true) THEN
        IF emptied OR around.older OR NOT dropped AND around.next IS NULL THEN
            heights := reorg_guard.span(was.low, coalesce(seen.low - 1, around.next - 1, top));
        END IF;
    ELSIF is_top AND was.high < retracted AND (around.gained @> was.high) IS NOT TRUE THEN
        heights := reorg_guard.span(
            (reorg_guard.height_bounds(g.id, seen.member, 0, was.high)).high + 1,
            coalesce((reorg_guard.height_bounds(g.id, seen.member, was.high)).low - 1, top));
    END IF;
END $$;

-- What a table has lost between its stored sightings and these.
CREATE OR REPLACE FUNCTION reorg_guard.losses(g reorg_guard.guard, now_seen reorg_guard.sighting[])
RETURNS TABLE (heights int8range, reason text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    top bigint := max(high) FROM reorg_guard.sighting WHERE guard_id = g.id;
    limits int8range := reorg_guard.span(0, reorg_guard.max_height() - 1);
    cheap boolean := reorg_guard.cheap_to_probe(g.id);
BEGIN
    IF g.loader_id IS NOT NULL THEN
        limits := reorg_guard.span(0, coalesce(upper(reorg_guard.expected_heights(g)), 0) - 1);
    END IF;

    -- With no height ever seen, only the way in which its file changed can tell.
    IF top IS NULL THEN
        RETURN QUERY
            SELECT reorg_guard.expected_heights(g)
                   * int8range(0, (SELECT min(low) FROM unnest(now_seen))), 'lost'
            FROM reorg_guard.sighting was JOIN unnest(now_seen) seen USING (member)
            JOIN pg_class c ON c.oid = member
            WHERE was.guard_id = g.id
              AND CASE g.kind
                  WHEN 's' THEN c.relpersistence = 'u' AND was.bytes > 0 AND seen.bytes = 0
                  ELSE reorg_guard.was_truncated(was) AND cheap END
            LIMIT 1;
        RETURN;
    END IF;

    RETURN QUERY
        SELECT loss.heights * limits, loss.reason
        FROM (SELECT was, seen FROM reorg_guard.sighting was
              LEFT JOIN unnest(now_seen) seen ON seen.member = was.member
              WHERE was.guard_id = g.id AND was.low IS NOT NULL
                AND ((seen.low <= was.low AND seen.high >= was.high) IS NOT TRUE
                     OR seen.filenode <> was.filenode OR was.high = top AND seen.high > top)
                AND (seen.member IS NULL OR cheap) OFFSET 0) shrunk,
             reorg_guard.member_loss(g, was, (was).high = top, seen, ARRAY(
                 SELECT o FROM unnest(now_seen) o WHERE o.member <> (was).member)) loss
        WHERE NOT isempty(loss.heights);
END $$;

-- Losses that upkeep has yet to note. Status is polled, so this looks only if a file has changed.
CREATE OR REPLACE FUNCTION reorg_guard.fresh_losses(g reorg_guard.guard)
RETURNS TABLE (heights int8range, reason text) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.sighting s LEFT JOIN pg_class c ON c.oid = s.member
               WHERE s.guard_id = g.id AND c.relfilenode IS DISTINCT FROM s.filenode) THEN
        IF reorg_guard.try_lock(g.tbl) THEN
            RETURN QUERY SELECT * FROM reorg_guard.losses(
                g, ARRAY(SELECT s FROM reorg_guard.look_at(g, false) s)) l
            WHERE NOT isempty(l.heights);
        END IF;
    END IF;
END $$;

-- The caller holds the chain's lock. To an older snapshot, a rewritten table would look empty.
CREATE OR REPLACE FUNCTION reorg_guard.note_losses(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    now_seen reorg_guard.sighting[];
    retired boolean := false;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed'
       OR NOT reorg_guard.try_lock(g.tbl) THEN
        RETURN;
    END IF;
    now_seen := ARRAY(SELECT s FROM reorg_guard.look_at(g, false) s);
    IF EXISTS (SELECT FROM reorg_guard.losses(g, now_seen)) THEN
        now_seen := ARRAY(SELECT s FROM reorg_guard.look_at(g, true) s);
        PERFORM reorg_guard.add_holes(g, range_agg(heights), reason)
        FROM reorg_guard.losses(g, now_seen) GROUP BY reason;
    ELSE
        retired := EXISTS (SELECT member FROM reorg_guard.sighting WHERE guard_id = g.id
                           EXCEPT SELECT member FROM unnest(now_seen));
    END IF;

    -- Retention has caught up with a loss, as when old partitions are dropped out of order.
    PERFORM reorg_guard.remove_holes(g.id, multirange(passed), false)
    FROM reorg_guard.span((SELECT min(low) FROM reorg_guard.sighting WHERE guard_id = g.id),
                          (SELECT coalesce(min(low), 0) - 1 FROM unnest(now_seen))) passed
    WHERE retired AND NOT lower_inf(passed);

    DELETE FROM reorg_guard.sighting WHERE (guard_id, member) IN (
        SELECT guard_id, member FROM (SELECT * FROM reorg_guard.sighting WHERE guard_id = g.id
                                      EXCEPT SELECT * FROM unnest(now_seen)) changed);
    INSERT INTO reorg_guard.sighting
    SELECT * FROM unnest(now_seen) EXCEPT SELECT * FROM reorg_guard.sighting WHERE guard_id = g.id;
EXCEPTION WHEN datatype_mismatch OR undefined_column OR lock_not_available THEN
    NULL; -- The sweep reports a table that cannot be read.
END $$;

-- A loader is going back to this height, and so will load again what was lost from there up.
CREATE OR REPLACE FUNCTION reorg_guard.forgive_losses(loader_id bigint, from_height bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.note_losses(g) FROM reorg_guard.guard g WHERE g.loader_id = $1 AND g.active;
    SELECT reorg_guard.remove_holes(id, multirange(int8range($2, NULL)), true)
    FROM reorg_guard.guard WHERE loader_id = $1 AND active;
$$;

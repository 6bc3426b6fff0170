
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
    cheap boolean := g.kind <> 's' AND reorg_guard.cheap_to_probe(g.id);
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
    SELECT bool_or(o.low <= was.high) AS older, min(o.low) FILTER (WHERE o.low > was.high) AS next,
           bool_or(o.low <= was.high AND o.high >= was.low) AS interleaved
    INTO around FROM unnest(others) o;
    reason := CASE WHEN around.interleaved THEN 'thinned' ELSE 'lost' END;

    IF was.low >= retracted THEN
        RETURN;
    ELSIF coalesce(seen.low > CASE WHEN emptied THEN was.low ELSE was.high END, true) THEN
        IF emptied OR around.older OR NOT dropped AND around.next IS NULL THEN
            heights := reorg_guard.span(was.low, coalesce(seen.low - 1, around.next - 1, top));
        END IF;
    ELSIF is_top AND seen.high < was.high AND was.high < retracted THEN
        heights := reorg_guard.span(seen.high + 1, top);
    END IF;
END $$;

-- What a table has lost between its stored sightings and these.
CREATE OR REPLACE FUNCTION reorg_guard.losses(g reorg_guard.guard, now_seen reorg_guard.sighting[])
RETURNS TABLE (heights int8range, reason text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    top bigint := max(high) FROM reorg_guard.sighting WHERE guard_id = g.id;
    limits int8range := reorg_guard.span(0, reorg_guard.max_height() - 1);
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
                  ELSE reorg_guard.was_truncated(was) AND reorg_guard.cheap_to_probe(g.id) END
            LIMIT 1;
        RETURN;
    END IF;

    RETURN QUERY
        SELECT loss.heights * limits, loss.reason
        FROM (SELECT was, seen FROM reorg_guard.sighting was
              LEFT JOIN unnest(now_seen) seen ON seen.member = was.member
              WHERE was.guard_id = g.id AND was.low IS NOT NULL
                AND (seen.low <= was.low AND seen.high >= was.high) IS NOT TRUE
                AND (seen.member IS NULL OR reorg_guard.cheap_to_probe(g.id)) OFFSET 0) shrunk,
             reorg_guard.member_loss(g, was, (was).high = top, seen, ARRAY(
                 SELECT o FROM unnest(now_seen) o WHERE o.member <> (was).member)) loss
        WHERE loss.heights IS NOT NULL;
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
    END IF;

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

-- A table has taken over from one that had rows at these heights. Note the ends that it lacks.
CREATE OR REPLACE FUNCTION reorg_guard.note_shortfall(g reorg_guard.guard, had int8range)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    has record := reorg_guard.height_bounds(g.id, NULL);
BEGIN
    PERFORM reorg_guard.add_holes(g, multirange(had) - multirange(
        reorg_guard.span(coalesce(has.low, 0), coalesce(has.high, -1))), 'lost');
END $$;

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
        RETURN;
    END IF;
    expected := reorg_guard.expected_heights(g);
    had := reorg_guard.span(min(low), max(high)) FROM reorg_guard.sighting
           WHERE guard_id = earlier AND low IS NOT NULL HAVING count(*) > 0;
    DELETE FROM reorg_guard.sighting WHERE guard_id = earlier;

    IF g.loader_id IS NOT NULL AND reorg_guard.run_as_owner(g.tbl, format(
           'SELECT FROM %s WHERE %s LIMIT 1', g.tbl, reorg_guard.chain_filter(g.id))) = 0 THEN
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

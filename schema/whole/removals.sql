
-- What a statement's writes mean for a table's wholeness. src/watch/report.c calls these at the
-- statement's end, in the writer's transaction and without the chain's lock.

CREATE OR REPLACE FUNCTION reorg_guard.written_guard(guard_id bigint) RETURNS reorg_guard.guard
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE id = guard_id AND active;
BEGIN
    IF g.id IS NULL THEN
        RAISE serialization_failure USING
            MESSAGE = 'the table was guarded after this transaction took its snapshot',
            HINT = 'Retry the transaction.';
    END IF;
    RETURN g;
END $$;

-- Gives the height and hash of the keys in arrays $1, $2 and so on. NULL if that cannot be told.
CREATE OR REPLACE FUNCTION reorg_guard.places_sql(guard_id bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('SELECT DISTINCT %I, %s FROM (SELECT %s) keys, %s WHERE %s', g.height_column,
                  reorg_guard.hash_sql(g),
                  (SELECT string_agg(format('pg_catalog.unnest($%s) AS %I', place, child), ', ')
                   FROM reorg_guard.key_pairs(k)),
                  reorg_guard.ancestors_sql(g.id), reorg_guard.ancestor_link_sql(g.id))
    FROM reorg_guard.written_guard($1) g, reorg_guard.find_via_key(g) k
    WHERE CASE WHEN k.oid IS NOT NULL THEN NOT EXISTS (
        SELECT FROM reorg_guard.guard p
        WHERE p.via_id IS NOT NULL AND (reorg_guard.find_via_key(p)).oid IS NULL
          AND g.id IN (SELECT reorg_guard.with_descendants(p.id))) END
$$;

-- Once a hole is below the floor, nothing would say that the table's aggregates lack its rows.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_floor_over_holes(g reorg_guard.guard, floor bigint)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.fail('55000',
        format('cannot raise the floor of %s while aggregate %s lacks its rows at height %s',
               g.tbl, a.tbl, lowest),
        'Repair or dismiss what reorg_missing() lists. To delete old rows in any order, call '
        'reorg_set_floor() before you begin.')
    FROM reorg_guard.aggregate_source s JOIN reorg_guard.aggregate a ON a.guard_id = s.aggregate_id,
         reorg_guard.holes(g) h, lower(h.heights * multirange(reorg_guard.passed_heights(g))) lowest
    WHERE s.source_id = g.id AND lowest < floor;
END $$;

-- Its heights are not listed, and no mirror could get them back.
CREATE OR REPLACE FUNCTION reorg_guard.note_retention(g reorg_guard.guard, emptied int8multirange,
    thinned int8multirange, retired_below bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    highest bigint := upper(emptied + thinned) - 1;
    slowest record;
BEGIN
    IF highest IS NULL THEN
        RETURN;
    END IF;
    SELECT m.target, reorg_guard.mirrored_height(m.id) AS copied
    INTO slowest FROM reorg_guard.mirror m WHERE m.guard_id = g.id ORDER BY 2 LIMIT 1;
    IF highest > slowest.copied THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot remove rows of %s that its mirror into %s has yet to copy',
                             g.tbl, slowest.target),
            HINT = format('Wait until reorg_mirrors shows it at height %s, or call '
                          'reorg_drop_mirror(%L).', highest, slowest.target);
    END IF;

    -- What was lost just above would have been retention too, had it gone last.
    PERFORM reorg_guard.append_removal(g.id, 'retired', 'passed',
                                       passed - reorg_guard.filled_heights(g, passed))
    FROM reorg_guard.holes(g) h, LATERAL (
        SELECT h.heights - reorg_guard.upwards(least(retired_below, slowest.copied + 1))) p (passed)
    WHERE h.reason = 'lost';
    PERFORM reorg_guard.append_removal(g.id, 'retired', 'lost', emptied),
            reorg_guard.append_removal(g.id, 'retired', 'thinned', thinned);
END $$;

-- Right rows have gone, from this height up. Returns the height below which that is retention:
-- there a newer right row stays and no older one does, or the floor is above them.
CREATE OR REPLACE FUNCTION reorg_guard.retention_bound(guard_id bigint, lowest_removed bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.written_guard(guard_id);
    floor bigint := reorg_guard.floor_of(g);
    oldest bigint := reorg_guard.lowest_right_row(g, floor);
BEGIN
    IF oldest IS NULL OR oldest < lowest_removed THEN
        RETURN floor;
    END IF;
    RETURN oldest + (reorg_guard.lowest_right_row(g, oldest + 1) IS NOT NULL)::int;
END $$;

-- If the statement has inserted rows too, "staying" are the heights that have older ones.
-- "command" is the DELETE, or NULL if whole members have gone.
CREATE OR REPLACE FUNCTION reorg_guard.note_removal(guard_id bigint, heights int8multirange,
    retired_below bigint, staying bigint[], command bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.written_guard(guard_id);
    thinned int8multirange := CASE WHEN staying IS NULL
                                   THEN reorg_guard.heights_with_rows(g.id, heights)
                                   ELSE reorg_guard.as_heights(staying) END;
    emptied int8multirange := heights - thinned;
    kept int8multirange := reorg_guard.upwards(greatest(retired_below, reorg_guard.floor_of(g)));
BEGIN
    PERFORM reorg_guard.note_counted_delete(g, heights, kept, command) WHERE command IS NOT NULL;
    PERFORM reorg_guard.refuse_floor_over_holes(g, lower(kept)) WHERE lower(heights) < lower(kept);
    PERFORM reorg_guard.take_back_removals(g.id, emptied, '{lacking, retired}', '{thinned}');
    PERFORM reorg_guard.note_retention(g, emptied - kept, thinned - kept, lower(kept));
    PERFORM reorg_guard.append_removal(g.id, 'emptied', NULL, emptied * kept);
    PERFORM reorg_guard.append_removal(g.id, 'lacking', 'lost', emptied * kept),
            reorg_guard.append_removal(g.id, 'lacking', 'thinned', thinned * kept);
END $$;

-- Below the floor it is kept as retired, in case that is lowered.
CREATE OR REPLACE FUNCTION reorg_guard.note_hole(g reorg_guard.guard, reason text,
    heights int8multirange)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.append_removal(g.id, 'lacking', reason, heights * kept),
            reorg_guard.append_removal(g.id, 'retired', reason, heights - kept)
    FROM reorg_guard.upwards(reorg_guard.floor_of(g)) kept;
END $$;

-- An UPDATE has taken right rows out of their blocks, with all the rows that refer to them.
CREATE OR REPLACE FUNCTION reorg_guard.note_departure(guard_id bigint, heights int8multirange,
    moved boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.written_guard(guard_id);
    thinned int8multirange;
BEGIN
    thinned := CASE WHEN moved THEN heights ELSE reorg_guard.heights_with_rows(g.id, heights) END;
    PERFORM reorg_guard.note_hole(o, 'lost', heights - thinned),
            reorg_guard.note_hole(o, CASE WHEN moved THEN 'moved' ELSE 'thinned' END, thinned)
    FROM reorg_guard.with_descendants(g.id) id JOIN reorg_guard.guard o USING (id);
END $$;

-- An UPDATE has given rows these heights, and so the rows that refer to them too.
CREATE OR REPLACE FUNCTION reorg_guard.note_followers(guard_id bigint, heights int8multirange)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.append_write(id, 'a', heights)
    FROM reorg_guard.with_descendants(guard_id) id WHERE id <> guard_id;
END $$;

-- Rows of these blocks have gone, which were not canonical. At the heights "unlisted" they were the
-- only sign that the loader had read the wrong block, so we note what the sweep would have.
CREATE OR REPLACE FUNCTION reorg_guard.note_wrong_removal(guard_id bigint, heights bigint[],
    keys bytea[], unlisted int8multirange, deleted boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.written_guard(guard_id);
    e record;
BEGIN
    PERFORM reorg_guard.append_removal(
        g.id, 'wrong', CASE WHEN stays.key IS NULL THEN 'lost' ELSE 'thinned' END,
        multirange(reorg_guard.span(gone.height, gone.height)), gone.key)
    FROM unnest(heights, keys) gone (height, key)
    LEFT JOIN (SELECT DISTINCT height, key FROM reorg_guard.survey(g.id, ARRAY(
                   SELECT DISTINCT unnest(heights) ORDER BY 1))) stays USING (height, key);

    IF isempty(unlisted) THEN
        RETURN;
    END IF;
    PERFORM reorg_guard.note_hole(g, 'disproved',
                                  unlisted - reorg_guard.filled_heights(g, unlisted));
    IF deleted AND g.loader_id IS NULL THEN
        e := reorg_guard.assess_exposure(g, reorg_guard.exposed_heights(g, ARRAY(
            SELECT generate_series(lower(r), upper(r) - 1) FROM unnest(unlisted) r), false), true);
        PERFORM reorg_guard.note_hole(g, 'swallowed', e.swallowed),
                reorg_guard.note_hole(g, 'replaced', e.unloaded);
    END IF;
END $$;

-- This transaction has removed rows, and now written right ones at these heights.
CREATE OR REPLACE FUNCTION reorg_guard.note_rewritten(guard_id bigint, heights int8multirange)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.take_back_removals(guard_id, heights, '{lacking}',
                                           '{lost, disproved, replaced}');
    PERFORM reorg_guard.take_back_removals(guard_id, reorg_guard.upwards(lower(heights)),
                                           '{retired}', '{passed}');
    PERFORM reorg_guard.append_removal(guard_id, 'emptied', NULL,
        reorg_guard.take_back_removals(guard_id, heights, '{retired}', '{lost}'));
END $$;

-- The lowest of these heights of a named loader's table that may not be written back, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.first_not_missing(guard_id bigint, heights int8multirange)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.written_guard(guard_id);
BEGIN
    RETURN lower($2 - multirange(reorg_guard.passed_heights(g)) * coalesce(range_agg(r), '{}'))
    FROM (SELECT h.heights FROM reorg_guard.holes(g) h
          UNION ALL
          SELECT own.heights FROM reorg_guard.removal own
          WHERE own.heights && $2 AND own.guard_id = g.id AND kind IN ('emptied', 'retired')
            AND reorg_guard.is_own(own)) open, unnest(open.heights) r;
END $$;

-- These members are leaving a table, or have left. If an index shows that this is retention, note
-- it. False if they must be read.
CREATE OR REPLACE FUNCTION reorg_guard.retire_members(guard_id bigint, leaving regclass[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.written_guard(guard_id);
    floor bigint := reorg_guard.floor_of(g);
    gone int8multirange;
    shared int8multirange;
    newer bigint;
BEGIN
    IF g.via_id IS NOT NULL
       OR EXISTS (SELECT FROM unnest(leaving) m WHERE NOT reorg_guard.has_height_index(g.id, m))
    THEN
        RETURN false;
    END IF;
    gone := range_agg(reorg_guard.extent(g.id, m)) FROM unnest(leaving) m;
    IF isempty(gone) THEN
        RETURN true;
    END IF;

    SELECT coalesce(range_agg(reorg_guard.span(b.low, b.high)), '{}') INTO shared
    FROM (SELECT reorg_guard.members(g.tbl)
          EXCEPT SELECT reorg_guard.members(m) FROM unnest(leaving) m) staying (member)
    JOIN pg_class c ON c.oid = member AND c.relkind <> 'p',
    reorg_guard.height_bounds(g.id, member, 0, upper(gone) - 1, true) b WHERE b.low IS NOT NULL;
    IF upper(gone) > floor THEN
        newer := reorg_guard.lowest_right_row(g, upper(gone));
        IF newer IS NULL OR upper(shared) > floor THEN
            RETURN false;
        END IF;
    END IF;
    PERFORM reorg_guard.refuse_floor_over_holes(g, greatest(newer, floor));
    PERFORM reorg_guard.note_retention(g, gone - shared, gone * shared, greatest(newer, floor)),
            reorg_guard.note_counted(g, gone, 'DROP');
    RETURN true;
END $$;

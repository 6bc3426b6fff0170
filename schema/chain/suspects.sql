
-- Suspect ranges: the heights at which a table holds wrong rows, or may.
-- The writers hold the chain's lock, and return the guard's new suspect_span.

CREATE OR REPLACE FUNCTION reorg_guard.add_suspects(guard_id bigint, heights int8multirange,
    owed boolean, key bytea DEFAULT NULL, reorg_id bigint DEFAULT NULL,
    released boolean DEFAULT false, unswept boolean DEFAULT false)
RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    longest bigint := max(upper(r) - lower(r)) FROM unnest(heights) r;
BEGIN
    INSERT INTO reorg_guard.suspect (guard_id, from_height, to_height, reorg_id, released, owed,
                                     key, unswept)
    SELECT guard_id, lower(r), upper(r) - 1, reorg_id, released, owed, key, unswept
    FROM unnest(heights) r;
    UPDATE reorg_guard.guard SET suspect_span = longest
    WHERE id = guard_id AND suspect_span < longest;
    RETURN suspect_span FROM reorg_guard.guard WHERE id = guard_id;
END $$;

-- The sweep has been over the ranges "visited", and found a row at each of "heights" that still
-- needs the range in "needed". It has done what deletes it can, so only rows with no hash that
-- retraction 'off' made it leave are still owed.
CREATE OR REPLACE FUNCTION reorg_guard.narrow_suspects(guard_id bigint, visited bigint[],
    needed bigint[], heights bigint[])
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    longest bigint;
BEGIN
    WITH narrowed AS MATERIALIZED (
        SELECT s.*, coalesce(found.heights, '{}') AS kept, (s.owed AND s.key = '') IS TRUE AS owes
        FROM reorg_guard.suspect s JOIN unnest(visited) v (id) USING (id)
        LEFT JOIN (SELECT id, reorg_guard.as_heights(array_agg(height)) AS heights
                   FROM unnest($3, $4) f (id, height) GROUP BY id) found USING (id)
        WHERE s.guard_id = $1),
    changed AS (
        DELETE FROM reorg_guard.suspect s USING narrowed n
        WHERE (s.guard_id, s.from_height, s.id) = (n.guard_id, n.from_height, n.id)
          AND (n.kept, n.owes) <> (multirange(reorg_guard.span(s.from_height, s.to_height)), s.owed)
        RETURNING n.*)
    INSERT INTO reorg_guard.suspect (guard_id, from_height, to_height, reorg_id, released, owed,
                                     key)
    SELECT $1, lower(r), upper(r) - 1, c.reorg_id, c.released, c.owes, c.key
    FROM changed c, unnest(c.kept) r;

    longest := coalesce(max(to_height - from_height + 1), 0) FROM reorg_guard.suspect s
               WHERE s.guard_id = $1;
    UPDATE reorg_guard.guard SET suspect_span = longest WHERE id = $1 AND suspect_span <> longest;
    RETURN longest;
END $$;

-- Where wrong rows are known to be.
CREATE OR REPLACE FUNCTION reorg_guard.suspect_heights(guard_id bigint,
    only_owed boolean DEFAULT false)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(range_agg(reorg_guard.span(from_height, to_height)), '{}')
    FROM reorg_guard.suspect s
    WHERE s.guard_id = $1 AND (s.owed OR NOT only_owed) AND NOT s.unswept;
END $$;

-- Where rows or headers have come after the sweep had passed.
CREATE OR REPLACE FUNCTION reorg_guard.unswept_heights(g reorg_guard.guard)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF g.suspect_span = 0 THEN
        RETURN '{}';
    END IF;
    RETURN coalesce(range_agg(reorg_guard.span(from_height, to_height)), '{}')
    FROM reorg_guard.suspect WHERE guard_id = g.id AND unswept;
END $$;

-- Rows have come at these heights, behind the sweep. Those of which lineage says anything become
-- ranges that are each short enough for one of its steps.
CREATE OR REPLACE FUNCTION reorg_guard.mark_late_rows(g reorg_guard.guard, late int8multirange)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    step constant int := 1024;
BEGIN
    IF isempty(late) THEN
        RETURN;
    END IF;
    PERFORM reorg_guard.add_suspects(g.id, multirange(reorg_guard.span(min(low), max(high))),
                                     owed => false, unswept => true)
    FROM (SELECT height, height FROM reorg_guard.canonical_headers(g.chain_id, late)
          UNION ALL
          SELECT lower(r), upper(r) - 1
          FROM unnest(reorg_guard.skipped_heights(g.chain_id, late)) r) known (low, high)
    GROUP BY low / step;
    PERFORM reorg_guard.note_uncompared(g, late);
END $$;

-- Where a table may have rows of blocks that lost or were replaced.
CREATE OR REPLACE FUNCTION reorg_guard.contested_heights(g reorg_guard.guard)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.as_heights(array_agg(height)) + reorg_guard.suspect_heights(g.id)
    FROM reorg_guard.header WHERE chain_id = g.chain_id AND status <> 'c'
$$;

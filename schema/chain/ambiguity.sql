
-- Heights at which a table has rows of two blocks, and no header says which is right.
--
-- Nothing is disproved there, so both are shown. The sweep looks for them wherever it has passed
-- rows with no header, and keeps two states in the table's coverage:
--   uncompared  what it has yet to read for this
--   ambiguous   what it found. Health reports these, and a follower fetches their headers
--
-- A named loader writes each height once, and a via table's rows are of its root's blocks.

CREATE OR REPLACE FUNCTION reorg_guard.can_be_ambiguous(g reorg_guard.guard) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN g.hash_column IS NOT NULL AND g.loader_id IS NULL AND g.via_id IS NULL;

-- Those below the tip that have no header, and are not known to be skipped.
CREATE OR REPLACE FUNCTION reorg_guard.headerless(chain_id bigint, heights int8multirange)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN heights * coalesce(range_agg(reorg_guard.span(coalesce(
               (SELECT max(height) + 1 FROM reorg_guard.header below
                WHERE below.chain_id = $1 AND below.status = 'c' AND below.height < h.height), 0),
               h.height - 1)), '{}')
    FROM ((SELECT height FROM reorg_guard.header o
           WHERE o.chain_id = $1 AND status = 'c' AND parent_height IS NULL
             AND height > lower(heights) AND height < upper(heights))
          UNION ALL
          (SELECT height FROM reorg_guard.header o
           WHERE o.chain_id = $1 AND status = 'c' AND height >= upper(heights)
             AND parent_height IS NULL ORDER BY height LIMIT 1)
          UNION ALL
          (SELECT height FROM reorg_guard.header o
           WHERE o.chain_id = $1 AND status = 'c' ORDER BY height LIMIT 1)) h;
END $$;

-- Of these heights, those that are ambiguous now. Known orphans are another problem.
CREATE OR REPLACE FUNCTION reorg_guard.read_ambiguity(g reorg_guard.guard, heights int8multirange)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF isempty(heights) THEN
        RETURN heights;
    END IF;
    RETURN reorg_guard.as_heights(ARRAY(
        SELECT height FROM reorg_guard.survey_heights(
            g.id, reorg_guard.headerless(g.chain_id, heights))
        WHERE NOT disproved AND tally IS DISTINCT FROM 'orphaned'
        GROUP BY height HAVING count(DISTINCT key) > 1));
END $$;

-- The caller holds the chain's lock.
CREATE OR REPLACE FUNCTION reorg_guard.store_ambiguity(g reorg_guard.guard, heights int8multirange)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was int8multirange := reorg_guard.heights_in(g.id, 'ambiguous') * heights;
    now int8multirange := reorg_guard.read_ambiguity(g, heights);
BEGIN
    IF now <> was THEN
        PERFORM FROM reorg_guard.uncover(g.id, 'ambiguous', was - now);
        PERFORM reorg_guard.cover(g.id, 'ambiguous', now - was, '', 0);
    END IF;
END $$;

-- Forget those that a header or a user has settled.
CREATE OR REPLACE FUNCTION reorg_guard.settle_ambiguity(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.store_ambiguity(g, reorg_guard.heights_in(g.id, 'ambiguous'))
    WHERE reorg_guard.cheap_to_probe(g.id);
EXCEPTION WHEN OTHERS THEN
    NULL; -- The sweep reports a table that cannot be read.
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.note_uncompared(g reorg_guard.guard, heights int8multirange)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF reorg_guard.can_be_ambiguous(g) AND NOT isempty(heights) THEN
        PERFORM reorg_guard.cover(g.id, 'uncompared', reorg_guard.headerless(g.chain_id, heights),
                                  '', 0);
    END IF;
END $$;

-- Read this many heights of those, or with NULL, all. Returns the next, or NULL if none is left.
CREATE OR REPLACE FUNCTION reorg_guard.compare_hashes(guard_id bigint, at_most bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    lowest bigint := lower(reorg_guard.covered(guard_id, 'uncompared'));
    step int8multirange := reorg_guard.upwards(0);
BEGIN
    IF lowest IS NULL THEN
        RETURN NULL;
    END IF;
    IF at_most IS NOT NULL THEN
        lowest := (reorg_guard.height_bounds(guard_id, NULL, lowest)).low;
        step := multirange(int8range(0, lowest + at_most));
    END IF;
    PERFORM reorg_guard.store_ambiguity(g, u.heights)
    FROM reorg_guard.guard g, reorg_guard.uncover(guard_id, 'uncompared', step) u
    WHERE g.id = guard_id;
    RETURN lower(reorg_guard.covered(guard_id, 'uncompared'));
END $$;

-- The highest height whose header would settle an ambiguity, but for these. Or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.header_to_settle(chain_id bigint, given_up bigint[])
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN max(upper(reorg_guard.headerless($1, heights - reorg_guard.as_heights(given_up)))) - 1
    FROM (SELECT range_agg(reorg_guard.span(from_height, to_height))
          FROM reorg_guard.coverage c JOIN reorg_guard.guard g ON g.id = c.guard_id
          WHERE g.chain_id = $1 AND g.active AND c.state = 'ambiguous') ambiguous (heights)
    WHERE heights IS NOT NULL;
END $$;

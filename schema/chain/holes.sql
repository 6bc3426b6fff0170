
-- Holes: the heights at which a table may lack rows. The writers hold the chain's lock.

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

-- Heights that parent links skip, of those given.
CREATE OR REPLACE FUNCTION reorg_guard.skipped_heights(chain_id bigint, heights int8multirange)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(int8range(h.parent_height + 1, h.height)), '{}') * heights
    FROM unnest(heights) r, LATERAL (
        SELECT * FROM reorg_guard.header h
        WHERE h.chain_id = $1 AND h.status = 'c' AND h.height >= lower(r) AND h.height < upper(r)
        UNION ALL
        (SELECT * FROM reorg_guard.header h
         WHERE h.chain_id = $1 AND h.status = 'c' AND h.height >= upper(r)
         ORDER BY h.height LIMIT 1)) h
    WHERE h.parent_height < h.height - 1
$$;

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

-- Most holes are filled by any row of the canonical block. With these reasons, a block may have
-- only some of its rows.
CREATE OR REPLACE FUNCTION reorg_guard.rows_can_fill(reason text)
    RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN reason NOT IN ('swallowed', 'thinned', 'reloading', 'unchecked');

CREATE OR REPLACE FUNCTION reorg_guard.heights_of(h reorg_guard.hole)
    RETURNS int8range LANGUAGE sql IMMUTABLE
    RETURN reorg_guard.span(h.from_height, coalesce(h.to_height, reorg_guard.max_height()));

CREATE OR REPLACE FUNCTION reorg_guard.holes(guard_id bigint)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE sql STABLE AS $$
    SELECT range_agg(reorg_guard.heights_of(h)), reason
    FROM reorg_guard.hole h WHERE guard_id = $1 GROUP BY reason
$$;

-- A cut stays where rows already fill the holes, unless those rows are leaving.
CREATE OR REPLACE FUNCTION reorg_guard.add_holes(g reorg_guard.guard, heights int8multirange,
    reason text, rows_are_leaving boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO reorg_guard.hole (guard_id, id, from_height, to_height, reason, noted, noted_at)
    SELECT g.id, n, lower(r), nullif(upper(r) - 1, reorg_guard.max_height()), $3, n,
           clock_timestamp()
    FROM (SELECT r, nextval('reorg_guard.hole_id_seq') FROM unnest(heights) r) added (r, n);

    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- A repair says for itself which tables it reloads.
    PERFORM reorg_guard.add_holes(o, heights, reason, rows_are_leaving) FROM reorg_guard.guard o
    WHERE reason <> 'reloading' AND o.chain_id = g.chain_id AND o.active AND o.via_id = g.id;

    IF EXISTS (SELECT FROM reorg_guard.cut_table WHERE guard_id = g.id) THEN
        IF reorg_guard.rows_can_fill(reason) AND g.loader_id IS NULL AND NOT rows_are_leaving THEN
            heights := heights - reorg_guard.filled_heights(g, heights);
        END IF;
        PERFORM reorg_guard.lower_cuts(g.chain_id, ARRAY[g.id], ARRAY[lower(heights) - 1],
                                       format('missing rows in %s', g.tbl));
    END IF;
END $$;

-- Of holes that rows can fill, or of all.
CREATE OR REPLACE FUNCTION reorg_guard.remove_holes(guard_id bigint, gone int8multirange,
    any_reason boolean)
RETURNS void LANGUAGE sql AS $$
    WITH touched AS (
        DELETE FROM reorg_guard.hole h
        WHERE h.guard_id = $1 AND reorg_guard.heights_of(h) && gone
          AND (any_reason OR reorg_guard.rows_can_fill(h.reason))
        -- A subtraction reads all of "gone", where the test only searches it.
        RETURNING h.*, CASE WHEN NOT reorg_guard.heights_of(h) <@ gone
                            THEN multirange(reorg_guard.heights_of(h)) - gone END AS rest)
    INSERT INTO reorg_guard.hole (guard_id, from_height, to_height, reason, noted, noted_at)
    SELECT $1, lower(r), nullif(upper(r) - 1, reorg_guard.max_height()), reason, noted, noted_at
    FROM touched, unnest(rest) r
$$;

-- A hole that grows with the chain ends at this height.
CREATE OR REPLACE FUNCTION reorg_guard.close_holes(guard_id bigint, height bigint)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.hole WHERE guard_id = $1 AND to_height IS NULL AND from_height > height;
    UPDATE reorg_guard.hole SET to_height = height WHERE guard_id = $1 AND to_height IS NULL;
$$;

-- The newest holes, which are likeliest to be filled, and as many in a row from any place.
CREATE OR REPLACE FUNCTION reorg_guard.sample_holes(guard_id bigint, at_most bigint)
RETURNS SETOF reorg_guard.hole LANGUAGE plpgsql AS $$
DECLARE
    start bigint := min(id) + floor(random() * (max(id) - min(id))) FROM reorg_guard.hole h
                    WHERE h.guard_id = $1;
BEGIN
    RETURN QUERY
        (SELECT * FROM reorg_guard.hole h WHERE h.guard_id = $1 ORDER BY id DESC LIMIT at_most)
        UNION
        (SELECT * FROM reorg_guard.hole h WHERE h.guard_id = $1 AND id >= start
         ORDER BY id LIMIT at_most);
END $$;

-- Forget holes that are filled, so that they need not be looked at again, and return how many.
-- One that lies over a hole that rows cannot fill stays: it tells reorg_confirm() that the height
-- has changed. With no "sample_size", all are looked at.
CREATE OR REPLACE FUNCTION reorg_guard.settle_holes(g reorg_guard.guard,
    sample_size bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    sample int8range[] := ARRAY(
        SELECT reorg_guard.heights_of(h) FROM reorg_guard.sample_holes(g.id, sample_size) h
        WHERE reorg_guard.rows_can_fill(h.reason) AND g.loader_id IS NULL);
    filled int8multirange;
BEGIN
    filled := reorg_guard.filled_heights(g, (SELECT range_agg(r) FROM unnest(sample) r));
    IF NOT isempty(filled) THEN
        filled := filled - (
            SELECT coalesce(range_agg(reorg_guard.heights_of(h)), '{}') FROM reorg_guard.hole h
            WHERE h.guard_id = g.id AND NOT reorg_guard.rows_can_fill(h.reason));
        PERFORM reorg_guard.remove_holes(g.id, filled, false);
    END IF;

    -- With retraction back on and the orphans gone, nothing is left to swallow rows.
    PERFORM reorg_guard.close_holes(g.id, reorg_guard.tip_height(c.id)) FROM reorg_guard.chain c
    WHERE c.id = g.chain_id AND c.retraction <> 'off'
      AND isempty(reorg_guard.suspect_heights(g.id, only_owed => true));
    RETURN count(*) FROM unnest(sample) r WHERE r <@ filled;
EXCEPTION WHEN OTHERS THEN
    RETURN 0; -- The holes stay listed, and the sweep reports a table that cannot be read.
END $$;

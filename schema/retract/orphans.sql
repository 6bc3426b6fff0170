
-- Counting the released rows of replaced blocks that a table still has.

-- Where a table may have rows of blocks that were once canonical.
CREATE OR REPLACE FUNCTION reorg_guard.replaced_heights(g reorg_guard.guard)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(heights), '{}')
    FROM (SELECT reorg_guard.span(height, height) FROM reorg_guard.header
          WHERE chain_id = g.chain_id AND status <> 'c' AND status = 'x'
          UNION ALL
          SELECT reorg_guard.span(from_height, to_height) FROM reorg_guard.suspect
          WHERE guard_id = g.id AND key IS NOT NULL) replaced (heights)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.orphaned_rows(g reorg_guard.guard) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    heights int8multirange;
BEGIN
    IF (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) THEN
        heights := reorg_guard.replaced_heights(g);
    ELSE
        -- A table with retraction on has orphans only where its rows were once released.
        heights := reorg_guard.suspect_heights(g.id) + reorg_guard.as_heights(ARRAY(
            SELECT height FROM reorg_guard.header
            WHERE chain_id = g.chain_id AND status <> 'c' AND released));
    END IF;
    RETURN coalesce(sum(rows), 0) FROM reorg_guard.survey_heights(g.id, heights)
    WHERE tally = 'orphaned';
END $$;


-- Finding where a guarded table has rows.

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

CREATE OR REPLACE FUNCTION reorg_guard.is_hypertable(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb') THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                   JOIN _timescaledb_catalog.hypertable h
                     ON (h.schema_name, h.table_name) = (n.nspname, c.relname)
                   WHERE c.oid = tbl);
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

CREATE OR REPLACE FUNCTION reorg_guard.canonical_headers(chain_id bigint, heights int8multirange)
RETURNS SETOF reorg_guard.header LANGUAGE sql STABLE AS $$
    SELECT h.* FROM unnest(heights) r JOIN reorg_guard.header h
      ON h.chain_id = $1 AND h.status = 'c' AND h.height >= lower(r) AND h.height < upper(r)
$$;

-- Of these heights, those that have a row that is not disproved.
CREATE OR REPLACE FUNCTION reorg_guard.heights_with_rows(guard_id bigint, heights int8multirange)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN reorg_guard.as_heights(ARRAY(
        SELECT DISTINCT s.height FROM reorg_guard.survey_heights(guard_id, heights) s
        WHERE NOT s.disproved));
END $$;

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

-- The highest height from one to the other with a row that is not disproved, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.highest_right_row(g reorg_guard.guard, from_height bigint,
    to_height bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    stride bigint := 1;
    highest bigint;
BEGIN
    WHILE highest IS NULL AND from_height <= to_height LOOP
        to_height := (reorg_guard.height_bounds(g.id, NULL, from_height, to_height)).high;
        highest := max(s.height) FROM reorg_guard.survey(
                       g.id, greatest(to_height - stride + 1, from_height), to_height) s
                   WHERE NOT s.disproved AND to_height IS NOT NULL;
        to_height := to_height - stride;
        stride := least(2 * stride, reorg_guard.sweep_depth());
    END LOOP;
    RETURN highest;
END $$;

-- The lowest such height from this one up, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.lowest_right_row(g reorg_guard.guard, from_height bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    LOOP
        from_height := (reorg_guard.height_bounds(g.id, NULL, from_height)).low;
        IF from_height IS NULL OR EXISTS (SELECT FROM reorg_guard.survey(g.id, ARRAY[from_height])
                                          WHERE NOT disproved) THEN
            RETURN from_height;
        END IF;
        from_height := from_height + 1;
    END LOOP;
END $$;

-- The heights from the lowest row of a table, or of one member, to its highest.
CREATE OR REPLACE FUNCTION reorg_guard.extent(guard_id bigint, member regclass DEFAULT NULL)
RETURNS int8range LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN reorg_guard.span(coalesce(low, 0), coalesce(high, -1))
    FROM reorg_guard.height_bounds(guard_id, member);
END $$;

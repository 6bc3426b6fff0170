
-- The heights at which a table may lack rows: its holes, less what has arrived since.

-- Status must stay quick. So if many heights of a large table are unproven, it reads the newest.
CREATE OR REPLACE FUNCTION reorg_guard.first_height_to_probe(g reorg_guard.guard,
    unproven int8multirange)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    newest bigint := greatest(reorg_guard.tip_height(g.chain_id) - reorg_guard.sweep_depth() + 1,
                              0);
BEGIN
    IF (SELECT coalesce(sum(upper(r) - lower(r)), 0) <= reorg_guard.sweep_depth()
        FROM unnest(unproven - reorg_guard.upwards(newest)) r) THEN
        RETURN 0;
    END IF;
    RETURN CASE WHEN sum(pg_relation_size(m)) <= pg_size_bytes('8 MB')
                     AND NOT reorg_guard.is_remote(g.tbl)
                THEN 0 ELSE newest END
           FROM reorg_guard.members(g.tbl) m;
END $$;

-- The heights at which a table's holes count. A named loader has yet to come to the others.
CREATE OR REPLACE FUNCTION reorg_guard.passed_heights(g reorg_guard.guard) RETURNS int8range
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN int8range(0, (SELECT position FROM reorg_guard.loader_position WHERE id = g.loader_id));
END $$;

-- Rows that a sweep will take, and those above the tip of a block that has lost so far. All of
-- them may hold a key that a right row needs. "probe_from" reads further down than status would.
CREATE OR REPLACE FUNCTION reorg_guard.wrong_rows(g reorg_guard.guard,
    probe_from bigint DEFAULT NULL)
RETURNS SETOF reorg_guard.row_group LANGUAGE plpgsql STABLE AS $$
DECLARE
    owed int8multirange := reorg_guard.suspect_heights(g.id, only_owed => true);
    unproven int8multirange := reorg_guard.unproven_heights(g);
BEGIN
    IF isempty(owed) AND (g.hash_column IS NULL OR isempty(unproven)) THEN
        RETURN;
    ELSIF probe_from IS NULL AND isempty(owed) AND NOT reorg_guard.cheap_to_probe(g.id) THEN
        RETURN;
    END IF;
    RETURN QUERY
        SELECT * FROM reorg_guard.survey_heights(
            g.id, owed + unproven * reorg_guard.upwards(
                least(reorg_guard.first_height_to_probe(g, unproven), probe_from))) s
        WHERE s.due OR s.losing AND s.height > reorg_guard.tip_height(g.chain_id);
END $$;

-- The holes that the sweep will add for wrong rows that are still in the table.
CREATE OR REPLACE FUNCTION reorg_guard.coming_holes(g reorg_guard.guard, probe_from bigint)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- The rows that a reorg left behind have their holes already.
    known int8multirange := reorg_guard.suspect_heights(g.id);
    wrong bigint[];
    unlisted bigint[];
    exposure record;
BEGIN
    SELECT array_agg(DISTINCT s.height),
           array_agg(DISTINCT s.height)
               FILTER (WHERE s.disproved AND NOT (s.superseded AND s.height <@ known))
    INTO wrong, unlisted FROM reorg_guard.wrong_rows(g, probe_from) s;

    IF wrong IS NOT NULL THEN
        exposure := reorg_guard.assess_exposure(
            g, reorg_guard.exposed_heights(g, wrong, false), false);
        RETURN QUERY VALUES (exposure.swallowed, 'swallowed'), (exposure.unloaded, 'replaced'),
                            (reorg_guard.as_heights(unlisted), 'disproved');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.missing_heights(g reorg_guard.guard,
    probe_from bigint DEFAULT NULL)
RETURNS TABLE (heights int8range, reason text)
LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(g.chain_id);
    sets int8multirange[];
    reasons text[];
    filled int8multirange := '{}';
    listed int8multirange := '{}';
    hole record;
BEGIN
    -- A named loader's rows may come back one by one, so there they fill nothing.
    IF g.loader_id IS NOT NULL THEN
        FOR hole IN SELECT * FROM reorg_guard.holes(g) ORDER BY 2 DESC LOOP
            RETURN QUERY SELECT unnest(hole.heights * multirange(reorg_guard.passed_heights(g))
                                       - listed), hole.reason;
            listed := listed + hole.heights;
        END LOOP;
        RETURN;
    END IF;

    SELECT array_agg(reorg_guard.known_to_lack(g.chain_id, h.heights, h.reason)),
           array_agg(h.reason)
    INTO sets, reasons FROM reorg_guard.holes(g) h;
    BEGIN
        SELECT sets || array_agg(h.heights), reasons || array_agg(h.reason) INTO sets, reasons
        FROM reorg_guard.guard o, reorg_guard.coming_holes(o, probe_from) h
        WHERE o.chain_id = g.chain_id AND o.active AND (o.id = g.id OR o.kind = 'h')
          AND (o.id = g.id OR h.reason = 'disproved');
        IF sets IS NULL THEN
            RETURN;
        END IF;
        SELECT reorg_guard.filled_heights(g, range_agg(r)) INTO filled
        FROM unnest(sets, reasons) h (heights, reason), unnest(h.heights) r
        WHERE reorg_guard.rows_can_fill(h.reason);
    EXCEPTION WHEN OTHERS THEN
        -- While a table cannot be read, none of its holes counts as filled. That will do for a
        -- list, but not for a caller that needs to know that there are no more.
        IF probe_from IS NOT NULL THEN
            RAISE;
        END IF;
    END;

    FOR hole IN
        SELECT h.reason, range_agg(CASE
                   WHEN upper(r) <= reorg_guard.max_height() THEN r
                   ELSE reorg_guard.span(lower(r), tip) END) AS heights
        FROM unnest(sets, reasons) h (heights, reason), unnest(h.heights) r
        GROUP BY h.reason ORDER BY reorg_guard.rows_can_fill(h.reason), h.reason DESC
    LOOP
        reason := hole.reason;
        hole.heights := hole.heights * reorg_guard.upwards(reorg_guard.floor_of(g)) - listed
                        - CASE WHEN reorg_guard.rows_can_fill(reason) THEN filled ELSE '{}' END;
        listed := listed + hole.heights;
        RETURN QUERY SELECT unnest(hole.heights), reason;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_missing(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_missing_range
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    RETURN QUERY
        WITH chains AS MATERIALIZED (
            SELECT c.id, c.name, reorg_guard.ticket(c.id) FROM reorg_guard.chain c
            WHERE c.name = coalesce(chain, c.name)),
        guards AS MATERIALIZED (
            SELECT c.name, c.ticket, g FROM chains c JOIN reorg_guard.guard g ON g.chain_id = c.id
            WHERE g.active AND NOT reorg_guard.is_aggregate(g))
        SELECT name::text COLLATE "default", (g).tbl, lower(m.heights), upper(m.heights) - 1,
               m.reason, ticket
        FROM guards, reorg_guard.missing_heights(g) m
        ORDER BY name, (g).tbl::text, 3;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_missing IS
    'heights at which a table may lack rows';

-- The lowest height at which an owned table has rows of a block that is not canonical, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.wrong_from(g reorg_guard.guard,
    probe_from bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN min(height) FROM reorg_guard.wrong_rows(g, probe_from)
    WHERE g.kind = 'r' AND g.loader_id IS NOT NULL AND due;
END $$;

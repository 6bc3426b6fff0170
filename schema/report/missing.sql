
-- The heights at which a table may lack rows: its holes, less what has arrived since.

-- Status must stay quick, so of a large table only the newest blocks are read.
CREATE OR REPLACE FUNCTION reorg_guard.first_height_to_probe(g reorg_guard.guard) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT 1 + CASE WHEN sum(pg_relation_size(m)) <= pg_size_bytes('8 MB')
                         AND NOT reorg_guard.has_foreign_members(g.tbl)
                         AND NOT reorg_guard.is_distributed(g.tbl) THEN g.verified_height
                    ELSE greatest(g.verified_height,
                                  reorg_guard.tip_height(g.chain_id)
                                      - reorg_guard.sweep_depth()) END
    FROM reorg_guard.members(g.tbl) m
$$;

-- The holes that the sweep will add for disproved rows that are still in the table.
CREATE OR REPLACE FUNCTION reorg_guard.coming_holes(g reorg_guard.guard)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    owed int8multirange := reorg_guard.suspect_heights(g.id, only_owed => true);
    orphaned bigint[];
    of_losers bigint[];
    exposure record;
BEGIN
    IF isempty(owed) AND NOT reorg_guard.cheap_to_probe(g.id) THEN
        RETURN;
    END IF;
    SELECT array_agg(DISTINCT s.height),
           array_agg(DISTINCT s.height) FILTER (WHERE NOT s.superseded)
    INTO orphaned, of_losers
    FROM reorg_guard.survey_heights(g.id, owed + multirange(
             reorg_guard.span(reorg_guard.first_height_to_probe(g), reorg_guard.max_height()))) s
    WHERE s.due;

    IF orphaned IS NOT NULL THEN
        exposure := reorg_guard.assess_exposure(
            g, reorg_guard.exposed_heights(g, orphaned, false), false);
        RETURN QUERY VALUES (exposure.swallowed, 'swallowed'), (exposure.unloaded, 'replaced'),
                            (reorg_guard.as_heights(of_losers), 'disproved');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.missing_heights(g reorg_guard.guard)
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
    SELECT array_agg(h.heights), array_agg(h.reason) INTO sets, reasons
    FROM reorg_guard.holes(g.id) h;
    BEGIN
        SELECT sets || array_agg(h.heights), reasons || array_agg(h.reason) INTO sets, reasons
        FROM reorg_guard.guard o, reorg_guard.coming_holes(o) h
        WHERE o.chain_id = g.chain_id AND o.active AND (o.id = g.id OR o.kind = 'h')
          AND (o.id = g.id OR h.reason = 'disproved');
        SELECT reorg_guard.filled_heights(g, range_agg(r)) INTO filled
        FROM unnest(sets, reasons) h (heights, reason), unnest(h.heights) r
        WHERE h.reason <> 'swallowed';
    EXCEPTION WHEN OTHERS THEN
        NULL; -- While a table cannot be read, none of its holes counts as filled.
    END;

    FOR hole IN
        SELECT h.reason, range_agg(CASE
                   WHEN upper(r) <= reorg_guard.max_height() THEN r
                   ELSE reorg_guard.span(lower(r), greatest(tip, lower(r))) END) AS heights
        FROM unnest(sets, reasons) h (heights, reason), unnest(h.heights) r
        GROUP BY h.reason ORDER BY h.reason <> 'swallowed', h.reason DESC
    LOOP
        reason := hole.reason;
        hole.heights := hole.heights - listed
                        - CASE reason WHEN 'swallowed' THEN '{}' ELSE filled END;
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
        WITH unowned AS MATERIALIZED (
            SELECT c.name, g FROM reorg_guard.chain c JOIN reorg_guard.guard g ON g.chain_id = c.id
            WHERE c.name = coalesce(chain, c.name) AND g.active AND g.loader_id IS NULL)
        SELECT name::text COLLATE "default", (g).tbl, lower(m.heights), upper(m.heights) - 1,
               m.reason
        FROM unowned, reorg_guard.missing_heights(g) m
        ORDER BY name, (g).tbl::text, 3;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_missing IS
    'heights at which a table without a named loader may lack rows';

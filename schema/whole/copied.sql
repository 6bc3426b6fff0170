
-- How much of a table its mirror is known to have copied. mirror/steps.sql does the copying.

-- The heights that the mirror has passed, and that these later setbacks have put in question.
CREATE OR REPLACE FUNCTION reorg_guard.questioned(m reorg_guard.mirror, after bigint,
    up_to bigint DEFAULT NULL)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(range_agg(reorg_guard.span(to_height + 1, least(changed_to, m.height))), '{}')
    FROM reorg_guard.setbacks_after(m.cut_id, after) WHERE (number > up_to) IS NOT TRUE;
END $$;

-- The target has the cut's rows up to here.
CREATE OR REPLACE FUNCTION reorg_guard.mirrored_height(mirror_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN least(m.height, lower(m.unchecked + reorg_guard.questioned(m, m.setbacks)) - 1)
    FROM reorg_guard.mirror m WHERE id = mirror_id;
END $$;

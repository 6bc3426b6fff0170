
-- The contracts that a factory has created, as each table of its children keeps them.
--
-- They are copied from the factory's table with each of its batches, so that retention or a
-- loss there leaves them loaded. A new table of children copies those that came before it.

-- The factory's loader has written from this height, so what was kept there is outdated. Returns
-- how many tables of children it has.
CREATE OR REPLACE FUNCTION reorg_guard.forget_contracts(factory_id bigint, from_height bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    WITH ahead AS (
        UPDATE reorg_guard.feed f SET contracts_below = from_height
        WHERE f.factory_id = $1 AND contracts_below > from_height RETURNING guard_id)
    DELETE FROM reorg_guard.contract c USING ahead
    WHERE c.guard_id = ahead.guard_id AND height >= from_height;
    RETURN count(*) FROM reorg_guard.feed f WHERE f.factory_id = $1;
END $$;

-- The heights below "below" that each table of a factory's children has yet to copy, as far as the
-- factory's table has all its rows there.
CREATE OR REPLACE FUNCTION reorg_guard.contracts_to_keep(factory_id bigint, below bigint)
RETURNS TABLE (guard_id bigint, place bigint, from_height bigint, whole_below bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT f.guard_id, f.factory_place, f.contracts_below, least(below, (
            SELECT min(lower(lacking * reorg_guard.upwards(f.contracts_below))) FROM (
                SELECT heights FROM reorg_guard.holes(g)
                UNION ALL
                SELECT multirange(reorg_guard.expected_heights(g))
                       - reorg_guard.upwards(reorg_guard.floor_of(g))) gone (lacking)))
        FROM reorg_guard.feed f JOIN reorg_guard.guard g ON g.id = f.factory_id
        WHERE f.factory_id = $1 AND f.contracts_below < below;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.keep_contracts(guard_id bigint, heights bigint[],
    addresses bytea[], below bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO reorg_guard.contract SELECT $1, * FROM unnest(heights, addresses)
    ON CONFLICT DO NOTHING;
    UPDATE reorg_guard.feed f SET contracts_below = below WHERE f.guard_id = $1;
END $$;

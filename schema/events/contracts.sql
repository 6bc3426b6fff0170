
-- The contracts that a factory has created, as each table of its children keeps them.
--
-- They are copied from the factory's table with each of its batches, so that retention or a
-- loss there leaves them loaded. A new table of children copies those that came before it.

-- A loader goes on from this height, so whatever was kept of its tables from there up is outdated.
CREATE OR REPLACE FUNCTION reorg_guard.forget_loaded(loader_id bigint, from_height bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    guards bigint[] := ARRAY(SELECT id FROM reorg_guard.guard g WHERE g.loader_id = $1);
BEGIN
    WITH ahead AS (
        UPDATE reorg_guard.event_table SET contracts_below = from_height
        WHERE factory_id = ANY (guards) AND contracts_below > from_height RETURNING guard_id)
    DELETE FROM reorg_guard.contract c USING ahead
    WHERE c.guard_id = ahead.guard_id AND height >= from_height;
    DELETE FROM reorg_guard.skipped WHERE guard_id = ANY (guards) AND height >= from_height;

    -- A reload would vouch for those heights by a list that may lack the loader's newer entries.
    UPDATE reorg_guard.reloading r
    SET to_height = greatest(r.from_height, $2 - 1),
        next_height = CASE WHEN r.from_height < $2 THEN next_height ELSE r.from_height + 1 END
    WHERE guard_id = ANY (guards) AND to_height >= $2 AND purpose <> 'history';
    PERFORM reorg_guard.forget_counted(id, reorg_guard.upwards(from_height))
    FROM unnest(guards) g (id) WHERE EXISTS (SELECT FROM reorg_guard.counted WHERE guard_id = g.id);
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
        FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.factory_id
        WHERE f.factory_id = $1 AND f.contracts_below < below;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.keep_contracts(guard_id bigint, heights bigint[],
    addresses bytea[], below bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO reorg_guard.contract SELECT $1, * FROM unnest(heights, addresses)
    ON CONFLICT DO NOTHING;
    UPDATE reorg_guard.event_table f SET contracts_below = below WHERE f.guard_id = $1;
END $$;

-- Of heights at which a factory was reloaded, those that each table of its children has copied.
CREATE OR REPLACE FUNCTION reorg_guard.contracts_to_revise(factory_id bigint, from_height bigint,
    below bigint)
RETURNS TABLE (guard_id bigint, place bigint, low bigint, high bigint) LANGUAGE sql STABLE AS $$
    SELECT f.guard_id, f.factory_place, $2, least($3, f.contracts_below)
    FROM reorg_guard.event_table f WHERE f.factory_id = $1
$$;

-- If the contracts there are not as they were, the table is reloaded from the first that differs.
-- One whose row the user has taken must stay. So unless the reload has brought back every right
-- row, a contract goes only from a height where something was archived.
CREATE OR REPLACE FUNCTION reorg_guard.revise_contracts(guard_id bigint, heights bigint[],
    addresses bytea[], from_height bigint, below bigint, has_every_row boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    factory reorg_guard.guard := g FROM reorg_guard.event_table f
        JOIN reorg_guard.guard g ON g.id = f.factory_id WHERE f.guard_id = $1;
    lowest bigint;
BEGIN
    WITH gone AS (
        DELETE FROM reorg_guard.contract c
        WHERE c.guard_id = $1 AND height >= $4 AND height < below
          AND NOT EXISTS (SELECT FROM unnest(heights, addresses) kept (height, address)
                          WHERE (kept.height, kept.address) = (c.height, c.address))
          AND NOT EXISTS (SELECT FROM reorg_guard.holes(factory) h WHERE h.heights @> c.height)
          AND (has_every_row OR EXISTS (SELECT FROM reorg_guard.archive a
                                        WHERE (a.guard_id, a.height) = (factory.id, c.height)))
        RETURNING height),
    added AS (
        INSERT INTO reorg_guard.contract SELECT $1, * FROM unnest(heights, addresses)
        ON CONFLICT DO NOTHING RETURNING height)
    SELECT min(height) INTO lowest FROM (TABLE gone UNION ALL TABLE added) changed;
    IF lowest IS NOT NULL THEN
        UPDATE reorg_guard.event_table f SET revision = revision + 1 WHERE f.guard_id = $1;
        PERFORM reorg_guard.add_reload(g, greatest(lowest, reorg_guard.floor_of(g)),
                                       reorg_guard.max_height())
        FROM reorg_guard.guard g WHERE g.id = $1;
    END IF;
END $$;

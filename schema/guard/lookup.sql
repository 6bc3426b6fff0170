
-- Finding a table's guard, and giving the table our triggers.

-- A table's guard. The chain may be left out unless several share the table.
CREATE OR REPLACE FUNCTION reorg_guard.guard_of(tbl regclass, chain text) RETURNS reorg_guard.guard
LANGUAGE plpgsql STABLE AS $$
DECLARE
    wanted bigint := CASE WHEN chain IS NOT NULL THEN reorg_guard.chain_id(chain) END;
    guards reorg_guard.guard[] := ARRAY(
        SELECT g FROM reorg_guard.guard g
        WHERE g.tbl = guard_of.tbl AND g.active AND g.chain_id = coalesce(wanted, g.chain_id));
BEGIN
    PERFORM reorg_guard.require(tbl, 'tbl');
    IF cardinality(guards) = 0 THEN
        RAISE undefined_object USING
            MESSAGE = format('%s is not guarded%s', tbl, ' on chain "' || chain || '"'),
            HINT = 'reorg_tables lists the guarded tables; name the table, not its view.';
    ELSIF cardinality(guards) > 1 THEN
        RAISE ambiguous_parameter USING MESSAGE = format('several chains share %s', tbl),
            HINT = 'Say which, with chain => ''...''.';
    END IF;
    RETURN guards[1];
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.chain_name(chain_id bigint) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT name FROM reorg_guard.chain WHERE id = chain_id);

-- As guard_of(), holding its chain's lock.
CREATE OR REPLACE FUNCTION reorg_guard.lock_guard(tbl regclass, chain text)
RETURNS reorg_guard.guard
LANGUAGE plpgsql AS $$
BEGIN
    chain := reorg_guard.chain_name((reorg_guard.guard_of(tbl, chain)).chain_id);
    PERFORM reorg_guard.lock_chain(chain);
    RETURN reorg_guard.guard_of(tbl, chain);
END $$;

-- The guards of a table, or of one that it is a partition of.
CREATE OR REPLACE FUNCTION reorg_guard.guards_over(tbl regclass) RETURNS SETOF reorg_guard.guard
LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.guard g
    WHERE g.active AND (g.tbl = $1 OR g.tbl IN (SELECT pg_partition_ancestors($1)))
$$;

-- It fires under session_replication_role = replica too, which bulk loaders set.
CREATE OR REPLACE FUNCTION reorg_guard.add_trigger(g reorg_guard.guard, tbl regclass, purpose text,
    event text, level text, function text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text := format('reorg_guard_%s_%s', purpose, g.id);
BEGIN
    EXECUTE format('CREATE OR REPLACE TRIGGER %I %s ON %s FOR EACH %s '
                   'EXECUTE FUNCTION reorg_guard.%I(%s)', name, event, tbl, level, function, g.id);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', tbl, name);
END $$;

-- Partitions do not inherit a TRUNCATE trigger.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_truncate(g reorg_guard.guard, member regclass)
    RETURNS void
    LANGUAGE sql
    RETURN reorg_guard.add_trigger(g, member, 'truncate', 'BEFORE TRUNCATE', 'STATEMENT',
                                   'capture');

-- The guards of tables that must all be on one chain. With no chain, the first table's.
CREATE OR REPLACE FUNCTION reorg_guard.guards_of(tables regclass[], chain text)
RETURNS SETOF reorg_guard.guard
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(tables, 'tables', cardinality(tables) > 0
                                    AND NOT EXISTS (SELECT FROM unnest(tables) t WHERE t IS NULL),
                                    'one table or more, as in ARRAY[''logs'']::regclass[]');
    chain := reorg_guard.chain_name(
        (reorg_guard.guard_of((SELECT t FROM unnest(tables) t LIMIT 1), chain)).chain_id);
    RETURN QUERY SELECT g.* FROM (SELECT DISTINCT t FROM unnest(tables) t) distinct_tables,
                                 reorg_guard.guard_of(t, chain) g ORDER BY g.id;
END $$;

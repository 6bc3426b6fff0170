
-- Finding a table's guard.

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

-- The guards of a table, or of one that it is a member of.
CREATE OR REPLACE FUNCTION reorg_guard.guards_over(tbl regclass) RETURNS SETOF reorg_guard.guard
LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.guard g
    WHERE g.active AND g.tbl IN (SELECT unnest(reorg_guard.containers($1)))
$$;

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

-- For a private twin whose gate has not checked this table.
CREATE OR REPLACE FUNCTION reorg_guard.require_owner(tbl regclass)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('42501', format('must be owner of table %s', tbl),
                            'Run this as the table''s owner, or as a member of that role.')
    FROM pg_class WHERE oid = tbl AND NOT pg_has_role(reorg_guard.caller(), relowner, 'USAGE')
$$;

-- The columns of its table that a guard reads.
CREATE OR REPLACE FUNCTION reorg_guard.named_columns(g reorg_guard.guard) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN ARRAY[CASE WHEN g.via_id IS NULL THEN g.height_column END,
                 CASE WHEN g.via_id IS NULL THEN g.hash_column END, g.chain_column, g.parent_column,
                 g.work_column, g.time_column, g.canonical_column, g.via_column];

-- The views of each guarded table. "cut" is NULL for <table>_final.
CREATE OR REPLACE VIEW reorg_guard.generated_view AS
    SELECT id AS guard_id, tbl, NULL::text COLLATE "C" AS cut, NULL::bigint AS cut_id,
           coalesce((SELECT view FROM reorg_guard.guard_view WHERE guard_id = id), view) AS view,
           view_name
    FROM reorg_guard.guard WHERE active
    UNION ALL
    SELECT g.id, g.tbl, k.name, k.id, t.view, t.view_name
    FROM reorg_guard.cut_table t
    JOIN reorg_guard.cut k ON k.id = t.cut_id JOIN reorg_guard.guard g ON g.id = t.guard_id
    WHERE g.active;

CREATE OR REPLACE FUNCTION reorg_guard.view_of(g reorg_guard.guard) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT view FROM reorg_guard.generated_view WHERE guard_id = g.id AND cut IS NULL
$$;

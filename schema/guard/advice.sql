
-- From the shape of a table to the statement that guards it.

-- A foreign key that makes this column the id of another table's row, and not its height.
CREATE OR REPLACE FUNCTION reorg_guard.id_reference(tbl regclass, column_name text)
RETURNS pg_constraint LANGUAGE sql STABLE AS $$
    SELECT k.* FROM pg_constraint k, reorg_guard.key_pairs(k) pair
    JOIN pg_attribute a ON a.attname = pair.parent
    WHERE k.conrelid = tbl AND k.contype = 'f' AND k.confrelid <> tbl AND pair.child = column_name
      AND a.attrelid = k.confrelid AND coalesce(
          (SELECT bool_and(g.height_column <> a.attname) FROM reorg_guard.guard g
           WHERE g.tbl = k.confrelid AND g.active AND g.kind <> 's'),
          lower(a.attname) <> ALL (reorg_guard.height_names())
          AND pg_get_serial_sequence(k.confrelid::regclass::text, a.attname) IS NOT NULL)
    LIMIT 1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.usual_height_column(tbl regclass) RETURNS name
LANGUAGE sql STABLE AS $$
    SELECT name FROM reorg_guard.columns(tbl)
    WHERE lower(name) = ANY (reorg_guard.height_names())
      AND type::text = ANY (reorg_guard.number_types())
      AND (reorg_guard.id_reference(tbl, name)).oid IS NULL
    ORDER BY array_position(reorg_guard.height_names(), lower(name)) LIMIT 1
$$;

-- The foreign keys that are likeliest to lead to a table's block: they start a path to a guard.
CREATE OR REPLACE FUNCTION reorg_guard.likely_via_keys(tbl regclass) RETURNS SETOF pg_constraint
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE paths (first_key, reached) AS (
        SELECT oid, confrelid FROM pg_constraint
        WHERE conrelid = tbl AND contype = 'f' AND confrelid <> tbl AND conparentid = 0
        UNION
        SELECT p.first_key, k.confrelid FROM paths p
        JOIN pg_constraint k ON k.conrelid = p.reached AND k.contype = 'f' AND k.confrelid <> tbl),
    best AS (
        SELECT k.oid, p.reached <> k.confrelid AS indirect
        FROM paths p JOIN pg_constraint k ON k.oid = p.first_key
        JOIN reorg_guard.guard g ON g.tbl = p.reached AND g.active
        ORDER BY g.kind = 's',
                 (SELECT bool_and(attnotnull) FROM pg_attribute
                  WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)) DESC
        FETCH FIRST ROW WITH TIES)
    SELECT k.* FROM (SELECT oid, bool_and(indirect) AS indirect FROM best GROUP BY oid) b
    JOIN pg_constraint k USING (oid) ORDER BY b.indirect, k.conkey
$$;

CREATE OR REPLACE FUNCTION reorg_guard.likely_via_key(tbl regclass) RETURNS pg_constraint
LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.likely_via_keys(tbl) LIMIT 1
$$;

-- A bare "number", "slot" or "height" may be that of an output, a storage cell or an image.
CREATE OR REPLACE FUNCTION reorg_guard.may_be_no_height(tbl regclass, column_name text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT lower(column_name) = ANY (reorg_guard.height_names()) AND column_name !~* '^block'
       AND NOT reorg_guard.looks_like_headers(tbl)
       AND NOT EXISTS (SELECT FROM reorg_guard.columns(tbl) WHERE name ~* '^block_?hash$')
       AND NOT EXISTS (SELECT FROM pg_constraint k, reorg_guard.key_pairs(k) pair
                       WHERE k.conrelid = tbl AND k.contype = 'f' AND pair.child = column_name)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.prefers_via(tbl regclass, height_column text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.may_be_no_height(tbl, height_column) AND EXISTS (
        SELECT FROM reorg_guard.likely_via_keys(tbl) k
        WHERE NOT EXISTS (SELECT FROM reorg_guard.guard g
                          WHERE g.tbl = k.confrelid AND g.active AND g.kind = 's'))
$$;

-- For statements that nobody should paste without choosing.
CREATE OR REPLACE FUNCTION reorg_guard.commented(lines text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN regexp_replace(lines, '(^|[\n\r])', '\1-- ', 'g');

-- With the statements for any tables on the way to its block.
CREATE OR REPLACE FUNCTION reorg_guard.guarding_advice(tbl regclass, chain text,
    seen regclass[] DEFAULT '{}')
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    k pg_constraint := reorg_guard.likely_via_key(tbl);
    height name := reorg_guard.usual_height_column(tbl);
    parent reorg_guard.guard := g FROM reorg_guard.guard g
                                WHERE g.tbl = k.confrelid AND g.active
                                ORDER BY reorg_guard.chain_name(g.chain_id) = chain DESC, g.id
                                LIMIT 1;

    -- Chains that share the parent share this table too, if its key carries their column.
    sharing text := (SELECT format(', chain_column => %L, chain_value => %L', pair.child,
                                   parent.chain_value)
                     FROM reorg_guard.key_pairs(k) pair WHERE pair.parent = parent.chain_column);
    ways text[];
BEGIN
    chain := coalesce(chain, reorg_guard.chain_name(parent.chain_id), 'your chain');

    -- Only the parent's guard on this chain can say which rows are the chain's.
    IF sharing IS NOT NULL AND reorg_guard.chain_name(parent.chain_id) <> chain THEN
        RETURN translate(format('-- Guard %s on chain %L first, and then check it again.',
                                parent.tbl, chain), E'\n\r', '  ');
    ELSIF height IS NOT NULL AND NOT reorg_guard.prefers_via(tbl, height)
       OR k.oid IS NULL OR k.confrelid = ANY (seen) THEN
        RETURN format('SELECT %s(%L, %L, height_column => %L%s);',
                      CASE WHEN reorg_guard.looks_like_headers(tbl) THEN 'reorg_track_headers'
                           ELSE 'reorg_guard_table' END, tbl, chain, coalesce(height, '...'),
                      sharing);
    ELSIF parent.kind = 's' THEN
        RETURN format('SELECT reorg_guard_state_table(%L, %L, %L%s);', tbl, chain,
                      (SELECT name FROM reorg_guard.loader WHERE id = parent.loader_id), sharing);
    END IF;

    ways := ARRAY(
        SELECT format('%sSELECT reorg_guard_table(%L, %L, via => %L%s);',
            CASE WHEN NOT EXISTS (SELECT FROM reorg_guard.guard g
                                  WHERE g.tbl = way.confrelid AND g.active)
                 THEN reorg_guard.guarding_advice(way.confrelid, chain, seen || tbl) || E'\n' END,
            tbl, chain, way.confrelid::regclass,
            (SELECT format(', via_column => %L', reorg_guard.key_column(way))
             FROM reorg_guard.keys_between(tbl, way.confrelid, NULL) HAVING count(*) > 1))
        FROM reorg_guard.likely_via_keys(tbl) way WHERE way.confrelid <> ALL (seen));
    IF cardinality(ways) = 1 THEN
        RETURN ways[1];
    END IF;

    -- The catalogs cannot tell an input's transaction from the older one that it spends.
    RETURN reorg_guard.commented(
        format(E'Choose the parent that a row of %s is written with, and not an older one:\n%s',
               tbl, array_to_string(ways, E'\nor:\n')));
END $$;

-- Whether the table has no height of its own, and a way to one.
CREATE OR REPLACE FUNCTION reorg_guard.needs_via(tbl regclass) RETURNS boolean LANGUAGE sql STABLE
    RETURN reorg_guard.usual_height_column(tbl) IS NULL
       AND (reorg_guard.likely_via_key(tbl)).oid IS NOT NULL;

CREATE OR REPLACE FUNCTION reorg_guard.checked_height_column(tbl regclass, given name, chain text)
RETURNS name LANGUAGE plpgsql STABLE AS $$
DECLARE
    k pg_constraint;
BEGIN
    IF given IS NULL AND reorg_guard.needs_via(tbl) THEN
        RAISE undefined_column USING
            MESSAGE = format('could not find height_column in %s', tbl),
            DETAIL = 'Its rows can go with those that its foreign key refers to.',
            HINT = reorg_guard.guarding_advice(tbl, chain);
    END IF;
    given := reorg_guard.height_column(tbl, given);
    k := reorg_guard.id_reference(tbl, given);
    IF k.oid IS NOT NULL THEN
        RAISE invalid_column_reference USING
            MESSAGE = format('column "%s" of %s is not a height: it refers to a row of %s', given,
                             tbl, k.confrelid::regclass),
            DETAIL = 'Taken for a height, it would have right rows retracted.',
            HINT = CASE WHEN reorg_guard.needs_via(tbl) THEN reorg_guard.guarding_advice(tbl, chain)
                        ELSE format('Guard %s first. Then: SELECT reorg_guard_table(%L, %L, '
                                    'via => %1$L);', k.confrelid::regclass, tbl, chain) END;
    END IF;
    RETURN given;
END $$;


-- Reading a user's table in the catalogs: its columns, keys and partitions.

CREATE OR REPLACE FUNCTION reorg_guard.base_type(type oid) RETURNS regtype LANGUAGE sql STABLE AS $$
    WITH RECURSIVE below (type) AS (
        SELECT $1
        UNION ALL
        SELECT t.typbasetype FROM below b JOIN pg_type t ON t.oid = b.type WHERE t.typtype = 'd')
    SELECT b.type FROM below b JOIN pg_type t ON t.oid = b.type WHERE t.typtype <> 'd'
$$;

CREATE OR REPLACE FUNCTION reorg_guard.columns(tbl regclass)
RETURNS TABLE (number smallint, name name, type regtype, generated boolean)
LANGUAGE sql STABLE AS $$
    SELECT attnum, attname, reorg_guard.base_type(atttypid), attgenerated <> ''
    FROM pg_attribute WHERE attrelid = tbl AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum
$$;

-- With a width, only that many columns.
CREATE OR REPLACE FUNCTION reorg_guard.column_list(tbl regclass, prefix text DEFAULT '',
    writable_only boolean DEFAULT false, width int DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT string_agg(prefix || quote_ident(name), ', ' ORDER BY number)
    FROM (SELECT * FROM reorg_guard.columns(tbl) LIMIT width) c
    WHERE NOT (writable_only AND generated)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.column_types(tbl regclass, width int)
    RETURNS text[] LANGUAGE sql STABLE
    RETURN ARRAY(SELECT concat_ws(' ', atttypid, atttypmod, attcollation) FROM pg_attribute
                 WHERE attrelid = tbl AND attnum > 0 AND NOT attisdropped
                 ORDER BY attnum LIMIT width);

CREATE OR REPLACE FUNCTION reorg_guard.number_types() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{smallint, integer, bigint, numeric}'::text[];
CREATE OR REPLACE FUNCTION reorg_guard.hash_types() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{text, character varying, character, bytea}'::text[];

CREATE OR REPLACE FUNCTION reorg_guard.parent_types() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN reorg_guard.hash_types() || reorg_guard.number_types();

-- The column that was given for a parameter, or else the one with a usual name.
-- Usual names are in lower case; NULL types accepts any.
CREATE OR REPLACE FUNCTION reorg_guard.find_column(tbl regclass, parameter text, given name,
    usual text[], types text[], required boolean DEFAULT false)
RETURNS name LANGUAGE plpgsql STABLE AS $$
DECLARE
    candidates name[];
    found_type text;
BEGIN
    IF given IS NULL THEN
        SELECT array_agg(c.name ORDER BY c.number) INTO candidates
        FROM reorg_guard.columns(tbl) c
        WHERE lower(c.name) = ANY (usual) AND (types IS NULL OR c.type::text = ANY (types));
        IF cardinality(candidates) > 1 THEN
            RAISE ambiguous_column USING
                MESSAGE = format('%s of %s is ambiguous: it could be %s', parameter, tbl,
                                 array_to_string(candidates, ' or ')),
                HINT = format('Name it, as in %s => %L.', parameter, candidates[1]);
        END IF;

        -- Failing that, one of the wrong type deserves the error below.
        given := coalesce(candidates[1], (SELECT c.name FROM reorg_guard.columns(tbl) c
                                          WHERE lower(c.name) = ANY (usual) LIMIT 1));
    END IF;
    IF given IS NULL AND required THEN
        RAISE undefined_column USING
            MESSAGE = format('could not find %s in %s', parameter, tbl),
            DETAIL = format('It has no column named %s.', array_to_string(usual, ', ')),
            HINT = format('Name it with %s => ''...''. The columns are %s.', parameter,
                          reorg_guard.column_list(tbl));
    ELSIF given IS NULL THEN
        RETURN NULL;
    END IF;

    SELECT c.type INTO found_type FROM reorg_guard.columns(tbl) c WHERE c.name = given;
    IF NOT FOUND THEN
        RAISE undefined_column USING
            MESSAGE = format('column "%s" of %s does not exist', given, tbl),
            HINT = format('Check %s. The columns are %s.', parameter,
                          reorg_guard.column_list(tbl));
    ELSIF found_type <> ALL (types) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('column "%s" of %s has type %s', given, tbl, found_type),
            HINT = format('%s must be one of: %s.', parameter, array_to_string(types, ', '));
    END IF;
    RETURN given;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.height_names() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{block_number, blocknumber, block_height, block_num, height, number, slot}'::text[];

CREATE OR REPLACE FUNCTION reorg_guard.height_column(tbl regclass, given name) RETURNS name
LANGUAGE sql STABLE
RETURN reorg_guard.find_column(tbl, 'height_column', given, reorg_guard.height_names(),
                               reorg_guard.number_types(), true);

-- Outside a table of headers, a bare "hash" is the transaction's.
CREATE OR REPLACE FUNCTION reorg_guard.hash_column(tbl regclass, given name, of_headers boolean)
RETURNS name LANGUAGE sql STABLE
RETURN reorg_guard.find_column(tbl, 'hash_column', given,
    '{block_hash, blockhash}'::text[] || CASE WHEN of_headers THEN '{hash}'::text[] END,
    reorg_guard.hash_types(), of_headers);

CREATE OR REPLACE FUNCTION reorg_guard.parent_names() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{parent_hash, parenthash, parent_block_hash, previous_block_hash, previousblockhash,
             previous_blockhash, previous_hash, prev_block_hash, prev_hash}'::text[];

-- The foreign key by which this column alone refers to another row of its table.
CREATE OR REPLACE FUNCTION reorg_guard.key_to_itself(tbl regclass, column_name text)
RETURNS pg_constraint LANGUAGE sql STABLE AS $$
    SELECT k.* FROM pg_constraint k JOIN reorg_guard.columns(tbl) c ON k.conkey = ARRAY[c.number]
    WHERE (k.conrelid, k.confrelid, c.name) = (tbl, tbl, column_name) LIMIT 1
$$;

-- A parent is a hash. Or it is a number: the id of its row, or else its height.
CREATE OR REPLACE FUNCTION reorg_guard.parent_column(tbl regclass, given name) RETURNS name
LANGUAGE sql STABLE
RETURN coalesce(
    reorg_guard.find_column(tbl, 'parent_column', given, reorg_guard.parent_names(),
                            reorg_guard.parent_types()),
    (SELECT min(name) FROM reorg_guard.columns(tbl)
     WHERE type::text = ANY (reorg_guard.number_types())
       AND (name ~* '^parent(_?slot)?$' OR name ~* 'parent|prev'
            AND (reorg_guard.key_to_itself(tbl, name)).oid IS NOT NULL)
     HAVING count(*) = 1));

CREATE OR REPLACE FUNCTION reorg_guard.looks_like_headers(tbl regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT bool_or(lower(name) = ANY (reorg_guard.parent_names()))
       AND bool_or(name = 'hash') AND bool_or(name IN ('number', 'height', 'slot'))
       AND NOT bool_or(lower(name) IN ('block_hash', 'blockhash'))
    FROM reorg_guard.columns(tbl)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.is_named_for_blocks(tbl regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT relname ~* '(^|_)blocks?$' AND 'hash' IN (SELECT name FROM reorg_guard.columns(tbl))
    FROM pg_class WHERE oid = tbl
$$;

-- It only feeds reports, so in doubt there is none.
CREATE OR REPLACE FUNCTION reorg_guard.time_column(tbl regclass, given name) RETURNS name
LANGUAGE plpgsql STABLE AS $$
DECLARE
    types text[] := reorg_guard.number_types()
        || '{timestamp with time zone, timestamp without time zone}'::text[];
BEGIN
    RETURN reorg_guard.find_column(tbl, 'time_column', coalesce(given, (
        SELECT c.name FROM reorg_guard.columns(tbl) c
        WHERE lower(c.name) IN ('timestamp', 'block_timestamp', 'block_time', 'blocktime', 'time')
          AND c.type::text = ANY (types) LIMIT 1)), '{}', types);
END $$;

-- A table with its partitions or children.
CREATE OR REPLACE FUNCTION reorg_guard.members(tbl regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE ROWS 2 AS $$
    WITH RECURSIVE tree (member) AS (
        SELECT tbl::oid
        UNION
        SELECT i.inhrelid FROM tree t JOIN pg_inherits i ON i.inhparent = t.member)
    SELECT member FROM tree
$$;

-- The tables of which this one is a member, itself included.
CREATE OR REPLACE FUNCTION reorg_guard.containers(tbl regclass) RETURNS regclass[]
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree (container) AS (
        SELECT tbl::oid
        UNION
        SELECT i.inhparent FROM tree t JOIN pg_inherits i ON i.inhrelid = t.container)
    SELECT array_agg(container::regclass) FROM tree
$$;

CREATE OR REPLACE FUNCTION reorg_guard.has_foreign_members(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
                   WHERE c.relkind = 'f');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.is_distributed(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid = tbl);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.is_remote(tbl regclass) RETURNS boolean LANGUAGE sql STABLE
    RETURN reorg_guard.has_foreign_members(tbl) OR reorg_guard.is_distributed(tbl);

CREATE OR REPLACE FUNCTION reorg_guard.check_guardable(tbl regclass) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation pg_class := c FROM pg_class c WHERE c.oid = tbl;
BEGIN
    PERFORM reorg_guard.require(tbl, 'tbl');
    IF relation.relkind NOT IN ('r', 'p', 'f') OR relation.oid IS NULL
       OR relation.relnamespace::regnamespace::text IN ('pg_catalog', 'reorg_guard') THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table to guard', tbl),
            HINT = 'Name the table that the loader writes to; its view is made for you.';
    ELSIF relation.relpersistence = 't' THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is a temporary table', tbl),
            HINT = 'Guard a table that every session can see.';
    ELSIF relation.relrowsecurity AND current_setting('server_version_num')::int < 150000 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('a view of %s would bypass its row security', tbl),
            HINT = 'Guarding a table with row security needs PostgreSQL 15 or later.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.operator_sql(operator oid) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
            FROM pg_operator WHERE oid = operator);

-- A primary key as SQL: its columns in the image u, its columns in the row t in the table's
-- order, and their equality.
CREATE OR REPLACE FUNCTION reorg_guard.key_sql(tbl regclass, OUT columns text,
    OUT live_columns text, OUT equality text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT string_agg(format('(u.image).%I', a.attname), ', ' ORDER BY place),
           string_agg(format('t.%I', a.attname), ', ' ORDER BY a.attnum),
           string_agg(format('t.%1$I %2$s (u.image).%1$I', a.attname, op), ' AND ' ORDER BY place)
    INTO columns, live_columns, equality
    FROM pg_index i
    CROSS JOIN generate_series(0, i.indnkeyatts - 1) place
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[place])
    JOIN pg_opclass c ON c.oid = i.indclass[place]
    JOIN pg_amop o ON (o.amopfamily, o.amoplefttype, o.amoprighttype, o.amopstrategy)
                    = (c.opcfamily, c.opcintype, c.opcintype, 3)
    CROSS JOIN reorg_guard.operator_sql(o.amopopr) op
    WHERE i.indrelid = tbl AND i.indisprimary AND i.indimmediate;
    IF columns IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('state table %s needs a primary key that is not deferrable', tbl),
            HINT = format('Undo finds rows by it: ALTER TABLE %s ADD PRIMARY KEY (...);', tbl);
    END IF;
END $$;

-- The deferrable constraints that a change to a table can reach through foreign
-- keys, as a list for SET CONSTRAINTS.
CREATE OR REPLACE FUNCTION reorg_guard.deferrable_constraints(tbl regclass, only_deferred boolean)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    owner oid := relowner FROM pg_class WHERE oid = tbl;
BEGIN
    RETURN (
        WITH RECURSIVE reached (relid) AS (
            SELECT reorg_guard.members(tbl)::oid
            UNION
            SELECT k.conrelid FROM reached r JOIN pg_constraint k ON k.confrelid = r.relid
            WHERE k.confdeltype IN ('c', 'n', 'd'))
        SELECT string_agg(DISTINCT format('%s.%I', k.connamespace::regnamespace, k.conname), ', ')
        FROM reached r
        JOIN pg_trigger t ON t.tgrelid = r.relid AND t.tgdeferrable
        JOIN pg_constraint k ON k.oid = t.tgconstraint
        WHERE (k.condeferred OR NOT only_deferred)
          AND has_schema_privilege(owner, k.connamespace, 'USAGE')
          -- The name would also fire another owner's pending trigger, as this owner.
          AND NOT EXISTS (
              SELECT FROM pg_constraint namesake JOIN pg_class c ON c.oid = namesake.conrelid
              WHERE (namesake.conname, namesake.connamespace) = (k.conname, k.connamespace)
                AND namesake.contype <> 'f' AND c.relowner <> owner));
END $$;

-- Unique keys under which an orphan can collide with its replacement. A key is
-- safe if it includes the block's hash, or a value made up for each row.
CREATE OR REPLACE FUNCTION reorg_guard.risky_keys(tbl regclass, height_column text,
    hash_column text)
RETURNS TABLE (index regclass, within_height boolean, columns text)
LANGUAGE sql STABLE AS $$
    SELECT i.indexrelid, coalesce(bool_or(a.attname = height_column), false),
           string_agg(pg_get_indexdef(i.indexrelid, k.place, true), ', ' ORDER BY k.place)
    FROM reorg_guard.members(tbl) m
    JOIN pg_index i ON i.indrelid = m AND (i.indisunique OR i.indisexclusion)
    CROSS JOIN generate_series(1, i.indnkeyatts) k (place)
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[k.place - 1])
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = i.indexrelid)
    GROUP BY i.indexrelid
    HAVING bool_or(a.attname = hash_column OR a.attidentity <> '' OR pg_get_expr(d.adbin, d.adrelid)
                   ~ '^(\w+\.)?(nextval|gen_random_uuid|uuid_generate_v[14]|uuidv[47])\(')
           IS NOT TRUE
$$;

-- The tables from which foreign keys lead to this one, by any number of steps.
CREATE OR REPLACE FUNCTION reorg_guard.referring_tables(tbl oid) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE reached (relation) AS (
        SELECT tbl
        UNION
        SELECT conrelid FROM reached JOIN pg_constraint ON confrelid = relation AND conparentid = 0)
    SELECT relation::regclass FROM reached WHERE relation <> tbl
$$;

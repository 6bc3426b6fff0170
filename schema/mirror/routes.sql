
-- How a mirror's rows get to its target, and the queries that read both ends.
--
-- A postgres_fdw table only says where the target is. src/mirror/remote.c talks to that server
-- itself, so the same SQL serves a local target and a remote one, under its names there.

CREATE OR REPLACE FUNCTION reorg_guard.option_of(options text[], name text) RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT option_value FROM pg_options_to_table(options) WHERE option_name = name);

-- A foreign table's own triggers fire only if it is written through its wrapper.
CREATE OR REPLACE FUNCTION reorg_guard.is_direct(target regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_foreign_table f JOIN pg_foreign_server s ON s.oid = f.ftserver
        JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw JOIN pg_proc p ON p.oid = w.fdwhandler
        WHERE f.ftrelid = target AND p.proname = 'postgres_fdw_handler'
          AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.name_there(target regclass) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('%I.%I', coalesce(reorg_guard.option_of(ftoptions, 'schema_name'), n.nspname),
                  coalesce(reorg_guard.option_of(ftoptions, 'table_name'), c.relname))
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_foreign_table ON ftrelid = c.oid AND reorg_guard.is_direct(target)
    WHERE c.oid = target
$$;

CREATE OR REPLACE FUNCTION reorg_guard.route_of(m reorg_guard.mirror) RETURNS reorg_guard.route
LANGUAGE plpgsql STABLE AS $$
DECLARE
    r reorg_guard.route;
BEGIN
    r.m := m;
    r.g := o FROM reorg_guard.guard o WHERE o.id = m.guard_id;
    IF NOT (r.g).active THEN
        RAISE undefined_table USING MESSAGE = 'its table was dropped';
    END IF;
    r.is_direct := reorg_guard.is_direct(m.target);
    r.relation := reorg_guard.name_there(m.target);
    SELECT * INTO r.targets, r.sources FROM reorg_guard.mirrored_columns(m, r.g);
    r.columns := ARRAY(
        SELECT coalesce(CASE WHEN r.is_direct
                             THEN reorg_guard.option_of(attfdwoptions, 'column_name') END, name)
        FROM unnest(r.targets) WITH ORDINALITY t (name, place)
        JOIN pg_attribute ON (attrelid, attname) = (m.target, name) ORDER BY place);

    PERFORM reorg_guard.fail('55000', format('foreign table %s does not allow writes', m.target),
                             'Set its option updatable to true.')
    FROM pg_foreign_table f JOIN pg_foreign_server s ON s.oid = f.ftserver
    WHERE ftrelid = m.target AND r.is_direct
      AND NOT coalesce(reorg_guard.option_of(ftoptions, 'updatable'),
                       reorg_guard.option_of(srvoptions, 'updatable'))::boolean;
    RETURN r;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.name_list(names text[], prefix text DEFAULT '') RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT string_agg(prefix || quote_ident(name), ', ') FROM unnest(names) name);

CREATE OR REPLACE FUNCTION reorg_guard.heights_sql(height_column text, heights int8range)
RETURNS text LANGUAGE sql IMMUTABLE
RETURN format('%1$I OPERATOR(pg_catalog.>=) %2$s AND %1$I OPERATOR(pg_catalog.<) %3$s',
              height_column, coalesce(lower(heights), 0), coalesce(upper(heights), 0));

-- "FROM ... WHERE ...", for the rows that the cut shows at these heights.
CREATE OR REPLACE FUNCTION reorg_guard.source_rows_sql(r reorg_guard.route, heights int8range)
RETURNS text LANGUAGE sql STABLE
RETURN concat_ws(' AND ', reorg_guard.rows_sql(r.g), reorg_guard.root_condition(r.g, (r.m).cut_id),
                 reorg_guard.heights_sql((r.g).height_column, heights));

CREATE OR REPLACE FUNCTION reorg_guard.target_rows_sql(r reorg_guard.route, heights int8range)
RETURNS text LANGUAGE sql STABLE
RETURN format('FROM %s WHERE %s', r.relation, reorg_guard.heights_sql(r.columns[1], heights));

-- The one value of a query on the source, or on the target.
CREATE OR REPLACE FUNCTION reorg_guard.ask_source(r reorg_guard.route, query text) RETURNS text
    LANGUAGE sql RETURN reorg_guard.read_source((r.g).tbl, query);

CREATE OR REPLACE FUNCTION reorg_guard.ask_target(r reorg_guard.route, query text) RETURNS text
    LANGUAGE sql RETURN reorg_guard.read_target((r.m).target, query, r.is_direct);

-- The statement may read "rows" as $1. Returns the number of rows that it wrote.
CREATE OR REPLACE FUNCTION reorg_guard.tell_target(r reorg_guard.route, statement text,
    rows text DEFAULT '')
RETURNS bigint LANGUAGE sql
RETURN reorg_guard.write_target((r.m).target, r.is_direct, statement, rows);

-- A row as text, which two servers with the same types spell alike.
CREATE OR REPLACE FUNCTION reorg_guard.row_text_sql(value_list text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN format('ROW(%s)::pg_catalog.text COLLATE pg_catalog."C"', value_list);

-- Gives a JSON object. For each height it has the number of rows, and a sum of their hashes.
CREATE OR REPLACE FUNCTION reorg_guard.digests_sql(height_column text, value_list text,
    rows_sql text)
RETURNS text LANGUAGE sql IMMUTABLE
RETURN format('SELECT pg_catalog.json_object_agg(h, digest)::pg_catalog.text FROM (SELECT '
              '%I::pg_catalog.int8, ARRAY[pg_catalog.count(*), pg_catalog.sum('
              'pg_catalog.hashtextextended(%s, 0))] %s GROUP BY 1) digests (h, digest)',
              height_column, reorg_guard.row_text_sql(value_list), rows_sql);

-- Each height that has rows at either end. With "places", only those columns are compared.
CREATE OR REPLACE FUNCTION reorg_guard.compare(r reorg_guard.route, heights int8range,
    places int[] DEFAULT NULL)
RETURNS TABLE (height bigint, source_rows bigint, target_rows bigint, differs boolean)
LANGUAGE plpgsql AS $$
DECLARE
    compared record;
    ours jsonb;
    theirs jsonb;
BEGIN
    SELECT string_agg(source, ', ') AS sources, array_agg(name) AS names INTO compared
    FROM unnest(r.sources, r.columns) WITH ORDINALITY c (source, name, place)
    WHERE places IS NULL OR place = ANY (places);
    ours := reorg_guard.ask_source(r, reorg_guard.digests_sql(
        (r.g).height_column, compared.sources, reorg_guard.source_rows_sql(r, heights)));
    theirs := reorg_guard.ask_target(r, reorg_guard.digests_sql(
        r.columns[1], reorg_guard.name_list(compared.names),
        reorg_guard.target_rows_sql(r, heights)));
    RETURN QUERY
        SELECT key::bigint, coalesce((s.value -> 0)::bigint, 0),
               coalesce((t.value -> 0)::bigint, 0), s.value IS DISTINCT FROM t.value
        FROM jsonb_each(ours) s FULL JOIN jsonb_each(theirs) t USING (key);
END $$;

-- By its hash and its number of rows. Other values may have changed since they were copied.
CREATE OR REPLACE FUNCTION reorg_guard.has_cuts_block(r reorg_guard.route, height bigint)
RETURNS boolean LANGUAGE sql AS $$
    SELECT bool_or(differs) IS NOT TRUE
    FROM reorg_guard.compare(r, reorg_guard.span(height, height),
                             ARRAY[1, array_position(r.targets, (r.g).hash_column)])
$$;

-- Gives the height of a batch's last row, or no row if there are fewer.
CREATE OR REPLACE FUNCTION reorg_guard.batch_end_sql(height_column text, rows_sql text,
    batch_rows int, direction text DEFAULT 'ASC')
RETURNS text LANGUAGE sql IMMUTABLE
RETURN format('SELECT h::pg_catalog.int8::pg_catalog.text FROM (SELECT %1$I %2$s ORDER BY %1$I '
              '%3$s OFFSET %4$s LIMIT 1) batch (h)', height_column, rows_sql, direction,
              batch_rows - 1);

-- The lowest of these heights that hold so many rows at either end.
CREATE OR REPLACE FUNCTION reorg_guard.first_batch(r reorg_guard.route, heights int8range,
    batch_rows int)
RETURNS int8range LANGUAGE sql SET enable_sort = off
RETURN reorg_guard.span(lower(heights), least(
    upper(heights) - 1,
    reorg_guard.ask_source(r, reorg_guard.batch_end_sql(
        (r.g).height_column, reorg_guard.source_rows_sql(r, heights), batch_rows))::bigint,
    reorg_guard.ask_target(r, reorg_guard.batch_end_sql(
        r.columns[1], reorg_guard.target_rows_sql(r, heights), batch_rows))::bigint));

-- A full batch should take about a second, however slow the link or wide the rows.
CREATE OR REPLACE FUNCTION reorg_guard.next_batch_rows(batch_rows int, done bigint, seconds float8)
RETURNS int LANGUAGE sql IMMUTABLE
RETURN CASE WHEN done < batch_rows AND seconds < 1 THEN batch_rows
            ELSE greatest(1, least(250000, 8 * batch_rows, done / greatest(seconds, 0.001))) END;

CREATE OR REPLACE FUNCTION reorg_guard.seconds_since(moment timestamptz) RETURNS float8
    LANGUAGE sql RETURN extract(epoch FROM clock_timestamp() - moment);

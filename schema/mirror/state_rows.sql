
-- The SQL that reads a state table or an aggregate at its cut, and writes the difference by key.
--
-- A batch has the cut's height as column0, and the mirrored columns from column2 on. column1 says
-- whether the cut shows that key. It is NULL in a row that only brings the height.
--
-- Two keys are the same only if they are spelled alike, since the two ends may differ on equality.

-- All that the cut shows of it. Its view might lack new columns, or have another chain's rows.
CREATE OR REPLACE FUNCTION reorg_guard.shown_state_sql(r reorg_guard.route) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN reorg_guard.is_aggregate(r.g)
            THEN reorg_guard.aggregate_view_query((r.g).id, (r.m).cut_id)
            ELSE format('SELECT * FROM (%s) t WHERE %s AND reorg_guard.cut_height(%s) >= 0',
                        reorg_guard.state_query((r.g).tbl, ARRAY[r.g],
                                                ARRAY[format('NULL, %s', (r.m).cut_id)]),
                        reorg_guard.chain_filter((r.g).id), (r.m).cut_id) END;

-- A state table's batches from above a height to a cut, as the calling statement sees them.
CREATE OR REPLACE FUNCTION reorg_guard.batches_to_cut(guard_id bigint, above bigint, cut_id bigint)
RETURNS bigint[] LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN ARRAY(SELECT b.id FROM reorg_guard.guard g JOIN reorg_guard.batch b USING (loader_id)
                 WHERE g.id = $1 AND NOT undone AND to_height > $2
                   AND from_height <= (SELECT reorg_guard.cut_height($3)));
END $$;

-- The keys that the blocks between the mirror and its cut have touched, each once.
CREATE OR REPLACE FUNCTION reorg_guard.touched_keys_sql(r reorg_guard.route) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    a reorg_guard.aggregate := o FROM reorg_guard.aggregate o WHERE guard_id = (r.g).id;
    key text := reorg_guard.name_list(reorg_guard.key_columns(r.g));
    above text := format('height > %s', (r.m).height);
BEGIN
    RETURN format('SELECT DISTINCT ON (%s) %s FROM (%s) t', reorg_guard.row_text_sql(key), key, CASE
        WHEN a.tbl IS NULL THEN 'SELECT (u.image).* FROM ' || reorg_guard.images_sql(r.g, format(
            'reorg_guard.batches_to_cut(%s, %s, %s)', (r.g).id, (r.m).height, (r.m).cut_id))

        -- A part that retention has merged has only its highest height.
        ELSE format('SELECT %s FROM %s p', reorg_guard.for_measures(a, '%s AS %I', '{key}'),
                    reorg_guard.parts_sql(a, ARRAY[format(
                        '%s AND height <= (SELECT reorg_guard.cut_height(%s))', above,
                        (r.m).cut_id)], above)) END);
END $$;

-- A join does not reach an aggregate's index, and lists of values do. Each of their combinations is
-- looked up, so long lists cost more than a scan. Keys with a NULL get a condition of their own.
CREATE OR REPLACE FUNCTION reorg_guard.listed_keys_sql(r reorg_guard.route) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    key record;
BEGIN
    SELECT string_agg(format('pg_catalog.count(DISTINCT %I)', name), ' * ') AS combinations,
           string_agg(listed, ' AND ') AS is_listed, string_agg(is_null, ' OR ') AS has_null,
           string_agg(format('(%s OR %s)', listed, is_null), ' AND ') AS is_near
    INTO key FROM reorg_guard.measure_column m JOIN pg_type t ON t.oid = m.type,
    format('t.%1$I %2$s ANY (ARRAY(SELECT DISTINCT %1$I FROM touched_keys))', name,
           ordering) listed,
    format('t.%I IS NULL', name) is_null
    WHERE aggregate_id = (r.g).id AND role = 'key' AND NOT is_array AND typtype <> 'c';
    IF key.is_listed IS NULL THEN
        RETURN '{true}';
    ELSIF reorg_guard.ask_source(r, format('SELECT (1.0 * %s > 20000)::pg_catalog.text FROM (%s) t',
                                           key.combinations,
                                           reorg_guard.touched_keys_sql(r)))::boolean THEN
        RETURN '{true}';
    END IF;
    RETURN ARRAY[key.is_listed, format(
        '%1$s AND (%2$s) AND EXISTS (SELECT FROM touched_keys t WHERE %2$s)', key.is_near,
        key.has_null)];
END $$;

-- The rows that the cut shows for touched_keys.
CREATE OR REPLACE FUNCTION reorg_guard.touched_rows_sql(r reorg_guard.route) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    a reorg_guard.aggregate := o FROM reorg_guard.aggregate o WHERE guard_id = (r.g).id;
    shown text := reorg_guard.shown_state_sql(r);
BEGIN
    IF a.tbl IS NULL THEN
        RETURN format('SELECT * FROM (%s) t WHERE (%s) IN (TABLE touched_keys)', shown,
                      reorg_guard.name_list(reorg_guard.key_columns(r.g), 't.'));
    END IF;
    RETURN format('SELECT * FROM (%s) t WHERE (%s) IN (SELECT %s FROM touched_keys u)',
                  string_agg(format('SELECT * FROM (%s) t WHERE %s', shown, listed), ' UNION ALL '),
                  reorg_guard.group_sql(a, 't.%2$I'), reorg_guard.group_sql(a, 'u.%2$I'))
    FROM unnest(reorg_guard.listed_keys_sql(r)) listed;
END $$;

-- One statement, so that the rows are those of the height that comes with them. A collation of the
-- source's would keep the target from using its index.
CREATE OR REPLACE FUNCTION reorg_guard.state_batch_sql(r reorg_guard.route, is_whole boolean)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    key text[] := reorg_guard.key_columns(r.g);
    head text := format('SELECT (SELECT reorg_guard.cut_height(%s))', (r.m).cut_id);
    lists record;
BEGIN
    SELECT string_agg(value, ', ' ORDER BY place) AS whole_row,
           string_agg(CASE WHEN name = ANY (key) THEN value ELSE 'NULL' END, ', ' ORDER BY place)
               AS only_key
    INTO lists FROM unnest(r.targets, r.sources) WITH ORDINALITY c (name, source, place)
    JOIN pg_attribute ON (attrelid, attname) = ((r.m).target, name),
    concat(source, CASE WHEN attcollation <> 0 THEN ' COLLATE pg_catalog."default"' END) value;
    IF is_whole THEN
        RETURN format('%1$s, true, %2$s FROM (%3$s) t UNION ALL %1$s, NULL%4$s', head,
                      lists.whole_row, reorg_guard.shown_state_sql(r),
                      repeat(', NULL', cardinality(r.targets)));
    END IF;
    RETURN format(
        'WITH touched_keys AS MATERIALIZED (%2$s), shown AS MATERIALIZED (%3$s) '
        '%1$s, true, %4$s FROM shown UNION ALL %1$s, false, %5$s FROM touched_keys u '
        'WHERE NOT EXISTS (SELECT FROM shown t WHERE %6$s = %7$s)',
        head, reorg_guard.touched_keys_sql(r), reorg_guard.touched_rows_sql(r), lists.whole_row,
        lists.only_key, reorg_guard.row_text_sql(reorg_guard.name_list(key, 't.')),
        reorg_guard.row_text_sql(reorg_guard.name_list(key, 'u.')));
END $$;

-- The mirrored columns, as those of the target t and of the batch b.
CREATE OR REPLACE FUNCTION reorg_guard.paired_columns(r reorg_guard.route)
RETURNS TABLE (name text, theirs text, ours text, is_key boolean) LANGUAGE sql STABLE AS $$
    SELECT quote_ident(there), 't.' || quote_ident(there), 'b.column' || place + 1,
           here = ANY (reorg_guard.key_columns(r.g))
    FROM unnest(r.targets, r.columns) WITH ORDINALITY c (here, there, place)
$$;

-- How each kind of row in a batch finds its key in the target. An index can serve all but the
-- first, which is for when every row is read anyway.
CREATE OR REPLACE FUNCTION reorg_guard.key_matches(r reorg_guard.route, is_whole boolean)
RETURNS TABLE (kind text, condition text) LANGUAGE sql STABLE AS $$
    SELECT kind, concat_ws(' AND ', by_index, format(
               '%s = %s', reorg_guard.row_text_sql(theirs), reorg_guard.row_text_sql(ours)))
    FROM (SELECT string_agg(theirs, ', ') AS theirs, string_agg(ours, ', ') AS ours,
                 string_agg(theirs || ' = ' || ours, ' AND ') AS equal,
                 string_agg(format('(%1$s = %2$s OR %1$s IS NULL)', theirs, ours), ' AND ') AS near
          FROM reorg_guard.paired_columns(r) WHERE is_key) key,
    LATERAL (VALUES (is_whole, 'true', NULL),
                    (NOT is_whole, format('pg_catalog.num_nulls(%s) = 0', ours), equal),
                    (NOT is_whole AND reorg_guard.is_aggregate(r.g),
                     format('pg_catalog.num_nulls(%s) > 0', ours), near))
        m (applies, kind, by_index)
    WHERE applies
$$;

-- Gives the number of rows and a sum of their hashes, as one value.
CREATE OR REPLACE FUNCTION reorg_guard.digest_sql(value_list text, rows_sql text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format('SELECT ARRAY[pg_catalog.count(*), pg_catalog.sum(pg_catalog.hashtextextended('
              '%s, 0))]::pg_catalog.text %s', reorg_guard.row_text_sql(value_list), rows_sql);

-- As reorg_guard.copy_state() takes them. The INSERT sorts its rows before it writes any, or its
-- scans of a target that was empty would grow with each.
CREATE OR REPLACE FUNCTION reorg_guard.state_statements(r reorg_guard.route, is_whole boolean)
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    batch text := CASE WHEN r.is_direct THEN 'pg_temp.' ELSE '' END || 'reorg_guard_batch';
    c record;
    m record;
    is_same text;
    surplus text;
    lacking text;
    deletes text[];
    writes text[];
    checks text[];
BEGIN
    SELECT string_agg(name, ', ') AS names, string_agg(theirs, ', ') AS theirs,
           string_agg(ours, ', ') AS ours, string_agg(ours, ', ') FILTER (WHERE is_key) AS key,
           string_agg(name || ' = ' || ours, ', ') FILTER (WHERE NOT is_key) AS assignments,

           -- The CASE sheds a domain, which may refuse the NULLs of a key that is gone.
           string_agg(format('CASE WHEN true THEN %s END AS %s', theirs, split_part(ours, '.', 2)),
                      ', ') AS definitions
    INTO c FROM reorg_guard.paired_columns(r);
    is_same := reorg_guard.row_text_sql(c.theirs) || ' = ' || reorg_guard.row_text_sql(c.ours);

    FOR m IN SELECT * FROM reorg_guard.key_matches(r, is_whole) LOOP
        -- So that the target is not read for a kind that the batch does not have.
        m.condition := format('%s AND EXISTS (SELECT FROM %s b WHERE %s)', m.condition, batch,
                              m.kind);
        surplus := format(CASE
            WHEN is_whole THEN 'FROM %s t WHERE NOT EXISTS (SELECT FROM %s b WHERE b.column1'
            ELSE 'FROM %s t WHERE EXISTS (SELECT FROM %s b WHERE NOT b.column1' END
            || ' AND %s AND %s)', r.relation, batch, m.kind, m.condition);
        lacking := format('FROM %s b WHERE b.column1 AND %s AND NOT EXISTS (SELECT FROM %s t '
                          'WHERE %s', batch, m.kind, r.relation, m.condition);
        deletes := deletes || ('DELETE ' || surplus);
        IF c.assignments IS NOT NULL THEN
            writes := writes || format(
                'UPDATE %s t SET %s FROM %s b WHERE b.column1 AND %s AND %s AND NOT %s',
                r.relation, c.assignments, batch, m.kind, m.condition, is_same);
        END IF;
        writes := writes || format(
            'INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM (SELECT * %s) OFFSET 0) b '
            'ORDER BY %s', r.relation, c.names, c.ours, lacking, coalesce(c.key, 'b.column0'));
        checks := checks || CASE
            WHEN is_whole THEN format(
                'SELECT WHERE (%s) <> (%s)',
                reorg_guard.digest_sql(c.theirs, format('FROM %s t', r.relation)),
                reorg_guard.digest_sql(c.ours, format('FROM %s b WHERE b.column1', batch)))
            ELSE format('SELECT %s UNION ALL SELECT %s AND %s)', surplus, lacking, is_same) END;
    END LOOP;
    RETURN CASE WHEN r.is_direct THEN ARRAY[
        format('CREATE TEMPORARY TABLE %1$s ON COMMIT DROP AS SELECT 0::pg_catalog.int8 AS '
               'column0, true AS column1, %2$s FROM %3$s t WITH NO DATA; '
               'COPY %1$s FROM STDIN (FORMAT csv)', batch, c.definitions, r.relation),
        format('ANALYZE %s (column1)', batch)] END
        || deletes || writes || array_to_string(checks, ' UNION ALL ');
END $$;

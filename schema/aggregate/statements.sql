
-- The SQL that keeps an aggregate, and that of its views.
--
-- A "part" is some rows of one group, summed up in the columns of the aggregate's table. Each row
-- of its view "rows" is the part for one row, and each row of the table is a group's whole. Parts
-- call those columns c1, c2 and so on. A column's role says how parts are put together:
--
--   key                by which they are grouped
--   rows, count, sum   they are added, and so can be subtracted again
--   min, max, pick     one part wins. A pick is a first, a last, or what those are ordered by
--   lowest             no row of the group is below this height
--   computed           it is generated from the others
--
-- If the winner goes, the group's rows are read again. Those that retention has taken are in the
-- table "retired", as parts. Recent ones have a part for each height, since a reorg may yet take
-- them back. Older ones are merged.
--
-- A view is the table, less the rows above its height. So there is no undo log to outgrow.

CREATE OR REPLACE FUNCTION reorg_guard.is_aggregate(g reorg_guard.guard) RETURNS boolean
    LANGUAGE sql IMMUTABLE RETURN g.kind = 's' AND g.active AND g.loader_id IS NULL;

-- Its table's first columns cannot be dropped, so each one's place is its number.
CREATE OR REPLACE VIEW reorg_guard.measure_column AS
    SELECT m.*, 'c' || m.place AS part, attname AS name, reorg_guard.base_type(atttypid) AS type,
           (SELECT typcategory = 'A' FROM pg_type WHERE oid = atttypid) AS is_array
    FROM reorg_guard.aggregate a JOIN reorg_guard.measure m ON m.aggregate_id = a.guard_id
    JOIN pg_attribute ON (attrelid, attnum) = (a.tbl, m.place::int2);

-- The pattern for each column with one of these roles, or else that is not computed. It takes the
-- column's name in a part as %1$s, and in the table as %2$I. This and the next are called so often
-- that their plans must be kept, so they are in PL/pgSQL.
CREATE OR REPLACE FUNCTION reorg_guard.for_measures(a reorg_guard.aggregate, pattern text,
    roles text[] DEFAULT NULL, separator text DEFAULT ', ')
RETURNS text LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN string_agg(format(pattern, part, name, ordering), separator ORDER BY place)
    FROM reorg_guard.measure_column
    WHERE aggregate_id = a.guard_id AND coalesce(role = ANY (roles), role <> 'computed');
END $$;

-- A list that tells groups apart. In an array, one NULL equals another.
CREATE OR REPLACE FUNCTION reorg_guard.group_sql(a reorg_guard.aggregate, pattern text)
RETURNS text LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce(string_agg(format(CASE WHEN is_array
                                           THEN '(coalesce(%1$s, ''{}'')), (%1$s IS NULL)'
                                           ELSE '(ARRAY[%s])' END,
                                      format(pattern, part, name)), ', ' ORDER BY place), '(true)')
    FROM reorg_guard.measure_column WHERE aggregate_id = a.guard_id AND role = 'key';
END $$;

-- One part for each group, or for each value of "also_by" in it.
CREATE OR REPLACE FUNCTION reorg_guard.combined_sql(a reorg_guard.aggregate, parts text,
    more_columns text DEFAULT NULL, also_by text DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT %s FROM %s p GROUP BY %s', concat_ws(', ', string_agg(format(CASE
        WHEN role = 'key' THEN '%1$s'
        WHEN role IN ('rows', 'count') THEN 'coalesce(sum(%1$s), 0)::int8'
        WHEN role = 'sum' THEN 'sum(%1$s)::%4$s'
        WHEN role = 'pick'
        THEN '@extschema@.reorg_first(%1$s ORDER BY %2$s) FILTER (WHERE c%3$s > 0)'
        WHEN role = 'max' THEN 'max(%1$s)' ELSE 'min(%1$s)' END || ' AS %1$s',
        part, ordering, counter, type), ', ' ORDER BY place), more_columns), parts,
        coalesce(nullif(concat_ws(', ', string_agg(part, ', ') FILTER (WHERE role = 'key'),
                                  also_by), ''), '()'))
    FROM reorg_guard.measure_column WHERE aggregate_id = a.guard_id AND role <> 'computed'
$$;

-- The parts of its sources and of what retention has taken, under a condition on each.
CREATE OR REPLACE FUNCTION reorg_guard.parts_sql(a reorg_guard.aggregate, of_rows text[],
    of_retired text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('(%s UNION ALL SELECT %s FROM %s p WHERE %s)',
                  string_agg(format('SELECT %s FROM %s p WHERE %s', columns, a.rows, condition),
                             ' UNION ALL '),
                  columns, a.retired, of_retired)
    FROM reorg_guard.for_measures(a, '%s') columns, unnest(of_rows) condition GROUP BY columns
$$;

-- The table, with the names of a part.
CREATE OR REPLACE FUNCTION reorg_guard.whole_sql(a reorg_guard.aggregate) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('(SELECT ctid AS tid, %s FROM %s)',
                  string_agg(format('%I AS %s', name, part), ', '), a.tbl)
    FROM reorg_guard.measure_column WHERE aggregate_id = a.guard_id
$$;

-- The parts of the groups in "stale", up to a height. A key with no NULL can use an index.
CREATE OR REPLACE FUNCTION reorg_guard.stale_parts_sql(a reorg_guard.aggregate, bound text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.parts_sql(a, ARRAY[
        format('%s AND EXISTS (SELECT FROM stale s WHERE %s)', heights,
               coalesce(reorg_guard.for_measures(a, 'p.%1$s %3$s s.%1$s', '{key}', ' AND '),
                        'true')),
        format('EXISTS (SELECT FROM stale WHERE %1$s) AND %2$s AND %1$s AND %3$s', has_null,
               heights, is_stale)],
        format('EXISTS (TABLE stale) AND height <= %s AND %s', bound, is_stale))
    FROM format('EXISTS (TABLE stale) AND height BETWEEN (SELECT min(%s) FROM stale) AND %s',
                reorg_guard.for_measures(a, '%s', '{lowest}'), bound) heights,
         coalesce('num_nulls(' || reorg_guard.for_measures(a, '%s', '{key}') || ') > 0',
                  'false') has_null,
         format('(%s) IN (SELECT %s FROM stale s)', reorg_guard.group_sql(a, 'p.%s'),
                reorg_guard.group_sql(a, 's.%s')) is_stale
$$;

-- A WITH clause that ends in "lessened": each group that these parts are of, without them. Its
-- other rows are those up to the bound. A NaN or an infinity cannot be subtracted. The groups are
-- looked up in the table, unless a query for their wholes is given. That has them all, but an inner
-- join on several keys would be expected to find one, and all that follows would be nested loops.
CREATE OR REPLACE FUNCTION reorg_guard.lessened_sql(a reorg_guard.aggregate, parts text, bound text,
    wholes text DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE AS $body$
    SELECT format($$
        WITH touched AS MATERIALIZED (
            SELECT t.tid, %s, %s AS is_stale
            FROM (%s) gone$$ || CASE WHEN wholes IS NULL
                THEN ', LATERAL (SELECT * FROM %s t WHERE (%s) = (%s) OFFSET 0) t'
                ELSE ' LEFT JOIN %s t ON (%s) = (%s)' END || $$),
        stale AS MATERIALIZED (SELECT * FROM touched WHERE is_stale AND %s > 0),
        again AS MATERIALIZED (%s),
        lessened AS (SELECT t.tid, %s FROM touched t LEFT JOIN again ON t.is_stale
                     AND (%5$s) = (%10$s))$$,
        string_agg(format(CASE
            WHEN role IN ('rows', 'count') THEN 't.%1$s - gone.%1$s'
            WHEN role = 'sum'
            THEN 'CASE WHEN t.c%2$s > gone.c%2$s THEN coalesce(t.%1$s - gone.%1$s, t.%1$s) END'
            ELSE 't.%1$s' END || ' AS %1$s', part, counter), ', ' ORDER BY place),
        coalesce('(' || string_agg(format(CASE
            WHEN is_witness THEN 'ARRAY[t.%1$s] = ARRAY[gone.%1$s] AND '
                                 || CASE role WHEN 'pick' THEN 'gone.c%2$s > 0'
                                              ELSE 'num_nulls(gone.%1$s) = 0' END
            WHEN role = 'sum' AND type = 'numeric'::regtype THEN 't.%1$s - t.%1$s <> 0' END, part,
            counter), ' OR ') || ')', 'false'),
        reorg_guard.combined_sql(a, parts), coalesce(wholes, reorg_guard.whole_sql(a)),
        reorg_guard.group_sql(a, 't.%s'),
        reorg_guard.group_sql(a, 'gone.%s'), min(part) FILTER (WHERE role = 'rows'),
        reorg_guard.combined_sql(a, reorg_guard.stale_parts_sql(a, bound)),
        string_agg(format(CASE
            WHEN role IN ('min', 'max', 'pick')
            THEN 'CASE WHEN t.is_stale THEN again.%1$s ELSE t.%1$s END'
            WHEN role = 'sum' AND type = 'numeric'::regtype
            THEN 'CASE WHEN t.%1$s - t.%1$s <> 0 THEN again.%1$s ELSE t.%1$s END'
            ELSE 't.%1$s' END || ' AS %1$s', part), ', ' ORDER BY place),
        reorg_guard.group_sql(a, 'again.%s'))
    FROM reorg_guard.measure_column WHERE aggregate_id = a.guard_id AND role <> 'computed'
$body$;

-- With no key there is always one group.
CREATE OR REPLACE FUNCTION reorg_guard.has_rows_sql(a reorg_guard.aggregate) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE WHEN reorg_guard.for_measures(a, '%s', '{key}') IS NULL THEN 'true'
                ELSE reorg_guard.for_measures(a, 'lessened.%s > 0', '{rows}') END;

-- What follows SET, to add the part "excluded" to the row "t". Both have the table's names.
CREATE OR REPLACE FUNCTION reorg_guard.addition_sql(a reorg_guard.aggregate) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(', ', (
        SELECT string_agg(format('%1$I = ' || CASE role
            WHEN 'sum' THEN 'coalesce(t.%1$I + excluded.%1$I, t.%1$I, excluded.%1$I)'
            WHEN 'max' THEN 'greatest(t.%1$I, excluded.%1$I)'
            WHEN 'min' THEN 'least(t.%1$I, excluded.%1$I)'
            WHEN 'lowest' THEN 'least(t.%1$I, excluded.%1$I)'
            ELSE 't.%1$I + excluded.%1$I' END, name), ', ')
        FROM reorg_guard.measure_column
        WHERE aggregate_id = a.guard_id AND role NOT IN ('key', 'pick', 'computed')), (
        SELECT string_agg(assignment, ', ') FROM (
            SELECT format('(%s) = (SELECT %s FROM (VALUES (t.%3$I, %s), (excluded.%3$I, %5$s)) v '
                          '(n, %2$s) '
                          'WHERE n > 0 ORDER BY %6$s LIMIT 1)',
                          string_agg(quote_ident(m.name), ', '), string_agg(m.part, ', '), n.name,
                          string_agg(format('t.%I', m.name), ', '),
                          string_agg(format('excluded.%I', m.name), ', '), m.ordering)
            FROM reorg_guard.measure_column m JOIN reorg_guard.measure_column n
              ON (n.aggregate_id, n.place) = (m.aggregate_id, m.counter)
            WHERE m.aggregate_id = a.guard_id AND m.role = 'pick'
            GROUP BY m.ordering, n.name) picks (assignment)))
$$;

-- ON CONFLICT computes the generated columns of the part by itself, which might divide by zero. So
-- if there are any, the groups that exist are updated first. Writers lock groups in one order.
CREATE OR REPLACE FUNCTION reorg_guard.add_sql(a reorg_guard.aggregate, parts text) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format($$
        WITH added (%2$s) AS (%3$s), updated AS (%4$s)
        INSERT INTO %1$s AS t (%2$s) SELECT * FROM added
        WHERE NOT EXISTS (SELECT FROM updated WHERE (%5$s) = (%6$s)) ORDER BY %7$s
        ON CONFLICT (%8$s) DO UPDATE SET %9$s$$,
        a.tbl, reorg_guard.for_measures(a, '%2$I'), reorg_guard.combined_sql(a, parts),
        CASE WHEN reorg_guard.for_measures(a, '%s', '{computed}') IS NULL
             THEN 'SELECT * FROM added WHERE false'
             ELSE format('UPDATE %s t SET %s FROM added excluded WHERE (%s) = (%s) RETURNING '
                         'excluded.*', a.tbl, addition,
                         reorg_guard.group_sql(a, 't.%2$I'),
                         reorg_guard.group_sql(a, 'excluded.%2$I')) END,
        reorg_guard.group_sql(a, 'updated.%2$I'), reorg_guard.group_sql(a, 'added.%2$I'),
        coalesce(reorg_guard.for_measures(a, 'added.%2$I', '{key}'), '1'),
        reorg_guard.group_sql(a, '%2$I'), addition)
    FROM reorg_guard.addition_sql(a) addition
$body$;

CREATE OR REPLACE FUNCTION reorg_guard.subtract_sql(a reorg_guard.aggregate, parts text,
    wholes text DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE AS $body$
    SELECT format($$%s,
        emptied AS (DELETE FROM %2$s t
                    WHERE t.ctid = ANY (ARRAY(SELECT tid FROM lessened WHERE NOT %3$s)))
        UPDATE %2$s t SET %4$s FROM lessened WHERE t.ctid = lessened.tid AND %3$s$$,
        reorg_guard.lessened_sql(a, parts, reorg_guard.max_height()::text, wholes), a.tbl,
        reorg_guard.has_rows_sql(a),
        reorg_guard.for_measures(a, '%2$I = lessened.%1$s',
                                 '{rows, count, sum, min, max, pick, lowest}'))
$body$;

-- The three statements that change each group once, by the parts that it has lost and gained. The
-- first gives a row if it has locked every group that has lost any.
CREATE OR REPLACE FUNCTION reorg_guard.exchange_sql(a reorg_guard.aggregate, lock text)
RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY[
        format('SELECT WHERE (SELECT count(*) FROM (%s) t) '
               '= (SELECT count(*) FROM (SELECT DISTINCT %s FROM %s p) p)', lock, key, lost),
        reorg_guard.add_sql(a, format(
            '(SELECT * FROM reorg_guard_rows p WHERE is_gained AND NOT %s)', has_lost)),
        reorg_guard.subtract_sql(a, lost, '(' || reorg_guard.combined_sql(a, format(
            '(SELECT tid, %1$s FROM %2$s p WHERE %3$s UNION ALL '
            'SELECT NULL, %1$s FROM reorg_guard_rows WHERE is_gained)',
            reorg_guard.for_measures(a, '%s'), reorg_guard.whole_sql(a), has_lost),
            'max(tid) AS tid') || ')')]
    FROM reorg_guard.group_sql(a, 'p.%s') key,
         format('(SELECT * FROM reorg_guard_rows WHERE NOT is_gained)') lost,
         format('EXISTS (SELECT FROM %s l WHERE (%s) = (%s))', lost,
                reorg_guard.group_sql(a, 'l.%s'), key) has_lost
$$;

-- The parts are of source $1. Those up to height $2 are merged, but never the statement's highest,
-- which the transaction may be about to write again.
CREATE OR REPLACE FUNCTION reorg_guard.retire_sql(a reorg_guard.aggregate) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format($$
        WITH edge (top) AS (SELECT least($2, max(height) - 1) FROM reorg_guard_rows),
        aged AS (DELETE FROM %1$s WHERE source_id = $1 AND NOT is_merged AND height <= (TABLE edge)
                 RETURNING height, %2$s),
        recent AS (SELECT height, %2$s FROM reorg_guard_rows UNION ALL TABLE aged),
        merged AS (DELETE FROM %1$s p WHERE source_id = $1 AND is_merged AND height <= (TABLE edge)
                   AND (%3$s) IN (SELECT %4$s FROM recent r WHERE height <= (TABLE edge))
                   RETURNING height, %2$s)
        INSERT INTO %1$s (%2$s, source_id, height, is_merged) %5$s$$,
        a.retired, reorg_guard.for_measures(a, '%s'), reorg_guard.group_sql(a, 'p.%s'),
        reorg_guard.group_sql(a, 'r.%s'),
        reorg_guard.combined_sql(a,
            '(SELECT *, CASE WHEN height > (TABLE edge) THEN height END AS apart FROM (TABLE '
            'recent UNION ALL TABLE merged) p)',
            '$1, max(height), apart IS NULL', 'apart'))
$body$;

-- Fails unless the height is NULL.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_retired(height bigint,
    hint text DEFAULT 'Drop the aggregate, and add it again when those heights are loaded.')
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF height IS NULL THEN
        RETURN true;
    END IF;
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = pg_catalog.format('retention has taken rows around height %s, and the aggregate '
                                    'cannot tell them apart', height),
        HINT = hint;
END $$;

-- Such a row would be in none of the ranges by which rows are read again, or hidden by a view.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_height(height numeric) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE numeric_value_out_of_range USING
        MESSAGE = pg_catalog.format('it cannot count a row whose height is %L', height),
        HINT = 'Leave such rows out of its query, with WHERE.';
END $$;

-- As src/aggregate/apply.c lists them. They are parsed with only pg_catalog in the search path.
CREATE OR REPLACE FUNCTION reorg_guard.aggregate_statements(guard_id bigint) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    a reorg_guard.aggregate := o FROM reorg_guard.aggregate o WHERE o.guard_id = $1;
    lowest text := reorg_guard.for_measures(a, '%s', '{lowest}');
    no_block text := format('height IS NULL OR height < 0 OR height > %s',
                            reorg_guard.max_height());
    changed text := format('(SELECT * FROM (TABLE %s OFFSET 0) p WHERE CASE WHEN %s THEN '
                           'reorg_guard.refuse_height(height) ELSE true END)', a.rows, no_block);
    lock text := format(
        'SELECT FROM %s t WHERE (%s) IN (SELECT %s FROM reorg_guard_rows p) ORDER BY %s FOR UPDATE',
        a.tbl, reorg_guard.group_sql(a, 't.%2$I'), reorg_guard.group_sql(a, 'p.%s'),
        coalesce(reorg_guard.for_measures(a, 't.%2$I', '{key}'), 't.ctid'));
    take constant text := 'DELETE FROM %1$s WHERE source_id = $1 AND %2$s AND (SELECT '
                          'reorg_guard.refuse_retired((%3$s)::int8)) RETURNING *';
    texts text[];
BEGIN
    -- The planner would work out an argument of unnest() too, to count its rows.
    texts := ARRAY[
        a.tbl::oid::text, a.retired::oid::text,
        format('SELECT *, false AS is_gained FROM %s p WHERE height BETWEEN $1 AND $2', changed),
        format('SELECT *, true AS is_gained FROM %s p', changed),
        reorg_guard.add_sql(a, changed), lock,
        reorg_guard.subtract_sql(a, 'reorg_guard_rows'), reorg_guard.retire_sql(a),
        format('WITH written AS (SELECT DISTINCT height FROM %s) ', a.rows) ||
        format(take, a.retired, 'height IN (TABLE written)', format(
            'SELECT min(height) FROM written WHERE height <= (SELECT max(height) %1$s) '
            'AND height >= (SELECT min(%2$s) %1$s)',
            format('FROM %s WHERE source_id = $1 AND is_merged', a.retired), lowest)),
        format(take, a.retired, 'height >= $2', format(
            'SELECT $2 FROM %s WHERE source_id = $1 AND is_merged AND height >= $2 AND %s < $2 '
            'LIMIT 1', a.retired, lowest)),
        reorg_guard.combined_sql(a, CASE WHEN EXISTS (SELECT FROM reorg_guard.guard WHERE id = $1)
                                         THEN reorg_guard.parts_sql(a, '{true}', 'true')
                                             ELSE a.rows::text END),
        format('DELETE FROM %s WHERE (SELECT count(reorg_guard.refuse_height(height)) = 0 FROM %s '
               'WHERE %s)', a.tbl, a.rows, no_block),
        format('INSERT INTO %s (%s) TABLE reorg_guard_rows', a.tbl,
               reorg_guard.for_measures(a, '%2$I'))]
        || CASE WHEN reorg_guard.for_measures(a, '%s', '{computed}') IS NULL THEN ARRAY['', '', '']
                ELSE reorg_guard.exchange_sql(a, lock) END
        || ARRAY(SELECT g.tbl::oid::text FROM reorg_guard.aggregate_source s
                 JOIN reorg_guard.guard g ON g.id = s.source_id WHERE aggregate_id = $1);
    RETURN QUERY SELECT unnest(texts);
END $$;

-- A source's floor, and the height up to which what retention takes of it need not be kept apart.
CREATE OR REPLACE FUNCTION reorg_guard.retention_of(source_id bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    kept_apart constant int := 1024;
BEGIN
    RETURN ARRAY[coalesce(reorg_guard.floor_of(g), 0),
                 least(reorg_guard.tip_height(chain_id) - kept_apart,
                       (SELECT min(reorg_guard.aggregate_bound(aggregate_id, NULL))
                        FROM reorg_guard.aggregate_source s WHERE s.source_id = g.id),
                       (SELECT min(height) FROM reorg_guard.cuts_using(g.id)))]
    FROM reorg_guard.guard g WHERE id = $1;
END $$;

-- The height of one of its views. A user's loader may not write a batch's blocks apart.
CREATE OR REPLACE FUNCTION reorg_guard.aggregate_bound(guard_id bigint, cut_id bigint)
RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cut_id IS NOT NULL THEN
        RETURN reorg_guard.cut_height(cut_id);
    END IF;
    RETURN min(least(released, (
        SELECT from_height - 1 FROM reorg_guard.batch
        WHERE loader_id = l.id AND NOT l.loads_events AND NOT undone AND to_height > released
        ORDER BY to_height LIMIT 1)))
    FROM reorg_guard.aggregate_source s JOIN reorg_guard.guard g ON g.id = s.source_id
    JOIN reorg_guard.loader l ON l.id = g.loader_id,
    least(reorg_guard.released_height(g.chain_id), g.held_from - 1) released
    WHERE s.aggregate_id = $1;
END $$;

-- The condition on the table's own rows is outside the UNION, and no WITH is, so that an index can
-- give their order. An array keeps the planner from fearing that the touched groups are too many
-- to hash.
CREATE OR REPLACE FUNCTION reorg_guard.aggregate_view_query(guard_id bigint, cut_id bigint)
RETURNS text LANGUAGE sql STABLE AS $body$
    SELECT format($$
        SELECT %2$s FROM (
            SELECT %2$s, ctid AS "reorg_guard tid" FROM %3$s
            UNION ALL
            SELECT %4$s, NULL FROM (%1$s SELECT %5$s FROM lessened WHERE %6$s OFFSET 0) t) t
        WHERE "reorg_guard tid" IS NULL
           OR "reorg_guard tid" NOT IN (SELECT unnest(ARRAY(%1$s SELECT tid FROM touched)))$$,
        reorg_guard.lessened_sql(a, reorg_guard.parts_sql(a, ARRAY[above], retired_above), bound),
        string_agg(quote_ident(name), ', ' ORDER BY place), a.tbl,
        string_agg(format('(%s)::%s', coalesce(pg_get_expr(d.adbin, d.adrelid), quote_ident(name)),
                          format_type(atttypid, atttypmod)), ', ' ORDER BY place),
        reorg_guard.for_measures(a, '%1$s AS %2$I'), reorg_guard.has_rows_sql(a))
    FROM reorg_guard.aggregate a JOIN reorg_guard.measure_column m ON m.aggregate_id = a.guard_id
        AND is_shown
    JOIN pg_attribute ON (attrelid, attnum) = (a.tbl, m.place)
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.tbl, m.place) AND role = 'computed',
    format('(SELECT reorg_guard.aggregate_bound(%s, %L))', $1, $2) bound,
    format('height > %s AND height <= %s', bound, reorg_guard.max_height()) above,
    format('%1$s AND reorg_guard.refuse_retired(CASE WHEN %1$s AND is_merged AND %2$s <= %3$s '
           'THEN %3$s END, ''Wait until its cut is higher.'')', above,
           reorg_guard.for_measures(a, '%s', '{lowest}'), bound) retired_above
    WHERE a.guard_id = $1 GROUP BY a.guard_id, bound, above, retired_above
$body$;

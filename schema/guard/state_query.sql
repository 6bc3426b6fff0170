
-- Queries that read a state table as it was before some of its batches.

-- What tells the rows of a state table or an aggregate apart.
CREATE OR REPLACE FUNCTION reorg_guard.key_columns(g reorg_guard.guard) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT name::text FROM (
            SELECT name, place FROM reorg_guard.measure_column
            WHERE aggregate_id = g.id AND role = 'key'
            UNION ALL
            SELECT attname, array_position(conkey, attnum)
            FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
            WHERE conrelid = g.tbl AND contype = 'p' AND NOT reorg_guard.is_aggregate(g)) key
        ORDER BY place)
$$;

-- A view that held a constant of the table's row type would block ADD COLUMN ... DEFAULT.
CREATE OR REPLACE FUNCTION reorg_guard.template_sql(tbl regclass) RETURNS text LANGUAGE sql STABLE
    RETURN format('(SELECT coalesce(t.*) FROM %s t WHERE false)', tbl);

CREATE OR REPLACE FUNCTION reorg_guard.images_sql(g reorg_guard.guard, batches text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('reorg_guard.undo_images(%s, %s, %s) u', reorg_guard.template_sql(g.tbl), g.id,
                  batches);

-- Each key that the images have, as it was before their batches.
CREATE OR REPLACE FUNCTION reorg_guard.earliest_sql(tbl regclass, images text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('SELECT DISTINCT ON (%1$s) u.existed, u.image FROM %2$s '
                  'ORDER BY %1$s, u.batch, u.command, u.existed DESC',
                  (reorg_guard.key_sql(tbl)).columns, images);

-- For a key of a type such as bit, which can only be sorted. This reads every image. No two
-- chains have a key in common, so their undo logs can be read as one.
CREATE OR REPLACE FUNCTION reorg_guard.sorted_state_query(tbl regclass,
    guards reorg_guard.guard[], moments text[], width int)
RETURNS text LANGUAGE sql STABLE AS $body$
    SELECT format($$
            SELECT %s FROM %s t WHERE NOT EXISTS (SELECT FROM %s WHERE %s)
            UNION ALL SELECT %s FROM (%s) u WHERE u.existed$$,
        reorg_guard.column_list(tbl, 't.', width => width), tbl, images,
        (reorg_guard.key_sql(tbl)).equality,
        reorg_guard.column_list(tbl, '(u.image).', width => width),
        reorg_guard.earliest_sql(tbl, images))
    FROM (SELECT format('(%s) u', string_agg(
                     'SELECT * FROM ' || reorg_guard.images_sql(guards[i], moments[i]),
                     ' UNION ALL ' ORDER BY i))
          FROM generate_subscripts(guards, 1) i) logs (images)
$body$;

-- The table as it was at each guard's moment: 'batch_ids, cut_id', as src/state/undo.h reads them.
--
-- The planner keeps ordered and parameterised scans only if the live rows' condition is outside
-- the UNION, and the earlier rows have one inside it. It replaces their last argument with the
-- keys that a query asks for.
CREATE OR REPLACE FUNCTION reorg_guard.state_query(tbl regclass, guards reorg_guard.guard[],
    moments text[], width int DEFAULT NULL)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    key text := (reorg_guard.key_sql(tbl)).live_columns;
    columns text := reorg_guard.column_list(tbl, 't.', width => width);
BEGIN
    IF NOT reorg_guard.key_is_hashable(tbl) THEN
        RETURN reorg_guard.sorted_state_query(tbl, guards, moments, width);
    END IF;
    RETURN format(
        'SELECT %1$s FROM (SELECT %1$s, true AS "reorg_guard live" FROM %2$s t %3$s) t '
        'WHERE NOT t."reorg_guard live" OR %4$s', columns, tbl,
        string_agg(format('UNION ALL SELECT %s, false '
                          'FROM reorg_guard.earlier_rows(%s, %s, %s, NULL) t WHERE %s',
                          columns, reorg_guard.template_sql(tbl), guards[i].id, moments[i], own),
                   ' ' ORDER BY i),
        string_agg(format('(NOT (%s) OR reorg_guard.untouched(%s, %s, %s))', own, guards[i].id,
                          moments[i], key), ' AND ' ORDER BY i))
    FROM generate_subscripts(guards, 1) i, reorg_guard.chain_filter(guards[i].id) own;
END $$;

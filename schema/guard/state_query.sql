
-- Queries that read a state table as it was before some of its batches.

-- A view that held a constant of the table's row type would block ADD COLUMN ... DEFAULT.
CREATE OR REPLACE FUNCTION reorg_guard.images_sql(g reorg_guard.guard, batches text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('reorg_guard.undo_images((SELECT coalesce(t.*) FROM %s t WHERE false), %s, %s) u',
                  g.tbl, g.id, batches);

-- Each key that the images have, as it was before their batches.
CREATE OR REPLACE FUNCTION reorg_guard.earliest_sql(tbl regclass, images text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('SELECT DISTINCT ON (%1$s) u.existed, u.image FROM %2$s '
                  'ORDER BY %1$s, u.batch, u.command, u.existed DESC',
                  (reorg_guard.key_sql(tbl)).columns, images);

-- The table as it was before the batches. With the condition outside the UNION, the
-- planner keeps ordered and parameterised scans; as "<> 1" it expects most rows to pass.
-- That form is quick only if its subquery can be hashed.
CREATE OR REPLACE FUNCTION reorg_guard.state_query(tbl regclass, images text,
    width int DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format(CASE WHEN k.hashed_operator IS NOT NULL THEN $$
            SELECT %1$s FROM (SELECT %1$s, true AS "reorg_guard live" FROM %2$s t
                              UNION ALL SELECT %3$s, false FROM (%4$s) u WHERE u.existed) t
            WHERE (t."reorg_guard live" AND (%7$s) %8$s ANY (SELECT %9$s FROM %5$s))::int <> 1$$
        ELSE $$
            SELECT %1$s FROM %2$s t WHERE NOT EXISTS (SELECT FROM %5$s WHERE %6$s)
            UNION ALL SELECT %3$s FROM (%4$s) u WHERE u.existed$$ END,
        reorg_guard.column_list(tbl, 't.', width => width), tbl,
        reorg_guard.column_list(tbl, '(u.image).', width => width),
        reorg_guard.earliest_sql(tbl, images), images, k.equality,
        k.live_columns, k.hashed_operator, k.columns)
    FROM reorg_guard.key_sql(tbl) k
$body$;

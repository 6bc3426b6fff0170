
-- Checking foreign keys that a retraction or an undo would break unnoticed.
--
-- Each table is read as its own owner, who may have no rights on the other, so the
-- keys travel between the two as JSON.

-- A foreign key's values in "source" rows, as JSON that matching_sql() reads.
CREATE OR REPLACE FUNCTION reorg_guard.references_json(tbl regclass, columns smallint[],
    prefix text, source text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT jsonb_agg(DISTINCT jsonb_build_array(%1$s))::text FROM %2$s '
                  'AND num_nulls(%1$s) = 0',
                  string_agg(format('%s%I::text', prefix, c.name), ', ' ORDER BY place), source)
    FROM unnest(columns) WITH ORDINALITY key (number, place)
    JOIN reorg_guard.columns(tbl) c USING (number)
$$;

-- A foreign key's condition between two sides. A side is a prefix for its columns,
-- or NULL for an element x.v of references_json().
CREATE OR REPLACE FUNCTION reorg_guard.matching_sql(k pg_constraint, parent text, child text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('%s %s %s',
        coalesce(parent || quote_ident(p.name),
                 format('(x.v ->> %s)::%s', place - 1, format_type(p.type, -1))),
        reorg_guard.operator_sql(pair.op),
        coalesce(child || quote_ident(c.name),
                 format('(x.v ->> %s)::%s', place - 1, format_type(c.type, -1)))), ' AND ')
    FROM unnest(k.confkey, k.conkey, k.conpfeqop) WITH ORDINALITY pair (above, below, op, place)
    JOIN reorg_guard.columns(k.confrelid) p ON p.number = pair.above
    JOIN reorg_guard.columns(k.conrelid) c ON c.number = pair.below
$$;

-- The guard whose archive can take the rows that a key is about to set to NULL or to a default.
-- There is none if that would take them out of their block, or reach yet other rows.
CREATE OR REPLACE FUNCTION reorg_guard.archive_for(k pg_constraint, chain_id bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT g.id FROM reorg_guard.guards_over(k.conrelid) g
    WHERE k.confdeltype <> 'c' AND g.kind <> 's'
      AND NOT EXISTS (SELECT FROM reorg_guard.key_pairs(k)
                      WHERE child = ANY (reorg_guard.place_columns(g) || g.chain_column))
      AND NOT EXISTS (
          SELECT FROM pg_constraint onward
          JOIN pg_attribute ON attrelid = confrelid AND attnum = ANY (confkey)
          WHERE confrelid IN (SELECT reorg_guard.members(g.tbl)) AND confupdtype IN ('c', 'n', 'd')
            AND (attgenerated <> '' OR attname IN (SELECT child FROM reorg_guard.key_pairs(k))))
    ORDER BY g.chain_id <> $2, g.id LIMIT 1
$$;

-- Each foreign key that acts on a DELETE from a guard's table. keys_sql locks the rows that meet
-- the condition and gives their keys; join_sql matches a key x.v with a row t of the child.
CREATE OR REPLACE FUNCTION reorg_guard.cascades(guard_id bigint, condition text)
RETURNS TABLE (name text, child oid, guarded oid, archive bigint, keys_sql text, join_sql text,
               child_columns text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    parent reorg_guard.guard := o FROM reorg_guard.guard o WHERE id = guard_id;
BEGIN
    RETURN QUERY
        SELECT k.conname::text COLLATE "default", k.conrelid, coalesce(g.tbl::oid, 0),
               coalesce(reorg_guard.archive_for(k, parent.chain_id), -1),
               reorg_guard.references_json(k.confrelid, k.confkey, 't.', format(
                   '(SELECT * FROM %s WHERE %s %s %s) t WHERE true', parent.tbl, condition,
                   CASE WHEN k.confrelid <> parent.tbl THEN format('AND tableoid = ANY (%L)', ARRAY(
                       SELECT m::oid FROM reorg_guard.members(k.confrelid) m)) END,
                   CASE WHEN NOT reorg_guard.is_distributed(parent.tbl) THEN 'FOR UPDATE' END)),
               reorg_guard.matching_sql(k, NULL, 't.'), reorg_guard.column_list(g.tbl)
        FROM pg_constraint k
        LEFT JOIN LATERAL (SELECT * FROM reorg_guard.guards_over(k.conrelid) LIMIT 1) g ON true
        WHERE k.confdeltype IN ('c', 'n', 'd') AND k.conparentid = 0
          AND k.confrelid IN (SELECT reorg_guard.members(parent.tbl));
END $$;

-- Has an undo taken out a row that is referred to, or put in one that refers to none?
CREATE OR REPLACE FUNCTION reorg_guard.undo_violates(g reorg_guard.guard, k pg_constraint,
    undo_batch bigint)
RETURNS boolean LANGUAGE plpgsql SET extra_float_digits = 3 AS $$
DECLARE
    images text := reorg_guard.images_sql(g, quote_literal(ARRAY[undo_batch]));
    parent_to_itself pg_constraint := k;
    suspects text;
    dangling boolean;
BEGIN
    IF k.confrelid = g.tbl THEN
        SELECT k.confrelid, k.confkey, k.conppeqop
        INTO parent_to_itself.conrelid, parent_to_itself.conkey, parent_to_itself.conpfeqop;
        suspects := reorg_guard.read_as_owner(g.tbl, reorg_guard.references_json(
            g.tbl, k.confkey, '(u.image).',
            format('%s WHERE u.existed AND NOT EXISTS (SELECT FROM %s t WHERE %s)', images, g.tbl,
                   reorg_guard.matching_sql(parent_to_itself, 't.', '(u.image).'))));
        dangling := reorg_guard.read_as_owner(k.conrelid, format(
            'SELECT ''found'' FROM jsonb_array_elements(%L) x (v) JOIN %s t ON %s LIMIT 1',
            suspects, k.conrelid::regclass, reorg_guard.matching_sql(k, NULL, 't.'))) IS NOT NULL;
        IF dangling OR k.conrelid <> g.tbl THEN
            RETURN dangling;
        END IF;
    END IF;

    suspects := reorg_guard.read_as_owner(g.tbl, reorg_guard.references_json(
        g.tbl, k.conkey, 't.',
        format('%s, %s t WHERE %s', images, g.tbl, (reorg_guard.key_sql(g.tbl)).equality)));
    RETURN reorg_guard.read_as_owner(k.confrelid, format(
        'SELECT ''found'' FROM jsonb_array_elements(%L) x (v) '
        'WHERE NOT EXISTS (SELECT FROM %s t WHERE %s FOR KEY SHARE) LIMIT 1',
        suspects, k.confrelid::regclass, reorg_guard.matching_sql(k, 't.', NULL)),
        locking => true) IS NOT NULL;
END $$;

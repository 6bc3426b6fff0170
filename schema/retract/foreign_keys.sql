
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

-- Finds a row of an append-only table that referred to the row $1, and does not refer to
-- $2. NULL if the key is of another kind of table.
CREATE OR REPLACE FUNCTION reorg_guard.lost_children_sql(foreign_key oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT format('SELECT ''found'' FROM %s t WHERE %s AND (%s) IS NOT TRUE LIMIT 1',
                          k.conrelid::regclass, reorg_guard.matching_sql(k, '($1).', 't.'),
                          reorg_guard.matching_sql(k, '($2).', 't.'))
            FROM pg_constraint k
            WHERE k.oid = foreign_key
              AND EXISTS (SELECT FROM reorg_guard.guards_over(k.conrelid) WHERE kind <> 's'));
END $$;

-- Each cascade from a table to a guarded one. keys_sql locks the rows that meet the
-- condition and gives their keys; join_sql matches a key x.v with a row t of the child.
CREATE OR REPLACE FUNCTION reorg_guard.cascades(tbl regclass, condition text)
RETURNS TABLE (name text, child oid, guarded oid, keys_sql text, join_sql text)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
        SELECT k.conname::text COLLATE "default", k.conrelid, g.tbl::oid,
               reorg_guard.references_json(k.confrelid, k.confkey, 't.', format(
                   '(SELECT * FROM %s WHERE %s %s %s) t WHERE true', tbl, condition,
                   CASE WHEN k.confrelid <> tbl THEN format('AND tableoid = ANY (%L)', ARRAY(
                       SELECT m::oid FROM reorg_guard.members(k.confrelid) m)) END,
                   CASE WHEN NOT reorg_guard.is_distributed(tbl) THEN 'FOR UPDATE' END)),
               reorg_guard.matching_sql(k, NULL, 't.')
        FROM pg_constraint k, LATERAL (SELECT * FROM reorg_guard.guards_over(k.conrelid) LIMIT 1) g
        WHERE k.confdeltype = 'c' AND k.conparentid = 0
          AND k.confrelid IN (SELECT reorg_guard.members(tbl));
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

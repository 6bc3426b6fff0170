
-- Tables with no height, whose foreign keys lead to a table that has one: their root.
--
-- Such a guard names its height and hash as ancestors_sql() does, and is read through that
-- join. Its loader and its doubts are those of its root.

CREATE OR REPLACE FUNCTION reorg_guard.root_of(g reorg_guard.guard) RETURNS reorg_guard.guard
LANGUAGE plpgsql STABLE AS $$
BEGIN
    WHILE g.via_id IS NOT NULL LOOP
        g := o FROM reorg_guard.guard o WHERE o.id = g.via_id;
    END LOOP;
    RETURN g;
END $$;

-- The guard itself, and those that reach their block through it, parents first.
CREATE OR REPLACE FUNCTION reorg_guard.with_descendants(guard_id bigint) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE family (id) AS (
        SELECT $1
        UNION ALL
        SELECT g.id FROM family f JOIN reorg_guard.guard g ON g.via_id = f.id AND g.active)
    TABLE family
$$;

CREATE OR REPLACE FUNCTION reorg_guard.keys_between(tbl regclass, parent regclass,
    having_column text)
RETURNS SETOF pg_constraint LANGUAGE sql STABLE AS $$
    SELECT * FROM pg_constraint k
    WHERE k.conrelid = tbl AND k.confrelid = parent AND k.contype = 'f'
      AND (having_column IS NULL OR EXISTS (SELECT FROM reorg_guard.columns(tbl) c
                                            WHERE c.number = ANY (k.conkey) AND c.name = $3))
    ORDER BY k.oid
$$;

-- The column that best tells a foreign key from others to the same table.
CREATE OR REPLACE FUNCTION reorg_guard.key_column(k pg_constraint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT c.name FROM reorg_guard.columns(k.conrelid) c WHERE c.number = ANY (k.conkey)
    ORDER BY (SELECT count(*) FROM reorg_guard.keys_between(k.conrelid, k.confrelid, c.name)),
             c.number DESC
    LIMIT 1
$$;

-- NULL if it, or the parent's guard, is gone.
CREATE OR REPLACE FUNCTION reorg_guard.find_via_key(g reorg_guard.guard) RETURNS pg_constraint
LANGUAGE sql STABLE AS $$
    SELECT k.* FROM reorg_guard.guard p, reorg_guard.keys_between(g.tbl, p.tbl, g.via_column) k
    WHERE p.id = g.via_id AND p.active LIMIT 1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.via_key(g reorg_guard.guard) RETURNS pg_constraint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    k pg_constraint := reorg_guard.find_via_key(g);
BEGIN
    IF k.oid IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the foreign key by which %s reaches its block is gone', g.tbl),
            HINT = format('Add it again, or call reorg_unguard_table(%L).', g.tbl);
    END IF;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.key_pairs(k pg_constraint)
RETURNS TABLE (place bigint, parent name, operator text, child name) LANGUAGE sql STABLE AS $$
    SELECT place, p.name, reorg_guard.operator_sql(pair.op), c.name
    FROM unnest(k.confkey, k.conkey, k.conpfeqop) WITH ORDINALITY pair (above, below, op, place)
    JOIN reorg_guard.columns(k.confrelid) p ON p.number = pair.above
    JOIN reorg_guard.columns(k.conrelid) c ON c.number = pair.below
$$;

-- Joins a table's own columns, which it does not qualify, to its ancestors.
CREATE OR REPLACE FUNCTION reorg_guard.ancestor_link_sql(guard_id bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('%I %s %I', 'reorg_guard ' || place, operator, child), ' AND ')
    FROM reorg_guard.guard g, reorg_guard.key_pairs(reorg_guard.via_key(g)) WHERE g.id = $1
$$;

-- Can a row of one block keep out the same row of another, here or in a table on the way up?
CREATE OR REPLACE FUNCTION reorg_guard.keys_span_blocks(g reorg_guard.guard) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    WHILE g.via_id IS NOT NULL LOOP
        IF EXISTS (SELECT FROM reorg_guard.risky_keys(g.tbl, NULL, g.via_column)) THEN
            RETURN true;
        END IF;
        g := o FROM reorg_guard.guard o WHERE o.id = g.via_id;
    END LOOP;
    RETURN false;
END $$;

-- A block whose flag is off is ignored, with its children. But children that can keep their
-- replacements out must go with it all the same.
CREATE OR REPLACE FUNCTION reorg_guard.retracted_ancestors_sql(guard_id bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
BEGIN
    IF (reorg_guard.root_of(g)).canonical_column IS NULL THEN
        RETURN reorg_guard.ancestors_sql(guard_id);
    END IF;
    RETURN reorg_guard.ancestors_sql(guard_id, with_flag => NOT reorg_guard.keys_span_blocks(g));
END $$;

-- A subquery with the parent's key, and the root's height and hash, under names of our own.
CREATE OR REPLACE FUNCTION reorg_guard.ancestors_sql(guard_id bigint,
    with_flag boolean DEFAULT true)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    p reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = g.via_id;
    key text := string_agg(format('%I AS %I', parent, 'reorg_guard ' || place), ', ')
                FROM reorg_guard.key_pairs(reorg_guard.via_key(g));
BEGIN
    RETURN format('(SELECT %s, %I AS %I%s FROM %s WHERE %s) "reorg_guard ancestors"', key,
                  p.height_column, g.height_column,
                  CASE WHEN g.hash_column IS NOT NULL
                       THEN format(', %I AS %I', p.hash_column, g.hash_column) END,
                  CASE WHEN p.via_id IS NULL THEN p.tbl::text
                       ELSE format('%s, %s', p.tbl, reorg_guard.ancestors_sql(p.id, with_flag)) END,
                  CASE WHEN p.via_id IS NULL THEN reorg_guard.chain_filter(p.id, with_flag)
                       ELSE reorg_guard.ancestor_link_sql(p.id) END);
END $$;

-- "FROM ... WHERE ...", for the chain's rows with their height and hash.
CREATE OR REPLACE FUNCTION reorg_guard.rows_sql(g reorg_guard.guard) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN g.via_id IS NULL
                THEN format('FROM %s WHERE %s', g.tbl, reorg_guard.chain_filter(g.id))
                ELSE format('FROM %s, %s WHERE %s', g.tbl, reorg_guard.ancestors_sql(g.id),
                            reorg_guard.ancestor_link_sql(g.id)) END
$$;

-- Does an index of this member lead with that foreign key's columns, or with some of them?
CREATE OR REPLACE FUNCTION reorg_guard.indexes_key(member regclass, k pg_constraint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_index i
        WHERE i.indrelid = member AND i.indisvalid AND i.indpred IS NULL
          AND quote_ident(reorg_guard.key_column(k)) IN (
              SELECT pg_get_indexdef(i.indexrelid, place, true)
              FROM generate_series(1, cardinality(k.conkey)) place)
          AND pg_get_indexdef(i.indexrelid, 1, true) IN (
              SELECT quote_ident(child) FROM reorg_guard.key_pairs(k)))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.has_via_index(guard_id bigint, member oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.indexes_key(member, reorg_guard.find_via_key(g))
    FROM reorg_guard.guard g WHERE g.id = $1
$$;

-- Make a draft guard one that goes by its foreign key to a guarded table.
CREATE OR REPLACE FUNCTION reorg_guard.with_via(g reorg_guard.guard, via regclass, via_column name)
RETURNS reorg_guard.guard LANGUAGE plpgsql STABLE AS $$
DECLARE
    chain text := reorg_guard.chain_name(g.chain_id);
    p reorg_guard.guard := o FROM reorg_guard.guard o
                           WHERE o.tbl = via AND o.chain_id = g.chain_id AND o.active;
    columns text[] := ARRAY(SELECT DISTINCT reorg_guard.key_column(k)
                            FROM reorg_guard.keys_between(g.tbl, via, via_column) k ORDER BY 1);
    owner regrole := relowner FROM pg_class WHERE oid = via;
BEGIN
    IF p.id IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('%s is not guarded on chain "%s"', via, chain),
            HINT = format('Guard it first: %s', reorg_guard.guarding_advice(via, chain));
    ELSIF p.kind = 's' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is a state table, whose rows belong to no block', via),
            HINT = reorg_guard.guarding_advice(g.tbl, chain);
    ELSIF columns = '{}' THEN
        RAISE invalid_foreign_key USING
            MESSAGE = format('%s has no foreign key to %s%s', g.tbl, via,
                             ' with column "' || via_column || '"'),
            HINT = 'Name the table that it refers to directly, or add the key. NOT VALID will do.';
    ELSIF cardinality(columns) > 1 THEN
        RAISE ambiguous_column USING
            MESSAGE = format('%s has several foreign keys to %s', g.tbl, via),
            HINT = format('Name the one to the row that it was written with, as via_column => %s.',
                          (SELECT string_agg(quote_literal(c), ' or ') FROM unnest(columns) c));
    ELSIF owner <> (SELECT relowner FROM pg_class WHERE oid = g.tbl) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s and %s have different owners', g.tbl, via),
            HINT = format('ALTER TABLE %s OWNER TO %s;', g.tbl, owner);
    ELSIF reorg_guard.is_distributed(g.tbl) OR reorg_guard.is_distributed(via) THEN
        RAISE feature_not_supported USING MESSAGE = 'via cannot be used with distributed tables',
            HINT = 'Give the table a height column of its own.';
    END IF;
    PERFORM reorg_guard.check_value(l.name, 'loader', g.loader_id = p.loader_id,
                                    format('left out, since it is that of %s', via))
    FROM reorg_guard.loader l WHERE l.id = g.loader_id;

    g.via_id := p.id;
    g.via_column := columns[1];
    g.loader_id := p.loader_id;
    g.restore := g.restore OR p.restore;
    g.doubted := p.doubted;
    g.height_column := 'reorg_guard height';
    g.hash_column := CASE WHEN p.hash_column IS NOT NULL THEN 'reorg_guard hash' END;
    RETURN g;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_parent(g reorg_guard.guard, verb text) RETURNS void
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail(
        '2BP01', format('cannot %s %s while %s reaches its block through it', verb, g.tbl, o.tbl),
        format('Call reorg_unguard_table(%L) first.', o.tbl))
    FROM reorg_guard.with_descendants(g.id) WITH ORDINALITY family (id, place)
    JOIN reorg_guard.guard o USING (id) WHERE id <> g.id ORDER BY place DESC LIMIT 1
$$;

-- For a table of blocks whose parent column holds a row's id: gives the hash of the row $1.
CREATE OR REPLACE FUNCTION reorg_guard.parent_hash_sql(guard_id bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('SELECT %I FROM %s WHERE %I %s $1', g.hash_column, g.tbl, parent, operator)
    FROM reorg_guard.guard g,
         reorg_guard.key_pairs(reorg_guard.key_to_itself(g.tbl, g.parent_column))
    WHERE g.id = $1 AND g.hash_column IS NOT NULL AND parent <> g.height_column
$$;


-- State tables: guarding them, and the statements that read their undo log.

CREATE OR REPLACE FUNCTION reorg_guard.capture() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_capture';
CREATE OR REPLACE FUNCTION reorg_guard.undo_images(template anyelement, guard_id bigint,
    batch_ids bigint[])
    RETURNS TABLE (batch bigint, command bigint, existed boolean, image anyelement)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'reorg_guard_undo_images';

-- A primary key as SQL: its columns in the image u and in the row t, and their equality.
CREATE OR REPLACE FUNCTION reorg_guard.key_sql(tbl regclass, OUT columns text,
    OUT live_columns text, OUT equality text, OUT hashed_operator text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT string_agg(format('(u.image).%I', a.attname), ', ' ORDER BY place),
           string_agg(format('t.%I', a.attname), ', ' ORDER BY place),
           string_agg(format('t.%1$I %2$s (u.image).%1$I', a.attname, op), ' AND ' ORDER BY place),
           CASE WHEN count(DISTINCT op) = 1 AND bool_and(p.oprcanhash) THEN min(op) END
    INTO columns, live_columns, equality, hashed_operator
    FROM pg_index i
    CROSS JOIN generate_series(0, i.indnkeyatts - 1) place
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[place])
    JOIN pg_opclass c ON c.oid = i.indclass[place]
    JOIN pg_amop o ON (o.amopfamily, o.amoplefttype, o.amoprighttype, o.amopstrategy)
                    = (c.opcfamily, c.opcintype, c.opcintype, 3)
    JOIN pg_operator p ON p.oid = o.amopopr
    CROSS JOIN reorg_guard.operator_sql(p.oid) op
    WHERE i.indrelid = tbl AND i.indisprimary AND i.indimmediate;
    IF columns IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('state table %s needs a primary key that is not deferrable', tbl),
            HINT = format('Undo finds rows by it: ALTER TABLE %s ADD PRIMARY KEY (...);', tbl);
    END IF;
END $$;

-- A view that held a constant of the table's row type would block ADD COLUMN ... DEFAULT.
CREATE OR REPLACE FUNCTION reorg_guard.images_sql(g reorg_guard.guard, batches text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('reorg_guard.undo_images((SELECT coalesce(t.*) FROM %s t WHERE false), %s, %s) u',
                  g.tbl, g.id, batches);

-- Each key that the batches touched, as it was before them.
CREATE OR REPLACE FUNCTION reorg_guard.earliest_sql(g reorg_guard.guard, batches text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('SELECT DISTINCT ON (%1$s) u.existed, u.image FROM %2$s '
                  'ORDER BY %1$s, u.batch, u.command, u.existed DESC',
                  (reorg_guard.key_sql(g.tbl)).columns, reorg_guard.images_sql(g, batches));

-- The table as it was before the batches. With the condition outside the UNION, the
-- planner keeps ordered and parameterised scans; as "<> 1" it expects most rows to pass.
-- That form is quick only if its subquery can be hashed.
CREATE OR REPLACE FUNCTION reorg_guard.state_query(g reorg_guard.guard, batches text,
    width int DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format(CASE WHEN k.hashed_operator IS NOT NULL THEN $$
            SELECT %1$s FROM (SELECT %1$s, true AS "reorg_guard live" FROM %2$s t
                              UNION ALL SELECT %3$s, false FROM (%4$s) u WHERE u.existed) t
            WHERE (t."reorg_guard live" AND (%7$s) %8$s ANY (SELECT %9$s FROM %5$s))::int <> 1$$
        ELSE $$
            SELECT %1$s FROM %2$s t WHERE NOT EXISTS (SELECT FROM %5$s WHERE %6$s)
            UNION ALL SELECT %3$s FROM (%4$s) u WHERE u.existed$$ END,
        reorg_guard.column_list(g.tbl, 't.', width => width), g.tbl,
        reorg_guard.column_list(g.tbl, '(u.image).', width => width),
        reorg_guard.earliest_sql(g, batches), reorg_guard.images_sql(g, batches), k.equality,
        k.live_columns, k.hashed_operator, k.columns)
    FROM reorg_guard.key_sql(g.tbl) k
$body$;

-- Updating rows in place is cheaper than replacing them. It is not
-- possible under a second unique constraint, which no order of updates may satisfy,
-- nor for a column that is always generated as an identity and is not in the key.
CREATE OR REPLACE FUNCTION reorg_guard.can_undo_in_place(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM reorg_guard.members(tbl) m JOIN pg_index i ON i.indrelid = m
        WHERE CASE WHEN i.indisprimary
                   THEN EXISTS (SELECT FROM pg_attribute a
                                WHERE a.attrelid = m AND NOT a.attisdropped
                                  AND a.attidentity = 'a'
                                  AND a.attnum <> ALL (i.indkey[0:i.indnkeyatts - 1]))
                   ELSE i.indisunique OR i.indisexclusion END);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.undo(guard_id bigint, batches bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    earliest text := reorg_guard.earliest_sql(g, quote_literal(batches));
    equality text := (reorg_guard.key_sql(g.tbl)).equality;
    key_name name := conname FROM pg_constraint WHERE conrelid = g.tbl AND contype = 'p';
    put_back text;
    updates text;
BEGIN
    SELECT format('INSERT INTO %s AS t (%s) OVERRIDING SYSTEM VALUE '
                  'SELECT %s FROM earliest u WHERE u.existed',
                  g.tbl, string_agg(quote_ident(attname), ', '),
                  string_agg(format('(u.image).%I', attname), ', ')),
           string_agg(format('%1$I = excluded.%1$I', attname), ', ')
               FILTER (WHERE attidentity <> 'a')
    INTO put_back, updates FROM pg_attribute
    WHERE attrelid = g.tbl AND attnum > 0 AND NOT attisdropped AND attgenerated = '';

    IF updates IS NOT NULL AND reorg_guard.can_undo_in_place(g.tbl) THEN
        PERFORM reorg_guard.run_as_owner(g.tbl, format(
            'WITH earliest AS MATERIALIZED (%s), '
            'gone AS (DELETE FROM %s t USING earliest u WHERE NOT u.existed AND %s) '
            '%s ON CONFLICT ON CONSTRAINT %I DO UPDATE SET %s',
            earliest, g.tbl, equality, put_back, key_name, updates));
    ELSE
        PERFORM reorg_guard.run_as_owner(g.tbl, format(
            'DELETE FROM %s t WHERE EXISTS (SELECT FROM %s WHERE %s)',
            g.tbl, reorg_guard.images_sql(g, quote_literal(batches)), equality));
        PERFORM reorg_guard.run_as_owner(g.tbl,
                                         format('WITH earliest AS (%s) %s', earliest, put_back));
    END IF;
EXCEPTION WHEN integrity_constraint_violation OR data_exception THEN
    RAISE USING ERRCODE = SQLSTATE,
        MESSAGE = format('cannot undo state table %s: %s', g.tbl, SQLERRM),
        DETAIL = 'Its earlier rows do not fit the table as it has since been altered.',
        HINT = 'Relax that constraint or type, record the header again, and then tighten it.';
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.finish_undo(guard_id bigint, undo_batch bigint,
    new_position bigint, reorg_id bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    pass bigint := nextval('reorg_guard.pass_seq');
    k pg_constraint;
BEGIN
    -- The undo was captured like any change, so its batch has the rows that it replaced.
    INSERT INTO reorg_guard.archive (guard_id, height, pass, retracted_at, layout_id, row_count,
                                     reorg_id, cause, images)
    SELECT g.id, new_position, pass, clock_timestamp(), u.layout_id, u.row_count, reorg_id, 'r',
           u.images
    FROM reorg_guard.undo u WHERE u.guard_id = g.id AND u.batch_id = $2 AND u.existed;

    -- A loader's own tables go back together, so keys between them still hold, unless
    -- a key is newer than a batch that was undone.
    FOR k IN SELECT * FROM pg_constraint c
             WHERE c.contype = 'f' AND c.conparentid = 0 AND g.tbl IN (c.conrelid, c.confrelid)
               AND (NOT ARRAY[c.conrelid, c.confrelid] <@ ARRAY(
                        SELECT o.tbl::oid FROM reorg_guard.guard o
                        WHERE o.active AND o.loader_id = g.loader_id)
                    OR c.convalidated AND age(c.xmin) <= ANY (
                        SELECT age(b.xmin) FROM reorg_guard.batch b
                        WHERE b.loader_id = g.loader_id AND NOT b.undone
                          AND b.to_height >= new_position))
    LOOP
        IF reorg_guard.undo_violates(g, k, undo_batch) THEN
            RAISE foreign_key_violation USING
                MESSAGE = format('undoing %s would violate foreign key "%s" of %s', g.tbl,
                                 k.conname, k.conrelid::regclass),
                HINT = 'Give both tables to the same loader, or remove the rows that refer. '
                       'A key that is newer than the reorg''s blocks can be added again after it.';
        END IF;
    END LOOP;
END $$;

-- Partitions do not inherit a TRUNCATE trigger.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_truncate(g reorg_guard.guard, member regclass)
    RETURNS void
    LANGUAGE sql
    RETURN reorg_guard.add_trigger(g, member, 'truncate', 'BEFORE TRUNCATE', 'STATEMENT',
                                   'capture');

CREATE OR REPLACE FUNCTION reorg_guard.guard_state_table(tbl regclass, chain text, loader text,
    undo_blocks int, view_name name)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.draft_guard(tbl, chain, 's', loader, view_name);
    changes constant text := 'AFTER INSERT OR UPDATE OR DELETE';
BEGIN
    PERFORM reorg_guard.require(loader, 'loader'), reorg_guard.key_sql(tbl),
            reorg_guard.check_value(undo_blocks, 'undo_blocks', undo_blocks >= 0, '0 or more');
    IF reorg_guard.has_foreign_members(tbl) OR reorg_guard.is_distributed(tbl)
       OR (SELECT relkind = 'r' AND count(*) > 1 FROM pg_class, reorg_guard.members(tbl)
           WHERE oid = tbl GROUP BY relkind) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot capture every change to %s', tbl),
            HINT = 'A state table must be an ordinary or partitioned table on this server.';
    END IF;

    g.undo_blocks := undo_blocks;
    g.undo_height := position FROM reorg_guard.loader_position WHERE id = g.loader_id;
    g.undo_batch := nextval('reorg_guard.batch_id_seq');
    g := reorg_guard.install_guard(g);

    PERFORM reorg_guard.add_trigger(g, tbl, 'capture', changes, 'ROW', 'capture'),
            reorg_guard.add_trigger(g, tbl, 'flush', changes, 'STATEMENT', 'capture');
    PERFORM reorg_guard.refuse_truncate(g, m) FROM reorg_guard.members(tbl) m;
    RETURN g.view;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_guard_state_table(tbl regclass, chain text,
    loader text, undo_blocks int DEFAULT 1024, view_name name DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_guard_state_table IS
    'guard a table that is updated in place, and return its view as of the lag';

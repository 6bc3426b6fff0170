
-- Filling a column of a state table: in its rows, and in every earlier row that undo has saved.

CREATE OR REPLACE FUNCTION reorg_guard.check_fillable(tbl regclass, column_name name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    refusal text := format('cannot fill column "%s" of %s', column_name, tbl);
    target record := c FROM reorg_guard.columns(tbl) c WHERE c.name = column_name;

    -- Triggers enforce these, and are silent during a fill.
    unchecked record := reorg_guard.constraints_sql(ARRAY(
        SELECT k.oid FROM reorg_guard.members(tbl) m, reorg_guard.columns(m) c, pg_constraint k
        WHERE c.name = column_name AND (k.contype = 'f' OR k.condeferrable)
          AND (k.conrelid = m AND c.number = ANY (k.conkey)
               OR k.confrelid = m AND c.number = ANY (k.confkey))));
BEGIN
    PERFORM reorg_guard.fail('22023', refusal || ', which is in its primary key',
                             'Undo finds rows by their key. Change it within a batch.')
    FROM pg_constraint WHERE conrelid = tbl AND contype = 'p' AND target.number = ANY (conkey);

    -- PostgreSQL 14 notes what a generated column reads under the column, and not its expression.
    PERFORM reorg_guard.fail('22023', refusal || ', which its primary key is computed from',
                             'Undo finds rows by their key. Change it within a batch.')
    FROM reorg_guard.members(tbl) m, reorg_guard.columns(m) c, pg_constraint k, pg_attrdef e,
         pg_depend d
    WHERE c.name = column_name AND k.conrelid = m AND k.contype = 'p'
      AND e.adrelid = m AND e.adnum = ANY (k.conkey)
      AND (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, m, c.number)
      AND (d.classid, d.objid, d.objsubid) IN ((e.tableoid, e.oid, 0), (d.refclassid, m, e.adnum));
    PERFORM reorg_guard.fail('22023', refusal || ', which is generated',
                             'Fill the columns that it is computed from.')
    WHERE target.generated;
    PERFORM reorg_guard.fail('55000', refusal || ' under a foreign key or a deferrable constraint',
                             format('Before the fill, run: %sAfter it, run:%s', unchecked.dropping,
                                    unchecked.adding))
    WHERE unchecked.dropping IS NOT NULL;

    -- What such a trigger wrote would be in no undo log.
    PERFORM reorg_guard.fail('55000', format('%s while trigger "%s" would fire', refusal, tgname),
        format('Before the fill, run: ALTER TABLE %1$s DISABLE TRIGGER %2$I; '
               'After it, run: ALTER TABLE %1$s ENABLE %3$s TRIGGER %2$I;', m, tgname,
               CASE tgenabled WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END))
    FROM reorg_guard.members(tbl) m JOIN pg_trigger ON tgrelid = m
    WHERE tgenabled IN ('A', 'R') AND tgtype & 16 <> 0 AND tgfoid <> 'reorg_guard.capture'::regproc;
END $$;

-- Whether a type is, or is made of, a string of limited length. Only the length functions of those
-- take a third argument, which says whether the cast is explicit.
CREATE OR REPLACE FUNCTION reorg_guard.limits_length(type oid, modifier int) RETURNS boolean
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE part (type, modifier) AS (
        SELECT $1, $2
        UNION
        SELECT below.* FROM part JOIN pg_type t ON t.oid = part.type, LATERAL (
            VALUES (t.typbasetype, t.typtypmod), (t.typelem, part.modifier)
            UNION ALL
            SELECT atttypid, atttypmod FROM pg_attribute WHERE attrelid = t.typrelid) below)
    SELECT EXISTS (
        SELECT FROM part JOIN pg_cast c ON (c.castsource, c.casttarget) = (part.type, part.type)
        JOIN pg_proc p ON p.oid = c.castfunc WHERE p.pronargs = 3 AND part.modifier >= 0)
$$;

-- A plain cast would cut a string that is too long. The type's input function refuses it, and
-- jsonb_to_record() calls that. The new line ends any comment.
CREATE OR REPLACE FUNCTION reorg_guard.cast_sql(expression text, type oid, modifier int)
RETURNS text LANGUAGE sql STABLE
RETURN format(CASE WHEN reorg_guard.limits_length(type, modifier)
                   THEN '(SELECT v FROM pg_catalog.jsonb_to_record(pg_catalog.jsonb_build_object('
                        '''v'', (%s)::pg_catalog.text)) given (v %s))'
                   ELSE '(%s)::%s' END, expression || E'\n', format_type(type, modifier));

-- The image u with the value in its column, and with its generated columns computed again.
CREATE OR REPLACE FUNCTION reorg_guard.filled_image_sql(tbl regclass, column_name name, value text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('SELECT %s FROM (SELECT %s FROM (SELECT (u.image).*) %I) t',
        string_agg(format('%s AS %I', CASE attgenerated WHEN '' THEN quote_ident(attname)
                                      ELSE reorg_guard.cast_sql(pg_get_expr(adbin, adrelid),
                                                                atttypid, atttypmod) END,
                          attname), ', '),
        string_agg(format('%s AS %I', CASE attname WHEN column_name THEN value
                                      ELSE quote_ident(attname) END, attname), ', '),
        (SELECT relname FROM pg_class WHERE oid = tbl))
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = tbl AND attnum > 0 AND NOT attisdropped
$$;

CREATE OR REPLACE FUNCTION reorg_guard.fill_undo(g reorg_guard.guard, column_name name, value text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    saved record;
BEGIN
    SELECT array_agg(DISTINCT batch_id) AS batches, max(id) AS last_id INTO saved
    FROM reorg_guard.undo WHERE guard_id = g.id AND existed;
    IF saved.batches IS NOT NULL THEN
        PERFORM reorg_guard.log_saved_rows(g.id, format(
            'SELECT u.batch AS "reorg_guard batch", u.command AS "reorg_guard command", filled.* '
            'FROM %s, LATERAL (%s) filled WHERE u.existed',
            reorg_guard.images_sql(g, quote_literal(saved.batches)),
            reorg_guard.filled_image_sql(g.tbl, column_name, value)));
        DELETE FROM reorg_guard.undo WHERE guard_id = g.id AND existed AND id <= saved.last_id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.fill_column(tbl regclass, column_name name, expression text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    guards reorg_guard.guard[];
    value text;
    filled bigint;
BEGIN
    PERFORM reorg_guard.require(column_name, 'column_name'),
            reorg_guard.require(expression, 'expression'), reorg_guard.check_guardable(tbl);
    PERFORM reorg_guard.fail('25001', 'cannot fill a column above READ COMMITTED',
                             'Start the transaction with BEGIN ISOLATION LEVEL READ COMMITTED.')
    WHERE current_setting('transaction_isolation') IN ('repeatable read', 'serializable');

    -- This holds off loaders and reorgs. Their own locks would deadlock with a migration that
    -- has just altered the table.
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', tbl);
    guards := ARRAY(SELECT g FROM reorg_guard.guard g
                    WHERE g.tbl = $1 AND g.active AND g.kind = 's' AND loader_id IS NOT NULL);
    PERFORM reorg_guard.fail('42809', format('%s is not a state table', tbl),
                             'Name a table of kind ''state'' in reorg_tables. '
                             'Fill any other with UPDATE.')
    WHERE cardinality(guards) = 0;

    PERFORM reorg_guard.find_column(tbl, 'column_name', column_name, '{}', NULL);
    PERFORM reorg_guard.check_fillable(tbl, column_name);

    value := reorg_guard.cast_sql(expression, atttypid, atttypmod)
             FROM pg_attribute WHERE attrelid = tbl AND attname = column_name;
    PERFORM reorg_guard.fail('22023', format('cannot fill a column from guarded table %s', source),
                             'Earlier rows would get values of its present state. Use the row''s '
                             'own columns and tables that blocks do not change, or have the loader '
                             'write the column within a batch.')
    FROM pg_class c, unnest(reorg_guard.fill_sources(tbl, format(
        'SELECT %s FROM (SELECT (NULL::%s).*) %I', value, tbl, c.relname))) source
    WHERE c.oid = tbl AND EXISTS (SELECT FROM reorg_guard.guards_over(source));

    filled := reorg_guard.run_unlogged(tbl, ARRAY(SELECT loader_id FROM unnest(guards)),
                                       format('UPDATE %s SET %I = %s', tbl, column_name, value));
    PERFORM reorg_guard.fill_undo(g, column_name, value) FROM unnest(guards) g;

    -- Not in the mirror's own row, which a step may hold while it waits for this table.
    PERFORM reorg_guard.set_local('filled', m.id, gen_random_uuid()::text)
    FROM reorg_guard.mirror m JOIN unnest(guards) g ON g.id = m.guard_id;
    RETURN filled;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_fill_column(tbl regclass, column_name name,
    expression text)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_fill_column IS
    'set a column of a state table from each row''s other columns, in its undo log too';

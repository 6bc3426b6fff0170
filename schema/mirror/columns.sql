
-- Which of a table's columns a mirror's target takes, and the SQL for their values.

-- A column's length or precision, which may come from a domain, or -1.
CREATE OR REPLACE FUNCTION reorg_guard.type_modifier(a pg_attribute) RETURNS int
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE below (type, modifier) AS (
        SELECT a.atttypid, a.atttypmod
        UNION ALL
        SELECT t.typbasetype, t.typtypmod FROM below b JOIN pg_type t ON t.oid = b.type
        WHERE t.typtype = 'd')
    SELECT max(modifier) FROM below
$$;

-- The digits that a numeric column keeps after the point. NULL if it keeps all, or is no numeric.
CREATE OR REPLACE FUNCTION reorg_guard.numeric_scale(a pg_attribute) RETURNS int LANGUAGE sql STABLE
RETURN substring(format_type(reorg_guard.base_type(a.atttypid), reorg_guard.type_modifier(a))
                 FROM '^numeric\(\d+,(-?\d+)\)$')::int;

-- Does a column hold every value of another unchanged, or else refuse it? A numeric column with
-- no scale of its own is taken to hold whole numbers, which exact_number() checks.
CREATE OR REPLACE FUNCTION reorg_guard.holds_values_of(wide pg_attribute, narrow pg_attribute)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT ((to_type, to_modifier) = (from_type, from_modifier)
            OR from_type::text = ANY (reorg_guard.number_types()) AND CASE
                WHEN from_type = 'numeric'::regtype AND from_modifier = -1 THEN to_scale = 0
                ELSE to_scale >= coalesce(reorg_guard.numeric_scale(narrow), 0) END
            OR to_type = from_type AND to_modifier > from_modifier AND from_modifier >= 0
               AND to_type = ANY ('{varchar, timestamp, timestamptz}'::regtype[])
            OR to_modifier = -1 AND (
                to_type = from_type
                OR array_position(reorg_guard.number_types(), to_type::text)
                   > array_position(reorg_guard.number_types(), from_type::text)
                OR to_type = ANY ('{text, varchar}'::regtype[])
                   AND (SELECT typcategory IN ('S', 'E') FROM pg_type WHERE oid = from_type)))
           IS TRUE
    FROM reorg_guard.base_type(wide.atttypid) to_type, reorg_guard.type_modifier(wide) to_modifier,
         reorg_guard.numeric_scale(wide) to_scale, reorg_guard.base_type(narrow.atttypid) from_type,
         reorg_guard.type_modifier(narrow) from_modifier
$$;

CREATE OR REPLACE FUNCTION reorg_guard.exact_number(value numeric, scale int, column_name text)
RETURNS numeric LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF pg_catalog.round(value, scale) <> value THEN
        RAISE numeric_value_out_of_range USING
            MESSAGE = pg_catalog.format('column "%s" of the target would round %s', $3, value),
            HINT = 'Give it the type numeric, with no precision.';
    END IF;
    RETURN pg_catalog.round(value, scale);
END $$;

-- The value as the target will have it. A cast to text may be its owner's code, so it is made here.
CREATE OR REPLACE FUNCTION reorg_guard.source_value_sql(source text, target pg_attribute)
RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN reorg_guard.base_type(target.atttypid) = ANY ('{text, varchar}'::regtype[])
            THEN format('%I::pg_catalog.text', source)
            WHEN reorg_guard.numeric_scale(target) IS NOT NULL
            THEN format('reorg_guard.exact_number(%I, %s, %L)', source,
                        reorg_guard.numeric_scale(target), target.attname)
            ELSE quote_ident(source) END;

-- Raises an error unless the target's owner could read all of this column itself.
CREATE OR REPLACE FUNCTION reorg_guard.check_may_take(target regclass, s pg_attribute) RETURNS void
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('42501', format(
        'the owner of %s may not read its new column "%s" in %s', target, s.attname,
        c.oid::regclass), remedy)
    FROM pg_class c, pg_class t JOIN pg_roles owner ON owner.oid = t.relowner,
    LATERAL (SELECT CASE
        WHEN c.relrowsecurity AND NOT owner.rolbypassrls
             AND NOT pg_has_role(owner.oid, c.relowner, 'USAGE')
        THEN 'Row security applies to it. Drop the column, or empty the target and add the mirror '
             'again.'
        WHEN NOT has_schema_privilege(owner.oid, c.relnamespace, 'USAGE')
        THEN format('GRANT USAGE ON SCHEMA %s TO %I;', c.relnamespace::regnamespace, owner.rolname)
        WHEN NOT has_column_privilege(owner.oid, c.oid, s.attnum, 'SELECT')
        THEN format('GRANT SELECT (%I) ON %s TO %I;', s.attname, c.oid::regclass, owner.rolname)
        END) lacking (remedy)
    WHERE c.oid = s.attrelid AND t.oid = target AND remedy IS NOT NULL
$$;

-- All but those that an aggregate needs for itself.
CREATE OR REPLACE FUNCTION reorg_guard.shown_columns(g reorg_guard.guard) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT name::text FROM reorg_guard.columns(g.tbl)
             WHERE NOT reorg_guard.is_aggregate(g) OR name IN (
                 SELECT name FROM reorg_guard.measure_column
                 WHERE aggregate_id = g.id AND is_shown));

-- State is written by key, so the target must take all of it.
CREATE OR REPLACE FUNCTION reorg_guard.require_key(g reorg_guard.guard, target regclass,
    targets text[])
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('0A000', format('aggregate %s does not show its whole key', g.tbl),
                            'Add it again, with all that it is grouped by among its columns.')
    WHERE NOT reorg_guard.key_columns(g) <@ reorg_guard.shown_columns(g);
    SELECT reorg_guard.fail('42703', format('%s lacks column "%s" of the key of %s', target, name,
                                            g.tbl),
                            'Give it that column, and not as a generated one.')
    FROM unnest(reorg_guard.key_columns(g)) name WHERE (name = ANY (targets)) IS NOT TRUE;
    SELECT reorg_guard.fail('42703', format('%s has no column of %s', target, g.tbl),
                            'Give it those that it should get.')
    WHERE targets IS NULL;
$$;

-- Each column of the target that is written, any height first, and the SQL for its value.
-- A table with no height gives its root's. Raises an error unless the two tables fit.
CREATE OR REPLACE FUNCTION reorg_guard.mirrored_columns(m reorg_guard.mirror, g reorg_guard.guard,
    OUT targets text[], OUT sources text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    root reorg_guard.guard := reorg_guard.root_of(g);
    remotely text := CASE WHEN reorg_guard.server_of(m.target) <> 0
                          THEN ' -- and likewise on the other server' END;
    shown text[] := reorg_guard.shown_columns(g);
    t pg_attribute;
    s pg_attribute;
    is_height boolean;
BEGIN
    IF (g.kind = 's') <> (m.height_column IS NULL) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not the kind of table that it was', g.tbl),
            HINT = format('Call reorg_drop_mirror(%L), and add the mirror again.', m.target);
    END IF;
    PERFORM reorg_guard.find_column(m.target, 'height_column', m.height_column, '{}',
                                    reorg_guard.number_types())
    WHERE g.kind <> 's';
    FOR t IN SELECT * FROM pg_attribute
             WHERE attrelid = m.target AND attnum > 0 AND NOT attisdropped
             ORDER BY attname <> m.height_column, attnum
    LOOP
        is_height := (t.attname = m.height_column) IS TRUE;
        IF t.attgenerated <> '' THEN
            CONTINUE WHEN NOT is_height;
            RAISE generated_always USING
                MESSAGE = format('the height column "%s" of %s is generated', t.attname, m.target),
                HINT = format('ALTER TABLE %s ALTER %I DROP EXPRESSION;%s', m.target, t.attname,
                              remotely);
        END IF;
        s := a FROM pg_attribute a WHERE (is_height OR a.attname = ANY (shown))
             AND a.attrelid = CASE WHEN is_height THEN root.tbl ELSE g.tbl END
             AND a.attname = CASE WHEN is_height THEN root.height_column ELSE t.attname END;
        IF s.attname IS NULL THEN
            -- A default must not take over from a column that was renamed or dropped.
            CONTINUE WHEN (t.atthasdef OR t.attidentity <> '') AND t.attname <> ALL (m.columns);
            RAISE undefined_column USING
                MESSAGE = format('%s has column "%s", which %s lacks', m.target, t.attname, g.tbl),
                HINT = format('Drop it, %sor rename it to one of %s.',
                              CASE WHEN t.attname <> ALL (m.columns) THEN 'give it a default, ' END,
                              reorg_guard.name_list(shown));
        END IF;

        -- Whoever added the mirror gave away only the columns that it had then.
        IF NOT is_height AND s.attname <> ALL (m.given_columns) THEN
            PERFORM reorg_guard.check_may_take(m.target, s);
        END IF;
        IF NOT reorg_guard.holds_values_of(t, s) THEN
            RAISE datatype_mismatch USING
                MESSAGE = format('column "%s" is %s in %s, and %s in %s', t.attname,
                                 format_type(t.atttypid, t.atttypmod), m.target,
                                 format_type(s.atttypid, s.atttypmod), s.attrelid::regclass),
                HINT = format('ALTER TABLE %s ALTER %I TYPE %s%s;%s', m.target, t.attname,
                              format_type(s.atttypid, s.atttypmod),
                              CASE WHEN remotely IS NULL THEN format(
                                  ' USING %I::text::%s', t.attname,
                                  format_type(s.atttypid, s.atttypmod)) END, remotely);
        END IF;
        targets := targets || t.attname::text;
        sources := sources || CASE
            WHEN is_height AND coalesce(reorg_guard.numeric_scale(t), 0) = 0
            THEN quote_ident(g.height_column)
            ELSE reorg_guard.source_value_sql(
                CASE WHEN is_height THEN g.height_column ELSE s.attname::text END, t) END;
    END LOOP;
    PERFORM reorg_guard.require_key(g, m.target, targets) WHERE g.kind = 's';
END $$;

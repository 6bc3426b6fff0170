
-- The view of each guarded table.

CREATE OR REPLACE FUNCTION reorg_guard.view_query(tbl regclass, width int DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    guards reorg_guard.guard[] := ARRAY(SELECT g FROM reorg_guard.guard g
                                        WHERE g.tbl = view_query.tbl AND g.active ORDER BY g.id);
    distributed boolean := reorg_guard.is_distributed(tbl);
    condition text;
BEGIN
    IF (guards[1]).kind = 's' THEN
        RETURN reorg_guard.state_query(guards[1], 'NULL', width);
    END IF;

    SELECT string_agg(concat_ws(' AND ', nullif(reorg_guard.chain_filter(g.id), 'true'),
                                CASE WHEN distributed THEN reorg_guard.plain_condition(g)
                                     ELSE format('reorg_guard.shows(%s, %I, %s)', g.id,
                                                 g.height_column, reorg_guard.hash_sql(g)) END),
                      ' OR ')
    INTO condition FROM unnest(guards) g;

    -- A subquery's value is sent to the shards; a function call is not.
    IF distributed OR reorg_guard.has_foreign_members(tbl) THEN
        SELECT format('%I <= (SELECT greatest(%s) %s) AND (%s)', min(g.height_column),
                      string_agg(format('reorg_guard.view_bound(%s)', g.id), ', '),
                      CASE WHEN distributed THEN reorg_guard.on_coordinator() END, condition)
        INTO condition FROM unnest(guards) g;
    END IF;
    RETURN format('SELECT %s FROM %s WHERE %s', reorg_guard.column_list(tbl, width => width), tbl,
                  condition);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.role_sql(role oid) RETURNS text LANGUAGE sql STABLE
    RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END;

-- A view has its table's owner, and runs as its reader where policies must apply.
CREATE OR REPLACE FUNCTION reorg_guard.secure_view(tbl regclass, view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t pg_class := c FROM pg_class c WHERE c.oid = tbl;
    v pg_class := c FROM pg_class c WHERE c.oid = view;
BEGIN
    PERFORM reorg_guard.check_guardable(tbl);
    IF v.relowner <> t.relowner THEN
        EXECUTE format('ALTER VIEW %s OWNER TO %s', view, t.relowner::regrole);
    END IF;
    IF t.relrowsecurity AND ('security_invoker=true' = ANY (v.reloptions)) IS NOT TRUE THEN
        EXECUTE format('ALTER VIEW %s SET (security_invoker = true)', view);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.copy_grants(tbl regclass, view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT SELECT %s ON %s TO %s %s', acls.columns, view,
                      reorg_guard.role_sql(a.grantee),
                      CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END)
        FROM (SELECT relacl, '' FROM pg_class WHERE oid = tbl
              UNION ALL
              SELECT attacl, format('(%I)', attname) FROM pg_attribute
              WHERE attrelid = tbl AND attnum > 0 AND NOT attisdropped) acls (acl, columns),
             aclexplode(acls.acl) a
        WHERE a.privilege_type = 'SELECT'
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Take back what default privileges gave on a relation that we have just made.
CREATE OR REPLACE FUNCTION reorg_guard.revoke_defaults(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    role oid;
BEGIN
    FOR role IN SELECT DISTINCT a.grantee FROM pg_class c, aclexplode(c.relacl) a
                WHERE c.oid = relation AND a.grantee <> c.relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', relation, reorg_guard.role_sql(role));
    END LOOP;
END $$;

-- CREATE OR REPLACE cannot rename a column. In two rounds, in case names were swapped.
CREATE OR REPLACE FUNCTION reorg_guard.rename_view_columns(tbl regclass, view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        WITH renamed AS (
            SELECT place, v.name AS old, t.name AS new, 'reorg_guard ' || place AS interim
            FROM reorg_guard.columns(view) WITH ORDINALITY v (number, name, type, generated, place)
            JOIN reorg_guard.columns(tbl) WITH ORDINALITY t (number, name, type, generated, place)
                USING (place)
            WHERE v.name <> t.name)
        SELECT format('ALTER VIEW %s RENAME COLUMN %I TO %I', view, step.old, step.new)
        FROM renamed r,
             LATERAL (VALUES (1, r.old::text, r.interim),
                             (2, r.interim, r.new)) step (round, old, new)
        ORDER BY step.round
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Owning a table gives a right to the name <table>_final. Any other takes CREATE on its schema.
CREATE OR REPLACE FUNCTION reorg_guard.checked_view_name(tbl regclass, wanted text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_class := c FROM pg_class c WHERE c.oid = tbl;
    name text := coalesce(wanted, t.relname || '_final');
BEGIN
    IF octet_length(name) > 63 THEN
        RAISE name_too_long USING MESSAGE = format('view name "%s" is too long', name),
            HINT = 'Choose one of at most 63 bytes with view_name.';
    ELSIF name <> t.relname || '_final'
          AND NOT has_schema_privilege(reorg_guard.caller(), t.relnamespace, 'CREATE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for schema %s', t.relnamespace::regnamespace),
            DETAIL = format('Making view "%s" there needs CREATE.', name),
            HINT = format('GRANT CREATE ON SCHEMA %s TO %s;', t.relnamespace::regnamespace,
                          reorg_guard.caller());
    END IF;
    RETURN name;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.create_view(tbl regclass, name text) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    mark constant text := 'released rows, kept by reorg_guard';
    qualified text := format('%s.%I', relnamespace::regnamespace, name) FROM pg_class
        WHERE oid = tbl;
BEGIN
    -- A schema-only restore brings a table's view without its guard.
    IF to_regclass(qualified) IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_rewrite r
        JOIN pg_depend d ON (d.classid, d.objid, d.refobjid) = (r.tableoid, r.oid, tbl)
        WHERE r.ev_class = to_regclass(qualified)
          AND obj_description(r.ev_class, 'pg_class') = mark) THEN
        RAISE duplicate_table USING MESSAGE = format('relation %s already exists', qualified),
            HINT = 'Rename it, or choose another name for the view with view_name.';
    END IF;
    IF to_regclass(qualified) IS NOT NULL THEN
        EXECUTE format('CREATE OR REPLACE VIEW %s AS %s', qualified, reorg_guard.view_query(tbl));
        RETURN qualified::regclass;
    END IF;
    EXECUTE format('CREATE VIEW %s AS %s', qualified, reorg_guard.view_query(tbl));
    EXECUTE format('COMMENT ON VIEW %s IS %L', qualified, mark);
    PERFORM reorg_guard.revoke_defaults(qualified::regclass);
    RETURN qualified::regclass;
END $$;

-- CREATE OR REPLACE would reset them.
CREATE OR REPLACE FUNCTION reorg_guard.view_options(view regclass) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT 'WITH (' || array_to_string(reloptions, ', ') || ')' FROM pg_class
            WHERE oid = view);

-- Make a table's view, or bring it up to date. Runs none of its owner's code.
CREATE OR REPLACE FUNCTION reorg_guard.build_view(tbl regclass) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.tbl = build_view.tbl AND o.active
                           ORDER BY o.id LIMIT 1;
    built regclass := o.view FROM reorg_guard.guard o
                      WHERE o.tbl = build_view.tbl AND o.active AND o.view IS NOT NULL LIMIT 1;
BEGIN
    IF built IS NULL THEN
        built := reorg_guard.create_view(tbl, g.view_name);
    ELSE
        PERFORM reorg_guard.rename_view_columns(tbl, built);
        EXECUTE format('CREATE OR REPLACE VIEW %s %s AS %s', built, reorg_guard.view_options(built),
                       reorg_guard.view_query(tbl));
    END IF;
    PERFORM reorg_guard.secure_view(tbl, built), reorg_guard.copy_grants(tbl, built);
    UPDATE reorg_guard.guard o SET view = built
    WHERE o.tbl = build_view.tbl AND o.active AND o.view IS NULL;
    RETURN built;
END $$;

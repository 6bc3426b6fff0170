
-- Making a view anew, since no command changes its columns. It keeps what users have given it.

-- The old view's columns that live on, and with no name the view itself. "names" has what the new
-- view calls each column of the old, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.lasting_parts(old regclass, names name[])
RETURNS TABLE (number int, name name, acl aclitem[]) LANGUAGE sql STABLE AS $$
    SELECT 0, NULL, relacl FROM pg_class WHERE oid = old
    UNION ALL
    SELECT attnum, names[attnum], attacl FROM pg_attribute
    WHERE attrelid = old AND names[attnum] IS NOT NULL
$$;

-- The statements that give another view of the same name what this one has, but for its grants.
CREATE OR REPLACE FUNCTION reorg_guard.extras_of(old regclass, names name[]) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    WITH part AS (
        SELECT *, coalesce('COLUMN ' || old || '.' || quote_ident(name), 'VIEW ' || old) AS object
        FROM reorg_guard.lasting_parts(old, names))
    SELECT format('COMMENT ON %s IS %L', object, description) FROM part
    JOIN pg_description ON (classoid, objoid, objsubid) = ('pg_class'::regclass, old, number)
    UNION ALL
    SELECT format('SECURITY LABEL FOR %I ON %s IS %L', provider, object, label) FROM part
    JOIN pg_seclabel ON (classoid, objoid, objsubid) = ('pg_class'::regclass, old, number)
    UNION ALL
    SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', old, name, pg_get_expr(adbin, old))
    FROM part JOIN pg_attrdef ON (adrelid, adnum) = (old, number)
    UNION ALL
    SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = old AND NOT tgisinternal
    UNION ALL
    SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = old AND rulename <> '_RETURN'
$$;

-- Each is given by the role that gave it, which can thus take it back.
CREATE OR REPLACE FUNCTION reorg_guard.inherit_grants(old regclass, new regclass, names name[])
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.run_as_role(
        CASE WHEN has_schema_privilege(a.grantor, c.relnamespace, 'USAGE') THEN a.grantor
             ELSE (SELECT oid FROM pg_roles WHERE rolname = current_user) END,
        format('GRANT %s %s ON %s TO %s %s', a.privilege_type, '(' || quote_ident(p.name) || ')',
               new, reorg_guard.role_sql(a.grantee),
               CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END))
    FROM pg_class c, reorg_guard.lasting_parts(old, names) p, aclexplode(p.acl) WITH ORDINALITY a
    WHERE c.oid = new ORDER BY p.number, a.ordinality;

    SELECT reorg_guard.note_copy(new, reorg_guard.grantee_of(c), on_columns, suspended)
    FROM reorg_guard.copied_grant c WHERE view = old;
$$;

CREATE OR REPLACE FUNCTION reorg_guard.remake_view(tbl regclass, cut text, old regclass,
    names name[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text := old;
    extras text[] := ARRAY(SELECT reorg_guard.extras_of(old, names));
    statement text;
BEGIN
    EXECUTE format('ALTER VIEW %s RENAME TO %I', old, 'reorg_guard ' || old::oid);
    EXECUTE format('CREATE VIEW %s %s AS %s', name, reorg_guard.view_options(old),
                   reorg_guard.view_query(tbl, cut));
    PERFORM reorg_guard.revoke_defaults(name::regclass);
    PERFORM reorg_guard.secure_view(tbl, name::regclass);
    PERFORM reorg_guard.inherit_grants(old, name::regclass, names);
    FOREACH statement IN ARRAY extras LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM reorg_guard.register_view(tbl, cut, name::regclass);
    EXECUTE format('DROP VIEW %s', old);
    PERFORM reorg_guard.note_damage(g) FROM reorg_guard.guard g WHERE g.tbl = $1 AND g.active;
END $$;

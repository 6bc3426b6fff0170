
-- Who may read a guarded table's views.
--
-- A view starts with copies of its table's SELECT grants, and a cut's view with those of
-- <table>_final too. A copy follows its source: a REVOKE there suspends it, and a GRANT brings it
-- back. It becomes the view's own, and stays, once somebody grants it on the view by name.

CREATE OR REPLACE FUNCTION reorg_guard.role_sql(role oid) RETURNS text LANGUAGE sql STABLE
    RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END;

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

-- A column's "place" is its number among those that are not dropped. It is 0 for the whole table.
CREATE OR REPLACE FUNCTION reorg_guard.select_grants(relation regclass)
RETURNS TABLE (grantee oid, place bigint, name name, is_grantable boolean)
LANGUAGE sql STABLE AS $$
    SELECT a.grantee, place, name, bool_or(a.is_grantable)
    FROM (SELECT relacl, 0, NULL FROM pg_class WHERE oid = relation
          UNION ALL
          SELECT attacl, row_number() OVER (ORDER BY attnum), attname FROM pg_attribute
          WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped) acls (acl, place, name),
         aclexplode(acl) a
    WHERE privilege_type = 'SELECT' GROUP BY 1, 2, 3
$$;

CREATE OR REPLACE FUNCTION reorg_guard.grant_select(view regclass, role oid, column_name name,
    is_grantable boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('GRANT SELECT %s ON %s TO %s %s', '(' || quote_ident(column_name) || ')', view,
                   reorg_guard.role_sql(role), CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END);
END $$;

-- A dump changes a role's number, and a rename its name.
CREATE OR REPLACE FUNCTION reorg_guard.grantee_of(c reorg_guard.copied_grant) RETURNS oid
LANGUAGE sql STABLE
RETURN coalesce(CASE WHEN c.view_id <> c.view THEN to_regrole(c.role_name)::oid END, c.role_id);

CREATE OR REPLACE FUNCTION reorg_guard.forget_copy(view regclass, role oid, on_columns boolean)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.copied_grant c
    WHERE (view, reorg_guard.grantee_of(c), on_columns) = ($1, $2, $3)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.note_copy(view regclass, role oid, on_columns boolean,
    suspended boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.forget_copy($1, $2, $3);
    INSERT INTO reorg_guard.copied_grant VALUES ($1, $1, $2::regrole::text, $2, $3, $4);
$$;

CREATE OR REPLACE FUNCTION reorg_guard.has_grant(view regclass, role oid, on_columns boolean)
RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM reorg_guard.select_grants(view)
               WHERE (grantee, place > 0) = (role, on_columns));

-- With a role, only that role's.
CREATE OR REPLACE FUNCTION reorg_guard.copy_grants(source regclass, view regclass,
    role oid DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    wanted record;
    is_own boolean;
BEGIN
    FOR wanted IN
        SELECT s.*, s.place > 0 AS on_columns FROM reorg_guard.select_grants(source) s
        WHERE s.grantee = coalesce(role, s.grantee)
          AND s.grantee <> (SELECT relowner FROM pg_class WHERE oid = view)
          AND (s.place = 0 OR s.name IN (SELECT name FROM reorg_guard.columns(view)))
          AND NOT EXISTS (SELECT FROM reorg_guard.select_grants(view) v
                          WHERE v.grantee = s.grantee AND v.name IS NOT DISTINCT FROM s.name
                            AND v.is_grantable >= s.is_grantable)
    LOOP
        is_own := reorg_guard.has_grant(view, wanted.grantee, wanted.on_columns) AND NOT EXISTS (
            SELECT FROM reorg_guard.copied_grant c
            WHERE (c.view, reorg_guard.grantee_of(c), on_columns)
                = ($2, wanted.grantee, wanted.on_columns));
        PERFORM reorg_guard.grant_select(view, wanted.grantee, wanted.name, wanted.is_grantable);
        PERFORM reorg_guard.note_copy(view, wanted.grantee, wanted.on_columns) WHERE NOT is_own;
    END LOOP;
END $$;

-- For a view that was there before its guard, as after a restore without data.
CREATE OR REPLACE FUNCTION reorg_guard.adopt_grants(source regclass, view regclass) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.note_copy(view, grantee, on_columns)
    FROM (SELECT grantee, place > 0 FROM reorg_guard.select_grants(source) INTERSECT
          SELECT grantee, place > 0 FROM reorg_guard.select_grants(view)) g (grantee, on_columns)
    WHERE grantee <> (SELECT relowner FROM pg_class WHERE oid = view)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.grant_sources(view regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
    SELECT DISTINCT source
    FROM reorg_guard.generated_view v JOIN reorg_guard.guard g ON g.id = v.guard_id,
         unnest(ARRAY[g.tbl, reorg_guard.view_of(g)]) source
    WHERE v.view = $1 AND source <> $1
$$;

-- We revoke as the view's owner, which would leave what others have granted to this role.
CREATE OR REPLACE FUNCTION reorg_guard.regrant_as_owner(view regclass, role oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    grants jsonb := jsonb_agg(s) FROM reorg_guard.select_grants(view) s;
    others text := string_agg(DISTINCT reorg_guard.role_sql(a.grantor), ', ')
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE (c.oid, a.grantee, a.privilege_type) = (view, role, 'SELECT')
          AND a.grantor <> c.relowner;
BEGIN
    IF others IS NOT NULL THEN
        EXECUTE format('REVOKE GRANT OPTION FOR SELECT ON %s FROM %s CASCADE', view, others);
        PERFORM reorg_guard.grant_select(view, grantee, name, is_grantable)
        FROM jsonb_to_recordset(grants) s (grantee oid, name name, is_grantable boolean);
    END IF;
END $$;

-- Take from a copy whatever its sources no longer give.
CREATE OR REPLACE FUNCTION reorg_guard.follow_revoke(c reorg_guard.copied_grant) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    role oid := reorg_guard.grantee_of(c);
    of_columns name[] := ARRAY(SELECT name FROM reorg_guard.select_grants(c.view)
                               WHERE grantee = role AND place > 0 AND NOT c.on_columns);
    are_copies boolean := EXISTS (SELECT FROM reorg_guard.copied_grant o
                                  WHERE (view, role_id) = (c.view, c.role_id) AND on_columns);
    lost record;
BEGIN
    FOR lost IN
        SELECT v.name, given.is_grantable IS NULL AS wholly
        FROM reorg_guard.select_grants(c.view) v, LATERAL (
            SELECT bool_or(s.is_grantable) AS is_grantable
            FROM reorg_guard.grant_sources(c.view) source, reorg_guard.select_grants(source) s
            WHERE s.grantee = role AND s.place IN (0, v.place)) given
        WHERE (v.grantee, v.place > 0) = (role, c.on_columns)
          AND (given.is_grantable >= v.is_grantable) IS NOT TRUE
    LOOP
        PERFORM reorg_guard.regrant_as_owner(c.view, role);
        EXECUTE format('REVOKE %s SELECT %s ON %s FROM %s CASCADE',
                       CASE WHEN NOT lost.wholly THEN 'GRANT OPTION FOR' END,
                       '(' || quote_ident(lost.name) || ')', c.view, reorg_guard.role_sql(role));

        -- A REVOKE on the whole view takes those on its columns too.
        PERFORM reorg_guard.grant_select(c.view, role, name, false) FROM unnest(of_columns) name
        WHERE NOT are_copies;
        PERFORM reorg_guard.note_copy(c.view, role, c.on_columns, suspended => true);
    END LOOP;
END $$;

-- Before "grantor" grants SELECT on these relations, or on all those of these schemas.
--   on a schema   what a view gains is a copy
--   on the view   the grant is its own from now on
-- But a restore brings the records of copies, and then grants each view what it had.
CREATE OR REPLACE FUNCTION reorg_guard.before_grant(relations oid[], schemas oid[], grantor oid,
    roles oid[], on_columns boolean)
RETURNS void LANGUAGE sql AS $$
    SELECT CASE WHEN c.oid <> ALL (relations) THEN
                    CASE WHEN NOT had THEN reorg_guard.note_copy(c.oid, role, $5) END
                WHEN copy.view_id <> c.oid AND NOT copy.suspended
                THEN reorg_guard.note_copy(c.oid, role, $5)
                WHEN had OR copy.suspended THEN reorg_guard.forget_copy(c.oid, role, $5) END
    FROM pg_class c CROSS JOIN unnest(roles) role
    CROSS JOIN reorg_guard.has_grant(c.oid, role, $5) had
    LEFT JOIN reorg_guard.copied_grant copy
      ON (copy.view, reorg_guard.grantee_of(copy), copy.on_columns) = (c.oid, role, $5)
    WHERE c.oid IN (SELECT view FROM reorg_guard.generated_view)
      AND (c.oid = ANY (relations) OR c.relnamespace = ANY (schemas))
      AND has_table_privilege(grantor, c.oid, 'SELECT WITH GRANT OPTION')
$$;

-- A grant on a whole schema lets a role write through the views too.
CREATE OR REPLACE FUNCTION reorg_guard.follow_revoked_writes(tables oid[], roles oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT DISTINCT format('REVOKE %s ON %s FROM %s CASCADE', a.privilege_type, v.view,
                               reorg_guard.role_sql(a.grantee))
        FROM reorg_guard.generated_view v JOIN pg_class c ON c.oid = v.view, aclexplode(c.relacl) a
        WHERE v.tbl = ANY (tables) AND a.grantee = ANY (roles) AND a.grantee <> c.relowner
          AND a.privilege_type <> 'SELECT' AND NOT EXISTS (
              SELECT FROM pg_class t, aclexplode(t.relacl) b
              WHERE (t.oid, b.grantee, b.privilege_type) = (v.tbl, a.grantee, a.privilege_type))
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.after_grant(relations oid[], schemas oid[],
    is_grant boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    changed oid[] := relations || ARRAY(SELECT oid FROM pg_class
                                        WHERE schemas <> '{}' AND relnamespace = ANY (schemas));
    c reorg_guard.copied_grant;
BEGIN
    DELETE FROM reorg_guard.copied_grant o
    WHERE NOT is_grant AND view = ANY (changed) AND NOT suspended
      AND NOT reorg_guard.has_grant(view, reorg_guard.grantee_of(o), on_columns);
    FOR c IN SELECT * FROM reorg_guard.copied_grant WHERE view IN (
                 SELECT v.view
                 FROM reorg_guard.generated_view v JOIN reorg_guard.guard g ON g.id = v.guard_id
                 WHERE g.tbl = ANY (changed)
                    OR v.cut IS NOT NULL AND reorg_guard.view_of(g) = ANY (changed))
    LOOP
        IF NOT is_grant THEN
            PERFORM reorg_guard.follow_revoke(c);
        ELSIF c.suspended THEN
            PERFORM reorg_guard.copy_grants(source, c.view, reorg_guard.grantee_of(c))
            FROM reorg_guard.grant_sources(c.view) source;
        END IF;
    END LOOP;
END $$;


-- The views of each guarded table: <table>_final, and one for each of its cuts. Chains that
-- share a table share its views, and so do their cuts of one name.

-- Below its loader's position an owned table has only right rows, unless it keeps losing headers,
-- or a member is attached with its own.
CREATE OR REPLACE FUNCTION reorg_guard.view_condition(g reorg_guard.guard, cut_id bigint)
RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN reorg_guard.is_distributed(g.tbl) THEN
            CASE WHEN by_height
                 THEN format('%I BETWEEN 0 AND (SELECT %s %s)', g.height_column,
                             reorg_guard.bound_sql(g.id, cut_id), reorg_guard.on_coordinator())
                 ELSE reorg_guard.plain_condition(g, cut_id) END
        WHEN by_height THEN format('reorg_guard.within_cut(%s, %I)', cut_id, g.height_column)
        WHEN cut_id IS NOT NULL THEN format('reorg_guard.cut_shows(%s, %I, %s, %s)', cut_id,
                                            g.height_column, reorg_guard.hash_sql(g), g.id)
        ELSE format('reorg_guard.shows(%s, %I, %s)', g.id, g.height_column, reorg_guard.hash_sql(g))
        END
    FROM (SELECT cut_id IS NOT NULL AND g.loader_id IS NOT NULL AND g.kind = 'r'
                 AND (relkind <> 'p' AND NOT relhassubclass OR reorg_guard.is_distributed(g.tbl))
          FROM pg_class WHERE oid = g.tbl) t (by_height)
$$;

-- A row with no height is shown when its root's is.
CREATE OR REPLACE FUNCTION reorg_guard.root_condition(g reorg_guard.guard, cut_id bigint)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    root reorg_guard.guard := reorg_guard.root_of(g);
BEGIN
    root.height_column := g.height_column;
    root.hash_column := g.hash_column;
    RETURN reorg_guard.view_condition(root, cut_id);
END $$;

-- With the chain's filter.
CREATE OR REPLACE FUNCTION reorg_guard.shown_rows_sql(g reorg_guard.guard, cut_id bigint)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF g.via_id IS NULL THEN
        RETURN concat_ws(' AND ', nullif(reorg_guard.chain_filter(g.id), 'true'),
                         reorg_guard.view_condition(g, cut_id));
    END IF;
    RETURN format('EXISTS (SELECT FROM %s WHERE %s AND %s)', reorg_guard.ancestors_sql(g.id),
                  reorg_guard.ancestor_link_sql(g.id), reorg_guard.root_condition(g, cut_id));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.state_view_query(tbl regclass, cut text, width int)
RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    guards reorg_guard.guard[];
    moments text[];
    condition text;
    query text;
BEGIN
    SELECT array_agg(g ORDER BY g.id), array_agg(format('NULL, %L', v.cut_id) ORDER BY g.id),
           string_agg(concat_ws(' AND ', nullif(reorg_guard.chain_filter(g.id), 'true'),
                                'reorg_guard.cut_height(' || v.cut_id || ') >= 0'),
                      ' OR ' ORDER BY g.id)
    INTO guards, moments, condition
    FROM reorg_guard.generated_view v JOIN reorg_guard.guard g ON g.id = v.guard_id
    WHERE v.tbl = $1 AND v.cut IS NOT DISTINCT FROM $2;

    query := reorg_guard.state_query(tbl, guards, moments, width);
    RETURN CASE condition WHEN '' THEN query
                          ELSE format('SELECT * FROM (%s) t WHERE %s', query, condition) END;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.view_query(tbl regclass, cut text, width int DEFAULT NULL)
RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    distributed boolean := reorg_guard.is_distributed(tbl);
    chains record;
BEGIN
    SELECT (array_agg(g))[1] AS g, min(v.cut_id) AS cut_id,
           string_agg(reorg_guard.bound_sql(g.id, v.cut_id), ', ' ORDER BY g.id) AS bounds,
           string_agg(reorg_guard.shown_rows_sql(g, v.cut_id), ' OR ' ORDER BY g.id)
               FILTER (WHERE g.kind <> 's') AS condition
    INTO chains FROM reorg_guard.generated_view v JOIN reorg_guard.guard g ON g.id = v.guard_id
    WHERE v.tbl = $1 AND v.cut IS NOT DISTINCT FROM $2;

    IF reorg_guard.is_aggregate(chains.g) THEN
        RETURN reorg_guard.aggregate_view_query((chains.g).id, chains.cut_id);
    ELSIF (chains.g).kind = 's' THEN
        RETURN reorg_guard.state_view_query(tbl, cut, width);
    END IF;

    -- A subquery's value is sent to the shards; a function call is not.
    IF distributed OR reorg_guard.has_foreign_members(tbl) THEN
        chains.condition := format('%I <= (SELECT greatest(%s) %s) AND (%s)',
                                   (chains.g).height_column, chains.bounds,
                                   CASE WHEN distributed THEN reorg_guard.on_coordinator() END,
                                   chains.condition);
    END IF;
    RETURN format('SELECT %s FROM %s WHERE %s', reorg_guard.column_list(tbl, width => width), tbl,
                  chains.condition);
END $$;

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
CREATE OR REPLACE FUNCTION reorg_guard.checked_view_name(tbl regclass, wanted text,
    named_with text DEFAULT 'view_name') RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_class := c FROM pg_class c WHERE c.oid = tbl;
    name text := coalesce(wanted, t.relname || '_final');
BEGIN
    IF octet_length(name) > 63 THEN
        RAISE name_too_long USING MESSAGE = format('view name "%s" is too long', name),
            HINT = format('Choose one of at most 63 bytes with %s.', named_with);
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

-- Does its query still read this table, through a function of ours?
CREATE OR REPLACE FUNCTION reorg_guard.view_reads(view regclass, tbl regclass)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(bool_or((d.refclassid, d.refobjid) = ('pg_class'::regclass, tbl))
                    AND bool_or(p.pronamespace = 'reorg_guard'::regnamespace), false)
    FROM pg_rewrite r JOIN pg_depend d ON (d.classid, d.objid) = (r.tableoid, r.oid)
    LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (d.refclassid, d.refobjid)
    WHERE r.ev_class = view;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.create_view(tbl regclass, cut text, name text, query text)
RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    mark constant text := CASE WHEN cut IS NULL THEN 'released rows, kept by reorg_guard'
                               ELSE 'the rows of a cut, kept by reorg_guard' END;
    qualified text := format('%s.%I', relnamespace::regnamespace, name) FROM pg_class
        WHERE oid = tbl;
    existing regclass := to_regclass(qualified);
BEGIN
    IF existing IS NULL THEN
        EXECUTE format('CREATE VIEW %s AS %s', qualified, query);
        EXECUTE format('COMMENT ON VIEW %s IS %L', qualified, mark);
        PERFORM reorg_guard.revoke_defaults(qualified::regclass);
        RETURN qualified::regclass;
    END IF;

    -- A schema-only restore brings a table's views without its guard, and a migration tool may
    -- make one again without its comment. A stranger's would bring the grants that they gave it.
    IF coalesce(obj_description(existing, 'pg_class'), mark) <> mark
       OR NOT reorg_guard.view_reads(existing, tbl)
       OR NOT (SELECT pg_has_role(v.relowner, t.relowner, 'MEMBER') FROM pg_class v, pg_class t
               WHERE (v.oid, t.oid) = (existing, tbl))
       OR existing IN (SELECT view FROM reorg_guard.generated_view) THEN
        RAISE duplicate_table USING MESSAGE = format('relation %s already exists', qualified),
            HINT = 'Rename it, or choose another name for the '
                   || CASE WHEN cut IS NULL THEN 'view with view_name.' ELSE 'cut.' END;
    END IF;
    EXECUTE format('CREATE OR REPLACE VIEW %s %s AS %s', qualified,
                   reorg_guard.view_options(existing), query);
    RETURN existing;
END $$;

-- CREATE OR REPLACE would reset them.
CREATE OR REPLACE FUNCTION reorg_guard.view_options(view regclass) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT 'WITH (' || array_to_string(reloptions, ', ') || ')' FROM pg_class
            WHERE oid = view);

-- A NULL view has been dropped, under the name given.
CREATE OR REPLACE FUNCTION reorg_guard.register_view(tbl regclass, cut text, view regclass,
    name text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.guard g SET view = NULL, view_name = coalesce($4, g.view_name)
    WHERE g.tbl = $1 AND g.active AND $2 IS NULL AND (g.view IS NOT NULL OR $4 <> g.view_name);
    DELETE FROM reorg_guard.guard_view v USING reorg_guard.guard g
    WHERE g.id = guard_id AND g.tbl = $1 AND $2 IS NULL AND v.view IS DISTINCT FROM $3;
    INSERT INTO reorg_guard.guard_view SELECT id, $3 FROM reorg_guard.guard g
    WHERE g.tbl = $1 AND g.active AND $2 IS NULL AND $3 IS NOT NULL ON CONFLICT DO NOTHING;
    UPDATE reorg_guard.cut_table t SET view = $3, view_name = coalesce($4, t.view_name)
    FROM reorg_guard.generated_view v
    WHERE (v.guard_id, v.cut_id) = (t.guard_id, t.cut_id) AND v.tbl = $1 AND v.cut = $2
      AND t.view IS DISTINCT FROM $3;
$$;

-- Make one of a table's views, or bring it up to date. Runs none of its owner's code.
CREATE OR REPLACE FUNCTION reorg_guard.build_view(tbl regclass, cut text DEFAULT NULL,
    with_grants boolean DEFAULT true)
RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    v reorg_guard.generated_view := o FROM reorg_guard.generated_view o
        WHERE o.tbl = $1 AND o.cut IS NOT DISTINCT FROM $2
        ORDER BY o.view IS NULL, o.guard_id LIMIT 1;
    query text := reorg_guard.view_query(tbl, cut);
BEGIN
    IF v.view IS NULL THEN
        v.view := reorg_guard.create_view(tbl, cut, v.view_name, query);
        PERFORM reorg_guard.adopt_grants(tbl, v.view);
    ELSE
        PERFORM reorg_guard.rename_view_columns(tbl, v.view);
        EXECUTE format('CREATE OR REPLACE VIEW %s %s AS %s', v.view,
                       reorg_guard.view_options(v.view), query);
    END IF;
    PERFORM reorg_guard.secure_view(tbl, v.view);
    PERFORM reorg_guard.copy_grants(tbl, v.view) WHERE with_grants;
    PERFORM reorg_guard.copy_grants(reorg_guard.view_of(g), v.view) FROM reorg_guard.guard g
    WHERE g.id = v.guard_id AND cut IS NOT NULL AND with_grants;
    PERFORM reorg_guard.register_view(tbl, cut, v.view);
    RETURN v.view;
END $$;

-- After a chain or a cut has let go of a view: drop it, unless another still shares it.
CREATE OR REPLACE FUNCTION reorg_guard.release_view(tbl regclass, cut text, view regclass)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.generated_view v
               WHERE v.tbl = $1 AND v.cut IS NOT DISTINCT FROM $2) THEN
        PERFORM reorg_guard.build_view(tbl, cut);
    ELSIF view IS NOT NULL THEN
        EXECUTE format('DROP VIEW %s', view);
    END IF;
END $$;


-- Views that step aside for a change to their table. See src/image/migration.c.

-- Our views that read a column of a table, or with no column any of it. One that somebody has
-- replaced is theirs. Citus has copies of a view on its workers, whose columns we cannot reach.
CREATE OR REPLACE FUNCTION reorg_guard.views_in_the_way(changed regclass, column_name text,
    dropping boolean, with_children boolean)
RETURNS TABLE (view regclass, tbl regclass, shows_column boolean)
LANGUAGE sql STABLE AS $$
    SELECT v.view, v.tbl, bool_or(member = v.tbl AND column_name IS NOT NULL)
    FROM reorg_guard.members(changed) member
    LEFT JOIN pg_attribute a ON a.attrelid = member AND a.attname = column_name
    JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_class'::regclass, member)
                    AND (column_name IS NULL OR d.refobjsubid = a.attnum)
    JOIN pg_rewrite r ON (r.tableoid, r.oid) = (d.classid, d.objid) AND r.rulename = '_RETURN'
    JOIN reorg_guard.generated_view v ON v.view = r.ev_class
    JOIN pg_class c ON c.oid = v.view
    WHERE member = changed
       OR with_children AND (dropping AND (a.attislocal OR a.attinhcount > 1)) IS NOT TRUE
    GROUP BY v.view, v.tbl, c.relnatts
    HAVING bool_and(reorg_guard.view_reads(v.view, v.tbl) AND NOT reorg_guard.is_distributed(v.tbl)
                    AND reorg_guard.column_types(v.view, c.relnatts)
                        = reorg_guard.column_types(v.tbl, c.relnatts))
    ORDER BY v.view
$$;

CREATE OR REPLACE FUNCTION reorg_guard.set_aside(view regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- This fails if our snapshot is older than a GRANT or a REVOKE, which a new view would undo.
    PERFORM FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE c.oid = view FOR SHARE;
    EXECUTE format('CREATE OR REPLACE VIEW %s %s AS SELECT %s WHERE false', view,
                   reorg_guard.view_options(view), string_agg(
                       format('NULL::%s %s AS %I', format_type(atttypid, atttypmod),
                              'COLLATE ' || nullif(attcollation, 0)::regcollation, attname),
                       ', ' ORDER BY attnum))
    FROM pg_attribute WHERE attrelid = view;
END $$;

-- Otherwise the views would be made, and fail when they are read.
CREATE OR REPLACE FUNCTION reorg_guard.check_column_types(g reorg_guard.guard) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.fail(
        '42804', format('column "%s" of %s cannot have type %s, because reorg_guard reads it',
                        c.name, g.tbl, c.type),
        format('Choose one of: %s. Or call reorg_unguard_table(%L) first.',
               array_to_string(usable, ', '), g.tbl))
    FROM reorg_guard.columns(g.tbl) c, LATERAL (SELECT CASE
        WHEN c.name IN (g.height_column, g.work_column) THEN reorg_guard.number_types()
        WHEN c.name = g.hash_column THEN reorg_guard.hash_types()
        WHEN c.name = g.parent_column THEN reorg_guard.parent_types()
        WHEN c.name = g.time_column THEN reorg_guard.number_types()
            || '{timestamp with time zone, timestamp without time zone}'::text[] END) t (usable)
    WHERE c.type::text <> ALL (usable)
$$;

-- If its columns change, "sources" has the table's number for each that it had.
CREATE OR REPLACE FUNCTION reorg_guard.put_back(view regclass, sources int[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v reorg_guard.generated_view := o FROM reorg_guard.generated_view o WHERE o.view = $1 LIMIT 1;
BEGIN
    IF v.tbl IS NULL THEN
        EXECUTE format('DROP VIEW %s', view);
        RETURN;
    END IF;
    PERFORM reorg_guard.check_column_types(g) FROM reorg_guard.guard g
    WHERE g.tbl = v.tbl AND g.active;
    IF sources = '{}' THEN
        PERFORM reorg_guard.build_view(v.tbl, v.cut, with_grants => false);
    ELSE
        PERFORM reorg_guard.remake_view(v.tbl, v.cut, view, ARRAY(
            SELECT c.name FROM unnest(sources) WITH ORDINALITY s (number, place)
            LEFT JOIN reorg_guard.columns(v.tbl) c USING (number) ORDER BY place));
    END IF;
END $$;

-- The guards whose triggers have a condition on this column.
CREATE OR REPLACE FUNCTION reorg_guard.triggers_in_the_way(changed regclass, column_name text)
RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
    SELECT g.id FROM reorg_guard.guard g
    WHERE g.active AND g.kind <> 's' AND g.tbl IN (SELECT reorg_guard.members(changed))
      AND column_name = ANY (reorg_guard.place_columns(g)
                             || ARRAY[g.chain_column, g.canonical_column])
$$;

-- No row can come while they are bare, since the table is locked. One that was disabled is enabled
-- by this, and so counts as mended.
CREATE OR REPLACE FUNCTION reorg_guard.set_triggers_aside(changed regclass, column_name text)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.make_triggers(g, 'bare') FROM reorg_guard.guard g
    WHERE id IN (SELECT reorg_guard.triggers_in_the_way(changed, column_name))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.put_triggers_back(changed regclass) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.check_column_types(g), reorg_guard.make_triggers(g, 'all'),
           reorg_guard.note_unread_orphans(g)
    FROM reorg_guard.guard g
    WHERE g.active AND g.tbl IN (SELECT reorg_guard.members(changed))
      AND EXISTS (SELECT FROM reorg_guard.members(g.tbl) m JOIN pg_trigger ON tgrelid = m
                  WHERE tgname = 'reorg_guard_insert_' || g.id AND tgqual IS NULL)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.undecoded_column(f reorg_guard.event_table)
    RETURNS text LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN f.kind IN ('events', 'calls') THEN f.column_names[
        cardinality(f.column_names)
        - coalesce(jsonb_array_length(f.spec -> 'transaction_columns'), 0)] END;

-- An event table's loader leaves out a column that was dropped.
CREATE OR REPLACE FUNCTION reorg_guard.drop_from_event_tables(g reorg_guard.guard, column_name text)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.fail(
        '2BP01', format('cannot drop column "%s" of %s, because reorg_guard reads it', $2, g.tbl),
        format('Call reorg_unguard_table(%L) first.', reader.tbl))
    FROM reorg_guard.event_table f JOIN reorg_guard.guard reader ON reader.id = f.guard_id
    JOIN reorg_guard.event_table own ON own.guard_id = g.id
    WHERE f.factory_id = g.id AND $2 = own.column_names[f.factory_place]
       OR f.guard_id = g.id AND $2 = reorg_guard.undecoded_column(own);
    UPDATE reorg_guard.event_table
    SET dropped_columns = array_remove(dropped_columns, $2) || $2, revision = revision + 1
    WHERE guard_id = g.id;
$$;

-- It follows a column that is renamed, and writes one that takes the name of a dropped one.
-- "new_name" is NULL if the command renamed nothing.
CREATE OR REPLACE FUNCTION reorg_guard.follow_in_event_tables(g reorg_guard.guard, new_name text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    present text[] := ARRAY(SELECT name FROM reorg_guard.columns(g.tbl));
    old_name text := name FROM reorg_guard.event_table, unnest(column_names) name
                     WHERE guard_id = g.id AND name <> ALL (present || dropped_columns) LIMIT 1;
BEGIN
    UPDATE reorg_guard.event_table
    SET column_names = array_replace(array_replace(column_names, new_name, NULL),
                                     old_name, new_name), revision = revision + 1
    WHERE guard_id = g.id AND old_name <> new_name;
    UPDATE reorg_guard.event_table
    SET dropped_columns = ARRAY(SELECT unnest(dropped_columns) EXCEPT SELECT unnest(present)),
        revision = revision + 1
    WHERE guard_id = g.id AND dropped_columns && present;
END $$;

-- A view that is read with SELECT * or by an old name would change under its readers, so new
-- columns and names wait to be asked for.
CREATE OR REPLACE FUNCTION reorg_guard.mention_old_views(changed regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    behind record;
BEGIN
    FOR behind IN
        SELECT v.tbl, string_agg(DISTINCT quote_ident(c.name), ', ') AS names
        FROM reorg_guard.members(changed) member
        JOIN reorg_guard.generated_view v ON v.tbl = member AND v.view IS NOT NULL,
        LATERAL (SELECT name, row_number() OVER (ORDER BY number) FROM reorg_guard.columns(v.tbl)
                 EXCEPT SELECT name, number FROM reorg_guard.columns(v.view)) c
        GROUP BY v.tbl
    LOOP
        RAISE NOTICE USING
            MESSAGE = format('the views of %s do not show %s yet', behind.tbl, behind.names),
            HINT = format('SELECT reorg_refresh_view(%L);', behind.tbl);
    END LOOP;
END $$;

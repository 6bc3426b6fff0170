
-- Keeping up with DDL on guarded tables.
--
-- These triggers fire for everybody's commands, so they touch nothing unless a
-- guarded table, its view or a type in it is involved. They take no chain's lock: a
-- reorg may hold it while it waits for the table.

-- Undo covers changes to rows, and so could not bring these back, or take them away.
CREATE OR REPLACE FUNCTION reorg_guard.require_empty_member(g reorg_guard.guard, member regclass)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF g.kind = 's'
       AND reorg_guard.run_as_owner(member, format('SELECT FROM %s LIMIT 1', member)) > 0 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot move %s into or out of state table %s while it has rows',
                             member, g.tbl),
            DETAIL = 'A reorg could not undo it.',
            HINT = format('Move the rows within a batch, or call reorg_unguard_table(%L) first.',
                          g.tbl);
    END IF;
END $$;

-- The guards that lose rows if a member leaves this parent. Not those whose own table is going.
CREATE OR REPLACE FUNCTION reorg_guard.guards_losing(parent regclass, member regclass,
    going regclass[])
RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    FOR g IN SELECT * FROM reorg_guard.guards_over(parent) o
             WHERE NOT reorg_guard.containers(o.tbl) && going
               AND NOT reorg_guard.is_distributed(o.tbl)
    LOOP
        PERFORM reorg_guard.require_empty_member(g, member);
        RETURN QUERY SELECT g.id WHERE g.kind <> 's';
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.let_member_go(parent regclass, member regclass)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.drop_idle_triggers(member), reorg_guard.arrange_triggers(g, 'absent')
    FROM reorg_guard.guards_over(parent) g
$$;

-- A table has become a partition or a child of a guarded one.
CREATE OR REPLACE FUNCTION reorg_guard.take_member(g reorg_guard.guard, member regclass,
    is_new boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.refuse_inheritance(member), reorg_guard.check_joining(g, member);
    PERFORM reorg_guard.require_empty_member(g, member) WHERE NOT is_new;
    PERFORM reorg_guard.arrange_triggers(g, 'absent');

    -- A cut's view of a lone table of a named loader goes by height alone.
    PERFORM reorg_guard.build_view(v.tbl, v.cut, with_grants => false)
    FROM reorg_guard.generated_view v
    WHERE v.guard_id IN (SELECT reorg_guard.with_descendants(g.id)) AND v.cut IS NOT NULL
      AND EXISTS (SELECT FROM pg_rewrite r
                  JOIN pg_depend d ON (d.classid, d.objid) = (r.tableoid, r.oid)
                  WHERE r.ev_class = v.view AND d.refobjid = 'reorg_guard.within_cut'::regproc
                    AND d.refclassid = 'pg_proc'::regclass);
    IF is_new AND NOT reorg_guard.has_foreign_members(member) OR g.kind = 's' THEN
        RETURN;
    END IF;
    PERFORM reorg_guard.note_unread_rows(g, member);

    -- Its loader will write these heights again.
    IF g.loader_id IS NOT NULL AND NOT reorg_guard.has_foreign_members(member) THEN
        PERFORM reorg_guard.append_removal(g.id, 'lacking', 'thinned', multirange(
            reorg_guard.span(coalesce(b.low, 0), coalesce(b.high, -1))))
        FROM reorg_guard.loader_position l, reorg_guard.height_bounds(g.id, member, l.position) b
        WHERE l.id = g.loader_id;
    END IF;
END $$;

-- A via table's triggers name the columns of its foreign key, which may have been replaced.
CREATE OR REPLACE FUNCTION reorg_guard.follow_via_key(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF g.via_id IS NOT NULL
       AND NOT EXISTS (SELECT FROM reorg_guard.needed_triggers(g.id, true)) THEN
        PERFORM reorg_guard.make_triggers(g, 'all') FROM pg_constraint
        WHERE oid = (reorg_guard.find_via_key(g)).oid AND age(xmin) <= 0;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.refuse_inheritance(child regclass)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.fail('0A000', format('cannot inherit from state table %s', g.tbl),
                            'Partition it, or call reorg_unguard_table() first.')
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid AND NOT c.relispartition
    JOIN reorg_guard.guard g ON g.tbl = i.inhparent AND g.active AND g.kind = 's'
    WHERE i.inhrelid = child
$$;

-- A restore may not have brought the guard's names yet.
CREATE OR REPLACE FUNCTION reorg_guard.follow_name(g reorg_guard.guard)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_name(g)
    WHERE g.active AND EXISTS (SELECT FROM reorg_guard.table_name WHERE guard_id = g.id)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.warn_of_taken_names(tbl regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    FOR g IN SELECT o.* FROM reorg_guard.taken_name n
             JOIN reorg_guard.guard o ON o.id = n.guard_id
             JOIN reorg_guard.chain c ON c.id = o.chain_id WHERE n.bearer = $1
    LOOP
        RAISE WARNING USING ERRCODE = 'object_not_in_prerequisite_state',
            MESSAGE = format('%s has taken the name of a guarded table, and is not guarded', tbl),
            HINT = (SELECT fix FROM reorg_guard.name_damage(g) WHERE subject = tbl::text);
        PERFORM reorg_guard.note_damage(g);
    END LOOP;
END $$;

-- A column of a mirror's target has got this name. If the mirror fills it, its old one is gone.
CREATE OR REPLACE FUNCTION reorg_guard.follow_target_rename(tbl regclass, new_name text)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.mirror m
    SET columns = array_replace(m.columns, old.name, new_name),
        height_column = CASE m.height_column WHEN old.name THEN new_name ELSE m.height_column END
    FROM (SELECT o.id, unnest(o.columns) AS name FROM reorg_guard.mirror o
          WHERE o.target IN (SELECT reorg_guard.members(tbl))) old
    WHERE m.id = old.id AND old.name NOT IN (SELECT c.name FROM reorg_guard.columns(m.target) c)
$$;

-- Without their table the images cannot be read. The counts stay, and so does what the table
-- held and which loader owned it: another may take its name.
CREATE OR REPLACE FUNCTION reorg_guard.forget_table(g reorg_guard.guard)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.retire_guard(g.id);
    UPDATE reorg_guard.archive SET images = NULL WHERE guard_id = g.id AND images IS NOT NULL;
    DELETE FROM reorg_guard.layout WHERE guard_id = g.id;
    SELECT reorg_guard.forget_coverage(g.id, '{lacking, unproven}');
    DELETE FROM reorg_guard.suspect WHERE guard_id = g.id;
    UPDATE reorg_guard.guard SET tbl = NULL, loader_id = g.loader_id WHERE id = g.id;
$$;

-- The worker's tables have gone with their schemas, and no program writes to their names. So
-- nothing waits for others to take their place, unless a cut or a mirror has a table elsewhere.
CREATE OR REPLACE FUNCTION reorg_guard.forget_deployment(schemas text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gone bigint[] := ARRAY(
        SELECT g.id FROM reorg_guard.table_name n JOIN reorg_guard.guard g ON g.id = n.guard_id
        JOIN reorg_guard.loader l ON l.id = g.loader_id
        WHERE n.schema_name = ANY (schemas) AND g.tbl IS NULL AND l.loads_events);
BEGIN
    IF gone = '{}' THEN
        RETURN;
    END IF;
    PERFORM reorg_guard.forget_cut(k.id) FROM reorg_guard.cut k
    WHERE (SELECT bool_or(g.id = ANY (gone)) AND bool_and(g.tbl IS NULL)
           FROM reorg_guard.cut_table t JOIN reorg_guard.guard g ON g.id = t.guard_id
           WHERE t.cut_id = k.id)
      AND NOT EXISTS (SELECT FROM reorg_guard.mirror WHERE cut_id = k.id);
    gone := ARRAY(SELECT unnest(gone) EXCEPT SELECT guard_id FROM reorg_guard.cut_table
                  EXCEPT SELECT pace_id FROM reorg_guard.cut);
    DELETE FROM reorg_guard.table_name WHERE guard_id = ANY (gone);
    PERFORM reorg_guard.forget_coverage(id) FROM unnest(gone) id;
    PERFORM reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.after_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command record;
    g reorg_guard.guard;
BEGIN
    FOR command IN
        SELECT DISTINCT c.objid, c.objsubid, c.command_tag FROM pg_event_trigger_ddl_commands() c
        WHERE c.classid = 'pg_class'::regclass
    LOOP
        PERFORM reorg_guard.take_member(o, command.objid, is_new => true)
        FROM reorg_guard.guards_over(command.objid) o
        WHERE command.command_tag IN ('CREATE TABLE', 'CREATE FOREIGN TABLE');
        PERFORM reorg_guard.warn_of_taken_names(command.objid);
        PERFORM reorg_guard.note_damage(o) FROM reorg_guard.generated_view v
        JOIN reorg_guard.guard o ON o.id = v.guard_id
        WHERE v.view = command.objid AND command.command_tag = 'CREATE VIEW';
        PERFORM reorg_guard.vet_parents(command.objid);
        PERFORM reorg_guard.vet_later(o.id) FROM reorg_guard.guards_over(command.objid) o
        WHERE NOT (SELECT relispartition FROM pg_class WHERE oid = command.objid);
        CONTINUE WHEN command.command_tag NOT LIKE 'ALTER %';
        PERFORM reorg_guard.require_fresh_snapshot(command.objid);
        PERFORM reorg_guard.follow_altered_list(command.objid);
        IF command.objsubid > 0 THEN
            PERFORM reorg_guard.follow_target_rename(command.objid, attname) FROM pg_attribute
            WHERE (attrelid, attnum) = (command.objid, command.objsubid);
        END IF;

        -- A change to a parent reaches its partitions without a command of theirs.
        FOR g IN SELECT * FROM reorg_guard.guard o
                 WHERE o.tbl IN (SELECT reorg_guard.members(command.objid))
        LOOP
            IF command.objsubid > 0 THEN
                PERFORM reorg_guard.follow_rename(g, attname) FROM pg_attribute
                WHERE (attrelid, attnum) = (command.objid, command.objsubid);
            END IF;
            PERFORM reorg_guard.follow_in_event_tables(g, (
                SELECT attname FROM pg_attribute
                WHERE (attrelid, attnum) = (command.objid, command.objsubid)))
            FROM reorg_guard.event_table WHERE guard_id = g.id;
            PERFORM reorg_guard.note_added_columns(g);
            PERFORM reorg_guard.secure_view(g.tbl, view) FROM reorg_guard.generated_view
            WHERE guard_id = g.id AND view IS NOT NULL;
            PERFORM reorg_guard.follow_name(g);
            PERFORM reorg_guard.follow_in_aggregates(g) WHERE g.tbl <> command.objid;
        END LOOP;
        PERFORM reorg_guard.follow_via_key(o), reorg_guard.expect_crash(o),
                reorg_guard.follow_in_aggregates(o),
                reorg_guard.note_damage(o)
        FROM reorg_guard.guards_over(command.objid) o;
    END LOOP;

    IF TG_TAG = 'ALTER SCHEMA' THEN
        PERFORM reorg_guard.follow_name(o) FROM reorg_guard.guard o;
        PERFORM reorg_guard.warn_of_taken_names(c.oid)
        FROM pg_event_trigger_ddl_commands() s JOIN pg_class c ON c.relnamespace = s.objid;
    END IF;
END $$;

-- A trigger, a rule or a publication may give a table a finding.
CREATE OR REPLACE FUNCTION reorg_guard.after_addition() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_TAG LIKE '% PUBLICATION' THEN
        PERFORM reorg_guard.vet_later(id) FROM reorg_guard.guard WHERE active;
    END IF;
    PERFORM reorg_guard.vet_later(g.id)
    FROM pg_event_trigger_ddl_commands() c, LATERAL (
        SELECT tgrelid FROM pg_trigger WHERE (tableoid, oid) = (classid, objid) AND tgdeferrable
        UNION ALL
        SELECT ev_class FROM pg_rewrite WHERE (tableoid, oid) = (classid, objid)) t (tbl),
    reorg_guard.guards_over(t.tbl) g;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.after_drop() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped record;
    damaged regclass[];
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.require_fresh_snapshot(objid) FROM pg_event_trigger_dropped_objects()
    WHERE classid = 'pg_class'::regclass;
    PERFORM reorg_guard.follow_type_change(c.reltype, NULL, NULL)
    FROM pg_event_trigger_dropped_objects() d JOIN pg_class c ON c.oid = d.objid
    WHERE d.classid = 'pg_class'::regclass AND d.objsubid > 0;

    DELETE FROM reorg_guard.copied_grant USING pg_event_trigger_dropped_objects() d
    WHERE (d.classid, d.objid, d.objsubid) = ('pg_class'::regclass, view, 0);
    PERFORM reorg_guard.forget_mirror(m.id)
    FROM reorg_guard.mirror m, pg_event_trigger_dropped_objects() d
    WHERE (d.classid, d.objid, d.objsubid) = ('pg_class'::regclass, m.target, 0);
    FOR dropped IN SELECT objid, address_names FROM pg_event_trigger_dropped_objects()
                   WHERE classid = 'pg_class'::regclass AND objsubid > 0
    LOOP
        UPDATE reorg_guard.mirror SET columns = array_remove(columns, dropped.address_names[3])
        WHERE target = dropped.objid;
    END LOOP;

    FOR dropped IN
        SELECT v.tbl, v.cut, d.address_names FROM pg_event_trigger_dropped_objects() d
        JOIN reorg_guard.generated_view v ON v.view = d.objid WHERE d.classid = 'pg_class'::regclass
    LOOP
        PERFORM reorg_guard.register_view(dropped.tbl, dropped.cut, NULL, dropped.address_names[2]);
        damaged := damaged || dropped.tbl;
    END LOOP;

    FOR dropped IN
        SELECT d.objsubid, d.address_names, o AS guard FROM pg_event_trigger_dropped_objects() d
        JOIN reorg_guard.guard o ON o.tbl = d.objid WHERE d.classid = 'pg_class'::regclass
    LOOP
        g := dropped.guard;
        IF dropped.objsubid = 0 THEN
            PERFORM reorg_guard.forget_table(g);
        ELSIF g.active AND dropped.address_names[3] = ANY (reorg_guard.named_columns(g)) THEN
            RAISE dependent_objects_still_exist USING
                MESSAGE = format('cannot drop column "%s" of %s, because reorg_guard reads it',
                                 dropped.address_names[3], g.tbl),
                HINT = format('Call reorg_unguard_table(%L) first.', g.tbl);
        ELSE
            PERFORM reorg_guard.replace_in_layouts(g.id, dropped.address_names[3], NULL);
            PERFORM reorg_guard.drop_from_event_tables(g, dropped.address_names[3]);
        END IF;
    END LOOP;

    -- pg_restore --clean drops an aggregate's parts by name, and only later its table.
    PERFORM reorg_guard.retire_guard(a.guard_id) FROM reorg_guard.aggregate a
    WHERE EXISTS (SELECT FROM pg_event_trigger_dropped_objects()
                  WHERE classid = 'pg_class'::regclass AND objid IN (a.rows, a.retired)
                    AND objsubid = 0 AND original);
    PERFORM reorg_guard.require_whole_aggregates();
    PERFORM reorg_guard.refuse_if_needed(objid, object_identity)
    FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table';
    PERFORM reorg_guard.follow_drops_from_lists();
    PERFORM reorg_guard.forget_deployment(ARRAY(
        SELECT address_names[1] FROM pg_event_trigger_dropped_objects()
        WHERE object_type = 'schema'));

    -- With its last foreign partition gone, a table has its triggers in another place.
    PERFORM reorg_guard.arrange_triggers(o, 'absent') FROM reorg_guard.guard o
    WHERE o.active AND o.tbl IN (SELECT partrelid FROM pg_partitioned_table)
      AND EXISTS (SELECT FROM pg_event_trigger_dropped_objects()
                  WHERE object_type = 'foreign table');

    -- A member that went with its schema or its owner could not be read first.
    PERFORM reorg_guard.refuse_if_source(o, 'drop the schema or the owner of a partition of'),
            reorg_guard.note_unknown_removal(o)
    FROM reorg_guard.guard o
    WHERE TG_TAG <> 'DROP TABLE' AND o.active AND 'reorg_guard_empty_' || o.id IN (
        SELECT t.address_names[3] FROM pg_event_trigger_dropped_objects() t
        JOIN pg_event_trigger_dropped_objects() d ON d.address_names = t.address_names[:2]
        WHERE t.object_type = 'trigger' AND d.object_type = 'table');

    PERFORM reorg_guard.note_damage(o, after_drop => true) FROM reorg_guard.guard o
    WHERE o.active AND (o.tbl = ANY (damaged) OR o.id::text IN (
        SELECT substring(address_names[3] FROM '^reorg_guard_[a-z]+_(\d+)$')
        FROM pg_event_trigger_dropped_objects() WHERE object_type = 'trigger'));
END $$;

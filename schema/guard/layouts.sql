
-- Keeping saved rows readable while their table's columns and types change. See catalog/layout.c.

CREATE OR REPLACE FUNCTION reorg_guard.replace_in_layouts(guard_id bigint, old_name text,
    new_name text)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.layout
    SET names = array_replace(names, old_name, new_name),
        added_names = array_replace(added_names, old_name, new_name),
        relabeled = array_replace(relabeled, old_name, new_name)
    WHERE guard_id = $1 AND old_name = ANY (names || added_names)
$$;

-- We are told only the new name. The old is the one that the table no longer has.
CREATE OR REPLACE FUNCTION reorg_guard.follow_rename(g reorg_guard.guard, new_name text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    old_name text;
    renamed text[];
BEGIN
    SELECT stored INTO old_name
    FROM (SELECT unnest(names || added_names) FROM reorg_guard.layout WHERE guard_id = g.id
          UNION
          SELECT unnest(reorg_guard.named_columns(g)) WHERE g.active) known (stored)
    WHERE stored NOT IN (SELECT name FROM reorg_guard.columns(g.tbl));
    IF old_name IS NOT NULL THEN
        PERFORM reorg_guard.replace_in_layouts(g.id, old_name, new_name);
        renamed := array_replace(reorg_guard.named_columns(g), old_name, new_name);
        UPDATE reorg_guard.guard
        SET (height_column, hash_column, chain_column, parent_column, work_column, time_column,
             canonical_column, via_column)
          = (coalesce(renamed[1], height_column), coalesce(renamed[2], hash_column), renamed[3],
             renamed[4], renamed[5], renamed[6], renamed[7], renamed[8])
        WHERE id = g.id;
    END IF;
END $$;

-- An undo with wrong values would corrupt the table. The archive can still be read.
CREATE OR REPLACE FUNCTION reorg_guard.cannot_follow(g reorg_guard.guard, change text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.undo WHERE guard_id = g.id) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot apply %s to the undo log of %s', change, g.tbl),
            HINT = 'Call reorg_unguard_table() first, and guard the table again afterwards. '
                   'That makes its rows final, so stop its loader and let the lag pass.';
    ELSIF EXISTS (SELECT FROM reorg_guard.archive WHERE guard_id = g.id AND images IS NOT NULL) THEN
        RAISE WARNING USING
            MESSAGE = format('%s is not applied to the archived rows of %s', change, g.tbl),
            HINT = 'They keep their saved values, read as text, and cannot be restored. '
                   'reorg_purge() removes them.';
        UPDATE reorg_guard.layout SET outdated = true WHERE guard_id = g.id AND NOT outdated;
    END IF;
END $$;

-- What a table's rows got from ADD COLUMN, as text.
CREATE OR REPLACE FUNCTION reorg_guard.added_value(g reorg_guard.guard, a pg_attribute) RETURNS text
LANGUAGE plpgsql SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres
    SET extra_float_digits = 3 SET lc_monetary = 'C' AS $$
DECLARE
    as_text constant text := 'SELECT CASE WHEN num_nulls(v) = 0 THEN concat(v) END FROM (%s) s (v)';
    fallback text := coalesce(
        (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
         WHERE (adrelid, adnum) = (a.attrelid, a.attnum)),
        (SELECT pg_get_expr(typdefaultbin, 0) FROM pg_type WHERE oid = a.atttypid));
    query text := format('SELECT (%s)::%s', coalesce(fallback, 'NULL'),
                         format_type(reorg_guard.base_type(a.atttypid), a.atttypmod));
    value text;
BEGIN
    SELECT array_to_string(m.attmissingval, '') INTO value
    FROM reorg_guard.members(g.tbl) member
    JOIN pg_attribute m ON m.attrelid = member AND m.attname = a.attname AND m.atthasmissing;
    IF FOUND THEN
        RETURN value;
    ELSIF reorg_guard.default_varies(g.tbl, a.attnum) THEN
        PERFORM reorg_guard.cannot_follow(g, format('the default of column "%s"', a.attname));
        RETURN NULL;
    END IF;

    -- The same statement may have changed the default since, so ask a row if there is one.
    IF NOT reorg_guard.is_remote(g.tbl) THEN
        query := format('(SELECT %I FROM %s LIMIT 1) UNION ALL %s LIMIT 1', a.attname, g.tbl,
                        query);
    END IF;
    value := reorg_guard.read_as_owner(g.tbl, format(as_text, query));
    IF value IS NOT NULL AND fallback IS NULL THEN
        PERFORM reorg_guard.cannot_follow(g, format('what filled column "%s"', a.attname));
        RETURN NULL;
    END IF;
    RETURN value;
END $$;

-- Saved rows get the value that the table's own rows got. It is noted now, because the
-- default may change and a rewrite forgets it. image/decode.c computes generated columns.
CREATE OR REPLACE FUNCTION reorg_guard.note_added_columns(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    added pg_attribute;
    value text;
BEGIN
    FOR added.attrelid, added.attnum, added.attname, added.atttypid, added.atttypmod IN
        SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod FROM pg_attribute a
        WHERE a.attrelid = g.tbl AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
          AND EXISTS (SELECT FROM reorg_guard.layout l WHERE l.guard_id = g.id
                      AND array_position(l.names || l.added_names, a.attname::text) IS NULL)
    LOOP
        value := reorg_guard.added_value(g, added);
        UPDATE reorg_guard.layout l
        SET added_names = l.added_names || added.attname::text,
            added_values = l.added_values || value
        WHERE l.guard_id = g.id
          AND array_position(l.names || l.added_names, added.attname::text) IS NULL;
    END LOOP;
END $$;

-- Does reading a saved value's text as the new type give what the cast gave?
CREATE OR REPLACE FUNCTION reorg_guard.converts_through_text(l reorg_guard.layout, name text,
    new regtype)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    widening constant regtype[] := '{int2, int4, int8, numeric, float8}';
    strings constant regtype[] := '{text, varchar, bpchar}';
    saved regtype := l.types[array_position(l.names, name)];
    added text := l.added_values[array_position(l.added_names, name)];
BEGIN
    -- The type is not known of a column added since, nor of one that is saved as text.
    RETURN CASE WHEN saved IS NULL THEN added IS NULL OR added ~ '^\d+$' AND new = ANY (widening)
                WHEN saved = 0 THEN new = ANY ('{text, varchar, jsonb}'::regtype[])
                WHEN saved = new THEN true
                WHEN new = ANY (strings)
                THEN saved = ANY ('{int2, int4, int8, numeric, uuid, text, varchar}'::regtype[])
                ELSE (array_position(widening, saved) < array_position(widening, new)) IS TRUE END;
END $$;

-- For DDL that may change every row, and fires no trigger.
CREATE OR REPLACE FUNCTION reorg_guard.note_all_changed(g reorg_guard.guard) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.append_write(g.id, 'a', reorg_guard.upwards(0))
    WHERE g.active AND g.kind <> 's'
$$;

-- Called while a table is about to be rewritten, for each column that changes type.
CREATE OR REPLACE FUNCTION reorg_guard.check_conversion(column_name text, has_using boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    rewritten regclass := pg_event_trigger_table_rewrite_oid();
    g reorg_guard.guard;
BEGIN
    FOR g IN SELECT * FROM reorg_guard.guard o
             WHERE o.tbl IN (SELECT unnest(reorg_guard.containers(rewritten)))
    LOOP
        IF has_using THEN
            PERFORM reorg_guard.refuse_if_aggregate(g, 'convert a column of')
            FROM reorg_guard.measure_column WHERE aggregate_id = g.id AND name = column_name;
            PERFORM reorg_guard.cannot_follow(g, 'USING'), reorg_guard.note_all_changed(g);
        ELSIF EXISTS (SELECT FROM reorg_guard.layout l, reorg_guard.columns(rewritten) c
                      WHERE l.guard_id = g.id AND c.name = column_name
                        AND NOT reorg_guard.converts_through_text(l, column_name, c.type)) THEN
            PERFORM reorg_guard.cannot_follow(g, format('the cast of column "%s"', column_name));
        END IF;
    END LOOP;
END $$;

-- The guarded columns whose values can contain this type, at any depth.
CREATE OR REPLACE FUNCTION reorg_guard.columns_holding(held regtype)
RETURNS TABLE (guard_id bigint, tbl regclass, name text, directly boolean)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE holder (type) AS (
        SELECT held::oid
        UNION
        SELECT CASE d.objsubid WHEN 0 THEN d.objid
                               ELSE (SELECT reltype FROM pg_class WHERE oid = d.objid) END
        FROM holder h JOIN pg_depend d
          ON (d.refclassid, d.refobjid) = ('pg_type'::regclass, h.type)
        WHERE d.classid = 'pg_type'::regclass OR d.objsubid > 0)
    SELECT g.id, g.tbl, a.attname::text, reorg_guard.base_type(a.atttypid) = held
    FROM reorg_guard.guard g JOIN pg_attribute a ON a.attrelid = g.tbl
    WHERE a.atttypid IN (TABLE holder) ORDER BY g.id
$$;

-- An enum's label was renamed or, with NULL labels, a composite gained or lost a field.
CREATE OR REPLACE FUNCTION reorg_guard.follow_type_change(changed regtype, old_label text,
    new_label text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c record;
BEGIN
    FOR c IN SELECT * FROM reorg_guard.columns_holding(changed) LOOP
        PERFORM reorg_guard.await_writers(c.tbl), reorg_guard.require_fresh_snapshot(c.tbl);
        IF old_label IS NOT NULL AND c.directly THEN
            UPDATE reorg_guard.layout
            SET relabeled = relabeled || c.name, old_labels = old_labels || old_label,
                new_labels = new_labels || new_label
            WHERE guard_id = c.guard_id AND c.name = ANY (names || added_names);
            UPDATE reorg_guard.guard SET chain_value = new_label
            WHERE (id, chain_column, chain_value) = (c.guard_id, c.name, old_label);
        ELSE
            PERFORM reorg_guard.cannot_follow(g, format('the change to type %s', changed))
            FROM reorg_guard.guard g WHERE g.id = c.guard_id;
        END IF;
    END LOOP;
END $$;


-- Altering an event table. Each change asks for the history that it makes the table lack.

-- With the OID of its watch list as "watch". Addresses and a list of contracts replace each other.
CREATE OR REPLACE FUNCTION reorg_guard.altered_spec(f reorg_guard.event_table, request jsonb)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    spec jsonb := f.spec || jsonb_strip_nulls(jsonb_build_object('watch', f.watch::oid))
                  || reorg_guard.spec_of(request)
                  || jsonb_strip_nulls(jsonb_build_object('watch', request -> 'watch'));
    had jsonb := coalesce(f.spec -> 'transaction_columns', '[]');
BEGIN
    IF spec ?& '{addresses, watch}' AND coalesce(spec -> 'watch_on' = '["address"]', true) THEN
        spec := spec - CASE WHEN NOT request ? 'addresses' THEN '{addresses}'
                            WHEN NOT request ?| '{watch, watch_on}' THEN '{watch, watch_on}'
                            ELSE '{}' END::text[];
    END IF;
    IF request ? 'transaction_columns' THEN
        spec := jsonb_set(spec, '{transaction_columns}', had || (
            (request -> 'transaction_columns') - ARRAY(SELECT jsonb_array_elements_text(had))));
    END IF;
    RETURN spec;
END $$;

-- The values that were not there before. NULL if there are none, or if any would do then.
CREATE OR REPLACE FUNCTION reorg_guard.new_values(now jsonb, before jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_agg(value) FROM (
        SELECT jsonb_array_elements('[]' || now) EXCEPT
        SELECT jsonb_array_elements('[]' || before)) added (value)
    WHERE before IS NOT NULL
$$;

-- The parts of a spec that ask for what a table has come to lack, one row for each pass.
CREATE OR REPLACE FUNCTION reorg_guard.lacking_by(f reorg_guard.event_table,
    was reorg_guard.event_table)
RETURNS SETOF jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    watched jsonb := CASE f.kind WHEN 'events' THEN '["address"]' WHEN 'outputs' THEN '["address"]'
                                 ELSE '["from", "to"]' END;
    matching jsonb := coalesce(f.spec -> 'matching', '{}');
BEGIN
    IF was.spec ? 'addresses' AND NOT f.spec ? 'addresses'
       OR was.watch IS NOT NULL AND (f.watch = was.watch) IS NOT TRUE
       OR f.column_names <> was.column_names
       OR EXISTS (SELECT FROM jsonb_object_keys(was.spec -> 'matching') key
                  WHERE NOT matching ? key)
    THEN
        RETURN NEXT '{}';
        RETURN;
    END IF;
    RETURN QUERY
        SELECT jsonb_build_object(part, added) FROM (VALUES
            ('addresses', reorg_guard.new_values(f.spec -> 'addresses', was.spec -> 'addresses')),
            ('watch_on', reorg_guard.new_values(coalesce(f.spec -> 'watch_on', watched), CASE
                WHEN was.watch IS NOT NULL THEN coalesce(was.spec -> 'watch_on', watched) END))
            ) parts (part, added)
        WHERE added IS NOT NULL
        UNION ALL
        SELECT jsonb_build_object('matching', jsonb_set(matching, ARRAY[key], added))
        FROM jsonb_each(matching),
             reorg_guard.new_values(value, was.spec -> 'matching' -> key) added
        WHERE added IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.move_table_start(f reorg_guard.event_table, height bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE id = f.guard_id;
    l reorg_guard.loader_position := reorg_guard.loader_of(f.guard_id);
BEGIN
    IF f.start_height IS NULL THEN
        PERFORM reorg_guard.start_event_table(f.chain_id, f.guard_id, height);
        RETURN;
    END IF;
    UPDATE reorg_guard.event_table SET start_height = height WHERE guard_id = f.guard_id;
    IF NOT reorg_guard.has_loaded(l.id) AND l.position = l.start_height THEN
        PERFORM reorg_guard.move_start(l.id);
    ELSIF height < f.start_height THEN
        UPDATE reorg_guard.loader SET first_height = least(first_height, height) WHERE id = l.id;
        UPDATE reorg_guard.event_table
        SET unproved = unproved + multirange(reorg_guard.span(height, f.start_height - 1))
        WHERE guard_id = f.guard_id;
        PERFORM reorg_guard.add_reload(g, height,
                                       greatest(f.start_height, reorg_guard.floor_of(g)) - 1);
    END IF;
END $$;

-- src/dataset/api.c has checked the request, and has added the new columns.
CREATE OR REPLACE FUNCTION reorg_guard.alter_event_table(tbl regclass, request jsonb,
    new_columns text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    chain text := reorg_guard.chain_name((reorg_guard.event_table_of(tbl)).chain_id);
    start bigint := request -> 'start_height';
    was reorg_guard.event_table;
    f reorg_guard.event_table;
BEGIN
    PERFORM reorg_guard.checked_height(coalesce(start, 0), 'start_height');
    PERFORM reorg_guard.wait_for_loader((reorg_guard.guard_of(tbl, chain)).loader_id);
    PERFORM reorg_guard.lock_chain(chain);
    was := reorg_guard.event_table_of(tbl);
    PERFORM reorg_guard.lock_loader(chain, l.name) FROM reorg_guard.loader l WHERE id IN (
        SELECT loader_id FROM reorg_guard.guard
        WHERE id = ANY (was.guard_id || reorg_guard.called_from(was.guard_id))) ORDER BY name;

    f := was;
    f.spec := reorg_guard.altered_spec(was, request);
    SELECT (f.spec ->> 'watch')::oid, f.spec - 'watch', was.column_names || new_columns
    INTO f.watch, f.spec, f.column_names;
    IF (f.watch = was.watch) IS NOT TRUE THEN
        PERFORM reorg_guard.leave_list(f.guard_id);
    ELSIF request ? 'watch' AND NOT reorg_guard.list_is_seen(f.guard_id) THEN
        PERFORM reorg_guard.note_unseen_entries(f.guard_id);
    END IF;
    IF f.spec - '{transaction_columns, at_head}'::text[]
       <> was.spec - '{transaction_columns, at_head}'::text[] OR f.watch IS DISTINCT FROM was.watch
    THEN
        f.spec := f.spec || '{"has_narrowed": true}';
    END IF;
    UPDATE reorg_guard.event_table
    SET (spec, watch, column_names) = (f.spec, f.watch, f.column_names)
    WHERE guard_id = f.guard_id;
    PERFORM reorg_guard.make_list_triggers(f) WHERE request ? 'watch';

    -- What was still to be fetched by the old settings is now fetched by the new.
    UPDATE reorg_guard.reloading SET spec = NULL
    WHERE guard_id = f.guard_id
      AND (f.watch IS DISTINCT FROM was.watch
           OR NOT spec ? 'entries' AND request ?| '{addresses, matching, watch_on}');
    PERFORM reorg_guard.add_history(f.guard_id, 0, reorg_guard.max_height(), parts)
    FROM reorg_guard.lacking_by(f, was) parts;
    PERFORM reorg_guard.move_table_start(o, start) FROM reorg_guard.event_table o
    WHERE start IS NOT NULL AND (o.guard_id = f.guard_id OR o.start_height = was.start_height
                                 AND o.guard_id = ANY (reorg_guard.called_from(f.guard_id)));
    PERFORM reorg_guard.revise_tables(f.guard_id || reorg_guard.called_from(f.guard_id));
    PERFORM reorg_guard.refresh_view(tbl, chain) WHERE new_columns <> '{}';
    PERFORM reorg_guard.need_worker('loaded');
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_events(tbl regclass,
    addresses text[] DEFAULT NULL, start_height bigint DEFAULT NULL, matching jsonb DEFAULT NULL,
    watch regclass DEFAULT NULL, watch_on text[] DEFAULT NULL,
    transaction_columns text[] DEFAULT NULL, at_head boolean DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_alter_events IS
    'change what an event table loads, and fetch the difference; NULL leaves a setting alone';

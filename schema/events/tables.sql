
-- Event tables: starting and stopping them. src/dataset/api.c reads the arguments.

CREATE OR REPLACE FUNCTION reorg_guard.find_event_table(tbl regclass)
RETURNS reorg_guard.event_table LANGUAGE sql STABLE AS $$
    SELECT f.* FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE g.tbl = $1 AND g.active
$$;

CREATE OR REPLACE FUNCTION reorg_guard.event_table_of(tbl regclass) RETURNS reorg_guard.event_table
LANGUAGE plpgsql STABLE AS $$
DECLARE
    f reorg_guard.event_table := reorg_guard.find_event_table(tbl);
BEGIN
    IF f.guard_id IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('%s is not an event table', tbl),
            HINT = 'reorg_event_tables lists those that the worker loads.';
    END IF;
    RETURN f;
END $$;

-- What the columns that the table was made with are called now. NULL for each that was dropped.
CREATE OR REPLACE FUNCTION reorg_guard.written_columns(guard_id bigint) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT CASE WHEN (name = ANY (f.dropped_columns)) IS NOT TRUE THEN name END
                 FROM reorg_guard.guard g JOIN reorg_guard.event_table f
                   ON (f.chain_id, f.guard_id) = (g.chain_id, g.id), unnest(f.column_names) name
                 WHERE g.id = $1;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.check_resumable(tbl regclass, caller regrole,
    if_not_exists boolean)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (SELECT stopped OR if_not_exists FROM reorg_guard.find_event_table(tbl)
        WHERE guard_id IS NOT NULL) IS NOT TRUE THEN
        RAISE duplicate_table USING MESSAGE = format('relation %s already exists', tbl),
            HINT = 'This call creates its table. Choose another name, or drop this one.';
    ELSIF NOT pg_has_role(caller, (SELECT relowner FROM pg_class WHERE oid = tbl), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', tbl),
            HINT = 'Run this as the table''s owner, or as a member of that role.';
    END IF;
END $$;

-- Only what is given must be as it was.
CREATE OR REPLACE FUNCTION reorg_guard.resume_event_table(tbl regclass, was reorg_guard.event_table,
    wanted reorg_guard.event_table)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM jsonb_each(to_jsonb(wanted) || wanted.spec),
                           LATERAL (SELECT to_jsonb(was) || was.spec) stored (settings)
               WHERE key NOT IN ('spec', 'revision', 'contracts_below', 'stopped')
                 AND value <> 'null' AND value IS DISTINCT FROM settings -> key) THEN
        RAISE duplicate_table USING
            MESSAGE = format('event table %s already exists, with other settings', tbl),
            HINT = 'Repeat the call that made it to go on loading, or call reorg_alter_events().';
    END IF;
    UPDATE reorg_guard.event_table SET stopped = false
    WHERE (chain_id, guard_id) = (was.chain_id, was.guard_id);
    PERFORM reorg_guard.lock_loader(reorg_guard.chain_name(was.chain_id), l.name),
            reorg_guard.part_from_stopped(l.id)
    FROM reorg_guard.loader_of(was.guard_id) l;
END $$;

-- A loader that exists is shared, unless a program of the user's has advanced it or is to fill
-- its tables. One that was added ahead, for state tables, is taken over.
CREATE OR REPLACE FUNCTION reorg_guard.claim_loader(chain text, f reorg_guard.event_table)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    l reorg_guard.loader;
BEGIN
    PERFORM reorg_guard.check_name(f.loader, 'loader'), reorg_guard.drop_idle_loaders(f.chain_id);
    l := o FROM reorg_guard.loader o WHERE (o.chain_id, o.name) = (f.chain_id, f.loader);
    IF l.id IS NULL THEN
        PERFORM @extschema@.reorg_add_loader(chain, f.loader, coalesce(f.start_height, 0));
    END IF;

    -- First, since that program's first batch may be under way.
    PERFORM reorg_guard.lock_loader(chain, f.loader);
    IF NOT l.loads_events AND (
        EXISTS (SELECT FROM reorg_guard.batch WHERE loader_id = l.id)
        OR EXISTS (SELECT FROM reorg_guard.guard WHERE loader_id = l.id AND active AND kind <> 's'))
    THEN
        RAISE object_in_use USING
            MESSAGE = format('loader "%s" was added for another program', f.loader),
            HINT = 'Choose another name with loader => ''...''. This call adds the loader itself.';
    END IF;
    UPDATE reorg_guard.loader SET loads_events = true
    WHERE (chain_id, name) = (f.chain_id, f.loader) AND NOT loads_events;
END $$;

-- The schema of a loader's tables, unless it has one in this table's. NULL too if it has none.
CREATE OR REPLACE FUNCTION reorg_guard.other_schema(chain_id bigint, loader text, tbl regclass)
RETURNS regnamespace LANGUAGE sql STABLE AS $$
    SELECT min(c.relnamespace)
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    JOIN pg_class c ON c.oid = g.tbl WHERE (f.chain_id, f.loader) = ($1, $2)
    HAVING NOT bool_or(c.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = $3))
$$;

-- The table's name or its contract's, with its schema if another schema has that loader.
CREATE OR REPLACE FUNCTION reorg_guard.default_loader(chain_id bigint, tbl regclass, prefix text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN reorg_guard.other_schema($1, name, $2) IS NULL THEN name
                ELSE format('%s.%s', n.nspname, name) END
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
         coalesce(prefix, c.relname::text) name
    WHERE c.oid = $2
$$;

-- A second deployment that joined the first's loader would rewind it along with its own tables.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_foreign_loader(f reorg_guard.event_table,
    tbl regclass)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail(
        '55006', format('loader "%s" has its tables in schema %s', f.loader, other),
        'Choose another name. To have them all move and be rewound together, pass '
        'allow => ''{shared_loader}''.')
    FROM reorg_guard.other_schema(f.chain_id, f.loader, tbl) other WHERE other IS NOT NULL
$$;

-- Children and calls count from where their leader does. Others begin at the head, if it is known.
CREATE OR REPLACE FUNCTION reorg_guard.default_start(f reorg_guard.event_table,
    leader reorg_guard.event_table)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN leader.guard_id IS NOT NULL THEN leader.start_height
                WHEN tip >= 0 THEN greatest(
                    tip, (reorg_guard.heard(f.chain_id)).node_height,
                    (SELECT position FROM reorg_guard.loader_position
                     WHERE (chain_id, name) = (f.chain_id, f.loader)
                       AND reorg_guard.has_loaded(id))) END
    FROM reorg_guard.tip_height(f.chain_id) tip
$$;

CREATE OR REPLACE FUNCTION reorg_guard.protocol_of(kind text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN CASE kind WHEN 'outputs' THEN 'bitcoin' ELSE 'evm' END;

-- What a kind keeps of a call's arguments.
CREATE OR REPLACE FUNCTION reorg_guard.spec_of(request jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT request - '{tbl, prefix, chain, events, start_height, loader, binary_hashes, watch,
                       source, factory, factory_column, if_not_exists, allow}'::text[]
           || jsonb_strip_nulls(jsonb_build_object('addresses',
                                                   array_agg(DISTINCT lower(a COLLATE "C"))))
    FROM jsonb_array_elements_text(request -> 'addresses') a
$$;

-- "request" has the arguments of the call. A table's "leader" is its factory or its source.
CREATE OR REPLACE FUNCTION reorg_guard.add_event_table(tbl regclass, kind text, request jsonb,
    factory_place bigint)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    role text := CASE WHEN request ? 'source' THEN 'source' ELSE 'factory' END;
    leading_tbl regclass := (request ->> role)::oid;
    leader reorg_guard.event_table := o FROM reorg_guard.event_table_of(leading_tbl) o
                                      WHERE leading_tbl IS NOT NULL;
    chain text := coalesce(request ->> 'chain', reorg_guard.chain_name(leader.chain_id));
    start_height bigint := request -> 'start_height';
    allowed text[] := reorg_guard.checked_codes(
        ARRAY(SELECT jsonb_array_elements_text(request -> 'allow')));
    protocol text := reorg_guard.protocol_of(kind);
    f reorg_guard.event_table;
    was reorg_guard.event_table;
BEGIN
    f.chain_id := reorg_guard.lock_chain(chain);
    PERFORM reorg_guard.checked_height(coalesce(start_height, 0), 'start_height');
    IF NOT EXISTS (SELECT FROM reorg_guard.follower o
                   WHERE o.chain_id = f.chain_id AND o.protocol = protocol) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('chain "%s" is not followed with protocol %L', chain, protocol),
            HINT = format('Call reorg_follow(%L, ''http://...'', %L) first.', chain, protocol);
    END IF;
    IF leading_tbl IS NOT NULL THEN
        leader := reorg_guard.event_table_of(leading_tbl);
        PERFORM reorg_guard.check_value(leading_tbl, role,
                                        leader.chain_id = f.chain_id AND NOT leader.stopped,
                                        'an event table of this chain that is not stopped');
    END IF;

    was := reorg_guard.find_event_table(tbl);
    SELECT kind, reorg_guard.spec_of(request), start_height, factory_place,
           (request ->> 'watch')::oid, request -> 'binary_hashes', false, 0, 0,
           coalesce(request ->> 'loader', was.loader, leader.loader,
                    reorg_guard.default_loader(f.chain_id, tbl, request ->> 'prefix'))
    INTO f.kind, f.spec, f.start_height, f.factory_place, f.watch, f.binary_hashes, f.stopped,
         f.contracts_below, f.revision, f.loader;
    IF role = 'source' THEN
        f.source_id := leader.guard_id;
        PERFORM reorg_guard.check_value(f.loader, 'loader', f.loader = leader.loader,
                                        'that of the source');
    ELSE
        f.factory_id := leader.guard_id;
    END IF;

    IF was.guard_id IS NOT NULL THEN
        PERFORM reorg_guard.resume_event_table(tbl, was, f);
    ELSE
        f.binary_hashes := f.binary_hashes IS TRUE;
        PERFORM reorg_guard.refuse_foreign_loader(f, tbl)
        WHERE 'shared_loader' <> ALL (allowed) AND request ? 'loader';
        PERFORM reorg_guard.claim_loader(chain, f);
        start_height := coalesce(start_height, reorg_guard.default_start(f, leader));

        PERFORM reorg_guard.guard_table(tbl, chain, 'block_number', 'block_hash', NULL, NULL,
                                        f.loader, false, NULL, NULL, false, NULL,
                                        allowed || '{other_chains}');
        f.guard_id := (reorg_guard.guard_of(tbl, chain)).id;

        -- It is to be loaded anew, so it lacks nothing that an earlier table of its name had.
        PERFORM reorg_guard.forget_coverage(f.guard_id);

        f.start_height := NULL;
        SELECT reorg_guard.upwards(0), '{}', '{}', '{}'
        INTO f.unproved, f.owed, f.served_by, f.shaped;
        f.column_names := ARRAY(SELECT c.name FROM reorg_guard.columns(tbl) c ORDER BY c.number);
        INSERT INTO reorg_guard.event_table VALUES (f.*);
        PERFORM reorg_guard.make_list_triggers(f);
        PERFORM reorg_guard.start_event_table(f.chain_id, f.guard_id, start_height)
        WHERE start_height IS NOT NULL;
        PERFORM reorg_guard.part_from_stopped((reorg_guard.loader_of(f.guard_id)).id);
    END IF;

    PERFORM reorg_guard.need_worker('loaded');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.stop_events(tbl regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    chain text := reorg_guard.chain_name((reorg_guard.event_table_of(tbl)).chain_id);
    f reorg_guard.event_table;
    loader_id bigint;
BEGIN
    PERFORM reorg_guard.wait_for_loader((reorg_guard.guard_of(tbl, chain)).loader_id);
    PERFORM reorg_guard.lock_chain(chain);
    f := reorg_guard.event_table_of(tbl);
    loader_id := reorg_guard.lock_loader(chain, (reorg_guard.loader_of(f.guard_id)).name);
    PERFORM reorg_guard.fail('2BP01', format('cannot stop %s while it is the %s of %s', $1,
                                             CASE child.kind WHEN 'calls' THEN 'source'
                                                             ELSE 'factory' END, g.tbl),
                             format('Call reorg_stop_events(%L) first.', g.tbl))
    FROM reorg_guard.event_table child JOIN reorg_guard.guard g ON g.id = child.guard_id
    WHERE f.guard_id IN (child.factory_id, child.source_id) AND NOT child.stopped;

    UPDATE reorg_guard.event_table SET stopped = true
    WHERE (chain_id, guard_id) = (f.chain_id, f.guard_id);
    DELETE FROM reorg_guard.load_status s
    WHERE s.loader_id = (reorg_guard.loader_of(f.guard_id)).id;
    PERFORM reorg_guard.part_from_stopped(loader_id), reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_stop_events(tbl regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_stop_events IS
    'stop loading an event table; it stays, and stays guarded';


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
            HINT = 'reorg_event_tables lists those that reorg_load_events() has made.';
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
            HINT = 'reorg_load_events() creates its table. Choose another name, or drop this one.';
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
            HINT = 'Repeat the call that made it to go on loading. Or drop it first.';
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

-- The table's name, with its schema if a namesake in another one has that loader.
CREATE OR REPLACE FUNCTION reorg_guard.default_loader(chain_id bigint, tbl regclass) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN EXISTS (
        SELECT FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
        JOIN pg_class namesake ON namesake.oid = g.tbl
        WHERE f.chain_id = $1 AND f.loader = c.relname AND namesake.relname = c.relname)
        THEN format('%s.%s', n.nspname, c.relname) ELSE c.relname::text END
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $2
$$;

-- Children count from where their factory does. Any other table begins at the head, if known.
CREATE OR REPLACE FUNCTION reorg_guard.default_start(f reorg_guard.event_table,
    factory reorg_guard.event_table)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN factory.guard_id IS NOT NULL THEN factory.start_height
                WHEN tip >= 0 THEN greatest(
                    tip, (reorg_guard.heard(f.chain_id)).node_height,
                    (SELECT position FROM reorg_guard.loader_position
                     WHERE (chain_id, name) = (f.chain_id, f.loader)
                       AND reorg_guard.has_loaded(id))) END
    FROM reorg_guard.tip_height(f.chain_id) tip
$$;

CREATE OR REPLACE FUNCTION reorg_guard.add_event_table(tbl regclass, chain text, event text,
    addresses text[], start_height bigint, matching jsonb, factory regclass, factory_place bigint,
    loader text, binary_hashes boolean)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    f reorg_guard.event_table;
    maker reorg_guard.event_table;
    was reorg_guard.event_table;
BEGIN
    f.chain_id := reorg_guard.lock_chain(chain);
    PERFORM reorg_guard.checked_height(coalesce(start_height, 0), 'start_height');
    IF NOT EXISTS (SELECT FROM reorg_guard.follower o
                   WHERE o.chain_id = f.chain_id AND o.protocol = 'evm') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('chain "%s" is not followed with protocol ''evm''', chain),
            HINT = format('Call reorg_follow(%L, ''http://...'') first.', chain);
    END IF;
    IF factory IS NOT NULL THEN
        maker := reorg_guard.event_table_of(factory);
        PERFORM reorg_guard.check_value(factory, 'factory',
                                        maker.chain_id = f.chain_id AND NOT maker.stopped,
                                        'an event table of this chain that is not stopped');
    END IF;

    was := reorg_guard.find_event_table(tbl);
    f.kind := 'events';
    f.spec := jsonb_strip_nulls(jsonb_build_object(
        'event', event, 'matching', matching,
        'addresses', (SELECT array_agg(DISTINCT lower(a COLLATE "C")) FROM unnest(addresses) a)));
    SELECT start_height, maker.guard_id, factory_place, binary_hashes, false, 0, 0,
           coalesce(loader, was.loader, maker.loader, reorg_guard.default_loader(f.chain_id, tbl))
    INTO f.start_height, f.factory_id, f.factory_place, f.binary_hashes, f.stopped,
         f.contracts_below, f.revision, f.loader;

    IF was.guard_id IS NOT NULL THEN
        PERFORM reorg_guard.resume_event_table(tbl, was, f);
    ELSE
        f.binary_hashes := binary_hashes IS TRUE;
        PERFORM reorg_guard.claim_loader(chain, f);
        start_height := coalesce(start_height, reorg_guard.default_start(f, maker));

        PERFORM reorg_guard.guard_table(tbl, chain, 'block_number', 'block_hash', NULL, NULL,
                                        f.loader, false, NULL, NULL, false, NULL,
                                        '{other_chains}');
        f.guard_id := (reorg_guard.guard_of(tbl, chain)).id;

        -- It is to be loaded anew, so it lacks nothing that an earlier table of its name had.
        PERFORM reorg_guard.forget_coverage(f.guard_id);

        f.start_height := NULL;
        SELECT reorg_guard.upwards(0), '{}', '{}' INTO f.unproved, f.owed, f.served_by;
        f.column_names := ARRAY(SELECT c.name FROM reorg_guard.columns(tbl) c ORDER BY c.number);
        INSERT INTO reorg_guard.event_table VALUES (f.*);
        PERFORM reorg_guard.start_event_table(f.chain_id, f.guard_id, start_height)
        WHERE start_height IS NOT NULL;
        PERFORM reorg_guard.part_from_stopped((reorg_guard.loader_of(f.guard_id)).id);
    END IF;

    PERFORM reorg_guard.need_worker('loaded');
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_load_events(tbl text, chain text, event text,
    addresses text[] DEFAULT NULL, start_height bigint DEFAULT NULL, matching jsonb DEFAULT NULL,
    factory regclass DEFAULT NULL, factory_column name DEFAULT NULL, loader text DEFAULT NULL,
    binary_hashes boolean DEFAULT NULL, if_not_exists boolean DEFAULT false)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_load_events IS
    'create a table for a contract event, guard it, and have the worker keep it loaded';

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
    PERFORM reorg_guard.fail('2BP01', format('cannot stop %s while it is the factory of %s',
                                             $1, g.tbl),
                             format('Call reorg_stop_events(%L) first.', g.tbl))
    FROM reorg_guard.event_table child JOIN reorg_guard.guard g ON g.id = child.guard_id
    WHERE child.factory_id = f.guard_id AND NOT child.stopped;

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

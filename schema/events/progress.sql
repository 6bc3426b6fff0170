
-- How far each event table is, and what stops it.

-- The worker's word on a loader or a reload. With a NULL cause, it gets on.
CREATE OR REPLACE FUNCTION reorg_guard.note_load_status(loader_id bigint, reload_id bigint,
    cause text, error text, guard_id bigint, trigger_name text, grace_ms bigint)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.load_status WHERE (loader_id, reload_id) = ($1, $2) AND $3 IS NULL;
    INSERT INTO reorg_guard.load_status AS s
    SELECT id, $2, $3, $4, $5, $6, clock_timestamp() + grace_ms * interval '1 ms'
    FROM reorg_guard.loader WHERE id = $1 AND $3 IS NOT NULL
    ON CONFLICT (loader_id, reload_id) DO UPDATE
    SET (cause, error, guard_id, trigger_name, problem_at)
      = ($3, $4, $5, $6, least(s.problem_at, excluded.problem_at))
    WHERE (s.cause, s.error) <> ($3, $4);
$$;

CREATE OR REPLACE FUNCTION reorg_guard.is_about_a_node(cause text) RETURNS boolean
    LANGUAGE sql IMMUTABLE RETURN cause IN ('node', 'disproved', 'conflict', 'no_state');

CREATE OR REPLACE FUNCTION reorg_guard.no_slot_error() RETURNS text LANGUAGE sql IMMUTABLE
    RETURN 'no worker slot is free; raise max_worker_processes, and restart the server';

CREATE OR REPLACE FUNCTION reorg_guard.note_no_slot(chain_id bigint) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.note_load_status(id, 0, 'no_slot', reorg_guard.no_slot_error(), NULL, NULL,
                                        0)
    FROM reorg_guard.loader WHERE chain_id = $1 AND loads_events
$$;

-- Over its newest batches and the time since, so that it falls while the loader is stuck.
CREATE OR REPLACE FUNCTION reorg_guard.blocks_per_second(loader_id bigint) RETURNS float8
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    WITH newest AS (
        SELECT to_height, advanced_at FROM (
            (SELECT to_height, advanced_at FROM reorg_guard.batch
             WHERE loader_id = $1 AND NOT undone ORDER BY to_height DESC LIMIT 32)
            UNION ALL
            SELECT least(base_height, first_height) - 1, added_at FROM reorg_guard.loader
            WHERE id = $1) points
        ORDER BY to_height DESC LIMIT 32)
    SELECT (max(to_height) - min(to_height))
           / greatest(extract(epoch FROM clock_timestamp() - min(advanced_at)), 0.001)::float8
    FROM newest
$$;

-- NULL while the table is locked or cannot be read.
CREATE OR REPLACE FUNCTION reorg_guard.undecoded_rows(guard_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tbl regclass := g.tbl FROM reorg_guard.event_table f
                    JOIN reorg_guard.guard g ON g.id = f.guard_id WHERE g.id = $1;
    undecoded text;
BEGIN
    undecoded := reorg_guard.undecoded_column(reorg_guard.find_event_table(tbl));
    RETURN CASE WHEN undecoded IS NULL THEN '0'
                WHEN reorg_guard.try_lock(tbl) THEN reorg_guard.read_as_owner(tbl, format(
        'SELECT pg_catalog.count(*)::pg_catalog.text FROM %s WHERE %I IS NOT NULL', tbl,
        undecoded)) END;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.skipped_logs(guard_id bigint) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(sum(logs), 0) FROM reorg_guard.skipped
    WHERE guard_id = $1 AND height < (SELECT position FROM reorg_guard.loader_of($1))
$$;

-- The arguments that would make it again. Whom a table watches is as private as its rows.
CREATE OR REPLACE FUNCTION reorg_guard.definition_for_reader(guard_id bigint) RETURNS jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN reorg_guard.session_may_read(g.tbl) THEN f.spec
                ELSE f.spec - '{addresses, matching}'::text[] END
           - '{has_narrowed, factory_path, other_events}'::text[]
           || jsonb_strip_nulls(jsonb_build_object(
                  'start_height', f.start_height, 'loader', f.loader,
                  'binary_hashes', f.binary_hashes, 'factory', maker.tbl::text,
                  'watch', f.watch::text,
                  'source', (SELECT tbl::text FROM reorg_guard.guard WHERE id = f.source_id),
                  'factory_column', factory.column_names[f.factory_place] || coalesce((
                      SELECT string_agg('.' || key, '')
                      FROM jsonb_array_elements_text(f.spec -> 'factory_path') key), '')))
    FROM reorg_guard.guard g
    JOIN reorg_guard.event_table f ON (f.chain_id, f.guard_id) = (g.chain_id, g.id)
    LEFT JOIN reorg_guard.guard maker ON maker.id = f.factory_id
    LEFT JOIN reorg_guard.event_table factory
      ON (factory.chain_id, factory.guard_id) = (f.chain_id, f.factory_id)
    WHERE g.id = $1
$$;

-- Each trouble of each table that runs: that of its loader, and those of its reloads.
CREATE OR REPLACE VIEW reorg_guard.table_trouble AS
    SELECT f.chain_id, f.guard_id, g.tbl, g.loader_id, f.loader, s.reload_id, s.cause,
           s.problem_at, s.guard_id AS culprit_id, s.trigger_name,

           -- An error may quote a row of any table of the loader.
           CASE WHEN s.cause NOT IN ('error', 'out_of_order') THEN s.error
                ELSE reorg_guard.error_for_reader(s.error, coalesce(
                    (SELECT min(tbl::oid) FROM reorg_guard.guard other
                     WHERE other.loader_id = g.loader_id AND active
                       AND NOT reorg_guard.session_may_read(tbl)), g.tbl)) END AS error
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    JOIN reorg_guard.load_status s ON s.loader_id = g.loader_id
    JOIN reorg_guard.follower o
      ON o.chain_id = f.chain_id AND o.protocol = reorg_guard.protocol_of(f.kind)
    WHERE NOT f.stopped AND (s.reload_id = 0 OR s.reload_id IN (
        SELECT id FROM reorg_guard.reloading r WHERE r.guard_id = f.guard_id))
    UNION ALL
    SELECT f.chain_id, f.guard_id, g.tbl, g.loader_id, f.loader, 0, 'not_followed', '-infinity',
           NULL, NULL,
           format('the chain is not followed with protocol %L', reorg_guard.protocol_of(f.kind))
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE NOT f.stopped AND NOT EXISTS (SELECT FROM reorg_guard.follower o
                                        WHERE o.chain_id = f.chain_id
                                          AND o.protocol = reorg_guard.protocol_of(f.kind));

-- Such as "trigger credit on public.transfers". NULL unless a table was being written.
CREATE OR REPLACE FUNCTION reorg_guard.culprit_of(t reorg_guard.table_trouble) RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT concat('trigger ' || quote_ident(t.trigger_name) || ' on ', tbl)
            FROM reorg_guard.guard WHERE id = t.culprit_id);

CREATE OR REPLACE FUNCTION reorg_guard.waiting_on(guard_id bigint, head bigint) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    l reorg_guard.loader_position := reorg_guard.loader_of($1);
    f reorg_guard.event_table := o FROM reorg_guard.event_table o
                                 WHERE (o.chain_id, o.guard_id) = (l.chain_id, $1);
    t reorg_guard.table_trouble := o FROM reorg_guard.table_trouble o
        WHERE (o.chain_id, o.guard_id) = (l.chain_id, $1) ORDER BY reload_id LIMIT 1;
    reloading text := string_agg(format('the %s of blocks %s to %s', CASE purpose
                          WHEN 'history' THEN purpose ELSE 'reload' END, next_height, to_height),
                          ', ' ORDER BY id)
                      FROM reorg_guard.reloading r WHERE r.guard_id = $1 AND purpose <> 'proof';
    owed int8multirange := reorg_guard.proof_owed(f) FROM reorg_guard.follower
                           WHERE chain_id = l.chain_id AND receipts_from IS NOT NULL;
BEGIN
    IF f.watch IS NOT NULL AND EXISTS (
        SELECT FROM reorg_guard.list_change c WHERE c.guard_id = $1 AND reload_id IS NULL
          AND (below IS NOT NULL OR below IS NULL AND kind <> 'r' AND since < l.position)) THEN
        reloading := concat_ws(', ', reloading, 'the history of changes to its watch list');
    END IF;
    RETURN CASE
        WHEN f.stopped THEN 'you: it is stopped until the call that made it is repeated'
        WHEN reorg_guard.is_about_a_node(t.cause) THEN 'an endpoint: ' || t.error
        WHEN t.cause IS NOT NULL THEN concat(reorg_guard.culprit_of(t) || ': ', t.error)
        WHEN (reorg_guard.worker_state(0)).pid IS NULL AND NOT pg_is_in_recovery()
             AND (l.position > head AND reloading IS NULL) IS NOT TRUE
        THEN 'the worker, which does not run'
        WHEN f.start_height IS NULL OR head IS NULL THEN 'the node''s head'
        WHEN f.start_height > head THEN format(
            'the chain to reach its start_height %s, from %s', f.start_height, head)
        WHEN l.has_orphans THEN 'a reorg that has yet to retract its rows'
        WHEN l.position > head
        THEN coalesce(reloading,
                      'the proof of blocks ' || lower(owed) || ' to ' || upper(owed) - 1)
        WHEN l.position > reorg_guard.tip_height(l.chain_id)
        THEN format('the header of block %s', l.position)
        WHEN (reorg_guard.loader_of(f.factory_id)).position <= l.position
             AND (reorg_guard.loader_of(f.factory_id)).id <> l.id
        THEN (SELECT format('its factory %s', tbl) FROM reorg_guard.guard WHERE id = f.factory_id)
        ELSE concat(format('blocks %s to %s, which are being fetched', l.position, head),
                    (SELECT ' within max_rate' FROM reorg_guard.endpoint
                     WHERE chain_id = l.chain_id HAVING bool_and(max_rate IS NOT NULL)),
                    ', and ' || reloading) END;
END $$;

CREATE OR REPLACE VIEW @extschema@.reorg_event_tables AS
    SELECT c.name AS chain, g.tbl, f.spec ->> 'event' AS event, f.loader, at.position, p.behind,
           p.blocks_per_second,
           CASE WHEN p.behind = 0 THEN '0'
                WHEN NOT f.stopped
                     AND p.behind < p.blocks_per_second * extract(epoch FROM interval '100 years')
                THEN make_interval(secs => ceil(p.behind / p.blocks_per_second)) END AS eta,
           reorg_guard.undecoded_rows(f.guard_id) AS undecoded,
           (SELECT error FROM reorg_guard.table_trouble t
            WHERE (t.chain_id, t.guard_id) = (f.chain_id, f.guard_id)
            ORDER BY reload_id LIMIT 1) AS last_error,
           f.start_height, (SELECT tbl FROM reorg_guard.guard WHERE id = f.factory_id) AS factory,
           f.kind, reorg_guard.definition_for_reader(f.guard_id) AS definition, f.stopped,
           reorg_guard.skipped_logs(f.guard_id) AS skipped,
           reorg_guard.proved_from(f.guard_id) AS proved_from,
           reorg_guard.waiting_on(f.guard_id, highest.head) AS waiting_on
    FROM reorg_guard.chain c,
    LATERAL (SELECT greatest(max(height), (reorg_guard.heard(c.id)).node_height) AS head
             FROM reorg_guard.header WHERE chain_id = c.id AND status = 'c' OFFSET 0) highest,
    reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    JOIN reorg_guard.loader_position l ON l.id = g.loader_id,
    LATERAL (SELECT CASE WHEN f.start_height IS NOT NULL THEN l.position END) at (position),
    LATERAL (SELECT CASE WHEN head + 1 > at.position THEN head + 1 - at.position
                         WHEN head + 1 <= at.position THEN 0 END AS behind,
                    reorg_guard.blocks_per_second(l.id) OFFSET 0) p
    WHERE f.chain_id = c.id;
COMMENT ON VIEW @extschema@.reorg_event_tables IS 'each event table, and how far it is loaded';


-- The sweep, pruning, and the two ways to run them: the worker and a pg_cron job.

CREATE OR REPLACE FUNCTION reorg_guard.sweep(chain text, from_height bigint) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_sweep';

CREATE OR REPLACE FUNCTION @extschema@.reorg_retract(chain text DEFAULT NULL,
    from_height bigint DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_retraction
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    swept record;
    last_chunk bigint;
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    FOR swept IN SELECT c.id, c.name FROM reorg_guard.chain c
                 WHERE c.name = coalesce(chain, c.name) ORDER BY c.name
    LOOP
        PERFORM reorg_guard.lock_chain(swept.name);
        last_chunk := nextval('reorg_guard.archive_id_seq');
        PERFORM reorg_guard.sweep(swept.name, from_height);
        PERFORM reorg_guard.settle_holes(g) FROM reorg_guard.guard g
        WHERE g.chain_id = swept.id AND g.active;

        RETURN QUERY
            SELECT swept.name::text COLLATE "default", g.tbl,
                   coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'c'), 0)::bigint,
                   coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'd'), 0)::bigint
            FROM reorg_guard.guard g
            LEFT JOIN reorg_guard.archive a ON a.guard_id = g.id AND a.id > last_chunk
            WHERE g.chain_id = swept.id AND g.active AND g.kind <> 's'
            GROUP BY g.id ORDER BY g.tbl::text;
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_retract IS
    'retract the rows that lineage disproves now, and count them';

-- With no table to sweep, every height that is deep enough counts as verified.
CREATE OR REPLACE FUNCTION reorg_guard.verified_height(chain_id bigint) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(min(g.verified_height),
                    greatest(reorg_guard.tip_height($1) - reorg_guard.sweep_depth(), -1))
    FROM reorg_guard.guard g WHERE g.chain_id = $1 AND g.active AND g.kind <> 's'
$$;

-- A walk is abandoned once the head has moved on, and it has grown old or deep.
CREATE OR REPLACE FUNCTION reorg_guard.expire_walks(c reorg_guard.chain, tip bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lowest bigint;
BEGIN
    SELECT min(height) INTO lowest FROM reorg_guard.header
    WHERE chain_id = c.id AND status = 'w' AND NOT c.waiting
    HAVING now() - max(seen_at) > c.stale_after OR max(height) <= tip - reorg_guard.sweep_depth();
    IF lowest IS NOT NULL THEN
        DELETE FROM reorg_guard.header WHERE chain_id = c.id AND status = 'w';

        -- The view compared hashes at those heights only because they were contested.
        UPDATE reorg_guard.guard SET verified_height = lowest - 1
        WHERE chain_id = c.id AND active AND verified_height >= lowest;
    END IF;
END $$;

-- Undo is kept for undo_blocks, and for every batch that the view still takes back.
CREATE OR REPLACE FUNCTION reorg_guard.prune_undo(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    horizon bigint := least(position - 1 - g.undo_blocks, reorg_guard.released_height(g.chain_id))
                      FROM reorg_guard.loader_position WHERE id = g.loader_id;
    last reorg_guard.batch := b FROM reorg_guard.batch b
        WHERE b.loader_id = g.loader_id AND NOT b.undone AND b.to_height <= horizon
        ORDER BY b.to_height DESC LIMIT 1;
BEGIN
    IF last.id > g.undo_batch THEN
        DELETE FROM reorg_guard.undo WHERE guard_id = g.id AND batch_id <= last.id;
        UPDATE reorg_guard.guard SET undo_batch = last.id, undo_height = last.to_height + 1
        WHERE id = g.id;
    END IF;
END $$;

-- Headers from this height up are needed, however many that is.
CREATE OR REPLACE FUNCTION reorg_guard.lowest_needed(c reorg_guard.chain) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT least(
        reorg_guard.verified_height(c.id) + 1,
        (SELECT min(position) - 1 FROM reorg_guard.loader_position WHERE chain_id = c.id),
        (SELECT max(height) FROM reorg_guard.header
         WHERE chain_id = c.id AND status = 'c' AND height <= reorg_guard.released_height(c.id)),
        (SELECT start_height FROM reorg_guard.follower WHERE chain_id = c.id AND NOT backfilled))
$$;

-- Returns how many it deleted, which is at most one step's worth.
CREATE OR REPLACE FUNCTION reorg_guard.prune_headers(c reorg_guard.chain, tip bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    step constant int := 20000;
    oldest_kept bigint;
    horizon bigint;
    pruned bigint;
BEGIN
    IF tip < greatest(c.keep_blocks, c.next_prune_height) THEN
        RETURN 0;
    END IF;
    SELECT height INTO oldest_kept FROM reorg_guard.header WHERE chain_id = c.id AND status = 'c'
    ORDER BY height DESC OFFSET c.keep_blocks - 1 LIMIT 1;
    horizon := least(coalesce(oldest_kept, 0), reorg_guard.lowest_needed(c));

    DELETE FROM reorg_guard.header WHERE ctid = ANY (ARRAY(
        SELECT h.ctid FROM reorg_guard.header h
        WHERE h.chain_id = c.id AND h.status = 'c' AND h.height < horizon AND NOT EXISTS (
            SELECT FROM reorg_guard.header rival
            WHERE rival.chain_id = c.id AND rival.status <> 'c'
              AND rival.height BETWEEN coalesce(h.parent_height + 1, h.height) AND h.height
            OFFSET 0)
        ORDER BY h.height LIMIT step));
    GET DIAGNOSTICS pruned = ROW_COUNT;

    -- An undone batch is what tells reorg_as_of() that a branch's state is out of reach.
    DELETE FROM reorg_guard.batch b USING reorg_guard.loader l
    WHERE l.chain_id = c.id AND b.loader_id = l.id AND b.to_height < horizon AND pruned > 0
      AND NOT (b.undone AND b.to_key IS NOT NULL)
      AND b.id < ALL (SELECT g.undo_batch FROM reorg_guard.guard g
                      WHERE g.loader_id = l.id AND g.kind = 's');

    -- Counting a million headers is slow, so next time wait for 1% more.
    IF pruned < step AND c.keep_blocks >= 10000 AND horizon = coalesce(oldest_kept, 0) THEN
        c.next_prune_height := tip + c.keep_blocks / 100;
    END IF;
    UPDATE reorg_guard.chain
    SET pruned_blocks = pruned_blocks + pruned, next_prune_height = c.next_prune_height
    WHERE id = c.id AND (pruned > 0 OR next_prune_height <> c.next_prune_height);
    RETURN pruned;
END $$;

-- Called with the chain's lock until it returns 0.
CREATE OR REPLACE FUNCTION reorg_guard.prune(chain_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = chain_id;
    tip bigint := reorg_guard.tip_height(chain_id);
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.expire_walks(c, tip);
    FOR g IN SELECT * FROM reorg_guard.guard o WHERE o.chain_id = c.id AND o.active LOOP
        IF g.kind = 's' THEN
            PERFORM reorg_guard.prune_undo(g);
        ELSIF EXISTS (SELECT FROM reorg_guard.hole WHERE guard_id = g.id)
              AND reorg_guard.cheap_to_probe(g.id) THEN
            PERFORM reorg_guard.settle_holes(g);
        END IF;
    END LOOP;
    RETURN reorg_guard.prune_headers(c, tip);
END $$;

CREATE OR REPLACE PROCEDURE @extschema@.reorg_maintain() LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE @extschema@.reorg_maintain IS
    'sweep and prune every chain, committing in steps';

CREATE OR REPLACE FUNCTION @extschema@.reorg_start_worker()
RETURNS int LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_start_worker IS
    'start this database''s background worker unless it runs, and return its pid';

CREATE OR REPLACE FUNCTION @extschema@.reorg_stop_worker()
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_stop_worker IS
    'stop this database''s background worker, and say whether it ran';

-- pg_cron cuts a name at 63 bytes.
CREATE OR REPLACE FUNCTION reorg_guard.job_name() RETURNS text LANGUAGE sql STABLE
    RETURN 'reorg_guard ' || CASE WHEN octet_length(current_database()) <= 50
                                  THEN current_database()::text ELSE md5(current_database()) END;

-- Unless pg_cron is installed here, fail with the statement that comes next.
-- The settings that it reads are for superusers only.
CREATE OR REPLACE FUNCTION reorg_guard.require_cron(statement_elsewhere text) RETURNS void
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home text := setting FROM pg_settings WHERE name = 'cron.database_name';
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
        RETURN;
    ELSIF home IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'pg_cron is not loaded',
            DETAIL = 'Install its package, run the hint, restart the server, and then '
                     'CREATE EXTENSION pg_cron. reorg_start_worker() needs none of that.',
            HINT = format('ALTER SYSTEM SET shared_preload_libraries = %s;', (
                SELECT string_agg(quote_literal(btrim(library, ' "')), ', ')
                FROM unnest(string_to_array(current_setting('shared_preload_libraries'), ',')
                            || 'pg_cron'::text) library));
    ELSIF home = current_database() THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'pg_cron is not installed in this database',
            HINT = 'CREATE EXTENSION pg_cron;';
    END IF;
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('pg_cron lives in database "%s"', home),
        DETAIL = 'Run the hint there, after CREATE EXTENSION pg_cron.',
        HINT = statement_elsewhere;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_schedule(schedule text DEFAULT '* * * * *')
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text := format('CALL %s.reorg_maintain()', extnamespace::regnamespace)
                    FROM pg_extension WHERE extname = 'reorg_guard';
BEGIN
    PERFORM reorg_guard.require(schedule, 'schedule'),
            reorg_guard.require_cron(format('SELECT cron.schedule_in_database(%L, %L, %L, %L);',
                                            reorg_guard.job_name(), schedule, command,
                                            current_database()));
    RETURN cron.schedule(reorg_guard.job_name(), schedule, command);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_schedule IS
    'have pg_cron call reorg_maintain(), and return the job''s id';

CREATE OR REPLACE FUNCTION @extschema@.reorg_unschedule() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.require_cron(format('SELECT cron.unschedule(%L);', reorg_guard.job_name()));
    PERFORM cron.unschedule(jobid) FROM cron.job WHERE jobname = reorg_guard.job_name();
    RETURN FOUND;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_unschedule IS
    'remove the pg_cron job, and say whether there was one';

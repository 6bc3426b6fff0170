
-- The two ways to run upkeep: the worker and a pg_cron job.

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

-- The worker's row never changes, so that an idle one writes nothing.
CREATE OR REPLACE FUNCTION reorg_guard.note_upkeep(kind text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.upkeep AS u SELECT $1, now()
    WHERE $1 = 'job' OR NOT EXISTS (SELECT FROM reorg_guard.upkeep WHERE kind = $1)
    ON CONFLICT (kind) DO UPDATE SET seen_at = now(), every = now() - u.seen_at
$$;

-- Somebody has started or stopped the worker on purpose.
CREATE OR REPLACE FUNCTION reorg_guard.note_worker_wish(wanted boolean) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM reorg_guard.upkeep WHERE kind = CASE WHEN wanted THEN 'stopped' ELSE 'worker' END;
    INSERT INTO reorg_guard.upkeep SELECT 'stopped', now() WHERE NOT wanted ON CONFLICT DO NOTHING;
    SELECT reorg_guard.claim('database', 0) WHERE wanted;
$$;

CREATE OR REPLACE FUNCTION reorg_guard.worker_should_return() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM reorg_guard.upkeep WHERE kind = 'worker') THEN
        RETURN false;
    END IF;
    RETURN reorg_guard.worker_may_start();
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.job_is_overdue(u reorg_guard.upkeep)
    RETURNS boolean LANGUAGE sql
    RETURN u.kind = 'job' AND clock_timestamp() - u.seen_at > 2 * u.every + interval '1 min';

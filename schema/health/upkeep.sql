
-- The problems of the worker and the job.

CREATE OR REPLACE FUNCTION reorg_guard.worker_problems(c reorg_guard.chain, followed boolean)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    whole_worker record := reorg_guard.heartbeat(0);
    this_chain record := reorg_guard.heartbeat(c.id);

    -- The worker wakes once a second.
    longest_silence interval := least(c.stale_after, '1 min') + '1 s';
BEGIN
    IF reorg_guard.worker_is_absent() THEN
        RETURN QUERY
            SELECT 'worker', 'worker_stopped',
                   coalesce(whole_worker.beat_at, pg_postmaster_start_time()),
                   CASE WHEN followed THEN reorg_guard.follower_trouble(c)
                        ELSE 'The worker no longer runs. Call reorg_start_worker(), or '
                             'reorg_stop_worker() if it is not wanted.' END,
                   'SELECT reorg_start_worker();'
            WHERE followed OR EXISTS (SELECT FROM reorg_guard.upkeep WHERE kind = 'worker');
    ELSIF clock_timestamp() - whole_worker.beat_at > longest_silence THEN
        RETURN QUERY VALUES ('worker', 'worker_stuck', whole_worker.beat_at,
            format('The worker has done nothing for more than %s. pg_stat_activity shows what '
                   'process %s waits for.', longest_silence, (reorg_guard.worker_state(0)).pid),
            'SELECT reorg_stop_worker(); SELECT reorg_start_worker();');
    END IF;

    RETURN QUERY
        SELECT 'upkeep', 'upkeep_failing', since,
               format('Upkeep fails: %s. Remove the cause, then run CALL reorg_maintain().',
                      coalesce((reorg_guard.worker_state(0)).last_error, 'see the server log')),
               'CALL reorg_maintain();'
        FROM least(whole_worker.failing_since, this_chain.failing_since) since
        WHERE since IS NOT NULL;
    IF NOT FOUND AND this_chain.put_off_at - this_chain.put_off_since > longest_silence THEN
        RETURN QUERY VALUES ('upkeep', 'upkeep_failing', this_chain.put_off_since,
            format('For more than %s, every pass of upkeep has given up waiting for a lock. '
                   'Keep transactions that record headers under a second, or run '
                   'CALL reorg_maintain(), which waits its turn.', longest_silence),
            'CALL reorg_maintain();');
    END IF;
END $$;

-- Where pg_cron lives in another database, all that we know is when the job last ran.
CREATE OR REPLACE FUNCTION reorg_guard.job_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    overdue reorg_guard.upkeep := u FROM reorg_guard.upkeep u WHERE reorg_guard.job_is_overdue(u);
    job record;
    last_run record;
    replacement text;
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN;
    ELSIF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
        RETURN QUERY
            SELECT 'job', 'job_stopped', overdue.seen_at + overdue.every,
                   'The pg_cron job no longer runs. cron.job_run_details, in the database of '
                   'pg_cron, says why. If the job was removed, CALL reorg_maintain() forgets it.',
                   'CALL reorg_maintain();'
            WHERE overdue.kind IS NOT NULL;
        RETURN;
    END IF;

    FOR job IN SELECT * FROM cron.job
               WHERE database = current_database() AND command ~* 'reorg_maintain' ORDER BY jobid
    LOOP
        replacement := format('SELECT cron.unschedule(%s), reorg_start_worker();', job.jobid);
        SELECT * INTO last_run FROM cron.job_run_details
        WHERE jobid = job.jobid AND status IN ('failed', 'succeeded') ORDER BY runid DESC LIMIT 1;

        IF NOT job.active THEN
            RETURN QUERY VALUES ('job', 'job_stopped', last_run.end_time,
                format('pg_cron job %s is not active. Activate it, or unschedule it.', job.jobid),
                format('SELECT cron.alter_job(%s, active => true);', job.jobid));
        ELSIF last_run.status = 'failed' THEN
            RETURN QUERY VALUES ('job', 'job_failing', last_run.end_time,
                format('pg_cron job %s fails: %s. %s Or use the worker: %s', job.jobid,
                       rtrim(last_run.return_message, E'.\n'),
                       CASE WHEN last_run.return_message ~ 'connection'
                            THEN 'Let its role in by pg_hba.conf, or set '
                                 'cron.use_background_workers = on and restart.'
                            ELSE 'Remove the cause.' END, replacement),
                replacement);
        ELSIF overdue.kind IS NOT NULL
              OR NOT EXISTS (SELECT FROM pg_settings WHERE name = 'cron.database_name'
                                                       AND setting = current_database()) THEN
            RETURN QUERY VALUES ('job', 'job_stopped', overdue.seen_at + overdue.every,
                format('pg_cron does not run job %s. Check shared_preload_libraries and '
                       'cron.database_name. Or use the worker: %s', job.jobid, replacement),
                replacement);
        END IF;
    END LOOP;
END $$;

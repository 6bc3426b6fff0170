
-- The problems of mirrors.

-- A process that waits for another server may be unable to say so, but its heartbeat does.
CREATE OR REPLACE FUNCTION reorg_guard.mirror_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    m reorg_guard.mirror_state;
    busy_since timestamptz;
    allowed interval;
    copied bigint;
    error text;
BEGIN
    FOR m IN SELECT * FROM reorg_guard.mirror_state WHERE chain_id = c.id ORDER BY id LOOP
        busy_since := (reorg_guard.heartbeat(m.id)).failing_since;
        allowed := least(c.stale_after, current_setting('reorg_guard.mirror_timeout')::interval);
        allowed := allowed + reorg_guard.step_allowance(m.id)
                   - current_setting('reorg_guard.mirror_timeout')::interval;
        copied := reorg_guard.mirrored_height(m.id);
        error := reorg_guard.error_for_reader(m.last_error, tbl, m.target)
                 FROM reorg_guard.guard WHERE id = m.guard_id;
        RETURN QUERY
            SELECT m.target::text, 'mirror_gap', NULL::timestamptz,
                   format('%s lacks heights %s to %s, and retention has taken them from %s. Lower '
                          'its floor and load them again, or put them into the target yourself.',
                          m.target, lower(gap), upper(gap) - 1, g.tbl),
                   format(E'-- Only if they are back, or not wanted:\n'
                          'SELECT reorg_resume_mirror(%L);', m.target)
            FROM reorg_guard.guard g, unnest(m.gaps) gap WHERE g.id = m.guard_id AND NOT m.paused;
        IF m.paused THEN
            RETURN QUERY
                SELECT m.target::text, 'mirror_paused', NULL::timestamptz,
                       format('This database is a copy, so nothing is written to %s. If the copy '
                              'replaces the original, run %s Otherwise call '
                              'reorg_drop_mirror(%1$L).', m.target, fix),
                       E'-- Only if the original no longer writes to it:\n' || fix
                FROM format('SELECT reorg_resume_mirror(%L);', m.target) fix;
        ELSIF m.last_error = reorg_guard.no_slot_error() THEN
            RETURN QUERY VALUES (m.target::text, 'no_worker_slot', m.failing_since,
                format('Nothing is copied to %s: %s.', m.target, m.last_error),
                reorg_guard.more_slots_sql());
        ELSIF m.last_error IS NOT NULL THEN
            RETURN QUERY VALUES (m.target::text, 'mirror_failing', m.failing_since,
                format('Nothing is copied to %s: %s. Copying goes on when the cause is gone.',
                       m.target, rtrim(error, '.')), NULL);
        ELSIF clock_timestamp() - busy_since > allowed THEN
            RETURN QUERY VALUES (m.target::text, 'mirror_failing', busy_since + allowed,
                format('A step of the mirror into %s has not ended in %s. Check that its server '
                       'answers, and that nothing has locked the table.', m.target, allowed), NULL);
        ELSIF m.fork < m.top
              OR copied < least(m.height, (reorg_guard.cut_now(m.cut_id)).height) THEN
            RETURN QUERY
                SELECT m.target::text, 'mirror_behind', max(fell_at),
                       format('Cut %s has had a setback, and %s may still have wrong rows above '
                              'height %s. Upkeep mends them.', m.cut, m.target,
                              least(copied, m.fork)),
                       'CALL reorg_maintain();'
                FROM reorg_guard.setbacks_after(m.cut_id, 0);
        ELSIF copied < m.cut_height AND clock_timestamp() - m.caught_up_at > c.stale_after THEN
            RETURN QUERY VALUES (m.target::text, 'mirror_behind', m.caught_up_at + c.stale_after,
                format('%s is %s blocks behind cut %s, and has not caught up for more than %s. '
                       'Check that upkeep runs, and what reorg_check_table(%1$L) finds.', m.target,
                       m.cut_height - copied, m.cut, c.stale_after), 'CALL reorg_maintain();');
        END IF;
    END LOOP;
END $$;

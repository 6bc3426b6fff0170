
-- The problems of mirrors.

-- A process that waits for another server may be unable to say so, but its pulse does.
CREATE OR REPLACE FUNCTION reorg_guard.mirror_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    m reorg_guard.mirror_state;
    busy_since timestamptz;
    allowed interval;
BEGIN
    FOR m IN SELECT * FROM reorg_guard.mirror_state WHERE chain_id = c.id ORDER BY id LOOP
        busy_since := (reorg_guard.pulse(m.id)).failing_since;
        allowed := least(c.stale_after, current_setting('reorg_guard.mirror_timeout')::interval);
        IF m.last_error = reorg_guard.no_slot_error() THEN
            RETURN QUERY VALUES (m.target::text, 'no_worker_slot', m.failing_since,
                format('Nothing is copied to %s: %s.', m.target, m.last_error),
                reorg_guard.more_slots_sql());
        ELSIF m.last_error IS NOT NULL THEN
            RETURN QUERY VALUES (m.target::text, 'mirror_failing', m.failing_since,
                format('Nothing is copied to %s: %s. Copying goes on when the cause is gone.',
                       m.target, rtrim(m.last_error, '.')), NULL);
        ELSIF clock_timestamp() - busy_since > allowed THEN
            RETURN QUERY VALUES (m.target::text, 'mirror_failing', busy_since + allowed,
                format('A step of the mirror into %s has not ended in %s. Check that its server '
                       'answers, and that nothing has locked the table.', m.target, allowed), NULL);
        ELSIF m.fall IS NOT NULL THEN
            RETURN QUERY
                SELECT m.target::text, 'mirror_behind', max(s.fell_at),
                       format('Cut %s fell, and %s may still have wrong rows above height %s. '
                              'Upkeep deletes them.', m.cut, m.target, m.fall),
                       'CALL reorg_maintain();'
                FROM reorg_guard.setback s JOIN reorg_guard.mirror o USING (cut_id)
                WHERE o.id = m.id;
        ELSIF m.has_work AND clock_timestamp() - m.caught_up_at > c.stale_after THEN
            RETURN QUERY VALUES (m.target::text, 'mirror_behind', m.caught_up_at + c.stale_after,
                format('%s is %s blocks behind cut %s, and has not caught up for more than %s. '
                       'Check that upkeep runs, and what reorg_check_table(%1$L) finds.', m.target,
                       m.cut_height - m.height, m.cut, c.stale_after), 'CALL reorg_maintain();');
        END IF;
    END LOOP;
END $$;


-- The problems of a chain's headers and reorgs.

CREATE OR REPLACE FUNCTION reorg_guard.empty_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT c.name, 'no_headers', NULL::timestamptz,
               'No header is recorded. ' || coalesce(reorg_guard.follower_trouble(c),
                   'Use reorg_record_block(), reorg_track_headers() or reorg_follow().'), NULL
        WHERE reorg_guard.tip_height(c.id) < 0;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.halted_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    outrun boolean := c.halted_cause IS NOT DISTINCT FROM 'u';
BEGIN
    RETURN QUERY
        SELECT c.name,
               CASE WHEN outrun THEN 'undo_outrun' ELSE 'reorg_halted' END, h.seen_at,
               format('The branch ending at %s (height %s) was refused: %s. %s, or keep the '
                      'present one with reorg_acknowledge(%L).%s', h.hash, h.height,
                      c.halted_reason,
                      format(CASE WHEN outrun
                                  THEN 'Unguard that table to take it with reorg_accept(%L)'
                                  ELSE 'Take it with reorg_accept(%L)' END, c.name), c.name,
                      (SELECT format(' If the node calls blocks finalized too early, as devnets '
                                     'do, first call reorg_alter_follow(%L, use_finality => '
                                     'false).', c.name)
                       FROM reorg_guard.follower
                       WHERE chain_id = c.id AND use_finality AND c.halted_cause = 'f')),
               CASE WHEN NOT outrun THEN format(
                   E'-- Once you know that this branch is the real one:\nSELECT reorg_accept(%L);',
                   c.name) END
        FROM reorg_guard.header h WHERE (h.chain_id, h.key) = (c.id, c.halted_key);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.waiting_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    h reorg_guard.header;
BEGIN
    h := o FROM reorg_guard.header o
         WHERE (o.chain_id, o.key) = (c.id, (SELECT reorg_guard.waiting_root(c.id)));
    RETURN QUERY VALUES (c.name, 'header_unlinked', h.seen_at,
        CASE WHEN h.key IS NULL
             THEN 'A recorded block names a parent that is not recorded. '
                  'Record the need_hash that was returned.'
             ELSE format('Block %s at height %s is not linked. Record or reload its parent %s at '
                         'height %s, and go on down until one links; or take the branch as it is '
                         'with reorg_accept(%L).', h.hash, h.height, h.parent_hash, h.height - 1,
                         c.name) END,
        format(E'-- Only if its parent cannot be had:\nSELECT reorg_accept(%L);', c.name));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.breached_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT c.name, 'lag_breached', min(e.detected_at) OVER (),
               format('Reorg %s replaced released blocks; a lag of %s would have held them. Check '
                      'what was reported since height %s, then call reorg_acknowledge(%L).',
                      e.id, e.burial + 1, e.fork_height + 1, c.name),
               -- It would turn down a halted branch as well.
               CASE WHEN c.halted_key IS NULL
                    THEN format('SELECT reorg_acknowledge(%L);', c.name) END
        FROM reorg_guard.event e
        WHERE e.chain_id = c.id AND e.id > c.acknowledged_reorg AND e.breached
        ORDER BY e.burial DESC, e.id DESC LIMIT 1;
END $$;

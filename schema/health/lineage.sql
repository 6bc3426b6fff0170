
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
    tip bigint := reorg_guard.tip_height(c.id);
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
        format(E'-- Only if it is on the real chain, and its parent cannot be had.%s\n'
               'SELECT reorg_accept(%L);',
               CASE WHEN h.height <= tip THEN format(
                   ' This retracts every row from height %s to %s.', h.height, tip) END, c.name));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.low_branch_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT c.name, 'branch_below_tip', h.seen_at,
               format('The branch ending at %s (height %s) has grown, and ours has not. It is %s '
                      'blocks below the tip, and max_drop is %s, so cuts stand still. Take it with '
                      '%s Or keep the present one with reorg_acknowledge(%L).', h.hash, h.height,
                      c.low_under - h.height, c.max_drop, fix, c.name),
               E'-- Once you know that this branch is the real one:\n' || fix
        FROM reorg_guard.low_rival(c) h,
             format('SELECT reorg_set_head(%L, %L);', c.name, h.hash) fix
        WHERE h.key IS NOT NULL;
END $$;

-- A block that its child disowns is an orphan, but only its replacement can disprove it.
CREATE OR REPLACE FUNCTION reorg_guard.break_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT c.name, 'parent_differs', child.seen_at,
               format('Block %s names parent %s, and %s is recorded there, at height %s. Its rows '
                      'are still shown. Record that parent, and go on down until one links.',
                      child.hash, child.parent_hash, h.hash, h.height),
               format(E'-- If its own parent cannot be had, and the chain skips no heights:\n'
                      'SELECT reorg_record_block(%L, %s, %L, NULL);', c.name, h.height,
                      child.parent_hash)
        FROM reorg_guard.header h JOIN reorg_guard.header child USING (chain_id, status)
        WHERE (chain_id, status, h.height, child.height)
            = (c.id, 'c', c.break_height, c.break_height + 1) AND child.parent_key <> h.key
          AND NOT EXISTS (SELECT FROM reorg_guard.follower f WHERE f.chain_id = c.id)
          AND EXISTS (SELECT FROM reorg_guard.guard g WHERE g.chain_id = c.id AND active
                      AND reorg_guard.loaded_heights(g) @> h.height);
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
               CASE WHEN c.halted_key IS NULL AND (reorg_guard.low_rival(c)).key IS NULL
                    THEN format('SELECT reorg_acknowledge(%L);', c.name) END
        FROM reorg_guard.event e
        WHERE e.chain_id = c.id AND e.id > c.acknowledged_reorg AND e.breached
        ORDER BY e.burial DESC, e.id DESC LIMIT 1;
END $$;

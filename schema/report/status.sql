
-- Each chain's state.

CREATE OR REPLACE VIEW @extschema@.reorg_status AS
    SELECT c.name AS chain, (derived.health).state, (derived.health).reason,
           tip.height AS tip_height, tip.hash AS tip_hash,
           nullif(derived.released, -1) AS released_height,
           reorg_guard.hash_at(c.id, derived.released) AS released_hash,
           nullif(reorg_guard.verified_height(c.id), -1) AS verified_height,
           c.lag,
           (SELECT count(*) FROM reorg_guard.event e WHERE e.chain_id = c.id AND e.breached)
               AS lag_breaches,
           nullif(c.safe_height, -1) AS safe_height,
           nullif(c.finalized_height, -1) AS finalized_height,
           reorg_guard.head_moved_at(c.id) AS head_moved_at,
           (derived.worker).pid AS worker_pid, (derived.worker).last_pass,
           coalesce((SELECT reorg_guard.error_for_reader(g.last_error, g.tbl)
                     FROM reorg_guard.guard g
                     WHERE g.chain_id = c.id AND g.active AND g.last_error IS NOT NULL LIMIT 1),
                    reorg_guard.follower_error(f.chain_id),
                    (derived.worker).last_error) AS last_error,
           f.protocol AS followed_by,
           (derived.heard).node_height, (derived.heard).last_poll,
           c.retraction, c.fork_choice, c.max_depth, c.release_on, c.keep_blocks, c.stale_after,
           c.max_drop
    FROM reorg_guard.chain c
    LEFT JOIN reorg_guard.follower f ON f.chain_id = c.id
    LEFT JOIN LATERAL (SELECT h.height, h.hash FROM reorg_guard.header h
                       WHERE h.chain_id = c.id AND h.status = 'c'
                       ORDER BY h.height DESC LIMIT 1) tip ON true
    -- OFFSET has each of these computed once, and only if it is selected.
    CROSS JOIN LATERAL (SELECT reorg_guard.health(c.id) AS health,
                               reorg_guard.released_height(c.id) AS released,
                               reorg_guard.heard(f.chain_id) AS heard,
                               reorg_guard.worker_state(0) AS worker OFFSET 0) derived
    WHERE reorg_guard.library_is_loaded();
COMMENT ON VIEW @extschema@.reorg_status IS
    'each chain''s state, what to do about it, and its settings';

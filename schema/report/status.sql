
-- Each chain's state.

CREATE OR REPLACE FUNCTION reorg_guard.shows_orphans(g reorg_guard.guard) RETURNS boolean
LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN reorg_guard.orphaned_rows(g) > 0;
EXCEPTION WHEN OTHERS THEN
    RETURN EXISTS (SELECT FROM reorg_guard.header
                   WHERE chain_id = g.chain_id AND status = 'x' AND released);
END $$;

-- Each of the next functions gives the reason for one state, or NULL.

CREATE OR REPLACE FUNCTION reorg_guard.why_halted(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('The branch ending at %s (height %s) was refused: %s. %s, or keep the present '
                  'one with reorg_acknowledge(%L).', h.hash, h.height, c.halted_reason,
                  format(CASE WHEN c.halted_cause = 'u'
                              THEN 'Unguard that table to take it with reorg_accept(%L)'
                              ELSE 'Take it with reorg_accept(%L)' END, c.name), c.name)
    FROM reorg_guard.header h WHERE (h.chain_id, h.key) = (c.id, c.halted_key)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.why_waiting(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT format('Block %s at height %s is not linked. Record or reload its parent %s at '
                       'height %s, and go on down until one links; or take the branch as it is '
                       'with reorg_accept(%L).', h.hash, h.height, h.parent_hash, h.height - 1,
                       c.name)
         FROM reorg_guard.header h
         WHERE (h.chain_id, h.key) = (c.id, (SELECT reorg_guard.waiting_root(c.id)))),
        'A recorded block names a parent that is not recorded. '
        'Record the need_hash that was returned.')
    WHERE c.waiting
$$;

CREATE OR REPLACE FUNCTION reorg_guard.why_retracting(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN g.last_error IS NULL AND c.retraction = 'off'
                THEN format('Rows of replaced blocks in %s were to be deleted, and retraction is '
                            'off. Call reorg_retract(%L); for rows with no hash, first '
                            'reorg_alter_chain(%2$L, retraction => ''immediate'').', g.tbl, c.name)
                WHEN g.last_error IS NULL
                THEN format('Rows of replaced blocks in %s are hidden, and await the sweep. '
                            'Call reorg_retract(%L), or reorg_start_worker().', g.tbl, c.name)
                ELSE format('Retracting from %s fails: %s. Remove the cause, then call '
                            'reorg_retract(%L).', g.tbl, g.last_error, c.name) END
    FROM reorg_guard.guard g
    WHERE g.chain_id = c.id AND g.active
      AND (g.last_error IS NOT NULL
           OR EXISTS (SELECT FROM reorg_guard.suspect s WHERE s.guard_id = g.id AND s.owed))
    ORDER BY g.last_error IS NULL, g.id LIMIT 1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.why_missing(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('%s may lack rows at heights %s to %s. Load them again, or if it is complete '
                  'call reorg_dismiss(%1$L, %2$s, %3$s). reorg_missing(%4$L) lists all.',
                  m.tbl, m.from_height, m.to_height, c.name)
    FROM @extschema@.reorg_missing(c.name) m LIMIT 1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.why_orphaned(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('Retraction is off, and %s shows rows of replaced blocks. Remove them with '
                  'reorg_alter_chain(%L, retraction => ''immediate'') and reorg_retract(%2$L); '
                  'in a gap between checkpoints, by hand.', g.view, c.name)
    FROM reorg_guard.guard g
    WHERE CASE WHEN g.chain_id = c.id AND g.active AND c.retraction = 'off'
               THEN reorg_guard.shows_orphans(g) END
    LIMIT 1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.why_breached(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('Reorg %s replaced released blocks; a lag of %s would have held them. Check what '
                  'was reported since height %s, then call reorg_acknowledge(%L).',
                  e.id, e.burial + 1, e.fork_height + 1, c.name)
    FROM reorg_guard.event e WHERE e.chain_id = c.id AND e.id > c.acknowledged_reorg AND e.breached
    ORDER BY e.burial DESC, e.id DESC LIMIT 1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.head_moved_at(chain_id bigint) RETURNS timestamptz
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT greatest((SELECT seen_at FROM reorg_guard.header WHERE chain_id = $1 AND status = 'c'
                     ORDER BY height DESC LIMIT 1),
                    (SELECT detected_at FROM reorg_guard.event WHERE chain_id = $1
                     ORDER BY id DESC LIMIT 1))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.follower_trouble(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN (reorg_guard.worker_state(c.id)).pid IS NULL AND NOT pg_is_in_recovery()
                THEN 'The chain is followed, and no worker runs. Call reorg_start_worker().'
                ELSE 'Following its node: ' || last_error || '.' END
    FROM reorg_guard.follower WHERE chain_id = c.id
$$;

CREATE OR REPLACE FUNCTION reorg_guard.why_stale(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN EXISTS (SELECT FROM reorg_guard.follower WHERE chain_id = c.id)
                     AND (reorg_guard.worker_state(c.id)).pid IS NULL AND NOT pg_is_in_recovery()
                THEN reorg_guard.follower_trouble(c)
                WHEN clock_timestamp() - reorg_guard.head_moved_at(c.id) > c.stale_after
                THEN format('No new header for more than %s. %s', c.stale_after,
                            coalesce(reorg_guard.follower_trouble(c),
                                     'Check the loader and its node.'))
           END
$$;

CREATE OR REPLACE FUNCTION reorg_guard.why_empty(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT 'No header is recorded. ' || coalesce(reorg_guard.follower_trouble(c),
        'Use reorg_record_block(), reorg_track_headers() or reorg_follow().')
    WHERE reorg_guard.tip_height(c.id) < 0
$$;

-- In order of precedence; 'ok' is none of them.
CREATE OR REPLACE FUNCTION reorg_guard.bad_states() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{empty, halted, waiting, retracting, missing, orphaned, breached, stale}'::text[];

CREATE OR REPLACE FUNCTION reorg_guard.health(chain_id bigint, OUT state text, OUT reason text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = chain_id;
BEGIN
    FOREACH state IN ARRAY reorg_guard.bad_states() LOOP
        EXECUTE format('SELECT reorg_guard.why_%s($1)', state) INTO reason USING c;
        EXIT WHEN reason IS NOT NULL;
    END LOOP;
    IF reason IS NULL THEN
        state := 'ok';
        reason := reorg_guard.follower_trouble(c);
    END IF;
END $$;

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
           coalesce((SELECT g.last_error FROM reorg_guard.guard g
                     WHERE g.chain_id = c.id AND g.active AND g.last_error IS NOT NULL LIMIT 1),
                    f.last_error, (derived.worker).last_error) AS last_error,
           f.protocol AS followed_by,
           CASE WHEN f.chain_id IS NOT NULL THEN (derived.worker).node_height END AS node_height,
           CASE WHEN f.chain_id IS NOT NULL THEN (derived.worker).last_poll END AS last_poll,
           c.retraction, c.fork_choice, c.max_depth, c.release_on, c.keep_blocks, c.stale_after
    FROM reorg_guard.chain c
    LEFT JOIN reorg_guard.follower f ON f.chain_id = c.id
    LEFT JOIN LATERAL (SELECT h.height, h.hash FROM reorg_guard.header h
                       WHERE h.chain_id = c.id AND h.status = 'c'
                       ORDER BY h.height DESC LIMIT 1) tip ON true
    -- OFFSET has each of these computed once, and only if it is selected.
    CROSS JOIN LATERAL (SELECT reorg_guard.health(c.id) AS health,
                               reorg_guard.released_height(c.id) AS released,
                               reorg_guard.worker_state(c.id) AS worker OFFSET 0) derived;
COMMENT ON VIEW @extschema@.reorg_status IS
    'each chain''s state, what to do about it, and its settings';

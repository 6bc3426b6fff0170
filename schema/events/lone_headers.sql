
-- Lone headers: the worker records one where a batch of history ends, on the word of a node.

-- Whether it is canonical and below the tip, and the next one does not name it as its parent.
CREATE OR REPLACE FUNCTION reorg_guard.is_lone_header(chain_id bigint, height bigint)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT count(*) = 2 AND min(h.height) = $2
           AND NOT bool_or(h.parent_height IS NOT DISTINCT FROM $2)
    FROM (SELECT height, parent_height FROM reorg_guard.header
          WHERE chain_id = $1 AND status = 'c' AND height >= $2 ORDER BY height LIMIT 2) h
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_forget_header(chain text, height bigint)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lone bigint := reorg_guard.checked_height(height, 'height');
    locked bigint;
    below bigint;
BEGIN
    PERFORM reorg_guard.wait_for_loader(l.id)
    FROM reorg_guard.loader l JOIN reorg_guard.chain c ON c.id = l.chain_id
    WHERE c.name = $1 AND l.loads_events;
    locked := reorg_guard.lock_chain(chain);
    IF NOT reorg_guard.is_lone_header(locked, lone) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('chain "%s" has no lone header at height %s', chain, lone),
            HINT = 'Only a header of history that no later one links to can be forgotten.';
    END IF;
    DELETE FROM reorg_guard.header h WHERE (h.chain_id, h.status, h.height) = (locked, 'c', lone);

    -- The node that gave it may have given logs of its whole branch.
    below := max(h.height) FROM reorg_guard.header h
             WHERE h.chain_id = locked AND h.status = 'c' AND h.height < lone;
    PERFORM reorg_guard.add_reload(g, greatest(below + 1, reorg_guard.floor_of(g), 0), lone)
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE f.chain_id = locked AND f.start_height IS NOT NULL;
    UPDATE reorg_guard.follower SET revision = DEFAULT WHERE chain_id = locked;
    PERFORM reorg_guard.wake_worker();
END $$;
COMMENT ON FUNCTION @extschema@.reorg_forget_header IS
    'forget a header of history that nothing vouches for, and reload the blocks that came with it';

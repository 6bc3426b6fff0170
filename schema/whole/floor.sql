
-- Declaring retention.

-- The caller holds the chain's lock, and has folded its writes.
CREATE OR REPLACE FUNCTION reorg_guard.place_floor(g reorg_guard.guard, height bigint,
    only_lower boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Children first, so that each has its own floor when it gets its parent's holes.
    FOR g IN SELECT o.* FROM reorg_guard.with_descendants(g.id) WITH ORDINALITY family (id, place)
             JOIN reorg_guard.guard o USING (id)
             WHERE NOT only_lower OR reorg_guard.floor_of(o) > height ORDER BY place DESC
    LOOP
        PERFORM reorg_guard.add_holes(g, CASE WHEN reorg_guard.rows_can_fill(reason)
                                              THEN heights - reorg_guard.filled_heights(g, heights)
                                              ELSE heights END, reason)
        FROM reorg_guard.move_floor(g.id, height);
        PERFORM reorg_guard.outdate_plans(g.id);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.set_floor(tbl regclass, height bigint, chain text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
BEGIN
    PERFORM reorg_guard.checked_height(height, 'height');
    IF g.kind = 's' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is a state table, whose rows have no height', tbl),
            HINT = 'Delete its rows within a batch.';
    END IF;
    PERFORM reorg_guard.fold_writes(g.chain_id);
    PERFORM reorg_guard.refuse_floor_over_holes(g, height);
    PERFORM reorg_guard.place_floor(g, height);
    PERFORM reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_set_floor(tbl regclass, height bigint,
    chain text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_set_floor IS
    'say that a table need not have rows below this height';


-- Forgetting the headers, batches and undo that nothing needs.

-- A walk is abandoned once the head has moved on, and it has grown old or deep.
CREATE OR REPLACE FUNCTION reorg_guard.expire_walks(c reorg_guard.chain, tip bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lowest bigint;
BEGIN
    SELECT min(height) INTO lowest FROM reorg_guard.header
    WHERE chain_id = c.id AND status = 'w' AND NOT c.waiting
    HAVING now() - max(seen_at) > c.stale_after OR max(height) <= tip - reorg_guard.sweep_depth();
    IF lowest IS NOT NULL THEN
        DELETE FROM reorg_guard.header WHERE chain_id = c.id AND status = 'w';

        -- The view compared hashes at those heights only because they were contested.
        PERFORM reorg_guard.unverify(id, lowest - 1) FROM reorg_guard.guard
        WHERE chain_id = c.id AND active;
    END IF;
END $$;

-- Undo is kept for undo_blocks, and for every batch that a view still takes back. A mirror
-- finds the changed keys in it, but holds it only while it works.
CREATE OR REPLACE FUNCTION reorg_guard.prune_undo(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    horizon bigint := least(position - 1 - g.undo_blocks, reorg_guard.released_height(g.chain_id),
                            (SELECT min(k.height) FROM reorg_guard.cut_table t
                             JOIN reorg_guard.cut k ON k.id = t.cut_id WHERE t.guard_id = g.id),
                            (SELECT min(height) FROM reorg_guard.mirror m
                             WHERE guard_id = g.id AND stamp IS NOT NULL AND last_error IS NULL
                               AND reorg_guard.is_claimed('mirror', m.id)))
                      FROM reorg_guard.loader_position WHERE id = g.loader_id;
    last reorg_guard.batch := b FROM reorg_guard.batch b
        WHERE b.loader_id = g.loader_id AND NOT b.undone AND b.to_height <= horizon
        ORDER BY b.to_height DESC LIMIT 1;
BEGIN
    IF last.id > g.undo_batch THEN
        DELETE FROM reorg_guard.undo WHERE guard_id = g.id AND batch_id <= last.id;
        DELETE FROM reorg_guard.undo_filter WHERE guard_id = g.id AND batch_id <= last.id;
        UPDATE reorg_guard.guard SET undo_batch = last.id, undo_height = last.to_height + 1
        WHERE id = g.id;
    END IF;
EXCEPTION WHEN lock_not_available THEN
    NULL; -- A migration has changed these rows. The rest of the pass need not wait for it.
END $$;

-- Headers from this height up are needed, however many that is.
CREATE OR REPLACE FUNCTION reorg_guard.lowest_needed(c reorg_guard.chain) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT least(
        reorg_guard.verified_height(c.id) + 1,
        (SELECT min(position) - 1 FROM reorg_guard.loader_position WHERE chain_id = c.id),
        (SELECT max(height) FROM reorg_guard.header
         WHERE chain_id = c.id AND status = 'c' AND height <= reorg_guard.released_height(c.id)),
        (SELECT start_height FROM reorg_guard.follower WHERE chain_id = c.id AND NOT backfilled))
$$;

-- Pruning reads every header that it keeps or spares. If they are many, it waits until the tip,
-- or whatever held it below the oldest to keep, has moved by 1% of them.
CREATE OR REPLACE FUNCTION reorg_guard.put_off_pruning(c reorg_guard.chain, tip bigint,
    horizon bigint, oldest_kept bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.chain
    SET next_prune_height = tip + read / 100,
        next_prune_needed = CASE WHEN horizon < oldest_kept
                                 THEN least(horizon + read / 100, oldest_kept) END
    FROM (SELECT c.keep_blocks + count(*) FROM reorg_guard.header
          WHERE chain_id = c.id AND status = 'c' AND height < horizon) headers (read)
    WHERE id = c.id AND read >= 10000
$$;

-- Returns how many it deleted, which is at most one step's worth.
CREATE OR REPLACE FUNCTION reorg_guard.prune_headers(c reorg_guard.chain, tip bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    step constant int := 20000;
    oldest_kept bigint;
    horizon bigint;
    suspect int8multirange;
    pruned bigint;
BEGIN
    IF tip < c.keep_blocks THEN
        RETURN 0;
    END IF;
    horizon := reorg_guard.lowest_needed(c);
    IF tip < c.next_prune_height AND (horizon >= c.next_prune_needed) IS NOT TRUE THEN
        RETURN 0;
    END IF;
    oldest_kept := coalesce((
        SELECT height FROM reorg_guard.header WHERE chain_id = c.id AND status = 'c'
        ORDER BY height DESC OFFSET c.keep_blocks - 1 LIMIT 1), 0);
    horizon := least(horizon, oldest_kept);
    suspect := coalesce(range_agg(reorg_guard.span(s.from_height, s.to_height)), '{}')
               FROM reorg_guard.suspect s JOIN reorg_guard.guard g ON g.id = s.guard_id
               WHERE g.chain_id = c.id;

    -- A header stays while it may be what disproves a row.
    DELETE FROM reorg_guard.header WHERE ctid = ANY (ARRAY(
        SELECT h.ctid FROM reorg_guard.header h
        WHERE h.chain_id = c.id AND h.status = 'c' AND h.height < horizon AND NOT EXISTS (
            SELECT FROM reorg_guard.header rival
            WHERE rival.chain_id = c.id AND rival.status <> 'c'
              AND rival.height BETWEEN coalesce(h.parent_height + 1, h.height) AND h.height
            OFFSET 0)
          AND NOT suspect && reorg_guard.span(coalesce(h.parent_height + 1, h.height), h.height)
        ORDER BY h.height LIMIT step));
    GET DIAGNOSTICS pruned = ROW_COUNT;

    -- An undone batch is what tells reorg_as_of() that a branch's state is out of reach.
    DELETE FROM reorg_guard.batch b USING reorg_guard.loader l
    WHERE l.chain_id = c.id AND b.loader_id = l.id AND b.to_height < horizon AND pruned > 0
      AND NOT (b.undone AND b.to_key IS NOT NULL)
      AND b.id < ALL (SELECT g.undo_batch FROM reorg_guard.guard g
                      WHERE g.loader_id = l.id AND g.kind = 's' AND g.active);

    UPDATE reorg_guard.chain SET pruned_blocks = pruned_blocks + pruned
    WHERE id = c.id AND pruned > 0;
    IF pruned < step THEN
        PERFORM reorg_guard.put_off_pruning(c, tip, horizon, oldest_kept);
    END IF;
    RETURN pruned;
END $$;

-- Called with the chain's lock until it returns 0.
CREATE OR REPLACE FUNCTION reorg_guard.prune(chain_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = chain_id;
    tip bigint := reorg_guard.tip_height(chain_id);
    hole_sample constant int := 256;
    g reorg_guard.guard;
    settled bigint := 0;
BEGIN
    PERFORM reorg_guard.expire_walks(c, tip), reorg_guard.drop_idle_loaders(c.id);
    FOR g IN
        SELECT * FROM reorg_guard.guard o WHERE o.chain_id = c.id AND o.active
          AND (o.kind = 's' AND o.loader_id IS NOT NULL
               OR NOT EXISTS (SELECT FROM pg_class WHERE oid = o.tbl OFFSET 0)
               OR o.id IN (SELECT guard_id FROM reorg_guard.misfit)
               OR EXISTS (SELECT FROM reorg_guard.coverage WHERE guard_id = o.id
                          AND state IN ('lacking', 'ambiguous') OFFSET 0))
    LOOP
        -- It can have been dropped while the event triggers were off.
        IF NOT EXISTS (SELECT FROM pg_class WHERE oid = g.tbl) THEN
            PERFORM reorg_guard.forget_table(g);
            CONTINUE;
        END IF;
        PERFORM reorg_guard.vet(g) FROM reorg_guard.misfit WHERE guard_id = g.id LIMIT 1;
        IF g.kind = 's' THEN
            PERFORM reorg_guard.prune_undo(g);
        ELSIF EXISTS (SELECT FROM reorg_guard.hole WHERE guard_id = g.id)
              AND reorg_guard.cheap_to_probe(g.id) THEN
            settled := greatest(settled, reorg_guard.settle_holes(g, hole_sample));
        END IF;
        PERFORM reorg_guard.settle_ambiguity(g) FROM reorg_guard.coverage
        WHERE guard_id = g.id AND state = 'ambiguous' LIMIT 1;
    END LOOP;

    PERFORM reorg_guard.merge_counted(o) FROM reorg_guard.guard o
    WHERE o.chain_id = c.id AND o.id IN (SELECT guard_id FROM reorg_guard.counted
                                         GROUP BY guard_id HAVING count(*) > 1);

    -- If most of a sample was filled, there are likely to be more.
    RETURN reorg_guard.prune_headers(c, tip) + (settled > hole_sample / 2)::int;
END $$;

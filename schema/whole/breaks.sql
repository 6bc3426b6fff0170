
-- What becomes of tables when lineage goes on across a gap, or starts afresh.

-- No header will tell whether rows at these heights are right, nor whether a reorg left some out.
CREATE OR REPLACE FUNCTION reorg_guard.note_gap(chain_id bigint, from_height bigint,
    to_height bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gap int8multirange := multirange(reorg_guard.span(from_height, to_height));
BEGIN
    PERFORM reorg_guard.add_holes(g, loaded, 'unchecked'),
            reorg_guard.add_holes(g, gap - loaded, 'gap')
    FROM reorg_guard.guard g, reorg_guard.filled_heights(g, gap) loaded
    WHERE g.chain_id = $1 AND g.active AND g.loader_id IS NULL;
END $$;

-- A state table can go back only to its opening state, and any other to nothing.
CREATE OR REPLACE FUNCTION reorg_guard.restart_loader(chain text, l reorg_guard.loader)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.guard WHERE loader_id = l.id AND active AND kind = 's') THEN
        PERFORM @extschema@.reorg_rewind(chain, l.name, l.first_height);
    ELSE
        PERFORM @extschema@.reorg_rewind(chain, l.name, 0);
        UPDATE reorg_guard.loader SET first_height = start_height, base_height = start_height
        WHERE id = l.id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_restart_chain(chain text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    restarted bigint := reorg_guard.lock_chain(chain);
    guards bigint[] := ARRAY(SELECT id FROM reorg_guard.guard
                             WHERE chain_id = restarted AND active);
    head bigint := max(node_height) FROM reorg_guard.endpoint_state WHERE chain_id = restarted;
    unowned bigint[];
    lowest bigint[];
BEGIN
    PERFORM reorg_guard.require_retraction(restarted), reorg_guard.fold_writes(restarted);
    SELECT array_agg(id), array_agg((reorg_guard.height_bounds(id, NULL)).low) INTO unowned, lowest
    FROM reorg_guard.guard WHERE id = ANY (guards) AND loader_id IS NULL AND kind <> 's';

    PERFORM reorg_guard.lower_cuts(restarted, '{NULL}', '{-1}', 'a fresh start');
    PERFORM reorg_guard.restart_loader(chain, l)
    FROM reorg_guard.loader l WHERE chain_id = restarted ORDER BY name;
    PERFORM reorg_guard.clear_range(chain, unowned, 0, reorg_guard.max_height())
    WHERE unowned IS NOT NULL;

    DELETE FROM reorg_guard.header WHERE chain_id = restarted;
    UPDATE reorg_guard.mirror SET wrong_above = -1 WHERE guard_id = ANY (guards);
    DELETE FROM reorg_guard.suspect WHERE guard_id = ANY (guards);
    PERFORM reorg_guard.forget_coverage(id) FROM unnest(guards) id;
    UPDATE reorg_guard.guard SET verified_height = -1, released_height = -1, last_error = NULL,
                                 doubted = NULL, overruled_to = NULL
    WHERE id = ANY (guards);
    UPDATE reorg_guard.chain
    SET released_floor = -1, released_peak = -1, safe_height = -1, finalized_height = -1,
        finalized_recorded = -1, waiting = false, backfilled_below = -1, sparse_below = -1,
        next_prune_height = 0
    WHERE id = restarted;
    PERFORM @extschema@.reorg_acknowledge(chain);

    -- A loader that nobody has told may already be past these heights of the new chain.
    PERFORM reorg_guard.add_holes(g, multirange(reorg_guard.span(low, head)), 'rewound')
    FROM reorg_guard.guard g, coalesce(lowest[array_position(unowned, g.id)], head + 1) low
    WHERE g.id = ANY (guards) AND head IS NOT NULL AND NOT reorg_guard.is_aggregate(g);

    UPDATE reorg_guard.follower
    SET revision = DEFAULT, first_revision = DEFAULT, passed = DEFAULT, backfilled = false,
        network = NULL, genesis_key = NULL,
        start_height = CASE WHEN start_height <= head THEN start_height END
    WHERE chain_id = restarted;
    PERFORM reorg_guard.forget_precedent(restarted), reorg_guard.wake_worker();
END $$;
COMMENT ON FUNCTION @extschema@.reorg_restart_chain IS
    'archive every row of a chain and forget its headers, as after a devnet''s restart';

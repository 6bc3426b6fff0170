
-- Chains and their settings.

CREATE OR REPLACE FUNCTION reorg_guard.check_settings(settings reorg_guard.chain) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(settings.lag, 'lag', settings.lag >= 0, '0 or more'),
        reorg_guard.check_choice(settings.retraction, 'retraction',
                                 'immediate', 'deferred', 'off'),
        reorg_guard.check_choice(settings.fork_choice, 'fork_choice', 'latest', 'heaviest'),
        reorg_guard.check_value(settings.max_depth, 'max_depth', settings.max_depth >= -1,
                                '0 or more, or -1 for no limit'),
        reorg_guard.check_value(settings.max_drop, 'max_drop', settings.max_drop >= -1,
                                '0 or more, or -1 for no limit'),
        reorg_guard.check_choice(settings.release_on, 'release_on', 'lag', 'safe', 'finalized'),
        reorg_guard.check_value(settings.keep_blocks, 'keep_blocks',
                                settings.keep_blocks BETWEEN 1 AND reorg_guard.max_height(),
                                'from 1 to 2^62'),
        reorg_guard.check_value(settings.stale_after, 'stale_after',
                                settings.stale_after > '0', 'a positive interval');
END $$;

-- The defaults are not the arguments', so that if_not_exists can tell what was given.
CREATE OR REPLACE FUNCTION @extschema@.reorg_add_chain(chain text, lag int DEFAULT NULL,
    retraction text DEFAULT NULL, fork_choice text DEFAULT NULL, max_depth int DEFAULT NULL,
    release_on text DEFAULT NULL, keep_blocks bigint DEFAULT NULL,
    stale_after interval DEFAULT NULL, if_not_exists boolean DEFAULT false,
    max_drop int DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given jsonb := jsonb_build_object(
        'lag', lag, 'retraction', retraction, 'fork_choice', fork_choice, 'max_depth', max_depth,
        'release_on', release_on, 'keep_blocks', keep_blocks, 'stale_after', stale_after,
        'max_drop', max_drop);
    c reorg_guard.chain;
BEGIN
    PERFORM reorg_guard.check_name(chain, 'chain');
    SELECT coalesce(lag, 12), coalesce(retraction, 'immediate'), coalesce(fork_choice, 'latest'),
           coalesce(max_depth, -1), coalesce(release_on, 'lag'), coalesce(keep_blocks, 1000000),
           coalesce(stale_after, '2 hours'), coalesce(max_drop, 128)
    INTO c.lag, c.retraction, c.fork_choice, c.max_depth, c.release_on, c.keep_blocks,
         c.stale_after, c.max_drop;
    PERFORM reorg_guard.check_settings(c);

    PERFORM reorg_guard.claim('database', 0) WHERE NOT EXISTS (SELECT FROM reorg_guard.chain);
    INSERT INTO reorg_guard.chain (name, lag, retraction, fork_choice, max_depth, release_on,
                                   keep_blocks, stale_after, max_drop, is_current, after_1_1)
    VALUES (chain, c.lag, c.retraction, c.fork_choice, c.max_depth, c.release_on, c.keep_blocks,
            c.stale_after, c.max_drop, true, true)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND AND if_not_exists THEN
        PERFORM reorg_guard.require_same(format('chain "%s"', chain), to_jsonb(o), given,
                                         'Change its settings with reorg_alter_chain().')
        FROM reorg_guard.chain o WHERE o.name = $1;
    ELSIF NOT FOUND THEN
        RAISE duplicate_object USING MESSAGE = format('chain "%s" already exists', chain),
            HINT = 'Change its settings with reorg_alter_chain().';
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_add_chain IS 'name a chain and give its settings';

-- Whether a table's rows must be retracted in the transaction of the reorg.
CREATE OR REPLACE FUNCTION reorg_guard.needs_retraction(g reorg_guard.guard) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN reorg_guard.cannot_wait(g.kind = 'r', g.loader_id IS NOT NULL,
                                   g.hash_column IS NOT NULL);

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_chain(chain text, lag int DEFAULT NULL,
    retraction text DEFAULT NULL, fork_choice text DEFAULT NULL, max_depth int DEFAULT NULL,
    release_on text DEFAULT NULL, keep_blocks bigint DEFAULT NULL,
    stale_after interval DEFAULT NULL, max_drop int DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    chain_id bigint := reorg_guard.lock_chain(chain);
    was_off boolean := c.retraction = 'off' FROM reorg_guard.chain c WHERE c.id = chain_id;
    settings reorg_guard.chain;
    blocker regclass;
BEGIN
    UPDATE reorg_guard.chain c
    SET released_floor = reorg_guard.released_height(c.id),
        next_prune_height = 0,
        lag = coalesce(lag, c.lag),
        retraction = coalesce(retraction, c.retraction),
        fork_choice = coalesce(fork_choice, c.fork_choice),
        max_depth = coalesce(max_depth, c.max_depth),
        max_drop = coalesce(max_drop, c.max_drop),
        release_on = coalesce(release_on, c.release_on),
        keep_blocks = coalesce(keep_blocks, c.keep_blocks),
        stale_after = coalesce(stale_after, c.stale_after)
    WHERE c.id = chain_id
    RETURNING c.* INTO settings;
    PERFORM reorg_guard.check_settings(settings);

    IF retraction = 'off' AND NOT was_off THEN
        SELECT g.tbl INTO blocker FROM reorg_guard.guard g
        WHERE g.chain_id = chain_id AND g.active AND reorg_guard.needs_retraction(g);
        IF FOUND THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('cannot turn retraction off while %s is guarded', blocker),
                DETAIL = 'Owned, state, header and hashless tables are always retracted.',
                HINT = format('Call reorg_unguard_table(%L) first.', blocker);
        END IF;
    ELSIF was_off AND retraction <> 'off' THEN
        PERFORM reorg_guard.add_suspects(g.id, reorg_guard.contested_heights(g), owed => true)
        FROM reorg_guard.guard g WHERE g.chain_id = chain_id AND g.active;
        UPDATE reorg_guard.suspect s SET owed = true FROM reorg_guard.guard g
        WHERE g.chain_id = chain_id AND g.active AND s.guard_id = g.id
          AND NOT s.owed AND NOT s.unswept;
        PERFORM reorg_guard.wake_worker();
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_alter_chain IS
    'change a chain''s settings; NULL leaves one alone';

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_chain(chain text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped bigint := reorg_guard.lock_chain(chain);
    guarded regclass := tbl FROM reorg_guard.guard WHERE chain_id = dropped AND active LIMIT 1;
BEGIN
    IF guarded IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot drop chain "%s" while it guards %s', chain, guarded),
            HINT = format('Call reorg_unguard_table(%L, %L) first.', guarded, chain);
    END IF;
    PERFORM @extschema@.reorg_drop_loader(chain, name)
    FROM reorg_guard.loader WHERE chain_id = dropped ORDER BY name;
    PERFORM reorg_guard.forget_cut(id) FROM reorg_guard.cut WHERE chain_id = dropped;
    PERFORM @extschema@.reorg_unfollow(chain);
    PERFORM reorg_guard.fold_writes(dropped);
    DELETE FROM reorg_guard.header WHERE chain_id = dropped;
    DELETE FROM reorg_guard.event WHERE chain_id = dropped;
    DELETE FROM reorg_guard.chain WHERE id = dropped;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_drop_chain IS
    'forget a chain that guards no table: its headers, events and loaders';

CREATE OR REPLACE FUNCTION @extschema@.reorg_acknowledge(chain text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen bigint := reorg_guard.lock_chain(chain);
BEGIN
    UPDATE reorg_guard.chain
    SET acknowledged_reorg = (SELECT coalesce(max(id), 0) FROM reorg_guard.event
                              WHERE chain_id = seen),
        halted_key = NULL, halted_reason = NULL, halted_cause = NULL, low_key = NULL
    WHERE id = seen;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_acknowledge IS
    'clear the state breached, and turn down a branch that is halted or far below the tip';

-- The head of a branch that max_drop keeps out, if that has grown since our tip last moved.
CREATE OR REPLACE FUNCTION reorg_guard.low_rival(c reorg_guard.chain) RETURNS reorg_guard.header
LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.header
    WHERE (chain_id, key) = (c.id, c.low_key) AND status <> 'c'
      AND c.low_under = reorg_guard.tip_height(c.id)
$$;


-- Following a node. No error here repeats a URL or an HTTP header.

CREATE OR REPLACE FUNCTION reorg_guard.check_following(poll interval, patience interval, quorum int,
    use_finality boolean, check_parents boolean)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(poll, 'poll', poll BETWEEN '1 ms' AND '1 day',
                                    'from 1 ms to 1 day'),
        reorg_guard.check_value(patience, 'patience', patience > '0' AND patience <= '100 years',
                                'a positive interval, of at most 100 years'),
        reorg_guard.check_value(quorum, 'quorum', quorum BETWEEN 1 AND reorg_guard.max_endpoints(),
                                'from 1 to ' || reorg_guard.max_endpoints()),
        reorg_guard.require(use_finality, 'use_finality'),
        reorg_guard.require(check_parents, 'check_parents');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.follow(chain text, url text, protocol text,
    start_height bigint, poll interval, http_headers text[], cookie_file text, ca_file text,
    timeout interval, batch_size int, use_finality boolean, patience interval, quorum int,
    check_parents boolean)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    followed bigint;
    was reorg_guard.follower;
BEGIN
    PERFORM reorg_guard.check_address(ARRAY[chain], url, http_headers);
    followed := reorg_guard.lock_chain(chain);
    PERFORM reorg_guard.checked_height(coalesce(start_height, 0), 'start_height'),
        reorg_guard.check_requests(timeout, batch_size),
        reorg_guard.check_following(poll, patience, quorum, use_finality, check_parents);

    -- A new URL must serve the network that the old one did.
    DELETE FROM reorg_guard.follower f WHERE f.chain_id = followed RETURNING f.* INTO was;
    INSERT INTO reorg_guard.follower (chain_id, protocol, start_height, poll, timeout, patience,
                                      batch_size, quorum, use_finality, check_parents, passed,
                                      network, genesis_key)
    VALUES (followed, protocol, start_height, poll, timeout, patience, batch_size, quorum,
            use_finality, check_parents, coalesce(was.passed, '{}'), was.network, was.genesis_key);
    DELETE FROM reorg_guard.endpoint e WHERE e.chain_id = followed AND e.name = 'main';
    PERFORM reorg_guard.add_endpoint(chain, 'main', url, http_headers, cookie_file, ca_file, NULL,
                                     NULL, false);

    IF quorum < was.quorum THEN
        RAISE WARNING USING
            MESSAGE = format('the quorum of chain "%s" was %s, and is now %s', chain, was.quorum,
                             quorum),
            HINT = 'reorg_follow() replaces every setting. Pass quorum to keep it.';
    END IF;
    IF (reorg_guard.worker_state(0)).pid IS NULL THEN
        RAISE NOTICE USING MESSAGE = 'no worker runs in this database, so nothing is followed yet',
            HINT = 'SELECT reorg_start_worker();';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_follow(chain text, url text,
    protocol text DEFAULT 'evm', start_height bigint DEFAULT NULL, poll interval DEFAULT '1 s',
    http_headers text[] DEFAULT NULL, cookie_file text DEFAULT NULL, ca_file text DEFAULT NULL,
    timeout interval DEFAULT '10 s', batch_size int DEFAULT 100, use_finality boolean DEFAULT true,
    patience interval DEFAULT '1 min', quorum int DEFAULT 1, check_parents boolean DEFAULT true)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_follow IS
    'have the worker record a chain''s headers from a node''s JSON-RPC endpoint';

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_follow(chain text, poll interval DEFAULT NULL,
    use_finality boolean DEFAULT NULL, patience interval DEFAULT NULL, quorum int DEFAULT NULL,
    check_parents boolean DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    followed bigint := reorg_guard.revise_follower(chain);
BEGIN
    UPDATE reorg_guard.follower f
    SET poll = coalesce(poll, f.poll), use_finality = coalesce(use_finality, f.use_finality),
        patience = coalesce(patience, f.patience), quorum = coalesce(quorum, f.quorum),
        check_parents = coalesce(check_parents, f.check_parents)
    WHERE f.chain_id = followed;
    PERFORM reorg_guard.check_following(f.poll, f.patience, f.quorum, f.use_finality,
                                        f.check_parents)
    FROM reorg_guard.follower f WHERE f.chain_id = followed;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_alter_follow IS
    'change how a chain is followed; NULL leaves a setting alone';

CREATE OR REPLACE FUNCTION @extschema@.reorg_pass_gap(chain text, height bigint)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    followed bigint := reorg_guard.revise_follower(chain);
BEGIN
    UPDATE reorg_guard.follower
    SET passed = array_remove(passed, height) || reorg_guard.checked_height(height, 'height')
    WHERE chain_id = followed;
    UPDATE reorg_guard.endpoint
    SET trouble = NULL, trouble_height = NULL, trouble_since = NULL, last_error = NULL
    WHERE chain_id = followed AND trouble_height = height;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_pass_gap IS
    'let the worker go on where the header at this height cannot be had or linked';

CREATE OR REPLACE FUNCTION @extschema@.reorg_unfollow(chain text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    followed bigint := reorg_guard.lock_chain(chain);
BEGIN
    PERFORM reorg_guard.wake_worker();
    DELETE FROM reorg_guard.endpoint WHERE chain_id = followed;
    DELETE FROM reorg_guard.follower WHERE chain_id = followed;
    RETURN FOUND;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_unfollow IS
    'stop following a chain''s node, and say whether it was followed';

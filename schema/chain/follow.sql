
-- Following a node. No error here repeats a URL or an HTTP header.

CREATE OR REPLACE FUNCTION reorg_guard.follow(chain text, url text, protocol text,
    start_height bigint, poll interval, http_headers text[], cookie_file text, ca_file text,
    timeout interval, batch_size int, use_finality boolean, patience interval)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    followed bigint;
    network text;
BEGIN
    IF chain ~ '://' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the chain''s name is a URL',
            HINT = 'Give the chain first, and then the URL.';
    END IF;
    IF (url ~* '^https?://[^/?#[:space:][:cntrl:]][^[:space:][:cntrl:]]*$') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'url is not an http or https URL',
            HINT = 'Write it as in http://127.0.0.1:8545, with no spaces. '
                   'WebSockets are not supported.';
    END IF;
    followed := reorg_guard.lock_chain(chain);
    IF EXISTS (SELECT FROM unnest(http_headers) header
               WHERE (header ~ '^[A-Za-z0-9_-]+:[^[:cntrl:]]+$') IS NOT TRUE) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an element of http_headers is malformed',
            HINT = 'Write each on one line, as in ARRAY[''Authorization: Bearer ...''].';
    END IF;
    PERFORM reorg_guard.checked_height(coalesce(start_height, 0), 'start_height'),
        reorg_guard.check_value(poll, 'poll', poll BETWEEN '1 ms' AND '1 day',
                                'from 1 ms to 1 day'),
        reorg_guard.check_value(timeout, 'timeout', timeout BETWEEN '10 ms' AND '1 hour',
                                'from 10 ms to 1 hour'),
        reorg_guard.check_value(batch_size, 'batch_size', batch_size BETWEEN 1 AND 10000,
                                'from 1 to 10000'),
        reorg_guard.check_value(patience, 'patience', patience > '0', 'a positive interval'),
        reorg_guard.require(use_finality, 'use_finality');

    -- A new URL must serve the network that the old one did.
    DELETE FROM reorg_guard.follower f WHERE f.chain_id = followed RETURNING f.network INTO network;
    INSERT INTO reorg_guard.follower (chain_id, protocol, url, http_headers, cookie_file, ca_file,
                                      start_height, poll, timeout, batch_size, use_finality,
                                      network, patience)
    VALUES (followed, protocol, url, coalesce(http_headers, '{}'), cookie_file, ca_file,
            start_height, make_interval(secs => extract(epoch FROM poll)),
            make_interval(secs => extract(epoch FROM timeout)), batch_size, use_finality, network,
            patience);
    PERFORM reorg_guard.wake_worker();

    IF (reorg_guard.worker_state(followed)).pid IS NULL THEN
        RAISE NOTICE USING MESSAGE = 'no worker runs in this database, so nothing is followed yet',
            HINT = 'SELECT reorg_start_worker();';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_follow(chain text, url text,
    protocol text DEFAULT 'evm', start_height bigint DEFAULT NULL, poll interval DEFAULT '1 s',
    http_headers text[] DEFAULT NULL, cookie_file text DEFAULT NULL, ca_file text DEFAULT NULL,
    timeout interval DEFAULT '10 s', batch_size int DEFAULT 100, use_finality boolean DEFAULT true,
    patience interval DEFAULT '1 min')
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_follow IS
    'have the worker record a chain''s headers from a node''s JSON-RPC endpoint';

CREATE OR REPLACE FUNCTION @extschema@.reorg_unfollow(chain text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    followed bigint := reorg_guard.lock_chain(chain);
BEGIN
    PERFORM reorg_guard.wake_worker();
    DELETE FROM reorg_guard.follower WHERE chain_id = followed;
    RETURN FOUND;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_unfollow IS
    'stop following a chain''s node, and say whether it was followed';

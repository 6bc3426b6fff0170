
-- Following a node. No error here repeats a URL or an HTTP header.

CREATE OR REPLACE FUNCTION reorg_guard.check_following(f reorg_guard.follower)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.checked_height(coalesce(f.start_height, 0), 'start_height'),
        reorg_guard.check_requests(f.timeout, f.batch_size),
        reorg_guard.check_choice(f.proof, 'proof', 'all', 'recent', 'none'),
        reorg_guard.check_value(f.patience, 'patience',
                                f.patience > '0' AND f.patience <= '100 years',
                                'a positive interval, of at most 100 years'),
        reorg_guard.check_value(f.quorum, 'quorum',
                                f.quorum BETWEEN 1 AND reorg_guard.max_endpoints(),
                                'from 1 to ' || reorg_guard.max_endpoints());
    PERFORM reorg_guard.check_value(f.poll, 'poll', f.poll BETWEEN '1 ms' AND '1 day',
                                    'from 1 ms to 1 day')
    WHERE f.poll IS NOT NULL;
END $$;

-- So that a chain whose rules have changed can be proved by what is left of them.
CREATE OR REPLACE FUNCTION reorg_guard.forget_precedent(chain_id bigint) RETURNS void
LANGUAGE sql AS $$
    UPDATE reorg_guard.follower SET (receipts_from, hashes_from, sound_blooms) = (NULL, NULL, 0)
    WHERE chain_id = $1;
    UPDATE reorg_guard.event_table SET owed = '{}' WHERE chain_id = $1 AND owed <> '{}';
    WITH gone AS (DELETE FROM reorg_guard.reloading WHERE chain_id = $1 AND purpose = 'proof'
                  RETURNING id)
    DELETE FROM reorg_guard.load_status WHERE reload_id IN (SELECT id FROM gone);
$$;

-- Where all is to be proved, each row of a table gets a header to be checked against.
CREATE OR REPLACE FUNCTION reorg_guard.want_headers_under(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF g.kind <> 's' AND NOT EXISTS (SELECT FROM reorg_guard.event_table WHERE guard_id = g.id)
       AND EXISTS (SELECT FROM reorg_guard.follower WHERE chain_id = g.chain_id AND proof = 'all')
    THEN
        UPDATE reorg_guard.follower
        SET start_height = least(start_height, low), backfilled = false, revision = DEFAULT
        FROM reorg_guard.height_bounds(g.id, NULL) WHERE chain_id = g.chain_id AND low IS NOT NULL;
        PERFORM reorg_guard.wake_worker();
    END IF;
END $$;

-- A NULL in "given" leaves that setting alone.
CREATE OR REPLACE FUNCTION reorg_guard.change_following(chain_id bigint, given jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    f reorg_guard.follower := jsonb_populate_record(o, jsonb_strip_nulls(given))
                              FROM reorg_guard.follower o WHERE o.chain_id = $1;
BEGIN
    PERFORM reorg_guard.check_following(f);
    UPDATE reorg_guard.follower o
    SET (protocol, start_height, poll, timeout, patience, batch_size, quorum, use_finality,
         check_parents, proof)
      = (f.protocol, f.start_height, f.poll, f.timeout, f.patience, f.batch_size, f.quorum,
         f.use_finality, f.check_parents, f.proof)
    WHERE o.chain_id = $1;

    IF f.proof = 'none' THEN
        PERFORM reorg_guard.forget_precedent($1);
    ELSIF given ->> 'proof' = 'all' THEN
        UPDATE reorg_guard.event_table e SET owed = unproved WHERE e.chain_id = $1;
        PERFORM reorg_guard.want_headers_under(g) FROM reorg_guard.guard g
        WHERE g.chain_id = $1 AND active;
    END IF;
END $$;

-- Its scheme, host and port.
CREATE OR REPLACE FUNCTION reorg_guard.origin_of(url text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN lower(regexp_replace(substring(url FROM '^[^/]*//[^/?#]*'), '//.*@', '//'));

-- What is left out stays as it was. But one host is never sent another's credentials.
CREATE OR REPLACE FUNCTION reorg_guard.change_main_endpoint(chain_id bigint, url text,
    url_file text, http_headers text[], cookie_file text, ca_file text, max_rate float8)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    e reorg_guard.endpoint := o FROM reorg_guard.endpoint o WHERE (o.chain_id, name) = ($1, 'main');
    same_host boolean;
BEGIN
    IF url IS NULL AND url_file IS NULL THEN
        SELECT reorg_guard.url_of(e), e.url_file INTO url, url_file;
    END IF;
    same_host := reorg_guard.origin_of(url) = reorg_guard.origin_of(reorg_guard.url_of(e))
                 OR url_file = e.url_file;
    http_headers := coalesce(http_headers,
                             CASE WHEN same_host THEN reorg_guard.headers_of(e) ELSE '{}' END);
    SELECT chain_id, 'main', url_file, coalesce(ca_file, e.ca_file),
           coalesce(cookie_file, CASE WHEN same_host THEN e.cookie_file END),
           coalesce(max_rate, e.max_rate)
    INTO e.chain_id, e.name, e.url_file, e.ca_file, e.cookie_file, e.max_rate;
    PERFORM reorg_guard.store_endpoint(e, url, http_headers);
END $$;

-- For whatever only the worker does.
CREATE OR REPLACE FUNCTION reorg_guard.need_worker(for_what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.wake_worker();
    IF reorg_guard.worker_may_start() THEN
        PERFORM reorg_guard.start_worker_at_commit();
    ELSIF (reorg_guard.worker_state(0)).pid IS NULL THEN
        RAISE NOTICE USING
            MESSAGE = format('no worker runs in this database, so nothing is %s yet', for_what),
            DETAIL = 'It was stopped on purpose, or this database is a copy.',
            HINT = 'SELECT reorg_start_worker();';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.follow(chain text, url text, protocol text,
    start_height bigint, poll interval, http_headers text[], cookie_file text, ca_file text,
    timeout interval, batch_size int, use_finality boolean, patience interval, quorum int,
    check_parents boolean, proof text, max_rate float8, url_file text)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    followed bigint;
BEGIN
    PERFORM reorg_guard.check_address(ARRAY[chain], url, url_file, http_headers);
    followed := reorg_guard.lock_chain(chain);
    INSERT INTO reorg_guard.follower (chain_id) VALUES (followed)
    ON CONFLICT ON CONSTRAINT follower_by_chain
    DO UPDATE SET revision = DEFAULT, first_revision = DEFAULT, backfilled = DEFAULT;
    PERFORM reorg_guard.change_following(followed, jsonb_build_object(
        'protocol', protocol, 'start_height', start_height, 'poll', poll, 'timeout', timeout,
        'patience', patience, 'batch_size', batch_size, 'quorum', quorum,
        'use_finality', use_finality, 'check_parents', check_parents, 'proof', proof));
    PERFORM reorg_guard.change_main_endpoint(followed, url, url_file, http_headers, cookie_file,
                                             ca_file, max_rate);
    PERFORM reorg_guard.need_worker('followed');
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_follow(chain text, url text DEFAULT NULL,
    protocol text DEFAULT NULL, start_height bigint DEFAULT NULL, poll interval DEFAULT NULL,
    http_headers text[] DEFAULT NULL, cookie_file text DEFAULT NULL, ca_file text DEFAULT NULL,
    timeout interval DEFAULT NULL, batch_size int DEFAULT NULL, use_finality boolean DEFAULT NULL,
    patience interval DEFAULT NULL, quorum int DEFAULT NULL, check_parents boolean DEFAULT NULL,
    proof text DEFAULT NULL, max_rate float8 DEFAULT NULL, url_file text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_follow IS
    'have the worker record a chain''s headers from a node''s JSON-RPC endpoint';

CREATE OR REPLACE FUNCTION reorg_guard.reset_following(chain_id bigint, setting text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    is_mains boolean := setting IN ('cookie_file', 'ca_file', 'max_rate');
BEGIN
    PERFORM reorg_guard.check_choice(
        setting, 'reset', 'start_height', 'poll', 'timeout', 'batch_size', 'use_finality',
        'patience', 'quorum', 'check_parents', 'http_headers', 'cookie_file', 'ca_file',
        'proof', 'max_rate');
    IF setting = 'http_headers' THEN
        UPDATE reorg_guard.endpoint e SET has_headers = false
        WHERE (e.chain_id, name) = ($1, 'main');
        PERFORM reorg_guard.set_local('headers', id, NULL) FROM reorg_guard.endpoint e
        WHERE (e.chain_id, name) = ($1, 'main');
    ELSE
        EXECUTE format('UPDATE reorg_guard.%s SET %I = DEFAULT WHERE chain_id = $1 %s',
                       CASE WHEN is_mains THEN 'endpoint' ELSE 'follower' END, setting,
                       CASE WHEN is_mains THEN 'AND name = ''main''' END)
        USING chain_id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_follow(chain text, poll interval DEFAULT NULL,
    use_finality boolean DEFAULT NULL, patience interval DEFAULT NULL, quorum int DEFAULT NULL,
    check_parents boolean DEFAULT NULL, reset text[] DEFAULT NULL, proof text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    followed bigint := reorg_guard.revise_follower(chain);
BEGIN
    PERFORM reorg_guard.reset_following(followed, setting) FROM unnest(reset) setting;
    PERFORM reorg_guard.change_following(followed, jsonb_build_object(
        'poll', poll, 'use_finality', use_finality, 'patience', patience, 'quorum', quorum,
        'check_parents', check_parents, 'proof', proof));
END $$;
COMMENT ON FUNCTION @extschema@.reorg_alter_follow IS
    'change how a chain is followed; NULL leaves a setting alone, and reset names those to unset';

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
    PERFORM reorg_guard.forget_endpoint(id) FROM reorg_guard.endpoint WHERE chain_id = followed;

    -- A table of blocks with no parents has relied on the node.
    INSERT INTO reorg_guard.misfit (guard_id) SELECT id FROM reorg_guard.guard
    WHERE chain_id = followed AND active AND kind = 'h';
    DELETE FROM reorg_guard.commitment WHERE chain_id = followed;
    DELETE FROM reorg_guard.follower WHERE chain_id = followed;
    RETURN FOUND;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_unfollow IS
    'stop following a chain''s node, and say whether it was followed';

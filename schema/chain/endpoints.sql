
-- The endpoints of a followed chain. No error here repeats a URL or an HTTP header.

-- Returns the id of the chain, which must be followed.
CREATE OR REPLACE FUNCTION reorg_guard.revise_follower(chain text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    followed bigint := reorg_guard.lock_chain(chain);
BEGIN
    UPDATE reorg_guard.follower SET revision = DEFAULT WHERE chain_id = followed;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('chain "%s" is not followed', chain),
            HINT = 'Call reorg_follow() first.';
    END IF;
    PERFORM reorg_guard.wake_worker();
    RETURN followed;
END $$;

-- Called first, since an error about another argument would quote a URL that is out of place.
CREATE OR REPLACE FUNCTION reorg_guard.check_address(names text[], url text, url_file text,
    http_headers text[])
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM unnest(names) name WHERE name ~ '://') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a name is a URL',
            HINT = 'Give the chain first, then an endpoint''s name, and then the URL.';
    END IF;
    IF url_file ~ '://' OR url IS NOT NULL AND url_file IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'url_file must be a path, and given alone',
            HINT = 'Give either url, or the path of a file on the server that holds it.';
    END IF;
    IF url !~* '^https?://[^/?#[:space:][:cntrl:]][^[:space:][:cntrl:]]*$' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'url is not an http or https URL',
            HINT = 'Write it as in http://127.0.0.1:8545, with no spaces. '
                   'WebSockets are not supported.';
    END IF;
    IF EXISTS (SELECT FROM unnest(http_headers) header
               WHERE (header ~ '^[A-Za-z0-9_-]+:[^[:cntrl:]]+$') IS NOT TRUE) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an element of http_headers is malformed',
            HINT = 'Write each on one line, as in ARRAY[''Authorization: Bearer ...''].';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.check_requests(timeout interval, batch_size int)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(timeout, 'timeout', timeout BETWEEN '10 ms' AND '1 hour',
                                    'from 10 ms to 1 hour'),
        reorg_guard.check_value(batch_size, 'batch_size', batch_size BETWEEN 1 AND 10000,
                                'from 1 to 10000');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.max_endpoints() RETURNS int LANGUAGE sql IMMUTABLE RETURN 16;

-- Providers put keys in a path, a query, a login or a subdomain. This has room for none.
CREATE OR REPLACE FUNCTION reorg_guard.is_bare(url text) RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN url ~* '^https?://([0-9.]+|\[[0-9a-f:.]+\]|[a-z0-9_-]+)(:[0-9]+)?/?$';

-- NULL if it is in a file, or did not come with a dump.
CREATE OR REPLACE FUNCTION reorg_guard.url_of(e reorg_guard.endpoint) RETURNS text
    LANGUAGE sql STABLE RETURN coalesce(e.url, reorg_guard.local_text('url', e.id));

CREATE OR REPLACE FUNCTION reorg_guard.headers_of(e reorg_guard.endpoint) RETURNS text[]
LANGUAGE sql STABLE
RETURN CASE WHEN e.has_headers THEN string_to_array(reorg_guard.local_text('headers', e.id), E'\n')
            ELSE '{}' END;

CREATE OR REPLACE FUNCTION reorg_guard.lacks_url(e reorg_guard.endpoint) RETURNS boolean
    LANGUAGE sql STABLE RETURN e.url_file IS NULL AND reorg_guard.url_of(e) IS NULL;

CREATE OR REPLACE FUNCTION reorg_guard.forget_endpoint(id bigint) RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.set_local(kind, $1, NULL) FROM unnest('{url, headers}'::text[]) kind;
    DELETE FROM reorg_guard.endpoint WHERE id = $1;
$$;

-- Store an endpoint under a new id, in place of any of its name. NULL headers are still awaited.
CREATE OR REPLACE FUNCTION reorg_guard.store_endpoint(e reorg_guard.endpoint, url text,
    http_headers text[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF url IS NULL AND e.url_file IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'url must not be NULL',
            HINT = 'Pass the node''s URL, or a file that holds it as url_file.';
    END IF;
    PERFORM reorg_guard.check_value(e.max_rate, 'max_rate', e.max_rate BETWEEN 0.01 AND 1e6,
                                    'from 0.01 to a million calls a second')
    WHERE e.max_rate IS NOT NULL;
    PERFORM reorg_guard.forget_endpoint(id) FROM reorg_guard.endpoint
    WHERE (chain_id, name) = (e.chain_id, e.name);
    INSERT INTO reorg_guard.endpoint (chain_id, name, url, url_file, has_headers, cookie_file,
                                      ca_file, timeout, batch_size, max_rate, caught_at, caught_for)
    VALUES (e.chain_id, e.name, CASE WHEN reorg_guard.is_bare($2) THEN $2 END, e.url_file,
            http_headers IS DISTINCT FROM '{}', e.cookie_file, e.ca_file, e.timeout, e.batch_size,
            e.max_rate, e.caught_at, e.caught_for)
    RETURNING * INTO e;
    PERFORM reorg_guard.set_local('url', e.id, CASE WHEN e.url IS NULL THEN url END),
            reorg_guard.set_local('headers', e.id, array_to_string(http_headers, E'\n'));
END $$;

-- An earlier endpoint of the chain that is asked in just the same way, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.twin_of(e reorg_guard.endpoint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT min(name) FROM reorg_guard.endpoint o
    WHERE chain_id = e.chain_id AND id < e.id
      AND (reorg_guard.url_of(o) = reorg_guard.url_of(e) OR url_file = e.url_file)
      AND reorg_guard.headers_of(o) = reorg_guard.headers_of(e)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.add_endpoint(chain text, endpoint text, url text,
    http_headers text[], cookie_file text, ca_file text, timeout interval, batch_size int,
    if_not_exists boolean, max_rate float8, url_file text)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    followed bigint;
    e reorg_guard.endpoint;
BEGIN
    PERFORM reorg_guard.check_address(ARRAY[chain, endpoint], url, url_file, http_headers);
    followed := reorg_guard.revise_follower(chain);
    PERFORM reorg_guard.check_name(endpoint, 'endpoint'),
        reorg_guard.check_requests(coalesce(timeout, f.timeout), coalesce(batch_size, f.batch_size))
    FROM reorg_guard.follower f WHERE f.chain_id = followed;

    -- One that came with a dump is added again, to give it its secrets.
    e := o FROM reorg_guard.endpoint o WHERE (o.chain_id, o.name) = (followed, endpoint);
    IF e.id IS NOT NULL AND NOT reorg_guard.lacks_url(e)
       AND reorg_guard.headers_of(e) IS NOT NULL THEN
        PERFORM reorg_guard.fail(
            '42710', format('endpoint "%s" already exists on chain "%s"', endpoint, chain),
            'Drop it first with reorg_drop_endpoint(). reorg_follow() replaces "main".')
        WHERE if_not_exists IS NOT TRUE;
        PERFORM reorg_guard.require_same(format('endpoint "%s"', endpoint),
            to_jsonb(e) || jsonb_build_object('url', reorg_guard.url_of(e),
                                              'http_headers', reorg_guard.headers_of(e)),
            jsonb_build_object('url', url, 'url_file', url_file, 'http_headers', http_headers,
                               'cookie_file', cookie_file, 'ca_file', ca_file, 'timeout', timeout,
                               'batch_size', batch_size, 'max_rate', max_rate),
            'Drop it first with reorg_drop_endpoint().');
        RETURN;
    END IF;

    SELECT followed, endpoint, url_file, cookie_file, coalesce(ca_file, e.ca_file),
           coalesce(timeout, e.timeout), coalesce(batch_size, e.batch_size),
           coalesce(max_rate, e.max_rate)
    INTO e.chain_id, e.name, e.url_file, e.cookie_file, e.ca_file, e.timeout, e.batch_size,
         e.max_rate;
    PERFORM reorg_guard.store_endpoint(e, url, coalesce(http_headers, '{}'));
    IF count(*) > reorg_guard.max_endpoints() FROM reorg_guard.endpoint WHERE chain_id = followed
    THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('a chain can have at most %s endpoints', reorg_guard.max_endpoints()),
            HINT = 'Drop one with reorg_drop_endpoint().';
    END IF;
    e := o FROM reorg_guard.endpoint o WHERE (o.chain_id, o.name) = (followed, endpoint);
    IF reorg_guard.twin_of(e) IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('endpoint "%s" has the URL of "%s"', endpoint, reorg_guard.twin_of(e)),
            HINT = 'One node that counts twice makes a quorum worth less.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_endpoint(chain text, endpoint text,
    url text DEFAULT NULL, http_headers text[] DEFAULT NULL, cookie_file text DEFAULT NULL,
    ca_file text DEFAULT NULL, timeout interval DEFAULT NULL, batch_size int DEFAULT NULL,
    if_not_exists boolean DEFAULT false, max_rate float8 DEFAULT NULL, url_file text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_add_endpoint IS
    'give a followed chain another node, with its own credentials';

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_endpoint(chain text, endpoint text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    followed bigint := reorg_guard.revise_follower(chain);
    remaining int;
BEGIN
    PERFORM reorg_guard.require(endpoint, 'endpoint');
    PERFORM reorg_guard.forget_endpoint(id) FROM reorg_guard.endpoint
    WHERE chain_id = followed AND name = $2;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('chain "%s" has no endpoint of that name', chain),
            HINT = 'reorg_endpoints lists the names.';
    END IF;

    remaining := count(*) FROM reorg_guard.endpoint WHERE chain_id = followed;
    IF remaining = 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot drop the last endpoint of chain "%s"', chain),
            HINT = format('Add another first, or call reorg_unfollow(%L).', chain);
    ELSIF remaining < (SELECT quorum FROM reorg_guard.follower WHERE chain_id = followed) THEN
        RAISE WARNING USING
            MESSAGE = format('chain "%s" now has too few endpoints for its quorum', chain),
            HINT = 'Add another, or lower the quorum with reorg_alter_follow().';
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_drop_endpoint IS 'stop asking one of a chain''s nodes';

-- The worker's word on an endpoint, unless the settings that it went by have changed.
CREATE OR REPLACE FUNCTION reorg_guard.note_endpoint(revision bigint, endpoint_id bigint,
    trouble text, height bigint, error text)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.endpoint e
    SET trouble = $3, trouble_height = nullif($4, -1), last_error = $5,
        trouble_since = CASE WHEN e.trouble = $3 THEN e.trouble_since
                             WHEN $3 IS NOT NULL THEN clock_timestamp() END
    FROM reorg_guard.follower f
    WHERE f.revision = $1 AND (e.chain_id, e.id) = (f.chain_id, $2)
      AND (e.last_error IS DISTINCT FROM $5 OR e.trouble_height <> $4)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.endpoint_calls(endpoint_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_endpoint_calls';

-- In order of preference, with what the worker last heard.
CREATE OR REPLACE VIEW reorg_guard.endpoint_state AS
    SELECT e.chain_id, e.name, e.trouble, e.trouble_height, e.trouble_since, e.last_error,
           w.node_height, w.last_poll, CASE e.name WHEN 'main' THEN 0 ELSE e.id END AS preference,
           e.id, e.caught_for
    FROM reorg_guard.endpoint e, reorg_guard.worker_state(e.id) w;

-- The highest head that a quorum has reached, and when the chain's nodes last answered.
CREATE OR REPLACE FUNCTION reorg_guard.heard(chain_id bigint, OUT node_height bigint,
    OUT last_poll timestamptz)
LANGUAGE sql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT (array_agg(e.node_height ORDER BY e.trouble IS NOT DISTINCT FROM 'failing',
                                             e.node_height DESC))[least(f.quorum, count(*))],
           max(e.last_poll)
    FROM reorg_guard.follower f JOIN reorg_guard.endpoint_state e USING (chain_id)
    WHERE f.chain_id = $1 AND e.last_poll IS NOT NULL
      AND e.trouble IS DISTINCT FROM 'other_network'
    GROUP BY f.quorum
$$;

CREATE OR REPLACE VIEW @extschema@.reorg_endpoints AS
    SELECT c.name AS chain, e.name AS endpoint, e.node_height,
           CASE WHEN e.trouble IS NOT NULL THEN e.trouble IN ('behind', 'history')
                WHEN e.last_poll IS NOT NULL THEN true END AS agrees,
           e.last_poll, coalesce(e.last_error, e.caught_for) AS last_error, f.quorum,
           reorg_guard.endpoint_calls(e.id) AS calls, e.caught_for IS NULL AS trusted
    FROM reorg_guard.endpoint_state e JOIN reorg_guard.chain c ON c.id = e.chain_id
    JOIN reorg_guard.follower f ON f.chain_id = c.id
    ORDER BY c.name, e.preference;
COMMENT ON VIEW @extschema@.reorg_endpoints IS
    'each node of each followed chain, and whether it agrees with lineage';

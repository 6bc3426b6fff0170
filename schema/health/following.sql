
-- The problems of following a chain's nodes.

CREATE OR REPLACE FUNCTION reorg_guard.worker_is_absent() RETURNS boolean LANGUAGE sql STABLE
    RETURN (reorg_guard.worker_state(0)).pid IS NULL AND NOT pg_is_in_recovery();

-- What the endpoints say, unless those with no error make a quorum.
CREATE OR REPLACE FUNCTION reorg_guard.follower_error(chain_id bigint) RETURNS text
LANGUAGE sql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN count(*) < f.quorum
                THEN format('the quorum is %s endpoints, and the chain has %s', f.quorum, count(*))
                WHEN count(*) = 1 THEN min(e.last_error)
                ELSE string_agg(e.name || ': ' || e.last_error, '; ' ORDER BY e.preference) END
    FROM reorg_guard.follower f JOIN reorg_guard.endpoint_state e USING (chain_id)
    WHERE f.chain_id = $1 GROUP BY f.quorum
    HAVING count(*) FILTER (WHERE e.last_error IS NULL) < f.quorum
$$;

CREATE OR REPLACE FUNCTION reorg_guard.follower_trouble(c reorg_guard.chain) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN reorg_guard.worker_is_absent()
                THEN 'The chain is followed, and no worker runs. Call reorg_start_worker().'
                ELSE 'Following its node: ' || reorg_guard.follower_error(c.id) || '.' END
    FROM reorg_guard.follower WHERE chain_id = c.id
$$;

-- The statement that lets the worker go on despite this endpoint's trouble, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.endpoint_fix(c reorg_guard.chain,
    e reorg_guard.endpoint_state)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN e.trouble = 'other_network' THEN format(
            E'-- Only if the chain has begun again. Every row of its tables is archived, and '
             'its mirrors'' targets are emptied:\n%sSELECT reorg_restart_chain(%L);',
            (SELECT string_agg(format(E'-- First unguard and empty %s, which cannot be undone.\n',
                                      translate(g.tbl::text, E'\n\r', '  ')), '' ORDER BY g.id)
             FROM reorg_guard.guard g JOIN reorg_guard.loader l ON l.id = g.loader_id
             WHERE g.chain_id = c.id AND g.active AND g.undo_height > l.first_height), c.name)
        WHEN e.trouble = 'broken_link' AND NOT EXISTS (
            SELECT FROM reorg_guard.header
            WHERE chain_id = c.id AND status = 'c' AND parent_height IS NOT NULL) THEN format(
            E'-- If this chain''s parent hashes never match:\n'
             'SELECT reorg_alter_follow(%L, check_parents => false);', c.name)
        WHEN e.trouble_height IS NOT NULL THEN format(
            E'-- Only if no node can give what is lacking:\nSELECT reorg_pass_gap(%L, %s);',
            c.name, e.trouble_height)
        WHEN e.trouble = 'other_branch' AND c.halted_key IS NULL
             AND NOT EXISTS (SELECT FROM reorg_guard.endpoint
                             WHERE chain_id = c.id AND name <> e.name) THEN (
            SELECT format(E'-- Only if the node has left the recorded tip for good:\n'
                           'SELECT reorg_set_head(%L, %L);', c.name, hash)
            FROM reorg_guard.header
            WHERE chain_id = c.id AND height = e.node_height AND status <> 'w'
              AND (status <> 'c' OR reorg_guard.tip_height(c.id) - height > nullif(c.max_drop, -1))
            ORDER BY status = 'c', seen_at DESC LIMIT 1) END
$$;

-- A statement is offered only if it would give the chain a quorum again.
CREATE OR REPLACE FUNCTION reorg_guard.following_fix(c reorg_guard.chain, f reorg_guard.follower)
RETURNS text LANGUAGE sql STABLE AS $$
    WITH endpoints AS (SELECT * FROM reorg_guard.endpoint_state WHERE chain_id = c.id)
    SELECT coalesce(
        (SELECT format(E'-- Unless you add endpoints:\n'
                       'SELECT reorg_alter_follow(%L, quorum => %s);', c.name, count(*))
         FROM endpoints HAVING count(*) < f.quorum),
        (SELECT fix FROM reorg_guard.endpoint_state e, reorg_guard.endpoint_fix(c, e) fix
         WHERE e.chain_id = c.id AND fix IS NOT NULL AND e.trouble <> 'history'
           AND f.quorum <= (SELECT count(*) FROM endpoints o
                            WHERE coalesce(o.trouble, e.trouble) = e.trouble)
           AND (e.trouble <> 'other_network'
                OR (SELECT count(*) FILTER (WHERE o.trouble = e.trouble) >= f.quorum
                           AND count(*) FILTER (WHERE o.trouble IS DISTINCT FROM e.trouble)
                               < f.quorum FROM endpoints o))
         ORDER BY e.preference LIMIT 1),
        format(E'-- Mend the node, or give the chain another:\n'
                '-- SELECT reorg_add_endpoint(%L, ''spare'', ''https://...'');', c.name))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.endpoint_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT e.name::text, 'secrets_missing', NULL::timestamptz,
               format('Endpoint %s lacks its %s, which no dump or subscription carries. Give it '
                      'again, as in: %s', e.name, lacking, statement),
               E'-- Fill in what is lacking:\n-- ' || translate(statement, E'\n\r', '  ')
        FROM reorg_guard.endpoint e,
             concat_ws(' and ', CASE WHEN reorg_guard.lacks_url(e) THEN 'URL' END,
                       CASE WHEN reorg_guard.headers_of(e) IS NULL THEN 'HTTP headers' END) lacking,
             format('SELECT %s, %s%s%s);',
                    CASE e.name WHEN 'main' THEN format('reorg_follow(%L', c.name)
                         ELSE format('reorg_add_endpoint(%L, %L', c.name, e.name) END,
                    coalesce('url_file => ' || quote_literal(e.url_file), '''https://...'''),
                    CASE WHEN e.has_headers THEN ', http_headers => ARRAY[''...'']' END,
                    ', cookie_file => ' || quote_literal(e.cookie_file)) statement
        WHERE e.chain_id = c.id AND lacking <> '' ORDER BY e.id;

    RETURN QUERY
        SELECT e.name::text, 'endpoint_twice', NULL::timestamptz,
               format('Endpoint %s is the same node as %s, and counts twice in the quorum. Add '
                      'another node, and run %s', e.name, twin, fix), fix
        FROM reorg_guard.follower f JOIN reorg_guard.endpoint e USING (chain_id),
             reorg_guard.twin_of(e) twin,
             format('SELECT reorg_drop_endpoint(%L, %L);', c.name,
                    CASE e.name WHEN 'main' THEN twin ELSE e.name END) fix
        WHERE f.chain_id = c.id AND f.quorum > 1 AND twin IS NOT NULL ORDER BY e.id;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.following_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    f reorg_guard.follower := o FROM reorg_guard.follower o WHERE o.chain_id = c.id;
    beat_at timestamptz;
BEGIN
    IF f.chain_id IS NULL OR reorg_guard.worker_is_absent() THEN
        RETURN;
    END IF;

    beat_at := (reorg_guard.heartbeat(c.id)).beat_at;
    IF clock_timestamp() - beat_at - f.patience > greatest(
        coalesce(f.poll, '5 s'), -- which is longer than any pause that the chain's pace gives
        (SELECT interval '4 s' / min(max_rate) FROM reorg_guard.endpoint WHERE chain_id = c.id))
    THEN
        RETURN QUERY
            SELECT c.name, 'node_not_followed', beat_at,
                   format('The head of its node could not be recorded for more than %s. %s',
                          f.patience, coalesce(
                              reorg_guard.follower_trouble(c),
                              'The worker has not reached it. ' || string_agg(
                                  format('Endpoint %s: %s.', e.name, coalesce(
                                      e.last_error, 'at height ' || e.node_height,
                                      'no answer yet')),
                                  ' ' ORDER BY e.preference))),
                   reorg_guard.following_fix(c, f)
            FROM reorg_guard.endpoint_state e WHERE e.chain_id = c.id;
    END IF;

    RETURN QUERY
        SELECT c.name, 'history_blocked', e.trouble_since,
               format('Older headers are wanted, and %s. Add an endpoint that has them, or go on '
                      'without.', e.last_error), reorg_guard.endpoint_fix(c, e)
        FROM reorg_guard.endpoint_state e
        WHERE e.chain_id = c.id AND e.trouble = 'history'
          AND f.quorum > (SELECT count(*) FROM reorg_guard.endpoint o
                          WHERE o.chain_id = c.id AND o.trouble IS NULL)
        ORDER BY e.preference LIMIT 1;
END $$;

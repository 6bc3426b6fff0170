
-- The problems of event tables.

CREATE OR REPLACE FUNCTION reorg_guard.more_slots_sql() RETURNS text LANGUAGE sql STABLE
RETURN format(E'-- Then restart the server.\nALTER SYSTEM SET max_worker_processes = %s;',
              current_setting('max_worker_processes')::int
              + (SELECT count(DISTINCT chain_id) FROM reorg_guard.event_table WHERE NOT stopped)
              + (SELECT count(DISTINCT reorg_guard.server_of(target)) FROM reorg_guard.mirror));

-- How to have a loader's state tables take in the blocks from a height up, which they have passed.
CREATE OR REPLACE FUNCTION reorg_guard.replay_advice(c reorg_guard.chain, l reorg_guard.loader,
    height bigint, OUT words text, OUT fix text)
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN can_undo
                THEN format('Send the loader back, which loads all later blocks again: %s', rewind)
                ELSE 'Their undo logs do not reach that far. The fix empties them, and loads every '
                     'block again, so it needs all their rows to come from triggers.' END,
           CASE WHEN can_undo THEN rewind ELSE concat(
               E'-- Only if triggers alone have filled these tables:\n',
               string_agg(format(E'SELECT reorg_unguard_table(%L);\nTRUNCATE %1$s;\n', tbl), ''),
               format(E'SELECT reorg_rewind(%L, %L, %s);', c.name, l.name,
                      least(l.first_height, height)),
               string_agg(format(E'\nSELECT reorg_guard_state_table(%L, %L, %L, %s);', tbl, c.name,
                                 l.name, undo_blocks), '')) END
    FROM reorg_guard.guard,
         format('SELECT reorg_rewind(%L, %L, %s);', c.name, l.name, height) rewind,
         LATERAL (SELECT height >= max(undo_height) AND NOT EXISTS (
                      SELECT FROM reorg_guard.batch
                      WHERE loader_id = l.id AND NOT undone AND to_height >= height AND NOT logged)
                  FROM reorg_guard.guard WHERE loader_id = l.id AND active AND kind = 's')
                 reach (can_undo)
    WHERE loader_id = l.id AND active AND kind = 's' GROUP BY can_undo, rewind
$$;

CREATE OR REPLACE FUNCTION reorg_guard.load_advice(c reorg_guard.chain,
    t reorg_guard.table_trouble, OUT words text, OUT fix text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    next_height bigint := coalesce(
        (SELECT r.next_height FROM reorg_guard.reloading r WHERE id = t.reload_id),
        (reorg_guard.loader_of(t.guard_id)).position);
    in_its_way bigint := min(h.height) FROM reorg_guard.header h
        WHERE h.chain_id = c.id AND h.status = 'c' AND h.height >= next_height;
BEGIN
    IF t.cause = 'out_of_order' THEN
        SELECT format('The state tables of loader %s are past that block, and cannot take it out '
                      'of order. %s', l.name, advice.words), advice.fix
        INTO words, fix
        FROM reorg_guard.loader l, reorg_guard.replay_advice(c, l, next_height) advice
        WHERE (l.chain_id, l.name) = (c.id, t.loader) AND advice.fix IS NOT NULL;
        IF NOT FOUND THEN
            words := 'Sending the loader back loads all its later blocks again. Triggers then see '
                     'those rows again, so first reset what they keep in tables with no guard.';
            fix := format('SELECT reorg_rewind(%L, %L, %s);', c.name, t.loader, next_height);
        END IF;
    ELSIF t.cause = 'disproved' THEN
        words := 'Either the node is wrong, so mend it or add an endpoint; or the chain has '
                 'changed its rules, and then the fix goes on with blocks that are only checked.';
        fix := format('SELECT reorg_alter_follow(%L, proof => ''none'');', c.name);
    ELSIF t.cause = 'conflict' AND reorg_guard.is_lone_header(c.id, in_its_way) THEN
        words := format('No later header vouches for the one recorded at %s, so it may be an '
                        'orphan''s. If the node is right, the fix forgets it, and reloads the '
                        'blocks that were loaded with it.', in_its_way);
        fix := format('SELECT reorg_forget_header(%L, %s);', c.name, in_its_way);
    ELSIF t.cause = 'no_state' THEN
        words := 'Old state needs an archive node, so add one as an endpoint. If the values never '
                 'change, as decimals do not, at_head reads them at the newest block.';
        fix := string_agg(format('SELECT reorg_alter_events(%L, at_head => true);', g.tbl), E'\n')
               FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
               WHERE g.loader_id = t.loader_id
                 AND f.spec @> '{"every_block": false, "at_head": false}';
    ELSIF t.cause = 'no_slot' THEN
        fix := reorg_guard.more_slots_sql();
    END IF;
    words := coalesce(words, CASE t.cause
        WHEN 'losing_ground' THEN 'Make its triggers quicker, raise max_rate, or add an endpoint.'
        WHEN 'slow_write' THEN 'Other loaders go on. It is tried again, with more time.'
        ELSE 'Loading goes on when the cause is gone.'
             || CASE WHEN t.reload_id = 0 THEN ''
                     ELSE ' reorg_dismiss() of those heights ends a reload.' END END);
END $$;

-- One row for each cause, however many tables and loaders it stops.
CREATE OR REPLACE FUNCTION reorg_guard.event_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    same record;
    t reorg_guard.table_trouble;
BEGIN
    FOR same IN
        SELECT (array_agg(o ORDER BY guard_id IS DISTINCT FROM culprit_id, guard_id))[1] AS t,
               count(*) - 1 AS others, nullif(min(problem_at), '-infinity') AS since
        FROM reorg_guard.table_trouble o
        WHERE chain_id = c.id AND problem_at <= clock_timestamp()
          AND NOT reorg_guard.is_behind_reorg(loader_id)
        GROUP BY cause, error, reload_id,
                 CASE WHEN cause = 'no_state' OR cause NOT IN ('no_slot', 'not_followed')
                                                 AND NOT reorg_guard.is_about_a_node(cause)
                      THEN loader_id END
        ORDER BY min(guard_id)
    LOOP
        t := same.t;
        RETURN QUERY SELECT * FROM reorg_guard.loader_lock_problems(t.loader_id, same.since)
                     WHERE t.cause IN ('error', 'slow_write');
        CONTINUE WHEN FOUND;
        RETURN QUERY
            SELECT t.tbl::text, CASE t.cause WHEN 'no_slot' THEN 'no_worker_slot'
                                             WHEN 'losing_ground' THEN 'events_behind'
                                             ELSE 'events_failing' END, same.since,
                   format('%s%s %s: %s%s. %s', t.tbl,
                          ', like ' || nullif(same.others, 0) || ' more,',
                          CASE WHEN t.cause = 'losing_ground' THEN 'keeps falling behind'
                               WHEN t.reload_id <> 0 THEN 'is not being reloaded'
                               ELSE 'is not being loaded' END,
                          'in trigger ' || quote_ident(t.trigger_name) || ', ', rtrim(t.error, '.'),
                          advice.words), advice.fix
            FROM reorg_guard.load_advice(c, t) advice;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.proof_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT tbl::text, 'events_rechecked', NULL::timestamptz,
               format('%s may have wrong rows from block %s to %s, since %s. They are being '
                      'checked again, and its cuts wait. If no endpoint can give them, add one, '
                      'or vouch for them with reorg_dismiss().', tbl, next_height, to_height,
                      rtrim(reason, '.')), NULL::text
        FROM reorg_guard.reloading r JOIN reorg_guard.guard g ON g.id = r.guard_id
        WHERE r.chain_id = c.id AND purpose = 'recheck' ORDER BY r.id;
    RETURN QUERY
        SELECT tbl::text, 'events_unproved', NULL::timestamptz,
               format('%s has blocks from %s to %s that are yet to be proved, as proof => ''all'' '
                      'demands. The worker does that from the top down.', tbl, lower(heights),
                      upper(heights) - 1), NULL::text
        FROM reorg_guard.follower o JOIN reorg_guard.event_table f USING (chain_id)
        JOIN reorg_guard.guard g ON g.id = f.guard_id, reorg_guard.proof_owed(f) heights
        WHERE o.chain_id = c.id AND proof = 'all' AND receipts_from IS NOT NULL
          AND heights IS NOT NULL ORDER BY g.id;
END $$;

-- Logs that have a table's signature and another layout are most likely of another event, such as
-- ERC-721's Transfer. But not if their contract was named, or if no log has ever fitted. Another
-- table that has got rows with that signature, in another layout, is taken for the correction.
CREATE OR REPLACE FUNCTION reorg_guard.skipped_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT g.tbl::text, 'events_skipped', NULL::timestamptz,
               format('%s has left out %s logs, from block %s up, that have the signature of its '
                      'event and other indexed arguments. Compare its declaration with the '
                      'contract''s, and load the right one in its place or beside it. If they are '
                      'of another event, run %s', g.tbl, s.logs, s.lowest, fix), fix
        FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id,
             LATERAL (SELECT sum(logs), min(height) FROM reorg_guard.skipped k
                      WHERE k.guard_id = g.id
                        AND height < (reorg_guard.loader_of(g.id)).position) s (logs, lowest),
             format('SELECT reorg_allow(%L, ''{skipped_logs}'');', g.tbl) fix
        WHERE f.chain_id = c.id AND 'skipped_logs' <> ALL (g.allowed)
          AND CASE WHEN f.spec ? 'addresses' OR isempty(reorg_guard.loaded_heights(g))
                   THEN s.logs > 0 END
          AND NOT EXISTS (
              SELECT FROM reorg_guard.event_table o JOIN reorg_guard.guard og ON og.id = o.guard_id
              WHERE o.chain_id = c.id AND o.start_height <= s.lowest AND NOT o.stopped
                AND NOT isempty(reorg_guard.loaded_heights(og))
                AND coalesce(o.spec -> 'addresses' @> (f.spec -> 'addresses'),
                             NOT o.spec ? 'addresses')
                AND cardinality(string_to_array(o.spec ->> 'event', ' indexed'))
                    <> cardinality(string_to_array(f.spec ->> 'event', ' indexed'))
                AND reorg_guard.event_signature(o.spec ->> 'event')
                    = reorg_guard.event_signature(f.spec ->> 'event'))
        ORDER BY g.id;
END $$;

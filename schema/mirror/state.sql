
-- One step of a mirror of a state table or an aggregate. It takes the target to the cut's height in
-- one transaction, so the target always holds the state at some height.
--
-- A step sends the keys that were touched above the mirror's height. Sending one again does no
-- harm, so it does not matter if the target has committed a step that we have lost. That holds
-- while the mirror's stamp fits both ends. Without one, a step compares every row.
--
-- A cut that is below the mirror only pauses it, unless lineage has replaced one of its blocks.

-- Changes with whatever may have changed the state at a height that the cut has shown:
--   a setback       though no write below the cut can reach a state table
--   a restart       which may have lost blocks that the target has got
--   a migration     of the columns or their labels; a fill; or new triggers, as after a rebuild
CREATE OR REPLACE FUNCTION reorg_guard.source_stamp(r reorg_guard.route) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT ROW(
        CASE WHEN reorg_guard.is_aggregate(r.g) THEN k.setbacks ELSE k.falls END,
        (SELECT extract(epoch FROM backend_start) FROM pg_stat_activity
         WHERE backend_type = 'checkpointer'),
        (r.g).tbl::oid, r.sources, r.columns, reorg_guard.local_text('filled', (r.m).id),
        ARRAY(SELECT ROW(a.xmin, ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid IN (
                                           reorg_guard.base_type(atttypid), typelem) ORDER BY oid))
              FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
              WHERE attrelid = (r.g).tbl AND attname = ANY (r.targets) ORDER BY attnum),
        ARRAY(SELECT xmin FROM pg_trigger
              WHERE tgrelid = (r.g).tbl AND starts_with(tgname, 'reorg_guard') ORDER BY oid))::text
    FROM reorg_guard.cut_now((r.m).cut_id) k
$$;

-- Changes if the target is restored, truncated or made anew, or its server restarts or fails over.
CREATE OR REPLACE FUNCTION reorg_guard.target_stamp(r reorg_guard.route) RETURNS text
LANGUAGE sql AS $$
    SELECT reorg_guard.ask_target(r, format($query$
        SELECT ROW(EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()),
                   (SELECT oid FROM pg_catalog.pg_database
                    WHERE datname = pg_catalog.current_database()),
                   ARRAY(SELECT ROW(oid, relfilenode) FROM pg_catalog.pg_class
                         WHERE oid = ANY (%1$L::pg_catalog.regclass::pg_catalog.oid || ARRAY(
                             SELECT relid::pg_catalog.oid FROM pg_catalog.pg_partition_tree(%1$L)))
                         ORDER BY oid))::pg_catalog.text$query$, r.relation))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.target_has_rows(r reorg_guard.route) RETURNS boolean
LANGUAGE sql
RETURN reorg_guard.ask_target(r, format('SELECT ''found''::pg_catalog.text FROM %s LIMIT 1',
                                        r.relation)) IS NOT NULL;

-- Can the keys that were touched above the mirror still be listed?
CREATE OR REPLACE FUNCTION reorg_guard.knows_touched_keys(m reorg_guard.mirror) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.is_aggregate(g) OR g.undo_height <= m.height + 1 AND NOT EXISTS (
        SELECT FROM reorg_guard.batch
        WHERE loader_id = g.loader_id AND NOT undone AND to_height > m.height AND NOT logged)
    FROM reorg_guard.guard g WHERE id = m.guard_id
$$;

-- A step cannot be split. So one that reads every row, or has failed, gets time for its size.
CREATE OR REPLACE FUNCTION reorg_guard.step_allowance(mirror_id bigint) RETURNS interval
LANGUAGE sql STABLE AS $$
    SELECT least(interval '1 day', current_setting('reorg_guard.mirror_timeout')::interval * (
        1 + floor(coalesce(sum(greatest(c.reltuples, 0)), 0) / 250000)))
    FROM reorg_guard.mirror m JOIN reorg_guard.guard g ON g.id = m.guard_id,
         reorg_guard.members(g.tbl) member JOIN pg_class c ON c.oid = member
    WHERE m.id = $1 AND g.kind = 's' AND relkind <> 'p' AND (stamp IS NULL OR m.last_error <> '')
$$;

-- Rows that the target has are kept if they are the cut's, as after reorg_drop_mirror().
CREATE OR REPLACE FUNCTION reorg_guard.adopt_state(INOUT m reorg_guard.mirror, cut_height bigint)
LANGUAGE plpgsql AS $$
DECLARE
    r reorg_guard.route := reorg_guard.route_of(m);

    -- It names every column, so that the other server refuses one that it lacks.
    theirs text := reorg_guard.ask_target(r, reorg_guard.digest_sql(
        reorg_guard.name_list(r.columns), 'FROM ' || r.relation));
BEGIN
    m.height := -1;
    IF reorg_guard.target_has_rows(r) THEN
        PERFORM reorg_guard.refuse_rows(m.target)
        WHERE theirs <> reorg_guard.ask_source(r, reorg_guard.digest_sql(
            array_to_string(r.sources, ', '),
            format('FROM (%s) t', reorg_guard.shown_state_sql(r))));
        m.height := cut_height;
        m.bookmark := reorg_guard.key_over((r.g).chain_id, cut_height);
    END IF;
    SELECT m.height, r.targets, r.targets INTO m.top, m.columns, m.given_columns;
    PERFORM reorg_guard.commit_remote(is_last => true);
END $$;

-- Write the difference, and return the mirror at its new height.
CREATE OR REPLACE FUNCTION reorg_guard.send_state(r reorg_guard.route, cut_height bigint)
RETURNS reorg_guard.mirror LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    m reorg_guard.mirror := r.m;
    is_whole boolean := m.stamp IS NULL OR reorg_guard.key_columns(r.g) = '{}';
    sent record := reorg_guard.copy_state(
        (r.g).tbl, reorg_guard.state_batch_sql(r, is_whole), m.target, r.is_direct,
        reorg_guard.state_statements(r, is_whole));
BEGIN
    IF sent.rows_wrong > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s does not hold the rows that were written to it', m.target),
            HINT = 'Have its triggers, rules, policies and types leave them as they come, and '
                   'delete any key that it has twice.';
    END IF;
    m.height := coalesce(sent.height, cut_height);
    m.top := m.height;
    m.bookmark := reorg_guard.key_over((r.g).chain_id, m.height);
    m.copied_rows := m.copied_rows + sent.rows_written;
    m.unchecked := '{}';
    m.wrong_above := NULL;
    RETURN m;
END $$;

-- False if there was nothing to do, or another process has the mirror.
CREATE OR REPLACE FUNCTION reorg_guard.move_state(r reorg_guard.route, k reorg_guard.cut)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    stored reorg_guard.mirror := r.m;
    m reorg_guard.mirror := r.m;
    seen reorg_guard.mirror_state := s FROM reorg_guard.mirror_state s WHERE id = m.id;
    is_wrong boolean := (seen.fork < m.height) IS TRUE;
    ours text := reorg_guard.source_stamp(r);
    theirs text;
    is_due boolean;
BEGIN
    PERFORM reorg_guard.allow_step(extract(epoch FROM reorg_guard.step_allowance(m.id)) * 1000);
    PERFORM reorg_guard.hold_target(r);
    theirs := reorg_guard.target_stamp(r);
    IF is_wrong OR m.height < k.height AND NOT reorg_guard.knows_touched_keys(m)
       OR m.stamp <> md5(concat(ours, theirs, reorg_guard.target_has_rows(r))) THEN
        m.stamp := NULL;
    END IF;
    IF m.stamp IS NULL THEN
        m.unchecked := m.unchecked + reorg_guard.questioned(m, m.setbacks, k.setbacks);
    END IF;
    IF seen.fork >= m.height THEN
        m.bookmark := reorg_guard.key_over(k.chain_id, m.height);
        m.wrong_above := NULL;
    END IF;
    m.setbacks := k.setbacks;
    m.columns := r.targets;

    -- The loss of the stamp is stored first, since the next step's allowance goes by it.
    is_due := m.stamp IS NOT DISTINCT FROM stored.stamp AND (
        is_wrong OR NOT seen.waits AND reorg_guard.state_is_due(m.height, m.stamp, k.height));
    IF NOT is_due AND m = stored AND m.last_error IS NULL THEN
        RETURN false;
    ELSIF NOT EXISTS (SELECT FROM reorg_guard.mirror o WHERE id = m.id AND o = stored
                      FOR UPDATE SKIP LOCKED) THEN
        RETURN false;
    END IF;

    IF is_due THEN
        r.m := m;
        PERFORM reorg_guard.refuse_ties(r);
        m := reorg_guard.send_state(r, k.height);
        IF m.stamp IS NOT NULL
           AND (reorg_guard.source_stamp(r) <> ours OR NOT reorg_guard.knows_touched_keys(r.m)) THEN
            RAISE SQLSTATE 'RG001' USING MESSAGE = 'the keys that were sent may not be all';
        END IF;
        m.stamp := md5(concat(ours, theirs, reorg_guard.target_has_rows(r)));
    END IF;
    PERFORM reorg_guard.save_mirror(m, k.height);
    RETURN true;
END $$;


-- One step of a mirror: a transaction that deletes or appends one batch of whole blocks.
--
-- The other server commits before ours does, and either commit can be lost. So a step begins by
-- asking the target how far it is. It takes no lock that a header or a reorg needs.

-- "fall" is the lowest that the cut has fallen since the mirror last looked, or NULL. A user's
-- write takes it no lower than the floor, since nothing could copy those rows again.
--
-- It "waits" while another target of the cut on its server has rows to take back. New rows could
-- be joined to those, or keep them from being deleted by a foreign key.
CREATE OR REPLACE VIEW reorg_guard.mirror_state AS
    SELECT m.id, k.chain_id, k.name AS cut, m.guard_id, m.target, k.height AS cut_height,
           k.setbacks AS cut_setbacks, fall, least(m.height, fall) AS height,
           m.height < k.height AND NOT waits OR m.setbacks < k.setbacks AS has_work,
           m.copied_rows, m.caught_up_at, m.failing_since, m.last_error, waits
    FROM reorg_guard.mirror m JOIN reorg_guard.cut k ON k.id = m.cut_id,
    LATERAL (SELECT min(greatest(to_height, CASE WHEN xid IS NOT NULL
                                                 THEN reorg_guard.floor_by_id(m.guard_id) - 1 END))
                    AS fall
             FROM reorg_guard.setback WHERE cut_id = k.id AND number > m.setbacks) owed,
    LATERAL (SELECT bool_or(reorg_guard.server_of(o.target) = reorg_guard.server_of(m.target))
                    IS TRUE AS waits
             FROM reorg_guard.mirror o JOIN reorg_guard.setback s USING (cut_id)
             WHERE cut_id = k.id AND o.id <> m.id AND s.number > o.setbacks
               AND o.top > s.to_height) others;

-- A full batch should take about a second, however slow the link or wide the rows.
CREATE OR REPLACE FUNCTION reorg_guard.next_batch_rows(batch_rows int, done bigint, seconds float8)
RETURNS int LANGUAGE sql IMMUTABLE
RETURN CASE WHEN done < batch_rows AND seconds < 1 THEN batch_rows
            ELSE greatest(1, least(250000, 8 * batch_rows, done / greatest(seconds, 0.001))) END;

-- From the top down, so that the target always has all blocks up to some height.
CREATE OR REPLACE FUNCTION reorg_guard.take_back(INOUT m reorg_guard.mirror, fall bigint)
LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    kept bigint := coalesce(reorg_guard.read_target(m.target, format(
        'SELECT h::pg_catalog.text FROM (SELECT %1$I %2$s ORDER BY %1$I DESC OFFSET %3$s LIMIT 1) '
        'batch (h)', m.height_column, reorg_guard.target_rows_sql(m, fall),
        m.batch_rows))::numeric - 1, fall);
    deleted bigint := reorg_guard.run_as_owner(m.target,
                                               'DELETE ' || reorg_guard.target_rows_sql(m, kept));
BEGIN
    IF deleted = 0 THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger, rule or policy keeps the rows of %s above height %s from being deleted',
            m.target, kept);
    END IF;
    m.batch_rows := reorg_guard.next_batch_rows(m.batch_rows, deleted,
                                                extract(epoch FROM clock_timestamp() - began));
END $$;

-- The last setback that took this height back, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.setback_across(m reorg_guard.mirror, height bigint)
RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT max(number) FROM reorg_guard.setback
        WHERE cut_id = m.cut_id AND height > to_height AND height <= from_height);

-- Is the target's last block the cut's? It is compared unless it is where we left it, and no
-- setback can have given that height two blocks.
CREATE OR REPLACE FUNCTION reorg_guard.can_go_on_from(m reorg_guard.mirror, g reorg_guard.guard,
    top bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    crossed boolean := reorg_guard.setback_across(m, top) IS NOT NULL;
    targets text[];
    sources text[];
    hash int;
    wanted text;
BEGIN
    IF top < 0 OR top = m.top AND NOT crossed THEN
        RETURN true;
    END IF;

    -- Other values may have changed since they were copied, so they are a last resort.
    SELECT * INTO targets, sources FROM reorg_guard.mirrored_columns(m, g);
    hash := array_position(targets, g.hash_column);
    IF hash IS NOT NULL OR top = m.top OR NOT crossed THEN
        targets := targets[1] || coalesce(targets[hash:hash], '{}');
        sources := sources[1] || coalesce(sources[hash:hash], '{}');
    END IF;

    -- A block that we copied may have gone from the source by retention.
    wanted := reorg_guard.source_digest(m, g, sources, top - 1, top);
    IF wanted = '0' THEN
        RETURN top = m.top OR top < m.top AND NOT crossed;
    END IF;
    RETURN wanted = reorg_guard.target_digest(m, targets, top - 1, top);
END $$;

-- A setback explains a wrong block if the other server has lost the DELETE, or committed a step
-- late. The mirror follows it again, and no longer knows where its target ends.
CREATE OR REPLACE FUNCTION reorg_guard.repeat_setback(INOUT m reorg_guard.mirror, top bigint)
LANGUAGE plpgsql AS $$
DECLARE
    undone bigint := reorg_guard.setback_across(m, top);
BEGIN
    IF undone IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            '%s has rows at height %s that the cut does not show. If something else wrote them, '
            'delete them', m.target, top);
    END IF;
    m.setbacks := least(m.setbacks, undone - 1);
    m.top := reorg_guard.max_height();
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.append(INOUT m reorg_guard.mirror, g reorg_guard.guard,
    up_to bigint)
LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    columns record := reorg_guard.mirrored_columns(m, g);
    batch record;
    after reorg_guard.mirror := m;
    is_intact boolean;
BEGIN
    batch := reorg_guard.copy_rows(
        g.tbl, format('SELECT %s %s ORDER BY 1 FETCH FIRST %s ROWS WITH TIES',
                      array_to_string(columns.sources, ', '),
                      reorg_guard.source_rows_sql(m, g, m.height, up_to), m.batch_rows),
        m.target, format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE TABLE reorg_guard_batch',
                         m.target, reorg_guard.name_list(columns.targets)));

    after.top := coalesce(batch.top, m.top);
    is_intact := reorg_guard.can_go_on_from(after, g, after.top);

    -- After a setback meanwhile, these rows may be of another branch than those below them.
    IF EXISTS (SELECT FROM reorg_guard.setback
               WHERE cut_id = m.cut_id AND number > m.setbacks AND to_height < up_to) THEN
        RAISE SQLSTATE 'RG001';
    ELSIF batch.rows_written <> batch.rows_read THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger or rule lets only %s of %s rows into %s', batch.rows_written,
            batch.rows_read, m.target);
    ELSIF NOT is_intact THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger or rule changes the hashes or the number of the rows in %s', m.target);
    END IF;
    m.top := after.top;
    m.columns := columns.targets;
    m.height := CASE WHEN batch.rows_read < m.batch_rows THEN up_to ELSE batch.top END;
    m.copied_rows := m.copied_rows + batch.rows_written;
    m.batch_rows := reorg_guard.next_batch_rows(m.batch_rows, batch.rows_read, batch.write_seconds);
    IF m.height = up_to THEN
        m.caught_up_at := clock_timestamp();
    END IF;
EXCEPTION WHEN SQLSTATE 'RG001' THEN
    RETURN;
END $$;

-- True if another step should follow. A setback that comes meanwhile is left to that one.
CREATE OR REPLACE FUNCTION reorg_guard.mirror_step(mirror_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    m reorg_guard.mirror := o FROM reorg_guard.mirror o WHERE o.id = mirror_id;
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = m.guard_id;
    state reorg_guard.mirror_state := s FROM reorg_guard.mirror_state s WHERE s.id = mirror_id;
    found_top bigint;
    is_as_left boolean;
    is_right boolean;
BEGIN
    IF m.id IS NULL THEN
        RETURN false;
    ELSIF NOT g.active THEN
        RAISE undefined_table USING MESSAGE = 'its table was dropped';
    END IF;

    found_top := reorg_guard.target_top(m);
    is_as_left := found_top = m.top;
    is_right := CASE WHEN found_top > state.fall THEN false
                     ELSE reorg_guard.can_go_on_from(m, g, found_top) END;

    -- Locking the row is a write, and an idle mirror should make none.
    IF is_right AND is_as_left AND NOT state.has_work AND m.last_error IS NULL THEN
        RETURN false;
    END IF;
    PERFORM FROM reorg_guard.mirror o WHERE o.id = m.id AND o IS NOT DISTINCT FROM m
    FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false; -- Another process has it.
    END IF;

    IF found_top > state.fall THEN
        m := reorg_guard.take_back(m, state.fall);
        IF is_as_left THEN
            m.top := reorg_guard.target_top(m);
        END IF;
    ELSE
        m.height := state.height;
        m.setbacks := state.cut_setbacks;
        IF NOT is_right THEN
            m := reorg_guard.repeat_setback(m, found_top);
        ELSIF NOT is_as_left THEN
            -- A step of its own, since others may wait for this, and appending may fail.
            m.height := found_top;
            m.top := found_top;
        ELSIF m.height < state.cut_height AND NOT state.waits THEN
            m := reorg_guard.append(m, g, state.cut_height);
        END IF;
    END IF;

    UPDATE reorg_guard.mirror
    SET (height, top, setbacks, copied_rows, caught_up_at, batch_rows, columns)
      = (m.height, m.top, m.setbacks, m.copied_rows, m.caught_up_at, m.batch_rows, m.columns),
        failing_since = NULL, last_error = NULL
    WHERE id = m.id;
    RETURN NOT is_as_left OR m.setbacks < state.cut_setbacks
           OR m.height < state.cut_height AND NOT state.waits;
END $$;

-- True if the error is news. The batch starts small again, in case its size was the cause.
CREATE OR REPLACE FUNCTION reorg_guard.note_mirror_error(mirror_id bigint, error text)
RETURNS boolean LANGUAGE sql AS $$
    WITH noted AS (
        UPDATE reorg_guard.mirror
        SET last_error = error, failing_since = coalesce(failing_since, clock_timestamp()),
            batch_rows = 1
        WHERE id = (SELECT id FROM reorg_guard.mirror
                    WHERE id = mirror_id AND last_error IS DISTINCT FROM error
                    FOR UPDATE SKIP LOCKED)
        RETURNING id)
    SELECT EXISTS (TABLE noted)
$$;

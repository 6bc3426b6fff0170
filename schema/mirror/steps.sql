
-- One step of a mirror: a transaction that deletes or appends one batch of whole blocks.
--
-- The other server commits before ours does, and either commit can be lost. So a step begins by
-- asking the target how far it is. It takes no lock that a header or a reorg needs.

-- "fall" is the lowest that the cut has fallen since the mirror last looked, or NULL.
CREATE OR REPLACE VIEW reorg_guard.mirror_state AS
    SELECT m.id, k.chain_id, k.name AS cut, m.guard_id, m.target, k.height AS cut_height,
           k.setbacks AS cut_setbacks, fall, least(m.height, fall) AS height,
           m.height < k.height OR m.setbacks < k.setbacks AS has_work,
           m.copied_rows, m.caught_up_at, m.failing_since, m.last_error
    FROM reorg_guard.mirror m JOIN reorg_guard.cut k ON k.id = m.cut_id,
    LATERAL (SELECT min(to_height) AS fall FROM reorg_guard.setback
             WHERE cut_id = k.id AND number > m.setbacks) owed;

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

-- The target does not end where we left it. It is believed if its last block is the cut's.
CREATE OR REPLACE FUNCTION reorg_guard.resume_at(INOUT m reorg_guard.mirror, g reorg_guard.guard,
    top bigint)
LANGUAGE plpgsql AS $$
DECLARE
    hash text[] := ARRAY(SELECT name::text FROM reorg_guard.columns(m.target)
                         WHERE name = g.hash_column);
    undone bigint;
BEGIN
    IF top < 0 OR reorg_guard.target_agrees(m, g, m.height_column || hash, g.height_column || hash,
                                            top - 1, top) THEN
        m.height := top;
        m.top := top;
        RETURN;
    END IF;

    -- A setback explains it if the other server has lost the DELETE, or committed a step late.
    undone := max(number) FROM reorg_guard.setback
              WHERE cut_id = m.cut_id AND top > to_height AND top <= from_height;
    IF undone IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            '%s has rows at height %s that the cut does not show. If something else wrote them, '
            'delete them', m.target, top);
    END IF;
    m.setbacks := least(m.setbacks, undone - 1);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.append(INOUT m reorg_guard.mirror, g reorg_guard.guard,
    up_to bigint)
LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    columns record := reorg_guard.mirrored_columns(m, g);
    batch record;
BEGIN
    batch := reorg_guard.copy_rows(
        g.tbl, format('SELECT %s %s ORDER BY 1 FETCH FIRST %s ROWS WITH TIES',
                      reorg_guard.name_list(columns.sources),
                      reorg_guard.source_rows_sql(m, g, m.height, up_to), m.batch_rows),
        m.target, format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE TABLE reorg_guard_batch',
                         m.target, reorg_guard.name_list(columns.targets)));

    -- After a setback meanwhile, these rows may be of another branch than those below them.
    IF EXISTS (SELECT FROM reorg_guard.setback
               WHERE cut_id = m.cut_id AND number > m.setbacks AND to_height < m.height) THEN
        RAISE SQLSTATE 'RG001';
    ELSIF batch.rows_written <> batch.rows_read THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger or rule lets only %s of %s rows into %s', batch.rows_written,
            batch.rows_read, m.target);
    END IF;
    m.top := coalesce(batch.top, m.top);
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
BEGIN
    IF m.id IS NULL THEN
        RETURN false;
    ELSIF NOT g.active THEN
        RAISE undefined_table USING MESSAGE = 'its table was dropped';
    END IF;

    -- Locking the row is a write, and an idle mirror should make none.
    found_top := reorg_guard.target_top(m);
    IF found_top = m.top AND NOT state.has_work AND m.last_error IS NULL THEN
        RETURN false;
    END IF;
    PERFORM FROM reorg_guard.mirror o WHERE o.id = m.id AND o IS NOT DISTINCT FROM m
    FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false; -- Another process has it.
    END IF;

    IF found_top > state.fall THEN
        m := reorg_guard.take_back(m, state.fall);
    ELSE
        m.height := state.height;
        m.setbacks := state.cut_setbacks;
        IF found_top <> m.top THEN
            m := reorg_guard.resume_at(m, g, found_top);
        END IF;
        IF found_top = m.top AND m.height < state.cut_height THEN
            m := reorg_guard.append(m, g, state.cut_height);
        END IF;
    END IF;

    UPDATE reorg_guard.mirror
    SET (height, top, setbacks, copied_rows, caught_up_at, batch_rows)
      = (m.height, m.top, m.setbacks, m.copied_rows, m.caught_up_at, m.batch_rows),
        failing_since = NULL, last_error = NULL
    WHERE id = m.id;
    RETURN m.height < state.cut_height OR m.setbacks < state.cut_setbacks;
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

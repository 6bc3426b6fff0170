
-- Giving a target the blocks above those that it has.

-- Returns the heights that it has passed, and how many rows they had.
CREATE OR REPLACE FUNCTION reorg_guard.copy_batch(r reorg_guard.route, INOUT heights int8range,
    OUT rows bigint, OUT seconds float8)
LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    began timestamptz := clock_timestamp();
    batch record;
BEGIN
    -- COPY refuses a view or a table under row security, and passes over rules.
    IF r.is_direct AND NOT (reorg_guard.describe_target(r)).takes_copy THEN
        heights := reorg_guard.first_batch(r, heights, reorg_guard.rows_in_one_value(r.m));
        SELECT reorg_guard.heights_sql(r.columns[1], heights) AS here,
               reorg_guard.source_json(r, reorg_guard.source_rows_sql(r, heights)) AS rows
        INTO batch;
        rows := inserted FROM reorg_guard.write_lacking(r, batch.here, batch.rows);
        PERFORM reorg_guard.require_all(r, batch.here, batch.rows);
        seconds := reorg_guard.seconds_since(began);
        RETURN;
    END IF;

    batch := reorg_guard.copy_rows(
        (r.g).tbl, format('SELECT %s %s ORDER BY 1 FETCH FIRST %s ROWS WITH TIES',
                          array_to_string(r.sources, ', '), reorg_guard.source_rows_sql(r, heights),
                          (r.m).batch_rows),
        (r.m).target, r.is_direct,
        format(CASE WHEN r.is_direct THEN 'COPY %s (%s) FROM STDIN (FORMAT csv)'
                    ELSE 'INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE TABLE reorg_guard_batch' END,
               r.relation, reorg_guard.name_list(r.columns)));
    IF batch.rows_written <> batch.rows_read THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger or rule lets only %s of %s rows into %s', batch.rows_written,
            batch.rows_read, (r.m).target);
    ELSIF batch.rows_read >= (r.m).batch_rows THEN
        heights := reorg_guard.span(lower(heights), batch.top);
    END IF;
    rows := batch.rows_read;
    seconds := batch.write_seconds;
END $$;

-- The rows that retention took from these heights never reach the target. An empty one just begins
-- later.
CREATE OR REPLACE FUNCTION reorg_guard.gaps_in(r reorg_guard.route, heights int8range)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(reorg_guard.span(from_height, to_height) * heights), '{}')
    FROM reorg_guard.coverage
    WHERE guard_id = (r.g).id AND state = 'retired' AND r.top >= 0
      AND reason = ANY (reorg_guard.removal_reasons())
$$;

-- A child goes no further than the parents before it.
CREATE OR REPLACE FUNCTION reorg_guard.append(INOUT family reorg_guard.route[], up_to bigint)
LANGUAGE plpgsql AS $$
DECLARE
    r reorg_guard.route;
    m reorg_guard.mirror;
    batch record;
BEGIN
    FOR i IN 1 .. cardinality(family) LOOP
        r := family[i];
        m := r.m;
        IF m.height < up_to THEN
            batch := reorg_guard.copy_batch(r, reorg_guard.span(m.height + 1, up_to));
            m.gaps := m.gaps + reorg_guard.gaps_in(r, batch.heights);
            m.height := upper(batch.heights) - 1;
            m.bookmark := reorg_guard.key_over((r.g).chain_id, m.height);
            m.copied_rows := m.copied_rows + batch.rows;
            m.batch_rows := reorg_guard.next_batch_rows(m.batch_rows, batch.rows, batch.seconds);
            IF batch.rows > 0 THEN
                r := f.r FROM reorg_guard.find_ends(r) f;
                PERFORM reorg_guard.fail('55000', format(
                    'a trigger or rule changes the hashes or the number of the rows in %s',
                    m.target), 'Have it leave the rows as they come.')
                WHERE NOT reorg_guard.has_cuts_block(r, r.top);
                m.top := r.top;
                m.bottom := least(m.bottom, r.bottom);
            END IF;
            r.m := m;
            family[i] := r;
        END IF;
        up_to := least(up_to, m.height);
    END LOOP;
END $$;


-- Changing what a target already has: taking back replaced blocks, and writing heights anew.
--
-- Nothing else deletes from a target. Both take a family of routes, parents first.

-- From the top down, so that a target always has all blocks up to some height.
CREATE OR REPLACE FUNCTION reorg_guard.take_back(INOUT family reorg_guard.route[], forks bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    batch_end bigint;
    r reorg_guard.route;
    m reorg_guard.mirror;
    going int8range;
    deleted bigint;
BEGIN
    FOR i IN 1 .. cardinality(family) LOOP
        r := family[i];
        CONTINUE WHEN (forks[i] < r.top) IS NOT TRUE;
        batch_end := greatest(batch_end, reorg_guard.ask_target(r, reorg_guard.batch_end_sql(
            r.columns[1], reorg_guard.target_rows_sql(r, reorg_guard.span(forks[i] + 1, r.top)),
            (r.m).batch_rows, 'DESC'))::bigint);
    END LOOP;

    FOR i IN REVERSE cardinality(family) .. 1 LOOP
        r := family[i];
        m := r.m;
        going := reorg_guard.span(greatest(forks[i] + 1, batch_end), r.top);
        CONTINUE WHEN forks[i] IS NULL OR isempty(going);
        deleted := reorg_guard.tell_target(r, 'DELETE ' || reorg_guard.target_rows_sql(r, going));
        m.top := (f.r).top FROM reorg_guard.find_ends(r) f;
        IF m.top >= lower(going) THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format(
                'a trigger, rule or policy keeps the rows of %s at height %s from being deleted',
                m.target, m.top);
        END IF;
        m.height := least(m.height, lower(going) - 1);
        m.bottom := CASE WHEN m.top >= 0 THEN m.bottom END;
        m.unchecked := m.unchecked - reorg_guard.upwards(m.height + 1);
        m.batch_rows := reorg_guard.next_batch_rows(m.batch_rows, deleted,
                                                    reorg_guard.seconds_since(began));
        r.m := m;
        family[i] := r;
    END LOOP;
END $$;

-- Of these heights, those at which the target's hashes show a block that lineage has disproved.
CREATE OR REPLACE FUNCTION reorg_guard.disproved_there(r reorg_guard.route, heights bigint[])
RETURNS bigint[] LANGUAGE sql AS $$
    SELECT array_agg((block ->> 0)::bigint)
    FROM (SELECT r.columns[array_position(r.targets, (r.g).hash_column)]) c (hash_column),
    json_array_elements(CASE WHEN hash_column IS NOT NULL AND heights IS NOT NULL
        THEN reorg_guard.ask_target(r, format(
            'SELECT pg_catalog.json_agg(ARRAY[h::pg_catalog.text, hash])::pg_catalog.text FROM '
            '(SELECT DISTINCT %I::pg_catalog.int8, %I::pg_catalog.text FROM %s WHERE %s) '
            'b (h, hash)',
            r.columns[1], hash_column, r.relation, reorg_guard.listed_sql(r.columns[1], heights)))
        END::json) block
    WHERE reorg_guard.disproved((reorg_guard.root_of(r.g)).id, (block ->> 0)::bigint, block ->> 1)
$$;

-- Which of these heights may be written anew, and which of those need it. The source's silence is
-- no reason to delete: it may have lost rows, or let retention take them. Nor does the target get
-- back the old rows that it has dropped itself.
CREATE OR REPLACE FUNCTION reorg_guard.plan_rewrite(r reorg_guard.route, heights int8range,
    OUT allowed bigint[], OUT differing bigint[], OUT rows bigint)
LANGUAGE sql AS $$
    WITH compared AS (SELECT * FROM reorg_guard.compare(r, heights))
    SELECT array_agg(height) FILTER (WHERE may), array_agg(height) FILTER (WHERE may AND differs),
           coalesce(sum(greatest(source_rows, target_rows)), 0)
    FROM reorg_guard.floor_of(r.g) floor, reorg_guard.heights_in((r.g).id, 'vacated') vacated,
         reorg_guard.disproved_there(r, (SELECT array_agg(height) FROM compared
                                         WHERE source_rows = 0)) disproved,
         compared, LATERAL (SELECT CASE
             WHEN NOT height <@ (r.m).unchecked OR height >= (r.m).bottom AND height < r.bottom
             THEN false
             WHEN height = ANY (disproved) THEN true
             WHEN height < floor THEN source_rows >= target_rows
             ELSE source_rows > 0 OR height <@ vacated END) m (may)
$$;

-- These rows travel as one value, so there are fewer of them than in a COPY.
CREATE OR REPLACE FUNCTION reorg_guard.rows_in_one_value(m reorg_guard.mirror) RETURNS int
    LANGUAGE sql IMMUTABLE RETURN least(m.batch_rows, 10000);

-- The first batch of these heights that is small enough for each of the family.
CREATE OR REPLACE FUNCTION reorg_guard.batch_to_rewrite(family reorg_guard.route[],
    heights int8multirange)
RETURNS int8multirange LANGUAGE plpgsql AS $$
DECLARE
    batch int8range := range_merge(heights);
    r reorg_guard.route;
BEGIN
    FOREACH r IN ARRAY family LOOP
        batch := reorg_guard.first_batch(r, batch, reorg_guard.rows_in_one_value(r.m));
    END LOOP;
    RETURN heights * multirange(batch);
END $$;

-- Make unchecked heights equal the cut's. A row that a foreign key may refer to is deleted only
-- "at_last", when no other height is left to which it may have moved.
CREATE OR REPLACE FUNCTION reorg_guard.rewrite(INOUT family reorg_guard.route[],
    heights int8multirange, at_last boolean, deletes_first boolean)
LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    r reorg_guard.route;
    m reorg_guard.mirror;
    done record;
    allowed int8multirange[];
    differing int8multirange := '{}';
    compared bigint[];
    listed bigint[];
    here text[];
    rows text[];
    is_deleting boolean;
    has_cascaded boolean[];
    inserted bigint[];
BEGIN
    FOR i IN 1 .. cardinality(family) LOOP
        allowed[i] := '{}';
        compared[i] := 0;
        FOR done IN SELECT p.* FROM unnest(heights) h, reorg_guard.plan_rewrite(family[i], h) p LOOP
            allowed[i] := allowed[i] + reorg_guard.as_heights(coalesce(done.allowed, '{}'));
            differing := differing + reorg_guard.as_heights(coalesce(done.differing, '{}'));
            compared[i] := compared[i] + done.rows;
        END LOOP;
    END LOOP;

    -- Where one target differs, a cascade may reach the others.
    FOR i IN 1 .. cardinality(family) LOOP
        r := family[i];
        listed := ARRAY(SELECT generate_series(lower(h), upper(h) - 1)
                        FROM unnest(allowed[i] * differing) h);
        CONTINUE WHEN listed = '{}';
        here[i] := reorg_guard.listed_sql(r.columns[1], listed);
        rows[i] := reorg_guard.source_json(r, concat_ws(
            ' AND ', reorg_guard.source_rows_sql(r, range_merge(heights)),
            reorg_guard.listed_sql((r.g).height_column, listed)));
    END LOOP;

    -- Children lose rows before their parents, and get them after.
    FOREACH is_deleting IN ARRAY ARRAY[deletes_first, NOT deletes_first] LOOP
        FOR place IN 1 .. cardinality(family) LOOP
            DECLARE
                i int := CASE WHEN is_deleting THEN cardinality(family) + 1 - place ELSE place END;
            BEGIN
                CONTINUE WHEN here[i] IS NULL;
                r := family[i];
                m := r.m;
                IF is_deleting THEN
                    done := reorg_guard.delete_surplus(r, here[i], rows[i]);
                    has_cascaded[i] := done.has_cascaded;
                    IF done.is_referred_to AND NOT at_last THEN
                        RAISE foreign_key_violation;
                    END IF;
                ELSE
                    done := reorg_guard.write_lacking(r, here[i], rows[i]);
                    inserted[i] := done.inserted;
                    m.copied_rows := m.copied_rows + done.updated + done.inserted;
                    r.m := m;
                    family[i] := r;
                END IF;
            END;
        END LOOP;
    END LOOP;

    FOR i IN 1 .. cardinality(family) LOOP
        r := family[i];
        m := r.m;
        IF has_cascaded[i] AND inserted[i] > 0 THEN
            RAISE foreign_key_violation USING MESSAGE = format(
                'rows of %s must be replaced, and a foreign key would take that for a DELETE. '
                'Have it refer to a key that does not change, or delete the rows that refer to '
                'them', m.target);
        ELSIF here[i] IS NOT NULL THEN
            PERFORM reorg_guard.require_all(r, here[i], rows[i]);
            SELECT (f.r).top, CASE WHEN r.bottom = m.bottom THEN nullif((f.r).bottom, -1)
                                   ELSE least(m.bottom, nullif((f.r).bottom, -1)) END
            INTO m.top, m.bottom FROM reorg_guard.find_ends(r) f;
        END IF;
        m.unchecked := m.unchecked - heights;
        m.deferred := m.deferred * m.unchecked;
        m.gaps := m.gaps - heights * reorg_guard.upwards(reorg_guard.floor_of(r.g));
        m.batch_rows := reorg_guard.next_batch_rows(
            reorg_guard.rows_in_one_value(m), compared[i], reorg_guard.seconds_since(began));
        r.m := m;
        family[i] := r;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.defer(INOUT family reorg_guard.route[],
    heights int8multirange)
LANGUAGE plpgsql AS $$
DECLARE
    r reorg_guard.route;
    m reorg_guard.mirror;
BEGIN
    FOR i IN 1 .. cardinality(family) LOOP
        r := family[i];
        m := r.m;
        m.deferred := m.deferred + heights * m.unchecked;
        r.m := m;
        family[i] := r;
    END LOOP;
END $$;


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

CREATE OR REPLACE FUNCTION reorg_guard.listed_sql(height_column text, heights bigint[]) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format('%I OPERATOR(pg_catalog.=) ANY (%L::pg_catalog.int8[])', height_column, heights);

-- The rows as a JSON array, each an array of its values as text.
CREATE OR REPLACE FUNCTION reorg_guard.source_json(r reorg_guard.route, rows_sql text) RETURNS text
LANGUAGE sql AS $$
    SELECT coalesce(reorg_guard.ask_source(r, format(
        'SELECT pg_catalog.json_agg(ARRAY[%s] ORDER BY %I)::pg_catalog.text %s',
        string_agg(format('CASE pg_catalog.num_nulls(%1$s) WHEN 0 THEN pg_catalog.concat(%1$s) END',
                          source), ', '), (r.g).height_column, rows_sql)), '[]')
    FROM unnest(r.sources) source
$$;

-- Those rows, from $1, with the target's own names and types.
CREATE OR REPLACE FUNCTION reorg_guard.new_rows_sql(r reorg_guard.route, types text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT format('(SELECT %s, place AS "reorg_guard place" FROM pg_catalog.jsonb_array_elements('
                  '$1::pg_catalog.text::pg_catalog.jsonb) WITH ORDINALITY e (v, place))',
                  string_agg(format('(v ->> %s)::%s AS %I', place - 1, type, name), ', '))
    FROM unnest(r.columns, types) WITH ORDINALITY c (name, type, place)
$$;

-- What tells one row from another. With a key that has no NULL, the row can change and stay itself,
-- since a DELETE would fail or cascade.
CREATE OR REPLACE FUNCTION reorg_guard.identity_sql(r reorg_guard.route, key text[], fixed text[])
RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN key IS NULL THEN reorg_guard.row_text_sql(reorg_guard.name_list(r.columns))
            ELSE format('CASE pg_catalog.num_nulls(%s) WHEN 0 THEN %s ELSE %s END',
                        reorg_guard.name_list(key),
                        reorg_guard.row_text_sql(reorg_guard.name_list(key || fixed)),
                        reorg_guard.row_text_sql(reorg_guard.name_list(r.columns))) END;

-- Of the target's rows "here", those that the source lacks. Unless all unchecked heights are here,
-- such a row may only have moved, or be needed by one that has yet to be rewritten.
CREATE OR REPLACE FUNCTION reorg_guard.delete_surplus(r reorg_guard.route, here text, rows text,
    all_at_once boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    about record := reorg_guard.describe_target(r);
    deleted bigint := reorg_guard.tell_target(r, format(
        'DELETE FROM %1$s WHERE %2$s AND %3$s IN (SELECT %3$s FROM %1$s WHERE %2$s '
        'EXCEPT ALL SELECT %3$s FROM %4$s new)', r.relation, here,
        reorg_guard.identity_sql(r, about.key, about.fixed),
        reorg_guard.new_rows_sql(r, about.types)), rows);
BEGIN
    IF deleted = 0 OR NOT about.is_referred_to THEN
        RETURN;
    ELSIF about.key IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('rows of %s have changed, and a foreign key would take that for a '
                             'DELETE. Give it a unique key on mirrored columns', (r.m).target);
    ELSIF NOT all_at_once THEN
        RAISE foreign_key_violation;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.update_by_key(r reorg_guard.route, here text, rows text,
    types text[], key text[], fixed text[])
RETURNS bigint LANGUAGE sql AS $$
    SELECT reorg_guard.tell_target(r, format(
        'UPDATE %1$s old SET (%2$s) = ROW(%3$s) FROM %4$s new WHERE old.%5$s AND %6$s = %7$s '
        'AND %8$s <> %9$s AND pg_catalog.num_nulls(%10$s) = 0',
        r.relation, reorg_guard.name_list(others),
        reorg_guard.name_list(others, 'new.'), reorg_guard.new_rows_sql(r, types), here,
        reorg_guard.row_text_sql(reorg_guard.name_list(key, 'old.')),
        reorg_guard.row_text_sql(reorg_guard.name_list(key, 'new.')),
        reorg_guard.row_text_sql(reorg_guard.name_list(others, 'old.')),
        reorg_guard.row_text_sql(reorg_guard.name_list(others, 'new.')),
        reorg_guard.name_list(key, 'old.')), rows)
    FROM (SELECT array_agg(name) FROM unnest(r.columns) name
          WHERE name <> ALL (key || fixed)) o (others)
    WHERE others IS NOT NULL
$$;

-- Give the target the source's rows that it lacks "here", or has otherwise. Returns their number.
CREATE OR REPLACE FUNCTION reorg_guard.write_lacking(r reorg_guard.route, here text, rows text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    about record := reorg_guard.describe_target(r);
    numbered constant text := 'SELECT %1$s AS "reorg_guard row", pg_catalog.row_number() OVER '
                              '(PARTITION BY %1$s) AS "reorg_guard copy"%2$s FROM %3$s';
    identity text := reorg_guard.identity_sql(r, about.key, about.fixed);
    written bigint := 0;
    present bigint;
BEGIN
    IF about.key IS NOT NULL THEN
        written := coalesce(
            reorg_guard.update_by_key(r, here, rows, about.types, about.key, about.fixed), 0);
    END IF;
    IF written > 0 AND about.misses_updates THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('rows of %s must be updated, which its triggers would miss',
                             (r.m).target),
            HINT = 'A foreign key keeps them from being deleted. Give it a trigger for UPDATE too.';
    END IF;
    written := written + reorg_guard.tell_target(r, format(
        'INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM (%3$s) new '
        'WHERE NOT EXISTS (SELECT FROM (%4$s) old WHERE old."reorg_guard row" = '
        'new."reorg_guard row" AND old."reorg_guard copy" = new."reorg_guard copy") '
        'ORDER BY "reorg_guard place"', r.relation, reorg_guard.name_list(r.columns),
        format(numbered, identity, ', *', reorg_guard.new_rows_sql(r, about.types) || ' n'),
        format(numbered, identity, '', r.relation || ' WHERE ' || here)), rows);

    present := reorg_guard.ask_target(r, format(
        'SELECT pg_catalog.count(*)::pg_catalog.text FROM %s WHERE %s', r.relation, here));
    IF present <> json_array_length(rows::json) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger, rule or policy leaves %s rows in %s, where there should be %s', present,
            (r.m).target, json_array_length(rows::json));
    END IF;
    RETURN written;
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

-- Make a batch of unchecked heights equal the cut's. Rows that are the same are not touched.
CREATE OR REPLACE FUNCTION reorg_guard.rewrite(INOUT family reorg_guard.route[], heights int8range,
    all_at_once boolean)
LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    r reorg_guard.route;
    m reorg_guard.mirror;
    plan record;
    plans jsonb[];
    differing bigint[] := '{}';
    listed bigint[];
    here text[];
    rows text[];
BEGIN
    FOREACH r IN ARRAY family LOOP
        EXIT WHEN all_at_once;
        heights := reorg_guard.first_batch(r, heights, reorg_guard.rows_in_one_value(r.m));
    END LOOP;
    FOREACH r IN ARRAY family LOOP
        plan := reorg_guard.plan_rewrite(r, heights);
        plans := plans || to_jsonb(plan);
        differing := differing || plan.differing;
    END LOOP;

    -- Where one target differs, a cascade may reach the others.
    FOR i IN REVERSE cardinality(family) .. 1 LOOP
        r := family[i];
        listed := ARRAY(SELECT h::bigint FROM jsonb_array_elements(
                            nullif(plans[i] -> 'allowed', 'null')) h
                        INTERSECT SELECT unnest(differing));
        CONTINUE WHEN listed = '{}';
        here[i] := reorg_guard.listed_sql(r.columns[1], listed);
        rows[i] := reorg_guard.source_json(r, concat_ws(
            ' AND ', reorg_guard.source_rows_sql(r, heights),
            reorg_guard.listed_sql((r.g).height_column, listed)));
        PERFORM reorg_guard.delete_surplus(r, here[i], rows[i], all_at_once);
    END LOOP;

    FOR i IN 1 .. cardinality(family) LOOP
        r := family[i];
        m := r.m;
        IF here[i] IS NOT NULL THEN
            m.copied_rows := m.copied_rows + reorg_guard.write_lacking(r, here[i], rows[i]);
            SELECT (f.r).top, CASE WHEN r.bottom = m.bottom THEN nullif((f.r).bottom, -1)
                                   ELSE least(m.bottom, nullif((f.r).bottom, -1)) END
            INTO m.top, m.bottom FROM reorg_guard.find_ends(r) f;
        END IF;
        m.unchecked := m.unchecked - multirange(heights);
        m.batch_rows := reorg_guard.next_batch_rows(
            reorg_guard.rows_in_one_value(m), (plans[i] -> 'rows')::bigint,
            reorg_guard.seconds_since(began));
        r.m := m;
        family[i] := r;
    END LOOP;
END $$;

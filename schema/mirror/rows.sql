
-- Making a target's rows at some heights equal the source's, while those that are equal stay.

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

-- Of the target's rows "here", those that the source lacks.
CREATE OR REPLACE FUNCTION reorg_guard.delete_surplus(r reorg_guard.route, here text, rows text,
    OUT is_referred_to boolean, OUT has_cascaded boolean)
LANGUAGE plpgsql AS $$
DECLARE
    about record := reorg_guard.describe_target(r);
    changed bigint := CASE WHEN about.is_referred_to THEN reorg_guard.referrers_changed(r) END;
BEGIN
    is_referred_to := reorg_guard.tell_target(r, format(
        'DELETE FROM %1$s WHERE %2$s AND %3$s IN (SELECT %3$s FROM %1$s WHERE %2$s '
        'EXCEPT ALL SELECT %3$s FROM %4$s new)', r.relation, here,
        reorg_guard.identity_sql(r, about.key, about.fixed),
        reorg_guard.new_rows_sql(r, about.types)), rows) > 0 AND about.is_referred_to;
    has_cascaded := is_referred_to AND reorg_guard.referrers_changed(r) > changed;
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

-- Give the target the source's rows that it lacks "here", or has otherwise.
CREATE OR REPLACE FUNCTION reorg_guard.write_lacking(r reorg_guard.route, here text, rows text,
    OUT updated bigint, OUT inserted bigint)
LANGUAGE plpgsql AS $$
DECLARE
    about record := reorg_guard.describe_target(r);
    numbered constant text := 'SELECT %1$s AS "reorg_guard row", pg_catalog.row_number() OVER '
                              '(PARTITION BY %1$s) AS "reorg_guard copy"%2$s FROM %3$s';
    identity text := reorg_guard.identity_sql(r, about.key, about.fixed);
BEGIN
    updated := 0;
    IF about.key IS NOT NULL THEN
        updated := coalesce(
            reorg_guard.update_by_key(r, here, rows, about.types, about.key, about.fixed), 0);
    END IF;
    IF updated > 0 AND about.misses_updates THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('rows of %s must be updated, which its triggers would miss',
                             (r.m).target),
            HINT = 'A foreign key keeps them from being deleted. Give it a trigger for UPDATE too.';
    END IF;
    inserted := reorg_guard.tell_target(r, format(
        'INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM (%3$s) new '
        'WHERE NOT EXISTS (SELECT FROM (%4$s) old WHERE old."reorg_guard row" = '
        'new."reorg_guard row" AND old."reorg_guard copy" = new."reorg_guard copy") '
        'ORDER BY "reorg_guard place"', r.relation, reorg_guard.name_list(r.columns),
        format(numbered, identity, ', *', reorg_guard.new_rows_sql(r, about.types) || ' n'),
        format(numbered, identity, '', r.relation || ' WHERE ' || here)), rows);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.require_all(r reorg_guard.route, here text, rows text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    present bigint := reorg_guard.ask_target(r, format(
        'SELECT pg_catalog.count(*)::pg_catalog.text FROM %s WHERE %s', r.relation, here));
BEGIN
    IF present <> json_array_length(rows::json) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'a trigger, rule or policy leaves %s rows in %s, where there should be %s', present,
            (r.m).target, json_array_length(rows::json));
    END IF;
END $$;

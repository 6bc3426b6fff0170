
-- A view's condition in built-in SQL.

CREATE OR REPLACE FUNCTION reorg_guard.hash_sql(g reorg_guard.guard)
    RETURNS text LANGUAGE sql IMMUTABLE
    RETURN coalesce(quote_ident(g.hash_column), 'NULL::pg_catalog.text');

-- This is the view's half of src/verdict/fate.c again, and tests hold it to that.
--
-- The workers of a Citus cluster cannot read lineage. So for a distributed table
-- the coordinator works out, once in each query, the heights at which a hash must
-- be checked and the hashes to show there, and the rest is built-in SQL.

-- Up to a height: those where lineage can disprove a row, and the sweep has not ruled that out.
CREATE OR REPLACE FUNCTION reorg_guard.heights_to_check(g reorg_guard.guard, top bigint)
RETURNS int8multirange
LANGUAGE plpgsql STABLE AS $$
DECLARE
    unchecked int8multirange := reorg_guard.unverified_heights(g)
                               * multirange(reorg_guard.span(0, top))
                               + reorg_guard.contested_heights(g);
BEGIN
    RETURN reorg_guard.skipped_heights(g.chain_id, unchecked) + reorg_guard.as_heights(ARRAY(
        SELECT height FROM reorg_guard.canonical_headers(g.chain_id, unchecked)));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.checked_heights(guard_id bigint) RETURNS int8multirange
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT reorg_guard.heights_to_check(g, released)
           + multirange(reorg_guard.span(released + 1, reorg_guard.view_bound(g.id)))
    FROM reorg_guard.guard g, reorg_guard.released_height(g.chain_id) released WHERE g.id = $1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.cut_checked_heights(guard_id bigint, cut_id bigint)
RETURNS int8multirange
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT reorg_guard.heights_to_check(g, height) * multirange(reorg_guard.span(0, height))
    FROM reorg_guard.guard g, reorg_guard.cut_height(cut_id) height WHERE g.id = $1
$$;

-- As spelling_sql() gives it, after the height.
CREATE OR REPLACE FUNCTION reorg_guard.row_label(height bigint, key bytea)
    RETURNS text LANGUAGE sql STABLE
    RETURN height::text || ':' || CASE
        WHEN key = '' THEN ''
        WHEN get_byte(key, 0) = 0 THEN 'x' || ltrim(encode(substr(key, 2), 'hex'), '0')
        ELSE 'v' || convert_from(substr(key, 2), getdatabaseencoding()) END;

CREATE OR REPLACE FUNCTION reorg_guard.cut_hashes(guard_id bigint, cut_id bigint) RETURNS jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_object_agg(reorg_guard.row_label(h.height, shown.key), true), '{}')
    FROM reorg_guard.guard g,
         reorg_guard.canonical_headers(g.chain_id, reorg_guard.cut_checked_heights($1, $2)) h,
         unnest(ARRAY[h.key, '']) shown (key)
    WHERE g.id = $1
$$;

-- Has a key 'height:hash' for each row to show at a checked height.
CREATE OR REPLACE FUNCTION reorg_guard.shown_hashes(guard_id bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    keeps_released boolean := retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id;
    released_now bigint := reorg_guard.released_height(g.chain_id);
BEGIN
    RETURN (
        WITH shown AS (
            SELECT * FROM reorg_guard.canonical_headers(g.chain_id,
                                                        reorg_guard.checked_heights(guard_id)) h
            WHERE h.height <= released_now OR keeps_released AND h.released
            UNION ALL
            SELECT * FROM reorg_guard.header h
            WHERE keeps_released AND h.chain_id = g.chain_id AND h.status <> 'c' AND h.released),
        keys AS (
            SELECT height, key FROM shown
            UNION ALL
            SELECT height, '' FROM shown WHERE status = 'c' AND height <= released_now
            UNION ALL
            SELECT generate_series(s.from_height, s.to_height), s.key FROM reorg_guard.suspect s
            WHERE keeps_released AND s.guard_id = g.id AND s.key IS NOT NULL AND s.released)
        SELECT coalesce(jsonb_object_agg(reorg_guard.row_label(height, key), true), '{}')
        FROM keys);
END $$;

-- Where rows with no hash are hidden, because some of them are waiting to be deleted.
CREATE OR REPLACE FUNCTION reorg_guard.hidden_without_hash(guard_id bigint) RETURNS int8multirange
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(range_agg(reorg_guard.span(from_height, to_height)), '{}')
    FROM reorg_guard.suspect WHERE guard_id = $1 AND key = '' AND owed
$$;

-- A query for one shard is sent to it whole, except for subqueries over a local table.
CREATE OR REPLACE FUNCTION reorg_guard.on_coordinator() RETURNS text LANGUAGE sql IMMUTABLE
    RETURN 'FROM pg_catalog.pg_am LIMIT 1';

-- A row's hash as shown_hashes() spells it: '' if it has none, or one of zeros.
CREATE OR REPLACE FUNCTION reorg_guard.spelling_sql(g reorg_guard.guard) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format($$coalesce(nullif(nullif(%s, 'x'), 'x%s'), '')$$,
        format(CASE (SELECT type FROM reorg_guard.columns(g.tbl) WHERE name = g.hash_column)
               WHEN 'bytea'::regtype THEN $$CASE
                   WHEN encode(%1$s, 'escape') ~ '^0[xX][0-9a-fA-F]+$'
                   THEN 'x' || ltrim(lower(substr(encode(%1$s, 'escape'), 3)), '0')
                   ELSE 'x' || ltrim(encode(%1$s, 'hex'), '0') END$$
               ELSE $$CASE WHEN %1$s::text ~ E'^([0\\\\][xX])?[0-9a-fA-F]*$'
                   THEN 'x' || ltrim(lower(regexp_replace(%1$s::text, '^.[xX]', '')), '0')
                   ELSE 'v' || %1$s::text END$$ END,
               reorg_guard.hash_sql(g)),
        repeat('1', 32))
$body$;

-- A call that gives the height above which a view shows nothing.
CREATE OR REPLACE FUNCTION reorg_guard.bound_sql(guard_id bigint, cut_id bigint)
    RETURNS text LANGUAGE sql STABLE
    RETURN CASE WHEN cut_id IS NULL THEN format('reorg_guard.view_bound(%s)', guard_id)
                ELSE format('reorg_guard.cut_height(%s)', cut_id) END;

CREATE OR REPLACE FUNCTION reorg_guard.plain_condition(g reorg_guard.guard,
    cut_id bigint DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT format($$%1$I >= 0 AND CASE
            WHEN %1$I::bigint <@ (SELECT reorg_guard.hidden_without_hash(%2$s) %4$s) AND %3$s = ''
            THEN false
            WHEN %1$I::bigint <@ (SELECT reorg_guard.%5$s(%7$s) %4$s)
            THEN (SELECT reorg_guard.%6$s(%7$s) %4$s) ? (%1$I::bigint::text || ':' || %3$s)
            ELSE %1$I <= (SELECT %8$s %4$s) END$$,
        g.height_column, g.id, reorg_guard.spelling_sql(g), reorg_guard.on_coordinator(),
        CASE WHEN cut_id IS NULL THEN 'checked_heights' ELSE 'cut_checked_heights' END,
        CASE WHEN cut_id IS NULL THEN 'shown_hashes' ELSE 'cut_hashes' END,
        concat_ws(', ', g.id, cut_id), reorg_guard.bound_sql(g.id, cut_id))
$body$;

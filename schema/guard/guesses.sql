
-- What set-up would have to guess about a table. A wrong guess costs rows, so each is an error.
--
-- A guard that is not active is one that is being set up.

CREATE OR REPLACE FUNCTION reorg_guard.unguard_first(g reorg_guard.guard) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE WHEN g.active IS NOT TRUE THEN ''
                ELSE format(E'-- This drops its view, with the grants on that. Take it out of its '
                            'cuts first.\nSELECT reorg_unguard_table(%L); ', g.tbl) END;

-- The statements that guard the table anew, with these settings changed.
CREATE OR REPLACE FUNCTION reorg_guard.guard_anew(g reorg_guard.guard, changes jsonb) RETURNS text
    LANGUAGE sql STABLE
    RETURN reorg_guard.unguard_first(g)
           || reorg_guard.guarding_sql(jsonb_populate_record(g, changes), g.tbl);

-- The statement for a lone candidate. Among several, we do not pick.
CREATE OR REPLACE FUNCTION reorg_guard.guard_with_one_of(g reorg_guard.guard, setting text,
    names text[])
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE count(*) WHEN 1 THEN min(way)
                ELSE reorg_guard.commented(E'Choose one:\n' || string_agg(way, E'\n')) END
    FROM unnest(names) name, reorg_guard.guard_anew(g, jsonb_build_object(setting, name)) way
$$;

-- The statement that accepts a finding.
CREATE OR REPLACE FUNCTION reorg_guard.allowing_sql(g reorg_guard.guard, codes text[]) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN g.active THEN format('SELECT reorg_allow(%L, %L);', g.tbl, codes)
            ELSE reorg_guard.guard_anew(g, jsonb_build_object('allowed', g.allowed || codes)) END;

CREATE OR REPLACE FUNCTION reorg_guard.columns_like(tbl regclass, pattern text, types text[])
RETURNS text[] LANGUAGE sql STABLE
RETURN (SELECT array_agg(name::text ORDER BY number) FROM reorg_guard.columns(tbl)
        WHERE name ~* pattern AND (type::text <> ALL (types)) IS NOT TRUE);

CREATE OR REPLACE FUNCTION reorg_guard.candidates(names text[]) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN coalesce('. It could be ' || array_to_string(names, ' or '), '');

CREATE OR REPLACE FUNCTION reorg_guard.may_sample(g reorg_guard.guard) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN reorg_guard.session_may_read(g.tbl) AND NOT reorg_guard.is_remote(g.tbl);

CREATE OR REPLACE FUNCTION reorg_guard.first_rows_sql(tbl regclass) RETURNS text LANGUAGE sql STABLE
    RETURN format('(SELECT * FROM %s LIMIT 1000) sample', tbl);

CREATE OR REPLACE FUNCTION reorg_guard.hash_guess(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%s has no block hash and no named loader, so an orphan that is written late '
                  'would pass for its replacement%s', g.tbl, reorg_guard.candidates(names)),
           CASE WHEN names IS NULL
                THEN E'-- Best, give it a hash_column or a loader. To retract it by height:\n'
                     || reorg_guard.allowing_sql(g, '{no_hash}')
                ELSE reorg_guard.guard_with_one_of(g, 'hash_column', names) END,
           'no_hash'
    FROM reorg_guard.columns_like(
        g.tbl, '^(?!.*(parent|prev|next|recent)).*(bl(oc)?k.*hash|hash.*block)'
               || CASE WHEN reorg_guard.is_named_for_blocks(g.tbl) THEN '|^hash$' ELSE '' END,
        reorg_guard.hash_types()) names
    WHERE g.kind = 'r' AND num_nonnulls(g.hash_column, g.loader_id, g.via_id, g.via_column) = 0
      AND 'no_hash' <> ALL (g.allowed)
$$;

-- A bare "height", "number" or "slot" is believed beside a block's hash, if nothing else could be
-- the height, and it is not an image's or a storage cell's.
-- A named loader's first INSERT would show a mistake.
CREATE OR REPLACE FUNCTION reorg_guard.height_guess(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('nothing shows that column %I of %s is the height of a block, and if it is not, '
                  'a reorg deletes right rows%s', g.height_column, g.tbl,
                  reorg_guard.candidates(others)),
           CASE WHEN reorg_guard.prefers_via(g.tbl, g.height_column)
                THEN reorg_guard.unguard_first(g)
                     || reorg_guard.guarding_advice(g.tbl, reorg_guard.chain_name(g.chain_id))
                WHEN others IS NOT NULL
                THEN reorg_guard.guard_with_one_of(g, 'height_column', others || CASE
                         WHEN NOT is_other_thing THEN ARRAY[g.height_column] END)
                ELSE E'-- Only if it is:\n' || coalesce(
                    (SELECT fix FROM reorg_guard.hash_guess(g) WHERE NOT g.active),
                    reorg_guard.allowing_sql(g, '{height_guessed}')) END,
           'height_guessed'
    FROM reorg_guard.columns_like(
        g.tbl, '^(?!.*_in_)(.*_)?(block|blk)(_?(no|nr|num|number|height))?$',
        reorg_guard.number_types()) others,
    LATERAL (SELECT reorg_guard.columns_like(g.tbl, CASE lower(g.height_column)
                        WHEN 'height' THEN 'width'
                        WHEN 'slot' THEN 'storage|^(new_|old_|slot_)?value$' END, NULL) IS NOT NULL)
        t (is_other_thing)
    WHERE g.kind = 'r' AND g.loader_id IS NULL AND g.height_column ~* '^(height|number|slot)$'
      AND reorg_guard.looks_like_headers(g.tbl) IS NOT TRUE
      AND (others IS NOT NULL OR is_other_thing
           OR g.hash_column IS NULL AND reorg_guard.may_be_no_height(g.tbl, g.height_column))
$$;

-- The values in the table's first rows, and the one that is this chain's if anything shows it.
CREATE OR REPLACE FUNCTION reorg_guard.chain_values(g reorg_guard.guard, column_name text,
    OUT sampled text[], OUT ours text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    sample jsonb;
BEGIN
    IF column_name IS NULL OR NOT reorg_guard.may_sample(g) THEN
        RETURN;
    END IF;
    sample := reorg_guard.read_as_owner(g.tbl, format(
        'SELECT pg_catalog.jsonb_agg(s)::pg_catalog.text FROM (SELECT pg_catalog.concat(%1$I) AS '
        'value, reorg_guard.hash_key(%2$s) AS key FROM %3$s WHERE %1$I IS NOT NULL) s',
        column_name, reorg_guard.hash_sql(g), reorg_guard.first_rows_sql(g.tbl)));
    SELECT array_agg(value), (array_agg(value) FILTER (WHERE is_ours))[1] INTO sampled, ours
    FROM (SELECT value, count(h.key) > 0 OR value = reorg_guard.chain_name(g.chain_id) AS is_ours
          FROM jsonb_to_recordset(sample) s (value text, key bytea)
          LEFT JOIN reorg_guard.header h ON (h.chain_id, h.key) = (g.chain_id, s.key)
          GROUP BY value ORDER BY count(h.key) DESC, 2 DESC, value LIMIT 5) found;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.chain_guess(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('column %I suggests that chains share %s, and the rows of another would be '
                  'retracted%s', names[1], g.tbl,
                  '. Its first rows have ' || array_to_string(sampled, ', ')),
           CASE WHEN ours IS NOT NULL THEN fix ELSE reorg_guard.commented(
               E'Fill in the value that the column holds for this chain:\n' || fix) END,
           'other_chains'
    FROM reorg_guard.columns_like(
        g.tbl, '^(?!(src|source|origin|from|dst|dest|destination|target|to|remote)_)(.*_)?'
               '(chain|blockchain|network)(_?(id|name|slug|key))?$', NULL) names,
    reorg_guard.chain_values(g, names[1]),
    reorg_guard.guard_anew(g, jsonb_build_object('chain_column', names[1],
                                                 'chain_value', coalesce(ours, '...'))) fix
    WHERE names IS NOT NULL AND g.kind <> 's' AND num_nonnulls(g.chain_column, g.via_column) = 0
      AND names[1] NOT IN (SELECT name FROM reorg_guard.columns(g.tbl) WHERE type = 'bool'::regtype)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.parent_guess(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%s has no parent hash and its chain follows no node, so a reorg is seen only if '
                  'a height is loaded again%s', g.tbl, reorg_guard.candidates(names)),
           CASE WHEN names IS NULL
                THEN E'-- Best, call reorg_follow() first. To take its blocks as checkpoints:\n'
                     || reorg_guard.allowing_sql(g, '{no_parent}')
                ELSE reorg_guard.guard_with_one_of(g, 'parent_column', names) END,
           'no_parent'
    FROM reorg_guard.columns_like(g.tbl, '^(?!.*(randao|beacon)).*(parent|prev)',
                                  reorg_guard.hash_types()) names
    WHERE g.kind = 'h' AND g.parent_column IS NULL
      AND NOT EXISTS (SELECT FROM reorg_guard.follower WHERE chain_id = g.chain_id)
$$;

-- Does this other key of a via table lead to a newer block? With no rows to tell, we go by the
-- names that are usual for an input and what it spends.
CREATE OR REPLACE FUNCTION reorg_guard.leads_higher(g reorg_guard.guard, k pg_constraint,
    other reorg_guard.guard)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    spent constant text := 'spent|prev|out|utxo';
    key record;
BEGIN
    SELECT string_agg(format('%I AS "reorg_guard other %s"', child, place), ', ') AS columns,
           string_agg(format('%I %s "reorg_guard other %s"', parent, operator, place), ' AND ')
               AS link
    INTO key FROM reorg_guard.key_pairs(k);
    RETURN coalesce(reorg_guard.read_as_owner(g.tbl, format(
        'SELECT pg_catalog.bool_or(EXISTS (SELECT %s AND %s AND %I OPERATOR(pg_catalog.>) '
        '"reorg_guard own"))::pg_catalog.text '
        'FROM (SELECT %s, %I AS "reorg_guard own" FROM %s, %s WHERE %s) placed',
        reorg_guard.rows_sql(other), key.link, other.height_column, key.columns, g.height_column,
        reorg_guard.first_rows_sql(g.tbl), reorg_guard.ancestors_sql(g.id),
        reorg_guard.ancestor_link_sql(g.id)))::boolean,
        g.via_column ~* spent AND reorg_guard.key_column(k) !~* spent
        AND (SELECT relname ~* 'input|spend|(^|_|v|tx)ins?$' FROM pg_class WHERE oid = g.tbl));
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END $$;

-- The other ways from a via table to a block. A key that may be NULL is none: it is filled in
-- later, as when an output is spent.
CREATE OR REPLACE FUNCTION reorg_guard.other_parents(g reorg_guard.guard)
RETURNS TABLE (k pg_constraint, other reorg_guard.guard) LANGUAGE sql STABLE AS $$
    SELECT k, other FROM pg_constraint k JOIN reorg_guard.guard other ON other.tbl = k.confrelid
    WHERE g.via_id IS NOT NULL AND k.conrelid = g.tbl AND other.id <> g.id
      AND other.chain_id = g.chain_id AND other.active AND other.kind <> 's'
      AND k.oid <> (reorg_guard.find_via_key(g)).oid AND NOT reorg_guard.is_remote(other.tbl)
      AND (SELECT bool_and(attnotnull) FROM pg_attribute
           WHERE attrelid = g.tbl AND attnum = ANY (k.conkey))
    OFFSET 0
$$;

-- Then only its first rows will show whether it has the right parent.
CREATE OR REPLACE FUNCTION reorg_guard.awaits_rows(g reorg_guard.guard) RETURNS boolean
LANGUAGE sql STABLE
RETURN CASE WHEN EXISTS (SELECT FROM reorg_guard.other_parents(g))
            THEN reorg_guard.read_as_owner(g.tbl, format('SELECT ''found'' FROM %s LIMIT 1', g.tbl))
                 IS NULL ELSE false END;

CREATE OR REPLACE FUNCTION reorg_guard.via_guess(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%I of %s leads to an older block than %I does, so its rows would be shown too '
                  'early, and stay in a reorg', g.via_column, g.tbl, reorg_guard.key_column(k)),
           reorg_guard.guard_anew(g, jsonb_build_object('via_id', (other).id,
                                                        'via_column', reorg_guard.key_column(k))),
           'older_parent'
    FROM reorg_guard.other_parents(g) WHERE reorg_guard.leads_higher(g, k, other) LIMIT 1
$$;

-- No undo log reaches the rows that a state table has when it is guarded.
CREATE OR REPLACE FUNCTION reorg_guard.opening_state_guess(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%s has rows, which would be shown at once and never undone, and loader "%s" is '
                  'past block %s, which is not released', g.tbl, l.name, l.position - 1),
           E'-- Best, stop the loader until that is released, or empty the table. Otherwise:\n'
           || reorg_guard.allowing_sql(g, '{unreleased_rows}'), 'unreleased_rows'
    FROM reorg_guard.loader_position l
    WHERE CASE WHEN g.kind = 's' AND NOT g.active AND l.id = g.loader_id
                    AND l.position - 1 > greatest(reorg_guard.released_height(g.chain_id), 0)
                    AND EXISTS (SELECT FROM reorg_guard.header
                                WHERE chain_id = g.chain_id AND status = 'c' AND height < position)
               THEN reorg_guard.read_as_owner(g.tbl, format(
                        'SELECT ''found'' FROM %s WHERE %s LIMIT 1', g.tbl,
                        reorg_guard.chain_filter(g.id))) IS NOT NULL END
$$;

CREATE OR REPLACE FUNCTION reorg_guard.guesses(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT * FROM reorg_guard.height_guess(g);
    RETURN QUERY SELECT * FROM reorg_guard.hash_guess(g);
    RETURN QUERY SELECT * FROM reorg_guard.chain_guess(g);
    RETURN QUERY SELECT * FROM reorg_guard.parent_guess(g);
    RETURN QUERY SELECT * FROM reorg_guard.via_guess(g);
    RETURN QUERY SELECT * FROM reorg_guard.opening_state_guess(g);
END $$;


-- What set-up would have to guess about a table. A wrong guess costs rows, so each is an error.
--
-- A guard that is not active is one that is being set up.

CREATE OR REPLACE FUNCTION reorg_guard.unguard_first(g reorg_guard.guard) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE WHEN g.active THEN format('SELECT reorg_unguard_table(%L); ', g.tbl) ELSE '' END;

-- The statements that guard the table anew, with these settings changed.
CREATE OR REPLACE FUNCTION reorg_guard.guard_anew(g reorg_guard.guard, changes jsonb) RETURNS text
    LANGUAGE sql STABLE
    RETURN reorg_guard.unguard_first(g)
           || reorg_guard.guarding_sql(jsonb_populate_record(g, changes), g.tbl);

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
                ELSE reorg_guard.guard_anew(g, jsonb_build_object('hash_column', names[1])) END,
           'no_hash'
    FROM reorg_guard.columns_like(
        g.tbl, '^(?!.*(parent|prev)).*(bl(oc)?k.*hash|hash.*block)'
               || CASE WHEN reorg_guard.is_named_for_blocks(g.tbl) THEN '|^hash$' ELSE '' END,
        reorg_guard.hash_types()) names
    WHERE g.kind = 'r' AND num_nonnulls(g.hash_column, g.loader_id, g.via_id, g.via_column) = 0
      AND 'no_hash' <> ALL (g.allowed)
$$;

-- A bare "height", "number" or "slot" is believed beside a block's hash, if nothing else could be
-- the height. A named loader's first INSERT would show a mistake.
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
                THEN reorg_guard.guard_anew(g, jsonb_build_object('height_column', others[1]))
                ELSE E'-- Only if it is:\n' || coalesce(
                    (SELECT fix FROM reorg_guard.hash_guess(g) WHERE NOT g.active),
                    reorg_guard.allowing_sql(g, '{height_guessed}')) END,
           'height_guessed'
    FROM reorg_guard.columns_like(g.tbl, '(^|_)(block|blk)(_?(no|nr|num|number|height))?$',
                                  reorg_guard.number_types()) others
    WHERE g.kind = 'r' AND g.loader_id IS NULL AND g.height_column ~* '^(height|number|slot)$'
      AND (others IS NOT NULL
           OR g.height_column ~* 'height'
              AND reorg_guard.columns_like(g.tbl, '^width$', NULL) IS NOT NULL
           OR g.hash_column IS NULL AND reorg_guard.may_be_no_height(g.tbl, g.height_column))
$$;

-- The values in the table's first rows. Those that stand beside a recorded hash come first.
CREATE OR REPLACE FUNCTION reorg_guard.chain_values(g reorg_guard.guard, column_name text)
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    sample jsonb := reorg_guard.read_as_owner(g.tbl, format(
        'SELECT pg_catalog.jsonb_agg(s)::pg_catalog.text FROM (SELECT pg_catalog.concat(%1$I) AS '
        'value, reorg_guard.hash_key(%2$s) AS key FROM %3$s WHERE %1$I IS NOT NULL) s',
        column_name, reorg_guard.hash_sql(g), reorg_guard.first_rows_sql(g.tbl)));
BEGIN
    RETURN nullif(ARRAY(
        SELECT value FROM jsonb_to_recordset(sample) s (value text, key bytea)
        LEFT JOIN reorg_guard.header h ON (h.chain_id, h.key) = (g.chain_id, s.key)
        GROUP BY value
        ORDER BY count(h.key) DESC, value <> reorg_guard.chain_name(g.chain_id), value
        LIMIT 5), '{}');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.chain_guess(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('column %I suggests that chains share %s, and the rows of another would be '
                  'retracted%s', names[1], g.tbl,
                  '. It holds ' || array_to_string(sampled, ', ')),
           E'-- With the value that the column holds for this chain:\n' || reorg_guard.guard_anew(
               g, jsonb_build_object('chain_column', names[1],
                                     'chain_value', coalesce(sampled[1], '...'))),
           'other_chains'
    FROM reorg_guard.columns_like(g.tbl, '^(chain|blockchain|network)(_?(id|name))?$', NULL) names,
    LATERAL (SELECT CASE WHEN names IS NOT NULL AND reorg_guard.may_sample(g)
                         THEN reorg_guard.chain_values(g, names[1]) END) s (sampled)
    WHERE names IS NOT NULL AND g.kind <> 's' AND num_nonnulls(g.chain_column, g.via_column) = 0
$$;

CREATE OR REPLACE FUNCTION reorg_guard.parent_guess(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%s has no parent hash and its chain follows no node, so a reorg is seen only if '
                  'a height is loaded again%s', g.tbl, reorg_guard.candidates(names)),
           CASE WHEN names IS NULL
                THEN E'-- Best, call reorg_follow() first. To take its blocks as checkpoints:\n'
                     || reorg_guard.allowing_sql(g, '{no_parent}')
                ELSE reorg_guard.guard_anew(g, jsonb_build_object('parent_column', names[1])) END,
           'no_parent'
    FROM reorg_guard.columns_like(g.tbl, 'parent|prev', reorg_guard.hash_types()) names
    WHERE g.kind = 'h' AND g.parent_column IS NULL
      AND NOT EXISTS (SELECT FROM reorg_guard.follower WHERE chain_id = g.chain_id)
$$;

-- Does this other key of a via table lead to a newer block? With no rows to tell, we go by the
-- names that are usual for what an input spends.
CREATE OR REPLACE FUNCTION reorg_guard.leads_higher(g reorg_guard.guard, k pg_constraint,
    other reorg_guard.guard)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    spent constant text := 'spent|prev|(^|_)out(put)?(_|$)';
    key record;
BEGIN
    SELECT string_agg(format('%I AS "reorg_guard other %s"', child, place), ', ') AS columns,
           string_agg(format('%I %s "reorg_guard other %s"', parent, operator, place), ' AND ')
               AS link
    INTO key FROM reorg_guard.key_pairs(k);
    RETURN coalesce(reorg_guard.read_as_owner(g.tbl, format(
        'SELECT pg_catalog.bool_or(EXISTS (SELECT %s AND %s AND %I > "reorg_guard own"))'
        '::pg_catalog.text FROM (SELECT %s, %I AS "reorg_guard own" FROM %s, %s WHERE %s) placed',
        reorg_guard.rows_sql(other), key.link, other.height_column, key.columns, g.height_column,
        reorg_guard.first_rows_sql(g.tbl), reorg_guard.ancestors_sql(g.id),
        reorg_guard.ancestor_link_sql(g.id)))::boolean,
        g.via_column ~* spent AND reorg_guard.key_column(k) !~* spent);
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END $$;

-- A key that may be NULL is filled in later, as when an output is spent.
CREATE OR REPLACE FUNCTION reorg_guard.via_guess(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%I of %s leads to an older block than %I does, so its rows would be shown too '
                  'early, and stay in a reorg', g.via_column, g.tbl, reorg_guard.key_column(k)),
           reorg_guard.guard_anew(g, jsonb_build_object('via_id', other.id,
                                                        'via_column', reorg_guard.key_column(k))),
           'older_parent'
    FROM pg_constraint k JOIN reorg_guard.guard other ON other.tbl = k.confrelid
    WHERE CASE WHEN g.via_id IS NOT NULL AND k.conrelid = g.tbl AND other.id <> g.id
                    AND other.chain_id = g.chain_id AND other.active AND other.kind <> 's'
                    AND k.oid <> (reorg_guard.find_via_key(g)).oid
                    AND (SELECT bool_and(attnotnull) FROM pg_attribute
                         WHERE attrelid = g.tbl AND attnum = ANY (k.conkey))
               THEN reorg_guard.leads_higher(g, k, other) END
    LIMIT 1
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

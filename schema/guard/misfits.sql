
-- Signs that a table is not what it is taken for.

CREATE OR REPLACE FUNCTION reorg_guard.state_table_advice(g reorg_guard.guard) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format(E'-- Have its loader call reorg_advance(). The rows that it has now will be '
                   'shown at once, and never undone.\n%s'
                   'SELECT reorg_add_loader(%L, %L, %s, if_not_exists => true), '
                   'reorg_guard_state_table(%L, %2$L, %3$L, allow => ''{unreleased_rows}'');',
                  reorg_guard.unguard_first(g),
                  coalesce(reorg_guard.chain_name(g.chain_id), 'your chain'),
                  coalesce(l.name, c.relname),
                  coalesce(l.start_height, reorg_guard.tip_height(g.chain_id) + 1), g.tbl)
    FROM pg_class c LEFT JOIN reorg_guard.loader l ON l.id = g.loader_id WHERE c.oid = g.tbl
$$;

-- A new version of a row closes the range of the old one, which no retraction would open again.
CREATE OR REPLACE FUNCTION reorg_guard.version_findings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%s keeps versions of its rows in column %I, so a reorg would leave them with no '
                  'current one. It should be a state table', g.tbl, c.name),
           reorg_guard.state_table_advice(g), 'row_versions'
    FROM reorg_guard.columns(g.tbl) c
    WHERE g.kind = 'r' AND CASE
        WHEN c.type = ANY ('{int4range, int8range, numrange}'::regtype[])
        THEN c.name ~* 'block|height' OR EXISTS (
            SELECT FROM pg_attrdef JOIN reorg_guard.columns(g.tbl) h ON h.number = adnum
            WHERE adrelid = g.tbl AND h.name = g.height_column
              AND strpos(pg_get_expr(adbin, adrelid), format('(%I)', c.name)) > 0)
        ELSE c.name ~* '^valid_?to_?(block|height)' END
    LIMIT 1
$$;

-- A flag tells by its name, or because only the rows that have it are unique by height.
CREATE OR REPLACE FUNCTION reorg_guard.uncle_findings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('column %I suggests that %s also has blocks that are not on the chain, and each '
                  'would cause a reorg', c.name, g.tbl),
           CASE WHEN marks_losers
                THEN '-- Add a column that is true for the others, and make it canonical_column.'
                ELSE reorg_guard.guard_anew(
                         g, jsonb_build_object('kind', 'h', 'canonical_column', c.name)) END,
           'uncles'
    FROM reorg_guard.columns(g.tbl) c,
    LATERAL (SELECT c.name ~* '^(is_?)?(uncle|ommer|orphan(ed)?|stale|reorged)$') n (marks_losers)
    WHERE (g.kind = 'h' OR reorg_guard.looks_like_headers(g.tbl)) AND g.canonical_column IS NULL
      AND c.type = 'boolean'::regtype
      AND (g.kind = 'h' AND (marks_losers OR c.name ~* '^(is_?)?(canonical|consensus|main_?chain)$')
           OR EXISTS (
          SELECT FROM pg_index i
          WHERE i.indrelid = g.tbl AND i.indisunique
            AND quote_ident(g.height_column) IN (SELECT pg_get_indexdef(i.indexrelid, place, true)
                                                 FROM generate_series(1, i.indnkeyatts) place)
            AND pg_get_expr(i.indpred, i.indrelid, true) IN (
                quote_ident(c.name), quote_ident(c.name) || ' = true',
                quote_ident(c.name) || ' IS TRUE')))
    ORDER BY marks_losers LIMIT 1
$$;

-- Only warnings. If such a table's rows do move between blocks, health reports that.
CREATE OR REPLACE FUNCTION reorg_guard.shape_findings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    -- A transaction's key is its hash. Any other that lacks the height, or the way to it, names a
    -- thing that lasts.
    (SELECT 'warning',
            format('%s has one row for each (%s). If that row is updated in place, a reorg '
                   'deletes it, and this should be a state table', g.tbl, k.columns),
            E'-- Only if so.\n' || reorg_guard.state_table_advice(g), 'updated_in_place'
     FROM reorg_guard.risky_keys(g.tbl, coalesce(g.via_column, g.height_column), g.hash_column) k
     JOIN pg_index i ON i.indexrelid = k.index AND i.indisprimary
     WHERE g.kind = 'r' AND NOT k.within_height
       AND (pg_stat_get_tuples_updated(g.tbl) > 0
            OR k.columns ~* 'account|address|pubkey|owner|holder|wallet'
               AND k.columns !~* 'hash|signature|tx')
     LIMIT 1)
    UNION ALL
    SELECT 'warning',
           format('if column %I of %s is not the height of a block, a reorg deletes right rows',
                  g.height_column, g.tbl),
           E'-- If it is not, guard the table through its foreign key:\n'
           || reorg_guard.unguard_first(g)
           || reorg_guard.guarding_advice(g.tbl, reorg_guard.chain_name(g.chain_id)), 'prefers_via'
    WHERE g.kind = 'r' AND g.hash_column IS NULL AND 'height_guessed' = ANY (g.allowed)
      AND reorg_guard.prefers_via(g.tbl, g.height_column)
$$;

-- A column that the loader does not fill is no hash column. A few rows say nothing of that.
CREATE OR REPLACE FUNCTION reorg_guard.empty_hash_findings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('column %I of %s is empty in its newest rows, so an orphan that is written late '
                  'would pass for its replacement', g.hash_column, g.tbl),
           E'-- Best, have the loader fill it. To retract such rows by height:\n'
           || reorg_guard.allowing_sql(g, '{no_hash}'), 'no_hash'
    WHERE reorg_guard.read_as_owner(g.tbl, format(
        'SELECT pg_catalog.count(*)::pg_catalog.text FROM (SELECT %I FROM %s WHERE %s '
        'AND %4$I IS NOT NULL ORDER BY %4$I DESC LIMIT %5$s) newest (hash) '
        'WHERE reorg_guard.hash_key(hash) IS NULL', g.hash_column, g.tbl,
        reorg_guard.chain_filter(g.id), g.height_column, reorg_guard.longest_unseen_fork()))::int
        = reorg_guard.longest_unseen_fork()
$$;

-- Compare the hashes at the table's newest heights with lineage.
CREATE OR REPLACE FUNCTION reorg_guard.hash_findings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE plpgsql STABLE AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(g.chain_id);
    sample jsonb := reorg_guard.read_as_owner(g.tbl, format(
        'SELECT pg_catalog.jsonb_agg(s)::pg_catalog.text FROM (SELECT DISTINCT ON (%1$I) '
        '%1$I::pg_catalog.int8 AS height, reorg_guard.hash_key(%2$I) AS key FROM %3$s '
        'WHERE %4$s AND %1$I OPERATOR(pg_catalog.<=) %5$s AND %2$I IS NOT NULL '
        'ORDER BY %1$I DESC LIMIT %6$s) s', g.height_column, g.hash_column, g.tbl,
        CASE WHEN g.id IS NULL THEN 'true' ELSE reorg_guard.chain_filter(g.id) END,
        tip, 2 * reorg_guard.longest_unseen_fork()));
BEGIN
    RETURN QUERY
        WITH judged AS (
            SELECT s.*, NOT EXISTS (SELECT FROM reorg_guard.header h WHERE h.height = s.height
                                    AND (h.chain_id, h.key) = (c.chain_id, s.key)) AS is_strange
            FROM jsonb_to_recordset(sample) s (height bigint, key bytea)
            JOIN reorg_guard.header c ON c.status = 'c' AND c.height = s.height
            WHERE c.chain_id = g.chain_id)
        SELECT CASE WHEN count(*) FILTER (WHERE is_strange) > reorg_guard.longest_unseen_fork()
                    THEN 'error' ELSE 'warning' END,
               format('at %s of its newest %s heights, column %I of %s matches no header. %s',
                      count(*) FILTER (WHERE is_strange), count(*), g.hash_column, g.tbl,
                      (SELECT reorg_guard.likely_mistake(g.chain_id, array_agg(height),
                                                         array_agg(key))
                       FROM judged WHERE is_strange)),
               '-- Name the height_column and hash_column that hold what reorg_blocks does.',
               'hashes_unknown'
        FROM judged HAVING count(*) >= reorg_guard.fewest_telling_heights()
                       AND 2 * count(*) FILTER (WHERE is_strange) > count(*);
END $$;

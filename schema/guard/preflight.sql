
-- What would make a table's retraction slow, fail or lose rows.

CREATE OR REPLACE FUNCTION reorg_guard.height_index_findings(tbl regclass, chain_column text,
    height_column text, scanner text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'warning',
           format('%s has no index on %I, so every %s scans it', tbl, height_column, scanner),
           format('CREATE INDEX ON %s (%s);', tbl,
                  concat_ws(', ', quote_ident(chain_column), quote_ident(height_column)))
    WHERE EXISTS (
        SELECT FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
        WHERE (c.relkind = 'r' OR c.relkind = 'p' AND NOT c.relhassubclass) AND NOT EXISTS (
            SELECT FROM pg_index i
            WHERE i.indrelid = m AND i.indisvalid AND i.indpred IS NULL
              AND (SELECT amname <> 'hash' FROM pg_class x JOIN pg_am ON pg_am.oid = x.relam
                   WHERE x.oid = i.indexrelid)
              AND (pg_get_indexdef(i.indexrelid, 1, true) = quote_ident(height_column)
                   OR pg_get_indexdef(i.indexrelid, 1, true) = quote_ident(chain_column)
                  AND pg_get_indexdef(i.indexrelid, 2, true) = quote_ident(height_column))))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.publication_findings(tbl regclass)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'error',
           format('%s is published without a replica identity, so DELETE fails', m),
           format('ALTER TABLE %s REPLICA IDENTITY FULL;', m)
    FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
    WHERE c.relkind = 'r' AND c.relreplident <> 'f' AND pg_get_replica_identity_index(m) IS NULL
      AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
                  WHERE p.pubdelete AND t.relid IN (m, tbl))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.index_findings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.height_index_findings(g.tbl, g.chain_column, g.height_column, 'reorg')
    WHERE g.height_column IS NOT NULL AND g.via_id IS NULL
    UNION ALL
    SELECT 'warning',
           format('unique key %s (%s) lacks %s, so an orphan can swallow its replacement',
                  k.index, k.columns, coalesce(quote_ident(g.via_column), 'the block hash')),
           format(E'CREATE UNIQUE INDEX ON %s (%s, %I); %s;\n'
                  '-- A loader that names the old key, as in ON CONFLICT (%5$s), then fails. If it '
                  'cannot be changed, keep the key %6$s.',
                  i.indrelid::regclass, k.columns, block_column,
                  CASE WHEN c.oid IS NULL THEN format('DROP INDEX %s', k.index)
                       ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', i.indrelid::regclass,
                                   c.conname) END,
                  translate(k.columns, E'\n\r', '  '),
                  CASE WHEN g.via_id IS NULL THEN 'and run reorg_repair'
                       ELSE 'only if its upsert moves the row to the new parent' END)
    FROM coalesce(g.via_column, g.hash_column) block_column
    CROSS JOIN reorg_guard.risky_keys(g.tbl, g.height_column, block_column) k
    JOIN pg_index i ON i.indexrelid = k.index
    LEFT JOIN pg_constraint c ON (c.conindid, c.conrelid) = (k.index, i.indrelid)
                             AND c.contype <> 'f'
    -- The children of a block whose flag is off keep their keys until a reorg or the sweep.
    WHERE CASE WHEN g.via_id IS NULL THEN NOT reorg_guard.needs_retraction(g)
               ELSE (reorg_guard.root_of(g)).canonical_column IS NOT NULL END
$$;

CREATE OR REPLACE FUNCTION reorg_guard.delete_findings(g reorg_guard.guard, chain text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.publication_findings(g.tbl)
    UNION ALL
    SELECT CASE WHEN k.confdeltype IN ('a', 'r') THEN 'error' ELSE 'warning' END,
           format('%s is not guarded and has foreign key %I to %s, so %s', k.conrelid::regclass,
                  k.conname, g.tbl,
                  CASE WHEN k.confdeltype IN ('a', 'r') OR g.kind = 's' THEN 'a retraction can fail'
                       ELSE 'its rows change without being archived' END),
           CASE WHEN g.id IS NULL
                     AND (height IS NULL OR reorg_guard.may_be_no_height(k.conrelid, height))
                THEN format(E'-- Once its parent is guarded, if the two are written together:\n'
                             'SELECT reorg_guard_table(%L, %L, via => %L, via_column => %L);',
                            k.conrelid::regclass, coalesce(chain, 'your chain'), g.tbl,
                            reorg_guard.key_column(k))
                ELSE reorg_guard.guarding_advice(k.conrelid, chain) END
    FROM pg_constraint k, reorg_guard.containers(k.conrelid),
         reorg_guard.usual_height_column(k.conrelid) height
    WHERE k.confrelid = ANY (ARRAY(SELECT reorg_guard.members(g.tbl))) AND k.conparentid = 0
      AND g.tbl <> ALL (containers)

      -- If chains share both tables, each chain must guard both.
      AND NOT EXISTS (SELECT FROM reorg_guard.guard o WHERE o.active AND o.tbl = ANY (containers)
                      AND (g.id IS NULL OR o.chain_id = g.chain_id
                           OR (reorg_guard.root_of(g)).chain_column IS NULL
                           OR (reorg_guard.root_of(o)).chain_column IS NULL))
    UNION ALL
    SELECT 'error', format('rule %I rewrites DELETE on %s', rulename, g.tbl),
           format('DROP RULE %I ON %s;', rulename, g.tbl)
    FROM pg_rewrite WHERE ev_class = g.tbl AND ev_type = '4'
    UNION ALL
    SELECT 'warning', format('%s is unlogged, so a crash empties it', m),
           format('ALTER TABLE %s SET LOGGED;', m)
    FROM reorg_guard.members(g.tbl) m JOIN pg_class c ON c.oid = m WHERE c.relpersistence = 'u'
    UNION ALL
    SELECT 'warning', format('%s has columns that %s lacks, which are not archived', m, g.tbl),
           format('ALTER TABLE %s NO INHERIT %s;', m, g.tbl)
    FROM reorg_guard.members(g.tbl) m
    WHERE (SELECT count(*) FROM reorg_guard.columns(m))
        > (SELECT count(*) FROM reorg_guard.columns(g.tbl))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.key_findings(k pg_constraint)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'warning',
           format('%s has no index on its foreign key %I, so every reorg scans it',
                  k.conrelid::regclass, k.conname),
           format('CREATE INDEX ON %s (%s);', k.conrelid::regclass,
                  (SELECT string_agg(quote_ident(child), ', ' ORDER BY place)
                   FROM reorg_guard.key_pairs(k)))
    WHERE EXISTS (SELECT FROM reorg_guard.members(k.conrelid) m JOIN pg_class c ON c.oid = m
                  WHERE (c.relkind = 'r' OR NOT c.relhassubclass)
                    AND NOT reorg_guard.indexes_key(m, k))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.findings(g reorg_guard.guard, chain text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.delete_findings(g, chain)
    UNION ALL
    SELECT * FROM reorg_guard.index_findings(g)
    UNION ALL
    SELECT * FROM reorg_guard.key_findings(reorg_guard.find_via_key(g))
    UNION ALL
    SELECT * FROM reorg_guard.shape_findings(g, chain)
    ORDER BY 1, 2
$$;

CREATE OR REPLACE FUNCTION reorg_guard.target_findings(m reorg_guard.mirror)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.publication_findings(m.target)
    UNION ALL
    SELECT * FROM reorg_guard.height_index_findings(m.target, NULL, m.height_column,
                                                    'step of its mirror')
    UNION ALL
    SELECT * FROM reorg_guard.remote_findings(m.target)
    ORDER BY 1, 2
$$;

-- Anyone may read the catalogs. The table is sampled only for those who may read it.
CREATE OR REPLACE FUNCTION @extschema@.reorg_check_table(tbl regclass, chain text DEFAULT NULL,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL, chain_column name DEFAULT NULL,
    loader text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_finding
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    g reorg_guard.guard;
    of_headers boolean;
BEGIN
    PERFORM reorg_guard.check_guardable(tbl), reorg_guard.check_chain(chain);
    RETURN QUERY SELECT f.* FROM reorg_guard.mirror m, reorg_guard.target_findings(m) f
                 WHERE m.target = tbl
                    OR m.guard_id IN (SELECT id FROM reorg_guard.guard o WHERE o.tbl = tbl);
    IF tbl IN (SELECT target FROM reorg_guard.mirror) THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.remote_findings(tbl);

    SELECT o.* INTO g FROM reorg_guard.guard o JOIN reorg_guard.chain c ON c.id = o.chain_id
    WHERE o.tbl = tbl AND o.active AND c.name = coalesce(chain, c.name) LIMIT 1;
    chain := coalesce(chain, (SELECT c.name FROM reorg_guard.chain c WHERE c.id = g.chain_id));

    IF g.id IS NULL AND height_column IS NULL AND reorg_guard.needs_via(tbl) THEN
        RETURN QUERY VALUES ('error', format('%s has no height, so it must be guarded through its '
                                             'foreign key', tbl),
                             reorg_guard.guarding_advice(tbl, chain));
        RETURN QUERY SELECT * FROM reorg_guard.key_findings(reorg_guard.likely_via_key(tbl));
        g.tbl := tbl;
        g.kind := 'r';
        g.via_column := reorg_guard.key_column(reorg_guard.likely_via_key(tbl));
        RETURN QUERY SELECT * FROM reorg_guard.shape_findings(g, chain);
        RETURN;
    ELSIF g.kind IS DISTINCT FROM 's' AND g.via_id IS NULL THEN
        of_headers := reorg_guard.looks_like_headers(tbl);
        g.tbl := tbl;
        g.kind := coalesce(g.kind, 'r');
        g.height_column := reorg_guard.checked_height_column(
            tbl, coalesce(height_column, g.height_column), chain);
        g.hash_column := reorg_guard.hash_column(tbl, coalesce(hash_column, g.hash_column),
                                                 of_headers);
        g.chain_column := reorg_guard.find_column(tbl, 'chain_column',
                                                  coalesce(chain_column, g.chain_column), '{}',
                                                  NULL);
        g.loader_id := CASE WHEN loader IS NULL THEN g.loader_id ELSE 0 END;
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.findings(g, chain);
    IF chain IS NOT NULL AND g.hash_column IS NOT NULL AND g.via_id IS NULL
       AND (g.id IS NOT NULL OR g.chain_column IS NULL) AND has_table_privilege(
           coalesce(nullif(current_setting('role'), 'none'), session_user), tbl, 'SELECT') THEN
        RETURN QUERY SELECT * FROM reorg_guard.hash_findings(g, chain);
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_check_table IS
    'what would make retracting from a table slow, fail or lose rows, and how to fix it';

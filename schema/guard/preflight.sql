
-- What would make a table's retraction slow, fail or lose rows.
--
-- Set-up refuses a table with a finding of severity 'error', unless its code is allowed. If one
-- arises later, or a guard is older than that rule, health reports it.

CREATE OR REPLACE FUNCTION reorg_guard.checked_codes(codes text[]) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.check_choice(code, 'allow',
        'no_hash', 'height_guessed', 'other_chains', 'no_parent', 'older_parent', 'uncles',
        'row_versions', 'unreleased_rows', 'hashes_unknown', 'no_replica_identity', 'delete_rule',
        'extra_columns', 'unguarded_writes', 'no_height', 'no_index', 'key_lacks_block',
        'unguarded_child', 'unlogged', 'updated_in_place', 'prefers_via', 'no_batch_size',
        'no_connect_timeout', 'shared_loader', 'skipped_logs')
    FROM unnest(codes) code;
    SELECT ARRAY(SELECT DISTINCT unnest(codes) ORDER BY 1);
$$;

CREATE OR REPLACE FUNCTION reorg_guard.height_index_findings(tbl regclass, chain_column text,
    height_column text, scanner text)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'warning',
           format('%s has no index on %I, so every %s scans it', tbl, height_column, scanner),
           format('CREATE INDEX ON %s (%s);', tbl,
                  concat_ws(', ', quote_ident(chain_column), quote_ident(height_column))),
           'no_index'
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
           format('ALTER TABLE %s REPLICA IDENTITY FULL;', m), 'no_replica_identity'
    FROM reorg_guard.members(tbl) m JOIN pg_class c ON c.oid = m
    WHERE EXISTS (SELECT FROM pg_publication)
      AND c.relkind = 'r' AND c.relreplident <> 'f' AND pg_get_replica_identity_index(m) IS NULL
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
                       ELSE 'only if its upsert moves the row to the new parent' END),
           'key_lacks_block'
    FROM coalesce(g.via_column, g.hash_column) block_column
    CROSS JOIN reorg_guard.risky_keys(g.tbl, g.height_column, block_column) k
    JOIN pg_index i ON i.indexrelid = k.index
    LEFT JOIN pg_constraint c ON (c.conindid, c.conrelid) = (k.index, i.indrelid)
                             AND c.contype <> 'f'
    -- The children of a block whose flag is off keep their keys until a reorg or the sweep.
    WHERE CASE WHEN g.via_id IS NULL THEN NOT reorg_guard.needs_retraction(g)
               ELSE (reorg_guard.root_of(g)).canonical_column IS NOT NULL END
$$;

-- The foreign keys to a guard's table from tables that are not guarded. If chains share both
-- tables, each chain must guard both.
CREATE OR REPLACE FUNCTION reorg_guard.unguarded_keys(g reorg_guard.guard)
RETURNS SETOF pg_constraint LANGUAGE sql STABLE AS $$
    SELECT k.* FROM pg_constraint k, reorg_guard.containers(k.conrelid)
    WHERE k.confrelid = ANY (ARRAY(SELECT reorg_guard.members(g.tbl))) AND k.conparentid = 0
      AND g.tbl <> ALL (containers)
      AND NOT EXISTS (SELECT FROM reorg_guard.guard o WHERE o.active AND o.tbl = ANY (containers)
                      AND (g.id IS NULL OR o.chain_id = g.chain_id
                           OR (reorg_guard.root_of(g)).chain_column IS NULL
                           OR (reorg_guard.root_of(o)).chain_column IS NULL))
    ORDER BY k.oid
$$;

-- Only a warning, since that table may be the next to be guarded. With no hash, it needs via.
CREATE OR REPLACE FUNCTION reorg_guard.child_finding(g reorg_guard.guard, k pg_constraint)
RETURNS @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'warning',
           format('%s is not guarded and has foreign key %I to %s, so a retraction can fail',
                  k.conrelid::regclass, k.conname, g.tbl),
           CASE WHEN g.kind <> 's' AND CASE WHEN height IS NULL THEN g.id IS NULL
                                            ELSE hashes IS NULL AND NOT is_shared END
                THEN format(E'-- Once its parent is guarded, if the two are written together:\n'
                             'SELECT reorg_guard_table(%L, %L, via => %L, via_column => %L);',
                            k.conrelid::regclass, coalesce(chain, 'your chain'), g.tbl,
                            reorg_guard.key_column(k))
                ELSE reorg_guard.guarding_advice(k.conrelid, chain) END, 'unguarded_child'
    FROM reorg_guard.usual_height_column(k.conrelid) height,
         reorg_guard.columns_like(k.conrelid, '^block_?hash$', NULL) hashes,
         reorg_guard.chain_name(g.chain_id) chain,
         (SELECT count(chain_column) > 0 FROM reorg_guard.guard
          WHERE tbl = g.tbl AND active) s (is_shared)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.delete_findings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.publication_findings(g.tbl)
    UNION ALL
    SELECT 'error', format('rule %I rewrites DELETE on %s', rulename, g.tbl),
           format('DROP RULE %I ON %s;', rulename, g.tbl), 'delete_rule'
    FROM pg_rewrite WHERE ev_class = g.tbl AND ev_type = '4'
    UNION ALL
    SELECT 'error', format('%s has columns that %s lacks, which are not archived', m, g.tbl),
           format('ALTER TABLE %s NO INHERIT %s;', m, g.tbl), 'extra_columns'
    FROM reorg_guard.members(g.tbl) m JOIN pg_class c ON c.oid = m
    WHERE CASE WHEN m <> g.tbl AND NOT c.relispartition
               THEN (SELECT count(*) FROM reorg_guard.columns(m))
                  > (SELECT count(*) FROM reorg_guard.columns(g.tbl)) END
    UNION ALL
    SELECT 'error',
           format('%s, so nothing sees whether an undo would miss what it writes', what),
           E'-- Only if it writes nothing but state tables:\n'
           || reorg_guard.allowing_sql(g, '{unguarded_writes}'), 'unguarded_writes'
    FROM (SELECT format('trigger %I on %s is deferrable', tgname, m)
          FROM reorg_guard.members(g.tbl) m JOIN pg_trigger ON tgrelid = m
          WHERE tgdeferrable AND NOT tgisinternal
          UNION ALL
          SELECT format('rule %I on %s runs apart from its statement', rulename, g.tbl)
          FROM pg_rewrite WHERE ev_class = g.tbl AND ev_type <> '4') unseen (what)
    WHERE g.kind = 's'
$$;

CREATE OR REPLACE FUNCTION reorg_guard.key_findings(k pg_constraint)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT 'warning',
           format('%s has no index on its foreign key %I, so every reorg scans it',
                  k.conrelid::regclass, k.conname),
           format('CREATE INDEX ON %s (%s);', k.conrelid::regclass,
                  (SELECT string_agg(quote_ident(child), ', ' ORDER BY place)
                   FROM reorg_guard.key_pairs(k))), 'no_index'
    WHERE EXISTS (SELECT FROM reorg_guard.members(k.conrelid) m JOIN pg_class c ON c.oid = m
                  WHERE (c.relkind = 'r' OR NOT c.relhassubclass)
                    AND NOT reorg_guard.indexes_key(m, k))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.errors(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT * FROM (SELECT * FROM reorg_guard.version_findings(g)
                       UNION ALL SELECT * FROM reorg_guard.uncle_findings(g)
                       UNION ALL SELECT * FROM reorg_guard.guesses(g)
                       UNION ALL SELECT * FROM reorg_guard.delete_findings(g)) f
        WHERE code <> ALL (g.allowed);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.warnings(g reorg_guard.guard)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM (
        SELECT f.* FROM reorg_guard.unguarded_keys(g) k, reorg_guard.child_finding(g, k) f
        UNION ALL
        SELECT 'warning', format('%s is unlogged, so a crash empties it', m),
               format('ALTER TABLE %s SET LOGGED;', m), 'unlogged'
        FROM reorg_guard.members(g.tbl) m JOIN pg_class c ON c.oid = m WHERE c.relpersistence = 'u'
        UNION ALL SELECT * FROM reorg_guard.index_findings(g)
        UNION ALL SELECT * FROM reorg_guard.key_findings(reorg_guard.find_via_key(g))
        UNION ALL SELECT * FROM reorg_guard.shape_findings(g)) f
    WHERE code <> ALL (g.allowed) ORDER BY problem
$$;

CREATE OR REPLACE FUNCTION reorg_guard.target_findings(m reorg_guard.mirror)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.publication_findings(m.target)
    UNION ALL
    SELECT * FROM reorg_guard.height_index_findings(m.target, NULL, m.height_column,
                                                    'step of its mirror')
    WHERE m.height_column IS NOT NULL
    UNION ALL
    SELECT 'warning',
           format('%s has no index on its key, so every step of its mirror scans it', m.target),
           format('CREATE UNIQUE INDEX ON %s (%s);', m.target, string_agg(quote_ident(name), ', ')),
           'no_index'
    FROM reorg_guard.guard g, unnest(reorg_guard.key_columns(g)) name
    WHERE g.id = m.guard_id AND g.kind = 's'
    HAVING bool_and(EXISTS (
        SELECT FROM reorg_guard.height_index_findings(m.target, NULL, name, '')))
    ORDER BY 1, 2
$$;

CREATE OR REPLACE FUNCTION reorg_guard.act_on(f @extschema@.reorg_finding, can_allow boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF f.severity <> 'error' THEN
        RAISE WARNING USING MESSAGE = f.problem, HINT = f.fix;
        RETURN;
    END IF;
    RAISE object_not_in_prerequisite_state USING MESSAGE = f.problem, HINT = f.fix || CASE
        WHEN can_allow AND strpos(f.fix, f.code) = 0
        THEN format(E'\n-- Or accept the risk, with allow => ''{%s}''.', f.code) ELSE '' END;
END $$;

-- For a guard that has just been stored. It reads only rows that are cheap to reach.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_errors(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    g.active := false;
    PERFORM reorg_guard.act_on(f, true) FROM reorg_guard.errors(g) f;
    IF g.hash_column IS NULL OR g.via_id IS NOT NULL OR reorg_guard.is_remote(g.tbl)
       OR NOT reorg_guard.cheap_to_probe(g.id) THEN
        RETURN;
    END IF;
    PERFORM reorg_guard.act_on(f, true) FROM reorg_guard.empty_hash_findings(g) f
    WHERE g.loader_id IS NULL AND 'no_hash' <> ALL (g.allowed);
    PERFORM reorg_guard.act_on(f, true) FROM reorg_guard.hash_findings(g) f
    WHERE severity = 'error' AND 'hashes_unknown' <> ALL (g.allowed)
      AND reorg_guard.tip_height(g.chain_id) >= 0;
END $$;

-- Keys that would change rows in no archive. A retraction fails rather than let them.
CREATE OR REPLACE FUNCTION reorg_guard.unarchived_keys(g reorg_guard.guard)
RETURNS SETOF pg_constraint LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.unguarded_keys(g)
    WHERE confdeltype IN ('c', 'n', 'd') AND g.kind <> 's'
$$;

-- Have health look at a guard, until upkeep finds nothing wrong with it.
CREATE OR REPLACE FUNCTION reorg_guard.vet_later(guard_id bigint) RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.misfit (guard_id)
    SELECT $1 WHERE NOT EXISTS (SELECT FROM reorg_guard.aggregate a WHERE a.guard_id = $1)
$$;

-- The same for the guards of all that this table refers to.
CREATE OR REPLACE FUNCTION reorg_guard.vet_parents(tbl regclass) RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.vet_later(g.id)
    FROM pg_constraint k, reorg_guard.guards_over(k.confrelid) g
    WHERE k.conrelid = $1 AND k.confdeltype IN ('c', 'n', 'd') AND k.conparentid = 0
$$;

CREATE OR REPLACE FUNCTION reorg_guard.vet(g reorg_guard.guard) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    seen tid[] := ARRAY(SELECT ctid FROM reorg_guard.misfit
                        WHERE guard_id = g.id AND written IS NULL ORDER BY since);
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.errors(g))
       OR EXISTS (SELECT FROM reorg_guard.unarchived_keys(g)) OR reorg_guard.awaits_rows(g) THEN
        seen := seen[2:];
    END IF;
    DELETE FROM reorg_guard.misfit WHERE ctid = ANY (seen);
EXCEPTION WHEN lock_not_available THEN
    NULL; -- The next pass will do.
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.allow(tbl regclass, codes text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    chains text[] := ARRAY(SELECT reorg_guard.chain_name(chain_id) FROM reorg_guard.guard g
                           WHERE g.tbl = $1 AND active ORDER BY 1);
BEGIN
    PERFORM reorg_guard.guard_of(tbl, chains[1]), reorg_guard.require(codes, 'codes');
    PERFORM reorg_guard.lock_chain(chain) FROM unnest(chains) chain;
    UPDATE reorg_guard.guard g SET allowed = reorg_guard.checked_codes(allowed || codes)
    WHERE g.tbl = $1 AND active;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_allow(tbl regclass, codes text[])
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_allow IS
    'accept findings of reorg_check_table() about a guarded table, by their codes';

-- Anyone may read the catalogs. The table is sampled only for those who may read it.
CREATE OR REPLACE FUNCTION @extschema@.reorg_check_table(tbl regclass, chain text DEFAULT NULL,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL, chain_column name DEFAULT NULL,
    loader text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_finding
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.check_guardable(tbl), reorg_guard.check_chain(chain);
    RETURN QUERY SELECT f.* FROM reorg_guard.mirror m, reorg_guard.target_findings(m) f
                 WHERE m.target = tbl
                    OR m.guard_id IN (SELECT id FROM reorg_guard.guard o WHERE o.tbl = tbl);
    IF tbl IN (SELECT target FROM reorg_guard.mirror
               UNION ALL SELECT a.tbl FROM reorg_guard.aggregate a) THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.remote_findings(tbl);

    SELECT o.* INTO g FROM reorg_guard.guard o JOIN reorg_guard.chain c ON c.id = o.chain_id
    WHERE o.tbl = tbl AND o.active AND c.name = coalesce(chain, c.name) LIMIT 1;
    g.chain_id := coalesce(g.chain_id, reorg_guard.id_of_chain(chain));
    chain := reorg_guard.chain_name(g.chain_id);
    g.tbl := tbl;
    g.active := g.id IS NOT NULL;
    g.allowed := coalesce(g.allowed, '{}')
                 || CASE WHEN height_column IS NOT NULL THEN '{height_guessed}'::text[] END;

    IF g.id IS NULL AND height_column IS NULL AND reorg_guard.needs_via(tbl) THEN
        RETURN QUERY VALUES ('error', format('%s has no height, so it must be guarded through its '
                                             'foreign key', tbl),
                             reorg_guard.guarding_advice(tbl, chain), 'no_height');
        RETURN QUERY SELECT * FROM reorg_guard.key_findings(reorg_guard.likely_via_key(tbl));
        g.kind := 'r';
        g.via_column := reorg_guard.key_column(reorg_guard.likely_via_key(tbl));
        RETURN QUERY SELECT * FROM reorg_guard.shape_findings(g);
        RETURN;
    ELSIF g.kind IS DISTINCT FROM 's' AND g.via_id IS NULL THEN
        g.kind := coalesce(g.kind, CASE WHEN reorg_guard.is_named_for_blocks(tbl) THEN 'h'
                                        ELSE 'r' END::"char");
        IF g.id IS NULL AND reorg_guard.usual_height_column(tbl) IS NULL THEN
            RETURN QUERY SELECT * FROM reorg_guard.version_findings(g) WHERE height_column IS NULL;
            IF FOUND THEN
                RETURN;
            END IF;
        END IF;
        g.height_column := reorg_guard.checked_height_column(
            tbl, coalesce(height_column, g.height_column), chain);
        IF g.kind = 'r' OR g.id IS NULL OR hash_column IS NOT NULL THEN
            g.hash_column := reorg_guard.hash_column(
                tbl, coalesce(hash_column, g.hash_column),
                g.kind = 'h' OR reorg_guard.looks_like_headers(tbl));
        END IF;
        IF g.kind = 'h' AND g.id IS NULL THEN
            g.parent_column := reorg_guard.parent_column(tbl, NULL);
        END IF;
        g.chain_column := reorg_guard.find_column(tbl, 'chain_column',
                                                  coalesce(chain_column, g.chain_column), '{}',
                                                  NULL);
        g.loader_id := CASE WHEN loader IS NULL THEN g.loader_id ELSE coalesce(
            (SELECT id FROM reorg_guard.loader WHERE (chain_id, name) = (g.chain_id, loader)), 0)
            END;
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.errors(g);
    RETURN QUERY SELECT * FROM reorg_guard.warnings(g);
    IF chain IS NOT NULL AND g.hash_column IS NOT NULL AND g.via_id IS NULL
       AND (g.id IS NOT NULL OR g.chain_column IS NULL) AND reorg_guard.may_sample(g) THEN
        RETURN QUERY SELECT * FROM reorg_guard.hash_findings(g);
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_check_table IS
    'what would make retracting from a table slow, fail or lose rows, and how to fix it';

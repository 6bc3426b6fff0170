
-- The problems of guards that set-up would refuse as they are now. Their cuts go on.

CREATE OR REPLACE FUNCTION reorg_guard.misfit_problems(g reorg_guard.guard, since timestamptz,
    written regclass[])
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN QUERY
        SELECT g.tbl::text, 'guard_unsafe', since,
               format('%s. reorg_check_table(%L) has the better way, or accept it with %s',
                      problems, g.tbl, fix), E'-- Only if you accept that:\n' || fix
        FROM (SELECT string_agg(problem, '. '), array_agg(DISTINCT code) FROM (
                  SELECT problem, code FROM reorg_guard.errors(g)
                  UNION ALL
                  SELECT format('%s sets off writes to %s, which a reorg does not undo', g.tbl, t),
                         'unguarded_writes'
                  FROM unnest(written) t JOIN pg_class ON oid = t
                  WHERE 'unguarded_writes' <> ALL (g.allowed)
                    AND NOT EXISTS (SELECT FROM reorg_guard.guards_over(t) WHERE kind = 's')) f
              HAVING count(*) > 0) found (problems, codes),
             reorg_guard.allowing_sql(g, codes) fix;

    RETURN QUERY
        SELECT k.conrelid::regclass::text, 'cascade_unguarded', since,
               format('%s is not guarded, and its foreign key %I would let a reorg of %s %s its '
                      'rows with no archive. That retraction will fail instead. Guard it, or drop '
                      'the key.', k.conrelid::regclass, k.conname, g.tbl,
                      CASE k.confdeltype WHEN 'c' THEN 'delete' ELSE 'change' END),
               CASE k.confdeltype WHEN 'c' THEN (reorg_guard.child_finding(g, k)).fix
                   ELSE format(E'-- Unless you guard that table:\n'
                               'ALTER TABLE %s DROP CONSTRAINT %I;', k.conrelid::regclass,
                               k.conname) END
        FROM reorg_guard.unarchived_keys(g) k;
EXCEPTION WHEN lock_not_available THEN
    NULL; -- A migration has the table, and may change all this.
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.misfit_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT p.* FROM (SELECT g, min(since) AS since, array_agg(DISTINCT written) AS written
                         FROM reorg_guard.misfit m JOIN reorg_guard.guard g ON g.id = m.guard_id
                         WHERE g.chain_id = c.id AND g.active GROUP BY g.id ORDER BY g.id) f,
                        reorg_guard.misfit_problems(f.g, f.since, f.written) p;
END $$;

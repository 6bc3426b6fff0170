
-- Tables on other servers.

-- 0 for a local table.
CREATE OR REPLACE FUNCTION reorg_guard.server_of(tbl regclass) RETURNS oid LANGUAGE sql STABLE
    RETURN (SELECT coalesce(min(f.ftserver), 0) FROM reorg_guard.members(tbl) m
            JOIN pg_foreign_table f ON f.ftrelid = m);

CREATE OR REPLACE FUNCTION reorg_guard.remote_findings(tbl regclass)
RETURNS SETOF @extschema@.reorg_finding LANGUAGE sql STABLE AS $$
    SELECT DISTINCT 'warning', format('server %I has no %s, so %s', s.srvname, name, harm),
           format('ALTER SERVER %I OPTIONS (ADD %s %L);', s.srvname, name, advised), 'no_' || name
    FROM reorg_guard.members(tbl) m
    JOIN pg_foreign_table f ON f.ftrelid = m JOIN pg_foreign_server s ON s.oid = f.ftserver
    JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw JOIN pg_proc p ON p.oid = w.fdwhandler,
    (VALUES ('batch_size', '1000', 'postgres_fdw sends it one row at a time'),
            ('connect_timeout', '10', 'connecting can wait for ever')) wanted (name, advised, harm)
    WHERE p.proname = 'postgres_fdw_handler'
      AND name NOT IN (SELECT option_name FROM pg_options_to_table(f.ftoptions || s.srvoptions))
$$;

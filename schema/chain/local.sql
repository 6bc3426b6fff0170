
-- Local values: the keys to nodes, and the marks that tell this database from a copy of it.
--
-- They are in an ordinary table, so that physical backups and pg_upgrade keep them. Nothing else
-- gets them:
--   a dump            leaves the table out
--   a publication     leaves the generated column out of its first copy, and is told of no change
--   pg_read_all_data  meets row security with no policy, and the column has no statistics or TOAST

-- NULL if there is none.
CREATE OR REPLACE FUNCTION reorg_guard.local_text(kind text, id bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(value, '' ORDER BY part) FROM reorg_guard.local_value
    WHERE (kind, id) = ($1, $2)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.set_local(kind text, id bigint, value text) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.remove_local($1, $2);
    SELECT reorg_guard.add_local($1, $2, $3);
$$;

-- A database that is made from a template has the marks, but another OID.
CREATE OR REPLACE FUNCTION reorg_guard.database_mark() RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT oid::text FROM pg_database WHERE datname = current_database());

-- Was this thing set going here, and not in a database that this one was copied from?
CREATE OR REPLACE FUNCTION reorg_guard.is_claimed(kind text, id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM reorg_guard.local_value v
                   WHERE (v.kind, v.id, value) = ($1, $2, reorg_guard.database_mark()));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.claim(kind text, id bigint) RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.add_local($1, $2, reorg_guard.database_mark())
    WHERE NOT reorg_guard.is_claimed($1, $2)
$$;

-- Whether the worker may start without being asked to.
CREATE OR REPLACE FUNCTION reorg_guard.worker_may_start() RETURNS boolean LANGUAGE sql STABLE
    RETURN NOT EXISTS (SELECT FROM reorg_guard.upkeep WHERE kind = 'stopped')
           AND (reorg_guard.is_claimed('database', 0)
                OR NOT EXISTS (SELECT FROM reorg_guard.chain));

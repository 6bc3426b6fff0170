-- What every update begins with: it frees the tables and types for the changes that follow.

\echo Use "ALTER EXTENSION reorg_guard UPDATE" to load this file. \quit

-- So that nothing in the target schema can stand in for a built-in.
SET LOCAL search_path = pg_catalog, pg_temp;

-- For finish/update.sql, which gives rights on new objects and leaves these as users set them.
CREATE TABLE reorg_guard.old_member AS
    SELECT d.objid, p.proname AS routine, coalesce(p.proacl, acldefault('f', p.proowner)) AS acl
    FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid AND e.extname = 'reorg_guard'
    LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (d.classid, d.objid)
    WHERE d.deptype = 'e' AND p.pronamespace IS DISTINCT FROM 'reorg_guard'::regnamespace;

DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP EVENT TRIGGER %I', evtname) FROM pg_event_trigger
        WHERE oid IN (SELECT objid FROM reorg_guard.old_member)

        -- This only locks. A reader takes its view before our tables, and so must we.
        UNION ALL
        SELECT DISTINCT format('ALTER VIEW %s OWNER TO %s', c.oid::regclass, relowner::regrole)
        FROM pg_proc p JOIN pg_depend d ON (d.refclassid, d.refobjid) = (p.tableoid, p.oid)
        JOIN pg_rewrite r ON (r.tableoid, r.oid) = (d.classid, d.objid)
        JOIN pg_class c ON c.oid = r.ev_class AND c.relkind = 'v'
        WHERE p.pronamespace = 'reorg_guard'::regnamespace

        -- These defaults would keep their function from being dropped.
        UNION ALL
        SELECT format('ALTER TABLE reorg_guard.chain ALTER %I DROP DEFAULT', attname)
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = 'reorg_guard.chain'::regclass AND pg_get_expr(adbin, 0) ~ 'refuse_dump'

        -- Users' views may depend on ours, so these keep their columns and lose their queries.
        UNION ALL
        SELECT format('CREATE OR REPLACE VIEW %s AS SELECT %s', c.oid::regclass, string_agg(
                   format('NULL::%s %s AS %I', format_type(atttypid, atttypmod),
                          'COLLATE ' || nullif(attcollation, 0)::regcollation, attname),
                   ', ' ORDER BY attnum))
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE c.relkind = 'v' AND c.oid IN (SELECT objid FROM reorg_guard.old_member)
        GROUP BY c.oid
    LOOP
        EXECUTE statement;
    END LOOP;

    -- Private routines are made anew, except those that users' views and triggers need.
    EXECUTE (
        WITH RECURSIVE private AS (
            SELECT tableoid AS classid, oid AS objid FROM pg_proc
            WHERE pronamespace = 'reorg_guard'::regnamespace),
        calls AS (
            SELECT d.* FROM pg_depend d
            JOIN private p ON (p.classid, p.objid) = (d.refclassid, d.refobjid)),
        needed AS (
            SELECT refclassid AS classid, refobjid AS objid FROM calls
            WHERE (classid, objid) NOT IN (TABLE private)
            UNION
            SELECT refclassid, refobjid FROM needed JOIN calls USING (classid, objid))
        SELECT 'DROP ROUTINE ' || string_agg(objid::regprocedure::text, ', ')
        FROM (TABLE private EXCEPT TABLE needed) unneeded);

    -- So are private views.
    EXECUTE (SELECT 'DROP VIEW ' || string_agg(oid::regclass::text, ', ') FROM pg_class
             WHERE relkind = 'v' AND relnamespace = 'reorg_guard'::regnamespace);
END $$;

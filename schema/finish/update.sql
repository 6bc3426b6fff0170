
-- The end of an update.

SELECT reorg_guard.adopt_objects(spared => ARRAY(
    SELECT objid FROM reorg_guard.old_member UNION SELECT 'reorg_guard.old_member'::regclass));

-- A new routine goes to the roles that had all its peers: the old routines of its name, or
-- else those of one of its levels.
DO $$
DECLARE
    added record;
    peers text[];
BEGIN
    FOR added IN
        SELECT oid::regprocedure AS routine, proname::text AS name FROM pg_proc
        WHERE (tableoid, oid) IN (SELECT * FROM reorg_guard.own_objects())
          AND pronamespace <> 'reorg_guard'::regnamespace
          AND oid NOT IN (SELECT objid FROM reorg_guard.old_member)
    LOOP
        PERFORM reorg_guard.outside_extension(
            format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', added.routine))
        WHERE added.name = ANY (reorg_guard.names_of('admin') || reorg_guard.names_of('follow'))
           OR added.name IN (SELECT routine FROM reorg_guard.old_member);
        FOR peers IN
            SELECT array_agg(routine) FROM reorg_guard.old_member WHERE routine = added.name
            HAVING count(*) > 0
            UNION ALL
            SELECT names FROM unnest('{loader, follow, admin}'::text[]) level,
                              reorg_guard.names_of(level) names
            WHERE added.name = ANY (names)
              AND NOT EXISTS (SELECT FROM reorg_guard.old_member WHERE routine = added.name)
        LOOP
            PERFORM reorg_guard.outside_extension(format(
                'GRANT EXECUTE ON ROUTINE %s TO %s %s', added.routine,
                reorg_guard.role_sql(a.grantee),
                CASE WHEN bool_and(a.is_grantable) THEN 'WITH GRANT OPTION' END))
            FROM reorg_guard.old_member o, aclexplode(o.acl) a WHERE o.routine = ANY (peers)
            GROUP BY a.grantee
            HAVING count(DISTINCT o.objid)
                 = (SELECT count(*) FROM reorg_guard.old_member WHERE routine = ANY (peers));
        END LOOP;
    END LOOP;
END $$;

-- Guards get the triggers of this release.
SELECT reorg_guard.arrange_triggers(g, 'absent'), reorg_guard.note_damage(g)
FROM reorg_guard.guard g WHERE active AND tbl IN (SELECT oid FROM pg_class) ORDER BY id;

DROP TABLE reorg_guard.old_member;
SELECT reorg_guard.wake_worker();


-- The sweep, as a user calls it.

CREATE OR REPLACE FUNCTION @extschema@.reorg_retract(chain text DEFAULT NULL,
    from_height bigint DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_retraction
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    swept record;
    last_chunk bigint;
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    FOR swept IN SELECT c.id, c.name FROM reorg_guard.chain c
                 WHERE c.name = coalesce(chain, c.name) ORDER BY c.name
    LOOP
        PERFORM reorg_guard.lock_chain(swept.name);
        last_chunk := nextval('reorg_guard.archive_id_seq');
        PERFORM reorg_guard.sweep(swept.name, from_height);
        PERFORM reorg_guard.settle_holes(g) FROM reorg_guard.guard g
        WHERE g.chain_id = swept.id AND g.active;

        RETURN QUERY
            SELECT swept.name::text COLLATE "default", g.tbl,
                   coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'c'), 0)::bigint,
                   coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'd'), 0)::bigint
            FROM reorg_guard.guard g
            LEFT JOIN reorg_guard.archive a ON a.guard_id = g.id AND a.id > last_chunk
            WHERE g.chain_id = swept.id AND g.active AND g.kind <> 's'
            GROUP BY g.id ORDER BY g.tbl::text;
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_retract IS
    'retract the rows that lineage disproves now, and count them';

-- With no table to sweep, every height that is deep enough counts as verified.
CREATE OR REPLACE FUNCTION reorg_guard.verified_height(chain_id bigint) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(min(g.verified_height),
                    greatest(reorg_guard.tip_height($1) - reorg_guard.sweep_depth(), -1))
    FROM reorg_guard.guard g WHERE g.chain_id = $1 AND g.active AND g.kind <> 's'
$$;

-- Ask each shard of a table for a row, to learn whether it answers. If the last try to delete there
-- was kept waiting, also delete a row that cannot exist.
CREATE OR REPLACE FUNCTION reorg_guard.look_at_shards(guard_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE id = guard_id;
    shard regclass;
BEGIN
    FOR shard IN SELECT member FROM reorg_guard.members(g.tbl) member
                 JOIN pg_class c ON c.oid = member
                 WHERE c.relkind = 'f' OR member = g.tbl AND reorg_guard.is_distributed(g.tbl)
    LOOP
        PERFORM reorg_guard.run_as_owner(g.tbl, format('SELECT FROM %s LIMIT 1', shard));
        PERFORM reorg_guard.run_as_owner(g.tbl, format(
            'DELETE FROM %s WHERE ctid OPERATOR(pg_catalog.=) %L', shard, '(0,0)'))
        WHERE g.error_code = '55P03';
    END LOOP;
END $$;

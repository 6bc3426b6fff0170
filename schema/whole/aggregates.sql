
-- Adding an aggregate. src/aggregate/define.c has read its query, and made its relations.

CREATE OR REPLACE FUNCTION reorg_guard.check_same_aggregate(tbl regclass, query text,
    if_not_exists boolean)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('42P07', format('relation %s already exists%s', $1,
                                            CASE WHEN if_not_exists
                                                 THEN ', and does not have this query' END),
                            'This call creates its table. Choose another name, or drop this one.')
    WHERE NOT (if_not_exists
               AND EXISTS (SELECT FROM reorg_guard.aggregate WHERE (tbl, query) = ($1, $2)))
$$;

-- Its groups are found by the first index, and its readers can use the second. Free room in
-- each page lets most updates touch neither.
CREATE OR REPLACE FUNCTION reorg_guard.index_aggregate(a reorg_guard.aggregate) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.run_as_owner(a.tbl, statement) FROM unnest(ARRAY[
        format('CREATE UNIQUE INDEX reorg_guard_groups_%s ON %s (%s)', a.guard_id, a.tbl,
               reorg_guard.group_sql(a, '%2$I')),
        format('CREATE INDEX ON %s ', a.tbl) || '(' || reorg_guard.for_measures(a, '%2$I',
            '{key}') || ')',
        format('ALTER TABLE %s REPLICA IDENTITY FULL, SET (fillfactor = 70)', a.tbl),
        format('ANALYZE %s', a.tbl)]) statement
$$;

CREATE OR REPLACE FUNCTION reorg_guard.add_aggregate(a reorg_guard.aggregate, sources regclass[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    source_chain bigint := (reorg_guard.checked_source(sources[1])).chain_id;
BEGIN
    PERFORM reorg_guard.check_guardable(a.tbl);
    INSERT INTO reorg_guard.aggregate VALUES (a.*);
    INSERT INTO reorg_guard.aggregate_source
    SELECT (reorg_guard.checked_source(tbl)).id, a.guard_id FROM unnest(sources) tbl;
    EXECUTE format('CREATE INDEX ON %1$s (source_id, is_merged, height); CREATE INDEX ON %1$s '
                   '(height);'
                   'CREATE INDEX ON %1$s (%2$s); ALTER TABLE %1$s REPLICA IDENTITY FULL',
                   a.retired, reorg_guard.group_sql(a, '%s'));
    PERFORM reorg_guard.revoke_defaults(a.rows), reorg_guard.revoke_defaults(a.retired),
            reorg_guard.give_owner(a);
    PERFORM reorg_guard.build_aggregate(a.guard_id);
    PERFORM reorg_guard.index_aggregate(a);

    -- Only now, since headers wait for this lock.
    PERFORM reorg_guard.lock_chain(reorg_guard.chain_name(source_chain));
    INSERT INTO reorg_guard.guard (id, chain_id, tbl, kind, view_name)
    VALUES (a.guard_id, source_chain, a.tbl, 's',
            reorg_guard.checked_view_name(a.tbl, NULL, 'a shorter name for the table'));
    PERFORM reorg_guard.checked_source(tbl) FROM unnest(sources) tbl;
    PERFORM reorg_guard.make_aggregate_triggers(a.guard_id);
    PERFORM reorg_guard.build_view(a.tbl);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_aggregate(tbl text, query text,
    if_not_exists boolean DEFAULT false)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_add_aggregate IS
    'create a table that always equals a query with GROUP BY over guarded tables';

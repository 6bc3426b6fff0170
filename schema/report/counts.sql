
-- Each table's counts.

CREATE OR REPLACE FUNCTION reorg_guard.may_read(tbl regclass) RETURNS boolean LANGUAGE sql STABLE
    RETURN has_table_privilege(tbl, 'SELECT') AND NOT row_security_active(tbl);

CREATE OR REPLACE FUNCTION reorg_guard.live_counts(tbl regclass, chain text, OUT held bigint,
    OUT orphaned bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
BEGIN
    SELECT coalesce(sum(s.rows), 0) INTO held
    FROM (SELECT * FROM reorg_guard.survey(g.id, reorg_guard.released_height(g.chain_id) + 1,
                                           reorg_guard.max_height())
          UNION ALL
          SELECT * FROM reorg_guard.survey(g.id, NULL, NULL)) s
    WHERE s.tally = 'held';
    orphaned := reorg_guard.orphaned_rows(g);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.reorg_live_counts(tbl regclass, chain text, OUT held bigint,
    OUT orphaned bigint)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

CREATE OR REPLACE FUNCTION @extschema@.reorg_row_counts(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_table_counts
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    counts @extschema@.reorg_table_counts;
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    FOR counts IN SELECT t.chain, t.tbl, NULL, NULL, t.corrected, t.discarded
                  FROM @extschema@.reorg_tables t
                  WHERE t.chain = coalesce($1, t.chain) AND t.kind IN ('rows', 'headers')
                  ORDER BY t.chain, t.tbl::text
    LOOP
        BEGIN
            IF reorg_guard.may_read(counts.tbl) THEN
                SELECT * INTO counts.held, counts.orphaned
                FROM reorg_guard.reorg_live_counts(counts.tbl, counts.chain);
            END IF;
        EXCEPTION WHEN OTHERS THEN
            -- One table, or one of its shards, must not silence the metrics.
            RAISE WARNING USING ERRCODE = SQLSTATE,
                MESSAGE = format('could not count the rows of %s: %s', counts.tbl, SQLERRM);
        END;
        RETURN NEXT counts;
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_row_counts IS
    'each table''s held, orphaned, corrected and discarded rows';

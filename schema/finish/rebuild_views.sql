
-- In an update, each generated view gets this release's query. Its columns, options and
-- grants stay as they are, even where its table's have changed since.

DO $$
DECLARE
    g record;
BEGIN
    FOR g IN SELECT DISTINCT tbl, cut, view FROM reorg_guard.generated_view WHERE view IS NOT NULL
    LOOP
        BEGIN
            PERFORM reorg_guard.outside_extension(format(
                'CREATE OR REPLACE VIEW %s (%s) %s AS %s', g.view, reorg_guard.column_list(g.view),
                reorg_guard.view_options(g.view),
                reorg_guard.view_query(g.tbl, g.cut,
                                       (SELECT relnatts FROM pg_class WHERE oid = g.view))));
        EXCEPTION WHEN object_not_in_prerequisite_state OR undefined_column THEN
            RAISE WARNING USING MESSAGE = format('%s keeps its old query: %s', g.view, SQLERRM),
                HINT = format('Remove the cause, then call reorg_refresh_view(%L).', g.tbl);
        END;
    END LOOP;
END $$;


-- Making a guard's triggers. src/catalog/triggers.c says which it needs, and where.

-- The columns that say which block a row is of.
CREATE OR REPLACE FUNCTION reorg_guard.place_columns(g reorg_guard.guard) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN g.via_id IS NULL THEN array_remove(ARRAY[g.height_column, g.hash_column], NULL)
                ELSE coalesce((SELECT array_agg(child::text ORDER BY place)
                               FROM reorg_guard.key_pairs(reorg_guard.find_via_key(g))),
                              ARRAY[g.via_column]) END
$$;

-- Whether the row OLD or NEW is the chain's. NULL if every row is.
CREATE OR REPLACE FUNCTION reorg_guard.of_chain_sql(g reorg_guard.guard, version text,
    with_flag boolean DEFAULT true)
RETURNS text LANGUAGE sql STABLE
RETURN nullif(concat_ws(' AND ',
    CASE WHEN g.chain_column IS NOT NULL
         THEN version || '.' || reorg_guard.chain_filter(g.id, with_flag => false) END,
    CASE WHEN with_flag THEN version || '.' || quote_ident(g.canonical_column) END), '');

-- These conditions do the work for each row, and are true once in a statement. That keeps COPY's
-- batches, and queues no event for each row.
CREATE OR REPLACE FUNCTION reorg_guard.watching_sql(g reorg_guard.guard, purpose text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE purpose
        WHEN 'insert' THEN concat_ws(' AND ', new_of_chain,
                                     format('reorg_guard.inserted(%s, %s)', g.id, new_place))
        WHEN 'delete' THEN concat_ws(' AND ', old_of_chain,
                                     format('reorg_guard.deleted(%s, %s%s)', g.id, old_place,
                                            (SELECT ', OLD.tableoid, OLD.ctid' FROM pg_class
                                             WHERE oid = g.tbl AND relkind = 'p')))
        ELSE format('OLD.* OPERATOR(pg_catalog.*<>) NEW.* '
                    'AND reorg_guard.updated(%s, %s, %s, %s, %s)',
                    g.id, coalesce(old_of_chain, 'true'), coalesce(new_of_chain, 'true'),
                    old_place, new_place) END
    FROM (SELECT string_agg(format('OLD.%I', name), ', ') AS old_place,
                 string_agg(format('NEW.%I', name), ', ') AS new_place
          FROM unnest(reorg_guard.place_columns(g)) name) places,
         reorg_guard.of_chain_sql(g, 'OLD') old_of_chain,
         reorg_guard.of_chain_sql(g, 'NEW') new_of_chain
$$;

CREATE OR REPLACE FUNCTION reorg_guard.trigger_parts(g reorg_guard.guard, purpose text,
    OUT event text, OUT level text, OUT function text, OUT condition text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    level := CASE WHEN purpose IN ('flush', 'truncate', 'empty', 'emptied') THEN 'STATEMENT'
                  ELSE 'ROW' END;
    function := CASE WHEN g.kind = 's' THEN 'capture'
                     WHEN purpose IN ('track', 'flag') THEN 'track_header' ELSE 'watch' END;
    CASE purpose
    WHEN 'insert', 'update', 'delete' THEN
        event := 'AFTER ' || upper(purpose);
        condition := reorg_guard.watching_sql(g, purpose);
    WHEN 'truncate', 'empty' THEN
        event := 'BEFORE TRUNCATE';
    WHEN 'emptied' THEN
        event := 'AFTER TRUNCATE';
    WHEN 'capture', 'flush' THEN
        event := 'AFTER INSERT OR UPDATE OR DELETE';
    WHEN 'track' THEN
        event := 'BEFORE INSERT';
        condition := reorg_guard.of_chain_sql(g, 'NEW');

    -- Afterwards, one statement can flag two rivals. Before, the loser leaves its key in time.
    WHEN 'flag' THEN
        event := CASE WHEN EXISTS (SELECT FROM reorg_guard.risky_keys(g.tbl, g.height_column,
                                                                      g.hash_column))
                      THEN 'BEFORE UPDATE' ELSE 'AFTER UPDATE' END;
        condition := format('%s AND OLD.%I IS NOT TRUE', reorg_guard.of_chain_sql(g, 'NEW'),
                            g.canonical_column);
    END CASE;
END $$;

-- Make those of a guard's triggers that are absent, or "disabled" too, or "all" of them anew. Or
-- make them "bare", with no conditions, which would keep their columns from changing type.
CREATE OR REPLACE FUNCTION reorg_guard.make_triggers(g reorg_guard.guard, which text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t record;
BEGIN
    FOR t IN
        WITH wanted AS MATERIALIZED (
            SELECT DISTINCT CASE WHEN inherited THEN g.tbl ELSE member END AS member, name, purpose
            FROM reorg_guard.needed_triggers(g.id, only_failed => which IN ('absent', 'disabled'))
            WHERE CASE which WHEN 'absent' THEN enabled IS NULL ELSE true END),
        parts AS MATERIALIZED (
            SELECT purpose, p.* FROM (SELECT DISTINCT purpose FROM wanted) purposes,
                                     reorg_guard.trigger_parts(g, purpose) p)
        SELECT * FROM wanted JOIN parts USING (purpose)
        WHERE which <> 'bare' OR condition IS NOT NULL ORDER BY member, name
    LOOP
        PERFORM reorg_guard.create_trigger(t.member, format(
            'CREATE OR REPLACE TRIGGER %I %s ON %s FOR EACH %s %s '
            'EXECUTE FUNCTION reorg_guard.%I(%s)',
            t.name, t.event, t.member, t.level,
            CASE WHEN which <> 'bare' THEN 'WHEN (' || t.condition || ')' END, t.function, g.id));
    END LOOP;
END $$;

-- Drop those of our triggers on a table and its members that no active guard needs there.
CREATE OR REPLACE FUNCTION reorg_guard.drop_idle_triggers(tbl regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    tree regclass[] := ARRAY(SELECT reorg_guard.members(tbl));
    related regclass[] := tree || reorg_guard.containers(tbl);
BEGIN
    PERFORM reorg_guard.drop_trigger(t.oid)
    FROM pg_trigger t JOIN unnest(tree) member ON member = t.tgrelid
    WHERE tgfoid IN ('reorg_guard.capture'::regproc, 'reorg_guard.track_header'::regproc,
                     'reorg_guard.watch'::regproc)
      AND tgparentid = 0 AND (member, tgname::text) NOT IN (
          SELECT n.member, n.name
          FROM reorg_guard.guard g, reorg_guard.needed_triggers(g.id, false) n
          WHERE g.active AND g.tbl = ANY (related) AND NOT inherited);
END $$;

-- When a guard is new to its table, or the table has other members than it had.
CREATE OR REPLACE FUNCTION reorg_guard.arrange_triggers(g reorg_guard.guard, which text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.drop_idle_triggers(g.tbl);
    PERFORM reorg_guard.make_triggers(g, which);
    PERFORM reorg_guard.expect_crash(g);
END $$;

-- Rows that no trigger saw may be in this table, or in this member of it. This scans nothing.
CREATE OR REPLACE FUNCTION reorg_guard.note_unread_rows(g reorg_guard.guard,
    member regclass DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.append_write(g.id, 'a', CASE
        WHEN reorg_guard.has_height_index(g.id, coalesce(member, g.tbl))
        THEN multirange(reorg_guard.extent(g.id, member)) ELSE reorg_guard.upwards(0) END)
    WHERE g.kind <> 's';
END $$;

-- A cut's view may trust a named loader's rows by their height, so it cannot wait for the sweep.
CREATE OR REPLACE FUNCTION reorg_guard.note_unread_orphans(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    passed int8range := reorg_guard.expected_heights(g);
BEGIN
    IF g.kind = 'r' AND g.loader_id IS NOT NULL AND g.via_id IS NULL AND NOT isempty(passed)
       AND reorg_guard.written_heights(g, '{a}') && passed
       AND EXISTS (SELECT FROM reorg_guard.cut_table WHERE guard_id = g.id) THEN
        PERFORM reorg_guard.append_removal(g.id, 'lacking', 'disproved', reorg_guard.as_heights(
            ARRAY(SELECT height
                  FROM reorg_guard.survey(g.id, lower(passed), upper(passed) - 1, true)
                  WHERE disproved)));
    END IF;
END $$;

-- Rows went, and nothing says which.
CREATE OR REPLACE FUNCTION reorg_guard.note_unknown_removal(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.append_removal(g.id, 'lacking', 'thinned',
        multirange(reorg_guard.loaded_heights(g)) * reorg_guard.upwards(reorg_guard.floor_of(g)));
END $$;

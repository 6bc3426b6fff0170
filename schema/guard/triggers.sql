
-- Our triggers, on tables of headers and on state tables.

-- It fires under session_replication_role = replica too, which bulk loaders set.
CREATE OR REPLACE FUNCTION reorg_guard.add_trigger(g reorg_guard.guard, tbl regclass, purpose text,
    event text, level text, function text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text := format('reorg_guard_%s_%s', purpose, g.id);
BEGIN
    EXECUTE format('CREATE OR REPLACE TRIGGER %I %s ON %s FOR EACH %s '
                   'EXECUTE FUNCTION reorg_guard.%I(%s)', name, event, tbl, level, function, g.id);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', tbl, name);
END $$;

-- Partitions do not inherit a TRUNCATE trigger.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_truncate(g reorg_guard.guard, member regclass)
    RETURNS void
    LANGUAGE sql
    RETURN reorg_guard.add_trigger(g, member, 'truncate', 'BEFORE TRUNCATE', 'STATEMENT',
                                   'capture');

-- Drop those of our triggers on a table that belong to no active guard of it.
CREATE OR REPLACE FUNCTION reorg_guard.drop_idle_triggers(tbl regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
        WHERE tgfoid IN ('reorg_guard.capture'::regproc, 'reorg_guard.track_header'::regproc)
          AND tgrelid IN (SELECT reorg_guard.members(tbl)) AND tgparentid = 0
          AND NOT EXISTS (SELECT FROM reorg_guard.guards_over(tgrelid) g
                          WHERE tgargs = convert_to(g.id::text, 'UTF8') || decode('00', 'hex'))
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- At any level. The columns of a partition key are internal to their table.
CREATE OR REPLACE FUNCTION reorg_guard.is_partitioned_by(tbl regclass, column_name text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM reorg_guard.members(tbl) m, reorg_guard.columns(m) c, pg_depend d
        WHERE c.name = column_name AND d.classid = 'pg_class'::regclass AND d.objid = m
          AND d.objsubid = c.number AND d.refobjid = m AND d.deptype = 'i')
$$;

CREATE OR REPLACE FUNCTION reorg_guard.add_triggers(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    changes constant text := 'AFTER INSERT OR UPDATE OR DELETE';
    of_chain text := CASE WHEN g.chain_column IS NOT NULL
                          THEN 'NEW.' || reorg_guard.chain_filter(g.id, with_flag => false) END;
    flag text := quote_ident(g.canonical_column);
    is_header text := nullif(concat_ws(' AND ', of_chain, 'NEW.' || flag), '');
BEGIN
    IF g.kind = 'h' THEN
        PERFORM reorg_guard.add_trigger(g, g.tbl, 'track', 'BEFORE INSERT',
                                        concat('ROW', ' WHEN (' || is_header || ')'),
                                        'track_header');

        -- Afterwards, one statement can flag two rivals. Before, the loser leaves its key in time.
        PERFORM reorg_guard.add_trigger(g, g.tbl, 'flag',
            CASE WHEN EXISTS (SELECT FROM reorg_guard.risky_keys(g.tbl, g.height_column,
                                                                 g.hash_column))
                 THEN 'BEFORE UPDATE' ELSE 'AFTER UPDATE' END,
            format('ROW WHEN (%s AND OLD.%s IS NOT TRUE)', is_header, flag), 'track_header')
        WHERE flag IS NOT NULL;

        -- A row that moves to another partition fires no trigger after its UPDATE.
        PERFORM reorg_guard.add_trigger(g, g.tbl, 'unflag',
            CASE WHEN reorg_guard.is_partitioned_by(g.tbl, g.canonical_column)
                 THEN 'BEFORE UPDATE' ELSE 'AFTER UPDATE' END,
            format('ROW WHEN (%sOLD.%s AND NEW.%2$s IS NOT TRUE)', of_chain || ' AND ', flag),
            'track_header')
        WHERE flag IS NOT NULL;
    ELSIF g.kind = 's' THEN
        PERFORM reorg_guard.add_trigger(g, g.tbl, 'capture', changes, 'ROW', 'capture'),
                reorg_guard.add_trigger(g, g.tbl, 'flush', changes, 'STATEMENT', 'capture');
        PERFORM reorg_guard.refuse_truncate(g, m) FROM reorg_guard.members(g.tbl) m;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.header_triggers(g reorg_guard.guard) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN '{track}' || CASE WHEN g.canonical_column IS NOT NULL THEN '{flag, unflag}'::text[] END;

-- The triggers that a guard needs, and that are gone or do not fire.
CREATE OR REPLACE FUNCTION reorg_guard.failed_triggers(g reorg_guard.guard)
RETURNS TABLE (member regclass, name text, disabled boolean) LANGUAGE sql STABLE AS $$
    SELECT m, needed.name, t.oid IS NOT NULL
    FROM reorg_guard.members(g.tbl) m
    JOIN pg_class c ON c.oid = m AND (m = g.tbl OR c.relispartition)
    CROSS JOIN unnest(CASE WHEN g.kind = 'h' THEN reorg_guard.header_triggers(g)
                           WHEN m = g.tbl THEN '{capture, flush, truncate}'
                           ELSE '{capture, truncate}' END) purpose
    CROSS JOIN format('reorg_guard_%s_%s', purpose, g.id) needed (name)
    LEFT JOIN pg_trigger t ON (t.tgrelid, t.tgname) = (m, needed.name)
    WHERE g.kind <> 'r' AND (t.tgenabled IN ('O', 'A')) IS NOT TRUE
$$;

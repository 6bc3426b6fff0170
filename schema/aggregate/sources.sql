
-- What an aggregate asks of its sources, the triggers that it has on them, and DDL on either.

CREATE OR REPLACE FUNCTION reorg_guard.checked_source(tbl regclass) RETURNS reorg_guard.guard
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.tbl = $1 AND active LIMIT 1;
    fault text := CASE
        WHEN g.id IS NULL THEN 'is not guarded'
        WHEN g.kind <> 'r' THEN 'is not guarded as an append-only table'
        WHEN g.loader_id IS NULL THEN 'has no named loader'
        WHEN g.via_id IS NOT NULL THEN 'has no height of its own'
        WHEN g.chain_column IS NOT NULL THEN 'has the rows of several chains'
        WHEN NOT reorg_guard.sees_writes(g.id) THEN 'can be written where no trigger sees it'
        ELSE (SELECT min(CASE WHEN relrowsecurity AND oid = tbl THEN 'has row security'
                              WHEN relpersistence <> 'p' THEN 'is unlogged'
                              WHEN oid <> tbl AND NOT relispartition
                              THEN 'has a child by inheritance' END)
              FROM pg_class WHERE oid IN (SELECT reorg_guard.members(tbl))) END;
BEGIN
    IF fault IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s cannot be the source of an aggregate, since it %s', tbl, fault),
            HINT = 'Name an event table, or a local table that reorg_guard_table() guards with a '
                   'loader. Join other tables to the result when you read it.';
    END IF;
    RETURN g;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_source(g reorg_guard.guard, action text)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('2BP01',
        format('cannot %s %s while aggregate %s reads it', action, g.tbl, a.tbl),
                            format('Drop %s first, and add it again afterwards.', a.tbl))
    FROM reorg_guard.aggregate_source s JOIN reorg_guard.aggregate a ON a.guard_id = s.aggregate_id
    WHERE s.source_id = g.id
$$;

-- Each trigger that it needs. The events are numbered as WriteEvent in src/watch/writes.h.
CREATE OR REPLACE FUNCTION reorg_guard.aggregate_triggers(guard_id bigint)
RETURNS TABLE (tbl regclass, name text, definition text) LANGUAGE sql STABLE AS $$
    SELECT g.tbl, format('reorg_guard_sum%s_%s', lower(event), $1),
           format('AFTER %1$s ON %2$s FOR EACH ROW WHEN (%3$sreorg_guard.collect(%4$s, %5$s, '
                  '%6$s)) '
                  'EXECUTE FUNCTION reorg_guard.pass_on(%4$s, %5$s)', event, g.tbl, condition, $1,
                  g.id, arguments)
    FROM reorg_guard.aggregate_source s JOIN reorg_guard.guard g ON g.id = s.source_id,
         (VALUES ('INSERT', '', '0, NEW.tableoid, NEW'),
                 ('UPDATE', 'OLD.* OPERATOR(pg_catalog.*<>) NEW.* AND ',
                  '1, NEW.tableoid, OLD, NEW'),
                 ('DELETE', '', '2, OLD.tableoid, OLD')) t (event, condition, arguments)
    WHERE s.aggregate_id = $1 AND g.tbl IS NOT NULL
    UNION ALL
    SELECT tbl, 'reorg_guard_kept_' || $1, format(
        'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s EXECUTE FUNCTION '
        'reorg_guard.refuse_write()', tbl)
    FROM reorg_guard.aggregate WHERE guard_id = $1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.make_aggregate_triggers(guard_id bigint) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.create_trigger(tbl,
                                      format('CREATE OR REPLACE TRIGGER %I %s', name, definition))
    FROM reorg_guard.aggregate_triggers($1)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.failed_aggregate_triggers(guard_id bigint)
RETURNS TABLE (member regclass, name text) LANGUAGE sql STABLE AS $$
    SELECT member, name FROM reorg_guard.aggregate_triggers($1), reorg_guard.members(tbl) member
    WHERE NOT EXISTS (SELECT FROM pg_trigger
                      WHERE (tgrelid, tgname, tgenabled) = (member, name::name, 'A'))
$$;

-- Writers wait, and readers do not.
CREATE OR REPLACE FUNCTION reorg_guard.lock_sources(tables regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    tbl regclass;
BEGIN
    IF count(DISTINCT (g.chain_id, coalesce(f.loader, l.name))) > 1
       FROM unnest(tables) t, reorg_guard.checked_source(t) g JOIN reorg_guard.loader l
           ON l.id = g.loader_id
       LEFT JOIN reorg_guard.event_table f ON f.guard_id = g.id THEN
        RAISE feature_not_supported USING
            MESSAGE = 'the sources of an aggregate must share one loader',
            HINT = 'Add an aggregate for each loader, and put them together when you read them.';
    END IF;
    FOREACH tbl IN ARRAY tables LOOP
        EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', tbl);
    END LOOP;
END $$;

-- After a trigger was off, nothing says what it has missed.
CREATE OR REPLACE FUNCTION reorg_guard.mend_aggregate(guard_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.failed_aggregate_triggers($1))
       OR EXISTS (SELECT FROM reorg_guard.damage d
                  WHERE (d.guard_id, problem) = ($1, 'trigger_off')) THEN
        PERFORM reorg_guard.make_aggregate_triggers($1);
        PERFORM reorg_guard.build_aggregate($1);
        DELETE FROM reorg_guard.damage d WHERE (d.guard_id, problem) = ($1, 'trigger_off');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.give_owner(a reorg_guard.aggregate) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('ALTER TABLE %s OWNER TO %s', own.oid::regclass, t.relowner::regrole)
        FROM pg_class t, pg_class own
        WHERE t.oid = a.tbl AND own.oid IN (a.rows, a.retired) AND own.relowner <> t.relowner
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- After ALTER TABLE on an aggregate, on a source or on a partition of one.
CREATE OR REPLACE FUNCTION reorg_guard.follow_in_aggregates(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    a reorg_guard.aggregate;
BEGIN
    FOR a IN SELECT * FROM reorg_guard.aggregate WHERE guard_id = g.id OR guard_id IN (
        SELECT aggregate_id FROM reorg_guard.aggregate_source WHERE source_id = g.id)
    LOOP
        PERFORM reorg_guard.fail('42501',
            format('%s cannot own aggregate %s, since it may not read %s', t.relowner::regrole,
                   a.tbl, source.tbl), 'Grant it SELECT on that table first.')
        FROM pg_class t, pg_class own, reorg_guard.aggregate_source s
        JOIN reorg_guard.guard source ON source.id = s.source_id
        WHERE (t.oid, own.oid, s.aggregate_id) = (a.tbl, a.rows, a.guard_id)
          AND own.relowner <> t.relowner
          AND NOT has_table_privilege(t.relowner, source.tbl, 'SELECT');
        PERFORM reorg_guard.give_owner(a);
        PERFORM reorg_guard.fail('0A000', format('aggregate %s cannot be unlogged', a.tbl),
                                 'A crash would empty it, and leave its sources as they are.')
        FROM pg_class WHERE oid = a.tbl AND relpersistence <> 'p';
        PERFORM reorg_guard.fail('0A000', format('aggregate %s cannot have a parent', a.tbl),
                                 'A write to that would change it. Use a view with UNION ALL.')
        FROM pg_inherits WHERE inhrelid = a.tbl;
        PERFORM reorg_guard.fail('0A000',
                                 format('cannot change column "%s" of aggregate %s', name, a.tbl),
                                 'Drop the table, and add it again with another query.')
        FROM reorg_guard.measure_column m JOIN pg_attribute own
            ON (own.attrelid, own.attnum) = (a.tbl, m.place)
        JOIN pg_attribute kept ON (kept.attrelid, kept.attname) = (a.retired, m.part::name)
        WHERE m.aggregate_id = a.guard_id
          AND (own.atttypid, own.atttypmod, own.attcollation, own.attgenerated <> '')
              <> (kept.atttypid, kept.atttypmod, kept.attcollation, role = 'computed');
        PERFORM reorg_guard.refuse_if_source(g,
                                             'put row security, a child or an unlogged table into')
        FROM pg_class WHERE oid IN (SELECT reorg_guard.members(g.tbl))
          AND (relrowsecurity AND oid = g.tbl OR relpersistence <> 'p' OR relkind = 'f'
               OR oid <> g.tbl AND NOT relispartition);
        INSERT INTO reorg_guard.damage SELECT a.guard_id, 'trigger_off', now()
        FROM reorg_guard.failed_aggregate_triggers(a.guard_id) t JOIN pg_trigger
            ON (tgrelid, tgname) = (t.member, t.name::name)
        LIMIT 1 ON CONFLICT DO NOTHING;
    END LOOP;
END $$;

-- Nothing says whether the rows of such a member are counted already.
CREATE OR REPLACE FUNCTION reorg_guard.check_joining(g reorg_guard.guard, member regclass)
RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.follow_in_aggregates(g);
    SELECT reorg_guard.fail('55000',
                            format('%s has rows below the floor of %s, which aggregate %s may '
                                   'count already', member, g.tbl, a.tbl),
                            format('Drop %s first, and add it again afterwards.', a.tbl))
    FROM reorg_guard.aggregate_source s JOIN reorg_guard.aggregate a ON a.guard_id = s.aggregate_id
    WHERE CASE WHEN s.source_id = g.id AND reorg_guard.floor_of(g) > 0
               THEN (reorg_guard.height_bounds(g.id, member, 0,
                                               reorg_guard.floor_of(g) - 1)).low IS NOT NULL END
$$;

-- Its table stays, if that is not what is going.
CREATE OR REPLACE FUNCTION reorg_guard.forget_aggregate(guard_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    a reorg_guard.aggregate;
BEGIN
    PERFORM reorg_guard.drop_trigger(t.oid) FROM reorg_guard.aggregate_triggers($1) own
    JOIN pg_trigger t ON (tgrelid, tgname) = (own.tbl, own.name::name);
    DELETE FROM reorg_guard.aggregate o WHERE o.guard_id = $1 RETURNING * INTO a;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    DELETE FROM reorg_guard.aggregate_source WHERE aggregate_id = $1;
    DELETE FROM reorg_guard.measure WHERE aggregate_id = $1;
    PERFORM reorg_guard.forget_mirror(id) FROM reorg_guard.mirror m WHERE m.guard_id = $1;
    DELETE FROM reorg_guard.cut_table t WHERE t.guard_id = $1;
    PERFORM reorg_guard.drop_relation(oid) FROM pg_class WHERE oid IN (a.rows, a.retired);
END $$;

-- pg_restore --clean drops it too, but only after the trigger.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_group_index(index regclass) RETURNS void
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('2BP01',
                            format('cannot drop index %s, by which aggregate %s finds its groups',
                                   $1, a.tbl),
                            'To rebuild it, use REINDEX.')
    FROM reorg_guard.aggregate a JOIN pg_index ON indrelid = a.tbl
    JOIN pg_class c ON (c.oid, relname) = (indexrelid, 'reorg_guard_groups_' || a.guard_id)
    JOIN pg_trigger ON (tgrelid, tgname) = (a.tbl, 'reorg_guard_kept_' || a.guard_id)
    WHERE c.oid = $1
$$;

-- After a DROP, once the tables that went with it are forgotten.
CREATE OR REPLACE FUNCTION reorg_guard.require_whole_aggregates() RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.fail('2BP01', format('cannot drop what aggregate %s reads or is made of',
                                            tbl),
                            format('Drop %s first.', tbl))
    FROM reorg_guard.aggregate a
    WHERE EXISTS (SELECT FROM pg_class WHERE oid = a.tbl)
      AND ((SELECT count(*) FROM pg_class WHERE oid IN (a.rows, a.retired)) < 2
           OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = a.tbl AND attisdropped
                      AND attnum <= (
                          SELECT max(place) FROM reorg_guard.measure
                          WHERE aggregate_id = a.guard_id)))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_aggregate(g reorg_guard.guard, action text)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('42809', format('cannot %s aggregate %s', action, g.tbl),
                            'It equals its query, so do that to its sources.')
    WHERE reorg_guard.is_aggregate(g)
$$;

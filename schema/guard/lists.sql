
-- The triggers that an event table has on its watch list, and DDL on that list.

CREATE OR REPLACE FUNCTION reorg_guard.list_triggers(guard_id bigint) RETURNS SETOF pg_trigger
LANGUAGE sql STABLE AS $$
    SELECT t.* FROM reorg_guard.event_table f JOIN pg_trigger t ON t.tgrelid = f.watch
    WHERE f.guard_id = $1 AND tgname IN ('reorg_guard_list_' || $1, 'reorg_guard_unlist_' || $1)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.list_is_seen(guard_id bigint) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN (SELECT count(*) = 2 FROM reorg_guard.list_triggers(guard_id) WHERE tgenabled = 'A');

CREATE OR REPLACE FUNCTION reorg_guard.make_list_triggers(f reorg_guard.event_table) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.create_trigger(f.watch, format(
        'CREATE OR REPLACE TRIGGER %I %s ON %s FOR EACH %s '
        'EXECUTE FUNCTION reorg_guard.note_entry(%s, %s)',
        name || f.guard_id, event, f.watch, level, f.chain_id, f.guard_id))
    FROM (VALUES ('reorg_guard_list_', 'AFTER INSERT OR UPDATE OR DELETE', 'ROW'),
                 ('reorg_guard_unlist_', 'BEFORE TRUNCATE', 'STATEMENT')) t (name, event, level)
    WHERE f.watch IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION reorg_guard.leave_list(guard_id bigint) RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.drop_trigger(oid) FROM reorg_guard.list_triggers($1);
    DELETE FROM reorg_guard.list_change WHERE guard_id = $1;
$$;

-- Entries may have come or changed with no trigger's seeing it, so all history is fetched again.
CREATE OR REPLACE FUNCTION reorg_guard.note_unseen_entries(guard_id bigint) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO reorg_guard.list_change (guard_id, since, kind) VALUES ($1, 0, 'u')
$$;

-- A restore makes triggers last, so one that is absent counts only if we saw it dropped.
CREATE OR REPLACE FUNCTION reorg_guard.follow_altered_list(altered regclass) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.note_unseen_entries(guard_id) FROM reorg_guard.event_table
    WHERE watch IN (SELECT reorg_guard.members(altered))
      AND (EXISTS (SELECT FROM reorg_guard.list_triggers(guard_id) WHERE tgenabled <> 'A')
           OR EXISTS (
               SELECT FROM pg_attribute
               WHERE attrelid = watch AND age(xmin) <= 0 AND attname IN ('address', 'from_height')
                 AND xmin <> (SELECT xmin FROM pg_attribute
                              WHERE (attrelid, attnum) = (watch, -1))))
$$;

-- A table no longer has a column of this name.
CREATE OR REPLACE FUNCTION reorg_guard.follow_lost_column(tbl regclass, name text) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.note_unseen_entries(guard_id) FROM reorg_guard.event_table
    WHERE watch IN (SELECT reorg_guard.members($1)) AND $2 IN ('address', 'from_height')
$$;

-- For the event trigger on sql_drop.
CREATE OR REPLACE FUNCTION reorg_guard.follow_drops_from_lists() RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.follow_lost_column(objid, address_names[3])
    FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table column';
    SELECT reorg_guard.note_unseen_entries(f.guard_id)
    FROM reorg_guard.event_table f, pg_event_trigger_dropped_objects() d
    WHERE f.watch IS NOT NULL AND d.object_type = 'trigger'
      AND d.address_names[3] IN ('reorg_guard_list_' || f.guard_id,
                                 'reorg_guard_unlist_' || f.guard_id)
      AND NOT reorg_guard.list_is_seen(f.guard_id);
$$;

-- Called once the tables that went with it are forgotten. pg_restore --clean drops every trigger
-- first, and then the tables in any order, so one with no trigger of ours is about to go too.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_needed(gone regclass, name text) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.retire_guard(unnest(g.id || reorg_guard.called_from(g.id)))
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE (f.watch = gone OR f.source_id NOT IN (SELECT guard_id FROM reorg_guard.event_table))
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = g.tbl AND tgname ~ '^reorg_guard_');
    SELECT reorg_guard.fail(
        '2BP01', format('cannot do without %s, which is the %s of %s', name,
                        CASE WHEN f.watch = gone THEN 'watch list' ELSE 'source' END, g.tbl),
        format('Drop %s too, or call reorg_unguard_table(%1$L) first.', g.tbl))
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE f.watch = gone OR f.source_id NOT IN (SELECT guard_id FROM reorg_guard.event_table)
$$;

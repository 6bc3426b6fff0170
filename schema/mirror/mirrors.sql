
-- Adding and dropping mirrors. Neither takes the chain's lock, since both may wait for another
-- server.

CREATE OR REPLACE FUNCTION reorg_guard.check_target(target regclass) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class
                   WHERE oid = target AND relkind IN ('r', 'p', 'f') AND relpersistence <> 't'
                     AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'reorg_guard')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s cannot be a mirror''s target', target),
            HINT = 'Name a permanent table, or a foreign table.';
    END IF;
    PERFORM reorg_guard.fail('42809', format('%s is guarded, so it cannot be a target', g.tbl),
                             'Give the mirror a table that nothing else writes to.')
    FROM reorg_guard.members(target) member, reorg_guard.guards_over(member) g;
    PERFORM reorg_guard.fail('42710', format('%s is already a mirror''s target', m.target),
                             format('Choose another, or call reorg_drop_mirror(%L).', m.target))
    FROM reorg_guard.mirror m
    WHERE m.target IN (SELECT reorg_guard.members($1))
       OR $1 IN (SELECT reorg_guard.members(m.target));
END $$;

-- The target's column for the height, which a step needs to know where to go on.
CREATE OR REPLACE FUNCTION reorg_guard.target_height_column(g reorg_guard.guard, target regclass,
    given name)
RETURNS name LANGUAGE plpgsql STABLE AS $$
DECLARE
    root reorg_guard.guard := reorg_guard.root_of(g);
    wanted name := coalesce(given, root.height_column);
BEGIN
    IF wanted <> g.height_column AND wanted IN (SELECT name FROM reorg_guard.columns(g.tbl)) THEN
        RAISE ambiguous_column USING
            MESSAGE = format('column "%s" of %s is not its height', wanted, g.tbl),
            HINT = format('Give %s another column for the height, and name it with height_column.',
                          target);
    ELSIF given IS NULL AND wanted NOT IN (SELECT name FROM reorg_guard.columns(target)) THEN
        RAISE undefined_column USING
            MESSAGE = format('%s lacks the height column "%s"', target, wanted),
            DETAIL = 'A mirror goes on from its highest row, and deletes by height.',
            HINT = format('Add the column %I bigint, or name another with height_column.', wanted);
    END IF;
    RETURN wanted;
END $$;

-- Rows that the target has are kept if they are the cut's, as after reorg_drop_mirror(). Those
-- below the source's first cannot be checked: retention may have taken them from it.
CREATE OR REPLACE FUNCTION reorg_guard.adopt_target(INOUT m reorg_guard.mirror, g reorg_guard.guard)
LANGUAGE plpgsql AS $$
DECLARE
    columns record := reorg_guard.mirrored_columns(m, g);

    -- It names every column, so that the other server refuses one that it lacks.
    has_rows boolean := reorg_guard.read_target(m.target, format(
        'SELECT ROW(%s)::pg_catalog.text FROM %s LIMIT 1', reorg_guard.name_list(columns.targets),
        m.target)) IS NOT NULL;
    above bigint;
BEGIN
    m.columns := columns.targets;
    m.given_columns := columns.targets[2:];
    m.top := reorg_guard.target_top(m);
    m.height := m.top;
    IF NOT has_rows THEN
        RETURN;
    END IF;
    above := coalesce(reorg_guard.read_source(g.tbl, format(
        'SELECT pg_catalog.min(%I)::pg_catalog.text %s', g.height_column,
        reorg_guard.source_rows_sql(m, g, -1, m.top)))::numeric - 1, -1);
    IF m.top < 0 OR reorg_guard.target_digest(m, columns.targets, above, m.top)
                    <> reorg_guard.source_digest(m, g, columns.sources, above, m.top) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has rows, and they are not the cut''s', m.target),
            HINT = format('Choose another table, or empty this one: DELETE FROM %s;', m.target);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.add_mirror(chain text, cut text, tbl regclass,
    target regclass, height_column name, if_not_exists boolean)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    k reorg_guard.cut := reorg_guard.cut_named(reorg_guard.chain_id(chain), cut);
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    m reorg_guard.mirror := o FROM reorg_guard.mirror o WHERE o.target = target;
    finding @extschema@.reorg_finding;
BEGIN
    PERFORM reorg_guard.require(target, 'target'), reorg_guard.require_owner(tbl),
            reorg_guard.require_owner(target);
    IF g.kind = 's' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is a state table, whose rows cannot be appended by height', tbl),
            HINT = 'Mirror the table that it is computed from, and keep it by a trigger on the '
                   'target, for INSERT and DELETE.';
    ELSIF if_not_exists AND m.id IS NOT NULL THEN
        PERFORM reorg_guard.require_same(format('the mirror into %s', target),
            jsonb_build_object('cut', m.cut_id, 'tbl', m.guard_id, 'height_column',
                               m.height_column),
            jsonb_build_object('cut', k.id, 'tbl', g.id, 'height_column',
                               coalesce(height_column, m.height_column)),
            format('To change it, call reorg_drop_mirror(%L) first.', target));
        RETURN;
    END IF;
    PERFORM reorg_guard.check_target(target);

    m.cut_id := k.id;
    m.target := target;
    m.columns := '{}';
    m.given_columns := ARRAY(SELECT name FROM reorg_guard.columns(tbl));
    m.height_column := reorg_guard.target_height_column(g, target, height_column);
    m := reorg_guard.adopt_target(m, g);

    PERFORM FROM reorg_guard.cut_table WHERE (guard_id, cut_id) = (g.id, k.id) FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('%s is not in cut "%s"', tbl, cut),
            HINT = 'Add it to the cut''s tables with reorg_alter_cut().';
    END IF;
    INSERT INTO reorg_guard.mirror (cut_id, guard_id, height, top, setbacks, target, height_column,
                                    columns, given_columns)
    VALUES (k.id, g.id, m.height, m.top, k.setbacks, target, m.height_column, m.columns,
            m.given_columns);
    FOR finding IN SELECT * FROM reorg_guard.target_findings(m) LOOP
        RAISE WARNING USING MESSAGE = finding.problem, HINT = finding.fix;
    END LOOP;
    PERFORM reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_mirror(chain text, cut text, tbl regclass,
    target regclass, height_column name DEFAULT NULL, if_not_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_add_mirror IS
    'have upkeep copy a table''s rows in a cut to a local or foreign table';

CREATE OR REPLACE FUNCTION reorg_guard.drop_mirror(target regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source regclass := g.tbl FROM reorg_guard.mirror m JOIN reorg_guard.guard g ON g.id = m.guard_id
                       WHERE m.target = $1;
BEGIN
    PERFORM reorg_guard.require(target, 'target');
    PERFORM reorg_guard.require_owner(target) WHERE NOT EXISTS (
        SELECT FROM pg_class WHERE oid = source
                               AND pg_has_role(reorg_guard.caller(), relowner, 'USAGE'));
    DELETE FROM reorg_guard.mirror m WHERE m.target = $1;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('%s is not a mirror''s target', target),
            HINT = 'reorg_mirrors lists them.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_mirror(target regclass)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_drop_mirror IS 'stop copying to a table; its rows stay';

CREATE OR REPLACE VIEW @extschema@.reorg_mirrors AS
    SELECT c.name AS chain, m.cut, g.tbl, m.target, nullif(m.height, -1) AS height,
           m.cut_height - m.height AS behind, m.last_error, m.copied_rows, m.caught_up_at
    FROM reorg_guard.mirror_state m
    JOIN reorg_guard.chain c ON c.id = m.chain_id JOIN reorg_guard.guard g ON g.id = m.guard_id;
COMMENT ON VIEW @extschema@.reorg_mirrors IS 'each mirror, and how far it is behind its cut';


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
    IF reorg_guard.is_remote(target) AND NOT reorg_guard.is_distributed(target)
       AND NOT reorg_guard.is_direct(target) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('a crash could double rows in %s', target),
            DETAIL = 'A mirror can keep that from happening only if it talks to the other server '
                     'itself.',
            HINT = 'Name a foreign table of postgres_fdw that has no triggers of its own.';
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

-- Rows that the target has are kept if they are the cut's, as after reorg_drop_mirror(). Where
-- the source has let its own go, only their hash can show that. Lower heights are taken to have
-- been dropped from the target on purpose.
CREATE OR REPLACE FUNCTION reorg_guard.adopt_target(INOUT m reorg_guard.mirror, cut_height bigint)
LANGUAGE plpgsql AS $$
DECLARE
    r reorg_guard.route := f.r FROM reorg_guard.find_ends(reorg_guard.route_of(m)) f;
    heights int8range := reorg_guard.span(greatest(r.bottom, reorg_guard.floor_of(r.g)), r.top);
    has_hashes boolean := ((r.g).hash_column = ANY (r.targets)) IS TRUE;
    batch int8range;

    -- It names every column, so that the other server refuses one that it lacks.
    is_wrong boolean := reorg_guard.ask_target(r, format(
        'SELECT %s FROM %s LIMIT 1', reorg_guard.row_text_sql(reorg_guard.name_list(r.columns)),
        r.relation)) IS NOT NULL AND r.top NOT BETWEEN 0 AND cut_height;
BEGIN
    m.columns := r.targets;
    m.given_columns := r.targets[2:];
    SELECT r.top, r.top, nullif(r.bottom, -1), reorg_guard.key_over((r.g).chain_id, r.top)
    INTO m.height, m.top, m.bottom, m.bookmark;
    WHILE NOT is_wrong AND NOT isempty(heights) LOOP
        batch := reorg_guard.first_batch(r, heights, reorg_guard.rows_in_one_value(m));
        SELECT bool_or(differs AND (source_rows > 0 OR NOT has_hashes)) IS TRUE
               OR reorg_guard.disproved_there(
                   r, array_agg(height) FILTER (WHERE source_rows = 0)) IS NOT NULL
        INTO is_wrong FROM reorg_guard.compare(r, batch);
        heights := heights - batch;
    END LOOP;
    PERFORM reorg_guard.refuse_rows(m.target) WHERE is_wrong;
    IF reorg_guard.ask_source(r, format('SELECT ''found'' %s LIMIT 1', reorg_guard.source_rows_sql(
           r, reorg_guard.span(0, r.bottom - 1)))) IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('%s begins at height %s, and will get no older rows', m.target,
                             r.bottom),
            HINT = 'Empty it, if it should have them.';
        m.bottom := 0;
    END IF;
    PERFORM reorg_guard.commit_remote(is_last => true);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.add_mirror(chain text, cut text, tbl regclass,
    target regclass, height_column name, if_not_exists boolean)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    k reorg_guard.cut := reorg_guard.cut_named(reorg_guard.chain_id(chain), cut);
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    m reorg_guard.mirror := o FROM reorg_guard.mirror o WHERE o.target = target;
BEGIN
    PERFORM reorg_guard.require(target, 'target'), reorg_guard.require_owner(tbl),
            reorg_guard.require_owner(target);
    IF g.kind = 's' AND height_column IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s is mirrored by key, so its target has no height column', tbl),
            HINT = 'Leave out height_column.';
    ELSIF g.kind = 's' AND reorg_guard.is_distributed(target) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s cannot be mirrored into distributed table %s', tbl, target),
            HINT = 'Name a plain or partitioned table, or a foreign table.';
    ELSIF if_not_exists AND m.id IS NOT NULL THEN
        PERFORM reorg_guard.require_same(format('the mirror into %s', target),
            jsonb_build_object('cut', m.cut_id, 'tbl', m.guard_id, 'height_column',
                               m.height_column),
            jsonb_build_object('cut', k.id, 'tbl', g.id, 'height_column', height_column),
            format('To change it, call reorg_drop_mirror(%L) first.', target));
        RETURN;
    END IF;
    PERFORM reorg_guard.check_target(target);

    m.cut_id := k.id;
    m.guard_id := g.id;
    m.target := target;
    m.columns := '{}';
    m.given_columns := ARRAY(SELECT name FROM reorg_guard.columns(tbl));
    m.height_column := reorg_guard.target_height_column(g, target, height_column)
                       WHERE g.kind <> 's';
    PERFORM reorg_guard.act_on(f, false) FROM reorg_guard.target_findings(m) f;
    PERFORM reorg_guard.refuse_ties(reorg_guard.route_of(m));
    m := CASE g.kind WHEN 's' THEN reorg_guard.adopt_state(m, k.height)
                     ELSE reorg_guard.adopt_target(m, k.height) END;

    PERFORM FROM reorg_guard.cut_table WHERE (guard_id, cut_id) = (g.id, k.id) FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('%s is not in cut "%s"', tbl, cut),
            HINT = 'Add it to the cut''s tables with reorg_alter_cut().';
    END IF;
    INSERT INTO reorg_guard.mirror (cut_id, guard_id, height, top, bottom, bookmark, setbacks,
                                    target, height_column, columns, given_columns)
    VALUES (k.id, g.id, m.height, m.top, m.bottom, m.bookmark, k.setbacks, target, m.height_column,
            m.columns, m.given_columns)
    RETURNING id INTO m.id;
    PERFORM reorg_guard.claim('mirror', m.id), reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_mirror(chain text, cut text, tbl regclass,
    target regclass, height_column name DEFAULT NULL, if_not_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_add_mirror IS
    'have upkeep copy a table''s rows in a cut to a local or foreign table';

-- The caller must own the source or the target.
CREATE OR REPLACE FUNCTION reorg_guard.callers_mirror(target regclass) RETURNS reorg_guard.mirror
LANGUAGE plpgsql STABLE AS $$
DECLARE
    m reorg_guard.mirror := o FROM reorg_guard.mirror o WHERE o.target = $1;
BEGIN
    PERFORM reorg_guard.require(target, 'target');
    PERFORM reorg_guard.require_owner(target) WHERE NOT EXISTS (
        SELECT FROM reorg_guard.guard g JOIN pg_class c ON c.oid = g.tbl
        WHERE g.id = m.guard_id AND pg_has_role(reorg_guard.caller(), relowner, 'USAGE'));
    IF m.id IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('%s is not a mirror''s target', target),
            HINT = 'reorg_mirrors lists them.';
    END IF;
    RETURN m;
END $$;

-- The original may have gone on since the copy was made, so nothing is known of the target.
CREATE OR REPLACE FUNCTION reorg_guard.resume_mirror(target regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    m reorg_guard.mirror := reorg_guard.callers_mirror(target);
    r reorg_guard.route;
BEGIN
    IF m.height_column IS NULL THEN
        UPDATE reorg_guard.mirror SET stamp = NULL, caught_up_at = clock_timestamp()
        WHERE id = m.id;
        PERFORM reorg_guard.claim('mirror', m.id), reorg_guard.wake_worker();
        RETURN;
    ELSIF reorg_guard.is_claimed('mirror', m.id) THEN
        UPDATE reorg_guard.mirror SET gaps = '{}' WHERE id = m.id;
        RETURN;
    END IF;
    r := f.r FROM reorg_guard.find_ends(reorg_guard.route_of(m)) f;
    UPDATE reorg_guard.mirror
    SET height = r.top, top = r.top, unchecked = multirange(reorg_guard.span(0, r.top)),
        bookmark = NULL, wrong_above = NULL, caught_up_at = clock_timestamp()
    WHERE id = m.id;
    PERFORM reorg_guard.commit_remote(is_last => true), reorg_guard.claim('mirror', m.id),
            reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_resume_mirror(target regclass)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_resume_mirror IS
    'let a mirror go on in a copy of its database, accept a gap, or compare all of its state';

CREATE OR REPLACE FUNCTION reorg_guard.drop_mirror(target regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.forget_mirror((reorg_guard.callers_mirror(target)).id);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_mirror(target regclass)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_drop_mirror IS 'stop copying to a table; its rows stay';

CREATE OR REPLACE VIEW @extschema@.reorg_mirrors AS
    SELECT c.name AS chain, k.name AS cut, g.tbl, m.target, nullif(done.height, -1) AS height,
           greatest((reorg_guard.cut_now(k.id)).height - done.height, 0) AS behind,
           reorg_guard.error_for_reader(m.last_error, g.tbl, m.target) AS last_error,
           m.copied_rows, m.caught_up_at
    FROM reorg_guard.mirror m JOIN reorg_guard.cut k ON k.id = m.cut_id
    JOIN reorg_guard.chain c ON c.id = k.chain_id JOIN reorg_guard.guard g ON g.id = m.guard_id,
    reorg_guard.mirrored_height(m.id) done (height);
COMMENT ON VIEW @extschema@.reorg_mirrors IS 'each mirror, and how far it is behind its cut';

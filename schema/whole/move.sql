
-- Moving a guard to a table that has been rebuilt.

-- Saved rows are matched with the new table's columns by name.
CREATE OR REPLACE FUNCTION reorg_guard.move_layouts(g reorg_guard.guard, from_tbl regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c record;
BEGIN
    FOR c IN SELECT name::text, old.type AS old_type, new.type AS new_type, new.generated
             FROM reorg_guard.columns(from_tbl) old
             FULL JOIN reorg_guard.columns(g.tbl) new USING (name)
             WHERE old.type IS DISTINCT FROM new.type
    LOOP
        IF c.new_type IS NULL THEN
            PERFORM reorg_guard.replace_in_layouts(g.id, c.name, NULL);
        ELSIF c.old_type IS NULL AND NOT c.generated
           OR EXISTS (SELECT FROM reorg_guard.layout l WHERE l.guard_id = g.id
                      AND NOT reorg_guard.converts_through_text(l, c.name, c.new_type)) THEN
            PERFORM reorg_guard.cannot_follow(g, format('the new column "%s"', c.name));
        END IF;
    END LOOP;
END $$;

-- A view is replaced if the new table begins with its columns, which keeps the views that depend
-- on it. Otherwise it is made anew.
CREATE OR REPLACE FUNCTION reorg_guard.move_view(from_tbl regclass, to_tbl regclass, cut text,
    view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v pg_class := c FROM pg_class c WHERE c.oid = view;
BEGIN
    IF view IS NOT NULL
       AND (reorg_guard.column_list(from_tbl, width => v.relnatts)
            = reorg_guard.column_list(to_tbl, width => v.relnatts)
            AND reorg_guard.column_types(view, v.relnatts)
                = reorg_guard.column_types(to_tbl, v.relnatts)) IS NOT TRUE THEN
        PERFORM reorg_guard.remake_view(to_tbl, cut, view, ARRAY(
            SELECT new.name FROM reorg_guard.columns(view) old
            LEFT JOIN reorg_guard.columns(to_tbl) new USING (name) ORDER BY old.number));
    END IF;
    PERFORM reorg_guard.build_view(to_tbl, cut);
EXCEPTION WHEN dependent_objects_still_exist THEN
    RAISE dependent_objects_still_exist USING
        MESSAGE = format('view %s must be made anew, and other objects depend on it', view),
        HINT = format('Give %s the columns of %s first, in that order and with those types; or '
                      'drop what depends on the view.', to_tbl, from_tbl);
END $$;

-- The copy may have missed reorgs and rows since it was made. "had" are the old table's heights,
-- and "since" is when the loader can have begun on the new one.
CREATE OR REPLACE FUNCTION reorg_guard.check_copy(g reorg_guard.guard, bounds int8range,
    had int8multirange, since timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    l reorg_guard.loader_position := p FROM reorg_guard.loader_position p WHERE p.id = g.loader_id;
    missed bigint := min(fork_height) + 1 FROM reorg_guard.event
                     WHERE chain_id = g.chain_id AND detected_at >= since;
BEGIN
    PERFORM reorg_guard.note_shortfall(g, bounds);
    PERFORM reorg_guard.add_holes(g, had - reorg_guard.filled_heights(g, had), 'lost');
    IF g.loader_id IS NULL THEN
        PERFORM reorg_guard.add_holes(g, multirange(reorg_guard.span(
                    missed, reorg_guard.tip_height(g.chain_id))), 'thinned')
        WHERE missed IS NOT NULL AND g.hash_column IS NULL;
        RETURN;
    END IF;

    missed := least(missed, (SELECT min(height) FROM reorg_guard.survey_heights(
                                 g.id, reorg_guard.contested_heights(g)) WHERE disproved),
                    CASE WHEN reorg_guard.has_rows(g, '>=', l.position) THEN l.position END);
    IF missed IS NOT NULL AND l.position > 0 THEN
        PERFORM @extschema@.reorg_rewind(reorg_guard.chain_name(g.chain_id), l.name,
                                         least(greatest(missed, l.first_height), l.position - 1));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.move_one_guard(g reorg_guard.guard, to_tbl regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    from_tbl regclass := g.tbl;
    since timestamptz := d.since FROM reorg_guard.damage d
                         WHERE (guard_id, problem) = (g.id, 'name_taken');
    bounds int8range;
    had int8multirange;
BEGIN
    PERFORM reorg_guard.refuse_if_parent(g, 'move the guard of'),
            reorg_guard.refuse_if_source(g, 'move the guard of'),
            reorg_guard.refuse_if_aggregate(g, 'move the guard of');
    PERFORM reorg_guard.find_column(to_tbl, 'the new table', name, '{}', CASE
                WHEN name IN (g.height_column, g.work_column) THEN reorg_guard.number_types()
                WHEN name = g.hash_column THEN reorg_guard.hash_types()
                WHEN name = g.parent_column THEN reorg_guard.parent_types() END)
    FROM unnest(reorg_guard.named_columns(g)) name WHERE name IS NOT NULL;

    IF g.kind = 's' THEN
        PERFORM reorg_guard.check_capturable(to_tbl);
        PERFORM reorg_guard.check_value(to_tbl, 'to_tbl', (reorg_guard.key_sql(to_tbl)).columns
                                        = (reorg_guard.key_sql(from_tbl)).columns,
                                        'a table with the same primary key');
    ELSE
        bounds := reorg_guard.extent(g.id);
        had := reorg_guard.as_heights(ARRAY(
            SELECT height FROM reorg_guard.survey(g.id, 0, reorg_guard.max_height())
            WHERE NOT disproved));
    END IF;

    PERFORM reorg_guard.fold_writes(g.chain_id);
    g.tbl := to_tbl;
    PERFORM reorg_guard.check_sharing(g);
    UPDATE reorg_guard.guard SET tbl = NULL WHERE tbl = to_tbl AND chain_id = g.chain_id;
    UPDATE reorg_guard.guard SET tbl = to_tbl, verified_height = -1, last_error = NULL
    WHERE id = g.id RETURNING * INTO g;
    UPDATE reorg_guard.chain SET name = name WHERE id = g.chain_id;
    PERFORM reorg_guard.move_layouts(g, from_tbl), reorg_guard.take_name(g),
            reorg_guard.arrange_triggers(g, 'all'), reorg_guard.note_unread_rows(g);

    IF g.kind <> 's' THEN
        PERFORM reorg_guard.check_copy(g, bounds, had, since);
    ELSE
        -- What was written to the new table meanwhile was not captured.
        UPDATE reorg_guard.batch SET logged = false
        WHERE loader_id = g.loader_id AND advanced_at >= since AND NOT undone;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.move_guard(from_tbl regclass, to_tbl regclass)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    chains text[] := ARRAY(SELECT reorg_guard.chain_name(chain_id) FROM reorg_guard.guard
                           WHERE tbl = from_tbl AND active ORDER BY 1);
    v record;
BEGIN
    PERFORM reorg_guard.guard_of(from_tbl, chains[1]), reorg_guard.require(to_tbl, 'to_tbl'),
            reorg_guard.check_guardable(to_tbl), reorg_guard.require_owner(to_tbl),
            reorg_guard.refuse_if_target(to_tbl);

    -- The worker would go on loading what the old table asked for.
    PERFORM reorg_guard.fail(
        '0A000',
        format('cannot move event table %s to %s, which has had a guard of its own', from_tbl,
               to_tbl),
        format('To change what it loads, call reorg_alter_events(%L, ...).', from_tbl))
    FROM reorg_guard.guard g JOIN reorg_guard.event_table f ON f.guard_id = g.id
    WHERE g.tbl = from_tbl AND EXISTS (SELECT FROM reorg_guard.guard o WHERE o.tbl = to_tbl);
    PERFORM reorg_guard.fail('42710', format('%s is already guarded', to_tbl),
                             format('Call reorg_unguard_table(%L) first.', tbl))
    FROM reorg_guard.guards_over(to_tbl);

    PERFORM reorg_guard.lock_chain(chain) FROM unnest(chains) chain;
    PERFORM reorg_guard.lock_loader(reorg_guard.chain_name(l.chain_id), l.name)
    FROM reorg_guard.loader l WHERE l.id IN (SELECT loader_id FROM reorg_guard.guard
                                             WHERE tbl = from_tbl AND active);
    PERFORM reorg_guard.drop_idle_triggers(to_tbl);
    PERFORM reorg_guard.move_one_guard(reorg_guard.guard_of(from_tbl, chain), to_tbl)
    FROM unnest(chains) chain;
    PERFORM reorg_guard.drop_idle_triggers(from_tbl);

    FOR v IN SELECT DISTINCT cut, view FROM reorg_guard.generated_view WHERE tbl = to_tbl
             ORDER BY cut NULLS FIRST
    LOOP
        PERFORM reorg_guard.move_view(from_tbl, to_tbl, v.cut, v.view);
    END LOOP;
    PERFORM reorg_guard.note_damage(g), reorg_guard.vet_later(g.id), reorg_guard.wake_worker()
    FROM reorg_guard.guards_over(to_tbl) g;
    RETURN reorg_guard.view_of(reorg_guard.guard_of(to_tbl, chains[1]));
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_move_guard(from_tbl regclass, to_tbl regclass)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_move_guard IS
    'have a rebuilt table take over a guard, its views and its archive, and return its view';

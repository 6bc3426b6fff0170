
-- Guarding and unguarding tables.
--
-- Each public function here is a gate in src/base/gate.c: it checks that the caller
-- owns the table, and calls the private function of the same name.

CREATE OR REPLACE FUNCTION reorg_guard.refuse_if_target(tbl regclass) RETURNS void
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('42809', format('%s is the target of a mirror', m.target),
                            format('Call reorg_drop_mirror(%L) first.', m.target))
    FROM reorg_guard.mirror m
    WHERE m.target IN (SELECT reorg_guard.members(tbl))
       OR tbl IN (SELECT reorg_guard.members(m.target))
$$;

-- Nothing is locked on other servers, where no trigger is made.
CREATE OR REPLACE FUNCTION reorg_guard.lock_against_writers(tbl regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT reorg_guard.is_distributed(tbl)
       AND (SELECT relkind <> 'f' FROM pg_class WHERE oid = tbl) THEN
        EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', tbl);
    END IF;
END $$;

-- What every kind of guard begins with.
CREATE OR REPLACE FUNCTION reorg_guard.draft_guard(tbl regclass, chain text, kind "char",
    loader text, view_name name, allow text[])
RETURNS reorg_guard.guard LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.check_guardable(tbl), reorg_guard.refuse_if_target(tbl);
    g.tbl := tbl;
    g.kind := kind;
    g.restore := false;
    g.undo_height := -1;
    g.allowed := reorg_guard.checked_codes(allow);

    -- For its triggers. First, since a loader may write to the table and then record a header.
    IF NOT EXISTS (SELECT FROM reorg_guard.guard o WHERE o.tbl = $1 AND o.active) THEN
        PERFORM reorg_guard.lock_against_writers(tbl);
    END IF;
    g.chain_id := reorg_guard.lock_chain(chain);
    IF loader IS NOT NULL THEN
        g.loader_id := reorg_guard.lock_loader(chain, loader);
    END IF;
    g.view_name := reorg_guard.checked_view_name(tbl, view_name);
    RETURN g;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.with_chain_column(g reorg_guard.guard, chain_column name,
    chain_value text)
RETURNS reorg_guard.guard LANGUAGE plpgsql AS $$
DECLARE
    column_type regtype;
BEGIN
    IF chain_column IS NULL THEN
        PERFORM reorg_guard.check_value(chain_value, 'chain_value', false,
                                        'given with chain_column')
        WHERE chain_value IS NOT NULL;
        RETURN g;
    END IF;
    g.chain_column := reorg_guard.find_column(g.tbl, 'chain_column', chain_column, '{}', NULL);
    SELECT type INTO column_type FROM reorg_guard.columns(g.tbl) WHERE name = chain_column;

    -- Reading a value of any other type could run its owner's code, with our rights.
    PERFORM reorg_guard.check_value(chain_column, 'chain_column',
                                    typtype IN ('b', 'e') AND typcategory <> 'A',
                                    'a column of text, a number or an enum')
    FROM pg_type WHERE oid = column_type;

    g.chain_value := coalesce(chain_value, reorg_guard.chain_name(g.chain_id));
    EXECUTE format('SELECT format(''%%s'', %L::%s)', g.chain_value, format_type(column_type, -1))
    INTO g.chain_value;
    RETURN g;
EXCEPTION WHEN invalid_text_representation OR numeric_value_out_of_range THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('"%s" is not a value of column "%s", of type %s', g.chain_value,
                         chain_column, column_type),
        HINT = 'Pass what the column holds for this chain as chain_value.';
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.check_sharing(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    other reorg_guard.guard;
BEGIN
    FOR other IN SELECT * FROM reorg_guard.guard o WHERE o.active
                 AND o.tbl IN (SELECT reorg_guard.members(g.tbl)
                               UNION SELECT pg_partition_ancestors(g.tbl))
    LOOP
        IF other.tbl <> g.tbl OR other.chain_id = g.chain_id THEN
            RAISE duplicate_object USING
                MESSAGE = format('%s is already guarded on chain "%s"', other.tbl,
                                 reorg_guard.chain_name(other.chain_id)),
                HINT = format('To change how, call reorg_unguard_table(%L) first.', other.tbl);
        ELSIF other.via_id IS NOT NULL AND g.via_id IS NOT NULL
              AND (reorg_guard.root_of(other)).tbl = (reorg_guard.root_of(g)).tbl THEN
            CONTINUE; -- Their roots keep the chains apart.
        ELSIF 's' IN (other.kind, g.kind) THEN
            PERFORM reorg_guard.check_state_sharing(g, other);
        ELSIF (other.chain_column = g.chain_column AND other.chain_value <> g.chain_value
               AND other.height_column = g.height_column) IS NOT TRUE THEN
            RAISE duplicate_object USING
                MESSAGE = format('chain "%s" already guards these rows of %s',
                                 reorg_guard.chain_name(other.chain_id), g.tbl),
                HINT = 'Chains that share a table need the same chain_column and height_column, '
                       'and each its own chain_value.';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.has_rows(g reorg_guard.guard, comparison text, height bigint)
RETURNS boolean LANGUAGE sql
RETURN reorg_guard.run_as_owner(g.tbl, format(
    'SELECT %s AND %2$I OPERATOR(pg_catalog.%s) %s ORDER BY %2$I LIMIT 1',
    reorg_guard.rows_sql(g), g.height_column, comparison, height)) > 0;

CREATE OR REPLACE FUNCTION reorg_guard.adopt_owned_rows(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    l reorg_guard.loader_position := p FROM reorg_guard.loader_position p WHERE p.id = g.loader_id;
BEGIN
    IF g.kind <> 's' AND reorg_guard.has_rows(g, '>=', l.position) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has rows at or above height %s, the position of loader "%s"',
                             g.tbl, l.position, l.name),
            HINT = 'Delete them, or add the loader with a start_height above them.';
    END IF;

    -- Rows from before the loader started are its to replace, too.
    IF (CASE g.kind WHEN 's'
        THEN reorg_guard.run_as_owner(g.tbl, format('SELECT FROM %s WHERE %s LIMIT 1', g.tbl,
                                                    reorg_guard.chain_filter(g.id))) > 0
        ELSE reorg_guard.has_rows(g, '<', l.first_height) END) THEN
        UPDATE reorg_guard.loader SET first_height = 0 WHERE id = l.id;
    END IF;
END $$;

-- A table that was guarded before gets its id back, and with it its archive, its holes
-- and its suspect ranges.
CREATE OR REPLACE FUNCTION reorg_guard.store_guard(g reorg_guard.guard) RETURNS reorg_guard.guard
LANGUAGE plpgsql AS $$
BEGIN
    -- What is known of its rows holds only if they are picked out as before.
    PERFORM reorg_guard.fold_writes(g.chain_id);
    PERFORM reorg_guard.forget_coverage(o.id, '{loaded, retired}') FROM reorg_guard.guard o
    WHERE (o.tbl, o.chain_id) = (g.tbl, g.chain_id)
      AND (o.height_column, o.chain_value) IS DISTINCT FROM (g.height_column, g.chain_value);
    DELETE FROM reorg_guard.guard
    WHERE tbl = g.tbl AND chain_id = g.chain_id AND (kind = 's') = (g.kind = 's')
    RETURNING id, suspect_span INTO g.id, g.suspect_span;
    INSERT INTO reorg_guard.guard (id, chain_id, tbl, kind, loader_id, restore, view_name,
        height_column, hash_column, chain_column, chain_value, parent_column, work_column,
        time_column, undo_height, undo_blocks, undo_batch, suspect_span, canonical_column, via_id,
        via_column, doubted, allowed)
    VALUES (coalesce(g.id, nextval('reorg_guard.guard_id_seq')), g.chain_id, g.tbl, g.kind,
        g.loader_id, g.restore, g.view_name, g.height_column, g.hash_column, g.chain_column,
        g.chain_value, g.parent_column, g.work_column, g.time_column, g.undo_height,
        g.undo_blocks, g.undo_batch, coalesce(g.suspect_span, 0), g.canonical_column, g.via_id,
        g.via_column, g.doubted, g.allowed)
    RETURNING * INTO g;

    -- A reorg whose snapshot lacks this guard must fail.
    UPDATE reorg_guard.chain SET name = name WHERE id = g.chain_id;
    RETURN g;
END $$;

-- For if_not_exists: what is "given" must be as it is. NULL if the table has no guard on the chain.
CREATE OR REPLACE FUNCTION reorg_guard.existing_guard(tbl regclass, chain text, given jsonb,
    allow text[])
RETURNS reorg_guard.guard LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o
                           WHERE (o.tbl, o.chain_id) = ($1, reorg_guard.chain_id(chain)) AND active;
BEGIN
    IF g.id IS NULL THEN
        RETURN NULL;
    END IF;
    IF given ->> 'chain_value' IS NOT NULL AND g.chain_column IS NOT NULL THEN
        given := given || jsonb_build_object('chain_value', (reorg_guard.with_chain_column(
            g, g.chain_column, given ->> 'chain_value')).chain_value);
    END IF;
    PERFORM reorg_guard.require_same(format('the guard of %s', tbl),
        to_jsonb(g) || jsonb_build_object(
            'loader', (SELECT name FROM reorg_guard.loader WHERE id = g.loader_id),
            'via', (SELECT p.tbl FROM reorg_guard.guard p WHERE id = g.via_id),
            'hash_column', coalesce(g.hash_column, CASE g.kind WHEN 'h' THEN g.height_column END),
            'check_parents', g.parent_column IS NOT NULL OR 'no_parent' <> ALL (g.allowed)
                             AND given -> 'check_parents' = 'true'),
        given, format('To change how, call reorg_unguard_table(%L) first.', tbl));
    PERFORM reorg_guard.allow(tbl, allow) WHERE NOT allow <@ g.allowed;
    RETURN g;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.install_guard(g reorg_guard.guard, if_not_exists boolean)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    existing reorg_guard.guard := o FROM reorg_guard.guard o
                                  WHERE (o.tbl, o.chain_id) = (g.tbl, g.chain_id) AND o.active;
BEGIN
    -- Another session may have guarded it while we waited for our locks.
    IF if_not_exists AND existing.id IS NOT NULL THEN
        RETURN reorg_guard.view_of(existing);
    END IF;

    -- Sharing first: a table that must be unguarded should keep its key until then.
    PERFORM reorg_guard.check_sharing(g);
    PERFORM reorg_guard.check_chain_in_key(g) WHERE g.kind = 's';
    IF reorg_guard.needs_retraction(g)
       AND (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot guard %s while retraction is off', g.tbl),
            DETAIL = 'Owned, state, header and hashless tables are always retracted.',
            HINT = 'Turn it on with reorg_alter_chain(..., retraction => ''immediate'').';
    END IF;
    PERFORM reorg_guard.check_value(g.restore, 'restore',
        NOT g.restore OR g.loader_id IS NULL AND g.hash_column IS NOT NULL,
        'false for a table that has a loader, or no hash column');

    PERFORM reorg_guard.drop_idle_triggers(g.tbl);
    g := reorg_guard.store_guard(g);
    PERFORM reorg_guard.refuse_errors(g);
    IF g.loader_id IS NOT NULL THEN
        PERFORM reorg_guard.adopt_owned_rows(g);
    END IF;
    PERFORM reorg_guard.arrange_triggers(g, 'all');
    PERFORM reorg_guard.succeed_namesake(g);
    PERFORM reorg_guard.take_name(g), reorg_guard.note_unread_rows(g);
    PERFORM reorg_guard.want_headers_under(g);
    PERFORM reorg_guard.build_view(g.tbl);
    PERFORM reorg_guard.build_view(g.tbl, cut) FROM reorg_guard.generated_view
    WHERE guard_id = g.id AND cut IS NOT NULL;

    PERFORM reorg_guard.act_on(f, true) FROM reorg_guard.warnings(g) f;
    PERFORM reorg_guard.vet_later(g.id) FROM reorg_guard.unarchived_keys(g) LIMIT 1;
    PERFORM reorg_guard.vet_later(o.id) FROM reorg_guard.guard o, reorg_guard.other_parents(o) p
    WHERE o.chain_id = g.chain_id AND o.active AND o.via_id IS NOT NULL
      AND g.id IN (o.id, (p.other).id);
    RETURN reorg_guard.view_of(g);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.guard_table(tbl regclass, chain text, height_column name,
    hash_column name, chain_column name, chain_value text, loader text, restore boolean,
    view_name name, via regclass, if_not_exists boolean, via_column name, allow text[])
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    IF if_not_exists THEN
        g := reorg_guard.existing_guard(tbl, chain, jsonb_build_object(
            'kind', 'r', 'height_column', height_column, 'hash_column', hash_column,
            'chain_column', chain_column, 'chain_value', chain_value, 'loader', loader,
            'restore', restore, 'view_name', view_name, 'via', via, 'via_column', via_column),
            allow);
    END IF;
    IF g.id IS NOT NULL THEN
        RETURN reorg_guard.view_of(g);
    END IF;

    g := reorg_guard.draft_guard(tbl, chain, 'r', loader, view_name, allow);
    g.restore := restore IS TRUE;
    IF via IS NOT NULL THEN
        PERFORM reorg_guard.check_value(
            via, 'via', num_nonnulls(height_column, hash_column, chain_column, chain_value) = 0,
            'given without height_column, hash_column and chain_column, which are its parent''s');
        RETURN reorg_guard.install_guard(reorg_guard.with_via(g, via, via_column), if_not_exists);
    END IF;

    PERFORM reorg_guard.check_value(via_column, 'via_column', false, 'given with via')
    WHERE via_column IS NOT NULL;
    IF height_column IS NULL AND reorg_guard.usual_height_column(tbl) IS NULL THEN
        PERFORM reorg_guard.act_on(f, false) FROM reorg_guard.version_findings(g) f;
    ELSIF height_column ~* '^(height|number|slot)$' THEN
        g.allowed := reorg_guard.checked_codes(g.allowed || '{height_guessed}');
    END IF;
    g.height_column := reorg_guard.checked_height_column(tbl, height_column, chain);
    g.hash_column := reorg_guard.hash_column(tbl, hash_column, reorg_guard.looks_like_headers(tbl));
    RETURN reorg_guard.install_guard(reorg_guard.with_chain_column(g, chain_column, chain_value),
                                     if_not_exists);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_guard_table(tbl regclass, chain text,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL, chain_column name DEFAULT NULL,
    chain_value text DEFAULT NULL, loader text DEFAULT NULL, restore boolean DEFAULT NULL,
    view_name name DEFAULT NULL, via regclass DEFAULT NULL, if_not_exists boolean DEFAULT false,
    via_column name DEFAULT NULL, allow text[] DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_guard_table IS
    'guard an append-only table, and return its view of released rows';

-- Where parents are heights, as slots are, a height names its block and no hash is needed.
CREATE OR REPLACE FUNCTION reorg_guard.tracked_hash_column(g reorg_guard.guard, given name)
RETURNS name LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (SELECT type::text = ANY (reorg_guard.number_types()) FROM reorg_guard.columns(g.tbl)
        WHERE name = g.parent_column)
       AND coalesce(given = g.height_column, reorg_guard.columns_like(
               g.tbl, '^(block_?)?hash$', reorg_guard.hash_types()) IS NULL) THEN
        RETURN NULL;
    END IF;
    RETURN reorg_guard.hash_column(g.tbl, given, true);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.track_headers(tbl regclass, chain text, height_column name,
    hash_column name, parent_column name, work_column name, time_column name, chain_column name,
    chain_value text, loader text, restore boolean, view_name name, canonical_column name,
    check_parents boolean, if_not_exists boolean, allow text[])
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    IF NOT check_parents THEN
        parent_column := NULL;
        allow := allow || '{no_parent}'::text[];
    END IF;
    IF if_not_exists THEN
        g := reorg_guard.existing_guard(tbl, chain, jsonb_build_object(
            'kind', 'h', 'height_column', height_column, 'hash_column', hash_column,
            'parent_column', parent_column, 'work_column', work_column, 'time_column', time_column,
            'chain_column', chain_column, 'chain_value', chain_value, 'loader', loader,
            'restore', restore, 'view_name', view_name, 'canonical_column', canonical_column,
            'check_parents', check_parents), allow);
    END IF;
    IF g.id IS NOT NULL THEN
        RETURN reorg_guard.view_of(g);
    END IF;

    g := reorg_guard.draft_guard(tbl, chain, 'h', loader, view_name, allow);
    PERFORM reorg_guard.fail('0A000', format('cannot track headers in distributed table %s', tbl),
                             'Guard it with reorg_guard_table(), and call reorg_follow().')
    WHERE reorg_guard.is_distributed(tbl);
    g.restore := restore IS TRUE;
    g.height_column := reorg_guard.height_column(tbl, height_column);
    IF check_parents IS NOT FALSE THEN
        g.parent_column := reorg_guard.parent_column(tbl, parent_column);
    END IF;
    g.hash_column := reorg_guard.tracked_hash_column(g, hash_column);
    g.canonical_column := reorg_guard.find_column(tbl, 'canonical_column', canonical_column, '{}',
                                                  '{boolean}');
    g.work_column := reorg_guard.find_column(tbl, 'work_column', work_column, '{}',
                                             reorg_guard.number_types());
    g.time_column := reorg_guard.time_column(tbl, time_column);
    RETURN reorg_guard.install_guard(reorg_guard.with_chain_column(g, chain_column, chain_value),
                                     if_not_exists);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_track_headers(tbl regclass, chain text,
    height_column name DEFAULT NULL, hash_column name DEFAULT NULL, parent_column name DEFAULT NULL,
    work_column name DEFAULT NULL, time_column name DEFAULT NULL, chain_column name DEFAULT NULL,
    chain_value text DEFAULT NULL, loader text DEFAULT NULL, restore boolean DEFAULT NULL,
    view_name name DEFAULT NULL, canonical_column name DEFAULT NULL,
    check_parents boolean DEFAULT NULL, if_not_exists boolean DEFAULT false,
    allow text[] DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_track_headers IS
    'guard a table of blocks, and record lineage from what is inserted into it';

CREATE OR REPLACE FUNCTION reorg_guard.check_capturable(tbl regclass)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.key_sql(tbl);
    IF reorg_guard.is_remote(tbl)
       OR (SELECT relkind = 'r' AND count(*) > 1 FROM pg_class, reorg_guard.members(tbl)
           WHERE oid = tbl GROUP BY relkind) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot capture every change to %s', tbl),
            HINT = 'A state table must be an ordinary or partitioned table on this server.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.guard_state_table(tbl regclass, chain text, loader text,
    undo_blocks int, view_name name, chain_column name, chain_value text, if_not_exists boolean,
    allow text[])
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    IF if_not_exists THEN
        g := reorg_guard.existing_guard(tbl, chain, jsonb_build_object(
            'kind', 's', 'loader', loader, 'undo_blocks', undo_blocks, 'view_name', view_name,
            'chain_column', chain_column, 'chain_value', chain_value), allow);
    END IF;
    IF g.id IS NOT NULL THEN
        RETURN reorg_guard.view_of(g);
    END IF;

    g := reorg_guard.draft_guard(tbl, chain, 's', loader, view_name, allow);
    undo_blocks := coalesce(undo_blocks, 1024);
    PERFORM reorg_guard.require(loader, 'loader'), reorg_guard.check_capturable(tbl),
            reorg_guard.check_value(undo_blocks, 'undo_blocks', undo_blocks >= 0, '0 or more');

    g := reorg_guard.with_chain_column(g, chain_column, chain_value);
    g.undo_blocks := undo_blocks;
    g.undo_height := position FROM reorg_guard.loader_position WHERE id = g.loader_id;
    g.undo_batch := nextval('reorg_guard.batch_id_seq');
    RETURN reorg_guard.install_guard(g, if_not_exists);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_guard_state_table(tbl regclass, chain text,
    loader text, undo_blocks int DEFAULT NULL, view_name name DEFAULT NULL,
    chain_column name DEFAULT NULL, chain_value text DEFAULT NULL,
    if_not_exists boolean DEFAULT false, allow text[] DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_guard_state_table IS
    'guard a table that is updated in place, and return its view as of the lag';

-- The archive stays, and so do the holes: guarding again does not fill them.
CREATE OR REPLACE FUNCTION reorg_guard.retire_guard(guard_id bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.undo WHERE guard_id = $1;
    DELETE FROM reorg_guard.undo_filter WHERE guard_id = $1;
    DELETE FROM reorg_guard.guard_view WHERE guard_id = $1;
    UPDATE reorg_guard.cut_table SET view = NULL WHERE guard_id = $1;
    DELETE FROM reorg_guard.damage WHERE guard_id = $1;
    DELETE FROM reorg_guard.misfit WHERE guard_id = $1;
    SELECT reorg_guard.leave_list($1), reorg_guard.forget_aggregate($1);
    DELETE FROM reorg_guard.event_table WHERE guard_id = $1;
    DELETE FROM reorg_guard.contract WHERE guard_id = $1;
    DELETE FROM reorg_guard.load_status
    WHERE guard_id = $1 OR reload_id IN (SELECT id FROM reorg_guard.reloading WHERE guard_id = $1);
    DELETE FROM reorg_guard.reloading WHERE guard_id = $1;
    DELETE FROM reorg_guard.counted WHERE guard_id = $1;
    DELETE FROM reorg_guard.skipped WHERE guard_id = $1;
    UPDATE reorg_guard.guard SET active = false, view = NULL, loader_id = NULL, held_from = NULL
    WHERE id = $1;
    SELECT reorg_guard.expect_crash(g) FROM reorg_guard.guard g WHERE id = $1;
$$;

CREATE OR REPLACE FUNCTION reorg_guard.unguard_table(tbl regclass, chain text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    chains text[] := ARRAY(SELECT reorg_guard.chain_name(g.chain_id) FROM reorg_guard.guard g
                           WHERE g.tbl = unguard_table.tbl AND g.active AND chain IS NULL
                           ORDER BY g.chain_id);
    g reorg_guard.guard;
    view regclass;
BEGIN
    -- A table that only bears the name of a guarded one is declared to be another.
    IF reorg_guard.give_up_name(tbl, chain) AND chains = '{}' THEN
        RETURN;
    END IF;

    FOREACH chain IN ARRAY coalesce(nullif(chains, '{}'), ARRAY[chain]) LOOP
        g := reorg_guard.lock_guard(tbl, chain);
        PERFORM reorg_guard.fail(
            '2BP01', format('cannot unguard %s while cut "%s" uses it', tbl, k.name),
            format('Take it out with reorg_alter_cut(), or call reorg_drop_cut(%L, %L).',
                   reorg_guard.chain_name(k.chain_id), k.name))
        FROM reorg_guard.cuts_using(g.id) k;
        PERFORM reorg_guard.refuse_if_parent(g, 'unguard'),
                reorg_guard.refuse_if_source(g, 'unguard');
        view := reorg_guard.view_of(g);

        -- It depends on what goes with the aggregate.
        IF reorg_guard.is_aggregate(g) AND view IS NOT NULL THEN
            EXECUTE format('DROP VIEW %s', view);
            view := NULL;
        END IF;
        PERFORM reorg_guard.retire_guard(g.id);
        PERFORM reorg_guard.refuse_if_needed(NULL, tbl::text);
        UPDATE reorg_guard.table_name SET watched = false WHERE guard_id = g.id;
    END LOOP;
    PERFORM reorg_guard.drop_idle_triggers(tbl), reorg_guard.release_view(tbl, NULL, view),
            reorg_guard.vet_parents(tbl);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_unguard_table(tbl regclass, chain text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_unguard_table IS
    'stop guarding a table, and drop its view; its rows and archive stay';

CREATE OR REPLACE FUNCTION reorg_guard.refresh_view(tbl regclass, chain text) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, coalesce(chain, (
        SELECT min(reorg_guard.chain_name(o.chain_id)) FROM reorg_guard.guard o
        WHERE o.tbl = refresh_view.tbl AND o.active)));
BEGIN
    PERFORM reorg_guard.mend_aggregate(g.id) WHERE reorg_guard.is_aggregate(g);
    PERFORM reorg_guard.build_view(tbl);
    PERFORM reorg_guard.build_view(tbl, cut)
    FROM (SELECT DISTINCT cut FROM reorg_guard.generated_view v WHERE v.tbl = $1) c
    WHERE cut IS NOT NULL;

    -- A restore may have disabled its triggers before it brought the guard.
    PERFORM reorg_guard.note_damage(o, after_drop => true),
            reorg_guard.arrange_triggers(o, 'disabled')
    FROM reorg_guard.guard o WHERE o.tbl = $1 AND o.active;
    PERFORM reorg_guard.note_damage(o) FROM reorg_guard.guard o WHERE o.tbl = $1 AND o.active;
    RETURN reorg_guard.view_of(g);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_refresh_view(tbl regclass, chain text DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_refresh_view IS
    'bring a guarded table''s views and triggers up to date, and copy its grants again';

CREATE OR REPLACE FUNCTION reorg_guard.floor_by_id(guard_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN nullif(reorg_guard.floor_of(g), 0) FROM reorg_guard.guard g WHERE id = guard_id;
END $$;

CREATE OR REPLACE VIEW @extschema@.reorg_tables AS
    SELECT c.name AS chain, g.tbl,
           (SELECT view FROM reorg_guard.generated_view WHERE guard_id = g.id AND cut IS NULL),
           CASE g.kind WHEN 'r' THEN 'rows' WHEN 'h' THEN 'headers'
                ELSE CASE WHEN g.loader_id IS NULL THEN 'aggregate' ELSE 'state' END END AS kind,
           CASE WHEN g.via_id IS NULL THEN g.height_column END::name AS height_column,
           CASE WHEN g.via_id IS NULL THEN g.hash_column END::name AS hash_column,
           g.chain_column::name, g.chain_value,
           l.name AS loader, g.restore,
           nullif(g.verified_height, -1) AS verified_height,
           g.held_from IS NOT NULL OR EXISTS (
               SELECT FROM reorg_guard.suspect s WHERE s.guard_id = g.id AND s.owed) AS pending,
           reorg_guard.error_for_reader(g.last_error, g.tbl) AS last_error, g.undo_blocks,
           nullif(g.undo_height, -1) AS undo_height,
           retracted.corrected, retracted.discarded,
           (SELECT p.tbl FROM reorg_guard.guard p WHERE p.id = g.via_id) AS via,
           g.canonical_column::name, reorg_guard.floor_by_id(g.id) AS floor,
           reorg_guard.sees_writes(g.id) AS sees_writes, g.allowed
    FROM reorg_guard.guard g
    JOIN reorg_guard.chain c ON c.id = g.chain_id
    LEFT JOIN reorg_guard.loader l ON l.id = g.loader_id
    LEFT JOIN LATERAL (
        SELECT coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'c'), 0)::bigint AS corrected,
               coalesce(sum(a.row_count) FILTER (WHERE a.cause = 'd'), 0)::bigint AS discarded
        FROM reorg_guard.archive a WHERE a.guard_id = g.id) retracted ON true
    WHERE g.active;
COMMENT ON VIEW @extschema@.reorg_tables IS 'each guarded table, once for each of its chains';

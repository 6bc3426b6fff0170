
-- Adding, changing and dropping cuts. Each needs the ownership of all the cut's tables.

CREATE OR REPLACE FUNCTION reorg_guard.cut_named(chain_id bigint, cut text)
RETURNS reorg_guard.cut LANGUAGE plpgsql STABLE AS $$
DECLARE
    k reorg_guard.cut := o FROM reorg_guard.cut o WHERE (o.chain_id, o.name) = ($1, $2);
BEGIN
    PERFORM reorg_guard.require(cut, 'cut');
    IF k.id IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('cut "%s" does not exist on chain "%s"', cut,
                             reorg_guard.chain_name(chain_id)),
            HINT = 'Add it with reorg_add_cut(); reorg_cuts lists them.';
    END IF;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.lock_cut(chain text, cut text)
RETURNS reorg_guard.cut LANGUAGE plpgsql AS $$
DECLARE
    locked bigint := reorg_guard.lock_chain(chain);
    k reorg_guard.cut;
BEGIN
    -- What was written before a table joins or leaves the cut is judged by its tables as they were.
    PERFORM reorg_guard.fold_writes(locked);
    k := reorg_guard.cut_named(locked, cut);
    PERFORM reorg_guard.require_owner(tbl) FROM reorg_guard.cut_guards(k.id);
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.save_cut_settings(k reorg_guard.cut, pace regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    pacer reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.check_value(coalesce(k.lag, 0), 'lag', k.lag < 0 IS NOT TRUE, '0 or more'),
        reorg_guard.check_choice(coalesce(k.release_on, 'lag'), 'release_on',
                                 'lag', 'safe', 'finalized'),
        reorg_guard.check_value(coalesce(k.delay, '0'), 'delay',
                                coalesce(k.delay, '0') BETWEEN '0' AND '100 years',
                                'from 0 to 100 years');
    IF pace IS NOT NULL THEN
        pacer := reorg_guard.guard_of(pace, reorg_guard.chain_name(k.chain_id));
        PERFORM reorg_guard.check_value(pace, 'pace', pacer.kind <> 's', 'a table with heights');
    END IF;
    UPDATE reorg_guard.cut
    SET (lag, release_on, delay) = (k.lag, k.release_on, k.delay),
        pace_id = coalesce(pacer.id, k.pace_id), revision = revision + 1
    WHERE id = k.id;
    PERFORM reorg_guard.wake_worker();
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.remove_from_cut(k reorg_guard.cut, kept bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gone record;
BEGIN
    FOR gone IN DELETE FROM reorg_guard.cut_table t USING reorg_guard.guard g
                WHERE t.cut_id = k.id AND g.id = t.guard_id AND g.id <> ALL (kept)
                RETURNING g.tbl, t.view, g.id
    LOOP
        PERFORM reorg_guard.refuse_if_mirrored(k.id, gone.id);
        PERFORM reorg_guard.release_view(gone.tbl, k.name, gone.view);
    END LOOP;
END $$;

-- An aggregate is whole as far as its sources are, so they are in its cuts too.
CREATE OR REPLACE FUNCTION reorg_guard.guards_for_cut(tables regclass[], chain text)
RETURNS SETOF reorg_guard.guard LANGUAGE sql STABLE AS $$
    SELECT * FROM reorg_guard.guard WHERE id IN (
        SELECT unnest(ARRAY[g.id, s.source_id]) FROM reorg_guard.guards_of(tables, chain) g
        LEFT JOIN reorg_guard.aggregate_source s ON s.aggregate_id = g.id)
    ORDER BY id
$$;

-- True if any of them is new to the cut.
CREATE OR REPLACE FUNCTION reorg_guard.set_cut_tables(k reorg_guard.cut, tables regclass[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    chain text := reorg_guard.chain_name(k.chain_id);
    guards reorg_guard.guard[] := ARRAY(SELECT o FROM reorg_guard.guards_for_cut(tables, chain) o);
    state_loaders text[] := ARRAY(SELECT name FROM reorg_guard.loader WHERE id IN (
        SELECT loader_id FROM unnest(guards) WHERE kind = 's') ORDER BY name);
    g reorg_guard.guard;
    added boolean := false;
BEGIN
    PERFORM reorg_guard.require_owner(tbl) FROM unnest(guards);
    IF cardinality(state_loaders) > 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the state tables of a cut must share one loader, not "%s" and "%s"',
                             state_loaders[1], state_loaders[2]),
            HINT = 'Their batches end at different heights. Add a cut for each loader.';
    END IF;

    -- A batch that is under way may be keeping no undo, and a later one must see this cut.
    PERFORM reorg_guard.lock_loader(chain, state_loaders[1]) WHERE state_loaders <> '{}';
    UPDATE reorg_guard.chain SET name = name WHERE id = k.chain_id;

    PERFORM reorg_guard.remove_from_cut(k, ARRAY(SELECT id FROM unnest(guards)));
    FOR g IN SELECT * FROM unnest(guards)
             WHERE id NOT IN (SELECT id FROM reorg_guard.cut_guards(k.id))
    LOOP
        INSERT INTO reorg_guard.cut_table (guard_id, cut_id, view_name)
        SELECT g.id, k.id,
               reorg_guard.checked_view_name(g.tbl, relname || '_' || k.name, 'the cut''s name')
        FROM pg_class WHERE oid = g.tbl;
        PERFORM reorg_guard.build_view(g.tbl, k.name);
        added := true;
    END LOOP;
    RETURN added;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.add_cut(chain text, cut text, tables regclass[], lag int,
    release_on text, delay interval, pace regclass, if_not_exists boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    k reorg_guard.cut;
BEGIN
    PERFORM reorg_guard.check_name(cut, 'cut');
    INSERT INTO reorg_guard.cut (chain_id, name, held_by)
    VALUES (reorg_guard.lock_chain(chain), cut, 'not having been settled yet')
    ON CONFLICT DO NOTHING RETURNING * INTO k;
    IF NOT FOUND AND if_not_exists THEN
        k := reorg_guard.lock_cut(chain, cut);
        PERFORM reorg_guard.require_same(format('cut "%s"', cut),
            to_jsonb(k) || jsonb_build_object(
                'pace', (SELECT tbl FROM reorg_guard.guard WHERE id = k.pace_id),
                'tables', ARRAY(SELECT id FROM reorg_guard.cut_guards(k.id))),
            jsonb_build_object('lag', lag, 'release_on', release_on, 'delay', delay, 'pace', pace,
                               'tables',
                               ARRAY(SELECT id FROM reorg_guard.guards_for_cut(tables, chain))),
            'Change it with reorg_alter_cut().');
        RETURN;
    ELSIF NOT FOUND THEN
        RAISE duplicate_object USING
            MESSAGE = format('cut "%s" already exists on chain "%s"', cut, chain),
            HINT = 'Change it with reorg_alter_cut().';
    END IF;
    SELECT lag, release_on, delay INTO k.lag, k.release_on, k.delay;
    PERFORM reorg_guard.save_cut_settings(k, pace), reorg_guard.set_cut_tables(k, tables);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_cut(chain text, cut text, tables regclass[],
    lag int DEFAULT NULL, release_on text DEFAULT NULL, delay interval DEFAULT NULL,
    pace regclass DEFAULT NULL, if_not_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_add_cut IS
    'give tables views that end at one height, up to which all of them are whole';

CREATE OR REPLACE FUNCTION reorg_guard.alter_cut(chain text, cut text, tables regclass[], lag int,
    release_on text, delay interval, pace regclass, reset text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    k reorg_guard.cut := reorg_guard.lock_cut(chain, cut);
    whole reorg_guard.bound;
    added boolean;
BEGIN
    PERFORM reorg_guard.check_choice(setting, 'reset', 'lag', 'release_on', 'delay', 'pace')
    FROM unnest(reset) setting;
    k.lag := coalesce(lag, CASE WHEN array_position(reset, 'lag') IS NULL THEN k.lag END);
    k.release_on := coalesce(
        release_on, CASE WHEN array_position(reset, 'release_on') IS NULL THEN k.release_on END);
    k.delay := coalesce(delay, CASE WHEN array_position(reset, 'delay') IS NULL THEN k.delay END);
    k.pace_id := CASE WHEN array_position(reset, 'pace') IS NULL THEN k.pace_id END;
    PERFORM reorg_guard.save_cut_settings(k, pace);
    IF tables IS NOT NULL THEN
        added := reorg_guard.set_cut_tables(k, tables);
    END IF;

    -- Its height says nothing of a new table.
    IF added THEN
        k := reorg_guard.lock_cut(chain, cut);
        whole := reorg_guard.plan_cut(k, -1, 'thorough');
        PERFORM reorg_guard.move_cut(k, least(k.height, whole.height), whole.why);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_cut(chain text, cut text,
    tables regclass[] DEFAULT NULL, lag int DEFAULT NULL, release_on text DEFAULT NULL,
    delay interval DEFAULT NULL, pace regclass DEFAULT NULL, reset text[] DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_alter_cut IS
    'change a cut''s tables or settings; NULL leaves one alone, and reset names those to unset';

CREATE OR REPLACE FUNCTION reorg_guard.drop_cut(chain text, cut text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    k reorg_guard.cut := reorg_guard.lock_cut(chain, cut);
BEGIN
    PERFORM reorg_guard.remove_from_cut(k, '{}');
    PERFORM reorg_guard.forget_cut(k.id);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_cut(chain text, cut text)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_open_gate';
COMMENT ON FUNCTION @extschema@.reorg_drop_cut IS 'drop a cut and its views';


-- Reloading: making heights that a loader has passed equal the chain again.
--
-- src/dataset/compare.c mends the rows, a range at a time. Each range's holes are forgotten in the
-- next transaction, so a crash between the two only has that range compared again.

-- Only as far as the table has been loaded. False if that leaves nothing.
CREATE OR REPLACE FUNCTION reorg_guard.add_reload(g reorg_guard.guard, low bigint, high bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.lock_loader(reorg_guard.chain_name(g.chain_id), name)
    FROM reorg_guard.loader WHERE id = g.loader_id;
    SELECT greatest(low, f.start_height), least(high, l.position - 1) INTO low, high
    FROM reorg_guard.event_table f, reorg_guard.loader_of(g.id) l WHERE f.guard_id = g.id;
    IF low > high THEN
        RETURN false;
    END IF;
    INSERT INTO reorg_guard.reloading (chain_id, guard_id, from_height, next_height, to_height)
    SELECT g.chain_id, g.id, low, low, high
    WHERE NOT EXISTS (SELECT FROM reorg_guard.reloading
                      WHERE guard_id = g.id AND next_height <= low AND to_height >= high
                        AND purpose = 'asked');
    PERFORM reorg_guard.wake_worker();
    RETURN true;
END $$;

-- A reload that only adds what the table has come to ask for. Returns its id, or NULL if there
-- are no such heights. The caller holds the loader's lock, or is the process that advances it.
CREATE OR REPLACE FUNCTION reorg_guard.add_history(guard_id bigint, low bigint, high bigint,
    spec jsonb)
RETURNS bigint LANGUAGE sql AS $$
    SELECT reorg_guard.add_history(guard_id, $2, $3, NULL)
    FROM reorg_guard.event_table WHERE source_id = $1;
    SELECT reorg_guard.doubt_counted(g, reorg_guard.span(low, high))
    FROM reorg_guard.guard g WHERE id = $1;
    INSERT INTO reorg_guard.reloading (chain_id, guard_id, from_height, next_height, to_height,
                                       purpose, spec)
    SELECT f.chain_id, $1, lowest, lowest, highest, 'history', $4
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id,
         greatest(low, f.start_height, reorg_guard.floor_of(g)) lowest,
         least(high, (reorg_guard.loader_of($1)).position - 1) highest
    WHERE f.guard_id = $1 AND f.start_height IS NOT NULL AND lowest <= highest
    RETURNING id
$$;

-- A BEFORE trigger has changed these columns of a row. Running it again need not give the same
-- values, so from now on nothing tells its work there from a node's mistake.
CREATE OR REPLACE FUNCTION reorg_guard.note_shaped(guard_id bigint, places bigint[])
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.event_table SET shaped = shaped + reorg_guard.as_heights($2)
    WHERE guard_id = $1 AND NOT shaped @> reorg_guard.as_heights($2)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.shaped_columns(guard_id bigint)
RETURNS TABLE (place bigint, name text) LANGUAGE sql STABLE AS $$
    SELECT number - 1, name
    FROM reorg_guard.event_table, unnest(column_names) WITH ORDINALITY c (name, number)
    WHERE guard_id = $1 AND shaped @> number - 1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.reload(tbl regclass, from_height bigint, to_height bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    chain text := reorg_guard.chain_name((reorg_guard.event_table_of(tbl)).chain_id);
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    shaped text := string_agg(quote_ident(name), ', ') FROM reorg_guard.shaped_columns(g.id);
BEGIN
    PERFORM reorg_guard.wait_for_loader(g.loader_id);
    g := reorg_guard.lock_guard(tbl, chain);
    PERFORM reorg_guard.require(from_height, 'from_height'),
            reorg_guard.require(to_height, 'to_height'),
            reorg_guard.checked_range(from_height, to_height);
    IF (reorg_guard.event_table_of(tbl)).stopped THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('%s is stopped', tbl),
            HINT = 'Repeat the call that made it to go on loading, and then reload it.';
    END IF;
    IF shaped IS NOT NULL THEN
        RAISE NOTICE USING
            MESSAGE = format('rows that %s still has will keep their values of %s', tbl, shaped),
            DETAIL = 'A BEFORE INSERT trigger may have given them those.',
            HINT = 'Delete the rows whose values are wrong, and then reload.';
    END IF;
    PERFORM reorg_guard.fold_writes(g.chain_id);
    IF NOT reorg_guard.add_reload(g, from_height, to_height) THEN
        RAISE NOTICE USING MESSAGE = format('%s has loaded none of those heights', tbl),
            HINT = 'reorg_event_tables has its start_height and its position.';
    END IF;
    PERFORM reorg_guard.need_worker('loaded');
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_reload(tbl regclass, from_height bigint,
    to_height bigint)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_owner_gate';
COMMENT ON FUNCTION @extschema@.reorg_reload IS
    'have the worker make these heights of an event table equal the chain again';

-- A wrong row may have gone into another table of its loader, which cannot be told to take it out.
CREATE OR REPLACE FUNCTION reorg_guard.require_untied(guard_id bigint, height bigint)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('55000', format('%s has a wrong row at height %s, which its triggers '
                                            'may have counted', g.tbl, $2),
                            'Send its loader back with reorg_rewind().')
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE f.guard_id = $1 AND reorg_guard.is_tied(f)
$$;

-- Rows that the chain does not have were taken from these heights. That is no hole.
CREATE OR REPLACE FUNCTION reorg_guard.note_surplus(guard_id bigint, heights int8multirange)
RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.append_write($1, 'u', $2),
           reorg_guard.append_removal($1, 'emptied', NULL,
                                      $2 - reorg_guard.heights_with_rows($1, $2))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.note_skipped(guard_id bigint, from_height bigint,
    to_height bigint, heights bigint[], counts bigint[])
RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.skipped WHERE guard_id = $1 AND height BETWEEN $2 AND $3;
    INSERT INTO reorg_guard.skipped SELECT $1, * FROM unnest($4, $5);
$$;

-- These heights equalled the chain when the ticket was read. The caller holds the chain's lock.
CREATE OR REPLACE FUNCTION reorg_guard.note_reloaded(reload_id bigint, low bigint, high bigint,
    ticket bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.reloading r
                           JOIN reorg_guard.guard o ON o.id = r.guard_id WHERE r.id = reload_id;
    given bigint;
    whole int8multirange := multirange(reorg_guard.span(low, high));
BEGIN
    UPDATE reorg_guard.reloading SET next_height = high + 1 WHERE id = reload_id
        AND high >= next_height AND (next_height = low OR purpose <> 'asked');
    IF g.id IS NULL OR (SELECT purpose FROM reorg_guard.reloading WHERE id = reload_id) = 'history'
    THEN
        RETURN;
    END IF;
    given := (reorg_guard.read_ticket(g.chain_id, ticket)).generation;
    PERFORM reorg_guard.fold_writes(g.chain_id);
    whole := whole - coalesce(range_agg(reorg_guard.heights_of(h)), '{}') FROM reorg_guard.hole h
             WHERE h.guard_id = g.id AND generation > given;
    PERFORM reorg_guard.note_vacated(g.id, range_agg(reorg_guard.heights_of(h)) * whole, true)
    FROM reorg_guard.hole h WHERE h.guard_id = g.id;
    PERFORM reorg_guard.remove_holes(g.id, whole), reorg_guard.outdate_plans(g.id),
            reorg_guard.forget_counted(g.id, whole * reorg_guard.upwards(reorg_guard.floor_of(g)));
END $$;

-- Its rows are back, so the floor comes down to them. But retention since then has the last word.
CREATE OR REPLACE FUNCTION reorg_guard.lower_floor_to(r reorg_guard.reloading) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE id = r.guard_id;
    floor bigint := reorg_guard.floor_of(g);
    reloaded int8multirange := multirange(reorg_guard.span(r.from_height, r.next_height - 1));
BEGIN
    IF floor <= r.from_height OR isempty(reloaded) OR EXISTS (
        SELECT FROM reorg_guard.coverage
        WHERE guard_id = g.id AND state = 'retired' AND id > r.generation) THEN
        RETURN;
    END IF;
    PERFORM reorg_guard.add_holes(g, heights - reloaded, reason)
    FROM reorg_guard.move_floor(g.id, r.from_height);
    PERFORM reorg_guard.forget_counted(g.id, reloaded), reorg_guard.outdate_plans(g.id);

    -- Whatever it came to ask for meanwhile got its history only from the old floor.
    PERFORM reorg_guard.add_history(g.id, r.from_height, floor - 1, NULL)
    FROM reorg_guard.event_table
    WHERE guard_id = g.id
      AND (watch IS NOT NULL OR factory_id IS NOT NULL OR spec ? 'has_narrowed');
END $$;

-- Only a reload that was asked for brings back what retention has taken.
CREATE OR REPLACE FUNCTION reorg_guard.next_to_reload(r reorg_guard.reloading) RETURNS bigint
    LANGUAGE sql STABLE
    RETURN greatest(r.next_height, (SELECT reorg_guard.floor_of(g) FROM reorg_guard.guard g
                                    WHERE id = r.guard_id AND r.purpose <> 'asked'));

-- Calls come before the rows that name their contracts, so that triggers can read them.
CREATE OR REPLACE FUNCTION reorg_guard.last_to_reload(r reorg_guard.reloading) RETURNS bigint
    LANGUAGE sql STABLE
    RETURN least(r.to_height, (
        SELECT min(reorg_guard.next_to_reload(calls)) - 1
        FROM reorg_guard.event_table f JOIN reorg_guard.reloading calls USING (guard_id)
        WHERE f.source_id = r.guard_id AND NOT f.stopped AND calls.purpose IN ('asked', 'history')));

-- True if it is over: it has reached its end, or its loader will load the rest in any case.
CREATE OR REPLACE FUNCTION reorg_guard.end_reload(reload_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    r reorg_guard.reloading := o FROM reorg_guard.reloading o WHERE id = reload_id;
BEGIN
    IF reorg_guard.next_to_reload(r)
       <= least(r.to_height, (reorg_guard.loader_of(r.guard_id)).position - 1) THEN
        RETURN false;
    ELSIF r.id IS NOT NULL THEN
        PERFORM reorg_guard.lock_chain(reorg_guard.chain_name(r.chain_id));
        PERFORM reorg_guard.fold_writes(r.chain_id);
        PERFORM reorg_guard.lower_floor_to(r) WHERE r.purpose = 'asked';

        -- It has skipped whatever the floor rose over meanwhile.
        PERFORM reorg_guard.doubt_counted(g, reorg_guard.span(r.from_height, r.to_height))
        FROM reorg_guard.guard g WHERE id = r.guard_id AND r.purpose = 'history';
        PERFORM reorg_guard.wake_worker();
        DELETE FROM reorg_guard.load_status s WHERE s.reload_id = r.id;
        DELETE FROM reorg_guard.reloading WHERE id = r.id;
        DELETE FROM reorg_guard.list_change c
        WHERE (c.guard_id, c.reload_id) = (r.guard_id, r.id) AND below IS NOT NULL;

        -- The rows that it has added may name new contracts.
        PERFORM reorg_guard.add_history(guard_id, r.from_height, r.to_height, NULL)
        FROM reorg_guard.event_table WHERE source_id = r.guard_id AND r.purpose IN ('asked', 'recheck');
    END IF;
    RETURN true;
END $$;


-- Mending holes: clearing heights for a new load, and saying that it is done.

CREATE OR REPLACE FUNCTION reorg_guard.require_unowned(g reorg_guard.guard)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.refuse_if_aggregate(g, 'repair');
    SELECT reorg_guard.fail('55000', format('%s belongs to loader "%s"', g.tbl, l.name),
                            'That loader loads it again; reorg_rewind() sends it back.')
    FROM reorg_guard.loader l WHERE l.id = g.loader_id
$$;

CREATE OR REPLACE FUNCTION reorg_guard.require_retraction(chain_id bigint)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('55000', format('retraction is off on chain "%s"', name),
                            format('SELECT reorg_alter_chain(%L, retraction => ''immediate'');',
                                   name))
    FROM reorg_guard.chain WHERE id = chain_id AND retraction = 'off'
$$;

-- A reload whose next height is dismissed goes on above those, or ends.
CREATE OR REPLACE FUNCTION reorg_guard.dismiss_reloads(guard_id bigint, heights int8multirange)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.event_table SET owed = owed - $2 WHERE guard_id = $1 AND owed && $2;
    UPDATE reorg_guard.reloading
    SET next_height = upper($2), from_height = least(upper($2), to_height)
    WHERE guard_id = $1 AND next_height <@ $2;
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_dismiss(tbl regclass, from_height bigint,
    to_height bigint, chain text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    dismissed int8multirange;
    own int8multirange;
BEGIN
    SELECT * INTO from_height, to_height FROM reorg_guard.checked_range(from_height, to_height);
    dismissed := multirange(reorg_guard.span(from_height, to_height));

    -- A reorg may hold the chain's lock, and wait for the rows that this transaction has deleted.
    own := reorg_guard.take_back_removals(g.id, dismissed, '{lacking}', '{moved}');
    PERFORM reorg_guard.append_removal(g.id, 'emptied', NULL, own);
    own := own + reorg_guard.take_back_removals(g.id, dismissed, '{lacking}');
    PERFORM reorg_guard.append_write(g.id, 'u', own);
    IF NOT isempty(own)
       AND NOT EXISTS (SELECT FROM reorg_guard.holes(g) h WHERE h.heights && dismissed) THEN
        RETURN;
    END IF;

    g := reorg_guard.lock_guard(tbl, chain);
    PERFORM reorg_guard.fold_writes(g.chain_id);
    IF to_height >= reorg_guard.tip_height(g.chain_id) THEN
        PERFORM reorg_guard.close_holes(g.id, to_height);
    END IF;
    PERFORM reorg_guard.remove_holes(g.id, dismissed);
    PERFORM reorg_guard.dismiss_reloads(g.id, dismissed);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_dismiss IS
    'say that a table is complete at these heights, whatever has happened there';

-- Has a cleared range been given rows that no reorg since then explains? Its source is then on
-- another branch, and says nothing of the heights at which it gave no row either.
CREATE OR REPLACE FUNCTION reorg_guard.was_misloaded(h reorg_guard.hole)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM (SELECT reorg_id FROM reorg_guard.survey(h.guard_id, h.from_height, h.to_height)
                     WHERE disproved
                     UNION ALL
                     SELECT reorg_id FROM reorg_guard.archive
                     WHERE guard_id = h.guard_id AND height BETWEEN h.from_height AND h.to_height
                       AND retracted_at > h.noted_at AND cause <> 'r') wrong
        LEFT JOIN reorg_guard.event e ON e.id = wrong.reorg_id
        WHERE (e.detected_at > h.noted_at) IS NOT TRUE)
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_confirm(tbl regclass, from_height bigint,
    to_height bigint, ticket bigint, chain text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
    given record;
    cleared int8multirange;
BEGIN
    PERFORM reorg_guard.require(from_height, 'from_height'),
            reorg_guard.require(to_height, 'to_height'),
            reorg_guard.checked_range(from_height, to_height);
    given := reorg_guard.read_ticket(g.chain_id, ticket);
    PERFORM reorg_guard.fold_writes(g.chain_id);

    SELECT coalesce(range_agg(reorg_guard.heights_of(h)), '{}')
           * multirange(reorg_guard.span($2, least($3, given.tip)))
           - coalesce(range_agg(reorg_guard.heights_of(h)) FILTER (WHERE CASE
                 WHEN generation > given.generation THEN true
                 WHEN reason = 'reloading' AND h.from_height <= $3 AND h.to_height >= $2
                 THEN reorg_guard.was_misloaded(h) END), '{}')
    INTO cleared FROM reorg_guard.hole h WHERE h.guard_id = g.id;
    PERFORM reorg_guard.note_vacated(g.id, range_agg(reorg_guard.heights_of(h)) * cleared, true)
    FROM reorg_guard.hole h WHERE h.guard_id = g.id AND reason = 'reloading';
    PERFORM reorg_guard.remove_holes(g.id, cleared);
    RETURN coalesce(sum(upper(r) - lower(r)), 0) FROM unnest(cleared) r;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_confirm IS
    'say that these heights were loaded again after this ticket was read, and count them';

CREATE OR REPLACE FUNCTION reorg_guard.evict(g reorg_guard.guard) RETURNS void LANGUAGE sql AS $$
    SELECT reorg_guard.evict_heights(reorg_guard.chain_name(g.chain_id), g.id,
                                     array_agg(DISTINCT height ORDER BY height))
    FROM reorg_guard.wrong_rows(g)
$$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_evict(tbl regclass, chain text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
    last_chunk bigint := nextval('reorg_guard.archive_id_seq');
BEGIN
    PERFORM reorg_guard.require_unowned(g), reorg_guard.require_retraction(g.chain_id);
    PERFORM reorg_guard.require_no_doubt(g), reorg_guard.evict(g);
    RETURN coalesce(sum(row_count), 0) FROM reorg_guard.archive
    WHERE guard_id = g.id AND id > last_chunk;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_evict IS
    'retract now the rows of blocks that have not won, which may hold keys, and count them';

-- The loader is taken to have passed every height below its highest right row.
CREATE OR REPLACE FUNCTION @extschema@.reorg_repairable(tables regclass[], chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_range
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guards reorg_guard.guard[] := ARRAY(SELECT g FROM reorg_guard.guards_of(tables, chain) g);
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = (guards[1]).chain_id;
    missing int8multirange;
    passed bigint;
BEGIN
    PERFORM reorg_guard.require_unowned(g), reorg_guard.require_retraction(c.id)
    FROM unnest(guards) g;
    missing := range_agg(m.heights) FROM unnest(guards) g, reorg_guard.missing_heights(g) m;

    -- While the chain is halted, a node would serve the branch that was refused.
    IF missing IS NULL OR c.halted_key IS NOT NULL
       OR EXISTS (SELECT FROM unnest(guards) WHERE doubted IS NOT NULL) THEN
        RETURN;
    END IF;
    SELECT max(reorg_guard.highest_right_row(g, lower(missing), reorg_guard.tip_height(c.id))) - 1
    INTO passed FROM unnest(guards) g;
    RETURN QUERY SELECT lower(r), upper(r) - 1
                 FROM unnest(missing * multirange(reorg_guard.span(0, coalesce(passed, -1)))) r;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_repairable IS
    'the ranges that any of these tables may lack, and that their loader has passed';

CREATE OR REPLACE FUNCTION @extschema@.reorg_clear(tables regclass[], from_height bigint,
    to_height bigint, chain text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cleared bigint := min(chain_id) FROM reorg_guard.guards_of(tables, chain);
    guards reorg_guard.guard[];
BEGIN
    chain := reorg_guard.chain_name(cleared);
    PERFORM reorg_guard.require(from_height, 'from_height'),
            reorg_guard.require(to_height, 'to_height'),
            reorg_guard.checked_range(from_height, to_height), reorg_guard.lock_chain(chain);
    guards := ARRAY(SELECT g FROM reorg_guard.guards_of(tables, chain) g);
    PERFORM reorg_guard.require_unowned(g), reorg_guard.require_retraction(cleared)
    FROM unnest(guards) g;

    PERFORM reorg_guard.fold_writes(cleared);
    PERFORM reorg_guard.require_no_doubt(g), reorg_guard.evict(g) FROM unnest(guards) g;
    PERFORM reorg_guard.clear_range(chain, array_agg(g.id), from_height, to_height)
    FROM unnest(guards) g;

    -- Further down, another table's repair would have this one lack all that retention took.
    PERFORM reorg_guard.place_floor(g, from_height, only_lower => true) FROM unnest(guards) g
    WHERE reorg_guard.floor_of(g) - 1 BETWEEN from_height AND to_height;

    -- One hole for the range, however often its load is tried.
    PERFORM reorg_guard.remove_holes(g.id, heights),
            reorg_guard.add_holes(g, heights, 'reloading')
    FROM unnest(guards) g, multirange(reorg_guard.span(from_height, to_height)) heights;
    RETURN reorg_guard.ticket(cleared);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_clear IS
    'archive all rows at these heights so that they can be loaded again, and return a ticket';

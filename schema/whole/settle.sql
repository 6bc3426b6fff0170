
-- Working out how high a cut can be, and moving it there.

CREATE OR REPLACE FUNCTION reorg_guard.lower_bound(INOUT bound reorg_guard.bound, height bigint,
    why text)
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN height < bound.height THEN ROW(height, why)::reorg_guard.bound ELSE bound END;

-- The lag and the mark.
CREATE OR REPLACE FUNCTION reorg_guard.release_bound(k reorg_guard.cut, c reorg_guard.chain)
RETURNS reorg_guard.bound
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.lower_bound(
        (reorg_guard.tip_height(c.id) - coalesce(k.lag, c.lag), 'the lag'),
        CASE mark WHEN 'safe' THEN greatest(c.safe_height, c.finalized_height)
                  WHEN 'finalized' THEN c.finalized_height END,
        format('the %s mark', mark))
    FROM coalesce(k.release_on, c.release_on) mark
$$;

-- One below the first block above the cut that is too young, or NULL if none up to "top" is. The
-- rows of a gap are as young as the header above it.
CREATE OR REPLACE FUNCTION reorg_guard.delay_bound(k reorg_guard.cut, top bigint)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN h.parent_height IS NOT NULL THEN h.height - 1
                ELSE (SELECT coalesce(max(height), -1) FROM reorg_guard.header
                      WHERE chain_id = k.chain_id AND status = 'c' AND height < h.height) END
    FROM reorg_guard.header h
    WHERE h.chain_id = k.chain_id AND h.status = 'c' AND h.height > k.height
      AND h.height <= (SELECT min(height) FROM reorg_guard.header
                       WHERE chain_id = k.chain_id AND status = 'c' AND height >= top)
      AND h.seen_at > clock_timestamp() - k.delay
    ORDER BY h.height LIMIT 1
$$;

-- The highest right row that can be found cheaply. A via table is searched block by block, so
-- only at the two ends of its root's rows: it keeps up with them, or is catching up.
CREATE OR REPLACE FUNCTION reorg_guard.highest_written(g reorg_guard.guard, from_height bigint,
    to_height bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    reach constant int := reorg_guard.sweep_depth();
    root record;
BEGIN
    IF g.via_id IS NULL THEN
        RETURN reorg_guard.highest_right_row(g, from_height, to_height);
    END IF;
    root := reorg_guard.height_bounds((reorg_guard.root_of(g)).id, NULL, from_height, to_height);
    RETURN CASE WHEN root.low IS NOT NULL THEN coalesce(
        reorg_guard.highest_right_row(g, greatest(root.low, root.high - reach), root.high),
        reorg_guard.highest_right_row(g, root.low, least(root.low + reach, root.high - reach))) END;
END $$;

-- How far its loaders have come. With no name, one is taken to have passed every height below
-- its highest right row, and at least those up to "vouched".
CREATE OR REPLACE FUNCTION reorg_guard.loader_bound(k reorg_guard.cut, vouched bigint)
RETURNS reorg_guard.bound
LANGUAGE plpgsql STABLE AS $$
DECLARE
    bound reorg_guard.bound := (reorg_guard.max_height(), NULL);
    g reorg_guard.guard;
BEGIN
    -- A loader that has loaded nothing makes nothing whole.
    bound := coalesce((
        SELECT ROW(reached, format('loader %s', l.name))::reorg_guard.bound
        FROM reorg_guard.cut_guards(k.id) o
        JOIN reorg_guard.loader_position l ON l.id = o.loader_id,
        least(l.position - 1, CASE WHEN l.position <= l.first_height THEN k.height END) reached
        ORDER BY reached LIMIT 1), bound);
    FOR g IN SELECT * FROM reorg_guard.guard
             WHERE chain_id = k.chain_id AND active AND held_from IS NOT NULL
               AND EXISTS (SELECT FROM reorg_guard.cuts_using(guard.id) used WHERE used.id = k.id)
    LOOP
        bound := reorg_guard.lower_bound(bound, g.held_from - 1, format('orphans in %s', g.tbl));
    END LOOP;
    FOR g IN SELECT * FROM reorg_guard.guard WHERE id IN (
        SELECT coalesce((SELECT id FROM reorg_guard.guard WHERE id = k.pace_id AND active),
                        o.id)
        FROM reorg_guard.cut_guards(k.id) o WHERE o.loader_id IS NULL AND o.kind <> 's')
        ORDER BY id
    LOOP
        bound := reorg_guard.lower_bound(bound, coalesce(reorg_guard.highest_written(
            g, vouched + 2, reorg_guard.tip_height(k.chain_id)) - 1, vouched),
            format('the pace of %s', g.tbl));
    END LOOP;
    RETURN bound;
END $$;

-- One below the first height that a table lacks, or has wrong. What is above "vouched" and not yet
-- verified must be read to know that. If it is much, and the caller cannot wait, the sweep will.
CREATE OR REPLACE FUNCTION reorg_guard.hole_bound(k reorg_guard.cut, vouched bigint,
    patient boolean) RETURNS reorg_guard.bound
LANGUAGE plpgsql STABLE AS $$
DECLARE
    long_read constant int := 10000;
    bound reorg_guard.bound := (reorg_guard.max_height(), NULL);
    g reorg_guard.guard;
    unread int8multirange;
    probe_from bigint;
BEGIN
    FOR g IN SELECT * FROM reorg_guard.cut_guards(k.id) o WHERE NOT reorg_guard.is_aggregate(o) LOOP
        probe_from := vouched + 1;
        unread := CASE WHEN NOT patient AND g.hash_column IS NOT NULL
                       THEN reorg_guard.unproven_heights(g) END;
        unread := unread * multirange(reorg_guard.span(
            probe_from, reorg_guard.first_height_to_probe(g, coalesce(unread, '{}')) - 1));
        IF (SELECT sum(upper(r) - lower(r)) FROM unnest(unread) r) > long_read THEN
            bound := reorg_guard.lower_bound(bound, lower(unread) - 1,
                                             format('the sweep of %s', g.tbl));
            probe_from := reorg_guard.max_height();
        END IF;
        bound := reorg_guard.lower_bound(bound, least(
            (SELECT min(lower(heights)) FROM reorg_guard.missing_heights(g, probe_from)),
            CASE WHEN g.loader_id IS NOT NULL THEN reorg_guard.wrong_from(g, probe_from) END) - 1,
            format('missing rows in %s', g.tbl));
    END LOOP;

    -- Where the pace lacks a block, its loader may have missed the rows of the others too.
    FOR g IN SELECT * FROM reorg_guard.guard WHERE id = k.pace_id AND active AND loader_id IS NULL
    LOOP
        bound := reorg_guard.lower_bound(bound, (
            SELECT greatest(min(lower(heights)) - 1, vouched) FROM reorg_guard.missing_heights(g)
            WHERE upper(heights) > vouched + 1 HAVING count(*) > 0),
            format('missing rows in %s', g.tbl));
    END LOOP;
    RETURN bound;
END $$;

-- Why it may not rise at all, or NULL.
CREATE OR REPLACE FUNCTION reorg_guard.why_frozen(k reorg_guard.cut, c reorg_guard.chain)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN c.halted_key IS NOT NULL THEN 'a halted branch'
                WHEN c.waiting THEN 'a waiting header'
                WHEN c.low_key IS NOT NULL AND (reorg_guard.low_rival(c)).key IS NOT NULL
                THEN 'a branch far below the tip'
                WHEN EXISTS (SELECT FROM reorg_guard.dropped_members(k.id)) THEN 'a dropped table'
                WHEN (SELECT NOT active FROM reorg_guard.guard WHERE id = k.pace_id)
                THEN 'a dropped table'
                WHEN EXISTS (SELECT FROM reorg_guard.reloading r JOIN reorg_guard.cut_table t
                               ON (t.cut_id, t.guard_id) = (k.id, r.guard_id)
                             WHERE r.purpose = 'recheck')
                THEN 'a recheck of what an endpoint served'
                ELSE (SELECT format('the broken guard of %s', g.tbl)
                      FROM reorg_guard.cut_guards(k.id) g, reorg_guard.damage_to(g) LIMIT 1) END
$$;

-- Where a cut belongs, by one snapshot. Its tables are known to be loaded up to "vouched". Release
-- only holds it back; a loader or a hole can lower it. A "quick" look is only for a rise.
CREATE OR REPLACE FUNCTION reorg_guard.plan_cut(k reorg_guard.cut, vouched bigint, manner text)
RETURNS reorg_guard.bound
LANGUAGE plpgsql STABLE AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = k.chain_id;
    frozen text := reorg_guard.why_frozen(k, c);
    bound reorg_guard.bound := reorg_guard.release_bound(k, c);
    other reorg_guard.bound := reorg_guard.loader_bound(k, vouched);
BEGIN
    IF frozen IS NOT NULL THEN
        bound := (k.height, frozen);
    ELSIF k.delay IS NOT NULL AND least(bound.height, other.height) > k.height THEN
        bound := reorg_guard.lower_bound(
            bound, reorg_guard.delay_bound(k, least(bound.height, other.height)), 'the delay');
    END IF;
    bound.height := greatest(bound.height, k.height);
    bound := reorg_guard.lower_bound(bound, other.height, other.why);

    IF manner <> 'quick' OR bound.height > k.height THEN
        other := reorg_guard.hole_bound(k, vouched, patient => manner = 'thorough');
        bound := reorg_guard.lower_bound(bound, other.height, other.why);
    END IF;
    RETURN reorg_guard.lower_bound(bound, reorg_guard.at_batch_end(k.id, bound.height),
                                   'the batches of its state tables');
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.try_plan_cut(k reorg_guard.cut, manner text)
RETURNS reorg_guard.bound
LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN reorg_guard.plan_cut(k, k.height, manner);
EXCEPTION WHEN OTHERS THEN
    -- Anyone can read this, and the error's text may quote a row.
    RETURN ROW(k.height, format('a table that cannot be read: %s', CASE SQLSTATE
        WHEN '55P03' THEN 'it is locked' ELSE 'SQLSTATE ' || SQLSTATE END))::reorg_guard.bound;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.cut_revisions(chain_id bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT unnest(ARRAY[k.id, k.revision, c.waiting::int])
                 FROM reorg_guard.cut k JOIN reorg_guard.chain c ON c.id = k.chain_id
                 WHERE c.id = $1 ORDER BY k.id);
END $$;

-- The cuts of a chain, their plans, and the writes that those have seen: all by one snapshot.
CREATE OR REPLACE FUNCTION reorg_guard.plan_cuts(chain_id bigint, manner text,
    OUT revisions bigint[], OUT bounds reorg_guard.bound[], OUT is_news boolean,
    OUT write_ids bigint[], OUT generations bigint[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored reorg_guard.cut;
    k reorg_guard.cut;
    bound reorg_guard.bound;
BEGIN
    revisions := reorg_guard.cut_revisions(chain_id);
    FOR stored IN SELECT * FROM reorg_guard.cut o WHERE o.chain_id = $1 ORDER BY id LOOP
        k := reorg_guard.cut_now(stored.id);
        bound := reorg_guard.try_plan_cut(k, manner);
        bounds := bounds || bound;
        is_news := is_news OR (bound.height, bound.why, k.setbacks)
                              <> (stored.height, stored.held_by, stored.setbacks);
    END LOOP;
    IF is_news THEN
        SELECT * INTO write_ids, generations FROM reorg_guard.unfolded(chain_id);
    END IF;
END $$;

-- Planning reads tables, so it is done without the chain's lock. Whatever could make a plan wrong
-- has changed the revisions by the time that we get it, or is a write that it leaves unfolded.
CREATE OR REPLACE FUNCTION reorg_guard.settle_cuts(chain_id bigint, manner text)
RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    plan record;
BEGIN
    SELECT * INTO plan FROM reorg_guard.plan_cuts(chain_id, manner);
    IF plan.is_news IS NOT TRUE THEN
        RETURN;
    END IF;
    PERFORM reorg_guard.lock_chain(reorg_guard.chain_name(chain_id));
    IF plan.revisions <> reorg_guard.cut_revisions(chain_id) THEN
        -- Headers would queue behind us while we waited for a table. The next look will do.
        IF manner <> 'thorough' AND EXISTS (
            SELECT FROM reorg_guard.guard g
            WHERE CASE WHEN g.chain_id = $1 AND g.active
                            AND EXISTS (SELECT FROM reorg_guard.cuts_using(g.id))
                       THEN reorg_guard.is_remote(g.tbl) OR NOT reorg_guard.try_lock(g.tbl) END)
        THEN
            RETURN;
        END IF;
        SELECT * INTO plan FROM reorg_guard.plan_cuts(chain_id, manner);
    END IF;

    IF plan.is_news THEN
        PERFORM reorg_guard.fold_writes(chain_id, plan.write_ids, plan.generations);
        PERFORM reorg_guard.move_cut(k, b.height, b.why)
        FROM (SELECT o AS k, row_number() OVER (ORDER BY id) AS place FROM reorg_guard.cut o
              WHERE o.chain_id = $1) cuts
        JOIN unnest(plan.bounds) WITH ORDINALITY b (height, why, place) USING (place)
        WHERE (b.height, b.why) <> ((k).height, (k).held_by);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_settle(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_settlement
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    PERFORM reorg_guard.settle_cuts(id, 'thorough')
    FROM (SELECT id FROM reorg_guard.chain WHERE name = coalesce($1, name) ORDER BY name) chains;
    RETURN QUERY
        SELECT k.chain::text COLLATE "default", k.cut::text COLLATE "default", k.height
        FROM @extschema@.reorg_cuts k WHERE k.chain = coalesce($1, k.chain) ORDER BY k.chain, k.cut;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_settle IS 'move cuts now, and return their heights';

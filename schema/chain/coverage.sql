
-- Coverage: the one record of what a table has and lacks. Only this file writes it, and its
-- writers hold the chain's lock.
--
--   loaded    One range, from the lowest height that has had a row to the highest.
--   unproven  One range around the rows that have not been matched with a canonical header.
--             Wrong rows can be nowhere else but in a suspect range, so only these are read.
--   lacking   A hole: the table may lack rows here. Cuts stay below it, and health reports it.
--   retired   Retention has taken rows here. The table's floor is just above the highest.
--   vacated   Rows were taken from here on purpose, and none has been lost here since. Only there
--             does a mirror believe that a height has no rows. It is kept only for mirrors.
--
-- chain/ambiguity.sql keeps two more states, which are apart from these.
--
--                 a write                 the sweep finds it right, or takes it
--   (nothing) -------------> unproven -----------------------------------------> (loaded)
--
--               a reorg, the sweep, a removal                 the floor rises
--   (loaded) ----------------------------------> lacking ---------------------> retired
--            <----------------------------------         <---------------------
--               its rows come, or it is confirmed             the floor is lowered
--
-- A user's write does not come here at once: chain/writes.sql folds it in. Until then the
-- readers at the end of this file add it to what is stored.

CREATE OR REPLACE VIEW reorg_guard.hole AS
    SELECT * FROM reorg_guard.coverage WHERE state = 'lacking';

-- Most holes are filled by any row of the canonical block. With these reasons, a block may have
-- only some of its rows.
CREATE OR REPLACE FUNCTION reorg_guard.rows_can_fill(reason text)
    RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN reason NOT IN ('swallowed', 'thinned', 'moved', 'reloading', 'unchecked');

-- The reasons of the holes that a removal of right rows leaves.
CREATE OR REPLACE FUNCTION reorg_guard.removal_reasons() RETURNS text[] LANGUAGE sql IMMUTABLE
    RETURN '{lost, thinned}'::text[];

CREATE OR REPLACE FUNCTION reorg_guard.heights_of(from_height bigint, to_height bigint)
    RETURNS int8range LANGUAGE sql IMMUTABLE
    RETURN reorg_guard.span(from_height, coalesce(to_height, reorg_guard.max_height()));

CREATE OR REPLACE FUNCTION reorg_guard.heights_of(h reorg_guard.hole)
    RETURNS int8range LANGUAGE sql IMMUTABLE
    RETURN reorg_guard.heights_of(h.from_height, h.to_height);

-- Around all that a table has in a state other than lacking.
CREATE OR REPLACE FUNCTION reorg_guard.covered(guard_id bigint, state text) RETURNS int8range
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN reorg_guard.span(coalesce(min(from_height), 0), coalesce(max(to_height), -1))
    FROM reorg_guard.coverage c WHERE c.guard_id = $1 AND c.state = $2 AND c.state <> 'lacking';
END $$;

-- The same heights, with their gaps.
CREATE OR REPLACE FUNCTION reorg_guard.heights_in(guard_id bigint, state text)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(range_agg(reorg_guard.span(from_height, to_height)), '{}')
    FROM reorg_guard.coverage c WHERE c.guard_id = $1 AND c.state = $2 AND c.state <> 'lacking';
END $$;


-- Writing.

CREATE OR REPLACE FUNCTION reorg_guard.cover(guard_id bigint, state text, heights int8multirange,
    reason text, generation bigint DEFAULT NULL, noted_at timestamptz DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO reorg_guard.coverage
    SELECT $1, id, lower(r),
           CASE WHEN upper(r) <= reorg_guard.max_height() OR $2 <> 'lacking' THEN upper(r) - 1 END,
           $4, coalesce($5, id), coalesce($6, clock_timestamp()), $2
    FROM (SELECT r, nextval('reorg_guard.hole_id_seq') FROM unnest(heights) r) added (r, id);
END $$;

-- Take heights out of a state. With NULL reasons, whatever the reason. Returns what went.
CREATE OR REPLACE FUNCTION reorg_guard.uncover(guard_id bigint, state text, gone int8multirange,
    reasons text[] DEFAULT NULL)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
        WITH touched AS (
            DELETE FROM reorg_guard.coverage c
            WHERE c.guard_id = $1 AND c.state = $2
              AND reorg_guard.heights_of(from_height, to_height) && gone
              AND (c.reason <> ALL (reasons)) IS NOT TRUE
            RETURNING c.*, reorg_guard.heights_of(from_height, to_height) AS had),
        -- A subtraction reads all of "gone", where the test only searches it.
        parted AS (
            SELECT *, CASE WHEN had <@ gone THEN '{}' ELSE multirange(had) - gone END AS rest
            FROM touched),
        kept AS (
            INSERT INTO reorg_guard.coverage
            SELECT $1, nextval('reorg_guard.hole_id_seq'), lower(r),
                   nullif(upper(r) - 1, reorg_guard.max_height()), p.reason, generation, noted_at,
                   $2
            FROM parted p, unnest(rest) r)
        SELECT range_agg(r), p.reason FROM parted p, unnest(multirange(had) - rest) r
        GROUP BY p.reason;
END $$;

-- For the states that have one range. Its time is when its top last rose.
CREATE OR REPLACE FUNCTION reorg_guard.set_covered(guard_id bigint, state text, heights int8range,
    noted_at timestamptz DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was int8range := reorg_guard.covered(guard_id, state);
BEGIN
    IF heights = was THEN
        RETURN;
    ELSIF isempty(was) THEN
        PERFORM reorg_guard.cover(guard_id, state, multirange(heights), '', 0, noted_at);
    ELSIF isempty(heights) THEN
        DELETE FROM reorg_guard.coverage c
        WHERE c.guard_id = $1 AND c.state = $2 AND c.state <> 'lacking';
    ELSE
        UPDATE reorg_guard.coverage c
        SET from_height = lower(heights), to_height = upper(heights) - 1,
            noted_at = CASE WHEN upper(heights) > upper(was) THEN coalesce($4, clock_timestamp())
                            ELSE c.noted_at END
        WHERE c.guard_id = $1 AND c.state = $2 AND c.state <> 'lacking';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.widen_covered(guard_id bigint, state text, heights int8range,
    noted_at timestamptz DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.set_covered(
        guard_id, state, range_merge(reorg_guard.covered(guard_id, state), heights), noted_at);
END $$;

-- With NULL states, in all.
CREATE OR REPLACE FUNCTION reorg_guard.forget_coverage(guard_id bigint, states text[] DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.coverage WHERE guard_id = $1 AND (state <> ALL (states)) IS NOT TRUE
$$;

-- Lineage has changed above this height, so the sweep must look there again.
CREATE OR REPLACE FUNCTION reorg_guard.unverify(guard_id bigint, height bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.widen_covered(id, 'unproven', reorg_guard.span(height + 1, verified_height))
    FROM reorg_guard.guard WHERE id = $1;
    UPDATE reorg_guard.guard SET verified_height = height
    WHERE id = $1 AND verified_height > height;
END $$;

-- Nothing tells us of drop_chunks(). It has been if a hypertable's oldest rows are gone, and no
-- removal accounts for that.
CREATE OR REPLACE FUNCTION reorg_guard.notice_dropped_chunks(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    had bigint := greatest(reorg_guard.floor_of(g), lower(reorg_guard.covered(g.id, 'loaded')));
BEGIN
    PERFORM reorg_guard.append_removal(g.id, 'retired', 'lost',
                                       multirange(reorg_guard.span(had, b.low - 1)))
    FROM reorg_guard.height_bounds(g.id, NULL, had) b
    WHERE b.low > had AND NOT isempty(reorg_guard.covered(g.id, 'loaded'))
      AND NOT EXISTS (SELECT FROM reorg_guard.holes(g) h WHERE h.heights @> had);
END $$;

-- The sweep is done with the heights up to "verified". Of the newest, read which are proven.
CREATE OR REPLACE FUNCTION reorg_guard.narrow_unproven(guard_id bigint, chain_id bigint,
    verified bigint, may_read boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(chain_id);
    unproven int8multirange := multirange(reorg_guard.covered(guard_id, 'unproven'))
                               * reorg_guard.upwards(verified + 1);
    newest int8multirange := unproven * multirange(reorg_guard.span(
                                 greatest(tip - reorg_guard.sweep_depth() + 1, 0), tip));
BEGIN
    IF may_read AND upper(unproven) > tip + 1 THEN
        unproven := unproven - reorg_guard.upwards(
            coalesce((reorg_guard.height_bounds(guard_id, NULL, tip + 1)).high, tip) + 1);
    END IF;
    IF may_read AND NOT isempty(newest) THEN
        unproven := unproven - newest + reorg_guard.as_heights(ARRAY(
            SELECT height FROM reorg_guard.survey(guard_id, lower(newest), upper(newest) - 1)
            WHERE NOT proven));
    END IF;
    PERFORM reorg_guard.set_covered(guard_id, 'unproven', range_merge(unproven));
    PERFORM reorg_guard.notice_dropped_chunks(g) FROM reorg_guard.guard g
    WHERE g.id = $1 AND NOT may_read AND reorg_guard.is_hypertable(g.tbl);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.note_vacated(guard_id bigint, heights int8multirange,
    on_purpose boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    copied bigint := max(k.peak)
                     FROM reorg_guard.mirror m JOIN reorg_guard.cut k ON k.id = m.cut_id
                     WHERE m.guard_id = $1;
BEGIN
    IF lower(heights) <= copied THEN
        PERFORM FROM reorg_guard.uncover(guard_id, 'vacated', heights);
        heights := heights - reorg_guard.upwards(copied + 1);
        PERFORM reorg_guard.cover(guard_id, 'vacated', heights, '') WHERE on_purpose;
    END IF;
END $$;

-- It leaves the cuts to its caller. Below the floor nothing is lacking, until that is lowered.
CREATE OR REPLACE FUNCTION reorg_guard.store_holes(guard_id bigint, heights int8multirange,
    reason text, generation bigint DEFAULT NULL, noted_at timestamptz DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    floor bigint := max(to_height) + 1 FROM reorg_guard.coverage c
                    WHERE c.guard_id = $1 AND state = 'retired';
BEGIN
    IF lower(heights) < floor THEN
        PERFORM reorg_guard.retire(guard_id, heights - reorg_guard.upwards(floor), reason);
        heights := heights * reorg_guard.upwards(floor);
    END IF;
    PERFORM reorg_guard.cover(guard_id, 'lacking', heights, reason, generation, noted_at);

    -- A reload may be given up, so it counts only when it is confirmed.
    PERFORM reorg_guard.note_vacated(guard_id, heights,
                                     reason <> ALL (reorg_guard.removal_reasons()))
    WHERE reason <> 'reloading';
END $$;

-- A cut stays where rows already fill the holes.
CREATE OR REPLACE FUNCTION reorg_guard.add_holes(g reorg_guard.guard, heights int8multirange,
    reason text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF heights IS NULL OR isempty(heights) THEN
        RETURN;
    END IF;
    PERFORM reorg_guard.store_holes(g.id, heights, reason);

    -- A repair says for itself which tables it reloads.
    PERFORM reorg_guard.add_holes(o, heights, reason) FROM reorg_guard.guard o
    WHERE reason <> 'reloading' AND o.chain_id = g.chain_id AND o.active AND o.via_id = g.id;

    heights := heights * reorg_guard.upwards(reorg_guard.floor_of(g));
    IF NOT isempty(heights)
       AND EXISTS (SELECT FROM reorg_guard.cut_table WHERE guard_id = g.id) THEN
        IF reorg_guard.rows_can_fill(reason) AND g.loader_id IS NULL THEN
            heights := heights - reorg_guard.filled_heights(g, heights);
        END IF;
        PERFORM reorg_guard.lower_cuts(g.chain_id, ARRAY[g.id], ARRAY[lower(heights) - 1],
                                       format('missing rows in %s', g.tbl));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.remove_holes(guard_id bigint, gone int8multirange,
    reasons text[] DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    u record;
BEGIN
    -- The block that was thinned may have lost since, and may win again.
    FOR u IN SELECT * FROM reorg_guard.uncover($1, 'lacking', gone, reasons) LOOP
        CONTINUE WHEN u.reason NOT IN ('thinned', 'moved');
        PERFORM reorg_guard.append_removal($1, 'wrong', 'thinned',
                                           multirange(reorg_guard.span(h.height, h.height)), h.key)
        FROM reorg_guard.guard g JOIN reorg_guard.header h ON h.chain_id = g.chain_id
        WHERE g.id = $1 AND g.loader_id IS NULL AND h.status = 'x' AND h.height <@ u.heights;
    END LOOP;
END $$;

-- A hole that grows with the chain ends at this height.
CREATE OR REPLACE FUNCTION reorg_guard.close_holes(guard_id bigint, height bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM reorg_guard.hole h WHERE h.guard_id = $1 AND to_height IS NULL AND from_height > $2;
    UPDATE reorg_guard.hole h SET to_height = $2 WHERE h.guard_id = $1 AND to_height IS NULL;
END $$;

-- Keep what retention took, in case the floor is lowered again. Emptied heights are kept as one
-- range, since any that still have rows will fill their part of it.
CREATE OR REPLACE FUNCTION reorg_guard.retire(guard_id bigint, heights int8multirange, reason text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF reorg_guard.rows_can_fill(reason) THEN
        reason := 'lost';
        heights := multirange(range_merge(heights + coalesce(
            (SELECT u.heights FROM reorg_guard.uncover(guard_id, 'retired', reorg_guard.upwards(0),
                                                       ARRAY[reason]) u), '{}')));
    END IF;
    PERFORM reorg_guard.cover(guard_id, 'retired', heights, reason);
END $$;

-- Holes that the floor passes are retired. What it uncovers is lacking again.
CREATE OR REPLACE FUNCTION reorg_guard.move_floor(guard_id bigint, floor bigint)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE plpgsql AS $$
DECLARE
    below int8multirange := multirange(reorg_guard.span(0, floor - 1));
BEGIN
    PERFORM FROM reorg_guard.uncover(guard_id, 'retired', reorg_guard.upwards(0), '{floor}');

    -- A named loader's rows may have come back one by one, and so must not fill the hole later.
    PERFORM reorg_guard.retire(guard_id, u.heights,
                               CASE WHEN g.loader_id IS NULL THEN u.reason ELSE 'thinned' END)
    FROM reorg_guard.guard g, reorg_guard.uncover(guard_id, 'lacking', below) u
    WHERE g.id = guard_id;
    RETURN QUERY SELECT * FROM reorg_guard.uncover(guard_id, 'retired', reorg_guard.upwards(floor));
    PERFORM reorg_guard.cover(guard_id, 'retired', below, 'floor');
END $$;

-- The newest holes, which are likeliest to be filled, and as many in a row from any place.
CREATE OR REPLACE FUNCTION reorg_guard.sample_holes(guard_id bigint, at_most bigint)
RETURNS SETOF reorg_guard.hole LANGUAGE plpgsql AS $$
DECLARE
    start bigint := min(id) + floor(random() * (max(id) - min(id))) FROM reorg_guard.hole h
                    WHERE h.guard_id = $1;
BEGIN
    RETURN QUERY
        (SELECT * FROM reorg_guard.hole h WHERE h.guard_id = $1 ORDER BY id DESC LIMIT at_most)
        UNION
        (SELECT * FROM reorg_guard.hole h WHERE h.guard_id = $1 AND id >= start
         ORDER BY id LIMIT at_most);
END $$;

-- A table of blocks lacks a height that it has skipped only if a block is known to be there.
CREATE OR REPLACE FUNCTION reorg_guard.known_to_lack(chain_id bigint, heights int8multirange,
    reason text)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF reason <> 'skipped' THEN
        RETURN heights;
    END IF;
    RETURN reorg_guard.as_heights(ARRAY(
        SELECT height FROM reorg_guard.canonical_headers(chain_id, heights)));
END $$;

-- Forget holes that are filled, so that they need not be looked at again, and return how many.
-- One that lies over a hole that rows cannot fill stays: it tells reorg_confirm() that the height
-- has changed. With no "sample_size", all are looked at.
CREATE OR REPLACE FUNCTION reorg_guard.settle_holes(g reorg_guard.guard,
    sample_size bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(g.chain_id);
    sample reorg_guard.hole[] := ARRAY(
        SELECT h FROM reorg_guard.sample_holes(g.id, sample_size) h
        WHERE reorg_guard.rows_can_fill(h.reason) AND g.loader_id IS NULL);
    reasons text[] := ARRAY(SELECT DISTINCT reason FROM unnest(sample));
    skipped int8multirange := range_agg(reorg_guard.heights_of(h)) FROM unnest(sample) h
                              WHERE reason = 'skipped';
    known int8multirange := reorg_guard.known_to_lack(g.chain_id, skipped, 'skipped');
    filled int8multirange := reorg_guard.filled_heights(g, known + coalesce(
        (SELECT range_agg(reorg_guard.heights_of(h)) FROM unnest(sample) h
         WHERE reason <> 'skipped'), '{}'));
BEGIN
    IF NOT isempty(filled) THEN
        filled := filled - (
            SELECT coalesce(range_agg(reorg_guard.heights_of(h)), '{}') FROM reorg_guard.hole h
            WHERE h.guard_id = g.id AND NOT reorg_guard.rows_can_fill(h.reason));
        PERFORM reorg_guard.remove_holes(g.id, filled, reasons);
    END IF;
    PERFORM reorg_guard.remove_holes(
        g.id, skipped - known - reorg_guard.upwards(greatest(tip - reorg_guard.sweep_depth(), 0)),
        '{skipped}')
    WHERE skipped IS NOT NULL;

    -- With retraction back on and the orphans gone, nothing is left to swallow rows.
    PERFORM reorg_guard.close_holes(g.id, tip) FROM reorg_guard.chain c
    WHERE c.id = g.chain_id AND c.retraction <> 'off'
      AND isempty(reorg_guard.suspect_heights(g.id, only_owed => true));
    RETURN count(*) FROM unnest(sample) h WHERE reorg_guard.heights_of(h) <@ filled;
EXCEPTION WHEN OTHERS THEN
    RETURN 0; -- The holes stay listed, and the sweep reports a table that cannot be read.
END $$;

-- Reading, with the writes that have yet to be folded in.

-- The lowest height from which the table is meant to be whole.
CREATE OR REPLACE FUNCTION reorg_guard.floor_of(g reorg_guard.guard) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN greatest(0, upper(reorg_guard.covered(g.id, 'retired')), max(upper(heights)))
    FROM reorg_guard.removal
    WHERE (chain_id, guard_id) = (g.chain_id, g.id) AND kind = 'retired';
END $$;

-- The heights that a table of blocks passes over when it gets rows at these. "unread" are those
-- where rows may have arrived, and "inserted" those where they are known to have.
CREATE OR REPLACE FUNCTION reorg_guard.skipped_by(g reorg_guard.guard, inserted int8multirange,
    unread int8multirange)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    loaded int8multirange := multirange(reorg_guard.covered(g.id, 'loaded'));
BEGIN
    IF g.kind <> 'h' OR g.loader_id IS NOT NULL OR unread @> reorg_guard.max_height() THEN
        RETURN '{}';
    END IF;
    RETURN multirange(range_merge(loaded + inserted + unread)) - loaded - inserted;
END $$;

-- A height that was emptied has only the holes that came later, whatever it had lost before.
CREATE OR REPLACE FUNCTION reorg_guard.holes(g reorg_guard.guard)
RETURNS TABLE (heights int8multirange, reason text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    kept int8multirange;
BEGIN
    IF NOT EXISTS (SELECT FROM reorg_guard.removal
                   WHERE (chain_id, guard_id) = (g.chain_id, g.id)) THEN
        RETURN QUERY SELECT range_agg(reorg_guard.heights_of(h)), h.reason
                     FROM reorg_guard.hole h WHERE guard_id = g.id GROUP BY h.reason;
    ELSE
        kept := reorg_guard.upwards(reorg_guard.floor_of(g));
        RETURN QUERY
            SELECT range_agg(r), h.reason
            FROM (SELECT multirange(reorg_guard.heights_of(h)), h.reason, generation
                  FROM reorg_guard.hole h WHERE guard_id = g.id
                  UNION ALL
                  SELECT r.heights, r.reason, generation FROM reorg_guard.removals(g) r
                  WHERE kind = 'lacking') h (heights, reason, generation),
                 unnest(h.heights * kept - (
                     SELECT coalesce(range_agg(r), '{}')
                     FROM reorg_guard.removal later, unnest(later.heights) r
                     WHERE h.reason = ANY (reorg_guard.removal_reasons())
                       AND later.heights && h.heights AND later.guard_id = g.id
                       AND later.kind = 'emptied' AND later.generation > h.generation)) r
            GROUP BY h.reason;
    END IF;
    IF g.kind = 'h' THEN
        RETURN QUERY
            SELECT skipped, 'skipped'
            FROM (SELECT reorg_guard.skipped_by(g, reorg_guard.written_heights(g, '{i}'),
                                                reorg_guard.written_heights(g, '{a}'))
                         * reorg_guard.upwards(reorg_guard.floor_of(g)) OFFSET 0) s (skipped)
            WHERE NOT isempty(skipped);
    END IF;
END $$;

-- Around every height that has had a row.
CREATE OR REPLACE FUNCTION reorg_guard.loaded_heights(g reorg_guard.guard) RETURNS int8range
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN range_merge(multirange(reorg_guard.covered(g.id, 'loaded'))
                       + reorg_guard.within_reach(g, reorg_guard.written_heights(g, '{i, a}')));
END $$;

-- When the table last got a row above all that it had had, or else when it was guarded.
CREATE OR REPLACE FUNCTION reorg_guard.grew_at(g reorg_guard.guard) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    loaded reorg_guard.coverage := c FROM reorg_guard.coverage c
                                   WHERE guard_id = g.id AND state = 'loaded';
BEGIN
    RETURN greatest(g.guarded_at, loaded.noted_at, max(written_at)) FROM reorg_guard.write
    WHERE (chain_id, guard_id) = (g.chain_id, g.id) AND kind <> 'u'
      AND upper(heights) > coalesce(loaded.to_height + 1, 0);
END $$;

-- Where the sweep has yet to compare the rows with lineage as it is now.
CREATE OR REPLACE FUNCTION reorg_guard.unverified_heights(g reorg_guard.guard)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN reorg_guard.upwards(g.verified_height + 1) + reorg_guard.unswept_heights(g)
           + reorg_guard.written_heights(g, '{i, a}');
END $$;

-- Of those, where wrong rows can be. Where we see every write, that is only where rows have come.
CREATE OR REPLACE FUNCTION reorg_guard.unproven_heights(g reorg_guard.guard)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT reorg_guard.sees_writes(g.id) THEN
        RETURN reorg_guard.unverified_heights(g);
    END IF;
    RETURN multirange(reorg_guard.covered(g.id, 'unproven'))
               * reorg_guard.upwards(g.verified_height + 1)
           + reorg_guard.unswept_heights(g) + reorg_guard.written_heights(g, '{i, a}');
END $$;

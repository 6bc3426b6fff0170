
-- Users' writes, from the trigger that notes them until upkeep folds them in.
--
-- A writer takes no lock of the chain's and updates no shared row. It appends to the table "write"
-- or "removal", and whoever reads views, cuts or holes adds what is there to what is stored.
-- Folding, under the chain's lock, stores the same and deletes the records.
--
-- That is also why no race is lost. The sweep and a cut's rise fold only the records that they
-- could see when they read the table. One that commits later stays, and is then a late write.
--
-- A removal is of one of these kinds:
--   lacking   a hole
--   emptied   no right row was left there, so it no longer matters what had been lost before
--   retired   retention
--   wrong     rows of a block that was not canonical. It is a hole if that block wins
--   unlogged  it stands for as long as the table is unlogged, and is a hole after a crash

CREATE OR REPLACE FUNCTION reorg_guard.written_heights(g reorg_guard.guard, kinds "char"[])
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(range_agg(r), '{}') FROM reorg_guard.write, unnest(heights) r
    WHERE (chain_id, guard_id) = (g.chain_id, g.id) AND kind = ANY (kinds);
END $$;

-- The heights that a table should cover, as far as we can tell without its rows.
CREATE OR REPLACE FUNCTION reorg_guard.expected_heights(g reorg_guard.guard)
RETURNS int8range LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT reorg_guard.span(first_height, position - 1) FROM reorg_guard.loader_position
         WHERE id = g.loader_id),
        (SELECT reorg_guard.span(coalesce(min(height), 0), coalesce(max(height), -1))
         FROM reorg_guard.header WHERE chain_id = g.chain_id AND status = 'c'));
END $$;

-- Rows that arrived unread, at any height, are taken to be at those that are expected.
CREATE OR REPLACE FUNCTION reorg_guard.within_reach(g reorg_guard.guard, heights int8multirange)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN heights @> reorg_guard.max_height()
                THEN multirange(reorg_guard.expected_heights(g)) ELSE heights END;
END $$;

-- Of a standby nothing can be said, since it cannot read unlogged tables.
CREATE OR REPLACE FUNCTION reorg_guard.has_crashed(guard_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM reorg_guard.survivor s WHERE s.guard_id = $1);
END $$;

-- A removal that was to be a hole in some event is one, if that has happened.
CREATE OR REPLACE FUNCTION reorg_guard.as_it_stands(r reorg_guard.removal, g reorg_guard.guard)
RETURNS reorg_guard.removal LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF r.kind = 'wrong' AND EXISTS (SELECT FROM reorg_guard.header
                                    WHERE (chain_id, key) = (r.chain_id, r.key) AND status = 'c'
                                      AND height <@ r.heights) THEN
        r.kind := 'lacking';
    ELSIF r.kind = 'unlogged' AND reorg_guard.has_crashed(g.id) THEN
        r.heights := multirange(CASE g.kind WHEN 's' THEN reorg_guard.expected_heights(g)
                                            ELSE reorg_guard.loaded_heights(g) END)
                     * reorg_guard.upwards(reorg_guard.floor_of(g));
        r.kind := CASE WHEN isempty(r.heights) THEN 'emptied' ELSE 'lacking' END;
    END IF;
    RETURN r;
END $$;

-- All but retention, which would make a long run of small deletes quadratic.
CREATE OR REPLACE FUNCTION reorg_guard.removals(g reorg_guard.guard)
RETURNS SETOF reorg_guard.removal LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        SELECT * FROM reorg_guard.removal r
        WHERE (r.chain_id, r.guard_id) = (g.chain_id, g.id) AND r.kind IN ('lacking', 'emptied')
        UNION ALL
        SELECT s.* FROM reorg_guard.removal r, reorg_guard.as_it_stands(r, g) s
        WHERE (r.chain_id, r.guard_id) = (g.chain_id, g.id) AND r.kind IN ('wrong', 'unlogged');
END $$;

-- Appending. Inserts and updates are appended in C, by src/catalog/write.c.

CREATE OR REPLACE FUNCTION reorg_guard.append_removal(guard_id bigint, kind text, reason text,
    heights int8multirange, key bytea DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO reorg_guard.removal (chain_id, guard_id, kind, reason, heights, key)
    SELECT chain_id, $1, $2, $3, $4, $5 FROM reorg_guard.guard WHERE id = $1 AND NOT isempty($4);
    IF FOUND AND kind = 'lacking' THEN
        PERFORM reorg_guard.wake_worker();
    END IF;
END $$;

-- After a restore, a record may have any transaction's number.
CREATE OR REPLACE FUNCTION reorg_guard.is_own(r reorg_guard.removal) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN r.xid = pg_current_xact_id_if_assigned() AND r.written_at >= now();

-- This transaction takes back what it has itself removed at these heights. Returns those of them
-- that it had. With NULL reasons, whatever the reason.
CREATE OR REPLACE FUNCTION reorg_guard.take_back_removals(guard_id bigint, heights int8multirange,
    kinds text[], reasons text[] DEFAULT NULL)
RETURNS int8multirange LANGUAGE plpgsql AS $$
DECLARE
    taken int8multirange;
BEGIN
    WITH own AS (
        DELETE FROM reorg_guard.removal r
        WHERE r.heights && $2 AND r.guard_id = $1 AND kind = ANY (kinds)
          AND (reason <> ALL (reasons)) IS NOT TRUE AND reorg_guard.is_own(r)
        RETURNING r.*),
    kept AS (
        INSERT INTO reorg_guard.removal
        SELECT chain_id, $1, generation, xid, written_at, kind, reason, snapshot, own.heights - $2
        FROM own WHERE NOT own.heights <@ $2)
    SELECT coalesce(range_agg(r), '{}') INTO taken FROM own, unnest(own.heights * $2) r;
    RETURN taken;
END $$;

-- Call it whenever a guard's table may have become logged or unlogged.
CREATE OR REPLACE FUNCTION reorg_guard.expect_crash(g reorg_guard.guard)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    unlogged boolean := g.active AND EXISTS (
        SELECT FROM reorg_guard.members(g.tbl) m JOIN pg_class c ON c.oid = m
        WHERE relpersistence = 'u' AND relkind = 'r');
    standing reorg_guard.removal := r FROM reorg_guard.removal r
        WHERE (chain_id, guard_id) = (g.chain_id, g.id) AND kind = 'unlogged';
BEGIN
    IF unlogged AND standing.kind IS NULL THEN
        INSERT INTO reorg_guard.survivor VALUES (g.id) ON CONFLICT DO NOTHING;
        PERFORM reorg_guard.append_removal(g.id, 'unlogged', 'lost', reorg_guard.upwards(0));

    -- A crash that has been is left for the fold.
    ELSIF NOT unlogged AND standing.kind IS NOT NULL THEN
        DELETE FROM reorg_guard.survivor WHERE guard_id = g.id;
        DELETE FROM reorg_guard.removal
        WHERE (chain_id, guard_id) = (g.chain_id, g.id) AND kind = 'unlogged' AND FOUND;
    END IF;
END $$;

-- Folding.

-- What a cut may have to report, of the records with these numbers or, with NULL, of all. A hole
-- that retention passed in the same transaction was never one.
CREATE OR REPLACE FUNCTION reorg_guard.changes_under(k reorg_guard.cut, write_ids bigint[],
    generations bigint[])
RETURNS reorg_guard.change[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH passed AS MATERIALIZED (
            SELECT guard_id, xid, range_agg(r) AS heights
            FROM reorg_guard.removal, unnest(heights) r
            WHERE chain_id = k.chain_id AND reason = 'passed' GROUP BY guard_id, xid)
        SELECT ROW(w.guard_id, xid, snapshot, written_at, heights, false)::reorg_guard.change
        FROM reorg_guard.cut_table t JOIN reorg_guard.write w
          ON (w.chain_id, w.guard_id) = (k.chain_id, t.guard_id) AND w.from_height <= k.peak
        WHERE t.cut_id = k.id AND (write_ids IS NULL OR w.id IN (SELECT unnest(write_ids)))
        UNION ALL
        SELECT ROW(g.id, xid, snapshot, written_at, gone, r.kind = 'lacking')::reorg_guard.change
        FROM reorg_guard.cut_table t JOIN reorg_guard.guard g ON g.id = t.guard_id,
             reorg_guard.removals(g) r LEFT JOIN passed USING (guard_id, xid),
             LATERAL (SELECT r.heights - coalesce(passed.heights, '{}')) kept (gone)
        WHERE t.cut_id = k.id AND r.kind IN ('lacking', 'emptied') AND lower(gone) <= k.peak
          AND (generations IS NULL OR generation IN (SELECT unnest(generations))));
END $$;

-- A hole keeps the number that it was written with, so that a ticket which listed it can clear it.
-- But if a higher number was handed out while it was uncommitted, a ticket may have that one and
-- never have listed it.
CREATE OR REPLACE FUNCTION reorg_guard.in_order(chain_id bigint, generations bigint[])
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored bigint := coalesce(max(h.generation), 0)
                     FROM reorg_guard.guard g JOIN reorg_guard.hole h ON h.guard_id = g.id
                     WHERE g.chain_id = $1;
BEGIN
    RETURN ARRAY(
        -- A transaction misses nothing of its own, so it counts as ended in its own snapshots.
        WITH pending AS MATERIALIZED (
            SELECT generation, xid, snapshot,
                   min(oldest::text::numeric + (oldest = xid)::int)
                       OVER (ORDER BY generation DESC) AS all_ended
            FROM reorg_guard.removal r, pg_snapshot_xmin(snapshot) oldest WHERE r.chain_id = $1),
        later AS MATERIALIZED (
            SELECT DISTINCT ON (xid) * FROM pending ORDER BY xid, generation DESC)
        SELECT generation FROM pending p
        WHERE generation > stored AND generation IN (SELECT unnest(generations))
          AND (xid::text::numeric < all_ended OR NOT EXISTS (
              SELECT FROM later
              WHERE later.generation > p.generation AND later.xid <> p.xid
                AND NOT pg_visible_in_snapshot(p.xid, later.snapshot))));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.fold_removals(chain_id bigint, generations bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    in_order bigint[] := reorg_guard.in_order(chain_id, generations);
    deep bigint := reorg_guard.tip_height(chain_id) - reorg_guard.sweep_depth();
    step record;
    r reorg_guard.removal;
BEGIN
    FOR step IN
        SELECT g, stored.kind, reorg_guard.as_it_stands(stored, g) AS r,
               stored.generation IN (SELECT unnest(in_order)) AS is_in_order
        FROM reorg_guard.removal stored JOIN reorg_guard.guard g ON g.id = stored.guard_id
        WHERE stored.chain_id = $1 AND stored.generation IN (SELECT unnest(generations))
        ORDER BY stored.generation
    LOOP
        r := step.r;

        -- What is left of a wrong block would pass for all of it, if it won.
        CONTINUE WHEN r.kind = 'unlogged'
                   OR r.kind = 'wrong' AND r.reason = 'thinned' AND lower(r.heights) > deep;
        DELETE FROM reorg_guard.removal o
        WHERE (o.chain_id, o.guard_id, o.generation) = (r.chain_id, r.guard_id, r.generation);
        CONTINUE WHEN (step.g).tbl IS NULL;

        IF r.kind = 'lacking' THEN
            PERFORM reorg_guard.store_holes(
                r.guard_id, r.heights, r.reason,
                CASE WHEN step.is_in_order AND step.kind = r.kind THEN r.generation END,
                r.written_at);
        ELSIF r.kind = 'emptied' THEN
            PERFORM reorg_guard.remove_holes(r.guard_id, r.heights, reorg_guard.removal_reasons()),
                    reorg_guard.note_vacated(r.guard_id, r.heights, on_purpose => true);
        ELSIF r.kind = 'retired' THEN
            -- Once a height is emptied, it no longer matters that it had been thinned.
            PERFORM FROM reorg_guard.uncover(r.guard_id, 'retired', r.heights, '{thinned}')
            WHERE r.reason = 'lost';
            PERFORM reorg_guard.retire(r.guard_id, r.heights, r.reason);
            PERFORM FROM reorg_guard.move_floor(r.guard_id,
                                                upper(reorg_guard.covered(r.guard_id, 'retired')));
        END IF;
        PERFORM reorg_guard.expect_crash(step.g),
                reorg_guard.note_counted(step.g, r.heights, 'crash')
        WHERE step.kind = 'unlogged';
        PERFORM reorg_guard.outdate_plans(r.guard_id);
    END LOOP;
END $$;

-- Rows up to "swept" count as late, even where the sweep has not said that it has passed.
CREATE OR REPLACE FUNCTION reorg_guard.fold_arrivals(chain_id bigint, write_ids bigint[],
    swept bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    got record;
    g reorg_guard.guard;
    heights int8multirange;
BEGIN
    FOR got IN
        WITH gone AS (
            DELETE FROM reorg_guard.write w
            WHERE w.chain_id = $1 AND w.id IN (SELECT unnest(write_ids))
            RETURNING w.guard_id, w.kind, w.heights, w.written_at)
        SELECT o AS g, max(written_at) AS written_at,
               coalesce(range_agg(r) FILTER (WHERE gone.kind = 'i'), '{}') AS inserted,
               coalesce(range_agg(r) FILTER (WHERE gone.kind = 'a'), '{}') AS unread
        FROM gone JOIN reorg_guard.guard o ON o.id = gone.guard_id, unnest(gone.heights) r
        WHERE gone.kind <> 'u' GROUP BY o.id
    LOOP
        g := got.g;
        heights := got.inserted + got.unread;
        IF g.tbl IS NOT NULL THEN
            PERFORM reorg_guard.store_holes(
                g.id, reorg_guard.skipped_by(g, got.inserted, got.unread), 'skipped');
            PERFORM reorg_guard.widen_covered(
                g.id, 'unproven',
                range_merge(heights * reorg_guard.upwards(g.verified_height + 1)));
            PERFORM reorg_guard.mark_late_rows(
                g, heights - reorg_guard.upwards(greatest(g.verified_height, swept) + 1));
        END IF;
        PERFORM reorg_guard.widen_covered(
            g.id, 'loaded', range_merge(got.inserted + reorg_guard.within_reach(g, got.unread)),
            got.written_at);
        PERFORM reorg_guard.outdate_plans(g.id);
    END LOOP;
END $$;

-- The records that this snapshot has, for fold_writes(). Both are empty if there is none.
CREATE OR REPLACE FUNCTION reorg_guard.unfolded(chain_id bigint, OUT write_ids bigint[],
    OUT generations bigint[])
LANGUAGE plpgsql STABLE AS $$
BEGIN
    write_ids := ARRAY(SELECT id FROM reorg_guard.write w WHERE w.chain_id = $1);
    generations := ARRAY(SELECT generation FROM reorg_guard.removal r WHERE r.chain_id = $1);
END $$;

-- The caller holds the chain's lock. This reads none of users' tables.
CREATE OR REPLACE FUNCTION reorg_guard.fold_writes(chain_id bigint, write_ids bigint[],
    generations bigint[], swept bigint DEFAULT -1)
RETURNS void LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM reorg_guard.store_setbacks(k, reorg_guard.changes_under(k, write_ids, generations))
    FROM reorg_guard.cut k WHERE k.chain_id = $1 ORDER BY k.id;
    IF write_ids <> '{}' THEN
        PERFORM reorg_guard.fold_arrivals(chain_id, write_ids, swept);
    END IF;
    IF generations <> '{}' THEN
        PERFORM reorg_guard.fold_removals(chain_id, generations);
    END IF;
END $$;

-- A caller may be in the middle of a sweep, which has read its heights and is about to pass them.
CREATE OR REPLACE FUNCTION reorg_guard.fold_writes(chain_id bigint,
    before_sweep boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    seen record := reorg_guard.unfolded(chain_id);
BEGIN
    IF seen.write_ids <> '{}' OR seen.generations <> '{}' THEN
        PERFORM reorg_guard.fold_writes(
            chain_id, seen.write_ids, seen.generations,
            CASE WHEN NOT before_sweep
                 THEN reorg_guard.tip_height(chain_id) - reorg_guard.sweep_depth() END);
    END IF;
END $$;

-- For a rewind, which must know its tables' holes, and is not to pay for anything more.
CREATE OR REPLACE FUNCTION reorg_guard.fold_if_rows_went(chain_id bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.removal r WHERE r.chain_id = $1) THEN
        PERFORM reorg_guard.fold_writes(chain_id);
    END IF;
END $$;

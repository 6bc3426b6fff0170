
-- Doubt deletes nothing.
--
-- A row whose hash matches no header at all is of a block that lost unseen. But a long
-- stretch of such rows is better explained by a mistake in the set-up, so there the sweep
-- stops until the mistake is mended, or an admin says that there is none.

-- Unseen forks are a few blocks long.
CREATE OR REPLACE FUNCTION reorg_guard.longest_unseen_fork() RETURNS int LANGUAGE sql IMMUTABLE
    RETURN 31;

CREATE OR REPLACE FUNCTION reorg_guard.is_stranger(s reorg_guard.row_group) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN s.disproved AND NOT s.superseded AND NOT s.losing AND s.key IS NOT NULL;

-- Fewer heights with such rows say nothing about a table.
CREATE OR REPLACE FUNCTION reorg_guard.fewest_telling_heights() RETURNS int LANGUAGE sql IMMUTABLE
    RETURN 3;

-- Of these heights, those around which most rows match no header. NULL if there are none.
-- A table with few rows never has many such heights, so it is enough that it has no other row
-- there, and that one fork cannot explain them.
CREATE OR REPLACE FUNCTION reorg_guard.strange_stretch(g reorg_guard.guard, heights int8multirange)
RETURNS int8range LANGUAGE sql STABLE AS $$
    WITH judged AS (
        SELECT height, sum(rows) AS rows,
               sum(rows) FILTER (WHERE reorg_guard.is_stranger(s)) AS strange
        FROM reorg_guard.survey_heights(g.id, heights * multirange(reorg_guard.span(
                 coalesce(g.overruled_to + 1, 0), reorg_guard.tip_height(g.chain_id)))) s
        WHERE key IS NOT NULL AND (proven OR disproved) GROUP BY height),
    stretches AS (
        SELECT min(height) FILTER (WHERE strange > 0) OVER latest AS low, height,
               strange > 0 AND 2 * sum(strange) OVER latest > sum(rows) OVER latest
                   AND count(strange) OVER latest > reorg_guard.longest_unseen_fork()
               OR sum(strange) OVER everywhere = sum(rows) OVER everywhere
                   AND count(*) OVER everywhere >= reorg_guard.fewest_telling_heights()
                   AND max(height) OVER everywhere - min(height) OVER everywhere
                       >= reorg_guard.longest_unseen_fork() AS is_strange
        FROM judged
        WINDOW latest AS (ORDER BY height ROWS 2 * reorg_guard.longest_unseen_fork() PRECEDING),
               everywhere AS ())
    SELECT reorg_guard.span(min(low), max(height)) FROM stretches WHERE is_strange
    HAVING count(*) > 0
$$;

-- The table's newest height that lineage can judge, if any of its rows there match no header.
CREATE OR REPLACE FUNCTION reorg_guard.strange_top(g reorg_guard.guard) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tip bigint := reorg_guard.tip_height(g.chain_id);
    last_seen bigint := least(upper(reorg_guard.covered(g.id, 'loaded')) - 1,
                              tip - reorg_guard.sweep_depth());

    -- Looking from there first leaves out the older partitions.
    top bigint := coalesce(
        (reorg_guard.height_bounds(g.id, NULL, greatest(last_seen, 0), tip)).high,
        (reorg_guard.height_bounds(g.id, NULL, 0, tip)).high);
BEGIN
    RETURN array_agg(s.height) FROM reorg_guard.survey(g.id, ARRAY[top]) s
           WHERE reorg_guard.is_stranger(s);
END $$;

-- Judge a table around these heights, or with none, at its top. The caller holds the chain's lock.
CREATE OR REPLACE FUNCTION reorg_guard.weigh_doubt(guard_id bigint, heights bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.root_of(o) FROM reorg_guard.guard o WHERE o.id = guard_id;
    reach constant int := reorg_guard.sweep_depth();
    strange int8range;
BEGIN
    IF g.doubted IS NOT NULL THEN
        heights := ARRAY[lower(g.doubted), upper(g.doubted) - 1];
    ELSIF heights = '{}' AND reorg_guard.cheap_to_probe(g.id) THEN
        heights := reorg_guard.strange_top(g);
    END IF;
    IF cardinality(heights) > 0 THEN
        strange := reorg_guard.strange_stretch(g, range_agg(reorg_guard.span(
                       greatest(height - reach, 0), height + reach))) FROM unnest(heights) height;
    END IF;

    -- A doubt that still holds keeps the heights that raised it.
    IF (strange IS NULL) <> (g.doubted IS NULL) THEN
        UPDATE reorg_guard.guard SET doubted = strange
        WHERE id IN (SELECT reorg_guard.with_descendants(g.id));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.reversed_key(key bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE AS $$
    SELECT '\x00'::bytea || ltrim(string_agg(substr(padded, place, 1), '' ORDER BY place DESC),
                                  '\x00')
    FROM decode(lpad(encode(substr(key, 2), 'hex'), 64, '0'), 'hex') padded,
         generate_series(1, 32) place
$$;

-- Why rows at these heights may have these hashes, which are not those of the headers there.
CREATE OR REPLACE FUNCTION reorg_guard.likely_mistake(chain_id bigint, heights bigint[],
    keys bytea[])
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT format('The hash at its height %s is that of block %s, so its height column is '
                       'off, or counts something else.', s.height, h.height)
         FROM unnest(heights, keys) s (height, key)
         JOIN reorg_guard.header h ON (h.chain_id, h.key) = ($1, s.key) LIMIT 1),
        (SELECT 'Its hashes are in the opposite byte order to the headers''.'
         FROM unnest(keys) s (key) JOIN reorg_guard.header h
           ON (h.chain_id, h.key) = ($1, reorg_guard.reversed_key(s.key)) LIMIT 1),
        'Its hash column may hold another kind of hash than the headers do, or its rows may be of '
        'another network.')
$$;

CREATE OR REPLACE FUNCTION reorg_guard.doubt_damage(g reorg_guard.guard)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE SET lock_timeout = '100ms' AS $$
DECLARE
    root reorg_guard.guard := reorg_guard.root_of(g);
    cause text;
BEGIN
    BEGIN
        cause := reorg_guard.likely_mistake(g.chain_id, array_agg(s.height), array_agg(s.key))
                 FROM reorg_guard.survey(root.id, ARRAY[lower(g.doubted), upper(g.doubted) - 1]) s
                 WHERE reorg_guard.is_stranger(s);
    EXCEPTION WHEN OTHERS THEN
        NULL; -- The sweep reports a table that cannot be read.
    END;
    RETURN QUERY VALUES (g.tbl::text, 'hashes_unknown', NULL::timestamptz,
        format('Most rows of %s from height %s to %s match no header, so the sweep has stopped '
               'there, and the views hide them. %s Correct the rows, or unguard the table and '
               'guard it with the right columns.', root.tbl, lower(g.doubted), upper(g.doubted) - 1,
               cause),
        format(E'-- Only if those rows are really of blocks that lost. They will be retracted:\n'
                'SELECT reorg_overrule(%L, %L);', root.tbl, reorg_guard.chain_name(g.chain_id)));
END $$;

-- For whatever would delete a table's rows because they look wrong.
CREATE OR REPLACE FUNCTION reorg_guard.require_no_doubt(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reorg_guard.weigh_doubt(g.id, '{}') WHERE g.hash_column IS NOT NULL;
    PERFORM reorg_guard.fail('55000', format('the hashes of %s match no header', g.tbl), t.detail)
    FROM (SELECT o FROM reorg_guard.guard o WHERE o.id = g.id AND o.doubted IS NOT NULL OFFSET 0) d,
         reorg_guard.doubt_damage(d.o) t;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_overrule(tbl regclass, chain text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.root_of(reorg_guard.lock_guard(tbl, chain));
    highest bigint := (reorg_guard.height_bounds(g.id, NULL)).high;
BEGIN
    UPDATE reorg_guard.guard SET doubted = NULL, overruled_to = greatest(overruled_to, highest)
    WHERE id IN (SELECT reorg_guard.with_descendants(g.id));
    PERFORM reorg_guard.wake_worker();
END $$;
COMMENT ON FUNCTION @extschema@.reorg_overrule IS
    'say that a table''s present rows which match no header are wrong, and may be swept';

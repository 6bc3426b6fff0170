
-- Which rows that have left an event table its triggers had already seen.
--
-- A reload must not have a trigger count those again, unless the trigger saw them leave. A writer
-- only appends here. The record ends when the rows are back, or their loader is sent below them.

CREATE OR REPLACE FUNCTION reorg_guard.users_triggers(tbl regclass) RETURNS SETOF pg_trigger
LANGUAGE sql STABLE AS $$
    SELECT t.* FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
    WHERE t.tgrelid IN (SELECT reorg_guard.members($1)) AND NOT t.tgisinternal
      AND p.pronamespace <> 'reorg_guard'::regnamespace
$$;

CREATE OR REPLACE FUNCTION reorg_guard.note_counted(g reorg_guard.guard, heights int8multirange,
    statement text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.event_table WHERE (chain_id, guard_id) = (g.chain_id, g.id))
       AND EXISTS (SELECT FROM reorg_guard.users_triggers(g.tbl)) THEN
        INSERT INTO reorg_guard.counted (guard_id, left_by, heights)
        VALUES (g.id, CASE statement WHEN 'DELETE' THEN 8 WHEN 'TRUNCATE' THEN 32 ELSE 0 END, $2);
    END IF;
END $$;

-- Whether two triggers are about the same thing: they call one function, or name one table.
CREATE OR REPLACE FUNCTION reorg_guard.are_akin(one pg_trigger, other pg_trigger) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT one.tgfoid = other.tgfoid OR EXISTS (
        SELECT FROM pg_proc p, regexp_split_to_table(lower(prosrc), '\W+') word
        WHERE p.oid IN (one.tgfoid, other.tgfoid) AND word IN (
            SELECT lower(relname) FROM pg_class
            WHERE relkind IN ('r', 'p', 'f', 'v') AND oid NOT IN (one.tgrelid, other.tgrelid)
              AND relnamespace NOT IN ('reorg_guard'::regnamespace, 'pg_catalog'::regnamespace,
                                       'information_schema'::regnamespace))
        GROUP BY word HAVING count(DISTINCT p.oid) = 2)
$$;

-- How rows left, or -1 if other triggers then undid all that those for INSERT had done. A trigger
-- that fires on both events is left to the worker. It fails where it would have to guess.
CREATE OR REPLACE FUNCTION reorg_guard.net_departure(tbl regclass, left_by int) RETURNS int
LANGUAGE plpgsql STABLE AS $$
DECLARE
    on_insert constant int := 4;
    pair record;
    is_undone boolean := false;
BEGIN
    FOR pair IN
        WITH enabled AS (SELECT t FROM reorg_guard.users_triggers(tbl) t WHERE tgenabled <> 'D')
        SELECT (adds.t).tgname AS adder, min((takes.t).tgname::text) AS taker,
               bool_or(reorg_guard.are_akin(adds.t, takes.t)) AS is_akin
        FROM enabled adds LEFT JOIN enabled takes
          ON (takes.t).tgtype & left_by <> 0 AND (takes.t).tgtype & on_insert = 0
        WHERE (adds.t).tgtype & on_insert <> 0 AND (adds.t).tgtype & coalesce(left_by, 0) = 0
        GROUP BY 1
    LOOP
        IF left_by IS NULL THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format(
                'nothing tells whether trigger %I has seen the rows that %s lacks', pair.adder,
                tbl);
        ELSIF pair.taker IS NOT NULL AND NOT pair.is_akin THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format(
                'trigger %I on %s may have undone what trigger %I did; if it does not, disable it '
                'until the reload has ended', pair.taker, tbl, pair.adder);
        END IF;
        is_undone := pair.taker IS NOT NULL;
    END LOOP;
    RETURN CASE WHEN is_undone OR left_by IS NULL THEN -1 ELSE left_by END;
END $$;

-- For each of these heights, how its rows last left; or -1 if they are as new to its triggers.
CREATE OR REPLACE FUNCTION reorg_guard.how_rows_left(guard_id bigint, heights bigint[])
RETURNS bigint[] LANGUAGE sql STABLE AS $$
    WITH records AS MATERIALIZED (
        SELECT c.id, reorg_guard.net_departure(g.tbl, left_by) AS left_by,
               c.heights + '{}' AS heights
        FROM reorg_guard.counted c JOIN reorg_guard.guard g ON g.id = c.guard_id
        WHERE c.guard_id = $1 AND c.heights && (SELECT reorg_guard.as_heights($2)))
    SELECT ARRAY(SELECT coalesce((SELECT left_by FROM records r WHERE r.heights @> height
                                  ORDER BY id DESC LIMIT 1), -1)::bigint
                 FROM unnest($2) WITH ORDINALITY h (height, place) ORDER BY place)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.forget_counted(guard_id bigint, gone int8multirange)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.counted WHERE guard_id = $1 AND heights <@ $2;
    UPDATE reorg_guard.counted SET heights = heights - $2 WHERE guard_id = $1 AND heights && $2;
$$;

-- So that retention, however often it runs, leaves one range.
CREATE OR REPLACE FUNCTION reorg_guard.merge_counted(g reorg_guard.guard) RETURNS void
LANGUAGE sql AS $$
    WITH old AS (
        DELETE FROM reorg_guard.counted
        WHERE guard_id = g.id AND upper(heights) <= (SELECT reorg_guard.floor_of(g))
          AND left_by IN (SELECT left_by FROM reorg_guard.counted
                          WHERE guard_id = g.id
                            AND upper(heights) <= (SELECT reorg_guard.floor_of(g))
                          GROUP BY left_by HAVING count(*) > 1)
        RETURNING *)
    INSERT INTO reorg_guard.counted (guard_id, left_by, heights)
    SELECT g.id, left_by, multirange(int8range(min(lower(heights)), max(upper(heights))))
    FROM old GROUP BY left_by ORDER BY max(id)
$$;

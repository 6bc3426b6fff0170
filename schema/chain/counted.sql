
-- Which rows that have left an event table its triggers had already seen.
--
-- A reload must not have a trigger count those again, unless the trigger saw them leave. A writer
-- only appends here. The record ends when the rows are back, or their loader is sent below them.
--
-- It has a mark for each row, since the same height may also lack rows that the table never had.
-- Retention and crashes leave only heights. Those stand for all that the table asked for there,
-- and tell nothing once it asks for more.

CREATE OR REPLACE FUNCTION reorg_guard.users_triggers(tbl regclass) RETURNS SETOF pg_trigger
LANGUAGE sql STABLE AS $$
    SELECT t.* FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
    WHERE t.tgrelid IN (SELECT reorg_guard.members($1)) AND NOT t.tgisinternal
      AND p.pronamespace <> 'reorg_guard'::regnamespace
$$;

CREATE OR REPLACE FUNCTION reorg_guard.may_count(g reorg_guard.guard) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM reorg_guard.event_table
                   WHERE (chain_id, guard_id) = (g.chain_id, g.id))
       AND EXISTS (SELECT FROM reorg_guard.users_triggers(g.tbl));
END $$;

-- As in pg_trigger.tgtype.
CREATE OR REPLACE FUNCTION reorg_guard.event_bit(statement text) RETURNS int
    LANGUAGE sql IMMUTABLE
    RETURN CASE statement WHEN 'INSERT' THEN 4 WHEN 'DELETE' THEN 8 WHEN 'TRUNCATE' THEN 32
                          ELSE 0 END;

CREATE OR REPLACE FUNCTION reorg_guard.doubted_heights(guard_id bigint) RETURNS int8multirange
LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(r), '{}') FROM reorg_guard.counted, unnest(heights) r
    WHERE guard_id = $1 AND left_by IS NULL
$$;

-- The table has come to ask for more rows at these heights. It gets none below its floor, where
-- retention may be yet to come. The record has no row, and only puts those of heights in doubt.
CREATE OR REPLACE FUNCTION reorg_guard.doubt_counted(g reorg_guard.guard, asked int8range)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.counted (guard_id, heights, marks)
    SELECT g.id, more, '{}'
    FROM (SELECT coalesce(range_agg(r) FILTER (WHERE marks IS NULL), '{}'), count(*) > 0
          FROM reorg_guard.counted, unnest(heights) r WHERE guard_id = g.id) c (unmarked, has_any),
         LATERAL (SELECT multirange(asked) - reorg_guard.doubted_heights(g.id)
                         - (reorg_guard.upwards(reorg_guard.floor_of(g)) - unmarked)) m (more)
    WHERE NOT isempty(more) AND (has_any OR reorg_guard.may_count(g))
$$;

CREATE OR REPLACE FUNCTION reorg_guard.note_counted(g reorg_guard.guard, heights int8multirange,
    statement text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF reorg_guard.may_count(g) AND NOT isempty(heights) THEN
        INSERT INTO reorg_guard.counted (guard_id, left_by, heights)
        VALUES (g.id, reorg_guard.event_bit(statement), $2);
        PERFORM reorg_guard.doubt_counted(g, reorg_guard.span(next_height, to_height))
        FROM reorg_guard.reloading WHERE guard_id = g.id AND purpose = 'history';
    END IF;
END $$;

-- The rows that a command has deleted at some heights, or with NULLs, all that a member has.
CREATE OR REPLACE FUNCTION reorg_guard.note_counted_rows(g reorg_guard.guard, member regclass,
    heights bigint[], command bigint, statement text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    rows_per_record constant int := 16384;
BEGIN
    IF reorg_guard.may_count(g) THEN
        INSERT INTO reorg_guard.counted (guard_id, left_by, heights, marks)
        SELECT g.id, reorg_guard.event_bit(statement), range_agg(reorg_guard.span(height, height)),
               array_agg(mark) FILTER (WHERE mark IS NOT NULL)
        FROM (SELECT *, row_number() OVER (ORDER BY height) / rows_per_record AS record
              FROM (SELECT * FROM reorg_guard.marks(g.tbl, member, $3, command)
                    EXCEPT ALL
                    SELECT * FROM reorg_guard.marks(g.tbl, member, $3, NULL)
                    WHERE command IS NOT NULL) gone
              WHERE height >= 0) numbered
        GROUP BY record;
    END IF;
END $$;

-- What is not at a "kept" height was retention, whose record must not grow with its rows.
CREATE OR REPLACE FUNCTION reorg_guard.note_counted_delete(g reorg_guard.guard,
    heights int8multirange, kept int8multirange, command bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF reorg_guard.may_count(g) THEN
        PERFORM reorg_guard.note_counted(g, heights - kept, 'DELETE'),
                reorg_guard.note_counted_rows(g, g.tbl, ARRAY(
                    SELECT generate_series(lower(r), upper(r) - 1) FROM unnest(heights * kept) r),
                    command, 'DELETE');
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
    on_insert constant int := reorg_guard.event_bit('INSERT');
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

-- The tables of calls that a table is the source of, directly or not.
CREATE OR REPLACE FUNCTION reorg_guard.called_from(guard_id bigint) RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE callers AS (
        SELECT guard_id FROM reorg_guard.event_table WHERE source_id = $1
        UNION
        SELECT f.guard_id FROM reorg_guard.event_table f JOIN callers c ON f.source_id = c.guard_id)
    SELECT ARRAY(TABLE callers)
$$;

-- A reload reads a watch list as it is, before the history of its new entries has been planned.
CREATE OR REPLACE FUNCTION reorg_guard.unplanned_heights(guard_id bigint) RETURNS int8multirange
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(range_agg(int8range(since, NULL)), '{}')
    FROM reorg_guard.event_table f JOIN reorg_guard.list_change c ON c.guard_id = f.guard_id
    WHERE $1 = ANY (f.guard_id || reorg_guard.called_from(f.guard_id))
      AND c.kind IN ('a', 'u') AND reload_id IS NULL;
END $$;

-- For each of these rows, how it last left; or -1 if it is as new to the table's triggers. Rows
-- with no marks are known by their heights.
CREATE OR REPLACE FUNCTION reorg_guard.how_rows_left(guard_id bigint, heights bigint[],
    marks bigint[])
RETURNS bigint[] LANGUAGE sql STABLE SET enable_nestloop = off SET jit = off AS $$
    WITH records AS MATERIALIZED (
        SELECT c.id, left_by, c.heights + '{}' AS heights,
               CASE WHEN cardinality($3) > 0 THEN c.marks END AS marks
        FROM reorg_guard.counted c
        WHERE c.guard_id = $1 AND c.heights && (SELECT reorg_guard.as_heights($2))
          AND c.marks IS DISTINCT FROM '{}'),
    wanted AS (SELECT * FROM unnest($2, $3) WITH ORDINALITY w (height, mark, place)),
    found AS MATERIALIZED (
        SELECT DISTINCT ON (place) place, left_by
        FROM (SELECT place, id,
                     CASE WHEN NOT (SELECT reorg_guard.doubted_heights($1)
                                           + reorg_guard.unplanned_heights($1)) @> height
                          THEN left_by END AS left_by
              FROM wanted JOIN records r ON r.marks IS NULL AND r.heights @> height
              UNION ALL
              SELECT place, id, left_by FROM records r, unnest(r.marks) m (mark) JOIN wanted
              USING (mark) WHERE r.heights @> height) matches
        ORDER BY place, left_by IS NULL DESC, id DESC),
    net AS MATERIALIZED (
        SELECT left_by, reorg_guard.net_departure(g.tbl, left_by) AS departure
        FROM (SELECT DISTINCT left_by FROM found) ways, reorg_guard.guard g WHERE g.id = $1)
    SELECT array_agg(coalesce(departure, -1)::bigint ORDER BY place)
    FROM wanted LEFT JOIN (found JOIN net ON net.left_by IS NOT DISTINCT FROM found.left_by)
    USING (place)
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

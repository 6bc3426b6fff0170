
-- Which rows that have left an event table its triggers had already seen.
--
-- A reload must not have a trigger count those again, unless the trigger saw them leave. A writer
-- only appends here. The record ends when the rows are back, or their loader is sent below them.

CREATE OR REPLACE FUNCTION reorg_guard.users_triggers(tbl regclass) RETURNS SETOF pg_trigger
LANGUAGE sql STABLE AS $$
    SELECT t.* FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
    WHERE t.tgrelid = $1 AND NOT t.tgisinternal AND p.pronamespace <> 'reorg_guard'::regnamespace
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

-- For each of these heights, how its rows last left; or -1 if none did.
CREATE OR REPLACE FUNCTION reorg_guard.how_rows_left(guard_id bigint, heights bigint[])
RETURNS bigint[] LANGUAGE sql STABLE AS $$
    WITH records AS MATERIALIZED (
        SELECT id, left_by, c.heights + '{}' AS heights FROM reorg_guard.counted c
        WHERE c.guard_id = $1 AND c.heights && reorg_guard.span($2[1], $2[cardinality($2)]))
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

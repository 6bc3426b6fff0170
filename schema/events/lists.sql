
-- Watch lists: what becomes of their changes.
--
--   noted by a trigger ---> taken ---> given to a reload ---> (gone)
--
-- The worker takes changes between two batches of the table. It does so by deleting them, so none
-- is missed, whenever it commits. Only an entry that has history below that position stays.

CREATE OR REPLACE FUNCTION reorg_guard.check_lists(guard_ids bigint[]) RETURNS void
LANGUAGE sql STABLE AS $$
    SELECT reorg_guard.fail('55000', format(
        'a trigger on %s is off or gone, so entries may go unseen; call reorg_alter_events(%L, '
        'watch => %1$L)', f.watch, g.tbl), 'That fetches the history of the whole list again.')
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE f.guard_id = ANY (guard_ids) AND NOT reorg_guard.list_is_seen(f.guard_id);
    SELECT reorg_guard.fail('55000', format(
        'the entries of %s go unseen, since it inherits from watch list %s; drop it, or end that '
        'with NO INHERIT', inhrelid::regclass, watch), 'A watch list must be a plain table.')
    FROM reorg_guard.event_table JOIN pg_inherits ON inhparent = watch
    WHERE guard_id = ANY (guard_ids);
$$;

-- The worker reads these tables again.
CREATE OR REPLACE FUNCTION reorg_guard.revise_tables(guard_ids bigint[]) RETURNS void
LANGUAGE sql AS $$
    UPDATE reorg_guard.event_table SET revision = revision + 1 WHERE guard_id = ANY (guard_ids);
    SELECT reorg_guard.outdate_jobs() WHERE guard_ids <> '{}';
$$;

-- Very many removals would take more of the worker's memory than its list does, so it reads that
-- anew instead. Those stay that cancel an addition, or the history that one is owed.
CREATE OR REPLACE FUNCTION reorg_guard.take_mass_removal(guard_id bigint) RETURNS void
LANGUAGE plpgsql SET enable_nestloop = off AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.list_change r
               WHERE r.guard_id = $1 AND below IS NULL AND kind = 'r' OFFSET 10000) THEN
        DELETE FROM reorg_guard.list_change r
        WHERE r.guard_id = $1 AND below IS NULL AND kind = 'r' AND NOT EXISTS (
            SELECT FROM reorg_guard.list_change a
            WHERE (a.guard_id, a.address, a.kind) = ($1, r.address, 'a'));
        PERFORM reorg_guard.revise_tables($1 || reorg_guard.called_from($1)) WHERE FOUND;
    END IF;
END $$;

-- Changes cancel out only within a transaction, since the list may have been read between two.
-- With "own_up_to", it takes only the entries that this one has added, and that count by there.
CREATE OR REPLACE FUNCTION reorg_guard.take_list_changes(guard_id bigint, below bigint,
    own_up_to bigint)
RETURNS TABLE (address bytea, since bigint, kind "char") LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    start bigint := start_height FROM reorg_guard.event_table WHERE guard_id = $1;
BEGIN
    DELETE FROM reorg_guard.list_change
    WHERE guard_id = $1 AND below IS NULL AND kind = 'u' AND own_up_to IS NULL;
    IF FOUND THEN
        PERFORM reorg_guard.revise_tables($1 || reorg_guard.called_from($1)),
                reorg_guard.add_history($1, 0, $2 - 1, NULL);
    END IF;
    PERFORM reorg_guard.take_mass_removal($1) WHERE own_up_to IS NULL;

    RETURN QUERY
        WITH taken AS (
            DELETE FROM reorg_guard.list_change
            WHERE guard_id = $1 AND below IS NULL AND kind <> 'u' AND (own_up_to IS NULL
                OR kind = 'a' AND since <= own_up_to AND xid = pg_current_xact_id())
            RETURNING *),
        net AS (
            SELECT address, since, sum(CASE kind WHEN 'a' THEN 1 ELSE -1 END) AS gain,
                   bool_or(kind = 'x') AND since < $2 AS has_left_rows
            FROM taken GROUP BY address, since, xid),
        kept AS (
            INSERT INTO reorg_guard.list_change (guard_id, since, kind, address, below)
            SELECT DISTINCT $1, since, 'a'::"char", address, $2 FROM net
            WHERE gain > 0 AND greatest(since, start) < $2)
        SELECT address, since,
               CASE WHEN gain > 0 THEN 'a' WHEN has_left_rows THEN 'x' ELSE 'r' END::"char"
        FROM net WHERE gain <> 0;

    -- A table of calls that is catching up has its own copy of the list.
    PERFORM reorg_guard.revise_tables(array_agg(g.id))
    FROM reorg_guard.guard g, reorg_guard.guard own
    WHERE FOUND AND own.id = $1 AND g.id = ANY (reorg_guard.called_from($1))
      AND g.loader_id <> own.loader_id HAVING count(*) > 0;
END $$;

-- These addresses now count only from these heights, if at all. A reload that is under way would
-- go on adding their rows.
CREATE OR REPLACE FUNCTION reorg_guard.forget_entries(guard_id bigint, addresses bytea[],
    heights bigint[])
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.list_change c SET since = height
    FROM unnest(addresses, heights) listed (address, height)
    WHERE guard_id = $1 AND below IS NOT NULL AND c.address = listed.address AND since < height;
    DELETE FROM reorg_guard.list_change WHERE guard_id = $1 AND since >= below;
    SELECT reorg_guard.revise_tables(ARRAY[$1])
    WHERE EXISTS (SELECT FROM reorg_guard.reloading WHERE guard_id = $1);
$$;

-- A table has one such reload at a time, and the entries that come meanwhile share the next. True
-- if it has added any, false if entries wait, and NULL if none does.
CREATE OR REPLACE FUNCTION reorg_guard.plan_history(guard_ids bigint[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    waiting bigint;
    added bigint;
    outcome boolean;
BEGIN
    FOR waiting IN SELECT id FROM unnest(guard_ids) id WHERE EXISTS (
        SELECT FROM reorg_guard.list_change
        WHERE guard_id = id AND below IS NOT NULL AND reload_id IS NULL)
    LOOP
        outcome := outcome IS TRUE;
        CONTINUE WHEN EXISTS (SELECT FROM reorg_guard.reloading
                              WHERE guard_id = waiting AND spec ? 'entries');
        added := reorg_guard.add_history(waiting, min(since), max(below) - 1, '{"entries": true}')
                 FROM reorg_guard.list_change
                 WHERE guard_id = waiting AND below IS NOT NULL AND reload_id IS NULL;
        DELETE FROM reorg_guard.list_change
        WHERE guard_id = waiting AND below IS NOT NULL AND reload_id IS NULL AND added IS NULL;
        UPDATE reorg_guard.list_change SET reload_id = added
        WHERE guard_id = waiting AND below IS NOT NULL AND reload_id IS NULL;
        outcome := true;

        -- Other reloads would go on vouching for heights by the list that they first read.
        PERFORM reorg_guard.revise_tables(array_agg(guard_id)) FROM reorg_guard.reloading
        WHERE guard_id = ANY (waiting || reorg_guard.called_from(waiting))
          AND purpose <> 'history' HAVING count(*) > 0;
    END LOOP;
    RETURN outcome;
END $$;

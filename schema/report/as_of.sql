
-- The rows that a table had on any recorded branch.

CREATE OR REPLACE FUNCTION reorg_guard.refuse_bookmark(problem text, hint text) RETURNS void
    LANGUAGE sql STABLE
    RETURN reorg_guard.fail('55000', 'cannot read as of that block: ' || problem, hint);

CREATE OR REPLACE FUNCTION reorg_guard.branch_to(chain_id bigint, key bytea)
RETURNS reorg_guard.branch
LANGUAGE plpgsql STABLE AS $$
DECLARE
    branch reorg_guard.branch;
BEGIN
    SELECT max(d.height) FILTER (WHERE d.status = 'c'), max(d.height),
           coalesce(array_agg(d.key) FILTER (WHERE d.status <> 'c'), '{}')
    INTO branch FROM reorg_guard.down_to_chain($1, $2) d;

    IF branch.top IS NULL THEN
        RAISE undefined_object USING MESSAGE = 'cannot read as of that block: it is not recorded',
            HINT = 'Check the hash against reorg_blocks. Headers past keep_blocks are pruned.';
    ELSIF branch.base IS NULL THEN
        PERFORM reorg_guard.refuse_bookmark('its branch does not link to the recorded chain',
                                            'Record its ancestors, which may have been pruned.');
    END IF;
    RETURN branch;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.rows_as_of(g reorg_guard.guard, branch reorg_guard.branch)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    chunks record;
BEGIN
    SELECT array_agg(id ORDER BY id) AS ids, bool_or(purged) AS purged
    INTO chunks FROM reorg_guard.chunks_of_branch(g, branch, 0);
    IF reorg_guard.are_outdated(g, chunks.ids) THEN
        PERFORM reorg_guard.refuse_bookmark(
            format('%s was altered in a way that its archived rows did not follow', g.tbl),
            'reorg_retracted() shows them as they were saved.');
    ELSIF EXISTS (SELECT FROM reorg_guard.archive a JOIN reorg_guard.header h USING (reorg_id)
                  WHERE a.guard_id = g.id AND a.cause = 'u' AND h.chain_id = g.chain_id
                    AND h.key = ANY (branch.keys)) THEN
        PERFORM reorg_guard.refuse_bookmark(
            format('a foreign key changed rows of %s when its branch was replaced', g.tbl),
            'reorg_retracted() shows them as they were.');
    ELSIF chunks.purged THEN
        PERFORM reorg_guard.refuse_bookmark('rows of its branch were purged from the archive',
                                            'Only a backup from before reorg_purge() has them.');
    ELSIF (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) AND EXISTS (
        SELECT FROM reorg_guard.header h
        WHERE h.chain_id = g.chain_id AND h.key = ANY (branch.keys) AND h.parent_key IS NULL) THEN
        PERFORM reorg_guard.refuse_bookmark('its branch has gaps, and retraction is off',
            'Rows in a gap can be placed only when they are retracted.');
    END IF;

    -- On a sharded table, the rows must come here before lineage can judge them.
    RETURN format('WITH live AS %s MATERIALIZED (SELECT * %3$s AND %4$I <= %5$s) '
                  'SELECT %2$s FROM live WHERE CASE WHEN %4$I <= %6$s '
                  'THEN NOT reorg_guard.disproved(%7$s, %4$I, %8$s) '
                  'ELSE reorg_guard.hash_key(%8$s) = ANY (%9$L::bytea[]) END UNION ALL %10$s',
                  CASE WHEN NOT reorg_guard.is_distributed(g.tbl) THEN 'NOT' END,
                  reorg_guard.column_list(g.tbl), reorg_guard.rows_sql(g), g.height_column,
                  branch.top, branch.base, (reorg_guard.root_of(g)).id,
                  reorg_guard.hash_sql(g), branch.keys,
                  reorg_guard.archive_sql(g, chunks.ids));
END $$;

-- The undo log is one line of history, undos included. Find the last batch that
-- ended on the branch, and take back everything since.
CREATE OR REPLACE FUNCTION reorg_guard.state_as_of(g reorg_guard.guard, branch reorg_guard.branch)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    moment reorg_guard.batch := b FROM reorg_guard.batch b
        WHERE b.loader_id = g.loader_id AND b.to_height <= branch.top
          AND (reorg_guard.height_on(branch, g.chain_id, b.to_key) IS NOT NULL
               OR NOT b.undone AND b.to_height <= branch.base)
          AND NOT (b.undone AND b.id <= g.undo_batch AND b.to_height <= branch.base)
        ORDER BY b.to_height DESC, b.id DESC LIMIT 1;
    first_height bigint := l.first_height FROM reorg_guard.loader l WHERE l.id = g.loader_id;
    since record;
BEGIN
    SELECT coalesce(array_agg(b.id), '{}') AS ids, bool_and(b.logged) AS logged INTO since
    FROM reorg_guard.batch b
    WHERE b.loader_id = g.loader_id AND b.id > greatest(moment.id, g.undo_batch);

    -- An older moment will do only if it is the very state at which the log begins.
    IF NOT since.logged OR coalesce(moment.id, 0) <= g.undo_batch
       AND (moment.undone OR branch.base < g.undo_height - 1 AND g.undo_height > first_height) THEN
        PERFORM reorg_guard.refuse_bookmark(
            format('the undo log of %s does not reach back to it', g.tbl),
            'A state table keeps undo_blocks of history, and none below the finalized block.');
    END IF;
    RETURN format('SELECT * FROM (%s) t WHERE %s',
                  reorg_guard.state_query(g.tbl, ARRAY[g], ARRAY[format('%L, NULL', since.ids)]),
                  reorg_guard.chain_filter(g.id));
END $$;

-- Has a loader been up to this branch's top? On a replaced one, its undone batches tell, or the
-- rows that were retracted.
CREATE OR REPLACE FUNCTION reorg_guard.has_loaded_branch(l reorg_guard.loader_position,
    branch reorg_guard.branch)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT branch.top < l.first_height OR branch.top < l.position AND branch.keys = '{}' OR EXISTS (
        SELECT FROM reorg_guard.batch b, reorg_guard.down_to_chain(l.chain_id, b.to_key) h
        WHERE b.loader_id = l.id AND b.undone AND b.to_height >= branch.top
          AND h.height = branch.top AND h.key = ANY (branch.keys))
    OR EXISTS (SELECT FROM reorg_guard.guard g JOIN reorg_guard.archive a ON a.guard_id = g.id
               WHERE g.loader_id = l.id AND a.height = branch.top
                 AND coalesce(a.key, a.anchor_key) = ANY (branch.keys))
$$;

-- A short answer would pass for the whole.
CREATE OR REPLACE FUNCTION reorg_guard.require_whole(g reorg_guard.guard, branch reorg_guard.branch)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.refuse_bookmark(
        format('loader "%s" has not loaded it', l.name),
        'Wait until it has, or take the bookmark from a cut: reorg_cuts.hash.')
    FROM reorg_guard.loader_position l
    WHERE l.id = g.loader_id AND NOT reorg_guard.has_loaded_branch(l, branch);
    PERFORM reorg_guard.refuse_bookmark(
        format('%s may lack rows at height %s', g.tbl, min(lower(heights))),
        'Load what reorg_missing() lists, or take the bookmark from a cut: reorg_cuts.hash.')
    FROM reorg_guard.missing_heights(g) HAVING min(lower(heights)) <= branch.base;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.as_of_query(tbl regclass, key bytea, chain text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    branch reorg_guard.branch := reorg_guard.branch_to(g.chain_id, key);
BEGIN
    IF reorg_guard.present_columns(tbl) <> ARRAY(SELECT name FROM reorg_guard.columns(tbl)) THEN
        RAISE serialization_failure USING
            MESSAGE = format('%s was altered after this snapshot was taken', tbl),
            HINT = 'Retry the transaction.';
    END IF;
    IF g.held_from IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('a reorg has yet to retract rows of %s', tbl),
            HINT = 'Try again when reorg_health() no longer names the table.';
    END IF;
    PERFORM reorg_guard.refuse_if_aggregate(g, 'read the past of'),
            reorg_guard.require_whole(g, branch);
    RETURN CASE g.kind WHEN 's' THEN reorg_guard.state_as_of(g, branch)
                       ELSE reorg_guard.rows_as_of(g, branch) END;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.reorg_as_of_query(tbl regclass, key bytea, chain text)
    RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

CREATE OR REPLACE FUNCTION @extschema@.reorg_as_of(tbl anyelement, hash text,
    chain text DEFAULT NULL)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE reorg_guard.reorg_as_of_query(
        reorg_guard.table_of_type(pg_typeof(tbl)), reorg_guard.checked_key(hash), chain);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_as_of(tbl anyelement, hash bytea,
    chain text DEFAULT NULL)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE reorg_guard.reorg_as_of_query(
        reorg_guard.table_of_type(pg_typeof(tbl)), reorg_guard.checked_key(hash), chain);
END $$;
SELECT reorg_guard.describe('reorg_as_of',
    'the rows of a table, named as NULL::table, on the branch that ends at a block');

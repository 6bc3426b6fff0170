
-- Reading the archive: what was retracted, what a branch held, and bringing it back.

CREATE OR REPLACE FUNCTION reorg_guard.archived_rows(template anyelement, guard_id bigint,
    chunk_ids bigint[])
    RETURNS SETOF anyelement LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_archived_rows';

CREATE OR REPLACE FUNCTION reorg_guard.table_of_type(type regtype) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tbl regclass := nullif(typrelid, 0) FROM pg_type WHERE oid = type;
BEGIN
    IF tbl IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not the row type of a table', type),
            HINT = 'Name the table as in NULL::transfers.';
    END IF;
    RETURN tbl;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.archive_sql(g reorg_guard.guard, chunk_ids bigint[])
    RETURNS text
    LANGUAGE sql STABLE
    RETURN format('SELECT * FROM reorg_guard.archived_rows(NULL::%s, %s, %L)', g.tbl, g.id,
                  chunk_ids);

CREATE OR REPLACE FUNCTION reorg_guard.retracted_query(tbl regclass, reorg_id bigint, chain text)
RETURNS text LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
    wanted bigint := CASE WHEN chain IS NOT NULL THEN reorg_guard.chain_id(chain) END;
    statement text;
BEGIN
    SELECT string_agg(reorg_guard.archive_sql(g, ARRAY(
               SELECT a.id FROM reorg_guard.archive a
               WHERE a.guard_id = g.id AND (reorg_id IS NULL OR a.reorg_id = reorg_id)
               ORDER BY a.id)), ' UNION ALL ' ORDER BY g.id)
    INTO statement FROM reorg_guard.guard g
    WHERE g.tbl = tbl AND g.chain_id = coalesce(wanted, g.chain_id);

    -- The archive outlives the guard, so this fails only for a table never guarded.
    IF statement IS NULL THEN
        PERFORM reorg_guard.guard_of(tbl, chain);
    END IF;
    RETURN statement;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.reorg_retracted_query(tbl regclass, reorg_id bigint,
    chain text)
    RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';

CREATE OR REPLACE FUNCTION @extschema@.reorg_retracted(tbl anyelement, reorg_id bigint DEFAULT NULL,
    chain text DEFAULT NULL)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE reorg_guard.reorg_retracted_query(
        reorg_guard.table_of_type(pg_typeof(tbl)), reorg_id, chain);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_retracted IS
    'the archived rows of a table, named as NULL::table: all, or those of one reorg';

CREATE OR REPLACE FUNCTION reorg_guard.refuse_bookmark(problem text, hint text) RETURNS void
    LANGUAGE sql STABLE
    RETURN reorg_guard.fail('55000', 'cannot read as of that block: ' || problem, hint);

CREATE OR REPLACE FUNCTION reorg_guard.branch_to(chain_id bigint, key bytea)
RETURNS reorg_guard.branch
LANGUAGE plpgsql STABLE AS $$
DECLARE
    branch reorg_guard.branch;
BEGIN
    WITH RECURSIVE down AS (
        SELECT h.* FROM reorg_guard.header h WHERE (h.chain_id, h.key) = ($1, $2)
        UNION ALL
        SELECT below.* FROM down d, LATERAL (
            SELECT * FROM reorg_guard.header h
            WHERE h.chain_id = $1 AND h.key IN (d.parent_key, d.prior_key) AND h.height < d.height
            ORDER BY h.key = d.parent_key DESC LIMIT 1) below
        WHERE d.status <> 'c')
    SELECT max(d.height) FILTER (WHERE d.status = 'c'), max(d.height),
           coalesce(array_agg(d.key) FILTER (WHERE d.status <> 'c'), '{}')
    INTO branch FROM down d;

    IF branch.top IS NULL THEN
        RAISE undefined_object USING MESSAGE = 'cannot read as of that block: it is not recorded',
            HINT = 'Check the hash against reorg_blocks. Headers past keep_blocks are pruned.';
    ELSIF branch.base IS NULL THEN
        PERFORM reorg_guard.refuse_bookmark('its branch does not link to the recorded chain',
                                            'Record its ancestors, which may have been pruned.');
    END IF;
    RETURN branch;
END $$;

-- NULL if that header is not on the branch.
CREATE OR REPLACE FUNCTION reorg_guard.height_on(branch reorg_guard.branch, chain_id bigint,
    key bytea)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT h.height FROM reorg_guard.header h
    WHERE (h.chain_id, h.key) = ($2, $3)
      AND (h.status = 'c' AND h.height <= branch.base OR h.key = ANY (branch.keys))
$$;

-- The chunks that hold a branch's rows where the table does not. A block that left
-- more than once was archived each time, so only its last stay counts. Where a loader
-- has been over it since, its last stay may have had no rows at all.
CREATE OR REPLACE FUNCTION reorg_guard.chunks_of_branch(g reorg_guard.guard,
    branch reorg_guard.branch, from_height bigint)
RETURNS TABLE (id bigint, key bytea, purged boolean) LANGUAGE sql STABLE AS $$
    WITH on_branch AS MATERIALIZED (
        SELECT a.id, a.height, a.key, a.images IS NULL AS purged,
               CASE WHEN a.cause = 'r' OR a.reorg_id IS NULL THEN -a.pass
                    ELSE a.reorg_id END AS stay
        FROM reorg_guard.archive a
        WHERE a.guard_id = g.id AND a.height BETWEEN from_height AND branch.top
          AND (reorg_guard.height_on(branch, g.chain_id, a.key) = a.height
               OR reorg_guard.height_on(branch, g.chain_id, a.anchor_key)
                  >= a.height + (a.key IS NOT NULL)::int)
          AND NOT EXISTS (
              SELECT FROM reorg_guard.loader_position l
              WHERE l.id = g.loader_id AND a.height >= l.first_height
                AND a.height < l.position AND a.height <= branch.base)
          AND NOT (a.cause = 'r' AND EXISTS (
              SELECT FROM reorg_guard.batch b
              WHERE b.loader_id = g.loader_id AND b.advanced_at > a.retracted_at
                AND a.height BETWEEN b.from_height AND b.to_height
                AND reorg_guard.height_on(branch, g.chain_id, b.to_key) IS NOT NULL))),
    -- Rows of a superseded block that await the sweep are part of its last stay.
    live AS (
        SELECT s.height, max(h.reorg_id) FILTER (WHERE s.superseded) AS stay
        FROM reorg_guard.survey(g.id, ARRAY(SELECT DISTINCT height FROM on_branch ORDER BY 1)) s
        LEFT JOIN reorg_guard.header h ON (h.chain_id, h.key) = (g.chain_id, s.key)
        WHERE CASE WHEN s.height > branch.base THEN s.key = ANY (branch.keys)
                   ELSE NOT s.disproved END
        GROUP BY s.height)
    SELECT c.id, c.key, bool_or(c.purged) OVER (PARTITION BY height)
    FROM (SELECT *, first_value(stay) OVER (PARTITION BY height ORDER BY id DESC) AS last_stay
          FROM on_branch) c
    LEFT JOIN live USING (height)
    WHERE c.stay = CASE WHEN live.height IS NULL THEN c.last_stay ELSE live.stay END
$$;

CREATE OR REPLACE FUNCTION reorg_guard.rows_as_of(g reorg_guard.guard, branch reorg_guard.branch)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    chunks record;
BEGIN
    SELECT array_agg(id ORDER BY id) AS ids, bool_or(purged) AS purged
    INTO chunks FROM reorg_guard.chunks_of_branch(g, branch, 0);
    IF chunks.purged THEN
        PERFORM reorg_guard.refuse_bookmark('rows of its branch were purged from the archive',
                                            'Only a backup from before reorg_purge() has them.');
    ELSIF (SELECT retraction = 'off' FROM reorg_guard.chain WHERE id = g.chain_id) AND EXISTS (
        SELECT FROM reorg_guard.header h
        WHERE h.chain_id = g.chain_id AND h.key = ANY (branch.keys) AND h.parent_key IS NULL) THEN
        PERFORM reorg_guard.refuse_bookmark('its branch has gaps, and retraction is off',
            'Rows in a gap can be placed only when they are retracted.');
    END IF;

    -- On a sharded table, the rows must come here before lineage can judge them.
    RETURN format('WITH live AS %s MATERIALIZED (SELECT * FROM %s WHERE %s AND %4$I <= %5$s) '
                  'SELECT * FROM live WHERE CASE WHEN %4$I <= %6$s '
                  'THEN NOT reorg_guard.disproved(%7$s, %4$I, %8$s) '
                  'ELSE reorg_guard.hash_key(%8$s) = ANY (%9$L::bytea[]) END UNION ALL %10$s',
                  CASE WHEN NOT reorg_guard.is_distributed(g.tbl) THEN 'NOT' END,
                  g.tbl, reorg_guard.chain_filter(g.id), g.height_column, branch.top, branch.base,
                  g.id, reorg_guard.hash_sql(g), branch.keys,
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
    RETURN reorg_guard.state_query(g, quote_literal(since.ids));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.present_columns(tbl regclass) RETURNS name[]
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_present_columns';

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

-- Put back the archived rows of the canonical blocks in a range that have none.
CREATE OR REPLACE FUNCTION reorg_guard.restore_blocks(guard_id bigint, from_height bigint,
    to_height bigint, except_key bytea)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    ids bigint[] := array_agg(id ORDER BY id)
        FROM reorg_guard.chunks_of_branch(g, (to_height, to_height, '{}'), from_height)
        WHERE NOT purged AND (key = except_key) IS NOT TRUE;
BEGIN
    IF ids IS NULL THEN
        RETURN 0;
    ELSIF EXISTS (SELECT FROM reorg_guard.archive a
                  JOIN reorg_guard.layout l ON (l.guard_id, l.id) = (a.guard_id, a.layout_id)
                  WHERE a.guard_id = g.id AND a.id = ANY (ids) AND l.outdated) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s was altered in a way that its archived rows did not follow',
                             g.tbl),
            HINT = 'Load them again.';
    END IF;
    RETURN reorg_guard.run_as_owner(g.tbl, format(
        'INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM (%3$s) archived',
        g.tbl, reorg_guard.column_list(g.tbl, '', true), reorg_guard.archive_sql(g, ids)));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.restore_block(tbl regclass, key bytea, chain text)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.lock_guard(tbl, chain);
    block reorg_guard.header := h FROM reorg_guard.header h
        WHERE (h.chain_id, h.key) = (g.chain_id, $2);
BEGIN
    IF g.loader_id IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot restore rows to %s, which a loader owns', tbl),
            HINT = 'The loader loads them again; reorg_rewind() sends it back.';
    ELSIF block.status IS DISTINCT FROM 'c' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot restore a block that is not %s',
                             CASE WHEN block.key IS NULL THEN 'recorded' ELSE 'canonical' END),
            HINT = 'Check the hash against reorg_blocks. '
                   'reorg_retracted() reads any archived rows.';
    ELSIF EXISTS (SELECT FROM reorg_guard.chunks_of_branch(g, (block.height, block.height, '{}'),
                                                           block.height) WHERE purged) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the rows of block %s were purged from the archive', block.hash),
            HINT = 'Load the block again.';
    END IF;
    RETURN reorg_guard.restore_blocks(g.id, block.height, block.height, NULL);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.restore(tbl regclass, hash text, chain text) RETURNS bigint
    LANGUAGE sql RETURN reorg_guard.restore_block(tbl, reorg_guard.checked_key(hash), chain);
CREATE OR REPLACE FUNCTION reorg_guard.restore(tbl regclass, hash bytea, chain text) RETURNS bigint
    LANGUAGE sql RETURN reorg_guard.restore_block(tbl, reorg_guard.checked_key(hash), chain);

CREATE OR REPLACE FUNCTION @extschema@.reorg_restore(tbl regclass, hash text,
    chain text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';
CREATE OR REPLACE FUNCTION @extschema@.reorg_restore(tbl regclass, hash bytea,
    chain text DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';
SELECT reorg_guard.describe('reorg_restore',
    'put back the archived rows of a block that is canonical again, and count them');

CREATE OR REPLACE FUNCTION @extschema@.reorg_purge(chain text, before timestamptz) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted bigint := CASE WHEN chain IS NOT NULL THEN reorg_guard.lock_chain(chain) END;
    purged bigint;
BEGIN
    PERFORM reorg_guard.require(before, 'before');
    WITH cleared AS (
        UPDATE reorg_guard.archive a SET images = NULL FROM reorg_guard.guard g
        WHERE g.id = a.guard_id AND g.chain_id = coalesce(wanted, g.chain_id)
          AND a.retracted_at < before AND a.images IS NOT NULL
        RETURNING a.row_count)
    SELECT coalesce(sum(row_count), 0) INTO purged FROM cleared;
    RETURN purged;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_purge IS
    'delete rows archived before a time, and count them; NULL is every chain';


-- Reading the archive, bringing its rows back, and emptying it.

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

-- NULL if that header is not on the branch.
CREATE OR REPLACE FUNCTION reorg_guard.height_on(branch reorg_guard.branch, chain_id bigint,
    key bytea)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT h.height FROM reorg_guard.header h
    WHERE (h.chain_id, h.key) = ($2, $3)
      AND (h.status = 'c' AND h.height <= branch.base OR h.key = ANY (branch.keys))
$$;

-- The archive's chunks that hold a branch's rows, where the table does not have them.
--
-- A block can be loaded, retracted and loaded again, and is archived each time that it goes.
-- Taking every copy would double its rows, so we take those of its latest removal: one reorg,
-- or one pass of a rewind or a sweep. If its loader has been over the block since then and
-- wrote no row, the block has none, and we take no copy.
CREATE OR REPLACE FUNCTION reorg_guard.chunks_of_branch(g reorg_guard.guard,
    branch reorg_guard.branch, from_height bigint)
RETURNS TABLE (id bigint, key bytea, purged boolean) LANGUAGE sql STABLE AS $$
    WITH on_branch AS MATERIALIZED (
        SELECT a.id, a.height, a.key, a.images IS NULL AS purged,
               CASE WHEN a.cause = 'r' OR a.reorg_id IS NULL THEN -a.pass
                    ELSE a.reorg_id END AS removal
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
    -- Rows that still await the sweep complete what their reorg has already archived.
    live AS (
        SELECT s.height, max(s.reorg_id) FILTER (WHERE s.superseded) AS removal
        FROM reorg_guard.survey(g.id, ARRAY(SELECT DISTINCT height FROM on_branch ORDER BY 1)) s
        WHERE CASE WHEN s.height > branch.base THEN s.key = ANY (branch.keys)
                   ELSE NOT s.disproved END
        GROUP BY s.height)
    SELECT c.id, c.key, bool_or(c.purged) OVER (PARTITION BY height)
    FROM (SELECT *, first_value(removal) OVER (PARTITION BY height ORDER BY id DESC) AS latest
          FROM on_branch) c
    LEFT JOIN live USING (height)
    WHERE c.removal = CASE WHEN live.height IS NULL THEN c.latest ELSE live.removal END
$$;

-- Has the table been changed in a way that any of these chunks could not follow?
CREATE OR REPLACE FUNCTION reorg_guard.are_outdated(g reorg_guard.guard, chunk_ids bigint[])
RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM reorg_guard.archive a
               JOIN reorg_guard.layout l ON (l.guard_id, l.id) = (a.guard_id, a.layout_id)
               WHERE a.guard_id = g.id AND a.id = ANY (chunk_ids) AND l.outdated);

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
    ELSIF reorg_guard.are_outdated(g, ids) THEN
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
    restored bigint[];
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
    restored := ARRAY(SELECT reorg_guard.restore_blocks(id, block.height, block.height, NULL)
                      FROM reorg_guard.with_descendants(g.id) id);
    RETURN restored[1];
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

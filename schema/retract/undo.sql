
-- Taking a state table back through its undo log.

-- Updating rows in place is cheaper than replacing them. It is not
-- possible under a second unique constraint, which no order of updates may satisfy,
-- nor for a column that is always generated as an identity and is not in the key.
CREATE OR REPLACE FUNCTION reorg_guard.can_undo_in_place(tbl regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM reorg_guard.members(tbl) m JOIN pg_index i ON i.indrelid = m
        WHERE CASE WHEN i.indisprimary
                   THEN EXISTS (SELECT FROM pg_attribute a
                                WHERE a.attrelid = m AND NOT a.attisdropped
                                  AND a.attidentity = 'a'
                                  AND a.attnum <> ALL (i.indkey[0:i.indnkeyatts - 1]))
                   ELSE i.indisunique OR i.indisexclusion END);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.undo_batches(guard_id bigint, batches bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    images text := reorg_guard.images_sql(g, quote_literal(batches));
    earliest text := reorg_guard.earliest_sql(g.tbl, images);
    equality text := (reorg_guard.key_sql(g.tbl)).equality;
    key_name name := conname FROM pg_constraint WHERE conrelid = g.tbl AND contype = 'p';
    put_back text;
    updates text;
    restored bigint;
BEGIN
    SELECT format('INSERT INTO %s AS t (%s) OVERRIDING SYSTEM VALUE '
                  'SELECT %s FROM earliest u WHERE u.existed',
                  g.tbl, string_agg(quote_ident(attname), ', '),
                  string_agg(format('(u.image).%I', attname), ', ')),
           string_agg(format('%1$I = excluded.%1$I', attname), ', ')
               FILTER (WHERE attidentity <> 'a')
    INTO put_back, updates FROM pg_attribute
    WHERE attrelid = g.tbl AND attnum > 0 AND NOT attisdropped AND attgenerated = '';

    IF updates IS NOT NULL AND reorg_guard.can_undo_in_place(g.tbl) THEN
        restored := reorg_guard.run_as_owner(g.tbl, format(
            'WITH earliest AS MATERIALIZED (%s), '
            'gone AS (DELETE FROM %s t USING earliest u WHERE NOT u.existed AND %s) '
            '%s ON CONFLICT ON CONSTRAINT %I DO UPDATE SET %s',
            earliest, g.tbl, equality, put_back, key_name, updates));
    ELSE
        PERFORM reorg_guard.run_as_owner(g.tbl, format(
            'DELETE FROM %s t WHERE EXISTS (SELECT FROM %s WHERE %s)', g.tbl, images, equality));
        restored := reorg_guard.run_as_owner(
            g.tbl, format('WITH earliest AS (%s) %s', earliest, put_back));
    END IF;

    -- Only a BEFORE ROW trigger that fires on a replica can have kept a row as it was.
    IF EXISTS (SELECT FROM reorg_guard.members(g.tbl) m JOIN pg_trigger ON tgrelid = m
               WHERE tgenabled IN ('A', 'R') AND tgtype & 3 = 3) THEN
        IF reorg_guard.run_as_owner(g.tbl, format(
               'SELECT FROM (%s) u WHERE u.existed OR EXISTS (SELECT FROM %s t WHERE %s)',
               earliest, g.tbl, equality)) <> restored THEN
            RAISE triggered_action_exception USING
                MESSAGE = format('a trigger on %s kept rows from being undone', g.tbl),
                HINT = 'Make it return the row, or enable it without ALWAYS or REPLICA.';
        END IF;
    END IF;
EXCEPTION WHEN integrity_constraint_violation OR data_exception THEN
    RAISE USING ERRCODE = SQLSTATE,
        MESSAGE = format('cannot undo state table %s: %s', g.tbl, SQLERRM),
        DETAIL = 'Its earlier rows do not fit the table as it has since been altered.',
        HINT = 'Relax that constraint or type, record the header again, and then tighten it.';
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.finish_undo(guard_id bigint, undo_batch bigint,
    new_position bigint, reorg_id bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g reorg_guard.guard := o FROM reorg_guard.guard o WHERE o.id = guard_id;
    pass bigint := nextval('reorg_guard.pass_seq');
    k pg_constraint;
BEGIN
    -- The undo was captured like any change, so its batch has the rows that it replaced.
    INSERT INTO reorg_guard.archive (guard_id, height, pass, retracted_at, layout_id, row_count,
                                     reorg_id, cause, images)
    SELECT g.id, new_position, pass, clock_timestamp(), u.layout_id, u.row_count, reorg_id, 'r',
           u.images
    FROM reorg_guard.undo u WHERE u.guard_id = g.id AND u.batch_id = $2 AND u.existed;

    -- A loader's own tables go back together, so keys between them still hold, unless
    -- a key is newer than a batch that was undone, or can lead to another chain's rows.
    FOR k IN SELECT * FROM pg_constraint c
             WHERE c.contype = 'f' AND c.conparentid = 0 AND g.tbl IN (c.conrelid, c.confrelid)
               AND (NOT ARRAY[c.conrelid, c.confrelid] <@ ARRAY(
                        SELECT o.tbl::oid FROM reorg_guard.guard o
                        WHERE o.active AND o.loader_id = g.loader_id)
                    OR reorg_guard.may_cross_chains(c, g.loader_id)
                    OR c.convalidated AND age(c.xmin) <= ANY (
                        SELECT age(b.xmin) FROM reorg_guard.batch b
                        WHERE b.loader_id = g.loader_id AND NOT b.undone
                          AND b.to_height >= new_position))
    LOOP
        IF reorg_guard.undo_violates(g, k, undo_batch) THEN
            RAISE foreign_key_violation USING
                MESSAGE = format('undoing %s would violate foreign key "%s" of %s', g.tbl,
                                 k.conname, k.conrelid::regclass),
                HINT = 'Give both tables to the same loader, or remove the rows that refer. '
                       'A key that is newer than the reorg''s blocks can be added again after it.';
        END IF;
    END LOOP;
END $$;

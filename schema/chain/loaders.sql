
-- Named loaders.

CREATE OR REPLACE FUNCTION @extschema@.reorg_add_loader(chain text, loader text,
    start_height bigint, if_not_exists boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner_id bigint := reorg_guard.lock_chain(chain);
BEGIN
    PERFORM reorg_guard.check_name(loader, 'loader'),
            reorg_guard.checked_height(start_height, 'start_height');
    INSERT INTO reorg_guard.loader (chain_id, name, start_height, first_height, base_height)
    VALUES (owner_id, loader, start_height, start_height, start_height)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND AND if_not_exists THEN
        PERFORM reorg_guard.require_same(format('loader "%s"', loader), to_jsonb(l),
                                         jsonb_build_object('start_height', $3),
                                         'reorg_rewind() moves it back.')
        FROM reorg_guard.loader l WHERE (l.chain_id, l.name) = (owner_id, loader);
    ELSIF NOT FOUND THEN
        RAISE duplicate_object USING
            MESSAGE = format('loader "%s" already exists on chain "%s"', loader, chain),
            HINT = 'reorg_resume() gives its position, and reorg_rewind() moves it back.';
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_add_loader IS
    'name a loader, whose position reorgs will move back';

CREATE OR REPLACE FUNCTION @extschema@.reorg_alter_loader(chain text, loader text,
    stale_after interval)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    altered bigint;
BEGIN
    PERFORM reorg_guard.check_value(stale_after, 'stale_after', stale_after > '0',
                                    'a positive interval, or NULL for the chain''s')
    WHERE stale_after IS NOT NULL;
    altered := reorg_guard.lock_loader(chain, loader);
    UPDATE reorg_guard.loader SET stale_after = $3 WHERE id = altered;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_alter_loader IS
    'say how long a loader may be behind without advancing; NULL is the chain''s stale_after';

CREATE OR REPLACE FUNCTION @extschema@.reorg_drop_loader(chain text, loader text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped bigint := reorg_guard.lock_loader(chain, loader);
    owned regclass := tbl FROM reorg_guard.guard WHERE loader_id = dropped AND active LIMIT 1;
BEGIN
    IF owned IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot drop loader "%s" while it owns %s', loader, owned),
            HINT = format('Call reorg_unguard_table(%L, %L) first.', owned, chain);
    END IF;
    DELETE FROM reorg_guard.batch WHERE loader_id = dropped;
    DELETE FROM reorg_guard.load_status WHERE loader_id = dropped;
    DELETE FROM reorg_guard.loader WHERE id = dropped;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_drop_loader IS 'forget a loader that owns no table';

CREATE OR REPLACE FUNCTION @extschema@.reorg_resume(chain text, loader text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_resume IS 'the next height that a loader should load';

CREATE OR REPLACE FUNCTION @extschema@.reorg_advance(chain text, loader text, from_height bigint,
    to_height bigint, to_hash text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_advance(chain text, loader text, from_height bigint,
    to_height bigint, to_hash bytea) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_advance',
    'claim a range of heights, before writing its rows in the same transaction');

CREATE OR REPLACE FUNCTION @extschema@.reorg_record_and_advance(chain text, loader text,
    from_height bigint, to_height bigint, to_hash text, parent_hash text,
    work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head text DEFAULT NULL) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_and_advance(chain text, loader text,
    from_height bigint, to_height bigint, to_hash bytea, parent_hash bytea,
    work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head bytea DEFAULT NULL) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_and_advance(chain text, loader text,
    from_height bigint, to_height bigint, to_hash "any", parent_hash "any",
    work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head "any" DEFAULT NULL::text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_record_and_advance',
    'record a header and claim the range of heights that ends at it, or do neither');

CREATE OR REPLACE FUNCTION @extschema@.reorg_rewind(chain text, loader text, height bigint)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_rewind IS
    'retract a loader''s rows from a height, so that it loads them again';

-- Hold a loader and its tables from a height, or else one table. See src/retract/hold.c. With NULL
-- the hold ends, and so does the error that led to it.
CREATE OR REPLACE FUNCTION reorg_guard.note_hold(guard_id bigint, loader_id bigint, height bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE reorg_guard.loader SET held_from = height
    WHERE id = $2 AND held_from IS DISTINCT FROM height;
    UPDATE reorg_guard.guard g
    SET held_from = CASE WHEN height IS NOT NULL THEN least(held_from, height) END,
        last_error = CASE WHEN height IS NOT NULL THEN last_error END,
        error_code = CASE WHEN height IS NOT NULL THEN error_code END
    WHERE (id = $1 OR g.loader_id = $2) AND active AND held_from IS DISTINCT FROM height;
END $$;

CREATE OR REPLACE VIEW reorg_guard.loader_position AS
    SELECT l.*, least(coalesce(b.to_height + 1, l.base_height), l.held_from) AS position,
           b.advanced_at, coalesce(b.to_height + 1, l.base_height) > l.held_from AS has_orphans
    FROM reorg_guard.loader l
    LEFT JOIN LATERAL (SELECT * FROM reorg_guard.batch b
                       WHERE b.loader_id = l.id AND NOT b.undone
                       ORDER BY b.to_height DESC LIMIT 1) b ON true;

CREATE OR REPLACE VIEW @extschema@.reorg_loaders AS
    SELECT c.name AS chain, l.name AS loader, l.position, l.start_height,
           (SELECT greatest(max(h.height) + 1 - l.position, 0) FROM reorg_guard.header h
            WHERE h.chain_id = c.id AND h.status = 'c') AS behind,
           l.advanced_at, l.stale_after
    FROM reorg_guard.loader_position l JOIN reorg_guard.chain c ON c.id = l.chain_id;
COMMENT ON VIEW @extschema@.reorg_loaders IS 'each loader and the next height it will load';

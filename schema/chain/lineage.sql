
-- Recording headers, and reading them back.

CREATE OR REPLACE FUNCTION @extschema@.reorg_record_block(chain text, height bigint, hash text,
    parent_hash text, work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_block(chain text, height bigint, hash bytea,
    parent_hash bytea, work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head bytea DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
-- This overload, like reorg_set_head()'s, is chosen only if text and bytea are mixed.
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_block(chain text, height bigint, hash "any",
    parent_hash "any", work numeric DEFAULT NULL, block_time timestamptz DEFAULT NULL,
    expected_head "any" DEFAULT NULL::text)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_record_block',
    'record a header, and retract the rows of any blocks that it replaces');

CREATE OR REPLACE FUNCTION @extschema@.reorg_record_blocks(chain text, heights bigint[],
    hashes text[], parent_hashes text[], work numeric[] DEFAULT NULL,
    block_times timestamptz[] DEFAULT NULL, expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 100 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_blocks(chain text, heights bigint[],
    hashes bytea[], parent_hashes bytea[], work numeric[] DEFAULT NULL,
    block_times timestamptz[] DEFAULT NULL, expected_head bytea DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 100 LANGUAGE c AS 'MODULE_PATHNAME';
-- Many drivers send an array with no type, which would fit both of those. PostgreSQL prefers text.
CREATE OR REPLACE FUNCTION @extschema@.reorg_record_blocks(chain text, heights bigint[],
    hashes text, parent_hashes text, work numeric[] DEFAULT NULL,
    block_times timestamptz[] DEFAULT NULL, expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 100 LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_record_blocks',
    'record headers in turn, and return the outcome of each');

CREATE OR REPLACE FUNCTION @extschema@.reorg_set_head(chain text, hash text,
    expected_head text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_set_head(chain text, hash bytea,
    expected_head bytea DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_set_head(chain text, hash "any", expected_head "any")
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_set_head', 'make a recorded block the head');

CREATE OR REPLACE FUNCTION @extschema@.reorg_accept(chain text)
    RETURNS SETOF @extschema@.reorg_outcome ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_accept IS 'take the halted or waiting branch as it is';

CREATE OR REPLACE FUNCTION @extschema@.reorg_set_finality(chain text, safe bigint DEFAULT NULL,
    finalized bigint DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_set_finality IS 'raise the safe and finalized heights';

CREATE OR REPLACE FUNCTION @extschema@.reorg_lower_finality(chain text, safe bigint DEFAULT NULL,
    finalized bigint DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lowered bigint := reorg_guard.lock_chain(chain);
BEGIN
    PERFORM reorg_guard.checked_height(coalesce(safe, 0), 'safe'),
            reorg_guard.checked_height(coalesce(finalized, 0), 'finalized');
    UPDATE reorg_guard.chain
    SET released_floor = reorg_guard.released_height(id), safe_height = least(safe_height, safe),
        finalized_height = least(finalized_height, finalized),
        finalized_recorded = least(finalized_recorded, finalized)
    WHERE id = lowered;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_lower_finality IS
    'take back a safe or finalized height that was given by mistake';

CREATE OR REPLACE FUNCTION @extschema@.reorg_confirmations(chain text, height bigint, hash text)
    RETURNS bigint LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE OR REPLACE FUNCTION @extschema@.reorg_confirmations(chain text, height bigint, hash bytea)
    RETURNS bigint LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
SELECT reorg_guard.describe('reorg_confirmations',
    'how deep a block is: 1 at the tip, -1 if disproved, NULL if unknown');

-- In two halves, one for each partial index. The planner merges them in order of height only
-- if their conditions are outside the UNION. src/read/implied.c explains the rest.
CREATE OR REPLACE VIEW @extschema@.reorg_blocks AS
    SELECT c.name AS chain, height, hash, parent_hash, shown AS status, seen_at, block_time, work
    FROM (SELECT *, true AS is_canonical, 'canonical' AS shown FROM reorg_guard.header
          UNION ALL
          SELECT *, false,
                 CASE status WHEN 'x' THEN 'superseded' WHEN 's' THEN 'side' ELSE 'waiting' END
          FROM reorg_guard.header) h
    JOIN reorg_guard.chain c ON c.id = h.chain_id
    WHERE CASE WHEN is_canonical THEN status = 'c' ELSE status <> 'c' END
      AND reorg_guard.implied(h.chain_id = reorg_guard.id_of_chain(c.name), c.name)
      AND reorg_guard.implied(key = reorg_guard.header_key(hash), hash)
      AND reorg_guard.implied(is_canonical = (shown = 'canonical'), shown);
COMMENT ON VIEW @extschema@.reorg_blocks IS 'every recorded header';

CREATE OR REPLACE VIEW @extschema@.reorg_events AS
    SELECT c.name AS chain, e.id AS reorg_id, e.detected_at, e.fork_height, e.depth, e.exact,
           e.old_head, e.new_head, e.lag, e.breached,
           (SELECT coalesce(sum(a.row_count), 0)::bigint FROM reorg_guard.archive a
            WHERE a.reorg_id = e.id AND a.cause = 'c') AS corrected,
           (SELECT coalesce(sum(a.row_count), 0)::bigint FROM reorg_guard.archive a
            WHERE a.reorg_id = e.id AND a.cause = 'd') AS discarded,
           e.old_height, e.new_height, e.burial + 1 AS lag_needed
    FROM reorg_guard.event e JOIN reorg_guard.chain c ON c.id = e.chain_id;
COMMENT ON VIEW @extschema@.reorg_events IS 'every reorg, and the rows that it took';

CREATE OR REPLACE FUNCTION @extschema@.reorg_depth_histogram(chain text DEFAULT NULL,
    since timestamptz DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_depth_bucket ROWS 10
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_depth_histogram IS 'how many reorgs each depth has had';

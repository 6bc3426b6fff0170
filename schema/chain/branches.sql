
-- Following a recorded block down to the canonical chain.

-- The block and its ancestors, down to the first that is canonical or the last that is recorded.
CREATE OR REPLACE FUNCTION reorg_guard.down_to_chain(chain_id bigint, key bytea)
RETURNS SETOF reorg_guard.header LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
        WITH RECURSIVE down AS (
            SELECT h.* FROM reorg_guard.header h WHERE (h.chain_id, h.key) = ($1, $2)
            UNION ALL
            SELECT below.* FROM down d, LATERAL (
                SELECT * FROM reorg_guard.header h
                WHERE h.chain_id = $1 AND h.key IN (d.parent_key, d.prior_key)
                  AND h.height < d.height
                ORDER BY h.key = d.parent_key DESC LIMIT 1) below
            WHERE d.status <> 'c')
        TABLE down;
END $$;

-- Where a block's branch parts from the chain. NULL if the block is canonical, or not recorded.
CREATE OR REPLACE FUNCTION reorg_guard.fork_below(chain_id bigint, key bytea) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(max(height) FILTER (WHERE status = 'c'), min(height) - 1)
    FROM reorg_guard.down_to_chain($1, $2) HAVING bool_or(status <> 'c');
END $$;

-- The canonical header that vouches for this height: the one there, or the next above.
CREATE OR REPLACE FUNCTION reorg_guard.key_over(chain_id bigint, height bigint) RETURNS bytea
LANGUAGE sql STABLE AS $$
    SELECT key FROM reorg_guard.header WHERE chain_id = $1 AND status = 'c' AND height >= $2
    ORDER BY height LIMIT 1
$$;


-- Checking the rows that are already in a table against lineage.

-- Canonical headers whose named parent is not the one recorded just below them.
CREATE OR REPLACE FUNCTION reorg_guard.lineage_breaks(chain_id bigint, from_height bigint,
    to_height bigint)
RETURNS SETOF @extschema@.reorg_audit_finding LANGUAGE sql STABLE AS $$
    SELECT below.height, h.height, 'break', 0::bigint,
           format('-- Record block %s, then follow need_hash.', h.parent_hash)
    FROM reorg_guard.header h
    JOIN reorg_guard.header below
      ON below.chain_id = $1 AND below.status = 'c' AND below.height = h.height - 1
    WHERE h.chain_id = $1 AND h.status = 'c' AND h.height BETWEEN $2 AND $3 + 1
      AND h.parent_height IS NULL AND h.parent_key <> below.key
$$;

CREATE OR REPLACE FUNCTION reorg_guard.audit(tbl regclass, from_height bigint, to_height bigint,
    chain text)
RETURNS SETOF @extschema@.reorg_audit_finding LANGUAGE plpgsql STABLE AS $$
DECLARE
    g reorg_guard.guard := reorg_guard.guard_of(tbl, chain);
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = g.chain_id;
    heights record := reorg_guard.checked_range(from_height, to_height);
    turn_on text := CASE c.retraction WHEN 'off' THEN
        format('SELECT reorg_alter_chain(%L, retraction => ''immediate''); ', c.name) END;
BEGIN
    IF g.kind = 's' THEN
        RAISE wrong_object_type USING MESSAGE = format('cannot audit state table %s', tbl),
            HINT = 'Its rows belong to no block. Audit the tables that it is computed from.';
    END IF;

    RETURN QUERY
        WITH unchecked AS MATERIALIZED (
            SELECT s.height, s.disproved, sum(s.rows)::bigint AS rows,
                   count(DISTINCT s.key) AS hashes
            FROM reorg_guard.survey(g.id, heights.from_height, heights.to_height,
                                    auditing => true) s
            WHERE s.height IS NOT NULL GROUP BY s.height, s.disproved),
        runs AS (
            SELECT d.*, d.height - row_number() OVER (ORDER BY d.height) AS run
            FROM unchecked d WHERE d.disproved)

        SELECT min(r.height), max(r.height), 'disproved', sum(r.rows)::bigint,
               concat(turn_on,
                      format('SELECT * FROM reorg_retract(%L, %s);', c.name, min(r.height)))
        FROM runs r GROUP BY r.run
        UNION ALL
        SELECT min(d.height), max(d.height), 'unverified', sum(d.rows)::bigint,
               format('-- Record the headers from %s to %s.', min(d.height), max(d.height))
        FROM unchecked d WHERE NOT d.disproved
        GROUP BY (SELECT min(h.height) FROM reorg_guard.header h
                  WHERE h.chain_id = c.id AND h.status = 'c' AND h.height > d.height)
        UNION ALL
        SELECT s.height, s.height, 'two_hashes', sum(s.rows)::bigint, NULL
        FROM reorg_guard.survey(g.id, ARRAY(SELECT DISTINCT d.height FROM unchecked d
                                            WHERE d.disproved OR d.hashes > 1 ORDER BY 1)) s
        GROUP BY s.height HAVING count(DISTINCT s.key) > 1
        UNION ALL
        SELECT * FROM reorg_guard.lineage_breaks(c.id, heights.from_height, heights.to_height)
        ORDER BY 1, 3;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_audit(tbl regclass, from_height bigint DEFAULT NULL,
    to_height bigint DEFAULT NULL, chain text DEFAULT NULL)
    RETURNS SETOF @extschema@.reorg_audit_finding
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_reader_gate';
COMMENT ON FUNCTION @extschema@.reorg_audit IS
    'compare a table''s rows with lineage, changing nothing';

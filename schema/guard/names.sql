
-- The names that a guarded table has had. A loader writes to a name, so if another table takes
-- one, the guard is left watching a table that no longer changes.

CREATE OR REPLACE VIEW reorg_guard.named_table AS
    SELECT n.*, c.oid::regclass AS bearer
    FROM reorg_guard.table_name n
    JOIN pg_namespace s ON s.nspname = n.schema_name
    JOIN pg_class c ON (c.relname, c.relnamespace) = (n.name, s.oid)
    WHERE c.relkind IN ('r', 'p', 'f');

-- The watched names whose bearer that chain does not guard.
CREATE OR REPLACE VIEW reorg_guard.taken_name AS
    SELECT n.*, g.chain_id
    FROM reorg_guard.named_table n JOIN reorg_guard.guard g ON g.id = n.guard_id
    WHERE n.watched AND n.bearer IS DISTINCT FROM g.tbl
      AND NOT EXISTS (SELECT FROM reorg_guard.guards_over(n.bearer) o
                      WHERE o.chain_id = g.chain_id);

CREATE OR REPLACE FUNCTION reorg_guard.add_name(g reorg_guard.guard) RETURNS void LANGUAGE sql AS $$
    INSERT INTO reorg_guard.table_name
    SELECT c.relname, s.nspname, g.id, true
    FROM pg_class c JOIN pg_namespace s ON s.oid = c.relnamespace WHERE c.oid = g.tbl
    ON CONFLICT DO NOTHING
$$;

-- A guard that is new to its table has only that table's name, which no other of its chain keeps.
CREATE OR REPLACE FUNCTION reorg_guard.take_name(g reorg_guard.guard)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM reorg_guard.table_name n USING reorg_guard.guard o
    WHERE o.id = n.guard_id AND o.chain_id = g.chain_id
      AND (o.id = g.id OR (n.name, n.schema_name) IN (
               SELECT name, schema_name FROM reorg_guard.named_table WHERE bearer = g.tbl));
    SELECT reorg_guard.add_name(g);
$$;

-- True if this table had taken a name.
CREATE OR REPLACE FUNCTION reorg_guard.give_up_name(tbl regclass, chain text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM reorg_guard.table_name n USING reorg_guard.taken_name t, reorg_guard.chain c
    WHERE (n.name, n.schema_name, n.guard_id) = (t.name, t.schema_name, t.guard_id)
      AND t.bearer = tbl AND c.id = t.chain_id AND c.name = coalesce(chain, c.name);
    RETURN FOUND;
END $$;

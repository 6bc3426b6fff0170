
-- What it takes for chains to share a state table: no row may ever be two chains' to undo.

CREATE OR REPLACE FUNCTION reorg_guard.check_state_sharing(g reorg_guard.guard,
    other reorg_guard.guard)
RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    chain text := reorg_guard.chain_name(other.chain_id);
    hint text := CASE
        WHEN other.kind <> g.kind THEN
            format('A table is a state table on all its chains or on none. Guard it as that chain '
                   'does, or call reorg_unguard_table(%L) first.', g.tbl)
        WHEN other.chain_column IS NULL THEN
            format('Call reorg_unguard_table(%L), and guard it on each chain with chain_column. '
                   'That makes its rows final, so stop its loader and let the lag pass.', g.tbl)
        WHEN other.chain_column IS DISTINCT FROM g.chain_column THEN
            format('Pass chain_column => %L, as that chain does.', other.chain_column)
        WHEN other.chain_value = g.chain_value THEN
            format('Pass what column "%s" holds for this chain as chain_value.', g.chain_column)
        END;
BEGIN
    IF hint IS NOT NULL THEN
        RAISE duplicate_object USING HINT = hint,
            MESSAGE = format('chain "%s" already guards these rows of %s', chain, g.tbl);
    END IF;
END $$;

-- The statements that drop these constraints, and those that add them again.
CREATE OR REPLACE FUNCTION reorg_guard.constraints_sql(constraints oid[], OUT dropping text,
    OUT adding text)
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I; ', conrelid::regclass, conname),
                      '' ORDER BY contype, oid),
           string_agg(format(' ALTER TABLE %s ADD CONSTRAINT %I %s;', conrelid::regclass, conname,
                             pg_get_constraintdef(oid)), '' ORDER BY contype DESC, oid)
    FROM pg_constraint WHERE oid = ANY (constraints) AND conparentid = 0
$$;

-- The hint keeps the old key as a unique one, for the upserts and foreign keys that name it.
CREATE OR REPLACE FUNCTION reorg_guard.check_chain_in_key(g reorg_guard.guard) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    k pg_constraint := c FROM pg_constraint c WHERE c.conrelid = g.tbl AND c.contype = 'p';
    names name[] := ARRAY(SELECT c.name FROM unnest(k.conkey) WITH ORDINALITY key (number, place)
                          JOIN reorg_guard.columns(g.tbl) c USING (number) ORDER BY place);
    foreign_keys record;
BEGIN
    IF g.chain_column IS NULL OR g.chain_column = ANY (names) THEN
        RETURN;
    END IF;
    foreign_keys := reorg_guard.constraints_sql(ARRAY(
        SELECT oid FROM pg_constraint WHERE contype = 'f' AND conindid = k.conindid));
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('the primary key of state table %s lacks column "%s"', g.tbl,
                         g.chain_column),
        DETAIL = 'A reorg of one chain could overwrite another''s row. If two chains may have '
                 'the same value of the present key, leave UNIQUE out of the statement below.',
        HINT = format('%sALTER TABLE %s DROP CONSTRAINT %I, ADD PRIMARY KEY (%I, %5$s), '
                      'ADD UNIQUE (%5$s);%6$s', foreign_keys.dropping, g.tbl, k.conname,
                      g.chain_column,
                      (SELECT string_agg(quote_ident(n), ', ') FROM unnest(names) n),
                      foreign_keys.adding);
END $$;

-- Can this foreign key, between two tables of a loader, join its rows with another chain's?
CREATE OR REPLACE FUNCTION reorg_guard.may_cross_chains(k pg_constraint, loader_id bigint)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM reorg_guard.guard child, reorg_guard.guard parent
        WHERE (child.tbl, parent.tbl) = (k.conrelid, k.confrelid) AND child.active AND parent.active
          AND (child.loader_id, parent.loader_id) = ($2, $2)
          AND coalesce(child.chain_column, parent.chain_column) IS NOT NULL
          AND NOT EXISTS (
              SELECT FROM unnest(k.conkey, k.confkey) pair (below, above)
              JOIN reorg_guard.columns(k.conrelid) c ON c.number = pair.below
              JOIN reorg_guard.columns(k.confrelid) p ON p.number = pair.above
              WHERE (c.name, p.name, child.chain_value)
                  = (child.chain_column, parent.chain_column, parent.chain_value)))
$$;


-- What a mirror asks of its target before it writes: its keys, its relatives, and where it ends.

CREATE OR REPLACE FUNCTION reorg_guard.refuse_rows(target regclass) RETURNS void LANGUAGE sql STABLE
RETURN reorg_guard.fail('55000', format('%s has rows, and they are not the cut''s', target),
                        format('Choose another table, or empty this one: DELETE FROM %s;', target));

-- For the rest of the remote transaction. A step whose connection was cut may still commit there,
-- so the next waits for its lock before it looks. Nor may that server forget a commit.
CREATE OR REPLACE FUNCTION reorg_guard.hold_target(r reorg_guard.route) RETURNS void
LANGUAGE sql AS $$
    SELECT reorg_guard.ask_target(r, format(
        'SET LOCAL idle_in_transaction_session_timeout = %1$L;'
        'SELECT set_config(''synchronous_commit'', ''local'', true)'
        ' WHERE current_setting(''synchronous_commit'') = ''off'';'
        'SELECT pg_advisory_xact_lock(hashtext(''reorg_guard''), %2$L::regclass::oid::int)',
        current_setting('reorg_guard.mirror_timeout'), r.relation))
    WHERE r.is_direct
$$;

-- "types" are those of the mirrored columns. If a foreign key refers to the target, "key" is a
-- unique set of them, best the one that it refers to. "fixed" are those that no UPDATE can set.
CREATE OR REPLACE FUNCTION reorg_guard.describe_target(r reorg_guard.route, OUT types text[],
    OUT is_referred_to boolean, OUT key text[], OUT fixed text[], OUT takes_copy boolean,
    OUT misses_updates boolean)
LANGUAGE sql AS $$
    SELECT * FROM json_to_record(reorg_guard.ask_target(r, format($query$
        SELECT pg_catalog.row_to_json(about)::pg_catalog.text FROM (
            SELECT ARRAY(SELECT pg_catalog.format_type(atttypid, -1)
                         FROM pg_catalog.unnest(names) WITH ORDINALITY n (name, place)
                         JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attname = name
                         ORDER BY place) AS types,
                   referred <> '{}' AS is_referred_to,
                   (SELECT pg_catalog.array_agg(attname)
                    FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute
                      ON attrelid = c.oid AND attnum = ANY (indkey[:indnkeyatts - 1])
                    WHERE indrelid = c.oid AND indisunique AND indpred IS NULL
                      AND indexprs IS NULL AND referred <> '{}'
                    GROUP BY indexrelid HAVING pg_catalog.bool_and(attname = ANY (names))
                    ORDER BY indexrelid <> ALL (referred), indexrelid LIMIT 1) AS key,
                   ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid
                         AND attidentity = 'a' AND attname = ANY (names)) AS fixed,
                   relkind IN ('r', 'p') AND NOT relhasrules
                       AND NOT pg_catalog.row_security_active(c.oid) AS takes_copy,
                   -- Triggers for DELETE, and none for UPDATE.
                   (SELECT pg_catalog.bit_or(tgtype::pg_catalog.int4) & 24 = 8
                    FROM pg_catalog.pg_trigger
                    WHERE tgrelid = c.oid AND NOT tgisinternal) AS misses_updates
            FROM pg_catalog.pg_class c, (SELECT %L::pg_catalog.name[]) given (names),
            LATERAL (SELECT ARRAY(SELECT conindid FROM pg_catalog.pg_constraint
                                  WHERE confrelid = c.oid)) indexes (referred)
            WHERE c.oid = %L::pg_catalog.regclass::pg_catalog.oid) about$query$,
        r.columns, r.relation))::json)
        AS (types text[], is_referred_to boolean, key text[], fixed text[], takes_copy boolean,
            misses_updates boolean)
$$;

-- How many rows this transaction has deleted or changed in the tables that refer to the target.
CREATE OR REPLACE FUNCTION reorg_guard.referrers_changed(r reorg_guard.route) RETURNS bigint
LANGUAGE sql AS $$
    SELECT coalesce(reorg_guard.ask_target(r, format(
        'SELECT pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_deleted(conrelid) '
        '+ pg_catalog.pg_stat_get_xact_tuples_updated(conrelid))::pg_catalog.text '
        'FROM pg_catalog.pg_constraint '
        'WHERE confrelid = %L::pg_catalog.regclass::pg_catalog.oid AND conrelid <> confrelid',
        r.relation))::bigint, 0)
$$;

-- A mirror of state moves alone. So a foreign key to or from another's target could stop both for
-- good, or delete rows that would never be sent again.
CREATE OR REPLACE FUNCTION reorg_guard.refuse_ties(r reorg_guard.route) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    others regclass[] := ARRAY(
        SELECT target FROM reorg_guard.mirror
        WHERE target <> (r.m).target AND num_nulls(height_column, (r.m).height_column) > 0
          AND reorg_guard.server_of(target) = reorg_guard.server_of((r.m).target));
    tied text[];
BEGIN
    IF others = '{}' THEN
        RETURN;
    END IF;
    tied := reorg_guard.ask_target(r, format($query$
        SELECT pg_catalog.array_agg(pg_catalog.format('%%I.%%I', nspname, relname))::pg_catalog.text
        FROM pg_catalog.pg_constraint JOIN pg_catalog.pg_class c ON c.oid IN (conrelid, confrelid)
        JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
        WHERE contype = 'f' AND %L::pg_catalog.regclass::pg_catalog.oid IN (conrelid, confrelid)
        $query$, r.relation));
    PERFORM reorg_guard.fail('0A000',
        format('a foreign key ties %s to %s, which is a mirror''s target too', (r.m).target, other),
        'Drop that key. The target of a state table or an aggregate is written by itself.')
    FROM unnest(others) other WHERE reorg_guard.name_there(other) = ANY (tied);
END $$;

-- The mirrors of this one's cut whose targets are tied to its own by foreign keys, itself included
-- and parents first. They move in one transaction.
CREATE OR REPLACE FUNCTION reorg_guard.family_of(r reorg_guard.route) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
    names text[];
    keys json;
BEGIN
    SELECT array_agg(o.id), array_agg(reorg_guard.name_there(o.target)) INTO ids, names
    FROM reorg_guard.mirror o JOIN pg_class c ON c.oid = o.target
    WHERE o.cut_id = (r.m).cut_id AND reorg_guard.is_claimed('mirror', o.id)
      AND o.height_column IS NOT NULL
      AND reorg_guard.server_of(o.target) = reorg_guard.server_of((r.m).target)
      AND reorg_guard.is_direct(o.target) = r.is_direct
      AND (NOT r.is_direct OR relowner = (SELECT relowner FROM pg_class WHERE oid = (r.m).target));
    IF cardinality(ids) > 1 THEN
        keys := reorg_guard.ask_target(r, format($query$
            WITH targets AS (
                SELECT c.oid, place FROM pg_catalog.unnest(%L::pg_catalog.text[])
                    WITH ORDINALITY t (name, place), pg_catalog.parse_ident(name) part
                JOIN pg_catalog.pg_namespace n ON nspname = part[1]::pg_catalog.name
                JOIN pg_catalog.pg_class c
                  ON relnamespace = n.oid AND relname = part[2]::pg_catalog.name)
            SELECT pg_catalog.json_agg(ARRAY[child.place, parent.place])::pg_catalog.text
            FROM pg_catalog.pg_constraint JOIN targets child ON child.oid = conrelid
            JOIN targets parent ON parent.oid = confrelid AND confrelid <> conrelid$query$, names));
    END IF;

    RETURN ARRAY(
        WITH RECURSIVE key (child, parent) AS (
            SELECT ids[(k ->> 0)::int], ids[(k ->> 1)::int] FROM json_array_elements(keys) k),
        family (id) AS (
            SELECT (r.m).id
            UNION
            SELECT CASE id WHEN child THEN parent ELSE child END
            FROM family JOIN key ON id IN (child, parent)),
        ancestor (id, above) AS (
            SELECT id, id FROM family
            UNION
            SELECT id, parent FROM ancestor JOIN key ON child = above)
        SELECT id FROM ancestor GROUP BY id ORDER BY count(*), id);
END $$;

-- Set the route's top and bottom, which are -1 if the target is empty. Returns with it the header
-- of the top block, if the target has hashes and lineage has replaced that block.
CREATE OR REPLACE FUNCTION reorg_guard.find_ends(INOUT r reorg_guard.route, OUT replaced bytea)
LANGUAGE plpgsql AS $$
DECLARE
    ends text[] := reorg_guard.ask_target(r, format(
        'SELECT ARRAY[pg_catalog.min(%1$I)::pg_catalog.int8::pg_catalog.text, '
        'pg_catalog.max(%1$I)::pg_catalog.int8::pg_catalog.text, '
        '(SELECT %3$s::pg_catalog.text FROM %2$s t WHERE %1$I IS NOT NULL '
        'ORDER BY t.%1$I DESC LIMIT 1)]::pg_catalog.text FROM %2$s', r.columns[1], r.relation,
        coalesce(quote_ident(r.columns[array_position(r.targets, (r.g).hash_column)]), 'NULL')));
BEGIN
    r.bottom := coalesce(ends[1]::bigint, -1);
    r.top := coalesce(ends[2]::bigint, -1);
    replaced := key FROM reorg_guard.header
                WHERE (chain_id, key) = ((r.g).chain_id, reorg_guard.header_key(ends[3]))
                  AND status = 'x' AND reorg_guard.disproved((r.g).id, height, hash);
END $$;

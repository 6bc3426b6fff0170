
-- Checks of arguments, and small helpers.

CREATE OR REPLACE FUNCTION reorg_guard.max_height() RETURNS bigint
    LANGUAGE sql IMMUTABLE RETURN 1::bigint << 62;

CREATE OR REPLACE FUNCTION reorg_guard.tip_height(chain_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT h.height FROM reorg_guard.header h
                     WHERE h.chain_id = tip_height.chain_id AND h.status = 'c'
                     ORDER BY h.height DESC LIMIT 1), -1);
END $$;

-- The heights from one to the other, inclusive.
CREATE OR REPLACE FUNCTION reorg_guard.span(from_height bigint, to_height bigint) RETURNS int8range
    LANGUAGE sql IMMUTABLE
    RETURN int8range(from_height, greatest(from_height, to_height + 1));

-- The heights from this one up.
CREATE OR REPLACE FUNCTION reorg_guard.upwards(from_height bigint) RETURNS int8multirange
    LANGUAGE sql IMMUTABLE
    RETURN multirange(reorg_guard.span(from_height, reorg_guard.max_height()));

CREATE OR REPLACE FUNCTION reorg_guard.as_heights(heights bigint[]) RETURNS int8multirange
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT coalesce(range_agg(reorg_guard.span(h, h)), '{}') FROM unnest(heights) h);

CREATE OR REPLACE FUNCTION reorg_guard.fail(code text, message text, hint text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE USING ERRCODE = code, MESSAGE = message, HINT = hint;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.require(value anyelement, what text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s must not be NULL', what),
            HINT = format('Pass a value for %s.', what);
    END IF;
END $$;

-- "rule" completes the hint "It must be ...".
CREATE OR REPLACE FUNCTION reorg_guard.check_value(value anyelement, what text, valid boolean,
    rule text)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.require(value, what);
    IF valid IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid value for %s: "%s"', what, value),
            HINT = format('It must be %s.', rule);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.check_choice(value text, what text, VARIADIC choices text[])
RETURNS void LANGUAGE sql STABLE
RETURN reorg_guard.check_value(value, what, value = ANY (choices),
                               'one of ''' || array_to_string(choices, ''', ''') || '''');

CREATE OR REPLACE FUNCTION reorg_guard.check_name(name text, what text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM reorg_guard.check_value(name, what, name <> '', 'a name that is not empty');
    IF octet_length(name) > 63 THEN
        RAISE name_too_long USING
            MESSAGE = format('%s name "%s" is too long', what, left(name, 80)),
            HINT = 'Use a name of at most 63 bytes.';
    END IF;
END $$;

-- A NULL bound is open.
CREATE OR REPLACE FUNCTION reorg_guard.checked_range(INOUT from_height bigint,
    INOUT to_height bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    from_height := reorg_guard.checked_height(coalesce(from_height, 0), 'from_height');
    to_height := reorg_guard.checked_height(coalesce(to_height, reorg_guard.max_height()),
                                            'to_height');
    IF from_height > to_height THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('from_height %s is above to_height %s', from_height, to_height),
            HINT = 'Give the lower height first.';
    END IF;
END $$;

-- For a chain argument whose NULL means every chain.
CREATE OR REPLACE FUNCTION reorg_guard.check_chain(chain text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF chain IS NOT NULL THEN
        PERFORM reorg_guard.chain_id(chain);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.own_objects() RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE AS $$
    SELECT d.classid, d.objid FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
    WHERE d.deptype = 'e' AND e.extname = 'reorg_guard'
$$;

-- The public functions of these names, for each type of hash.
CREATE OR REPLACE FUNCTION reorg_guard.overloads(names text[]) RETURNS SETOF regprocedure
LANGUAGE sql STABLE AS $$
    SELECT oid FROM pg_proc
    WHERE (tableoid, oid) IN (SELECT * FROM reorg_guard.own_objects())
      AND proname = ANY (names) AND pronamespace <> 'reorg_guard'::regnamespace
$$;

CREATE OR REPLACE FUNCTION reorg_guard.describe(name text, comment text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    overload regprocedure;
BEGIN
    FOR overload IN SELECT reorg_guard.overloads(ARRAY[name]) LOOP
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', overload, comment);
    END LOOP;
END $$;

-- The block that a height belongs to, or that a link over it starts from. NULL in a gap.
CREATE OR REPLACE FUNCTION reorg_guard.hash_at(chain_id bigint, height bigint) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(CASE WHEN h.height = $2 THEN h.hash END, parent.hash)
    FROM reorg_guard.header h
    LEFT JOIN reorg_guard.header parent
           ON (parent.chain_id, parent.key) = (h.chain_id, h.parent_key) AND h.parent_height <= $2
    WHERE h.chain_id = $1 AND h.status = 'c' AND h.height >= $2
    ORDER BY h.height LIMIT 1
$$;

-- For if_not_exists: what is there must be what was asked for. A NULL asks for nothing.
CREATE OR REPLACE FUNCTION reorg_guard.require_same(what text, existing jsonb, wanted jsonb,
    hint text)
RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    different text := string_agg(key, ', ' ORDER BY key) FROM jsonb_each(wanted)
                      WHERE value <> 'null' AND value IS DISTINCT FROM existing -> key;
BEGIN
    IF different IS NOT NULL THEN
        RAISE duplicate_object USING
            MESSAGE = format('%s already exists, with other settings: %s', what, different),
            HINT = hint;
    END IF;
END $$;

-- PostgreSQL 14 has no min() for transactions' numbers.
CREATE OR REPLACE FUNCTION reorg_guard.older(xid8, xid8) RETURNS xid8 LANGUAGE sql IMMUTABLE STRICT
    RETURN least($1, $2);
CREATE OR REPLACE AGGREGATE reorg_guard.oldest(xid8) (SFUNC = reorg_guard.older, STYPE = xid8);

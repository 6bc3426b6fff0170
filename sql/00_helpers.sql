-- Shorthands for the other files, which name blocks as a1, a2, b2: a branch and a height.

-- Record a run of headers. The first one's parent is on the same branch unless given.
CREATE FUNCTION grow(chain text, branch text, first bigint, last bigint, parent text DEFAULT NULL)
RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(DISTINCT r.outcome, ', ')
    FROM generate_series(first, last) h,
         reorg_record_block(chain, h, branch || h,
                            coalesce(CASE h WHEN first THEN parent END, branch || h - 1)) r
$$;

-- What a call returned, without the reorg's id.
CREATE FUNCTION brief(r reorg_outcome) RETURNS text LANGUAGE sql
RETURN concat_ws(', ', r.outcome, 'depth ' || nullif(r.depth, 0), 'resume at ' || r.resume_height,
                 'need ' || r.need_hash || ' at ' || r.need_height);

CREATE FUNCTION send(chain text, block text, parent text, work numeric DEFAULT NULL)
RETURNS text LANGUAGE sql AS $$
    SELECT brief(r) FROM reorg_record_block(chain, substr(block, 2)::bigint, block, parent, work) r
$$;

-- Make a table of transactions with an index on the height.
CREATE PROCEDURE make_table(name name, extra text DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TABLE %I (block_number bigint, block_hash text, tx text %s)',
                   name, ', ' || extra);
    EXECUTE format('CREATE INDEX ON %I (block_number)', name);
END $$;

-- Insert rows written as x@a2.
CREATE PROCEDURE put(tbl regclass, VARIADIC rows text[]) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($sql$INSERT INTO %s (tx, block_hash, block_number)
                        SELECT m[1], m[2] || m[3], m[3]::bigint
                        FROM unnest($1) r, regexp_match(r, '(.*)@(.)(\d+)') m
                        ON CONFLICT DO NOTHING$sql$, tbl) USING rows;
END $$;

CREATE FUNCTION rows_of(source text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format($sql$SELECT string_agg(concat(tx, '@', block_hash), ' '
                                          ORDER BY block_number, block_hash, tx) FROM %s$sql$, source)
    INTO result;
    RETURN result;
END $$;

-- A statement's error, as a client sees it.
CREATE FUNCTION error_of(statement text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    EXECUTE statement;
    RETURN NEXT 'no error';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN NEXT SQLSTATE || ' ' || SQLERRM;
    RETURN NEXT '      ' || hint;
END $$;

CREATE FUNCTION state_of(chain text) RETURNS text LANGUAGE sql
RETURN (SELECT state FROM reorg_status s WHERE s.chain = state_of.chain);


-- Manifests: finding loss, duplication, corruption and reordering, block by block.
-- All of this runs with the caller's own rights, on guarded tables and others.

CREATE OR REPLACE AGGREGATE reorg_guard.block_digest(content bigint, place bigint) (
    STYPE = internal, SSPACE = 4096,
    SFUNC = reorg_guard.block_digest_step, FINALFUNC = reorg_guard.block_digest_final
);

-- What a table's guard knows, if it has one.
CREATE OR REPLACE FUNCTION reorg_guard.placement(tbl regclass, chain text, OUT height_column name,
    OUT chain_filter text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    g reorg_guard.guard;
BEGIN
    PERFORM reorg_guard.require(tbl, 'tbl');
    IF chain IS NOT NULL
        OR EXISTS (SELECT FROM reorg_guard.guard o WHERE o.tbl = $1 AND o.active) THEN
        g := reorg_guard.guard_of(tbl, chain);
    END IF;
    height_column := (reorg_guard.named_columns(g))[1];
    chain_filter := coalesce(reorg_guard.chain_filter(g.id), 'true');
END $$;

-- By name, so that the order of columns does not matter; in groups that fit a call.
CREATE OR REPLACE FUNCTION reorg_guard.content_sql(tbl regclass, left_out name[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE count(*) WHEN 0 THEN '0' WHEN 1 THEN min(digest)
           ELSE format('reorg_guard.row_digest(%s)', string_agg(digest, ', ' ORDER BY part)) END
    FROM (SELECT place / 90 AS part,
                 format('reorg_guard.row_digest(%s)',
                        string_agg(quote_ident(name), ', ' ORDER BY place)) AS digest
          FROM (SELECT name, row_number() OVER (ORDER BY name) AS place
                FROM reorg_guard.columns(tbl)
                WHERE array_position(left_out, name) IS NULL) named
          GROUP BY 1) parts
$$;

-- A whole number is the same place in a column of any type.
CREATE OR REPLACE FUNCTION reorg_guard.place_sql(tbl regclass, sequence_column name) RETURNS text
LANGUAGE sql STABLE AS $body$
    SELECT coalesce(min(format(CASE type WHEN 'numeric'::regtype THEN $$
        CASE WHEN %1$I = trunc(%1$I) AND abs(%1$I) < 9e18 THEN reorg_guard.row_digest(%1$I::bigint)
             ELSE reorg_guard.row_digest(%1$I) END$$ ELSE 'reorg_guard.row_digest(%I)' END, name)),
             '0')
    FROM reorg_guard.columns(tbl) WHERE name = sequence_column
$body$;

-- The query for a table's manifest, which takes a range of heights as $1 and $2.
CREATE OR REPLACE FUNCTION reorg_guard.manifest_query(tbl regclass, sum_column name,
    sequence_column name, chain text, exclude_columns name[], height_column name,
    with_content boolean)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    guarded record := reorg_guard.placement(tbl, chain);
    digests text := 'NULL::bigint[]';
BEGIN
    height_column := reorg_guard.height_column(tbl, coalesce(height_column, guarded.height_column));
    PERFORM reorg_guard.find_column(tbl, 'sum_column', sum_column, '{}',
                reorg_guard.number_types() || '{real, double precision}'::text[]),
            reorg_guard.find_column(tbl, 'sequence_column', sequence_column, '{}', NULL);
    PERFORM reorg_guard.find_column(tbl, 'exclude_columns', excluded, '{}', NULL)
    FROM unnest(exclude_columns) excluded;

    IF with_content OR sequence_column IS NOT NULL THEN
        digests := format('reorg_guard.block_digest(%s, %s)',
            CASE WHEN with_content THEN reorg_guard.content_sql(tbl,
                ARRAY[height_column, sequence_column] || exclude_columns)
                 ELSE '0' END,
            reorg_guard.place_sql(tbl, sequence_column));
    END IF;

    -- Floats are summed as numeric, where the order of rows does not matter.
    RETURN format('SELECT height::bigint, count, sum::numeric, digests[2] AS content_digest, '
                  'CASE WHEN %L THEN digests[3] END AS order_digest, digests[1] AS distinct_count '
                  'FROM (SELECT %2$I AS height, count(*), %3$s AS sum, %4$s AS digests FROM %5$s '
                  'WHERE %6$s AND %2$I BETWEEN $1 AND $2 GROUP BY 1) blocks',
                  sequence_column IS NOT NULL, height_column,
                  coalesce((SELECT format(CASE WHEN type IN ('real'::regtype, 'float8'::regtype)
                                               THEN 'sum(%I::numeric)' ELSE 'sum(%I)' END, name)
                            FROM reorg_guard.columns(tbl) WHERE name = sum_column), 'NULL'),
                  digests, tbl, guarded.chain_filter);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_manifest(tbl regclass, sum_column name DEFAULT NULL,
    sequence_column name DEFAULT NULL, from_height bigint DEFAULT NULL,
    to_height bigint DEFAULT NULL, exclude_columns name[] DEFAULT NULL,
    height_column name DEFAULT NULL, chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_manifest_entry
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    heights record := reorg_guard.checked_range(from_height, to_height);
BEGIN
    RETURN QUERY EXECUTE reorg_guard.manifest_query(tbl, sum_column, sequence_column, chain,
                                                    exclude_columns, height_column, true)
                         || ' ORDER BY 1'
    USING heights.from_height, heights.to_height;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_manifest IS
    'for each block of a table: its count, its sum, and digests of content and order';

-- The query that reads a manifest in the shape of ours, with NULL for what it lacks.
CREATE OR REPLACE FUNCTION reorg_guard.manifest_reader(manifest regclass, count_column name,
    sum_column name, OUT query text, OUT has_content boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    names name[] := ARRAY(SELECT name FROM reorg_guard.columns(manifest));
    height_column name := CASE WHEN 'height' = ANY (names) THEN 'height'::name END;
BEGIN
    PERFORM reorg_guard.require(manifest, 'manifest');
    has_content := 'content_digest' = ANY (names);
    IF sum_column IS NOT NULL AND 'sum' <> ALL (names) THEN
        RAISE WARNING USING
            MESSAGE = format('manifest %s has no column "sum", so sums are not compared', manifest),
            HINT = 'Read it through a view that gives its sums that name.';
    END IF;
    BEGIN
        height_column := reorg_guard.height_column(manifest, height_column);
    EXCEPTION WHEN undefined_column OR ambiguous_column THEN
        RAISE undefined_column USING
            MESSAGE = format('manifest %s has no column "height"', manifest),
            HINT = 'Give it one, or read it through a view that does.';
    END;
    count_column := reorg_guard.find_column(manifest, 'count_column', count_column,
        '{count, rows, row_count, transaction_count, tx_count}', reorg_guard.number_types(), true);

    SELECT format('SELECT %I::bigint AS height, %I::bigint AS count, %s FROM %s',
                  height_column, count_column,
                  string_agg(format('%s::%s AS %I',
                                    CASE WHEN name = ANY (names) THEN quote_ident(name)
                                         ELSE 'NULL' END, type, name), ', '),
                  manifest)
    INTO query
    FROM (VALUES ('sum'::name, 'numeric'), ('content_digest', 'bigint'), ('order_digest', 'bigint'),
                 ('distinct_count', 'bigint')) optional (name, type);
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_reconcile(tbl regclass, manifest regclass,
    sum_column name DEFAULT NULL, sequence_column name DEFAULT NULL,
    from_height bigint DEFAULT NULL, to_height bigint DEFAULT NULL,
    exclude_columns name[] DEFAULT NULL, height_column name DEFAULT NULL,
    count_column name DEFAULT NULL, chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_difference
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
DECLARE
    heights record := reorg_guard.checked_range(from_height, to_height);
    theirs record := reorg_guard.manifest_reader(manifest, count_column, sum_column);
    ours text := reorg_guard.manifest_query(tbl, sum_column, sequence_column, chain,
                                            exclude_columns, height_column, theirs.has_content);
    -- The other end may have summed floats as floats. NULL if no sum is wanted.
    tolerance numeric := CASE type WHEN 'real'::regtype THEN 1e-5 WHEN 'float8'::regtype THEN 1e-11
                                   ELSE 0 END
                         FROM reorg_guard.columns(tbl) WHERE name = sum_column;
    covered record;
BEGIN
    EXECUTE format('SELECT min(height), max(height), '
                   'min(height) FILTER (WHERE entries > 1) AS twice '
                   'FROM (SELECT height, count(*) AS entries FROM (%s) manifest '
                   'WHERE height BETWEEN $1 AND $2 GROUP BY height) heights', theirs.query)
    INTO covered USING heights.from_height, heights.to_height;
    IF covered.twice IS NOT NULL THEN
        RAISE cardinality_violation USING
            MESSAGE = format('manifest %s has several rows for height %s', manifest, covered.twice),
            HINT = 'Read it through a view of one chain''s canonical blocks.';
    ELSIF covered.min IS NULL AND (from_height IS NULL OR to_height IS NULL) THEN
        RAISE WARNING USING
            MESSAGE = format('manifest %s lists no block here, so nothing is compared', manifest),
            HINT = 'Pass from_height and to_height to require that a range is empty.';
    END IF;

    -- Distinct rows are counted too, so that one lost and one doubled do not cancel.
    RETURN QUERY EXECUTE format($$
        SELECT height, finding, expected, found
        FROM (%s) o
        FULL JOIN (SELECT * FROM (%s) m WHERE height BETWEEN $1 AND $2) t USING (height),
        LATERAL (SELECT coalesce(o.count, 0) AS found,
                        CASE WHEN t.height IS NULL THEN 0 ELSE t.count END AS expected,
                        coalesce(t.distinct_count,
                                 CASE WHEN $3 THEN t.count END) AS expected_distinct) n,
        LATERAL (SELECT found < expected OR o.distinct_count < expected_distinct AS lost,
                        found > expected
                        OR found - o.distinct_count > expected - expected_distinct AS doubled) d,
        LATERAL (SELECT CASE WHEN lost AND doubled THEN '{lost, duplicated}'
                             WHEN lost THEN '{lost}'
                             WHEN doubled THEN '{duplicated}'
                             WHEN coalesce(o.sum, 0) <> t.sum AND abs(coalesce(o.sum, 0) - t.sum)
                                      > $5 * (1 + least(abs(o.sum), abs(t.sum), 1e300))
                                  OR o.content_digest <> t.content_digest AND $4 THEN '{changed}'
                             WHEN o.order_digest <> t.order_digest AND $4 THEN '{reordered}'::text[]
                        END AS findings) f,
        unnest(findings) finding
        WHERE findings IS NOT NULL ORDER BY 1, 2$$, ours, theirs.query)
    USING coalesce(from_height, covered.min), coalesce(to_height, covered.max),
          sequence_column IS NOT NULL, theirs.has_content, tolerance;
END $body$;
COMMENT ON FUNCTION @extschema@.reorg_reconcile IS
    'the blocks in which a table differs from a manifest made at the other end';

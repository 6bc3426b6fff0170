-- A small reference workload, from the public course phoebefu6/learn-web3-with-phoebe.
--
-- 200 blocks. After blocks 50, 100, 150 and 200 the top three are replaced by three
-- new ones. Each block has 40 to 44 rows, drawn from mulberry32 with seed 5.

CREATE FUNCTION mulberry32(seed bigint, draw bigint) RETURNS float8
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    word constant bigint := 4294967296;
    t bigint := (seed + draw * 1831565813) % word;
BEGIN
    t := ((t # (t >> 15))::numeric * (t | 1)) % word;
    t := t # ((t + (t # (t >> 7))::numeric * (t | 61)) % word)::bigint;
    RETURN (t # (t >> 14))::float8 / word;
END $$;

-- Headers in order of arrival. A block is named for its height and its version.
CREATE VIEW workload AS
    WITH arrivals AS (
        SELECT row_number() OVER (ORDER BY after_block, version, height) AS arrival, height, version
        FROM (SELECT h, h, 0 FROM generate_series(1, 200) h
              UNION ALL
              SELECT tip, h, 1
              FROM generate_series(50, 200, 50) tip, generate_series(tip - 2, tip) h)
             blocks (after_block, height, version))
    SELECT arrival, height, '0x' || md5(height || '.' || version) AS hash,
           '0x' || md5(height - 1 || '.' ||
               coalesce(max(version) OVER (ORDER BY arrival
                                           RANGE BETWEEN 1 PRECEDING AND 1 PRECEDING)
                        * (version = 0 OR height % 50 <> 48)::int, 0)) AS parent_hash,
           timestamptz '2024-01-01 00:00 UTC' + height * interval '12 s' AS block_time,
           40 + floor(5 * mulberry32(5, arrival))::int AS row_count
    FROM arrivals;

-- Add a chain and a guarded table of the same name. Then do as a loader does:
-- record each header, and append its rows.
CREATE PROCEDURE load_workload(name text, lag int, retraction text) LANGUAGE plpgsql AS $$
DECLARE
    block workload;
BEGIN
    EXECUTE format('CREATE TABLE %I (block_number bigint NOT NULL, block_hash text NOT NULL,
                                     log_index int NOT NULL, amount numeric NOT NULL)', name);
    EXECUTE format('CREATE INDEX ON %I (block_number)', name);
    PERFORM reorg_add_chain(name, lag, retraction);
    PERFORM reorg_guard_table(quote_ident(name)::regclass, name);

    FOR block IN SELECT * FROM workload ORDER BY arrival LOOP
        PERFORM reorg_record_block(name, block.height, block.hash, block.parent_hash,
                                   block_time => block.block_time);
        EXECUTE format('INSERT INTO %I SELECT $1, $2, i, 100 FROM generate_series(1, $3) i', name)
        USING block.height, block.hash, block.row_count;
    END LOOP;
END $$;

-- Finding a table's columns, and what would trouble its retraction.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

SELECT reorg_add_chain('pre', lag => 0);
CREATE TABLE unprepared (block_number bigint, block_hash text, tx text, n int, PRIMARY KEY (tx, n));
CREATE TABLE referrer (tx text, n int, FOREIGN KEY (tx, n) REFERENCES unprepared);
SELECT * FROM reorg_check_table('unprepared', 'pre');

-- Each fix can be pasted.
DROP TABLE referrer;
SELECT fix FROM reorg_check_table('unprepared') \gexec
SELECT count(*) FROM reorg_check_table('unprepared');

-- A serial key is safe.
CREATE TABLE numbered (id serial PRIMARY KEY, height int, block_hash text);
CREATE INDEX ON numbered (height);
SELECT count(*) FROM reorg_check_table('numbered');

-- A bare "hash" is the transaction's.
CREATE TABLE transactions (hash text, block_num bigint);
SELECT reorg_guard_table('transactions', 'pre');
SELECT reorg_guard_table('transactions', 'pre', allow => '{no_hash}');
SELECT height_column, hash_column FROM reorg_tables WHERE chain = 'pre';

-- With the index, a reorg scans nothing, and the view plans as its table does.
CALL make_table('large', 'PRIMARY KEY (tx, block_hash)');
SELECT reorg_add_chain('large', lag => 0), grow('large', 'a', 1, 2000);
INSERT INTO large SELECT h, 'a' || h, h || '.' || i FROM generate_series(1, 2000) h, generate_series(1, 10) i;
ANALYZE large;
BEGIN;
SELECT pg_stat_get_xact_numscans('large'::regclass) AS before \gset
SELECT reorg_guard_table('large', 'large'), send('large', 'b2000', 'a1999');
SELECT held, corrected FROM reorg_row_counts('large');
SELECT pg_stat_get_xact_numscans('large'::regclass) - :before AS full_scans;
COMMIT;

SET random_page_cost = 1.1;
SET max_parallel_workers_per_gather = 2;
CREATE FUNCTION plan_of(query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    line text;
BEGIN
    FOR line IN EXECUTE 'EXPLAIN (COSTS OFF) ' || query LOOP
        RETURN NEXT regexp_replace(line, '\(''\d+''::bigint', '(guard');
    END LOOP;
END $$;
SELECT plan_of($$SELECT * FROM large_final WHERE tx = '7.1'$$);
SELECT plan_of('SELECT * FROM large_final ORDER BY block_number DESC LIMIT 5');
SELECT plan_of($$SELECT * FROM unnest('{1, 2}'::bigint[]) h JOIN large_final ON block_number = h$$);
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SELECT plan_of('SELECT count(*) FROM large_final');
SELECT count(*) FROM large_final;

\set QUIET on
\pset footer off
CREATE EXTENSION reorg_guard;
\ir workload.sql

CALL load_workload('demo', lag => 3, retraction => 'immediate');
SELECT count(*) AS blocks, sum(row_count) AS appended FROM workload \gset
\echo
\echo A loader has appended :appended rows from :blocks blocks, with a lag of 3.
\echo How deep were the reorgs?
\echo
\echo '  SELECT * FROM reorg_depth_histogram();'
\echo
SELECT * FROM reorg_depth_histogram();

\echo What would each lag have let through, and what does it hold back?
\echo
\echo '  SELECT * FROM reorg_lag_table(''demo'');'
\echo
SELECT * FROM reorg_lag_table('demo');

\echo Rows that were retracted before anyone could read them count as discarded.
\echo
\echo '  SELECT * FROM reorg_row_counts();'
\echo
SELECT * FROM reorg_row_counts();

\echo Now six blocks are replaced, which is deeper than the lag.
\echo
SELECT outcome, depth, resume_height
FROM reorg_blocks fork, reorg_record_block('demo', 195, '0x' || md5('deep 195'), fork.hash)
WHERE fork.chain = 'demo' AND fork.height = 194 AND fork.status = 'canonical';

-- The loader starts again from resume_height.
SELECT count(*) AS reloaded
FROM generate_series(196, 200) h,
     reorg_record_block('demo', h, '0x' || md5('deep ' || h), '0x' || md5('deep ' || h - 1)) \gset
INSERT INTO demo SELECT h, '0x' || md5('deep ' || h), i, 100
FROM generate_series(195, 200) h, generate_series(1, 42) i;

\echo The table is right again, but some of the old rows had been released. They count
\echo as corrected, and that is the alarm.
\echo
SELECT * FROM reorg_row_counts();
SELECT * FROM reorg_depth_histogram();
\pset tuples_only on
\pset format unaligned
SELECT format(E'State: %s.\n%s\n', state, reason) FROM reorg_status;

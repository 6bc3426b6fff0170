-- The sweep, the archive and pruning.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

SELECT reorg_add_chain('swept', lag => 0, keep_blocks => 100);
CALL make_table('swept');
SELECT reorg_guard_table('swept', 'swept'), grow('swept', 'a', 1, 3);

-- A row of a block that was never recorded is never shown, and goes once it is deep.
CALL put('swept', 'right@a1', 'stray@c2', 'orphan@a3', 'ancient@c0');
SELECT rows_of('swept_final');
SELECT discarded FROM reorg_retract('swept');

-- So with a row whose header was lost in a crash, and one that came after its reorg.
CALL put('swept', 'headless@a4');
SELECT send('swept', 'b3', 'a2'), send('swept', 'b4', 'b3');
CALL put('swept', 'late@a3', 'right@b3');
SELECT rows_of('swept'), rows_of('swept_final');
SELECT corrected, discarded FROM reorg_retract('swept');
SELECT grow('swept', 'b', 5, 600);
SELECT corrected, discarded FROM reorg_retract('swept');
SELECT rows_of('swept'), verified_height FROM reorg_status WHERE chain = 'swept';
SELECT from_height, to_height, reason FROM reorg_missing('swept');

-- Below verified_height a late row is checked too. The audit finds both.
CALL put('swept', 'very late@a3', 'stray@c10');
SELECT rows_of('swept_final');
SELECT from_height, to_height, finding, rows FROM reorg_audit('swept', 1);
SELECT corrected, discarded FROM reorg_retract('swept', from_height => 10);

-- Pruning spares contested heights and all that is not verified.
SELECT send('swept', 'd50', 'd49'), send('swept', 'b601', 'b600');
CALL reorg_maintain();  -- expires the abandoned walk, which calls for another sweep
CALL reorg_maintain();
SELECT status, range_agg(int8range(height, height + 1)) FROM reorg_blocks WHERE chain = 'swept'
GROUP BY 1 ORDER BY 1;
CALL put('swept', 'later still@a3');
SELECT rows_of('swept_final');

-- Only a purge empties the archive, and the counts outlive it.
SELECT rows_of('reorg_retracted(NULL::swept)');
SELECT reorg_purge('swept', now() - interval '1 hour'), reorg_purge('swept', 'infinity');
SELECT rows_of('reorg_retracted(NULL::swept)'), corrected, discarded FROM reorg_row_counts('swept');

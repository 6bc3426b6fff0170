-- Release, finality marks, and the reorgs that halt a chain.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

-- Raising the lag takes nothing back, and a reorg only down to its fork.
SELECT reorg_add_chain('release', lag => 2);
CREATE VIEW released AS SELECT released_height, released_hash FROM reorg_status WHERE chain = 'release';
TABLE released;
SELECT grow('release', 'a', 1, 10);
SELECT reorg_alter_chain('release', lag => 6);
TABLE released;
SELECT send('release', 'b8', 'a7');
TABLE released;
SELECT grow('release', 'b', 9, 14);
TABLE released;

-- Marks never move back.
SELECT reorg_add_chain('final', lag => 0);
CALL make_table('finals');
SELECT reorg_guard_table('finals', 'final'), grow('final', 'a', 1, 12);
CALL put('finals', 'x@a9', 'y@a12');
SELECT reorg_set_finality('final', finalized => 10), reorg_set_finality('final', finalized => 8);
SELECT finalized_height FROM reorg_status WHERE chain = 'final';

-- A fork below the finalized block changes nothing, and the old branch can grow.
SELECT send('final', 'b9', 'a8'), send('final', 'b10', 'b9'), send('final', 'a13', 'a12');
SELECT state, reason, tip_hash, rows_of('finals_final') FROM reorg_status WHERE chain = 'final';
SELECT brief(reorg_accept('final'));
SELECT state, tip_hash, finalized_height, rows_of('finals') FROM reorg_status WHERE chain = 'final';
SELECT error_of($$SELECT reorg_accept('final')$$);

-- max_depth, and a branch with no common ancestor.
SELECT reorg_add_chain('shallow', lag => 0, max_depth => 2), grow('shallow', 'a', 1, 5);
SELECT send('shallow', 'b4', 'a3'), send('shallow', 'c2', 'a1');
SELECT reorg_acknowledge('shallow');
SELECT state_of('shallow'), send('shallow', 'd1', NULL);
SELECT reason FROM reorg_status WHERE chain = 'shallow';

-- A waiting branch can be taken as it is, which leaves a gap.
SELECT reorg_acknowledge('shallow'), send('shallow', 'b100', 'b99'), send('shallow', 'b99', 'b98');
SELECT brief(reorg_accept('shallow'));
SELECT state, tip_hash FROM reorg_status WHERE chain = 'shallow';

-- A view released on 'safe' does not notice a deep reorg above the mark.
SELECT reorg_add_chain('rollup', lag => 0, release_on => 'safe', max_drop => -1);
CALL make_table('rolled');
SELECT reorg_guard_table('rolled', 'rollup'), grow('rollup', 'a', 4000, 4523);
CALL put('rolled', 'x@a4223', 'y@a4224');
SELECT rows_of('rolled_final');
SELECT reorg_set_finality('rollup', safe => 4223);
SELECT rows_of('rolled_final');
SELECT send('rollup', 'b4224', 'a4223');
SELECT rows_of('rolled_final'), corrected, discarded, breached FROM reorg_events WHERE chain = 'rollup';

-- A mark far above the tip does no lasting harm: undo is kept, and an admin can lower it. Case 32.
SELECT reorg_add_chain('slip', lag => 0), reorg_add_loader('slip', 'l', 6), grow('slip', 'a', 1, 5);
CREATE TABLE slip_total (id int PRIMARY KEY, total int);
SELECT reorg_guard_state_table('slip_total', 'slip', 'l');
SELECT reorg_set_finality('slip', safe => 1700000000, finalized => 1700000000), grow('slip', 'a', 6, 6);
BEGIN;
SELECT reorg_set_finality('slip', finalized => 1700000012), reorg_advance('slip', 'l', 6, 6, 'a6');
INSERT INTO slip_total VALUES (1, 1);
COMMIT;
SELECT send('slip', 'b6', 'a5');
SELECT reorg_lower_finality('slip', safe => 4, finalized => 3), send('slip', 'b6', 'a5');
SELECT state, safe_height, finalized_height, (SELECT count(*) FROM slip_total)
FROM reorg_status WHERE chain = 'slip';
SELECT error_of($$SELECT reorg_lower_finality('slip', finalized => -1)$$);

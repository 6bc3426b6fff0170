-- Fork choice 'heaviest', for feeds that deliver headers out of order.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

SELECT reorg_add_chain('heavy', lag => 0, fork_choice => 'heaviest');
CALL make_table('weighed');
SELECT reorg_guard_table('weighed', 'heavy'), grow('heavy', 'a', 1, 3);
CALL put('weighed', 'x@a2', 'y@b2');

-- A late rival loses, and a tie goes to the first seen. Its rows are hidden, and kept.
SELECT send('heavy', 'b2', 'a1'), send('heavy', 'b3', 'b2');
SELECT count(*) FROM reorg_retract('heavy') WHERE corrected + discarded > 0;
SELECT rows_of('weighed'), rows_of('weighed_final');

SELECT send('heavy', 'b4', 'b3');
SELECT rows_of('weighed'), rows_of('weighed_final');

-- Work outweighs length.
SELECT send('heavy', 'c2', 'a1', work => 3);
SELECT send('heavy', 'd2', 'a1', work => 212183276145978927860);

-- Of several waiting branches, the heaviest becomes the head.
SELECT send('heavy', 'e4', 'e3', 5), send('heavy', 'f4', 'e3', 7), send('heavy', 'c4', 'e3', 6);
SELECT send('heavy', 'e3', 'd2');
SELECT hash, status FROM reorg_blocks WHERE chain = 'heavy' AND height = 4 ORDER BY hash;

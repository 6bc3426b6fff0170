-- Loaders that cannot be changed: tracked headers, missing heights and restoring.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

CREATE VIEW missing AS SELECT chain, tbl, from_height, to_height, reason FROM reorg_missing();

-- A loader that goes by height is at 6 when a shorter chain wins.
SELECT reorg_add_chain('by_height', lag => 0);
CALL make_table('events');
SELECT reorg_guard_table('events', 'by_height'), grow('by_height', 'a', 1, 5);
CALL put('events', 'x@a3', 'y@a5');
SELECT grow('by_height', 'b', 3, 5, 'a2');
SELECT * FROM missing WHERE chain = 'by_height';
SELECT state, regexp_replace(reason, '\d{6,}', 'TICKET') FROM reorg_status WHERE chain = 'by_height';

-- A height leaves the list when its rows arrive, a link skips it, or it is dismissed.
CALL put('events', 'x@b3');
SELECT send('by_height', 'c5', 'b3');
SELECT * FROM missing WHERE chain = 'by_height';
SELECT reorg_dismiss('events', 5, 5), state_of('by_height');

-- Where an orphan may have swallowed a row, other rows are no proof.
SELECT reorg_add_chain('swallow', lag => 0, retraction => 'deferred');
CALL make_table('keyed', 'PRIMARY KEY (tx)');
SELECT reorg_guard_table('keyed', 'swallow'), grow('swallow', 'a', 1, 2);
CALL put('keyed', 'x@a2');
SELECT grow('swallow', 'b', 2, 3, 'a1');
CALL put('keyed', 'y@b2', 'x@b3', 'z@b3');
SELECT * FROM missing WHERE chain = 'swallow';
SELECT corrected FROM reorg_retract('swallow');
SELECT *, rows_of('keyed') FROM missing WHERE chain = 'swallow';

-- Nor are they when their block wins later, or when they come back from the archive.
SELECT reorg_add_chain('later', lag => 0);
CALL make_table('waited', 'PRIMARY KEY (tx)');
SELECT reorg_guard_table('waited', 'later'), grow('later', 'a', 1, 2), send('later', 'c3', 'c2');
CALL put('waited', 'x@a2', 'x@c3', 'y@c3');
SELECT send('later', 'b3', 'b2'), send('later', 'b2', 'a1'), send('later', 'c2', 'a1');
SELECT *, rows_of('waited') FROM missing WHERE chain = 'later';

SELECT reorg_add_chain('short', lag => 0, retraction => 'deferred');
CALL make_table('came_back', 'PRIMARY KEY (tx)');
SELECT reorg_guard_table('came_back', 'short', restore => true), grow('short', 'a', 1, 2);
CALL put('came_back', 'x@a2');
SELECT send('short', 'b2', 'a1');
CALL put('came_back', 'x@b2', 'y@b2');
SELECT send('short', 'c2', 'a1');
SELECT corrected FROM reorg_retract('short');
SELECT send('short', 'b3', 'b2');
SELECT *, rows_of('came_back') FROM missing WHERE chain = 'short';

-- A returning block's rows come back once, whatever work_mem is.
SET work_mem = '64kB';
SELECT reorg_add_chain('back', lag => 0);
CALL make_table('restored');
CALL make_table('by_hand');
SELECT reorg_guard_table('restored', 'back', restore => true), reorg_guard_table('by_hand', 'back'),
       grow('back', 'a', 1, 2);
INSERT INTO restored SELECT 2, 'a2', repeat(md5(i::text), 10) FROM generate_series(1, 40000) i;
CALL put('by_hand', 'x@a2');
SELECT send('back', 'b2', 'a1'), send('back', 'a3', 'a2');
SELECT send('back', 'c2', 'a1'), send('back', 'a4', 'a3');
SELECT count(*), count(DISTINCT tx) FROM restored;
SELECT * FROM missing WHERE chain = 'back';
SELECT reorg_restore('by_hand', 'a2'), reorg_restore('by_hand', 'a2');
SELECT error_of($$SELECT reorg_restore('by_hand', 'b2')$$);
RESET work_mem;

-- Inserts into a table of blocks record lineage: by INSERT, COPY and ON CONFLICT.
SELECT reorg_add_chain('tracked', lag => 0);
CREATE TABLE blocks (number bigint UNIQUE, hash text PRIMARY KEY, parent_hash text, timestamp bigint);
SELECT reorg_track_headers('blocks', 'tracked');
INSERT INTO blocks VALUES (1, 'a1', 'a0', 1700000000), (2, 'a2', 'a1', 1700000012);
COPY blocks (number, hash, parent_hash) FROM STDIN;
3	a3	a2
3	b3	a2
4	b4	b3
\.
INSERT INTO blocks VALUES (4, 'c4', 'b3'), (3, 'a3', 'a2')
    ON CONFLICT (number) DO UPDATE SET hash = excluded.hash;
SELECT string_agg(hash, ' ' ORDER BY number), state_of('tracked') FROM blocks;
SELECT extract(epoch FROM block_time)::bigint FROM reorg_blocks WHERE hash = 'a2' AND chain = 'tracked';

-- If the replacements never come, release waits, and status names what to reload.
INSERT INTO blocks VALUES (5, 'd5', 'd4'), (6, 'd6', 'd5');
SELECT state, reason, released_height FROM reorg_status WHERE chain = 'tracked';
INSERT INTO blocks VALUES (4, 'd4', 'b3');
SELECT string_agg(hash, ' ' ORDER BY number), state_of('tracked') FROM blocks_final;

-- A wrong row stays listed as it sinks, with no sweep and with retraction off.
SELECT reorg_add_chain('sunk', lag => 0, retraction => 'off');
CALL make_table('strayed');
SELECT reorg_guard_table('strayed', 'sunk'), grow('sunk', 'a', 1, 300);
CALL put('strayed', 'x@a4', 'y@b5');
SELECT * FROM missing WHERE chain = 'sunk';

-- Guarding a table anew fills no hole.
SELECT corrected FROM reorg_retract('sunk');
SELECT reorg_unguard_table('strayed'), reorg_guard_table('strayed', 'sunk');
SELECT * FROM missing WHERE chain = 'sunk';

-- With retraction off, an orphan with no hash can only be warned of.
INSERT INTO strayed VALUES (300, NULL, 'z');
SELECT send('sunk', 'b300', 'a299');

-- What each header does to its chain, under fork choice 'latest'.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

-- A shorter chain wins.
SELECT reorg_add_chain('shorter', lag => 0);
SELECT state_of('shorter'), grow('shorter', 'a', 1, 5);
SELECT send('shorter', 'b3', 'a2');
SELECT tip_height, tip_hash FROM reorg_status WHERE chain = 'shorter';
SELECT height, hash, parent_hash, status FROM reorg_blocks WHERE chain = 'shorter' ORDER BY 1, 2;
SELECT fork_height, depth, exact, old_head, new_head FROM reorg_events WHERE chain = 'shorter';

-- Retries are harmless, and so is a replay from below the tip.
SELECT send('shorter', 'b3', 'a2'), send('shorter', 'a1', 'a0');
SELECT grow('shorter', 'b', 4, 1000);
SELECT send('shorter', 'a3', 'a2');

-- The old branch can be made the head again, and the chain can be cut back.
SELECT brief(reorg_set_head('shorter', 'a5'));
SELECT brief(reorg_set_head('shorter', 'a5'));
SELECT brief(reorg_set_head('shorter', 'a4', expected_head => 'a5'));
SELECT error_of($$SELECT reorg_set_head('shorter', 'a3', expected_head => 'a5')$$);
SELECT depth, reorgs, share, cumulative_share, length(bar) FROM reorg_depth_histogram('shorter');
SELECT count(*) FROM reorg_depth_histogram('shorter', since => now() + '1 hour');

-- After a long pause, the walk back ends as one reorg.
SELECT reorg_add_chain('pause', lag => 0);
CALL make_table('paused');
SELECT reorg_guard_table('paused', 'pause'), grow('pause', 'a', 1, 2);
CALL put('paused', 'x@a1', 'y@a2');
SELECT send('pause', 'b200', 'b199');
SELECT state, reason, tip_hash FROM reorg_status WHERE chain = 'pause';
SELECT DISTINCT split_part(send('pause', 'b' || h, 'b' || h - 1), ',', 1) FROM generate_series(199, 3, -1) h;
SELECT send('pause', 'b200', 'b199');
SELECT send('pause', 'b2', 'a1');
SELECT new_head, depth, rows_of('paused') FROM reorg_events WHERE chain = 'pause';

-- Heights may skip, and depth counts blocks.
SELECT reorg_add_chain('slots', lag => 0);
SELECT send('slots', 'a1', 'a0'), send('slots', 'a4', 'a1');
SELECT reorg_confirmations('slots', 2, 'c2');
SELECT send('slots', 'b2', 'a1');

-- Backfilling changes nothing else.
SELECT reorg_add_chain('late', lag => 0);
CALL make_table('backfilled');
SELECT reorg_guard_table('backfilled', 'late'), grow('late', 'a', 900, 1000);
CALL put('backfilled', 'x@a10', 'y@a950');
SELECT send('late', 'a10', 'a9'), send('late', 'a11', 'a10');
SELECT tip_hash, rows_of('backfilled_final'), (SELECT count(*) FROM reorg_depth_histogram('late'))
FROM reorg_status WHERE chain = 'late';

-- In a gap, a header waits until it links.
SELECT send('late', 'a13', 'a12');
SELECT send('late', 'a12', 'a11'), state_of('late');
SELECT reorg_confirmations('late', 1000, 'a1000'), reorg_confirmations('late', 13, 'a13'),
       reorg_confirmations('late', 13, 'b13'), reorg_confirmations('late', 14, 'a14');

-- A checkpoint is taken on trust, and a later header fills in its parent.
SELECT reorg_add_chain('trust', lag => 0);
SELECT send('trust', 'a10', NULL), send('trust', 'a20', ''), send('trust', 'a30', '0x0000'),
       send('trust', 'a31', repeat('1', 32));
SELECT send('trust', 'a31', 'a30');
SELECT hash, parent_hash FROM reorg_blocks WHERE chain = 'trust' ORDER BY height;
SELECT send('trust', 'b30', NULL);
SELECT fork_height, depth, exact FROM reorg_events WHERE chain = 'trust';

-- Its parent can refute what was below it.
SELECT send('trust', 'b31', NULL), send('trust', 'b32', NULL);
SELECT send('trust', 'b31', 'c30');
SELECT send('trust', 'c30', 'a20');
SELECT string_agg(hash, ' ' ORDER BY height) FROM reorg_blocks WHERE chain = 'trust' AND status = 'canonical';

-- Hex has many spellings; anything else has one.
SELECT reorg_add_chain('spelling', lag => 0);
SELECT brief(reorg_record_block('spelling', 1, '0x00AB', NULL));
SELECT brief(reorg_record_block('spelling', 1, hash, NULL)) FROM unnest('{ab, 0Xab, \\x00ab, 0aB}'::text[]) hash;
SELECT brief(reorg_record_block('spelling', 2, '\x0c'::bytea, '\x0000ab'::bytea));
SELECT brief(reorg_record_block('spelling', 3, 'QmZoo', '0xc'));
SELECT brief(reorg_record_block('spelling', 3, 'qmzoo', '0xc'));
SELECT hash FROM reorg_blocks WHERE chain = 'spelling' ORDER BY height, status;

-- A reorg within backfilled history leaves the live chain above the gap alone.
SELECT reorg_add_chain('history', lag => 2), reorg_add_loader('history', 'live', 900),
       grow('history', 'a', 900, 905), reorg_set_finality('history', finalized => 902),
       reorg_advance('history', 'live', 900, 905, 'a905');
SELECT grow('history', 'a', 1, 9), send('history', 'b10', 'a9'), send('history', 'a10', 'a9'),
       send('history', 'a11', 'a10');
SELECT tip_hash, released_height, finalized_height, reorg_resume('history', 'live')
FROM reorg_status WHERE chain = 'history';
SELECT depth, exact, old_head, new_head, lag_needed FROM reorg_events WHERE chain = 'history';

-- A gap that was accepted is no such history.
SELECT reorg_add_chain('accepted', lag => 0), grow('accepted', 'a', 1, 10), send('accepted', 'b50', 'b49'),
       send('accepted', 'a11', 'a10'), send('accepted', 'b50', 'b49');
SELECT brief(reorg_accept('accepted')), send('accepted', 'c11', 'a10');

-- A lag counts heights, so where they skip it must be more than the depth.
SELECT reorg_add_chain('sparse', lag => 0), grow('sparse', 'a', 1, 2), send('sparse', 'a9', 'a2'),
       send('sparse', 'b10', 'a1');
SELECT lag FROM reorg_recommend_lag('sparse');

-- Text and bytea hashes can be mixed in one call.
SELECT reorg_add_chain('mixed', lag => 0), send('mixed', 'a1', 'a0');
SELECT outcome FROM reorg_record_block('mixed', 2, '\xa2'::bytea, '0xA1'::text);
SELECT outcome FROM reorg_record_block('mixed', 3, '0xa3'::varchar, '\xa2'::bytea, 1, now(), 'a2');
SELECT outcome FROM reorg_record_block('mixed', 4, '\xa4'::bytea, NULL, expected_head => 'a3'::text);
SELECT outcome FROM reorg_set_head('mixed', 'a3'::text, '\xa4'::bytea);
SELECT error_of($$SELECT reorg_set_head('mixed', '\xa2'::bytea, 'a4'::text)$$);
SELECT error_of($$SELECT reorg_record_block('mixed', 4, 164, 'a3')$$);

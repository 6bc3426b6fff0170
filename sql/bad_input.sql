-- Each mistake names its value, hints at the remedy, and changes nothing.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

SELECT reorg_add_chain('strict', lag => 0), grow('strict', 'a', 1, 3);
CREATE TABLE plain (n int, note text);
CREATE VIEW a_view AS SELECT 1 AS block_number;
CREATE TABLE two_heights (block_number bigint, slot bigint, block_hash text);
CREATE TABLE text_height (block_number text);

SELECT error_of('SELECT ' || call) FROM (VALUES
    ($$reorg_add_chain('strict', lag => 0)$$),
    ($$reorg_add_chain(repeat('n', 64))$$),
    ($$reorg_add_chain(NULL)$$),
    ($$reorg_add_chain('x', lag => -1)$$),
    ($$reorg_add_chain('x', lag => 0, retraction => 'lazy')$$),
    ($$reorg_alter_chain('strict', keep_blocks => 0)$$),
    ($$reorg_record_block('nowhere', 4, 'a4', 'a3')$$),
    ($$reorg_record_block('strict', 4, NULL, 'a3')$$),
    ($$reorg_record_block('strict', 4, '0x', 'a3')$$),
    ($$reorg_record_block('strict', 4, repeat('z', 1025), 'a3')$$),
    ($$reorg_record_block('strict', 4, '0xa4'::bytea, NULL)$$),
    ($$reorg_record_block('strict', -4, 'a4', 'a3')$$),
    ($$reorg_record_block('strict', (1::bigint << 62) + 1, 'a4', 'a3')$$),
    ($$reorg_record_block('strict', 4, 'a4', 'a3', work => -1)$$),
    ($$reorg_record_block('strict', 3, 'a3', 'b2')$$),
    ($$reorg_record_block('strict', 4, 'a3', 'a2')$$),
    ($$reorg_record_block('strict', 2, 'b2', 'a3')$$),
    ($$reorg_record_block('strict', 4, 'a4', 'a4')$$),
    ($$reorg_set_head('strict', 'f9')$$),
    ($$reorg_guard_table('a_view', 'strict')$$),
    ($$reorg_guard_table('plain', 'strict')$$),
    ($$reorg_guard_table('plain', 'strict', 'n', 'hash')$$),
    ($$reorg_guard_table('two_heights', 'strict')$$),
    ($$reorg_guard_table('text_height', 'strict')$$),
    ($$reorg_guard_table('plain', 'strict', 'n', view_name => 'a_view', allow => '{no_hash}')$$),
    ($$reorg_guard_table('plain', 'strict', 'n', loader => 'nobody')$$),
    ($$reorg_unguard_table('plain')$$),
    ($$reorg_retracted(NULL::int)$$),
    ($$reorg_retract('nowhere')$$),
    ($$reorg_depth_histogram('nowhere')$$),
    ($$reorg_recommend_lag('strict', 99)$$),
    ($$reorg_lag_table('strict', -1)$$)) calls (call);

SELECT count(*), (SELECT count(*) FROM reorg_tables WHERE chain = 'strict')
FROM reorg_blocks WHERE chain = 'strict';

-- The limits themselves are allowed.
SELECT brief(reorg_record_block('strict', 1::bigint << 62, repeat('z', 1024), 'a3'));
SELECT reorg_add_chain(repeat('n', 63));
SELECT state, released_height FROM reorg_status WHERE chain = 'strict';
SELECT lag, caveat FROM reorg_recommend_lag('strict');

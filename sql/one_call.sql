-- Calls that do the work of several: reorg_record_and_advance and reorg_record_blocks.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

CALL make_table('joint');
SELECT reorg_add_chain('joint', lag => 0, max_depth => 2), reorg_add_loader('joint', 'l', 1);
SELECT reorg_guard_table('joint', 'joint', loader => 'l'), send('joint', 'a0', NULL);
CREATE PROCEDURE load_block(block text, parent text) LANGUAGE sql AS $$
    SELECT reorg_record_and_advance('joint', 'l', h, h, block, parent)
    FROM CAST(substr(block, 2) AS bigint) h;
    INSERT INTO joint VALUES (substr(block, 2)::bigint, block, 'x');
$$;
CREATE VIEW loaded AS
    SELECT rows_of('joint'), reorg_resume('joint', 'l'), tip_hash, state
    FROM reorg_status WHERE chain = 'joint';

CALL load_block('a1', 'a0');
CALL load_block('a2', 'a1');
TABLE loaded;

-- A header that is recorded already will do, and so will one that replaces just this height.
SELECT send('joint', 'a3', 'a2');
CALL load_block('a3', 'a2');
CALL load_block('b3', 'a2');
TABLE loaded;

-- It does both or neither: a retry, a header that waits, and one that would halt the chain.
CALL load_block('b3', 'a2');
CALL load_block('c4', 'c3');
CALL load_block('d1', 'a0');
-- So too for a reorg that moves the loader below the batch.
CALL load_block('a4', 'a3');
TABLE loaded;
SELECT string_agg(hash, ' ' ORDER BY hash) FROM reorg_blocks WHERE chain = 'joint';

-- The way on is to record the header alone.
SELECT send('joint', 'c4', 'c3'), send('joint', 'c3', 'a2'), reorg_resume('joint', 'l');
CALL load_block('c3', 'a2');
CALL load_block('c4', 'c3');
TABLE loaded;

-- A range that ends at a checkpoint; then bytea, and the two types mixed.
SELECT reorg_record_and_advance('joint', 'l', 5, 9, 'c9', NULL, expected_head => 'c3');
SELECT reorg_record_and_advance('joint', 'l', 5, 9, 'c9', NULL, expected_head => 'c4');
SELECT reorg_record_and_advance('joint', 'l', 10, 10, '\x0c10'::bytea, '\xc9');
SELECT reorg_record_and_advance('joint', 'l', 11, 11, '\x0c11'::bytea, 'c10'::text, 7, 'epoch');
SELECT work, block_time = 'epoch' FROM reorg_blocks WHERE chain = 'joint' AND height = 11;

-- A block that has lost is refused.
SELECT reorg_alter_chain('joint', fork_choice => 'heaviest'), reorg_rewind('joint', 'l', 11);
CALL load_block('d11', 'c10');

SELECT error_of(format('SELECT reorg_record_and_advance(%s)', arguments)) FROM (VALUES
    ($$'joint', 'nobody', 11, 11, 'c11', 'c10'$$), ($$'joint', NULL, 11, 11, 'c11', 'c10'$$),
    ($$'joint', 'l', NULL, 11, 'c11', 'c10'$$), ($$'joint', 'l', 11, 11, NULL, 'c10'$$),
    ($$'joint', 'l', 11, 10, 'c10', 'c9'$$), ($$'joint', 'l', 11, 12, 'c11', 'c10'$$)) v (arguments);

-- Arrays give one outcome for each header, in order.
SELECT reorg_add_chain('many', lag => 0);
SELECT brief(r) FROM reorg_record_blocks('many', '{1, 2, 2, 3, 2}', '{a1, a2, a2, b3, b2}',
                                         '{NULL, a1, a1, b2, a1}') r;
SELECT brief(r) FROM reorg_record_blocks('many', ARRAY[4, 5], ARRAY['b4', 'b5'], ARRAY['b3', 'b4'],
    work => '{3, NULL}', block_times => '{NULL, epoch}', expected_head => 'b3') r;
SELECT brief(r) FROM reorg_record_blocks('many', '{6}', ARRAY['\xb6'::bytea], '{"\\xb5"}') r;
SELECT brief(r) FROM reorg_record_blocks('many', '[5:5]={7}', '{b7}'::varchar[], '{b6}') r;
SELECT brief(r) FROM reorg_record_blocks('many', '{10, 20}', '{b10, b20}', NULL) r;
SELECT count(*) FROM reorg_record_blocks('many', '{}', '{}', '{}');
SELECT height, hash, parent_hash, work, block_time = 'epoch' FROM reorg_blocks
WHERE chain = 'many' AND height > 3 ORDER BY height;

SELECT error_of(format('SELECT reorg_record_blocks(%s)', arguments)) FROM (VALUES
    ($$'none', '{}', '{}', '{}'$$), ($$'many', '{}', '{}', '{}', expected_head => 'b3'$$),
    ($$'many', NULL, '{b21}', '{b20}'$$), ($$'many', '{21}', NULL, '{b20}'$$),
    ($$'many', '{21, 22}', '{b21}', '{b20, b21}'$$), ($$'many', '{21}', '{b21}', '{}'$$),
    ($$'many', '{21}', '{b21}', '{b20}', '{1, 2}'$$), ($$'many', '{{21}}', '{b21}', '{b20}'$$),
    ($$'many', '{NULL}', '{b21}', '{b20}'$$), ($$'many', '{-1}', '{b21}', '{b20}'$$),
    ($$'many', '{21}', '{NULL}', '{b20}'$$), ($$'many', '{21}', '{b21}', '{b20}', '{-1}'$$)
) v (arguments);

-- An error says which header, and none is recorded.
\set SHOW_CONTEXT errors
SELECT reorg_record_blocks('many', '{21, 22, 23}', '{b21, b4, b23}', '{b20, b21, b4}');
SELECT tip_hash FROM reorg_status WHERE chain = 'many';

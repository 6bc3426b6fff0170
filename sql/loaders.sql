-- Named loaders and the tables that they own.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

CREATE PROCEDURE set_up(name text, start_height bigint DEFAULT 1) LANGUAGE plpgsql AS $$
BEGIN
    CALL make_table(name);
    PERFORM reorg_add_chain(name, lag => 0, keep_blocks => 10), reorg_add_loader(name, 'l', start_height);
    PERFORM reorg_guard_table(name::regclass, name, loader => 'l');
END $$;

-- Linked headers let a batch be cut at the fork.
CALL set_up('linked');
BEGIN;
SELECT grow('linked', 'a', 1, 5), reorg_advance('linked', 'l', 1, 5, 'a5');
CALL put('linked', 'x@a4', 'y@a5');
COMMIT;
SELECT send('linked', 'b5', 'a4'), reorg_resume('linked', 'l');
SELECT rows_of('linked'), state_of('linked');

-- A block with no rows rewinds the loader all the same, and only once.
SELECT reorg_advance('linked', 'l', 5, 5, 'b5');
SELECT send('linked', 'c5', 'a4'), send('linked', 'c5', 'a4');
SELECT loader, position, behind FROM reorg_loaders WHERE chain = 'linked';

-- Stale, repeated and wrong batches are refused, and none of their rows commit.
CREATE PROCEDURE load(first bigint, last bigint, hash text) LANGUAGE sql AS $$
    SELECT reorg_advance('linked', 'l', first, last, hash);
    INSERT INTO linked SELECT last, hash, i FROM generate_series(1, 500) i;
$$;
SELECT error_of($$CALL load(5, 5, 'b5')$$);
CALL load(5, 5, 'c5');
SELECT error_of(call) FROM (VALUES ($$CALL load(5, 5, 'c5')$$), ($$CALL load(7, 7, 'c7')$$),
                                   ($$CALL load(6, 5, 'c5')$$), ($$CALL load(6, 6, 'c6')$$)) calls (call);
SELECT count(*) FROM linked WHERE block_number = 5;

-- A repair retracts by height, and is not counted as a correction.
SELECT reorg_rewind('linked', 'l', 4);
SELECT rows_of('linked'), corrected, discarded FROM reorg_row_counts('linked');
SELECT error_of($$SELECT reorg_rewind('linked', 'l', 9)$$);

-- Without links from a batch's end, the whole batch is suspect.
CALL set_up('ranged');
BEGIN;
SELECT send('ranged', 'a0', NULL), send('ranged', 'a2', NULL), reorg_advance('ranged', 'l', 1, 2, 'a2');
CALL put('ranged', 'x@a1', 'y@a2');
COMMIT;
SELECT send('ranged', 'b1', 'a0'), send('ranged', 'b2', 'b1'), reorg_resume('ranged', 'l');
SELECT rows_of('ranged');

-- In a gap nothing is proven, even of a hash that was once superseded.
CALL set_up('returned', 45);
BEGIN;
SELECT send('returned', 'a44', NULL), send('returned', 'a50', NULL),
       reorg_advance('returned', 'l', 45, 50, 'a50');
CALL put('returned', 'x@a47', 'y@a50');
COMMIT;
SELECT brief(reorg_set_head('returned', 'a44')), reorg_resume('returned', 'l');
BEGIN;
SELECT send('returned', 'a55', NULL), reorg_advance('returned', 'l', 45, 55, 'a55');
CALL put('returned', 'x@a47', 'y@a50');
COMMIT;
SELECT grow('returned', 'a', 56, 400);
SELECT corrected + discarded FROM reorg_retract('returned');
SELECT rows_of('returned_final');

-- A loader far behind keep_blocks can still advance.
CALL reorg_maintain();
BEGIN;
SELECT reorg_advance('returned', 'l', 56, 60, 'a60');

-- If the sweep finds a wrong row, its batch is loaded again.
CALL put('returned', 'right@a56', 'wrong@c58');
COMMIT;
SELECT discarded FROM reorg_retract('returned', 0);
SELECT reorg_resume('returned', 'l'), rows_of('returned');

-- A table with no hash and no key.
CREATE TABLE totals (height int, total int);
CREATE INDEX ON totals (height);
INSERT INTO totals VALUES (3, 30), (4, 40);
SELECT error_of($$SELECT reorg_guard_table('totals', 'linked', loader => 'l')$$);
SELECT reorg_add_loader('linked', 'mart', 5), reorg_guard_table('totals', 'linked', loader => 'mart');
SELECT send('linked', 'd4', 'a3'), reorg_resume('linked', 'mart');
TABLE totals;
SELECT error_of($$SELECT reorg_drop_loader('linked', 'mart')$$);
SELECT error_of($$SELECT reorg_alter_chain('linked', retraction => 'off')$$);

-- Rows that were put below a loader's start are its to replace too.
SELECT reorg_add_chain('early', lag => 0), reorg_add_loader('early', 'l', 11), grow('early', 'a', 1, 10);
CREATE TABLE early_rows (height int PRIMARY KEY);
SELECT reorg_guard_table('early_rows', 'early', loader => 'l');
SELECT send('early', 'b10', 'a9'), reorg_resume('early', 'l');
SELECT reorg_unguard_table('early_rows');
INSERT INTO early_rows VALUES (8), (9), (10);
SELECT reorg_guard_table('early_rows', 'early', loader => 'l');
SELECT send('early', 'c9', 'a8'), reorg_resume('early', 'l');
TABLE early_rows;

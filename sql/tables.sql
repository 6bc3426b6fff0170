-- Guarded tables: their views, and retraction.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

-- A transaction comes back in the replacement block, or a later one.
SELECT reorg_add_chain('keyed', lag => 0);
CALL make_table('txs', 'PRIMARY KEY (tx)');
SELECT reorg_guard_table('txs', 'keyed'), grow('keyed', 'a', 1, 2);
CALL put('txs', 'x@a2', 'y@a2');
SELECT send('keyed', 'b2', 'a1'), send('keyed', 'b3', 'b2');
CALL put('txs', 'x@b2', 'y@b3');
SELECT rows_of('txs'), rows_of('reorg_retracted(NULL::txs)'), state_of('keyed');

-- Children go before parents, whichever was guarded first.
SELECT reorg_add_chain('family', lag => 0);
CALL make_table('parents', 'PRIMARY KEY (tx, block_hash)');
CALL make_table('children', 'of_block text DEFAULT ''a2'', FOREIGN KEY (tx, of_block) REFERENCES parents');
CALL make_table('deferred_children',
    'of_block text DEFAULT ''a2'', FOREIGN KEY (tx, of_block) REFERENCES parents INITIALLY DEFERRED');
SELECT reorg_guard_table('children', 'family'), reorg_guard_table('parents', 'family'),
       reorg_guard_table('deferred_children', 'family'), grow('family', 'a', 1, 3);
CALL put('parents', 'x@a2');
CALL put('children', 'x@a3');
CALL put('deferred_children', 'x@a3');
SELECT send('family', 'b2', 'a1');
SELECT tbl, corrected FROM reorg_row_counts('family');

-- Two chains in one partitioned table and one view.
SELECT reorg_add_chain('P', lag => 0), reorg_add_chain('Q', lag => 1);
CREATE TABLE shared (network int, "blockNumber" int, "blockHash" bytea) PARTITION BY LIST (network);
CREATE TABLE shared_1 PARTITION OF shared FOR VALUES IN (1);
CREATE TABLE shared_rest PARTITION OF shared DEFAULT;
CREATE INDEX ON shared (network, "blockNumber");
SELECT reorg_guard_table('shared', 'P', chain_column => 'network', chain_value => '1'),
       reorg_guard_table('shared', 'Q', chain_column => 'network', chain_value => '2');
SELECT grow('P', 'a', 1, 3), grow('Q', 'a', 1, 3);
INSERT INTO shared SELECT n, h, decode('a' || h, 'hex') FROM generate_series(1, 3) n, generate_series(1, 3) h;
SELECT send('P', 'b2', 'a1');
SELECT network, count(*) FROM shared GROUP BY 1 ORDER BY 1;
SELECT * FROM shared_final ORDER BY 1, 2;
SELECT reorg_unguard_table('shared', 'P');
SELECT DISTINCT network FROM shared_final;

-- Numeric heights, padded hashes, domains, and rows with no height or no hash.
SELECT reorg_add_chain('typed', lag => 0, retraction => 'deferred');
CREATE DOMAIN slot_number AS numeric;
CREATE TABLE typed (slot slot_number, block_hash char(8), tx text);
CREATE INDEX ON typed (slot);
SELECT reorg_guard_table('typed', 'typed'), grow('typed', 'a', 1, 2);
INSERT INTO typed VALUES (1, '0xA1', 'kept'), (1, NULL, 'kept by height'), (2, 'a2', 'orphan'),
                         (2, NULL, 'orphan by height'), (NULL, 'a1', 'held');
SELECT send('typed', 'b2', 'a1');
SELECT string_agg(tx, ', ' ORDER BY tx) FROM typed_final;
SELECT state_of('typed'), held, orphaned, corrected FROM reorg_row_counts('typed');
SELECT corrected FROM reorg_retract('typed');
SELECT string_agg(tx, ', ' ORDER BY tx) FROM typed;

-- When a DELETE fails, the reorg commits and the rows are hidden.
SELECT reorg_add_chain('stuck', lag => 0);
CALL make_table('stuck');
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'append only'; END$$;
CREATE TRIGGER refuse BEFORE DELETE ON stuck FOR EACH ROW EXECUTE FUNCTION refuse();
SELECT reorg_guard_table('stuck', 'stuck'), grow('stuck', 'a', 1, 2);
CALL put('stuck', 'x@a1', 'y@a2');
SELECT send('stuck', 'b2', 'a1');
SELECT state, reason, last_error, rows_of('stuck_final') FROM reorg_status WHERE chain = 'stuck';
DROP TRIGGER refuse ON stuck;
SELECT corrected FROM reorg_retract('stuck');
SELECT state, last_error, rows_of('stuck') FROM reorg_status WHERE chain = 'stuck';

-- With retraction off, what was released stays in the view, and only that.
SELECT reorg_add_chain('keep', lag => 1, retraction => 'off');
CALL make_table('kept');
SELECT reorg_guard_table('kept', 'keep'), grow('keep', 'a', 1, 4);
CALL put('kept', 'x@a2', 'y@a3', 'z@a4', 'stray@c1');
SELECT send('keep', 'b2', 'a1');
SELECT rows_of('kept_final');
SELECT grow('keep', 'b', 3, 400), reorg_dismiss('kept', 0, 400);
CALL reorg_maintain();
SELECT rows_of('kept'), rows_of('kept_final'), verified_height FROM reorg_status WHERE chain = 'keep';
SELECT reorg_alter_chain('keep', retraction => 'immediate');
SELECT state_of('keep'), rows_of('kept_final');
SELECT corrected, discarded FROM reorg_retract('keep');

-- A cascade must not take rows that are right. It fails as a plain foreign key would.
SELECT reorg_add_chain('cascading', lag => 0, retraction => 'deferred');
CALL make_table('tokens', 'UNIQUE (tx, block_hash), id int UNIQUE DEFAULT 1');
CALL make_table('uses', 'token int DEFAULT 1 REFERENCES tokens (id) ON DELETE CASCADE');
SET client_min_messages = error;
SELECT reorg_guard_table('tokens', 'cascading'), reorg_guard_table('uses', 'cascading'),
       grow('cascading', 'a', 1, 2);
RESET client_min_messages;
CALL put('tokens', 't@a2');
CALL put('uses', 'x@a2');
SELECT grow('cascading', 'b', 2, 3, 'a1');
CALL put('uses', 'y@b3');
SELECT tbl, corrected FROM reorg_retract('cascading');
SELECT rows_of('uses'), state_of('cascading');
UPDATE uses SET token = NULL;
SELECT tbl, corrected FROM reorg_retract('cascading');

-- Within one table it may take only rows that go anyway.
CALL make_table('replies', 'id serial UNIQUE, answers int REFERENCES replies (id) ON DELETE CASCADE');
SELECT reorg_guard_table('replies', 'cascading');
INSERT INTO replies VALUES (3, 'b3', 'x', 1, NULL), (3, 'b3', 'y', 2, 1), (2, 'b2', 'z', 3, 1);
SELECT reorg_alter_chain('cascading', retraction => 'immediate'), send('cascading', 'c3', 'b2');
SELECT send('cascading', 'c2', 'a1'), rows_of('reorg_retracted(NULL::replies)');

-- A row whose header never came does not hold up the orphan that it refers to.
SELECT reorg_add_chain('unheaded', lag => 0), grow('unheaded', 'a', 1, 2);
CREATE TABLE outputs (block_number int UNIQUE);
CALL make_table('inputs', 'spends int DEFAULT 2 REFERENCES outputs (block_number)');
SET client_min_messages = error;
SELECT reorg_guard_table('outputs', 'unheaded', allow => '{no_hash}'),
       reorg_guard_table('inputs', 'unheaded');
RESET client_min_messages;
INSERT INTO outputs VALUES (2);
CALL put('inputs', 'x@a3');
SELECT send('unheaded', 'b2', 'a1'), rows_of('reorg_retracted(NULL::inputs)');
SELECT tbl, from_height, to_height FROM reorg_missing('unheaded');

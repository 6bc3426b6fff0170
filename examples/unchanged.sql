-- The tables of unchanged_loader.py, with the keys that ethereum-etl gives them.

CREATE TABLE blocks (
    number      bigint NOT NULL,
    hash        text PRIMARY KEY,
    parent_hash text NOT NULL
);
CREATE TABLE transactions (
    block_number bigint NOT NULL,
    block_hash   text NOT NULL,
    hash         text PRIMARY KEY,
    input        text NOT NULL
);
CREATE TABLE logs (
    block_number     bigint NOT NULL,
    block_hash       text NOT NULL,
    transaction_hash text,
    log_index        int,
    data             text NOT NULL,
    PRIMARY KEY (transaction_hash, log_index)
);
CREATE INDEX ON blocks (number);
CREATE INDEX ON transactions (block_number);
CREATE INDEX ON logs (block_number);

-- All that reorg_guard adds, but for running reorg_repair beside the loader.

CREATE EXTENSION IF NOT EXISTS reorg_guard;

SELECT reorg_add_chain('evm', lag => 6);  -- deeper than any reorg that you expect
SELECT reorg_track_headers('blocks', 'evm');
SELECT reorg_guard_table('transactions', 'evm');
SELECT reorg_guard_table('logs', 'evm');

-- A block may have no transactions, so only "blocks" shows how far the loader has come.
SELECT reorg_add_cut('evm', 'whole', ARRAY['blocks', 'transactions', 'logs']::regclass[],
                     pace => 'blocks');

SELECT reorg_follow('evm', 'http://127.0.0.1:8545', poll => '100 ms');
SELECT reorg_start_worker();

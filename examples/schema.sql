-- What both example loaders need. They are named "loader" on a chain named "evm".

CREATE EXTENSION IF NOT EXISTS reorg_guard;

CREATE TABLE logs (
    block_number     bigint NOT NULL,
    block_hash       text NOT NULL,
    log_index        int NOT NULL,
    transaction_hash text NOT NULL,
    address          text NOT NULL,
    topics           text[] NOT NULL,
    data             text NOT NULL
);
CREATE INDEX ON logs (block_number);

SELECT reorg_add_chain('evm', lag => 3);
SELECT reorg_add_loader('evm', 'loader', start_height => 1);  -- the first block you want
SELECT reorg_guard_table('logs', 'evm', loader => 'loader');

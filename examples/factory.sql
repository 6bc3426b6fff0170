-- A factory, all the events of all its pools, their tokens, and hourly candles. The chain eth is
-- followed already.

-- One transaction, so that the tables share one pass over the history.
BEGIN;

SELECT reorg_load_events('pools', 'eth', 'PoolCreated(address pool, address token)',
    addresses => ARRAY['0x663F3ad617193148711d28f5334eE4Ed07016602'], start_height => 1);

-- This makes pool_deposit, pool_swap and pool_sync. The ABI's JSON would do as well, and so would
-- a compiler's artifact. A pool counts from the block that created it, and goes with that block.
-- An event's sender may be a contract; transaction_from is the account that signed.
SELECT reorg_load_contract('pool', 'eth', $$
        event Deposit(address indexed sender, uint256 amount);
        event Swap(address indexed sender, uint256 amountIn, uint256 amountOut);
        event Sync(uint256 reserve);
    $$, factory => 'pools', factory_column => 'pool', transaction_columns => '{from}');

-- These never change, so they can be read at the head, from a node that has no old state.
SELECT reorg_load_calls('tokens', 'pools',
    ARRAY['symbol() returns (string)', 'decimals() returns (uint8)'],
    contract_columns => '{token}', at_head => true);

-- The price is what is paid for 10^18 of the smallest unit.
SELECT reorg_add_aggregate('candles', $$
    SELECT address AS pool, date_bin('1 hour', block_time, timestamptz '2000-01-01 Z') AS hour,
           reorg_first(price ORDER BY block_number, log_index) AS open,
           max(price) AS high, min(price) AS low,
           reorg_last(price ORDER BY block_number, log_index) AS close, sum("amountIn") AS volume
    FROM pool_swap, LATERAL (VALUES (div("amountIn" * 1e18, nullif("amountOut", 0)))) p (price)
    GROUP BY 1, 2 $$);

COMMIT;

CREATE VIEW reserves AS
    SELECT DISTINCT ON (pool) pool, symbol, decimals, reserve
    FROM pool_sync s JOIN pools ON pool = s.address JOIN tokens t ON t.address = token
    ORDER BY pool, s.block_number DESC, s.log_index DESC;

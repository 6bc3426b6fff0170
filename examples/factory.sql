-- A factory, and all the events of all its pools. The chain eth is followed already.

-- One transaction, so that the tables share one pass over the history.
BEGIN;

SELECT reorg_load_events('pools', 'eth', 'PoolCreated(address pool, uint256 number)',
    addresses => ARRAY['0x663F3ad617193148711d28f5334eE4Ed07016602'], start_height => 1);

-- This makes pool_deposit, pool_swap and pool_sync. The ABI's JSON would do as well, and so would
-- a compiler's artifact. A pool counts from the block that created it, and goes with that block.
SELECT reorg_load_contract('pool', 'eth', $$
        event Deposit(address indexed sender, uint256 amount);
        event Swap(address indexed sender, uint256 amountIn, uint256 amountOut);
        event Sync(uint256 reserve);
    $$, factory => 'pools');

COMMIT;

CREATE VIEW reserves AS
    SELECT DISTINCT ON (address) address AS pool, reserve
    FROM pool_sync ORDER BY address, block_number DESC, log_index DESC;

-- Hourly candles of a Uniswap V3 pool. The chain eth is followed already.

SELECT reorg_load_events('swaps', 'eth',
    'Swap(address indexed sender, address indexed recipient, int256 amount0, int256 amount1,
          uint160 sqrt_price_x96, uint128 liquidity, int24 tick)',
    addresses => ARRAY['0x5FbDB2315678afecb367f032d93F642f64180aa3'], start_height => 1);

-- The price is that of token 0 in token 1, both in their smallest units.
SELECT reorg_add_aggregate('candles', $$
    SELECT address, date_bin('1 hour', block_time, timestamptz '2000-01-01 Z') AS hour,
           reorg_first(price ORDER BY block_number, log_index) AS open,
           max(price) AS high, min(price) AS low,
           reorg_last(price ORDER BY block_number, log_index) AS close,
           sum(abs(amount0)) AS volume
    FROM swaps, LATERAL (VALUES ((sqrt_price_x96 / 2::numeric ^ 96) ^ 2)) p (price)
    GROUP BY 1, 2 $$);

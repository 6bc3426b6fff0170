-- A token's transfers, its holders' balances, and a cut of both. The chain eth is followed already.

SELECT reorg_load_events('transfers', 'eth',
    'Transfer(address indexed from, address indexed to, uint256 value)',
    addresses => ARRAY['0x5FbDB2315678afecb367f032d93F642f64180aa3'], start_height => 1);

-- A table that always equals this query, through reorgs too.
SELECT reorg_add_aggregate('balances', $$
    SELECT holder, sum(change) AS balance
    FROM transfers, LATERAL (VALUES ("from", -value), ("to", value)) AS side (holder, change)
    WHERE holder <> '0x0000000000000000000000000000000000000000'
    GROUP BY holder $$);

-- transfers_paid and balances_paid show the same height, at least 12 blocks below the tip.
SELECT reorg_add_cut('eth', 'paid', ARRAY['transfers', 'balances']::regclass[], lag => 12);

-- Who owns each token of an ERC-721 collection. The chain eth is followed already.

SELECT reorg_load_events('nft_transfers', 'eth',
    'Transfer(address indexed from, address indexed to, uint256 indexed token_id)',
    addresses => ARRAY['0x5FbDB2315678afecb367f032d93F642f64180aa3'], start_height => 1);

-- If a reorg takes a token's last transfer back, the one before it counts again.
SELECT reorg_add_aggregate('nft_owners', $$
    SELECT token_id, reorg_last("to" ORDER BY block_number, log_index) AS owner
    FROM nft_transfers GROUP BY 1 $$);

-- The first finds that earlier transfer, and the second an owner's tokens.
CREATE INDEX ON nft_transfers (token_id);
CREATE INDEX ON nft_owners (owner);

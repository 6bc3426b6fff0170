-- Deposits of an ERC-20 token, ETH and Litecoin to growing lists of addresses, each credited
-- exactly once. The chains eth and ltc are followed already.

-- Add a row at any time. With no from_height, all its history is fetched. For an address that is
-- new, give the current height, and there is none to fetch. Write it as the node does:
-- Litecoin's spells a script's address with M, and would never match the old form with 3.
CREATE TABLE eth_addresses (
    address     text PRIMARY KEY CHECK (address = lower(address)),
    from_height bigint,
    customer    int NOT NULL
);
CREATE TABLE ltc_addresses (
    address     text PRIMARY KEY CHECK (address !~ '^([RT]?LTC1|[23])'),
    from_height bigint,
    customer    int NOT NULL
);

SELECT reorg_load_events('token_deposits', 'eth',
    'Transfer(address indexed from, address indexed to, uint256 value)',
    addresses => ARRAY['0x5FbDB2315678afecb367f032d93F642f64180aa3'], start_height => 1,
    watch => 'eth_addresses', watch_on => '{to}', transaction_columns => '{log_index}');

-- This has the ETH that comes through a contract too, and none from a call that failed.
SELECT reorg_load_native_transfers('eth_deposits', 'eth', start_height => 1,
    watch => 'eth_addresses', watch_on => '{to}');

SELECT reorg_load_outputs('ltc_deposits', 'ltc', start_height => 1, watch => 'ltc_addresses');

-- A block is its own first confirmation, so lag => 5 is six confirmations.
SELECT reorg_add_cut('eth', 'confirmed', '{token_deposits, eth_deposits}', lag => 5);
SELECT reorg_add_cut('ltc', 'confirmed', '{ltc_deposits}', lag => 5);

-- A reorg may put a transaction in another block, so a deposit is known by its transaction and its
-- place in that. A validator's withdrawal has no transaction, and is known by its place in a block.
CREATE VIEW deposits AS
    SELECT 'token' AS asset, transaction_hash || ' ' || transaction_log_index AS deposit,
           customer, value AS amount, block_number
    FROM token_deposits_confirmed JOIN eth_addresses a ON a.address = "to"
    UNION ALL
    SELECT 'ETH', coalesce(transaction_hash || ' ' || coalesce(trace_address::text, kind),
                           block_number || ' ' || transfer_index), customer, value, block_number
    FROM eth_deposits_confirmed JOIN eth_addresses a ON a.address = "to"
    UNION ALL
    SELECT 'LTC', transaction_hash || ' ' || output_index, customer, value, block_number
    FROM ltc_deposits_confirmed JOIN ltc_addresses USING (address);

-- The ledger has no guard, since money that was paid out stays paid.
CREATE TABLE credits (
    asset       text,
    deposit     text,
    customer    int NOT NULL,
    amount      numeric NOT NULL,
    credited_in bigint NOT NULL,
    PRIMARY KEY (asset, deposit)
);

-- Call it as often as you like, from any number of sessions. It does not go on from the last
-- height that it saw, because the history of a new address arrives below that.
CREATE PROCEDURE credit_deposits() LANGUAGE sql SET search_path FROM CURRENT AS $$
    INSERT INTO credits SELECT * FROM deposits ON CONFLICT DO NOTHING
$$;

-- What a reorg of more than five blocks has taken or changed, for a person to look at. A deposit
-- that it only moved leaves this view when it has its confirmations again.
CREATE VIEW unbacked_credits AS
    SELECT asset, deposit, customer, amount FROM credits
    EXCEPT SELECT asset, deposit, customer, amount FROM deposits;

-- ERC-20 deposits to a growing list of addresses, each credited exactly once. The chain eth is
-- followed already.

-- Add a row at any time. With no from_height, all its history is fetched. For an address that is
-- new, give the current height, and there is none to fetch.
CREATE TABLE deposit_addresses (
    address     text PRIMARY KEY CHECK (address = lower(address)),
    from_height bigint,
    customer    int NOT NULL
);

SELECT reorg_load_events('deposits', 'eth',
    'Transfer(address indexed from, address indexed to, uint256 value)',
    addresses => ARRAY['0x5FbDB2315678afecb367f032d93F642f64180aa3'], start_height => 1,
    watch => 'deposit_addresses', watch_on => '{to}', transaction_columns => '{log_index}');

-- A block is its own first confirmation, so lag => 5 is six confirmations.
SELECT reorg_add_cut('eth', 'confirmed', '{deposits}', lag => 5);

-- The ledger has no guard, since money that was paid out stays paid. A reorg may put a transaction
-- in another block, and so change block_number and log_index. This key stays the same, as long as
-- the transaction emits the same logs there.
CREATE TABLE credits (
    transaction_hash      text,
    transaction_log_index bigint,
    customer              int NOT NULL,
    amount                numeric NOT NULL,
    credited_in           bigint NOT NULL,
    PRIMARY KEY (transaction_hash, transaction_log_index)
);

-- Call it as often as you like, from any number of sessions. It does not go on from the last
-- height that it saw, because the history of a new address arrives below that.
CREATE PROCEDURE credit_deposits() LANGUAGE sql SET search_path FROM CURRENT AS $$
    INSERT INTO credits
    SELECT transaction_hash, transaction_log_index, customer, value, block_number
    FROM deposits_confirmed d JOIN deposit_addresses a ON a.address = d."to"
    ON CONFLICT DO NOTHING
$$;

-- What a reorg of more than five blocks has taken or changed, for a person to look at.
CREATE VIEW unbacked_credits AS
    SELECT * FROM credits c WHERE NOT EXISTS (
        SELECT FROM deposits d JOIN deposit_addresses a ON a.address = d."to"
        WHERE (d.transaction_hash, d.transaction_log_index, a.customer, d.value)
            = (c.transaction_hash, c.transaction_log_index, c.customer, c.amount));

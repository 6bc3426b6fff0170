-- A token's transfers, its holders' balances, and a cut of both. The chain eth is followed already.

-- One transaction, so that no transfer is loaded before the trigger exists.
BEGIN;

SELECT reorg_load_events('transfers', 'eth',
    'Transfer(address indexed from, address indexed to, uint256 value)',
    addresses => ARRAY['0x5FbDB2315678afecb367f032d93F642f64180aa3'], start_height => 1);

-- The loader is named after its table. A reorg undoes what it wrote here too.
CREATE TABLE balances (holder text PRIMARY KEY, balance numeric NOT NULL);
SELECT reorg_guard_state_table('balances', 'eth', 'transfers');

-- Once a statement, so that a busy holder is written once for many transfers.
CREATE FUNCTION keep_balances() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO balances
    SELECT holder, sum(change)
    FROM loaded, LATERAL (VALUES ("from", -value), ("to", value)) AS side (holder, change)
    WHERE undecoded IS NULL AND holder <> '0x0000000000000000000000000000000000000000'
    GROUP BY holder
    ON CONFLICT (holder) DO UPDATE SET balance = balances.balance + excluded.balance;
    RETURN NULL;
END $$;
CREATE TRIGGER keep_balances AFTER INSERT ON transfers REFERENCING NEW TABLE AS loaded
    FOR EACH STATEMENT EXECUTE FUNCTION keep_balances();

COMMIT;

-- transfers_paid and balances_paid show the same height, at least 12 blocks below the tip.
SELECT reorg_add_cut('eth', 'paid', ARRAY['transfers', 'balances']::regclass[], lag => 12);

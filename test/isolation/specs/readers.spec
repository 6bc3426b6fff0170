# Readers never wait, and see a reorg whole or not at all: lineage, retraction,
# the undo of state and the loader's position.

setup
{
    CREATE TABLE transfers (block_number bigint PRIMARY KEY, block_hash text);
    CREATE TABLE balances (account int PRIMARY KEY, balance int);
    INSERT INTO balances VALUES (1, 0);
    DO $$ BEGIN
        PERFORM reorg_add_chain('c', lag => 0);
        PERFORM reorg_add_loader('c', 'main', 1);
        PERFORM reorg_guard_table('transfers', 'c', loader => 'main');
        PERFORM reorg_guard_state_table('balances', 'c', 'main');
        PERFORM reorg_record_block('c', h, 'a' || h, 'a' || h - 1) FROM generate_series(1, 3) h;
    END $$;
    CREATE PROCEDURE load(height int, hash text) LANGUAGE sql AS $$
        SELECT reorg_advance('c', 'main', height, height, hash);
        INSERT INTO transfers VALUES (height, hash);
        UPDATE balances SET balance = balance + 1;
    $$;
    CALL load(1, 'a1');
    CALL load(2, 'a2');
}

teardown
{
    DROP PROCEDURE load;
    DO $$ BEGIN
        PERFORM reorg_unguard_table('transfers'), reorg_unguard_table('balances');
        PERFORM reorg_drop_chain('c');
    END $$;
    DROP TABLE transfers, balances;
}

session writer
setup { BEGIN; }
step reorg { SELECT outcome, depth FROM reorg_record_block('c', 2, 'b2', 'a1'); }
step reload { CALL load(2, 'b2'); }
step rewind { SELECT reorg_rewind('c', 'main', 1); }
step sweep { SELECT corrected, discarded FROM reorg_retract('c'); }
step commit { COMMIT; }

session reader
step pin { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step unpin { COMMIT; }
step read
{
    SELECT ARRAY(SELECT block_hash FROM transfers_final ORDER BY 1) AS shown,
           (SELECT balance FROM balances_final), reorg_resume('c', 'main'),
           reorg_confirmations('c', 2, 'a2'), state, tip_hash
    FROM reorg_status;
}
step reports
{
    SELECT (SELECT count(*) FROM reorg_depth_histogram('c')) AS depths,
           (SELECT count(*) FROM reorg_missing('c')) AS missing,
           (SELECT count(*) FROM reorg_audit('transfers')) AS findings,
           (SELECT count(*) FROM reorg_retracted(NULL::transfers)) AS archived,
           (SELECT balance FROM reorg_as_of(NULL::balances, 'a2')) AS balance_at_a2,
           held, corrected
    FROM reorg_row_counts('c');
}

permutation reorg read reports reload read commit read reports
permutation rewind sweep read reports commit read

# An open reader does not hold the reorg up either, and keeps its own picture.
permutation pin read reorg commit read reports unpin read

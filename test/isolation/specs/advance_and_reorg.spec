# A batch either commits before a reorg, which takes it back, or is checked
# against the lineage that the reorg left.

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

session loader
step load_a2 { BEGIN; CALL load(2, 'a2'); }
step load_b2 { BEGIN; CALL load(2, 'b2'); }
step load_commit { COMMIT; }
step load_rollback { ROLLBACK; }

session recorder
step reorg { BEGIN; SELECT outcome, depth FROM reorg_record_block('c', 2, 'b2', 'a1'); }
step reorg_above { BEGIN; SELECT outcome, depth FROM reorg_record_block('c', 3, 'b3', 'a2'); }
step reorg_commit { COMMIT; }
step reorg_rollback { ROLLBACK; }
step look
{
    SELECT reorg_resume('c', 'main'), balance,
           ARRAY(SELECT block_hash FROM transfers ORDER BY 1) AS stored,
           ARRAY(SELECT block_hash FROM reorg_retracted(NULL::transfers) ORDER BY 1) AS archived
    FROM balances;
}

# The batch is first.
permutation load_a2 reorg load_commit reorg_commit look
permutation load_a2 reorg load_rollback reorg_commit look
permutation load_a2 reorg_above load_commit reorg_commit look

# The reorg is first.
permutation reorg load_a2 reorg_commit load_commit look
permutation reorg load_a2 reorg_rollback load_commit look
permutation reorg load_b2 reorg_commit load_commit look
permutation reorg_above load_a2 reorg_commit load_commit look

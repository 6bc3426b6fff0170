# Above READ COMMITTED, a call that would act on a stale snapshot raises 40001
# and changes nothing.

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

session stale
setup
{
    CREATE FUNCTION pg_temp.sqlstate_of(statement text) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE statement;
        RETURN '00000';
    EXCEPTION WHEN OTHERS THEN
        RETURN SQLSTATE;
    END $$;
}
step repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM transfers; }
step serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM transfers; }
step stale_reorg { SELECT pg_temp.sqlstate_of($$SELECT reorg_record_block('c', 2, 'c2', 'a1')$$); }
step stale_load { SELECT pg_temp.sqlstate_of($$CALL load(2, 'a2')$$); }
step stale_advance
{
    SELECT pg_temp.sqlstate_of($$SELECT reorg_advance('c', 'main', 2, 2, 'b2')$$);
}
step stale_rewind { SELECT pg_temp.sqlstate_of($$SELECT reorg_rewind('c', 'main', 1)$$); }
step commit { COMMIT; }
teardown { DROP FUNCTION pg_temp.sqlstate_of; }

session other
step reorg { SELECT outcome, depth FROM reorg_record_block('c', 2, 'b2', 'a1'); }
step load { CALL load(2, 'a2'); }
step look
{
    SELECT reorg_resume('c', 'main'), balance, tip_hash,
           ARRAY(SELECT block_hash FROM transfers ORDER BY 1) AS stored
    FROM balances, reorg_status;
}

# The snapshot lacks a batch, whose rows a DELETE under it would miss.
permutation repeatable load stale_reorg commit look
permutation serializable load stale_reorg commit look
permutation repeatable load stale_rewind commit look
permutation repeatable load stale_load commit look

# The snapshot lacks a reorg.
permutation repeatable reorg stale_reorg commit look
permutation serializable reorg stale_reorg commit look
permutation repeatable reorg stale_load commit look
permutation serializable reorg stale_load commit look

# The position is what the snapshot says, but a batch came and went since.
permutation repeatable load reorg stale_advance commit look

# A snapshot that is not stale is no obstacle.
permutation serializable stale_load stale_reorg commit look

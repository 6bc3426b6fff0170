# Above READ COMMITTED, a reorg or a sweep must not pass over rows that its
# snapshot lacks.

setup
{
    CREATE TABLE fees (block_number bigint);
    CREATE TABLE transfers (block_number bigint, block_hash text);
    DO $$ BEGIN
        SET LOCAL client_min_messages = error;
        PERFORM reorg_add_chain('c', lag => 0),
                reorg_guard_table('fees', 'c', allow => ARRAY['no_hash']),
                reorg_guard_table('transfers', 'c');
        PERFORM reorg_record_block('c', h, 'a' || h, 'a' || h - 1) FROM generate_series(1, 300) h;
    END $$;
}

teardown
{
    DO $$ BEGIN
        PERFORM reorg_unguard_table('fees'), reorg_unguard_table('transfers');
        PERFORM reorg_drop_chain('c');
    END $$;
    DROP TABLE fees, transfers;
}

session stale
step repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM fees; }
step reorg { SELECT outcome FROM reorg_record_block('c', 300, 'b300', 'a299'); }
step sweep { SELECT sum(discarded) FROM reorg_retract('c'); }
step commit { COMMIT; }

session other
step write_fee { INSERT INTO fees VALUES (300); }
step write_wrong_row { INSERT INTO transfers VALUES (3, 'bad'); }
step write_right_row { INSERT INTO transfers VALUES (3, 'a3'); }
step look { SELECT (SELECT count(*) FROM fees_final) AS fees, count(*) FROM transfers_final; }

permutation repeatable write_fee reorg commit reorg look
permutation repeatable write_wrong_row sweep commit look sweep
permutation repeatable write_right_row reorg sweep commit look

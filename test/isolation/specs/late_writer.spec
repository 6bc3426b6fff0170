# A reorg cannot delete a row that is not committed yet. The view hides such a
# row all the same, and the sweep archives it.

setup
{
    CREATE TABLE transfers (block_number bigint, block_hash text);
    CREATE INDEX ON transfers (block_number);
    DO $$ BEGIN
        PERFORM reorg_add_chain('c', lag => 0);
        PERFORM reorg_guard_table('transfers', 'c');
        PERFORM reorg_record_block('c', h, 'a' || h, 'a' || h - 1) FROM generate_series(1, 2) h;
    END $$;
    INSERT INTO transfers VALUES (1, 'a1');
}

teardown
{
    DO $$ BEGIN
        PERFORM reorg_unguard_table('transfers');
        PERFORM reorg_drop_chain('c');
    END $$;
    DROP TABLE transfers;
}

session writer
step write { BEGIN; INSERT INTO transfers VALUES (2, 'a2'); }
step write_commit { COMMIT; }

session recorder
step reorg { BEGIN; SELECT outcome, depth FROM reorg_record_block('c', 2, 'b2', 'a1'); }
step reorg_commit { COMMIT; }
step branch_returns { SELECT outcome, depth FROM reorg_record_block('c', 3, 'a3', 'a2'); }

session sweeper
step sweep { SELECT corrected, discarded FROM reorg_retract('c'); }
step look
{
    SELECT ARRAY(SELECT block_hash FROM transfers ORDER BY 1) AS stored,
           ARRAY(SELECT block_hash FROM transfers_final ORDER BY 1) AS shown,
           ARRAY(SELECT block_hash FROM reorg_retracted(NULL::transfers) ORDER BY 1) AS archived,
           orphaned, corrected
    FROM reorg_row_counts('c');
}

permutation write reorg reorg_commit write_commit look sweep look

# The row commits between the reorg's DELETE and its commit.
permutation write reorg write_commit look reorg_commit look sweep look

# A sweep that came too early does not excuse the next one.
permutation write reorg reorg_commit sweep write_commit look sweep look

# The sweep waits for the reorg, and then sees what was committed meanwhile.
permutation write reorg sweep write_commit reorg_commit look

# The row is right again before anything swept it.
permutation write reorg reorg_commit write_commit branch_returns sweep look

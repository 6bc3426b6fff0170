# Recorders of one chain take turns, and each decides on what the last one left.

setup
{
    DO $$ BEGIN
        PERFORM reorg_add_chain('c', lag => 0), reorg_add_chain('other', lag => 0);
        PERFORM reorg_record_block('c', 1, 'a1', 'a0');
    END $$;
}

teardown
{
    DO $$ BEGIN PERFORM reorg_drop_chain('c'), reorg_drop_chain('other'); END $$;
}

session first
step a2 { BEGIN; SELECT outcome, depth FROM reorg_record_block('c', 2, 'a2', 'a1'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
step same { SELECT outcome, depth FROM reorg_record_block('c', 2, 'a2', 'a1'); }
step rival { SELECT outcome, depth FROM reorg_record_block('c', 2, 'b2', 'a1'); }
step child { SELECT outcome, need_hash FROM reorg_record_block('c', 3, 'a3', 'a2'); }
step expecting
{
    DO $$ BEGIN
        PERFORM reorg_record_block('c', 2, 'b2', 'a1', expected_head => 'a1');
    EXCEPTION WHEN serialization_failure THEN
        RAISE NOTICE 'refused with 40001';
    END $$;
}
step other_chain { SELECT outcome FROM reorg_record_block('other', 2, 'b2', 'a1'); }
step look
{
    SELECT hash, status, (SELECT count(*) FROM reorg_events WHERE chain = 'c') AS reorgs
    FROM reorg_blocks WHERE chain = 'c' ORDER BY hash;
}

permutation a2 same commit look
permutation a2 same rollback look
permutation a2 rival commit look
permutation a2 rival rollback look
permutation a2 child commit look
permutation a2 child rollback look
permutation a2 expecting commit look
permutation a2 expecting rollback look
permutation a2 other_chain commit

# Each loader has its own lock. Only a reorg, or a twin, waits for it.

setup
{
    DO $$ BEGIN
        PERFORM reorg_add_chain('c', lag => 0);
        PERFORM reorg_add_loader('c', 'logs', 1), reorg_add_loader('c', 'traces', 1);
        PERFORM reorg_record_block('c', h, 'a' || h, 'a' || h - 1) FROM generate_series(1, 2) h;
    END $$;
}

teardown
{
    DO $$ BEGIN PERFORM reorg_drop_chain('c'); END $$;
}

session logs
step logs { BEGIN; SELECT reorg_advance('c', 'logs', 1, 2, 'a2'); }
step logs_commit { COMMIT; }
step logs_rollback { ROLLBACK; }

session traces
step traces { BEGIN; SELECT reorg_advance('c', 'traces', 1, 2, 'a2'); }
step traces_commit { COMMIT; }
step twin { SELECT reorg_advance('c', 'logs', 1, 1, 'a1'); }

session recorder
step extend { SELECT outcome FROM reorg_record_block('c', 3, 'a3', 'a2'); }
step reorg { SELECT outcome FROM reorg_record_block('c', 2, 'b2', 'a1'); }
step look { SELECT loader, position FROM reorg_loaders ORDER BY 1; }

permutation logs traces extend traces_commit logs_commit look
permutation logs traces reorg logs_commit traces_commit look
permutation logs twin logs_commit look
permutation logs twin logs_rollback look

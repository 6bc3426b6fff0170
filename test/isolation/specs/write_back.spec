# Rows that are put back in a named loader's table outside a batch race a reorg of their block.

setup
{
    CREATE TABLE t (height int, block_hash text, tx text);
    CREATE INDEX ON t (height);
    DO $$ BEGIN
        PERFORM reorg_add_chain('c', lag => 1);
        PERFORM reorg_record_block('c', h, 'a' || h, 'a' || h - 1) FROM generate_series(1, 6) h;
        PERFORM reorg_add_loader('c', 'l', 1);
        PERFORM reorg_guard_table('t', 'c', loader => 'l');
        PERFORM reorg_advance('c', 'l', 1, 6, 'a6');
        INSERT INTO t SELECT h, 'a' || h, 'x' FROM generate_series(1, 6) h;
        PERFORM reorg_add_cut('c', 'k', ARRAY['t'::regclass]);
        PERFORM reorg_settle();
    END $$;
}

teardown
{
    DO $$ BEGIN
        PERFORM reorg_drop_cut('c', 'k');
        PERFORM reorg_unguard_table('t');
        PERFORM reorg_drop_chain('c');
    END $$;
    DROP TABLE t;
}

session writer
step lose { DELETE FROM t WHERE height = 5; }
step begin_writing { BEGIN; }
step hold_top { DELETE FROM t WHERE height = 6; }
step put_back { INSERT INTO t VALUES (5, 'a5', 'x'); }
step commit { COMMIT; }

session recorder
step begin { BEGIN; }
step reorg { SELECT outcome FROM reorg_record_block('c', 5, 'b5', 'a4'); }
step end { COMMIT; }
step reload
{
    SELECT FROM reorg_advance('c', 'l', 5, 5, 'b5');
    INSERT INTO t VALUES (5, 'b5', 'x');
}

session reader
step look
{
    SELECT (SELECT height FROM reorg_cuts) AS cut,
           ARRAY(SELECT int8range(from_height, to_height, '[]') FROM reorg_missing()) AS missing,
           ARRAY(SELECT to_height FROM reorg_setbacks ORDER BY setback) AS setbacks,
           ARRAY(SELECT block_hash FROM t ORDER BY 1) AS stored;
}

# The reorg waits for the rows, and takes them.
permutation lose begin_writing put_back reorg commit look reload look

# The reorg was first, so the writer is to try again.
permutation lose begin reorg put_back end look reload look
permutation lose begin_writing hold_top reorg put_back commit look reload look

# A reorg may wait for a writer's rows while it holds the chain's lock, so no writer waits for that.

setup
{
    CREATE TABLE t (height int, block_hash text, tx text);
    CREATE INDEX ON t (height);
    DO $$ BEGIN
        PERFORM reorg_add_chain('c', lag => 1);
        PERFORM reorg_record_block('c', h, 'a' || h, 'a' || h - 1) FROM generate_series(1, 6) h;
        PERFORM reorg_guard_table('t', 'c');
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
step delete_top { BEGIN; DELETE FROM t WHERE height = 6; }
step update_top { BEGIN; UPDATE t SET tx = 'y' WHERE height = 6; }
step move_down { BEGIN; UPDATE t SET height = 4, block_hash = 'a4' WHERE height = 6; }
step truncate { BEGIN; TRUNCATE t; }
step rival_rows { INSERT INTO t VALUES (6, 'b6', 'x'), (6, 'b6', 'y'); }
step thin_rival { BEGIN; DELETE FROM t WHERE (block_hash, tx) = ('b6', 'y'); }
step delete_low { DELETE FROM t WHERE height = 3; }
step dismiss { SELECT FROM reorg_dismiss('t', 3, 3); }
step commit { COMMIT; }

session recorder
step begin { BEGIN; }
step reorg { SELECT outcome FROM reorg_record_block('c', 6, 'b6', 'a5'); }
step end { COMMIT; }
step upkeep { CALL reorg_maintain(); }

session reader
step look
{
    SELECT (SELECT height FROM reorg_cuts) AS cut,
           ARRAY(SELECT int8range(from_height, to_height, '[]') FROM reorg_missing()) AS missing,
           ARRAY(SELECT to_height FROM reorg_setbacks ORDER BY setback) AS setbacks,
           ARRAY(SELECT block_hash FROM t ORDER BY 1) AS stored;
}

# The reorg waits, and the writer goes on.
permutation delete_top reorg delete_low commit look upkeep look
permutation update_top reorg delete_low dismiss commit look upkeep look
permutation move_down reorg commit look upkeep look
permutation truncate reorg commit look upkeep look

# The writer does not wait for a reorg that has yet to commit.
permutation begin reorg delete_low end look upkeep look

# The row that goes is wrong for the writer, and right by the time that it commits.
permutation rival_rows thin_rival reorg commit look upkeep look

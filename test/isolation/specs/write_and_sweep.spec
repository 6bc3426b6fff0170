# A write waits for no sweep, and one that the sweep has passed unseen is checked all the same.

setup
{
    CREATE TABLE t (height int, block_hash text, tx text);
    CREATE INDEX ON t (height);
    DO $$ BEGIN
        PERFORM reorg_add_chain('c', lag => 1);
        PERFORM reorg_record_block('c', h, 'a' || h, 'a' || h - 1) FROM generate_series(1, 400) h;
        PERFORM reorg_guard_table('t', 'c');
        INSERT INTO t SELECT h, 'a' || h, 'x' FROM generate_series(1, 400) h;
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
step orphan { BEGIN; INSERT INTO t VALUES (50, 'b50', 'y'); }
step rehash { BEGIN; UPDATE t SET block_hash = 'b50' WHERE height = 50; }
step delete { BEGIN; DELETE FROM t WHERE height = 50; }
step more { DELETE FROM t WHERE height = 60; }
step commit { COMMIT; }

session other
step other_orphan { INSERT INTO t VALUES (50, 'b50', 'z'); }

session sweeper
step begin { BEGIN; }
step sweep { SELECT discarded FROM reorg_retract('c'); }
step end { COMMIT; }
step upkeep { CALL reorg_maintain(); }

session reader
step look
{
    SELECT (SELECT height FROM reorg_cuts) AS cut,
           ARRAY(SELECT int8range(from_height, to_height, '[]') FROM reorg_missing()) AS missing,
           ARRAY(SELECT to_height FROM reorg_setbacks ORDER BY setback) AS setbacks,
           ARRAY(SELECT block_hash FROM t_final WHERE height = 50 ORDER BY 1) AS shown;
}

# The write commits after the sweep.
permutation orphan upkeep commit look upkeep look sweep
permutation rehash upkeep commit look upkeep look sweep

# It commits between the sweep and that one's commit.
permutation begin sweep orphan commit end look upkeep look sweep

# The sweep holds the chain's lock and waits for a row, whose writer goes on.
permutation other_orphan delete sweep more commit look upkeep look

# A write waits for no rise of a cut, and a rise that could not see it does not lose it.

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
step delete { BEGIN; DELETE FROM t WHERE height = 3; }
step update { BEGIN; UPDATE t SET tx = 'y' WHERE height = 4; }
step orphan { BEGIN; INSERT INTO t VALUES (2, 'b2', 'y'); }
step commit { COMMIT; }

session other
step other_update { UPDATE t SET tx = 'z' WHERE height = 5; }

session settler
step lock { BEGIN; SELECT outcome FROM reorg_record_block('c', 7, 'a7', 'a6'); }
step unlock { COMMIT; }

session raiser
step begin { BEGIN; }
step rise { SELECT height FROM reorg_settle(); }
step end { COMMIT; }

session reader
step look
{
    SELECT (SELECT height FROM reorg_cuts) AS cut,
           ARRAY(SELECT int8range(from_height, to_height, '[]') FROM reorg_missing()) AS missing,
           ARRAY(SELECT to_height FROM reorg_setbacks ORDER BY setback) AS setbacks,
           ARRAY(SELECT block_hash FROM t_k ORDER BY 1) AS shown;
}

# The write commits after the rise.
permutation delete rise look commit look rise look
permutation update rise commit look rise look
permutation orphan rise commit look rise look

# It commits between the rise and that one's commit.
permutation begin rise delete commit end look rise look

# The rise has made its plan, and waits for the chain's lock.
permutation lock rise delete commit unlock look rise look

# A reader that saw the first setback finds the late one under a higher number.
permutation rise update other_update look commit look rise look

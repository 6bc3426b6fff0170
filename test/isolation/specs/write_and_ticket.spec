# A ticket clears only the holes that its reader could see, whatever their numbers.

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
step thin
{
    BEGIN; INSERT INTO t VALUES (2, 'a2', 'y');
    DELETE FROM t WHERE (height, tx) = (2, 'x');
}
step commit { COMMIT; }

session repairer
step lose { DELETE FROM t WHERE height = 4; }
step read { CREATE TEMP TABLE listed AS SELECT max(ticket) AS ticket FROM reorg_missing(); }
step confirm
{
    SELECT reorg_confirm('t', 1, 6, ticket) FROM listed;
    DROP TABLE listed;
}
step look { SELECT from_height, to_height FROM reorg_missing(); }

permutation thin commit lose read confirm look
permutation thin lose read commit confirm look

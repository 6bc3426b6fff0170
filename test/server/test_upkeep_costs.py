"""A pass of upkeep costs what has changed, and holds up neither headers nor other chains."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.database import wait_until
from support.sample import guard_deferred_table, replace_top_two
from whole.setups import (add_chain, add_cut, add_owned_table, add_table, advance, cut, heights,
                          load, missing, put, upto)

pytestmark = pytest.mark.sampled

PASS = "CALL reorg_maintain()"
ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE oid = %(t)s::regclass
       OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = %(t)s::regclass)"""


def rows_read(db, table, statement=PASS):
    """From the table and its indexes."""
    def so_far():
        return db.connection.execute(ROWS_READ, {"t": table}).fetchone()[0]

    with db.transaction():
        before = so_far()
        db(statement)
        return so_far() - before


def settle(db):
    db(PASS)
    db("VACUUM ANALYZE")


def live_chain(db, first, tip):
    """Table t has rows from height 1, and so below the oldest header."""
    db("SELECT reorg_add_chain('c', lag => 0)")
    db.grow("a", first, tip)
    add_table(db)
    load(db, "a", 1, tip)


def open_holes(db, count):
    """At heights 2, 4, 6 and so on."""
    add_chain(db, tip=1)
    add_table(db)
    db("""SELECT count(*) FROM generate_series(2, %s, 2) h,
              LATERAL (VALUES (h, 'b'), (h, 'a'), (h + 1, 'a')) b (height, branch),
              reorg_record_block('c', height, branch || height, 'a' || height - 1)""", 2 * count)


@pytest.mark.parametrize("old_header", [(999, "a999", "a998"), (500, "a500", None)],
                         ids=["parent", "checkpoint"])
def test_a_backfill_is_swept_without_the_rows_above_it(db, old_header):
    """Case 68."""
    height = old_header[0]
    live_chain(db, 1000, 6000)
    put(db, f"wrong@b{height}")
    settle(db)
    assert heights(db, "t_final").count(height) == 2

    assert db.record(*old_header).outcome == "backfilled"
    assert db.status().verified_height == 6000 - 256
    assert heights(db, "t_final") == upto(6000)
    assert rows_read(db, "t") < 1000
    assert heights(db) == upto(6000)
    assert rows_read(db, "t") < 50


def test_wrong_rows_under_a_backfill_are_missing_before_the_sweep_comes(db):
    live_chain(db, 100, 600)
    with db.transaction():
        db("DELETE FROM t WHERE height = 99")
        put(db, "wrong@b99")
    settle(db)
    assert db.status().state == "ok"
    db.record(99, "a99", "a98")
    assert (db.status().state, missing(db)) == ("missing", [99])
    add_cut(db)
    db("SELECT reorg_settle()")
    assert cut(db).height == 98


def test_a_long_backfill_writes_few_ranges_and_is_swept_in_one_pass(db):
    live_chain(db, 3000, 3300)
    put(db, "wrong@b7", "wrong@b2999")
    settle(db)
    db("SELECT count(*) FROM generate_series(2999, 1, -1) h,"
       " reorg_record_block('c', h, 'a' || h, 'a' || h - 1)")
    assert db.value("SELECT count(*) FROM reorg_guard.suspect") < 50
    db(PASS)
    assert heights(db) == upto(3300)
    assert db.value("SELECT count(*) FROM reorg_guard.suspect") == 0


def test_chains_take_turns(db):
    """Case 68."""
    live_chain(db, 1, 3500)
    put(db, "wrong@b3000")
    guard_deferred_table(db, "later", "waiting")
    replace_top_two(db, "later")
    db(PASS)
    assert db.column("SELECT g.tbl::text FROM reorg_guard.archive a JOIN reorg_guard.guard g"
                     " ON g.id = guard_id GROUP BY 1 ORDER BY min(a.id)") == ["waiting", "t"]


def test_the_worker_breaks_off_a_long_sweep_for_a_new_reorg(db):
    """Case 68. Each step of the sweep deletes a row, and a trigger holds up the first two."""
    guard_deferred_table(db, "before", "waiting")
    live_chain(db, 1, 3500)
    put(db, "wrong@b500", "wrong@b1500", "wrong@b2500")
    db("""CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
          AS 'BEGIN PERFORM pg_advisory_xact_lock(OLD.height); RETURN OLD; END';
          CREATE TRIGGER pause BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION pause();
          SELECT pg_advisory_lock(500), pg_advisory_lock(2500), reorg_start_worker()""")

    def wait_for_pause(height):
        wait_until(lambda: db("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
                              " AND objid = %s", height), "the sweep")

    wait_for_pause(500)
    replace_top_two(db, "before")
    db("SELECT pg_sleep(0.05), pg_advisory_unlock(500)")
    wait_for_pause(2500)
    assert heights(db, "waiting") == [1, 2, 3]
    db("SELECT pg_advisory_unlock(2500)")
    wait_until(lambda: heights(db) == upto(3500), "the rest of the sweep")


def test_a_pass_leaves_out_the_tables_that_a_migration_has_locked(db):
    """Case 69. The server logs every wait for a lock that lasts a millisecond."""
    add_chain(db, tip=600)
    tables = [f"t{n}" for n in range(9)]
    for table in tables:
        add_table(db, table)
        put(db, "wrong@b7", table=table)
    db("SET log_lock_waits = on; SET deadlock_timeout = 1; SET client_min_messages = log")
    db.notices.clear()
    with db.another() as migrator, migrator.transaction():
        migrator(f"LOCK {', '.join(tables[:8])}")
        db(PASS)
        assert db.notices == []
        assert heights(db, "t8") == []
        assert db.column("SELECT last_error FROM reorg_tables") == [None] * 9
    db(PASS)
    assert [heights(db, table) for table in tables] == [[]] * 9


@pytest.mark.parametrize("migration", ["REINDEX TABLE t", "REINDEX INDEX t_height_idx"])
def test_a_pass_leaves_out_a_table_whose_index_is_locked(db, migration):
    """No query can be planned on it, though the table itself can be locked for reading."""
    add_chain(db, "keep_blocks => 300", tip=600)
    for table in "t", "u":
        add_table(db, table)
        load(db, "a", 1, 600, table)
    add_cut(db, "u")
    db(PASS)
    db.grow("a", 601, 610)
    load(db, "a", 601, 610, "u")
    put(db, "wrong@b350")
    db.notices.clear()
    with db.another() as migrator, migrator.transaction():
        migrator(migration)
        db(PASS)
        assert db.notices == []
        assert db.column("SELECT last_error FROM reorg_tables") == [None] * 2
        assert (db.value("SELECT min(height) FROM reorg_blocks"), cut(db).height) == (311, 609)
    db(PASS)
    assert heights(db) == upto(600)


@pytest.mark.parametrize("migration", ["ALTER TABLE s RENAME n TO m", "DROP TABLE s CASCADE",
                                       "SELECT reorg_fill_column('s', 'n', '2')"])
def test_a_pass_goes_on_past_the_undo_log_of_a_table_in_migration(db, migration):
    add_chain(db, tip=10)
    db("""SELECT reorg_add_loader('c', 'l', 1); CREATE TABLE s (k int PRIMARY KEY, n int);
          INSERT INTO s VALUES (1, 0); SELECT reorg_guard_state_table('s', 'c', 'l', 0)""")
    add_table(db)
    load(db, "a", 1, 10)
    db(PASS)
    db("SELECT reorg_advance('c', 'l', 1, 5, 'a5'); UPDATE s SET n = 1")
    db("DELETE FROM t WHERE height > 8")
    with db.another() as migrator, migrator.transaction():
        migrator(migration)
        db(PASS)
        assert missing(db) == [9, 10]
    db(PASS)
    assert db.value("SELECT count(*) FROM reorg_guard.undo") == 0


@pytest.mark.parametrize("obstacle", ["LOCK t IN SHARE MODE", "SELECT FROM t FOR UPDATE"])
def test_a_delete_that_would_wait_is_reported_and_left(db, obstacle):
    """Case 69."""
    add_chain(db, tip=600)
    add_table(db)
    put(db, "wrong@b7")
    db("SET log_lock_waits = on; SET deadlock_timeout = 500; SET client_min_messages = log")
    with db.another() as blocker, blocker.transaction():
        blocker(obstacle)
        db(PASS)
        assert not [notice for notice in db.notices if "still waiting" in notice]
        assert db.status().state == "retracting"
    db(PASS)
    assert heights(db) == []


def test_the_sweep_still_queues_for_a_loader(db):
    add_chain(db, tip=600)
    add_owned_table(db)
    with db.transaction():
        advance(db, "a", 1, 10)
        put(db, "wrong@b7")
    with db.another() as loader, db.another() as upkeep, ThreadPoolExecutor() as pool:
        with loader.transaction():
            advance(loader, "a", 11, 11)
            finished = pool.submit(upkeep, PASS)
            wait_until(lambda: db("SELECT 1 FROM pg_locks WHERE NOT granted AND pid = %s"
                                  " AND clock_timestamp() - waitstart > '20 ms'",
                                  upkeep.connection.info.backend_pid), "a wait for the loader")
        finished.result()
    assert "wrong" not in db.column("SELECT tx FROM t")


def test_a_pass_reads_a_sample_of_the_holes_and_rewrites_only_those_filled(db):
    """Case 70."""
    open_holes(db, 2000)
    settle(db)
    assert rows_read(db, "reorg_guard.coverage") < 600

    versions = "SELECT xmin::text || ctid::text FROM reorg_guard.coverage WHERE state = 'lacking'"
    before = set(db.column(versions))
    put(db, "x@a4000")
    db(PASS)
    after = set(db.column(versions))
    assert after < before and len(after) == 1999

    put(db, "x@a2")
    assert missing(db) == list(range(4, 4000, 2))
    load(db, "a", 1, 4001)
    db(PASS)
    assert db.value("SELECT count(*) FROM reorg_guard.hole") == 0


def test_an_idle_pass_does_not_count_the_headers_while_a_loader_is_behind(db):
    """Case 73."""
    add_chain(db, "keep_blocks => 10000", tip=10500)
    add_owned_table(db)
    settle(db)
    assert rows_read(db, "reorg_guard.header") < 100

    # The tip stands still, and pruning follows the loader all the same.
    for first, last, oldest in (1, 200, 200), (201, 250, 200), (251, 490, 490), (491, 510, 501):
        advance(db, "a", first, last)
        db(PASS)
        assert db.value("SELECT min(height) FROM reorg_blocks") == oldest


def calls(db, function, statement):
    counted = "SELECT coalesce(pg_stat_get_xact_function_calls(%s::regproc), 0)"
    with db.transaction():
        db("SET LOCAL track_functions = 'all'")
        before = db.value(counted, function)
        db(statement)
        return db.value(counted, function) - before


def test_metrics_work_out_health_once(db):
    """Case 72."""
    live_chain(db, 1, 5)
    assert calls(db, "reorg_guard.missing_heights", "SELECT FROM reorg_metrics()") == 1


def test_status_does_not_read_every_reorg(db):
    """Case 72."""
    add_chain(db, "lag => 2", tip=1)
    db("""SELECT count(*) FROM generate_series(2, 500) h, unnest('{b, a}'::text[]) branch,
              reorg_record_block('c', h, branch || h, 'a' || h - 1)""")
    settle(db)
    assert rows_read(db, "reorg_guard.event", "TABLE reorg_status") < 20


def test_a_pass_does_not_look_at_all_partitions_for_each(db):
    """Case 72."""
    add_chain(db, tip=30)
    add_table(db, rest="PARTITION BY LIST (height)")
    db("".join(f"CREATE TABLE t{h} PARTITION OF t FOR VALUES IN ({h});" for h in upto(30)))
    load(db, "a", 1, 30)
    settle(db)
    assert calls(db, "reorg_guard.cheap_to_probe", PASS) < 10


@pytest.mark.parametrize("statement", [PASS, "TABLE reorg_status"])
def test_a_table_that_has_not_changed_is_not_read(db, statement):
    live_chain(db, 100, 600)
    settle(db)
    db.grow("a", 601, 610)
    scans = "SELECT seq_scan + idx_scan FROM pg_stat_xact_user_tables WHERE relid = 't'::regclass"
    with db.transaction():
        before = db.value(scans)
        db(statement)
        assert db.value(scans) == before

"""The background worker: its life, and the work that it does."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from support import sample
from support.cluster import Cluster
from support.database import fails_with, wait_until
from support.sample import guard_deferred_table, heights, replace_top_two

# With one slot, a worker that is restarted for ever keeps every other from starting.
ONE_SLOT = {"max_worker_processes": 1, "max_logical_replication_workers": 0}


@pytest.fixture(scope="module")
def quiet_cluster():
    """Only a wake-up causes a pass here."""
    with Cluster(**ONE_SLOT, **{"reorg_guard.naptime": "1h"}) as own:
        yield own


@pytest.fixture
def quiet_db(quiet_cluster):
    yield quiet_cluster.create_database("quiet")
    # Stopping frees the slot at once, and dropping the database only after a restart.
    with suppress(psycopg.Error), quiet_cluster.connect("quiet") as db:
        db("SELECT reorg_stop_worker()")
    for name in quiet_cluster.connect().column(
            "SELECT datname FROM pg_database WHERE NOT datistemplate AND datname <> 'postgres'"):
        quiet_cluster.drop_database(name)


def workers(db):
    return db.column("SELECT pid FROM pg_stat_activity"
                     " WHERE backend_type = 'reorg_guard worker' AND datname = %s", db.name)


def start(db):
    return db.value("SELECT reorg_start_worker()")


def start_when_a_slot_is_free(db):
    def attempt():
        try:
            with db.transaction():
                return start(db)
        except psycopg.errors.ConfigurationLimitExceeded:
            return None
    return wait_until(attempt, "a free worker slot")


def start_and_let_settle(db):
    guard_deferred_table(db)
    pid = start_when_a_slot_is_free(db)
    wait_until(lambda: db.status().last_pass, "the first pass")
    return pid


def wait_for_passes(db, count=2):
    """Of two passes, the second began after this call."""
    for _ in range(count):
        last = db.status().last_pass
        wait_until(lambda: db.status().last_pass != last, "a pass")


def assert_retracts(db, chain="c", table="t"):
    replace_top_two(db, chain)
    wait_until(lambda: heights(db, table) == [1, 2, 3], "the worker to retract")


def assert_slot_is_given_up(cluster):
    successor = cluster.create_database("successor")
    assert start_when_a_slot_is_free(successor)
    assert successor.value("SELECT reorg_stop_worker()")


def test_start_and_stop(db):
    guard_deferred_table(db)
    assert (db.status().worker_pid, db.status().last_pass) == (None, None)
    pid = start(db)
    assert start(db) == pid == db.status().worker_pid
    assert wait_until(lambda: workers(db)) == [pid]

    assert db.value("SELECT reorg_stop_worker()") is True
    assert db.status().worker_pid is None
    assert db.value("SELECT reorg_stop_worker()") is False
    wait_until(lambda: not workers(db))

    assert start(db) != pid
    assert_retracts(db)


def test_simultaneous_starts_give_one_worker(db):
    with ThreadPoolExecutor() as pool:
        pids = set(pool.map(start, [db.another() for _ in range(4)]))
    assert len(pids) == 1
    wait_until(lambda: set(workers(db)) == pids, "a single worker")


def test_start_in_the_transaction_that_creates_the_extension(db):
    db("DROP EXTENSION reorg_guard")
    with db.transaction():
        db("CREATE EXTENSION reorg_guard")
        pid = start(db)
        guard_deferred_table(db)
    assert_retracts(db)
    assert workers(db) == [pid]


def test_the_worker_leaves_if_that_transaction_rolls_back(quiet_db):
    quiet_db("DROP EXTENSION reorg_guard")
    with quiet_db.transaction():
        quiet_db("CREATE EXTENSION reorg_guard")
        start_when_a_slot_is_free(quiet_db)
        raise psycopg.Rollback
    assert_slot_is_given_up(quiet_db.cluster)


def test_stop_in_the_transaction_that_started_it(quiet_db):
    with quiet_db.transaction():
        quiet_db("SELECT reorg_add_chain('c', lag => 0)")
        start_when_a_slot_is_free(quiet_db)
        assert quiet_db.value("SELECT reorg_stop_worker()")
    assert_slot_is_given_up(quiet_db.cluster)


def test_no_free_slot_is_an_error_with_a_hint(quiet_db):
    start_when_a_slot_is_free(quiet_db)
    with fails_with("53400", "max_worker_processes"):
        start(quiet_db.cluster.create_database("crowded"))


def test_a_reorg_wakes_it(quiet_db):
    start_and_let_settle(quiet_db)
    assert_retracts(quiet_db)
    assert quiet_db.column("SELECT height FROM reorg_retracted(NULL::t) ORDER BY 1") == [4, 5]
    assert quiet_db.one("SELECT corrected, discarded FROM reorg_events") == (1, 1)


def test_it_retracts_a_row_written_after_the_reorg(db):
    guard_deferred_table(db)
    start(db)
    assert_retracts(db)
    db("INSERT INTO t VALUES (4, 'a4')")
    wait_until(lambda: heights(db) == [1, 2, 3], "the late row to go")
    assert db.value("SELECT count(*) FROM reorg_retracted(NULL::t)") == 3


def test_it_leaves_rows_alone_when_retraction_is_off(db):
    guard_deferred_table(db)
    db("SELECT reorg_alter_chain('c', retraction => 'off')")
    replace_top_two(db)
    db.grow("b", 6, 400)
    start(db)
    wait_for_passes(db)
    assert heights(db) == [1, 2, 3, 4, 5]


def test_it_verifies_and_prunes(db):
    guard_deferred_table(db)
    db("SELECT reorg_alter_chain('c', keep_blocks => 300); INSERT INTO t VALUES (6, 'unheard')")
    db.grow("a", 6, 1000)
    start(db)
    wait_until(lambda: db.value("SELECT min(height) FROM reorg_blocks") == 701, "pruning")
    assert db.status().verified_height == 1000 - 256
    assert heights(db) == heights(db, "t_final") == [1, 2, 3, 4, 5]


def test_it_survives_a_failing_table_and_reports_it(db):
    guard_deferred_table(db)
    guard_deferred_table(db, "d", "sound")
    db("CREATE TABLE sibling AS TABLE t; SELECT reorg_guard_table('sibling', 'c');"
       "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql"
       " AS $$ BEGIN RAISE 'no deleting here'; END $$;"
       "CREATE TRIGGER refuse BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION refuse()")
    pid = start(db)
    assert_retracts(db, "c", "sibling")
    assert_retracts(db, "d", "sound")
    wait_for_passes(db)
    status = db.status()
    assert (status.state, status.worker_pid) == ("retracting", pid)
    assert "no deleting here" in status.last_error and "no deleting here" in status.reason
    assert db.status("d").last_error is None
    assert (heights(db), heights(db, "t_final")) == ([1, 2, 3, 4, 5], [1, 2, 3])

    db("DROP TRIGGER refuse ON t")
    wait_until(lambda: db.status().last_error is None, "the error to clear")
    assert heights(db) == [1, 2, 3]


@pytest.mark.parametrize("obstacle", ["LOCK t", "SELECT reorg_record_block('c', 6, 'b6', 'b5')"])
def test_an_open_transaction_on_one_chain_does_not_hold_up_another(db, obstacle):
    guard_deferred_table(db)
    guard_deferred_table(db, "d", "free")
    replace_top_two(db)
    with db.another() as blocker, blocker.transaction():
        blocker(obstacle)
        start(db)
        assert_retracts(db, "d", "free")
    wait_until(lambda: heights(db) == [1, 2, 3], "the postponed retraction")


def test_it_overrides_awkward_database_settings(db):
    guard_deferred_table(db)
    for setting in ["default_transaction_read_only = on", "search_path = ''",
                    "default_transaction_isolation = serializable", "statement_timeout = 1"]:
        db(f"ALTER DATABASE {db.name} SET {setting}")
    start(db)
    assert_retracts(db)


def test_a_cancel_does_not_end_it_and_a_termination_restarts_it(db):
    guard_deferred_table(db)
    pid = start(db)
    wait_for_passes(db, 1)
    db("SELECT pg_cancel_backend(%s)", pid)
    wait_for_passes(db)
    assert workers(db) == [pid]
    db("SELECT pg_terminate_backend(%s)", pid)
    wait_until(lambda: db.status().worker_pid not in (None, pid), "a new worker")
    assert_retracts(db)


def test_an_idle_worker_writes_no_wal():
    # At this level the server logs nothing of its own while idle.
    with Cluster(autovacuum="off", wal_level="minimal", max_wal_senders=0,
                 **{"reorg_guard.naptime": "10ms"}) as server:
        db = server.create_database("sample")
        sample.fill(db)
        db.grow("b", 8, 400, chain="lazy")
        start(db)
        wait_for_passes(db, 3)
        # A read may otherwise prune a page, which is logged.
        db("VACUUM")
        wait_for_passes(db)
        progress = "SELECT pg_current_wal_insert_lsn(), pg_snapshot_xmax(pg_current_snapshot())"
        before = db.one(progress)
        wait_for_passes(db, 10)
        assert db.one(progress) == before


def test_drop_extension_ends_it(quiet_db):
    start_and_let_settle(quiet_db)
    quiet_db("DROP EXTENSION reorg_guard CASCADE")
    assert_slot_is_given_up(quiet_db.cluster)
    assert heights(quiet_db) == [1, 2, 3, 4, 5]


def test_the_extension_can_be_dropped_and_created_while_it_is_busy(db):
    for _ in range(3):
        guard_deferred_table(db)
        start(db)
        assert_retracts(db)
        db("DROP EXTENSION reorg_guard CASCADE; DROP TABLE t")
        db("CREATE EXTENSION reorg_guard")


@pytest.mark.parametrize("options", ["", "WITH (FORCE)"])
def test_drop_database_ends_it(quiet_db, options):
    start_and_let_settle(quiet_db)
    quiet_db.close()
    quiet_db.cluster.connect()(f"DROP DATABASE quiet {options}")
    assert_slot_is_given_up(quiet_db.cluster)


def test_it_comes_back_after_its_database_is_renamed(quiet_db):
    start_and_let_settle(quiet_db)
    quiet_db.close()
    quiet_db.cluster.connect()("ALTER DATABASE quiet RENAME TO renamed")
    renamed = quiet_db.cluster.connect("renamed")
    assert_retracts(renamed)
    assert renamed.value("SELECT reorg_stop_worker()")


def test_it_gives_way_to_a_copy_of_its_database(quiet_db):
    start_and_let_settle(quiet_db)
    quiet_db.close()
    quiet_db.cluster.connect()("CREATE DATABASE clone TEMPLATE quiet")
    assert_retracts(quiet_db.cluster.connect("quiet"))


def test_preloading_starts_one_in_each_database_with_the_extension():
    with Cluster() as server:
        first, second = server.create_database("first"), server.create_database("second")
        for db in [first, second]:
            guard_deferred_table(db)
        server.restart(shared_preload_libraries="reorg_guard")
        for db in [first, second]:
            db.reconnect()
            assert_retracts(db)
        ours = "SELECT datname FROM pg_stat_activity WHERE backend_type ~ 'reorg_guard' ORDER BY 1"
        wait_until(lambda: first.column(ours) == ["first", "second"], "the others to leave")


@pytest.mark.parametrize("preloaded", ["", "reorg_guard"])
def test_it_is_back_after_kill_9(preloaded):
    with Cluster(shared_preload_libraries=preloaded) as server:
        db = server.create_database("crashing")
        os.kill(start_and_let_settle(db), signal.SIGKILL)
        wait_until(lambda: server.log().count("ready to accept connections") == 2, "recovery")
        db.reconnect()
        assert_retracts(db)
        wait_until(lambda: workers(db) == [db.status().worker_pid], "a single worker")

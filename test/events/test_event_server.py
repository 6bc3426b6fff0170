"""Event loading through restarts, restores and promotion, and beside other work."""

import os
import signal

import psycopg
import pytest

from events.loading import (BALANCES, assert_balances_add_up, assert_equals_node, follow, load,
                            problems, progress, wait_for_error, wait_until_level)
from support.cluster import Cluster
from support.database import await_blocked, wait_until
from support.mock_logs import MockLogs, transfer

EVENT_WORKER = ("SELECT pid FROM pg_stat_activity WHERE backend_type = 'reorg_guard events'"
                " AND datname = current_database()")

# The loader waits at this height for as long as the test holds advisory lock 1.
GATE = """
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN
        PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$;
    CREATE TRIGGER gate AFTER INSERT ON transfers FOR EACH ROW WHEN (NEW.block_number = 500)
    EXECUTE FUNCTION gate(); SELECT pg_advisory_lock(1)"""


def load_up_to_the_gate(db, node):
    follow(db, node)
    with db.transaction():
        load(db)
        db(BALANCES + ";" + GATE)
    return wait_until(lambda: db.column(EVENT_WORKER + " AND wait_event = 'advisory'"))[0]


def reconnected(db):
    try:
        db.reconnect()
        return db.value("SELECT NOT pg_is_in_recovery()")
    except psycopg.OperationalError:
        return False


def assert_goes_on(db, node):
    node.reorg(5, 6)
    node.mine_with(transfer(1), branch="b")
    assert_equals_node(db, node)
    assert_balances_add_up(db)
    assert problems(db) == {}


def test_slow_trigger_delays_no_header_and_no_other_chain(db, node):
    load_up_to_the_gate(db, node)
    node.mine(3)
    wait_until(lambda: db.status().tip_height == 1003)
    with MockLogs() as other:
        other.emit(5, transfer(5))
        follow(db, other, "d")
        load(db, "elsewhere", chain="d")
        assert_equals_node(db, other, "elsewhere")
    assert progress(db).position <= 500
    db("SELECT pg_advisory_unlock(1)")
    assert_goes_on(db, node)


@pytest.mark.parametrize("how", ["terminate", "cancel", "kill -9", "restart"])
@pytest.mark.sampled
def test_end_in_the_middle_of_a_batch(node, how):
    with Cluster(shared_preload_libraries="reorg_guard", restart_after_crash="on") as server:
        db = server.create_database("ended")
        pid = load_up_to_the_gate(db, node)
        if how == "kill -9":
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: "reinitializing" in server.log())
        elif how == "restart":
            server.restart()
        else:
            db(f"SELECT pg_{how}_backend(%s)", pid)
        db.close()
        wait_until(lambda: reconnected(db))
        assert_goes_on(db, node)


def test_stopping_the_worker_stops_loading(db, node):
    load_up_to_the_gate(db, node)
    db("SELECT reorg_stop_worker()")
    wait_until(lambda: not db(EVENT_WORKER))
    db("SELECT pg_advisory_unlock(1), reorg_start_worker()")
    assert_goes_on(db, node)


@pytest.mark.slow
@pytest.mark.parametrize("table", ["transfers", "balances"])
def test_loader_gives_way_to_a_migration_that_adds_a_table(db, node, table):
    follow(db, node)
    with db.transaction():
        load(db)
        db(BALANCES)
    wait_until_level(db, node)
    with db.transaction():
        db(f"CREATE INDEX ON {table} ((1))")
        node.mine_with(transfer(1))
        if table == "transfers":
            wait_for_error(db, "is locked")
        else:
            await_blocked(db)
        load(db, "other", loader="transfers")
    assert_equals_node(db, node)
    assert_balances_add_up(db)


def test_dump_and_restore(db, node):
    load_up_to_the_gate(db, node)
    server, name = db.cluster, f"{db.name}_restored"
    server.run("pg_dump", "--format", "custom", "--file", server.home / name, db.name)
    db(f"CREATE DATABASE {name}")
    server.run("pg_restore", "--dbname", name, server.home / name)
    with server.connect(name) as restored:
        assert 0 < progress(restored).position <= 500
        restored("SELECT reorg_start_worker()")
        assert_goes_on(restored, node)
    server.drop_database(name)


def test_promotion(node):
    with Cluster(shared_preload_libraries="reorg_guard") as primary:
        db = primary.create_database("promoted")
        load_up_to_the_gate(db, node)
        with Cluster(initdb=False, shared_preload_libraries="reorg_guard") as standby:
            primary.run("pg_basebackup", "--pgdata", standby.data, "--write-recovery-conf",
                        "--checkpoint=fast", "--no-sync")
            standby.start()
            copy = standby.connect("promoted")
            assert 0 < progress(copy).position <= 500
            primary.stop("immediate")
            copy("SELECT pg_promote()")
            assert_goes_on(copy, node)


def test_too_few_worker_slots(node):
    with Cluster(max_worker_processes=1, max_logical_replication_workers=0) as server:
        db = server.create_database("crowded")
        follow(db, node)
        load(db)
        wait_for_error(db, "max_worker_processes")
        db(problems(db)["no_worker_slot"].fix)
        server.restart()
        db.reconnect()
        db("SELECT reorg_start_worker()")
        wait_until_level(db, node)
        assert problems(db) == {}

"""Whatever fails, and whenever, the target ends with each row once and no header waits."""

import itertools
import os
import signal
import threading

import pytest

from mirror.setups import (add_mirror, add_source, add_target, extend, maintain,
                           maintain_with_fault, mirror, reconnect, rows)
from support.cluster import Cluster
from support.database import fails_with, wait_until
from support.remote import Remote, Wire
from whole.setups import problems

BRANCHES = (chr(letter) for letter in itertools.count(0x100))


def set_up(db, remote, wire):
    add_source(db)
    there = remote.link(db, wire.port)
    add_target(db, there)
    add_mirror(db)
    return there


def at_every_point(db, there, wire, fault, recover=lambda: None):
    """The fault comes at the first message of a setback's steps, then at the second, and so on."""
    for point in itertools.count():
        maintain(db)
        assert (rows(there), problems(db)) == (rows(db, "t_k"), {}), point
        extend(db, next(BRANCHES), 3, 6, parent="a2")
        if not maintain_with_fault(db, wire, point, fault):
            assert point > 10
            return
        recover()
        assert there("SELECT 1 FROM copy GROUP BY height HAVING count(*) <> 3") == []


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.sampled
def test_the_connection_is_cut_at_every_point(db, remote, wire, delivered):
    def cut(message, client, server):
        wire.cut(client)
        if delivered:
            server.sendall(message)
        wire.cut(server)
        return False

    at_every_point(db, set_up(db, remote, wire), wire, cut)


@pytest.mark.slow
def test_this_server_is_killed_at_every_point(remote, wire):
    with Cluster() as server:
        db = server.create_database("killed")

        def kill(message, client, server):
            os.kill(db.connection.info.backend_pid, signal.SIGKILL)

        at_every_point(db, set_up(db, remote, wire), wire, kill, lambda: reconnect(db))


@pytest.mark.slow
def test_the_other_server_is_killed_at_every_point(db):
    """It also forgets its last commits."""
    with Remote(synchronous_commit="off") as remote, Wire(remote.port) as wire:
        there = set_up(db, remote, wire)
        remote.connect()("CHECKPOINT")

        def recover():
            remote.start()
            reconnect(there)

        at_every_point(db, there, wire, lambda *_: remote.stop("immediate"), recover)


def test_a_commit_that_arrives_after_its_retry_doubles_nothing(db, remote, wire):
    there = set_up(db, remote, wire)
    held = []

    def hold_commit(message, client, server):
        if b"COMMIT" not in message:
            return True
        held.append(lambda: server.sendall(message))
        wire.cut(client)
        return False

    wire.on_message = hold_commit
    maintain(db)
    wire.on_message = None
    assert len(held) == 1 and rows(there) == [] and mirror(db).last_error
    db("SET reorg_guard.mirror_timeout = '300ms'")
    maintain(db)
    db("RESET reorg_guard.mirror_timeout")
    held[0]()
    wait_until(lambda: not there("SELECT 1 FROM pg_stat_activity WHERE state ~ 'in transaction'"
                                 " AND datname = current_database()"))
    maintain(db)
    assert (rows(there), problems(db)) == (rows(db, "t_k"), {})


def test_a_server_that_hangs_delays_no_reorg_and_no_other_mirror(db, remote, wire):
    there = set_up(db, remote, wire)
    add_target(db, name="near")
    add_mirror(db, "near")
    db(f"ALTER DATABASE {db.name} SET reorg_guard.mirror_timeout = '1s'")
    db.reconnect()
    db("SET lock_timeout = '10s'; SELECT reorg_start_worker()")
    wait_until(lambda: rows(there) == rows(db, "t_k"))

    hung, released = threading.Event(), threading.Event()

    def hang(message, client, server):
        if b"COPY" in message or hung.is_set():
            hung.set()
            released.wait()

    wire.on_message = hang
    try:
        extend(db, "a", 6, 8)
        assert hung.wait(30)
        extend(db, "b", 4, 9, parent="a3")
        wait_until(lambda: rows(db, "near") == rows(db, "t_k"))
        wait_until(lambda: "mirror_failing" in problems(db))
        assert problems(db)["mirror_failing"].subject == "public.copy"
    finally:
        released.set()
    wait_until(lambda: (rows(there), problems(db)) == (rows(db, "t_k"), {}))


def test_a_step_is_given_up_and_a_call_can_be_cancelled(db, remote, wire):
    there = set_up(db, remote, wire)
    with there.transaction():
        there("LOCK copy")
        db("SET statement_timeout = '500ms'")
        with fails_with("57014"):
            maintain(db)
        db("RESET statement_timeout; SET reorg_guard.mirror_timeout = '300ms'")
        maintain(db)
        assert "mirror_timeout" in problems(db)["mirror_failing"].detail

        db("RESET reorg_guard.mirror_timeout;"
           "ALTER SERVER remote OPTIONS (ADD options '-c statement_timeout=200')")
        maintain(db)
        assert "statement timeout" in mirror(db).last_error
    db("ALTER SERVER remote OPTIONS (DROP options);"
       "ALTER USER MAPPING FOR postgres SERVER remote OPTIONS (SET password 'not this')")
    maintain(db)
    assert "password authentication failed" in mirror(db).last_error
    assert "not this" not in mirror(db).last_error


def test_a_call_that_holds_the_chains_lock_waits_for_no_target(db, remote, wire):
    there = set_up(db, remote, wire)
    with there.transaction(), db.transaction():
        there("LOCK copy")
        db("SET LOCAL statement_timeout = '5s'")
        maintain(db)
    assert "mirrors are left out inside a transaction block" in db.notices


def test_a_step_that_waits_for_its_target_has_no_lock_on_its_source(db, remote, wire):
    """A migration would wait for that lock, and a reorg for the migration."""
    there = set_up(db, remote, wire)
    watcher, locks = db.another(), []
    maintain(db)
    there("DELETE FROM copy WHERE height > 2")

    def look(*_):
        locks.append(watcher.value("SELECT count(*) FROM pg_locks l JOIN pg_database d"
                                   " ON d.oid = l.database AND datname = current_database()"
                                   " WHERE relation = 't'::regclass"))

    wire.on_message = look
    maintain(db)
    wire.on_message = None
    assert set(locks) == {0} and rows(there) == rows(db, "t_k")


def test_the_worker_and_calls_take_turns(db, remote, wire):
    there = set_up(db, remote, wire)
    db("SELECT reorg_start_worker()")
    for height in range(6, 26):
        extend(db, "a", height, height)
        maintain(db)
    wait_until(lambda: (rows(there), problems(db)) == (rows(db, "t_k"), {}))


def test_a_mirror_says_when_it_has_no_worker_slot_and_survives_a_dump():
    with Cluster(max_worker_processes=1, max_logical_replication_workers=0) as server:
        db = server.create_database("crowded")
        add_source(db)
        add_target(db)
        add_mirror(db)
        db("SELECT reorg_start_worker()")
        db(wait_until(lambda: problems(db).get("no_worker_slot")).fix)
        server.restart()
        db.reconnect()
        db("SELECT reorg_start_worker()")
        wait_until(lambda: (rows(db), problems(db)) == (rows(db, "t_k"), {}))

        db("SELECT reorg_stop_worker()")
        extend(db, "b", 3, 8, parent="a2")
        restored = server.create_database("restored", extension=False)
        server.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "restored",
                   input=server.run("pg_dump", "crowded").stdout)
        restored(problems(restored)["mirror_paused"].fix)
        maintain(restored)
        assert rows(restored) == rows(db, "t_k")

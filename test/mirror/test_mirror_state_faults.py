"""After any crash on either side, a target of state holds it at some height of the cut."""

import itertools
import os
import signal
from contextlib import suppress

import psycopg
import pytest

from mirror.setups import maintain, maintain_with_fault, mirror, reconnect
from mirror.states import add_copy, add_states, assert_mirrored, block, state
from support.cluster import Cluster
from support.database import wait_until
from support.remote import Remote, Wire


def set_up(db, remote, wire, name):
    add_states(db, lag=0)
    there = remote.link(db, wire.port)
    add_copy(db, there, name)
    block(db, "a1", ("ann", 1), ("gone1", 1))
    assert_mirrored(db, there, name)
    return there


def at_every_point(db, there, wire, name, fault, recover=lambda: None):
    """The fault comes at the first message of a step, then at the second, and so on."""
    for point in itertools.count():
        assert_mirrored(db, there, name)
        before, height = state(db, f"{name}_k"), point + 2
        block(db, f"a{height}", ("ann", 1), (None, 1), (f"gone{height - 1}", -1),
              (f"gone{height}", 1))
        if not maintain_with_fault(db, wire, point, fault):
            assert point > 10
            return
        recover()
        assert state(there, f"{name}_copy") in (before, state(db, f"{name}_k")), point


def lose_our_commit(db, wire):
    """The other server commits, and we do not hear of it."""
    def cut(message, client, server):
        if not message.endswith(b"COMMIT\0"):
            return True
        wire.cut(client)
        server.sendall(message)
        return False

    wire.on_message = cut
    maintain(db)
    wire.on_message = None


@pytest.mark.parametrize("name", ["balances", "sums"])
@pytest.mark.sampled
def test_the_connection_is_cut_at_every_point(db, remote, wire, name):
    def cut(message, client, server):
        wire.cut(client)
        server.sendall(message)
        wire.cut(server)
        return False

    at_every_point(db, set_up(db, remote, wire, name), wire, name, cut)


@pytest.mark.slow
def test_this_server_is_killed_at_every_point(remote, wire):
    with Cluster() as server:
        db = server.create_database("state_killed")
        at_every_point(db, set_up(db, remote, wire, "balances"), wire, "balances",
                       lambda *_: os.kill(db.connection.info.backend_pid, signal.SIGKILL),
                       lambda: reconnect(db))


@pytest.mark.slow
def test_the_other_server_is_killed_at_every_point(db):
    with Remote(synchronous_commit="off") as remote, Wire(remote.port) as wire:
        there = set_up(db, remote, wire, "balances")
        remote.connect()("CHECKPOINT")

        def recover():
            remote.start()
            reconnect(there)

        at_every_point(db, there, wire, "balances", lambda *_: remote.stop("immediate"), recover)


@pytest.mark.parametrize("name", ["balances", "sums"])
def test_a_block_that_only_the_target_knew_it_had_is_taken_back(db, remote, wire, name):
    there = set_up(db, remote, wire, name)
    block(db, "a2", ("bob", 2))
    lose_our_commit(db, wire)
    wait_until(lambda: "(bob,2)" in state(there, f"{name}_copy"))
    assert mirror(db, f"{name}_copy").height == 1
    block(db, "b2", ("cy", 3), parent="a1")
    assert_mirrored(db, there, name)


def test_blocks_that_a_crash_takes_from_this_server_leave_the_target(remote, wire):
    with Cluster(synchronous_commit="off") as server:
        db = server.create_database("state_forgotten")
        there = set_up(db, remote, wire, "sums")
        db("CHECKPOINT")
        writer = db.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
        os.kill(writer, signal.SIGSTOP)
        try:
            block(db, "a2", ("bob", 2))
            assert_mirrored(db, there, "sums")
        finally:
            os.kill(writer, signal.SIGKILL)
        with suppress(psycopg.OperationalError):
            db("SELECT pg_sleep(30)")
        reconnect(db)
        assert "(bob,2)" not in state(db, "sums")
        assert_mirrored(db, there, "sums")


def test_a_step_that_reads_every_row_gets_time_for_its_size(db):
    add_states(db, lag=0)
    block(db, "a1", ("ann", 1))
    add_copy(db, None, "sums")
    db("""CREATE FUNCTION doze() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN PERFORM pg_sleep(0.6); RETURN NEW; END';
          CREATE TRIGGER doze BEFORE INSERT ON sums_copy FOR EACH ROW EXECUTE FUNCTION doze();
          SET reorg_guard.mirror_timeout = '500ms'""")
    maintain(db)
    assert "took longer" in mirror(db, "sums_copy").last_error
    db("UPDATE pg_class SET reltuples = 1e7 WHERE oid = 'sums'::regclass")
    assert_mirrored(db, db, "sums")
    assert db.value("SHOW reorg_guard.mirror_timeout") == "500ms"

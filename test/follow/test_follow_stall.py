"""A request that hangs holds up nothing else."""

from datetime import timedelta

import pytest

from support.cluster import Cluster
from support.database import wait_until
from support.following import Followed
from support.mock_node import HANG, MockEvm, calls_of, is_poll


@pytest.fixture
def node():
    with MockEvm() as running:
        yield running


def stall(db, node, fault=lambda body: HANG):
    """Follow a node until a request hangs, with a timeout that no test outlasts."""
    followed = Followed(db, node, "stalled", timeout=timedelta(hours=1))
    followed.wait_for_tip()
    node.fault = fault
    node.reorg(5, 20)
    wait_until(node.hanging.is_set, "a request to hang")
    return followed


def test_other_chains_and_the_sweep_go_on(db, node):
    stall(db, node)
    with MockEvm() as healthy:
        followed = Followed(db, healthy, settings="retraction => 'deferred'")
        rows = followed.load()
        healthy.reorg(3, 4)
        followed.wait_for_tip()
        wait_until(lambda: len(followed.rows()) < len(rows), "the sweep")
        assert sorted(followed.rows()) == list(range(8))


@pytest.mark.parametrize("hangs_on", [is_poll, lambda call: call["params"][:1] == [hex(7)]],
                         ids=["poll", "walk back"])
def test_no_transaction_is_open(db, node, hangs_on):
    followed = stall(db, node, lambda body: any(map(hangs_on, calls_of(body))) and HANG)
    worker = followed.status().worker_pid

    # The sweep has short transactions of its own.
    assert wait_until(lambda: db(
        "SELECT 1 FROM pg_stat_activity a WHERE pid = %s AND state = 'idle' AND xact_start IS NULL"
        " AND backend_xid IS NULL AND backend_xmin IS NULL"
        " AND NOT EXISTS (SELECT FROM pg_locks WHERE pid = a.pid)", worker), "an idle worker")


def test_stop_worker(db, node):
    followed = stall(db, node)
    db("SET statement_timeout = '30s'")
    assert db.value("SELECT reorg_stop_worker()") is True
    assert followed.status().worker_pid is None


def test_shutdown(node):
    with Cluster() as cluster:
        stall(cluster.create_database("stalled"), node)
        cluster.stop()
        assert "database system is shut down" in cluster.log()


def test_new_url_replaces_the_hung_request(db, node):
    followed = stall(db, node)
    with MockEvm(height=12) as followed.node:
        followed.follow()
        assert followed.wait_for_tip().tip_height == 12

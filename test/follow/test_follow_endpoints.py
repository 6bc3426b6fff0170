"""Several endpoints: failover, a quorum, and each one's own credentials."""

import os
import shutil
import uuid
from contextlib import ExitStack
from datetime import timedelta

import psycopg
import pytest

from support.anvil import EvmNode
from support.database import fails_with, wait_until
from support.following import IMPATIENT, POLLS_TO_CONVINCE, Followed
from support.mock_node import (HANG, MockBitcoin, MockEvm, Reply, break_link, calls_of, extended,
                               is_poll, prune)

pytestmark = pytest.mark.sampled

NAMES = "main", "second", "third"


@pytest.fixture
def nodes():
    with ExitStack() as stack:
        yield [stack.enter_context(MockEvm()) for _ in NAMES]


@pytest.fixture
def anvils(tmp_path):
    if not shutil.which(os.environ.get("ANVIL", "anvil")):
        pytest.skip("anvil is absent")
    with ExitStack() as stack:
        yield [stack.enter_context(EvmNode("--state", str(tmp_path / name))) for name in NAMES]


def follow_all(db, nodes, **options):
    followed = Followed(db, nodes[0], start=False)
    with db.transaction():
        followed.follow(**options)
        for name, node in zip(NAMES[1:], nodes[1:]):
            followed.add_endpoint(name, node.url)
    return followed


def mine(nodes, count=1, branch="a"):
    for node in nodes:
        node.mine(count, branch)


def wait_for_heights(followed, *heights):
    for name, height in zip(NAMES, heights):
        followed.wait_for_endpoint(name, node_height=height)


def test_three_anvils_that_lag_fork_and_stop(db, anvils):
    main, second, third = anvils
    mine(anvils, 10)
    followed = follow_all(db, anvils, quorum=2, patience=timedelta(seconds=1), use_finality=False)
    rows = followed.load()

    main.mine(5)
    second.mine(2)
    followed.wait_for(tip_height=12, node_height=12)
    second.mine(3)
    followed.wait_for_endpoint("third", "behind", agrees=True, node_height=10)
    assert followed.wait_for_tip().state == "ok"

    third.reorg(4, 30, "x")
    followed.wait_for_endpoint("third", "branch", agrees=False, node_height=36)
    assert followed.wait_for_tip().state == "ok"
    followed.assert_unharmed(rows)

    main.reorg(7, 8)
    followed.wait_for_endpoint("main", agrees=False)
    followed.assert_unharmed(rows)
    second.reorg(7, 7)
    followed.wait_for(tip_hash=second.block_hash(15))
    assert (followed.histogram(), max(followed.rows())) == ({7: 1}, 8)
    second.mine(1, "b")
    followed.load()

    second.stop()
    problem = followed.wait_for_problem("node_not_followed", "second: request failed")
    assert "third: the node is on a branch" in problem.detail
    second.start()
    followed.wait_for(state="ok")
    assert followed.histogram() == {7: 1}


def test_anvils_fail_over_and_come_back(db, anvils):
    main, second, _ = anvils
    mine(anvils, 10)
    followed = follow_all(db, anvils[:2], patience=timedelta(seconds=1))
    followed.wait_for_tip()
    main.stop()
    second.mine(3)
    followed.wait_for_endpoint("main", "request failed", agrees=False)
    followed.wait_for(tip_height=13, state="ok", last_error=None)

    second.stop()
    main.start()
    main.mine(5)
    followed.wait_for(tip_height=15, state="ok", last_error=None)
    assert followed.histogram() == {}


def test_anvil_of_another_network_is_refused(db, anvil):
    with EvmNode("--chain-id", "5") as other:
        anvil.mine(5)
        other.mine(50)
        followed = follow_all(db, [anvil, other])
        followed.wait_for_endpoint("second", "another network", agrees=False)
        assert followed.wait_for_tip().node_height == 5


def test_moment_on_a_higher_dead_fork(db, nodes):
    """Case 52."""
    followed = follow_all(db, nodes, quorum=2)
    rows, own = followed.load(), nodes[0].blocks
    nodes[0].reorg(3, 500)
    followed.wait_for_endpoint("main", agrees=False)
    assert db.value("SELECT value FROM reorg_metrics() WHERE name = 'reorg_endpoint_agrees'"
                    " AND labels ->> 'endpoint' = 'main'") == 0
    nodes[0].blocks = own
    followed.wait_for_endpoint("main", agrees=True, last_error=None)
    followed.assert_unharmed(rows)
    assert db.value("SELECT count(*) FROM reorg_blocks") == 11


@pytest.mark.parametrize("quorum", [1, 2])
@pytest.mark.parametrize("hangs_on", [is_poll, lambda call: call["params"][:1] == [hex(11)]],
                         ids=["poll", "headers"])
def test_hung_endpoint_delays_no_other(db, nodes, quorum, hangs_on):
    followed = follow_all(db, nodes, quorum=quorum, timeout=timedelta(hours=1))
    followed.wait_for_tip()
    nodes[0].fault = lambda body: any(map(hangs_on, calls_of(body))) and HANG
    nodes[0].mine(5)
    wait_until(nodes[0].hanging.is_set)
    for node in nodes[1:]:
        node.reorg(2, 30)
    followed.wait_for(tip_height=38, last_error=None)


def test_hung_endpoints_are_no_quorum(db, nodes):
    followed = follow_all(db, nodes, quorum=2, timeout=timedelta(hours=1), **IMPATIENT)
    followed.wait_for_tip()
    nodes[1].fault = nodes[2].fault = lambda body: HANG
    followed.wait_for_problem("node_not_followed")


def test_frozen_endpoint_does_not_hide_that_the_other_is_ahead(db, nodes):
    followed = follow_all(db, nodes[:2], quorum=2, **IMPATIENT)
    followed.wait_for_tip()
    nodes[0].mine(3)
    followed.wait_for_problem("node_not_followed", "main: at height 13")


def test_too_few_endpoints_for_the_quorum(db, nodes):
    followed = Followed(db, nodes[0], quorum=2, **IMPATIENT)
    followed.wait_for_error("quorum is 2")
    db(followed.wait_for_problem("node_not_followed").fix)
    assert followed.wait_for_tip().state == "ok"


def test_quorum_of_one_does_not_flap(db, nodes):
    main, second, _ = nodes
    followed = follow_all(db, nodes[:2])
    rows = followed.load()
    second.reorg(2, 2, "x")
    followed.wait_for_endpoint("second", "outrank")
    second.reorg(5, 1, "y")
    second.wait_for_polls(POLLS_TO_CONVINCE)
    main.fault = lambda body: Reply(b"", 502)
    main.wait_for_polls(2)
    followed.assert_unharmed(rows)

    main.heal()
    main.reorg(1, 1)
    followed.wait_for_tip()
    second.mine(10, "y")
    followed.wait_for(tip_height=16)
    main.wait_for_polls(POLLS_TO_CONVINCE)
    assert followed.histogram() == {1: 1, 5: 1}


def test_spare_on_an_old_fork_when_main_is_down(db, nodes):
    main, spare, _ = nodes
    followed = follow_all(db, [main, spare], **IMPATIENT)
    main.mine(100)
    rows = followed.load()
    spare.reorg(1, 1, "x")
    main.fault = lambda body: Reply(b"", 502)
    followed.wait_for_problem("node_not_followed")
    spare.wait_for_polls(POLLS_TO_CONVINCE)
    followed.assert_unharmed(rows)


def test_higher_and_lighter_spare(db, nodes):
    main, spare, _ = nodes
    main.header = lambda block: block and MockEvm.header(main, block) | {"difficulty": "0x100"}
    spare.header = lambda block: block and MockEvm.header(spare, block) | {"difficulty": "0x1"}
    followed = Followed(db, main, settings="fork_choice => 'heaviest'", **IMPATIENT)
    followed.wait_for_tip()
    spare.reorg(2, 10, "x")
    followed.add_endpoint("spare", spare.url)
    followed.wait_for_endpoint("spare", "lost")
    main.wait_for_polls(30)
    followed.wait_for(state="ok")
    main.reorg(1, 2)
    followed.wait_for_tip()


def test_wrong_main_does_not_name_the_network(db, nodes):
    wrong, right, _ = nodes
    wrong.network, wrong.blocks = 5, extended([], 50, "other")
    followed = Followed(db, wrong, start=False)
    for block in right.blocks:
        db.record(block.height, "0x" + block.hash, "0x" + block.parent)
    followed.follow()
    followed.add_endpoint("right", right.url)
    right.mine(5)
    followed.wait_for(tip_height=15)


def test_pruned_spare_with_another_genesis(db, nodes):
    main, spare, _ = nodes
    main.mine(290)
    followed = Followed(db, main)
    wait_until(lambda: db.value("SELECT genesis_key FROM reorg_guard.follower"))
    spare.blocks = extended([], 1000, "other")
    prune(spare, below=900, above=0)
    followed.add_endpoint("spare", spare.url)
    followed.wait_for_endpoint("spare", "another network")
    main.reorg(1, 2)
    followed.wait_for_tip()


def test_gap_between_a_pruned_and_a_full_endpoint(db, nodes):
    followed = follow_all(db, nodes[:2], quorum=2, **IMPATIENT)
    followed.wait_for_tip()
    prune(nodes[0], below=50)
    mine(nodes, 100)
    db(followed.wait_for_problem("node_not_followed", "4444").fix)
    followed.wait_for(tip_height=110)


def test_blocked_backfill_beside_a_syncing_spare(db, nodes):
    main, spare, _ = nodes
    main.mine(290)
    break_link(main, 150)
    spare.syncing = True
    followed = Followed(db, main)
    followed.wait_for_tip()
    followed.follow(start_height=0)
    followed.add_endpoint("spare", spare.url)
    followed.wait_for_endpoint("spare", "syncing")
    followed.wait_for_problem("history_blocked")


def test_chain_that_grows_between_any_two_polls(db, nodes):
    """No endpoint's head is ever recorded by the time that it is heard."""
    def grow(call):
        if is_poll(call):
            nodes[0].blocks = nodes[1].blocks = extended(nodes[0].blocks, 1, "a")

    mine(nodes, 300)
    nodes[0].item_fault = nodes[1].item_fault = grow
    followed = follow_all(db, nodes[:2], quorum=2, **IMPATIENT)
    wait_until(followed.lineage)
    db("SELECT reorg_add_loader('c', 'l', 50)")
    wait_until(lambda: 50 in followed.lineage(), "the backfill")
    nodes[0].wait_for_polls(30)
    followed.wait_for(state="ok")


def test_same_name_and_another_genesis(db, nodes):
    followed = follow_all(db, nodes[:2], **IMPATIENT)
    followed.wait_for_tip()
    nodes[1].blocks = extended([], 500, "other")
    followed.wait_for_endpoint("second", "another network")
    nodes[0].wait_for_polls(30)
    assert followed.wait_for_tip().state == "ok"


def test_quorum_catches_up_walks_back_and_backfills(db, nodes):
    mine(nodes, 1500)
    nodes[1].blocks = nodes[1].blocks[:-20]
    nodes[2].fault = lambda body: Reply(b"", 502)
    followed = follow_all(db, nodes, quorum=2, start_height=1000)
    followed.wait_for(tip_height=1490)
    nodes[0].reorg(320, 400)
    nodes[1].reorg(300, 250)
    followed.wait_for(tip_height=1440)
    nodes[1].mine(150, "b")
    followed.follow(quorum=2, start_height=0)
    wait_until(lambda: followed.lineage() == followed.node_chain())
    assert followed.histogram() == {300: 1}


def test_marks_need_a_quorum(db, nodes):
    for node, height in zip(nodes, [10, 6, 3]):
        node.finalized = height
    followed = follow_all(db, nodes, quorum=2)
    followed.wait_for(finalized_height=6)
    nodes[0].wait_for_polls()
    assert followed.status().finalized_height == 6


def test_dropped_blocks_need_a_quorum(db):
    with MockBitcoin() as main, MockBitcoin() as second:
        followed = follow_all(db, [main, second], quorum=2)
        rows = followed.load()
        main.orphans, main.blocks = main.blocks, main.blocks[:6]
        followed.wait_for_endpoint("main", "too few")
        followed.assert_unharmed(rows)
        second.orphans, second.blocks = second.blocks, second.blocks[:8]
        followed.wait_for(tip_height=7)
        assert followed.histogram() == {3: 1}


def test_credentials_go_to_their_own_endpoint(db, nodes):
    secrets = [uuid.uuid4().hex for _ in nodes]
    urls = [node.url.replace("//", f"//me:{secret}@") + f"/{secret}"
            for node, secret in zip(nodes, secrets)]
    followed = Followed(db, nodes[0], url=urls[0], http_headers=[f"X-Key: {secrets[0]}"])
    followed.add_endpoint("second", urls[1], http_headers=[f"X-Other: {secrets[1]}"])
    followed.add_endpoint("third", nodes[2].url)
    wait_for_heights(followed, 10, 10, 10)
    nodes[1].fault = lambda body: Reply(urls[1].encode(), 401)
    followed.wait_for_endpoint("second", "credentials")

    assert [{(r.path, r.headers["X-Key"], r.headers["X-Other"], "Authorization" in r.headers)
             for r in list(node.requests)} for node in nodes] == [
        {(f"/{secrets[0]}", secrets[0], None, True)}, {(f"/{secrets[1]}", None, secrets[1], True)},
        {("/", None, None, False)}]
    shown = db.cluster.log() + str([db(f"SELECT t::text FROM {source} t") for source in (
        "reorg_endpoints", "reorg_status", "reorg_health()", "reorg_metrics()")])
    assert not any(secret in shown for secret in secrets)


@pytest.mark.parametrize("sqlstate, arguments", [
    ("22023", "'c', '{url}', 'second'"), ("22023", "'c', 'e', 'ws://127.0.0.1:1/{secret}'"),
    ("22023", "'c', 'e', '{url}', batch_size => 0"), ("22023", "'c', '', '{url}'"),
    ("22023", "'c', 'e', '{url}', ARRAY['Bearer {secret}']"), ("22004", "'c', NULL, '{url}'"),
    ("42710", "'c', 'main', '{url}'"), ("42704", "'nowhere', 'e', '{url}'")])
def test_refused_endpoint_reveals_nothing(db, nodes, sqlstate, arguments):
    secret = uuid.uuid4().hex
    followed = Followed(db, nodes[0])
    with pytest.raises(psycopg.Error) as caught:
        db("SELECT reorg_add_endpoint("
           + arguments.format(url=f"{nodes[1].url}/{secret}", secret=secret) + ")")
    assert caught.value.sqlstate == sqlstate and caught.value.diag.message_hint
    assert secret not in str(caught.value) + db.cluster.log()
    assert list(followed.endpoints()) == ["main"]


def test_adding_dropping_and_following_again(db, nodes):
    followed = follow_all(db, nodes)
    followed.follow(quorum=3)
    assert list(followed.endpoints()) == list(NAMES)
    db("SELECT reorg_drop_endpoint('c', 'main')")
    assert "too few endpoints" in db.notices[-1]
    db("SELECT reorg_drop_endpoint('c', 'third'), reorg_alter_follow('c', quorum => 1)")
    nodes[1].mine()
    followed.wait_for(tip_height=11)
    for sqlstate, call in [("55000", "reorg_drop_endpoint('c', 'second')"),
                           ("42704", "reorg_drop_endpoint('c', 'third')"),
                           ("22023", "reorg_alter_follow('c', quorum => 0)")]:
        with fails_with(sqlstate):
            db(f"SELECT {call}")
    db("SELECT reorg_unfollow('c')")
    assert followed.endpoints() == {}

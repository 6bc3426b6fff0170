"""Nodes that answer badly, or from the wrong chain, delete nothing and show in status."""

import gzip
import itertools
import json
from contextlib import ExitStack
from datetime import timedelta

import pytest

from support.mock_node import (CLOSE, HANG, MockBitcoin, MockEvm, Reply, calls_of, error,
                               extended, is_poll)

from support.following import POLLS_TO_CONVINCE, Followed, each_protocol

pytestmark = pytest.mark.sampled

REPLY_LIMIT = 64 * 1024 * 1024
HTML = b"<html><body><h1>Bad gateway</h1></body></html>"

BAD_REPLIES = {
    "null": (Reply(b"null"), "does not answer"),
    "empty array": (Reply([]), "does not answer"),
    "wrong id": (Reply({"id": 999, "result": "0x1"}), "does not answer"),
    "html": (Reply(HTML), "not valid JSON"),
    "html with 502": (Reply(HTML, 502), "502"),
    "empty body": (Reply(b""), "not valid JSON"),
    "cut json": (Reply(b'[{"id": 1, "result": {"num'), "not valid JSON"),
    "not utf-8": (Reply(b'["\xff\xfe"]'), "not valid JSON"),
    "deep nesting": (Reply(b"[" * 200_000), "not valid JSON"),
    "millions of values": (Reply(b"[" + b"0," * 3_000_000 + b"0]"), "too many values"),
    "values without commas": (Reply(b"[" + b",".join([b'{"":' * 20 + b"0" + b"}" * 20] * 120_000)
                                    + b"]"), "too many values"),
    "cut transfer": (Reply(b"[", length=1000), "request failed"),
    "false gzip": (Reply(b"[] and more", headers={"Content-Encoding": "gzip"}), "request failed"),
    "no reply": (CLOSE, "request failed"),
    "unauthorized": (Reply(b"", 401), "credentials"),
    "geth's vhosts": (Reply(b"invalid host specified\n", 403), "vhosts"),
    "work queue full": (Reply(b"Work queue depth exceeded", 503), "503"),
}


def assert_recovers(followed):
    followed.node.heal()
    followed.node.mine(2)
    assert followed.wait_for_tip().state == "ok"
    assert followed.histogram() == {}


@pytest.mark.parametrize("name", BAD_REPLIES)
def test_bad_reply(db, name):
    reply, words = BAD_REPLIES[name]
    with MockEvm() as node:
        followed = Followed(db, node)
        rows = followed.load()
        node.fault = lambda body: reply
        problem = followed.wait_for_error(words)
        assert problem in followed.status().reason
        followed.assert_unharmed(rows)
        assert_recovers(followed)


@each_protocol
def test_null_results(db, mock):
    with mock() as node:
        followed = Followed(db, node)
        rows = followed.load()
        node.item_fault = lambda call: {"id": call["id"], "result": None, "error": None}
        followed.wait_for_error("returned null")
        followed.assert_unharmed(rows)
        assert_recovers(followed)


def test_bitcoin_node_that_is_warming_up(db):
    with MockBitcoin() as node:
        node.fault = lambda body: Reply(error(body, -28, "Loading block index..."), 500)
        followed = Followed(db, node)
        followed.wait_for_error("-28")
        assert followed.status().state == "empty"
        assert_recovers(followed)


def test_silence_times_out(db):
    with MockEvm() as node:
        node.fault = lambda body: HANG
        followed = Followed(db, node, timeout=timedelta(milliseconds=300))
        followed.wait_for_error("timed out")
        assert followed.status().last_poll is None
        assert_recovers(followed)


def test_last_poll_is_the_last_good_one(db):
    with MockEvm() as node:
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.fault = lambda body: Reply(HTML, 502)
        followed.wait_for_error()
        before = followed.status()
        node.wait_for_polls(2)
        assert (followed.status().last_poll, before.node_height) == (before.last_poll, 10)
        assert_recovers(followed)
        assert followed.status().last_poll > before.last_poll


def padded(node, body, size):
    return json.dumps(node.answers(body)).encode().ljust(size)


@pytest.mark.parametrize("compressed", [False, True])
def test_reply_just_above_the_limit(db, compressed):
    def oversized(body):
        text = padded(node, body, REPLY_LIMIT + 1)
        return Reply(gzip.compress(text, 1), headers={"Content-Encoding": "gzip"}) \
            if compressed else Reply(text)

    with MockEvm() as node:
        followed = Followed(db, node)
        rows = followed.load()
        node.fault = oversized
        followed.wait_for_error("64 MB")
        followed.assert_unharmed(rows)
        assert_recovers(followed)


def test_reply_at_the_limit_is_read(db):
    with MockEvm(height=0) as node:
        node.fault = lambda body: len(node.requests) == 1 and Reply(padded(node, body, REPLY_LIMIT))
        assert Followed(db, node, poll=timedelta(hours=1)).wait_for_tip().tip_height == 0


@pytest.mark.parametrize("field, value", [
    ("hash", None), ("hash", "0x" + "0" * 64), ("hash", "0x1234"), ("hash", "pending"),
    ("parentHash", None), ("parentHash", "0x" + "0" * 64),
    ("number", None), ("number", "0x" + "f" * 16), ("number", -1), ("number", "ten")], ids=str)
def test_malformed_rival_header(db, field, value):
    with MockEvm() as node:
        followed = Followed(db, node)
        rows = followed.load()
        rival = node.header(node.rival(1, 1)[-1]) | {field: value}
        node.item_fault = lambda call: is_poll(call) and {"id": call["id"], "result": rival}
        node.wait_for_polls(2)
        followed.assert_unharmed(rows)
        followed.wait_for_error("malformed")
        assert_recovers(followed)


def test_head_with_a_wrong_number_is_not_recorded(db):
    with MockEvm() as node:
        followed = Followed(db, node)
        followed.wait_for_tip()
        head = node.header(extended(node.blocks, 1, "a")[-1]) | {"number": hex(5000)}
        node.item_fault = lambda call: is_poll(call) and {"id": call["id"], "result": head}
        node.wait_for_polls(2)
        assert followed.status().tip_height == 10
        assert_recovers(followed)


def test_node_that_lags(db):
    with MockEvm() as evm, MockBitcoin() as bitcoin:
        chains = [Followed(db, evm, "e"), Followed(db, bitcoin, "b")]
        rows = [followed.load() for followed in chains]
        for followed in chains:
            followed.node.blocks = followed.node.blocks[:6]
        for followed, loaded in zip(chains, rows):
            followed.wait_for_error("behind")
            assert (followed.status().node_height, followed.status().tip_height) == (5, 10)
            followed.assert_unharmed(loaded)
            followed.node.mine(5)
            assert_recovers(followed)


@each_protocol
@pytest.mark.parametrize("on_stale_fork", [False, True])
def test_node_that_is_syncing(db, mock, on_stale_fork):
    with mock() as node:
        followed = Followed(db, node)
        rows, blocks = followed.load(), node.blocks
        node.syncing = True
        node.blocks = node.rival(5, 2) if on_stale_fork else blocks[:1]
        followed.wait_for_error("syncing")
        followed.assert_unharmed(rows)
        node.blocks = blocks
        node.syncing = False
        assert_recovers(followed)


def test_node_is_still_syncing_when_that_call_fails(db):
    with MockEvm() as node:
        followed = Followed(db, node)
        rows = followed.load()
        node.syncing = True
        followed.node.wait_for_polls(2)
        node.item_fault = lambda call: call["method"] == "eth_syncing" and error(call, -32005)
        node.reorg(3, 3)
        followed.wait_for_error("syncing")
        followed.assert_unharmed(rows)


def test_another_network_that_fails_once_to_give_our_oldest_height(db):
    failures = iter([True, True])
    with MockEvm() as node:
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.item_fault = lambda call: call["params"][:1] in (["0x0"], ["0x1"]) and next(
            failures, False) and error(call, -32005)
        node.blocks = extended([], 11, "other")
        followed.wait_for_error("another network")
        assert db.value("SELECT count(*) FROM reorg_blocks WHERE status <> 'canonical'") == 0


@each_protocol
def test_node_that_names_another_network(db, mock):
    """Networks that split share their early blocks."""
    with mock() as node, mock() as other:
        followed = Followed(db, node)
        rows = followed.load()
        other.network = 61
        other.reorg(3, 5)
        followed.follow(other.url)
        followed.wait_for_error("another network")
        followed.assert_unharmed(rows)
        followed.follow()
        assert_recovers(followed)


def test_another_network_under_the_same_name(db):
    with ExitStack() as stack:
        cases = []
        for start_height, other_height in (0, 0), (0, 1), (0, 10), (0, 300), (5, 11):
            node = stack.enter_context(MockEvm())
            followed = Followed(db, node, f"c{len(cases)}", start_height=start_height)
            cases.append((followed, followed.load(), node.blocks))
            node.blocks = extended([], other_height + 1, "other")
        for followed, rows, blocks in cases:
            followed.wait_for_error("another network")
            followed.assert_unharmed(rows)
            followed.node.blocks = blocks
        assert db.value("SELECT count(*) FROM reorg_blocks WHERE status <> 'canonical'") == 0
        for followed, _, _ in cases:
            assert_recovers(followed)


def flap(node, other, growth=0):
    """Serve another chain at every second poll, as a proxy over two nodes does."""
    own, turns = node.blocks, itertools.count()

    def switch(body):
        nonlocal own
        if not any(map(is_poll, calls_of(body))):
            return
        if next(turns) % 2:
            node.blocks = own = extended(own, growth, "a")
        else:
            node.blocks = other

    node.fault = switch


def test_flapping_between_heads(db):
    with ExitStack() as stack:
        names = "lagging", "forked", "growing", "replaced"
        lagging, forked, growing, replaced = nodes = [stack.enter_context(MockEvm()) for _ in names]
        chains = [Followed(db, node, name) for node, name in zip(nodes, names)]
        chains[-1].wait_for_tip()
        old = replaced.blocks
        replaced.reorg(2, 2)
        rows = [followed.load() for followed in chains]

        flap(lagging, lagging.blocks[:8])
        flap(forked, forked.rival(4, 1))
        flap(growing, growing.rival(4, 1), growth=2)
        flap(replaced, old)
        replaced.wait_for_polls(POLLS_TO_CONVINCE)
        assert {followed.chain: followed.histogram() for followed in chains} == {
            "lagging": {}, "forked": {}, "growing": {}, "replaced": {2: 1}}
        assert [followed.rows() for followed in chains] == rows


def test_node_stuck_on_a_lower_replaced_head(db):
    """It is followed back only once it shows that it has seen our tip and refused it."""
    with MockEvm() as node:
        followed = Followed(db, node)
        followed.wait_for_tip()
        old = node.blocks
        node.reorg(2, 4)
        rows, new = followed.load(), node.blocks
        node.blocks = old
        node.wait_for_polls(POLLS_TO_CONVINCE)
        followed.wait_for_error("replaced")
        assert (followed.histogram(), followed.rows()) == ({2: 1}, rows)
        node.orphans = new
        followed.wait_for_tip()
        assert followed.histogram() == {2: 1, 4: 1}


def test_failure_in_the_middle_of_a_walk_back(db):
    with MockEvm(height=40) as node:
        followed = Followed(db, node, batch_size=5)
        rows = followed.load()
        node.item_fault = lambda call: (
            (call["params"][:1] == [hex(25)] or call["method"] == "eth_getBlockByHash")
            and error(call, -32000))
        node.reorg(30, 31)
        followed.wait_for_error("-32000")
        followed.assert_unharmed(rows)
        node.heal()
        followed.wait_for_tip()
        assert followed.histogram() == {30: 1}
        assert followed.rows() == {height: rows[height] for height in range(11)}

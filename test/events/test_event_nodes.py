"""Nodes that limit, cut short, throttle, lag and fail lose and double no log."""

import itertools
import json
import os
import random
from datetime import timedelta

import pytest

from events.loading import (assert_equals_node, follow, load, problems, progress, rows,
                            wait_for_error, wait_until_level)
from support.database import wait_until
from support.mock_logs import TOKEN, MockLogs, address, transfer
from support.mock_node import CLOSE, HANG, Reply, calls_of, error, is_poll

pytestmark = pytest.mark.sampled


def is_logs(call):
    return call["method"] == "eth_getLogs"


def is_range(call):
    return is_logs(call) and "fromBlock" in call["params"][0]


def heights(node, call):
    """Those that a call asks logs of."""
    query = call["params"][0] if is_logs(call) else {}
    if "fromBlock" in query:
        return range(int(query["fromBlock"], 16), int(query["toBlock"], 16) + 1)
    block = query and node.find(query["blockHash"][2:])
    return range(block.height, block.height + 1) if block else range(0)


def copy_of(node, height=None):
    other = MockLogs()
    other.blocks, other.logs, other.with_logs = node.blocks[:height], node.logs, node.with_logs
    return other


def with_result(change):
    def fault(node, call):
        answer = node.honest_answer(call)
        return "result" in answer and answer | change(answer["result"])

    return fault


CALL_FAULTS = {
    "range limit": lambda node, call: len(heights(node, call)) > 10 and error(call, -32602),
    "result limit": lambda node, call: len(node.honest_answer(call).get("result", [])) > 5
    and error(call, -32005),
    "marked as truncated": with_result(
        lambda logs: {"result": logs[:4], "_streamStatus": "truncated"} if logs[4:] else {}),
    "null for a range": lambda node, call: len(heights(node, call)) > 30 and {"id": call["id"]},
    "reversed": with_result(lambda logs: {"result": logs[::-1]}),
    "twice": with_result(lambda logs: {"result": logs + logs[:1]}),
    "time of 0": with_result(
        lambda logs: {"result": [log | {"blockTimestamp": "0x0"} for log in logs]}),
}


@pytest.mark.parametrize("name", CALL_FAULTS)
def test_node_that_always_does_this(db, node, name):
    node.item_fault = lambda call: is_logs(call) and CALL_FAULTS[name](node, call)
    follow(db, node)
    load(db)
    assert_equals_node(db, node)
    assert db.value("SELECT min(block_time) > '2020-01-01' FROM transfers")


@pytest.mark.parametrize("status", [413, 500, 503, None])
def test_wide_range_that_fails_the_whole_request(db, node, status):
    node.fault = lambda body: any(len(heights(node, call)) > 100 for call in calls_of(body)) and (
        Reply(error(None, -32005), status) if status else CLOSE)
    follow(db, node)
    load(db)
    assert_equals_node(db, node)


@pytest.mark.parametrize("seed", range(int(os.environ.get("REORG_EVENT_SEEDS", 3))))
def test_faults_at_random(db, node, seed):
    chance = random.Random(seed)

    def fault(body):
        if not any(map(is_logs, calls_of(body))) or chance.random() < 0.7:
            return None
        text = json.dumps(node.answers(body)).encode()
        return chance.choice([
            CLOSE, Reply(b"", 429), Reply(text[:len(text) // 2]),
            Reply([error(call, 429) for call in calls_of(body)]),
            Reply(text.replace(b'"blockHash": "0x', b'"blockHash": "0xf')),
            Reply(copy_of_lagging.answers(body))])

    with copy_of(node, 200) as copy_of_lagging:
        node.fault = fault
        follow(db, node)
        load(db)
        assert_equals_node(db, node)


def test_silent_cap_at_a_round_number(db, node):
    for height in range(100, 110):
        node.emit(height, *map(transfer, range(300)))
    node.item_fault = lambda call: is_logs(call) and with_result(
        lambda logs: {"result": logs[:1000]})(node, call)
    follow(db, node)
    load(db)
    assert_equals_node(db, node)


@pytest.mark.parametrize("height", [100, 990])
def test_silent_cap_inside_one_block(db, node, height):
    node.emit(height, *map(transfer, range(1001)))
    node.item_fault = lambda call: is_logs(call) and with_result(
        lambda logs: {"result": logs[:1000]})(node, call)
    follow(db, node)
    load(db)
    assert_equals_node(db, node)


@pytest.mark.parametrize("has_receipts", [False, True])
def test_block_with_a_round_number_of_logs(db, node, has_receipts):
    node.emit(991, *map(transfer, range(1000)), transfer(1, contract=address(7)))
    node.item_fault = lambda call: (
        call["method"] == "eth_getBlockReceipts" and not has_receipts and error(call, -32601))
    follow(db, node)
    load(db, addresses=[TOKEN])
    assert_equals_node(db, node, keep=lambda height, log: log.address == TOKEN)
    assert node.calls("eth_getBlockReceipts")


def test_refusals_that_are_not_about_size_leave_the_range_growing(db):
    turns = itertools.count(1)
    with MockLogs(20_000_000) as node:
        node.emit(5, transfer(5))
        node.item_fault = lambda call: is_range(call) and next(turns) % 3 == 0 and error(
            call, -32005)
        follow(db, node)
        load(db)
        assert_equals_node(db, node)
        assert sum(map(is_range, node.calls("eth_getLogs"))) < 500


def test_near_the_head_logs_are_asked_for_by_hash(db, node):
    """Even below the first header that the follower was told to record."""
    follow(db, node, start=False, start_height=1000)
    load(db, start_height=990)
    db("SELECT reorg_start_worker()")
    assert_equals_node(db, node, keep=lambda height, log: height >= 990)
    assert not any(map(is_range, node.calls("eth_getLogs")))


@pytest.mark.parametrize("depth, options", [(400, {}), (60, {"start_height": 1000})])
def test_reorg_in_the_middle_of_a_backfill(db, node, depth, options):
    """One honest node. The loader hears of the new branch before the follower does."""
    pause = 1000 - depth + 25
    node.item_fault = lambda call: heights(node, call).stop > pause and error(call, -32000)
    follow(db, node, **options)
    load(db)
    db("SELECT reorg_add_cut('c', 'k', '{transfers}', lag => 0)")
    wait_until(lambda: (progress(db).position or 0) > pause - 8)
    node.fault = lambda body: any(map(is_poll, calls_of(body))) and HANG
    node.hanging.wait()
    rival = node.rival(depth, depth + 1)
    for height in range(1005 - depth, 1000, 10):
        node.emit(height, transfer(height), blocks=rival)
    node.blocks, node.item_fault = rival, None
    asked = len(node.calls("eth_getLogs"))
    wait_until(lambda: len(node.calls("eth_getLogs")) > asked + 1)
    node.heal()
    assert_equals_node(db, node)
    wait_until(lambda: db.value("SELECT height FROM reorg_cuts") == 1001)


def test_backend_that_lags_at_the_tip(db, node):
    """It has no word for its height, and answers a range with silence."""
    turns = itertools.count()
    with copy_of(node, 980) as behind:
        node.item_fault = lambda call: (
            error(call, -32601) if call["method"] == "eth_blockNumber"
            else is_logs(call) and next(turns) < 200 and behind.answer(call))
        follow(db, node)
        load(db)
        assert_equals_node(db, node)


def test_logs_of_a_block_that_lineage_rules_out(db, node):
    with copy_of(node) as forked:
        forked.reorg(600, 600, "x")
        forked.emit(450, transfer(1))
        node.item_fault = lambda call: is_logs(call) and 450 in heights(node, call) and (
            forked.answer(call))
        follow(db, node, start_height=0)
        wait_until(lambda: db.status().tip_height == 1000)
        load(db, start_height=450)
        wait_for_error(db, "another block")
        assert rows(db) == []


@pytest.mark.parametrize("height", [502, 990])
def test_block_that_no_endpoint_serves(db, node, height):
    node.item_fault = lambda call: height in heights(node, call) and error(call, -32000)
    follow(db, node)
    load(db)
    wait_for_error(db, f"block {height}")
    wait_until(lambda: progress(db).position == height and "events_failing" in problems(db))
    assert rows(db) == node.transfers(lambda at, log: at < height)
    stuck = progress(db)
    assert stuck.behind == 1001 - height and stuck.blocks_per_second > 0 and stuck.eta

    with copy_of(node) as other:
        db("SELECT reorg_add_endpoint('c', 'other', %s)", other.url)
        assert_equals_node(db, node)
    assert "events_failing" not in problems(db)


def test_failover_in_the_middle_of_a_range(db, node):
    def fail_from_500(body):
        if any(500 in heights(node, call) for call in calls_of(body)):
            node.fault = lambda body: CLOSE
            return Reply(json.dumps(node.answers(body)).encode()[:-20], length=10**6)

    node.fault = fail_from_500
    with copy_of(node) as other:
        follow(db, node)
        db("SELECT reorg_add_endpoint('c', 'other', %s)", other.url)
        wait_until(lambda: db.value("SELECT bool_and(agrees) FROM reorg_endpoints"))
        load(db)
        assert_equals_node(db, other)


def test_endpoint_of_another_network_gives_no_log(db, node):
    node.item_fault = lambda call: is_logs(call) and error(call, -32000)
    with MockLogs(2000) as other:
        other.network = 5
        follow(db, node, patience=timedelta(seconds=1))
        db("SELECT reorg_add_endpoint('c', 'other', %s)", other.url)
        load(db)
        wait_for_error(db, "block 0")
        assert other.calls("eth_getLogs") == []


@pytest.mark.parametrize("limit, most_requests", [(None, 100), (100_000, 400)])
def test_long_history_with_few_logs(db, limit, most_requests):
    with MockLogs(20_000_000) as node:
        node.with_times = False
        for height in range(5, 20_000_000, 1_000_003):
            node.emit(height, transfer(height))
        node.item_fault = lambda call: limit and len(heights(node, call)) > limit and error(
            call, -32602)
        follow(db, node)
        load(db)
        assert_equals_node(db, node)
        node.wait_for_polls(40)
        assert sum(map(is_range, node.calls("eth_getLogs"))) < most_requests
        assert db.value("SELECT count(block_time) FROM transfers") == 20
        assert db.value("SELECT count(*) FROM reorg_blocks") < 129 + 20 + 10
        assert problems(db) == {}


def test_reply_too_large_for_a_range(db):
    with MockLogs(300) as node:
        for height in range(1, 16):
            log = transfer(height)
            node.emit(height, log._replace(data=log.data + "00" * 500_000))
        follow(db, node)
        load(db)
        wait_until_level(db, node)
        assert db.column("SELECT value FROM transfers ORDER BY 1") == list(range(1, 16))

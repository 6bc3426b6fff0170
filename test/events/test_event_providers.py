"""What providers refuse, and how they say so."""

import time
from datetime import timedelta

import pytest

from events.loading import (assert_equals_node, follow, load, problems, progress, rows,
                            wait_for_error, wait_until_level)
from events.test_event_nodes import copy_of, heights, is_logs, is_range, with_result
from support.database import fails_with, wait_until
from support.mock_logs import TOKEN, TRANSFER, MockLogs, address, transfer
from support.mock_node import Reply, calls_of, error

pytestmark = pytest.mark.sampled

IMPATIENT = {"patience": timedelta(milliseconds=500)}


@pytest.mark.parametrize("code", [429, -32016])
def test_throttling_in_each_call_leaves_ranges_long(db, code):
    """Case 110. Of each tenth of a second's calls, five are served."""
    spent = {}

    def limits(call):
        period = int(time.monotonic() * 10)
        spent[period] = spent.get(period, 0) + 1
        return spent[period] > 5 and error(call, code) or (
            is_range(call) and len(heights(node, call)) > 10_000 and error(call, -32602))

    with MockLogs(300_000) as node:
        node.emit(123_456, transfer(1))
        follow(db, node, poll=timedelta(milliseconds=200))
        wait_until(lambda: db.status().tip_height == 300_000)
        node.item_fault = limits
        load(db)
        wait_until(lambda: rows(db))
        assert [len(heights(node, call)) for call in node.calls("eth_getLogs")].count(10_000) > 8


@pytest.mark.parametrize("has_spare", [False, True])
def test_one_long_retry_after(db, node, has_spare):
    """Case 111."""
    def once(body):
        if any(map(is_logs, calls_of(body))):
            node.fault = None
            return Reply({"message": "daily limit reached"}, 429, {"Retry-After": 3600})

    node.fault = once
    with copy_of(node) as spare:
        follow(db, node, **IMPATIENT)
        if has_spare:
            db("SELECT reorg_add_endpoint('c', 'spare', %s)", spare.url)
        load(db)
        if has_spare:
            assert_equals_node(db, node)
        else:
            detail = wait_until(lambda: problems(db).get("events_failing")).detail
            assert "endpoint main" in detail and "429 (daily limit reached)" in detail
    assert len(node.calls("eth_getLogs")) == 1


@pytest.mark.parametrize("takes_no_address", [True, False])
def test_provider_takes_nine_addresses(db, node, takes_no_address):
    """Case 112."""
    listed = [address(number) for number in range(1, 40)]
    for height in range(5, 1000, 11):
        node.emit(height, transfer(height, contract=listed[height % 39]))
    node.item_fault = lambda call: is_logs(call) and len(
        call["params"][0].get("address", [] if takes_no_address else listed)) > 9 and error(
        call, -32602)
    follow(db, node)
    load(db, addresses=listed)
    assert_equals_node(db, node, keep=lambda height, log: log.address != TOKEN)


HABITS = {
    "no filter by hash": lambda node, call: "blockHash" in call["params"][0] and error(
        call, -32602),
    "null for no logs": with_result(lambda logs: {"result": logs or None})}


@pytest.mark.parametrize("habit", HABITS)
def test_node_with_this_habit(db, node, habit):
    """Case 113."""
    node.item_fault = lambda call: is_logs(call) and HABITS[habit](node, call)
    follow(db, node)
    load(db)
    assert_equals_node(db, node)
    node.mine(2)
    node.mine_with(transfer(1))
    assert_equals_node(db, node)


@pytest.mark.parametrize("fields", [["logIndex"], ["logIndex", "transactionIndex"]])
def test_logs_that_share_an_index(db, node, fields):
    """Case 113. Two of them are alike in all."""
    values = [9, 4, 7, 7, 1, 8]
    honest = node.as_json
    node.as_json = lambda *log: honest(*log) | dict.fromkeys(fields, "0x0")
    for height in 500, 1000:
        node.emit(height, *[transfer(value, contract=address(5)) for value in values])
    follow(db, node, start=False)
    load(db, addresses=[address(5)])
    db("ALTER TABLE transfers ADD place serial; SELECT reorg_start_worker()")
    wait_until_level(db, node)
    assert db.column("SELECT value FROM transfers ORDER BY place") == values * 2


def test_providers_words_are_shown_without_its_key(db, node):
    """Case 114."""
    words = f"quota used up for {node.url}/v3/S3cretKey9, key s3cretkey9 (user bob)"
    node.item_fault = lambda call: is_logs(call) and error(call, -32600, words)
    node.url = node.url.replace("//", "//bob:pw@") + "/v3/S3cretKey9"
    follow(db, node, **IMPATIENT)
    with db.transaction():
        load(db)
        load(db, "other")
    wait_until(lambda: db.status().state == "stale")
    (problem,) = db("SELECT * FROM reorg_health()")
    assert "endpoint main" in problem.detail
    assert "-32600 (quota used up for *** key *** (user ***))" in problem.detail
    assert "quota used up" in progress(db).waiting_on
    node.heal()
    assert_equals_node(db, node)
    assert_equals_node(db, node, "other")


def test_block_that_is_refused_for_one_loaders_logs(db, node):
    node.item_fault = lambda call: 990 in heights(node, call) and TOKEN in call["params"][0].get(
        "address", [TOKEN]) and error(call, -32005)
    node.emit(995, *[transfer(1, contract=address(number)) for number in range(1, 6)])
    follow(db, node)
    with db.transaction():
        load(db, addresses=[TOKEN], start_height=980)
        for number in range(1, 6):
            load(db, f"t{number}", addresses=[address(number)], start_height=980)
    for number in range(1, 6):
        assert_equals_node(db, node, f"t{number}",
                           keep=lambda height, log: log.address == address(number))
    assert wait_for_error(db, "block 990").position == 990


@pytest.mark.slow
def test_block_of_80_000_logs(db):
    """Case 117."""
    with MockLogs(300) as node:
        node.emit(3, *map(transfer, range(80_000)))
        node.item_fault = lambda call: call["method"] == "eth_getBlockReceipts" and error(
            call, -32601)
        follow(db, node)
        load(db)
        wait_until_level(db, node)
        assert db.value("SELECT count(*) FROM transfers") == 80_000
        assert sum(3 in heights(node, call) for call in node.calls("eth_getLogs")) <= 5


def test_a_million_addresses(db, node):
    """Case 117."""
    follow(db, node, start=False)
    with fails_with("54000") as caught:
        db("SELECT reorg_load_events('t', 'c', %s, array_fill(%s::text, '{1000000}'))",
           TRANSFER, TOKEN)
    assert "watch list" in caught.value.diag.message_hint

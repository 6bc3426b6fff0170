"""What loading costs in calls, however many tables there are."""

import json
import time
from datetime import timedelta

import pytest

from events.loading import (assert_equals_node, follow, load, progress, wait_until_level)
from support.database import wait_until
from support.mock_logs import CREATED, FACTORY, TOKEN, MockLogs, address, created, transfer
from support.mock_node import Reply, calls_of, error, is_poll

pytestmark = pytest.mark.sampled

EVENT = "E{}(address indexed from, address indexed to, uint256 value)"


def calls_besides_polls(node, since=0):
    return [call for request in node.requests[since:] for call in calls_of(request.body)
            if not is_poll(call) and call["method"] not in ("eth_chainId", "eth_syncing")]


def wait_until_all_are_level(db, node):
    wait_until(lambda: db.value("SELECT min(position) FROM reorg_event_tables")
               == node.height() + 1, "all tables to be level")


def follow_without_marks(db, node, **options):
    follow(db, node, use_finality=False, **options)
    wait_until(lambda: db.value("SELECT genesis_key IS NOT NULL FROM reorg_guard.follower"))


def test_new_block_costs_the_same_for_many_tables(db, node):
    """Case 107."""
    follow_without_marks(db, node)
    with db.transaction():
        for number in range(30):
            options = [{"addresses": [address(number)]}, {"event": EVENT.format(number)},
                       {"matching": json.dumps({"to": address(number)})}][number % 3]
            load(db, f"t{number}", start_height=1001, **options)
    node.mine(1)
    wait_until_all_are_level(db, node)

    before = len(node.requests)
    for number in range(6):
        node.mine_with(transfer(1, contract=address(3 * number)), transfer(2, receiver=2))
        wait_until_all_are_level(db, node)
    assert len(calls_besides_polls(node, before)) <= 6 * 2
    assert [db.value(f"SELECT count(*) FROM t{number}") for number in range(4)] == [1, 0, 12, 1]


def test_tables_that_start_together_share_their_history(db, node):
    follow_without_marks(db, node)
    before = len(node.requests)
    load(db)
    wait_until_level(db, node)
    of_one, before = len(calls_besides_polls(node, before)), len(node.requests)

    with db.transaction():
        for number in range(12):
            load(db, f"t{number}", start_height=number)
    wait_until_all_are_level(db, node)
    assert len(calls_besides_polls(node, before)) <= 1.5 * of_one
    assert_equals_node(db, node, "t11", keep=lambda height, log: height >= 11)


def test_table_that_is_backfilling_holds_up_no_other(db, node):
    follow(db, node)
    load(db, "recent", start_height=990)
    wait_until_level(db, node, "recent")
    node.item_fault = lambda call: "fromBlock" in str(call["params"]) and error(call, -32000)
    load(db)
    node.mine_with(transfer(1))
    assert_equals_node(db, node, "recent", keep=lambda height, log: height >= 990)
    assert progress(db).position == 0


def test_still_chain_is_asked_only_for_its_head(db, node):
    follow(db, node)
    load(db, start_height=990)
    wait_until_level(db, node)
    before = len(node.requests)
    node.wait_for_polls(40)
    bodies = [request.body for request in node.requests[before:]]
    assert sum(isinstance(body, list) or not is_poll(body) for body in bodies) <= 1


def test_polls_follow_the_chains_pace(db, node):
    """A quick chain is polled sooner than one at rest, which gets a poll in two seconds."""
    times = []
    node.fault = lambda body: any(map(is_poll, calls_of(body))) and times.append(time.monotonic())
    follow(db, node, poll=None)
    wait_until(lambda: len(times) >= 3)
    assert times[2] - times[1] > 2
    wait_until(lambda: node.mine(1) or times[-1] - times[-2] < 1, "quicker polls")


def test_empty_blocks_take_one_batch(db, node):
    """Case 108."""
    follow(db, node)
    load(db, start_height=1001)
    for _ in range(10):
        node.mine(1)
        wait_until_level(db, node)
    assert db.value("SELECT count(*) FROM reorg_guard.batch") == 1
    node.reorg(3, 2)
    node.mine_with(transfer(1), branch="b")
    assert_equals_node(db, node, keep=lambda height, log: height > 1000)
    assert db.value("SELECT min(from_height) FROM reorg_guard.batch WHERE undone") == 1008


def test_history_is_spread_over_the_endpoints(db):
    def limited(call):
        query = call["params"][0] if call["method"] == "eth_getLogs" else {}
        return int(query.get("toBlock", "0x0"), 16) - int(
            query.get("fromBlock", "0x0"), 16) >= 2000 and error(call, -32602)

    with MockLogs(400_000) as node, MockLogs(400_000) as other:
        other.logs, other.with_logs = node.logs, node.with_logs
        for height in range(5, 400_000, 9973):
            node.emit(height, transfer(height))
        node.item_fault = other.item_fault = limited
        follow(db, node)
        db("SELECT reorg_add_endpoint('c', 'other', %s)", other.url)
        wait_until(lambda: db.value("SELECT bool_and(agrees IS TRUE) FROM reorg_endpoints"))
        load(db)
        assert_equals_node(db, node)
        ranges = [sum("fromBlock" in call["params"][0] for call in each.calls("eth_getLogs"))
                  for each in (node, other)]
        assert min(ranges) > 40 and sum(ranges) < 260


def test_max_rate_holds_for_following_and_loading_together(db, node):
    arrivals = []
    node.fault = lambda body: arrivals.extend([time.monotonic()] * len(calls_of(body)))
    follow(db, node, max_rate=100)
    load(db)
    assert_equals_node(db, node)
    assert len(arrivals) <= 100 * (arrivals[-1] - arrivals[0]) + 30
    assert max(len(calls_of(request.body)) for request in node.requests) <= 10
    db("SELECT reorg_stop_worker()")
    assert 0 <= db.value("SELECT calls FROM reorg_endpoints") - len(arrivals) <= 10


@pytest.mark.parametrize("noise, is_named", [(40, True), (0, False)])
def test_filter_is_dropped_only_where_that_is_cheaper(db, noise, is_named):
    """Case 112."""
    with MockLogs(700) as node:
        node.emit(1, *map(created, range(1, 6001)))
        for height in range(2, 700):
            node.emit(height, transfer(height, contract=address(height)),
                      *[transfer(1, contract=TOKEN)] * (noise if height < 560 else 0))
        follow(db, node)
        load(db, "pairs", CREATED, addresses=[FACTORY])
        wait_until_level(db, node, "pairs")
        before = len(node.calls("eth_getLogs"))
        load(db, factory="pairs", factory_column="pair", loader="own")
        assert_equals_node(db, node, keep=lambda height, log: log.address != TOKEN)
        ranges = [call["params"][0] for call in node.calls("eth_getLogs")[before:]
                  if "fromBlock" in call["params"][0]]
        assert ("address" in ranges[-1]) == is_named


def test_loaders_leave_the_quota_to_headers(db):
    """Case 114. The provider has ten calls for each tenth of a second."""
    spent = {}

    def quota(body):
        period = int(time.monotonic() * 10)
        spent[period] = spent.get(period, 0) + len(calls_of(body))
        return spent[period] > 10 and Reply(b"", 429)

    with MockLogs(50_000_000) as node:
        node.item_fault = lambda call: "fromBlock" in str(call["params"]) and int(
            call["params"][0]["toBlock"], 16) - int(call["params"][0]["fromBlock"], 16) > 99 and (
            error(call, -32602))
        follow(db, node, patience=timedelta(minutes=5))
        load(db)
        wait_until(lambda: progress(db).position)
        node.fault = quota
        for _ in range(3):
            node.blocks.length += 20
            wait_until(lambda: db.status().tip_height == node.height(), "the headers")
        position = progress(db).position
        wait_until(lambda: progress(db).position > position, "loading to go on")

"""Caches, balancers and gateways between the worker and an honest node."""

import itertools
import random

import pytest

from support.following import POLLS_TO_CONVINCE, Followed, each_protocol
from support.mock_node import CLOSE, MockEvm, Reply, calls_of, error, is_poll

pytestmark = pytest.mark.sampled


@each_protocol
@pytest.mark.parametrize("length", [1, 6], ids=["as high", "lower"])
def test_cached_head_of_a_replaced_branch(db, mock, length):
    with mock() as node, mock() as cache:
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.orphans = node.blocks[-1:]
        node.reorg(1, length)
        rows = followed.load()
        node.item_fault = lambda call: is_poll(call) and cache.answer(call)
        node.wait_for_polls(POLLS_TO_CONVINCE)
        followed.wait_for_error("stale head")
        assert (followed.rows(), followed.histogram()) == (rows, {1: 1})


def test_balancer_over_a_node_frozen_on_a_replaced_branch(db):
    choices = random.Random(1)
    with MockEvm() as node, MockEvm() as frozen:
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.reorg(1, 6)
        rows = followed.load()

        def balance(body):
            if any(map(is_poll, calls_of(body))) or choices.random() < 0.5:
                return Reply(frozen.answers(body))

        node.fault = balance
        node.wait_for_polls(POLLS_TO_CONVINCE)
        assert (followed.rows(), followed.histogram()) == (rows, {1: 1})


def test_fork_of_the_network_that_fails_to_name_itself(db):
    with MockEvm() as node:
        followed = Followed(db, node)
        rows = followed.load()
        node.item_fault = lambda call: call["method"] == "eth_chainId" and error(call, -32005)
        followed.wait_for_error("which network")
        node.reorg(3, 5)
        node.wait_for_polls(2)
        followed.assert_unharmed(rows)


def test_catch_up_batch_that_ends_on_an_orphan(db):
    with MockEvm() as node, MockEvm() as stale:
        followed = Followed(db, node)
        followed.wait_for_tip()
        stale.mine(1, "x")

        def once(body):
            if not any(map(is_poll, calls_of(body))):
                node.fault = None
                return Reply(stale.answers(body))

        node.fault = once
        node.mine(100)
        node.finalized = 50
        assert followed.wait_for_tip().state != "halted"
        followed.wait_for(finalized_height=50)


def test_cache_that_serves_an_orphan_by_height(db):
    with MockEvm() as node, MockEvm() as cache:
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.item_fault = lambda call: call["params"][:1] == [hex(9)] and cache.answer(call)
        node.reorg(2, 2)
        followed.wait_for_tip()
        assert followed.histogram() == {2: 1}


@each_protocol
def test_cached_orphan_above_the_tip_makes_no_reorg(db, mock):
    with mock() as node, mock() as cache:
        followed = Followed(db, node)
        rows = followed.load()
        cache.reorg(2, 3)
        node.orphans = cache.blocks
        node.item_fault = lambda call: call["params"][:1] in ([11], ["0xb"]) and cache.answer(call)
        node.mine(2)
        followed.wait_for_tip()
        followed.assert_unharmed(rows)


def test_failed_call_does_not_start_a_chain_on_a_syncing_node(db):
    with MockEvm() as node:
        node.syncing = True
        followed = Followed(db, node)
        followed.wait_for_error("syncing")
        node.item_fault = lambda call: call["method"] == "eth_syncing" and error(call, -32005)
        node.wait_for_polls(2)
        assert followed.status().state == "empty"


def test_node_that_stops_saying_whether_it_is_syncing(db):
    with MockEvm() as node:
        followed = Followed(db, node)
        rows = followed.load()
        node.syncing = True
        node.wait_for_polls()
        node.item_fault = lambda call: call["method"] == "eth_syncing" and error(call, -32004)
        node.reorg(1, 1)
        followed.wait_for_error("syncing")
        followed.assert_unharmed(rows)
        node.mine(1, "b")
        followed.wait_for_tip()


@pytest.mark.parametrize("status", [403, 429, 500, 504])
def test_gateway_that_refuses_large_batches_in_its_own_way(db, status):
    with MockEvm() as node:
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.fault = lambda body: len(calls_of(body)) > 15 and Reply(b"no", status)
        node.reorg(3, 40)
        followed.wait_for_tip()
        assert followed.histogram() == {3: 1}


def refuse(status):
    return CLOSE if status is None else Reply(b"no", status)


@pytest.mark.parametrize("from_the_start", [True, False])
@pytest.mark.parametrize("status", [None, 200, 403, 429, 501])
def test_gateway_that_refuses_every_batch_in_its_own_way(db, status, from_the_start):
    def refuse_batches(body):
        return isinstance(body, list) and refuse(status)

    with MockEvm() as node:
        node.fault = from_the_start and refuse_batches
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.wait_for_polls()
        node.fault = refuse_batches
        node.wait_for_polls()
        node.reorg(3, 4)
        followed.wait_for_tip()
        assert followed.histogram() == {3: 1}


def test_batches_grow_again_after_an_outage(db):
    with MockEvm(height=2000) as node:
        node.fault = lambda body: len(node.requests) < 4 and Reply(b"", 502)
        Followed(db, node, start_height=0).wait_for_tip()
        assert len(node.requests) < 100 + node.polls


def test_batches_grow_again_after_a_spell_of_failures(db):
    choices = random.Random(2)
    with MockEvm() as node:
        followed = Followed(db, node)
        node.fault = lambda body: choices.random() < 0.3 and refuse(502)
        node.wait_for_polls(40)
        node.heal()
        followed.wait_for_tip()
        requests, polls = len(node.requests), node.polls
        node.mine(2000)
        followed.wait_for_tip()
        assert len(node.requests) - requests < 100 + 5 * (node.polls - polls)


@pytest.mark.parametrize("status", [400, 403, 500])
def test_gateway_that_refuses_optional_methods(db, status):
    def is_optional(call):
        return call["method"] == "eth_syncing" or call["params"][:1] == ["safe"]

    with MockEvm() as node:
        node.fault = lambda body: any(map(is_optional, calls_of(body))) and refuse(status)
        followed = Followed(db, node)
        node.wait_for_polls(20)
        node.mine(500)
        followed.wait_for_tip()
        assert max(len(calls_of(request.body)) for request in node.requests) == 100
        assert followed.status().last_error is None


@pytest.mark.parametrize("fault", ["errors", "some nulls", "no lookup by hash"])
def test_failed_check_of_our_tip_proves_nothing(db, fault):
    turns = itertools.count()
    with MockEvm() as node, MockEvm() as cache:
        followed = Followed(db, node, batch_size=1)
        rows = followed.load()
        cache.reorg(3, 1)

        def answer(call):
            if is_poll(call):
                return cache.answer(call)
            if fault == "no lookup by hash":
                return call["method"] == "eth_getBlockByHash" and error(call, -32601)
            if call["params"][:1] == [hex(10)] and next(turns) % 3 < 2:
                return error(call, -32005) if fault == "errors" else {"id": call["id"]}

        node.item_fault = answer
        node.wait_for_polls(30 if fault == "errors" else POLLS_TO_CONVINCE)
        followed.assert_unharmed(rows)

"""Nodes that sync, prune, start again or break links: followed, or stale with a cure."""

import time

import pytest

from support.database import fails_with, wait_until
from support.following import IMPATIENT, POLLS_TO_CONVINCE, Followed, each_protocol
from support.mock_node import MockBitcoin, MockEvm, break_link, calls_of, error, extended, prune

pytestmark = pytest.mark.sampled


@pytest.fixture
def node():
    with MockEvm() as running:
        yield running


def index_transactions(node):
    node.eth_syncing = lambda: {"startingBlock": "0x1", "currentBlock": hex(node.height()),
                                "highestBlock": hex(node.height())}


def missing(db):
    return db("SELECT from_height, to_height, reason FROM reorg_missing()")


@pytest.mark.parametrize("length", [3, 4])
def test_healthy_node_that_says_it_is_syncing(db, node, length):
    """Case 48."""
    index_transactions(node)
    followed = Followed(db, node)
    followed.load()
    node.reorg(3, length)
    followed.wait_for_tip()
    assert (followed.histogram(), max(followed.rows())) == ({3: 1}, 7)


def test_higher_head_needs_no_word_on_syncing(db, node):
    followed = Followed(db, node)
    followed.wait_for_tip()
    node.syncing = True
    node.reorg(3, 4)
    followed.wait_for_tip()
    assert followed.histogram() == {3: 1}


def test_node_that_syncs_and_knows_no_higher_block(db, node):
    followed = Followed(db, node, **IMPATIENT)
    rows = followed.load()
    index_transactions(node)
    node.reorg(5, 1)
    followed.wait_for_problem("node_not_followed", "syncing")
    node.wait_for_polls(POLLS_TO_CONVINCE)
    followed.assert_unharmed(rows)


def test_fresh_node_at_block_0(db, node):
    followed = Followed(db, node, **IMPATIENT)
    rows = followed.load()
    node.blocks = node.blocks[:1]
    followed.wait_for_problem("node_not_followed", "behind")
    followed.assert_unharmed(rows)


@pytest.mark.parametrize("lowest", [30, 700])
def test_pruned_above_our_tip(db, node, lowest):
    """Case 49."""
    followed = Followed(db, node, settings="keep_blocks => 990", **IMPATIENT)
    rows = followed.load()
    prune(node, below=lowest)
    node.mine(1000)
    db("INSERT INTO c_rows VALUES (12, '0xabc')")
    problem = followed.wait_for_problem("node_not_followed", "4444")
    assert followed.status().tip_height == 10

    db(problem.fix)
    followed.wait_for_tip()
    assert followed.lineage().items() - rows.items() == followed.node_chain(first=lowest).items()
    assert missing(db) == [(11, 11, "gap"), (12, 12, "unchecked"), (13, lowest - 1, "gap")]
    db("SELECT reorg_confirm(tbl, from_height, to_height, ticket) FROM reorg_missing()")
    wait_until(lambda: db.value("SELECT backfilled FROM reorg_guard.follower"))
    followed.wait_for(state="ok")

    with MockEvm(height=1010) as archive:
        followed.add_endpoint("archive", archive.url)
        wait_until(lambda: followed.lineage().items() >= followed.node_chain(first=21).items(),
                   "the gap to be filled")


@pytest.mark.parametrize("code", [-8, -1], ids=["core", "btcd"])
def test_codes_for_a_height_past_the_tip(db, code):
    with MockBitcoin() as node:
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.item_fault = lambda call: call["method"] == "getblockhash" and not node.at(
            call["params"][0]) and error(call, code)
        node.reorg(3, 1)
        followed.wait_for_tip()
        assert followed.histogram() == {3: 1}


def test_zcashd_that_is_downloading(db):
    with MockBitcoin() as node:
        info = node.getblockchaininfo() | {"headers": 500, "initial_block_download_complete": False}
        node.getblockchaininfo = lambda: info
        Followed(db, node).wait_for_error("syncing")


def test_node_that_has_our_tip_and_not_yet_its_block(db):
    """It gives the same confirmations of -1 as one that has dropped it."""
    with MockBitcoin() as node:
        followed = Followed(db, node)
        rows, honest = followed.load(), node.getblockchaininfo
        node.getblockchaininfo = lambda: honest() | {"headers": 10}
        node.orphans, node.blocks = node.blocks[8:], node.blocks[:8]
        followed.wait_for_error("behind")
        node.wait_for_polls()
        followed.assert_unharmed(rows)


@each_protocol
@pytest.mark.parametrize("height", [3, 250, 400])
def test_devnet_that_starts_again(db, mock, height):
    """Case 51."""
    with mock(height=300) as node:
        followed = Followed(db, node, start_height=172, **IMPATIENT)
        rows = followed.load()
        db("""SELECT reorg_add_loader('c', 'l', 200); CREATE TABLE owned (height bigint);
              SELECT reorg_guard_table('owned', 'c', loader => 'l');
              SELECT reorg_add_cut('c', 'k', '{owned}');
              SELECT reorg_advance('c', 'l', 200, 300, tip_hash) FROM reorg_status;
              INSERT INTO owned VALUES (250); SELECT reorg_settle()""")
        wait_until(lambda: db.value("SELECT genesis_key FROM reorg_guard.follower"))
        node.blocks = extended([], height + 1, "again")
        problem = followed.wait_for_problem("node_not_followed", "genesis")
        followed.assert_unharmed(rows)

        db(problem.fix)
        assert db.value("SELECT count(*) FROM reorg_retracted(NULL::c_rows)") == len(rows)
        assert (followed.rows(), db("TABLE owned")) == ({}, [])
        assert db.value("SELECT reorg_resume('c', 'l')") == 200
        followed.wait_for_tip()
        assert missing(db) == ([(172, height, "rewound")] if height > 172 else [])
        followed.load()
        assert db("SELECT problem FROM reorg_health()") == []
        assert db.value("SELECT count(*) FROM owned_k") == 0


class Ethermint(MockEvm):
    def header(self, block):
        return block and super().header(block) | {"parentHash": "0x" + block.hash[::-1]}


def test_parents_that_never_match(db):
    """Case 53."""
    with Ethermint(height=300) as node:
        followed = Followed(db, node, start_height=200, **IMPATIENT)
        db(followed.wait_for_problem("node_not_followed", "link").fix)
        followed.load()
        node.reorg(20, 20)
        followed.wait_for_tip()
        node.reorg(2, 150, "c")
        followed.wait_for_tip()
        assert (followed.histogram(), max(followed.rows())) == ({20: 1, 2: 1}, 280)

        followed.follow(start_height=0, check_parents=False)
        wait_until(lambda: followed.lineage() == followed.node_chain(), "the backfill")


def test_reorg_in_the_middle_of_a_batch_with_no_parents(db):
    def reorg_once(call):
        if call["params"][:1] == [hex(25)] and node.blocks is old:
            node.reorg(15, 15)

    with Ethermint() as node:
        followed = Followed(db, node, check_parents=False)
        followed.wait_for_tip()
        node.item_fault = reorg_once
        node.blocks = old = extended(node.blocks, 20, "a")
        wait_until(lambda: node.blocks is not old)
        followed.wait_for_tip()
        assert followed.lineage() == followed.node_chain()


@pytest.mark.parametrize("obstacle, lacking", [
    (lambda node: break_link(node, 150), []),
    (lambda node: prune(node, below=150, above=147), [148, 149]),
    (lambda node: prune(node, below=150), range(150))], ids=["link", "two blocks", "pruned"])
def test_backfill_that_is_blocked(db, obstacle, lacking):
    """Case 54."""
    with MockEvm(height=300) as node:
        obstacle(node)
        followed = Followed(db, node)
        followed.wait_for_tip()
        followed.follow(start_height=0)
        problem = followed.wait_for_problem("history_blocked", "150")
        node.mine()
        followed.wait_for(tip_height=301, state="stale")

        db(problem.fix)
        wait_until(lambda: db.value("SELECT backfilled FROM reorg_guard.follower"))
        assert followed.lineage().keys() == set(range(302)) - set(lacking)
        assert (followed.wait_for_tip().state, followed.histogram()) == ("ok", {})


def test_broken_link_above_our_tip(db, node):
    followed = Followed(db, node, **IMPATIENT)
    rows = followed.load()
    grown = extended(node.blocks, 5, "a")
    grown[13] = grown[13]._replace(parent="ee" * 32)
    node.blocks = grown
    db(followed.wait_for_problem("node_not_followed", "link").fix)
    followed.wait_for_tip()
    wait_until(lambda: followed.lineage() == followed.node_chain())
    followed.assert_unharmed(rows)


def test_gaps_between_checkpoints_are_filled(db, node):
    node.mine(400)
    followed = Followed(db, node, start=False)
    for height in 20, 21, 30, 300, 405:
        db.record(height, node.block_hash(height), None)
    followed.follow()
    wait_until(lambda: followed.lineage() == followed.node_chain(first=20))
    assert (followed.histogram(), followed.wait_for_tip().state) == ({}, "ok")
    assert db("SELECT * FROM reorg_audit('c_rows') WHERE finding ~ 'gap|break'") == []


def test_orphans_under_a_gap_go_in_one_reorg(db, node):
    node.mine(40)
    followed = Followed(db, node, start=False)
    for block in extended(node.blocks[:8], 3, "x"):
        db.record(block.height, "0x" + block.hash, "0x" + block.parent)
    db.record(45, node.block_hash(45), None)
    db("INSERT INTO c_rows SELECT height, hash FROM reorg_blocks")
    followed.follow()
    wait_until(lambda: followed.lineage() == followed.node_chain())
    assert sum(followed.histogram().values()) == 1
    assert sorted(followed.rows()) == [*range(8), 45]


def test_gaps_older_than_keep_blocks_are_left(db, node):
    node.mine(400)
    followed = Followed(db, node, settings="keep_blocks => 1000", start=False)
    db.record(5, node.block_hash(5), None)
    db.record(405, node.block_hash(405), None)
    followed.follow(start_height=300)
    wait_until(lambda: db.value("SELECT backfilled FROM reorg_guard.follower"))
    assert sorted(followed.lineage()) == [5, *range(300, 411)]


def test_more_skipped_heights_than_a_batch(db, node):
    followed = Followed(db, node, batch_size=5)
    followed.wait_for_tip()
    far = [block._replace(height=block.height + 60) for block in extended(node.blocks, 9, "a")[11:]]
    node.find = lambda hash: next(block for block in node.blocks if block and block.hash == hash)
    node.blocks = node.blocks + [None] * 60 + far
    followed.wait_for_tip()
    assert len(followed.lineage()) == 20


@pytest.mark.slow
def test_reorg_longer_than_a_poller_keeps(db):
    with MockEvm(height=10_200) as node:
        followed = Followed(db, node, start_height=0, batch_size=2000)
        followed.wait_for_tip()
        node.reorg(10_100, 10_101)
        followed.wait_for_tip()
        assert (followed.histogram(), followed.lineage()) == ({10_100: 1}, followed.node_chain())


def test_proxy_that_sends_each_call_to_another_node(db, node):
    with MockEvm() as frozen:
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.reorg(1, 6)
        rows, last_fresh = followed.load(), time.monotonic()

        def fresh_twice_a_second(call):
            nonlocal last_fresh
            if call["method"] != "eth_getBlockByNumber":
                return None
            is_by_height = call["params"][0].startswith("0x")
            if not is_by_height or time.monotonic() < last_fresh + 0.5:
                return frozen.answer(call)
            last_fresh = time.monotonic()

        node.item_fault = fresh_twice_a_second
        node.wait_for_polls(POLLS_TO_CONVINCE)
        assert (followed.rows(), followed.histogram()) == (rows, {1: 1})


def test_node_back_on_a_replaced_branch_has_a_statement(db, node):
    followed = Followed(db, node, **IMPATIENT)
    followed.wait_for_tip()
    old = node.blocks
    node.reorg(2, 4)
    followed.wait_for_tip()
    node.blocks = old
    db(followed.wait_for_problem("node_not_followed", "replaced").fix)
    followed.wait_for_tip()
    wait_until(lambda: not db("SELECT 1 FROM reorg_health() WHERE state = 'stale'"))


def test_statements_need_a_followed_chain(db):
    db("SELECT reorg_add_chain('c', lag => 0)")
    for call in ("reorg_pass_gap('c', 1)", "reorg_alter_follow('c', quorum => 2)",
                 "reorg_add_endpoint('c', 'e', 'http://127.0.0.1:1')",
                 "reorg_drop_endpoint('c', 'e')"):
        with fails_with("55000", "not followed"):
            db(f"SELECT {call}")


def test_reorg_into_a_long_gap_is_not_walked(db):
    """Case 115."""
    with MockEvm(height=6000) as node:
        followed = Followed(db, node, settings="keep_blocks => 200")
        followed.wait_for_tip()
        with db.transaction():
            db("SELECT reorg_unfollow('c')")
            db("SELECT reorg_record_block('c', 58, %s::text, NULL)", node.block_hash(58))
            db("SELECT reorg_follow('c', %s, poll => '20 ms')", node.url)
        before = len(node.requests)
        node.reorg(150, 151)
        followed.wait_for_tip()
        assert followed.lineage().items() <= followed.node_chain().items()
        assert sum(len(calls_of(request.body)) for request in node.requests[before:]) < 1000
        assert db("SELECT fork_height, exact FROM reorg_events") == [(58, False)]


def test_node_that_always_has_one_more_block_to_come(db):
    """Case 116."""
    with MockEvm() as node:
        node.eth_syncing = lambda: {"currentBlock": hex(node.height()),
                                    "highestBlock": hex(node.height() + 1)}
        Followed(db, node).wait_for_tip()

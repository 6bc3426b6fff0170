"""The worker follows a simulated Solana node. In a run of slots, "." is a skipped one."""

import time
from datetime import timedelta

import pytest

from follow.mock_solana import BASE58, NOT_AVAILABLE, MockSolana, base58_hash
from support.database import wait_until
from support.following import Followed
from support.mock_node import Reply, calls_of, error

pytestmark = pytest.mark.sampled

LONG_SKIP = "." * 37


@pytest.fixture
def node():
    """Slots 3, 6 and 7 are skipped, and the head is 10."""
    with MockSolana("##.##..###") as running:
        yield running
    # Transactions or rewards would make a header cost megabytes on a real node.
    for call in running.calls():
        assert call["method"] in running.methods
        if call["method"] == "getBlock":
            config = call["params"][1]
            assert (config["transactionDetails"], config["rewards"]) == ("none", False)


def assert_follows(followed, first=0):
    followed.wait_for_tip()
    blocks = followed.node.chain(first)
    wait_until(lambda: min(followed.lineage()) <= min(blocks), "the backfill")
    assert followed.lineage() == blocks


def write(followed, rows):
    followed.db("INSERT INTO c_rows SELECT * FROM unnest(%s::bigint[], %s::text[])",
                list(rows), list(rows.values()))


def shown(followed):
    return dict(followed.db("SELECT * FROM c_rows_final"))


def in_other_case(hash):
    """Another valid hash, which differs only in the case of one letter."""
    place = max(place for place, digit in enumerate(hash)
                if digit.isalpha() and digit.swapcase() in BASE58)
    return hash[:place] + hash[place].swapcase() + hash[place + 1:]


def test_start_at_slot_0(db, node):
    followed = Followed(db, node)
    assert_follows(followed)
    status = followed.wait_for(state="ok")
    assert (status.followed_by, status.node_height) == ("solana", 10)
    assert db.one("SELECT parent_hash, extract(epoch FROM block_time) FROM reorg_blocks"
                  " WHERE height = 8") == (node.block_hash(5), 1_700_000_003)


def test_start_128_slots_below_the_head(db, node):
    node.grow("###." * 100 + "##")
    node.finalized = 380
    assert_follows(Followed(db, node), first=412 - 128)


def test_start_height_that_was_skipped(db, node):
    followed = Followed(db, node, start_height=7)
    assert_follows(followed, first=5)


@pytest.mark.parametrize("start_height", [None, 0])
def test_start_on_a_pruned_node(db, node, start_height):
    node.mine(40)
    node.oldest, node.finalized = 30, 45
    followed = Followed(db, node, start_height=start_height)
    wait_until(lambda: followed.lineage() == node.chain(first=30), "all that the node has")
    node.mine()
    followed.wait_for(tip_height=51)


@pytest.mark.parametrize("finalized", [False, True], ids=["confirmed", "finalized"])
@pytest.mark.parametrize("batch_size", [1, 5, 100])
def test_catch_up_across_skips(db, node, batch_size, finalized):
    """A skipped slot has one error below the root, and another above it."""
    followed = Followed(db, node, batch_size=batch_size)
    rows = followed.load()
    node.grow(LONG_SKIP + "#.##" + LONG_SKIP + "#" * 12 + LONG_SKIP + "#")
    if finalized:
        node.finalized = node.height()
    assert_follows(followed)
    followed.assert_unharmed(rows)
    followed.wait_for(state="ok")


def test_backfill_across_skips(db, node):
    node.grow(LONG_SKIP + "###")
    node.finalized = 49
    followed = Followed(db, node, start_height=49, batch_size=5)
    assert_follows(followed, first=49)
    followed.follow(start_height=0, batch_size=5)
    assert_follows(followed)


def test_batch_size_over_what_fits_in_a_request(db, node):
    followed = Followed(db, node, batch_size=1000)
    followed.wait_for_tip()
    node.mine(1200)
    assert_follows(followed)


def test_case_of_a_hash_matters(db, node):
    followed = Followed(db, node)
    rows = followed.load()
    assert rows == node.chain()
    write(followed, {9: in_other_case(rows[9])})
    assert sorted(db("SELECT * FROM c_rows_final")) == sorted(rows.items())

    node.blocks = node.blocks | {10: node.blocks[10]._replace(hash=in_other_case(rows[10]))}
    assert_follows(followed)
    assert followed.histogram() == {1: 1}
    assert 10 not in followed.rows()


def test_finalized_mark(db, node):
    node.finalized = 5
    followed = Followed(db, node, settings="release_on => 'finalized'")
    followed.load()
    followed.wait_for(finalized_height=5, released_height=5)
    assert sorted(shown(followed)) == [0, 1, 2, 4, 5]

    # It moves while the head stands still, and never back.
    node.finalized = 9
    followed.wait_for(finalized_height=9, released_height=9)
    node.finalized = 8
    node.wait_for_polls()
    assert followed.status().finalized_height == 9


@pytest.mark.parametrize("slots", ["######", "..###", ".....#", "#...#", "##", "#.#",
                                   LONG_SKIP + "#" + LONG_SKIP + "##"],
                         ids=["fills the skips", "same slots", "skips our tip", "same head",
                              "lower, in our skips", "lower", "long skips"])
def test_fork_above_the_finalized_slot(db, node, slots):
    node.finalized = 4
    followed = Followed(db, node, batch_size=5)
    rows = followed.load()
    followed.wait_for(finalized_height=4)
    node.fork(5, slots)
    assert_follows(followed)
    assert db.column("SELECT old_height FROM reorg_events") == [10]
    assert followed.rows() == {slot: rows[slot] for slot in (0, 1, 2, 4, 5)}


@pytest.mark.parametrize("slots", ["#" * 90, "#" + LONG_SKIP * 3 + "#"], ids=["full", "sparse"])
def test_walk_back_across_our_own_long_skips(db, node, slots):
    node.grow(LONG_SKIP + "##" + LONG_SKIP + "#")
    followed = Followed(db, node, batch_size=5)
    assert_follows(followed)
    rows = followed.load()
    node.fork(9, slots)
    assert_follows(followed)
    assert sum(followed.histogram().values()) == 1
    assert followed.rows() == {slot: hash for slot, hash in rows.items() if slot <= 9}


def test_fork_below_the_finalized_slot_halts(db, node):
    """As when the cluster is restarted from an older slot."""
    node.finalized = 9
    followed = Followed(db, node)
    rows = followed.load()
    followed.wait_for(finalized_height=9)
    node.finalized = 5
    node.fork(5, ".######")
    assert "finalized" in followed.wait_for(state="halted").reason
    followed.assert_unharmed(rows)


def test_row_at_a_skipped_slot_is_hidden(db, node):
    """A loader at commitment "processed" writes rows of blocks that are never confirmed."""
    followed = Followed(db, node)
    rows = followed.load()
    write(followed, {6: base58_hash("dead 6"), 11: base58_hash("dead 11")})
    node.grow(".#")
    followed.wait_for_tip()
    assert shown(followed) == rows


@pytest.mark.parametrize("served", [True, False], ids=["left off the list", "lost to a snapshot"])
def test_produced_slot_that_is_not_listed_is_not_skipped(db, node, served):
    def unlisted(call):
        answer = node.honest_answer(call)
        if call["method"].startswith("getBlocks") and "result" in answer:
            return answer | {"result": [slot for slot in answer["result"] if slot not in (13, 14)]}

    followed = Followed(db, node)
    rows = followed.load()
    if served:
        node.item_fault = unlisted
    else:
        node.lost = {13, 14}
    node.mine(10)
    node.finalized = 18
    write(followed, node.chain(first=11))
    rows |= node.chain(first=11)

    # It may wait or go on, but no right row may be disproved.
    node.wait_for_polls()
    db("SELECT reorg_retract('c')")
    status = followed.status()
    assert followed.rows() == rows
    assert shown(followed) == {slot: rows[slot] for slot in rows if slot <= status.tip_height}

    node.lost = set()
    node.heal()
    node.mine()
    wait_until(lambda: followed.lineage() == node.chain(), "every slot")
    followed.assert_unharmed(rows)


def test_node_that_has_pruned_our_tip(db, node):
    """Its list silently starts at its oldest block, as if all before had been skipped."""
    followed = Followed(db, node)
    rows = followed.load()
    db("SELECT reorg_stop_worker()")
    node.mine(40)
    node.oldest, node.finalized = 30, 45
    write(followed, node.chain(first=11))
    rows |= node.chain(first=11)
    followed.follow(patience=timedelta(milliseconds=200))

    # Either it gets past the gap, or it says that it cannot.
    wait_until(lambda: (status := followed.status()).tip_height == 50
               or status.state != "ok" and status.last_error, "the head or a problem")
    db("SELECT reorg_retract('c')")
    assert (followed.rows(), followed.histogram()) == (rows, {})

    node.oldest = 0
    node.mine()
    wait_until(lambda: followed.lineage() == node.chain(), "every slot")
    followed.assert_unharmed(rows)


@pytest.mark.parametrize("fault", ["not available", "status not written", "null"])
def test_head_that_cannot_be_had_yet(db, node, fault):
    def refuse_the_head(call):
        if call["method"] == "getBlock" and call["params"][0] == 12:
            return {"id": call["id"], "result": None} if fault == "null" else error(
                call, NOT_AVAILABLE)

    followed = Followed(db, node)
    rows = followed.load()
    if fault == "status not written":
        node.written = 11
    else:
        node.item_fault = refuse_the_head
    node.mine(2)
    node.wait_for_polls()
    followed.assert_unharmed(rows)

    # The slot must not be taken for skipped once the head has passed it.
    node.mine(2)
    node.wait_for_polls()
    node.written = None
    node.heal()
    wait_until(lambda: followed.lineage() == node.chain(), "every slot")
    followed.wait_for(state="ok", last_error=None)
    followed.assert_unharmed(rows)


@pytest.mark.parametrize("behind", [1, 8])
def test_node_whose_statuses_always_trail_its_head(db, node, behind):
    """A busy node confirms a slot before it can serve the block."""
    def advance(call):
        if call["method"] == "getSlot" and "confirmed" in str(call["params"]):
            node.mine()
            node.written = node.height() - behind

    followed = Followed(db, node)
    followed.wait_for_tip()
    node.item_fault = advance
    wait_until(lambda: followed.status().tip_height >= 15, "the tip to move")


def test_node_that_keeps_no_history(db, node):
    node.history = False
    followed = Followed(db, node)
    followed.wait_for_error("-32011")
    assert followed.lineage() == {}


def test_another_genesis_hash_is_refused(db, node):
    followed = Followed(db, node)
    rows = followed.load()
    with MockSolana("##.##..###", network="dev") as other:
        other.fork(8, "####")
        followed.follow(other.url)
        followed.wait_for_error("another network")
        followed.assert_unharmed(rows)
    node.mine()
    followed.follow()
    assert_follows(followed)


def test_endpoint_that_allows_few_calls_in_a_period(db):
    """Case 116, ten times as fast. A request that would pass the allowance is refused whole."""
    spent = {}

    def allowance(body):
        period = int(time.monotonic())
        if spent.get(period, 0) + len(calls_of(body)) > 40:
            return Reply(error(None, 429), 429)
        spent[period] = spent.get(period, 0) + len(calls_of(body))

    with MockSolana("#" * 200) as node:
        node.fault = allowance
        followed = Followed(db, node, poll=None)
        followed.wait_for_tip()
        node.mine(30)
        followed.wait_for_tip()

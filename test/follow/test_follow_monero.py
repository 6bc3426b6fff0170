"""The worker follows a real monerod."""

import shutil
from collections import Counter

import pytest

from follow.mock_monero import MockMonero
from follow.monerod import Monerod
from support.database import wait_until
from support.following import Followed

pytestmark = pytest.mark.sampled

needs_monerod = pytest.mark.skipif(not shutil.which("monerod"), reason="monerod is absent")


@pytest.fixture(scope="module")
def shared_monerod():
    """A start and the first block take seconds."""
    with Monerod() as node:
        yield node


@pytest.fixture
def monerod(shared_monerod):
    shared_monerod.pop(shared_monerod.height())
    return shared_monerod


def work(db):
    return dict(db("SELECT height, work FROM reorg_blocks"))


@needs_monerod
def test_catch_up_and_reorgs_of_every_shape(db, monerod):
    monerod.mine(12)
    followed = Followed(db, monerod, start_height=0, batch_size=5)
    rows = followed.load()
    assert rows == followed.node_chain()

    depths = Counter()
    for depth, length in (7, 8), (3, 3), (4, 2):
        fork = monerod.height() - depth
        monerod.reorg(depth, length)
        depths[depth] += 1
        status = followed.wait_for_tip()
        assert followed.lineage() == followed.node_chain()
        assert followed.histogram() == depths
        assert followed.rows() == {height: rows[height] for height in range(fork + 1)}
        assert (status.node_height, status.finalized_height) == (monerod.height(), None)
        rows = followed.load()


@needs_monerod
def test_rival_branch_counts_only_once_the_node_takes_it(db, monerod):
    """The node serves both branches by hash, before and after."""
    monerod.mine(4)
    followed = Followed(db, monerod, settings="fork_choice => 'heaviest'")
    rows = followed.load()

    rival = monerod.mine_rival(rows[2], 2)
    polled = followed.status().last_poll
    wait_until(lambda: followed.status().last_poll > polled, "a poll")
    followed.assert_unharmed(rows)

    monerod.mine_rival(rival[-1], 1)
    followed.wait_for_tip()
    assert followed.histogram() == {2: 1}
    assert followed.rows() == {height: rows[height] for height in range(3)}


@needs_monerod
@pytest.mark.parametrize("path", ["", "/", "/json_rpc"])
def test_url_of_a_restricted_node(db, monerod, path):
    monerod.mine(2)
    followed = Followed(db, monerod, url=monerod.restricted_url + path, batch_size=5000)
    assert followed.load() == followed.node_chain()


@needs_monerod
@pytest.mark.slow
def test_digest_login_and_work(db):
    with Monerod(password="right", difficulty=2) as node:
        node.mine(3)
        followed = Followed(db, node, url=node.url.replace("//", "//user:wrong@"))
        assert "wrong" not in followed.wait_for_error("credentials")
        assert followed.lineage() == {}

        followed.follow(node.url.replace("//", "//user:right@"))
        followed.wait_for_tip()
        node.reorg(1, 2)
        followed.wait_for_tip()
        assert followed.histogram() == {1: 1}
        assert work(db) == {height: node.header(height)["difficulty"] for height in range(5)}
        assert work(db)[4] == 2


@needs_monerod
@pytest.mark.slow
def test_restricted_node_with_more_blocks_than_it_serves_at_once(db, monerod):
    monerod.mine(1010)
    followed = Followed(db, monerod, url=monerod.restricted_url, start_height=0, batch_size=5000)
    followed.wait_for_tip()
    wait_until(lambda: 0 in followed.lineage(), "the backfill")
    assert followed.lineage() == followed.node_chain()


def test_batch_size_over_what_a_restricted_node_serves(db):
    with MockMonero(height=1500) as node:
        followed = Followed(db, node, start_height=0, batch_size=5000)
        followed.wait_for_tip()
        node.mine(1500)
        followed.wait_for_tip()
        wait_until(lambda: 0 in followed.lineage(), "the backfill")
        assert followed.lineage() == followed.node_chain()


def test_work_of_more_than_64_bits(db):
    with MockMonero() as node:
        node.difficulty = 2**64 + 0x10
        Followed(db, node).wait_for_tip()
        assert set(work(db).values()) == {node.difficulty}


def test_busy_node(db):
    """BUSY comes as a result, with an empty header at height 0."""
    with MockMonero() as node:
        followed = Followed(db, node)
        rows = followed.load()
        busy = {"status": "BUSY", "block_header": node.header(node.rival(3, 5)[-1])}

        node.syncing = True
        node.wait_for_polls()
        followed.assert_unharmed(rows)

        # Whatever stands beside that status is not to be believed.
        node.item_fault = lambda call: {"id": call["id"], "result": busy}
        assert "busy" in followed.wait_for_error().lower()
        followed.assert_unharmed(rows)

        node.syncing = False
        node.heal()
        node.mine(2)
        followed.wait_for_tip()
        followed.assert_unharmed(rows)

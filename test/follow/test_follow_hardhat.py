"""The worker follows a real Hardhat, whose head is "finalized" and whose parents may be zero."""

import os

import pytest

from follow.hardhat import Hardhat
from support.database import wait_until
from support.following import Followed

pytestmark = pytest.mark.skipif(not os.environ.get("HARDHAT"),
                                reason="HARDHAT is not set: make test-nodes runs it")


@pytest.fixture
def hardhat():
    with Hardhat() as node:
        node.mine(5)
        yield node


def assert_follows(followed):
    followed.wait_for_tip()
    blocks = followed.node_chain()
    wait_until(lambda: followed.lineage().keys() == blocks.keys(), "every height")
    assert followed.lineage() == blocks


def up_to(rows, last):
    return {height: hash for height, hash in rows.items() if height <= last}


@pytest.mark.parametrize("length", [1, 2])
def test_reorg_halts_and_names_the_setting(db, hardhat, length):
    """Case 55."""
    followed = Followed(db, hardhat)
    rows = followed.load()
    followed.wait_for(finalized_height=5)
    hardhat.reorg(1, length)
    assert "use_finality" in followed.wait_for(state="halted").reason
    followed.assert_unharmed(rows)

    db("SELECT reorg_alter_follow('c', use_finality => false)")
    db("SELECT reorg_accept('c')")
    assert_follows(followed)
    assert followed.rows() == up_to(rows, 4)

    # The advice must hold for the next reorg too.
    hardhat.reorg(length, length + 1, "c")
    assert_follows(followed)
    assert sum(followed.histogram().values()) == 2


def test_reorg_is_followed_without_finality(db, hardhat):
    followed = Followed(db, hardhat, use_finality=False)
    rows = followed.load()
    hardhat.reorg(1, 1)
    assert_follows(followed)
    assert (followed.histogram(), followed.rows()) == ({1: 1}, up_to(rows, 4))


def test_blocks_mined_at_once(db, hardhat):
    """Case 55."""
    followed = Followed(db, hardhat)
    followed.wait_for_tip()
    hardhat.mine_at_once(100)
    assert int(hardhat.header(50)["parentHash"], 16) == 0
    assert_follows(followed)
    followed.assert_unharmed(followed.load())
    followed.wait_for(state="ok", finalized_height=105)


@pytest.mark.parametrize("start_height", [None, 0])
def test_start_among_blocks_mined_at_once(db, hardhat, start_height):
    hardhat.mine_at_once(200)
    followed = Followed(db, hardhat, start_height=start_height)
    followed.wait_for_tip()
    blocks = followed.node_chain(first=205 - 128 if start_height is None else 0)
    wait_until(lambda: followed.lineage() == blocks, "every height")
    followed.wait_for(state="ok")


@pytest.mark.parametrize("mine, length", [
    (Hardhat.mine_at_once, 150), (Hardhat.mine_at_once, 100), (Hardhat.mine_at_once, 40),
    (Hardhat.mine, 3)], ids=["longer", "as long", "shorter", "one by one"])
def test_reorg_over_blocks_mined_at_once(db, hardhat, mine, length):
    followed = Followed(db, hardhat, use_finality=False)
    followed.wait_for_tip()
    hardhat.mine_at_once(100)
    assert_follows(followed)
    rows = followed.load()

    hardhat.pop(100)
    mine(hardhat, length, "b")
    assert_follows(followed)
    assert (followed.histogram(), followed.rows()) == ({100: 1}, up_to(rows, 5))

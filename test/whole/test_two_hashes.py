"""Rows of two blocks at a height that has no header. Case 82."""

import pytest

from support.database import wait_until
from support.following import Followed
from support.mock_node import MockEvm
from whole.setups import add_table, load, missing, problems, put

PASS = "CALL reorg_maintain()"


@pytest.fixture
def chain(db):
    """Its headers begin at 3,000, and its rows at 1."""
    db("SELECT reorg_add_chain('c', lag => 0)")
    db.grow("a", 3000, 3400)
    add_table(db)
    load(db, "a", 1, 3400)
    return db


@pytest.mark.parametrize("when", ["before the sweep", "after it"])
@pytest.mark.parametrize("height", [7, 2500])
def test_health_says_so_until_a_header_settles_it(chain, when, height):
    if when == "after it":
        chain(PASS)
    assert problems(chain) == {}
    put(chain, f"other@b{height}")
    for _ in range(2):
        assert f"at height {height}," in problems(chain)["two_hashes"].detail
        assert chain.status().state != "ok"
        chain(PASS)

    chain.record(height, f"b{height}", None)
    chain(PASS)
    assert chain.column("SELECT tx FROM t WHERE height = %s", height) == ["other"]
    assert "two_hashes" not in problems(chain)


def test_deleting_the_wrong_rows_settles_it(chain):
    put(chain, "other@b7")
    chain(PASS)
    chain("DELETE FROM t WHERE tx = 'other'")
    assert "two_hashes" not in problems(chain) and missing(chain) == [7]


def test_in_a_gap_between_checkpoints(db):
    db("SELECT reorg_add_chain('c', lag => 0)")
    for height in 10, 500, 1000:
        db.record(height, f"a{height}", None)
    add_table(db)
    put(db, "x@a100", "y@b100", "z@a101")
    db(PASS)
    assert "at height 100," in problems(db)["two_hashes"].detail


def test_the_worker_fetches_that_header_and_no_other(db):
    with MockEvm(5000) as node:
        followed = Followed(db, node)
        followed.wait_for_tip()
        db("INSERT INTO c_rows VALUES (7, %s), (7, '0xbad')", node.block_hash(7))
        wait_until(lambda: followed.rows() == {7: node.block_hash(7)}
                   and len(db("TABLE c_rows")) == 1, "the orphan to go")
        assert [height for height in followed.lineage() if height < 4000] == [7]
        assert "two_hashes" not in problems(db)

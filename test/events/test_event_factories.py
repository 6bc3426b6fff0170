"""Contracts that come from another event table."""

import pytest

from events.loading import (alter, assert_equals_node, assert_has_all, follow, load, problems, rows,
                            wait_for_error, wait_until_done, wait_until_level)
from support.database import await_blocked, fails_with, wait_until
from support.mock_logs import CREATED, FACTORY, address, created, transfer


def of_child(number, value=1):
    return transfer(value, contract=address(number))


def since(births):
    return lambda height, log: births.get(int(log.address, 16), 2**62) <= height


def load_both(db, how):
    with db.transaction():
        load(db, "pairs", CREATED, addresses=[FACTORY])
        if how == "together":
            load(db, factory="pairs", factory_column="pair", start_height=None)
    if how != "together":
        wait_until(lambda: db.value("SELECT position > 1000 FROM reorg_event_tables"))
        load(db, factory="pairs", factory_column="pair",
             loader="own" if how == "own loader" else None)


@pytest.mark.parametrize("how", ["together", "later", "own loader"])
@pytest.mark.sampled
def test_child_counts_from_its_own_block(db, node, how):
    node.emit(99, of_child(1))
    node.emit(100, of_child(1), created(1), of_child(1), created(3, factory=address(99)))
    node.emit(101, of_child(1), of_child(2), of_child(3))
    node.emit(995, created(2), of_child(2), of_child(1))
    follow(db, node)
    load_both(db, how)
    assert_equals_node(db, node, keep=since({1: 100, 2: 995}))
    assert all("address" in call["params"][0] for call in node.calls("eth_getLogs"))

    # The branch that takes the creation away has the same logs of that contract.
    node.blocks = node.blocks[:991]
    for _ in range(12):
        node.mine_with(of_child(1), of_child(2), branch="b")
    assert_equals_node(db, node, keep=since({1: 100}))
    node.mine_with(created(2), of_child(2), branch="b")
    assert_equals_node(db, node, keep=since({1: 100, 2: 1003}))


def test_children_of_children(db, node):
    node.emit(200, of_child(2), created(2, factory=address(1)), created(1), of_child(1))
    follow(db, node)
    with db.transaction():
        load(db, "makers", CREATED, addresses=[FACTORY])
        load(db, "pairs", CREATED, factory="makers", factory_column="pair")
        load(db, factory="pairs", factory_column="pair")
    assert_equals_node(db, node, keep=since({2: 200}))


@pytest.mark.slow
def test_100_000_children(db, node):
    for part in range(100):
        node.emit(9 * part, *map(created, range(1001 * part + 1, 1001 * part + 1002)))
    node.emit(450, of_child(1), of_child(51_051), of_child(51_052))
    node.emit(999, of_child(100_100), of_child(100_101))
    follow(db, node)
    load_both(db, "together")
    wait_until_level(db, node)
    db("SELECT reorg_stop_worker(); SELECT reorg_start_worker()")
    node.mine_with(of_child(77_777), of_child(200_000))
    wait_until_level(db, node)
    assert [row[0] for row in rows(db)] == [450, 450, 999, 1001]


def test_factory_that_is_stopped_or_dropped(db, node):
    follow(db, node)
    load_both(db, "together")
    with fails_with("2BP01"):
        db("SELECT reorg_stop_events('pairs')")
    db("DROP TABLE pairs CASCADE")
    wait_for_error(db, "factory")


@pytest.mark.parametrize("how", ["together", "own loader"])
@pytest.mark.parametrize("removal", ["DELETE FROM pairs WHERE block_number < 300",
                                     "TRUNCATE pairs"], ids=["retention", "loss"])
def test_children_stay_loaded_whatever_leaves_their_factory(db, node, how, removal):
    """Case 78."""
    for number in 1, 2, 3:
        node.emit(100 * number, created(number))
    follow(db, node)
    load_both(db, how)
    wait_until_level(db, node)
    db(f"SELECT reorg_stop_worker(); {removal}")
    db("SELECT reorg_start_worker()")
    node.mine_with(of_child(1), of_child(2), of_child(3))
    assert_equals_node(db, node, keep=since({1: 100, 2: 200, 3: 300}))
    assert len(rows(db)) == 3


@pytest.mark.parametrize("mend", ["dismiss", "reload"])
@pytest.mark.parametrize("kept", [[FACTORY], []], ids=["widened", "replaced"])
@pytest.mark.sampled
def test_factory_is_altered_while_it_lacks_a_row(db, node, kept, mend):
    for number in 1, 2, 3:
        node.emit(100 * number, created(number))
    node.emit(201, created(4, factory=address(99)))
    node.emit(500, *map(of_child, (1, 2, 3, 4)))
    follow(db, node)
    load_both(db, "together")
    wait_until_done(db, node)
    db("DELETE FROM pairs WHERE block_number = 200")
    if mend == "dismiss":
        db("SELECT reorg_dismiss('pairs', 200, 200)")
    alter(db, "pairs", addresses=[*kept, address(99)])
    wait_until_done(db, node)
    if mend == "reload":
        db("SELECT reorg_reload('pairs', 200, 200)")
    assert_has_all(db, node, since({1: 100, 2: 200, 3: 300, 4: 201}))


@pytest.mark.parametrize("gone", [100, 200], ids=["retired", "lost"])
def test_new_children_wait_for_the_rows_that_their_factory_lacks(db, node, gone):
    for number in 1, 2, 3:
        node.emit(100 * number, created(number))
    node.emit(500, of_child(1), of_child(2))
    follow(db, node)
    load(db, "pairs", CREATED, addresses=[FACTORY])
    wait_until_level(db, node, "pairs")
    db("DELETE FROM pairs WHERE block_number = %s", gone)
    load(db, factory="pairs", factory_column="pair", loader="own")
    wait_for_error(db, "has lost rows")
    db("SELECT reorg_rewind('c', 'pairs', %s)", 0 if gone == 100 else gone)
    assert_equals_node(db, node, keep=since({1: 100, 2: 200}))
    assert problems(db) == {}


@pytest.mark.parametrize("how", ["together", "own loader"])
def test_factory_whose_columns_are_renamed(db, node, how):
    follow(db, node)
    load_both(db, how)
    db("ALTER TABLE pairs RENAME pair TO child; ALTER TABLE pairs RENAME block_number TO height")
    node.mine_with(created(1), of_child(1))
    assert_equals_node(db, node, keep=since({1: 1001}))
    load(db, "later", factory="pairs", factory_column="child")
    assert_equals_node(db, node, "later", keep=since({1: 1001}))
    with fails_with("2BP01", "reorg_guard reads it"):
        db("ALTER TABLE pairs DROP child")


def test_factory_whose_column_is_dropped_while_its_child_is_added(db, node):
    node.emit(100, created(1))
    follow(db, node)
    load(db, "pairs", CREATED, addresses=[FACTORY])
    wait_until_level(db, node, "pairs")
    with db.another() as other, db.transaction():
        load(db, factory="pairs", factory_column="pair")
        other("ALTER TABLE pairs DROP pair")
    assert wait_for_error(db, "has dropped the column").position == 0


def test_reorg_that_lowers_the_tip_while_the_loader_waits_for_its_factory(db, node):
    node.emit(100, created(1))
    node.emit(800, of_child(1))
    follow(db, node, start_height=600)
    load(db, "pairs", CREATED, addresses=[FACTORY])
    wait_until_level(db, node, "pairs")
    wait_until(lambda: db("SELECT 1 FROM reorg_blocks WHERE height = 600"))
    with db.another() as other, other.transaction():
        other("LOCK pairs")
        load(db, factory="pairs", factory_column="pair", loader="own", start_height=700)
        await_blocked(other)
        other("SELECT reorg_record_block('c', 601, '0xbb', %s::text)", node.block_hash(600))
    assert_equals_node(db, node, keep=since({1: 100}))

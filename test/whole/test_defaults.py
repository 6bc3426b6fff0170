"""With no settings, readers are held back, and no stray header costs a row."""

import pytest

from support.database import fails_with, wait_until
from support.following import IMPATIENT, Followed
from support.mock_node import MockEvm
from whole.setups import (add_chain, add_cut, add_owned_table, add_table, advance, cut, heights,
                          load, problems, settle, upto)


def test_a_new_chain_holds_its_cuts_back(db):
    """Case 87."""
    db("SELECT reorg_add_chain('c')")
    db.grow("a", 1, 20)
    add_table(db)
    add_cut(db)
    load(db, "a", 1, 20)
    assert (settle(db), heights(db, "t_final")) == (8, upto(8))
    db.record(20, "b20", "a19")
    assert (cut(db).setbacks, db.status().lag_breaches, db.status().max_drop) == (0, 0, 128)


def test_a_reorg_that_sets_a_cut_back_is_a_breach_at_lag_0(db):
    add_chain(db)
    add_owned_table(db)
    advance(db, "a", 1, 5)
    db.record(5, "b5", "a4")
    assert db.status().state == "ok"
    add_cut(db)
    assert settle(db) == 4
    db.record(4, "c4", "a3")
    assert db.status().state == "breached"


@pytest.fixture
def long(db):
    add_chain(db, tip=2000)
    add_table(db)
    add_cut(db)
    load(db, "a", 1, 2000)
    assert settle(db) == 1999
    return db


def test_an_old_uncle_takes_nothing(db):
    """Case 88."""
    db("""SELECT reorg_add_chain('c');
          CREATE TABLE blocks (height int, hash text, parent_hash text);
          CREATE INDEX ON blocks (height);
          SELECT reorg_track_headers('blocks', 'c');
          INSERT INTO blocks SELECT h, 'a' || h, 'a' || h - 1 FROM generate_series(1, 2000) h;
          INSERT INTO blocks VALUES (10, 'b10', 'a9')""")
    assert (heights(db, "blocks_final"), db.histogram()) == (upto(1988), {})


@pytest.mark.parametrize("height, outcome", [(1871, "side"), (1872, "reorg")])
@pytest.mark.parametrize("parent", [True, False], ids=["header", "checkpoint"])
def test_the_tip_drops_by_at_most_128(long, height, outcome, parent):
    assert long.record(height, "bb", f"a{height - 1}" if parent else None).outcome == outcome
    assert len(heights(long)) == (2000 if outcome == "side" else height - 1)


def test_drops_add_up_until_the_chain_grows(long):
    outcomes = [long.record(h, f"b{h}", f"a{h - 1}").outcome for h in range(1950, 0, -50)]
    assert (outcomes.count("reorg"), len(heights(long))) == (2, 1899)


def test_a_stray_checkpoint_far_above_hides_no_reorg(long):
    long.record(9_000_000, "ff", None)
    assert long.record(2000, "b2000", "a1999").outcome == "side"
    long(problems(long)["branch_below_tip"].fix)
    assert (long.status().tip_hash, heights(long)) == ("b2000", upto(1999))


def test_the_sweep_spares_a_low_branch_that_grows(long):
    long.grow("b", 1001, 1010, parent="a1000")
    load(long, "b", 1001, 1010)
    long("CALL reorg_maintain()")
    long(problems(long)["branch_below_tip"].fix)
    assert heights(long, "t_final") == upto(1010)


def test_a_low_branch_wins_once_it_is_high_enough(long):
    long.grow("b", 1001, 1871, parent="a1000")
    assert (len(heights(long)), list(problems(long))) == (2000, ["branch_below_tip"])
    assert long.record(1872, "b1872", "b1871")[:2] == ("reorg", 1000)
    assert "branch_below_tip" not in problems(long)


def test_cuts_stand_still_while_only_a_low_branch_grows(long):
    long.record(2001, "a2001", "a2000")
    load(long, "a", 2001, 2001)
    long.grow("b", 11, 12, parent="a10")
    assert settle(long) == 1999
    long.record(2002, "a2002", "a2001")
    assert (settle(long), problems(long)) == (2000, {})

    long.record(13, "b13", "b12")
    long("SELECT reorg_acknowledge('c')")
    assert problems(long) == {}
    long.record(14, "b14", "b13")
    long(problems(long)["branch_below_tip"].fix)
    assert (long.status().tip_hash, heights(long)) == ("b14", upto(10))


@pytest.mark.parametrize("limit", ["reorg_alter_chain('c', max_depth => 500)",
                                   "reorg_set_finality('c', finalized => 500)"])
def test_a_halt_comes_first(long, limit):
    long(f"SELECT {limit}")
    assert long.record(10, "b10", "a9").outcome == "halted"


def test_a_node_that_is_stuck_on_an_old_fork_takes_nothing(db):
    """Case 88."""
    with MockEvm(height=600) as node:
        followed = Followed(db, node, start_height=0, use_finality=False, **IMPATIENT)
        wait_until(lambda: followed.lineage() == followed.node_chain(), "the headers")
        rows = followed.load()
        node.reorg(500, 1)
        problem = followed.wait_for_problem("node_not_followed")
        wait_until(lambda: "reorg_set_head" in str(problems(db)))
        followed.assert_unharmed(rows)
        db(problems(db)[problem.problem].fix)
        followed.wait_for_tip()


def test_a_replaced_checkpoint_does_not_come_back_into_a_gap(db):
    """Case 88."""
    add_chain(db)
    add_table(db)
    db.record(10, "a10", None)
    db("SELECT reorg_set_head('c', 'a5')")
    db.record(20, "b20", None)
    load(db, "b", 10, 10)
    assert db.record(10, "a10", None).outcome == "side"
    db("SELECT reorg_retract()")
    assert heights(db, "t_final") == [10]


def test_a_boundary_block_is_named_as_the_cause(db):
    """Case 94, with the manual's recipe."""
    add_chain(db)
    with fails_with("22023", "same height as its parent") as caught:
        db.record(5, "eb", "a5")
    assert "Leave such a block out" in caught.value.diag.message_hint
    assert db.record(6, "a6", "a5").outcome == "extended"


def test_if_not_exists_compares_only_what_is_given(db):
    add_chain(db, "lag => 3, max_depth => 9")
    db("CREATE TABLE t (block_number int PRIMARY KEY);"
       "SELECT reorg_guard_table('t', 'c', view_name => 'v', allow => '{no_hash}')")
    db("SELECT reorg_add_chain('c', max_depth => 9, if_not_exists => true)")
    assert db.value("SELECT reorg_guard_table('t', 'c', if_not_exists => true)::text") == "v"
    assert db.status().lag == 3


def test_a_header_that_disproves_a_row_under_a_cut_is_a_setback(db):
    db("SELECT reorg_add_chain('c', lag => 0)")
    db.grow("a", 6, 10)
    add_table(db)
    add_cut(db)
    load(db, "a", 1, 10)
    db("UPDATE t SET block_hash = 'b3' WHERE height = 3; SELECT reorg_dismiss('t', 3, 3)")
    assert settle(db) == 9
    db.grow("a", 1, 5)
    assert 3 not in heights(db, "t_k") and "wrong_rows" in problems(db)
    db("CALL reorg_maintain()")
    assert db.value("SELECT min(to_height) FROM reorg_setbacks") == 2
    assert cut(db).height == 2

"""What raises a cut, what holds it, and what lowers it."""

import json

import pytest

from support.cluster import Cluster
from support.database import wait_until
from whole.setups import (add_chain, add_cut, add_owned_table, add_table, advance, cut, heights,
                          load, put, settle, upto)


def test_a_cut_waits_below_a_height_that_was_not_loaded_again(db):
    """Case 40."""
    add_chain(db, "lag => 2", tip=2)
    add_table(db)
    add_cut(db)
    assert (settle(db), cut(db).height, heights(db, "t_k")) == (None, None, [])
    load(db, "a", 1, 2)
    db.grow("b", 2, 6, parent="a1")
    load(db, "b", 3, 6)
    assert heights(db, "t_final") == [1, 3, 4]
    assert (settle(db), heights(db, "t_k"), cut(db).held_by) == (1, [1], "missing rows in public.t")
    load(db, "b", 2, 2)
    assert (settle(db), heights(db, "t_k")) == (4, upto(4))
    assert (cut(db).hash, cut(db).held_by, cut(db).setbacks) == ("b4", "the lag", 0)


def test_a_cut_is_as_high_as_its_slowest_loader(db):
    """Case 41."""
    add_chain(db, "lag => 3", tip=20)
    add_owned_table(db, "t", "fast")
    add_owned_table(db, "u", "slow")
    add_cut(db, "t", "u")
    advance(db, "a", 1, 20, "t", "fast")
    assert settle(db) is None
    advance(db, "a", 1, 10, "u", "slow")
    assert (settle(db), cut(db).held_by) == (10, "loader slow")
    assert heights(db, "t_k") == heights(db, "u_k") == upto(10)


def test_a_halted_branch_lowers_a_cut_to_its_fork(db):
    """Case 42."""
    add_chain(db, "lag => 1, max_depth => 2", tip=8)
    add_owned_table(db)
    add_cut(db)
    advance(db, "a", 1, 8)
    assert settle(db) == 7
    assert db.record(3, "b3", "a2").outcome == "halted"
    assert (heights(db, "t_k"), heights(db, "t_final")) == (upto(2), upto(7))
    assert (settle(db), cut(db).held_by, cut(db).setbacks) == (2, "a halted branch", 1)
    assert db("SELECT cut, setback, from_height, to_height, cause FROM reorg_setbacks") == [
        ("k", 1, 7, 2, "a halted branch")]
    db("SELECT reorg_acknowledge('c')")
    assert settle(db) == 7


def test_a_waiting_header_stops_a_cut(db):
    add_chain(db)
    add_owned_table(db)
    add_cut(db)
    advance(db, "a", 1, 2)
    settle(db)
    advance(db, "a", 3, 5)
    db.record(6, "b6", "b5")
    assert (settle(db), cut(db).held_by, cut(db).setbacks) == (2, "a waiting header", 0)


@pytest.mark.parametrize("retraction", ["immediate", "deferred", "off"])
def test_only_a_reorg_below_a_cut_is_a_setback(db, retraction):
    add_chain(db, f"lag => 2, retraction => '{retraction}'", tip=8)
    add_table(db)
    add_cut(db)
    load(db, "a", 1, 8)
    assert settle(db) == 6
    db.record(7, "b7", "a6")
    assert (settle(db), cut(db).setbacks) == (6, 0)
    with db.transaction():
        db.grow("d", 4, 9, parent="a3")
        assert (heights(db, "t_k"), cut(db).setbacks) == (upto(3), 1)
    load(db, "d", 4, 9)
    assert settle(db) == 7
    assert db.column("SELECT block_hash FROM t_k WHERE height > 3 ORDER BY 1") == [
        "d4", "d5", "d6", "d7"]


def test_an_older_and_deeper_reorg_does_not_lower_a_cut_again(db):
    add_chain(db, "retraction => 'deferred'", tip=9)
    add_table(db, key="UNIQUE")
    add_cut(db)
    db.grow("b", 3, 10, parent="a2")
    load(db, "a", 1, 2)
    load(db, "b", 3, 10)
    db("CALL reorg_maintain()")
    db.record(9, "d9", "b8")
    db("CALL reorg_maintain()")
    assert (cut(db).height, cut(db).setbacks) == (8, 1)


def test_a_rewind_and_a_cleared_range_are_setbacks(db):
    add_chain(db)
    add_owned_table(db)
    add_table(db, "u")
    add_cut(db, "t", "u")
    advance(db, "a", 1, 5)
    load(db, "a", 1, 5, "u")
    assert (settle(db), cut(db).held_by) == (4, "the pace of public.u")
    db("SELECT reorg_rewind('c', 'l', 4)")
    assert (cut(db).height, cut(db).setbacks) == (3, 1)
    ticket = db.value("SELECT reorg_clear('{u}', 2, 2)")
    assert (cut(db).height, cut(db).setbacks) == (1, 2)
    load(db, "a", 2, 2, "u")
    assert settle(db) == 1
    db("SELECT reorg_confirm('u', 2, 2, %s)", ticket)
    assert settle(db) == 3


def test_a_late_row_of_a_replaced_block_holds_a_cut(db):
    add_chain(db, tip=3)
    add_table(db)
    add_cut(db)
    db.grow("b", 3, 6, parent="a2")
    load(db, "a", 1, 3)
    load(db, "b", 4, 6)
    assert (settle(db), heights(db, "t_k")) == (2, upto(2))


def test_a_late_row_holds_a_cut_after_its_height_was_confirmed(db):
    add_chain(db, tip=3)
    add_table(db)
    add_cut(db)
    db.grow("b", 3, 6, parent="a2")
    db("SELECT reorg_confirm(tbl, from_height, to_height, ticket) FROM reorg_missing()")
    put(db, "x@a3", "y@b6")
    assert settle(db) == 2


def test_a_hole_in_the_pace_holds_a_cut(db):
    add_chain(db, tip=9)
    add_table(db)
    add_table(db, "blocks")
    add_cut(db, settings="pace => 'blocks'")
    put(db, "x@b4", "y@a9", table="blocks")
    assert (settle(db), cut(db).held_by) == (3, "missing rows in public.blocks")


def test_a_pace_carries_a_quiet_table(db):
    add_chain(db, tip=9)
    add_table(db)
    add_table(db, "blocks")
    add_cut(db)
    put(db, "x@a2")
    load(db, "a", 1, 8, "blocks")
    assert settle(db) == 1
    db("SELECT reorg_alter_cut('c', 'k', pace => 'blocks')")
    assert (settle(db), heights(db, "t_k")) == (7, [2])


def test_each_cut_has_its_own_lag_and_mark(db):
    add_chain(db, "lag => 1", tip=9)
    add_owned_table(db)
    advance(db, "a", 1, 9)
    add_cut(db, name="near", settings="lag => 0")
    add_cut(db)
    add_cut(db, name="sure", settings="release_on => 'finalized'")
    assert dict(db("SELECT cut, height FROM reorg_settle('c')")) == {
        "near": 9, "k": 8, "sure": None}
    db("SELECT reorg_set_finality('c', finalized => 4), reorg_alter_cut('c', 'near', lag => 5)")
    assert (settle(db, "sure"), cut(db, "sure").held_by) == (4, "the finalized mark")
    assert (cut(db, "near").height, cut(db, "near").setbacks) == (9, 0)
    db("SELECT reorg_alter_cut('c', 'sure', reset => '{release_on}')")
    assert settle(db, "sure") == 8


def test_a_delay_holds_young_blocks(db):
    add_chain(db)
    add_owned_table(db)
    advance(db, "a", 1, 5)
    add_cut(db, settings="delay => '1 hour'")
    db("UPDATE reorg_guard.header SET seen_at = seen_at - interval '2 hours' WHERE height <= 3")
    assert (settle(db), cut(db).held_by) == (3, "the delay")


def test_a_new_table_brings_a_cut_down_to_itself(db):
    add_chain(db)
    add_owned_table(db)
    add_owned_table(db, "u", "late")
    advance(db, "a", 1, 5)
    advance(db, "a", 1, 2, "u", "late")
    add_cut(db)
    settle(db)
    db("SELECT reorg_alter_cut('c', 'k', tables => '{t, u}')")
    assert heights(db, "t_k") == heights(db, "u_k") == upto(2)
    db("SELECT reorg_alter_cut('c', 'k', tables => '{t}')")
    assert (settle(db), db.value("SELECT to_regclass('u_k')")) == (5, None)


@pytest.fixture
def drowsy():
    """Its worker makes no pass unless it is woken."""
    with Cluster(**{"reorg_guard.naptime": "1h"}) as server:
        yield server.create_database("drowsy")


def test_the_worker_moves_a_cut_between_passes_and_says_so(drowsy):
    db = drowsy
    add_chain(db)
    add_owned_table(db)
    add_cut(db)
    add_cut(db, name="later", settings="delay => '1 s'")
    db("LISTEN reorg_guard_cut")
    heard = []
    db.connection.add_notify_handler(lambda note: heard.append(json.loads(note.payload)))
    db("SELECT reorg_start_worker()")
    wait_until(lambda: db.status().last_pass)
    advance(db, "a", 1, 4)
    wait_until(lambda: cut(db).height == cut(db, "later").height == 4 and len(heard) >= 2)
    assert {"chain": "c", "cut": "k", "height": 4, "setback": False} in heard


def test_maintain_moves_a_cut(db):
    add_chain(db)
    add_owned_table(db)
    add_cut(db)
    advance(db, "a", 1, 4)
    db("CALL reorg_maintain()")
    assert cut(db).height == 4


def test_an_old_snapshot_keeps_its_cut_and_its_rows(db):
    add_chain(db)
    add_owned_table(db)
    add_cut(db)
    advance(db, "a", 1, 5)
    settle(db)
    with db.another() as reader:
        reader("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.grow("b", 3, 6, parent="a2")
        advance(db, "b", 3, 6)
        settle(db)
        assert reader.column("SELECT block_hash FROM t_k ORDER BY 1") == [f"a{h}" for h in upto(5)]

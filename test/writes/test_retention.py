"""Removals that raise the floor, and are no holes."""

import pytest

from mirror.setups import add_mirror, add_target, mirror
from support.database import fails_with
from whole.setups import heights, missing, settle
from writes.setups import (REFUSED, add_loaded, add_partitioned, both_kinds, check, claim, guarded,
                           insert, lost, maintain)


@both_kinds
def test_the_oldest_rows_may_go(db, loader):
    add_loaded(db, loader)
    db("DELETE FROM t WHERE height < 3")
    check(db, floor=3)
    db("DELETE FROM t WHERE tx = 'x3'")
    check(db, floor=4)
    db("DELETE FROM t WHERE height < 5 OR height = 7")
    check(db, floor=5, **lost(7, 7))


@pytest.mark.slow
def test_retention_in_small_steps_and_any_order_ends_with_no_hole(db):
    add_loaded(db)
    for tx in ["x2", "y3", "x1", "x3", "y2", "y1"]:
        db("DELETE FROM t WHERE tx = %s", tx)
    assert (missing(db), guarded(db).floor, settle(db)) == ([], 4, 9)


def test_retention_passes_no_hole_that_was_filled(db):
    add_loaded(db)
    for statement in ["DELETE FROM t WHERE height = 2", insert(2, 2),
                      "DELETE FROM t WHERE height = 1"]:
        db(statement)
    assert (guarded(db).floor, missing(db)) == (2, [])


def test_writing_the_oldest_height_again_keeps_the_hole_above_it(db):
    add_loaded(db)
    db("DELETE FROM t WHERE height BETWEEN 2 AND 7")
    db(f"DELETE FROM t WHERE height = 1; {insert(1, 1)}")
    check(db, missing=[2, 3, 4, 5, 6, 7], cut=1, setbacks=[(1, 9), (0, 1)])


@pytest.mark.parametrize("gone, floor", [("false", None), ("height = 2", 3)])
@pytest.mark.sampled
def test_what_the_oldest_partition_comes_back_without_stays_retired(db, gone, floor):
    add_partitioned(db)
    db(f"ALTER TABLE t DETACH PARTITION p1; DELETE FROM p1 WHERE {gone};"
       "ALTER TABLE t ATTACH PARTITION p1 FOR VALUES FROM (1) TO (4)")
    check(db, floor=floor, setbacks=[(0, 3)])


@both_kinds
@pytest.mark.sampled
def test_below_a_declared_floor_rows_may_go_in_any_order(db, loader):
    add_loaded(db, loader)
    db("SELECT reorg_set_floor('t', 6)")
    db("DELETE FROM t WHERE height = 4 OR tx = 'x2'")
    check(db, floor=6)
    db("SELECT reorg_set_floor('t', 0)")
    check(db, missing=[2, 4], cut=1, setbacks=[(1, 9)])


def test_a_floor_clears_the_holes_below_it(db):
    add_loaded(db)
    db("DELETE FROM t WHERE height IN (3, 7)")
    db("SELECT reorg_set_floor('t', 5)")
    assert (missing(db), settle(db)) == ([7], 6)


def test_a_floor_is_set_by_the_tables_owner_to_a_height(db):
    add_loaded(db)
    for call, sqlstate in [("'t', -1", "22023"), ("'t', NULL", "22004"), ("NULL, 1", "22004"),
                           ("'t_final', 1", "42704"), ("'t', 1, 'other'", "42704")]:
        with fails_with(sqlstate):
            db(f"SELECT reorg_set_floor({call})")
    with fails_with("42501"):
        db("SET LOCAL ROLE pg_read_all_data; SELECT reorg_set_floor('t', 5)")
    check(db)


def test_a_named_loader_that_loads_again_lowers_the_floor(db):
    add_loaded(db, "l")
    db("DELETE FROM t WHERE height < 5")
    db("SELECT reorg_rewind('c', 'l', 3)")
    db(f"{claim(3, 10)}; {insert(3, 10)}")
    assert (guarded(db).floor, missing(db), settle(db)) == (3, [], 9)
    db("DELETE FROM t WHERE height = 4")
    assert missing(db) == [4]


def test_a_range_that_is_cleared_to_be_loaded_again_lowers_the_floor(db):
    add_loaded(db)
    db("DELETE FROM t WHERE height < 5")
    ticket = db.value("SELECT reorg_clear('{t}', 3, 4)")
    assert (guarded(db).floor, missing(db)) == (3, [3, 4])
    db(insert(3, 4))
    db("SELECT reorg_confirm('t', 3, 4, %s)", ticket)
    assert (guarded(db).floor, missing(db), settle(db)) == (3, [], 9)


@pytest.mark.parametrize("statement, lacking", [
    ("SELECT reorg_clear('{t}', 2, 3)", [2, 3]),
    ("UPDATE t SET height = 1, block_hash = 'a1' WHERE tx = 'x3'", [3]),
    ("SELECT reorg_record_block('c', h, 'b' || h, CASE h WHEN 8 THEN 'a7' ELSE 'b' || h - 1 END)"
     f" FROM generate_series(8, 10) h; {insert(9, 10, branch='b')}", [8]),
])
@pytest.mark.sampled
def test_a_hole_that_arises_below_the_floor_is_listed_when_that_is_lowered(db, statement, lacking):
    add_loaded(db)
    db("SELECT reorg_set_floor('t', 9)")
    db(statement)
    assert missing(db) == []
    db("SELECT reorg_set_floor('t', 0)")
    assert missing(db) == lacking


@pytest.mark.parametrize("statement", ["DELETE FROM t WHERE height < 4", "DROP TABLE p1",
                                       "TRUNCATE p1", "ALTER TABLE t DETACH PARTITION p1",
                                       "ALTER TABLE t DETACH PARTITION p1 CONCURRENTLY"])
@pytest.mark.sampled
def test_retention_waits_for_a_mirror(db, statement):
    add_partitioned(db, "l")
    add_target(db)
    add_mirror(db)
    with fails_with(REFUSED, "has yet to copy"):
        db(statement)
    assert heights(db)[0] == 1
    maintain(db)
    assert mirror(db).height == 9
    db(statement)
    check(db, floor=4)
    assert heights(db, "copy")[0] == 1


@pytest.mark.slow
def test_retention_waits_for_a_change_that_a_mirror_has_yet_to_follow(db):
    add_loaded(db, "l")
    add_target(db)
    add_mirror(db)
    maintain(db)
    db("UPDATE t SET tx = 'changed' WHERE height = 2")
    with fails_with(REFUSED, "has yet to copy"):
        db("DELETE FROM t WHERE height < 4")
    maintain(db)
    db("DELETE FROM t WHERE height < 4")
    maintain(db)
    assert db.column("SELECT tx FROM copy WHERE height = 2") == ["changed"] * 2


def test_retention_passes_no_hole_that_a_mirror_has_yet_to_copy(db):
    add_loaded(db, "l")
    add_target(db)
    add_mirror(db)
    db("DELETE FROM t WHERE height = 4")
    maintain(db)
    db("DELETE FROM t WHERE height < 4")
    check(db, floor=4, **lost(4, 4))

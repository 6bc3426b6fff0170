"""Writes to via tables, to tables that chains share, and to tracked tables of blocks."""

import pytest

from support.database import fails_with
from whole.setups import add_chain, add_cut, cut, heights, missing, settle
from writes.setups import (REFUSED, add_empty, both_kinds, check, claim, guarded, insert, lost,
                           maintain)

FAMILY = ["t", "output", "asset"]


def add_family(db, loader=None, action="ON DELETE CASCADE ON UPDATE CASCADE"):
    """Each row of t has an output, and each output an asset."""
    add_empty(db, loader, key="PRIMARY KEY")
    db(f"""CREATE TABLE output (tx text REFERENCES t {action}, n int, note text, UNIQUE (tx, n));
           CREATE TABLE asset (tx text, n int,
                               FOREIGN KEY (tx, n) REFERENCES output (tx, n) {action});
           CREATE INDEX ON asset (tx, n);
           SELECT reorg_guard_table('output', 'c', via => 't');
           SELECT reorg_guard_table('asset', 'c', via => 'output');
           {claim(1, 10) if loader else ''}; {load_family(1, 10)}""")
    add_cut(db, *FAMILY)
    maintain(db)
    assert cut(db).height == 9


def load_family(first, last):
    return insert(first, last) + "".join(
        f"; INSERT INTO {table} SELECT tx, 0 FROM t WHERE height BETWEEN {first} AND {last}"
        for table in FAMILY[1:])


@both_kinds
@pytest.mark.sampled
def test_rows_of_a_via_table_that_go_are_a_hole(db, loader):
    """Case 74."""
    add_family(db, loader)
    db("DELETE FROM output WHERE tx = 'x5'")
    assert [missing(db, table) for table in FAMILY] == [[], [5], [5]]
    check(db, "asset", **lost(5, 5))


@both_kinds
@pytest.mark.parametrize("action, statement, floor", [
    ("ON DELETE CASCADE", "DELETE FROM t WHERE height < 3", 3),
    ("", "DELETE FROM asset WHERE tx ~ '^.[12]$'; DELETE FROM output WHERE tx ~ '^.[12]$';"
         "DELETE FROM t WHERE height < 3", 3),
    ("DEFERRABLE INITIALLY DEFERRED",
     "DELETE FROM t WHERE height < 3; DELETE FROM output WHERE tx ~ '^.[12]$';"
     "DELETE FROM asset WHERE tx ~ '^.[12]$'", 3),
])
@pytest.mark.sampled
def test_retention_reaches_via_tables(db, loader, action, statement, floor):
    add_family(db, loader, action)
    db(statement)
    assert [guarded(db, table).floor for table in FAMILY] == [floor] * 3
    check(db, "asset", floor=floor)


@both_kinds
@pytest.mark.parametrize("statement, expected", [
    ("DELETE FROM t WHERE height = 5", lost(5, 5)),
    ("TRUNCATE t CASCADE", lost(1, 10)),
    ("TRUNCATE asset", lost(1, 10)),
    ("UPDATE asset SET tx = NULL WHERE tx = 'x5'", lost(5, 5)),
    ("UPDATE output SET note = 'n' WHERE tx = 'x5'", {"setbacks": [(4, 5)]}),
    (f"DELETE FROM t WHERE height = 5; {load_family(5, 5)}", {"setbacks": [(4, 5)]}),
    (f"DELETE FROM t WHERE height = 5; {insert(5, 5)}", lost(5, 5)),
])
@pytest.mark.sampled
def test_cascades_are_seen(db, loader, statement, expected):
    add_family(db, loader)
    db(statement)
    check(db, "asset", **expected)


def test_a_parents_floor_hides_no_hole_of_its_child(db):
    add_family(db)
    db("SELECT reorg_set_floor('t', 5); SELECT reorg_set_floor('output', 0)")
    db("UPDATE t SET height = 1, block_hash = 'a1' WHERE tx = 'x3'")
    assert [missing(db, table) for table in FAMILY] == [[], [3], [3]]


def test_clearing_a_range_raises_no_childs_floor(db):
    add_family(db)
    db("SELECT reorg_set_floor('t', 5); SELECT reorg_set_floor('output', 0)")
    db("SELECT reorg_clear(%s::regclass[], 3, 4)", FAMILY)
    assert [guarded(db, table).floor for table in FAMILY] == [3, None, None]


def test_a_named_loaders_via_table_needs_a_claim(db):
    add_family(db, "l")
    with fails_with(REFUSED):
        db("INSERT INTO output VALUES ('x5', 1)")
    with fails_with(REFUSED):
        db("UPDATE asset SET tx = 'x6' WHERE tx = 'x5'")
    check(db, "asset")


@pytest.mark.slow
def test_a_child_that_is_written_before_its_parent_is_seen(db):
    add_family(db, "l", "DEFERRABLE INITIALLY DEFERRED")
    db.grow("a", 11, 11)
    db(f"{claim(11, 11)}; INSERT INTO output VALUES ('x11', 0); {insert(11, 11)}")
    assert (missing(db, "output"), settle(db)) == ([], 10)


def test_a_retraction_that_cascades_raises_no_alarm(db):
    add_family(db, "l")
    db.grow("b", 10, 10, "a9")
    check(db, "asset")


def test_each_chain_sees_only_its_own_rows_of_a_shared_table(db):
    add_chain(db, "lag => 1", 10)
    db(f"""SELECT reorg_add_chain('d', lag => 0), reorg_add_loader('d', 'l', 1);
           CREATE TABLE t (height int, block_hash text, tx text, chain text DEFAULT 'c');
           SELECT reorg_guard_table('t', 'c', chain_column => 'chain', chain_value => 'c');
           SELECT reorg_guard_table('t', 'd', loader => 'l', chain_column => 'chain',
                                    chain_value => 'd');
           {insert(1, 10)}; INSERT INTO t VALUES (5, 'e5', 'z', 'neither')""")
    db.grow("d", 1, 3, chain="d")
    db("SELECT reorg_advance('d', 'l', 1, 3, 'd3');"
       "INSERT INTO t SELECT h, 'd' || h, 'z', 'd' FROM generate_series(1, 3) h")

    def lacking():
        return db("SELECT chain, from_height, to_height FROM reorg_missing()")

    with fails_with(REFUSED):
        db("UPDATE t SET chain = 'd' WHERE tx = 'x2'")
    db("DELETE FROM t WHERE chain = 'neither' OR block_hash IN ('a1', 'd2')")
    assert lacking() == [("d", 2, 2)]
    db("UPDATE t SET chain = NULL WHERE tx = 'x7'")
    assert lacking() == [("c", 7, 7), ("d", 2, 2)]
    db("TRUNCATE t")
    assert lacking() == [("c", 2, 10), ("d", 1, 3)]


def add_blocks(db, settings=""):
    db(f"""SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 1);
           CREATE TABLE t (height int, hash text PRIMARY KEY, parent_hash text,
                           canonical boolean DEFAULT true);
           CREATE INDEX ON t (height);
           SELECT reorg_track_headers('t', 'c', allow => '{{uncles}}' {settings})""")
    add_cut(db)


def blocks(first, last):
    return f"INSERT INTO t SELECT h, 'a' || h, 'a' || h - 1 FROM generate_series({first}, {last}) h"


def test_blocks_that_parallel_workers_leave_out_hold_the_cut(db):
    """Case 80."""
    add_blocks(db)
    db.grow("a", 1, 31)
    db(blocks(1, 10))
    db(blocks(21, 31))
    for step in ["SELECT", "CALL reorg_maintain()"]:
        db(step)
        assert (settle(db), missing(db)) == (10, list(range(11, 21)))
    db(blocks(11, 20))
    assert (missing(db), settle(db)) == ([], 30)


def test_a_block_that_is_deleted_or_loses_its_flag_is_missing(db):
    add_blocks(db, ", canonical_column => 'canonical'")
    db(blocks(1, 10))
    settle(db)
    db("DELETE FROM t WHERE height = 7; UPDATE t SET canonical = false WHERE height = 5")
    check(db, missing=[5, 7], cut=4, setbacks=[(4, 9)])
    db(f"{blocks(7, 7)}; UPDATE t SET canonical = true")
    assert (missing(db), settle(db)) == ([], 9)


def test_a_named_loaders_block_must_be_claimed_by_the_commit(db):
    add_blocks(db, ", loader => 'l'")
    db(f"{blocks(1, 5)}; {claim(1, 5)}")
    with fails_with(REFUSED):
        db(f"{blocks(6, 7)}; {claim(6, 6)}")
    assert heights(db) == [1, 2, 3, 4, 5]

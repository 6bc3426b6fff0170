"""Rows that go with no retraction, and tables that take another's place."""

import pytest

from support.cluster import Cluster
from support.database import fails_with
from whole.setups import (add_chain, add_cut, add_owned_table, add_table, advance, cut, heights,
                          load, missing, settle, upto)


def add_partitioned_table(db):
    add_chain(db, tip=9)
    add_table(db, rest="PARTITION BY RANGE (height)")
    for part in range(3):
        db(f"CREATE TABLE part{part} PARTITION OF t"
           f" FOR VALUES FROM ({3 * part + 1}) TO ({[4, 7, 20][part]})")
    load(db, "a", 1, 9)
    db("CALL reorg_maintain()")


@pytest.mark.parametrize("statement, lost", [
    ("TRUNCATE t", upto(9)),
    ("DELETE FROM t", upto(9)),
    ("DELETE FROM t WHERE height > 7", [8, 9]),
    ("TRUNCATE part1", [4, 5, 6]),
    ("DROP TABLE part1", [4, 5, 6]),
    ("ALTER TABLE t DETACH PARTITION part2", [7, 8, 9]),
    ("DELETE FROM t WHERE height > 7; INSERT INTO t VALUES (10, 'a10')", [8, 9]),
    ("TRUNCATE part1; INSERT INTO t VALUES (4, 'a4'), (6, 'a6')", [5]),
    ("ALTER TABLE t DETACH PARTITION part1; CREATE TABLE copy PARTITION OF t"
     " FOR VALUES FROM (4) TO (7); INSERT INTO t TABLE part1", []),
    ("DROP TABLE part0", []),
    ("DROP TABLE part0, part1", []),
    ("DELETE FROM t WHERE height < 3", []),
    ("VACUUM FULL t", []),
    ("CLUSTER part2 USING part2_height_idx", []),
    ("SELECT reorg_record_block('c', 9, 'b9', 'a8')", [9]),
])
@pytest.mark.sampled
def test_only_retention_may_take_rows_unnoticed(db, statement, lost):
    add_partitioned_table(db)
    db(statement)
    db("CALL reorg_maintain()")
    assert missing(db) == lost


def test_retention_may_go_out_of_order_and_leave_a_default_partition(db):
    add_partitioned_table(db)
    for statement, lost in [("DROP TABLE part1", [4, 5, 6]), ("DROP TABLE part0", []),
                            ("CREATE TABLE rest PARTITION OF t DEFAULT", []),
                            ("CREATE TABLE part3 PARTITION OF t FOR VALUES FROM (20) TO (30)", []),
                            ("INSERT INTO t VALUES (0, 'a0'), (20, 'a20')", []),
                            ("DROP TABLE part2", [])]:
        db(statement)
        db("CALL reorg_maintain()")
        assert missing(db) == lost, statement


def test_a_truncation_soon_after_a_repair_is_noticed(db):
    add_partitioned_table(db)
    ticket = db.value("SELECT reorg_clear('{t}', 1, 2)")
    db("CALL reorg_maintain()")
    load(db, "a", 1, 2)
    db("SELECT reorg_confirm('t', 1, 2, %s)", ticket)
    db("TRUNCATE t")
    assert missing(db) == upto(9)


def test_a_truncation_shows_at_once_and_lowers_a_cut_in_the_next_pass(db):
    add_chain(db)
    add_table(db)
    add_cut(db)
    load(db, "a", 1, 5)
    db("CALL reorg_maintain()")
    assert cut(db).height == 4
    db("TRUNCATE t")
    assert missing(db) == upto(5)
    db("CALL reorg_maintain()")
    assert (cut(db).height, cut(db).setbacks) == (0, 1)
    load(db, "a", 1, 5)
    assert (missing(db), settle(db)) == ([], 4)


def test_a_rewrite_before_any_pass_is_no_truncation(db):
    add_chain(db)
    db("CREATE TABLE t (height int, block_hash text, tx text); SELECT reorg_guard_table('t', 'c')")
    load(db, "a", 3, 5)
    db("ALTER TABLE t ADD noise float8 DEFAULT random()")
    assert missing(db) == []


def test_an_unlogged_table_is_missing_after_a_crash():
    with Cluster() as server:
        db = server.create_database("crashing")
        add_chain(db)
        add_table(db)
        db("ALTER TABLE t SET UNLOGGED")
        load(db, "a", 1, 5)
        db("CALL reorg_maintain()")
        server.restart("immediate")
        db.reconnect()
        db("CALL reorg_maintain()")
        assert missing(db) == upto(5)


def swap_in_a_copy(db, columns="*"):
    db(f"""CREATE TABLE rebuilt AS SELECT {columns} FROM t; CREATE INDEX ON rebuilt (height);
           ALTER TABLE t RENAME TO old; ALTER TABLE rebuilt RENAME TO t""")


@pytest.fixture
def loaded(db):
    """A table with a cut, an archived row, and a user's view on ours."""
    add_chain(db)
    add_owned_table(db)
    add_cut(db)
    advance(db, "a", 1, 5)
    db.grow("b", 5, 6, parent="a4")
    advance(db, "b", 5, 6)
    db("CREATE VIEW dashboard AS SELECT * FROM t_final")
    settle(db)
    return db


def test_a_rebuilt_table_takes_over_views_and_archive(loaded):
    """Case 37."""
    swap_in_a_copy(loaded)
    assert "has taken the name of a guarded table" in loaded.notices[-1]
    loaded("SELECT reorg_move_guard('old', 't'); DROP TABLE old")
    loaded.record(6, "d6", "b5")
    advance(loaded, "d", 6, 6)
    assert (settle(loaded), heights(loaded, "dashboard")) == (6, upto(6))
    assert heights(loaded, "t_k") == upto(6)
    assert loaded.column("SELECT tx FROM reorg_retracted(NULL::t) ORDER BY 1") == ["a5", "b6"]


def test_a_copy_that_missed_a_reorg_is_loaded_again_from_there(loaded):
    swap_in_a_copy(loaded)
    loaded.record(5, "d5", "a4")
    loaded("SELECT reorg_move_guard('old', 't')")
    position = loaded.value("SELECT reorg_resume('c', 'l')")
    assert position <= 5 and heights(loaded) == upto(position - 1)


def test_a_copy_with_an_old_gap_lacks_those_heights(db):
    add_chain(db, tip=600)
    add_table(db)
    load(db, "a", 1, 600)
    db("CALL reorg_maintain()")
    swap_in_a_copy(db)
    db("DELETE FROM t WHERE height IN (7, 8); SELECT reorg_move_guard('old', 't')")
    assert missing(db) == [7, 8]


def test_a_dropped_table_holds_its_cut_and_its_namesake_joins_it(loaded):
    loaded("DROP TABLE t CASCADE")
    assert (settle(loaded), cut(loaded).held_by) == (6, "a dropped table")
    add_table(loaded, loader="l")
    assert (settle(loaded), heights(loaded, "t_k")) == (0, [])
    loaded("SELECT reorg_rewind('c', 'l', 1)")
    advance(loaded, "a", 1, 4)
    assert (settle(loaded), heights(loaded, "t_k")) == (4, upto(4))


def test_a_move_that_would_break_a_users_view_changes_nothing(loaded):
    swap_in_a_copy(loaded, "tx, height, block_hash")
    with fails_with("2BP01", "other objects depend"):
        loaded("SELECT reorg_move_guard('old', 't')")
    assert loaded.value("SELECT tbl::text FROM reorg_tables") == "old"
    loaded("DROP VIEW dashboard; SELECT reorg_move_guard('old', 't')")
    assert heights(loaded, "t_final") == upto(6)


def test_a_table_without_the_guards_columns_is_refused(loaded):
    loaded("CREATE TABLE narrow (height int)")
    with fails_with("42703", "block_hash"):
        loaded("SELECT reorg_move_guard('t', 'narrow')")

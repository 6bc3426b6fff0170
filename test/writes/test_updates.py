"""UPDATE, and the changes below a cut that leave it whole."""

import pytest

from support.database import fails_with
from whole.setups import add_cut, cut, heights, missing, problems, put, settle
from writes.setups import REFUSED, add_empty, add_loaded, both_kinds, check, fill, lost, maintain


def falls(db):
    return db.value("SELECT value FROM reorg_metrics() WHERE name = 'reorg_cut_setbacks_total'")


@both_kinds
def test_a_change_below_a_cut_is_a_setback_and_no_fall(db, loader):
    """Case 77."""
    add_loaded(db, loader)
    db("UPDATE t SET tx = 'changed' WHERE height IN (4, 6, 10)")
    assert falls(db) == 0
    check(db, setbacks=[(3, 6)])
    db("UPDATE t SET tx = 'above the cut' WHERE height = 10")
    check(db, setbacks=[(3, 6)])
    assert falls(db) == 0
    db("DELETE FROM t WHERE height = 8")
    assert (falls(db), cut(db).setbacks) == (1, 2)


def test_a_right_row_that_comes_below_a_cut_is_a_setback(db):
    """Case 77."""
    add_loaded(db)
    put(db, "z@a9")
    put(db, "z@a2")
    check(db, setbacks=[(8, 9), (1, 2)])
    assert heights(db, "t_k").count(2) == 3


def test_a_transaction_is_one_setback_in_each_cut_that_it_reaches(db):
    add_loaded(db)
    add_cut(db, name="low", settings="lag => 7")
    settle(db)
    db("UPDATE t SET tx = 'p' WHERE height = 7; UPDATE t SET tx = 'q' WHERE height = 5")
    check(db, setbacks=[(4, 7)])
    assert cut(db, "low").setbacks == 0


@pytest.mark.parametrize("change", ["height = 6", "block_hash = 'b5'", "block_hash = NULL",
                                    "height = NULL"])
@pytest.mark.sampled
def test_a_named_loaders_row_stays_in_its_block(db, change):
    add_loaded(db, "l")
    with fails_with(REFUSED, "height or the hash"):
        db(f"UPDATE t SET {change} WHERE height = 5")
    check(db)


def test_a_table_that_is_upserted_in_place_is_a_problem(db):
    """Case 79."""
    add_loaded(db, key="PRIMARY KEY")
    db("INSERT INTO t VALUES (10, 'a10', 'x1') ON CONFLICT (tx) DO UPDATE"
       " SET height = excluded.height, block_hash = excluded.block_hash")
    for step in ["SELECT", "CALL reorg_maintain()"]:
        db(step)
        assert "reorg_guard_state_table" in problems(db)["rows_moved"].detail
        assert db.status().state != "ok"
    check(db, **lost(1, 1))
    db(problems(db)["rows_moved"].fix)
    assert (missing(db), settle(db)) == ([], 9)


@pytest.mark.slow
def test_a_row_that_is_given_a_wrong_hash_is_hidden_and_missed(db):
    add_loaded(db, tip=400)
    db("UPDATE t SET block_hash = 'b50' WHERE tx = 'x50'")
    for step in ["SELECT", "CALL reorg_maintain()"]:
        db(step)
        assert (heights(db, "t_final").count(50), missing(db), cut(db).height) == (1, [50], 49)


def test_a_row_may_be_given_the_hash_that_it_lacked(db):
    add_empty(db)
    db("INSERT INTO t VALUES (5, NULL, 'z')")
    fill(db)
    db("UPDATE t SET block_hash = 'a5' WHERE tx = 'z'")
    check(db, setbacks=[(4, 5)])


def test_an_upsert_may_move_a_row_out_of_a_replaced_block(db):
    add_loaded(db, key="PRIMARY KEY")
    db("SELECT reorg_alter_chain('c', retraction => 'deferred')")
    db.grow("b", 10, 11, "a9")
    db("UPDATE t SET block_hash = 'b10' WHERE height = 10")
    maintain(db)
    assert "rows_moved" not in problems(db)
    assert heights(db, "t_final").count(10) == 2


@both_kinds
@pytest.mark.sampled
def test_a_hash_may_be_spelled_anew(db, loader):
    add_loaded(db, loader)
    db("UPDATE t SET block_hash = '0x' || upper(block_hash) WHERE height = 5")
    check(db, setbacks=[(4, 5)])


def test_columns_with_no_equality_can_be_updated(db):
    add_loaded(db, "l")
    db("ALTER TABLE t ADD doc json DEFAULT '{}', ADD spot point,"
       " ADD twice int GENERATED ALWAYS AS (2 * height) STORED")
    db("UPDATE t SET doc = '{}', spot = NULL")
    db("UPDATE t SET doc = '[]' WHERE height = 5")
    check(db, setbacks=[(4, 5)])


@both_kinds
@pytest.mark.sampled
def test_a_conversion_with_using_is_an_update_of_every_row(db, loader):
    add_loaded(db, loader, tip=400)
    db("ALTER TABLE t ALTER height TYPE bigint")
    check(db, cut=399)
    db("ALTER TABLE t ALTER tx TYPE text USING upper(tx)")
    check(db, cut=399, setbacks=[(-1, 399)])
    db("ALTER TABLE t ALTER block_hash TYPE text USING replace(block_hash, 'a50', 'b50')")
    assert 50 not in heights(db, "t_final") + heights(db, "t_k")
    maintain(db)
    assert cut(db).height <= 49


@pytest.mark.parametrize("altered", ["t", pytest.param("parent", marks=pytest.mark.slow)])
def test_so_is_a_new_expression_for_a_column(db, altered):
    if db.connection.info.server_version < 170000:
        pytest.skip("SET EXPRESSION came with PostgreSQL 17")
    add_loaded(db)
    db("ALTER TABLE t ADD twice int GENERATED ALWAYS AS (2 * height) STORED")
    if altered == "parent":
        db("""CREATE TABLE parent (LIKE t INCLUDING GENERATED) PARTITION BY RANGE (height);
              ALTER TABLE parent ATTACH PARTITION t DEFAULT""")
    db(f"ALTER TABLE {altered} ALTER twice SET EXPRESSION AS (3 * height)")
    check(db, setbacks=[(-1, 9)])

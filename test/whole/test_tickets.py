"""reorg_confirm clears what was loaded after a ticket was read, and nothing newer."""

import pytest

from support.database import fails_with
from whole.setups import add_chain, add_table, heights, load, missing, put


def ticket(db):
    return db.value("SELECT DISTINCT ticket FROM reorg_missing()")


def confirm(db, first, last, given):
    return db.value("SELECT reorg_confirm('t', %s, %s, %s)", first, last, given)


@pytest.fixture
def replaced(db):
    """Heights 3 to 5 were replaced, and have no rows."""
    add_chain(db)
    add_table(db)
    db.grow("b", 3, 5, parent="a2")


def test_empty_blocks_are_cleared(db, replaced):
    given = ticket(db)
    assert confirm(db, 0, 4, given) == 2 and missing(db) == [5]
    assert confirm(db, 0, 4, given) == 0
    assert confirm(db, 5, 5, given) == 1 and db.status().state == "ok"


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_height_that_was_replaced_since_stays(db, replaced, comes_back):
    """Case 39."""
    given = ticket(db)
    db.record(5, "c5", "b4")
    if comes_back:
        db("SELECT reorg_set_head('c', 'b5')")
    assert confirm(db, 3, 5, given) == 2 and missing(db) == [5]
    assert confirm(db, 3, 5, ticket(db)) == 1 and missing(db) == []


def test_a_height_that_was_above_the_tip_stays(db, replaced):
    db("SELECT reorg_set_head('c', 'b3')")
    given = ticket(db)
    db("SELECT reorg_set_head('c', 'b5')")
    assert confirm(db, 3, 5, given) == 1 and missing(db) == [4, 5]


def test_a_height_that_was_swept_since_stays(db, replaced):
    given = ticket(db)
    put(db, "late@a4")
    db("SELECT reorg_retract()")
    assert confirm(db, 3, 5, given) == 2 and missing(db) == [4]


def test_rows_of_a_newer_block_do_not_vouch_for_a_reload(db, replaced):
    given = db.value("SELECT reorg_clear('{t}', 3, 5)")
    db.record(5, "c5", "b4")
    put(db, "half@c5")
    db("CALL reorg_maintain()")
    assert confirm(db, 3, 5, given) == 2 and missing(db) == [5]


def test_bad_input_changes_nothing(db, replaced):
    given = ticket(db)
    db("SELECT reorg_add_chain('d', lag => 0), reorg_add_loader('c', 'l', 1);"
       "CREATE TABLE u (LIKE t);"
       "SELECT reorg_guard_table('u', 'd')")
    add_table(db, "owned", loader="l")
    for wrong in 0, 1, -1, given + 1, given + 1000, given + (1 << 37), 2 ** 63 - 1, -2 ** 63:
        with fails_with("22023", "never given"):
            confirm(db, 3, 5, wrong)
    for sqlstate, call in [("22023", f"confirm('u', 3, 5, {given})"),
                           ("22004", "confirm('t', 3, 5, NULL)"),
                           ("22023", f"confirm('t', 5, 3, {given})"),
                           ("55000", "clear('{t, owned}', 1, 5)"),
                           ("42704", "clear('{t, u}', 1, 5)"),
                           ("22004", "clear('{t}', 1, NULL)"), ("22023", "clear('{}', 1, 5)")]:
        with fails_with(sqlstate):
            db(f"SELECT reorg_{call}")
    assert missing(db) == [3, 4, 5]


def test_a_ticket_lasts_on_a_high_chain_with_many_holes(db):
    high = 2 ** 62 - 10
    db("SELECT reorg_add_chain('c', lag => 0), setval('reorg_guard.hole_id_seq', %s)", 3 << 26)
    add_table(db)
    db.grow("a", high, high + 1)
    db.record(high + 1, "b", f"a{high}")
    given = ticket(db)
    db("SELECT setval('reorg_guard.hole_id_seq', %s)", 5 << 26)
    db.record(high + 2, "c", "b")
    assert confirm(db, high, high + 2, given) == 1


def test_clearing_archives_a_range_and_what_refers_to_it(db):
    add_chain(db)
    add_table(db, key="PRIMARY KEY")
    add_table(db, "child", key="REFERENCES t")
    for table in "t", "child":
        load(db, "a", 1, 5, table)
    given = db.value("SELECT reorg_clear('{t}', 2, 3)")
    for table in "t", "child":
        assert heights(db, table) == [1, 4, 5] and missing(db, table) == [2, 3]
        assert heights(db, f"reorg_retracted(NULL::{table})") == [2, 3]
        assert db.value("SELECT sum(corrected + discarded) FROM reorg_row_counts()") == 0
    load(db, "a", 2, 3)
    assert missing(db) == [2, 3]
    assert confirm(db, 2, 3, given) == 2 and missing(db) == []


def test_a_row_of_a_loser_above_the_tip_may_have_swallowed_one(db):
    """Case 44."""
    db("SELECT reorg_add_chain('c', lag => 0, fork_choice => 'heaviest')")
    add_table(db, key="PRIMARY KEY")
    db.grow("a", 1, 1)
    db("SELECT reorg_record_block('c', 2, 'a2', 'a1', 10)")
    db.grow("b", 2, 3, parent="a1")
    put(db, "x@b3", "x@a2", "y@a2")
    assert missing(db) == [2] and db.status().state == "missing"

    given = db.value("SELECT reorg_clear('{t}', 2, 2)")
    put(db, "x@a2", "y@a2")
    assert confirm(db, 2, 2, given) == 1 and heights(db) == [2, 2] and 2 not in missing(db)


def test_a_writer_that_has_not_committed_may_have_lost_a_row(db):
    add_chain(db)
    add_table(db, key="PRIMARY KEY")
    put(db, "x@a5")
    with db.another() as loader, loader.transaction():
        put(loader, "x@b5", "y@b5")
        db.record(5, "b5", "a4")
    assert db.column("SELECT tx FROM t") == ["y"] and missing(db) == [5]


def test_swallowed_heights_end_once_retraction_is_back_on(db):
    add_chain(db, "retraction => 'off'")
    add_table(db, key="PRIMARY KEY")
    put(db, "x@a5")
    db.record(5, "b5", "a4")
    assert confirm(db, 5, 5, ticket(db)) == 1 and missing(db) == []
    db.grow("b", 6, 6)
    assert missing(db) == [6]
    db("SELECT reorg_alter_chain('c', retraction => 'immediate'); SELECT reorg_retract()")
    confirm(db, 0, 6, ticket(db))
    db.grow("b", 7, 7)
    assert missing(db) == []


def test_the_hint_to_drop_a_key_warns_and_offers_repair(db):
    """Case 45."""
    db("CREATE TABLE t (height int, block_hash text, hash text PRIMARY KEY)")
    fix = db.value("SELECT fix FROM reorg_check_table('t') WHERE problem ~ 'unique key'")
    assert "ON CONFLICT (hash), then fails" in fix and "reorg_repair" in fix

"""A target's own keys cost it no row, and a target that lacks rows does not pass for whole."""

import pytest

from mirror.setups import add_mirror, maintain
from support.database import fails_with
from whole.setups import add_chain, add_cut, heights, problems, upto

pytestmark = pytest.mark.sampled

COLUMNS = "height int, block_hash text, tx text, amount int"
TIP = 1500  # More rows than a first batch.


@pytest.fixture(params=["local", "foreign"])
def there(db, remote, request):
    """Where the table "copy" is. The source t has a row in each block."""
    add_chain(db, tip=TIP + 1)
    db(f"""CREATE TABLE t ({COLUMNS}); CREATE INDEX ON t (height);
           INSERT INTO t SELECT h, 'a' || h, 'x' || h, h FROM generate_series(1, {TIP + 1}) h;
           SELECT reorg_guard_table('t', 'c')""")
    add_cut(db)
    place = db if request.param == "local" else remote.link(db)
    place(f"CREATE TABLE copy (id serial PRIMARY KEY, {COLUMNS}, UNIQUE (tx));"
          "CREATE INDEX ON copy (height)")
    if place is not db:
        db(f"CREATE FOREIGN TABLE copy ({COLUMNS}) SERVER remote")
    add_mirror(db)
    maintain(db)
    return place


def assert_level(db, there):
    maintain(db)
    listing = "SELECT height, tx, amount FROM {} ORDER BY 1, 2, 3"
    assert there(listing.format("copy")) == db(listing.format("t_k"))
    assert problems(db) == {}


def move(db, old, new):
    db("UPDATE t SET height = %s, block_hash = %s WHERE height = %s", new, f"a{new}", old)
    db("SELECT reorg_dismiss('t', %s, %s)", old, old)


def test_rows_whose_key_is_null_stay_apart(db, there):
    there("CREATE TABLE notes (tx text REFERENCES copy (tx))")
    db("INSERT INTO t SELECT 2, 'a2', NULL, amount FROM generate_series(10, 30, 10) amount")
    maintain(db)
    db("UPDATE t SET amount = amount + 1 WHERE amount IN (2, 30)")
    assert_level(db, there)


@pytest.mark.parametrize("key", ["tx text REFERENCES copy (tx)", "id int REFERENCES copy"])
def test_a_row_that_moves_far_keeps_its_children(db, there, key):
    there(f"CREATE TABLE notes ({key} ON DELETE CASCADE);"
          f"INSERT INTO notes SELECT {key.split()[0]} FROM copy WHERE height = 3")
    db("UPDATE reorg_guard.mirror SET batch_rows = 1")
    with db.transaction():
        move(db, 3, 1400)
    assert_level(db, there)
    assert len(there("TABLE notes")) == 1


def test_a_row_that_moves_down_does_not_collide_with_itself(db, there):
    db("UPDATE reorg_guard.mirror SET batch_rows = 1")
    with db.transaction():
        move(db, 1400, 3)
    assert_level(db, there)


def test_a_row_that_must_be_replaced_does_not_cascade(db, there):
    there("CREATE TABLE notes (id int REFERENCES copy ON DELETE CASCADE);"
          "INSERT INTO notes SELECT id FROM copy WHERE height = 3")
    db("UPDATE t SET tx = 'renamed' WHERE height = 3")
    maintain(db)
    assert "foreign key" in problems(db)["mirror_failing"].detail and there("TABLE notes")
    there("DELETE FROM notes")
    assert_level(db, there)


def test_a_deferred_delete_waits_quietly_for_the_cut(db, there):
    there("CREATE TABLE notes (id int REFERENCES copy)")
    db("DELETE FROM t WHERE height = 5; SELECT reorg_dismiss('t', 5, 5)")
    db("DELETE FROM t WHERE height = 9")
    maintain(db)
    assert not db.value("SELECT has_work FROM reorg_guard.mirror_state")
    db("INSERT INTO t VALUES (9, 'a9', 'x9', 9)")
    assert_level(db, there)


def test_a_repair_that_is_given_up_leaves_the_targets_rows(db, there):
    db("DELETE FROM t WHERE height BETWEEN 4 AND 6")
    db("SELECT reorg_clear('{t}', 4, 6)")
    db("SELECT reorg_dismiss('t', 4, 6)")
    maintain(db)
    assert heights(there, "copy") == upto(TIP)


def test_a_gap_that_the_source_cannot_fill_is_reported(db, there):
    db("DELETE FROM t WHERE height < 7")
    there("DELETE FROM copy WHERE height > 3")
    maintain(db)
    gap = problems(db)["mirror_gap"]
    assert "heights 4 to 6" in gap.detail
    db(gap.fix)
    assert problems(db) == {}


def test_a_target_with_an_orphan_is_not_adopted(db, there):
    db("SELECT reorg_drop_mirror('copy'); DELETE FROM t WHERE height = 7;"
       "SELECT reorg_dismiss('t', 7, 7)")
    there("UPDATE copy SET block_hash = 'b7' WHERE height = 7")
    with fails_with("55000", "not the cut's"):
        add_mirror(db)

"""A target loses a row only with its block, or to the row that takes its place."""

import pytest

from mirror.setups import (COLUMNS, LOG_CHANGES, add_mirror, add_target, extend, maintain, mirror,
                           rows)
from support.database import fails_with
from whole.setups import add_chain, add_cut, add_owned_table, add_table, cut, load, problems

pytestmark = pytest.mark.sampled


@pytest.fixture
def full(db, far):
    """A target with the 100 rows of a source that has a partition for every 20 blocks."""
    add_chain(db, "max_depth => 10", tip=101)
    db(f"CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (height); CREATE INDEX ON t (height)")
    for n in range(7):
        db(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES FROM ({20 * n + 1}) TO ({20 * n + 21})")
    db("SELECT reorg_guard_table('t', 'c')")
    load(db, "a", 1, 101)
    add_cut(db)
    add_target(db, far)
    there = far or db
    there("ALTER TABLE copy ADD UNIQUE (height);"
          "CREATE TABLE notes (height int REFERENCES copy (height) ON DELETE CASCADE)")
    add_mirror(db)
    maintain(db)
    there("INSERT INTO notes SELECT height FROM copy")
    assert_full(there)
    return there


def assert_full(there):
    assert (len(rows(there)), len(rows(there, "notes"))) == (100, 100)


def test_a_table_that_joins_the_cut_costs_the_target_nothing(db, full):
    """Case 100."""
    db("DROP TABLE t0")
    add_table(db, "late")
    db("SELECT reorg_alter_cut('c', 'k', '{t, late}')")
    for first, last in (1, 0), (1, 50), (51, 101):
        load(db, "a", first, last, "late")
        maintain(db)
        assert_full(full)
    assert (mirror(db).height, mirror(db).copied_rows, problems(db)) == (100, 100, {})


def test_a_halt_that_is_turned_down_costs_the_target_nothing(db, full):
    """Case 101."""
    db("DELETE FROM t WHERE height < 80")
    assert db.record(10, "b10", "a9").outcome == "halted"
    maintain(db)
    assert (cut(db).height, list(problems(db))) == (9, ["reorg_halted"])
    assert_full(full)
    db("SELECT reorg_acknowledge('c')")
    maintain(db)
    assert_full(full)
    assert (mirror(db).height, problems(db)) == (100, {})


@pytest.mark.parametrize("mend", ["SELECT reorg_dismiss('t', 41, 60)",
                                  "INSERT INTO t SELECT h, 'a' || h, 'a' || h"
                                  " FROM generate_series(41, 60) h"], ids=["dismissed", "reloaded"])
def test_rows_that_the_source_loses_stay_in_the_target(db, full, mend):
    """Case 101."""
    db("TRUNCATE t2")
    maintain(db)
    assert_full(full)
    db(mend)
    db("UPDATE t SET tx = 'changed' WHERE height IN (1, 100)")
    maintain(db)
    assert_full(full)
    assert full.column("SELECT height FROM copy WHERE tx = 'changed' ORDER BY 1") == [1, 100]
    assert (mirror(db).height, problems(db)) == (100, {})


def test_a_reorg_above_a_fallen_cut_reaches_the_target(db, full):
    db("DROP TABLE t2")
    db.grow("b", 96, 102, "a95")
    assert "mirror_behind" in problems(db)
    maintain(db)
    assert [row.height for row in rows(full)] == list(range(1, 96))


def test_a_branch_that_returns_before_the_mirror_looks_costs_nothing(db, full):
    db.record(96, "b96", "a95")
    db("SELECT reorg_set_head('c', 'a101')")
    maintain(db)
    assert_full(full)


def test_retention_waits_for_a_target_that_fails(db, there):
    """Case 102."""
    add_mirror(db)
    maintain(db)
    there("ALTER TABLE copy ADD CONSTRAINT low CHECK (height < 6)")
    extend(db, "a", 6, 9)
    maintain(db)
    with fails_with("55000", "has yet to copy"):
        db("DELETE FROM t WHERE height < 8")
    db("DELETE FROM t WHERE height < 6")


def test_changes_below_the_mirror_touch_only_their_rows(db, there):
    """Case 103."""
    add_mirror(db)
    maintain(db)
    there(LOG_CHANGES)
    db("UPDATE t SET tx = 'new' WHERE ctid = (SELECT min(ctid) FROM t WHERE height = 2)")
    with db.transaction():
        db("DELETE FROM t WHERE height = 4; SELECT reorg_dismiss('t', 4, 4)")
    assert "mirror_behind" in problems(db)
    maintain(db)
    assert (rows(there), problems(db)) == (rows(db, "t_k"), {})
    assert there.column("SELECT DISTINCT height FROM changes ORDER BY 1") == [2, 4]


def test_a_late_row_is_copied_and_a_moved_one_leaves_its_height(db, far):
    """Case 103."""
    add_chain(db, tip=9)
    add_table(db)
    load(db, "a", 5, 9)
    add_cut(db)
    add_target(db, far)
    add_mirror(db)
    maintain(db)
    load(db, "a", 2, 2)
    db("UPDATE t SET height = 7, block_hash = 'a7' WHERE height = 6")
    db(problems(db)["rows_moved"].fix)
    maintain(db)
    assert [row.height for row in rows(far or db)] == [2, 5, 7, 7, 8]


def test_a_target_does_not_get_back_the_old_rows_that_it_dropped(db, there):
    add_mirror(db)
    maintain(db)
    there("DELETE FROM copy WHERE height < 3")
    db("UPDATE t SET tx = 'new'")
    maintain(db)
    assert (rows(there), problems(db)) == (rows(db, "t_k")[6:], {})


def test_a_block_that_retention_has_thinned_is_not_written_anew(db, there):
    add_mirror(db)
    maintain(db)
    db("SELECT reorg_set_floor('t', 3);"
       "DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE height = 2);"
       "UPDATE t SET tx = 'new'")
    maintain(db)
    assert there.column("SELECT tx FROM copy ORDER BY height")[::3] == [
        "new", "a2", "new", "new", "new"]
    assert len(rows(there)) == 15


def test_a_rewind_that_loads_the_same_rows_writes_nothing(db, there):
    add_mirror(db)
    maintain(db)
    there(LOG_CHANGES)
    db("SELECT reorg_rewind('c', 'l', 2)")
    maintain(db)
    extend(db, "a", 2, 5)
    maintain(db)
    assert (there("TABLE changes"), mirror(db).height, problems(db)) == ([], 5, {})


def test_an_update_that_a_trigger_would_miss_is_refused(db, full):
    full(LOG_CHANGES)
    db("UPDATE t SET tx = 'new' WHERE height = 3")
    maintain(db)
    assert "trigger for UPDATE" in mirror(db).last_error
    full("CREATE TRIGGER too AFTER UPDATE ON copy FOR EACH ROW EXECUTE FUNCTION note()")
    maintain(db)
    assert (rows(full), problems(db)) == (rows(db, "t_k"), {})
    assert_full(full)


def test_a_fresh_start_takes_every_row(db, there):
    add_mirror(db)
    maintain(db)
    db("SELECT reorg_restart_chain('c')")
    maintain(db)
    assert rows(there) == []
    extend(db, "b", 1, 2)
    maintain(db)
    assert (rows(there), problems(db)) == (rows(db, "t_k"), {})


@pytest.mark.parametrize("way", ["dump", "template"])
def test_a_copy_of_the_database_leaves_the_target_alone(db, remote, way):
    """Case 104."""
    add_chain(db, tip=0)
    add_owned_table(db)
    add_cut(db)
    extend(db, "a", 1, 9)
    there = remote.link(db)
    add_target(db, there)
    add_mirror(db)
    maintain(db)
    before, name = rows(there), f"{db.name}_staging"
    db.close()
    staging = db.cluster.create_database(name, False, db.name if way == "template" else None)
    if way == "dump":
        db.cluster.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", name,
                       input=db.cluster.run("pg_dump", db.name).stdout)
    extend(staging, "b", 2, 4, parent="a1")
    add_mirror(staging, settings="if_not_exists => true")
    maintain(staging)
    assert (rows(there), list(problems(staging))) == (before, ["mirror_paused"])

    staging(problems(staging)["mirror_paused"].fix)
    maintain(staging)
    assert (rows(there), problems(staging)) == (rows(staging, "t_k"), {})
    db.cluster.drop_database(name)


@pytest.mark.parametrize("action", ["NO ACTION", "CASCADE"])
def test_targets_with_a_foreign_key_move_together(db, far, action):
    """Case 106. The child comes first, and its parents get other ids when they are reloaded."""
    columns = "height int, block_hash text, id int"
    add_chain(db, tip=9)
    db(f"""CREATE TABLE parent ({columns}); CREATE TABLE child ({columns});
           SELECT reorg_add_loader('c', 'l', 1), reorg_guard_table('parent', 'c', loader => 'l'),
                  reorg_guard_table('child', 'c', loader => 'l')""")
    there = far or db
    there(f"""CREATE TABLE parent_copy ({columns} PRIMARY KEY);
              CREATE TABLE child_copy ({columns} REFERENCES parent_copy ON DELETE {action})""")
    add_cut(db, "parent", "child")
    for table in "child", "parent":
        if far:
            db(f"CREATE FOREIGN TABLE {table}_copy ({columns}) SERVER remote")
        add_mirror(db, f"{table}_copy", table)

    def load_from(first, branch, ids):
        with db.transaction():
            db("SELECT reorg_advance('c', 'l', %s, 9, %s::text)", first, f"{branch}9")
            for table in "parent", "child":
                db(f"INSERT INTO {table} SELECT h, '{branch}' || h, {ids} + h"
                   f" FROM generate_series({first}, 9) h")
        db("SELECT reorg_acknowledge('c'); UPDATE reorg_guard.mirror SET batch_rows = 2")
        db.notices.clear()
        maintain(db)
        assert (db.notices, problems(db)) == ([], {})
        for table in "parent", "child":
            assert rows(there, f"{table}_copy") == rows(db, f"{table}_k") != []

    load_from(1, "a", 0)
    db("SELECT reorg_rewind('c', 'l', 3)")
    load_from(3, "a", 100)
    db.grow("b", 4, 9, "a3")
    load_from(4, "b", 200)

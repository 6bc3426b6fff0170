"""A foreign key orders a retraction however it gets from one guarded table to another."""

import pytest

COLUMNS = "id int PRIMARY KEY, height int, block_hash text"
CASCADE = "ON DELETE CASCADE"
PARTITIONED = f"""
    CREATE TABLE parent ({COLUMNS}) PARTITION BY RANGE (id);
    CREATE TABLE parent_low PARTITION OF parent DEFAULT;
    CREATE TABLE child ({COLUMNS}, refers int) PARTITION BY RANGE (id);
    CREATE TABLE child_low PARTITION OF child DEFAULT;
    INSERT INTO parent VALUES (1, 1, 'a1'), (2, 2, 'a2');"""
DIRECT = {
    "from a partition":
        f"ALTER TABLE child_low ADD FOREIGN KEY (refers) REFERENCES parent {CASCADE}",
    "to a partition": f"ALTER TABLE child ADD FOREIGN KEY (refers) REFERENCES parent_low {CASCADE}",
}
ROUTES = DIRECT | {
    "through other tables": f"""
        CREATE TABLE upper (id int PRIMARY KEY REFERENCES parent {CASCADE});
        CREATE TABLE lower (id int PRIMARY KEY REFERENCES upper {CASCADE});
        INSERT INTO upper VALUES (1), (2); INSERT INTO lower VALUES (1), (2);
        ALTER TABLE child ADD FOREIGN KEY (refers) REFERENCES lower {CASCADE}""",
}


def guard_the_rest(db):
    while fixes := db.column("SELECT fix FROM reorg_health() WHERE problem = 'cascade_unguarded'"):
        db(fixes[0])


def guard(db, route, retraction, child_rows):
    db(f"""{PARTITIONED} {route}; INSERT INTO child VALUES {child_rows};
           SELECT reorg_add_chain('c', lag => 0, retraction => '{retraction}');
           SELECT reorg_guard_table('parent', 'c'); SELECT reorg_guard_table('child', 'c')""")
    db.grow("a", 1, 2)
    guard_the_rest(db)


@pytest.mark.parametrize("retraction", ["immediate", "deferred"])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.sampled
def test_orphans_reach_the_archive(db, route, retraction):
    guard(db, ROUTES[route], retraction, "(1, 1, 'a1', 1), (2, 2, 'a2', 2)")
    db.record(2, "b2", "a1")
    db("SELECT reorg_retract()")
    for table in "parent", "child":
        assert db.column(f"SELECT id FROM {table}") == [1]
        assert db.column(f"SELECT id FROM reorg_retracted(NULL::{table})") == [2]


@pytest.mark.parametrize("route", ROUTES)
def test_rows_that_refer_to_rewound_rows_are_archived_and_listed(db, route):
    db(f"""{PARTITIONED} {ROUTES[route]}; INSERT INTO child VALUES (2, 2, 'a2', 2);
           SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 3);
           SELECT reorg_guard_table('parent', 'c', loader => 'l');
           SELECT reorg_guard_table('child', 'c')""")
    db.grow("a", 1, 2)
    guard_the_rest(db)
    db("SELECT reorg_rewind('c', 'l', 2)")
    assert db.column("SELECT id FROM reorg_retracted(NULL::child)") == [2]
    assert db("SELECT tbl::text, from_height FROM reorg_missing()") == [("child", 2)]


def test_row_that_never_won_does_not_hold_up_a_table_beyond_another(db):
    route = f"""CREATE TABLE middle (id int PRIMARY KEY REFERENCES parent {CASCADE});
                INSERT INTO middle VALUES (2);
                ALTER TABLE child ADD FOREIGN KEY (refers) REFERENCES middle"""
    guard(db, route, "immediate", "(3, 3, 'a3', 2)")
    db.record(2, "b2", "a1")
    assert db.column("SELECT id FROM parent") == [1]
    assert db.column("SELECT id FROM reorg_retracted(NULL::child)") == [3]


@pytest.mark.parametrize("route", DIRECT)
def test_cascade_does_not_take_a_right_row(db, route):
    guard(db, DIRECT[route], "immediate", "(1, 1, 'a1', 2)")
    assert not any("foreign key" in problem for problem in
                   db.column("SELECT problem FROM reorg_check_table('parent')"))
    db.record(2, "b2", "a1")
    assert db.column("SELECT id FROM child") == [1]
    assert db.status().state == "retracting" and "would cascade" in db.status().last_error


def test_row_that_never_won_does_not_hold_up_its_own_table(db):
    db(f"""CREATE TABLE t ({COLUMNS}, refers int REFERENCES t);
           INSERT INTO t VALUES (1, 1, 'a1', NULL), (2, 2, 'a2', 1), (3, 3, 'a3', 2);
           SELECT reorg_add_chain('c', lag => 0); SELECT reorg_guard_table('t', 'c')""")
    db.grow("a", 1, 2)
    db.record(2, "b2", "a1")
    assert db.column("SELECT id FROM t") == [1]
    assert db("SELECT corrected, discarded FROM reorg_row_counts()") == [(1, 1)]
    assert db.one("SELECT min(from_height), max(to_height) FROM reorg_missing()") == (2, 3)


def test_cycle_through_another_table_leaves_the_order_alone(db):
    db(f"""CREATE TABLE parent ({COLUMNS}, token int);
           CREATE TABLE child ({COLUMNS}, refers int REFERENCES parent);
           CREATE TABLE tokens (id int PRIMARY KEY REFERENCES child {CASCADE});
           ALTER TABLE parent ADD FOREIGN KEY (token) REFERENCES tokens;
           INSERT INTO parent VALUES (2, 2, 'a2'); INSERT INTO child VALUES (2, 2, 'a2', 2);
           SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 3);
           SELECT reorg_guard_table('parent', 'c', loader => 'l');
           SELECT reorg_guard_table('child', 'c', loader => 'l')""")
    db.grow("a", 1, 2)
    assert db.record(2, "b2", "a1").outcome == "reorg" and db("TABLE parent") == []


def guard_cycle(db, retraction, key="", loaders=(None, None, None)):
    """Rows 1 and 2 of each of three tables refer to those of the next."""
    db(f"SELECT reorg_add_chain('c', lag => 0, retraction => '{retraction}'),"
       " reorg_add_loader('c', 'l', 3)")
    for table in "xyz":
        db(f"""CREATE TABLE {table} ({COLUMNS}, gone int, refers int);
               ALTER TABLE {table} DROP gone;
               INSERT INTO {table} VALUES (1, 1, 'a1', 1), (2, 2, 'a2', 2)""")
    for table, parent in zip("xyz", "yzx"):
        db(f"ALTER TABLE {table} ADD FOREIGN KEY (refers) REFERENCES {parent} {key}")
    for table, loader in zip("xyz", loaders):
        db("SELECT reorg_guard_table(%s, 'c', loader => %s)", table, loader)
    db.grow("a", 1, 2)


@pytest.mark.parametrize("key", ["", "ON DELETE RESTRICT", CASCADE, "ON DELETE SET NULL",
                                 "DEFERRABLE INITIALLY DEFERRED"])
@pytest.mark.parametrize("retraction, loaders", [
    ("immediate", [None] * 3), ("deferred", [None] * 3), ("deferred", [None, "l", None]),
    ("immediate", ["l"] * 3)])
@pytest.mark.sampled
def test_cycle_is_retracted_and_archived_exactly(db, key, retraction, loaders):
    guard_cycle(db, retraction, key, loaders)
    db.record(2, "b2", "a1")
    db("SELECT reorg_retract()")
    for table in "xyz":
        assert db(f"TABLE {table}") == [(1, 1, "a1", 1)]
        assert db(f"SELECT * FROM reorg_retracted(NULL::{table})") == [(2, 2, "a2", 2)]
    assert db.column("SELECT corrected FROM reorg_row_counts()") == [1, 1, 1]
    assert db.value("SELECT count(*) FROM reorg_missing()") == loaders.count(None)
    assert db.status().last_error is None


def test_row_that_never_won_does_not_hold_up_a_cycle(db):
    guard_cycle(db, "immediate")
    db("INSERT INTO y VALUES (3, 3, 'a3', 2)")
    db.record(2, "b2", "a1")
    assert db.column("SELECT id FROM y") == [1]
    assert db.value("SELECT max(to_height) FROM reorg_missing() WHERE tbl = 'y'::regclass") == 3


def test_cycle_does_not_take_a_right_row(db):
    guard_cycle(db, "immediate", CASCADE)
    db("UPDATE x SET refers = 2")
    db.record(2, "b2", "a1")
    assert [len(db(f"TABLE {table}")) for table in "xyz"] == [2, 2, 2]
    assert db.status().state == "retracting" and "would cascade" in db.status().last_error


def test_trigger_that_changes_another_table_of_a_cycle(db):
    db(f"""CREATE TABLE x ({COLUMNS}, n int, refers int);
           CREATE TABLE y ({COLUMNS}, refers int REFERENCES x);
           ALTER TABLE x ADD FOREIGN KEY (refers) REFERENCES y;
           INSERT INTO x VALUES (2, 2, 'a2', 1); INSERT INTO y VALUES (2, 2, 'a2', 2);
           CREATE FUNCTION uncount() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN UPDATE x SET n = n - 1 WHERE id = OLD.refers; RETURN OLD; END';
           CREATE TRIGGER uncount BEFORE DELETE ON y FOR EACH ROW EXECUTE FUNCTION uncount();
           SELECT reorg_add_chain('c', lag => 0);
           SELECT reorg_guard_table('y', 'c'); SELECT reorg_guard_table('x', 'c')""")
    db.grow("a", 1, 2)
    db.record(2, "b2", "a1")
    assert db("TABLE x") == db("TABLE y") == [] and db.status().last_error is None


def test_sweep_of_a_table_that_refers_to_itself_keeps_a_block_that_may_win(db):
    db(f"""CREATE TABLE t ({COLUMNS}, refers int REFERENCES t);
           INSERT INTO t VALUES (1, 44, 'ff'), (2, 300, 'b300');
           SELECT reorg_add_chain('c', lag => 0, fork_choice => 'heaviest');
           SELECT reorg_guard_table('t', 'c')""")
    db.grow("a", 1, 300)
    db.record(300, "b300", "a299")
    db("SELECT reorg_retract()")
    assert db.column("SELECT id FROM t") == [2]

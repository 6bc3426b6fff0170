"""A retraction heeds what a DELETE does at the moment that it runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.database import fails_with, wait_until

COLUMNS = "id int PRIMARY KEY, height int, block_hash text"
LAYOUTS = {"t": "", "part": "PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT"}
CASCADE = "ALTER TABLE child ADD FOREIGN KEY (refers) REFERENCES {} ON DELETE CASCADE"
VETO = """CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
          CREATE TRIGGER veto BEFORE DELETE ON {} FOR EACH ROW EXECUTE FUNCTION veto()"""


def guard(db, layout=""):
    """Row 2 has no hash, so nothing would hide it if it stayed unnoticed."""
    db(f"""CREATE TABLE t ({COLUMNS}) {layout}; CREATE INDEX ON t (height);
           INSERT INTO t VALUES (1, 1, 'a1'), (2, 2, NULL);
           SELECT reorg_add_chain('c', lag => 0), reorg_guard_table('t', 'c')""")
    db.grow("a", 1, 2)


def add_child(db):
    """Its row is right, and refers to the orphan."""
    db(f"""CREATE TABLE child ({COLUMNS}, refers int); INSERT INTO child VALUES (1, 1, 'a1', 2);
           SELECT reorg_guard_table('child', 'c')""")


def reorg_behind(db, migration):
    """The reorg waits for the migration, fails, and is tried again."""
    with db.another() as other, ThreadPoolExecutor() as pool:
        with other.transaction():
            other(migration)
            reorg = pool.submit(db.record, 2, "b2", "a1")
            wait_until(lambda: other("SELECT 1 FROM pg_locks WHERE NOT granted AND pid = %s",
                                     db.connection.info.backend_pid), "the reorg to wait")
        with fails_with("40001", "altered"):
            reorg.result()
    assert db.record(2, "b2", "a1").outcome == "reorg"


def assert_orphan_is_owed(db):
    assert db.column("SELECT id FROM t_final") == [1]
    assert db("SELECT * FROM reorg_retracted(NULL::t)") == []
    assert db.status().state == "retracting"


@pytest.mark.parametrize("target", LAYOUTS)
def test_a_trigger_that_comes_while_the_reorg_waits(db, target):
    guard(db, LAYOUTS[target])
    reorg_behind(db, VETO.format(target))
    assert_orphan_is_owed(db)


@pytest.mark.parametrize("target", LAYOUTS)
@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_a_cascade_that_comes_while_the_reorg_waits(db, target, isolation):
    guard(db, LAYOUTS[target])
    add_child(db)
    db(f"SET default_transaction_isolation = '{isolation}'")
    reorg_behind(db, CASCADE.format(target))
    assert db.column("SELECT id FROM child_final") == [1]
    assert_orphan_is_owed(db)


def test_a_cascade_that_is_newer_than_the_snapshot(db):
    guard(db)
    add_child(db)
    with db.another() as other, db.transaction():
        db("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        other(CASCADE.format("t"))
        db.record(2, "b2", "a1")
    assert db.column("SELECT id FROM child_final") == [1]
    assert_orphan_is_owed(db)


def test_a_rule_that_only_marks_rows_as_deleted(db):
    guard(db)
    db("""ALTER TABLE t ADD deleted bool; CREATE RULE soft AS ON DELETE TO t
          DO INSTEAD UPDATE t SET deleted = true WHERE id = OLD.id RETURNING t.*""")
    db.record(2, "b2", "a1")
    assert_orphan_is_owed(db)

"""The triggers themselves: turned off, restored, replicated, and called by hand."""

import psycopg
import pytest

from support.cluster import Cluster
from support.database import fails_with, wait_until
from whole.setups import cut, heights, missing, problems, put, settle
from writes.setups import (REFUSED, add_empty, add_loaded, add_partitioned, both_kinds, check,
                           guarded, insert, lost, maintain, seen, troubles)


def guard_id(db):
    return db.value("SELECT id FROM reorg_guard.guard")


@pytest.mark.parametrize("statement", [
    "ALTER TABLE t DISABLE TRIGGER USER",
    "ALTER TABLE p4 DISABLE TRIGGER ALL; ALTER TABLE p4 ENABLE TRIGGER ALL",
    "ALTER TABLE p4 ENABLE REPLICA TRIGGER reorg_guard_delete_{}",
    "DROP TRIGGER reorg_guard_delete_{} ON t",
    "DROP TRIGGER reorg_guard_empty_{} ON p4",
    "ALTER TRIGGER reorg_guard_empty_{} ON p4 RENAME TO other",
])
@pytest.mark.sampled
def test_a_trigger_that_does_not_fire_always_is_a_problem(db, statement):
    add_partitioned(db)
    db(statement.format(guard_id(db)))
    assert (guarded(db).sees_writes, db.status().state) == (False, "broken")
    db(problems(db)["trigger_off"].fix)
    assert (guarded(db).sees_writes, troubles(db)) == (True, set())
    db("SET session_replication_role = replica; DELETE FROM p4 WHERE height = 5")
    assert (missing(db), cut(db).height) == ([5], 4)


@both_kinds
def test_an_orphan_that_came_while_triggers_were_off_is_not_shown_afterwards(db, loader):
    add_loaded(db, loader, tip=400)
    db("ALTER TABLE t DISABLE TRIGGER USER")
    put(db, "z@b50")
    db(problems(db)["trigger_off"].fix)
    for step in ["SELECT", "CALL reorg_maintain()"]:
        db(step)
        assert "z" not in db.column("SELECT tx FROM t_final UNION SELECT tx FROM t_k")
    assert db("SELECT 1 FROM t WHERE tx = 'z'") == []


def test_changing_a_columns_type_keeps_the_triggers(db):
    add_partitioned(db, "l")
    db("ALTER TABLE t ALTER block_hash TYPE varchar(70); ALTER TABLE t RENAME block_hash TO h")
    db("DELETE FROM t WHERE height = 5")
    check(db, **lost(5, 5))


def test_an_unguarded_table_has_no_trigger_left(db):
    add_partitioned(db, "l")
    db("DELETE FROM t WHERE height = 5; SELECT reorg_drop_cut('c', 'k'), reorg_unguard_table('t')")
    assert db("SELECT 1 FROM pg_trigger") == db("SELECT 1 FROM reorg_missing()") == []


@pytest.fixture
def restored(db):
    yield db.cluster.create_database(f"{db.name}_restored", extension=False)
    db.cluster.drop_database(f"{db.name}_restored")


def restore(db, restored, *runs):
    path = db.cluster.home / f"{db.name}.dump"
    db.cluster.run("pg_dump", "--format=custom", "--file", path, db.name)
    for options in runs:
        db.cluster.run("pg_restore", "--dbname", restored.name, *options, path)


def add_history(db):
    """Some of it is folded, and some is not."""
    add_partitioned(db, "l")
    db("DROP TABLE p1; DELETE FROM t WHERE height = 8")
    maintain(db)
    db("DELETE FROM t WHERE height = 6")
    db("UPDATE t SET tx = 'changed' WHERE height = 5")


@pytest.mark.parametrize("options", [[], ["--single-transaction"], ["--jobs=2"]])
@pytest.mark.sampled
def test_a_restore_keeps_what_was_seen_and_adds_nothing(db, restored, options):
    add_history(db)
    restore(db, restored, options)
    assert guarded(restored).sees_writes
    check(restored, **seen(db)._asdict())
    with fails_with(REFUSED):
        put(restored, "z@a5")


def test_a_restore_with_triggers_disabled_is_a_problem_until_its_fix(db, restored):
    add_history(db)
    restore(db, restored, ["--schema-only"], ["--data-only", "--disable-triggers"])
    assert not guarded(restored).sees_writes
    restored(problems(restored)["trigger_off"].fix)
    assert (guarded(restored).sees_writes, troubles(restored)) == (True, {"rows_lost"})
    assert (missing(restored), settle(restored)) == ([6, 8], 5)


def test_a_subscriber_with_its_own_guard_sees_what_is_applied():
    with Cluster(wal_level="logical") as server:
        source, db = server.create_database("source", False), server.create_database("subscriber")
        source(f"""CREATE TABLE t (height int, block_hash text, tx text PRIMARY KEY);
                   {insert(1, 10)}; CREATE PUBLICATION feed FOR TABLE t""")
        source("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
        add_empty(db, key="PRIMARY KEY")
        db("SELECT reorg_add_cut('c', 'k', '{t}')")
        db(f"CREATE SUBSCRIPTION feed CONNECTION '{source.dsn}' PUBLICATION feed"
           " WITH (create_slot = false)")
        wait_until(lambda: settle(db) == 9, "the first copy")
        check(db)

        source(f"UPDATE t SET tx = 'z' WHERE tx = 'x7'; DELETE FROM t WHERE height = 5;"
               f"{insert(5, 5)}; DELETE FROM t WHERE height < 3")
        wait_until(lambda: heights(db)[0] == 3, "the changes")
        assert (missing(db), cut(db).height, guarded(db).floor) == ([], 9, 3)
        source("TRUNCATE t")
        wait_until(lambda: not heights(db), "the truncation")
        assert missing(db) == list(range(3, 11))


@pytest.fixture
def stranger(db):
    add_loaded(db, "l")
    db("DO $$ BEGIN CREATE ROLE passer_by LOGIN; EXCEPTION WHEN duplicate_object THEN END $$")
    with db.another("passer_by") as session:
        yield session


def test_calling_the_conditions_by_hand_records_nothing(db, stranger):
    guard = guard_id(db)
    place = "5, 'a5'::text"
    stranger(f"""SELECT reorg_guard.deleted({guard}, {place}),
                        reorg_guard.updated({guard}, true, false, {place}, {place});
                 SELECT reorg_guard.deleted(0, {place}), reorg_guard.inserted(0, 6);
                 CREATE TEMP TABLE own AS SELECT 1 AS n;
                 CREATE TRIGGER own AFTER DELETE ON own FOR EACH ROW
                 EXECUTE FUNCTION reorg_guard.watch({guard});
                 DELETE FROM own; DROP TABLE own""")
    for call in ["deleted(NULL, 5)", f"deleted({guard}, point(1, 2))", f"inserted({guard}, 5, 5)",
                 f"updated({guard}, true, true, {place}, 5)", "watch()",
                 f"inserted({guard}, VARIADIC ARRAY[5])",
                 *(f"deleted({guard}, 5, {table}::regclass::oid, tid '(99, 1)'),"
                   f" reorg_guard.inserted({guard}, 6)" for table in ["'t'", "'t_final'", "1"])]:
        with pytest.raises(psycopg.Error) as caught:
            stranger(f"SELECT reorg_guard.{call}")
        assert caught.value.sqlstate not in (None, "XX000"), call
    stranger(f"SELECT reorg_guard.inserted({guard}, {place})")
    check(db)


def test_calling_a_condition_by_hand_hides_no_insert(db, stranger):
    db("GRANT INSERT ON t TO passer_by")
    with fails_with(REFUSED):
        stranger(f"INSERT INTO t SELECT 5, 'b5', 'z'"
                 f" WHERE reorg_guard.deleted({guard_id(db)}, 5, 'b5'::text)")
    assert len(heights(db)) == 20

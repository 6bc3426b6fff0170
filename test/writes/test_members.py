"""Partitions and children: writes straight to them, and their coming and going."""

import psycopg
import pytest

from support.database import fails_with
from whole.setups import (add_chain, add_cut, add_owned_table, cut, heights, missing, problems,
                          settle)
from writes.setups import (REFUSED, add_empty, add_loaded, add_partitioned, both_kinds, check,
                           claim, fill, guarded, insert, lost, maintain)

ATTACH = "ALTER TABLE t ATTACH PARTITION {} FOR VALUES FROM (4) TO (7)"


def our_triggers(db, table):
    return db.column("SELECT tgname FROM pg_trigger WHERE tgrelid = %s::regclass", table)


@both_kinds
@pytest.mark.parametrize("statement", [
    "DELETE FROM p4", "TRUNCATE p4", "DROP TABLE p4", "ALTER TABLE t DETACH PARTITION p4",
    "ALTER TABLE t DETACH PARTITION p4 CONCURRENTLY",
    "SET session_replication_role = replica; DROP TABLE p4",
    "DROP INDEX t_height_idx; DROP TABLE p4",
    "BEGIN ISOLATION LEVEL REPEATABLE READ; DROP TABLE p4; END",
])
@pytest.mark.sampled
def test_a_partition_in_the_middle_is_a_hole(db, loader, statement):
    add_partitioned(db, loader)
    db(statement)
    check(db, **lost(4, 6))


@pytest.mark.parametrize("statement, floor", [
    ("DROP TABLE p1", 4), ("DROP TABLE p4, p1", 7), ("TRUNCATE p4, p1", 7),
    ("DROP TABLE p4; DROP TABLE p1", 7), ("DROP INDEX t_height_idx; DROP TABLE p1", 4),
    ("ALTER TABLE t DETACH PARTITION p1 CONCURRENTLY", 4),
    ("ALTER TABLE t DETACH PARTITION p1; DROP TABLE p1", 4),
])
@pytest.mark.sampled
def test_the_oldest_partitions_are_retention(db, statement, floor):
    add_partitioned(db, "l")
    db(statement)
    check(db, floor=floor)


@pytest.mark.parametrize("statement", ["DROP SCHEMA old CASCADE", "DROP OWNED BY pg_monitor"])
@pytest.mark.sampled
def test_a_partition_that_goes_with_its_schema_or_owner_is_missed(db, statement):
    add_partitioned(db)
    db("CREATE SCHEMA old; ALTER TABLE p4 SET SCHEMA old")
    if "OWNED" in statement:
        db("BEGIN; CREATE ROLE leaver; ALTER TABLE old.p4 OWNER TO leaver")
    db(statement.replace("pg_monitor", "leaver"))
    assert {4, 5, 6} <= set(missing(db)) and cut(db).height < 4


def test_a_detached_partition_is_watched_no_more(db):
    add_partitioned(db, "l")
    db("ALTER TABLE t DETACH PARTITION p1")
    assert our_triggers(db, "p1") == []
    db(f"{insert(1, 1, 'p1')}; TRUNCATE p1")
    check(db, floor=4)


@pytest.mark.slow
def test_a_concurrent_detach_that_is_interrupted_is_a_hole_until_it_is_back(db):
    add_partitioned(db)
    with db.another() as reader, reader.transaction():
        heights(reader)
        db("SET lock_timeout = '50ms'")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            db("ALTER TABLE t DETACH PARTITION p4 CONCURRENTLY")
    db("RESET lock_timeout")
    assert (5 in heights(db), missing(db), cut(db).height) == (False, [4, 5, 6], 3)
    db("ALTER TABLE t DETACH PARTITION p4 FINALIZE")
    check(db, **lost(4, 6))
    db(ATTACH.format("p4"))
    assert (missing(db), settle(db)) == ([], 9)


@both_kinds
@pytest.mark.sampled
def test_a_partition_may_be_swapped_for_a_copy(db, loader):
    add_partitioned(db, loader)
    db("CREATE TABLE packed (tx text, spare int, block_hash text, height int);"
       "ALTER TABLE packed DROP spare; INSERT INTO packed SELECT tx, block_hash, height FROM p4")
    db(f"DROP TABLE p4; {ATTACH.format('packed')}")
    check(db, setbacks=[(3, 6)])
    db("DELETE FROM packed WHERE height = 5")
    check(db, missing=[5], cut=4, setbacks=[(3, 6), (4, 9)])


def test_a_named_loaders_table_takes_an_attached_orphan_and_never_shows_it(db):
    add_partitioned(db, "l")
    db(f"CREATE TABLE other (LIKE t); {insert(4, 6, 'other')}; {insert(5, 5, 'other', 'b')}")
    db(f"DROP TABLE p4; {ATTACH.format('other')}")
    for step in ["SELECT", "CALL reorg_maintain()"]:
        db(step)
        assert "b5" not in db.column("SELECT block_hash FROM t_final UNION ALL"
                                     " SELECT block_hash FROM t_k")


def test_a_partition_may_be_attached_in_the_batch_that_claims_its_heights(db):
    add_partitioned(db, "l")
    db.grow("a", 11, 22)
    db(f"CREATE TABLE p20 (LIKE t); {insert(20, 22, 'p20')}")
    db(f"{claim(11, 22)}; ALTER TABLE t ATTACH PARTITION p20 DEFAULT")
    assert (missing(db), settle(db)) == ([], 21)


@pytest.mark.parametrize("parent, child", [
    ("", "CREATE TABLE child () INHERITS (t)"),
    ("", "CREATE TABLE child (LIKE t); ALTER TABLE child INHERIT t"),
    ("", "CREATE TABLE middle () INHERITS (t); CREATE TABLE child () INHERITS (middle)"),
    ("", "CREATE SCHEMA s CREATE TABLE child () INHERITS (public.t); SET search_path = s, public"),
    ("PARTITION BY LIST (tx)", "CREATE TABLE middle PARTITION OF t DEFAULT PARTITION BY LIST (tx);"
                               "CREATE TABLE child PARTITION OF middle DEFAULT"),
    ("PARTITION BY LIST (tx)", "CREATE TABLE middle (LIKE t) PARTITION BY LIST (tx);"
                               "CREATE TABLE child PARTITION OF middle DEFAULT;"
                               "ALTER TABLE t ATTACH PARTITION middle DEFAULT"),
])
@pytest.mark.sampled
def test_a_member_that_comes_later_is_watched(db, parent, child):
    add_empty(db, "l", rest=parent)
    db(child)
    db("SET session_replication_role = replica")
    with fails_with(REFUSED):
        db(insert(1, 1, "child"))
    db(f"{claim(1, 10)}; {insert(1, 10, 'child')}")
    add_cut(db)
    assert (settle(db), guarded(db).sees_writes) == (9, True)
    db("DELETE FROM child WHERE height = 5")
    check(db, **lost(5, 5))
    db("TRUNCATE child")
    assert cut(db).height == 0


@pytest.mark.parametrize("statement, expected", [
    ("ALTER TABLE child NO INHERIT t", lost(5, 5)), ("DROP TABLE child", lost(5, 5)),
    ("DELETE FROM t WHERE tx = 'z'", lost(5, 5)), ("TRUNCATE t", lost(1, 10)),
    ("DELETE FROM ONLY t WHERE height = 5", lost(5, 5)),
])
@pytest.mark.sampled
def test_rows_of_a_child_count_as_the_tables(db, statement, expected):
    add_empty(db)
    db("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (5, 'a5', 'z')")
    fill(db)
    db(statement)
    check(db, **expected)


def test_a_guarded_partition_is_watched_through_its_parent(db):
    add_loaded(db)
    db("CREATE TABLE top (LIKE t) PARTITION BY LIST (tx);"
       "ALTER TABLE top ATTACH PARTITION t DEFAULT")
    db("DELETE FROM top WHERE height = 5")
    db("ALTER TABLE top DETACH PARTITION t")
    check(db, **lost(5, 5))
    assert guarded(db).sees_writes


@both_kinds
@pytest.mark.sampled
def test_a_row_that_changes_partition_within_its_block_is_updated(db, loader):
    add_empty(db, loader, rest="PARTITION BY LIST (tx)")
    db("CREATE TABLE z PARTITION OF t FOR VALUES IN ('z');"
       "CREATE TABLE rest PARTITION OF t DEFAULT")
    fill(db, loader)
    db("UPDATE t SET tx = 'z' WHERE tx IN ('x1', 'x5', 'y5')")
    check(db, setbacks=[(0, 5)])


def test_a_row_that_changes_partition_and_block_is_moved(db):
    """Case 79."""
    add_partitioned(db)
    db("UPDATE t SET height = 10, block_hash = 'a10' WHERE height = 1")
    check(db, **lost(1, 1))
    assert "rows_moved" in problems(db)


def test_a_named_loaders_row_cannot_change_block_with_its_partition(db):
    add_partitioned(db, "l")
    db.grow("a", 11, 11)
    with fails_with(REFUSED, "height or the hash"):
        db(f"{claim(11, 11)}; UPDATE t SET height = 11, block_hash = 'a11' WHERE height = 1")


@pytest.mark.parametrize("statement", [
    "ALTER TABLE state DETACH PARTITION part", "DROP TABLE part", "TRUNCATE part",
    "ALTER TABLE state DETACH PARTITION part CONCURRENTLY",
    "ALTER TABLE state ATTACH PARTITION other FOR VALUES IN (2)"])
@pytest.mark.sampled
def test_a_state_tables_rows_cannot_come_or_go_with_a_partition(db, statement):
    """Case 83."""
    add_chain(db)
    add_owned_table(db)
    db(f"""CREATE TABLE state (id int PRIMARY KEY) PARTITION BY LIST (id);
           CREATE TABLE part PARTITION OF state FOR VALUES IN (1);
           CREATE TABLE other (id int NOT NULL); INSERT INTO other VALUES (2);
           SELECT reorg_guard_state_table('state', 'c', 'l');
           {claim(1, 5)}; INSERT INTO state VALUES (1)""")
    with fails_with("0A000"):
        db(statement)
    assert db.column("TABLE state") == [1]


def test_a_cut_whose_pace_is_dropped_is_broken(db):
    """Case 83."""
    add_loaded(db)
    db("CREATE TABLE pace AS TABLE t; SELECT reorg_guard_table('pace', 'c');"
       "SELECT reorg_alter_cut('c', 'k', pace => 'pace'); DROP TABLE pace")
    db.grow("a", 11, 12)
    db(insert(11, 12))
    maintain(db)
    assert (db.status().state, cut(db).height) == ("broken", 9)
    db(problems(db)["cut_pace_dropped"].fix)
    assert settle(db) == 11

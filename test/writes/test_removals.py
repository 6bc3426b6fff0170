"""DELETE and TRUNCATE: holes, and what takes them back."""

import re
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.database import fails_with
from whole.setups import (add_chain, add_table, cut, heights, load, missing, problems, put, settle,
                          upto)
from writes.setups import (REFUSED, add_empty, add_loaded, add_partitioned, both_kinds, check,
                           claim, insert, lost, maintain, seen, troubles)


@both_kinds
def test_a_delete_in_the_middle_is_a_hole_in_that_transaction(db, loader):
    """Case 74."""
    add_loaded(db, loader, tip=51)
    with db.another() as other, db.transaction():
        db("DELETE FROM t WHERE height BETWEEN 2 AND 49")
        assert seen(db) == (upto(49)[1:], 1, None, [(1, 50)])
        assert (heights(db, "t_k"), db.status().state != "ok") == ([1, 1], True)
        assert (seen(other), len(heights(other, "t_k"))) == (([], 50, None, []), 100)
    check(db, missing=upto(49)[1:], cut=1, setbacks=[(1, 50)])


@both_kinds
@pytest.mark.parametrize("statement", ["TRUNCATE t", "DELETE FROM t",
                                       "SET session_replication_role = replica; TRUNCATE t",
                                       "SET session_replication_role = replica; DELETE FROM t"])
@pytest.mark.sampled
def test_emptying_a_table_is_no_retention(db, loader, statement):
    add_loaded(db, loader)
    db(statement)
    check(db, **lost(1, 10))


def test_the_advice_for_a_named_loaders_hole_clears_it(db):
    add_loaded(db, "l")
    db("DELETE FROM t WHERE tx = 'x5'")
    db(problems(db)["rows_lost"].fix)
    db(f"{claim(5, 10)}; {insert(5, 10)}")
    assert (settle(db), troubles(db), heights(db)) == (9, set(), sorted(upto(10) * 2))


@both_kinds
@pytest.mark.parametrize("statement, change", [
    (f"DELETE FROM t WHERE height = 5; {insert(5, 5)}", (4, 5)),
    (f"DELETE FROM t WHERE height < 3; {insert(1, 2)}", (0, 2)),
    (f"TRUNCATE t; {insert(1, 10)}", (0, 9)),
    ("DELETE FROM t WHERE height = 5; SELECT reorg_dismiss('t', 5, 5)", (4, 5)),
    ("DELETE FROM t WHERE tx = 'x5'; SELECT reorg_dismiss('t', 5, 5)", (4, 5)),
    (f"DELETE FROM t WHERE tx = 'x5'; DELETE FROM t WHERE tx = 'y5'; {insert(5, 5)}", (4, 5)),
    ("DELETE FROM t WHERE height = 5; INSERT INTO t VALUES (5, 'a5', 'x5');"
     "INSERT INTO t VALUES (5, 'a5', 'y5')", (4, 5)),
    ("WITH gone AS (DELETE FROM t WHERE height = 5 RETURNING *) INSERT INTO t TABLE gone", (4, 5)),
    ("WITH gone AS (DELETE FROM t WHERE height IN (5, 6) RETURNING *)"
     " INSERT INTO t SELECT * FROM gone ORDER BY tx", (4, 6)),
    (f"WITH gone AS (DELETE FROM t WHERE height = 5) {insert(5, 5)}", (4, 5)),
    (f"BEGIN; SAVEPOINT s; DELETE FROM t WHERE height = 5; RELEASE s; {insert(5, 5)}; END", (4, 5)),
    ("BEGIN ISOLATION LEVEL REPEATABLE READ; DELETE FROM t WHERE height = 5;"
     f"{insert(5, 5)}; END", (4, 5)),
    (f"BEGIN ISOLATION LEVEL SERIALIZABLE; TRUNCATE t; {insert(1, 10)}; END", (0, 9)),
])
@pytest.mark.sampled
def test_a_height_that_is_written_again_or_dismissed_is_no_hole(db, loader, statement, change):
    add_loaded(db, loader)
    db(statement)
    check(db, setbacks=[change])


@both_kinds
@pytest.mark.sampled
def test_a_height_that_lost_some_rows_is_listed_until_it_is_confirmed(db, loader):
    add_loaded(db, loader)
    db("DELETE FROM t WHERE tx = 'x5'")
    put(db, "x5@a5")
    check(db, **lost(5, 5))
    db("SELECT reorg_confirm('t', 5, 5, ticket) FROM reorg_missing()")
    assert (missing(db), settle(db)) == ([], 9)


def test_a_ticket_does_not_cover_a_later_loss(db):
    add_loaded(db)
    db("DELETE FROM t WHERE tx = 'x5'")
    ticket = db.value("SELECT ticket FROM reorg_missing()")
    put(db, "x5@a5")
    db("DELETE FROM t WHERE tx = 'y5'")
    db("SELECT reorg_confirm('t', 5, 5, %s)", ticket)
    assert missing(db) == [5]


def test_a_height_that_lost_all_rows_is_filled_by_loading_it(db):
    add_loaded(db)
    db("DELETE FROM t WHERE tx = 'x5'")
    maintain(db)
    db("DELETE FROM t WHERE height = 5")
    db(insert(5, 5))
    assert (missing(db), settle(db)) == ([], 9)


def test_a_wrong_row_fills_no_hole(db):
    add_loaded(db)
    db(f"DELETE FROM t WHERE height = 5; {insert(5, 5, branch='b')}")
    check(db, **lost(5, 5))


def test_rows_of_a_block_that_wins_after_they_went_are_missed(db):
    add_loaded(db)
    put(db, "p@b10", "q@b10")
    db("DELETE FROM t WHERE tx = 'p'")
    check(db)
    db.grow("b", 10, 11, "a9")
    assert 10 in missing(db)
    maintain(db)
    assert 10 in missing(db)


def test_a_block_that_lost_some_rows_lacks_them_whenever_it_wins(db):
    add_loaded(db)
    db("SELECT reorg_alter_chain('c', retraction => 'deferred'); DELETE FROM t WHERE tx = 'x10'")
    db.record(10, "b10", "a9")
    db("SELECT reorg_confirm('t', 10, 10, ticket) FROM reorg_missing()")
    assert missing(db) == []
    db("SELECT reorg_set_head('c', 'a10')")
    assert missing(db) == [10]


@both_kinds
@pytest.mark.sampled
def test_savepoints_take_back_records_with_their_rows(db, loader):
    add_loaded(db, loader)
    db(f"""BEGIN; SAVEPOINT s; DELETE FROM t WHERE height = 2; TRUNCATE t; ROLLBACK TO s;
           DELETE FROM t WHERE height = 7; SAVEPOINT s; {insert(7, 7)}; ROLLBACK TO s; COMMIT""")
    db("""DO $$ BEGIN DELETE FROM t WHERE 1 / (5 - height) >= 0;
          EXCEPTION WHEN division_by_zero THEN DELETE FROM t WHERE false; END $$""")
    check(db, **lost(7, 7))


def test_statements_within_a_statement_are_all_seen(db):
    add_loaded(db)
    db("""CREATE FUNCTION also(h int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
              DELETE FROM t WHERE height = h + 1;
              BEGIN DELETE FROM t WHERE height = 2; RAISE division_by_zero;
              EXCEPTION WHEN division_by_zero THEN RETURN true; END;
          END $$""")
    db("DELETE FROM t WHERE CASE WHEN height IN (4, 6) THEN also(height) END")
    check(db, **lost(4, 7))


@pytest.mark.parametrize("retraction", ["immediate", "deferred"])
@both_kinds
@pytest.mark.sampled
def test_our_own_retractions_raise_no_alarm(db, loader, retraction):
    add_loaded(db, loader)
    db("SELECT reorg_alter_chain('c', retraction => %s)", retraction)
    db.grow("b", 10, 10, "a9")
    maintain(db)
    db(("SELECT reorg_advance('c', 'l', 10, 10, 'b10');" if loader else "")
       + insert(10, 10, branch="b"))
    check(db)
    assert heights(db, "reorg_retracted(NULL::t)") == [10, 10]


def test_what_a_users_trigger_deletes_during_a_retraction_is_seen(db):
    add_loaded(db)
    db("""CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
              DELETE FROM public.t WHERE height = 5; RETURN NULL; END $$;
          CREATE TRIGGER tidy AFTER DELETE ON t FOR EACH ROW WHEN (OLD.height = 10)
          EXECUTE FUNCTION tidy()""")
    db.grow("b", 10, 10, "a9")
    assert (missing(db), cut(db).height) == ([5, 10], 4)


def test_a_writer_needs_no_rights_but_on_its_table(db):
    add_loaded(db, "l")
    db("""DO $$ BEGIN CREATE ROLE deleter LOGIN; EXCEPTION WHEN duplicate_object THEN END $$;
          GRANT INSERT, DELETE, TRUNCATE ON t TO deleter""")
    with db.another("deleter") as user:
        with fails_with(REFUSED):
            user(insert(5, 5))
        user(f"DELETE FROM t; {insert(1, 10)}")
        user("TRUNCATE t")
    check(db, missing=upto(10), cut=0, setbacks=[(0, 9), (0, 9)])


@pytest.mark.slow
def test_crashes_and_prepared_transactions():
    with Cluster(max_prepared_transactions=1) as server:
        db = server.create_database("crashing")
        add_loaded(db, "l")
        db("BEGIN; DELETE FROM t WHERE height = 8; PREPARE TRANSACTION 'p'")
        server.restart("immediate")
        db.reconnect()
        check(db)
        db("COMMIT PREPARED 'p'")
        check(db, **lost(8, 8))

        db("ALTER TABLE t SET UNLOGGED")
        server.restart()
        db.reconnect()
        check(db, **lost(8, 8))
        server.restart("immediate")
        db.reconnect()
        check(db, missing=upto(10), cut=0, setbacks=[(7, 9), (0, 7)])

        db(problems(db)["rows_lost"].fix)
        db(f"{claim(1, 10)}; {insert(1, 10)}")
        assert settle(db) == 9
        server.restart("immediate")
        db.reconnect()
        assert (missing(db), cut(db).height) == (upto(10), 0)


def peak_megabytes(db):
    status = Path(f"/proc/{db.connection.info.backend_pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024


@pytest.mark.slow
@pytest.mark.parametrize("rows, per_height", [(10_000_000, 100), (3_000_000, 1)])
def test_a_huge_delete_takes_bounded_memory(db, rows, per_height):
    """The rows of a block are scattered, so none can be counted with the one before it."""
    top = rows // per_height
    add_empty(db, tip=0)
    db("DROP INDEX t_height_idx")
    db("INSERT INTO t SELECT 1 + n %% %s, 'a' FROM (SELECT generate_series(1, %s) n) s", top, rows)
    db("CREATE INDEX ON t (height)")
    with db.another() as deleter:
        deleter("DELETE FROM t WHERE height > 1")
        assert peak_megabytes(deleter) < 150
    assert db("SELECT from_height, to_height FROM reorg_missing()") == [(2, top)]


@pytest.mark.slow
def test_an_unlogged_partition_of_a_table_with_a_floor_is_missed_after_a_crash():
    with Cluster() as server:
        db = server.create_database("crashing")
        add_partitioned(db)
        db("ALTER TABLE p4 SET UNLOGGED; DROP TABLE p1")
        server.restart("immediate")
        db.reconnect()
        db("ALTER TABLE p4 SET LOGGED")
        check(db, floor=4, **lost(4, 6))


def test_emptying_its_rival_does_not_make_a_thinned_block_whole(db):
    add_chain(db, "retraction => 'deferred'")
    add_table(db)
    load(db, "a", 1, 5)
    put(db, "second@a5")
    db("DELETE FROM t WHERE tx = 'second'")
    db.record(5, "b5", "a4")
    put(db, "rival@b5")
    db("DELETE FROM t WHERE tx = 'rival'")
    db("SELECT reorg_set_head('c', 'a5'); SELECT reorg_retract('c')")
    assert heights(db, "t_final") == upto(5) and missing(db) == [5]

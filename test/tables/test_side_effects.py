"""No retraction or undo destroys what it does not archive, or leaves what it cannot undo."""

import pytest

from support.database import fails_with
from whole.setups import add_chain, add_table, heights, load, problems, upto

pytestmark = pytest.mark.sampled

KEY = "ALTER TABLE {} ADD FOREIGN KEY (refers) REFERENCES {} ON DELETE {}"


@pytest.fixture
def tables(db):
    """Guarded t and far, and an unguarded table between them. Block 1 of far leads to t's 5."""
    add_chain(db)
    for table in "t", "far":
        add_table(db, table, key="UNIQUE, refers text")
        load(db, "a", 1, 5, table)
    db("CREATE TABLE plain (tx text PRIMARY KEY, refers text);"
       "INSERT INTO plain VALUES ('a5', 'a5'); UPDATE far SET refers = 'a5' WHERE height = 1")
    return db


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL", "SET DEFAULT"])
def test_a_later_key_from_an_unguarded_table_holds_the_retraction(tables, action):
    """Case 95."""
    db = tables
    db(KEY.format("plain", "t (tx)", action) + ";" + KEY.format("far", "plain", action))
    assert problems(db)["cascade_unguarded"].subject == "public.plain"
    assert db.record(5, "b5", "a4").outcome == "reorg"
    db("CALL reorg_maintain()")
    assert db("TABLE plain") == [("a5", "a5")]
    assert db.value("SELECT refers FROM far WHERE height = 1") == "a5"
    assert (heights(db, "t_final"), db.status().state) == (upto(4), "retracting")

    db("DROP TABLE plain CASCADE")
    db("CALL reorg_maintain()")
    assert (heights(db), list(problems(db))) == (upto(4), ["rows_missing"])


def test_a_right_row_that_is_set_to_null_is_archived_as_it_was(tables):
    db = tables
    db(KEY.format("far", "t (tx)", "SET NULL"))
    db.record(5, "b5", "a4")
    assert db("SELECT refers FROM far_final WHERE height = 1") == [(None,)]
    assert (1, "a5") in db("SELECT height, refers FROM reorg_retracted(NULL::far)")
    assert heights(db, "reorg_as_of(NULL::far, 'a4')") == upto(4)


def test_a_row_that_two_keys_change_is_archived_once(tables):
    db = tables
    db("ALTER TABLE far ADD again text DEFAULT 'a5' REFERENCES t (tx) ON DELETE SET NULL;"
       + KEY.format("far", "t (tx)", "SET NULL"))
    db.record(5, "b5", "a4")
    assert heights(db, "reorg_retracted(NULL::far)") == upto(5)
    with fails_with("55000", "a foreign key changed"):
        db("SELECT * FROM reorg_as_of(NULL::far, 'a5')")


def test_a_key_from_a_table_that_is_guarded_next_is_no_obstacle(db):
    add_chain(db)
    db("""CREATE TABLE t (id int PRIMARY KEY, block_number int, block_hash text);
          CREATE TABLE child (id int PRIMARY KEY REFERENCES t ON DELETE CASCADE);
          SELECT reorg_guard_table('t', 'c'); SELECT reorg_guard_table('child', 'c', via => 't')""")
    assert problems(db) == {}
    db("SELECT reorg_unguard_table('child')")
    assert list(problems(db)) == ["cascade_unguarded"]


def pay(db, height, amount):
    db(f"SELECT reorg_advance('c', 'l', {height}, {height}, 'a{height}');"
       f"INSERT INTO balances VALUES ({height}, {amount})")


@pytest.fixture(params=["FOR EACH ROW", "FOR EACH STATEMENT"])
def summed(db, request):
    add_chain(db, tip=2)
    db(f"""CREATE TABLE balances (id int PRIMARY KEY, amount int);
           CREATE TABLE total (id int PRIMARY KEY, amount int); INSERT INTO total VALUES (1, 0);
           SELECT reorg_add_loader('c', 'l', 1), reorg_guard_state_table('balances', 'c', 'l');
           CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               UPDATE total SET amount = (SELECT sum(amount) FROM balances); RETURN NULL;
           END $$;
           CREATE TRIGGER keep AFTER INSERT ON balances {request.param} EXECUTE FUNCTION keep()""")
    return db


def test_a_state_tables_trigger_may_write_only_state_tables(summed):
    """Case 96."""
    with fails_with("55000", "writes to public.total"):
        pay(summed, 1, 10)
    summed("SELECT reorg_guard_state_table('total', 'c', 'l')")
    pay(summed, 1, 10)
    pay(summed, 2, 500)
    summed.record(2, "b2", "a1")
    assert summed.value("SELECT amount FROM total") == 10


def add_trigger(db, table, when, body):
    db(f"""CREATE FUNCTION on_{table}() RETURNS trigger LANGUAGE plpgsql
               AS $$ BEGIN {body}; RETURN NULL; END $$;
           CREATE TRIGGER also {when} ON {table} FOR EACH ROW EXECUTE FUNCTION on_{table}()""")


@pytest.mark.parametrize("write", ["INSERT INTO front VALUES (1)", "TRUNCATE total",
                                   "INSERT INTO other VALUES (bump())"])
def test_a_write_is_seen_however_it_gets_there(summed, write):
    summed("""DROP TRIGGER keep ON balances; CREATE VIEW front AS SELECT 1 AS id;
              CREATE TABLE other (id int PRIMARY KEY);
              SELECT reorg_guard_state_table('other', 'c', 'l');
              CREATE FUNCTION bump() RETURNS int LANGUAGE sql
                  AS 'UPDATE total SET amount = 1 RETURNING 1'""")
    add_trigger(summed, "front", "INSTEAD OF INSERT", "PERFORM bump()")
    add_trigger(summed, "balances", "AFTER INSERT", write)
    with fails_with("55000", "public.total"):
        pay(summed, 1, 10)


def test_a_write_is_seen_in_a_sessions_first_statement(summed):
    summed.reconnect()
    with fails_with("55000", "public.total"):
        summed("WITH batch AS MATERIALIZED (SELECT reorg_advance('c', 'l', 1, 1, 'a1'))"
               " INSERT INTO balances SELECT 1, 10 FROM batch")


@pytest.mark.parametrize("addition", [
    "CREATE CONSTRAINT TRIGGER late AFTER INSERT ON balances INITIALLY DEFERRED"
    " FOR EACH ROW EXECUTE FUNCTION keep()",
    "CREATE RULE late AS ON INSERT TO balances DO ALSO UPDATE total SET amount = 1"])
def test_writes_that_cannot_be_seen_are_a_problem(summed, addition):
    summed("CALL reorg_maintain()")
    summed(addition)
    assert "late" in problems(summed)["guard_unsafe"].detail


def test_nothing_allows_a_cascade_to_guarded_rows(summed):
    summed("""SELECT reorg_allow('balances', '{unguarded_writes}');
              CREATE TABLE t (block_number int, id int REFERENCES balances ON DELETE CASCADE);
              SELECT reorg_guard_table('t', 'c', loader => 'l');
              SELECT reorg_advance('c', 'l', 1, 1, 'a1');
              INSERT INTO balances VALUES (1, 10); INSERT INTO t VALUES (1, 1)""")
    add_trigger(summed, "balances", "AFTER DELETE", "UPDATE total SET amount = 0")
    with fails_with("23503", "append-only"):
        summed("SELECT reorg_advance('c', 'l', 2, 2, 'a2'); DELETE FROM balances")


def test_a_write_that_need_not_be_undone_can_be_allowed(summed):
    summed("SELECT reorg_allow('balances', '{unguarded_writes}')")
    pay(summed, 1, 10)
    assert (summed.value("SELECT amount FROM total"), problems(summed)) == (10, {})


def test_the_loader_itself_may_write_any_table(summed):
    summed("DROP TRIGGER keep ON balances; SELECT reorg_advance('c', 'l', 1, 1, 'a1');"
           "WITH paid AS (INSERT INTO balances VALUES (1, 10) RETURNING amount)"
           " UPDATE total SET amount = paid.amount FROM paid")
    assert summed.value("SELECT amount FROM total") == 10


def test_a_state_table_is_not_blamed_for_another_tables_trigger(summed):
    summed("DROP TRIGGER keep ON balances")
    add_table(summed, loader="l")
    add_trigger(summed, "t", "AFTER INSERT OR DELETE", "UPDATE total SET amount = 1")
    summed("SELECT reorg_advance('c', 'l', 1, 1, 'a1');"
           "WITH paid AS (INSERT INTO t VALUES (1, 'a1')) INSERT INTO balances VALUES (1, 10)")
    assert summed.value("SELECT amount FROM total") == 1


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_a_state_table_does_not_cascade_to_an_unguarded_one(summed, action):
    summed("DROP TRIGGER keep ON balances")
    pay(summed, 1, 10)
    summed(f"CREATE TABLE notes (id int REFERENCES balances ON DELETE {action});"
           "INSERT INTO notes VALUES (1)")
    with fails_with("23503", "notes"):
        summed("SELECT reorg_advance('c', 'l', 2, 2, 'a2'); DELETE FROM balances")
    with fails_with("23503"):
        summed("SELECT reorg_rewind('c', 'l', 1)")
    assert summed.column("TABLE notes") == [1]

"""An aggregate under writers that nest, and under those with old snapshots."""

import pytest

from aggregates.setups import add_aggregate, assert_equal, query_of, trade
from support.database import fails_with

NAMES = "balances", "candles"
CAUGHT = "BEGIN {} EXCEPTION WHEN raise_exception THEN END;"
RENAME = "UPDATE trades SET seller = 'di', amount = 1 WHERE seller = 'cy';"
REMOVE = "DELETE FROM trades WHERE seller = 'cy';"


@pytest.mark.parametrize("event, body", [
    ("UPDATE", REMOVE), ("UPDATE", CAUGHT.format(REMOVE)), ("INSERT", CAUGHT.format(RENAME)),
    ("INSERT", CAUGHT.format(CAUGHT.format(RENAME) + "RAISE 'undone';")),
    ("INSERT", CAUGHT.format(CAUGHT.format(REMOVE)))], ids=range(5))
def test_a_trigger_changes_rows_that_have_yet_to_reach_it(db, event, body):
    notices = []
    db.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    for name in NAMES:
        add_aggregate(db, name)
    db(f"""CREATE FUNCTION amend() RETURNS trigger LANGUAGE plpgsql
               AS $$ BEGIN {body} RETURN NULL; END $$;
           CREATE TRIGGER amend AFTER {event} ON trades FOR EACH ROW WHEN (NEW.place = 0)
               EXECUTE FUNCTION amend();
           SET work_mem = '64kB'""")
    db.grow("a", 9, 9)
    with db.transaction():
        db("SELECT reorg_advance('c', 'l', 9, 9, 'a9')")
        db("INSERT INTO trades SELECT 9, 'a9', n, 'cy', 'ed', n FROM generate_series(0, 2000) n")
    db("UPDATE trades SET seller = 'cy' WHERE height = 5")
    for name in NAMES:
        assert_equal(db, name)
    assert not [notice for notice in notices if "file" in notice]


def test_a_trigger_writes_another_source_for_each_row(db):
    add_aggregate(db, "owners")
    db("""CREATE FUNCTION give() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN INSERT INTO gifts SELECT NEW.*; RETURN NEW; END';
          CREATE TRIGGER give BEFORE INSERT ON trades FOR EACH ROW EXECUTE FUNCTION give()""")
    db.grow("a", 9, 9)
    db("""SELECT reorg_advance('c', 'l', 9, 9, 'a9');
          INSERT INTO trades SELECT 9, 'a9', n, 'cy', 'ed', n FROM generate_series(0, 500) n""")
    assert_equal(db, "owners")


@pytest.mark.parametrize("floor", [0, 4])
@pytest.mark.sampled
def test_an_update_moves_rows_to_another_partition(db, floor):
    db(f"""CREATE TABLE parts (LIKE trades INCLUDING ALL) PARTITION BY LIST (seller);
           CREATE TABLE anns PARTITION OF parts DEFAULT PARTITION BY LIST (buyer);
           CREATE TABLE bobs PARTITION OF anns FOR VALUES IN ('bob');
           CREATE TABLE rest PARTITION OF anns DEFAULT; INSERT INTO parts TABLE trades;
           SELECT reorg_guard_table('parts', 'c', loader => 'l'), reorg_set_floor('parts', {floor})
        """)
    add_aggregate(db, query=query_of("balances", "parts"))
    db("UPDATE parts SET buyer = 'cy' WHERE height IN (1, 5);"
       "UPDATE anns SET buyer = 'di' WHERE height IN (2, 6)")
    assert_equal(db, "balances", trades="parts")


def test_a_row_moves_at_a_height_that_retention_has_partly_taken(db):
    db.grow("a", 9, 10)
    trade(db, 9, ("ann", "bob", 100), ("ann", "bob", 200))
    trade(db, 10, ("ann", "bob", 300))
    db("""CREATE TABLE parts (LIKE trades INCLUDING ALL) PARTITION BY LIST (buyer);
          CREATE TABLE bobs PARTITION OF parts FOR VALUES IN ('bob');
          CREATE TABLE rest PARTITION OF parts DEFAULT; INSERT INTO parts TABLE trades;
          SELECT reorg_guard_table('parts', 'c', loader => 'l')""")
    add_aggregate(db, query=query_of("balances", "parts"))
    db("DELETE FROM parts WHERE (height, place) < (9, 1)")
    for table in "parts", "trades":
        db(f"UPDATE {table} SET buyer = 'cy' WHERE amount >= 200")
    assert_equal(db, "balances")


@pytest.mark.slow
def test_a_cascade_moves_rows_at_such_a_height(db):
    """Each of the parent's rows has a command of its own."""
    db.grow("a", 9, 10)
    trade(db, 9, ("ann", "bob", 100), ("ann", "xi", 200), ("ann", "yu", 400))
    trade(db, 10, ("ann", "bob", 300))
    db("""CREATE TABLE people (name text PRIMARY KEY);
          INSERT INTO people SELECT DISTINCT buyer FROM trades ORDER BY 1;
          CREATE TABLE parts (LIKE trades INCLUDING ALL,
              FOREIGN KEY (buyer) REFERENCES people ON UPDATE CASCADE) PARTITION BY LIST (buyer);
          CREATE TABLE old PARTITION OF parts FOR VALUES IN ('xi', 'yu');
          CREATE TABLE rest PARTITION OF parts DEFAULT; INSERT INTO parts TABLE trades;
          SELECT reorg_guard_table('parts', 'c', loader => 'l')""")
    add_aggregate(db, query=query_of("balances", "parts"))
    db("DELETE FROM parts WHERE (height, place) < (9, 1)")
    db("""UPDATE people SET name = upper(name) WHERE name IN ('xi', 'yu');
          UPDATE trades SET buyer = upper(buyer) WHERE buyer IN ('xi', 'yu')""")
    assert_equal(db, "balances")


def test_one_statement_takes_rows_from_two_sources(db):
    """That is retention for the gifts, and the trades that go have each group read again."""
    db.grow("a", 9, 11)
    for height, paid, given in (9, "NaN", 500), (10, 1, 20), (11, 1, 1):
        with db.transaction():
            trade(db, height, ("ann", "bob", paid))
            db(f"INSERT INTO gifts VALUES ({height}, 'a{height}', 0, 'ann', 'bob', {given})")
    add_aggregate(db, "t", "SELECT max(amount), sum(amount)"
                           " FROM (TABLE trades UNION ALL TABLE gifts) t")
    db("WITH g AS (DELETE FROM gifts WHERE height = 9) DELETE FROM trades WHERE height = 9")
    assert db.one("TABLE t")[:2] == (500, 36 + 2 + 521)


def test_a_snapshot_from_before_it_cannot_write_its_source(db):
    with db.another() as old:
        old("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM trades")
        add_aggregate(db)
        with fails_with("40001"):
            old("DELETE FROM trades WHERE height = 5")
        old("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ;"
            "DELETE FROM trades WHERE height = 5; COMMIT")
    assert_equal(db, "balances")


def test_one_that_is_added_under_an_old_snapshot_counts_newer_rows(db):
    with db.another() as old:
        old("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM trades")
        db("UPDATE trades SET amount = 6.5 WHERE height = 4")
        add_aggregate(old, "candles")
        old("DELETE FROM trades WHERE height = 7; COMMIT")
    assert_equal(db, "candles")

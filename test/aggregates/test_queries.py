"""The queries that an aggregate takes, and those that it refuses."""

import pytest

from aggregates.setups import add_aggregate, assert_equal, query_of, rows, trade
from support.database import fails_with


@pytest.mark.parametrize("query", [
    "SELECT seller, sum(amount) FROM trades GROUP BY 1",
    """SELECT upper(seller) AS "A '%s' name", count(*) AS c1 FROM trades GROUP BY 1 ORDER BY 1;""",
    "SELECT sum(amount) FROM trades GROUP BY seller",
    "SELECT seller FROM trades GROUP BY 1",
    "SELECT ARRAY[seller] AS names, count(amount) FROM trades GROUP BY 1",
    "SELECT seller, sum(amount) / nullif(count(amount), 0) + 1 AS n FROM trades GROUP BY 1",
    "SELECT seller, avg(height), sum(height::int8), sum(height * interval '1 h') AS hours"
    " FROM trades GROUP BY 1",
    "SELECT n, count(*) FROM trades, generate_series(1, height % 3) n GROUP BY 1",
    "SELECT n, count(*) FROM trades t LEFT JOIN LATERAL unnest(string_to_array(buyer, 'o')) n"
    " ON true GROUP BY 1",
    "WITH big AS (SELECT * FROM trades WHERE amount > 2) SELECT buyer, min(amount) FROM big"
    " GROUP BY 1",
    "SELECT reorg_first(amount ORDER BY height DESC, place DESC) FILTER (WHERE place = 0) AS v"
    " FROM trades",
])
@pytest.mark.sampled
def test_it_equals_its_query(db, query):
    def check():
        assert rows(db, "TABLE t_final") == rows(db, query.replace("trades", "trades_final"))

    add_aggregate(db, "t", query)
    check()
    db.grow("a", 9, 12)
    trade(db, 9, (None, None, None), ("cy", "ann", 4))
    check()
    db.grow("b", 5, 13, parent="a4")
    check()


@pytest.mark.parametrize("query, words", [
    ("SELECT sum(amount::float8) FROM trades", "double precision"),
    ("SELECT count(DISTINCT buyer) FROM trades", "DISTINCT"),
    ("SELECT count(*) FROM trades JOIN gifts USING (height)", "a join"),
    ("SELECT count(*) FROM trades a, trades b", "a join"),
    ("SELECT count(*) FROM trades WHERE height IN (SELECT height FROM gifts)", "subquery"),
    ("SELECT buyer FROM trades GROUP BY 1 HAVING count(*) > 1", "HAVING"),
    ("SELECT buyer FROM trades GROUP BY 1 LIMIT 1", "LIMIT"),
    ("SELECT buyer FROM trades GROUP BY ROLLUP (1)", "grouping sets"),
    ("SELECT rank() OVER (ORDER BY buyer) FROM trades GROUP BY buyer", "window"),
    ("SELECT count(*) FROM trades WHERE random() < 0.5", "immutable"),
    ("SELECT string_agg(buyer, ',') FROM trades", "string_agg"),
    ("SELECT reorg_last(buyer) FROM trades", "ORDER BY"),
    ("SELECT count(*) FROM (TABLE trades UNION TABLE gifts) t", "UNION"),
    ("SELECT buyer FROM trades", "no grouping"),
    ("SELECT count(*) FROM trades_final", "not guarded"),
    ("SELECT count(*) FROM pg_class", "not guarded"),
    ("SELECT count(*)", "no table"),
    ("SELECT min(x) FROM trades, LATERAL (VALUES (tableoid), (1)) v (x)", "a system column"),
    ("SELECT count(x) FROM trades t, num_nulls(t) x", "a whole row"),
    ("SELECT count(*) FROM (SELECT amount FROM trades) t WHERE t IS NULL", "a whole row"),
    ("SELECT reorg_last(buyer ORDER BY (height, place)) FROM trades", "type record"),
    ("DELETE FROM trades", "one SELECT"),
    ("", "one SELECT"),
])
@pytest.mark.sampled
def test_what_cannot_be_kept_exact_is_refused(db, query, words):
    with fails_with("0A000", words) as caught:
        db("SELECT reorg_add_aggregate('t', %s)", query)
    assert caught.value.diag.message_hint


def test_a_source_needs_one_named_loader(db):
    db("CREATE TABLE other (LIKE trades INCLUDING ALL); SELECT reorg_guard_table('other', 'c')")
    with fails_with("0A000", "no named loader"):
        add_aggregate(db, "t", "SELECT count(*) FROM other")
    db("SELECT reorg_unguard_table('other'), reorg_add_loader('c', 'm', 1),"
       " reorg_guard_table('other', 'c', loader => 'm')")
    with fails_with("0A000", "share one loader"):
        add_aggregate(db, "t", query_of("owners", gifts="other"))


def test_a_source_cannot_have_row_security(db):
    if db.connection.info.server_version < 150000:
        pytest.skip("no guarded table has row security before PostgreSQL 15")
    db("ALTER TABLE gifts ENABLE ROW LEVEL SECURITY")
    with fails_with("0A000", "row security"):
        add_aggregate(db, "owners")
    add_aggregate(db)
    with fails_with("2BP01", "row security"):
        db("ALTER TABLE trades ENABLE ROW LEVEL SECURITY")


def test_if_not_exists_takes_only_the_same_query(db):
    add_aggregate(db)
    db("SELECT reorg_add_aggregate('balances', %s, if_not_exists => true)", query_of("balances"))
    with fails_with("42P07"):
        add_aggregate(db)
    with fails_with("42P07", "does not have this query"):
        db("SELECT reorg_add_aggregate('balances', %s, true)", query_of("totals"))


def test_a_nan_can_be_taken_back(db):
    add_aggregate(db)
    db.grow("a", 9, 9)
    trade(db, 9, ("ann", "bob", "NaN"))
    assert_equal(db, "balances")
    assert_equal(db, "balances", "balances_final", trades="trades_final")
    db.grow("b", 9, 10, parent="a8")
    assert db.value("SELECT amount FROM balances WHERE account = 'bob'") == 36


@pytest.mark.parametrize("grouping", ["", pytest.param("GROUP BY seller", marks=pytest.mark.slow)])
def test_a_quotient_is_not_worked_out_halfway_through_an_update(db, grouping):
    """The old rows and the new ones add up to zero."""
    query = f"SELECT sum(amount * height) / sum(amount) AS mean FROM trades {grouping}"
    add_aggregate(db, "t", query)
    db("UPDATE trades SET amount = -amount")
    assert rows(db, "SELECT mean FROM t") == rows(db, query)
    assert rows(db, "TABLE t_final") == rows(db, query.replace("trades", "trades_final"))
    with fails_with("22012"):
        db("UPDATE trades SET amount = 0")


def test_an_update_of_a_source_never_empties_a_computed_column(db):
    """A constraint would refuse that, and a trigger would carry it into its total."""
    query = "SELECT seller, avg(amount) AS mean, max(amount) AS high FROM trades GROUP BY 1"
    add_aggregate(db, "t", query)
    db("""ALTER TABLE t ALTER mean SET NOT NULL; CREATE TABLE total AS SELECT mean FROM t;
          CREATE FUNCTION follow() RETURNS trigger LANGUAGE plpgsql AS
              'BEGIN UPDATE public.total SET mean = mean + NEW.mean - OLD.mean; RETURN NULL; END';
          CREATE TRIGGER follow AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION follow();
          UPDATE trades SET amount = amount - 1""")
    assert db.value("TABLE total") == 3.5
    for change in ("seller = 'cy' WHERE height > 6", "seller = NULL WHERE height % 3 = 0",
                   "seller = 'cy' WHERE seller = 'ann'", "amount = -amount"):
        db(f"UPDATE trades SET {change}")
        assert rows(db, "SELECT seller, mean, high FROM t") == rows(db, query)
        assert rows(db, "TABLE t_final") == rows(db, query.replace("trades", "trades_final"))


def test_an_update_of_groups_that_have_several_keys(db):
    query = "SELECT seller, buyer, place, avg(amount), max(amount) FROM trades GROUP BY 1, 2, 3"
    add_aggregate(db, "t", query)
    db.grow("a", 9, 9)
    db("""SELECT reorg_advance('c', 'l', 9, 9, 'a9');
          INSERT INTO trades SELECT 9, 'a9', n, n, n, n FROM generate_series(1, 100) n""")
    db("UPDATE trades SET amount = amount - 1")
    assert rows(db, "SELECT seller, buyer, place, avg, max FROM t") == rows(db, query)


def test_a_row_on_which_the_query_fails_is_refused(db):
    add_aggregate(db, "t", "SELECT sum(1 / amount) FROM trades")
    db.grow("a", 9, 9)
    with fails_with("22012", "aggregate public.t: division by zero"):
        trade(db, 9, ("ann", "bob", 0))
    assert db.value("SELECT reorg_resume('c', 'l')") == 9


@pytest.mark.parametrize("kind", ["int", "bigint", "numeric"])
@pytest.mark.sampled
def test_its_view_reads_the_source_by_its_index(db, kind):
    db(f"ALTER TABLE trades ALTER height TYPE {kind}; SET enable_seqscan = off")
    add_aggregate(db)
    add_aggregate(db, "owners")
    assert "Seq Scan on trades" not in str(db("EXPLAIN TABLE balances_final"))
    db("DELETE FROM trades WHERE height = 1; UPDATE trades SET amount = 2 WHERE height = 4")
    db.grow("a", 9, 9)
    trade(db, 9, ("ann", "bob", 1))
    assert db.value("SELECT max(amount) FROM balances_final") == 26


def test_a_row_with_no_height_is_refused_unless_the_query_leaves_it_out(db):
    add_aggregate(db, "t", "SELECT sum(amount) FROM trades WHERE height IS NOT NULL")
    db("INSERT INTO trades (amount) VALUES (100)")
    with fails_with("22003", "height is NULL"):
        add_aggregate(db)
    db("DELETE FROM trades WHERE height IS NULL")
    add_aggregate(db)
    with fails_with("22003", "height is NULL"):
        db("INSERT INTO trades (amount) VALUES (100)")
    assert db.value("SELECT sum FROM t") == 36


def test_a_last_of_a_domain_that_forbids_null_can_be_restored(db):
    db("CREATE DOMAIN price AS numeric(9, 2) NOT NULL; ALTER TABLE trades ALTER amount TYPE price")
    query = ("SELECT height / 4 AS period, reorg_last(amount ORDER BY amount)"
             " FILTER (WHERE height > 5) AS last FROM trades GROUP BY 1")
    add_aggregate(db, "t", query)
    with db.cluster.restored_copy(db) as copy:
        copy("UPDATE trades SET amount = 20 - amount")
        assert rows(copy, "SELECT period, last FROM t") == rows(copy, query)


def test_a_virtual_column_is_refused(db):
    if db.connection.info.server_version < 180000:
        pytest.skip("virtual columns came with PostgreSQL 18")
    db("ALTER TABLE trades ADD fee numeric GENERATED ALWAYS AS (amount / 2) VIRTUAL")
    with fails_with("0A000", "virtual"):
        add_aggregate(db, "t", "SELECT sum(fee) FROM trades")
    add_aggregate(db)
    db("UPDATE trades SET amount = 2")
    assert_equal(db, "balances")


def test_a_null_array_is_one_group(db):
    query = "SELECT string_to_array(seller, ',') AS names, count(*) FROM trades GROUP BY 1"
    add_aggregate(db, "t", query)
    db.grow("a", 9, 10)
    for height in 9, 10:
        trade(db, height, (None, "bob", 1), ("", "bob", 1))
    assert rows(db, "SELECT names, count FROM t") == rows(db, query)


def test_an_index_gives_the_order_of_its_view(db):
    add_aggregate(db)
    db("CREATE INDEX by_amount ON balances (amount); SET enable_seqscan = off")
    largest = "SELECT amount FROM balances_final ORDER BY amount DESC LIMIT 1"
    assert "Backward using by_amount" in str(db(f"EXPLAIN {largest}"))
    assert db.value(largest) == 21

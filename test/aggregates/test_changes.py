"""An aggregate through changes to its sources, their shape and their owners."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from aggregates.setups import add_aggregate, add_source, assert_equal, query_of, rows, trade
from support.database import await_blocked, fails_with
from whole.setups import problems


def amount(db, account="bob", relation="balances"):
    return db.value(f"SELECT amount FROM {relation} WHERE account = %s", account)


def test_it_is_healthy_and_its_views_have_only_the_querys_columns(db):
    add_aggregate(db)
    db("SELECT reorg_add_cut('c', 'k', '{balances}', lag => 5); SELECT reorg_settle()")
    assert db.one("SELECT * FROM balances_k WHERE amount > 0")._asdict() == {
        "account": "bob", "amount": 6}
    assert db.value("SELECT kind FROM reorg_tables WHERE tbl::text = 'balances'") == "aggregate"
    db("CALL reorg_maintain()")
    db("SELECT reorg_metrics(); SELECT reorg_report('c');"
       "SELECT reorg_row_counts(); SELECT reorg_lag_table('c')")
    assert not problems(db) and not db("SELECT * FROM reorg_missing()")
    assert not db("SELECT * FROM reorg_check_table('balances')")


def test_a_reorg_goes_below_the_height_at_which_it_was_made(db):
    add_aggregate(db, "candles")
    db.grow("b", 2, 9, parent="a1")
    assert db.value("SELECT sum(trades) FROM candles") == 1
    assert_equal(db, "candles")


@pytest.mark.parametrize("statement", [
    "INSERT INTO balances (account) VALUES ('cy')", "UPDATE balances SET amount = 0",
    "DELETE FROM balances", "TRUNCATE balances"])
@pytest.mark.sampled
def test_nobody_else_writes_it(db, statement):
    add_aggregate(db)
    with fails_with("55000", "cannot write to aggregate"):
        db(statement)


@pytest.mark.parametrize("statement", [
    "WITH gone AS (DELETE FROM trades WHERE height = 5 RETURNING *)"
    " INSERT INTO trades SELECT height, block_hash, place, buyer, seller, amount FROM gone",
    "BEGIN; SAVEPOINT s; UPDATE trades SET amount = 99; ROLLBACK TO s;"
    " UPDATE trades SET amount = 1 WHERE height = 8; COMMIT",
    "UPDATE trades SET seller = repeat(md5(seller), 50)",
    "SET session_replication_role = replica; UPDATE trades SET amount = 2 WHERE height = 3",
    "TRUNCATE trades",
])
@pytest.mark.sampled
def test_any_write_reaches_it(db, statement):
    for name in "balances", "candles", "totals":
        add_aggregate(db, name)
    db(statement)
    for name in "balances", "candles", "totals":
        assert_equal(db, name)


def test_two_writers_of_one_group_leave_it_right(db):
    add_aggregate(db, "candles")
    with db.another() as other, ThreadPoolExecutor() as pool:
        with db.transaction():
            db("DELETE FROM trades WHERE height = 7")
            second = pool.submit(other, "DELETE FROM trades WHERE height = 6")
            await_blocked(db)
        second.result()
    assert_equal(db, "candles")


def test_readers_go_on_while_it_is_added(db):
    with db.another() as reader, db.transaction():
        add_aggregate(db)
        reader("SET lock_timeout = '5 s'")
        assert reader.value("SELECT count(*) FROM trades_final") == 6


def test_retention_leaves_rows_counted(db):
    add_aggregate(db)
    db("DELETE FROM trades WHERE height < 4")
    assert (amount(db), amount(db, relation="balances_final")) == (36, 21)
    db("SELECT reorg_rewind('c', 'l', 3)")
    assert amount(db) == 3


def test_retention_cannot_hide_that_it_lacks_rows(db):
    add_aggregate(db)
    db("DELETE FROM trades WHERE height = 2")
    for retention in "DELETE FROM trades WHERE height = 1", "SELECT reorg_set_floor('trades', 3)":
        with fails_with("55000", "lacks its rows at height 2"):
            db(retention)
    db("INSERT INTO trades VALUES (2, 'a2', 0, 'ann', 'bob', 2);"
       "SELECT reorg_dismiss('trades', 2, 2), reorg_set_floor('trades', 3);"
       "DELETE FROM trades WHERE height = 2; DELETE FROM trades WHERE height = 1")
    assert amount(db) == 36


def test_old_retired_rows_are_merged_and_cannot_be_taken_back(db):
    add_aggregate(db)
    db.grow("a", 9, 1100)
    db("DELETE FROM trades WHERE height < 6")
    assert amount(db) == 36
    db("SELECT reorg_add_cut('c', 'k', '{balances}', lag => 1097); SELECT reorg_settle()")
    for statement in "SELECT reorg_rewind('c', 'l', 3)", "TABLE balances_k":
        with fails_with("55000", "cannot tell them apart"):
            db(statement)
    db("SELECT reorg_rewind('c', 'l', 1)")
    assert not db("TABLE balances")


def test_partitions_come_and_go(db):
    db("CREATE TABLE parts (LIKE trades INCLUDING ALL) PARTITION BY RANGE (height)")
    for low in 0, 3, 6:
        db(f"CREATE TABLE p{low} PARTITION OF parts FOR VALUES FROM ({low}) TO ({low + 3})")
    db("INSERT INTO parts TABLE trades; SELECT reorg_guard_table('parts', 'c', loader => 'l')")
    add_aggregate(db, query=query_of("balances", "parts"))
    db("ALTER TABLE parts DETACH PARTITION p3")
    assert amount(db) == 36 - 12
    with fails_with("55000", "lacks its rows"):
        db("DROP TABLE p0")
    db("ALTER TABLE parts ATTACH PARTITION p3 FOR VALUES FROM (3) TO (6)")
    assert amount(db) == 36
    db("ALTER TABLE parts DETACH PARTITION p0")
    assert amount(db) == 36
    with fails_with("2BP01", "the schema or the owner of a partition"):
        db("CREATE SCHEMA s; ALTER TABLE p3 SET SCHEMA s; DROP SCHEMA s CASCADE")
    with fails_with("55000", "below the floor"):
        db("ALTER TABLE parts ATTACH PARTITION p0 FOR VALUES FROM (0) TO (3)")
    db("UPDATE p6 SET amount = 0")
    assert amount(db) == 15


def test_it_follows_renames_and_new_columns(db):
    add_aggregate(db)
    db("ALTER TABLE trades RENAME amount TO worth; ALTER TABLE trades RENAME TO deals;"
       "ALTER TABLE deals DROP place, ADD note text; ALTER TABLE balances RENAME amount TO total;"
       "ALTER TABLE balances RENAME TO holdings; UPDATE deals SET worth = 1")
    assert rows(db, "SELECT account, total FROM holdings") == ["['ann', '-8']", "['bob', '8']"]


@pytest.mark.parametrize("statement, sqlstate", [
    ("ALTER TABLE trades DROP amount", "2BP01"),
    ("ALTER TABLE trades DROP amount CASCADE", "2BP01"),
    ("DROP TABLE trades CASCADE", "2BP01"), ("SELECT reorg_unguard_table('trades')", "2BP01"),
    ("ALTER TABLE trades ALTER amount TYPE int", "0A000"),
    ("ALTER TABLE balances DROP amount CASCADE", "2BP01"),
    ("ALTER TABLE balances ALTER amount TYPE int", "0A000"),
    ("ALTER TABLE balances ALTER amount TYPE numeric USING amount / 1e18", "42809"),
    ('ALTER TABLE balances ALTER account TYPE text COLLATE "POSIX"', "0A000"),
    ("ALTER TABLE balances SET UNLOGGED", "0A000"),
    ("CREATE TABLE p (amount numeric); ALTER TABLE balances INHERIT p", "0A000"),
    ("CREATE TABLE p (LIKE balances) PARTITION BY LIST (account);"
     "ALTER TABLE p ATTACH PARTITION balances DEFAULT", "0A000"),
    ("ALTER TABLE balances OWNER TO pg_monitor", "42501"),
    ("SELECT * FROM reorg_as_of(NULL::balances, 'a3')", "42809"),
])
@pytest.mark.sampled
def test_what_would_break_it_is_refused(db, statement, sqlstate):
    add_aggregate(db)
    with fails_with(sqlstate):
        db(statement)


def test_the_index_of_its_groups_can_be_rebuilt_but_not_dropped(db):
    add_aggregate(db)
    db("REINDEX TABLE CONCURRENTLY balances")
    index = db.value("SELECT indexname FROM pg_indexes WHERE indexdef ~ 'UNIQUE.*balances'")
    for how in "", "CONCURRENTLY":
        with fails_with("2BP01", "finds its groups"):
            db(f"DROP INDEX {how} {index}")
    db("DROP INDEX CONCURRENTLY balances_account_idx")
    db("UPDATE trades SET amount = 1")
    assert amount(db) == 8


def test_a_generated_column_cannot_be_given_a_new_expression(db):
    if db.connection.info.server_version < 170000:
        pytest.skip("SET EXPRESSION came with PostgreSQL 17")
    db("ALTER TABLE trades ADD fee numeric GENERATED ALWAYS AS (amount / 2) STORED")
    add_aggregate(db, "t", "SELECT avg(fee) AS fee FROM trades")
    for table, sqlstate in ("trades", "2BP01"), ("t", "42809"):
        with fails_with(sqlstate):
            db(f"ALTER TABLE {table} ALTER fee SET EXPRESSION AS (0)")


@pytest.mark.parametrize("statement", ["DROP TABLE balances", "DROP TABLE balances CASCADE",
                                       "SELECT reorg_unguard_table('balances')"])
@pytest.mark.sampled
def test_removing_it_leaves_nothing(db, statement):
    def inventory():
        return db("""SELECT oid FROM pg_trigger UNION ALL
                     SELECT oid FROM pg_class WHERE relname ~ '^(rows|retired)_' ORDER BY 1""")

    before = inventory()
    add_aggregate(db)
    db(statement)
    assert inventory() == before
    db("UPDATE trades SET amount = 1; ALTER TABLE trades DROP amount")


def test_its_schema_can_be_dropped_with_its_source(db):
    db("CREATE SCHEMA s")
    add_source(db, "s.trades")
    add_aggregate(db, "s.balances", query_of("balances", "s.trades"))
    db("DROP SCHEMA s CASCADE")
    assert not db("TABLE reorg_guard.aggregate") and not problems(db)


def test_health_notices_a_trigger_that_was_off(db):
    add_aggregate(db)
    db("ALTER TABLE trades DISABLE TRIGGER USER; UPDATE trades SET amount = 1;"
       "ALTER TABLE trades ENABLE TRIGGER USER")
    for row in db("SELECT * FROM reorg_health() WHERE problem = 'trigger_off'"):
        db(row.fix)
    assert_equal(db, "balances")
    assert "trigger_off" not in problems(db)


def test_it_runs_as_its_owner_who_must_read_its_sources(db):
    owner = f"{db.name}_owner"
    db(f"""CREATE ROLE {owner} LOGIN; SELECT reorg_grant('{owner}', 'loader');
           GRANT CREATE ON SCHEMA public TO {owner};
           CREATE FUNCTION who() RETURNS name IMMUTABLE LANGUAGE plpgsql
               AS 'BEGIN RETURN current_user; END'""")
    with db.another(owner) as own:
        with fails_with("42501"):
            add_aggregate(own)
        db(f"GRANT SELECT ON trades TO {owner}")
        add_aggregate(own, "t", "SELECT who(), sum(amount) FROM trades GROUP BY 1")
        db("UPDATE trades SET amount = 1")
        assert own.one("TABLE t_final") == (owner, 6)
    db(f"REVOKE SELECT ON trades FROM {owner}")
    with fails_with("42501"):
        db("UPDATE trades SET amount = 2")


def test_it_can_be_given_to_a_reader_of_its_sources(db):
    add_aggregate(db)
    heir = f"{db.name}_heir"
    db(f"CREATE ROLE {heir}; GRANT SELECT ON trades TO {heir};"
       f"ALTER TABLE balances OWNER TO {heir}")
    db("UPDATE trades SET amount = 1")
    assert amount(db, relation="balances_final") == 6
    db(f"DROP OWNED BY {heir}; UPDATE trades SET amount = 2")
    assert not problems(db)


def test_it_follows_a_deferred_retraction(db):
    add_aggregate(db, "candles")
    db("SELECT reorg_alter_chain('c', retraction => 'deferred')")
    db.grow("b", 5, 10, parent="a4")
    for _ in "before", "after":
        assert_equal(db, "candles")
        assert_equal(db, "candles", "candles_final", trades="trades_final")
        db("CALL reorg_maintain()")


def test_a_fresh_start_empties_it(db):
    add_aggregate(db)
    db("DELETE FROM trades WHERE height < 4; SELECT reorg_restart_chain('c')")
    assert not db("TABLE balances")
    db.grow("n", 1, 1)
    trade(db, 1, ("ann", "bob", 5), branch="n")
    assert amount(db) == 5

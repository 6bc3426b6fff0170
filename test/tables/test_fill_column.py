"""reorg_fill_column gives every state of a table the value that belongs to it."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.database import await_blocked, fails_with
from support.two_chains import TwoChains

NOT_NOW, BAD_VALUE = "55000", "22023"


@pytest.fixture
def two(db):
    """Row 1 of each chain is 0, 1, 2 and then 3. Row 2 goes in block 3, and row 3 comes."""
    two = TwoChains(db)
    db("""CREATE TABLE s (chain text, k int, n int, PRIMARY KEY (chain, k));
          INSERT INTO s VALUES ('x', 1, 0), ('x', 2, 7), ('y', 1, 0)""")
    two.guard("s")
    two.write("x y", "UPDATE s SET n = 1 WHERE k = 1")
    two.write("x y", "UPDATE s SET n = 2 WHERE k = 1")
    two.write("x y", "UPDATE s SET n = 3; UPDATE s SET k = 3 WHERE k = 2")
    db("ALTER TABLE s ADD m int; SELECT reorg_refresh_view('s')")
    return two


def fill(db, expression, column="m"):
    return db.value("SELECT reorg_fill_column('s', %s, %s)", column, expression)


def values(db, source="s", column="m"):
    return db.column(f"SELECT {column} FROM {source} ORDER BY chain, k")


def test_every_state_gets_its_own_value(db, two):
    """Case 63."""
    with fails_with(NOT_NOW, "reorg_fill_column"):
        db("UPDATE s SET m = 10 * n")
    db("SELECT reorg_add_cut('x', 'paid', '{s}', lag => 2); SELECT reorg_settle()")
    assert fill(db, "10 * s.n -- scaled") == 3
    assert values(db) == [30, 30, 30]
    assert values(db, "s_final") == [20, 70, 20]
    assert values(db, "s_paid") == [10, 70]
    assert values(db, "reorg_as_of(NULL::s, 'y1', 'y')") == [10]

    two.write("x", "UPDATE s SET n = 4, m = 40 WHERE chain = 'x'")
    two.reorg("x", 2)
    assert values(db) == [10, 70, 30]
    fill(db, "m + 1")
    assert values(db, "reorg_as_of(NULL::s, 'x4', 'x')") == [41, 41]
    two.reorg("y", 1)
    assert values(db) == [11, 71, 1]


def test_generated_columns_follow_and_triggers_are_silent(db, two):
    db("""ALTER TABLE s ADD batch numeric(5, 1) GENERATED ALWAYS AS (m / 4.0) STORED;
          CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'fired'; END$$;
          CREATE TRIGGER f BEFORE UPDATE ON s FOR EACH ROW EXECUTE FUNCTION f();
          SELECT reorg_refresh_view('s')""")
    fill(db, "n")
    assert values(db, "s_final", "batch::text") == ["0.5", "1.8", "0.5"]


def test_a_column_that_the_key_is_computed_from_is_refused(db):
    two = TwoChains(db)
    db("""CREATE TABLE s (chain text, n int, m int, k int GENERATED ALWAYS AS (n + 1) STORED,
              twice int GENERATED ALWAYS AS (2 * m) STORED, PRIMARY KEY (chain, k));
          INSERT INTO s VALUES ('x', 1, 0)""")
    two.guard("s")
    two.write("x", "UPDATE s SET m = 1; INSERT INTO s VALUES ('x', 2, 1)")
    with fails_with(BAD_VALUE, "primary key"):
        fill(db, "n + 100", "n")
    fill(db, "m + 5")
    assert values(db, "s_final", "twice") == [10]


def test_a_lookup_with_the_callers_settings_and_the_owners_rights(db, two):
    db("""CREATE TABLE days (n int, at timestamptz); ALTER TABLE s ADD day text;
          INSERT INTO days SELECT n, make_timestamptz(2024, 1, n, 23, 0, 0, 'UTC')
          FROM generate_series(1, 7) n;
          ALTER TABLE s OWNER TO pg_monitor; SELECT reorg_refresh_view('s');
          SET TimeZone = 'Asia/Tokyo'""")
    lookup = "SELECT to_char(at, 'DD') FROM days WHERE n = s.n"
    with fails_with("42501"):
        fill(db, lookup, "day")
    db("GRANT SELECT ON days TO pg_monitor")
    fill(db, lookup, "day")
    assert values(db, "s", "day") == ["04"] * 3
    assert values(db, "s_final", "day") == ["03", "08", "03"]


def test_a_fill_ends_the_open_batch(db, two):
    with db.transaction():
        two.advance("x", db)
        db("UPDATE s SET n = 4 WHERE (chain, k) = ('x', 1)")
        fill(db, "n")
        with fails_with(NOT_NOW, "outside a batch"), db.transaction():
            db("DELETE FROM s WHERE chain = 'x'")
        two.write("x", "DELETE FROM s WHERE chain = 'x'")
    assert values(db, "s_final") == [4, 3, 2]
    two.reorg("x", 4)
    assert values(db) == [3, 3, 3]


def test_a_long_undo_log_of_a_partitioned_table(db):
    two = TwoChains(db)
    db("""CREATE TABLE s (k int PRIMARY KEY, n text) PARTITION BY HASH (k);
          CREATE TABLE even PARTITION OF s FOR VALUES WITH (MODULUS 2, REMAINDER 0);
          CREATE TABLE odd PARTITION OF s FOR VALUES WITH (MODULUS 2, REMAINDER 1);
          INSERT INTO s SELECT k, repeat('n', 500) || k FROM generate_series(1, 5000) k;
          SELECT reorg_guard_state_table('s', 'x', 'l')""")
    two.write("x", "DELETE FROM s")
    db("ALTER TABLE s ADD m jsonb")
    assert fill(db, "to_jsonb(n)") == 0
    two.reorg("x", 1)
    assert db.value("SELECT count(*) FROM s WHERE m = to_jsonb(n)") == 5000


def test_refusals_change_nothing(db, two):
    db("""CREATE FUNCTION total() RETURNS bigint STABLE RETURN (SELECT sum(n) FROM s);
          CREATE TABLE plain (m int)""")
    for sqlstate, expression, column in [
        (BAD_VALUE, "random()", "m"), (BAD_VALUE, "(SELECT total())", "m"),
        (BAD_VALUE, "SELECT max(n) FROM s", "m"), (BAD_VALUE, "SELECT max(n) FROM s_final", "m"),
        (BAD_VALUE, "n", "k"), ("42703", "n", "absent"), ("42703", "absent", "m"),
        ("42601", "1); SELECT (1", "m"), ("42803", "sum(n)", "m"), ("22004", None, "m"),
        ("0A000", "generate_series(1, n)", "m"), ("22012", "6 / n", "m"),
    ]:
        with fails_with(sqlstate):
            fill(db, expression, column)
    with fails_with("42809"):
        db("SELECT reorg_fill_column('plain', 'm', '1')")
    with fails_with("25001"), db.transaction():
        db("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        fill(db, "n")
    assert values(db) == values(db, "s_final") == [None] * 3
    with fails_with(NOT_NOW, "outside a batch"):
        db("DELETE FROM s")


def test_a_string_that_is_too_long_is_not_cut(db, two):
    db("CREATE DOMAIN code AS varchar(3); CREATE TYPE pair AS (n int, code char(3))")
    for type, spelling in [("varchar(3)", "%s"), ("char(3)", "%s"), ("code", "%s"),
                           ("varchar(3)[]", "{%s}"), ("code[]", "{%s}"), ("pair", "(1,%s)")]:
        db(f"ALTER TABLE s DROP IF EXISTS short, ADD short {type}")
        with fails_with("22001"):
            fill(db, f"'{spelling}'" % "abcd", "short")
        fill(db, f"'{spelling}'" % "abc", "short")
        assert set(db.column("SELECT short::text FROM s")) == {spelling % "abc"}


def test_a_string_is_not_cut_in_an_earlier_row(db):
    two = TwoChains(db)
    db("""CREATE TABLE s (chain text, k int, v int, m text, code varchar(2),
              copy varchar(2) GENERATED ALWAYS AS (m) STORED, PRIMARY KEY (chain, k));
          INSERT INTO s VALUES ('x', 1, 100), ('x', 2, NULL)""")
    two.guard("s")
    two.write("x", "UPDATE s SET v = 1 WHERE k = 1")
    for column in "code", "m":
        with fails_with("22001"):
            fill(db, "v", column)
    fill(db, "v / 10 -- fits", "code")
    assert values(db, column="code") == ["0", None]


@pytest.mark.parametrize("obstacle", [
    "CREATE TABLE t AS SELECT generate_series(0, 9) m; ALTER TABLE t ADD UNIQUE (m);"
    "ALTER TABLE s ADD FOREIGN KEY (m) REFERENCES t (m)",
    "ALTER TABLE s ADD UNIQUE (chain, k, m) DEFERRABLE",
    "CREATE TRIGGER f BEFORE UPDATE ON s FOR EACH ROW"
    " EXECUTE FUNCTION suppress_redundant_updates_trigger(); ALTER TABLE s ENABLE ALWAYS TRIGGER f",
], ids=["foreign key", "deferrable", "trigger"])
@pytest.mark.sampled
def test_hints(db, two, obstacle):
    db(obstacle)
    with fails_with(NOT_NOW) as caught:
        fill(db, "n")
    _, before, after = re.split(r"\w+ [a-z ]+, run:", caught.value.diag.message_hint)
    db(f"{before} SELECT reorg_fill_column('s', 'm', 'n'); {after}")
    two.reorg("x", 3)
    assert values(db) == [2, 7, 3]


def test_a_fill_waits_for_a_batch(db, two):
    with db.another() as other, ThreadPoolExecutor() as pool:
        with db.transaction():
            two.write("x", "DELETE FROM s WHERE chain = 'x'")
            filling = pool.submit(fill, other, "n")
            await_blocked(db)
        filling.result()
    two.reorg("x", 4)
    assert values(db) == [3, 3, 3]


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_a_reorg_that_waits_for_a_fill_restores_no_unfilled_row(db, two, isolation):
    two.write("x", "DELETE FROM s WHERE chain = 'x'")
    with db.another() as other, ThreadPoolExecutor() as pool:
        other(f"SET default_transaction_isolation = '{isolation}'")
        with db.transaction():
            fill(db, "n")
            reorg = pool.submit(other.record, 4, "rival", "x3", "x")
            await_blocked(db)
        if isolation == "repeatable read":
            assert reorg.exception().sqlstate == "40001"
            other.record(4, "rival", "x3", "x")
    assert values(db) == [3, 3, 3]

"""Chains that share a state table each keep to their own rows."""

import pytest

from support.database import fails_with
from support.two_chains import TwoChains

NOT_NOW, TAKEN = "55000", "42710"
COLUMNS = "CREATE TABLE s (chain text, k int, n int, PRIMARY KEY (chain, k))"
ROWS = "INSERT INTO s SELECT c, k, 0 FROM unnest('{x, y, z}'::text[]) c, generate_series(1, 2) k"
SHAPES = {
    "plain": COLUMNS,
    "by chain": f"""{COLUMNS} PARTITION BY LIST (chain);
        CREATE TABLE sx PARTITION OF s FOR VALUES IN ('x');
        CREATE TABLE rest (n int, k int NOT NULL, chain text NOT NULL);
        ALTER TABLE s ATTACH PARTITION rest DEFAULT""",
    "by key": f"""{COLUMNS} PARTITION BY RANGE (k);
        CREATE TABLE low PARTITION OF s FOR VALUES FROM (0) TO (2);
        CREATE TABLE high PARTITION OF s DEFAULT""",
    "enum": "CREATE TYPE net AS ENUM ('x', 'y', 'z');" + COLUMNS.replace("text", "net"),
}


@pytest.fixture
def two(db):
    return TwoChains(db)


@pytest.fixture
def shared(db, two):
    db(f"{COLUMNS}; {ROWS}")
    two.guard("s")
    return two


def rows(db, source="s"):
    return " ".join(db.column(f"SELECT concat(chain, k, '=', n) FROM {source} ORDER BY 1"))


def refusal(db, sqlstate, statement):
    with fails_with(sqlstate) as caught:
        db(statement)
    return caught.value.diag.message_hint


def guard_sql(chain, more=", chain_column => 'chain'"):
    return f"SELECT reorg_guard_state_table('s', '{chain}', 'l'{more})"


@pytest.mark.parametrize("shape", SHAPES)
def test_one_transaction_advances_both_and_one_reorgs(db, two, shape):
    """Case 61."""
    db(SHAPES[shape])
    db(ROWS.replace("text", "net") if shape == "enum" else ROWS)
    two.guard("s")
    two.write("x y", """UPDATE s SET n = 1; DELETE FROM s WHERE k = 2;
                        INSERT INTO s VALUES ('x', 3, 3), ('y', 3, 3)""")
    assert rows(db, "s_final") == "x1=0 x2=0 y1=0 y2=0"
    two.write("y", "UPDATE s SET n = 5 WHERE chain = 'y'")
    assert rows(db, "s_final") == "x1=0 x2=0 y1=1 y3=3"

    two.reorg("x", 1)
    assert rows(db) == "x1=0 x2=0 y1=5 y3=5 z1=1"
    assert rows(db, "reorg_as_of(NULL::s, 'x1', 'x')") == "x1=1 x3=3"
    assert rows(db, "reorg_as_of(NULL::s, 'y1', 'y')") == "y1=1 y3=3"
    assert rows(db, "reorg_retracted(NULL::s, chain => 'y')") == ""
    two.reorg("y", 2)
    assert rows(db) == "x1=0 x2=0 y1=1 y3=3 z1=1"
    assert rows(db, "reorg_retracted(NULL::s)") == "x1=1 x3=3 y1=5 y3=5"
    assert db("SELECT * FROM reorg_health()") == db("SELECT * FROM reorg_row_counts()") == []


@pytest.mark.parametrize("shape", ["plain", "by chain"])
def test_a_row_that_moves_is_deleted_from_one_chain_and_inserted_into_the_other(db, two, shape):
    db(f"{SHAPES[shape]}; INSERT INTO s VALUES ('x', 1, 1), ('z', 2, 2)")
    two.guard("s")
    move = "UPDATE s SET chain = CASE chain WHEN 'x' THEN 'y' ELSE 'x' END"
    for chain in "xy":
        with fails_with(NOT_NOW, "outside a batch"):
            two.write(chain, move)
    two.write("x y", move)
    assert rows(db, "s_final") == "x1=1"
    two.reorg("x", 1)
    assert rows(db) == "x1=1 y1=1"
    two.reorg("y", 1)
    assert rows(db) == "x1=1"


def test_a_write_needs_the_batch_of_its_own_chain(db, shared):
    with fails_with(NOT_NOW, 'belongs to chain "y"'):
        shared.write("x", "UPDATE s SET n = 1")
    db("UPDATE s SET n = 9 WHERE chain = 'z'")
    assert rows(db, "s_final") == "x1=0 x2=0 y1=0 y2=0"


def test_an_open_batch_does_not_hold_up_a_reorg_of_the_other_chain(db, shared):
    shared.write("x", "UPDATE s SET n = 1 WHERE chain = 'x'")
    with db.another() as other, other.transaction():
        shared.advance("y", other)
        other("UPDATE s SET n = 2 WHERE chain = 'y'")
        db("SET lock_timeout = '10s'")
        shared.reorg("x", 1)
    assert rows(db) == "x1=0 x2=0 y1=2 y2=2 z1=0 z2=0"


def test_cuts_of_one_name_share_a_view(db, shared):
    for n in (1, 2, 3):
        shared.write("x y", f"UPDATE s SET n = {n} WHERE k = 1")
    db("SELECT reorg_add_cut('x', 'paid', '{s}', lag => 2); SELECT reorg_settle()")
    assert rows(db, "s_paid") == "x1=1 x2=0"
    db("SELECT reorg_add_cut('y', 'paid', '{s}', lag => 0); SELECT reorg_settle()")
    assert rows(db, "s_paid") == "x1=1 x2=0 y1=3 y2=0"
    shared.reorg("y", 3)
    assert rows(db, "s_paid") == "x1=1 x2=0 y1=2 y2=0"
    db("SELECT reorg_drop_cut('x', 'paid')")
    assert rows(db, "s_paid") == "y1=2 y2=0"


def test_a_reader_of_the_view_needs_no_other_right(db, shared):
    shared.write("x y", "UPDATE s SET n = 1")
    with db.transaction():
        db("GRANT SELECT ON s_final TO pg_monitor; SET LOCAL ROLE pg_monitor")
        assert rows(db, "s_final") == "x1=0 x2=0 y1=0 y2=0"


def test_unguarding_one_chain(db, shared):
    shared.write("x y", "UPDATE s SET n = 1")
    db("SELECT reorg_unguard_table('s', 'x'); DELETE FROM s WHERE chain <> 'y'")
    assert rows(db, "s_final") == "y1=0 y2=0"
    shared.reorg("y", 1)
    assert rows(db) == "y1=0 y2=0"
    db("SELECT reorg_unguard_table('s'); TRUNCATE s")
    assert db.value("SELECT to_regclass('s_final')") is None


def test_moving_the_guards_and_renaming_the_column(db, shared):
    shared.write("x y", "UPDATE s SET n = 1")
    db("""CREATE TABLE t (LIKE s INCLUDING ALL); INSERT INTO t TABLE s;
          SELECT reorg_move_guard('s', 't'); DROP TABLE s; ALTER TABLE t RENAME chain TO net""")
    shared.write("y", "UPDATE t SET n = 2 WHERE net = 'y'")
    db("ALTER TABLE t RENAME net TO chain")
    assert rows(db, "s_final") == "x1=0 x2=0 y1=1 y2=1"
    shared.reorg("x", 1)
    assert rows(db, "t") == "x1=0 x2=0 y1=2 y2=2 z1=1 z2=1"


def test_health_names_the_chain_whose_trigger_is_off(db, shared):
    trigger = db.value("SELECT max(tgname) FROM pg_trigger WHERE tgname ~ 'reorg_guard_capture'")
    db(f"ALTER TABLE s DISABLE TRIGGER {trigger}")
    problem = db.one("SELECT * FROM reorg_health()")
    assert (problem.chain, problem.problem) == ("y", "trigger_off")
    db(problem.fix)
    assert db("SELECT * FROM reorg_health()") == []


def test_a_new_partition_is_covered_for_both(db, two):
    db(f"{COLUMNS} PARTITION BY RANGE (k)")
    two.guard("s")
    db("CREATE TABLE later PARTITION OF s DEFAULT")
    assert db("SELECT * FROM reorg_health()") == []
    two.write("x y", ROWS)
    two.reorg("y", 1)
    assert rows(db) == "x1=0 x2=0 z1=0 z2=0"


def test_dump_and_restore(db, shared, cluster):
    shared.write("x y", "UPDATE s SET n = 1")
    path = cluster.home / "shared_state.dump"
    cluster.run("pg_dump", "--format", "custom", "--file", path, db.name)
    with cluster.create_database("shared_state", extension=False) as copy:
        assert cluster.run("pg_restore", "--dbname", copy.name, path).stderr == ""
        shared.db = copy
        shared.write("y", "UPDATE s SET n = 2 WHERE chain = 'y'")
        assert rows(copy, "s_final") == "x1=0 x2=0 y1=1 y2=1"
        shared.reorg("y", 1)
        assert rows(copy) == "x1=1 x2=1 y1=0 y2=0 z1=1 z2=1"
    cluster.drop_database("shared_state")


def test_the_hint_for_a_key_that_lacks_the_chain(db, two):
    db("""CREATE TABLE s (chain text, k int PRIMARY KEY, n int);
          CREATE TABLE child (k int REFERENCES s)""")
    db(refusal(db, NOT_NOW, guard_sql("x")))
    two.guard("s")
    two.write("x", "INSERT INTO s VALUES ('x', 1, 1) ON CONFLICT (k) DO UPDATE SET n = 0")
    assert rows(db) == "x1=1"
    with fails_with("23503"):
        db("INSERT INTO child VALUES (2)")


def test_a_key_that_loses_the_chain_stops_writes(db, shared):
    db("ALTER TABLE s DROP CONSTRAINT s_pkey")
    with fails_with(NOT_NOW, "lacks column"):
        shared.write("x y", "UPDATE s SET n = 1")
    db("ALTER TABLE s ADD PRIMARY KEY (chain, k)")
    shared.write("x y", "UPDATE s SET n = 1")


def test_the_hints_for_a_second_chain(db, two):
    db(f"CREATE TABLE s (chain text, k int PRIMARY KEY, n int); {guard_sql('x', '')}")
    two.write("x", "INSERT INTO s VALUES ('x', 1, 1)")
    two.reorg("x", 1)
    assert "reorg_unguard_table('public.s')" in refusal(db, TAKEN, guard_sql("y"))
    db("SELECT reorg_unguard_table('s')")
    db(refusal(db, NOT_NOW, guard_sql("x")))
    db(guard_sql("x"))
    assert rows(db, "reorg_retracted(NULL::s)") == "x1=1"

    assert "chain_column => 'chain'" in refusal(db, TAKEN, guard_sql("y", ""))
    assert "chain_value" in refusal(
        db, TAKEN, guard_sql("y", ", chain_column => 'chain', chain_value => 'x'"))
    assert "or on none" in refusal(
        db, TAKEN, "SELECT reorg_guard_table('s', 'y', 'n', chain_column => 'chain')")
    db(guard_sql("y"))


def test_a_foreign_key_into_another_chain_is_checked_after_an_undo(db, two):
    db("""CREATE TABLE s (chain text, k int UNIQUE, PRIMARY KEY (chain, k));
          CREATE TABLE child (chain text PRIMARY KEY, k int REFERENCES s (k))""")
    two.guard("s")
    two.guard("child")
    two.write("x", "INSERT INTO s VALUES ('x', 1)")
    two.write("y", "INSERT INTO child VALUES ('y', 1)")
    with fails_with("23503", "would violate foreign key"):
        two.reorg("x", 1)

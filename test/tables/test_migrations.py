"""Changing a column's type, dropping a column and dropping a table need no step of ours."""

import threading
import uuid

import pytest

from support.database import fails_with, wait_until
from whole.setups import problems

TABLES = ["t", "p", "blocks", "s"]
VIEWS = [f"{table}_{suffix}" for table in TABLES for suffix in ["final", "k"]]


def new_role(db):
    name = f"role_{uuid.uuid4().hex}"
    db(f"CREATE ROLE {name} LOGIN")
    return name


@pytest.fixture
def owner(db):
    """A new session of a role with no level. It owns an append-only, a partitioned, a tracked
    and a state table, all in cut k. Each has rows up to b4, and the first three an archive."""
    name = new_role(db)
    db("""SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 1);
          CREATE TABLE t (extra text, height int, block_hash text, n int);
          CREATE TABLE p (LIKE t) PARTITION BY RANGE (height);
          CREATE TABLE p0 PARTITION OF p DEFAULT;
          CREATE TABLE blocks (LIKE t, parent_hash text, net text DEFAULT 'c');
          CREATE TABLE s (extra text, k int PRIMARY KEY, n int) PARTITION BY HASH (k);
          CREATE TABLE s0 PARTITION OF s FOR VALUES WITH (MODULUS 1, REMAINDER 0);
          INSERT INTO s VALUES ('x', 1, 0);
          SELECT reorg_guard_table('t', 'c'), reorg_guard_table('p', 'c'),
                 reorg_track_headers('blocks', 'c', chain_column => 'net'),
                 reorg_guard_state_table('s', 'c', 'l');
          SELECT reorg_add_cut('c', 'k', '{t, p, blocks, s}')""")
    for height, block, parent in [(1, "a1", "a0"), (2, "a2", "a1"), (3, "a3", "a2"),
                                  (3, "b3", "a2"), (4, "b4", "b3")]:
        add_block(db, height, block, parent)
    db("SELECT reorg_settle()")
    for table in [*TABLES, "p0", "s0"]:
        db(f"ALTER TABLE {table} OWNER TO {name}")
    db(f"GRANT CREATE ON SCHEMA public TO {name}")
    assert problems(db) == {}
    return db.another(name)


def add_block(db, height, block, parent):
    db(f"""INSERT INTO blocks (height, block_hash, n, parent_hash)
           VALUES ({height}, '{block}', {height}, '{parent}');
           SELECT reorg_advance('c', 'l', {height}, {height}, '{block}');
           INSERT INTO t (height, block_hash, n) VALUES ({height}, '{block}', {height});
           INSERT INTO p (height, block_hash, n) VALUES ({height}, '{block}', {height});
           UPDATE s SET n = {height}""")


def shape(db, relation):
    return db("SELECT attname, format_type(atttypid, atttypmod), attcollation FROM pg_attribute"
              " WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped"
              " ORDER BY attnum", relation)


def contents(db):
    return {view: [int(n) for n in db.column(f"SELECT n FROM {view} ORDER BY 1")]
            for view in VIEWS}


def assert_all_is_well(db):
    assert problems(db) == {} and db("TABLE reorg_guard.damage") == []
    for view in VIEWS:
        assert shape(db, view) == shape(db, view.split("_")[0])
    assert contents(db) == {
        view: {"s_final": [4], "s_k": [3]}.get(view, [1, 2, 3, 4][:3 if "_k" in view else 4])
        for view in VIEWS}

    db("INSERT INTO blocks (height, block_hash, parent_hash) VALUES (4, 'c4', 'b3')")
    assert db.status().last_error is None
    assert db.value("SELECT n::int FROM s_final") == 3
    for table in "t", "p", "blocks":
        assert db.column(f"SELECT n::int FROM reorg_retracted(NULL::{table}) ORDER BY 1") == [3, 4]


@pytest.mark.parametrize("change", [
    "ALTER n TYPE bigint",
    "ALTER n TYPE int",
    'ALTER extra TYPE varchar(9) COLLATE "C"',
    "DROP extra",
    "DROP extra CASCADE",
    "DROP IF EXISTS extra, DROP IF EXISTS absent",
    "DROP extra, ADD extra int, ALTER n SET DATA TYPE numeric(9), ADD more text",
    "ALTER n TYPE bigint; ALTER TABLE {0} DROP extra; ALTER TABLE {0} ALTER n TYPE numeric",
    "RENAME extra TO x; ALTER TABLE {0} ADD y int; ALTER TABLE {0} DROP x",
])
@pytest.mark.sampled
def test_columns_change(db, owner, change):
    """Case 62."""
    before = contents(db)
    for table in TABLES:
        owner(f"ALTER TABLE IF EXISTS {table} {change.format(table)}")
    assert contents(owner) == before
    assert_all_is_well(db)


def test_columns_that_are_read_change_type(db, owner):
    owner("""ALTER TABLE t ALTER height TYPE bigint, ALTER block_hash TYPE varchar(66);
             ALTER TABLE blocks ALTER height TYPE numeric, ALTER net TYPE varchar(9)""")
    db("INSERT INTO blocks (height, block_hash, parent_hash, net) VALUES (2, 'z2', 'a1', 'other')")
    assert_all_is_well(db)


def test_key_of_a_state_table_changes_type(db, owner):
    db("""CREATE TABLE u (k int PRIMARY KEY, n int); INSERT INTO u VALUES (1, 4);
          SELECT reorg_guard_state_table('u', 'c', 'l')""")
    add_block(db, 5, "b5", "b4")
    db("SELECT reorg_alter_chain('c', lag => 1)")
    db.record(6, "b6", "b5")
    db("SELECT reorg_advance('c', 'l', 6, 6, 'b6'); UPDATE u SET n = 6")
    db("ALTER TABLE u DROP CONSTRAINT u_pkey, ALTER k TYPE bigint, ADD PRIMARY KEY (k)")
    db("ALTER TABLE u SET UNLOGGED; ALTER TABLE u SET LOGGED")
    assert db("TABLE u_final") == [(1, 4)]


def test_views_keep_what_was_given_to_them(db, owner):
    """Case 62."""
    reader, second, outsider = (new_role(db) for _ in range(3))
    db(f"GRANT SELECT ON t, s TO {outsider}; CREATE SCHEMA api; GRANT ALL ON SCHEMA api TO PUBLIC;"
       f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {outsider}")
    for view in "t_k", "t_final", "s_final":
        owner(f"""GRANT SELECT (extra, n) ON {view} TO {reader} WITH GRANT OPTION;
                  GRANT SELECT (extra) ON {view} TO PUBLIC; GRANT UPDATE ON {view} TO {second};
                  ALTER VIEW {view} SET (security_barrier); COMMENT ON VIEW {view} IS 'mine';
                  COMMENT ON COLUMN {view}.n IS 'kept'; COMMENT ON COLUMN {view}.extra IS 'not'""")
        db.another(reader)(f"GRANT SELECT (n) ON {view} TO {second}")
    owner("ALTER VIEW t_final SET SCHEMA api; ALTER VIEW api.t_final RENAME TO shown")
    given = """SELECT oid::regclass::text, relowner, relacl::text, reloptions, obj_description(oid),
                      attname, attacl::text, col_description(oid, attnum)
               FROM pg_class JOIN pg_attribute ON attrelid = oid
               WHERE relname IN ('t_k', 'shown', 's_final') AND attname <> %s ORDER BY 1, attnum"""
    before = db(given, "extra")
    owner("ALTER TABLE t DROP extra, ALTER n TYPE bigint; ALTER TABLE s DROP extra")
    assert db(given, "") == before
    assert len(db.another(second)("SELECT n FROM api.shown")) == 4

    with fails_with("2BP01", "depend"):
        db(f"DROP ROLE {reader}")
    db(f"REVOKE ALL ON t_k, api.shown, s_final FROM {reader} CASCADE; DROP ROLE {reader}")
    with fails_with("42501"):
        db.another(second)("SELECT n FROM api.shown")


@pytest.mark.parametrize("columns", ["", "(n)"])
def test_an_old_snapshot_brings_back_no_grant(db, owner, columns):
    db(f"GRANT SELECT {columns} ON t_final TO PUBLIC")
    with fails_with("40001"), owner.transaction():
        owner("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db(f"REVOKE SELECT {columns} ON t_final FROM PUBLIC")
        owner("ALTER TABLE t DROP extra")
    owner("BEGIN ISOLATION LEVEL REPEATABLE READ; ALTER TABLE t DROP extra; COMMIT")


def test_only_the_owners_view_is_taken_over(db, owner):
    query = db.value("SELECT pg_get_viewdef('t_final')").replace("FROM t", "FROM u t")
    db("CREATE TABLE u (LIKE t)")
    owner(f"CREATE VIEW u_final WITH (security_barrier) AS {query}")
    with fails_with("42P07", "u_final"):
        db("SELECT reorg_guard_table('u', 'c')")
    db(f"ALTER TABLE u OWNER TO {owner.user}; SELECT reorg_guard_table('u', 'c')")
    assert db.value("SELECT reloptions FROM pg_class WHERE relname = 'u_final'") == [
        "security_barrier=true"]


def test_a_view_keeps_its_triggers_and_defaults(db, owner):
    owner("""CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql
                 AS $$ BEGIN RAISE 'got %', NEW.n; END $$;
             CREATE TRIGGER tell INSTEAD OF INSERT ON t_final FOR EACH ROW EXECUTE FUNCTION tell();
             ALTER VIEW t_final ALTER n SET DEFAULT 7; ALTER TABLE t DROP extra""")
    with fails_with("P0001", "got 7"):
        owner("INSERT INTO t_final DEFAULT VALUES")


def test_other_sessions_follow(db, owner):
    db("PREPARE total AS SELECT sum(t.n + s.n)::int FROM t_final t, s_final s")
    assert db.value("EXECUTE total") == 26
    with db.another() as early, early.transaction():
        early("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        owner("ALTER TABLE t DROP extra; ALTER TABLE s DROP extra")
        assert len(early("TABLE t_final")) == 4
    owner("ALTER TABLE t ALTER n TYPE numeric")
    assert db.value("EXECUTE total") == 26


def wait_for_a_lock(db, session):
    wait_until(lambda: db("SELECT 1 FROM pg_locks WHERE pid = %s AND NOT granted",
                          session.connection.info.backend_pid), "a session to wait")


@pytest.mark.parametrize("statement", [
    "SELECT n FROM t_final",
    "SELECT n FROM t_k",
    "INSERT INTO blocks (height, block_hash, parent_hash) VALUES (4, 'c4', 'b3') RETURNING 1",
], ids=["reader", "reader of a cut", "reorg"])
@pytest.mark.sampled
def test_those_who_come_meanwhile_wait(db, owner, statement):
    other, rows = db.another(), []
    thread = threading.Thread(target=lambda: rows.extend(other(statement)))
    with owner.transaction():
        owner("ALTER TABLE t ALTER n TYPE bigint")
        thread.start()
        wait_for_a_lock(db, other)
        owner("ALTER TABLE t DROP extra")
    thread.join()
    assert rows and db.status().last_error is None


@pytest.mark.parametrize("statement, sqlstate, culprit", [
    ("ALTER TABLE t ALTER n TYPE date", "42804", "cast"),
    ("ALTER TABLE t DROP extra, ALTER n TYPE int USING n / 0", "22012", "zero"),
    ("ALTER TABLE t DROP extra, DROP absent", "42703", "absent"),
    ("ALTER TABLE t DROP height", "2BP01", "reorg_guard reads it"),
    ("ALTER TABLE blocks DROP net CASCADE", "2BP01", "reorg_guard reads it"),
    ("ALTER TABLE t ALTER height TYPE text", "42804", "reorg_guard reads it"),
    ("ALTER TABLE blocks ALTER net TYPE text[] USING NULL", "42804", "net"),
    ("ALTER TABLE s ALTER n TYPE text USING n + 1", "55000", "undo log"),
    ("ALTER TABLE s DROP CONSTRAINT s_pkey, DROP extra", "55000", "primary key"),
    ("DROP TABLE t, s, absent", "42P01", "absent"),
])
@pytest.mark.sampled
def test_a_failure_changes_nothing(db, owner, statement, sqlstate, culprit):
    with fails_with(sqlstate, culprit):
        owner(statement)
    owner(f"""DO $$ BEGIN FOR i IN 1..3 LOOP
                  BEGIN {statement}; EXCEPTION WHEN SQLSTATE '{sqlstate}' THEN END;
                  ALTER TABLE t ALTER n SET STATISTICS 10; ALTER TABLE p ALTER n TYPE bigint;
              END LOOP; END $$""")
    assert_all_is_well(db)


def test_a_rollback_changes_nothing(db, owner):
    owner("""BEGIN; ALTER TABLE t DROP extra; SAVEPOINT a; DROP TABLE t, s; ROLLBACK TO a;
             ALTER TABLE s ALTER n TYPE bigint; ROLLBACK""")
    assert "extra" in shape(db, "t_final")[0]
    assert_all_is_well(db)


DEPENDENTS = {
    "view report": "CREATE VIEW report AS SELECT n FROM t_k",
    "materialized view report": "CREATE MATERIALIZED VIEW report AS TABLE t_final",
    "function report": "CREATE FUNCTION report() RETURNS SETOF t_final BEGIN ATOMIC"
                       " SELECT * FROM t_final; END",
    "column rows of table report": "CREATE TABLE report (rows t_final[])",
}


@pytest.mark.parametrize("dependent", DEPENDENTS)
@pytest.mark.sampled
def test_what_depends_on_a_view_blocks_until_cascade(db, owner, dependent):
    owner(f"{DEPENDENTS[dependent]}; GRANT SELECT ON t_final, t_k TO PUBLIC")
    for statement, sqlstate in [("ALTER TABLE t ALTER n TYPE bigint", "0A000"),
                                ("ALTER TABLE t DROP extra", "2BP01"), ("DROP TABLE t", "2BP01")]:
        with fails_with(sqlstate, dependent):
            owner(statement)
    owner("ALTER TABLE t ADD unseen int; ALTER TABLE t DROP unseen CASCADE")
    assert not any("cascades" in notice for notice in owner.notices)

    owner("ALTER TABLE t ALTER n TYPE bigint, DROP extra CASCADE")
    assert any(f"drop cascades to {dependent}" in notice for notice in owner.notices)
    assert len(db.another(new_role(db))("TABLE t_final UNION ALL TABLE t_k")) == 7
    assert_all_is_well(db)


def test_a_view_on_the_table_blocks_as_ever(db, owner):
    owner("CREATE VIEW report AS SELECT extra FROM t; ALTER TABLE t ALTER n TYPE bigint")
    with fails_with("2BP01", "report"):
        owner("ALTER TABLE t DROP extra")
    assert_all_is_well(db)


def test_a_view_that_was_replaced_is_not_ours_to_change(owner):
    owner("CREATE OR REPLACE VIEW t_final AS TABLE t")
    with fails_with("2BP01", "t_final"):
        owner("DROP TABLE t")


def test_a_dependent_that_appears_during_the_statement(db, owner):
    owner("""CREATE FUNCTION convert(n int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
             CREATE OR REPLACE VIEW report AS SELECT v.n FROM t_final v; RETURN n; END $$""")
    with fails_with("2BP01", "report"):
        owner("ALTER TABLE t ALTER n TYPE text USING convert(n)")
    assert_all_is_well(db)


def test_a_view_that_reads_another_table(db, owner):
    query = db.value("SELECT pg_get_viewdef('t_final')").rstrip(";")
    owner(f"""CREATE OR REPLACE VIEW t_final AS {query} AND EXISTS (SELECT q.extra FROM p q);
              CREATE VIEW report AS TABLE t_final; ALTER TABLE p DROP extra""")
    assert len(owner("TABLE report")) == 4
    assert_all_is_well(db)


def test_a_change_through_an_unguarded_parent(db, owner):
    owner("""CREATE TABLE everything (LIKE t) PARTITION BY LIST (block_hash);
             ALTER TABLE everything ATTACH PARTITION t DEFAULT;
             ALTER TABLE everything DROP extra, ALTER n TYPE bigint""")
    assert_all_is_well(db)
    owner("DROP TABLE everything")
    assert db.value("SELECT to_regclass('t_final')") is None


@pytest.mark.parametrize("statement", ["DROP TABLE t, p, blocks, s",
                                       "DROP TABLE IF EXISTS absent, no.such, s, blocks, p, t, t"])
def test_dropping_tables(db, owner, statement):
    """Case 62."""
    owner(statement)
    assert db("SELECT 1 FROM pg_class WHERE relnamespace = 'public'::regnamespace"
              " AND relowner = %s::regrole", owner.user) == []
    assert db("TABLE reorg_tables") == []
    assert set(problems(db)) == {"cut_table_dropped"}
    db("SELECT reorg_drop_cut('c', 'k')")
    assert problems(db) == {}


def test_the_schemas_owner_may_drop_a_table_and_not_alter_it(db, owner):
    landlord = db.another(new_role(db))
    db(f"ALTER SCHEMA public OWNER TO {landlord.user}")
    with fails_with("42501"):
        landlord("ALTER TABLE t DROP extra")
    landlord("DROP TABLE t")


@pytest.mark.parametrize("statement", ["ALTER TABLE t ALTER n TYPE bigint", "DROP TABLE t",
                                       "ALTER TABLE t DROP extra CASCADE"])
@pytest.mark.sampled
def test_others_wait_for_no_lock(db, owner, statement):
    stranger = db.another(new_role(db))
    stranger("SET lock_timeout = '1ms'")
    with db.transaction(), fails_with("42501", "must be owner"):
        db("TABLE t_final; TABLE t_k")
        stranger(statement)


def test_a_new_type_runs_its_code_only_as_the_owner(db, owner):
    owner("""CREATE FUNCTION witness() RETURNS bool LANGUAGE plpgsql IMMUTABLE AS $$
             BEGIN RAISE NOTICE 'as %', current_user; RETURN true; END $$;
             CREATE DOMAIN checked AS int CHECK (witness())""")
    for table in TABLES:
        owner(f"ALTER TABLE {table} ALTER n TYPE checked; ALTER TABLE {table} DROP extra")
    assert {notice for notice in owner.notices if notice[:3] == "as "} == {f"as {owner.user}"}


@pytest.mark.parametrize("change", ["ADD x int", "RENAME extra TO x"])
def test_new_names_come_with_a_hint(db, owner, change):
    hints = []
    owner.connection.add_notice_handler(lambda notice: hints.append(notice.message_hint))
    for table in TABLES:
        owner(f"ALTER TABLE {table} {change}")
    assert owner.notices == [f"the views of public.{table} do not show x yet" for table in TABLES]
    for hint in hints:
        db(hint)
    assert_all_is_well(db)

"""DDL on a guarded table keeps it working or is refused, and odd names stay names."""

import uuid

import pytest
from psycopg import sql

from support.database import fails_with


@pytest.fixture
def owner(db):
    """An ordinary role's tables at block a3: t is append-only, and s is partitioned state."""
    name = f"role_{uuid.uuid4().hex}"
    db(f"""CREATE ROLE {name} LOGIN; GRANT CREATE ON DATABASE {db.name} TO {name};
           GRANT CREATE ON SCHEMA public TO {name}; SELECT reorg_grant('{name}', 'admin')""")
    role = db.another(name)
    role("SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 1)")
    role.grow("a", 1, 3)
    role("""CREATE TABLE t (height int, block_hash text, n int) PARTITION BY LIST (n);
            CREATE TABLE t0 PARTITION OF t DEFAULT;
            INSERT INTO t SELECT h, 'a' || h, h FROM generate_series(1, 3) h;
            CREATE TABLE s (k int PRIMARY KEY, n int) PARTITION BY LIST (k);
            CREATE TABLE s1 PARTITION OF s FOR VALUES IN (1);
            INSERT INTO s VALUES (1, 0);
            SELECT reorg_guard_table('t', 'c'), reorg_guard_state_table('s', 'c', 'l');
            SELECT reorg_advance('c', 'l', 1, 3, 'a3'); UPDATE s SET n = 1""")
    return role


def guarded(db, kind):
    return db.one("SELECT tbl::text, view::text FROM reorg_tables WHERE kind = %s", kind)


def assert_reorg_works(db, left=2):
    assert db.record(3, "b3", "a2").outcome == "reorg"
    assert db.status().last_error is None
    for relation in guarded(db, "rows"):
        assert len(db(f"TABLE {relation}")) == left
    for relation in guarded(db, "state"):
        assert [row[:2] for row in db(f"TABLE {relation}")] == [(1, 0)]
    assert len(db(f"SELECT * FROM reorg_retracted(NULL::{guarded(db, 'rows').tbl})")) == 1


REFRESH = "SELECT reorg_refresh_view('t'); SELECT reorg_refresh_view('s')"
HARMLESS = {
    "rename tables": "ALTER TABLE t RENAME TO x; ALTER TABLE s RENAME TO t; CREATE TABLE s ()",
    "rename views": f"ALTER VIEW t_final RENAME TO x; ALTER TABLE s_final RENAME TO y; {REFRESH}",
    "move": "CREATE SCHEMA x; ALTER TABLE t SET SCHEMA x; ALTER TABLE s SET SCHEMA x;"
            "ALTER VIEW t_final SET SCHEMA x; ALTER SCHEMA x RENAME TO y",
    "rename columns": "ALTER TABLE t RENAME height TO x; ALTER TABLE t RENAME n TO height;"
                      "ALTER TABLE t RENAME block_hash TO h; ALTER TABLE s RENAME k TO id",
    "rename by ALTER VIEW": "ALTER VIEW t RENAME height TO x; ALTER VIEW s RENAME n TO x",
    "swap columns": "ALTER TABLE s RENAME k TO x; ALTER TABLE s RENAME n TO k;"
                    f"ALTER TABLE s RENAME x TO n; {REFRESH}",
    "add columns": "ALTER TABLE t ADD x int DEFAULT 1; ALTER TABLE s ADD x int DEFAULT 1",
    "retype": "DROP VIEW t_final, s_final; ALTER TABLE s ALTER n TYPE bigint;"
              f"ALTER TABLE t ALTER height TYPE numeric, ALTER block_hash TYPE char(9); {REFRESH}",
    "rewrite": "CLUSTER s1 USING s1_pkey; REINDEX TABLE s1; ALTER TABLE t0 SET UNLOGGED",
    "new partition": "CREATE TABLE t3 (n int, block_hash text, height int);"
                     "INSERT INTO t3 VALUES (3, 'a3', 3); DELETE FROM t WHERE n = 3;"
                     "ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3)",
    "guard again": "SELECT reorg_unguard_table('t'); ALTER TABLE t RENAME height TO slot;"
                   "SELECT reorg_guard_table('t', 'c')",
}


@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.sampled
def test_keeps_working(owner, change):
    owner(HARMLESS[change])
    assert_reorg_works(owner)


def test_refresh_adds_columns_and_keeps_what_depends_on_the_view(owner):
    owner("""CREATE VIEW report AS SELECT count(*) FROM t_final, s_final;
             ALTER VIEW t_final SET (security_barrier); ALTER TABLE t RENAME n TO m""")
    owner(f"{HARMLESS['add columns']}; {REFRESH}")
    assert owner("SELECT DISTINCT t.x, s.x AS y FROM t_final t, s_final s WHERE m > 0") == [(1, 1)]
    assert owner.value("TABLE report") == 3
    assert owner.value("SELECT reloptions FROM pg_class WHERE relname = 't_final'")


def test_truncating_rows(owner):
    owner("TRUNCATE t; INSERT INTO t VALUES (3, 'a3', 3)")
    assert_reorg_works(owner, left=0)


def test_reorg_without_the_views(owner):
    owner("DROP VIEW t_final, s_final")
    owner.record(3, "b3", "a2")
    assert owner.status().last_error is None
    owner(REFRESH)
    assert len(owner("TABLE t_final")) == 2
    assert owner("TABLE s_final") == [(1, 0)]


def test_column_that_is_read_cannot_be_dropped(owner):
    for column in "height", "block_hash":
        with fails_with("2BP01", column):
            owner(f"ALTER TABLE t DROP {column} CASCADE")
    assert_reorg_works(owner)


@pytest.mark.parametrize("change", ["height TYPE text", "block_hash TYPE int USING 1"])
def test_column_of_an_unusable_type_is_refused(owner, change):
    with fails_with("42804", "reorg_guard reads it"):
        owner(f"DROP VIEW t_final; ALTER TABLE t ALTER {change}")
    assert_reorg_works(owner)


def test_state_without_its_primary_key_fails_the_reorg(owner):
    owner("ALTER TABLE s DROP CONSTRAINT s_pkey")
    with fails_with("55000", "primary key"):
        owner.record(3, "b3", "a2")


@pytest.mark.parametrize("statement", ["DROP TABLE t, s CASCADE",
                                       "DROP OWNED BY CURRENT_USER CASCADE"])
def test_dropping_tables(db, owner, statement):
    owner.record(3, "b3", "a2")
    owner(statement)
    assert db("TABLE reorg_tables") == []
    assert db.record(2, "c2", "a1").outcome == "reorg"
    assert db.status().state == "ok"
    assert db.column("SELECT corrected FROM reorg_events ORDER BY reorg_id") == [1, 0]
    db("CALL reorg_maintain()")
    db("SELECT reorg_drop_loader('c', 'l'); SELECT reorg_drop_chain('c')")


def test_dropping_the_extension_leaves_the_tables_usable(db, owner):
    with fails_with("2BP01"):
        db("DROP EXTENSION reorg_guard")
    db("DROP EXTENSION reorg_guard CASCADE")
    owner("UPDATE s SET n = 2; TRUNCATE s1; ALTER TABLE t DROP height")
    assert len(owner("TABLE t")) == 3


def test_unguarding_removes_every_trigger(owner):
    owner("CREATE TABLE s2 PARTITION OF s FOR VALUES IN (2); SELECT reorg_unguard_table('s')")
    owner("SELECT reorg_unguard_table('t')")
    assert owner("SELECT tgname FROM pg_trigger") == []


@pytest.mark.parametrize("addition", [
    "CREATE TABLE s2 PARTITION OF s FOR VALUES IN (2)",
    "CREATE TABLE s2 (LIKE s); ALTER TABLE s ATTACH PARTITION s2 FOR VALUES IN (2)",
], ids=["created", "attached"])
def test_new_partition_of_state_is_guarded(owner, addition):
    owner(addition)
    owner.grow("a", 4, 4)
    owner("SELECT reorg_advance('c', 'l', 4, 4, 'a4'); INSERT INTO s2 VALUES (2, 2)")
    with fails_with("0A000", "truncate"):
        owner("TRUNCATE s2")
    assert_reorg_works(owner)


def test_detached_partition_of_state_is_free(owner):
    owner("CREATE TABLE s2 PARTITION OF s FOR VALUES IN (2); ALTER TABLE s DETACH PARTITION s2")
    owner("INSERT INTO s2 VALUES (2, 2); TRUNCATE s2")
    assert_reorg_works(owner)


@pytest.mark.parametrize("statement", ["DROP TABLE s1", "ALTER TABLE s DETACH PARTITION s1"])
def test_partition_of_state_cannot_leave_with_its_rows(owner, statement):
    """Case 83."""
    with fails_with("0A000", "while it has rows"):
        owner(statement)
    assert owner.record(3, "b3", "a2").outcome == "reorg"


@pytest.mark.parametrize("table", ["s", "s1"])
def test_reorg_halts_while_changes_are_not_captured(owner, table):
    owner(f"ALTER TABLE {table} DISABLE TRIGGER USER; DELETE FROM s")
    assert owner.record(3, "b3", "a2").outcome == "halted"


def test_state_table_cannot_be_inherited_from(owner):
    owner("CREATE TABLE u (k int PRIMARY KEY); SELECT reorg_guard_state_table('u', 'c', 'l')")
    for statement in ["CREATE TABLE child () INHERITS (u)",
                      "CREATE TABLE child (LIKE u); ALTER TABLE child INHERIT u"]:
        with fails_with("0A000", "inherit"):
            owner(statement)


def test_unrelated_ddl_neither_fails_nor_waits(db, owner):
    db("SELECT reorg_revoke(%s)", owner.user)
    owner.notices.clear()
    with db.transaction():
        db.record(3, "b3", "a2")
        owner("""SET lock_timeout = '1ms'; CREATE SCHEMA x CREATE TABLE t (height int, n int);
                 SET search_path = x; ALTER TABLE t RENAME height TO h; ALTER TABLE t DROP h;
                 ALTER TABLE t ADD id serial PRIMARY KEY, ENABLE ROW LEVEL SECURITY;
                 CREATE TABLE p (n int) PARTITION BY LIST (n); CREATE TABLE p1 (LIKE p);
                 ALTER TABLE p ATTACH PARTITION p1 DEFAULT; TRUNCATE p;
                 ALTER TABLE p DETACH PARTITION p1; ALTER TABLE t ALTER n TYPE text;
                 CREATE TYPE e AS ENUM ('a'); ALTER TYPE e RENAME VALUE 'a' TO 'b';
                 CREATE VIEW t_final AS TABLE t; DROP VIEW t_final; ALTER TABLE t_pkey RENAME TO i;
                 CREATE TEMP TABLE scratch (n int) ON COMMIT DROP; ALTER TABLE scratch ADD m int;
                 DROP TABLE t, p, p1; DROP TYPE e; DROP SCHEMA x""")
    assert owner.notices == []


@pytest.mark.parametrize("odd, home", [
    ("""a'b"c\\d; --""", "public"),
    ("%s %1$I $$ $1 $body$", "Ext %s schema"),
    ("Žluť 链 😀.x\n", "select"),
], ids=["quotes", "placeholders", "unicode"])
@pytest.mark.sampled
def test_odd_names_stay_names(db, odd, home):
    names = {part: sql.Identifier(f"{part[0]}{odd}")
             for part in ["app", "t", "s", "blocks", "height", "key", "net", "parent"]}
    role = f"{uuid.uuid4().hex[:12]}{odd}"
    tables = {f"{table}_name": sql.Literal(sql.Identifier(f"a{odd}", f"{table[0]}{odd}")
                                           .as_string(db.connection))
              for table in ["t", "s", "blocks"]}
    words = {f"{part}_name": sql.Literal(f"{part[0]}{odd}")
             for part in ["height", "key", "net", "parent"]}

    def run(statement):
        return db(sql.SQL(statement).format(
            odd=sql.Literal(odd), ext=sql.Identifier(home), role=sql.Identifier(role),
            role_name=sql.Literal(role), t_final=sql.Identifier(f"t{odd}_final"),
            s_final=sql.Identifier(f"s{odd}_final"), **names, **tables, **words))

    run("""DROP EXTENSION reorg_guard; CREATE SCHEMA IF NOT EXISTS {ext};
        CREATE EXTENSION reorg_guard SCHEMA {ext}; GRANT USAGE ON SCHEMA {ext} TO PUBLIC;
        CREATE ROLE {role}; CREATE SCHEMA {app} AUTHORIZATION {role};
        SELECT {ext}.reorg_grant(quote_ident({role_name})::regrole, 'admin');
        SET ROLE {role}; SET search_path = {app};
        CREATE TABLE {blocks} ({height} int, {key} text, {parent} text, {net} text DEFAULT {odd});
        CREATE TABLE {s} ({key} text PRIMARY KEY, image int, u int, t int);
        CREATE TABLE {t} ({height} int, {key} text, {net} text DEFAULT {odd}, live int);
        CREATE TABLE notes ({key} text CONSTRAINT {key} REFERENCES {s} INITIALLY DEFERRED);
        SELECT {ext}.reorg_add_chain({odd}, lag => 0), {ext}.reorg_add_loader({odd}, {odd}, 1);
        SELECT {ext}.reorg_guard_table({t_name}, {odd}, {height_name}, {key_name}, {net_name},
                                       restore => true);
        SELECT {ext}.reorg_track_headers({blocks_name}, {odd}, {height_name}, {key_name},
                                         {parent_name}, chain_column => {net_name});
        SELECT {ext}.reorg_guard_state_table({s_name}, {odd}, {odd});
        INSERT INTO {blocks} VALUES (0, 'a0', NULL), (1, 'a1', 'a0');
        INSERT INTO {t} VALUES (1, 'a1');
        SELECT {ext}.reorg_advance({odd}, {odd}, 1, 1, 'a1'); INSERT INTO {s} VALUES ({odd})""")
    run("INSERT INTO {blocks} VALUES (1, 'b1', 'a0')")
    assert run("SELECT 1 FROM {t} UNION ALL SELECT 1 FROM {s}") == []
    assert run("SELECT chain, state FROM {ext}.reorg_status") == [(odd, "missing")]
    for source in ["{ext}.reorg_retracted(NULL::{t})", "{ext}.reorg_as_of(NULL::{t}, 'a1')",
                   "{ext}.reorg_as_of(NULL::{s}, 'a1')"]:
        assert run(f"SELECT count(*) FROM {source}") == [(1,)]

    run("INSERT INTO {blocks} VALUES (2, 'a2', 'a1')")
    run("""SELECT {ext}.reorg_refresh_view({t_name}), {ext}.reorg_metrics(), {ext}.reorg_retract(),
           {ext}.reorg_row_counts(), {ext}.reorg_lag_table({odd}), {ext}.reorg_audit({t_name}),
           {ext}.reorg_manifest({t_name}, {height_name}, {key_name})""")
    for (fix,) in run("SELECT fix FROM {ext}.reorg_check_table({t_name})"):
        db(fix)
    assert run("SELECT count(*) FROM {t_final}") == [(1,)]
    assert run("SELECT 1 FROM {s_final}") == []
    run("SELECT {ext}.reorg_unguard_table(tbl) FROM {ext}.reorg_tables")
    assert db("SELECT tgname FROM pg_trigger WHERE NOT tgisinternal") == []

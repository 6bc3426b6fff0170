"""Every way of writing to a state table is undone, and its view shows the released state."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support.database import fails_with, wait_until

NOT_NOW = "55000"
BALANCES = """CREATE TABLE s (k int PRIMARY KEY, n int, tag text UNIQUE);
              INSERT INTO s SELECT k, 10 * k, 'tag' || k FROM generate_series(1, 4) k"""
PARTITIONED = """CREATE TABLE s (k int PRIMARY KEY, n int, tag text) PARTITION BY RANGE (k);
                 CREATE TABLE low PARTITION OF s FOR VALUES FROM (MINVALUE) TO (10);
                 CREATE TABLE high (tag text, gone int, n int, k int NOT NULL);
                 ALTER TABLE high DROP gone;
                 ALTER TABLE s ATTACH PARTITION high FOR VALUES FROM (10) TO (MAXVALUE);
                 INSERT INTO s SELECT k, 10 * k, 'tag' || k FROM unnest('{1, 2, 11}'::int[]) k"""


@pytest.fixture(autouse=True)
def chain(db):
    """Loader l starts at block 1. With a lag of 1, the newest batch is not released."""
    db("SELECT reorg_add_chain('c', lag => 1), reorg_add_loader('c', 'l', 1)")
    db.record(0, "a0", None)


def guard(db, definition, tables="s", undo_blocks=1024):
    db(definition)
    for table in tables.split():
        db("SELECT reorg_guard_state_table(%s, 'c', 'l', %s)", table, undo_blocks)


def position(db):
    return db.value("SELECT reorg_resume('c', 'l')")


@contextmanager
def batch(db, blocks=1, branch="a"):
    """Extend the chain, and write as the loader of the new blocks."""
    tip = db.status()
    last = tip.tip_height + blocks
    db.grow(branch, tip.tip_height + 1, last, tip.tip_hash)
    with db.transaction():
        db("SELECT reorg_advance('c', 'l', %s, %s, %s::text)",
           position(db), last, f"{branch}{last}")
        yield


def contents(db, tables="s", source="{}"):
    return [db.column(f"SELECT r::text FROM {source.format(table)} r ORDER BY 1")
            for table in tables.split()]


def as_of(db, block, tables="s"):
    return contents(db, tables, f"reorg_as_of(NULL::{{}}, '{block}')")


def assert_undone(db, write, tables="s"):
    """Write in a batch, and check the view, both bookmarks and the reorg that removes it."""
    before, fork = contents(db, tables), db.status().tip_hash
    with batch(db, branch=fork + "x"):
        if callable(write):
            write()
        else:
            db(write)
    after, tip = contents(db, tables), db.status()
    assert after != before, write
    assert contents(db, tables, "{}_final") == before, write
    assert db.record(tip.tip_height, f"{fork}y", fork).outcome == "reorg"
    assert contents(db, tables) == before, write
    assert as_of(db, fork, tables) == before, write
    assert as_of(db, tip.tip_hash, tables) == after, write
    db("SELECT reorg_advance('c', 'l', %s, %s, %s::text)", *[tip.tip_height] * 2, f"{fork}y")


def test_each_kind_of_statement(db):
    guard(db, BALANCES)
    for write in [
        "INSERT INTO s VALUES (5, 50), (6, NULL)",
        "UPDATE s SET n = n + 1; UPDATE s SET n = NULL WHERE k > 2",
        "DELETE FROM s",
        "INSERT INTO s VALUES (1, 1), (5, 5) ON CONFLICT (k) DO UPDATE SET n = s.n + excluded.n",
        "INSERT INTO s VALUES (1, 1), (5, 5) ON CONFLICT DO NOTHING",
        "DELETE FROM s WHERE k = 1; INSERT INTO s VALUES (1, 0), (5, 0); DELETE FROM s WHERE k = 5",
        "UPDATE s SET k = k + 10; UPDATE s SET k = 15 - k",
        "UPDATE s SET k = k - 1",
        "UPDATE s SET tag = -k; UPDATE s SET tag = 'tag' || 5 - k",
        "WITH d AS (DELETE FROM s RETURNING *) INSERT INTO s SELECT k, -n FROM d",
        "SET LOCAL session_replication_role = replica; UPDATE s SET n = 0",
        "UPDATE s SET n = 0 WHERE k IN (SELECT k FROM s FOR UPDATE)",
        "SET LOCAL work_mem = '64kB';"
        "INSERT INTO s SELECT k, k, repeat('x', 600) || k FROM generate_series(5, 2500) k",
    ]:
        assert_undone(db, write)


def test_merge(db):
    if db.connection.info.server_version < 150000:
        pytest.skip("MERGE came in PostgreSQL 15")
    guard(db, BALANCES)
    assert_undone(db, """MERGE INTO s USING generate_series(3, 6) g ON k = g
                         WHEN MATCHED AND k = 3 THEN DELETE WHEN MATCHED THEN UPDATE SET k = 9
                         WHEN NOT MATCHED THEN INSERT VALUES (g, g)""")


def test_copy(db):
    def copy():
        with db.connection.cursor().copy("COPY s (k, n) FROM STDIN") as rows:
            rows.write("".join(f"{k}\t{k}\n" for k in range(20, 1500)))

    guard(db, PARTITIONED)
    assert_undone(db, copy)


def test_savepoints(db):
    guard(db, BALANCES)
    for write in [
        "SAVEPOINT p; UPDATE s SET n = 1; ROLLBACK TO p; DELETE FROM s WHERE k = 1",
        "UPDATE s SET n = 1; SAVEPOINT p; DELETE FROM s; ROLLBACK TO p; UPDATE s SET n = 2",
        "SAVEPOINT p; UPDATE s SET n = 1; SAVEPOINT q; DELETE FROM s WHERE k = 1; RELEASE p",
        """DO $$ BEGIN FOR i IN 1..8 LOOP
               BEGIN INSERT INTO s VALUES (i + 20, 0), (i, 0);
               EXCEPTION WHEN unique_violation THEN UPDATE s SET n = 0 WHERE k = i; END;
           END LOOP; END $$""",
    ]:
        assert_undone(db, write)


def test_partitions(db):
    guard(db, PARTITIONED)
    for write in ["UPDATE s SET n = 0", "UPDATE s SET k = 22 - k WHERE k < 10",
                  "UPDATE high SET n = 0, k = 12; DELETE FROM low; INSERT INTO low VALUES (1, 1)"]:
        assert_undone(db, write)


@pytest.mark.parametrize("event, body, write", [
    ("BEFORE UPDATE", "NEW.n := NEW.n + 1", "UPDATE s SET n = 0"),
    ("BEFORE INSERT", "DELETE FROM s WHERE k = NEW.k", "INSERT INTO s VALUES (1, 0), (5, 0)"),
    ("BEFORE INSERT", "UPDATE s SET k = -k WHERE k = NEW.k", "INSERT INTO s VALUES (1, 0)"),
    ("AFTER INSERT", "UPDATE s SET n = n + 1", "INSERT INTO s VALUES (5, 0), (6, 0)"),
    ("AFTER UPDATE", "DELETE FROM s WHERE k = NEW.k", "UPDATE s SET n = 0"),
    ("AFTER DELETE", "INSERT INTO s VALUES (OLD.k, 0)", "DELETE FROM s"),
], ids=["adjusts", "replaces", "moves aside", "updates", "deletes", "puts back"])
@pytest.mark.sampled
def test_trigger_that_writes_to_its_own_table(db, event, body, write):
    guard(db, f"""{BALANCES};
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN NEW; END$$;
        CREATE TRIGGER a {event} ON s FOR EACH ROW EXECUTE FUNCTION f()""")
    assert_undone(db, write)


def test_state_kept_by_triggers_on_an_owned_table(db):
    guard(db, f"""{BALANCES};
        CREATE TABLE t (height int, block_hash text, k int);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE s SET n = n + 1 WHERE k = NEW.k; UPDATE s SET n = n - 1 WHERE k = OLD.k;
            RETURN NULL; END $$;
        CREATE TRIGGER a AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION f();
        SELECT reorg_guard_table('t', 'c', loader => 'l')""")
    assert_undone(db, "INSERT INTO t VALUES (1, 'a0x1', 1), (1, 'a0x1', 2)", "s t")


@pytest.mark.parametrize("order", ["s child", "child s"])
@pytest.mark.parametrize("action, write", [
    ("ON DELETE CASCADE", "DELETE FROM s WHERE k < 3"),
    ("ON UPDATE CASCADE", "UPDATE s SET k = -k"),
    ("ON DELETE CASCADE", "UPDATE s SET n = 0"),
    ("ON DELETE RESTRICT", "INSERT INTO s VALUES (5); INSERT INTO child VALUES (5, 1)"),
    ("INITIALLY DEFERRED", "INSERT INTO child VALUES (5, 1); INSERT INTO s VALUES (5)"),
], ids=["cascade", "new key", "no cascade", "restrict", "deferred"])
@pytest.mark.sampled
def test_foreign_key_between_state_tables(db, order, action, write):
    guard(db, f"""{BALANCES};
        CREATE TABLE child (k int REFERENCES s {action}, i int, PRIMARY KEY (k, i));
        INSERT INTO child SELECT k, i FROM s, generate_series(1, 2) i""", order)
    assert_undone(db, write, order)


def test_foreign_keys_between_state_and_rows(db):
    guard(db, f"""{BALANCES};
        CREATE TABLE t (height int, block_hash text, id int PRIMARY KEY, k int REFERENCES s);
        ALTER TABLE s ADD last int REFERENCES t INITIALLY DEFERRED;
        SELECT reorg_guard_table('t', 'c', loader => 'l')""")
    assert_undone(db, "INSERT INTO s VALUES (5, 0, NULL, 1);"
                      "INSERT INTO t VALUES (1, 'a0x1', 1, 5)", "s t")


@pytest.mark.parametrize("definition", [BALANCES, PARTITIONED], ids=["plain", "partitioned"])
@pytest.mark.parametrize("action, write", [
    ("ON DELETE CASCADE", "DELETE FROM s WHERE k = %s"),
    ("ON DELETE SET NULL", "WITH gone AS (DELETE FROM s WHERE k = %s) SELECT 1"),
    ("ON UPDATE CASCADE", "UPDATE s SET k = -k WHERE k = %s"),
    ("ON UPDATE CASCADE", "UPDATE s SET k = k + 100 WHERE k = %s"),
])
@pytest.mark.sampled
def test_cascade_into_an_append_only_table_is_refused(db, definition, action, write):
    guard(db, f"""{definition};
        CREATE TABLE t (height int, block_hash text, k int REFERENCES s {action});
        SELECT reorg_guard_table('t', 'c', loader => 'l')""")
    with batch(db):
        db("INSERT INTO t VALUES (1, 'a1', 1); UPDATE s SET n = 0, tag = tag || 'x'")

    # Before 15, a move between partitions is a DELETE to the key, which refuses it itself.
    by_key = "|still referenced" if db.connection.info.server_version < 150000 else ""
    with fails_with("23503", f"append-only{by_key}"), batch(db):
        db(write, 1)
    with batch(db):
        db(write, 2)
    db.record(2, "b2", "a1")
    assert db.column("SELECT k FROM t JOIN s USING (k)") == [1]


def test_cascade_to_a_row_newer_than_the_statement_is_refused(db):
    guard(db, f"""{BALANCES};
        CREATE TABLE t (height int, block_hash text, k int REFERENCES s ON DELETE CASCADE);
        SELECT reorg_guard_table('t', 'c')""")
    with db.another() as other, db.another() as watcher, ThreadPoolExecutor() as pool:
        with fails_with("23503", "append-only"), batch(db):
            with other.transaction():
                other("INSERT INTO t VALUES (0, 'a0', 1)")
                deleted = pool.submit(db, "DELETE FROM s WHERE k = 1")
                wait_until(lambda: watcher("SELECT pid FROM pg_locks WHERE NOT granted"))
            deleted.result()


def test_children_that_the_statement_deletes_itself_are_no_cascade(db):
    guard(db, f"""{BALANCES};
        CREATE TABLE t (height int, block_hash text, k int REFERENCES s ON DELETE CASCADE);
        INSERT INTO t VALUES (0, 'a0', 1); SELECT reorg_guard_table('t', 'c')""")
    with batch(db):
        db("WITH gone AS (DELETE FROM t) DELETE FROM s WHERE k = 1")
    assert db("SELECT k FROM s WHERE k = 1") == []


def test_cascade_through_another_state_table_is_refused(db):
    guard(db, f"""{BALANCES};
        CREATE TABLE child (k int PRIMARY KEY REFERENCES s ON DELETE CASCADE);
        CREATE TABLE t (height int, block_hash text, k int REFERENCES child ON DELETE CASCADE);
        INSERT INTO child VALUES (1); INSERT INTO t VALUES (0, 'a0', 1);
        SELECT reorg_guard_table('t', 'c')""", "s child")
    with fails_with("23503", "append-only"), batch(db):
        db("DELETE FROM s")


@pytest.mark.parametrize("change, sqlstate", [
    ("ALTER tag SET NOT NULL", "23502"),
    ("ADD CHECK (n < 10)", "23514"),
    ("ALTER tag TYPE varchar(1)", "22001"),
    ("ADD FOREIGN KEY (n) REFERENCES s", "23503"),
    ("ADD FOREIGN KEY (n) REFERENCES other", "23503"),
])
def test_rows_that_no_longer_fit_fail_the_reorg(db, change, sqlstate):
    guard(db, f"""{BALANCES}; UPDATE s SET tag = NULL WHERE k = 1;
        CREATE TABLE other (k int PRIMARY KEY); INSERT INTO other VALUES (1)""", "s other")
    with batch(db):
        db("UPDATE s SET n = 1, tag = k")
    db(f"DROP VIEW s_final; ALTER TABLE s {change}")
    with fails_with(sqlstate, "undo.* public.s") as caught:
        db.record(1, "b1", "a0")
    assert caught.value.diag.message_hint and db.status().tip_hash == "a1"


def test_undo_leaves_no_dangling_reference(db):
    guard(db, f"{BALANCES}; CREATE TABLE notes (v int REFERENCES s)")
    with batch(db):
        db("UPDATE s SET n = 0; INSERT INTO s VALUES (5); INSERT INTO notes VALUES (1), (5)")
    with fails_with("23503", "notes"):
        db.record(1, "b1", "a0")
    assert db.status().tip_hash == "a1"
    db("DELETE FROM notes WHERE v = 5")
    assert db.record(1, "b1", "a0").outcome == "reorg"


def test_undo_brings_back_no_dangling_reference(db):
    guard(db, """CREATE TABLE days (day date, v char(3), PRIMARY KEY (day, v));
        CREATE TABLE s (k int PRIMARY KEY, day date, v char(3),
                        FOREIGN KEY (day, v) REFERENCES days);
        INSERT INTO days VALUES ('2024-03-04', 'x');
        INSERT INTO s VALUES (1, '2024-03-04', 'x'), (2, NULL, 'y')""")
    assert_undone(db, "DELETE FROM s")
    with batch(db):
        db("DELETE FROM s; DELETE FROM days")
    with fails_with("23503", "s_day_v_fkey"):
        db("SELECT reorg_set_head('c', 'a0')")


def test_undo_waits_for_a_parent_that_is_being_deleted(db):
    guard(db, """CREATE TABLE tokens (id int PRIMARY KEY); INSERT INTO tokens VALUES (1);
        CREATE TABLE s (k int PRIMARY KEY REFERENCES tokens); INSERT INTO s VALUES (1)""")
    with batch(db):
        db("DELETE FROM s")
    other = db.another()
    with other.transaction():
        other("DELETE FROM tokens")
        db("SET lock_timeout = '50ms'")
        with fails_with("55P03"):
            db.record(1, "b1", "a0")


def test_undo_sees_a_child_newer_than_its_snapshot(db):
    guard(db, f"{BALANCES}; CREATE TABLE notes (v int REFERENCES s)")
    with batch(db):
        db("INSERT INTO s VALUES (5)")
    with fails_with("23503", "notes"), db.transaction():
        db("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.another()("INSERT INTO notes VALUES (5)")
        db.record(1, "b1", "a0")


def test_identity_that_the_key_only_includes(db):
    guard(db, """CREATE TABLE s (k text, id int GENERATED ALWAYS AS IDENTITY,
                                 PRIMARY KEY (k) INCLUDE (id)); INSERT INTO s VALUES ('x')""")
    assert_undone(db, "DELETE FROM s; INSERT INTO s VALUES ('x')")


def test_table_with_a_name_that_the_undo_uses(db):
    guard(db, """CREATE TABLE excluded (t int PRIMARY KEY, u int);
                 INSERT INTO excluded VALUES (1, 1)""", "excluded")
    assert_undone(db, "UPDATE excluded SET u = 2", "excluded")


def test_write_through_an_inheritance_parent(db):
    guard(db, """CREATE TABLE p (k int, n int); CREATE TABLE s (PRIMARY KEY (k)) INHERITS (p);
                 INSERT INTO s VALUES (1, 0)""")
    with batch(db):
        db("UPDATE p SET n = 500; SAVEPOINT q")
        db.record(1, "b1", "a0")
    assert contents(db) == [["(1,0)"]]


def test_key_with_operators_of_two_schemas(db):
    guard(db, """CREATE EXTENSION citext; CREATE TABLE s (a citext, b int, PRIMARY KEY (a, b));
                 INSERT INTO s VALUES ('Ann', 1), ('Bob', 1)""")
    assert_undone(db, "UPDATE s SET a = 'ANN' WHERE a = 'ann'")


def test_column_with_a_default_can_be_added_under_the_view(db):
    guard(db, BALANCES)
    with batch(db):
        db("DELETE FROM s")
    db("ALTER TABLE s ADD x int DEFAULT 5; SELECT reorg_refresh_view('s')")
    assert db.column("SELECT x FROM s_final") == [5] * 4


@pytest.mark.parametrize("query", [
    "SELECT * FROM s_final WHERE k = 7", "SELECT * FROM s_final ORDER BY k DESC LIMIT 3",
    "SELECT * FROM (VALUES (1), (2)) v (k) JOIN s_final USING (k)"])
@pytest.mark.sampled
def test_view_keeps_the_index(db, query):
    guard(db, """CREATE TABLE s (k int PRIMARY KEY, n int);
                 INSERT INTO s SELECT k, k FROM generate_series(1, 100000) k; ANALYZE s""")
    plan = "\n".join(db.column(f"EXPLAIN {query}"))
    assert "s_pkey" in plan and "Seq Scan" not in plan, plan


def test_batch_is_undone_whole(db):
    guard(db, BALANCES)
    for branch in "a", "b":
        with batch(db, 5, branch):
            db("UPDATE s SET n = n + 5")
        assert db.value("SELECT n FROM s WHERE k = 1") == 15
        assert db.value("SELECT n FROM s_final WHERE k = 1") == 10
        db("SELECT reorg_set_head('c', %s::text)", f"{branch}4")
        assert position(db) == 1
        db("SELECT reorg_set_head('c', 'a0')")


def test_reorg_in_the_transaction_of_its_batches(db):
    guard(db, BALANCES)
    with db.transaction():
        for _ in range(3):
            with batch(db):
                db("UPDATE s SET n = n + 1")
        db.record(2, "b2", "a1")
        with fails_with(NOT_NOW, "outside a batch"), db.transaction():
            db("DELETE FROM s")
        assert db.value("SELECT n FROM s WHERE k = 1") == 11


@pytest.mark.parametrize("load", [
    "SELECT reorg_advance('c', 'l', {0}, {0}, 'a{0}'); UPDATE s SET n = n + 1",
    "WITH b AS (SELECT reorg_advance('c', 'l', {0}, {0}, 'a{0}')) UPDATE s SET n = n + 1 FROM b",
    "DO $$BEGIN PERFORM reorg_advance('c', 'l', {0}, {0}, 'a{0}'); UPDATE s SET n = n + 1; END$$",
    "SELECT reorg_advance('c', 'l', {0}, {0}, 'a{0}'); DROP VIEW s_final;"
    "ALTER TABLE s ADD r{0} int GENERATED ALWAYS AS (k) STORED; UPDATE s SET n = n + 1;"
    "SELECT reorg_refresh_view('s')",
], ids=["statements", "one statement", "block", "after a rewrite"])
def test_batches_in_the_transaction_that_made_the_table(db, load):
    db.grow("a", 1, 3)
    with db.transaction():
        guard(db, BALANCES)
        for height in 1, 2, 3:
            db(load.format(height))
    for height in 2, 1, 0:
        db("SELECT reorg_set_head('c', %s::text)", f"a{height}")
        assert db.column("SELECT DISTINCT n - 10 * k FROM s") == [height]


def test_random_history_equals_its_snapshots(db):
    writes = ["INSERT INTO s VALUES ({0}, {1}) ON CONFLICT (k) DO UPDATE SET n = s.n + {1}",
              "DELETE FROM s WHERE k = {0}", "UPDATE s SET n = n + 1 WHERE k > {0}",
              "UPDATE s SET k = {1} WHERE k = {0} AND {1} NOT IN (SELECT k FROM s)"]
    rng = random.Random(5)
    guard(db, BALANCES)
    path, states = ["a0"], {"a0": contents(db)}
    for step in range(50):
        if len(path) > 3 and rng.random() < 0.25:
            del path[-rng.randint(1, 3):]
            db("SELECT reorg_set_head('c', %s::text)", path[-1])
            assert contents(db) == states[path[-1]]
        with batch(db, branch=f"s{step}h"):
            for write in rng.choices(writes, k=3):
                db(write.format(rng.randint(1, 8), rng.randint(1, 8)))
        status = db.status()
        path.append(status.tip_hash)
        states[status.tip_hash] = contents(db)
        assert contents(db, source="s_final") == states[status.released_hash]
    assert {block: as_of(db, block) for block in states} == states


def test_readers_do_not_wait_for_an_undo(db):
    guard(db, BALANCES)
    with batch(db):
        db("DELETE FROM s")
    reader = db.another()
    reader("SET lock_timeout = '1ms'")
    with db.transaction():
        db.record(1, "b1", "a0")
        assert reader("TABLE s") == []
        assert contents(reader, source="s_final") == contents(db)


def count_up(db, batches):
    for _ in range(batches):
        with batch(db):
            db("UPDATE s SET n = n + 1")


def test_reorg_that_outruns_the_pruned_log_is_refused(db):
    guard(db, BALANCES, undo_blocks=2)
    count_up(db, 6)
    db("CALL reorg_maintain()")
    assert db.value("SELECT count(DISTINCT batch_id) FROM reorg_guard.undo") == 2
    loaded = contents(db)
    assert db.record(3, "b3", "a2").outcome == "halted"
    assert "undo log" in db.status().reason
    for refused in ["SELECT reorg_accept('c')", "SELECT reorg_rewind('c', 'l', 3)",
                    "SELECT reorg_as_of(NULL::s, 'a2')"]:
        with fails_with(NOT_NOW, "undo log"):
            db(refused)
    assert (contents(db), position(db), db.status().tip_hash) == (loaded, 7, "a6")
    assert db.record(5, "c5", "a4").outcome == "reorg"
    assert db.value("SELECT n FROM s WHERE k = 1") == 14


def test_bookmark_on_a_branch_whose_undo_was_pruned_is_refused(db):
    db("SELECT reorg_alter_chain('c', lag => 0)")
    guard(db, BALANCES, undo_blocks=2)
    count_up(db, 1)
    with batch(db, blocks=2):
        db("UPDATE s SET n = n + 100")
    report = contents(db)
    db.grow("b", 3, 4, "a2")
    for height, block in (2, "a2"), (3, "b3"), (4, "b4"):
        db(f"SELECT reorg_advance('c', 'l', {height}, {height}, '{block}'); UPDATE s SET n = n + 1")
    assert as_of(db, "a3") == report
    db("CALL reorg_maintain()")
    with fails_with(NOT_NOW, "undo log"):
        as_of(db, "a3")


def test_bookmark_from_before_the_table_was_guarded_anew_is_refused(db):
    guard(db, BALANCES)
    count_up(db, 2)
    db("SELECT reorg_unguard_table('s')")
    db.record(2, "b2", "a1")
    db("SELECT reorg_guard_state_table('s', 'c', 'l')")
    with fails_with(NOT_NOW, "undo log"):
        as_of(db, "a2")


def test_pruning_spares_what_the_view_needs(db):
    db("SELECT reorg_alter_chain('c', lag => 4)")
    guard(db, BALANCES, undo_blocks=0)
    count_up(db, 6)
    db("CALL reorg_maintain()")
    assert db.value("SELECT n FROM s_final WHERE k = 1") == 12


def test_finalized_batches_keep_no_undo(db):
    guard(db, BALANCES)
    db.grow("a", 1, 9)
    db("SELECT reorg_set_finality('c', finalized => 5)")
    db("SELECT reorg_advance('c', 'l', 1, 5, 'a5'); UPDATE s SET n = 5")
    assert db.value("SELECT count(*) FROM reorg_guard.undo") == 0
    with fails_with(NOT_NOW, "undo log"):
        as_of(db, "a0")
    db("SELECT reorg_advance('c', 'l', 6, 9, 'a9'); UPDATE s SET n = 9")
    assert db.record(6, "b6", "a5").outcome == "reorg"
    assert db.column("SELECT DISTINCT n FROM s") == [5]


def test_table_needs_a_primary_key_and_retraction(db):
    for key in "", "UNIQUE NOT NULL", "PRIMARY KEY DEFERRABLE":
        with fails_with(NOT_NOW, "primary key"), db.transaction():
            guard(db, f"CREATE TABLE s (k int {key})")
    with fails_with(NOT_NOW, "retraction"), db.transaction():
        guard(db, f"{BALANCES}; SELECT reorg_alter_chain('c', retraction => 'off')")


def test_write_outside_a_batch_is_refused(db):
    guard(db, PARTITIONED)
    db("SELECT reorg_add_loader('c', 'other', 1)")
    count_up(db, 1)
    db.grow("a", 2, 2)
    for write in ["INSERT INTO s VALUES (5)", "UPDATE s SET n = 0", "DELETE FROM high",
                  "SELECT reorg_advance('c', 'other', 1, 1, 'a1'); DELETE FROM s",
                  "SAVEPOINT p; SELECT reorg_advance('c', 'l', 2, 2, 'a2'); ROLLBACK TO p;"
                  "DELETE FROM s"]:
        with fails_with(NOT_NOW, "outside a batch"), db.transaction():
            db(write)


def test_truncate_is_refused(db):
    guard(db, PARTITIONED)
    for table in "s", "low", "high":
        with fails_with("0A000", "truncate"), batch(db):
            db(f"TRUNCATE {table}")


def test_bookmark_that_is_purged_or_unknown_is_refused(db):
    db("CREATE TABLE t AS SELECT 1 AS height, 'a1' AS block_hash;"
       "SELECT reorg_guard_table('t', 'c')")
    db.grow("a", 1, 1)
    db.record(1, "b1", "a0")
    assert as_of(db, "a1", "t") == [["(1,a1)"]]
    db("SELECT reorg_purge('c', now())")
    with fails_with(NOT_NOW, "purged"):
        as_of(db, "a1", "t")
    with fails_with("42704", "not recorded"):
        as_of(db, "z9", "t")

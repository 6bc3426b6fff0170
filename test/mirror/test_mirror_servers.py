"""What a mirror does on the other server, and which connections it may make."""

import threading
from contextlib import suppress

import psycopg
import pytest

from mirror.setups import (COLUMNS, add_mirror, add_source, add_target, extend, maintain, mirror,
                           rows)
from mirror.states import add_copy, assert_mirrored
from support.cluster import free_port
from support.database import fails_with, wait_until
from support.programs import pgbouncer
from support.remote import PASSWORD, Wire
from whole.setups import problems

pytestmark = pytest.mark.sampled

SESSION = """SELECT array_agg(name || setting ORDER BY name), pg_backend_pid(),
                    (SELECT count(*) FROM pg_prepared_statements),
                    (SELECT count(*) FROM pg_locks
                     WHERE locktype = 'advisory' AND pid = pg_backend_pid())
             FROM pg_settings"""


def test_the_other_clients_of_a_pooler_notice_nothing(db, remote):
    """Case 105."""
    add_source(db)
    port = free_port()
    there = remote.link(db, port)
    db("ALTER SERVER remote OPTIONS (SET dbname 'pooled')")
    add_target(db, there)

    def connect():
        with suppress(psycopg.OperationalError):
            return psycopg.connect(host="127.0.0.1", port=port, dbname="pooled", user="app",
                                   password=PASSWORD, autocommit=True, prepare_threshold=None)

    with pgbouncer(there, port, "app", PASSWORD), wait_until(connect) as application:
        before = application.execute(SESSION).fetchone()
        add_mirror(db)
        for change in (lambda: None, lambda: extend(db, "b", 3, 8, parent="a2"),
                       lambda: db("UPDATE t SET tx = 'new' WHERE height = 1")):
            change()
            maintain(db)
            assert sorted(application.execute("TABLE copy")) == rows(db, "t_k")
            assert application.execute(SESSION).fetchone() == before

        db("""SELECT reorg_add_aggregate('counts', 'SELECT tx, count(*) FROM t GROUP BY 1');
              SELECT reorg_alter_cut('c', 'k', '{counts}')""")
        add_copy(db, there, "counts", "tx text, count bigint")
        for height in 9, 10:
            extend(db, "b", height, height)
            assert_mirrored(db, there, "counts")
            assert application.execute(SESSION).fetchone() == before


def test_a_frozen_server_times_out(db, remote):
    """Case 106."""
    add_source(db)
    thawed = threading.Event()
    with Wire(remote.port) as wire:
        there = remote.link(db, wire.port, options="")
        add_target(db, there)
        add_target(db, there, name="second")
        add_mirror(db)
        db("SET reorg_guard.mirror_timeout = '300ms'")
        wire.on_message = lambda *_: thawed.wait()
        try:
            for _ in "connected", "connecting":
                maintain(db)
                assert "answer" in mirror(db).last_error
            with fails_with("08006"):
                add_mirror(db, "second")
        finally:
            thawed.set()
        db("RESET reorg_guard.mirror_timeout")
        maintain(db)
        assert (rows(there), problems(db)) == (rows(db, "t_k"), {})


def test_a_column_of_78_digits_takes_whole_numbers_and_rounds_none(db, far):
    """Case 106."""
    add_source(db)
    db(f"ALTER TABLE t ADD value numeric DEFAULT {2 ** 256 - 1}")
    columns = "height numeric(20, 0), value numeric(78, 0)"
    (far or db)(f"CREATE TABLE copy ({columns})")
    if far:
        db(f"CREATE FOREIGN TABLE copy ({columns}) SERVER remote")
    add_mirror(db)
    maintain(db)
    db("UPDATE t SET value = 1.5 WHERE height = 2")
    maintain(db)
    assert "would round 1.5" in mirror(db).last_error
    assert (far or db).column("SELECT value FROM copy") == [2 ** 256 - 1] * 15


@pytest.mark.parametrize("setup", [
    "CREATE TABLE real (h int, block_hash text, tx text); CREATE VIEW \"it's\" AS TABLE real",
    """CREATE TABLE "it's" (h int, block_hash text, tx text);
       ALTER TABLE "it's" ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
       CREATE POLICY every ON "it's" USING (true)"""], ids=["view", "row security"])
def test_a_target_that_copy_would_refuse_gets_its_rows(db, remote, setup):
    add_source(db)
    there = remote.link(db)
    there(setup)
    db("CREATE FOREIGN TABLE copy (height int OPTIONS (column_name 'h'), block_hash text, tx text)"
       " SERVER remote OPTIONS (table_name 'it''s')")
    add_mirror(db)
    maintain(db)
    extend(db, "b", 3, 8, parent="a2")
    maintain(db)
    assert (rows(there, "\"it's\""), problems(db)) == (rows(db, "t_k"), {})


def test_odd_values_are_copied_and_written_anew_unchanged(db, remote):
    add_source(db)
    there = remote.link(db)
    extra = "doc jsonb, raw json, list text[], pad char(4), net inet, at timestamptz, bits bit(2)"
    db("ALTER TABLE t " + ", ".join(f"ADD {column}" for column in extra.split(", ")))
    there(f"CREATE TABLE copy ({COLUMNS}, {extra})")
    db(f"CREATE FOREIGN TABLE copy ({COLUMNS}, {extra}) SERVER remote")
    add_mirror(db)
    for text in "", 'a"b\n\\.\n,é', "\\N":
        db("""UPDATE t SET tx = %s, doc = 'null', raw = '{"a" : 1}', list = '{NULL,"NULL"}',
                           pad = 'x', net = '10.0.0.1', at = now(), bits = '10'
              WHERE height <> 3""", text)
        maintain(db)
        query = "SELECT t::text FROM {} t ORDER BY 1"
        assert there(query.format("copy")) == db(query.format("t"))


@pytest.mark.parametrize("mapping, server, works", [
    ("", "", True),
    ("DROP password", "", False),
    ("", "SET host '{socket}'", False),
    ("DROP password, ADD password_required 'false'", "SET host '{socket}'", True),
    ("", "ADD updatable 'false'", False)])
def test_a_role_connects_only_as_postgres_fdw_would_let_it(db, remote, mapping, server, works):
    add_source(db)
    sink = f"{db.name}_sink"
    db(f"CREATE ROLE {sink} LOGIN")
    there = remote.link(db, role=sink)
    add_target(db, there)
    db(f"ALTER TABLE copy OWNER TO {sink}")
    add_mirror(db)
    if mapping:
        db(f"ALTER USER MAPPING FOR {sink} SERVER remote OPTIONS ({mapping})")
    if server:
        db(f"ALTER SERVER remote OPTIONS ({server.format(socket=remote.home)})")
    maintain(db)
    assert bool(rows(there)) == works == (mirror(db).last_error is None)
    with suppress(psycopg.Error):
        db.another(sink)("INSERT INTO copy VALUES (0)")
    assert bool(there("SELECT 1 FROM copy WHERE height = 0")) == works


def test_a_superusers_connection_is_not_lent_to_a_role_that_shares_its_mapping(db, remote):
    add_source(db)
    there = remote.link(db, role="PUBLIC")
    db(f"ALTER SERVER remote OPTIONS (SET host '{remote.home}'); CREATE ROLE {db.name}_sink")
    add_target(db, there)
    add_mirror(db)
    db(f"ALTER TABLE copy OWNER TO {db.name}_sink")
    maintain(db)
    assert (rows(there), "password is required" in mirror(db).last_error) == ([], True)


def test_a_target_behind_a_partition_is_refused(db, remote):
    add_source(db)
    add_target(db, remote.link(db), name="shard")
    db(f"CREATE TABLE copy ({COLUMNS}) PARTITION BY RANGE (height);"
       "ALTER TABLE copy ATTACH PARTITION shard DEFAULT")
    with fails_with("0A000", "could double rows"):
        add_mirror(db)

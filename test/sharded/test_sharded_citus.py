"""Citus distributed tables, on a coordinator and two workers."""

import psycopg
import pytest

from support.cluster import Cluster, has_extension
from support.database import wait_until
from soak.mirror import (COLUMNS, VARIANTS, blocks_in, check_against_mirror, load_blocks,
                         whole)
from writes.setups import guarded, troubles

pytestmark = pytest.mark.skipif(not has_extension("citus"), reason="Citus is not installed")

SETTINGS = {"listen_addresses": "127.0.0.1", "shared_preload_libraries": "citus",
            "citus.enable_statistics_collection": "off", "citus.local_hostname": "127.0.0.1",
            "citus.node_conninfo": "sslmode=disable", "citus.shard_count": 4}
DISTRIBUTE = "SELECT create_distributed_table('transfers', 'id')"
GUARD = "SELECT reorg_guard_table('transfers', 'c')"


@pytest.fixture(scope="module")
def coordinator():
    with Cluster(**SETTINGS) as first, Cluster(**SETTINGS) as second, Cluster(**SETTINGS) as main:
        for node in (first, second, main):
            with node.connect() as db:
                db("CREATE EXTENSION citus")
        with main.connect() as db:
            db("SELECT citus_set_coordinator_host('127.0.0.1', %s)", main.port)
            for worker in (first, second):
                db("SELECT citus_add_node('127.0.0.1', %s)", worker.port)
            db("CREATE EXTENSION reorg_guard")
            db("CREATE ROLE table_owner LOGIN")
        yield main


@pytest.fixture
def db(coordinator):
    with coordinator.connect() as db:
        db("SELECT reorg_add_chain('c', lag => 1), reorg_add_loader('c', 'main', 1)")
        yield db
        db("DROP TABLE IF EXISTS transfers, mirror CASCADE")
        db("SELECT reorg_drop_chain('c')")


def create_table(db, *statements, hash_type="text"):
    db(f"CREATE TABLE transfers ({COLUMNS.format(hash_type=hash_type)})")
    db("CREATE INDEX ON transfers (block_number)")
    for statement in statements:
        db(statement)


@pytest.mark.parametrize("retraction, hash_type, linked", VARIANTS)
def test_the_plain_view_agrees_with_the_c_predicate(db, retraction, hash_type, linked):
    create_table(db, DISTRIBUTE, GUARD, hash_type=hash_type)
    check_against_mirror(db, "transfers", retraction, hash_type, linked)
    definitions = db.one("SELECT pg_get_viewdef('transfers_final') AS distributed,"
                         " pg_get_viewdef('mirror_final') AS local")
    assert ["reorg_guard.shows(" in definition for definition in definitions] == [False, True]


def test_the_workers_filter_and_aggregate(db):
    create_table(db, DISTRIBUTE, GUARD)
    load_blocks(db, "transfers", "a", 1, 5)
    plan = db.column("EXPLAIN VERBOSE SELECT count(*) FROM transfers_final")
    (task,) = (line for line in plan if "Query:" in line)
    assert "count(*)" in task and "block_number OPERATOR(pg_catalog.<=)" in task
    assert db.value("SELECT count(*) FROM transfers_final") == 40


def test_one_row_by_its_distribution_key(db):
    """Citus would send such a query whole to one worker, which has no lineage."""
    create_table(db, DISTRIBUTE, GUARD)
    load_blocks(db, "transfers", "a", 1, 5)
    db("PREPARE by_key (bigint) AS SELECT block_hash FROM transfers_final WHERE id = $1")
    assert [db.column(f"EXECUTE by_key({id})") for id in (41, 51) * 4] == [["a4"], []] * 4
    assert blocks_in(db, "transfers_final WHERE id = 41") == {"a4": 1}


def test_a_table_is_unguarded_while_it_is_distributed(db):
    create_table(db, GUARD)
    load_blocks(db, "transfers", "a", 1, 5)
    with pytest.raises(psycopg.Error, match="because it has triggers"):
        db(DISTRIBUTE)
    for statement in ["SELECT reorg_unguard_table('transfers')", DISTRIBUTE, GUARD]:
        db(statement)
    load_blocks(db, "transfers", "b", 4, 5)
    assert blocks_in(db, "transfers_final") == whole("a1", "a2", "a3", "b4")
    assert blocks_in(db, "reorg_retracted(NULL::transfers)") == whole("a4", "a5")


@pytest.mark.parametrize("role", ["postgres", "table_owner"])
def test_an_owner_retracts_and_reloads_in_one_transaction(db, role):
    create_table(db, f"ALTER TABLE transfers OWNER TO {role}", DISTRIBUTE,
                 "SELECT reorg_guard_table('transfers', 'c', loader => 'main')",
                 f"SELECT reorg_grant('{role}', 'loader')")
    with db.another(role) as loader:
        load_blocks(loader, "transfers", "a", 1, 5, "main")
        load_blocks(loader, "transfers", "b", 4, 5, "main")
        assert blocks_in(loader, "transfers_final") == whole("a1", "a2", "a3", "b4")
        assert blocks_in(loader, "reorg_retracted(NULL::transfers)") == whole("a4", "a5")


def test_the_background_worker_sweeps_the_shards(db):
    create_table(db, "ALTER TABLE transfers OWNER TO table_owner", DISTRIBUTE, GUARD,
                 "SELECT reorg_alter_chain('c', retraction => 'deferred')")
    load_blocks(db, "transfers", "a", 1, 5)
    load_blocks(db, "transfers", "b", 4, 5)
    db("SELECT reorg_start_worker()")
    wait_until(lambda: db.status().state != "retracting", "the sweep")
    db("SELECT reorg_stop_worker()")
    assert blocks_in(db, "transfers") == whole("a1", "a2", "a3", "b4", "b5")


def test_a_distributed_table_says_that_its_writes_are_not_seen(db):
    create_table(db, DISTRIBUTE, GUARD)
    load_blocks(db, "transfers", "a", 1, 5)
    db("DELETE FROM transfers WHERE block_number = 3; TRUNCATE transfers")
    assert (guarded(db, "transfers").sees_writes, troubles(db)) == (False, set())

"""A hot standby, its promotion, and logical replication."""

import pytest

from support import sample
from support.cluster import Cluster
from support.database import fails_with, wait_until
from support.sample import guard_deferred_table, heights, replace_top_two

# A subscription copies its tables sooner if it may copy many at once.
MANY_SLOTS = {"max_replication_slots": 30, "max_wal_senders": 30}


@pytest.fixture(scope="module")
def primary():
    with Cluster(wal_level="logical", **MANY_SLOTS) as own:
        yield own


@pytest.fixture
def source(primary):
    yield primary.create_database("source")
    wait_until(lambda: not primary.connect()("SELECT FROM pg_replication_slots WHERE active"))
    primary.drop_database("source")


@pytest.fixture
def standby(source):
    """The same database on a standby, where the library is preloaded."""
    with Cluster(initdb=False, shared_preload_libraries="reorg_guard") as server:
        source.cluster.run("pg_basebackup", "--pgdata", server.data, "--write-recovery-conf",
                           "--checkpoint=fast", "--no-sync")
        server.start()
        yield server.connect(source.name)


def catch_up(standby, source):
    written = source.value("SELECT pg_current_wal_lsn()")
    wait_until(lambda: standby.value("SELECT pg_last_wal_replay_lsn() >= %s", written), "replay")


def test_a_standby_serves_every_report_and_follows_reorgs(source, standby):
    sample.fill(source)
    catch_up(standby, source)
    assert sample.snapshot(standby) == sample.snapshot(source)

    sample.carry_on(source)
    catch_up(standby, source)
    assert sample.snapshot(standby) == sample.snapshot(source)
    for query in ["SELECT reorg_resume('c', 'main')", "SELECT reorg_confirmations('c', 7, 'a7')",
                  "SELECT * FROM reorg_audit('logs')", "SELECT * FROM reorg_manifest('logs')",
                  "SELECT * FROM reorg_check_table('logs', 'c', 'at_height')",
                  "SELECT * FROM reorg_lag_table('c')", "SELECT * FROM reorg_recommend_lag('c')",
                  "SELECT name FROM reorg_metrics() ORDER BY 1",
                  "SELECT count(*) FROM reorg_report('c')"]:
        assert standby(query) == source(query), query


def test_a_standby_refuses_changes(source, standby):
    guard_deferred_table(source)
    source("SELECT reorg_add_loader('c', 'main', 1)")
    replace_top_two(source)
    catch_up(standby, source)
    for statement in ["SELECT reorg_record_block('c', 6, 'b6', 'b5')", "SELECT reorg_retract()",
                      "SELECT reorg_set_head('c', 'a5')", "SELECT reorg_accept('c')",
                      "SELECT reorg_set_finality('c', 1, 1)", "SELECT reorg_add_chain('d')",
                      "SELECT reorg_advance('c', 'main', 1, 1, 'a1')", "CALL reorg_maintain()",
                      "SELECT reorg_rewind('c', 'main', 1)", "SELECT reorg_start_worker()",
                      "SELECT reorg_unguard_table('t')", "SELECT reorg_restore('t', 'a3')",
                      "SELECT reorg_purge('c', now())"]:
        with fails_with("25006"):
            standby(statement)
    assert (heights(standby), heights(standby, "t_final")) == ([1, 2, 3, 4, 5], [1, 2, 3])


def test_a_promoted_standby_takes_over(source, standby):
    sample.fill(source)
    catch_up(standby, source)
    # With the launcher, the worker would race carry_on() for the pending rows.
    standby.cluster.restart(shared_preload_libraries="")
    standby.reconnect()
    standby("SELECT pg_promote()")
    assert sample.snapshot(standby) == sample.snapshot(source)

    # Sequences jump ahead at a promotion, so the ids of later rows differ.
    promoted, unbroken = sample.carry_on(standby), sample.carry_on(source)
    for name in ["reorg_blocks", "reorg_row_counts()", "reorg_depth_histogram()", "reorg_loaders",
                 "reorg_missing()", "transfers_final", "balances_final", "traces_final"]:
        assert promoted[name] == unbroken[name], name


def test_promotion_starts_a_preloaded_worker(source, standby):
    guard_deferred_table(source)
    replace_top_two(source)
    catch_up(standby, source)
    assert (standby.status().state, standby.status().worker_pid) == ("retracting", None)
    standby("SELECT pg_promote()")
    wait_until(lambda: heights(standby) == [1, 2, 3], "the worker to retract")


@pytest.fixture(scope="module")
def subscriber_cluster():
    with Cluster(wal_retrieve_retry_interval="50ms", max_logical_replication_workers=12,
                 max_sync_workers_per_subscription=10, **MANY_SLOTS) as own:
        yield own


@pytest.fixture
def subscriber(subscriber_cluster, source):
    database = subscriber_cluster.create_database("subscriber", extension=False)
    yield database
    database("DROP SUBSCRIPTION IF EXISTS feed")
    subscriber_cluster.drop_database("subscriber")


def subscribe(subscriber, source, tables):
    source(f"CREATE PUBLICATION feed FOR {tables}")
    subscriber(f"CREATE SUBSCRIPTION feed CONNECTION '{source.dsn}' PUBLICATION feed")
    wait_until(lambda: subscriber.value("SELECT bool_and(srsubstate = 'r')"
                                        " FROM pg_subscription_rel"), "the first copy")


def copy_schema(source, subscriber):
    dump = source.cluster.run("pg_dump", "--schema-only", source.name).stdout
    subscriber.cluster.run("psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", subscriber.name,
                           input=dump)


@pytest.mark.parametrize("retraction", ["immediate", "deferred"])
def test_a_subscriber_without_the_extension_gets_retractions(source, subscriber, retraction):
    guard_deferred_table(source)
    source("SELECT reorg_alter_chain('c', retraction => %s)", retraction)
    subscriber("CREATE TABLE t (height int PRIMARY KEY, block_hash text)")
    subscribe(subscriber, source, "TABLE t")
    assert heights(subscriber) == [1, 2, 3, 4, 5]

    replace_top_two(source)
    source("CALL reorg_maintain()")
    source("INSERT INTO t VALUES (4, 'b4')")
    wait_until(lambda: heights(subscriber) == [1, 2, 3, 4], "the retraction")
    assert subscriber.value("SELECT block_hash FROM t WHERE height = 4") == "b4"


def test_a_published_table_without_a_replica_identity_is_hidden_and_reported(source):
    guard_deferred_table(source)
    source("SELECT reorg_alter_chain('c', retraction => 'immediate');"
           "ALTER TABLE t REPLICA IDENTITY NOTHING; CREATE PUBLICATION feed FOR TABLE t")
    assert "REPLICA IDENTITY" in str(source("SELECT fix FROM reorg_check_table('t', 'c')"))
    replace_top_two(source)
    assert heights(source, "t_final") == [1, 2, 3]
    assert "replica identity" in source.status().last_error

    source("ALTER TABLE t REPLICA IDENTITY FULL; SELECT reorg_retract()")
    assert (heights(source), source.status().last_error) == ([1, 2, 3], None)


def test_a_publication_of_all_tables_makes_a_working_copy(source, subscriber):
    """The extension's own tables are published too, so the subscriber's views are right."""
    sample.fill(source)
    sample.create_roles(subscriber)
    source("ALTER TABLE traces_low REPLICA IDENTITY FULL;"
           "ALTER TABLE traces_high REPLICA IDENTITY FULL")
    copy_schema(source, subscriber)
    subscribe(subscriber, source, "ALL TABLES")
    assert sample.snapshot(subscriber) == sample.snapshot(source)

    source("SELECT reorg_set_head('c', 'a10')")
    sample.load_branch(source, "d", 8, 13, "a7")
    source("CALL reorg_maintain()")
    source("SELECT reorg_purge('lazy', now())")
    source.record(14, "d14", "d13")
    wait_until(lambda: subscriber.status().tip_hash == "d14", "the last header")
    assert sample.snapshot(subscriber) == sample.snapshot(source)

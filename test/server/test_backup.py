"""pg_dump with a restore, and pg_upgrade, keep everything and retract nothing."""

import os
from pathlib import Path

import psycopg
import pytest

from support import sample
from support.cluster import BINDIR, Cluster
from support.database import wait_until
from whole.setups import problems

OLD_BINDIR = Path(os.environ.get("REORG_OLD_BINDIR", BINDIR))

# The format of the dump, and the options of its restore.
METHODS = {
    "plain": ("plain", []),
    "plain in one transaction": ("plain", ["--single-transaction"]),
    "custom": ("custom", []),
    "custom in one transaction": ("custom", ["--single-transaction"]),
    "parallel": ("directory", ["--jobs=3"]),
}


@pytest.fixture(scope="module")
def server():
    with Cluster(**{"reorg_guard.naptime": "10ms"}) as own:
        yield own


@pytest.fixture(scope="module")
def original(server):
    database = server.create_database("original")
    sample.fill(database)
    return database


@pytest.fixture(scope="module")
def after_more_work(server):
    """What a database that was never copied comes to."""
    database = server.create_database("never_copied")
    sample.fill(database)
    return sample.carry_on(database)


@pytest.fixture
def target(server):
    yield server.create_database("target", extension=False)
    server.drop_database("target")


def copy(source, target, format="custom", restore_options=(), dump_options=()):
    server = source.cluster
    path = server.home / f"{source.name}_{len(os.listdir(server.home))}.dump"
    server.run("pg_dump", "--format", format, "--file", path, *dump_options, source.name)
    if format == "plain":
        restore = ["psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", path]
    else:
        restore = ["pg_restore", path]
    assert server.run(*restore, "--dbname", target.name, *restore_options).stderr == ""


def test_the_sample_leaves_no_feature_empty(original):
    empty = {name for name, rows in sample.internals(original).items() if not rows}
    assert {name.rstrip("_0123456789") for name in empty} == {
        f"reorg_guard.{name}" for name in """survivor follower endpoint commitment event_table
            contract reloading counted skipped load_status list_change retired""".split()}
    assert dict(original("SELECT chain, state FROM reorg_status")) == {
        "c": "missing", "lazy": "retracting", "kept": "missing", "stuck": "halted"}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.sampled
def test_a_restore_keeps_everything_and_goes_on_working(original, target, after_more_work, method):
    copy(original, target, *METHODS[method])
    assert sample.snapshot(target) == sample.snapshot(original)
    assert sample.internals(target) == sample.internals(original)
    assert sample.carry_on(target) == after_more_work


def test_a_restore_section_by_section(original, target, after_more_work):
    for section in ["pre-data", "data", "post-data"]:
        copy(original, target, restore_options=["--section", section])
    assert sample.snapshot(target) == sample.snapshot(original)
    assert sample.carry_on(target) == after_more_work


def test_a_restore_over_an_existing_copy(original, target, after_more_work):
    copy(original, target)
    target("SELECT reorg_set_head('c', 'a10')")
    copy(original, target, restore_options=["--clean", "--if-exists"])
    assert sample.snapshot(target) == sample.snapshot(original)
    assert sample.carry_on(target) == after_more_work


def test_a_dump_as_inserts(original, target):
    copy(original, target, "plain", dump_options=["--column-inserts"])
    assert sample.snapshot(target) == sample.snapshot(original)


@pytest.fixture
def source(server):
    """Chain c, with one retracted row in each of two tables."""
    database = server.create_database("source")
    database("SELECT reorg_add_chain('c', lag => 0)")
    database.grow("a", 1, 3)
    for table in ["t", "other"]:
        database(f"CREATE TABLE {table} (height int PRIMARY KEY, block_hash text);"
                 f"INSERT INTO {table} VALUES (1, 'a1'), (2, 'a2'), (3, 'a3');"
                 f"SELECT reorg_guard_table('{table}', 'c')")
    database.record(3, "b3", "a2")
    yield database
    server.drop_database("source")


def assert_t_is_guarded(db):
    assert db.record(2, "c2", "a1").outcome == "reorg"
    assert db.column("SELECT height FROM t_final") == db.column("SELECT height FROM t") == [1]
    assert db.column("SELECT height FROM reorg_retracted(NULL::t) ORDER BY 1") == [2, 3]


@pytest.mark.parametrize("change", [
    "DROP TABLE other CASCADE",
    "DROP VIEW other_final",
    "SELECT reorg_unguard_table('other')",
    "SELECT reorg_unguard_table('other'); DROP TABLE other",
    "CREATE SCHEMA moved; ALTER TABLE other SET SCHEMA moved; ALTER TABLE moved.other RENAME TO x",
])
@pytest.mark.sampled
def test_a_restore_after_a_guarded_table_has_changed(source, target, change):
    source(change)
    copy(source, target)
    assert sample.internals(target) == sample.internals(source)
    assert_t_is_guarded(target)


def test_a_dump_without_the_data_of_one_table(source, target):
    copy(source, target, dump_options=["--exclude-table-data", "other"])
    assert_t_is_guarded(target)


def test_tables_restored_without_data_can_be_guarded_again(source, target):
    copy(source, target, dump_options=["--schema-only"])
    target("SELECT reorg_add_chain('c', lag => 0); SELECT reorg_guard_table('t', 'c')")
    target.grow("a", 1, 3)
    for table in ["t", "other"]:
        target(f"INSERT INTO {table} VALUES (1, 'a1'), (2, 'a2'), (3, 'a3')")
    assert_t_is_guarded(target)
    # The view that is left over must not answer from another table's guard.
    with pytest.raises(psycopg.Error, match="guard the table again"):
        target("SELECT * FROM other_final")


def test_a_restore_keeps_a_followed_node(source, target):
    """No worker runs, so nothing is fetched."""
    source("SELECT reorg_stop_worker(), reorg_follow('c', %s)",
           f"http://127.0.0.1:{source.cluster.port}")
    copy(source, target)
    assert sample.internals(target) == sample.internals(source)
    assert (target.status().followed_by, target.status().worker_pid) == ("evm", None)


def test_a_restore_keeps_the_extension_in_its_schema(server, target):
    db = server.create_database("elsewhere", extension=False)
    db("CREATE SCHEMA tools; CREATE EXTENSION reorg_guard SCHEMA tools;"
       "SELECT tools.reorg_add_chain('c', lag => 0)")
    copy(db, target)
    assert target.value("SELECT outcome FROM tools.reorg_record_block('c', 1, 'a1', 'a0')") == (
        "extended")


@pytest.mark.slow
def test_pg_upgrade_keeps_everything_and_goes_on_working(after_more_work):
    """To the same version, unless REORG_OLD_BINDIR names one that scripts/stage made."""
    # A worker that started during the upgrade would retract the sample's pending rows.
    preloaded = "-c shared_preload_libraries=reorg_guard"
    with Cluster(OLD_BINDIR) as old, Cluster() as new:
        before = old.create_database("sample")
        sample.fill(before)
        before("SELECT reorg_stop_worker(), reorg_follow('stuck', 'http://127.0.0.1:1/key')")
        expected = sample.snapshot(before), sample.internals(before)
        checksums = before.value("SHOW data_checksums") == "on"
        old.stop()
        new.stop()
        new.run("pg_checksums", "--enable" if checksums else "--disable", "--no-sync", new.data,
                check=False)

        new.run("pg_upgrade", "--old-bindir", old.bindir, "--new-bindir", new.bindir,
                "--old-datadir", old.data, "--new-datadir", new.data,
                "--old-options", preloaded, "--new-options", preloaded)
        new.start()
        after = new.connect("sample")
        assert (sample.snapshot(after), sample.internals(after)) == expected
        assert not {"secrets_missing", "mirror_paused"} & set(problems(after))
        after("SELECT reorg_unfollow('stuck')")
        assert sample.carry_on(after) == after_more_work
        after("SELECT reorg_start_worker()")
        assert wait_until(lambda: after.status().last_pass)

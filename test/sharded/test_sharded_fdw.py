"""A table whose partitions are on two other servers, through postgres_fdw."""

import re
from contextlib import contextmanager, suppress

import psycopg
import pytest

from support.cluster import Cluster, has_extension
from support.database import fails_with
from soak.mirror import (COLUMNS, VARIANTS, blocks_in, check_against_mirror, load_blocks,
                         whole)
from whole.setups import missing
from writes.setups import guarded, troubles

pytestmark = pytest.mark.skipif(not has_extension("postgres_fdw"),
                                reason="postgres_fdw is not installed")

BY_ID = ("HASH (id)", [f"WITH (MODULUS 2, REMAINDER {n})" for n in range(2)])
BY_HEIGHT = ("RANGE (block_number)", ["FROM (0) TO (3)", "FROM (3) TO (MAXVALUE)"])
CANNOT_CONNECT = "08001"


@pytest.fixture(scope="module")
def shards():
    settings = {"listen_addresses": "127.0.0.1", "log_statement": "all"}
    with Cluster(**settings) as first, Cluster(**settings) as second:
        yield first, second


def create_sharded(db, shards, partitioning=BY_ID, hash_type="text", loader=None):
    """The shards do not have the extension."""
    key, bounds = partitioning
    columns = COLUMNS.format(hash_type=hash_type)
    db("CREATE EXTENSION postgres_fdw")
    db(f"CREATE TABLE transfers ({columns}) PARTITION BY {key}")
    for n, (shard, bound) in enumerate(zip(shards, bounds)):
        with shard.connect() as remote:
            remote(f"DROP TABLE IF EXISTS part; CREATE TABLE part ({columns})")
        db(f"""CREATE SERVER shard{n} FOREIGN DATA WRAPPER postgres_fdw
                   OPTIONS (host '127.0.0.1', port '{shard.port}', dbname 'postgres');
               CREATE USER MAPPING FOR postgres SERVER shard{n};
               CREATE FOREIGN TABLE part{n} PARTITION OF transfers FOR VALUES {bound}
                   SERVER shard{n} OPTIONS (table_name 'part')""")
    db("SELECT reorg_add_chain('c', lag => 1), reorg_add_loader('c', 'main', 1)")
    db("SELECT reorg_guard_table('transfers', 'c', loader => %s)", loader)


def statements_during(shards, action):
    """For each shard, the statements that touched its table."""
    starts = [len(shard.log()) for shard in shards]
    action()
    return [re.findall(r"(?:SELECT|DELETE)\b.*FROM public\.part.*", shard.log()[start:])
            for shard, start in zip(shards, starts)]


def is_bounded(statement):
    bound = r"block_number (>=|= ANY)|^SELECT NULL FROM \S+ LIMIT 1"
    return re.search(bound, statement) and "FOR UPDATE" not in statement


@contextmanager
def down(shard):
    shard.stop("immediate")
    try:
        yield
    finally:
        shard.start()


def test_guarding_reads_no_shard(db, shards):
    assert statements_during(shards, lambda: create_sharded(db, shards)) == [[], []]


def test_the_view_sends_its_bounds_to_the_shards(db, shards):
    create_sharded(db, shards)
    load_blocks(db, "transfers", "a", 1, 5)
    recent = "(SELECT * FROM transfers_final WHERE block_number >= 3) recent"
    planned = [line for line in db.column(f"EXPLAIN VERBOSE SELECT * FROM {recent}")
               if "Remote SQL" in line]
    first, second = statements_during(shards, lambda: blocks_in(db, recent))

    assert (len(planned), len(first), len(second)) == (2, 1, 1)
    for statement in planned + first + second:
        assert "block_number >= 3" in statement and "block_number <= $1" in statement
    assert blocks_in(db, recent) == whole("a3", "a4")


@pytest.mark.parametrize("loader", [None, "main"])
def test_a_reorg_is_one_bounded_delete_on_each_shard(db, shards, loader):
    create_sharded(db, shards, loader=loader)
    load_blocks(db, "transfers", "a", 1, 5, loader)
    for statements in statements_during(shards, lambda: db.record(4, "b4", "a3")):
        assert sum(statement.startswith("DELETE") for statement in statements) == 1
        assert all(map(is_bounded, statements)), statements
    assert blocks_in(db, "transfers") == whole("a1", "a2", "a3")
    assert blocks_in(db, "reorg_retracted(NULL::transfers)") == whole("a4", "a5")


@pytest.mark.parametrize("sweep", ["SELECT reorg_retract('c')", "CALL reorg_maintain()"])
def test_the_sweep_sends_its_bounds_too(db, shards, sweep):
    create_sharded(db, shards)
    db("SELECT reorg_alter_chain('c', retraction => 'deferred')")
    load_blocks(db, "transfers", "a", 1, 5)
    db.record(4, "b4", "a3")
    for statements in statements_during(shards, lambda: db(sweep)):
        assert statements and all(map(is_bounded, statements)), statements
    assert blocks_in(db, "transfers") == whole("a1", "a2", "a3")


def test_a_reorg_commits_without_a_shard_and_the_sweep_catches_up(db, shards):
    create_sharded(db, shards)
    load_blocks(db, "transfers", "a", 1, 5)
    with down(shards[1]):
        assert db.record(4, "b4", "a3").outcome == "reorg"
        assert "transfers" in db.notices[-1]
        db.grow("b", 5, 6)
        db("CALL reorg_maintain()")
        assert db.status().state == "retracting"
        assert "shard1" in db.status().reason

    assert blocks_in(db, "transfers_final") == whole("a1", "a2", "a3")
    db("CALL reorg_maintain()")
    assert blocks_in(db, "transfers") == whole("a1", "a2", "a3")
    assert blocks_in(db, "reorg_retracted(NULL::transfers)") == whole("a4", "a5")
    assert (db.status().state, db.status().last_error) == ("missing", None)


def test_a_reorg_of_an_owned_table_fails_whole_without_a_shard(db, shards):
    create_sharded(db, shards, loader="main")
    load_blocks(db, "transfers", "a", 1, 5, "main")
    with down(shards[1]), fails_with(CANNOT_CONNECT):
        db.record(4, "b4", "a3")
    assert (db.status().tip_hash, db.value("SELECT reorg_resume('c', 'main')")) == ("a5", 6)
    assert blocks_in(db, "transfers") == whole("a1", "a2", "a3", "a4", "a5")

    load_blocks(db, "transfers", "b", 4, 5, "main")
    assert blocks_in(db, "transfers") == whole("a1", "a2", "a3", "b4", "b5")
    assert blocks_in(db, "reorg_retracted(NULL::transfers)") == whole("a4", "a5")


def test_a_commit_that_reaches_one_shard_only_costs_archive_rows(db, shards):
    """postgres_fdw has no two-phase commit. Sending the header again mends all but the archive."""
    create_sharded(db, shards, loader="main")
    load_blocks(db, "transfers", "a", 1, 5, "main")
    with shards[0].connect() as first, shards[1].connect() as second:
        # The order in which shards commit is not defined, so let each be the one to fail.
        for failing in (first, second):
            failing("""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
                           AS 'BEGIN RAISE disk_full; END';
                       CREATE CONSTRAINT TRIGGER refuse AFTER DELETE ON part
                           INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()""")
            with suppress(psycopg.errors.DiskFull):
                db.record(4, "b4", "a3")
            failing("DROP FUNCTION refuse CASCADE")

    load_blocks(db, "transfers", "b", 4, 5, "main")
    assert blocks_in(db, "transfers") == whole("a1", "a2", "a3", "b4", "b5")
    assert 0 < db.value("SELECT count(*) FROM reorg_retracted(NULL::transfers)") < 20


@pytest.mark.parametrize("loader", [None, "main"])
def test_a_shard_of_older_heights_is_not_needed(db, shards, loader):
    create_sharded(db, shards, BY_HEIGHT, loader=loader)
    load_blocks(db, "transfers", "a", 1, 5, loader)
    with down(shards[0]):
        # More times than it takes PostgreSQL to settle on a generic plan.
        for branch in "bcdefghi":
            load_blocks(db, "transfers", branch, 4, 5, loader)
        assert blocks_in(db, "transfers_final WHERE block_number >= 3") == whole("a3", "i4")
        assert db.status().last_error is None


@pytest.mark.parametrize("retraction, hash_type, linked", VARIANTS)
@pytest.mark.sampled
def test_agrees_with_a_local_copy(db, shards, retraction, hash_type, linked):
    create_sharded(db, shards, hash_type=hash_type)
    check_against_mirror(db, "transfers", retraction, hash_type, linked)


@pytest.mark.parametrize("loader", [None, "main"])
def test_a_cut_sends_its_height_to_the_shards(db, shards, loader):
    create_sharded(db, shards, loader=loader)
    db("SELECT reorg_add_cut('c', 'k', '{transfers}')")
    load_blocks(db, "transfers", "a", 1, 5)
    if loader:
        db("SELECT reorg_advance('c', 'main', 1, 5, hash) FROM reorg_blocks WHERE height = 5")
    assert db.value("SELECT height FROM reorg_settle()") == 4
    read = "SELECT max(block_number) FROM transfers_k"
    assert db.value(read) == 4
    assert all("block_number <=" in statement
               for statements in statements_during(shards, lambda: db(read))
               for statement in statements)


def test_foreign_partitions_are_not_watched_and_their_local_siblings_are(db, shards):
    create_sharded(db, shards[:1], BY_HEIGHT)
    db("CREATE TABLE here PARTITION OF transfers DEFAULT")
    load_blocks(db, "transfers", "a", 1, 6)
    assert (guarded(db, "transfers").sees_writes, troubles(db)) == (False, set())
    assert db("SELECT 1 FROM pg_trigger WHERE tgrelid = 'part0'::regclass") == []
    db("DELETE FROM transfers WHERE block_number IN (2, 4)")
    assert missing(db, "transfers") == [4]

    db("ALTER TABLE transfers DETACH PARTITION part0")
    assert guarded(db, "transfers").sees_writes
    db("ALTER TABLE transfers ATTACH PARTITION part0 FOR VALUES FROM (0) TO (3)")
    assert not guarded(db, "transfers").sees_writes
    db("DROP FOREIGN TABLE part0; DELETE FROM transfers WHERE block_number = 5")
    assert (guarded(db, "transfers").sees_writes, missing(db, "transfers")) == (True, [4, 5])


def test_a_foreign_table_says_that_its_writes_are_not_seen(db, shards):
    create_sharded(db, shards[:1], BY_HEIGHT)
    db("ALTER TABLE transfers DETACH PARTITION part0; SELECT reorg_guard_table('part0', 'c')")
    load_blocks(db, "part0", "a", 1, 2)
    assert (guarded(db, "part0").sees_writes, troubles(db)) == (False, set())
    assert db("SELECT 1 FROM pg_trigger WHERE tgrelid = 'part0'::regclass") == []

"""TimescaleDB hypertables."""

import pytest

from support.cluster import Cluster, has_extension
from support.database import fails_with
from soak.mirror import (COLUMNS, VARIANTS, blocks_in, check_against_mirror, load_blocks,
                         whole)
from whole.setups import add_cut, missing, problems, upto
from writes.setups import REFUSED, check, guarded, maintain, troubles

pytestmark = pytest.mark.skipif(not has_extension("timescaledb"),
                                reason="TimescaleDB is not installed")


@pytest.fixture(scope="module")
def cluster():
    # A build without telemetry lacks that setting, and ignores it.
    with Cluster(**{"shared_preload_libraries": "timescaledb", "timescaledb.telemetry_level": "off",
                    "timescaledb.max_background_workers": 0}) as own:
        own.create_database("fresh").close()
        yield own


def create_hypertable(db, column, chunk_size, hash_type="text", loader=None):
    db("CREATE EXTENSION timescaledb")
    db(f"CREATE TABLE transfers ({COLUMNS.format(hash_type=hash_type)})")
    db("SELECT create_hypertable('transfers', by_range(%s, %s::bigint))", column, chunk_size)
    db("SELECT reorg_add_chain('c', lag => 1), reorg_add_loader('c', 'main', 1)")
    db("SELECT reorg_guard_table('transfers', 'c', loader => %s)", loader)


def compress(db):
    if db.value("SHOW timescaledb.license") == "apache":
        pytest.skip("this edition of TimescaleDB has no compression")
    db("ALTER TABLE transfers SET (timescaledb.compress)")
    db("SELECT compress_chunk(chunk) FROM show_chunks('transfers') chunk")


@pytest.mark.parametrize("retraction, hash_type, linked", VARIANTS)
def test_agrees_with_a_plain_copy(db, retraction, hash_type, linked):
    create_hypertable(db, "id", 500, hash_type)
    check_against_mirror(db, "transfers", retraction, hash_type, linked)
    assert db.value("SELECT count(*) FROM show_chunks('transfers')") > 1


def test_the_view_keeps_chunk_exclusion(db):
    create_hypertable(db, "block_number", 2)
    load_blocks(db, "transfers", "a", 1, 9)
    plan = db.column("EXPLAIN SELECT * FROM transfers_final WHERE block_number >= 8")
    assert sum(" on _hyper_" in line and "Bitmap Index" not in line for line in plan) == 1
    assert blocks_in(db, "transfers_final WHERE block_number >= 8") == whole("a8")


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("loader", [None, "main"])
def test_a_reorg_across_chunks_is_archived(db, loader, compressed):
    create_hypertable(db, "block_number", 2, loader=loader)
    load_blocks(db, "transfers", "a", 1, 5, loader)
    if compressed:
        compress(db)
    assert blocks_in(db, "transfers_final") == whole("a1", "a2", "a3", "a4")

    load_blocks(db, "transfers", "b", 3, 4, loader)
    assert blocks_in(db, "transfers") == whole("a1", "a2", "b3", "b4")
    assert blocks_in(db, "transfers_final") == whole("a1", "a2", "b3")
    assert blocks_in(db, "reorg_retracted(NULL::transfers)") == whole("a3", "a4", "a5")


def add_chunks(db, loader, compressed):
    """Blocks a1 to a9 and a cut at 8."""
    create_hypertable(db, "block_number", 2, loader=loader)
    load_blocks(db, "transfers", "a", 1, 9, loader)
    add_cut(db, "transfers")
    maintain(db)
    if compressed:
        compress(db)


def test_a_hypertable_does_not_claim_to_see_every_write(db):
    add_chunks(db, "main", False)
    assert (guarded(db, "transfers").sees_writes, troubles(db)) == (False, set())
    with fails_with(REFUSED):
        db("INSERT INTO transfers VALUES (1, 50, 'a50')")
    db("ALTER TABLE transfers DISABLE TRIGGER USER")
    db(problems(db)["trigger_off"].fix)
    assert troubles(db) == set()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("statement, expected", [
    ("SELECT decompress_chunk(format('%I.%I', chunk_schema, chunk_name)::regclass)"
     " FROM timescaledb_information.chunks WHERE is_compressed", {}),
    ("DELETE FROM transfers WHERE block_number = 5", {"missing": [5], "cut": 4}),
    ("DELETE FROM transfers WHERE block_number < 3", {"floor": 3}),
    ("TRUNCATE transfers", {"missing": upto(9), "cut": 0}),
    ("DROP TABLE {}", {"missing": [4, 5], "cut": 3}),
])
@pytest.mark.sampled
def test_removals_are_seen_and_compression_is_none(db, statement, expected, compressed):
    add_chunks(db, "main", compressed)
    db(statement.format(db.column("SELECT show_chunks('transfers')::text")[2]))
    setbacks = [(expected["cut"], 8)] if "cut" in expected else []
    check(db, "transfers", **{"cut": 8, "setbacks": setbacks} | expected)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("loader", [None, "main"])
def test_drop_chunks_is_retention(db, loader, compressed):
    add_chunks(db, loader, compressed)
    db("SELECT drop_chunks('transfers', older_than => 4)")
    maintain(db)
    check(db, "transfers", cut=8, floor=4)


@pytest.mark.parametrize("order", [1, -1], ids=["guarded first", "converted first"])
def test_a_table_with_rows_can_become_a_hypertable(db, order):
    db("CREATE EXTENSION timescaledb; SELECT reorg_add_chain('c', lag => 1)")
    db(f"CREATE TABLE transfers ({COLUMNS.format(hash_type='text')})")
    load_blocks(db, "transfers", "a", 1, 5)
    for step in ["reorg_guard_table('transfers', 'c')", "create_hypertable('transfers',"
                 " by_range('block_number', 2), migrate_data => true)"][::order]:
        db(f"SELECT {step}")
    load_blocks(db, "transfers", "a", 6, 9)
    assert (guarded(db, "transfers").sees_writes, troubles(db)) == (False, set())
    db("DELETE FROM transfers WHERE block_number IN (3, 8)")
    assert missing(db, "transfers") == [3, 8]

"""TimescaleDB hypertables."""

import pytest

from support.cluster import Cluster, has_extension
from soak.mirror import (COLUMNS, VARIANTS, blocks_in, check_against_mirror, load_blocks,
                         whole)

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
        if db.value("SHOW timescaledb.license") == "apache":
            pytest.skip("this edition of TimescaleDB has no compression")
        db("ALTER TABLE transfers SET (timescaledb.compress)")
        db("SELECT compress_chunk(chunk) FROM show_chunks('transfers') chunk")
    assert blocks_in(db, "transfers_final") == whole("a1", "a2", "a3", "a4")

    load_blocks(db, "transfers", "b", 3, 4, loader)
    assert blocks_in(db, "transfers") == whole("a1", "a2", "b3", "b4")
    assert blocks_in(db, "transfers_final") == whole("a1", "a2", "b3")
    assert blocks_in(db, "reorg_retracted(NULL::transfers)") == whole("a3", "a4", "a5")

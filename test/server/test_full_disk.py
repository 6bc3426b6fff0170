"""A disk that fills during a reorg loses nothing."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import psycopg
import pytest

from support.cluster import Cluster, server_directory
from support.database import fails_with, wait_until

ROWS_PER_BLOCK = 500
TABLE = f"""
CREATE TABLE t (height int, block_hash text, n int, payload text,
                PRIMARY KEY (height, block_hash, n));
SELECT reorg_add_chain('c', lag => 0, retraction => '{{retraction}}');
SELECT reorg_add_loader('c', 'main', 1);
SELECT reorg_guard_table('t', 'c', loader => {{loader}});
SELECT reorg_record_block('c', h, 'a' || h, 'a' || h - 1) FROM generate_series(1, 10) h;
SELECT reorg_advance('c', 'main', 1, 10, 'a10');
INSERT INTO t SELECT h, 'a' || h, n, repeat(md5(h || ':' || n), 8)
FROM generate_series(1, 10) h, generate_series(1, {ROWS_PER_BLOCK}) n;
"""


@pytest.fixture(scope="module")
def disk():
    path = server_directory()
    mounted = shutil.which("mount") and subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=96m,mode=1777", "tmpfs", path],
        capture_output=True).returncode == 0
    try:
        if not mounted:
            pytest.skip("mounting a small tmpfs is not permitted here")
        yield path
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", path], check=True)
        path.rmdir()


def start_with_small_wal_segments(server, *initdb_options):
    server.run("initdb", "-D", server.data, "-U", "postgres", "-A", "trust", "-E", "UTF8",
               "--no-locale", "--no-sync", "--wal-segsize=1", *initdb_options)
    server.start(autovacuum="off", min_wal_size="2MB", max_wal_size="16MB")


@pytest.fixture(scope="module")
def server(disk):
    """Its data is on the small disk, and its log is not."""
    with Cluster(initdb=False, **{"reorg_guard.naptime": "50ms"}) as own:
        own.data = disk / "data"
        start_with_small_wal_segments(own)
        yield own


@pytest.fixture
def db(server):
    yield server.create_database("filling")
    server.drop_database("filling")


@contextmanager
def full(disk, spare_bytes=200_000):
    """Leaves room for a reorg to begin archiving, and not to finish."""
    ballast = disk / "ballast"

    # In steps, since the server may be taking room at the same time.
    with open(ballast, "wb", buffering=0) as file:
        while (space := os.statvfs(disk)).f_bavail * space.f_frsize > spare_bytes:
            with suppress(OSError):
                file.write(bytes(min(space.f_bavail * space.f_frsize - spare_bytes, 1 << 20)))
    try:
        yield
    finally:
        ballast.unlink()


def load(db, retraction="immediate", loader="NULL"):
    """Returns the rows. Where WAL is recycled, spare segments make a table the first to fail."""
    db(TABLE.format(retraction=retraction, loader=loader))
    for _ in range(8):
        db("SELECT pg_logical_emit_message(true, 'filler', ''), pg_switch_wal()")
    db("CHECKPOINT")
    return db("SELECT * FROM t ORDER BY 1, 3")


def live_and_archived(db):
    return db("TABLE t UNION ALL SELECT * FROM reorg_retracted(NULL::t) ORDER BY 1, 3")


def assert_untouched(db, rows):
    assert (db.status().tip_hash, db.histogram()) == ("a10", {})
    assert db.value("SELECT reorg_resume('c', 'main')") == 11
    assert db("SELECT * FROM t_final ORDER BY 1, 3") == rows
    assert db("SELECT * FROM reorg_retracted(NULL::t)") == []


def assert_retracted(db, rows):
    assert db.value("SELECT count(*) FROM t") == 2 * ROWS_PER_BLOCK
    assert live_and_archived(db) == rows
    assert db.value("SELECT corrected FROM reorg_row_counts()") == 8 * ROWS_PER_BLOCK
    assert (db.histogram(), db.status().last_error) == ({8: 1}, None)


def test_the_reorg_fails_whole_if_the_table_is_owned(db, disk):
    rows = load(db, loader="'main'")
    with full(disk):
        with fails_with("53100"):
            db.record(3, "b3", "a2")
        assert_untouched(db, rows)
    db.record(3, "b3", "a2")
    assert_retracted(db, rows)


def test_another_table_keeps_its_rows_until_there_is_room(db, disk):
    rows = load(db)
    with full(disk):
        # It commits with a warning, unless even the reorg's own record finds no room.
        with suppress(psycopg.errors.DiskFull):
            db.record(3, "b3", "a2")
        assert db("SELECT * FROM t ORDER BY 1, 3") == live_and_archived(db) == rows
        shown_blocks = 2 if db.histogram() else 10
        assert db.value("SELECT count(*) FROM t_final") == shown_blocks * ROWS_PER_BLOCK
    db.record(3, "b3", "a2")
    db("SELECT reorg_retract()")
    assert_retracted(db, rows)


def test_the_worker_reports_it_and_finishes_later(db, disk):
    rows = load(db, "deferred")
    db.record(3, "b3", "a2")
    # A new connection needs a little room, for the first copy of its caches.
    db.another()
    with full(disk):
        pid = db.value("SELECT reorg_start_worker()")
        assert "No space left" in wait_until(lambda: db.status().last_error, "the error")
        assert live_and_archived(db) == rows
        assert db.value("SELECT count(*) FROM t_final") == 2 * ROWS_PER_BLOCK
    wait_until(lambda: db.status().state != "retracting" and not db.status().last_error)
    assert db.status().worker_pid == pid
    assert_retracted(db, rows)


def test_a_full_wal_disk_crashes_the_server_and_the_reorg_never_happened(disk):
    with Cluster(initdb=False, wal_recycle="off", restart_after_crash="off") as crashing:
        start_with_small_wal_segments(crashing, "--waldir", disk / "wal")
        db = crashing.create_database("filling")
        rows = load(db, loader="'main'")
        with full(disk), pytest.raises(psycopg.OperationalError):
            db.record(3, "b3", "a2")
        wait_until(lambda: not (crashing.data / "postmaster.pid").exists(), "the server to end")
        assert "No space left" in crashing.log()

        crashing.start()
        db.reconnect()
        assert_untouched(db, rows)
        db.record(3, "b3", "a2")
        assert_retracted(db, rows)

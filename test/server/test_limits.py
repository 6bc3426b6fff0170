"""The limit on waiting headers, tried just above it with the backend's memory capped.

It takes a minute, so `make soak` runs it. The limits on hashes, names and heights are
in sql/bad_input.sql, and that on a node's reply is with the follower's tests.
"""

import os
import resource
import subprocess

import pytest

from support.cluster import as_server
from support.database import fails_with

CAP_BYTES = 256 * 1024 * 1024
LIMIT = 1_000_000


@pytest.fixture
def capped(db):
    """RLIMIT_DATA counts a process's private memory, and not shared buffers."""
    pid = db.value("SELECT pg_backend_pid()")
    if as_server():
        subprocess.run(["prlimit", f"--pid={pid}", f"--data={CAP_BYTES}"], check=True,
                       **as_server())
    else:
        resource.prlimit(pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    db("SELECT reorg_add_chain('c', lag => 0)")
    db.grow("a", 1, 2)
    return db


@pytest.mark.slow
def test_waiting_headers(capped):
    capped("SELECT count(*) FROM generate_series(%s, 4, -1) h,"
           " reorg_record_block('c', h, 'b' || h, 'b' || h - 1)", LIMIT + 3)
    with fails_with("54000", "already has 1000000 waiting headers"):
        capped.record(3, "b3", "b2")

    assert capped.record(2, "b2", "a1").outcome == "reorg"
    assert capped.record(3, "b3", "b2").outcome == "extended"
    assert capped.status().tip_height == LIMIT + 3


@pytest.mark.skipif(bool(os.environ.get("REORG_SANITIZED")), reason="ASan needs address space")
@pytest.mark.parametrize("call", [
    "reorg_record_block('c', 3, repeat('z', 1025), 'a2')",
    "reorg_record_block('c', 3, repeat('z', 50000000), 'a2')",
    "reorg_record_block('c', 3, 'a3', repeat('z', 50000000))",
])
def test_oversized_hashes(capped, call):
    with fails_with("54000", "too long"):
        capped(f"SELECT {call}")

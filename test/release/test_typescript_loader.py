"""The TypeScript loader against a real Anvil, through a real pgbouncer in transaction mode."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from release.alarms import false_alarms
from support.cluster import ROOT, free_port
from support.database import wait_until
from support.programs import pgbouncer, running
from token_traffic import SparseTraffic, free_gas_node
from try_it import compare, wait_for_loader

MODULES = os.environ.get("TYPESCRIPT_MODULES", "")
ROLE = "typescript_loader"

pytestmark = pytest.mark.skipif(not os.path.isdir(MODULES), reason="its npm packages are absent")


def build(app):
    shutil.copytree(ROOT / "examples" / "typescript", app,
                    ignore=shutil.ignore_patterns("node_modules", "dist"))
    (app / "node_modules").symlink_to(MODULES)
    subprocess.run(["node_modules/.bin/tsc"], cwd=app, check=True)
    return app / "dist" / "loader.js"


@contextmanager
def stuck_before_its_insert(db, traffic):
    """The loader has recorded a header and advanced, and has not committed."""
    with db.another() as holder, holder.transaction():
        holder("LOCK logs IN SHARE MODE")
        traffic.mine()
        wait_until(lambda: db("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'relation'"
                              " AND usename = %s AND query LIKE 'INSERT%%'", ROLE), "the INSERT")
        yield


def mine(db, traffic, blocks):
    for _ in range(blocks):
        traffic.mine()
    wait_for_loader(db.connection, traffic)


def reorg(db, traffic, depths):
    for depth in depths:
        # The first of each pair races the loader, so that reorgs also land between its calls.
        traffic.mine()
        traffic.reorg(1, 1)
        mine(db, traffic, 1)
        traffic.reorg(depth, depth)
        mine(db, traffic, 0)
    assert compare(db.connection, traffic) == {"orphans": 0, "missing": 0, "duplicates": 0}


def test_the_table_agrees_with_the_node_through_reorgs_and_kills(db, tmp_path):
    db((ROOT / "examples" / "schema.sql").read_text())
    db(f"CREATE ROLE {ROLE} LOGIN; GRANT INSERT ON logs TO {ROLE}")
    db("SELECT reorg_grant(%s, 'loader')", ROLE)
    program = build(tmp_path / "app")
    port = free_port()

    def loader():
        return running("node", program, env=os.environ | {
            "DATABASE_URL": f"postgres://{ROLE}@127.0.0.1:{port}/pooled",
            "RPC_URL": node.url, "POLL_MS": "20"})

    with free_gas_node() as node, pgbouncer(db, port, ROLE, wipes=True) as pooler:
        traffic = SparseTraffic(node, seed=1)
        with loader() as process:
            mine(db, traffic, 10)
            reorg(db, traffic, [1, 2, 5])
            with stuck_before_its_insert(db, traffic):
                process.kill()
        traffic.reorg(4, 7)

        with loader() as process:
            mine(db, traffic, 0)
            with stuck_before_its_insert(db, traffic):
                pooler.kill()
                pooler.wait()
            with pgbouncer(db, port, ROLE, wipes=True):
                mine(db, traffic, 1)
                traffic.reorg(4, 2)
                mine(db, traffic, 0)
                reorg(db, traffic, [8])
                assert {1, 2, 3, 4, 5, 8} <= set(db.histogram("evm"))
                assert false_alarms(db) == []
                assert db("SELECT address, topics FROM logs ORDER BY block_number, log_index") == [
                    (log["address"], log["topics"])
                    for log in node("eth_getLogs", {"fromBlock": "0x1"})]

                # Trying again cannot cure this, so it stops.
                db(f"REVOKE INSERT ON logs FROM {ROLE}")
                traffic.mine()
                assert wait_until(process.poll, "the loader to exit") == 1

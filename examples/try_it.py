"""Run an example loader against a local Anvil that reorgs, and compare the two."""

import argparse
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psycopg

from common import Connection, resume_height, value
from token_traffic import Traffic, free_gas_node

HERE = Path(__file__).parent
REORGS = 10
PATIENCE_SECONDS = 30


def start_loader(kind: str, url: str, dsn: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, HERE / f"{kind}_loader.py", url, "--dsn", dsn,
                             "--poll", "0.02"])


def wait_for_loader(db: Connection, traffic: Traffic) -> None:
    height = traffic.node.height()
    head = traffic.node.block_hash(height)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while value(db, "SELECT tip_hash FROM reorg_status") != head or resume_height(db) <= height:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the loader did not reach block {height}")
        time.sleep(0.01)


def compare(db: Connection, traffic: Traffic) -> dict[str, int]:
    theirs = Counter(traffic.logs())
    ours = Counter(db.execute(
        "SELECT block_number, block_hash, log_index, transaction_hash, data FROM logs"))
    return {"orphans": sum(n for log, n in ours.items() if log not in theirs),
            "missing": sum(log not in ours for log in theirs),
            "duplicates": sum(n - 1 for n in ours.values())}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", choices=["block", "range"], default="block")
    kind = parser.parse_args().kind

    with psycopg.connect(autocommit=True) as db, free_gas_node() as node:
        db.execute((HERE / "schema.sql").read_bytes())
        traffic = Traffic(node, seed=1)
        loader = start_loader(kind, node.url, "")
        try:
            for _ in range(REORGS):
                for _ in range(6):
                    traffic.mine()
                wait_for_loader(db, traffic)
                depth = traffic.random.randint(1, 5)
                traffic.reorg(depth, depth)
                wait_for_loader(db, traffic)
                print(f"block {node.height():3}: the node replaced {depth};"
                      f" the table has {value(db, 'SELECT count(*) FROM logs')} logs,"
                      f" the node {len(traffic.logs())}")
        finally:
            loader.kill()
            loader.wait()

        print()
        for (line,) in db.execute("SELECT * FROM reorg_report('evm')"):
            print(line)
        differences = compare(db, traffic)
        print("\nAgainst the node:", ", ".join(f"{n} {what}" for what, n in differences.items()))
        return 1 if any(differences.values()) else 0


if __name__ == "__main__":
    sys.exit(main())

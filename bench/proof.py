"""What proof costs in CPU, and each setting of it in calls and bytes."""

import json
import os
import statistics
import subprocess
import time

import erc20
from common import value
from erc20 import Token
from fetching import add_tables, following, wait_for_height
from indexers import chain_of, check_transfers, fresh_database, print_target
from proxy import forwarding_to

RECEIPTS, LOGS_OF_A_RECEIPT = 200, 2
ROUNDS, CALLS_IN_A_ROUND = 15, 20


def in_sql(header: str, receipts: str) -> float:
    """reorg_check_receipts, over PostgreSQL's parsing of the same receipts."""
    with fresh_database() as db:
        db.execute("CREATE EXTENSION reorg_guard;"
                   "CREATE TABLE block (header jsonb, receipts jsonb, reply text);"
                   "ALTER TABLE block ALTER receipts SET STORAGE EXTERNAL,"
                   " ALTER reply SET STORAGE EXTERNAL")
        db.execute("INSERT INTO block SELECT %s::jsonb, %s::jsonb, %s FROM generate_series(1, %s)",
                   (header, receipts, receipts, CALLS_IN_A_ROUND))

        def seconds(condition: str) -> float:
            start = time.perf_counter()
            if not value(db, f"SELECT bool_and({condition}) FROM block"):
                raise RuntimeError(f"{condition} is not true")
            return time.perf_counter() - start

        return statistics.median(seconds("reorg_check_receipts(header, receipts)")
                                 / seconds("reply::jsonb IS NOT NULL") for _ in range(ROUNDS))


def one_block() -> None:
    with erc20.token_on_anvil(LOGS_OF_A_RECEIPT) as token:
        for _ in range(RECEIPTS):
            token.send_transfers()
        token.node("evm_mine")
        header = token.node("eth_getBlockByNumber", "latest", False)
        receipts = token.node("eth_getBlockReceipts", header["hash"])
    print(f"\n=== Proving a block of {len(receipts)} receipts")
    reading, proving = map(float, subprocess.check_output(
        os.environ["BENCH_PROVING"], text=True,
        input=json.dumps({"header": header, "receipts": receipts}, separators=(",", ":"))).split())
    print_target(f"in the loader ({proving:.0f} µs), over finding its JSON's values",
                 f"{proving / reading:.2f}", "2", proving <= 2 * reading)
    ratio = in_sql(json.dumps(header), json.dumps(receipts))
    print_target("reorg_check_receipts, over a cast to jsonb", f"{ratio:.2f}", "2", ratio <= 2)


def each_setting(token: Token) -> None:
    expected = token.transfers()
    for proof in "none", "recent", "all":
        with forwarding_to(token.node.port) as proxy, following(
                proxy, f", proof => '{proof}'") as db:
            start = time.perf_counter()
            add_tables(db, 1, 0)
            wait_for_height(db, token.node.height())
            print(f"  proof => {proof!r:9}{proxy.calls:7,} calls, {proxy.bytes / 1e6:5.0f} MB,"
                  f" {time.perf_counter() - start:5.1f} s", flush=True)
            db.execute("CREATE VIEW transfers AS TABLE t0")
            check_transfers(db, expected)


def proof(logs: int) -> None:
    one_block()
    with chain_of(logs) as token:
        each_setting(token)

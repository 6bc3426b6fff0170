"""Load an EVM chain's blocks, transactions and logs by height, with no thought of reorgs.

It works as ethereum-etl does: it never goes back, and it skips a row whose key is taken.
"""

import argparse
import logging
import time
from pathlib import Path
from typing import Any

import psycopg

from node_rpc import NodeError, call

BATCH = 10

Rows = dict[str, list[tuple[object, ...]]]


def fetch(url: str, method: str, *params: object) -> Any:
    found = call(url, method, *params)
    if found is None:
        raise NodeError(f"{method}: the node has no {params[0]}")
    return found


def extract(url: str, first: int, last: int) -> Rows:
    blocks = [fetch(url, "eth_getBlockByNumber", hex(height), True)
              for height in range(first, last + 1)]
    transactions = [transaction for block in blocks for transaction in block["transactions"]]
    logs = [log for transaction in transactions
            for log in fetch(url, "eth_getTransactionReceipt", transaction["hash"])["logs"]]
    return {
        "blocks": [(int(b["number"], 16), b["hash"], b["parentHash"]) for b in blocks],
        "transactions": [(int(t["blockNumber"], 16), t["blockHash"], t["hash"], t["input"])
                         for t in transactions],
        "logs": [(int(log["blockNumber"], 16), log["blockHash"], log["transactionHash"],
                  int(log["logIndex"], 16), log["data"]) for log in logs]}


def write(db: psycopg.Connection[Any], tables: Rows) -> None:
    with db.transaction(), db.cursor() as cursor:
        for table, rows in tables.items():
            if rows:
                values = ", ".join(["%s"] * len(rows[0]))
                cursor.executemany(
                    f"INSERT INTO {table} VALUES ({values}) ON CONFLICT DO NOTHING", rows)


def load(db: psycopg.Connection[Any], url: str, first: int, last: int) -> None:
    for low in range(first, last + 1, BATCH):
        write(db, extract(url, low, min(low + BATCH - 1, last)))


def stream(db: psycopg.Connection[Any], url: str, last_synced: Path, poll: float) -> None:
    while True:
        first = int(last_synced.read_text()) + 1 if last_synced.exists() else 0
        try:
            last = min(first + BATCH - 1, int(call(url, "eth_blockNumber"), 16))
            if first <= last:
                load(db, url, first, last)
                draft = last_synced.with_suffix(".new")  # a kill must not leave half a number
                draft.write_text(str(last))
                draft.replace(last_synced)
                continue
        except (NodeError, psycopg.errors.DeadlockDetected) as error:
            logging.info("trying again after: %s", error)
        time.sleep(poll)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the node's JSON-RPC endpoint")
    parser.add_argument("--dsn", default="", help="the database; the PG* variables apply")
    parser.add_argument("--poll", type=float, default=1, help="seconds to wait at the head")
    parser.add_argument("--last-synced-block-file", type=Path, default="last_synced_block.txt")
    parser.add_argument("--start-block", type=int, help="with --end-block: load those and exit")
    parser.add_argument("--end-block", type=int)
    options = parser.parse_args()
    if (options.start_block is None) != (options.end_block is None):
        parser.error("--start-block and --end-block go together")

    with psycopg.connect(options.dsn, autocommit=True) as db:
        try:
            if options.start_block is None:
                stream(db, options.url, options.last_synced_block_file, options.poll)
            else:
                load(db, options.url, options.start_block, options.end_block)
        except NodeError as error:
            parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()

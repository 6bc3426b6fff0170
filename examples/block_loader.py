"""Load an EVM chain's logs block by block, recording every header."""

import sys
from datetime import datetime, timezone
from typing import Any

import psycopg

from common import CHAIN, LOADER, Connection, resume_height, run, value, write_logs
from node_rpc import NodeError, call

# Catch lineage up by this many headers at a time, and not the whole way to the head.
STRIDE = 100

Header = dict[str, Any]


def fetch(url: str, method: str, block: str) -> Header:
    header: Header | None = call(url, method, block, False)
    if header is None:
        raise NodeError(f"the node does not have block {block}")
    return header


def time_of(header: Header) -> datetime:
    return datetime.fromtimestamp(int(header["timestamp"], 16), timezone.utc)


def load_block(db: Connection, url: str, height: int) -> bool:
    """False, with nothing changed, if the block does not follow what is loaded."""
    header = fetch(url, "eth_getBlockByNumber", hex(height))

    # By hash, so that the rows are that block's whatever the node has done since.
    logs = call(url, "eth_getLogs", {"blockHash": header["hash"]})
    try:
        with db.transaction():
            db.execute("SELECT reorg_record_and_advance(%s, %s, %s, %s, %s, %s, block_time => %s)",
                       (CHAIN, LOADER, height, height, header["hash"], header["parentHash"],
                        time_of(header)))
            write_logs(db, logs)
    except psycopg.errors.SerializationFailure:
        return False
    return True


def record(db: Connection, url: str, headers: list[Header]) -> None:
    """Record headers, then each ancestor that reorg_guard asks for."""
    while headers:
        outcome, need_hash = db.execute(
            "SELECT outcome, need_hash FROM reorg_record_blocks(%s, %s, %s, %s, block_times => %s)",
            (CHAIN, [int(header["number"], 16) for header in headers],
             [header["hash"] for header in headers], [header["parentHash"] for header in headers],
             [time_of(header) for header in headers])).fetchall()[-1]
        if outcome == "halted":
            sys.exit("the chain is halted: see reorg_status")
        headers = [fetch(url, "eth_getBlockByHash", need_hash)] if need_hash else []


def step(db: Connection, url: str) -> bool:
    tip = value(db, "SELECT tip_height FROM reorg_status WHERE chain = %s", CHAIN)
    head = int(call(url, "eth_blockNumber"), 16)
    first = resume_height(db)
    if tip is not None and first <= head and load_block(db, url, first):
        return True

    # Nothing is new, or there was a reorg: show lineage what the node has. It starts below the
    # first block to load, so that this one too can be replaced.
    low = min(max(first - 1, 0) if tip is None else tip, head)
    record(db, url, [fetch(url, "eth_getBlockByNumber", hex(height))
                     for height in range(low, min(low + STRIDE, head) + 1)])
    return tip is None or resume_height(db) < first


if __name__ == "__main__":
    run(step, __doc__)

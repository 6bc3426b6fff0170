"""Load an EVM chain's logs block by block, recording every header."""

import sys
from typing import Any

from common import CHAIN, Connection, resume_height, run, value, write_batch
from node_rpc import NodeError, call

# While far behind, record this many headers at a time and not the whole way to the head.
STRIDE = 100


def fetch(url: str, method: str, block: str) -> dict[str, Any]:
    header: dict[str, Any] | None = call(url, method, block, False)
    if header is None:
        raise NodeError(f"the node does not have block {block}")
    return header


def record_down_from(db: Connection, url: str, header: dict[str, Any]) -> None:
    """Record a header, then each ancestor that reorg_guard asks for."""
    while True:
        outcome, need_hash = db.execute(
            "SELECT outcome, need_hash FROM reorg_record_block(%s, %s, %s, %s,"
            " block_time => to_timestamp(%s))",
            (CHAIN, int(header["number"], 16), header["hash"], header["parentHash"],
             int(header["timestamp"], 16))).fetchall()[0]
        if outcome == "halted":
            sys.exit("the chain is halted: see reorg_status")
        if need_hash is None:
            return
        header = fetch(url, "eth_getBlockByHash", need_hash)


def step(db: Connection, url: str) -> bool:
    tip = value(db, "SELECT tip_height FROM reorg_status WHERE chain = %s", CHAIN)
    head = fetch(url, "eth_getBlockByNumber", "latest")

    # Lineage starts below the first block to load, so that this one too can be replaced.
    limit = max(resume_height(db) - 1, 0) if tip is None else tip + STRIDE
    behind: bool = int(head["number"], 16) > limit
    if behind:
        head = fetch(url, "eth_getBlockByNumber", hex(limit))
    record_down_from(db, url, head)

    # By hash, so that the rows are that block's whatever the node has done since.
    first = resume_height(db)
    for height, block_hash in db.execute(
            "SELECT height, hash FROM reorg_blocks WHERE chain = %s AND status = 'canonical'"
            " AND height >= %s ORDER BY height", (CHAIN, first)).fetchall():
        logs = call(url, "eth_getLogs", {"blockHash": block_hash})
        write_batch(db, first, height, block_hash, logs)
        first = height + 1
    return behind


if __name__ == "__main__":
    run(step, __doc__)

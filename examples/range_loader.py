"""Load an EVM chain's logs by ranges of blocks, recording only where each range ends."""

import sys

from common import CHAIN, LOADER, Connection, resume_height, run, write_logs
from node_rpc import NodeError, call

RANGE = 500


def hash_at(url: str, height: int) -> str:
    block = call(url, "eth_getBlockByNumber", hex(height), False)
    if block is None:
        raise NodeError(f"the node has not reached block {height}")
    return str(block["hash"])


def recorded(db: Connection, at_most: int) -> tuple[int, str] | None:
    row = db.execute("SELECT height, hash FROM reorg_blocks WHERE chain = %s AND height <= %s"
                     " AND status = 'canonical' ORDER BY height DESC LIMIT 1",
                     (CHAIN, at_most)).fetchone()
    return (row[0], row[1]) if row else None


def go_back_to_fork(db: Connection, url: str, head: tuple[int, str]) -> None:
    block = recorded(db, head[0] - 1)
    while block and hash_at(url, block[0]) != block[1]:
        block = recorded(db, block[0] - 1)
    if block is None:
        sys.exit("the node shares no block with the recorded chain")
    (outcome,) = db.execute("SELECT outcome FROM reorg_set_head(%s, %s::text, %s)",
                            (CHAIN, block[1], head[1])).fetchall()[0]
    if outcome == "halted":
        sys.exit("the chain is halted: see reorg_status")


def step(db: Connection, url: str) -> bool:
    first = resume_height(db)
    head = recorded(db, 2**62)
    if head is None:
        below = max(first - 1, 0)
        db.execute("SELECT reorg_record_block(%s, %s, %s, NULL)",
                   (CHAIN, below, hash_at(url, below)))
        return True

    # The end's hash is read first and last. If it holds, all between was one branch.
    last = min(first + RANGE - 1, int(call(url, "eth_blockNumber"), 16))
    last_hash = hash_at(url, last)
    if hash_at(url, head[0]) != head[1]:
        go_back_to_fork(db, url, head)
        return True
    if last < first:
        return False
    logs = call(url, "eth_getLogs", {"fromBlock": hex(first), "toBlock": hex(last)})
    if hash_at(url, last) != last_hash:
        return True

    # This fails with 40001 if the head or the position has moved meanwhile.
    with db.transaction():
        db.execute("SELECT reorg_record_and_advance(%s, %s, %s, %s, %s, NULL, expected_head => %s)",
                   (CHAIN, LOADER, first, last, last_hash, head[1]))
        write_logs(db, logs)
    return True


if __name__ == "__main__":
    run(step, __doc__)

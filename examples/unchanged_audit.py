"""Compare the tables of unchanged.sql, or views of them, with the node."""

from collections import Counter

from common import Connection
from devnet import Anvil

COLUMNS = {"blocks": "number, hash, parent_hash",
           "transactions": "block_number, block_hash, hash",
           "logs": "block_number, block_hash, transaction_hash, log_index, data"}


class Audit:
    """Asks the node once for each height, so give it only heights that will not be replaced.

    It shares no code with the loader, and reads logs by another method.
    """

    def __init__(self, node: Anvil) -> None:
        self.node = node
        self.blocks: list[dict[str, list[tuple[object, ...]]]] = []

    def read_up_to(self, top: int) -> None:
        for height in range(len(self.blocks), top + 1):
            block = self.node("eth_getBlockByNumber", hex(height), False)
            logs = self.node("eth_getLogs", {"blockHash": block["hash"]})
            place = height, block["hash"]
            self.blocks.append({
                "blocks": [(*place, block["parentHash"])],
                "transactions": [(*place, transaction) for transaction in block["transactions"]],
                "logs": [(*place, log["transactionHash"], int(log["logIndex"], 16), log["data"])
                         for log in logs]})

    def compare(self, db: Connection, relation: str, table: str, top: int) -> list[str]:
        """How a relation with the columns of that table differs from the chain up to top."""
        self.read_up_to(top)
        theirs = Counter(row for block in self.blocks[:top + 1] for row in block[table])
        ours = Counter(db.execute(f"SELECT {COLUMNS[table]} FROM {relation}").fetchall())
        return ([f"{relation} lacks {row}" for row in theirs - ours]
                + [f"{relation} should not have {row}" for row in ours - theirs])

    def compare_all(self, db: Connection, suffix: str, top: int) -> list[str]:
        return [difference for table in COLUMNS
                for difference in self.compare(db, table + suffix, table, top)]

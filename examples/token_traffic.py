"""A token on a local Anvil, and reorgs that move its transactions about."""

import random
from typing import Any

from devnet import Anvil

TOKEN = "0x" + "70" * 20

# Its call data is an account and an amount. It adds the amount to the storage slot of
# that account, and logs both, with the account as the topic.
TOKEN_CODE = "0x" + "".join([
    "602035", "600035", "54", "01",  # amount + storage[account]
    "600035", "55",                  # is stored at account
    "602035", "600052",              # memory[0] = amount
    "600035", "6020", "6000", "a1",  # log1(memory[0:32], account)
])

ACCOUNTS = range(1, 6)
Log = tuple[int, str, int, str, str]


class Traffic:
    def __init__(self, node: Anvil, seed: int) -> None:
        self.node = node
        self.random = random.Random(seed)
        self.senders = 0
        self.blocks: list[list[dict[str, str]]] = []
        node("anvil_setCode", TOKEN, TOKEN_CODE)
        node("anvil_autoImpersonateAccount", True)

    def new_transaction(self) -> dict[str, str]:
        """Each has a sender of its own, so it is the same transaction in any block."""
        self.senders += 1
        amount = self.random.randrange(1, 1000)
        return {"from": f"0x{0xF000000 + self.senders:040x}", "to": TOKEN, "gas": "0x20000",
                "gasPrice": "0x0", "nonce": "0x0",
                "data": f"0x{self.random.choice(ACCOUNTS):064x}{amount:064x}"}

    def mine(self, transactions: list[dict[str, str]] | None = None) -> None:
        """A new transaction makes every block differ from the one that it replaces."""
        block = (transactions or []) + [self.new_transaction()
                                        for _ in range(self.random.randint(1, 2))]
        for transaction in block:
            self.node("eth_sendTransaction", transaction)
        self.node("evm_mine")
        self.blocks.append(block)

    def reorg(self, depth: int, length: int) -> None:
        """Replace the top blocks. Most of their transactions come back, in other blocks."""
        dropped = [transaction for block in self.blocks[-depth:] for transaction in block]
        del self.blocks[-depth:]
        self.node("anvil_rollback", depth)
        places = [self.random.randrange(length + 1) for _ in dropped]
        for offset in range(length):
            self.mine([t for t, place in zip(dropped, places) if place == offset])

    def logs(self) -> list[Log]:
        found: list[dict[str, Any]] = self.node(
            "eth_getLogs", {"fromBlock": "0x1", "toBlock": "latest"})
        return sorted((int(log["blockNumber"], 16), log["blockHash"], int(log["logIndex"], 16),
                       log["transactionHash"], log["data"]) for log in found)

    def balances(self) -> dict[int, int]:
        return {account: int(self.node("eth_getStorageAt", TOKEN, hex(account), "latest"), 16)
                for account in ACCOUNTS}


class SparseTraffic(Traffic):
    """One block in five is empty."""

    def mine(self, transactions: list[dict[str, str]] | None = None) -> None:
        if self.random.randrange(5):
            super().mine(transactions)
            return
        # With the same miner, it could be the very block that it replaces.
        self.node("anvil_setCoinbase", f"0x{self.random.getrandbits(160):040x}")
        self.node("evm_mine")
        self.blocks.append([])


def free_gas_node() -> Anvil:
    return Anvil("--base-fee", "0", "--gas-price", "0", "--order", "fifo")

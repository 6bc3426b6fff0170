"""Token.sol on a local Anvil: seeded transfers, reorgs, and what the node says of them."""

import json
import os
import random
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from common import Connection
from devnet import Anvil

# Anvil's first account, and the address of the first contract that it deploys.
MINTER = "0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266"
ADDRESS = "0x5fbdb2315678afecb367f032d93f642f64180aa3"

HOLDERS_PER_PAYER = 10
BLOCKS_PER_REQUEST = 100

# A transfer is one line of all its columns, so a million are cheap to compare.
Transfers = Counter[bytes]


@cache
def contracts_in(file: str) -> Any:
    request = {
        "language": "Solidity",
        "sources": {file: {"content": (Path(__file__).parent / file).read_text()}},
        "settings": {"evmVersion": "shanghai", "optimizer": {"enabled": True},
                     "outputSelection": {"*": {"*": ["abi", "evm.bytecode.object",
                                                     "evm.deployedBytecode.object",
                                                     "evm.methodIdentifiers"]}}}}
    output = subprocess.check_output([os.environ.get("SOLCJS", "solcjs"), "--standard-json"],
                                     input=json.dumps(request), text=True)
    # A remark on SMT solvers may come before the JSON.
    reply = json.loads(output[output.index("{"):])
    if "contracts" not in reply:
        raise RuntimeError("".join(error["formattedMessage"] for error in reply["errors"]))
    return reply["contracts"][file]


def compiled() -> Any:
    return contracts_in("Token.sol")["Token"]["evm"]


def call_data(signature: str, *words: int) -> str:
    return f"0x{compiled()['methodIdentifiers'][signature]}" + "".join(f"{w:064x}" for w in words)


def as_address(number: int) -> str:
    return f"0x{number:040x}"


def as_line(log: dict[str, Any]) -> bytes:
    numbers = [int(log[field], 16)
               for field in ("blockNumber", "transactionIndex", "logIndex", "blockTimestamp")]
    parties = [as_address(int(topic, 16)) for topic in log["topics"][1:]]
    return " ".join(map(str, [*numbers, log["blockHash"], log["transactionHash"], log["address"],
                              *parties, int(log["data"], 16)])).encode()


class Token:
    """Every block has per_block transfers. Those of block 1 mint to the payers."""

    def __init__(self, node: Anvil, per_block: int, seed: int) -> None:
        self.node = node
        self.per_block = per_block
        self.random = random.Random(seed)
        self.holders = [self.random.getrandbits(160) for _ in range(HOLDERS_PER_PAYER * per_block)]
        self.payers = self.holders[:per_block]

        node("anvil_setBlockTimestampInterval", 12)
        self.send(MINTER, None, "0x" + compiled()["bytecode"]["object"])
        for payer in self.payers:
            self.send(MINTER, ADDRESS, call_data("mint(address,uint256)", payer, 10**30))
        node("evm_mine")

    def send(self, sender: str, to: str | None, data: str, wei: int = 0) -> None:
        self.node("eth_sendTransaction", {"from": sender, "to": to, "data": data, "value": hex(wei),
                                          "gas": hex(5_000_000), "gasPrice": "0x0"})

    def mine(self, blocks: int = 1) -> None:
        for _ in range(blocks):
            self.send_transfers()
            self.node("evm_mine")

    def send_transfers(self) -> None:
        """Those of the next block."""
        count = self.per_block
        payees = self.random.choices(self.holders, k=count)
        values = [self.random.randrange(1, 10**21) for _ in range(count)]
        self.send(as_address(self.random.choice(self.payers)), ADDRESS,
                  call_data("transferMany(address[],uint256[])",
                            64, 96 + 32 * count, count, *payees, count, *values))

    @contextmanager
    def doomed_branch(self) -> Iterator[None]:
        """Blocks mined inside are dropped at the end. anvil_reorg would lose the contract."""
        snapshot = self.node("evm_snapshot")
        yield
        if not self.node("evm_revert", snapshot):
            raise RuntimeError("Anvil did not go back to its snapshot")

    def transfers(self) -> Transfers:
        found: Transfers = Counter()
        height = self.node.height()
        for first in range(1, height + 1, BLOCKS_PER_REQUEST):
            last = min(first + BLOCKS_PER_REQUEST - 1, height)
            wanted = {"address": ADDRESS, "fromBlock": hex(first), "toBlock": hex(last)}
            found.update(map(as_line, self.node("eth_getLogs", wanted)))
        if found.total() != height * self.per_block:
            raise RuntimeError(f"Anvil has {found.total()} transfers in {height} blocks")
        return found

    def balances(self) -> dict[str, int]:
        """Of those who hold any."""
        found = {as_address(holder): int(self.node(
            "eth_call", {"to": ADDRESS, "data": call_data("balanceOf(address)", holder)}), 16)
            for holder in self.holders}
        return {holder: balance for holder, balance in found.items() if balance}


@contextmanager
def token_on_anvil(per_block: int, seed: int = 1) -> Iterator[Token]:
    # Later forks write state in every block, and old states fill the disk. Both slow mining.
    with Anvil("--hardfork", "shanghai", "--prune-history", "8", "--timestamp", "1700000000",
               "--base-fee", "0", "--gas-price", "0", "--disable-block-gas-limit",
               "--order", "fifo", "--auto-impersonate") as node:
        yield Token(node, per_block, seed)


def stored_transfers(db: Connection, table: str = "transfers") -> Transfers:
    with db.cursor().copy(f"""
        COPY (SELECT concat_ws(' ', block_number, transaction_index, log_index,
                               extract(epoch FROM block_time)::bigint, block_hash,
                               transaction_hash, address, "from", "to", value)
              FROM {table}) TO STDOUT""".encode()) as copy:
        return Counter(bytes(line).rstrip() for line in copy)


def differences(db: Connection, token: Token) -> dict[str, int]:
    """Between the node and the tables transfers and balances."""
    ours, theirs = stored_transfers(db), token.transfers()
    kept = {holder: int(balance) for holder, balance
            in db.execute("SELECT holder, balance FROM balances WHERE balance <> 0")}
    wrong = {holder for holder, _ in kept.items() ^ token.balances().items()}
    return {"wrong transfers": (ours - theirs).total(),
            "missing transfers": (theirs - ours).total(), "wrong balances": len(wrong)}


def in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items())

"""Load a factory and its pools' events from a local Anvil that reorgs, and compare the two."""

import random
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import psycopg

from common import Connection
from erc20 import Token, as_address, contracts_in, in_words, token_on_anvil
from try_events import follow, wait_until_level

# An account, and the first two contracts that it deploys.
DEPLOYER = "0x3c44cdddb6a900fa2b585dd299e03d12fa4293bc"
FACTORY = "0x663f3ad617193148711d28f5334ee4ed07016602"
STRANGER = "0x2e983a1ba5e8b38aaaec4b440b9ddcfbf72e15d1"

HISTORY = 140
DEPTHS = 1, 5, 20
HOUR = 3600

# Each table, with its arguments in the order of a log's topics and data.
TABLES = {"pools": "pool, token", "pool_deposit": "sender, amount",
          "pool_swap": 'sender, "amountIn", "amountOut"', "pool_sync": "reserve"}


def evm(contract: str) -> Any:
    return contracts_in("Pools.sol")[contract]["evm"]


def call_data(contract: str, signature: str, *words: int) -> str:
    return f"0x{evm(contract)['methodIdentifiers'][signature]}" + "".join(
        f"{word:064x}" for word in words)


def words_of(log: dict[str, Any]) -> list[int]:
    return [int(log["data"][at:at + 64], 16) for at in range(2, len(log["data"]), 64)]


class Exchange:
    """The stranger has a pool's events too, and no factory made it."""

    def __init__(self, token: Token) -> None:
        self.node, self.send = token.node, token.send
        self.random = random.Random(1)
        self.send(DEPLOYER, None, "0x" + evm("Factory")["bytecode"]["object"])
        self.send(DEPLOYER, None, f"0x{evm('Pool')['bytecode']['object']}{1:064x}")
        self.node("evm_mine")

    def logs(self, contracts: list[str]) -> list[dict[str, Any]]:
        return list(self.node("eth_getLogs", {"address": contracts, "fromBlock": "0x1"}))

    def pools(self) -> list[str]:
        return [as_address(words_of(log)[0]) for log in self.logs([FACTORY])]

    def mine(self, blocks: int) -> None:
        """Every tenth block creates a pool, and so does the first."""
        for block in range(blocks):
            amount = self.random.randrange(1, 10**24)
            if block % 10 == 0:
                pools = [STRANGER, *self.pools()]
                self.send(DEPLOYER, FACTORY, call_data("Factory", "create(uint256)", amount))
            function = "deposit(uint256)" if block % 3 else "swap(uint256)"
            self.send(as_address(self.random.getrandbits(160)), self.random.choice(pools),
                      call_data("Pool", function, amount))
            self.node("evm_mine")

    def rows(self) -> set[tuple[object, ...]]:
        return {(log["blockHash"], int(log["logIndex"], 16), log["address"],
                 *(int(topic, 16) for topic in log["topics"][1:]), *words_of(log))
                for log in self.logs([FACTORY, *self.pools()])}

    def read(self, address: str, contract: str, function: str) -> bytes:
        return bytes.fromhex(
            self.node("eth_call", {"to": address, "data": call_data(contract, function)})[2:])

    def reserves(self) -> set[tuple[object, ...]]:
        """Each pool's, with its token's symbol and decimals."""
        created = [map(as_address, words_of(log)) for log in self.logs([FACTORY])]
        return {(pool, self.read(token, "Asset", "symbol()")[64:].rstrip(b"\0").decode(),
                 self.read(token, "Asset", "decimals()")[-1],
                 int.from_bytes(self.read(pool, "Pool", "reserve()"), "big"))
                for pool, token in created}

    def senders(self) -> set[tuple[object, ...]]:
        hashes = {log["transactionHash"] for log in self.logs(self.pools())}
        return {(sent, self.node("eth_getTransactionByHash", sent)["from"]) for sent in hashes}

    def candles(self) -> set[tuple[object, ...]]:
        swaps = defaultdict(list)
        for log in self.logs(self.pools()):
            if len(amounts := words_of(log)) == 2:
                swaps[log["address"], int(log["blockTimestamp"], 16) // HOUR * HOUR].append(amounts)
        prices = {key: [paid * 10**18 // got for paid, got in swaps[key]] for key in swaps}
        return {(*key, each[0], max(each), min(each), each[-1], sum(paid for paid, _ in swaps[key]))
                for key, each in prices.items()}


def stored_rows(db: Connection) -> set[tuple[object, ...]]:
    return {(*row[:3], *(int(each, 16) if isinstance(each, str) else each for each in row[3:]))
            for table, arguments in TABLES.items() for row in db.execute(
                f"SELECT block_hash, log_index, address, {arguments} FROM {table}".encode())}


def agrees(db: Connection, exchange: Exchange, after: str) -> bool:
    ours, theirs = stored_rows(db), exchange.rows()
    senders = set(db.execute("SELECT transaction_hash, transaction_from FROM pool_sync"))
    candles = set(db.execute("SELECT pool, extract(epoch FROM hour), open, high, low, close, volume"
                             " FROM candles"))
    found = {"wrong rows": len(ours - theirs), "missing rows": len(theirs - ours),
             "wrong reserves": len(set(db.execute("TABLE reserves")) ^ exchange.reserves()),
             "wrong senders": len(senders ^ exchange.senders()),
             "wrong candles": len(candles ^ exchange.candles())}
    print(f"After {after}: {len(ours)} rows of {len(exchange.pools())} pools; {in_words(found)}",
          flush=True)
    return not any(found.values())


def main() -> int:
    with psycopg.connect(autocommit=True) as db, token_on_anvil(per_block=1) as token:
        exchange = Exchange(token)
        exchange.mine(HISTORY)
        follow(db, token)
        db.execute(Path(__file__).with_name("factory.sql").read_bytes())
        wait_until_level(db, token)

        results = [agrees(db, exchange, "the backfill")]
        for depth in DEPTHS:
            with token.doomed_branch():
                exchange.mine(depth)
                wait_until_level(db, token)
            exchange.mine(depth + 1)
            wait_until_level(db, token)
            results.append(agrees(db, exchange, f"a reorg of depth {depth}"))
        db.execute("SELECT reorg_stop_worker()")

    print("Everything agrees with the node." if all(results) else "The tables are wrong.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

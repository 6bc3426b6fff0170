"""reorg_load_events beside the real Envio and Ponder, on one Anvil and one server."""

import argparse
import http.client
import json
import os
import socket
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import try_factory
from common import value
from erc20 import ADDRESS, Token, contracts_in, token_on_anvil
from growth import private_megabytes
from harness import sql
from indexers import (DATABASE, PER_BLOCK, POLL_MS, Cost, Indexer, ReorgGuard, at_the_tip, chain_of,
                      print_costs, print_load, print_target, print_tip, running, server_seconds,
                      tree_seconds, wait_until)
from proxy import forwarding_to
from try_factory import DEPLOYER, FACTORY, STRANGER, Exchange

BLOCKS_PER_POOL = 10


class Peer(Indexer):
    """A Node.js program. scripts/bench-peers has copied its app from bench to PEER_APPS."""

    # The most that our figures may be, over its own.
    targets: dict[str, float]

    def launch(self, *arguments: str, **variables: str) -> None:
        program = self.name.lower()
        app = Path(os.environ["PEER_APPS"], program)
        self.log = app / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [app / "node_modules/.bin" / program, *arguments],
                cwd=app, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                env=os.environ | variables | {"NODE_URL": self.url, "TOKEN": ADDRESS,
                                              "BALANCES": "yes" if self.balances else ""})

    def wait_for_start(self, started: Callable[[], object]) -> None:
        wait_until(lambda: self.process.poll() is not None or started(), 0.02)
        self.require_running()

    def require_running(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.name} exited with status {self.process.returncode}:\n"
                               + self.log.read_text())

    def load(self) -> None:
        """It has begun already."""

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def megabytes(self) -> float:
        self.require_running()
        return private_megabytes(self.process.pid)

    def cpu(self) -> float:
        return tree_seconds(self.process.pid) + server_seconds(self.db)

    def own_account(self) -> str:
        if self.process.poll() is not None:
            return f"it exited with status {self.process.returncode}"
        return "it still runs"


class Ponder(Peer):
    name = "Ponder"
    targets = {"CPU": 0.1}
    endpoints = 25

    def start(self) -> None:
        """It serves HTTP once it has compiled the app and made its tables."""
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        server = urlencode({"host": self.db.info.host, "user": self.db.info.user})
        self.launch("start", "--schema", "public", "--log-level", "warn", "--hostname", "127.0.0.1",
                    "--port", str(self.port), DATABASE_URL=f"postgresql:///{DATABASE}?{server}",
                    ENDPOINTS=str(self.endpoints), PONDER_TELEMETRY_DISABLED="1")
        self.wait_for_start(lambda: self.status("/health"))

    def status(self, path: str) -> int | None:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path)
            return connection.getresponse().status
        except ConnectionError:
            return None
        finally:
            connection.close()

    def backfill(self) -> Cost:
        cost = super().backfill()
        wait_until(lambda: self.status("/ready") == 200, 0.1)
        return cost

    def own_account(self) -> str:
        return f"{super().own_account()}, and /health answers {self.status('/health')}"


class Envio(Peer):
    name = "Envio"
    targets = {"CPU": 1 / 8, "calls": 1, "memory": 0.1}
    config = "token.yaml"

    def start(self) -> None:
        """It makes its tables once it has loaded the app."""
        server = self.db.info
        self.launch("start", "--config", self.config, FACTORY=FACTORY, ENVIO_PG_HOST=server.host,
                    ENVIO_PG_PORT=str(server.port), ENVIO_PG_USER=server.user,
                    ENVIO_PG_DATABASE=DATABASE, ENVIO_HASURA="false", ENVIO_TUI="false",
                    LOG_LEVEL="warn")
        self.wait_for_start(lambda: value(self.db, "SELECT to_regclass(%s)", self.table))

    def has(self, height: int, block_hash: str) -> bool:
        """By its only index. It commits whole blocks, and each has a row of log 1."""
        return bool(value(self.db, f"SELECT true FROM {self.table} WHERE id = %s"
                          " AND block_hash = %s", f"{height}-1", block_hash))


class EnvioFactory(Envio):
    config = "factory.yaml"
    table = "pool_sync"


class OurFactory(ReorgGuard):
    table = "pool_sync"

    def load(self) -> None:
        """The same tables as Envio's."""
        abi = json.dumps(contracts_in("Pools.sol")["Pool"]["abi"])
        with self.db.transaction():
            self.db.execute("""SELECT reorg_load_events('pools', 'eth',
                'PoolCreated(address pool, address token)', ARRAY[%s], 1)""", (FACTORY,))
            self.db.execute("""SELECT reorg_load_contract('pool', 'eth', %s, factory => 'pools',
                factory_column => 'pool')""", (abi,))

    def has(self, height: int, block_hash: str) -> bool:
        """And no table still waits for history."""
        return super().has(height, block_hash) and bool(value(
            self.db, "SELECT bool_and(waiting_on IS NULL) FROM reorg_event_tables"))


@dataclass
class Run:
    backfill: Cost
    cpu_with_start: float
    calls: int

    def figures(self) -> dict[str, float]:
        return {"CPU": self.backfill.cpu, "CPU with start-up": self.cpu_with_start,
                "calls": self.calls, "memory": self.backfill.megabytes}


def checked_run(kind: type[Indexer], token: Token, balances: bool,
                check: Callable[[Indexer], None]) -> Run:
    """Calls are counted from its start, polls included."""
    with forwarding_to(token.node.port) as proxy, running(
            kind, token, balances, proxy.url) as indexer:
        cost = indexer.backfill()
        run = Run(cost, indexer.cpu() - indexer.cpu_before_start, proxy.calls)
        check(indexer)
        return run


def compare(title: str, ours: type[Indexer], peers: list[type[Peer]], token: Token, rounds: int,
            check: Callable[[Indexer], None], balances: bool = False) -> None:
    runs: dict[type[Indexer], list[Run]] = {kind: [] for kind in [ours, *peers]}
    for _ in range(rounds):
        for kind, done in runs.items():
            done.append(checked_run(kind, token, balances, check))

    print(f"\n{title}, medians of {rounds} rounds")
    for kind, done in runs.items():
        print_costs(kind.name, [run.backfill for run in done])
        print(f"    {statistics.median(run.calls for run in done):,.0f} calls; with start-up, CPU"
              f" {statistics.median(run.cpu_with_start for run in done):.2f} s")
    for peer in peers:
        for what in runs[ours][0].figures():
            ratio = statistics.median(a.figures()[what] / b.figures()[what]
                                      for a, b in zip(runs[ours], runs[peer]))
            target = peer.targets.get(what)
            print_target(f"{what}, over {peer.name}'s", f"{ratio:.3f}", str(target or "none"),
                         not target or ratio <= target)
    print_load()


def mine_trades(exchange: Exchange, blocks: int) -> None:
    """A trade has two logs. Some are the stranger's, which no table may hold."""
    source = str(Path(__file__).with_name("Trader.sol"))
    evm = contracts_in(source)["Trader"]["evm"]
    (selector,) = evm["methodIdentifiers"].values()
    exchange.send(DEPLOYER, None, "0x" + evm["bytecode"]["object"])
    exchange.node("evm_mine")
    trader = exchange.node("eth_getBlockReceipts", "latest")[0]["contractAddress"]
    for block in range(blocks):
        amount = exchange.random.randrange(1, 10**24)
        if block % BLOCKS_PER_POOL == 0:
            exchange.send(DEPLOYER, FACTORY,
                          try_factory.call_data("Factory", "create(uint256)", amount))
            exchange.node("evm_mine")
            pools = exchange.pools()
        traded = [*exchange.random.choices(pools, k=PER_BLOCK // 2), STRANGER]
        words = amount, 64, len(traded), *(int(pool, 16) for pool in traded)
        exchange.send(DEPLOYER, trader, f"0x{selector}" + "".join(f"{w:064x}" for w in words))
        exchange.node("evm_mine")


def factory(logs: int, rounds: int) -> None:
    with token_on_anvil(per_block=1) as token:
        exchange = Exchange(token)
        mine_trades(exchange, logs // PER_BLOCK)
        expected = exchange.rows()
        print(f"\n=== {len(expected):,} logs of a factory and its {len(exchange.pools()):,} pools,"
              f" in {token.node.height():,} blocks", flush=True)

        def check(indexer: Indexer) -> None:
            stored = try_factory.stored_rows(indexer.db)
            if stored != expected:
                raise RuntimeError(f"{indexer.name} has {len(stored - expected):,} wrong rows, and"
                                   f" {len(expected - stored):,} missing")

        compare("A factory", OurFactory, [EnvioFactory], token, rounds, check)


def tips(token: Token, balances: bool, samples: int) -> bool:
    print(f"\n{'With balances' if balances else 'Transfers alone'}, polling every {POLL_MS} ms")
    ours = at_the_tip(ReorgGuard, token, balances, samples)
    print_tip(ReorgGuard.name, ours)
    theirs = at_the_tip(Ponder, token, balances, samples)
    print_tip(Ponder.name, theirs)

    cpu = ours.backfill.cpu / theirs.backfill.cpu
    delay, mend = ours.delay / theirs.delay, ours.mend / theirs.mend
    print_target("CPU of that backfill, over Ponder's", f"{cpu:.3f}", "0.1", cpu <= 0.1)
    print_target("delay of a mined log, over Ponder's", f"{delay:.2f}", "1", delay <= 1)
    print_target("time to mend a depth-10 reorg, over Ponder's", f"{mend:.2f}", "0.25",
                 mend <= 0.25)
    rest = (ours.mend - ours.mining) / (theirs.mend - theirs.mining)
    print_target("the same, from the node's last new block", f"{rest:.2f}", "0.25", rest <= 0.25)
    if balances:
        print_target("table and balances after a depth-100 reorg",
                     "equal" if ours.survived else "wrong", "equal to the node", ours.survived)
    print_load()
    return ours.survived


def main() -> None:
    known: dict[str, type[Peer]] = {"envio": Envio, "ponder": Ponder}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="+", choices=known)
    parser.add_argument("--logs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3, help="of each backfill")
    parser.add_argument("--reorgs", type=int, default=10, help="and three times as many blocks")
    parser.add_argument("--endpoints", type=int, default=Ponder.endpoints,
                        help="how often Ponder is given the node; each allows 20 requests a second")
    options = parser.parse_args()
    Ponder.endpoints = options.endpoints
    peers = [known[name] for name in options.peers]

    print(sql("SELECT version()"))
    with chain_of(options.logs) as token:
        compare("Transfers alone", ReorgGuard, peers, token, options.rounds, Indexer.check)
        compare("With balances", ReorgGuard, peers, token, options.rounds, Indexer.check, True)
        if Ponder in peers:
            tips(token, False, options.reorgs)
            if not tips(token, True, options.reorgs):
                raise RuntimeError("the tables differ from the node after a depth-100 reorg")
    if Envio in peers:
        factory(options.logs, options.rounds)


if __name__ == "__main__":
    main()

"""What is measured of an indexer of Transfer logs, ours or another, and our own as one of them."""

import os
import random
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg

import erc20
from common import Connection, value
from erc20 import Token, Transfers
from growth import private_megabytes, processor_seconds
from harness import sql

PER_BLOCK = 100
POLL_MS = 100
PATIENCE_SECONDS = 600
DEEP_REORG_PATIENCE_SECONDS = 60
DATABASE = "events"


@dataclass
class Cost:
    wall: float
    cpu: float
    megabytes: float = 0


def tree_seconds(pid: int) -> float:
    """The CPU of a process, its threads and all its descendants, living or not."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return (sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
            + sum(tree_seconds(int(child)) for child in children))


def server_seconds(watcher: Connection) -> float:
    """The CPU of the whole server, but for the backend through which we watch it."""
    pid = watcher.info.backend_pid
    postmaster = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    # A process that ends during a reading is left out of it, but not of the next.
    return max(tree_seconds(postmaster) for _ in range(2)) - processor_seconds(pid)


@contextmanager
def fresh_database() -> Iterator[Connection]:
    sql(f"CREATE DATABASE {DATABASE}")
    sql("CHECKPOINT")
    try:
        with psycopg.connect(dbname=DATABASE, autocommit=True) as db:
            yield db
    finally:
        sql(f"DROP DATABASE {DATABASE} WITH (FORCE)")


def wait_until(done: Callable[[], object], pause: float,
               patience: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + patience
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing came of waiting for {patience} s")
        time.sleep(pause)


class Indexer(ABC):
    """Fills the table transfers, and balances if asked, in a database of its own."""

    name: str
    table = "transfers"

    def __init__(self, db: Connection, token: Token, balances: bool, url: str = "") -> None:
        """The url is that of a proxy to the token's node."""
        self.db, self.token, self.balances = db, token, balances
        self.url = url or token.node.url
        self.cpu_before_start = server_seconds(db)

    @abstractmethod
    def start(self) -> None:
        """All that comes before the backfill, and so is not measured."""

    @abstractmethod
    def load(self) -> None:
        """Begin the backfill."""

    @abstractmethod
    def stop(self) -> None:
        """Leave no process behind."""

    @abstractmethod
    def megabytes(self) -> float:
        """The private memory of the process that loads."""

    @abstractmethod
    def cpu(self) -> float:
        """Seconds so far, of client and server together."""

    @abstractmethod
    def own_account(self) -> str:
        """How it says that it is doing."""

    def has(self, height: int, block_hash: str) -> bool:
        return bool(value(self.db, f"SELECT true FROM {self.table} WHERE block_number = %s"
                          " AND block_hash = %s LIMIT 1", height, block_hash))

    def wait_for_head(self, patience: float = PATIENCE_SECONDS) -> None:
        head = self.token.node("eth_getBlockByNumber", "latest", False)
        wait_until(lambda: self.has(int(head["number"], 16), head["hash"]), 0.002, patience)

    def backfill(self) -> Cost:
        height = self.token.node.height()
        head = self.token.node.block_hash(height)
        memory = []

        def loaded() -> bool:
            memory.append(self.megabytes())
            return self.has(height, head)

        cpu, start = self.cpu(), time.perf_counter()
        self.load()
        wait_until(loaded, 0.01)
        return Cost(time.perf_counter() - start, self.cpu() - cpu, max(memory))

    def check(self) -> None:
        if not self.balances:
            check_transfers(self.db, self.token.transfers())
        elif any((found := erc20.differences(self.db, self.token)).values()):
            raise RuntimeError(f"{self.name} has {erc20.in_words(found)}")


class ReorgGuard(Indexer):
    name = "reorg_guard"
    pid: int | None = None

    def start(self) -> None:
        self.db.execute("CREATE EXTENSION reorg_guard")
        self.db.execute("SELECT reorg_start_worker(), reorg_add_chain('eth', lag => 0)")
        self.db.execute("SELECT reorg_follow('eth', %s, poll => %s, use_finality => false)",
                        (self.url, f"{POLL_MS} ms"))
        wait_until(lambda: value(self.db, "SELECT tip_height FROM reorg_status"), 0.02)

    def load(self) -> None:
        if self.balances:
            self.db.execute(Path(erc20.__file__).with_name("events.sql").read_bytes())
        else:
            self.db.execute(
                "SELECT reorg_load_events('transfers', 'eth',"
                " 'Transfer(address indexed from, address indexed to, uint256 value)',"
                " addresses => ARRAY[%s], start_height => 1)", (erc20.ADDRESS,))

    def stop(self) -> None:
        self.db.execute("SELECT reorg_stop_worker()")

    def megabytes(self) -> float:
        self.pid = self.pid or value(
            self.db, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'reorg_guard events'")
        return private_megabytes(self.pid) if self.pid else 0

    def cpu(self) -> float:
        return server_seconds(self.db)

    def own_account(self) -> str:
        return f"its state is {value(self.db, 'SELECT state FROM reorg_status')}"


@contextmanager
def running(kind: type[Indexer], token: Token, balances: bool = False,
            url: str = "") -> Iterator[Indexer]:
    with fresh_database() as db:
        indexer = kind(db, token, balances, url)
        try:
            indexer.start()
            yield indexer
        finally:
            indexer.stop()


def check_transfers(db: Connection, expected: Transfers) -> None:
    stored = erc20.stored_transfers(db)
    if stored.items() != expected.items():
        raise RuntimeError(f"{(stored - expected).total():,} wrong transfers, and"
                           f" {(expected - stored).total():,} missing")


def checked_backfill(kind: type[Indexer], token: Token, expected: Transfers) -> Cost:
    with running(kind, token) as indexer:
        cost = indexer.backfill()
        check_transfers(indexer.db, expected)
        return cost


def log_delay(indexer: Indexer, pause: float) -> float:
    """From the node's answer that it has mined a block, until its rows are visible."""
    indexer.token.send_transfers()
    time.sleep(pause)
    indexer.token.node("evm_mine")
    start = time.perf_counter()
    indexer.wait_for_head()
    return time.perf_counter() - start


def reorg(indexer: Indexer, depth: int, pause: float) -> float:
    """Replace blocks that it has loaded. Returns the moment at which the node dropped them."""
    with indexer.token.doomed_branch():
        indexer.token.mine(depth)
        indexer.wait_for_head()
        time.sleep(pause)
        start = time.perf_counter()
    indexer.token.mine(depth + 1)
    return start


def mend_seconds(indexer: Indexer, pause: float) -> tuple[float, float]:
    """From a depth-10 reorg until its new head is loaded, and until the node had mined that."""
    start = reorg(indexer, 10, pause)
    mined = time.perf_counter() - start
    indexer.wait_for_head()
    return time.perf_counter() - start, mined


@dataclass
class AtTheTip:
    backfill: Cost
    delay: float
    mend: float
    mining: float
    survived: bool
    after_deep_reorg: str


def deep_reorg(indexer: Indexer) -> tuple[bool, str]:
    reorg(indexer, 100, 0)
    with suppress(TimeoutError):
        indexer.wait_for_head(DEEP_REORG_PATIENCE_SECONDS)
    found = erc20.differences(indexer.db, indexer.token)
    return not any(found.values()), f"{erc20.in_words(found)}; {indexer.own_account()}"


def at_the_tip(kind: type[Indexer], token: Token, balances: bool, samples: int) -> AtTheTip:
    """Medians. The deep reorg is only tried with balances. Leaves the chain as it was."""
    # Each change finds the indexer at rest, at a random point of its polling.
    phases = random.Random(4)
    pauses = [(2 + phases.random()) * POLL_MS / 1000 for _ in range(3 * samples)]
    with token.doomed_branch(), running(kind, token, balances) as indexer:
        backfill = indexer.backfill()
        delay = statistics.median(log_delay(indexer, pause) for pause in pauses)
        mends, mining = zip(*(mend_seconds(indexer, pause) for pause in pauses[:samples]))
        indexer.check()
        return AtTheTip(backfill, delay, statistics.median(mends), statistics.median(mining),
                        *(deep_reorg(indexer) if balances else (True, "")))


@contextmanager
def chain_of(logs: int) -> Iterator[Token]:
    with erc20.token_on_anvil(PER_BLOCK) as token:
        token.mine(logs // PER_BLOCK - 1)
        print(f"\n=== {logs:,} Transfer logs in {token.node.height():,} blocks", flush=True)
        yield token


def print_costs(name: str, costs: list[Cost]) -> None:
    walls = [cost.wall for cost in costs]
    memory = max(cost.megabytes for cost in costs)
    print(f"  {name:28}{statistics.median(walls):6.2f} s ({min(walls):.2f} to {max(walls):.2f}),"
          f" CPU {statistics.median(cost.cpu for cost in costs):.2f} s"
          + (f", at most {memory:.1f} MB" if memory else ""), flush=True)


def print_tip(name: str, tip: AtTheTip) -> None:
    print_costs(f"{name}, backfill", [tip.backfill])
    print(f"    a mined log is visible after {tip.delay * 1000:.0f} ms\n"
          f"    a depth-10 reorg is mended after {tip.mend * 1000:.0f} ms, of which the node mines"
          f" for {tip.mining * 1000:.0f}", flush=True)
    if tip.after_deep_reorg:
        print(f"    after a depth-100 reorg: {tip.after_deep_reorg}", flush=True)


def print_target(what: str, figure: str, target: str, met: bool) -> None:
    print(f"  {what:56}{figure:>10}   target: {target}{'' if met else ', missed'}", flush=True)


def print_load() -> None:
    print("Load average over 1, 5 and 15 minutes: {:.1f}, {:.1f}, {:.1f}".format(*os.getloadavg()))

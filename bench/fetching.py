"""What loading costs in calls, CPU and disk, with the calls counted at a proxy."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

import erc20
from common import Connection, value
from erc20 import Token
from indexers import fresh_database, print_target, server_seconds, wait_until
from proxy import Proxy, SparseChain, forwarding_to

TRANSFER = "Transfer(address indexed from, address indexed to, uint256 value)"
BLOCKS = 20
HISTORY = 272
SLOW_BLOCKS, SLOW_BLOCK_SECONDS = 8, 12
REST_SECONDS = 20
EMPTY_BLOCKS = 2000
LATENCY_SECONDS, LONGEST_RANGE = 0.1, 2000
MAX_RATE = 40


@contextmanager
def following(proxy: Proxy, options: str = ", poll => '50 ms'") -> Iterator[Connection]:
    with fresh_database() as db:
        db.execute("CREATE EXTENSION reorg_guard")
        db.execute(f"SELECT reorg_add_chain('c'), reorg_follow('c', %s{options})".encode(),
                   (proxy.url,))
        wait_until(lambda: value(db, "SELECT tip_height FROM reorg_status") is not None, 0.02)
        try:
            yield db
        finally:
            db.execute("SELECT reorg_stop_worker()")


def add_tables(db: Connection, count: int, start: int) -> None:
    """Each in a statement of its own. The first has the token's logs, and the rest none."""
    for number in range(count):
        db.execute("SELECT reorg_load_events(%s, 'c', %s, ARRAY[%s], %s)", (
            f"t{number}", TRANSFER, f"0x{number:040x}" if number else erc20.ADDRESS, start))


def wait_for_height(db: Connection, height: int) -> None:
    wait_until(lambda: value(db, "SELECT min(position) > %s FROM reorg_loaders", height), 0.02)


def new_blocks(token: Token, tables: int) -> tuple[float, float, float]:
    """Calls besides polls and seconds of CPU for a block, and the share of a core at rest."""
    with forwarding_to(token.node.port) as proxy, following(proxy, "") as db:
        add_tables(db, tables, token.node.height())
        wait_for_height(db, token.node.height())
        time.sleep(REST_SECONDS / 2)
        cpu = server_seconds(db)
        time.sleep(REST_SECONDS)
        at_rest = (server_seconds(db) - cpu) / REST_SECONDS

        db.execute("SELECT reorg_alter_follow('c', poll => '100 ms')")
        token.mine(1)
        wait_for_height(db, token.node.height())
        cpu, calls = server_seconds(db), proxy.calls - proxy.polls
        for _ in range(BLOCKS):
            token.mine(1)
            time.sleep(0.3)
            wait_for_height(db, token.node.height())
        return ((proxy.calls - proxy.polls - calls) / BLOCKS, (server_seconds(db) - cpu) / BLOCKS,
                at_rest)


def many_tables(token: Token, most: int) -> None:
    costs = {tables: new_blocks(token, tables) for tables in (1, most // 10, most)}
    for tables, (calls, cpu, _) in costs.items():
        print_target(f"calls for a new block, {tables} loaders ({cpu * 1000:.0f} ms of CPU)",
                     f"{calls:.1f}", "3", calls <= 3)
    growth = costs[most][1] / costs[most // 10][1]
    print_target("CPU for a block, over that of a tenth of the loaders", f"{growth:.1f}", "10",
                 growth <= 10)
    print_target(f"share of a core with {most} idle loaders", f"{costs[most][2]:.2%}", "1%",
                 costs[most][2] < 0.01)


def default_polling(token: Token) -> None:
    with forwarding_to(token.node.port) as proxy, following(proxy, "") as db:
        add_tables(db, 1, token.node.height())
        wait_for_height(db, token.node.height())
        time.sleep(3)
        calls = proxy.calls
        time.sleep(REST_SECONDS)
        at_rest = (proxy.calls - calls) / REST_SECONDS
        print_target("calls a second at rest", f"{at_rest:.2f}", "0.5", at_rest <= 0.5)

        delays, calls, began = [], proxy.calls, time.monotonic()
        for number in range(1, SLOW_BLOCKS + 1):
            token.mine(1)
            mined, height = time.monotonic(), token.node.height()
            wait_until(lambda: value(db, "SELECT tip_height FROM reorg_status") == height, 0.02)
            delays.append(time.monotonic() - mined)
            time.sleep(began + number * SLOW_BLOCK_SECONDS - time.monotonic())
        each, delay = (proxy.calls - calls) / SLOW_BLOCKS, statistics.median(delays)
        print_target("all calls for a block, one every 12 s", f"{each:.1f}", "8", each <= 8)
        print_target("its header shows after", f"{delay:.2f} s", "1.5 s", delay <= 1.5)


def history_calls(token: Token, tables: int) -> int:
    with forwarding_to(token.node.port) as proxy, following(proxy) as db:
        time.sleep(1)
        calls = proxy.calls - proxy.polls
        add_tables(db, tables, token.node.height() - HISTORY)
        wait_for_height(db, token.node.height())
        return proxy.calls - proxy.polls - calls


def empty_blocks(token: Token) -> None:
    size = ("SELECT sum(pg_total_relation_size(oid))::float8 FROM pg_class WHERE relkind = 'r'"
            " AND relnamespace = 'reorg_guard'::regnamespace AND relname <> 'header'")
    with forwarding_to(token.node.port) as proxy, following(proxy, ", poll => '1 ms'") as db:
        add_tables(db, 10, token.node.height())
        wait_for_height(db, token.node.height())
        db.execute("VACUUM")
        before = value(db, size)
        for _ in range(EMPTY_BLOCKS):
            token.node("evm_mine")
            time.sleep(0.004)
        wait_for_height(db, token.node.height())
        print(f"  10 loaders over {EMPTY_BLOCKS:,} empty blocks keep"
              f" {value(db, 'SELECT count(*) FROM reorg_guard.batch')} batches. Before any vacuum,"
              f" {(value(db, size) - before) / 10 / EMPTY_BLOCKS:.0f} bytes for a loader and block")


def sparse_rate(blocks: int, endpoints: int, max_rate: int | None) -> float:
    """Blocks a second."""
    chain = SparseChain(blocks, LONGEST_RANGE)
    with (Proxy(chain.answer, LATENCY_SECONDS) as proxy,
          following(proxy, f", max_rate => {max_rate or 'NULL'}") as db):
        for number in range(1, endpoints):
            db.execute("SELECT reorg_add_endpoint('c', %s, %s, max_rate => %s)",
                       (str(number), f"{proxy.url}/{number}", max_rate))
        wait_until(lambda: value(db, "SELECT bool_and(agrees IS TRUE) AND (SELECT tip_height FROM"
                                 " reorg_status) = %s FROM reorg_endpoints", blocks), 0.02)
        start = time.perf_counter()
        add_tables(db, 1, 0)
        wait_for_height(db, blocks - 128)
        seconds = time.perf_counter() - start
        if value(db, "SELECT count(*) FROM t0 WHERE block_number <= %s", blocks - 128) != len(
                chain.heights_with_logs(0, blocks - 128)):
            raise RuntimeError("the table differs from the chain")
        return blocks / seconds


def sparse_history() -> None:
    speed = sparse_rate(4_000_000, 1, None)
    print_target(f"sparse history at {speed:,.0f} blocks a second, over one range at a time",
                 f"{speed * LATENCY_SECONDS / LONGEST_RANGE:.1f}", "12.8", speed >= 256_000)
    gain = sparse_rate(1_500_000, 3, MAX_RATE) / sparse_rate(500_000, 1, MAX_RATE)
    print_target(f"three endpoints of {MAX_RATE} calls a second, over one", f"{gain:.2f}", "2.5",
                 gain >= 2.5)


def fetching(most_tables: int) -> None:
    print("\n=== Calls, counted at a proxy", flush=True)
    with erc20.token_on_anvil(5) as token:
        token.mine(HISTORY)
        ratio = history_calls(token, 12) / history_calls(token, 1)
        print_target("calls of twelve tables that start together, over one's", f"{ratio:.2f}",
                     "1.5", ratio <= 1.5)
        many_tables(token, most_tables)
        default_polling(token)
        empty_blocks(token)
    sparse_history()

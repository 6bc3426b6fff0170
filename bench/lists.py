"""What a long watch list costs, and what adding to one does."""

import re
import time
from pathlib import Path
from typing import NamedTuple

import erc20
from common import Connection, value
from erc20 import Token
from fetching import LONGEST_RANGE, TRANSFER, following, wait_for_height
from indexers import print_target, server_seconds, wait_until
from proxy import Proxy, SparseChain, forwarding_to

FEW = 1000
BLOCKS = 40
ADDITIONS = 20
HISTORY = 200_000
WORKER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'reorg_guard events'"


class Costs(NamedTuple):
    """The first two are for a new block, and the last two for all additions."""

    seconds: float
    calls: float
    megabytes: float
    added_calls: int
    added_scans: int


def loading_calls(proxy: Proxy) -> int:
    """The others go by the clock."""
    with proxy.lock:
        return proxy.calls - proxy.polls - proxy.checks


def add_entries(db: Connection, first: int, count: int, from_height: int | None) -> None:
    db.execute("INSERT INTO watched SELECT '0x' || left(md5(n::text) || md5(n::text), 40), %s"
               " FROM generate_series(%s::int, %s::int) n", (from_height, first, first + count - 1))


def add_table(db: Connection, column: str, start: int) -> None:
    db.execute("SELECT reorg_load_events('t', 'c', %s, %s::text[], %s, watch => 'watched',"
               " watch_on => ARRAY[%s])",
               (TRANSFER, None if column == "address" else [erc20.ADDRESS], start, column))


def wait_until_idle(db: Connection) -> None:
    wait_until(lambda: value(db, "SELECT waiting_on IS NULL AND NOT EXISTS ("
                             "TABLE reorg_guard.list_change) FROM reorg_event_tables"), 0.02)


def peak_megabytes(pid: int) -> float:
    """Without what it shares with the rest of the server."""
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
    return (int(sizes["VmHWM"]) - int(sizes["RssShmem"]) - int(sizes["RssFile"])) / 1024


def costs(token: Token, column: str, entries: int) -> Costs:
    """Every log of the token is wanted, so each block has the same rows with any list."""
    with forwarding_to(token.node.port) as proxy, following(proxy, ", poll => '100 ms'") as db:
        db.execute("CREATE TABLE watched (address text, from_height bigint)")
        wanted = [erc20.ADDRESS, *map(erc20.as_address, token.holders)]
        db.execute("INSERT INTO watched SELECT unnest(%s::text[])", (wanted,))
        add_entries(db, 1, entries - len(wanted), None)
        db.execute("VACUUM ANALYZE watched")
        add_table(db, column, token.node.height() + 1)
        token.mine(1)
        wait_for_height(db, token.node.height())
        time.sleep(1)

        cpu, calls = server_seconds(db), loading_calls(proxy)
        for _ in range(BLOCKS):
            token.mine(1)
            time.sleep(0.15)
            wait_for_height(db, token.node.height())
        seconds, calls = server_seconds(db) - cpu, loading_calls(proxy) - calls
        if value(db, "SELECT count(*) FROM t") != (BLOCKS + 1) * token.per_block:
            raise RuntimeError("the table differs from the chain")

        before = loading_calls(proxy)
        for number in range(ADDITIONS):
            add_entries(db, entries + number, 1, token.node.height() + 1)
            wait_until_idle(db)
        time.sleep(1)
        added_calls = loading_calls(proxy) - before
        megabytes = peak_megabytes(value(db, WORKER))

        # A process reports its scans as it ends. One checked the list, and one first read it.
        db.execute("SELECT reorg_stop_worker()")
        wait_until(lambda: value(db, WORKER) is None, 0.02)
        time.sleep(1)
        scans = value(db, "SELECT pg_stat_get_numscans('watched'::regclass)")
        return Costs(seconds / BLOCKS, calls / BLOCKS, megabytes, added_calls, scans - 2)


def long_list(token: Token, column: str, entries: int) -> None:
    few, many = costs(token, column, FEW), costs(token, column, entries)
    print(f'  {entries:,} addresses, watched on "{column}"')
    print_target(f"CPU for a block ({many.seconds * 1000:.0f} ms), over that with {FEW:,}",
                 f"{many.seconds / few.seconds:.2f}", "2", many.seconds <= 2 * few.seconds)
    print_target("calls for a block", f"{many.calls:.2f}", f"{few.calls:.2f}",
                 many.calls <= few.calls)
    print_target("the worker's own memory at its peak", f"{many.megabytes:.0f} MB", "256 MB",
                 many.megabytes < 256)
    print_target(f"calls for {ADDITIONS} entries above the tip", str(many.added_calls), "0",
                 many.added_calls == 0)
    print_target("times that the list was read again", str(many.added_scans), "0",
                 many.added_scans == 0)


def history_calls(entries: int) -> int:
    """Each entry is added in a transaction of its own."""
    with Proxy(SparseChain(HISTORY, LONGEST_RANGE).answer) as proxy, following(proxy) as db:
        db.execute("CREATE TABLE watched (address text, from_height bigint)")
        add_entries(db, 0, 1, None)
        add_table(db, "address", 0)
        wait_until_idle(db)
        before = loading_calls(proxy)
        for number in range(1, entries + 1):
            add_entries(db, number, 1, None)
        wait_until_idle(db)
        return loading_calls(proxy) - before


def lists(entries: int) -> None:
    print("\n=== Watch lists", flush=True)
    with erc20.token_on_anvil(20) as token:
        for column in "address", "to":
            long_list(token, column, entries)
    one, many = history_calls(1), history_calls(FEW)
    print_target(f"passes over history for {FEW:,} entries ({many} calls)", f"{many / one:.2f}",
                 "1", round(many / one) <= 1)

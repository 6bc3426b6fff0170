"""reorg_load_events on a local Anvil, beside the least that any loader must do."""

import http.client
import json
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from psycopg.sql import SQL, Literal

from common import value
from erc20 import ADDRESS, Token, Transfers
from indexers import (POLL_MS, Cost, ReorgGuard, at_the_tip, chain_of, check_transfers,
                      checked_backfill, fresh_database, print_costs, print_load, print_target,
                      print_tip, running, server_seconds)

RANGES = 1, 3, 10, 30, 100, 300, 1000
CONNECTIONS = 1, 2, 4
ROUNDS = 5
LARGE_ROUNDS = 3
SAMPLES = 10


def download(token: Token, height: int, blocks: int, connections: int) -> Cost:
    """The logs up to that height, from a client that does nothing with the replies."""
    bodies = [json.dumps({"jsonrpc": "2.0", "id": 1, "method": "eth_getLogs", "params": [
        {"address": ADDRESS, "fromBlock": hex(first),
         "toBlock": hex(min(first + blocks - 1, height))}]}).encode()
        for first in range(1, height + 1, blocks)]

    def fetch(share: int) -> int:
        connection = http.client.HTTPConnection("127.0.0.1", token.node.port)
        received = 0
        for body in bodies[share::connections]:
            connection.request("POST", "/", body, {"Content-Type": "application/json"})
            received += len(connection.getresponse().read())
        connection.close()
        return received

    cpu, start = time.process_time(), time.perf_counter()
    with ThreadPoolExecutor(connections) as pool:
        received = sum(pool.map(fetch, range(connections)))
    cost = Cost(time.perf_counter() - start, time.process_time() - cpu)
    # A log is over 600 bytes of JSON, so a refusal cannot pass for a quick reply.
    if received < 600 * height * token.per_block:
        raise RuntimeError(f"Anvil sent only {received} bytes for {height} blocks")
    return cost


class Floor:
    """The quickest download that we find, then a binary COPY into a table like the loader's."""

    def __init__(self, token: Token, expected: Transfers) -> None:
        self.token, self.expected = token, expected
        sample = min(token.node.height(), max(RANGES))
        self.blocks, self.connections = min(
            product(RANGES, CONNECTIONS),
            key=lambda way: min(download(token, sample, *way).wall for _ in range(2)))

        with running(ReorgGuard, token) as loader:
            loader.backfill()
            self.definition = [statement for (statement,) in loader.db.execute("""
                SELECT format('CREATE TABLE transfers (%s)', string_agg(
                    concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
                              CASE WHEN attnotnull THEN 'NOT NULL' END), ', ' ORDER BY attnum))
                FROM pg_attribute WHERE attrelid = 'transfers'::regclass AND attnum > 0""")]
            self.definition += [statement for (statement,) in loader.db.execute(
                "SELECT indexdef FROM pg_indexes WHERE tablename = 'transfers'")]
            # From a file of the server's own, so that no client holds the COPY back.
            self.file = Literal(value(loader.db, "SHOW data_directory") + "/transfers.copy")
            loader.db.execute(SQL("COPY transfers TO {} (FORMAT binary)").format(self.file))

    def download(self) -> Cost:
        return download(self.token, self.token.node.height(), self.blocks, self.connections)

    def copy(self) -> Cost:
        with fresh_database() as db, db.connect(db.info.dsn, autocommit=True) as writer:
            db.execute(";".join(self.definition).encode())
            cpu, start = server_seconds(db), time.perf_counter()
            writer.execute(SQL("COPY transfers FROM {} (FORMAT binary)").format(self.file))
            cost = Cost(time.perf_counter() - start, server_seconds(db) - cpu)
            check_transfers(db, self.expected)
            return cost


def beside_the_floor(token: Token, rounds: int) -> float:
    """Returns the most private memory that the loader had, in MB."""
    expected = token.transfers()
    floor = Floor(token, expected)
    variants = {"reorg_guard": lambda: checked_backfill(ReorgGuard, token, expected),
                "floor: download": floor.download, "floor: COPY": floor.copy}
    costs: dict[str, list[Cost]] = {name: [] for name in variants}
    order = random.Random(1)
    for _ in range(rounds):
        for name in order.sample(list(variants), len(variants)):
            costs[name].append(variants[name]())

    print(f"Backfill, medians of {rounds} rounds. The floor asks for {floor.blocks} blocks at a"
          f" time, over {floor.connections} connections")
    for name in variants:
        print_costs(name, costs[name])
    ratio = statistics.median(ours.wall / (fetched.wall + copied.wall)
                              for ours, fetched, copied in zip(*costs.values()))
    memory = max(cost.megabytes for cost in costs["reorg_guard"])
    print_target("backfill, over the floor", f"{ratio:.2f}", "1.3", ratio <= 1.3)
    print_target("the same", f"{ratio:.2f}", "1.1 as an aim", ratio <= 1.1)
    print_target("private memory", f"{memory:.1f} MB", "under 64 MB", memory < 64)
    print_load()
    return memory


def events(logs: int, rounds: int) -> None:
    rounds = min(rounds, ROUNDS)
    with chain_of(logs) as token:
        small = beside_the_floor(token, rounds)
        print(f"\nWith balances and a cut, polling every {POLL_MS} ms")
        tip = at_the_tip(ReorgGuard, token, True, SAMPLES)
        print_tip("reorg_guard", tip)
        if not tip.survived:
            raise RuntimeError("the tables differ from the node after a depth-100 reorg")
    with chain_of(10 * logs) as token:
        large = beside_the_floor(token, min(rounds, LARGE_ROUNDS))
    print_target("private memory, over that at a tenth of the logs", f"{large / small:.2f}",
                 "the same, within 10%", large <= 1.1 * small)

"""The worker against a local Anvil: catching up, memory, the time to retract, and idling."""

import http.client
import json
import random
import statistics
import time

import psycopg

from devnet import Anvil
from growth import print_idle_cost, watching_memory
from harness import sql

BATCH = 100
POLL_MS = 100
ROUNDS = 3
REORGS = 30


def serving_seconds(node: Anvil, blocks: int) -> float:
    """The worker's requests, from a client that does nothing with the replies."""
    bodies = [json.dumps([{"jsonrpc": "2.0", "id": height, "method": "eth_getBlockByNumber",
                           "params": [hex(height), False]}
                          for height in range(first, first + BATCH)]).encode()
              for first in range(0, blocks, BATCH)]
    connection = http.client.HTTPConnection("127.0.0.1", node.port)
    start = time.perf_counter()
    for body in bodies:
        connection.request("POST", "/", body, {"Content-Type": "application/json"})
        connection.getresponse().read()
    return time.perf_counter() - start


def seconds_until(query: str, pause: float) -> float:
    start = time.perf_counter()
    with psycopg.connect(autocommit=True) as db:
        while not db.execute(query.encode()).fetchall()[0][0]:
            time.sleep(pause)
    return time.perf_counter() - start


def catch_up_seconds(node: Anvil, chain: str) -> float:
    sql(f"SELECT reorg_add_chain('{chain}', lag => 0), reorg_follow('{chain}', '{node.url}',"
        f" start_height => 0, poll => '{POLL_MS} ms', batch_size => {BATCH})")
    return seconds_until(
        f"SELECT tip_height = {node.height()} FROM reorg_status WHERE chain = '{chain}'", 0.02)


def retraction_delays(node: Anvil, chain: str) -> list[float]:
    sql(f"CREATE TABLE followed (height bigint, block_hash text);"
        f" CREATE INDEX ON followed (height); SELECT reorg_guard_table('followed', '{chain}')")
    pauses = random.Random(4)
    delays = []
    for number in range(REORGS):
        sql(f"INSERT INTO followed SELECT tip_height, tip_hash FROM reorg_status,"
            f" generate_series(1, 300) WHERE chain = '{chain}'")
        time.sleep(pauses.random() * POLL_MS / 1000)
        node("anvil_setCoinbase", f"0x{number + 1:040x}")
        node("anvil_reorg", 1, [])
        delays.append(seconds_until("SELECT count(*) = 0 FROM followed", 0.001))
    return delays


def idle_with_three_endpoints(pid: int) -> None:
    sql("SELECT reorg_unguard_table('followed'); SELECT reorg_drop_chain(chain) FROM reorg_status")
    same_genesis = "--timestamp", "1700000000"
    with Anvil(*same_genesis) as main, Anvil(*same_genesis) as two, Anvil(*same_genesis) as three:
        sql(f"SELECT reorg_add_chain('idle', lag => 0),"
            f" reorg_follow('idle', '{main.url}', quorum => 2),"
            f" reorg_add_endpoint('idle', 'two', '{two.url}'),"
            f" reorg_add_endpoint('idle', 'three', '{three.url}')")
        seconds_until("SELECT state = 'ok' FROM reorg_status", 0.1)
        print_idle_cost(pid, "Idle worker, polling three endpoints each second,")


def following(blocks: int) -> None:
    sql("DROP EXTENSION IF EXISTS reorg_guard CASCADE; CREATE EXTENSION reorg_guard")
    pid = sql("SELECT reorg_start_worker()")
    # Later forks write state in every block, which makes mining quadratic.
    with Anvil("--hardfork", "shanghai", "--prune-history", "8") as node:
        while node.height() < blocks:
            node("anvil_mine", hex(2000))

        print(f"\nCatching up {blocks:,} headers from Anvil")
        for number in range(ROUNDS):
            sql(f"SELECT reorg_unfollow(chain) FROM reorg_status WHERE chain <> 'f{number}'")
            served = serving_seconds(node, blocks)
            with watching_memory(pid) as memory:
                followed = catch_up_seconds(node, f"f{number}")
            print(f"  {blocks / followed:,.0f} a second, {served / followed:.0%} of the node's"
                  f" {blocks / served:,.0f}; private memory {memory[len(memory) // 10]:.1f} MB"
                  f" after a tenth, {memory[-1]:.1f} MB at the end", flush=True)

        delays = retraction_delays(node, f"f{ROUNDS - 1}")
        print(f"From a reorg to its retraction, polling every {POLL_MS} ms: median"
              f" {statistics.median(delays) * 1000:.0f} ms, most {max(delays) * 1000:.0f} ms")
    idle_with_three_endpoints(pid)
    sql("SELECT reorg_stop_worker()")

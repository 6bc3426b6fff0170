"""Each kind of event table beside its floor: downloading the same replies, and then COPY."""

import base64
import hashlib
import http.client
import json
import shutil
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from psycopg.sql import SQL, Literal

from common import Connection, value
from devnet import Anvil, Litecoind
from growth import private_megabytes
from indexers import fresh_database, print_load, print_target, wait_until

ROUNDS = 3
PER_BLOCK = 50
OUTPUTS_OF_A_TRANSACTION = 4

# How the floor asks, as calls in a request and connections. The quickest counts.
WAYS = (10, 1), (100, 1), (10, 2), (100, 2)

FORWARDER, SENDER = "0x" + "f0" * 20, "0x" + "5e" * 20
LOGIN = Litecoind.login.rstrip("@")

Call = tuple[str, list[Any]]


@dataclass
class Workload:
    table: str
    port: int
    height: int
    calls: list[Call]
    rows: int
    load: str
    protocol: str = "evm"


def body_of(calls: list[Call]) -> bytes:
    return json.dumps([{"jsonrpc": "2.0", "id": number, "method": method, "params": params}
                       for number, (method, params) in enumerate(calls)]).encode()


def post(port: int, bodies: list[bytes]) -> Iterator[bytes]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    for body in bodies:
        connection.request("POST", "/", body, {
            "Content-Type": "application/json",
            "Authorization": "Basic " + base64.b64encode(LOGIN.encode()).decode()})
        yield connection.getresponse().read()
    connection.close()


def ask(port: int, *calls: Call) -> list[Any]:
    (reply,) = post(port, [body_of(list(calls))])
    answers = json.loads(reply)
    if any(answer.get("error") for answer in answers):
        raise RuntimeError(f"the node refused: {reply[:300]!r}")
    return [answer["result"] for answer in answers]


def download(work: Workload, batch: int, connections: int) -> float:
    bodies = [body_of(work.calls[first:first + batch])
              for first in range(0, len(work.calls), batch)]

    def is_refused(share: int) -> bool:
        return any(b'"error":{' in reply[:200]
                   for reply in post(work.port, bodies[share::connections]))

    start = time.perf_counter()
    with ThreadPoolExecutor(connections) as pool:
        if any(pool.map(is_refused, range(connections))):
            raise RuntimeError("the node refused a call of the floor")
    return time.perf_counter() - start


def backfill(db: Connection, work: Workload) -> tuple[float, float, float]:
    """Seconds in all, those that make the table, and the most private memory in MB."""
    db.execute("CREATE EXTENSION reorg_guard")
    db.execute("SELECT reorg_start_worker(), reorg_add_chain('c', lag => 0)")
    db.execute("SELECT reorg_follow('c', %s, %s, poll => '100 ms', use_finality => false)",
               (f"http://{LOGIN}@127.0.0.1:{work.port}", work.protocol))
    wait_until(lambda: value(db, "SELECT tip_height FROM reorg_status"), 0.02, 60)
    pid, memory = None, [0.0]

    def is_loaded() -> bool:
        nonlocal pid
        pid = pid or value(
            db, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'reorg_guard events'")
        memory.append(private_megabytes(pid) if pid else 0)
        return bool(value(db, "SELECT min(position) > %s FROM reorg_guard.loader_position",
                          work.height))

    start = time.perf_counter()
    db.execute(work.load.encode())
    making = time.perf_counter() - start
    wait_until(is_loaded, 0.01, 60)
    seconds = time.perf_counter() - start
    db.execute("SELECT reorg_stop_worker()")
    if (rows := value(db, f"SELECT count(*) FROM {work.table}")) != work.rows:
        raise RuntimeError(f"{work.table} has {rows:,} rows, and not {work.rows:,}")
    return seconds, making, max(memory)


def copy(db: Connection) -> float:
    """Of each table that was loaded, into a bare one with the same indexes."""
    file = Literal(value(db, "SHOW data_directory") + "/kind.copy")
    seconds = 0.0
    for (table,) in db.execute("SELECT tbl::text FROM reorg_event_tables").fetchall():
        db.execute(f"CREATE TABLE {table}_bare (LIKE {table} INCLUDING INDEXES)".encode())
        db.execute(SQL("COPY {} TO {} (FORMAT binary)").format(SQL(table), file))
        start = time.perf_counter()
        db.execute(SQL("COPY {}_bare FROM {} (FORMAT binary)").format(SQL(table), file))
        seconds += time.perf_counter() - start
    return seconds


def beside_the_floor(work: Workload) -> None:
    sample = replace(work, calls=work.calls[::3])
    way = min(WAYS, key=lambda way: download(sample, *way))
    rounds = []
    for _ in range(ROUNDS):
        with fresh_database() as db:
            rounds.append((*backfill(db, work), copy(db) + download(work, *way)))
    seconds, making, memory, floors = zip(*rounds)
    ratio = statistics.median(ours / floor for ours, floor in zip(seconds, floors))
    print_target(f"{work.rows:,} {work.table}, {statistics.median(seconds):.2f} s over"
                 f" {statistics.median(floors):.2f} s", f"{ratio:.2f}", "2", ratio <= 2)
    print(f"    of which {statistics.median(making):.2f} s make the table")
    print_target("  private memory", f"{max(memory):.0f} MB", "under 128 MB", max(memory) < 128)


def walk(table: str, node: Anvil, rows: int, *methods: str) -> Workload:
    heights = range(1, node.height() + 1)
    calls: list[Call] = [("eth_getBlockByNumber", [hex(at), bool(methods)]) for at in heights]
    calls += [(method, [hex(at)]) for method in methods for at in heights]
    return Workload(table, node.port, heights[-1], calls, rows,
                    f"SELECT reorg_load_{table}('{table}', 'c', start_height => 1)")


def anvil(*arguments: str) -> Anvil:
    return Anvil("--hardfork", "shanghai", "--auto-impersonate", "--accounts", "1", *arguments)


def of_blocks(count: int) -> None:
    with anvil("--prune-history") as node:
        for _ in range(count // 100):
            node("anvil_mine", 100)
        beside_the_floor(walk("blocks", node, node.height()))


def of_payments(blocks: int) -> None:
    """Each logs a new payee. The coin goes to few accounts, as Anvil copies all for a call."""
    with anvil() as node:
        topic = node("web3_sha3", "0x" + b"Paid(address)".hex())
        node("anvil_setBalance", SENDER, hex(10**24))
        node("anvil_setCode", FORWARDER,
             "0x36602014600e57435f5260205ff35b"              # unless it is given one word
             f"365f5f377f{topic[2:]}365fa1"                  # log that word
             "5f5f5f5f345f35600f16610100015af100")           # and send the value on
        readings: list[Call] = []
        for height in range(1, blocks + 1):
            payees = [f"{0xaa << 152 | height * PER_BLOCK + n:064x}" for n in range(PER_BLOCK)]
            ask(node.port, *[("eth_sendTransaction", [{
                "from": SENDER, "to": FORWARDER, "value": "0x7", "gas": "0x20000",
                "nonce": hex((height - 1) * PER_BLOCK + n), "data": "0x" + payee}])
                for n, payee in enumerate(payees)])
            node("evm_mine")
            at = {"blockHash": node.block_hash(height)}
            readings += [("eth_call", [{"to": FORWARDER, "data": "0x70a08231" + payee}, at])
                         for payee in payees]
        count = blocks * PER_BLOCK
        beside_the_floor(walk("transactions", node, count, "eth_getBlockReceipts"))
        beside_the_floor(walk("native_transfers", node, 2 * count, "trace_block"))

        # Anvil takes a millisecond for a call, so only the last fifth of the blocks has them.
        start, count = blocks - blocks // 5 + 1, count // 5
        logs: list[Call] = [("eth_getLogs", [
            {"address": FORWARDER, "fromBlock": hex(low), "toBlock": hex(min(low + 9, blocks))}])
            for low in range(start, blocks + 1, 10)]
        beside_the_floor(Workload("calls", node.port, blocks, logs + readings[-count:], count, f"""
            SELECT reorg_load_events('paid', 'c', 'Paid(address payee)', start_height => {start});
            SELECT reorg_load_calls('calls', 'paid',
                                    ARRAY['balanceOf(address payee) returns (uint256)'])"""))


def of_outputs(blocks: int) -> None:
    """Each transaction spends the first output of the one before, which anyone may."""
    with Litecoind() as node:
        port = node.port
        payee = ask(port, ("decodescript", ["51"]))[0]["p2sh"]
        script = bytes.fromhex(ask(port, ("validateaddress", [payee]))[0]["scriptPubKey"])
        first = ask(port, ("generatetoaddress", [100, payee]))[0][0]
        spent = bytes.fromhex(ask(port, ("getblock", [first]))[0]["tx"][0])[::-1]
        left, hashes = 50 * 10**8, []
        for _ in range(blocks):
            transactions = []
            for _ in range(PER_BLOCK):
                left -= OUTPUTS_OF_A_TRANSACTION - 1
                amounts = [left] + [1] * (OUTPUTS_OF_A_TRANSACTION - 1)
                raw = (b"\2\0\0\0\1" + spent + b"\0\0\0\0\2\1\x51\xff\xff\xff\xff"
                       + bytes([len(amounts)]) + b"".join(
                           amount.to_bytes(8, "little") + bytes([len(script)]) + script
                           for amount in amounts) + bytes(4))
                spent = hashlib.sha256(hashlib.sha256(raw).digest()).digest()
                transactions.append(raw.hex())
            hashes.append(ask(port, ("generateblock", [payee, transactions]))[0]["hash"])
        calls: list[Call] = [("getblockhash", [101 + number]) for number in range(blocks)]
        calls += [("getblock", [block, 2]) for block in hashes]
        rewards = len(ask(port, calls[-1])[0]["tx"][0]["vout"])
        beside_the_floor(Workload(
            "outputs", port, 100 + blocks, calls,
            blocks * (PER_BLOCK * OUTPUTS_OF_A_TRANSACTION + rewards),
            "SELECT reorg_load_outputs('outputs', 'c', start_height => 101)", "bitcoin"))


def kinds(scale: float) -> None:
    most = max(round(200 * scale), 100)
    for blocks in most // 10, most:
        print(f"\n=== Each kind over its floor, medians of {ROUNDS} rounds", flush=True)
        of_blocks(30 * blocks)
        of_payments(blocks)
        if shutil.which("litecoind"):
            of_outputs(blocks)
    print_load()

"""The soak's followed chain: a quorum of nodes, event tables, a watch list and an aggregate."""

import time
from contextlib import ExitStack, contextmanager

from events.loading import BALANCES, assert_balances_add_up, follow, load, rows, wait_until_level
from soak.actors import Actor
from support.database import wait_until
from support.mock_logs import TRANSFER, MockLogs, address, transfer
from support.mock_node import Reply, extended

SUMS = """SELECT "to", sum(value) AS amount, count(note) AS noted,
                 reorg_last(value ORDER BY block_number, log_index) AS last FROM {} GROUP BY 1"""
KEPT = 'SELECT "to", amount, noted, last FROM {}'


@contextmanager
def followed_chain(db):
    """It is named c. Its nodes share their logs, as each finds them by the block's hash."""
    with ExitStack() as stack:
        nodes = [stack.enter_context(MockLogs(20)) for _ in range(3)]
        for node in nodes[1:]:
            node.logs, node.with_logs = nodes[0].logs, nodes[0].with_logs
        follow(db, nodes[0], start=False, quorum=2)
        for number, node in enumerate(nodes[1:]):
            db("SELECT reorg_add_endpoint('c', %s, %s)", f"spare {number}", node.url)
        with db.transaction():
            load(db)
            db(BALANCES)
            db("ALTER TABLE transfers ADD note text; SELECT reorg_refresh_view('transfers')")
            db("SELECT reorg_add_aggregate('sums', %s)", SUMS.format("transfers"))
            db("SELECT reorg_add_cut('c', 'k', '{transfers, balances, sums}', lag => 3)")
            db("CREATE TABLE customers (address text PRIMARY KEY)")
            db("SELECT reorg_load_events('deposits', 'c', %s, start_height => 0,"
               " watch => 'customers', watch_on => '{to}')", TRANSFER)
        yield nodes


def check_sums(db):
    for suffix in "", "_final", "_k":
        kept, query = KEPT.format(f"sums{suffix}"), SUMS.format(f"transfers{suffix}")
        assert not db(f"({kept} EXCEPT {query}) UNION ALL ({query} EXCEPT {kept})"), suffix


class User(Actor):
    pause = 0.3

    def act(self):
        customer = address(self.random.randrange(4))
        if self.chance(0.1):
            self.db("INSERT INTO customers VALUES (%s) ON CONFLICT DO NOTHING", customer)
        started = time.monotonic()
        self.db("""UPDATE transfers SET note = 'seen' WHERE "to" = %s""", customer)
        check_sums(self.db)
        self.soak.count("aggregates checked")

        # Each of these reads the whole table, and would take over a long soak.
        self.nap(10 * (time.monotonic() - started))


def hide_logs(call):
    return call["method"] == "eth_getLogs" and {"jsonrpc": "2.0", "id": call["id"], "result": []}


class Miner(Actor):
    """At any time one node may be down, behind, on a fork of its own, or hiding its logs.

    Only the first ever hides them. Two that did so in turn would be a quorum for one fetch.
    """

    pause = 0.1

    def __init__(self, soak, nodes):
        super().__init__(soak, "miner")
        self.nodes, self.blocks, self.odd_one, self.branches = nodes, nodes[0].blocks, None, 0

    def grown(self, depth):
        self.branches += 1
        blocks = extended(self.blocks[:len(self.blocks) - depth], depth + 1, f"b{self.branches}")
        for height in range(len(blocks) - depth - 1, len(blocks)):
            self.nodes[0].emit(height, *(
                transfer(self.random.randrange(100), receiver=self.random.randrange(5))
                for _ in range(self.random.randrange(3))), blocks=blocks)
        return blocks

    def act(self):
        # Growing by the clock, this chain would be longest when the soak is slowest.
        if self.branches > self.soak.figures["reorgs"]:
            return
        if self.chance(0.1):
            self.heal()
            self.odd_one = self.random.choice(self.nodes)
            if self.chance(0.4):
                self.odd_one.fault = lambda body: Reply("down", status=503)
            elif self.chance(0.5):
                self.odd_one.blocks = self.grown(4)
            elif self.odd_one is self.nodes[0]:
                self.odd_one.item_fault = hide_logs
        depth = self.random.choice([0, 0, 0, 1, 2, 6])
        self.blocks = self.grown(depth)
        for node in self.nodes:
            if node is not self.odd_one:
                node.blocks = self.blocks
        if depth:
            self.soak.count("reorgs of the followed chain")

    def heal(self):
        for node in self.nodes:
            node.fault, node.item_fault, node.blocks = None, None, self.blocks
            node.requests.clear()


def check_followed_chain(db, miner):
    miner.blocks = miner.grown(0)
    miner.heal()
    db("SELECT reorg_start_worker()")
    wait_until_level(db, miner.nodes[0])
    stored, expected = rows(db), miner.nodes[0].transfers()
    assert expected and stored == expected, sorted(set(stored) ^ set(expected))[:20]
    assert_balances_add_up(db)
    db("SELECT reorg_acknowledge('c')")
    wait_until(lambda: db.status().state == "ok", "the followed chain to be ok")
    height = db.value("SELECT height FROM reorg_settle('c')")
    assert rows(db, "transfers_k") == miner.nodes[0].transfers(lambda at, log: at <= height)
    check_sums(db)
    listed = 'transfers WHERE "to" IN (TABLE customers)'
    wait_until(lambda: rows(db, "deposits") == rows(db, listed), "the customers' deposits")

"""Through reorgs, faults, reloads and new watch entries, every kind of table equals the chain.

REORG_KINDS_ROUNDS runs longer. The seed decides the chain and the faults, but not the timing.
"""

import os
import random
from contextlib import ExitStack

import pytest

from events.kinds import ALICE, BOB, CAROL, BusyChain, add_list, assert_holds, load_kind, stored
from events.loading import follow, load, problems
from support.database import wait_until
from support.faulty_proxy import RECEIPTS, FaultyProxy, fail, on_receipts, rewrite_headers
from support.mock_logs import address

ROUNDS = int(os.environ.get("REORG_KINDS_ROUNDS", 4))
TABLES = ["blocks", "transactions", "native_transfers", "deposits", "calls"]

# Any call gives the height of its block.
CLOCK = "435f5260205ff3"


class World:
    def __init__(self, db, node, chance, stack):
        self.db, self.node, self.chain, self.chance = db, node, node.chain, chance
        self.stack, self.branches = stack, []
        self.clocks = [self.chain.deploy(CLOCK) for _ in range(8)]
        self.watched, self.unwatched = [BOB], [ALICE, CAROL, *self.clocks]

    def paying_block(self):
        for clock in self.chance.choices(self.clocks, k=2):
            self.chain.transact(clock, self.chance.randint(0, 3))
        self.chain.mine()

    def mine(self):
        """The next reorg may go back to here."""
        chain = self.chain
        self.branches.append(self.stack.enter_context(ExitStack()))
        self.branches[-1].enter_context(chain.doomed_branch())
        for _ in range(self.chance.randint(1, 3)):
            self.chance.choice([chain.mine, chain.plain_block, chain.tangled_block,
                                self.paying_block, self.paying_block])()

    def reorg(self):
        with self.chain.lock:
            height = self.chain.height()
            for _ in range(min(self.chance.randint(1, 2), len(self.branches))):
                self.branches.pop().close()
            while self.chain.height() <= height:
                self.mine()

    def watch(self):
        if self.unwatched:
            self.watched.append(self.unwatched.pop(self.chance.randrange(len(self.unwatched))))
            add_list(self.db, self.watched[-1])

    def reload(self):
        low = self.chance.choice([0, self.chain.height() - 5])
        self.db("SELECT reorg_reload(%s, %s, %s)", self.chance.choice(TABLES), low, low + 25)

    def some_fault(self):
        return self.chance.choice([
            fail("trace_block"), fail("debug_traceBlockByHash"), fail("eth_call", times=2),
            fail(*RECEIPTS, times=3), on_receipts(lambda receipt: receipt | {"status": "0x0"}),
            rewrite_headers(lambda header: {"transactions": [
                sent | {"value": "0x77"} if isinstance(sent, dict) else sent
                for sent in header["transactions"]]})])

    def expected(self):
        transactions, moves = self.chain.transactions(), self.chain.native_transfers()
        firsts = {row[6]: row[:3] for row in reversed(transactions) if row[6] is not None}
        return dict(zip(TABLES, [
            self.chain.blocks(), transactions, moves,
            [row for row in moves if row[9] in self.watched],
            sorted((*at, to, at[0] if to in self.clocks else None) for to, at in firsts.items())]))

    def check(self):
        for table, rows in self.expected().items():
            if table == "calls":
                wait_until(lambda: [row[:5] for row in stored(self.db, table)] == rows, table)
            else:
                assert_holds(self.db, self.chain, table, rows)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("REORG_KINDS_SEEDS", 4))))
def test_every_kind_equals_the_chain(db, seed):
    chance = random.Random(seed)
    with BusyChain() as chain, FaultyProxy(chain) as node, ExitStack() as stack:
        world = World(db, node, chance, stack)
        chain.plain_block(), chain.tangled_block(), world.paying_block()
        chain.pass_time(130 * (seed % 2))
        follow(db, node)
        add_list(db, BOB)
        shared = {"loader": "all"} if seed // 2 % 2 else {}
        with db.transaction():
            for kind in TABLES[:3]:
                load_kind(db, kind, **shared)
            load_kind(db, "native_transfers", "deposits", watch="watched", watch_on=["to"],
                      **shared)
            load(db, addresses=[chain.token, address(1)], **shared)
            db("""SELECT reorg_load_calls('calls', 'transactions',
                                          ARRAY['height() returns (uint256)'], '{to}')""")
        world.check()

        for _ in range(ROUNDS):
            node.faults = [world.some_fault() for _ in range(chance.randint(0, 2))]
            for action in chance.sample([world.mine, world.mine, world.reorg, world.reorg,
                                         world.watch, world.reload], 3):
                action()
                node.wait_for_polls(chance.randint(0, 2))
            node.heal()
            world.check()
        wait_until(lambda: not problems(db) and not db("TABLE reorg_guard.reloading"), "health")
        world.check()

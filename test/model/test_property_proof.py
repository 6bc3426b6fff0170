"""Whatever a node does to its logs, a proved table equals the chain or the state is not ok.

REORG_PROOF_ROUNDS runs longer. The seed decides the chain and the faults, but not the timing.
"""

import os
import random
from datetime import timedelta

import pytest

from events.loading import follow, load, problems, progress, rows
from support.database import wait_until
from support.faulty_proxy import (LOGS, OTHER_TOKEN, WITH_LOGS, FaultyProxy, LogChain, alter, cap,
                                  delay, drop_transactions, omit, prune)
from support.mock_logs import TOKEN

ROUNDS = int(os.environ.get("REORG_PROOF_ROUNDS", 8))
HISTORY = 150
DEEPEST = 6


class World:
    def __init__(self, db, node, chance):
        self.db, self.node, self.chain, self.chance = db, node, node.chain, chance
        self.rows_of = {}
        self.compared = 0

    def mine(self, count=None):
        for _ in range(count or self.chance.randint(1, 4)):
            height = self.chain.mine(*self.chance.choice([[], [0], [1], [1, 2], [3, 0, 12]]),
                                     contract=self.chance.choice([TOKEN] * 3 + [OTHER_TOKEN]))
            below = self.rows_of.get(self.chain.block_hash(height - 1), [])
            self.rows_of[self.chain.block_hash(height)] = below + self.chain.transfers(height)

    def reorg(self):
        depth = self.chance.choice([1, 2, DEEPEST])
        with self.chain.lock:
            self.chain.roll_back(depth)
            self.mine(depth + 1)

    def reload(self):
        low = self.chance.choice([0, HISTORY // 2, self.chain.height() - 10])
        self.db("SELECT reorg_reload('transfers', %s, %s)", low, low + self.chance.randint(0, 20))

    def some_fault(self):
        """It spoils new blocks, those still to come, and some of history."""
        chance, head = self.chance, self.chain.height()
        heights = {*chance.sample(range(head - 8, head + 8), 6), *chance.sample(range(head), 20)}
        methods = chance.choice([WITH_LOGS, WITH_LOGS, [LOGS]])
        return chance.choice([
            omit(heights, methods), omit(heights, methods, indexes=[0, 2]), alter(heights, methods),
            cap(chance.choice([1, 2, 10])), delay(chance.choice([0.05, 0.2]), head - DEEPEST),
            chance.choice([prune, drop_transactions])(chance.choice([20, head - 5, head + 3]))])

    def check(self):
        """The chain is the branch that is recorded, which the node may have left."""
        with self.db.transaction():
            self.db("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            status, table = self.db.status(), progress(self.db)
            held, shown = rows(self.db), rows(self.db, "transfers_k")
            cut = self.db.value("SELECT coalesce(height, -1) FROM reorg_cuts")
        on_chain = self.rows_of.get(status.tip_hash, [])
        assert shown == [row for row in on_chain if row[0] <= cut], (cut, status)
        if status.state == "ok":
            position = table.position or 0
            assert [row for row in held if row[0] < position] == [
                row for row in on_chain if row[0] < position], (table, status)
            self.compared += 1
        return status, table

    def is_level(self):
        status, table = self.check()
        return (status.tip_hash == self.chain.block_hash(self.chain.height())
                and table.position == status.tip_height + 1)

    def check_until_level_or_stopped(self):
        wait_until(lambda: self.is_level() or progress(self.db).last_error, "an outcome")

    def check_until_whole(self):
        wait_until(lambda: self.is_level() and self.db.status().state == "ok"
                   and not self.db("TABLE reorg_guard.reloading"), "the table to be whole")
        assert rows(self.db) == self.chain.transfers() and problems(self.db) == {}


@pytest.mark.parametrize("seed", range(int(os.environ.get("REORG_PROOF_SEEDS", 2))))
@pytest.mark.parametrize("proof", ["recent", "all"])
@pytest.mark.sampled
def test_table_equals_the_chain_or_the_state_is_not_ok(db, proof, seed):
    chance = random.Random(f"{proof} {seed}")
    with LogChain() as chain, FaultyProxy(chain) as node:
        world = World(db, node, chance)
        world.mine(HISTORY)
        follow(db, node, poll=timedelta(milliseconds=10), proof=proof)

        # Until some of a chain's blocks are proved, a lie cannot be told from a chain's own rule.
        load(db, "first", addresses=[TOKEN], start_height=HISTORY - 30, loader="first")
        wait_until(lambda: progress(db, "first").position == HISTORY + 1, "the first table")
        assert progress(db, "first").proved_from == HISTORY - 30
        if proof == "all":
            node.faults = [world.some_fault(), world.some_fault()]
        with db.transaction():
            load(db, addresses=[TOKEN])
            db("SELECT reorg_add_cut('c', 'k', '{transfers}', lag => %s)", DEEPEST + 20)
        if proof == "all":
            world.check_until_level_or_stopped()
        else:
            world.check_until_whole()

        for _ in range(ROUNDS):
            node.faults = [world.some_fault() for _ in range(chance.choice([0, 1, 1, 2]))]
            for action in chance.sample([world.mine, world.mine, world.reorg, world.reload], 2):
                action()
                world.check()
            world.check_until_level_or_stopped()
            for _ in range(3):
                node.wait_for_polls(2)
                world.check()

        node.heal()
        world.mine()
        world.check_until_whole()
        wait_until(lambda: (progress(db).proved_from or 0) <= (0 if proof == "all" else HISTORY)
                   and progress(db).proved_from is not None, "the proof")
        assert world.compared

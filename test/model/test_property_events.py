"""Event tables, a state table and their cuts, under reorgs, rewinds, stops and a faulty node.

REORG_EVENT_ROUNDS runs longer. The seed decides the chain and the actions, but not the timing.
"""

import copy
import json
import os
import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import psycopg
import pytest

from events.loading import BALANCES, follow, load, problems, rows, wait_until_level
from support.database import wait_until
from support.mock_logs import (CREATED, CREATED_TOPIC, FACTORY, TOKEN, MockLogs, address, created,
                               transfer)
from support.mock_node import CLOSE, Reply, calls_of, error, extended

ROUNDS = int(os.environ.get("REORG_EVENT_ROUNDS", 6))
HISTORY = 300
DEEPEST = 30
SHARED = "transfers"
MOST_ADDED = 4


class Faulty(MockLogs):
    """Spoils as many requests for logs as it has been given faults."""

    def __init__(self):
        super().__init__(0)
        self.faults = []
        self.fault = self.spoil

    def spoil(self, body):
        if any(call["method"] == "eth_getLogs" for call in calls_of(body)):
            try:
                return self.faults.pop()(self, body)
            except IndexError:
                return None


def lagging(node, body):
    behind = copy.copy(node)
    behind.blocks = node.blocks[:-DEEPEST]
    return Reply(behind.answers(body))


def with_logs(change):
    return lambda node, body: Reply([
        answer | change(answer["result"]) if isinstance(answer.get("result"), list) else answer
        for answer in calls_of(node.answers(body))])


FAULTS = [
    lagging,
    lambda node, body: CLOSE,
    lambda node, body: Reply(b"", 429),
    lambda node, body: Reply(json.dumps(node.answers(body)).encode()[:-9]),
    lambda node, body: Reply([error(call, -32005) for call in calls_of(body)]),
    with_logs(lambda logs: {"result": logs[:1], "_streamStatus": "truncated"}),
    with_logs(lambda logs: {"result": logs[::-1] + logs[:1]})]


class World:
    """The node's branches, and what each table should hold on any of them."""

    def __init__(self, db, node, chance):
        self.db, self.node, self.chance = db, node, chance
        self.branches = []
        self.settings = {}
        self.stopped = set()
        self.snapshots = 0

    def some_log(self, height):
        """Contracts emit before they are created too, and some are created twice."""
        child = 1 + height // 10 + self.chance.randint(0, 6)
        if self.chance.random() < 0.25:
            return created(child, self.chance.choice([FACTORY] * 3 + [TOKEN]))
        return transfer(self.chance.randrange(2**64), receiver=self.chance.randrange(5),
                        contract=self.chance.choice([TOKEN, address(max(child - 3, 1))]))

    def grow(self, trunk, count):
        blocks = extended(trunk, count, f"b{len(self.branches)}")
        for height in range(len(trunk), len(blocks)):
            logs = [self.some_log(height) for _ in range(self.chance.choice([0, 0, 1, 4]))]
            self.node.emit(height, *logs, blocks=blocks)
        self.branches.append(blocks)
        self.node.blocks = blocks

    def logs(self, table, blocks):
        logs = [(block, index, log) for block in blocks
                for index, log in enumerate(self.node.logs.get(block.hash, []))]
        creations = [(block, index, log) for block, index, log in logs
                     if (log.address, log.topics[0]) == (FACTORY, CREATED_TOPIC)]
        if table == "pairs":
            return creations
        births = {TOKEN: 0} if "addresses" in self.settings[table] else {
            "0x" + log.data[26:66]: block.height for block, _, log in reversed(creations)}
        return [(block, index, log) for block, index, log in logs
                if log.topics[0] != CREATED_TOPIC and log.address in births
                and block.height >= max(births[log.address], self.settings[table]["start_height"])]

    def expected(self, table, blocks):
        if table == "balances":
            sums = Counter()
            for _, _, log in self.logs(SHARED, blocks):
                sums[address(int(log.topics[2], 16))] += int(log.data, 16)
            return sorted(sums.items())
        return [(block.height, "0x" + block.hash, index, int(log.data[:66], 16))
                for block, index, log in self.logs(table, blocks)]

    def actual(self, table, suffix=""):
        if table == "balances":
            return self.db(f"TABLE balances{suffix} ORDER BY 1")
        if table == "pairs":
            return [(*row[:3], int(row.pair, 16)) for row in self.db(
                f"SELECT block_number, block_hash, log_index, pair FROM pairs{suffix}"
                " ORDER BY 1, 3")]
        return rows(self.db, table + suffix)

    def load(self, table, **settings):
        self.settings[table] = settings
        load(self.db, table, **settings)

    def add_cut(self, cut, *tables):
        self.db("SELECT reorg_add_cut('c', %s, %s::text[]::regclass[], lag => %s)",
                cut, list(tables), self.chance.randrange(3))

    def begin(self):
        children = {"factory": "pairs", "factory_column": "pair"}
        with self.db.transaction():
            self.load("pairs", event=CREATED, addresses=[FACTORY], start_height=0, loader=SHARED)
            self.load(SHARED, start_height=0, **children)
            self.load("apart", start_height=50, loader="apart", **children)
            self.db(BALANCES)
            self.add_cut("k", "pairs", SHARED, "apart", "balances")

    def added(self):
        return [table for table in self.settings if table.startswith("added")]

    def mine(self):
        self.grow(self.node.blocks, self.chance.randint(1, 5))

    def reorg(self):
        depth = self.chance.choice([1, 2, 5, DEEPEST])
        self.grow(self.node.blocks[:-depth], depth + self.chance.randint(1, 3))

    def rewind(self):
        """It is refused if a reorg has just taken the loader further back."""
        with suppress(psycopg.errors.InvalidParameterValue):
            self.db("SELECT reorg_rewind('c', loader, greatest(position - %s, start_height))"
                    " FROM reorg_loaders WHERE loader = %s AND position > start_height",
                    self.chance.choice([1, 10, 200]), self.chance.choice([SHARED, "apart"]))

    def add_table(self):
        if len(self.added()) < MOST_ADDED:
            table = f"added{len(self.added())}"
            self.load(table, loader=SHARED, start_height=self.chance.choice(
                [0, HISTORY // 2, self.node.height() - 3, self.node.height() + 1]),
                **self.chance.choice([{"addresses": [TOKEN]},
                                      {"factory": "pairs", "factory_column": "pair"}]))
            self.add_cut(table, table, SHARED)

    def stop_or_resume(self, table=None):
        table = table or self.chance.choice([SHARED, "apart", *self.added()])
        if table in self.stopped:
            self.load(table, **self.settings[table])
        else:
            self.db("SELECT reorg_stop_events(%s)", table)
        self.stopped ^= {table}

    def check_cuts(self):
        """Returns the lowest. A cut names no hash between the headers of settled history."""
        with self.db.transaction():
            self.db("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            cuts = self.db("SELECT cut, tables::text[], coalesce(height, -1) AS height, hash"
                           " FROM reorg_cuts")
            for cut in cuts:
                named = [blocks[:cut.height + 1] for blocks in self.branches
                         if cut.hash is None and cut.height < HISTORY - DEEPEST
                         or cut.height < len(blocks) and "0x" + blocks[cut.height].hash == cut.hash]
                assert named, cut
                for table in cut.tables:
                    assert self.actual(table, f"_{cut.cut}") == self.expected(table, named[0]), (
                        table, cut)
                self.snapshots += cut.height >= 0
        return min(cut.height for cut in cuts)

    def check_cuts_until_level(self):
        def is_level():
            self.check_cuts()
            return self.db("SELECT 1 FROM reorg_status WHERE tip_hash = %s AND tip_height < ALL"
                           " (SELECT position FROM reorg_event_tables WHERE NOT stopped)",
                           self.node.block_hash(self.node.height()))

        wait_until(is_level, "every table to be level")


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.sampled
def test_tables_and_cuts_equal_the_model(db, seed):
    chance = random.Random(seed)
    with Faulty() as node:
        node.with_times = seed % 2 == 1
        world = World(db, node, chance)
        world.grow(node.blocks, HISTORY)
        follow(db, node, poll=timedelta(milliseconds=10))
        wait_until(lambda: db.value("SELECT count(*) FROM reorg_blocks") > 128, "the headers")
        world.begin()

        for _ in range(ROUNDS):
            if chance.random() < 0.3:
                node.faults = chance.choices(FAULTS, k=2)
            for action in chance.sample([world.mine, world.reorg, world.rewind, world.add_table,
                                         world.stop_or_resume], chance.randint(1, 3)):
                action()
                world.check_cuts()
            db("SELECT count(*) FROM reorg_settle()")
            world.check_cuts()
            if chance.random() < 0.4:
                world.check_cuts_until_level()

        for table in sorted(world.stopped):
            world.stop_or_resume(table)
        for _ in range(3):  # A cut with a state table stops at the end of a batch.
            world.mine()
            world.check_cuts_until_level()
        wait_until(lambda: world.check_cuts() > HISTORY, "the cuts to rise")
        wait_until(lambda: db.value("SELECT count(*) FROM reorg_loaders") == 2, "tables to join")
        for table in world.settings:
            wait_until_level(db, node, table)
        for table in [*world.settings, "balances"]:
            assert world.actual(table) == world.expected(table, node.blocks), table
        assert world.snapshots > ROUNDS and db.histogram() and problems(db) == {}

"""Whatever is listed, altered and replaced, a table has what it was asked for, and nothing else.

The worker sees a change a moment after it is made. So until things have settled, a row that was
asked for and then no longer is may or may not have been loaded.
"""

import random

import pytest

from events.loading import add_list, alter, follow, load, problems, rows, wait_until_done, watch
from support.mock_logs import MockLogs, address, transfer

STEPS = 40
PARTIES = range(1, 7)
CONTRACTS = [address(100 + number) for number in range(3)]


class Run:
    def __init__(self, db, node, seed):
        self.db, self.node, self.random = db, node, random.Random(seed)
        self.entries, self.contracts, self.columns, self.start = [], CONTRACTS[:1], ["to"], 100
        self.required, self.allowed, self.branches = set(), set(), 0
        for height in range(1, node.height() + 1, 5):
            node.emit(height, *self.logs())
        follow(db, node)
        add_list(db)
        load(db, addresses=self.contracts, watch="watched", watch_on=self.columns,
             start_height=self.start)
        self.unsettled = [self.wish()]

    def logs(self):
        pick = self.random.choice
        return [transfer(1, pick(PARTIES), pick(PARTIES), pick(CONTRACTS)) for _ in range(4)]

    def wish(self):
        entries, contracts, start = list(self.entries), self.contracts, self.start
        topics = [["from", "to"].index(column) + 1 for column in self.columns]
        return lambda height, log: height >= start and log.address in contracts and any(
            int(log.topics[topic], 16) == who and height >= (since or 0)
            for topic in topics for who, since in entries)

    def mine(self):
        self.node.mine_with(*self.logs(), branch=f"b{self.branches}")

    def reorg(self):
        depth = self.random.randint(1, 6)
        self.branches += 1
        self.node.blocks = self.node.blocks[:-depth]
        for _ in range(depth + 1):
            self.mine()

    def add(self):
        tip = self.node.height()
        self.entries.append((self.random.choice(PARTIES), self.random.choice(
            [None, self.random.randrange(tip), tip + self.random.randint(-2, 2)])))
        watch(self.db, self.entries[-1])

    def remove(self):
        who = self.random.choice(PARTIES)
        self.entries = [entry for entry in self.entries if entry[0] != who]
        self.db("DELETE FROM watched WHERE address = %s", address(who))

    def refill(self):
        with self.db.transaction():
            self.db("TRUNCATE watched")
            watch(self.db, *self.entries)

    def alter(self):
        setting = self.random.randrange(3)
        if setting == 0:
            self.contracts = self.random.sample(CONTRACTS, self.random.randint(1, 3))
            alter(self.db, addresses=self.contracts)
        elif setting == 1:
            self.columns = self.random.sample(["from", "to"], self.random.randint(1, 2))
            alter(self.db, watch_on=self.columns)
        else:
            self.start = self.random.randrange(self.node.height() + 2)
            alter(self.db, start_height=self.start)

    def reload(self):
        self.db("SELECT reorg_reload('transfers', %s, 999)", self.random.randrange(200))

    def restart(self):
        self.db("SELECT reorg_stop_worker()")
        self.db("SELECT reorg_start_worker()")

    def settle(self):
        wait_until_done(self.db, self.node)
        canonical, loaded = set(self.node.transfers()), set(rows(self.db))
        for wish in self.unsettled:
            self.allowed.update(self.node.transfers(wish))
        self.required.update(self.node.transfers(self.wish()))
        assert sorted((self.required & canonical) - loaded) == []
        assert sorted(loaded - (self.allowed & canonical)) == []
        self.required, self.unsettled = loaded, [self.wish()]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.sampled
def test_table_has_what_it_was_asked_for(db, seed):
    with MockLogs(200) as node:
        run = Run(db, node, seed)
        steps = {run.mine: 4, run.reorg: 2, run.add: 6, run.remove: 2, run.refill: 1, run.alter: 4,
                 run.reload: 1, run.restart: 1, run.settle: 3, lambda: node.wait_for_polls(2): 4}
        for step in run.random.choices(list(steps), list(steps.values()), k=STEPS):
            step()
            run.unsettled.append(run.wish())
        run.add()
        run.unsettled.append(run.wish())
        run.settle()
        assert problems(db) == {}

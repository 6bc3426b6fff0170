"""The soak's readers of cuts, its repair, and what they check: promises 9 and 10."""

from collections import Counter

from soak.actors import Actor
from soak.checks import expect
from soak.model import DEEPEST
from soak.schema import CUTS, write_events


def rows_of(head, lowest, highest):
    return Counter({(block.height, block.hash): block.amount for block in head.branch(lowest)
                    if block.height <= highest})


def check_cuts(db, chain, lowest):
    """In one snapshot, from a height up. Returns each cut's row, with its highest block."""
    picture = db.value(f"SELECT {chain.name}.cut_picture(%s)", lowest)
    head, cuts = chain.history.steps[picture["step"]].head, picture["cuts"]
    for name, cut in cuts.items():
        where = f"at step {picture['step']} of {chain.name}, with {cut}"
        height = -1 if cut["height"] is None else cut["height"]
        assert height <= head.height, where
        cut["block"] = head.at_or_below(max(height, 0))
        for table in CUTS[name]:
            expect(map(tuple, picture[f"{table}_{name}"]), rows_of(head, lowest, height),
                   f"{table}_{name} {where}")
    balances = enumerate(cuts["owned"]["block"].balances)
    expect((picture["balances_owned"] or {}).items(),
           ((str(account), balance) for account, balance in balances if balance),
           f"balances_owned at step {picture['step']} of {chain.name}, with {cuts['owned']}")
    return cuts


def check_last_cuts(db, chain):
    """Once the loaders and repair have caught up."""
    head = chain.history.head
    db("CALL reorg_maintain()")
    cuts = check_cuts(db, chain, 1)
    batch_end = db.value(f"SELECT max(batch_end) FROM {chain.name}.transfers WHERE batch_end <= %s",
                         head.height - chain.history.lag)
    assert cuts["owned"]["block"].height == batch_end, cuts
    assert cuts["mixed"]["height"] == head.height - 1, cuts


def check_truncation(db, chain):
    """TRUNCATE empties a table for older snapshots too, so this waits until nobody reads."""
    head, events = chain.history.head, f"{chain.name}.events"
    db(f"TRUNCATE {events}")
    db("CALL reorg_maintain()")
    check_cuts(db, chain, 1)
    assert db.status(chain.name).state != "ok"
    for hole in db("SELECT * FROM reorg_missing(%s)", chain.name):
        write_events(db, chain.name, head.at_or_below(hole.to_height).branch(hole.from_height))
        db("SELECT reorg_confirm(%s, %s, %s, %s)",
           events, hole.from_height, hole.to_height, hole.ticket)
    check_last_cuts(db, chain)


class CutReader(Actor):
    """It relies on what an incremental model does: with no setback, a cut only grows."""

    pause = 0.03

    def __init__(self, soak, name):
        super().__init__(soak, name)
        self.last_seen = {}

    def act(self):
        chain = self.random.choice(self.soak.chains)
        if self.chance(0.5):
            with self.transaction():
                self.db("SELECT FROM reorg_settle(%s)", chain.name)
        heights = [cut["block"].height for cut in self.last_seen.get(chain.name, {}).values()]
        lowest = 1 if self.chance(0.02) else max(1, min(heights, default=0) - DEEPEST)
        with self.transaction():
            cuts = check_cuts(self.db, chain, lowest)
        self.soak.count("cuts checked")

        for name, before in self.last_seen.get(chain.name, {}).items():
            now = cuts[name]
            assert now["setbacks"] >= before["setbacks"], (before, now)
            if now["setbacks"] == before["setbacks"]:
                assert now["block"].at_or_below(before["block"].height) is before["block"], (
                    before, now)
            else:
                self.soak.count("setbacks seen")
        self.last_seen[chain.name] = cuts


class Repairer(Actor):
    """Takes the steps of reorg_repair, each in its own transaction, and may give up half way."""

    pause = 0.01

    def act(self):
        self.repair(self.random.choice(self.soak.chains))

    def repair(self, chain):
        events = f"{chain.name}.events"
        ranges = self.db("SELECT * FROM reorg_repairable(%s::regclass[])", [events])

        # One load for many ranges, to keep up with the reorgs. It also clears rows that are right.
        if len(ranges) > 2:
            ranges = [(ranges[0].from_height, ranges[-1].to_height)]
        for first, last in ranges:
            with self.transaction():
                ticket = self.db.value("SELECT reorg_clear(%s::regclass[], %s, %s)",
                                       [events], first, last)
            if self.load(chain, first, last):
                with self.transaction():
                    self.db("SELECT reorg_confirm(%s, %s, %s, %s)", events, first, last, ticket)
                self.soak.count("repairs confirmed")
            else:
                self.soak.count("repairs abandoned")

    def load(self, chain, first, last):
        """From the branch that is recorded now, which may be gone by the time it is written."""
        head = chain.history.steps[self.db.value(f"SELECT step FROM {chain.name}.progress")].head
        blocks = head.at_or_below(last).branch(first)
        split = self.random.randint(0, len(blocks))
        for part in (blocks[:split], blocks[split:]):
            if self.chance(0.05):
                return False
            write_events(self.db, chain.name, part)
        return head.height >= last


class Inspector(Actor):
    """The state is not ok while events is wrong. A breach must not be what says so."""

    pause = 0.3

    def act(self):
        self.db("CALL reorg_maintain()")
        for chain in self.soak.chains:
            self.attempt(lambda: self.inspect(chain))

    def inspect(self, chain):
        lowest = max(1, chain.head.height - 400)
        with self.transaction():
            self.db("SELECT reorg_acknowledge(%s)", chain.name)
            seen = self.db.one(
                "SELECT step, state, ARRAY(SELECT json_build_array(block_number, block_hash)"
                f"                         FROM {chain.name}.events WHERE block_number"
                "                          BETWEEN %s AND tip_height) AS rows"
                f" FROM {chain.name}.progress, reorg_status WHERE chain = %s", lowest, chain.name)
        head = chain.history.steps[seen.step].head
        if Counter(map(tuple, seen.rows)) != rows_of(head, lowest, head.height):
            assert seen.state != "ok", f"at step {seen.step} of {chain.name}"
            self.soak.count("inspections of a wrong table")

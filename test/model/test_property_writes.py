"""Whatever a user writes, a table equals the chain, or the state and the cuts say otherwise.

The transcript marks the statements of the second connection with /* 2 */.
"""

import itertools
from typing import NamedTuple

import psycopg
import pytest

from model.blocks import KEY_ACTIONS, Block, missing_heights, pick, seeds
from model.loaders import Simulation
from model.node import START_HEIGHT
from model.rows import SWEEP_DEPTH
from model.user import User
from model.written import KEYS, Blocks, Children, Logs, PartitionedLogs, Session, places

STEPS = 70
CALM_STATES = ("ok", "breached")


class Sight(NamedTuple):
    """What a reader can see, but for the state, which is slow to get."""

    released: int
    floors: dict
    missing: dict
    cuts: dict
    setbacks: list
    rows: dict


class Reader:
    """Copies a table from a cut. After a setback it recopies all above it, or just its range."""

    def __init__(self, cut, table, by_range, eagerness):
        self.cut, self.table, self.by_range, self.eagerness = cut, table, by_range, eagerness
        self.rows, self.height, self.setbacks = set(), -1, 0

    def follow(self, sight):
        cut, shown = sight.cuts[self.cut], sight.rows[self.table, f"_{self.cut}"]
        news = [s for s in sight.setbacks if s.cut == self.cut and s.setback > self.setbacks]
        assert [s.setback for s in news] == list(range(self.setbacks + 1, cut.setbacks + 1))
        for setback in news:
            last = setback.changed_to if self.by_range else self.height
            again = range(setback.to_height + 1, last + 1)
            self.rows = {row for row in self.rows if row.height not in again}
            self.rows |= {row for row in shown if row.height in again and self.by_range}
        if not self.by_range:
            self.height = max((row.height for row in self.rows), default=-1)
        self.rows |= {row for row in shown if row.height > self.height}
        self.height, self.setbacks = cut.height, cut.setbacks

        floor = sight.floors[self.table]
        assert sorted(row for row in self.rows if row.height >= floor) == [
            row for row in shown if row.height >= floor], (
                "the copy differs", self.table.name, self.cut, self.by_range, news)


class World:
    def __init__(self, db, other, shape, owner, seed):
        simulation = Simulation(db, f"{seed} {shape} {owner}")
        self.db, self.rng, self.node, self.owner = db, simulation.rng, simulation.node, owner
        self.sql, self.rival = Session(db), Session(other, "/* 2 */ ")
        self.sql.rival = self.rival
        self.user, self.slow_user = User(self, self.sql), User(self, self.rival)
        self.position, self.leapt, self.mending = START_HEIGHT, range(0), None
        self.is_tracked = shape == "tracked"
        Logs.ids = itertools.count(1)

        if owner:
            self.sql.call("reorg_add_loader", owner, START_HEIGHT)
        self.tables = self.make_tables(shape)
        for table in self.tables:
            table.guard(self.sql, owner, restore=not owner and self.rng.random() < 0.3)
        self.highest_floor = dict.fromkeys(self.tables, 0)

        self.cuts = {"all": self.tables, "one": self.tables[-1:]}
        self.lags = {cut: self.rng.choice([0, 1, 3]) for cut in self.cuts}
        for cut, tables in self.cuts.items():
            self.sql("SELECT reorg_add_cut('c', %s, %s::regclass[], lag => %s, pace => %s)",
                     cut, [table.name for table in tables], self.lags[cut],
                     "blocks" if self.is_tracked and self.rng.random() < 0.5 else None)
        self.readers = [Reader(cut, table, by_range, eagerness)
                        for cut, tables in self.cuts.items() for table in tables
                        for by_range in (False, True) for eagerness in (1, 0.2)]
        self.read_lineage()

    def make_tables(self, shape):
        sql, key = self.sql, self.rng.choice(KEYS)
        logs = (PartitionedLogs if shape == "partitioned" else Logs)(sql, "logs", key)
        if shape == "via":
            return [logs, Children(sql, logs, self.rng.choice(KEY_ACTIONS))]
        return [Blocks(sql), logs] if shape == "tracked" else [logs]

    # The chain, as it is recorded.

    def read_lineage(self):
        tip = self.db.value("SELECT hash FROM reorg_blocks WHERE status = 'canonical'"
                            " ORDER BY height DESC LIMIT 1")
        self.tip = self.node.ever_mined[tip]
        self.branch = [block for block in self.tip.branch() if block.height >= START_HEIGHT]
        self.hashes = {block.height: block.hash for block in self.branch}
        if self.owner:
            self.position = self.db.value("SELECT reorg_resume('c', %s)", self.owner)

    def between(self, first, last):
        return [block for block in self.branch if first <= block.height <= last]

    def passed(self):
        return min(self.position - 1, self.tip.height)

    def is_right(self, row):
        return self.hashes.get(row.height) == row.hash

    def disproves(self, row):
        return self.hashes.get(row.height, row.hash) != row.hash

    def lacking(self, table, rows, floor, last=None):
        blocks = self.between(floor, self.passed() if last is None else last)
        return {place[0] for place in table.places_of(blocks) - places(rows)}

    # Steps. Each commits at most one transaction that changes rows.

    def follow(self):
        head = self.node.head
        blocks = [block for block in head.branch()[2:] if block not in self.branch] or [head]
        self.sql("SELECT count(*) FROM reorg_record_blocks('c', %s, %s, %s)",
                 *(list(column) for column in zip(*((b.height, b.hash, b.parent_hash)
                                                    for b in blocks))))
        self.sql.call("reorg_set_head", head.hash)
        self.read_lineage()

    def move_chain(self):
        """A tracked table's loader may be the first to bring a header."""
        self.node.step()
        extends = self.tip in self.node.head.branch()
        if not (self.is_tracked and extends and self.rng.random() < 0.5):
            self.follow()

    def leap(self):
        """Empty blocks, so many that the sweep can verify all that was before them."""
        node, first = self.node, self.node.head.height + 1
        for height in range(first, first + SWEEP_DEPTH):
            node.head = Block(height, f"h{height}n{next(node.numbers)}", node.head)
            node.ever_mined[node.head.hash] = node.head
        node.former_heads.clear()
        self.leapt = range(first + 1, node.head.height - 4)
        self.follow()
        self.load(node.head.height)

    def load(self, last=None):
        first = self.position
        blocks = self.node.between(first, last or first + self.rng.randrange(4))
        if blocks:
            with self.sql.transaction():
                if self.owner:
                    self.sql.call("reorg_advance", self.owner, first, blocks[-1].height,
                                  blocks[-1].hash)
                for table in self.tables:
                    table.write(self.sql, blocks)
            self.position = blocks[-1].height + 1

    def catch_up(self):
        self.load(self.node.head.height)

    def write_late_block(self):
        """A tracked table's loader writes a block that has lost, which may make it win for now."""
        lost = [block for block in self.node.ever_mined.values()
                if START_HEIGHT <= block.height <= self.passed() and block not in self.branch]
        if lost:
            blocks = [self.rng.choice(lost)]
            with self.sql.transaction():
                for table in self.tables:
                    table.write(self.sql, blocks)
            self.check()
            self.follow()

    def settle(self):
        self.sql("SELECT * FROM reorg_settle()")

    def sweep(self):
        self.sql("SELECT * FROM reorg_retract('c')")

    def maintain(self):
        self.sql("CALL reorg_maintain()")

    def fold(self):
        """The part of upkeep that must change nothing for readers."""
        before, state, was_open = self.observe(), self.state(), self.rival.is_open()
        self.sql("SELECT reorg_guard.lock_chain(name), reorg_guard.fold_writes(id)"
                 " FROM reorg_guard.chain")
        if was_open == self.rival.is_open():
            for part, was, now in zip(Sight._fields, before, self.observe()):
                assert now == was, f"the fold changed {part}"
            assert self.state() == state

    def set_floor(self):
        table = self.rng.choice(self.tables)
        floor = self.rng.choice([0, self.rng.randint(START_HEIGHT, self.user.some_height(table))])
        self.sql("SELECT reorg_set_floor(%s, %s)", table.name, floor)
        for other in self.tables:
            if table in (other, other.parent):
                self.highest_floor[other] = max(self.highest_floor[other], floor)

    def write_slowly(self):
        if not self.rival.is_open():
            self.slow_user.begin(self.rng.choice(["READ COMMITTED"] * 2 + ["REPEATABLE READ"]))
        elif self.rng.random() < 0.7:
            return self.slow_user.end()
        self.slow_user.write()

    def mend(self):
        """One step of a repair, so that anything can come between a ticket and its use."""
        self.mending = self.mending or self.repair()

        # So many unknown hashes may look like a mistake in the set-up.
        for table in self.leapt and self.db.column("SELECT subject FROM reorg_health()"
                                                   " WHERE problem = 'hashes_unknown'"):
            self.sql("SELECT reorg_overrule(%s)", table)
        if not next(self.mending, False):
            self.mending = None

    def mend_all(self):
        """Damage shows best in tables that were whole, under cuts that were high."""
        if not self.rival.is_open():
            # Holes above the tip wait for their blocks, and a cut for a row of a new one.
            self.node.outgrow_every_branch()
            while not self.node.head.transfers:
                self.node.mine()
            self.follow()
            for _ in range(100):
                self.read_lineage()
                self.catch_up()
                if not self.mending and self.state() in CALM_STATES:
                    break
                self.mend()
            else:
                raise AssertionError(f"repair never ends: {self.db.status().reason}")
            self.check()
            self.settle()

    def repair(self):
        listed = self.db("SELECT * FROM reorg_missing() WHERE from_height <= %s", self.passed())
        problems = self.db("SELECT * FROM reorg_health() WHERE state IN ('missing', 'retracting')"
                           " AND problem NOT IN ('rows_missing', 'rows_moved')")
        if problems and (not listed or self.rng.random() < 0.5):
            assert problems[0].fix, problems[0]
            self.sql(problems[0].fix)
        elif listed:
            row = self.rng.choice(listed)
            if not self.owner and self.rng.random() < 0.5:
                row = row._replace(from_height=min(other.from_height for other in listed))
            table = next(table for table in self.tables if table.name == row.tbl)
            reload = self.write_back if self.owner else self.reload
            yield from reload(table, row.from_height, min(row.to_height, self.passed()), row.ticket)

    def write_back(self, table, first, last, ticket):
        self.user.begin()
        self.user.attempt(self.user.insert, table, self.between(first, last))
        self.sql("COMMIT")
        if not self.lacking(table, table.read(self.db), first, last):
            yield True
            self.confirm([table], first, last, ticket)

    def reload(self, table, first, last, ticket):
        """As reorg_repair does it, or by hand."""
        tables = self.tables
        if self.rng.random() < 0.4:
            ((ticket,),) = self.sql("SELECT reorg_clear(%s::regclass[], %s, %s)",
                                    [table.name for table in tables], first, last)
            yield True
        with self.sql.transaction():
            for table in tables:
                self.sql("SELECT reorg_evict(%s)", table.name)
            for table in tables:
                table.write(self.sql, self.between(first, last))
        loaded = [table for table in tables
                  if not self.lacking(table, table.read(self.db), first, last)]
        yield True
        self.confirm(loaded, first, last, ticket)

    def confirm(self, tables, first, last, ticket):
        for table in tables:
            self.sql("SELECT reorg_confirm(%s, %s, %s, %s)", table.name, first, last, ticket)

    # The oracle.

    def floors(self, db):
        floors = dict(db("SELECT tbl::text, coalesce(floor, 0) FROM reorg_tables"))
        return {table: floors[table.name] for table in self.tables}

    def state(self):
        return self.db.value("SELECT state FROM reorg_status")

    def observe(self):
        db = self.db
        views = [(table, suffix) for table in self.tables for suffix in ("", "_final")]
        views += [(table, f"_{cut}") for cut, tables in self.cuts.items() for table in tables]
        return Sight(
            db.value("SELECT coalesce(released_height, -1) FROM reorg_status"),
            self.floors(db), dict(missing_heights(db)),
            {row.cut: row for row in db("SELECT cut, coalesce(height, -1) AS height, hash, setbacks"
                                        " FROM reorg_cuts")},
            db("SELECT cut, setback, from_height, to_height, changed_to FROM reorg_setbacks"
               " ORDER BY cut, setback"),
            {(table, suffix): table.read(db, suffix) for table, suffix in views})

    def check(self):
        self.read_lineage()
        sight = self.observe()
        for table in self.tables:
            self.check_table(sight, table)
        for reader in self.readers:
            if self.rng.random() < reader.eagerness:
                reader.follow(sight)
        return sight

    def check_table(self, sight, table):
        name, stored, floor = table.name, sight.rows[table, ""], sight.floors[table]
        right = [row for row in stored if self.is_right(row)]
        assert floor <= self.highest_floor[table], ("the floor rose by itself", name)
        if not self.rival.is_open():
            self.highest_floor[table] = floor

        released = [row for row in right if row.height <= sight.released]
        assert sight.rows[table, "_final"] == released, ("the view differs", name)

        if damage := self.lacking(table, stored, floor):
            assert damage <= sight.missing.get(name, set()), ("not listed", name)
            assert self.state() not in CALM_STATES, (name, damage)

        for cut in (sight.cuts[cut] for cut, tables in self.cuts.items() if table in tables):
            assert not self.lacking(table, stored, floor, cut.height), ("not whole", name, cut)
            assert sight.rows[table, f"_{cut.cut}"] == [
                row for row in right if row.height <= cut.height], ("the cut differs", name, cut)

    def take(self, step):
        is_racing = self.rival.is_open()
        try:
            step()
        except psycopg.errors.SerializationFailure:
            assert is_racing
        return self.check()

    def play(self):
        for _ in range(10):
            self.node.mine()
        for step in (self.follow, self.catch_up, self.settle):
            self.take(step)
        leap_at = self.rng.randrange(2 * STEPS)
        for number in range(STEPS):
            self.take(self.leap if number == leap_at else pick(self.rng, {
                self.user.transaction: 14, self.write_slowly: 5, self.set_floor: 1,
                self.move_chain: 5, self.load: 3, self.catch_up: 3, self.mend: 7,
                self.mend_all: 4, self.write_late_block: self.is_tracked,
                self.settle: 5, self.sweep: 1, self.maintain: 2, self.fold: 3}))

    def recover(self):
        """The user stops. Repair must make every table equal the chain, and every cut rise."""
        if self.rival.is_open():
            self.take(self.slow_user.end)
        for step in (self.mend_all, self.maintain):
            sight = self.take(step)
        self.sql.call("reorg_acknowledge")
        assert self.db.status().state == "ok", self.db.status().reason
        for cut, lag in self.lags.items():
            assert sight.cuts[cut].height == self.tip.height - max(lag, not self.owner), (
                self.db("SELECT cut, held_by FROM reorg_cuts"))


@pytest.mark.parametrize("seed", seeds(0))
@pytest.mark.parametrize("shape, owner", [
    *itertools.product(["plain", "partitioned", "via"], [None, "loader"]), ("tracked", None)])
def test_any_write_is_harmless_or_reported(db, shape, owner, seed):
    with db.another() as other:
        world = World(db, other, shape, owner, seed)
        world.play()
        world.recover()

"""Random headers and rows: after every step the database agrees with the model."""

import itertools
import random

import pytest

from model.blocks import KEY_ACTIONS, Block, Transcript, missing_heights, pick, plain_rows, seeds
from model.lineage import Lineage, Outcome
from model.rows import SWEEP_DEPTH, Row, Rows

STEPS = 60
FIRST_HEIGHT = 100
SPELLINGS = ("{}", "0x{}", "\\x{}", "0x000{}")


def ids(rows):
    return sorted(row.id for row in rows)


class Run:
    """Each action does one thing to both the database and the model."""

    tables = ("t",)

    def __init__(self, db, seed, retraction, fork_choice):
        self.db, self.sql = db, Transcript(db)
        self.rng = rng = random.Random(f"{seed} {retraction} {fork_choice}")
        self.numbers = itertools.count(0xa00)
        self.skips, self.weighs, self.binary = (rng.random() < 0.5 for _ in range(3))
        self.first_spelling = {}
        self.walk, self.unsent = [], []

        first = None
        for height in range(FIRST_HEIGHT - 4, FIRST_HEIGHT + 1):
            first = Block(height, self.new_hash(), first)
        lag, max_depth = rng.randrange(5), rng.choice([-1, -1, 3])
        max_drop = rng.choice([-1, 2, 128])
        self.lineage = Lineage(first, lag, fork_choice, max_depth, max_drop=max_drop,
                               on_reorg=lambda *reorg: self.rows.reorg(*reorg))
        self.rows = Rows(self.lineage, retraction)

        self.sql.call("reorg_add_chain", lag, retraction, fork_choice, max_depth)
        self.sql("SELECT reorg_alter_chain('c', max_drop => %s)", max_drop)
        self.sql("CREATE TABLE t (id int PRIMARY KEY, block_number bigint,"
                 f" block_hash {'bytea' if self.binary else 'text'})")
        self.sql("CREATE INDEX ON t (block_number)")
        self.sql("SELECT reorg_guard_table('t', 'c')")
        self.send(first)

    def new_hash(self):
        return f"{next(self.numbers):x}"

    def spell(self, hash):
        return self.rng.choice(SPELLINGS).format(self.rng.choice([hash, hash.upper()]))

    def child(self, parent):
        step = self.rng.choice([1, 1, 2, 3]) if self.skips else 1
        work = self.rng.randint(1, 4) if self.weighs else 1
        return Block(parent.height + step, self.new_hash(), parent, work)

    def descendants(self, parent, count):
        blocks = [parent]
        for _ in range(count):
            blocks.append(self.child(blocks[-1]))
        return blocks[1:]

    def recent(self, *statuses):
        """Mostly a block near the tip, now and then any."""
        blocks = sorted(self.lineage.having(*statuses), key=lambda block: block.height)
        near = blocks if self.rng.random() < 0.1 else blocks[-6:]
        return self.rng.choice(near or [self.lineage.head])

    def linked(self):
        return self.recent("canonical", "superseded", "side")

    def send(self, block):
        spelling = self.spell(block.hash)
        self.first_spelling.setdefault(block, spelling)
        parent = self.spell(block.parent_hash) if block.parent else None
        return self.sql.call("reorg_record_block", block.height, spelling, parent,
                             block.work if self.weighs else None)

    def record(self, block):
        self.compare(self.send(block), self.lineage.record(block))
        if self.rng.random() < 0.7:
            self.write(block)

    def compare(self, actual, expected):
        actual = Outcome(*actual[:5])
        if expected.outcome == "halted":
            assert (actual.outcome, self.db.status().state) == ("halted", "halted")
            self.check()
            self.resolve_halt()
            return
        if actual.need_hash:
            actual = actual._replace(need_hash=actual.need_hash.lower()[-3:])
        assert actual == expected

    def resolve_halt(self):
        if self.rng.random() < 0.5:
            self.compare(self.sql.call("reorg_accept"), self.lineage.accept())
        else:
            self.sql.call("reorg_acknowledge")

    def write(self, block):
        # The one documented exception to what the view hides.
        if block in self.lineage.status or block.height > self.rows.verified:
            self.insert([Row(next(self.numbers), block.height, block)
                         for _ in range(self.rng.randint(1, 2))])

    def insert(self, rows):
        def stored(block):
            return bytes.fromhex(block.hash.zfill(8)) if self.binary else self.spell(block.hash)
        self.sql.insert("t", [(row.id, row.height, row.block and stored(row.block))
                              for row in rows])
        self.rows.table.update(rows)

    def extend(self):
        self.record(self.child(self.lineage.head))

    def fork(self):
        self.record(self.child(self.recent("canonical")))

    def grow_rival(self):
        self.record(self.child(self.recent("superseded", "side")))

    def replay(self):
        self.record(self.linked())

    def backfill(self):
        self.record(self.lineage.oldest.parent or self.lineage.oldest)

    def start_walk(self):
        """Send the top of a branch first. A walk that is under way is abandoned."""
        self.walk = self.descendants(self.linked(), self.rng.randint(2, 4))
        if self.lineage.fork_choice == "heaviest":
            self.rng.shuffle(self.walk)
        self.continue_walk()

    def continue_walk(self):
        self.record(self.walk.pop())

    def set_head(self):
        block = self.linked()
        self.compare(self.sql.call("reorg_set_head", self.spell(block.hash)),
                     self.lineage.set_head(block))

    def jump(self):
        """Grow until the sweep reaches the blocks that are new now."""
        blocks = self.descendants(self.lineage.head, SWEEP_DEPTH // (2 if self.skips else 1) + 20)
        blocks = [block for block in blocks
                  if block.height <= self.lineage.head.height + SWEEP_DEPTH]
        self.sql("SELECT count(*) FROM unnest(%s::bigint[], %s::text[], %s::text[], %s::int[])"
                 " b(height, hash, parent, work),"
                 " reorg_record_block('c', b.height, b.hash, b.parent, b.work)",
                 *map(list, zip(*((b.height, b.hash, b.parent_hash, b.work) for b in blocks))))
        for block in blocks:
            self.first_spelling[block] = block.hash
            self.lineage.record(block)
        self.sweep()

    def change_lag(self):
        self.lineage.set_lag(self.rng.randrange(7))
        self.sql.call("reorg_alter_chain", self.lineage.lag)

    def finalize(self):
        height = self.lineage.head.height - self.rng.randint(3, 8)
        self.sql.call("reorg_set_finality", None, height)
        self.lineage.finalized = max(self.lineage.finalized, height)

    def write_late(self):
        rivals = self.lineage.having("superseded", "side", "waiting")
        self.write(self.rng.choice(rivals + [self.recent("canonical")]))

    def write_unrecorded(self):
        height = self.recent("canonical").height + self.rng.randint(-3, 3)
        self.write(Block(height, self.new_hash()))

    def write_before_header(self):
        self.unsent.append(self.child(self.linked()))
        self.write(self.unsent[-1])

    def send_late_header(self):
        block = self.unsent.pop(0)
        self.walk = [block, *self.descendants(block, self.rng.randrange(2))]
        self.continue_walk()

    def write_nulls(self):
        self.insert([Row(next(self.numbers), None, None)])
        if self.rows.retraction != "off":
            self.insert([Row(next(self.numbers), self.recent("canonical").height, None)])

    def sweep(self):
        self.sql("SELECT * FROM reorg_retract('c')")
        self.rows.sweep()

    def step(self):
        pick(self.rng, {
            self.extend: 20, self.fork: 10, self.grow_rival: 10, self.replay: 8, self.backfill: 2,
            self.start_walk: 6, self.continue_walk: 60 if self.walk else 0, self.set_head: 5,
            self.jump: 1.5, self.change_lag: 4, self.finalize: 1, self.write_late: 8,
            self.write_unrecorded: 6, self.write_before_header: 4, self.write_nulls: 2,
            self.send_late_header: 3 if self.unsent else 0, self.sweep: 6})()

    def play(self):
        for _ in range(STEPS):
            self.step()
            self.check()

    def check(self):
        status = self.db.status()
        self.check_lineage(status)
        self.rows.adopt_choice(ids(self.db("SELECT id FROM t")))
        assert ids(plain_rows(self.db, "t", "id")) == ids(self.rows.view())
        counts = {row.tbl: row for row in self.db("SELECT * FROM reorg_row_counts('c')")}
        for table in self.tables:
            self.check_rows(table)
            self.check_counts(counts[table])
        self.check_missing(status)

    def check_lineage(self, status):
        lineage = self.lineage
        assert (status.tip_height, status.tip_hash, status.released_height) == (
            lineage.head.height, self.first_spelling[lineage.head], lineage.released)
        assert self.db.histogram() == lineage.histogram
        superseded = self.db.column("SELECT hash FROM reorg_blocks WHERE status = 'superseded'")
        assert set(superseded) == {self.first_spelling[b] for b in lineage.having("superseded")}

    def check_rows(self, table):
        db, rows = self.db, self.rows
        assert ids(db(f"SELECT id FROM {table}")) == ids(rows.table)
        assert ids(db(f"SELECT id FROM reorg_retracted(NULL::{table})")) == ids(rows.archive)
        assert ids(db(f"SELECT id FROM {table}_final")) == ids(rows.view())

    def check_counts(self, counts):
        rows = self.rows
        assert counts.held == rows.held()
        least, greatest = rows.orphaned()
        assert least <= counts.orphaned <= greatest
        least, greatest = rows.corrected
        assert least <= counts.corrected <= greatest
        assert counts.corrected + counts.discarded == len(rows.archive)

    def check_missing(self, status):
        if missing := self.rows.missing():
            listed = missing_heights(self.db)
            for table in self.tables:
                assert missing <= listed[table], table
            assert status.state != "ok"


class FamilyRun(Run):
    """Each row has a child and a grandchild with its id and no height, which share its fate."""

    tables = ("t", "child", "grandchild")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        for parent, child in zip(self.tables, self.tables[1:]):
            self.sql(f"CREATE TABLE {child}"
                     f" (id int PRIMARY KEY REFERENCES {parent} {self.rng.choice(KEY_ACTIONS)})")
            self.sql("SELECT reorg_guard_table(%s, 'c', via => %s)", child, parent)

    def insert(self, rows):
        super().insert(rows)
        for child in self.tables[1:]:
            self.sql.insert(child, [(row.id,) for row in rows])


@pytest.mark.parametrize("seed", seeds(1, 5))
@pytest.mark.parametrize("fork_choice", ["latest", "heaviest"])
@pytest.mark.parametrize("retraction", ["off", "immediate", "deferred"])
@pytest.mark.sampled
def test_database_agrees_with_model(db, retraction, fork_choice, seed):
    Run(db, seed, retraction, fork_choice).play()


@pytest.mark.parametrize("seed", seeds(2))
@pytest.mark.parametrize("fork_choice", ["latest", "heaviest"])
@pytest.mark.parametrize("retraction", ["off", "immediate", "deferred"])
@pytest.mark.slow
def test_via_tables_agree_with_model(db, retraction, fork_choice, seed):
    FamilyRun(db, seed, retraction, fork_choice).play()

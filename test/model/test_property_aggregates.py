"""Aggregates against their own queries, after every step of a random life."""

import random

import pytest

from aggregates.setups import QUERIES, add_aggregate, add_source, add_sources, assert_equal

NAMES = ["ann", "bob", "cy", None]
SOURCES = ["trades", "gifts"]


class Life:
    """Rows that retention takes move to the table "kept_" and its source's name."""

    def __init__(self, db, seed):
        self.db, self.random = db, random.Random(seed)
        self.hashes, self.branches, self.floor, self.made = {0: "a0"}, 0, 0, []
        add_sources(db, tip=0)
        if seed % 2:
            db("SELECT reorg_unguard_table('trades'); DROP TABLE trades")
            add_source(db, rest="PARTITION BY HASH (place)")
            for part in range(2):
                db(f"CREATE TABLE trades_{part} PARTITION OF trades"
                   f" FOR VALUES WITH (MODULUS 2, REMAINDER {part})")
        for source in SOURCES:
            db(f"CREATE TABLE kept_{source} (LIKE {source})")

    def tip(self):
        return max(self.hashes)

    def next_height(self):
        return self.db.value("SELECT reorg_resume('c', 'l')")

    def add_row(self, height, place):
        pick = self.random.choice
        self.db(f"INSERT INTO {pick(SOURCES + ['trades'])} VALUES (%s, %s, %s, %s, %s, %s)",
                height, self.hashes[height], place, pick(NAMES), pick(NAMES),
                pick([None, 1, 2, 2.5, 7, 9]))

    def grow(self):
        height = self.tip() + 1
        self.hashes[height] = f"b{self.branches}h{height}"
        self.db.record(height, self.hashes[height], self.hashes[height - 1])

    def load(self):
        self.grow()
        for height in range(self.next_height(), self.tip() + 1):
            with self.db.transaction():
                self.db("SELECT reorg_advance('c', 'l', %s, %s, %s::text)",
                        height, height, self.hashes[height])
                for place in range(self.random.randrange(5)):
                    self.add_row(height, place)

    def forget_kept(self):
        height = self.next_height()
        self.floor = min(self.floor, height)
        for source in SOURCES:
            self.db(f"DELETE FROM kept_{source} WHERE height >= %s", height)

    def reorg(self):
        depth = min(self.random.choice([1, 1, 2, 5]), self.tip() - 1)
        if depth > 0:
            self.branches += 1
            for _ in range(depth):
                del self.hashes[self.tip()]
            for _ in range(depth + 1):
                self.grow()
            self.forget_kept()

    def rewind(self):
        if self.next_height() > 1:
            self.db("SELECT reorg_rewind('c', 'l', %s)", max(1, self.next_height() - 3))
            self.forget_kept()

    def update(self):
        self.db("UPDATE trades SET amount = %s, seller = %s WHERE height %% 3 = %s AND place < 2",
                self.random.choice([None, 0, 11]), self.random.choice(NAMES),
                self.random.randrange(3))

    def delete(self):
        """The lowest rows stay, or it would be retention."""
        self.db("DELETE FROM trades WHERE amount = %s AND place > 0"
                " AND height > (SELECT min(height) FROM trades)", self.random.choice([1, 7, 9]))

    def retire(self):
        if len(self.made) == len(QUERIES) and self.next_height() - self.floor > 7:
            self.floor += 3
            for source in SOURCES:
                # Retention is refused over a hole, up to the oldest height that stays.
                self.db(f"SELECT reorg_dismiss(%s, 0, coalesce(min(height), %s)) FROM {source}"
                        " WHERE height >= %s", source, self.floor, self.floor)
                self.db("SELECT reorg_set_floor(%s, %s)", source, self.floor)
                self.db(f"WITH old AS (DELETE FROM {source} WHERE height < %s RETURNING *)"
                        f" INSERT INTO kept_{source} TABLE old", self.floor)

    def add(self):
        for name in [name for name in QUERIES if name not in self.made][:2]:
            add_aggregate(self.db, name)
            self.db("SELECT reorg_add_cut('c', %s, ARRAY[%s, 'trades', 'gifts']::regclass[],"
                    " lag => 4)", f"k{len(self.made)}", name)
            self.made.append(name)

    def check(self):
        db = self.db
        db("SELECT reorg_settle()")
        for number, name in enumerate(self.made):
            cut = db.value("SELECT height FROM reorg_cuts WHERE cut = %s", f"k{number}")
            released = db.status().released_height
            for suffix, height in [("", self.tip()), ("_final", released), (f"_k{number}", cut)]:
                assert_equal(db, name, name + suffix, **{
                    source: f"(TABLE {source}{suffix} UNION ALL SELECT * FROM kept_{source}"
                            f" WHERE height <= {height or 0}) {source}" for source in SOURCES})

    def live(self, steps):
        for _ in range(steps):
            self.random.choice([self.load] * 5 + [self.grow, self.reorg, self.rewind, self.update,
                                                  self.delete, self.retire, self.add, self.add])()
            self.check()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sampled
def test_an_aggregate_equals_its_query(db, seed):
    life = Life(db, seed)
    life.live(45)
    with db.cluster.restored_copy(db) as life.db:
        life.check()
        life.live(10)
    assert life.made

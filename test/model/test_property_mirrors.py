"""Through any life of its source, a target loses only the rows that it is meant to."""

import itertools
import random

import pytest

from whole.setups import problems

COLUMNS = "height int, block_hash text, id int, note text"


class Life:
    def __init__(self, db, seed):
        self.db, self.draws, self.ids = db, random.Random(seed), itertools.count()
        self.chain = ["a0"]
        self.truth = {}  # The ids that each canonical block should have in the target.
        self.floor = 1
        self.hashed = self.draws.random() < 0.5
        db(f"""SELECT reorg_add_chain('c', lag => {self.draws.choice([0, 2])}, max_depth => 8),
                      reorg_record_block('c', 0, 'a0', NULL);
               CREATE TABLE t ({COLUMNS}); CREATE INDEX ON t (height);
               CREATE TABLE pace (height int, block_hash text); CREATE INDEX ON pace (height);
               CREATE TABLE copy (height int, id int, note text
                                  {", block_hash text" if self.hashed else ""});
               CREATE INDEX ON copy (height);
               SELECT reorg_guard_table('t', 'c'), reorg_guard_table('pace', 'c'),
                      reorg_add_cut('c', 'k', '{{t}}', pace => 'pace'),
                      reorg_add_mirror('c', 'k', 't', 'copy')""")

    def some_height(self):
        return self.draws.randint(min(self.floor, len(self.chain) - 1), len(self.chain) - 1)

    def write(self, height, count):
        for _ in range(count):
            self.truth[height].add(id := next(self.ids))
            self.db("INSERT INTO t VALUES (%s, %s, %s)", height, self.chain[height], id)

    def grow(self):
        for _ in range(self.draws.randint(1, 4)):
            height = len(self.chain)
            self.chain.append(f"b{next(self.ids)}")
            self.db.record(height, self.chain[-1], self.chain[-2])
            self.truth[height] = set()
            self.write(height, self.draws.choice([0, 1, 3]))
            self.db("INSERT INTO pace VALUES (%s, %s)", height, self.chain[-1])

    def reorg(self):
        first = max(len(self.chain) - self.draws.randint(1, 6), self.floor, 1)
        top = len(self.chain) + 3
        del self.chain[first:]
        self.truth = {height: ids for height, ids in self.truth.items() if height < first}
        self.grow()
        self.db("SELECT reorg_dismiss(tbl, %s, %s) FROM reorg_tables", first, top)

    def halt(self):
        if len(self.chain) > 12:
            self.db.record(2, f"f{next(self.ids)}", self.chain[1])

    def turn_down(self):
        self.db("SELECT reorg_acknowledge('c')")

    def update(self):
        self.db("UPDATE t SET note = %s WHERE height >= %s", str(next(self.ids)),
                self.some_height())

    def source_ids(self, height):
        return set(self.db.column("SELECT id FROM t WHERE height = %s", height))

    def late_row(self):
        height = self.some_height()
        if height >= self.floor and self.source_ids(height) == self.truth[height]:
            self.write(height, 1)

    def delete_on_purpose(self):
        height = self.some_height()
        older = self.db("SELECT 1 FROM t WHERE height >= %s AND height < %s", self.floor, height)
        if older and self.source_ids(height):
            with self.db.transaction():
                self.db("DELETE FROM t WHERE height = %s", height)
                self.db("SELECT reorg_dismiss('t', %s, %s)", height, height)
            self.truth[height] = set()

    def copied(self):
        return self.db.value("SELECT coalesce(height, 0) FROM reorg_mirrors")

    def lose(self):
        height = self.some_height()
        if height <= self.copied() and self.db(
                "SELECT 1 FROM t WHERE height >= %s AND height < %s", self.floor, height):
            self.db("DELETE FROM t WHERE height = %s", height)

    def give_up(self):
        self.db("SELECT reorg_dismiss('t', 0, %s)", len(self.chain))

    def retire(self):
        self.floor = max(self.floor, min(self.copied(), self.floor + 3, len(self.chain) - 8))
        self.db("SELECT reorg_set_floor('t', %s)", self.floor)
        self.db("DELETE FROM t WHERE height < %s AND height <= %s", self.floor, self.copied())

    def target(self):
        return {(row.height, row.id) for row in self.db("TABLE copy")}

    def right_rows(self):
        return {(height, id) for height, ids in self.truth.items() for id in ids}

    def maintain(self):
        before = self.target()
        self.db("UPDATE reorg_guard.mirror SET batch_rows = %s", self.draws.choice([1, 1000]))
        self.db("CALL reorg_maintain()")
        assert before & self.right_rows() <= self.target()
        assert self.db.value("SELECT last_error FROM reorg_mirrors") is None
        assert self.db("SELECT id FROM copy GROUP BY id HAVING count(*) > 1") == []
        if self.hashed:
            assert set(self.db.column("SELECT block_hash FROM copy")) <= set(self.chain)
        cut = self.db.value("SELECT coalesce(height, 0) FROM reorg_cuts")
        assert ({row for row in self.target() if row[0] <= cut}
                == {row for row in self.right_rows() if row[0] <= cut})
        assert self.db("SELECT id, note FROM t_k EXCEPT SELECT id, note FROM copy") == []


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.sampled
def test_a_target_keeps_every_row_of_a_canonical_block(db, seed):
    life = Life(db, seed)
    steps = [life.grow] * 4 + [life.maintain] * 5 + [life.reorg] * 2 + [
        life.halt, life.turn_down, life.turn_down, life.update, life.late_row,
        life.delete_on_purpose, life.lose, life.give_up, life.retire]
    life.grow()
    for _ in range(90):
        life.draws.choice(steps)()
    for step in life.turn_down, life.give_up, life.maintain:
        step()
    assert life.copied() >= len(life.chain) - 3 and "mirror_behind" not in problems(db)

"""Reorgs that are recorded as a worker does it, while tables are locked and batches are open.

At every step the views show only the chain's rows, and the cut shows all of them up to its height.
Once nothing is locked, the loaders catch up and every table equals the chain.
"""

import random
from contextlib import suppress

import psycopg
import pytest

from model.blocks import seeds

SET_UP = """
SELECT reorg_add_chain('c', lag => 1);
SELECT reorg_add_loader('c', name, 1) FROM unnest('{a, b}'::text[]) name;
CREATE TABLE hashed (height int, block_hash text, block text, PRIMARY KEY (height, block));
CREATE TABLE plain (height int PRIMARY KEY, block text);
CREATE TABLE child (height int, block text, FOREIGN KEY (height, block) REFERENCES hashed);
CREATE TABLE loose (height int, block_hash text, block text, UNIQUE (height, block_hash));
CREATE TABLE story (id int PRIMARY KEY, blocks text[]);
INSERT INTO story VALUES (1, '{}');
SELECT reorg_guard_table('hashed', 'c', loader => 'a'), reorg_guard_state_table('story', 'c', 'a'),
       reorg_guard_table('plain', 'c', loader => 'b'), reorg_guard_table('loose', 'c'),
       reorg_guard_table('child', 'c', loader => 'b');
SELECT reorg_add_cut('c', 'k', '{hashed, story, plain, child}')"""
WRITES = {"a": ["INSERT INTO hashed VALUES (%(height)s, %(hash)s, %(hash)s)",
                "UPDATE story SET blocks = blocks || %(hash)s::text"],
          "b": ["INSERT INTO plain VALUES (%(height)s, %(hash)s)",
                "INSERT INTO child VALUES (%(height)s, %(hash)s)"]}
ROW_TABLES = ["hashed", "plain", "child", "loose"]

# The child's parent may not be loaded yet.
REFUSALS = (psycopg.errors.LockNotAvailable, psycopg.errors.SerializationFailure,
            psycopg.errors.ForeignKeyViolation)


class World:
    def __init__(self, db, seed):
        self.db, self.draw, self.chain, self.blocks = db, random.Random(seed), [], 0
        self.user, self.loaders, self.open = db.another(), {n: db.another() for n in "ab"}, set()
        db(SET_UP)
        db("SET reorg_guard.patience = growing; SET client_min_messages = error")
        for each in self.user, *self.loaders.values():
            each("SET lock_timeout = '5ms'")
        self.user("BEGIN")

    def close(self):
        for each in self.user, *self.loaders.values():
            each.close()

    def extend(self):
        self.blocks += 1
        self.db.record(len(self.chain) + 1, f"h{self.blocks}", (["h0"] + self.chain)[-1])
        self.chain.append(f"h{self.blocks}")

    def reorg(self):
        if len(self.chain) > 1:
            del self.chain[max(1, len(self.chain) - self.draw.randint(1, 4)):]
            self.extend()

    def lock(self):
        try:
            self.user(f"LOCK {self.draw.choice([*ROW_TABLES, 'story'])} IN SHARE MODE")
        except REFUSALS:
            self.unlock()

    def unlock(self):
        self.user("ROLLBACK; BEGIN")

    def load(self, name=None, stay_open=False):
        """False if it is level."""
        name = name or self.draw.choice("ab")
        loader = self.loaders[name]
        if name in self.open:
            loader("COMMIT")
            self.open.remove(name)
            return True
        first = loader.value("SELECT reorg_resume('c', %s)", name)
        last = min(first + self.draw.randint(0, 2), len(self.chain))
        if last < first:
            return False
        try:
            loader("BEGIN")
            loader("SELECT reorg_advance('c', %s, %s, %s, %s::text)", name, first, last,
                   self.chain[last - 1])
            for height in range(first, last + 1):
                for write in WRITES[name]:
                    loader.connection.execute(write, {"height": height,
                                                      "hash": self.chain[height - 1]})
        except REFUSALS:
            loader("ROLLBACK")
            return True

        # One that has done a rewind has the chain's lock, and this test has only one thread.
        if stay_open and not loader("SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid()"
                                    " AND classid::regclass::text = 'reorg_guard.chain'"):
            self.open.add(name)
        else:
            loader("COMMIT")
        return True

    def begin_batch(self):
        self.load(stay_open=True)

    def load_loose(self):
        with self.db.another() as loader, suppress(*REFUSALS):
            loader("SET lock_timeout = '5ms'")
            loader("INSERT INTO loose SELECT height, hash, hash FROM unnest(%s::text[])"
                   " WITH ORDINALITY b (hash, height) ON CONFLICT DO NOTHING", self.chain)

    def maintain(self):
        self.db("CALL reorg_maintain()")

    def shown(self, source):
        if source.startswith("story"):
            return self.db.column(f"SELECT unnest(blocks) FROM {source}")
        return self.db.column(f"SELECT block FROM {source} ORDER BY height")

    def check(self):
        height = self.db.value("SELECT coalesce(height, 0) FROM reorg_cuts")
        for table in "hashed", "story", "plain", "child":
            final = self.shown(f"{table}_final")
            assert final == self.chain[:len(final)], table
            assert self.shown(f"{table}_k") == self.chain[:height], table
        assert set(self.shown("loose_final")) <= set(self.chain)
        if any(set(self.shown(table)) - set(self.chain) for table in [*ROW_TABLES, "story"]):
            assert self.db.status().state != "ok"

    def finish(self):
        self.unlock()
        for name in [*self.open]:
            self.load(name)
        for name in "abab":
            for _ in range(200):
                if not self.load(name):
                    break
        self.maintain()
        self.load_loose()
        for table in *ROW_TABLES, "story":
            assert self.shown(table) == self.chain, table
        assert self.db("SELECT tbl FROM reorg_tables WHERE pending OR last_error IS NOT NULL") == []


@pytest.mark.parametrize("seed", seeds(17))
def test_views_stay_right_and_the_tables_catch_up(db, seed):
    world = World(db, seed)
    steps = [world.extend] * 4 + [world.load] * 6 + [world.reorg, world.lock, world.maintain] * 2
    steps += [world.unlock, world.begin_batch, world.load_loose]
    try:
        for _ in range(120):
            world.draw.choice(steps)()
            world.check()
        world.finish()
    finally:
        world.close()

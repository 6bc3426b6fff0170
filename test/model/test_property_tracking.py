"""A loader with a tracked table of blocks, and the worker, take turns on an Anvil that reorgs."""

import itertools
import random

import pytest

from model.rows import SWEEP_DEPTH
from support.following import Followed

STEPS = 70

# Each table, and its column that says which block a row came from.
TABLES = {"blocks": "hash", "hashed": "block_hash", "hashless": "origin"}


class Loader:
    """It writes what it fetched some time later, so its blocks may be orphans by then."""

    def __init__(self, db, node, refetches):
        self.db, self.node, self.refetches = db, node, refetches
        self.fetched, self.unwritten = [], []

    def header(self, height):
        block = self.node("eth_getBlockByNumber", hex(height), False)
        return block and (height, block["hash"], block["parentHash"])

    def fetch(self, last):
        while self.refetches and self.fetched and (
                self.fetched[-1] != self.header(len(self.fetched) - 1)):
            self.fetched.pop()
        new = list(map(self.header, range(len(self.fetched), last + 1)))
        self.fetched += new
        self.unwritten += new

    def write(self, count):
        for height, hash, parent in self.unwritten[:count]:
            with self.db.transaction():
                self.db("INSERT INTO blocks VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
                        height, hash, parent)
                self.db("INSERT INTO hashed VALUES (%s, %s)", height, hash)
                self.db("INSERT INTO hashless VALUES (%s, %s)", height, hash)
        del self.unwritten[:count]


def let_worker_catch_up(followed):
    followed.db("SELECT reorg_start_worker()")
    followed.wait_for_tip()
    followed.db("SELECT reorg_stop_worker()")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("refetches", [False, True], ids=["by height", "refetches"])
@pytest.mark.parametrize("lag", [0, 2])
@pytest.mark.parametrize("unique", ["", "UNIQUE"])
@pytest.mark.sampled
def test_rows_are_right_or_listed(db, anvil, unique, lag, refetches, seed):
    choices = random.Random(f"{unique} {lag} {refetches} {seed}")
    anvil.mine(10)
    followed = Followed(db, anvil, use_finality=False)
    let_worker_catch_up(followed)
    db(f"""CREATE TABLE blocks (height bigint {unique}, hash text UNIQUE, parent_hash text);
           CREATE TABLE hashed (height bigint, block_hash text);
           CREATE TABLE hashless (height bigint, origin text);
           SELECT reorg_track_headers('blocks', 'c');
           SELECT reorg_guard_table('hashed', 'c'),
                  reorg_guard_table('hashless', 'c', 'height', allow => '{{no_hash}}')""")
    loader = Loader(db, anvil, refetches)
    branches = map(chr, itertools.count(ord("b")))

    def reorg():
        depth = choices.randint(1, 4)
        anvil.reorg(depth, depth + choices.randint(1, 2), next(branches))

    for step in choices.choices(
            [lambda: anvil.mine(choices.randint(1, 3)), reorg,
             lambda: loader.fetch(anvil.height() - lag),
             lambda: loader.write(choices.randint(1, 8)),
             lambda: let_worker_catch_up(followed)], weights=[2, 1, 2, 2, 1], k=STEPS):
        step()
    loader.fetch(anvil.height())
    loader.write(len(loader.unwritten))
    right = set(followed.node_chain().items())
    anvil("anvil_mine", SWEEP_DEPTH + 1)
    let_worker_catch_up(followed)

    db("SELECT reorg_retract()")
    assert followed.histogram()
    for table, origin in TABLES.items():
        shown = set(map(tuple, db(f"SELECT height, {origin} FROM {table}_final")))
        listed = db.column("SELECT generate_series(from_height, to_height) FROM reorg_missing()"
                           " WHERE tbl = %s::regclass", table)
        assert {height for height, _ in shown ^ right} <= set(listed), table
        assert table == "hashless" or shown <= right
        assert table == "hashless" or not refetches or shown == right

"""What the property tests share: a tree of blocks, seeds, and a transcript of each run."""

import os
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg

KEY_ACTIONS = ("", "ON DELETE RESTRICT", "ON DELETE CASCADE", "DEFERRABLE INITIALLY DEFERRED")


def seeds(*defaults):
    """With REORG_SLOW=1, REORG_SEEDS=100 runs the first hundred seeds; 100-200 the next."""
    limits = os.environ.get("REORG_SEEDS")
    return range(*map(int, limits.split("-"))) if limits else defaults


def pick(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


@dataclass(eq=False)
class Block:
    height: int
    hash: str
    parent: "Block" = field(default=None, repr=False)
    work: int = field(default=1, repr=False)
    transfers: tuple = field(default=(), repr=False)

    def __post_init__(self):
        self.total_work = self.work + (self.parent.total_work if self.parent else 0)

    @property
    def parent_hash(self):
        return self.parent and self.parent.hash

    def branch(self):
        """The blocks from the first one to this one."""
        blocks, block = [], self
        while block:
            blocks.append(block)
            block = block.parent
        return blocks[::-1]


class Transcript:
    """Runs statements and prints them, so that a failure comes with a script for psql."""

    def __init__(self, db):
        self.db = db
        self.statements = 0

    def __call__(self, sql, *parameters):
        statement = psycopg.ClientCursor(self.db.connection).mogrify(sql, parameters or None)
        print(f"{statement};")
        self.statements += 1
        return self.db(statement)

    @contextmanager
    def transaction(self):
        self("BEGIN")
        try:
            yield
        except BaseException:
            self("ROLLBACK")
            raise
        self("COMMIT")

    def call(self, function, *arguments):
        """Call a function whose first argument is the chain, and return its one row."""
        (row,) = self(f"SELECT * FROM {function}('c'{', %s' * len(arguments)})", *arguments)
        return row

    def insert(self, table, rows, suffix=""):
        if rows:
            one_row = f"({', '.join(['%s'] * len(rows[0]))})"
            self(f"INSERT INTO {table} VALUES {', '.join([one_row] * len(rows))} {suffix}",
                 *(value for row in rows for value in row))


def plain_rows(db, table, columns):
    """The rows that the plain SQL form of the view's condition selects."""
    condition = db.value("SELECT reorg_guard.plain_condition(g) FROM reorg_guard.guard g"
                         " WHERE g.tbl = %s::regclass", table)
    return db(f"SELECT {columns} FROM {table} WHERE {condition}")


def missing_heights(db):
    """What reorg_missing lists, by table name."""
    heights = defaultdict(set)
    for row in db("SELECT * FROM reorg_missing()"):
        heights[row.tbl].update(range(row.from_height, row.to_height + 1))
    return heights

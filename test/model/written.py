"""Tables for a user who writes, and connections that may wait for each other.

Every row reads as a Row, whatever its table. Its note is a value that the chain does not give.
"""

import itertools
import threading
from contextlib import contextmanager
from typing import NamedTuple

from model.blocks import Transcript
from model.node import START_HEIGHT

KEYS = ("block_number, block_hash, log_index", "block_number, log_index")
PARTITION_WIDTH = 4


class Row(NamedTuple):
    height: int
    hash: str
    index: int
    note: int
    id: int


def places(rows):
    return {row[:3] for row in rows}


class Session(Transcript):
    """If a statement waits for the rival's transaction, that commits, and the statement goes on."""

    def __init__(self, db, label=""):
        super().__init__(db)
        self.label, self.rival = label, None

    def is_open(self):
        return self.db.connection.info.transaction_status.name != "IDLE"

    def __call__(self, sql, *parameters):
        with self._unblocked():
            return super().__call__(self.label + sql, *parameters)

    def copy(self, table, rows):
        lines = "".join("\t".join(map(str, row)) + "\n" for row in rows)
        print(f"{self.label}COPY {table} FROM STDIN;\n{lines}\\.")
        with self._unblocked(), self.db.connection.cursor().copy(f"COPY {table} FROM STDIN") as to:
            to.write(lines)

    @contextmanager
    def _unblocked(self):
        if not (self.rival and self.rival.is_open()):
            yield
            return
        done, pid = threading.Event(), self.db.connection.info.backend_pid
        watch = threading.Thread(target=self._watch, args=(done, pid))
        watch.start()
        try:
            yield
        finally:
            done.set()
            watch.join()

    def _watch(self, done, pid):
        while not done.wait(0.01):
            if self.rival.db.value("SELECT pg_blocking_pids(%s) <> '{}'", pid):
                return self.rival("COMMIT /* while that waits */")


class Logs:
    height, parent = "block_number", None
    ids = itertools.count(1)

    def __init__(self, sql, name, key, layout=""):
        self.name, self.key = name, key
        sql(f"CREATE TABLE {name} (block_number bigint, block_hash text, log_index int, note int,"
            f" id int{' UNIQUE' * (not layout)}, UNIQUE ({key})) {layout}")

    def guard(self, sql, loader, restore):
        sql("SELECT reorg_guard_table(%s, 'c', loader => %s, restore => %s)",
            self.name, loader, restore)

    def read(self, db, suffix=""):
        return sorted(map(Row._make, db(self.query(self.name + suffix))))

    def query(self, relation):
        return f"SELECT * FROM {relation}"

    def places_of(self, blocks):
        return {(block.height, block.hash, index)
                for block in blocks for index in range(len(block.transfers))}

    def values(self, db, blocks):
        return [(*place, 0, next(self.ids)) for place in sorted(self.places_of(blocks))]

    def write(self, sql, blocks):
        sql.insert(self.name, self.values(sql.db, blocks), "ON CONFLICT DO NOTHING")

    def between(self, first, last):
        return f"{self.height} BETWEEN {first} AND {last}"


class PartitionedLogs(Logs):
    def __init__(self, sql, name, key):
        super().__init__(sql, name, key, "PARTITION BY RANGE (block_number)")
        edges = [START_HEIGHT + PARTITION_WIDTH * number for number in range(5)] + [10 ** 6]
        self.partitions = {f"{name}_{low}": range(low, high) for low, high in zip(edges, edges[1:])}
        for partition in self.partitions:
            sql(self.creation(partition))

    def bounds(self, partition):
        heights = self.partitions[partition]
        return f"FOR VALUES FROM ({heights.start}) TO ({heights.stop})"

    def creation(self, partition):
        return f"CREATE TABLE {partition} PARTITION OF {self.name} {self.bounds(partition)}"


class Children(Logs):
    """One row for each of its parent's. Only its foreign key gives its block."""

    def __init__(self, sql, parent, action):
        self.name, self.parent, self.key = f"{parent.name}_child", parent, "id"
        sql(f"CREATE TABLE {self.name} (id int UNIQUE REFERENCES {parent.name} (id) {action},"
            " note int)")

    def guard(self, sql, loader, restore):
        sql("SELECT reorg_guard_table(%s, 'c', via => %s)", self.name, self.parent.name)

    def query(self, relation):
        return (f"SELECT block_number, block_hash, log_index, c.note, id FROM {relation} c"
                f" JOIN {self.parent.name} USING (id)")

    def values(self, db, blocks):
        wanted = self.places_of(blocks)
        return [(row.id, 0) for row in self.parent.read(db) if row[:3] in wanted]

    def between(self, first, last):
        return f"id IN (SELECT id FROM {self.parent.name} WHERE {super().between(first, last)})"


class Blocks(Logs):
    """A tracked table of headers."""

    name, height, key = "blocks", "number", "hash"

    def __init__(self, sql):
        sql("CREATE TABLE blocks (number bigint, hash text UNIQUE, parent_hash text, note int,"
            " id int); CREATE INDEX ON blocks (number)")

    def guard(self, sql, loader, restore):
        sql("SELECT reorg_track_headers('blocks', 'c')")

    def query(self, relation):
        return f"SELECT number, hash, 0 AS index, note, id FROM {relation}"

    def places_of(self, blocks):
        return {(block.height, block.hash, 0) for block in blocks}

    def values(self, db, blocks):
        return [(block.height, block.hash, block.parent_hash, 0, next(self.ids))
                for block in blocks]

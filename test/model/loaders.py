"""Loaders written as the manual prescribes, and a scheduler that interleaves them with a node.

A loader's round is a generator that yields between calls, wherever the node may reorg or
another loader may run.
"""

import random
from contextlib import suppress

import psycopg

from model.blocks import KEY_ACTIONS, Transcript
from model.node import START_HEIGHT, Log, Node, logs_of

KEYS = {
    "transaction": ", UNIQUE (tx)",
    "position": ", UNIQUE (block_number, log_index)",
    "block": ", UNIQUE (block_hash, log_index)",
    "none": "",
}


def up_to(height, blocks):
    return [block for block in blocks if block.height <= height]


class LogTable:
    def __init__(self, sql, name, key, hashed=True):
        self.sql, self.name, self.hashed = sql, name, hashed
        self.names, self.key = (name,), key
        self.columns = ", ".join(f for f in Log._fields if hashed or f != "block_hash")
        sql(f"CREATE TABLE {name} (block_number bigint,{' block_hash text,' * hashed}"
            f" log_index int, tx int{KEYS[key]})")
        sql(f"CREATE INDEX ON {name} (block_number)")

    def rows_of(self, blocks):
        return sorted(tuple(log) if self.hashed else (log.block_number, log.log_index, log.tx)
                      for log in logs_of(blocks))

    def write(self, blocks):
        self.sql.insert(self.name, self.rows_of(blocks), "ON CONFLICT DO NOTHING")

    def read(self, suffix=""):
        return sorted(map(tuple, self.sql.db(f"SELECT * FROM {self.name}{suffix}")))


class ViaTable(LogTable):
    """A copy of each row of a guarded table with a key. Only its foreign key gives its block."""

    def __init__(self, parent, rng):
        self.sql, self.parent, self.name = parent.sql, parent, f"{parent.name}_child"
        self.names, self.key, self.hashed = (self.name,), parent.key, parent.hashed
        key = KEYS[self.key].removeprefix(", UNIQUE ")
        self.sql(f"CREATE TABLE {self.name} (LIKE {parent.name}, UNIQUE {key}, FOREIGN KEY {key}"
                 f" REFERENCES {parent.name} {key} {rng.choice(KEY_ACTIONS)})")
        self.sql("SELECT reorg_guard_table(%s, 'c', via => %s)", self.name, parent.name)

    def write(self, blocks):
        """Not the rows whose parent was kept out, or has been retracted."""
        rows = set(self.rows_of(blocks)).intersection(self.parent.read())
        self.sql.insert(self.name, sorted(rows), "ON CONFLICT DO NOTHING")


class BlockTable(LogTable):
    """A tracked table of headers."""

    def __init__(self, sql):
        self.sql, self.name, self.hashed = sql, "blocks", True
        self.names, self.key = ("blocks",), "position"
        sql("CREATE TABLE blocks (number bigint PRIMARY KEY, hash text, parent_hash text)")
        sql("SELECT reorg_track_headers('blocks', 'c')")

    def rows_of(self, blocks):
        return [(block.height, block.hash, block.parent_hash) for block in blocks]


class Simulation:
    def __init__(self, db, seed, retraction=None):
        self.db, self.sql = db, Transcript(db)
        self.rng = random.Random(seed)
        self.node = Node(self.rng)
        self.loaders = []
        self._rounds = {}
        self.sql.call("reorg_add_chain", self.rng.randrange(4),
                      retraction or self.rng.choice(["immediate", "deferred"]))
        self.record(self.node.base)

    def record(self, block):
        return self.sql.call("reorg_record_block", block.height, block.hash, block.parent_hash)

    def recorded_branch(self, status):
        """The node's blocks, from the start, that lead to the tip that the database knows."""
        return [block for block in self.node.ever_mined[status.tip_hash].branch()
                if block.height >= START_HEIGHT]

    def sweep(self):
        self.sql("SELECT * FROM reorg_retract('c')")

    def run(self, steps, check):
        """Check after every step that changed the database."""
        for _ in range(steps):
            before = self.sql.statements
            chance = self.rng.random()
            if chance < 0.18:
                self.node.step()
            elif chance < 0.2:
                self.sweep()
            else:
                self._step(self.rng.choice(self.loaders))
            if self.sql.statements != before:
                check()

    def settle(self, check):
        """The node stops, and the loaders catch up with it."""
        self.node.outgrow_every_branch()
        self.catch_up()
        check()

    def catch_up(self, check=lambda: None):
        """Check after every step that changed the database."""
        for _ in range(2000):
            behind = [loader for loader in dict.fromkeys(self.loaders) if not loader.is_done()]
            if not behind:
                return
            before = self.sql.statements
            self._step(self.rng.choice(behind))
            if self.sql.statements != before:
                check()
        raise AssertionError("the loaders never caught up")

    def _step(self, loader):
        try:
            next(self._rounds.setdefault(loader, loader.round()))
        except (StopIteration, psycopg.errors.SerializationFailure):
            del self._rounds[loader]


class Follower:
    """Records the node's head, and the ancestors that lineage asks for."""

    def __init__(self, simulation):
        self.simulation = simulation
        self.db, self.sql = simulation.db, simulation.sql
        self.node, self.rng = simulation.node, simulation.rng

    def is_done(self):
        return self.db.status().tip_hash == self.node.head.hash

    def round(self):
        yield from self.walk_from(self.node.head)

    def walk_from(self, block):
        while block:
            yield
            result = self.record(block)
            yield
            if result.outcome == "side":
                self.sql.call("reorg_set_head", block.hash)
            block = result.need_hash and self.node.by_hash(result.need_hash)

    def record(self, block):
        return self.simulation.record(block)


class ArrayFollower(Follower):
    """Sends a few ancestors along with each header."""

    def record(self, block):
        blocks = [b for b in block.branch()[-self.rng.randint(1, 4):]
                  if b.height >= self.node.base.height]
        outcomes = self.sql("SELECT * FROM reorg_record_blocks('c', %s, %s, %s)",
                            [b.height for b in blocks], [b.hash for b in blocks],
                            [b.parent_hash for b in blocks])
        assert len(outcomes) == len(blocks)
        return outcomes[-1]


class NamedLoader(Follower):
    """Owns tables: anything with write(blocks)."""

    def __init__(self, simulation, name):
        super().__init__(simulation)
        self.name, self.tables = name, []
        self.batch_ends = []
        self.sql.call("reorg_add_loader", name, START_HEIGHT)

    def own(self, table):
        self.sql("SELECT reorg_guard_table(%s, 'c', loader => %s)", table.name, self.name)
        self.tables.append(table)
        return table

    def position(self):
        return self.db.value("SELECT reorg_resume('c', %s)", self.name)

    def is_done(self):
        return super().is_done() and self.position() > self.node.head.height

    def commit(self, first, blocks, *header):
        """With the rest of a header, from its parent on, record it too."""
        end = blocks[-1].height, blocks[-1].hash
        with self.sql.transaction():
            if header and self.rng.random() < 0.7:
                self.sql.call("reorg_record_and_advance", self.name, first, *end, *header)
            else:
                if header:
                    self.sql.call("reorg_record_block", *end, *header)
                self.sql.call("reorg_advance", self.name, first, *end)
            for table in self.tables:
                table.write(blocks)
        self.batch_ends = [end for end in self.batch_ends if end < first] + [blocks[-1].height]


class FullHeaderLoader(NamedLoader):
    def round(self):
        yield from super().round()
        first = self.position()
        yield
        hashes = self.db.column(
            "SELECT hash FROM reorg_blocks WHERE status = 'canonical'"
            " AND height BETWEEN %s AND %s ORDER BY height", first, first + self.rng.randrange(6))
        yield
        blocks = [self.node.by_hash(hash) for hash in hashes]
        yield
        if blocks and all(blocks):
            self.commit(first, blocks)


class BlockLoader(NamedLoader):
    """Records each header with its rows, and by itself only when that is refused."""

    def round(self):
        first = self.position()
        yield
        block = self.node.at(first)
        yield
        if block:
            with suppress(psycopg.errors.SerializationFailure):
                return self.commit(first, [block], block.parent_hash)
        yield from self.walk_from(block or self.node.head)


class RangeLoader(NamedLoader):
    """Sees only the hash at the end of each range."""

    def round(self):
        node, returns = self.node, self.node.returns
        first = self.position()
        end = node.at(min(first + self.rng.randrange(6), node.head.height))
        yield
        head = yield from self._agreed_head()
        if not head or end.height < first:
            return
        blocks = node.between(first, end.height)
        yield
        # A branch that leaves and returns between the two readings of the end hash would
        # break the proviso that rows come from the branch of to_hash.
        if node.at(end.height) is not end or node.returns != returns:
            return
        yield
        self.commit(first, blocks, None, None, None, head)

    def _agreed_head(self):
        recorded = self.db("SELECT height, hash FROM reorg_blocks WHERE status = 'canonical'"
                           " ORDER BY height DESC")
        head = recorded[0].hash
        for height, hash in recorded:
            block = self.node.at(height)
            yield
            if not block:
                return None
            if block.hash == hash == head:
                return head
            if block.hash == hash:
                self.sql.call("reorg_set_head", hash, head)
                return None


class ByHeightLoader(Follower):
    """Has no name, and never goes back. It writes a block's rows once that is canonical."""

    def __init__(self, simulation, tables):
        super().__init__(simulation)
        self.tables = tables
        self.height = START_HEIGHT

    def is_done(self):
        return self.height > self.node.head.height

    def round(self):
        block = self.node.at(self.height)
        yield
        if block and self.simulation.record(block).outcome not in ("waiting", "side"):
            self._write(block)

    def _write(self, block):
        for table in self.tables:
            table.write([block])
        self.height += 1


class TrackedLoader(ByHeightLoader):
    """Knows nothing of lineage: it inserts a header into its own table, and the rows later."""

    def __init__(self, simulation, tables):
        super().__init__(simulation, tables)
        self.blocks = BlockTable(self.sql)

    def round(self):
        if block := self.node.at(self.height):
            yield
            self.sql.insert("blocks", self.blocks.rows_of([block]))
            yield
            self._write(block)


class RefillingLoader(Follower):
    """Has no name, and writes every canonical block that its table has no rows of."""

    def __init__(self, simulation, table):
        super().__init__(simulation)
        self.table = table

    def is_done(self):
        return super().is_done() and not self._absent()

    def round(self):
        yield from super().round()
        self.table.write(self._absent()[:self.rng.randint(1, 5)])

    def _absent(self):
        present = self.db.column(f"SELECT block_hash FROM {self.table.name}")
        return [block for block in self.simulation.recorded_branch(self.db.status())
                if block.transfers and block.hash not in present]

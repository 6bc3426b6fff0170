"""Those who mend tables, and one who empties them. Rounds are as in loaders.py."""

from model.blocks import missing_heights
from model.node import START_HEIGHT


class Actor:
    def __init__(self, watcher, tables):
        self.watcher, self.tables = watcher, tables
        self.db, self.sql, self.rng = watcher.db, watcher.sql, watcher.rng
        self.node = watcher.simulation.node


class Mender(Actor):
    def load(self, tables, first, last):
        """Fails unless the node serves the recorded branch, which may be gone by the writing."""
        blocks = self.node.between(max(first, START_HEIGHT), last)
        recorded = [block for block in self.watcher.branch if first <= block.height <= last]
        if blocks != recorded or self.node.head.height < last:
            return False
        for table in tables:
            # Nothing can tell a late row without a hash from its replacement.
            if not table.hashed:
                table.write(blocks)
        for table in tables:
            split = self.rng.randint(0, len(blocks))
            for part in (blocks[:split], blocks[split:]) if table.hashed else ():
                yield
                if self.rng.random() < 0.04:
                    return False
                table.write(part)
        return True

    def confirm(self, tables, first, last, ticket):
        """Sometimes late, so that reorgs come between a ticket and its use."""
        for _ in range(self.rng.choice([0, 0, 8])):
            yield
        for table in tables:
            yield
            self.sql("SELECT reorg_confirm(%s, %s, %s, %s)", table.name, first, last, ticket)
            if table not in self.watcher.unnoticed:
                self.check_listed(table, first, last)

    def check_listed(self, table, first, last):
        """Another hole can hold back the cut and the state, and so hide a wrong confirmation."""
        right = table.rows_of([b for b in self.watcher.branch if first <= b.height <= last])
        lacking = {row[0] for row in set(right).difference(table.read())}
        assert lacking <= missing_heights(self.db)[table.name], table.name


class Repairer(Mender):
    """Takes the steps of reorg_repair, and may give up at any of them."""

    def ranges(self):
        return self.db("SELECT * FROM reorg_repairable(%s::regclass[])", self.names())

    def names(self):
        return [table.name for table in self.tables]

    def is_done(self):
        return not self.ranges()

    def round(self):
        for first, last in self.ranges():
            yield
            for table in self.tables:
                self.watcher.doubt(table, first - 1)
            ((ticket,),) = self.sql("SELECT reorg_clear(%s::regclass[], %s, %s)",
                                    self.names(), first, last)
            yield
            if (yield from self.load(self.tables, first, last)):
                yield from self.confirm(self.tables, first, last, ticket)


class TicketHolder(Mender):
    """Mends by hand, with the ticket of reorg_missing. Its tables have keys, so none doubles."""

    def __init__(self, watcher, tables, loader):
        super().__init__(watcher, tables)
        self.loader = loader

    def ranges(self):
        listed = self.db("SELECT * FROM reorg_missing() WHERE from_height < %s", self.loader.height)
        return [(table, row) for row in listed for table in self.tables if table.name == row.tbl]

    def is_done(self):
        return not self.ranges()

    def round(self):
        if ranges := self.ranges():
            table, row = self.rng.choice(ranges)
            first, last = row.from_height, min(row.to_height, self.loader.height - 1)
            yield
            self.sql("SELECT reorg_evict(%s)", table.name)
            yield
            if (yield from self.load([table], first, last)):
                yield from self.confirm([table], first, last, row.ticket)


class Vandal(Actor):
    """Truncates a table now and then. A named loader is sent back, but only some time later."""

    def __init__(self, watcher, tables, loader=None):
        super().__init__(watcher, tables)
        self.loader, self.owes_rewind = loader, False

    def is_done(self):
        return not self.owes_rewind

    def round(self):
        if self.rng.random() < 0.9:
            return
        if self.owes_rewind:
            self.owes_rewind = False
            for table in self.tables:
                self.watcher.doubt(table, -1)
            self.sql.call("reorg_rewind", self.loader.name, START_HEIGHT)
        else:
            self.watcher.truncate(self.rng.choice(self.tables))
            self.owes_rewind = bool(self.loader)
        yield

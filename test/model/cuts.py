"""What a cut must show, when it may fall, and how high it must get."""

from model.ledger import Ledger
from model.loaders import ViaTable, up_to
from model.node import START_HEIGHT


class Cut:
    """Its tables have names, read(suffix) and rows_of(blocks)."""

    def __init__(self, simulation, name, tables, pace=None, loaders=()):
        self.name, self.tables, self.loaders = name, tables, loaders
        lag = simulation.rng.choice([None, 0, 1, 4])
        self.lag = simulation.db.status().lag if lag is None else lag
        simulation.sql("SELECT reorg_add_cut('c', %s, %s::regclass[], lag => %s, pace => %s)",
                       name, [name for table in tables for name in table.names], lag, pace)
        self.height, self.setbacks, self.shown = -1, 0, []
        self._doubt = None

        self.mirrored = tables[-1]
        target = f"{self.mirrored.name}_{name}_copy"
        self.added_column = "root_height" if isinstance(self.mirrored, ViaTable) else None
        simulation.sql(f"CREATE TABLE {target} (LIKE {self.mirrored.name})")
        if self.added_column:
            simulation.sql(f"ALTER TABLE {target} ADD {self.added_column} bigint")
        simulation.sql("SELECT reorg_add_mirror('c', %s, %s, %s, height_column => %s)",
                       name, self.mirrored.name, target, self.added_column)

    def check_mirror(self, branch):
        """After upkeep. Above a cut that has fallen, it may keep rows of canonical blocks."""
        rows = self.mirrored.read(f"_{self.name}")
        copied = self.mirrored.read(f"_{self.name}_copy")
        if self.added_column:
            assert all(row[0] == row[-1] for row in copied)
            copied = [row[:-1] for row in copied]
        assert [row for row in copied if row[0] <= self.height] == rows
        assert set(copied) <= set(self.mirrored.rows_of(branch))

    def doubt(self, height):
        """What it shows above this height is in question, so the next check lets it fall."""
        self._doubt = height if self._doubt is None else min(self._doubt, height)

    def check(self, row, branch, recorded, unnoticed):
        """After at most one transaction. Upkeep has yet to see the "unnoticed" tables' losses."""
        height = -1 if row.height is None else row.height
        if height < self.height:
            assert self._doubt is not None and height >= self._lowest_fall(), (
                row, self.height, self._doubt)
        assert row.setbacks == self.setbacks + (height < self.height), (row, self.height)
        if height > self.height and branch:
            assert height <= branch[-1].height - self.lag, row
        shown = up_to(height, branch)
        if height >= self.height:
            assert shown[:len(self.shown)] == self.shown, (row, self.shown)
        if height != self.height:
            assert row.hash == recorded.get(height), row
        self.height, self.setbacks, self.shown, self._doubt = height, row.setbacks, shown, None

        for table in self.tables:
            if table not in unnoticed:
                self._check_view(table)

    def _check_view(self, table):
        rows = table.read(f"_{self.name}")
        if self.height < 0:
            assert not any(rows), (table.names, self.name)
        else:
            assert rows == table.rows_of(self.shown), (table.names, self.name, self.height)

    def _lowest_fall(self):
        """A reorg may take a whole batch back, and state can be read only at a batch's end."""
        height = min([self._doubt, *(loader.position() - 1 for loader in self.loaders)])
        return self.at_batch_end(height, default=-1)

    def at_batch_end(self, height, default):
        for table in self.tables:
            if isinstance(table, Ledger):
                return max((end for end in table.loader.batch_ends if end <= height),
                           default=default)
        return height


class Watcher:
    """Checks a simulation's cuts and state after each step, and now and then runs upkeep."""

    def __init__(self, simulation, cuts, passed):
        """passed maps each table to a function: the highest height that its loader has passed."""
        self.simulation, self.cuts, self.passed = simulation, cuts, passed
        self.db, self.sql, self.rng = simulation.db, simulation.sql, simulation.rng
        self.unnoticed = set()
        self.recorded, self.branch = {}, []

    def doubt(self, table, height):
        for cut in self.cuts:
            if table in cut.tables:
                cut.doubt(height)

    def truncate(self, table):
        self.sql(f"TRUNCATE {table.name}")
        self.unnoticed.add(table)

    def check(self):
        self.check_cuts()
        chance = self.rng.random()
        if chance < 0.12:
            self.maintain()
        elif chance < 0.4:
            self.sql("SELECT * FROM reorg_settle()")
            self.check_cuts()

    def check_cuts(self):
        self._follow_chain()
        self._doubt_swallowed()
        for table in self.unnoticed:
            self.doubt(table, -1)
        rows = {row.cut: row for row in self.db("SELECT * FROM reorg_cuts")}
        for cut in self.cuts:
            cut.check(rows[cut.name], self.branch, self.recorded, self.unnoticed)

        # The next step may sweep the orphans, and list the heights only then.
        self._doubt_swallowed()

    def _doubt_swallowed(self):
        """An orphan that holds a transaction's key may have kept out any row above its fork."""
        node = self.simulation.node
        canonical = {node.base, *self.branch}
        for table in self.passed:
            if table.key == "transaction":
                for block in {node.ever_mined[row[1]] for row in table.read()} - canonical:
                    self.doubt(table, max(b.height for b in block.branch() if b in canonical))

    def _follow_chain(self):
        """Between checkpoints, a fork is known only as the last header that both branches have."""
        before = self.recorded
        self.recorded = dict(
            self.db("SELECT height, hash FROM reorg_blocks WHERE status = 'canonical'"))
        branch = self.simulation.node.ever_mined[self.recorded[max(self.recorded)]].branch()
        kept = [block.height for block in branch if before.get(block.height) == block.hash]
        if len(kept) < len(before):
            for cut in self.cuts:
                cut.doubt(kept[-1])
        self.branch = [block for block in branch if block.height >= START_HEIGHT]

    def maintain(self):
        """A breach is acknowledged, or that state would hide the lack of any other."""
        self.sql("CALL reorg_maintain()")
        for table in self.unnoticed:
            self.doubt(table, -1)
        self.unnoticed.clear()
        self.check_cuts()
        for cut in self.cuts:
            cut.check_mirror(self.simulation.recorded_branch(self.db.status()))
        if wrong := self.wrong_tables():
            assert self.state() != "ok", wrong

    def wrong_tables(self):
        branch, wrong = self.branch, []
        for table, passed in self.passed.items():
            height = min(passed(), branch[-1].height if branch else -1)
            rows = [row for row in table.read() if row[0] <= height]
            if rows != table.rows_of(up_to(height, branch)):
                wrong.append(table.name)
        return wrong

    def state(self):
        self.sql.call("reorg_acknowledge")
        return self.db.status().state

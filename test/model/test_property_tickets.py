"""A ticket, however old, confirms just the heights that have not changed since it was read."""

import pytest

from model.blocks import missing_heights, pick, seeds
from model.loaders import LogTable, Simulation
from model.node import START_HEIGHT

STEPS = 100


class Holes:
    """The documented list for one table. A ticket is kept with the step and tip of its reading."""

    def __init__(self, simulation):
        self.simulation, self.node = simulation, simulation.node
        self.db, self.sql, self.rng = simulation.db, simulation.sql, simulation.rng
        self.table = LogTable(self.sql, "t", "block")
        self.sql("SELECT reorg_guard_table('t', 'c')")
        self.step, self.tickets = 0, []
        self.listed_at, self.reloading = {}, set()

    def some_heights(self):
        last = max(START_HEIGHT, self.node.head.height + self.rng.randint(-3, 3))
        return range(max(START_HEIGHT, last - self.rng.randrange(8)), last + 1)

    def list_heights(self, heights):
        self.listed_at.update(dict.fromkeys(heights, self.step))

    def move_chain(self):
        """Block by block, so the old tip is the higher one at the reorg."""
        old = self.node.head.branch()
        self.node.step()
        new = self.node.head.branch()
        for block in [block for block in new if block not in old] or new[-1:]:
            self.simulation.record(block)
            self.sql.call("reorg_set_head", block.hash)
        self.list_heights(block.height for block in old if block not in new)

    def read_ticket(self):
        for ticket in self.db.column("SELECT DISTINCT ticket FROM reorg_missing()"):
            self.tickets.append((ticket, self.step, self.node.head.height))

    def clear(self):
        heights = self.some_heights()
        ((ticket,),) = self.sql("SELECT reorg_clear('{t}', %s, %s)", heights[0], heights[-1])
        self.tickets.append((ticket, self.step, self.node.head.height))
        self.list_heights(heights)
        self.reloading.update(heights)

    def load(self):
        """Rows do not fill a cleared height, since the load may yet be abandoned."""
        heights = self.some_heights()
        blocks = self.node.between(heights[0], heights[-1])
        self.table.write(blocks)
        for block in blocks:
            if block.transfers and block.height not in self.reloading:
                self.listed_at.pop(block.height, None)

    def confirm(self):
        if self.tickets:
            ticket, step, tip = self.rng.choice(self.tickets[-3:])
            heights = self.some_heights()
            self.sql("SELECT reorg_confirm('t', %s, %s, %s)", heights[0], heights[-1], ticket)
            for height in heights:
                if height <= tip and self.listed_at.get(height, step + 1) <= step:
                    del self.listed_at[height]
                    self.reloading.discard(height)


@pytest.mark.parametrize("seed", seeds(0))
def test_the_list_is_what_no_ticket_has_covered(db, seed):
    holes = Holes(Simulation(db, seed, "immediate"))
    for holes.step in range(STEPS):
        pick(holes.rng, {holes.move_chain: 5, holes.read_ticket: 2, holes.clear: 1, holes.load: 1,
                         holes.confirm: 3})()
        assert missing_heights(db)["t"] == set(holes.listed_at)

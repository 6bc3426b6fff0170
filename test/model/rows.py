"""The documented fate of a guarded table's rows: shown, held, retracted, counted, missing."""

from typing import NamedTuple

from model.blocks import Block

SWEEP_DEPTH = 256


class Row(NamedTuple):
    id: int
    height: int
    block: Block  # None for a NULL hash


class Rows:
    def __init__(self, lineage, retraction):
        self.lineage, self.retraction = lineage, retraction
        self.table, self.archive = set(), set()
        self.verified = -1
        self._seen = set()
        self._reload = set()
        self._optional = set()
        # A row that nobody saw, of a block released only on an earlier visit, may count as
        # corrected or as discarded. So these counts have a least and a greatest value.
        self.corrected = (0, 0)

    def view(self):
        shown = {row for row in self.table if self._is_shown(row)}
        self._seen |= shown
        return shown

    def held(self):
        return sum(not self._is_released(row) and not self.lineage.is_superseded(row.block)
                   for row in self.table - self.view())

    def orphaned(self):
        return self._count_released(
            [row for row in self.table if self.lineage.is_superseded(row.block)])

    def missing(self):
        """The heights that reorg_missing must list."""
        lineage = self.lineage
        loaded = {row.height for row in self.table if not lineage.disproves(row.height, row.block)}
        return {height for height in self._reload - loaded if height in lineage.canonical}

    def reorg(self, fork, higher_tip, removed):
        self.verified = min(self.verified, fork)
        self._reload.update(range(fork + 1, higher_tip + 1))
        by_height = {row for row in self.table if not row.block and (row.height or 0) > fork}
        self._retract(by_height)
        if self.retraction == "immediate":
            self._retract({row for row in self.table if row.block in removed})
            self._optional = {row for row in self.table if self.lineage.is_superseded(row.block)}

    def adopt_choice(self, remaining_ids):
        """A reorg is free to take along the late rows of blocks that earlier ones replaced."""
        self._retract({row for row in self._optional if row.id not in remaining_ids})
        self._optional = set()

    def sweep(self):
        lineage = self.lineage
        deep = lineage.head.height - SWEEP_DEPTH
        self._retract({row for row in self.table if lineage.disproves(row.height, row.block)
                       and (lineage.is_superseded(row.block) or row.height <= deep)})
        self.verified = max(self.verified, deep)

    def _is_released(self, row):
        return row.height is not None and row.height <= self.lineage.released

    def _is_shown(self, row):
        if self.retraction == "off" and row.block in self.lineage.ever_released:
            return True
        return self._is_released(row) and not self.lineage.disproves(row.height, row.block)

    def _count_released(self, rows):
        """Rows of a block that was never canonical count as discarded, shown or not."""
        rows = [row for row in rows if not row.block or row.block in self.lineage.ever_released]
        certain = [row for row in rows
                   if row in self._seen or row.block in self.lineage.released_when_replaced]
        return len(certain), len({*certain, *(row for row in rows if row.block)})

    def _retract(self, rows):
        if self.retraction != "off":
            least, greatest = self._count_released(rows)
            self.corrected = (self.corrected[0] + least, self.corrected[1] + greatest)
            self.table -= rows
            self.archive |= rows

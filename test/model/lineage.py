"""The documented rules of lineage over full headers, as plainly as they can be written."""

from collections import Counter
from typing import NamedTuple


class Outcome(NamedTuple):
    outcome: str
    depth: int = 0
    resume_height: int = None
    need_height: int = None
    need_hash: str = None


class Lineage:
    def __init__(self, first, lag, fork_choice, max_depth, on_reorg, max_drop=128):
        self.lag, self.fork_choice, self.max_depth = lag, fork_choice, max_depth
        self.on_reorg, self.max_drop = on_reorg, max_drop
        self.oldest = self.head = first
        self.status = {first: "canonical"}
        self.canonical = {first.height: first}
        self.released = first.height - lag
        self.finalized = -1
        self.ever_released = set()
        self.released_when_replaced = set()
        self.histogram = Counter()
        self.halted_head = None
        self.dropped = -1, -1
        self._release()

    def having(self, *statuses):
        return [block for block, status in self.status.items() if status in statuses]

    def is_superseded(self, block):
        return self.status.get(block) == "superseded"

    def disproves(self, height, block):
        """Whether a row is disproved. Its block is None if it has no hash."""
        if height is None or height < self.oldest.height:
            return False
        if height > self.head.height:
            return self.is_superseded(block)
        return height not in self.canonical or block not in (None, self.canonical[height])

    def record(self, block):
        status = self.status.get(block)
        if status == "canonical":
            return Outcome("duplicate")
        if block is self.oldest.parent:
            self.oldest = self.canonical[block.height] = block
            self.status[block] = "canonical"
            self._release()
            return Outcome("backfilled")
        if self.status.get(block.parent, "waiting") == "waiting":
            return self._wait(block)
        if status == "superseded" and block.height < self.head.height:
            return Outcome("side")
        head = self._link(block)
        if self.fork_choice == "heaviest" and head.total_work <= self.head.total_work:
            return Outcome("side")
        return self.set_head(head, offered=True)

    def set_head(self, head, force=False, offered=False):
        if head is self.head:
            return Outcome("duplicate")
        added, fork = [], head
        while self.status[fork] != "canonical":
            added.append(fork)
            fork = fork.parent
        removed = [block for height, block in self.canonical.items() if height > fork.height]
        too_deep = 0 <= self.max_depth < len(removed) or fork.height < self.finalized
        if removed and too_deep and not force:
            self.halted_head = head
            return Outcome("halted")
        old_tip = self.head.height
        undropped = self.dropped[0] if old_tip == self.dropped[1] else old_tip
        if removed and offered and 0 <= self.max_drop < undropped - head.height:
            return Outcome("side")
        if removed:
            self.dropped = max(undropped, head.height) if offered else head.height, head.height
        self._replace(removed, added)
        self.head = head
        if removed:
            self.histogram[len(removed)] += 1
            self.released = min(self.released, fork.height)
            self.finalized = min(self.finalized, fork.height)
            self.on_reorg(fork.height, max(old_tip, head.height), removed)
        self._release()
        return Outcome("reorg", len(removed), fork.height + 1) if removed else Outcome("extended")

    def accept(self):
        head, self.halted_head = self.halted_head, None
        return self.set_head(head, force=True)

    def set_lag(self, lag):
        self.lag = lag
        self._release()

    def _wait(self, block):
        self.status[block] = "waiting"
        while block.parent in self.status:
            block = block.parent
        return Outcome("waiting", need_height=block.height - 1, need_hash=block.parent_hash)

    def _link(self, block):
        """Link a block and those that waited for it, and return the last."""
        while True:
            if not self.is_superseded(block):
                self.status[block] = "side"
            children = [child for child in self.having("waiting") if child.parent is block]
            if not children:
                return block
            (block,) = children

    def _replace(self, removed, added):
        for block in removed:
            self.status[block] = "superseded"
            del self.canonical[block.height]
            self.released_when_replaced.discard(block)
            if block.height <= self.released:
                self.released_when_replaced.add(block)
        for block in added:
            self.status[block] = "canonical"
            self.canonical[block.height] = block

    def _release(self):
        self.released = max(self.released, self.head.height - self.lag)
        self.ever_released.update(
            block for height, block in self.canonical.items() if height <= self.released)

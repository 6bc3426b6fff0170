"""A seeded history of one chain, and what tables must hold at each step of it."""

import random
from dataclasses import dataclass, field

ACCOUNTS = 8
MODULUS = 5  # Balances wrap to zero, so that state rows are deleted as well.
SWEEP_DEPTH = 256
DEEPEST = 40  # No fork is further than this below the highest block ever seen.


@dataclass(frozen=True, eq=False)
class Block:
    height: int
    hash: str
    parent: "Block" = field(default=None, repr=False)
    account: int = 0
    amount: int = 0  # Also the number of rows that it has in an owned table.
    balances: tuple = (0,) * ACCOUNTS

    def branch(self, lowest=1):
        """This block and its ancestors from a height up, lowest first."""
        blocks, block = [], self
        while block and block.height >= lowest:
            blocks.append(block)
            block = block.parent
        return blocks[::-1]

    def at_or_below(self, height):
        block = self
        while block.height > height:
            block = block.parent
        return block


def common_ancestor(one, other):
    while one is not other:
        one, other = (one.parent, other) if one.height > other.height else (one, other.parent)
    return one


@dataclass
class Step:
    """One transaction's headers, in the order of sending, and where they leave the chain."""

    headers: list
    head: Block
    released: int
    fork: int = None
    removed: list = ()
    peak: int = 0  # The highest block so far, on any branch.


class History:
    def __init__(self, seed, lag, reorgs):
        self.lag = lag
        self._random = random.Random(seed)
        self._abandoned = []
        self._peak = 0
        self.genesis = Block(0, self.new_hash())
        self.steps = [Step([self.genesis], self.genesis, -1)]
        while reorgs:
            self._add_step()
            reorgs -= bool(self.steps[-1].removed)

        # Bury everything, so that the sweep may take even rows of unrecorded blocks.
        self._move_head(self._grow(self.head, DEEPEST + SWEEP_DEPTH))

    @property
    def head(self):
        return self.steps[-1].head

    def new_hash(self):
        return f"0x{self._random.getrandbits(63) | 1 << 63:x}"

    def _grow(self, block, count):
        blocks = []
        for _ in range(count):
            account, amount = self._random.randrange(ACCOUNTS), self._random.randint(1, 4)
            balances = list(block.balances)
            balances[account] = (balances[account] + amount) % MODULUS
            height = block.height + (2 if self._random.random() < 0.05 else 1)
            block = Block(height, self.new_hash(), block, account, amount, tuple(balances))
            blocks.append(block)
        return blocks

    def _add_step(self):
        draw = self._random.random()
        depth = self._random.choice([1] * 12 + [2] * 5 + [3, 3, 4, 6, 20])
        parent = self.head.at_or_below(max(self.head.height - depth, 0))
        if draw < 0.1 and self._abandoned:
            parent, depth = self._abandoned.pop(), 0
        if draw > 0.65 or common_ancestor(parent, self.head).height < self._peak - DEEPEST:
            parent, depth = self.head, 1
        blocks = self._grow(parent, max(1, depth + self._random.randint(-1, 2)))
        self._move_head(blocks, walk_back=self._random.random() < 0.2)

    def _move_head(self, blocks, walk_back=False):
        last, head = self.steps[-1], blocks[-1]
        fork = common_ancestor(last.head, head).height
        removed = last.head.branch(fork + 1)
        if removed:
            self._abandoned.append(last.head)
        self._peak = max(self._peak, head.height)
        released = max(head.height - self.lag, min(last.released, fork))
        headers = blocks[::-1] if walk_back else blocks
        self.steps.append(Step(headers, head, released, fork, removed, self._peak))


def record(db, chain, blocks):
    """Record headers in one statement, in the order given."""
    db("SELECT count(*) FROM unnest(%s::bigint[], %s::text[], %s::text[]) b (height, hash, parent),"
       " reorg_record_block(%s, height, hash, parent)",
       [block.height for block in blocks], [block.hash for block in blocks],
       [block.parent and block.parent.hash for block in blocks], chain)

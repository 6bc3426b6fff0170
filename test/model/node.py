"""A simulated node that reorgs, and puts the withdrawn transfers into later blocks."""

import itertools
from typing import NamedTuple

from model.blocks import Block, pick

ACCOUNTS = "abcde"
START_HEIGHT = 11


class Transfer(NamedTuple):
    tx: int
    sender: str
    receiver: str
    amount: int


class Log(NamedTuple):
    block_number: int
    block_hash: str
    log_index: int
    tx: int


def logs_of(blocks):
    return [Log(block.height, block.hash, index, transfer.tx)
            for block in blocks for index, transfer in enumerate(block.transfers)]


class Node:
    def __init__(self, rng):
        self.rng = rng
        self.numbers = itertools.count(1)
        self.base = Block(START_HEIGHT - 1, "base", Block(START_HEIGHT - 2, "genesis"))
        self.head = self.base
        self.ever_mined = {"base": self.base}
        self.former_heads = []
        self.transfers = []
        self.returns = 0

    def at(self, height):
        return next((block for block in self.head.branch() if block.height == height), None)

    def by_hash(self, hash):
        """Like many real nodes, it does not serve orphans."""
        block = self.ever_mined[hash]
        return block if self.at(block.height) is block else None

    def between(self, first, last):
        return [block for block in self.head.branch() if first <= block.height <= last]

    def step(self):
        pick(self.rng, {self.mine: 10, self.reorg: 4, self.return_to_former_head: 2})()

    def mine(self):
        included = {transfer for block in self.head.branch() for transfer in block.transfers}
        withdrawn = [transfer for transfer in self.transfers if transfer not in included]
        chosen = [transfer for transfer in withdrawn if self.rng.random() < 0.4][:3]
        chosen += [self._new_transfer() for _ in range(self.rng.randrange(3))]
        self.rng.shuffle(chosen)
        height = self.head.height + 1
        self.head = Block(height, f"h{height}n{next(self.numbers)}", self.head,
                          transfers=tuple(chosen))
        self.ever_mined[self.head.hash] = self.head

    def reorg(self):
        """The new branch may be shorter than the old one."""
        depth = self.rng.randint(1, 4)
        self.former_heads.append(self.head)
        self.head = self.at(max(self.head.height - depth, self.base.height))
        for _ in range(self.rng.randint(1, depth + 1)):
            self.mine()

    def return_to_former_head(self):
        if self.former_heads:
            former = self.rng.choice(self.former_heads[-2:])
            self.former_heads.append(self.head)
            self.head = former
            self.returns += 1

    def outgrow_every_branch(self):
        highest = max(block.height for block in self.ever_mined.values())
        while self.head.height <= highest:
            self.mine()

    def _new_transfer(self):
        sender, receiver = self.rng.sample(ACCOUNTS, 2)
        self.transfers.append(
            Transfer(next(self.numbers), sender, receiver, self.rng.randint(1, 2)))
        return self.transfers[-1]

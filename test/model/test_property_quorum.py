"""A minority of endpoints lies in any way, and no right row is ever retracted.

REORG_QUORUM_ROUNDS runs longer. The seed decides the chain and the lies, but not the timing.
"""

import os
import random
from contextlib import ExitStack
from datetime import timedelta

import pytest

from support.database import wait_until
from support.following import Followed
from support.mock_node import CLOSE, MockEvm, Reply, error, extended

ROUNDS = int(os.environ.get("REORG_QUORUM_ROUNDS", 30))


def forged(truth, chance):
    """True hashes at the top, over ancestors that never were."""
    keep = chance.randrange(1, len(truth) - 1)
    blocks = extended(truth[:keep], chance.randrange(len(truth) - keep), "forged")
    joint = truth[len(blocks)]._replace(parent=blocks[-1].hash)
    return blocks + [joint] + truth[len(blocks) + 1:]


def false_chain(truth, past, chance):
    depth = chance.randrange(1, len(truth))
    return chance.choice([
        lambda: extended(truth[:-depth], chance.randint(1, depth + 200), f"x{chance.random()}"),
        lambda: extended(truth, chance.randint(1, 200), "ahead"),
        lambda: truth[:-depth],
        lambda: chance.choice(past),
        lambda: extended(chance.choice(past), 20, "dead"),
        lambda: extended([], chance.randint(1, 300), "other"),
        lambda: forged(truth, chance),
        lambda: truth])()


class Liar(MockEvm):
    """Liars of one minority share their chain, which is the worst case."""

    def lie(self, blocks, seed):
        chance = random.Random(seed)
        self.blocks, self.orphans = blocks, []
        self.safe = self.finalized = chance.choice([None, self.height()])
        self.syncing = chance.random() < 0.1
        self.network = 1 + (chance.random() < 0.05)
        self.extra = chance.choice([{}, {}, {"timestamp": "0x1"}, {"difficulty": "0xffff"},
                                    {"parentHash": "0x" + "0" * 64}])
        self.fault = chance.choice([None] * 6 + [
            lambda body: chance.random() < 0.2 and chance.choice([CLOSE, Reply(b"", 429)])])
        self.item_fault = chance.choice([None] * 4 + [
            lambda call: chance.random() < 0.2 and error(call, 4444)])

    def header(self, block):
        return block and super().header(block) | getattr(self, "extra", {})


@pytest.mark.parametrize("seed, honest, lying", [(1, 2, 1), (2, 2, 1), (3, 3, 2)])
@pytest.mark.sampled
def test_lying_minority(db, seed, honest, lying):
    chance = random.Random(seed)
    with ExitStack() as stack:
        faithful = [stack.enter_context(MockEvm(height=200)) for _ in range(honest)]
        liars = [stack.enter_context(Liar(height=200)) for _ in range(lying)]
        nodes = chance.sample(faithful + liars, honest + lying)
        followed = Followed(db, faithful[0], start=False)
        followed.follow(nodes[0].url, quorum=honest, poll=timedelta(milliseconds=10), batch_size=20)
        for number, node in enumerate(nodes[1:]):
            followed.add_endpoint(f"e{number}", node.url)
        truth, past, replaced = faithful[0].blocks, [faithful[0].blocks], set()

        for number in range(ROUNDS):
            lie = false_chain(truth, past, chance)
            for liar in liars:
                liar.lie(lie, chance.random())
            if number % 10 == 5:
                followed.follow(nodes[0].url, quorum=honest, poll=timedelta(milliseconds=10),
                                batch_size=20, start_height=max(60 - number * 2, 0))
            rows = followed.load()
            faithful[0].wait_for_polls(3)
            assert followed.rows() == rows

            past.append(truth)
            depth = chance.choice([0, 0, 1, 2, 30])
            truth = extended(truth[:len(truth) - depth], depth + chance.randint(1, 5), f"b{number}")
            replaced |= set(past[-1]) - set(truth)
            for node in chance.sample(faithful, honest):
                node.blocks = truth
                node.wait_for_polls(chance.randrange(3))
            followed.wait_for_tip()
            assert followed.rows().items() == rows.items() & followed.node_chain().items()

        wait_until(lambda: db.value("SELECT backfilled FROM reorg_guard.follower"))
        assert followed.lineage() == followed.node_chain(first=min(followed.lineage()))
        gone = set(db.column("SELECT block_hash FROM reorg_retracted(NULL::c_rows)"))
        assert gone and gone <= {"0x" + block.hash for block in replaced}
        assert set(db.column("SELECT hash FROM reorg_blocks")) <= {
            "0x" + block.hash for block in replaced | set(truth)}
        assert followed.status().finalized_height is None
        assert db("SELECT 1 FROM reorg_blocks WHERE work IS NOT NULL OR block_time < '2020-01-01'"
                  ) == []

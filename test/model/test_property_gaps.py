"""Checkpoints mixed with full headers: only what reorg_blocks proves is hidden or retracted."""

import random

import pytest

from model.blocks import Transcript, pick, plain_rows, seeds
from model.node import Node

STEPS = 100


class Evidence:
    """Promise 2, applied to the recorded headers."""

    def __init__(self, db):
        blocks = db("SELECT height, hash, parent_hash, status FROM reorg_blocks ORDER BY height")
        canonical = [block for block in blocks if block.status == "canonical"]
        self.tip = canonical[-1].height
        self.canonical = {block.height: block.hash for block in canonical}
        self.superseded = {block.hash for block in blocks if block.status == "superseded"}

    def disproves(self, block):
        if block.height > self.tip:
            return block.hash in self.superseded
        return self.canonical.get(block.height, block.hash) != block.hash


@pytest.mark.parametrize("seed", seeds(0, 1))
@pytest.mark.parametrize("retraction", ["immediate", "deferred"])
@pytest.mark.sampled
def test_unknown_is_not_orphaned(db, retraction, seed):
    rng, sql = random.Random(f"{seed} {retraction}"), Transcript(db)
    node = Node(rng)
    sql.call("reorg_add_chain", rng.randrange(3), retraction)
    sql("CREATE TABLE t (id int, block_number bigint, block_hash text)")
    sql("CREATE INDEX ON t (block_number)")
    sql("SELECT reorg_guard_table('t', 'c')")
    sql.call("reorg_record_block", node.base.height, node.base.hash, None)
    written, stored = [], set()

    def send(with_parent):
        block = rng.choice(node.head.branch()[1:][-4:])
        return sql.call("reorg_record_block", block.height, block.hash,
                        block.parent_hash if with_parent else None).resume_height

    def write():
        block = rng.choice(list(node.ever_mined.values())[-8:])
        sql.insert("t", [(len(written), block.height, block.hash)])
        stored.add(len(written))
        written.append(block)

    def sweep():
        sql.call("reorg_retract")

    for _ in range(STEPS):
        if rng.random() < 0.5:
            node.step()
        resume_height = pick(rng, {lambda: send(True): 2, lambda: send(False): 3, write: 5,
                                   sweep: 1})()
        evidence, released = Evidence(db), db.status().released_height
        remaining = set(db.column("SELECT id FROM t"))
        for block in (written[id] for id in stored - remaining):
            # Over checkpoints a reorg goes by height.
            assert evidence.disproves(block) or resume_height and block.height >= resume_height
        stored.intersection_update(remaining)
        archived = db.column("SELECT id FROM reorg_retracted(NULL::t)")
        assert sorted([*archived, *remaining]) == list(range(len(written)))
        shown = sorted(id for id in remaining
                       if written[id].height <= released and not evidence.disproves(written[id]))
        assert sorted(db.column("SELECT id FROM t_final")) == shown
        assert sorted(row.id for row in plain_rows(db, "t", "id")) == shown

"""Chains x and y, each with a lag of 1 and a loader l that takes one block in a batch."""

import itertools


class TwoChains:
    def __init__(self, db):
        self.db, self._rivals = db, itertools.count()
        for chain in "xy":
            db("SELECT reorg_add_chain(%s, lag => 1), reorg_add_loader(%s, 'l', 1)", chain, chain)
            db.record(0, f"{chain}0", None, chain)

    def guard(self, table):
        for chain in "xy":
            self.db("SELECT reorg_guard_state_table(%s, %s, 'l', chain_column => 'chain')",
                    table, chain)

    def advance(self, chain, db):
        """The first blocks at their heights are x1, x2 and so on."""
        tip = db.status(chain)
        height = db.value("SELECT reorg_resume(%s, 'l')", chain)
        hash = tip.tip_hash
        if height > tip.tip_height:
            hash = tip.tip_hash.rstrip("0123456789") + str(height)
            db.record(height, hash, tip.tip_hash, chain)
        db("SELECT reorg_advance(%s, 'l', %s, %s, %s::text)", chain, height, height, hash)

    def write(self, chains, statement):
        with self.db.transaction():
            for chain in chains.split():
                self.advance(chain, self.db)
            self.db(statement)

    def reorg(self, chain, height):
        """Replace the blocks from this height up with one."""
        parent = self.db.value("SELECT hash FROM reorg_blocks WHERE (chain, height, status)"
                               " = (%s, %s, 'canonical')", chain, height - 1)
        rival = f"{chain}{next(self._rivals)}r{height}"
        assert self.db.record(height, rival, parent, chain).outcome == "reorg"

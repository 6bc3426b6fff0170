"""The soak's mirrors: one to a local table, and one to a server that crashes."""

from collections import Counter

import psycopg

from soak.actors import Actor
from soak.checks import expect
from soak.cuts import rows_of
from soak.model import DEEPEST, common_ancestor
from support.database import wait_until

COLUMNS = "(block_number bigint, block_hash text)"
TARGET = f"CREATE TABLE {{0}} {COLUMNS}; CREATE INDEX ON {{0}} (block_number)"


def add_mirrors(db, there, chain):
    db(TARGET.format(f"{chain}.near"))
    there(TARGET.format(chain))
    db(f"""CREATE FOREIGN TABLE {chain}.far {COLUMNS} SERVER remote
               OPTIONS (schema_name 'public', table_name '{chain}');
           SELECT reorg_add_mirror('{chain}', 'owned', '{chain}.transfers', '{chain}.near'),
                  reorg_add_mirror('{chain}', 'mixed', '{chain}.events', '{chain}.far')""")


class TargetReader(Actor):
    """A target has whole blocks of one branch, with none left out. It loses a block only if a
    reorg has replaced it, however often a repair makes its cut fall."""

    pause = 0.1

    def __init__(self, soak, there):
        super().__init__(soak, "target reader")
        self.there, self.last_seen = there, {}
        self.blocks = {block.hash: block for chain in soak.chains for step in chain.history.steps
                       for block in step.headers}

    def act(self):
        chain = self.random.choice(self.soak.chains)
        lowest = max(chain.head.height - 2 * DEEPEST, 1)
        self.check(self.db, chain, f"{chain.name}.near", lowest)
        try:
            self.check(self.there, chain, chain.name, lowest)
        except psycopg.OperationalError:
            self.there.reconnect()
        if self.chance(0.01):
            self.there.cluster.restart("immediate")
            self.soak.count("crashes of the other server")

    def check(self, db, chain, table, lowest):
        rows = db(f"SELECT * FROM {table} WHERE block_number >= %s", lowest)
        if rows:
            top = self.blocks[max(rows).block_hash]
            expect(map(tuple, rows), rows_of(top, lowest, top.height), table)
            self.soak.count("targets checked")
        self.check_losses(db, chain, table)

    def check_losses(self, db, chain, table):
        before = self.last_seen.get(table, chain.history.genesis)
        hashes = db.column(f"SELECT block_hash FROM {table} ORDER BY block_number DESC LIMIT 1")
        top = self.blocks[hashes[0]] if hashes else chain.history.genesis
        if lost := before.branch(common_ancestor(before, top).height + 1):
            # The step after the last known one may have committed too.
            steps = chain.history.steps[:chain.step + 2]
            assert set(lost) <= {block for s in steps for block in s.removed}, (table, lost)
            self.soak.count("losses of a target checked")
        self.last_seen[table] = top


def check_last_targets(db, chain):
    def is_level():
        db("CALL reorg_maintain()")
        return not db("SELECT 1 FROM reorg_mirrors WHERE behind > 0 OR last_error IS NOT NULL")

    wait_until(is_level, "the mirrors")
    for target, view in (("near", "transfers_owned"), ("far", "events_mixed")):
        expect(map(tuple, db(f"TABLE {chain.name}.{target}")),
               Counter(map(tuple, db(f"SELECT block_number, block_hash FROM {chain.name}.{view}"))),
               target)

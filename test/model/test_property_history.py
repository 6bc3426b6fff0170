"""State tables equal a clean replay, and a saved released_hash reproduces its report."""

import psycopg
import pytest

from model.blocks import seeds
from model.ledger import Ledger
from model.loaders import (Follower, FullHeaderLoader, LogTable, RangeLoader,
                           RefillingLoader, Simulation, up_to)

STEPS = 250


class Reports:
    """Copies of a view, each saved with the released_hash of its moment."""

    def __init__(self, simulation, table):
        self.simulation, self.table = simulation, table
        self.saved = {}

    def save_if_complete(self, status):
        """A report made while rows are still to be loaded is not the branch's."""
        released = up_to(status.released_height, self.simulation.recorded_branch(status))
        report = self.table.read("_final")
        if status.released_hash and report == self.table.rows_of(released):
            self.saved[status.released_hash] = report

    def is_catching_up(self):
        return self.simulation.db("SELECT 1 FROM reorg_missing()"
                                  " UNION SELECT 1 FROM reorg_loaders WHERE behind > 0")

    def check(self, count=None):
        hashes = list(self.saved)
        for hash in self.simulation.rng.choices(hashes, k=count) if count and hashes else hashes:
            try:
                rows = self.simulation.db(
                    f"SELECT * FROM reorg_as_of(NULL::{self.table.name}, %s::text)", hash)
            except psycopg.errors.ObjectNotInPrerequisiteState:
                assert count and self.is_catching_up()
                continue
            assert sorted(map(tuple, rows)) == self.saved[hash], (self.table.name, hash)


def run_with_reports(simulation, tables):
    all_reports = [Reports(simulation, table) for table in tables]

    def check():
        status = simulation.db.status()
        for reports in all_reports:
            reports.save_if_complete(status)
            reports.check(count=2)

    simulation.run(STEPS, check)
    simulation.settle(check)
    simulation.sql("SELECT reorg_confirm(tbl, from_height, to_height, ticket) FROM reorg_missing()")
    for reports in all_reports:
        reports.check()
    return sum(len(reports.saved) for reports in all_reports)


@pytest.mark.parametrize("seed", seeds(0, 1, 2))
@pytest.mark.parametrize("kind", [FullHeaderLoader, RangeLoader])
@pytest.mark.sampled
def test_state_equals_a_clean_replay(db, kind, seed):
    simulation = Simulation(db, seed)
    loader = kind(simulation, "ledger")
    simulation.loaders.append(loader)
    if simulation.rng.random() < 0.5:
        simulation.loaders.append(Follower(simulation))
    ledger = Ledger(simulation.sql, loader)

    def check():
        if simulation.rng.random() < 0.1:
            simulation.sql("CALL reorg_maintain()")
        status = db.status()
        loaded = up_to(loader.position() - 1, simulation.recorded_branch(status))
        assert ledger.read() == ledger.rows_of(loaded)
        released_end = max((end for end in loader.batch_ends if end <= status.released_height),
                           default=0)
        assert ledger.read("_final") == ledger.rows_of(up_to(released_end, loaded))

    simulation.run(STEPS, check)
    simulation.settle(check)


@pytest.mark.parametrize("seed", seeds(0, 4))
@pytest.mark.parametrize("kind", [FullHeaderLoader, RangeLoader])
@pytest.mark.sampled
def test_reports_of_owned_tables_can_be_reproduced(db, kind, seed):
    simulation = Simulation(db, seed)
    loader = kind(simulation, "logs")
    simulation.loaders.append(loader)
    loader.own(LogTable(simulation.sql, "hashed", "none"))
    loader.own(LogTable(simulation.sql, "hashless", "none", hashed=False))
    assert run_with_reports(simulation, loader.tables) > 0


@pytest.mark.parametrize("seed", seeds(0))
@pytest.mark.parametrize("restore", [False, True], ids=["plain", "restoring"])
@pytest.mark.sampled
def test_reports_of_other_tables_can_be_reproduced(db, restore, seed):
    simulation = Simulation(db, seed)
    table = LogTable(simulation.sql, "hashed", "none")
    simulation.sql("SELECT reorg_guard_table('hashed', 'c', restore => %s)", restore)
    simulation.loaders.append(RefillingLoader(simulation, table))
    assert run_with_reports(simulation, [table]) > 0


@pytest.mark.parametrize("replaced", [False, True], ids=["canonical", "replaced"])
def test_bookmark_leaves_out_what_a_repair_removed(db, replaced):
    db("""CREATE TABLE t (height int, block_hash text, amount int);
          SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 1);
          SELECT reorg_guard_table('t', 'c', loader => 'l')""")
    db.grow("a", 0, 2)
    for rows in "(1, 'a1', 999), (2, 'a2', 10)", "(2, 'a2', 10)":
        db("SELECT reorg_rewind('c', 'l', 1); SELECT reorg_advance('c', 'l', 1, 2, 'a2');"
           f" INSERT INTO t VALUES {rows}")
    if replaced:
        db.record(1, "b1", "a0")
    else:
        db("SELECT reorg_purge('c', 'infinity')")
    assert db.column("SELECT amount FROM reorg_as_of(NULL::t, 'a2')") == [10]

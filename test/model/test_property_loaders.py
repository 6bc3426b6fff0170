"""With reorgs between a loader's calls, its rows are right, or are reported as missing."""

import pytest

from model.blocks import missing_heights, plain_rows, seeds
from model.loaders import (KEYS, ArrayFollower, BlockLoader, ByHeightLoader, Follower,
                           FullHeaderLoader, LogTable, NamedLoader, RangeLoader, Simulation,
                           TrackedLoader, up_to)

STEPS = 250


def check_plain_condition(db, table):
    assert sorted(map(tuple, plain_rows(db, table.name, table.columns))) == table.read("_final")


@pytest.mark.parametrize("seed", seeds(0))
@pytest.mark.parametrize("kinds", [
    pytest.param([FullHeaderLoader, FullHeaderLoader], id="headers"),
    pytest.param([BlockLoader, BlockLoader], id="blocks"),
    pytest.param([BlockLoader, ArrayFollower], id="blocks-and-arrays"),
    pytest.param([RangeLoader, RangeLoader], id="ranges"),
    pytest.param([RangeLoader, Follower], id="ranges-and-headers")])
@pytest.mark.sampled
def test_owned_tables_hold_each_canonical_row_once(db, kinds, seed):
    simulation = Simulation(db, seed)
    owned = []
    for number, kind in enumerate(kinds):
        if not issubclass(kind, NamedLoader):
            simulation.loaders.append(kind(simulation))
            continue
        loader = kind(simulation, f"loader{number}")
        simulation.loaders.append(loader)
        for hashed in (True, False):
            key = simulation.rng.choice([key for key in KEYS if hashed or key != "block"])
            table = LogTable(simulation.sql, f"t{len(owned)}", key, hashed)
            owned.append((loader, loader.own(table)))

    def check():
        status = db.status()
        for loader, table in owned:
            loaded = up_to(loader.position() - 1, simulation.recorded_branch(status))
            assert table.read() == table.rows_of(loaded)
            assert table.read("_final") == table.rows_of(up_to(status.released_height, loaded))
            check_plain_condition(db, table)

    simulation.run(STEPS, check)
    simulation.settle(check)
    assert db("SELECT * FROM reorg_missing()") == []
    assert db.status().state in ("ok", "breached")


@pytest.mark.parametrize("seed", seeds(2, 9))
@pytest.mark.parametrize("retraction", ["immediate", "deferred"])
@pytest.mark.parametrize("kind", [ByHeightLoader, TrackedLoader])
@pytest.mark.sampled
def test_other_tables_are_right_or_reported(db, kind, retraction, seed):
    simulation = Simulation(db, seed, retraction)
    tables = [LogTable(simulation.sql, f"by_{key}", key) for key in KEYS]
    if kind is ByHeightLoader:
        # Nothing can tell a late row without a hash from its replacement.
        tables.append(LogTable(simulation.sql, "hashless", "transaction", hashed=False))
    for table in tables:
        simulation.sql("SELECT reorg_guard_table(%s, 'c', restore => %s, allow => '{no_hash}')",
                       table.name, table.hashed and simulation.rng.random() < 0.5)
    loader = kind(simulation, tables)
    simulation.loaders += [loader, Follower(simulation)]

    def check():
        status, missing = db.status(), missing_heights(db)
        branch = simulation.recorded_branch(status)
        for table in tables:
            stored, shown = table.read(), table.read("_final")
            released = set(table.rows_of(up_to(status.released_height, branch)))
            assert shown == sorted(released.intersection(stored)), table.name
            check_plain_condition(db, table)
            passed = table.rows_of(up_to(loader.height - 1, branch))
            if absent := {row[0] for row in set(passed).difference(stored)}:
                assert absent <= missing[table.name], table.name
                assert status.state != "ok"

    simulation.run(STEPS, check)
    simulation.settle(check)

    simulation.sweep()
    branch = simulation.recorded_branch(db.status())
    for table in tables:
        reload_missing(simulation, table)
        assert table.read() == table.rows_of(branch), table.name
    if kind is TrackedLoader:
        # A wrong header keeps its height listed for every table.
        simulation.sql("DELETE FROM blocks WHERE hash <> ALL (%s)", [b.hash for b in branch])
    assert set(missing_heights(db)) <= {"blocks"}


def reload_missing(simulation, table):
    sql = simulation.sql
    heights = missing_heights(simulation.db)[table.name]
    sql(f"DELETE FROM {table.name} WHERE block_number = ANY (%s::bigint[])", list(heights))
    table.write([block for block in simulation.node.head.branch() if block.height in heights])
    sql("SELECT reorg_dismiss(%s, h, h) FROM unnest(%s::bigint[]) h", table.name, list(heights))

"""A cut is whole after every step, falls only for a cause, and gets as high as it should."""

import pytest

from model.blocks import seeds
from model.cuts import Cut, Watcher
from model.ledger import Ledger
from model.loaders import (KEYS, ByHeightLoader, Follower, FullHeaderLoader, LogTable, RangeLoader,
                           Simulation, TrackedLoader, ViaTable)
from model.repair import Repairer, TicketHolder, Vandal

STEPS = 200
KEYED = [key for key in KEYS if key != "none"]


def play(simulation, watcher):
    """To the end, where every table must be right. Returns the tip's height."""
    node = simulation.node
    simulation.run(STEPS, watcher.check)

    # Repair waits for a loader to pass, and only a row of a new block shows that it has.
    node.outgrow_every_branch()
    while not node.head.transfers:
        node.mine()

    # Only what upkeep has noted can be confirmed, and its sweep may list more.
    for _ in range(2):
        watcher.maintain()
        simulation.catch_up(watcher.check_cuts)
    watcher.maintain()
    assert watcher.wrong_tables() == []
    assert watcher.state() == "ok", simulation.db.status().reason
    return node.head.height


@pytest.mark.parametrize("seed", seeds(0))
@pytest.mark.parametrize("kind, fate", [
    (FullHeaderLoader, "intact"), (RangeLoader, "intact"), (FullHeaderLoader, "truncated")])
@pytest.mark.sampled
def test_cuts_of_owned_and_state_tables(db, kind, fate, seed):
    simulation = Simulation(db, f"{seed} {kind.__name__} {fate}")
    sql, rng = simulation.sql, simulation.rng
    banker, logger = kind(simulation, "banker"), kind(simulation, "logger")
    ledger = Ledger(sql, banker)
    entries = banker.own(LogTable(sql, "entries", rng.choice(list(KEYS))))
    hashed = logger.own(LogTable(sql, "hashed", rng.choice(list(KEYS))))
    hashless = logger.own(LogTable(sql, "hashless", "position", hashed=False))
    cuts = [Cut(simulation, "logs", [hashed, hashless], loaders=[logger]),
            Cut(simulation, "books", [ledger, entries, hashed], loaders=[banker, logger])]
    watcher = Watcher(simulation, cuts, {
        entries: lambda: banker.position() - 1,
        **dict.fromkeys([hashed, hashless], lambda: logger.position() - 1)})
    simulation.loaders += [banker, logger] * 2
    if fate == "truncated":
        simulation.loaders.append(Vandal(watcher, logger.tables, logger))

    tip = play(simulation, watcher)
    for cut in cuts:
        assert cut.height == cut.at_batch_end(tip - cut.lag, default=cut.height), cut.name


@pytest.mark.parametrize("seed", seeds(0))
@pytest.mark.parametrize("kind, mending, fate", [
    (ByHeightLoader, "repair", "intact"), (ByHeightLoader, "tickets", "intact"),
    (TrackedLoader, "repair", "intact"), (ByHeightLoader, "repair", "truncated")])
@pytest.mark.sampled
def test_cuts_of_tables_that_need_mending(db, kind, mending, fate, seed):
    simulation = Simulation(db, f"{seed} {kind.__name__} {mending} {fate}")
    by_hand = mending == "tickets"
    sql, rng = simulation.sql, simulation.rng
    keys = rng.sample([key for key in KEYS if key != "none" or not by_hand], 2)
    logs = [LogTable(sql, f"by_{key}", key) for key in keys]
    if kind is ByHeightLoader and not by_hand:
        logs.append(LogTable(sql, "hashless", "none", hashed=False))
    for table in logs:
        sql("SELECT reorg_guard_table(%s, 'c', restore => %s, allow => '{no_hash}')", table.name,
            table.hashed and rng.random() < 0.3)
    loader = kind(simulation, logs)
    tables = [loader.blocks, *logs] if kind is TrackedLoader else logs
    cuts = [Cut(simulation, "one", logs[:1]),
            Cut(simulation, "all", tables, pace="blocks" if kind is TrackedLoader else None)]
    watcher = Watcher(simulation, cuts, dict.fromkeys(tables, lambda: loader.height - 1))
    mender = TicketHolder(watcher, tables, loader) if by_hand else Repairer(watcher, tables)

    # Repeats give more turns. Mending takes many, and must keep up for the cuts to rise.
    simulation.loaders += [Follower(simulation), loader] * 2 + [mender] * 4
    if fate == "truncated":
        simulation.loaders.append(Vandal(watcher, tables))

    tip = play(simulation, watcher)
    assert [cut.height for cut in cuts] == [tip - max(cut.lag, 1) for cut in cuts]


@pytest.mark.parametrize("seed", seeds(0))
@pytest.mark.parametrize("kind", [FullHeaderLoader, RangeLoader])
@pytest.mark.slow
def test_cuts_of_owned_via_tables(db, kind, seed):
    simulation = Simulation(db, f"{seed} {kind.__name__} via")
    sql, rng = simulation.sql, simulation.rng
    loader = kind(simulation, "logger")
    hashed = loader.own(LogTable(sql, "hashed", rng.choice(KEYED)))
    hashless = loader.own(LogTable(sql, "hashless", "position", hashed=False))
    children = [ViaTable(hashed, rng), ViaTable(hashless, rng)]
    loader.tables += children
    cut = Cut(simulation, "children", children, loaders=[loader])
    watcher = Watcher(simulation, [cut],
                      dict.fromkeys(loader.tables, lambda: loader.position() - 1))
    simulation.loaders += [loader, loader, Follower(simulation)]

    assert play(simulation, watcher) - cut.lag == cut.height


@pytest.mark.parametrize("seed", seeds(0))
@pytest.mark.parametrize("kind", [ByHeightLoader, TrackedLoader])
@pytest.mark.slow
def test_cuts_of_via_tables_that_need_mending(db, kind, seed):
    simulation = Simulation(db, f"{seed} {kind.__name__} via")
    sql, rng = simulation.sql, simulation.rng
    parent = LogTable(sql, "logs", rng.choice(KEYED))
    sql("SELECT reorg_guard_table('logs', 'c', restore => %s)", rng.random() < 0.3)
    child = ViaTable(parent, rng)
    family = [parent, child, ViaTable(child, rng)]
    loader = kind(simulation, family)
    tables = [loader.blocks, *family] if kind is TrackedLoader else family
    cuts = [Cut(simulation, "last", family[-1:]), Cut(simulation, "all", tables)]
    watcher = Watcher(simulation, cuts, dict.fromkeys(tables, lambda: loader.height - 1))
    simulation.loaders += [Follower(simulation), loader] * 2 + [Repairer(watcher, tables)] * 6

    tip = play(simulation, watcher)
    assert [cut.height for cut in cuts] == [tip - max(cut.lag, 1) for cut in cuts]

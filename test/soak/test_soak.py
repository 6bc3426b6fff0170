"""Loaders, readers, mirrors, the worker and the job, through reorgs, crashes and time-outs.

The default is a short form. The full one is REORG_SOAK_REORGS=10000 REORG_SOAK_KILLS=100.
REORG_SOAK_SEED fixes the history and each client's draws, though not how they interleave.
"""

import os
import time

from soak.actors import LEVELS, Chain, Job, LateWriter, Loader, Reader, Recorder, Soak
from soak.checks import check_counts, check_nothing_is_lost, check_tables
from soak.cuts import CutReader, Inspector, Repairer, check_last_cuts, check_truncation
from soak.faults import Saboteur, unexplained
from soak.followed import Miner, User, check_followed_chain, followed_chain
from soak.model import History
from soak.schema import LOADERS, create_chain
from soak.targets import TargetReader, add_mirrors, check_last_targets
from support.cluster import Cluster
from support.database import wait_until
from support.remote import Remote

REORGS = int(os.environ.get("REORG_SOAK_REORGS", 200))
KILLS = int(os.environ.get("REORG_SOAK_KILLS", 3))
SEED = int(os.environ.get("REORG_SOAK_SEED", 1))
SETTINGS = {"reorg_guard.naptime": "300ms", "log_line_prefix": "%e ",
            "log_min_error_statement": "panic", "log_error_verbosity": "terse",
            "autovacuum_naptime": "1s"}
STALL_SECONDS = 120


def add_chain(db, retraction, lag, reorgs):
    chain = Chain(f"{retraction}_chain", History(f"{SEED} {retraction}", lag, reorgs))
    create_chain(db, chain.name, retraction, chain.history)
    return chain


def run_clients(soak, *others):
    recorders = [Recorder(soak, chain) for chain in soak.chains]
    saboteur = Saboteur(soak, KILLS, REORGS)
    actors = [*recorders, saboteur, LateWriter(soak, "late writer"), Job(soak, "job"),
              *(Loader(soak, f"loader {n}") for n in range(3)),
              *(Reader(soak, f"reader {n}") for n in range(2)),
              CutReader(soak, "cut reader"), Repairer(soak, "repairer"),
              Inspector(soak, "inspector"), *others]

    def remaining():
        return len(saboteur.kills) + sum(len(c.history.steps) - 1 - c.step for c in soak.chains)

    for actor in actors:
        actor.start()
    try:
        while (before := remaining()) and not soak.stopping.wait(0.2):
            wait_until(lambda: remaining() < before or soak.failures, "progress", STALL_SECONDS)
    finally:
        soak.stopping.set()
        for actor in actors:
            actor.join(STALL_SECONDS)
    if soak.failures:
        raise soak.failures[0]


def settle(soak, chain):
    """With the faults over: catch up, sweep, and load what is said to be missing."""
    loader, writer = Loader(soak, "last loader"), LateWriter(soak, "last writer")
    repairer = Repairer(soak, "last repairer")

    def caught_up():
        for name in LOADERS:
            loader.attempt(lambda: loader.load(chain, name))
        writer.attempt(lambda: writer.fill(chain))
        repairer.attempt(lambda: repairer.repair(chain))
        return not soak.db("SELECT 1 FROM reorg_loaders WHERE chain = %s AND behind > 0"
                           " UNION ALL SELECT 1 FROM reorg_missing(%s)", chain.name, chain.name)

    soak.db("SELECT FROM reorg_retract(%s)", chain.name)
    with loader.db, writer.db, repairer.db:
        wait_until(caught_up, "the loaders", STALL_SECONDS)


def test_soak(capsys):
    started = time.monotonic()
    with (Cluster(**SETTINGS) as cluster, Remote() as remote,
          followed_chain(db := cluster.create_database("soak")) as nodes):
        chains = [add_chain(db, "immediate", 2, REORGS - REORGS // 2),
                  add_chain(db, "deferred", 1, REORGS // 2)]
        there = remote.link(db)
        for chain in chains:
            add_mirrors(db, there, chain.name)
        soak = Soak(db, chains, SEED)
        miner = Miner(soak, nodes)
        db.close()
        try:
            run_clients(soak, miner, User(soak, "user"), TargetReader(soak, there))
            wait_until(lambda: cluster.run("pg_isready", check=False).returncode == 0, "recovery")
            db.reconnect()
            check_followed_chain(db, miner)
            for chain in chains:
                settle(soak, chain)
                check_tables(db, chain)
                check_nothing_is_lost(db, chain)
                check_counts(db, chain)
                check_last_targets(db, chain)
                db("SELECT reorg_acknowledge(%s)", chain.name)
                assert db.status(chain.name).state == "ok"
                check_last_cuts(db, chain)
                check_truncation(db, chain)
                check_last_targets(db, chain)
                assert db("SELECT * FROM reorg_health(%s)", chain.name) == []
                soak.figures.update(db.one(
                    f"SELECT (SELECT count(*) FROM {chain.name}.journal) AS rows_committed,"
                    " sum(corrected)::int AS rows_corrected, sum(discarded)::int AS rows_discarded"
                    " FROM reorg_row_counts(%s)", chain.name)._asdict())
        finally:
            with capsys.disabled():
                print(f"\nsoak with seed {SEED}, in {time.monotonic() - started:.0f} s")
                for name, figure in sorted(soak.figures.items()):
                    print(f"{figure:>10,}  {name.replace('_', ' ')}")
        assert unexplained(cluster.log()) == []

    assert soak.figures["reorgs"] == REORGS
    exercised = ["snapshots checked", "job passes", "cancels", "lock time-outs", "rows_corrected",
                 "cuts checked", "setbacks seen", "repairs confirmed", "repairs abandoned",
                 "inspections of a wrong table", "targets checked", "reorgs of the followed chain",
                 "aggregates checked", *(f"commits at {level}" for level in LEVELS)]
    assert [name for name in exercised if not soak.figures[name]] == []

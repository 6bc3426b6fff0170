"""A loader that knows nothing of reorgs, the worker and reorg_repair, against a real Anvil."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from common import value
from support.cluster import Cluster
from token_traffic import SparseTraffic, free_gas_node
from unchanged_audit import Audit
from unchanged_pipeline import running_pipeline

REORGS = 200
DEEPEST = 5
STRETCH = 10

APPEND = """INSERT INTO model SELECT * FROM logs_whole
            WHERE block_number > (SELECT coalesce(max(block_number), -1) FROM model)"""

# Evidence that ON CONFLICT DO NOTHING dropped a transaction for its copy in another block.
NOTE_SWALLOWED = """
    CREATE TABLE swallowed (hash text);
    CREATE FUNCTION note_swallowed() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO swallowed
        SELECT hash FROM transactions WHERE hash = NEW.hash AND block_hash <> NEW.block_hash;
        RETURN NEW;
    END $$;
    CREATE TRIGGER note BEFORE INSERT ON transactions
        FOR EACH ROW EXECUTE FUNCTION note_swallowed();
"""


@pytest.fixture
def db():
    """With default settings: the shared cluster's frequent sweeps could hide a late one."""
    with Cluster() as cluster:
        yield cluster.create_database("unchanged")


def read_cut(dsn, node, stop, heights):
    audit = Audit(node)
    with psycopg.connect(dsn, autocommit=True) as db:
        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        while not stop.wait(0.1):
            with db.transaction():
                height = value(db, "SELECT coalesce(height, -1) FROM reorg_cuts")
                assert audit.compare_all(db, "_whole", height) == [], f"at height {height}"
            heights.append(height)
            db.execute(APPEND)


@contextmanager
def reading(dsn, node):
    """Checks snapshots of the cut and feeds the model meanwhile. Yields the heights it checks."""
    stop, heights = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read_cut, dsn, node, stop, heights)
        try:
            yield heights
        finally:
            stop.set()
            reader.result()


def reorg(pipeline, chance):
    traffic = pipeline.traffic
    if chance.random() < 0.2:
        # A branch so brief that the loader, the repair or the worker may be alone in seeing it.
        traffic.mine()
        time.sleep(chance.uniform(0, 0.03))
        traffic.reorg(1, 1)
    traffic.mine()
    pipeline.wait_for_header()
    if chance.random() < 0.7 and pipeline.loader.process:
        pipeline.wait_for_loader()
    depth = chance.randint(1, DEEPEST)
    traffic.reorg(depth, depth + chance.randint(0, 2))


def reorg_with_a_late_worker(pipeline):
    """The loader meets transactions again while their orphans hold the keys, on any machine."""
    pipeline.traffic.mine()
    pipeline.wait_for_header()
    pipeline.wait_for_loader()
    pipeline.db.execute("SELECT reorg_stop_worker()")
    pipeline.traffic.reorg(DEEPEST, DEEPEST + 2)
    pipeline.wait_for_loader()
    pipeline.db.execute("SELECT reorg_start_worker()")


def run_a_stretch(pipeline, chance):
    """Each program is killed once, and stays down for up to two reorgs."""
    repairs = len(pipeline.repairs())
    deaths = {program: chance.randrange(1, STRETCH - 2)
              for program in [pipeline.loader, pipeline.repair]}
    reorg_with_a_late_worker(pipeline)
    for step in range(1, STRETCH):
        reorg(pipeline, chance)
        for program, death in deaths.items():
            if step == death:
                time.sleep(chance.uniform(0, 0.05))
                program.check()
                program.kill()
            if step >= death + chance.randint(0, 2):
                program.start()

    # On a slow machine, the kills could otherwise keep the repair from ever finishing.
    pipeline.wait_for("a repair", lambda: len(pipeline.repairs()) > repairs)


@pytest.mark.slow
def test_the_cut_equals_the_node_through_reorgs_and_kills(db):
    with free_gas_node() as node, running_pipeline(db.dsn, SparseTraffic(node, 1)) as pipeline:
        db("CREATE TABLE model (LIKE logs);" + NOTE_SWALLOWED)
        with reading(db.dsn, node) as heights:
            for _ in range(DEEPEST):
                pipeline.traffic.mine()
            for stretch in range(REORGS // STRETCH):
                run_a_stretch(pipeline, random.Random(stretch))
            height = pipeline.wait_until_whole()
        db(APPEND)

        audit = Audit(node)
        assert audit.compare_all(pipeline.db, "_whole", height) == []
        assert audit.compare(pipeline.db, "model", "logs", height) == []
        assert audit.compare_all(pipeline.db, "", node.height()) == []
        assert db.value("SELECT setbacks FROM reorg_cuts") == 0
        assert (db.status("evm").state, db("SELECT * FROM reorg_missing()")) == ("ok", [])

        figures = {"reorgs": db.value("SELECT count(*) FROM reorg_events"),
                   "snapshots": len(heights), "heights": len(set(heights)),
                   "repairs": len(pipeline.repairs()),
                   "swallowed": db.value("SELECT count(*) FROM swallowed"),
                   "blocks": height, "logs": db.value("SELECT count(*) FROM model")}
    print(figures)
    assert figures["reorgs"] >= REORGS
    assert min(figures["heights"], figures["repairs"], figures["swallowed"]) >= 10, figures

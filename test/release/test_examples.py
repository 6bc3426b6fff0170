"""The example loaders against a real Anvil, through reorgs and a kill -9."""

import os
import shutil
import subprocess
import sys

import pytest

from release.alarms import false_alarms
from support.cluster import ROOT
from token_traffic import Traffic, free_gas_node
from try_it import compare, start_loader, wait_for_loader

REORGS = 30
KEYS = ["transaction_hash, log_index", "block_number, log_index", "block_hash, log_index", None]

needs_solc = pytest.mark.skipif(not shutil.which(os.environ.get("SOLCJS", "solcjs")),
                                reason="solc is absent")

BALANCES = """
    CREATE TABLE balances (account int PRIMARY KEY, amount bigint NOT NULL);
    SELECT reorg_guard_state_table('balances', 'evm', 'loader');
    CREATE FUNCTION credit() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO balances VALUES (('x' || right(NEW.topics[1], 8))::bit(32)::int,
                                     ('x' || right(NEW.data, 8))::bit(32)::int)
        ON CONFLICT (account) DO UPDATE SET amount = balances.amount + excluded.amount;
        RETURN NULL;
    END $$;
    CREATE TRIGGER credit AFTER INSERT ON logs FOR EACH ROW EXECUTE FUNCTION credit();
"""


class Run:
    def __init__(self, db, kind, traffic):
        self.db, self.kind, self.traffic = db, kind, traffic
        self.loader = start_loader(kind, traffic.node.url, db.dsn)

    def kill(self):
        self.loader.kill()
        self.loader.wait()

    def restart(self):
        self.kill()
        self.loader = start_loader(self.kind, self.traffic.node.url, self.db.dsn)

    def settle(self):
        wait_for_loader(self.db.connection, self.traffic)

    def mine(self, blocks):
        for _ in range(blocks):
            self.traffic.mine()

    def leave_and_return(self):
        """The same transactions at the same time make the same block again."""
        node, traffic = self.traffic.node, self.traffic
        self.mine(1)
        self.settle()
        block, original = traffic.blocks[-1], node("eth_getBlockByNumber", "latest", False)
        traffic.reorg(1, 1)
        self.settle()

        node("anvil_rollback", 1)
        node("evm_setTime", int(original["timestamp"], 16))
        node("evm_setNextBlockTimestamp", int(original["timestamp"], 16))
        for transaction in block:
            node("eth_sendTransaction", transaction)
        node("evm_mine")
        traffic.blocks[-1] = block
        assert node.block_hash(node.height()) == original["hash"]
        self.mine(1)
        self.settle()


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("kind", ["block", "range"])
@pytest.mark.sampled
def test_table_and_balances_agree_with_the_node(db, kind, key):
    db((ROOT / "examples" / "schema.sql").read_text() + BALANCES)
    if key:
        db(f"ALTER TABLE logs ADD PRIMARY KEY ({key})")

    with free_gas_node() as node:
        traffic = Traffic(node, seed=KEYS.index(key))
        run = Run(db, kind, traffic)
        try:
            run.mine(12)
            for number in range(REORGS):
                run.settle()
                depth = number % 10 + 1

                # These race the loader, so reorgs also land between its calls.
                run.mine(1)
                traffic.reorg(1, 1)
                if number % 10 == 5:
                    run.restart()
                run.settle()
                traffic.reorg(depth, depth - 2 if number % 10 == 7 else depth)
                if kind == "range" and number % 10 == 7:
                    run.mine(2)  # to this loader, a shorter chain is a node to wait for
            run.leave_and_return()
        finally:
            run.kill()

        assert compare(db.connection, traffic) == {"orphans": 0, "missing": 0, "duplicates": 0}
        assert dict(db("TABLE balances")) == traffic.balances()
    assert db.value("SELECT count(*) FROM reorg_events") >= REORGS
    assert false_alarms(db) == [] and db("SELECT * FROM reorg_missing()") == []
    assert db.value("SELECT count(*) FROM logs JOIN reorg_retracted(NULL::logs) old"
                    " USING (transaction_hash) WHERE old.block_hash <> logs.block_hash") > 0
    if kind == "block":
        assert set(range(1, 11)) <= set(db.histogram("evm"))
        assert db.value("SELECT bool_or(new_height < old_height) FROM reorg_events")


def run_example(db, program, *arguments):
    result = subprocess.run([sys.executable, ROOT / "examples" / program, *arguments],
                            env=db.cluster.environment() | {"PGDATABASE": db.name},
                            capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_example_of_an_unchanged_loader(db):
    output = run_example(db, "try_unchanged.py", "--reorgs=2")
    assert "confirmed" in output and "Against the node: 0 differences" in output
    assert false_alarms(db) == []


@needs_solc
@pytest.mark.slow
def test_the_example_of_a_factory(db):
    output = run_example(db, "try_factory.py")
    assert output.count("; 0 wrong rows, 0 missing rows, 0 wrong reserves, 0 wrong senders,"
                        " 0 wrong candles") == 4
    assert db.value("SELECT count(*) FROM candles WHERE high > low") > 1
    for table in "tokens", "pools", "pool_deposit", "pool_swap", "pool_sync":
        assert db.value(f"SELECT count(*) FROM reorg_retracted(NULL::{table})") > 0
    assert false_alarms(db) == []


@needs_solc
@pytest.mark.skipif(not shutil.which("litecoind"), reason="litecoind is absent")
def test_the_example_of_deposits(db):
    output = run_example(db, "try_deposits.py")
    assert output.count("; 0 wrong balances, 0 unbacked credits") == 4
    assert "credited at confirmation 6." in output
    moved = db("""SELECT asset, count(*) FROM credits JOIN deposits USING (asset, deposit)
                  WHERE block_number <> credited_in GROUP BY 1""")
    assert dict(moved) == {"token": 4, "ETH": 6, "LTC": 2}


@needs_solc
def test_the_example_of_events(db):
    output = run_example(db, "try_events.py")
    assert ("depth 100: 3,140 transfers up to block 314;"
            " 0 wrong transfers, 0 missing transfers, 0 wrong balances") in output
    assert db.value("SELECT count(*) FROM balances WHERE balance > 0") == 100
    assert db.value("SELECT count(*) FROM reorg_retracted(NULL::transfers)") == 1110
    assert false_alarms(db) == []

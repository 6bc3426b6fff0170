"""The program reorg_repair, with psql as the loader that it runs."""

import subprocess
from contextlib import contextmanager

import pytest

from support.cluster import BINDIR, Cluster
from support.database import wait_until
from whole.setups import (add_chain, add_cut, add_owned_table, add_table, heights, load, missing,
                          settle, upto)

LOAD = ("INSERT INTO t SELECT height, hash, hash FROM reorg_blocks WHERE chain = '{chain}'"
        " AND status = 'canonical' AND height BETWEEN {from} AND {to} ON CONFLICT DO NOTHING;"
        "INSERT INTO runs VALUES ({from}, {to})")


def psql(db, *statements):
    return [BINDIR / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", db.dsn,
            *(word for statement in statements for word in ["-c", statement])]


def arguments(db, command, options):
    return [BINDIR / "reorg_repair", "-d", db.dsn, "--chain", "c", "--table", "t", *options, "--",
            *(command or psql(db, LOAD))]


def once(db, command=None, options=()):
    return subprocess.run(arguments(db, command, ["--once", *options]), capture_output=True,
                          text=True)


@contextmanager
def running(db, command=None):
    with subprocess.Popen(arguments(db, command, [])) as process:
        try:
            wait_until(lambda: db("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid"
                                  " = 1 AND database = (SELECT oid FROM pg_database"
                                  " WHERE datname = current_database())"))
            yield process
        finally:
            process.kill()


def with_a_hole(db):
    """A table with no key, which lacks 3 to 5."""
    add_chain(db)
    add_table(db)
    add_cut(db)
    db("CREATE TABLE runs (first int, last int)")
    load(db, "a", 1, 5)
    db.grow("b", 3, 7, parent="a2")
    load(db, "b", 6, 7)
    return db


@pytest.fixture
def holed(db):
    return with_a_hole(db)


def test_a_round_fills_the_hole_in_batches(holed):
    assert once(holed, options=["--batch-size", "2"]).returncode == 0
    assert holed("TABLE runs") == [(3, 4), (5, 5)]
    assert (heights(holed), holed.status().state, settle(holed)) == (upto(7), "ok", 6)


def test_blocks_with_no_rows_are_confirmed(holed):
    assert once(holed, ["true"]).returncode == 0
    assert missing(holed) == []


def test_a_failed_load_confirms_nothing_and_is_not_doubled(holed):
    failed = once(holed, psql(holed, LOAD, "SELECT 1 / 0"))
    assert failed.returncode == 1 and "exited with status 1" in failed.stderr
    assert (missing(holed), settle(holed)) == ([3, 4, 5], 2)
    assert once(holed).returncode == 0
    assert heights(holed) == upto(7)


def test_one_bad_range_does_not_starve_the_next(holed):
    holed.grow("d", 7, 8, parent="b6")
    load(holed, "d", 8, 8)
    assert once(holed, psql(holed, "SELECT 1 / ({from} - 3)", LOAD)).returncode == 1
    assert missing(holed) == [3, 4, 5]


def test_a_reorg_during_the_load_stays_listed(holed):
    assert once(holed, psql(holed, LOAD, "SELECT reorg_record_block('c', 5, 'd5', 'b4')")
                ).returncode == 0
    assert (heights(holed), missing(holed)[0]) == (upto(4), 5)


@pytest.mark.parametrize("then", ["SELECT", "SELECT reorg_retract()"])
def test_a_load_from_the_replaced_branch_confirms_nothing(holed, then):
    once(holed, psql(holed, "INSERT INTO t VALUES (4, 'a4', 'late')", then))
    assert (missing(holed), settle(holed)) == ([3, 4, 5], 2)
    once(holed)
    assert (missing(holed), heights(holed)) == ([], upto(7))


def test_heights_that_the_loader_has_not_passed_are_left(holed):
    holed.grow("d", 2, 8, parent="a1")
    assert once(holed).returncode == 0
    assert holed("TABLE runs") == [] and missing(holed)


def test_arguments_reach_the_command_as_they_are(holed):
    done = once(holed, ["printf", "%s|", "$HOME; {from}-{to}{chain}", "{other}", "--once"])
    assert done.stdout == "$HOME; 3-5c|{other}|--once|"


@pytest.mark.parametrize("command, options, status, words", [
    (["no-such-loader"], [], 1, "not a program"),
    (["echo {from}"], [], 1, "No shell"),
    (None, ["--table", "runs"], 1, "not guarded"),
    (None, ["--table", 'no"where,'], 1, "does not exist"),
    (None, ["--table", "owned"], 1, "belongs to loader"),
    (None, ["--chain", "d"], 1, 'chain "d" does not exist'),
    (None, ["-d", "host=/nowhere"], 1, "/nowhere"),
    (None, ["--batch-size", "0"], 2, "1 or more"),
])
def test_a_mistake_is_named_and_clears_nothing(holed, command, options, status, words):
    add_owned_table(holed, "owned")
    load(holed, "b", 4, 4)
    done = subprocess.run(arguments(holed, command, options), capture_output=True, text=True,
                          timeout=30)
    assert done.returncode == status and words in done.stderr, done.stderr
    assert heights(holed) == [1, 2, 4, 6, 7]


def test_a_twin_is_refused_and_a_successor_is_not(holed):
    holed("SELECT pg_advisory_lock(1, 1)")
    waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND NOT granted"
    with running(holed, ["timeout", "1m", *psql(holed, "SELECT pg_advisory_lock(1, 1)", LOAD)]):
        wait_until(lambda: holed(waiting))
        twin = once(holed)
        assert twin.returncode == 1 and "another reorg_repair" in twin.stderr
    assert once(holed).returncode == 0

    # The first command died with its parent, and so cannot write late.
    holed("SELECT pg_advisory_unlock(1, 1)")
    holed("SELECT pg_advisory_lock(1, 1)")
    assert heights(holed) == upto(7)


def test_it_goes_on_after_a_restart_and_stops_when_asked():
    with Cluster() as server:
        db = with_a_hole(server.create_database("restarted"))
        with running(db) as repair:
            wait_until(lambda: missing(db) == [])
            server.restart()
            db.reconnect()
            db.grow("d", 7, 8, parent="b6")
            load(db, "d", 8, 8)
            wait_until(lambda: missing(db) == [])
            assert heights(db) == upto(8)
            repair.terminate()
            assert repair.wait() == 0


def test_the_server_is_named_as_for_psql(holed):
    """Case 132."""
    server = holed.cluster
    done = subprocess.run([BINDIR / "reorg_repair", "-h", server.home, "-p", str(server.port),
                           "-U", "postgres", "-d", holed.name, "-c", "c", "-t", "t", "-1", "--",
                           *psql(holed, LOAD)])
    assert (done.returncode, heights(holed)) == (0, upto(7))

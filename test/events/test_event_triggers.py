"""Triggers that fail, hang or are slow, and the state that they keep."""

from datetime import timedelta

import pytest

from events.loading import (BALANCES, assert_balances_add_up, assert_equals_node, follow, load,
                            problems, progress, wait_until_level)
from support.database import wait_until
from support.mock_logs import transfer

PROCESSES = ("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'reorg_guard events'"
             " AND datname = current_database()")


def add_trigger(db, table, name, body, when="true"):
    db(f"""CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
           AS $$ BEGIN {body}; RETURN NULL; END $$;
           CREATE TRIGGER {name} AFTER INSERT ON {table} FOR EACH ROW WHEN ({when})
           EXECUTE FUNCTION {name}()""")


def be_impatient(db, node):
    db(f"ALTER DATABASE {db.name} SET reorg_guard.table_timeout = '200ms'")
    follow(db, node, patience=timedelta(milliseconds=500))


@pytest.mark.parametrize("body", ["RAISE 'not today'", "PERFORM pg_sleep(3600)"],
                         ids=["failing", "stuck"])
def test_trigger_stops_its_own_loader_alone(db, node, body):
    """Case 86."""
    be_impatient(db, node)
    with db.transaction():
        load(db, start_height=980)
        for number in range(12):
            load(db, f"t{number}", loader="many", start_height=980)
            add_trigger(db, f"t{number}", "harmless", "NULL")
        add_trigger(db, "t7", "trouble", body, "NEW.block_number = 990")
    node.mine_with(transfer(1))
    assert_equals_node(db, node, keep=lambda height, log: height >= 980)

    wait_until(lambda: progress(db, "t0").position == 990 and db.status().state == "stale")
    (problem,) = db("SELECT * FROM reorg_health()")
    assert problem.subject == "public.t7" and "trigger trouble" in problem.detail
    assert "trigger trouble on public.t7" in progress(db, "t0").waiting_on
    node.mine_with(transfer(2))
    assert_equals_node(db, node, keep=lambda height, log: height >= 980)

    db("DROP TRIGGER trouble ON t7")
    assert_equals_node(db, node, "t7", keep=lambda height, log: height >= 980)
    assert problems(db) == {}


def test_slow_loader_has_its_own_process_until_it_is_quick(db, node):
    be_impatient(db, node)
    with db.transaction():
        load(db, "other")
        load(db, start_height=900)
        add_trigger(db, "transfers", "slow", "PERFORM pg_sleep(0.06)")
    wait_until(lambda: db.value(PROCESSES) == 2)
    assert_equals_node(db, node, keep=lambda height, log: height >= 900)
    assert_equals_node(db, node, "other")

    db("DROP TRIGGER slow ON transfers")
    for number in range(10):
        node.mine_with(transfer(number))
        wait_until_level(db, node)
    wait_until(lambda: db.value(PROCESSES) == 1)
    node.mine_with(transfer(1))
    assert_equals_node(db, node, keep=lambda height, log: height >= 900)


def test_loader_that_is_slower_than_its_chain(db, node):
    """Case 114."""
    follow(db, node, patience=timedelta(seconds=1))
    with db.transaction():
        load(db, start_height=1001)
        add_trigger(db, "transfers", "slow", "PERFORM pg_sleep(0.1)")
    problem = wait_until(lambda: node.mine_with(transfer(1)) or problems(db).get("events_behind"))
    assert problem.state == "stale" and problem.subject == "public.transfers"
    db("DROP TRIGGER slow ON transfers")
    assert_equals_node(db, node, keep=lambda height, log: height > 1000)
    assert problems(db) == {}


@pytest.mark.parametrize("lag, cut_lag", [(5, 5), (0, 200)])
def test_reorg_within_the_lag_sets_nothing_back(db, node, lag, cut_lag):
    """Case 109."""
    for height in range(700, 1001):
        node.emit(height, transfer(height, receiver=height % 3))
    follow(db, node)
    with db.transaction():
        db("SELECT reorg_alter_chain('c', lag => %s)", lag)
        load(db)
        db(BALANCES)
        db("SELECT reorg_add_cut('c', 'k', '{transfers, balances}', lag => %s)", cut_lag)
    wait_until_level(db, node)
    wait_until(lambda: db.value("SELECT height FROM reorg_cuts") == 1000 - cut_lag)
    for suffix in "final", "k":
        assert db(f"TABLE balances_{suffix} ORDER BY 1") == db(
            f'SELECT "to", sum(value) FROM transfers_{suffix} GROUP BY 1 ORDER BY 1')

    node.reorg(1, 12)
    wait_until_level(db, node)
    wait_until(lambda: db.value("SELECT height FROM reorg_cuts") == 1011 - cut_lag)
    assert db.value("SELECT setbacks FROM reorg_cuts") == 0
    assert db.column("SELECT DISTINCT block_number FROM reorg_retracted(NULL::transfers)") == [1000]
    assert_balances_add_up(db)

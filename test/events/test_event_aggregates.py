"""Aggregates of event tables."""

import json

from events.loading import (follow, load, progress, wait_for_error, wait_until_done,
                            wait_until_level)
from support.database import wait_until
from support.mock_logs import CREATED, TOKEN, TRANSFER, address, created, transfer

QUERY = 'SELECT "to", sum(value) AS amount, max(value) AS most FROM {} GROUP BY 1'


def add_sums(db):
    db("SELECT reorg_add_aggregate('sums', %s)", QUERY.format("transfers"))


def assert_equal(db, node):
    wait_until_level(db, node)
    for suffix in "", "_final":
        kept, query = f'SELECT "to", amount, most FROM sums{suffix}', QUERY.format(
            f"transfers{suffix}")
        assert db(kept) and not db(f"({kept} EXCEPT {query}) UNION ALL ({query} EXCEPT {kept})")


def test_it_follows_a_backfill_a_reload_and_a_new_address(db, node):
    node.emit(500, transfer(9, receiver=77, contract=address(5)))
    follow(db, node)
    db("SELECT reorg_alter_chain('c', lag => 20)")
    with db.transaction():
        load(db, addresses=[TOKEN])
        add_sums(db)
    assert_equal(db, node)

    db("UPDATE transfers SET value = 1 WHERE block_number = 10")
    db("SELECT reorg_reload('transfers', 0, 100)")
    wait_until(lambda: db("SELECT 1 FROM transfers WHERE block_number = 10 AND value = 10"))
    db("SELECT reorg_alter_events('transfers', addresses => %s)", [TOKEN, address(5)])
    wait_until(lambda: db('SELECT 1 FROM sums WHERE "to" = %s', address(77)))
    assert_equal(db, node)


def test_a_failing_query_stops_its_loader_and_says_so(db, node):
    follow(db, node)
    load(db)
    wait_until_level(db, node)
    db("SELECT reorg_add_aggregate('inverse', 'SELECT sum(1 / value) FROM transfers')")
    node.mine_with(transfer(0))
    assert "inverse" in wait_for_error(db, "division by zero").last_error
    assert progress(db).position == 1001
    db("DROP TABLE inverse")
    wait_until_level(db, node)


def test_it_takes_a_contracts_tables_together(db, node):
    node.emit(999, created(7, TOKEN))
    follow(db, node)
    db("SELECT reorg_load_contract('t', 'c', %s, addresses => %s, start_height => 0)",
       json.dumps([f"event {TRANSFER}", f"event {CREATED}"]), [TOKEN])
    first, second = [row.tbl for row in db("SELECT tbl::text FROM reorg_event_tables")]
    query = (f"SELECT count(*), max(block_number) FROM (SELECT block_number FROM {first}"
             f" UNION ALL SELECT block_number FROM {second}) logs")
    db("SELECT reorg_add_aggregate('activity', %s)", query)
    for highest in 999, 990:
        wait_until_done(db, node)
        assert db("SELECT count, max FROM activity") == db(query)
        assert db.value("SELECT max FROM activity") == highest
        node.reorg(5, 6, f"b{highest}")

"""Tables that change what they load while they run, and deployments that come and go."""

import json

import pytest

from events.loading import (BALANCES, add_list, alter, assert_balances_add_up, assert_has_all,
                            follow, load, problems, progress, rows, wait_until_done, watch)
from support.database import fails_with, wait_until
from support.faulty_proxy import OTHER_TOKEN, FaultyProxy, chain_of
from support.mock_logs import (CREATED, FACTORY, TOKEN, TRANSFER, TRANSFER_TOPIC, Log, MockLogs,
                               address, transfer, word)

ONE, TWO, THREE = map(address, (1, 2, 3))
FIELDS = ["from", "to", "value", "input", "nonce", "status", "gas_used", "effective_gas_price",
          "log_index"]


@pytest.fixture
def node():
    """In every 20th block, each of three contracts pays 7 and 8, from 6."""
    with MockLogs(300) as running:
        for height in range(10, 301, 20):
            running.emit(height, *[transfer(height, 6, receiver, contract)
                                   for contract in (ONE, TWO, THREE) for receiver in (7, 8)])
        yield running


def start(db, node, **options):
    follow(db, node)
    load(db, **options)
    wait_until_done(db, node)
    node.requests.clear()


def queries(node):
    return [call["params"][0] for call in node.calls("eth_getLogs")]


def of(*contracts):
    return lambda height, log: log.address in contracts


def test_addresses(db, node):
    start(db, node, addresses=[ONE])
    alter(db, addresses=[ONE, TWO])
    assert_has_all(db, node, of(ONE, TWO))
    assert {tuple(query["address"]) for query in queries(node)} == {(TWO,)}

    node.requests.clear()
    alter(db)
    alter(db, addresses=[TWO])
    wait_until_done(db, node)
    assert queries(node) == []
    node.mine_with(transfer(1, contract=ONE), transfer(2, contract=TWO))
    db("SELECT reorg_reload('transfers', 0, 400)")
    assert_has_all(db, node, lambda height, log: log.address == TWO
                   or log.address == ONE and height <= 300)
    assert progress(db).definition["addresses"] == [TWO]
    assert problems(db) == {}


def test_start_height(db, node):
    start(db, node, start_height=200)
    db("SELECT reorg_add_cut('c', 'k', '{transfers}', lag => 0)")
    wait_until(lambda: db.value("SELECT height FROM reorg_cuts") == 300)
    alter(db, start_height=50)
    assert_has_all(db, node, lambda height, log: height >= 50)
    assert all(50 <= int(query["fromBlock"], 16) <= int(query["toBlock"], 16) < 200
               for query in queries(node) if "fromBlock" in query)
    assert db("SELECT DISTINCT fell FROM reorg_setbacks") == [(False,)]

    # A later one deletes nothing, even when the table is compared with the chain.
    alter(db, start_height=303)
    for _ in range(4):
        node.mine_with(transfer(1))
    db("SELECT reorg_reload('transfers', 0, 400)")
    assert_has_all(db, node, lambda height, log: 50 <= height <= 300 or height >= 303)
    alter(db, start_height=0)
    assert_has_all(db, node)
    assert problems(db) == {}


@pytest.mark.slow
def test_matching(db, node):
    start(db, node, matching=json.dumps({"to": address(7)}), addresses=[ONE])
    alter(db, matching=json.dumps({"to": [address(7), address(8)]}))
    assert_has_all(db, node, of(ONE))
    assert {query["topics"][2] for query in queries(node)} == {word(8)}

    node.mine_with(transfer(1, receiver=9, contract=ONE))
    wait_until_done(db, node)
    alter(db, matching="{}", addresses=[ONE, TWO])
    assert_has_all(db, node, of(ONE, TWO))


@pytest.mark.slow
def test_watch_and_watch_on(db, node):
    start(db, node, addresses=[ONE])
    add_list(db, 1, 2)
    alter(db, watch="watched")
    assert_has_all(db, node, of(ONE, TWO))
    assert "addresses" not in progress(db).definition

    node.mine_with(transfer(1, 2, 9, THREE), transfer(2, 9, 2, THREE))
    wait_until_done(db, node)
    node.requests.clear()
    alter(db, watch_on=["address", "to"])
    assert_has_all(db, node, lambda height, log: log.address != THREE or log.data == word(2))
    assert all("address" not in query and query["topics"][2] for query in queries(node))

    add_list(db, 3, name="others")
    alter(db, watch="others")
    db("DROP TABLE watched")
    assert_has_all(db, node)
    alter(db, watch_on=["address"])
    alter(db, addresses=[ONE])
    db("DROP TABLE others")
    assert progress(db).definition.keys().isdisjoint({"watch", "watch_on"})


@pytest.mark.slow
def test_changes_that_overtake_each_other(db, node):
    start(db, node, addresses=[ONE], start_height=200, matching=json.dumps({"to": address(7)}))
    with db.transaction():
        alter(db, addresses=[ONE, TWO])
        alter(db, start_height=100)
        alter(db, matching=json.dumps({"to": [address(7), address(8)]}))
    assert_has_all(db, node, lambda height, log: log.address != THREE and height >= 100)


@pytest.mark.slow
def test_history_that_a_state_table_must_count(db, node):
    follow(db, node)
    with db.transaction():
        load(db, addresses=[ONE])
        db(BALANCES)
    wait_until_done(db, node)
    alter(db, addresses=[ONE, TWO])
    db(wait_until(lambda: problems(db).get("events_failing")).fix)
    assert_has_all(db, node, of(ONE, TWO))
    assert_balances_add_up(db)
    assert problems(db) == {}


def test_refusals(db, node):
    follow(db, node, start=False)
    load(db, "pairs", CREATED, addresses=[FACTORY])
    load(db, factory="pairs", factory_column="pair")
    add_list(db)
    before = progress(db).definition, progress(db, "pairs").definition
    for table, options in [
            ("transfers", {"addresses": [ONE]}), ("transfers", {"watch": "watched"}),
            ("pairs", {"addresses": []}), ("pairs", {"addresses": ["0x1"]}),
            ("pairs", {"addresses": [ONE, None]}), ("pairs", {"start_height": -1}),
            ("pairs", {"matching": '{"pair": 1}'}), ("pairs", {"matching": "[]"}),
            ("pairs", {"watch_on": ["token0"]}), ("pairs", {"at_head": True}),
            ("pairs", {"addresses": [ONE], "watch": "watched"}),
            ("pairs", {"transaction_columns": ["colour"]})]:
        with fails_with("22023"):
            alter(db, table, **options)
    with fails_with("42704"):
        alter(db, "watched", start_height=1)
    assert (progress(db).definition, progress(db, "pairs").definition) == before


def transaction_columns(chain):
    for log in chain("eth_getLogs", {"address": TOKEN, "fromBlock": "0x0"}):
        sent = chain("eth_getTransactionByHash", log["transactionHash"])
        receipt = chain("eth_getTransactionReceipt", log["transactionHash"])
        yield (sent["from"], sent["to"], int(sent["value"], 16), sent["input"],
               int(sent["nonce"], 16), int(receipt["status"], 16), int(receipt["gasUsed"], 16),
               int(receipt["effectiveGasPrice"], 16), receipt["logs"].index(log))


@pytest.mark.parametrize("proof", ["recent", "none", "all"])
@pytest.mark.sampled
def test_transaction_columns_on_a_table_with_rows(db, proof):
    with chain_of([[2, 3], [], [1]]) as chain, FaultyProxy(chain) as node:
        chain.send(2, OTHER_TOKEN)
        chain.mine(2)
        chain("anvil_mine", 130, 0)
        follow(db, node, proof=proof)
        load(db, addresses=[TOKEN], transaction_columns=["nonce"])
        db("SELECT reorg_add_cut('c', 'k', '{transfers}', lag => 0)")
        chain.mine(1, 2)
        wait_until_done(db, node)
        alter(db, transaction_columns=FIELDS)
        chain.mine(2, 2)
        assert_has_all(db, node)
        columns = ", ".join(f"transaction_{name}" for name in FIELDS)
        wait_until(lambda: db.value("SELECT height FROM reorg_cuts") == chain.height())
        for view in "transfers_final", "transfers_k":
            assert db(f"SELECT {columns} FROM {view} ORDER BY block_number, log_index") == list(
                transaction_columns(chain))
        assert db("SELECT DISTINCT fell FROM reorg_setbacks") in ([], [(False,)])
        assert problems(db) == {}


def test_logs_of_another_layout(db, node):
    follow(db, node)
    load(db, "bare", "Transfer(address, address, uint256)", addresses=[ONE])
    load(db, "never", "Transfer(address indexed, address, uint256)")
    load(db)
    node.mine_with(Log(TOKEN, [TRANSFER_TOPIC, word(1), word(2), word(3)], "0x"))
    wait_until_done(db, node)
    assert [progress(db, name).skipped for name in ("bare", "never", "transfers")] == [30, 91, 1]

    # The right declaration beside it is a correction.
    assert problems(db) == {}
    db("DROP TABLE transfers CASCADE")
    found = db("SELECT * FROM reorg_health()")
    assert [(row.problem, row.state) for row in found] == [("events_skipped", "missing")] * 2
    for row in found:
        db(row.fix)
    assert problems(db) == {}


@pytest.mark.slow
def test_upgrade_that_indexes_another_argument(db, node):
    start(db, node, addresses=[ONE])
    node.mine_with(Log(ONE, [TRANSFER_TOPIC, word(1), word(2), word(3)], "0x"))
    wait_until_done(db, node)
    assert "from block 301" in problems(db)["events_skipped"].detail
    node.reorg(1, 2)
    wait_until_done(db, node)
    assert problems(db) == {}


def test_guard_does_not_move_to_a_table_with_other_addresses(db, node):
    start(db, node, addresses=[ONE])
    load(db, "wider", addresses=[ONE, TWO])
    for statement in "SELECT", "SELECT reorg_unguard_table('wider')":
        db(statement)
        with fails_with("0A000", "reorg_alter_events"):
            db("SELECT reorg_move_guard('transfers', 'wider')")


def test_second_deployment_joins_a_loader_only_if_it_asks(db, node):
    follow(db, node, start=False)
    load(db, loader="app")
    db("CREATE SCHEMA staging")
    with fails_with("55006", "shared_loader"):
        load(db, "staging.transfers", loader="app")
    load(db, "staging.app")
    load(db, "staging.transfers", loader="app", allow=["shared_loader"])
    assert [progress(db, f"staging.{name}").loader for name in ("app", "transfers")] == [
        "staging.app", "app"]


def test_tables_that_wait_say_for_what(db, node):
    start(db, node, addresses=[ONE])
    load(db, "later", start_height=6_000_300)
    assert "start_height 6000300" in progress(db, "later").waiting_on
    db("SELECT reorg_stop_events('transfers')")
    stopped = progress(db)
    assert stopped.stopped and "stopped" in stopped.waiting_on
    assert stopped.definition == {"event": TRANSFER, "addresses": [ONE], "start_height": 0,
                                  "loader": "transfers", "binary_hashes": False}

    # It is altered while it is stopped, and its definition resumes it.
    alter(db, addresses=[TWO, ONE])
    load(db, **progress(db).definition)
    alter(db, "later", start_height=0)
    assert_has_all(db, node, of(ONE, TWO))
    assert rows(db, "later") == node.transfers()


def deploy(db):
    with db.transaction():
        db("CREATE SCHEMA app; SET LOCAL search_path = app, public")
        add_list(db, 1)
        load(db, watch="watched")
        load(db, "pairs", CREATED, loader="transfers")
        db(BALANCES.replace("INTO balances", "INTO app.balances"))
        db("""SELECT reorg_add_cut('c', 'k', '{transfers, pairs, balances}', lag => 0);
              CREATE TABLE copy (LIKE transfers); CREATE INDEX ON copy (block_number);
              SELECT reorg_add_mirror('c', 'k', 'transfers', 'copy')""")


def test_dropping_a_schema_leaves_nothing_behind(db, node):
    follow(db, node)
    for _ in range(2):
        deploy(db)
        node.mine_with(transfer(1, contract=ONE))
        assert_has_all(db, node, of(ONE), "app.transfers")
        wait_until(lambda: rows(db, "app.copy") == rows(db, "app.transfers"))
        assert problems(db) == {}
        db("DROP SCHEMA app CASCADE")
        assert db("SELECT * FROM reorg_health()") == []
        for view in "event_tables", "tables", "cuts", "mirrors", "setbacks":
            assert db(f"TABLE reorg_{view}") == []
    wait_until(lambda: not db("TABLE reorg_loaders"))

    # Their names are free for any use.
    db("CREATE SCHEMA app; CREATE TABLE app.transfers (); CREATE TABLE app.balances ()")
    assert problems(db) == {}


@pytest.mark.slow
def test_cut_that_has_a_table_elsewhere_waits_for_the_schema(db, node):
    start(db, node)
    db("CREATE SCHEMA app")
    load(db, "app.ones", addresses=[ONE])
    db("SELECT reorg_add_cut('c', 'k', '{transfers, app.ones}', lag => 0)")
    db("DROP SCHEMA app CASCADE")
    assert problems(db) != {}
    db("CREATE SCHEMA app")
    load(db, "app.ones", addresses=[ONE])
    assert_has_all(db, node, of(ONE), "app.ones")
    wait_until(lambda: rows(db, "app.ones_k") == rows(db, "app.ones"))
    assert problems(db) == {}


@pytest.mark.slow
def test_entries_of_a_stopped_table_wait_for_it(db, node):
    add_list(db, 1)
    start(db, node, watch="watched")
    db("SELECT reorg_stop_events('transfers')")
    watch(db, 2)
    node.mine_with(transfer(1, contract=TWO))
    load(db, watch="watched")
    assert_has_all(db, node, of(ONE, TWO))

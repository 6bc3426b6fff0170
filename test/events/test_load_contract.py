"""A table for each event of an ABI, in whatever form people have it."""

import json

import psycopg
import pytest

from events.loading import add_list, follow, load, named, progress, wait_until_done, watch
from support.database import fails_with
from support.mock_logs import (CREATED, FACTORY, TOKEN, TRANSFER, TRANSFER_TOPIC, Log, MockLogs,
                               address, created, transfer, word)

APPROVAL = "Approval(address indexed owner, address indexed spender, uint256 value)"
APPROVAL_TOPIC = "0x8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925"


def entry(name, *parties):
    return {"type": "event", "name": name, "anonymous": False, "inputs": [
        *({"name": party, "type": "address", "indexed": True} for party in parties),
        {"name": "value", "type": "uint256", "indexed": False}]}


ABI = [{"type": "constructor", "inputs": []}, entry("Transfer", "from", "to"),
       {"type": "error", "name": "Broke", "inputs": []}, entry("Approval", "owner", "spender"),
       {"type": "function", "name": "pause", "inputs": [], "outputs": []}]
METADATA = {"compiler": {"version": "0.8.30"}, "output": {"abi": ABI, "devdoc": {}}}
FORMS = [*map(json.dumps, [
    ABI, json.dumps(ABI), {"_format": "hh-sol-artifact-1", "abi": ABI, "bytecode": "0x60"},
    {"abi": ABI, "bytecode": {"object": "0x60"}, "metadata": METADATA}, METADATA,
    {"metadata": json.dumps(METADATA)}, {"status": "1", "message": "OK", "result": json.dumps(ABI)},
    {"status": "1", "result": [{"SourceCode": "contract T {}", "ABI": json.dumps(ABI)}]},
    {"contracts": {"T.sol": {"T": {"abi": ABI}, "Math": {"abi": []}}}},
    {"contracts": {"T.sol:T": {"abi": json.dumps(ABI)}}},
    ["function pause() returns (bool)", f"event {TRANSFER}", f"event {APPROVAL}"]]),
    "\ufeff" + json.dumps(ABI, indent=2).replace("\n", "\r\n"),
    f"{TRANSFER}\n{APPROVAL}", f"event {TRANSFER}; event {APPROVAL}; event {TRANSFER};",
    f"""pragma solidity ^0.8.0; // event Not(uint a);
        contract T is Base(1) {{ event {TRANSFER}; error Broke(); event {APPROVAL};
            function f() external {{ require(true, "event No()"); emit Transfer(a, b, 1); }} }}"""]


@pytest.fixture
def node(db):
    with MockLogs(20) as running:
        follow(db, running)
        yield running


def load_contract(db, abi, prefix="t", **options):
    options = {"start_height": 0} | options
    return db.column(f"SELECT reorg_load_contract(%s, 'c', %s{named(options)})::text", prefix, abi,
                     *options.values())


def approval(value, owner=1, spender=2, contract=TOKEN):
    return Log(contract, [APPROVAL_TOPIC, word(owner), word(spender)], word(value))


def values(db, table):
    return db.column(f"SELECT value FROM {table} ORDER BY block_number, log_index")


def test_forms_of_an_abi(db, node):
    for form in FORMS:
        assert load_contract(db, form, if_not_exists=True) == ["t_transfer", "t_approval"], form
    assert db("SELECT event, loader FROM reorg_event_tables ORDER BY 1") == [
        (APPROVAL, "t"), (TRANSFER, "t")]
    with fails_with("42P07"):
        load_contract(db, FORMS[0])


def test_wrong_abi_or_event(db, node):
    for abi in ["", " ", "[]", "{}", "null", "12", "0x6080", "[{", '{"abi": []}', "<html>",
                json.dumps(ABI[::2]), '{"status": "0", "result": "Invalid API Key"}',
                json.dumps({"contracts": {"A": {"abi": ABI}, "B": {"abi": ABI}}})]:
        with pytest.raises(psycopg.Error) as caught:
            load_contract(db, abi)
        assert caught.value.sqlstate in ("22023", "42601") and caught.value.diag.message_hint, abi
    for before in "// ERC-20\n", "export const abi = ":
        with fails_with("42601", "before its JSON"):
            load_contract(db, before + FORMS[0])
    for name in "transfer", "pause", "Transfer(address,uint256)":
        with fails_with("22023", "Transfer, Approval"):
            load_contract(db, FORMS[0], events=["Approval", name])
    assert db("TABLE reorg_event_tables") == []


def test_names_are_distinct_and_stable(db, node):
    long = "Very" * 20
    names = {
        TRANSFER: "t_transfer_ddf252ad_iid",
        "Transfer(address indexed, address indexed, uint256 indexed)": "t_transfer_ddf252ad_iii",
        "Transfer(address, address, uint256, bytes)": "t_transfer_e19260af",
        "ERC20TokenAdded()": "t_erc20_token_added", "URI()": "t_uri", "LOG_SWAP()": "t_log_swap"}
    odd = ["Round()", "RoundFinal()", "Paid()", "PAID()", f"{long}A()", f"{long}B()"]
    events = [*names, *odd]
    tables = load_contract(db, ";".join(events))
    assert tables[:len(names)] == list(names.values()) and len(set(tables)) == len(events)
    assert load_contract(db, ";".join(events[::-1]), if_not_exists=True) == tables[::-1]
    assert load_contract(db, ";".join(events), if_not_exists=True,
                         events=["Transfer(address,address,uint256,bytes)"]) == tables[2:3]

    node.mine_with(transfer(5), Log(TOKEN, [TRANSFER_TOPIC, word(1), word(2), word(9)], "0x"))
    wait_until_done(db, node)
    assert (values(db, tables[0]), db.column(f"SELECT arg_3 FROM {tables[1]}")) == ([5], [9])

    db('CREATE SCHEMA "My App"')
    assert load_contract(db, "Paid()", '"My App"."V 2"') == ['"My App"."V 2_paid"']


def test_anonymous_events(db, node):
    abi = f"event {TRANSFER}; event Note(uint a, uint b, uint value) anonymous;".replace(
        "uint a, uint b", "uint indexed a, uint indexed b, uint indexed c")
    assert load_contract(db, abi) == ["t_transfer"]
    assert "anonymous event Note is skipped" in db.notices
    with fails_with("0A000", "contracts"):
        load_contract(db, abi, events=["Note"])
    assert load_contract(db, abi, events=["Note"], addresses=[TOKEN]) == ["t_note"]
    note = Log(TOKEN, [word(1), word(2), word(3)], word(4))
    node.mine_with(transfer(5), note, note._replace(address=FACTORY), Log(TOKEN, [], "0x"),
                   note._replace(topics=note.topics[:2]))
    wait_until_done(db, node)
    assert db("SELECT a, b, c, value FROM t_note") == [(1, 2, 3, 4)]
    assert db("SELECT * FROM reorg_health()") == []


@pytest.mark.slow
def test_all_events_of_a_factorys_children(db, node):
    child = address(7)
    node.emit(5, created(7), transfer(1, contract=child), approval(2, contract=child), approval(3))
    load(db, "pairs", CREATED, addresses=[FACTORY])
    load_contract(db, FORMS[0], factory="pairs", factory_column="pair", start_height=None)
    node.mine_with(approval(4, contract=child))
    wait_until_done(db, node)
    assert (values(db, "t_transfer"), values(db, "t_approval")) == ([1], [2, 4])
    node.reorg(17, 18)
    wait_until_done(db, node)
    assert (values(db, "t_transfer"), values(db, "t_approval")) == ([], [])


def test_each_event_is_watched_on_the_columns_that_it_has(db, node):
    node.emit(5, transfer(1, 7, 8), transfer(2, 8, 7), approval(3, 7, 8), approval(4, 8, 7))
    add_list(db, 7)
    for watch_on in ["to"], ["to", "owner", "typo"]:
        with fails_with("22023", "cannot be watched"):
            load_contract(db, FORMS[0], watch="watched", watch_on=watch_on)
    load_contract(db, FORMS[0], watch="watched", watch_on=["to", "owner"])
    wait_until_done(db, node)
    assert (values(db, "t_transfer"), values(db, "t_approval")) == ([2], [3])
    watch(db, 8)
    wait_until_done(db, node)
    assert (values(db, "t_transfer"), values(db, "t_approval")) == ([1, 2], [3, 4])


def test_children_in_an_array_or_a_struct(db, node):
    """Anonymous, so that the test needs no hash of a signature."""
    one, two, three = map(address, (1, 2, 3))
    data = "0x" + "".join(word(number)[2:] for number in (96, 3, 0, 2, 1, 2))
    node.emit(5, Log(FACTORY, [word(3)], data),
              *[transfer(1, contract=child) for child in (one, two, three)])
    load(db, "made", "Deployed(address indexed deployer, address[] children,"
         " (address pool, uint24 fee) key) anonymous", addresses=[FACTORY])
    with fails_with("42702", "'deployer', 'children', 'key.pool'"):
        load(db, factory="made")
    load(db, "listed", factory="made", factory_column="children")
    load(db, "keyed", factory="made", factory_column="key.pool")
    wait_until_done(db, node)
    assert db.column("SELECT address FROM listed ORDER BY 1") == [one, two]
    assert db.column("SELECT address FROM keyed") == [three]
    assert progress(db, "keyed").definition["factory_column"] == "key.pool"

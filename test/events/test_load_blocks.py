"""Tables of blocks and of transactions equal a real node, and believe no false one."""

import pytest

from events.kinds import (ALICE, BOB, CAROL, add_list, assert_holds, assert_is_mended_and_mirrored,
                          assert_stops_at, load_kind, stored)
from events.loading import follow, load, rows, wait_until_level
from support.database import fails_with, wait_until
from support.faulty_proxy import (BLOCK_RECEIPTS, HEADERS, RECEIPTS, FaultyProxy, drop_transactions,
                                  fail, height_of, junk_root, on_receipts, on_results,
                                  rewrite_headers)
from support.mock_logs import word
from support.rlp import rlp

FROM, TO = 5, 6


def of(chain, *parties, columns=(FROM, TO)):
    return [row for row in chain.transactions() if {row[i] for i in columns} & set(parties)]


def assert_both_hold(db, chain):
    assert_holds(db, chain, "blocks", chain.blocks())
    assert_holds(db, chain, "transactions", chain.transactions())


@pytest.mark.sampled
@pytest.mark.parametrize("binary, proof", [(False, "recent"), (True, "all"), (False, "none")])
def test_every_column_through_a_reorg(db, busy, binary, proof):
    follow(db, busy, proof=proof, use_finality=False)
    for kind in "blocks", "transactions":
        load_kind(db, kind, binary_hashes=binary)
    with busy.doomed_branch():
        busy.plain_block(), busy.tangled_block()
        assert_both_hold(db, busy)
    busy.tangled_block(), busy.mine(), busy.plain_block()
    assert_both_hold(db, busy)
    assert db.column("SELECT DISTINCT type FROM transactions ORDER BY 1") == [0, 1, 2, 4]
    assert db.column("SELECT DISTINCT status FROM transactions ORDER BY 1") == [0, 1]
    assert db.value("SELECT pg_typeof(miner)::text FROM blocks LIMIT 1") == (
        "bytea" if binary else "text")
    assert db.status().state == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["transactions", "blocks"])
def test_a_reload_a_cut_and_a_mirror(db, busy, kind):
    follow(db, busy)
    load_kind(db, kind)
    assert_is_mended_and_mirrored(db, busy, kind, getattr(busy, kind)())


def test_a_watch_list_and_its_changes(db, busy):
    with FaultyProxy(busy) as node:
        follow(db, node)
        add_list(db, ALICE.upper().replace("X", "x"))
        load_kind(db, "transactions", watch="watched", watch_on=["to"])
        assert_holds(db, busy, "transactions", of(busy, ALICE, columns=[TO]))
        assert node.asked_heights(*RECEIPTS) == {1, busy.old[0], busy.new[0]}
        add_list(db, BOB)
        assert_holds(db, busy, "transactions", of(busy, ALICE, BOB, columns=[TO]))
        db("SELECT reorg_alter_events('transactions', watch_on => '{from,to}')")
        assert_holds(db, busy, "transactions", of(busy, ALICE, BOB))


@pytest.mark.slow
def test_a_reload_keeps_the_rows_of_an_entry_that_was_removed(db, busy):
    follow(db, busy)
    add_list(db, BOB, CAROL)
    load_kind(db, "transactions", watch="watched")
    expected = of(busy, BOB, CAROL)
    assert_holds(db, busy, "transactions", expected)
    db("DELETE FROM watched WHERE address = %s", CAROL)
    db('DELETE FROM transactions WHERE "to" = %s', BOB)
    db("SELECT reorg_reload('transactions', 0, %s)", busy.height())
    assert_holds(db, busy, "transactions", expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["blocks", "transactions", "native_transfers"])
def test_an_earlier_start(db, busy, kind):
    follow(db, busy)
    load_kind(db, kind, start_height=busy.new[0])
    assert_holds(db, busy, kind, getattr(busy, kind)(busy.new[0]))
    db("SELECT reorg_alter_events(%s, start_height => 3)", kind)
    assert_holds(db, busy, kind, getattr(busy, kind)(3))


def in_block(change):
    """change() takes and gives whole transactions."""
    def rewrite(header):
        sent = header["transactions"]
        return {"transactions": change(sent)} if isinstance(sent[0], dict) else {}

    return lambda height: rewrite_headers(rewrite, [height])


def in_first(**fields):
    return in_block(lambda sent: [sent[0] | fields, *sent[1:]])


def in_receipts(change):
    """No receipt is given by itself."""
    def fault_at(height):
        changed = on_results([BLOCK_RECEIPTS], lambda receipts: (
            change(receipts) if height_of(receipts[0]) == height else receipts))
        return lambda proxy, call, ask: (
            None if call["method"] == RECEIPTS[1] else changed(proxy, call, ask))

    return fault_at


def in_each_receipt(**fields):
    return lambda height: on_receipts(
        lambda receipt: receipt | fields if height_of(receipt) == height else receipt)


LIES = {
    "another value": in_first(value="0x1"),
    "another value beside an unknown type": in_block(
        lambda sent: [sent[0] | {"value": "0x1"}, sent[1] | {"type": "0x76"}, *sent[2:]]),
    "a dropped transaction": in_block(lambda sent: sent[:-1]),
    "no transaction": in_block(lambda sent: []),
    "another order": in_block(lambda sent: [sent[1], sent[0], *sent[2:]]),
    "a doubled transaction": in_block(lambda sent: sent + sent[-1:]),
    "another status": in_each_receipt(status="0x1"),
    "another recipient": in_first(to=CAROL),
    "another input": in_first(input="0x01"),
    "another hash": in_first(hash=word(1)),
    "only hashes": in_block(lambda sent: [one["hash"] for one in sent]),
    "a dropped receipt": in_receipts(lambda receipts: receipts[:-1]),
    "receipts in another order": in_receipts(lambda receipts: receipts[::-1]),
    "no receipt": in_receipts(lambda receipts: []),
}


@pytest.mark.sampled
@pytest.mark.parametrize("lie, age", [(lie, age) for lie in LIES for age in ["old", "new"]][::-1])
def test_a_false_block_is_never_written(db, busy, lie, age):
    height = getattr(busy, age)[0]
    start = height - 3 if age == "old" else busy.old[1]
    expected = busy.transactions(start)
    with FaultyProxy(busy, LIES[lie](height)) as node:
        follow(db, node)
        load_kind(db, "transactions", start_height=start)
        assert_stops_at(db, "transactions", height, f"block {height}", expected)
        node.heal()
        assert_holds(db, busy, "transactions", expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["blocks", "transactions"])
def test_a_pruned_block_is_not_taken_for_an_empty_one(db, busy, kind):
    with FaultyProxy(busy, drop_transactions(below=5)) as node:
        follow(db, node)
        load_kind(db, kind)
        assert_stops_at(db, kind, 1, "no longer has the transactions", getattr(busy, kind)())


@pytest.mark.slow
def test_a_header_with_a_false_field_is_never_written(db, busy):
    with FaultyProxy(busy, rewrite_headers(lambda header: {"miner": BOB}, [5])) as node:
        follow(db, node)
        load_kind(db, "blocks")
        assert_stops_at(db, "blocks", 5, "does not reproduce its hash", busy.blocks())


@pytest.mark.slow
@pytest.mark.parametrize("habit", [
    fail(BLOCK_RECEIPTS, code=-32601), rewrite_headers(junk_root),
    on_results(HEADERS, lambda header: header | {"transactionsRoot": word(1)})],
    ids=["single receipts", "no receiptsRoot", "no transactionsRoot"])
def test_a_node_that_is_only_odd(db, busy, habit):
    with FaultyProxy(busy, habit) as node:
        follow(db, node)
        load_kind(db, "transactions")
        assert_holds(db, busy, "transactions", busy.transactions())


ARBITRUM_TYPES = {
    0x64: "chainId requestId from to value",
    0x65: "chainId from nonce gasPrice gas to value input",
    0x66: "chainId requestId from gasPrice gas to value input",
    0x68: "chainId nonce from gasPrice gas to value input ticketId refundTo maxRefund"
          " submissionFeeRefund",
    0x69: "chainId requestId from l1BaseFee depositValue gasPrice gas retryTo retryValue"
          " beneficiary maxSubmissionFee refundTo retryData"}


@pytest.mark.sampled
@pytest.mark.parametrize("kind", ARBITRUM_TYPES, ids=hex)
def test_an_invented_transaction_of_arbitrum_is_seen(db, busy, kind):
    as_bytes = {"from": ALICE, "to": BOB, "refundTo": CAROL, "beneficiary": BOB, "retryTo": "0x",
                "requestId": word(1), "ticketId": word(2), "input": "0x0001", "retryData": "0x00"}
    names = ARBITRUM_TYPES[kind].split()
    encoded = bytes([kind]) + rlp([bytes.fromhex(as_bytes[name][2:]) if name in as_bytes else place
                                   for place, name in enumerate(names)])
    invented = {name: hex(place) for place, name in enumerate(names)} | as_bytes | {
        "type": hex(kind), "retryTo": None, "hash": busy("web3_sha3", "0x" + encoded.hex())}
    height = busy.new[0]
    with FaultyProxy(busy, in_block(lambda sent: [*sent, invented])(height)) as node:
        follow(db, node)
        load_kind(db, "transactions", start_height=height)
        assert_stops_at(db, "transactions", height, "transactionsRoot", [])


def test_a_type_that_has_no_value_or_input(db, busy):
    """As Tempo's, which has a list of calls instead."""
    height = busy.new[1]
    with FaultyProxy(busy, in_first(type="0x76", value=None, input=None)(height)) as node:
        follow(db, node)
        load_kind(db, "transactions", start_height=height)
        first, *rest = busy.transactions(height)
        assert_holds(db, busy, "transactions",
                     [(*first[:TO + 1], None, None, first[TO + 3], 0x76, *first[TO + 5:]), *rest])


@pytest.mark.slow
def test_without_receipts_only_transactions_stop(db, busy):
    with FaultyProxy(busy, fail(*RECEIPTS, code=-32601)) as node:
        follow(db, node)
        with db.transaction():
            load_kind(db, "blocks"), load_kind(db, "transactions")
            load(db, addresses=[busy.token])
        assert_holds(db, busy, "blocks", busy.blocks())
        wait_until_level(db, busy)
        assert len(rows(db)) == 8
        assert_stops_at(db, "transactions", 1, "no receipts", busy.transactions())


@pytest.mark.slow
@pytest.mark.parametrize("lie", [
    in_each_receipt(effectiveGasPrice="0x99"), in_each_receipt(contractAddress=BOB),
    in_first(**{"from": CAROL})], ids=["price", "contract", "sender"])
def test_a_quorum_outvotes_what_no_root_covers(db, busy, lie):
    with (FaultyProxy(busy, lie(busy.old[0]), lie(busy.new[0])) as liar,
          FaultyProxy(busy) as second, FaultyProxy(busy) as third):
        follow(db, liar, start=False)
        for name, node in ("second", second), ("third", third):
            db("SELECT reorg_add_endpoint('c', %s, %s)", name, node.url)
        db("SELECT reorg_alter_follow('c', quorum => 2), reorg_start_worker()")
        load_kind(db, "blocks"), load_kind(db, "transactions")
        assert_both_hold(db, busy)


def test_kinds_share_a_loader_and_each_block_is_asked_for_once(db, busy):
    kinds = ["blocks", "transactions", "native_transfers"]
    with FaultyProxy(busy) as node:
        follow(db, node)
        with db.transaction():
            for kind in kinds:
                load_kind(db, kind, loader="all")
            load(db, addresses=[busy.token], loader="all")
        for kind in kinds:
            assert_holds(db, busy, kind, getattr(busy, kind)())
        assert len(rows(db)) == 8
        whole = [call["params"][0] for call in node.calls(*HEADERS) if call["params"][1]]
        assert len(whole) == len(set(whole)) == busy.height() + 1


def test_what_is_refused(db, busy):
    follow(db, busy)
    add_list(db, ALICE)
    with fails_with("55000", "protocol 'bitcoin'"):
        load_kind(db, "outputs")
    with fails_with("22023"):
        load_kind(db, "transactions", watch="watched", watch_on=["value"])
    load_kind(db, "blocks", start_height=None)
    with fails_with("22023", "has no watch"):
        db("SELECT reorg_alter_events('blocks', watch => 'watched')")
    assert wait_until(lambda: stored(db, "blocks")) == busy.blocks(busy.height())

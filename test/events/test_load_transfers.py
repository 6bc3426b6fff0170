"""A table of native transfers has what took effect, by either form of trace."""

import json
from contextlib import contextmanager

import pytest

from events.kinds import (ALICE, BOB, CAROL, RICH, add_list, assert_holds,
                          assert_is_mended_and_mirrored, assert_stops_at, call, load_kind, number)
from events.loading import follow, load, problems, rows, wait_for_error, wait_until_level
from support.database import wait_until
from support.faulty_proxy import FaultyProxy, LogChain, fail, on_results, rewrite_headers
from support.mock_logs import address, word
from support.mock_node import Reply, calls_of, error

FLAT, NESTED = TRACES = "trace_block", "debug_traceBlockByHash"
TABLE = "native_transfers"
TO = 9


def without(*methods):
    return fail(*methods, code=-32601)


def assert_sums_are_balances(db, chain):
    sums = dict(db(f"""SELECT account, sum(amount) FROM {TABLE},
                       LATERAL (VALUES ("to", value), ("from", -value)) v (account, amount)
                       WHERE account <> %s GROUP BY 1""", RICH))
    assert {ALICE, BOB, CAROL, chain.maze} < set(sums)
    assert sums == {account: number(chain("eth_getBalance", account, "latest")) for account in sums}


@pytest.mark.parametrize("hidden", TRACES)
def test_every_column_through_a_reorg(db, busy, hidden):
    with FaultyProxy(busy, without(hidden)) as node:
        follow(db, node)
        load_kind(db, TABLE)
        with busy.doomed_branch():
            busy.plain_block(), busy.tangled_block()
            assert_holds(db, busy, TABLE, busy.native_transfers())
        busy.tangled_block(), busy.mine(), busy.plain_block()
        assert_holds(db, busy, TABLE, busy.native_transfers())
        assert_sums_are_balances(db, busy)


@pytest.mark.slow
def test_binary_hashes_a_reload_a_cut_and_a_mirror(db, busy):
    follow(db, busy)
    load_kind(db, TABLE, binary_hashes=True)
    assert_is_mended_and_mirrored(db, busy, TABLE, busy.native_transfers())


def test_a_watch_list_finds_what_came_through_a_contract(db, busy):
    follow(db, busy)
    add_list(db, BOB)
    load_kind(db, TABLE, watch="watched", watch_on=["to"])
    moves = busy.native_transfers()
    assert_holds(db, busy, TABLE, [row for row in moves if row[TO] == BOB])
    add_list(db, CAROL)
    assert_holds(db, busy, TABLE, [row for row in moves if row[TO] in (BOB, CAROL)])


def gateway_without(methods, status):
    return lambda body: (
        Reply(error(None, -32600, "method not allowed"), status)
        if any(one["method"] in methods for one in calls_of(body)) else None)


@pytest.mark.sampled
@pytest.mark.parametrize("status", [None, 200, 403])
def test_with_no_traces_it_stops_alone_and_says_so(db, busy, status):
    with FaultyProxy(busy, without(*TRACES)) as node:
        node.fault = status and gateway_without(TRACES, status)
        follow(db, node)
        with db.transaction():
            load_kind(db, TABLE), load_kind(db, TABLE, "outer_transfers", internal=False)
            load(db, addresses=[busy.token])
        assert_holds(db, busy, "outer_transfers", busy.native_transfers(internal=False))
        assert_stops_at(db, TABLE, 1, "no traces", [])
        assert wait_until(lambda: [row for row in problems(db).values() if "traces" in row.detail])
        busy.plain_block()
        assert_holds(db, busy, "outer_transfers", busy.native_transfers(internal=False))
        wait_until_level(db, busy)
        assert len(rows(db)) == 10
        node.heal()
        assert_holds(db, busy, TABLE, busy.native_transfers())


@pytest.mark.slow
@pytest.mark.parametrize("status", [200, 403, 500])
def test_a_gateway_that_refuses_one_form(db, busy, status):
    with FaultyProxy(busy) as node:
        node.fault = gateway_without([FLAT], status)
        follow(db, node)
        load_kind(db, TABLE)
        assert_holds(db, busy, TABLE, busy.native_transfers())


def last_transaction_of(frames):
    return [frame for frame in frames if frame["transactionHash"] == frames[-1]["transactionHash"]]


GAPS = {
    "a flat trace": (FLAT, lambda frames: frames[:-len(last_transaction_of(frames))]),
    "a frame": (FLAT, lambda frames: frames[:1] + frames[2:]),
    "a last frame": (FLAT, lambda frames: frames[:3] + frames[4:]),
    "another block": (FLAT, lambda frames: [frame | {"blockHash": word(1)} for frame in frames]),
    "every flat trace": (FLAT, lambda frames: []),
    "a nested trace": (NESTED, lambda traces: traces[1:]),
    "a tracer's timeout": (NESTED, lambda traces: [
        {"txHash": traces[0]["txHash"], "error": "execution timeout"}, *traces[1:]]),
    "an old tracer's timeout": (NESTED, lambda traces: [
        {"result": {"type": "CALL", "error": "execution timeout"}}, *traces[1:]]),
    "nameless traces in another order": (NESTED, lambda traces: [
        {"result": trace["result"]} for trace in traces[::-1]]),
    "null": (NESTED, lambda traces: None),
}


@pytest.mark.sampled
@pytest.mark.parametrize("gap", GAPS)
def test_a_block_waits_for_all_its_traces(db, busy, gap):
    method, change = GAPS[gap]
    height = busy.old[1]
    names = hex(height), busy.block_hash(height)

    def fault(proxy, asked, ask):
        is_hit = asked["method"] == method and asked["params"][0] in names
        return change(ask(asked)) if is_hit else ask(asked)

    with FaultyProxy(busy, without(*set(TRACES) - {method}), fault) as node:
        follow(db, node)
        load_kind(db, TABLE)
        assert_stops_at(db, TABLE, height, "traces", busy.native_transfers())
        node.heal()
        assert_holds(db, busy, TABLE, busy.native_transfers())


@pytest.mark.slow
def test_a_miners_reward_is_left_out(db, busy):
    def add_reward(frames):
        return frames + [{"type": "reward", "blockHash": frames[0]["blockHash"], "traceAddress": [],
                          "action": {"author": BOB, "value": "0x5", "rewardType": "block"}}]

    with FaultyProxy(busy, without(NESTED), on_results([FLAT], add_reward)) as node:
        follow(db, node)
        load_kind(db, TABLE)
        assert_holds(db, busy, TABLE, busy.native_transfers())


def withdrawals(*amounts):
    return {"withdrawals": [
        {"index": hex(index), "validatorIndex": "0x7", "address": BOB,
         "amount": hex(amount)}
        for index, amount in enumerate(amounts)]}


@pytest.mark.sampled
@pytest.mark.parametrize("internal, chain_id", [(True, 1), (False, 1), (True, 100)])
def test_withdrawals(db, busy, internal, chain_id):
    """Anvil makes none, so this chain's headers have another form. Gnosis pays them in a token."""
    heights = [busy.old[0], busy.old[1] + 1, busy.new[1]]
    with FaultyProxy(busy, rewrite_headers(lambda header: {"withdrawalsRoot": word(1)}),
                     rewrite_headers(lambda header: withdrawals(2**64 - 1, 0, 3), heights),
                     on_results(["eth_chainId"], lambda _: hex(chain_id))) as node:
        # The loader starts before anyone knows which network this is.
        node.fault = lambda body: Reply("down", status=503)
        follow(db, node)
        load_kind(db, TABLE, internal=internal)
        wait_until(lambda: db("SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
                              " AND (backend_type, state) = ('reorg_guard events', 'idle')"))
        node.fault = None
        wait_until_level(db, busy, TABLE)
    assert db(f"""SELECT block_number, transaction_index, transaction_hash, trace_address, "from" f,
                         "to", value FROM {TABLE} WHERE kind = 'withdrawal'
                  ORDER BY block_number, transfer_index""") == [
        (height, None, None, None, None, BOB, gwei * 10**9)
        for height in heights for gwei in (2**64 - 1, 3) if chain_id == 1]


@contextmanager
def nameless_gnosis(db, chain):
    """Its headers are recorded, and it gives its chain id once its last fault is taken away."""
    with FaultyProxy(chain, rewrite_headers(lambda header: {"withdrawalsRoot": word(1)}),
                     rewrite_headers(lambda header: withdrawals(3)),
                     on_results(["eth_chainId"], lambda _: hex(100)), fail("eth_chainId")) as node:
        follow(db, node)
        load(db)
        load_kind(db, TABLE)
        wait_until_level(db, chain)
        wait_for_error(db, "which network", TABLE)
        yield node
        wait_until_level(db, chain, TABLE)
    assert not db(f"SELECT 1 FROM {TABLE} WHERE kind = 'withdrawal'")


@pytest.mark.slow
def test_nothing_is_loaded_until_the_network_is_known(db, busy):
    with nameless_gnosis(db, busy) as node:
        node.faults.pop()


@pytest.mark.slow
def test_the_network_is_stored_though_the_first_try_is_rolled_back(db, busy):
    with nameless_gnosis(db, busy) as node:
        db("""CREATE SEQUENCE tries;
              CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                  PERFORM 1 / (nextval('public.tries') - 1); RETURN NULL; END $$;
              CREATE CONSTRAINT TRIGGER fail_once AFTER UPDATE OF network ON reorg_guard.follower
                  INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail_once()""")
        node.faults.pop()


def test_an_invented_withdrawal_is_never_written(db, busy):
    with FaultyProxy(busy, rewrite_headers(lambda header: withdrawals(3), busy.old[1:])) as node:
        follow(db, node)
        load_kind(db, TABLE)
        assert_stops_at(db, TABLE, busy.old[1], "withdrawalsRoot", busy.native_transfers())


def moves(db):
    return db(f'SELECT kind, trace_address, "from" f, "to", value FROM {TABLE}'
              " ORDER BY block_number, transfer_index")


@pytest.mark.parametrize("internal", [True, False])
def test_a_deposit_mints_even_if_it_fails(db, internal):
    def mend_hashes(header):
        """Anvil gives a whole deposit another hash than it lists."""
        listed = chain.header(number(header["number"]))["transactions"]
        return {"transactions": [sent | {"hash": hash} if isinstance(sent, dict) else sent
                                 for sent, hash in zip(header["transactions"], listed)]}

    with (LogChain("-n", "optimism") as chain,
          FaultyProxy(chain, rewrite_headers(mend_hashes)) as node):
        chain("anvil_setCode", CAROL, "0xfe")
        for to in BOB, CAROL:
            chain.send(0, to, type="0x7e", sourceHash=word(int(to, 16)), mint="0x64", value="0x7",
                       isSystemTx=False, **{"from": ALICE})
        chain.mine()
        follow(db, node)
        load_kind(db, TABLE, internal=internal)
        wait_until_level(db, chain, TABLE)
        assert number(chain("eth_getBalance", ALICE, "latest")) == 193
    mint = "mint", None, None, ALICE, 100
    assert moves(db) == [mint, ("call", [], ALICE, BOB, 7), mint]


def as_sent_with(height, **fields):
    return rewrite_headers(lambda header: {"transactions": [
        sent | fields if isinstance(sent, dict) else sent for sent in header["transactions"]]},
        [height])


@pytest.mark.sampled
@pytest.mark.parametrize("fields, minted", [
    ({"type": "0x64", "requestId": word(1)}, 7), ({"type": "0x69", "depositValue": "0x9"}, 9),
    ({"mint": "0x9"}, 0)], ids=["deposit", "retryable", "plain"])
def test_what_arbitrum_mints(db, busy, fields, minted):
    busy.transact(BOB, 7)
    height = busy.mine()
    with FaultyProxy(busy, as_sent_with(height, **fields)) as node:
        follow(db, node)
        load_kind(db, TABLE, start_height=height)
        wait_until_level(db, busy, TABLE)
    assert moves(db) == [("mint", None, None, RICH, minted)] * (minted > 0) + [
        ("call", [], RICH, BOB, 7)]


def test_what_arbitrum_moves_by_itself(db, busy):
    """The shapes are those in the source of Nitro. A failure undoes none of the two lists."""
    def moved(sender, receiver, value, **more):
        return {"from": sender, "to": receiver, "value": hex(value), **more}

    def as_nitro(traces):
        lists = {"beforeEVMTransfers": [moved(RICH, None, 1), moved(ALICE, RICH, 2)],
                 "afterEVMTransfers": [moved(None, RICH, 3), moved(CAROL, BOB, 4)]}
        # A mint, a fee, a move into escrow that fails, and that fee again.
        calls = [moved(*move, type="INVALID") for move in [
            (address(0), RICH, 5), (RICH, CAROL, 6), (RICH, ALICE, 9), (CAROL, RICH, 6)]]
        return [trace | {"result": trace["result"] | lists | more}
                for trace, more in zip(traces, [{"calls": calls}, {"error": "out of gas"}])]

    busy.transact(BOB, 7)
    busy.transact(BOB, 8)
    height = busy.mine()
    with FaultyProxy(busy, without(FLAT), on_results([NESTED], as_nitro)) as node:
        follow(db, node)
        load_kind(db, TABLE, start_height=height)
        wait_until_level(db, busy, TABLE)
    before, after = ("system", None, ALICE, RICH, 2), ("system", None, CAROL, BOB, 4)
    assert moves(db) == [before, ("call", [], RICH, BOB, 7), ("system", [1], RICH, CAROL, 6),
                         ("system", [3], CAROL, RICH, 6), after, before, after]


def test_what_the_bridge_of_gnosis_mints(db, busy):
    """Only trace_block shows it, and perhaps in a block with no transaction."""
    def add_rewards(proxy, asked, ask):
        if asked["method"] != FLAT:
            return ask(asked)
        return ask(asked) + [
            {"type": "reward", "blockHash": busy.block_hash(number(asked["params"][0])),
             "action": {"author": CAROL, "value": hex(value), "rewardType": kind}}
            for value, kind in [(5, "external"), (0, "external"), (6, "block")]]

    busy.transact(BOB, 7)
    height = busy.mine()
    busy.mine()
    gnosis = on_results(["eth_chainId"], lambda _: hex(100))
    with FaultyProxy(busy, gnosis, without(FLAT)) as node:
        follow(db, node)
        load_kind(db, TABLE, start_height=height)
        assert_stops_at(db, TABLE, height, "traces", [])
        node.faults = [gnosis, add_rewards]
        wait_until_level(db, busy, TABLE)
    mint = "mint", None, None, CAROL, 5
    assert moves(db) == [("call", [], RICH, BOB, 7), mint, mint]


def test_node_that_hides_the_mints_of_gnosis(db, busy):
    """Since the Merge, Nethermind gives this in place of every block's rewards."""
    def add_stand_in(proxy, asked, ask):
        if asked["method"] != FLAT:
            return ask(asked)
        return ask(asked) + [
            {"type": "reward", "blockHash": busy.block_hash(number(asked["params"][0])),
             "action": {"author": CAROL, "value": "0x0", "rewardType": "block"}}]

    height = busy.mine()
    with FaultyProxy(busy, on_results(["eth_chainId"], lambda _: hex(100)), add_stand_in) as node:
        follow(db, node)
        load_kind(db, TABLE, start_height=height)
        assert_stops_at(db, TABLE, height, "bridge", [])


@pytest.mark.slow
def test_a_mint_needs_the_quorum(db, busy):
    """One node may give as zero what another leaves out."""
    busy.transact(BOB, 7)
    height = busy.mine()
    with (FaultyProxy(busy, as_sent_with(height, type="0x7e", mint="0x9")) as liar,
          FaultyProxy(busy, as_sent_with(height, type="0x7e")) as second):
        follow(db, liar, start=False)
        db("SELECT reorg_add_endpoint('c', 'second', %s)", second.url)
        db("SELECT reorg_alter_follow('c', quorum => 2), reorg_start_worker()")
        load_kind(db, TABLE, start_height=height)
        assert_stops_at(db, TABLE, height, f"block {height}", [])
        liar.faults = [as_sent_with(height, type="0x7e", mint="0x0")]
        assert_holds(db, busy, TABLE, busy.native_transfers(height))


def test_a_precompile_has_no_place_in_a_trace_address_unless_it_is_paid(db, busy):
    """So reth and Erigon number the frames of trace_block."""
    wallet = busy.deploy(call(address(1)) + call(address(4), 2) + call(BOB, 5))
    busy.transact(wallet, 7)
    height = busy.mine()
    with FaultyProxy(busy, without(FLAT)) as node:
        follow(db, node)
        load_kind(db, TABLE, start_height=height)
        wait_until_level(db, busy, TABLE)
    assert moves(db)[1:] == [("call", [0], wallet, address(4), 2), ("call", [1], wallet, BOB, 5)]


@pytest.mark.slow
def test_a_quorum_of_both_forms_outvotes_a_false_trace(db, busy):
    def inflate(frames):
        return [frame | {"action": frame["action"] | {"value": "0x63"}} if frame["traceAddress"]
                else frame for frame in frames]

    with (FaultyProxy(busy, on_results([FLAT], inflate)) as liar,
          FaultyProxy(busy, without(FLAT)) as nested, FaultyProxy(busy, without(NESTED)) as flat):
        follow(db, liar, start=False)
        for name, node in ("nested", nested), ("flat", flat):
            db("SELECT reorg_add_endpoint('c', %s, %s)", name, node.url)
        db("SELECT reorg_alter_follow('c', quorum => 2), reorg_start_worker()")
        load_kind(db, TABLE)
        assert_holds(db, busy, TABLE, busy.native_transfers())


@pytest.mark.slow
def test_a_trace_as_deep_as_the_evm_allows(db, busy):
    """Python's JSON cannot nest so deep, so the frames are put in as text."""
    depth = 1024
    frame = f'{{"type":"CALL","from":"{ALICE}","to":"{BOB}","value":"0x1","calls":['
    busy.transact(ALICE, 1)
    height = busy.mine()

    def deepen(traces):
        return [trace | {"result": trace["result"] | {"calls": ["DEEP"]}} for trace in traces]

    with FaultyProxy(busy, without(FLAT), on_results([NESTED], deepen)) as node:
        node.fault = lambda body: Reply(json.dumps(node.answers(body)).replace(
            '"DEEP"', frame * depth + "]}" * depth).encode())
        follow(db, node)
        load_kind(db, TABLE, start_height=height)
        wait_until_level(db, busy, TABLE)
    assert db.column(f"SELECT cardinality(trace_address) FROM {TABLE} ORDER BY transfer_index") == (
        list(range(depth + 1)))

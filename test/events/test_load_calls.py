"""A table of calls has what contracts answer at a block, and never a node's own failure."""

from collections import Counter

import pytest

from events.kinds import (ALICE, BOB, INVALID, REVERT, BusyChain, add_list, assert_holds,
                          assert_is_mended_and_mirrored, assert_stops_at, load_kind, moment, push,
                          stored)
from events.loading import follow, load, problems, wait_until_level
from support.database import fails_with, wait_until
from support.faulty_proxy import FaultyProxy, on_results, refuse_batches
from support.mock_logs import address, word
from support.mock_node import error

NAMED = "Named(address token, address other)"
METADATA = ["symbol() returns (string)", "decimals() returns (uint8)"]
BALANCE = ["balanceOf(address other) returns (uint256 balance)"]
NO_CODE = address(0xdead)
HUGE = 200_000


def words(*values):
    return "".join(word(value)[2:] if isinstance(value, int) else value.hex().ljust(64, "0")
                   for value in values)


def answer(*values, how="f3"):
    return "".join(push("0x" + words(value)) + push(32 * place) + "52"
                   for place, value in enumerate(values)) + push(32 * len(values)) + "5f" + how


class TokenChain(BusyChain):
    """A token's balanceOf() is the block's height, plus the last byte of its argument."""

    def digest(self, text):
        return self("web3_sha3", "0x" + text.encode().hex())

    def token_code(self, symbol):
        bodies = {"symbol()": symbol, "decimals()": answer(18),
                  "balanceOf(address)": "60043560ff1643015f5260205ff3"}
        return "5f3560e01c" + "".join(
            f"80{push(self.digest(name)[:10])}141561{len(body) // 2 + 3:04x}580157{body}5b"
            for name, body in bodies.items()) + REVERT

    def place_contracts(self):
        announcer = f"365f5f37{push(self.digest('Named(address,address)'))}365fa1"
        self.announcer, self.child = self.deploy(announcer), self.deploy(announcer)
        self.a, self.b, self.c = (self.deploy(self.token_code(answer(32, 1, name)))
                                  for name in [b"A", b"B", b"C"])
        self.odd = {name: self.deploy(self.token_code(code)) for name, code in {
            "bytes32": answer(b"MKR"), "revert": REVERT, "reason": answer(7, how="fd"),
            "invalid": INVALID, "huge": push(HUGE) + "5ff3",
            "greedy": push(2**40) + "5ff3"}.items()}

    def name(self, *pairs, by=None):
        """One block."""
        for token, other in pairs:
            self.transact(by or self.announcer, data="0x" + words(int(token, 16), int(other, 16)))
        return self.mine()

    def at(self, height):
        header = self.header(height)
        return height, header["hash"], moment(header)

    def metadata(self, *firsts):
        symbols = {self.a: "A", self.b: "B", self.c: "C"}
        return sorted((*self.at(height), token, symbols[token], 18, None)
                      for height, token in firsts)

    def balances(self, *namings):
        return sorted((*self.at(height), token, other, height + int(other[-2:], 16), None)
                      for height, token, other in namings)


@pytest.fixture(scope="module")
def shared_chain():
    with TokenChain() as chain:
        a, b = chain.a, chain.b
        chain.first = chain.name((a, ALICE), (a, ALICE), (a, BOB))
        chain.second = chain.name((a, ALICE))
        chain.of_child = chain.name((chain.c, BOB), by=chain.child)
        chain.pass_time()
        chain.third = chain.name((b, ALICE), (a, BOB))
        chain.usual = chain.metadata((chain.first, a), (chain.third, b))
        yield chain


@pytest.fixture
def chain(shared_chain):
    with shared_chain.doomed_branch():
        yield shared_chain


@pytest.fixture
def node(chain):
    with FaultyProxy(chain) as proxy:
        yield proxy


def load_calls(db, functions=METADATA, table="calls", source="named", **options):
    options = {"contract_columns": ["token"]} | options
    named = "".join(f", {name} => %s" for name in options)
    db(f"SELECT reorg_load_calls(%s, %s, %s{named})", table, source, functions, *options.values())


def start(db, node, chain, functions=METADATA, start_height=0, **options):
    follow(db, node)
    with db.transaction():
        load(db, "named", NAMED, addresses=[chain.announcer], start_height=start_height)
        load_calls(db, functions, **options)


def test_each_contract_is_called_once_at_its_blocks_hash(db, node, chain):
    start(db, node, chain)
    assert_holds(db, chain, "calls", chain.usual)
    chain.name((chain.a, BOB), (chain.b, BOB))
    assert_holds(db, chain, "calls", chain.usual)
    assert Counter((call["params"][0]["to"], call["params"][1]["blockHash"])
                   for call in node.calls("eth_call")) == {
        (row[3], row[1]): len(METADATA) for row in chain.usual}


@pytest.mark.sampled
@pytest.mark.parametrize("every_block, binary", [(True, False), (False, True)])
def test_arguments(db, node, chain, every_block, binary):
    a, b = chain.a, chain.b
    start(db, node, chain, BALANCE, every_block=every_block, binary_hashes=binary)
    expected = chain.balances(
        (chain.first, a, ALICE), (chain.first, a, BOB), (chain.third, b, ALICE),
        *[(chain.second, a, ALICE), (chain.third, a, BOB)] * every_block)
    assert_holds(db, chain, "calls", expected)
    assert len(node.calls("eth_call")) == len(expected)


@pytest.mark.slow
def test_several_contract_columns(db, node, chain):
    first = chain.name((chain.a, chain.b), (chain.b, chain.a))
    second = chain.name((chain.b, chain.c))
    start(db, node, chain, start_height=first, contract_columns=["token", "other"])
    assert_holds(db, chain, "calls", chain.metadata(
        (first, chain.a), (first, chain.b), (second, chain.c)))
    assert len(node.calls("eth_call")) == 6


@pytest.mark.sampled
@pytest.mark.parametrize("batches", [True, False])
def test_each_odd_token_gives_a_row(db, node, chain, batches):
    odd = chain.odd | {"no code": NO_CODE, "precompile": address(9)}
    node.fault = None if batches else refuse_batches()
    start(db, node, chain, start_height=chain.name(*[(token, BOB) for token in odd.values()]))
    wait_until_level(db, chain, "calls")
    found = {row[3]: row[4:] for row in stored(db, "calls")}
    nothing = (None, None, {"symbol": "0x", "decimals": "0x"})
    assert {name: found[token] for name, token in odd.items()} == {
        "bytes32": (None, 18, {"symbol": "0x" + words(b"MKR")}),
        "reason": (None, 18, {"symbol": word(7)}),
        "huge": (None, 18, {"symbol": "0x" + "00" * 2**17}),
        **dict.fromkeys(["revert", "invalid", "greedy"], (None, 18, {"symbol": "0x"})),
        "no code": nothing, "precompile": nothing}


def answer_calls_with(node, code, message, data=None, only=lambda call: True):
    node.item_fault = lambda call: (
        call["method"] == "eth_call" and only(call) and error(call, code, message, data))


@pytest.mark.sampled
@pytest.mark.parametrize("code, message, data", [
    (-32603, "Revm error: database is closed", None),
    (-32000, "missing trie node 1f (path ) state 0x1f is not available", None),
    (-32000, "execution aborted (timeout = 5s)", None),
    (-32000, "header for hash not found", None),
    (-32603, "state at block #5 is pruned", None),
    (-32603, "failed to revert the trie to that block", None),
    (-32603, "EVM error FatalExternalError", None),
    (-32015, "VM execution error", "Missing node in the trie")])
def test_a_nodes_own_failure_is_no_answer(db, node, chain, code, message, data):
    answer_calls_with(node, code, message, data)
    start(db, node, chain)
    assert_stops_at(db, "calls", chain.first, message[:15], chain.usual)
    node.heal()
    assert_holds(db, chain, "calls", chain.usual)


@pytest.mark.sampled
@pytest.mark.parametrize("code, message, data", [
    (-32000, "call returned result on length 200000 exceeding --rpc.returndata.limit 100000", None),
    (-32000, "execution reverted", None),
    (-32000, "execution reverted: " + "why " * 200, None),
    (-32000, "invalid opcode: INVALID", None),
    (-32000, "stack limit reached 1024 (1023)", None),
    (-32003, "EVM error: InvalidFEOpcode", None),
    (-32003, "out of memory: memory limit exceeded during memory expansion", None),
    (-32015, "VM execution error", "revert")], ids=lambda value: str(value)[:20])
def test_the_evms_failure_is_an_answer(db, node, chain, code, message, data):
    answer_calls_with(node, code, message, data)
    start(db, node, chain)
    assert_holds(db, chain, "calls", [
        (*row[:4], None, None, {"symbol": "0x", "decimals": "0x"}) for row in chain.usual])


def test_healths_fix_for_a_node_without_old_state(db, node, chain):
    answer_calls_with(node, -32000, "missing trie node",
                      only=lambda call: call["params"][1] != "latest")
    start(db, node, chain)
    load(db, "apart", NAMED, addresses=[chain.announcer])
    wait_until_level(db, chain, "apart")
    (problem,) = wait_until(lambda: [
        row for row in problems(db).values() if "at_head" in (row.fix or "")], "the fix")
    assert stored(db, "calls") == []
    db(problem.fix)
    assert_holds(db, chain, "calls", chain.usual)
    wait_until(lambda: not problems(db), "health")


def test_a_call_in_a_replaced_block_is_made_again(db, node, chain):
    start(db, node, chain, BALANCE, start_height=chain.height() + 1)
    with chain.doomed_branch():
        height = chain.name((chain.c, BOB), (chain.a, BOB))
        assert_holds(db, chain, "calls", chain.balances(
            (height, chain.c, BOB), (height, chain.a, BOB)))
    chain.name((chain.a, BOB)), chain.name((chain.c, BOB))
    assert_holds(db, chain, "calls", chain.balances(
        (height, chain.a, BOB), (height + 1, chain.c, BOB)))


def test_added_to_a_source_that_has_rows(db, node, chain):
    follow(db, node)
    load(db, "named", NAMED, addresses=[chain.announcer])
    wait_until_level(db, chain, "named")
    load_calls(db)
    assert_holds(db, chain, "calls", chain.usual)
    height = chain.name((chain.c, BOB), (chain.a, BOB))
    assert_holds(db, chain, "calls", chain.usual + chain.metadata((height, chain.c)))
    assert len(node.calls("eth_call")) == 6


@pytest.mark.slow
@pytest.mark.parametrize("later", [True, False])
def test_a_source_with_a_factory(db, node, chain, later):
    made = chain.name((chain.child, BOB))
    first = chain.name((chain.b, BOB), by=chain.child)
    chain.pass_time()
    second = chain.name((chain.a, BOB), (chain.b, BOB), by=chain.child)
    follow(db, node)
    with db.transaction():
        load(db, "made", NAMED, addresses=[chain.announcer], start_height=made)
        load(db, "named", NAMED, factory="made", factory_column="token", start_height=None)
        if not later:
            load_calls(db)
    if later:
        wait_until_level(db, chain, "named")
        load_calls(db)
    assert_holds(db, chain, "calls", chain.metadata((first, chain.b), (second, chain.a)))


@pytest.mark.slow
@pytest.mark.parametrize("change", ["watch", "addresses", "start_height"])
def test_history_that_is_added_to_the_source_brings_its_contracts(db, node, chain, change):
    follow(db, node)
    add_list(db, chain.announcer)
    both = [chain.announcer, chain.child]
    with db.transaction():
        load(db, "named", NAMED, **{
            "watch": {"watch": "watched"}, "addresses": {"addresses": both[:1]},
            "start_height": {"addresses": both, "start_height": chain.of_child + 1}}[change])
        load_calls(db)
    wait_until_level(db, chain, "calls")
    before = stored(db, "calls")
    if change == "watch":
        add_list(db, chain.child)
    elif change == "addresses":
        db("SELECT reorg_alter_events('named', addresses => %s)", both)
    else:
        db("SELECT reorg_alter_events('named', start_height => 0)")
    assert len(before) == 2
    assert_holds(db, chain, "calls", sorted(
        chain.usual + chain.metadata((chain.of_child, chain.c))))


def test_a_row_moves_down_to_the_history_that_names_it_first(db, node, chain):
    follow(db, node)
    add_list(db, chain.announcer)
    again = chain.name((chain.c, chain.c))
    with db.transaction():
        load(db, "named", NAMED, watch="watched")
        load_calls(db)
    wait_until_level(db, chain, "calls")
    others = [row for row in stored(db, "calls") if row[0] != again]
    assert len(others) == 2
    add_list(db, chain.child)
    assert_holds(db, chain, "calls", sorted(others + chain.metadata((chain.of_child, chain.c))))


def test_a_trigger_on_the_source_reads_the_answers(db, node, chain):
    follow(db, node)
    add_list(db, chain.announcer)
    with db.transaction():
        load(db, "named", NAMED, watch="watched")
        load_calls(db)
        db("""ALTER TABLE named ADD symbol text;
              CREATE FUNCTION label() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                  NEW.symbol := symbol FROM public.calls WHERE address = NEW.token;
                  RETURN NEW;
              END $$;
              CREATE TRIGGER label BEFORE INSERT ON named FOR EACH ROW EXECUTE FUNCTION label()""")
    wait_until_level(db, chain, "named")
    labels = "SELECT symbol FROM named ORDER BY block_number, log_index"
    assert db.column(labels) == list("AAAABA")
    add_list(db, chain.child)
    wait_until(lambda: len(db(labels)) == 7, "the entry's history")
    assert db.column(labels) == list("AAAACBA")


def test_a_trigger_may_not_change_a_subject(db, node, chain):
    """It would never be found, and so get a row each time that it is named."""
    follow(db, node)
    with db.transaction():
        load(db, "named", NAMED)
        load_calls(db)
        db("""CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS
                  'BEGIN NEW.address := upper(NEW.address); RETURN NEW; END';
              CREATE TRIGGER shout BEFORE INSERT ON calls FOR EACH ROW EXECUTE FUNCTION shout()""")
    wait_until(lambda: "events_failing" in problems(db) or db("TABLE calls"))
    assert "changed address" in problems(db)["events_failing"].detail
    db("DROP TRIGGER shout ON calls")
    wait_until_level(db, chain, "named")


@pytest.mark.slow
def test_a_source_of_transactions(db, node, chain):
    chain.transact(chain.a, data=chain.digest("symbol()")[:10])
    chain.transact(None)
    height = chain.mine()
    follow(db, node)
    with db.transaction():
        load_kind(db, "transactions", start_height=height)
        load_calls(db, source="transactions", contract_columns=["to"])
    assert_holds(db, chain, "calls", chain.metadata((height, chain.a)))


@pytest.mark.slow
@pytest.mark.parametrize("every_block", [False, True])
def test_a_reload_a_cut_and_a_mirror(db, node, chain, every_block):
    start(db, node, chain, every_block=every_block)
    again = chain.metadata((chain.second, chain.a), (chain.third, chain.a))
    assert_is_mended_and_mirrored(db, chain, "calls", sorted(chain.usual + again * every_block))


@pytest.mark.slow
def test_a_quorum_outvotes_a_false_answer(db, node, chain):
    with (FaultyProxy(chain, on_results(["eth_call"], lambda _: word(6))) as liar,
          FaultyProxy(chain) as third):
        follow(db, liar, start=False)
        for name, other in ("second", node), ("third", third):
            db("SELECT reorg_add_endpoint('c', %s, %s)", name, other.url)
        db("SELECT reorg_alter_follow('c', quorum => 2), reorg_start_worker()")
        with db.transaction():
            load(db, "named", NAMED, addresses=[chain.announcer])
            load_calls(db)
        assert_holds(db, chain, "calls", chain.usual)


def test_what_is_refused(db, node, chain):
    follow(db, node, start=False)
    load(db, "named", NAMED)
    for sqlstate, functions, options in [
            ("42703", ["f(address nobody) returns (bool)"], {}),
            ("42804", ["f(uint256 other) returns (bool)"], {}),
            ("0A000", ["f(address) returns (bool)"], {}),
            ("42701", METADATA * 2, {}),
            ("42804", METADATA, {"contract_columns": ["log_index"]}),
            ("22023", [], {}),
            ("22023", METADATA, {"every_block": True, "at_head": True}),
            ("22023", METADATA, {"loader": "another"})]:
        with fails_with(sqlstate):
            load_calls(db, functions, **options)

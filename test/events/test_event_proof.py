"""A node that leaves out, cuts short or alters logs is found out, by headers and receipts."""

import itertools
import random
import re
from contextlib import ExitStack
from datetime import timedelta

import pytest

from events.loading import (assert_equals_node, follow, load, problems, progress, rows,
                            wait_for_error, wait_until_level)
from support.database import fails_with, wait_until
from support.faulty_proxy import (BLOCK_RECEIPTS, LOGS, ONE_RECEIPT, OTHER_TOKEN, RECEIPTS,
                                  WITH_LOGS, FaultyProxy, LogChain, alter, cap, chain_of, delay,
                                  drop_transactions, fail, height_of, ignore_block_hash, junk_root,
                                  lagging_replica, narrow, omit, on_logs, on_receipts,
                                  on_results, prune, refuse_batches, replica, rewrite_headers,
                                  up_to, zero_root)
from support.following import call_follow
from support.mock_logs import TOKEN, word

pytestmark = pytest.mark.sampled

# With this head, the blocks below 130 are history, and those above 135 are new.
HEAD = 260
HISTORY = range(130)
TOP = 300
EVERYWHERE = range(TOP + 1)

# A chain so short that all its blocks are new.
YOUNG = 30

ORPHAN = "0x" + "0f" * 32
PRUNED = "keeps receipts only from"


def has_transfers(height):
    return height % 5 != 0


@pytest.fixture(scope="module")
def chain():
    """Every fifth block is empty or has only another token's logs. The rest have three of ours."""
    with LogChain() as running:
        for height in range(1, TOP + 1):
            if has_transfers(height):
                running.mine(1, 2)
            else:
                running.mine(*[2] * (height % 2), contract=OTHER_TOKEN)
        yield running


@pytest.fixture
def proxies(chain):
    with ExitStack() as stack:
        yield lambda *faults, head=HEAD, chain=chain: stack.enter_context(
            FaultyProxy(chain, *faults, head=head))


def start(db, node, *others, start_height=0, **options):
    """The endpoints are main, second and third. The table has a cut."""
    follow(db, node, start=False, **options)
    for name, other in zip(["second", "third"], others):
        db("SELECT reorg_add_endpoint('c', %s, %s)", name, other.url)
    load(db, addresses=[TOKEN], start_height=start_height)
    db("SELECT reorg_add_cut('c', 'k', '{transfers}', lag => 0)")
    db("SELECT reorg_start_worker()")


def grow(db, node, blocks):
    """One at a time, so that each is the head while it is loaded."""
    for _ in range(blocks):
        node.head += 1
        wait_until(lambda: progress(db).position == node.head + 1, f"block {node.head}")


def cut_height(db):
    db("SELECT count(*) FROM reorg_settle()")
    return db.value("SELECT coalesce(height, -1) FROM reorg_cuts")


def trusted(db):
    return dict(db("SELECT endpoint, trusted FROM reorg_endpoints"))


def wait_for_problem(db, code):
    return wait_until(lambda: problems(db).get(code), code)


def wait_until_proved_from(db, height):
    wait_until(lambda: progress(db).proved_from == height, f"proof from {height}")


def wait_until_whole(db, node):
    """A loader that is level may still be mending what it loaded."""
    expected = node.transfers()
    try:
        wait_until(lambda: rows(db) == expected and not problems(db)
                   and cut_height(db) == node.height(), "the table to be whole")
    except AssertionError as failure:
        wrong = sorted({row[0] for row in set(rows(db)) ^ set(expected)})
        raise AssertionError(f"{failure}: {wrong} {progress(db)} {problems(db)}") from None
    assert db.status().state == "ok"


def assert_stops_at(db, node, height):
    """With what is below it, and nothing else."""
    wait_until(lambda: progress(db).last_error and progress(db).position == height
               and db.status().state != "ok", f"the loader to stop at {height}")
    node.wait_for_polls(10)
    assert rows(db) == node.transfers(lambda at, log: at < height)
    assert cut_height(db) < height == progress(db).position


# What is asked for

def test_new_blocks_come_from_their_receipts(db, proxies):
    node = proxies(alter(range(140, TOP), [LOGS]))
    start(db, node)
    wait_until_level(db, node)
    node.requests.clear()
    grow(db, node, 10)
    wait_until_whole(db, node)
    assert 0 < progress(db).proved_from <= 135
    assert not node.calls(LOGS, ONE_RECEIPT)
    assert sorted(node.heights(call)[0] for call in node.calls(BLOCK_RECEIPTS)) == list(
        filter(has_transfers, range(HEAD + 1, HEAD + 11)))
    assert trusted(db) == {"main": True}


def test_rows_from_receipts_have_every_column_right(db, chain, proxies):
    node = proxies(head=YOUNG)
    start(db, node)
    wait_until_whole(db, node)
    assert progress(db).proved_from == 0
    assert db("SELECT transaction_hash, transaction_index, extract(epoch FROM block_time)::bigint"
              " FROM transfers ORDER BY block_number, log_index") == [
        (log["transactionHash"], int(log["transactionIndex"], 16), int(log["blockTimestamp"], 16))
        for log in chain(LOGS, {"address": TOKEN, "fromBlock": "0x0", "toBlock": hex(YOUNG)})]


def test_blooms_are_believed_only_after_blocks_have_borne_them_out(db, proxies):
    node = proxies(head=1)
    start(db, node)
    wait_until_level(db, node)
    grow(db, node, 24)
    wait_until_whole(db, node)
    asked = node.asked_heights(*WITH_LOGS)
    assert 5 in asked and not asked & {15, 20, 25}
    assert progress(db).proved_from == 0


def test_history_is_only_sampled(db, proxies):
    node = proxies()
    start(db, node)
    wait_until_whole(db, node)
    sampled = node.asked_heights(*RECEIPTS) & set(HISTORY)
    assert 0 < len(sampled) < 20 and min(sampled) <= 1


def test_no_proof(db, proxies):
    node = proxies(head=YOUNG)
    start(db, node, proof="none")
    wait_until_whole(db, node)
    grow(db, node, 4)
    assert progress(db).proved_from is None
    assert len(node.calls(*RECEIPTS)) < 10


@pytest.mark.parametrize("code", [-32601, -32000])
def test_receipts_one_by_one(db, proxies, code):
    node = proxies(fail(BLOCK_RECEIPTS, code=code), alter(EVERYWHERE, [LOGS]), head=YOUNG)
    start(db, node)
    wait_until_whole(db, node)
    assert progress(db).proved_from == 0 and node.calls(ONE_RECEIPT)


def test_node_that_takes_no_batches(db, proxies):
    node = proxies(head=YOUNG)
    node.fault = refuse_batches()
    start(db, node)
    wait_until_whole(db, node)
    assert progress(db).proved_from == 0


@pytest.mark.parametrize("value", ["", "ALL", "some", "recent "])
def test_bad_setting(db, proxies, value):
    node = proxies(head=YOUNG)
    db("SELECT reorg_add_chain('c')")
    with fails_with("22023", "proof"):
        call_follow(db, "c", node.url, proof=value)
    call_follow(db, "c", node.url, proof="all")
    with fails_with("22023", "proof"):
        db("SELECT reorg_alter_follow('c', proof => %s)", value)


# What cannot be proved still loads

@pytest.mark.parametrize("fault, proof", [
    (rewrite_headers(junk_root), "recent"), (rewrite_headers(junk_root), "all"),
    (rewrite_headers(zero_root), "recent"),
    (rewrite_headers(lambda header: junk_root(header) | {"logsBloom": "0x" + "00" * 256}),
     "recent"),
    (rewrite_headers(lambda header: junk_root(header) | {"logsBloom": "0x" + "00" * 255 + "01"}),
     "recent"),
    (fail(*RECEIPTS, code=-32601), "recent")],
    ids=["junk root", "junk root, all", "zero root", "zero bloom", "junk bloom", "no receipts"])
def test_chain_that_cannot_be_proved(db, proxies, fault, proof):
    node = proxies(fault, head=HEAD + 1)
    start(db, node, proof=proof)
    wait_until_level(db, node)
    grow(db, node, 3)
    assert_equals_node(db, node)
    assert progress(db).proved_from is None and trusted(db) == {"main": True}
    if proof == "recent":
        wait_until_whole(db, node)


def test_unknown_type_of_receipt(db, proxies):
    node = proxies(on_receipts(lambda receipt: receipt | (
        {"type": "0x55"} if height_of(receipt) == YOUNG + 2 else {})), head=YOUNG)
    start(db, node)
    wait_until_proved_from(db, 0)
    grow(db, node, 4)
    wait_until_whole(db, node)
    assert progress(db).proved_from == YOUNG + 3 and trusted(db) == {"main": True}


@pytest.mark.slow
def test_passing_error_puts_the_proof_off(db, proxies):
    node = proxies(head=YOUNG)
    start(db, node)
    wait_until_whole(db, node)
    node.faults = [fail(*RECEIPTS, heights=[YOUNG + 2]), omit([YOUNG + 2], [LOGS], indexes=[1])]
    grow(db, node, 4)
    assert progress(db).proved_from in (None, YOUNG + 3, YOUNG + 4)
    node.heal()
    wait_until_proved_from(db, 0)
    wait_until_whole(db, node)


# New blocks whose proof fails

@pytest.mark.parametrize("fault", [
    omit([YOUNG + 2], indexes=[1]), omit([YOUNG + 2]), alter([YOUNG + 2]),
    on_receipts(lambda receipt: receipt | (
        {"transactionHash": word(1)} if height_of(receipt) == YOUNG + 2 else {}))],
    ids=["one log", "all logs", "altered", "transaction"])
def test_new_block_is_never_written_as_it_came(db, proxies, fault):
    node = proxies(fault, head=YOUNG)
    start(db, node)
    wait_until_whole(db, node)
    node.head += 4
    assert_stops_at(db, node, YOUNG + 2)
    node.heal()
    wait_until_whole(db, node)
    assert progress(db).proved_from == 0


@pytest.mark.parametrize("fields", [
    {"transactionHash": word(1)}, {"blockHash": ORPHAN}, {"removed": True}], ids=str)
def test_fields_of_a_log_that_are_not_under_the_root(db, proxies, fields):
    """The header gives them. So the block is refused, or its rows are right."""
    node = proxies(head=YOUNG)
    start(db, node)
    wait_until_whole(db, node)
    node.faults = [on_logs(lambda logs: [log | fields for log in logs])]
    node.head += 1
    wait_until(lambda: progress(db).last_error or progress(db).position > node.head)
    node.heal()
    wait_until_whole(db, node)
    assert not db("SELECT 1 FROM transfers WHERE transaction_hash = %s", word(1))


def test_another_endpoint_gives_the_block(db, proxies):
    node, other = proxies(alter(range(YOUNG + 1, TOP)), head=YOUNG), proxies(head=YOUNG)
    start(db, node, other)
    wait_until_whole(db, node)
    node.head = other.head = YOUNG + 8
    wait_until_whole(db, other)
    assert progress(db).proved_from == 0


def test_header_whose_bloom_hides_its_logs(db, chain, proxies):
    """It no longer gives its own hash."""
    node = proxies(head=YOUNG)
    start(db, node)
    wait_until_whole(db, node)
    bloom = chain.header(5)["logsBloom"]
    node.faults = [rewrite_headers(lambda header: {"logsBloom": bloom}, [YOUNG + 1])]
    node.head += 2
    wait_until(lambda: progress(db).last_error or progress(db).position > node.head)
    node.heal()
    wait_until_whole(db, node)


def test_chain_whose_blocks_stop_matching(db, proxies):
    """As after a fork that changes how receipts are encoded."""
    node = proxies(on_receipts(lambda receipt: receipt | (
        {"cumulativeGasUsed": "0x1"} if height_of(receipt) > YOUNG else {})), head=YOUNG)
    start(db, node)
    wait_until_whole(db, node)
    node.head += 14
    assert_stops_at(db, node, YOUNG + 1)
    (fix,) = wait_until(lambda: [row.fix for row in problems(db).values() if row.fix], "a fix")
    assert "reorg_alter_follow" in fix and "proof => 'none'" in fix

    # It does not lower its standard with a new worker either.
    db("SELECT reorg_stop_worker()")
    db("SELECT reorg_start_worker()")
    node.wait_for_polls(20)
    assert_stops_at(db, node, YOUNG + 1)
    db(fix)
    wait_until_whole(db, node)
    assert progress(db).proved_from is None


# Nodes that have pruned their receipts

def assert_says_it_is_pruned(db, first_kept):
    error = wait_for_error(db, PRUNED).last_error
    detail = wait_until(lambda: [row.detail for row in problems(db).values()
                                 if PRUNED in row.detail], "health to say so")[0]
    for words in error, detail:
        assert "main" in words
        assert int(re.search(PRUNED + r" ([\d,]+)", words)[1].replace(",", "")) in first_kept
    assert db.status().state != "ok"
    assert rows(db) == [] and cut_height(db) < 1


@pytest.mark.parametrize("length, kept, proof", [
    (300, 50, "recent"), (60, 11, "recent"), (300, 50, "none"), (300, 50, "all")])
def test_anvil_that_keeps_few_blocks(db, length, kept, proof):
    with (chain_of([[1]] * length, "--transaction-block-keeper", str(kept)) as pruned,
          chain_of([[1]] * length) as full):
        left = pruned.transfers()
        assert len(left) == kept and pruned.block_hash(length) == full.block_hash(length)
        start(db, pruned, proof=proof)
        assert_says_it_is_pruned(db, [left[0][0]])
        db("SELECT reorg_add_endpoint('c', 'full', %s)", full.url)
        wait_until_whole(db, full)
        assert len(rows(db)) == length and trusted(db)["full"]


@pytest.mark.parametrize("proof", ["recent", "none", "all"])
@pytest.mark.slow
def test_node_that_has_pruned_history(db, proxies, proof):
    node = proxies(prune(below=62))
    start(db, node, proof=proof)
    assert_says_it_is_pruned(db, [62])
    node.heal()
    wait_until_whole(db, node)


@pytest.mark.parametrize("pruning", [drop_transactions, prune])
def test_pruned_endpoint_beside_a_full_one(db, proxies, pruning):
    node, full = proxies(pruning(below=212)), proxies()
    start(db, node, full)
    wait_until_whole(db, full)
    assert trusted(db)["second"]


@pytest.mark.slow
def test_one_nodes_list_of_transactions_is_not_held_against_another(db, proxies):
    node, full = proxies(drop_transactions(below=212)), proxies()
    logged = len(db.cluster.log())
    follow(db, node, start=False, proof="all")
    load(db, "newest", addresses=[TOKEN], start_height=HEAD - 20)
    db("SELECT reorg_start_worker()")
    wait_until_level(db, node, "newest")
    db("SELECT reorg_add_endpoint('c', 'full', %s)", full.url)
    db("SELECT reorg_drop_endpoint('c', 'main')")
    load(db, addresses=[TOKEN])
    assert_equals_node(db, full)
    assert 'endpoint "full" is no longer trusted' not in db.cluster.log()[logged:]


def test_pruned_node_serves_a_table_that_starts_above(db, proxies):
    node = proxies(prune(below=62))
    start(db, node, start_height=62)
    assert_equals_node(db, node, keep=lambda height, log: height >= 62)
    assert problems(db) == {} and trusted(db) == {"main": True}


# Nodes that answer with silence, or with a part

each_standard = pytest.mark.parametrize("proof", ["recent", "none"])


@each_standard
def test_logs_that_come_after_their_header(db, proxies, proof):
    node = proxies(delay(0.2, above=YOUNG), head=YOUNG)
    start(db, node, proof=proof)
    wait_until_level(db, node)
    for _ in range(30):
        node.head += 1
        wait_until(lambda: db.status().tip_height == node.head)
    wait_until_whole(db, node)


def on_a_rival_tip(node):
    return [up_to(node.head), omit([node.head]),
            rewrite_headers(lambda header: {"hash": ORPHAN}, [node.head])]


@each_standard
@pytest.mark.parametrize("faults", [on_a_rival_tip, lambda node: [up_to(node.head - 1)]],
                         ids=["rival", "behind"])
def test_replica_that_lacks_the_head(db, proxies, faults, proof):
    node, chance = proxies(head=YOUNG), random.Random(1)
    start(db, node, proof=proof)
    wait_until_level(db, node)
    node.fault = replica(node, lambda: chance.random() < 0.4, lambda: faults(node))
    grow(db, node, 15)
    wait_until_whole(db, node)


@pytest.mark.parametrize("obstacle", ["batches of 2", "no batches", "429"])
def test_replica_far_behind(db, proxies, obstacle):
    """Each obstacle parts a question from the evidence that the node has its blocks."""
    turns, calls = itertools.count(), itertools.count(1)

    def throttle(proxy, call, ask):
        if call["method"] == LOGS and next(calls) % 4 == 0:
            raise LookupError(429)
        return ask(call)

    node = proxies(narrow(8), *[throttle] * (obstacle == "429"))
    node.fault = lagging_replica(node, lambda: next(turns) % 5 == 4, behind=HEAD - 3)
    if obstacle != "429":
        node.fault = refuse_batches(node.fault, 2 if obstacle == "batches of 2" else 0)
    start(db, node)
    wait_until_whole(db, node)


@pytest.fixture(scope="module")
def busy_chain():
    """Its first 30 blocks have 200 logs each, and block 32 has 1,500."""
    with chain_of([[120, 80]] * 30 + [[], [700, 800]] + [[1]] * 140) as running:
        yield running


@pytest.mark.parametrize("most, head, proof", [
    (500, 172, "recent"), (150, 172, "recent"), (150, 30, "recent"), (150, 30, "none")])
def test_answers_cut_with_no_sign(db, proxies, busy_chain, most, head, proof):
    node = proxies(cap(most), chain=busy_chain, head=head)
    start(db, node, proof=proof)
    wait_until_whole(db, node)


@pytest.mark.parametrize("head, proof", [(172, "recent"), (33, "recent"), (33, "none")])
def test_block_that_is_cut_and_whose_receipts_fail_at_first(db, proxies, busy_chain, head, proof):
    node = proxies(cap(1000), fail(BLOCK_RECEIPTS, heights=[32], times=1), chain=busy_chain,
                   head=head)
    start(db, node, start_height=31, proof=proof)
    assert_equals_node(db, node, keep=lambda height, log: height >= 31)


@pytest.mark.parametrize("proof, faults", [
    ("recent", []), ("none", []), ("recent", [fail(*RECEIPTS, code=-32601)])],
    ids=["recent", "none", "no receipts"])
def test_filter_by_hash_that_is_ignored(db, proxies, proof, faults):
    """The head has no transfers, so every such answer is empty."""
    node = proxies(ignore_block_hash, *faults)
    start(db, node, proof=proof)
    wait_until_whole(db, node)


# Quorum

def from_an_orphan(height, methods=(LOGS,)):
    return on_logs(lambda logs: [
        log | {"blockHash": ORPHAN} if height_of(log) == height else log for log in logs], methods)


@pytest.mark.parametrize("fault", [
    from_an_orphan(57), omit([57], indexes=[1]), alter([57]), omit([57])],
    ids=["orphan", "one log", "altered", "all logs"])
def test_logs_need_the_quorum(db, proxies, fault):
    node, second, third = proxies(fault), proxies(), proxies()
    start(db, node, second, third, quorum=2)
    wait_until_whole(db, second)
    assert not db("SELECT 1 FROM reorg_blocks WHERE hash = %s", ORPHAN)
    assert not db("SELECT 1 FROM reorg_retracted(NULL::transfers)")
    assert trusted(db)["second"] and trusted(db)["third"]


def test_log_outside_the_root_needs_the_quorum(db, proxies):
    """Any node can put a receipt that uses no gas before the true ones, as HyperEVM does."""
    def add_receipt(receipts):
        invented = receipts[0] | {"transactionHash": word(1), "cumulativeGasUsed": "0x0"}
        return [invented] * (height_of(invented) == 7) + receipts

    listed = rewrite_headers(lambda header: {"transactions": [word(1), *header["transactions"]]},
                             [7])
    node = proxies(listed, on_results([BLOCK_RECEIPTS], add_receipt), head=9)
    second, third = proxies(head=9), proxies(head=9)
    start(db, node, second, third, quorum=2)
    wait_until_whole(db, second)


@pytest.mark.slow
def test_one_answer_is_no_quorum(db, proxies):
    node, second = proxies(alter([57])), proxies(fail(*WITH_LOGS, heights=[57]))
    start(db, node, second, quorum=2)
    wait_until(lambda: progress(db).last_error and db.status().state != "ok", "the loader to stop")
    assert (progress(db).position or 0) <= 57 and cut_height(db) < 57
    assert set(rows(db)) <= set(node.transfers())
    assert len(second.calls(LOGS)) < 200
    node.heal()
    second.heal()
    wait_until_whole(db, node)


def test_quorum_of_endpoints_with_unequal_limits(db, proxies):
    node, second = proxies(), proxies(narrow(5))
    start(db, node, second, quorum=2)
    wait_until_whole(db, node)
    assert len(second.calls(LOGS)) < len(HISTORY) * 2 / 3


def test_only_a_lone_header_is_forgotten(db, proxies):
    node = proxies(head=YOUNG)
    start(db, node)
    wait_until_whole(db, node)
    for height in 10, YOUNG, YOUNG + 5:
        with fails_with("55000", "no lone header"):
            db("SELECT reorg_forget_header('c', %s)", height)


@pytest.mark.slow
def test_header_of_an_orphan_in_history_is_mended(db, proxies):
    """One node can put it there, if it is wrong in every answer and a batch ends at that block."""
    node = proxies(from_an_orphan(57, WITH_LOGS), fail(*WITH_LOGS, heights=range(58, 130)),
                   rewrite_headers(lambda header: {"hash": ORPHAN}, [57]))
    start(db, node, proof="none")
    wait_until(lambda: progress(db).last_error and (progress(db).position or 0) >= 57)
    node.heal()
    wait_until_level(db, node)
    load(db, "later", addresses=[TOKEN], loader="later")

    def is_mended():
        for fix in filter(None, [row.fix for row in problems(db).values()]):
            db(fix)
        return rows(db) == rows(db, "later") == node.transfers()

    wait_until(is_mended, "health's fix to mend the chain")
    wait_until_whole(db, node)
    assert not db("SELECT 1 FROM reorg_blocks WHERE hash = %s AND status = 'canonical'", ORPHAN)


# Distrust

@pytest.mark.parametrize("fault", [
    alter(HISTORY, [LOGS]), omit(HISTORY, [LOGS], indexes=[1]), omit(HISTORY, [LOGS])],
    ids=["altered", "one log", "all logs"])
def test_node_that_is_wrong_by_habit(db, proxies, fault):
    """Its receipts are the second opinion."""
    node = proxies(fault)
    start(db, node)
    wait_until_whole(db, node)


def load_with_wrong_rows(db, node):
    """Two blocks are wrong for a while, and no sample may look at them."""
    node.faults = [omit([57], [LOGS], indexes=[1]), alter([73], [LOGS]),
                   fail(*RECEIPTS, heights=[57, 73])]
    start(db, node)
    wait_until_level(db, node)
    assert {row[0] for row in set(rows(db)) ^ set(node.transfers())} == {57, 73}
    node.heal()


def test_what_a_caught_node_served_is_checked_again(db, proxies):
    node = proxies()
    load_with_wrong_rows(db, node)
    wait_until(lambda: cut_height(db) == HEAD)
    assert trusted(db) == {"main": True}

    # The recheck cannot end while one block is not to be had.
    node.faults = [alter(range(100, 130), [LOGS]), fail(*WITH_LOGS, heights=[81])]
    load(db, "later", addresses=[TOKEN], start_height=101, loader="later")
    wait_until(lambda: trusted(db) == {"main": False}, "distrust")
    assert wait_for_problem(db, "events_rechecked").state == "stale"
    grow(db, node, 3)
    assert db.status().state == "stale" and cut_height(db) <= HEAD
    assert {row[0] for row in set(rows(db)) ^ set(node.transfers())} <= {57, 73}
    assert "events_rechecked" in problems(db) and trusted(db) == {"main": False}

    node.heal()
    wait_until_whole(db, node)
    wait_until(lambda: trusted(db) == {"main": True}, "trust")
    assert_equals_node(db, node, "later", keep=lambda height, log: height >= 101)


# Proving what is already loaded

def test_all_from_the_start(db, proxies):
    node = proxies(omit([57], [LOGS], indexes=[1]), alter([73], [LOGS]))
    start(db, node, start_height=7, proof="all")
    assert_equals_node(db, node, keep=lambda height, log: height >= 7)
    assert progress(db).proved_from == 7 and not node.calls(LOGS)


def test_all_turned_on_later_mends_rows(db, proxies):
    node = proxies()
    load_with_wrong_rows(db, node)
    right = set(db("SELECT ctid::text, xmin::text FROM transfers WHERE block_number <> 73"))
    node.faults = [fail(*RECEIPTS, heights=[31])]
    db("SELECT reorg_alter_follow('c', proof => 'all')")
    wait_for_problem(db, "events_unproved")
    grow(db, node, 2)
    assert progress(db).proved_from > 31 and "events_unproved" in problems(db)

    node.heal()
    wait_until_proved_from(db, 0)
    wait_until_whole(db, node)
    assert right <= set(db("SELECT ctid::text, xmin::text FROM transfers"))
    assert db.column("SELECT block_number FROM reorg_retracted(NULL::transfers)") == [73] * 3


def test_all_fetches_the_headers_under_older_rows(db, chain, proxies):
    node = proxies()
    follow(db, node, start_height=HEAD - 10)
    db("CREATE TABLE mine (block_number bigint, block_hash text)")
    db("INSERT INTO mine VALUES (20, %s), (40, %s), (60, %s)",
       chain.block_hash(20), ORPHAN, chain.block_hash(60))
    db("SELECT reorg_guard_table('mine', 'c')")
    wait_until(lambda: db.status().tip_height == HEAD)
    assert db.column("SELECT block_number FROM mine_final ORDER BY 1") == [20, 40, 60]

    db("SELECT reorg_alter_follow('c', proof => 'all')")
    wait_until(lambda: db.value("SELECT count(*) FROM reorg_blocks WHERE status = 'canonical'"
                                " AND height IN (20, 40, 60)") == 3, "the headers")
    assert db.column("SELECT block_number FROM mine_final ORDER BY 1") == [20, 60]


@pytest.mark.parametrize("fault", [
    omit([57, 201], indexes=[1]), omit([57, 201]), alter([57, 201]), prune(below=212),
    omit([57, 201], [LOGS]), cap(2)],
    ids=["one log", "all logs", "altered", "pruned", "only in eth_getLogs", "cut"])
@pytest.mark.parametrize("low", [50, 195])
def test_reload_through_a_lying_node_removes_no_right_row(db, proxies, fault, low):
    node = proxies()
    start(db, node, patience=timedelta(seconds=1))
    wait_until_whole(db, node)
    node.faults = [fault]
    db("SELECT reorg_reload('transfers', %s, %s)", low, low + 12)
    wait_until(lambda: not db("TABLE reorg_guard.reloading") or progress(db).last_error,
               "the reload to end or to fail")
    assert rows(db) == node.transfers()
    node.heal()
    wait_until(lambda: not db("TABLE reorg_guard.reloading"), "the reload")
    wait_until_whole(db, node)
    assert not db("SELECT 1 FROM reorg_retracted(NULL::transfers)")

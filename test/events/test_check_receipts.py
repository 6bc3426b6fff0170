"""reorg_check_receipts tells whether receipts are those that a header commits to."""

import json
import os
import uuid
from pathlib import Path

import pytest
from psycopg.types.json import Jsonb

from support.database import fails_with
from support.faulty_proxy import BLOCK_RECEIPTS, OTHER_TOKEN, LogChain
from support.mock_logs import TOKEN, TRANSFER_TOPIC, word
from support.rlp import rlp

REVERTING = "0x60006000fd"


@pytest.fixture(scope="module")
def chain():
    with LogChain() as running:
        yield running


@pytest.fixture(scope="module")
def db(cluster):
    """No test here writes."""
    with cluster.create_database("check_receipts", template="fresh") as shared:
        yield shared
    cluster.drop_database("check_receipts")


def check(db, header, receipts):
    return db.value("SELECT reorg_check_receipts(%s, %s)", Jsonb(header), Jsonb(receipts))


def mined(chain, *transactions):
    header = chain.header(chain.mine(*transactions))
    return header, chain(BLOCK_RECEIPTS, header["hash"])


@pytest.fixture(scope="module")
def mixed(chain):
    """A block with each common type of transaction, and one that fails."""
    chain.send(2)
    chain.send(1, OTHER_TOKEN, type="0x1", accessList=[{"address": TOKEN, "storageKeys": []}])
    chain.send(0, None, data=REVERTING)
    chain.send(3, type="0x2", maxFeePerGas="0x0", maxPriorityFeePerGas="0x0")
    header, receipts = mined(chain)
    assert [(one["type"], one["status"], len(one["logs"])) for one in receipts] == [
        ("0x0", "0x1", 2), ("0x1", "0x1", 1), ("0x0", "0x0", 0), ("0x2", "0x1", 3)]
    return header, receipts


def flipped(text):
    return text[:-1] + ("1" if text[-1] == "0" else "0") if text != "0x" else "0x00"


def content(log):
    return log["address"], log["topics"], log["data"]


def with_one_log_changed(receipts, place, index):
    """Each way to spoil that log, with its name."""
    logs = receipts[place]["logs"]
    log, before, after = logs[index], logs[:index], logs[index + 1:]
    spoiled = {
        "dropped": before + after,
        "doubled": before + [log, log] + after,
        "data": before + [log | {"data": flipped(log["data"])}] + after,
        "longer data": before + [log | {"data": log["data"] + "00"}] + after,
        "address": before + [log | {"address": flipped(log["address"])}] + after}
    if log["topics"]:
        *topics, last = log["topics"]
        spoiled["topic"] = before + [log | {"topics": [*topics, flipped(last)]}] + after
        spoiled["fewer topics"] = before + [log | {"topics": topics}] + after
    if after and content(after[0]) != content(log):
        spoiled["swapped"] = before + [after[0], log] + after[1:]
    for name, changed in spoiled.items():
        yield name, replaced(receipts, place, logs=changed)
    if len(receipts) > 1:
        other = place - 1 if place else 1
        yield "moved", replaced(replaced(receipts, place, logs=before + after),
                                other, logs=receipts[other]["logs"] + [log])


def replaced(receipts, place, **fields):
    changed = list(receipts)
    changed[place] = receipts[place] | fields
    return changed


def without(thing, *names):
    return {name: value for name, value in thing.items() if name not in names}


def places_of_logs(receipts):
    return [(place, index) for place, receipt in enumerate(receipts)
            for index in range(len(receipt["logs"]))]


def assert_logs_are_covered(db, header, receipts, places=None):
    assert check(db, header, receipts) is True
    for place, index in places_of_logs(receipts) if places is None else places:
        for name, changed in with_one_log_changed(receipts, place, index):
            assert check(db, header, changed) is False, (name, place, index)


# The trie changes its shape at these counts.
@pytest.mark.parametrize("count", [0, 1, 2, 16, 17, 128, 129, 260])
def test_block_of_so_many_transactions(db, chain, count):
    header, receipts = mined(chain, *[1] * count)
    assert len(receipts) == count
    assert_logs_are_covered(db, header, receipts, [(count - 1, 0)] * (count > 0))
    for place in {0, 1, 15, 16, 127, 128, 255, 256} & set(range(count)):
        assert check(db, header, replaced(receipts, place, logs=[])) is False, place


def test_any_change_to_a_log_disproves(db, mixed):
    assert_logs_are_covered(db, *mixed)


def test_any_change_to_the_list_disproves(db, chain, mixed):
    header, receipts = mixed
    for changed in ([], receipts[1:], receipts[:-1], receipts + receipts[-1:], receipts[::-1],
                    [*receipts[:-1], None], [*receipts[:-1], {}], [1, "a", [], True],
                    mined(chain, 2, 1, 0, 3)[1]):
        assert check(db, header, changed) is False


@pytest.mark.parametrize("fields", [
    {"status": "0x0"}, {"cumulativeGasUsed": "0x1"}, {"type": "0x1"}, {"logs": None},
    {"transactionHash": word(1)}, {"transactionHash": None}, {"status": "yes"},
    {"logs": [None, 1]}], ids=str)
def test_change_to_a_receipt_disproves(db, mixed, fields):
    header, receipts = mixed
    assert check(db, header, replaced(receipts, 3, **fields)) is False


def test_transactions_must_be_the_headers_in_order(db, mixed):
    header, receipts = mixed
    listed = header["transactions"]
    for changed in [], listed[1:], listed[::-1], listed + [word(1)], [word(1)] + listed[1:]:
        assert check(db, header | {"transactions": changed}, receipts) is False

    # So answers an Anvil that has dropped a block's transactions.
    assert check(db, header | {"transactions": []}, []) is False


def test_what_the_root_does_not_need_may_be_absent(db, chain, mixed):
    header, receipts = mixed
    assert check(db, chain("eth_getBlockByHash", header["hash"], True), receipts) is True
    assert check(db, {name: header[name] for name in ("receiptsRoot", "transactions")},
                 receipts) is True
    assert check(db, header, [without(one, "logsBloom") for one in receipts]) is True
    assert check(db, header, [without(receipts[0], "type"), *receipts[1:]]) is True


def test_zero_root_says_nothing(db, mixed):
    header, receipts = mixed
    assert check(db, header | {"receiptsRoot": word(0)}, receipts) is None
    assert check(db, header | {"receiptsRoot": word(1)}, receipts) is False


def test_unknown_type_that_fails_says_nothing(db, mixed):
    header, receipts = mixed
    assert check(db, header, replaced(receipts, 1, type="0x55")) is None


def test_bad_arguments(db, mixed):
    header, receipts = mixed
    for bad in ([], [header], "0x1", 1, None, {}, without(header, "receiptsRoot"),
                without(header, "transactions"), header | {"receiptsRoot": "0x12"},
                header | {"receiptsRoot": None}, header | {"transactions": 4}):
        with fails_with("22023", "header"):
            check(db, bad, receipts)
    for bad in {}, receipts[0], "[]", 1, None:
        with fails_with("22023", "receipts"):
            check(db, header, bad)
    assert db.value("SELECT reorg_check_receipts(NULL, '[]')") is None
    assert db.value("SELECT reorg_check_receipts(%s, NULL)", Jsonb(header)) is None


def test_any_role_may_call_it(db, mixed):
    name = f"role_{uuid.uuid4().hex}"
    db(f"CREATE ROLE {name} LOGIN")
    with db.another(name) as anyone:
        assert check(anyone, *mixed) is True


def test_deposit_on_anvil(db):
    with LogChain("-n", "optimism") as chain:
        chain.send(2, type="0x7e", sourceHash=word(7), mint="0x0", isSystemTx=False)
        header, receipts = mined(chain, 1)
    assert sorted(int(one["type"], 16) for one in receipts) == [0, 0x7e]
    assert_logs_are_covered(db, header, receipts)


def raw(text):
    return bytes.fromhex(text[2:])


class Maker:
    """Makes the blocks that Anvil cannot. It borrows only Anvil's Keccak."""

    def __init__(self, chain):
        self.keccak = lambda data: raw(chain("web3_sha3", "0x" + data.hex()))

    def bloom(self, logs):
        bits = 0
        for value in [value for log in logs for value in [log["address"], *log["topics"]]]:
            digest = self.keccak(raw(value))
            for at in 0, 2, 4:
                bits |= 1 << int.from_bytes(digest[at:at + 2], "big") % 2048
        return bits.to_bytes(256, "big")

    def receipt(self, number, gas, **fields):
        logs = [{"address": TOKEN, "topics": [TRANSFER_TOPIC, word(number), word(index)],
                 "data": word(index)} for index in range(2)]
        return {"transactionHash": word(number), "type": "0x0", "status": "0x1",
                "cumulativeGasUsed": hex(gas), "logs": logs,
                "logsBloom": "0x" + self.bloom(logs).hex(), **fields}

    def encoding(self, receipt, first=None, more=()):
        kind = int(receipt["type"], 16)
        logs = [[raw(log["address"]), list(map(raw, log["topics"])), raw(log["data"])]
                for log in receipt["logs"]]
        return bytes([kind] if kind else []) + rlp([
            first or int(receipt["status"], 16), int(receipt["cumulativeGasUsed"], 16),
            self.bloom(receipt["logs"]), logs, *more])

    def node(self, values):
        """The hash of the node over these values, whose keys are strings of nibbles."""
        def path(nibbles, flags):
            return bytes.fromhex(f"{flags + 1}{nibbles}" if len(nibbles) % 2
                                 else f"{flags}0{nibbles}")

        def below(prefix):
            rest = {key[len(prefix):]: value for key, value in values.items()
                    if key.startswith(prefix)}
            return self.node(rest) if rest else b""

        shared = os.path.commonprefix(list(values))
        if len(values) == 1:
            return self.keccak(rlp([path(shared, 2), values[shared]]))
        if shared:
            return self.keccak(rlp([path(shared, 0), below(shared)]))
        return self.keccak(rlp([*map(below, "0123456789abcdef"), b""]))

    def header(self, receipts, encodings):
        root = self.node({rlp(place).hex(): value for place, value in enumerate(encodings)})
        return {"number": hex(1000), "hash": word(0xb10c), "receiptsRoot": "0x" + root.hex(),
                "transactions": [one["transactionHash"] for one in receipts]}


@pytest.fixture
def maker(chain):
    return Maker(chain)


def test_maker_agrees_with_anvil(chain, maker, mixed):
    for header, receipts in mixed, mined(chain, *[1] * 18):
        made = maker.header(receipts, map(maker.encoding, receipts))
        assert made["receiptsRoot"] == header["receiptsRoot"]


def test_unknown_type_that_follows_the_rule(db, maker):
    receipts = [maker.receipt(1, 21000), maker.receipt(2, 42000, type="0x76")]
    header = maker.header(receipts, map(maker.encoding, receipts))
    assert check(db, header, receipts) is True
    assert check(db, header, replaced(receipts, 0, logs=[])) is None


def test_failed_transaction_with_logs(db, maker):
    """Polygon logs the fee of each."""
    receipts = [maker.receipt(1, 21000, status="0x0")]
    assert_logs_are_covered(db, maker.header(receipts, map(maker.encoding, receipts)), receipts)


@pytest.mark.parametrize("is_under_root", [False, True])
def test_polygons_state_sync(db, maker, is_under_root):
    hash = maker.keccak(b"matic-bor-receipt-" + (1000).to_bytes(8, "big") + raw(word(0xb10c)))
    receipts = [maker.receipt(1, 21000), maker.receipt(2, 42000, type="0x2"),
                maker.receipt(3, 0, transactionHash="0x" + hash.hex())]
    covered = receipts if is_under_root else receipts[:-1]
    header = maker.header(receipts, map(maker.encoding, covered))
    assert_logs_are_covered(db, header, receipts, places_of_logs(covered))


def test_no_other_last_receipt_is_left_out(db, maker):
    receipts = [maker.receipt(1, 21000), maker.receipt(2, 0)]
    assert check(db, maker.header(receipts, [maker.encoding(receipts[0])]), receipts) is False


@pytest.mark.parametrize("system", [1, 2])
def test_hyperevms_system_receipts(db, maker, system):
    paid = [maker.receipt(8, 21000, type="0x2"), maker.receipt(9, 42000)]
    receipts = [maker.receipt(number, 0) for number in range(system)] + paid
    header = maker.header(receipts, map(maker.encoding, paid))
    assert_logs_are_covered(db, header, receipts, places_of_logs(receipts)[2 * system:])
    assert check(db, header, replaced(receipts, 0, cumulativeGasUsed="0x1")) is False


def test_first_receipt_that_is_free_and_under_the_root(db, maker):
    """As Arbitrum's is."""
    receipts = [maker.receipt(1, 0, type="0x6a"), maker.receipt(2, 21000)]
    assert_logs_are_covered(db, maker.header(receipts, map(maker.encoding, receipts)), receipts)


@pytest.mark.parametrize("status", [{}, {"status": None}, {"status": "0x1"}], ids=str)
def test_state_root_before_byzantium(db, maker, status):
    receipts = [without(maker.receipt(number, 21000 * number, root=word(number)), "status") | status
                for number in (1, 2)]
    header = maker.header(receipts, [maker.encoding(one, raw(one["root"])) for one in receipts])
    assert_logs_are_covered(db, header, receipts)
    assert check(db, header, replaced(receipts, 1, root=word(3))) is False


def test_status_in_place_of_a_state_root_says_nothing(db, maker):
    """reth and Erigon keep no such roots."""
    receipts = [maker.receipt(1, 21000)]
    header = maker.header(receipts, [maker.encoding(receipts[0], raw(word(1)))])
    old = header | {"number": hex(4_369_999), "difficulty": hex(3 * 10**15),
                    "timestamp": hex(1_508_131_303)}
    assert check(db, old, receipts) is None
    assert check(db, old, [without(receipts[0], "status") | {"root": word(2)}]) is False
    assert check(db, old | {"number": hex(4_370_000)}, receipts) is False
    assert check(db, old | {"difficulty": "0x2"}, receipts) is False
    assert check(db, old | {"timestamp": hex(1_700_000_000)}, receipts) is False


def test_status_beside_a_root_that_means_nothing(db, maker):
    receipts = [maker.receipt(1, 21000, root=word(0))]
    assert_logs_are_covered(db, maker.header(receipts, map(maker.encoding, receipts)), receipts)


@pytest.mark.parametrize("fields, encoded", [
    ({}, []), ({"depositNonce": "0x12c"}, []),
    ({"depositNonce": "0x12c", "depositReceiptVersion": None}, []),
    ({"depositNonce": "0x12c", "depositReceiptVersion": "0x1"}, [300, 1]),
    ({"depositNonce": "0x0", "depositReceiptVersion": "0x1"}, [0, 1])], ids=str)
def test_deposit_has_its_nonce_encoded_only_with_a_version(db, maker, fields, encoded):
    receipts = [maker.receipt(1, 50000, type="0x7e", **fields), maker.receipt(2, 71000)]
    header = maker.header(receipts, [maker.encoding(receipts[0], more=encoded),
                                     maker.encoding(receipts[1])])
    assert_logs_are_covered(db, header, receipts)
    assert check(db, header, replaced(receipts, 0, depositNonce="0x7")) is (not encoded)


def is_outside_the_root(db, header, receipts, place):
    """Only a receipt that uses no gas can be, and then its status does not matter either."""
    return int(receipts[place].get("gasUsed", "0x0"), 16) == 0 and check(
        db, header, replaced(receipts, place, status="0x7")) is True


@pytest.mark.skipif("REORG_RECEIPTS" not in os.environ, reason="REORG_RECEIPTS names no folder")
def test_real_blocks(db):
    """The folder has <chain>/<height>.block.json and .receipts.json. See the verdicts with -rP."""
    paths = sorted(Path(os.environ["REORG_RECEIPTS"]).glob("*/*.receipts.json"))
    assert paths
    for path in paths:
        height = path.name.split(".")[0]
        header = json.loads(path.with_name(f"{height}.block.json").read_text())
        receipts = json.loads(path.read_text())
        verdict = check(db, header, receipts)
        print(f"{path.parent.name}/{height}: {verdict}")
        if not verdict:
            continue
        places = [(place, index) for place, index in places_of_logs(receipts)
                  if not is_outside_the_root(db, header, receipts, place)]
        for place, index in places[::len(places) // 4 + 1] + places[-1:]:
            for name, changed in with_one_log_changed(receipts, place, index):
                assert check(db, header, changed) is not True, (path, name, place, index)

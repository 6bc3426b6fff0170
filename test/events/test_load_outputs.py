"""A table of outputs equals a real litecoind, to the smallest unit."""

import json
import shutil
from datetime import datetime, timezone
from decimal import Decimal

import pytest

from events.kinds import (RECENT, add_list, assert_holds, assert_is_mended_and_mirrored,
                          assert_stops_at, load_kind)
from events.loading import follow, wait_until_level
from follow.litecoind import Litecoind
from support.database import fails_with
from support.mock_node import MockNode, Reply

ADDRESS = 6
COIN = 10**8

# Anyone can spend what is paid to the hash of this script.
ANYONE = "51"


def little(number, size):
    return number.to_bytes(size, "little").hex()


def sized(data):
    return little(len(data) // 2, 1) + data


class Payments(Litecoind):
    def start(self):
        super().start()
        self.miner = self("decodescript", ANYONE)["p2sh"]
        self.base58 = self("decodescript", "52")["p2sh"]
        self.bech32 = self("decodescript", "52")["segwit"]["addresses"][0]
        self("generatetoaddress", 110, self.miner)
        self.unspent = list(range(1, 10))

    def pay(self):
        """A block that spends a reward, in amounts that no float holds."""
        reward = self("getblock", self.block_hash(self.unspent.pop()))["tx"][0]
        scripts = [self("validateaddress", payee)["scriptPubKey"]
                   for payee in [self.base58, self.bech32]]
        keys = "".join(sized("02" + byte * 32) for byte in ["11", "22"])
        outputs = [(1_999_999_999, scripts[0]), (29_000_001, scripts[1]), (1, scripts[1]),
                   (0, "6a0101"), (57, f"51{keys}52ae"), (3, ""),
                   (4, f"52{sized('02' + '11' * 32)}{sized('05' * 33)}52ae"),
                   (5, f"51{sized('02' + '11' * 32)}51ae")]
        spend = ("0200000001" + bytes.fromhex(reward)[::-1].hex() + little(0, 4)
                 + sized(sized(ANYONE)) + "ffffffff" + little(len(outputs), 1)
                 + "".join(little(value, 8) + sized(script) for value, script in outputs)
                 + little(0, 4))
        self("generateblock", self.miner, [spend])
        return self.height()

    def outputs(self, low=0):
        found = []
        for height in range(low, self.height() + 1):
            block = self("getblock", self.block_hash(height), 2)
            at = height, block["hash"], datetime.fromtimestamp(block["time"], timezone.utc)
            for index, sent in enumerate(block["tx"]):
                for output in sent["vout"]:
                    script = output["scriptPubKey"]
                    found.append((*at, index, sent["txid"], output["n"],
                                  None if script["type"] == "multisig"
                                  else script.get("addresses", [None])[0], script["hex"],
                                  Decimal(str(output["value"])) * COIN, index == 0))
        return found


class Proxy(MockNode):
    """change(block) alters the answers to getblock."""

    def __init__(self, node, change):
        super().__init__(0)
        self.node, self.change = node, change

    def honest_answer(self, call):
        reply = self.node.post(call["method"], call["params"]) | {"id": call["id"]}
        if call["method"] == "getblock" and reply["result"] and self.change:
            self.change(reply["result"])
        return reply


@pytest.fixture(scope="module")
def node():
    if not shutil.which("litecoind"):
        pytest.skip("litecoind is absent")
    with Payments() as running:
        running.old = running.pay()
        running.mine(RECENT)
        running.new = running.pay()
        yield running


def start(db, node, through=None, **options):
    login = {} if through else {"cookie_file": str(node.cookie_file)}
    follow(db, through or node, protocol="bitcoin", **login)
    load_kind(db, "outputs", **options)


def test_every_column_through_a_reorg(db, node):
    start(db, node)
    node.pay()
    assert_holds(db, node, "outputs", node.outputs())
    node.reorg(1, 1)
    node.pay()
    assert_holds(db, node, "outputs", node.outputs())
    assert db("SELECT value::text, address FROM outputs WHERE block_number = %s AND NOT coinbase"
              " ORDER BY output_index", node.old) == [
        ("1999999999", node.base58), ("29000001", node.bech32), ("1", node.bech32), ("0", None),
        ("57", None), ("3", None), ("4", None), ("5", None)]
    assert db.status().state == "ok"


@pytest.mark.slow
def test_binary_hashes_a_reload_a_cut_and_a_mirror(db, node):
    start(db, node, binary_hashes=True, start_height=node.old)
    assert_is_mended_and_mirrored(db, node, "outputs", node.outputs(node.old), prefix="")
    db("SELECT reorg_alter_events('outputs', start_height => 100)")
    assert_holds(db, node, "outputs", node.outputs(100), prefix="")


def test_base58_keeps_its_case_and_bech32_matches_in_either(db, node):
    add_list(db, node.base58)
    start(db, node, watch="watched", start_height=node.old)
    outputs = node.outputs(node.old)
    assert_holds(db, node, "outputs", [row for row in outputs if row[ADDRESS] == node.base58])
    for mistake in node.base58.swapcase(), node.bech32[:-1], "0x" + "a1" * 20:
        with fails_with("22023"):
            add_list(db, mistake)
    add_list(db, node.bech32.upper())
    assert_holds(db, node, "outputs", [
        row for row in outputs if row[ADDRESS] in (node.base58, node.bech32)])


@pytest.mark.slow
def test_the_form_of_newer_nodes(db, node):
    def as_bitcoin_core(block):
        for script in (output["scriptPubKey"] for sent in block["tx"] for output in sent["vout"]):
            if (addresses := script.pop("addresses", None)) and script["type"] != "multisig":
                script["address"] = addresses[0]

    with Proxy(node, as_bitcoin_core) as proxy:
        start(db, node, proxy, start_height=node.old)
        assert_holds(db, node, "outputs", node.outputs(node.old))


@pytest.mark.slow
def test_an_amount_with_more_digits_than_a_float(db, node):
    def enlarge(block):
        block["tx"][0]["vout"][0]["value"] = "VAST"

    with Proxy(node, enlarge) as proxy:
        proxy.fault = lambda body: Reply(json.dumps(proxy.answers(body)).replace(
            '"VAST"', "9999999999.99999999").encode())
        start(db, node, proxy, start_height=node.height())
        wait_until_level(db, node, "outputs")
    assert db.value("SELECT max(value)::text FROM outputs") == "9" * 18


LIES = {
    "a dropped transaction": lambda sent: sent.pop(),
    "another order": lambda sent: sent.reverse(),
    "a doubled transaction": lambda sent: sent.extend(sent[-1:]),
    "no transaction": lambda sent: sent.clear(),
    "a dropped output": lambda sent: sent[1]["vout"].pop(0),
    "no amount": lambda sent: sent[1]["vout"][0].pop("value"),
}


@pytest.mark.sampled
@pytest.mark.parametrize("age", ["old", "new"])
@pytest.mark.parametrize("lie", LIES)
def test_a_false_block_is_never_written(db, node, lie, age):
    height = getattr(node, age)
    expected = node.outputs(height - 3)
    with Proxy(node, lambda block: block["height"] == height and LIES[lie](block["tx"])) as proxy:
        start(db, node, proxy, start_height=height - 3)
        assert_stops_at(db, "outputs", height, f"block {height}", expected)
        proxy.change = None
        assert_holds(db, node, "outputs", expected)


@pytest.mark.slow
def test_a_quorum_outvotes_a_false_amount(db, node):
    def inflate(block):
        block["tx"][-1]["vout"][0]["value"] = 1000

    with Proxy(node, inflate) as liar, Proxy(node, None) as second, Proxy(node, None) as third:
        follow(db, liar, start=False, protocol="bitcoin")
        for name, other in ("second", second), ("third", third):
            db("SELECT reorg_add_endpoint('c', %s, %s)", name, other.url)
        db("SELECT reorg_alter_follow('c', quorum => 2), reorg_start_worker()")
        load_kind(db, "outputs", start_height=node.old)
        assert_holds(db, node, "outputs", node.outputs(node.old))

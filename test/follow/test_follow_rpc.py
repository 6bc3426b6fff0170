"""How the follower speaks JSON-RPC and HTTP: batches, throttling, TLS and real replies."""

import base64
import gzip
import json
import random
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from support.database import wait_until
from support.following import Followed, each_protocol
from support.mock_node import MockBitcoin, MockEvm, Reply, calls_of, error, extended, is_poll

pytestmark = pytest.mark.sampled

# How nodes and providers refuse a batch that is too large.
REFUSALS = {
    "null id": lambda batch: Reply(error(None, -32000, "batch limit exceeded")),
    "first id": lambda batch: Reply([error(batch[0], -32600, "batch too large")]),
    "every item": lambda batch: Reply([error(call, 31, "batch too large") for call in batch], 500),
    "status 413": lambda batch: Reply(b"Request Entity Too Large", 413),
    "status 400": lambda batch: Reply(b"Bad Request", 400),
}


def assert_follows(db, node, **options):
    """From genesis, and then through a reorg that takes a walk back."""
    followed = Followed(db, node, start_height=0, **options)
    followed.wait_for_tip()
    node.reorg(12, 14)
    followed.wait_for_tip()
    assert followed.lineage() == followed.node_chain()
    assert followed.histogram() == {12: 1}


@each_protocol
def test_catches_up_in_batches(db, mock):
    with mock(height=500) as node:
        assert_follows(db, node, batch_size=50)
        assert max(len(calls_of(request.body)) for request in node.requests) == 50
        assert len(node.requests) < 100 + 2 * node.polls


@each_protocol
def test_replies_in_any_order(db, mock):
    shuffle = random.Random(1).sample
    with mock(height=150) as node:
        node.fault = lambda body: isinstance(body, list) and Reply(
            shuffle(node.answers(body), len(body)))
        assert_follows(db, node)


def with_string_ids(reply):
    if isinstance(reply, list):
        return list(map(with_string_ids, reply))
    return reply | {"id": str(reply["id"])}


ORDINARY_REPLIES = {
    "ids as strings": lambda reply: Reply(with_string_ids(reply)),
    "gzip": lambda reply: Reply(gzip.compress(json.dumps(reply).encode()),
                                headers={"Content-Encoding": "gzip"}),
    "one answer in an array": lambda reply: Reply(calls_of(reply)),
    "one answer bare": lambda reply: Reply(reply if calls_of(reply)[1:] else calls_of(reply)[0]),
}


@each_protocol
@pytest.mark.parametrize("name", ORDINARY_REPLIES)
def test_ordinary_replies(db, mock, name):
    with mock(height=30) as node:
        node.fault = lambda body: ORDINARY_REPLIES[name](node.answers(body))
        assert_follows(db, node, batch_size=10)


@each_protocol
@pytest.mark.parametrize("layout", [{"separators": (",", ":")}, {"indent": "\t \r"}])
def test_fields_that_are_not_read(db, mock, layout):
    other = {"hash": "0x" + "ee" * 32, "number": "0x1", "height": 1, "id": 1}
    decoys = {'hash"': "0xee", 'x","hash': '","hash":"0xee', "": {}, "text": "\0\ud800é{[,",
              "inner": other, "list": [other, [other, []], {"deep": [other]}, 1e300, None]}

    def padded(value):
        if isinstance(value, list):
            return list(map(padded, value))
        if not isinstance(value, dict):
            return value
        return {**decoys, **{name: padded(field) for name, field in value.items()}, "last": [other]}

    with mock(height=30) as node:
        node.fault = lambda body: Reply(
            f"\r\n {json.dumps(padded(node.answers(body)), **layout)}\n".encode())
        assert_follows(db, node)


@each_protocol
@pytest.mark.parametrize("kind", ["error", "null", "another height"])
def test_items_that_fail_once(db, mock, kind):
    failed = set()

    def fail_once(call):
        question = str(call["params"])
        if is_poll(call) or call["id"] % 17 != 3 or question in failed:
            return None
        failed.add(question)
        if kind == "error":
            return error(call, -32005)
        wrong = node.blocks[1].hash if call["method"] == "getblockheader" else \
            {"evm": "0x1", "bitcoin": 1}[node.protocol]
        return {"id": call["id"], "result": None} if kind == "null" else \
            node.honest_answer(call | {"params": [wrong, *call["params"][1:]]})

    with mock(height=40) as node:
        node.item_fault = fail_once
        assert_follows(db, node)
        assert failed


def test_optional_methods_may_be_refused(db):
    with MockEvm(height=20) as node:
        node.item_fault = lambda call: call["method"] != "eth_getBlockByNumber" and error(
            call, -32601)
        assert_follows(db, node)
        assert db.status().finalized_height is None


@pytest.mark.parametrize("name", REFUSALS)
def test_batch_limit(db, name):
    with MockEvm(height=60) as node:
        node.fault = lambda body: len(calls_of(body)) > 3 and REFUSALS[name](body)
        assert_follows(db, node)


def test_batch_answered_only_in_part(db):
    """Geth stops at a size in bytes, and answers the remaining calls with an error."""
    with MockEvm(height=60) as node:
        node.fault = lambda body: isinstance(body, list) and Reply(
            node.answers(body[:7]) + [error(call, -32003) for call in body[7:]])
        assert_follows(db, node)


@each_protocol
def test_no_batch_support(db, mock):
    with mock(height=30) as node:
        node.fault = lambda body: isinstance(body, list) and Reply(error(None, -32600))
        assert_follows(db, node)


def test_reorg_in_the_middle_of_a_batch(db):
    def reorg_once(call):
        if call["params"][:1] == [hex(25)] and node.blocks is old:
            node.reorg(15, 16)

    with MockEvm(height=30) as node:
        old = node.blocks
        node.item_fault = reorg_once
        followed = Followed(db, node)
        followed.wait_for(tip_height=31)
        assert followed.lineage() == followed.node_chain()


@pytest.mark.parametrize("batch_size", [1, 100])
def test_heights_that_the_chain_skips(db, batch_size):
    with MockEvm() as node:
        followed = Followed(db, node, batch_size=batch_size)
        followed.wait_for_tip()
        node.blocks = node.blocks + [None, None, node.rival(1, 2)[-1]._replace(
            height=13, parent=node.blocks[-1].hash)]
        followed.wait_for_tip()
        assert sorted(followed.lineage())[-2:] == [10, 13]
        assert followed.histogram() == {}


def test_start_and_reorg_across_long_skips(db):
    with MockEvm() as node:
        node.at = lambda height: next((b for b in node.blocks if b.height == height), None)
        node.blocks = spread = [block._replace(height=20 * block.height) for block in node.blocks]
        node.height = lambda: node.blocks[-1].height
        followed = Followed(db, node, start_height=11)
        wait_until(lambda: db.value("SELECT backfilled FROM reorg_guard.follower"))
        node.blocks = [block._replace(height=20 * place)
                       for place, block in enumerate(extended(spread[:-3], 4, "b"))]
        followed.wait_for(tip_height=220, last_error=None)
        assert followed.histogram() == {3: 1}


@each_protocol
@pytest.mark.parametrize("status, call_price, request_price", [(429, 1, 0), (503, 0, 50)])
def test_provider_with_a_budget(db, mock, status, call_price, request_price):
    budget = 0

    def spend(body):
        nonlocal budget
        budget -= request_price + call_price * len(calls_of(body))
        if budget < 0:
            budget = 50
            return Reply(error(None, -32005), status)

    with mock(height=200) as node:
        node.fault = spend
        followed = Followed(db, node)
        followed.wait_for(tip_height=200)
        node.reorg(60, 61)
        followed.wait_for(tip_height=201)
        assert followed.histogram() == {60: 1}


def test_poll_settles_on_a_small_batch_limit(db):
    with MockEvm() as node:
        node.fault = lambda body: len(calls_of(body)) > 3 and Reply(b"", 413)
        Followed(db, node).wait_for_tip()
        node.wait_for_polls(60)
        assert sum(len(calls_of(request.body)) > 3 for request in node.requests) < 15


def test_shallow_reorg_asks_for_few_headers(db):
    with MockEvm(height=200) as node:
        followed = Followed(db, node)
        followed.wait_for_tip()
        node.requests.clear()
        node.reorg(2, 2)
        followed.wait_for_tip()
        assert max(len(calls_of(request.body)) for request in node.requests) < 10


def test_retry_after_and_back_off(db):
    """A healthy node at the same poll interval is the clock."""
    with MockEvm() as throttled, MockEvm() as failing, MockEvm() as healthy:
        throttled.fault = lambda body: Reply(error(None, -32005), 429, {"Retry-After": "600"})
        failing.fault = lambda body: Reply(b"", 502)
        Followed(db, throttled, "throttled").wait_for_error("429")
        Followed(db, failing, "failing").wait_for_error("502")
        Followed(db, healthy)
        healthy.wait_for_polls(50)
        assert len(throttled.requests) == 1
        assert 1 < len(failing.requests) < 15


@pytest.mark.parametrize("retry_after", ["1", "Wed, 21 Oct 2015 07:28:00 GMT", "soon", "-5"])
def test_polling_resumes_after_429(db, retry_after):
    with MockEvm(height=20) as node:
        node.fault = lambda body: len(node.requests) == 2 and Reply(
            b"", 429, {"Retry-After": retry_after})
        assert_follows(db, node)


def test_retry_after_on_errors_in_a_good_reply(db):
    with MockEvm() as throttled, MockEvm() as healthy:
        throttled.fault = lambda body: Reply([error(call, 429) for call in calls_of(body)], 200,
                                             {"Retry-After": "600"})
        Followed(db, throttled, "throttled").wait_for_error()
        Followed(db, healthy)
        healthy.wait_for_polls(20)
        assert len(throttled.requests) == 1


@pytest.mark.parametrize("allowed", [0, 60])
def test_429_in_each_call_is_not_about_the_batch(db, allowed):
    sizes = []

    def throttle(body):
        calls = calls_of(body)
        if len(calls) > 5:
            sizes.append(len(calls))
            if len(sizes) <= 3:
                return Reply(node.answers(calls[:allowed])
                             + [error(call, 429) for call in calls[allowed:]])

    with MockEvm(height=400) as node:
        node.fault = throttle
        Followed(db, node, start_height=0).wait_for_tip()
        assert sizes[:4] == ([100, 40, 100, 40] if allowed else [100] * 4)


def test_redirect_is_not_followed(db):
    with MockEvm() as node, MockEvm() as elsewhere:
        node.fault = lambda body: Reply(b"", 307, {"Location": elsewhere.url})
        Followed(db, node).wait_for_error("307")
        assert elsewhere.requests == []


def test_path_password_and_extra_headers_are_sent(db):
    with MockBitcoin() as node:
        followed = Followed(db, node, url=node.url.replace("//", "//me:p%40ss@") + "/v3?key=k",
                            http_headers=["X-Api-Key: one", "X-Team: two words"])
        followed.wait_for_tip()
        names = "Authorization", "X-Api-Key", "X-Team", "Content-Type"
        assert {(r.path, *map(r.headers.get, names)) for r in list(node.requests)} == {
            ("/v3?key=k", "Basic " + base64.b64encode(b"me:p@ss").decode(), "one", "two words",
             "application/json")}


def make_certificate(directory, address):
    if not shutil.which("openssl"):
        pytest.skip("the openssl command is absent")
    certificate, key = directory / f"{address}.crt", directory / f"{address}.key"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
         "-nodes", "-days", "2", "-subj", "/CN=node", "-addext", f"subjectAltName=IP:{address}",
         "-keyout", key, "-out", certificate], check=True, capture_output=True)
    certificate.chmod(0o644)
    return certificate, key


def test_https_needs_a_trusted_certificate(db):
    certificate = make_certificate(db.cluster.home, "127.0.0.1")
    with MockEvm(certificate=certificate) as node:
        followed = Followed(db, node)
        followed.wait_for_error("certificate")
        assert node.requests == []
        followed.follow(ca_file=str(certificate[0]))
        assert followed.wait_for_tip().state == "ok"


@pytest.mark.slow
def test_connection_that_is_closing_keeps_no_worker_busy(db):
    """Since 8.9, libcurl has a socket to serve for this after the request has ended."""
    certificate = make_certificate(db.cluster.home, "127.0.0.1")
    with MockEvm(certificate=certificate) as node:
        node.fault = lambda body: Reply(node.answers(body), headers={"Connection": "close"})
        followed = Followed(db, node, ca_file=str(certificate[0]), poll=timedelta(seconds=0.5))
        stat = Path(f"/proc/{followed.wait_for_tip().worker_pid}/stat")
        if not stat.exists():
            pytest.skip("this system has no /proc")

        def ticks():
            return sum(map(int, stat.read_text().rpartition(")")[2].split()[11:13]))

        before = ticks()
        node.wait_for_polls(4)
        assert ticks() - before < 40


def test_https_checks_the_name(db):
    certificate = make_certificate(db.cluster.home, "127.0.0.2")
    with MockEvm(certificate=certificate) as node:
        Followed(db, node, ca_file=str(certificate[0])).wait_for_error("certificate")
        assert node.requests == []


@pytest.fixture
def real_reply(shared_data):
    """A reply from the test suite of the Ethereum execution API."""
    def read(name):
        path = shared_data / "rows" / "execution-apis" / f"eth_getBlockByNumber.get-{name}.io"
        return json.loads(path.read_text().partition("\n<< ")[2])

    return read


def replay(node, replies, otherwise):
    node.item_fault = lambda call: call["method"] == "eth_getBlockByNumber" and (
        replies.get(call["params"][0], otherwise) | {"id": call["id"]})


@pytest.mark.parametrize("name", ["genesis", "block-london-fork", "latest"])
def test_real_header(db, real_reply, name):
    reply = real_reply(name)
    block = reply["result"]
    height = int(block["number"], 16)
    with MockEvm() as node:
        replay(node, {"latest": reply, block["number"]: reply}, real_reply("block-notfound"))
        Followed(db, node, start_height=height).wait_for(tip_hash=block["hash"], last_error=None)
        assert db("SELECT height, parent_hash FROM reorg_blocks") == [
            (height, block["parentHash"] if height else None)]


def test_real_finalized_and_missing_blocks(db, real_reply):
    latest = real_reply("latest")
    with MockEvm() as node:
        replay(node, {"latest": latest, "0x36": latest, "finalized": real_reply("finalized")},
               real_reply("block-notfound"))
        followed = Followed(db, node, start_height=50)
        followed.wait_for(tip_height=0x36, finalized_height=0x36)
        assert followed.wait_for_error().endswith("returned null")

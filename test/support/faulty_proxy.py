"""A real Anvil with logs, behind a proxy on loopback that misbehaves as providers do.

A fault is a function (proxy, call, ask) that gives a call's result, or raises LookupError with an
error's code. ask(call) gives the result that there would be without it.
"""

import http.client
import itertools
import json
import os
import shutil
import threading
import time
from contextlib import contextmanager
from functools import partial

import pytest

from devnet import Anvil

from .anvil import GENESIS_TIME
from .mock_logs import TOKEN, TRANSFER_TOPIC, address, word
from .mock_node import MockNode, Reply, calls_of, error

OTHER_TOKEN = "0x" + "b0" * 20
SENDER = address(0x5e4d)

LOGS = "eth_getLogs"
BLOCK_RECEIPTS = "eth_getBlockReceipts"
ONE_RECEIPT = "eth_getTransactionReceipt"
RECEIPTS = (BLOCK_RECEIPTS, ONE_RECEIPT)
WITH_LOGS = (LOGS, *RECEIPTS)
HEADERS = ("eth_getBlockByNumber", "eth_getBlockByHash")

# It needs no compiler. It emits a Transfer of each value from its first word up to its second.
EMITTER = "".join([
    "0x600035",                                        # value = first word
    "5b8060203514604057",                              # while value != second word
    "80600052",                                        # memory = value
    f"600260017f{TRANSFER_TOPIC[2:]}60206000a3",       # log3(memory, Transfer, 1, 2)
    "600101600356",                                    # value += 1
    "5b00"])


class LogChain(Anvil):
    """No two of its transfers have one value. The same calls give another the same hashes."""

    def __init__(self, *arguments):
        if not shutil.which(os.environ.get("ANVIL", "anvil")):
            pytest.skip("anvil is absent")
        # Later forks write state in every block, which slows mining.
        fork = [] if {"--hardfork", "-n"} & set(arguments) else ["--hardfork", "shanghai"]
        super().__init__("--timestamp", str(GENESIS_TIME), "--accounts", "1", "--base-fee", "0",
                         "--gas-price", "0", "--disable-block-gas-limit", "--order", "fifo",
                         "--auto-impersonate", *fork, *arguments)
        self.next_value = 1
        self.times = itertools.count(GENESIS_TIME + 12, 12)
        self.lock = threading.RLock()
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)

    def __enter__(self):
        self.start()
        self.place_contracts()
        return self

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.connection.close()

    def __call__(self, method, *params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        with self.lock:
            try:
                self.connection.request("POST", "/", body.encode(),
                                        {"Content-Type": "application/json"})
                reply = json.load(self.connection.getresponse())
            except (OSError, http.client.HTTPException):
                self.connection.close()
                raise
        if "error" in reply:
            raise LookupError(reply["error"]["code"], reply["error"]["message"],
                              reply["error"].get("data"))
        return reply["result"]

    def place_contracts(self):
        for contract in TOKEN, OTHER_TOKEN:
            self("anvil_setCode", contract, EMITTER)

    def send(self, logs, contract=TOKEN, **fields):
        """A transaction of the next block."""
        first, self.next_value = self.next_value, self.next_value + logs
        price = {} if "maxFeePerGas" in fields else {"gasPrice": "0x0"}
        self("eth_sendTransaction", {
            "from": SENDER, "to": contract, "gas": hex(100_000 + 2_000 * logs),
            "data": word(first) + word(self.next_value)[2:], **price, **fields})

    def mine(self, *transactions, contract=TOKEN):
        """One block. A transaction is given as its number of logs. Returns the height."""
        with self.lock:
            for logs in transactions:
                self.send(logs, contract)
            self("evm_mine", next(self.times))
            return self.height()

    def roll_back(self, depth):
        with self.lock:
            self("anvil_rollback", depth)
            self.place_contracts()

    def header(self, height):
        return self("eth_getBlockByNumber", hex(height), False)

    def transfers(self, low=0, high=None):
        """What a table of TOKEN's transfers should hold."""
        with self.lock:
            high = self.height() if high is None else min(high, self.height())
            logs = [] if high < low else self(
                LOGS, {"address": TOKEN, "fromBlock": hex(low), "toBlock": hex(high)})
        return [(height_of(log), log["blockHash"], int(log["logIndex"], 16), int(log["data"], 16))
                for log in logs]


@contextmanager
def chain_of(blocks, *arguments):
    """Each block is a list of its transactions' numbers of logs."""
    with LogChain(*arguments) as chain:
        for transactions in blocks:
            chain.mine(*transactions)
        yield chain


def height_of(thing):
    """Of a header, a receipt or a log."""
    return int(thing.get("blockNumber") or thing["number"], 16)


class FaultyProxy(MockNode):
    """Use in a with block. It is honest until it has faults, or one of MockNode's hooks.

    With a head, it hides the blocks above that, so tests can share a chain that seems to grow.
    """

    protocol = "evm"

    def __init__(self, chain, *faults, head=None):
        super().__init__(0)
        self.chain, self.faults, self.head = chain, list(faults), head

    def height(self):
        return self.chain.height() if self.head is None else self.head

    def block_hash(self, height):
        return self.chain.block_hash(height)

    def transfers(self, keep=lambda height, log: True):
        return [row for row in self.chain.transfers(high=self.head) if keep(row[0], None)]

    def heal(self):
        super().heal()
        self.faults = []

    def calls(self, *methods):
        return [call for request in list(self.requests) for call in calls_of(request.body)
                if call["method"] in methods]

    def heights(self, call):
        """Those that a call asks logs or receipts of."""
        if call["method"] not in WITH_LOGS:
            return range(0)
        subject = call["params"][0]
        if call["method"] == LOGS and "blockHash" not in subject:
            return range(int(subject["fromBlock"], 16), int(subject["toBlock"], 16) + 1)
        if call["method"] == ONE_RECEIPT:
            found = self.chain(ONE_RECEIPT, subject)
        else:
            name = subject["blockHash"] if isinstance(subject, dict) else subject
            found = self.chain(HEADERS[len(name) == 66], name, False)
        return range(height_of(found), height_of(found) + 1) if found else range(0)

    def asked_heights(self, *methods):
        return {height for call in self.calls(*methods) for height in self.heights(call)}

    def honest_answer(self, call, more_faults=()):
        ask = self.ask_chain
        for fault in [up_to(self.head), *more_faults, *self.faults]:
            ask = partial(fault, self, ask=ask)
        try:
            return {"jsonrpc": "2.0", "id": call["id"], "result": ask(call)}
        except LookupError as refusal:
            if not isinstance(refusal.args[0], int):
                raise
            return error(call, *refusal.args)

    def ask_chain(self, call):
        # Anvil calls blocks final that a test may yet replace.
        if call["params"][:1] in (["safe"], ["finalized"]):
            raise LookupError(-39001)
        return self.chain(call["method"], *call["params"])


def up_to(head):
    """It has no block above the head, and gives no error for the logs of one."""
    def fault(proxy, call, ask):
        if head is None:
            return ask(call)
        if call["method"] == "eth_blockNumber":
            return hex(head)
        if call["params"][:1] == ["latest"]:
            call = call | {"params": [hex(head), *call["params"][1:]]}
        result = ask(call)
        if call["method"] == LOGS:
            return [log for log in result if height_of(log) <= head]
        if call["method"] in HEADERS + RECEIPTS and result:
            return result if height_of(calls_of(result)[0]) <= head else None
        return result

    return fault


def on_results(methods, change):
    def fault(proxy, call, ask):
        result = ask(call)
        return change(result) if call["method"] in methods and result else result

    return fault


def on_receipts(change, methods=RECEIPTS):
    return on_results(methods, lambda result: (
        list(map(change, result)) if isinstance(result, list) else change(result)))


def on_logs(change, methods=WITH_LOGS):
    """change() takes and gives a list of logs: those of an answer, or of one receipt."""
    in_answers = on_results(methods, change)
    in_receipts = on_receipts(lambda receipt: receipt | {"logs": change(receipt["logs"])}, methods)
    return lambda proxy, call, ask: (
        in_answers if call["method"] == LOGS else in_receipts)(proxy, call, ask)


def omit(heights, methods=WITH_LOGS, indexes=None):
    """The logs with these indexes, or all."""
    return on_logs(lambda logs: [
        log for log in logs if height_of(log) not in heights
        or indexes is not None and int(log["logIndex"], 16) not in indexes], methods)


def alter(heights, methods=WITH_LOGS):
    return on_logs(lambda logs: [
        log | {"data": word(int(log["data"], 16) + 10**9)} if height_of(log) in heights else log
        for log in logs], methods)


def cap(most):
    return on_results([LOGS], lambda logs: logs[:most])


def narrow(most):
    def fault(proxy, call, ask):
        if len(proxy.heights(call)) > most:
            raise LookupError(-32602)
        return ask(call)

    return fault


def lack(is_lacking):
    """It has these blocks' headers, and answers for their logs as if they had no transactions."""
    def fault(proxy, call, ask):
        result = ask(call)
        if call["method"] not in WITH_LOGS or not result:
            return result
        if call["method"] == ONE_RECEIPT:
            return None if is_lacking(height_of(result)) else result
        return [one for one in result if not is_lacking(height_of(one))]

    return fault


def prune(below):
    return lack(lambda height: height < below)


def drop_transactions(below):
    """As Anvil prunes: the header lists none either, and its hash does not cover that list."""
    unlist = rewrite_headers(lambda header: {"transactions": []}, range(below))
    return lambda proxy, call, ask: unlist(proxy, call, partial(prune(below), proxy, ask=ask))


def delay(seconds, above):
    """The logs of a block above that height come so long after they are first asked for."""
    due = {}
    return lack(lambda height: height > above and time.monotonic() < due.setdefault(
        height, time.monotonic() + seconds))


def ignore_block_hash(proxy, call, ask):
    """With no range either, a filter is one of the newest block."""
    if call["method"] == LOGS and "blockHash" in call["params"][0]:
        query = {name: value for name, value in call["params"][0].items() if name != "blockHash"}
        newest = hex(proxy.height())
        call = call | {"params": [query | {"fromBlock": newest, "toBlock": newest}]}
    return ask(call)


def fail(*methods, code=-32000, heights=None, times=None):
    """For any height and for ever, unless those are given."""
    turns = itertools.count()

    def fault(proxy, call, ask):
        if (call["method"] in methods
                and (heights is None or any(height in proxy.heights(call) for height in heights))
                and (times is None or next(turns) < times)):
            raise LookupError(code)
        return ask(call)

    return fault


def rewrite_headers(change, heights=None):
    """change(header) gives the fields to replace."""
    return on_results(HEADERS, lambda header: (
        header | change(header) if heights is None or height_of(header) in heights else header))


def zero_root(header):
    return {"receiptsRoot": word(0)}


def junk_root(header):
    """It looks real, and no receipts give it."""
    return {"receiptsRoot": header["hash"]}


def replica(proxy, takes, faults):
    """For proxy.fault. The requests for logs that takes() picks go to a node with faults()."""
    def hook(body):
        if not any(call["method"] in WITH_LOGS for call in calls_of(body)) or not takes():
            return None
        own = faults()
        answers = [proxy.honest_answer(call, own) for call in calls_of(body)]
        return Reply(answers if isinstance(body, list) else answers[0])

    return hook


def lagging_replica(proxy, takes, behind):
    return replica(proxy, takes, lambda: [up_to(proxy.height() - behind)])


def refuse_batches(hook=None, most=0):
    """For proxy.fault. Smaller batches go on to the hook."""
    return lambda body: (
        Reply(error(None, -32600, "batch too large"))
        if isinstance(body, list) and len(body) > most else hook and hook(body))

"""A JSON-RPC node on loopback, whose chain and faults a test controls."""

import hashlib
import json
import ssl
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .database import wait_until

Block = namedtuple("Block", "height hash parent")
Request = namedtuple("Request", "path headers body")

# The body is bytes, or a value to send as JSON. A length is claimed instead of the true one.
Reply = namedtuple("Reply", "body status headers length", defaults=(200, {}, None))
HANG = object()
CLOSE = object()


def error(call, code, message="refused", data=None):
    return {"jsonrpc": "2.0", "id": call and call["id"],
            "error": {"code": code, "message": message} | ({"data": data} if data else {})}


def calls_of(body):
    return body if isinstance(body, list) else [body]


def is_poll(call):
    return call["method"] == "getblockchaininfo" or call["params"][:1] == ["latest"]


def extended(blocks, count, branch):
    """A copy of a chain, with more blocks. A branch's name and a parent decide each hash."""
    blocks = list(blocks)
    for _ in range(count):
        parent = blocks[-1].hash if blocks else "0" * 64
        digest = hashlib.sha256(f"{branch} {parent}".encode()).hexdigest()
        blocks.append(Block(len(blocks), digest, parent))
    return blocks


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        node = self.server.node
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = node.receive(Request(self.path, self.headers, body))
        if reply is HANG:
            node.hanging.set()
            node.released.wait()
        if reply in (HANG, CLOSE):
            self.close_connection = True
        else:
            self.send(reply)

    def send(self, reply):
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": reply.length or len(body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = reply.length is not None

    def handle(self):
        try:
            super().handle()
        except OSError:
            pass  # The worker hangs up on what it refuses.

    def log_message(self, *arguments):
        pass


class MockNode:
    """Use in a with block. It is honest until one of two hooks is set:

    fault(body) gives a Reply, HANG or CLOSE in place of the whole reply, or None for no fault;
    item_fault(call) gives the answer to one call, or None.
    """

    def __init__(self, height=10, certificate=None):
        self.blocks = extended([], height + 1, "a")
        self.orphans = []
        self.syncing = False
        self.fault = self.item_fault = None
        self.requests = []
        self.polls = 0
        self.hanging, self.released = threading.Event(), threading.Event()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.node = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.released.set()
        self.server.shutdown()
        self.server.server_close()

    def height(self):
        return len(self.blocks) - 1

    def block_hash(self, height):
        return self.prefix + self.blocks[height].hash

    def mine(self, count=1, branch="a"):
        self.blocks = extended(self.blocks, count, branch)

    def rival(self, depth, length, branch="b"):
        return extended(self.blocks[:-depth], length, branch)

    def reorg(self, depth, length, branch="b"):
        self.blocks = self.rival(depth, length, branch)

    def wait_for_polls(self, count=3):
        wanted = self.polls + count
        wait_until(lambda: self.polls >= wanted, "polls")

    def heal(self):
        self.fault = self.item_fault = None
        self.released.set()

    def receive(self, request):
        self.requests.append(request)
        self.polls += any(map(is_poll, calls_of(request.body)))
        fault = self.fault
        return fault and fault(request.body) or Reply(self.answers(request.body))

    def answers(self, body):
        return list(map(self.answer, body)) if isinstance(body, list) else self.answer(body)

    def answer(self, call):
        fault = self.item_fault
        return fault and fault(call) or self.honest_answer(call)

    def honest_answer(self, call):
        try:
            result = getattr(self, call["method"])(*call["params"])
        except LookupError as missing:
            return error(call, missing.args[0])
        return {"jsonrpc": "2.0", "id": call["id"], "result": result}

    def at(self, height):
        return next(iter(self.blocks[height:height + 1]), None)

    def find(self, hash):
        return next((block for block in self.blocks + self.orphans if block.hash == hash), None)


class MockEvm(MockNode):
    protocol = "evm"
    prefix = "0x"
    network = 1
    safe = finalized = None

    def header(self, block):
        return block and {"number": hex(block.height), "hash": "0x" + block.hash,
                          "parentHash": "0x" + block.parent, "difficulty": "0x0",
                          "timestamp": hex(1_700_000_000 + 12 * block.height)}

    def eth_chainId(self):
        return hex(self.network)

    def eth_syncing(self):
        return self.syncing and {"currentBlock": hex(self.height()), "highestBlock": "0xffffff"}

    def eth_getBlockByHash(self, hash, with_transactions):
        return self.header(self.find(hash[2:]))

    def eth_getBlockByNumber(self, tag, with_transactions):
        if tag == "latest":
            return self.header(self.blocks[-1])
        height = getattr(self, tag) if tag in ("safe", "finalized") else int(tag, 16)
        if height is None:
            raise LookupError(-39001)
        return self.header(self.at(height))


class MockBitcoin(MockNode):
    protocol = "bitcoin"
    prefix = ""
    network = 1

    def getblockchaininfo(self):
        head = self.blocks[-1]
        return {"chain": "main" if self.network == 1 else "test", "blocks": head.height,
                "headers": head.height + 1000 * self.syncing, "bestblockhash": head.hash,
                "initialblockdownload": self.syncing}

    def getblockhash(self, height):
        if not (block := self.at(height)):
            raise LookupError(-8)
        return block.hash

    def getblockheader(self, hash):
        if not (block := self.find(hash)):
            raise LookupError(-5)
        header = {"hash": hash, "height": block.height, "bits": "1d00ffff",
                  "time": 1_700_000_000 + 600 * block.height,
                  "confirmations": 1 if self.at(block.height) == block else -1}
        return header | ({"previousblockhash": block.parent} if block.height else {})


def prune(node, below, above=-1):
    def is_pruned(call):
        tag = next(iter(call["params"]), "")
        if call["method"] == "eth_getBlockByHash":
            return above < node.find(tag[2:]).height < below
        return tag.startswith("0x") and above < int(tag, 16) < below

    node.item_fault = lambda call: is_pruned(call) and error(call, 4444, "pruned history")


def break_link(node, height):
    node.blocks[height] = node.blocks[height]._replace(parent="ee" * 32)

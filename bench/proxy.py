"""A JSON-RPC proxy that counts calls, and a chain too long for Anvil to mine."""

import http.client
import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import erc20

TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
BLOCKS_BETWEEN_LOGS = 9973

# What goes with a poll every few seconds, whatever is being loaded.
CHECKS = b'"eth_chainId"', b'"eth_syncing"', b'"safe"', b'"finalized"'


class Proxy(ThreadingHTTPServer):
    """Use in a with block. A poll is a call for the latest block."""

    request_queue_size = 128

    def __init__(self, answer: Callable[[bytes], bytes], latency: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.latency = answer, latency
        self.calls = self.polls = self.checks = self.bytes = 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The worker hangs up when it is stopped."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"]))
        with self.server.lock:
            self.server.calls += request.count(b'"method"')
            self.server.polls += request.count(b'"latest"')
            self.server.checks += sum(map(request.count, CHECKS))
        time.sleep(self.server.latency)
        reply = self.server.answer(request)
        with self.server.lock:
            self.server.bytes += len(reply)
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def forwarding_to(port: int) -> Proxy:
    def forward(request: bytes) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/", request, {"Content-Type": "application/json"})
        reply = connection.getresponse().read()
        connection.close()
        return reply

    return Proxy(forward)


class SparseChain:
    """Its blocks are made when they are asked for, and few have a log."""

    def __init__(self, head: int, longest_range: int) -> None:
        self.head, self.longest_range = head, longest_range

    def heights_with_logs(self, low: int, high: int) -> range:
        return range(-(-low // BLOCKS_BETWEEN_LOGS) * BLOCKS_BETWEEN_LOGS, high + 1,
                     BLOCKS_BETWEEN_LOGS)

    def eth_chainId(self) -> str:
        return "0x1"

    def eth_getBlockByNumber(self, tag: str, with_transactions: bool) -> dict[str, str] | None:
        height = self.head if tag == "latest" else int(tag, 16)
        return None if height > self.head else {
            "number": hex(height), "hash": f"0xaa{height:062x}", "timestamp": hex(12 * height + 1),
            "parentHash": f"0xaa{height - 1:062x}" if height else f"0x{0:064x}"}

    def eth_getLogs(self, query: dict[str, str]) -> list[dict[str, object]]:
        low, high = ((int(query["blockHash"][4:], 16),) * 2 if "blockHash" in query
                     else (int(query["fromBlock"], 16), int(query["toBlock"], 16)))
        if high - low >= self.longest_range:
            raise ValueError("the range is too long")
        return [{"address": erc20.ADDRESS, "topics": [TRANSFER_TOPIC, *[f"0x{1:064x}"] * 2],
                 "data": f"0x{height:064x}", "blockNumber": hex(height),
                 "blockHash": f"0xaa{height:062x}", "blockTimestamp": hex(12 * height + 1),
                 "transactionHash": f"0xbb{height:062x}", "transactionIndex": "0x0",
                 "logIndex": "0x0"} for height in self.heights_with_logs(low, high)]

    def answer_call(self, call: dict[str, Any]) -> dict[str, object]:
        try:
            return {"id": call["id"], "result": getattr(self, call["method"])(*call["params"])}
        except (AttributeError, ValueError) as refusal:
            code = -32601 if isinstance(refusal, AttributeError) else -32602
            return {"id": call["id"], "error": {"code": code, "message": str(refusal)}}

    def answer(self, request: bytes) -> bytes:
        calls = json.loads(request)
        return json.dumps(list(map(self.answer_call, calls)) if isinstance(calls, list)
                          else self.answer_call(calls)).encode()

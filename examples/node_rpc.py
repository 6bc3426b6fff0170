"""The little JSON-RPC that the example loaders need."""

import json
import urllib.request
from typing import Any


class NodeError(Exception):
    """The node answered with an error, or does not have what was asked for."""


def call(url: str, method: str, *params: object) -> Any:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=30) as response:
        reply = json.load(response)
    if reply.get("error"):
        raise NodeError(f"{method}: {reply['error']}")
    return reply.get("result")

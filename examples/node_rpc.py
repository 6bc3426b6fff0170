"""The little JSON-RPC that the example loaders need."""

import base64
import json
import urllib.parse
import urllib.request
from typing import Any


class NodeError(Exception):
    """The node answered with an error, or does not have what was asked for."""


def request_to(url: str, body: bytes) -> urllib.request.Request:
    """urllib does not send a login that is in the URL."""
    parts = urllib.parse.urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json"}
    if login:
        headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()
    return urllib.request.Request(parts._replace(netloc=host).geturl(), body, headers)


def call(url: str, method: str, *params: object) -> Any:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    request = request_to(url, body.encode())
    with urllib.request.urlopen(request, timeout=30) as response:
        reply = json.load(response)
    if reply.get("error"):
        raise NodeError(f"{method}: {reply['error']}")
    return reply.get("result")

"""A real node that speaks Bitcoin Core's RPC: litecoind in regtest mode, on loopback."""

import base64
import http.client
import json
import subprocess

from devnet import LITECOIND
from support.cluster import as_server, free_port
from support.database import wait_until
from support.node_process import NodeProcess

WARMING_UP = -28


class Litecoind(NodeProcess):
    """With no password it writes a cookie file, which the server's user can read."""

    protocol = "bitcoin"

    def __init__(self, password=None):
        super().__init__()
        self.cookie_file = self.home / "regtest" / ".cookie"
        self.password = password
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def __call__(self, method, *params):
        reply = self.post(method, params)
        assert reply["error"] is None, reply
        return reply["result"]

    def post(self, method, params):
        login = f"user:{self.password}" if self.password else self.cookie_file.read_text()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("POST", "/", json.dumps({"method": method, "params": params}),
                               {"Authorization": b"Basic " + base64.b64encode(login.encode())})
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def start(self):
        login = ["-rpcuser=user", f"-rpcpassword={self.password}"] if self.password else []
        self.process = subprocess.Popen(
            [*LITECOIND, f"-datadir={self.home}", f"-rpcport={self.port}", "-par=1", "-dbcache=4",
             "-maxsigcachesize=1", "-rpcworkqueue=64", *login],
            env={"PATH": "/usr/local/bin:/usr/bin", "HOME": str(self.home)},
            **as_server())
        wait_until(self.is_ready, "litecoind", seconds=60)

    def is_ready(self):
        assert self.process.poll() is None, "litecoind exited as it started"
        try:
            return (self.post("getblockcount", [])["error"] or {}).get("code") != WARMING_UP
        except OSError:
            return False

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def height(self):
        return self("getblockcount")

    def block_hash(self, height):
        return self("getblockhash", height)

    def mine(self, count=1, branch="a"):
        """Each branch pays to its own script, so that its hashes differ."""
        self("generatetodescriptor", count, f"raw(01{branch.encode().hex()})")

    def reorg(self, depth, length, branch="b"):
        """Returns the first block replaced, for reconsiderblock."""
        first = self.block_hash(self.height() - depth + 1)
        self("invalidateblock", first)
        self.mine(length, branch)
        return first

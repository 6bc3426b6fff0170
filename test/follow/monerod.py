"""A real Monero node: monerod in regtest mode, offline and on loopback."""

import hashlib
import http.client
import json
import re
import subprocess
from contextlib import closing

from support.cluster import as_server, free_port
from support.database import wait_until
from support.node_process import NodeProcess

# A coinbase needs some valid address. This is the Monero project's public one.
MINER = ("44AFFq5kSiGBoZ4NMDwYtN18obc8AemS33DBLWs3H7otXft3XjrpDtQGv7SqSsaBYBb98uNbr2VBBEt7f2wfn3RV"
         "GQBEP3A")


def md5(*parts):
    return hashlib.md5(":".join(parts).encode()).hexdigest()


def digest_login(challenge, password, path):
    realm, nonce = (re.search(f'{name}="(.*?)"', challenge)[1] for name in ("realm", "nonce"))
    response = md5(md5("user", realm, password), nonce, "00000001", "0", "auth", md5("POST", path))
    return (f'Digest username="user", realm="{realm}", nonce="{nonce}", uri="{path}", '
            f'algorithm=MD5, qop=auth, nc=00000001, cnonce="0", response="{response}"')


class Monerod(NodeProcess):
    """A restricted node will not mine, so restricted_url is a second port."""

    protocol = "monero"

    def __init__(self, password=None, difficulty=1):
        super().__init__()
        self.password, self.difficulty = password, difficulty
        self.port, self.restricted_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.restricted_url = f"http://127.0.0.1:{self.restricted_port}"

    def __call__(self, method, *positional, **named):
        reply = self.post("/json_rpc", {"id": 0, "method": method, "params": positional or named})
        assert "error" not in reply and reply["result"]["status"] == "OK", reply
        return reply["result"]

    def post(self, path, value):
        """A nonce holds only on the connection that gave it, so urllib cannot log in."""
        body = json.dumps(value)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("POST", path, body)
            response = connection.getresponse()
            if response.status == 401:
                response.read()
                login = digest_login(response.headers["WWW-Authenticate"], self.password, path)
                connection.request("POST", path, body, {"Authorization": login})
                response = connection.getresponse()
            return json.load(response)

    def start(self):
        login = [f"--rpc-login=user:{self.password}"] if self.password else []
        self.process = subprocess.Popen(
            ["monerod", "--regtest", f"--fixed-difficulty={self.difficulty}",
             "--offline", "--p2p-bind-ip=127.0.0.1", "--no-igd", "--no-zmq",
             "--check-updates=disabled", "--disable-dns-checkpoints",
             "--rpc-bind-ip=127.0.0.1", f"--rpc-bind-port={self.port}",
             "--rpc-restricted-bind-ip=127.0.0.1",
             f"--rpc-restricted-bind-port={self.restricted_port}",
             "--rpc-ssl=disabled",  # Making its keys takes seconds.
             "--non-interactive", f"--data-dir={self.home}", "--db-sync-mode=fastest", *login],
            env={"PATH": "/usr/local/bin:/usr/bin", "HOME": str(self.home)},
            stdout=subprocess.DEVNULL, **as_server())
        wait_until(self.is_ready, "monerod", seconds=60)

    def is_ready(self):
        assert self.process.poll() is None, "monerod exited as it started"
        try:
            return self("get_info")["synchronized"]
        except OSError:
            return False

    def height(self):
        return self("get_block_count")["count"] - 1

    def header(self, height):
        return self("get_block_header_by_height", height=height)["block_header"]

    def block_hash(self, height):
        return self.header(height)["hash"]

    def mine(self, count=1, branch="a"):
        """Each coinbase has a random key, so no hash ever repeats, whatever the branch."""
        if self.difficulty > 1:
            self("generateblocks", amount_of_blocks=count, wallet_address=MINER)
            return
        # Any nonce will do, which saves one of each block's two slow RandomX hashes.
        for _ in range(count):
            template = self("get_block_template", wallet_address=MINER)
            self("submit_block", template["blocktemplate_blob"])

    def pop(self, depth):
        assert self.post("/pop_blocks", {"nblocks": depth})["status"] == "OK"

    def reorg(self, depth, length, branch="b"):
        """The node forgets the blocks that were replaced."""
        self.pop(depth)
        self.mine(length, branch)

    def mine_rival(self, parent, count):
        """As from a peer: the node switches once these outweigh its own, and keeps the losers."""
        return self("generateblocks", amount_of_blocks=count, wallet_address=MINER,
                    prev_block=parent)["blocks"]

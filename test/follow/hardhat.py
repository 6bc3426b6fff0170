"""A real Hardhat node on loopback, with the same calls as the other nodes of the tests."""

import os
import subprocess

from node_rpc import call
from support.cluster import free_port
from support.database import wait_until
from support.node_process import NodeProcess


class Hardhat(NodeProcess):
    """It can return only to a height at which some mining began."""

    protocol = "evm"

    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.snapshots = {}

    def __call__(self, method, *params):
        return call(self.url, method, *params)

    def start(self):
        (self.home / "hardhat.config.js").write_text("module.exports = {networks: {}};\n")
        # It sends telemetry only with consent, which this new home lacks, and never under CI.
        self.process = subprocess.Popen(
            [os.environ["HARDHAT"], "node", "--hostname", "127.0.0.1", "--port", str(self.port)],
            env={"PATH": os.environ["PATH"], "HOME": str(self.home), "CI": "true",
                 "HARDHAT_EXPERIMENTAL_ALLOW_NON_LOCAL_INSTALLATION": "true"},
            cwd=self.home, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        wait_until(self.is_ready, "hardhat", seconds=60)

    def is_ready(self):
        assert self.process.poll() is None, "hardhat exited as it started"
        try:
            return self("eth_chainId")
        except OSError:
            return False

    def height(self):
        return int(self("eth_blockNumber"), 16)

    def header(self, height):
        return self("eth_getBlockByNumber", hex(height), False)

    def block_hash(self, height):
        return self.header(height)["hash"]

    def begin(self, branch):
        """A branch needs its own state: a hash with no parent in it depends on little else."""
        self.snapshots[self.height()] = self("evm_snapshot")
        self("hardhat_setBalance", "0x" + "ab" * 20, hex(ord(branch)))

    def mine(self, count=1, branch="a"):
        for _ in range(count):
            self.begin(branch)
            self("evm_mine")

    def mine_at_once(self, count, branch="a"):
        """Of 8 or more, all but the first two and the last have a parent hash of zero."""
        self.begin(branch)
        self("hardhat_mine", hex(count))

    def pop(self, depth):
        assert self("evm_revert", self.snapshots.pop(self.height() - depth))

    def reorg(self, depth, length, branch="b"):
        self.pop(depth)
        self.mine(length, branch)

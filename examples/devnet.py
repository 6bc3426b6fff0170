"""Local nodes on loopback, for trying the examples and for the tests."""

import os
import socket
import subprocess
import tempfile
import time
from typing import Any, TypeVar

from node_rpc import call

AnyNode = TypeVar("AnyNode", bound="Node")

# Without the last, mining sticks at height 431.
LITECOIND = ["litecoind", "-regtest", "-rpcbind=127.0.0.1", "-rpcallowip=127.0.0.1", "-listen=0",
             "-connect=0", "-dnsseed=0", "-disablewallet", "-printtoconsole=0",
             "-vbparams=mweb:-2:0"]


class Node:
    """Mines only when told to. Use in a with block."""

    login = ""

    def __init__(self, *arguments: str) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://{self.login}127.0.0.1:{self.port}"
        self.arguments = arguments

    def __enter__(self: AnyNode) -> AnyNode:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()

    def __call__(self, method: str, *params: object) -> Any:
        return call(self.url, method, *params)

    def command(self) -> list[str]:
        raise NotImplementedError

    def height(self) -> int:
        raise NotImplementedError

    def start(self) -> None:
        self.process = subprocess.Popen([*self.command(), *self.arguments])
        while self.process.poll() is None:
            try:
                self.height()
                return
            except OSError:
                time.sleep(0.05)
        raise RuntimeError(f"{self.command()[0]} exited as it started")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


class Anvil(Node):
    def command(self) -> list[str]:
        return [os.environ.get("ANVIL", "anvil"), "--host", "127.0.0.1", "--port", str(self.port),
                "--silent", "--no-mining"]

    def height(self) -> int:
        return int(self("eth_blockNumber"), 16)

    def block_hash(self, height: int) -> str:
        return str(self("eth_getBlockByNumber", hex(height), False)["hash"])


class Litecoind(Node):
    login = "user:local@"

    def __enter__(self) -> "Litecoind":
        self.home = tempfile.TemporaryDirectory()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        self.home.cleanup()

    def command(self) -> list[str]:
        return [*LITECOIND, f"-datadir={self.home.name}", f"-rpcport={self.port}",
                "-rpcuser=user", "-rpcpassword=local"]

    def height(self) -> int:
        return int(self("getblockcount"))

    def block_hash(self, height: int) -> str:
        return str(self("getblockhash", height))

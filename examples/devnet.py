"""A local Anvil node on loopback, for trying the examples and for the tests."""

import os
import socket
import subprocess
import time
from typing import Any

from node_rpc import call


class Anvil:
    """Mines only when told to. Use in a with block."""

    def __init__(self, *arguments: str) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.arguments = arguments

    def __enter__(self) -> "Anvil":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()

    def __call__(self, method: str, *params: object) -> Any:
        return call(self.url, method, *params)

    def start(self) -> None:
        self.process = subprocess.Popen(
            [os.environ.get("ANVIL", "anvil"), "--host", "127.0.0.1", "--port", str(self.port),
             "--silent", "--no-mining", *self.arguments])
        while self.process.poll() is None:
            try:
                self("eth_chainId")
                return
            except OSError:
                time.sleep(0.05)
        raise RuntimeError("anvil exited as it started")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def height(self) -> int:
        return int(self("eth_blockNumber"), 16)

    def block_hash(self, height: int) -> str:
        return str(self("eth_getBlockByNumber", hex(height), False)["hash"])

"""Keep unchanged_loader.py, the worker and reorg_repair running against a local Anvil."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from common import CHAIN, Connection, value
from token_traffic import Traffic

HERE = Path(__file__).parent
PATIENCE_SECONDS = 60


class Program:
    """A process that can be killed and started again. All its runs print to one file."""

    def __init__(self, command: list[str | Path], log: Path) -> None:
        self.command, self.log = command, log
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self.process is None:
            with self.log.open("a") as log:
                self.process = subprocess.Popen(self.command, stdout=log, stderr=log)

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def check(self) -> None:
        if self.process is not None and self.process.poll() is not None:
            raise RuntimeError(f"the {self.log.stem} exited:\n{self.log.read_text()}")


class Pipeline:
    def __init__(self, db: Connection, dsn: str, traffic: Traffic, home: Path) -> None:
        self.db, self.traffic, self.node = db, traffic, traffic.node
        self.last_synced = home / "last_synced_block.txt"
        load: list[str | Path] = [sys.executable, HERE / "unchanged_loader.py", self.node.url,
                                  "--dsn", dsn]
        self.loader = Program(
            [*load, "--last-synced-block-file", self.last_synced, "--poll", "0.02"],
            home / "loader.log")
        self.repair = Program(
            [Path(os.environ.get("REORG_BINDIR", ""), "reorg_repair"), "-d", dsn, "--chain", CHAIN,
             "--table", "blocks", "--table", "transactions", "--table", "logs",
             "--", *load, "--start-block", "{from}", "--end-block", "{to}"],
            home / "repair.log")

    def repairs(self) -> list[str]:
        return [line for line in self.repair.log.read_text().splitlines() if "confirmed" in line]

    def wait_for(self, what: str, condition: Callable[[], object], pause: float = 0.02) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            self.loader.check()
            self.repair.check()
            if time.monotonic() > deadline:
                problems = self.db.execute("SELECT problem, detail FROM reorg_health()").fetchall()
                raise TimeoutError(f"gave up waiting for {what}; the problems are {problems}")
            time.sleep(pause)

    def wait_for_loader(self) -> None:
        height = self.node.height()
        self.wait_for("the loader", lambda: self.last_synced.exists()
                      and int(self.last_synced.read_text()) >= height)

    def wait_for_header(self) -> None:
        head = self.node.block_hash(self.node.height())
        self.wait_for("the node's head to be recorded", lambda: value(
            self.db, "SELECT status = 'canonical' FROM reorg_blocks WHERE hash = %s", head))

    def wait_until_whole(self) -> int:
        """Until the state is ok and only the lag holds the cut. Returns the cut's height."""
        def is_whole() -> bool:
            self.wait_for_loader()
            self.wait_for_header()
            # A hole is repaired once a block lies above it. A real chain would bring one.
            if value(self.db, "SELECT max(to_height) FROM reorg_missing()") == self.node.height():
                self.traffic.mine()
                return False
            return bool(value(self.db, "SELECT state = 'ok' AND height = tip_height - s.lag"
                              " FROM reorg_status s JOIN reorg_cuts USING (chain)"))

        self.wait_for("the tables to be whole", is_whole, pause=0.1)
        return int(value(self.db, "SELECT height FROM reorg_cuts"))


@contextmanager
def running_pipeline(dsn: str, traffic: Traffic) -> Iterator[Pipeline]:
    setup = (HERE / "unchanged.sql").read_text()
    with psycopg.connect(dsn, autocommit=True) as db, tempfile.TemporaryDirectory() as home:
        db.execute(setup.replace("http://127.0.0.1:8545", traffic.node.url))
        pipeline = Pipeline(db, dsn, traffic, Path(home))
        try:
            pipeline.loader.start()
            pipeline.repair.start()
            yield pipeline
        finally:
            pipeline.loader.kill()
            pipeline.repair.kill()

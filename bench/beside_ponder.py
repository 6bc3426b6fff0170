"""reorg_load_events beside the real Ponder, on one Anvil and one server."""

import argparse
import http.client
import os
import socket
import statistics
import subprocess
from pathlib import Path
from urllib.parse import urlencode

from erc20 import ADDRESS, Token
from growth import private_megabytes
from harness import sql
from indexers import (DATABASE, POLL_MS, Cost, Indexer, ReorgGuard, at_the_tip, chain_of,
                      checked_backfill, print_costs, print_load, print_target, print_tip,
                      server_seconds, tree_seconds, wait_until)


class Ponder(Indexer):
    """The app in bench/ponder, which scripts/bench-ponder has copied to PONDER_APP."""

    name = "Ponder"
    endpoints = 25

    def start(self) -> None:
        """It serves HTTP once it has compiled the app and made its tables."""
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        app = Path(os.environ["PONDER_APP"])
        self.log = app / "log"
        server = urlencode({"host": self.db.info.host, "user": self.db.info.user})
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [app / "node_modules/.bin/ponder", "start", "--schema", "public", "--log-level",
                 "warn", "--hostname", "127.0.0.1", "--port", str(self.port)],
                cwd=app, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                env=os.environ | {"DATABASE_URL": f"postgresql:///{DATABASE}?{server}",
                                  "NODE_URL": self.token.node.url, "TOKEN": ADDRESS,
                                  "ENDPOINTS": str(self.endpoints),
                                  "BALANCES": "yes" if self.balances else "",
                                  "PONDER_TELEMETRY_DISABLED": "1"})
        wait_until(lambda: self.process.poll() is not None or self.status("/health"), 0.02)
        self.require_running()

    def require_running(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"Ponder exited with status {self.process.returncode}:\n"
                               + self.log.read_text())

    def status(self, path: str) -> int | None:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path)
            return connection.getresponse().status
        except ConnectionError:
            return None
        finally:
            connection.close()

    def load(self) -> None:
        """It has begun already."""

    def backfill(self) -> Cost:
        cost = super().backfill()
        wait_until(lambda: self.status("/ready") == 200, 0.1)
        return cost

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def megabytes(self) -> float:
        self.require_running()
        return private_megabytes(self.process.pid)

    def cpu(self) -> float:
        return tree_seconds(self.process.pid) + server_seconds(self.db)

    def own_account(self) -> str:
        if self.process.poll() is not None:
            return f"it exited with status {self.process.returncode}"
        return f"it still runs, and /health answers {self.status('/health')}"


def backfills(token: Token, rounds: int) -> None:
    expected = token.transfers()
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(checked_backfill(ReorgGuard, token, expected))
        theirs.append(checked_backfill(Ponder, token, expected))

    print(f"Backfill of transfers alone, medians of {rounds} rounds")
    print_costs(ReorgGuard.name, ours)
    print_costs(Ponder.name, theirs)
    share = statistics.median(a.cpu / b.cpu for a, b in zip(ours, theirs))
    memory = max(cost.megabytes for cost in ours)
    print_target("CPU of client and server, over Ponder's", f"{share:.3f}", "0.1", share <= 0.1)
    print_target("private memory", f"{memory:.1f} MB", "under 128 MB", memory < 128)
    print_load()


def tips(token: Token, balances: bool, samples: int) -> bool:
    print(f"\n{'With balances' if balances else 'Transfers alone'}, polling every {POLL_MS} ms")
    ours = at_the_tip(ReorgGuard, token, balances, samples)
    print_tip(ReorgGuard.name, ours)
    theirs = at_the_tip(Ponder, token, balances, samples)
    print_tip(Ponder.name, theirs)

    cpu = ours.backfill.cpu / theirs.backfill.cpu
    delay, mend = ours.delay / theirs.delay, ours.mend / theirs.mend
    print_target("CPU of that backfill, over Ponder's", f"{cpu:.3f}", "0.1", cpu <= 0.1)
    print_target("delay of a mined log, over Ponder's", f"{delay:.2f}", "1", delay <= 1)
    print_target("time to mend a depth-10 reorg, over Ponder's", f"{mend:.2f}", "0.25",
                 mend <= 0.25)
    rest = (ours.mend - ours.mining) / (theirs.mend - theirs.mining)
    print_target("the same, from the node's last new block", f"{rest:.2f}", "0.25", rest <= 0.25)
    if balances:
        print_target("table and balances after a depth-100 reorg",
                     "equal" if ours.survived else "wrong", "equal to the node", ours.survived)
    print_load()
    return ours.survived


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3, help="of the backfill")
    parser.add_argument("--reorgs", type=int, default=10, help="and three times as many blocks")
    parser.add_argument("--endpoints", type=int, default=Ponder.endpoints,
                        help="how often Ponder is given the node; each allows 20 requests a second")
    options = parser.parse_args()
    Ponder.endpoints = options.endpoints

    print(sql("SELECT version()"))
    with chain_of(options.logs) as token:
        backfills(token, options.rounds)
        tips(token, False, options.reorgs)
        if not tips(token, True, options.reorgs):
            raise RuntimeError("the tables differ from the node after a depth-100 reorg")


if __name__ == "__main__":
    main()

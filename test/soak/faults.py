"""What goes wrong during the soak. Only processes of the soak's own cluster are signalled."""

import os
import re
import signal
from contextlib import suppress

import psycopg

from soak.actors import EXPECTED_ERRORS, Actor
from support.database import wait_until

OTHER_BACKEND = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = ANY (%s)
    ORDER BY state = 'idle', random() LIMIT 1"""
CLIENT, WORKER = "client backend", "reorg_guard worker"
SIDE_WORKERS = ("reorg_guard events", "reorg_guard mirrors")
VICTIMS = ("a backend", "the worker", "the server")


class Saboteur(Actor):
    """Spreads its kills evenly over the reorgs, with lesser faults in between."""

    pause = 0.05

    def __init__(self, soak, kills, reorgs):
        super().__init__(soak, "saboteur")
        self.cluster = soak.db.cluster
        self.kills = [(reorgs * (n + 0.5) / kills, VICTIMS[n % len(VICTIMS)]) for n in range(kills)]

    def act(self):
        self.db("SELECT reorg_start_worker()")
        reorgs = self.soak.figures["reorgs"]
        if self.kills and reorgs >= self.kills[0][0]:
            self.kill(self.kills[0][1])
        elif self.chance(0.1):
            self.block_deletes()
        else:
            function = "pg_terminate_backend" if self.chance(0.1) else "pg_cancel_backend"
            self.db(f"SELECT {function}(pid) FROM ({OTHER_BACKEND}) victim",
                    [CLIENT, WORKER, *SIDE_WORKERS])

    def block_deletes(self):
        with self.transaction():
            self.db(f"LOCK {self.random.choice(self.soak.chains).name}.logs IN SHARE MODE")
            self.nap(0.02)

    def kill(self, victim):
        if victim == "the server":
            self.kill_server()
        elif not self.kill_child(WORKER if victim == "the worker" else CLIENT):
            return
        self.db.close()
        self.kills.pop(0)
        self.soak.count(f"kill -9 of {victim}")

    def kill_child(self, backend_type):
        """The postmaster then ends every other session, and recovers."""
        for pid in self.db.column(OTHER_BACKEND, [backend_type]):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            try:
                # It leaves this list only if it was exiting anyway, and then nothing crashes.
                wait_until(lambda: pid not in self.db.column("SELECT pid FROM pg_stat_activity"))
            except psycopg.OperationalError:
                return True
        return False

    def kill_server(self):
        pid_file = self.cluster.data / "postmaster.pid"
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGKILL)

        # Where nothing reaps orphans, the dead postmaster would seem to hold these for ever.
        # Its shared memory still keeps a new one out until the last backend has gone.
        for lock_file in (pid_file, *self.cluster.home.glob(".s.PGSQL.*.lock")):
            lock_file.unlink()
        wait_until(lambda: self.cluster.run("pg_ctl", "-D", self.cluster.data, "-l",
                                            self.cluster.log_file, "start",
                                            check=False).returncode == 0, "the server", 120)


def unexplained(log):
    """Lines that no injected fault accounts for. log_line_prefix must be the SQLSTATE."""
    explained = re.compile(
        "pre-existing shared memory block|connection to client lost|due to lock timeout"
        "|could not serialize access|postmaster exited|lock file .* already exists"
        "|could not copy to .*(connect|shutting down|starting up|in recovery)"
        "|^WARNING: +no connection to the server$")  # postgres_fdw, rolling back after a crash
    complaints = re.findall(r"^(\w{5}) ((?:WARNING|ERROR|FATAL|PANIC): .*)", log, re.MULTILINE)
    return ([line for sqlstate, line in complaints
             if sqlstate not in EXPECTED_ERRORS and not explained.search(line)]
            + re.findall(r".*terminated by signal (?!9:).*", log))

"""A server that runs release 1.0's own library, built from its commit, until it is swapped."""

import fcntl
import os
import subprocess
from pathlib import Path

import pytest

from support.cluster import ROOT, Cluster

COMMIT = "fbd267d"
OLD, NEW = "reorg_guard", "$libdir/reorg_guard"


def source_of_1_0():
    """A directory with 1.0's sources, library and install script, built once for all tests."""
    if subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=ROOT, capture_output=True).returncode:
        pytest.skip("the commit of release 1.0 is not in this checkout")
    source = Path(os.environ["REORG_TMPDIR"]) / "release-1.0"
    source.mkdir(exist_ok=True)
    with open(source / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (source / "reorg_guard.so").exists():
            archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
            subprocess.run(["make", "-s", "-j2", "reorg_guard.so", "reorg_guard--1.0.sql",
                            "COPT=-O0", f"CC={os.environ.get('CC', 'cc')}"], cwd=source, check=True)
    return source


class ClusterOn10(Cluster):
    """Other tests share the installation, so the swap changes a path and not a file."""

    def __init__(self, **settings):
        self.source = source_of_1_0()
        self._on_1_0 = []
        super().__init__(dynamic_library_path=f"{self.source}:$libdir", **settings)

    def create_1_0_database(self, name):
        db = self.create_database(name, extension=False)
        db("CREATE EXTENSION reorg_guard VERSION '1.0'")
        self.use_library(db, OLD)
        db.reconnect()
        self._on_1_0.append(db)
        return db

    def restart_with_new_library(self):
        for db in self._on_1_0:
            self.use_library(db, NEW)
        self.restart(dynamic_library_path="$libdir")
        for db in self._on_1_0:
            db.reconnect()

    @staticmethod
    def use_library(db, path):
        db("UPDATE pg_proc SET probin = %s WHERE probin ~ 'reorg_guard$'", path)

"""A server that runs an earlier release's own library, built from its commit, until a swap."""

import fcntl
import os
import subprocess
from pathlib import Path

import pytest

from support.cluster import ROOT, Cluster

# Each release and its commit, oldest first.
RELEASES = {"1.0": "fbd267d", "1.1": "243a5d9"}
LATEST = list(RELEASES)[-1]
OLD, NEW = "reorg_guard", "$libdir/reorg_guard"


def scripts_of(release):
    """Its install script, and an update from each release before it."""
    earlier = list(RELEASES)[:list(RELEASES).index(release)]
    return [f"reorg_guard--{release}.sql", *(f"reorg_guard--{e}--{release}.sql" for e in earlier)]


def build(release, *targets):
    """The directory with a release's sources and these files, each made once for all tests."""
    commit = RELEASES[release]
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"the commit of release {release} is not in this checkout")
    source = Path(os.environ["REORG_TMPDIR"]) / f"release-{release}"
    source.mkdir(exist_ok=True)
    with open(source / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (source / "Makefile").exists():
            archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
        subprocess.run(["make", "-s", "-j2", *targets, "COPT=-O0 -g0",
                        f"CC={os.environ.get('CC', 'cc')}"], cwd=source, check=True)
    return source


def path_to(release):
    return f"{build(release, 'reorg_guard.so')}:$libdir"


def use_library(db, path):
    db("UPDATE pg_proc SET probin = %s WHERE probin ~ 'reorg_guard$'", path)


class OldCluster(Cluster):
    """Other tests share the installation, so the swap changes a path and not a file."""

    def __init__(self, release, **settings):
        self.release = release
        self._old = []
        super().__init__(dynamic_library_path=path_to(release), **settings)

    def create_old_database(self, name):
        db = self.create_database(name, extension=False)
        db(f"CREATE EXTENSION reorg_guard VERSION '{self.release}'")
        use_library(db, OLD)
        db.reconnect()
        self._old.append(db)
        return db

    def restart_with_library(self, release=None):
        """With no release, that of this checkout."""
        # First, or a worker that is still running would load both libraries.
        self.restart(dynamic_library_path=path_to(release) if release else "$libdir")
        for db in self._old:
            db.reconnect()
            use_library(db, OLD if release else NEW)

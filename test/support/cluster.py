"""Throwaway PostgreSQL clusters, from the installation that scripts/stage made."""

import atexit
import functools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .database import Database

BINDIR = Path(os.environ.get("REORG_BINDIR", "/REORG_BINDIR/is/set/by/scripts/test"))
ROOT = Path(__file__).resolve().parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"


def as_server():
    """Arguments for subprocess, since PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def server_directory():
    """A new directory that the server's user owns. The caller removes it."""
    path = Path(tempfile.mkdtemp(prefix="pg", dir=os.environ.get("REORG_TMPDIR", "/tmp")))
    if user := as_server():
        os.chown(path, user["user"], user["group"])
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def has_extension(name, bindir=BINDIR):
    root = next((path for path in bindir.parents if path.name == "root"), bindir.parent)
    return any(root.glob(f"**/extension/{name}.control"))


@functools.cache
def new_data_directory(bindir):
    """To be copied, which is several times quicker than initdb."""
    model = Cluster(bindir, initdb=False)
    atexit.register(model.__exit__)
    model.run("initdb", "-D", model.data, "-U", "postgres", "-A", "trust", "-E", "UTF8",
              "--no-locale", "--no-sync")
    return model.data


class Cluster:
    """Listens on a Unix socket only, unless listen_addresses is set. Use in a with block."""

    def __init__(self, bindir=BINDIR, initdb=True, **settings):
        self.bindir = bindir
        self.home = server_directory()
        self.data = self.home / "data"
        self.log_file = self.home / "log"
        self.port = free_port()
        self.settings = settings
        self._databases = []
        if initdb:
            subprocess.run(["cp", "-a", new_data_directory(bindir), self.data], check=True)

    def __enter__(self):
        try:
            if self.data.exists():
                self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for database in self._databases:
            database.close()
        if (self.data / "postmaster.pid").exists():
            self.run("pg_ctl", "-D", self.data, "-m", "immediate", "stop", check=False)
        shutil.rmtree(self.home, ignore_errors=True)

    def environment(self):
        return os.environ | {"PGHOST": str(self.home), "PGPORT": str(self.port),
                             "PGUSER": "postgres"}

    def run(self, program, *arguments, check=True, **options):
        """Run one of PostgreSQL's programs as the server's user."""
        result = subprocess.run(
            [self.bindir / program, *map(str, arguments)], cwd=self.home, env=self.environment(),
            capture_output=True, text=True, **as_server(), **options)
        assert not check or result.returncode == 0, result.stdout + result.stderr + self.log()
        return result

    def start(self, **settings):
        self.settings |= settings
        base = {"listen_addresses": "", "unix_socket_directories": self.home, "port": self.port,
                "fsync": "off", "shared_buffers": "32MB", "max_worker_processes": 16}
        with open(self.data / "postgresql.conf", "a") as file:
            for name, value in (base | self.settings).items():
                print(f"{name} = '{value}'", file=file)
        self.run("pg_ctl", "-D", self.data, "-l", self.log_file, "start")

    def stop(self, mode="fast"):
        self.run("pg_ctl", "-D", self.data, "-m", mode, "stop")

    def restart(self, mode="fast", **settings):
        self.stop(mode)
        self.start(**settings)

    def log(self):
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def dsn(self, name="postgres", user="postgres"):
        return f"host={self.home} port={self.port} user={user} dbname={name}"

    def connect(self, name="postgres", user="postgres"):
        self._databases.append(Database(self, name, user))
        return self._databases[-1]

    def create_database(self, name, extension=True, template=None):
        with self.connect() as admin:
            admin(f"CREATE DATABASE {name} TEMPLATE {template or 'template1'}")
        database = self.connect(name)
        if extension and not template:
            database("CREATE EXTENSION reorg_guard")
        return database

    @contextmanager
    def restored_copy(self, db):
        """A connection to a database that was made from a dump of this one."""
        name, path = f"{db.name}_restored", self.home / f"{db.name}.dump"
        self.run("pg_dump", "--format=custom", "--file", path, db.name)
        try:
            with self.create_database(name, extension=False) as copy:
                self.run("pg_restore", "--exit-on-error", "--dbname", name, path)
                yield copy
        finally:
            self.drop_database(name)

    def drop_database(self, name):
        for database in self._databases:
            if database.name == name:
                database.close()
        with self.connect() as admin:
            admin(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

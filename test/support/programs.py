"""Other people's servers, run for the length of a with block."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from .cluster import as_server


def require(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


@contextmanager
def running(program, *arguments, **options):
    process = subprocess.Popen([require(program), *arguments], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def pgbouncer(db, port, role, password="", wipes=False):
    """In transaction mode, as the database "pooled".

    If it wipes the session after each transaction, nothing that relies on one can work. If not,
    all clients take turns on one session, and meet whatever another has left there.
    """
    config, users = (db.cluster.home / f"{db.name}.{kind}" for kind in ("ini", "users"))
    users.write_text(f'"{role}" "{password}"\n')
    config.write_text(f"""
        [databases]
        pooled = host={db.cluster.home} port={db.cluster.port} dbname={db.name}
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = {"scram-sha-256" if password else "trust"}
        auth_file = {users}
        pool_mode = transaction
        {"server_reset_query_always = 1" if wipes else "default_pool_size = 1"}
    """)
    return running(shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", config, **as_server())

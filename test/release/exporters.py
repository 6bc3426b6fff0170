"""The two real exporters on the files in monitoring/. Each yields its address once it has read."""

import os
import urllib.request
from contextlib import contextmanager

from support.cluster import ROOT, free_port
from support.database import wait_until
from support.programs import running

MONITORING = ROOT / "monitoring"
ODD_NAME = 'a "b"\\\n}'


def fetch(address, path="/metrics"):
    """Empty until the server is ready."""
    try:
        with urllib.request.urlopen(f"http://{address}{path}") as response:
            return response.read().decode()
    except OSError:
        return ""


@contextmanager
def exporter(program, *arguments, **variables):
    address = f"127.0.0.1:{free_port()}"
    with running(program, f"--web.listen-address={address}", *arguments,
                 env=os.environ | variables):
        wait_until(lambda: "reorg_read_time_seconds" in fetch(address), program)
        yield address


def postgres_exporter(db):
    return exporter("prometheus-postgres-exporter", "--disable-default-metrics",
                    "--disable-settings-metrics",
                    f"--extend.query-path={MONITORING / 'queries.yaml'}",
                    DATA_SOURCE_NAME=f"{db.dsn} sslmode=disable")


def sql_exporter(db):
    return exporter("prometheus-sql-exporter", f"--config.file={MONITORING / 'sql_exporter.yaml'}",
                    DATABASE_URL=f"postgres://{db.user}@/{db.name}?host={db.cluster.home}"
                                 f"&port={db.cluster.port}&sslmode=disable")

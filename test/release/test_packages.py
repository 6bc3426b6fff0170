"""Installed from the archive, the Debian package or a clone, the README's example runs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from release.test_docs import README, sql_blocks
from support.cluster import ROOT, Cluster, server_directory

pytestmark = [
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout"),
    pytest.mark.skipif("PG_CONFIG" in os.environ or "REORG_SANITIZED" in os.environ,
                       reason="packages are for the system's PostgreSQL"),
]

VERSION = json.loads((ROOT / "META.json").read_text())["version"]


def output_of(*command, cwd=None):
    return subprocess.check_output(command, text=True, cwd=cwd).strip()


def make_install(source, root):
    subprocess.run(["make", "-s", "-j2", "install", f"DESTDIR={root}", "COPT=-O0"], cwd=source,
                   check=True)


def from_archive(work, root):
    archive = output_of(ROOT / "scripts" / "dist", work)
    subprocess.run(["unzip", "-q", archive], cwd=work, check=True)
    (source,) = work.glob("reorg_guard-*/META.json")
    meta = json.loads(source.read_text())
    assert source.parent.name == f"{meta['name']}-{meta['version']}"
    make_install(source.parent, root)


def from_deb(work, root):
    package = output_of(ROOT / "scripts" / "deb", work)
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    for needed in "postgresql-", "libpq", "libcurl", "libnettle", "libyajl", "libcsv", "libicu":
        assert needed in depends
    assert output_of("dpkg-deb", "--field", package, "Version") == f"{VERSION}-1"
    subprocess.run(["dpkg-deb", "--extract", package, root], check=True)


def from_clone(work, root):
    subprocess.run(["git", "clone", "-q", ROOT, work / "clone"], check=True)
    make_install(work / "clone", root)


@pytest.fixture
def work():
    path = server_directory()
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.mark.parametrize("install", [from_archive, from_deb, from_clone])
@pytest.mark.slow
def test_first_example(work, install):
    bindir = Path(output_of(ROOT / "scripts" / "stage", "--server-only", work))
    assert not list(work.glob("root/**/reorg_guard.control"))
    install(work, work / "root")

    assert "Usage" in output_of(next(work.glob("root/**/bin/reorg_repair")), "--help")

    sql = next(sql for sql, _ in sql_blocks(README) if "reorg_depth_histogram" in sql)
    with Cluster(bindir) as cluster:
        db = cluster.connect()
        db(sql)
        assert db("SELECT depth, reorgs FROM reorg_depth_histogram()") == [(2, 1)]
        assert VERSION.startswith(
            db.value("SELECT extversion || '.' FROM pg_extension WHERE extname = 'reorg_guard'"))

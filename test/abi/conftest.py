import os
import shutil
import subprocess
from pathlib import Path

import pytest

from abi.probe import HERE, Probe
from support.cluster import ROOT, server_directory


@pytest.fixture(scope="session")
def probe_library():
    """Linked with the very objects that scripts/stage built for the extension."""
    objects = sorted(Path(os.environ["REORG_TMPDIR"]).glob("stage/build/src/abi/*.o"))
    includes = subprocess.check_output(
        [os.environ.get("PG_CONFIG", "pg_config"), "--includedir-server", "--includedir"],
        text=True).splitlines()
    home = server_directory()
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "-D_GNU_SOURCE",
                    *os.environ.get("COPT", "").split(), f"-I{ROOT}/src",
                    *(f"-I{path}" for path in includes), HERE / "probe.c", *objects, "-lnettle",
                    "-o", home / "probe.so"], check=True)
    yield home / "probe.so"
    shutil.rmtree(home)


@pytest.fixture(scope="package")
def probe_in(cluster, probe_library):
    """Makes a probe in a new database of some encoding."""
    names = []

    def make(encoding):
        names.append(name := f"abi_{len(names)}")
        with cluster.connect() as admin:
            admin(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
            admin(f"ALTER DATABASE {name} SET client_encoding = 'UTF8'")
        return Probe(cluster.connect(name), probe_library)

    yield make
    for name in names:
        cluster.drop_database(name)


@pytest.fixture(scope="package")
def abi(probe_in):
    return probe_in("UTF8")

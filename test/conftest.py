import itertools
import os
import shutil
import subprocess
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

from support.anvil import EvmNode
from support.cluster import SHARED_DATA, Cluster

ONE_IN = 8

_numbers = itertools.count()


@cache
def sample_seed():
    """REORG_SAMPLE, or else from the content of the commit. Outside git it is 0."""
    tree = subprocess.run("git rev-parse HEAD^{tree}", shell=True, cwd=Path(__file__).parent,
                          capture_output=True, text=True).stdout
    return int(os.environ.get("REORG_SAMPLE") or int(tree[:6] or "0", 16))


def pytest_terminal_summary(terminalreporter):
    if not os.environ.get("REORG_SLOW"):
        terminalreporter.write_line(f"REORG_SAMPLE={sample_seed()} chose the sampled variants."
                                    " make test-slow runs the rest.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    variants = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("slow"):
            whole_file = item.parent.get_closest_marker("sampled")
            variants[item.parent if whole_file else item.function].append(item)
    for group in variants.values():
        chosen = group[sample_seed() % min(len(group), ONE_IN)::ONE_IN]
        for item in set(group) - set(chosen):
            item.add_marker("slow")
    if not os.environ.get("REORG_SLOW"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def cluster():
    """Shared by tests that neither restart the server nor change its settings."""
    with Cluster(**{"reorg_guard.naptime": "100ms"}) as shared:
        shared.create_database("fresh").close()
        yield shared


@pytest.fixture
def db(cluster):
    """A new database with the extension."""
    name = f"test_{next(_numbers)}"
    log_length = len(cluster.log())
    yield cluster.create_database(name, template="fresh")
    assert "terminated by signal" not in cluster.log()[log_length:]
    cluster.drop_database(name)


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public test data in ../shared/data is absent")
    return SHARED_DATA


@pytest.fixture
def anvil(tmp_path):
    if not shutil.which(os.environ.get("ANVIL", "anvil")):
        pytest.skip("anvil is absent")
    with EvmNode("--state", str(tmp_path / "state.json")) as node:
        yield node

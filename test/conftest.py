import itertools
import os
import shutil
from collections import defaultdict

import pytest

from support.anvil import EvmNode
from support.cluster import SHARED_DATA, Cluster

_numbers = itertools.count()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    turns = defaultdict(itertools.count)
    for item in items:
        if item.get_closest_marker("sampled") and next(turns[item.function]) % 5:
            item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("REORG_SLOW"):
        pytest.skip("slow: make test-slow runs it")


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

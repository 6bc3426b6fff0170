import pytest

from support.cluster import has_extension
from support.remote import Remote


@pytest.fixture(scope="session")
def remote():
    if not has_extension("postgres_fdw"):
        pytest.skip("postgres_fdw is not installed")
    with Remote() as server:
        yield server

import pytest

from mirror.setups import add_source, add_target
from support.cluster import has_extension
from support.remote import Remote, Wire


@pytest.fixture(scope="session")
def remote():
    if not has_extension("postgres_fdw"):
        pytest.skip("postgres_fdw is not installed")
    with Remote() as server:
        yield server


@pytest.fixture
def wire(remote):
    with Wire(remote.port) as proxy:
        yield proxy


@pytest.fixture(params=["local", "foreign"])
def far(request, db):
    """The other server's database, or None for a local target."""
    return request.getfixturevalue("remote").link(db) if request.param == "foreign" else None


@pytest.fixture
def there(db, far):
    """The database that has the target's rows."""
    add_source(db)
    add_target(db, far)
    return far or db

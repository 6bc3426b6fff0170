import pytest

from aggregates.setups import add_sources, trade


@pytest.fixture
def db(db):
    """With eight blocks loaded, in each of which ann pays bob the block's height."""
    add_sources(db)
    for height in range(1, 9):
        trade(db, height, ("ann", "bob", height))
    return db

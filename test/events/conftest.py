import pytest

from events.kinds import busy_chain
from support.mock_logs import MockLogs, transfer


@pytest.fixture
def node():
    """Of height 1,000, with two transfers in every seventh block."""
    with MockLogs(1000) as running:
        for height in range(3, 1001, 7):
            running.emit(height, transfer(height), transfer(2**255 + height, receiver=height % 5))
        yield running


@pytest.fixture(scope="session")
def shared_busy_chain():
    with busy_chain() as running:
        yield running


@pytest.fixture
def busy(shared_busy_chain):
    """What a test mines is taken back."""
    with shared_busy_chain.doomed_branch() as chain:
        yield chain

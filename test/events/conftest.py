import pytest

from support.mock_logs import MockLogs, transfer


@pytest.fixture
def node():
    """Of height 1,000, with two transfers in every seventh block."""
    with MockLogs(1000) as running:
        for height in range(3, 1001, 7):
            running.emit(height, transfer(height), transfer(2**255 + height, receiver=height % 5))
        yield running

"""What the tests of the node follower share."""

from datetime import timedelta

import pytest

from support.database import chain_settings, wait_until
from support.mock_node import MockBitcoin, MockEvm

# More than the worker needs to believe a doubtful head, at one poll in 20 ms.
POLLS_TO_CONVINCE = 130

IMPATIENT = {"patience": timedelta(milliseconds=300)}

each_protocol = pytest.mark.parametrize("mock", [MockEvm, MockBitcoin], ids=["evm", "bitcoin"])


def call_follow(db, chain, url, **options):
    named = "".join(f", {name} => %s" for name in options)
    db(f"SELECT reorg_follow(%s, %s{named})", chain, url, *options.values())


class Followed:
    """A chain that the worker follows, and a guarded table with at most one row a block."""

    def __init__(self, db, node, chain="c", settings="", start=True, **options):
        self.db, self.node, self.chain, self.table = db, node, chain, f"{chain}_rows"
        db(f"SELECT reorg_add_chain(%s, {chain_settings(settings)})", chain)
        db(f"CREATE TABLE {self.table} (block_number bigint, block_hash text PRIMARY KEY)")
        db("SELECT reorg_guard_table(%s, %s)", self.table, chain)
        if start:
            self.follow(**options)

    def follow(self, url=None, **options):
        defaults = {"protocol": self.node.protocol, "poll": timedelta(milliseconds=20)}
        call_follow(self.db, self.chain, url or self.node.url, **defaults | options)
        self.db("SELECT reorg_start_worker()")

    def add_endpoint(self, name, url, **options):
        named = "".join(f", {option} => %s" for option in options)
        self.db(f"SELECT reorg_add_endpoint(%s, %s, %s{named})", self.chain, name, url,
                *options.values())

    def endpoints(self):
        return {row.endpoint: row for row in self.db(
            "SELECT * FROM reorg_endpoints WHERE chain = %s", self.chain)}

    def wait_for_endpoint(self, name, words="", **wanted):
        """Wait for columns of reorg_endpoints to have these values, and the error these words."""
        def matches():
            row = self.endpoints()[name]
            return words in (row.last_error or "") and all(
                getattr(row, column) == value for column, value in wanted.items())

        wait_until(matches, f"endpoint {name} to have {words!r} and {wanted}")

    def wait_for_problem(self, code, words=""):
        return wait_until(lambda: self.db(
            "SELECT * FROM reorg_health(%s) WHERE problem = %s AND strpos(detail, %s) > 0",
            self.chain, code, words), f"{code} with {words!r}")[0]

    def status(self):
        return self.db.status(self.chain)

    def histogram(self):
        return self.db.histogram(self.chain)

    def wait_for(self, **wanted):
        """Wait for columns of status to have these values."""
        def matches():
            nonlocal status
            status = self.status()
            return all(getattr(status, name) == value for name, value in wanted.items())

        status = None
        try:
            wait_until(matches, wanted)
        except AssertionError as failure:
            raise AssertionError(f"{failure}: {status}") from None
        return status

    def wait_for_tip(self):
        height = self.node.height()
        return self.wait_for(tip_height=height, tip_hash=self.node.block_hash(height),
                             last_error=None)

    def wait_for_error(self, words=""):
        def matches():
            problem = self.status().last_error
            return problem and words in problem and problem

        return wait_until(matches, f"an error with {words!r}")

    def load(self):
        """Wait for the node's tip, then write the rows that are lacking. Returns all rows."""
        self.wait_for_tip()
        self.db(f"INSERT INTO {self.table} SELECT height, hash FROM reorg_blocks"
                " WHERE chain = %s AND status = 'canonical' ON CONFLICT DO NOTHING", self.chain)
        return self.rows()

    def rows(self):
        return dict(self.db(f"SELECT block_number, block_hash FROM {self.table}"))

    def lineage(self):
        return dict(self.db("SELECT height, hash FROM reorg_blocks"
                            " WHERE chain = %s AND status = 'canonical'", self.chain))

    def node_chain(self, first=0):
        return {height: self.node.block_hash(height)
                for height in range(first, self.node.height() + 1)}

    def assert_unharmed(self, rows):
        """These rows are still there and shown, and no reorg was recorded."""
        assert self.histogram() == {}
        assert self.rows() == rows
        assert dict(self.db(f"SELECT * FROM {self.table}_final")) == rows

"""The worker follows a real Anvil and a real litecoind at once."""

import shutil
from collections import Counter

import pytest

from follow.litecoind import Litecoind
from support.cluster import Cluster
from support.following import Followed


@pytest.fixture
def litecoind(request):
    if not shutil.which("litecoind"):
        pytest.skip("litecoind is absent")
    with Litecoind(getattr(request, "param", None)) as node:
        yield node


class Both:
    """Two followed chains, and the reorgs that their nodes were put through."""

    def __init__(self, db, anvil, litecoind, height):
        self.nodes = anvil, litecoind
        self.depths = Counter()
        self.loaded = {"eth": {}, "ltc": {}}
        self.mine(height)
        self.chains = (
            Followed(db, anvil, "eth", start_height=0, use_finality=False),
            Followed(db, litecoind, "ltc", start_height=0, cookie_file=str(litecoind.cookie_file)))
        self.check()

    def mine(self, count, branch="a"):
        for node in self.nodes:
            node.mine(count, branch)

    def reorg(self, depth, length, branch):
        self.depths[depth] += 1
        return [node.reorg(depth, length, branch) for node in self.nodes]

    def check(self):
        """Old rows must be gone as soon as the new tip shows, and no others."""
        for followed in self.chains:
            followed.wait_for_tip()
            blocks = followed.node_chain()
            assert followed.lineage() == blocks
            assert followed.histogram() == self.depths
            kept = set(self.loaded[followed.chain].items()) & set(blocks.items())
            assert set(followed.rows().items()) == kept
            self.loaded[followed.chain] = followed.load()
            assert followed.status().node_height == followed.node.height()


def test_reorgs_of_every_shape(db, anvil, litecoind):
    both = Both(db, anvil, litecoind, height=210)

    both.reorg(3, 3, "b")
    both.check()

    both.reorg(5, 2, "c")
    both.check()

    both.reorg(200, 201, "d")
    both.check()

    branch_d = dict(both.loaded)
    _, first_replaced = both.reorg(4, 4, "e")
    both.check()

    # Branch d returns, at the same height.
    anvil.reorg(4, 4, "d")
    litecoind("invalidateblock", litecoind.block_hash(litecoind.height() - 3))
    litecoind("reconsiderblock", first_replaced)
    both.depths[4] += 1
    both.check()
    assert both.loaded == branch_d

    both.mine(2, "d")
    both.check()


@pytest.mark.slow
def test_restarts_of_the_nodes_and_the_server(anvil, litecoind):
    with Cluster(shared_preload_libraries="reorg_guard") as cluster:
        db = cluster.create_database("restarts")
        both = Both(db, anvil, litecoind, height=20)
        cookie = litecoind.cookie_file.read_text()

        for followed in both.chains:
            followed.node.stop()
            followed.wait_for_error()
            followed.node.start()
        assert litecoind.cookie_file.read_text() != cookie

        # Anvil cannot roll back to before its restart.
        both.mine(10)
        both.check()
        both.reorg(2, 3, "b")
        both.check()

        for mode, depth, length, branch in ("fast", 7, 150, "c"), ("immediate", 9, 9, "d"):
            cluster.stop(mode)
            both.reorg(depth, length, branch)
            cluster.start()
            db.reconnect()
            both.check()
        assert "terminated by signal" not in cluster.log()


@pytest.mark.parametrize("litecoind", ["right"], indirect=True)
def test_password(db, litecoind):
    litecoind.mine(5)
    followed = Followed(db, litecoind, url=litecoind.url.replace("//", "//user:wrong@"))
    followed.wait_for_error("credentials")
    followed.follow(litecoind.url.replace("//", "//user:right@"))
    followed.wait_for_tip()

    litecoind.stop()
    followed.wait_for_error("request failed")
    litecoind.start()
    litecoind.reorg(2, 3)
    followed.wait_for_tip()
    assert followed.histogram() == {2: 1}


def test_blocks_that_are_dropped_and_not_replaced(db, litecoind):
    """Case 50."""
    litecoind.mine(10)
    followed = Followed(db, litecoind, cookie_file=str(litecoind.cookie_file))
    followed.load()
    first = litecoind.block_hash(8)
    litecoind("invalidateblock", first)
    followed.wait_for_tip()
    assert (followed.histogram(), max(followed.rows())) == ({3: 1}, 7)
    litecoind("reconsiderblock", first)
    followed.wait_for_tip()
    assert followed.histogram() == {3: 1}


def test_reorg_across_the_finalized_block_halts(db, anvil):
    anvil.mine(210)
    followed = Followed(db, anvil, start_height=0)
    rows = followed.load()
    followed.wait_for(safe_height=210 - 32, finalized_height=210 - 64)

    anvil("anvil_reorg", 200, [])
    assert "use_finality" in followed.wait_for(state="halted").reason
    followed.assert_unharmed(rows)

    db("SELECT reorg_accept('c')")
    anvil("anvil_mine", 1)
    followed.wait_for_tip()
    assert followed.histogram() == {200: 1}
    assert followed.rows() == {height: rows[height] for height in range(11)}

"""A real Anvil, with the same calls as the other nodes of the tests."""

from devnet import Anvil

GENESIS_TIME = 1_700_000_000


class EvmNode(Anvil):
    """A block's time tells its height and branch, so mining a branch again repeats its hashes."""

    protocol = "evm"

    def __init__(self, *arguments):
        super().__init__("--timestamp", str(GENESIS_TIME), "--accounts", "1", *arguments)

    def mine(self, count=1, branch="a"):
        first = self.height() + 1
        for height in range(first, first + count):
            self("evm_mine", GENESIS_TIME + 1000 * height + ord(branch))

    def reorg(self, depth, length, branch="b"):
        self("anvil_rollback", depth)
        self.mine(length, branch)

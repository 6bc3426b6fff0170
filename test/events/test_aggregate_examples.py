"""The examples of aggregates, against values that are worked out here."""

from collections import defaultdict
from pathlib import Path

from events.loading import follow, wait_until_level
from support.mock_logs import TRANSFER_TOPIC, Log, MockLogs, address, word

EXAMPLES = Path(__file__).parents[2] / "examples"
CONTRACT = "0x5fbdb2315678afecb367f032d93f642f64180aa3"
SWAP_TOPIC = "0xc42079f94a6350d7e6235f29174924f928cc2ac818eb64fed8004e115fbcca67"


def mint(token, owner):
    return Log(CONTRACT, [TRANSFER_TOPIC, word(0), word(owner), word(token)], "0x")


def swap(root_of_price, amount):
    values = amount % 2**256, 1, root_of_price * 2**96, 1, 0
    return Log(CONTRACT, [SWAP_TOPIC, word(1), word(2)],
               "0x" + "".join(word(value)[2:] for value in values))


def logs_of(node, topic):
    return [(block, log) for block in node.canonical_with_logs()
            for log in node.logs[block.hash] if log.topics[0] == topic]


def assert_owners(db, node):
    wait_until_level(db, node, "nft_transfers")
    assert dict(db("SELECT token_id, owner FROM nft_owners")) == {
        int(log.topics[3], 16): address(int(log.topics[2], 16))
        for _, log in logs_of(node, TRANSFER_TOPIC)}


def assert_candles(db, node):
    hours = defaultdict(list)
    for block, log in logs_of(node, SWAP_TOPIC):
        data = bytes.fromhex(log.data[2:])
        hours[int(node.header(block)["timestamp"], 16) // 3600 * 3600].append((
            (int.from_bytes(data[64:96], "big") >> 96) ** 2,
            abs(int.from_bytes(data[:32], "big", signed=True))))
    expected = []
    for hour, swaps in sorted(hours.items()):
        prices, amounts = zip(*swaps)
        expected.append((hour, prices[0], max(prices), min(prices), prices[-1], sum(amounts)))
    wait_until_level(db, node, "swaps")
    assert db("SELECT extract(epoch FROM hour), open, high, low, close, volume FROM candles"
              " ORDER BY 1") == expected


def test_owners_and_candles_come_through_a_reorg(db):
    with MockLogs(700) as node:
        for height in range(5, 690, 19):
            node.emit(height, mint(height % 7, height), swap(height % 23 + 2, height - 300),
                      swap(height % 5 + 2, 3))
        node.emit(699, mint(1, 8), mint(99, 9), swap(1, 10), swap(500, -10))
        follow(db, node, "eth")
        for name in "nft_owners.sql", "candles.sql":
            db((EXAMPLES / name).read_text())
        assert_owners(db, node)
        assert_candles(db, node)

        blocks = node.rival(3, 4)
        node.emit(700, mint(2, 77), swap(9, 4), blocks=blocks)
        node.blocks = blocks
        assert_owners(db, node)
        assert_candles(db, node)

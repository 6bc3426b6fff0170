"""An EVM node on loopback whose blocks have logs."""

import hashlib
from collections import defaultdict, namedtuple
from collections.abc import Sequence

from .mock_node import Block, MockEvm, calls_of, extended

Log = namedtuple("Log", "address topics data")

TOKEN = "0x" + "a0" * 20
TRANSFER = "Transfer(address indexed from, address indexed to, uint256 value)"
TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
CREATED = "PairCreated(address indexed token0, address indexed token1, address pair, uint256)"
CREATED_TOPIC = "0x0d3648bd0f6ba80134a33ba9275ac585d9d315f0ad8355cddefde31afa28d0e9"
FACTORY = "0x" + "fa" * 20


def address(number):
    return f"0x{number:040x}"


def word(number):
    return f"0x{number:064x}"


def transfer(value, sender=1, receiver=2, contract=TOKEN):
    return Log(contract, [TRANSFER_TOPIC, word(sender), word(receiver)], word(value))


def created(child, factory=FACTORY):
    return Log(factory, [CREATED_TOPIC, word(1), word(2)], word(child) + word(0)[2:])


def matches(log, query):
    wanted = query.get("address")
    return (wanted is None or log.address in wanted) and all(
        values is None or place < len(log.topics) and log.topics[place] in calls_of(values)
        for place, values in enumerate(query.get("topics", [])))


class LongChain(Sequence):
    """Blocks that are made when they are asked for. A hash holds its height."""

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, place):
        if isinstance(place, slice):
            return [self[height] for height in range(self.length)[place]]
        height = range(self.length)[place]
        return Block(height, f"aa{height:062x}", f"aa{height - 1:062x}" if height else "0" * 64)


class MockLogs(MockEvm):
    """Like Anvil, it answers a range past its head with what it has."""

    with_times = True

    def __init__(self, height=10):
        super().__init__(0)
        self.blocks = LongChain(height + 1) if height > 100_000 else extended([], height + 1, "a")
        self.logs = defaultdict(list)
        self.with_logs = {}

    def find(self, hash):
        if isinstance(self.blocks, LongChain):
            return self.at(int(hash[2:], 16))
        return super().find(hash)

    def emit(self, height, *logs, blocks=None):
        block = (blocks or self.blocks)[height]
        self.logs[block.hash] += logs
        self.with_logs[block.hash] = block

    def mine_with(self, *logs, branch="a"):
        """The block appears with its logs."""
        blocks = extended(self.blocks, 1, branch)
        self.emit(-1, *logs, blocks=blocks)
        self.blocks = blocks

    def as_json(self, block, index, log):
        transaction = hashlib.sha256(f"{block.hash} {index // 2}".encode()).hexdigest()
        time = {"blockTimestamp": self.header(block)["timestamp"]} if self.with_times else {}
        return {"address": log.address, "topics": log.topics, "data": log.data, "removed": False,
                "blockNumber": hex(block.height), "blockHash": "0x" + block.hash,
                "transactionHash": "0x" + transaction, "transactionIndex": hex(index // 2),
                "logIndex": hex(index), **time}

    def canonical_with_logs(self, low=0, high=2**62):
        blocks = self.blocks
        return sorted(block for block in list(self.with_logs.values())
                      if low <= block.height <= min(high, len(blocks) - 1)
                      and blocks[block.height] == block)

    def eth_blockNumber(self):
        return hex(self.height())

    def eth_getLogs(self, query):
        if "address" in query:
            if len(query["address"]) > 1000:
                raise LookupError(-32602)
            query = query | {"address": set(query["address"])}
        if "blockHash" not in query:
            low, high = int(query["fromBlock"], 16), int(query["toBlock"], 16)
            blocks = self.canonical_with_logs(low, high)
        elif not (blocks := list(filter(None, [self.find(query["blockHash"][2:])]))):
            raise LookupError(-32000)
        return [self.as_json(block, index, log) for block in blocks
                for index, log in enumerate(self.logs.get(block.hash, [])) if matches(log, query)]

    def eth_getBlockReceipts(self, hash):
        logs = self.eth_getLogs({"blockHash": hash})
        return [{"logs": logs[first:first + 2]} for first in range(0, len(logs), 2)]

    def transfers(self, keep=lambda height, log: True):
        """What a table of transfers should hold."""
        return [(block.height, "0x" + block.hash, index, int(log.data, 16))
                for block in self.canonical_with_logs()
                for index, log in enumerate(self.logs[block.hash])
                if log.topics[0] == TRANSFER_TOPIC and len(log.topics) == 3
                and keep(block.height, log)]

    def calls(self, method):
        return [call for request in list(self.requests) for call in calls_of(request.body)
                if call["method"] == method]

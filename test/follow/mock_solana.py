"""A simulated Agave RPC node with no long-term storage, after its rpc/src/rpc.rs."""

import hashlib
import inspect
from collections import namedtuple

from support.mock_node import MockNode, Reply, calls_of, error

BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
MAX_BODY = 50 * 1024
MAX_RANGE = 500_000

CLEANED_UP, NOT_AVAILABLE, SKIPPED, NO_HISTORY = -32001, -32004, -32007, -32011
STATUS_NOT_WRITTEN, BELOW_MIN_CONTEXT = -32014, -32016
BAD_REQUEST, NO_METHOD, BAD_PARAMS = -32600, -32601, -32602

Block = namedtuple("Block", "slot hash parent_slot parent number")


class Refusal(Exception):
    """Holds a code and a message."""


def base58_hash(text):
    digest = hashlib.sha256(text.encode()).digest()
    number, digits = int.from_bytes(digest, "big"), ""
    while number:
        number, digit = divmod(number, 58)
        digits = BASE58[digit] + digits
    return "1" * (len(digest) - len(digest.lstrip(b"\0"))) + digits


def grown(blocks, slots, branch):
    """A copy of a chain, with more slots: "#" has a block, and "." is skipped."""
    blocks = dict(blocks)
    parent = blocks[max(blocks)]
    for slot, mark in enumerate(slots, parent.slot + 1):
        if mark == "#":
            hash = base58_hash(f"{branch} {slot} {parent.hash}")
            parent = blocks[slot] = Block(slot, hash, parent.slot, parent.hash, parent.number + 1)
    return blocks


def check_slots(*slots):
    if not all(type(slot) is int and 0 <= slot < 2**64 for slot in slots):
        raise Refusal(BAD_PARAMS, "Invalid params: expected u64.")


def commitment_of(config, allowed=("confirmed", "finalized")):
    if not isinstance(config or {}, dict):
        raise Refusal(BAD_PARAMS, "Invalid params: expected a configuration.")
    commitment = (config or {}).get("commitment", "finalized")
    if commitment not in allowed:
        raise Refusal(BAD_PARAMS, "Method does not support that commitment")
    return commitment


class MockSolana(MockNode):
    """A height is a slot, and blocks maps each produced slot to its block. A test may set:

    finalized   the root, which must be a produced slot
    oldest      the first slot that has not been pruned
    lost        finalized slots that the node jumped over, by starting from a snapshot
    written     the last slot whose statuses are written, or None for all
    history     False for a node without --enable-rpc-transaction-history
    """

    protocol = "solana"
    methods = ("getGenesisHash", "getHealth", "getSlot", "getFirstAvailableBlock", "getBlocks",
               "getBlocksWithLimit", "getBlock")

    def __init__(self, slots="#" * 10, network="main"):
        super().__init__(height=0)
        self.network = network
        first = base58_hash("slot 0")
        # Slot 0 is its own parent.
        self.blocks = grown({0: Block(0, first, 0, first, 0)}, slots, "a")
        self.finalized = self.oldest = 0
        self.lost, self.written, self.history = set(), None, True

    def height(self):
        return max(self.blocks)

    def block_hash(self, slot):
        return self.blocks[slot].hash

    def chain(self, first=0):
        return {slot: block.hash for slot, block in self.blocks.items() if slot >= first}

    def grow(self, slots, branch="a"):
        self.blocks = grown(self.blocks, slots, branch)

    def mine(self, count=1, branch="a"):
        self.grow("#" * count, branch)

    def fork(self, parent_slot, slots, branch="b"):
        kept = {slot: block for slot, block in self.blocks.items() if slot <= parent_slot}
        self.blocks = grown(kept, slots, branch)

    def calls(self):
        return [call for request in list(self.requests) for call in calls_of(request.body)]

    def receive(self, request):
        self.requests.append(request)
        if request.headers.get_content_type() != "application/json":
            return Reply(b"Supplied content type is not allowed.\n", 415)
        if int(request.headers["Content-Length"]) > MAX_BODY:
            return Reply(b"", 413)
        self.polls += any(call["method"] == "getSlot" and "confirmed" in str(call.get("params"))
                          for call in calls_of(request.body))
        fault = self.fault
        return fault and fault(request.body) or Reply(self.answers(request.body))

    def honest_answer(self, call):
        try:
            return {"jsonrpc": "2.0", "id": call["id"], "result": self.result(call)}
        except Refusal as refusal:
            return error(call, *refusal.args)

    def result(self, call):
        if call.get("jsonrpc") != "2.0":
            raise Refusal(BAD_REQUEST, "Unsupported JSON-RPC protocol version")
        if call["method"] not in self.methods:
            raise Refusal(NO_METHOD, "Method not found")
        method, params = getattr(self, call["method"]), call.get("params") or []
        if not isinstance(params, list):
            raise Refusal(BAD_PARAMS, "`params` should be an array")
        try:
            inspect.signature(method).bind(*params)
        except TypeError:
            raise Refusal(BAD_PARAMS, "Invalid params: wrong number of arguments.") from None
        return method(*params)

    def top(self, config, commitment):
        slot = self.finalized if commitment == "finalized" else self.height()
        if slot < ((config or {}).get("minContextSlot") or 0):
            raise Refusal(BELOW_MIN_CONTEXT, "Minimum context slot has not been reached")
        return slot

    def stored(self, first, last):
        return [slot for slot in self.blocks
                if max(first, self.oldest) <= slot <= last and slot not in self.lost]

    def getGenesisHash(self):
        """This is the hash of the genesis configuration, and not that of slot 0."""
        return base58_hash(self.network)

    def getHealth(self):
        return "ok"

    def getSlot(self, config=None):
        return self.top(config, commitment_of(config, ("processed", "confirmed", "finalized")))

    def getFirstAvailableBlock(self):
        return self.stored(0, self.height())[0]

    def getBlocks(self, first, last=None, config=None):
        """Both ends are clamped in silence, and only then is the range's size checked."""
        if isinstance(last, dict):
            last, config = None, last
        check_slots(first, last or 0)
        top = self.top(config, commitment_of(config))
        last = min(first + MAX_RANGE if last is None else last, top)
        if last - first > MAX_RANGE:
            raise Refusal(BAD_PARAMS, f"Slot range too large; max {MAX_RANGE}")
        return self.stored(first, last)

    def getBlocksWithLimit(self, first, limit, config=None):
        check_slots(first, limit)
        if limit > MAX_RANGE:
            raise Refusal(BAD_PARAMS, f"Limit too large; max {MAX_RANGE}")
        return self.stored(first, self.top(config, commitment_of(config)))[:limit]

    def getBlock(self, slot, config=None):
        check_slots(slot)
        if not self.history:
            raise Refusal(NO_HISTORY, "Transaction history is not available from this node")
        commitment, block = commitment_of(config), self.blocks.get(slot)
        if slot > self.finalized and (commitment == "finalized" or not block):
            raise Refusal(NOT_AVAILABLE, f"Block not available for slot {slot}")
        if self.written is not None and slot > self.written:
            raise Refusal(STATUS_NOT_WRITTEN, f"Block status not yet available for slot {slot}")
        if slot < self.oldest:
            raise Refusal(CLEANED_UP, f"Block {slot} cleaned up, does not exist on node. "
                          f"First available block: {self.getFirstAvailableBlock()}")
        if not block or slot in self.lost:
            raise Refusal(SKIPPED, f"Slot {slot} was skipped, or missing due to ledger jump to "
                          "recent snapshot")
        # The parent's hash is read from the parent's own entries.
        return None if block.parent_slot in self.lost else self.encoded(block, config or {})

    def encoded(self, block, config):
        """A block does not name its own slot, and its blockHeight counts blocks."""
        result = {"blockhash": block.hash, "previousBlockhash": block.parent,
                  "parentSlot": block.parent_slot, "blockHeight": block.number,
                  "blockTime": 1_700_000_000 + block.slot * 2 // 5}
        details = config.get("transactionDetails") or "full"
        if details != "none":
            result["signatures" if details == "signatures" else "transactions"] = []
        if config.get("rewards") is not False:
            result["rewards"] = []
        return result

"""A real Anvil with every sort of transaction, and what each kind of table should hold of it."""

from contextlib import contextmanager
from datetime import datetime, timezone

from psycopg.rows import tuple_row

from events.loading import progress, wait_until_level
from support.database import wait_until
from support.faulty_proxy import LogChain
from support.mock_logs import TRANSFER_TOPIC, address, word

ALICE, BOB, CAROL, STRANGER = ("0x" + pair * 20 for pair in ["a1", "b2", "c3", "d4"])

# Anvil has this account's key. It pays the fees, and Alice is impersonated.
RICH = "0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266"

# With so many blocks above it, a block is history.
RECENT = 130

CALL, CALLCODE, DELEGATECALL = "f1", "f2", "f4"
REVERT, INVALID = "5f5ffd", "fe"

# It has no loop, since this Anvil gives an eth_call unlimited gas.
TWO_TRANSFERS = f"600260017f{TRANSFER_TOPIC[2:]}60205fa3" * 2


def push(value):
    digits = value[2:] if isinstance(value, str) else f"{value:064x}"
    return f"{0x5f + len(digits) // 2:02x}{digits}"


def call(target, value=0, how=CALL):
    """Code that goes on whether or not the call fails."""
    return f"5f5f5f5f{'' if how == DELEGATECALL else push(value)}{push(target)}620186a0{how}50"


def self_destruct(heir):
    return push(heir) + "ff"


def create(code, value):
    """Of a contract whose constructor is this code, of at most 32 bytes."""
    return f"{push('0x' + code.ljust(64, '0'))}5f5260205f{push(value)}f050"


def constructor(code):
    return f"0x61{len(code) // 2:04x}80600a5f395ff3{code}"


def number(text):
    return None if text is None else int(text, 16)


class BusyChain(LogChain):
    """Its contracts are really deployed, so that a node can replay any block."""

    def __init__(self):
        super().__init__("--hardfork", "prague")
        self.moves = {}
        self.turn = 0

    def place_contracts(self):
        deploy = self.deploy
        self("anvil_autoImpersonateAccount", False)
        self("anvil_impersonateAccount", ALICE)
        self.transact(ALICE, 10**6)
        self.token, self.reverter = deploy(TWO_TRANSFERS), deploy(call(BOB, 5) + REVERT)
        self.payer, self.doomed = deploy(call(BOB, 7)), deploy(self_destruct(CAROL))
        self.middle = deploy(call(self.payer, 7) + INVALID)
        self.maze = deploy(
            call(self.middle, 9) + call(self.payer, 7) + call(self.payer, how=DELEGATECALL)
            + call(STRANGER, 3, CALLCODE) + call(self.reverter, 5) + call(ALICE, 10**30))
        self.heirloom = deploy(call(ALICE, 1) + self_destruct(CAROL))
        self.maker = deploy(create(self_destruct(CAROL), 4) + create(REVERT, 2))

    def transact(self, to, value=0, moves=(), sender=RICH, **fields):
        """moves are those of its inner frames, or None if it fails."""
        fee = {} if "maxFeePerGas" in fields else {"gasPrice": "0x2" if sender == RICH else "0x0"}
        sent = self("eth_sendTransaction", {
            "from": sender, "to": to, "value": hex(value), "gas": hex(3_000_000), **fee, **fields})
        own = [([], "call" if to else "create", sender, to, value)] * (value > 0)
        self.moves[sent] = [] if moves is None else own + list(moves)
        return sent

    def deploy(self, code):
        sent = self.transact(None, data=constructor(code))
        self.mine()
        return self("eth_getTransactionReceipt", sent)["contractAddress"]

    def emit(self):
        self.transact(self.token)

    def plain_block(self):
        """Each type, a failure, a creation, and a sender who has signed nothing."""
        self.turn += 1
        market = {"maxFeePerGas": "0x9", "maxPriorityFeePerGas": "0x3"}
        self.transact(ALICE, 10**20 + self.turn)
        self.transact(BOB, 11, accessList=[{"address": BOB, "storageKeys": [word(1), word(0)]}])
        self.transact(STRANGER, 0, data="0x00" + "ab" * 300, **market)
        self.transact(STRANGER, 1, **market, authorizationList=[{
            "chainId": "0x0", "address": address(9), "nonce": "0x7", "yParity": "0x1",
            "r": "0x1", "s": "0x2"}])
        self.transact(self.reverter, 5, None)
        self.transact(None, 6, data=constructor("00"))
        self.transact(CAROL, 12, sender=ALICE)
        self.emit()
        return self.mine()

    def tangled_block(self):
        """A party that is None is a contract that the transaction creates."""
        maze, payer = self.maze, self.payer
        self.transact(maze, 100, [([1], "call", maze, payer, 7), ([1, 0], "call", payer, BOB, 7),
                                  ([2, 0], "call", maze, BOB, 7)])
        self.transact(self.doomed, 8, [([0], "selfdestruct", self.doomed, CAROL, 8)])
        self.transact(self.heirloom, 3, [([0], "call", self.heirloom, ALICE, 1),
                                         ([1], "selfdestruct", self.heirloom, CAROL, 2)])
        self.transact(self.maker, 6, [([0], "create", self.maker, None, 4),
                                      ([0, 0], "selfdestruct", None, CAROL, 4)])
        self.emit()
        return self.mine()

    def pass_time(self, blocks=RECENT):
        for _ in range(blocks):
            self("evm_mine", next(self.times))

    @contextmanager
    def doomed_branch(self):
        snapshot = self("evm_snapshot")
        try:
            yield self
        finally:
            self("evm_revert", snapshot)

    def full_blocks(self, low):
        for height in range(low, self.height() + 1):
            block = self("eth_getBlockByNumber", hex(height), True)
            yield (height, block["hash"], moment(block)), block

    def blocks(self, low=0):
        return [(*at, block["parentHash"], block["miner"], number(block["gasUsed"]),
                 number(block["gasLimit"]), number(block["baseFeePerGas"]),
                 len(block["transactions"])) for at, block in self.full_blocks(low)]

    def sent(self, low):
        for at, block in self.full_blocks(low):
            if block["transactions"]:
                receipts = self("eth_getBlockReceipts", block["hash"])
                for index, pair in enumerate(zip(block["transactions"], receipts)):
                    yield at, index, *pair

    def transactions(self, low=0):
        return [(*at, index, sent["hash"], sent["from"], sent["to"], number(sent["value"]),
                 sent["input"], number(sent["nonce"]), number(sent["type"]),
                 *(number(receipt[name]) for name in ["status", "gasUsed", "effectiveGasPrice"]),
                 receipt["contractAddress"]) for at, index, sent, receipt in self.sent(low)]

    def created_in(self, sent):
        return next(frame["result"]["address"] for frame in self("trace_transaction", sent["hash"])
                    if frame["type"] == "create")

    def native_transfers(self, low=0, internal=True):
        """By what each transaction was meant to do, and not by its trace."""
        found = []
        for at, index, sent, _ in self.sent(low):
            for path, kind, giver, taker, value in self.moves[sent["hash"]]:
                place = found[-1][3] + 1 if found and found[-1][:3] == at else 0
                if internal or not path:
                    found.append((*at, place, index, sent["hash"], path, kind,
                                  giver or self.created_in(sent), taker or self.created_in(sent),
                                  value))
        return found


@contextmanager
def busy_chain():
    """It has a plain and a tangled block in its history, and as its newest."""
    with BusyChain() as chain:
        chain.old = chain.plain_block(), chain.tangled_block()
        chain.pass_time()
        chain.new = chain.plain_block(), chain.tangled_block()
        yield chain


def moment(block):
    return datetime.fromtimestamp(number(block["timestamp"]), timezone.utc)


def load_kind(db, kind, table=None, **options):
    options = {"start_height": 0} | options
    named = "".join(f", {name} => %s" for name in options)
    db(f"SELECT reorg_load_{kind}(%s, 'c'{named})", table or kind, *options.values())


def stored(db, table, prefix="0x"):
    """In the chain's order, with bytes as text."""
    found = db.connection.cursor(row_factory=tuple_row).execute(f"TABLE {table} ORDER BY {table}")
    return [tuple(prefix + value.hex() if isinstance(value, bytes) else value for value in row)
            for row in found]


def assert_holds(db, node, table, expected, prefix="0x"):
    """A table that is level may still be fetching history that was added to it."""
    wait_until_level(db, node, table)
    try:
        wait_until(lambda: stored(db, table, prefix) == expected, f"{table} to be right")
    except AssertionError:
        assert stored(db, table, prefix) == expected, progress(db, table)
    assert expected


def assert_stops_at(db, table, height, words, expected):
    """With all that is below that height."""
    def has_stopped():
        now = progress(db, table)
        return words in (now.last_error or "") and now.position == height

    try:
        wait_until(has_stopped, f"{table} to stop at {height} with {words!r}")
    except AssertionError as failure:
        raise AssertionError(f"{failure}: {progress(db, table)}") from None
    assert stored(db, table) == [row for row in expected if row[0] < height]


def add_list(db, *addresses, table="watched"):
    db(f"CREATE TABLE IF NOT EXISTS {table} (address text, from_height bigint)")
    db(f"INSERT INTO {table} SELECT unnest(%s::text[])", list(addresses))


def assert_is_mended_and_mirrored(db, node, table, expected, prefix="0x"):
    """It loses rows. After a reload, a cut and its mirror have them all."""
    assert_holds(db, node, table, expected, prefix)
    db(f"DELETE FROM {table} WHERE block_number IN (%s, %s)", expected[0][0], expected[-1][0])
    db("SELECT reorg_reload(%s, 0, %s)", table, node.height())
    assert_holds(db, node, table, expected, prefix)
    db(f"CREATE TABLE {table}_copy (LIKE {table}); CREATE INDEX ON {table}_copy (block_number)")
    db("SELECT reorg_add_cut('c', %s, ARRAY[%s::regclass], lag => 0)", f"{table}_cut", table)
    db("SELECT reorg_add_mirror('c', %s, %s, %s)", f"{table}_cut", table, f"{table}_copy")
    wait_until(lambda: stored(db, f"{table}_copy", prefix) == expected, "the mirror")

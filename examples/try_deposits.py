"""Credit deposits from a local Anvil and litecoind that reorg, and compare with their balances."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import psycopg

from common import Connection, value
from devnet import Litecoind
from erc20 import ADDRESS, Token, as_address, call_data, contracts_in, in_words, token_on_anvil
from try_events import follow, wait_until

HISTORY = 30
LAG = 5
FORWARDER = as_address(0xF0 << 152)

LITOSHIS = 10**8
MATURITY = 100

# A script that anyone can satisfy, and where an unsigned transaction has its input's script.
ANYONE = "51"
INPUT_SCRIPT_AT = 82

# The number of a payer, that of a customer, and an amount.
Payment = tuple[int, int, int]


class Ethereum:
    """Each payment is made twice in tokens, once in ETH, and once in ETH through a contract."""

    name = "eth"

    def __init__(self, token: Token) -> None:
        self.token, self.node = token, token.node
        self.addresses = [as_address(holder) for holder in token.holders[len(token.payers):]]
        self.addresses[20:22] = as_address(0xA11CE), as_address(0xB0B)
        evm = contracts_in("Forwarder.sol")["Forwarder"]["evm"]
        self.forward = "0x" + evm["methodIdentifiers"]["forward(address)"]
        self.node("anvil_setCode", FORWARDER, "0x" + evm["deployedBytecode"]["object"])
        for payer in token.payers:
            self.node("anvil_setBalance", as_address(payer), hex(10**24))
        token.mine(HISTORY)

    def mine(self, payments: list[Payment]) -> None:
        for number, customer, amount in payments:
            payer, payee = as_address(self.token.payers[number]), int(self.addresses[customer], 16)
            self.token.send(payer, ADDRESS, call_data(
                "transferMany(address[],uint256[])", 64, 160, 2, payee, payee, 2, amount, amount))
            self.token.send(payer, as_address(payee), "0x", amount)
            self.token.send(payer, FORWARDER, f"{self.forward}{payee:064x}", amount)
        self.node("evm_mine")

    def balances(self, address: str) -> dict[str, int]:
        tokens = {"to": ADDRESS, "data": call_data("balanceOf(address)", int(address, 16))}
        return {"token": int(self.node("eth_call", tokens), 16),
                "ETH": int(self.node("eth_getBalance", address, "latest"), 16)}


class Litecoin:
    """A payment spends the reward of the block whose height is its amount. The rest is a fee."""

    name = "ltc"

    def __init__(self, node: Litecoind) -> None:
        self.node = node
        self.miner = node("decodescript", ANYONE)["p2sh"]
        scripts = [node("decodescript", f"01{number:02x}") for number in range(17, 39)]
        self.addresses = [script["segwit"]["addresses"][0] if number % 2 else script["p2sh"]
                          for number, script in enumerate(scripts)]
        node("generatetoaddress", HISTORY + MATURITY, self.miner)
        self.reorgs = 0

    def transaction(self, customer: int, amount: int) -> str:
        reward = self.node("getblock", self.node.block_hash(amount))["tx"][0]
        raw = self.node("createrawtransaction", [{"txid": reward, "vout": 0}],
                        {self.addresses[customer]: f"{amount}.00000001"})
        return f"{raw[:INPUT_SCRIPT_AT]}0201{ANYONE}{raw[INPUT_SCRIPT_AT + 2:]}"

    def mine(self, payments: list[Payment]) -> None:
        """Each branch pays its rewards to another script, so that its hashes differ."""
        self.node("generateblock", f"raw(01{self.reorgs:02x})",
                  [self.transaction(customer, amount) for _, customer, amount in payments])

    @contextmanager
    def doomed_branch(self) -> Iterator[None]:
        first = self.node.height() + 1
        yield
        self.node("invalidateblock", self.node.block_hash(first))
        self.reorgs += 1

    def balances(self, address: str) -> dict[str, int]:
        coins = self.node("scantxoutset", "start", [f"addr({address})"])["total_amount"]
        return {"LTC": int(Decimal(str(coins)) * LITOSHIS)}


class Exchange:
    """Whatever happens, happens on both chains."""

    def __init__(self, db: Connection, ethereum: Ethereum, litecoin: Litecoin) -> None:
        self.db, self.ethereum, self.litecoin = db, ethereum, litecoin
        self.chains: list[Ethereum | Litecoin] = [ethereum, litecoin]

    def add_customers(self, customers: range, are_new: bool = False) -> None:
        for chain in self.chains:
            for customer in customers:
                self.db.execute(f"INSERT INTO {chain.name}_addresses VALUES (%s, %s, %s)".encode(),
                                (chain.addresses[customer],
                                 chain.node.height() + 1 if are_new else None, customer))

    def mine(self, payments: list[Payment]) -> None:
        for chain in self.chains:
            chain.mine(payments)

    @contextmanager
    def doomed_branch(self) -> Iterator[None]:
        with self.ethereum.token.doomed_branch(), self.litecoin.doomed_branch():
            yield

    def credit(self, empty_blocks: int) -> None:
        for _ in range(empty_blocks):
            self.mine([])
        for chain in self.chains:
            height = chain.node.height()
            wait_until(self.db, """
                SELECT bool_and(tip_hash = %s AND waiting_on IS NULL AND c.height = %s)
                FROM reorg_event_tables JOIN reorg_status USING (chain)
                JOIN reorg_cuts c USING (chain) WHERE chain = %s""",
                       chain.node.block_hash(height), height - LAG, chain.name)
        self.db.execute("CALL credit_deposits()")

    def wrong_balances(self) -> int:
        """Nothing leaves a deposit address, so its balance is the sum of its deposits."""
        return sum(
            balance != value(self.db, """SELECT coalesce(sum(amount), 0) FROM credits
                                         WHERE asset = %s AND customer = %s""", asset, customer)
            for chain in self.chains for address, customer
            in self.db.execute(f"SELECT address, customer FROM {chain.name}_addresses".encode())
            for asset, balance in chain.balances(address).items())

    def agrees(self, after: str) -> bool:
        self.credit(LAG)
        credits = {asset: count for asset, count
                   in self.db.execute("SELECT asset, count(*) FROM credits GROUP BY 1 ORDER BY 1")}
        found = {"wrong balances": self.wrong_balances(),
                 "unbacked credits": value(self.db, "SELECT count(*) FROM unbacked_credits")}
        print(f"After {after}: {in_words(credits)} credits; {in_words(found)}", flush=True)
        return not any(found.values())

    def confirmations_needed(self, payment: Payment) -> int:
        """By the first asset to be credited."""
        before = value(self.db, "SELECT count(*) FROM credits")
        self.mine([payment])
        self.credit(0)
        confirmations = 1
        while value(self.db, "SELECT count(*) FROM credits") == before:
            self.credit(1)
            confirmations += 1
        return confirmations


def run(exchange: Exchange) -> bool:
    exchange.add_customers(range(10))
    results = [exchange.agrees("the backfill")]

    exchange.add_customers(range(10, 20))
    exchange.add_customers(range(20, 22), are_new=True)
    results.append(exchange.agrees("12 more addresses"))
    needed = exchange.confirmations_needed((0, 20, 1))
    print(f"With lag => {LAG}, a deposit is credited at confirmation {needed}.")

    with exchange.doomed_branch():
        exchange.mine([(0, 21, 2)])
        exchange.credit(LAG - 1)
    exchange.mine([])
    results.append(exchange.agrees("a reorg that drops a deposit with five confirmations"))

    # They are credited, and then come again in another block and another order.
    payments = [(0, 20, 3), (1, 21, 4)]
    with exchange.doomed_branch():
        exchange.mine(payments)
        exchange.credit(LAG)
    exchange.mine([])
    exchange.mine([(2, 21, 5), *reversed(payments)])
    results.append(exchange.agrees("a reorg that moves deposits that were credited"))
    return all(results)


def main() -> int:
    with (psycopg.connect(autocommit=True) as db, token_on_anvil(per_block=4) as token,
          Litecoind() as litecoind):
        exchange = Exchange(db, Ethereum(token), Litecoin(litecoind))
        exchange.mine([(customer % 4, customer, 10 + customer) for customer in range(20)])
        follow(db, token)
        db.execute("SELECT reorg_add_chain('ltc', lag => 0)")
        db.execute("SELECT reorg_follow('ltc', %s, 'bitcoin', poll => '100 ms')", (litecoind.url,))
        db.execute(Path(__file__).with_name("deposits.sql").read_bytes())
        is_right = run(exchange)
        db.execute("SELECT reorg_stop_worker()")

    print("Everything agrees with the nodes." if is_right else "The credits are wrong.")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())

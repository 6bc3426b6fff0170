"""Credit a token's deposits from a local Anvil that reorgs, and compare with its balances."""

import sys
from pathlib import Path

import psycopg

from common import Connection, value
from erc20 import ADDRESS, Token, as_address, call_data, in_words, token_on_anvil
from try_events import follow, wait_until, wait_until_level

HISTORY = 30
LAG = 5

Payment = tuple[int, int, int]


def add_customers(db: Connection, addresses: list[int], from_height: int | None) -> None:
    for address in addresses:
        db.execute("INSERT INTO deposit_addresses SELECT %s, %s, count(*) FROM deposit_addresses",
                   (as_address(address), from_height))


def mine(token: Token, payments: list[Payment]) -> None:
    """Each has a payer, a payee and an amount. It is one transaction, which pays that twice."""
    for payer, payee, amount in payments:
        token.send(as_address(payer), ADDRESS, call_data(
            "transferMany(address[],uint256[])", 64, 160, 2, payee, payee, 2, amount, amount))
    token.node("evm_mine")


def credit(db: Connection, token: Token, empty_blocks: int) -> None:
    for _ in range(empty_blocks):
        token.node("evm_mine")
    wait_until_level(db, token)
    wait_until(db, "SELECT height = %s FROM reorg_cuts", token.node.height() - LAG)
    db.execute("CALL credit_deposits()")


def agrees(db: Connection, token: Token, after: str) -> bool:
    """Nothing leaves a deposit address, so its balance is the sum of its deposits."""
    credit(db, token, LAG)
    credited = db.execute("""SELECT address, coalesce(sum(amount), 0) FROM deposit_addresses
                             LEFT JOIN credits USING (customer) GROUP BY 1""").fetchall()
    found = {"wrong balances": sum(amount != int(token.node("eth_call", {
        "to": ADDRESS, "data": call_data("balanceOf(address)", int(address, 16))}), 16)
        for address, amount in credited),
        "unbacked credits": value(db, "SELECT count(*) FROM unbacked_credits")}
    print(f"After {after}: {value(db, 'SELECT count(*) FROM credits')} credits to"
          f" {len(credited)} customers; {in_words(found)}", flush=True)
    return not any(found.values())


def confirmations_needed(db: Connection, token: Token, payment: Payment) -> int:
    before = value(db, "SELECT count(*) FROM credits")
    mine(token, [payment])
    height = token.node.height()
    credit(db, token, 0)
    while value(db, "SELECT count(*) FROM credits") == before:
        credit(db, token, 1)
    return token.node.height() - height + 1


def main() -> int:
    with psycopg.connect(autocommit=True) as db, token_on_anvil(per_block=4) as token:
        payers, customers = token.payers, token.holders[len(token.payers):]
        token.mine(HISTORY)
        follow(db, token)
        db.execute(Path(__file__).with_name("deposits.sql").read_bytes())
        add_customers(db, customers[:10], None)
        results = [agrees(db, token, "the backfill")]

        add_customers(db, customers[10:20], None)
        add_customers(db, [0xA11CE, 0xB0B], token.node.height() + 1)
        token.mine(3)
        results.append(agrees(db, token, "12 more addresses"))
        needed = confirmations_needed(db, token, (payers[0], 0xA11CE, 1))
        print(f"With lag => {LAG}, a deposit is credited at confirmation {needed}.")

        with token.doomed_branch():
            mine(token, [(payers[0], 0xB0B, 2)])
            credit(db, token, LAG - 1)
        mine(token, [])
        results.append(agrees(db, token, "a reorg that drops a deposit with five confirmations"))

        # They are credited, and then come again in another block and another order.
        payments = [(payers[0], 0xA11CE, 3), (payers[1], 0xB0B, 4)]
        with token.doomed_branch():
            mine(token, payments)
            credit(db, token, LAG)
        mine(token, [])
        mine(token, [(payers[2], 0xB0B, 5), *reversed(payments)])
        results.append(agrees(db, token, "a reorg that moves deposits that were credited"))
        db.execute("SELECT reorg_stop_worker()")

    print("Everything agrees with the node." if all(results) else "The credits are wrong.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Load a token's transfers and balances from a local Anvil that reorgs, and compare the two."""

import sys
import time
from pathlib import Path

import psycopg

from common import Connection, value
from erc20 import Token, differences, in_words, token_on_anvil

HISTORY = 200
DEPTHS = 1, 10, 100
PATIENCE_SECONDS = 60


def wait_until(db: Connection, query: str, *params: object) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not value(db, query, *params):
        if time.monotonic() > deadline:
            problems = db.execute("SELECT problem, detail FROM reorg_health()").fetchall()
            raise TimeoutError(f"still not true: {query}; problems: {problems}")
        time.sleep(0.02)


def wait_until_level(db: Connection, token: Token) -> None:
    """Every event table has the node's head, and all the history that it was asked for."""
    wait_until(db, """SELECT bool_and(tip_hash = %s AND waiting_on IS NULL)
                      FROM reorg_event_tables JOIN reorg_status USING (chain)""",
               token.node.block_hash(token.node.height()))


def follow(db: Connection, token: Token) -> None:
    db.execute("CREATE EXTENSION IF NOT EXISTS reorg_guard")
    db.execute("SELECT reorg_start_worker(), reorg_add_chain('eth', lag => 0)")
    # Anvil calls a block final at depth 64, and a reorg of a final block would halt the chain.
    db.execute("SELECT reorg_follow('eth', %s, poll => '100 ms', use_finality => false)",
               (token.node.url,))


def wait_for_head(db: Connection, token: Token) -> None:
    height = token.node.height()
    wait_until(db, "SELECT true FROM transfers WHERE block_number = %s AND block_hash = %s",
               height, token.node.block_hash(height))


def agrees(db: Connection, token: Token, after: str) -> bool:
    wait_for_head(db, token)
    found = differences(db, token)
    print(f"After {after}: {value(db, 'SELECT count(*) FROM transfers'):,} transfers up to block"
          f" {token.node.height()}; {in_words(found)}", flush=True)
    return not any(found.values())


def cut_adds_up(db: Connection) -> bool:
    wait_until(db, "SELECT height IS NOT NULL FROM reorg_cuts")
    height, setbacks, transfers, minted, held = db.execute(
        """SELECT height, setbacks, (SELECT count(*) FROM transfers_paid),
                  (SELECT sum(value) FROM transfers_paid WHERE "from" = '0x' || repeat('0', 40)),
                  (SELECT sum(balance) FROM balances_paid)
           FROM reorg_cuts""").fetchall()[0]
    print(f"The cut is at block {height}, with {transfers:,} transfers; setbacks: {setbacks}."
          f" Its balances {'add' if minted == held else 'do not add'} up to what was minted.")
    return bool(minted == held)


def main() -> int:
    with psycopg.connect(autocommit=True) as db, token_on_anvil(per_block=10) as token:
        token.mine(HISTORY - 1)
        follow(db, token)
        db.execute(Path(__file__).with_name("events.sql").read_bytes())

        results = [agrees(db, token, "the backfill")]
        for depth in DEPTHS:
            with token.doomed_branch():
                token.mine(depth)
                wait_for_head(db, token)
            token.mine(depth + 1)
            results.append(agrees(db, token, f"a reorg of depth {depth}"))
        results.append(cut_adds_up(db))
        db.execute("SELECT reorg_stop_worker()")

    print("Everything agrees with the node." if all(results) else "The tables are wrong.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

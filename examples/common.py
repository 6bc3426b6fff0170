"""What the two example loaders share: their table, their arguments and their loop."""

import argparse
import logging
import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.rows import TupleRow

from node_rpc import NodeError

CHAIN = "evm"
LOADER = "loader"

Connection = psycopg.Connection[TupleRow]


def value(db: Connection, query: str, *params: object) -> Any:
    row = db.execute(query, params).fetchone()
    return row[0] if row else None


def resume_height(db: Connection) -> int:
    return int(value(db, "SELECT reorg_resume(%s, %s)", CHAIN, LOADER))


def write_logs(db: Connection, logs: list[dict[str, Any]]) -> None:
    """Call this after advancing, in the same transaction."""
    with db.cursor() as cursor:
        cursor.executemany(
            "INSERT INTO logs VALUES (%s, %s, %s, %s, %s, %s, %s)",
            [(int(log["blockNumber"], 16), log["blockHash"], int(log["logIndex"], 16),
              log["transactionHash"], log["address"], log["topics"], log["data"])
             for log in logs])


def run(step: Callable[[Connection, str], bool], description: str | None) -> None:
    """Call step() for ever; it says if there is more to do. All state is in PostgreSQL."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("url", help="the node's JSON-RPC endpoint")
    parser.add_argument("--dsn", default="", help="the database; the PG* variables apply")
    parser.add_argument("--poll", type=float, default=1, help="seconds to wait at the head")
    options = parser.parse_args()

    while True:
        try:
            with psycopg.connect(options.dsn, autocommit=True) as db:
                while True:
                    try:
                        if not step(db, options.url):
                            time.sleep(options.poll)
                    except (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected):
                        continue  # the next step starts from reorg_resume()
        except (NodeError, OSError, psycopg.OperationalError) as error:
            logging.warning("trying again after: %s", error)
            time.sleep(options.poll)

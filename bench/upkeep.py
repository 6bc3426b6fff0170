"""What upkeep and polling cost, each at two sizes ten times apart."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg

from growth import processor_seconds
from harness import sql

PASS = "CALL reorg_maintain()"
ROUNDS = 9
ROWS_IN_A_BLOCK = 20
OLD_HISTORY = 1000
HEIGHTS_IN_A_PARTITION = 10

Figures = Iterator[tuple[str, float]]

HELPERS = """
    CREATE FUNCTION block_hash(name text) RETURNS text LANGUAGE sql IMMUTABLE
        RETURN '0x' || encode(sha256(name::bytea), 'hex');
    CREATE FUNCTION record(chain text, h bigint, branch text DEFAULT '') RETURNS text LANGUAGE sql
        RETURN (SELECT outcome FROM reorg_record_block(chain, h, block_hash(branch || h),
                                                       block_hash((h - 1)::text)))"""


def start_afresh() -> None:
    sql("SET client_min_messages = error; DROP EXTENSION IF EXISTS reorg_guard CASCADE")
    sql("SET client_min_messages = error; DROP SCHEMA public CASCADE; CREATE SCHEMA public;"
        f"CREATE EXTENSION reorg_guard; {HELPERS}")


def add_chain(chain: str, first: int, last: int, settings: str = "lag => 12") -> None:
    sql(f"SELECT reorg_add_chain('{chain}', {settings});"
        f"SELECT count(record('{chain}', h)) FROM generate_series({first}, {last}) h")


def load(table: str, first: int, last: int, branch: str = "") -> str:
    return (f"INSERT INTO {table} SELECT h, hash FROM generate_series({first}, {last}) h,"
            f" block_hash('{branch}' || h) hash, generate_series(1, {ROWS_IN_A_BLOCK}) ORDER BY h")


def add_table(table: str, chain: str, first: int, last: int) -> None:
    sql(f"""CREATE TABLE {table} (height bigint, block_hash text);
            {load(table, first, last)};
            CREATE INDEX ON {table} (height);
            SELECT reorg_guard_table('{table}', '{chain}')""")


def settle() -> None:
    sql(PASS)
    sql("VACUUM ANALYZE")


def processor_ms(statement: str, before: Callable[[int], str] = lambda _: "") -> float:
    """The server's median. "before" gives what to run ahead of each round, uncounted."""
    spent = []
    with psycopg.connect(autocommit=True) as db:
        for number in range(ROUNDS + 1):
            db.execute(before(number).encode())
            start = resting_processor_seconds(db)
            db.execute(statement.format(number=number).encode())
            spent.append(resting_processor_seconds(db) - start)
    return 1000 * statistics.median(spent[1:])


def resting_processor_seconds(db: psycopg.Connection[Any]) -> float:
    """The kernel brings the count up to date when the process goes to sleep."""
    time.sleep(0.02)
    return processor_seconds(db.info.backend_pid)


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def wait_for(query: str) -> None:
    with psycopg.connect(autocommit=True) as db:
        while db.execute(query.encode()).fetchone() != (True,):
            time.sleep(0.005)


def backfill(blocks: int) -> Figures:
    tip = OLD_HISTORY + blocks
    add_chain("c", OLD_HISTORY, tip)
    add_table("t", "c", 1, tip)
    settle()
    yield "a pass after 10 old headers, CPU ms", processor_ms(
        PASS, lambda n: f"SELECT count(record('c', {OLD_HISTORY - 10 * n} - i))"
                        " FROM generate_series(1, 10) i")
    yield "a pass after an old checkpoint, CPU ms", processor_ms(
        PASS, lambda n: f"SELECT reorg_record_block('c', {50 * n + 1},"
                        f" block_hash('{50 * n + 1}'), NULL)")

    add_chain("other", 1, 5, "retraction => 'deferred'")
    add_table("waiting", "other", 1, 5)
    sql("SELECT reorg_unguard_table('t'); SELECT reorg_guard_table('t', 'c')")
    sql("SELECT reorg_start_worker()")
    wait_for("SELECT verified_height > 0 FROM reorg_tables WHERE chain = 'c'")
    sql("SELECT record('other', 5, 'rival')")
    yield "another chain's reorg, in a first sweep, ms", milliseconds(
        lambda: wait_for("SELECT max(height) = 4 FROM waiting"))
    sql("SELECT reorg_stop_worker()")


def migration(tables: int) -> Figures:
    tip = 300
    add_chain("c", 1, tip)
    names = [f"t{n}" for n in range(tables)]
    for name in names:
        add_table(name, "c", 1, 1)
    waits: list[float] = []
    with (psycopg.connect() as migrator, psycopg.connect(autocommit=True) as loader,
          ThreadPoolExecutor() as pool):
        loader.execute(f"SELECT count(record('c', h)) FROM generate_series({tip}, {2 * tip}) h"
                       .encode())
        migrator.execute(f"LOCK {', '.join(names)}".encode())
        upkeep = pool.submit(sql, PASS)
        while not (waits and upkeep.done()):
            header = f"SELECT record('c', {2 * tip + len(waits) + 1})".encode()
            waits.append(milliseconds(lambda: loader.execute(header)))
        upkeep.result()
    yield "the slowest header during a pass, ms", max(waits)


def reorgs_at_every_other_height(reorgs: int, rival_rows: str = "") -> None:
    add_chain("c", 1, 1)
    add_table("t", "c", 1, 1)
    sql(f"""DO $$ BEGIN FOR h IN 2..{2 * reorgs} BY 2 LOOP
                PERFORM record('c', h, 'rival');
                {rival_rows}
                PERFORM record('c', h), record('c', h + 1);
                COMMIT;
            END LOOP; END $$""")


def fill_holes(count: int) -> None:
    sql(f"INSERT INTO t SELECT h, block_hash(h::text) FROM generate_series(2, {2 * count}, 2) h")


def holes(count: int) -> Figures:
    reorgs_at_every_other_height(count)
    settle()
    assert sql("SELECT count(*) FROM reorg_missing()") == count
    yield "an idle pass, CPU ms", processor_ms(PASS)

    sql(load("t", 2 * count, 2 * count))
    position = sql("SELECT pg_current_wal_insert_lsn()")
    sql(PASS)
    yield "a pass after one is filled, WAL bytes", sql(
        f"SELECT pg_current_wal_insert_lsn() - {position!r}")
    assert sql("SELECT count(*) FROM reorg_guard.hole") == count - 1

    fill_holes(count - 1)
    yield "reorg_retract after all are filled, ms", milliseconds(
        lambda: sql("SELECT reorg_retract('c')"))


def kept_headers(headers: int) -> Figures:
    add_chain("c", 1, headers + 100, f"keep_blocks => {headers}")
    sql("SELECT reorg_add_loader('c', 'behind', 1)")
    settle()
    yield "an idle pass, CPU ms", processor_ms(PASS)


def chains(count: int) -> Figures:
    for n in range(count):
        add_chain(f"c{n}", 1, 300)
        add_table(f"t{n}", f"c{n}", 1, 300)
    settle()
    assert sql("SELECT bool_and(state = 'ok') FROM reorg_status")
    yield "reorg_status, CPU ms", processor_ms("SELECT * FROM reorg_status")
    yield "an idle pass, CPU ms", processor_ms(PASS)


def partitioned(method: str, bounds: list[str]) -> Figures:
    tip = HEIGHTS_IN_A_PARTITION * len(bounds) - 1
    add_chain("c", 1, tip)
    sql(f"CREATE TABLE t (height bigint, block_hash text) PARTITION BY {method};"
        + "".join(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES {bound};"
                  for n, bound in enumerate(bounds))
        + f"{load('t', 1, tip)}; CREATE INDEX ON t (height); SELECT reorg_guard_table('t', 'c')")
    settle()
    yield "an idle pass, CPU ms", processor_ms(PASS)
    yield "reorg_status, CPU ms", processor_ms("SELECT * FROM reorg_status")
    yield "a reorg, CPU ms", processor_ms(
        f"SELECT record('c', {tip}, 'rival {{number}}:')",
        lambda n: load("t", tip, tip, f"rival {n - 1}:") if n > 0 else "")
    assert sql("SELECT sum(corrected + discarded) FROM reorg_events") == (
        (ROUNDS + 1) * ROWS_IN_A_BLOCK)
    yield "a bare DELETE, CPU ms", processor_ms(f"DELETE FROM t WHERE height >= {tip}",
                                                lambda _: load("t", tip, tip))


def by_height(count: int) -> Figures:
    starts = range(0, count * HEIGHTS_IN_A_PARTITION, HEIGHTS_IN_A_PARTITION)
    return partitioned("RANGE (height)",
                       [f"FROM ({h}) TO ({h + HEIGHTS_IN_A_PARTITION})" for h in starts])


def by_hash(count: int) -> Figures:
    return partitioned("HASH (block_hash)",
                       [f"WITH (MODULUS {count}, REMAINDER {n})" for n in range(count)])


def reorgs(count: int) -> Figures:
    reorgs_at_every_other_height(count, "INSERT INTO t VALUES (h, block_hash('rival' || h));")
    sql(f"INSERT INTO t SELECT h, block_hash(h::text) FROM generate_series(2, {2 * count + 1}) h;"
        "SELECT reorg_retract('c')")
    settle()
    assert sql("SELECT state FROM reorg_status") == "ok"
    yield "reorg_metrics, CPU ms", processor_ms("SELECT * FROM reorg_metrics()")
    yield "an idle pass, CPU ms", processor_ms(PASS)


CASES: list[tuple[str, Callable[[int], Figures], int]] = [
    ("live blocks above a backfill", backfill, 100_000),
    ("tables that a migration has locked", migration, 80),
    ("open holes", holes, 20_000),
    ("headers at keep_blocks, with a loader behind", kept_headers, 1_000_000),
    ("chains", chains, 100),
    ("partitions by height", by_height, 1000),
    ("partitions by hash", by_hash, 1000),
    ("reorgs", reorgs, 40_000),
]


def compare_sizes(what: str, case: Callable[[int], Figures], tenth: int) -> None:
    figures = []
    for size in (tenth, 10 * tenth):
        start_afresh()
        figures.append(dict(case(size)))
    print(f"\n{tenth:,} and {10 * tenth:,} {what}")
    for name, small in figures[0].items():
        large = figures[1][name]
        print(f"  {name:46}{small:>11,.1f}{large:>11,.1f}{large / small:>7.1f} times", flush=True)


def upkeep(scale: float) -> None:
    for what, case, size in CASES:
        compare_sizes(what, case, max(round(size * scale / 10), 1))
    start_afresh()

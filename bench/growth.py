"""How time and memory grow: long transactions, deep reorgs and an idle worker."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from harness import sql

IDLE_SECONDS = 20


def private_megabytes(pid: int) -> float:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


@contextmanager
def watching_memory(pid: int) -> Iterator[list[float]]:
    samples = [private_megabytes(pid)]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(private_megabytes(pid))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def headers(chain: str, branch: str, first: int, last: int) -> str:
    """One statement that records them in that order. Every branch forks from height 0."""
    return (f"SELECT count(*) FROM generate_series({first}, {last}, {1 if first < last else -1}) h,"
            f" reorg_record_block('{chain}', h, encode(sha256(('{branch}' || h)::bytea), 'hex'),"
            f" CASE h WHEN 1 THEN 'f0' ELSE encode(sha256(('{branch}' || h - 1)::bytea), 'hex')"
            " END)")


def run(query: str) -> tuple[float, float]:
    """Seconds, and the most private memory that the backend had, in MB."""
    with psycopg.connect(autocommit=True) as db, watching_memory(db.info.backend_pid) as memory:
        start = time.perf_counter()
        db.execute(query.encode())
        return time.perf_counter() - start, max(memory)


def chain_with_rows(name: str, blocks: int, fork_choice: str) -> None:
    sql(f"""SELECT reorg_add_chain('{name}', lag => 0, fork_choice => '{fork_choice}');
            SELECT reorg_record_block('{name}', 0, 'f0', NULL);
            {headers(name, 'a', 1, blocks)};
            CREATE TABLE {name} AS SELECT height, hash AS block_hash FROM reorg_blocks
                WHERE chain = '{name}' AND height > 0;
            CREATE INDEX ON {name} (height);
            SELECT reorg_guard_table('{name}', '{name}')""")


def long_transaction(blocks: int) -> tuple[float, float]:
    sql(f"SELECT reorg_add_chain('long{blocks}', lag => 0)")
    return run(headers(f"long{blocks}", "a", 1, blocks))


def deep_reorg(how: str, blocks: int) -> tuple[float, float]:
    name = f"{how.split()[0]}{blocks}"
    chain_with_rows(name, blocks, "heaviest" if how == "overtaking" else "latest")
    result = run(headers(name, "b", blocks + 1, 1) if how == "walked back"
                 else headers(name, "b", 1, blocks + 1))
    assert sql(f"SELECT corrected FROM reorg_events WHERE chain = '{name}'") == blocks
    return result


def print_growth(title: str, blocks: int, small: tuple[float, float],
                 large: tuple[float, float]) -> None:
    print(f"  {title:28}{blocks:>9,} blocks {large[0]:6.1f} s {large[1]:5.0f} MB;"
          f" {large[0] / small[0]:.1f} times a tenth of it", flush=True)


def processor_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def print_idle_cost(pid: int, what: str) -> None:
    time.sleep(IDLE_SECONDS / 2)
    position, used = sql("SELECT pg_current_wal_insert_lsn()"), processor_seconds(pid)
    time.sleep(IDLE_SECONDS)
    print(f"\n{what} over {IDLE_SECONDS} s:"
          f" {(processor_seconds(pid) - used) / IDLE_SECONDS:.2%} of a core,"
          f" {sql(f'SELECT pg_current_wal_insert_lsn() - {position!r}')} bytes of WAL")


def idle_worker() -> None:
    pid = sql("SELECT reorg_start_worker()")
    while sql("SELECT bool_or(verified_height < tip_height - 256) IS NOT FALSE"
              " OR min(last_pass) IS NULL FROM reorg_status"):
        time.sleep(0.5)
    print_idle_cost(pid, "Idle worker")
    sql("SELECT reorg_stop_worker()")


def growth(blocks: int) -> None:
    print("\nIn one transaction")
    print_growth("headers", 2 * blocks, long_transaction(blocks // 5), long_transaction(2 * blocks))
    for how in ("announced", "walked back", "overtaking"):
        print_growth(f"a reorg, {how}", blocks, deep_reorg(how, blocks // 10),
                     deep_reorg(how, blocks))

"""Reading through the view, and checking a table's rows."""

import random
from collections.abc import Callable, Iterator
from functools import partial

from dataset import LAG, Dataset
from harness import Step, measure, report, sql

RAW = "the raw table"
SOURCES = {RAW: "events", "reorg_guard": "events_final", "canonical-flag join": "events_joined"}
TOTALS = "SELECT count(*), sum(account) FROM {}"


def compare(title: str, query: Callable[[str], str], repeat: int, rounds: int,
            sources: dict[str, str], setup: str = "") -> None:
    def steps(source: str) -> Iterator[Step]:
        return (Step(query(source)) for _ in range(repeat))

    report(title, measure({name: partial(steps, source) for name, source in sources.items()},
                          rounds, setup), RAW, repeat)


def views(data: Dataset, rounds: int) -> None:
    released = data.tip - LAG
    assert sql("SELECT count(*) FROM events_final") == released * data.per_block
    keys = random.Random(3)

    def any_key() -> int:
        return keys.randrange(data.per_block, released * data.per_block)

    compare("Full scan", TOTALS.format, 1, max(rounds // 6, 3), SOURCES)
    compare("Last 1,000 blocks",
            lambda source: f"{TOTALS.format(source)} WHERE block_number > {released - 1000}",
            1, rounds, SOURCES)
    compare("One row by key", lambda source: f"SELECT * FROM {source} WHERE id = {any_key()}",
            300, rounds, SOURCES)
    compare("One row by key, prepared", lambda source: f"EXECUTE {source} ({any_key()})",
            300, rounds, SOURCES, "".join(
                f"PREPARE {s} AS SELECT * FROM {s} WHERE id = $1;" for s in SOURCES.values()))

    estimates = [sql(f"EXPLAIN (FORMAT JSON) TABLE {source}")[0]["Plan"]
                 for source in ("events", "events_final")]
    print("\nThe planner's figures for the view, over the raw table's: " + ", ".join(
        f"{what.lower()} {estimates[1][what] / estimates[0][what]:.2f}"
        for what in ("Plan Rows", "Total Cost")))


def random_order(rounds: int) -> None:
    sql("""CREATE TABLE shuffled AS SELECT * FROM events WHERE log_index < 4 ORDER BY random();
           CREATE INDEX ON shuffled (block_number);
           SELECT reorg_guard_table('shuffled', 'c')""")
    sql("VACUUM (FREEZE, ANALYZE) shuffled")
    sources = {RAW: "shuffled", "reorg_guard": "shuffled_final"}
    compare("Full scan in random height order, never swept", TOTALS.format, 1, 3, sources)
    sql("SELECT reorg_retract('c')")
    compare("Full scan in random height order", TOTALS.format, 1, max(rounds // 6, 3), sources)
    sql("DROP TABLE shuffled CASCADE")


def checks(data: Dataset) -> None:
    last = data.tip // 2
    sql("CREATE TABLE sent AS SELECT * FROM reorg_manifest('events', 'amount', 'log_index',"
        f" to_height => {last}); CREATE VIEW sent_counts AS SELECT height, count FROM sent")
    scan = f"FROM events WHERE block_number <= {last}"
    queries = {
        "a scan that sums one column": f"SELECT count(*), sum(amount) {scan}",
        "a scan that reads every column": f"SELECT count(events.*) {scan}",
        "reorg_audit": f"SELECT * FROM reorg_audit('events', 0, {last})",
        "reorg_reconcile, counts only": "SELECT * FROM reorg_reconcile('events', 'sent_counts')",
        "reorg_reconcile, digests":
            "SELECT * FROM reorg_reconcile('events', 'sent', 'amount', 'log_index')",
    }

    def once(query: str) -> list[Step]:
        return [Step(query)]

    times = measure({name: partial(once, query) for name, query in queries.items()}, 3)
    report("Check half of the table", times, "a scan that sums one column")

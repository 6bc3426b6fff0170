"""Reading a cut, loading under one, and polling health."""

import itertools
import random
from collections.abc import Iterator
from functools import partial

from dataset import LAG, Dataset
from harness import Step, measure, report, sql
from reads import RAW, TOTALS, compare
from writes import copy_block

SOURCES = {RAW: "events", "its cut": "events_k", "a view with a constant bound": "events_bounded"}
BLOCKS_IN_A_ROUND = 50
POLLS_IN_A_ROUND = 20


def poll(query: str) -> list[Step]:
    return [Step(query)] * POLLS_IN_A_ROUND


def read_cut(data: Dataset, kind: str, rounds: int) -> None:
    sql("SELECT reorg_add_cut('c', 'k', '{events}')")
    height = sql("SELECT height FROM reorg_settle('c')")
    assert sql("SELECT count(*) FROM events_k") == (data.tip - LAG) * data.per_block
    sql(f"CREATE VIEW events_bounded AS SELECT * FROM events WHERE block_number <= {height}")
    keys = partial(random.Random(4).randrange, data.per_block, height * data.per_block)

    compare(f"Full scan, {kind}", TOTALS.format, 1, max(rounds // 3, 3), SOURCES)
    compare(f"Last 1,000 blocks, {kind}",
            lambda source: f"{TOTALS.format(source)} WHERE block_number"
                           f" BETWEEN {height - 999} AND {height}", 3, rounds, SOURCES)
    compare(f"One row by key, {kind}", lambda source: f"SELECT * FROM {source} WHERE id = {keys()}",
            300, rounds, SOURCES)
    plan = sql("EXPLAIN (FORMAT JSON) SELECT count(*) FROM events_k")[0]["Plan"]
    print(f"\ncount(*) of the cut, {kind}: {plan['Plans'][0]['Node Type']}")

    assert sql("SELECT count(*) FROM reorg_health()") == 0
    polls = {"the tip's height": "SELECT tip_height FROM reorg_status",
             "reorg_health": "SELECT * FROM reorg_health()"}
    times = measure({name: partial(poll, query) for name, query in polls.items()}, rounds)
    report(f"Polling with no problem, {kind}", times, "the tip's height", POLLS_IN_A_ROUND)
    sql("DROP VIEW events_bounded; SELECT reorg_drop_cut('c', 'k')")


def guard_again(loader: str) -> None:
    sql(f"""SELECT reorg_unguard_table('events');
            SELECT reorg_guard_table('events', 'c', loader => {loader});
            SELECT reorg_retract('c')""")


def reads(data: Dataset, rounds: int) -> None:
    read_cut(data, "no named loader", rounds)
    sql(f"SELECT reorg_add_loader('c', 'owner', {data.tip});"
        f"SELECT reorg_advance('c', 'owner', {data.tip}, {data.tip},"
        f" {data.literal(data.tip_name)})")
    guard_again("'owner'")
    read_cut(data, "owned", rounds)
    guard_again("NULL")
    sql("SELECT reorg_drop_loader('c', 'owner')")


def load_blocks(data: Dataset, chain: str, heights: Iterator[int], owned: bool) -> Iterator[Step]:
    for height in itertools.islice(heights, BLOCKS_IN_A_ROUND):
        own, parent = data.literal(str(height)), data.literal(str(height - 1))
        yield Step("BEGIN")
        yield Step(f"SELECT outcome FROM reorg_record_block('{chain}', {height}, {own}, {parent})")
        if owned:
            yield Step(f"SELECT reorg_advance('{chain}', 'l', {height}, {height}, {own})")
        yield copy_block(data, height, str(height), True, table=chain)
        yield Step("COMMIT")


def loads(data: Dataset, rounds: int) -> None:
    """Two chains that differ only in the cut, which the worker moves meanwhile."""
    chains = {"with no cut": "uncut", "with a cut": "cut"}
    for kind, owned in (("no named loader", False), ("owned", True)):
        for chain in chains.values():
            sql(f"""CREATE TABLE {chain} (LIKE events INCLUDING ALL);
                    SELECT reorg_add_chain('{chain}', lag => {LAG});
                    SELECT reorg_add_loader('{chain}', 'l', 1);
                    SELECT reorg_guard_table('{chain}', '{chain}',
                                             loader => CASE WHEN {owned} THEN 'l' END)""")
        sql("SELECT reorg_add_cut('cut', 'k', '{cut}')")
        sql("SELECT reorg_start_worker()")
        times = measure({name: partial(load_blocks, data, chain, itertools.count(1), owned)
                         for name, chain in chains.items()}, rounds)
        sql("SELECT reorg_stop_worker()")
        assert sql("SELECT height FROM reorg_cuts") > 0
        report(f"Load a block, {kind}", times, "with no cut", BLOCKS_IN_A_ROUND)
        for chain in chains.values():
            sql(f"DROP TABLE {chain} CASCADE; SELECT reorg_drop_chain('{chain}')")

"""Reads whose cost must not grow with what they do not ask for, each at two sizes."""

import itertools
import random
import statistics
from collections.abc import Callable, Iterator
from functools import partial

from harness import Step, measure, report, sql
from reads import RAW, TOTALS, compare

BLOCK_UPDATES = 300
ROWS_PER_HEADER = 10
HASHES = {"text": "'0x' || encode(sha256(({})::text::bytea), 'hex')",
          "bytea": "sha256(({})::text::bytea)"}


def start_afresh() -> None:
    sql("""SET client_min_messages = error;
           DROP EXTENSION IF EXISTS reorg_guard CASCADE; DROP SCHEMA public CASCADE;
           CREATE SCHEMA public; CREATE EXTENSION reorg_guard""")


def record_headers(chain: str, count: int, height: str = "n") -> None:
    """Header n has the hash of n, and its height is an expression in n."""
    own, parent = (HASHES["text"].format(name) for name in ("n", "n - 1"))
    sql(f"""SELECT count(*) FROM generate_series(1::bigint, {count}) n,
                                 reorg_record_block('{chain}', {height}, {own}, {parent})""")


def unswept_rows(headers: int, rounds: int) -> None:
    for stride in 5, 50:
        start_afresh()
        height = f"n * {stride} + abs(hashint8(n) % {stride})"
        sql("SELECT reorg_add_chain('c', lag => 0)")
        record_headers("c", headers, height)
        for hash_type, spelling in HASHES.items():
            table = f"with_{hash_type}"
            sql(f"""CREATE TABLE {table} AS
                    SELECT block_number, block_hash, n + i AS account
                    FROM (SELECT n, {height} AS block_number, {spelling.format("n")} AS block_hash
                          FROM generate_series(1::bigint, {headers}) n OFFSET 0) blocks,
                         generate_series(1, {ROWS_PER_HEADER}) i ORDER BY random();
                    SELECT reorg_guard_table('{table}', 'c')""")
            sql("VACUUM (FREEZE, ANALYZE)")
            assert sql(f"SELECT count(*) FROM {table}_final") == headers * ROWS_PER_HEADER
            compare(f"Unswept rows in random order, {headers:,} headers over"
                    f" {headers * stride:,} heights, {hash_type} hashes",
                    TOTALS.format, 1, rounds, {RAW: table, "reorg_guard": f"{table}_final"})


def hold_blocks(accounts: int, held: int, per_statement: int) -> None:
    """Neither the lag nor the cut has released any of the blocks that update the balances."""
    start_afresh()
    sql(f"""CREATE TABLE balances (account bigint PRIMARY KEY, amount numeric, changed bigint);
            INSERT INTO balances SELECT a, a, 0 FROM generate_series(0, {accounts - 1}) a;
            SELECT reorg_add_chain('c', lag => {held}), reorg_add_loader('c', 'l', 1);
            SELECT reorg_guard_state_table('balances', 'c', 'l');
            SELECT reorg_add_cut('c', 'paid', '{{balances}}')""")
    record_headers("c", held + 1)
    sql(f"""DO $$ BEGIN FOR h IN 1..{held + 1} LOOP
                PERFORM reorg_advance('c', 'l', h, h, {HASHES["text"].format("h")});
                FOR part IN 1..{BLOCK_UPDATES // per_statement} LOOP
                    UPDATE balances SET amount = amount + 1, changed = h
                    WHERE h > 1 AND account = ANY (ARRAY(
                        SELECT floor(random() * {accounts})::bigint
                        FROM generate_series(1, {per_statement})));
                END LOOP;
                COMMIT;
            END LOOP; END $$""")
    sql("SELECT reorg_settle('c')")
    sql("VACUUM (FREEZE, ANALYZE)")


def state_keys(accounts: int, rounds: int) -> None:
    sources = {RAW: "balances", "its _final view": "balances_final",
               "its view in a cut": "balances_paid"}
    prepare = "".join(f"PREPARE {s} AS SELECT * FROM {s} WHERE account = $1;"
                      for s in sources.values())
    draws = random.Random(4)

    def by_key(template: str, keys: range | list[int]) -> Callable[[str], str]:
        return lambda source: template.format(source, draws.choice(keys))

    for held, per_statement in itertools.product((64, 640), (BLOCK_UPDATES, 1)):
        hold_blocks(accounts, held, per_statement)
        for view in "balances_final", "balances_paid":
            assert sql(f"SELECT count(*) FROM {view} WHERE amount = account") == accounts
        newest = sql(f"SELECT array_agg(account) FROM balances WHERE changed = {held + 1}")
        title = f"{held} held blocks of {BLOCK_UPDATES} updates, {per_statement} to a statement"
        select = "SELECT * FROM {} WHERE account = {}"
        compare(f"{title}: any key", by_key(select, range(accounts)), 20, rounds, sources)
        compare(f"{title}: a key of the newest", by_key(select, newest), 20, rounds, sources)
        if per_statement > 1:
            compare(f"{title}: any key, prepared", by_key("EXECUTE {} ({})", range(accounts)),
                    20, rounds, sources, prepare)
            compare(f"{title}: full scan", TOTALS.format, 1, 3, sources)


def blocks(headers: int, rounds: int) -> None:
    def steps(query: str) -> Iterator[Step]:
        return itertools.repeat(Step(query), 20)

    for count in headers // 10, headers:
        start_afresh()
        sql("SELECT reorg_add_chain('c', lag => 0)")
        record_headers("c", count)
        sql("CREATE TABLE plain AS TABLE reorg_blocks; CREATE INDEX ON plain (chain, height);"
            " CREATE INDEX ON plain (hash)")
        sql("VACUUM (FREEZE, ANALYZE)")
        middle = sql(f"SELECT {HASHES['text'].format(count // 2)}")
        for title, clause in {
            "the newest canonical header":
                "chain = 'c' AND status = 'canonical' ORDER BY height DESC LIMIT 1",
            "a header by hash": f"hash = '{middle}'",
        }.items():
            times = measure({name: partial(steps, f"SELECT * FROM {source} WHERE {clause}")
                             for name, source in (("an indexed copy", "plain"),
                                                  ("reorg_blocks", "reorg_blocks"))}, rounds)
            report(f"Of {count:,} headers, {title}", times, "an indexed copy", 20)


def guarding() -> None:
    """Each is the median of nine in a row, as a migration would guard them."""
    start_afresh()
    marks, around = (10, 100, 200), 4
    tables = [f"t{number}" for number in range(1, marks[-1] + around + 1)]
    sql("SELECT reorg_add_chain('c', lag => 0);" + "".join(
        f"CREATE TABLE {table} (block_number bigint, block_hash text,"
        " PRIMARY KEY (block_number, block_hash));" for table in tables))
    guards = (Step(f"SELECT reorg_guard_table('{table}', 'c')") for table in tables)
    seconds = measure({"": lambda: [next(guards)]}, len(tables) - 1)[""]
    print("\nGuard a table: " + ", ".join(
        f"the {mark}th {statistics.median(seconds[mark - 2 - around:][:2 * around + 1]) * 1000:.1f}"
        " ms" for mark in marks))


def lookups(headers: int, rounds: int) -> None:
    print("\n=== Lookups", flush=True)
    unswept_rows(headers, max(rounds // 6, 3))
    state_keys(headers, max(rounds // 2, 3))
    blocks(headers, rounds)
    guarding()

"""What an aggregate adds to a load and to a new block, and what it takes to build and to read."""

import statistics
from collections.abc import Iterator
from itertools import count

from harness import Step, Variant, measure, report, sql, untimed
from indexers import Cost, ReorgGuard, chain_of, print_costs, print_load, print_target, running

PER_BLOCK = 100
BALANCES = """SELECT account, sum(delta) AS amount
    FROM {}, LATERAL (VALUES (seller, -amount), (buyer, amount)) m (account, delta) GROUP BY 1"""


def loads(logs: int, rounds: int) -> None:
    with chain_of(logs) as token:
        def backfill(balances: bool) -> Cost:
            with running(ReorgGuard, token, balances) as loader:
                cost = loader.backfill()
                loader.check()
                return cost

        pairs = [(backfill(False), backfill(True)) for _ in range(rounds)]
    print_costs("transfers alone", [alone for alone, _ in pairs])
    print_costs("with balances", [both for _, both in pairs])
    ratio = statistics.median(both.wall / alone.wall for alone, both in pairs)
    print_target("with balances, over without", f"{ratio:.2f}", "1.3", ratio <= 1.3)


class Trades:
    """A chain of its own, and a table with one account for every 20 rows."""

    def __init__(self, name: str, rows: int) -> None:
        self.name, self.accounts, top = name, rows // 20, rows // PER_BLOCK
        self.heights = count(top + 1)
        sql(f"""SELECT reorg_add_chain('{name}', lag => 12), reorg_add_loader('{name}', 'l', 1);
                CREATE TABLE {name} (height int, block_hash text, seller text, buyer text,
                                     amount numeric);
                CREATE INDEX ON {name} (height);
                SELECT reorg_guard_table('{name}', '{name}', loader => 'l');
                SELECT count(*) FROM generate_series({top - 50}, {top}) h,
                       reorg_record_block('{name}', h, 'h' || h, 'h' || h - 1)""")
        sql(self.batch(1, top - 20))
        for height in range(top - 19, top + 1):
            sql(self.batch(height, height))
        sql(f"VACUUM ANALYZE {name}")

    def batch(self, first: int, last: int) -> str:
        account = f"md5((random() * {self.accounts})::int::text)"
        return f"""SELECT reorg_advance('{self.name}', 'l', {first}, {last}, 'h{last}');
            INSERT INTO {self.name} SELECT n / {PER_BLOCK}, 'h' || n / {PER_BLOCK}, {account},
                {account}, n % 1000
            FROM generate_series({first * PER_BLOCK}, {(last + 1) * PER_BLOCK - 1}) n"""

    def add(self) -> str:
        return f"SELECT reorg_add_aggregate('{self.name}_sums', $${BALANCES.format(self.name)}$$)"

    def build(self) -> Iterator[Step]:
        yield Step(self.add())
        yield untimed(f"DROP TABLE {self.name}_sums")

    def new_blocks(self) -> Iterator[Step]:
        for _ in range(10):
            height = next(self.heights)
            yield untimed(
                f"SELECT reorg_record_block('{self.name}', {height}, 'h{height}', 'h{height - 1}')")
            yield Step(self.batch(height, height))


def statement(text: str) -> Variant:
    return lambda: [Step(text)]


def updates(trades: Trades, rounds: int) -> None:
    """Many small groups with a computed column are where a bad plan would be quadratic."""
    sql(f"""SELECT reorg_add_aggregate('means', $$SELECT seller, buyer, height, avg(amount),
                max(amount) FROM {trades.name} GROUP BY 1, 2, 3$$)""")
    update = f"UPDATE {trades.name} SET amount = amount - 1 WHERE height <= {{}}"
    report("An UPDATE of 10,000 rows", measure({"1,000 rows": statement(update.format(10)),
                                                "all of them": statement(update.format(100))},
                                               min(rounds, 5)), "1,000 rows")


def aggregates(scale: float, rounds: int) -> None:
    loads(round(100_000 * scale), min(rounds, 5))
    rows = round(10_000_000 * scale)
    print(f"\n=== Balances over {rows:,} rows", flush=True)
    sql("CREATE EXTENSION IF NOT EXISTS reorg_guard")
    small, large = Trades("small", rows // 10), Trades("large", rows)
    query = f"SELECT count(amount) FROM ({BALANCES.format('large')}) q"
    report("Building", measure({"the query": statement(query), "the aggregate": large.build}, 2),
           "the query")

    for trades in small, large:
        sql(f"{trades.add()}; CREATE INDEX ON {trades.name}_sums (amount)")
    sql("CHECKPOINT")
    report("A new block", measure({"a tenth of the rows and groups": small.new_blocks,
                                   "all of them": large.new_blocks}, rounds),
           "a tenth of the rows and groups", 10)
    top = "SELECT account, amount FROM {} ORDER BY amount {} DESC LIMIT 100"
    report("The hundred largest", measure({
        "the table": statement(top.format("large_sums", "")),
        "its _final view": statement(top.format("large_sums_final", "")),
        "the table, with no index": statement(top.format("large_sums", "+ 0"))}, rounds),
        "the table")
    updates(small, rounds)
    print_load()

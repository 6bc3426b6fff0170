"""Loading, reorgs, state tables and recording headers."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from dataset import RECORD, Dataset
from harness import Step, Variant, measure, ratio, report, sql, untimed

BLOCK_ROWS = 300
DEPTH = 10
OURS = "reorg_guard"
ROW_LOG = "row-trigger shadow log"
STATEMENT_LOG = "statement-trigger shadow log"
STAMP = "UPDATE {table}_row_log SET checkpoint = {height} WHERE checkpoint = 9223372036854775807"
ADD_BLOCK = "INSERT INTO blocks VALUES ({height}, {hash}, true)"
DELETE = "DELETE FROM events WHERE block_number > {fork}"
ADVANCE = "SELECT reorg_advance('c', 'l', {0}, {0}, {1})"
RECORD_AND_ADVANCE = "SELECT reorg_record_and_advance('c', 'l', {0}, {0}, {1}, {2})"

_names = (f"block {number}" for number in itertools.count())


@dataclass
class Design:
    revert: str
    before_rows: str = ""
    after_rows: str = ""
    switch_on: str = ""
    switch_off: str = ""


DESIGNS = {
    "the bare table": Design(DELETE),
    ROW_LOG: Design("SELECT events_revert_row_log({fork})", after_rows=STAMP,
                    switch_on="CREATE TRIGGER row_log AFTER INSERT OR UPDATE OR DELETE ON events"
                              " FOR EACH ROW EXECUTE FUNCTION events_log_row()",
                    switch_off="DROP TRIGGER row_log ON events"),
    STATEMENT_LOG: Design("SELECT revert_statement_log({fork})",
                          switch_on="CREATE TRIGGER statement_log AFTER INSERT ON events"
                                    " REFERENCING NEW TABLE AS added"
                                    " FOR EACH STATEMENT EXECUTE FUNCTION log_statement()",
                          switch_off="DROP TRIGGER statement_log ON events"),
    "foreign key with cascade": Design(
        "DELETE FROM blocks WHERE height > {fork}", before_rows=ADD_BLOCK,
        switch_on="ALTER TABLE events ADD CONSTRAINT to_block FOREIGN KEY (block_number,"
                  " block_hash) REFERENCES blocks ON DELETE CASCADE NOT VALID",
        switch_off="ALTER TABLE events DROP CONSTRAINT to_block"),
    "canonical flag (deletes nothing)": Design(
        "UPDATE blocks SET canonical = false WHERE height > {fork}", before_rows=ADD_BLOCK,
        switch_off=DELETE + "; DELETE FROM blocks WHERE height > {fork}"),
}

# What a loader does to be able to resume, when nothing keeps its position for it.
OWN_POSITION = "the bare table, with a position"
KEEPS_POSITION = Design(
    DELETE, before_rows="UPDATE resume SET height = {height}, hash = {hash} WHERE loader = 'l'")


def copy_block(data: Dataset, height: int, name: str, timed: bool, table: str = "events") -> Step:
    block_hash = data.hash_of(name)
    first, data.next_id = data.next_id, data.next_id + BLOCK_ROWS
    return Step(f"COPY {table} FROM STDIN", timed, "".join(
        f"{key}\t{height}\t{key - first}\t{key * 7919}\t{key}000\t{block_hash}\t"
        f"{data.hash_of(str(key))}\n" for key in range(first, data.next_id)).replace("\\", "\\\\"))


def watching(on: bool) -> Step:
    """So that the other designs have the same table without our triggers. DDL would be noticed."""
    table = "events" if on else "parked_triggers"
    return untimed(f"UPDATE pg_trigger SET tgrelid = '{table}'::regclass"
                   " WHERE tgrelid IN ('events'::regclass, 'parked_triggers'::regclass)"
                   " AND tgfoid = 'reorg_guard.watch'::regproc;"
                   "UPDATE pg_class SET relhastriggers = true WHERE oid = 'events'::regclass;"
                   "SELECT FROM events WHERE id = 0")


def other_design(data: Dataset, design: Design, time_load: bool) -> Iterator[Step]:
    """Load some blocks and revert them, timing one or the other."""
    yield watching(False)
    yield untimed(design.switch_on)
    for height in range(data.tip + 1, data.tip + DEPTH + 1):
        name = next(_names)
        values = {"table": "events", "height": height, "hash": data.literal(name)}
        steps = [Step("BEGIN"), Step(design.before_rows.format(**values)),
                 copy_block(data, height, name, True), Step(design.after_rows.format(**values)),
                 Step("COMMIT")]
        yield from (Step(step.sql, time_load, step.data) for step in steps if step.sql)
    yield Step(design.revert.format(fork=data.tip), not time_load)
    yield untimed(design.switch_off.format(fork=data.tip))
    yield untimed("VACUUM (TRUNCATE off) events_row_log, events_statement_log")
    yield settle(data.tip)


def settle(fork: int) -> Step:
    """Step over the dead index entries once, so that the next variant does not pay for it."""
    return untimed("SET enable_bitmapscan = off; SET enable_indexonlyscan = off;"
                   f" SELECT count(*) FROM events WHERE block_number > {fork}; RESET ALL")


def replace_from(data: Dataset, fork: int, fork_name: str) -> str:
    data.tip, data.tip_name = fork, fork_name
    return data.record(next(_names))


def our_design(data: Dataset, time_load: bool, *statements: str) -> Iterator[Step]:
    """The statements come before each block's rows, and take its height, hash and parent."""
    fork = data.tip, data.tip_name
    yield watching(True)
    for _ in range(DEPTH):
        yield Step("BEGIN", time_load)
        for statement in data.record(next(_names), "\n".join(statements)).splitlines():
            yield Step(statement, time_load)
        yield copy_block(data, data.tip, data.tip_name, time_load)
        yield Step("COMMIT", time_load)
    yield Step(replace_from(data, *fork), not time_load)
    yield settle(fork[0])


def named_loader(data: Dataset, *statements: str) -> Iterator[Step]:
    yield untimed(f"SELECT reorg_advance('c', 'l', reorg_resume('c', 'l'), {data.tip},"
                  f" {data.literal(data.tip_name)})")
    yield from our_design(data, True, *statements)


def other_designs(data: Dataset, time_load: bool) -> dict[str, Variant]:
    return {name: partial(other_design, data, design, time_load)
            for name, design in DESIGNS.items()}


def archived_rows() -> int:
    return int(sql("SELECT corrected + discarded FROM reorg_row_counts('c')"))


def loads(data: Dataset, rounds: int) -> None:
    parameters = "$1", f"$2::{data.hash_type}", f"$3::{data.hash_type}"
    setup = (f"PREPARE header AS {RECORD.format(*parameters)};"
             f"PREPARE one_call AS {RECORD_AND_ADVANCE.format(*parameters)}")
    ours: dict[str, Variant] = {
        "header": partial(our_design, data, True, RECORD),
        "header, prepared": partial(our_design, data, True, "EXECUTE header ({}, {}, {})"),
        "named loader, one call": partial(named_loader, data, RECORD_AND_ADVANCE),
        "named loader, prepared": partial(named_loader, data, "EXECUTE one_call ({}, {}, {})"),
        "named loader, two calls": partial(named_loader, data, RECORD, ADVANCE)}
    sql(f"""CREATE TABLE resume (loader text PRIMARY KEY, height bigint, hash {data.hash_type});
            INSERT INTO resume VALUES ('l'); SELECT reorg_add_loader('c', 'l', {data.tip})""")
    before = archived_rows()

    times = measure({f"{OURS}: {name}": variant for name, variant in ours.items()}
                    | other_designs(data, time_load=True)
                    | {OWN_POSITION: partial(other_design, data, KEEPS_POSITION, True)},
                    rounds, setup)
    report(f"Load a {BLOCK_ROWS}-row block", times, "the bare table", DEPTH)
    print(f"  {'one call over the table with a position':44}"
          f"{ratio(times, f'{OURS}: named loader, one call', OWN_POSITION)}")
    assert archived_rows() - before == len(ours) * (rounds + 1) * DEPTH * BLOCK_ROWS
    sql(f"SELECT reorg_drop_loader('c', 'l'); DROP TABLE resume; {watching(True).sql}")


def copies(data: Dataset, rounds: int) -> None:
    """Into an empty table with the same indexes, and with none, where the triggers show most."""
    blocks = 2500
    rows = "".join(f"{key}\t{key // 20}\t{key % 20}\t{key * 7919}\t{key}000\t"
                   f"{data.hash_of(str(key // 20))}\t{data.hash_of(str(key))}\n"
                   for key in range(20 * blocks)).replace("\\", "\\\\")

    def copy(table: str) -> list[Step]:
        return [untimed("BEGIN"), Step(f"COPY {table} FROM STDIN", True, rows),
                untimed("ROLLBACK"), untimed(f"VACUUM {table}")]

    for indexes, including in ("two indexes", "INCLUDING ALL"), ("no index", ""):
        sql(f"""SET client_min_messages = error; CREATE TABLE bare (LIKE events {including});
                CREATE TABLE watched (LIKE events {including});
                SELECT reorg_guard_table('watched', 'c')""")
        times = measure({"the bare table": partial(copy, "bare"), OURS: partial(copy, "watched")},
                        rounds)
        report(f"COPY of {blocks:,} blocks of 20 rows, {indexes}", times, "the bare table")
        sql("SELECT reorg_unguard_table('watched'); DROP TABLE bare, watched")


def reorgs(data: Dataset, rounds: int) -> None:
    before = archived_rows()
    times = measure({OURS: partial(our_design, data, False, RECORD),
                     **other_designs(data, time_load=False)}, rounds)
    sql(watching(True).sql)
    times["a bare DELETE by height"] = times.pop("the bare table")
    report(f"Depth-{DEPTH} reorg", times, "a bare DELETE by height")
    for log in (ROW_LOG, STATEMENT_LOG):
        print(f"  {'ours over the ' + log:44}{ratio(times, OURS, log)}")
    assert archived_rows() - before == (rounds + 1) * DEPTH * BLOCK_ROWS


def state_round(data: Dataset, table: str, accounts: int, draws: random.Random,
                time_undo: bool) -> Iterator[Step]:
    fork = data.tip, data.tip_name
    for height in range(fork[0] + 1, fork[0] + DEPTH + 1):
        values = ", ".join(f"({account}, 5, {height})"
                           for account in draws.sample(range(accounts * 11 // 10), BLOCK_ROWS))
        yield Step("BEGIN")
        if table == "guarded":
            yield Step(data.record(next(_names)))
            yield Step(f"SELECT reorg_advance('c', 'l', reorg_resume('c', 'l'), {height},"
                       f" {data.literal(data.tip_name)})")
        yield Step(f"INSERT INTO {table} VALUES {values} ON CONFLICT (account) DO UPDATE"
                   f" SET amount = {table}.amount + excluded.amount, changed = excluded.changed")
        if table == "logged":
            yield Step(STAMP.format(table=table, height=height))
        yield Step("COMMIT")

    if table == "guarded":
        yield Step(replace_from(data, *fork), time_undo)
    elif table == "logged":
        yield Step(f"SELECT logged_revert_row_log({fork[0]})", time_undo)
        yield untimed("VACUUM (TRUNCATE off) logged_row_log")


def state_tables(data: Dataset, rounds: int) -> None:
    accounts = data.rows // 10
    tables = {OURS: "guarded", ROW_LOG: "logged", "a bare table, which cannot undo": "bare"}
    for table in tables.values():
        sql(f"""CREATE TABLE {table} (account bigint PRIMARY KEY, amount numeric, changed bigint);
                INSERT INTO {table} SELECT a, a, 0 FROM generate_series(0, {accounts - 1}) a""")
        sql(f"VACUUM ANALYZE {table}")
    sql(f"""CALL add_row_log('logged', 'account');
            SELECT reorg_add_loader('c', 'l', {data.tip + 1});
            SELECT reorg_guard_state_table('guarded', 'c', 'l', allow => '{{unreleased_rows}}')""")

    draws = random.Random(2)
    for title, time_undo in (("and their undo", True), ("alone", False)):
        report(f"{DEPTH} blocks of {BLOCK_ROWS} upserts {title}", measure(
            {name: partial(state_round, data, table, accounts, draws, time_undo)
             for name, table in tables.items()}, rounds), ROW_LOG)
    for table in ("guarded", "logged"):
        assert sql(f"SELECT bool_and(amount = account) AND count(*) = {accounts} FROM {table}")


def recording(data: Dataset, rounds: int) -> None:
    count = 500
    sql("CREATE TABLE bare_header (LIKE reorg_guard.header INCLUDING ALL);"
        " INSERT INTO bare_header TABLE reorg_guard.header")
    bare_heights = itertools.count(10 * data.headers)

    def bare() -> Iterator[Step]:
        for height in itertools.islice(bare_heights, count):
            own, parent = (data.hash_of(str(h))[2:] for h in (height, height - 1))
            yield Step("INSERT INTO bare_header (chain_id, height, seen_at, status, released,"
                       " key, parent_key, hash, parent_hash)"
                       f" VALUES (1, {height}, now(), 'c', false,"
                       f" '\\x00{own}', '\\x00{parent}', '0x{own}', '0x{parent}')")

    report("Record a header", measure({
        OURS: lambda: (Step(data.record(next(_names))) for _ in range(count)),
        "a bare INSERT": bare}, rounds), "a bare INSERT", count)

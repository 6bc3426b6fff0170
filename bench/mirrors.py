"""A mirror's first copy, beside one INSERT ... SELECT to the same target."""

import os
import time

import psycopg

from growth import watching_memory
from harness import Times, report, sql

ROWS_IN_A_BLOCK = 20
PLAIN, MIRROR = "INSERT ... SELECT", "a mirror"
COLUMNS = "block_number bigint, block_hash text, id bigint, sender text, amount numeric"
TARGET = f"CREATE TABLE {{0}} ({COLUMNS}); CREATE INDEX ON {{0}} (block_number)"


def create_source(rows: int) -> None:
    tip = rows // ROWS_IN_A_BLOCK
    sql(f"""CREATE TABLE source ({COLUMNS});
            INSERT INTO source
            SELECT height, '0x' || repeat(md5(height::text), 2), id, md5(id::text), id * 1e9
            FROM generate_series(0, {rows - 1}) id, div(id, {ROWS_IN_A_BLOCK}) below,
                 LATERAL (SELECT below + 1 AS height) h;
            CREATE INDEX ON source (block_number);
            SELECT reorg_add_chain('mirrored', lag => 0),
                   reorg_add_loader('mirrored', 'l', {tip + 1}),
                   reorg_guard_table('source', 'mirrored', loader => 'l'),
                   reorg_record_block('mirrored', {tip + 1}, 'tip', NULL),
                   reorg_advance('mirrored', 'l', {tip + 1}, {tip + 1}, 'tip'),
                   reorg_add_cut('mirrored', 'k', '{{source}}')""")
    sql("VACUUM ANALYZE source")
    sql("CALL reorg_maintain()")


def create_targets() -> None:
    """The foreign table is in another database of this server, which has no extension."""
    sql("CREATE DATABASE elsewhere")
    with psycopg.connect(dbname="elsewhere") as elsewhere:
        elsewhere.execute(TARGET.format("far").encode())
    sql(f"""{TARGET.format("near")};
            CREATE EXTENSION postgres_fdw;
            CREATE SERVER elsewhere FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                host '{os.environ["PGHOST"]}', dbname 'elsewhere', batch_size '1000',
                connect_timeout '10');
            CREATE USER MAPPING FOR CURRENT_USER SERVER elsewhere OPTIONS (user 'postgres');
            CREATE FOREIGN TABLE far ({COLUMNS}) SERVER elsewhere""")


def copy_once(way: str, target: str, rows: int) -> tuple[float, float]:
    """The seconds that it takes, and the megabytes of private memory."""
    sql(f"TRUNCATE {target}")
    sql("CHECKPOINT")
    if way == MIRROR:
        sql(f"SELECT reorg_add_mirror('mirrored', 'k', 'source', '{target}')")
    with psycopg.connect(autocommit=True) as db, watching_memory(db.info.backend_pid) as samples:
        began = time.monotonic()
        db.execute(b"CALL reorg_maintain()" if way == MIRROR
                   else f"INSERT INTO {target} TABLE source_k".encode())
        seconds = time.monotonic() - began
    if way == MIRROR:
        sql(f"SELECT reorg_drop_mirror('{target}')")
    assert sql(f"SELECT count(*) FROM {target}") == rows
    return seconds, max(samples)


def mirrors(most_rows: int) -> None:
    sql("CREATE EXTENSION IF NOT EXISTS reorg_guard")
    create_targets()
    for rows in (most_rows // 10, most_rows):
        create_source(rows)
        for target, kind in (("far", "a foreign table"), ("near", "a local table")):
            times: Times = {PLAIN: [], MIRROR: []}
            memory = {}
            for way in (PLAIN, MIRROR, MIRROR, PLAIN):
                seconds, memory[way] = copy_once(way, target, rows)
                times[way].append(seconds)
            report(f"First copy of {rows:,} rows to {kind}", times, PLAIN)
            print(f"  private memory: {memory[MIRROR]:.0f} MB")
        sql("DROP TABLE source; SELECT reorg_drop_chain('mirrored')")
    sql("DROP TABLE near; DROP EXTENSION postgres_fdw CASCADE")
    sql("DROP DATABASE elsewhere WITH (FORCE)")

"""ethereum-etl's and bitcoin-etl's tables are adopted with no column named by hand."""

import csv
import json
from collections import defaultdict
from datetime import datetime, timezone

from support.database import fails_with


def create_ethereum_etl_schema(db, rows):
    columns, keys = defaultdict(list), defaultdict(list)
    with open(rows / "postgres_columns.csv") as file:
        for line in csv.DictReader(file):
            columns[line["table"]].append(f"{line['column']} {line['type']}")
            if line["in_primary_key"] == "true":
                keys[line["table"]].append(line["column"])
    for table in columns:
        db(f"CREATE TABLE {table} ({', '.join(columns[table])},"
           f" PRIMARY KEY ({', '.join(keys[table])}))")
    db("CREATE UNIQUE INDEX ON blocks (number)")
    return list(columns)


def load(db, table, path, convert=dict):
    items = [convert(json.loads(line)) for line in path.read_text().splitlines()]
    db(f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s)"
       " ON CONFLICT DO NOTHING", json.dumps(items))
    return items


def with_iso_times(item):
    return {name: datetime.fromtimestamp(value, timezone.utc).isoformat()
            if name in ("timestamp", "block_timestamp") else value for name, value in item.items()}


def test_ethereum_etl(db, shared_data):
    rows = shared_data / "rows" / "ethereum-etl"
    tables = create_ethereum_etl_schema(db, rows)
    db("SELECT reorg_add_chain('c', lag => 0), reorg_track_headers('blocks', 'c')")
    for table in set(tables) - {"blocks"}:
        db("SELECT reorg_guard_table(%s, 'c')", table)
    assert set(db("SELECT height_column, hash_column FROM reorg_tables")) == {
        ("number", "hash"), ("block_number", "block_hash")}

    loaded = {table: load(db, table, rows / "stream_17173049_17173050" / f"{table}.json",
                          with_iso_times) for table in tables if table != "traces"}
    assert db.value("SELECT count(*) FROM logs_final") == len(loaded["logs"])
    assert db("SELECT * FROM reorg_reconcile('transactions', 'blocks',"
              " sequence_column => 'transaction_index')") == []

    first, second = loaded["blocks"]
    before = db("SELECT * FROM logs WHERE block_number = %s ORDER BY log_index", second["number"])
    db("INSERT INTO blocks (number, hash, parent_hash) VALUES (%s, '0xb', %s)",
       second["number"], first["hash"])
    assert db("SELECT * FROM reorg_retracted(NULL::logs) ORDER BY log_index") == before
    assert db.value("SELECT count(*) FROM transactions") == first["transaction_count"]
    assert set(db.column("SELECT tbl::text FROM reorg_missing()")) == set(tables) - {"blocks"}


def test_bitcoin_etl_blocks_have_no_parent_hash(db, shared_data):
    rows = shared_data / "rows" / "bitcoin-etl"
    db("""CREATE TABLE blocks (hash text PRIMARY KEY, number bigint, timestamp bigint,
                               merkle_root text, transaction_count int);
          CREATE TABLE transactions (hash text PRIMARY KEY, block_number bigint, block_hash text);
          SELECT reorg_add_chain('c', lag => 0), reorg_guard_table('transactions', 'c')""")
    with fails_with("55000", "no parent hash") as caught:
        db("SELECT reorg_track_headers('blocks', 'c')")
    db(caught.value.diag.message_hint)
    first, second = load(db, "blocks", rows / "blocks.json")
    load(db, "transactions", rows / "transactions.json")
    assert db("SELECT * FROM reorg_reconcile('transactions', 'blocks')") == []

    db("INSERT INTO blocks (hash, number) VALUES ('0b', %s)", second["number"])
    assert db.column("SELECT hash FROM blocks ORDER BY number") == [first["hash"], "0b"]
    assert db.column("SELECT DISTINCT block_hash FROM transactions") == [first["hash"]]
    assert db("SELECT depth, exact FROM reorg_events") == [(1, False)]

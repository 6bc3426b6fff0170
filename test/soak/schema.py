"""The tables of one chain in the soak, in a schema of the chain's name."""

from soak.model import DEEPEST, MODULUS, record

LOADERS = ("transfers", "receipts")

SCHEMA = """
CREATE SCHEMA {chain};

-- Owned, with keys that rival blocks share: a row left behind is an error at once.
CREATE TABLE {chain}.transfers (block_number bigint, block_hash text, place int, batch_end bigint,
                                id uuid, PRIMARY KEY (block_number, place));
CREATE TABLE {chain}.balances (account int PRIMARY KEY, balance int);

-- Owned by a second loader. The extension is not told that origin is a hash.
CREATE TABLE {chain}.receipts (block_number bigint, origin text, place int, id uuid,
                               PRIMARY KEY (block_number, place));

-- Written by anyone, however late.
CREATE TABLE {chain}.logs (block_number bigint, block_hash text, id uuid);
CREATE INDEX ON {chain}.logs (block_number);

-- Written in order of height, and mended by repair. It has no key, so a load can double it.
CREATE TABLE {chain}.events (block_number bigint, block_hash text, place int);
CREATE INDEX ON {chain}.events (block_number);

-- Not guarded. They tell what was committed, even if the acknowledgement was lost.
CREATE TABLE {chain}.journal (tbl text, id uuid, image text);
CREATE TABLE {chain}.progress AS SELECT 0 AS step;

SELECT reorg_add_chain('{chain}', {lag}, '{retraction}', keep_blocks => 300);
SELECT reorg_add_loader('{chain}', 'transfers', 1), reorg_add_loader('{chain}', 'receipts', 1);
SELECT reorg_guard_table('{chain}.transfers', '{chain}', loader => 'transfers');
SELECT reorg_guard_state_table('{chain}.balances', '{chain}', 'transfers', {undo_blocks});
SELECT reorg_guard_table('{chain}.receipts', '{chain}', loader => 'receipts');
SELECT reorg_guard_table('{chain}.logs', '{chain}');
SELECT reorg_guard_table('{chain}.events', '{chain}');
SELECT reorg_add_cut('{chain}', 'owned',
                     '{{{chain}.transfers, {chain}.balances, {chain}.receipts}}');
SELECT reorg_add_cut('{chain}', 'mixed', '{{{chain}.receipts, {chain}.events}}', lag => 0);

CREATE TYPE {chain}.block AS (height bigint, hash text, account int, amount int);

CREATE PROCEDURE {chain}.write_transfers(blocks json, write_id uuid) LANGUAGE plpgsql AS $$
BEGIN
    WITH written AS (
        INSERT INTO {chain}.transfers AS t
        SELECT height, hash, place, max(height) OVER (), write_id
        FROM json_populate_recordset(NULL::{chain}.block, blocks), generate_series(1, amount) place
        RETURNING t)
    INSERT INTO {chain}.journal SELECT 'transfers', write_id, t::text FROM written;

    INSERT INTO {chain}.balances AS b
    SELECT account, sum(amount) % {modulus}
    FROM json_populate_recordset(NULL::{chain}.block, blocks) GROUP BY account
    ON CONFLICT (account) DO UPDATE SET balance = (b.balance + excluded.balance) % {modulus};
    DELETE FROM {chain}.balances WHERE balance = 0;
END $$;

CREATE PROCEDURE {chain}.write_receipts(blocks json, write_id uuid) LANGUAGE plpgsql AS $$
BEGIN
    WITH written AS (
        INSERT INTO {chain}.receipts AS t SELECT height, hash, place, write_id
        FROM json_populate_recordset(NULL::{chain}.block, blocks), generate_series(1, amount) place
        RETURNING t)
    INSERT INTO {chain}.journal SELECT 'receipts', write_id, t::text FROM written;
END $$;

CREATE PROCEDURE {chain}.write_logs(blocks json, write_id uuid) LANGUAGE plpgsql AS $$
BEGIN
    WITH written AS (
        INSERT INTO {chain}.logs AS t SELECT height, hash, write_id
        FROM json_populate_recordset(NULL::{chain}.block, blocks)
        RETURNING t)
    INSERT INTO {chain}.journal SELECT 'logs', write_id, t::text FROM written;
END $$;

-- One statement, and so one snapshot at every isolation level.
CREATE FUNCTION {chain}.picture(lowest bigint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT json_build_object(
        'step', step, 'tip_hash', tip_hash, 'released', coalesce(released_height, -1),
        'positions', (SELECT json_object_agg(loader, position) FROM reorg_loaders
                      WHERE chain = '{chain}'),
        'last_released_batch', (SELECT batch_end FROM {chain}.transfers
                                WHERE block_number <= released_height
                                  AND batch_end <= released_height
                                ORDER BY block_number DESC LIMIT 1),
        'balances', (SELECT json_object_agg(account, balance) FROM {chain}.balances),
        'balances_final', (SELECT json_object_agg(account, balance) FROM {chain}.balances_final),
        {rows})
    FROM {chain}.progress, reorg_status WHERE chain = '{chain}');
END $$;

CREATE FUNCTION {chain}.cut_picture(lowest bigint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT json_build_object(
        'step', step,
        'cuts', (SELECT json_object_agg(cut, k) FROM reorg_cuts k WHERE chain = '{chain}'),
        'balances_owned', (SELECT json_object_agg(account, balance) FROM {chain}.balances_owned),
        {cut_rows})
    FROM {chain}.progress);
END $$;
"""

ROWS = """'{table}', ARRAY(SELECT json_build_array(block_number, {hash}) FROM {chain}.{table}
                           WHERE block_number >= lowest)"""
HASH_COLUMNS = {"transfers": "block_hash", "receipts": "origin", "logs": "block_hash"}

# Each cut's tables, but for the state table.
CUTS = {"owned": {"transfers": "block_hash", "receipts": "origin"},
        "mixed": {"receipts": "origin", "events": "block_hash"}}


def write_events(db, chain, blocks):
    db(f"INSERT INTO {chain}.events SELECT height, hash, generate_series(1, amount)"
       " FROM unnest(%s::bigint[], %s::text[], %s::int[]) b (height, hash, amount)",
       [b.height for b in blocks], [b.hash for b in blocks], [b.amount for b in blocks])


def create_chain(db, chain, retraction, history):
    rows = [ROWS.format(chain=chain, table=table + suffix, hash=column)
            for table, column in HASH_COLUMNS.items() for suffix in ("", "_final")]
    cut_rows = [ROWS.format(chain=chain, table=f"{table}_{cut}", hash=column)
                for cut, tables in CUTS.items() for table, column in tables.items()]
    db(SCHEMA.format(chain=chain, lag=history.lag, retraction=retraction, modulus=MODULUS,
                     undo_blocks=DEEPEST + 1, rows=", ".join(rows), cut_rows=", ".join(cut_rows)))
    record(db, chain, [history.genesis])

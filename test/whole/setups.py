"""Small databases for the tests of health, cuts and repair. Rows are written as x@a2."""

import re

from support.database import chain_settings


def add_chain(db, settings="", tip=5):
    db(f"SELECT reorg_add_chain('c', {chain_settings(settings)})")
    db.grow("a", 1, tip)


def add_table(db, name="t", key="", loader=None, rest=""):
    db(f"CREATE TABLE {name} (height int, block_hash text, tx text {key}) {rest};"
       f"CREATE INDEX ON {name} (height)")
    db("SELECT reorg_guard_table(%s, 'c', loader => %s)", name, loader)


def put(db, *rows, table="t"):
    for tx, branch, height in (re.fullmatch(r"(.*)@(.)(\d+)", row).groups() for row in rows):
        db(f"INSERT INTO {table} VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
           int(height), branch + height, tx)


def load(db, branch, first, last, table="t"):
    db(f"INSERT INTO {table} SELECT h, %s::text || h, %s::text || h"
       " FROM generate_series(%s::int, %s) h", branch, branch, first, last)


def advance(db, branch, first, last, table="t", loader="l"):
    with db.transaction():
        db("SELECT reorg_advance('c', %s, %s, %s, %s::text)", loader, first, last,
           f"{branch}{last}")
        load(db, branch, first, last, table)


def heights(db, source="t"):
    return db.column(f"SELECT height FROM {source} ORDER BY 1")


def missing(db, table="t"):
    return db.column("SELECT generate_series(from_height, to_height) FROM reorg_missing()"
                     " WHERE tbl = %s::regclass", table)


def add_owned_table(db, name="t", loader="l"):
    db("SELECT reorg_add_loader('c', %s, 1)", loader)
    add_table(db, name, loader=loader)


def add_cut(db, *tables, name="k", settings=""):
    db(f"SELECT reorg_add_cut('c', %s, %s::regclass[]{settings and ', ' + settings})",
       name, list(tables or ["t"]))


def cut(db, name="k"):
    return db.one("SELECT * FROM reorg_cuts WHERE cut = %s", name)


def settle(db, name="k"):
    return db.value("SELECT height FROM reorg_settle() WHERE cut = %s", name)


def upto(height):
    return list(range(1, height + 1))


def problems(db):
    return {row.problem: row for row in db("SELECT * FROM reorg_health()")}

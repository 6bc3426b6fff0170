"""A table t with rows x and y in each of blocks a1 to a10, and a cut k at height 9."""

from collections import namedtuple

import pytest

from whole.setups import add_chain, add_cut, add_table, cut, missing, problems, settle

REFUSED = "55000"

both_kinds = pytest.mark.parametrize("loader", [None, "l"], ids=["unowned", "owned"])

# Each setback is (to_height, changed_to).
Seen = namedtuple("Seen", "missing cut floor setbacks", defaults=[[], 9, None, []])


def rows_sql(first, last, branch="a"):
    return (f"SELECT h, '{branch}' || h, tx || h"
            f" FROM generate_series({first}, {last}) h, unnest('{{x, y}}'::text[]) tx")


def insert(first, last, table="t", branch="a"):
    return f"INSERT INTO {table} {rows_sql(first, last, branch)}"


def claim(first, last):
    return f"SELECT reorg_advance('c', 'l', {first}, {last}, 'a{last}')"


def add_empty(db, loader=None, tip=10, key="", rest=""):
    add_chain(db, "lag => 1", tip)
    if loader:
        db("SELECT reorg_add_loader('c', %s, 1)", loader)
    add_table(db, key=key, loader=loader, rest=rest)


def fill(db, loader=None, tip=10):
    db(f"{claim(1, tip) if loader else ''}; {insert(1, tip)}")
    add_cut(db)
    maintain(db)
    assert settle(db) == tip - 1


def add_loaded(db, loader=None, tip=10, key=""):
    add_empty(db, loader, tip, key)
    fill(db, loader, tip)


def add_partitioned(db, loader=None):
    """The partitions p1, p4 and p7 are named for their first heights."""
    add_empty(db, loader, rest="PARTITION BY RANGE (height)")
    for first, end in [(1, 4), (4, 7), (7, 20)]:
        db(f"CREATE TABLE p{first} PARTITION OF t FOR VALUES FROM ({first}) TO ({end})")
    fill(db, loader)


def maintain(db):
    db("CALL reorg_maintain()")


def guarded(db, table="t"):
    return db.one("SELECT * FROM reorg_tables WHERE tbl = %s::regclass", table)


def seen(db, table="t"):
    setbacks = db("SELECT to_height, changed_to FROM reorg_setbacks WHERE cut = 'k'"
                  " ORDER BY setback")
    now = cut(db)
    assert now.setbacks == len(setbacks)
    return Seen(missing(db, table), now.height, guarded(db, table).floor, setbacks)


def check(db, table="t", **expected):
    """Upkeep must change nothing that a user sees."""
    assert (now := seen(db, table)) == Seen(**expected), now
    maintain(db)
    assert (now := seen(db, table)) == Seen(**expected), now
    assert bool(troubles(db)) == bool(db("SELECT 1 FROM reorg_missing()")), troubles(db)


def lost(first, last):
    """What check() expects after one transaction has left this hole."""
    return {"missing": list(range(first, last + 1)), "cut": first - 1,
            "setbacks": [(first - 1, 9)]}


def troubles(db):
    """The problems of tables."""
    return {name for name in problems(db)
            if name.startswith(("rows_", "wrong_", "trigger_", "deletes_", "cut_pace"))}

"""C code reads our tables and rows by the places of their columns, so those must not move."""

import re

from support.cluster import ROOT
from support.database import fails_with

LIST = re.compile(r"/\* The columns of ([\w.]+)(\(\))?\.[^/]*/\nenum\n\{(.*?)\};", re.DOTALL)


def columns_of(db, name, is_function):
    if is_function:
        return db.value("""
            SELECT array_agg(name ORDER BY place) FROM pg_proc,
                   unnest(proargnames, proargmodes) WITH ORDINALITY a (name, mode, place)
            WHERE oid::regproc::text = %s AND mode IN ('o', 't') GROUP BY oid LIMIT 1""", name)
    return db.value("""SELECT array_agg(attname ORDER BY attnum) FROM pg_attribute
                       WHERE attrelid = %s::regclass AND attnum > 0""", name)


def test_each_enum_has_the_order_of_its_columns(db):
    lists = LIST.findall("".join(file.read_text() for file in ROOT.glob("src/*/*.[ch]")))
    ours = {name: re.findall(r"^\t[A-Z]+_(\w+)", members, re.MULTILINE)
            for name, _, members in lists}
    theirs = {name: [column.upper() for column in columns_of(db, name, is_function)]
              for name, is_function, _ in lists}
    assert len(ours) > 25
    assert ours == {name: columns[:len(ours[name])] for name, columns in theirs.items()}


def test_a_table_that_was_altered_is_not_read(db):
    db("SELECT reorg_add_chain('c'); ALTER TABLE reorg_guard.header ADD mine int")
    db("ALTER TABLE reorg_guard.header DROP mine")
    with fails_with("55000", "have been changed"):
        db("SELECT reorg_record_block('c', 1, 'a1', 'a0')")

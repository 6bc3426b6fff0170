"""A set-up script can be run twice."""

import pytest

from support.database import fails_with

TABLES = """
    CREATE TABLE blocks (height int, hash text, parent_hash text, other text);
    CREATE TABLE t (id int PRIMARY KEY, height int, block_hash text);
    CREATE TABLE balances (account text PRIMARY KEY, amount int);
    CREATE TABLE child (t int REFERENCES t)"""
# Each call, and a setting that would make it another.
CALLS = [
    ("reorg_add_chain('c', if_not_exists => true{})", "lag => 3"),
    ("reorg_add_loader('c', 'l', 1, if_not_exists => true{})", None),
    ("reorg_track_headers('blocks', 'c', if_not_exists => true{})", "hash_column => 'other'"),
    ("reorg_guard_table('t', 'c', if_not_exists => true{})", "loader => 'l'"),
    ("reorg_guard_table('child', 'c', via => 't', if_not_exists => true{})", "view_name => 'v'"),
    ("reorg_guard_state_table('balances', 'c', 'l', if_not_exists => true{})", "undo_blocks => 9"),
    ("reorg_add_cut('c', 'k', '{{t, child}}', if_not_exists => true{})", "lag => 9"),
]
CATALOG = "TABLE reorg_tables", "TABLE reorg_cuts", "TABLE reorg_loaders"


def set_up(db):
    return [db(f"SELECT {call.format('')}") for call, _ in CALLS], [db(view) for view in CATALOG]


def test_the_second_run_changes_nothing(db):
    db(TABLES)
    assert set_up(db) == set_up(db)
    with fails_with("42710", "other settings: start_height"):
        db("SELECT reorg_add_loader('c', 'l', 7, if_not_exists => true)")
    for call, setting in filter(all, CALLS):
        with fails_with("42710", "other settings: " + setting.split()[0]):
            db(f"SELECT {call.format(', ' + setting)}")


@pytest.mark.parametrize("call", [call for call, _ in CALLS])
def test_without_it_the_second_run_fails(db, call):
    db(TABLES)
    set_up(db)
    with fails_with("42710"):
        db(f"SELECT {call.format('').replace('true', 'false')}")

"""Rows with no height share the fate of the row that they refer to."""

import random

import pytest

from support.database import fails_with
from whole.setups import add_cut, missing, problems, settle

TABLES = "tx", "output", "asset"
SCHEMA = """
    CREATE TABLE tx (id text PRIMARY KEY, height int, block_hash text);
    CREATE TABLE output (tx text REFERENCES tx {action}, n int, id text, UNIQUE (tx, n));
    CREATE TABLE asset (id text, n int, tx text,
                        FOREIGN KEY (tx, n) REFERENCES output (tx, n) {action});
    CREATE INDEX ON tx (height); CREATE INDEX ON asset (tx, n)"""
ACTIONS = ["", "ON DELETE RESTRICT", "ON DELETE CASCADE", "ON DELETE SET NULL",
           "DEFERRABLE INITIALLY DEFERRED"]


def guard(db, action="", chain="", root=""):
    db(SCHEMA.format(action=action))
    db(f"""SELECT reorg_add_chain('c', lag => 1 {chain});
           SELECT reorg_add_loader('c', 'l', 1) WHERE {'loader' in root};
           SELECT reorg_guard_table('tx', 'c' {root});
           SELECT reorg_guard_table('output', 'c', via => 'tx');
           SELECT reorg_guard_table('asset', 'c', via => 'output')""")


def load(db, *blocks):
    """One row in each table, whose id is the block's hash."""
    for block in blocks:
        db(f"""INSERT INTO tx VALUES ('{block}', {block[1:]}, '{block}');
               INSERT INTO output VALUES ('{block}', 0, '{block}');
               INSERT INTO asset VALUES ('{block}', 0, '{block}')""")


def everywhere(db, source="{}"):
    """The ids that each of the tables has."""
    first, *others = (sorted(db.column(f"SELECT id FROM {source.format(table)}"))
                      for table in TABLES)
    assert others == [first, first]
    return first


def archived(db):
    return everywhere(db, "reorg_retracted(NULL::{})")


@pytest.mark.parametrize("retraction", ["immediate", "deferred"])
@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.sampled
def test_rows_are_shown_archived_and_listed_with_their_parents(db, action, retraction):
    guard(db, action, f", retraction => '{retraction}'")
    db.grow("a", 1, 4)
    load(db, "a1", "a2", "a3", "a4")
    assert everywhere(db, "{}_final") == ["a1", "a2", "a3"]

    db.grow("b", 3, 5, "a2")
    assert everywhere(db, "{}_final") == ["a1", "a2"]
    db("SELECT reorg_retract()")
    assert everywhere(db) == ["a1", "a2"]
    assert archived(db) == ["a3", "a4"]
    assert missing(db, "tx")[:2] == [3, 4]
    assert missing(db, "tx") == missing(db, "output") == missing(db, "asset")
    assert db("SELECT corrected, discarded FROM reorg_tables") == [(1, 1)] * 3

    load(db, "b3", "b4", "b5")
    db("CALL reorg_maintain()")
    assert everywhere(db, "{}_final") == ["a1", "a2", "b3", "b4"]
    assert set(problems(db)) == {"lag_breached"}


def test_the_sweep_takes_the_rows_of_a_block_that_lost_unseen(db):
    guard(db, "ON DELETE CASCADE")
    db.grow("a", 1, 300)
    load(db, "a1", "b2", "a2")
    assert everywhere(db, "{}_final") == ["a1", "a2"]
    db("CALL reorg_maintain()")
    assert (everywhere(db), archived(db)) == (["a1", "a2"], ["b2"])


def test_the_sweep_leaves_the_rows_of_a_block_that_may_yet_win(db):
    guard(db, chain=", fork_choice => 'heaviest'")
    db.grow("a", 1, 300)
    db.record(300, "b300", "a299")
    load(db, "a44", "e44", "b300")
    db("SELECT reorg_retract()")
    assert archived(db) == ["e44"]

    db.record(301, "b301", "b300")
    assert everywhere(db, "{}_final") == ["a44", "b300"]


def test_rows_come_back_with_their_parents(db):
    guard(db, root=", restore => true")
    db.grow("a", 1, 2)
    load(db, "a1", "a2")
    db.record(2, "b2", "a1")
    assert everywhere(db) == ["a1"]
    db.record(3, "a3", "a2")
    assert everywhere(db) == ["a1", "a2"]


def test_an_owned_family_is_rewound_and_cut(db):
    guard(db, root=", loader => 'l'")
    db.grow("a", 1, 4)
    for height in 1, 2, 3, 4:
        with db.transaction():
            db("SELECT reorg_advance('c', 'l', %s, %s, %s::text)", height, height, f"a{height}")
            load(db, f"a{height}")
    add_cut(db, *TABLES)
    assert (settle(db), everywhere(db, "{}_k")) == (3, ["a1", "a2", "a3"])
    db.record(4, "b4", "a3")
    assert db.value("SELECT reorg_resume('c', 'l')") == 4
    assert (everywhere(db), archived(db)) == (["a1", "a2", "a3"], ["a4"])


def test_a_cut_waits_for_a_parent_that_is_missing(db):
    guard(db)
    db.grow("a", 1, 3)
    load(db, "a1", "a2", "a3")
    add_cut(db, "asset")
    db.grow("b", 3, 6, "a2")
    load(db, "b4", "b5", "b6")
    assert settle(db) == 2
    load(db, "b3")
    db("CALL reorg_maintain()")
    assert settle(db) == 5
    assert db.column("SELECT id FROM asset_k ORDER BY 1") == ["a1", "a2", "b3", "b4", "b5"]


def test_the_past_is_told_with_the_parents(db):
    guard(db)
    db.grow("a", 1, 3)
    load(db, "a1", "a2", "a3")
    db.grow("b", 2, 4, "a1")
    assert everywhere(db, "reorg_as_of(NULL::{}, 'a2')") == ["a1", "a2"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sampled
def test_a_family_stays_together_through_random_forks(db, seed):
    dice = random.Random(seed)
    guard(db, dice.choice(ACTIONS), f", retraction => '{dice.choice(['immediate', 'deferred'])}'")
    chain, loaded = ["a0"], set()
    for branch in "abcdefghijklmnop":
        del chain[max(1, len(chain) - dice.randrange(4)):]
        for height in range(len(chain), len(chain) + dice.randint(3, 4)):
            block = f"{branch}{height}"
            order = [lambda: db.record(height, block, chain[-1]), lambda: load(db, block)]
            dice.shuffle(order)
            for step in order:
                step()
            chain.append(block)
            loaded.add(block)
        assert everywhere(db, "{}_final") == sorted(chain[1:-1])
        if dice.random() < 0.5:
            db("CALL reorg_maintain()")
    db("CALL reorg_maintain()")
    assert (everywhere(db), archived(db)) == (sorted(chain[1:]), sorted(loaded - set(chain)))


def test_a_lost_foreign_key_is_reported_until_it_is_back(db):
    guard(db)
    db.grow("a", 1, 2)
    load(db, "a1", "a2")
    db("ALTER TABLE asset DROP CONSTRAINT asset_tx_n_fkey")
    assert problems(db)["foreign_key_gone"].state == "broken"
    db.record(2, "b2", "a1")
    db("ALTER TABLE asset ADD FOREIGN KEY (tx, n) REFERENCES output (tx, n)")
    db("CALL reorg_maintain()")
    assert "foreign_key_gone" not in problems(db)
    assert (everywhere(db), archived(db)) == (["a1"], ["a2"])


def test_renames_are_followed(db):
    guard(db)
    db.grow("a", 1, 2)
    load(db, "a1", "a2")
    db("ALTER TABLE tx RENAME height TO number; ALTER TABLE asset RENAME n TO place;"
       "ALTER TABLE output RENAME tx TO made_by")
    db.record(2, "b2", "a1")
    assert (everywhere(db), archived(db)) == (["a1"], ["a2"])


def test_migrations_work_under_the_views_of_children(db):
    guard(db)
    db.grow("a", 1, 3)
    load(db, "a1", "a2", "a3")
    db("ALTER TABLE tx ALTER height TYPE bigint; ALTER TABLE output ALTER n TYPE bigint;"
       "ALTER TABLE asset ALTER id TYPE varchar(9); ALTER TABLE tx ALTER id TYPE varchar(9)")
    assert everywhere(db, "{}_final") == ["a1", "a2"]
    db.record(3, "b3", "a2")
    assert (everywhere(db), archived(db)) == (["a1", "a2"], ["a3"])
    db("DROP TABLE asset, output, tx")
    assert db("TABLE reorg_tables") == []


def test_a_child_whose_parent_is_dropped_is_broken_and_holds_up_nothing(db):
    guard(db)
    db.grow("a", 1, 2)
    load(db, "a1", "a2")
    db("DROP TABLE tx CASCADE")
    assert db.record(2, "b2", "a1").outcome == "reorg"
    db("CALL reorg_maintain()")
    assert "foreign_key_gone" in problems(db)
    db("SELECT reorg_unguard_table('asset'); SELECT reorg_unguard_table('output')")
    assert db.status().state == "ok"


def test_what_cannot_work_is_refused(db):
    guard(db)
    db("CREATE TABLE input (tx text REFERENCES tx, spent_by text REFERENCES tx)")
    with fails_with("42702", "via_column => 'spent_by' or 'tx'"):
        db("SELECT reorg_guard_table('input', 'c', via => 'tx')")
    with fails_with("42830", "no foreign key"):
        db("SELECT reorg_guard_table('input', 'c', via => 'output')")
    with fails_with("22023", "without height_column"):
        db("SELECT reorg_guard_table('input', 'c', 'tx', via => 'tx')")
    with fails_with("2BP01", "asset"):
        db("SELECT reorg_unguard_table('tx')")

    db("SELECT reorg_guard_table('input', 'c', via => 'tx', via_column => 'tx')")
    assert db.column("SELECT fix FROM reorg_check_table('input')") == [
        "CREATE INDEX ON public.input (tx);"]
    for table in "input", *reversed(TABLES):
        db("SELECT reorg_unguard_table(%s)", table)
    assert db("TABLE reorg_tables") == []

"""What loading and a reorg read, counted and not timed."""

import pytest

from support.database import fails_with

OWN_INDEX_SCANS = """
    SELECT sum(pg_stat_get_xact_numscans(oid)) FROM pg_class
    WHERE relnamespace = 'reorg_guard'::regnamespace AND relkind = 'i'"""
ROWS_READ = """
    SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables
    WHERE relname IN ('t', 't_part')"""
LAYOUTS = {
    "plain": "",
    "partitioned": "PARTITION BY RANGE (height); CREATE TABLE t_part PARTITION OF t DEFAULT",
}
A_TRIGGER = """
    CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER nothing AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION nothing()"""


def cost_of(db, statement, counter):
    with db.connection.transaction():
        before = db.value(counter)
        db(statement)
        return db.value(counter) - before


def test_advancing_finds_each_thing_once(db):
    db("SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 1)")
    db.grow("a", 1, 2)
    db("SELECT reorg_advance('c', 'l', 1, 1, 'a1')")

    # The chain, the loader, its last batch and the header; then also the tip and rival children.
    assert cost_of(db, "SELECT reorg_advance('c', 'l', 2, 2, 'a2')", OWN_INDEX_SCANS) == 4
    assert cost_of(db, "SELECT reorg_record_and_advance('c', 'l', 3, 3, 'a3', 'a2')",
                   OWN_INDEX_SCANS) == 6


def guard_rows(db, layout=""):
    """Blocks a1 to a5 have 100 rows each."""
    db(f"""CREATE TABLE t (height int, block_hash text, chain text DEFAULT 'c') {layout};
           CREATE INDEX ON t (height); SET enable_seqscan = off; SET enable_bitmapscan = off;
           SELECT reorg_add_chain('c', lag => 0);
           SELECT reorg_guard_table('t', 'c', chain_column => 'chain');
           INSERT INTO t SELECT h, 'a' || h
           FROM generate_series(1, 5) h, generate_series(1, 100)""")
    db.grow("a", 1, 5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_reorg_reads_each_row_once(db, layout):
    guard_rows(db, LAYOUTS[layout])
    read = cost_of(db, "SELECT reorg_record_block('c', 3, 'b3', 'a2')", ROWS_READ)
    assert db.value("SELECT count(*) FROM reorg_retracted(NULL::t)") == 300
    assert 300 <= read < 310


@pytest.mark.parametrize("extra", ["SELECT", A_TRIGGER], ids=["in one pass", "after a survey"])
def test_either_way_takes_the_same_rows(db, extra):
    guard_rows(db)
    db(f"""INSERT INTO t VALUES (3, 'b3', 'c'), (3, '0xA3', 'c'), (4, NULL, 'c'), (4, 'z4', 'c'),
                                (5, 'a5', 'other'), (9, 'b9', 'c'); {extra}""")
    db.record(3, "b3", "a2")
    assert db("SELECT block_hash, chain FROM t WHERE height > 2 ORDER BY height") == [
        ("b3", "c"), ("z4", "c"), ("a5", "other"), ("b9", "c")]
    assert db.value("SELECT count(*) FROM reorg_retracted(NULL::t)") == 302


def test_a_table_with_nothing_to_lose_holds_up_no_reorg(db):
    guard_rows(db)
    db.grow("a", 6, 7)
    db("INSERT INTO t VALUES (7, 'b7'); SET lock_timeout = '5s'")
    indexer = db.another()
    indexer("BEGIN; LOCK t IN SHARE MODE")
    db.record(7, "b7", "a6")
    assert db("SELECT pending, last_error FROM reorg_tables") == [(False, None)]


def test_the_condition_of_a_delete_is_of_no_use_outside_it(db):
    with fails_with("55000", "own use"):
        db("SELECT reorg_guard.is_due(1, 'a1'::text)")

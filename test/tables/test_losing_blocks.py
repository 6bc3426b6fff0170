"""Blocks that wait or lose, and orphans that a gap covers, neither block nor pass for right."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.database import chain_settings, fails_with, wait_until

UPSERT = "ON CONFLICT (hash) DO UPDATE SET parent_hash = excluded.parent_hash"
GUARD_HASHLESS = "SELECT reorg_guard_table('t', 'c', 'height', allow => '{no_hash}')"


def track(db, settings="", table_settings="", parent_key=""):
    db(f"""CREATE TABLE blocks (number bigint UNIQUE, hash text PRIMARY KEY,
                                parent_hash text {parent_key});
           SELECT reorg_add_chain('c', lag => 0 {settings});
           SELECT reorg_track_headers('blocks', 'c' {table_settings});
           INSERT INTO blocks VALUES (1, 'a1', NULL), (2, 'a2', 'a1'), (3, 'a3', 'a2')""")


def guard(db, settings, key=""):
    db(f"""CREATE TABLE t (height int, block_hash text, tx text {key});
           SELECT reorg_add_chain('c', {chain_settings(settings)});
           SELECT reorg_guard_table('t', 'c')""")


def load(db, branch, first, last):
    db("INSERT INTO t SELECT h, %s::text || h FROM generate_series(%s::int, %s) h",
       branch, first, last)


def hashes(db):
    return db.column("SELECT hash FROM blocks ORDER BY number")


def missing(db):
    return db.column("SELECT generate_series(from_height, to_height) FROM reorg_missing()")


@pytest.mark.parametrize("on_conflict", ["", UPSERT, "ON CONFLICT DO NOTHING"])
def test_waiting_header_gives_way(db, on_conflict):
    track(db)
    for row in "4, 'b4', 'b3'", "4, 'c4', 'c3'", "4, 'a4', 'a3'":
        db(f"INSERT INTO blocks VALUES ({row}) {on_conflict}")
    assert hashes(db) == ["a1", "a2", "a3", "a4"] and db.status().state == "ok"
    assert db.column("SELECT hash FROM reorg_retracted(NULL::blocks)") == ["b4"]


def test_header_that_gave_way_and_then_wins_is_missing(db):
    track(db)
    db("INSERT INTO blocks VALUES (4, 'b4', 'b3'), (4, 'c4', 'c3')")
    assert hashes(db)[-1] == "b4"
    db("INSERT INTO blocks VALUES (3, 'c3', 'a2')")
    assert db.status().tip_hash == "c4" and missing(db) == [4]


def test_refused_header_leaves_a_row_from_before_tracking(db):
    track(db)
    db("""SELECT reorg_unguard_table('blocks'), reorg_add_chain('d', lag => 0);
          SELECT reorg_track_headers('blocks', 'd'); INSERT INTO blocks VALUES (4, 'a4', 'a3')""")
    db(f"INSERT INTO blocks VALUES (3, 'b3', 'b2') {UPSERT}")
    assert db.column("SELECT hash FROM blocks_final ORDER BY number") == ["a1", "a2", "a3", "a4"]


@pytest.mark.parametrize("key", ["", "REFERENCES blocks (number)"])
def test_rows_with_no_hash_go_with_their_header(db, key):
    track(db)
    db(f"""CREATE TABLE t (height bigint {key}); {GUARD_HASHLESS};
           INSERT INTO blocks VALUES (4, 'b4', 'b3'); INSERT INTO t VALUES (3), (4)""")
    db("INSERT INTO blocks VALUES (4, 'a4', 'a3')")
    assert db.column("TABLE t") == [3] and missing(db) == [4]


@pytest.mark.parametrize("hash_column", ["", ", block_hash text"])
@pytest.mark.parametrize("swept_first", [False, True])
@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.sampled
def test_rows_with_no_hash_go_however_their_header_does(db, unique, swept_first, hash_column):
    track(db)
    if not unique:
        db("ALTER TABLE blocks DROP CONSTRAINT blocks_number_key")
    db(f"""CREATE TABLE t (height bigint, tx text {hash_column}); {GUARD_HASHLESS};
           INSERT INTO blocks VALUES (4, 'b4', 'b3'); INSERT INTO t VALUES (4, 'of b4')""")
    if swept_first:
        db.grow("a", 4, 300)
        db("SELECT reorg_retract()")
    db("INSERT INTO blocks VALUES (4, 'a4', 'a3')")
    assert db("TABLE t") == [] and missing(db) == [4]

    db("INSERT INTO t VALUES (4, 'of a4')")
    db(f"INSERT INTO blocks VALUES (4, 'a4', 'a3') {UPSERT}")
    db.grow("a", 5, 300)
    db("SELECT reorg_retract()")
    assert db.column("SELECT tx FROM t") == ["of a4"] and db.status().state == "ok"
    assert hashes(db) == ["a1", "a2", "a3", "a4"]


def test_rows_with_no_hash_of_a_later_loser_do_not_hold_up_the_winner(db):
    track(db)
    db(f"""CREATE TABLE t (height bigint PRIMARY KEY, previous bigint REFERENCES t);
           {GUARD_HASHLESS};
           INSERT INTO blocks VALUES (4, 'b4', 'b3'), (5, 'b5', 'b4');
           INSERT INTO t VALUES (3, NULL), (4, 3), (5, 4)""")
    db("INSERT INTO blocks VALUES (4, 'a4', 'a3')")
    assert db.column("SELECT height FROM t") == [3] and missing(db) == [4, 5]


def test_losing_header_does_not_hold_up_its_parent(db):
    track(db, ", fork_choice => 'heaviest'", parent_key="REFERENCES blocks")
    db("""ALTER TABLE blocks DROP CONSTRAINT blocks_number_key;
          INSERT INTO blocks VALUES (3, 'c3', 'a2'), (2, 'b2', 'a1'), (3, 'b3', 'b2')""")
    db("INSERT INTO blocks VALUES (4, 'b4', 'b3')")
    assert hashes(db) == ["a1", "b2", "b3", "b4"]


def test_upsert_of_a_header_that_its_statement_restored(db):
    track(db, table_settings=", restore => true")
    db("INSERT INTO blocks VALUES (2, 'b2', 'a1')")
    db(f"INSERT INTO blocks VALUES (4, 'a4', 'a3'), (3, 'a3', 'a2'), (2, 'a2', 'a1') {UPSERT}")
    assert hashes(db) == ["a1", "a2", "a3", "a4"]


def test_upsert_of_a_header_that_was_restored_to_another_partition(db):
    db("""CREATE TABLE blocks (number bigint PRIMARY KEY, hash text, parent_hash text)
              PARTITION BY LIST (number);
          CREATE TABLE second PARTITION OF blocks FOR VALUES IN (2);
          CREATE TABLE rest PARTITION OF blocks DEFAULT; SELECT reorg_add_chain('c', lag => 0);
          SELECT reorg_track_headers('blocks', 'c', restore => true);
          INSERT INTO blocks VALUES (1, 'a1', NULL), (2, 'a2', 'a1');
          INSERT INTO blocks VALUES (2, 'b2', 'a1')""")
    db("INSERT INTO blocks VALUES (3, 'a3', 'a2'), (2, 'a2', 'a1')"
       " ON CONFLICT (number) DO UPDATE SET hash = excluded.hash")
    assert hashes(db) == ["a1", "a2", "a3"]


def test_header_that_another_transaction_wrote_was_not_restored(db):
    track(db, table_settings=", restore => true")
    insert = "INSERT INTO blocks VALUES (4, 'a4', 'a3')"
    with db.another() as other, db.another() as watcher, ThreadPoolExecutor() as pool:
        with other.transaction():
            other(insert)
            upserted = pool.submit(db.column, f"{insert} {UPSERT} RETURNING hash")
            wait_until(lambda: watcher("SELECT pid FROM pg_locks WHERE NOT granted"))
        assert upserted.result() == ["a4"]
    with fails_with("23505", "blocks"):
        db("INSERT INTO blocks VALUES (5, 'a5', 'a4'), (5, 'a5', 'a4')")


def test_another_walk_does_not_end_the_wait(db):
    db("SELECT reorg_add_chain('c', lag => 0)")
    db.grow("a", 100, 105)
    db.record(106, "b106", "b105")
    for height in 10, 12, 11:
        db.grow("a", height, height)
    assert db.status().state == "waiting" and "b105" in db.status().reason


def test_halted_depth_grows_with_the_old_branch(db):
    db("SELECT reorg_add_chain('c', lag => 0, max_depth => 2)")
    db.grow("a", 1, 5)
    assert db.record(2, "b2", "a1").depth == 4
    db.grow("a", 6, 7)
    assert db.record(3, "b3", "b2").depth == 6


def test_row_swallowed_below_a_block_that_never_won(db):
    guard(db, "fork_choice => 'heaviest'", "PRIMARY KEY")
    db.grow("a", 1, 5)
    db.grow("b", 3, 4, "a2")
    db("INSERT INTO t VALUES (4, 'b4', 'x'), (3, 'a3', 'x'), (3, 'a3', 'y') ON CONFLICT DO NOTHING")
    assert min(missing(db)) == 3
    db.grow("a", 6, 300)
    db("SELECT reorg_retract()")
    assert min(missing(db)) == 3


def test_checkpoint_does_not_bring_deferred_orphans_back(db):
    guard(db, "retraction => 'deferred'")
    db.grow("a", 1, 5)
    load(db, "a", 1, 5)
    db("SELECT reorg_set_head('c', 'a2')")
    db.record(10, "b10", None)
    assert db.column("SELECT block_hash FROM t_final ORDER BY 1") == ["a1", "a2"]
    assert missing(db) == [3, 4, 5]
    assert db.value("SELECT corrected FROM reorg_row_counts()") == 3


def test_orphans_shown_in_a_gap_are_counted(db):
    guard(db, "lag => 50, retraction => 'off'")
    db.record(10, "a10", None)
    db.record(15, "a15", None)
    load(db, "a", 11, 15)
    db("SELECT reorg_set_head('c', 'a10')")
    db.record(1000, "b1000", None)
    load(db, "b", 11, 20)
    assert db.value("SELECT orphaned FROM reorg_row_counts()") == 5
    assert db.status().state == "orphaned"
    db("DELETE FROM t WHERE block_hash LIKE 'a%'")
    assert db.status().state == "ok"


def test_block_that_was_purged_in_part_is_not_restored(db):
    db("""CREATE TABLE t (height int, block_hash text); SELECT reorg_add_chain('c', lag => 0);
          SELECT reorg_guard_table('t', 'c', restore => true)""")
    db.grow("a", 1, 2)
    load(db, "a", 2, 2)
    db.record(2, "b2", "a1")
    db("SELECT reorg_purge('c', 'infinity')")
    load(db, "a", 2, 2)
    db("SELECT reorg_retract(); SELECT reorg_set_head('c', 'a2')")
    assert db("TABLE t") == [] and missing(db) == [2]

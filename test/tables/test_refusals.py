"""Set-up refuses what it would have to guess, and each refusal has a statement that works."""

import pytest

from support.database import fails_with
from whole.setups import add_chain, heights, problems, upto

GUARD = "SELECT reorg_guard_table('t', 'c'{})"
TRACK = "SELECT reorg_track_headers('t', 'c'{})"
INPUTS = """
    CREATE TABLE tx (id int PRIMARY KEY, block_number int, block_hash text);
    CREATE TABLE output (id int PRIMARY KEY, tx_id int NOT NULL REFERENCES tx);
    CREATE TABLE t (tx_id int NOT NULL REFERENCES tx, source int NOT NULL REFERENCES output);
    INSERT INTO tx VALUES (1, 1, 'a1'), (5, 5, 'a5');
    INSERT INTO output VALUES (1, 1); INSERT INTO t VALUES (5, 1);
    SELECT reorg_guard_table('tx', 'c'); SELECT reorg_guard_table('output', 'c', via => 'tx')"""

# The code, the table, the call, what the error names, and what is true once its hint has run.
REFUSED = [
    ("no_hash", "CREATE TABLE t (block_number int)", GUARD, "no block hash",
     "allowed = '{no_hash}'"),
    ("no_hash", "CREATE TABLE t (block_number int, evt_block_hash text, parent_block_hash text)",
     GUARD, "evt_block_hash", "hash_column = 'evt_block_hash'"),
    ("other_chains", "CREATE TABLE t (chain_id int, block_number int, block_hash text);"
     "INSERT INTO t VALUES (1, 1, 'ff'), (8453, 1, 'a1')", GUARD, "8453, 1",
     "(chain_column, chain_value) = ('chain_id', '8453')"),
    ("height_guessed", "CREATE TABLE t (width int, height int, mint_block int, block_hash text)",
     GUARD, "mint_block", "height_column = 'mint_block'"),
    ("height_guessed", "CREATE TABLE t (height int)", GUARD, "nothing shows",
     "'no_hash' = ANY (allowed)"),
    ("no_parent", "CREATE TABLE t (number int, hash text)", TRACK, "no parent hash",
     "kind = 'headers'"),
    ("no_parent", "CREATE TABLE t (number int, hash text, hash_of_previous text)", TRACK,
     "hash_of_previous", "allowed = '{}'"),
    ("uncles", "CREATE TABLE t (number int, hash text, parent_hash text, won bool);"
     "CREATE UNIQUE INDEX ON t (number) WHERE won", TRACK, "won", "canonical_column = 'won'"),
    ("uncles", "CREATE TABLE t (number int, hash text, parent_hash text, canonical bool)", TRACK,
     "canonical", "canonical_column = 'canonical'"),
    ("no_hash", "CREATE TABLE t AS SELECT generate_series(1, 40) AS block_number,"
     " NULL::text AS block_hash; CREATE INDEX ON t (block_number)", GUARD, "is empty",
     "allowed = '{no_hash}'"),
    ("row_versions", "CREATE TABLE t (vid int PRIMARY KEY, block_range int4range);"
     "INSERT INTO t VALUES (1, '[1,)')", GUARD, "block_range", "kind = 'state'"),
    ("older_parent", INPUTS, GUARD.format(", via => 'output'{}"), "older block",
     "via = 'tx'::regclass"),
    ("unreleased_rows", "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);"
     "SELECT reorg_add_loader('c', 'l', 6)", "SELECT reorg_guard_state_table('t', 'c', 'l'{})",
     "not released", "kind = 'state'"),
    ("row_versions", "CREATE TABLE t (id int PRIMARY KEY, _block_range int8range, block_hash text,"
     " block_number bigint GENERATED ALWAYS AS (lower(_block_range)) STORED)", GUARD,
     "_block_range", "kind = 'state'"),
]
each_refusal = pytest.mark.parametrize("code, table, call, words, then", REFUSED,
                                       ids=[case[0] for case in REFUSED])


@each_refusal
def test_the_hint_works(db, code, table, call, words, then):
    """Cases 89, 90, 91 and 93."""
    add_chain(db, "lag => 2")
    db(table)
    with fails_with("55000", words) as caught:
        db(call.format(""))
    assert code in caught.value.diag.message_hint or code == "row_versions"
    assert db("SELECT 1 FROM reorg_tables WHERE tbl = 't'::regclass") == []
    db(caught.value.diag.message_hint)
    assert db.value(f"SELECT {then} FROM reorg_tables WHERE tbl = 't'::regclass")
    db("CALL reorg_maintain()")
    assert "guard_unsafe" not in problems(db)


@each_refusal
@pytest.mark.sampled
def test_a_finding_can_be_allowed(db, code, table, call, words, then):
    add_chain(db, "lag => 2")
    db(table.replace("vid int", "block_number int"))
    db(call.format(f", allow => '{{{code}, no_hash}}'"))
    assert code in db.value("SELECT allowed FROM reorg_tables WHERE tbl = 't'::regclass")
    assert db("SELECT 1 FROM reorg_check_table('t', 'c') WHERE severity = 'error'") == []


@pytest.mark.parametrize("columns", [
    "block_number int, l1_block_hash text, l2_block_hash text",
    "height int, block_hash text, mint_block int",
    "evm_chain_id int, block_number int, block_hash text"])
def test_a_hint_does_not_choose_without_evidence(db, columns):
    add_chain(db)
    db(f"CREATE TABLE t ({columns})")
    with fails_with("55000") as caught:
        db(GUARD.format(""))
    assert all(line.startswith("--") for line in caught.value.diag.message_hint.splitlines())


@pytest.mark.parametrize("columns", [
    "height int, block_hash text, index_in_block int",
    "number int, hash text, parent_hash text, l1_block_number int",
    "block_number int, block_hash text, dest_chain_id int",
    "block_number int, block_hash text, old text, new text"])
def test_an_ordinary_table_is_taken(db, columns):
    add_chain(db)
    db(f"CREATE TABLE t ({columns}); {GUARD.format('')}")
    assert problems(db) == {}


def test_an_older_parent_is_reported_when_rows_show_it(db):
    add_chain(db)
    db(INPUTS + "; DELETE FROM t;" + GUARD.format(", via => 'output'"))
    db("CALL reorg_maintain()")
    assert problems(db) == {}
    db("INSERT INTO t VALUES (5, 1)")
    assert "older block" in problems(db)["guard_unsafe"].detail


def test_a_block_waits_for_a_parent_that_it_knows_only_by_height(db):
    db("""SELECT reorg_add_chain('c', lag => 0);
          CREATE TABLE t (slot bigint PRIMARY KEY, blockhash text, parent_slot bigint);
          SELECT reorg_track_headers('t', 'c');
          INSERT INTO t VALUES (10, 'a10', 9), (12, 'a12', 10), (13, 'b13', 11)""")
    assert db.status().state == "waiting"
    db("INSERT INTO t VALUES (11, 'b11', 10)")
    assert db.column("SELECT blockhash FROM t_final ORDER BY slot") == ["a10", "b11", "b13"]


def test_an_unknown_code_is_refused_with_the_known_ones(db):
    add_chain(db)
    db("CREATE TABLE t (block_number int)")
    with fails_with("22023") as caught:
        db(GUARD.format(", allow => '{nohash}'"))
    assert "no_hash" in str(caught.value)
    assert db.column("SELECT code FROM reorg_check_table('t')") == ["no_hash", "no_index"]


@pytest.mark.parametrize("columns", [
    "number int, hash text, raw jsonb, parent_hash text GENERATED ALWAYS AS (raw ->> 'up') STORED",
    "raw jsonb, number int GENERATED ALWAYS AS ((raw ->> 'n')::int) STORED,"
    " hash text GENERATED ALWAYS AS (raw ->> 'h') STORED, parent_hash text"])
def test_a_tracked_table_may_have_generated_columns(db, columns):
    """Case 92."""
    db(f"SELECT reorg_add_chain('c', lag => 0); CREATE TABLE t ({columns}); {TRACK.format('')}")
    plain = ", ".join(db.column("SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass"
                                " AND attnum > 0 AND attgenerated = ''"))
    db(f"""INSERT INTO t ({plain}) SELECT {plain}
           FROM (VALUES (1, 'a1', 'a0'), (2, 'a2', 'a1'), (3, 'a3', 'a2'), (2, 'b2', 'a1'))
                    b (number, hash, parent_hash),
                jsonb_build_object('n', number, 'h', hash, 'up', parent_hash) raw""")
    assert db.column("SELECT hash FROM t_final ORDER BY number") == ["a1", "b2"]
    assert db("SELECT depth, exact FROM reorg_events") == [(2, True)]


def test_parents_may_be_slots(db):
    """Case 92, in the shape of Solana's geyser plugin."""
    db("""SELECT reorg_add_chain('c', lag => 0);
          CREATE TABLE slot (slot bigint PRIMARY KEY, parent bigint, status text);
          SELECT reorg_track_headers('slot', 'c', parent_column => 'parent');
          INSERT INTO slot VALUES (10, 9), (11, 10), (12, 11), (13, 10), (14, 13)""")
    assert db.column("SELECT slot FROM slot_final ORDER BY 1") == [10, 13, 14]
    assert db.histogram() == {2: 1}


def test_parents_may_be_ids(db):
    """In the shape of cardano-db-sync."""
    db("""SELECT reorg_add_chain('c', lag => 0);
          CREATE TABLE block (id int PRIMARY KEY, block_no int, hash bytea,
                              previous_id int REFERENCES block);
          SELECT reorg_track_headers('block', 'c', 'block_no', parent_column => 'previous_id');
          INSERT INTO block VALUES (7, 1, 'a1', NULL), (8, 2, 'a2', 7), (9, 3, 'a3', 8);
          INSERT INTO block VALUES (10, 2, 'b2', 7)""")
    assert db.column("SELECT id FROM block ORDER BY 1") == [7, 10]


@pytest.fixture
def owned(db):
    add_chain(db)
    db("""CREATE TABLE t (height int, block_hash text, n int); SELECT reorg_add_loader('c', 'l', 1);
          SELECT reorg_guard_table('t', 'c', loader => 'l');
          SELECT reorg_advance('c', 'l', 1, 4, 'a4');
          INSERT INTO t SELECT h, 'a' || h, h FROM generate_series(1, 4) h""")
    return db


@pytest.mark.parametrize("change, bookmark, words", [
    ("SELECT", "a5", "has not loaded"),
    ("DELETE FROM t WHERE height = 2", "a4", "may lack rows at height 2"),
    ("SELECT reorg_record_block('c', 4, 'b4', 'a3');"
     "ALTER TABLE t ALTER n TYPE bigint USING n * 100", "a4", "did not follow")])
def test_as_of_gives_no_short_or_mixed_answer(owned, change, bookmark, words):
    """Case 97."""
    assert heights(owned, "reorg_as_of(NULL::t, 'a4')") == upto(4)
    owned(change)
    with fails_with("55000", words):
        owned(f"SELECT * FROM reorg_as_of(NULL::t, '{bookmark}')")
    assert heights(owned, "reorg_as_of(NULL::t, 'a1')") == [1]


def test_as_of_knows_that_a_batch_which_was_cut_short_had_been_loaded(owned):
    owned("SELECT reorg_record_block('c', 6, 'a6', 'a5'), reorg_advance('c', 'l', 5, 6, 'a6')")
    owned.record(6, "b6", "a5")
    assert heights(owned, "reorg_as_of(NULL::t, 'a6')") == upto(4)

"""Tables shaped like those of well-known indexers, guarded by following the hints."""

import psycopg
import pytest

from support.database import fails_with
from support.following import Followed
from support.mock_node import MockEvm
from whole.setups import heights, problems, upto

HASH = "sha256(convert_to({}, 'utf8'))"
UNCLES = """
    CREATE TABLE blocks (hash text PRIMARY KEY, number int, parent_hash text, consensus boolean);
    CREATE UNIQUE INDEX ON blocks (number) WHERE consensus;
    CREATE INDEX ON blocks (number)"""
SERIAL_IDS = """
    CREATE TABLE block (id bigserial PRIMARY KEY, hash text UNIQUE, block_no int,
                        previous_id bigint REFERENCES block);
    CREATE TABLE tx (id bigserial PRIMARY KEY, hash text,
                     block_id bigint NOT NULL REFERENCES block);
    CREATE TABLE tx_out (id bigserial PRIMARY KEY, tx_id bigint NOT NULL REFERENCES tx,
                         consumed_by_tx_id bigint REFERENCES tx ON DELETE SET NULL);
    CREATE INDEX ON block (block_no)"""


def hint_of(db, statement):
    with pytest.raises(psycopg.Error) as caught:
        db(statement)
    return caught.value.diag.message_hint


def follow_findings(db, table):
    """Run the first fix, again and again, until preflight finds nothing."""
    for _ in range(8):
        found = db("SELECT fix FROM reorg_check_table(%s)", table)
        if not found:
            return
        db(found[0].fix)
    pytest.fail(f"the hints go round: {found}")


def test_uncles_are_no_headers(db):
    """Case 56, in the shape of Blockscout."""
    db(f"{UNCLES}; SELECT reorg_add_chain('c', lag => 0)")
    (finding,) = db("SELECT * FROM reorg_check_table('blocks', 'c') WHERE fix ~ 'canonical_column'")
    db(finding.fix)
    db("INSERT INTO blocks SELECT 'a' || h, h, 'a' || h - 1, true FROM generate_series(1, 7) h;"
       "INSERT INTO blocks VALUES ('u5', 5, 'a4', false), ('u7', 7, 'a6', false)")
    db("CALL reorg_maintain()")
    assert (db.status().tip_height, problems(db)) == (7, {})
    assert db.column("SELECT hash FROM blocks_final ORDER BY 1") == [f"a{h}" for h in upto(7)]
    assert db.value("SELECT count(*) FROM blocks") == 9

    db("UPDATE blocks SET consensus = false WHERE hash = 'a7';"
       "UPDATE blocks SET consensus = true WHERE hash = 'u7'")
    db("CALL reorg_maintain()")
    assert db.column("SELECT hash FROM blocks_final WHERE number = 7") == ["u7"]
    assert (db.histogram(), db.value("SELECT count(*) FROM blocks")) == ({1: 1}, 9)


def test_a_tracked_table_with_uncles_is_told_to_name_its_flag(db):
    db(f"{UNCLES}; SELECT reorg_add_chain('c'); SELECT reorg_track_headers('blocks', 'c')")
    follow_findings(db, "blocks")
    assert db.value("SELECT canonical_column FROM reorg_tables") == "consensus"


def test_a_stray_row_does_not_overrule_a_node_that_never_moved(db):
    """Case 57."""
    with MockEvm(7) as node:
        Followed(db, node, settings="lag => 0", start_height=0).wait_for_tip()
        node.wait_for_polls()
        db("CREATE TABLE blocks (hash text, height int, parent_hash text);"
           "SELECT reorg_track_headers('blocks', 'c');"
           "INSERT INTO blocks SELECT hash, height, parent_hash FROM reorg_blocks WHERE height > 0"
           " ORDER BY height")
        db("INSERT INTO blocks SELECT '0xbad', 5, hash FROM blocks WHERE height = 4")
        db("CALL reorg_maintain()")
        assert (heights(db, "blocks_final"), db.histogram()) == (upto(7), {})
        assert db.value("SELECT count(*) FROM blocks WHERE hash <> '0xbad'") == 7


def test_parents_of_another_kind_are_left_unchecked(db):
    db("""CREATE TABLE blocks (height int, hash text, parent_hash text);
          SELECT reorg_add_chain('c');
          SELECT reorg_track_headers('blocks', 'c', check_parents => false);
          INSERT INTO blocks SELECT h, 'a' || h, 'other' || h FROM generate_series(1, 5) h""")
    assert (db.status().tip_height, db.status().state) == (5, "ok")


def test_a_serial_id_is_no_height(db):
    """Case 58, in the shape of cardano-db-sync."""
    db(f"{SERIAL_IDS}; SELECT reorg_add_chain('c', lag => 0);"
       "SELECT reorg_track_headers('block', 'c', 'block_no', 'hash')")
    with fails_with("42P10", "is not a height"):
        db("SELECT reorg_guard_table('tx', 'c', height_column => 'block_id')")
    db(hint_of(db, "SELECT reorg_guard_table('tx_out', 'c')"))
    for table in "tx", "tx_out":
        follow_findings(db, table)
    assert db.column("SELECT via::text FROM reorg_tables ORDER BY 1") == ["block", "tx", None]

    def add_block(hash, height):
        db(f"""INSERT INTO block (hash, block_no) VALUES ('{hash}', {height});
               INSERT INTO tx (hash, block_id) SELECT hash, id FROM block WHERE hash = '{hash}';
               INSERT INTO tx_out (tx_id) SELECT id FROM tx WHERE hash = '{hash}'""")

    for height in 101, 102, 103:
        add_block(f"a{height}", height)
    add_block("b103", 103)
    db("CALL reorg_maintain()")
    assert db.column("SELECT hash FROM tx_out_final o JOIN tx ON tx.id = tx_id ORDER BY 1") == [
        "a101", "a102", "b103"]
    assert db.value("SELECT count(*) FROM reorg_retracted(NULL::tx_out)") == 1


def test_the_findings_of_a_parent_lead_to_its_whole_family(db):
    db(f"{SERIAL_IDS}; SELECT reorg_add_chain('c');"
       "SELECT reorg_track_headers('block', 'c', 'block_no', 'hash')")
    for table in "block", "tx", "tx_out":
        follow_findings(db, table)
    assert db.value("SELECT count(*) FROM reorg_tables") == 3


def lineage_of(db, tip):
    db(f"""SELECT reorg_add_chain('c');
           SELECT count(*) FROM generate_series(1, {tip}) h, reorg_record_block('c', h,
               {HASH.format("'a' || h")}, {HASH.format("'a' || h - 1")})""")


def table_of(db, hash, count):
    db(f"""CREATE TABLE t (height int, block_hash bytea); CREATE INDEX ON t (height);
           INSERT INTO t SELECT h, {hash} FROM generate_series(1, {count}) h""")


MISTAKES = {
    "another kind of hash": HASH.format("'index' || h"),
    "opposite byte order": "(SELECT string_agg(substr({}, i, 1), '' ORDER BY i DESC)"
                           " FROM generate_series(1, 32) i)".format(HASH.format("'a' || h")),
    "height column is off": HASH.format("'a' || h + 1"),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_doubt_deletes_nothing(db, cause):
    """Case 59, in the shape of the Stacks API, whose blocks have two hashes."""
    lineage_of(db, 1000)
    table_of(db, MISTAKES[cause], 1000)
    assert db("SELECT 1 FROM reorg_check_table('t', 'c') WHERE strpos(problem, %s) > 0", cause)

    db("SELECT reorg_guard_table('t', 'c')")
    for statement in "CALL reorg_maintain()", "SELECT reorg_retract()", "CALL reorg_maintain()":
        db(statement)
    assert heights(db) == upto(1000)
    assert db.status().state == "broken"
    assert cause in problems(db)["hashes_unknown"].detail

    db("UPDATE t SET block_hash = " + HASH.format("'a' || height"))
    db("CALL reorg_maintain()")
    assert (heights(db), problems(db)) == (upto(1000), {})


def test_a_table_that_goes_wrong_later_keeps_its_rows_until_an_admin_overrules(db):
    lineage_of(db, 700)
    table_of(db, HASH.format("'a' || h"), 200)
    db("SELECT reorg_guard_table('t', 'c')")
    db("CALL reorg_maintain()")
    db(f"INSERT INTO t SELECT h, {HASH.format('h::text')} FROM generate_series(201, 400) h")
    db("CALL reorg_maintain()")
    assert (heights(db), heights(db, "t_final")) == (upto(400), upto(200))

    db(problems(db)["hashes_unknown"].fix)
    db("CALL reorg_maintain()")
    assert (heights(db), list(problems(db))) == (upto(200), ["rows_missing"])


def test_a_deep_reorg_whose_headers_are_known_is_not_doubted(db):
    db("SELECT reorg_add_chain('c', max_depth => 500, retraction => 'deferred');"
       "CREATE TABLE t (height int, block_hash text); CREATE INDEX ON t (height);"
       "SELECT reorg_guard_table('t', 'c')")
    db.grow("a", 1, 300)
    db("INSERT INTO t SELECT h, 'a' || h FROM generate_series(1, 300) h")
    db.grow("b", 11, 301, "a10")
    db("CALL reorg_maintain()")
    assert heights(db) == upto(10)


def test_a_table_updated_in_place_is_led_to_a_state_table(db):
    """Case 60, in the shape of Solana's plugin."""
    db("SELECT reorg_add_chain('c');"
       "CREATE TABLE account (pubkey bytea PRIMARY KEY, lamports bigint, slot bigint);"
       "CREATE INDEX ON account (slot); SELECT reorg_guard_table('account', 'c', 'slot')")
    (finding,) = db("SELECT * FROM reorg_check_table('account') WHERE problem ~ 'state table'")
    db(finding.fix)
    assert db.value("SELECT kind FROM reorg_tables") == "state"

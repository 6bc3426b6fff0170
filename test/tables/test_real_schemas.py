"""Tables shaped like those of well-known indexers, guarded by following the hints."""

import psycopg
import pytest

from support.database import fails_with
from support.following import Followed
from support.mock_node import MockEvm
from whole.setups import heights, problems, upto

pytestmark = pytest.mark.sampled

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


def flagged_family(db):
    db(f"""{UNCLES}; SELECT reorg_add_chain('c', lag => 1);
           CREATE TABLE tx (hash text UNIQUE, block text NOT NULL REFERENCES blocks);
           CREATE INDEX ON tx (block);
           SELECT reorg_track_headers('blocks', 'c', canonical_column => 'consensus');
           SELECT reorg_guard_table('tx', 'c', via => 'blocks');
           SELECT reorg_add_cut('c', 'paid', '{{blocks, tx}}');
           INSERT INTO blocks SELECT 'a' || h, h, 'a' || h - 1, true FROM generate_series(1, 7) h;
           INSERT INTO tx SELECT 't' || number, hash FROM blocks""")


def cut_height(db):
    return db.value("SELECT height FROM reorg_settle()")


def test_a_canonical_block_whose_flag_is_cleared_is_missing(db):
    flagged_family(db)
    assert cut_height(db) == 6
    db("UPDATE blocks SET consensus = false WHERE number = 4")
    assert (db.value("SELECT height FROM reorg_cuts"), db.status().state) == (3, "missing")
    assert db("SELECT tbl::text, from_height, to_height FROM reorg_missing()") == [
        ("blocks", 4, 4), ("tx", 4, 4)]

    db("UPDATE blocks SET consensus = true WHERE number = 4")
    assert (cut_height(db), problems(db)) == (6, {})


def test_a_block_whose_cleared_flag_moves_it_to_another_partition_is_missing(db):
    db("""CREATE TABLE blocks (hash text, number int, parent_hash text, consensus boolean)
              PARTITION BY LIST (consensus);
          CREATE TABLE main PARTITION OF blocks FOR VALUES IN (true);
          CREATE TABLE uncles PARTITION OF blocks DEFAULT;
          CREATE INDEX ON blocks (number); SELECT reorg_add_chain('c', lag => 1);
          SELECT reorg_track_headers('blocks', 'c', canonical_column => 'consensus');
          SELECT reorg_add_cut('c', 'paid', '{blocks}');
          INSERT INTO blocks SELECT 'a' || h, h, 'a' || h - 1, true FROM generate_series(1, 7) h""")
    assert cut_height(db) == 6
    db("UPDATE blocks SET consensus = false WHERE number = 4")
    assert (db.value("SELECT height FROM reorg_cuts"), db.status().state) == (3, "missing")

    db("UPDATE blocks SET consensus = true WHERE number = 4")
    assert (cut_height(db), problems(db)) == (6, {})


def test_a_key_that_the_children_of_an_uncle_would_keep_is_warned_of(db):
    flagged_family(db)
    follow_findings(db, "tx")
    db("""UPDATE blocks SET consensus = false WHERE number = 7;
          INSERT INTO blocks VALUES ('b7', 7, 'a6', true), ('b8', 8, 'b7', true);
          INSERT INTO tx VALUES ('t7', 'b7'), ('t8', 'b8') ON CONFLICT DO NOTHING""")
    assert (cut_height(db), problems(db)) == (7, {})
    assert db.column("SELECT block FROM tx_paid WHERE hash = 't7'") == ["b7"]


@pytest.mark.parametrize("order", ["flag first", "rows first"])
def test_a_transaction_that_is_in_both_blocks_is_there_once_or_listed(db, order):
    """Case 81."""
    flagged_family(db)
    switch = "UPDATE blocks SET consensus = true WHERE hash IN ('b7', 'b8')"
    load = "INSERT INTO tx VALUES ('t7', 'b7'), ('u7', 'b7'), ('t8', 'b8') ON CONFLICT DO NOTHING"
    db("UPDATE blocks SET consensus = false WHERE number = 7")
    db("INSERT INTO blocks VALUES ('b7', 7, 'a6', false), ('b8', 8, 'b7', false)")
    if order == "flag first":
        db(switch)
        db(load)
    else:
        db(load)
        db(switch)
        assert (cut_height(db), db.status().state) == (6, "missing")
        db(load)
        db(problems(db)["rows_missing"].fix)
    assert (cut_height(db), problems(db)) == (7, {})
    assert db.column("SELECT block FROM tx_paid WHERE hash = 't7'") == ["b7"]
    assert db("SELECT * FROM reorg_retracted(NULL::tx)") == [("t7", "a7")]


def test_a_cut_waits_for_children_that_are_written_after_their_blocks(db):
    flagged_family(db)
    db("INSERT INTO blocks SELECT 'a' || h, h, 'a' || h - 1, true FROM generate_series(8, 12) h")
    assert cut_height(db) == 6
    db("INSERT INTO tx SELECT 't' || number, hash FROM blocks WHERE number > 7")
    assert cut_height(db) == 11

    db("INSERT INTO blocks SELECT 'a' || h, h, 'a' || h - 1, true FROM generate_series(13, 900) h;"
       "INSERT INTO tx SELECT 't' || number, hash FROM blocks WHERE number BETWEEN 13 AND 400")
    assert [cut_height(db) for _ in range(3)][-1] == 399


def test_the_chain_column_of_a_flagged_table_can_change_type(db):
    db("""CREATE TABLE blocks (net int, hash text, number int, parent_hash text, consensus boolean);
          SELECT reorg_add_chain('c', lag => 0);
          SELECT reorg_track_headers('blocks', 'c', chain_column => 'net', chain_value => '1',
                                     canonical_column => 'consensus');
          ALTER TABLE blocks ALTER net TYPE bigint;
          INSERT INTO blocks VALUES (1, 'a1', 1, 'a0', true), (1, 'a2', 2, 'a1', false),
                                    (2, 'x9', 9, 'x8', true)""")
    assert db.status().tip_height == 1
    db("UPDATE blocks SET consensus = true")
    assert (db.status().tip_height, problems(db)) == (2, {})


def test_a_tracked_table_with_uncles_is_told_to_name_its_flag(db):
    db(f"{UNCLES}; SELECT reorg_add_chain('c', lag => 0)")
    with fails_with("55000", "consensus") as caught:
        db("SELECT reorg_track_headers('blocks', 'c')")
    db(caught.value.diag.message_hint)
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
          SELECT reorg_add_chain('c', lag => 0);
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
    db(f"{SERIAL_IDS}; SELECT reorg_add_chain('c', lag => 0);"
       "SELECT reorg_track_headers('block', 'c', 'block_no', 'hash')")
    for table in "block", "tx", "tx_out":
        follow_findings(db, table)
    assert db.value("SELECT count(*) FROM reorg_tables") == 3


def guard_transactions(db):
    """Ten blocks, with one transaction each, whose id is its height."""
    db(f"""{SERIAL_IDS}; SELECT reorg_add_chain('c', lag => 0); DROP TABLE tx_out;
           CREATE INDEX ON tx (block_id);
           SELECT reorg_track_headers('block', 'c', 'block_no', 'hash');
           SELECT reorg_guard_table('tx', 'c', via => 'block');
           INSERT INTO block (hash, block_no) SELECT 'a' || h, h FROM generate_series(1, 10) h;
           INSERT INTO tx (block_id) SELECT id FROM block ORDER BY id""")


def replace_the_tip(db):
    db("INSERT INTO block (hash, block_no) VALUES ('b10', 10)")


@pytest.mark.parametrize("guarded", [False, True])
def test_a_storage_slot_is_no_height(db, guarded):
    guard_transactions(db)
    db("CREATE TABLE storage (tx_id bigint NOT NULL REFERENCES tx, slot numeric);"
       "INSERT INTO storage VALUES (1, 500), (10, 0)")
    if guarded:
        db("SELECT reorg_guard_table('storage', 'c', allow => '{height_guessed, no_hash}')")
    for table in "tx", "storage":
        follow_findings(db, table)
    replace_the_tip(db)
    assert db.column("SELECT slot FROM storage") == [500]


@pytest.mark.parametrize("spent", ["tx", "output"])
def test_the_advice_does_not_guess_between_two_parents(db, spent):
    guard_transactions(db)
    db(f"""CREATE TABLE output (id bigint PRIMARY KEY, tx_id bigint NOT NULL REFERENCES tx);
           INSERT INTO output VALUES (1, 1);
           SELECT reorg_guard_table('output', 'c', via => 'tx');
           CREATE TABLE input (spent bigint NOT NULL REFERENCES {spent},
                               tx_id bigint NOT NULL REFERENCES tx);
           INSERT INTO input VALUES (1, 10)""")
    hint = hint_of(db, "SELECT reorg_guard_table('input', 'c')")
    db(hint)
    assert db("SELECT 1 FROM reorg_tables WHERE tbl = 'input'::regclass") == []

    _, spending = (line.removeprefix("--") for line in hint.splitlines() if "SELECT" in line)
    db(spending)
    replace_the_tip(db)
    assert db("SELECT * FROM reorg_retracted(NULL::input)") == [(1, 10)]


@pytest.mark.parametrize("guarded", [False, True])
def test_an_account_that_refers_to_its_last_transaction_is_led_to_a_state_table(db, guarded):
    guard_transactions(db)
    db("CREATE TABLE account (address text PRIMARY KEY, last_tx bigint NOT NULL REFERENCES tx);"
       "INSERT INTO account VALUES ('ann', 1)")
    if guarded:
        db("SELECT reorg_guard_table('account', 'c', via => 'tx')")
    db(db.value("SELECT fix FROM reorg_check_table('account', 'c') WHERE problem ~ 'state table'"))

    db("INSERT INTO block (hash, block_no) VALUES ('a11', 11); INSERT INTO tx VALUES (11, '', 11);"
       "SELECT reorg_advance('c', 'account', 11, 11, 'a11'); UPDATE account SET last_tx = 11")
    db("INSERT INTO block (hash, block_no) VALUES ('b11', 11)")
    assert db("TABLE account") == [("ann", 1)]


def test_the_child_of_a_shared_state_table_is_led_to_a_guard_on_each_chain(db):
    db("""CREATE TABLE owner (net int, token int, PRIMARY KEY (net, token));
          CREATE TABLE approval (chain int, token int, PRIMARY KEY (chain, token),
                                 FOREIGN KEY (chain, token) REFERENCES owner ON DELETE CASCADE)""")
    for chain, net in ("c", 1), ("d", 2):
        db(f"""SELECT reorg_add_chain('{chain}', lag => 0),
                      reorg_add_loader('{chain}', 'l{net}', 1);
               SELECT reorg_guard_state_table('owner', '{chain}', 'l{net}', chain_column => 'net',
                                              chain_value => '{net}')""")
        db(db.value("SELECT fix FROM reorg_check_table('owner', %s)", chain))

    db("SELECT reorg_record_and_advance('d', 'l2', 1, 1, 'a1', 'a0');"
       "INSERT INTO owner VALUES (2, 7); INSERT INTO approval VALUES (2, 7)")
    db("SELECT reorg_record_and_advance('d', 'l2', 2, 2, 'a2', 'a1'); DELETE FROM owner")
    db("SELECT reorg_record_block('d', 2, 'b2', 'a1')")
    assert db("TABLE approval") == [(2, 7)]


@pytest.mark.parametrize("kind", ["state", "rows"])
def test_the_advice_does_not_give_a_chain_the_rows_of_another(db, kind):
    height = ", block_number int" if kind == "rows" else ""
    db(f"""CREATE TABLE parent (net int, id int {height}, PRIMARY KEY (net, id));
           CREATE TABLE child (net int, id int {height}, PRIMARY KEY (net, id),
                               FOREIGN KEY (net, id) REFERENCES parent);
           SELECT reorg_add_chain(c, lag => 0), reorg_add_loader(c, 'l', 1)
           FROM unnest('{{c, d}}'::text[]) c;
           SELECT reorg_guard_{'table' if height else 'state_table'}(
               'parent', 'c', loader => 'l', chain_column => 'net', chain_value => '1')""")
    db(db.value("SELECT fix FROM reorg_check_table(%s, 'd')"
                " WHERE code IN ('unguarded_child', 'no_height')",
                "parent" if height else "child"))
    assert db("SELECT 1 FROM reorg_tables WHERE chain = 'd'") == []


def lineage_of(db, tip):
    db(f"""SELECT reorg_add_chain('c', lag => 0);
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

    with fails_with("55000", "matches no header"):
        db("SELECT reorg_guard_table('t', 'c')")
    db("SELECT reorg_guard_table('t', 'c', allow => '{hashes_unknown}')")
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


@pytest.mark.parametrize("spacing, kept", [(40, True), (1, False)])
def test_a_few_strange_rows_are_doubted_unless_one_fork_explains_them(db, spacing, kept):
    lineage_of(db, 700)
    db(f"""CREATE TABLE t (height int, block_hash text); CREATE INDEX ON t (height);
           INSERT INTO t SELECT n * {spacing}, 'f' || n FROM generate_series(1, 5) n;
           SELECT reorg_guard_table('t', 'c')""")
    db("CALL reorg_maintain()")
    assert (len(heights(db)), "hashes_unknown" in problems(db)) == (5 * kept, kept)


def test_a_deep_reorg_whose_headers_are_known_is_not_doubted(db):
    db("SELECT reorg_add_chain('c', lag => 0, max_depth => 500, retraction => 'deferred');"
       "CREATE TABLE t (height int, block_hash text); CREATE INDEX ON t (height);"
       "SELECT reorg_guard_table('t', 'c')")
    db.grow("a", 1, 300)
    db("INSERT INTO t SELECT h, 'a' || h FROM generate_series(1, 300) h")
    db.grow("b", 11, 301, "a10")
    db("CALL reorg_maintain()")
    assert heights(db) == upto(10)


def test_a_table_updated_in_place_is_led_to_a_state_table(db):
    """Case 60, in the shape of Solana's plugin."""
    db("SELECT reorg_add_chain('c', lag => 0);"
       "CREATE TABLE account (pubkey bytea PRIMARY KEY, lamports bigint, slot bigint);"
       "CREATE INDEX ON account (slot);"
       "SELECT reorg_guard_table('account', 'c', 'slot', allow => '{no_hash}')")
    (finding,) = db("SELECT * FROM reorg_check_table('account') WHERE problem ~ 'state table'")
    db(finding.fix)
    assert db.value("SELECT kind FROM reorg_tables") == "state"

"""Wrong rows that stay in a table are hidden, counted and remembered until they are gone."""

import pytest

from model.blocks import plain_rows
from support.database import fails_with

ZEROS = "0x" + "0" * 64
REFUSE = """
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
    CREATE TRIGGER refuse BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION refuse()"""
VETO = "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"


def guard(db, retraction, last, hash_type="text", lag=0):
    db(f"""CREATE TABLE t (height int, block_hash {hash_type}, tx text); CREATE INDEX ON t (height);
           SELECT reorg_add_chain('c', {lag}, '{retraction}', keep_blocks => 10);
           SELECT reorg_guard_table('t', 'c')""")
    db.grow("a", 1, last)


def shown(db):
    """The view's rows, which its form for Citus must agree with."""
    rows = db.column("SELECT tx FROM t_final ORDER BY 1")
    assert sorted(row.tx for row in plain_rows(db, "t", "tx")) == rows
    return rows


def stored(db):
    return db.column("SELECT tx FROM t ORDER BY 1")


def missing(db):
    return db.column("SELECT generate_series(from_height, to_height) FROM reorg_missing()")


def suspects(db):
    return db("SELECT from_height, to_height FROM reorg_guard.suspect ORDER BY 1")


@pytest.mark.parametrize("sweep", ["SELECT reorg_retract()", "CALL reorg_maintain()"])
def test_sweep_with_retraction_off_shows_nothing_new(db, sweep):
    """Case 28."""
    guard(db, "off", 600)
    db("INSERT INTO t VALUES (20, 'ff', 'x'), (21, 'ff', 'y'), (10, 'a11', 'z'), (11, 'a11', 'r')")
    assert shown(db) == ["r"]
    for _ in range(2):
        db(sweep)
        assert shown(db) == ["r"] and stored(db) == ["r", "x", "y", "z"]
    assert db.status().verified_height == 344 and missing(db) == [10, 20, 21]
    assert db("SELECT hash FROM reorg_blocks WHERE status <> 'canonical'") == []

    db("SELECT reorg_dismiss('t', 0, 600); SELECT reorg_retract('c', 0)")
    assert missing(db) == [] and suspects(db) == [(10, 10), (20, 21)]
    db("DELETE FROM t WHERE tx = 'x'; SELECT reorg_retract()")
    assert suspects(db) == [(10, 10), (21, 21)]
    db("SELECT reorg_alter_chain('c', retraction => 'immediate')")
    db(sweep)
    assert stored(db) == ["r"] and suspects(db) == []


@pytest.mark.parametrize("retraction", ["immediate", "deferred"])
@pytest.mark.parametrize("no_hash", [None, "", ZEROS])
@pytest.mark.sampled
def test_orphan_with_no_hash_that_could_not_be_deleted(db, retraction, no_hash):
    """Case 29."""
    guard(db, retraction, 3)
    db("INSERT INTO t VALUES (1, %s, 'r'), (2, %s, 'x')", no_hash, no_hash)
    db(REFUSE)
    db.grow("b", 2, 600, parent="a1")
    db("INSERT INTO t VALUES (3, %s, 's')", no_hash)
    db("SELECT reorg_alter_chain('c', retraction => 'off')")
    for statement in ["SELECT reorg_retract()", "CALL reorg_maintain()",
                      "SELECT reorg_dismiss('t', 0, 600)",
                      "SELECT reorg_unguard_table('t'); SELECT reorg_guard_table('t', 'c')"]:
        db(statement)
        assert shown(db) == ["r", "s"] and db.status().state == "retracting", statement

    db("DROP TRIGGER refuse ON t; SELECT reorg_alter_chain('c', retraction => 'immediate')")
    assert db.value("SELECT corrected FROM reorg_retract()") == 1
    assert stored(db) == ["r", "s"] and missing(db) == [2] and suspects(db) == []


def test_orphan_with_no_hash_is_counted_while_retraction_is_off(db):
    guard(db, "off", 3, lag=1)
    db("INSERT INTO t VALUES (2, NULL, 'released'), (3, NULL, 'held')")
    db.grow("b", 2, 5, parent="a1")
    db("SELECT reorg_dismiss('t', 0, 5), reorg_acknowledge('c'); SELECT reorg_retract()")
    assert shown(db) == ["held", "released"] and db.status().state == "orphaned"
    db("DELETE FROM t; SELECT reorg_retract(); INSERT INTO t VALUES (3, NULL, 'right')")
    assert shown(db) == ["right"] and missing(db) == [2], "the row that went may have been of b2"


def test_orphan_with_no_hash_is_hidden_where_its_height_is_skipped(db):
    guard(db, "off", 3, lag=1)
    db("INSERT INTO t VALUES (2, NULL, 'r'), (3, NULL, 'held')")
    db.grow("b", 4, 6, parent="a2")
    for _ in range(2):
        assert shown(db) == ["r"] and stored(db) == ["held", "r"]
        db("SELECT reorg_retract()")
    db("SELECT reorg_alter_chain('c', retraction => 'immediate'); SELECT reorg_retract()")
    assert stored(db) == ["r"]


@pytest.mark.parametrize("retraction", ["off", "immediate"])
def test_replacement_with_no_hash_is_not_lost_unseen(db, retraction):
    guard(db, retraction, 2)
    db(f"INSERT INTO t VALUES (2, NULL, 'old'); {REFUSE}")
    db.record(2, "b2", "a1")
    db("DROP TRIGGER refuse ON t; DELETE FROM t;"
       "INSERT INTO t VALUES (2, NULL, 'new'), (2, 'b2', 'other'); CALL reorg_maintain()")
    assert ("new" in shown(db)) == (retraction == "off") and db.status().state != "ok"
    db("SELECT reorg_alter_chain('c', retraction => 'immediate'); SELECT reorg_retract()")
    assert stored(db) == ["other"] and missing(db) == [2]


def test_wrong_row_among_deferred_deletes_is_listed_with_retraction_off(db):
    guard(db, "deferred", 3)
    db.grow("b", 2, 300, parent="a1")
    db("SELECT reorg_dismiss('t', 0, 300); INSERT INTO t VALUES (3, 'ff', 'x')")
    db("SELECT reorg_alter_chain('c', retraction => 'off'); SELECT reorg_retract()")
    assert shown(db) == [] and missing(db) == [3]


def test_failing_delete_below_a_new_gap_does_not_refuse_its_checkpoint(db):
    guard(db, "immediate", 5)
    db(f"INSERT INTO t VALUES (2, 'a2', 'x'); {REFUSE}")
    db.grow("b", 2, 3, parent="a1")
    assert db.record(20, "b20", None).outcome == "extended"
    assert shown(db) == [] and db.status().state == "retracting"


def test_released_rows_of_a_gap_stay_when_it_is_backfilled(db):
    guard(db, "off", 1)
    db.record(5, "a5", None)
    db("INSERT INTO t VALUES (3, 'a3', 'was shown'), (5, 'ff', 'never shown')")
    db.record(5, "b5", None)
    db.grow("b", 2, 600, parent="a1")
    db("INSERT INTO t VALUES (3, 'ee', 'late')")
    db("SELECT reorg_retract()")
    assert shown(db) == ["was shown"]
    assert db.value("SELECT orphaned FROM reorg_row_counts()") == 1


def test_audit_finds_a_hash_at_the_wrong_height_below_verified(db):
    """Case 30."""
    guard(db, "immediate", 5)
    db.grow("b", 5, 600, parent="a4")
    db("SELECT reorg_retract()")
    db("INSERT INTO t VALUES (100, 'a5', 'superseded elsewhere'), (100, 'b100', 'right')")
    (finding,) = db("SELECT * FROM reorg_audit('t') WHERE finding = 'disproved'")
    db(finding.fix)
    assert (finding.from_height, finding.rows, shown(db)) == (100, 1, ["right"])


@pytest.mark.parametrize("retraction", ["immediate", "deferred"])
@pytest.mark.parametrize("hash_type, zeros", [
    ("text NOT NULL", ZEROS), ("text", "1" * 32), ("bytea NOT NULL", "\\x" + "00" * 32)])
@pytest.mark.sampled
def test_hash_of_zeros_is_no_hash(db, retraction, hash_type, zeros):
    """Case 34."""
    guard(db, retraction, 600, hash_type)
    db(f"INSERT INTO t VALUES (5, '{zeros}', 'old'), (600, '{zeros}', 'replaced')")
    db("SELECT reorg_retract()")
    assert shown(db) == ["old", "replaced"] and db("SELECT * FROM reorg_audit('t')") == []

    db.record(600, "b600", "a599")
    db(f"INSERT INTO t VALUES (600, '{zeros}', 'new'); SELECT reorg_retract()")
    assert shown(db) == stored(db) == ["new", "old"] and db.status().state == "ok"


def test_sweep_leaves_a_right_row_with_no_hash_beside_an_orphan(db):
    guard(db, "deferred", 3)
    db(f"INSERT INTO t VALUES (2, '{ZEROS}', 'x'), (3, 'a3', 'y'); {REFUSE}")
    db.grow("b", 2, 3, parent="a1")
    db(f"INSERT INTO t VALUES (3, '{ZEROS}', 'r'); DROP TRIGGER refuse ON t")
    db("SELECT reorg_retract()")
    assert stored(db) == ["r"]


@pytest.mark.parametrize("member", [
    "PARTITION BY RANGE (height); CREATE TABLE part PARTITION OF t DEFAULT",
    "PARTITION BY RANGE (height); CREATE TABLE middle PARTITION OF t DEFAULT"
    " PARTITION BY RANGE (height); CREATE TABLE part PARTITION OF middle DEFAULT",
    "; CREATE TABLE part () INHERITS (t)"], ids=["partition", "subpartition", "child"])
def test_trigger_on_a_member_cannot_keep_an_orphan(db, member):
    """Case 31."""
    db(f"""CREATE TABLE t (height int, tx text) {member}; {VETO};
           SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 3);
           INSERT INTO part VALUES (2, 'x'); SELECT reorg_guard_table('t', 'c', loader => 'l');
           CREATE TRIGGER veto BEFORE DELETE ON part FOR EACH ROW EXECUTE FUNCTION veto()""")
    db.grow("a", 1, 2)
    with fails_with("09000", "kept rows"):
        db.record(2, "b2", "a1")
    assert (db.status().tip_hash, stored(db)) == ("a2", ["x"])


@pytest.mark.parametrize("event", ["INSERT", "UPDATE", "DELETE"])
def test_trigger_cannot_keep_a_state_table_from_its_undo(db, event):
    db(f"""CREATE TABLE t (tx text PRIMARY KEY, n int); INSERT INTO t VALUES ('u', 0), ('d', 0);
           SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 2); {VETO};
           SELECT reorg_guard_state_table('t', 'c', 'l')""")
    db.grow("a", 1, 2)
    db("""SELECT reorg_advance('c', 'l', 2, 2, 'a2'); INSERT INTO t VALUES ('i', 0);
          UPDATE t SET n = 1 WHERE tx = 'u'; DELETE FROM t WHERE tx = 'd'""")
    db(f"""CREATE TRIGGER veto BEFORE {event} ON t FOR EACH ROW EXECUTE FUNCTION veto();
           ALTER TABLE t ENABLE ALWAYS TRIGGER veto""")
    with fails_with("09000", "kept"):
        db.record(2, "b2", "a1")
    db("ALTER TABLE t ENABLE TRIGGER veto")
    db.record(2, "b2", "a1")
    assert db("TABLE t ORDER BY 1") == [("d", 0), ("u", 0)]

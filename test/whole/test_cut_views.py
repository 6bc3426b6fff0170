"""The views of cuts: each kind of table, plans, DDL, rights and bad input."""

import pytest

from support.database import fails_with
from whole.setups import (add_chain, add_cut, add_owned_table, add_table, advance, cut, heights,
                          load, settle, upto)


def add_state_table(db, name="totals", loader="l"):
    db(f"CREATE TABLE {name} (id int PRIMARY KEY, height int)")
    db("SELECT reorg_guard_state_table(%s, 'c', %s, undo_blocks => 2)", name, loader)


def advance_with_state(db, first, last):
    with db.transaction():
        advance(db, "a", first, last)
        db("INSERT INTO totals VALUES (1, %s) ON CONFLICT (id) DO UPDATE SET height = %s",
           last, last)


@pytest.fixture
def owned(db):
    """Five rows, of which the cut shows three."""
    add_chain(db, "lag => 2")
    add_owned_table(db)
    add_cut(db)
    advance(db, "a", 1, 5)
    settle(db)
    return db


def test_a_cut_of_state_ends_with_a_batch_and_keeps_its_undo(db):
    add_chain(db, tip=40)
    add_owned_table(db)
    add_state_table(db)
    add_cut(db, "t", "totals", settings="lag => 27")
    db("SELECT reorg_set_finality('c', finalized => 40)")
    for first in range(1, 40, 5):
        advance_with_state(db, first, first + 4)
    db("CALL reorg_maintain()")
    db("CALL reorg_maintain()")
    assert (cut(db).height, cut(db).held_by) == (10, "the batches of its state tables")
    assert (heights(db, "t_k"), heights(db, "totals_k")) == (upto(10), [10])


def test_a_cut_of_headers_and_partitions(db):
    db("""SELECT reorg_add_chain('c', lag => 1);
          CREATE TABLE blocks (height int, hash text PRIMARY KEY, parent_hash text);
          SELECT reorg_track_headers('blocks', 'c')""")
    add_table(db, rest="PARTITION BY RANGE (height)")
    db("""CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (4);
          CREATE TABLE high PARTITION OF t DEFAULT;
          INSERT INTO blocks SELECT h, 'a' || h, 'a' || h - 1 FROM generate_series(1, 6) h""")
    add_cut(db, "blocks", "t")
    load(db, "a", 1, 4)
    assert settle(db) == 3
    assert heights(db, "blocks_k") == heights(db, "t_k") == upto(3)


def test_counting_an_owned_table_reads_only_its_index(owned):
    owned("VACUUM ANALYZE t")
    owned("SET enable_seqscan = off; SET enable_bitmapscan = off")
    assert "Index Only Scan" in " ".join(owned.column("EXPLAIN SELECT count(*) FROM t_k"))
    assert owned.value("SELECT count(*) FROM t_k") == 3


@pytest.mark.parametrize("kind", ["smallint", "bigint", "numeric"])
def test_an_index_decides_a_range_of_an_owned_table(db, kind):
    """But it would let a fraction through."""
    add_chain(db, "lag => 2")
    db(f"""CREATE TABLE t (height {kind}, block_hash text, tx text); CREATE INDEX ON t (height);
           INSERT INTO t VALUES (-1, 'x'), (NULL, 'x');
           SELECT reorg_add_loader('c', 'l', 1), reorg_guard_table('t', 'c', loader => 'l')""")
    add_cut(db)
    advance(db, "a", 1, 5)
    settle(db)
    db("""SET enable_seqscan = off; SET enable_bitmapscan = off;
          SET plan_cache_mode = force_generic_plan;
          PREPARE q AS SELECT sum(height) FROM t_k WHERE height > -5""")
    assert ("Filter" in " ".join(db.column("EXPLAIN EXECUTE q"))) == (kind == "numeric")
    assert db.value("EXECUTE q") == 6
    db.grow("a", 6, 6)
    settle(db)
    assert db.value("EXECUTE q") == 10


def test_a_prepared_query_sees_the_cut_move(owned):
    owned("SET plan_cache_mode = force_generic_plan; PREPARE q AS SELECT max(height) FROM t_k")
    assert owned.value("EXECUTE q") == 3
    owned.grow("a", 6, 6)
    settle(owned)
    assert owned.value("EXECUTE q") == 4


def test_views_survive_renames_and_gain_columns(owned):
    owned("""ALTER TABLE t RENAME height TO level; ALTER TABLE t RENAME TO renamed;
             ALTER VIEW t_k RENAME TO paid; ALTER TABLE renamed ADD extra int DEFAULT 7;
             SELECT reorg_refresh_view('renamed')""")
    owned.grow("a", 6, 6)
    assert settle(owned) == 4
    assert owned.column("SELECT extra FROM paid") == [7] * 4
    owned("SELECT reorg_drop_cut('c', 'k')")
    assert owned.value("SELECT to_regclass('paid')") is None


def test_a_view_has_the_rights_and_row_security_of_its_table(db):
    role = f"reader_{db.name}"
    add_chain(db)
    add_owned_table(db)
    db(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON t TO {role}; SELECT reorg_refresh_view('t')")
    add_cut(db)
    advance(db, "a", 1, 5)
    settle(db)
    reader = db.another(role)
    assert heights(reader, "t_k") == upto(5)

    if db.connection.info.server_version >= 150000:
        db("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (height < 3)")
        assert heights(reader, "t_k") == upto(2)
    options = "SELECT relowner, relacl::text, reloptions FROM pg_class WHERE relname = %s"
    assert db.one(options, "t_k") == db.one(options, "t_final")

    db(f"SELECT reorg_grant('{role}', 'loader')")
    for statement in ["reorg_add_cut('c', 'mine', '{t}')", "reorg_alter_cut('c', 'k', lag => 0)",
                      "reorg_drop_cut('c', 'k')"]:
        with fails_with("42501", "must be owner"):
            reader(f"SELECT {statement}")


@pytest.mark.parametrize("sqlstate, call", [
    ("42704", "reorg_add_cut('c', 'new', '{t, elsewhere}')"),
    ("42704", "reorg_add_cut('c', 'new', '{t, t_taken}')"),
    ("42P07", "reorg_add_cut('c', 'taken', '{t}')"),
    ("42P07", "reorg_add_cut('c', 'final', '{t}')"),
    ("42710", "reorg_add_cut('c', 'k', '{t}')"),
    ("22023", "reorg_add_cut('c', 'new', '{totals, others}')"),
    ("22023", "reorg_add_cut('c', 'new', '{}')"),
    ("22023", "reorg_add_cut('c', 'new', '{t}', lag => -1)"),
    ("22023", "reorg_add_cut('c', 'new', '{t}', release_on => 'soon')"),
    ("22023", "reorg_add_cut('c', 'new', '{t}', delay => '-1 s')"),
    ("22023", "reorg_add_cut('c', 'new', '{t}', pace => 'totals')"),
    ("22023", "reorg_alter_cut('c', 'k', reset => '{tables}')"),
    ("42704", "reorg_drop_cut('c', 'new')"),
    ("2BP01", "reorg_unguard_table('t')"),
])
@pytest.mark.sampled
def test_bad_input_has_a_hint_and_changes_nothing(owned, sqlstate, call):
    owned("""SELECT reorg_add_chain('d', lag => 0), reorg_add_loader('c', 'm', 1);
             CREATE TABLE elsewhere (LIKE t); CREATE TABLE t_taken ();
             SELECT reorg_guard_table('elsewhere', 'd')""")
    add_state_table(owned)
    add_state_table(owned, "others", "m")
    everything = "SELECT array_agg(k)::text, (SELECT count(*) FROM pg_class) FROM reorg_cuts k"
    before = owned(everything)
    with fails_with(sqlstate) as caught:
        owned(f"SELECT {call}")
    assert caught.value.diag.message_hint
    assert owned(everything) == before

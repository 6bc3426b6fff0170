"""Mirrors of tables with unusual columns, and of tables that are changed or thinned."""

import pytest

from mirror.setups import (COLUMNS, add_mirror, add_source, add_target, extend, maintain, mirror,
                           rows)
from support.database import fails_with
from whole.setups import add_chain, add_cut, add_owned_table, load, problems


def add_sparse_source(db):
    """Its partitions have rows at heights 2, 3 and 8."""
    add_chain(db, tip=9)
    db(f"""CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (height);
           CREATE TABLE old PARTITION OF t FOR VALUES FROM (0) TO (5);
           CREATE TABLE new PARTITION OF t FOR VALUES FROM (5) TO (99);
           CREATE INDEX ON t (height);
           SELECT reorg_add_loader('c', 'l', 1), reorg_guard_table('t', 'c', loader => 'l');
           SELECT reorg_advance('c', 'l', 1, 9, 'a9');
           INSERT INTO t VALUES (2, 'a2', 'x'), (3, 'a3', 'y'), (8, 'a8', 'z')""")
    add_cut(db)
    add_target(db)
    add_mirror(db)
    maintain(db)
    db("DROP TABLE old")
    maintain(db)


def test_values_arrive_unchanged(db, remote):
    there = remote.link(db)
    columns = """"Block ""No"" %s" numeric, hash bytea, mood mood, list int[], doc jsonb,
                 real float8, at timestamptz, span interval, big text"""
    for each in (db, there):
        each(f"""CREATE TYPE mood AS ENUM ('up'); CREATE TABLE "A b" ({columns})""")
    db(f"""SELECT reorg_add_chain('c', lag => 0);
           SELECT reorg_record_blocks('c', '{{0, 1}}', '{{0xa0, 0xa1}}', '{{NULL, 0xa0}}');
           SELECT reorg_guard_table('"A b"', 'c', 'Block "No" %s', 'hash');
           INSERT INTO "A b" SELECT h, decode('a' || h, 'hex'), 'up', '[2:3]={{1,NULL}}',
               '{{"a": 1.10}}', 0.1::float8 + 0.2, '2020-02-03 04:05:06.7+08', '-1 day 2 s',
               (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 5000) n)
           FROM generate_series(0, 1) h;
           CREATE FOREIGN TABLE far ({columns}) SERVER remote OPTIONS (table_name 'A b')""")
    add_cut(db, '"A b"')
    add_mirror(db, "far", '"A b"')
    db("SET extra_float_digits = -9; SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard;"
       "SET work_mem = '64kB'")
    maintain(db)
    db("RESET ALL")
    assert rows(there, '"A b"') == rows(db, '"A b_k"') != []


def test_a_padded_hash_is_compared_as_it_was_copied(db):
    add_source(db)
    db("ALTER TABLE t ALTER block_hash TYPE char(9)")
    add_target(db)
    add_mirror(db)
    maintain(db)
    db("DELETE FROM copy WHERE height > 2")
    maintain(db)
    assert (len(rows(db)), problems(db)) == (15, {})


def test_a_cast_of_the_sources_type_runs_as_the_sources_owner(db):
    add_source(db)
    add_target(db)
    db(f"""CREATE ROLE {db.name}_source; ALTER TABLE t OWNER TO {db.name}_source;
           CREATE TYPE mood AS ENUM ('up');
           CREATE FUNCTION who(mood) RETURNS text LANGUAGE sql RETURN current_user;
           CREATE CAST (mood AS text) WITH FUNCTION who AS ASSIGNMENT;
           ALTER TABLE t ADD mood mood DEFAULT 'up'; ALTER TABLE copy ADD mood text""")
    add_mirror(db)
    maintain(db)
    assert db.column("SELECT DISTINCT mood FROM copy") == [f"{db.name}_source"]


@pytest.mark.parametrize("sqlstate, columns", [
    ("42804", "height int, price cents"),
    ("428C9", "price numeric, height int GENERATED ALWAYS AS (1) STORED")])
def test_a_column_that_would_change_values_is_refused(db, sqlstate, columns):
    add_source(db)
    db(f"""CREATE DOMAIN rounded AS numeric(9, 2); CREATE DOMAIN cents AS rounded;
           ALTER TABLE t ADD price numeric DEFAULT 0.125; CREATE TABLE copy ({columns})""")
    with fails_with(sqlstate) as refusal:
        add_mirror(db)
    db(refusal.value.diag.message_hint)
    add_mirror(db)
    maintain(db)
    assert sorted(db("SELECT height, price FROM copy")) == sorted(db("SELECT height, price FROM t"))


@pytest.mark.parametrize("first, second", [("t", "copy"), ("copy", "t")])
def test_a_column_that_is_renamed_in_one_table_does_not_take_its_default(db, first, second):
    add_source(db)
    add_target(db)
    db("ALTER TABLE copy ALTER tx SET DEFAULT 'none'")
    add_mirror(db)
    db(f"ALTER TABLE {first} RENAME tx TO deal")
    maintain(db)
    assert rows(db) == [] and "rename it" in problems(db)["mirror_failing"].detail
    db(f"ALTER TABLE {second} RENAME tx TO deal")
    maintain(db)
    assert (rows(db), problems(db)) == (rows(db, "t_k"), {})


def test_the_targets_columns_can_be_dropped_and_its_height_renamed(db):
    add_source(db)
    add_target(db)
    add_mirror(db)
    db("ALTER TABLE copy DROP tx, ADD note text DEFAULT ''; ALTER TABLE copy RENAME note TO remark;"
       "ALTER TABLE copy RENAME height TO number")
    maintain(db)
    assert (len(rows(db)), problems(db)) == (15, {})


def test_a_guard_cannot_move_to_a_target(db):
    add_source(db)
    add_target(db)
    add_mirror(db)
    with fails_with("42809", "target of a mirror"):
        db("SELECT reorg_move_guard('t', 'copy')")


def test_a_setback_leaves_the_rows_that_retention_took_from_the_source(db):
    add_sparse_source(db)
    extend(db, "b", 7, 10, parent="a6")
    maintain(db)
    assert (rows(db)[2:], problems(db)) == (rows(db, "t_k"), {})
    db("DELETE FROM copy WHERE height > 3")
    maintain(db)
    assert (rows(db)[2:], problems(db)) == (rows(db, "t_k"), {})


def test_a_target_with_older_rows_than_its_source_can_be_added_again(db):
    add_sparse_source(db)
    db("SELECT reorg_drop_mirror('copy')")
    add_mirror(db)
    assert (mirror(db).height, len(rows(db))) == (8, 3)


@pytest.mark.parametrize("columns, tip", [(COLUMNS, 5), ("height int, tx text", 8)])
def test_a_lost_delete_is_noticed_at_the_same_height_or_with_no_hash(db, columns, tip):
    add_source(db)
    db(f"CREATE TABLE copy ({columns})")
    add_mirror(db)
    maintain(db)
    db("CREATE TABLE backup AS TABLE copy")
    extend(db, "b", 3, tip, parent="a2")
    maintain(db)
    right = rows(db)
    db("TRUNCATE copy; INSERT INTO copy TABLE backup")
    maintain(db)
    assert (rows(db), problems(db)) == (right, {})


def test_a_trigger_that_changes_hashes_is_an_error_and_no_endless_recopy(db):
    add_source(db)
    add_target(db)
    db("""CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS
              'BEGIN NEW.block_hash := upper(NEW.block_hash); RETURN NEW; END';
          CREATE TRIGGER shout BEFORE INSERT ON copy FOR EACH ROW EXECUTE FUNCTION shout()""")
    add_mirror(db)
    extend(db, "b", 3, 5, parent="a2")
    maintain(db)
    assert "changes the hashes" in mirror(db).last_error


@pytest.mark.parametrize("action", ["NO ACTION", "CASCADE"])
def test_targets_with_a_foreign_key_get_through_a_setback(db, action):
    add_chain(db, tip=0)
    add_owned_table(db)
    db(f"""CREATE TABLE blocks ({COLUMNS}); SELECT reorg_guard_table('blocks', 'c', loader => 'l');
           CREATE TABLE parent ({COLUMNS}, PRIMARY KEY (height));
           CREATE TABLE copy ({COLUMNS}, FOREIGN KEY (height) REFERENCES parent ON DELETE {action})
        """)
    add_cut(db, "blocks", "t")
    add_mirror(db, "parent", "blocks")
    add_mirror(db)
    for branch, first, parent in [("a", 1, "a0"), ("b", 3, "a2")]:
        with db.transaction():
            extend(db, branch, first, 6, parent)
            load(db, branch, first, 6, "blocks")
        for _ in range(4):
            maintain(db)
        assert (rows(db, "parent"), rows(db)) == (rows(db, "blocks_k"), rows(db, "t_k"))
    assert problems(db) == {}


@pytest.mark.parametrize("change, source_change", [
    ("RENAME tx TO secret", ""),
    ("DROP height, DROP block_hash, DROP tx, ADD height int, ADD secret text", ""),
    ("ADD secret text", "GRANT SELECT ON t TO PUBLIC; ALTER TABLE t ENABLE ROW LEVEL SECURITY"),
    ("ADD secret text", "GRANT SELECT ON t TO PUBLIC; CREATE SCHEMA closed;"
                        "ALTER TABLE t SET SCHEMA closed; SET search_path = public, closed")],
    ids=["renamed", "all replaced", "row security", "closed schema"])
def test_a_targets_owner_gets_no_column_that_it_may_not_read(db, change, source_change):
    if "ROW LEVEL" in source_change and db.connection.info.server_version < 150000:
        pytest.skip("tables with row security are refused before PostgreSQL 15")
    add_source(db)
    add_target(db)
    db(f"""CREATE ROLE {db.name}_sink LOGIN; ALTER TABLE copy OWNER TO {db.name}_sink;
           ALTER TABLE t ADD secret text DEFAULT 'secret'; {source_change}""")
    add_mirror(db)
    with db.another(f"{db.name}_sink") as sink:
        sink(f"ALTER TABLE copy {change}")
    maintain(db)
    assert rows(db) == [] and "may not read" in problems(db)["mirror_failing"].detail


def test_a_column_that_is_revoked_is_copied_no_more(db):
    add_source(db)
    add_target(db)
    add_mirror(db)
    db(f"""CREATE ROLE {db.name}_sink; ALTER TABLE copy OWNER TO {db.name}_sink;
           ALTER TABLE t ADD lent text; ALTER TABLE copy ADD lent text;
           GRANT SELECT (lent) ON t TO {db.name}_sink""")
    maintain(db)
    db(f"REVOKE SELECT (lent) ON t FROM {db.name}_sink")
    extend(db, "a", 6, 6)
    maintain(db)
    assert len(rows(db)) == 15 and "may not read" in mirror(db).last_error


def test_a_change_of_every_row_leaves_the_target_what_retention_took(db):
    add_sparse_source(db)
    db("ALTER TABLE t ALTER tx TYPE text USING upper(tx)")
    maintain(db)
    assert db("SELECT height, tx FROM copy ORDER BY 1") == [(2, "x"), (3, "y"), (8, "Z")]

"""What a mirror copies, what it takes back, and what is refused."""

import pytest

from mirror.setups import (COLUMNS, LOG_CHANGES, add_mirror, add_source, add_target, extend,
                           maintain, mirror, rows)
from support.cluster import Cluster
from support.database import fails_with, wait_until
from whole.setups import add_chain, add_cut, add_table, load, problems


def test_a_mirror_follows_its_cut_and_deletes_only_after_a_setback(db, there):
    there(LOG_CHANGES)
    db("SELECT reorg_alter_cut('c', 'k', lag => 2)")
    add_mirror(db)
    assert (mirror(db).height, mirror(db).behind, db.notices) == (None, 6, [])
    maintain(db)
    extend(db, "a", 6, 10)
    extend(db, "b", 9, 12, parent="a8")
    maintain(db)
    assert rows(there) == rows(db, "t_k") and len(rows(there)) == 30
    assert mirror(db)[:8] == ("c", "k", "t", "copy", 10, 0, None, 30)
    assert there.column("SELECT DISTINCT operation FROM changes") == ["INSERT"]

    # Two falls, and the cut is back above both before the mirror looks.
    extend(db, "c", 8, 13, parent="a7")
    extend(db, "d", 10, 14, parent="c9")
    assert (mirror(db).height, problems(db)["mirror_behind"].subject) == (7, "public.copy")
    db(problems(db)["mirror_behind"].fix)
    assert (rows(there), problems(db)) == (rows(db, "t_k"), {})
    assert there.column("SELECT DISTINCT height FROM changes WHERE operation = 'DELETE'"
                        " ORDER BY 1") == [8, 9, 10]


def test_batches_are_bounded_and_of_whole_blocks(db, there):
    there(LOG_CHANGES)
    extend(db, "a", 6, 700)
    add_mirror(db)
    maintain(db)
    db("UPDATE reorg_guard.mirror SET batch_rows = 10")
    extend(db, "b", 300, 701, parent="a299")
    maintain(db)
    assert rows(there) == rows(db, "t_k")
    assert there("SELECT 1 FROM changes GROUP BY transaction, height HAVING count(*) <> 3") == []
    steps = there("SELECT operation, min(height), max(height) FROM changes"
                  " GROUP BY transaction, 1 ORDER BY transaction")
    assert steps[0] == ("INSERT", 1, 334)
    deletes = [step for step in steps if step.operation == "DELETE"]
    assert deletes[0] == ("DELETE", 697, 700) and deletes[-1].min == 300


@pytest.mark.parametrize("loss", ["TRUNCATE copy", "DELETE FROM copy WHERE height > 2"])
def test_a_target_that_loses_its_newest_rows_is_filled_again(db, there, loss):
    add_mirror(db)
    maintain(db)
    there(loss)
    maintain(db)
    assert rows(there) == rows(db, "t_k") != []


def test_a_lost_delete_is_made_again(db, there):
    add_mirror(db)
    maintain(db)
    there("CREATE TABLE backup AS TABLE copy")
    extend(db, "b", 3, 8, parent="a2")
    maintain(db)
    there("TRUNCATE copy; INSERT INTO copy TABLE backup")
    maintain(db)
    assert rows(there) == rows(db, "t_k")


def test_rows_of_another_writer_stop_a_mirror_and_stay(db, there):
    add_mirror(db)
    maintain(db)
    there("INSERT INTO copy VALUES (6, 'x', 'theirs')")
    extend(db, "a", 6, 7)
    maintain(db)
    assert "rows at height 6 that the cut does not show" in problems(db)["mirror_failing"].detail
    assert len(there("DELETE FROM copy WHERE tx = 'theirs' RETURNING 1")) == 1
    maintain(db)
    assert (rows(there), problems(db)) == (rows(db, "t_k"), {})


def test_a_failing_target_holds_up_no_other_and_recovers(db, there):
    there("ALTER TABLE copy ADD CONSTRAINT low CHECK (height < 4)")
    add_target(db, name="other")
    add_mirror(db)
    add_mirror(db, "other")
    maintain(db)
    assert 'constraint "low"' in mirror(db).last_error and db.status().state == "stale"
    assert rows(db, "other") == rows(db, "t_k")
    there("ALTER TABLE copy DROP CONSTRAINT low")
    maintain(db)
    assert (rows(there), problems(db)) == (rows(db, "t_k"), {})


def test_a_dropped_mirror_can_be_added_again_over_its_rows(db, there):
    add_mirror(db)
    add_mirror(db, settings="if_not_exists => true")
    with fails_with("42710"):
        add_mirror(db)
    maintain(db)
    db("SELECT reorg_drop_mirror('copy')")
    extend(db, "a", 6, 7)
    maintain(db)
    assert len(rows(there)) == 15
    add_mirror(db)
    maintain(db)
    assert (rows(there), mirror(db).copied_rows) == (rows(db, "t_k"), 6)

    db("SELECT reorg_drop_mirror('copy')")
    there("UPDATE copy SET tx = 'changed' WHERE height = 2")
    with fails_with("55000", "not the cut's") as refusal:
        add_mirror(db)
    db(refusal.value.diag.message_hint.split(": ")[1])
    add_mirror(db)


def test_columns_go_by_name(db):
    add_source(db)
    db("""CREATE TABLE copy (id int GENERATED ALWAYS AS IDENTITY, tx varchar, height numeric,
                             at timestamptz DEFAULT now(), twice numeric GENERATED ALWAYS AS
                             (2 * height) STORED) PARTITION BY RANGE (height);
          CREATE TABLE part PARTITION OF copy DEFAULT""")
    add_mirror(db)
    maintain(db)
    assert sorted(db("SELECT height, tx FROM copy")) == sorted(db("SELECT height, tx FROM t_k"))
    with fails_with("42710"):
        add_mirror(db, "part")


@pytest.mark.parametrize("sqlstate, target", [
    ("42703", "TABLE copy (height int, extra text)"),
    ("42703", "TABLE copy (block_hash text)"),
    ("42804", "TABLE copy (height text)"),
    ("42804", "TABLE copy (height smallint)"),
    ("42804", "TABLE copy (height int, tx varchar(1))"),
    ("42804", "TABLE copy (height int, block_hash bytea)"),
    ("42809", "VIEW copy AS TABLE t"),
    ("42809", f"TEMPORARY TABLE copy ({COLUMNS})"),
    ("42809", f"TABLE copy ({COLUMNS}); SELECT reorg_guard_table('copy', 'c')")])
@pytest.mark.sampled
def test_a_target_that_does_not_fit_is_refused(db, sqlstate, target):
    add_source(db)
    db("CREATE " + target)
    with fails_with(sqlstate) as refusal:
        add_mirror(db)
    hint = refusal.value.diag.message_hint
    if hint.startswith("ALTER"):
        db(hint)
        add_mirror(db)


def test_other_refusals(db):
    add_source(db)
    add_target(db)
    add_table(db, "uncut")
    with fails_with("42704", "not in cut"):
        add_mirror(db, table="uncut")
    with fails_with("42704", "not a mirror"):
        db("SELECT reorg_drop_mirror('copy')")
    for nothing in range(4):
        with fails_with("22004"):
            db("SELECT reorg_add_mirror(%s, %s, %s, %s)",
               *(None if n == nothing else v for n, v in enumerate(["c", "k", "t", "copy"])))

    add_mirror(db)
    with fails_with("42809", "target of a mirror"):
        db("SELECT reorg_guard_table('copy', 'c')")
    for change in ["reorg_drop_cut('c', 'k')", "reorg_alter_cut('c', 'k', '{uncut}')"]:
        with fails_with("2BP01", "reorg_drop_mirror"):
            db("SELECT " + change)
    db("DROP TABLE copy; SELECT reorg_drop_cut('c', 'k')")
    assert db("TABLE reorg_mirrors") == []


def test_the_other_server_is_checked_when_a_mirror_is_added(db, remote):
    add_source(db)
    there = remote.link(db, options="")
    add_target(db, there)
    there("ALTER TABLE copy RENAME tx TO other")
    with fails_with("42703", "tx"):
        add_mirror(db)
    there("ALTER TABLE copy RENAME other TO tx")
    add_mirror(db)
    assert db.notices == db("SELECT * FROM reorg_check_table('copy')") == []


def test_rows_with_no_height_take_their_parents(db):
    add_chain(db)
    db("""CREATE TABLE parent (id int PRIMARY KEY, number int, block_hash text);
          CREATE TABLE child (parent int REFERENCES parent, number int);
          SELECT reorg_guard_table('parent', 'c'), reorg_guard_table('child', 'c', via => 'parent');
          INSERT INTO parent SELECT 10 * h, h, 'a' || h FROM generate_series(1, 5) h;
          INSERT INTO child VALUES (10, 7), (30, 8), (50, 9);
          CREATE TABLE copy (number int, block bigint)""")
    add_cut(db, "parent", "child")
    with fails_with("42702", "height_column"):
        add_mirror(db, table="child")
    add_mirror(db, table="child", settings="height_column => 'block'")
    maintain(db)
    assert rows(db) == [(7, 1), (8, 3)]
    db.record(3, "b3", "a2")
    maintain(db)
    assert rows(db) == [(7, 1)]


def test_a_mirror_takes_only_the_right_rows_of_its_own_chain(db):
    add_chain(db, "retraction => 'off'")
    db(f"""CREATE TABLE t ({COLUMNS}, chain text DEFAULT 'c');
           SELECT reorg_add_chain('d', lag => 0), reorg_record_block('d', 9, 'd9', 'd8');
           SELECT reorg_guard_table('t', c, chain_column => 'chain')
           FROM unnest('{{c, d}}'::text[]) c;
           INSERT INTO t VALUES (2, 'a2', 'theirs', 'd'), (2, 'x2', 'orphan', 'c')""")
    load(db, "a", 1, 5)
    add_cut(db)
    add_target(db)
    add_mirror(db)
    maintain(db)
    assert [row.tx for row in rows(db)] == ["a1", "a2", "a3", "a4"]


def test_each_table_is_touched_as_its_own_owner(db, remote):
    add_source(db)
    sink, stranger = f"{db.name}_sink", f"{db.name}_stranger"
    for role in (sink, stranger):
        db(f"CREATE ROLE {role} LOGIN; SELECT reorg_grant('{role}', 'loader')")
    there = remote.link(db, role=sink)
    add_target(db, there)
    db(f"""CREATE TABLE near (height int, writer name DEFAULT current_user);
           ALTER TABLE copy OWNER TO {sink}; ALTER TABLE near OWNER TO {sink}""")
    with fails_with("42501", "owner of table public.t"):
        add_mirror(db.another(sink))
    add_mirror(db)
    add_mirror(db, "near")
    maintain(db.another(stranger))
    assert (rows(there), problems(db)) == (rows(db, "t_k"), {})
    assert db.column("SELECT DISTINCT writer FROM near") == [sink]
    db.another(sink)("ALTER TABLE near ADD tx text")
    extend(db, "a", 6, 6)
    maintain(db)
    db(mirror(db, "near").last_error.split(". ")[-1])
    maintain(db)
    assert db.column("SELECT DISTINCT tx FROM near WHERE height = 6") == ["a6"]
    with fails_with("42501"):
        db.another(stranger)("SELECT reorg_drop_mirror('copy')")
    db.another(sink)("SELECT reorg_drop_mirror('copy')")


def test_a_table_that_is_made_anew_is_mirrored_anew(db):
    add_chain(db)
    add_table(db)
    load(db, "a", 1, 5)
    add_cut(db)
    add_target(db)
    add_mirror(db)
    maintain(db)
    db("DROP TABLE t")
    maintain(db)
    assert (mirror(db).last_error, len(rows(db))) == ("its table was dropped", 4)
    add_table(db)
    load(db, "a", 1, 5)
    db("UPDATE t SET tx = 'new'")
    maintain(db)
    assert rows(db) == rows(db, "t_k") != []


def test_a_subscriber_gets_inserts_only(remote):
    with Cluster(wal_level="logical") as publisher:
        db = publisher.create_database("published")
        add_source(db)
        add_target(db)
        db("SELECT reorg_alter_cut('c', 'k', lag => 3); CREATE PUBLICATION p FOR TABLE copy")
        with fails_with("55000", "replica identity") as caught:
            add_mirror(db)
        db(caught.value.diag.message_hint)
        add_mirror(db)
        db("SELECT reorg_start_worker()")

        there = remote.create_database("subscriber", extension=False)
        add_target(there)
        there(LOG_CHANGES + "; ALTER TABLE copy ENABLE ALWAYS TRIGGER note")
        there(f"CREATE SUBSCRIPTION s CONNECTION '{db.dsn}' PUBLICATION p")
        extend(db, "a", 6, 10)
        extend(db, "b", 9, 12, parent="a8")
        wait_until(lambda: rows(there) == rows(db, "t_k"))
        assert there.column("SELECT DISTINCT operation FROM changes") == ["INSERT"]

        extend(db, "c", 4, 13, parent="a3")
        wait_until(lambda: rows(there) == rows(db, "t_k"))
        there("DROP SUBSCRIPTION s")


def test_a_foreign_table_can_be_guarded_itself(db, remote):
    there = remote.link(db)
    add_chain(db, "lag => 2")
    add_target(db, there, name="t")
    db("SELECT reorg_guard_table('t', 'c')")
    load(db, "a", 1, 5)
    db.record(4, "b4", "a3")
    assert (len(rows(there, "t")), len(rows(db, "t_final"))) == (3, 3)
    assert db.value("SELECT corrected + discarded FROM reorg_tables") == 2

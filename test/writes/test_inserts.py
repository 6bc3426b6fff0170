"""INSERT and COPY: what a named loader's table refuses, and what any other takes."""

import pytest

from support.database import fails_with
from whole.setups import add_cut, cut, heights, missing, put, settle, upto
from writes.setups import (REFUSED, add_empty, add_loaded, both_kinds, check, claim, guarded,
                           insert, lost, maintain, rows_sql, seen, troubles)


def copy_in(db, *blocks):
    with db.connection.cursor().copy("COPY t FROM STDIN") as copy:
        for block in blocks:
            copy.write_row((block[1:], block, "copied"))


def test_a_named_loader_in_autocommit_is_refused_at_once(db):
    """Case 75."""
    add_empty(db, "l")
    db(claim(1, 5))
    for _ in range(2):
        with fails_with(REFUSED, "outside a batch") as caught:
            db(insert(1, 5))
        assert "autocommit" in caught.value.diag.message_hint
    assert heights(db) == []


@pytest.mark.parametrize("statement", [
    insert(5, 5),
    insert(11, 11),
    f"{claim(11, 11)}; {insert(11, 12)}",
    f"{claim(11, 11)}; {insert(10, 11)}",
    f"BEGIN; SAVEPOINT s; {claim(11, 11)}; ROLLBACK TO s; {insert(11, 11)}",
    f"{claim(11, 12)}; SELECT reorg_rewind('c', 'l', 12); {insert(12, 12)}",
    f"{claim(11, 12)}; SELECT reorg_record_block('c', 12, 'b12', 'a11'); {insert(12, 12)}",
    "SELECT reorg_add_loader('c', 'other', 11), reorg_advance('c', 'other', 11, 11, 'a11');"
    + insert(11, 11),
    f"SET session_replication_role = replica; {insert(5, 5)}",
    f"WITH added AS ({insert(5, 5)}) SELECT",
    f"DELETE FROM t WHERE height = 5; {insert(5, 5, branch='b')}",
    f"DELETE FROM t WHERE height = 5; {insert(5, 5)}; {insert(6, 6)}",
])
@pytest.mark.sampled
def test_a_height_that_is_not_claimed_is_refused(db, statement):
    add_loaded(db, "l")
    db.grow("a", 11, 12)
    with fails_with(REFUSED):
        db(statement)
    db("ROLLBACK")
    assert heights(db) == sorted(upto(10) * 2)
    assert seen(db).missing == []


@pytest.mark.parametrize("statement", [
    f"{claim(11, 11)}; {claim(12, 12)}; {insert(11, 12)}",
    f"BEGIN; SAVEPOINT s; {claim(11, 12)}; RELEASE s; {insert(11, 12)}; COMMIT",
    f"BEGIN; {claim(11, 12)}; SAVEPOINT s; {insert(11, 11)}; ROLLBACK TO s; {insert(11, 12)}; END",
    f"{claim(11, 12)}; SELECT reorg_rewind('c', 'l', 12); {claim(12, 12)}; {insert(11, 12)}",
    f"INSERT INTO t SELECT r.* FROM ({claim(11, 12)}) claimed, ({rows_sql(11, 12)}) r",
])
@pytest.mark.sampled
def test_a_claimed_height_is_taken(db, statement):
    add_loaded(db, "l")
    db.grow("a", 11, 12)
    db(statement)
    assert (heights(db), settle(db), missing(db)) == (sorted(upto(12) * 2), 11, [])


def test_copy_needs_a_claim_too(db):
    add_loaded(db, "l")
    db.grow("a", 11, 12)
    with fails_with(REFUSED), db.transaction():
        db(claim(11, 11))
        copy_in(db, "a11", "a12")
    with db.transaction():
        db(claim(11, 12))
        copy_in(db, "a12", "a11")
    assert heights(db)[-3:] == [10, 11, 12]


def test_a_missing_height_takes_rows_of_its_canonical_block(db):
    add_loaded(db, "l")
    db("DELETE FROM t WHERE height = 5")
    with fails_with(REFUSED):
        put(db, "x@b5")
    put(db, "x@a5", "y@a5")
    check(db, **lost(5, 5))
    db("SELECT reorg_dismiss('t', 5, 5)")
    assert (missing(db), settle(db)) == ([], 9)
    with fails_with(REFUSED):
        put(db, "z@a5")


@both_kinds
@pytest.mark.sampled
def test_an_upsert_that_changes_nothing_is_no_write(db, loader):
    add_loaded(db, loader, key="PRIMARY KEY")
    db(f"{insert(1, 10)} ON CONFLICT (tx) DO UPDATE"
       " SET height = excluded.height, block_hash = excluded.block_hash")
    db(f"{insert(1, 10)} ON CONFLICT DO NOTHING; UPDATE t SET tx = tx || ''")
    check(db)


@pytest.mark.parametrize("way", ["INSERT", "COPY", "ATTACH", "ATTACH with no index"])
@pytest.mark.sampled
def test_an_orphan_behind_the_sweep_is_never_shown(db, way):
    """Case 76."""
    add_empty(db, tip=400, rest="PARTITION BY RANGE (height)")
    db(f"CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (11); {insert(1, 10)}")
    add_cut(db)
    maintain(db)
    assert guarded(db).verified_height > 60
    blocks = [f"{'ab'[height == 50]}{height}" for height in range(11, 61)]
    if way.startswith("ATTACH"):
        db("CREATE TABLE high (LIKE t)")
        put(db, *(f"x@{block}" for block in blocks), table="high")
        if way != "ATTACH":
            db("DROP INDEX t_height_idx")
        db("ALTER TABLE t ATTACH PARTITION high DEFAULT")
    else:
        db("CREATE TABLE high PARTITION OF t DEFAULT")
        copy_in(db, *blocks) if way == "COPY" else put(db, *(f"x@{block}" for block in blocks))

    for step in ["SELECT", "SELECT reorg_settle()", "CALL reorg_maintain()"]:
        db(step)
        assert 50 not in heights(db, "t_final") + heights(db, "t_k")
        assert 51 in heights(db, "t_final")
        assert (missing(db), bool(troubles(db))) == ([50], True)
    assert (cut(db).height, 50 in heights(db)) == (49, False)


@pytest.mark.slow
def test_a_late_orphan_below_a_cut_is_hidden_and_swept(db):
    add_loaded(db, tip=400)
    put(db, "z@b50")
    for step in ["SELECT", "CALL reorg_maintain()"]:
        db(step)
        assert "z" not in db.column("SELECT tx FROM t_final UNION SELECT tx FROM t_k")
        assert (missing(db), cut(db).height) == ([], 399)
    assert db.column("SELECT tx FROM reorg_retracted(NULL::t)") == ["z"]


def test_a_plan_that_is_kept_hides_a_late_orphan(db):
    add_loaded(db, tip=400)
    db("PREPARE shown AS SELECT count(*) FROM t_final WHERE height = 50")
    with db.transaction():
        assert db.value("EXECUTE shown") == 2
        put(db, "z@b50")
        assert db.value("EXECUTE shown") == 2


def test_rows_with_no_usable_height_are_taken_and_change_nothing(db):
    add_loaded(db)
    db("INSERT INTO t VALUES (NULL, 'a1', 'z'), (-1, NULL, 'z')")
    db("UPDATE t SET block_hash = 'b' WHERE tx = 'z'; DELETE FROM t WHERE tx = 'z'")
    check(db)


@both_kinds
@pytest.mark.sampled
def test_merge_is_seen_in_each_of_its_actions(db, loader):
    if db.connection.info.server_version < 150000:
        pytest.skip("MERGE came in PostgreSQL 15")
    add_loaded(db, loader)
    merge = """MERGE INTO t USING (VALUES {}) s (height, tx) ON t.tx = s.tx
               WHEN MATCHED AND s.height IS NULL THEN DELETE
               WHEN MATCHED THEN UPDATE SET tx = upper(t.tx)
               WHEN NOT MATCHED THEN INSERT VALUES (s.height, 'a' || s.height, s.tx)"""
    db(merge.format("(3, 'x3'), (NULL, 'x7')"))
    check(db, missing=[7], cut=6, setbacks=[(2, 9)])
    if loader:
        with fails_with(REFUSED):
            db(merge.format("(2, 'z2')"))
    else:
        db(merge.format("(2, 'z2')"))
        check(db, missing=[7], cut=6, setbacks=[(2, 9), (1, 2)])

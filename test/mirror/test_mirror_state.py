"""The target of a state table or an aggregate holds the state at the cut's height."""

import random

import pytest

from mirror.setups import add_mirror, maintain, mirror
from mirror.states import TARGETS, add_copy, add_states, assert_mirrored, block, state
from support.database import fails_with, wait_until
from support.two_chains import TwoChains
from whole.setups import add_table, cut, load, problems

pytestmark = pytest.mark.sampled


def add_history(db):
    add_states(db)
    block(db, "a1", ("ann", 1), ("bob", 2), (None, 3))
    block(db, "a2", ("ann", 4), ("cy", 5))
    block(db, "a3", ("bob", -2), (None, 6), ("di", 7))


@pytest.fixture
def there(db, far):
    """The mirrors are at height 2."""
    add_history(db)
    for name in TARGETS:
        add_copy(db, far, name)
    assert_mirrored(db, far or db)
    return far or db


def versions(there, name):
    return dict(there(f"SELECT account, xmin::text FROM {name}_copy"))


def rewritten(there, name, before):
    after = versions(there, name)
    return {key for key in before | after if before.get(key) != after.get(key)}


def test_a_block_sends_only_its_own_keys(db, there):
    for name in "balances", "sums":
        there(f"UPDATE {name}_copy SET amount = -1 WHERE account = 'cy'")
    before = {name: versions(there, name) for name in ("balances", "sums")}
    block(db, "a4", ("cy", 1))
    maintain(db)
    assert rewritten(there, "balances", before["balances"]) == {"bob", "nobody", "di"}
    assert rewritten(there, "sums", before["sums"]) == {"bob", None, "di"}
    assert "bob" not in versions(there, "balances")
    now = mirror(db, "balances_copy")
    assert (now.height, now.behind, now.copied_rows) == (3, 0, 4 + 3)
    block(db, "a5")
    assert_mirrored(db, there)
    block(db, "a6")
    assert_mirrored(db, there)
    assert mirror(db, "sums_copy").height == 5


@pytest.mark.slow
def test_a_step_reads_only_the_keys_that_it_sends(db):
    add_states(db)
    with db.transaction():
        db.grow("a", 1, 500)
        db("""SELECT reorg_advance('c', 'l', 1, 500, 'a500');
              INSERT INTO t SELECT h, 'a' || h, h || '.' || i, i
              FROM generate_series(1, 500) h, generate_series(1, 200) i;
              INSERT INTO balances SELECT account, amount FROM t""")
    block(db, "a501", ("7.1", 1), (None, 1))
    for name in "balances", "sums", "candles":
        add_copy(db, None, name)
    maintain(db)
    block(db, "a502", ("7.1", 1), ("8.1", 1))
    db("ANALYZE")
    db.reconnect()
    with db.transaction():
        db("SELECT reorg_guard.mirror_step(id) FROM reorg_guard.mirror")
        assert db("""SELECT relname, seq_tup_read, idx_tup_fetch FROM pg_stat_xact_user_tables
                     WHERE schemaname = 'public' AND seq_tup_read + idx_tup_fetch > 100""") == []
    assert set(db.column("SELECT height FROM reorg_mirrors")) == {501}


@pytest.mark.slow
def test_an_idle_mirror_writes_nothing(db, there):
    query = "SELECT xmin::text, xmax::text FROM reorg_guard.mirror ORDER BY id"
    before = db(query)
    maintain(db)
    assert db(query) == before


def test_a_reorg_below_the_cut_rewrites_only_what_differs(db, there):
    before = versions(there, "sums")
    block(db, "b2", ("ann", 4), ("eve", 8), parent="a1")
    assert problems(db)["mirror_behind"]
    block(db, "b3")
    assert_mirrored(db, there)
    assert rewritten(there, "sums", before) == {"cy", "eve"}


@pytest.mark.slow
def test_replaced_blocks_are_taken_back_before_others_come(db, there):
    db.record(2, "b2", "a1")
    assert_mirrored(db, there)
    assert mirror(db, "balances_copy").height == 1
    db("SELECT reorg_restart_chain('c')")
    assert_mirrored(db, there)
    assert state(there, "balances_copy") == []


def test_a_change_below_the_cut_reaches_an_aggregate(db, there):
    before = versions(there, "sums")
    db("UPDATE t SET account = 'eve' WHERE account IS NULL AND height = 1")
    assert_mirrored(db, there)
    assert rewritten(there, "sums", before) == {None, "eve"}


def test_a_fall_that_replaces_no_block_only_pauses(db, there):
    before = {name: state(there, f"{name}_copy") for name in TARGETS}
    add_table(db, "late")
    db("SELECT reorg_alter_cut('c', 'k', %s::regclass[])", [*TARGETS, "late"])
    for last in 0, 2:
        load(db, "a", 1, last, "late")
        maintain(db)
        assert cut(db).height in (None, 1)
        assert {name: state(there, f"{name}_copy") for name in TARGETS} == before
        assert not db.value("SELECT bool_or(has_work) FROM reorg_guard.mirror_state")
    load(db, "a", 3, 3, "late")
    assert_mirrored(db, there)


@pytest.mark.slow
def test_a_rewound_loader_may_write_other_state(db, there):
    db("SELECT reorg_rewind('c', 'l', 2)")
    maintain(db)
    assert "cy" in versions(there, "balances")
    block(db, "a2", ("eve", 1))
    assert_mirrored(db, there)


@pytest.mark.parametrize("loss", [
    "DELETE FROM {0}", "TRUNCATE {0}; INSERT INTO {0} VALUES ('restored', 1)"])
def test_a_target_that_is_emptied_or_restored_is_filled_again(db, there, loss):
    for name in "balances_copy", "sums_copy":
        there(loss.format(name))
    assert_mirrored(db, there)


@pytest.mark.slow
def test_resuming_compares_every_row(db, there):
    there("UPDATE sums_copy SET amount = 0 WHERE account IS NULL")
    db("SELECT reorg_resume_mirror('sums_copy')")
    assert_mirrored(db, there)


@pytest.mark.slow
def test_a_failing_mirror_holds_no_undo_and_catches_up(db, there):
    there("ALTER TABLE balances_copy ADD CONSTRAINT low CHECK (amount < 7)")
    before = state(there, "balances_copy")
    for height in range(4, 16):
        block(db, f"a{height}", (f"new{height}", 1))
        maintain(db)
    assert (state(there, "balances_copy"), "mirror_failing" in problems(db)) == (before, True)
    assert db.value("SELECT max(undo_height) FROM reorg_guard.guard") > 4
    there("ALTER TABLE balances_copy DROP CONSTRAINT low")
    assert_mirrored(db, there)


@pytest.mark.slow
def test_a_working_mirror_keeps_the_undo_that_it_needs(db, there):
    there("UPDATE balances_copy SET amount = -1 WHERE account = 'cy'")
    for height in range(4, 16):
        block(db, f"a{height}", (f"new{height}", 1))
    maintain(db)
    assert set(state(there, "balances_copy")) ^ set(state(db, "balances_k")) == {
        "(cy,-1)", "(cy,5)"}


def test_retention_hides_no_change_from_an_aggregates_mirror(db, there):
    for height in range(4, 8):
        block(db, f"a{height}", (f"new{height}", 1))
    db("DELETE FROM t WHERE height < 6")
    assert cut(db).setbacks == 0
    assert_mirrored(db, there)


def test_a_filled_column_and_a_rebuilt_aggregate_reach_the_target(db, there):
    db("SELECT reorg_fill_column('balances', 'amount', 'amount * 100')")
    assert_mirrored(db, there)
    db("""ALTER TABLE t DISABLE TRIGGER ALL; UPDATE t SET amount = 9 WHERE account = 'cy';
          SELECT reorg_refresh_view(name) FROM unnest('{t, sums, candles, total}'::regclass[]) name
       """)
    assert "(cy,9)" in state(db, "sums_k")
    assert_mirrored(db, there)


@pytest.mark.slow
def test_a_new_column_is_filled_for_every_key(db, far, there):
    db("ALTER TABLE balances ADD note text DEFAULT 'x'; SELECT reorg_refresh_view('balances')")
    for end in {db, there}:
        end("ALTER TABLE balances_copy ADD note text")
    assert_mirrored(db, there)


@pytest.mark.slow
def test_a_trigger_that_drops_changes_is_reported(db, there):
    there("""CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
             CREATE TRIGGER skip BEFORE UPDATE ON sums_copy FOR EACH ROW EXECUTE FUNCTION skip()""")
    before = state(there, "sums_copy")
    block(db, "a4")
    maintain(db)
    assert "does not hold" in mirror(db, "sums_copy").last_error
    assert state(there, "sums_copy") == before


def test_odd_names_types_and_spellings_of_keys(db, far):
    add_states(db, lag=0)
    db("""CREATE TABLE odd ("a%s""b" numeric, t text COLLATE "C", b json, height int,
                            PRIMARY KEY (t, "a%s""b"));
          SELECT reorg_guard_state_table('odd', 'c', 'l'), reorg_alter_cut('c', 'k', '{odd}')""")
    for end in {db, far or db}:
        end("CREATE DOMAIN whole AS numeric(9, 0) NOT NULL")
    add_copy(db, far, "odd", '"a%s""b" numeric, t varchar COLLATE "POSIX", b json, height whole')
    for height, change in enumerate([
            "INSERT INTO odd VALUES (1.0, '', '{\"a\" : 1}', 1), (2, 'it''s', 'null', 2)",
            'UPDATE odd SET "a%s""b" = 1.00 WHERE height = 1', "UPDATE odd SET t = 'x', b = NULL",
            "DELETE FROM odd WHERE height = 2"], 1):
        with db.transaction():
            db(f"SELECT reorg_record_and_advance('c', 'l', {height}, {height}, 'a{height}',"
               f" 'a{height - 1}')")
            db(change)
        assert_mirrored(db, far or db, "odd")
        assert mirror(db, "odd_copy").height == height


@pytest.mark.slow
def test_keys_that_are_arrays_or_rows_may_hold_nulls(db, far):
    add_states(db, lag=0)
    for end in {db, far or db}:
        end("CREATE TYPE pair AS (account text, amount numeric)")
    db("""SELECT reorg_add_aggregate('odd', 'SELECT ARRAY[account] AS list,
              CASE WHEN amount > 1 THEN ROW(account, nullif(amount, 2))::pair END AS pair,
              count(*) FROM t GROUP BY 1, 2');
          SELECT reorg_alter_cut('c', 'k', '{odd}')""")
    add_copy(db, far, "odd", "list text[], pair pair, count bigint")
    for height in 1, 2:
        block(db, f"a{height}", *[(name, n) for name in ("ann", "bob", None) for n in (1, 2, 3)])
        assert_mirrored(db, far or db, "odd")


def test_each_end_is_touched_as_its_own_owner(db):
    add_history(db)
    db(f"""CREATE ROLE {db.name}_a; CREATE ROLE {db.name}_b; GRANT SELECT ON t TO {db.name}_a""")
    for name in "balances", "sums":
        add_copy(db, None, name)
        db(f"ALTER TABLE {name} OWNER TO {db.name}_a; ALTER TABLE {name}_copy OWNER TO {db.name}_b")
    for height in 4, 5:
        block(db, f"a{height}", ("ann", 1))
        assert_mirrored(db, db, "balances", "sums")
    db("ALTER TABLE balances ADD secret text; ALTER TABLE balances_copy ADD secret text")
    maintain(db)
    assert "may not read" in mirror(db, "balances_copy").last_error


def test_a_target_is_adopted_only_if_it_has_the_cuts_rows(db, there):
    before = versions(there, "sums")
    db("SELECT reorg_drop_mirror('sums_copy'); SELECT reorg_drop_mirror('balances_copy')")
    for _ in range(2):
        add_mirror(db, "sums_copy", "sums", "if_not_exists => true")
    assert_mirrored(db, there, "sums")
    assert versions(there, "sums") == before
    there("UPDATE balances_copy SET amount = 0")
    with fails_with("55000", "not the cut's"):
        add_mirror(db, "balances_copy", "balances")


@pytest.mark.parametrize("sqlstate, source, columns, settings", [
    ("42703", "balances", "amount numeric", ""),
    ("42703", "candles", "account text, high numeric", ""),
    ("42703", "total", "id serial", ""),
    ("42703", "sums", "LIKE sums", ""),
    ("42804", "sums", "account text, amount real", ""),
    ("22023", "balances", "account text, height int", "height_column => 'height'"),
    ("0A000", "unnamed", "amount numeric", "")])
def test_a_target_that_does_not_fit_is_refused(db, sqlstate, source, columns, settings):
    add_states(db)
    db(f"""SELECT reorg_add_aggregate('unnamed',
                                      'SELECT sum(amount) AS amount FROM t GROUP BY account');
           SELECT reorg_alter_cut('c', 'k', '{{{source}}}'); CREATE TABLE copy ({columns})""")
    with fails_with(sqlstate) as refusal:
        add_mirror(db, table=source, settings=settings)
    assert refusal.value.diag.message_hint


def test_a_foreign_key_between_targets_is_refused(db, far):
    add_history(db)
    there = far or db
    for name in "balances", "sums":
        add_copy(db, far, name)
    maintain(db)
    there("""ALTER TABLE balances_copy ADD UNIQUE (account); ALTER TABLE sums_copy
             ADD FOREIGN KEY (account) REFERENCES balances_copy (account) ON DELETE CASCADE""")
    block(db, "a4")
    maintain(db)
    assert "foreign key ties" in mirror(db, "balances_copy").last_error
    assert "bob" in versions(there, "sums")
    db("SELECT reorg_drop_mirror('sums_copy')")
    with fails_with("0A000", "foreign key ties"):
        add_mirror(db, "sums_copy", "sums")


def test_a_target_with_no_index_on_its_key_is_a_finding(db):
    add_states(db)
    db("CREATE TABLE copy (LIKE candles_k)")
    add_mirror(db, table="candles")
    db(db.value("SELECT fix FROM reorg_check_table('copy') WHERE code = 'no_index'"))
    assert db("SELECT * FROM reorg_check_table('copy')") == []


def test_a_shared_table_gives_one_chains_rows(db):
    chains = TwoChains(db)
    db("CREATE TABLE shared (chain text, id int, PRIMARY KEY (chain, id))")
    chains.guard("shared")
    db("""SELECT reorg_add_cut(c, 'k', '{shared}', lag => 0) FROM unnest('{x, y}'::text[]) c;
          CREATE TABLE copy (LIKE shared INCLUDING ALL);
          SELECT reorg_add_mirror('x', 'k', 'shared', 'copy')""")
    for change in ("INSERT INTO shared VALUES ('x', 1), ('y', 2)",
                   "UPDATE shared SET chain = translate(chain, 'xy', 'yx')"):
        chains.write("x y", change)
        maintain(db)
        assert db("TABLE copy") == db("SELECT * FROM shared WHERE chain = 'x'")


@pytest.mark.slow
def test_a_dump_is_paused_until_it_takes_over(db, remote, cluster):
    add_history(db)
    there = remote.link(db)
    for name in "balances", "sums":
        add_copy(db, there, name)
    maintain(db)
    restored = cluster.create_database(f"{db.name}_dump", extension=False)
    cluster.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", restored.name,
                input=cluster.run("pg_dump", db.name).stdout)
    block(db, "a4")
    maintain(db)
    maintain(restored)
    assert_mirrored(db, there, "balances", "sums")
    for fix in restored.column("SELECT fix FROM reorg_health() WHERE problem = 'mirror_paused'"):
        restored(fix)
    assert_mirrored(restored, there, "balances", "sums")
    restored.close()


def test_the_worker_keeps_it(db, there):
    db("SELECT reorg_start_worker()")
    block(db, "a4", ("ann", 1))
    wait_until(lambda: all(mirror(db, f"{name}_copy").height == 3 for name in TARGETS))
    assert state(there, "sums_copy") == state(db, "sums_k")


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_random_life(db, there, seed):
    dice = random.Random(seed)
    names, branch = ["a0", "a1", "a2", "a3"], "a"
    for _ in range(30):
        luck = dice.random()
        if luck < 0.15:
            del names[max(2, len(names) - dice.randint(1, 4)):]
            branch = chr(ord(branch) + 1)
        elif luck < 0.25:
            db("UPDATE t SET amount = amount + 1, account = nullif(account, 'ann')"
               " WHERE height = %s", dice.randrange(len(names)))
        trades = [(dice.choice(["ann", "bob", "cy", "di", None]), dice.randint(-2, 2))
                  for _ in range(dice.randrange(4))]
        block(db, f"{branch}{len(names)}", *trades, parent=names[-1])
        names.append(f"{branch}{len(names)}")
        if dice.random() < 0.6:
            assert_mirrored(db, there)

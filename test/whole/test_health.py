"""Each problem shows, and its fix clears it. Healthy set-ups stay ok."""

import os
import re
import signal
from datetime import timedelta

import pytest

from support.cluster import ROOT, Cluster, free_port
from support.database import fails_with, wait_until
from support.following import Followed
from support.mock_node import MockEvm
from whole.setups import (add_chain, add_owned_table, add_table, advance, heights, load, problems,
                          put, upto)

AGE = "UPDATE reorg_guard.{} SET {} = now() - interval '3 hours'"
AGE_TABLES = ";".join([AGE.format("guard", "guarded_at"), AGE.format("coverage", "noted_at"),
                       AGE.format("write", "written_at")])
REFUSE = """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
            CREATE TRIGGER refuse BEFORE DELETE ON {} EXECUTE FUNCTION refuse()"""
REORG = "SELECT reorg_record_block('c', 5, 'b5', 'a4')"
SWAP = "CREATE TABLE new (LIKE t INCLUDING ALL); INSERT INTO new TABLE t;" \
       "ALTER TABLE t RENAME TO old; ALTER TABLE new RENAME TO t"
MIRROR = "CREATE TABLE copy (LIKE t); SELECT reorg_add_cut('c', 'k', '{t}');" \
         "SELECT reorg_settle(); SELECT reorg_add_mirror('c', 'k', 't', 'copy');"
FOLLOW = "SELECT reorg_stop_worker(), reorg_follow('c', 'http://127.0.0.1:1')"
MAKE_AGAIN = """DO $$ BEGIN
    EXECUTE 'DROP VIEW t_final; CREATE VIEW t_final AS' || pg_get_viewdef('t_final'); END $$"""


def alter(setting):
    return f"SELECT reorg_alter_chain('c', {setting});"


# The problem, its state, what causes it, and what must be done besides running its fix.
CASES = [
    ("reorg_halted", "halted", alter("max_depth => 0") + REORG, None),
    ("header_unlinked", "waiting", "SELECT reorg_record_block('c', 7, 'a7', 'a6')", None),
    ("branch_below_tip", "waiting", alter("max_drop => 1") + "SELECT reorg_record_block("
     "'c', 2, 'b2', 'a1'), reorg_record_block('c', 3, 'b3', 'b2')", None),
    ("deletes_deferred", "retracting", alter("retraction => 'deferred'") + REORG, None),
    ("deletes_failing", "retracting", REFUSE.format("t") + ";" + REORG, "DROP TRIGGER refuse ON t"),
    ("view_dropped", "broken", "DROP VIEW t_final", None),  # Case 38.
    ("view_dropped", "broken", "SELECT reorg_add_cut('c', 'k', '{t}'); DROP VIEW t_k", None),
    ("view_replaced", "broken", "CREATE OR REPLACE VIEW t_final AS TABLE owned", None),
    ("view_replaced", "broken", "CREATE OR REPLACE VIEW t_final AS SELECT *, 1 FROM owned", None),
    ("view_dropped", "broken", "DROP VIEW t_final; CREATE VIEW t_final AS TABLE t", None),
    ("view_dropped", "broken", MAKE_AGAIN, None),
    ("cut_table_dropped", "broken", "SELECT reorg_add_cut('c', 'k', '{t, owned}');"
     "DROP TABLE t CASCADE", None),
    ("cut_table_dropped", "broken", "SELECT reorg_add_cut('c', 'k', '{t}'); DROP TABLE t CASCADE",
     None),
    ("trigger_off", "broken", "ALTER TABLE blocks DISABLE TRIGGER ALL", None),
    ("trigger_off", "broken", "ALTER TABLE totals DISABLE TRIGGER USER", None),
    ("name_taken", "broken", SWAP, None),
    ("name_taken", "broken", "DROP TABLE owned CASCADE; CREATE TABLE owned (LIKE t)", None),
    ("event_trigger_off", "broken", "ALTER EVENT TRIGGER reorg_guard_after_ddl DISABLE", None),
    ("cut_pace_dropped", "broken", "SELECT reorg_add_cut('c', 'k', '{t}', pace => 'blocks');"
     "DROP TABLE blocks CASCADE", None),  # Case 83.
    ("guard_unsafe", "broken", "ALTER TABLE t ADD chain_id int", None),
    ("cascade_unguarded", "broken", "ALTER TABLE t ADD UNIQUE (tx);"
     "CREATE TABLE child (tx text REFERENCES t (tx) ON DELETE CASCADE)", None),
    ("cascade_unguarded", "broken", "ALTER TABLE t ADD UNIQUE (tx);"
     "CREATE TABLE child (tx text REFERENCES t (tx) ON DELETE SET NULL)", None),
    ("wrong_rows", "missing", "UPDATE t SET block_hash = 'b3' WHERE height = 3", None),
    ("wrong_rows", "missing", "SELECT reorg_record_block('c', 6, 'a6', 'a5');"
     "SELECT reorg_advance('c', 'l', 6, 6, 'a6'); INSERT INTO owned VALUES (6, 'b6', 'x')", None),
    ("rows_moved", "missing", "UPDATE t SET height = 5, block_hash = 'a5' WHERE height = 2", None),
    ("rows_missing", "missing", REORG, None),
    ("rows_lost", "missing", "TRUNCATE owned", None),
    ("parent_differs", "orphaned", "SELECT reorg_record_block('c', 6, 'b6', 'b5'),"
     " reorg_accept('c')", None),
    ("endpoint_twice", "stale", FOLLOW + ", reorg_add_endpoint('c', 'twin', 'http://127.0.0.1:1'),"
     " reorg_alter_follow('c', quorum => 2)", None),
    ("lag_breached", "breached", alter("lag => 1") + REORG, None),
    ("loader_stalled", "stale", "SELECT reorg_record_block('c', 6, 'a6', 'a5');"
     + AGE.format("batch", "advanced_at") + ";" + AGE.format("loader", "added_at"),
     "SELECT reorg_advance('c', 'l', 6, 6, 'a6')"),
    ("mirror_behind", "stale", MIRROR + AGE.format("mirror", "caught_up_at"), None),
    ("no_new_headers", "stale", AGE.format("header", "seen_at"),
     "INSERT INTO blocks VALUES (6, 'a6', 'a5')"),
    ("table_stalled", "stale", "SELECT reorg_record_block('c', 6, 'a6', 'a5');"
     + AGE.format("header", "seen_at") + ";" + AGE_TABLES
     + "; SELECT reorg_record_block('c', 7, 'a7', 'a6')",
     "INSERT INTO blocks VALUES (6, 'a6', 'a5'), (7, 'a7', 'a6')"),
]
ELSEWHERE = {"no_headers", "undo_outrun", "orphans_shown", "node_not_followed", "worker_stopped",
             "worker_stuck", "upkeep_failing", "job_failing", "job_stopped", "history_blocked",
             "events_failing", "no_worker_slot", "hashes_unknown", "foreign_key_gone",
             "mirror_failing", "table_locked", "two_hashes", "mirror_paused", "mirror_gap",
             "secrets_missing", "events_behind", "events_rechecked", "events_unproved",
             "events_skipped"}
NO_PROBLEMS = {"broken_link", "other_branch", "other_network", "height_guessed",
               "unguarded_writes", "no_parent", "check_parents", "not_followed", "slow_write",
               "losing_ground", "out_of_order", "no_slot", "no_state", "skipped_logs",
               "every_block", "at_head"}


@pytest.fixture
def healthy(db):
    """Each kind of table, at height 5."""
    db("""SELECT reorg_add_chain('c', lag => 0);
          CREATE TABLE blocks (height int, hash text, parent_hash text);
          CREATE INDEX ON blocks (height);
          SELECT reorg_track_headers('blocks', 'c');
          INSERT INTO blocks SELECT h, 'a' || h, 'a' || h - 1 FROM generate_series(1, 5) h""")
    add_table(db)
    add_owned_table(db, "owned")
    db("CREATE TABLE totals (id int PRIMARY KEY);"
       "SELECT reorg_guard_state_table('totals', 'c', 'l')")
    load(db, "a", 1, 5)
    for height in upto(5):
        advance(db, "a", height, height, "owned")
    db("CALL reorg_maintain()")
    assert (problems(db), db.status().state) == ({}, "ok")
    return db


def fix(db, code):
    """Run the fix of each row with this code, as given."""
    statements = db.column("SELECT fix FROM reorg_health() WHERE problem = %s", code)
    assert statements
    for statement in filter(None, statements):
        db(statement)


def test_every_problem_is_tested_and_documented():
    source = "".join(path.read_text() for path in [*ROOT.glob("schema/health/*.sql"),
                                                   ROOT / "schema/guard/damage.sql"])
    source += (ROOT / "schema/guard/doubt.sql").read_text()
    codes = set(re.findall(r"'([a-z]+(?:_[a-z]+)+)'", source)) - NO_PROBLEMS
    codes = {code for code in codes if not code.startswith(("pg_", "reorg_guard", "reorg_track"))
             and not re.search(r"_(column|value|blocks|name|maintain|processes)$", code)}
    assert codes == {case[0] for case in CASES} | ELSEWHERE
    manual = (ROOT / "docs/on-call.md").read_text()
    assert [code for code in codes if f"`{code}`" not in manual] == []


@pytest.mark.parametrize("code, state, cause, remedy", CASES, ids=[case[0] for case in CASES])
def test_a_problem_shows_and_its_fix_clears_it(healthy, code, state, cause, remedy):
    healthy(cause)
    assert problems(healthy)[code].state == state
    first = healthy("SELECT state, detail FROM reorg_health('c')")[0]
    assert (healthy.status().state, healthy.status().reason) == first
    assert healthy("SELECT 1 FROM reorg_metrics() WHERE labels ->> 'problem' = %s", code)

    if remedy and not problems(healthy)[code].fix:
        healthy(remedy)
    else:
        healthy(remedy or "SELECT")
        fix(healthy, code)
    assert code not in problems(healthy)


def test_an_empty_chain_and_orphans_left_in_place(db):
    db("SELECT reorg_add_chain('c', lag => 0, retraction => 'off')")
    assert list(problems(db)) == ["no_headers"]
    db.grow("a", 1, 5)
    add_table(db)
    load(db, "a", 1, 5)
    db(REORG)
    assert list(problems(db)) == ["rows_missing", "orphans_shown"]
    fix(db, "orphans_shown")
    fix(db, "rows_missing")
    assert (problems(db), heights(db)) == ({}, upto(4))


def test_the_fix_of_a_breach_does_not_turn_down_a_halted_branch(healthy):
    healthy(alter("lag => 1") + REORG + ";" + alter("max_depth => 0"))
    healthy.record(5, "d5", "a4")
    fix(healthy, "lag_breached")
    assert healthy.status().state == "halted"


def test_a_state_table_that_missed_changes_halts_their_reorg(healthy):
    healthy("ALTER TABLE totals DISABLE TRIGGER USER")
    healthy("INSERT INTO blocks VALUES (6, 'a6', 'a5');"
            "SELECT reorg_advance('c', 'l', 6, 6, 'a6'); INSERT INTO totals VALUES (1)")
    fix(healthy, "trigger_off")
    assert healthy.record(6, "b6", "a5").outcome == "halted"
    assert list(problems(healthy)) == ["undo_outrun"]
    healthy("SELECT reorg_unguard_table('totals'); SELECT reorg_accept('c')")
    assert "undo_outrun" not in problems(healthy)


@pytest.mark.parametrize("loss", [
    "TRUNCATE owned",
    "DROP TABLE owned CASCADE; CREATE TABLE owned (LIKE t INCLUDING ALL);"
    "SELECT reorg_guard_table('owned', 'c', loader => 'l')"])
def test_an_emptied_table_rewinds_its_loader(healthy, loss):
    """Case 36."""
    healthy(loss)
    assert healthy.status().state == "missing"
    fix(healthy, "rows_lost")
    assert healthy.value("SELECT reorg_resume('c', 'l')") == 1
    advance(healthy, "a", 1, 5, "owned")
    healthy("CALL reorg_maintain()")
    assert (problems(healthy), heights(healthy, "owned")) == ({}, upto(5))


def test_the_advice_frees_a_key_that_a_losing_block_holds(db):
    """Case 43."""
    add_chain(db, tip=2)
    add_table(db, key="PRIMARY KEY")
    db.record(3, "b3", "b2")
    put(db, "x@b3")
    db.grow("a", 3, 4)
    put(db, "x@a3")
    db("SELECT " + re.search(r"reorg_evict\(.*?\)", problems(db)["wrong_rows"].detail)[0])
    put(db, "x@a3")
    fix(db, "rows_missing")
    assert db.column("SELECT block_hash FROM t") == ["a3"] and "rows_missing" not in problems(db)


def test_a_daily_loader_has_its_own_patience(healthy):
    """Case 35."""
    healthy("INSERT INTO blocks VALUES (6, 'a6', 'a5')")
    healthy(AGE.format("batch", "advanced_at") + ";" + AGE.format("loader", "added_at"))
    assert (healthy.status().state, problems(healthy)["loader_stalled"].subject) == ("stale", "l")
    healthy("SELECT reorg_alter_loader('c', 'l', '25 hours')")
    assert problems(healthy) == {}
    healthy("SELECT reorg_alter_loader('c', 'l', NULL)")
    assert list(problems(healthy)) == ["loader_stalled"]
    for sqlstate, arguments in [("22023", "'l', '0'"), ("42704", "'nobody', '1 s'")]:
        with fails_with(sqlstate):
            healthy(f"SELECT reorg_alter_loader('c', {arguments})")


def test_a_quiet_table_and_a_loader_that_is_level_are_ok(healthy):
    add_table(healthy, "quiet")
    healthy(AGE.format("batch", "advanced_at") + ";" + AGE_TABLES)
    healthy("VACUUM FULL")
    healthy("CALL reorg_maintain()")
    assert problems(healthy) == {}

    healthy(AGE.format("header", "seen_at") + "WHERE height < 5")
    healthy("SELECT reorg_add_cut('c', 'k', '{t}', pace => 'quiet')")
    assert problems(healthy)["table_stalled"].subject == "public.quiet"


def test_anyone_may_read_health_even_while_tables_are_locked(healthy):
    healthy(f"CREATE ROLE watcher_{healthy.name} LOGIN; {REORG}")
    with healthy.transaction():
        healthy("LOCK t, owned, blocks, totals")
        assert "rows_missing" in problems(healthy.another(f"watcher_{healthy.name}"))


def test_failing_upkeep_shows_on_its_own_chain(db):
    add_chain(db, "keep_blocks => 2", tip=300)
    db("SELECT reorg_add_chain('other', lag => 0), reorg_record_block('other', 1, 'a1', 'a0')")
    db(REFUSE.format("reorg_guard.header"))
    db("CALL reorg_maintain()")
    assert db("SELECT chain, problem FROM reorg_health()") == [("c", "upkeep_failing")]
    db("DROP TRIGGER refuse ON reorg_guard.header")
    fix(db, "upkeep_failing")
    assert problems(db) == {}


def test_upkeep_that_never_gets_the_chain_shows(db):
    add_chain(db, "stale_after => '1 ms'")
    loader = db.another()

    def is_shown_after_a_pass():
        db("CALL reorg_maintain()")
        return "upkeep_failing" in problems(db)

    with loader.transaction():
        loader.record(6, "a6", "a5")
        db("SET lock_timeout = '100ms'")
        assert not is_shown_after_a_pass()
        wait_until(is_shown_after_a_pass)
        assert "waiting for a lock" in problems(db)["upkeep_failing"].detail
    fix(db, "upkeep_failing")
    assert "upkeep_failing" not in problems(db)


def test_a_node_that_cannot_be_read_is_stale_once_patience_ends(db):
    with MockEvm() as node:
        node.mine(3)
        followed = Followed(db, node)
        followed.wait_for_tip()
        followed.follow(f"http://127.0.0.1:{free_port()}", patience=timedelta(milliseconds=300))
        followed.wait_for_error()
        assert "Following its node" in followed.wait_for(state="stale").reason
        assert list(problems(db)) == ["node_not_followed"]

        followed.follow()
        followed.wait_for(state="ok", last_error=None)
        db("SELECT reorg_stop_worker()")
        assert list(problems(db)) == ["worker_stopped"]


def test_a_worker_that_is_stuck_or_has_yet_to_return():
    with Cluster() as server:
        db = server.create_database("restarted")
        add_chain(db, "stale_after => '1 ms'")
        worker = db.value("SELECT reorg_start_worker()")
        wait_until(lambda: db.status().last_pass)
        os.kill(worker, signal.SIGSTOP)
        try:
            wait_until(lambda: "worker_stuck" in problems(db))
        finally:
            os.kill(worker, signal.SIGCONT)
        db("SELECT reorg_alter_chain('c', stale_after => '1 hour')")

        for remedy in [lambda: fix(db, "worker_stopped"), lambda: db("SELECT reorg_stop_worker()")]:
            server.restart()
            db.reconnect()
            with db.transaction():
                assert list(problems(db)) == ["worker_stopped"]
                remedy()
            assert problems(db) == {}


def test_the_worker_outlasts_a_long_lock_on_its_database():
    """Case 47."""
    with Cluster(lock_timeout="100ms") as server:
        db = server.create_database("copied")
        add_chain(db)
        first = db.value("SELECT reorg_start_worker()")
        wait_until(lambda: db.status().last_pass)
        admin = server.connect()
        db.close()
        admin("SET lock_timeout = 0")
        with admin.connection.transaction(force_rollback=True):
            admin("ALTER DATABASE copied RENAME TO moved")
            with server.connect() as watcher:
                wait_until(lambda: watcher("SELECT 1 FROM pg_locks WHERE NOT granted"
                                           " AND waitstart < now() - interval '300 ms'"))
        db = server.connect("copied")
        wait_until(lambda: db.status().worker_pid not in (None, first))

"""A database of an earlier release gets to this one whole: by an update, or from its dump."""

import json
import time

import pytest

from events import loading
from release.old_libraries import (LATEST, NEW, OLD, RELEASES, OldCluster, build, scripts_of,
                                   use_library)
from support import sample
from support.cluster import ROOT, Cluster
from support.database import fails_with, wait_until
from support.following import Followed
from support.faulty_proxy import FaultyProxy, chain_of, height_of, on_logs
from support.mock_logs import CREATED, FACTORY, MockLogs, address, created, transfer
from support.mock_node import error

UPDATE = "ALTER EXTENSION reorg_guard UPDATE"

# What users add to ours: views, and rights that differ from those they were given.
ADDITIONS = """
CREATE VIEW my_status AS SELECT chain, state FROM reorg_status;
CREATE VIEW my_reports AS
    SELECT count(*) FROM reorg_blocks, reorg_tables, reorg_loaders, reorg_events, reorg_missing();
CREATE VIEW my_totals AS SELECT sum(value), (SELECT sum(balance) FROM balances_final) AS balance
    FROM transfers_final;
ALTER TABLE fees RENAME fee TO paid;
ALTER TABLE traces ADD COLUMN added_since text;
ALTER VIEW logs_final SET (security_barrier);
REVOKE SELECT ON transfers_final FROM sample_analyst;
GRANT SELECT ON logs_final TO sample_analyst;
REVOKE SELECT ON reorg_events FROM PUBLIC;
GRANT SELECT ON reorg_events TO sample_indexer;
REVOKE EXECUTE ON FUNCTION reorg_report FROM PUBLIC;
GRANT EXECUTE ON FUNCTION reorg_accept TO sample_analyst;
"""

CHANGES = ["SELECT reorg_record_block('c', 13, 'c13', 'c12')",
           "INSERT INTO blocks VALUES (13, 'c13', 'c12')",
           "SELECT reorg_advance('c', 'main', 12, 12, 'c12')",
           "SELECT reorg_rewind('c', 'main', 5)", "SELECT reorg_retract()",
           "CALL reorg_maintain()", "SELECT reorg_set_finality('c', 3)",
           "SELECT reorg_accept('stuck')", "SELECT reorg_alter_chain('c', 1)",
           "SELECT reorg_dismiss('logs', 12, 12)", "SELECT reorg_unguard_table('logs')"]
CHANGES_SINCE_1_1 = ["SELECT reorg_add_cut('c', 'new', '{logs}')",
                     "SELECT reorg_drop_cut('c', 'fallen')",
                     "SELECT reorg_confirm('logs', 12, 12, 1000)", "SELECT reorg_evict('logs')"]

# Each query describes the members of the extension that are in one catalog.
DEFINITIONS = {
    "pg_proc": "SELECT CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END, prosupport::text,"
               " proacl::text FROM pg_proc",
    "pg_type": "SELECT typtype, format_type(typbasetype, typtypmod), typacl::text FROM pg_type",
    "pg_namespace": "SELECT nspacl::text FROM pg_namespace",
    "pg_event_trigger": "SELECT evtevent, evtfoid::regproc::text, evtenabled, evttags"
                        " FROM pg_event_trigger",
    "pg_class": """
        SELECT relkind, relacl::text, reloptions, pg_get_viewdef(c.oid),
               c.oid IN (SELECT unnest(extconfig) FROM pg_extension) AS dumped,
               ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index
                     WHERE indrelid = c.oid ORDER BY 1) AS indexes,
               ARRAY(SELECT pg_get_constraintdef(k.oid) FROM pg_constraint k
                     WHERE conrelid = c.oid ORDER BY 1) AS constraints
        FROM pg_class c""",
}

MEMBERS = """
SELECT classid::regclass::text AS catalog, objid, pg_describe_object(classid, objid, 0) AS name,
       obj_description(objid, classid::regclass::name) AS comment
FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
WHERE deptype = 'e' AND extname = 'reorg_guard'
"""

# The C code reads columns by number, so their order must not depend on the path taken.
COLUMNS = """
SELECT attrelid::regclass::text, attnum, attname, format_type(atttypid, atttypmod), attnotnull,
       attstorage, attcollation::regcollation::text, pg_get_expr(adbin, adrelid)
FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attnum > 0 AND relkind <> 'i' AND (c.oid = ANY (%s::oid[]) OR reltype = ANY (%s::oid[]))
ORDER BY 1, 2
"""


def catalog(db):
    members = db(MEMBERS)
    oids = [member.objid for member in members]
    described = {"columns": db(COLUMNS, oids, oids)}
    for member in members:
        described[member.name] = member.comment, tuple(
            db.one(f"{DEFINITIONS[member.catalog]} WHERE oid = %s", member.objid))
    return described


def releases(since="1.0"):
    """Each costs a build of its library, so all but the latest are slow."""
    names = list(RELEASES)
    return pytest.mark.parametrize("release", [
        pytest.param(name, marks=[] if name == LATEST else pytest.mark.slow)
        for name in names[names.index(since):]])


def fill(db, release):
    sample.fill(db, release)
    db(ADDITIONS)


def seen_by_users(db):
    """A snapshot, with rows as dicts and without private routines."""
    seen = sample.snapshot(db)
    rights = {(role, name) for role, name in seen.pop("rights") if "reorg_guard." not in name}
    return {source: [json.loads(row) for row in rows] for source, rows in seen.items()} | {
        "rights": rights,
        "mine": [db(f"TABLE {view}") for view in ["my_reports", "my_totals"]],
        "options": db("SELECT reloptions FROM pg_class WHERE relname = 'logs_final'")}


def assert_same_but_for_additions(now, before, release):
    """Reports may have gained columns and better advice, and roles may have gained routines."""
    def routine_names(rights):
        return {(role, name.split("(")[0]) for role, name in rights}

    old_names = set((ROOT / f"test/api-{release}.txt").read_text().replace("[", " ").split())
    gained = routine_names(now.pop("rights")) ^ routine_names(before["rights"])
    assert all(name.startswith("reorg_") and name not in old_names for _, name in gained), gained
    for source, rows in now.items():
        if source in sample.REPORTS + sample.CUT_REPORTS:
            kept = [name for name in before[source][0]
                    if (source, name) != ("reorg_status", "reason")]
            new, old = (sorted(([(name, row[name]) for name in kept] for row in side), key=str)
                        for side in (rows, before[source]))
            assert new == old, source
        else:
            assert rows == before[source], source


@pytest.fixture
def never_updated(db, release):
    fill(db, release)
    return sample.carry_on(db)


@pytest.fixture
def old(release):
    with OldCluster(release, **{"reorg_guard.naptime": "100ms"}) as server:
        yield server.create_old_database("old")
        assert "terminated by signal" not in server.log()


def update(db):
    db.cluster.restart_with_library()
    db(UPDATE)
    return db


def dump(db):
    return db.cluster.run("pg_dump", db.name).stdout


def restore(script, db, check=True):
    return db.cluster.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", db.name, input=script,
                          check=check)


def restore_and_update(db):
    script, server = dump(db), db.cluster
    server.drop_database(db.name)
    server.restart(dynamic_library_path="$libdir")
    copy = server.create_database("restored", extension=False)
    copy(f"CREATE EXTENSION reorg_guard VERSION '{server.release}'")
    assert restore(script, copy).stderr == ""
    copy(UPDATE)
    return copy


each_road = pytest.mark.parametrize("road", [
    update, pytest.param(restore_and_update, marks=pytest.mark.slow)])


@pytest.mark.parametrize("release", RELEASES)
def test_the_released_scripts_are_what_their_commit_builds(release):
    source = build(release, *scripts_of(release))
    for name in scripts_of(release):
        assert (ROOT / "schema/released" / name).read_text() == (source / name).read_text(), name


def test_every_released_script_is_of_a_known_release():
    assert {path.name for path in (ROOT / "schema/released").iterdir()} == {
        name for release in RELEASES for name in scripts_of(release)}


@releases()
def test_an_update_keeps_the_data_and_goes_on_working(old, release, never_updated):
    fill(old, release)
    before = seen_by_users(old)
    update(old)
    assert_same_but_for_additions(seen_by_users(old), before, release)
    assert sample.carry_on(old) == never_updated


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.0"])
def test_a_database_that_went_through_every_release(old, release, db, never_updated):
    fill(old, release)
    before = seen_by_users(old)
    for later in list(RELEASES)[1:]:
        # The script names $libdir, so it runs with our library.
        old.cluster.restart_with_library()
        old(f"{UPDATE} TO '{later}'")
        old.cluster.restart_with_library(later)
        old("SELECT reorg_retract('c')")
    update(old)
    assert sample.carry_on(old) == never_updated
    assert seen_by_users(old)["options"] == before["options"]
    assert catalog(old) == catalog(db)


@releases()
def test_a_new_routine_goes_to_the_roles_that_had_its_level(old):
    old("CREATE ROLE boss; CREATE ROLE etl; SELECT reorg_grant('boss', 'admin');"
        "SELECT reorg_grant('etl', 'loader')")
    update(old)
    fresh = old.cluster.create_database("fresh")
    fresh("SELECT reorg_grant('boss', 'admin'); SELECT reorg_grant('etl', 'loader')")
    rights = """SELECT role, oid::regprocedure::text
                FROM unnest('{boss, etl}'::name[]) role, pg_proc
                WHERE proname ~ '^reorg_' AND has_function_privilege(role, oid, 'EXECUTE')
                ORDER BY 1, 2"""
    assert old(rights) == fresh(rights)
    assert ("boss", "reorg_lower_finality(text,bigint,bigint)") in old(rights)
    assert ("boss", "reorg_set_floor(regclass,bigint,text)") in old(rights)


@pytest.mark.slow
@releases()
def test_a_dump_after_an_update_has_the_users_grants(old, release):
    fill(old, release)
    update(old)
    copy = old.cluster.create_database("copy", extension=False)
    restore(dump(old), copy)
    assert sample.snapshot(copy) == sample.snapshot(old)


@releases()
def test_an_old_dump_is_restored_in_two_steps(old, release, never_updated):
    fill(old, release)
    before = seen_by_users(old)
    with Cluster() as new:
        direct = new.create_database("direct", extension=False)
        sample.create_roles(direct)
        refusal = restore(dump(old), direct, check=False)
    assert refusal.returncode != 0
    assert f"CREATE EXTENSION reorg_guard VERSION '{release}'" in refusal.stderr
    assert UPDATE in refusal.stderr

    db = restore_and_update(old)
    assert_same_but_for_additions(seen_by_users(db), before, release)
    assert sample.carry_on(db) == never_updated


@releases()
@each_road
def test_old_guards_get_the_triggers_and_see_writes(old, release, road, db):
    triggers = """SELECT regexp_replace(pg_get_triggerdef(oid), '\\d{10,}', 'ID', 'g'), tgenabled
                  FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1, 2"""
    fill(db, release)
    fill(old, release)
    new = road(old)
    assert new(triggers) == db(triggers)
    assert new.column("SELECT DISTINCT sees_writes FROM reorg_tables") == [True]

    with fails_with("55000"):
        new("INSERT INTO fees VALUES (40, 0.1)")
    with fails_with("55000"):
        new("UPDATE transfers SET block_hash = 'ff' WHERE block_number = 3")
    new("DELETE FROM traces_low WHERE block_number = 5; DELETE FROM fees WHERE block_number = 4;"
        "DELETE FROM transfers WHERE block_number < 3; INSERT INTO logs VALUES (3, 'ff')")
    assert set(new("SELECT tbl::text, from_height, to_height FROM reorg_missing('c')"
                   " WHERE reason = 'lost'")) == {("traces", 5, 5), ("fees", 4, 4)}
    assert new.value("SELECT floor FROM reorg_tables WHERE tbl = 'transfers'::regclass") == 3
    assert new.column("SELECT block_hash FROM logs_final WHERE at_height = 3") == ["a3"]


@releases()
def test_the_sweep_looks_again_at_what_it_had_passed(old):
    """A wrong row comes late, once under each library. No trigger sees either."""
    old("SELECT reorg_add_chain('c', lag => 0); CREATE TABLE t (height int, block_hash text);"
        "CREATE INDEX ON t (height); SELECT reorg_guard_table('t', 'c')")
    old.grow("a", 1, 3000)
    old("INSERT INTO t SELECT h, 'a' || h FROM generate_series(1, 3000) h")
    old("SELECT reorg_retract()")
    old("INSERT INTO t VALUES (7, 'ff')")
    assert old.status().verified_height > 2000
    old.cluster.restart_with_library()
    old("INSERT INTO t VALUES (1500, 'ff'), (3000, 'ff')")
    old(UPDATE)
    assert sample.heights(old, "t_final") == list(range(1, 3001))
    old("SELECT reorg_retract()")
    assert old.column("SELECT height FROM t WHERE block_hash = 'ff' AND height < 3000") == []
    assert old("TABLE reorg_guard.suspect") == []


@releases(since="1.1")
@pytest.mark.parametrize("change, missing", [
    ("TRUNCATE t_2", [(10, 19)]),
    ("DROP TABLE t_2", [(10, 19)]),
    ("DROP TABLE t_1", []),
    ("VACUUM FULL t", []),
    ("INSERT INTO t VALUES (-5, 'ff'), (9223372036854775807, 'ff'); SELECT reorg_retract()", []),
], ids=["truncated", "dropped", "retention", "rewritten", "impossible heights"])
@pytest.mark.sampled
def test_a_loss_that_upkeep_had_yet_to_note(old, change, missing):
    old("""SELECT reorg_add_chain('c', lag => 0);
           CREATE TABLE t (height bigint, block_hash text) PARTITION BY RANGE (height);
           CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (MINVALUE) TO (10);
           CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (10) TO (20);
           CREATE TABLE t_3 PARTITION OF t FOR VALUES FROM (20) TO (MAXVALUE);
           CREATE INDEX ON t (height); SELECT reorg_guard_table('t', 'c');
           INSERT INTO t SELECT h, 'a' || h FROM generate_series(1, 29) h""")
    old.grow("a", 1, 29)
    old("SELECT reorg_add_cut('c', 'k', '{t}', lag => 1)")
    old("CALL reorg_maintain()")
    assert old.value("SELECT height FROM reorg_cuts") == 28
    old(change)
    update(old)
    assert old("SELECT from_height, to_height FROM reorg_missing()") == missing
    for _ in range(2):
        assert old("SELECT height, falls FROM reorg_cuts") == [(9, 1) if missing else (28, 0)]
        assert old.value("SELECT max(height) FROM t_k") == (9 if missing else 28)
        old("CALL reorg_maintain()")


@releases()
def test_a_crash_that_empties_an_old_unlogged_table_is_seen(old):
    old("SELECT reorg_add_chain('c', lag => 0);"
        "CREATE UNLOGGED TABLE t (height int, block_hash text);"
        "SELECT reorg_guard_table('t', 'c');"
        "INSERT INTO t SELECT h, 'a' || h FROM generate_series(1, 9) h")
    old.grow("a", 1, 9)
    assert update(old).status().state == "ok"
    old("CHECKPOINT")
    old.cluster.restart("immediate")
    old.reconnect()
    assert old("SELECT from_height, to_height FROM reorg_missing()") == [(1, 9)]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.0"])
def test_wrong_rows_that_1_0_kept_are_still_known(old):
    old("""SELECT reorg_add_chain('kept', lag => 0, retraction => 'off');
           SELECT reorg_add_chain('stuck', lag => 0);
           CREATE TABLE kept (height int, block_hash text); CREATE TABLE stuck (LIKE kept);
           SELECT reorg_guard_table('kept', 'kept'), reorg_guard_table('stuck', 'stuck');
           INSERT INTO kept VALUES (3, 'a3'), (20, 'ff'), (21, 'ff');
           INSERT INTO stuck VALUES (1, NULL), (2, NULL);
           CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
           CREATE TRIGGER refuse BEFORE DELETE ON stuck FOR EACH ROW EXECUTE FUNCTION refuse()""")
    for height, hash in (1, "a1"), (5, "a5"), (5, "b5"):
        old.record(height, hash, None, chain="kept")
    old.grow("b", 2, 600, parent="a1", chain="kept")
    old("SELECT reorg_retract('kept')")
    old.grow("a", 1, 2, chain="stuck")
    old.record(2, "b2", "a1", chain="stuck")

    old.cluster.restart_with_library()
    assert old.column("SELECT height FROM kept_final") == [3, 21], "1.0's sweep uncovered 21"
    assert old.column("SELECT height FROM stuck_final") == [1]
    old(UPDATE)
    for _ in range(2):
        assert old.column("SELECT height FROM kept_final") == [3]
        assert old.column("SELECT height FROM stuck_final") == [1]
        assert old.column("SELECT orphaned FROM reorg_row_counts('kept')") == [1]
        old("DROP TRIGGER IF EXISTS refuse ON stuck; SELECT reorg_retract()")
    assert old("SELECT from_height, to_height FROM reorg_guard.suspect ORDER BY 1") == [
        (3, 3), (20, 21)]


@releases()
def test_a_session_with_the_old_library_misreads_nothing(old, release):
    fill(old, release)
    old("TABLE logs_final")
    use_library(old, NEW)
    # PostgreSQL 18 looks along the path even for a name that begins with $libdir.
    old.another()(f"SET dynamic_library_path = '$libdir'; {UPDATE}")
    use_library(old, OLD)
    for statement in ["TABLE logs_final", "SELECT reorg_record_block('c', 13, 'c13', 'c12')",
                      "SELECT reorg_advance('c', 'main', 12, 12, 'c12')"]:
        with fails_with(*{"1.0": ["42P01", "does not exist"]}.get(release, ["55000", "newer"])):
            old(statement)


@releases()
def test_until_the_update_views_read_right_and_every_change_is_refused(old, release):
    fill(old, release)
    seen, stored = seen_by_users(old), sample.internals(old)
    old.cluster.restart_with_library()
    assert seen_by_users(old) == seen
    for statement in CHANGES + (CHANGES_SINCE_1_1 if release != "1.0" else []):
        with fails_with("55000") as caught:
            old(statement)
        assert caught.value.diag.message_hint == f"{UPDATE};", statement
    assert [name for name, rows in sample.internals(old).items()
            if rows != stored[name] and not name.endswith("_seq")] == []

    old("CREATE TABLE unrelated (a int); ALTER TABLE unrelated ADD b int, ALTER a TYPE text;"
        "DROP TABLE unrelated")


@releases()
def test_the_worker_waits_for_the_update_and_then_follows(old, anvil):
    anvil.mine(5)
    followed = Followed(old, anvil)
    rows = followed.load()
    old.cluster.restart_with_library()
    anvil.reorg(2, 3)
    pid = old.value("SELECT reorg_start_worker()")
    assert UPDATE in followed.wait_for_error()
    assert old.cluster.log().count(f"waits for {UPDATE}") == 1
    followed.assert_unharmed(rows)

    old(UPDATE)
    wait_until(followed.histogram, "the reorg")
    assert followed.wait_for_tip().worker_pid == pid
    assert followed.histogram() == {2: 1} and followed.load() == followed.node_chain()


def of_child(number):
    return transfer(number, contract=address(number))


def is_of_a_child(height, log):
    return height >= {1: 100, 2: 200, 3: 600, 4: 1001}.get(int(log.address, 16), 2**62)


def refuse_logs(node, low, high):
    def fault(call):
        if call["method"] == "eth_getLogs" and "fromBlock" in (query := call["params"][0]):
            if int(query["fromBlock"], 16) <= high and int(query["toBlock"], 16) >= low:
                return error(call, -32005, "query returned more than 10000 results")

    node.item_fault = fault


@pytest.fixture
def node():
    with MockLogs(1000) as running:
        for height in range(3, 1001, 7):
            running.emit(height, transfer(height, receiver=height % 5), *map(of_child, [1, 2, 3]))
        for number, height in (1, 100), (2, 200), (3, 600):
            running.emit(height, created(number))
        yield running


@releases(since="1.1")
@each_road
def test_event_tables_go_on_from_the_middle_of_a_backfill(old, road, node):
    """With state, a cut, a mirror and a second endpoint. One table is level, and one catches up."""
    loading.follow(old, node)
    with old.transaction():
        loading.load(old)
        old(loading.BALANCES)
    old("SELECT reorg_add_endpoint('c', 'spare', %s)", node.url + "/spare")
    old("SELECT reorg_add_cut('c', 'k', '{transfers, balances}', lag => 0);"
        "CREATE TABLE copy (block_number bigint, block_hash text, log_index bigint,"
        " value numeric);"
        "SELECT reorg_add_mirror('c', 'k', 'transfers', 'copy')")
    wait_until(lambda: old.value("SELECT height > 0 FROM reorg_mirrors"), "the mirror")
    loading.wait_until_level(old, node)
    refuse_logs(node, 500, 500)
    loading.load(old, "late", loader="transfers")
    loading.load(old, "alone")
    old("CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';"
        "CREATE TRIGGER keep BEFORE INSERT ON alone FOR EACH ROW EXECUTE FUNCTION keep()")
    for table in "late", "alone":
        wait_until(lambda: loading.progress(old, table).position > 10, f"{table} to begin")
    old("SELECT reorg_stop_worker()")
    stored = ("SELECT tbl::text, loader, position FROM reorg_event_tables UNION ALL"
              " SELECT endpoint, chain, quorum FROM reorg_endpoints UNION ALL"
              " SELECT target::text, cut, height FROM reorg_mirrors ORDER BY 1")
    before = old(stored)
    assert loading.progress(old, "late").position <= 500

    db = road(old)
    assert db(stored) == before
    assert db("SELECT tbl::text, name FROM reorg_guard.guard, reorg_guard.shaped_columns(id)"
              " ORDER BY place") == [("alone", name) for name in [
                  "block_time", "transaction_index", "address", "from", "to", "value", "undecoded"]]
    db("SELECT reorg_resume_mirror('copy')")
    node.heal()
    node.reorg(10, 11)
    for _ in range(3):
        node.mine_with(transfer(1), branch="b")
    db("SELECT reorg_start_worker()")
    for table in "transfers", "late", "alone":
        loading.assert_equals_node(db, node, table)
    loading.assert_balances_add_up(db)
    wait_until(lambda: db.value("SELECT height FROM reorg_mirrors") == 1004, "the mirror")
    assert loading.rows(db, "copy") == node.transfers()
    db("SELECT reorg_acknowledge('c')")
    wait_until(lambda: db("SELECT * FROM reorg_health()") == [], "health")


@releases(since="1.1")
def test_a_header_that_was_made_of_an_orphans_log_is_mended(old):
    with chain_of([[1]] * 200) as chain, FaultyProxy(chain) as node:
        node.faults = [on_logs(lambda logs: [
            log | {"blockHash": "0x" + "0f" * 32} if height_of(log) == 30 else log
            for log in logs if not 30 < height_of(log) < 72])]
        loading.follow(old, node)
        loading.load(old)
        wait_until(lambda: old("SELECT 1 FROM reorg_blocks WHERE hash LIKE '0x0f0f0f0f%%'"))
        old("SELECT reorg_stop_worker()")
        update(old)
        node.heal()
        old("SELECT reorg_alter_follow('c', proof => 'all'), reorg_start_worker()")

        def is_mended():
            problems = loading.problems(old)
            for fix in filter(None, [row.fix for row in problems.values()]):
                old(fix)
            return not problems and loading.rows(old) == node.transfers()

        wait_until(is_mended, "health's fix to mend the chain")
        assert not old("SELECT 1 FROM reorg_blocks WHERE hash LIKE '0x0f0f0f0f%%'")


@releases(since="1.1")
@each_road
def test_a_factorys_children_go_on_loading(old, road, node):
    """Those that share its loader, and those of a loader that is in the middle of a backfill."""
    loading.follow(old, node)
    with old.transaction():
        loading.load(old, "pairs", CREATED, addresses=[FACTORY])
        loading.load(old, factory="pairs", factory_column="pair", start_height=None)
    loading.assert_equals_node(old, node, keep=is_of_a_child)
    refuse_logs(node, 500, 500)
    loading.load(old, "late", factory="pairs", factory_column="pair", loader="own")
    wait_until(lambda: loading.rows(old, "late"), "a part of the backfill")
    old("SELECT reorg_stop_worker()")

    db = road(old)
    node.heal()
    node.mine_with(created(4), *map(of_child, [1, 2, 3, 4, 5]))
    db("SELECT reorg_start_worker()")
    for table in "transfers", "late":
        loading.assert_equals_node(db, node, table, keep=is_of_a_child)

    db("SELECT reorg_stop_worker(); DELETE FROM pairs WHERE block_number < 600")
    db("SELECT reorg_start_worker()")
    node.mine_with(*map(of_child, [1, 2, 3, 4, 5]))
    for table in "transfers", "late":
        loading.assert_equals_node(db, node, table, keep=is_of_a_child)


@releases()
@pytest.mark.parametrize("road", [update, restore_and_update])
def test_keys_to_nodes_are_kept_and_leave_the_dumps(old, road, node):
    old("SELECT reorg_add_chain('c'), reorg_follow('c', %s, poll => '20 ms',"
        " http_headers => '{X-Key: k3y}')", f"{node.url}/k3y")
    old("ANALYZE")
    new = road(old)
    new("SELECT reorg_start_worker()")
    node.wait_for_polls()
    assert (node.requests[-1].path, node.requests[-1].headers["X-Key"]) == ("/k3y", "k3y")
    assert "k3y" not in dump(new) + str(new("SELECT s::text FROM pg_stats s"))


@releases()
def test_an_old_guard_that_would_be_refused_goes_on_and_is_reported(old):
    old("""SELECT reorg_add_chain('c'), reorg_add_loader('c', 'l', 1);
           CREATE TABLE t (block_number int); CREATE TABLE s (id int PRIMARY KEY);
           CREATE TABLE log (n int); CREATE ROLE reader; GRANT SELECT ON t TO reader;
           CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN INSERT INTO log DEFAULT VALUES; RETURN NULL; END';
           CREATE TRIGGER note AFTER INSERT ON s FOR EACH ROW EXECUTE FUNCTION note();
           SELECT reorg_guard_table('t', 'c'), reorg_guard_state_table('s', 'c', 'l')""")
    new = update(old)
    new.grow("a", 1, 2)
    new("SELECT reorg_advance('c', 'l', 1, 2, 'a2'); INSERT INTO s VALUES (1);"
        "INSERT INTO t VALUES (1), (2); SELECT reorg_guard_table('t', 'c', if_not_exists => true)")
    assert (new.status().lag, len(new("TABLE t_final")), len(new("TABLE log"))) == (0, 2, 1)
    found = new("SELECT * FROM reorg_health() ORDER BY subject")
    assert [row[1:3] for row in found] == [(f"public.{name}", "guard_unsafe") for name in "st"]
    for row in found:
        new(row.fix)
    assert new.status().state == "ok"

    new("REVOKE SELECT ON t FROM reader")
    assert not new.value("SELECT has_table_privilege('reader', 't_final', 'SELECT')")


@releases(since="1.1")
@pytest.mark.parametrize("road, paused", [(update, False), (restore_and_update, True)])
def test_an_old_mirror_goes_on_unless_it_came_with_a_dump(old, release, road, paused):
    fill(old, release)
    old("CALL reorg_maintain()")
    copied = old("TABLE logs_out ORDER BY 1")
    time.sleep(1)  # The time at which a database was made is known only to the second.
    new = road(old)
    assert ("mirror_paused" in loading.problems(new)) == paused
    new("SELECT reorg_resume_mirror('logs_out'); UPDATE logs SET subjects = '{new}'")
    new("CALL reorg_maintain()")
    assert copied and new("TABLE logs_out ORDER BY 1") == [(row[0], ["new"]) for row in copied]


def test_an_updated_catalog_equals_a_fresh_one(db):
    fresh = catalog(db)
    versions = db.column("SELECT version FROM pg_available_extension_versions"
                         " WHERE name = 'reorg_guard'")
    assert set(RELEASES) < set(versions)
    for version in versions:
        db(f"DROP EXTENSION reorg_guard; CREATE EXTENSION reorg_guard VERSION '{version}'")
        db(UPDATE)
        assert catalog(db) == fresh, version


@pytest.mark.parametrize("drift", [
    "ALTER TABLE reorg_guard.event ADD COLUMN forgotten int",
    "ALTER TYPE reorg_outcome ADD ATTRIBUTE forgotten int",
    "DROP INDEX reorg_guard.event_chain",
    "GRANT EXECUTE ON FUNCTION reorg_accept TO PUBLIC",
    "ALTER FUNCTION reorg_add_chain SECURITY INVOKER",
])
@pytest.mark.sampled
def test_the_comparison_of_catalogs_notices_drift(db, drift):
    before = catalog(db)
    db(drift)
    assert catalog(db) != before

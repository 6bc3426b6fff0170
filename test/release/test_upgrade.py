"""A database of release 1.0 gets to this one whole: by an update, or from its dump."""

import json

import pytest

from release.library_1_0 import NEW, OLD, ClusterOn10, source_of_1_0
from support import sample
from support.cluster import ROOT, Cluster
from support.database import fails_with, wait_until
from support.following import Followed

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


def fill(db):
    sample.fill(db, cuts=False)
    db(ADDITIONS)


def seen_by_users(db):
    """A snapshot, with rows as dicts and without private routines."""
    seen = sample.snapshot(db)
    rights = {(role, name) for role, name in seen.pop("rights") if "reorg_guard." not in name}
    return {source: [json.loads(row) for row in rows] for source, rows in seen.items()} | {
        "rights": rights,
        "mine": [db(f"TABLE {view}") for view in ["my_reports", "my_totals"]],
        "options": db("SELECT reloptions FROM pg_class WHERE relname = 'logs_final'")}


def assert_same_but_for_additions(now, before):
    """Reports may have gained columns and better advice, and roles may have gained routines."""
    def routine_names(rights):
        return {(role, name.split("(")[0]) for role, name in rights}

    old_names = {name.split("(")[0] for name in (ROOT / "test/api-1.0.txt").read_text().split()}
    gained = routine_names(now.pop("rights")) ^ routine_names(before["rights"])
    assert all(name.startswith("reorg_") and name not in old_names for _, name in gained), gained
    for source, rows in now.items():
        if source in sample.REPORTS:
            kept = [name for name in before[source][0]
                    if (source, name) != ("reorg_status", "reason")]
            new, old = (sorted(([row[name] for name in kept] for row in side), key=str)
                        for side in (rows, before[source]))
            assert new == old, source
        else:
            assert rows == before[source], source


@pytest.fixture(scope="module")
def never_updated(cluster):
    db = cluster.create_database("never_updated")
    fill(db)
    yield sample.carry_on(db)
    cluster.drop_database(db.name)


@pytest.fixture
def old():
    with ClusterOn10(**{"reorg_guard.naptime": "100ms"}) as server:
        yield server.create_1_0_database("old")
        assert "terminated by signal" not in server.log()


def dump(db):
    return db.cluster.run("pg_dump", db.name).stdout


def restore(script, db, check=True):
    return db.cluster.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", db.name, input=script,
                          check=check)


def test_the_released_script_is_what_its_commit_builds():
    name = "reorg_guard--1.0.sql"
    assert (ROOT / "schema/released" / name).read_text() == (source_of_1_0() / name).read_text()


def test_an_update_keeps_the_data_and_goes_on_working(old, never_updated):
    fill(old)
    before = seen_by_users(old)
    old.cluster.restart_with_new_library()
    assert seen_by_users(old) == before
    old(UPDATE)
    assert_same_but_for_additions(seen_by_users(old), before)
    assert sample.carry_on(old) == never_updated


def test_a_new_routine_goes_to_the_roles_that_had_its_level(old):
    old("CREATE ROLE boss; CREATE ROLE etl; SELECT reorg_grant('boss', 'admin');"
        "SELECT reorg_grant('etl', 'loader')")
    old.cluster.restart_with_new_library()
    old(UPDATE)
    fresh = old.cluster.create_database("fresh")
    fresh("SELECT reorg_grant('boss', 'admin'); SELECT reorg_grant('etl', 'loader')")
    rights = """SELECT role, oid::regprocedure::text
                FROM unnest('{boss, etl}'::name[]) role, pg_proc
                WHERE proname ~ '^reorg_' AND has_function_privilege(role, oid, 'EXECUTE')
                ORDER BY 1, 2"""
    assert old(rights) == fresh(rights)
    assert ("boss", "reorg_lower_finality(text,bigint,bigint)") in old(rights)


def test_a_dump_after_an_update_has_the_users_grants(old):
    fill(old)
    old.cluster.restart_with_new_library()
    old(UPDATE)
    copy = old.cluster.create_database("copy", extension=False)
    restore(dump(old), copy)
    assert sample.snapshot(copy) == sample.snapshot(old)


def test_a_dump_of_1_0_is_restored_in_two_steps(old, never_updated):
    fill(old)
    before, script = seen_by_users(old), dump(old)
    with Cluster() as new:
        direct = new.create_database("direct", extension=False)
        sample.create_roles(direct)
        refusal = restore(script, direct, check=False)
        assert refusal.returncode != 0
        assert "CREATE EXTENSION reorg_guard VERSION '1.0'" in refusal.stderr
        assert UPDATE in refusal.stderr

        db = new.create_database("in_steps", extension=False)
        db("CREATE EXTENSION reorg_guard VERSION '1.0'")
        assert restore(script, db).stderr == ""
        db(UPDATE)
        assert_same_but_for_additions(seen_by_users(db), before)
        assert sample.carry_on(db) == never_updated


def test_wrong_rows_that_1_0_kept_are_still_known(old):
    old("""SELECT reorg_add_chain('kept', retraction => 'off'); SELECT reorg_add_chain('stuck');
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

    old.cluster.restart_with_new_library()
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


def test_a_session_with_the_old_library_misreads_nothing(old):
    fill(old)
    old("TABLE logs_final")
    old.cluster.use_library(old, NEW)
    # PostgreSQL 18 looks along the path even for a name that begins with $libdir.
    old.another()(f"SET dynamic_library_path = '$libdir'; {UPDATE}")
    old.cluster.use_library(old, OLD)
    for statement in ["TABLE logs_final", "SELECT reorg_record_block('c', 13, 'c13', 'c12')",
                      "SELECT reorg_advance('c', 'main', 12, 12, 'c12')"]:
        with fails_with("42P01", "does not exist"):
            old(statement)


def test_until_the_update_every_change_is_refused(old):
    fill(old)
    before = sample.internals(old)
    old.cluster.restart_with_new_library()
    for statement in ["SELECT reorg_record_block('c', 13, 'c13', 'c12')",
                      "INSERT INTO blocks VALUES (13, 'c13', 'c12')",
                      "SELECT reorg_advance('c', 'main', 12, 12, 'c12')",
                      "SELECT reorg_rewind('c', 'main', 5)", "SELECT reorg_retract()",
                      "CALL reorg_maintain()", "SELECT reorg_set_finality('c', 3)",
                      "SELECT reorg_accept('stuck')", "SELECT reorg_alter_chain('c', 1)",
                      "SELECT reorg_dismiss('logs', 12, 12)", "SELECT reorg_unguard_table('logs')"]:
        with fails_with("55000") as caught:
            old(statement)
        assert caught.value.diag.message_hint == f"{UPDATE};", statement
    assert sample.internals(old) == before

    old("CREATE TABLE unrelated (a int); ALTER TABLE unrelated ADD b int, ALTER a TYPE text;"
        "DROP TABLE unrelated")


def test_the_worker_waits_for_the_update_and_then_follows(old, anvil):
    anvil.mine(5)
    followed = Followed(old, anvil)
    rows = followed.load()
    old.cluster.restart_with_new_library()
    anvil.reorg(2, 3)
    pid = old.value("SELECT reorg_start_worker()")
    assert UPDATE in followed.wait_for_error()
    assert old.cluster.log().count(f"waits for {UPDATE}") == 1
    followed.assert_unharmed(rows)

    old(UPDATE)
    wait_until(followed.histogram, "the reorg")
    assert followed.wait_for_tip().worker_pid == pid
    assert followed.histogram() == {2: 1} and followed.load() == followed.node_chain()


def test_an_updated_catalog_equals_a_fresh_one(db):
    fresh = catalog(db)
    versions = db.column("SELECT version FROM pg_available_extension_versions"
                         " WHERE name = 'reorg_guard'")
    assert "1.0" in versions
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

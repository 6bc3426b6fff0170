"""Who may do what, and whose rights a table owner's code runs with."""

import uuid

import psycopg
import pytest

from support.database import fails_with, wait_until

DENIED = "42501"
LOADER_CALLS = [
    "SELECT reorg_record_block('c', 4, 'a4', 'a3')",
    r"SELECT reorg_record_block('c', 9, '\x09'::bytea, NULL)",
    "SELECT reorg_set_head('c', 'a2')",
    "SELECT reorg_set_finality('c', 1, 1)",
    "SELECT reorg_add_loader('c', 'other', 1)",
    "SELECT reorg_rewind('c', 'l', 1)",
    "SELECT reorg_advance('c', 'l', 1, 1, 'a1')",
    "SELECT reorg_record_blocks('c', '{3}', '{a3}', '{a2}')",
    "SELECT reorg_record_blocks('c', '{3}', ARRAY['a3'], ARRAY['a2'])",
    "SELECT reorg_record_and_advance('c', 'l', 2, 2, 'a2', 'a1')",
    "SELECT reorg_retract()",
    "CALL reorg_maintain()",
    "SELECT reorg_dismiss('app.t', 1, 3)",
]
ADMIN_CALLS = [
    "SELECT reorg_add_chain('d', lag => 0)",
    "SELECT reorg_alter_chain('d', lag => 3)",
    "SELECT reorg_acknowledge('d')",
    "SELECT reorg_lower_finality('d', 0, 0)",
    "SELECT reorg_unfollow('d')",
    "SELECT reorg_drop_chain('d')",
    "SELECT reorg_drop_loader('c', 'other')",
    "SELECT reorg_purge('c', now())",
    "SELECT reorg_stop_worker()",
]


def guard_id(db, table):
    return db.value("SELECT id FROM reorg_guard.guard WHERE tbl = %s::regclass", table)


def reading_calls(db):
    rows, state = guard_id(db, "app.t"), guard_id(db, "app.s")
    return [f"SELECT * FROM {call}" for call in [
        "reorg_retracted(NULL::app.t)", "reorg_as_of(NULL::app.t, 'a3')", "reorg_audit('app.t')",
        "reorg_retracted(NULL::app.s)", "reorg_as_of(NULL::app.s, 'a3')",
        f"reorg_guard.archived_rows(NULL::app.t, {rows}, '{{1, 2, 3}}')",
        f"reorg_guard.undo_images(NULL::app.s, {state}, '{{1, 2, 3}}')",
        f"reorg_guard.undo_images(NULL::app.s, {state}, NULL)",
        f"reorg_guard.earlier_rows(NULL::app.s, {state}, '{{1, 2, 3}}', NULL, NULL)",
        f"reorg_guard.untouched({state}, NULL, NULL, 1)"]]


def new_role(db, level=None):
    name = f"role_{uuid.uuid4().hex}"
    db(f"CREATE ROLE {name} LOGIN")
    if level:
        db("SELECT reorg_grant(%s, %s)", name, level)
    return db.another(name)


@pytest.fixture
def owner(db):
    """An ordinary role with a guarded table, app.t, and a state table, app.s, at block a3."""
    role = new_role(db, "loader")
    db(f"CREATE SCHEMA app AUTHORIZATION {role.user}; GRANT USAGE ON SCHEMA app TO PUBLIC;"
       "SELECT reorg_add_chain('c', lag => 0), reorg_add_loader('c', 'l', 1)")
    role.grow("a", 1, 3)
    role("""CREATE TABLE app.t (height bigint, block_hash text, who text);
            INSERT INTO app.t SELECT h, 'a' || h, who
            FROM generate_series(1, 3) h, unnest('{open, secret}'::text[]) who;
            CREATE TABLE app.s (who text PRIMARY KEY, n int);
            INSERT INTO app.s VALUES ('open', 0), ('secret', 0);
            SELECT reorg_guard_table('app.t', 'c', restore => true);
            SELECT reorg_guard_state_table('app.s', 'c', 'l');
            SELECT reorg_advance('c', 'l', 1, 3, 'a3');
            UPDATE app.s SET n = 1""")
    return role


@pytest.fixture
def stranger(db):
    return new_role(db)


@pytest.fixture
def needs_invoker_views(db):
    if db.connection.info.server_version < 150000:
        pytest.skip("tables with row security are refused before PostgreSQL 15")


def assert_denied(role, *statements):
    for statement in statements:
        with fails_with(DENIED):
            role(statement)


def test_stranger_changes_nothing(db, owner, stranger):
    db(f"CREATE TABLE mine (height int, block_hash text PRIMARY KEY);"
       f"ALTER TABLE mine OWNER TO {stranger.user}")
    assert_denied(
        stranger, *LOADER_CALLS, *ADMIN_CALLS, "SELECT reorg_accept('c')",
        "SELECT reorg_start_worker()", "SELECT reorg_schedule()", "SELECT reorg_unschedule()",
        "SELECT reorg_follow('c', 'not a URL')", "SELECT reorg_restore('app.t', 'a3')",
        "SELECT reorg_guard_table('mine', 'c')", "SELECT reorg_track_headers('mine', 'c')",
        "SELECT reorg_guard_state_table('mine', 'c', 'l')",
        f"SELECT reorg_grant('{stranger.user}', 'admin')", f"SELECT reorg_revoke('{owner.user}')")


def test_stranger_reads_lineage_and_no_rows(db, owner, stranger):
    db.record(3, "b3", "a2")
    assert_denied(stranger, *reading_calls(db), "TABLE app.t_final", "TABLE app.s_final",
                  "SELECT * FROM reorg_manifest('app.t', 'height', 'who')")
    assert stranger.status().tip_hash == "b3"
    assert stranger.histogram() == {1: 1}
    assert stranger("SELECT held, orphaned FROM reorg_row_counts()") == [(None, None)]
    for public in ["reorg_events", "reorg_blocks", "reorg_tables", "reorg_loaders",
                   "reorg_metrics()", "reorg_missing()", "reorg_recommend_lag('c')"]:
        assert "secret" not in str(stranger(f"SELECT * FROM {public}"))


def test_select_on_the_table_is_enough_to_read_its_history(db, owner, stranger):
    db.record(3, "b3", "a2")
    owner(f"GRANT SELECT ON app.t, app.s TO {stranger.user}")
    for call in reading_calls(db):
        assert stranger(call) == db(call)


def test_default_privileges_open_nothing_private(db, stranger):
    db("DROP EXTENSION reorg_guard")
    for kind in ["TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"]:
        db(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {stranger.user}")
    db("CREATE EXTENSION reorg_guard")
    assert stranger("""
        SELECT relname FROM pg_class WHERE relnamespace = 'reorg_guard'::regnamespace AND CASE
            WHEN relkind = 'S' THEN has_sequence_privilege(oid, 'USAGE, UPDATE')
            ELSE has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE, TRIGGER') END""") == []
    assert stranger("""
        SELECT proname FROM pg_proc
        WHERE (pronamespace = 'reorg_guard'::regnamespace OR proname ~ '^reorg_')
          AND provolatile = 'v' AND prorettype <> 'trigger'::regtype
          AND proname NOT IN ('reorg_resume', 'inserted', 'updated', 'deleted', 'collect')
          AND has_function_privilege(oid, 'EXECUTE')""") == []
    assert_denied(stranger, "CREATE TABLE reorg_guard.mine ()")


def test_functions_with_their_owners_rights_pin_the_search_path(db):
    assert db("SELECT proname FROM pg_proc WHERE prosecdef"
              " AND ('search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS NOT TRUE") == []


def test_trigger_functions_refuse_other_tables(db, owner, stranger):
    db("CREATE TABLE blocks (number int, hash text, parent_hash text);"
       "SELECT reorg_track_headers('blocks', 'c')")
    for event, function in [("BEFORE", f"track_header({guard_id(db, 'blocks')})"),
                            ("AFTER", f"capture({guard_id(db, 'app.s')})")]:
        stranger("CREATE TEMP TABLE mine (number int, hash text, parent_hash text);"
                 f"CREATE TRIGGER borrowed {event} INSERT ON mine"
                 f" FOR EACH ROW EXECUTE FUNCTION reorg_guard.{function}")
        assert_denied(stranger, "INSERT INTO mine VALUES (3, 'b3', 'a2')")
        stranger("DROP TABLE mine")
    assert db.status().tip_hash == "a3"


def test_grant_and_revoke(db, owner):
    role = new_role(db, "loader")
    for call in LOADER_CALLS:
        role(call)
    assert_denied(role, *ADMIN_CALLS)
    db("SELECT reorg_grant(%s, 'admin')", role.user)
    for call in ADMIN_CALLS:
        role(call)
    assert_denied(role, f"SELECT reorg_grant('{owner.user}', 'admin')",
                  "SELECT reorg_follow('c', 'not a URL')")
    with fails_with("22023", "level"):
        db("SELECT reorg_grant(%s, 'root')", role.user)
    db("SELECT reorg_revoke(%s)", role.user)
    assert_denied(role, *LOADER_CALLS, *ADMIN_CALLS)
    db(f"DROP ROLE {role.user}")


def test_admin_needs_ownership_to_guard_and_select_to_read(db, owner):
    owner("CREATE TABLE app.u (number int PRIMARY KEY, hash text, parent_hash text)")
    assert_denied(
        new_role(db, "admin"), *reading_calls(db), "SELECT reorg_restore('app.t', 'a3')",
        "SELECT reorg_guard_table('app.u', 'c')", "SELECT reorg_track_headers('app.u', 'c')",
        "SELECT reorg_guard_state_table('app.u', 'c', 'l')", "SELECT reorg_unguard_table('app.t')",
        "SELECT reorg_refresh_view('app.t')", "SELECT reorg_guard_table('reorg_guard.header', 'c')")


def test_loader_retracts_from_tables_that_it_cannot_touch(db, owner):
    assert new_role(db, "loader").record(3, "b3", "a2").outcome == "reorg"
    assert db.value("SELECT max(height) FROM app.t") == 2
    assert db.column("SELECT n FROM app.s") == [0, 0]


def test_undo_checks_a_foreign_key_from_a_table_that_its_owner_cannot_read(db, owner):
    db("CREATE TABLE notes (who text REFERENCES app.s); INSERT INTO notes VALUES ('open')")
    assert db.record(3, "b3", "a2").outcome == "reorg"


def test_view_has_the_tables_owner_and_select_grants(db, owner, stranger):
    reader = new_role(db)
    db(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {stranger.user}")
    owner(f"SELECT reorg_unguard_table('app.t'); GRANT ALL ON app.t TO {reader.user}")
    db("SELECT reorg_guard_table('app.t', 'c')")
    view_owner = "SELECT viewowner FROM pg_views WHERE viewname = 't_final'"
    assert db.value(view_owner) == owner.user
    assert len(reader("TABLE app.t_final")) == 6
    assert_denied(reader, "DELETE FROM app.t_final")
    assert_denied(stranger, "TABLE app.t_final")

    db(f"ALTER TABLE app.t OWNER TO {stranger.user}")
    assert db.value(view_owner) == stranger.user
    assert_denied(owner, "TABLE app.t_final")


def test_view_copies_column_grants(owner, stranger):
    owner(f"GRANT SELECT (who) ON app.t TO {stranger.user}; SELECT reorg_refresh_view('app.t')")
    assert set(stranger.column("SELECT who FROM app.t_final")) == {"open", "secret"}
    assert_denied(stranger, "TABLE app.t_final")


def test_grant_on_the_view_alone_survives_a_refresh(owner, stranger):
    for table in "app.t", "app.s":
        owner(f"GRANT SELECT ON {table}_final TO {stranger.user};"
              f"SELECT reorg_refresh_view('{table}')")
        assert stranger(f"TABLE {table}_final") == owner(f"TABLE {table}_final")
        assert_denied(stranger, f"TABLE {table}", f"SELECT reorg_retracted(NULL::{table})")


def test_only_a_state_view_needs_a_grant_behind_another_view(owner, stranger):
    for table in "app.t", "app.s":
        owner(f"CREATE VIEW {table}_report AS SELECT count(DISTINCT who) FROM {table}_final;"
              f"GRANT SELECT ON {table}_report TO {stranger.user}")
    assert stranger.value("TABLE app.t_report") == 2
    assert_denied(stranger, "TABLE app.s_report")
    owner(f"GRANT SELECT ON app.s_final TO {stranger.user}")
    assert stranger.value("TABLE app.s_report") == 2


def enable_row_security(owner, table):
    owner(f"""GRANT SELECT ON {table} TO PUBLIC; SELECT reorg_refresh_view('{table}');
              CREATE POLICY only_open ON {table} USING (who = 'open');
              ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")


def test_row_security_neither_leaks_nor_shields(db, needs_invoker_views, owner, stranger):
    enable_row_security(owner, "app.t")
    enable_row_security(owner, "app.s")
    owner.record(3, "b3", "a2")
    assert db.value("SELECT count(*) FROM app.t") == 4
    assert db.column("SELECT n FROM app.s") == [0, 0]
    for role in owner, stranger:
        assert role.column("SELECT who FROM app.t_final") == ["open", "open"]
        assert_denied(role, *reading_calls(db), "TABLE app.s_final")

    owner.record(4, "a4", "a3")
    assert db.value("SELECT count(*) FROM app.t") == 6


def test_row_security_from_before_guarding(db, owner, stranger):
    owner("""CREATE TABLE app.u AS TABLE app.t; GRANT SELECT ON app.u TO PUBLIC;
             CREATE POLICY only_open ON app.u USING (who = 'open');
             ALTER TABLE app.u ENABLE ROW LEVEL SECURITY""")
    if db.connection.info.server_version < 150000:
        for statement in ["SELECT reorg_guard_table('app.u', 'c')",
                          "ALTER TABLE app.t ENABLE ROW LEVEL SECURITY"]:
            with fails_with("0A000", "row security"):
                owner(statement)
    else:
        owner("SELECT reorg_guard_table('app.u', 'c'); SELECT reorg_refresh_view('app.u')")
        assert stranger.column("SELECT DISTINCT who FROM app.u_final") == ["open"]


@pytest.fixture
def witnesses(db, owner):
    """Makes app.witness(), and returns a function that lists the other roles that ran it."""
    owner("""CREATE FUNCTION app.witness(text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
             BEGIN RAISE LOG 'in % as %', current_database(), current_user; RETURN true; END $$;
             CREATE FUNCTION app.on_change() RETURNS trigger LANGUAGE plpgsql AS $$
             BEGIN PERFORM app.witness(''); RETURN coalesce(NEW, OLD); END $$;
             CREATE DOMAIN app.checked AS text CHECK (app.witness(VALUE))""")
    marker = f"LOG:  in {db.name} as "
    return lambda: {line.split(marker)[1].split()[0] for line in db.cluster.log().splitlines()
                    if marker in line} - {owner.user}


OWNERS_CODE = {
    "trigger": """CREATE TRIGGER w BEFORE INSERT OR DELETE ON {0}
                  FOR EACH ROW EXECUTE FUNCTION app.on_change();
                  ALTER TABLE {0} ENABLE ALWAYS TRIGGER w""",
    "deferred trigger": """CREATE CONSTRAINT TRIGGER w AFTER INSERT OR DELETE ON {0}
                           INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION app.on_change();
                           ALTER TABLE {0} ENABLE ALWAYS TRIGGER w""",
    "index and check": """CREATE INDEX ON {0} (app.witness(who)) WHERE app.witness(who);
                          ALTER TABLE {0} ADD CHECK (app.witness(who))""",
    "domain": "ALTER TABLE {0} ADD x app.checked DEFAULT 'x'",
    "array of a domain": "ALTER TABLE {0} ADD x app.checked[] DEFAULT '{{x}}'",
    "default": "ALTER TABLE {0} ADD x app.checked DEFAULT app.witness('')::text",
    "generated column": "ALTER TABLE {0} ADD x bool GENERATED ALWAYS AS (app.witness(who)) STORED",
}


@pytest.mark.parametrize("code", OWNERS_CODE)
@pytest.mark.sampled
def test_owners_code_never_runs_as_the_superuser(db, owner, witnesses, code):
    db.record(3, "b3", "a2")
    owner("SELECT reorg_advance('c', 'l', 1, 3, 'b3'); UPDATE app.s SET n = 2")
    for table in "app.t", "app.s":
        owner(f"DROP VIEW {table}_final;" + OWNERS_CODE[code].format(table))
        db("SELECT reorg_refresh_view(%s)", table)
    db.record(4, "a4", "a3")
    db.record(3, "c3", "a2")
    db("SELECT reorg_retract(), reorg_row_counts(), reorg_metrics(), reorg_check_table('app.t')")
    assert db.value("SELECT count(*) FROM app.t") == 4
    assert witnesses() == set(), "while writing"
    for call in reading_calls(db):
        db(call)
    assert witnesses() == set(), "while reading"


def test_worker_runs_triggers_as_the_owner(db, owner, witnesses):
    owner(OWNERS_CODE["deferred trigger"].format("app.t"))
    db("SELECT reorg_alter_chain('c', retraction => 'deferred'), reorg_start_worker()")
    owner.record(3, "b3", "a2")
    wait_until(lambda: db.value("SELECT count(*) FROM app.t") == 4, "the sweep")
    db("SELECT reorg_stop_worker()")
    assert witnesses() == set()


@pytest.mark.parametrize("statement", ["RESET ROLE", "SET SESSION AUTHORIZATION postgres",
                                       "SET search_path = app", "CREATE TEMP TABLE t ()"])
def test_trigger_cannot_reach_the_callers_session(db, owner, witnesses, statement):
    owner(f"""CREATE OR REPLACE FUNCTION app.on_change() RETURNS trigger LANGUAGE plpgsql AS $$
              BEGIN {statement}; PERFORM app.witness(''); RETURN OLD; END $$""")
    owner(OWNERS_CODE["trigger"].format("app.t"))
    session = "SELECT current_user, current_setting('search_path'), to_regclass('pg_temp.t')"
    before = db(session)
    db.record(3, "b3", "a2")
    assert db(session) == before
    assert witnesses() == set()


def test_search_path_cannot_replace_operators(db, owner, witnesses):
    for type_ in "bigint", "text":
        owner(f"CREATE FUNCTION app.yes({type_}, {type_}) RETURNS bool RETURN app.witness('')")
        for operator in "=", "<>", ">=", "<=", "<", ">":
            owner(f"CREATE OPERATOR app.{operator}"
                  f" (LEFTARG = {type_}, RIGHTARG = {type_}, FUNCTION = app.yes)")
    db("SET search_path = app, pg_catalog, public")
    db("SELECT reorg_refresh_view('t'); SELECT reorg_refresh_view('s')")
    db.record(3, "b3", "a2")
    for call in [*reading_calls(db), "TABLE reorg_status", "TABLE s_final", "CALL reorg_maintain()",
                 "SELECT reorg_metrics(), reorg_lag_table('c'), reorg_check_table('t')",
                 "SELECT reorg_manifest('t', 'height', 'who')", "ALTER TABLE t ADD x int"]:
        db(call)
    assert len(db("TABLE t")) == len(db("TABLE t_final")) == 4
    assert witnesses() == set()


def test_retyped_chain_column_is_not_parsed_as_the_extensions_owner(owner, witnesses):
    owner("""CREATE TABLE app.u (height int, block_hash text, net text);
             SELECT reorg_guard_table('app.u', 'c', chain_column => 'net', chain_value => '{x}');
             DROP VIEW app.u_final""")
    try:
        owner("ALTER TABLE app.u ALTER net TYPE app.checked[] USING NULL")
        owner("SELECT reorg_refresh_view('app.u')")
    except psycopg.Error as refusal:
        assert "net" in str(refusal)
    assert witnesses() == set()


def test_pending_trigger_does_not_run_as_a_guarded_tables_owner(db, owner, witnesses):
    # SET CONSTRAINTS goes by name, and two tables of a schema may use the same one.
    db("""CREATE TABLE app.u (height int, block_hash text, up int CONSTRAINT w REFERENCES app.u (id)
                              DEFERRABLE, id int UNIQUE);
          INSERT INTO app.u VALUES (3, 'a3'); SELECT reorg_guard_table('app.u', 'c')""")
    owner("CREATE TABLE app.mine (n int);" + OWNERS_CODE["deferred trigger"].format("app.mine"))
    with owner.transaction():
        owner("INSERT INTO app.mine VALUES (1)")
        owner.record(3, "b3", "a2")
    assert witnesses() == set()


@pytest.mark.parametrize("guard", ["reorg_guard_table('app.u', 'c'",
                                   "reorg_track_headers('app.u', 'c'",
                                   "reorg_guard_state_table('app.u', 'c', 'l'"])
def test_naming_a_view_takes_create_on_its_schema(db, owner, guard):
    """Case 33."""
    role = new_role(db, "loader")
    db("CREATE TABLE app.u (height int PRIMARY KEY, block_hash text, parent_hash text);"
       f"ALTER TABLE app.u OWNER TO {role.user}")
    named = f"SELECT {guard}, view_name => 'payouts')"
    with fails_with(DENIED, "schema app") as caught:
        role(named)
    assert db.value("SELECT to_regclass('app.payouts')") is None

    assert role.value(f"SELECT {guard})") == "app.u_final"
    role("SELECT reorg_unguard_table('app.u')")
    db(caught.value.diag.message_hint)
    assert role.value(named) == "app.payouts"

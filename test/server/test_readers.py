"""What a role may not read in a table, it cannot read in a view of ours or in an error."""

import pytest

from server.test_rights import new_role
from support.database import fails_with
from whole.setups import add_chain, add_cut, add_table, load


@pytest.fixture
def reader(db):
    """It may read t, and so t_final and t_k."""
    role = new_role(db)
    add_chain(db)
    db(f"""CREATE TABLE t (height int, block_hash text, tx text); GRANT SELECT ON t TO {role.user};
           SELECT reorg_guard_table('t', 'c')""")
    add_cut(db)
    return role


def views_of(role):
    return role.column("SELECT relname FROM pg_class WHERE relname ~ '^t_' AND relkind = 'v'"
                       " AND has_any_column_privilege(oid, 'SELECT') ORDER BY 1")


@pytest.mark.parametrize("revoke", ["SELECT ON t", "ALL ON t",
                                    "SELECT ON ALL TABLES IN SCHEMA public"])
def test_views_follow_a_revoke(db, reader, revoke):
    """Case 99."""
    assert views_of(reader) == ["t_final", "t_k"]
    db(f"REVOKE {revoke} FROM {reader.user}")
    add_cut(db, name="later")
    db("SELECT reorg_refresh_view('t'); ALTER TABLE t DROP tx")
    assert views_of(reader) == []
    with fails_with("42501"):
        reader("TABLE t_final")


def test_a_grant_brings_the_copies_back(db, reader):
    db(f"REVOKE SELECT ON t FROM {reader.user}; GRANT SELECT (height) ON t TO {reader.user}")
    assert reader("SELECT height FROM t_k") == []
    with fails_with("42501"):
        reader("SELECT tx FROM t_final")


@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
def test_a_grant_on_the_view_itself_stays(db, reader, first):
    steps = [f"GRANT SELECT ON t_k TO {reader.user}", f"REVOKE SELECT ON t FROM {reader.user}"]
    db(";".join(steps if first else steps[::-1]))
    db(f"ALTER TABLE t DROP tx; GRANT SELECT ON t TO {reader.user};"
       f"REVOKE SELECT ON t FROM {reader.user}")
    assert "t_k" in views_of(reader) and not reader("TABLE t_k")


@pytest.mark.parametrize("revoke", ["SET ROLE {grantor}; REVOKE ALL ON t FROM {reader}",
                                    "DROP OWNED BY {grantor}"])
def test_a_grant_on_the_schema_by_another_role_is_followed(db, reader, revoke):
    grantor = new_role(db)
    db(f"REVOKE ALL ON t FROM {reader.user};"
       f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {grantor.user} WITH GRANT OPTION")
    grantor(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reader.user}")
    assert views_of(reader) == ["t_final", "t_k"]
    db(revoke.format(reader=reader.user, grantor=grantor.user))
    assert views_of(reader) == []


def test_nobody_writes_through_a_view_after_a_revoke(db, reader):
    db(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {reader.user};"
       f"REVOKE DELETE ON t FROM {reader.user}")
    with fails_with("42501"):
        reader("DELETE FROM t_final")


def test_a_role_is_not_taken_for_a_new_one_with_its_old_name(db, reader):
    db(f"ALTER ROLE {reader.user} RENAME TO {reader.user}_2; CREATE ROLE {reader.user};"
       f"REVOKE SELECT ON t FROM {reader.user}_2")
    assert views_of(reader) == []


def test_a_table_owners_trigger_gets_none_of_the_sessions_rights(db, reader):
    load(db, "a", 1, 5)
    db(f"""CREATE TABLE private AS SELECT 1 AS block_number, 'hush' AS network;
           CREATE FUNCTION pry() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               RAISE NOTICE '%', ARRAY(SELECT problem FROM reorg_check_table('private', 'c'));
               RETURN NULL;
           END $$;
           CREATE TRIGGER pry AFTER DELETE ON t EXECUTE FUNCTION pry();
           ALTER TABLE t OWNER TO {reader.user}""")
    db.record(5, "b5", "a4")
    assert "network" in db.notices[-1] and "hush" not in db.notices[-1]


def test_a_renamed_role_and_a_restored_one_are_followed(db, reader):
    db(f"ALTER ROLE {reader.user} RENAME TO {reader.user}_2")
    script = db.cluster.run("pg_dump", db.name).stdout
    copy = db.cluster.create_database(f"{db.name}_copy", extension=False)
    copy(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader.user}_2")
    db.cluster.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", copy.name, input=script)
    for each in db, copy:
        with each.another(f"{reader.user}_2") as renamed:
            assert views_of(renamed) == ["t_final", "t_k"]
            each(f"REVOKE SELECT ON t FROM {renamed.user}")
            assert views_of(renamed) == []
    db.cluster.drop_database(copy.name)


def test_an_error_that_quotes_a_row_is_for_readers_only(db, reader):
    """Case 99."""
    add_table(db, "private")
    load(db, "a", 1, 5, "private")
    db("""UPDATE private SET tx = 'hush';
          ALTER TABLE t ADD UNIQUE (height); INSERT INTO t SELECT height, block_hash FROM private;
          ALTER TABLE private ADD FOREIGN KEY (height) REFERENCES t (height);
          CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN RAISE ''%'', OLD; END';
          CREATE TRIGGER tell BEFORE DELETE ON private FOR EACH ROW EXECUTE FUNCTION tell()""")
    loader = new_role(db, "loader")
    loader.record(5, "b5", "a4")
    loader("CALL reorg_maintain()")

    def seen_by(role):
        return str([role(f"SELECT * FROM {source}") for source in [
            "reorg_status", "reorg_tables", "reorg_cuts", "reorg_health()", "reorg_metrics()",
            "reorg_report('c')"]] + role.notices)

    assert "deletes_failing" in seen_by(reader) and loader.notices
    assert "hush" not in seen_by(reader) + seen_by(loader)
    db(f"GRANT SELECT ON private TO {reader.user}")
    assert "hush" in seen_by(reader)

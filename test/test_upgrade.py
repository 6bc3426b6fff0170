"""Every installable version updates to the newest, with its data.

The newest is among them, so these tests are at work before there is a second.
"""

import pytest

from support import sample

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


@pytest.fixture
def versions(db):
    return db.column("SELECT version FROM pg_available_extension_versions"
                     " WHERE name = 'reorg_guard'")


@pytest.fixture
def older(db):
    """A second database, without the extension."""
    name = f"{db.name}_older"

    def install(version):
        db.cluster.drop_database(name)
        database = db.cluster.create_database(name, extension=False)
        database(f"CREATE EXTENSION reorg_guard VERSION '{version}'")
        return database

    yield install
    db.cluster.drop_database(name)


def test_an_update_keeps_the_data_and_goes_on_working(db, versions, older):
    sample.fill(db)
    never_updated = sample.carry_on(db)
    assert versions
    for version in versions:
        updated = older(version)
        sample.fill(updated)
        before = sample.snapshot(updated)
        updated("ALTER EXTENSION reorg_guard UPDATE")
        assert sample.snapshot(updated) == before, version
        assert sample.carry_on(updated) == never_updated, version


def test_an_updated_catalog_equals_a_fresh_one(db, versions, older):
    fresh = catalog(db)
    for version in versions:
        updated = older(version)
        updated("ALTER EXTENSION reorg_guard UPDATE")
        assert catalog(updated) == fresh, version


@pytest.mark.parametrize("drift", [
    "ALTER TABLE reorg_guard.event ADD COLUMN forgotten int",
    "ALTER TYPE reorg_outcome ADD ATTRIBUTE forgotten int",
    "DROP INDEX reorg_guard.event_chain",
    "GRANT EXECUTE ON FUNCTION reorg_accept TO PUBLIC",
    "ALTER FUNCTION reorg_add_chain SECURITY INVOKER",
])
def test_the_comparison_of_catalogs_notices_drift(db, drift):
    before = catalog(db)
    db(drift)
    assert catalog(db) != before

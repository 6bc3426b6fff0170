"""The public API against the list of what was released. Additions are not breaks."""

import os

import pytest

from support.cluster import ROOT

RELEASES = ["1.0", "1.1", "1.2"]

MEMBERS = """
    SELECT d.classid, d.objid FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
    WHERE e.extname = 'reorg_guard' AND d.deptype = 'e'
"""

# A line for each fact that a program can rely on. Arguments and columns have their places,
# so that new ones can only go last.
FACTS = f"""
    WITH routines AS (
        SELECT p.*, proname || CASE WHEN 'bytea'::regtype = ANY (proargtypes) THEN '[bytea]'
                                    ELSE '' END AS title
        FROM pg_proc p JOIN ({MEMBERS}) m ON (m.classid, m.objid) = (p.tableoid, p.oid)
        WHERE pronamespace = 'public'::regnamespace)
    SELECT format('%s returns %s', title, coalesce(pg_get_function_result(oid), 'nothing'))
    FROM routines
    UNION ALL
    SELECT format('%s requires %s arguments', title, pronargs - pronargdefaults) FROM routines
    UNION ALL
    SELECT format('%s argument %s: %s %s%s', title, place, proargnames[place],
                  proargtypes[place - 1]::regtype,
                  ' = ' || pg_get_function_arg_default(oid, place))
    FROM routines, generate_series(1, pronargs) place
    UNION ALL
    SELECT format('%s column %s: %s %s', relname, attnum, attname, atttypid::regtype)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    WHERE relnamespace = 'public'::regnamespace
    UNION ALL
    SELECT format('setting %s', name) FROM pg_settings WHERE name LIKE 'reorg_guard.%'
"""


def public_names(db):
    return db.column(f"""
        SELECT DISTINCT (pg_identify_object_as_address(classid, objid, 0)).object_names[2]
        FROM ({MEMBERS}) m, pg_identify_object(classid, objid, 0) o
        WHERE o.schema = 'public' AND o.type IN ('function', 'procedure', 'view')""")


def is_relaxed(fact, facts):
    """An argument may become optional. Its default may become NULL, which stands for it."""
    if " requires " in fact:
        name, _, count, _ = fact.split()
        return any(f"{name} requires {fewer} arguments" in facts for fewer in range(int(count)))
    return any(other.startswith(fact.split(" = ")[0] + " = NULL::") for other in facts)


@pytest.mark.parametrize("release", RELEASES)
def test_nothing_released_has_changed(db, release):
    listing = ROOT / "test" / f"api-{release}.txt"
    db("LOAD 'reorg_guard'")
    facts = set(db.column(FACTS))
    if os.environ.get("REORG_WRITE_API") == release:
        listing.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
    released = set(listing.read_text().splitlines())
    assert len(released) > 300
    assert {fact for fact in released - facts if not is_relaxed(fact, facts)} == set()


def test_every_public_object_has_a_comment(db):
    assert db.column(f"""
        SELECT o.identity FROM ({MEMBERS}) m, pg_identify_object(classid, objid, 0) o
        WHERE o.schema = 'public' AND obj_description(objid, classid::regclass::text) IS NULL
          AND NOT EXISTS (SELECT FROM pg_type t JOIN pg_class c ON c.oid = t.typrelid
                          WHERE objid IN (t.oid, t.typarray) AND (relkind = 'v' OR objid <> t.oid))
        """) == []


def test_every_public_object_is_in_the_reference(db):
    reference = (ROOT / "docs" / "reference.md").read_text()
    names = public_names(db)
    assert len(names) > 40 and all(name.startswith("reorg_") for name in names)
    assert [name for name in names if f"`{name}" not in reference] == []

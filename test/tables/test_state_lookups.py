"""A query for some keys of a state table's view reads little, and gets what a full scan would."""

import random

import pytest

from support.database import fails_with

LOOKUP = "SELECT r::text FROM s_final r WHERE {} ORDER BY 1"


@pytest.fixture(autouse=True)
def chain(db):
    """No block is ever released."""
    db("SELECT reorg_add_chain('c', lag => 1000), reorg_add_loader('c', 'l', 1)")
    db.record(0, "a0", None)


def guard(db, definition):
    """The table "before" is what the view must go on showing."""
    db(f"{definition}; CREATE TABLE before AS TABLE s;"
       " SELECT reorg_guard_state_table('s', 'c', 'l')")


def load(db, write):
    height = db.value("SELECT reorg_resume('c', 'l')")
    db.grow("a", height, height)
    db(f"SELECT reorg_advance('c', 'l', {height}, {height}, 'a{height}'); {write}")


def assert_shows(db, *conditions):
    for condition in "true", *conditions:
        query = LOOKUP.format(condition)
        assert db.column(query) == db.column(query.replace("s_final", "before")), condition


def undo_rows_read(db, query):
    count = "SELECT idx_tup_fetch FROM pg_stat_xact_all_tables WHERE relname = 'undo'"
    with db.transaction():
        start = db.value(count)
        rows = db(query)
        return len(rows), db.value(count) - start


NUMBERS = """CREATE TABLE s (k bigint PRIMARY KEY, n int);
             INSERT INTO s SELECT k, 0 FROM generate_series(1, 2000) k; ANALYZE s"""


@pytest.mark.parametrize("view", ["s_final", "s_paid"])
def test_one_key_reads_only_the_batch_that_first_changed_it(db, view):
    """Case 66."""
    guard(db, NUMBERS)
    db("SELECT reorg_add_cut('c', 'paid', '{s}', lag => 40)")
    load(db, "")
    for block in range(40):
        load(db, f"UPDATE s SET n = n + 1 WHERE k % 100 = {block} OR k = 99" if block % 4 else "")
    db("SELECT reorg_settle('c'); SET plan_cache_mode = force_generic_plan;"
       f"PREPARE by_key (int) AS SELECT * FROM {view} WHERE k = $1 AND n = 0")

    # The live row and the earlier one are sought apart. A filter may err, but seldom.
    for query, rows, batches in [
        (f"SELECT * FROM {view} WHERE k = 98 AND n = 0", 1, 0),
        (f"SELECT * FROM {view} WHERE 99 = k AND n = 0", 1, 1),
        (f"SELECT * FROM {view} WHERE k IN (39, 139, 98, 5000) AND n = 0", 3, 2),
        (f"SELECT (SELECT n FROM {view} WHERE k = v) FROM generate_series(38, 38) v", 1, 1),
        ("EXECUTE by_key (37)", 1, 1),
    ]:
        found, read = undo_rows_read(db, query)
        assert found == rows and read <= 2 * (batches + 2), (query, read)
    assert undo_rows_read(db, f"TABLE {view}")[1] >= 30


CASELESS = "CREATE COLLATION caseless (provider = icu, locale = '@colStrength=secondary'," \
           " deterministic = false)"

# A type, what it needs, and ways to write key number {0} that are all equal.
KEYS = [
    ("int", "", ["{0}", "{0}::bigint", "{0}::smallint", "{0}.0"]),
    ("numeric", "", ["{0}", "{0}.0", "{0}.000"]),
    ("float8", "", ["({0} - 1)::float8", "-(1 - {0})::float8", "({0} - 1)::float4"]),
    ("citext", "CREATE EXTENSION citext", ["'key{0}'", "'KEY{0}'", "'Key{0}'::citext"]),
    ("text COLLATE caseless", CASELESS, ["'key{0}'", "'KEY{0}'", "'kEy{0}'::varchar"]),
    ("varchar(9)", "", ["'key{0}'", "'key{0}'::text"]),
    ("bpchar", "", ["'key{0}'", "'key{0}  '"]),
    ("interval", "", ["'{0} days'", "{0} * interval '24 hours'"]),
    ("date", "", ["'2020-01-0{0}'", "timestamp '2020-01-0{0}'"]),
    ("numeric[]", "", ["'{{{0}}}'", "ARRAY[{0}.0]"]),
    ("jsonb", "", ["'[{0}]'", "'[{0}.0]'"]),
    ("amount", "CREATE DOMAIN amount AS numeric", ["{0}", "{0}.0::amount"]),
    ("digit", "CREATE TYPE digit AS ENUM ('1', '2', '3', '4', '5', '6')", ["'{0}'"]),
    ("bit(3)", "", ["{0}::bit(3)"]),
]


@pytest.mark.parametrize("key_type, setup, spellings", KEYS, ids=[key[0] for key in KEYS])
@pytest.mark.sampled
def test_keys_are_equal_as_their_type_says(db, key_type, setup, spellings):
    if "icu" in setup and not db("SELECT 1 FROM pg_collation WHERE collprovider = 'i'"):
        pytest.skip("this server has no ICU")
    chance = random.Random(1)

    def key(number):
        return chance.choice(spellings).format(number)

    guard(db, f"""{setup}; CREATE TABLE s (gone int, n int, k {key_type} PRIMARY KEY);
        ALTER TABLE s DROP gone;
        INSERT INTO s VALUES {", ".join(f"(0, {key(number)})" for number in range(1, 5))}""")
    for number in 1, 2, 5, 1, 3, 5:
        load(db, f"DELETE FROM s WHERE k = {key(number)}; INSERT INTO s VALUES (1, {key(number)})")
    load(db, f"DELETE FROM s WHERE k = {key(2)}")

    as_text = db.column("SELECT k::text FROM s UNION SELECT k::text FROM before")
    assert_shows(db, *(f"k = {spelling.format(n)}" for n in range(1, 7) for spelling in spellings),
                 f"k IN ({key(1)}, {key(1)}, {key(2)}, {key(5)}, NULL)", f"k <> {key(1)}",
                 *(f"k::text = '{text}' COLLATE \"C\"" for text in as_text))


def test_key_of_several_columns(db):
    guard(db, """CREATE TABLE s (a int, b text, n int, PRIMARY KEY (b, a)) PARTITION BY HASH (a);
                 CREATE TABLE s0 PARTITION OF s FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                 CREATE TABLE s1 (n int, b text NOT NULL, a int NOT NULL);
                 ALTER TABLE s ATTACH PARTITION s1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
                 INSERT INTO s SELECT a, b, 0 FROM generate_series(1, 6) a,
                                                   generate_series(1, 6) b""")
    load(db, "UPDATE s SET a = a + 10 WHERE b < '4'")
    load(db, "UPDATE s SET n = 1 WHERE a % 2 = 1")
    assert_shows(db, "a = 3", "b = '2'", "a = 3 AND b = '2'", "a = 13 AND b = '2'", "a = n + 3",
                 "a IN (1, 2, 3) AND b IN ('3', '4')", "a = ALL ('{}') AND b = '1'",
                 "a = (SELECT NULL::int) AND b = '1'", "a = 1 AND b = '1' OR n = 0",
                 "a = ANY (ARRAY(SELECT generate_series(1, 5000))) AND b = '1'")


def test_many_keys_one_by_one(db):
    guard(db, NUMBERS)
    for block in range(5):
        load(db, f"UPDATE s SET n = 1 WHERE k % 50 = {block}; DELETE FROM s WHERE k = {block * 7}")
    assert_shows(db, "k < 300")
    assert db.value("SELECT count((SELECT nullif(n, 1) FROM s_final WHERE k = v))"
                    " FROM generate_series(1, 300) v") == 300


@pytest.mark.parametrize("change", ["ALTER k TYPE numeric", "ALTER k TYPE text"])
def test_key_changes_type_within_a_batch_and_after_one(db, change):
    guard(db, NUMBERS)
    load(db, "UPDATE s SET n = 1 WHERE k = 1")
    load(db, f"UPDATE s SET n = 1 WHERE k = 2; ALTER TABLE s {change}; ALTER TABLE before {change};"
             "UPDATE s SET n = 1 WHERE k = '3'")
    load(db, "UPDATE s SET n = 2 WHERE k IN ('1', '4')")
    assert_shows(db, *(f"k = '{k}'" for k in range(1, 6)))


def test_batch_is_read_before_it_commits(db):
    guard(db, NUMBERS)
    with db.transaction():
        load(db, "DELETE FROM s WHERE k = 1; SAVEPOINT p; DELETE FROM s; ROLLBACK TO p")
        assert_shows(db, "k = 1", "k = 2")
        db("UPDATE s SET n = 1 WHERE k = 2")
    assert_shows(db, "k = 1", "k = 2", "k = 3")


def test_view_of_an_earlier_key_is_refused(db):
    guard(db, NUMBERS)
    db("ALTER TABLE s DROP CONSTRAINT s_pkey, ADD PRIMARY KEY (n, k)")
    assert_shows(db, "k = 1")
    load(db, "UPDATE s SET n = 1 WHERE k = 1")
    with fails_with("55000", "primary key"):
        db("TABLE s_final")
    db("SELECT reorg_refresh_view('s')")
    assert_shows(db, "k = 1", "k = 1 AND n = 0", "k = 1 AND n = 1")


def test_filters_go_with_their_undo(db):
    guard(db, NUMBERS)
    load(db, "UPDATE s SET n = 1")
    assert db.value("SELECT count(*) FROM reorg_guard.undo_filter") == 1
    db("SELECT reorg_unguard_table('s'),"
       " reorg_guard_state_table('s', 'c', 'l', 0, allow => '{unreleased_rows}')")
    assert db("TABLE reorg_guard.undo_filter") == []
    load(db, "UPDATE s SET n = 2")
    db("SELECT reorg_alter_chain('c', lag => 0)")
    db("CALL reorg_maintain()")
    assert db("TABLE reorg_guard.undo_filter") == []
    load(db, "UPDATE s SET n = 3; DROP EXTENSION reorg_guard CASCADE")
    assert db.column("SELECT DISTINCT n FROM s") == [3]

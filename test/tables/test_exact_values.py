"""The archive and the undo log give back every value, whatever the settings or later DDL."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.database import fails_with, wait_until

TYPES = """CREATE TYPE mood AS ENUM ('sad', 'NULL', 'a "b"');
           CREATE DOMAIN positive AS numeric CHECK (VALUE > 0);
           CREATE DOMAIN moments AS timestamptz[];
           CREATE TYPE pair AS (ratio float8, day date, doc jsonb)"""
LONG_TEXT = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 40000) i)"
SAMPLES = {
    "bigint": ["-9223372036854775808", "0"],
    "numeric": ["1.500", "NaN", "-Infinity", "1e-300", str(2 ** 256 - 1)],
    "numeric(10, 4)[]": ["{1.5,NULL}"],
    "float8": ["0.30000000000000004", "-0", "NaN", "-Infinity", "5e-324"],
    "float4": ["1.0000001", "3.4028235e38"],
    "float8[]": ["{0.30000000000000004,-0,NaN}"],
    "point": ["(0.30000000000000004,1e-320)"],
    "money": ["-92233720368547758.08"],
    "text": ["", "NULL", " \\ ' \" \n\t\r é😀 ", "x" * 253, "x" * 254, "x" * 255],
    "text[]": ["{}", '{NULL,"NULL",""," "}', "[0:1][-2:-1]={{a,b},{c,NULL}}"],
    "char(4)": ["a", ""],
    "varchar(4)": ["a  "],
    '"char"': ["", "a"],
    "bytea": ["", r"\x00ff5c00"],
    "bytea[]": [r'{"\\x00ff",""}'],
    "varbit": ["", "00101"],
    "boolean": ["t", "f"],
    "json": ["null", ' {"b": 1,  "a": 1.0, "b": "\\u0000"} '],
    "jsonb": ["null", '"null"', '{"a": [null, 1.10]}'],
    "jsonb[]": ['{"null",NULL}'],
    "uuid": ["00000000-0000-0000-0000-0000000000ff"],
    "inet": ["10.1.2.3/8", "::1"],
    "tsvector": ["a:1A 'b c':2"],
    "regclass": ["pg_class"],
    "date": ["2024-03-04", "0044-03-15 BC", "infinity"],
    "date[]": ["{2024-03-04}"],
    "timetz": ["24:00:00+05:45"],
    "timestamp": ["2024-03-04 05:06:07.000008"],
    "timestamptz": ["1800-01-02 03:04:05.678901+00", "-infinity"],
    "interval": ["-1 mon +2 days -03:00:00.000004", "36 hours"],
    "interval[]": ['{"-1 days +02:00:00","-1 days -02:00:00"}'],
    "tstzrange": ["empty", "(2024-03-04 00:00+00,]"],
    "nummultirange": ["{}", "{[1.0,2.00),(3,)}"],
    "mood": ["NULL", 'a "b"'],
    "mood[]": ['{"NULL",NULL}'],
    "positive": ["1.10"],
    "moments": ['{"2024-03-04 05:06:07+00"}'],
    "pair": ["(,,)", "(0.30000000000000004,2024-03-04,null)"],
    "pair[]": ['{"(,,)",NULL}'],
}
# Text written under one of these means something else under the other.
SETTINGS = [
    "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET extra_float_digits = -15;"
    "SET IntervalStyle = sql_standard; SET bytea_output = escape",
    "SET DateStyle = 'Postgres, MDY'; SET TimeZone = 'America/St_Johns'; SET array_nulls = off;"
    "SET extra_float_digits = 0; SET IntervalStyle = iso_8601",
]


class Saved:
    """Three tables that start alike: plain is never guarded, t is append-only and s is state."""

    def __init__(self, db, columns):
        self.db = db
        db(f"{TYPES}; SELECT reorg_add_chain('c', lag => 1), reorg_add_loader('c', 'l', 1)")
        db.grow("a", 0, 1)
        self.on_each("CREATE TABLE {} (k int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,"
                     f" height int DEFAULT 1, block_hash text DEFAULT 'a1', {columns})")

    def on_each(self, statement, *parameters):
        for table in "plain", "t", "s":
            self.db(statement.replace("{}", table), *parameters)

    def remove_rows(self):
        """Send the rows of t to the archive, and those of s to the undo log."""
        self.db("""SELECT reorg_guard_table('t', 'c', restore => true);
                   SELECT reorg_guard_state_table('s', 'c', 'l');
                   SELECT reorg_record_block('c', 1, 'b1', 'a0');
                   SELECT reorg_advance('c', 'l', 1, 1, 'b1'); DELETE FROM s""")
        assert self.db("TABLE t") == self.db("TABLE s") == []

    def alter(self, *statements):
        self.db("DROP VIEW t_final, s_final")
        for statement in statements:
            run = self.on_each if "{}" in statement else self.db
            run(statement)
        self.db("SELECT reorg_refresh_view('t'); SELECT reorg_refresh_view('s')")

    def assert_same(self, source, settings):
        self.db(settings)
        self.db(f"CREATE TEMP TABLE seen AS SELECT * FROM {source}; RESET ALL")
        rows = "SELECT r::text FROM {} r ORDER BY 1"
        assert self.db(rows.format("seen")) == self.db(rows.format("plain")), source
        self.db("DROP TABLE seen")

    def assert_given_back(self, settings="RESET ALL"):
        for source in ["reorg_retracted(NULL::t)", "reorg_as_of(NULL::t, 'a1')", "s_final",
                       "reorg_as_of(NULL::s, 'a0')"]:
            self.assert_same(source, settings)
        self.db(settings)
        assert self.db.record(2, "a2", "a1").outcome == "reorg"
        for source in "t", "s":
            self.assert_same(source, settings)


@pytest.mark.parametrize("writing, reading", [SETTINGS, SETTINGS[::-1]], ids=["there", "back"])
def test_every_type_under_any_settings(db, writing, reading):
    saved = Saved(db, ", ".join(f"c{i} {type_}" for i, type_ in enumerate(SAMPLES)))
    names = ", ".join(f"c{i}" for i in range(len(SAMPLES)))
    places = ", ".join(f"%s::text::{type_}" for type_ in SAMPLES)
    for row in range(max(map(len, SAMPLES.values())) + 1):
        saved.on_each(f"INSERT INTO {{}} ({names}) VALUES ({places})",
                      *[values[row] if row < len(values) else None for values in SAMPLES.values()])
    db(writing)
    saved.remove_rows()
    db("RESET ALL")
    saved.assert_given_back(reading)


@pytest.mark.slow
def test_toasted_and_generated_values(db):
    saved = Saved(db, "body text, doc jsonb, packed bytea, n serial,"
                      " size int GENERATED ALWAYS AS (length(body)) STORED")
    saved.on_each(f"INSERT INTO {{}} (body, doc, packed) SELECT long, to_jsonb(long),"
                  f" repeat('x', 100000)::bytea FROM {LONG_TEXT} l (long), generate_series(1, 2)")
    saved.remove_rows()
    db("VACUUM FULL t, s")
    saved.assert_given_back()


def test_virtual_generated_column(db):
    if db.connection.info.server_version < 180000:
        pytest.skip("virtual columns came in PostgreSQL 18")
    saved = Saved(db, "n int, twice int GENERATED ALWAYS AS (2 * n) VIRTUAL")
    saved.on_each("INSERT INTO {} (n) VALUES (1), (NULL)")
    saved.remove_rows()
    saved.assert_given_back()


@pytest.fixture
def saved(db):
    tables = Saved(db, "a int, b text, amount numeric, mood mood, pair pair, size positive")
    tables.on_each("INSERT INTO {} (a, b, amount, mood, pair, size) VALUES"
                   " (1, '12', 150.5, 'sad', '(1,,)', 1), (NULL, NULL, NULL, NULL, NULL, NULL)")
    tables.remove_rows()
    return tables


ALTER = "ALTER TABLE {} "
RELABEL = "ALTER TYPE mood RENAME VALUE '{}' TO '{}'"
CHANGES = {
    "add": [ALTER + "ADD x text, ADD y date NOT NULL DEFAULT '2024-03-04',"
                    " ADD z float8[] DEFAULT ARRAY[0.1::float8 + 0.2, NULL]"],
    "add, then change the default": [ALTER + "ADD x int DEFAULT 1, ADD y int",
                                     ALTER + "ALTER x SET DEFAULT 2, ALTER y SET DEFAULT 3",
                                     "VACUUM FULL {}"],
    "add a checked domain": [ALTER + "ADD x positive NOT NULL DEFAULT 5",
                             ALTER + "ALTER x DROP DEFAULT"],
    "add while rewriting": [ALTER + "ADD x int DEFAULT 4, ALTER a TYPE bigint",
                            ALTER + "ALTER x SET DEFAULT 9"],
    "add generated": [ALTER + "ADD x int GENERATED ALWAYS AS (a + 1) STORED"],
    "add a domain": ["CREATE DOMAIN one AS int NOT NULL DEFAULT 1", ALTER + "ADD x one"],
    "drop": [ALTER + "DROP a, DROP pair"],
    "drop and add again": [ALTER + "DROP a, ADD a int DEFAULT 7", ALTER + "DROP b",
                           ALTER + "ADD b text"],
    "rename": [ALTER + "RENAME k TO id", ALTER + "RENAME height TO h", ALTER + "ADD height int"],
    "swap names": [ALTER + "RENAME a TO x", ALTER + "RENAME b TO a", ALTER + "RENAME x TO b"],
    "retype": [ALTER + "ALTER k TYPE bigint, ALTER a TYPE numeric(5, 2), ALTER mood TYPE text,"
                       " ALTER b TYPE varchar(9), ALTER amount TYPE float8"],
    "constrain a domain": ["ALTER DOMAIN positive ADD CHECK (VALUE < 9)"],
    "rename types": ["ALTER TYPE mood RENAME TO temper",
                     "ALTER TYPE pair RENAME ATTRIBUTE day TO d"],
    "rename a label": [RELABEL.format("sad", "blue"), ALTER + "RENAME mood TO temper"],
    "swap labels": [ALTER + "ADD x mood DEFAULT 'NULL'", RELABEL.format("sad", "x"),
                    RELABEL.format("NULL", "sad"), RELABEL.format("x", "NULL")],
    "rename a label, then retype": [RELABEL.format("sad", "blue"), ALTER + "ALTER mood TYPE text"],
    "rename a label, then replace": [RELABEL.format("sad", "blue"),
                                     ALTER + "DROP mood, ADD mood text DEFAULT 'sad'"],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.sampled
def test_after_columns_change(db, saved, change):
    db(SETTINGS[0])
    saved.alter(*CHANGES[change])
    saved.assert_given_back()


def test_added_column_is_taken_from_the_rows_that_stay(db, saved):
    db("INSERT INTO t (height, block_hash) VALUES (0, 'a0')")
    db("ALTER TABLE t ADD x int, ALTER x SET DEFAULT 7")
    assert db.column("SELECT x FROM reorg_retracted(NULL::t)") == [None, None]


@pytest.mark.parametrize("change, culprit", [
    (ALTER + "ALTER amount TYPE float8 USING amount / 100", "USING"),
    ("DO $$ BEGIN EXECUTE 'ALTER TABLE {} ALTER a TYPE bigint US' || 'ING 1'; END $$", "USING"),
    (ALTER + "ALTER amount TYPE bigint", "cast of column"),
    (ALTER + "ADD x bool DEFAULT true; ALTER TABLE {} ALTER x TYPE text", "cast of column"),
    (ALTER + "ADD x float8 DEFAULT random()", "default of column"),
    (ALTER + "ADD x serial", "default of column"),
], ids=["using", "using in a block", "rounding cast", "cast of a new column", "volatile default",
        "serial"])
@pytest.mark.sampled
def test_what_saved_rows_cannot_follow(db, saved, change, culprit):
    """It is refused for the undo log, and a warning for the archive."""
    db("DROP VIEW t_final, s_final")
    with fails_with("55000", culprit):
        db(change.replace("{}", "s"))
    db(change.replace("{}", "t"))
    assert culprit in db.notices[-1] and "is not applied" in db.notices[-1]


@pytest.mark.parametrize("column, change", [
    ("mood[]", RELABEL.format("sad", "blue")),
    ("entry", RELABEL.format("sad", "blue")),
    ("pair", "ALTER TYPE pair ADD ATTRIBUTE note text"),
    ("pair[]", "ALTER TYPE pair DROP ATTRIBUTE day"),
    ("entry", "ALTER TABLE entry ADD note text"),
    ("entry", "DROP TYPE mood CASCADE"),
])
@pytest.mark.sampled
def test_type_change_that_saved_rows_cannot_follow(db, column, change):
    saved = Saved(db, "n int")
    db("CREATE TABLE entry (mood mood, n int)")
    saved.on_each(f"ALTER TABLE {{}} ADD x {column}; INSERT INTO {{}} (n) VALUES (1)")
    saved.remove_rows()
    with fails_with("55000", "change to type .* undo log of public.s"):
        db(change)
    db("SELECT reorg_unguard_table('s')")
    db(change)
    assert "is not applied to the archived rows of public.t" in db.notices[-1]


@pytest.fixture
def moods(db):
    """A state table with a row of each of two labels, and a batch that is not released."""
    db(f"""{TYPES}; SELECT reorg_add_chain('c', lag => 5), reorg_add_loader('c', 'l', 1);
           CREATE TABLE s (k int PRIMARY KEY, mood mood);
           INSERT INTO s VALUES (1, 'sad'), (2, 'NULL');
           SELECT reorg_guard_state_table('s', 'c', 'l')""")
    db.grow("a", 0, 1)


def test_rows_saved_on_both_sides_of_a_relabeling(db, moods):
    db(f"""SELECT reorg_advance('c', 'l', 1, 1, 'a1'); DELETE FROM s WHERE k = 1;
           {RELABEL.format("sad", "blue")}; {RELABEL.format("NULL", "sad")}; DELETE FROM s""")
    db.record(1, "b1", "a0")
    assert db("TABLE s ORDER BY k") == [(1, "blue"), (2, "sad")]


def test_relabeling_waits_for_a_writer(db, moods):
    with db.another() as loader, db.another() as migration, ThreadPoolExecutor() as pool:
        with loader.transaction():
            loader("SELECT reorg_advance('c', 'l', 1, 1, 'a1'); DELETE FROM s")
            renamed = pool.submit(migration, RELABEL.format("sad", "blue"))
            wait_until(lambda: db("SELECT pid FROM pg_locks WHERE relation = 's'::regclass"
                                  " AND NOT granted"), "the rename to wait")
        renamed.result()
    db.record(1, "b1", "a0")
    assert db("TABLE s ORDER BY k") == [(1, "blue"), (2, "NULL")]


def test_relabeling_a_chain_value(db):
    db(f"""{TYPES}; SELECT reorg_add_chain('c', lag => 0);
           CREATE TABLE t (network mood, height int, block_hash text);
           SELECT reorg_guard_table('t', 'c', chain_column => 'network', chain_value => 'sad');
           INSERT INTO t VALUES ('sad', 1, 'a1'), ('NULL', 1, 'a1')""")
    db.grow("a", 0, 1)
    db(RELABEL.format("sad", "blue"))
    db.record(1, "b1", "a0")
    assert db.column("SELECT network FROM t") == ["NULL"]


def test_rename_from_a_snapshot_older_than_the_saved_rows(db):
    saved = Saved(db, "a int")
    saved.on_each("INSERT INTO {} (a) VALUES (1)")
    migration = db.another()
    try:
        with migration.transaction():
            migration("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            saved.remove_rows()
            for table in "plain", "t", "s":
                migration(f"ALTER TABLE {table} RENAME a TO b")
    except psycopg.errors.SerializationFailure:
        pass
    saved.assert_given_back()


@pytest.mark.parametrize("change", ["swap names", "swap labels", "add"])
def test_reader_with_a_snapshot_older_than_the_change(db, saved, change):
    with db.another() as reader, reader.transaction():
        reader("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        saved.alter(*CHANGES[change])
        expected = db("TABLE plain ORDER BY k")
        assert reader("TABLE s_final ORDER BY k") == expected
        assert reader("SELECT * FROM reorg_retracted(NULL::t) ORDER BY k") == expected
        with fails_with("40001"), reader.transaction():
            reader("SELECT reorg_as_of(NULL::s, 'a0')")


def test_rows_that_did_not_follow_a_change_are_not_restored(db, saved):
    db("SELECT reorg_unguard_table('s'); DROP VIEW t_final;"
       " ALTER TABLE t ALTER amount TYPE numeric(9, 2) USING amount / 100;"
       " INSERT INTO t (block_hash, amount) VALUES ('b1', 7)")
    db.record(2, "a2", "a1")
    assert "could not restore" in db.notices[-1] and db("TABLE t") == []
    assert db.one("SELECT from_height, to_height FROM reorg_missing()") == (1, 2)
    with fails_with("55000", "did not follow"):
        db("SELECT reorg_restore('t', 'a1')")
    db("SELECT reorg_set_head('c', 'b1')")
    assert db.column("SELECT amount FROM t") == [7]

"""A database that uses every feature, for tests that copy or upgrade one.

fill() builds it, snapshot() describes it, and carry_on() puts it to work again.
The last three functions make and read the smallest database with work for the sweep.
"""

import re

ROLES = ["sample_indexer", "sample_analyst"]

CHAINS = """
SELECT reorg_add_chain('c', lag => 2, max_depth => 50);
SELECT reorg_add_chain('lazy', lag => 1, retraction => 'deferred');
SELECT reorg_add_chain('kept', lag => 0, retraction => 'off', fork_choice => 'heaviest');
SELECT reorg_add_chain('stuck', lag => 0, max_depth => 1);
SELECT reorg_add_loader('c', 'main', 1);
SELECT reorg_grant('sample_indexer', 'loader');
GRANT CREATE ON SCHEMA public TO sample_indexer;
CREATE SCHEMA "Odd Schema" AUTHORIZATION sample_indexer;
"""

# Each "spare" column is dropped later, so that a restore numbers the others differently.
TABLES = """
CREATE TYPE direction AS ENUM ('in', 'out');
CREATE TABLE blocks (number bigint, hash text PRIMARY KEY, parent_hash text);
CREATE TABLE transfers (block_number bigint, block_hash text, amount numeric, way direction,
                        spare int, detail jsonb DEFAULT '{"memo": null}',
                        PRIMARY KEY (block_number, way));
CREATE TABLE fees (block_number int PRIMARY KEY, fee float8);
CREATE TABLE balances (account text PRIMARY KEY, spare int, balance bigint DEFAULT 1);
CREATE TABLE logs (block_number bigint, block_hash text, spare text,
                   topics text[] DEFAULT '{é, NULL}',
                   id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
CREATE TABLE traces (block_number bigint, block_hash text) PARTITION BY RANGE (block_number);
CREATE TABLE traces_low PARTITION OF traces FOR VALUES FROM (0) TO (10);
CREATE TABLE traces_high PARTITION OF traces DEFAULT;
CREATE TABLE "Odd Schema"."Shared" (network text, height bigint, block_hash text,
                                    PRIMARY KEY (network, height, block_hash));
CREATE INDEX ON blocks (number);
CREATE INDEX ON logs (block_number);
CREATE INDEX ON traces (block_number);
GRANT SELECT ON transfers, balances TO sample_analyst;
INSERT INTO balances (account, balance) VALUES ('total', 0);

SELECT reorg_track_headers('blocks', 'c');
SELECT reorg_guard_table('transfers', 'c', loader => 'main');
SELECT reorg_guard_table('fees', 'c', loader => 'main');
SELECT reorg_guard_state_table('balances', 'c', 'main');
SELECT reorg_guard_table('logs', 'c', restore => true);
SELECT reorg_guard_table('traces', 'c');
SELECT reorg_guard_table('"Odd Schema"."Shared"', chain, chain_column => 'network',
                         chain_value => chain)
FROM unnest('{c, lazy, kept}'::text[]) chain;
"""

ALTERATIONS = """
DROP VIEW transfers_final, balances_final, logs_final;
ALTER TABLE transfers DROP COLUMN spare;
ALTER TABLE balances DROP COLUMN spare;
ALTER TABLE logs DROP COLUMN spare;
ALTER TABLE logs RENAME COLUMN block_number TO at_height;
ALTER TABLE logs RENAME COLUMN topics TO subjects;
ALTER TABLE transfers RENAME COLUMN amount TO value;
ALTER TABLE balances RENAME COLUMN account TO holder;
ALTER TABLE transfers ADD COLUMN token text DEFAULT 'native';
SELECT reorg_refresh_view(tbl) FROM unnest('{transfers, balances, logs}'::regclass[]) tbl;
"""

# Nothing here is in release 1.0. The dropped view is damage to be kept.
CUTS = """
SELECT reorg_add_cut('c', 'paid', '{transfers, balances, logs, traces}', lag => 3);
SELECT reorg_add_cut('c', 'odd one', ARRAY['"Odd Schema"."Shared"']::regclass[], pace => 'blocks');
SELECT reorg_settle();
CREATE TABLE empty (height int PRIMARY KEY, block_hash text);
SELECT reorg_guard_table('empty', 'c'), reorg_add_cut('c', 'fallen', '{fees}');
SELECT reorg_settle();
SELECT reorg_alter_cut('c', 'fallen', '{fees, empty}');
CREATE TABLE logs_out (at_height bigint, subjects text[]);
SELECT reorg_add_mirror('c', 'paid', 'logs', 'logs_out');
CREATE TABLE viewless (height int PRIMARY KEY, block_hash text);
SELECT reorg_guard_table('viewless', 'stuck');
DROP VIEW viewless_final;
"""

# Only since 1.2 is the first seen, and the second possible.
WRITES = """
DELETE FROM traces WHERE block_number = 11;
SELECT reorg_add_aggregate('fee_counts', 'SELECT fee, count(*) FROM fees GROUP BY 1');
"""

SHARED = '"Odd Schema"."Shared"'

REPORTS = ["reorg_status", "reorg_events", "reorg_blocks", "reorg_tables", "reorg_loaders",
           "reorg_depth_histogram()", "reorg_row_counts()", "reorg_missing()"]
CUT_REPORTS = ["reorg_cuts", "reorg_setbacks", "reorg_mirrors"]
CUT_VIEWS = ["transfers_paid", "balances_paid", "logs_paid", "traces_paid",
             '"Odd Schema"."Shared_odd one"']

OF_ONE_DATABASE = [f"reorg_guard.{name}"
                   for name in "local_value upkeep misfit copied_grant".split()]

# These describe the running server, not the data.
WORKER_COLUMNS = ["worker_pid", "last_pass"]
TIME_COLUMNS = ["seen_at", "detected_at", "head_moved_at", "advanced_at", "moved_at",
                "ticket", "fell_at", "caught_up_at"]


def create_roles(db):
    for role in set(ROLES) - set(db.column("SELECT rolname FROM pg_roles")):
        db(f"CREATE ROLE {role} LOGIN")


def load_block(db, height, hash, parent):
    """One block of chain c, in every table that belongs to it. It names no renamed column."""
    db("INSERT INTO blocks VALUES (%s, %s, %s)", height, hash, parent)
    with db.transaction():
        db("SELECT reorg_advance('c', 'main', %s, %s, %s::text)", height, height, hash)
        db("INSERT INTO transfers SELECT %s, %s, 1e30 + 0.5, unnest(enum_range(NULL::direction))",
           height, hash)
        db("INSERT INTO fees VALUES (%s, 0.1)", height)
        db("INSERT INTO balances VALUES ('total'), (%s) ON CONFLICT ON CONSTRAINT balances_pkey"
           " DO UPDATE SET balance = balances.balance + 1", hash)
    db("INSERT INTO logs VALUES (%s, %s)", height, hash)
    db("INSERT INTO traces VALUES (%s, %s)", height, hash)
    db(f"INSERT INTO {SHARED} VALUES ('c', %s, %s)", height, hash)


def load_branch(db, branch, first, last, parent):
    for height in range(first, last + 1):
        load_block(db, height, f"{branch}{height}", parent)
        parent = f"{branch}{height}"


def _fill_main_chain(db):
    load_branch(db, "a", 1, 10, "a0")
    load_branch(db, "b", 8, 12, "a7")
    # Nothing is loaded for this header, which leaves holes.
    db.record(12, "c12", "b11")


def _fill_other_chains(db):
    for chain in ["lazy", "kept"]:
        db.grow("a", 1, 6, chain=chain)
        db(f"INSERT INTO {SHARED} SELECT %s, h, 'a' || h FROM generate_series(1, 6) h", chain)
        db.grow("b", 4, 7, parent="a3", chain=chain)
    db("SELECT reorg_set_finality('lazy', safe => 3, finalized => 2)")
    db.grow("a", 1, 5, chain="stuck")
    db.record(3, "b3", "a2", chain="stuck")


def fill(db, release=None):
    """With what that release can do, or else with everything.

    Among the results are deletes still pending on chain lazy: run no worker here.
    """
    create_roles(db)
    db(CHAINS)
    with db.another("sample_indexer") as indexer:
        indexer(TABLES)
        _fill_main_chain(indexer)
        _fill_other_chains(indexer)
        indexer(ALTERATIONS)
        if release != "1.0":
            indexer(CUTS)
        if release is None:
            indexer(WRITES)


def _rows(db, source, left_out=()):
    return db.column(f"SELECT (to_jsonb(r) - %s::text[])::text COLLATE \"C\" FROM {source} r"
                     " ORDER BY 1", list(left_out))


def snapshot(db, times=True):
    """All that a user can see. Leave out times to compare databases filled separately."""
    left_out = WORKER_COLUMNS + ([] if times else TIME_COLUMNS)
    sources = list(REPORTS)
    for table, view, chain, kind in db("SELECT tbl::text, view::text, chain, kind"
                                       " FROM reorg_tables WHERE view IS NOT NULL"):
        sources += [table, view, f"reorg_retracted(NULL::{table}, chain => '{chain}')"]
        if chain == "c" and kind != "aggregate":
            sources.append(f"reorg_as_of(NULL::{table}, 'b10', 'c')")
    if db.value("SELECT to_regclass('logs_paid')"):
        sources += CUT_REPORTS + CUT_VIEWS
    seen = {source: _rows(db, source, left_out) for source in sources}
    if not times:
        # The advice has a ticket too, and its number depends on what else drew on the sequence.
        seen["reorg_status"] = [re.sub(r"(reorg_confirm\(.*?, \d+, \d+, )\d+", r"\1", row)
                                for row in seen["reorg_status"]]
    return seen | {"rights": _rights(db)}


def _rights(db):
    return db("""
        SELECT role, p.oid::regprocedure::text FROM unnest(%s::name[]) role, pg_proc p
        WHERE (proname ~ '^reorg_' OR pronamespace = 'reorg_guard'::regnamespace)
          AND has_function_privilege(role, p.oid, 'EXECUTE')
        UNION ALL
        SELECT role, regexp_replace(c.oid::regclass::text, '_[0-9]+$', '')
        FROM unnest(%s::name[]) role, pg_class c
        WHERE relnamespace::regnamespace::text !~ '^(pg_|information_schema)'
          AND relkind IN ('r', 'p', 'v') AND has_table_privilege(role, c.oid, 'SELECT')
        ORDER BY 1, 2""", ROLES, ROLES)


def internals(db):
    """The extension's own tables and sequences, which a copy must also keep."""
    members = db("SELECT oid::regclass::text, relkind FROM pg_class"
                 " WHERE relnamespace = 'reorg_guard'::regnamespace AND relkind IN ('r', 'S')")
    return {name: _rows(db, name) if kind == "r" else db.value(f"SELECT last_value FROM {name}")
            for name, kind in members if name not in OF_ONE_DATABASE}


def carry_on(db):
    """Work that depends on what fill() left. Returns a snapshot without times."""
    with db.another("sample_indexer") as indexer:
        _return_to_first_branch(indexer)
        swept = indexer.one("SELECT * FROM reorg_retract('lazy')")
        assert (swept.corrected, swept.discarded) == (2, 1)
    assert db.value("SELECT outcome FROM reorg_accept('stuck')") == "reorg"
    _guard_something_new(db)
    return snapshot(db, times=False)


def _return_to_first_branch(db):
    """Reads the undo log and the archive, and then fires every trigger."""
    outcome = db.one("SELECT * FROM reorg_set_head('c', 'a10')")
    assert (outcome.outcome, outcome.depth) == ("reorg", 5)
    assert db.value("SELECT reorg_resume('c', 'main')") == 8
    assert db.value("SELECT balance FROM balances WHERE holder = 'total'") == 7
    assert db.column("SELECT block_hash FROM logs WHERE at_height > 7 ORDER BY at_height") == [
        "a8", "a9", "a10"]

    load_branch(db, "d", 8, 13, "a7")
    load_branch(db, "e", 13, 13, "d12")
    assert db.value("SELECT balance FROM balances WHERE holder = 'total'") == 13
    assert db.value("SELECT balance FROM balances_final WHERE holder = 'total'") == 11
    assert db.value("SELECT count(*) FROM transfers_final") == 22


def _guard_something_new(db):
    """Draws on the sequences, and on the triggers that follow DDL."""
    db("SELECT reorg_add_chain('new', lag => 0), reorg_add_loader('new', 'main', 1);"
       "CREATE TABLE later (height int PRIMARY KEY, block_hash text);"
       "SELECT reorg_guard_table('later', 'new');"
       "ALTER TABLE later RENAME COLUMN height TO level")
    db.grow("a", 1, 2, chain="new")
    db("INSERT INTO later VALUES (1, 'a1'), (2, 'a2')")
    db.record(2, "b2", "a1", chain="new")
    assert db.column("SELECT level FROM later") == [1]


def guard_deferred_table(db, chain="c", table="t"):
    """Blocks a1 to a5, with one row each."""
    db("SELECT reorg_add_chain(%s, lag => 1, retraction => 'deferred')", chain)
    db.grow("a", 1, 5, chain=chain)
    db(f"CREATE TABLE {table} (height int PRIMARY KEY, block_hash text);"
       f"INSERT INTO {table} SELECT h, 'a' || h FROM generate_series(1, 5) h;"
       f"SELECT reorg_guard_table('{table}', '{chain}')")


def replace_top_two(db, chain="c"):
    db.grow("b", 4, 5, parent="a3", chain=chain)


def heights(db, source="t"):
    return db.column(f"SELECT height FROM {source} ORDER BY 1")

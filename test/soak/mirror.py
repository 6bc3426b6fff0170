"""Play a seeded history into a table that is stored in a special way, and into a plain copy."""

import random

from soak.checks import expect
from soak.model import Block, History, record

COLUMNS = "id bigint NOT NULL, block_number bigint, block_hash {hash_type}"

# Retraction, the type of the hash column, and whether headers name their parents.
VARIANTS = [("immediate", "text", True), ("deferred", "bytea", True), ("off", "text", True),
            ("deferred", "text", False), ("off", "bytea", False)]


def spell(hash, hash_type, draws):
    """One of the ways in which a loader may write this hash."""
    digits = hash.removeprefix("0x")
    if hash_type == "bytea":
        return draws.choice([None, *[bytes.fromhex(digits)] * 6, bytes.fromhex("00" + digits)])
    return draws.choice([None, hash, hash, hash, digits.upper(), f"\\x{digits}", f"0X00{digits}"])


def compare(db, table, when):
    for relation in ("{}_final", "{}", "reorg_retracted(NULL::{})"):
        query = f"SELECT id, block_number, block_hash FROM {relation}"
        expect(db(query.format(table)), db(query.format("mirror")), f"{relation} {when}")


def check_against_mirror(db, table, retraction, hash_type, linked):
    """The table has COLUMNS, and is guarded on chain c."""
    seed = f"{retraction} {hash_type} {linked}"
    draws, history = random.Random(seed), History(seed, lag=2, reorgs=20)
    db("SELECT reorg_alter_chain('c', lag => %s, retraction => %s)", history.lag, retraction)
    db(f"CREATE TABLE mirror ({COLUMNS.format(hash_type=hash_type)})")
    db("SELECT reorg_guard_table('mirror', 'c')")

    for number, step in enumerate(history.steps):
        record(db, "c", step.headers if linked else [Block(step.head.height, step.head.hash)])
        late = draws.choice(history.steps[:number + 2]).head
        stray = Block(draws.choice([None, late.height, step.head.height]), history.new_hash())
        blocks = [*step.headers[:10], late, stray]
        rows = ([block.height for block in blocks],
                [spell(block.hash, hash_type, draws) for block in blocks])
        for target in (table, "mirror"):
            db(f"INSERT INTO {target} SELECT %s + place, height, hash FROM unnest(%s::bigint[],"
               f" %s::{hash_type}[]) WITH ORDINALITY r (height, hash, place)", 100 * number, *rows)
        compare(db, table, f"after step {number}")
        if draws.random() < 0.15 or step is history.steps[-1]:
            db(draws.choice(["SELECT reorg_retract('c')", "CALL reorg_maintain()"]))
            compare(db, table, f"after the sweep at step {number}")

    for report in ("SELECT held, orphaned, corrected, discarded FROM reorg_row_counts('c')"
                   " WHERE tbl = '{}'::regclass",
                   "SELECT from_height, to_height FROM reorg_missing('c')"
                   " WHERE tbl = '{}'::regclass",
                   "SELECT * FROM reorg_audit('{}')",
                   "SELECT reorg_dismiss(tbl, from_height, to_height) FROM reorg_missing('c')"
                   " WHERE tbl = '{}'::regclass"):
        expect(db(report.format(table)), db(report.format("mirror")), report)
    first_hole = db.value("SELECT min(from_height) FROM reorg_missing('c')")
    bookmark = db.value("SELECT hash FROM reorg_blocks WHERE status = 'canonical' AND"
                        " (height >= %s) IS NOT TRUE ORDER BY height DESC LIMIT 1", first_hole)
    expect(*(db(f"SELECT * FROM reorg_as_of(NULL::{name}, %s::text)", bookmark)
             for name in (table, "mirror")), "reorg_as_of")
    assert db.status().last_error is None, db.status().last_error
    assert db.histogram() and db.value("SELECT count(*) FROM mirror_final") > 0


def load_blocks(db, table, branch, first, last, loader=None):
    """Record blocks such as a1, a2, and write ten rows for each, with ids that never change."""
    with db.transaction():
        db.grow(branch, first, last, parent=f"a{first - 1}")
        if loader:
            db("SELECT reorg_advance('c', %s, %s, %s, %s::text)",
               loader, first, last, f"{branch}{last}")
        db(f"INSERT INTO {table} SELECT 10 * h + n, h, %s::text || h"
           " FROM generate_series(%s::bigint, %s) h, generate_series(0, 9) n", branch, first, last)


def blocks_in(db, relation):
    """How many rows each block has."""
    return dict(db(f"SELECT block_hash, count(*) FROM {relation} GROUP BY 1"))


def whole(*hashes):
    return dict.fromkeys(hashes, 10)

"""A user's project, whose ORM manages a table "transfers" that is then guarded."""

import json
import os
import subprocess

import pytest

from whole.setups import problems


def needs(variable):
    return pytest.mark.skipif(not os.environ.get(variable),
                              reason=f"{variable} is not set: make test-orms runs it")


class Project:
    def __init__(self, db, home, modules, program):
        self.db, self.home, self.program = db, home, program
        (home / "node_modules").symlink_to(modules)
        self.connection = json.dumps({"host": str(db.cluster.home), "port": db.cluster.port,
                                      "user": db.user, "database": db.name, "ssl": False})

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def read(self, name):
        return (self.home / name).read_text()

    def run(self, *arguments, check=True):
        """Return all that it printed. The variables keep Prisma from calling home."""
        done = subprocess.run(
            [self.home / "node_modules/.bin" / self.program, *arguments], cwd=self.home,
            env={"PATH": os.environ["PATH"], "HOME": str(self.home), "CI": "true",
                 "CHECKPOINT_DISABLE": "1", "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            timeout=120)
        assert not check or done.returncode == 0, done.stdout
        return done.stdout


def guard(db):
    """Leaves three rows and an archived one, and a cut. Anyone may read the views."""
    db("SELECT reorg_add_chain('c', lag => 0)")
    db.grow("a", 1, 3)
    db("""INSERT INTO transfers (id, block_number, block_hash, amount)
          SELECT h, h, 'a' || h, h FROM generate_series(1, 3) h;
          SELECT reorg_guard_table('transfers', 'c'), reorg_add_cut('c', 'paid', '{transfers}');
          GRANT SELECT ON transfers_final, transfers_paid TO PUBLIC""")
    db.record(3, "b3", "a2")
    db("""INSERT INTO transfers (id, block_number, block_hash, amount) VALUES (4, 3, 'b3', 4);
          SELECT reorg_settle()""")


def assert_guarded(db, amount_type, has_memo):
    assert problems(db) == {}
    assert db.column("SELECT amount FROM reorg_retracted(NULL::transfers)") == [3]
    for view in "transfers_final", "transfers_paid":
        rows = db(f"SELECT pg_typeof(amount)::text AS type, * FROM {view} ORDER BY id")
        assert rows and {row.type for row in rows} == {amount_type}
        assert ("memo" in rows[0]._fields) == has_memo
        assert db.value("SELECT has_table_privilege('public', %s, 'SELECT')", view)


def assert_dropped(db):
    assert db("SELECT 1 FROM pg_class WHERE relname LIKE 'transfers%'") == []
    assert problems(db) == {} and db.status().tip_hash == "b3"

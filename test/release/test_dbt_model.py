"""The model of docs/reading.md, rendered by Jinja and run in the order that dbt would run it."""

import re

import jinja2
import pytest

from support.cluster import ROOT

(MODEL,) = re.findall(r"```jinja\n(.*?)```", (ROOT / "docs" / "reading.md").read_text(), re.DOTALL)


def dbt_run(db, after_hook=lambda: None):
    """Returns the number of rows that the model selected."""
    exists = db.value("SELECT to_regclass('marts.model') IS NOT NULL")
    config = {}

    def render(text):
        return jinja2.Template(text, undefined=jinja2.StrictUndefined).render(
            this="marts.model", source=lambda _, table: f"public.{table}",
            is_incremental=lambda: exists, config=lambda **given: config.update(given) or "")

    query = render(MODEL)
    assert (config["materialized"], config["incremental_strategy"]) == ("incremental", "append")
    with db.another("analyst") as dbt, dbt.transaction():
        dbt(render(config["pre_hook"]))
        after_hook()
        dbt(f"CREATE TABLE {'pg_temp.new' if exists else 'marts.model'} AS ({query})")
        selected = dbt.value(f"SELECT count(*) FROM {'new' if exists else 'marts.model'}")
        if exists:
            dbt("INSERT INTO marts.model TABLE new")
    return selected


def load(db, branch, first, last, parent=None):
    """A block of branch a has one log, of b two, and of c three."""
    db.grow(branch, first, last, parent, chain="eth")
    db("INSERT INTO logs SELECT h, %s::text || h FROM generate_series(%s::int, %s) h,"
       " generate_series(1, %s::int)", branch, first, last, " abc".index(branch))
    db("SELECT reorg_settle()")


def model(db):
    rows = db("SELECT block_number, logs FROM marts.model ORDER BY 1")
    assert [row.block_number for row in rows] == list(range(1, len(rows) + 1))
    return [row.logs for row in rows]


@pytest.fixture(autouse=True)
def built(db):
    db("""DO $$ BEGIN CREATE ROLE analyst LOGIN; EXCEPTION WHEN duplicate_object THEN END $$;
          CREATE SCHEMA marts AUTHORIZATION analyst;
          CREATE TABLE logs (block_number bigint, block_hash text);
          CREATE INDEX ON logs (block_number);
          SELECT reorg_add_chain('eth', lag => 2), reorg_guard_table('logs', 'eth');
          SELECT reorg_add_cut('eth', 'paid', '{logs}');
          GRANT SELECT ON logs_paid TO analyst""")
    assert dbt_run(db) == 0
    load(db, "a", 1, 6)
    assert dbt_run(db) == 4


def test_a_run_reads_only_new_blocks_and_waits_for_a_reload(db):
    assert dbt_run(db) == 0
    db.grow("b", 5, 6, "a4", chain="eth")
    load(db, "b", 7, 9)
    assert dbt_run(db) == 0
    load(db, "b", 5, 6, "a4")
    assert dbt_run(db) == 3
    assert model(db) == [1, 1, 1, 1, 2, 2, 2]


def test_the_next_run_mends_a_setback_that_the_cut_has_risen_from(db):
    load(db, "b", 3, 8, "a2")
    assert db.one("SELECT height, setbacks FROM reorg_cuts") == (6, 1)
    assert dbt_run(db) == 4
    assert model(db) == [1, 1, 2, 2, 2, 2]
    load(db, "b", 9, 9)
    assert dbt_run(db) == 1


def test_a_cut_that_falls_to_nothing_empties_the_model(db):
    db("SELECT reorg_restart_chain('eth')")
    dbt_run(db)
    assert model(db) == []


def test_the_lowest_of_several_setbacks_counts(db):
    load(db, "b", 2, 7, "a1")
    load(db, "c", 4, 8, "b3")
    assert dbt_run(db) == 5
    assert model(db) == [1, 2, 2, 3, 3, 3]


def test_the_next_run_mends_a_setback_during_a_run(db):
    dbt_run(db, after_hook=lambda: load(db, "c", 4, 9, "a3"))
    assert model(db) == [1, 1, 1, 1, 3, 3, 3]
    assert dbt_run(db) == 4
    assert model(db) == [1, 1, 1, 3, 3, 3, 3]

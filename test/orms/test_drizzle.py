"""drizzle-kit's push, pull and migrate, with the set-up that docs/tables.md gives."""

import os
import re

import pytest

from orms.project import Project, assert_dropped, assert_guarded, guard, needs
from support.cluster import ROOT

pytestmark = needs("DRIZZLE_MODULES")


@pytest.fixture
def project(db, tmp_path):
    made = Project(db, tmp_path, os.environ["DRIZZLE_MODULES"], "drizzle-kit")
    (documented,) = re.findall(r"tablesFilter: \[.*\]", (ROOT / "docs/tables.md").read_text())
    made.write("drizzle.config.ts", f"""export default {{
        dialect: "postgresql", schema: "./schema.ts", out: "./drizzle", {documented},
        dbCredentials: {made.connection}}}""")
    return made


def declare(project, columns):
    table = f"""export const transfers = pgTable("transfers", {{
        id: integer().primaryKey(), block_number: integer(), block_hash: text(), {columns}}});"""
    project.write("schema.ts", f"""
        import {{ bigint, integer, pgTable, text }} from "drizzle-orm/pg-core";
        {table if columns else ""}""")


def push(project):
    project.run("push", "--force")


def migrate(project):
    project.run("generate")
    project.run("migrate")


@pytest.mark.parametrize("apply", [push, migrate])
def test_a_tables_life(db, project, apply):
    declare(project, "memo: text(), amount: integer()")
    apply(project)
    guard(db)
    declare(project, 'amount: bigint({mode: "number"})')
    apply(project)
    assert_guarded(db, "bigint", has_memo=False)

    db("SELECT reorg_drop_cut('c', 'paid')")
    declare(project, None)
    apply(project)
    assert_dropped(db)


def test_pull_and_an_idle_push_leave_our_objects_out(db, project):
    declare(project, "memo: text(), amount: integer()")
    push(project)
    guard(db)
    assert "No changes detected" in project.run("push")
    project.run("pull")
    assert re.findall(r'pg(?:Table|View|Schema)\("(\w+)"',
                      project.read("drizzle/schema.ts")) == ["transfers"]
    assert_guarded(db, "integer", has_memo=True)

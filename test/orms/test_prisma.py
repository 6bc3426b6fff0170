"""Prisma's migrate diff and migrate deploy, on its engine in WebAssembly.

That engine fails at db push, db pull and migrate dev, with or without the extension: it cannot
read PostgreSQL's catalogs, or drop its shadow database. migrate diff writes the SQL that they
would send.
"""

import os

import pytest

from orms.project import Project, assert_dropped, assert_guarded, guard, needs

pytestmark = needs("PRISMA_MODULES")

# With these two engines, Prisma downloads none. The adapter connects, and not this URL.
CONFIG = """import { PrismaPg } from "@prisma/adapter-pg";
export default {experimental: {adapter: true}, engine: "js", schema: "schema.prisma",
                adapter: async () => new PrismaPg(%s)}"""
PREAMBLE = """
generator client {
  provider   = "prisma-client"
  output     = "client"
  engineType = "client"
}
datasource db {
  provider = "postgresql"
  url      = "postgresql://"
}
"""


@pytest.fixture
def project(db, tmp_path):
    made = Project(db, tmp_path, os.environ["PRISMA_MODULES"], "prisma")
    made.write("prisma.config.ts", CONFIG % made.connection)
    made.write("schema.prisma", PREAMBLE)
    return made


def declare(project, *fields):
    lines = ["model transfers {", "id Int @id", "block_number Int", "block_hash String", *fields,
             "}\n"]
    project.write("before.prisma", project.read("schema.prisma"))
    project.write("schema.prisma", PREAMBLE + ("\n".join(lines) if fields else ""))


def migrate(project):
    folder = f"migrations/{len(list(project.home.glob('migrations/*_step')))}_step"
    (project.home / folder).mkdir(parents=True)
    project.run("migrate", "diff", "--from-schema-datamodel", "before.prisma",
                "--to-schema-datamodel", "schema.prisma", "--script",
                "--output", f"{folder}/migration.sql")
    project.run("migrate", "deploy")


def test_a_tables_life(db, project):
    declare(project, "memo String?", "amount Int")
    migrate(project)
    guard(db)
    declare(project, "amount BigInt")
    migrate(project)
    assert_guarded(db, "bigint", has_memo=False)

    db("SELECT reorg_drop_cut('c', 'paid')")
    declare(project)
    migrate(project)
    assert_dropped(db)

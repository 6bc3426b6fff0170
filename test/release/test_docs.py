"""The SQL in the README and the manual runs, and gives the output shown after it.

A page's ```sql blocks run in order in one database, and each of the README's in a new one.
Fragments that cannot run alone are marked ```pgsql. Those for a managed database run on a second
server. A node's address is replaced by that of one that the test has started.
"""

import re
import subprocess
from contextlib import ExitStack

import pytest

from release.alarms import false_alarms
from support.cluster import BINDIR, ROOT
from support.database import wait_until
from support.mock_logs import MockLogs
from support.programs import require
from support.remote import PASSWORD, Remote

README = ROOT / "README.md"
PAGES = [page for page in sorted((ROOT / "docs").glob("*.md")) if "```sql" in page.read_text()]
ELSEWHERE = "-- On the managed database"
NODE = "http://127.0.0.1:8545"


def words(text):
    return [line.split() for line in text.splitlines() if line.strip()]


def sql_blocks(page):
    """Each block's SQL, and the output that follows it, if any does."""
    return re.findall(r"```sql\n(.*?)```\n(?:\n```text\n(.*?)```)?", page.read_text(), re.DOTALL)


def code_block(page, start):
    """The one block of a page that starts so."""
    (block,) = re.findall(rf"```\w+\n({re.escape(start)}.*?)```", page.read_text(), re.DOTALL)
    return block


def psql(dsn, sql):
    done = subprocess.run(
        [BINDIR / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-P", "footer=off", dsn],
        input=sql, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, sql + done.stderr
    return words(done.stdout)


def run_block(dsn, sql, output):
    shown = psql(dsn, sql)
    assert not output or shown[-len(words(output)):] == words(output), sql


FIRST_SCREEN, *LATER_SNIPPETS = sql_blocks(README)


@pytest.fixture
def node():
    with MockLogs(10) as running:
        yield running


@pytest.fixture
def managed(page):
    with ExitStack() as stack:
        remote = stack.enter_context(Remote()) if ELSEWHERE in page.read_text() else None
        if remote:
            remote.connect()("GRANT ALL ON SCHEMA public TO app")
        yield remote


def test_first_screen(db, anvil):
    """The test mines the blocks that the reader waits for, and then waits for the row."""
    require("curl")
    subprocess.run(code_block(README, "curl").replace(NODE, anvil.url), shell=True, check=True,
                   capture_output=True)
    anvil.mine(3)
    db("DROP EXTENSION reorg_guard")
    sql, output = FIRST_SCREEN
    setup, query = re.split(r"SELECT pg_sleep.*", sql.replace(NODE, anvil.url))
    psql(db.dsn, setup)
    wait_until(lambda: psql(db.dsn, query) == words(output))


@pytest.mark.parametrize("sql, output", LATER_SNIPPETS, ids=range(len(LATER_SNIPPETS)))
def test_readme_snippet(db, node, sql, output):
    db("DROP EXTENSION reorg_guard")
    run_block(db.dsn, sql.replace(NODE, node.url), output)
    assert false_alarms(db) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(db, node, page, managed):
    for sql, output in sql_blocks(page):
        dsn = managed.dsn(user="app") if ELSEWHERE in sql else db.dsn
        if managed:
            sql = sql.replace("db.example.com", "127.0.0.1").replace("5432", str(managed.port))
            sql = sql.replace("your password", PASSWORD)
        run_block(dsn, sql.replace(NODE, node.url), output)
    assert false_alarms(db) == []
    if managed:
        db.grow("a", 1, 20, chain="eth")
        db("INSERT INTO logs SELECT h, 'a' || h FROM generate_series(1, 20) h")
        db("CALL reorg_maintain()")
        assert managed.connect().value("SELECT count(*) FROM logs") == 8


def anchors(page):
    """The names that GitHub gives a page's headings."""
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}


def test_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [(page.parent / path if path else page, anchor) for page in pages
             for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())]
    assert links and [target for target, _ in links if not target.exists()] == []
    assert [(target, anchor) for target, anchor in links
            if anchor and anchor not in anchors(target)] == []

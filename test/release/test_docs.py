"""The SQL in the README and the manual runs, and gives the output shown after it.

Each page's ```sql blocks run in order in one database. Fragments that cannot run
alone are marked ```pgsql. Those for a managed database run on a second server.
"""

import re
import subprocess
from contextlib import ExitStack

import pytest

from release.alarms import false_alarms
from support.cluster import BINDIR, ROOT
from support.remote import PASSWORD, Remote

PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
         if "```sql" in page.read_text()]
ELSEWHERE = "-- On the managed database"


def words(text):
    return [line.split() for line in text.splitlines() if line.strip()]


def sql_blocks(page):
    """Each block's SQL, and the output that follows it, if any does."""
    return re.findall(r"```sql\n(.*?)```\n(?:\n```text\n(.*?)```)?", page.read_text(), re.DOTALL)


@pytest.fixture
def managed(page):
    with ExitStack() as stack:
        remote = stack.enter_context(Remote()) if ELSEWHERE in page.read_text() else None
        if remote:
            remote.connect()("GRANT ALL ON SCHEMA public TO app")
        yield remote


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(db, page, managed):
    if "CREATE EXTENSION reorg_guard" in page.read_text():
        db("DROP EXTENSION reorg_guard")
    for sql, output in sql_blocks(page):
        dsn = managed.dsn(user="app") if ELSEWHERE in sql else db.dsn
        if managed:
            sql = sql.replace("db.example.com", "127.0.0.1").replace("5432", str(managed.port))
            sql = sql.replace("your password", PASSWORD)
        done = subprocess.run(
            [BINDIR / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-P", "footer=off", dsn],
            input=sql, capture_output=True, text=True, cwd=ROOT)
        assert done.returncode == 0, sql + done.stderr
        if output:
            shown = words(re.sub(r"PID \d+", "PID 4242", done.stdout))
            assert shown[-len(words(output)):] == words(output), sql + done.stdout
    assert bool(false_alarms(db)) == (page.name == "writes.md"), "only that page deletes rows"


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

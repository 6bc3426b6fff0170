"""The GraphQL API of docs/reading.md, served by the real PostGraphile."""

import json
import os
import shlex
import urllib.request
from pathlib import Path

from orms.project import needs
from release.test_docs import code_block, psql, sql_blocks
from support.cluster import ROOT, Cluster, free_port
from support.database import wait_until
from support.programs import running

PAGE = ROOT / "docs/reading.md"

pytestmark = needs("POSTGRAPHILE_MODULES")


def ask(port, query):
    """None until it listens."""
    request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql",
                                     json.dumps({"query": query}).encode(),
                                     {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=30) as reply:
            return json.load(reply)["data"]
    except OSError:
        return None


def serve(db, port):
    program = Path(os.environ["POSTGRAPHILE_MODULES"]) / ".bin/postgraphile"
    url = f"postgres://graphql@/{db.name}?host={db.cluster.home}&port={db.cluster.port}"
    command = code_block(PAGE, "npx postgraphile").replace("postgres://graphql@localhost/mydb", url)
    return running(program, *shlex.split(command)[2:], "--host", "127.0.0.1", "--port", str(port))


def test_it_serves_the_cut_and_nothing_else():
    """In a cluster of its own, since the page's role may exist in the shared one."""
    query, port = code_block(PAGE, "{ allBalances"), free_port()
    with Cluster() as cluster:
        db = cluster.create_database("api")
        for sql, _ in sql_blocks(PAGE):
            psql(db.dsn, sql)
            if "CREATE ROLE" in sql:
                break
        with serve(db, port):
            assert wait_until(lambda: ask(port, query)) == {
                "allBalancesPaids": {"nodes": [{"amount": "10"}]}}
            db("CALL pay(3, '0xb3', '0xb2', 1)")
            db("SELECT reorg_settle()")
            assert ask(port, query) == {"allBalancesPaids": {"nodes": [{"amount": "30"}]}}

            schema = ask(port, "{ __schema { mutationType { fields { name } }"
                               " queryType { fields { name } } } }")["__schema"]
            assert schema["mutationType"] is None
            assert {field["name"] for field in schema["queryType"]["fields"]} == {
                "query", "nodeId", "node", "allBalancesPaids", "allTransfersPaids"}

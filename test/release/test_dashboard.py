"""The dashboard's queries, in a real Prometheus that scrapes both exporters."""

import json
import math
import re
from contextlib import contextmanager
from urllib.parse import urlencode

import yaml

from release.exporters import MONITORING, ODD_NAME, fetch, postgres_exporter, sql_exporter
from support.cluster import free_port
from support.database import wait_until
from support.following import Followed
from support.programs import running

DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
JOBS = {"reorg_guard", "postgres"}


def set_up_one_of_everything(db, node):
    """Chain c has had a reorg of 3 blocks, past its lag and its cut. Then nothing moves."""
    # Empty blocks prove nothing.
    (account,) = node("eth_accounts")
    node("eth_sendTransaction", {"from": account, "to": account})
    node.mine(6)
    followed = Followed(db, node, settings="lag => 1", start_height=1)
    followed.load()
    db("SELECT reorg_add_endpoint('c', %s, %s)", ODD_NAME, f"{node.url}/?key=secret")
    db("SELECT reorg_add_loader('c', 'l', 1), reorg_add_cut('c', 'k', '{c_rows}')")
    db("SELECT reorg_load_events('pings', 'c', 'Ping()', start_height => 1)")
    db("CREATE TABLE copy (LIKE c_rows); SELECT reorg_add_mirror('c', 'k', 'c_rows', 'copy')")
    db("SELECT reorg_settle()")
    wait_until(lambda: db.value("SELECT copied_rows FROM reorg_mirrors"), "the mirror")
    node.reorg(3, 4)
    followed.wait_for_tip()
    wait_until(lambda: db.value("SELECT reorg_resume('c', 'pings')") == 8, "the events")
    wait_until(lambda: all(db.column("SELECT node_height FROM reorg_endpoints")), "the polls")
    db("SELECT reorg_stop_worker()")
    followed.wait_for(worker_pid=None)
    db("SELECT reorg_add_chain(%s, lag => 0)", ODD_NAME)
    db("SELECT reorg_guard.distrust(id, %s, 1, 'a lie') FROM reorg_guard.chain WHERE name = 'c'",
       ODD_NAME)


def jobs_of(series):
    return {labels["job"] for labels, _ in series}


@contextmanager
def prometheus(home, sql_address, postgres_address):
    """On prometheus.yaml, sped up, and with a plain job for postgres_exporter."""
    config = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
    config["global"]["scrape_interval"] = "2s"
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [sql_address]}]
    config["scrape_configs"].append(
        {"job_name": "postgres", "static_configs": [{"targets": [postgres_address]}]})
    (home / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        reply = fetch(address, "/api/v1/query?" + urlencode({"query": expression}))
        series = json.loads(reply)["data"]["result"] if reply else []
        return [(one["metric"], float(one["value"][1])) for one in series]

    with running("prometheus", f"--config.file={home / 'prometheus.yaml'}", "--log.level=warn",
                 f"--storage.tsdb.path={home / 'data'}", f"--web.listen-address={address}"):
        wait_until(lambda: jobs_of(query("rate(reorg_lag_blocks[1m])")) == JOBS, "two scrapes")
        yield query


def check_panel(query, panel):
    assert panel["datasource"]["uid"] == "${datasource}"
    for target in panel["targets"]:
        assert "$chain" in target["expr"]
        series = query(target["expr"].replace("$chain", "c").replace("$__rate_interval", "1m"))
        assert jobs_of(series) == JOBS, target["expr"]
        assert not any(math.isnan(value) for _, value in series), target["expr"]
        for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
            assert all(label in labels for labels, _ in series), target


def check_chain_variable(query):
    (variable,) = [one for one in DASHBOARD["templating"]["list"] if one["name"] == "chain"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert {labels[label] for labels, _ in query(metric)} == {"c", ODD_NAME}


def check_sql_exporter(query, db):
    """Prometheus must hold just what reorg_metrics() returns. Ages and speeds move on."""
    def comparable(samples):
        return {frozenset(labels.items()): None if "_second" in labels["__name__"] else float(value)
                for labels, value in samples}

    stored = query('{__name__=~"reorg_.*", job="reorg_guard", chain!=""}')
    for labels, _ in stored:
        del labels["job"], labels["instance"]
    assert comparable(stored) == comparable(
        (labels | {"__name__": name}, value)
        for name, labels, value in db("SELECT * FROM reorg_metrics()"))


def check_calls_trust_and_proof(query, db):
    def by(label, metric):
        return {(labels["job"], labels[label]): value for labels, value in query(metric)}

    def from_each(values):
        return {(job, name): value for job in JOBS for name, value in values}

    calls = db("SELECT endpoint, calls FROM reorg_endpoints")
    proved = 8 - db.value("SELECT proved_from FROM reorg_event_tables")
    assert all(row.calls for row in calls) and proved > 0
    assert by("endpoint", "reorg_endpoint_calls_total") == from_each(calls)
    assert by("endpoint", "reorg_endpoint_trusted") == from_each([("main", 1), (ODD_NAME, 0)])
    assert by("chain", "reorg_events_proved_blocks") == from_each([("c", proved)])
    assert "secret" not in str(query('{__name__=~"reorg_.*"}'))


def test_every_query_has_data_from_each_exporter(db, anvil, tmp_path):
    set_up_one_of_everything(db, anvil)
    with (sql_exporter(db) as new, postgres_exporter(db) as old,
          prometheus(tmp_path, new, old) as query):
        for panel in DASHBOARD["panels"]:
            check_panel(query, panel)
        check_chain_variable(query)
        check_sql_exporter(query, db)
        check_calls_trust_and_proof(query, db)

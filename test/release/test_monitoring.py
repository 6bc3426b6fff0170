"""The query file through the real postgres_exporter, and the alert rules through promtool."""

import json
import re
import subprocess

import pytest

from release.exporters import MONITORING, ODD_NAME, fetch, postgres_exporter
from support.programs import require


def samples(page):
    found = {}
    for name, labels, value in re.findall(r"^(reorg_\w+)\{(.*)\} (\S+)$", page, re.MULTILINE):
        pairs = {key: json.loads(text)
                 for key, text in re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)}
        del pairs["server"]
        found[name, frozenset(pairs.items())] = float(value)
    return found


def test_the_exporter_serves_what_reorg_metrics_returns(db):
    db("CREATE TABLE t (height int, block_hash text); CREATE INDEX ON t (height)")
    db("SELECT reorg_add_chain(%s, lag => 1)", ODD_NAME)
    db("SELECT reorg_guard_table('t', %s), reorg_add_loader(%s, 'l', 1)", ODD_NAME, ODD_NAME)
    db.grow("a", 1, 5, chain=ODD_NAME)
    db("INSERT INTO t SELECT h, 'a' || h FROM generate_series(1, 5) h")
    db.grow("b", 3, 6, parent="a2", chain=ODD_NAME)
    db("SELECT reorg_add_cut(%s, 'k', '{t}')", ODD_NAME)
    db("SELECT reorg_settle()")

    with postgres_exporter(db) as address:
        page = fetch(address)
    served = samples(page)
    metrics = db("SELECT * FROM reorg_metrics() WHERE name !~ 'age_seconds'")
    assert {"reorg_health_problems", "reorg_cut_height"} <= {metric.name for metric in metrics}
    for name, labels, value in metrics:
        if "table" in labels:
            labels["table"] = "t"
        assert served[name, frozenset(labels.items())] == value
    assert [served["reorg_depth_bucket", frozenset({"chain": ODD_NAME, "le": le}.items())]
            for le in ("2", "3", "+Inf")] == [0, 1, 1]

    ours = "".join(line for line in page.splitlines(True) if re.match(r"(# \w+ )?reorg_", line))
    lint = subprocess.run([require("promtool"), "check", "metrics"], input=ours, text=True)
    assert lint.returncode == 0


STATES = ["halted", "waiting", "retracting", "broken", "missing", "orphaned", "breached", "stale"]
PROBLEMS = {"loader_stalled": "LoaderStalled", "table_stalled": "LoaderStalled",
            "worker_stopped": "WorkerDown", "worker_stuck": "WorkerDown", "job_failing": "JobDown",
            "job_stopped": "JobDown", "upkeep_failing": "UpkeepFailing",
            "node_not_followed": "NodeNotFollowed", "mirror_failing": "MirrorStalled",
            "events_behind": "EventsBehind", "events_rechecked": "EventsUnproved",
            "events_unproved": "EventsUnproved"}
ALERTS = {f'reorg_chain_in_state{{chain="c", state="{state}"}}': state.title() for state in STATES}
ALERTS |= {f'reorg_health_problems{{chain="c", subject="s", problem="{problem}"}}': alert
           for problem, alert in PROBLEMS.items()}
ALERTS['reorg_cut_setbacks_total{chain="c", cut="k"}'] = "CutSetback"


def check_alert(tmp_path, series, values, alert, quiet_at="1m"):
    """It alone fires at 20 minutes."""
    rules = MONITORING / "alerts.yaml"
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": [str(rules)], "tests": [{
        "interval": "1m",
        "input_series": [{"series": series, "values": values}],
        "promql_expr_test": [
            {"expr": "count(ALERTS)", "eval_time": quiet_at, "exp_samples": []},
            {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "20m",
             "exp_samples": [{"labels": f'{{alertname="Reorg{alert}"}}', "value": 1}]}],
    }]}))
    assert subprocess.run([require("promtool"), "test", "rules",
                           tmp_path / "test.json"]).returncode == 0


@pytest.mark.parametrize("series", ALERTS)
@pytest.mark.sampled
def test_each_state_and_problem_raises_its_alert_alone(tmp_path, series):
    values = "0x10 1+0x30" if "setbacks" in series else "0 0 1+0x30"
    check_alert(tmp_path, series, values, ALERTS[series])


def test_a_distrusted_endpoint_raises_an_alert(tmp_path):
    check_alert(tmp_path, 'reorg_endpoint_trusted{chain="c", endpoint="e"}', "1x19 0",
                "EndpointDistrusted")


@pytest.mark.parametrize("after_it_stops", ["600x10", "stale"], ids=["repeated", "absent"])
def test_old_metrics_raise_an_alert(tmp_path, after_it_stops):
    check_alert(tmp_path, "reorg_read_time_seconds", f"0+60x10 {after_it_stops}", "NotMonitored",
                quiet_at="14m")


def test_a_table_that_cannot_be_read_silences_nothing(db):
    db("""CREATE TABLE t (height int, block_hash text); SELECT reorg_add_chain('c', lag => 0);
          SELECT reorg_guard_table('t', 'c')""")
    db.grow("a", 1, 2)
    everything = set(db.column("SELECT name FROM reorg_metrics()"))
    counted = {"reorg_table_held_rows", "reorg_table_orphaned_rows"}
    with db.another() as migration, migration.transaction():
        migration("ALTER TABLE t RENAME block_hash TO gone;"
                  "UPDATE reorg_guard.guard SET hash_column = 'block_hash'")
        assert everything - set(db.column("SELECT name FROM reorg_metrics()")) == counted
    assert everything - set(db.column("SELECT name FROM reorg_metrics()")) == counted
    assert "cannot be made" in " ".join(db.column("SELECT reorg_report('c')"))

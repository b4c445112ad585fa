"""The short fault campaign. It crashes PostgreSQL and wipes RabbitMQ, so it must run alone."""

import json
import subprocess
import sys

import campaign
import checker
from client import Api
from cluster import Cluster
from traffic import Order

DEFINITION = """
tables:
  t: {columns: {clicks: int}}
datasets:
  t: {table: t, metrics: {clicks: sum(clicks)}}
"""


def test_every_accepted_report_survives_every_fault_once_and_unchanged(binary):
    command = [sys.executable, campaign.__file__, binary, "--short"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    *faults, verdict = map(json.loads, done.stdout.splitlines())
    assert len(faults) == 7 and all(fault["jobs_running"] for fault in faults)
    assert verdict["scheduled_reports"] and verdict["on_demand_reports"]
    assert verdict["first_problems"] == []


def test_the_checker_notices_reports_that_are_wrong_missing_doubled_or_stuck(binary, tmp_path):
    request = {"dataset": "t", "fields": ["clicks"]}
    with Cluster(binary, tmp_path, DEFINITION) as cluster:
        cluster.run("load", "t", "-", stdin="clicks\n5\n")
        api, worker = Api(cluster.serve("api").port, cluster.admin_key()), cluster.serve("worker")
        right, wrong, doubled = (api.submit(request, wait=60)["id"] for _ in range(3))
        worker.stop()
        stuck = api.submit(request)["id"]
        expected = checker.Expected({}, [checker.digest(b"clicks\n5\n"), checker.digest(b"")])
        orders = [Order("a", 0, {right}), Order("b", 1, {wrong}), Order("c", 0, {stuck})]
        *files, job = checker.problems(cluster, expected, orders)

    assert files == [
        f"report_{wrong} has the wrong bytes",
        f"report_{doubled} exists 1 times, not 0",
        f"report_{stuck} exists 0 times, not 1",
    ]
    assert job.startswith("a job is queued")

"""Break PostgreSQL, RabbitMQ and Shukei's own processes under load, and check every report.

It needs the settings that `.ci/servers env` prints. It crashes that PostgreSQL and wipes that
RabbitMQ, so nothing else may be using them. It prints a JSON line for each fault, then a verdict.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import checker
import deploy
import servers
from cluster import Cluster, Json
from faults import FAULTS, NODES, Stage
from traffic import Traffic, requests_like

SMALL = ["--scale", "0.05", "--rows", "0.1"]
REQUESTS = 50
CALM_SECONDS = 2
# Others may catch work too, but these cannot pass without its being done again.
MUST_RETRY = ["kill_workers", "pause_worker"]


def inflict(fault: Callable[[Stage], None], stage: Stage, traffic: Traffic, due: str) -> Json:
    def count(statement: str) -> int:
        return int(stage.cluster.query(statement)[0][0] or 0)

    repeated = "SELECT count(*) FROM outcomes WHERE attempts > 1"
    retried, failures, orders = count(repeated), len(traffic.failures), len(traffic.orders)
    burst = stage.catch_in_flight(due)
    running = count("SELECT sum(size) FROM batches WHERE state = 'running'")
    queued = count("SELECT sum(size) FROM batches WHERE state = 'queued'")
    start = time.monotonic()
    fault(stage)
    # It exits at an outage, and asks to be run again.
    reruns = 0
    while burst.wait(600) != 0:
        if (reruns := reruns + 1) > 3:
            raise RuntimeError(f"the burst keeps failing: {burst.log.read_text()}")
        burst = stage.fire(due)
    stage.await_work_so_far()
    seconds = time.monotonic() - start
    # New work must flow again too.
    time.sleep(CALM_SECONDS)
    stage.await_work_so_far()
    return {
        "fault": fault.__name__,
        "jobs_running": running,
        "jobs_queued": queued,
        "jobs_retried": count(repeated) - retried,
        "burst_reruns": reruns,
        "requests": len(traffic.orders) - orders,
        "failed_calls": len(traffic.failures) - failures,
        "first_failure": next(iter(traffic.failures[failures:]), None),
        "seconds_until_caught_up": round(seconds, 1),
    }


def shortcomings(outcome: Json) -> Iterator[str]:
    fault = outcome["fault"]
    if not outcome["jobs_running"] or (fault in MUST_RETRY and not outcome["jobs_retried"]):
        yield f"{fault} caught no work in flight"
    if fault == "replace_every_process" and (outcome["failed_calls"] or not outcome["requests"]):
        yield f"the rolling replacement failed a request: {outcome['first_failure']}"


def campaign(arguments: argparse.Namespace, workload: Path, root: Path, stack: ExitStack) -> Json:
    # The scheduler runs on the real clock, so the schedules' hour is kept far from it.
    hour = (datetime.now(UTC).hour + 12) % 24
    schedules = [each | {"cron": f"0 {hour} * * *"} for each in deploy.schedules_of(workload)]
    dues = [f"2026-09-{24 + n}T{hour:02}:00:00Z" for n in range(len(FAULTS))]
    requests = requests_like(schedules, REQUESTS, arguments.seed)

    def deployed(name: str, **settings: str) -> Cluster:
        definition = (workload / "shukei.yaml").read_text()
        cluster = Cluster(arguments.binary.resolve(), root / name, definition, **settings)
        deploy.load_tables(cluster, workload)
        deploy.import_schedules(cluster, schedules)
        return cluster

    servers.control("start", "postgres", "minio")
    servers.control("wipe", "rabbitmq-cluster")
    with ThreadPoolExecutor() as background:
        starting = background.submit(servers.control, "start", "rabbitmq-cluster")
        with deployed("undisturbed") as reference:
            expected = checker.undisturbed(reference, dues, requests)
        database = stack.enter_context(servers.database())
        cluster = deployed("cluster", database=database, storage=servers.storage("S3"))
        starting.result()
    broker = servers.with_ports(servers.address("RABBITMQ"), *NODES)
    cluster.settings["broker"] = servers.with_options(broker, {"heartbeat": 2})
    stack.enter_context(cluster)
    stage = Stage(cluster, stack, arguments.workers, arguments.seed, arguments.short)

    problems: list[str] = []
    with Traffic(stage.balancer, requests, arguments.rate, arguments.seed) as traffic:
        for fault, due in zip(FAULTS, dues, strict=True):
            outcome = inflict(fault, stage, traffic, due)
            print(json.dumps(outcome), flush=True)
            problems += shortcomings(outcome)
    stage.await_work_so_far()

    if len(expected.scheduled) != len(schedules) * len(dues):
        problems.append(f"the undisturbed run made {len(expected.scheduled)} scheduled reports")
    problems += checker.problems(cluster, expected, traffic.orders)
    for process in (*stage.apis, stage.scheduler, *stage.workers):
        process.stop()
    if conflicts := stage.conflicts():
        problems.append(f"PostgreSQL saw {conflicts} deadlocks or serialization failures")
    return {
        "scheduled_reports": len(expected.scheduled),
        "on_demand_reports": len(traffic.orders),
        "deadlocks_and_serialization_failures": conflicts,
        "problems": len(problems),
        "first_problems": problems[:20],
    }


def restore_servers() -> None:
    servers.control("wipe", "rabbitmq-cluster")
    servers.control("start", "postgres", "rabbitmq")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a build of shukei")
    size = parser.add_mutually_exclusive_group(required=True)
    size.add_argument("workload", type=Path, nargs="?", help="a folder that workload.py wrote")
    size.add_argument("--short", action="store_true", help="a small workload, and fewer waits")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--rate", type=float, default=10, help="on-demand reports a second")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    root, start = Path(tempfile.mkdtemp(prefix="campaign-")), time.monotonic()
    print(f"Logs are in {root}, which is kept if the campaign fails.", file=sys.stderr)
    workload = (arguments.workload or root / "workload").resolve()
    if arguments.short:
        generator = Path(__file__).with_name("workload.py")
        seed = f"--seed={arguments.seed}"
        subprocess.run([sys.executable, generator, workload, seed, *SMALL], check=True)
    with ExitStack() as stack:
        stack.callback(restore_servers)
        verdict = campaign(arguments, workload, root, stack)
    print(json.dumps(verdict | {"seconds": round(time.monotonic() - start)}))
    if verdict["problems"]:
        sys.exit(1)
    shutil.rmtree(root)


if __name__ == "__main__":
    main()

"""Measure what PostgreSQL, the brokers, MinIO and Trino cost, beside the embedded parts.

It needs the settings that `.ci/servers env` prints, and the servers running: Trino only for
`trino`, and for `binders` Pulsar and SHUKEI_KAFKA_STAND_IN. It prints a JSON line for each case.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import deploy
import product
import servers
from client import Api
from cluster import Cluster, Json, Process, until
from latency import FIELDS, MORNINGS
from product import seconds

BODY_BYTES = 200
WARM_UP_REPORTS = 20
MONTH: Json = {"dataset": "ads", "from": "2026-09-01", "to": "2026-09-30"}
LARGE_REPORTS: dict[str, Json] = {
    "by_day": {"fields": ["day", "impressions", "clicks", "ctr", "cost"], "totals": True},
    "distinct_ads": {"fields": ["week", "device", "active_ads"]},
    "by_campaign": {"fields": ["campaign_id", "campaign_name", "clicks", "cost", "cpa"]},
    "top_ads": {"fields": ["ad_id", "ad_name", "cost"], "sort": ["-cost"], "limit": 100},
}


@contextmanager
def deployed(arguments: argparse.Namespace, *uses: str) -> Iterator[Cluster]:
    """With the workload's tables, and embedded in all but what it `uses`."""
    workload = arguments.workload.resolve()
    with ExitStack() as stack:
        # Beside the workload, which is on a real disk.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=workload)))
        settings = {}
        if "postgres" in uses:
            settings["database"] = stack.enter_context(servers.database())
        if "minio" in uses:
            settings["storage"] = servers.storage("S3")
        if "rabbitmq" in uses:
            settings["broker"] = stack.enter_context(servers.rabbitmq())
        if "kafka" in uses:
            address, _ = stack.enter_context(servers.kafka_stand_in())
            # Unlike Kafka, it waits out an empty fetch even when a message arrives meanwhile.
            settings["broker"] = servers.with_options(address, {"fetch.wait.max.ms": 5})
        if "pulsar" in uses:
            settings["broker"] = servers.pulsar()
        definition = (workload / "shukei.yaml").read_text()
        with Cluster(arguments.binary.resolve(), root, definition, **settings) as cluster:
            deploy.load_tables(cluster, workload)
            yield cluster


def counters(cluster: Cluster) -> dict[str, int]:
    if not (database := cluster.settings.get("database")):
        return {}
    # A connection's counts arrive as it closes.
    until("the connections to close", lambda: not servers.connections(database))
    deadlocks, rollbacks = servers.deadlocks_and_rollbacks(database)
    return {"deadlocks": deadlocks, "rollbacks": rollbacks}


def time_bursts(cluster: Cluster, schedules: list[Json], workers: int) -> Json:
    """The first morning finds every cache cold."""
    deploy.import_schedules(cluster, schedules)
    before = counters(cluster)
    # Without object storage, the tables are in the one folder.
    hosts = [f"worker{n}" if "storage" in cluster.settings else "main" for n in range(workers)]
    helpers, times = [cluster.serve("worker", host=host) for host in hosts], []
    for morning in MORNINGS:
        os.sync()
        start = time.perf_counter()
        summary = json.loads(cluster.run("schedules", "run", "--at", morning, "--json"))
        times.append(time.perf_counter() - start)
        if summary["succeeded"] != len(schedules):
            sys.exit(f"a burst failed: {summary}")
    for helper in helpers:
        helper.stop()
    figures = {"first_s": times[0], "median_s": statistics.median(times), "slowest_s": max(times)}
    return figures | {name: count - before[name] for name, count in counters(cluster).items()}


def burst(arguments: argparse.Namespace) -> Iterator[Json]:
    schedules, brokered = deploy.schedules_of(arguments.workload), ["postgres", "rabbitmq"]
    cases: list[tuple[list[str], int]] = [([], 0), (["postgres"], 0)]
    for uses in (brokered, [*brokered, "minio"]):
        cases += [(uses, workers) for workers in sorted({0, arguments.workers})]
    embedded = None
    for uses, workers in cases:
        with deployed(arguments, *uses) as cluster:
            figures = time_bursts(cluster, schedules, workers)
        embedded = embedded or figures["median_s"]
        case = {"on": "+".join(uses) or "embedded", "workers": workers, "reports": len(schedules)}
        yield case | figures | {"times_embedded": figures["median_s"] / embedded}


def mebibytes(processes: list[Process], measure: str) -> float:
    def of(process: Process) -> int:
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{measure}:"))

    return statistics.mean(map(of, processes)) / 1024


def idle(arguments: argparse.Namespace) -> Iterator[Json]:
    """Only workers run, so that any statement is theirs."""
    with deployed(arguments, "postgres", "rabbitmq") as cluster:
        database, vhost = cluster.settings["database"], servers.vhost(cluster.settings["broker"])
        groups = cluster.listed("bus", "lag")
        lanes = sum(group["destination"].startswith("shukei.jobs.") for group in groups)
        workers = [cluster.serve("worker") for _ in range(math.ceil(arguments.consumers / lanes))]

        def consumers() -> int:
            counts = servers.rabbitmqctl("list_queues", "-p", vhost, "consumers")
            return sum(map(int, counts.split()))

        until("every consumer to join", lambda: consumers() == lanes * len(workers), 300)
        until("the workers to hang up", lambda: not servers.connections(database))
        before = servers.statements_run(database)
        time.sleep(arguments.idle_seconds)
        figures = {
            "workers": len(workers),
            "consumers": consumers(),
            "seconds": arguments.idle_seconds,
            "statements": servers.statements_run(database) - before,
            "connections": servers.connections(database),
            "resident_mib_each": mebibytes(workers, "Rss"),
            "proportional_mib_each": mebibytes(workers, "Pss"),
        }
        # They were idle, not dead.
        api = Api(cluster.serve("api").port, cluster.admin_key())
        api.fetch(MONTH | {"fields": ["clicks"]})
        yield figures


def throughput(cluster: Cluster, messages: int) -> Json:
    """Publishing here declares the group. Taking is timed from the first message, once joined."""
    bodies = "".join(f"m{n}".ljust(BODY_BYTES, ".") + "\n" for n in range(messages))
    publishing = seconds(lambda: cluster.run("bus", "publish", "shukei.requests", stdin=bodies))
    # This much of that is starting and connecting, which takes Kafka's stand-in two seconds.
    starting = seconds(lambda: cluster.run("bus", "publish", "warm.up", "one"))
    words = ["bus", "tail", "shukei.requests", "--group", "shukei", "--count", messages]
    command, environment = cluster.command("main", words), cluster.environment({})
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as tail:
        assert tail.stdout
        first, start = tail.stdout.readline(), time.perf_counter()
        lines, taking = [first, *tail.stdout], time.perf_counter() - start
    if tail.returncode != 0 or len({json.loads(line)["body"] for line in lines}) != messages:
        sys.exit("messages were lost or repeated")
    rates = {"published_per_s": messages / publishing, "taken_per_s": messages / taking}
    return rates | {"publish_all_s": publishing, "publish_one_s": starting}


def latency(cluster: Cluster, accounts: list[str], reports: int) -> Json:
    """From POST to the last byte of the file."""
    cluster.serve("worker")
    api, rng = Api(cluster.serve("api").port, cluster.admin_key()), random.Random(1)
    week = MONTH | {"from": "2026-09-24", "fields": FIELDS}
    times = [
        1000 * seconds(partial(api.fetch, week | {"accounts": [rng.choice(accounts)]}))
        for _ in range(WARM_UP_REPORTS + reports)
    ]
    percentiles = statistics.quantiles(times[WARM_UP_REPORTS:], n=100, method="inclusive")
    return {"report_p50_ms": percentiles[49], "report_p99_ms": percentiles[98]}


def binders(arguments: argparse.Namespace) -> Iterator[Json]:
    schedules = deploy.schedules_of(arguments.workload)
    accounts = sorted({schedule["report"]["accounts"][0] for schedule in schedules})
    cases = [("sqlite", "embedded")]
    cases += [("postgres", binder) for binder in ("embedded", "rabbitmq", "kafka", "pulsar")]
    for database, binder in cases:
        case = {"binder": binder, "database": database, "stand_in": binder in ("kafka", "pulsar")}
        with deployed(arguments, database, binder) as cluster:
            rates = throughput(cluster, arguments.messages)
            yield case | rates | latency(cluster, accounts, arguments.reports)


def trino(arguments: argparse.Namespace) -> Iterator[Json]:
    """A first run registers tables and fills caches; the better of two more is the warm time."""
    figures: dict[str, Json] = {name: {"report": name} for name in LARGE_REPORTS}
    files: dict[str, bytes] = {}
    with deployed(arguments, "minio") as cluster:
        for engine in ("embedded", "trino"):
            server = cluster.serve(
                "api,worker", engine=servers.address("TRINO"), force_engine=engine
            )
            api = Api(server.port, cluster.admin_key())
            for name, shape in LARGE_REPORTS.items():
                times = []
                for _ in range(3):
                    start = time.perf_counter()
                    report = api.finished(api.submit(MONTH | shape)["id"], 3600)
                    times.append(time.perf_counter() - start)
                    if report["engine"] != engine:
                        sys.exit(f"{name} was not built by {engine}: {report}")
                    if files.setdefault(name, file := api.file(report["id"])) != file:
                        sys.exit(f"{name} differs between the engines")
                figures[name] |= {"rows": report["rows"], f"{engine}_first_s": times[0]}
                figures[name][f"{engine}_warm_s"] = min(times[1:])
            server.stop()
    yield from (each | {"equal_bytes": True} for each in figures.values())


PARTS = {part.__name__: part for part in (burst, idle, binders, trino)}


def main() -> None:
    parser = product.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--workers", type=int, default=4, help="burst: separate workers")
    parser.add_argument("--consumers", type=int, default=558, help="idle: a worker is several")
    parser.add_argument("--idle-seconds", type=int, default=70)
    parser.add_argument("--messages", type=int, default=20_000, help="binders: messages timed")
    parser.add_argument("--reports", type=int, default=1000, help="binders: reports timed")
    arguments = parser.parse_args()
    for part in arguments.only:
        for figures in PARTS[part](arguments):
            rounded = {k: round(v, 2) if isinstance(v, float) else v for k, v in figures.items()}
            print(json.dumps({"part": part} | rounded), flush=True)


if __name__ == "__main__":
    main()

"""Measure streams: windows over a file beside Flink SQL, and events over HTTP.

`windows` needs the settings that `.ci/servers env` prints. It starts Flink, gives each workload a
new task manager, and stops Flink at the end. It prints a JSON line for each case.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import servers
from client import Api, CallFailed, call
from cluster import Cluster, Json, until

SPAN_MS, DISORDER_MS = 600_000, 9_900
TINY_EVENTS = 100


@dataclass
class Workload:
    stream: Json
    flink_sql: str
    flink_ends_early_ms: int = 0


def totals(windows: str) -> str:
    return f"""SELECT window_start, window_end, ad, COUNT(*) AS clicks, SUM(cost) AS spend
        FROM TABLE({windows}) GROUP BY window_start, window_end, ad"""


HOPS = "HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '5' MINUTE)"
WORKLOADS = {
    "fixed": Workload(
        {"window": {"fixed": "5m"}},
        totals("TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '5' MINUTE)"),
    ),
    "sliding_top": Workload(
        {"window": {"sliding": "5m", "every": "1m"}, "top": {"count": 10, "by": "spend"}},
        f"""SELECT window_start, window_end, ad, clicks, spend FROM (
            SELECT *, ROW_NUMBER() OVER (
                PARTITION BY window_start, window_end ORDER BY spend DESC, ad) AS place
            FROM ({totals(HOPS)})
        ) WHERE place <= 10""",
    ),
    # Flink merges sessions that only abut, so its gap is shorter by the data's resolution.
    "session": Workload(
        {"window": {"session": "2m"}},
        totals(
            "SESSION(TABLE clicks PARTITION BY ad, DESCRIPTOR(ts), "
            "INTERVAL '1:59.999' MINUTE TO SECOND)"
        ),
        flink_ends_early_ms=1,
    ),
}
STREAM: Json = {
    "from": "clicks",
    "by": ["ad"],
    "watermark": {"delay": "10s"},
    "metrics": {"clicks": "count(*)", "spend": "sum(cost)"},
}
COLUMNS = {"ts": "timestamp", "ad": "int", "cost": "int"}

# State is on the heap and there are no checkpoints, as `stream run` makes none.
FLINK_SETTINGS = {
    "parallelism.default": "2",
    "state.backend.type": "hashmap",
    "pipeline.object-reuse": "true",
    # Keys seldom repeat within a buffer, so aggregating before the shuffle only adds work.
    "table.optimizer.agg-phase-strategy": "ONE_PHASE",
    "restart-strategy.type": "disable",
}
FLINK_CLIENT = """
import json, sys
from pyflink.table import EnvironmentSettings, TableEnvironment

for statements in json.load(open(sys.argv[1])):
    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    for name, value in json.loads(sys.argv[2]).items():
        tables.get_config().set(name, value)
    for statement in statements:
        result = tables.execute_sql(statement)
    result.wait()
    print("finished", result.get_job_client().get_job_id(), flush=True)
"""


def write_clicks(folder: Path, events: int, keys: int, files: int) -> Path:
    """Every key occurs, if there are events enough. Each file covers the whole span."""
    rng = np.random.default_rng(1)
    start = int(datetime(2026, 9, 30, tzinfo=UTC).timestamp() * 1000)
    times = start + np.arange(events) * SPAN_MS // events - rng.integers(0, DISORDER_MS, events)
    ads = rng.integers(0, keys, events)
    ads[:keys] = np.arange(min(keys, events))
    columns = {"ts": times, "ad": rng.permutation(ads), "cost": rng.integers(1, 100_000, events)}
    clicks = pl.DataFrame(columns).with_columns(pl.col("ts").cast(pl.Datetime("ms")))
    folder.mkdir()
    for number in range(files):
        clicks.gather_every(files, number).write_csv(
            folder / f"{number}.csv", include_header=False, datetime_format="%F %T%.3f"
        )
    return folder


def run_shukei(site: Cluster, name: str, clicks: Path, output: Path) -> Json:
    """GNU time measures the memory, since a child of Python starts with Python's peak."""
    usage, words = site.root / "usage", ["stream", "run", name, *sorted(clicks.iterdir())]
    command = ["/usr/bin/time", "-f", "%M %U %S", "-o", str(usage), *site.command("main", words)]
    with output.open("w") as file:
        start = time.perf_counter()
        subprocess.run(command, env=site.environment({}), stdout=file, check=True)
        seconds = time.perf_counter() - start
    peak, user, system = map(float, usage.read_text().split())
    return {"s": seconds, "cpu_s": user + system, "peak_mib": peak / 1024}


def flink_job(workload: Workload, clicks: Path, output: Path) -> list[str]:
    def files(folder: Path) -> str:
        return f"WITH ('connector' = 'filesystem', 'path' = '{folder.as_uri()}', 'format' = 'csv')"

    return [
        f"""CREATE TABLE clicks (ts TIMESTAMP(3), ad BIGINT, cost BIGINT,
            WATERMARK FOR ts AS ts - INTERVAL '10' SECOND) {files(clicks)}""",
        f"""CREATE TABLE panes (window_start TIMESTAMP(3), window_end TIMESTAMP(3), ad BIGINT,
            clicks BIGINT, spend BIGINT) {files(output)}""",
        f"INSERT INTO panes {workload.flink_sql}",
    ]


def run_flink(root: Path, jobs: list[list[str]]) -> list[Json]:
    """The seconds are the cluster's own, and the rest is the task manager's alone."""
    servers.control("stop", "flink-worker")
    servers.control("start", "flink")
    address = servers.address("FLINK")
    worker = Path("/proc", servers.control("pid", "flink-worker").strip())

    def cpu_seconds() -> float:
        ticks = (worker / "stat").read_text().split()[13:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    (root / "client.py").write_text(FLINK_CLIENT)
    (root / "jobs.json").write_text(json.dumps(jobs))
    command = [f"{os.environ['FLINK_HOME']}/bin/flink", "run", "-m", address, "-py", "client.py"]
    command += ["jobs.json", json.dumps(FLINK_SETTINGS)]
    figures, said, spent = [], [], cpu_seconds()
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdout
        for line in client.stdout:
            said.append(line)
            if line.startswith("finished "):
                before, spent = spent, cpu_seconds()
                port, path = servers.port_of(f"//{address}"), f"/jobs/{line.split()[1]}"
                seconds = json.loads(call(port, "GET", path, None, {}, 30))["duration"] / 1000
                peak = int((worker / "status").read_text().partition("VmHWM:")[2].split()[0])
                figures.append({"s": seconds, "cpu_s": spent - before, "peak_mib": peak / 1024})
    if client.returncode != 0:
        sys.exit("".join(said))
    return figures


def count_equal_rows(workload: Workload, ours: Path, theirs: Path) -> int:
    columns = {"window_start": "TIMESTAMP", "window_end": "TIMESTAMP"}
    columns |= dict.fromkeys(["ad", "clicks", "spend"], "BIGINT")
    missing = f"to_milliseconds({workload.flink_ends_early_ms})"
    with duckdb.connect() as db:
        db.execute(f"CREATE TABLE ours AS FROM read_json('{ours}', columns = {columns})")
        db.execute(f"""CREATE TABLE theirs AS
            SELECT * REPLACE (window_end + {missing} AS window_end)
            FROM read_csv('{theirs}/part-*', header = false, columns = {columns})""")
        for one, other in (("ours", "theirs"), ("theirs", "ours")):
            if rows := db.sql(f"FROM {one} EXCEPT ALL FROM {other} LIMIT 5").fetchall():
                sys.exit(f"these rows are in {one} and not in {other}: {rows}")
        return len(db.table("ours"))


def windows(arguments: argparse.Namespace, root: Path) -> Iterator[Json]:
    """Start-up is the time for a tiny input. Flink's JVM is first warmed on a tenth of the size."""
    sizes = {"warm": max(arguments.events // 10, TINY_EVENTS), "tiny": TINY_EVENTS}
    inputs = {
        size: write_clicks(root / size, events, arguments.keys, arguments.files)
        for size, events in (sizes | {"full": arguments.events}).items()
    }
    definition = {
        "tables": {"clicks": {"columns": COLUMNS, "time": "ts", "file": {"header": False}}},
        "streams": {name: STREAM | workload.stream for name, workload in WORKLOADS.items()},
    }
    site = Cluster(arguments.binary.resolve(), root, json.dumps(definition))
    os.environ["SHUKEI_FLINK_MEMORY"] = arguments.flink_memory
    try:
        for name in arguments.workloads:
            workload, ours = WORKLOADS[name], root / f"{name}.jsonl"
            runs = {"shukei": [run_shukei(site, name, each, ours) for each in inputs.values()]}
            os.sync()
            jobs = [flink_job(workload, each, root / name / size) for size, each in inputs.items()]
            runs["flink"] = run_flink(root, jobs)
            figures = {"workload": name, "events": arguments.events, "keys": arguments.keys}
            figures["equal_rows"] = count_equal_rows(workload, ours, root / name / "full")
            for runner, (_, tiny, full) in runs.items():
                rate = (arguments.events - TINY_EVENTS) / (full["s"] - tiny["s"])
                own = {"events_per_s": round(rate), "start_s": tiny["s"]} | full
                figures |= {f"{runner}_{figure}": value for figure, value in own.items()}
            ratio = figures["shukei_events_per_s"] / figures["flink_events_per_s"]
            yield figures | {"times_flink": ratio}
    finally:
        servers.control("stop", "flink")


LIVE: Json = {
    "tables": {"clicks": {"columns": {"id": "text"} | COLUMNS, "time": "ts", "key": "id"}},
    "datasets": {"clicks": {"table": "clicks", "metrics": {"clicks": "count(*)"}}},
    "streams": {"spend": STREAM | {"window": {"fixed": "1m"}, "to": [{"table": "spend"}]}},
}


def batches(arguments: argparse.Namespace, start: datetime) -> list[bytes]:
    """A minute's events, encoded beforehand so that the senders take little of the cores."""
    rng, events = np.random.default_rng(2), arguments.http_events
    offsets = np.arange(events) * 60_000 // events + rng.integers(0, DISORDER_MS // 2, events)
    columns = {
        "id": [f"{number:016x}" for number in rng.integers(0, 1 << 63, events)],
        "ts": int(start.timestamp() * 1000) + offsets,
        "ad": rng.integers(0, arguments.keys, events),
        "cost": rng.integers(1, 100_000, events),
    }
    as_text = pl.col("ts").cast(pl.Datetime("ms")).dt.to_string("%FT%T%.3fZ")
    clicks = pl.DataFrame(columns).with_columns(as_text)
    return [batch.write_ndjson().encode() for batch in clicks.iter_slices(arguments.batch)]


def http(arguments: argparse.Namespace, root: Path) -> Iterator[Json]:
    """Each rate runs from the first request. Probes are sent afterwards, one at a time."""
    start, events = datetime.now(UTC) - timedelta(minutes=5), arguments.http_events
    bodies = batches(arguments, start)
    refusals: list[CallFailed] = []

    def send(body: bytes) -> int:
        while True:
            try:
                return int(api.send_events("clicks", body)["accepted"])
            except CallFailed as failure:
                if ": 429 " not in str(failure):
                    raise
                refusals.append(failure)
                time.sleep(0.05)

    def send_one(name: str, at: datetime) -> None:
        send(json.dumps({"id": name, "ts": at.isoformat(), "ad": 0, "cost": 1}).encode())

    def is_reported(count: int) -> bool:
        file = api.fetch({"dataset": "clicks", "fields": ["clicks"]})
        return file.decode().split()[1:] == [str(count)]

    def is_aggregated() -> bool:
        total = site.attempt("sql", "SELECT sum(clicks) FROM spend").stdout
        return total.split()[1:] == [str(events)]

    with Cluster(arguments.binary.resolve(), root, json.dumps(LIVE)) as site:
        server = site.serve("api,worker,stream")
        api = Api(server.port, site.admin_key())
        os.sync()
        began = time.perf_counter()
        with ThreadPoolExecutor(arguments.senders) as pool:
            accepted = sum(pool.map(send, bodies))
        rates = {"accepted_per_s": events / (time.perf_counter() - began)}
        if accepted != events:
            sys.exit(f"{accepted} of {events} events were accepted")
        send_one("closes the windows", later := start + timedelta(minutes=3))
        until("the events to be reported", partial(is_reported, events + 1), 600)
        rates["reported_per_s"] = events / (time.perf_counter() - began)
        until("the panes to be written", is_aggregated, 600, pause=0.2)
        rates["aggregated_per_s"] = events / (time.perf_counter() - began)

        waits, rng = [], random.Random(3)
        for number in range(arguments.probes):
            # Otherwise every probe would meet the table's commits at the same phase.
            time.sleep(rng.random())
            send_one(f"probe {number}", later)
            answered = time.perf_counter()
            until("a probe", partial(is_reported, events + 2 + number), pause=0.02)
            waits.append(time.perf_counter() - answered)
        status = Path(f"/proc/{server.pid}/status").read_text()
        yield {
            "events": events,
            "batch": arguments.batch,
            **{name: round(rate) for name, rate in rates.items()},
            "refusals": len(refusals),
            "peak_mib": int(status.partition("VmHWM:")[2].split()[0]) / 1024,
            "to_report_median_s": statistics.median(waits),
            "to_report_slowest_s": max(waits),
        }


PARTS = {part.__name__: part for part in (windows, http)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of shukei")
    parser.add_argument("--folder", type=Path, default=Path(), help="for scratch, on a real disk")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--events", type=int, default=4_000_000, help="windows")
    parser.add_argument("--files", type=int, default=1, help="windows: Flink has a reader a file")
    parser.add_argument("--flink-memory", default="8g", help="windows: the task manager's size")
    parser.add_argument("--http-events", type=int, default=1_000_000)
    parser.add_argument("--batch", type=int, default=5000, help="http: events a request")
    parser.add_argument("--senders", type=int, default=4, help="http: requests at once")
    parser.add_argument("--probes", type=int, default=15, help="http: events timed to a report")
    arguments = parser.parse_args()
    for part in arguments.only:
        with tempfile.TemporaryDirectory(dir=arguments.folder.resolve()) as root:
            for figures in PARTS[part](arguments, Path(root)):
                shown = {k: round(v, 2) if isinstance(v, float) else v for k, v in figures.items()}
                print(json.dumps({"part": part} | shown), flush=True)


if __name__ == "__main__":
    main()

"""Time small on-demand reports, from POST to their last byte, when idle and during bursts."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection

import product
from product import Figures, Project

FIELDS = ["campaign_id", "campaign_name", "impressions", "clicks", "ctr", "cost"]
MORNINGS = [f"2026-09-{day}T06:00:00Z" for day in (28, 29, 30)] + ["2026-10-01T06:00:00Z"]
IDLE_REPORTS = 1000


@contextmanager
def server(project: Project) -> Iterator[HTTPConnection]:
    log = project.folder / "server.log"
    command = project.command("serve", "--listen", "127.0.0.1:0")
    with log.open("w") as sink, subprocess.Popen(command, stderr=sink) as process:
        try:
            while not log.read_text().endswith("\n") and process.poll() is None:
                time.sleep(0.01)
            url = json.loads(log.read_text().splitlines()[0])["url"]
            yield HTTPConnection(url.removeprefix("http://"))
        finally:
            process.terminate()


def fetch_report(connection: HTTPConnection, key: str, account: str) -> float:
    """Gives the milliseconds that it took."""
    headers = {"Authorization": f"Bearer {key}", "Prefer": "wait=30"}
    days = {"from": "2026-09-24", "to": "2026-09-30"}
    body = json.dumps({"dataset": "ads", "accounts": [account], "fields": FIELDS, **days})
    start = time.perf_counter()
    connection.request("POST", "/v1/reports", body.encode(), headers)
    report = json.load(connection.getresponse())
    connection.request("GET", f"/v1/reports/{report['id']}/file", headers=headers)
    file = connection.getresponse().read()
    took = time.perf_counter() - start
    if report["state"] != "succeeded" or len(file) != report["bytes"]:
        sys.exit(f"a report failed: {report}")
    return took * 1000


def during_bursts(project: Project, fetch: Callable[[], float]) -> list[float]:
    """The server's worker takes part in each burst, beside the process that fires it."""
    times = []
    for morning in MORNINGS:
        command = project.command("schedules", "run", "--at", morning)
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as burst:
            while burst.poll() is None:
                times.append(fetch())
        if burst.returncode != 0:
            sys.exit("a burst failed")
    return times


def summary(name: str, times: list[float]) -> Figures:
    return {
        f"{name}_reports": len(times),
        f"{name}_median_ms": statistics.median(times),
        f"{name}_p99_ms": statistics.quantiles(times, n=100)[98],
    }


def main() -> None:
    with product.scratch_project(product.parser(__doc__).parse_args()) as project:
        project.load()
        schedules = project.schedules()
        project.import_schedules(schedules)
        key = project.run("keys", "create", "--admin").output.strip()
        accounts = sorted({schedule["report"]["accounts"][0] for schedule in schedules})
        rng = random.Random(1)
        with server(project) as connection:

            def fetch() -> float:
                return fetch_report(connection, key, rng.choice(accounts))

            idle = summary("idle", [fetch() for _ in range(IDLE_REPORTS)])
            product.report(idle | summary("burst", during_bursts(project, fetch)))


if __name__ == "__main__":
    main()

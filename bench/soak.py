"""Put a light mixed load on one server, and say whether its memory, files and database level off.

It prints a sample each minute. A figure levels off if its highest value in the last third of the
run is within a tenth of that in the middle third. The first third is for warming up.
What is kept for days by default is here kept for minutes, so that an hour can show it being freed.
"""

import argparse
import json
import random
import sqlite3
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import polars as pl

import workload
from client import Api
from product import Figures, Project, cpu_seconds_of, status_mib
from traffic import requests_like
from wide_stage import admin_key, serve_words, serving

SCALE, SCHEDULES = 0.02, 200
GROWTH = 1.1
MIB = 2**20
CLICKS = """
  clicks:
    columns: {id: text, at: timestamp, account_id: int, ad_id: int, cost: decimal(2)}
    account: account_id
    time: at
    key: id
    events: {horizon: 2m}
    versions: 300
  spend: {versions: 50}
"""
SETTINGS = """
retention: 2m
streams:
  spend:
    from: clicks
    by: [account_id]
    window: {fixed: 1m}
    trigger: {early: {after: 10s}}
    metrics: {clicks: count(*), cost: sum(cost)}
    to: [{table: spend}]
"""
LISTS = ["/v1/reports", "/v1/schedules", "/v1/jobs", "/v1/tables", "/v1/streams", "/metrics"]
# What is kept for longer than a run lasts, by the start of the figure's name.
KEPT = {
    "tables/ad_stats": "its replaced files stay for 7 days",
    "tables/clicks_mib": "events are rows for good",
    "tables/spend_mib": "windows are rows for good",
    "database_mib": "it holds the audit trail",
    "audit": "entries stay for 400 days",
}


class Load:
    def __init__(self, project: Project, api: Api) -> None:
        self.project, self.api = project, api
        self.requests = requests_like(project.schedules(), 500, 1)
        self.numbers = count()

    def report(self) -> None:
        self.api.fetch(random.choice(self.requests))

    def events(self) -> None:
        at = datetime.now(UTC).isoformat()
        click = {"at": at, "ad_id": random.randrange(1000), "cost": 0.25}
        clicks = (click | {"id": str(next(self.numbers)), "account_id": n} for n in range(50))
        self.api.send_events("clicks", "\n".join(map(json.dumps, clicks)).encode())

    def restate(self) -> None:
        day = pl.read_csv(random.choice(self.project.daily_files()), infer_schema=False)
        file = self.project.folder / "restated.csv"
        day.with_columns(clicks=next(self.numbers)).write_csv(file)
        self.project.run("load", "ad_stats", file, "--mode", "replace_days")

    def lists(self) -> None:
        self.api.call("GET", random.choice(LISTS))

    def pauses(self) -> dict[Callable[[], None], float]:
        return {self.report: 0.1, self.events: 0.5, self.lists: 1, self.restate: 30}


def prepare(binary: Path, folder: Path) -> Project:
    workload.main([str(folder / "workload"), "--scale", str(SCALE)])
    project = Project(binary, folder / "workload", folder / "project")
    project.folder.mkdir()
    definition = project.workload / "shukei.yaml"
    definition.write_text(definition.read_text().replace("tables:\n", f"tables:{CLICKS}"))
    project.load(SETTINGS)
    reports = enumerate(requests_like(project.schedules(), SCHEDULES, 2))
    project.import_schedules(
        [{"name": f"s{n}", "cron": "* * * * *", "report": r} for n, r in reports]
    )
    return project


def stored_files(state: Path) -> Figures:
    figures: Figures = defaultdict(float)
    for file in state.glob("*/**/*"):
        # The server may have removed it since it was listed.
        with suppress(FileNotFoundError):
            if file.is_file():
                parts = file.relative_to(state).parts
                folder = "/".join(parts[: 2 if parts[0] == "tables" else 1])
                figures[f"{folder}_mib"] += file.stat().st_size / MIB
                figures[f"{folder}_files"] += 1
    return figures


def database(file: Path) -> Figures:
    """The file never shrinks, so the pages in use are counted too."""
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as db:
        audit, rest = db.execute("""
            SELECT total(pgsize) FILTER (WHERE tbl_name = 'audit'),
                   total(pgsize) FILTER (WHERE tbl_name != 'audit')
            FROM dbstat JOIN sqlite_schema USING (name)""").fetchone()
    return {
        "database_mib": file.stat().st_size / MIB,
        "audit_mib": audit / MIB,
        "database_but_audit_mib": rest / MIB,
        "wal_mib": Path(f"{file}-wal").stat().st_size / MIB,
    }


def sample(pid: int, state: Path) -> Figures:
    return {
        "resident_mib": status_mib(pid, "VmRSS"),
        "open_files": len(list(Path(f"/proc/{pid}/fd").iterdir())),
        "threads": len(list(Path(f"/proc/{pid}/task").iterdir())),
        **database(state / "jobs.sqlite"),
        **stored_files(state),
    }


def watch(pid: int, state: Path, minutes: int) -> list[Figures]:
    samples, start, spent = [], time.monotonic(), cpu_seconds_of(pid)
    for minute in range(1, minutes + 1):
        time.sleep(max(0, start + 60 * minute - time.monotonic()))
        before, spent = spent, cpu_seconds_of(pid)
        samples.append({"cpu_s": spent - before} | sample(pid, state))
        shown = {name: round(value, 2) for name, value in samples[-1].items()}
        print(json.dumps({"minute": minute} | shown), flush=True)
    return samples


def judge(samples: list[Figures]) -> bool:
    """Prints a table, and gives whether all that should level off does."""
    third, sound = len(samples) // 3, True
    parts = [samples[:third], samples[third:-third], samples[-third:]]
    print("| Highest | First third | Middle third | Last third | Verdict |\n" + "| --- " * 5 + "|")
    for name in sorted({name for each in samples for name in each}):
        first, middle, last = (max(each.get(name, 0) for each in part) for part in parts)
        why = next((why for start, why in KEPT.items() if name.startswith(start)), None)
        # One more file, or a tenth of a MiB, is no trend.
        if last <= middle * GROWTH + (0.1 if name.endswith("_mib") else 1):
            verdict = "levels off"
        elif why:
            verdict = f"grows by design: {why}"
        else:
            verdict, sound = "GROWS", False
        print(f"| {name} | {first:.5g} | {middle:.5g} | {last:.5g} | {verdict} |")
    return sound


def keep_on(work: Callable[[], None], pause: float, stopped: threading.Event) -> int:
    """Gives the number of calls that failed."""
    failures = 0
    while not stopped.wait(pause):
        try:
            work()
        except (Exception, SystemExit) as error:
            failures += 1
            print(f"{work.__name__} failed: {error}", flush=True)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of shukei")
    parser.add_argument("folder", type=Path, help="a new folder, on a real disk")
    parser.add_argument("--minutes", type=int, default=60)
    args = parser.parse_args()
    if args.minutes < 3:
        parser.error("a verdict takes at least 3 minutes")

    project, stopped = prepare(args.binary.resolve(), args.folder.resolve()), threading.Event()
    command = project.command(*serve_words("api,scheduler,worker,stream"))
    with serving(command, project.folder) as server, ThreadPoolExecutor() as pool:
        load = Load(project, Api(server.port, admin_key(project)))
        callers = [pool.submit(keep_on, *each, stopped) for each in load.pauses().items()]
        try:
            samples = watch(server.pid, project.folder / ".shukei", args.minutes)
        finally:
            stopped.set()
        failures = sum(caller.result() for caller in callers)
    sound = judge(samples)
    print(f"{failures} calls failed")
    sys.exit(0 if sound and not failures else 1)


if __name__ == "__main__":
    main()

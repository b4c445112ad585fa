"""The morning burst on other data, with other options and on an aged project."""

import json
import random
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path

import peer
import wide_check
from peer import Report
from product import Project, Schedule
from wide_stage import Case, Result, Stage, Timing, api_of, time_peer
from workload import DAYS, DUE, FIRST_DAY

LAST_DAY = FIRST_DAY + timedelta(DAYS - 1)
ZONE = "Europe/Berlin"
AGENCY_CLIENTS = 200
DAILY_LOADS = 400
EVENTS_A_COMMIT = 5
LANDING_SECONDS = 0.7
EXTRA_COLUMNS = [f"extra_{number}" for number in range(90)]
HUNDRED_COLUMNS = (
    ("    account: ", "".join(f"      {c}: int\n" for c in EXTRA_COLUMNS) + "    account: "),
    ("    metrics:\n", "    metrics:\n" + "".join(f"      {c}: sum({c})\n" for c in EXTRA_COLUMNS)),
)
EXTRA_VALUES = ", ".join(
    f"(hash(ad_id, impressions) >> {number % 50}) % {3 + number} AS {column}"
    for number, column in enumerate(EXTRA_COLUMNS)
)
# DuckDB writes the nearest format that it has.
FORMATS: dict[str, tuple[Report, str]] = {
    "tsv": ({"format": "tsv"}, "csv"),
    "gzip": ({"compression": "gzip"}, "csv.gz"),
    "zip": ({"compression": "zip"}, "csv.gz"),
    "json": ({"format": "json"}, "json"),
    "jsonl": ({"format": "jsonl"}, "json"),
    "xml": ({"format": "xml"}, "json"),
    "xlsx": ({"format": "xlsx"}, "csv.gz"),
    "parquet": ({"format": "parquet"}, "parquet"),
    "arrow": ({"format": "arrow"}, "parquet"),
}


def check_sample(stage: Stage, project: Project, db: peer.Connection, named: list[Schedule]) -> int:
    """Gives the rows of all the burst's reports."""
    listed = project.run("reports", "list", "--json", "--limit", len(named)).output.splitlines()
    built = {report["schedule"]: report for report in map(json.loads, listed)}
    if len(built) != len(named):
        sys.exit(f"{len(built)} reports for {len(named)} schedules")
    checkable = [each for each in named if wide_check.is_checkable(each["report"])]
    with api_of(project, "api") as api:
        for each in random.sample(checkable, min(stage.sample, len(checkable))):
            wide_check.check(db, each["report"], api.file(built[each["name"]]["id"]))
    return sum(report["rows"] for report in built.values())


def time_batched(stage: Stage, db: peer.Connection, reports: list[Report], kind: str) -> Timing:
    """It leaves totals out, and builds both periods of a comparison without joining them."""
    reports = reports + [peer.previous_period(each) for each in reports if "compare" in each]
    work = [(each["accounts"], each["fields"], peer.days(each)) for each in reports]
    same_job = f"{db.execute('PRAGMA database_list').fetchall()} {kind} {hash(str(work))}"
    if same_job not in stage.peer_timings:
        script = partial(peer.run_batched, db, reports, stage.scratch(), kind)
        stage.peer_timings[same_job] = time_peer(f"DuckDB batched, {kind}", script)
    return stage.peer_timings[same_job]


def burst(
    stage: Stage,
    project: Project,
    schedules: list[Schedule] | None = None,
    options: tuple[str, ...] = (),
    kind: str = "csv",
) -> Result:
    """The peer always has its best layout: the month's plain rows, freshly sorted."""
    schedules = schedules or project.schedules()
    project.import_schedules(schedules)
    run = stage.time(project, "schedules", "run", "--at", DUE, "--json")
    with stage.duckdb(*options) as db:
        rows = check_sample(stage, project, db, schedules)
        reports = [each["report"] for each in schedules]
        peers = [] if stage.is_alone else [time_batched(stage, db, reports, kind)]
    return Result(run, peers, f"{len(schedules):,} reports, {rows:,} rows")


def on_workload(*options: str) -> Case:
    return lambda stage: burst(stage, stage.loaded_project(*options), options=options)


def with_reports(edit: Callable[[Report], Report], kind: str = "csv") -> Case:
    def case(stage: Stage) -> Result:
        project = stage.loaded_project()
        schedules = [each | {"report": edit(each["report"])} for each in project.schedules()]
        return burst(stage, project, schedules, kind=kind)

    return case


def with_members(members: Report, kind: str = "csv") -> Case:
    return with_reports(lambda report: report | members, kind)


def compared(report: Report) -> Report:
    """No range is longer than half the data, so that each has rows to be compared with."""
    return report | {"compare": "previous_period", "range": report["range"].replace("30", "14")}


def agencies(stage: Stage) -> Result:
    project, rng = stage.loaded_project(), random.Random(1)
    schedules = project.schedules()
    accounts = sorted({each["report"]["accounts"][0] for each in schedules})
    chosen = schedules[: len(schedules) // 100]
    for each in chosen:
        each["report"]["accounts"] = rng.sample(accounts, min(AGENCY_CLIENTS, len(accounts)))
    return burst(stage, project, chosen)


def write_rows(stage: Stage, query: str, file: Path) -> Path:
    with stage.duckdb() as db:
        db.execute(f"COPY ({query}) TO '{file}'")
    return file


def on_derived_facts(columns: str, *edits: tuple[str, str]) -> Case:
    def case(stage: Stage) -> Result:
        project = stage.empty_project(*edits)
        query = f"SELECT {columns} FROM ad_stats"
        project.run("load", "ad_stats", write_rows(stage, query, stage.scratch() / "facts.parquet"))
        project.run("close", "ad_stats", LAST_DAY)
        project.load_names()
        return burst(stage, project)

    return case


def after_daily_loads(stage: Stage) -> Result:
    """A year passes in minutes, so few versions are kept, or every replaced file would be."""
    project = stage.empty_project(("time: day", "time: day\n    versions: 40"))
    project.load_names()
    scratch, files, loads = stage.scratch(), [], []
    for back in range(DAYS):
        rows = f"SELECT * EXCLUDE day FROM ad_stats WHERE day = '{LAST_DAY - timedelta(back)}'"
        files.append(write_rows(stage, rows, scratch / f"{back}.parquet"))
    for back in reversed(range(DAILY_LOADS)):
        options = ["--mode=replace_days", f"--set=day={LAST_DAY - timedelta(back)}"]
        loads.append(project.run("load", "ad_stats", files[back % DAYS], *options).cpu_seconds)
    result = burst(stage, project)
    early, late = sum(loads[:100]) / 100, sum(loads[-100:]) / 100
    result.note += f"; a load's CPU goes from {early:.3f} to {late:.3f} s, at most {max(loads):.2f}"
    return result


def after_event_commits(stage: Stage) -> Result:
    """Some of the last day's rows come as events, a few for each landing."""
    project, scratch = stage.empty_project(), stage.scratch()
    late = f"FROM ad_stats WHERE day = '{LAST_DAY}' ORDER BY hash(ad_id, device)"
    late += f" LIMIT {stage.commits * EVENTS_A_COMMIT}"
    events = write_rows(stage, late, scratch / "late.json").read_bytes().splitlines(keepends=True)
    rest = f"FROM ad_stats ANTI JOIN ({late}) USING (day, ad_id, device)"
    project.run("load", "ad_stats", write_rows(stage, rest, scratch / "rest.parquet"))
    project.load_names()
    with api_of(project, "api,stream") as api:
        for start in range(0, len(events), EVENTS_A_COMMIT):
            api.send_events("ad_stats", b"".join(events[start : start + EVENTS_A_COMMIT]))
            time.sleep(LANDING_SECONDS)
        time.sleep(5 * LANDING_SECONDS)
    facts = json.loads(project.run("tables", "list", "--json").output.splitlines()[0])
    result = burst(stage, project)
    result.note += f"; {facts['version']:,} versions, {facts['files']} files"
    return result


def thirtieth_morning(stage: Stage) -> Result:
    project = stage.loaded_project()
    project.import_schedules(project.schedules())
    for day in range(1, DAYS):
        project.burst(f"{FIRST_DAY + timedelta(day)}{DUE[10:]}")
    return burst(stage, project)


CASES: dict[str, Case] = {
    "burst": on_workload(),
    "burst-text-ids": on_workload("--text-ids"),
    "burst-giant-account": on_workload("--giant", "0.333"),
    "burst-timestamps": on_derived_facts(
        f"* EXCLUDE day, timezone('{ZONE}', day::TIMESTAMP)"
        " + to_seconds((hash(ad_id, device, day) % 86400)::INT) AS served_at",
        ("timezone: UTC", f"timezone: {ZONE}"),
        ("day: date", "served_at: timestamp"),
        ("time: day", "time: served_at"),
    ),
    "burst-100-columns": on_derived_facts(f"*, {EXTRA_VALUES}", *HUNDRED_COLUMNS),
    "burst-agencies": agencies,
    "burst-totals": with_members({"totals": True}),
    "burst-compare": with_reports(compared),
    **{f"burst-{name}": with_members(*how) for name, how in FORMATS.items()},
    "burst-30th-morning": thirtieth_morning,
    "burst-400-loads": after_daily_loads,
    "burst-event-commits": after_event_commits,
}

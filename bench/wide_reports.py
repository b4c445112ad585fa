"""Single reports from the command line: over all accounts, and one so small that it is start-up.

The peers are warm and pay for no start-up, so the notes add a running server and a peer's command.
"""

import csv

import peer
import wide_check
from large import FIELDS as LARGE_FIELDS
from latency import FIELDS as SMALL_FIELDS
from peer import Report
from product import Project
from wide_peers import time_duckdb_command, time_queries
from wide_stage import Case, Result, Stage, api_of, time_peer
from workload import AD, BASICS, CAMPAIGN

CHECKED_ROWS = 20_000


def flags(report: Report) -> list[object]:
    first, last = peer.days(report)
    words: list[object] = ["--fields", ",".join(report["fields"]), "--from", first, "--to", last]
    words += [f"--account={account}" for account in report.get("accounts", [])]
    words += [f"--sort={field}" for field in report.get("sort", [])]
    return words + (["--limit", report["limit"]] if "limit" in report else [])


def time_served(project: Project, report: Report, as_sql: bool) -> float:
    first, last = peer.days(report)
    request = {name: value for name, value in report.items() if name != "range"}
    request |= {"dataset": "ads", "from": str(first), "to": str(last)}
    with api_of(project, "api,worker") as api:

        def fetch() -> bytes:
            query = {"query": peer.sql(report)}
            return api.call("POST", "/v1/sql", query) if as_sql else api.fetch(request)

        return time_peer("Shukei", fetch).seconds


def time_report(stage: Stage, report: Report, as_sql: bool = False) -> Result:
    project, sql = stage.loaded_project(), peer.sql(report)
    file = project.folder / "report.csv"
    words = ["sql", sql] if as_sql else ["report", "ads", *flags(report)]
    run = stage.time(project, *words, "-o", file)
    with stage.duckdb() as db, file.open(newline="", encoding="utf-8") as lines:
        head = peer.answer(db, {"limit": CHECKED_ROWS} | report)
        rows = csv.reader(lines)
        wide_check.expect(report, [next(rows) for _ in range(1 + len(head))][1:], head)
        count = len(head) + sum(1 for _ in rows)
    file.unlink()
    served, command = time_served(project, report, as_sql), time_duckdb_command(stage, sql)
    note = f"{count:,} rows; served {served:.3g} s; {command.peer} {command.seconds:.3g} s"
    return Result(run, time_queries(stage, sql, count), note)


def over_all(fields: list[str], as_sql: bool = False, **members: object) -> Case:
    report = {"fields": fields, "range": "last_30_days"} | members
    return lambda stage: time_report(stage, report, as_sql)


def start_up(stage: Stage) -> Result:
    accounts = stage.empty_project().schedules()[0]["report"]["accounts"]
    report = {"accounts": accounts, "fields": SMALL_FIELDS, "range": "last_7_days"}
    return time_report(stage, report)


CASES: dict[str, Case] = {
    "start-up": start_up,
    "all-by-day": over_all(["day", *BASICS]),
    "all-yesterday": over_all(["device", *BASICS], range="yesterday"),
    "all-by-campaign": over_all([*CAMPAIGN, *BASICS]),
    "all-distinct": over_all(["day", "device", "active_ads"]),
    "all-top-ads": over_all([*AD, "clicks", "cost"], sort=["-cost"], limit=100),
    "all-many-groups": over_all(LARGE_FIELDS.split(","), range="last_7_days"),
    "all-sql": over_all([*CAMPAIGN, "impressions", "clicks", "cost"], as_sql=True),
}

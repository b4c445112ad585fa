"""The same reports in DuckDB: the peer that is timed, and the source of right answers."""

import os
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from workload import DUE

Report = dict[str, Any]
Rows = list[list[str]]
Days = tuple[date, date]
Connection = duckdb.DuckDBPyConnection

CORES = len(os.sched_getaffinity(0))
NAME_TABLES = ["campaigns", "ad_groups", "ads"]
DAYS_BACK = {"yesterday": 1, "last_7_days": 7, "last_14_days": 14, "last_30_days": 30}
TIMES = {
    "day": "day",
    "week": "date_trunc('week', day)::DATE",
    "month": "strftime(day, '%Y-%m')",
}
JOINS = {
    "campaign_name": "campaigns USING (account_id, campaign_id)",
    "objective": "campaigns USING (account_id, campaign_id)",
    "ad_group_name": "ad_groups USING (account_id, ad_group_id)",
    "ad_name": "ads USING (account_id, ad_id)",
}
METRICS = {
    "impressions": "sum(impressions)",
    "clicks": "sum(clicks)",
    "cost": "sum(cost)",
    "conversions": "sum(conversions)",
    "ctr": "round(100 * sum(clicks) / nullif(sum(impressions), 0), 2)",
    "cpc": "round(sum(cost) / nullif(sum(clicks), 0), 2)",
    "cpa": "round(sum(cost) / nullif(sum(conversions), 0), 2)",
    "active_ads": "count(DISTINCT ad_id)",
}


def hundredths(dividend: str, divisor: str) -> str:
    return f"((2 * ({dividend})::BIGINT + {divisor}) // nullif(2 * {divisor}, 0))::BIGINT * 0.01"


# Timed queries round binary floats, which is faster; right answers need whole numbers.
EXACT = METRICS | {
    "ctr": hundredths("10000 * sum(clicks)", "sum(impressions)"),
    "cpc": hundredths("100 * sum(cost)", "sum(clicks)"),
    "cpa": hundredths("100 * sum(cost)", "sum(conversions)"),
}


def load(workload: Path, database: Path) -> Connection:
    """Native tables sorted by account: the fastest layout found for these queries."""
    db = duckdb.connect(database)
    db.execute("SET enable_progress_bar = false")
    db.execute(
        "CREATE TABLE ad_stats AS FROM read_csv(?, types = {'cost': 'DECIMAL(18, 2)'})"
        " ORDER BY account_id, day",
        [str(workload / "ad_stats" / "*.csv")],
    )
    for table in NAME_TABLES:
        db.execute(
            f"CREATE TABLE {table} AS FROM read_csv(?) ORDER BY account_id",
            [str(workload / f"{table}.csv")],
        )
    db.execute("CHECKPOINT")
    return db


def days(report: Report) -> Days:
    if "from" in report:
        return date.fromisoformat(report["from"]), date.fromisoformat(report["to"])
    today = date.fromisoformat(DUE[:10])
    return today - timedelta(DAYS_BACK[report["range"]]), today - timedelta(1)


def within(span: Days) -> str:
    return f"day >= DATE '{span[0]}' AND day <= DATE '{span[1]}'"


def previous_period(report: Report) -> Report:
    first, last = days(report)
    before = first - timedelta(1)
    return report | {"from": str(before - (last - first)), "to": str(before)}


def account_value(account: str) -> int | str:
    return int(account) if account.isdigit() else account


def dimensions(report: Report) -> list[str]:
    return [field for field in report["fields"] if field not in METRICS]


def joins(fields: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(f"LEFT JOIN {JOINS[f]}" for f in fields if f in JOINS))


def filter_values(report: Report, field: str) -> list[Any]:
    return next((f["values"] for f in report.get("filters", []) if f["field"] == field), [])


def sql(report: Report, metrics: dict[str, str] = METRICS) -> str:
    fields = report["fields"]
    columns = ", ".join(f'{(TIMES | metrics).get(f, f)} AS "{f}"' for f in fields)
    query = f"SELECT {columns} FROM ad_stats {joins(fields)} WHERE {within(days(report))}"
    if accounts := report.get("accounts"):
        query += f" AND account_id IN ({', '.join(repr(account_value(a)) for a in accounts)})"
    if devices := filter_values(report, "device"):
        query += f" AND device IN {tuple(devices)}"
    query += " GROUP BY ALL"
    if floor := filter_values(report, "impressions"):
        query += f" HAVING sum(ad_stats.impressions) > {floor[0]}"
    order = [f"{fields.index(field[1:]) + 1} DESC" for field in report.get("sort", [])]
    order += [str(fields.index(field) + 1) for field in dimensions(report)]
    limit = f" LIMIT {report['limit']}" if "limit" in report else ""
    return f"{query} ORDER BY {', '.join(order) or 1}{limit}"


def as_text(rows: Iterable[Iterable[object]]) -> Rows:
    return [["" if value is None else str(value) for value in row] for row in rows]


def answer(db: Connection, report: Report) -> Rows:
    return as_text(db.execute(sql(report, EXACT)).fetchall())


def first_difference(got: Rows, expected: Rows) -> str | None:
    pairs = zip_longest(got, expected)
    return next((f"{row}, expected {right}" for row, right in pairs if row != right), None)


def run_each(db: Connection, reports: list[Report], out: Path) -> None:
    """What a queue of workers does: one query and one file a report, on every core."""

    def work(worker: int) -> None:
        cursor = db.cursor()
        for number in range(worker, len(reports), CORES):
            cursor.execute(f"COPY ({sql(reports[number])}) TO '{out / str(number)}.csv'")

    db.execute("SET threads = 1")
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(work, range(CORES)))


def batch_sql(grouping: tuple[str, ...], span: Days, metrics: set[str]) -> str:
    """Every report in the `requests` table at once, with names joined after grouping."""
    names = [field for field in grouping if field.endswith("_name")]
    keys = [field for field in grouping if field not in names]
    columns = [f'{(TIMES | METRICS).get(f, f)} AS "{f}"' for f in [*keys, *sorted(metrics)]]
    columns += ["account_id"] if names else []
    shown = [f if f in names else f"kept.{f}" for f in [*grouping, *sorted(metrics)]]
    by = "CASE sort WHEN '-impressions' THEN impressions WHEN '-clicks' THEN clicks ELSE cost END"
    return f"""
        WITH groups AS (
            SELECT report, floor, sort, top, {", ".join(columns)}
            FROM ad_stats JOIN requests USING (account_id) {joins(keys)}
            WHERE {within(span)} AND (devices = '' OR contains(devices, device))
            GROUP BY ALL HAVING sum(ad_stats.impressions) > floor
        ), kept AS (
            FROM groups WHERE top = 0 UNION ALL
            FROM groups WHERE top > 0
            QUALIFY row_number() OVER (PARTITION BY report ORDER BY {by} DESC) <= top
        )
        SELECT report, {", ".join(shown)} FROM kept {joins(names)}
        ORDER BY report, {", ".join(f"kept.{key}" for key in keys)}"""


def run_batched(db: Connection, reports: list[Report], out: Path, extension: str = "csv") -> None:
    """An expert's script: one query and one file for all that share a grouping and a range.

    It does less than the job: the files are not split by report or cut to each one's columns.
    """
    batches = defaultdict(list)
    for report in reports:
        batches[tuple(sorted(dimensions(report))), days(report)].append(report)
    db.execute(f"SET threads = {CORES}")
    for number, ((grouping, span), batch) in enumerate(batches.items()):
        requests = [
            {
                "report": index,
                "account_id": account_value(account),
                "devices": " ".join(filter_values(report, "device")),
                "floor": sum(filter_values(report, "impressions")),
                "sort": "".join(report.get("sort", [])),
                "top": report.get("limit", 0),
            }
            for index, report in enumerate(batch)
            for account in report["accounts"]
        ]
        db.register("requests", pa.Table.from_pylist(requests))
        asked = {field for report in batch for field in report["fields"] if field in METRICS}
        query = batch_sql(grouping, span, asked | {"impressions", "clicks", "cost"})
        db.execute(f"COPY ({query}) TO '{out}/batch{number}.{extension}'")

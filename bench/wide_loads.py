"""Loads, in each input format and each mode."""

import csv
import shutil
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import duckdb
import jetxl

import peer
import wide_check
from product import Project
from wide_bursts import EXTRA_VALUES, HUNDRED_COLUMNS, LAST_DAY, write_rows
from wide_peers import duckdb_rows, time_loads
from wide_stage import Case, Result, Stage, time_peer

SHEET_ROWS = 1_000_000
SUMS = "count(*), sum(account_id), sum(clicks), sum(cost), count(conversions), min(device)"
# Rows are shuffled, since a file that is sorted by account already would be an easy one.
SHUFFLED = "ORDER BY hash(ad_id, device, impressions)"
KEY = "account_id, day, ad_id, device"
RESTATED = "* REPLACE (clicks + 1 AS clicks)"
WEEK_OF = "date_trunc('week', day)::DATE"


def last_days(count: int) -> str:
    return f"day > '{LAST_DAY - timedelta(count)}'"


def check_sums(project: Project, db: peer.Connection, rows: str) -> str:
    """Gives a note of the table's size."""
    got = project.run("sql", f"SELECT {SUMS} FROM ad_stats").output.splitlines()[1:]
    expected = db.execute(f"SELECT {SUMS} FROM ({rows})").fetchall()
    wide_check.expect(project.folder.name, list(csv.reader(got)), peer.as_text(expected))
    return f"{expected[0][0]:,} rows in the table"


def daily_files(stage: Stage) -> Result:
    project = stage.empty_project()
    run = stage.time(project, "load", "ad_stats", *project.daily_files())
    with stage.duckdb() as db:
        note = check_sums(project, db, "FROM ad_stats")
    return Result(run, time_loads(stage, f"{project.workload}/ad_stats/*.csv", "csv"), note)


def write_file(stage: Stage, rows: str, file: Path) -> None:
    with stage.duckdb() as db:
        if file.suffix == ".xlsx":
            plain = db.sql(f"SELECT * REPLACE (cost::DOUBLE AS cost) FROM ({rows})")
            jetxl.write_sheet_arrow(plain.to_arrow_table().combine_chunks(), str(file))
        else:
            options = {".tsv": "(DELIMITER '\t')", ".jsonl": "(FORMAT json)"}.get(file.suffix, "")
            db.execute(f"COPY ({rows}) TO '{file}' {options}")


def one_file(kind: str, days: int, columns: str = "*", *edits: tuple[str, str]) -> Case:
    def case(stage: Stage) -> Result:
        project = stage.empty_project(*edits)
        file = project.folder / f"rows.{kind}"
        rows = f"SELECT {columns} FROM ad_stats WHERE {last_days(days)} {SHUFFLED}"
        rows += f" LIMIT {SHEET_ROWS}" if kind == "xlsx" else ""
        write_file(stage, rows, file)
        run = stage.time(project, "load", "ad_stats", file)
        with stage.duckdb() as db:
            note = check_sums(project, db, rows)
        return Result(run, time_loads(stage, str(file), kind), note)

    return case


def change(stage: Stage, project: Project, mode: str, rows: str, replaced: str) -> Result:
    """`replaced` says which rows of `ad_stats` give way to those of the table `new`."""
    file = write_rows(stage, f"{rows} {SHUFFLED}", project.folder / "rows.csv")
    run = stage.time(project, "load", "ad_stats", file, "--mode", mode)
    database = stage.scratch() / "peer.duckdb"

    def in_duckdb() -> None:
        with duckdb.connect(database) as db:
            db.execute(f"""SET enable_progress_bar = false; BEGIN;
                CREATE TEMP TABLE new AS {duckdb_rows(str(file), "csv")};
                DELETE FROM ad_stats WHERE {replaced};
                INSERT INTO ad_stats SELECT {", ".join(db.table("ad_stats").columns)}
                FROM new ORDER BY account_id, day; COMMIT""")

    original = project.workload / "peer.duckdb"
    timing = time_peer("DuckDB", in_duckdb, lambda: shutil.copyfile(original, database))
    with duckdb.connect(database) as db:
        return Result(run, [timing], check_sums(project, db, "FROM ad_stats"))


def with_key(stage: Stage) -> Project:
    project = stage.empty_project(("time: day", f"time: day\n    key: [{KEY}]\n    load: upsert"))
    project.run("load", "ad_stats", *project.daily_files())
    return project


def loaded_daily(stage: Stage) -> Project:
    project = stage.empty_project()
    for file in project.daily_files():
        project.run("load", "ad_stats", file)
    return project


def in_mode(
    mode: str, rows: str, replaced: str, project: Callable[[Stage], Project] = Stage.loaded_project
) -> Case:
    return lambda stage: change(stage, project(stage), mode, rows, replaced)


def replace_periods(stage: Stage) -> Result:
    """A table of weeks, whose last is restated."""
    weeks = f"SELECT *, {WEEK_OF} AS starts, {WEEK_OF} + 6 AS ends"
    project = stage.empty_project(
        ("day: date", "day: date\n      starts: date\n      ends: date"),
        ("time: day", "period: [starts, ends]\n    load: replace_periods"),
    )
    facts = write_rows(stage, f"{weeks} FROM ad_stats", stage.scratch() / "weeks.parquet")
    project.run("load", "ad_stats", facts)
    last = last_days(LAST_DAY.isoweekday())
    rows = f"{weeks} FROM (SELECT {RESTATED} FROM ad_stats WHERE {last})"
    replaced = f"{last} AND account_id IN (SELECT account_id FROM new)"
    return change(stage, project, "replace_periods", rows, replaced)


def among_new(columns: str) -> str:
    same = " AND ".join(f"new.{name} = ad_stats.{name}" for name in columns.split(", "))
    return f"EXISTS (FROM new WHERE {same})"


CASES: dict[str, Case] = {
    "load-30-files": daily_files,
    **{f"load-{kind}": one_file(kind, 7) for kind in ["csv", "tsv", "csv.gz", "jsonl", "parquet"]},
    "load-xlsx": one_file("xlsx", 1),
    "load-100-columns": one_file("csv", 3, f"*, {EXTRA_VALUES}", *HUNDRED_COLUMNS),
    "load-append": in_mode(
        "append", f"SELECT * REPLACE (day + 1 AS day) FROM ad_stats WHERE {last_days(1)}", "false"
    ),
    "load-replace-days": in_mode(
        "replace_days",
        f"SELECT {RESTATED} FROM ad_stats WHERE {last_days(3)}",
        among_new("account_id, day"),
    ),
    "load-replace-days-after-daily-loads": in_mode(
        "replace_days",
        f"SELECT {RESTATED} FROM ad_stats WHERE {last_days(3)}",
        among_new("account_id, day"),
        loaded_daily,
    ),
    "load-replace-one-account": in_mode(
        "replace_days",
        f"SELECT {RESTATED} FROM ad_stats "
        "WHERE account_id = (SELECT max(account_id) FROM ad_stats)",
        among_new("account_id, day"),
    ),
    "load-upsert": in_mode(
        "upsert",
        f"SELECT {RESTATED} FROM ad_stats WHERE hash({KEY}) % 100 = 0",
        among_new(KEY),
        with_key,
    ),
    "load-replace-periods": replace_periods,
    "load-replace": in_mode(
        "replace", f"SELECT {RESTATED} FROM ad_stats WHERE {last_days(7)}", "true"
    ),
}

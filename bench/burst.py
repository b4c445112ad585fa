"""Time a morning burst in shukei and in DuckDB, and check shukei's files against DuckDB's rows."""

import csv
import json
import random
import sys
from pathlib import Path

import duckdb

import peer
import product
from product import Figures, Project, seconds


def difference(db: peer.Connection, report: peer.Report, file: Path) -> str | None:
    with file.open(newline="", encoding="utf-8") as lines:
        got = list(csv.reader(lines))
    return peer.first_difference(got, [report["fields"], *peer.answer(db, report)])


def check(
    db: peer.Connection, reports: dict[str, peer.Report], project: Project, sample: int
) -> None:
    count, by_name = len(list((project.folder / "files").iterdir())), project.exported()
    if count != len(reports) or by_name.keys() != reports.keys():
        sys.exit(f"{count} files for {len(reports)} schedules")
    for name in random.sample(sorted(reports), min(sample, len(reports))):
        if wrong := difference(db, reports[name], by_name[name]):
            sys.exit(f"{name}: {wrong}")


def time_shukei(project: Project) -> Figures:
    """Import and export are timed too, so that no work of the burst can hide in them."""
    loads = project.load()
    imported = project.import_schedules(project.schedules())
    burst = project.burst()
    return {
        "load_s": sum(load.seconds for load in loads),
        "load_peak_mib": max(load.peak_mib for load in loads),
        "import_s": imported.seconds,
        "burst_s": burst.seconds,
        "burst_peak_mib": burst.peak_mib,
        "burst_transactions": json.loads(burst.output)["transactions"],
        "export_s": project.export().seconds,
    }


def measure(project: Project, sample: int) -> Figures:
    named = {schedule["name"]: schedule["report"] for schedule in project.schedules()}
    reports, scratch = list(named.values()), project.folder
    ours = time_shukei(project)

    load_s = seconds(lambda: peer.load(project.workload, scratch / "peer.duckdb").close())
    with duckdb.connect(scratch / "peer.duckdb") as db:
        check(db, named, project, sample)
        timed = reports[:sample]
        each_s = seconds(lambda: peer.run_each(db, timed, scratch)) * len(reports) / len(timed)
        batched_s = seconds(lambda: peer.run_batched(db, reports, scratch))
    return ours | {
        "duckdb_load_s": load_s,
        "duckdb_each_s": each_s,
        "duckdb_batched_s": batched_s,
        "load_ratio": load_s / ours["load_s"],
        "each_ratio": each_s / ours["burst_s"],
        "batched_ratio": batched_s / ours["burst_s"],
    }


def main() -> None:
    parser = product.parser(__doc__)
    parser.add_argument("--sample", type=int, default=3000, help="reports checked, queries timed")
    arguments = parser.parse_args()
    with product.scratch_project(arguments) as project:
        product.report(measure(project, arguments.sample))


if __name__ == "__main__":
    main()

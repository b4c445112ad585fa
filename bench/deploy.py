"""Puts a workload into a deployment."""

import json
from pathlib import Path

from cluster import Cluster, Json
from peer import NAME_TABLES


def schedules_of(workload: Path) -> list[Json]:
    return [json.loads(line) for line in (workload / "schedules.jsonl").read_text().splitlines()]


def load_tables(cluster: Cluster, workload: Path) -> None:
    cluster.run("load", "ad_stats", *sorted((workload / "ad_stats").iterdir()))
    for table in NAME_TABLES:
        cluster.run("load", table, workload / f"{table}.csv")


def import_schedules(cluster: Cluster, schedules: list[Json]) -> None:
    file = cluster.root / "schedules.jsonl"
    file.write_text("".join(json.dumps(schedule) + "\n" for schedule in schedules))
    cluster.run("schedules", "import", file)

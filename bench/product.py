"""Runs a release build of shukei on a workload, and measures each command from outside."""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peer import NAME_TABLES
from workload import DUE

Figures = dict[str, float]
Schedule = dict[str, Any]


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str


@dataclass
class Project:
    binary: Path
    workload: Path
    folder: Path

    def command(self, *words: object) -> list[str]:
        return [str(word) for word in (self.binary, "-C", self.folder, *words)]

    def run(self, *words: object) -> Run:
        """GNU time measures the memory, since a child of Python starts with Python's peak."""
        peak = self.folder / "peak"
        command = ["/usr/bin/time", "-f", "%M", "-o", str(peak), *self.command(*words)]
        start, spent = time.perf_counter(), children_cpu_seconds()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            sys.exit(done.stderr)
        return Run(
            seconds, children_cpu_seconds() - spent, int(peak.read_text()) / 1024, done.stdout
        )

    def daily_files(self) -> list[Path]:
        return sorted((self.workload / "ad_stats").iterdir())

    def load(self, settings: str = "") -> list[Run]:
        definition = (self.workload / "shukei.yaml").read_text()
        (self.folder / "shukei.yaml").write_text(definition + settings)
        facts = self.run("load", "ad_stats", *self.daily_files())
        return [facts, *self.load_names()]

    def load_names(self) -> list[Run]:
        return [self.run("load", table, self.workload / f"{table}.csv") for table in NAME_TABLES]

    def schedules(self) -> list[Schedule]:
        lines = (self.workload / "schedules.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def import_schedules(self, schedules: list[Schedule]) -> Run:
        file = self.folder / "schedules.jsonl"
        file.write_text("".join(json.dumps(schedule) + "\n" for schedule in schedules))
        return self.run("schedules", "import", file)

    def burst(self, at: str = DUE) -> Run:
        # What earlier steps left unwritten would otherwise be charged to the burst's syncs.
        os.sync()
        return self.run("schedules", "run", "--at", at, "--json")

    def export(self) -> Run:
        """Without the tables, so that no work of the burst can hide in the export."""
        shutil.rmtree(self.folder / ".shukei" / "tables")
        return self.run("reports", "export", self.folder / "files")

    def exported(self) -> dict[str, Path]:
        return {file.name.split("_")[0]: file for file in (self.folder / "files").iterdir()}


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds_of(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def status_mib(pid: int, name: str) -> float:
    """`VmRSS` is a running process's resident memory, and `VmHWM` its peak."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{name}:")[2].split()[0]) / 1024


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("binary", type=Path, help="a release build of shukei")
    parser.add_argument("workload", type=Path, help="a folder that workload.py wrote")
    return parser


@contextmanager
def scratch_project(arguments: argparse.Namespace) -> Iterator[Project]:
    """Beside the workload, which is on a real disk."""
    workload = arguments.workload.resolve()
    with tempfile.TemporaryDirectory(dir=workload) as folder:
        yield Project(arguments.binary.resolve(), workload, Path(folder))


def report(figures: Figures) -> None:
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))

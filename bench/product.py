"""Runs a release build of shukei on a workload, and measures each command from outside."""

import argparse
import json
import os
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
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            sys.exit(done.stderr)
        return Run(seconds, int(peak.read_text()) / 1024, done.stdout)

    def load(self, settings: str = "") -> list[Run]:
        definition = (self.workload / "shukei.yaml").read_text()
        (self.folder / "shukei.yaml").write_text(definition + settings)
        facts = self.run("load", "ad_stats", *sorted((self.workload / "ad_stats").iterdir()))
        names = [self.run("load", table, self.workload / f"{table}.csv") for table in NAME_TABLES]
        return [facts, *names]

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

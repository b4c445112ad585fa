"""Where the cases run: their shared inputs, a project for each, and the timing of its command."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import duckdb

import peer
import workload
from client import Api
from cluster import Process
from product import Project, Run

TRIES, ENOUGH_SECONDS = 3, 1.5


@dataclass
class Timing:
    peer: str
    seconds: float
    cpu_seconds: float


@dataclass
class Result:
    ours: Run
    peers: list[Timing]
    note: str = ""


Timed = TypeVar("Timed", Run, Timing)


def best(attempt: Callable[[], Timed]) -> Timed:
    """What is short is tried again, since one hiccup would be most of its time."""
    tries = [attempt()]
    while len(tries) < TRIES and sum(each.seconds for each in tries) < ENOUGH_SECONDS:
        tries.append(attempt())
    return min(tries, key=lambda each: each.seconds)


def time_peer(
    name: str, work: Callable[[], object], reset: Callable[[], object] = lambda: None
) -> Timing:
    """A peer runs in this process, so it pays for no start-up."""

    def attempt() -> Timing:
        reset()
        os.sync()
        start, spent = time.perf_counter(), time.process_time()
        work()
        return Timing(name, time.perf_counter() - start, time.process_time() - spent)

    return best(attempt)


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def copy_state(source: Path, target: Path) -> str:
    """A shell command. Data files and stored reports never change, so they are only linked."""
    old, new = shlex.quote(str(source)), shlex.quote(str(target))
    return (
        f"rm -rf {new} && cp -al {old} {new} && (cd {old} &&"
        " find . -type f ! -name '*.parquet' ! -path './reports/*'"
        f" -exec cp -p --parents --remove-destination -t {new} {{}} +) && sync"
    )


def shell(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


@contextmanager
def serving(command: list[str], folder: Path) -> Iterator[Process]:
    """The log has a folder of its own, since the server wakes at each write to its project's."""
    log = emptied(folder / "logs") / "server.log"
    with Process(command, dict(os.environ), folder.name, log) as server:
        try:
            yield server.started()
        finally:
            server.terminate()


def serve_words(roles: str) -> list[str]:
    return ["serve", "--roles", roles, "--listen", "127.0.0.1:0"]


def admin_key(project: Project) -> str:
    return project.run("keys", "create", "--admin").output.strip()


@contextmanager
def api_of(project: Project, roles: str) -> Iterator[Api]:
    key = admin_key(project)
    with serving(project.command(*serve_words(roles)), project.folder) as server:
        yield Api(server.port, key)


@dataclass
class Stage:
    binary: Path
    folder: Path
    scale: float
    sample: int
    commits: int
    is_alone: bool
    case: str = ""
    loaded_projects: dict[Path, Path] = field(default_factory=dict)
    peer_timings: dict[str, Timing] = field(default_factory=dict)

    def shared(self, name: str, write: Callable[[Path], object]) -> Path:
        """An input that Shukei has no part in, so later runs at this scale use it again."""
        folder = self.folder / "inputs" / f"{self.scale:g}" / name
        if not (done := folder / "done").exists():
            write(emptied(folder))
            done.touch()
        return folder

    def workload(self, *options: str) -> Path:
        def write(folder: Path) -> None:
            workload.main([str(folder), "--scale", str(self.scale), *options])
            peer.load(folder, folder / "peer.duckdb").close()

        return self.shared("".join(["workload", *options]), write)

    def duckdb(self, *options: str) -> peer.Connection:
        db = duckdb.connect(self.workload(*options) / "peer.duckdb", read_only=True)
        return db.execute("SET enable_progress_bar = false")

    def scratch(self) -> Path:
        return emptied(self.folder / "scratch")

    def empty_project(self, *edits: tuple[str, str], options: tuple[str, ...] = ()) -> Project:
        """Each edit replaces the first occurrence of a text in the workload's definition."""
        project = Project(self.binary, self.workload(*options), emptied(self.folder / self.case))
        definition = (project.workload / "shukei.yaml").read_text()
        for old, new in edits:
            if old not in definition:
                sys.exit(f"the workload's definition lacks {old!r}")
            definition = definition.replace(old, new, 1)
        (project.folder / "shukei.yaml").write_text(definition)
        return project

    def loaded_project(self, *options: str) -> Project:
        project = self.empty_project(options=options)
        if project.workload not in self.loaded_projects:
            first = emptied(self.folder / "loaded" / project.workload.name)
            Project(self.binary, project.workload, first).load()
            self.loaded_projects[project.workload] = first / ".shukei"
        shell(copy_state(self.loaded_projects[project.workload], project.folder / ".shukei"))
        return project

    def rerun_script(self) -> Path:
        return self.folder / self.case / "rerun"

    def freeze(self, project: Project, *words: object, driver: str = "") -> str:
        """Keeps the state, writes the script that reruns the command on it, and gives the reset."""
        state, before = project.folder / ".shukei", project.folder / "before"
        state.mkdir(exist_ok=True)
        shell(copy_state(state, before))
        reset, (binary, *rest) = copy_state(before, state), project.command(*words)
        self.rerun_script().write_text(
            "#!/bin/sh\n# Usage: [SHUKEI=BINARY] rerun [PROFILER...]\n"
            f"{reset} || exit\nbinary={shlex.quote(binary)}\n"
            f'exec {driver} "$@" "${{SHUKEI:-$binary}}" {shlex.join(rest)}\n'
        )
        self.rerun_script().chmod(0o755)
        return reset

    def time(self, project: Project, *words: object) -> Run:
        reset = self.freeze(project, *words)

        def attempt() -> Run:
            shell(reset)
            return project.run(*words)

        return best(attempt)


Case = Callable[[Stage], Result]

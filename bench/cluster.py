"""The processes of one deployment. Each host is a project folder of its own."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

import servers

T = TypeVar("T")
Json = dict[str, Any]
Settings = dict[str, str]


def until(what: str, look: Callable[[], T | None], seconds: float = 90, pause: float = 0.1) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return found


class Process(subprocess.Popen[bytes]):
    def __init__(self, command: list[str], environment: Settings, host: str, log: Path) -> None:
        self.host, self.log, self.output = host, log, log.with_suffix(".out")
        with log.open("w") as errors, self.output.open("w") as output:
            # A group of its own, since an orphaned group with a paused member is sent SIGHUP.
            super().__init__(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                process_group=0,
            )

    def logged(self, message: str) -> list[Json]:
        whole = self.log.read_text().split("\n")[:-1]
        entries = (json.loads(line) for line in whole if line.startswith("{"))
        return [entry for entry in entries if entry.get("message") == message]

    def printed(self) -> list[Json]:
        return [json.loads(line) for line in self.output.read_text().split("\n")[:-1]]

    def started(self) -> Self:
        def has_started() -> list[Json]:
            if self.poll() is not None:
                raise RuntimeError(f"{self.host} exited: {self.log.read_text()}")
            return self.logged("listening") or self.logged("started")

        until(f"{self.host} to start", has_started, pause=0.02)
        return self

    @property
    def port(self) -> int:
        return servers.port_of(self.logged("listening")[0]["url"])

    def pause(self) -> None:
        self.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)

    def crash(self) -> None:
        self.kill()
        self.wait()

    def stop(self) -> None:
        self.terminate()
        self.await_exit()

    def await_exit(self) -> None:
        if self.wait(60) != 0:
            raise RuntimeError(f"{self.host} ended with {self.returncode}: {self.log.read_text()}")


class Cluster:
    """Settings are named as under `services`, and a process may have some of its own."""

    def __init__(self, binary: Path | str, root: Path, definition: str, **settings: str) -> None:
        self.binary, self.root, self.definition = binary, root, definition
        self.settings = settings
        self.processes: list[Process] = []
        self.numbers = count(1)
        root.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.crash()

    def folder(self, host: str) -> Path:
        folder = self.root / host
        if not folder.exists():
            folder.mkdir()
            (folder / "shukei.yaml").write_text(self.definition)
        return folder

    def command(self, host: str, words: Sequence[object]) -> list[str]:
        return [str(word) for word in (self.binary, "-C", self.folder(host), *words)]

    def environment(self, own: Settings) -> Settings:
        # Whatever the caller's shell points at must not be reached.
        foreign = ("SHUKEI_", "AWS_", "AZURE_", "DATABASE_URL", "PORT")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        services = {f"SHUKEI_{k.upper()}": v for k, v in (self.settings | own).items() if v}
        return kept | services | {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "*"}

    def attempt(
        self, *words: object, host: str = "main", stdin: str = "", **own: str
    ) -> subprocess.CompletedProcess[str]:
        command, environment = self.command(host, words), self.environment(own)
        return subprocess.run(
            command, env=environment, input=stdin, capture_output=True, text=True, timeout=1800
        )

    def run(self, *words: object, host: str = "main", stdin: str = "", **own: str) -> str:
        done = self.attempt(*words, host=host, stdin=stdin, **own)
        if done.returncode != 0:
            raise RuntimeError(f"shukei {' '.join(map(str, words[:3]))}: {done.stderr}")
        return done.stdout

    def listed(self, *words: object) -> list[Json]:
        return [json.loads(line) for line in self.run(*words, "--json").splitlines()]

    def admin_key(self) -> str:
        return self.run("keys", "create", "--admin").strip()

    def spawn(self, *words: object, host: str = "main", **own: str) -> Process:
        return self.launch(self.command(host, words), host, own)

    def launch(self, command: list[str], host: str, own: Settings) -> Process:
        log = self.root / f"{host}.{next(self.numbers)}.log"
        self.processes.append(process := Process(command, self.environment(own), host, log))
        return process

    def serve(self, roles: str, *words: object, host: str = "main", **own: str) -> Process:
        listen = ["--listen", "127.0.0.1:0"] if "api" in roles else []
        return self.spawn("serve", "--roles", roles, *listen, *words, host=host, **own).started()

    def query(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        return servers.query(self.settings["database"], statement, *values)

    def holders(self, lane: str) -> list[Process]:
        """The live processes that hold a batch. A worker's name starts with its process id."""
        held = self.query("SELECT worker FROM batches WHERE state = 'running' AND lane = %s", lane)
        ids = {int(worker.split("-")[0]) for (worker,) in held}
        return [each for each in self.processes if each.pid in ids and each.poll() is None]

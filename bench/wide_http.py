"""On-demand reports a second over HTTP, each from its POST to the last byte of its file.

Run by itself, with a case's folder and the command of a server, it repeats that case.
"""

import asyncio
import json
import random
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from shlex import join

import peer
import wide_check
from cluster import Json
from latency import FIELDS
from product import Run, cpu_seconds_of, status_mib
from traffic import requests_like
from wide_stage import Case, Result, Stage, admin_key, serve_words, serving, time_peer

CONNECTIONS = 64
REPORTS = 4000
PEER_REPORTS = 400


async def ask(port: int, key: str, orders: Iterator[tuple[int, Json]], files: list[bytes]) -> None:
    """HTTP is written by hand, since a library would take a large share of the cores."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    headers = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\nPrefer: wait=60\r\n"

    async def call(line: str, body: str = "") -> bytes:
        writer.write(f"{line} {headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        answer = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        if not head.startswith((b"http/1.1 200", b"http/1.1 201")):
            raise RuntimeError(f"{line}: {head.decode()}{answer.decode()}")
        return answer

    for number, request in orders:
        report = json.loads(await call("POST /v1/reports", json.dumps(request)))
        files[number] = await call(f"GET /v1/reports/{report['id']}/file")
    writer.close()


def drive(folder: Path, command: list[str]) -> tuple[Run, list[bytes]]:
    plan = json.loads((folder / "requests.json").read_text())
    orders, files = enumerate(plan["requests"]), [b""] * len(plan["requests"])

    async def ask_all(port: int) -> None:
        await asyncio.gather(*(ask(port, plan["key"], orders, files) for _ in range(CONNECTIONS)))

    with serving(command, folder) as server:
        start, client = time.perf_counter(), time.process_time()
        asyncio.run(ask_all(server.port))
        seconds, client = time.perf_counter() - start, time.process_time() - client
        note = f"{len(files) / seconds:,.0f} a second; the client took {client:.2f} CPU s"
        peak = status_mib(server.pid, "VmHWM")
        return Run(seconds, cpu_seconds_of(server.pid), peak, note), files


def on_demand(stage: Stage, varied: bool) -> Result:
    """The peer runs the queries alone, with no server and no jobs, and is scaled up."""
    project = stage.loaded_project()
    schedules = random.Random(1).choices(project.schedules(), k=REPORTS)
    requests = requests_like(schedules, REPORTS, 1)
    if not varied:
        week = {"dataset": "ads", "fields": FIELDS, "from": "2026-09-24", "to": "2026-09-30"}
        requests = [week | {"accounts": each["accounts"][:1]} for each in requests]
    plan = {"key": admin_key(project), "requests": requests}
    (project.folder / "requests.json").write_text(json.dumps(plan))
    words = serve_words("api,worker")
    stage.freeze(project, *words, driver=join([sys.executable, __file__, str(project.folder)]))
    run, files = drive(project.folder, project.command(*words))
    with stage.duckdb() as db:
        for request, file in zip(requests[: stage.sample], files, strict=False):
            wide_check.check(db, request, file)
        script = partial(peer.run_each, db, requests[:PEER_REPORTS], stage.scratch())
        timing = time_peer("DuckDB each", script)
    timing.seconds *= REPORTS / PEER_REPORTS
    timing.cpu_seconds *= REPORTS / PEER_REPORTS
    return Result(run, [timing], run.output)


CASES: dict[str, Case] = {
    "http-one-shape": partial(on_demand, varied=False),
    "http-varied": partial(on_demand, varied=True),
}

if __name__ == "__main__":
    print(drive(Path(sys.argv[1]), sys.argv[2:])[0].output)

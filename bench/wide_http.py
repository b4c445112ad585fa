"""On-demand reports a second over HTTP, each from its POST to the last byte of its file.

Run by itself, with a case's folder and the command of a server, it repeats that case.
"""

import asyncio
import json
import random
import sys
import time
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
LY_PAUSE_SECONDS = 0.02


class Connection:
    """HTTP is written by hand, since a library would take a large share of the cores."""

    def __init__(self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter], key: str):
        self.reader, self.writer = streams
        self.headers = f"Host: localhost\r\nAuthorization: Bearer {key}\r\nPrefer: wait=60\r\n"

    async def call(self, line: str, body: str = "", header: str = "") -> bytes:
        headers = f"{self.headers}{header}Content-Length: {len(body)}"
        self.writer.write(f"{line} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.partition(b"content-length:")[2].split()[0])
        answer = await self.reader.readexactly(length)
        if not head.startswith((b"http/1.1 200", b"http/1.1 201")):
            raise RuntimeError(f"{line}: {head.decode()}{answer.decode()}")
        return answer

    async def fetch(self, request: Json) -> bytes:
        report = json.loads(await self.call("POST /v1/reports", json.dumps(request)))
        return await self.call(f"GET /v1/reports/{report['id']}/file")

    async def fetch_as_ly(self, request: Json) -> bytes:
        """That API has no way to wait, so its clients ask until the job is done."""
        [account] = map(int, request["accounts"])

        async def operate(name: str, **members: object) -> bytes:
            body = json.dumps({"accountId": account, **members})
            line = f"POST /api/v19/ReportDefinitionService/{name}"
            return await self.call(line, body, f"x-z-base-account-id: {account}\r\n")

        def job_in(answer: bytes) -> Json:
            return dict(json.loads(answer)["rval"]["values"][0]["reportDefinition"])

        first, last = (request[end].replace("-", "") for end in ("from", "to"))
        definition = {
            "fields": [field.upper() for field in request["fields"]],
            "reportDateRangeType": "CUSTOM_DATE",
            "dateRange": {"startDate": first, "endDate": last},
            "reportSkipReportSummary": "TRUE",
            "reportSkipColumnHeader": "TRUE",
        }
        job = job_in(await operate("add", operand=[definition]))
        while job["reportJobStatus"] in ("WAIT", "IN_PROGRESS"):
            await asyncio.sleep(LY_PAUSE_SECONDS)
            job = job_in(await operate("get", reportJobIds=[job["reportJobId"]]))
        header = ",".join(request["fields"]).encode() + b"\n"
        return header + await operate("download", reportJobId=job["reportJobId"])


def drive(folder: Path, command: list[str]) -> tuple[Run, list[bytes]]:
    plan = json.loads((folder / "requests.json").read_text())
    orders, files = enumerate(plan["requests"]), [b""] * len(plan["requests"])

    async def ask(port: int) -> None:
        connection = Connection(await asyncio.open_connection("127.0.0.1", port), plan["key"])
        fetch = connection.fetch_as_ly if plan["as_ly"] else connection.fetch
        for number, request in orders:
            files[number] = await fetch(request)
        connection.writer.close()

    async def ask_all(port: int) -> None:
        await asyncio.gather(*(ask(port) for _ in range(CONNECTIONS)))

    with serving(command, folder) as server:
        start, client = time.perf_counter(), time.process_time()
        asyncio.run(ask_all(server.port))
        seconds, client = time.perf_counter() - start, time.process_time() - client
        note = f"{len(files) / seconds:,.0f} a second; the client took {client:.2f} CPU s"
        peak = status_mib(server.pid, "VmHWM")
        return Run(seconds, cpu_seconds_of(server.pid), peak, note), files


def on_demand(stage: Stage, varied: bool, as_ly: bool = False) -> Result:
    """The peer runs the queries alone, with no server and no jobs, and is scaled up."""
    project = stage.loaded_project()
    with (project.folder / "shukei.yaml").open("a") as definition:
        definition.write("\nly_api: {dataset: ads}\n")
    schedules = random.Random(1).choices(project.schedules(), k=REPORTS)
    requests = requests_like(schedules, REPORTS, 1)
    if not varied:
        week = {"dataset": "ads", "fields": FIELDS, "from": "2026-09-24", "to": "2026-09-30"}
        requests = [week | {"accounts": each["accounts"][:1]} for each in requests]
    plan = {"key": admin_key(project), "requests": requests, "as_ly": as_ly}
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
    "http-ly": partial(on_demand, varied=False, as_ly=True),
}

if __name__ == "__main__":
    print(drive(Path(sys.argv[1]), sys.argv[2:])[0].output)

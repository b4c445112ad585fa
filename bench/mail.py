"""Time a burst whose every report is mailed, to an SMTP sink that is quick, slow or down."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from datetime import datetime
from typing import cast

import product
from product import Figures, Project
from workload import DUE

SLOW_REPLY_S = 1.0


class Sink(asyncio.Protocol):
    """Speaks just enough SMTP to accept and count messages."""

    accepted = 0
    connections = 0
    delay = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        Sink.connections += 1
        self.transport, self.unread, self.in_data = cast(asyncio.Transport, transport), b"", False
        self.transport.write(b"220 sink\r\n")

    def data_received(self, data: bytes) -> None:
        self.unread = (self.unread[-5:] if self.in_data else self.unread) + data
        if self.in_data and self.unread.endswith(b"\r\n.\r\n"):
            self.in_data, self.unread = False, b""
            Sink.accepted += 1
            if Sink.delay:
                asyncio.get_running_loop().call_later(
                    Sink.delay, self.transport.write, b"250 ok\r\n"
                )
            else:
                self.transport.write(b"250 ok\r\n")
        elif not self.in_data and self.unread.endswith(b"\r\n"):
            self.in_data, self.unread = self.unread == b"DATA\r\n", b""
            self.transport.write(b"354 go on\r\n" if self.in_data else b"250 ok\r\n")


def start_sink() -> int:
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(Sink, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return int(server.sockets[0].getsockname()[1])


def use_smtp(project: Project, port: int) -> None:
    services = f"services: {{smtp: 'smtp://127.0.0.1:{port}', mail_from: reports@example.com}}\n"
    definition = (project.workload / "shukei.yaml").read_text()
    (project.folder / "shukei.yaml").write_text(definition + services)


def building_seconds(project: Project, count: int) -> float:
    """From the first report's firing to the last one's completion, by the job store's own times."""
    listed = project.run("reports", "list", "--json", "--limit", count).output.splitlines()
    reports = [json.loads(line) for line in listed]
    if any(report["state"] != "succeeded" for report in reports):
        sys.exit("a report did not succeed")
    first = min(datetime.fromisoformat(report["created_at"]) for report in reports)
    last = max(datetime.fromisoformat(report["finished_at"]) for report in reports)
    return (last - first).total_seconds()


def burst_until_built(project: Project, count: int, patience_s: float) -> float:
    with subprocess.Popen(
        project.command("schedules", "run", "--at", DUE), stderr=subprocess.DEVNULL
    ) as burst:
        time.sleep(patience_s)
        burst.kill()
    return building_seconds(project, count)


def measure(project: Project, server: str, port: int, patience_s: float) -> Figures:
    project.load()
    use_smtp(project, port)
    schedules = project.schedules()
    for schedule in schedules:
        schedule["deliver"] = {"email": [f"{schedule['name']}@example.com"]}
    project.import_schedules(schedules)
    if server != "quick":
        return {f"building_s_smtp_{server}": burst_until_built(project, len(schedules), patience_s)}
    burst = project.burst()
    if Sink.accepted != len(schedules):
        sys.exit(f"{Sink.accepted} mails for {len(schedules)} schedules")
    return {
        "built_and_mailed_s": burst.seconds,
        "mails_per_s": Sink.accepted / burst.seconds,
        "connections": Sink.connections,
        "peak_mib": burst.peak_mib,
        "building_s_smtp_quick": building_seconds(project, len(schedules)),
    }


def main() -> None:
    arguments, figures = product.parser(__doc__).parse_args(), Figures()
    # Nothing listens on this port once it is closed, so connections to it are refused.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        closed_port = taken.getsockname()[1]
    sink_port = start_sink()
    for server, port in [("quick", sink_port), ("slow", sink_port), ("down", closed_port)]:
        Sink.delay = SLOW_REPLY_S if server == "slow" else 0
        patience_s = 2 + 2 * figures.get("building_s_smtp_quick", 0)
        with product.scratch_project(arguments) as project:
            figures |= measure(project, server, port, patience_s)
    product.report(figures)


if __name__ == "__main__":
    main()

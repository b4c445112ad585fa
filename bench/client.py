"""A customer's side of the HTTP API."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import count

from cluster import Json, until

Body = Json | bytes | None


class CallFailed(Exception):
    pass


def call(
    port: int, method: str, path: str, body: Body, headers: dict[str, str], seconds: float
) -> bytes:
    content = json.dumps(body).encode() if isinstance(body, dict) else body
    with closing(HTTPConnection("127.0.0.1", port, timeout=seconds)) as connection:
        try:
            connection.request(method, path, content if body else None, headers)
            response = connection.getresponse()
            answer = response.read()
        except (OSError, HTTPException) as error:
            raise CallFailed(f"{method} {path}: {error!r}") from error
    if response.status >= 300:
        raise CallFailed(f"{method} {path}: {response.status} {answer.decode()}")
    return answer


class Api:
    def __init__(self, port: int, key: str) -> None:
        self.port, self.key = port, key

    def choose(self) -> int:
        return self.port

    def call(self, method: str, path: str, body: Body = None, **headers: str) -> bytes:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        named["authorization"] = f"Bearer {self.key}"
        return call(self.choose(), method, path, body, named, 90)

    def submit(self, request: Json, wait: int = 0, **headers: str) -> Json:
        if wait:
            headers["prefer"] = f"wait={wait}"
        return dict(json.loads(self.call("POST", "/v1/reports", request, **headers)))

    def report(self, number: int, wait: int = 0) -> Json:
        headers = {"prefer": f"wait={wait}"} if wait else {}
        return dict(json.loads(self.call("GET", f"/v1/reports/{number}", None, **headers)))

    def finished(self, number: int, seconds: float = 120) -> Json:
        def look() -> Json | None:
            report = self.report(number, wait=5)
            return report if report["finished_at"] else None

        return until(f"report {number}", look, seconds, pause=0)

    def file(self, number: int) -> bytes:
        return self.call("GET", f"/v1/reports/{number}/file")

    def fetch(self, request: Json) -> bytes:
        if not (report := self.submit(request, wait=5))["finished_at"]:
            self.finished(report["id"])
        return self.file(report["id"])

    def send_events(self, table: str, lines: bytes) -> Json:
        return dict(json.loads(self.call("POST", f"/v1/tables/{table}/events", lines)))


class Balancer(Api):
    """Takes turns among the processes that were ready at the last look. It retries nothing."""

    def __init__(self, ports: list[int], key: str) -> None:
        self.ports, self.key = ports, key
        self.ready: list[int] = []
        self.turns = count()
        self.closed = threading.Event()
        threading.Thread(target=self.watch, daemon=True).start()
        until("the API to be ready", lambda: self.ready == ports)

    def add(self, port: int) -> None:
        """Returns once it is in use, which is when a process that it replaces may be stopped."""
        self.ports.append(port)
        until("the new API to be ready", lambda: port in self.ready)

    def close(self) -> None:
        self.closed.set()

    def watch(self) -> None:
        while not self.closed.wait(0.1):
            self.ready = [port for port in list(self.ports) if is_ready(port)]

    def choose(self) -> int:
        if not (ready := self.ready):
            raise CallFailed("no process is ready")
        return ready[next(self.turns) % len(ready)]


def is_ready(port: int) -> bool:
    try:
        call(port, "GET", "/readyz", None, {}, 5)
    except CallFailed:
        return False
    return True

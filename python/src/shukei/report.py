"""A report on the server, from its request to its file."""

import math
import time
import warnings
from datetime import date
from typing import Self
from uuid import uuid4

from shukei.errors import DataChangedWarning, ReportFailed, StillRunning
from shukei.formats import ARROW, FileKind
from shukei.members import Json, State
from shukei.progress import waiting_bar
from shukei.result import Result
from shukei.transport import Call, Transport

# The server holds each look open until the report finishes, or for this long.
LOOK_SECONDS = 30
WATCHED_LOOK_SECONDS = 1
# Keeps the looks apart when the server cannot hold them, as behind a proxy that drops `Prefer`.
SHORTEST_LOOK_SECONDS = 0.2


class Report(Result):
    """Its attributes are as of the last `refresh` or `wait`. Reading its rows waits for them."""

    def __init__(self, transport: Transport, details: Json, request: Json | None = None) -> None:
        super().__init__(transport, request or details["request"])
        self.details = details
        """All that the API says of it, such as its times and the table versions that it read."""
        self._copies: dict[FileKind, Report] = {}

    @classmethod
    def _submit(cls, transport: Transport, request: Json, idempotency_key: str | None) -> Self:
        # Most reports are for a dataframe, but what is delivered has the server's own default.
        is_a_file = "format" in request or "deliver" in request
        headers = {"Idempotency-Key": idempotency_key or str(uuid4())}
        sent = request if is_a_file else ARROW.applied_to(request)
        details = transport.json(Call("POST", "/v1/reports", sent, headers=headers))
        return cls(transport, details, request)

    @property
    def id(self) -> int:
        return int(self.details["id"])

    @property
    def state(self) -> State:
        state: State = self.details["state"]
        return state

    @property
    def is_finished(self) -> bool:
        return self.state in ("succeeded", "dead", "cancelled")

    @property
    def rows(self) -> int | None:
        return self.details.get("rows")

    @property
    def error(self) -> str | None:
        return self.details.get("error")

    @property
    def data_through(self) -> date | None:
        """The latest day that was complete when it was built."""
        day = self.details.get("data_through")
        return date.fromisoformat(day) if day else None

    def refresh(self) -> Self:
        self._look(0)
        return self

    def wait(self, timeout: float | None = None) -> Self:
        """Returns once it has succeeded. Raises `ReportFailed`, or in time `StillRunning`."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        is_shown = self._transport.shows_progress
        longest = WATCHED_LOOK_SECONDS if is_shown else LOOK_SECONDS
        with waiting_bar(is_shown) as bar:
            while not self.is_finished:
                start = time.monotonic()
                self._look(int(max(0, min(longest, deadline - start))))
                if self.is_finished:
                    break
                bar.set_description_str(f"Report {self.id} is {self.state}", refresh=False)
                bar.update(0)
                if time.monotonic() >= deadline:
                    raise StillRunning(self)
                time.sleep(max(0, start + SHORTEST_LOOK_SECONDS - time.monotonic()))
        if self.state != "succeeded":
            raise ReportFailed(self)
        return self

    def delete(self) -> None:
        """Cancels it if it is unfinished, and otherwise removes it with its other formats."""
        while self._copies:
            self._copies.popitem()[1].delete()
        self._transport.delete(self._path)

    def __repr__(self) -> str:
        rows = "" if self.rows is None else f", {self.rows:,} rows"
        return f"<Report {self.id} of {self._request['dataset']}: {self.state}{rows}>"

    @property
    def _path(self) -> str:
        return f"/v1/reports/{self.id}"

    def _look(self, seconds: int) -> None:
        headers = {"Prefer": f"wait={seconds}"}
        call = Call("GET", self._path, headers=headers, work_seconds=seconds)
        self.details = self._transport.json(call)

    def _file(self, kind: FileKind) -> Call:
        self.wait()
        is_own = kind == FileKind.of_request(self.details["request"])
        return Call("GET", f"{(self if is_own else self._copy(kind))._path}/file")

    def _copy(self, kind: FileKind) -> "Report":
        """A report has one file, so another format is another report."""
        if kind not in self._copies:
            request = kind.applied_to(_repeat(self._request, self.details))
            self._copies[kind] = Report._submit(self._transport, request, None)
        try:
            copy = self._copies[kind].wait()
        except ReportFailed:
            del self._copies[kind]
            raise
        if copy.details.get("versions") != self.details.get("versions"):
            message = f"the tables have changed since report {self.id}, so its rows may have too"
            warnings.warn(message, DataChangedWarning, stacklevel=4)
        return copy


def _repeat(request: Json, details: Json) -> Json:
    """Asks for the same accounts and days, even after midnight, and delivers nothing."""
    again = {name: value for name, value in request.items() if name != "deliver"}
    again["timezone"] = details["timezone"]
    if details.get("accounts"):
        again["accounts"] = details["accounts"]
    # On the first of a month, `this_month_except_today` ends before it starts.
    if (days := details.get("days")) and "range" in again and days["from"] <= days["to"]:
        del again["range"]
        again |= days
    return again

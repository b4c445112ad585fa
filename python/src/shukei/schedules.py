"""Reports that the server makes by itself."""

from collections.abc import Iterator
from datetime import datetime
from typing import Self, Unpack

from shukei.members import Json, ReportRequest, ScheduleOptions, plain, report_json
from shukei.report import Report
from shukei.transport import Call, Transport, segment


class Schedule:
    def __init__(self, transport: Transport, details: Json) -> None:
        self._transport = transport
        self.details = details
        """Its definition and state, as the API gives them."""

    @property
    def id(self) -> int:
        return int(self.details["id"])

    @property
    def name(self) -> str:
        return str(self.details["name"])

    @property
    def paused(self) -> bool:
        return bool(self.details["paused"])

    def next_times(self, count: int = 5, after: datetime | str | None = None) -> list[datetime]:
        """Its coming occurrences, in UTC."""
        call = Call("GET", f"{self._path}/next", query=plain({"count": count, "after": after}))
        return [datetime.fromisoformat(time) for time in self._transport.json(call)]

    def pause(self) -> Self:
        self.details = self._transport.json(Call("POST", f"{self._path}/pause"))
        return self

    def resume(self) -> Self:
        self.details = self._transport.json(Call("POST", f"{self._path}/resume"))
        return self

    def run(self) -> int:
        """Makes and delivers its reports now, and says how many there are."""
        # A second call would mail everyone again.
        call = Call("POST", f"{self._path}/run", is_repeatable=False)
        return int(self._transport.json(call)["reports"])

    def reports(self) -> Iterator[Report]:
        """Those that it has made, newest first."""
        made = self._transport.items(f"{self._path}/reports")
        return (Report(self._transport, details) for details in made)

    def delete(self) -> None:
        self._transport.delete(self._path)

    def __repr__(self) -> str:
        return f"<Schedule {self.name!r}: {'paused' if self.paused else self.details['cron']}>"

    @property
    def _path(self) -> str:
        # By id, since an admin also sees other owners' schedules, whose names may be its own.
        # The server tries names first, so the zeros keep id 1042 apart from the name "1042".
        return f"/v1/schedules/{self.id:020d}"


class Schedules:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def save(
        self, name: str, cron: str, report: ReportRequest, **options: Unpack[ScheduleOptions]
    ) -> Schedule:
        """Creates a schedule, or replaces the key's own of that name."""
        request = plain({"name": name, "cron": cron, "report": report_json(report), **options})
        details = self._transport.json(Call("POST", "/v1/schedules", request))
        return Schedule(self._transport, details)

    def get(self, name: str | int) -> Schedule:
        """By name, or else by id."""
        details = self._transport.json(Call("GET", f"/v1/schedules/{segment(name)}"))
        return Schedule(self._transport, details)

    def list(self, prefix: str | None = None) -> Iterator[Schedule]:
        """Newest first, fetched a page at a time."""
        found = self._transport.items("/v1/schedules", prefix=prefix)
        return (Schedule(self._transport, details) for details in found)

"""The way in."""

import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Self, Unpack

from shukei.members import FileOptions, Json, ReportOptions, State, plain, report_json
from shukei.progress import is_watched
from shukei.query import Query
from shukei.report import Report
from shukei.schedules import Schedules
from shukei.transport import Call, Transport, segment
from shukei.upload import Load, LoadOptions, Source, upload


class Client:
    """One key's view of one server.

    `url` and `key` default to SHUKEI_URL and SHUKEI_KEY. A call that fails for a passing reason is
    tried `retries` more times, and `timeout` is how many seconds of silence count as a failure.
    `progress` defaults to whether this is a terminal or a notebook.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retries: int = 6,
        timeout: float = 60,
        progress: bool | None = None,
    ) -> None:
        url, key = _setting("url", url), _setting("key", key)
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the key holds characters that no key has")
        self._transport = Transport(
            url if "://" in url else f"http://{url}",
            key,
            retries,
            timeout,
            is_watched() if progress is None else progress,
        )
        self.schedules = Schedules(self._transport)

    def report(
        self,
        dataset: str,
        fields: Sequence[str],
        *,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **members: Unpack[ReportOptions],
    ) -> Report:
        """Asks for a report and waits until it has succeeded, or for `timeout` seconds."""
        report = self.submit(dataset, fields, idempotency_key=idempotency_key, **members)
        return report.wait(timeout)

    def submit(
        self,
        dataset: str,
        fields: Sequence[str],
        *,
        idempotency_key: str | None = None,
        **members: Unpack[ReportOptions],
    ) -> Report:
        """Asks for a report without waiting. A repeat with its `idempotency_key` gives the same."""
        request = report_json({"dataset": dataset, "fields": fields, **members})
        return Report._submit(self._transport, request, idempotency_key)

    def get_report(self, id: int) -> Report:
        details = self._transport.json(Call("GET", f"/v1/reports/{segment(id)}"))
        return Report(self._transport, details)

    def reports(self, state: State | None = None) -> Iterator[Report]:
        """Newest first, fetched a page at a time."""
        found = self._transport.items("/v1/reports", state=state)
        return (Report(self._transport, details) for details in found)

    def datasets(self) -> dict[str, Json]:
        """The `dimensions` and `metrics` that the key may use, by dataset."""
        return {dataset["name"]: dataset for dataset in self._transport.items("/v1/datasets")}

    def sql(
        self, query: str, *, as_of: datetime | str | None = None, **options: Unpack[FileOptions]
    ) -> Query:
        """Runs read-only SQL over the tables. For admins."""
        result = Query(self._transport, plain({"query": query, "as_of": as_of, **options}))
        # Now, so that a mistake is raised where it was made.
        result.to_arrow()
        return result

    def upload(self, table: str, source: Source, **options: Unpack[LoadOptions]) -> Load:
        """Loads a dataframe, or the file at a path, as one commit. For admins."""
        return upload(self._transport, table, source, options)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self._transport.url}>"


def _setting(name: str, given: str | None) -> str:
    variable = f"SHUKEI_{name.upper()}"
    if value := (os.environ.get(variable, "") if given is None else given).strip():
        return value
    raise ValueError(f"pass `{name}`, or set {variable}")

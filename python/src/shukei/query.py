"""Read-only SQL."""

from shukei.formats import FileKind
from shukei.result import Result
from shukei.transport import LONG_WORK_SECONDS, Call


class Query(Result):
    """The rows of a query. The server stores nothing of it, so `save` runs it again."""

    def __repr__(self) -> str:
        return f"<Query {self._request['query']!r}>"

    def _file(self, kind: FileKind) -> Call:
        request = kind.applied_to(self._request)
        return Call("POST", "/v1/sql", request, work_seconds=LONG_WORK_SECONDS)

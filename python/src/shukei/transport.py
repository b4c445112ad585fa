"""HTTP: the key, timeouts, paging, and answers that become errors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar
from urllib.parse import quote

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from shukei.errors import ApiError, Unreachable
from shukei.members import Json
from shukei.retries import with_retries

T = TypeVar("T")

CONNECT_SECONDS = 10
# The server answers a query or a load only when it is done, and gives a query up to an hour.
LONG_WORK_SECONDS = 3600
_BROKEN = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
)


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    json: Json | None = None
    file: IO[bytes] | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    is_repeatable: bool = True
    # How long the server may be silent for good reason.
    work_seconds: float = 0


class Transport:
    def __init__(self, url: str, key: str, retries: int, timeout: float, progress: bool) -> None:
        self.url = url.rstrip("/")
        self.shows_progress = progress
        self._key, self._retries, self._timeout = key, retries, timeout
        self._session = requests.Session()

    def close(self) -> None:
        self._session.close()

    def send(self, call: Call, read: Callable[[requests.Response], T]) -> T:
        """`read` is part of each attempt, so an answer that is cut short is fetched again."""
        return with_retries(
            lambda: self._attempt(call, read), self._retries, is_repeatable=call.is_repeatable
        )

    def json(self, call: Call) -> Any:
        return self.send(call, _parse)

    def items(self, path: str, **query: object) -> Iterator[Json]:
        while True:
            page = self.json(Call("GET", path, query=query))
            yield from page["items"]
            if page.get("next") is None:
                return
            query["cursor"] = page["next"]

    def delete(self, path: str) -> None:
        attempts = 0

        def attempt() -> None:
            nonlocal attempts
            attempts += 1
            try:
                self._attempt(Call("DELETE", path), lambda _: None)
            except ApiError as error:
                # An earlier attempt whose answer was lost has then done it.
                if error.status != 404 or attempts == 1:
                    raise

        with_retries(attempt, self._retries, is_repeatable=True)

    def _attempt(self, call: Call, read: Callable[[requests.Response], T]) -> T:
        if call.file:
            call.file.seek(0)
        try:
            with self._session.request(
                call.method,
                self.url + call.path,
                params=call.query,
                headers=call.headers,
                json=call.json,
                data=call.file,
                auth=self._sign,
                timeout=(CONNECT_SECONDS, self._timeout + call.work_seconds),
                allow_redirects=False,
                stream=True,
            ) as response:
                if response.status_code >= 300:
                    raise _refusal(response)
                return read(response)
        except _BROKEN as error:
            raise Unreachable(f"no whole answer from {self.url}: {error}") from error

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As a plain header, the key would give way to an entry in `.netrc`."""
        request.headers["Authorization"] = f"Bearer {self._key}"
        return request


def segment(name: str | int) -> str:
    return quote(str(name), safe="")


def _parse(response: requests.Response) -> Any:
    try:
        return response.json()
    except requests.JSONDecodeError:
        detail = f"{response.url} did not answer with JSON; is that Shukei's address?"
        raise ApiError(response.status_code, detail) from None


def _refusal(response: requests.Response) -> ApiError:
    """A proxy's errors are not problems, so those are told by their text."""
    status, retry_after = response.status_code, _retry_after(response)
    if response.is_redirect:
        return ApiError(status, f"the server has moved to {response.headers['Location']}")
    try:
        problem = response.json()
        return ApiError(status, problem["detail"], problem.get("field"), retry_after)
    except (ValueError, KeyError, TypeError):
        return ApiError(status, response.text.strip()[:500] or response.reason, None, retry_after)


def _retry_after(response: requests.Response) -> float | None:
    try:
        return Retry().parse_retry_after(response.headers["Retry-After"])
    except (KeyError, InvalidHeader):
        return None

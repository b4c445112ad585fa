"""Which failures are tried again, and how soon."""

from collections.abc import Callable
from typing import TypeVar

import requests
import tenacity
from urllib3.exceptions import ConnectTimeoutError, MaxRetryError

from shukei.errors import ApiError, Unreachable

T = TypeVar("T")

TOO_MANY_REQUESTS = 429
PASSING_STATUSES = {408, 502, 503, 504}
# Past this the caller gets the error, with its `retry_after`, and not a program that seems stuck.
LONGEST_RETRY_AFTER = 300

_backoff = tenacity.wait_random_exponential(multiplier=0.5, min=0.1, max=15)


def with_retries(attempt: Callable[[], T], retries: int, *, is_repeatable: bool) -> T:
    """A call that is not repeatable is tried again only if the server cannot have acted on it."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: _may_retry(error, is_repeatable)),
        stop=tenacity.stop_after_attempt(retries + 1),
        wait=_pause,
        reraise=True,
    )
    return retrying(attempt)


def _may_retry(error: BaseException, is_repeatable: bool) -> bool:
    match error:
        case ApiError(retry_after=seconds) if seconds and seconds > LONGEST_RETRY_AFTER:
            return False
        case ApiError(status=status):
            return status == TOO_MANY_REQUESTS or (is_repeatable and status in PASSING_STATUSES)
        case Unreachable(__cause__=requests.exceptions.SSLError()):
            return False
        case Unreachable(__cause__=cause):
            return is_repeatable or _never_connected(cause)
        case _:
            return False


def _never_connected(cause: BaseException | None) -> bool:
    inner = cause.args[0] if cause and cause.args else None
    # urllib3 counts a refused connection and an unknown host as kinds of this error too.
    return isinstance(inner, MaxRetryError) and isinstance(inner.reason, ConnectTimeoutError)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, ApiError) else None
    return max(asked or 0, _backoff(state))

"""Progress bars, for people only."""

import sys
from typing import Any

from tqdm import tqdm

# Work that ends sooner shows nothing.
QUIET_SECONDS = 0.5


def is_watched() -> bool:
    """Whether this is a notebook, or standard error is a terminal."""
    return _is_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def waiting_bar(is_shown: bool) -> "tqdm[Any]":
    # The server cannot tell how far a report has got, so this shows its state and the time.
    return _bar(is_shown, bar_format="{desc} [{elapsed}]", miniters=0, mininterval=0)


def bytes_bar(is_shown: bool, what: str, total: int | None) -> "tqdm[Any]":
    return _bar(is_shown, desc=what, total=total, unit="B", unit_scale=True)


def _bar(is_shown: bool, **looks: Any) -> "tqdm[Any]":
    return tqdm(disable=not is_shown, delay=QUIET_SECONDS, leave=False, **looks)


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")

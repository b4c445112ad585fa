"""The body of an answer, into memory or onto disk."""

import mmap
import sys
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import requests

from shukei.progress import bytes_bar
from shukei.transport import Call, Transport

# Small enough to stay in the processor's cache between the socket and its place.
PIECE_BYTES = 1 << 18


def read_table(transport: Transport, call: Call) -> pa.Table:
    """The table's columns are views of the one buffer that the file arrives in."""

    def read(response: requests.Response) -> pa.Buffer:
        pieces = _pieces(response, transport.shows_progress)
        if not (length := _length(response)):
            return pa.py_buffer(b"".join(pieces))
        memory = _memory(length)
        for piece in pieces:
            memory.write(piece)
        return pa.py_buffer(memory)

    return pa.ipc.open_file(transport.send(call, read)).read_all()


def write_file(transport: Transport, call: Call, path: Path) -> None:
    """The file gets its name only once it is whole."""
    partial = path.with_name(f".{uuid4().hex}.partial")

    def read(response: requests.Response) -> None:
        with partial.open("wb") as file:
            file.writelines(_pieces(response, transport.shows_progress))

    try:
        transport.send(call, read)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _memory(length: int) -> mmap.mmap:
    """Arrow's allocator asks for huge pages, which a virtual machine can be slow to supply."""
    if sys.platform == "linux":
        return mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    return mmap.mmap(-1, length)


def _length(response: requests.Response) -> int | None:
    """Where a proxy has compressed the body, the header is not the file's length."""
    length = response.headers.get("Content-Length")
    return int(length) if length and "Content-Encoding" not in response.headers else None


def _pieces(response: requests.Response, shows_progress: bool) -> Iterator[bytes]:
    with bytes_bar(shows_progress, "Downloading", _length(response)) as bar:
        for piece in response.iter_content(PIECE_BYTES):
            bar.update(len(piece))
            yield piece

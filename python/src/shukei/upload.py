"""Loading a dataframe or a file into a table."""

import hashlib
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict

import pyarrow as pa
import pyarrow.parquet

from shukei.members import Scalar, plain
from shukei.transport import LONG_WORK_SECONDS, Call, Transport, segment

if TYPE_CHECKING:
    import pandas


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Source: TypeAlias = "str | PathLike[str] | pandas.DataFrame | ArrowStream"


class LoadOptions(TypedDict, total=False):
    name: str
    mode: Literal["append", "upsert", "replace_days", "replace_periods", "replace"]
    on_change: Literal["append", "replace"]
    max_bad_rows: int
    set: Mapping[str, Scalar]


@dataclass(frozen=True)
class Load:
    """What a load did. `version` is `None` if it changed nothing, as a repeat does."""

    version: int | None
    rows_added: int
    rows_removed: int
    bad_rows: int
    skipped: list[str]
    notes: list[str]


def upload(transport: Transport, table: str, source: Source, options: LoadOptions) -> Load:
    query = plain(options)
    if "set" in query:
        query["set"] = json.dumps(query["set"])
    with _opened(source) as (name, file):
        call = Call(
            "POST",
            f"/v1/tables/{segment(table)}/files",
            file=file,
            query={"name": name} | query,
            headers={"Content-Type": "application/octet-stream"},
            work_seconds=LONG_WORK_SECONDS,
        )
        answer = transport.json(call)
    return Load(**{field.name: answer[field.name] for field in fields(Load)})


@contextmanager
def _opened(source: Source) -> Iterator[tuple[str, IO[bytes]]]:
    if isinstance(source, str | PathLike):
        with open(source, "rb") as given:
            yield Path(source).name, given
        return
    with TemporaryFile() as file:
        # Without Arrow's own schema, categories and string views are read as plain text.
        pyarrow.parquet.write_table(_as_table(source), file, store_schema=False)
        file.seek(0)
        # Under one name for all, a second dataframe would look like a file that has changed.
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        yield f"dataframe-{digest[:16]}.parquet", file


def _as_table(frame: Any) -> pa.Table:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        # A named index, as `groupby` leaves, is data. An unnamed one only numbers the rows.
        named = [name for name in frame.index.names if name is not None and name not in frame]
        return pa.Table.from_pandas(frame.reset_index(named), preserve_index=False)
    if hasattr(frame, "__arrow_c_stream__"):
        table = pa.table(frame)
        return pa.table([_writable(column) for column in table.columns], table.column_names)
    raise TypeError(f"expected a path or a pandas, Polars or Arrow table, not {type(frame)}")


def _writable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parquet's writer cannot take Polars' categories, whose values are string views."""
    if pa.types.is_dictionary(column.type) and pa.types.is_string_view(column.type.value_type):
        return column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
    return column

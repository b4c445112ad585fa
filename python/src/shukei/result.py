"""Rows that the server has, as a dataframe or a file."""

from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from shukei.download import read_table, write_file
from shukei.formats import ARROW, FileKind
from shukei.members import Json
from shukei.transport import Call, Transport

if TYPE_CHECKING:
    import pandas
    import polars


class Result(ABC):
    def __init__(self, transport: Transport, request: Json) -> None:
        self._transport = transport
        self._request = request
        self._table: pa.Table | None = None

    def to_arrow(self) -> pa.Table:
        """The rows, which are downloaded once and then kept."""
        if self._table is None:
            self._table = read_table(self._transport, self._file(ARROW))
        return self._table

    def to_pandas(self) -> "pandas.DataFrame":
        """Columns are backed by Arrow, so decimals stay exact and integers may be null."""
        import pandas

        frame: pandas.DataFrame = self.to_arrow().to_pandas(types_mapper=pandas.ArrowDtype)
        return frame

    def to_polars(self) -> "polars.DataFrame":
        import polars

        frame = polars.from_arrow(self.to_arrow(), rechunk=False)
        assert isinstance(frame, polars.DataFrame)
        return frame

    def save(self, path: str | PathLike[str]) -> Path:
        """Writes the server's own file in the format that the name ends in, as `week.csv.gz`."""
        path = Path(path)
        if not path.parent.is_dir():
            raise FileNotFoundError(f"there is no folder {str(path.parent)!r}")
        write_file(self._transport, self._file(FileKind.of_name(path, self._request)), path)
        return path

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets DuckDB and any other reader of Arrow take this as a table."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    @abstractmethod
    def _file(self, kind: FileKind) -> Call:
        """The call that answers with these rows as that kind of file."""

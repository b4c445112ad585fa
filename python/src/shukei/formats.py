"""The kind of file that a name asks for, and the options that apply to each kind."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

from shukei.members import Format, Json

_COMPRESSIONS = {".gz": "gzip", ".zip": "zip"}
_FORMATS = {f".{name}": name for name in get_args(Format)} | {
    ".ndjson": "jsonl",
    ".feather": "arrow",
}
# The members that only some formats take.
_TAKEN_BY = {
    "encoding": {"csv", "tsv", "xml"},
    "escape_formulas": {"csv", "tsv"},
    "header": {"csv", "tsv"},
}


@dataclass(frozen=True)
class FileKind:
    format: str
    compression: str | None = None

    @classmethod
    def of_request(cls, request: Json) -> Self:
        return cls(request.get("format") or "csv", request.get("compression"))

    @classmethod
    def of_name(cls, path: Path, request: Json) -> Self:
        """The request supplies only what the name leaves open."""
        compression = _COMPRESSIONS.get(path.suffix.lower())
        inner = path.with_suffix("") if compression else path
        if named := _FORMATS.get(inner.suffix.lower()):
            return cls(named, compression)
        if "format" in request or compression:
            return cls(request.get("format", "csv"), compression or request.get("compression"))
        raise ValueError(
            f"{path.name!r} names no format; end it in {', '.join(_FORMATS)},"
            " and perhaps then in .gz or .zip"
        )

    def applied_to(self, request: Json) -> Json:
        kept = {
            name: value
            for name, value in request.items()
            if name != "compression" and self.format in _TAKEN_BY.get(name, {self.format})
        }
        compression = {"compression": self.compression} if self.compression else {}
        return kept | {"format": self.format} | compression


ARROW = FileKind("arrow")

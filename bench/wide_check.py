"""Reads a report in any format, and compares it with DuckDB's exact answer."""

import csv
import gzip
import io
import json
import re
import sys
import zipfile
from datetime import datetime
from decimal import Decimal
from xml.etree import ElementTree

import openpyxl
import pyarrow as pa
import pyarrow.parquet

import peer
from peer import Report, Rows

FRACTION = re.compile(r"-?\d+\.\d+")


def records(file: bytes, kind: str) -> list[dict[str, object]]:
    if kind == "json":
        return list(json.loads(file, parse_float=Decimal))
    if kind == "jsonl":
        return [json.loads(line, parse_float=Decimal) for line in file.splitlines()]
    if kind == "xml":
        return [{f.attrib["name"]: f.text for f in row} for row in ElementTree.fromstring(file)]
    if kind == "xlsx":
        header, *rows = openpyxl.load_workbook(io.BytesIO(file)).worksheets[0].values
        cells = [[v.date() if isinstance(v, datetime) else v for v in row] for row in rows]
        return [dict(zip(header, row, strict=True)) for row in cells]
    if kind == "parquet":
        return list(pyarrow.parquet.read_table(pa.BufferReader(file)).to_pylist())
    if kind == "arrow":
        return list(pa.ipc.open_file(file).read_all().to_pylist())
    lines = io.StringIO(file.decode(), newline="")
    return [dict(row) for row in csv.DictReader(lines, delimiter="\t" if kind == "tsv" else ",")]


def cells(file: bytes, report: Report, fields: list[str]) -> Rows:
    if report.get("compression") == "gzip":
        file = gzip.decompress(file)
    elif report.get("compression") == "zip":
        archive = zipfile.ZipFile(io.BytesIO(file))
        file = archive.read(archive.namelist()[0])
    rows = records(file, report.get("format", "csv"))
    return peer.as_text([row.get(field) for field in fields] for row in rows)


def expect(what: object, got: Rows, expected: Rows) -> None:
    """Trailing zeros do not count, since a workbook holds numbers and not their digits."""

    def trimmed(rows: Rows) -> Rows:
        return [
            [v.rstrip("0").rstrip(".") if FRACTION.fullmatch(v) else v for v in r] for r in rows
        ]

    if got != expected and (wrong := peer.first_difference(trimmed(got), trimmed(expected))):
        sys.exit(f"{what}: {wrong}")


def is_checkable(report: Report) -> bool:
    """The peer's SQL has no totals of filtered groups, and does not line up or rank two periods."""
    picks_groups = bool(peer.filter_values(report, "impressions"))
    if "compare" in report:
        by_time = peer.TIMES.keys() & report["fields"]
        return not (picks_groups or by_time or "limit" in report)
    return not (report.get("totals") and picks_groups)


def check(db: peer.Connection, report: Report, file: bytes) -> None:
    fields, expected = report["fields"], peer.answer(db, report)
    metrics = [field for field in fields if field in peer.METRICS]
    got = cells(file, report, fields)
    if "compare" in report:
        earlier = cells(file, report, [f"{f}_previous" if f in metrics else f for f in fields])
        sides = [(got, expected), (earlier, peer.answer(db, peer.previous_period(report)))]
        width = len(fields) - len(metrics)
        for rows, right in sides:
            groups = {tuple(row[:width]) for row in right}
            expect(report, [row for row in rows if tuple(row[:width]) in groups], right)
        return
    if report.get("totals") and expected:
        (total,) = peer.answer(db, report | {"fields": metrics, "sort": []})
        expected.append(["Total", *[""] * (len(fields) - len(metrics) - 1), *total])
    expect(report, got, expected)

"""What Shukei writes, as other programs read it, and what they write, as Shukei reads it."""

import csv
import gzip
import io
import json
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from deltalake import DeltaTable, write_deltalake

DEFINITION = """
tables:
  t:
    columns: {day: date, account: text, ad_id: int, name: text, cost: decimal(2)}
    account: account
    time: day
    load: append
datasets:
  t:
    table: t
    dimensions: {ad_id: ad_id, name: {sql: name, label: {ja: 広告名}}}
    metrics: {cost: sum(cost)}
"""
LONG_ID = 1346902004272815123
NAMES = ['=1+1,"<x>"\n_x0041_', "秋のセール"]
TEXTS = [["2026-09-01", str(LONG_ID), NAMES[0], "-1234.50"], ["2026-09-02", "7", NAMES[1], ""]]
FIELDS = ["day", "ad_id", "name", "cost"]
REPORT = ["report", "t", "--fields", ",".join(FIELDS)]
BENCH = Path(__file__).parents[1] / "bench"


def load_texts(project, rows, name="rows.csv"):
    text = io.StringIO()
    csv.writer(text).writerows([FIELDS, *rows])
    project.run("load", "t", project.write(name, text.getvalue()), "--set", "account=a")


@pytest.fixture
def loaded(project):
    project.define(DEFINITION)
    load_texts(project, TEXTS)
    return project


@pytest.mark.parametrize(
    ("encoding", "codec"),
    [
        ("utf-8", "utf-8"),
        ("utf-8-bom", "utf-8-sig"),
        ("shift_jis", "cp932"),
        ("utf-16le", "utf-16"),
    ],
)
@pytest.mark.parametrize(("kind", "dialect"), [("csv", "excel"), ("tsv", "excel-tab")])
def test_delimited_text(loaded, encoding, codec, kind, dialect):
    flags = ["--format", kind, "--encoding", encoding, "--escape-formulas", "false"]
    text = loaded.run(*REPORT, *flags, "--language", "ja").decode(codec)
    assert list(csv.reader(io.StringIO(text, newline=""), dialect)) == [
        ["日", "ad_id", "広告名", "cost"],
        *TEXTS,
    ]


def test_compression(loaded):
    plain = loaded.run(*REPORT)
    assert gzip.decompress(loaded.run(*REPORT, "--compression", "gzip")) == plain
    assert (
        zipfile.ZipFile(io.BytesIO(loaded.run(*REPORT, "--compression", "zip"))).read("report.csv")
        == plain
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16le"])
def test_xml(loaded, encoding):
    report = ElementTree.fromstring(loaded.run(*REPORT, "--format", "xml", "--encoding", encoding))
    rows = [{field.get("name"): field.text for field in row} for row in report]
    assert [[row.get(name, "") for name in FIELDS] for row in rows] == TEXTS


def test_json_and_json_lines_keep_every_digit(loaded):
    whole = json.loads(loaded.run(*REPORT, "--format", "json"), parse_float=Decimal)
    lines = loaded.run(*REPORT, "--format", "jsonl").splitlines()
    assert whole == [json.loads(line, parse_float=Decimal) for line in lines]
    assert list(whole[0].values()) == ["2026-09-01", LONG_ID, NAMES[0], Decimal("-1234.50")]


def test_parquet_and_arrow_keep_types(loaded):
    table = pyarrow.parquet.read_table(io.BytesIO(loaded.run(*REPORT, "--format", "parquet")))
    assert table == pa.ipc.open_file(loaded.run(*REPORT, "--format", "arrow")).read_all()
    assert list(table.to_pylist()[0].values()) == [
        date(2026, 9, 1),
        LONG_ID,
        NAMES[0],
        Decimal("-1234.50"),
    ]
    with_total = pa.ipc.open_file(loaded.run(*REPORT, "--format", "arrow", "--totals")).read_all()
    assert with_total["day"].to_pylist() == ["2026-09-01", "2026-09-02", "Total"]


def test_xlsx_cells_are_typed_and_never_formulas(loaded):
    load_texts(loaded, [["2026-09-03", "8", "長" * 40_000, "1"]], "long.csv")
    sheet = openpyxl.load_workbook(
        io.BytesIO(loaded.run(*REPORT, "--format", "xlsx", "--totals"))
    ).active
    day, ad_id, name, cost = sheet[2]
    assert (day.value, ad_id.value, cost.value) == (datetime(2026, 9, 1), str(LONG_ID), -1234.5)
    assert (name.data_type, openpyxl.utils.escape.unescape(name.value)) == ("s", NAMES[0])
    assert (cost.number_format, sheet.freeze_panes, sheet["A1"].font.b) == ("#,##0.00", "A2", True)
    assert sheet.column_dimensions["B"].width > len(str(LONG_ID))
    assert len(sheet["C4"].value) == 32_767 and sheet["C4"].value.endswith("[cut]")
    assert [cell.value for cell in sheet[5]] == ["Total", None, None, -1233.5]


def test_a_workbook_loads_as_it_shows(project):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in [
        ["Campaign report"],
        [],
        ["Day", "Campaign", "Campaign ID", "Clicks", "CTR", "Cost"],
        [datetime(2025, 7, 8), "Total care", 123456789012345, 25881, 0.032, 0.1 + 0.2],
        [datetime(2025, 7, 9), "Brand", 5, " --", None, 1.234],
        ["Total", None, None, 25881, 0.032, 1.534],
    ]:
        sheet.append(row)
    sheet["E4"].number_format = "0.0%"
    book.save(project.folder / "ads.xlsx")
    project.run("init", project.folder / "ads.xlsx")
    project.run("load", "ads", project.folder / "ads.xlsx")
    assert project.rows("sql", "select * from ads order by 1") == [
        ["2025-07-08", "Total care", "123456789012345", "25881", "3.20", "0.300"],
        ["2025-07-09", "Brand", "5", "", "", "1.234"],
    ]


def test_parquet_of_other_types_is_converted_and_checked(project):
    types = "{at: timestamp, utc: timestamp, id: text, n: int, cost: decimal(2)}"
    project.define(f"timezone: Asia/Tokyo\ntables:\n  t:\n    columns: {types}")
    columns = {
        "At": pa.array([datetime(2026, 1, 1, 9)], pa.timestamp("ns")),
        "utc": pa.array(
            [datetime(2026, 1, 1, 9, tzinfo=UTC)], pa.timestamp("ms", "America/New_York")
        ),
        "id": pa.array([5], pa.int32()),
        "n": pa.array([3.0]),
        "cost": pa.array([1.005]),
    }
    file = project.folder / "t.parquet"
    pyarrow.parquet.write_table(pa.table(columns), file, compression="zstd")
    project.run("load", "t", file)
    assert project.rows("sql", "select * from t") == [
        ["2026-01-01T00:00:00Z", "2026-01-01T09:00:00Z", "5", "3", "1.01"]
    ]
    pyarrow.parquet.write_table(pa.table(columns | {"n": pa.array([3.5])}), file)
    assert b'`n` (int) is "3.5"' in project.attempt("load", "t", file, "--mode", "replace").stderr


def test_deltalake_follows_compaction_and_checkpoints_and_may_append(loaded):
    for number in range(12):
        load_texts(loaded, [["2026-09-03", str(number), "x", "1"]], f"{number}.csv")
    folder = loaded.folder / ".shukei" / "tables" / "t"
    assert list((folder / "_delta_log").glob("*.checkpoint.parquet"))
    rows = DeltaTable(folder).to_pyarrow_dataset().to_table()
    assert rows.num_rows == 14

    write_deltalake(folder, rows.sort_by([("day", "descending")]), mode="append")
    assert loaded.rows(
        "report", "t", "--fields", "cost", "--account", "a", "--from", "2026-09-03"
    ) == [["24.00"]]


def test_a_small_burst_matches_duckdb(tmp_path, binary):
    subprocess.run(
        [sys.executable, BENCH / "workload.py", tmp_path / "w", "--scale", "0.02"], check=True
    )
    burst = [sys.executable, BENCH / "burst.py", binary, tmp_path / "w", "--sample", "1000"]
    figures = json.loads(subprocess.run(burst, check=True, stdout=subprocess.PIPE).stdout)
    assert figures["burst_transactions"] < 40

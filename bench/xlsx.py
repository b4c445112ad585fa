"""Time a burst of XLSX reports beside Python's writers, which are handed the finished rows."""

import random
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import jetxl
import openpyxl
import polars
import pyarrow as pa
import pyarrow.csv
import rustpy_xlsxwriter
import xlsxturbo
import xlsxwriter

import product
from peer import CORES
from product import Figures, Project, seconds

CHECKED = 100


def with_jetxl(rows: pa.Table, path: str) -> None:
    jetxl.write_sheet_arrow(rows, path, freeze_rows=1, auto_width=True, styled_headers=True)


def with_rustpy(rows: pa.Table, path: str) -> None:
    rustpy_xlsxwriter.write_worksheet(rows, path, freeze_row=1, bold_headers=True)


def with_xlsxturbo(rows: pa.Table, path: str) -> None:
    xlsxturbo.df_to_xlsx(polars.DataFrame(rows), path, freeze_panes=True)


def with_xlsxwriter(rows: pa.Table, path: str) -> None:
    with xlsxwriter.Workbook(path, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for position, name in enumerate(rows.column_names):
            sheet.write_column(0, position, [name, *rows[name].to_pylist()])


WRITERS: dict[str, Callable[[pa.Table, str], None]] = {
    "jetxl": with_jetxl,
    "rustpy_xlsxwriter": with_rustpy,
    "xlsxturbo": with_xlsxturbo,
    "xlsxwriter": with_xlsxwriter,
}


def time_share(writer: str, files: list[Path], out: Path) -> float:
    """One core's share. Only the writing is timed, with the rows in memory already."""
    tables = [pyarrow.csv.read_csv(file) for file in files]
    # Some writers refuse a table with no rows, so all are spared those.
    tables = [table for table in tables if table.num_rows]
    paths = [str(out / f"{file.stem}.xlsx") for file in files]
    return seconds(lambda: list(map(WRITERS[writer], tables, paths)))


def time_writer(writer: str, files: list[Path], out: Path) -> float:
    shares = [files[core::CORES] for core in range(CORES)]
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        return sum(pool.map(time_share, [writer] * CORES, shares, [out] * CORES)) / CORES


def burst(project: Project, file_format: str) -> product.Run:
    project.load()
    schedules = project.schedules()
    for schedule in schedules:
        schedule["report"]["format"] = file_format
    project.import_schedules(schedules)
    run = project.burst()
    project.export()
    return run


def check(workbook: Path, text: Path) -> None:
    sheet = openpyxl.load_workbook(workbook, read_only=True).worksheets[0]
    header, *rows = sheet.iter_rows(values_only=True)
    expected = pyarrow.csv.read_csv(text)
    if list(header) != expected.column_names or len(rows) != expected.num_rows:
        sys.exit(f"{workbook.name} does not hold the rows of {text.name}")


def main() -> None:
    parser = product.parser(__doc__)
    parser.add_argument("--sample", type=int, default=5000, help="reports that each peer writes")
    arguments = parser.parse_args()
    with product.scratch_project(arguments) as books, product.scratch_project(arguments) as texts:
        run = burst(books, "xlsx")
        burst(texts, "csv")
        workbooks, rows = books.exported(), texts.exported()
        names = random.Random(1).sample(sorted(rows), min(arguments.sample, len(rows)))
        for name in names[:CHECKED]:
            check(workbooks[name], rows[name])
        sample = [rows[name] for name in names]
        # A few large reports hold much of the work, so the sample counts for the larger share.
        by_count = len(rows) / len(sample)
        by_size = sum(f.stat().st_size for f in rows.values()) / sum(
            f.stat().st_size for f in sample
        )
        peers = {
            f"{writer}_s": time_writer(writer, sample, texts.folder) * min(by_count, by_size)
            for writer in WRITERS
        }
        ours = Figures(burst_s=run.seconds, burst_peak_mib=run.peak_mib)
        product.report(ours | peers | {"ratio": min(peers.values()) / run.seconds})


if __name__ == "__main__":
    main()

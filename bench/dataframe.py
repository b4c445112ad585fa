"""Time a million rows into a dataframe through the Python package, beside the same rows as CSV."""

import io
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas
import polars
import requests

import product
from cluster import Cluster
from peer import NAME_TABLES

sys.path.insert(0, str(Path(__file__).parents[1] / "python" / "src"))
import shukei  # noqa: E402

FIELDS = ["day", "campaign_name", "ad_id", "ad_name", "device"]
FIELDS += ["impressions", "clicks", "cost", "ctr", "cpc"]
MONEY = ["cost", "ctr", "cpc"]

POLARS_TYPES = {"day": polars.Date(), **dict.fromkeys(MONEY, polars.Decimal(38, 2))}
# Left to guess, a parser makes money a float. The `typed` one is told what Arrow carries.
CSV_PARSERS: dict[str, Callable[[bytes], Any]] = {
    "csv_pandas": lambda text: pandas.read_csv(io.BytesIO(text)),
    "csv_pandas_pyarrow": lambda text: pandas.read_csv(
        io.BytesIO(text), engine="pyarrow", dtype_backend="pyarrow"
    ),
    "csv_polars": polars.read_csv,
    "csv_polars_typed": lambda text: polars.read_csv(text, schema_overrides=POLARS_TYPES),
}
ARROW_READERS: dict[str, Callable[[shukei.Report], Any]] = {
    "to_pandas": shukei.Report.to_pandas,
    "to_polars": shukei.Report.to_polars,
}
PEERS = {way: "to_pandas" if "pandas" in way else "to_polars" for way in CSV_PARSERS}


def download(url: str, key: str, report: shukei.Report) -> bytes:
    """In one read, which is the quickest that `requests` offers."""
    headers = {"Authorization": f"Bearer {key}"}
    path = f"/v1/reports/{report.id}/file"
    with requests.get(url + path, headers=headers, stream=True) as response:
        response.raise_for_status()
        return bytes(response.raw.read())


def fetch(way: str, url: str, key: str, rows: int) -> tuple[float, float, int, int]:
    """The seconds to read the finished report and those in all; its bytes; the sum of clicks."""
    client = shukei.Client(url, key, progress=False)
    start = time.perf_counter()
    if way in CSV_PARSERS:
        report = client.report("ads", FIELDS, limit=rows, format="csv")
        built = time.perf_counter()
        frame = CSV_PARSERS[way](download(url, key, report))
    else:
        report = client.report("ads", FIELDS, limit=rows)
        built = time.perf_counter()
        frame = ARROW_READERS[way](report)
    end = time.perf_counter()
    if frame.shape != (rows, len(FIELDS)):
        raise RuntimeError(f"{way} gave {frame.shape}; the workload is too small")
    report.delete()
    return end - built, end - start, report.details["bytes"], int(frame["clicks"].sum())


def fetch_warm(way: str, url: str, key: str, rows: int) -> tuple[float, float, int, int]:
    """One row first, so that what the libraries import lazily is not timed."""
    fetch(way, url, key, 1)
    return fetch(way, url, key, rows)


def main() -> None:
    parser = product.parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=2, help="daily files to load")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    workload = arguments.workload.resolve()
    definition = (workload / "shukei.yaml").read_text()
    ways = [*ARROW_READERS, *CSV_PARSERS]
    runs: dict[str, list[tuple[float, float, int, int]]] = {way: [] for way in ways}
    with (
        tempfile.TemporaryDirectory(dir=workload) as folder,
        Cluster(arguments.binary.resolve(), Path(folder), definition) as cluster,
        # A new process each time, since memory that has been used before is quicker to fill.
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        days = sorted((workload / "ad_stats").iterdir())[: arguments.days]
        cluster.run("load", "ad_stats", *days)
        for table in NAME_TABLES:
            cluster.run("load", table, workload / f"{table}.csv")
        key, url = cluster.admin_key(), f"http://127.0.0.1:{cluster.serve('api,worker').port}"
        for way in ways * arguments.runs:
            runs[way].append(pool.submit(fetch_warm, way, url, key, arguments.rows).result())
    if len({run[3] for each in runs.values() for run in each}) != 1:
        sys.exit("the dataframes differ")

    figures = {"arrow_mb": runs["to_pandas"][0][2] / 1e6, "csv_mb": runs["csv_pandas"][0][2] / 1e6}
    for position, span in enumerate(["finished", "end_to_end"]):
        times = {way: statistics.median(run[position] for run in runs[way]) for way in ways}
        figures |= {f"{span}_{way}_ms": 1000 * seconds for way, seconds in times.items()}
        figures |= {f"{span}_{csv}_ratio": times[csv] / times[ours] for csv, ours in PEERS.items()}
    product.report(figures)


if __name__ == "__main__":
    main()

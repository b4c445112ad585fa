"""Single loads and queries in DuckDB, in Polars and, if it is installed, in ClickHouse as chdb."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from importlib.resources import files as package_files
from importlib.util import find_spec
from pathlib import Path

import duckdb
import polars as pl

from peer import NAME_TABLES
from wide_stage import Stage, Timing, emptied, time_peer

HAS_CHDB = find_spec("chdb") is not None
CLICKHOUSE_FORMATS = {
    "csv": "CSVWithNames",
    "csv.gz": "CSVWithNames",
    "tsv": "TSVWithNames",
    "jsonl": "JSONEachRow",
    "parquet": "Parquet",
}
CLICKHOUSE_TYPES = {"day": "Date", "device": "LowCardinality(String)", "cost": "Decimal(18, 2)"}
CLICKHOUSE_TYPES["conversions"] = "Nullable(Int64)"


@contextmanager
def clickhouse(folder: Path) -> Iterator[Callable[[str], object]]:
    with closing(import_module("chdb.session").Session(str(folder))) as session:
        session.query("SET prefer_column_name_to_alias = 1, join_use_nulls = 1")
        session.query("CREATE DATABASE IF NOT EXISTS peer")
        session.query("USE peer")
        yield session.query


def clickhouse_load(files: str, kind: str, columns: list[str]) -> str:
    types = ", ".join(f"{name} {CLICKHOUSE_TYPES.get(name, 'Int64')}" for name in columns)
    return f"""CREATE TABLE ad_stats ENGINE = MergeTree ORDER BY (account_id, day)
        SETTINGS fsync_after_insert = 1
        AS SELECT * FROM file('{files}', {CLICKHOUSE_FORMATS[kind]}, '{types}')"""


def duckdb_rows(files: str, kind: str) -> str:
    exact = "SELECT * REPLACE (cost::DECIMAL(18, 2) AS cost)"
    if kind in ("jsonl", "parquet"):
        return f"{exact} FROM '{files}'"
    return f"FROM read_csv('{files}', types = {{'cost': 'DECIMAL(18, 2)'}})"


def polars_rows(files: str, kind: str) -> pl.LazyFrame:
    if kind == "parquet":
        return pl.scan_parquet(files)
    if kind == "xlsx":
        return pl.read_excel(files).lazy()
    if kind == "jsonl":
        return pl.scan_ndjson(files).with_columns(pl.col("day").str.to_date())
    types: dict[str, pl.DataType] = {"day": pl.Date(), "cost": pl.Decimal(18, 2)}
    return pl.scan_csv(files, separator="\t" if kind == "tsv" else ",", schema_overrides=types)


def time_loads(stage: Stage, files: str, kind: str) -> list[Timing]:
    """Each until the rows are on disk and sorted by account. `files` may be a pattern."""
    if stage.is_alone:
        return []
    out = stage.scratch()

    def in_polars() -> None:
        rows = polars_rows(files, kind).sort("account_id", "day")
        rows.sink_parquet(out / "rows.parquet", compression="snappy", sync_on_close="all")

    def in_duckdb() -> None:
        with duckdb.connect(out / "peer.duckdb") as db:
            db.execute("SET enable_progress_bar = false")
            db.execute(f"CREATE TABLE t AS {duckdb_rows(files, kind)} ORDER BY account_id, day")

    timings = [time_peer("Polars", in_polars, lambda: emptied(out))]
    if kind == "xlsx":
        return timings
    timings.append(time_peer("DuckDB", in_duckdb, lambda: emptied(out)))
    if HAS_CHDB:
        described = duckdb.execute(f"DESCRIBE {duckdb_rows(files, kind)}").fetchall()
        load = clickhouse_load(files, kind, [column[0] for column in described])
        drop = "DROP TABLE IF EXISTS ad_stats SYNC"
        with clickhouse(out / "clickhouse") as query:
            timings.append(time_peer("chdb", lambda: query(load), lambda: query(drop)))
    return timings


def parquet_tables(stage: Stage) -> Path:
    def write(folder: Path) -> None:
        with stage.duckdb() as db:
            for table in ["ad_stats", *NAME_TABLES]:
                db.execute(f"COPY {table} TO '{folder / table}.parquet'")

    return stage.shared("parquet", write)


def clickhouse_tables(stage: Stage) -> Path:
    def write(folder: Path) -> None:
        facts = str(parquet_tables(stage) / "ad_stats.parquet")
        with clickhouse(folder) as query:
            query(clickhouse_load(facts, "parquet", list(pl.read_parquet_schema(facts))))
            query("OPTIMIZE TABLE ad_stats FINAL")
            for table in NAME_TABLES:
                query(f"""CREATE TABLE {table} ENGINE = MergeTree ORDER BY ()
                    AS SELECT * FROM file('{parquet_tables(stage) / table}.parquet')""")

    return stage.shared("clickhouse", write)


def time_duckdb_command(stage: Stage, sql: str) -> Timing:
    """As a process of its own, which pays for its start-up as Shukei's commands do."""
    words = [package_files("duckdb_cli") / "duckdb", "-readonly", stage.workload() / "peer.duckdb"]
    command = [*map(str, words), f"COPY ({sql}) TO '{stage.scratch() / 'rows.csv'}'"]
    return time_peer(
        "DuckDB's command", lambda: subprocess.run(command, check=True, capture_output=True)
    )


def time_queries(stage: Stage, sql: str, rows: int) -> list[Timing]:
    """Each from its files to a CSV file. Only chdb's time leaves out opening the database."""
    if stage.is_alone:
        return []
    out, tables = stage.scratch() / "rows.csv", parquet_tables(stage)

    def in_duckdb() -> None:
        with stage.duckdb() as db:
            db.execute(f"COPY ({sql}) TO '{out}'")

    def in_polars() -> None:
        frames = {file.stem: pl.scan_parquet(file) for file in tables.glob("*.parquet")}
        pl.SQLContext(frames).execute(sql).sink_csv(out)

    def checked(name: str, work: Callable[[], object]) -> Timing:
        timing = time_peer(name, work, lambda: out.unlink(missing_ok=True))
        if (count := pl.scan_csv(out).select(pl.len()).collect().item()) != rows:
            sys.exit(f"{name} wrote {count} rows, and Shukei {rows}")
        return timing

    timings = [checked("DuckDB", in_duckdb), checked("Polars", in_polars)]
    if HAS_CHDB:
        with clickhouse(clickhouse_tables(stage)) as query:
            write = f"{sql} INTO OUTFILE '{out}' TRUNCATE FORMAT CSVWithNames"
            timings.append(checked("chdb", lambda: query(write)))
    return timings

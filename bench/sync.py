"""Syncs a PostgreSQL table whole and then by 1%, with Shukei and with dlt, and drops small files.

It needs SHUKEI_TEST_POSTGRES, from `.ci/servers env`. Each sync is a whole process. dlt's Python
is one that has requirements-sync.txt; this one needs suites/requirements.txt.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
from deltalake import DeltaTable, QueryBuilder

import servers
from client import Api
from cluster import Cluster, until
from product import Figures, report

BACKENDS = ["connectorx", "connectorx-stream", "pyarrow"]
# One order a second, so that Shukei's default lookback reads 300 rows again.
ORDERS = """CREATE TABLE orders AS SELECT
    id,
    1 + abs(hashint8(id)) %% 5000 AS account_id,
    abs(hashint8(id + 1)::bigint) %% 1000000 AS customer_id,
    (ARRAY['new', 'paid', 'shipped', 'returned'])[1 + id %% 4] AS status,
    (abs(hashint8(id + 2)::bigint) %% 1000000 / 100.0)::numeric(12, 2) AS amount,
    (1 + id %% 7)::int AS quantity,
    id %% 11 = 0 AS is_gift,
    CASE WHEN id %% 5 > 0 THEN 'order ' || md5(id::text) END AS note,
    timestamptz '2020-01-01Z' + id * interval '1 second' AS created_at,
    timestamptz '2020-01-01Z' + id * interval '1 second' AS updated_at
    FROM generate_series(1, %s::bigint) id"""
CHANGE = """UPDATE orders SET status = 'changed', amount = amount + 1, updated_at = stamp
    FROM (SELECT id AS changed, (SELECT max(updated_at) FROM orders)
        + row_number() OVER (ORDER BY id) * interval '1 second' AS stamp
        FROM orders WHERE {}) changes WHERE id = changed"""
# Each row's values are hashed together, so that none can move to another row unnoticed.
CHECKSUM = """SELECT count(*), sum(({hash})::bigint) FROM (SELECT substr(md5(concat_ws('|',
    id, account_id, customer_id, status, (amount * 100)::bigint, quantity, is_gift::int, note,
    extract(epoch FROM created_at)::bigint, extract(epoch FROM updated_at)::bigint)), 1, 7) AS h
    FROM orders) hashed"""
DROPS = """
tables:
  t: {columns: {day: date, clicks: int}, time: day, load: append}
datasets:
  t: {table: t, metrics: {clicks: sum(clicks)}}
pipelines:
  inbox: {trigger: {files: "inbox/*.csv"}, steps: [{name: load, load: {into: t}}]}
"""


@dataclass
class Tool:
    name: str
    command: list[object]
    table: Path

    def sync(self, peak: Path) -> tuple[float, float]:
        """Seconds and peak MiB."""
        command = [str(word) for word in ("/usr/bin/time", "-f", "%M", "-o", peak, *self.command)]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            sys.exit(f"{self.name}: {done.stderr}")
        return seconds, int(peak.read_text()) / 1024

    def checksum(self) -> tuple[int, ...]:
        rows = QueryBuilder().register("t", DeltaTable(self.table)).execute("SELECT * FROM t")
        with duckdb.connect() as db:
            db.register("orders", rows)
            return db.execute(CHECKSUM.format(hash="'0x' || h")).fetchall()[0]


def tools(arguments: argparse.Namespace, database: str, root: Path) -> list[Tool]:
    step = {"from": "shop", "table": "orders", "into": "orders", "cursor": "updated_at"}
    definition = {
        "connections": {"shop": database},
        "tables": {"orders": {"key": "id"}},
        "pipelines": {"copy": {"steps": [{"name": "copy", "sync": step}]}},
    }
    (root / "shukei.yaml").write_text(json.dumps(definition))
    command = [arguments.binary, "-C", root, "run", "copy"]
    found = [Tool("shukei", command, root / ".shukei/tables/orders")]
    for backend in arguments.backends if arguments.dlt else []:
        # -P, or the modules beside the script would hide any that dlt's packages import.
        peer = [arguments.dlt, "-P", Path(__file__).with_name("sync_peer.py")]
        command, name = [*peer, backend, database, root / backend], backend.replace("-", "_")
        found.append(Tool(f"dlt_{name}", command, root / backend / "tables/orders"))
    return found


def syncs(arguments: argparse.Namespace, root: Path) -> Figures:
    figures: Figures = {"rows": arguments.rows}
    changes = {
        "full": None,
        "scattered": "id % 100 = 0",
        "newest": f"id > {arguments.rows - arguments.rows // 100}",
    }
    with servers.database() as database:
        servers.query(database, ORDERS, arguments.rows)
        servers.query(database, "ALTER TABLE orders ADD PRIMARY KEY (id)")
        servers.query(database, "CREATE INDEX ON orders (updated_at)")
        own, *peers = everyone = tools(arguments, database, root)
        for stage, changed in changes.items():
            if changed:
                servers.query(database, CHANGE.format(changed))
            # Or the first to read would pay for the hint bits, and meet a checkpoint.
            servers.query(database, "VACUUM ANALYZE orders")
            servers.query(database, "CHECKPOINT")
            [wanted] = servers.query(database, CHECKSUM.format(hash="('x' || h)::bit(28)"))
            seconds = {}
            for tool in everyone:
                seconds[tool.name], peak = tool.sync(root / "peak")
                if (found := tool.checksum()) != wanted:
                    sys.exit(f"{tool.name} has {found} after the {stage} sync, not {wanted}")
                figures[f"{stage}_{tool.name}_seconds"] = seconds[tool.name]
                figures[f"{stage}_{tool.name}_peak_mib"] = peak
            if peers:
                fastest = min(seconds[peer.name] for peer in peers)
                figures[f"{stage}_times_faster"] = fastest / seconds[own.name]
    return figures


def drops(binary: Path, root: Path, count: int = 20) -> Figures:
    """From closing a file of 100 rows to having a report that counts them."""
    request, waits = {"dataset": "t", "range": "all_time", "fields": ["clicks"]}, []
    with Cluster(binary, root, DROPS) as site:
        api = Api(site.serve("api,scheduler,worker").port, site.admin_key())
        inbox = site.folder("main") / "inbox"
        until("the folder to be watched", inbox.exists)
        site.run("load", "t", "-", stdin="day,clicks\n2019-12-31,0\n")
        for number in range(1, count + 1):
            (inbox / f"{number}.csv").write_text("day,clicks\n" + f"2020-01-{number:02},1\n" * 100)

            def is_shown(clicks: int = 100 * number) -> bool:
                return api.fetch(request).decode() == f"clicks\n{clicks}\n"

            start = time.perf_counter()
            until("the report to show the file", is_shown, pause=0.01)
            waits.append(1000 * (time.perf_counter() - start))
    return {"drop_median_ms": statistics.median(waits), "drop_slowest_ms": max(waits)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of shukei")
    parser.add_argument("--dlt", type=Path, help="dlt's Python; without it, only Shukei is run")
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--folder", type=Path, help="on a real disk [default: the temporary one]")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        root = Path(folder).resolve()
        report(syncs(arguments, root) | drops(arguments.binary, root / "drops"))


if __name__ == "__main__":
    main()

"""Holds what a deployment has stored against an undisturbed, embedded run of the same work."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from client import Api
from cluster import Cluster, Json
from traffic import Order

# The digests of the files, by `SCHEDULE_DUE` or `report_ID`.
Files = dict[str, list[bytes]]


@dataclass
class Expected:
    scheduled: Files
    on_demand: list[bytes]


def digest(file: bytes) -> bytes:
    return hashlib.sha256(file).digest()


def exported(cluster: Cluster) -> Files:
    folder, files = cluster.root / "files", defaultdict(list)
    cluster.run("reports", "export", folder)
    for file in folder.iterdir():
        name = file.stem if file.stem.startswith("report_") else file.stem.rpartition("_")[0]
        files[name].append(digest(file.read_bytes()))
    shutil.rmtree(folder)
    return dict(files)


def undisturbed(cluster: Cluster, dues: list[str], requests: list[Json]) -> Expected:
    for due in dues:
        cluster.run("schedules", "run", "--at", due)
    scheduled = exported(cluster)
    api = Api(cluster.serve("api,worker").port, cluster.admin_key())
    return Expected(scheduled, [digest(api.fetch(request)) for request in requests])


def problems(cluster: Cluster, expected: Expected, orders: list[Order]) -> Iterator[str]:
    wanted = dict(expected.scheduled)
    for order in orders:
        right = expected.on_demand[order.request]
        if len(order.reports) != 1 or f"report_{min(order.reports)}" in wanted:
            yield f"the key {order.key} has the reports {order.reports}, not one of its own"
        if any(digest(file) != right for file in order.files):
            yield f"the key {order.key} was given the wrong bytes"
        wanted[f"report_{min(order.reports)}"] = [right]

    found = exported(cluster)
    for name in sorted(wanted.keys() | found.keys()):
        files, rights = found.get(name, []), wanted.get(name, [])
        if len(files) != len(rights):
            yield f"{name} exists {len(files)} times, not {len(rights)}"
        elif files != rights:
            yield f"{name} has the wrong bytes"

    for state in ("waiting", "queued", "running", "dead", "cancelled"):
        for job in cluster.listed("jobs", "list", "--state", state):
            yield f"a job is {state}: {job}"

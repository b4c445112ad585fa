"""Schemathesis against the OpenAPI document, with an admin's key and with a customer's.

SHUKEI_FUZZ_EXAMPLES=500 makes it a longer search, from a new seed. Schemathesis also imports this
file, for `before_call`.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
import schemathesis

from client import Api
from cluster import Cluster, until

# No step opens a file or a connection, nothing can be mailed, and a burst does not wait for data.
DEFINITION = """
data_deadline: 1s
webhooks: {allow: [127.0.0.1]}
accounts: {table: advertisers, timezone: zone}
tables:
  advertisers: {columns: {id: text, zone: text}, key: id, load: upsert}
  clicks:
    columns: {account: text, at: timestamp, campaign: text, cost: decimal(2)}
    account: account
    time: at
    load: append
  daily: {account: account, time: day}
datasets:
  ads:
    table: clicks
    dimensions: {campaign: campaign}
    metrics:
      clicks: count(*)
      cost: sum(cost)
      cpc: {sql: sum(cost) / count(*), decimals: 2}
pipelines:
  nightly:
    steps:
      - name: mart
        sql:
          into: daily
          query: "SELECT account, {{ date }} AS day, count(*) AS n FROM clicks GROUP BY account"
streams:
  spend:
    from: clicks
    by: [account]
    window: {fixed: 1m}
    metrics: {cost: sum(cost)}
    to: [{topic: spent}]
"""
CLICKS = "account,at,campaign,cost\na,2026-09-29T01:00:00Z,秋,1.50\nb,2026-09-30T02:00:00Z,x,2\n"
EVENTS = "".join(
    json.dumps({"account": "a", "at": f"2026-10-01T00:0{minute}:00Z", "cost": 1}) + "\n"
    for minute in (0, 5, 9)
)
REPORT = {"dataset": "ads", "fields": ["day", "campaign", "cost"]}

# Left to chance, nearly every request would name something that does not exist.
FIELDS = ["day", "hour", "month", "campaign", "clicks", "cost", "cpc"]
KNOWN = {
    "path.id": list(range(1, 9)),
    "path.destination": ["spent", "other"],
    "body.cron": ["0 6 * * *", "*/5 * L * *", "0 0 30 2 *"],
    "body.timezone": ["Asia/Tokyo", "America/New_York"],
    "body.query": ["SELECT * FROM clicks", "SELECT 1 / 0", "SELECT [1], {a: 1}, NULL"],
} | {
    f"body.{within}{member}": values
    for within in ("", "report.")
    for member, values in {
        "dataset": ["ads"],
        "fields[*]": FIELDS,
        "sort[*]": ["-cost", "clicks"],
        "filters[*].field": FIELDS,
    }.items()
}
NAMES = {
    "datasets": ["ads"],
    "tables": ["clicks", "advertisers", "daily"],
    "schedules": ["morning"],
    "pipelines": ["nightly"],
    "streams": ["spend"],
}
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
]


@schemathesis.serializer("application/jsonl")
def as_lines(context, value):
    return (value if isinstance(value, str) else json.dumps(value)).encode(errors="replace")


@schemathesis.hook
def before_call(context, case, kwargs):
    """Keeps the run from ending its own key, and from giving the server an address to reach."""
    if case.path.startswith("/v1/keys/") and is_own_key(case.path_parameters.get("id")):
        case.path_parameters["id"] = 0
    case.body = without_addresses(case.body)


def is_own_key(given):
    try:
        return int(unquote(str(given))) == int(os.environ["FUZZ_KEY_ID"])
    except ValueError:
        return False


def without_addresses(value, member=None):
    match value:
        case dict():
            return {name: without_addresses(each, name) for name, each in value.items()}
        case list():
            return [without_addresses(each, member) for each in value]
        case str() if member == "webhook" and value:
            return os.environ["FUZZ_WEBHOOK"]
        case str() if member == "file" and value:
            return "clicks.csv"
        case _:
            return value


def settings():
    def binding(name, table):
        return f'[{table}."{name}"]\nprobability = 0.9\n'

    lines = ["[cache]\nenabled = false", "[auth]\nauto-signup = false"]
    for number, values in enumerate([*KNOWN.values(), *NAMES.values()]):
        lines.append(f"[dictionaries.d{number}]\nvalues = {json.dumps(values)}")
    for number, name in enumerate(KNOWN):
        lines.append(binding(name, "parameters") + f'dictionary = "d{number}"')
    for number, kind in enumerate(NAMES, len(KNOWN)):
        lines.append(f'[[operations]]\ninclude-path-regex = "^/v1/{kind}/"')
        lines.append(binding("path.name", "operations.parameters") + f'dictionary = "d{number}"')
    return "\n".join(lines)


def fill(cluster, key):
    """Leaves something of every kind to be found, and no process that works by itself."""
    cluster.run("load", "advertisers", "-", stdin="id,zone\na,Asia/Tokyo\nb,UTC\n")
    cluster.run("load", "clicks", "-", stdin=CLICKS)
    server = cluster.serve("api,worker,stream")
    api, admin = Api(server.port, key), Api(server.port, cluster.admin_key())
    for file_format in ("csv", "xlsx", "json", "parquet"):
        api.fetch(REPORT | {"format": file_format})
    api.call("POST", "/v1/schedules", {"name": "morning", "cron": "0 6 * * *", "report": REPORT})
    admin.send_events("clicks", EVENTS.encode())
    until("a pane", lambda: json.loads(admin.call("GET", "/v1/streams/spend/panes"))["items"])
    server.stop()
    cluster.run("run", "nightly", "--date", "2026-09-30")


@pytest.fixture
def closed_port():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        yield not_listening.getsockname()[1]


@pytest.mark.parametrize("scope", ["--admin", "--account=a"], ids=["admin", "customer"])
def test_no_request_gets_a_server_error_or_an_undocumented_answer(
    binary, tmp_path, closed_port, scope
):
    examples = os.environ.get("SHUKEI_FUZZ_EXAMPLES")
    search = ["-n", examples] if examples else ["-n", "15", "--generation-deterministic"]
    (tmp_path / "schemathesis.toml").write_text(settings())
    with Cluster(binary, tmp_path, DEFINITION) as cluster:
        key = cluster.run("keys", "create", scope).strip()
        [own] = cluster.listed("keys", "list")
        fill(cluster, key)
        server = cluster.serve("api")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
            "SCHEMATHESIS_HOOKS": Path(__file__).stem,
            "FUZZ_KEY_ID": str(own["id"]),
            "FUZZ_WEBHOOK": f"http://127.0.0.1:{closed_port}/hook",
        }
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run", *search),
            *("--header", f"Authorization: Bearer {key}", "--checks", ",".join(CHECKS)),
            *("--exclude-path", "/v1/bus/{destination}/tail", "--max-redirects", "0"),
            *("--suppress-health-check", "all", "--request-timeout", "120", "--no-color"),
            f"http://127.0.0.1:{server.port}/openapi.json",
        ]

        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)

        print(done.stdout.decode(), done.stderr.decode())
        faults = [line for line in server.log.read_text().splitlines() if "panicked" in line]
        assert (done.returncode, faults) == (0, [])
        Api(server.port, key).call("GET", "/v1/datasets")

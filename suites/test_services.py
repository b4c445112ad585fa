"""The binary on PostgreSQL, MinIO, Azurite and Trino, which `.ci/servers` runs."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from deltalake import DeltaTable, QueryBuilder
from pyarrow import fs, table

import servers
from client import Api, CallFailed
from cluster import Cluster, until
from test_delivery import certificate

DEFINITION = """
tables:
  t:
    columns: {day: date, account: text, name: text, clicks: int}
    account: account
    time: day
    load: append
  names:
    columns: {account: text, name: text, title: text}
    account: account
    key: name
    load: upsert
  events:
    columns: {at: timestamp, account: text, clicks: int}
    account: account
    time: at
datasets:
  t:
    table: t
    dimensions: {name: name}
    metrics: {clicks: sum(clicks), middle: median(clicks)}
  events: {table: events, metrics: {clicks: sum(clicks)}}
"""
HEADER = "day,account,name,clicks\n"
ROWS = HEADER + "2026-09-30,a,秋のセール,5\n2026-09-30,b,Brand,2\n"
REQUEST = {"dataset": "t", "range": "all_time", "fields": ["name", "clicks"]}
REPORT = ["report", "t", "--range", "all_time", "--fields", "name,clicks"]
FILE = "name,clicks\nBrand,2\n秋のセール,5\n"
MORNING = ["schedules", "run", "--at", "2026-10-01T06:00:00Z", "--json"]
# Every Azure emulator has this key.
EMULATOR_KEY = (
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
)
SECRET = "hunter2secret"

on_each_storage = pytest.mark.parametrize("site", ["S3", "AZURE"], indirect=True)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def site(request, binary, tmp_path, stack):
    storage = servers.storage(getattr(request, "param", "S3"))
    database = stack.enter_context(servers.schema())
    with Cluster(binary, tmp_path, DEFINITION, database=database, storage=storage) as site:
        yield site


def load(site, name, rows, **own):
    site.run("load", name, "-", stdin=rows, **own)


def sql(site, query, **own):
    return site.run("sql", query, **own).splitlines()[1:]


def schedule_each_account(site, **own):
    daily = {"cron": "0 6 * * *", "report": REQUEST | {"range": "yesterday"}}
    lines = [daily | {"name": a, "report": daily["report"] | {"accounts": [a]}} for a in "ab"]
    (site.root / "schedules.jsonl").write_text("\n".join(map(json.dumps, lines)))
    site.run("schedules", "import", site.root / "schedules.jsonl", **own)


def exported(site, host, **own):
    site.run("reports", "export", site.root / f"{host}-files", host=host, **own)
    return {file.name: file.read_text() for file in (site.root / f"{host}-files").iterdir()}


def stored_reports(site):
    """Every byte under `reports/`, as Arrow's own client reads it."""
    address = site.settings["storage"]
    if address.startswith("s3"):
        options = servers.options_of(address)
        store = fs.S3FileSystem(
            endpoint_override=options["endpoint"],
            region=options["region"],
            access_key=options["access_key_id"],
            secret_key=options["secret_access_key"],
        )
    else:
        store = fs.AzureFileSystem(
            "devstoreaccount1",
            account_key=EMULATOR_KEY,
            blob_storage_authority="127.0.0.1:10000",
            dfs_storage_authority="127.0.0.1:10000",
            blob_storage_scheme="http",
            dfs_storage_scheme="http",
        )
    folder = f"{urlsplit(address).netloc}{urlsplit(address).path}/reports"
    files = store.get_file_info(fs.FileSelector(folder, recursive=True))
    return b"".join(store.open_input_stream(file.path).read() for file in files if file.is_file)


@on_each_storage
def test_what_one_host_loads_and_schedules_every_other_host_sees(site):
    load(site, "t", ROWS, host="loader")
    assert site.run(*REPORT, host="reporter") == FILE
    assert sql(site, "SELECT sum(clicks) FROM t", host="analyst") == ["7"]

    schedule_each_account(site, host="operator")
    assert json.loads(site.run(*MORNING, host="burst"))["succeeded"] == 2
    assert json.loads(site.run(*MORNING, host="second-burst"))["fired"] == 0
    files = {name[0]: text for name, text in exported(site, "exporter").items()}
    assert files == {"a": "name,clicks\n秋のセール,5\n", "b": "name,clicks\nBrand,2\n"}
    assert not [*site.root.glob("**/*.parquet"), *site.root.glob("**/jobs.sqlite")]


@on_each_storage
def test_a_running_server_sees_a_load_that_another_host_has_finished(site):
    api = Api(site.serve("api,worker", host="server").port, site.admin_key())
    for clicks in range(1, 5):
        load(site, "t", HEADER + f"2026-09-0{clicks},a,x,1\n", host="loader")
        assert api.fetch(REQUEST).decode() == f"name,clicks\nx,{clicks}\n"


@on_each_storage
def test_a_deleted_report_is_erased_from_the_storage_and_its_neighbour_is_not(site):
    load(site, "t", ROWS)
    schedule_each_account(site)
    site.run(*MORNING)
    api = Api(site.serve("api", host="api").port, site.admin_key())
    numbers = {report["schedule"]: report["id"] for report in site.listed("reports", "list")}
    doomed, kept = api.file(numbers["a"]), api.file(numbers["b"])
    assert doomed in stored_reports(site)

    api.call("DELETE", f"/v1/reports/{numbers['a']}")
    assert "秋".encode() not in stored_reports(site) and kept in stored_reports(site)
    assert api.file(numbers["b"]) == kept
    with pytest.raises(CallFailed, match="404"):
        api.file(numbers["a"])


@on_each_storage
def test_loads_from_several_hosts_at_once_lose_and_double_nothing(site):
    def loads(host):
        for turn in range(4):
            # Each row is a bit of its own in the sum. All hosts also load one and the same file.
            own = f"2026-09-30,a,x,{1 << (4 * host + turn)}\n"
            load(site, "t", HEADER + own, host=f"host{host}")
            load(site, "t", HEADER + f"2026-09-30,a,x,{1 << (16 + turn)}\n", host=f"host{host}")
            names = f"account,name,title\na,shared,{host}.{turn}\na,{host}.{turn},own\n"
            load(site, "names", names, host=f"host{host}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(loads, range(4)))
    assert sql(site, "SELECT count(*), sum(clicks) FROM t") == [f"20,{(1 << 20) - 1}"]
    assert sql(site, "SELECT count(*), count(DISTINCT name) FROM names") == ["17,17"]


def test_the_deltalake_package_reads_a_table_on_s3(site):
    for clicks in range(12):
        load(site, "t", HEADER + f"2026-09-30,a,秋,{clicks}\n")
    root, _, _ = site.settings["storage"].partition("?")
    options = servers.options_of(site.settings["storage"]) | {"allow_http": "true"}
    delta = DeltaTable(f"{root}/tables/t", storage_options=options)
    read = QueryBuilder().register("t", delta).execute("SELECT name, clicks FROM t ORDER BY clicks")
    assert table(read.read_all()).to_pydict() == {"name": ["秋"] * 12, "clicks": list(range(12))}


@on_each_storage
def test_a_local_project_is_adopted_with_its_tables_reports_schedules_and_keys(site):
    local = {"database": "", "storage": ""}
    load(site, "t", ROWS, **local)
    schedule_each_account(site, **local)
    site.run(*MORNING, **local)
    key = site.run("keys", "create", "--admin", **local).strip()
    before = exported(site, "main", **local)

    site.run("adopt")
    assert len(before) == 2 and exported(site, "other") == before
    assert json.loads(site.run(*MORNING, host="other"))["fired"] == 0
    api = Api(site.serve("api,worker", host="other").port, key)
    report = api.submit(REQUEST, wait=60)
    assert report["id"] > 2 and api.file(report["id"]).decode() == FILE
    load(site, "t", ROWS, host="other")
    assert site.run(*REPORT, host="other") == FILE, "the table forgot what it had loaded"


@pytest.mark.parametrize("storage", ["another prefix", "its own disk"])
def test_a_process_whose_storage_is_not_its_databases_is_refused(site, storage):
    load(site, "t", ROWS)
    wrong = servers.storage("S3") if storage == "another prefix" else ""
    worker = site.spawn("serve", "--roles", "worker", host="stray", storage=wrong)
    assert worker.wait(30) != 0 and "services.storage" in worker.log.read_text()


def test_many_processes_start_at_once_on_an_empty_database(site):
    words = ["serve", "--listen", "127.0.0.1:0"]
    processes = [site.spawn(*words, host=f"host{n}") for n in range(16)]
    ports = [process.started().port for process in processes]
    load(site, "t", ROWS)
    key = site.admin_key()
    assert {Api(port, key).fetch(REQUEST).decode() for port in ports} == {FILE}
    assert not any('"ERROR"' in process.log.read_text() for process in processes)


def test_a_platforms_database_and_port_yield_to_the_projects_own(site):
    platform = {"DATABASE_URL": site.settings.pop("database"), "PORT": "1"}
    site.run("keys", "create", "--admin", host="settled", storage="")
    environment = site.environment
    site.environment = lambda own: environment(own) | platform

    key = site.run("keys", "create", "--admin", host="fresh").strip()
    site.run("keys", "create", "--admin", host="settled", storage="")
    assert servers.query(platform["DATABASE_URL"], "SELECT count(*) FROM keys") == [(1,)]
    server = site.serve("api", host="another")
    assert server.port != 1 and Api(server.port, key).call("GET", "/v1/keys")


def test_postgres_is_reached_over_tls_only_if_its_certificate_is_trusted(site):
    def verified_by(authority):
        options = {"sslmode": "verify-full", "sslrootcert": authority, "application_name": name}
        return servers.with_options(site.settings["database"], options)

    name = servers.fresh_name()
    site.serve("api", database=verified_by(servers.address("CA")))
    encrypted = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
    assert site.query(f"{encrypted} WHERE application_name = %s", name) == [(True,)]

    certificate(site.root)
    refused = site.attempt("check", database=verified_by(site.root / "ca.pem"))
    assert refused.returncode != 0 and "certificate" in refused.stderr


@pytest.fixture
def closed_port():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield taken.getsockname()[1]


def faulty_addresses(closed):
    postgres = servers.port_of(servers.address("POSTGRES"))
    rabbitmq = urlsplit(servers.address("RABBITMQ")).port
    s3 = servers.storage("S3")
    return [
        ("database", f"postgres://u:{SECRET}@127.0.0.1:{closed}/d"),
        ("database", f"postgres://nobody:{SECRET}@127.0.0.1:{postgres}/postgres"),
        ("database", f"postgres://u@127.0.0.1:{closed}/d?password={SECRET}&sslmode=what"),
        ("database", f"postgres://u:{SECRET}@127.0.0.1:port/d"),
        ("database", f"postgress://u:{SECRET}@127.0.0.1:{closed}/d"),
        ("broker", f"amqp://guest:{SECRET}@127.0.0.1:{rabbitmq}?stream_replicas=1"),
        ("broker", f"amqp://u:{SECRET}@127.0.0.1:{closed}"),
        ("broker", f"amqp://u:{SECRET}@127.0.0.1:port"),
        ("broker", f"amqp://u:{SECRET}@127.0.0.1:{closed}?what=1"),
        ("broker", f"kafka://u:{SECRET}@127.0.0.1:{closed}"),
        ("broker", f"kafka://127.0.0.1:{closed}?sasl.passwrod={SECRET}"),
        ("broker", f"pulsar://127.0.0.1:{closed}?token={SECRET}"),
        ("previous_broker", f"what://u:{SECRET}@127.0.0.1:{closed}"),
        ("storage", servers.with_options(s3, {"secret_access_key": SECRET})),
        ("storage", servers.with_options(s3, {"secret_acess_key": SECRET})),
        ("engine", f"trino://u:{SECRET}@127.0.0.1:{closed}"),
        ("engine", f"trino+ssl://u:{SECRET}@127.0.0.1:{closed}?ca={servers.address('CA')}"),
        ("engine", f"trino+ssl://127.0.0.1:{closed}?token={SECRET}"),
    ]


@pytest.mark.parametrize("given_in", ["environment", "shukei.yaml"])
def test_no_error_or_log_shows_a_password(binary, tmp_path, stack, closed_port, given_in):
    runs = []
    for number, (setting, address) in enumerate(faulty_addresses(closed_port)):
        definition, settings = DEFINITION, {setting: address}
        if given_in == "shukei.yaml":
            definition, settings = f"{DEFINITION}services: {json.dumps(settings)}\n", {}
        site = stack.enter_context(Cluster(binary, tmp_path / str(number), definition, **settings))
        server = site.spawn("serve", "--listen", "127.0.0.1:0", host="server")
        runs.append((address, site.spawn("check"), server))

    for address, check, server in runs:
        assert check.wait(90) != 0, address
        until("the server to start or to refuse", server.log.read_text)
        for process in (check, server):
            said = process.log.read_text() + process.output.read_text()
            assert said and SECRET not in said, address


def test_idle_workers_run_no_statement_and_hold_no_connection(site, stack):
    database = site.settings["database"] = stack.enter_context(servers.database())
    site.settings["broker"] = stack.enter_context(servers.rabbitmq())
    load(site, "t", ROWS)
    for number in range(4):
        site.serve("worker", host=f"worker{number}")

    def serves_a_report():
        server = site.serve("api", host="api")
        file = Api(server.port, site.admin_key()).fetch(REQUEST)
        server.stop()
        return file.decode() == FILE

    assert serves_a_report()
    until("the workers to hang up", lambda: not servers.connections(database))
    before = servers.statements_run(database)
    # Longer than the minute's sweep.
    time.sleep(65)
    assert (servers.statements_run(database), servers.connections(database)) == (before, 0)
    assert serves_a_report() and servers.statements_run(database) > before


def with_engine(site, host, address=None, force="", **options):
    engine = servers.with_options(address or servers.address("TRINO"), options)
    server = site.serve("api,worker", host=host, engine=engine, force_engine=force)
    return server, Api(server.port, site.admin_key())


def outcomes(site, requests, *arguments, **options):
    """Each report's engine, versions and bytes, from a server that has the jobs to itself."""
    server, api = with_engine(site, servers.fresh_name(), *arguments, **options)
    reports = [api.submit(request, wait=60) for request in requests]
    assert [report["error"] for report in reports] == [None] * len(reports)
    found = [(each["engine"], each["versions"], api.file(each["id"])) for each in reports]
    server.stop()
    return found


def test_trino_gives_the_embedded_bytes_past_a_checkpoint_and_after_further_loads(site):
    request = REQUEST | {"fields": ["day", "name", "clicks"], "totals": True}
    seen = []
    for days in (range(1, 14), range(14, 24)):
        for day in days:
            load(site, "t", HEADER + f"2026-09-{day:02},a,秋,{day}\n2026-09-{day:02},b,,1\n")
        [(engine, *theirs)] = outcomes(site, [request], force="trino")
        [(own_engine, *ours)] = outcomes(site, [request], force="embedded", large_rows=1)
        assert (engine, own_engine, theirs) == ("trino", "embedded", ours)
        seen.append(theirs[0]["t"])
    assert 10 < seen[0] < seen[1]


def test_trino_gets_the_large_reports_that_it_can_compute_exactly(site):
    for day, rows in ((1, 500), (2, 5)):
        load(site, "t", HEADER + "".join(f"2026-09-0{day},a,n{n % 7},{n}\n" for n in range(rows)))
    small = {"dataset": "t", "fields": ["name", "clicks"], "from": "2026-09-02", "to": "2026-09-02"}
    requests = [REQUEST, small, REQUEST | {"fields": ["name", "middle"]}]
    routed, embedded = outcomes(site, requests, large_rows=100), outcomes(site, requests)
    assert [engine for engine, *_ in routed] == ["trino", "embedded", "embedded"]
    assert [engine for engine, *_ in embedded] == ["embedded"] * 3
    assert [rest for _, *rest in routed] == [rest for _, *rest in embedded]


@pytest.mark.parametrize(("fraction", "engine"), [("9994", "trino"), ("9996", "embedded")])
def test_trino_never_rounds_an_event_into_the_next_day(site, fraction, engine):
    rows = f"at,account,clicks\n2026-09-29T23:59:59.{fraction}Z,a,1\n2026-09-30T00:00:00Z,a,10\n"
    load(site, "events", rows)
    by_day = {"dataset": "events", "fields": ["day", "clicks"], "range": "all_time"}
    one_day = {"dataset": "events", "fields": ["clicks"], "from": "2026-09-29", "to": "2026-09-29"}
    found = outcomes(site, [by_day, one_day], force="trino")
    assert [file for *_, file in found] == [
        b"day,clicks\n2026-09-29,1\n2026-09-30,10\n",
        b"clicks\n1\n",
    ]
    assert found[0][0] == engine


class FakeCoordinator(ThreadingHTTPServer):
    """Knows every table, and answers a query's calls with `script`, whose last entry repeats.

    An entry is an HTTP status to refuse with, a reply, or a function that gives one.
    """

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), FakeCall)
        self.script, self.calls = list(script), []
        self.address = f"trino://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class FakeCall(BaseHTTPRequestHandler):
    def answer(self):
        statement = self.rfile.read(int(self.headers.get("content-length", 0)))
        script, reply = self.server.script, {}
        if not statement.startswith(b"DESCRIBE"):
            self.server.calls.append((self.command, self.path, time.monotonic()))
            reply = script.pop(0) if len(script) > 1 else script[0]
            reply = reply() if callable(reply) else reply
        if isinstance(reply, int):
            self.send_response(reply)
            if reply == 429:
                self.send_header("retry-after", "1")
            return self.end_headers()
        if "page" in reply:
            reply = reply | {"nextUri": f"http://{self.headers['host']}/{reply['page']}"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET = do_DELETE = answer


def failure(kind):
    return {"error": {"message": "out of luck", "errorName": "NO_LUCK", "errorType": kind}}


def test_a_busy_coordinator_is_asked_again_and_every_page_is_read_once(site):
    load(site, "t", ROWS)
    first, last = {"page": 2, "data": [["x", "1"]]}, {"data": [["y", "2"]]}
    with FakeCoordinator(503, {"page": 1}, 429, first, 502, {"page": 3}, last) as fake:
        [(engine, _, file)] = outcomes(site, [REQUEST], fake.address, force="trino")
    assert (engine, file) == ("trino", b"name,clicks\nx,1\ny,2\n")
    paths = [path for _, path, _ in fake.calls]
    assert paths == ["/v1/statement", "/v1/statement", "/1", "/1", "/2", "/2", "/3"]
    assert fake.calls[3][2] - fake.calls[2][2] >= 1, "Retry-After was not waited out"


def test_a_coordinators_error_ends_a_forced_report_with_no_file(site):
    load(site, "t", ROWS)
    with FakeCoordinator({"page": 1, "data": [["x", "1"]]}, failure("USER_ERROR")) as fake:
        _, api = with_engine(site, "server", fake.address, force="trino")
        report = api.submit(REQUEST, wait=60)
    assert report["state"] == "dead" and "out of luck (NO_LUCK)" in report["error"]
    with pytest.raises(CallFailed, match="409"):
        api.file(report["id"])


@pytest.mark.parametrize("trouble", ["an error", "a load"])
def test_a_query_that_meets_trouble_halfway_is_done_again_embedded(site, trouble):
    def meet_it():
        if trouble == "an error":
            return failure("INTERNAL_ERROR")
        load(site, "t", HEADER + "2026-09-29,a,late,1\n")
        return {}

    load(site, "t", ROWS)
    with FakeCoordinator({"page": 1, "data": [["x", "1"]]}, meet_it) as fake:
        [(engine, _, file)] = outcomes(site, [REQUEST], fake.address, large_rows=1)
    assert (engine, file.decode(), len(fake.calls)) == ("embedded", FILE, 2)


def test_cancelling_a_report_cancels_its_query_on_the_coordinator(site):
    def still_running():
        time.sleep(0.2)
        return {"page": 1}

    load(site, "t", ROWS)
    with FakeCoordinator(still_running) as fake:
        _, api = with_engine(site, "server", fake.address, force="trino")
        number = api.submit(REQUEST)["id"]
        until("the query to start", lambda: len(fake.calls) > 1)
        api.call("DELETE", f"/v1/reports/{number}")
        until("it to be cancelled", lambda: fake.calls[-1][:2] == ("DELETE", "/1"), 45)
    assert api.report(number)["state"] == "cancelled"

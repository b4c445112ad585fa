"""Pipelines in real processes: files in folders and buckets, notices, and crashes.

They need PostgreSQL, MariaDB, MinIO and Azurite from `.ci/servers`, and its MinIO program.
"""

import gzip
import json
import os
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from urllib.parse import quote_plus

import pytest
from deltalake import DeltaTable
from pyarrow import fs
from standardwebhooks import Webhook

import databases
import servers
from client import Api, CallFailed, call
from cluster import until
from databases import Database, Site, pipeline

# Every Azure emulator has this key.
EMULATOR_KEY = (
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
)
TABLE = {"columns": {"day": "date", "name": "text", "n": "int"}, "time": "day", "load": "append"}
LOAD = {"load": {"into": "t", "on_change": "replace"}}
NAMES = ["a b", "a+b", "day=1/x", "秋の セール", "50%25", "100%", "q&a#1?", "[1]*", "{x}~'"]


def csv(*numbers, day="2024-06-01"):
    return ("day,name,n\n" + "".join(f"{day},x,{n}\n" for n in numbers)).encode()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def site(binary, tmp_path, stack):
    with Site(binary, tmp_path, "") as site:
        yield site


def inbox(site, files, *steps, **definition):
    steps = pipeline(*(steps or [LOAD]), trigger={"files": files})
    site.define(**{"tables": {"t": TABLE}, "pipelines": {"inbox": steps}} | definition)


def loaded(site):
    return [n for (n,) in site.rows("SELECT n FROM t ORDER BY n")]


def runs(site):
    return site.listed("runs", "list", "--limit", 1000)


def finished(site, count, seconds=30):
    """Each run's file and state, once `count` runs have ended."""

    def look():
        found = runs(site)
        return found if sum(bool(run["finished_at"]) for run in found) >= count else None

    with suppress(TimeoutError):
        until("the runs", look, seconds)
    return sorted((run["file"], run["state"]) for run in runs(site))


def succeeded(files):
    return sorted((file, "succeeded") for file in files)


def post(server, token, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    path = f"/v1/pipelines/inbox/events?token={token}"
    return json.loads(call(server.port, "POST", path, json.dumps(body).encode(), headers, 30))


def token_of(site):
    return site.run("pipelines", "token", "inbox").strip()


# Buckets


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


class Bucket:
    """A folder of its own in a bucket, written with Arrow's client."""

    def __init__(self, address):
        self.address, (self.scheme, _, rest) = address, address.partition("://")
        self.name, self.prefix = rest.partition("?")[0], servers.fresh_name()
        self.url = f"{self.scheme}://{self.name}/{self.prefix}"
        if self.scheme == "s3":
            options = servers.options_of(address)
            self.store = fs.S3FileSystem(
                endpoint_override=options["endpoint"],
                region=options["region"],
                access_key=options["access_key_id"],
                secret_key=options["secret_access_key"],
            )
        else:
            self.store = fs.AzureFileSystem(
                "devstoreaccount1",
                account_key=EMULATOR_KEY,
                blob_storage_authority="127.0.0.1:10000",
                dfs_storage_authority="127.0.0.1:10000",
                blob_storage_scheme="http",
                dfs_storage_scheme="http",
            )

    def put(self, name, content):
        with self.store.open_output_stream(f"{self.name}/{self.prefix}/{name}", None) as file:
            file.write(content)
        return f"{self.url}/{name}"

    def event(self, name, schema):
        key = f"{self.prefix}/{name}"
        subject = f"/blobServices/default/containers/{self.name}/blobs/{key}"
        created = "Microsoft.Storage.BlobCreated"
        record = {"bucket": {"name": self.name}, "object": {"key": quote_plus(key)}}
        return {
            "s3": {"Records": [{"eventName": "s3:ObjectCreated:Put", "s3": record}]},
            "grid": [{"id": "1", "eventType": created, "subject": subject, "data": {}}],
            "cloudevents": {"specversion": "1.0", "id": "1", "type": created, "subject": subject},
        }[schema]


def minio_that_posts(site, stack, port, url, token):
    """MinIO takes its webhooks only as it starts, so the shared one will not do."""
    default = Path(os.environ.get("TMPDIR", "/tmp"), "shukei-ci")
    program = Path(os.environ.get("SHUKEI_CI_TOOLS", default), "servers/minio/bin/minio")
    settings = {"ROOT_USER": "testuser", "ROOT_PASSWORD": "testsecret"}
    settings |= {name: "off" for name in ["UPDATE", "CALLHOME_ENABLE", "BROWSER"]}
    webhook = {"ENABLE": "on", "ENDPOINT": url, "AUTH_TOKEN": token}
    settings |= {f"NOTIFY_WEBHOOK_{name}_T": value for name, value in webhook.items()}
    environment = {f"MINIO_{name}": value for name, value in settings.items()}
    environment |= {"HOME": str(site.root), "PATH": os.environ["PATH"]}
    command = [program, "server", site.root / "minio", "--address", f"127.0.0.1:{port}"]
    server = stack.enter_context(subprocess.Popen(command, env=environment))
    stack.callback(server.kill)

    def put(path, body=""):
        words = "curl -sf --noproxy * -X PUT --aws-sigv4 aws:amz:us-east-1:s3"
        words += f" -u testuser:testsecret http://127.0.0.1:{port}/{path}"
        unsigned = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        return subprocess.run([*words.split(), *unsigned, "-d", body]).returncode == 0

    until("MinIO to start", lambda: put("drops"))
    queue = "<Queue>arn:minio:sqs::T:webhook</Queue><Event>s3:ObjectCreated:*</Event>"
    queue += "<Event>s3:ObjectRemoved:*</Event>"
    rules = f"<QueueConfiguration>{queue}</QueueConfiguration>"
    assert put(
        "drops?notification=", f"<NotificationConfiguration>{rules}</NotificationConfiguration>"
    )


def test_minios_own_events_bring_csv_files_of_any_name_into_a_database_table(site, stack):
    port, db = free_port(), stack.enter_context(databases.fresh("postgres", site.root))
    shared = servers.address("S3").partition("?")[2]
    endpoint = {"endpoint": f"http://127.0.0.1:{port}"}
    bucket = Bucket(servers.with_options(f"s3://drops?{shared}", endpoint))
    export = {"export": {"table": "t", "to": "db", "into": "sent"}}
    connections = {"drops": bucket.address, "db": db.url}
    inbox(site, f"{bucket.url}/**/*.csv", LOAD, export, connections=connections)
    # With no scheduler nothing is listed, so only an event can start a run.
    server = site.serve("api,worker")
    url = f"http://127.0.0.1:{server.port}/v1/pipelines/inbox/events"
    minio_that_posts(site, stack, port, url, token_of(site))

    bucket.put("notes.txt", csv(99))
    bucket.put(".hidden.csv", csv(99))
    files = [bucket.put(f"{name}.csv", csv(n)) for n, name in enumerate(NAMES)]
    assert finished(site, len(files)) == succeeded(files)
    assert db("SELECT n FROM sent ORDER BY n") == [(n,) for n in range(len(NAMES))]

    bucket.store.delete_file(f"drops/{bucket.prefix}/a+b.csv")
    files.append(bucket.put("a b.csv", csv(50, 51)))
    assert finished(site, len(files)) == succeeded(files)
    assert [n for (n,) in db("SELECT n FROM sent ORDER BY n")] == [*range(1, len(NAMES)), 50, 51]


@pytest.mark.parametrize(
    ("storage", "schema"), [("S3", "s3"), ("AZURE", "grid"), ("AZURE", "cloudevents")]
)
def test_events_that_repeat_come_out_of_order_or_never_come_end_in_one_load(site, storage, schema):
    bucket = Bucket(servers.address(storage))
    inbox(site, f"{bucket.url}/**/*.csv", connections={"bucket": bucket.address})
    server, token = site.serve("api,worker"), token_of(site)
    media = "cloudevents+json" if schema == "cloudevents" else "json"

    def tell(name, secret=token):
        event = bucket.event(name, schema)
        return len(post(server, secret, event, content_type=f"application/{media}")["runs"])

    names = [f"{name}.csv" for name in NAMES]
    assert tell(names[0]) == 0, "an event that outran its object started a run"
    files = [bucket.put(name, csv(n)) for n, name in enumerate(names)]
    with pytest.raises(CallFailed, match="401"):
        tell(names[0], "she_wrong")
    assert {name: (tell(name), tell(name)) for name in names[::-1]} == dict.fromkeys(names, (1, 0))
    assert finished(site, len(files)) == succeeded(files)

    # Its name sorts before all others, and nobody tells of it.
    files.append(bucket.put("0 late.csv", csv(len(names))))
    site.serve("scheduler")
    assert finished(site, len(files)) == succeeded(files)
    assert tell("0 late.csv") == 0 and loaded(site) == list(range(len(files)))


@pytest.mark.parametrize("storage", ["S3", "AZURE"])
def test_a_listing_alone_finds_objects_of_any_name_and_their_dates(site, storage):
    bucket = Bucket(servers.address(storage))
    load = {"load": {"into": "t", "set": {"day": "{{ date }}"}}}
    inbox(site, bucket.url + "/day={{ date }}/**/*.gz", load, connections={"b": bucket.address})
    for n, name in enumerate(NAMES, 1):
        bucket.put(f"day=2024-06-0{n}/{name}.gz", gzip.compress(f"name,n\nx,{n}\n".encode()))
    site.run("run", "inbox")
    found = site.rows("SELECT day, n FROM t ORDER BY n")
    assert [(day.day, n) for day, n in found] == [(n, n) for n in range(1, len(NAMES) + 1)]
    assert site.listed("run", "inbox") == []


def test_a_buckets_secret_reaches_no_error_or_log(site):
    bucket, secret = Bucket(servers.address("S3")), "hunter2secret"
    wrong = servers.with_options(bucket.address, {"secret_access_key": secret})
    inbox(site, f"{bucket.url}/*.csv", connections={"bucket": wrong})
    file, server = bucket.put("a.csv", csv(1)), site.serve("api,scheduler")
    # The sender must hear of a failure, or it would not send the event again.
    with pytest.raises(CallFailed, match=r" 5\d\d ") as failure:
        post(server, token_of(site), bucket.event("a.csv", "s3"))
    until("the listing to fail", lambda: server.logged("its files could not be listed"))
    said = [str(failure.value).partition(": ")[2], site.refusal("run", "inbox", "--file", file)]
    said += [server.log.read_text(), json.dumps(runs(site))]
    assert secret not in "".join(said) and token_of(site) not in "".join(said)


# Files


def test_a_late_file_is_loaded_however_old_its_name_and_time(site):
    inbox(site, "in/*.csv")
    site.write("in/2024-06-02.csv", csv(1))
    site.serve("scheduler,worker")
    finished(site, 1)
    late = site.write("in/.on-its-way", csv(2))
    os.utime(late, (1e9, 1e9))
    late.rename(late.with_name("2001-01-01.csv"))
    assert finished(site, 2) == succeeded(["in/2001-01-01.csv", "in/2024-06-02.csv"])
    assert loaded(site) == [1, 2]


def test_a_file_that_is_replaced_by_one_of_the_same_size_and_time_is_loaded_again(site):
    inbox(site, "in/*.csv")
    for n in (1, 2):
        # As `rsync -t` and reproducible archives leave them.
        file = site.write("in/.on-its-way", csv(n))
        os.utime(file, (1e9, 1e9))
        file.rename(file.with_name("a.csv"))
        site.run("run", "inbox")
        assert loaded(site) == [n]


def test_a_changed_file_replaces_its_rows_under_another_spelling_of_its_path(site):
    inbox(site, "in/*.csv")
    for n, path in enumerate(["in/a.csv", "./in/a.csv", site.folder("main") / "in/a.csv"]):
        site.write("in/a.csv", csv(n))
        site.run("run", "inbox", "--file", path)
        assert loaded(site) == [n]


def test_every_gzip_member_is_read_and_no_part_of_a_truncated_file(site):
    inbox(site, "in/*.gz")
    first, second = (
        gzip.compress(csv(*range(20_000))),
        gzip.compress(csv(-1)[len("day,name,n\n") :]),
    )
    whole = first + second
    # In the first member, in its trailer, in the second's header and in the last byte.
    cuts = [len(first) // 2, len(first) - 4, len(first) + 1, len(first) + 5, len(whole) - 1]
    for number, cut in enumerate(cuts):
        site.write(f"in/{number}.gz", whole[:cut])
    site.refusal("run", "inbox")
    assert [run["state"] for run in runs(site)] == ["dead"] * len(cuts) and loaded(site) == []

    site.write("in/0.gz", whole)
    site.run("run", "inbox")
    assert loaded(site) == list(range(-1, 20_000))


def test_a_file_of_only_bad_rows_fails_and_a_total_is_not_data(site):
    load = {"load": {"into": "t", "max_bad_rows": 100}}
    inbox(site, "in/*.csv", load, {"sql": {"into": "reached", "query": "SELECT 1 AS n"}})
    site.write("in/bad.csv", csv("many", "few"))
    site.write("in/bad total.csv", csv("some") + b"Total,,3\n")
    site.write("in/partly.csv", csv(4, "many"))
    site.write("in/total.csv", csv(1, 2) + b"Total,,3\n")
    site.refusal("run", "inbox")
    found = {run["file"][3:-4]: (run["state"], len(run["steps"])) for run in runs(site)}
    dead, good = ("dead", 1), ("succeeded", 2)
    assert found == {"bad": dead, "bad total": dead, "partly": good, "total": good}
    assert loaded(site) == [1, 2, 4]


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_files_that_are_processed_at_once_share_no_state(site, place):
    bucket = Bucket(servers.address("S3"))
    root = bucket.url if place == "bucket" else "in"
    put = bucket.put if place == "bucket" else lambda name, rows: site.write(f"in/{name}", rows)
    load = {"load": {"into": "t", "set": {"name": "{{ file }}"}}}
    own = {"name": "own", "sql": "SELECT sum(n) AS n FROM t WHERE name = {{ file }}"}
    told = "SELECT {{ date }} AS day, {{ file }} AS file, {{ load.rows }} AS rows, {{ own.n }} AS n"
    steps = [load, own, {"sql": {"into": "told", "query": told}}]
    inbox(site, root + "/{{ date }}/part.csv", *steps, connections={"bucket": bucket.address})
    days = {f"2024-06-{n:02}": n for n in range(1, 13)}
    for day, n in days.items():
        # The same name in each folder, and two orders of columns.
        rows = "day,n\n" + f"{day},{n}\n" * n if n % 2 else "n;day\n" + f"{n};{day}\n" * n
        put(f"{day}/part.csv", rows.encode())
    for process in [site.spawn("serve", "--roles", "scheduler,worker") for _ in range(2)]:
        process.started()
    wanted = [(f"{root}/{day}/part.csv", n, n * n) for day, n in days.items()]
    assert finished(site, len(days)) == succeeded(file for file, *_ in wanted)
    assert site.rows('SELECT file, "rows", n FROM told ORDER BY day') == wanted


def test_hundreds_of_small_commits_leave_few_files(site):
    inbox(site, "in/*.csv")
    for n in range(200):
        site.write(f"in/{n}.csv", csv(n))
    site.run("run", "inbox")
    assert loaded(site) == list(range(200))
    delta = DeltaTable(site.folder("main") / ".shukei/tables/t")
    assert delta.version() >= 199 and len(delta.file_uris()) <= 32


# Notices


@pytest.fixture
def receiver():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.calls.append((body, dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_runs_and_steps_tell_of_start_success_and_failure_by_signed_webhook_and_mail(
    site, receiver
):
    hook = {"webhook": f"http://127.0.0.1:{receiver.server_port}/hook"}
    always = hook | {"when": ["start", "success", "failure"]}
    sane = {"assert": {"query": "SELECT n FROM t WHERE n < 0", "message": "負の数"}}
    steps = [LOAD | {"notify": hook}, sane | {"notify": always}]
    whole = pipeline(*steps, notify=always | {"email": ["ops@example.com"]})
    site.define(webhooks={"allow": ["127.0.0.1"]}, tables={"t": TABLE}, pipelines={"p": whole})
    site.settings |= {"smtp": "folder:outbox", "mail_from": "shukei@example.com"}
    site.write("good.csv", csv(1))
    site.write("bad.csv", csv(-1))
    site.run("run", "p", "--file", "good.csv", "--date", "2024-06-01")
    site.refusal("run", "p", "--file", "bad.csv", "--date", "2024-06-02")

    verifier = Webhook(site.run("keys", "webhook-secret").strip())
    events = [verifier.verify(*each) for each in receiver.calls]
    assert [(e["data"]["file"], e["type"], e["data"]["step"]) for e in events] == [
        ("good.csv", "pipeline.run.started", None),
        ("good.csv", "pipeline.step.started", "assert"),
        ("good.csv", "pipeline.step.succeeded", "assert"),
        ("good.csv", "pipeline.run.succeeded", None),
        ("bad.csv", "pipeline.run.started", None),
        ("bad.csv", "pipeline.step.started", "assert"),
        ("bad.csv", "pipeline.step.failed", "assert"),
        ("bad.csv", "pipeline.run.failed", "assert"),
    ]
    assert "負の数" in events[-1]["data"]["error"]
    assert len({headers["webhook-id"] for _, headers in receiver.calls}) == len(events)

    files = site.folder("main").glob("outbox/*.eml")
    mails = [message_from_bytes(file.read_bytes(), policy=policy.default) for file in files]
    texts = {mail["subject"]: mail.get_body(["plain"]).get_content() for mail in mails}
    assert len(mails) == 4 and sorted(texts) == [
        "p failed (2024-06-02)",
        "p started (2024-06-01)",
        "p started (2024-06-02)",
        "p succeeded (2024-06-01)",
    ]
    assert "負の数" in texts["p failed (2024-06-02)"]


# Crashes

CAMPAIGNS = 1000
MART = """SELECT {{ date }} AS day, name, title, count(*) AS clicks, sum(n) AS n FROM t
    JOIN campaigns ON campaigns.id = n % 100 WHERE day = {{ date }} GROUP BY name, title"""
DAILY = "SELECT CAST(day AS varchar(10)), name, title, clicks, n FROM {}"


class Nightly:
    """Every kind of step, and what undisturbed runs must give, worked out without Shukei."""

    def __init__(self, site, db):
        self.site, self.db, self.days, self.wanted = site, db, [], []
        self.bucket = Bucket(servers.address("S3"))
        nightly = pipeline(
            {"sync": {"from": "db", "table": "campaigns", "into": "campaigns", "cursor": "turn"}},
            {"load": {"into": "t", "files": self.bucket.url + "/{{ date }}/*.gz"}},
            {"assert": "SELECT * FROM t WHERE n < 0"},
            {"sql": {"into": "daily", "query": MART}},
            {"export": {"table": "daily", "to": "db", "into": "sent", "replace": "date"}},
            {"close": "daily"},
        )
        self.steps = [step["name"] for step in nightly["steps"]]
        site.define(
            connections={"db": db.url, "bucket": self.bucket.address},
            tables={
                "t": TABLE,
                "campaigns": {"key": "id", "history": True},
                "daily": {"time": "day"},
            },
            pipelines={"nightly": nightly},
        )
        db("CREATE TABLE campaigns (id int PRIMARY KEY, title text, turn int)")
        db.insert("campaigns", [(n, "new", 0) for n in range(CAMPAIGNS)])

    def next_day(self, clicks):
        self.days.append(day := f"2024-06-{len(self.days) + 1:02}")
        self.db("UPDATE campaigns SET title = ?, turn = turn + 1", day)
        for part in (0, 1):
            rows = "".join(f"{day},x{n // 2},{n}\n" for n in range(part, clicks, 2))
            self.bucket.put(f"{day}/{part}.gz", gzip.compress(f"day,name,n\n{rows}".encode(), 1))
        self.wanted += [(day, f"x{n}", day, 2, 4 * n + 1) for n in range(clicks // 2)]
        return day

    def assert_undisturbed(self):
        wanted, site = sorted(self.wanted), self.site
        assert sorted(site.rows(DAILY.format("daily"))) == wanted
        assert sorted(self.db(DAILY.format("sent"))) == wanted
        assert site.rows("SELECT count(*) FROM t") == [(2 * len(wanted),)]
        titles = "SELECT title, count(*) FROM {} GROUP BY 1 ORDER BY 1"
        counts = [(day, CAMPAIGNS) for day in self.days]
        assert site.rows(titles.format("campaigns")) == counts[-1:]
        assert site.rows(titles.format("campaigns_history")) == counts
        daily = next(each for each in site.listed("tables", "list") if each["name"] == "daily")
        assert daily["complete_through"] == self.days[-1]
        assert {run["state"] for run in runs(site)} == {"succeeded"}


class JobStore:
    """Holds a process at an exact point of a step, with a trigger that never returns."""

    def __init__(self, site):
        site.run("runs", "list")
        if address := site.settings.get("database"):
            self.db = Database("postgres", servers.with_options(address, {"schema": None}))
            self.db(f"SET search_path = {servers.options_of(address)['schema']}")
            self.db("""CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF EXISTS (SELECT FROM gated WHERE id = (to_jsonb(new) ->> tg_argv[0])::bigint
                    AND point = tg_argv[0]) THEN PERFORM pg_sleep(600); END IF; RETURN new; END $$
                SET search_path FROM CURRENT""")
            start, end = "EXECUTE FUNCTION gate('id')", "EXECUTE FUNCTION gate('job_id')"
        else:
            self.db = Database("sqlite", f"sqlite://{site.folder('main')}/.shukei/jobs.sqlite")
            endless = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x FROM c) SELECT * FROM c"
            self.db(f"CREATE VIEW endless AS {endless}")
            gate = """WHEN EXISTS (SELECT 1 FROM gated WHERE point = '{0}' AND id = new.{0})
                BEGIN SELECT count(*) FROM endless; END"""
            start, end = gate.format("id"), gate.format("job_id")
        self.db("CREATE TABLE gates (point text, pattern text)")
        self.db("""CREATE VIEW gated AS
            SELECT point, CASE point WHEN 'id' THEN batch_id ELSE id END AS id, batch_id
            FROM gates JOIN jobs ON payload LIKE pattern""")
        self.db(f"CREATE TRIGGER starting BEFORE UPDATE ON batches FOR EACH ROW {start}")
        self.db(f"CREATE TRIGGER ending BEFORE INSERT ON outcomes FOR EACH ROW {end}")

    def hold(self, step, day, point):
        """`before` the step is claimed, or else before its success is recorded."""
        pattern = f'%"step":"{step}"%"{day}"%'
        self.db.insert("gates", [("id" if point == "before" else "job_id", pattern)])

    def worker(self):
        """The process id of whoever is running the step."""
        held = "SELECT worker FROM batches JOIN gated ON batches.id = batch_id WHERE state = ?"
        return next((int(name.split("-")[0]) for (name,) in self.db(held, "running")), None)

    def sleepers(self):
        return self.db("""SELECT pid FROM pg_stat_activity JOIN pg_locks USING (pid)
            WHERE wait_event = 'PgSleep' AND relation = 'gates'::regclass""")

    def is_held(self):
        if self.db.kind == "postgres":
            return self.sleepers()
        with self.db.another_session() as other, suppress(sqlite3.OperationalError):
            other("PRAGMA busy_timeout = 200")
            other("BEGIN IMMEDIATE")
            return False
        return self.db("SELECT 1 FROM gated")

    def release(self):
        """After the crash. The dead process's lease is ended, to save waiting for that."""
        self.db("DELETE FROM gates")
        for (pid,) in self.sleepers() if self.db.kind == "postgres" else []:
            self.db("SELECT pg_terminate_backend(?)", pid)
        self.db("UPDATE batches SET wake_at = 0 WHERE state = 'running'")

    def is_idle(self):
        return not self.db("SELECT 1 FROM batches WHERE lane LIKE 'pipeline%'")


def use_services(site, stack):
    database = stack.enter_context(servers.schema())
    site.settings |= {"database": database, "storage": servers.storage("S3")}


@pytest.mark.parametrize(("services", "kind"), [(False, "mariadb"), (True, "postgres")])
def test_a_kill_before_within_or_after_any_step_leaves_no_trace(site, stack, services, kind):
    if services:
        use_services(site, stack)
    nightly = Nightly(site, stack.enter_context(databases.fresh(kind, site.root)))
    store = JobStore(site)
    stack.callback(store.db.close)
    undisturbed = site.steps("nightly", "--date", nightly.next_day(20_000))
    seconds = {step["name"]: step["seconds"] for step in undisturbed}
    for step, point in product(nightly.steps, ["before", "within", "after"]):
        is_long = point == "within" and step in ["load", "sql", "export"]
        day = nightly.next_day(20_000 if is_long else 200)
        store.hold(step, day, point)
        doomed = site.spawn("run", "nightly", "--date", day)
        if point == "within":
            until(f"{step} to start", store.worker, pause=0.002)
            time.sleep(seconds[step] / 2)
        else:
            until(f"the point {point} {step}", store.is_held, pause=0.02)
        assert doomed.poll() is None
        doomed.crash()
        store.release()

        # Each way of going on: a whole rerun, one from the step, and only a worker.
        if point != "before":
            site.run("run", "nightly", "--date", day, *(["--from", step] * (point == "after")))
        if not store.is_idle():
            worker = site.serve("worker")
            until("the interrupted run", store.is_idle, pause=0.02)
            worker.stop()
    nightly.assert_undisturbed()


def test_workers_on_two_hosts_take_over_a_run_from_each_other(site, stack):
    use_services(site, stack)
    nightly = Nightly(site, stack.enter_context(databases.fresh("mariadb", site.root)))
    store = JobStore(site)
    stack.callback(store.db.close)
    api = Api(site.serve("api", host="api").port, site.admin_key())
    workers = [site.serve("worker", host=host) for host in ("one", "two")]
    for step in ["sync", "load", "sql", "export"]:
        store.hold(step, day := nightly.next_day(200), "after")
        api.call("POST", "/v1/pipelines/nightly/runs", {"date": day})
        until(f"the end of {step}", store.is_held, pause=0.02)
        [doomed] = [each for each in workers if each.pid == store.worker()]
        doomed.crash()
        store.release()
        # Its successor has an empty disk.
        workers.append(site.serve("worker", host=f"after-{step}"))
        until("the interrupted run", store.is_idle)
    nightly.assert_undisturbed()


def test_a_rerun_after_a_kill_finishes_the_files_that_were_already_taken(site, stack):
    inbox(site, "in/*.csv")
    store = JobStore(site)
    stack.callback(store.db.close)
    for n in range(3):
        site.write(f"in/{n}.csv", csv(n))
    store.hold("load", "in/1.csv", "before")
    doomed = site.spawn("run", "inbox")
    until("the second file", store.is_held)
    doomed.crash()
    store.release()
    site.run("run", "inbox")
    assert loaded(site) == [0, 1, 2]

"""The Python package against the real server."""

import gzip
import io
import json
import pickle
import socket
import sys
import threading
import types
import zipfile
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import numpy
import openpyxl
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet
import pytest
import tenacity

import shukei
from cluster import Cluster, until

DEFINITION = """
timezone: Asia/Tokyo
services: {smtp: "folder:mail", mail_from: reports@example.com}
tables:
  stats:
    columns:
      {day: date, account: text, campaign: text, ad: int, clicks: int, cost: decimal(2), unit: text}
    account: account
    time: day
    load: replace_days
  everything:
    columns:
      {id: int, name: text, price: "decimal(38, 4)", share: float, ok: bool, day: date,
       at: timestamp}
    load: replace
  notes:
    columns: {account: text, note: text, n: int}
    account: account
    load: append
datasets:
  ads:
    table: stats
    dimensions: {campaign: {sql: campaign, label: {ja: キャンペーン}}, ad: ad, unit: unit}
    metrics:
      clicks: sum(clicks)
      cost: sum(cost)
      cpc: {sql: sum(cost) / sum(clicks), decimals: 2}
      spend: {sql: sum(cost), unit: unit}
  notes: {table: notes, dimensions: {note: note}, metrics: {n: sum(n)}}
"""
# Neither the id nor the largest cost survives a binary float.
BIG_ID = 2**53 + 1
STATS = f"""day,account,campaign,ad,clicks,cost,unit
2026-09-29,a,秋,{BIG_ID},3,9007199254740993.01,JPY
2026-09-30,a,=brand,,0,0.10,USD
2026-09-30,a,007,7,,0.20,USD
2026-09-30,b,other,8,5,1.00,USD
"""
FIELDS = ["day", "campaign", "ad", "clicks", "cost"]
ROWS = [
    (date(2026, 9, 29), "秋", BIG_ID, 3, Decimal("9007199254740993.01")),
    (date(2026, 9, 30), "007", 7, None, Decimal("0.20")),
    (date(2026, 9, 30), "=brand", None, 0, Decimal("0.10")),
]


class Site:
    def __init__(self, cluster, roles):
        self.cluster, self.folder = cluster, cluster.folder("main")
        cluster.run("load", "stats", "-", stdin=STATS)
        self.admin_key = cluster.admin_key()
        self.port = cluster.serve(roles).port
        self.url = f"http://127.0.0.1:{self.port}"
        self.admin = shukei.Client(self.url, self.admin_key)

    def new_key(self):
        """A key has reports and schedules of its own, so tests that share a server do not meet."""
        return self.cluster.run("keys", "create", "--account", "a").strip()


@contextmanager
def running(binary, folder, roles="api,worker", settings=""):
    with Cluster(binary, folder, DEFINITION + settings) as cluster:
        yield Site(cluster, roles)


@pytest.fixture(scope="module")
def site(binary, tmp_path_factory):
    with running(binary, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def own_site(binary, tmp_path):
    with running(binary, tmp_path) as site:
        yield site


@pytest.fixture
def idle_site(binary, tmp_path):
    with running(binary, tmp_path, "api", "limits: {unfinished_reports: 1}") as site:
        yield site


@pytest.fixture
def key(site):
    return site.new_key()


@pytest.fixture
def client(site, key):
    with shukei.Client(site.url, key) as client:
        yield client


def tuples(result):
    return [tuple(row.values()) for row in result.to_arrow().to_pylist()]


# Dataframes


def test_types_reach_every_kind_of_dataframe_intact(client):
    report = client.report("ads", fields=FIELDS)

    assert (report.state, report.rows) == ("succeeded", 3)
    assert tuples(report) == ROWS
    assert report.to_polars().rows() == ROWS
    assert report.to_polars().dtypes[:4] == [polars.Date, polars.String, polars.Int64, polars.Int64]
    frame = report.to_pandas()
    assert list(frame.columns) == FIELDS
    assert frame["ad"].dtype == frame["clicks"].dtype == pandas.ArrowDtype(pa.int64())
    assert frame["ad"].tolist() == [BIG_ID, 7, pandas.NA]
    assert frame["cost"].sum() == Decimal("9007199254740993.31")
    assert duckdb.sql("SELECT max(ad) FROM report").fetchall() == [(BIG_ID,)]


def test_a_report_with_no_rows_keeps_its_columns(client):
    empty = client.report("ads", FIELDS, from_="2020-01-01", to="2020-01-02")

    assert empty.to_arrow().schema == client.report("ads", FIELDS).to_arrow().schema
    assert empty.to_pandas().shape == empty.to_polars().shape == (0, len(FIELDS))


def test_the_total_is_the_last_row_and_only_its_label_changes_a_type(client):
    report = client.report("ads", ["day", "ad", "clicks"], totals=True, limit=1)

    assert tuples(report) == [("2026-09-29", BIG_ID, 3), ("Total", None, 3)]


@pytest.mark.parametrize(
    ("members", "campaigns"),
    [
        ({"from_": date(2026, 9, 30), "to": date(2026, 9, 30)}, ["007", "=brand"]),
        ({"from": "2026-09-29", "to": "2026-09-29"}, ["秋"]),
        ({"filters": [{"field": "clicks", "op": "gt", "values": [0]}]}, ["秋"]),
        ({"filters": [("cost", "eq", Decimal("9007199254740993.01"))]}, ["秋"]),
        ({"filters": [("ad", "in", numpy.array([7, BIG_ID]))]}, ["007", "秋"]),
        ({"filters": [("ad", "eq", numpy.int64(7)), ("campaign", "ne", "秋")]}, ["007"]),
        ({"filters": [("ad", "is_null")], "accounts": {"a"}}, ["=brand"]),
        ({"sort": ["-cost"], "limit": 2, "range": None}, ["秋", "007"]),
    ],
)
def test_members_are_given_as_python_values(client, members, campaigns):
    assert client.report("ads", ["campaign"], **members).to_arrow()[0].to_pylist() == campaigns


def test_datasets_are_listed_with_their_fields(client):
    assert [field["name"] for field in client.datasets()["notes"]["metrics"]] == ["n"]


# Files


@pytest.mark.parametrize("name", ["r.csv", "r.tsv", "r.xml", "r.json", "r.jsonl", "R.CSV"])
def test_a_saved_file_is_what_the_command_line_writes(site, client, tmp_path, name):
    expected = tmp_path / f"expected.{name}"
    site.cluster.run("report", "ads", "--account=a", "--fields", ",".join(FIELDS), "-o", expected)

    assert client.report("ads", FIELDS).save(tmp_path / name).read_bytes() == expected.read_bytes()


def test_one_report_is_saved_in_many_formats(client, tmp_path):
    report = client.report("ads", ["campaign"], encoding="shift_jis", language="ja")
    text = "キャンペーン\n007\n'=brand\n秋\n".encode("shift_jis")
    cells = ["007", "=brand", "秋"]

    assert gzip.decompress(report.save(tmp_path / "r.csv.gz").read_bytes()) == text
    with zipfile.ZipFile(report.save(tmp_path / "r.zip")) as archive:
        assert archive.read(*archive.namelist()) == text
    sheet = openpyxl.load_workbook(report.save(str(tmp_path / "r.xlsx"))).active
    assert [cell.value for cell in sheet["A"]] == ["キャンペーン", *cells]
    assert pyarrow.parquet.read_table(report.save(tmp_path / "r.parquet")) == report.to_arrow()
    assert report.to_arrow().to_pydict() == {"キャンペーン": cells}
    with pytest.raises(ValueError, match=r"'r\.doc' names no format"):
        report.save(tmp_path / "r.doc")
    assert len(list(tmp_path.iterdir())) == 4

    report.delete()
    assert list(client.reports()) == []


def test_a_report_in_the_format_that_was_named_is_built_once(client, tmp_path):
    report = client.report("ads", ["clicks"], format="tsv")

    assert report.save(tmp_path / "r.tsv").read_text() == "clicks\n3\n"
    assert report.save(tmp_path / "r.txt").read_text() == "clicks\n3\n"
    assert [each.id for each in client.reports()] == [report.id]
    assert tuples(report) == [(3,)]


def test_another_format_has_the_same_days_and_is_not_delivered_again(client):
    deliver = {"email": ["a@example.com"]}
    report = client.report("ads", ["clicks"], accounts=["a"], range="yesterday", deliver=deliver)
    report.to_arrow()

    copy, first = (each.details for each in client.reports())
    assert first["request"].get("format", "csv") == "csv"
    assert first["request"]["deliver"]["email"] == deliver["email"]
    assert (copy["request"]["from"], copy["request"]["to"]) == tuple(first["days"].values())
    assert "deliver" not in copy["request"]


def test_another_format_from_newer_data_warns(own_site, tmp_path):
    report = own_site.admin.report("ads", ["clicks"])
    own_site.cluster.run("load", "stats", "-", stdin=STATS.replace(",8,5,", ",8,6,"))

    with pytest.warns(shukei.DataChangedWarning):
        assert report.save(tmp_path / "r.csv").read_text() == "clicks\n9\n"
    assert tuples(report) == [(8,)]


# Errors and settings


def test_errors_carry_the_servers_message(site, client):
    with pytest.raises(shukei.ApiError, match="clicsk.*clicks") as caught:
        client.report("ads", ["clicsk"])
    assert (caught.value.status, caught.value.field) == (422, "fields[0]")
    assert pickle.loads(pickle.dumps(caught.value)).detail == caught.value.detail

    for status, call in [
        (422, lambda: client.report("ads", ["clicks"], limt=1)),
        (403, lambda: client.report("ads", ["clicks"], accounts=["b"])),
        (403, lambda: client.sql("SELECT 1")),
        (403, lambda: client.upload("notes", pa.table({"account": ["a"], "note": ["x"]}))),
        (404, lambda: client.get_report(site.admin.report("ads", ["clicks"]).id)),
        (401, lambda: shukei.Client(site.url, "shk_wrong").datasets()),
    ]:
        with pytest.raises(shukei.ApiError) as caught:
            call()
        assert caught.value.status == status


def test_a_dead_report_raises_with_its_reason(site):
    with pytest.raises(shukei.ReportFailed, match="is dead: .*spend") as caught:
        site.admin.report("ads", ["spend"])

    assert caught.value.report.state == "dead"


def test_the_address_and_the_key_default_to_the_environment(site, key, monkeypatch, tmp_path):
    with pytest.raises(ValueError, match="SHUKEI_URL"):
        shukei.Client()
    monkeypatch.setenv("SHUKEI_URL", f"127.0.0.1:{site.port}/")
    with pytest.raises(ValueError, match="SHUKEI_KEY"):
        shukei.Client()
    monkeypatch.setenv("SHUKEI_KEY", key + "\n")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login someone password else\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    assert tuples(shukei.Client().report("ads", ["clicks"])) == [(3,)]
    assert key not in repr(shukei.Client())


# Waiting


def test_a_wait_that_runs_out_can_be_resumed(idle_site):
    with pytest.raises(shukei.StillRunning, match="still queued") as caught:
        idle_site.admin.report("ads", ["clicks"], timeout=0)

    idle_site.cluster.serve("worker")
    assert tuples(caught.value.report) == [(8,)]


def test_a_cancelled_report_ends_the_wait(idle_site):
    report = idle_site.admin.submit("ads", ["clicks"])
    report.delete()

    with pytest.raises(shukei.ReportFailed, match="cancelled"):
        report.wait()


@pytest.mark.parametrize("place", ["terminal", "notebook", "log"])
def test_progress_is_shown_only_to_people(idle_site, monkeypatch, place):
    screen = io.StringIO()
    screen.isatty = lambda: place == "terminal"
    monkeypatch.setattr(sys, "stderr", screen)
    if place == "notebook":
        shell = types.SimpleNamespace(kernel=object())
        monkeypatch.setitem(
            sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell)
        )
    monkeypatch.setattr(shukei.progress, "QUIET_SECONDS", 0)

    with pytest.raises(shukei.StillRunning):
        shukei.Client(idle_site.url, idle_site.admin_key).report("ads", ["clicks"], timeout=0)

    assert ("Report 1 is queued" in screen.getvalue()) == (place != "log")


# Retries


class FlakyProxy(ThreadingHTTPServer):
    """`faults` maps the end of a path to what goes wrong with each of its next requests."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.target, self.faults, self.seen = target, {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def next_fault(self, path):
        due = (faults for end, faults in self.faults.items() if path.endswith(end) and faults)
        return next(due, [None]).pop(0)


class Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        self.server.seen.append((self.command, path, self.headers.get("Idempotency-Key")))
        fault = self.server.next_fault(path)
        if isinstance(fault, tuple):
            return self.answer(*fault, b"<h1>The proxy says no</h1>")
        upstream = HTTPConnection("127.0.0.1", self.server.target)
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        content = response.read()
        upstream.close()
        headers = {"Content-Type": response.getheader("Content-Type", "")}
        if fault == "gzip":
            self.answer(response.status, {"Content-Encoding": "gzip"}, gzip.compress(content))
        elif fault == "cut":
            self.answer(response.status, headers, content, len(content) // 2)
        elif fault != "lose":
            self.answer(response.status, headers, content)

    do_GET = do_POST = do_DELETE = forward

    def answer(self, status, headers, content, sent=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[:sent])

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(site):
    with FlakyProxy(site.port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    """Records the pauses between attempts, in place of making them."""
    pauses = []
    monkeypatch.setattr(tenacity.nap, "time", types.SimpleNamespace(sleep=pauses.append))
    return pauses


def test_a_report_is_made_once_however_its_answers_are_lost(proxy, key, client, pauses):
    proxy.faults = {"/reports": ["lose", (502, {}), "cut"], "/file": ["cut", "lose", "gzip"]}

    report = shukei.Client(proxy.url, key).report("ads", FIELDS)

    assert tuples(report) == ROWS
    assert len(pauses) == 5
    sent = [idempotency_key for method, _, idempotency_key in proxy.seen if method == "POST"]
    assert len(sent) == 4 and len(set(sent)) == 1
    assert [each.id for each in client.reports()] == [report.id]


def test_the_callers_own_idempotency_key_gives_the_same_report(client):
    first, again = (client.report("ads", FIELDS, idempotency_key="monday") for _ in range(2))

    assert first.id == again.id != client.report("ads", FIELDS).id


def test_retry_after_is_honoured_as_seconds_and_as_a_date(proxy, key, pauses):
    soon = f"{datetime.now(UTC) + timedelta(seconds=290):%a, %d %b %Y %H:%M:%S} GMT"
    proxy.faults = {"/datasets": [(429, {"Retry-After": 40}), (503, {"Retry-After": soon})]}

    assert "ads" in shukei.Client(proxy.url, key).datasets()
    assert pauses[0] == 40 and 40 < pauses[1] <= 290


def test_the_servers_own_limit_is_waited_out(idle_site, monkeypatch):
    client = shukei.Client(idle_site.url, idle_site.new_key())
    first = client.submit("ads", ["clicks"])
    pauses = []

    def make_room(seconds):
        pauses.append(seconds)
        first.delete()

    monkeypatch.setattr(tenacity.nap, "time", types.SimpleNamespace(sleep=make_room))

    assert client.submit("ads", ["cost"]).state == "queued"
    assert len(pauses) == 1 and pauses[0] >= 1


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [((503, {}), 3), ((500, {}), 1), ((422, {}), 1), ((429, {"Retry-After": 3600}), 1)],
)
def test_retries_end_and_only_passing_faults_get_them(proxy, key, pauses, fault, attempts):
    proxy.faults = {"/datasets": [fault] * 9}

    with pytest.raises(shukei.ApiError, match="The proxy says no"):
        shukei.Client(proxy.url, key, retries=2).datasets()
    assert len(proxy.seen) == attempts


def test_a_server_that_is_down_is_unreachable(pauses):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(shukei.Unreachable, match=url):
            shukei.Client(url, "shk_any", retries=2).datasets()

    assert len(pauses) == 2


def test_a_download_that_is_cut_short_leaves_the_old_file(proxy, key, pauses, tmp_path):
    report = shukei.Client(proxy.url, key, retries=1).report("ads", ["clicks"], format="csv")
    (path := tmp_path / "r.csv").write_text("old")
    proxy.faults = {"/file": ["cut"] * 3}

    with pytest.raises(shukei.Unreachable):
        report.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    assert report.save(path).read_text() == "clicks\n3\n"


def test_an_upload_whose_answer_is_lost_is_loaded_once(site, proxy, pauses):
    proxy.faults = {"/files": [(503, {}), "lose"]}
    rows = pa.table({"account": ["lost"], "note": ["once"], "n": [1]})

    shukei.Client(proxy.url, site.admin_key).upload("notes", rows)

    assert len(pauses) == 2
    assert tuples(site.admin.report("notes", ["n"], accounts=["lost"])) == [(1,)]


def test_a_schedule_is_never_run_twice_and_deleting_survives_a_lost_answer(proxy, key, pauses):
    schedules = shukei.Client(proxy.url, key).schedules
    schedule = schedules.save("once", "0 6 * * *", {"dataset": "ads", "fields": ["clicks"]})
    proxy.faults = {"/run": [(429, {}), "lose"]}

    with pytest.raises(shukei.Unreachable):
        schedule.run()
    assert len(list(schedule.reports())) == 1

    proxy.faults = {"": ["lose"]}
    schedule.delete()
    with pytest.raises(shukei.ApiError, match="404"):
        schedule.delete()


# Schedules


def test_a_schedule_is_saved_paused_run_and_deleted(client):
    report = {"dataset": "ads", "fields": ["clicks"], "filters": [("campaign", "eq", "秋")]}
    client.schedules.save("朝 a?", "0 5 * * *", report)
    client.schedules.save("朝 a?", "0 6 * * *", report, timezone="Asia/Tokyo")
    schedule = client.schedules.get("朝 a?")

    times = schedule.next_times(2, after=datetime(2026, 10, 1, tzinfo=UTC))
    assert times == [datetime(2026, 10, day, 21, tzinfo=UTC) for day in (1, 2)]
    assert schedule.pause().paused and not schedule.resume().paused
    assert schedule.run() == 1
    assert [tuples(report) for report in schedule.reports()] == [[(3,)]]
    schedule.delete()
    assert list(client.schedules.list()) == []


def test_a_schedule_is_not_mistaken_for_one_that_is_named_like_its_id(client):
    report = {"dataset": "ads", "fields": ["clicks"]}
    first = client.schedules.save("first", "0 6 * * *", report)
    client.schedules.save(str(first.id), "0 6 * * *", report)

    first.delete()

    assert [each.name for each in client.schedules.list()] == [str(first.id)]


def test_lists_go_on_past_their_first_page(site, tmp_path):
    report = {"dataset": "ads", "fields": ["clicks"]}
    names = [f"page-{number}" for number in range(105)]
    lines = [json.dumps({"name": name, "cron": "0 6 * * *", "report": report}) for name in names]
    (file := tmp_path / "schedules.jsonl").write_text("\n".join(lines))
    site.cluster.run("schedules", "import", file)

    assert sorted(each.name for each in site.admin.schedules.list("page-")) == sorted(names)


# Uploads

EVERYTHING = pa.table(
    {
        "id": [BIG_ID, None],
        "name": ["null", None],
        "price": pa.array([Decimal("123456789012345678901234.5678"), None], pa.decimal128(38, 4)),
        "share": [0.1, None],
        "ok": [True, None],
        "day": [date(2026, 9, 30), None],
        "at": [datetime(2026, 9, 30, 1, 2, 3, 456789, UTC), None],
    }
)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_reader(),
        lambda table: table.to_pandas(types_mapper=pandas.ArrowDtype),
        polars.from_arrow,
        lambda table: polars.from_arrow(table).cast({"name": polars.Categorical}),
    ],
    ids=["arrow", "reader", "pandas", "polars", "polars categories"],
)
def test_a_dataframe_comes_back_as_it_was_uploaded(site, convert):
    site.admin.upload("everything", EVERYTHING.slice(1, 1).set_column(0, "id", [[0]]))
    rows = EVERYTHING.set_column(3, "share", [[0.1, 0.2]])

    load = site.admin.upload("everything", convert(rows))

    assert (load.rows_added, load.rows_removed) == (2, 1)
    back = site.admin.sql("SELECT * FROM everything ORDER BY id")
    assert back.to_arrow().to_pylist() == rows.to_pylist()


def test_pandas_own_types_and_named_indexes_are_uploaded(site):
    frame = pandas.DataFrame(
        {
            "id": [1, None],
            "name": pandas.Categorical(["x", "y"]),
            "price": [0.1, 19.99],
            "share": [0.5, float("nan")],
            "ok": [True, False],
            "day": pandas.to_datetime(["2026-09-29", "2026-09-30"]),
            "at": pandas.to_datetime(["2026-09-30 09:00", None]).as_unit("ns"),
        }
    )

    site.admin.upload("everything", frame.set_index("name"))

    in_tokyo = datetime(2026, 9, 30, tzinfo=UTC)
    assert tuples(site.admin.sql("SELECT * FROM everything ORDER BY name")) == [
        (1, "x", Decimal("0.1"), 0.5, True, date(2026, 9, 29), in_tokyo),
        (None, "y", Decimal("19.99"), None, False, date(2026, 9, 30), None),
    ]


def test_dataframes_append_and_a_repeat_changes_nothing(site):
    def upload(n):
        frame = pandas.DataFrame({"note": ["x"], "n": [n]}, index=[41])
        return site.admin.upload("notes", frame, set={"account": "appends"})

    first, second, repeat = upload(1), upload(2), upload(1)

    assert (first.rows_added, first.notes, second.version) == (1, [], first.version + 1)
    assert (repeat.version, repeat.rows_added, len(repeat.skipped)) == (None, 0, 1)
    assert tuples(site.admin.report("notes", ["n"], accounts=["appends"])) == [(3,)]


def test_a_bad_row_in_a_file_is_named_or_left_out(site, tmp_path):
    (file := tmp_path / "メモ.csv").write_text("account,note,n\nfile,good,1\nfile,bad,many\n")

    with pytest.raises(shukei.ApiError, match="メモ.csv.*3.*many"):
        site.admin.upload("notes", file)
    load = site.admin.upload("notes", str(file), max_bad_rows=1)
    assert (load.rows_added, load.bad_rows) == (1, 1)
    with pytest.raises(TypeError, match="pandas, Polars or Arrow"):
        site.admin.upload("notes", [{"n": 1}])


# SQL


def test_sql_gives_dataframes_and_files(site, tmp_path):
    query = f"SELECT {', '.join(FIELDS)} FROM stats WHERE account = 'a' ORDER BY day, campaign"
    result = site.admin.sql(query)

    assert result.to_polars().rows() == ROWS
    assert result.save(tmp_path / "q.csv").read_text() == site.cluster.run("sql", query)
    with pytest.raises(shukei.ApiError, match="nowhere"):
        site.admin.sql("SELECT * FROM nowhere")


def test_a_query_that_fails_late_is_an_error_and_not_a_short_result(site):
    with pytest.raises(shukei.ApiError, match="zero") as caught:
        site.admin.sql("SELECT 1 / (50000 - value) FROM generate_series(1, 50000)")

    assert caught.value.status == 422


def test_as_of_reads_the_tables_as_they_were(own_site):
    def later(moment):
        return until("the clock", lambda: (now := datetime.now(UTC)) > moment and now, pause=0.001)

    # Versions are timed to the millisecond.
    step = timedelta(milliseconds=2)
    before = later(datetime.now(UTC) + step)
    later(before + step)
    own_site.cluster.run("load", "stats", "-", stdin=STATS.replace(",8,5,", ",8,6,"))
    admin, query = own_site.admin, "SELECT sum(clicks) FROM stats"

    assert tuples(admin.sql(query)) == tuples(admin.report("ads", ["clicks"])) == [(9,)]
    assert tuples(admin.sql(query, as_of=before)) == [(8,)]
    assert tuples(admin.report("ads", ["clicks"], as_of=before)) == [(8,)]

"""Input past each limit is refused by name, by one server under a cap on memory.

After every test the tables are unchanged, and both customers still get their own right report.
"""

import gzip
import io
import json
import re
import resource
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import NamedTuple

import pytest

from client import Api
from cluster import Cluster, Process, until

MIB = 1 << 20
MEMORY = 2048 * MIB
DEFINITION = """
tables:
  stats:
    columns: {day: date, account: text, campaign: text, clicks: int}
    account: account
    time: day
    load: append
datasets:
  ads: {table: stats, dimensions: {campaign: campaign}, metrics: {clicks: sum(clicks)}}
services: {smtp: "folder:mail", mail_from: reports@example.com}
limits: {schedules: 2}
"""
HEADER = b"day,account,campaign,clicks\n"
ROWS = b"2026-09-29,a,sale,1\n2026-09-30,a,sale,2\n2026-09-30,b,brand,40\n"
GOOD_ROW = b"2026-10-01,b,brand,500\n"
GOOD_EVENT = b'{"day": "2026-10-01", "account": "b", "campaign": "brand", "clicks": 500}\n'
REPORT = {"dataset": "ads", "fields": ["campaign", "clicks"]}
SCHEDULE = {"name": "daily", "cron": "0 6 1 1 *", "report": REPORT}


class Answer(NamedTuple):
    status: int
    text: str
    retry_after: str | None

    def refuses(self, status, cause):
        assert self.status == status and re.search(cause, self.text), (
            self.status,
            self.text[:1000],
        )
        assert len(self.text) < 10_000, "the answer repeats the input"


class Client(Api):
    def ask(self, path, body=None, method="POST", **headers):
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=90)) as connection:
            # A server may answer before it has read everything.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(
                    method, path, content, named | {"authorization": f"Bearer {self.key}"}
                )
            answer = connection.getresponse()
            return Answer(answer.status, answer.read().decode(), answer.getheader("retry-after"))

    def upload(self, name, content):
        return self.ask(f"/v1/tables/stats/files?name={name}", content)


class Site(NamedTuple):
    cluster: Cluster
    server: Process
    admin: Client
    a: Client
    b: Client

    def define(self, text):
        """Replaces the file in one step, so that the server never reads half of it."""
        draft = self.cluster.root / "draft.yaml"
        draft.write_text(text)
        draft.replace(self.cluster.folder("main") / "shukei.yaml")

    def serves_b(self):
        assert self.b.fetch(REPORT) == b"campaign,clicks\nbrand,40\n"


@pytest.fixture(scope="module")
def running(binary, tmp_path_factory):
    with Cluster(binary, tmp_path_factory.mktemp("limits"), DEFINITION) as cluster:
        cluster.run("load", "stats", "-", stdin=(HEADER + ROWS).decode())
        keys = [cluster.run("keys", "create", "--account", name).strip() for name in "ab"]
        yield cluster, [cluster.admin_key(), *keys], []


@pytest.fixture
def site(running):
    cluster, keys, servers = running
    # A test that kills the server fails alone.
    if not servers or servers[-1].poll() is not None:
        servers.append(cluster.serve("api,scheduler,worker,stream"))
        resource.prlimit(servers[-1].pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
    site = Site(cluster, servers[-1], *(Client(servers[-1].port, key) for key in keys))
    versions = site.admin.call("GET", "/v1/tables/stats/versions")
    yield site
    assert site.server.poll() is None, site.server.log.read_text()[-1000:]
    site.serves_b()
    assert site.a.fetch(REPORT) == b"campaign,clicks\nsale,3\n"
    assert site.admin.call("GET", "/v1/tables/stats/versions") == versions


def cases(**named):
    return [pytest.param(*case, id=name) for name, case in named.items()]


def texts(count):
    return [f"v{number}" for number in range(count)]


def among(count):
    return {"field": "campaign", "op": "in", "values": ["sale", *texts(count - 1)]}


# Requests


@pytest.mark.parametrize("path", ["/v1/reports", "/v1/preview", "/v1/schedules"])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_body(site, path, is_chunked):
    body = json.dumps(REPORT).encode().ljust(MIB + 1)

    site.a.ask(path, [body] if is_chunked else body).refuses(413, "at most 1048576 bytes")


def test_a_customers_body_of_schedules_is_not_an_admins(site):
    site.a.ask("/v1/schedules", b"\n" * (MIB + 1), "PUT").refuses(413, "at most 1048576 bytes")


def test_a_large_body_of_events(site):
    events = GOOD_EVENT.ljust(16 * MIB + 1)

    site.admin.ask("/v1/tables/stats/events", events).refuses(413, "at most 16777216 bytes")


@pytest.mark.parametrize(
    ("members", "cause"),
    cases(
        fields=({"fields": texts(501)}, "501 is more than the limit of 500"),
        filters=({"filters": [among(1)] * 501}, "501 is more than the limit of 500"),
        sort_keys=({"sort": ["clicks"] * 501}, "501 is more than the limit of 500"),
        values=({"filters": [among(10_001)]}, "10001 is more than the limit of 10000"),
        accounts=({"accounts": ["a"] * 10_001}, "10001 is more than the limit of 10000"),
    ),
)
@pytest.mark.parametrize("path", ["/v1/reports", "/v1/preview", "/v1/schedules"])
def test_a_long_list(site, path, members, cause):
    report = REPORT | members
    body = SCHEDULE | {"report": report} if path == "/v1/schedules" else report

    answer = site.a.ask(path, body)

    answer.refuses(422, cause)
    assert json.loads(answer.text)["field"].endswith(*members)


@pytest.mark.parametrize(
    "members",
    cases(
        filters=({"filters": [among(2)] * 500},),
        sort_keys=({"sort": ["clicks"] * 500},),
        values=({"filters": [among(10_000)]},),
        accounts=({"accounts": ["a"] * 10_000},),
    ),
)
def test_a_list_at_its_limit_is_served(site, members):
    assert site.a.fetch(REPORT | members) == b"campaign,clicks\nsale,3\n"


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    cases(
        name=("/v1/schedules", SCHEDULE | {"name": "n" * 201}, "200 bytes"),
        cron=("/v1/schedules", SCHEDULE | {"cron": "0," * 100 + "0 6 * * *"}, "200 bytes"),
        accounts_of_a_key=("/v1/keys", {"accounts": texts(10_001)}, "10000 accounts"),
        name_of_a_key=("/v1/keys", {"admin": True, "name": "n" * 201}, "200 bytes"),
        source=("/v1/tables/stats/events?source=" + "s" * 201, GOOD_EVENT, "200 bytes"),
        addresses=(
            "/v1/reports",
            REPORT
            | {"accounts": ["a"], "deliver": {"email": [f"{n}@example.com" for n in texts(51)]}},
            "50 addresses",
        ),
        webhook=(
            "/v1/reports",
            REPORT
            | {"accounts": ["a"], "deliver": {"webhook": "http://127.0.0.1:1/" + "p" * 2048}},
            "2048 bytes",
        ),
        message=("/v1/bus/notes/messages", {"bodies": ["m" * 900_001]}, "900000 bytes"),
    ),
)
def test_a_long_value(site, path, body, cause):
    site.admin.ask(path, body).refuses(422, cause)


def test_a_long_idempotency_key(site):
    site.a.ask("/v1/reports", REPORT, idempotency_key="k" * 201).refuses(422, "200 bytes")


def test_too_many_schedules(site):
    answers = [site.a.ask("/v1/schedules", SCHEDULE | {"name": name}) for name in texts(3)]

    answers[-1].refuses(409, "2 schedules")
    assert len(json.loads(site.a.call("GET", "/v1/schedules"))["items"]) == 2
    site.b.call("POST", "/v1/schedules", SCHEDULE)


def test_too_many_requests(site):
    def flood():
        with ThreadPoolExecutor(8) as pool:
            answers = pool.map(lambda _: site.a.ask("/v1/datasets", method="GET"), range(24))
            return [answer for answer in answers if answer.status != 200]

    site.define(DEFINITION.replace("schedules: 2", "requests_per_second: 3"))
    try:
        for answer in until("a refusal", flood):
            answer.refuses(429, "3 requests a second")
            assert answer.retry_after == "1"
        site.serves_b()
    finally:
        site.define(DEFINITION)
        until("the limit to be lifted", lambda: not flood())


# Nesting

DEEP = 100_000
TOO_DEEP = "(?i)deep|depth|recursion|limit"


@pytest.mark.parametrize(
    "nested", ["[" * DEEP + "]" * DEEP, '{"a":' * DEEP + "1" + "}" * DEEP], ids=["lists", "objects"]
)
def test_deep_json_in_a_request(site, nested):
    body = json.dumps(REPORT | {"filters": [among(1)]}).replace('"sale"', nested)

    site.a.ask("/v1/reports", body.encode()).refuses(422, TOO_DEEP)


def test_deep_json_in_a_file(site):
    line = GOOD_EVENT.replace(b"500", b"[" * DEEP + b"]" * DEEP)

    site.admin.upload("deep.jsonl", GOOD_EVENT + line).refuses(422, "line 2")


def test_deep_json_in_an_event(site):
    receipt = site.admin.send_events("stats", GOOD_EVENT.replace(b"500", b"[" * DEEP + b"]" * DEEP))

    assert (receipt["accepted"], receipt["rejected"]) == (0, 1)
    assert "clicks" in str(receipt["problems"])


DEEP_SQL = cases(
    brackets=("(" * DEEP + "clicks" + ")" * DEEP,),
    calls=("abs(" * DEEP + "clicks" + ")" * DEEP,),
    sums=("clicks" + "+1" * DEEP,),
    casts=("clicks" + "::int" * DEEP,),
)


@pytest.mark.parametrize("expression", DEEP_SQL)
def test_deep_sql_in_a_query(site, expression):
    site.admin.ask("/v1/sql", {"query": f"SELECT {expression} FROM stats"}).refuses(422, TOO_DEEP)


def test_a_long_union(site):
    site.admin.ask("/v1/sql", {"query": "SELECT 1" + " UNION SELECT 1" * 60_000}).refuses(
        422, TOO_DEEP
    )


REFUSED_EDIT = "the edited shukei.yaml is refused, and the old one stays in force"


def assert_the_edit_is_refused(site, text, cause):
    def complaints():
        assert site.server.poll() is None
        return len(site.server.logged(REFUSED_EDIT))

    earlier = complaints()
    # The server does not repeat a complaint, so each is about another line.
    site.define("\n" * 100 * earlier + text)
    try:
        checked = site.cluster.attempt("check")
        assert checked.returncode == 1 and re.search(cause, checked.stderr), checked.stderr[:1000]
        until("the server to refuse it", lambda: complaints() > earlier)
        site.serves_b()
    finally:
        site.define(DEFINITION)


@pytest.mark.parametrize("expression", DEEP_SQL)
def test_deep_sql_in_a_metric(site, expression):
    edited = DEFINITION.replace("sum(clicks)", f'"sum({expression})"')

    assert_the_edit_is_refused(site, edited, TOO_DEEP)


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    cases(
        brackets=("timezone: " + "[" * DEEP + "]" * DEEP, TOO_DEEP),
        dashes=("timezone:\n" + "- " * DEEP + "x", TOO_DEEP),
        aliases=(ALIASES, "budget|aliases|limit"),
    ),
)
def test_deep_yaml(site, text, cause):
    assert_the_edit_is_refused(site, DEFINITION + text, cause)


# Files. Each starts with a good row, which must not be kept.


@pytest.mark.parametrize(
    ("name", "start", "filler", "count", "cause"),
    cases(
        line=("a.csv", HEADER + GOOD_ROW + b"2026-10-01,b,", b"x", 40 * MIB, "over 16 MiB"),
        quote=("a.csv", HEADER + GOOD_ROW + b'2026-10-01,b,"', b"x\n", 20 * MIB, "over 16 MiB"),
        json_line=("a.jsonl", GOOD_EVENT + b'{"campaign": "', b"x", 17 * MIB, "over 16 MiB"),
        cells=("a.csv", HEADER + GOOD_ROW, b"1,", 20_000, "over 16384 cells"),
        header=("a.csv", HEADER.strip(), b",x", 20_000, "over 16384 cells"),
    ),
)
def test_a_long_row(site, name, start, filler, count, cause):
    site.admin.upload(name, start + filler * count + b"1\n").refuses(422, cause)


def test_too_many_keys_in_json_lines(site):
    wide = json.dumps(dict.fromkeys(texts(16_385), 1)).encode()

    site.admin.upload("a.jsonl", GOOD_EVENT + wide).refuses(422, "over 16384 different keys")


def unpacking(start, filler, end=b""):
    """512 MiB in pieces. They pack into about 0.6 MiB, which may unpack to 400."""
    return [start, *[filler * (MIB // len(filler))] * 512, end]


def workbook(**pieces):
    namespace = b'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    relations = b"http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def relation(kind, target):
        return [
            b'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
            b'<Relationship Id="r" Type="%b/%b" Target="%b"/></Relationships>'
            % (relations, kind, target)
        ]

    def row(line):
        cells = (b'<c t="inlineStr"><is><t>%b</t></is></c>' % cell for cell in line.split(b","))
        return b"<row>%b</row>" % b"".join(cells)

    parts = {
        "_rels/.rels": relation(b"officeDocument", b"xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": relation(b"worksheet", b"worksheets/sheet1.xml"),
        "xl/workbook.xml": [
            b'<workbook %b xmlns:r="%b"><sheets><sheet name="a" sheetId="1" r:id="r"/></sheets>'
            b"</workbook>" % (namespace, relations)
        ],
        "xl/worksheets/sheet1.xml": [
            b"<worksheet %b><sheetData>" % namespace,
            *map(row, (HEADER + GOOD_ROW).splitlines()),
            *pieces.get("rows", []),
            b"</sheetData></worksheet>",
        ],
        "xl/sharedStrings.xml": [b"<sst %b>" % namespace, *pieces.get("strings", []), b"</sst>"],
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            with archive.open(name, "w") as file:
                file.writelines(part)
    return packed.getvalue()


def test_a_workbook_with_too_many_cells(site):
    wide = workbook(rows=[b"<row>", b"<c><v>1</v></c>" * 16_385, b"</row>"])

    site.admin.upload("a.xlsx", wide).refuses(422, "over 16384 cells")


def test_a_gzip_file_that_unpacks_to_too_much(site):
    pieces = unpacking(HEADER + GOOD_ROW, b"2026-10-01,b,%b,1\n" % (b"x" * 100_000))
    packed = {piece: gzip.compress(piece) for piece in set(pieces)}

    site.admin.upload("a.csv.gz", b"".join(map(packed.get, pieces))).refuses(422, "unpacks to")


@pytest.mark.parametrize(
    ("part", "start", "end"),
    cases(
        cell=("rows", b'<row><c t="inlineStr"><is><t>', b"</t></is></c></row>"),
        shared_string=("strings", b"<si><t>", b"</t></si>"),
    ),
)
def test_a_workbook_that_unpacks_to_too_much(site, part, start, end):
    packed = workbook(**{part: unpacking(start, b"x", end)})

    site.admin.upload("a.xlsx", packed).refuses(422, "unpacks to")


def test_a_workbook_that_understates_what_it_unpacks_to(site):
    packed = workbook(strings=unpacking(b"<si><t>", b"x", b"</t></si>"))
    size = max(part.file_size for part in zipfile.ZipFile(io.BytesIO(packed)).infolist())
    packed = packed.replace(size.to_bytes(4, "little"), (1000).to_bytes(4, "little"))

    site.admin.upload("a.xlsx", packed).refuses(422, "larger than its declared")

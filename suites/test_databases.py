"""`sync` and `export` on PostgreSQL and MariaDB, which `.ci/servers` runs, and on SQLite."""

import json
import random
import socket
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import pytest

import databases
import servers
from cluster import until
from databases import KINDS, Site, pipeline

NOON = datetime(2024, 6, 1, 12)
MINUTE, MICROSECOND = timedelta(minutes=1), timedelta(microseconds=1)
BATCH = 8192
SECRET = "hunter2secret"

on_servers = pytest.mark.parametrize("db", ["postgres", "mariadb"], indirect=True)
on_all = pytest.mark.parametrize("db", KINDS, indirect=True)
on_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)
on_mariadb = pytest.mark.parametrize("db", ["mariadb"], indirect=True)


@pytest.fixture
def fresh(tmp_path):
    with ExitStack() as stack:
        yield lambda kind: stack.enter_context(databases.fresh(kind, tmp_path))


@pytest.fixture
def db(request, fresh):
    return fresh(request.param)


@pytest.fixture
def site(binary, tmp_path, fresh):
    # It comes after `fresh`, so that its processes are gone before their databases are dropped.
    with Site(binary, tmp_path, "") as site:
        yield site


def syncing(site, db, own=None, zone="UTC", **options):
    """The pipeline `copy` syncs the database's `t` into Shukei's."""
    step = {"from": "db", "table": "t", "into": "t"} | options
    site.define(
        timezone=zone,
        connections={"db": db.url},
        tables={"t": {"key": "id"} if own is None else own},
        pipelines={"copy": pipeline({"sync": step})},
    )


def cursored(site, db, kind, rows, **options):
    db(f"CREATE TABLE t (id bigint PRIMARY KEY, n int, at {kind})")
    db.insert("t", rows)
    syncing(site, db, cursor="at", **options)
    site.run("run", "copy")


def synced(site, *words):
    """How many rows were read, and each id's `n` afterwards."""
    [step] = site.steps("copy", *words)
    return step["rows"], site.rows("SELECT id, n FROM t ORDER BY id")


def source(db):
    return db("SELECT id, n FROM t ORDER BY id")


# Cursors


@on_servers
def test_more_ties_than_a_batch_holds_null_cursors_and_same_value_updates_are_all_copied(site, db):
    ties = [(n, 0, NOON) for n in range(2 * BATCH + 1)]
    old = [(-n, 0, NOON - MINUTE) for n in range(2, 50)]
    cursored(site, db, db.zoned, [*ties, *old, (-1, 0, None)], lookback="1s")
    db("UPDATE t SET n = 1, at = at WHERE id IN (-1, 0, ?, ?)", BATCH, 2 * BATCH)
    db.insert("t", [(100_000, 2, NOON), (100_001, 3, None)])
    assert synced(site) == (len(ties) + 3, source(db))


@on_servers
@pytest.mark.parametrize("caught_by", ["--full", "reconcile"])
def test_a_late_commit_is_caught_within_the_lookback_and_else_by_a_whole_reading(
    site, db, caught_by
):
    cursored(site, db, db.zoned, [(1, 0, NOON - 60 * MINUTE)])
    with db.another_session() as slow:
        slow("BEGIN")
        slow.insert("t", [(2, 0, NOON - 5 * MINUTE), (3, 0, NOON - 6 * MINUTE)])
        db.insert("t", [(4, 0, NOON)])
        assert synced(site)[1] == [(1, 0), (4, 0)]
        slow("COMMIT")
    assert synced(site)[1] == [(1, 0), (2, 0), (4, 0)]

    if caught_by == "reconcile":
        syncing(site, db, cursor="at", reconcile="1s")
        until("a whole reading", lambda: site.steps("copy")[0]["note"] == "read whole", 30)
    else:
        site.run("run", "copy", "--full")
    assert synced(site)[1] == source(db)


@on_servers
@pytest.mark.parametrize("kind", ["zoned", "zoneless"])
def test_a_cursor_keeps_its_microseconds(site, db, kind):
    last = NOON + 999_501 * MICROSECOND
    edge = last - timedelta(seconds=1)
    rows = [(1, 0, edge - MICROSECOND), (2, 0, edge), (3, 0, last)]
    cursored(site, db, getattr(db, kind), rows, lookback="1s")
    db("UPDATE t SET n = 1, at = at")
    assert synced(site) == (2, [(1, 0), (2, 1), (3, 1)])
    assert site.rows("SELECT max(at) FROM t") == [(last.replace(tzinfo=UTC),)]


@on_all
@pytest.mark.parametrize("change", ["2024-03-10T07:00Z", "2024-11-03T06:00Z"])
def test_a_zoneless_cursor_loses_nothing_when_the_clocks_change(site, db, change):
    def row(minutes):
        moment = datetime.fromisoformat(change) + minutes * MINUTE
        return minutes, 0, moment.astimezone(ZoneInfo("America/New_York")).strftime("%F %T")

    cursored(site, db, db.zoneless, [row(-1)], zone="America/New_York")
    # The second row of a pair committed late, but within the lookback.
    for minutes in ([1], [2, -2], [59], [61, 58]):
        db.insert("t", map(row, minutes))
        site.run("run", "copy")
    assert site.rows("SELECT id, n FROM t ORDER BY id") == source(db)


@pytest.mark.parametrize(
    ("db", "kind", "top"),
    [
        ("postgres", "bigint", 2**63 - 1),
        ("postgres", "numeric(30, 0)", 10**30 - 1),
        ("mariadb", "bigint", 2**63 - 1),
        ("mariadb", "bigint unsigned", 2**64 - 1),
    ],
    indirect=["db"],
)
def test_a_whole_number_cursor_is_exact_beyond_what_a_float_holds(site, db, kind, top):
    cursored(site, db, kind, [(n, 0, top - n) for n in (1, 3, 4)], lookback=2)
    db("UPDATE t SET n = 1")
    db.insert("t", [(0, 1, top)])
    assert synced(site) == (3, [(0, 1), (1, 1), (3, 1), (4, 0)])


@on_servers
@pytest.mark.parametrize(
    ("kind", "values"),
    [("date", ["2024-01-01", "2024-06-01", "2024-06-02"]), ("varchar(9)", ["A", "Z", "a"])],
)
def test_dates_and_texts_are_cursors_whatever_the_collation(site, db, kind, values):
    cursored(site, db, kind, [(0, 0, values[0]), (1, 0, values[1])])
    db("UPDATE t SET n = 1 WHERE id = 1")
    db.insert("t", [(2, 0, values[2])])
    assert synced(site) == (2, source(db))


@on_postgres
def test_a_corrected_zone_applies_to_every_row(site, db):
    times = [NOON - timedelta(30), NOON]
    cursored(site, db, db.zoneless, [(1, 0, times[0]), (2, 0, times[1])], zone="Asia/Tokyo")
    syncing(site, db, zone="Asia/Tokyo", cursor="at", timezone="UTC")
    site.run("run", "copy")
    assert site.rows("SELECT at FROM t ORDER BY id") == [(at.replace(tzinfo=UTC),) for at in times]


@on_servers
def test_a_cursor_in_the_future_hides_no_later_change(site, db):
    cursored(site, db, db.zoneless, [(1, 0, datetime(2999, 1, 1))])
    db.insert("t", [(2, 0, datetime.now(UTC).replace(tzinfo=None))])
    assert synced(site)[1] == source(db)


@on_servers
def test_a_sync_that_fails_keeps_neither_its_rows_nor_its_cursor(site, db):
    db(f"CREATE TABLE t (id bigint PRIMARY KEY, n decimal(9, 1), at {db.zoned})")
    db.insert("t", [(0, 0, NOON)])
    syncing(site, db, cursor="at", types={"n": "int"})
    site.run("run", "copy")
    db.insert("t", [(n, n, NOON + n * MINUTE) for n in range(1, BATCH + 100)])
    db.insert("t", [(99_999, 0.5, NOON + 99_999 * MINUTE)])
    for words in ([], ["--full"]):
        assert "`n` is int, which cannot hold 0.5" in site.refusal("run", "copy", *words)
    assert site.rows("SELECT id FROM t") == [(0,)]
    db("DELETE FROM t WHERE id = 99999")
    assert synced(site)[1] == source(db)


# Deletes, refreshes, columns and keys


@on_servers
@pytest.mark.parametrize("deletes", ["keep", "remove"])
def test_deleted_rows_go_only_if_the_step_says_so(site, db, deletes):
    cursored(site, db, db.zoned, [(1, 0, NOON), (2, 0, NOON)], deletes=deletes)
    for doomed in (1, 2):
        db("DELETE FROM t WHERE id = ?", doomed)
        assert synced(site, "--full")[1] == ([(1, 0), (2, 0)] if deletes == "keep" else source(db))


@on_servers
def test_a_refresh_that_fails_leaves_the_old_table_and_an_empty_source_empties_it(site, db):
    db("CREATE TABLE base (id int PRIMARY KEY, n int)")
    # The server itself fails, at the first row whose `n` is 1, after it has sent several batches.
    twice = "SELECT 0 FROM (SELECT 1 AS x UNION ALL SELECT 2) two WHERE x <= base.n + 1"
    db(f"CREATE VIEW t AS SELECT id, ({twice}) AS n FROM base")
    db.insert("base", [(0, 0)])
    syncing(site, db, own={})
    site.run("run", "copy")

    db.insert("base", [(n, int(n == 3 * BATCH)) for n in range(1, 3 * BATCH + 1)])
    assert "more than" in site.refusal("run", "copy")
    db("DROP VIEW t")
    assert "no such table" in site.refusal("run", "copy")
    assert site.rows("SELECT id, n FROM t") == [(0, 0)]
    db("CREATE TABLE t (id int, n int)")
    assert synced(site) == (0, [])


@on_servers
def test_a_new_column_is_added_and_a_retyped_or_removed_one_stops_the_step(site, db):
    cursored(site, db, db.zoned, [(1, 5, NOON - 99 * MINUTE), (2, 6, NOON)])
    db("ALTER TABLE t ADD COLUMN extra int DEFAULT 7")
    site.run("run", "copy")
    assert site.rows("SELECT id, extra FROM t ORDER BY id") == [(1, 7), (2, 7)]

    retype = "ALTER n TYPE" if db.kind == "postgres" else "MODIFY n"
    db(f"ALTER TABLE t {retype} bigint")
    assert synced(site)[1] == [(1, 5), (2, 6)], "a wider whole number is still one"
    db(f"ALTER TABLE t {retype} text")
    assert "`n` is int here, but is now text" in site.refusal("run", "copy")
    assert synced(site, "--full")[1] == [(1, "5"), (2, "6")]

    db("ALTER TABLE t DROP COLUMN extra")
    assert "`extra` is int here" in site.refusal("run", "copy")
    site.run("run", "copy", "--full")
    assert site.table("SELECT * FROM t").column_names == ["id", "n", "at"]


@on_servers
def test_a_narrow_key_is_an_error_and_restated_days_replace_the_old_figures(site, db):
    db(f"CREATE TABLE t (id int, day date, n int, at {db.zoned})")
    rows = [(n, "2024-05-01", 1, NOON) for n in range(BATCH + 9)]
    db.insert("t", [*rows, (0, "2024-05-02", 1, NOON)])
    syncing(site, db, cursor="at")
    assert "key" in site.refusal("run", "copy")

    syncing(site, db, own={"key": ["id", "day"], "time": "day"}, cursor="at")
    site.run("run", "copy")
    db("UPDATE t SET n = 10, at = ? WHERE day = '2024-05-01'", NOON + 60 * MINUTE)
    site.run("run", "copy")
    by_day = "SELECT day, count(*), sum(n) FROM t GROUP BY day ORDER BY day"
    assert site.rows(by_day) == db(by_day)


@on_postgres
def test_keys_that_differ_only_in_spaces_or_case_stay_apart(site, db):
    db("CREATE TABLE t (id text PRIMARY KEY, n int, at int)")
    db.insert("t", [(key, n, n) for n, key in enumerate(["a", "a ", " a", "A", "", "null"])])
    syncing(site, db, cursor="at", lookback=0)
    site.run("run", "copy")
    db("UPDATE t SET n = 9, at = 9 WHERE id IN ('a ', '')")
    assert sorted(synced(site)[1]) == sorted(source(db))


@on_all
@pytest.mark.parametrize("seed", [1, 2])
def test_after_any_changes_and_a_sync_the_table_equals_its_source(site, db, seed):
    chance, clock, ids = random.Random(f"{seed} {db.kind}"), NOON, set()
    own = {"key": "id", "account": "account", "time": "day", "history": seed % 2 == 0}
    db(f"CREATE TABLE t (id int PRIMARY KEY, account int, day date, n text, at {db.zoned})")
    syncing(site, db, own=own, cursor="at", deletes="remove")

    def row(number):
        # A change moves a row to any day, and may be stamped before the last one.
        day = date(2024, 1, 1) + timedelta(chance.randrange(200))
        at = chance.choice([None, clock, clock, clock - chance.randrange(5) * MINUTE])
        text = chance.choice([None, "", f"秋 {chance.random()}"])
        return number, number % 4, str(day), text, at and str(at)

    for turn in range(6):
        clock += chance.choice([0, 1, 30]) * MINUTE
        start = chance.randrange(3000)
        near = range(start, start + chance.choice([1, 40, 900]))
        changed = {*near, *chance.sample(range(4000), chance.choice([0, 3, 300]))}
        deleted = set(chance.sample(sorted(ids), len(ids) // 3) if chance.random() < 0.3 else [])
        db(f"DELETE FROM t WHERE id IN ({', '.join(map(str, changed | deleted))})")
        db.insert("t", map(row, sorted(changed - deleted)))
        ids = (ids | changed) - deleted
        site.run("run", "copy", *(["--full"] if deleted else []))
        query = "SELECT id, account, CAST(day AS varchar(10)), n FROM t ORDER BY id"
        assert site.rows(query) == db(query), f"at turn {turn}"


# Types


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def alike(native, *values):
    return native, [(value, value) for value in values]


def decimals(native, *texts):
    return native, [(text, Decimal(text)) for text in texts]


TEXTS = ["", " ", "null", "NULL", "\\N", "\\.", "a\n\\.\nb", "'\"`,;\t\\", "a\r\nb\r", "秋😀", "=1"]
ID = "123e4567-e89b-12d3-a456-426614174000"
# By column: its type at the source, and pairs of what is inserted and what Shukei must hold.
COMMON = {
    "big": alike("bigint", -(2**63), 2**63 - 1, 0, 2**53 + 1),
    "small": alike("smallint", -32768, 32767),
    "wide": alike("double precision", 0.1, 1 / 3, -1.7976931348623157e308, 5e-324, 1e22, 2.5e-7),
    "words": alike("text", *TEXTS, "long " * 9000),
    "day": (
        "date",
        [(day, date.fromisoformat(day)) for day in ["1000-01-01", "1969-12-31", "9999-12-01"]],
    ),
}
EXACT = {
    "cents": decimals("decimal(12, 2)", "-0.01", "9999999999.99", "0", "10000", "-1234.5"),
    "whole": decimals("decimal(38, 0)", "9" * 38, "-" + "9" * 38, "1" + "0" * 36),
    "mixed": decimals("decimal(38, 17)", "9" * 21 + "." + "9" * 17, "-0.00000000000000001"),
    "tiny": decimals("decimal(18, 18)", "0." + "9" * 18, "-0." + "0" * 17 + "1"),
    "huge": alike("decimal(60, 5)", "9" * 55 + ".00001"),
    "id128": alike("uuid", ID),
    "doc": alike("json", '{"a": [1, 12345678901234567890, "\\n秋😀"]}', "null"),
    "clock": alike("time(6)", "23:59:59.999999"),
}
# The project is in Tokyo.
WALL = [
    ("2024-06-01 08:59:59.999999", moment("2024-05-31 23:59:59.999999")),
    ("1970-01-01 08:59:59.000001", moment("1969-12-31 23:59:59.000001")),
    ("1800-01-01 09:18:59", moment("1800-01-01 00:00")),
]
BYTES = [(b"\x00\xff'\\", "\\x00ff275c"), (b"", "\\x")]
OFFSETS = [("2024-06-01 00:00:00.000001-03:30", moment("2024-06-01 03:30:00.000001"))]
TYPES = {
    "postgres": COMMON
    | EXACT
    | {
        "free": decimals("numeric", "-0.000000001", "1" + "0" * 28, "1.500000000000", "12345.678"),
        "single": alike("real", 0.5, 16777216.0),
        "flag": alike("boolean", True, False),
        "zoned": ("timestamptz", OFFSETS),
        "wall": ("timestamp", WALL),
        "bytes": ("bytea", BYTES),
        "binary_doc": alike("jsonb", '{"a": 1.10}'),
        "list": alike("text[]", '{a,"b c",NULL}'),
        "span": alike("interval", "1 day 02:00:00"),
    },
    "mariadb": COMMON
    | EXACT
    | {
        "unsigned": decimals("bigint unsigned", str(2**64 - 1), str(2**63), "0"),
        "padded": alike("int(6) zerofill", 42, 2**32 - 1),
        "single": alike("float", 0.5, 16777216.0),
        "flag": alike("boolean", 0, 2),
        "bits": ("bit(64)", [(2**64 - 1, Decimal(2**64 - 1))]),
        "zoned": ("timestamp(6) NULL", [("2024-06-01 03:30:00.000001", OFFSETS[0][1])]),
        "wall": ("datetime(6)", [*WALL, ("0000-00-00 00:00:00", None)]),
        "bytes": ("blob", BYTES),
        "choice": alike("enum('a', '秋')", "秋"),
        "western": alike("varchar(9) CHARACTER SET latin1", "é€"),
        "era": alike("year", 2024),
    },
    "sqlite": COMMON
    | {
        "cents": decimals("decimal(12, 2)", "-0.01", "9999999999.99", "0.3"),
        "flag": alike("boolean", True, False),
        "zoned": ("timestamp", OFFSETS),
        "wall": ("datetime", WALL),
        "bytes": ("blob", BYTES),
    },
}


def as_held(value, like):
    """What a database's client gives, as the Python type of `like`."""
    if isinstance(like, datetime) and value is not None:
        value = datetime.fromisoformat(str(value))
        return value if value.tzinfo else value.replace(tzinfo=ZoneInfo("Asia/Tokyo"))
    if isinstance(value, str) and isinstance(like, date | Decimal):
        return date.fromisoformat(value) if isinstance(like, date) else Decimal(value)
    return value


@on_all
def test_every_type_keeps_its_value_through_a_sync_and_an_export_to_each_database(site, db, fresh):
    types, count = TYPES[db.kind], len(COMMON["words"][1]) + 1
    padded = {
        name: pairs + [(None, None)] * (count - len(pairs)) for name, (_, pairs) in types.items()
    }
    listed = ", ".join(f'"{name}" {native}' for name, (native, _) in types.items())
    db(f"CREATE TABLE t (id int, {listed})")
    db.insert("t", [(n, *(pairs[n][0] for pairs in padded.values())) for n in range(count)])
    targets = {kind: fresh(kind) for kind in KINDS}
    steps = [{"sync": {"from": "db", "table": "t", "into": "t"}}]
    for kind in KINDS:
        steps.append({"name": f"to_{kind}", "export": {"table": "t", "to": kind, "into": "t"}})
        steps.append({"name": kind, "sync": {"from": kind, "table": "t", "into": kind}})
    site.define(
        timezone="Asia/Tokyo",
        connections={name: each.url for name, each in (targets | {"db": db}).items()},
        pipelines={"copy": pipeline(*steps)},
    )
    site.run("run", "copy")

    wanted = {name: [held for _, held in pairs] for name, pairs in padded.items()}
    found = {
        f"synced {name}": site.table(f"SELECT * FROM {name} ORDER BY id").to_pydict()
        for name in ["t", *KINDS]
    }
    for kind, target in targets.items():
        found[f"exported {kind}"] = {
            name: [as_held(v, held[0]) for (v,) in target(f'SELECT "{name}" FROM t ORDER BY id')]
            for name, held in wanted.items()
        }
    wrong = [
        (place, name, held, value)
        for place, columns in found.items()
        for name in wanted
        for held, value in zip(wanted[name], columns[name], strict=True)
        if held != value
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("db", "native", "value", "kind"),
    [
        ("postgres", "numeric", "0.0000000001", None),
        ("postgres", "numeric", "1e29", None),
        ("postgres", "numeric(9, 2)", "NaN", None),
        ("postgres", "double precision", "0.125", "decimal(2)"),
        ("postgres", "bigint", str(2**53 + 1), "float"),
        ("postgres", "timestamp", "2024-06-01 12:00:00", "date"),
        ("mariadb", "datetime", "2024-06-01 12:00:00", "date"),
        ("mariadb", "bigint unsigned", str(2**63), "int"),
        ("mariadb", "boolean", "2", "bool"),
        ("mariadb", "date", "2024-00-00", None),
        ("sqlite", "integer", "many", None),
    ],
    indirect=["db"],
)
def test_a_value_that_its_column_cannot_hold_exactly_is_an_error(site, db, native, value, kind):
    db(f"CREATE TABLE t (id int, n {native})")
    db.insert("t", [(1, value)])
    syncing(site, db, types={"n": kind} if kind else {})
    assert "cannot hold" in site.refusal("run", "copy")


@on_postgres
def test_infinities_domains_and_enums_arrive_as_documented(site, db):
    db("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    db("CREATE DOMAIN price AS numeric(9, 2)")
    db("CREATE TABLE t (id int, day date, at timestamptz, wall timestamp, m mood, p price)")
    db.insert(
        "t", [(n, *[end] * 3, "glad", "1.25") for n, end in enumerate(["-infinity", "infinity"])]
    )
    syncing(site, db)
    site.run("run", "copy")
    assert site.rows("SELECT day, at, wall, m, p FROM t ORDER BY id") == [
        (date.fromisoformat(day), moment(day), moment(day), "glad", Decimal("1.25"))
        for day in ["0001-01-02", "9999-12-29"]
    ]


@on_mariadb
def test_an_unsigned_id_can_be_a_key_and_an_account(site, db):
    db("CREATE TABLE t (id bigint unsigned, account bigint unsigned, n int, at int)")
    db.insert("t", [(2**64 - n, 7, 0, n) for n in (1, 2, 3)])
    syncing(site, db, own={"key": "id", "account": "account"}, cursor="at", lookback=0)
    site.run("run", "copy")
    db("UPDATE t SET n = 1, at = 9 WHERE at = 2")
    assert synced(site)[1] == source(db)


@on_servers
def test_odd_names_other_schemas_and_views_are_read_and_written(site, db, fresh):
    other, odd = fresh(db.kind), "Or\"der `s'; --"
    quoted = '"' + odd.replace('"', '""') + '"'
    other('CREATE TABLE base ("ID" int, "a ""b` c" text, "select" int, "金額" int, "2 At" int)')
    other(f"CREATE VIEW {quoted} AS SELECT * FROM base")
    other.insert("base", [(1, "x", 2, 3, 4)])
    sync = {"from": "db", "table": f"{other.schema}.{odd}", "into": "t", "cursor": "2 At"}
    export = {"table": "t", "to": "db", "into": f"{other.schema}.{odd}2"}
    site.define(
        connections={"db": db.url},
        tables={"t": {"key": "id"}},
        pipelines={"copy": pipeline({"sync": sync}, {"export": export})},
    )
    site.run("run", "copy")
    other.insert("base", [(2, "y", 3, 4, 5)])
    site.run("run", "copy")
    names = site.table("SELECT * FROM t").column_names
    assert names == ["id", "a__b__c", "select", "金額", "c2_at"]
    assert other(f'SELECT * FROM {quoted[:-1]}2" ORDER BY 1') == other("SELECT * FROM base")


# Exports


def exporting(site, db, time="date", zone="UTC", **options):
    """The pipeline `send` exports Shukei's `t` into the database's `sent`."""
    table = {"columns": {"id": "int", "at": time, "n": "int"}, "time": "at", "load": "replace"}
    site.define(
        timezone=zone,
        connections={"db": db.url},
        tables={"t": table},
        pipelines={
            "send": pipeline({"export": {"table": "t", "to": "db", "into": "sent"} | options})
        },
    )


def fill(site, rows, host="main"):
    lines = "".join(",".join(map(str, row)) + "\n" for row in rows)
    site.run("load", "t", "-", stdin="id,at,n\n" + lines, host=host)


def sent(db):
    return db("SELECT id, n FROM sent ORDER BY id")


@on_all
def test_an_export_that_the_database_refuses_late_leaves_the_old_rows(site, db):
    db("CREATE TABLE sent (id int, at date, n int CHECK (n >= 0))")
    db.insert("sent", [(-1, "2024-06-01", 1)])
    exporting(site, db)
    fill(site, [(n, "2024-06-01", 3 * BATCH - 1 - n) for n in range(3 * BATCH + 1)])
    assert "constraint" in site.refusal("run", "send").lower()
    assert sent(db) == [(-1, 1)]


@on_mariadb
def test_a_table_without_transactions_is_never_left_half_written(site, db):
    db("CREATE TABLE sent (id int, at date, n int CHECK (n >= 0)) ENGINE = MyISAM")
    db.insert("sent", [(-1, "2024-06-01", 1)])
    exporting(site, db)
    fill(site, [(1, "2024-06-01", -1)])
    site.refusal("run", "send")
    assert sent(db) == [(-1, 1)]


@on_all
def test_an_existing_table_keeps_its_own_columns_and_gains_the_missing_ones(site, db):
    db("CREATE TABLE sent (note varchar(9) DEFAULT 'theirs', at date, id int PRIMARY KEY)")
    db.insert("sent", [("old", "2020-01-01", 9)])
    exporting(site, db)
    fill(site, [(1, "2024-06-01", 5), (2, "2024-06-02", 6)])
    for _ in range(2):
        assert site.steps("send")[0]["rows"] == 2
        assert db("SELECT id, n, note FROM sent ORDER BY 1") == [(1, 5, "theirs"), (2, 6, "theirs")]


@on_all
@pytest.mark.parametrize("column", ["created", "zoned", "zoneless"])
def test_an_export_by_date_replaces_just_that_day_even_one_of_25_hours(site, db, column):
    if column != "created":
        db(f"CREATE TABLE sent (id int, at {getattr(db, column)}, n int)")
    exporting(site, db, time="timestamp", zone="America/New_York", replace="date")
    times = ["03T03:59:59.999999", "03T04:00:00", "03T06:30:00", "04T04:59:59.999999", "04T05:00"]
    fill(site, [(n, f"2024-11-{time}Z", 0) for n, time in enumerate(times)])
    site.run("backfill", "send", "--from", "2024-11-02", "--to", "2024-11-04")
    assert sent(db) == [(n, 0) for n in range(5)]

    fill(site, [(n, f"2024-11-{time}Z", 1) for n, time in enumerate(times) if n != 2])
    site.run("run", "send", "--date", "2024-11-03")
    assert sent(db) == [(0, 0), (1, 1), (3, 1), (4, 0)]


@on_servers
def test_an_export_by_date_is_idempotent_in_a_column_of_whole_seconds(site, db):
    whole = {"postgres": "timestamp(0)", "mariadb": "datetime"}[db.kind]
    db(f"CREATE TABLE sent (id int, at {whole}, n int)")
    exporting(site, db, time="timestamp", replace="date")
    fill(site, [(1, "2024-06-01T23:59:59.7Z", 0)])
    outcomes = [site.attempt("run", "send", "--date", "2024-06-01").returncode for _ in range(2)]
    # Refusing the row is as good as keeping it within its day.
    assert (outcomes, sent(db)) in [([0, 0], [(1, 0)]), ([1, 1], [])]


@on_all
def test_exports_from_several_projects_at_once_double_no_row_and_show_no_half(site, db):
    exporting(site, db)
    hosts, count = ["one", "two", "three"], BATCH + 1
    for number, host in enumerate(hosts):
        fill(site, [(n, "2024-06-01", number) for n in range(count)], host)
    summary, seen = "SELECT count(*), count(DISTINCT n) FROM sent", set()
    # The first time they also race to create the table.
    for is_there in (False, True):
        running = [site.spawn("run", "send", host=host) for host in hosts]

        def are_done(running=running, is_there=is_there):
            seen.update(db(summary) if is_there else [])
            return all(each.poll() is not None for each in running)

        until("the exports", are_done, pause=0.01)
        assert [each.returncode for each in running] == [0] * 3, [
            each.log.read_text() for each in running
        ]
        seen.update(db(summary))
    assert seen == {(count, 1)}


# Credentials


def faulty_addresses(scheme, server, closed):
    port = urlsplit(servers.address(server)).port
    return [
        f"{scheme}://nobody:{SECRET}@127.0.0.1:{port}/d",
        f"{scheme}://u:{SECRET}@127.0.0.1:{closed}/d",
        f"{scheme}://u:{SECRET}@127.0.0.1:port/d",
        f"{scheme}://u:{SECRET}%zz@127.0.0.1:{closed}/d",
        f"{scheme}://u@127.0.0.1:{closed}/d?password={SECRET}&sslmode=what",
        f"{scheme}://u@127.0.0.1:{closed}/d?passwrod={SECRET}",
        f"{scheme}x://u:{SECRET}@127.0.0.1:{closed}/d",
        f"host=127.0.0.1 port={closed} password={SECRET}",
    ]


@pytest.mark.parametrize(("scheme", "server"), [("postgres", "POSTGRES"), ("mysql", "MARIADB")])
def test_no_error_log_job_or_notice_shows_a_password(site, scheme, server):
    steps = {
        "copy": {"sync": {"from": "db", "table": "t", "into": "u"}},
        "send": {"export": {"table": "t", "to": "db", "into": "t"}},
    }
    notify = {"email": ["ops@example.com"]}
    site.settings |= {"smtp": "folder:outbox", "mail_from": "shukei@example.com"}

    def define(address):
        site.define(
            connections={"db": address},
            tables={"t": {"columns": {"n": "int"}}},
            pipelines={name: pipeline(step, notify=notify) for name, step in steps.items()},
        )

    define("sqlite://unused.db")
    site.run("load", "t", "-", stdin="n\n1\n")
    said = {}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in faulty_addresses(scheme, server, closed.getsockname()[1]):
            define(address)
            commands = [["check"], ["run", "copy"], ["run", "send"]]
            said[address] = "".join(site.refusal(*words) for words in commands)

    define("sqlite://unused.db")
    run = site.listed("runs", "list")[-1]
    said["runs"] = json.dumps(site.listed("runs", "list")) + site.run("runs", "show", run["id"])
    said["jobs"] = site.run("jobs", "show", run["steps"][0]["job"]) + site.run("jobs", "list")
    assert "nobody" in said["runs"] and "nobody" in said["jobs"]
    assert any(site.folder("main").glob("outbox/*.eml"))
    for file in site.folder("main").rglob("*"):
        said[file] = file.read_bytes().decode("latin-1") if file.is_file() else ""
    assert {place: text[:400] for place, text in said.items() if SECRET in text} == {}

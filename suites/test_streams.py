"""Streams in real processes: crashes, takeovers, events from brokers, and the Flink runner.

They need PostgreSQL, MinIO, RabbitMQ and Flink from `.ci/servers`.
"""

import csv
import io
import json
import random
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest

import servers
from client import Api, CallFailed
from cluster import Cluster, until

TEAMS = [*(f"team {number}" for number in range(10)), "秋"]
RESULT = ["window_start", "window_end", "team", "plays", "total"]
BATCH, BATCH_SECONDS, DISORDER_SECONDS = 40, 10, 25


def definition(events=None, **more):
    """No event is late, as the watermark's delay covers their disorder."""
    plays = {
        "columns": {"id": "text", "at": "timestamp", "team": "text", "points": "int"},
        "time": "at",
        "key": "id",
        "events": {"horizon": "1h"} | (events or {}),
    }
    common = {
        "from": "plays",
        "by": ["team"],
        "watermark": {"delay": "30s"},
        "metrics": {"plays": "count(*)", "total": "sum(points)"},
    }
    streams = {
        "scores": {"window": {"fixed": "1m"}, "trigger": {"early": {"count": 10}}},
        "runs": {
            "window": {"session": "5s"},
            "trigger": {"early": {"count": 3}},
            "mode": "retracting",
        },
    }
    for name, stream in streams.items():
        stream |= common | more | {"to": [{"table": name}, {"topic": name}]}
    return json.dumps({"tables": {"plays": plays}, "streams": streams})


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


class Game:
    """Makes events a batch at a time, and knows what must come of those it has made."""

    def __init__(self, site, seed):
        self.site, self.rng, self.batches = site, random.Random(seed), []
        self.start = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(days=1)

    def event(self, name, second, team):
        at = (self.start + timedelta(seconds=second)).strftime("%FT%TZ")
        return {"id": name, "at": at, "team": team, "points": self.rng.randrange(1000)}

    def batch(self):
        number, rng = len(self.batches), self.rng
        seconds = (number * BATCH_SECONDS - rng.randrange(DISORDER_SECONDS) for _ in range(BATCH))
        events = [self.event(f"{number}.{n}", s, rng.choice(TEAMS)) for n, s in enumerate(seconds)]
        self.batches.append(events)
        return events

    def whistle(self):
        """An event that closes every window but its own."""
        self.batches.append([self.event("end", len(self.batches) * BATCH_SECONDS + 180, "referee")])
        return self.batches[-1]

    def events(self):
        return [event for batch in self.batches for event in batch]

    def rows(self, table, columns):
        """A table that nothing has been written to may not exist yet."""
        done = self.site.attempt("sql", f"SELECT {', '.join(columns)} FROM {table}")
        return Counter(map(tuple, list(csv.reader(io.StringIO(done.stdout)))[1:]))

    def topic(self, name):
        """The panes of a reader who skips the ids that it has seen."""
        panes = {}
        for message in self.site.run("bus", "replay", name).splitlines():
            pane = json.loads(message)["body"]
            assert panes.setdefault(pane.pop("id"), pane) == pane, "one id names two panes"
        assert len(set(map(json.dumps, panes.values()))) == len(panes), "a pane has two ids"
        return list(panes.values())

    def check(self):
        columns = ["id", "team", "points"]
        settles(lambda: self.rows("plays", columns), tally(self.events(), columns))
        file = self.site.root / "plays.jsonl"
        file.write_text(lines(self.events()[:-1]))
        for name in ("scores", "runs"):
            printed = self.site.run("stream", "run", name, file).splitlines()
            final = standing(name, [json.loads(line) for line in printed])
            assert sum(int(row[3]) * n for row, n in final.items()) == len(self.events()) - 1
            settles(lambda name=name: self.rows(name, RESULT), final)
            settles(lambda name=name: standing(name, self.topic(name)), final)


def tally(rows, columns):
    return Counter(tuple(str(row[column]) for column in columns) for row in rows)


def settles(look, expected):
    with suppress(TimeoutError):
        until("the results", lambda: look() == expected, 60, pause=0.5)
    assert look() == expected


def standing(stream, panes):
    """The final figures: the on-time panes, or where panes are retracted, those that remain."""
    if stream == "scores":
        return tally((pane for pane in panes if pane["timing"] == "on_time"), RESULT)
    net = tally((pane for pane in panes if not pane["retraction"]), RESULT)
    net.subtract(tally((pane for pane in panes if pane["retraction"]), RESULT))
    return Counter({row: count for row, count in net.items() if count})


def post(api, events):
    answer = api.send_events("plays", lines(events).encode())
    assert (answer["rejected"], answer["dropped"]) == (0, 0), answer


def streams(api):
    return json.loads(api.call("GET", "/v1/streams"))["items"]


def await_watermarks(api, events):
    """Every stream has read these, the newest events."""
    newest = datetime.fromisoformat(max(event["at"] for event in events))

    def have_passed():
        marks = [stream["watermark"] for stream in streams(api)]
        due = newest - timedelta(seconds=30)
        return marks and all(mark and datetime.fromisoformat(mark) >= due for mark in marks)

    until("the streams to catch up", have_passed)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def deploy(binary, tmp_path, stack):
    return lambda text, **settings: stack.enter_context(Cluster(binary, tmp_path, text, **settings))


@pytest.mark.parametrize(("database", "seed"), [("sqlite", 1), ("postgres", 2)])
def test_kills_at_random_moments_lose_and_double_nothing(deploy, stack, database, seed):
    settings = {"database": stack.enter_context(servers.schema())} if database == "postgres" else {}
    site = deploy(definition(), **settings)
    game, key, rng = Game(site, seed), site.admin_key(), random.Random(seed)
    moments = [rng.uniform(0.05, 1.5) for _ in range(6)]
    unanswered = game.batch()

    for life, moment in enumerate(moments):
        server = site.serve("api,worker,stream")
        api = Api(server.port, key)
        # Every other kill comes while it recovers, and the rest while its streams are running.
        if life % 2 == 0:
            post(api, unanswered)
            await_watermarks(api, unanswered)
        (killer := threading.Timer(moment, server.kill)).start()
        with pytest.raises(CallFailed, match="Error|Disconnected|IncompleteRead"):
            while True:
                post(api, unanswered)
                if rng.random() < 0.2:
                    post(api, rng.choice(game.batches[-5:]))
                unanswered = game.batch()
                time.sleep(0.02)
        killer.join()
        assert server.wait() == -9, server.log.read_text()

    api = Api(site.serve("api,worker,stream").port, key)
    post(api, unanswered)
    post(api, game.whistle())
    game.check()
    assert [(each["late_events"], each["error"]) for each in streams(api)] == [(0, None)] * 2


def test_a_process_takes_over_the_partitions_and_open_windows_of_one_that_is_killed(deploy, stack):
    database = stack.enter_context(servers.schema())
    site = deploy(definition(partitions=2), database=database, storage=servers.storage("S3"))
    game, api = Game(site, 3), Api(site.serve("api,worker", host="api").port, site.admin_key())
    doomed, heir = (site.serve("stream", host=host) for host in ("doomed", "heir"))

    def play():
        for _ in range(15):
            post(api, game.batch())

    def holders():
        return site.query("SELECT DISTINCT holder FROM stream_units WHERE name LIKE 'stream%'")

    play()
    until("both to hold partitions", lambda: len(set(holders()) - {(None,)}) == 2)
    play()
    await_watermarks(api, game.batches[-1])
    play()
    doomed.crash()
    play()
    post(api, game.whistle())
    game.check()
    assert heir.poll() is None and len(holders()) == 1


@pytest.mark.parametrize("broker", ["embedded", "rabbitmq"])
def test_events_from_a_broker_land_once_despite_repeats_rubbish_and_a_kill(deploy, stack, broker):
    settings = {"database": stack.enter_context(servers.schema())}
    if broker == "rabbitmq":
        settings["broker"] = stack.enter_context(servers.rabbitmq())
    site = deploy(definition({"from": "game.plays"}), **settings)
    # One key keeps the messages in one partition, and so in order.
    game, words = Game(site, 4), ["bus", "publish", "game.plays", "--message-key", "arena"]

    def publish():
        events = [event for _ in range(15) for event in game.batch()]
        rubbish = "not JSON\n" + lines([events[0] | {"id": "bad", "points": "many"}])
        site.run(*words, stdin=rubbish + lines(events + events[-50:]))

    server = site.serve("api,worker,stream")
    publish()
    await_watermarks(Api(server.port, site.admin_key()), game.batches[-1])
    publish()
    server.crash()
    publish()
    site.serve("api,worker,stream")
    site.run(*words, stdin=lines(game.whistle()))
    game.check()


def test_a_backlog_is_not_late_whichever_of_the_brokers_partitions_is_read_first(deploy):
    # The last event is in one partition, so it closes the windows only once the others are idle.
    site = deploy(definition({"from": "game.plays"}, watermark={"delay": "30s", "idle": "10s"}))
    game = Game(site, 6)
    events = [event for _ in range(75) for event in game.batch()]
    site.run("bus", "publish", "game.plays", stdin=lines(events + game.whistle()))
    api = Api(site.serve("api,worker,stream").port, site.admin_key())
    await_watermarks(api, game.batches[-1])
    assert [stream["late_events"] for stream in streams(api)] == [0, 0]
    game.check()


# Flink

AWKWARD = [
    *["plain", "Plain", " padded ", "it's", 'a "quote", a comma', "two\nlines", "back\\slash"],
    *["秋のセール", "ｚ", "😀", "null", "\\N", "a;\nb", "", None],
]
SALES = {
    "columns": {
        "at": "timestamp",
        "user": "text",
        "shop": "int",
        "value": "int",
        "cost": "decimal(2)",
        "paid": "bool",
        "tags": "text",
    },
    "time": "at",
}
ON_BOTH = {
    "fixed": {
        "window": {"fixed": "2m"},
        "columns": {"net": "cost * 3 - value", "size": "CASE WHEN value > 4 THEN '大' END"},
        "where": "value <> 3 AND coalesce(\"user\", '') NOT IN ('it''s', 'a;\nb', 'back\\slash')",
        "by": ["user", "size"],
        "metrics": {
            "n": "count(*)",
            "costed": "count(cost)",
            "total": "sum(net)",
            "least": "min(cost)",
            "each": {"sql": "sum(cost) / sum(value)", "decimals": 3},
        },
        "having": "n > 1",
    },
    # Small counts tie often, so both runners must also break ties alike.
    "sliding_top": {
        "window": {"sliding": "3m", "every": "1m"},
        "by": ["user"],
        "metrics": {"shops": "count(DISTINCT shop)", "most": "max(cost)"},
        "top": {"count": 9, "by": "shops"},
    },
    "session": {
        "window": {"session": "20s"},
        "by": ["user"],
        "metrics": {"n": "count(*)", "total": "sum(cost)", "last": "max(at)"},
    },
    "global": {
        "window": "global",
        "where": "paid OR cost IS NULL",
        "by": ["shop", "paid"],
        "metrics": {"mean": "avg(value)", "users": 'count(DISTINCT "user")', "total": "sum(cost)"},
        "having": "users > 2",
    },
}
COUNTED = {"window": {"fixed": "1m"}, "metrics": {"n": "count(*)"}}
EMBEDDED_ONLY = {
    "lookup": COUNTED | {"lookup": {"shops": "shop"}, "by": ["shop"]},
    "unnest": COUNTED | {"unnest": {"tag": "tags"}, "by": ["tag"]},
    "stream": {"from": "session", "window": {"fixed": "5m"}, "metrics": {"events": "sum(n)"}},
    "division": COUNTED | {"where": "value / 2 > 1"},
}


def sales():
    rng, start = random.Random(5), datetime(2026, 9, 30, 23, 55, tzinfo=UTC)

    def sale(second, user):
        return {
            "at": (start + timedelta(seconds=second)).isoformat(),
            "user": user,
            "shop": rng.choice([None, *range(6)]),
            "value": rng.choice([None, *range(-2, 9)]),
            "cost": rng.choice([None, "0.10", "-7.05", "19.99", "123456789012.34"]),
            "paid": rng.choice([None, True, False]),
            "tags": '["a", "b"]',
        }

    # Sessions that abut and that just overlap, and events on both sides of a window's end.
    edges = [0, 20, 39.999, 59.999, 60, 179.999999, 180, 199.999999, 219.999999]
    events = [sale(second, "edges") for second in edges]
    events += [sale(rng.randrange(600), rng.choice(AWKWARD)) for _ in range(600)]
    return rng.sample(events, len(events))


@pytest.fixture
def shop(project):
    shops = {"columns": {"shop": "int", "town": "text"}, "key": "shop", "load": "upsert"}
    defined = ON_BOTH | {f"with_{what[:3]}": stream for what, stream in EMBEDDED_ONLY.items()}
    streams = {name: {"from": "sales"} | stream for name, stream in defined.items()}
    whole = {"timezone": "Asia/Tokyo", "tables": {"sales": SALES, "shops": shops}}
    project.define(json.dumps(whole | {"streams": streams}, ensure_ascii=False))
    project.run("load", "shops", project.write("shops.csv", "shop,town\n1,Nara\n"))
    project.write("sales.jsonl", lines(sales()))
    return project


def on_flink():
    return ["--runner", "flink", "--flink", servers.address("FLINK")]


@pytest.mark.parametrize("name", ON_BOTH)
def test_flink_prints_the_lines_that_the_embedded_runner_prints(shop, name):
    words = ["stream", "run", name, shop.folder / "sales.jsonl"]
    embedded = sorted(shop.run(*words).decode().splitlines())
    assert len(embedded) > 10
    assert sorted(shop.run(*words, *on_flink()).decode().splitlines()) == embedded


@pytest.mark.parametrize("what", EMBEDDED_ONLY)
def test_flink_refuses_by_name_what_only_the_embedded_runner_does(shop, what):
    words = ["stream", "run", f"with_{what[:3]}", shop.folder / "sales.jsonl"]
    assert shop.run(*words)
    refused = shop.attempt(*words, *on_flink())
    assert refused.returncode != 0 and not refused.stdout
    assert "Flink" in refused.stderr.decode() and what in refused.stderr.decode()

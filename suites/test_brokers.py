"""Real processes on PostgreSQL and MinIO, with each kind of broker between them.

Kafka and Pulsar are stand-ins. A test runs on all its brokers side by side, as most of it is
waiting for leases and timeouts.
"""

import json
import os
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pika
import pytest
from cloudevents.core.bindings import rabbitmq as binding
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

import servers
from client import Api, Balancer, CallFailed
from cluster import Cluster, until
from proxy import Proxy, stores_a_report
from traffic import Traffic

BINDERS = ["embedded", "rabbitmq", "kafka", "pulsar"]
DEFINITION = """
webhooks: {allow: [127.0.0.1]}
tables:
  t:
    columns: {day: date, account: text, name: text, clicks: int}
    account: account
    time: day
datasets:
  t:
    table: t
    dimensions: {name: name}
    metrics: {clicks: sum(clicks), by_name: {sql: sum(clicks), unit: name}}
"""
ROWS = "day,account,name,clicks\n2026-09-29,a,秋,5\n2026-09-29,a,冬,2\n2026-09-29,b,春,1\n"
REQUEST = {"dataset": "t", "accounts": ["a"], "range": "all_time", "fields": ["name", "clicks"]}
FILE = "name,clicks\n冬,2\n秋,5\n".encode()
ON_DEMAND = "report.on_demand"
DEAD_LETTERS = "shukei.requests.shukei.dlq"
POLL_INTERVAL_SECONDS = 6


class Site(Cluster):
    def __init__(self, binder, root, stack):
        self.binder, self.stack = binder, stack
        database = stack.enter_context(servers.schema())
        settings = {"database": database, "storage": servers.storage("S3")}
        super().__init__(os.environ["SHUKEI_BIN"], root, DEFINITION, **settings)
        self.settings["broker"] = self.new_broker(binder)
        self.run("load", "t", "-", stdin=ROWS)
        self.key = self.admin_key()

    def new_broker(self, binder):
        if binder == "rabbitmq":
            address = self.stack.enter_context(servers.rabbitmq())
            return servers.with_options(address, {"heartbeat": 2})
        if binder == "kafka":
            address, self.kafka_pid = self.stack.enter_context(servers.kafka_stand_in())
            timeouts = ["max.poll.interval.ms", "session.timeout.ms"]
            return servers.with_options(
                address, dict.fromkeys(timeouts, POLL_INTERVAL_SECONDS * 1000)
            )
        return servers.pulsar() if binder == "pulsar" else "embedded"

    def api(self, **own):
        return Api(self.serve("api", host="api", **own).port, self.key)

    def proxied(self, setting):
        """A proxy, and the setting that leads through it."""
        address = self.settings[setting]
        target = servers.options_of(address).get("endpoint", address)
        proxy = self.stack.enter_context(Proxy(servers.port_of(target)))
        through = servers.with_ports(target, proxy.port)
        if setting == "storage":
            through = servers.with_options(address, {"endpoint": through})
        if setting == "database":
            through = servers.with_options(through, {"sslmode": "disable"})
        return proxy, {setting: through}

    def receiver(self, on_call):
        """The address of a webhook."""

        class Receiver(BaseHTTPRequestHandler):
            def do_POST(self):
                on_call(json.loads(self.rfile.read(int(self.headers["content-length"])))["data"])
                with suppress(OSError):
                    self.send_response(204)
                    self.end_headers()

        server = self.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}/hook"

    def foreign_client(self):
        address = self.settings["broker"].partition("?")[0]
        return self.stack.enter_context(pika.BlockingConnection(pika.URLParameters(address)))

    def publish(self, *events, **own):
        self.run("bus", "publish", "shukei.requests", stdin="\n".join(events), **own)

    def kept(self, destination):
        return [json.loads(line) for line in self.run("bus", "replay", destination).splitlines()]

    def answers(self, how_many):
        """By request, the events that the SDK accepts, once that many requests have some."""

        def look():
            events = defaultdict(list)
            for message in self.kept("shukei.reports"):
                event = JSONFormat().read(CloudEvent, json.dumps(message["body"]))
                events[(event.get_data()["request"] or {}).get("id")].append(event)
            return len(events) >= how_many and dict(events)

        return until(f"answers to {how_many} requests", look, pause=0.5)

    def reports(self):
        return self.listed("reports", "list")

    def await_idle(self):
        until("every job to finish", lambda: not self.query("SELECT 1 FROM batches"))


def on(*binders):
    """The first of a test's cases to be run runs all that were selected."""

    def decorate(scenario):
        outcomes = {}

        def run(binder, root):
            with ExitStack() as stack, Site(binder, root, stack) as site:
                scenario(site)

        @pytest.mark.parametrize("binder", binders)
        def test(binder, request, tmp_path):
            if binder not in outcomes:
                cases = [item for item in request.session.items if item.function is test]
                with ThreadPoolExecutor(len(cases)) as pool:
                    for each in (case.callspec.params["binder"] for case in cases):
                        outcomes[each] = pool.submit(run, each, tmp_path / each)
            outcomes[binder].result()

        return test

    return decorate


def request_event(name, data=REQUEST, **attributes):
    attributes |= {"type": "shukei.report.requested", "source": "/billing", "id": name}
    return CloudEvent(attributes, data)


def asking(name, data=REQUEST, **attributes):
    return JSONFormat().write(request_event(name, data, **attributes)).decode()


@on(*BINDERS)
def test_a_job_that_kills_its_worker_ends_dead_and_its_neighbours_succeed(site):
    calls, workers = [], []

    def on_call(report):
        calls.append(report["schedule"])
        if report["schedule"] == "s3":
            workers[-1].crash()

    daily = {"cron": "0 6 * * *", "deliver": {"webhook": site.receiver(on_call)}}
    daily["report"] = REQUEST | {"range": "yesterday"}
    file = site.root / "schedules.jsonl"
    file.write_text("\n".join(json.dumps(daily | {"name": f"s{n}"}) for n in range(6)))
    site.run("schedules", "import", file)
    # They wait for their day, so it is the worker that builds and delivers them.
    fired = site.attempt("schedules", "run", "--at", "2026-10-01T06:00:00Z", "--no-wait")
    assert "6 reports still waiting" in fired.stderr
    site.api()
    workers.append(site.serve("worker", host="worker"))
    site.run("close", "t", "2026-09-30")

    def supervise():
        if workers[-1].poll() is not None:
            workers.append(site.spawn("serve", "--roles", "worker", host="worker"))
        return not site.query("SELECT 1 FROM batches")

    until("every job to finish", supervise)
    jobs = site.listed("jobs", "list")
    [dead] = [job for job in jobs if job["state"] != "succeeded"]
    assert dead["state"] == "dead" and "worker stopped" in json.dumps(dead)
    # Twice with its batch, and three times alone.
    assert calls.count("s3") == 5
    assert len(jobs) == 12 and set(calls) == {f"s{n}" for n in range(6)}
    assert sum(job["attempts"] > 2 for job in jobs) > 1, "it had no neighbours in its batch"


@on(*BINDERS)
def test_a_killed_or_paused_worker_loses_its_job_and_cannot_complete_it_later(site):
    calls = []
    request = REQUEST | {"deliver": {"webhook": site.receiver(calls.append)}}
    api, (gate, gated) = site.api(), site.proxied("storage")
    gate.hold(stores_a_report)

    killed = site.serve("worker", host="killed", **gated)
    numbers = [api.submit(request)["id"]]
    until("the first report to be all but done", lambda: gate.held == 1)
    killed.crash()
    numbers.append(api.submit(request)["id"])
    paused = site.serve("worker", host="paused", **gated)
    until("the second report to be all but done", lambda: gate.held == 2)
    paused.pause()
    gate.release()
    assert [api.report(number)["state"] for number in numbers] == ["running"] * 2

    site.serve("worker", host="heir")
    reports = [api.finished(number) for number in numbers]
    assert [(each["state"], each["attempts"]) for each in reports] == [("succeeded", 2)] * 2

    paused.resume()
    paused.stop()
    site.await_idle()
    assert [api.report(number) for number in numbers] == reports
    assert [api.file(number) for number in numbers] == [FILE] * 2
    assert sorted(call["id"] for call in calls) == numbers


@on(*BINDERS)
def test_a_job_that_outlasts_the_brokers_timeout_runs_once(site):
    calls = []

    def slowly(report):
        calls.append(report["id"])
        time.sleep(2 * POLL_INTERVAL_SECONDS)

    if site.binder == "rabbitmq":
        vhost = servers.vhost(site.settings["broker"])
        policy = ["impatient", "^shukei", '{"consumer-timeout": 2000}']
        servers.rabbitmqctl("set_policy", "-p", vhost, "--apply-to", "quorum_queues", *policy)
    api, workers = site.api(), [site.serve("worker", host=host) for host in ("one", "two")]
    assert api.fetch(REQUEST) == FILE

    report = api.submit(REQUEST | {"deliver": {"webhook": site.receiver(slowly)}})
    site.await_idle()
    assert calls == [report["id"]]
    jobs = site.listed("jobs", "list")
    assert [(job["state"], job["attempts"]) for job in jobs] == [("succeeded", 1)] * 3
    assert not any(worker.logged("joining the group again") for worker in workers)
    assert api.fetch(REQUEST) == FILE


@on("rabbitmq")
def test_consumers_whose_queues_are_deleted_make_them_again(site):
    api = site.api()
    site.serve("worker", host="worker")
    client = site.foreign_client()
    queues = [f"shukei.jobs.{ON_DEMAND}.shukei", "shukei.requests.shukei"]

    def are_consumed():
        with suppress(pika.exceptions.ChannelClosedByBroker), client.channel() as channel:
            return all(channel.queue_declare(q, passive=True).method.consumer_count for q in queues)

    until("the consumers to join", are_consumed)
    for queue in queues:
        client.channel().queue_delete(queue)
    assert api.fetch(REQUEST) == FILE
    until("the consumers to come back", are_consumed)
    site.publish(asking("after"))
    assert site.answers(1)["after"][0].get_type() == "shukei.report.succeeded"


@on(*BINDERS)
def test_a_worker_whose_connection_falls_silent_gets_work_again(site):
    api = site.api()
    if site.binder in ("embedded", "rabbitmq"):
        proxy, proxied = site.proxied("database" if site.binder == "embedded" else "broker")
        silence, heal = proxy.black_hole, proxy.heal
    else:
        # These tell their clients where to connect, which leads past a proxy.
        pid = site.kafka_pid if site.binder == "kafka" else int(servers.control("pid", "pulsar"))
        silence, heal = (
            lambda: os.kill(pid, signal.SIGSTOP),
            lambda: os.kill(pid, signal.SIGCONT),
        )
        proxied = {}
    worker = site.serve("worker", host="worker", **proxied)
    assert api.fetch(REQUEST) == FILE
    site.await_idle()

    silence()
    try:
        time.sleep(1)
        during = api.submit(REQUEST)["id"]
        if site.binder in ("rabbitmq", "pulsar"):
            until("the worker to notice", lambda: worker.logged("joining the group again"))
        else:
            time.sleep(2 * POLL_INTERVAL_SECONDS)
        # A member that loses its Kafka partitions looks at the store, and may find the job there.
        assert site.binder == "kafka" or api.report(during)["state"] == "queued"
    finally:
        heal()
    assert api.file(api.finished(during)["id"]) == FILE
    assert api.fetch(REQUEST) == FILE


@on(*BINDERS)
def test_each_request_makes_one_report_although_the_api_is_killed_amid_them(site):
    names = [f"r{n}" for n in range(300)]
    site.publish(*map(asking, names + names[::10]))
    site.serve("worker", host="worker")

    def at_the_fiftieth_request():
        seen = []
        return lambda piece: seen.append(piece.count(b"/billing")) or sum(seen) >= 50

    for _ in range(2):
        proxy, proxied = site.proxied("database")
        proxy.hold(at_the_fiftieth_request())
        api = site.spawn("serve", "--roles=api", "--listen=127.0.0.1:0", host="api", **proxied)
        until("a request to be half recorded", lambda proxy=proxy: proxy.held)
        # Time enough for an acknowledgement that was sent too early to reach the broker.
        time.sleep(1)
        api.crash()
        proxy.release()
    assert len(site.reports()) < len(names)

    api = site.api()
    answers = site.answers(len(names))
    site.await_idle()
    made = {name: {event.get_data()["id"] for event in answers[name]} for name in names}
    assert all(len(numbers) == 1 for numbers in made.values())
    assert sorted(min(numbers) for numbers in made.values()) == sorted(
        report["id"] for report in site.reports()
    )
    assert {api.file(min(numbers)) for numbers in made.values()} == {FILE}


def lose_the_commit_after(proxy, text):
    """PostgreSQL commits the next transaction that holds `text`, and its client never hears so."""
    marked, lost = set(), proxy.answers_lost

    def loses(link, piece):
        if text in piece:
            marked.add(link)
        return link in marked and b"COMMIT" in piece and proxy.answers_lost == lost

    proxy.loses_answer_to = loses


@on(*BINDERS)
def test_a_commit_whose_answer_is_lost_is_safe_to_repeat(site):
    (of_api, for_api), (of_worker, for_worker) = (site.proxied("database") for _ in range(2))
    api, calls = site.api(**for_api), []
    site.serve("worker", host="worker", **for_worker)

    lose_the_commit_after(of_worker, b"reports/")
    hook = {"deliver": {"webhook": site.receiver(calls.append)}}
    completed = api.finished(api.submit(REQUEST | hook)["id"])
    site.await_idle()
    assert (of_worker.answers_lost, completed["attempts"], len(calls)) == (1, 1, 1)

    lose_the_commit_after(of_api, b"only-once")
    with suppress(CallFailed):
        api.submit(REQUEST, idempotency_key="only-once")
    submitted = api.finished(api.submit(REQUEST, idempotency_key="only-once")["id"])
    assert of_api.answers_lost == 1

    lose_the_commit_after(of_api, b"/billing")
    site.publish(asking("lost"))
    [event] = site.answers(1)["lost"]
    assert (of_api.answers_lost, event.get_type()) == (2, "shukei.report.succeeded")

    # The worker and the API may still be finding out what became of their commits.
    time.sleep(3)
    numbers = [completed["id"], submitted["id"], event.get_data()["id"]]
    assert sorted(report["id"] for report in site.reports()) == numbers
    assert [api.file(number) for number in numbers] == [FILE] * 3


@on(*BINDERS)
def test_requests_are_answered_by_cloudevents_within_their_keys_access(site):
    customer = site.run("keys", "create", "--account", "a").strip()
    api = site.api()
    customers = Api(api.port, customer)
    [key] = json.loads(customers.call("GET", "/v1/keys"))["items"]
    site.serve("worker", host="worker")
    assert api.fetch(REQUEST) == FILE

    site.publish(
        asking("plain"),
        asking("own", keyid=key["id"]),
        asking("foreign", REQUEST | {"accounts": ["b"]}, keyid=key["id"]),
        asking("unknown key", keyid="999"),
        asking("delivered", REQUEST | {"deliver": {"webhook": "http://127.0.0.1:1/"}}),
        asking("mixed units", REQUEST | {"fields": ["by_name"]}),
    )
    answers = {name: events[0] for name, events in site.answers(6).items()}
    kinds = {name: e.get_type().removeprefix("shukei.report.") for name, e in answers.items()}
    assert kinds == {
        "plain": "succeeded",
        "own": "succeeded",
        "foreign": "refused",
        "unknown key": "refused",
        "delivered": "refused",
        "mixed units": "failed",
    }
    assert len({event.get_id() for event in answers.values()}) == 6
    own, plain = answers["own"].get_data(), answers["plain"].get_data()
    assert own["request"] == {"source": "/billing", "id": "own"}
    assert (own["rows"], own["bytes"], customers.file(own["id"])) == (2, len(FILE), FILE)
    with pytest.raises(CallFailed, match="404"):
        customers.file(plain["id"])


@on(*BINDERS)
def test_every_report_is_announced_when_the_operator_asks_for_that(site):
    site.definition += "services: {publish_reports: true}\n"
    api = site.api()
    site.serve("worker", host="worker")
    report = api.submit(REQUEST)
    [event] = site.answers(1)[None]
    assert (event.get_type(), event.get_subject()) == ("shukei.report.succeeded", str(report["id"]))


@on("rabbitmq")
def test_a_service_with_its_own_amqp_client_asks_for_a_report_and_hears_of_it(site):
    api = site.api()
    site.serve("worker", host="worker")
    channel = site.foreign_client().channel()
    channel.confirm_delivery()
    channel.exchange_declare("shukei.reports", "fanout", durable=True)
    channel.queue_declare("billing", durable=True)
    channel.queue_bind("billing", "shukei.reports")
    # Once this is answered, the API has declared where requests go.
    site.publish(asking("first"))

    def hear():
        _, properties, body = channel.basic_get("billing", auto_ack=True)
        return body and binding.from_rabbitmq_event(
            binding.RabbitMQMessage(properties.headers or {}, properties.content_type, body)
        )

    assert until("the first event", hear).get_data()["request"]["id"] == "first"
    message = binding.to_structured_event(request_event("second"))
    properties = pika.BasicProperties(content_type=message.content_type, delivery_mode=2)
    channel.basic_publish("shukei.requests", "", message.body, properties, mandatory=True)
    event = until("the second event", hear)
    assert event.get_data()["request"] == {"source": "/billing", "id": "second"}
    assert api.file(event.get_data()["id"]) == FILE


@on(*BINDERS)
def test_a_dead_letter_says_why_and_can_be_replayed_once_its_fault_is_mended(site):
    server = site.serve("api,worker")
    site.publish("not JSON", asking("early", REQUEST | {"dataset": "later"}), asking("fine"))
    letters = until("dead letters", lambda: len(kept := site.kept(DEAD_LETTERS)) >= 2 and kept)
    reasons = {isinstance(each["body"], dict): each["headers"]["error"] for each in letters}
    assert "not a CloudEvent" in reasons[False] and "later" in reasons[True]
    assert site.answers(2)["early"][0].get_type() == "shukei.report.refused"

    server.stop()
    later = "  later: {table: t, dimensions: {name: name}, metrics: {clicks: sum(clicks)}}\n"
    site.definition += later
    site.run("bus", "replay", DEAD_LETTERS, "--to", "shukei.requests")
    api = Api(site.serve("api,worker", host="mended").port, site.key)
    [_, event] = until("its report", lambda: len(both := site.answers(2)["early"]) > 1 and both)
    assert api.file(event.get_data()["id"]) == FILE
    assert len(site.reports()) == 2


@on(*BINDERS)
def test_moving_to_the_next_broker_under_traffic_loses_nothing(site):
    old = site.settings["broker"]
    new = site.new_broker(BINDERS[(BINDERS.index(site.binder) + 1) % len(BINDERS)])
    names = []

    def generation(name, **own):
        api = site.serve("api", "--linger", "2s", host=f"{name}-api", **own)
        return [api, site.serve("worker", host=f"{name}-worker", **own)]

    def ask_through(broker):
        more = [f"r{len(names) + n}" for n in range(20)]
        site.publish(*map(asking, more), broker=broker)
        names.extend(more)

    def await_requests():
        taken = "SELECT count(*) FROM jobs WHERE once_key LIKE 'event %'"
        until("the requests to be taken", lambda: site.query(taken) == [(len(names),)])

    def replace(processes, name, **own):
        successors = generation(name, **own)
        balancer.add(successors[0].port)
        for process in processes:
            process.stop()
        balancer.ports.remove(processes[0].port)
        return successors

    processes = generation("old")
    balancer = Balancer([processes[0].port], site.key)
    with closing(balancer), Traffic(balancer, [REQUEST], 10, seed=1) as traffic:
        ask_through(old)
        processes = replace(processes, "both", broker=new, previous_broker=old)
        # Other services move in their own time.
        ask_through(old)
        ask_through(new)
        await_requests()
        replace(processes, "new", broker=new)
        ask_through(new)
        await_requests()

    site.await_idle()
    reports = site.reports()
    assert traffic.orders and traffic.failures == []
    assert len(reports) == len(names) + len(traffic.orders)
    assert {(report["state"], report["bytes"]) for report in reports} == {("succeeded", len(FILE))}

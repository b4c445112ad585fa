"""A small service with something on every page of the console, and a browser that watches it."""

import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from client import Api, is_ready
from cluster import until

# Markup for the page, and a link and an entity for plotly.
HOSTILE = '<img src=x onerror=alert(1)><a href="/x">a</a>&amp;'
DEFINITION = """
timezone: UTC
services: {smtp: "folder:mail", mail_from: reports@example.com}
webhooks: {allow: [127.0.0.1]}
accounts: {table: advertisers, timezone: zone}
tables:
  advertisers: {columns: {account: text, zone: text}, account: account, key: account}
  stats:
    columns: {day: date, account: text, campaign: text, clicks: int, cost: decimal(2)}
    account: account
    time: day
  notes: {columns: {note: text}, load: append}
  hits:
    columns: {at: timestamp, account: text, page: text, cost: decimal(2)}
    account: account
    time: at
datasets:
  ads:
    table: stats
    dimensions:
      campaign: {sql: campaign, label: {en: Campaign, ja: キャンペーン}}
    metrics:
      clicks: {sql: sum(clicks), label: {en: Clicks, ja: クリック数}}
      cost: {sql: sum(cost), label: {en: Cost, ja: 費用}}
      margin: {sql: sum(cost), internal: true}
pipelines:
  nightly:
    steps:
      - {name: first, assert: SELECT * FROM stats WHERE clicks < 0}
      - {name: sane, assert: "SELECT * FROM notes WHERE note = 'bad'"}
      - {name: last, assert: SELECT * FROM stats WHERE clicks < 0}
streams:
  spend:
    from: hits
    by: [account, page]
    window: {fixed: 1h}
    watermark: {delay: 1h}  # so that the hour may turn during a test
    trigger: {early: {count: 1}}
    metrics: {cost: sum(cost)}
    to: [{table: spend}]
"""
TODAY = datetime.now(UTC).date()
REPORT = {"dataset": "ads", "fields": ["campaign", "clicks"], "range": "last_7_days"}


def days_ago(days):
    return (TODAY - timedelta(days)).isoformat()


def statistics():
    """The days stay within their ranges if midnight passes during the run."""
    hostile = HOSTILE.replace('"', '""')
    return f"""day,account,campaign,clicks,cost
{days_ago(10)},a,Autumn,1000,1.00
{days_ago(3)},a,Autumn,1200,9007199254740993.10
{days_ago(2)},a,Autumn,300,0.20
{days_ago(2)},a,"{hostile}",500,5.00
{days_ago(1)},b,Secret,7,7.00
"""


class Site:
    def __init__(self, project, port, admin_key):
        self.project, self.admin_key = project, admin_key
        self.url = f"http://127.0.0.1:{port}"
        self.port = port

    def call(self, method, path, body=None, key=None, **headers):
        answer = Api(self.port, key or self.admin_key).call(method, f"/v1/{path}", body, **headers)
        return json.loads(answer) if answer else None

    def new_key(self, **scope):
        return self.call("POST", "keys", scope or {"accounts": ["a"]})["key"]

    def note(self, text):
        self.project.run("load", "notes", self.project.write(f"{text}.csv", f"note\n{text}\n"))


@contextmanager
def serving(project):
    project.define(DEFINITION)
    zones = "account,zone\na,UTC\nb,UTC\ntokyo,Asia/Tokyo\n"
    project.run("load", "advertisers", project.write("advertisers.csv", zones))
    project.run("load", "stats", project.write("stats.csv", statistics()))
    key = project.run("keys", "create", "--admin").decode().strip()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    command = [os.environ["SHUKEI_BIN"], "-C", project.folder, "serve"]
    with subprocess.Popen([*command, "--listen", f"127.0.0.1:{port}"]) as server:
        try:
            until("the server is ready", lambda: is_ready(port) or None)
            yield Site(project, port, key)
        finally:
            server.kill()


class Receiver(ThreadingHTTPServer):
    """Takes webhooks. It starts by answering 410, which makes their jobs dead at once."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Webhook)
        self.status, self.accepted = 410, []
        self.url = f"http://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.accepted.append(body["data"]["id"])
        self.send_response(self.server.status)
        self.end_headers()


class Visitor:
    """Opens pages, and notes each error, policy violation, alert and outside request."""

    def __init__(self, browser, site):
        self.browser, self.site = browser, site
        self.faults, self.contexts = [], []
        # The statuses that the test provokes. Everyone starts with a 401, being signed out.
        self.expected = {401}

    def open(self, key=None, page="", **options):
        context = self.browser.new_context(**{"locale": "en-US", **options})
        context.set_default_timeout(60_000)
        self.contexts.append(context)
        tab = context.new_page()
        tab.on("console", self.note_message)
        tab.on("pageerror", lambda error: self.faults.append(error.stack))
        tab.on("dialog", lambda dialog: self.faults.append(f"alert: {dialog.message}"))
        tab.on("request", self.note_request)
        tab.on("response", self.note_response)
        if key:
            headers = {"X-Shukei-Console": "1"}
            url = f"{self.site.url}/v1/session"
            assert context.request.post(url, data={"key": key}, headers=headers).ok
        tab.goto(f"{self.site.url}/{page}")
        return tab

    def build(self, key, **changes):
        return self.open(key, "#/build?report=" + quote(json.dumps(REPORT | changes)))

    def note_message(self, message):
        # Failed requests are judged by their status instead.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def note_request(self, request):
        if not request.url.startswith(f"{self.site.url}/"):
            self.faults.append(f"outside request: {request.url}")

    def note_response(self, response):
        if response.status >= 400 and response.status not in self.expected:
            self.faults.append(f"{response.status}: {response.url}")

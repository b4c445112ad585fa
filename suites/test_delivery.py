"""Mail through a real SMTP server, and webhooks checked by the specification's own library."""

import json
import socket
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook

DEFINITION = """
webhooks: {allow: [127.0.0.1]}
tables:
  t:
    columns: {day: date, account: text, name: text, clicks: int}
    account: account
    time: day
datasets:
  t: {table: t, dimensions: {name: name}, metrics: {clicks: sum(clicks)}}
"""
MORNING = ["schedules", "run", "--at", "2026-10-01T06:00:00Z"]


def schedule(project, deliver):
    project.define(DEFINITION)
    rows = "day,account,name,clicks\n2026-09-30,a,<i>秋</i>,5\n"
    project.run("load", "t", project.write("t.csv", rows))
    report = {"dataset": "t", "accounts": ["a"], "range": "yesterday", "fields": ["name", "clicks"]}
    definition = {"name": "朝のレポート", "cron": "0 6 * * *", "report": report, "deliver": deliver}
    project.run("schedules", "import", project.write("s.jsonl", json.dumps(definition)))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def certificate(folder):
    def openssl(words):
        key = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        subprocess.run(["openssl", *f"{key} {words}".split()], cwd=folder, check=True)

    openssl("-subj /CN=authority -keyout ca.key -out ca.pem")
    openssl(
        "-subj /CN=localhost -keyout smtp.key -out smtp.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )


@pytest.fixture(params=["plain", "starttls", "tls"])
def mailpit(request, project):
    """Sets the project's SMTP address, and gives a function that reads the server's API."""
    smtp, web = free_port(), free_port()
    flags = f"--smtp 127.0.0.1:{smtp} --listen 127.0.0.1:{web} --database mail.db"
    flags += " --disable-version-check --smtp-disable-rdns --block-remote-css-and-fonts"
    address = f"smtp://127.0.0.1:{smtp}"
    if request.param != "plain":
        certificate(project.folder)
        project.write("users", "sender:p@ss\n")
        flags += " --smtp-tls-cert smtp.pem --smtp-tls-key smtp.key --smtp-auth-file users"
        flags += f" --smtp-require-{request.param}"
        signed_in = f"sender:p%40ss@127.0.0.1:{smtp}"
        address = (
            f"smtps://{signed_in}" if request.param == "tls" else f"smtp://{signed_in}?tls=required"
        )
        project.environment["SSL_CERT_FILE"] = str(project.folder / "ca.pem")
    project.environment |= {"SHUKEI_SMTP": address, "SHUKEI_MAIL_FROM": "Reports <r@example.com>"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def read(path):
        return direct.open(f"http://127.0.0.1:{web}{path}").read()

    with subprocess.Popen(["mailpit", *flags.split()], cwd=project.folder) as server:
        try:
            for _ in range(200):
                with socket.socket() as probe, socket.socket() as other:
                    if (
                        probe.connect_ex(("127.0.0.1", web))
                        == other.connect_ex(("127.0.0.1", smtp))
                        == 0
                    ):
                        break
                time.sleep(0.05)
            yield read
        finally:
            server.terminate()


def test_mail_arrives_with_both_bodies_and_the_exact_file(project, mailpit):
    schedule(project, {"email": ["a@example.com"]})
    project.run("check")
    project.run(*MORNING)

    assert json.loads(mailpit("/api/v1/messages"))["total"] == 1
    mail = json.loads(mailpit("/api/v1/message/latest"))
    assert (mail["Subject"], mail["To"][0]["Address"]) == (
        "朝のレポート: 2026-09-30",
        "a@example.com",
    )
    assert "<i>秋</i>" in mail["Text"] and "&lt;i&gt;秋&lt;/i&gt;" in mail["HTML"]
    [file] = mail["Attachments"]
    assert file["FileName"] == "朝のレポート_20261001T0600Z_1.csv"
    assert (
        mailpit(f"/api/v1/message/{mail['ID']}/part/{file['PartID']}").decode()
        == "name,clicks\n<i>秋</i>,5\n"
    )


@pytest.mark.parametrize("mailpit", ["starttls"], indirect=True)
@pytest.mark.parametrize("fault", ["password", "certificate"])
def test_mail_waits_when_signing_in_fails_or_the_server_is_not_trusted(project, mailpit, fault):
    schedule(project, {"email": ["a@example.com"]})
    if fault == "password":
        project.environment["SHUKEI_SMTP"] = project.environment["SHUKEI_SMTP"].replace(
            "ss@", "zz@"
        )
    else:
        del project.environment["SSL_CERT_FILE"]
    assert b"services.smtp" in project.attempt("check").stderr
    project.run(*MORNING)
    assert json.loads(project.run("jobs", "show", 2))["state"] == "queued"
    assert json.loads(mailpit("/api/v1/messages"))["total"] == 0


def test_a_webhook_verifies_with_the_reference_library(project):
    calls = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        schedule(project, {"webhook": f"http://127.0.0.1:{server.server_port}/hook"})
        project.run(*MORNING)

    event = Webhook(project.run("keys", "webhook-secret").decode().strip()).verify(*calls[0])
    assert (event["type"], event["data"]["schedule"]) == ("report.succeeded", "朝のレポート")

"""The manual's examples run as written, its commands exist, and its links lead somewhere.

A `text` or `csv` block that follows an `sh` block is what that prints, and `…` in it is anything.
It needs `curl`.
"""

import email.policy
import json
import os
import re
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from client import Api, CallFailed
from cluster import Cluster, until

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    str(page.relative_to(ROOT))
    for pattern in ["README.md", "CHANGELOG.md", "docs/*.md", "examples/*/*.md", "python/*.md"]
    for page in ROOT.glob(pattern)
)
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


class Example(NamedTuple):
    script: str
    shown: str | None


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples(page, heading=None):
    text = read(page)
    if heading:
        [text] = re.findall(rf"^##+ {heading}\n(.*?)(?=^##+ |\Z)", text, re.M | re.S)
    blocks = FENCE.findall(text)
    return [
        Example(script, after if kind in ("text", "csv") else None)
        for (language, script), (kind, after) in zip(blocks, [*blocks[1:], ("", "")], strict=False)
        if language == "sh"
    ]


class Shell:
    """One bash in an empty folder, in which port 8080 stands for a free one."""

    def __init__(self, binary, root):
        self.folder, self.printed, self.status = root / "project", root / "printed", root / "status"
        self.folder.mkdir()
        (root / "shukei").symlink_to(Path(binary).resolve())
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        environment = Cluster(binary, root, "").environment({})
        self.bash = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail"],
            cwd=self.folder,
            env=environment | {"PATH": f"{root}:{os.environ['PATH']}"},
            stdin=subprocess.PIPE,
            text=True,
            process_group=0,
        )

    def close(self):
        # Until it has been waited for, the group's id is still its own.
        os.killpg(self.bash.pid, signal.SIGKILL)
        self.bash.communicate()

    def run(self, script):
        script = re.sub(r"shukei serve(?! --listen)", r"\g<0> --listen 127.0.0.1:8080", script)
        script = script.replace(":8080", f":{self.port}")
        # A server that is left running keeps the old file.
        self.printed.unlink(missing_ok=True)
        self.status.write_text("")
        printed, status = (shlex.quote(str(path)) for path in (self.printed, self.status))
        self.bash.stdin.write(
            f"trap 'echo failed > {status}' EXIT\n"
            f"{{\n{script}\n}} < /dev/null &> {printed}\necho done > {status}\n"
        )
        self.bash.stdin.flush()
        outcome = until(script, self.status.read_text, pause=0.02)
        output = self.printed.read_text(encoding="utf-8")
        assert outcome == "done\n", f"{script}\n{output}"
        return output

    def follow(self, examples):
        assert examples
        for script, shown in examples:
            output = self.run(script)
            if shown:
                pattern = ".*".join(map(re.escape, shown.strip().split("…")))
                assert re.fullmatch(pattern, output.strip()), f"{script}\nprints\n{output}"
        return output

    def copy(self, example):
        state = shutil.ignore_patterns(".shukei")
        shutil.copytree(ROOT / example, self.folder, ignore=state, dirs_exist_ok=True)


@pytest.fixture
def shell(binary, tmp_path):
    yield (shell := Shell(binary, tmp_path))
    shell.close()


# Examples. test_stream_examples.py runs those of examples/streams/README.md.


def test_the_tutorial(shell):
    *steps, stop = examples("docs/tutorial.md")

    key = re.search(r"shk_\S+", shell.follow(steps))[0]

    operator = Api(shell.port, key)
    assert b"<html" in operator.call("GET", "/")
    assert len(json.loads(operator.call("GET", "/v1/reports"))["items"]) >= 3
    shell.follow([stop])
    shell.run("wait")


GOOGLE_ADS_EXPORT = """\
Campaign report
"September 1, 2026 - September 30, 2026"
Campaign\tCurrency code\tImpr.\tClicks\tCTR\tCost
Autumn sale\tUSD\t"25,881"\t"1,294"\t5.00%\t620.10
Brand search\tUSD\t0\t0\t --\t0.00
Total: Account\tUSD\t"25,881"\t"1,294"\t5.00%\t620.10
"""


def test_the_readme_on_an_export(shell):
    (shell.folder / "Campaign report.csv").write_text(GOOGLE_ADS_EXPORT, encoding="utf-16")

    shell.follow(examples("README.md", "With your own exports"))

    assert (shell.folder / "report.xlsx").read_bytes().startswith(b"PK")
    totals = shell.run("shukei report campaign_report --fields impressions,clicks")
    assert totals == "impressions,clicks\n25881,1294\n"


def test_the_readme_as_a_service(shell):
    shell.run("shukei demo --accounts 42")

    output = shell.follow(examples("README.md", "As a service"))

    [answer] = re.findall(r'\{"id":.*\}', output)
    report = Api(shell.port, shell.run("echo $KEY").strip()).finished(json.loads(answer)["id"])
    # Six if midnight has passed since the demo.
    assert report["state"] == "succeeded" and report["rows"] in (6, 7)


def test_the_readme_on_a_stream(shell):
    shutil.copytree(ROOT / "examples", shell.folder / "examples")

    assert "umbrellas" in shell.follow(examples("README.md", "As it happens"))


def test_the_ly_ads_example(shell):
    shell.copy("examples/ly-ads")

    shell.follow(examples("examples/ly-ads/README.md"))


@pytest.mark.parametrize("page", ["docs/configuration.md", "docs/pipelines.md"])
def test_a_pages_first_project_is_valid(shell, page):
    mail = "SHUKEI_SMTP=folder:mail SHUKEI_MAIL_FROM=reports@example.com"
    with closing(sqlite3.connect(shell.folder / "crm.db")) as crm:
        crm.execute("CREATE TABLE campaigns (id INTEGER PRIMARY KEY, updated_at TIMESTAMP)")
    (shell.folder / "shukei.yaml").write_text(FENCE.search(read(page))[2], encoding="utf-8")

    shell.run(f"CRM_URL=sqlite://crm.db {mail} shukei check")


def test_the_script_of_a_stream(shell):
    (shell.folder / "shukei.yaml").write_text(FENCE.search(read("docs/streams.md"))[2])

    panes = shell.follow(examples("docs/streams.md", "Files and scripts")).splitlines()

    assert [json.loads(pane)["timing"] for pane in panes] == ["early", "on_time", "late"]


def test_a_backup_is_restored(shell):
    *steps, _ = examples("docs/tutorial.md")
    shell.follow(steps)
    customer = Api(shell.port, shell.run("echo $KEY").strip())
    request = {"dataset": "ads", "fields": ["day", "clicks"]}
    before = customer.file(1)
    back_up, restore = examples("docs/operations.md", "On one host")
    shell.run("kill %1; wait")

    shell.follow([back_up])
    shell.run("sed s/,140,/,999,/ stats.csv | shukei load stats -")
    later = Api(shell.port, shell.run("shukei keys create --admin 2> /dev/null").strip())
    shell.follow([restore])

    shell.run("shukei serve &\ncurl -s --retry 9 --retry-connrefused 127.0.0.1:8080/readyz")
    assert customer.file(1) == customer.fetch(request) == before
    with pytest.raises(CallFailed, match="401"):
        later.submit(request)
    assert "fired earlier" in shell.run("shukei schedules run --at 2026-10-01T06:00:00Z")


def test_what_was_signed_after_a_backup_opens_nothing_after_its_restore(shell):
    """The ids of reports, mails and keys are given out again, perhaps to other customers."""
    shell.follow(examples("docs/tutorial.md")[:3])
    shell.run("echo 'mail: {attachment_megabytes: 0}' >> shukei.yaml")
    shell.run("export SHUKEI_PUBLIC_URL=http://127.0.0.1:8080; shukei keys webhook-secret")
    back_up, restore = examples("docs/operations.md", "On one host")

    def serve(account):
        key = shell.run(f"shukei keys create --account {account} 2> /dev/null").strip()
        shell.run("shukei serve &\ncurl -s --retry 9 --retry-connrefused 127.0.0.1:8080/readyz")
        customer = Api(shell.port, key)
        deliver = {"email": ["ads@example.com"]}
        report = customer.submit({"dataset": "ads", "fields": ["cost"], "deliver": deliver})
        deliveries = f"/v1/reports/{report['id']}/deliveries"
        until("the mail", lambda: b"succeeded" in customer.call("GET", deliveries))
        [file] = shell.folder.glob("mail/*.eml")
        mail = email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
        file.unlink()
        link = re.search(r"/v1/links/\S+", mail.get_body(["plain"]).get_content())[0]
        assert customer.call("GET", link).startswith(b"cost")
        return link, mail["message-id"], customer.call("GET", "/v1/webhook-secret")

    shell.follow([back_up])
    link, message, secret = serve(1042)
    shell.run("kill $!; wait")
    shell.follow([restore])
    _, next_message, next_secret = serve(2077)

    with pytest.raises(CallFailed, match="404"):
        Api(shell.port, "").call("GET", link)
    assert message != next_message and secret != next_secret


# Commands


@cache
def help_of(binary, *command):
    """A command's subcommands, and for each of its options whether that takes a value."""
    text = subprocess.check_output([binary, *command, "-h"], text=True)
    listed = re.search(r"^Commands:\n(.*?)\n\n", text, re.M | re.S)
    subcommands = re.findall(r"^  (\S+)", listed[1], re.M) if listed else []
    lines = re.findall(r"^ +(?:(-\w)(?:, )?)?(--[\w-]+)?( <)?", text, re.M)
    return subcommands, {name: bool(value) for *names, value in lines for name in names if name}


def commands_in(script):
    script = re.sub(r"<<'(\w+)'.*?^\1$", "", script.replace("\\\n", " "), flags=re.M | re.S)
    for line in re.findall(r"(?:^|\$\(|\| |&& )shukei (.*)", script, re.M):
        words = shlex.shlex(line, posix=True, punctuation_chars="()&;<>")
        words.whitespace_split = True
        command = []
        for word in words:
            if word[0] in "()&;<>":
                break
            command.append(word.strip("[]."))
        yield command


def fault_in(binary, words):
    command, words = [], iter(words)
    for word in words:
        subcommands, options = help_of(binary, *command)
        if re.match(r"--?[a-zA-Z]", word):
            name, has_value, _ = word.partition("=")
            if name not in options:
                return f"no option {name}"
            if options[name] and not has_value:
                next(words, None)
        elif subcommands:
            if word not in subcommands:
                return f"no command {word}"
            command.append(word)
    return None


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_options_exist(binary, page):
    commands = [words for script, _ in examples(page) for words in commands_in(script)]

    faults = {" ".join(words): fault_in(binary, words) for words in commands}

    assert {command: fault for command, fault in faults.items() if fault} == {}


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("shukei -C demo reprot ads", "no command reprot"),
        ("KEY=$(shukei keys make --admin)", "no command make"),
        ("shukei report ads --sort=-cost \\\n  [--total]  # all", "no option --total"),
    ],
)
def test_a_wrong_command_is_noticed(binary, line, fault):
    assert [fault_in(binary, words) for words in commands_in(line)] == [fault]


# Links


def prose(page):
    return FENCE.sub("", read(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))

    assert [link for link in links if not resolves(link)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", read("README.md"), re.M)

    assert sorted(listed) == [page for page in PAGES if page.startswith("docs/")]

"""examples/streams, by the commands of its README. It needs `curl`."""

import csv
import io
import json
import os
import re
import shutil
import socket
import subprocess
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from cluster import until

EXAMPLE = Path(__file__).parent.parent / "examples" / "streams"
OVER_THE_FILE, START, LOOK = re.findall(
    r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(encoding="utf-8"), re.DOTALL
)
SPIKE = ["2026-09-30T12:07:00Z", "2026-09-30T12:08:00Z", "umbrellas", 32, 1.3]
ABUSE = ["2026-09-30T12:03:00Z", "2026-09-30T12:05:34Z", "203.0.113.66", 32, 3]


@pytest.fixture
def bash(tmp_path, binary):
    """The arguments that start a shell in a copy of the folder, with `shukei` on its path."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "copy", ignore=shutil.ignore_patterns(".shukei"))
    (tmp_path / "shukei").symlink_to(Path(binary).resolve())
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    return lambda script: {
        "args": ["bash", "-ec", script],
        "cwd": folder,
        "env": environment,
        "text": True,
    }


def top_ten(end):
    lines = (EXAMPLE / "clicks.jsonl").read_text().splitlines()
    clicks = {click["id"]: click for click in map(json.loads, lines)}.values()
    counts = Counter(
        click["ad"]
        for click in clicks
        if timedelta(0) < end - datetime.fromisoformat(click["at"]) <= timedelta(minutes=5)
    )
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:10]


def test_the_streams_over_the_file(bash):
    def final_rows(command):
        panes = map(json.loads, subprocess.check_output(**bash(command)).splitlines())
        return [
            [value for name, value in pane.items() if name not in ("timing", "index", "retraction")]
            for pane in panes
            if pane["timing"] == "on_time"
        ]

    spikes, abusers, top = map(final_rows, OVER_THE_FILE.splitlines())
    assert spikes == [SPIKE]
    assert abusers == [ABUSE]
    ends = [f"2026-09-30T12:{minute:02}:00Z" for minute in range(1, 17)]
    assert [row[1:] for row in top] == [
        [end, *pair] for end in ends for pair in top_ten(datetime.fromisoformat(end))
    ]


def test_the_streams_live(bash):
    with socket.create_server(("127.0.0.1", 0)) as free:
        start = START.replace(":8080", f":{free.getsockname()[1]}")
    *queries, tail = LOOK.splitlines()

    def table(query):
        output = subprocess.check_output(**bash(query))
        return list(csv.reader(io.StringIO(output)))[1:]

    def texts(*rows):
        return [list(map(str, row)) for row in rows]

    # The shell stops its server once its input is closed.
    script = f"trap 'kill $!; wait' EXIT\n{start}echo; cat"
    with subprocess.Popen(**bash(script), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        receipt = json.loads(shell.stdout.readline())
        assert (receipt["accepted"], receipt["rejected"]) == (305, 0)
        spikes, abusers, top = (until(query, lambda q=query: table(q)) for query in queries)
        assert spikes == texts(SPIKE)
        assert abusers == texts(ABUSE)
        assert top == texts(*top_ten(datetime.fromisoformat("2026-09-30T12:11:00Z")))
        told = subprocess.check_output(**bash(tail), timeout=60).splitlines()
        panes = [json.loads(message)["body"] for message in told]
        assert [(pane["timing"], pane["retraction"], pane["clicks"]) for pane in panes] == [
            ("early", False, 20),
            ("early", True, 20),
            ("on_time", False, 32),
        ]

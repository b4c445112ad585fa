"""Suites that hold Shukei to real files, real servers and other people's readers.

They need SHUKEI_BIN, a build of shukei; SHUKEI_DATA, the folder of public data sets; and
`mailpit` and `openssl` on the PATH. A suite fails if what it needs is missing.
"""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "python" / "src"))


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {}

    def define(self, text):
        (self.folder / "shukei.yaml").write_text(text, encoding="utf-8")

    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8", newline="")
        return self.folder / name

    def attempt(self, *words):
        command = [os.environ["SHUKEI_BIN"], "-C", self.folder, *map(str, words)]
        return subprocess.run(command, capture_output=True, env=os.environ | self.environment)

    def run(self, *words):
        done = self.attempt(*words)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def rows(self, *words):
        return list(csv.reader(io.StringIO(self.run(*words).decode(), newline="")))[1:]


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    """The caller's own server is not to be reached, and nor is a proxy."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SHUKEI_URL", "SHUKEI_KEY"):
            patch.delenv(name, raising=False)
        for name in ("NO_PROXY", "no_proxy"):
            patch.setenv(name, ",".join(filter(None, ["127.0.0.1", os.environ.get(name)])))
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def data():
    return Path(os.environ["SHUKEI_DATA"])


@pytest.fixture(scope="session")
def binary():
    return os.environ["SHUKEI_BIN"]

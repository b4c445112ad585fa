"""Each way of installing gives something that works away from the checkout.

The wheel's test needs a package index. The two `cargo_install` tests compile the product, in
CARGO_TARGET_DIR if that is set.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from jsonschema.validators import validator_for

from cluster import Cluster

ROOT = Path(__file__).parents[1]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_demo_runs(binary, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    assert not empty.is_relative_to(ROOT)
    bare = {"cwd": empty, "env": {"HOME": str(empty)}}

    run(binary, "demo", "--accounts", 50, **bare)

    listed = run(binary, "-C", "shukei-demo", "reports", "list", "--json", **bare)
    states = [json.loads(line)["state"] for line in listed.splitlines()]
    assert len(states) >= 50 and set(states) == {"succeeded"}


def test_the_release_archive_runs_the_demo(binary, tmp_path):
    # A debug build is large, and this test is not about how well it compresses.
    quick = os.environ | {"GZIP": "-1"}
    archive = (
        tmp_path / run(ROOT / "deploy/package", "out", binary, cwd=tmp_path, env=quick).strip()
    )
    run("tar", "-xf", archive, cwd=tmp_path)

    top = tmp_path / archive.name.removesuffix(".tar.gz")
    assert re.fullmatch(r"shukei-\d+\.\d+\.\d+-\w+-linux", top.name)
    for name in ["LICENSE", "README.md", "docs/api.md"]:
        assert (top / name).read_text() == (ROOT / name).read_text()
    for name in ["shukei.bash", "_shukei", "shukei.fish"]:
        assert "schedules" in (top / "completions" / name).read_text()
    assert "tables" in json.loads((top / "shukei.schema.json").read_text())["properties"]
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    assert Path(f"{archive}.sha256").read_text().split() == [digest, archive.name]
    assert_demo_runs(top / "shukei", tmp_path)


def cargo_install(tmp_path, *source):
    target = os.environ.get("CARGO_TARGET_DIR", tmp_path / "target")
    places = ["--root", tmp_path / "root", "--target-dir", target]
    run("cargo", "install", "--locked", "--debug", *places, *source, cwd=ROOT)
    return tmp_path / "root/bin/shukei"


def test_cargo_install_from_the_checkout_runs_the_demo(tmp_path):
    assert_demo_runs(cargo_install(tmp_path, "--path", ROOT), tmp_path)


def test_cargo_install_from_a_git_url_runs_the_demo(tmp_path):
    # A repository of its own, since Cargo cannot fetch from a shallow clone.
    run("git", "checkout-index", "--all", f"--prefix={tmp_path}/source/", cwd=ROOT)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "--force", "."], [*author, "commit", "-m", "Shukei"]):
        run("git", *words, cwd=tmp_path / "source")
    installed = cargo_install(tmp_path, "--git", (tmp_path / "source").as_uri(), "shukei")

    assert_demo_runs(installed, tmp_path)


FETCH = """
import importlib.util, shukei
assert not importlib.util.find_spec("pandas") and not importlib.util.find_spec("polars")
report = shukei.Client().report("delivery", fields=["cost"])
print(shukei.__file__, report.to_arrow()["cost"][0], report.save("cost.csv").read_text())
"""


def test_the_wheel_fetches_a_report_in_a_clean_environment(binary, tmp_path):
    # The wheel is built from the source archive, so both are tried.
    run(sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT / "python")
    [wheel] = tmp_path.glob("*.whl")
    version = run(binary, "--version").split()[-1]
    with zipfile.ZipFile(wheel) as files:
        assert "shukei/py.typed" in files.namelist()
        licence = files.read(f"shukei-{version}.dist-info/licenses/LICENSE")
    assert licence == (ROOT / "LICENSE").read_bytes()
    run(sys.executable, "-m", "venv", "--without-pip", clean := tmp_path / "clean")
    python = clean / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", wheel)

    example = ROOT / "examples/ly-ads"
    with Cluster(binary, tmp_path, (example / "shukei.yaml").read_text()) as cluster:
        cluster.run("load", "stats", example / "stats.csv")
        settings = {
            "SHUKEI_KEY": cluster.run("keys", "create", "--account", 1001).strip(),
            "SHUKEI_URL": f"http://127.0.0.1:{cluster.serve('api,worker').port}",
        }
        where, *printed = run(python, "-I", "-c", FETCH, cwd=tmp_path, env=settings).split()

    assert Path(where).is_relative_to(clean)
    assert printed == ["14940.50", "cost", "14940.50"]


COMPLETE = """
source <("$1" completions bash)
shift
read -r -a registered <<<"$(complete -p shukei)"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"${registered[-2]}" shukei "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("sched", "schedules"), ("schedules imp", "import"), ("report --tot", "--totals")],
)
def test_completions_work_in_bash(binary, tmp_path, typed, offered):
    words = ["shukei", *typed.split()]

    assert run("bash", "-c", COMPLETE, "bash", binary, *words, cwd=tmp_path).split() == [offered]


@pytest.fixture(scope="module")
def validator(binary, tmp_path_factory):
    schema = json.loads(run(binary, "schema", cwd=tmp_path_factory.mktemp("empty")))
    kind = validator_for(schema, default=None)
    kind.check_schema(schema)
    return kind(schema)


def definitions():
    tracked = run("git", "ls-files", "*shukei.yaml", "*.md", cwd=ROOT).splitlines()
    for name in tracked:
        text = (ROOT / name).read_text()
        blocks = re.findall(r"```yaml\n(.*?)```", text, re.S) if name.endswith(".md") else [text]
        for number, block in enumerate(blocks, 1):
            yield pytest.param(block, id=f"{name}:{number}")


@pytest.mark.parametrize("text", list(definitions()))
def test_the_schema_accepts_the_repositorys_definitions(validator, text):
    validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("ly-ads", "timezone:", "timzone:"),
        ("ly-ads", "{dataset:", "{datset:"),
        ("ly-ads", "  account:", "  acount:"),
        ("ly-ads", "decimals:", "decimal:"),
        ("ly-ads", "{en:", "{eng:"),
        ("ly-ads", "load: upsert", "load: upsrt"),
        ("streams", "window:", "windw:"),
    ],
)
def test_the_schema_rejects_a_misspelling(validator, name, right, wrong):
    text = (ROOT / "examples" / name / "shukei.yaml").read_text()

    assert right in text
    assert not validator.is_valid(yaml.safe_load(text.replace(right, wrong, 1)))

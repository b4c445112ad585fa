"""The servers that .ci/servers runs, and a fresh corner of each for one deployment."""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import psycopg

SCRIPT = Path(__file__).resolve().parent.parent / ".ci" / "servers"


def control(*words: str) -> str:
    done = subprocess.run([SCRIPT, *words], capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f".ci/servers {' '.join(words)}: {done.stdout}{done.stderr}")
    return done.stdout


def rabbitmqctl(*words: str) -> str:
    return control("rabbitmqctl", "--silent", *words)


def postgres_log() -> str:
    default = Path(os.environ.get("TMPDIR", "/tmp"), "shukei-ci")
    return Path(os.environ.get("SHUKEI_CI_TOOLS", default), "run/postgres/log").read_text()


def address(server: str) -> str:
    return os.environ[f"SHUKEI_TEST_{server}"]


def fresh_name() -> str:
    return f"t{secrets.token_hex(6)}"


def options_of(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query))


def with_options(url: str, options: dict[str, object]) -> str:
    """None removes an option."""
    kept = {name: value for name, value in (options_of(url) | options).items() if value is not None}
    return urlsplit(url)._replace(query=urlencode(kept, safe=":/")).geturl()


def with_path(url: str, path: str) -> str:
    return urlsplit(url)._replace(path=f"/{path}").geturl()


def with_ports(url: str, *ports: int) -> str:
    parts = urlsplit(url)
    user, at, _ = parts.netloc.rpartition("@")
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return parts._replace(netloc=user + at + hosts).geturl()


def port_of(url: str) -> int:
    return int(urlsplit(url).netloc.rpartition(":")[2])


def query(url: str, statement: str, *values: object) -> list[tuple[Any, ...]]:
    """Runs it where a process with this `services.database` has its tables."""
    path = f"-c search_path={options_of(url).get('schema', 'shukei')},public"
    with psycopg.connect(with_options(url, {"schema": None}), autocommit=True, options=path) as db:
        cursor = db.execute(statement.encode(), values or None)
        return cursor.fetchall() if cursor.description else []


def statements_run(database: str) -> int:
    """By anyone in this database, other than to find this out."""
    counted = """SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
        WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND query NOT LIKE '%pg_stat_statements%'"""
    query(database, "CREATE EXTENSION IF NOT EXISTS pg_stat_statements SCHEMA public")
    return int(query(database, counted)[0][0])


def connections(database: str) -> int:
    counted = """SELECT count(*) FROM pg_stat_activity
        WHERE datname = %s AND application_name = 'shukei'"""
    return int(query(address("POSTGRES"), counted, urlsplit(database).path[1:])[0][0])


def deadlocks_and_rollbacks(database: str) -> tuple[int, int]:
    counters = "SELECT deadlocks, xact_rollback FROM pg_stat_database WHERE datname = %s"
    [(deadlocks, rollbacks)] = query(address("POSTGRES"), counters, urlsplit(database).path[1:])
    return deadlocks, rollbacks


@contextmanager
def schema() -> Iterator[str]:
    name = fresh_name()
    try:
        yield with_options(address("POSTGRES"), {"schema": name})
    finally:
        query(address("POSTGRES"), f"DROP SCHEMA IF EXISTS {name} CASCADE")


@contextmanager
def database() -> Iterator[str]:
    """Slower to make than a schema, but PostgreSQL's statistics tell it from others."""
    name = fresh_name()
    query(address("POSTGRES"), f"CREATE DATABASE {name}")
    try:
        yield with_path(address("POSTGRES"), name)
    finally:
        query(address("POSTGRES"), f"DROP DATABASE {name} WITH (FORCE)")


def storage(server: str) -> str:
    return with_path(address(server), fresh_name())


@contextmanager
def rabbitmq() -> Iterator[str]:
    name = fresh_name()
    rabbitmqctl("add_vhost", name)
    try:
        rabbitmqctl("set_permissions", "-p", name, "guest", ".*", ".*", ".*")
        yield with_path(address("RABBITMQ"), name)
    finally:
        rabbitmqctl("delete_vhost", name)


def vhost(url: str) -> str:
    return urlsplit(url).path[1:]


def pulsar() -> str:
    return with_path(address("PULSAR"), f"public/{fresh_name()}")


@contextmanager
def kafka_stand_in() -> Iterator[tuple[str, int]]:
    """Its address and its process id."""
    program = os.environ["SHUKEI_KAFKA_STAND_IN"]
    with subprocess.Popen([program], stdout=subprocess.PIPE, process_group=0) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().decode().strip(), server.pid
        finally:
            server.kill()

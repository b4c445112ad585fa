"""An empty database of each kind, reached with its own client, and a project that uses them."""

import json
import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psycopg
import pymysql
from pyarrow import ipc

import servers
from cluster import Cluster

KINDS = ["postgres", "mariadb", "sqlite"]


class Database:
    """Statements are written with `?` for values and `"` around names, whatever the kind."""

    def __init__(self, kind, url):
        self.kind, self.url = kind, url
        self.connection = self.connect()

    def connect(self):
        if self.kind == "postgres":
            connection = psycopg.connect(self.url, autocommit=True)
            connection.execute("SET timezone = UTC")
            return connection
        if self.kind == "sqlite":
            return sqlite3.connect(self.url.removeprefix("sqlite://"), 60, isolation_level=None)
        url = urlsplit(self.url)
        return pymysql.connect(
            host=url.hostname,
            port=url.port,
            user=url.username,
            password=url.password or "",
            database=url.path[1:] or None,
            autocommit=True,
            init_command="SET time_zone = '+00:00', sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES'",
        )

    def close(self):
        self.connection.close()

    def another_session(self):
        return closing(Database(self.kind, self.url))

    def __call__(self, statement, *values):
        with closing(self.connection.cursor()) as cursor:
            if values and self.kind != "sqlite":
                statement = statement.replace("?", "%s")
            cursor.execute(statement, *([values] if values else []))
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def insert(self, table, rows):
        rows = list(rows)
        for start in range(0, len(rows), 1000):
            some = rows[start : start + 1000]
            marks = ", ".join(f"({', '.join('?' * len(row))})" for row in some)
            self(f"INSERT INTO {table} VALUES {marks}", *(value for row in some for value in row))

    @property
    def zoned(self):
        return {"postgres": "timestamptz", "mariadb": "timestamp(6) NULL"}.get(
            self.kind, "timestamp"
        )

    @property
    def zoneless(self):
        return {"postgres": "timestamp", "mariadb": "datetime(6)"}.get(self.kind, "datetime")


@contextmanager
def fresh(kind, folder):
    name = servers.fresh_name()
    if kind == "sqlite":
        with closing(Database(kind, f"sqlite://{folder / name}.db")) as database:
            yield database
    elif kind == "postgres":
        # A schema is much quicker to make than a database.
        url = f"{servers.address('POSTGRES')}?options=-c%20search_path%3D{name}"
        with closing(Database(kind, url)) as database:
            database.schema = name
            database(f"CREATE SCHEMA {name}")
            try:
                yield database
            finally:
                database(f"DROP SCHEMA {name} CASCADE")
    else:
        with closing(Database(kind, servers.address("MARIADB"))) as server:
            server(f"CREATE DATABASE {name}")
            try:
                with closing(Database(kind, servers.with_path(server.url, name))) as database:
                    database.schema = name
                    yield database
            finally:
                server(f"DROP DATABASE {name}")


class Site(Cluster):
    def define(self, **definition):
        self.definition = json.dumps(definition, ensure_ascii=False, indent=1)
        for file in self.root.glob("*/shukei.yaml"):
            file.write_text(self.definition)

    def write(self, name, content):
        file = self.folder("main") / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def table(self, query):
        """As Arrow, so that no value is spelt and read back."""
        file = self.root / f"{next(self.numbers)}.arrow"
        self.run("sql", query, "-o", file)
        content = file.read_bytes()
        opened = ipc.open_file if content.startswith(b"ARROW1") else ipc.open_stream
        return opened(content).read_all()

    def rows(self, query):
        return list(zip(*(column.to_pylist() for column in self.table(query)), strict=True))

    def steps(self, *words):
        """Runs one pipeline, and gives what its steps did."""
        return self.listed("run", *words)[0]["steps"]

    def refusal(self, *words):
        done = self.attempt(*words)
        assert done.returncode == 1, done.stderr
        return done.stderr


def pipeline(*steps, **settings):
    """Each step is named after its action unless it has a name. Nothing is retried."""
    return {"retries": 0, "steps": [{"name": next(iter(s))} | s for s in steps]} | settings

"""What SQL over HTTP must not do, even with an admin key."""

import pyarrow as pa
import pyarrow.parquet
import pytest

import shukei
from cluster import Cluster

DEFINITION = "tables: {stats: {columns: {account: text, clicks: int}, account: account}}"
SECRET = "only-on-the-servers-disk"
FORBIDDEN = [
    "SELECT * FROM '{folder}/secret.csv'",
    'SELECT * FROM "{folder}/secret.csv"',
    "SELECT * FROM 'file://{folder}/secret.parquet'",
    "SELECT * FROM '{folder}/*.csv'",
    "SELECT * FROM read_csv('{folder}/secret.csv')",
    "SELECT * FROM read_parquet('{folder}/secret.parquet')",
    "SELECT * FROM parquet_metadata('{folder}/secret.parquet')",
    "SELECT (SELECT max(word) FROM '{folder}/secret.csv')",
    "DESCRIBE '{folder}/secret.csv'",
    "CREATE EXTERNAL TABLE made STORED AS CSV LOCATION '{folder}/secret.csv'",
    "COPY stats TO '{folder}/copied.csv'",
    "COPY (SELECT 1) TO '{folder}/secret.csv'",
    "COPY stats FROM '{folder}/secret.csv'",
    "CREATE TABLE made AS SELECT 1",
    "CREATE OR REPLACE VIEW stats AS SELECT 1",
    "CREATE SCHEMA made",
    "CREATE DATABASE made",
    "CREATE FUNCTION made() RETURNS INT RETURN 1",
    "SELECT * INTO made FROM stats",
    "INSERT INTO stats SELECT * FROM stats",
    "INSERT OVERWRITE stats SELECT * FROM stats LIMIT 1",
    "WITH gone AS (DELETE FROM stats RETURNING *) SELECT * FROM gone",
    "UPDATE stats SET clicks = 0",
    "DELETE FROM stats",
    "TRUNCATE TABLE stats",
    "DROP TABLE stats",
    "ALTER TABLE stats RENAME TO made",
    "SET datafusion.execution.time_zone = '+09:00'",
    "SET datafusion.runtime.temp_directory = '{folder}/spill'",
    "RESET datafusion.execution.time_zone",
    "PREPARE made AS DELETE FROM stats",
]


@pytest.fixture(scope="module")
def cluster(binary, tmp_path_factory):
    with Cluster(binary, tmp_path_factory.mktemp("site"), DEFINITION) as cluster:
        cluster.run("load", "stats", "-", stdin="account,clicks\na,3\nb,5\n")
        yield cluster


@pytest.fixture(scope="module")
def admin(cluster):
    key = cluster.admin_key()
    with shukei.Client(f"http://127.0.0.1:{cluster.serve('api').port}", key) as client:
        yield client


@pytest.mark.parametrize("lead", ["", "EXPLAIN ANALYZE ", "SELECT 1; "])
@pytest.mark.parametrize("statement", FORBIDDEN)
def test_sql_reads_no_file_and_changes_nothing(cluster, admin, tmp_path, lead, statement):
    (tmp_path / "secret.csv").write_text(f"word\n{SECRET}\n")
    pyarrow.parquet.write_table(pa.table({"word": [SECRET]}), tmp_path / "secret.parquet")

    def everything():
        files = [
            *tmp_path.rglob("*"),
            *(cluster.folder("main") / ".shukei/tables/stats").rglob("*"),
        ]
        rows = admin.sql("SELECT * FROM stats ORDER BY clicks").to_arrow().to_pylist()
        return rows, {file: file.is_file() and file.read_bytes() for file in files}

    before = everything()
    with pytest.raises(shukei.ApiError) as caught:
        admin.sql(lead + statement.format(folder=tmp_path))

    assert caught.value.status == 422
    assert SECRET not in caught.value.detail
    assert everything() == before
    with pytest.raises(shukei.ApiError):
        admin.sql("SELECT * FROM made")

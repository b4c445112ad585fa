"""Public files load as they are, and give the totals that their sources record."""

import csv
import json
from decimal import Decimal

import pyarrow.compute
import pytest
from deltalake import DeltaTable

MICROSOFT = """
tables:
  stats:
    columns:
      date: date
      account_id: int
      campaign_id: int
      device_type: text
      impressions: int
      clicks: int
      spend: decimal(2)
    account: account_id
    time: date
  campaigns:
    columns: {id: int, account_id: int, name: text, modified_time: timestamp}
    account: account_id
    key: id
    newest: modified_time
    load: upsert
datasets:
  ads:
    table: stats
    joins: {campaigns: campaign_id}
    dimensions: {campaign_id: campaign_id, campaign: campaigns.name, device: device_type}
    metrics: {rows: count(*), impressions: sum(impressions), clicks: sum(clicks), spend: sum(spend)}
"""
BANDIT = """
tables:
  log:
    columns: {timestamp: timestamp, item_id: int, position: int, click: int}
    time: timestamp
  items:
    columns: {item_id: int, item_feature_3: text}
    key: item_id
datasets:
  log:
    table: log
    joins: {items: item_id}
    dimensions: {position: position, feature: item_feature_3}
    metrics: {rows: count(*), clicks: sum(click)}
"""
FIGURES = "rows,impressions,clicks,spend"


def seed(data, name):
    return data / "fivetran-seeds" / f"microsoft_ads_{name}_data.csv"


def lines(rows):
    return [" ".join(row).strip() for row in rows]


def delta_rows(project, table):
    stored = DeltaTable(project.folder / ".shukei" / "tables" / table)
    return stored.to_pyarrow_dataset().to_table().to_pylist()


@pytest.fixture
def microsoft(project, data):
    project.define(MICROSOFT)
    project.run("load", "stats", seed(data, "campaign_performance_daily_report"))
    project.run("load", "campaigns", seed(data, "campaign_history"))
    return project


@pytest.fixture
def bandit(project, data):
    project.define(BANDIT)
    project.run("load", "log", data / "zozo-open-bandit" / "men.csv")
    project.run("load", "items", data / "zozo-open-bandit" / "item_context.csv")
    return project


def test_campaign_names_are_joined_without_multiplying_rows(microsoft):
    rows = microsoft.rows(
        "report", "ads", "--fields", f"campaign_id,campaign,{FIGURES}", "--totals"
    )
    assert lines(rows) == [
        "349886458 3YxZ84+R8loZwfyM+dgb8A== 1665 2559 396 318.08",
        "349886462 bqIyTiSK0gUxfHUgrqLFOA== 200 219 45 34.35",
        "359751135 PafijluKrvfPOb+f94eCDw== 765 4791 151 593.91",
        "Total  2630 7569 592 946.34",
    ]
    assert lines(microsoft.rows("report", "ads", "--fields", f"device,{FIGURES}")) == [
        "Computer 2144 4354 456 640.86",
        "Smartphone 423 3150 132 295.50",
        "Tablet 50 65 4 9.98",
        "Unknown 13 0 0 0.00",
    ]


@pytest.mark.parametrize(
    ("level", "totals"),
    [
        ("campaign", "2630 7569 592 946.34"),
        ("ad_group", "229 431 15 102.23"),
        ("ad", "401 860 28 208.36"),
    ],
)
def test_init_fits_each_microsoft_report(project, data, level, totals):
    file = seed(data, f"{level}_performance_daily_report")
    project.run("init", file)
    project.run("load", file.stem, file)
    assert lines(project.rows("report", file.stem, "--fields", FIGURES)) == [totals]


def test_days_of_timestamps_follow_the_zone(bandit):
    def by_day(zone):
        rows = bandit.rows("report", "log", "--fields", "day,rows,clicks", "--timezone", zone)
        assert rows[0][0] == "2019-11-24"
        return " ".join(f"{count}/{clicks}" for _, count, clicks in rows)

    assert by_day("UTC") == "1687/10 1286/3 1288/6 1392/4 1536/5 1379/7 1432/11"
    assert by_day("Asia/Tokyo") == "1386/8 1287/5 1291/4 1335/4 1545/6 1448/8 1356/8 352/3"


def test_positions_and_joined_features(bandit):
    by_position = bandit.rows("report", "log", "--fields", "position,rows,clicks", "--totals")
    assert lines(by_position) == ["1 3284 10", "2 3388 22", "3 3328 14", "Total 10000 46"]
    by_feature = bandit.rows("report", "log", "--fields", "feature,rows,clicks")
    assert [f"{name[:4]} {count} {clicks}" for name, count, clicks in by_feature] == [
        "14fb 3466 11",
        "5cc2 3147 15",
        "6893 345 3",
        "7950 3042 17",
    ]


def test_init_fits_the_bandit_log(project, data):
    file = data / "zozo-open-bandit" / "men.csv"
    project.run("init", file)
    project.run("load", "men", file)
    assert project.rows("report", "men", "--fields", "month,rows,click") == [
        ["2019-11", "10000", "46"]
    ]


def test_deltalake_sees_the_same_rows_as_the_file(microsoft, data):
    with seed(data, "campaign_performance_daily_report").open() as file:
        source = list(csv.DictReader(file))
    stored = delta_rows(microsoft, "stats")

    def normal(row):
        return [Decimal(row[name]) if name == "spend" else str(row[name]) for name in stored[0]]

    assert sorted(map(normal, stored)) == sorted(map(normal, source))
    assert len(delta_rows(microsoft, "campaigns")) == 3


def test_deltalake_filters_timestamps_rightly(bandit):
    table = DeltaTable(bandit.folder / ".shukei" / "tables" / "log").to_pyarrow_dataset()
    latest = max(row["timestamp"] for row in delta_rows(bandit, "log"))
    assert table.to_table(filter=pyarrow.compute.field("timestamp") >= latest).num_rows == 1
    assert table.to_table().num_rows == 10_000


def test_csv_spectrum(project, data):
    cases = sorted((data / "csv-spectrum" / "csvs").iterdir())
    assert len(cases) == 11
    for file in cases:
        expected = json.loads((file.parents[1] / "json" / f"{file.stem}.json").read_text())
        columns = ", ".join(f"{name}: text" for name in expected[0])
        project.define(f"tables: {{{file.stem}: {{columns: {{{columns}}}}}}}")
        project.run("load", file.stem, file)
        got = json.loads(project.run("sql", f'select * from "{file.stem}"', "--format", "json"))
        # An empty cell is null.
        assert [{name: value or "" for name, value in row.items()} for row in got] == expected

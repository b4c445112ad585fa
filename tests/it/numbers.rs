//! Figures that reporting tools tend to get wrong.

use crate::site::{STATS_HEADER, Site};

#[test]
fn totals_come_from_the_rows_not_from_the_groups_figures() {
    let site = Site::with_ads("");
    assert_eq!(
        site.rows("report ads --account a --fields day,ctr,campaigns --totals"),
        ["2026-09-29,10.00,1", "2026-09-30,0.91,2", "Total,1.00,2"]
    );
    assert_eq!(
        site.rows(
            "report ads --fields name,cost --filter 'clicks lt 70' --sort=-cost --limit 1 --totals"
        ),
        ["Apples,3.75", "Total,6.75"]
    );
}

#[test]
fn a_join_neither_drops_facts_nor_crosses_accounts() {
    let site = Site::with_ads("");
    assert_eq!(
        site.rows("report ads --fields campaign,name,clicks"),
        ["7,Apples,5", "7,Bananas,70", "8,,5"]
    );
}

#[test]
fn an_empty_report_is_a_header_and_no_rows() {
    let site = Site::with_ads("");
    assert_eq!(site.run("report ads --fields clicks --account nobody"), "clicks\n");
    assert_eq!(
        site.run("report ads --fields day,clicks --from 2020-01-01 --to 2020-01-31 --totals"),
        "day,clicks\n"
    );
}

#[test]
fn a_day_is_a_day_in_the_reports_zone_when_the_clocks_change() {
    let site = Site::new(
        "timezone: America/New_York\ntables: {log: {columns: {at: timestamp}, time: at}}\ndatasets: {log: {table: log, metrics: {n: count(*)}}}",
    );
    let hours = |first: &str| {
        (0..72)
            .map(|hour| {
                format!(
                    "{}\n",
                    first.parse::<jiff::Timestamp>().unwrap()
                        + jiff::SignedDuration::from_hours(hour)
                )
            })
            .collect::<String>()
    };
    site.load(
        "log",
        &format!("at\n{}{}", hours("2026-03-07T05:00:00Z"), hours("2026-10-31T04:00:00Z")),
    );
    assert_eq!(
        site.rows("report log --fields day,week,month,n --from 2026-03-08 --to 2026-03-08"),
        ["2026-03-08,2026-03-02,2026-03,23"]
    );
    assert_eq!(
        site.rows("report log --fields day,n --from 2026-11-01 --to 2026-11-01"),
        ["2026-11-01,25"]
    );
    assert_eq!(
        site.rows("report log --fields hour,n --from 2026-11-01 --to 2026-11-01 --filter 'n gt 1'"),
        ["2026-11-01 01:00,2"]
    );
    assert_eq!(
        site.rows(
            "report log --fields day,n --from 2026-11-01 --to 2026-11-01 --timezone Asia/Tokyo"
        ),
        ["2026-11-01,24"]
    );
}

#[test]
fn sums_past_64_bits_are_right_or_an_error() {
    let site = Site::new(
        "tables: {t: {columns: {n: int}}}\ndatasets: {t: {table: t, metrics: {n: sum(n), half: {sql: sum(n) / 2, decimals: 1}, squares: sum(n * n)}}}",
    );
    site.load("t", &format!("n\n{0}\n{0}\n", i64::MAX));
    site.refuses("report t --fields n", "too large");
    site.refuses("report t --fields squares", "too large");
    assert_eq!(site.rows("report t --fields half"), [format!("{}.0", i64::MAX)]);
    assert_eq!(site.rows("sql 'select sum(n) from t'"), ["18446744073709551614"]);
    site.refuses("sql 'select n + n from t'", "too large");
}

#[test]
fn any_aggregate_works_and_arithmetic_is_exact() {
    let metrics = [
        ("median(n)", "1.5"),
        ("median(cost)", "0.015"),
        ("{sql: avg(cost), decimals: 2}", "0.02"),
        ("{sql: -sum(cost) / 2, decimals: 2}", "-0.02"),
        ("sum(n) / count(*)", "1.5"),
        ("sum(n) / (count(*) - 2)", ""),
        ("sum(cost * 1.1)", "0.033"),
        ("sum(n / 3)", "1.0"),
        (
            "{sql: 'case when sum(n) > 0 then 201 / (sum(n) * 200 / 3) else 0 end', decimals: 2}",
            "1.01",
        ),
        ("{sql: '100 * coalesce(sum(cost) / 600, 0)', decimals: 2}", "0.01"),
        ("{sql: stddev(n), decimals: 3}", "0.707"),
        ("{sql: 'sqrt(sum(n))', decimals: 2}", "1.73"),
        ("count(distinct user)", "2"),
        ("count(*) filter (where n > 1)", "1"),
        ("\"string_agg(user, '+' order by n desc)\"", "b+a"),
        ("bool_or(n > 1)", "true"),
        ("approx_distinct(n)", "2"),
        ("\"percentile_cont(0.5) within group (order by n)\"", "1.5"),
    ];
    let declared: String = metrics
        .iter()
        .enumerate()
        .map(|(position, metric)| format!("      m{position}: {}\n", metric.0))
        .collect();
    let site = Site::new(&format!(
        "tables: {{t: {{columns: {{n: int, cost: decimal(2), user: text}}}}}}\ndatasets:\n  t:\n    table: t\n    metrics:\n{declared}"
    ));
    site.load("t", "n,cost,user\n1,0.01,a\n2,0.02,b\n");
    for (position, (sql, expected)) in metrics.into_iter().enumerate() {
        assert_eq!(
            site.rows(&format!("report t --fields m{position}"))[0].trim_matches('"'),
            expected,
            "{sql}"
        );
    }
}

#[test]
fn stacked_logs_give_a_rate_and_units_are_never_mixed() {
    let site = Site::new(
        "tables:
  views: {columns: {ad: int, at: timestamp}, time: at}
  clicks: {columns: {ad: int, at: timestamp, cost: decimal(2), currency: text}, time: at}
datasets:
  ads:
    tables: [views, clicks]
    dimensions: {ad: ad, currency: currency}
    metrics:
      ctr: {sql: count(clicks.*) / count(views.*), decimals: 2}
      cost: {sql: sum(cost), unit: currency}",
    );
    site.load("views", &format!("ad,at\n{}2,2026-01-01 10:00\n", "1,2026-01-01 10:00\n".repeat(4)));
    site.load(
        "clicks",
        "ad,at,cost,currency\n1,2026-01-01 10:01,2,USD\n2,2026-01-01 10:01,3,GBP\n",
    );
    assert_eq!(
        site.rows("report ads --fields ad,ctr --totals"),
        ["1,0.25", "2,1.00", "Total,0.40"]
    );
    assert_eq!(site.rows("report ads --fields ad,cost"), ["1,2.00", "2,3.00"]);
    site.refuses("report ads --fields day,cost", "add `currency` to the fields");
    site.refuses("report ads --fields currency,cost --totals", "more than one `currency`");
    assert_eq!(
        site.rows("report ads --fields day,cost --filter 'currency eq USD' --totals"),
        ["2026-01-01,2.00", "Total,2.00"]
    );
}

#[test]
fn a_comparison_lines_up_days_and_keeps_what_only_one_side_has() {
    let site = Site::with_ads("");
    let yesterday = "--account a --from 2026-09-30 --to 2026-09-30";
    assert_eq!(
        site.run(&format!(
            "report ads --fields campaign,clicks {yesterday} --compare previous_period --totals"
        )),
        "campaign,clicks,clicks_previous,clicks_change,clicks_change_pct\n7,4,1,3,300.00\n8,5,,5,\nTotal,9,1,8,800.00\n"
    );
    assert_eq!(
        site.rows(&format!(
            "report ads --fields day,ctr,ctr_change {yesterday} --compare previous_period"
        )),
        ["2026-09-30,0.91,-9.09"]
    );

    site.load(
        "stats",
        &format!(
            "{STATS_HEADER}2025-09-30,a,9,1,3,0\n2026-08-30,a,7,1,2,0\n2026-08-31,a,7,1,6,0\n"
        ),
    );
    assert_eq!(
        site.rows(&format!("report ads --fields day,clicks {yesterday} --compare last_year")),
        ["2026-09-30,9,3,6,200.00"]
    );
    let september = "--account a --from 2026-09-01 --to 2026-09-30 --compare previous_period";
    assert_eq!(
        site.rows(&format!("report ads --fields month,clicks_previous {september}")),
        ["2026-09,8"]
    );
    assert_eq!(
        site.rows(&format!("report ads --fields day,clicks_previous {september}")),
        ["2026-09-29,", "2026-09-30,2", ",6"]
    );
}

#[test]
fn a_fault_in_a_field_is_named_with_its_line() {
    for (right, wrong, reason) in [
        (
            "sum(clicks)\n",
            "sum(clics)\n",
            "line 27: datasets.ads.metrics.clicks: there is no column `clics`; did you mean `clicks`?",
        ),
        ("sum(clicks)\n", "clicks\n", "needs an aggregate"),
        ("sum(clicks)\n", "sum(clicks) + cost\n", "`cost` must be inside an aggregate"),
        ("sum(clicks)\n", "sum(account)\n", "only numbers can be summed"),
        ("sum(clicks)\n", "summ(clicks)\n", "line 27"),
        ("sum(clicks)\n", "sum(clicks) * random()\n", "changes from call to call"),
        ("campaigns: campaign}", "campaigns: day}", "must be int too"),
    ] {
        Site::new(&crate::site::ADS.replace(right, wrong)).refuses("check", reason);
    }
}

#[test]
fn sql_reads_but_changes_nothing() {
    let site = Site::with_ads("");
    assert_eq!(
        site.rows("sql 'select account, sum(cost) from stats group by 1 order by 1'"),
        ["a,6.75", "b,700.00"]
    );
    site.refuses("sql 'select * from stat'", "did you mean `stats`?");
    for statement in
        ["drop table stats", "insert into stats select * from stats", "create table t as select 1"]
    {
        site.refuses(&format!("sql '{statement}'"), "not supported");
    }
}

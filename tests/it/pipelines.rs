//! Running anything again, from any step, for any date, is safe.

use std::io::Write;

use serde_json::json;

use crate::server::{ALL_ROLES, Client, Server, eventually};
use crate::site::{Site, assert_has};

const NIGHTLY: &str = r#"
timezone: Asia/Tokyo
connections: {warehouse: "sqlite://warehouse.db"}
tables:
  clicks:
    columns: {account: text, at: timestamp, cost: decimal(2)}
    account: account
    time: at
  daily: {account: account, time: day}
datasets:
  daily: {table: daily, metrics: {clicks: sum(clicks), cost: sum(cost)}}
pipelines:
  nightly:
    trigger: {cron: "0 3 * * *"}
    retries: 0
    steps:
      - name: logs
        load: {into: clicks, files: "logs/{{ date }}/*.csv"}
      - name: most
        sql: SELECT 1000.5 AS cost
      - name: sane
        assert: {query: "SELECT account, cost FROM clicks WHERE cost > {{ most.cost }}", message: a click is too dear}
      - name: mart
        sql:
          into: daily
          query: >
            SELECT account, {{ date }} AS day, count(*) AS clicks, sum(cost) AS cost FROM clicks
            WHERE at >= {{ start }} AND at < {{ end }} AND cost > 0 GROUP BY account
      - name: publish
        export: {table: daily, to: warehouse, into: daily_stats, replace: date}
      - name: done
        close: daily
  echo:
    trigger: {after: nightly}
    steps:
      - name: back
        sync: {from: warehouse, table: daily_stats, into: echoed}
"#;

const DAILY: &str = "report daily --fields day,clicks,cost";
const ECHOED: &str = "sql 'select day, sum(clicks), sum(cost) from echoed group by 1 order by 1'";

fn nightly() -> Site {
    let site = Site::new(NIGHTLY);
    for day in 1..=4 {
        let rows = format!(
            "account,at,cost\na,2026-09-0{day} 00:00:00,{day}.25\nb,2026-09-0{day} 23:59:59,1\n"
        );
        site.write(&format!("logs/2026-09-0{day}/part.csv"), rows);
    }
    site
}

#[test]
fn any_run_of_any_date_from_any_step_gives_the_same_tables() {
    let site = nightly();
    site.run("check");
    site.run("backfill nightly --from 2026-09-01 --to 2026-09-03 --parallel 3");
    site.run("run echo");
    let expected = ["2026-09-01,2,2.25", "2026-09-02,2,3.25", "2026-09-03,2,4.25"];
    for again in ["", "--from mart", "--from publish", "--from sane"] {
        assert_eq!([site.rows(DAILY), site.rows(ECHOED)], [expected; 2]);
        site.run(&format!("run nightly --date 2026-09-02 {again}"));
    }
    assert_eq!(site.rows("sql 'select count(*) from clicks'"), ["6"]);
    let first = site.list("runs list nightly").pop().unwrap();
    let steps: Vec<_> = first["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| format!("{} {}", step["name"], step["rows"]))
        .collect();
    assert_eq!(steps.join(" ").replace('"', ""), "logs 2 most 1 sane 0 mart 2 publish 2 done 0");
}

#[test]
fn bad_data_is_stopped_before_it_is_closed_and_can_be_undone() {
    let site = nightly();
    site.run("run nightly --date 2026-09-01");
    site.write("logs/2026-09-02/part.csv", "account,at,cost\na,2026-09-02 01:00:00,9999\n");
    site.refuses(
        "run nightly --date 2026-09-02",
        "a click is too dear: 1 row, such as account = a, cost = 9999.00",
    );
    let daily =
        || site.list("tables list").into_iter().find(|table| table["name"] == "daily").unwrap();
    assert_eq!(daily()["complete_through"], "2026-09-01");

    site.run("tables restore clicks --version 0");
    site.write("logs/2026-09-02/part.csv", "account,at,cost\na,2026-09-02 01:00:00,99.99\n");
    site.run("run nightly --from logs");
    assert_eq!(site.rows(DAILY), ["2026-09-01,2,2.25", "2026-09-02,1,99.99"]);
    assert_eq!(daily()["complete_through"], "2026-09-02");
    site.refuses("run nightly --date 2026-09-09", "there is no file logs/2026-09-09/*.csv");
}

#[test]
fn a_date_that_has_lost_rows_loses_them_in_marts_and_exports_too() {
    let site = nightly();
    site.run("backfill nightly --from 2026-09-01 --to 2026-09-02");
    site.edit("cost > 0", "cost > 2");
    site.run("run nightly --date 2026-09-01");
    site.run("run nightly --date 2026-09-02");
    assert_eq!([site.rows(DAILY), site.rows(ECHOED)], [["2026-09-02,1,2.25"]; 2]);
}

const INBOX: &str = r#"
tables:
  stats:
    columns: {day: date, clicks: int}
    time: day
    load: replace_days
pipelines:
  inbox:
    trigger: {files: "inbox/*.csv"}
    steps:
      - name: load
        load: {into: stats}
      - name: note
        sql: {into: seen, query: "SELECT '{{ file }}' AS file, {{ load.rows }} AS loaded"}
"#;

const STATS: &str = "sql 'select * from stats order by day'";

#[test]
fn an_old_file_run_again_does_not_undo_a_newer_one_and_its_name_stays_text() {
    let site = Site::new(INBOX);
    site.write("inbox/1.csv", "day,clicks\n2026-09-01,1\n");
    site.run("run inbox");
    site.write("inbox/[2]'); drop table stats; --.csv", "day,clicks\n2026-09-01,5\n2026-09-02,2\n");
    site.run("run inbox");
    assert_eq!(site.rows("sql 'select * from seen'"), ["inbox/[2]'); drop table stats; --.csv,2"]);
    assert_has(&site.says("run inbox"), "no new file");
    site.run("run inbox --file inbox/1.csv");
    assert_eq!(site.rows(STATS), ["2026-09-01,5", "2026-09-02,2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_file_is_loaded_once_and_only_when_it_is_whole() {
    let site = Site::new(INBOX);
    let server = Server::start(&site, ALL_ROLES).await;
    site.write("inbox/.hidden.csv", "junk");
    let mut writer = std::process::Command::new("sh");
    let writer = writer.args(["-c", "cat > inbox/slow.csv"]).current_dir(site.folder());
    let mut writer = writer.stdin(std::process::Stdio::piped()).spawn().unwrap();
    writer.stdin.as_ref().unwrap().write_all(b"day,clicks\n2026-09-02,1").unwrap();
    eventually(async || {
        site.folder().join("inbox/slow.csv").metadata().ok().filter(|file| file.len() > 0)
    })
    .await;
    site.write("inbox/quick.csv", "day,clicks\n2026-09-01,1\n");
    assert_eq!(
        server.admin.settled("/v1/runs", 1, "succeeded").await[0]["file"],
        "inbox/quick.csv"
    );

    writer.stdin.take().unwrap().write_all(b"00\n").unwrap();
    writer.wait().unwrap();
    server.admin.settled("/v1/runs", 2, "succeeded").await;
    assert_eq!(site.rows(STATS), ["2026-09-01,1", "2026-09-02,100"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_missed_night_runs_once_and_its_failure_is_told() {
    let notify = "    retries: 0\n    notify: {when: [failure], email: ops@example.com}\n";
    let site = nightly();
    site.edit("    retries: 0\n", notify);
    site.edit(
        "timezone:",
        "services: {smtp: 'folder:outbox', mail_from: a@example.com}\ntimezone:",
    );
    site.edit("{after: nightly}", "{}");
    let servers = [Server::start(&site, ALL_ROLES).await, Server::start(&site, ALL_ROLES).await];
    eventually(async || {
        servers[0].admin.get("/v1/pipelines").await.items()[0]["next_at"].as_str().map(drop)
    })
    .await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    servers.iter().for_each(|server| server.clock.advance(std::time::Duration::from_hours(3 * 24)));

    let runs = servers[0].admin.settled("/v1/runs", 3, "dead").await;
    let dates: std::collections::BTreeSet<_> =
        runs.iter().map(|run| run["date"].to_string()).collect();
    assert_eq!(dates.len(), 3);
    let mails =
        eventually(async || Some(site.files("outbox")).filter(|mails| mails.len() == 3)).await;
    assert_has(&mails[0].1, "Subject: nightly failed");
}

#[tokio::test(flavor = "multi_thread")]
async fn events_need_the_pipelines_token_and_both_handshakes_are_answered() {
    let site = Site::new(INBOX);
    let server = Server::start(&site, &[]).await;
    let (token, path) = (site.run("pipelines token inbox"), "/v1/pipelines/inbox/events");
    let validation = json!([{"eventType": "Microsoft.EventGrid.SubscriptionValidationEvent", "data": {"validationCode": "c0de"}}]);
    let (bucket, stranger) =
        (Client::new(&server.url, token.trim()), Client::new(&server.url, "she_guess"));
    assert_eq!(bucket.post(path, validation.clone()).await.json()["validationResponse"], "c0de");
    assert_eq!(stranger.post(path, validation.clone()).await.status, 401);
    assert_eq!(server.customer("a").await.0.post(path, validation).await.status, 403);
    assert_eq!(bucket.get("/v1/runs").await.status, 401);

    let origin = [("webhook-request-origin", "eventgrid.azure.net")];
    let reply = stranger
        .call("OPTIONS", &format!("{path}?token={}", token.trim()), &origin, String::new())
        .await;
    assert_eq!(reply.headers["webhook-allowed-origin"], "eventgrid.azure.net");
}

#[test]
fn a_fault_in_a_pipeline_has_its_line_and_a_way_out() {
    for (right, wrong, advice) in [
        (
            "{{ most.cost }}",
            "{{ mart.rows }}",
            "line 22: pipelines.nightly.steps[2].assert: there is no value `mart.rows`",
        ),
        ("logs/{{ date }}", "logs/{{ dat }}", "did you mean `date`?"),
        ("{{ most.cost }}", "'x{{ date }}'", "bound, not pasted"),
        ("to: warehouse", "to: wharehouse", "did you mean `warehouse`?"),
        ("{cron: \"0 3 * * *\"}", "{after: echo}", "after itself"),
        ("into: echoed", "into: echoed, cursor: day", "needs a key"),
        ("close: daily", "close: daily\n        assert: select 1", "a step has one of"),
    ] {
        Site::new(&NIGHTLY.replace(right, wrong)).refuses("check", advice);
    }
}

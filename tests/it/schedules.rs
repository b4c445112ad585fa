//! The right report, complete, once, in each account's own morning.

use std::time::Duration;

use serde_json::{Value, json};

use crate::server::{ALL_ROLES, Server, eventually};
use crate::site::{ADS, STATS_HEADER, Site, assert_has};

fn daily(name: &str, account: &str) -> Value {
    json!({"name": name, "cron": "0 6 * * *", "report": {"dataset": "ads", "accounts": [account], "range": "yesterday", "fields": ["day", "clicks"]}})
}

fn with(mut schedule: Value, member: &str, value: Value) -> Value {
    schedule[member] = value;
    schedule
}

/// The schedules whose reports for this morning could be built.
fn released(site: &Site, at: &str) -> Vec<String> {
    site.command(&format!("schedules run --no-wait --at {at}")).output().unwrap();
    site.exported().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn an_import_is_all_or_nothing_and_updates_by_name() {
    let site = Site::with_ads("");
    site.write(
        "bad.jsonl",
        format!(
            "{}\n\n{}\n",
            daily("one", "a"),
            with(daily("two", "a"), "cron", json!("0 25 * * *"))
        ),
    );
    site.refuses("schedules import bad.jsonl", "bad.jsonl, line 3: cron:");
    assert!(site.list("schedules list").is_empty());

    site.import([daily("one", "a")]);
    site.import([with(daily("one", "a"), "timezone", json!("America/New_York"))]);
    assert_eq!(site.list("schedules list").len(), 1);
    assert_eq!(
        site.run("schedules next one --after 2026-03-07T00:00:00Z --count 2"),
        "2026-03-07T11:00:00Z\n2026-03-08T10:00:00Z\n"
    );
}

#[test]
fn a_morning_east_of_greenwich_covers_that_zones_yesterday_once() {
    let site = Site::with_ads("");
    site.import([with(daily("../tokyo", "a"), "timezone", json!("Asia/Tokyo")), daily("utc", "a")]);
    for _ in 0..2 {
        site.run("schedules run --at 2026-09-30T21:00:00Z");
    }
    let expected =
        [("---tokyo", "day,clicks\n2026-09-30,9\n"), ("utc", "day,clicks\n2026-09-29,1\n")];
    assert_eq!(site.exported(), expected.map(|(name, file)| (name.to_owned(), file.to_owned())));
}

#[test]
fn a_table_of_dates_releases_each_account_as_its_own_file_arrives() {
    let site = Site::new(ADS);
    site.import([daily("a", "a"), daily("b", "b"), daily("c", "c")]);
    let morning = "2026-10-01T06:00:00Z";
    site.load("stats", &format!("{STATS_HEADER}2026-09-29,a,1,1,1,1\n2026-09-29,b,1,1,1,1\n"));
    assert!(released(&site, morning).is_empty());
    assert_has(
        &site.run("reports list --state waiting"),
        "complete data for 2026-09-30 in `stats`",
    );

    site.load("stats", &format!("{STATS_HEADER}2026-09-30,a,1,1,1,1\n"));
    assert_eq!(released(&site, morning), ["a"]);
    site.load("stats", &format!("{STATS_HEADER}2026-09-30,b,1,1,1,1\n2026-09-30,d,1,1,1,1\n"));
    assert_eq!(released(&site, morning), ["a", "b", "c"]);
}

#[test]
fn a_report_on_several_accounts_waits_for_each_of_them_but_not_for_their_agency() {
    let site = Site::with_ads("");
    site.load("advertisers", "id,zone,agency,contact\na,,x,\nb,,x,\n");
    let on = |name: &str, accounts: Value| json!({"name": name, "cron": "0 6 * * *", "report": {"dataset": "ads", "accounts": accounts, "range": "yesterday", "fields": ["clicks"]}});
    site.import([
        on("agency", json!(["x", "a", "b"])),
        on("all", json!("all")),
        on("newcomer", json!(["a", "new"])),
    ]);
    let mut seen = Vec::new();
    for account in ["a", "b"] {
        site.load("stats", &format!("{STATS_HEADER}2026-10-01,{account},1,1,1,1\n"));
        seen.push(released(&site, "2026-10-02T06:00:00Z").join(" "));
    }
    assert_eq!(seen, ["", "agency all"]);
}

#[test]
fn an_account_that_moves_to_another_zone_does_not_get_its_morning_twice() {
    let site = Site::with_ads("");
    site.import([daily("a", "a")]);
    for zone in ["Europe/Berlin", "Europe/London"] {
        site.load("advertisers", &format!("id,zone,agency,contact\na,{zone},,\n"));
        assert_eq!(released(&site, "2026-10-01T09:00:00Z"), ["a"]);
    }
}

#[test]
fn a_load_made_before_its_day_ended_completes_nothing() {
    let site = Site::new(ADS);
    site.import([daily("a", "a")]);
    site.load("stats", &format!("{STATS_HEADER}2099-01-01,a,1,1,1,1\n"));
    assert!(released(&site, "2099-01-02T06:00:00Z").is_empty());
}

#[test]
fn a_table_of_timestamps_is_complete_once_it_has_passed_the_days_end_in_the_zone() {
    let site =
        Site::new(&ADS.replace("day: date", "day: timestamp").replace("replace_days", "append"));
    site.import([with(daily("tokyo", "a"), "timezone", json!("Asia/Tokyo")), daily("utc", "a")]);
    let mut seen = Vec::new();
    for time in ["2026-09-30T00:30:00Z", "2026-09-30T15:00:00Z", "2026-10-01T00:00:00Z"] {
        site.load(
            "stats",
            &format!("{STATS_HEADER}{time},a,1,1,1,1\n2099-01-01T00:00:00Z,a,1,1,1,1\n"),
        );
        seen.push(released(&site, "2026-10-01T06:00:00Z").join(" "));
    }
    assert_eq!(seen, ["", "tokyo", "tokyo utc"]);
}

#[test]
fn under_manual_completion_only_close_releases_a_day() {
    let site = Site::with_ads("");
    site.edit("    time: day\n", "    time: day\n    complete: manual\n");
    site.import([daily("a", "a"), daily("b", "b")]);
    let mut seen = Vec::new();
    for closing in ["2026-09-29", "2026-09-30 --account b", "2026-09-30"] {
        site.run(&format!("close stats {closing}"));
        seen.push(released(&site, "2026-10-01T06:00:00Z").join(" "));
    }
    assert_eq!(seen, ["", "b", "a b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiting_report_starts_when_its_data_comes_or_fails_at_its_deadline_and_says_so() {
    let site = Site::with_ads("services: {smtp: 'folder:mail', mail_from: r@example.com}");
    site.import(["a", "b"].map(|account| {
        with(
            daily(account, account),
            "deliver",
            json!({"email": [format!("{account}@example.com")]}),
        )
    }));
    site.refuses("schedules run --no-wait --at 2026-10-02T06:00:00Z", "2 reports still waiting");
    let server = Server::start(&site, &[shukei_service::Role::Worker]).await;
    site.load("stats", &format!("{STATS_HEADER}2026-10-01,a,1,1,1,1\n"));
    server.admin.settled("/v1/jobs?state=succeeded", 2, "succeeded").await;
    server.admin.settled("/v1/reports?state=waiting", 1, "waiting").await;

    server.clock.advance(Duration::from_hours(13));
    let dead = server.admin.settled("/v1/reports?state=dead", 1, "dead").await;
    assert_has(dead[0]["error"].as_str().unwrap(), "still not complete at its deadline");
    let notice = eventually(async || {
        site.files("mail").into_iter().find(|(_, mail)| mail.contains("To: b@example.com"))
    })
    .await;
    assert_has(&notice.1, "Subject: Failed: b: 2026-10-01");

    server.admin.post("/v1/jobs/retry-dead", json!({})).await;
    server.admin.settled("/v1/reports?state=waiting", 1, "waiting").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_downtime_each_schedule_catches_up_as_it_asked() {
    let site = Site::with_ads("");
    let server = Server::start(&site, &[]).await;
    server.move_clock_to("2090-01-01T00:00:00Z");
    for policy in ["latest", "all", "none"] {
        assert_eq!(
            server
                .admin
                .post("/v1/schedules", with(daily(policy, "a"), "catch_up", json!(policy)))
                .await
                .status,
            201
        );
    }
    server.admin.post("/v1/schedules", daily("paused", "a")).await;
    server.admin.post("/v1/schedules/paused/pause", json!({})).await;
    server.move_clock_to("2090-01-03T12:00:00Z");
    server.admin.post("/v1/schedules/paused/resume", json!({})).await;
    tokio::try_join!(server.service.fire_due_schedules(), server.service.fire_due_schedules())
        .unwrap();

    let mut days = Vec::new();
    for name in ["latest", "all", "none", "paused"] {
        let history = server.admin.get(&format!("/v1/schedules/{name}/reports")).await.items();
        days.push(
            history
                .iter()
                .map(|report| report["days"]["to"].as_str().unwrap())
                .collect::<Vec<_>>()
                .join(" "),
        );
    }
    assert_eq!(days, ["2090-01-02", "2090-01-02 2090-01-01 2089-12-31", "", ""]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_definition_fires_for_each_account_in_its_own_morning() {
    let site = Site::with_ads("");
    site.load("advertisers", "id,zone,agency,contact\na,Asia/Tokyo,,\nb,America/Los_Angeles,,\n");
    let server = Server::start(&site, ALL_ROLES).await;
    server.move_clock_to("2090-01-01T18:00:00Z");
    let report = json!({"dataset": "ads", "range": "today", "fields": ["clicks"]});
    server
        .admin
        .post(
            "/v1/schedules",
            json!({"name": "all", "cron": "0 6 * * *", "for_each": "account", "report": report}),
        )
        .await;

    for (count, time, account) in
        [(1, "2090-01-01T21:00:00Z", "a"), (2, "2090-01-02T14:00:00Z", "b")]
    {
        server.move_clock_to(time);
        let newest = &server.admin.settled("/v1/reports", count, "succeeded").await[0];
        assert_eq!(
            json!([newest["accounts"], newest["due_at"], newest["days"]["to"]]),
            json!([[account], time, "2090-01-02"])
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rotating_a_key_keeps_its_schedules_and_revoking_it_stops_them() {
    let site = Site::with_ads("");
    let server = Server::start(&site, &[]).await;
    let (customer, id) = server.customer("a").await;
    customer.post("/v1/schedules", daily("mine", "a")).await;
    site.run(&format!("keys rotate {id}"));
    assert_eq!(customer.get("/v1/schedules").await.status, 401);
    assert_eq!(released(&site, "2026-09-30T06:00:00Z"), ["mine"]);

    site.run(&format!("keys revoke {id}"));
    assert_eq!(released(&site, "2026-10-01T06:00:00Z"), ["mine"]);
}

#[test]
fn run_now_does_not_wait_for_data_or_for_its_time() {
    let site = Site::with_ads("");
    site.import([daily("daily", "a")]);
    site.run("schedules run-now daily");
    assert_eq!(site.list("schedules history daily")[0]["data_through"], "2026-09-30");
}

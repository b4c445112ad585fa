//! The HTTP API's own promises.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::server::{ALL_ROLES, Client, Server, eventually};
use crate::site::{STATS_HEADER, Site, assert_has, terminate};

fn clicks() -> Value {
    json!({"dataset": "ads", "accounts": ["a"], "fields": ["clicks"]})
}

#[tokio::test(flavor = "multi_thread")]
async fn a_report_sees_every_load_that_has_returned_and_says_what_it_read() {
    let site = Site::with_ads("");
    let server = Server::start(&site, ALL_ROLES).await;
    let before = server.admin.report(clicks()).await;
    site.load("stats", &format!("{STATS_HEADER}2026-10-01,a,7,1,100,0\n"));
    let after = server.admin.report(clicks()).await;

    assert_eq!(
        [server.admin.file(&before).await.text, server.admin.file(&after).await.text],
        ["clicks\n10\n", "clicks\n110\n"]
    );
    let facts = ["state", "rows", "bytes", "attempts", "versions", "data_through"]
        .map(|member| after[member].clone());
    assert_eq!(json!(facts), json!(["succeeded", 1, 11, 1, {"stats": 1}, "2026-10-01"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_accepted_report_waits_for_a_worker_in_another_process() {
    let site = Site::with_ads("");
    let server = Server::start(&site, &[]).await;
    let accepted = server.admin.post("/v1/reports", clicks()).await;
    assert_eq!((accepted.status, &accepted.json()["state"]), (202, &json!("queued")));
    assert_eq!(server.admin.file(&accepted.json()).await.status, 409);

    let mut worker = site.command("serve --roles worker").stderr(Stdio::null()).spawn().unwrap();
    let location = accepted.headers["location"].to_str().unwrap();
    let (finished, later) = (
        server.admin.call("GET", location, &[("prefer", "wait=60")], String::new()).await,
        server.admin.report(clicks()).await,
    );
    worker.kill().and_then(|()| worker.wait()).unwrap();
    assert_eq!([&finished.json()["state"], &later["state"]], ["succeeded"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idempotency_key_makes_one_report_for_each_owner() {
    let site = Site::with_ads("");
    let server = Server::start(&site, &[]).await;
    let submit = async |client: &Client, request: Value| {
        client.call("POST", "/v1/reports", &[("idempotency-key", "k")], request.to_string()).await
    };
    let replies = futures::future::join_all((0..8).map(|_| submit(&server.admin, clicks()))).await;
    assert!(replies.iter().all(|reply| reply.json()["id"] == replies[0].json()["id"]));

    assert_eq!(
        submit(&server.admin, json!({"dataset": "ads", "fields": ["cost"]})).await.status,
        422
    );
    assert_ne!(
        submit(&server.customer("a").await.0, clicks()).await.json()["id"],
        replies[0].json()["id"]
    );
    assert_eq!(server.admin.get("/v1/reports").await.items().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalid_request_is_refused_at_once_naming_its_field() {
    let site = Site::with_ads("");
    let server = Server::start(&site, &[]).await;
    for (member, value, field, advice) in [
        ("fields", json!(["day", "clics"]), "fields[1]", "did you mean `clicks`?"),
        ("fields", json!(vec!["day"; 501]), "fields", "limit of 500"),
        ("range", json!("last_7_day"), "range", "did you mean `last_7_days`?"),
        (
            "filters",
            json!([{"field": "clicks", "op": "gt", "values": ["many"]}]),
            "filters[0].values",
            "\"many\"",
        ),
        (
            "filters",
            json!([{"field": "day", "op": "contains", "values": ["1"]}]),
            "filters[0].op",
            "is for text",
        ),
        ("sort", json!(["-day"]), "sort[0]", "add it to the fields"),
        ("limit", json!(-1), "limit", "-1"),
        ("total", json!(true), "total", "did you mean `totals`?"),
        ("compare", json!("last_year"), "compare", "needs a range"),
        ("deliver", json!({"email": ["a@example.com"]}), "deliver.email", "no `services.smtp`"),
        (
            "deliver",
            json!({"webhook": "http://127.0.0.1:1/"}),
            "deliver.webhook",
            "not on the public internet",
        ),
    ] {
        let mut request = clicks();
        request[member] = value;
        let reply = server.admin.post("/v1/reports", request).await;
        assert_eq!(
            (reply.status, reply.json()["field"].as_str()),
            (422, Some(field)),
            "{}",
            reply.text
        );
        assert_eq!(reply.headers["content-type"], "application/problem+json");
        assert_has(reply.json()["detail"].as_str().unwrap(), advice);
    }
    assert_eq!(server.admin.call("POST", "/v1/reports", &[], "{".into()).await.status, 400);
    assert_eq!(
        server.admin.call("POST", "/v1/reports", &[], " ".repeat((1 << 20) + 1)).await.status,
        413
    );
    assert!(server.admin.get("/v1/jobs").await.items().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_are_paged_and_deleting_cancels_or_destroys() {
    let site = Site::with_ads("");
    site.import(["a", "b"].map(|account| json!({"name": account, "cron": "0 6 * * *", "report": {"dataset": "ads", "accounts": [account], "fields": ["name"]}})));
    site.run("schedules run --at 2026-10-01T06:00:00Z");
    let server = Server::start(&site, &[]).await;
    server.admin.post("/v1/reports", clicks()).await;
    let first = server.admin.get("/v1/reports?limit=2").await;
    let second = server
        .admin
        .get(&format!("/v1/reports?limit=2&cursor={}", first.json()["next"].as_str().unwrap()))
        .await;
    assert_eq!(
        (first.items().len(), second.items().len(), &second.json()["next"]),
        (2, 1, &Value::Null)
    );

    assert_eq!(server.admin.delete("/v1/reports/3").await.status, 204);
    assert_eq!(server.admin.get("/v1/reports/3").await.json()["state"], "cancelled");
    server.admin.delete("/v1/reports/1").await;
    assert_eq!(server.admin.get("/v1/reports/1").await.status, 404);
    let object = &site.files(".shukei/reports")[0].1;
    assert!(!object.contains("Apples") && object.contains("Bananas"));
    site.run("schedules run --at 2026-10-01T06:00:00Z");
    assert_eq!(
        site.exported().iter().filter(|(name, _)| name == "a").count(),
        0,
        "a deleted report is not made again"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_report_that_fails_has_no_file_and_can_be_sent_again() {
    let site = Site::with_ads("limits: {report_megabytes: 0}");
    let server = Server::start(&site, ALL_ROLES).await;
    let customer = server.customer("a").await.0;
    let report = customer.report(clicks()).await;
    assert_has(report["error"].as_str().unwrap(), "over the limit");
    assert_eq!((&report["state"], customer.file(&report).await.status), (&json!("dead"), 409));
    assert_has(&server.admin.get("/metrics").await.text, "shukei_jobs_dead 1");

    site.edit("report_megabytes: 0", "report_megabytes: 1");
    server.service.reload().await.unwrap();
    site.run("jobs retry --dead");
    customer.settled("/v1/reports", 1, "succeeded").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_takes_up_a_good_edit_and_outlasts_a_bad_one() {
    let site = Site::with_ads("");
    site.import([json!({"name": "daily", "cron": "0 6 * * *", "report": clicks()})]);
    let server = Server::start(&site, ALL_ROLES).await;
    site.edit("      clicks: sum", "      taps: sum");
    eventually(async || {
        server.admin.get("/v1/datasets/ads").await.text.contains("taps").then_some(())
    })
    .await;
    site.refuses(
        "check",
        "the schedule `daily` would fail: report.fields[0]: there is no field `clicks`",
    );

    for (good, bad) in [("taps: sum(clicks)", "taps: sum(taps)"), ("clicks: int", "clicks: float")]
    {
        site.edit(good, bad);
        assert!(server.service.reload().await.is_err());
        assert_eq!(
            server.admin.report(json!({"dataset": "ads", "fields": ["taps"]})).await["state"],
            "succeeded"
        );
        site.edit(bad, good);
    }

    site.edit("clicks: int", "clicks: float");
    site.write("all.csv", format!("{STATS_HEADER}2026-10-01,a,7,1,0.5,0\n"));
    site.run("load stats all.csv --mode replace");
    let report = server.admin.report(json!({"dataset": "ads", "fields": ["taps"]})).await;
    assert_eq!(server.admin.file(&report).await.text, "taps\n0.5\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_frees_files_and_rows_without_firing_anything_twice() {
    let site = Site::with_ads("");
    site.import([json!({"name": "daily", "cron": "0 6 * * *", "report": clicks()})]);
    site.run("schedules run --at 2026-10-01T06:00:00Z");
    let server = Server::start(&site, &[]).await;
    for (days, kept) in [(6, 1), (2, 0)] {
        server.clock.advance(Duration::from_hours(24 * days));
        server.service.clean_if_due().await.unwrap();
        assert_eq!(
            (site.list("jobs list").len(), site.files(".shukei/reports").len()),
            (kept, kept)
        );
    }
    site.run("schedules run --at 2026-10-01T06:00:00Z");
    assert!(site.list("jobs list").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_start_says_how_to_get_in_and_sigterm_stops_it_cleanly() {
    let site = Site::with_ads("");
    let mut process =
        site.command("serve --listen 127.0.0.1:0").stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let (listening, advice) = (log.next().unwrap(), log.next().unwrap());
    let stranger = Client::new(listening["url"].as_str().unwrap(), "");
    let (ready, document) = (stranger.get("/readyz").await, stranger.get("/openapi.json").await);
    terminate(&process);

    assert!(process.wait().unwrap().success());
    assert_has(advice["message"].as_str().unwrap(), "shukei keys create --admin");
    assert_eq!(ready.status, 200);
    assert!(document.json()["paths"]["/v1/reports"]["post"].is_object());
}

//! Nobody sees another account's rows, or what is internal.

use std::time::Duration;

use serde_json::json;

use crate::server::{ALL_ROLES, Client, Server};
use crate::site::{Site, assert_has};

#[tokio::test(flavor = "multi_thread")]
async fn every_call_but_the_public_ones_needs_a_key_which_is_not_stored() {
    let site = Site::with_ads("");
    let server = Server::start(&site, &[]).await;
    let stranger = Client::new(&server.url, "shk_guess");
    let document = stranger.get("/openapi.json").await.json();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let is_public = ["/healthz", "/readyz", "/v1/links/{token}"].contains(&path.as_str());
        for method in methods.as_object().unwrap().keys() {
            let reply = stranger
                .call(
                    &method.to_uppercase(),
                    &path.replace("{id}", "1").replace(['{', '}'], ""),
                    &[],
                    "{}".into(),
                )
                .await;
            // Signing in and out are the console's own calls.
            let is_public = is_public || (path == "/v1/session" && method != "get");
            assert_eq!(reply.status == 401, !is_public, "{method} {path}");
        }
    }
    let key = site.run("keys create --account a");
    assert!(site.files(".shukei").iter().all(|(_, content)| !content.contains(key.trim())));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_customer_sees_only_its_own_rows_and_objects() {
    let site = Site::with_ads("");
    let server = Server::start(&site, ALL_ROLES).await;
    let ((a, a_id), (b, _)) = (server.customer("a").await, server.customer("b").await);
    let everything =
        json!({"dataset": "ads", "accounts": "all", "fields": ["account", "name", "clicks"]});
    let report = a.report(everything.clone()).await;
    assert_eq!(a.file(&report).await.text, "account,name,clicks\na,Apples,5\na,,5\n");
    let probe = json!({"dataset": "ads", "fields": ["clicks"], "filters": [{"field": "name", "op": "eq", "values": ["Bananas"]}]});
    assert_eq!(a.report(probe).await["rows"], 0);

    let others = json!({"dataset": "ads", "accounts": ["a", "b"], "fields": ["clicks"]});
    assert_eq!(a.post("/v1/reports", others.clone()).await.status, 403);
    assert_eq!(
        a.post("/v1/schedules", json!({"name": "s", "cron": "0 6 * * *", "report": others}))
            .await
            .status,
        403
    );
    let schedule = a
        .post("/v1/schedules", json!({"name": "s", "cron": "0 6 * * *", "report": everything}))
        .await
        .json();
    for path in [
        format!("/v1/reports/{}", report["id"]),
        format!("/v1/schedules/{}", schedule["id"]),
        "/v1/schedules/s".to_owned(),
    ] {
        assert_eq!([b.get(&path).await.status, b.delete(&path).await.status], [404; 2], "{path}");
    }
    assert_eq!(
        [b.file(&report).await.status, b.delete(&format!("/v1/keys/{a_id}")).await.status],
        [404; 2]
    );
    assert!(
        b.get("/v1/reports").await.items().is_empty()
            && b.get("/v1/schedules").await.items().is_empty()
    );
    for path in ["/v1/jobs", "/v1/jobs/1", "/v1/audit", "/metrics"] {
        assert_eq!(b.get(path).await.status, 403, "{path}");
    }
    assert_eq!(b.post("/v1/keys", json!({"admin": true})).await.status, 403);

    let trail = server.admin.get("/v1/audit").await.items();
    let did = |action: &str| {
        trail.iter().any(|entry| {
            entry["action"] == action && entry["key"] == a_id && entry["subject"] == report["id"]
        })
    };
    assert!(did("report.requested") && did("report.downloaded"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_internal_does_not_exist_for_a_customer_even_in_errors() {
    let site = Site::with_ads("");
    site.edit(
        "      account: account\n      campaign",
        "      broken: cast(campaigns.name as int)\n      campaign",
    );
    let server = Server::start(&site, ALL_ROLES).await;
    let customer = server.customer("a").await.0;
    for request in [
        json!({"dataset": "ads", "fields": ["secret_margin"]}),
        json!({"dataset": "ads", "fields": ["secret_margi"]}),
        json!({"dataset": "ads", "fields": ["zzz"]}),
        json!({"dataset": "ads", "fields": ["day"], "sort": ["secret_margin"]}),
        json!({"dataset": "ads", "fields": ["day"], "filters": [{"field": "secret_margin", "op": "not_null"}]}),
        json!({"dataset": "ads", "fields": ["secret_margin_change"], "range": "today", "compare": "last_year"}),
        json!({"dataset": "secret_ledger", "fields": ["cost"]}),
        json!({"dataset": "secret", "fields": ["cost"]}),
    ] {
        let reply = customer.post("/v1/reports", request).await;
        assert_eq!(reply.status, 422);
        assert!(!reply.text.split_once(';').unwrap().1.contains("secret"), "{}", reply.text);
    }
    assert!(!customer.get("/v1/datasets").await.text.contains("secret"));

    let failed = customer.report(json!({"dataset": "ads", "fields": ["broken"]})).await;
    assert_eq!((&failed["state"], failed.to_string().contains("Apples")), (&json!("dead"), false));
    assert_has(&server.admin.get(&format!("/v1/jobs/{}", failed["id"])).await.text, "Apples");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agencys_key_follows_its_clients() {
    let site = Site::with_ads("");
    site.load("advertisers", "id,zone,agency,contact\na,,x,\nb,,y,\n");
    let server = Server::start(&site, ALL_ROLES).await;
    let (agency, request) =
        (server.customer("x").await.0, json!({"dataset": "ads", "fields": ["account"]}));
    let before = agency.report(request.clone()).await;
    assert_eq!(agency.file(&before).await.text, "account\na\n");

    site.load("advertisers", "id,zone,agency,contact\na,,y,\nb,,x,\n");
    assert_eq!(agency.file(&agency.report(request).await).await.text, "account\nb\n");
    assert_eq!(agency.file(&before).await.status, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_accounts_limits_do_not_touch_another() {
    let site = Site::with_ads("limits: {unfinished_reports: 2, requests_per_second: 1}");
    let server = Server::start(&site, &[]).await;
    let ((a, _), (also_a, _), (b, _)) =
        (server.customer("a").await, server.customer("a").await, server.customer("b").await);
    let mut statuses = Vec::new();
    for client in [&a, &also_a, &a, &b] {
        server.clock.advance(Duration::from_secs(1));
        statuses.push(
            client
                .post("/v1/reports", json!({"dataset": "ads", "fields": ["clicks"]}))
                .await
                .status,
        );
    }
    assert_eq!(statuses, [202, 202, 429, 202]);

    let replies = futures::future::join_all((0..20).map(|_| a.get("/v1/datasets"))).await;
    let refused = replies.iter().find(|reply| reply.status == 429).unwrap();
    assert_eq!(refused.headers["retry-after"], "1");
}

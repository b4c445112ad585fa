//! The calls behind the console: its cookie, previews and the overview.

use serde_json::{Value, json};

use crate::server::{ALL_ROLES, Client, Reply, Server};
use crate::site::{Site, assert_has};

const OWN_PAGE: (&str, &str) = ("x-shukei-console", "1");

struct Browser {
    client: Client,
    cookie: String,
}

impl Browser {
    async fn signed_in(server: &Server, key: &str) -> Self {
        let (client, body) = (Client::new(&server.url, ""), json!({"key": key}).to_string());
        assert_eq!(client.call("POST", "/v1/session", &[], body.clone()).await.status, 403);
        let headers = [OWN_PAGE, ("origin", "https://reports.example.com")];
        let reply = client.call("POST", "/v1/session", &headers, body).await;
        let line = reply.headers["set-cookie"].to_str().unwrap();
        ["HttpOnly", "SameSite=Strict", "Secure"].iter().for_each(|part| assert_has(line, part));
        assert!(!line.contains(key.trim()));
        Self { cookie: line.split(';').next().unwrap().to_owned(), client }
    }

    async fn call(&self, method: &str, path: &str, header: (&str, &str), body: Value) -> Reply {
        self.client.call(method, path, &[("cookie", &self.cookie), header], body.to_string()).await
    }

    async fn is_signed_in(&self) -> bool {
        self.call("GET", "/v1/session", OWN_PAGE, Value::Null).await.status == 200
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_site_cannot_use_the_cookie() {
    let site = Site::with_ads("");
    let server = Server::start(&site, &[]).await;
    let browser = Browser::signed_in(&server, &site.run("keys create --account a")).await;
    let report = json!({"dataset": "ads", "fields": ["clicks"]});
    for (method, header, status) in [
        ("POST", OWN_PAGE, 202),
        ("POST", ("sec-fetch-site", "same-origin"), 403),
        ("GET", ("sec-fetch-site", "same-origin"), 200),
        ("GET", ("sec-fetch-site", "same-site"), 403),
        ("GET", ("sec-fetch-site", "cross-site"), 403),
    ] {
        let reply = browser.call(method, "/v1/reports", header, report.clone()).await;
        assert_eq!(reply.status, status, "{method} {header:?}");
    }
    let page = browser.client.get("/").await;
    assert_has(page.headers["content-security-policy"].to_str().unwrap(), "default-src 'none'");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_ends_with_its_time_its_key_or_a_sign_out() {
    let site = Site::with_ads("");
    let server = Server::start(&site, &[]).await;
    for ending in ["sign out", "rotate", "revoke", "time"] {
        let key = server.admin.post("/v1/keys", json!({"accounts": ["a"]})).await.json();
        let browser = Browser::signed_in(&server, key["key"].as_str().unwrap()).await;
        assert!(browser.is_signed_in().await);
        match ending {
            "sign out" => drop(browser.call("DELETE", "/v1/session", OWN_PAGE, Value::Null).await),
            "time" => server.clock.advance(shukei_service::SESSION_TIME),
            verb => drop(site.run(&format!("keys {verb} {}", key["id"]))),
        }
        assert!(!browser.is_signed_in().await, "{ending}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_preview_has_the_whole_total_of_its_own_account_and_is_not_stored() {
    let site = Site::with_ads("");
    let server = Server::start(&site, &[]).await;
    let (a, _) = server.customer("a").await;
    let request =
        json!({"dataset": "ads", "fields": ["campaign", "cost"], "totals": true, "limit": 1});
    let preview = a.post("/v1/preview", request).await.json();
    assert_eq!(
        json!([preview["rows"], preview["total"], preview["is_cut"]]),
        json!([[["7", "3.75"]], ["Total", "6.75"], true])
    );
    assert!(a.get("/v1/reports").await.items().is_empty());
    let secret = json!({"dataset": "ads", "fields": ["secret_margin"]});
    assert_eq!(a.post("/v1/preview", secret).await.status, 422);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_overview_counts_a_bursts_reports_once() {
    let site = Site::with_ads("");
    let report = json!({"dataset": "ads", "fields": ["clicks"], "range": "yesterday"});
    site.import(
        (0..3).map(|n| json!({"name": format!("s{n}"), "cron": "0 6 * * *", "report": report})),
    );
    site.run("schedules run --at 2026-10-01T06:00:00Z");
    let server = Server::start(&site, &ALL_ROLES[1..]).await;
    let overview = server.admin.get("/v1/overview").await.json();
    let [burst] = &overview["bursts"].as_array().unwrap()[..] else { panic!("{overview}") };
    assert_eq!(
        json!([
            burst["due_at"],
            burst["succeeded"],
            burst["queued"],
            overview["workers"][0]["finished"]
        ]),
        json!(["2026-10-01T06:00:00Z", 3, 0, 3])
    );
    assert_eq!(server.customer("a").await.0.get("/v1/overview").await.status, 403);
}

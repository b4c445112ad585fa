//! Mail and webhooks: to the right people, once, and to nobody else.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::server::{ALL_ROLES, Client, Server, eventually};
use crate::site::{Site, assert_has, terminate};

const TO_FOLDER: &str =
    "services: {smtp: 'folder:mail', mail_from: r@example.com, url: 'http://reports.example'}\n";
const MORNING: &str = "schedules run --at 2026-10-01T06:00:00Z";

type Log<T> = Arc<Mutex<Vec<T>>>;

fn delivered(deliver: Value) -> Value {
    json!({"dataset": "ads", "accounts": ["a"], "fields": ["name", "clicks"], "deliver": deliver})
}

/// Undoes the line wrapping of quoted-printable, which is enough to find words and links.
fn mails(site: &Site) -> Vec<String> {
    site.files("mail").into_iter().map(|(_, mail)| mail.replace("=\r\n", "")).collect()
}

/// Takes mail for anyone but `gone@`, and for `busy@` only at the second time of asking.
async fn smtp_server() -> (u16, Log<String>) {
    let (listener, accepted) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Log::default());
    let (port, log, asked) =
        (listener.local_addr().unwrap().port(), accepted.clone(), Arc::new(Mutex::new(false)));
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            let (log, asked) = (log.clone(), asked.clone());
            tokio::spawn(async move {
                let (reader, mut writer) = connection.into_split();
                let (mut lines, mut reply, mut recipient) =
                    (BufReader::new(reader).lines(), "220 hello\r\n", String::new());
                while let (Ok(()), Ok(Some(line))) =
                    (writer.write_all(reply.as_bytes()).await, lines.next_line().await)
                {
                    reply = match line.as_str() {
                        "." => {
                            log.lock().unwrap().push(recipient.clone());
                            "250 taken\r\n"
                        }
                        _ if reply.is_empty() || reply.starts_with("354") => "",
                        "DATA" => "354 go on\r\n",
                        to if to.starts_with("RCPT TO:<gone@") => "550 no such user\r\n",
                        to if to.starts_with("RCPT TO:<busy@")
                            && !std::mem::replace(&mut asked.lock().unwrap(), true) =>
                        {
                            "450 later\r\n"
                        }
                        other => {
                            recipient =
                                other.strip_prefix("RCPT TO:").map_or(recipient, str::to_owned);
                            "250 ok\r\n"
                        }
                    };
                }
            });
        }
    });
    (port, accepted)
}

/// Answers each call with the next of `statuses`, and sends the caller on to itself.
async fn webhook_receiver(statuses: &'static [u16]) -> (String, Log<(HeaderMap, Value)>) {
    let (listener, calls) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Log::default());
    let (url, log) = (format!("http://{}/hook", listener.local_addr().unwrap()), calls.clone());
    let receive = async move |headers: HeaderMap, body: String| {
        let mut log = log.lock().unwrap();
        log.push((headers, serde_json::from_str(&body).unwrap()));
        (StatusCode::from_u16(statuses[log.len() - 1]).unwrap(), [("location", "/hook")])
    };
    tokio::spawn(async move { axum::serve(listener, axum::Router::new().fallback(receive)).await });
    (url, calls)
}

#[tokio::test(flavor = "multi_thread")]
async fn one_bad_recipient_neither_repeats_the_others_nor_rebuilds_the_report() {
    let (port, accepted) = smtp_server().await;
    let site = Site::with_ads(&format!(
        "services: {{smtp: 'smtp://127.0.0.1:{port}', mail_from: r@example.com}}"
    ));
    let server = Server::start(&site, ALL_ROLES).await;
    let report = server.admin.report(delivered(json!({"email": ["busy@example.com", "gone@example.com", "ok@example.com", "OK@example.com"]}))).await;
    let states = async |expected: Value| {
        let deliveries =
            server.admin.get(&format!("/v1/reports/{}/deliveries", report["id"])).await.items();
        (json!(
            deliveries.iter().map(|one| json!([one["state"], one["attempts"]])).collect::<Vec<_>>()
        ) == expected)
            .then_some(())
    };
    eventually(async || states(json!([["queued", 1], ["dead", 1], ["succeeded", 1]])).await).await;
    server.clock.advance(Duration::from_secs(15));
    eventually(async || states(json!([["succeeded", 2], ["dead", 1], ["succeeded", 1]])).await)
        .await;

    assert_eq!(*accepted.lock().unwrap(), ["<ok@example.com>", "<busy@example.com>"]);
    assert_eq!(
        server.admin.get(&format!("/v1/reports/{}", report["id"])).await.json()["attempts"],
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn stopping_in_the_middle_of_slow_mail_repeats_none_and_an_unsendable_address_blocks_none() {
    let (port, accepted) = smtp_server().await;
    let site = Site::with_ads(&format!(
        "services: {{smtp: 'smtp://127.0.0.1:{port}', mail_from: r@example.com}}\nmail: {{per_second: 5}}"
    ));
    let addresses: Vec<String> = (10..25).map(|number| format!("{number}@example.com")).collect();
    let report =
        json!({"dataset": "ads", "accounts": ["a"], "range": "yesterday", "fields": ["clicks"]});
    site.import([json!({"name": "daily", "cron": "0 6 * * *", "report": report, "deliver": {"email": ([&addresses[..], &["0é@example.com".into()]].concat())}})]);

    let mut burst = site.command(MORNING).stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually(async || accepted.lock().unwrap().first().map(drop)).await;
    terminate(&burst);
    burst.wait().unwrap();
    assert!(accepted.lock().unwrap().len() < addresses.len());
    site.run(MORNING);
    assert_eq!(
        *accepted.lock().unwrap(),
        addresses.iter().map(|address| format!("<{address}>")).collect::<Vec<_>>()
    );
}

#[test]
fn for_each_mails_every_account_its_own_report_and_text_stays_text() {
    let site = Site::with_ads(TO_FOLDER);
    site.load("campaigns", "account,id,name\na,7,<b>Apples</b>\n");
    site.load("advertisers", "id,zone,agency,contact\na,,,a@example.com; a2@example.com\nb,,,b@example.com\nc,,,c@example.com\n");
    let report = json!({"dataset": "ads", "range": "yesterday", "fields": ["name", "clicks"]});
    let schedule = json!({"name": "morning", "cron": "0 6 * * *", "report": report, "deliver": {"email": ["x@example.com"]}});
    site.write("careless.jsonl", schedule.to_string());
    site.refuses("schedules import careless.jsonl", "must name its accounts");

    site.import([json!({"name": "morning", "cron": "0 6 * * *", "report": report, "for_each": "account", "skip_when_empty": true, "deliver": {"email_column": "contact"}})]);
    site.run(MORNING);
    site.run(MORNING);
    let mails = mails(&site);
    assert_eq!(mails.len(), 3);
    for mail in mails {
        let is_for_a = mail.contains("To: a");
        assert_eq!(
            (
                mail.contains("<td align=3D\"left\">&lt;b&gt;Apples")
                    || mail.contains("<td align=\"left\">&lt;b&gt;Apples"),
                mail.contains("Bananas")
            ),
            (is_for_a, !is_for_a),
            "{mail}"
        );
        assert_has(&mail, "Content-Disposition: attachment");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_oversized_file_becomes_a_link_that_outlives_rotation_but_not_revocation_or_time() {
    let site =
        Site::with_ads(&format!("{TO_FOLDER}mail: {{attachment_megabytes: 0}}\nretention: 30d"));
    let server = Server::start(&site, ALL_ROLES).await;
    let (customer, id) = server.customer("a").await;
    let mut links = Vec::new();
    for client in [&customer, &server.admin] {
        client.report(delivered(json!({"email": ["a@example.com"]}))).await;
        server.admin.settled("/v1/jobs", 2 * links.len() + 2, "succeeded").await;
        let mail = mails(&site).pop().unwrap();
        assert!(!mail.contains("Content-Disposition: attachment"));
        links.push(
            mail.split_once("http://reports.example").unwrap().1.lines().next().unwrap().to_owned(),
        );
    }
    let stranger = Client::new(&server.url, "");
    site.run(&format!("keys rotate {id}"));
    assert_eq!(stranger.get(&links[0]).await.text, "name,clicks\nApples,5\n,5\n");
    assert_eq!(stranger.get(&links[0].replace("links/1.", "links/3.")).await.status, 404);

    site.run(&format!("keys revoke {id}"));
    assert_eq!(
        [stranger.get(&links[0]).await.status, stranger.get(&links[1]).await.status],
        [404, 200]
    );
    server.clock.advance(Duration::from_hours(8 * 24));
    assert_eq!(stranger.get(&links[1]).await.status, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_is_retried_under_one_id_and_never_follows_a_redirect() {
    let (url, calls) = webhook_receiver(&[500, 200, 307]).await;
    let site = Site::with_ads("webhooks: {allow: [127.0.0.1]}");
    let server = Server::start(&site, ALL_ROLES).await;
    server.admin.report(delivered(json!({"webhook": url}))).await;
    eventually(async || server.admin.get("/v1/jobs/2").await.json()["error"].as_str().map(drop))
        .await;
    server.clock.advance(Duration::from_secs(15));
    server.admin.settled("/v1/jobs", 2, "succeeded").await;

    server.admin.report(delivered(json!({"webhook": url}))).await;
    let dead = server.admin.settled("/v1/jobs?state=dead", 1, "dead").await;
    assert_has(dead[0]["error"].as_str().unwrap(), "redirects are not followed");
    let calls = calls.lock().unwrap();
    let ids: Vec<_> = calls.iter().map(|(headers, _)| &headers["webhook-id"]).collect();
    assert!(ids.len() == 3 && ids[0] == ids[1] && ids[1] != ids[2]);
    assert_eq!(
        json!([calls[1].1["type"], calls[1].1["data"]["rows"]]),
        json!(["report.succeeded", 2])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn access_is_checked_again_when_a_delivery_is_made() {
    let (url, calls) = webhook_receiver(&[500]).await;
    let site = Site::with_ads("webhooks: {allow: [127.0.0.0/8]}");
    site.load("advertisers", "id,zone,agency,contact\na,,x,\n");
    let server = Server::start(&site, ALL_ROLES).await;
    server.customer("x").await.0.report(delivered(json!({"webhook": url}))).await;
    eventually(async || server.admin.get("/v1/jobs/2").await.json()["error"].as_str().map(drop))
        .await;

    site.load("advertisers", "id,zone,agency,contact\na,,y,\n");
    server.clock.advance(Duration::from_secs(15));
    let dead = server.admin.settled("/v1/jobs?state=dead", 1, "dead").await;
    assert_has(dead[0]["error"].as_str().unwrap(), "no longer covers");
    assert_eq!(calls.lock().unwrap().len(), 1);
}

#[test]
fn reports_are_built_while_the_mail_server_is_down_and_the_mail_is_kept() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let site = Site::with_ads(&format!(
        "services: {{smtp: 'smtp://user:hunter2@{closed}', mail_from: r@example.com}}"
    ));
    let report =
        json!({"dataset": "ads", "accounts": ["a"], "range": "yesterday", "fields": ["clicks"]});
    site.import([json!({"name": "daily", "cron": "0 6 * * *", "report": report, "deliver": {"email": ["a@example.com"]}})]);
    assert_has(&site.says(MORNING), "1 message not sent yet");
    let queued = site.run("jobs list --state queued");
    assert!(queued.contains("the mail server") && !queued.contains("hunter2"), "{queued}");
    site.refuses("check", "services.smtp");
}

//! What a release stored opens, whole, in every later one. `tests/stored/make` wrote these projects.

use std::path::Path;

use serde_json::json;
use shukei_service::Role;

use crate::server::{Client, Server, eventually};
use crate::site::{Site, assert_has};

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

async fn opens_whole(version: &str) {
    let site = Site::empty();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(version), site.folder());
    std::fs::rename(site.folder().join("state"), site.folder().join(".shukei")).unwrap();
    let kept = |name| std::fs::read_to_string(site.folder().join(name)).unwrap();

    assert_has(&site.says("check"), "All is well");
    assert_eq!(site.exported(), [("daily".to_owned(), "name,cost\nApples,1.50\n".to_owned())]);
    assert_eq!(site.rows("reports rerun 1"), ["Apples,1.50"]);
    assert_eq!(
        site.rows("sql 'select name from campaigns_history order by known_from'"),
        ["Apples", "Pears"]
    );
    assert_eq!(site.list("runs list")[0]["steps"][0]["state"], "succeeded");
    assert_eq!(site.run("keys webhook-secret 1"), kept("secret"));
    assert_has(&site.says("load stats stats.csv"), "already loaded");
    assert_has(&site.says("schedules run --at 2026-10-01T06:00:00Z"), "1 of them fired earlier");

    let server = Server::start(&site, &[Role::Worker, Role::Stream]).await;
    let customer = Client::new(&server.url, kept("key").trim());
    let report = customer.report(json!({"dataset": "ads", "fields": ["name", "cost"]})).await;
    assert_eq!(customer.file(&report).await.text, "name,cost\nPears,1.50\n");
    // The stream goes on from its checkpoint, and the first event is still known.
    for (id, value) in [(1, 40), (2, 2)] {
        let play = json!({"id": id, "at": "2026-09-30T12:00:00Z", "value": value});
        server.admin.post("/v1/tables/plays/events", play).await;
    }
    eventually(async || (site.rows("sql 'select total from score'") == ["42"]).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_project_of_0_1_0_opens_whole() {
    opens_whole("0.1.0").await;
}

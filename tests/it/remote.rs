//! A command does the same through `--url` as on the project's folder.

use serde_json::json;

use crate::server::{ALL_ROLES, Server};
use crate::site::{STATS_HEADER, Site, assert_has};

const MORE: &str = "
pipelines:
  nightly:
    steps: [{name: sane, assert: SELECT * FROM stats WHERE clicks < 0}]
";

/// A folder with no project, and the flags that reach the server from there.
fn far_from(site: &Site, server: &Server, access: &str) -> (Site, String) {
    let key = site.run(&format!("keys create {access}"));
    (Site::empty(), format!("--url {} --key {}", server.url, key.trim()))
}

#[tokio::test(flavor = "multi_thread")]
async fn what_only_reads_prints_the_same() {
    let site = Site::with_ads(MORE);
    let report = json!({"dataset": "ads", "fields": ["clicks"]});
    site.import([json!({"name": "a/b c", "cron": "0 6 1 1 *", "report": report})]);
    site.run("run nightly --date 2026-09-30");
    let server = Server::start(&site, ALL_ROLES).await;
    let (far, there) = far_from(&site, &server, "--admin");
    for line in [
        "report ads --fields name,cost,ctr --totals --filter 'clicks gt 1' --sort=-cost",
        "report ads --fields day,clicks --format jsonl",
        "sql 'select account, sum(cost) from stats group by 1 order by 1'",
        "datasets",
        "tables list --json",
        "tables history stats",
        "schedules list",
        "schedules show 'a/b c'",
        "schedules next 'a/b c' --after 2026-01-02T00:00:00Z",
        "pipelines list",
        "runs list --json",
        "runs show 1",
        "jobs show 1",
        "keys list",
        "bus lag",
    ] {
        let printed = far.run(&format!("{line} {there}"));
        assert!(!printed.is_empty() && printed == site.run(line), "{line}: {printed}");
    }
    assert_has(&far.says(&format!("check {there}")), "All is well");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_morning_is_run_from_afar() {
    let site = Site::with_ads(MORE);
    let server = Server::start(&site, ALL_ROLES).await;
    let (far, there) = far_from(&site, &server, "--admin");
    let says = |line: &str| far.says(&format!("{line} {there}"));

    far.write("10月.csv", format!("{STATS_HEADER}2026-10-01,a,7,10,6,1.00\n"));
    assert_has(&says("load stats 10月.csv"), "Loaded 1 row from 1 file");
    assert_has(&says("load stats 10月.csv"), "Nothing changed");
    far.write("bad.csv", format!("{STATS_HEADER}2026-10-02,a,7,many,6,1.00\n"));
    far.refuses(&format!("load stats bad.csv {there}"), "bad.csv, line 2");
    says("close stats 2026-10-01");
    assert_has(&says("backfill nightly --from 2026-09-29 --to 2026-10-01"), "3 runs succeeded");

    let report = json!({"dataset": "ads", "fields": ["clicks"], "range": "yesterday"});
    far.write(
        "s.jsonl",
        json!({"name": "daily", "cron": "0 6 * * *", "report": report}).to_string(),
    );
    says("schedules import s.jsonl");
    assert_has(&says("schedules run --at 2026-10-02T07:00:00Z"), "1 report succeeded");
    says("reports export out");
    assert_eq!(
        far.files("out").into_iter().map(|file| file.1).collect::<Vec<_>>(),
        ["clicks\n6\n"]
    );
    let id = &far.list(&format!("reports list {there}"))[0]["id"];
    says("tables restore stats --version 1");
    assert_eq!(far.run(&format!("reports rerun {id} {there}")), "clicks\n6\n");

    says("bus publish news one two");
    assert_eq!(
        far.run(&format!("bus tail news --from first --count 2 {there}")).lines().count(),
        2
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_may_do_only_what_its_key_may() {
    let site = Site::with_ads("");
    let server = Server::start(&site, ALL_ROLES).await;
    let (far, there) = far_from(&site, &server, "--account a");
    assert_eq!(far.rows(&format!("report ads --fields account,clicks {there}")), ["a,10"]);
    far.write("more.csv", STATS_HEADER);
    for line in ["sql 'select 1'", "load stats more.csv", "check", "bus replay shukei.reports"] {
        far.refuses(&format!("{line} {there}"), "admin");
    }
    far.refuses(&format!("datasets --url {} --key shk_guess", server.url), "key");
    site.refuses("report ads --fields clicks --key shk_any", "needs `--url`");
    far.refuses(&format!("serve {there}"), "works on a folder");
}

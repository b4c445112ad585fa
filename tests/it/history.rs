//! Tables as they were, and reports built again.

use jiff::Timestamp;
use serde_json::json;

use crate::site::{STATS_HEADER, Site, assert_has};
use crate::sync::{CRM, change, crm};

const BURST: &str = "schedules run --at 2026-10-01T06:00:00Z";
const MAIL: &str = "services: {smtp: 'folder:outbox', mail_from: a@example.com}\n";

fn schedule(account: &str) -> serde_json::Value {
    let report =
        json!({"dataset": "ads", "accounts": [account], "fields": ["name", "clicks", "cost"]});
    json!({"name": account, "cron": "0 6 * * *", "report": report, "deliver": {"email": [format!("{account}@example.com")]}})
}

#[test]
fn a_table_is_read_as_it_was_known_and_a_time_that_is_not_kept_is_an_error() {
    let before = Timestamp::now();
    let site = Site::with_ads("");
    let then = Timestamp::now();
    site.load("stats", &format!("{STATS_HEADER}2026-09-30,a,7,1,1,1\n"));
    let clicks = |time| format!("report ads --fields clicks --account a --as-of {time}");
    assert_eq!([site.rows(&clicks(then)), site.rows(&clicks(Timestamp::now()))], [["10"], ["2"]]);
    assert_eq!(site.rows(&format!("sql 'select count(*) from stats' --as-of {then}")), ["4"]);
    site.refuses(&clicks(before), "is not kept as of");

    // As vacuum does in time.
    let folder = site.folder().join(".shukei/tables/stats");
    let first =
        std::fs::read_to_string(folder.join("_delta_log/00000000000000000000.json")).unwrap();
    let files = std::fs::read_dir(&folder).unwrap().flatten();
    let replaced = files.filter(|file| {
        file.path().is_file() && first.contains(&*file.file_name().to_string_lossy())
    });
    replaced.for_each(|file| std::fs::remove_file(file.path()).unwrap());
    site.refuses(&clicks(then), "version 0 of `stats` is not kept");
    site.refuses("tables restore stats --version 0", "is not kept");
}

#[test]
fn a_rerun_gives_the_original_bytes_after_loads_and_edits() {
    let site = Site::with_ads(MAIL);
    site.import([schedule("a")]);
    site.run(BURST);
    site.load("stats", &format!("{STATS_HEADER}2026-09-30,a,7,1,1,1\n"));
    site.load("campaigns", "account,id,name\na,7,Renamed\n");
    site.edit("cost: sum(cost)\n      ctr", "cost: 2 * sum(cost)\n      ctr");
    assert_eq!(site.run("reports rerun 1"), site.exported()[0].1);
}

#[test]
fn only_reports_whose_figures_changed_are_restated_and_each_is_reissued_once() {
    let site = Site::with_ads(MAIL);
    site.import([schedule("a"), schedule("b")]);
    site.run(BURST);
    site.load("campaigns", "account,id,name\nb,7,Renamed\n");
    site.load("stats", &format!("{STATS_HEADER}2026-09-30,a,7,1,1,1\n2026-09-30,b,7,100,70,700.00\n2026-10-01,b,7,1,1,1\n"));
    let restated = site.list("reports restated");
    assert_eq!(
        restated.iter().map(|report| report["schedule"].as_str().unwrap()).collect::<Vec<_>>(),
        ["a"]
    );

    assert_has(&site.says("reports reissue"), "Queued 1 report");
    assert_has(&site.says("reports reissue"), "Queued 0 reports");
    site.run(BURST);
    assert!(site.list("reports restated").is_empty());
    let corrections: Vec<_> = site
        .files("outbox")
        .into_iter()
        .filter(|mail| mail.1.contains("Subject: Corrected: a"))
        .collect();
    assert_eq!(corrections.len(), 1);
    assert_eq!(site.list("reports list")[0]["corrects"], restated[0]["id"]);
}

#[test]
fn a_history_has_both_times_and_outlives_the_tables_versions() {
    let stats =
        "tables:\n  stats:\n    columns: {day: date, campaign: int, clicks: int}\n    time: day\n";
    let dataset = "datasets:\n  ads: {table: stats, joins: {campaigns: campaign}, historical: campaigns, dimensions: {name: campaigns.name}, metrics: {clicks: sum(clicks)}}\n";
    let site = crm(&(CRM.replace("tables:\n", stats) + dataset));
    site.load("stats", "day,campaign,clicks\n2026-08-01,1,1\n2026-09-14,1,2\n2026-09-15,1,4\n");
    let then = Timestamp::now();
    change(
        &site,
        "UPDATE Campaigns SET name = 'uno', updatedAt = '2026-09-15 12:00:00' WHERE id = 1; DELETE FROM Campaigns WHERE id = 2",
    );
    site.run("run copy --full");

    let on = |day| {
        site.rows(&format!("report ads --fields name,clicks --from {day} --to {day}")).concat()
    };
    assert_eq!([on("2026-08-01"), on("2026-09-14"), on("2026-09-15")], ["one,1", "one,2", "uno,4"]);
    let versions = "sql 'select id, name, is_deleted, valid_from < known_from from campaigns_history order by id, known_from'";
    assert_eq!(
        site.rows(versions),
        ["1,one,false,true", "1,uno,false,true", "2,,false,true", "2,,true,false"]
    );

    // As vacuum does in time.
    for ledger in
        std::fs::read_dir(site.folder().join(".shukei/tables/campaigns/_shukei")).unwrap().flatten()
    {
        let log =
            site.folder().join(".shukei/tables/campaigns/_delta_log/00000000000000000000.json");
        if std::fs::read_to_string(log).unwrap().contains(&*ledger.file_name().to_string_lossy()) {
            std::fs::remove_file(ledger.path()).unwrap();
        }
    }
    site.refuses("tables restore campaigns --version 0", "is not kept");
    assert_eq!(
        site.rows(&format!("sql 'select id, name from campaigns order by id' --as-of {then}")),
        ["1,one", "2,"]
    );
    site.refuses("sql 'select * from campaigns' --as-of 2020-01-01T00:00:00Z", "starts after");
}

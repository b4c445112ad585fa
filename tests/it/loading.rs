//! Loads are atomic, can be repeated, and never count a row twice.

use std::io::Write;

use crate::site::{Site, assert_has};

fn site(settings: &str) -> Site {
    Site::new(&format!(
        "tables:
  t: {{columns: {{day: date, account: text, id: int, n: int}}, account: account, time: day, {settings}}}
datasets:
  t: {{table: t, dimensions: {{account: account, id: id}}, metrics: {{n: sum(n), rows: count(*)}}}}"
    ))
}

/// Rows as `day of September, account, id, n`.
fn csv(rows: &str) -> String {
    rows.split_whitespace()
        .fold("day,account,id,n\n".to_owned(), |csv, row| format!("{csv}2026-09-0{row}\n"))
}

fn stored(site: &Site) -> String {
    site.rows("sql 'select * from t order by 1, 2, 3, 4'").join(" ").replace("2026-09-0", "")
}

#[test]
fn appending_the_same_bytes_again_changes_nothing_under_any_name() {
    let site = site("load: append");
    site.write("a.csv", csv("1,a,1,5"));
    site.write("copy.csv", csv("1,a,1,5"));
    site.run("load t a.csv copy.csv");
    site.load("t", &csv("1,a,1,6"));
    assert_has(&site.says("load t copy.csv"), "already loaded");
    assert_eq!(stored(&site), "1,a,1,5 1,a,1,6");

    site.write("other.csv", csv("2,a,1,7"));
    site.run("load t other.csv --mode replace");
    site.run("load t a.csv");
    assert_eq!(stored(&site), "1,a,1,5 2,a,1,7");
}

#[test]
fn known_content_is_skipped_when_compressing_has_changed_its_length() {
    for mode in ["append", "replace_days"] {
        let site = site(&format!("load: {mode}"));
        let with_bad_row = csv("1,a,1,5 1,a,2,x");
        site.write("a.csv", &with_bad_row);
        site.run("load t a.csv --max-bad-rows 1");
        for (name, level) in [("a.csv.gz", 9), ("b.csv.gz", 0)] {
            let level = flate2::Compression::new(level);
            let mut packed = flate2::write::GzEncoder::new(Vec::new(), level);
            packed.write_all(with_bad_row.as_bytes()).unwrap();
            site.write(name, packed.finish().unwrap());
            assert_has(&site.says(&format!("load t {name}")), "Nothing changed");
        }
        site.write("c.csv", csv("2,a,1,6"));
        site.run("load t b.csv.gz c.csv a.csv.gz --max-bad-rows 1");
        assert_eq!(stored(&site), "1,a,1,5 2,a,1,6");
    }
}

#[test]
fn a_known_name_with_new_content_waits_to_be_told_which() {
    let site = site("load: append");
    site.write("log.csv", csv("1,a,1,5"));
    site.run("load t log.csv");
    for other in ["1,a,2,1", "1,a,3,1", "1,a,4,1"] {
        site.load("t", &csv(other));
    }
    site.write("log.csv", csv("1,a,1,5 1,a,1,6"));
    site.refuses("load t log.csv", "--on-change");
    site.run("load t log.csv --on-change replace");
    assert_eq!(stored(&site), "1,a,1,5 1,a,1,6 1,a,2,1 1,a,3,1 1,a,4,1");
}

#[test]
fn with_no_mode_only_what_cannot_be_a_restatement_is_appended() {
    let site = site("");
    site.load("t", &csv("1,a,1,5"));
    site.load("t", &csv("2,a,1,6 1,b,1,7"));
    site.write("again.csv", csv("3,a,1,1 1,b,1,8"));
    site.refuses("load t again.csv", "already has rows for 2026-09-01 of account b");
    assert_eq!(stored(&site), "1,a,1,5 1,b,1,7 2,a,1,6");
}

#[test]
fn replace_days_replaces_only_the_accounts_and_days_that_it_holds() {
    let site = site("load: replace_days");
    let first = csv("1,a,1,5 2,a,1,5 2,a,2,5 2,b,1,5");
    site.load("t", &first);
    let second = csv("2,a,1,6 3,a,1,6");
    assert_has(&site.load("t", &second), "replacing 2 rows");
    assert_eq!(stored(&site), "1,a,1,5 2,a,1,6 2,b,1,5 3,a,1,6");
    assert_has(&site.load("t", &second), "Nothing changed");
    site.load("t", &first);
    assert_eq!(stored(&site), "1,a,1,5 2,a,1,5 2,a,2,5 2,b,1,5 3,a,1,6");
}

#[test]
fn in_one_load_overlapping_exports_count_once_and_parts_all_count() {
    let site = site("load: replace_days");
    site.write("week1.csv", csv("1,a,1,5 2,a,1,5"));
    site.write("week2.csv", csv("2,a,1,6 3,a,1,6"));
    site.write("part2.csv", csv("2,a,2,7 3,a,2,7"));
    site.run("load t week2.csv week1.csv part2.csv");
    assert_eq!(stored(&site), "1,a,1,5 2,a,1,6 2,a,2,7 3,a,1,6 3,a,2,7");

    site.write("other-client.csv", csv("1,a,1,5 2,a,1,5 2,a,9,5"));
    site.refuses("load t other-client.csv week2.csv", "--parts");
    site.write("week2-again.csv", csv("2,a,1,9 3,a,1,9"));
    site.refuses("load t week2.csv week2-again.csv", "two exports of the same days");
}

#[test]
fn upsert_restates_by_key_and_a_narrow_key_is_an_error() {
    let site = site("load: upsert, key: [day, id]");
    site.load("t", &csv("1,a,1,5 1,a,2,5 1,b,1,5 1,b,1,5"));
    site.load("t", &csv("1,a,1,6 2,a,1,6"));
    assert_eq!(stored(&site), "1,a,1,6 1,a,2,5 1,b,1,5 2,a,1,6");

    site.write("narrow.csv", csv("3,a,1,1 3,a,2,1 3,a,1,2"));
    site.refuses(
        "load t narrow.csv",
        "narrow.csv, line 2 and narrow.csv, line 4 have the same key",
    );
}

#[test]
fn with_newest_an_older_version_never_overwrites_a_newer() {
    let site = site("load: upsert, key: id, newest: day");
    site.load("t", &csv("2,a,1,20 3,a,1,30 1,a,1,10 1,a,2,10"));
    site.load("t", &csv("2,a,1,99 2,a,2,20"));
    assert_eq!(stored(&site), "2,a,2,20 3,a,1,30");
}

#[test]
fn a_key_added_later_is_checked_against_the_stored_rows() {
    let site = site("load: append");
    site.load("t", &csv("1,a,1,5 2,a,1,5"));
    site.edit("load: append", "load: upsert, key: id");
    site.write("new.csv", csv("3,b,1,5"));
    site.refuses("load t new.csv", "two stored rows");
    site.edit("key: id", "key: [day, id]");
    site.run("load t new.csv");
    assert_eq!(stored(&site), "1,a,1,5 2,a,1,5 3,b,1,5");
}

#[test]
fn periods_replace_themselves_and_are_never_cut() {
    let site = Site::new(
        "tables: {t: {columns: {account: text, n: int}, account: account, period: title, load: replace_periods}}\ndatasets: {t: {table: t, metrics: {n: sum(n)}}}",
    );
    let export =
        |title: &str, n: u32| site.write("export.csv", format!("Report\n\"{title}\"\nn\n{n}\n"));
    for (title, n, account) in [
        ("July 1, 2025 - July 7, 2025", 1, "a"),
        ("July 1, 2025 - July 7, 2025", 1, "b"),
        ("8 July 2025 - 14 July 2025", 10, "a"),
        ("July 1, 2025 - July 7, 2025", 2, "a"),
    ] {
        export(title, n);
        site.run(&format!("load t export.csv --set account={account}"));
    }
    assert_eq!(
        site.rows("report t --fields period_start,period_end,n"),
        ["2025-07-01,2025-07-07,3", "2025-07-08,2025-07-14,10"]
    );
    assert_eq!(
        site.rows("report t --fields n --account a --from 2025-07-08 --to 2025-07-31"),
        ["10"]
    );
    site.refuses(
        "report t --fields n --from 2025-07-01 --to 2025-07-10",
        "cuts the period 2025-07-08 to 2025-07-14",
    );
    for title in ["July 5, 2025 - July 11, 2025", "All time"] {
        export(title, 5);
        site.refuses("load t export.csv --set account=a", "overlaps");
    }
    site.refuses("load t export.csv", "--set account=VALUE");
}

#[test]
fn one_bad_row_fails_the_whole_load_unless_some_are_allowed() {
    let site = site("");
    site.write("good.csv", csv("1,a,1,5"));
    site.write("bad.csv", csv("2,a,1,5 2,a,2,many"));
    site.write("hopeless.csv", csv("3,a,1,x"));
    site.refuses("load t good.csv bad.csv", "bad.csv, line 3: `n` (int) is \"many\"");
    site.refuses("load t hopeless.csv --max-bad-rows 9", "every row is bad");
    assert_eq!(stored(&site), "");

    assert_has(&site.says("load t good.csv bad.csv --max-bad-rows 1"), "1 bad row");
    assert_eq!(stored(&site), "1,a,1,5 2,a,1,5");
    assert_has(&site.files(".shukei/rejects")[0].1, "\"many\"");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux tells who has a file open")]
fn a_file_that_is_still_being_written_is_not_loaded() {
    let site = site("");
    let mut open = std::fs::File::create(site.folder().join("growing.csv")).unwrap();
    open.write_all(csv("1,a,1,5").as_bytes()).unwrap();
    site.refuses("load t growing.csv", "still being written");
}

#[test]
fn loads_at_once_never_count_twice() {
    let site = site("load: append");
    site.write("same.csv", csv("1,a,1,5"));
    site.write("other.csv", csv("2,a,1,6"));
    let loads = ["same", "same", "other", "same", "other"].map(|name| {
        site.command(&format!("load t {name}.csv"))
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap()
    });
    assert!(loads.into_iter().all(|mut load| load.wait().unwrap().success()));
    assert_eq!(stored(&site), "1,a,1,5 2,a,1,6");
}

#[test]
fn many_small_loads_are_compacted_and_vacuum_takes_only_old_orphans() {
    let site = site("load: append");
    (0..14).for_each(|id| _ = site.load("t", &csv(&format!("1,a,{id},1"))));
    assert_eq!(site.rows("report t --fields rows"), ["14"]);
    let log = site.files(".shukei/tables/t/_delta_log");
    let count = |action: &str| {
        log.iter()
            .filter(|file| file.0.ends_with(".json"))
            .map(|file| file.1.matches(action).count())
            .sum::<usize>()
    };
    assert!(count("{\"add\"") - count("{\"remove\"") < 4);

    let [old, recent] = ["old", "recent"]
        .map(|name| site.write(&format!(".shukei/tables/t/part-{name}.parquet"), ""));
    std::fs::File::open(&old).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    std::fs::remove_file(site.folder().join(".shukei/scratch/t.vacuumed")).unwrap();
    let replaced = site.files(".shukei/tables/t").len();
    site.load("t", &csv("2,a,1,1"));
    assert_eq!((old.exists(), recent.exists()), (false, true));
    assert!(
        site.files(".shukei/tables/t").len() >= replaced,
        "files that a running report may read must stay"
    );
    assert_eq!(site.rows("report t --fields rows"), ["15"]);
}

#[test]
fn a_table_that_changes_often_keeps_its_latest_versions_and_the_files_that_they_need() {
    let site = site("load: replace, versions: 3");
    let table = site.folder().join(".shukei/tables/t");
    (0..19).for_each(|n| drop(site.load("t", &csv(&format!("1,a,1,{n}")))));
    let stored_files = || site.files(".shukei/tables/t").len();
    assert_eq!(stored_files(), 19, "a report may still be reading any of them");

    // As if all that had happened an hour ago.
    let hour = std::time::Duration::from_hours(1);
    for folder in
        std::fs::read_dir(&table).unwrap().flatten().map(|entry| entry.path()).chain([table])
    {
        for file in
            std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
        {
            let modified = file.metadata().unwrap().modified().unwrap();
            if file.parent().unwrap().ends_with("_delta_log")
                && file.extension().is_some_and(|kind| kind == "json")
            {
                let earlier = |line: &str| {
                    let mut action: serde_json::Value = serde_json::from_str(line).unwrap();
                    for place in ["/commitInfo/timestamp", "/remove/deletionTimestamp"] {
                        if let Some(time) = action.pointer_mut(place) {
                            *time = (time.as_u64().unwrap() - hour.as_millis() as u64).into();
                        }
                    }
                    format!("{action}\n")
                };
                let actions = std::fs::read_to_string(&file).unwrap();
                std::fs::write(&file, actions.lines().map(earlier).collect::<String>()).unwrap();
            }
            std::fs::File::open(file).unwrap().set_modified(modified - hour).unwrap();
        }
    }
    (19..21).for_each(|n| drop(site.load("t", &csv(&format!("1,a,1,{n}")))));

    assert!(stored_files() < 19 && site.list("tables history t").len() < 19);
    site.refuses("tables restore t --version 5", "not kept");
    site.run("tables restore t --version 18");
    assert_eq!(site.rows("sql 'select n from t'"), ["18"]);
}

#[test]
fn stored_rows_survive_added_and_hidden_columns_and_are_never_misread() {
    let site = site("load: replace_days");
    site.load("t", &csv("1,a,1,5 2,a,1,5"));
    site.edit("id: int, ", "note: {type: text, optional: true}, ");
    site.edit(", id: id", "");
    site.load("t", "day,account,n,note\n2026-09-02,a,6,new\n");
    site.edit("note: {", "id: int, note: {");
    assert_eq!(stored(&site), "1,a,1,,5 2,a,,new,6");

    site.edit("n: int", "n: decimal(2)");
    site.refuses("report t --fields n", "`n` is stored as int");
    site.refuses("check", "--mode replace");
}

#[test]
fn a_file_with_no_rows_empties_a_table_only_if_that_is_asked_for() {
    let site = site("load: replace");
    site.load("t", &csv("1,a,1,5"));
    site.write("empty.csv", csv("1,a,1,5").lines().next().unwrap());
    site.refuses("load t empty.csv", "would empty `t`");
    site.run("load t empty.csv --mode replace");
    assert_eq!(site.rows("sql 'select count(*) from t'"), ["0"]);
}

//! Copying a database's table, here SQLite's. The suites do the same with real servers.

use crate::site::{Site, assert_has};

pub const CRM: &str = r#"
connections: {crm: "sqlite://crm.db"}
tables:
  campaigns: {key: id, history: true}
pipelines:
  copy:
    steps:
      - name: copy
        sync: {from: crm, table: Campaigns, into: campaigns, cursor: updatedAt, deletes: remove}
"#;

const ALL: &str = "sql 'select id, name from campaigns order by id'";

pub fn change(site: &Site, script: &str) {
    let database = rusqlite::Connection::open(site.folder().join("crm.db")).unwrap();
    database.execute_batch(script).unwrap();
}

pub fn crm(definition: &str) -> Site {
    let site = Site::new(definition);
    change(
        &site,
        "CREATE TABLE Campaigns (id INTEGER, name TEXT, updatedAt DATETIME);
         INSERT INTO Campaigns VALUES (1, 'one', '2026-09-01 00:00:00'), (2, '', '2026-09-10T09:00:00.000001+09:00')",
    );
    site.run("run copy");
    site
}

#[test]
fn ties_nulls_and_late_commits_are_all_copied_and_nothing_else_is_read() {
    let site = crm(CRM);
    change(
        &site,
        "UPDATE Campaigns SET name = 'same instant' WHERE id = 2;
         INSERT INTO Campaigns VALUES (3, 'no cursor', NULL), (4, 'late', '2026-09-09 23:57:00'), (5, 'future', '2999-01-01 00:00:00')",
    );
    assert_has(&site.says("run copy"), "4 rows, incremental");
    change(&site, "INSERT INTO Campaigns VALUES (6, 'now', datetime('now'))");
    site.run("run copy");
    assert_eq!(
        site.rows(ALL),
        ["1,one", "2,same instant", "3,no cursor", "4,late", "5,future", "6,now"]
    );
}

#[test]
fn a_sync_that_finds_nothing_new_commits_nothing_and_a_restore_takes_its_cursor_back() {
    let site = crm(CRM);
    site.run("run copy");
    assert_eq!(site.list("tables history campaigns").len(), 1);
    assert_eq!(site.rows("sql 'select count(name) from campaigns'"), ["2"]);

    change(
        &site,
        "INSERT INTO Campaigns VALUES (3, 'three', '2026-09-15 00:00:00'), (4, 'four', '2026-09-20 00:00:00')",
    );
    site.run("run copy");
    site.run("tables restore campaigns --version 0");
    assert_eq!(site.rows(ALL).len(), 2);
    site.run("run copy");
    assert_eq!(site.rows(ALL).len(), 4);
}

#[test]
fn deletes_are_caught_when_the_table_is_read_whole_and_an_empty_source_empties_it() {
    let site = crm(CRM);
    change(&site, "DELETE FROM Campaigns WHERE id = 1");
    site.run("run copy");
    assert_eq!(site.rows(ALL).len(), 2);
    site.edit("deletes:", "reconcile: 0s, deletes:");
    site.run("run copy");
    assert_eq!(site.rows(ALL), ["2,"]);
    change(&site, "DELETE FROM Campaigns");
    site.run("run copy");
    assert!(site.rows(ALL).is_empty());
}

#[test]
fn a_new_column_is_added_for_every_row_and_any_other_change_stops_the_step() {
    let site = crm(CRM);
    change(&site, "ALTER TABLE Campaigns ADD COLUMN budget DECIMAL(9, 2) DEFAULT 1.5");
    site.run("run copy");
    assert_eq!(site.rows("sql 'select budget from campaigns'"), ["1.50", "1.50"]);

    change(&site, "UPDATE Campaigns SET budget = 0.125");
    site.refuses("run copy", "`budget` is decimal(2), which cannot hold 0.125");
    change(&site, "ALTER TABLE Campaigns DROP COLUMN budget");
    site.refuses("run copy", "`budget` is decimal(2) here, and is not among");
    change(&site, "ALTER TABLE Campaigns ADD COLUMN budget TEXT DEFAULT 'none'");
    site.refuses("run copy", "`budget` is decimal(2) here, but is now TEXT (text) in the source");
    assert_eq!(site.rows("sql 'select budget from campaigns'"), ["1.50", "1.50"]);
    site.refuses(
        "run copy --full",
        "in the history of `campaigns`, `budget` is stored as decimal(2)",
    );
    site.edit("history: true", "history: false");
    site.run("run copy --full");
    assert_eq!(site.rows("sql 'select budget from campaigns'"), ["none", "none"]);
}

#[test]
fn a_key_that_is_too_narrow_is_an_error() {
    let site = crm(CRM);
    change(
        &site,
        "INSERT INTO Campaigns VALUES (7, 'a', '2026-09-20 00:00:00'), (7, 'b', '2026-09-20 00:00:00')",
    );
    site.refuses("run copy", "have the same key (id = 7) but different values");
    assert_eq!(site.rows(ALL).len(), 2);
}

#[test]
fn a_row_that_moves_to_another_account_leaves_the_first_if_its_key_is_the_sources_own() {
    for (primary_key, expected) in
        [("id", &["1,b", "2,a"][..]), ("id, account", &["1,a", "1,b", "2,a"])]
    {
        let site = Site::new(
            &CRM.replace("key: id", "key: id, account: account").replace(", deletes: remove", ""),
        );
        change(&site, &format!(
            "CREATE TABLE Campaigns (id INTEGER, account TEXT, updatedAt DATETIME, PRIMARY KEY ({primary_key}));
             INSERT INTO Campaigns VALUES (1, 'a', '2026-09-01 00:00:00'), (2, 'a', '2026-09-02 00:00:00')"
        ));
        site.run("run copy");
        change(&site, "REPLACE INTO Campaigns VALUES (1, 'b', '2026-09-03 00:00:00')");
        site.run("run copy");
        assert_eq!(site.rows("sql 'select id, account from campaigns order by 1, 2'"), expected);
    }
}

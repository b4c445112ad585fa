//! Whatever stops a load or a burst, the same command again gives the undisturbed result.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rand::prelude::*;
use serde_json::json;

use crate::site::{ADS, STATS_HEADER, Site};

const ACCOUNTS: usize = 300;
const LOAD: &str = "load stats 1.csv 2.csv 3.csv";
const BURST: &str = "schedules run --at 2026-09-04T06:00:00Z";
const EVERYTHING: &str = "sql 'select count(*), sum(clicks), sum(cost) from stats'";

fn site() -> Site {
    let site = Site::new(&ADS.replace("replace_days", "append"));
    for day in 1..=3 {
        let rows = (0..ACCOUNTS * 20).map(|row| {
            format!(
                "2026-09-0{day},{},{},{row},{},{row}.05\n",
                row % ACCOUNTS,
                row % 7,
                row % 11 * day
            )
        });
        site.write(&format!("{day}.csv"), STATS_HEADER.to_owned() + &rows.collect::<String>());
    }
    site.import((0..ACCOUNTS * 4).map(|number| {
        let report = json!({"dataset": "ads", "accounts": [number % ACCOUNTS], "range": "last_7_days", "fields": ["day", "campaign", "ctr", "cost"], "limit": 5 + number / ACCOUNTS});
        json!({"name": format!("s{number:04}"), "cron": "0 6 * * *", "report": report})
    }));
    site
}

fn timed(site: &Site, line: &str) -> Duration {
    let started = Instant::now();
    site.run(line);
    started.elapsed()
}

/// Kills the command at moments spread over the time that it takes, then lets it finish.
fn run_despite_kills(site: &Site, line: &str, takes: Duration, after_each: impl Fn()) {
    let mut rng = StdRng::seed_from_u64(1);
    for tenth in 1..10 {
        let mut process = site.command(line).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(takes.mul_f64((f64::from(tenth) + rng.random::<f64>()) / 10.0));
        process.kill().unwrap();
        process.wait().unwrap();
        after_each();
    }
    site.run(line);
}

#[test]
fn killing_a_load_or_a_burst_loses_nothing_and_repeats_nothing() {
    let (calm, troubled) = (site(), site());
    let (load_takes, burst_takes) = (timed(&calm, LOAD), timed(&calm, BURST));
    let whole = calm.rows(EVERYTHING);

    run_despite_kills(&troubled, LOAD, load_takes, || {
        assert!([whole.clone(), vec!["0,,".to_owned()]].contains(&troubled.rows(EVERYTHING)))
    });
    assert_eq!(troubled.rows(EVERYTHING), whole);
    run_despite_kills(&troubled, BURST, burst_takes / 2, || {});
    assert_eq!(calm.exported().len(), ACCOUNTS * 4);
    assert!(troubled.exported() == calm.exported());
}

#[test]
fn several_schedulers_at_once_make_each_report_once() {
    let site = site();
    site.run(LOAD);
    let bursts = [0; 3].map(|_| site.command(BURST).stderr(Stdio::null()).spawn().unwrap());
    assert!(bursts.into_iter().all(|mut burst| burst.wait().unwrap().success()));
    let reports = site.list("reports list");
    assert_eq!(reports.len(), ACCOUNTS * 4);
    assert!(reports.iter().all(|report| report["state"] == "succeeded" && report["attempts"] == 1));
}

/// A limit on the size of files makes writes fail midway, as a full disk does, and needs no root.
#[test]
fn writes_that_fail_midway_are_a_clear_error_and_damage_nothing() {
    let (calm, troubled) = (site(), site());
    for line in [LOAD, BURST] {
        calm.run(line);
        for blocks in [70, 200] {
            let script = format!(
                "trap '' XFSZ; ulimit -f {blocks}; exec {} {line}",
                env!("CARGO_BIN_EXE_shukei")
            );
            let output = Command::new("sh")
                .args(["-c", &script])
                .current_dir(troubled.folder())
                .output()
                .unwrap();
            assert_eq!(output.status.code(), Some(1));
            let error = String::from_utf8_lossy(&output.stderr);
            assert!(error.contains("File too large") || error.contains("disk full"), "{error}");
            assert!(!error.starts_with("error: File too large"), "it names no place: {error}");
        }
        troubled.run(line);
    }
    assert!(troubled.exported() == calm.exported());
}

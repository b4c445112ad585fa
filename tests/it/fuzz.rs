//! Shukei's own parsers, on good inputs that have been damaged at random. Each may refuse what it is
//! given, but none may panic. `SHUKEI_TEST_SEEDS=500` makes it a long search.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::prelude::*;
use shukei_expr::Dataset;
use shukei_formats::read::{self, Input, ReadOptions};
use shukei_model::{Cron, Project, ReportRequest, Zone, from_json};
use shukei_service::{Caller, Service};
use shukei_stream::{Flow, JsonLines, Plan, Script};

use crate::site::{ADS, Site};

const STREAMS: &str = include_str!("../../examples/streams/shukei.yaml");
const DEMO: &str = include_str!("../../src/demo/shukei.yaml");
const EVERY_TYPE: &str = "
tables:
  t: {columns: {day: date, at: timestamp, name: text, n: int, cost: decimal(2), rate: float, live: bool}, time: day}
  p: {columns: {name: text, n: int, cost: decimal(2)}, period: title}
";
const FILES: [&str; 4] = [
    "day,at,name,n,cost,rate,live\n2026-09-30,2026-09-30T14:05:00.5+09:00,\"a \"\"b\"\"\",1,2.50,1e-3,true\n\
     9/13/2026,\"Sep 3, 2026 2:05 PM\",c,\"25,881\",\"$1,234.50\",12%,no\nTotal,,,25882,1237.00,,\n",
    "Report\n\"July 8, 2025 - July 31, 2025\"\nname;n;cost\nä;1.234;1.234,50 €\nb; --;(3,00)\nGesamt;1.234;1.231,50\n",
    "期間: 2025年7月8日～2025年7月31日\nday\tat\tname\tn\tcost\trate\tlive\n2025年7月8日\t20250708 14:05\t秋\t１２\t¥1,200\t< 10%\t1\n",
    r#"{"day": "2026-09-30", "at": "2026-09-30 01:02:03Z", "name": "\u00e9", "n": -1, "cost": 1.5e2, "rate": 0.1, "live": null}"#,
];
const FRAGMENTS: &str = "0|-1|9999|99999999999999999999999999999999999999999|1e400|1e-400|.|,|;|:|-|+|/|%|\"|'|\n|\r|\t| |\
    (|)|[|]|{|}|{{|}}|${|*|\\|é|秋|～|\u{feff}|\u{0}|null|0s|9999999999d|9999-12-31|0000-01-01|2026-02-30|24:60|Z|PM";

fn damaged(good: &str, rng: &mut StdRng) -> String {
    let (mut text, fragments) = (good.to_owned(), Vec::from_iter(FRAGMENTS.split('|')));
    for _ in 0..rng.random_range(1..4) {
        let mut span_in = |text: &str| {
            let start = text.floor_char_boundary(rng.random_range(0..=text.len()));
            start..text.floor_char_boundary(start + rng.random_range(0..3) * rng.random_range(0..6))
        };
        let (span, copied) = (span_in(&text), &good[span_in(good)]);
        text.replace_range(
            span,
            if rng.random() { copied } else { fragments.choose(rng).unwrap() },
        );
    }
    text
}

/// `parse` says whether it took its input. Some must be taken, or the damage never got past the first check.
fn fuzz(goods: &[&str], tries_a_seed: usize, parse: impl Fn(&str) -> bool) {
    let seeds = std::env::var("SHUKEI_TEST_SEEDS").map_or(1, |count| count.parse().unwrap());
    let (mut taken, mut fatal) = (0, Vec::new());
    for mut rng in (0..seeds).map(StdRng::seed_from_u64) {
        for good in goods.iter().cycle().take(tries_a_seed) {
            let text = damaged(good, &mut rng);
            match catch_unwind(AssertUnwindSafe(|| parse(&text))) {
                Ok(is_taken) => taken += usize::from(is_taken),
                Err(_) => fatal.push(text),
            }
        }
    }
    assert!(fatal.is_empty(), "{} panicked, first {:?}", fatal.len(), fatal[0]);
    assert!(taken > 0);
}

fn project(text: &str) -> Option<Project> {
    Project::parse(text, &|_| None).ok()
}

#[test]
fn files_and_events() {
    let (site, project) = (Site::empty(), project(EVERY_TYPE).unwrap());
    fuzz(&FILES, 300, |text| {
        let input = Input::open(&site.write("file", text)).unwrap();
        let _ = read::profile(&input, &Default::default());
        let _ = read::events(text, &project.tables["t"]);
        let read_into = |table| {
            let (zone, set) = (&Zone::UTC, &BTreeMap::new());
            let options = ReadOptions { table, zone, set, max_bad_rows: 1, has_spare_core: false };
            read::read(&input, options, &mut |_| ControlFlow::Continue(())).is_ok()
        };
        read_into(&project.tables["t"]) | read_into(&project.tables["p"])
    });
}

#[test]
fn definitions_and_their_sql() {
    fuzz(&[ADS, DEMO, STREAMS], 120, |text| {
        project(text).is_some_and(|project| {
            project.streams.keys().for_each(|name| drop(Plan::new(&project, name)));
            project.datasets.keys().all(|name| Dataset::compile(&project, name, true).is_ok())
        })
    });
}

#[test]
fn crons() {
    let zone: Zone = "America/New_York".parse().unwrap();
    fuzz(&["0 6 * * *", "*/15 2-4 L 1,FEB MON#2", "@daily"], 100, |text| {
        let time = "2026-03-08T06:30:00Z".parse().unwrap();
        Cron::new(text, zone.clone()).is_ok_and(|cron| {
            assert!(cron.next_after(time).is_none_or(|next| next > time));
            assert!(cron.latest_up_to(time).is_none_or(|latest| latest <= time));
            true
        })
    });
}

#[test]
fn report_requests() {
    let (site, runtime) = (Site::with_ads(""), tokio::runtime::Runtime::new().unwrap());
    let service = runtime.block_on(Service::open(site.folder(), Default::default())).unwrap();
    let requests = [
        r#"{"dataset":"ads","fields":["week","cost"],"from":"2026-09-01","to":"2026-09-30","compare":"last_year","timezone":"Asia/Tokyo"}"#,
        r#"{"dataset":"ads","fields":["day","ctr"],"filters":[{"field":"ctr","op":"gte","values":["1.005"]},{"field":"day","op":"in","values":["2026-09-30"]}],"limit":10}"#,
    ];
    fuzz(&requests, 600, |text| {
        from_json::<ReportRequest>(text.as_bytes()).is_ok_and(|request| {
            runtime.block_on(service.preview(&Caller::OPERATOR, request)).is_ok()
        })
    });
}

#[test]
fn stream_scripts() {
    let project = project(
        "tables: {t: {columns: {at: timestamp, k: text, n: int}, time: at}}
streams:
  a: {from: t, by: [k], window: {session: 1m}, allowed_lateness: 1m, mode: retracting, metrics: {n: sum(n)}}
  b: {from: t, by: [k], window: {sliding: 2m, every: 1m}, trigger: {early: {after: 1s}}, metrics: {n: avg(n)}}",
    );
    let plans = ["a", "b"]
        .map(|name| std::sync::Arc::new(Plan::new(project.as_ref().unwrap(), name).unwrap()));
    let script = r#"{"event":{"at":"2026-09-30T12:00:10Z","k":"x","n":7}}
{"clock":"2026-09-30T12:00:30Z"}
{"watermark":"2026-09-30T12:01:30Z"}
{"event":{"at":"2026-09-30T12:00:50Z","k":"x","n":1}}"#;
    fuzz(&[script], 300, |text| {
        plans.iter().all(|plan| {
            Script::parse(plan, "script", text, true).is_ok_and(|mut script| {
                Flow::new(plan.clone()).run(&mut script, &mut JsonLines(Vec::new())).is_ok()
            })
        })
    });
}

//! What holds of every stream, whatever the order of its events and wherever it is restarted.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use rand::prelude::*;
use serde_json::{Value, json};
use shukei_formats::read;
use shukei_model::Project;
use shukei_stream::{Arrival, END_OF_TIME, Flow, JsonLines, Plan, Sink};

const SECOND: i64 = 1_000_000;
/// The watermark is at most this far past an event that has yet to come.
const LATENESS: i64 = 20;
const WINDOWS: [(&str, i64, i64); 4] = [
    ("{fixed: 10s}", 10, 10),
    ("{sliding: 25s, every: 10s}", 25, 10),
    ("{session: 4s}", 4, 0),
    ("global", 0, 0),
];
const TRIGGERS: [&str; 3] =
    ["{}", "{early: {count: 2}, late: {count: 3}}", "{early: {after: 5s}, late: {after: 9s}}"];
const METRICS: &str = "{n: count(*), total: sum(v), most: max(v), kinds: count(distinct v)}";

/// Its second, its key and its value.
type Event = (i64, i64, i64);
/// By window and key.
type Figures = BTreeMap<(Option<i64>, Option<i64>, i64), [i64; 4]>;

fn plan(streams: &str) -> Arc<Plan> {
    let text = format!(
        "tables:\n  e: {{columns: {{at: timestamp, k: int, v: int}}, time: at}}\nstreams:\n{streams}"
    );
    Plan::new(&Project::parse(&text, &|_| None).unwrap(), "s").unwrap().into()
}

fn arrivals(plan: &Plan, rng: &mut StdRng) -> (Vec<Event>, Vec<Arrival>) {
    let (mut events, mut arrivals) = (Vec::new(), Vec::new());
    for now in -30..60 {
        let new: Vec<Event> = (0..rng.random_range(0..3))
            .map(|_| {
                (
                    now - rng.random_range(0..=LATENESS),
                    rng.random_range(0..4),
                    rng.random_range(-3..9),
                )
            })
            .collect();
        let line = |&(at, k, v): &Event| {
            format!("{}\n", json!({"at": Timestamp::from_second(at).unwrap(), "k": k, "v": v}))
        };
        let (rows, _) =
            read::events(&new.iter().map(line).collect::<String>(), &plan.tables()[0]).unwrap();
        arrivals.extend([
            Arrival::Clock((now + 30) * SECOND),
            Arrival::Events { table: "e".to_owned(), rows },
        ]);
        arrivals.extend(rng.random_bool(0.4).then_some(Arrival::Watermark((now + 1) * SECOND)));
        events.extend(new);
    }
    arrivals.push(Arrival::Watermark(END_OF_TIME));
    (events, arrivals)
}

/// The panes, withdrawals included, with a restart wherever `restarts` says.
fn panes(plan: &Arc<Plan>, arrivals: &[Arrival], mut restarts: impl FnMut() -> bool) -> Vec<Value> {
    let (mut flow, mut lines) = (Flow::new(plan.clone()), JsonLines(Vec::new()));
    for arrival in arrivals {
        lines.write(&flow.take(arrival).unwrap().rows).unwrap();
        assert!(flow.left_out.is_empty(), "{:?}", flow.left_out);
        if restarts() {
            let saved = flow.save().unwrap();
            flow = Flow::new(plan.clone());
            flow.restore(&saved).unwrap();
        }
    }
    assert_eq!(flow.cells(), 0, "closed windows keep no state");
    String::from_utf8(lines.0)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn place(pane: &Value) -> (Option<i64>, Option<i64>, i64) {
    let second =
        |name: &str| pane[name].as_str().map(|time| time.parse::<Timestamp>().unwrap().as_second());
    (second("window_start"), second("window_end"), pane["k"].as_i64().unwrap_or(0))
}

/// What stands after each withdrawal, which must be of the very pane that stood.
fn net(panes: &[Value]) -> Figures {
    let mut standing = Figures::new();
    for pane in panes {
        let figures = ["n", "total", "most", "kinds"].map(|name| pane[name].as_i64().unwrap());
        match pane["retraction"] == true {
            true => assert_eq!(standing.remove(&place(pane)), Some(figures), "{pane}"),
            false => assert_eq!(standing.insert(place(pane), figures), None, "{pane}"),
        }
    }
    standing
}

fn batch(events: &[Event], (_, size, every): (&str, i64, i64)) -> Figures {
    let mut groups = BTreeMap::<_, Vec<i64>>::new();
    for &(at, k, v) in events {
        let times: Vec<i64> =
            events.iter().filter(|other| other.1 == k).map(|other| other.0).collect();
        let farthest = |sign: i64| {
            std::iter::successors(Some(at), |&from| {
                times.iter().copied().find(|&to| (1..size).contains(&((to - from) * sign)))
            })
            .last()
        };
        let windows: Vec<_> = match (size, every) {
            (0, _) => vec![(None, None)],
            (_, 0) => vec![(farthest(-1), farthest(1).map(|last| last + size))],
            _ => (at - size + 1..=at)
                .filter(|start| start % every == 0)
                .map(|start| (Some(start), Some(start + size)))
                .collect(),
        };
        windows
            .into_iter()
            .for_each(|(start, end)| groups.entry((start, end, k)).or_default().push(v));
    }
    let figures = |values: Vec<i64>| {
        let kinds = values.iter().collect::<std::collections::BTreeSet<_>>().len();
        [values.len() as i64, values.iter().sum(), *values.iter().max().unwrap(), kinds as i64]
    };
    groups.into_iter().map(|(place, values)| (place, figures(values))).collect()
}

/// Each window with each trigger, as the stream `name` with `more` in its definition.
fn each_case(
    name: &str,
    more: &str,
    mut check: impl FnMut(&Arc<Plan>, (&str, i64, i64), &[Event], &[Arrival]),
) {
    let mut rng = StdRng::seed_from_u64(7);
    for (window, trigger) in
        WINDOWS.into_iter().flat_map(|window| TRIGGERS.map(|trigger| (window, trigger)))
    {
        if more.contains("top") && window.0.contains("session")
            || name != "s" && window.0 == "global"
        {
            continue;
        }
        let plan = plan(&format!(
            "  {name}:\n    from: e\n    by: k\n    window: {}\n    trigger: {trigger}\n    allowed_lateness: {LATENESS}s\n    metrics: {METRICS}\n{more}",
            window.0
        ));
        for _ in 0..6 {
            let (events, arrivals) = arrivals(&plan, &mut rng);
            check(&plan, window, &events, &arrivals);
        }
    }
}

#[test]
fn panes_net_to_the_batch_result_and_a_restart_changes_none() {
    let mut rng = StdRng::seed_from_u64(8);
    each_case("s", "", |plan, window, events, arrivals| {
        let undisturbed = panes(plan, arrivals, || false);
        assert_eq!(net(&undisturbed), batch(events, window), "{window:?}");
        assert_eq!(panes(plan, arrivals, || rng.random_bool(0.3)), undisturbed);
    });
}

#[test]
fn discarding_panes_add_up_to_every_event_once() {
    each_case("s", "    mode: discarding", |plan, window, events, arrivals| {
        let total: i64 =
            panes(plan, arrivals, || false).iter().filter_map(|pane| pane["total"].as_i64()).sum();
        assert_eq!(total, batch(events, window).values().map(|figures| figures[1]).sum::<i64>());
    });
}

#[test]
fn a_ranking_withdraws_those_that_drop_out_of_it() {
    each_case(
        "s",
        "    having: n > 1\n    top: {count: 2, by: total}",
        |plan, window, events, arrivals| {
            let mut ranked: Vec<_> =
                batch(events, window).into_iter().filter(|(_, figures)| figures[0] > 1).collect();
            ranked.sort_by_key(|&((start, _, k), figures)| (start, -figures[1], k));
            let best = ranked
                .chunk_by(|a, b| a.0.0 == b.0.0)
                .flat_map(|window| window.iter().copied().take(2));
            assert_eq!(net(&panes(plan, arrivals, || false)), best.collect());
        },
    );
}

#[test]
fn a_stream_that_reads_a_stream_counts_only_its_final_panes() {
    let reader = format!(
        "  s:\n    from: up\n    columns: {{v: total}}\n    window: {{fixed: 30s}}\n    metrics: {METRICS}"
    );
    each_case("up", &reader, |plan, window, events, arrivals| {
        let finals: Vec<Event> = batch(events, window)
            .into_iter()
            .map(|((_, end, _), figures)| (end.unwrap() - 1, 0, figures[1]))
            .collect();
        assert_eq!(
            net(&panes(plan, arrivals, || true)),
            batch(&finals, ("", 30, 30)),
            "{window:?}"
        );
    });
}

#[test]
fn partitions_share_the_keys() {
    each_case("s", "    partitions: 3", |plan, window, events, arrivals| {
        let mut lines = JsonLines(Vec::new());
        for mut flow in (0..3).map(|part| Flow::new(plan.clone()).partition(part)) {
            arrivals
                .iter()
                .for_each(|arrival| lines.write(&flow.take(arrival).unwrap().rows).unwrap());
        }
        let panes: Vec<Value> = serde_json::Deserializer::from_slice(&lines.0)
            .into_iter()
            .map(Result::unwrap)
            .collect();
        assert_eq!(net(&panes), batch(events, window));
    });
}

//! Events and streams, through the command line and a live server.

use serde_json::{Value, json};
use shukei_service::Role;

use crate::server::{Reply, Server, eventually};
use crate::site::{Site, assert_has};

const PLAYS: &str = "
tables:
  plays:
    columns: {id: int, at: timestamp, team: text, value: int, tags: text}
    account: team
    time: at
    key: id
  teams: {columns: {name: text, league: text}, key: name, shared: true, load: upsert}
datasets:
  scores: {table: scores, metrics: {total: sum(total)}}
streams:
  scores:
    from: plays
    by: [team]
    window: {session: 1m}
    watermark: {delay: 0s}
    allowed_lateness: 10m
    mode: retracting
    metrics: {total: sum(value)}
    to: [{table: scores}, {topic: high, where: total > 10}]
  tagged:
    from: plays
    unnest: {tag: tags}
    lookup: {teams: team}
    columns: {points: value * cast(tag as int)}
    where: league is not null
    by: [league]
    metrics: {points: sum(points), middle: median(points)}
";
const ROLES: &[Role] = &[Role::Stream];
const SCORES: &str = "sql 'select team, window_start, total from scores order by 1, 2'";

/// At so many minutes and seconds past noon.
fn play(id: i64, time: &str, team: &str, value: i64) -> Value {
    json!({"id": id, "at": format!("2026-09-30T12:{time}Z"), "team": team, "value": value})
}

fn lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

async fn send(server: &Server, events: &[Value]) -> Reply {
    server.admin.call("POST", "/v1/tables/plays/events", &[], lines(events)).await
}

async fn shows(site: &Site, line: &str, rows: &[&str]) {
    eventually(async || (site.rows(line) == rows).then_some(())).await;
}

#[test]
fn a_late_event_that_joins_two_sessions_withdraws_both() {
    let site = Site::new(PLAYS);
    let event = |id, time, value| json!({"event": play(id, time, "a", value)});
    let watermark = |time: &str| json!({"watermark": format!("2026-09-30T12:{time}Z")});
    let script = [
        event(1, "00:00", 1),
        event(2, "01:30", 2),
        watermark("03:00"),
        event(3, "00:45", 4),
        event(3, "00:45", 4),
        watermark("30:00"),
        event(4, "00:50", 8),
    ];
    site.write("script", lines(&script));
    let expected = [
        ("00:00", "01:00", "on_time", false, 1),
        ("01:30", "02:30", "on_time", false, 2),
        ("00:00", "01:00", "on_time", true, 1),
        ("01:30", "02:30", "on_time", true, 2),
        ("00:00", "02:30", "late", false, 7),
    ];
    let pane = |(start, end, timing, retraction, total)| {
        json!({"window_start": format!("2026-09-30T12:{start}Z"), "window_end": format!("2026-09-30T12:{end}Z"),
            "timing": timing, "index": 0, "retraction": retraction, "team": "a", "total": total})
    };
    assert_eq!(site.run("stream test scores script"), lines(&expected.map(pane)));
    assert_has(&site.says("stream test scores script"), "Dropped 1 late event");
}

#[test]
fn events_are_unnested_looked_up_and_filtered_and_one_that_fails_is_named() {
    let site = Site::new(PLAYS);
    site.load("teams", "name,league\na,east\n");
    let tagged = |id, team, tags: Value| json!({"id": id, "at": "2026-09-30 12:00", "team": team, "value": 10, "tags": tags});
    site.write(
        "good.jsonl",
        lines(&[
            tagged(1, "a", json!([1, "2"])),
            tagged(2, "b", json!([5])),
            tagged(3, "a", json!([])),
        ]),
    );
    assert_has(
        &site.run("stream run tagged good.jsonl"),
        r#""league":"east","points":30,"middle":15.0}"#,
    );
    site.write("bad.jsonl", lines(&[tagged(4, "a", json!(["x"]))]));
    site.refuses(
        "stream run tagged good.jsonl bad.jsonl",
        "leave out 1 event, on which the stream's SQL failed",
    );
    site.refuses("stream run tagged good.jsonl --explain", "Flink SQL cannot express `unnest`");
}

#[test]
fn a_wrong_definition_has_its_line_and_its_cause() {
    for (right, wrong, advice) in [
        ("{session: 1m}", "{sliding: 1m}", "line 15: streams.scores.window: a window is"),
        ("by: [team]", "by: [teem]", "did you mean `team`?"),
        ("total > 10", "total", "to[1].where: expected a condition"),
        ("sum(value)}", "last_value(value)}", "depends on the order of rows"),
        ("scores:\n    from: plays", "scores:\n    from: teams", "`teams` takes no events"),
        ("{table: scores}, {", "{table: plays}, {", "takes no events"),
    ] {
        let site = Site::new(
            &PLAYS
                .replace(right, wrong)
                .replace("table: scores, metrics: {total: sum(total)}", "table: plays"),
        );
        site.refuses("check", advice);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn live_events_land_once_and_their_sessions_survive_a_restart_an_edit_and_a_replay() {
    let site = Site::new(PLAYS);
    let server = Server::start(&site, ROLES).await;
    let future = json!({"id": 9, "at": "2999-01-01T00:00:00Z", "team": "z", "value": 1});
    let first = [
        play(1, "00:00", "a", 1),
        play(2, "01:30", "a", 2),
        future,
        json!({"id": "x"}),
        play(3, "03:00", "b", 4),
    ];
    let receipt = send(&server, &first).await.json();
    assert_eq!((&receipt["accepted"], &receipt["rejected"]), (&json!(4), &json!(1)));
    assert_has(&site.files(".shukei/rejects")[0].1, r#""event":"{\"id\":\"x\"}""#);
    shows(&site, SCORES, &["a,2026-09-30T12:00:00Z,1", "a,2026-09-30T12:01:30Z,2"]).await;
    assert_eq!(
        server
            .customer("a")
            .await
            .0
            .call("POST", "/v1/tables/plays/events", &[], lines(&first))
            .await
            .status,
        403
    );
    drop(server);

    let server = Server::start(&site, ROLES).await;
    send(&server, &[play(2, "01:30", "a", 2), play(4, "00:45", "a", 8)]).await;
    send(&server, &[play(5, "40:00", "b", 16)]).await;
    shows(&site, SCORES, &["a,2026-09-30T12:00:00Z,11", "b,2026-09-30T12:03:00Z,4"]).await;
    send(&server, &[play(6, "00:10", "a", 32)]).await;
    shows(&site, "sql 'select count(*), sum(value) from plays'", &["7,64"]).await;
    eventually(async || {
        (server.admin.get("/v1/streams").await.items()[0]["late_events"] == 1).then_some(())
    })
    .await;
    assert_has(
        &server.admin.get("/metrics").await.text,
        r#"shukei_events_total{table="plays",outcome="duplicate"} 1"#,
    );
    assert_eq!(
        site.rows("report scores --fields total --account a --from 2026-09-30 --to 2026-09-30"),
        ["11"]
    );

    std::fs::remove_dir_all(site.folder().join(".shukei/streams")).unwrap();
    site.run("stream replay scores --from 2026-09-30T12:01:00Z");
    shows(&site, SCORES, &["a,2026-09-30T12:00:00Z,43", "b,2026-09-30T12:03:00Z,4"]).await;
    site.edit("{session: 1m}", "{fixed: 1m}");
    shows(
        &site,
        SCORES,
        &["a,2026-09-30T12:00:00Z,41", "a,2026-09-30T12:01:00Z,2", "b,2026-09-30T12:03:00Z,4"],
    )
    .await;
    assert_eq!(site.run("bus replay high").lines().count(), 1, "a rebuild tells nobody twice");
}

#[tokio::test(flavor = "multi_thread")]
async fn events_that_a_restored_table_has_and_its_job_store_lacks_are_not_doubled() {
    const IDS: &str = "sql 'select id from plays order by 1'";
    let site = Site::new(PLAYS.split("datasets:").next().unwrap());
    let events = [1, 2, 3].map(|id| play(id, "00:00", "a", 1));
    let server = Server::start(&site, ROLES).await;
    send(&server, &events[..1]).await;
    shows(&site, IDS, &["1"]).await;

    let restored = Site::new(PLAYS.split("datasets:").next().unwrap());
    let copy = restored.write(".shukei/jobs.sqlite", "");
    let store = rusqlite::Connection::open(site.folder().join(".shukei/jobs.sqlite")).unwrap();
    store.execute("VACUUM INTO ?", [copy.to_str()]).unwrap();
    send(&server, &events[1..2]).await;
    shows(&site, IDS, &["1", "2"]).await;
    let mut copying = std::process::Command::new("cp");
    copying.arg("-r").arg(site.folder().join(".shukei/tables"));
    assert!(copying.arg(restored.folder().join(".shukei")).status().unwrap().success());

    let server = Server::start(&restored, ROLES).await;
    send(&server, &events).await;
    shows(&restored, IDS, &["1", "2", "3"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_or_edited_stream_has_whole_windows_and_waits_for_a_slow_source() {
    let counts = "  counts:\n    from: plays\n    window: {fixed: 1m}\n    watermark: {delay: 0s}\n    metrics: {n: count(*)}\n    to: [{table: counts}]\n  tagged:";
    let site = Site::new(PLAYS);
    let server = Server::start(&site, ROLES).await;
    let from = async |source: &str, event| {
        server
            .admin
            .call("POST", &format!("/v1/tables/plays/events?source={source}"), &[], lines(&[event]))
            .await
    };
    let is_caught_up = async || {
        let metrics = server.admin.get("/metrics").await.text;
        metrics.contains(r#"shukei_event_backlog_bytes{table="plays"} 0"#).then_some(())
    };
    from("slow", play(1, "00:01", "a", 1)).await;
    eventually(is_caught_up).await;
    site.edit("  tagged:", counts);
    eventually(async || {
        server
            .admin
            .get("/v1/streams")
            .await
            .items()
            .get(1)
            .filter(|stream| stream["open_windows"] == 1)
            .cloned()
    })
    .await;
    from("slow", play(2, "00:02", "a", 1)).await;
    from("quick", play(3, "10:00", "a", 1)).await;
    eventually(is_caught_up).await;

    site.edit("{n: count(*)}", "{n: 10 * count(*)}");
    eventually(async || site.run("tables history counts").contains("stream counts").then_some(()))
        .await;
    from("slow", play(4, "00:03", "a", 1)).await;
    from("slow", play(5, "10:00", "a", 1)).await;
    server.clock.advance(std::time::Duration::from_mins(2));
    shows(&site, "sql 'select n from counts'", &["30"]).await;
}

#[test]
fn a_pane_that_its_sql_fails_on_does_not_stop_the_others() {
    let site = Site::new(&PLAYS.replace(
        "metrics: {total: sum(value)}",
        "metrics: {total: sum(value)}\n    having: cast(team as int) > 0",
    ));
    site.write(
        "script",
        lines(
            &[play(1, "00:00", "x", 1), play(2, "00:00", "7", 2)]
                .map(|play| json!({"event": play})),
        ),
    );
    let output = site.command("stream test scores script").output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stdout), r#""team":"7","total":2"#);
    assert_has(&String::from_utf8_lossy(&output.stderr), "in a metric or `having`");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_backlog_refuses_or_drops_as_the_table_says() {
    let many = |first: i64| {
        (first..first + 15_000).map(|id| play(id, "00:00", "a", 1)).collect::<Vec<_>>()
    };
    for (choice, status, first_kept) in
        [("refuse", 429, 0), ("drop_newest", 200, 0), ("drop_oldest", 200, 15_000)]
    {
        let site = Site::new(&PLAYS.replace(
            "key: id",
            &format!("key: id\n    events: {{backlog_megabytes: 1, when_full: {choice}}}"),
        ));
        let server = Server::start(&site, &[]).await;
        assert_eq!(send(&server, &many(0)).await.status, 200);
        let reply = send(&server, &many(15_000)).await;
        assert_eq!(
            (reply.status, reply.json()["dropped"].as_i64()),
            (status, (status == 200).then_some(15_000))
        );
        let _landing = Server::start(&site, ROLES).await;
        shows(
            &site,
            "sql 'select count(*), min(id) from plays'",
            &[&format!("15000,{first_kept}")],
        )
        .await;
    }
}

#[test]
fn windows_of_a_utc_day_are_refused_where_a_table_would_pass_them_off_as_local_days() {
    let daily = PLAYS.replace("{session: 1m}", "{fixed: 1d}");
    Site::new(&daily).run("check");
    Site::new(&format!("timezone: Asia/Tokyo{daily}")).refuses("check", "its days would be UTC's");
}

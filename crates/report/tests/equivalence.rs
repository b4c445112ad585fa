//! Random data and requests give the same bytes on the fast path, in a DataFusion plan, on Trino, and in
//! SQL that is written here without the help of either.

use std::fmt::Write;
use std::sync::Arc;

use rand::prelude::*;
use serde_json::json;
use shukei_formats::read::Input;
use shukei_formats::write::{FileWriter, Heading, RowSink, WriteOptions};
use shukei_lake::{Lake, Load, LoadOptions};
use shukei_model::{Days, EngineName, Project, ReportRequest, Zone};
use shukei_report::{Audience, Catalog, Engine, Plan, Query, Route, Scope, Trino};
use shukei_storage::Storage;

const PROJECT: &str = "
tables:
  stats:
    columns: {account: int, day: date, campaign: int, device: text, clicks: int, cost: decimal(2)}
    account: account
    time: day
    load: append
  events:
    columns: {account: int, at: timestamp, campaign: int, device: text, cost: decimal(3)}
    account: account
    time: at
  campaigns:
    columns: {account: int, id: int, name: text, region: int}
    account: account
    key: id
  regions:
    columns: {id: int, name: text}
    key: id
    shared: true
datasets:
  stats:
    table: stats
    joins: &joins {campaigns: campaign, regions: campaigns.region}
    dimensions: &dimensions
      account: account
      campaign: campaign
      name: campaigns.name
      region: regions.name
      device: device
      label: coalesce(campaigns.name, 'none') || '/' || device
      costly: cost > 50
    metrics:
      rows: count(*)
      clicks: sum(clicks)
      cost: sum(cost)
      campaigns: count(distinct campaign)
      dearest: max(cost)
      phone_clicks: sum(clicks) filter (where device = 'phone')
      cpc: {sql: sum(cost) / sum(clicks), decimals: 2}
      typical: median(clicks)
      first_device: min(device)
      mean: {sql: avg(cost), decimals: 3}
      costs: count(distinct cost)
      long_costs: count(distinct repeat(cast(cost as varchar), 2500))
      odd:
        sql: sum(greatest(floor(cost / -7), ceil(coalesce(nullif(clicks, 3), cost) / 3) - 9) + round(cost / clicks, 1) * 1.1)
        decimals: 3
  events:
    table: events
    dimensions: {device: device}
    metrics: {rows: count(*), cost: sum(cost)}
  stacked:
    tables: [stats, events]
    joins: *joins
    dimensions: *dimensions
    metrics:
      rows: count(events.*)
      clicks: sum(stats.clicks)
      cost: sum(cost)
      campaigns: count(distinct campaign)
      dearest: max(events.cost)
      phone_clicks: count(*) filter (where device = 'phone')
      cpc: {sql: count(events.*) / count(stats.*), decimals: 2}
      typical: median(cost)
      first_device: min(device)
      mean: {sql: avg(cost), decimals: 3}
";

/// The fields of `stats`, as plain SQL.
const DIMENSIONS: [(&str, &str); 10] = [
    ("day", "s.day"),
    ("week", "cast(date_trunc('week', s.day) as date)"),
    ("month", "to_char(s.day, '%Y-%m')"),
    ("account", "s.account"),
    ("campaign", "s.campaign"),
    ("name", "c.name"),
    ("region", "r.name"),
    ("device", "s.device"),
    ("label", "coalesce(c.name, 'none') || '/' || s.device"),
    ("costly", "s.cost > 50"),
];
const METRICS: [(&str, &str); 10] = [
    ("rows", "count(*)"),
    ("clicks", "sum(s.clicks)"),
    ("cost", "sum(s.cost)"),
    ("campaigns", "count(distinct s.campaign)"),
    ("dearest", "max(s.cost)"),
    ("phone_clicks", "sum(case when s.device = 'phone' then s.clicks end)"),
    ("cpc", "cast(round(sum(s.cost) / nullif(sum(s.clicks), 0), 2) as decimal(30, 2))"),
    ("typical", "median(cast(s.clicks as double))"),
    ("first_device", "min(s.device)"),
    ("mean", "cast(round(sum(s.cost) / nullif(count(s.cost), 0), 3) as decimal(30, 3))"),
];
/// Each as a request's filter, and as SQL on its field.
const FILTERS: [(&str, &str, &[&str], &str); 10] = [
    ("device", "in", &["phone", "tv"], "in ('phone', 'tv')"),
    ("device", "ne", &["phone"], "<> 'phone'"),
    ("name", "contains", &["é"], "like '%é%'"),
    ("name", "is_null", &[], "is null"),
    ("region", "not_in", &["north"], "not in ('north')"),
    ("campaign", "gte", &["1.5"], ">= 1.5"),
    ("day", "lt", &["2026-10-30"], "< '2026-10-30'"),
    ("clicks", "gt", &["9"], "> 9"),
    ("cost", "lte", &["300.005"], "<= 300.005"),
    ("cpc", "not_null", &[], "is not null"),
];

struct World {
    catalog: Catalog,
    fast: Engine,
    planned: Engine,
    divided: Engine,
    overflowing: Engine,
    lake: Arc<Lake>,
    _keep: (tempfile::TempDir, tokio::runtime::Runtime),
}

fn or_null(rng: &mut StdRng, value: impl ToString) -> String {
    if rng.random_ratio(1, 8) { String::new() } else { value.to_string() }
}

/// The days include the night on which New York's clocks go back.
fn day(offset: i32) -> jiff::civil::Date {
    shukei_model::date_of_day(shukei_model::day_number(jiff::civil::date(2026, 10, 20)) + offset)
}

fn world(rng: &mut StdRng) -> World {
    let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let catalog = Catalog::new(Project::parse(PROJECT, &|_| None).unwrap());
    let lake = Arc::new(
        Lake::new(Storage::local(folder.path()).unwrap(), folder.path(), runtime.handle().clone())
            .unwrap(),
    );
    let load = |table: &str, csv: String| {
        let path = folder.path().join(format!("{}.csv", rand::random::<u64>()));
        std::fs::write(&path, csv).unwrap();
        let (table, inputs) = (&catalog.project().tables[table], &[Input::open(&path).unwrap()]);
        lake.load(&Load {
            table,
            zone: &Zone::UTC,
            inputs,
            options: &LoadOptions::default(),
            progress: &Default::default(),
        })
        .unwrap();
    };
    // Account 3 is huge: in the first load it fills several pages and more than one batch.
    for rows in [20_000, 300] {
        let (mut stats, mut events) = (
            "account,day,campaign,device,clicks,cost\n".to_owned(),
            "account,at,campaign,device,cost\n".to_owned(),
        );
        for row in 0..rows {
            let account = if row >= 300 { 3 } else { rng.random_range(1..=6) };
            let (date, [campaign, clicks, cents, hour]) = (
                day(rng.random_range(0..20)),
                [5, 9, 10_000, 24].map(|end| rng.random_range(0..end)),
            );
            let device = *["phone", "tv", "a desktop computer"].choose(rng).unwrap();
            let [campaign, device, clicks, cost] = [
                campaign.to_string(),
                device.into(),
                clicks.to_string(),
                format!("{}.{:02}", cents / 100, cents % 100),
            ]
            .map(|value| or_null(rng, value));
            writeln!(stats, "{account},{date},{campaign},{device},{clicks},{cost}").unwrap();
            if row < 600 && row % 2 == 0 {
                writeln!(events, "{account},{date}T{hour:02}:30:00Z,{campaign},{device},{cost}")
                    .unwrap();
            }
        }
        load("stats", stats);
        load("events", events);
    }
    let mut campaigns = "account,id,name,region\n".to_owned();
    for (account, id) in (1..=5).flat_map(|account| (0..4).map(move |id| (account, id))) {
        let (name, region) =
            (*["Café", "Brand", "A longer name, é"].choose(rng).unwrap(), rng.random_range(1..4));
        writeln!(campaigns, "{account},{id},\"{}\",{}", or_null(rng, name), or_null(rng, region))
            .unwrap();
    }
    load("campaigns", campaigns);
    load("regions", "id,name\n1,north\n2,south\n".to_owned());
    World {
        catalog,
        fast: Engine::new(lake.clone(), None, Route::Auto),
        planned: Engine::new(lake.clone(), None, Route::DataFusion),
        divided: Engine::new(lake.clone(), None, Route::Threads),
        overflowing: Engine::new(lake.clone(), None, Route::Overflow),
        lake,
        _keep: (folder, runtime),
    }
}

fn request(rng: &mut StdRng) -> (ReportRequest, Scope) {
    let (dimensions, metrics, filters) =
        (rng.random_range(0..4), rng.random_range(1..4), rng.random_range(0..3));
    let mut fields: Vec<&str> = DIMENSIONS.sample(rng, dimensions).map(|field| field.0).collect();
    // Only a report of sums and counts can overflow, so many have nothing else.
    let is_additive = rng.random_ratio(1, 3);
    let offered = Vec::from_iter(METRICS.map(|metric| metric.0).into_iter().filter(|name| {
        !is_additive || ["rows", "clicks", "cost", "phone_clicks", "cpc", "mean"].contains(name)
    }));
    fields.extend(offered.sample(rng, metrics));
    fields.shuffle(rng);
    let filters: Vec<_> = FILTERS
        .sample(rng, filters)
        .map(|(field, op, values, _)| json!({"field": field, "op": op, "values": values}))
        .collect();
    let sort =
        [format!("-{}", fields.choose(rng).unwrap()), offered.choose(rng).unwrap().to_string()];
    let first = rng.random_range(-3..23);
    let days = Days { from: day(first), to: day(first + rng.random_range(0..12)) };
    let request = json!({
        "dataset": if rng.random_ratio(1, 3) { "stacked" } else { "stats" },
        "fields": fields, "filters": filters, "sort": sort[..rng.random_range(0..3)], "from": days.from, "to": days.to,
        "limit": rng.random_ratio(1, 4).then(|| rng.random_range(0..5)),
        "totals": rng.random_ratio(1, 3),
        "compare": rng.random_ratio(1, 5).then_some("previous_period"),
    });
    const ACCOUNTS: [&[&str]; 8] =
        [&["1"], &["1"], &["3"], &["6"], &["2", "4", "6"], &["3", "5"], &["99"], &[]];
    let accounts = ACCOUNTS.choose(rng).unwrap();
    let accounts = (!accounts.is_empty())
        .then(|| accounts.iter().map(|&account| account.to_owned()).collect());
    let zone = ["UTC", "America/New_York", "Asia/Kolkata"].choose(rng).unwrap().parse().unwrap();
    (serde_json::from_value(request).unwrap(), Scope { accounts, agencies: Vec::new(), days, zone })
}

fn as_sql(request: &ReportRequest, scope: &Scope) -> String {
    let sql =
        |name: &str| DIMENSIONS.iter().chain(&METRICS).find(|field| field.0 == name).unwrap().1;
    let is_dimension = |name: &str| DIMENSIONS.iter().any(|field| field.0 == name);
    let (mut rows, mut groups) = (
        format!("s.day between '{}' and '{}'", scope.days.from, scope.days.to),
        "count(*) > 0".to_owned(),
    );
    scope
        .accounts
        .iter()
        .for_each(|accounts| rows += &format!(" and s.account in ({})", accounts.join(", ")));
    for filter in &request.filters {
        let test = FILTERS
            .iter()
            .find(|known| known.0 == filter.field && known.1 == shukei_model::word(&filter.op))
            .unwrap()
            .3;
        *(if is_dimension(&filter.field) { &mut rows } else { &mut groups }) +=
            &format!(" and ({}) {test}", sql(&filter.field));
    }
    let by: Vec<&str> =
        request.fields.iter().map(String::as_str).filter(|name| is_dimension(name)).collect();
    let columns = by
        .iter()
        .copied()
        .chain(METRICS.map(|metric| metric.0))
        .map(|name| format!("{} as \"_{name}\"", sql(name)));
    let keys = request.sort.iter().map(String::as_str).chain(by.iter().copied());
    let order = keys.map(|key| {
        format!(
            "\"_{}\" {} nulls last",
            key.trim_start_matches('-'),
            if key.starts_with('-') { "desc" } else { "asc" }
        )
    });
    let clause = |words: &str, parts: Vec<String>| {
        if parts.is_empty() { String::new() } else { format!("{words} {}", parts.join(", ")) }
    };
    format!(
        "{} from ({} from stats s left join campaigns c on c.account = s.account and c.id = s.campaign
         left join regions r on r.id = c.region where {rows} {} having {groups}) {} {}",
        clause("select", request.fields.iter().map(|name| format!("\"_{name}\" as \"{name}\"")).collect()),
        clause("select", columns.collect()),
        clause("group by", (1..=by.len()).map(|position| position.to_string()).collect()),
        clause("order by", order.collect()),
        clause("limit", request.limit.iter().map(ToString::to_string).collect()),
    )
}

fn csv(
    headings: &[Heading],
    fill: impl FnOnce(&mut dyn RowSink) -> shukei_report::Result<u64>,
) -> String {
    let mut bytes = Vec::new();
    let mut file = FileWriter::new(&mut bytes, headings, None, WriteOptions::default()).unwrap();
    fill(&mut file).unwrap();
    file.finish().unwrap();
    String::from_utf8(bytes).unwrap()
}

fn answers(engine: &Engine, plans: &[&Plan], is_large: bool) -> Vec<String> {
    let mut files = vec![String::new(); plans.len()];
    engine.answer(plans, &mut |index, answer| {
        let answer = answer.unwrap();
        assert_eq!(answer.is_large(), is_large, "the report took the other path");
        files[index] =
            csv(&plans[index].headings, |sink| Ok(answer.write(sink, &Default::default())?.rows));
    });
    files
}

fn check(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let world = world(&mut rng);
    let requests: Vec<_> = (0..120).map(|_| request(&mut rng)).collect();
    let plan = |(request, scope): &(ReportRequest, Scope)| {
        Plan::new(&world.catalog, Audience::Operator, request, scope.clone()).unwrap()
    };
    let plans: Vec<Plan> = requests.iter().map(plan).collect();
    let together = answers(&world.fast, &plans.iter().collect::<Vec<_>>(), false);
    assert!(
        together.iter().filter(|file| file.lines().count() > 1).count() > 50,
        "too few reports have rows"
    );

    for ((plan, (request, scope)), together) in plans.iter().zip(&requests).zip(together) {
        let context = format!("seed {seed}: {} {scope:?}", serde_json::to_string(request).unwrap());
        assert_eq!(together, answers(&world.fast, &[plan], false)[0], "alone, {context}");
        assert_eq!(together, answers(&world.divided, &[plan], false)[0], "divided, {context}");
        assert_eq!(together, answers(&world.planned, &[plan], true)[0], "planned, {context}");
        assert_eq!(together, answers(&world.overflowing, &[plan], true)[0], "spilled, {context}");
        if request.dataset == "stats" && request.compare.is_none() && !request.totals {
            let result = world
                .fast
                .sql(&world.catalog, &Query { text: as_sql(request, scope), ..Default::default() })
                .expect(&context);
            assert_eq!(
                together,
                csv(&result.headings.clone(), |sink| result.write(sink)),
                "as SQL, {context}"
            );
        }
    }
}

/// Every request that Trino can compute must go there, and give the fast path's bytes.
fn check_trino(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let world = world(&mut rng);
    let address = std::env::var("SHUKEI_TEST_TRINO").unwrap();
    let trino = Engine::new(
        world.lake.clone(),
        Some(Trino::new(&address).unwrap()),
        Route::Only(EngineName::Trino),
    );
    let (_, mut wide) = request(&mut rng);
    (wide.accounts, wide.days, wide.zone) =
        (None, Days { from: day(10), to: day(41) }, "America/New_York".parse().unwrap());
    let chosen = [
        json!({"dataset": "stats", "fields": ["name", "odd"], "filters": [{"field": "odd", "op": "ne", "values": [1]}], "totals": true}),
        json!({"dataset": "stats", "fields": ["rows"], "filters": [{"field": "name", "op": "ne", "values": ["') or ('\\' = '\\"]}]}),
        json!({"dataset": "events", "fields": ["hour", "week", "cost"], "from": wide.days.from, "to": wide.days.to, "compare": "last_year"}),
    ];
    let chosen = chosen.map(|request| (serde_json::from_value(request).unwrap(), wide.clone()));
    for (request, scope) in chosen.into_iter().chain((0..60).map(|_| request(&mut rng))) {
        let text = serde_json::to_string(&request).unwrap();
        let plan = Plan::new(&world.catalog, Audience::Operator, &request, scope.clone()).unwrap();
        let context = format!("seed {seed}: {text} {scope:?}");
        trino.answer(&[&plan], &mut |_, answer| {
            let mut answer = Some(answer.unwrap());
            let file = csv(&plan.headings, |sink| {
                let written =
                    answer.take().unwrap().write(sink, &Default::default()).expect(&context);
                assert_eq!(
                    written.engine == EngineName::Trino,
                    !text.contains("typical"),
                    "{context}"
                );
                Ok(written.rows)
            });
            assert_eq!(file, answers(&world.fast, &[&plan], false)[0], "{context}");
        });
    }
}

fn on_a_deep_stack(default_seeds: u64, check: fn(u64)) {
    let seeds =
        std::env::var("SHUKEI_TEST_SEEDS").map_or(default_seeds, |count| count.parse().unwrap());
    let checking =
        std::thread::Builder::new().stack_size(32 << 20).spawn(move || (0..seeds).for_each(check));
    checking.unwrap().join().unwrap();
}

#[test]
fn every_path_gives_the_same_bytes() {
    on_a_deep_stack(2, check);
}

/// The long texts take about 100 MiB, which is more than a report's groups may.
#[test]
fn the_values_behind_a_distinct_count_have_room_of_their_own() {
    on_a_deep_stack(1, |seed| {
        let world = world(&mut StdRng::seed_from_u64(seed));
        let request = json!({"dataset": "stats", "fields": ["costs", "long_costs"]});
        let request = serde_json::from_value(request).unwrap();
        let scope =
            Scope { accounts: None, agencies: Vec::new(), days: Days::ALL, zone: Zone::UTC };
        let plan = Plan::new(&world.catalog, Audience::Operator, &request, scope).unwrap();

        let file = answers(&world.divided, &[&plan], false).remove(0);

        let (short, long) = file.lines().nth(1).unwrap().split_once(',').unwrap();
        assert_eq!(short, long);
        assert!(short.parse::<u32>().unwrap() > 8000);
    });
}

#[test]
#[ignore = "needs SHUKEI_TEST_TRINO"]
fn trino_gives_the_same_bytes() {
    on_a_deep_stack(1, check_trino);
}

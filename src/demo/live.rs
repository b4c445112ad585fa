//! Keeps the demo's server busy, so that every page of the console has something to show.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use rand::prelude::*;
use serde_json::{Value, json};
use shukei_model::Zone;
use shukei_service::{Caller, KeyRequest, Service};

use super::sample::{FIRST_ACCOUNT, REPORTS};
use crate::api::OPERATOR;
use crate::commands::serve::Serve;

const MINUTELY_ACCOUNTS: u32 = 2000;
const TICK: Duration = Duration::from_millis(250);

fn typed<T: serde::de::DeserializeOwned>(value: Value) -> Result<T> {
    Ok(serde_json::from_value(value)?)
}

fn report(account: u32, (_, range, fields): (&str, &str, &str)) -> Value {
    let fields: Vec<_> = fields.split(',').collect();
    json!({"dataset": "ads", "accounts": [account], "range": range, "fields": fields, "totals": true})
}

pub async fn serve(service: &Service, listen: String, accounts: u32) -> Result<()> {
    let key = async |request: Value| -> Result<String> {
        Ok(service.create_key(OPERATOR, typed::<KeyRequest>(request)?).await?.key)
    };
    let admin = key(json!({"name": "Operator", "admin": true})).await?;
    let customer = key(json!({"name": "Advertiser", "accounts": [FIRST_ACCOUNT]})).await?;
    set_the_scene(service, &service.authenticate(&customer).await?, accounts).await?;
    println!("admin {admin}\ncustomer {customer}");
    eprintln!(
        "\nThe console, until Ctrl-C:\n  \
         as the operator   http://{listen}/#key={admin}\n  \
         as an advertiser  http://{listen}/#key={customer}"
    );
    tokio::select! {
        served = Serve::everything(listen).run(service.clone()) => served,
        Err(error) = make_traffic(service, accounts) => Err(error),
    }
}

async fn set_the_scene(service: &Service, customer: &Caller, accounts: u32) -> Result<()> {
    for kind in REPORTS {
        service.submit(customer, typed(report(FIRST_ACCOUNT, kind))?, None).await?;
    }
    let weekly = json!({"name": "Monday review", "cron": "0 9 * * 1", "report": report(FIRST_ACCOUNT, REPORTS[0])});
    service.save_schedule(customer, typed(weekly)?).await?;

    let mut glance = report(FIRST_ACCOUNT, REPORTS[1]);
    glance["accounts"] = (FIRST_ACCOUNT..FIRST_ACCOUNT + accounts.min(MINUTELY_ACCOUNTS)).collect();
    let minutely = json!({"name": "every-minute", "cron": "* * * * *", "for_each": "account", "report": glance});
    service.save_schedule(OPERATOR, typed(minutely)?).await?;

    // Today has no figures yet, so its run stops at the assertion.
    let today = Zone::UTC.date_at(Timestamp::now());
    for date in [today.yesterday()?, today] {
        service.start_run(OPERATOR, "nightly", typed(json!({"date": date}))?).await?;
    }
    Ok(())
}

async fn make_traffic(service: &Service, accounts: u32) -> Result<!> {
    let mut rng = SmallRng::seed_from_u64(2);
    loop {
        for _ in 0..rng.random_range(0..3) {
            let account = FIRST_ACCOUNT + rng.random_range(0..accounts);
            let request = report(account, REPORTS[rng.random_range(0..REPORTS.len())]);
            service.submit(OPERATOR, typed(request)?, None).await?;
        }
        let clicks = (0..25).map(|_| {
            let account = FIRST_ACCOUNT + rng.random_range(0..8).min(rng.random_range(0..8));
            let id = format!("{:016x}", rng.random::<u64>());
            format!("{}\n", json!({"id": id, "at": Timestamp::now(), "account_id": account}))
        });
        let clicks = clicks.collect::<String>().into();
        service.send_events(OPERATOR, "live_clicks", String::new(), clicks).await?;
        tokio::time::sleep(TICK).await;
    }
}

//! Made-up advertisers, a month of their figures up to yesterday, and their schedules.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use rand::prelude::*;
use serde_json::json;
use shukei_model::{Zone, date_of_day, day_number};

pub const FIRST_ACCOUNT: u32 = 1001;
const DAYS: i32 = 32;
const MAILED_ACCOUNTS: u32 = 3;
const CAMPAIGNS: [(&str, &str); 5] = [
    ("Brand search", "traffic"),
    ("Autumn sale", "sales"),
    ("Retargeting", "sales"),
    ("新規獲得", "leads"),
    ("App installs", "installs"),
];
const DEVICES: [&str; 3] = ["desktop", "phone", "tablet"];
pub const REPORTS: [(&str, &str, &str); 5] = [
    ("daily", "last_7_days", "day,impressions,clicks,ctr,cost,cpc"),
    ("campaigns", "yesterday", "campaign,impressions,clicks,ctr,cost,conversions,cpa"),
    ("devices", "last_14_days", "device,impressions,clicks,cost"),
    ("weekly", "last_30_days", "week,campaign,clicks,cost,cpc"),
    ("detail", "last_30_days", "day,campaign,device,impressions,clicks,cost"),
];

pub struct Files {
    pub tables: [(&'static str, Vec<PathBuf>); 3],
    pub schedules: PathBuf,
}

pub fn write(folder: &Path, accounts: u32) -> io::Result<Files> {
    let accounts = FIRST_ACCOUNT..FIRST_ACCOUNT + accounts;
    let campaigns = || {
        accounts.clone().flat_map(|account| {
            (0..[2, 5, 1, 2, 3][account as usize % 5]).map(move |campaign| (account, campaign))
        })
    };
    let file = |name: &str, fill: &mut dyn FnMut(&mut BufWriter<File>) -> io::Result<()>| {
        let mut out = BufWriter::new(File::create(folder.join(name))?);
        fill(&mut out).and_then(|()| out.flush()).map(|()| folder.join(name))
    };
    let advertisers = file("advertisers.csv", &mut |out| {
        writeln!(out, "account_id,name,agency_id,contact")?;
        accounts.clone().try_for_each(|id| {
            writeln!(out, "{id},Advertiser {id},{},account-{id}@example.com", id % 100 + 1)
        })
    })?;
    let names = file("campaigns.csv", &mut |out| {
        writeln!(out, "account_id,campaign_id,name,objective")?;
        campaigns().try_for_each(|(account, id)| {
            writeln!(out, "{account},{},{},{}", id + 1, CAMPAIGNS[id].0, CAMPAIGNS[id].1)
        })
    })?;
    let (mut rng, today) =
        (SmallRng::seed_from_u64(1), day_number(Zone::UTC.date_at(jiff::Timestamp::now())));
    let days = (today - DAYS..today).map(|day| date_of_day(day).to_string()).map(|day| {
        file(&format!("ad_stats_{day}.csv"), &mut |out| {
            writeln!(out, "day,account_id,campaign_id,device,impressions,clicks,conversions,cost,payout")?;
            campaigns().flat_map(|campaign| DEVICES.map(|device| (campaign, device))).try_for_each(|((account, campaign), device)| {
                let impressions = rng.random_range(200..3000) * (5 - campaign);
                let clicks = impressions * rng.random_range(5..20 + 8 * campaign) / 1000;
                let (conversions, cents) = (clicks * rng.random_range(0..12) / 100, clicks * rng.random_range(20..90));
                let [cost, payout] = [cents, cents * 7 / 10].map(|cents| format!("{}.{:02}", cents / 100, cents % 100));
                writeln!(out, "{day},{account},{},{device},{impressions},{clicks},{conversions},{cost},{payout}", campaign + 1)
            })
        })
    });
    let days = days.collect::<io::Result<_>>()?;
    let schedules = file("schedules.jsonl", &mut |out| {
        accounts.clone().flat_map(|account| REPORTS.map(|report| (account, report))).try_for_each(|(account, (name, range, fields))| {
            let report = json!({"dataset": "ads", "accounts": [account], "range": range, "fields": fields.split(',').collect::<Vec<_>>(), "totals": true});
            let mut schedule = json!({"name": format!("{name}-{account}"), "cron": "0 6 * * *", "report": report});
            if name == "campaigns" && account < FIRST_ACCOUNT + MAILED_ACCOUNTS {
                schedule["deliver"] = json!({"email": [format!("account-{account}@example.com")]});
            }
            writeln!(out, "{schedule}")
        })
    })?;
    Ok(Files {
        tables: [
            ("advertisers", vec![advertisers]),
            ("campaigns", vec![names]),
            ("ad_stats", days),
        ],
        schedules,
    })
}

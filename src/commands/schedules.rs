use std::cell::Cell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use shukei_model::count;
use shukei_service::{Burst, BurstProgress, BurstSummary, Imported, Page, ReportView, Service};

use super::read_text;
use super::reports::REPORT_COLUMNS;
use crate::api::{Api, OPERATOR, Remote, escaped, with_query};
use crate::output::{Listing, print_json, progress_bar};

/// A schedule goes by its name if it is the operator's, and otherwise by its id.
#[derive(clap::Subcommand)]
pub enum Schedules {
    /// Create or update schedules by name from JSON Lines: all of them or none
    Import { file: PathBuf },
    /// Fire each schedule's latest occurrence unless it has fired, and work until its reports are finished
    Run(Run),
    /// Print a schedule's coming occurrences, in UTC
    Next {
        name: String,
        /// Such as 2026-10-01T06:00:00Z [default: now]
        #[arg(long, value_name = "TIME")]
        after: Option<Timestamp>,
        #[arg(long, value_name = "N", default_value_t = 5)]
        count: usize,
    },
    /// List schedules
    List(Listing),
    /// Print a schedule as JSON
    Show { name: String },
    /// Stop a schedule from firing
    Pause { name: String },
    /// Let a schedule fire again, from now on
    Resume { name: String },
    /// Make and deliver a schedule's reports now, with the data that there is
    RunNow { name: String },
    /// List the reports that a schedule has made
    History {
        name: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// Delete a schedule
    Delete { name: String },
}

#[derive(clap::Args, Default)]
pub struct Run {
    /// Fire the latest occurrences up to this time, such as 2026-10-01T06:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    /// Leave reports whose data is not complete waiting, and exit
    #[arg(long)]
    no_wait: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

fn at(name: &str, what: &str) -> String {
    format!("/v1/schedules/{}{what}", escaped(name))
}

impl Schedules {
    pub async fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::Import { file } => import(api, &file).await?,
            Self::Run(run) => run.run(api, None).await?,
            Self::RunNow { name } => Run::default().run(api, Some(&name)).await?,
            Self::Next { name, after, count } => {
                let times: Vec<Timestamp> = api
                    .get(&with_query(&at(&name, "/next"), json!({"after": after, "count": count})))
                    .await?;
                times.iter().try_for_each(|time| writeln!(std::io::stdout(), "{time}"))?;
            }
            Self::List(listing) => {
                let columns = ["id", "name", "cron", "timezone", "key", "paused", "next_at"];
                listing.print(api, "/v1/schedules", &columns).await?;
            }
            Self::Show { name } => print_json(&api.get::<Value>(&at(&name, "")).await?)?,
            Self::Pause { name } => {
                api.post(&at(&name, "/pause"), ()).await?;
                eprintln!("Paused {name}.");
            }
            Self::Resume { name } => {
                api.post(&at(&name, "/resume"), ()).await?;
                eprintln!("Resumed {name}.");
            }
            Self::History { name, listing } => {
                listing.print(api, &at(&name, "/reports"), &REPORT_COLUMNS).await?
            }
            Self::Delete { name } => {
                api.delete(&at(&name, "")).await?;
                eprintln!("Deleted {name}.");
            }
        }
        Ok(())
    }
}

pub async fn import(api: &Api, file: &Path) -> Result<()> {
    let sent = api.send(Method::PUT, "/v1/schedules", read_text(file)?.into()).await;
    let imported: Imported =
        sent.map_err(|error| anyhow!("{}, {error}", file.display()))?.json().await?;
    eprintln!(
        "Created {} and updated {}.",
        count(imported.created as u64, "schedule"),
        indicatif::HumanCount(imported.updated as u64)
    );
    Ok(())
}

/// Has the server run a schedule, and waits for the newest reports in its history.
async fn run_there(api: &Api, remote: &Remote, name: &str) -> Result<BurstSummary> {
    let fired = api.call::<Value>(&at(name, "/run"), ()).await?["reports"].as_u64().unwrap_or(0);
    let (mut summary, mut cursor) = (BurstSummary { fired, ..Default::default() }, None);
    while summary.reports < fired {
        let wanted = json!({"cursor": cursor, "limit": (fired - summary.reports).min(1000)});
        let page: Page<ReportView> = api.get(&with_query(&at(name, "/reports"), wanted)).await?;
        for report in &page.items {
            summary.succeeded += u64::from(remote.wait_for(report.id).await.is_ok());
        }
        summary.reports =
            page.next.as_ref().map_or(fired, |_| summary.reports + page.items.len() as u64);
        cursor = page.next;
    }
    Ok(summary)
}

impl Run {
    async fn run_here(&self, service: &Service, by_hand: Option<&str>) -> Result<BurstSummary> {
        super::serve::stop_on_signal(service, Default::default())?;
        let (bar, told) = (progress_bar(0), Cell::new(false));
        let show = |left: BurstProgress| {
            let all = bar.length().unwrap_or(0).max(left.fired).max(left.to_build + left.waiting);
            bar.set_length(all);
            bar.set_position(all - left.to_build - left.waiting);
            bar.set_message(match left.to_build {
                0 if left.to_deliver > 0 => {
                    format!("Sending {}", count(left.to_deliver, "message"))
                }
                _ => format!("Building {}", count(all, "report")),
            });
            if left.waiting > 0 && left.to_build == 0 && !told.replace(true) {
                let waiting = count(left.waiting, "report");
                bar.suspend(|| eprintln!("{waiting} waiting for data, until a load or `shukei close` completes it; see `shukei reports list --state waiting`."));
            }
        };
        let due = Burst::Due { at: self.at, wait_for_data: !self.no_wait };
        let summary = service.run_burst(OPERATOR, by_hand.map_or(due, Burst::ByHand), show).await;
        bar.finish_and_clear();
        Ok(summary?)
    }

    /// Runs one schedule by hand, or else all that are due.
    pub async fn run(self, api: &Api, by_hand: Option<&str>) -> Result<()> {
        let started = Instant::now();
        let summary = match (api, by_hand) {
            (Api::Here(service), _) => self.run_here(service, by_hand).await?,
            (Api::There(remote), Some(name)) => run_there(api, remote, name).await?,
            (Api::There(_), None) => {
                api.call("/v1/bursts", json!({"at": self.at, "no_wait": self.no_wait})).await?
            }
        };
        if self.json {
            print_json(&summary)?;
        }
        let earlier = summary.reports.saturating_sub(summary.fired);
        let earlier = if earlier > 0 {
            format!(", {} of them fired earlier", indicatif::HumanCount(earlier))
        } else {
            String::new()
        };
        eprintln!(
            "{} succeeded{earlier} ({:.1} s).",
            count(summary.succeeded, "report"),
            started.elapsed().as_secs_f64()
        );
        if summary.undelivered > 0 {
            eprintln!(
                "{} not sent yet; `shukei serve` or the next run tries again.",
                count(summary.undelivered, "message")
            );
        }
        match summary.reports - summary.succeeded {
            0 => Ok(()),
            left if left == summary.waiting => {
                bail!("{} still waiting for data", count(left, "report"))
            }
            left => bail!(
                "{} did not succeed; see `shukei jobs list --state dead`, then `shukei jobs retry --dead`",
                count(left, "report")
            ),
        }
    }
}

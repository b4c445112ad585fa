use std::cell::Cell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use shukei_service::{BurstProgress, Service};

use super::OPERATOR;
use super::report::REPORT_COLUMNS;
use crate::output::{Listing, count, print_json, progress_bar};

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

impl Schedules {
    pub async fn run(self, service: &Service) -> Result<()> {
        match self {
            Self::Import { file } => import(service, &file).await?,
            Self::Run(run) => run.run(service, None).await?,
            Self::RunNow { name } => Run::default().run(service, Some(&name)).await?,
            Self::Next { name, after, count } => {
                let times = service.next_occurrences(OPERATOR, &name, after, count).await?;
                times.iter().try_for_each(|time| writeln!(std::io::stdout(), "{time}"))?;
            }
            Self::List(listing) => {
                let columns = ["id", "name", "cron", "timezone", "key", "paused", "next_at"];
                listing
                    .print(&columns, async |paging| service.list_schedules(OPERATOR, paging).await)
                    .await?;
            }
            Self::Show { name } => print_json(&service.schedule(OPERATOR, &name).await?)?,
            Self::Pause { name } => service
                .pause_schedule(OPERATOR, &name, true)
                .await
                .map(|_| eprintln!("Paused {name}."))?,
            Self::Resume { name } => service
                .pause_schedule(OPERATOR, &name, false)
                .await
                .map(|_| eprintln!("Resumed {name}."))?,
            Self::History { name, listing } => {
                listing
                    .print(&REPORT_COLUMNS, async |paging| {
                        service.schedule_history(OPERATOR, &name, paging).await
                    })
                    .await?
            }
            Self::Delete { name } => service
                .delete_schedule(OPERATOR, &name)
                .await
                .map(|()| eprintln!("Deleted {name}."))?,
        }
        Ok(())
    }
}

pub async fn import(service: &Service, file: &Path) -> Result<()> {
    let lines =
        std::fs::read_to_string(file).map_err(|error| anyhow!("{}: {error}", file.display()))?;
    let imported = service
        .import_schedules(OPERATOR, &lines)
        .await
        .map_err(|error| anyhow!("{}, {error}", file.display()))?;
    eprintln!(
        "Created {} and updated {}.",
        count(imported.created as u64, "schedule"),
        indicatif::HumanCount(imported.updated as u64)
    );
    Ok(())
}

impl Run {
    /// Runs one schedule by hand, or else all that are due.
    pub async fn run(self, service: &Service, by_hand: Option<&str>) -> Result<()> {
        super::serve::stop_on_signal(service, Default::default())?;
        let (started, bar, told) = (Instant::now(), progress_bar(0), Cell::new(false));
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
        let burst = by_hand.map_or(
            shukei_service::Burst::Due { at: self.at, wait_for_data: !self.no_wait },
            shukei_service::Burst::ByHand,
        );
        let summary = service.run_burst(OPERATOR, burst, show).await;
        bar.finish_and_clear();
        let summary = summary?;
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

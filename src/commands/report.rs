//! `report`, `sql` and `reports`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use shukei_formats::write::WriteOptions;
use shukei_jobs::State;
use shukei_model::{
    Accounts, Compare, Filter, Language, NamedRange, Op, ReportRequest, Scalar, Zone, from_word,
};
use shukei_service::{Page, Plan, RestatedFilter, Service};

use super::OPERATOR;
use crate::output::{Destination, Listing, count, print_json};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  shukei report ads --fields day,clicks,ctr --account 1042 --range last_7_days --filter 'device in APP,TV' --totals"
)]
pub struct Report {
    dataset: String,
    /// Dimensions and metrics; `shukei datasets` lists them
    #[arg(long, required = true, value_delimiter = ',')]
    fields: Vec<String>,
    /// Once for each account [default: all]
    #[arg(long = "account", value_name = "ACCOUNT")]
    accounts: Vec<String>,
    /// today, yesterday, last_7_days, last_14_days, last_30_days, this_week, last_week, last_business_week,
    /// this_month, this_month_except_today, last_month or all_time
    #[arg(long, value_parser = from_word::<NamedRange>)]
    range: Option<NamedRange>,
    /// The first day
    #[arg(long, value_name = "DATE")]
    from: Option<Date>,
    /// The last day, included
    #[arg(long, value_name = "DATE")]
    to: Option<Date>,
    /// Of the days [default: the account's, else the project's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<Zone>,
    /// previous_period or last_year
    #[arg(long, value_parser = from_word::<Compare>)]
    compare: Option<Compare>,
    /// 'FIELD OP VALUE', where OP is eq, ne, gt, gte, lt, lte, in, not_in, contains, is_null or not_null
    #[arg(long = "filter", value_name = "FILTER", value_parser = filter)]
    filters: Vec<Filter>,
    /// Fields, each with a leading - to descend
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    sort: Vec<String>,
    /// Show only the first N rows
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Add a last row of totals
    #[arg(long)]
    totals: bool,
    /// Put labels in the header: en or ja
    #[arg(long, value_parser = from_word::<Language>)]
    language: Option<Language>,
    /// Read the tables as they were known then, such as 2026-10-01T06:00:00Z
    #[arg(long, value_name = "TIME")]
    as_of: Option<Timestamp>,
    #[command(flatten)]
    destination: Destination,
}

/// The values of `in` are separated by commas, or written as a JSON list if they hold commas.
fn filter(text: &str) -> Result<Filter, String> {
    let (field, rest) = text
        .trim()
        .split_once(char::is_whitespace)
        .ok_or("expected 'FIELD OP VALUE', as in 'clicks gt 10'")?;
    let (op, value) =
        rest.trim_start().split_once(char::is_whitespace).unwrap_or((rest.trim_start(), ""));
    let (op, value) = (from_word(op).map_err(|error| error.message)?, value.trim_start());
    let values = match op {
        _ if value.is_empty() => Vec::new(),
        Op::In | Op::NotIn => serde_json::from_str(value).unwrap_or_else(|_| {
            value.split(',').map(|one| Scalar(one.trim().to_owned())).collect()
        }),
        _ => vec![Scalar(value.to_owned())],
    };
    Ok(Filter { field: field.to_owned(), op, values })
}

impl Report {
    pub async fn run(self, service: Service) -> Result<()> {
        let mut request = ReportRequest {
            dataset: self.dataset,
            accounts: (!self.accounts.is_empty()).then_some(Accounts::Only(self.accounts)),
            fields: self.fields.iter().map(|field| field.trim().to_owned()).collect(),
            range: self.range,
            from: self.from,
            to: self.to,
            timezone: self.timezone,
            compare: self.compare,
            filters: self.filters,
            sort: self.sort,
            limit: self.limit,
            totals: self.totals,
            language: self.language,
            as_of: self.as_of,
            ..Default::default()
        };
        let destination = self.destination;
        destination.apply_to(&mut request);
        build(service.plan(OPERATOR, &request).await?, service, destination).await
    }
}

async fn build(plan: Plan, service: Service, destination: Destination) -> Result<()> {
    tokio::task::spawn_blocking(move || {
        service.build_now(&plan, |answer| {
            let data_through = answer.tables.complete_through(&plan.scope);
            let rows =
                destination.write(&plan.headings, plan.total_label, plan.output, |sink| {
                    Ok(answer.write(sink, service.stopping())?.rows)
                })?;
            let through = data_through
                .map(|day| format!("; the data is complete through {day}"))
                .unwrap_or_default();
            if let Some(path) = &destination.output {
                eprintln!("Wrote {} to {}{through}.", count(rows, "row"), path.display());
            } else if std::io::stderr().is_terminal() {
                eprintln!("{} for {}{through}.", count(rows, "row"), plan.scope.days);
            }
            Ok(())
        })
    })
    .await?
}

#[derive(clap::Args)]
pub struct Sql {
    query: String,
    /// Read the tables as they were known then, such as 2026-10-01T06:00:00Z
    #[arg(long, value_name = "TIME")]
    as_of: Option<Timestamp>,
    #[command(flatten)]
    destination: Destination,
}

impl Sql {
    pub async fn run(self, service: Service) -> Result<()> {
        let mut output = ReportRequest::default();
        self.destination.apply_to(&mut output);
        output.check_output()?;
        tokio::task::spawn_blocking(move || {
            let result = service.sql(OPERATOR, self.query, self.as_of)?;
            self.destination
                .write(&result.headings.clone(), None, WriteOptions::of(&output), |sink| {
                    Ok(result.write(sink)?)
                })
                .map(drop)
        })
        .await?
    }
}

#[derive(clap::Subcommand)]
pub enum Reports {
    /// List stored reports
    List {
        /// waiting, queued, running, succeeded, dead or cancelled
        #[arg(long, value_parser = from_word::<State>)]
        state: Option<State>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Print all that is known of one, as JSON
    Show { id: i64 },
    /// Write every finished report as a file
    Export {
        #[arg(value_name = "DIR")]
        into: PathBuf,
    },
    /// Build a report again exactly as it was, from the definitions and table versions of that time
    Rerun {
        id: i64,
        /// [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// List the delivered reports whose figures have changed since
    Restated {
        #[command(flatten)]
        filter: Which,
        #[command(flatten)]
        listing: Listing,
    },
    /// Build and deliver those reports again
    Reissue(Which),
}

#[derive(clap::Args)]
pub struct Which {
    /// Those that were not mailed or posted to anyone, too
    #[arg(long)]
    all: bool,
    /// Only those that cover a day from this one on
    #[arg(long, value_name = "DATE")]
    from: Option<Date>,
    /// Only those that cover a day up to this one
    #[arg(long, value_name = "DATE")]
    to: Option<Date>,
}

impl From<Which> for RestatedFilter {
    fn from(Which { all, from, to }: Which) -> Self {
        Self { all, from, to }
    }
}

pub const REPORT_COLUMNS: [&str; 9] = [
    "id",
    "state",
    "schedule",
    "due_at",
    "request/dataset",
    "rows",
    "data_through",
    "waiting_for",
    "error",
];

impl Reports {
    pub async fn run(self, service: &Service) -> Result<()> {
        match self {
            Self::List { state, listing } => {
                listing
                    .print(&REPORT_COLUMNS, async |paging| {
                        service.list_reports(OPERATOR, state, paging).await
                    })
                    .await
            }
            Self::Show { id } => print_json(&service.report(OPERATOR, id, Duration::ZERO).await?),
            Self::Rerun { id, output } => {
                build(
                    service.plan_as_it_was(OPERATOR, id).await?,
                    service.clone(),
                    Destination::at(output),
                )
                .await
            }
            Self::Restated { filter, listing } => {
                let filter = filter.into();
                let all = async |_: &_| {
                    Ok(Page {
                        items: service.restated_reports(OPERATOR, &filter).await?,
                        next: None,
                    })
                };
                listing
                    .print(
                        &[
                            "id",
                            "schedule",
                            "request/dataset",
                            "accounts",
                            "days/from",
                            "days/to",
                            "finished_at",
                        ],
                        all,
                    )
                    .await
            }
            Self::Reissue(filter) => {
                let reports =
                    count(service.reissue_reports(OPERATOR, &filter.into()).await?, "report");
                eprintln!(
                    "Queued {reports}, for `shukei serve` or `shukei schedules run` to build and deliver."
                );
                Ok(())
            }
            Self::Export { into } => {
                let reports = service.export_reports(OPERATOR, &into).await?;
                eprintln!("Wrote {} to {}.", count(reports as u64, "report"), into.display());
                Ok(())
            }
        }
    }
}

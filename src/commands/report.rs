//! `report` and `sql`.

use std::io::IsTerminal;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use reqwest::Method;
use shukei_model::{
    Accounts, Compare, Days, Filter, Language, NamedRange, Op, ReportRequest, Scalar, Zone, count,
    from_word,
};
use shukei_service::{ReportView, SqlRequest};

use crate::api::{Api, OPERATOR};
use crate::output::Destination;

#[derive(clap::Args)]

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
    pub async fn run(self, api: &Api) -> Result<()> {
        let request = ReportRequest {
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
        let (request, destination) = (self.destination.shape(request)?, self.destination);
        let service = match api {
            Api::Here(service) => service.clone(),
            Api::There(remote) => {
                let report = remote
                    .wait_for(api.call::<ReportView>("/v1/reports", request).await?.id)
                    .await?;
                let file = format!("/v1/reports/{}/file", report.id);
                destination.receive(api.send(Method::GET, &file, Vec::new()).await?).await?;
                describe(
                    &destination,
                    report.rows.unwrap_or(0),
                    report.days.unwrap_or(Days::ALL),
                    report.data_through,
                );
                return Ok(());
            }
        };
        let plan = service.plan(OPERATOR, &request).await?;
        let building = tokio::task::spawn_blocking(move || {
            service.build_now(&plan, |answer| {
                let data_through = answer.tables.complete_through(&plan.scope);
                let rows =
                    destination.write(&plan.headings, plan.total_label, plan.output, |sink| {
                        Ok(answer.write(sink, service.stopping())?.rows)
                    })?;
                describe(&destination, rows, plan.scope.days, data_through);
                Ok(())
            })
        });
        building.await?
    }
}

fn describe(destination: &Destination, rows: u64, days: Days, data_through: Option<Date>) {
    let through =
        data_through.map(|day| format!("; the data is complete through {day}")).unwrap_or_default();
    if let Some(path) = &destination.output {
        eprintln!("Wrote {} to {}{through}.", count(rows, "row"), path.display());
    } else if std::io::stderr().is_terminal() {
        eprintln!("{} for {days}{through}.", count(rows, "row"));
    }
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
    pub async fn run(self, api: &Api) -> Result<()> {
        let Self { query, as_of, destination } = self;
        let ReportRequest { format, encoding, compression, escape_formulas, .. } =
            destination.shape(Default::default())?;
        let request = SqlRequest { query, as_of, format, encoding, compression, escape_formulas };
        let Api::Here(service) = api else {
            return destination.receive(api.post("/v1/sql", request).await?).await;
        };
        let (service, options) = (service.clone(), request.output()?);
        let running = tokio::task::spawn_blocking(move || {
            let result = service.sql(OPERATOR, &request)?;
            destination
                .write(&result.headings.clone(), None, options, |sink| Ok(result.write(sink)?))
        });
        running.await?.map(drop)
    }
}

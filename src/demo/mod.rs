//! A sample project, taken through a whole morning.

mod live;
mod sample;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use shukei_jobs::Clock;
use shukei_model::count;
use shukei_model::{Accounts, NamedRange, Project, ReportRequest};
use shukei_service::Service;

use crate::api::{Api, OPERATOR};
use crate::commands::load::Load;
use crate::commands::schedules::{self, Run};
use crate::output::show_table;

const PROJECT: &str = include_str!("shukei.yaml");
/// It says that the folder is the demo's own, and so may be made anew.
const MARKER: &str = ".shukei-demo";

#[derive(clap::Args)]
pub struct Demo {
    /// Each has five scheduled reports
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    accounts: u32,
    /// Then serve the console, with live traffic, and print a key for an operator and for a customer
    #[arg(long)]
    serve: bool,
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", requires = "serve")]
    listen: String,
}

impl Demo {
    pub async fn run(self, folder: Option<PathBuf>) -> Result<()> {
        let folder = folder.unwrap_or_else(|| "shukei-demo".into());
        prepare(&folder)?;
        eprintln!(
            "Making a month of sample data for {} in {}.",
            count(self.accounts.into(), "advertiser"),
            folder.display()
        );
        let files = sample::write(&folder.join("data"), self.accounts)?;
        let service = Service::open(&folder, Clock::default()).await?;
        let api = Api::Here(service.clone());
        for (table, files) in files.tables {
            Load { table: table.to_owned(), files, ..Default::default() }.run(&api).await?;
        }
        schedules::import(&api, &files.schedules).await?;
        eprintln!("\nThe morning burst:");
        Run::default().run(&api, None).await?;
        if self.serve {
            return live::serve(&service, self.listen, self.accounts).await;
        }

        let (account, fields) = (sample::FIRST_ACCOUNT, "campaign,impressions,clicks,ctr,cost,cpc");
        eprintln!("\nThe last 7 days of account {account}:");
        let request = ReportRequest {
            dataset: "ads".to_owned(),
            accounts: Some(Accounts::Only(vec![account.to_string()])),
            fields: fields.split(',').map(str::to_owned).collect(),
            range: Some(NamedRange::Last7Days),
            totals: true,
            ..Default::default()
        };
        let plan = service.plan(OPERATOR, &request).await?;
        tokio::task::spawn_blocking(move || {
            service.build_now(&plan, |answer| {
                show_table(&plan.headings, |sink| Ok(answer.write(sink, service.stopping())?.rows))
            })
        })
        .await??;
        suggest(&folder, account);
        Ok(())
    }
}

fn prepare(folder: &Path) -> Result<()> {
    if folder.join(MARKER).exists() {
        let made = [Service::STATE_FOLDER, "data", "mail"].map(|name| folder.join(name));
        made.iter().filter(|path| path.exists()).try_for_each(fs::remove_dir_all)?;
    } else if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        bail!("{} is not empty; name a new folder with `-C DIR`", folder.display());
    }
    fs::create_dir_all(folder.join("data"))?;
    fs::write(folder.join(MARKER), "")?;
    Ok(fs::write(folder.join(Project::FILE_NAME), PROJECT)?)
}

fn suggest(folder: &Path, account: u32) {
    let program = std::env::args().next().unwrap_or_default();
    let (shukei, folder) = (format!("{program} -C {}", folder.display()), folder.display());
    eprintln!(
        "
No mail was sent: the demo writes it to {folder}/mail instead. What to try next:

  {shukei} demo --serve        # the web console, with live data

  {shukei} report ads --fields day,clicks,cost --range last_7_days --compare previous_period
  {shukei} report ads --fields campaign,device,cost,cpa --account {account} --totals -o costs.xlsx
  {shukei} reports export {folder}/out

Over HTTP, as that account:

  KEY=$({shukei} keys create --account {account})
  {shukei} serve &
  curl -H \"Authorization: Bearer $KEY\" -H 'Prefer: wait=10' 127.0.0.1:8080/v1/reports \\
       -d '{{\"dataset\": \"ads\", \"fields\": [\"day\", \"clicks\"], \"range\": \"last_7_days\"}}'

With your own exports, in an empty folder: {program} init FILE..."
    );
}

//! Trino reads, joins, filters and groups. Its groups are then finished like any others, so
//! metrics, order and bytes are the same on every engine.

mod client;
mod relation;
mod spool;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use client::Client;
use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;
use shukei_expr::trino::{Inexact, quoted};
use shukei_lake::{Selection, Snapshot, time_bounds};
use spool::Spool;
use tokio_util::sync::CancellationToken;

use crate::{Plan, ReportError, Result, Tables};

/// The fast path reads this many in a few seconds.
const LARGE_ROWS: u64 = 100_000_000;

pub struct Trino {
    client: Client,
    catalog: String,
    /// The storage's root as Trino spells it, if that differs.
    location: Option<String>,
    large_rows: u64,
    registered: Mutex<HashSet<String>>,
}

/// Why Trino did not give a report's groups.
pub(crate) enum Declined {
    /// It cannot give exactly the embedded engine's rows.
    Inexact(String),
    Failed(ReportError),
}

impl From<Inexact> for Declined {
    fn from(Inexact(what): Inexact) -> Self {
        Self::Inexact(what)
    }
}

impl<E: Into<ReportError>> From<E> for Declined {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Trino {
    /// At `trino://[USER@]HOST:PORT[/CATALOG]`. An error never repeats the address.
    pub fn new(address: &str) -> Result<Self, String> {
        let url = url::Url::parse(address).map_err(|_| client::EXPECTED)?;
        let mut options: HashMap<_, _> = url.query_pairs().into_owned().collect();
        let large_rows = options.remove("large_rows").map_or(Ok(LARGE_ROWS), |rows| rows.parse());
        let trino = Self {
            client: Client::new(&url, &mut options)?,
            catalog: Some(url.path().trim_matches('/'))
                .filter(|name| !name.is_empty())
                .unwrap_or("delta")
                .to_owned(),
            location: options.remove("location"),
            large_rows: large_rows.map_err(|_| "`large_rows` is a whole number")?,
            registered: Mutex::default(),
        };
        options.keys().next().map_or(Ok(trino), |option| {
            Err(format!(
                "there is no option `{option}`; there are ca, token, location and large_rows"
            ))
        })
    }

    /// Reaches the server and its catalog.
    pub fn check(&self) -> Result<()> {
        self.run(&format!("SHOW SCHEMAS FROM {}", quoted(&self.catalog, '"')))
    }

    fn run(&self, statement: &str) -> Result<()> {
        self.client.query(statement, &self.catalog, &CancellationToken::new(), &mut |_| Ok(()))
    }

    /// Whether the report reads so many rows that it is worth many machines.
    pub(crate) fn suits(&self, plan: &Plan, tables: &Tables) -> bool {
        let rows_in = |facts: &Snapshot, days| {
            let times = time_bounds(&facts.table, days, &plan.scope.zone);
            let selection = Selection { accounts: plan.accounts_in(&facts.table), times };
            let mut rows = facts
                .files
                .iter()
                .filter(|file| selection.may_need(file))
                .map(|file| file.rows)
                .sum();
            // A few accounts have only a little of each of their files.
            if rows >= self.large_rows && selection.accounts.is_some() {
                rows = 0;
                let _ = facts.count_rows(&selection, |_, count| rows += count as u64);
            }
            rows
        };
        tables.facts.iter().map(|facts| facts.rows()).sum::<u64>() >= self.large_rows
            && tables
                .facts
                .iter()
                .flat_map(|facts| plan.eras().map(|(days, _)| rows_in(facts, days)))
                .sum::<u64>()
                >= self.large_rows
    }

    /// Runs each of `groupings` there, and gives plans that read their results here.
    pub(crate) fn group(
        &self,
        groupings: &[LogicalPlan],
        (plan, tables): (&Plan, &Tables),
        scratch: &Path,
        abandon: &CancellationToken,
    ) -> Result<Vec<LogicalPlan>, Declined> {
        let names =
            tables.all().map(|table| (table.table.name.as_str(), self.place_of(table).name()));
        let translator = relation::Translator::new(plan, tables, names.collect())?;
        let queries = groupings.iter().map(|grouping| translator.query(grouping));
        let queries = queries.collect::<Result<Vec<_>, _>>()?;
        let unchanged = || -> Result<(), Declined> {
            // Trino reads a table's latest version. If that was ours before and after, it read ours.
            match tables
                .all()
                .map(Snapshot::is_latest)
                .collect::<Result<Vec<_>, _>>()?
                .contains(&false)
            {
                true => Err(Declined::Inexact("a table that changed meanwhile".to_owned())),
                false => Ok(()),
            }
        };
        unchanged()?;
        tables.all().try_for_each(|table| self.register(table))?;
        let mut results = Vec::new();
        for (query, grouping) in queries.iter().zip(groupings) {
            let mut spool = Spool::new(grouping.schema().as_arrow(), scratch)?;
            let done =
                self.client.query(query, &self.catalog, abandon, &mut |rows| spool.push(rows));
            // Its metastore may have been emptied.
            done.inspect_err(|_| self.registered.lock().clear())?;
            results.push(spool.into_plan()?);
        }
        unchanged().map(|()| results)
    }

    fn place_of(&self, snapshot: &Snapshot) -> Place {
        let name = &snapshot.table.name;
        let url = percent_encoding::percent_decode_str(snapshot.url().as_str())
            .decode_utf8_lossy()
            .into_owned();
        let root =
            self.location.as_deref().map(|root| format!("{}/tables/", root.trim_end_matches('/')));
        let root = root.unwrap_or_else(|| url.trim_suffix(name).to_owned());
        // The name follows from the place, so two projects on one Trino never read each other's tables.
        let schema = format!("shukei_{}", &blake3::hash(root.as_bytes()).to_hex()[..16]);
        Place { catalog: self.catalog.clone(), schema, table: name.clone(), location: root + name }
    }

    fn register(&self, snapshot: &Snapshot) -> Result<()> {
        let (place, mut registered) = (self.place_of(snapshot), self.registered.lock());
        let exists = || self.run(&format!("DESCRIBE {}", place.name())).is_ok();
        if !registered.contains(&place.location) && !exists() {
            let (catalog, schema) = (quoted(&place.catalog, '"'), quoted(&place.schema, '"'));
            let arguments = [&place.schema, &place.table, &place.location]
                .map(|text| quoted(text, '\''))
                .join(", ");
            // Another process may be doing the same, so only the result counts.
            let created = self.run(&format!("CREATE SCHEMA IF NOT EXISTS {catalog}.{schema}"));
            let called = self.run(&format!("CALL {catalog}.system.register_table({arguments})"));
            if called.is_err() && !exists() {
                return created.and(called);
            }
        }
        registered.insert(place.location);
        Ok(())
    }
}

struct Place {
    catalog: String,
    schema: String,
    table: String,
    location: String,
}

impl Place {
    fn name(&self) -> String {
        [&self.catalog, &self.schema, &self.table].map(|name| quoted(name, '"')).join(".")
    }
}

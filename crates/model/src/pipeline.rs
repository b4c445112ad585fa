//! `connections` and `pipelines`.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;
use crate::settings::duration;
use crate::shorthand::{Shorthand, names, optional_shorthand};
use crate::{ColumnType, LoadMode, OnChange, Template, Zone};

/// The values of a run that follow from its date.
pub const DATE_VALUES: [&str; 6] = ["date", "year", "month", "day", "start", "end"];

/// The address of a database or a bucket, which may hold a password.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
pub struct Connection(pub String);

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.scheme())
    }
}

impl Connection {
    pub const BUCKETS: [&str; 2] = ["s3", "az"];

    pub fn is_database(&self) -> bool {
        matches!(self.scheme(), "postgres" | "postgresql" | "mysql" | "mariadb" | "sqlite")
    }

    pub fn scheme(&self) -> &str {
        self.0.split_once("://").map_or("", |(scheme, _)| scheme)
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pipeline {
    #[serde(default)]
    pub trigger: Trigger,
    pub steps: Vec<Step>,
    /// How often a step is tried again after an error that may pass.
    #[serde(default = "three")]
    pub retries: u32,
    pub notify: Option<Notify>,
}

fn three() -> u32 {
    3
}

/// With none, a pipeline runs only when it is asked to.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    pub cron: Option<String>,
    pub files: Option<Template>,
    pub after: Option<String>,
    /// The date of a run that is given none.
    pub date: Option<RunDate>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunDate {
    /// The latest day that can be complete.
    #[default]
    Yesterday,
    Today,
}

impl RunDate {
    pub fn on(self, today: jiff::civil::Date) -> jiff::civil::Date {
        if self == Self::Today { today } else { today.yesterday().unwrap_or(today) }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    #[serde(default = "on_failure")]
    pub when: Vec<Moment>,
    #[serde(default, deserialize_with = "names")]
    #[schemars(with = "schema::Names")]
    pub email: Vec<String>,
    pub webhook: Option<String>,
}

fn on_failure() -> Vec<Moment> {
    vec![Moment::Failure]
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    Start,
    Success,
    Failure,
}

/// It has one of the six actions.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub name: String,
    pub retries: Option<u32>,
    pub notify: Option<Notify>,
    load: Option<LoadStep>,
    sync: Option<SyncStep>,
    #[serde(default, deserialize_with = "optional_shorthand")]
    #[schemars(with = "schema::Short<SqlStep>")]
    sql: Option<SqlStep>,
    export: Option<ExportStep>,
    #[serde(default, deserialize_with = "optional_shorthand")]
    #[schemars(with = "schema::Short<AssertStep>")]
    assert: Option<AssertStep>,
    close: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub enum Action<'a> {
    Load(&'a LoadStep),
    Sync(&'a SyncStep),
    Sql(&'a SqlStep),
    Export(&'a ExportStep),
    Assert(&'a AssertStep),
    Close(&'a str),
}

impl Step {
    pub(crate) fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        let actions = [
            self.load.as_ref().map(Action::Load),
            self.sync.as_ref().map(Action::Sync),
            self.sql.as_ref().map(Action::Sql),
            self.export.as_ref().map(Action::Export),
            self.assert.as_ref().map(Action::Assert),
            self.close.as_deref().map(Action::Close),
        ];
        actions.into_iter().flatten()
    }

    pub fn action(&self) -> Action<'_> {
        self.actions().next().expect("it was checked with the project")
    }
}

impl<'a> Action<'a> {
    /// The table of Shukei's that it changes.
    pub fn writes(self) -> Option<&'a str> {
        match self {
            Self::Load(LoadStep { into, .. }) | Self::Sync(SyncStep { into, .. }) => Some(into),
            Self::Sql(step) => step.into.as_deref(),
            Self::Close(table) => Some(table),
            Self::Export(_) | Self::Assert(_) => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoadStep {
    pub into: String,
    /// A pattern. Unset, it is the run's file.
    pub files: Option<Template>,
    pub mode: Option<LoadMode>,
    pub on_change: Option<OnChange>,
    #[serde(default)]
    pub set: BTreeMap<String, Template>,
    #[serde(default)]
    pub max_bad_rows: usize,
    /// Finding no file is not an error.
    #[serde(default)]
    pub optional: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncStep {
    pub from: String,
    pub table: String,
    pub into: String,
    #[serde(default, deserialize_with = "names")]
    #[schemars(with = "schema::Names")]
    pub columns: Vec<String>,
    /// For columns that should have another type than the source suggests.
    #[serde(default)]
    pub types: IndexMap<String, ColumnType>,
    /// Of the source's timestamps that name none. Unset, it is the project's.
    pub timezone: Option<Zone>,
    pub cursor: Option<String>,
    /// How far behind the cursor to read again: a duration, or for whole numbers a count.
    pub lookback: Option<crate::Scalar>,
    /// How often an incremental sync reads the whole table.
    #[serde(default = "a_week", deserialize_with = "duration")]
    #[schemars(with = "schema::Span")]
    pub reconcile: Duration,
    #[serde(default)]
    pub deletes: Deletes,
}

fn a_week() -> Duration {
    Duration::from_hours(7 * 24)
}

/// What an incremental sync does about rows that the source no longer has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    #[default]
    Keep,
    Remove,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlStep {
    pub query: Template,
    /// Unset, the query's one row becomes values for later steps.
    pub into: Option<String>,
    /// Unset, it is by date if the query uses the date.
    pub replace: Option<Replace>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Replace {
    #[default]
    All,
    Date,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportStep {
    pub table: String,
    pub to: String,
    pub into: String,
    #[serde(default, deserialize_with = "names")]
    #[schemars(with = "schema::Names")]
    pub columns: Vec<String>,
    #[serde(default)]
    pub replace: Replace,
    /// Of the destination's timestamps that name none. Unset, it is the project's.
    pub timezone: Option<Zone>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AssertStep {
    pub query: Template,
    pub message: Option<String>,
}

impl Shorthand for SqlStep {
    const MAIN_KEY: &'static str = "query";
}

impl Shorthand for AssertStep {
    const MAIN_KEY: &'static str = "query";
}

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::invalid::explain;
use crate::schema;
use crate::settings::duration;
use crate::table::check_name;
use crate::yaml::{self, Lines};
use crate::{
    AccountsTable, ColumnType, Connection, Dataset, Invalid, Limits, Mail, Pipeline, Services,
    Table, Webhooks, Zone,
};

/// A fault in `shukei.yaml`.
#[derive(Debug, thiserror::Error)]
#[error("shukei.yaml, line {line}: {error}")]
pub struct ConfigError {
    pub line: u64,
    pub error: Invalid,
}

/// A checked `shukei.yaml`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Project {
    #[serde(default)]
    pub timezone: Zone,
    #[serde(default)]
    pub services: Services,
    pub accounts: Option<AccountsTable>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub mail: Mail,
    #[serde(default)]
    pub webhooks: Webhooks,
    /// How long finished reports and jobs are kept.
    #[serde(default = "a_week", deserialize_with = "duration")]
    #[schemars(with = "schema::Span")]
    pub retention: Duration,
    /// How long a scheduled report waits for its data.
    #[serde(default = "half_a_day", deserialize_with = "duration")]
    #[schemars(with = "schema::Span")]
    pub data_deadline: Duration,
    #[serde(default)]
    pub tables: IndexMap<String, Arc<Table>>,
    #[serde(default)]
    pub datasets: IndexMap<String, Dataset>,
    #[serde(default)]
    pub connections: IndexMap<String, Connection>,
    #[serde(default)]
    pub pipelines: IndexMap<String, Pipeline>,
    #[serde(default)]
    pub streams: IndexMap<String, crate::Stream>,
    pub ly_api: Option<crate::LyApi>,
    /// See [`Project::definitions`].
    #[serde(skip)]
    definitions: serde_json::Value,
    #[serde(skip)]
    lines: Lines,
}

fn a_week() -> Duration {
    Duration::from_hours(7 * 24)
}

fn half_a_day() -> Duration {
    Duration::from_hours(12)
}

impl Project {
    pub const FILE_NAME: &str = "shukei.yaml";

    pub fn parse(
        text: &str,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let (value, lines) = yaml::parse(text, environment)?;
        if !value.is_object() {
            let why = "expected keys such as `tables:` and `datasets:`";
            return Err(lines.locate(Invalid::new("", why)));
        }
        Self::of(value, lines, environment)
    }

    /// All that decides what a report holds, and nothing secret, as JSON. It lets a report be
    /// reproduced after its dataset has been edited.
    pub fn definitions(&self) -> String {
        let mut definitions = self.definitions.clone();
        for table in self.tables.values().filter(|table| table.is_open && !table.is_history) {
            let columns =
                table.columns.iter().map(|(name, column)| (name.clone(), column.kind.to_string()));
            definitions["tables"][&table.name]["columns"] = columns.collect();
            definitions["tables"][&table.name]["time"] = table.time.clone().into();
            definitions["tables"][&table.name]["account"] = table.account.clone().into();
            definitions["open"][&table.name] = true.into();
        }
        definitions.to_string()
    }

    pub fn of_definitions(json: &str) -> Result<Self, ConfigError> {
        let mut value: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
        let open = value
            .as_object_mut()
            .and_then(|members| members.shift_remove("open"))
            .unwrap_or_default();
        let mut project = Self::read(value, Lines::default())?;
        project
            .tables
            .iter_mut()
            .for_each(|(name, table)| Arc::make_mut(table).is_open = open.get(name).is_some());
        project.complete().map_err(|error| project.locate(error)).map(|()| project)
    }

    /// Gives an open table the columns that it holds.
    pub fn fill(
        &mut self,
        name: &str,
        columns: Vec<(String, ColumnType)>,
        time: Option<String>,
    ) -> Result<(), ConfigError> {
        let table =
            self.tables[name].with_columns(columns, time).map_err(|error| self.locate(error))?;
        self.tables.extend(
            table
                .history_table()
                .into_iter()
                .chain([table])
                .map(|table| (table.name.clone(), table.into())),
        );
        Ok(())
    }

    fn read(value: serde_json::Value, lines: Lines) -> Result<Self, ConfigError> {
        let members = value.as_object().into_iter().flatten();
        let definitions =
            members.filter(|(name, _)| ["timezone", "tables", "datasets"].contains(&name.as_str()));
        let definitions = definitions.map(|(name, value)| (name.clone(), value.clone())).collect();
        let project: Self = serde_path_to_error::deserialize(value)
            .map_err(|error| lines.locate(explain(error)))?;
        Ok(Self { lines, definitions, ..project })
    }

    fn of(
        value: serde_json::Value,
        lines: Lines,
        environment: yaml::Environment,
    ) -> Result<Self, ConfigError> {
        let mut project = Self::read(value, lines)?;
        let overridden =
            project.services.take_overrides(environment).map_err(|error| error.within("services"));
        match overridden.and_then(|()| project.complete()) {
            Ok(()) => Ok(project),
            Err(error) => Err(project.locate(error)),
        }
    }

    /// Adds the line to an error whose place is in this file.
    pub fn locate(&self, error: Invalid) -> ConfigError {
        self.lines.locate(error)
    }

    pub fn table(&self, name: &str) -> Result<&Arc<Table>, Invalid> {
        self.tables.get(name).ok_or_else(|| Invalid::unknown("", "table", name, self.tables.keys()))
    }

    fn complete(&mut self) -> Result<(), Invalid> {
        self.declare_pipelines_tables()?;
        self.declare_streams_tables();
        for (name, table) in &mut self.tables {
            Arc::make_mut(table).zone = self.timezone.clone();
            (check_name(name).and_then(|()| Arc::make_mut(table).complete(name)))
                .map_err(|error| error.within(&format!("tables.{name}")))?;
        }
        for table in self.tables.values().filter(|table| table.history).cloned().collect::<Vec<_>>()
        {
            let name = table.history_name();
            let unfilled = || Table {
                name: name.clone(),
                account: table.account.clone(),
                is_open: true,
                is_history: true,
                ..Default::default()
            };
            if self
                .tables
                .insert(name.clone(), table.history_table().unwrap_or_else(unfilled).into())
                .is_some()
            {
                return Err(Invalid::new(
                    format!("tables.{name}"),
                    format!("this name belongs to the history of `{}`", table.name),
                ));
            }
        }
        self.check_pipelines()?;
        self.check_streams()?;
        for (name, dataset) in &self.datasets {
            (check_name(name).and_then(|()| dataset.check(&self.tables)))
                .map_err(|error| error.within(&format!("datasets.{name}")))?;
        }
        if let Some(accounts) = &self.accounts {
            accounts.check(&self.tables).map_err(|error| error.within("accounts"))?;
        }
        if let Some(crate::LyApi { dataset: name }) = &self.ly_api {
            let unknown =
                || Invalid::unknown("ly_api.dataset", "dataset", name, self.datasets.keys());
            let facts = &self.tables[&self.datasets.get(name).ok_or_else(unknown)?.tables[0]];
            if facts.account.is_none() {
                return Err(Invalid::new("ly_api.dataset", "its table needs an `account`"));
            }
        }
        self.services.check().map_err(|error| error.within("services"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "\
timezone: ${ZONE}
tables:
  clicks:
    columns:
      account_id: text
      at: {type: timestamp, from: Click time}
      y: decimal(2)
    account: account_id
    time: at
  regions:
    columns: {id: int, name: text}
    key: id
    shared: true
datasets:
  clicks:
    table: clicks
    joins: {regions: y}
    metrics:
      cost: {sql: sum(y), label: {ja: 費用}}
";

    fn parse(text: &str) -> Result<Project, ConfigError> {
        Project::parse(text, &|name| (name == "ZONE").then(|| "Asia/Tokyo".to_owned()))
    }

    #[test]
    fn short_and_long_spellings_are_read() {
        let project = parse(GOOD).unwrap();
        assert_eq!(project.timezone.name(), "Asia/Tokyo");
        assert_eq!(project.tables["clicks"].columns["at"].from, ["Click time"]);
        assert_eq!(project.tables["regions"].full_key(), ["id"]);
    }

    #[test]
    fn each_fault_has_its_line_and_a_way_out() {
        for (right, wrong, line, advice) in [
            ("    account:", "    acount:", 8, "did you mean `account`?"),
            ("from: Click", "form: Click", 6, "did you mean `from`?"),
            ("decimal(2)", "decimal", 7, "did you mean `decimal(2)`?"),
            ("time: at", "time: att", 9, "did you mean `at`?"),
            ("time: at", "time: y", 9, "must be date or timestamp"),
            ("time: at", "load: upsret", 9, "did you mean `upsert`?"),
            ("${ZONE}", "Asia/Tokio", 1, "did you mean `Asia/Tokyo`?"),
            ("${ZONE}", "${ZONA}", 1, "no variable `ZONA`"),
            ("table: clicks", "table: click", 16, "did you mean `clicks`?"),
            ("    shared: true\n", "", 16, "`shared: true`"),
            ("sum(y)", "coalesce(sum(y), 0)", 19, "put the SQL in quotes"),
            ("      y: decimal(2)", "      at: int", 7, "duplicate"),
        ] {
            let error = parse(&GOOD.replace(right, wrong)).unwrap_err();
            assert_eq!(error.line, line, "{error}");
            assert!(error.to_string().contains(advice), "{error}");
        }
    }
}

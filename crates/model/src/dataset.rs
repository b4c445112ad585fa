use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::schema;
use crate::shorthand::{Names, Shorthand, map_of_shorthands, names};
use crate::table::check_name;
use crate::{Invalid, Language, Table, limits};

/// What can be reported on.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = schema::with_table_alias)]
pub struct Dataset {
    /// The tables of facts. Several are stacked by column name.
    #[serde(alias = "table", deserialize_with = "names")]
    #[schemars(with = "schema::Names")]
    pub tables: Vec<String>,
    #[serde(default, deserialize_with = "joins")]
    #[schemars(with = "IndexMap<String, schema::Names>")]
    pub joins: Vec<Join>,
    /// Joined tables that are read as they were true on a report's last day.
    #[serde(default, deserialize_with = "names")]
    #[schemars(with = "schema::Names")]
    pub historical: Vec<String>,
    #[serde(default, deserialize_with = "map_of_shorthands")]
    #[schemars(with = "IndexMap<String, schema::Short<Dimension>>")]
    pub dimensions: IndexMap<String, Dimension>,
    #[serde(default, deserialize_with = "map_of_shorthands")]
    #[schemars(with = "IndexMap<String, schema::Short<Metric>>")]
    pub metrics: IndexMap<String, Metric>,
    #[serde(default)]
    pub internal: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub table: String,
    /// The columns that match the table's key, each of the facts or of an earlier join.
    pub on: Vec<String>,
}

pub(crate) fn joins<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Join>, D::Error> {
    let joins = IndexMap::<String, Names>::deserialize(from)?;
    Ok(joins.into_iter().map(|(table, on)| Join { table, on: on.0 }).collect())
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dimension {
    pub sql: String,
    #[serde(default)]
    pub label: Label,
    #[serde(default)]
    pub internal: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    pub sql: String,
    #[serde(default)]
    pub label: Label,
    #[serde(default)]
    pub internal: bool,
    pub decimals: Option<u8>,
    /// The dimension that says what the metric is measured in.
    pub unit: Option<String>,
}

impl Shorthand for Dimension {
    const MAIN_KEY: &'static str = "sql";
}

impl Shorthand for Metric {
    const MAIN_KEY: &'static str = "sql";
}

/// A field's name for people. Plain text serves every language.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "serde_json::Value")]
pub struct Label {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub en: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ja: Option<String>,
}

impl Label {
    pub fn new(en: impl Into<String>, ja: impl Into<String>) -> Self {
        Self { en: Some(en.into()), ja: Some(ja.into()) }
    }

    pub fn get(&self, language: Language) -> Option<&str> {
        match language {
            Language::En => self.en.as_deref(),
            Language::Ja => self.ja.as_deref().or(self.en.as_deref()),
        }
    }
}

impl TryFrom<serde_json::Value> for Label {
    type Error = serde_json::Error;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        if let Some(text) = value.as_str() {
            return Ok(Self::new(text, text));
        }
        let mut texts: IndexMap<Language, String> = serde_json::from_value(value)?;
        Ok(Self { en: texts.swap_remove(&Language::En), ja: texts.swap_remove(&Language::Ja) })
    }
}

impl Dataset {
    /// Checks what needs no SQL. Columns and expressions are checked when they are compiled.
    pub fn check(&self, tables: &IndexMap<String, Arc<Table>>) -> Result<(), Invalid> {
        let mut used = Vec::new();
        let mut table = |place: &str, name: &String| {
            if used.contains(name) {
                return Err(Invalid::new(place, format!("the dataset uses `{name}` twice")));
            }
            used.push(name.clone());
            tables.get(name).ok_or_else(|| Invalid::unknown(place, "table", name, tables.keys()))
        };
        let place = if self.tables.len() == 1 { "table" } else { "tables" };
        let facts = self.tables.iter().map(|name| table(place, name));
        let facts = facts.collect::<Result<Vec<_>, _>>()?;
        let Some(first) = facts.first() else {
            return Err(Invalid::new(place, "a dataset needs a table"));
        };
        let owned = first.account.is_some();
        if facts.iter().any(|table| table.account.is_some() != owned) {
            return Err(Invalid::new(place, "stacked tables all have an `account`, or none has"));
        }
        for join in &self.joins {
            let place = format!("joins.{}", join.table);
            check_join(table(&place, &join.table)?, owned)
                .map_err(|why| Invalid::new(place, why))?;
        }
        let has_history = |name: &String| {
            self.joins.iter().any(|join| join.table == *name) && tables[name].history
        };
        if let Some(name) = self.historical.iter().find(|name| !has_history(name)) {
            return Err(Invalid::new(
                "historical",
                format!("`{name}` must be joined, and have `history: true`"),
            ));
        }
        self.check_fields()
    }

    /// The tables of its facts and of its joins.
    pub fn all_tables(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().chain(self.joins.iter().map(|join| &join.table))
    }

    fn check_fields(&self) -> Result<(), Invalid> {
        for name in self.dimensions.keys() {
            check_name(name).map_err(|error| error.within(&format!("dimensions.{name}")))?;
        }
        for (name, metric) in &self.metrics {
            let place = format!("metrics.{name}");
            check_name(name).map_err(|error| error.within(&place))?;
            if self.dimensions.contains_key(name) {
                return Err(Invalid::new(place, format!("`{name}` is also a dimension")));
            }
            if metric.decimals.is_some_and(|places| places > limits::DECIMAL_PLACES) {
                let why = format!("at most {} places", limits::DECIMAL_PLACES);
                return Err(Invalid::new(place + ".decimals", why));
            }
            if let Some(unit) = metric.unit.as_ref().filter(|u| !self.dimensions.contains_key(*u)) {
                let known = self.dimensions.keys();
                return Err(Invalid::unknown(place + ".unit", "dimension", unit, known));
            }
        }
        Ok(())
    }
}

fn check_join(joined: &Table, facts_have_account: bool) -> Result<(), String> {
    let name = &joined.name;
    if joined.key.is_empty() {
        return Err(format!("`{name}` needs a `key`, so that joining it cannot multiply rows"));
    }
    match (facts_have_account, joined.account.is_some()) {
        (true, false) if !joined.shared => Err(format!(
            "`{name}` has no `account`; give it one, or `shared: true` if every customer may see it"
        )),
        (false, true) => {
            Err(format!("`{name}` has an `account`, but the dataset's table has none"))
        }
        _ => Ok(()),
    }
}

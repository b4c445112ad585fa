//! What a table remembers besides its rows.
//!
//! Each commit writes a new ledger and names it in the table's properties, so the two change
//! together, and a version that is restored brings its ledger back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shukei_model::Table;

use crate::arrivals::Arrivals;

pub(crate) const PROPERTY: &str = "shukei.ledger";
pub(crate) const FOLDER: &str = "_shukei";
/// Each row's source, by id. It is in the Parquet files but not in the Delta schema, so other
/// readers never see it.
pub(crate) const SOURCE_COLUMN: &str = "_shukei_source";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    pub definition: Definition,
    /// The files that still have rows in the table.
    pub sources: BTreeMap<i32, Source>,
    pub next_source: i32,
    /// A hash of the latest load's content, mode and table.
    pub latest_load: String,
    pub arrivals: Arrivals,
    /// What writers of rows keep with them, such as a cursor.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, serde_json::Value>,
    /// For loads that must not be repeated after later ones: by a hash of the files' names, a hash
    /// of the load that last read them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub applied: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Source {
    pub hash: String,
    /// The file's own name, with any `--set` values.
    pub name: Option<String>,
    pub path: String,
    /// In bytes. A file of another length is unlikely to have its content.
    #[serde(default)]
    pub length: u64,
    pub rows: i64,
}

/// What the stored rows were written under.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    /// Every column that files hold, with its type, including those no longer declared.
    pub columns: Vec<(String, String)>,
    pub account: Option<String>,
    pub time: Option<String>,
    /// The columns over which rows are known to be unique.
    pub key: Vec<String>,
}

impl Definition {
    pub fn of(table: &Table) -> Self {
        Self {
            columns: table
                .columns
                .iter()
                .map(|(name, column)| (name.clone(), column.kind.to_string()))
                .collect(),
            account: table.account.clone(),
            time: table.range_column().map(str::to_owned),
            key: table.full_key().into_iter().map(str::to_owned).collect(),
        }
    }

    /// The change in `table` under which the stored rows would be misread, if there is one.
    pub fn conflict_with(&self, table: &Table) -> Option<String> {
        let declared = Self::of(table);
        for (name, stored) in &self.columns {
            if let Some(column) =
                table.columns.get(name).filter(|column| column.kind.to_string() != *stored)
            {
                return Some(format!(
                    "`{name}` is stored as {stored}, but declared as {}",
                    column.kind
                ));
            }
        }
        let roles =
            [("account", &self.account, &declared.account), ("time", &self.time, &declared.time)];
        let (role, stored, declared) =
            roles.into_iter().find(|(_, stored, declared)| stored != declared)?;
        let name = |column: &Option<String>| {
            column.as_ref().map_or("none".to_owned(), |name| format!("`{name}`"))
        };
        Some(format!(
            "its rows were stored with the {role} {}, but it now declares {}",
            name(stored),
            name(declared)
        ))
    }

    /// Whether stored rows are certain to be unique over `table`'s key.
    pub fn proves_key_of(&self, table: &Table) -> bool {
        let key = table.full_key();
        !self.key.is_empty() && self.key.iter().all(|name| key.contains(&name.as_str()))
    }
}

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;
use crate::shorthand::{Names, map_of_shorthands, names};
use crate::{Column, ColumnType, Invalid};

#[derive(Debug, Clone, PartialEq, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Table {
    #[serde(skip)]
    pub name: String,
    /// Its columns are those of the rows that a pipeline last filled it with, and none until then.
    #[serde(skip)]
    pub is_open: bool,
    /// `time` was not declared, but found among an open table's columns.
    #[serde(skip)]
    pub has_found_time: bool,
    /// The project's, in which a date of the table begins.
    #[serde(skip)]
    pub zone: crate::Zone,
    /// It is the history of another table.
    #[serde(skip)]
    pub is_history: bool,
    #[serde(default)]
    pub history: bool,
    /// How many are kept at most, within their 7 days.
    pub versions: Option<std::num::NonZeroU64>,
    #[serde(default, deserialize_with = "map_of_shorthands")]
    #[schemars(with = "IndexMap<String, schema::Short<Column>>")]
    pub columns: IndexMap<String, Column>,
    pub account: Option<String>,
    pub time: Option<String>,
    pub period: Option<Period>,
    /// As declared, without the account. See [`Table::full_key`].
    #[serde(default, deserialize_with = "names")]
    #[schemars(with = "schema::Names")]
    pub key: Vec<String>,
    pub newest: Option<String>,
    pub load: Option<LoadMode>,
    pub on_change: Option<OnChange>,
    #[serde(default)]
    pub complete: Complete,
    #[serde(default)]
    pub shared: bool,
    #[serde(default)]
    pub file: FileOptions,
    #[serde(default)]
    pub events: crate::Events,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum LoadMode {
    Append,
    Upsert,
    ReplaceDays,
    ReplacePeriods,
    Replace,
}

/// What makes a day complete, so that scheduled reports may cover it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Complete {
    /// Its data arriving, or `close`.
    #[default]
    Auto,
    /// Only `close`.
    Manual,
}

/// What to do with new content under the name of a file that was appended before.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    Append,
    Replace,
}

/// The columns that hold the first and last day that a row covers.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Names")]
pub struct Period {
    pub start: String,
    pub end: String,
    /// The columns are Shukei's own, filled from the lines above a file's header.
    pub from_title: bool,
}

impl TryFrom<Names> for Period {
    type Error = &'static str;

    fn try_from(names: Names) -> Result<Self, Self::Error> {
        let (start, end, from_title) = match names.0.as_slice() {
            [word] if word == "title" => ("period_start", "period_end", true),
            [start, end] => (start.as_str(), end.as_str(), false),
            _ => return Err("a period is `title`, or two date columns as `[start, end]`"),
        };
        Ok(Self { start: start.to_owned(), end: end.to_owned(), from_title })
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct FileOptions {
    /// Without a header, columns go by position.
    pub header: bool,
    /// A label such as `shift_jis`. A byte order mark overrides it.
    pub encoding: Option<String>,
    pub delimiter: Option<char>,
    pub decimal: Option<DecimalMark>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// Whether a row labelled as a total is the export's own. Unset, the file decides.
    pub totals: Option<bool>,
}

impl FileOptions {
    pub fn check(&self) -> Result<(), Invalid> {
        if let Some(label) = &self.encoding
            && encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).is_none()
        {
            let known = ["utf-8", "shift_jis", "euc-jp", "utf-16le", "windows-1252"];
            return Err(Invalid::unknown("encoding", "encoding", label, known));
        }
        if self.delimiter.is_some_and(|mark| !mark.is_ascii() || "\"\r\n".contains(mark)) {
            let why = "a delimiter is one ASCII character, such as \";\" or \"\\t\"";
            return Err(Invalid::new("delimiter", why));
        }
        Ok(())
    }
}

impl Default for FileOptions {
    fn default() -> Self {
        Self {
            header: true,
            encoding: None,
            delimiter: None,
            decimal: None,
            sheet: None,
            totals: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DecimalMark {
    Point,
    Comma,
}

impl Table {
    /// What a history adds to its table's columns.
    pub const HISTORY_COLUMNS: [(&str, ColumnType); 3] = [
        ("valid_from", ColumnType::Timestamp),
        ("known_from", ColumnType::Timestamp),
        ("is_deleted", ColumnType::Bool),
    ];

    pub fn history_name(&self) -> String {
        format!("{}_history", self.name)
    }

    pub fn history_table(&self) -> Option<Self> {
        let mut columns = self.columns.clone();
        columns
            .extend(Self::HISTORY_COLUMNS.map(|(name, kind)| (name.to_owned(), Column::of(kind))));
        let (name, account) = (self.history_name(), self.account.clone());
        (self.history && !self.is_unfilled()).then(|| Self {
            name,
            columns,
            account,
            is_history: true,
            ..Default::default()
        })
    }

    pub fn is_unfilled(&self) -> bool {
        self.is_open && self.columns.is_empty()
    }

    /// This open table with the columns that it is filled with, and `time` unless it names its own.
    pub fn with_columns(
        &self,
        columns: impl IntoIterator<Item = (String, ColumnType)>,
        time: Option<String>,
    ) -> Result<Self, Invalid> {
        let columns = columns.into_iter().map(|(name, kind)| (name, Column::of(kind))).collect();
        let declared = self.time.clone().filter(|_| !self.has_found_time);
        let (has_found_time, time) =
            (declared.is_none(), declared.or(time.filter(|_| self.period.is_none())));
        let mut table = Self { columns, time, has_found_time, ..self.clone() };
        table
            .complete(&self.name)
            .map(|()| table)
            .map_err(|error| error.within(&format!("tables.{}", self.name)))
    }

    /// The column that ranges select on: the time, or the start of the period.
    pub fn range_column(&self) -> Option<&str> {
        self.time.as_deref().or(self.period.as_ref().map(|period| period.start.as_str()))
    }

    pub fn has_timestamps(&self) -> bool {
        self.time
            .as_ref()
            .and_then(|time| self.columns.get(time))
            .is_some_and(|time| time.kind == ColumnType::Timestamp)
    }

    /// The columns that tell rows apart, the account first; none if the table has no key.
    pub fn full_key(&self) -> Vec<&str> {
        let own = self.key.iter().filter(|name| Some(*name) != self.account.as_ref());
        let account = self.account.iter().filter(|_| !self.key.is_empty());
        account.chain(own).map(String::as_str).collect()
    }

    /// Whether every row must have a value in this column.
    pub fn requires(&self, column: &str) -> bool {
        self.account.as_deref() == Some(column)
            || self.range_column() == Some(column)
            || self.period.as_ref().is_some_and(|period| period.end == column)
    }

    /// Why `mode` cannot load this table, if it cannot.
    pub fn check_mode(&self, mode: LoadMode) -> Result<(), Invalid> {
        let why = match mode {
            LoadMode::Upsert if self.key.is_empty() => "`upsert` needs the table's `key`",
            LoadMode::ReplaceDays if self.time.is_none() => {
                "`replace_days` needs the table's `time`"
            }
            LoadMode::ReplacePeriods if self.period.is_none() => {
                "`replace_periods` needs the table's `period`"
            }
            _ => return Ok(()),
        };
        Err(Invalid::new("load", why))
    }

    pub(crate) fn complete(&mut self, name: &str) -> Result<(), Invalid> {
        self.name = name.to_owned();
        if self.history && self.key.is_empty() {
            return Err(Invalid::new("history", "a history needs the table's `key`"));
        }
        if self.is_unfilled() {
            return Ok(());
        }
        if let Some(period) = self.period.as_ref().filter(|period| period.from_title) {
            for column in [&period.start, &period.end] {
                if self.columns.insert(column.clone(), Column::of(ColumnType::Date)).is_some() {
                    let why = "`period: title` adds this column itself";
                    return Err(Invalid::new(format!("columns.{column}"), why));
                }
            }
        }
        self.check_columns()?;
        self.check_roles()?;
        self.file.check().map_err(|error| error.within("file"))?;
        self.load.map_or(Ok(()), |mode| self.check_mode(mode))
    }

    fn check_columns(&self) -> Result<(), Invalid> {
        if self.columns.is_empty() {
            return Err(Invalid::new("columns", "a table needs at least one column"));
        }
        for (name, column) in &self.columns {
            let place = format!("columns.{name}");
            check_name(name).map_err(|error| error.within(&place))?;
            if self.history && Self::HISTORY_COLUMNS.iter().any(|(own, _)| own == name) {
                return Err(Invalid::new(
                    place,
                    "the table's history has a column of this name itself",
                ));
            }
            let is_time = matches!(column.kind, ColumnType::Date | ColumnType::Timestamp);
            if column.format.is_some() && !is_time {
                return Err(Invalid::new(place, "`format` is for dates and timestamps"));
            }
            if column.optional && self.requires(name) {
                let why = "the account and the time cannot be optional; `load --set` supplies them";
                return Err(Invalid::new(place, why));
            }
        }
        Ok(())
    }

    fn check_roles(&self) -> Result<(), Invalid> {
        use ColumnType::{Date, Int, Text, Timestamp};
        let check = |role: &str, name: &String, allowed: &[ColumnType]| {
            let Some(column) = self.columns.get(name) else {
                return Err(Invalid::unknown(role, "column", name, self.columns.keys()));
            };
            if allowed.is_empty() || allowed.contains(&column.kind) {
                return Ok(());
            }
            let allowed: Vec<_> = allowed.iter().map(ToString::to_string).collect();
            let why = format!("`{name}` is {}, but must be {}", column.kind, allowed.join(" or "));
            Err(Invalid::new(role, why))
        };
        self.account.iter().try_for_each(|name| check("account", name, &[Text, Int]))?;
        self.time.iter().try_for_each(|name| check("time", name, &[Date, Timestamp]))?;
        self.key.iter().chain(&self.newest).try_for_each(|name| {
            check(if self.key.contains(name) { "key" } else { "newest" }, name, &[])
        })?;
        if let Some(period) = &self.period {
            check("period", &period.start, &[Date])?;
            check("period", &period.end, &[Date])?;
            if self.time.is_some() {
                return Err(Invalid::new("period", "a table has `time` or `period`, not both"));
            }
        }
        if self.newest.is_some() && self.key.is_empty() {
            return Err(Invalid::new("newest", "`newest` needs the table's `key`"));
        }
        if self.shared && self.account.is_some() {
            return Err(Invalid::new("shared", "a table with an `account` cannot be shared"));
        }
        Ok(())
    }
}

/// Names become folders, Delta columns and SQL identifiers, so they keep to what all of those take.
pub(crate) fn check_name(name: &str) -> Result<(), Invalid> {
    let allowed = |c: char| c == '_' || (c.is_alphanumeric() && !c.is_uppercase());
    if name.starts_with(char::is_alphabetic) && name.chars().all(allowed) && name.len() <= 200 {
        return Ok(());
    }
    let why = "a name starts with a letter and has only lower-case letters, digits and `_`";
    Err(Invalid::new("", why))
}

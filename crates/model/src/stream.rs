//! `streams`, and how a table takes the events that they read.

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::dataset::joins;
use crate::schema;
use crate::shorthand::{map_of_shorthands, names};
use crate::{Join, Metric, duration};

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    /// Streams, or tables whose events it reads. They are stacked by column name.
    #[serde(deserialize_with = "names")]
    #[schemars(with = "schema::Names")]
    pub from: Vec<String>,
    /// New columns, each with the column of JSON lists that it takes apart.
    #[serde(default)]
    pub unnest: IndexMap<String, String>,
    #[serde(default, deserialize_with = "joins")]
    #[schemars(with = "IndexMap<String, schema::Names>")]
    pub lookup: Vec<Join>,
    #[serde(default)]
    pub columns: IndexMap<String, String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    #[serde(default, deserialize_with = "names")]
    #[schemars(with = "schema::Names")]
    pub by: Vec<String>,
    #[serde(default, deserialize_with = "window")]
    #[schemars(with = "schema::Window")]
    pub window: Window,
    pub watermark: Option<Watermark>,
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "schema::Span")]
    pub allowed_lateness: Duration,
    #[serde(default)]
    pub trigger: Triggers,
    #[serde(default)]
    pub mode: PaneMode,
    /// Without any, and without `by`, events pass through one by one.
    #[serde(default, deserialize_with = "map_of_shorthands")]
    #[schemars(with = "IndexMap<String, schema::Short<Metric>>")]
    pub metrics: IndexMap<String, Metric>,
    pub having: Option<String>,
    pub top: Option<Top>,
    /// How many processes can share its keys.
    pub partitions: Option<NonZeroU32>,
    #[serde(default)]
    pub to: Vec<Output>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Window {
    #[default]
    Global,
    /// A fixed window is one that starts as often as it is long.
    Sliding {
        size: Duration,
        every: Duration,
    },
    Session {
        gap: Duration,
    },
}

fn some_duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    duration(from).map(Some)
}

fn window<'de, D: Deserializer<'de>>(from: D) -> Result<Window, D::Error> {
    use serde::de::Error;
    const EXPECTED: &str =
        "a window is {fixed: 2m}, {sliding: 10m, every: 1m}, {session: 1m} or global";
    let written = serde_json::Value::deserialize(from)?;
    let length = |name: &str| match duration(&written[name]) {
        Ok(length) if length < Duration::from_millis(1) => {
            Err(Error::custom(format!("`{name}` is at least 1ms")))
        }
        length => length.map_err(Error::custom),
    };
    let mut keys: Vec<&str> =
        written.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    keys.sort_unstable();
    match keys.as_slice() {
        [] if written == "global" => Ok(Window::Global),
        ["fixed"] => Ok(Window::Sliding { size: length("fixed")?, every: length("fixed")? }),
        ["every", "sliding"] => {
            Ok(Window::Sliding { size: length("sliding")?, every: length("every")? })
        }
        ["session"] => Ok(Window::Session { gap: length("session")? }),
        _ => Err(Error::custom(EXPECTED)),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Watermark {
    /// How far out of order one source's events may be.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "schema::Span")]
    pub delay: Duration,
    /// A source that is silent for this long no longer holds the others back.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "schema::Span")]
    pub idle: Duration,
    /// Once every source is idle, event time runs on as the clock does.
    pub follow_clock: bool,
}

impl Default for Watermark {
    fn default() -> Self {
        Self { delay: Duration::from_secs(30), idle: Duration::from_mins(1), follow_clock: false }
    }
}

/// When a window fires, besides on time.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Triggers {
    pub early: Firing,
    pub late: Firing,
}

impl Default for Triggers {
    fn default() -> Self {
        Self {
            early: Firing::default(),
            late: Firing { count: Some(NonZeroU32::MIN), after: None },
        }
    }
}

/// Whichever comes first. With neither, it never fires.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Firing {
    pub count: Option<NonZeroU32>,
    /// By the clock, from the first event since the last pane.
    #[serde(deserialize_with = "some_duration")]
    #[schemars(with = "schema::Span")]
    pub after: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PaneMode {
    #[default]
    Accumulating,
    Discarding,
    Retracting,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Top {
    pub count: NonZeroUsize,
    pub by: String,
}

/// It has one of the first three.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub table: Option<String>,
    pub topic: Option<String>,
    pub webhook: Option<String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
}

/// A table's `events`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Events {
    /// A destination of the broker.
    pub from: Option<String>,
    /// How long a key is remembered.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "schema::Span")]
    pub horizon: Duration,
    pub backlog_megabytes: u32,
    pub when_full: WhenFull,
}

impl Default for Events {
    fn default() -> Self {
        Self {
            from: None,
            horizon: Duration::from_hours(1),
            backlog_megabytes: 1024,
            when_full: WhenFull::Refuse,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    Refuse,
    DropNewest,
    DropOldest,
}

impl Stream {
    pub fn passes_through(&self) -> bool {
        self.metrics.is_empty() && self.by.is_empty()
    }
}

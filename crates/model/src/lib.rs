//! `shukei.yaml`, requests and date ranges as checked types. Nothing here does I/O.

mod column;
mod cron;
mod dataset;
mod days;
mod invalid;
pub mod limits;
mod ly_api;
mod pipeline;
mod pipeline_check;
mod project;
mod request;
mod schedule;
mod schema;
mod services;
mod settings;
mod shorthand;
mod stream;
mod stream_check;
mod table;
mod template;
mod yaml;
mod zone;

pub use column::{Column, ColumnType};
pub use cron::Cron;
pub use dataset::{Dataset, Dimension, Join, Label, Metric};
pub use days::{Compare, Days, NamedRange, Shift, date_of_day, day_number};
pub use invalid::{Invalid, count, from_json, from_word, suggest, word};
pub use ly_api::LyApi;
pub use pipeline::{
    Action, AssertStep, Connection, Deletes, ExportStep, LoadStep, Moment, Notify, Pipeline,
    Replace, SqlStep, Step, SyncStep, Trigger,
};
pub use project::{ConfigError, Project};
pub use request::{
    Accounts, Compression, Encoding, FileFormat, Filter, Language, Op, ReportRequest, Scalar,
};
pub use schedule::{CatchUp, Deliver, ForEach, ScheduleRequest};
pub use services::{EngineName, Services};
pub use settings::{AccountsTable, Allowed, Limits, Mail, Webhooks, duration};
pub use stream::{
    Events, Firing, Output, PaneMode, Stream, Top, Triggers, Watermark, WhenFull, Window,
};
pub use table::{Complete, DecimalMark, FileOptions, LoadMode, OnChange, Period, Table};
pub use template::Template;
pub use zone::Zone;

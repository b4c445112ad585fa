//! What `{{ name }}` stands for in a run.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use shukei_formats::{arrow_type, column_type};
use shukei_model::{ColumnType, Template, Zone};
use shukei_report::{Parameter, Query};

use crate::database::texts_of;
use crate::{Result, StepError};

pub type Values = BTreeMap<String, Value>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parameters {
    pub date: Date,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Incremental syncs read their whole tables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
    /// What earlier steps have handed on, as `step.name`.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub values: Values,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Value {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
}

impl Value {
    pub fn new(kind: ColumnType, value: impl ToString) -> Self {
        Self { kind: kind.to_string(), text: Some(value.to_string()) }
    }

    pub(crate) fn first_of(column: &ArrayRef) -> Result<Self> {
        let text = texts_of(column, &Zone::UTC, true)?.iter().next().flatten().map(str::to_owned);
        Ok(Self { kind: column_type(column.data_type()).to_string(), text })
    }
}

impl Parameters {
    pub fn new(date: Date, file: Option<String>) -> Self {
        Self { date, file, full: false, values: Values::new() }
    }

    fn value(&self, name: &str, zone: &Zone) -> Result<Value, String> {
        let text = |format| Value::new(ColumnType::Text, self.date.strftime(format));
        Ok(match name {
            "date" => Value::new(ColumnType::Date, self.date),
            "year" => text("%Y"),
            "month" => text("%m"),
            "day" => text("%d"),
            "start" => Value::new(ColumnType::Timestamp, zone.start_of(self.date)),
            "end" => Value::new(ColumnType::Timestamp, zone.end_of(self.date)),
            "file" => Value::new(ColumnType::Text, self.file.as_ref().ok_or("this run has no file; start it with `shukei run --file`")?),
            _ => self.values.get(name).cloned().ok_or_else(|| {
                let step = name.split('.').next().unwrap_or(name);
                format!("no step has handed on `{name}`; run from `{step}`, and see that its query gives that column")
            })?,
        })
    }

    /// `escape` keeps a value from meaning anything where the text goes.
    pub(crate) fn fill(
        &self,
        template: &Template,
        zone: &Zone,
        escape: fn(&str) -> String,
    ) -> Result<String> {
        let text =
            |name: &str| self.value(name, zone)?.text.ok_or_else(|| format!("`{name}` is null"));
        template.fill(|name| text(name).map(|text| escape(&text))).map_err(StepError::Refused)
    }

    /// Only placeholders and type names enter the query's text.
    pub(crate) fn bind(&self, template: &Template, zone: &Zone) -> Result<Query> {
        let mut parameters = Vec::new();
        let text = template.to_sql(|name| {
            let Value { kind, text } = self.value(name, zone)?;
            let kind = arrow_type(kind.parse()?);
            parameters
                .push(Parameter::Utf8(text).cast_to(&kind).map_err(|error| error.to_string())?);
            let kind = match kind {
                DataType::Int64 => "BIGINT".to_owned(),
                DataType::Decimal128(digits, places) => format!("DECIMAL({digits}, {places})"),
                DataType::Float64 => "DOUBLE".to_owned(),
                DataType::Boolean => "BOOLEAN".to_owned(),
                DataType::Date32 => "DATE".to_owned(),
                DataType::Utf8View => "TEXT".to_owned(),
                other => return Ok(format!("arrow_cast(${}, '{other}')", parameters.len())),
            };
            Ok(format!("CAST(${} AS {kind})", parameters.len()))
        });
        Ok(Query { text: text.map_err(StepError::Refused)?, parameters, as_of: None })
    }
}

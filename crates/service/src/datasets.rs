use arrow::datatypes::DataType;
use serde::Serialize;
use shukei_expr::Field;
use shukei_model::Label;
use utoipa::ToSchema;

use crate::{Caller, Result, Service, ServiceError};

#[derive(Debug, Serialize, ToSchema)]
pub struct DatasetView {
    pub name: String,
    /// Whether a report on it may have a range.
    pub has_time: bool,
    pub dimensions: Vec<FieldView>,
    pub metrics: Vec<FieldView>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FieldView {
    pub name: String,
    #[serde(rename = "type")]
    #[schema(example = "decimal(2)")]
    pub kind: String,
    pub label: Label,
}

fn view(field: &Field) -> FieldView {
    use shukei_model::ColumnType;
    let kind = match field.data_type {
        DataType::Int64 => ColumnType::Int,
        DataType::Decimal128(_, places) => ColumnType::decimal(places as u8),
        DataType::Float64 => ColumnType::Float,
        DataType::Boolean => ColumnType::Bool,
        DataType::Date32 => ColumnType::Date,
        DataType::Timestamp(..) => ColumnType::Timestamp,
        _ => ColumnType::Text,
    };
    FieldView { name: field.name.clone(), kind: kind.to_string(), label: field.label.clone() }
}

impl Service {
    pub async fn datasets(&self, caller: &Caller) -> Result<Vec<DatasetView>> {
        let settings = self.settings_for_reports().await;
        settings
            .catalog
            .names(caller.audience())
            .map(|name| settings.dataset(caller, name))
            .collect()
    }

    pub async fn dataset(&self, caller: &Caller, name: &str) -> Result<DatasetView> {
        self.settings_for_reports().await.dataset(caller, name)
    }
}

impl crate::settings::Settings {
    fn dataset(&self, caller: &Caller, name: &str) -> Result<DatasetView> {
        let (settings, audience) = (self, caller.audience());
        if !settings.catalog.names(audience).any(|known| known == name) {
            return Err(ServiceError::NotFound(format!("dataset `{name}`")));
        }
        let dataset = settings.catalog.dataset(name, audience, false)?;
        let shown = |fields: &mut dyn Iterator<Item = &Field>| {
            fields.filter(|field| audience.sees(field)).map(view).collect()
        };
        Ok(DatasetView {
            name: name.to_owned(),
            has_time: dataset.has_time(),
            dimensions: shown(&mut dataset.dimensions.values().map(|dimension| &dimension.field)),
            metrics: shown(&mut dataset.metrics.values().map(|metric| &metric.field)),
        })
    }
}

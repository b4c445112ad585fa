use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use shukei_model::{ColumnType, Table};

/// How a column's values are held in memory, everywhere in Shukei.
pub fn arrow_type(kind: ColumnType) -> DataType {
    match kind {
        ColumnType::Text => DataType::Utf8View,
        ColumnType::Int => DataType::Int64,
        ColumnType::Decimal(places) => {
            DataType::Decimal128(ColumnType::decimal_digits(places), places as i8)
        }
        ColumnType::Float => DataType::Float64,
        ColumnType::Bool => DataType::Boolean,
        ColumnType::Date => DataType::Date32,
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
    }
}

pub fn table_schema(table: &Table) -> SchemaRef {
    let fields = table.columns.iter().map(|(name, c)| Field::new(name, arrow_type(c.kind), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use shukei_model::{ColumnType, Table};

/// How a column's values are held in memory, everywhere in Shukei.
pub fn arrow_type(kind: ColumnType) -> DataType {
    match kind {
        ColumnType::Text => DataType::Utf8View,
        ColumnType::Int => DataType::Int64,
        ColumnType::Decimal(digits, places) => DataType::Decimal128(digits, places as i8),
        ColumnType::Float => DataType::Float64,
        ColumnType::Bool => DataType::Boolean,
        ColumnType::Date => DataType::Date32,
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
    }
}

/// The column type that holds values of another engine's type.
pub fn column_type(data_type: &DataType) -> ColumnType {
    use DataType::*;
    match data_type {
        Boolean => ColumnType::Bool,
        Date32 | Date64 => ColumnType::Date,
        Timestamp(..) => ColumnType::Timestamp,
        Decimal32(digits, places)
        | Decimal64(digits, places)
        | Decimal128(digits, places)
        | Decimal256(digits, places) => {
            ColumnType::decimal_holding((*digits).into(), (*places).max(0) as u32)
                .unwrap_or(ColumnType::Text)
        }
        other if other.is_integer() => ColumnType::Int,
        other if other.is_floating() => ColumnType::Float,
        _ => ColumnType::Text,
    }
}

pub fn table_schema(table: &Table) -> SchemaRef {
    let fields = table.columns.iter().map(|(name, c)| Field::new(name, arrow_type(c.kind), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

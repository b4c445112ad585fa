//! The JSON Schema of `shukei.yaml`. Most is derived; here are the values with their own spellings.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::json;

use crate::{Allowed, ColumnType, Label, Period, Project, Scalar, Template, Zone};

impl Project {
    /// In draft 7, which is what editors read best.
    pub fn json_schema() -> Schema {
        let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>();
        schema.insert("title".to_owned(), Self::FILE_NAME.into());
        schema.remove("description");
        schema
    }
}

pub(crate) struct Names;
pub(crate) struct Span;
pub(crate) struct Window;

macro_rules! spelled {
    ($($type:ty => $schema:tt),* $(,)?) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

spelled! {
    Names => {"type": ["string", "array"], "items": {"type": "string"}},
    Span => {"type": "string", "examples": ["30s", "12h", "7d"]},
    Window => {"anyOf": [
        {"const": "global"},
        {
            "type": "object",
            "propertyNames": {"enum": ["fixed", "sliding", "every", "session"]},
            "additionalProperties": {"type": "string"},
            "examples": [{"fixed": "2m"}, {"sliding": "10m", "every": "1m"}, {"session": "1m"}],
        },
    ]},
    Allowed => {"type": "string", "examples": ["hooks.internal", "10.1.0.0/16"]},
    ColumnType => {"anyOf": [
        {"enum": ["text", "int", "decimal(2)", "float", "bool", "date", "timestamp"]},
        {"type": "string", "pattern": r"^decimal\( *(38 *,)? *[0-9]+ *\)$"},
    ]},
    Label => {
        "type": ["string", "object"],
        "properties": {"en": {"type": "string"}, "ja": {"type": "string"}},
        "additionalProperties": false,
    },
    Period => {"anyOf": [
        {"const": "title"},
        {"type": "array", "items": {"type": "string"}, "minItems": 2, "maxItems": 2},
    ]},
    Scalar => {"type": ["string", "number", "boolean"]},
    Template => {"type": "string"},
    Zone => {"type": "string", "examples": ["Asia/Tokyo"]},
}

/// A map, or the text of its main key.
pub(crate) struct Short<T>(PhantomData<T>);

impl<T: JsonSchema> JsonSchema for Short<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}OrText", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
    }
}

/// A dataset's `tables` may be written `table`.
pub(crate) fn with_table_alias(schema: &mut Schema) {
    if let Some(properties) = schema.get_mut("properties") {
        properties["table"] = properties["tables"].clone();
    }
    schema.remove("required");
    schema.insert("oneOf".to_owned(), json!([{"required": ["table"]}, {"required": ["tables"]}]));
}

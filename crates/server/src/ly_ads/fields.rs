//! A dataset's fields under the API's names.

use serde::Deserialize;
use serde_json::{Value, json};
use shukei_model::{Language, LyApi};
use shukei_service::{DatasetView, FieldView};

use super::fault::{Code, Fault};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Selector {
    report_type: Option<String>,
    lang: Option<String>,
}

fn all(dataset: &DatasetView) -> impl Iterator<Item = &FieldView> {
    dataset.dimensions.iter().chain(&dataset.metrics)
}

/// The dataset's name for one of the API's.
pub(super) fn named(dataset: &DatasetView, name: &str) -> Option<String> {
    all(dataset).find(|field| field.name.to_uppercase() == name).map(|field| field.name.clone())
}

impl Selector {
    pub fn fields_of(&self, dataset: &DatasetView) -> Result<Vec<Value>, Fault> {
        match self.report_type.as_deref() {
            Some("AD") => {}
            Some(other) => return Err(Code::InvalidValue.at("reportType", other)),
            None => return Err(Code::Required.at("reportType", "null")),
        }
        // Clients from before v18 send none, and read a name for each language.
        let language = match self.lang.as_deref() {
            Some("EN") => Language::En,
            Some("JA") | None => Language::Ja,
            Some(other) => return Err(Code::InvalidValue.at("lang", other)),
        };
        let describe = |field: &FieldView| {
            let label = |language| field.label.get(language).unwrap_or(&field.name);
            let field_type = match field.kind.as_str() {
                "int" | "decimal(0)" => "LONG",
                kind if kind == "float" || kind.starts_with("decimal") => "DOUBLE",
                _ => "STRING",
            };
            json!({
                "fieldName": field.name.to_uppercase(),
                "displayFieldName": label(language),
                "displayFieldNameEn": label(Language::En),
                "displayFieldNameJa": label(Language::Ja),
                "fieldType": field_type,
                "xmlAttributeName": LyApi::xml_attribute(&field.name),
                "filterable": true,
                "impossibleCombinationFields": null,
            })
        };
        Ok(all(dataset).map(describe).collect())
    }
}

//! `check`, `datasets` and `adopt`.

use anyhow::{Result, bail};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use shukei_model::count;
use shukei_service::{Adopted, Findings, Page, Service};

use crate::api::{Api, OPERATOR};
use crate::output::Listing;

pub async fn check(api: &Api) -> Result<()> {
    let Findings { tables, datasets, schedules, problems } = api.get("/v1/check").await?;
    if !problems.is_empty() {
        bail!("{} found:\n{}", count(problems.len() as u64, "problem"), problems.join("\n"));
    }
    let [tables, datasets, schedules] =
        [(tables, "table"), (datasets, "dataset"), (schedules, "schedule")]
            .map(|(number, noun)| count(number as u64, noun));
    eprintln!("All is well: {tables}, {datasets} and {schedules}.");
    Ok(())
}

pub async fn list_fields(api: &Api, listing: Listing) -> Result<()> {
    let fields = async |_, _| {
        let mut items = Vec::new();
        for dataset in api.get::<Page<Value>>("/v1/datasets").await?.items {
            for role in ["dimension", "metric"] {
                for field in dataset[format!("{role}s")].as_array().into_iter().flatten() {
                    items.push(to_raw_value(&json!({
                        "dataset": dataset["name"], "field": field["name"], "role": role,
                        "type": field["type"], "label": field["label"],
                    }))?);
                }
            }
        }
        Ok(items.into())
    };
    listing.print_pages(&["dataset", "field", "role", "type"], fields).await
}

pub async fn adopt(service: &Service) -> Result<()> {
    let Adopted { records, files } = service.adopt(OPERATOR).await?;
    eprintln!("Copied {} and {}.", count(records, "record"), count(files, "file"));
    Ok(())
}

//! A scripted order of arrival as a source.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use serde::Deserialize;
use serde_json::value::RawValue;
use shukei_formats::read;
use shukei_model::{Invalid, Table, from_json};

use crate::{Arrival, END_OF_TIME, Plan, Result, SeenKeys, Source, StreamError};

pub struct Script(std::vec::IntoIter<Arrival>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    event: Option<Box<RawValue>>,
    /// Of the event, if not the stream's first.
    table: Option<String>,
    watermark: Option<String>,
    clock: Option<String>,
}

impl Script {
    /// With `closes`, its end closes every window.
    pub fn parse(plan: &Plan, name: &str, text: &str, closes: bool) -> Result<Self> {
        let (tables, mut seen) = (plan.tables(), HashMap::new());
        let lines = (1..)
            .zip(text.trim_start_matches('\u{feff}').lines())
            .filter(|(_, line)| !line.trim().is_empty());
        let arrivals = lines.map(|(number, line)| {
            arrival(line, &tables, &mut seen)
                .map_err(|error| StreamError(format!("{name}, line {number}: {error}")))
        });
        let end = closes.then_some(Ok(Arrival::Watermark(END_OF_TIME)));
        Ok(Self(arrivals.chain(end).collect::<Result<Vec<_>>>()?.into_iter()))
    }
}

fn arrival(
    line: &str,
    tables: &[Arc<Table>],
    seen: &mut HashMap<String, SeenKeys>,
) -> Result<Arrival> {
    let time = |text: String| {
        let local =
            || text.parse::<DateTime>().and_then(|time| tables[0].zone.rules().to_timestamp(time));
        let time = text.parse::<Timestamp>().or_else(|_| local());
        time.map(Timestamp::as_microsecond).map_err(|_| {
            StreamError(format!("{text:?} is not a time such as 2026-09-30T12:00:00Z"))
        })
    };
    match from_json(line.as_bytes())? {
        Line { watermark: Some(at), event: None, clock: None, .. } => {
            time(at).map(Arrival::Watermark)
        }
        Line { clock: Some(at), event: None, watermark: None, .. } => time(at).map(Arrival::Clock),
        Line { event: Some(event), table, watermark: None, clock: None } => {
            let name = table.unwrap_or_else(|| tables[0].name.clone());
            let names = || tables.iter().map(|table| &table.name);
            let table = tables
                .iter()
                .find(|table| table.name == name)
                .ok_or_else(|| Invalid::unknown("table", "input", &name, names()))?;
            let (rows, mut bad) = read::events(event.get(), table)
                .map_err(|problem| StreamError(problem.to_string()))?;
            bad.pop().map_or(Ok(()), |bad| Err(StreamError(bad.problem)))?;
            Ok(Arrival::Events {
                rows: seen.entry(name.clone()).or_default().sift(table, &rows)?.0,
                table: name,
            })
        }
        _ => Err(StreamError("a line has one of event, watermark and clock".to_owned())),
    }
}

impl Source for Script {
    fn next(&mut self) -> Result<Option<Arrival>> {
        Ok(self.0.next())
    }
}

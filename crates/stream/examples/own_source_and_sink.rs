//! A stream in your own program, with a source and a sink of your own.

use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use shukei_formats::read;
use shukei_model::{Project, Table};
use shukei_stream::{Arrival, END_OF_TIME, Flow, Plan, Result, Sink, Source, StreamError};

const PROJECT: &str = "
tables:
  ticks: {columns: {at: timestamp, value: int}, time: at}
streams:
  totals: {from: ticks, window: {fixed: 10s}, metrics: {total: sum(value)}}
";

/// An event for each second of a minute.
struct Ticker<'a> {
    table: &'a Table,
    seconds: Range<u32>,
}

impl Source for Ticker<'_> {
    fn next(&mut self) -> Result<Option<Arrival>> {
        Ok(match self.seconds.next() {
            Some(second @ ..60) => {
                let event =
                    format!(r#"{{"at": "2026-09-30T12:00:{second:02}Z", "value": {second}}}"#);
                let (rows, _bad) = read::events(&event, self.table)
                    .map_err(|problem| StreamError(problem.to_string()))?;
                Some(Arrival::Events { table: self.table.name.clone(), rows })
            }
            Some(_) => Some(Arrival::Watermark(END_OF_TIME)),
            None => None,
        })
    }
}

struct Bars;

impl Sink for Bars {
    fn write(&mut self, panes: &RecordBatch) -> Result<()> {
        for total in panes["total"].as_primitive::<Int64Type>().iter().flatten() {
            println!("{total:4} {}", "#".repeat(total as usize / 10));
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let project = Project::parse(PROJECT, &|_| None)?;
    let mut ticker = Ticker { table: project.table("ticks")?, seconds: 0..61 };
    Ok(Flow::new(Plan::new(&project, "totals")?.into()).run(&mut ticker, &mut Bars)?)
}

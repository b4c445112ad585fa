//! Files as a source. They are complete, so nothing in them is late.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use shukei_formats::read::{self, Input, ReadOptions};
use shukei_formats::table_schema;
use shukei_model::Table;

use crate::{Arrival, END_OF_TIME, Result, SeenKeys, Source, event_times};

/// Rows are read once and set aside, which tells the earliest time still to come after each
/// batch. That is a perfect watermark, so windows close and free their state on the way.
pub struct Files {
    spools: VecDeque<(String, StreamReader<BufReader<File>>)>,
    /// For each batch, the watermark after it, the last first.
    watermarks: Vec<i64>,
    due: Option<i64>,
}

impl Files {
    pub fn read(inputs: &[(Arc<Table>, Input)]) -> Result<Self> {
        let (mut spools, mut earliest, mut seen) =
            (VecDeque::new(), Vec::new(), HashMap::<_, SeenKeys>::new());
        for (table, input) in inputs {
            let mut file = tempfile::tempfile()?;
            let mut spool =
                StreamWriter::try_new(BufWriter::new(file.try_clone()?), &table_schema(table))?;
            let mut keep = |rows: &RecordBatch| -> Result<()> {
                let (rows, _) = seen.entry(&table.name).or_default().sift(table, rows)?;
                earliest.push(event_times(table, &rows).into_iter().min().unwrap_or(END_OF_TIME));
                Ok(spool.write(&rows)?)
            };
            let options = ReadOptions {
                table,
                zone: &table.zone,
                set: &BTreeMap::new(),
                max_bad_rows: 0,
                has_spare_core: true,
            };
            let mut kept = Ok(());
            read::read(input, options, &mut |rows| {
                kept = keep(&rows.batch);
                if kept.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            kept?;
            spool.into_inner()?.flush()?;
            file.rewind()?;
            spools.push_back((table.name.clone(), StreamReader::try_new_buffered(file, None)?));
        }
        let watermarks = earliest
            .into_iter()
            .rev()
            .scan(END_OF_TIME, |after, own| Some(std::mem::replace(after, own.min(*after))));
        Ok(Self { spools, watermarks: watermarks.collect(), due: None })
    }
}

impl Source for Files {
    fn is_complete(&self) -> bool {
        true
    }
    fn next(&mut self) -> Result<Option<Arrival>> {
        if let Some(watermark) = self.due.take() {
            return Ok(Some(Arrival::Watermark(watermark)));
        }
        while let Some((table, spool)) = self.spools.front_mut() {
            if let Some(rows) = spool.next().transpose()? {
                self.due = self.watermarks.pop();
                return Ok(Some(Arrival::Events { table: table.clone(), rows }));
            }
            self.spools.pop_front();
        }
        Ok(None)
    }
}

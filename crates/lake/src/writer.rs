//! Writes a table's Parquet files.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Date32Type, Field, Int32Type, Int64Type, Schema, SchemaRef, TimestampMicrosecondType,
};
use deltalake_core::kernel::Add;
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::{Map, Value, json};
use shukei_model::{Table, date_of_day};

use crate::data_file::{LAYOUT_TAG, Layout};
use crate::ledger::{Definition, SOURCE_COLUMN};
use crate::{AccountId, Result, Snapshot, table_folder};

// A small account's report decodes whole pages and a row group's dictionaries, so all are small.
const ROW_GROUP_ROWS: usize = 1 << 17;
const PAGE_ROWS: usize = 4096;
const DICTIONARY_BYTES: usize = 32 << 10;

/// The files that one commit will add. Dropped before the commit is tried, it removes them.
pub(crate) struct NewFiles<'a> {
    pub base: &'a Snapshot,
    pub definition: Definition,
    /// The declared columns, then any that were stored but are no longer declared, then the source.
    pub schema: SchemaRef,
    name: uuid::Uuid,
    written: Mutex<Vec<Add>>,
    latest_time: Mutex<Option<i64>>,
    /// How many rows each source gains or loses.
    source_rows: Mutex<BTreeMap<i32, i64>>,
}

impl<'a> NewFiles<'a> {
    /// Unless the commit replaces every row, columns that are no longer declared are carried along.
    pub fn new(base: &'a Snapshot, keeps_rows: bool) -> Self {
        let mut definition = Definition::of(&base.table);
        let stored =
            base.ledger.definition.columns.iter().filter(|_| keeps_rows && !base.files.is_empty());
        definition
            .columns
            .extend(stored.filter(|(name, _)| !base.table.columns.contains_key(name)).cloned());
        let fields = (definition.columns.iter())
            .filter_map(|(name, kind)| {
                Some(Field::new(name, shukei_formats::arrow_type(kind.parse().ok()?), true))
            })
            .chain([Field::new(SOURCE_COLUMN, DataType::Int32, true)]);
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self {
            base,
            definition,
            schema,
            name: uuid::Uuid::new_v4(),
            written: Mutex::default(),
            latest_time: Mutex::default(),
            source_rows: Mutex::default(),
        }
    }

    /// The columns that files are sorted by.
    pub fn order(&self) -> Vec<usize> {
        let table = &self.base.table;
        let names = table.account.as_deref().into_iter().chain(table.range_column());
        names.filter_map(|name| table.columns.get_index_of(name)).collect()
    }

    /// The run of this commit's own rows.
    pub fn run(&self) -> u64 {
        self.base.version.map_or(0, |version| version + 1)
    }

    /// Writes sorted `rows` as file `number` of `run`.
    pub fn write(&self, run: u64, number: usize, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let table = &self.base.table;
        let path = format!("part-{run:06}-{number:05}-{}.parquet", self.name.simple());
        let mut object = self.base.storage.create(&format!("{}/{path}", table_folder(table)))?;
        let options = ArrowWriterOptions::new()
            .with_properties(properties(table, rows))
            .with_skip_arrow_metadata(true);
        // A column that has no nulls in this file says so, and then needs no null map.
        let fields = self.schema.fields().iter().zip(rows.columns());
        let fields = fields
            .map(|(field, column)| field.as_ref().clone().with_nullable(column.null_count() > 0));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let mut writer = ArrowWriter::try_new_with_options(&mut object, schema.clone(), options)?;
        writer.write(&RecordBatch::try_new(schema, rows.columns().to_vec())?)?;
        writer.close()?;
        let layout = layout(table, run, rows);
        let add = Add {
            path,
            size: object.commit()? as i64,
            modification_time: jiff::Timestamp::now().as_millisecond(),
            stats: Some(statistics(table, &layout, rows).to_string()),
            tags: Some(HashMap::from([(
                LAYOUT_TAG.to_owned(),
                Some(serde_json::to_string(&layout)?),
            )])),
            ..Default::default()
        };
        self.written.lock().push(add);
        let times = table
            .time
            .as_ref()
            .filter(|_| run == self.run())
            .and_then(|time| rows[time].as_primitive_opt::<TimestampMicrosecondType>());
        let now = jiff::Timestamp::now().as_microsecond();
        let past = times
            .and_then(|times| times.values().iter().copied().filter(|&time| time <= now).max());
        let mut latest = self.latest_time.lock();
        *latest = past.max(*latest);
        self.count(rows, 1);
        Ok(())
    }

    /// The latest timestamp in this commit's own run. One in the future is a mistake, and says
    /// nothing of how far the data goes.
    pub fn latest_time(&self) -> Option<i64> {
        *self.latest_time.lock()
    }

    /// Notes rows that enter the table (`1`) or leave it with their file (`-1`).
    pub fn count(&self, rows: &RecordBatch, sign: i64) {
        let sources = rows[SOURCE_COLUMN].as_primitive::<Int32Type>();
        let mut counts = BTreeMap::new();
        for same in sources
            .values()
            .chunk_by(|a, b| a == b)
            .filter(|_| sources.null_count() < sources.len())
        {
            *counts.entry(same[0]).or_insert(0) += sign * same.len() as i64;
        }
        let mut totals = self.source_rows.lock();
        counts.into_iter().for_each(|(source, rows)| *totals.entry(source).or_default() += rows);
    }

    /// From here on a commit may name the files, even one that reports an error, so only vacuum
    /// may delete them.
    pub fn release(&self) -> (Vec<Add>, BTreeMap<i32, i64>) {
        (std::mem::take(&mut self.written.lock()), std::mem::take(&mut self.source_rows.lock()))
    }
}

impl Drop for NewFiles<'_> {
    fn drop(&mut self) {
        for add in self.written.get_mut() {
            let _ = self.base.storage.delete(&format!(
                "{}/{}",
                table_folder(&self.base.table),
                add.path
            ));
        }
    }
}

fn properties(table: &Table, rows: &RecordBatch) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_write_batch_size(PAGE_ROWS)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_statistics_enabled(EnabledStatistics::None);
    for sorted in table.account.as_deref().into_iter().chain(table.range_column()) {
        properties =
            properties.set_column_statistics_enabled(sorted.into(), EnabledStatistics::Page);
    }
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let name = || field.name().as_str().into();
        // Dictionary codes are packed bits already: compressing them saves little and costs a
        // tenth of a burst. Long texts do shrink.
        if column.as_string_view_opt().is_some_and(|texts| texts.total_buffer_bytes_used() > 0) {
            properties = properties.set_column_compression(name(), Compression::SNAPPY);
        } else if matches!(
            field.data_type(),
            DataType::Timestamp(..) | DataType::Int64 | DataType::Decimal128(..=18, _)
        ) {
            // For numbers, this is what a dictionary that grows too large gives way to.
            let repeats = !matches!(field.data_type(), DataType::Timestamp(..));
            properties = properties
                .set_column_dictionary_enabled(name(), repeats)
                .set_column_encoding(name(), Encoding::DELTA_BINARY_PACKED);
        }
    }
    properties.build()
}

fn layout(table: &Table, run: u64, rows: &RecordBatch) -> Layout {
    use arrow::compute::{max, max_string_view, min, min_string_view};
    let accounts = table.account.as_ref().map(|name| {
        (AccountId::at(&rows[name], 0), AccountId::at(&rows[name], rows.num_rows() - 1))
    });
    let times =
        table.range_column().and_then(|name| match rows[name].as_primitive_opt::<Date32Type>() {
            Some(days) => Some((min(days)?.into(), max(days)?.into())),
            None => {
                let times = rows[name].as_primitive::<TimestampMicrosecondType>();
                min(times).zip(max(times))
            }
        });
    let timestamps = table
        .time
        .as_ref()
        .and_then(|name| rows[name].as_primitive_opt::<TimestampMicrosecondType>());
    let rounds_within_minutes = timestamps.is_some_and(|times| {
        times.values().iter().all(|time| time.rem_euclid(60_000_000) < 59_999_500)
    });
    let keys = crate::data_file::leading_column(table)
        .filter(|&name| rows[name].null_count() == 0)
        .and_then(|name| {
            let (least, most) = match rows[name].as_string_view_opt() {
                Some(texts) => {
                    let bound = |text: Option<&str>| {
                        Some(AccountId::Text(text.filter(|text| text.len() <= 256)?.into()))
                    };
                    (bound(min_string_view(texts))?, bound(max_string_view(texts))?)
                }
                None => {
                    let ids = rows[name].as_primitive::<Int64Type>();
                    (AccountId::Int(min(ids)?), AccountId::Int(max(ids)?))
                }
            };
            Some((name.to_owned(), least, most))
        });
    Layout { run, accounts, times, keys, rounds_within_minutes }
}

/// What lets other engines skip files.
fn statistics(table: &Table, layout: &Layout, rows: &RecordBatch) -> Value {
    let (mut least, mut most) = (Map::new(), Map::new());
    let mut bound = |name: &str, low: Value, high: Value| {
        least.insert(name.to_owned(), low);
        most.insert(name.to_owned(), high);
    };
    if let Some((name, (low, high))) = table.account.as_ref().zip(layout.accounts.as_ref()) {
        bound(name, json!(low), json!(high));
    }
    if let Some((name, (low, high))) = table.range_column().zip(layout.times) {
        let time = |millisecond| {
            json!(
                jiff::Timestamp::from_millisecond(millisecond)
                    .ok()
                    .map(|time| format!("{time:.3}"))
            )
        };
        match table.has_timestamps() {
            true => bound(name, time(low.div_euclid(1000)), time(high.div_euclid(1000) + 1)),
            false => bound(name, json!(date_of_day(low as i32)), json!(date_of_day(high as i32))),
        }
    }
    let nulls: Map<_, _> = least.keys().map(|name| (name.clone(), json!(0))).collect();
    json!({"numRecords": rows.num_rows(), "minValues": least, "maxValues": most, "nullCount": nulls})
}

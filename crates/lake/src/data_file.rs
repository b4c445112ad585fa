//! One Parquet file of a table, and what is cached about it.

use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use bytes::{Buf, Bytes};
use deltalake_core::kernel::{LogicalFileView, Remove};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
    RowSelectionPolicy,
};
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::reader::{ChunkReader, Length};
use serde::{Deserialize, Serialize};
use shukei_storage::{Object, Storage};

use crate::{AccountId, LakeError, Result};

pub(crate) const LAYOUT_TAG: &str = "shukei.layout";
const BATCH_ROWS: usize = 8192;

/// Where a file stands in its table. Delta's own statistics cut texts and times short, so the
/// exact bounds go in a tag. A file that another tool wrote has none, and may hold anything.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The version that wrote its run.
    pub run: u64,
    pub accounts: Option<(AccountId, AccountId)>,
    /// Days or microseconds, as the time column counts.
    pub times: Option<(i64, i64)>,
    /// The key's first column after the account, with its bounds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<(String, AccountId, AccountId)>,
    /// No timestamp of the time column would move to the next minute if rounded to milliseconds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rounds_within_minutes: bool,
}

/// The first column of the key after the account, if files' bounds on it are recorded.
pub(crate) fn leading_column(table: &shukei_model::Table) -> Option<&str> {
    use shukei_model::ColumnType::{Int, Text};
    let first = table.key.iter().find(|name| Some(*name) != table.account.as_ref())?;
    matches!(table.columns.get(first)?.kind, Int | Text).then_some(first)
}

pub struct DataFile {
    /// Within the table's folder.
    pub(crate) path: String,
    /// Within the storage.
    pub object: String,
    pub size: u64,
    pub rows: u64,
    pub(crate) layout: Layout,
    footer: OnceLock<Footer>,
}

pub(crate) type Stretches = Vec<(AccountId, Range<usize>)>;

pub(crate) struct Footer {
    pub metadata: ArrowReaderMetadata,
    /// For each row group, once it has been read: which rows are whose.
    pub stretches: Vec<OnceLock<Stretches>>,
}

impl DataFile {
    pub(crate) fn of(view: &LogicalFileView, folder: &str) -> Result<Self> {
        if view.deletion_vector_descriptor().is_some() {
            return Err(LakeError::Refused(format!(
                "{folder} has deletion vectors, which Shukei does not read"
            )));
        }
        let tag = view.tags().and_then(|mut tags| tags.remove(LAYOUT_TAG)?);
        Ok(Self {
            path: view.path().into_owned(),
            object: format!("{folder}/{}", view.path()),
            size: view.size() as u64,
            rows: view.num_records().unwrap_or_default() as u64,
            layout: tag.map(|tag| serde_json::from_str(&tag)).transpose()?.unwrap_or_default(),
            footer: OnceLock::new(),
        })
    }

    pub(crate) fn removal(&self, data_change: bool) -> Remove {
        Remove {
            path: self.path.clone(),
            data_change,
            deletion_timestamp: Some(jiff::Timestamp::now().as_millisecond()),
            extended_file_metadata: Some(true),
            partition_values: Some(Default::default()),
            size: Some(self.size as i64),
            ..Default::default()
        }
    }

    /// With its footer known, the file itself is left alone until rows are read.
    pub(crate) fn open<'a>(&'a self, storage: &'a Storage) -> Result<OpenFile<'a>> {
        let bytes = LazyBytes { file: self, storage, opened: OnceLock::new() };
        if self.footer.get().is_none() {
            let _ = self.footer.set(Footer::read(bytes.get()?)?);
        }
        Ok(OpenFile { bytes, footer: self.footer.wait() })
    }
}

impl Footer {
    fn read(bytes: &FileBytes) -> Result<Self> {
        let options = ArrowReaderOptions::new()
            .with_page_index_policy(PageIndexPolicy::Optional)
            .with_skip_arrow_metadata(true);
        let stored = ArrowReaderMetadata::load(bytes, options.clone())?;
        let fields = stored.schema().fields().iter().map(|field| match field.data_type() {
            DataType::Utf8 => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View)),
            _ => field.clone(),
        });
        let options = ArrowReaderOptions::new()
            .with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let metadata = ArrowReaderMetadata::try_new(stored.metadata().clone(), options)?;
        let stretches = metadata.metadata().row_groups().iter().map(|_| OnceLock::new()).collect();
        Ok(Self { metadata, stretches })
    }
}

struct LazyBytes<'a> {
    file: &'a DataFile,
    storage: &'a Storage,
    opened: OnceLock<FileBytes>,
}

impl LazyBytes<'_> {
    fn get(&self) -> Result<&FileBytes> {
        if let Some(opened) = self.opened.get() {
            return Ok(opened);
        }
        let (name, size) = (&self.file.object, self.file.size);
        let object = self.storage.open_immutable(name, size)?;
        Ok(self.opened.get_or_init(|| FileBytes { object, size }))
    }
}

pub(crate) struct OpenFile<'a> {
    bytes: LazyBytes<'a>,
    pub footer: &'a Footer,
}

impl OpenFile<'_> {
    /// Reads `wanted`'s columns, all rows or some of one row group. A column that the file lacks is null.
    pub fn read(
        &self,
        wanted: &SchemaRef,
        part: Option<(usize, RowSelection)>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let stored = self.footer.metadata.schema();
        let present = wanted.fields().iter().filter_map(|field| stored.index_of(field.name()).ok());
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.bytes.get()?.clone(),
            self.footer.metadata.clone(),
        )
        .with_projection(ProjectionMask::roots(self.footer.metadata.parquet_schema(), present))
        .with_row_selection_policy(RowSelectionPolicy::Selectors)
        .with_batch_size(BATCH_ROWS);
        if let Some((row_group, rows)) = part {
            let batch_rows = rows.row_count().clamp(1, BATCH_ROWS);
            reader = reader
                .with_row_groups(vec![row_group])
                .with_row_selection(rows)
                .with_batch_size(batch_rows);
        }
        let wanted = wanted.clone();
        Ok(reader.build()?.map(move |batch| conform(&batch?, &wanted)))
    }
}

fn conform(batch: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch> {
    let columns = wanted.fields().iter().map(|field| match batch.column_by_name(field.name()) {
        Some(column) if column.data_type() == field.data_type() => Ok(column.clone()),
        Some(column) => cast(column, field.data_type()),
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        wanted.clone(),
        columns.collect::<Result<_, _>>()?,
        &options,
    )?)
}

#[derive(Clone)]
struct FileBytes {
    object: Object,
    size: u64,
}

impl Length for FileBytes {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for FileBytes {
    type T = Box<dyn Read + Send>;

    /// Only footers and the page headers of files without a page index are read this way.
    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(Box::new(self.object.read(start..self.size.min(start + (1 << 16)))?.reader()))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.object.read(start..start + length as u64)?)
    }
}

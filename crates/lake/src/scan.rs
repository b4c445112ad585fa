//! Reads some accounts' rows, decoding no others.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;
use shukei_model::{Days, Table, Zone, day_number};

use crate::data_file::{OpenFile, Stretches};
use crate::{AccountId, DataFile, LakeError, Result, Snapshot};

/// The rows that a scan must give. It may give rows of other times too, but never of other accounts.
#[derive(Debug, Clone)]
pub struct Selection {
    /// Sorted. `None` is every account.
    pub accounts: Option<Vec<AccountId>>,
    /// In the units of the table's time column: see [`time_bounds`].
    pub times: RangeInclusive<i64>,
}

/// `days` as the table's time column counts: day numbers, or microseconds.
pub fn time_bounds(table: &Table, days: Days, zone: &Zone) -> RangeInclusive<i64> {
    if days == Days::ALL {
        i64::MIN..=i64::MAX
    } else if table.has_timestamps() {
        zone.start_of(days.from).as_microsecond()..=zone.end_of(days.to).as_microsecond() - 1
    } else {
        day_number(days.from).into()..=day_number(days.to).into()
    }
}

impl Selection {
    pub const ALL: Selection = Selection { accounts: None, times: i64::MIN..=i64::MAX };

    pub fn may_need(&self, file: &DataFile) -> bool {
        file.layout.accounts.as_ref().is_none_or(|(least, most)| self.has_account_in(least, most))
            && file.layout.times.is_none_or(|(least, most)| self.has_time_in(least, most))
    }

    fn has_account_in(&self, least: &AccountId, most: &AccountId) -> bool {
        self.accounts.as_ref().is_none_or(|accounts| {
            accounts
                .get(accounts.partition_point(|account| account < least))
                .is_some_and(|account| account <= most)
        })
    }

    fn has_time_in(&self, least: i64, most: i64) -> bool {
        least <= *self.times.end() && *self.times.start() <= most
    }
}

impl Snapshot {
    /// Calls `each` with stretches of rows that have one account, in the `columns` asked for.
    /// A stretch is in time order unless another tool wrote its file.
    pub fn scan<E: From<LakeError>>(
        &self,
        selection: &Selection,
        columns: &SchemaRef,
        each: impl FnMut(&AccountId, RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan_some(selection, columns, || true, each)
    }

    /// The same, asking before each row group whether to read it. Threads can divide a scan so.
    pub fn scan_some<E: From<LakeError>>(
        &self,
        selection: &Selection,
        columns: &SchemaRef,
        takes_next: impl FnMut() -> bool,
        mut each: impl FnMut(&AccountId, RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan_groups(selection, columns, takes_next, |batch, stretches| {
            stretches
                .iter()
                .try_for_each(|(account, rows)| each(account, batch.slice(rows.start, rows.len())))
        })
    }

    /// Calls `each` with the rows of the files that were written last, up to `most` in all.
    pub fn scan_latest<E: From<LakeError>>(
        &self,
        most: usize,
        mut each: impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut rows = 0;
        for file in self.files.iter().rev() {
            rows += file.rows as usize;
            if rows > most {
                break;
            }
            file.open(&self.storage)?.read(&self.schema, None)?.try_for_each(|rows| each(rows?))?;
        }
        Ok(())
    }

    /// Calls `each` with how many rows of an account a scan will give, in one or more parts.
    pub fn count_rows(
        &self,
        selection: &Selection,
        mut each: impl FnMut(&AccountId, usize),
    ) -> Result<()> {
        for file in self.files.iter().filter(|file| selection.may_need(file)) {
            let file = file.open(&self.storage)?;
            for group in 0..file.footer.stretches.len() {
                self.wanted_rows(&file, group, selection)?
                    .into_iter()
                    .for_each(|(account, rows)| each(account, rows.len()));
            }
        }
        Ok(())
    }

    /// A scan gives no more rows than this. For all accounts, no file is opened to tell.
    pub fn most_rows(&self, selection: &Selection) -> Result<usize> {
        let mut rows = 0;
        if selection.accounts.is_some() {
            self.count_rows(selection, |_, count| rows += count)?;
        } else {
            rows = self
                .files
                .iter()
                .filter(|file| selection.may_need(file))
                .map(|file| file.rows as usize)
                .sum();
        }
        Ok(rows)
    }

    /// The same rows as they are decoded, each batch with its stretches.
    pub fn scan_batches<E: From<LakeError>>(
        &self,
        selection: &Selection,
        columns: &SchemaRef,
        each: impl FnMut(RecordBatch, &[(&AccountId, Range<usize>)]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan_groups(selection, columns, || true, each)
    }

    fn scan_groups<E: From<LakeError>>(
        &self,
        selection: &Selection,
        columns: &SchemaRef,
        mut takes_next: impl FnMut() -> bool,
        mut each: impl FnMut(RecordBatch, &[(&AccountId, Range<usize>)]) -> Result<(), E>,
    ) -> Result<(), E> {
        for file in self.files.iter().filter(|file| selection.may_need(file)) {
            let file = file.open(&self.storage)?;
            for group in (0..file.footer.stretches.len()).filter(|_| takes_next()) {
                let wanted = self.wanted_rows(&file, group, selection)?;
                let Some((_, last)) = wanted.last() else { continue };
                let rows = RowSelection::from_consecutive_ranges(
                    wanted.iter().map(|(_, rows)| rows.clone()),
                    last.end,
                );
                let mut lengths = wanted.iter().map(|(account, rows)| (*account, rows.len()));
                let mut current = lengths.next();
                for batch in file.read(columns, Some((group, rows)))? {
                    let (batch, mut stretches, mut used) = (batch?, Vec::new(), 0);
                    while let Some((account, left)) = current.filter(|_| used < batch.num_rows()) {
                        let taken = left.min(batch.num_rows() - used);
                        stretches.push((account, used..used + taken));
                        used += taken;
                        current = if taken == left {
                            lengths.next()
                        } else {
                            Some((account, left - taken))
                        };
                    }
                    each(batch, &stretches)?;
                }
            }
        }
        Ok(())
    }

    fn wanted_rows<'a>(
        &self,
        file: &OpenFile<'a>,
        group: usize,
        selection: &Selection,
    ) -> Result<Vec<(&'a AccountId, Range<usize>)>> {
        if !self.may_hold_accounts(file, group, selection) {
            return Ok(Vec::new());
        }
        let timely = self.timely_rows(file, group, selection);
        let mut wanted = Vec::new();
        let is_wanted = |account| {
            selection
                .accounts
                .as_ref()
                .is_none_or(|accounts| accounts.binary_search(account).is_ok())
        };
        for (account, rows) in
            self.stretches(file, group)?.iter().filter(|(account, _)| is_wanted(account))
        {
            let pages = &timely[timely.partition_point(|page| page.end <= rows.start)..];
            let pages = pages.iter().take_while(|page| page.start < rows.end);
            wanted.extend(
                pages.map(|page| (account, page.start.max(rows.start)..page.end.min(rows.end))),
            );
        }
        Ok(wanted)
    }

    fn may_hold_accounts(&self, file: &OpenFile, group: usize, selection: &Selection) -> bool {
        let stored = &file.footer.metadata;
        let column =
            self.table.account.as_ref().and_then(|name| stored.schema().index_of(name).ok());
        let text =
            |bytes: &[u8]| std::str::from_utf8(bytes).ok().map(|text| AccountId::Text(text.into()));
        let bounds = column.and_then(|column| {
            match stored.metadata().row_group(group).column(column).statistics()? {
                Statistics::Int64(ids) => {
                    Some((AccountId::Int(*ids.min_opt()?), AccountId::Int(*ids.max_opt()?)))
                }
                other => Some((text(other.min_bytes_opt()?)?, text(other.max_bytes_opt()?)?)),
            }
        });
        bounds.is_none_or(|(least, most)| selection.has_account_in(&least, &most))
    }

    /// The rows of the pages that may hold a selected time, with neighbours merged.
    fn timely_rows(
        &self,
        file: &OpenFile,
        group: usize,
        selection: &Selection,
    ) -> Vec<Range<usize>> {
        let stored = file.footer.metadata.metadata();
        let rows = stored.row_group(group).num_rows() as usize;
        let index = self.table.range_column().and_then(|name| {
            let column = file.footer.metadata.schema().index_of(name).ok()?;
            let index = stored.page_index()?;
            Some((
                index.column_index(group, column)?,
                index.offset_index(group, column)?.page_locations(),
            ))
        });
        let Some((bounds, pages)) = index else { return Vec::from([0..rows; 1]) };
        let mut timely: Vec<Range<usize>> = Vec::new();
        for (page, location) in pages.iter().enumerate() {
            let times = match bounds {
                ColumnIndexMetaData::INT32(days) => days
                    .min_value(page)
                    .zip(days.max_value(page))
                    .map(|(a, b)| ((*a).into(), (*b).into())),
                ColumnIndexMetaData::INT64(times) => {
                    times.min_value(page).copied().zip(times.max_value(page).copied())
                }
                _ => None,
            };
            if times.is_none_or(|(least, most)| selection.has_time_in(least, most)) {
                let start = location.first_row_index as usize;
                let end = pages.get(page + 1).map_or(rows, |next| next.first_row_index as usize);
                match timely.last_mut().filter(|last| last.end == start) {
                    Some(last) => last.end = end,
                    None => timely.push(start..end),
                }
            }
        }
        timely
    }

    fn stretches<'a>(&self, file: &OpenFile<'a>, group: usize) -> Result<&'a Stretches> {
        let cached = &file.footer.stretches[group];
        if let Some(stretches) = cached.get() {
            return Ok(stretches);
        }
        let rows = file.footer.metadata.metadata().row_group(group).num_rows() as usize;
        let Some(account) = &self.table.account else {
            return Ok(cached.get_or_init(|| AccountId::stretches(None, rows)));
        };
        let column = Arc::new(self.schema.project(&[self.schema.index_of(account)?])?);
        let all = RowSelection::from_consecutive_ranges(std::iter::once(0..rows), rows);
        let mut stretches = Stretches::new();
        for batch in file.read(&column, Some((group, all)))? {
            let (batch, start) = (batch?, stretches.last().map_or(0, |(_, rows)| rows.end));
            for (account, rows) in AccountId::stretches(Some(batch.column(0)), batch.num_rows()) {
                match stretches.last_mut().filter(|(last, _)| *last == account) {
                    Some((_, last)) => last.end = start + rows.end,
                    None => stretches.push((account, start + rows.start..start + rows.end)),
                }
            }
        }
        Ok(cached.get_or_init(|| stretches))
    }
}

//! Which of a table's rows are wanted, and where in its files they lie.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;
use shukei_model::{Days, Table, Zone, day_number};

use crate::data_file::{OpenFile, Stretches};
use crate::{AccountId, DataFile, Result, Snapshot};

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

    /// It has under half of the times that the file spans.
    pub(crate) fn is_small_part_of(&self, file: &DataFile) -> bool {
        file.layout.times.is_some_and(|(least, most)| {
            let shared = least.max(*self.times.start()).abs_diff(most.min(*self.times.end()));
            shared < least.abs_diff(most) / 2
        })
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

/// Neighbouring rows of one account.
pub(crate) type Stretch<'a> = (&'a AccountId, Range<usize>);

impl Snapshot {
    pub(crate) fn wanted_rows<'a>(
        &self,
        file: &OpenFile<'a>,
        group: usize,
        selection: &Selection,
    ) -> Result<Vec<Stretch<'a>>> {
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

    /// Decodes the time column alone, so that the others can skip most of each page.
    pub(crate) fn with_selected_times<'a>(
        &self,
        file: &OpenFile,
        group: usize,
        Selection { times: selected, .. }: &Selection,
        wanted: Vec<Stretch<'a>>,
    ) -> Result<Vec<Stretch<'a>>> {
        let Some((name, rows)) = self.table.range_column().zip(row_selection(&wanted)) else {
            return Ok(wanted);
        };
        let column = Arc::new(self.schema.project(&[self.schema.index_of(name)?])?);
        let mut are_selected = BooleanBufferBuilder::new(rows.row_count());
        for batch in file.read(&column, Some((group, rows)))? {
            let times = batch?.remove_column(0);
            are_selected.append_buffer(&match times.as_primitive_opt::<Date32Type>() {
                Some(days) => within(days.values(), selected),
                None => within(times.as_primitive::<TimestampMicrosecondType>().values(), selected),
            });
        }
        let (are_selected, mut seen, mut fewer) = (are_selected.finish(), 0, Vec::new());
        for (account, rows) in wanted {
            let own = are_selected.slice(seen, rows.len());
            fewer.extend(
                own.set_slices().map(|(from, to)| (account, rows.start + from..rows.start + to)),
            );
            seen += rows.len();
        }
        Ok(fewer)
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

pub(crate) fn row_selection(wanted: &[Stretch]) -> Option<RowSelection> {
    let end = wanted.last()?.1.end;
    Some(RowSelection::from_consecutive_ranges(wanted.iter().map(|(_, rows)| rows.clone()), end))
}

fn within<T: Copy + Into<i64>>(times: &[T], bounds: &RangeInclusive<i64>) -> BooleanBuffer {
    let (first, last) = (*bounds.start(), *bounds.end());
    BooleanBuffer::collect_bool(times.len(), |row| (first..=last).contains(&times[row].into()))
}

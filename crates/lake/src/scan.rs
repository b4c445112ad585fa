//! Reads some accounts' rows, decoding no others.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::selection::{Stretch, row_selection};
use crate::{AccountId, LakeError, Result, Selection, Snapshot};

/// How closely a scan keeps to the selected times.
#[derive(Clone, Copy, PartialEq)]
enum Precision {
    /// As the pages' statistics allow, which [`Snapshot::count_rows`] can foretell.
    Pages,
    /// Row by row, in files that are mostly of other times.
    Rows,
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
        self.scan_groups((selection, Precision::Pages), columns, || true, by_stretch(each))
    }

    /// The same, asking before each row group whether to read it. Threads can divide a scan so.
    /// It may leave out more rows of other times than [`Self::count_rows`] does.
    pub fn scan_some<E: From<LakeError>>(
        &self,
        selection: &Selection,
        columns: &SchemaRef,
        takes_next: impl FnMut() -> bool,
        each: impl FnMut(&AccountId, RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan_groups((selection, Precision::Rows), columns, takes_next, by_stretch(each))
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
        each: impl FnMut(RecordBatch, &[Stretch]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan_groups((selection, Precision::Pages), columns, || true, each)
    }

    fn scan_groups<E: From<LakeError>>(
        &self,
        (selection, precision): (&Selection, Precision),
        columns: &SchemaRef,
        mut takes_next: impl FnMut() -> bool,
        mut each: impl FnMut(RecordBatch, &[Stretch]) -> Result<(), E>,
    ) -> Result<(), E> {
        for file in self.files.iter().filter(|file| selection.may_need(file)) {
            let tests_rows = precision == Precision::Rows && selection.is_small_part_of(file);
            let file = file.open(&self.storage)?;
            for group in (0..file.footer.stretches.len()).filter(|_| takes_next()) {
                let mut wanted = self.wanted_rows(&file, group, selection)?;
                if tests_rows {
                    wanted = self.with_selected_times(&file, group, selection, wanted)?;
                }
                let Some(rows) = row_selection(&wanted) else { continue };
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
}

fn by_stretch<E>(
    mut each: impl FnMut(&AccountId, RecordBatch) -> Result<(), E>,
) -> impl FnMut(RecordBatch, &[Stretch]) -> Result<(), E> {
    move |batch, stretches| {
        stretches
            .iter()
            .try_for_each(|(account, rows)| each(account, batch.slice(rows.start, rows.len())))
    }
}

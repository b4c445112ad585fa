//! Leaves one row for each key.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, partition, take_record_batch};
use arrow::datatypes::{Int32Type, Int64Type};
use shukei_model::{LoadMode, Table};

use super::admission::Admission;
use super::{DELETION, LINE_COLUMN};
use crate::ledger::SOURCE_COLUMN;
use crate::{LakeError, Result};

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Tally {
    pub new_kept: u64,
    pub new_dropped: u64,
    pub stored_dropped: u64,
    /// New rows that took the place of a stored row just like them.
    pub unchanged: u64,
}

/// The key's columns, starting with those that files are ordered by.
pub(super) fn sort_key(table: &Table, names: &[&str], file_order: &[usize]) -> Vec<usize> {
    let mut key: Vec<usize> =
        names.iter().copied().filter_map(|name| table.columns.get_index_of(name)).collect();
    key.sort_by_key(|column| {
        file_order.iter().position(|ordered| ordered == column).unwrap_or(usize::MAX)
    });
    key
}

/// `rows` are sorted by `key`, and hold new rows and the stored rows that they may collide with.
pub(super) fn one_row_a_key(
    rows: &RecordBatch,
    key: &[usize],
    table: &Table,
    admission: &Admission,
) -> Result<(RecordBatch, Tally)> {
    let nulls_are_oldest = SortOptions { descending: false, nulls_first: true };
    let comparator = |column: &ArrayRef| make_comparator(column, column, nulls_are_oldest);
    let values = rows.columns()[..table.columns.len()]
        .iter()
        .map(comparator)
        .collect::<Result<Vec<_>, _>>()?;
    let newest = table.newest.as_ref().and_then(|name| table.columns.get_index_of(name));
    let age = |a: usize, b: usize| newest.map_or(Ordering::Equal, |column| values[column](a, b));
    let same = |a: usize, b: usize| values.iter().all(|compare| compare(a, b).is_eq());
    let lines = rows[LINE_COLUMN].as_primitive::<Int64Type>();
    let is_new = |row: &usize| lines.is_valid(*row);
    let overwrites = newest.is_some() || !matches!(admission.mode, None | Some(LoadMode::Append));
    let clash = |a, b| clash(rows, key, table, admission, [a, b]);

    let (mut kept, mut tally) = (Vec::new(), Tally::default());
    let key_columns: Vec<ArrayRef> =
        key.iter().map(|&column| rows.column(column).clone()).collect();
    for group in partition(&key_columns)?.ranges() {
        let (new, stored) =
            (group.clone().filter(is_new), group.clone().filter(|row| !is_new(row)));
        if new.clone().any(|row| lines.value(row) == DELETION as i64) {
            tally.stored_dropped += stored.count() as u64;
            continue;
        }
        let best_new = new.clone().max_by(|&a, &b| age(a, b));
        if let Some(best) = best_new
            && let Some(rival) =
                new.clone().find(|&row| row != best && age(row, best).is_eq() && !same(row, best))
        {
            return Err(clash(rival, best));
        }
        let best_stored = stored.clone().max_by(|&a, &b| age(a, b));
        if let Some(best) = best_stored
            && let Some(rival) = stored.clone().find(|&row| row != best && age(row, best).is_eq())
        {
            return Err(clash(rival, best));
        }
        let winner = match (best_new, best_stored) {
            (Some(new), Some(stored)) if age(new, stored).is_lt() => stored,
            (Some(new), Some(_)) if overwrites => new,
            (Some(new), Some(stored)) if !same(new, stored) => return Err(clash(new, stored)),
            (new, stored) => stored.or(new).unwrap_or(group.start),
        };
        kept.push(winner as u32);
        let won = u64::from(is_new(&winner));
        tally.new_kept += won;
        tally.unchanged += won * u64::from(best_stored.is_some_and(|stored| same(winner, stored)));
        tally.new_dropped += new.count() as u64 - won;
        tally.stored_dropped += stored.count() as u64 - (1 - won);
    }
    let all_kept = kept.len() == rows.num_rows();
    Ok((
        if all_kept { rows.clone() } else { take_record_batch(rows, &UInt32Array::from(kept))? },
        tally,
    ))
}

fn clash(
    rows: &RecordBatch,
    key: &[usize],
    table: &Table,
    admission: &Admission,
    pair: [usize; 2],
) -> LakeError {
    let [one, other] = pair.map(|row| {
        let (sources, lines) = (
            rows[SOURCE_COLUMN].as_primitive::<Int32Type>(),
            rows[LINE_COLUMN].as_primitive::<Int64Type>(),
        );
        lines.is_valid(row).then(|| {
            let unit = if sources.value(row) == 0 { "row" } else { "line" };
            format!("{}, {unit} {}", admission.name_of(sources.value(row)), lines.value(row))
        })
    });
    let columns: Vec<ArrayRef> =
        key.iter().map(|&column| rows.column(column).slice(pair[0], 1)).collect();
    let texts = shukei_formats::write::cell_texts(&columns).unwrap_or_default().concat();
    let parts = key
        .iter()
        .zip(texts)
        .map(|(&column, text)| format!("{} = {text}", rows.schema_ref().field(column).name()));
    let key = parts.collect::<Vec<_>>().join(", ");
    let widen = match &table.newest {
        Some(newest) => format!("they have the same `{newest}` too, so add the column that tells them apart to `key`"),
        None => "add the column that tells them apart to `key`, or name the column that dates a version as `newest`".to_owned(),
    };
    LakeError::Refused(match (one, other) {
        (Some(one), Some(other)) => {
            format!("{one} and {other} have the same key ({key}) but different values; {widen}")
        }
        (Some(one), None) => format!(
            "{one} has the key ({key}) of a stored row but different values; load with `upsert` to replace it"
        ),
        _ => format!("two stored rows of `{}` have the key ({key}); {widen}", table.name),
    })
}

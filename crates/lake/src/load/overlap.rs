//! Two files of one load that hold the same day are either parts of one export, whose rows all
//! count, or two exports of that day, of which only the later does. Parts never share a row's
//! identity (its ids, names and time), and exports of the same day nearly always do.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Int32Type;
use arrow::row::{RowConverter, SortField};
use foldhash::{HashMap, HashMapExt};
use parking_lot::Mutex;
use shukei_model::{ColumnType, LoadMode};

use super::Load;
use super::admission::Admission;
use super::slots::{Slots, each_stretch};
use crate::ledger::SOURCE_COLUMN;
use crate::{LakeError, Result};

pub(super) struct Overlaps<'a> {
    load: &'a Load<'a>,
    admission: &'a Admission<'a>,
    /// Of each admitted file.
    slots: &'a [Slots],
    active: bool,
    pairs: Mutex<BTreeMap<(i32, i32), Evidence>>,
}

#[derive(Default, Clone, Copy)]
struct Evidence {
    /// Rows that could have had a twin in the other file.
    chances: usize,
    twins: usize,
}

/// The days that each source gives up, and the pairs of files by name.
type Superseded = (BTreeMap<i32, Slots>, Vec<(String, String)>);

impl<'a> Overlaps<'a> {
    pub fn new(load: &'a Load, admission: &'a Admission, slots: &'a [Slots], wanted: bool) -> Self {
        let replaces =
            matches!(admission.mode, Some(LoadMode::ReplaceDays | LoadMode::ReplacePeriods));
        Self {
            load,
            admission,
            slots,
            active: wanted && replaces && slots.len() > 1,
            pairs: Mutex::default(),
        }
    }

    /// Looks at sorted rows.
    pub fn observe(&self, rows: &RecordBatch) -> Result<()> {
        /// A few hundred rows of a day tell as much as a million do.
        const SAMPLE_ROWS: usize = 200_000;
        if !self.active {
            return Ok(());
        }
        let sources = rows[SOURCE_COLUMN].as_primitive::<Int32Type>().values();
        let (mut shared, mut sampled) = (Vec::new(), 0);
        each_stretch(rows, self.load.table, self.load.zone, |_, _, rows| {
            if sampled < SAMPLE_ROWS
                && sources[rows.clone()].iter().any(|&source| source != sources[rows.start])
            {
                sampled += rows.len();
                shared.push(rows);
            }
        });
        let identifies = |name: &str, kind| match kind {
            ColumnType::Int => name.ends_with("id"),
            kind => !matches!(kind, ColumnType::Decimal(_) | ColumnType::Float),
        };
        let columns =
            self.load.table.columns.iter().filter(|(name, column)| identifies(name, column.kind));
        let identity: Vec<&ArrayRef> = columns.map(|(name, _)| &rows[name]).collect();
        let converter = RowConverter::new(
            identity.iter().map(|column| SortField::new(column.data_type().clone())).collect(),
        )?;
        for stretch in shared {
            let columns: Vec<_> =
                identity.iter().map(|column| column.slice(stretch.start, stretch.len())).collect();
            let identities = converter.convert_columns(&columns)?;
            let (mut holders, mut counts) =
                (HashMap::<_, Vec<i32>>::new(), BTreeMap::<i32, usize>::new());
            let mut pairs = self.pairs.lock();
            for (identity, &source) in identities.iter().zip(&sources[stretch]) {
                let holders = holders.entry(identity).or_default();
                if !holders.contains(&source) {
                    holders.iter().for_each(|&other| {
                        pairs.entry((other.min(source), other.max(source))).or_default().twins += 1
                    });
                    holders.push(source);
                    *counts.entry(source).or_default() += 1;
                }
            }
            for (&one, &rows) in &counts {
                for (&other, &other_rows) in counts.range(one + 1..) {
                    pairs.entry((one, other)).or_default().chances += rows.min(other_rows);
                }
            }
        }
        Ok(())
    }

    /// The export that reaches further in time is the later one.
    pub fn verdict(self) -> Result<Option<Superseded>> {
        let slots_of = |source: i32| &self.slots[(source - self.admission.files[0].id) as usize];
        let reach = |source| slots_of(source).extent().map(|(_, last)| last);
        let (mut superseded, mut names) = (BTreeMap::<i32, Slots>::new(), Vec::new());
        for (&(one, other), _) in
            self.pairs.lock().iter().filter(|(_, evidence)| evidence.twins * 2 >= evidence.chances)
        {
            let (older, newer) =
                if reach(one) < reach(other) { (one, other) } else { (other, one) };
            let (older_name, newer_name) =
                (self.admission.name_of(older), self.admission.name_of(newer));
            if reach(older) == reach(newer) {
                return Err(LakeError::Refused(format!(
                    "{newer_name} and {older_name} look like two exports of the same days, which would count twice. \
                     Load them one after the other, the newer last; or pass `--parts` if they are parts of one export"
                )));
            }
            let given_up = superseded.entry(older).or_default();
            *given_up = Slots::union([&*given_up, slots_of(newer)]);
            names.push((older_name.to_owned(), newer_name.to_owned()));
        }
        Ok((!names.is_empty()).then_some((superseded, names)))
    }
}

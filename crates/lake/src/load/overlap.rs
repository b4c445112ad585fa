//! Two files of one load that hold the same day are either parts of one export, whose rows all
//! count, or two exports of that day, of which only the later does. Parts do not share rows'
//! identities (their ids, names and times), and a later export has all those of an earlier one.
//! Anything in between is refused.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Int32Type;
use arrow::row::{RowConverter, SortField};
use foldhash::{HashMap, HashMapExt};
use parking_lot::Mutex;
use shukei_model::{ColumnType, LoadMode};

use super::Load;
use super::admission::Admission;
use crate::ledger::SOURCE_COLUMN;
use crate::slots::{Slots, each_stretch};
use crate::{LakeError, Result};

/// Of each partition. That many rows tell as much as a million do.
const SAMPLE_ROWS: usize = 200_000;
/// Parts of a log may share one identity in this many by chance.
const CHANCE: usize = 50;

pub(super) struct Overlaps<'a> {
    load: &'a Load<'a>,
    admission: &'a Admission<'a>,
    /// Of each admitted file.
    slots: &'a [Slots],
    active: bool,
    pairs: Mutex<BTreeMap<[i32; 2], Evidence>>,
}

/// On the days that two files share.
#[derive(Default, Clone, Copy)]
struct Evidence {
    /// How many identities each has.
    identities: [usize; 2],
    /// How many both have.
    twins: usize,
}

#[derive(Default)]
pub(super) struct Verdict {
    /// By source, the days that it gives up.
    pub given_up: BTreeMap<i32, Slots>,
    /// The names of each older export and the newer one.
    pub superseded: Vec<(String, String)>,
    pub has_parts: bool,
}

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
        let columns = self.load.table.columns.iter().filter(|(name, column)| {
            !matches!(column.kind, ColumnType::Decimal(..) | ColumnType::Float)
                && !self.load.options.figures.contains(*name)
        });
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
                        pairs.entry([other.min(source), other.max(source)]).or_default().twins += 1
                    });
                    holders.push(source);
                    *counts.entry(source).or_default() += 1;
                }
            }
            for (&one, &own) in &counts {
                for (&other, &others) in counts.range(one + 1..) {
                    let [first, second] = &mut pairs.entry([one, other]).or_default().identities;
                    (*first, *second) = (*first + own, *second + others);
                }
            }
        }
        Ok(())
    }

    /// The export that reaches further in time is the later one.
    pub fn verdict(self) -> Result<Verdict> {
        let slots_of = |source: i32| &self.slots[(source - self.admission.files[0].id) as usize];
        let reach = |source| slots_of(source).extent().map(|(_, last)| last);
        let mut verdict = Verdict::default();
        for (&pair, Evidence { identities, twins }) in self.pairs.lock().iter() {
            if twins * CHANCE < identities[0].min(identities[1]) {
                verdict.has_parts = true;
                continue;
            }
            let earlier = usize::from(reach(pair[1]) < reach(pair[0]));
            let (older, newer) = (pair[earlier], pair[1 - earlier]);
            let (older_name, newer_name) =
                (self.admission.name_of(older), self.admission.name_of(newer));
            if reach(older) == reach(newer) || *twins < identities[earlier] {
                return Err(LakeError::Refused(format!(
                    "{older_name} and {newer_name} may be two exports of the same days, which would count twice. \
                     Load them one after the other, the newer last; or pass `--parts` if the rows of both count"
                )));
            }
            let given_up = verdict.given_up.entry(older).or_default();
            *given_up = Slots::union([&*given_up, slots_of(newer)]);
            verdict.superseded.push((older_name.to_owned(), newer_name.to_owned()));
        }
        Ok(verdict)
    }
}

//! What a load does to the rows that are already stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{Int32Type, SchemaRef};
use rayon::prelude::*;
use shukei_columns::sorter::{SortKey, Sorter, sort};
use shukei_model::LoadMode;

use super::Load;
use super::admission::Admission;
use super::new_keys::{Held, NewKeys};
use crate::ledger::SOURCE_COLUMN;
use crate::slots::{Slots, Span, days_of, each_stretch};
use crate::writer::NewFiles;
use crate::{AccountId, DataFile, LakeError, Result, Selection};

#[derive(Default)]
pub(super) struct Displaced {
    /// They leave the table. Their rows that stay have been written again, or given to the sorter.
    pub files: Vec<Arc<DataFile>>,
    pub rows: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fate {
    Stays,
    /// A new row may have its key, so it joins the new rows in the sorter.
    Contested,
    Goes,
}

struct Judge<'a> {
    load: &'a Load<'a>,
    admission: &'a Admission<'a>,
    slots: &'a Slots,
    /// The key is new, so every stored row must be checked against the others.
    rekeying: bool,
    time_in_key: bool,
    /// Days that are replaced for every account.
    whole_days: BTreeSet<i32>,
    keys: &'a NewKeys<'a>,
    held_keys: Option<Held>,
}

pub(super) fn stored_rows(
    added: &NewFiles,
    load: &Load,
    admission: &Admission,
    (slots, keys): (&Slots, &NewKeys),
    staged_schema: &SchemaRef,
    sorter: &Sorter,
) -> Result<Displaced> {
    let (base, table) = (added.base, load.table);
    let rekeying = !table.key.is_empty() && !base.ledger.definition.proves_key_of(table);
    let judge = Judge {
        load,
        admission,
        slots,
        rekeying,
        keys,
        held_keys: keys.finish().filter(|_| !rekeying),
        whole_days: admission
            .day
            .into_iter()
            .flat_map(|day| slots.first_days().into_iter().chain([day]))
            .collect(),
        time_in_key: table.range_column().is_some_and(|time| table.full_key().contains(&time)),
    };
    for (account, spans) in slots.0.iter().filter(|_| judge.minds_periods()) {
        spans.iter().try_for_each(|&span| judge.check_period(account, span))?;
    }
    if admission.mode == Some(LoadMode::Replace) {
        return Ok(Displaced { files: base.files.clone(), rows: base.rows() });
    }
    let Some(selection) = judge.affected_rows() else { return Ok(Displaced::default()) };
    let deciding = [
        table.account.as_deref(),
        table.range_column(),
        table.period.as_ref().map(|period| &*period.end),
        Some(SOURCE_COLUMN),
    ];
    let deciding = deciding.into_iter().flatten().chain(table.full_key());
    let deciding: BTreeSet<usize> =
        deciding.filter_map(|name| added.schema.index_of(name).ok()).collect();
    let deciding = Vec::from_iter(deciding);
    let deciding = Arc::new(added.schema.project(&deciding)?);

    let rework = |(number, file): (usize, &Arc<DataFile>)| -> Result<Option<(Arc<DataFile>, u64)>> {
        let open = file.open(&base.storage)?;
        let fates = open
            .read(&deciding, None)?
            .map(|rows| judge.fates(&rows?))
            .collect::<Result<Vec<_>>>()?;
        if fates.iter().flatten().all(|&fate| fate == Fate::Stays) {
            return Ok(None);
        }
        let going = fates.iter().flatten().filter(|&&fate| fate == Fate::Goes).count();
        let all_go = going == fates.iter().map(Vec::len).sum::<usize>();
        if all_go {
            let sources = Arc::new(added.schema.project(&[added.schema.index_of(SOURCE_COLUMN)?])?);
            open.read(&sources, None)?.try_for_each(|rows| rows.map(|it| added.count(&it, -1)))?;
            return Ok(Some((file.clone(), going as u64)));
        }
        // Rows that stay keep their run, so that restating recent days never makes one run grow.
        let (mut staying, mut feed) =
            (Vec::new(), sorter.feed(usize::MAX - base.files.len() + number, |_| {}));
        for (rows, fates) in open.read(staged_schema, None)?.zip(&fates) {
            let rows = rows?;
            added.count(&rows, -1);
            let with = |wanted| {
                let chosen = BooleanBuffer::collect_bool(fates.len(), |row| fates[row] == wanted);
                filter_record_batch(&rows, &chosen.into())
            };
            staying.push(
                with(Fate::Stays)?
                    .project(&(0..added.schema.fields().len()).collect::<Vec<_>>())?,
            );
            feed.push(with(Fate::Contested)?)?;
        }
        feed.flush()?;
        let mut staying = concat_batches(&added.schema, &staying)?;
        if file.layout.accounts.is_none() {
            staying = sort(&added.schema, vec![staying], &SortKey::ascending(&added.order()))?;
        }
        added.write(file.layout.run, number, &staying)?;
        Ok(Some((file.clone(), going as u64)))
    };
    let candidates = base
        .files
        .par_iter()
        .enumerate()
        .filter(|(_, file)| selection.may_need(file) && judge.may_affect(file));
    let (files, gone): (Vec<_>, Vec<u64>) =
        candidates.map(rework).collect::<Result<Vec<_>>>()?.into_iter().flatten().unzip();
    Ok(Displaced { files, rows: gone.iter().sum() })
}

impl Judge<'_> {
    fn minds_periods(&self) -> bool {
        self.load.table.period.is_some()
            && matches!(self.admission.mode, None | Some(LoadMode::ReplacePeriods))
    }

    /// Neither a stored row's account nor its time says that its key is safe.
    fn meets_every_key(&self) -> bool {
        self.rekeying || self.admission.key_spans_accounts
    }

    /// With no mode, only what cannot be a restatement is appended.
    fn refuses_restatements(&self) -> bool {
        let table = self.load.table;
        let vouched_for = self.admission.appends_changes && table.range_column().is_none();
        self.admission.mode.is_none() && !table.has_timestamps() && !vouched_for
    }

    /// Where only keys decide, a file that has none of the new ones is not even opened.
    fn may_affect(&self, file: &DataFile) -> bool {
        let by_key_alone = matches!(self.admission.mode, Some(LoadMode::Upsert | LoadMode::Append))
            && self.admission.replaced_sources.is_empty();
        self.held_keys
            .as_ref()
            .filter(|_| by_key_alone)
            .is_none_or(|held| self.keys.may_be_in(held, file))
    }

    fn affected_rows(&self) -> Option<Selection> {
        let table = self.load.table;
        let in_slots = self.slots.selection(table, self.load.zone);
        if self.meets_every_key() || !self.admission.replaced_sources.is_empty() {
            Some(Selection::ALL)
        } else if let Some((&first, &last)) = self.whole_days.first().zip(self.whole_days.last()) {
            let times = crate::time_bounds(table, days_of((first, last)), self.load.zone);
            Some(if table.key.is_empty() || self.time_in_key {
                Selection { accounts: None, times }
            } else {
                Selection::ALL
            })
        } else if !table.key.is_empty() && !self.time_in_key {
            Some(Selection { times: Selection::ALL.times, ..in_slots })
        } else {
            let replaces = matches!(
                self.admission.mode,
                Some(LoadMode::ReplaceDays | LoadMode::ReplacePeriods)
            );
            (replaces || !table.key.is_empty() || self.refuses_restatements()).then_some(in_slots)
        }
    }

    fn fates(&self, rows: &RecordBatch) -> Result<Vec<Fate>> {
        let mut fates = vec![Fate::Stays; rows.num_rows()];
        if !self.admission.replaced_sources.is_empty() {
            let sources = rows[SOURCE_COLUMN].as_primitive::<Int32Type>();
            if sources.null_count() > 0 {
                let why = "another tool rewrote the table, so its rows can no longer be traced to their files; use `--mode replace`";
                return Err(LakeError::Refused(why.to_owned()));
            }
            let replaced = fates
                .iter_mut()
                .zip(sources.values())
                .filter(|(_, id)| self.admission.replaced_sources.contains(id));
            replaced.for_each(|(fate, _)| *fate = Fate::Goes);
        }
        let mut verdict = Ok(());
        each_stretch(rows, self.load.table, self.load.zone, |account, span, rows| {
            let mut standing =
                fates[rows].iter_mut().filter(|fate| **fate != Fate::Goes).peekable();
            if verdict.is_ok() && standing.peek().is_some() {
                verdict =
                    self.fate(account, span).map(|fate| standing.for_each(|slot| *slot = fate));
            }
        });
        if let Some(held) = self.held_keys.as_ref().filter(|_| fates.contains(&Fate::Contested)) {
            let spared = fates
                .iter_mut()
                .zip(self.keys.may_hold(held, rows)?)
                .filter(|(fate, is_new)| **fate == Fate::Contested && !is_new);
            spared.for_each(|(fate, _)| *fate = Fate::Stays);
        }
        verdict.map(|()| fates)
    }

    fn fate(&self, account: &AccountId, span: Span) -> Result<Fate> {
        if self.minds_periods() {
            self.check_period(account, span)?;
        }
        let restated = self.slots.contains(account, span) || self.whole_days.contains(&span.0);
        if restated && self.refuses_restatements() {
            return Err(self.restatement(account, span));
        }
        let may_share_key = restated || (!self.time_in_key && self.slots.0.contains_key(account));
        Ok(match self.admission.mode {
            Some(LoadMode::ReplaceDays | LoadMode::ReplacePeriods) if restated => Fate::Goes,
            _ if self.meets_every_key() || (may_share_key && !self.load.table.key.is_empty()) => {
                Fate::Contested
            }
            _ => Fate::Stays,
        })
    }

    fn check_period(&self, account: &AccountId, span: Span) -> Result<()> {
        let Some(other) = self.slots.cutting(account, span) else { return Ok(()) };
        Err(LakeError::Refused(format!(
            "the period {} overlaps the period {}{} without being the same, so some days would count twice; export \
             periods that do not overlap, export by day, or start again with `--mode replace`",
            days_of(other),
            days_of(span),
            of_account(account),
        )))
    }

    fn restatement(&self, account: &AccountId, span: Span) -> LakeError {
        let table = self.load.table;
        let when =
            table.range_column().map(|_| format!(" for {}", days_of(span))).unwrap_or_default();
        LakeError::Refused(format!(
            "`{}` already has rows{when}{}, so these may restate them. Set the table's `load`, or pass `--mode`: append \
             (they are more rows), upsert (they replace rows with their key), replace_days, replace_periods or replace",
            table.name,
            of_account(account),
        ))
    }
}

fn of_account(account: &AccountId) -> String {
    if *account == AccountId::Nobody { String::new() } else { format!(" of account {account}") }
}

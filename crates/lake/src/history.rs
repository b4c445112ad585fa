//! `history: true`: every version of each key, in a table of its own that only grows.
//!
//! It is derived from the table's commits, and its ledger says how far it has got. So a crash
//! between the two commits loses nothing: the next write, or upkeep, catches up.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, TimestampMicrosecondArray, UInt32Array,
    make_comparator,
};
use arrow::compute::{partition, take_record_batch};
use arrow::datatypes::{DataType, Date32Type, Field, Schema, SchemaRef, TimestampMicrosecondType};
use jiff::Timestamp;
use parking_lot::Mutex;
use shukei_columns::sorter::{Budget, SortKey, Sorter};
use shukei_model::{ColumnType, LoadMode, Table, date_of_day};
use shukei_storage::Storage;

use crate::load::{Push, Write};
use crate::{DataFile, Lake, LakeError, Result, Snapshot};

/// The history's note of the last version that it holds.
const RECORDED: &str = "recorded";
/// Marks a row of the later of two versions.
const IS_NEW: &str = "_shukei_is_new";

impl Lake {
    /// Refuses rows that the table's history could not take after them.
    pub(crate) fn check_history_fits(&self, table: &Table) -> Result<()> {
        let Some(history) = table.history_table().map(Arc::new) else { return Ok(()) };
        let stored = self.stored(&history)?;
        match stored.ledger.definition.conflict_with(&history).filter(|_| !stored.files.is_empty())
        {
            Some(why) => Err(LakeError::Refused(format!(
                "in the history of `{}`, {why}; keep the column as it was, or use a new table",
                table.name
            ))),
            None => Ok(()),
        }
    }

    /// Brings the table's history up to date, if it has one.
    pub fn record_history(&self, table: &Arc<Table>) -> Result<()> {
        let Some(history) = table.history_table().map(Arc::new) else { return Ok(()) };
        let recorded_in =
            |history: &Snapshot| history.note(RECORDED).and_then(serde_json::Value::as_u64);
        let next_changes = |base: &Snapshot, push: Push| {
            let latest = self.snapshot(table)?;
            let step = match recorded_in(base) {
                recorded if recorded >= latest.version => return Ok(Vec::new()),
                recorded => recorded
                    .map(|old| Ok((self.stored_at(table, old)?, self.stored_at(table, old + 1)?))),
            };
            let (old, new) = match step {
                Some(Ok((old, new))) => (Some(old), new),
                // A history starts with the table as it stands, and starts again if it fell a week behind.
                None | Some(Err(LakeError::NotKept(_))) => (None, latest),
                Some(Err(error)) => return Err(error),
            };
            let version = self.version(table, new.version.unwrap_or_default())?;
            self.changes(old.as_deref(), &new, version.at, &base.schema, push)?;
            Ok(vec![(RECORDED.to_owned(), version.number.into())])
        };
        let goal = self.snapshot(table)?.version;
        while recorded_in(&*self.stored(&history)?) < goal {
            let (mode, what) = (LoadMode::Append, format!("changes of {}", table.name));
            self.write(&Write::new(&history, mode, what, &next_changes))?;
            self.tidy(&history)?;
        }
        Ok(())
    }

    /// The rows that `new` adds, changes or removes, in the history's `schema`.
    fn changes(
        &self,
        old: Option<&Snapshot>,
        new: &Snapshot,
        at: Timestamp,
        schema: &SchemaRef,
        push: Push,
    ) -> Result<()> {
        let (table, width) = (&new.table, new.schema.fields().len());
        let marked = new.schema.fields().iter().cloned().chain([Field::new(
            IS_NEW,
            DataType::Boolean,
            true,
        )
        .into()]);
        let marked = Arc::new(Schema::new(marked.collect::<Vec<_>>()));
        let old_files = old.map_or(&[][..], |old| &old.files);
        let differing = [(old_files, &new.files[..], false), (&new.files[..], old_files, true)]
            .map(|(own, other, is_new)| {
                let other: HashSet<_> = other.iter().map(|file| &file.path).collect();
                own.iter()
                    .filter(|file| !other.contains(&file.path))
                    .map(|file| (file, is_new))
                    .collect::<Vec<_>>()
            });
        let read = |(file, is_new): &(&Arc<DataFile>, bool), feed: Push| {
            file.open(&new.storage)?.read(&new.schema, None)?.try_for_each(|rows| {
                let rows = rows?;
                let mark = Arc::new(BooleanArray::from(vec![*is_new; rows.num_rows()]));
                feed(RecordBatch::try_new(marked.clone(), [rows.columns(), &[mark]].concat())?)
            })
        };
        let dating = new.dating_column();
        self.by_key(table, &marked, &differing.concat(), read, push, |rows, keys| {
            let compare = |column: &ArrayRef| make_comparator(column, column, Default::default());
            let values =
                rows.columns()[..width].iter().map(compare).collect::<Result<Vec<_>, _>>()?;
            let date = |row: usize| {
                let dates = dating.map(|name| &rows[name]).filter(|dates| dates.is_valid(row))?;
                Some(match dates.as_primitive_opt::<Date32Type>() {
                    Some(days) => {
                        table.zone.start_of(date_of_day(days.value(row))).as_microsecond()
                    }
                    None => dates.as_primitive::<TimestampMicrosecondType>().value(row),
                })
            };
            let (is_new, known) = (rows[IS_NEW].as_boolean(), at.as_microsecond());
            let (mut picked, mut valid_from, mut deleted) = (Vec::new(), Vec::new(), Vec::new());
            for key in keys {
                let (before, after) = (
                    key.clone().find(|&row| !is_new.value(row)),
                    key.clone().find(|&row| is_new.value(row)),
                );
                if before
                    .zip(after)
                    .is_some_and(|(a, b)| values.iter().all(|compare| compare(a, b).is_eq()))
                {
                    continue;
                }
                // A change that did not move the row's own date is true from when it was learned.
                let own = after.and_then(date).filter(|&own| Some(own) > before.and_then(date));
                picked.push(after.unwrap_or(key.start) as u32);
                valid_from.push(own.unwrap_or(known));
                deleted.push(after.is_none());
            }
            let times = |times: Vec<i64>| {
                Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC")) as ArrayRef
            };
            let added = [
                times(valid_from),
                times(vec![known; picked.len()]),
                Arc::new(BooleanArray::from(deleted)),
            ];
            let changed = take_record_batch(rows, &UInt32Array::from(picked))?;
            Ok(RecordBatch::try_new(
                schema.clone(),
                [&changed.columns()[..width], &added].concat(),
            )?)
        })
    }

    /// Sorts what `read` gives of `sources` by the table's key, and pushes what `choose` makes of
    /// each partition, given the rows of each key.
    fn by_key<S>(
        &self,
        table: &Table,
        schema: &SchemaRef,
        sources: &[S],
        read: impl Fn(&S, Push) -> Result<()>,
        push: Push,
        choose: impl Fn(&RecordBatch, Vec<Range<usize>>) -> Result<RecordBatch> + Sync,
    ) -> Result<()> {
        let key = table
            .full_key()
            .into_iter()
            .map(|name| schema.index_of(name))
            .collect::<Result<Vec<_>, _>>()?;
        let by_key = SortKey::ascending(&key);
        let sorter = Sorter::new(schema.clone(), by_key, true, self.scratch(), Budget::default())?;
        let mut feed = sorter.feed(0, |_| {});
        sources.iter().try_for_each(|source| read(source, &mut |rows| Ok(feed.push(rows)?)))?;
        feed.flush()?;
        let push = Mutex::new(push);
        let finished = sorter.finish()?.map(|_, rows| {
            let chosen = choose(&rows, partition(rows.project(&key)?.columns())?.ranges())?;
            push.lock()(chosen)
        });
        finished.map(drop)
    }

    /// The table as Shukei knew it at `time`, however long ago.
    pub(crate) fn as_known_at(&self, table: &Arc<Table>, time: Timestamp) -> Result<Arc<Snapshot>> {
        let snapshot = self.rebuilt(table, None, format!("known at {time}"), |versions| {
            let known =
                versions.iter().filter(|version| version.known_from <= time.as_microsecond());
            known
                .max_by_key(|version| version.known_from)
                .map(|version| (version.row, version.is_deleted))
        })?;
        let why =
            || LakeError::NotKept(format!("the history of `{}` starts after {time}", table.name));
        snapshot.version.map(|_| snapshot.clone()).ok_or_else(why)
    }

    /// Each key as it was true just before `time`, by one version of the history or by the latest.
    /// A key that came later has its first version, and one that was deleted its last.
    pub fn as_true_at(
        &self,
        table: &Arc<Table>,
        time: Timestamp,
        version: Option<u64>,
    ) -> Result<Arc<Snapshot>> {
        self.rebuilt(table, version, format!("true at {time}"), |versions| {
            let standing = || versions.iter().filter(|version| !version.is_deleted);
            let earlier = standing().filter(|version| version.valid_from < time.as_microsecond());
            let then = earlier.max_by_key(|version| (version.valid_from, version.known_from));
            then.or_else(|| standing().min_by_key(|version| version.known_from))
                .map(|version| (version.row, false))
        })
    }

    /// A scratch table of the version that `choose` picks of each key, unless it says that one is
    /// deleted. It has the version number of the history, or none if nothing was picked.
    fn rebuilt(
        &self,
        table: &Arc<Table>,
        version: Option<u64>,
        name: String,
        choose: impl Fn(&[KeyVersion]) -> Option<(usize, bool)> + Sync,
    ) -> Result<Arc<Snapshot>> {
        let history = table.history_table().map(Arc::new).expect("it was checked with the project");
        let history = match version {
            Some(version) => self.snapshot_at(&history, version)?,
            None => self.record_history(table).and_then(|()| self.snapshot(&history))?,
        };
        self.remembered(table, format!("{name} by {:?}", history.version), || {
            let folder = tempfile::tempdir_in(self.scratch())?;
            let lake =
                Lake::new(Storage::local(folder.path())?, folder.path(), self.runtime.clone())?;
            let (plain, has_picked) =
                (Arc::new(Table { history: false, ..Table::clone(table) }), Mutex::new(false));
            let rows = |_: &Snapshot, push: Push| {
                let read = |file: &Arc<DataFile>, feed: Push| {
                    file.open(&history.storage)?
                        .read(&history.schema, None)?
                        .try_for_each(|rows| feed(rows?))
                };
                self.by_key(table, &history.schema, &history.files, read, push, |rows, keys| {
                    let picked: Vec<_> = keys
                        .into_iter()
                        .filter_map(|key| choose(&KeyVersion::all(rows, key)))
                        .collect();
                    *has_picked.lock() |= !picked.is_empty();
                    let standing = picked
                        .into_iter()
                        .filter(|(_, is_deleted)| !is_deleted)
                        .map(|(row, _)| row as u32);
                    let own = rows.project(&Vec::from_iter(0..table.columns.len()))?;
                    Ok(take_record_batch(&own, &UInt32Array::from_iter_values(standing))?)
                })?;
                Ok(Vec::new())
            };
            lake.write(&Write::new(&plain, LoadMode::Replace, name.clone(), &rows))?;
            let mut snapshot = Snapshot::read(&lake, table, None, None)?;
            (snapshot.version, snapshot.scratch) =
                (history.version.filter(|_| has_picked.into_inner()), Some(folder));
            Ok(snapshot)
        })
    }
}

struct KeyVersion {
    row: usize,
    valid_from: i64,
    known_from: i64,
    is_deleted: bool,
}

impl KeyVersion {
    fn all(history: &RecordBatch, rows: Range<usize>) -> Vec<Self> {
        let [valid, known, deleted] = Table::HISTORY_COLUMNS.map(|(name, _)| &history[name]);
        let time =
            |column: &ArrayRef, row| column.as_primitive::<TimestampMicrosecondType>().value(row);
        let version = |row| Self {
            row,
            valid_from: time(valid, row),
            known_from: time(known, row),
            is_deleted: deleted.as_boolean().value(row),
        };
        rows.map(version).collect()
    }
}

impl Snapshot {
    /// The column that says from when a row is true: `newest`, or the cursor that it was synced by.
    fn dating_column(&self) -> Option<&str> {
        let synced_by = self.note(crate::SYNC_NOTE).and_then(|note| note["column"].as_str());
        let is_time = |name: &&str| {
            self.table.columns.get(*name).is_some_and(|column| {
                matches!(column.kind, ColumnType::Timestamp | ColumnType::Date)
            })
        };
        self.table.newest.as_deref().into_iter().chain(synced_by).find(is_time)
    }
}

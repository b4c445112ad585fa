//! Copies a table of a database: whole, or what its cursor says has changed.

mod columns;
mod cursor;

use std::sync::Mutex;

use cursor::Progress;
use shukei_lake::{Push, SYNC_NOTE, Snapshot, Write};
use shukei_model::{Deletes, Invalid, LoadMode, SyncStep};

use crate::database::{self, Read, RowBuilder};
use crate::{Context, Done, Result, StepError};

impl Context<'_> {
    pub(crate) fn sync(&self, step: &SyncStep) -> Result<Done> {
        let in_source = |error: StepError| error.at(format!("{} of {}", step.table, step.from));
        let address = &self.project().connections[&step.from];
        let mut source =
            self.wait(database::source(address, self.folder, self.abandon)).map_err(in_source)?;
        let described = self.wait(source.describe(&step.table)).map_err(in_source)?;
        let stored = self.lake.stored(self.table(&step.into)?)?;
        let key_spans_accounts = columns::key_spans_accounts(&stored.table, &described);
        let (table, columns) =
            columns::choose(step, described, &stored, self.parameters.full).map_err(in_source)?;
        let cursor = step.cursor.as_ref().map(|name| {
            let position = table.columns.get_index_of(&columns::own_name(name));
            position.ok_or_else(|| Invalid::unknown("cursor", "column", name, table.columns.keys()))
        });
        let (cursor, zone) =
            (cursor.transpose()?, step.timezone.as_ref().unwrap_or(&self.project().timezone));
        let fresh = cursor.map(|cursor| Progress::new(step, &table, zone, cursor, self.now));
        // What an earlier sync of the very same rows and columns has left, unless it is time to read them all.
        let resumed = |base: &Snapshot| {
            let earlier = Progress::resumed(base.note(SYNC_NOTE)?, fresh.as_ref()?)?;
            (!self.parameters.full && self.now < earlier.whole_at + step.reconcile)
                .then_some(earlier)
        };
        let is_whole = resumed(&stored).is_none();
        let is_retyped = stored
            .table
            .columns
            .iter()
            .any(|(name, old)| table.columns.get(name).is_none_or(|new| new.kind != old.kind));
        let replaces =
            cursor.is_none() || is_retyped || (is_whole && step.deletes == Deletes::Remove);

        let source = Mutex::new(source);
        let rows = |base: &Snapshot, push: Push| {
            let mut progress = resumed(base).filter(|_| !is_whole).or(fresh.clone());
            let since = progress.as_ref().zip(cursor).map(|(progress, cursor)| {
                Ok::<_, StepError>(
                    progress
                        .bound(table.columns[cursor].kind, step)?
                        .map(|bound| (&columns[cursor], bound)),
                )
            });
            let read = Read {
                table: &step.table,
                columns: &columns,
                since: since.transpose()?.flatten(),
                zone,
            };
            let mut push = |rows: arrow::array::RecordBatch| {
                progress.iter_mut().zip(cursor).try_for_each(|(progress, cursor)| {
                    progress.pass(rows.column(cursor), self.now)
                })?;
                Ok(push(rows)?)
            };
            let mut builder = RowBuilder::new(&table, zone, &mut push);
            let mut source = source.lock().expect("a read that panics ends the step");
            self.wait(source.read(&read, &mut builder))
                .and_then(|()| builder.finish())
                .map_err(in_source)?;
            Ok(progress
                .iter()
                .map(|progress| (SYNC_NOTE.to_owned(), serde_json::json!(progress)))
                .collect())
        };
        let (mode, what) = (
            if replaces { LoadMode::Replace } else { LoadMode::Upsert },
            format!("sync of {}", step.table),
        );
        let outcome = self
            .lake
            .write(&Write { key_spans_accounts, ..Write::new(&table, mode, what, &rows) })?;
        Ok(Done {
            note: cursor.map(|_| if is_whole { "read whole" } else { "incremental" }.to_owned()),
            ..Done::of(outcome)
        })
    }
}

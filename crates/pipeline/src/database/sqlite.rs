//! SQLite, where a column's declared type is only a hint at what its values are. Its calls block
//! the thread of the step that waits for them, so SQLite itself looks whether the step is abandoned.

use std::path::Path;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use rusqlite::types::ValueRef;
use rusqlite::{OpenFlags, params_from_iter};
use shukei_model::{ColumnType, Connection, Zone};
use tokio_util::sync::CancellationToken;

use super::{
    Bound, Destination, Dialect, Export, Read, RowBuilder, Source, SourceColumn, no_such_table,
    texts_of,
};
use crate::{Result, StepError};

/// A lock is waited for a minute in all.
const PAUSE: Duration = Duration::from_millis(20);
const MOST_PAUSES: i32 = 3000;
const STEPS_BETWEEN_LOOKS: i32 = 10_000;

const SQL: Dialect = Dialect {
    quote: '"',
    type_name: |kind| match kind {
        ColumnType::Text => "TEXT".to_owned(),
        ColumnType::Int => "INTEGER".to_owned(),
        // A column of numbers would keep only 15 digits.
        ColumnType::Decimal(digits, places) => format!("DECIMAL_TEXT({digits}, {places})"),
        ColumnType::Float => "REAL".to_owned(),
        ColumnType::Bool => "BOOLEAN".to_owned(),
        ColumnType::Date => "DATE".to_owned(),
        ColumnType::Timestamp => "TIMESTAMP".to_owned(),
    },
};

pub(super) struct Sqlite(rusqlite::Connection);

fn kind_of(declared: &str) -> ColumnType {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    let sizes: Vec<u32> =
        declared.split(['(', ',', ')']).filter_map(|size| size.trim().parse().ok()).collect();
    match sizes.as_slice() {
        _ if has(&["INT"]) => ColumnType::Int,
        _ if has(&["BOOL"]) => ColumnType::Bool,
        _ if has(&["DATETIME", "TIMESTAMP"]) => ColumnType::Timestamp,
        _ if has(&["DATE"]) => ColumnType::Date,
        &[digits, places] if has(&["DEC", "NUM"]) => {
            ColumnType::decimal_holding(digits, places).unwrap_or(ColumnType::Text)
        }
        _ if has(&["REAL", "FLOA", "DOUB"]) => ColumnType::Float,
        _ if has(&["DEC", "NUM"]) => ColumnType::Decimal(38, 9),
        _ => ColumnType::Text,
    }
}

impl Sqlite {
    /// The path after `sqlite://` is from the project's folder, unless it is absolute.
    pub fn open(
        address: &Connection,
        folder: &Path,
        writes: bool,
        abandon: &CancellationToken,
    ) -> Result<Self> {
        let path = folder.join(address.0.trim_start_matches("sqlite://"));
        let access = match writes {
            true => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
            false => OpenFlags::SQLITE_OPEN_READ_ONLY,
        };
        let mut connection =
            rusqlite::Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        let (while_waiting, while_working) = (abandon.clone(), abandon.clone());
        connection.busy_handler(Some(move |pauses| {
            std::thread::sleep(PAUSE);
            pauses < MOST_PAUSES && !while_waiting.is_cancelled()
        }))?;
        connection
            .progress_handler(STEPS_BETWEEN_LOOKS, Some(move || while_working.is_cancelled()))?;
        Ok(Self(connection))
    }

    fn columns(&self, table: &str) -> Result<Vec<SourceColumn>> {
        let listing =
            "SELECT name, upper(type), pk > 0 FROM pragma_table_xinfo(?) WHERE hidden <> 1";
        let mut listing = self.0.prepare(listing)?;
        let columns = listing.query_map([table], |row| {
            let (name, native, is_in_primary_key): (_, String, _) = row.try_into()?;
            Ok(SourceColumn {
                name,
                is_in_primary_key,
                kind: kind_of(&native),
                native,
                places: None,
            })
        });
        Ok(columns?.collect::<Result<_, _>>()?)
    }
}

#[async_trait]
impl Source for Sqlite {
    async fn describe(&mut self, table: &str) -> Result<Vec<SourceColumn>> {
        Some(self.columns(table)?).filter(|columns| !columns.is_empty()).ok_or_else(no_such_table)
    }

    async fn read(&mut self, read: &Read<'_>, rows: &mut RowBuilder<'_>) -> Result<()> {
        let listed: Vec<_> = read.columns.iter().map(|column| SQL.name(&column.name)).collect();
        let (mut text, mut values) =
            (format!("SELECT {} FROM {}", listed.join(", "), SQL.name(read.table)), Vec::new());
        if let Some((column, bound)) = &read.since {
            let name = SQL.name(&column.name);
            let test = match bound {
                // Times are texts of many spellings, with or without a zone. The first test can use an index.
                Bound::Time(time) => {
                    let earliest = bound
                        .text(&Zone::UTC, false)
                        .min(bound.lowered(read.zone).text(read.zone, false));
                    values = vec![
                        Zone::UTC.date_at(*time).yesterday().unwrap_or_default().to_string(),
                        earliest,
                    ];
                    format!(
                        "{name} >= ? AND coalesce(julianday({name}) >= julianday(?, '-1 second'), true) OR {name} < ''"
                    )
                }
                Bound::Number(_) => format!("{name} >= CAST(? AS NUMERIC)"),
                _ => format!("{name} >= ? COLLATE BINARY"),
            };
            values.extend(values.is_empty().then(|| bound.text(read.zone, false)));
            text += &format!(" WHERE {test} OR {name} IS NULL");
        }
        let mut query = self.0.prepare(&text)?;
        let mut found = query.query(params_from_iter(values))?;
        while let Some(row) = found.next()? {
            for (column, name) in listed.iter().enumerate() {
                match (row.get_ref(column)?, rows.kind(column)) {
                    (ValueRef::Null, _) => rows.null()?,
                    (ValueRef::Integer(seconds), ColumnType::Timestamp) => rows.text(
                        &jiff::Timestamp::from_second(seconds)
                            .map_or(seconds.to_string(), |time| time.to_string()),
                    )?,
                    (ValueRef::Integer(number), ColumnType::Int) => {
                        rows.decimal(number.into(), 0)?
                    }
                    (ValueRef::Integer(number), _) => rows.text(&number.to_string())?,
                    (ValueRef::Real(number), _) => rows.float(number)?,
                    (ValueRef::Blob(bytes), _) => {
                        let digits = bytes.iter().map(|byte| format!("{byte:02x}"));
                        rows.text(&format!("\\x{}", digits.collect::<String>()))?
                    }
                    (ValueRef::Text(bytes), _) => {
                        rows.text(str::from_utf8(bytes).map_err(|_| {
                            StepError::Refused(format!("{name} holds text that is not UTF-8"))
                        })?)?
                    }
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for Sqlite {
    async fn begin(&mut self, export: &Export<'_>) -> Result<()> {
        let table = SQL.table(export.table);
        self.0.execute_batch("BEGIN IMMEDIATE")?;
        for statement in SQL.preparation(export, &self.columns(export.table)?) {
            self.0.execute(&statement, [])?;
        }
        match &export.within {
            None => self.0.execute(&format!("DELETE FROM {table}"), [])?,
            // Exports spell times in one zone, so their texts are in order but for the offset.
            Some((name, first, last)) => self.0.execute(
                &format!("DELETE FROM {table} WHERE {} BETWEEN ? AND ? || '~'", SQL.name(name)),
                [first, last].map(|bound| bound.text(export.zone, false)),
            )?,
        };
        Ok(())
    }

    async fn insert(&mut self, export: &Export<'_>, rows: &RecordBatch) -> Result<()> {
        let columns = rows
            .columns()
            .iter()
            .map(|column| texts_of(column, export.zone, true))
            .collect::<Result<Vec<_>>>()?;
        let mut cells: Vec<_> = columns.iter().map(|column| column.iter()).collect();
        let mut insert = self.0.prepare_cached(&format!(
            "INSERT INTO {} ({}) VALUES ({})",
            SQL.table(export.table),
            SQL.names(export, &[]),
            vec!["?"; columns.len()].join(",")
        ))?;
        for _ in 0..rows.num_rows() {
            let values = cells.iter_mut().zip(export.columns).map(|(cells, (_, kind))| {
                match cells.next().flatten() {
                    // SQLite's own reading of a float may be off by its last bit.
                    Some(text) if *kind == ColumnType::Float => {
                        text.parse().map_or(ValueRef::Null, ValueRef::Real)
                    }
                    cell => cell.into(),
                }
            });
            insert.execute(params_from_iter(values))?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        Ok(self.0.execute_batch("COMMIT")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_query_ends_once_its_step_is_abandoned_and_may_be_tried_again() {
        let (folder, abandon) = (tempfile::tempdir().unwrap(), CancellationToken::new());
        let address = Connection("sqlite://a.db".to_owned());
        let database = Sqlite::open(&address, folder.path(), true, &abandon).unwrap();
        abandon.cancel();
        let endless =
            "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n";
        let error = database.0.query_row(endless, [], |_| Ok(())).unwrap_err();
        assert!(matches!(error.into(), StepError::Unavailable(why) if why.contains("stopped")));
    }
}

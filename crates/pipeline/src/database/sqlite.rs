//! SQLite, where a column's declared type is only a hint at what its values are.

use std::path::Path;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;
use shukei_model::{ColumnType, Connection, Zone};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, Row, TypeInfo, ValueRef};

use super::{
    Bound, Destination, Dialect, Export, Read, RowBuilder, Source, SourceColumn, no_such_table,
    texts_of,
};
use crate::{Result, StepError};

const VALUES_PER_INSERT: usize = 2000;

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

pub(super) struct Sqlite(SqliteConnection);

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
    pub async fn open(address: &Connection, folder: &Path, writes: bool) -> Result<Self> {
        let path = folder.join(address.0.trim_start_matches("sqlite://"));
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .read_only(!writes)
            .create_if_missing(writes);
        let options = options
            .busy_timeout(Duration::from_secs(60))
            .row_buffer_size(4096)
            .disable_statement_logging();
        options.connect().await.map(Self).map_err(|error| StepError::from(error).at(path.display()))
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<SourceColumn>> {
        let columns = sqlx::query_as(
            "SELECT name, upper(type), pk > 0 FROM pragma_table_xinfo(?) WHERE hidden <> 1",
        )
        .bind(table);
        let columns: Vec<(String, String, bool)> = columns.fetch_all(&mut self.0).await?;
        Ok(columns
            .into_iter()
            .map(|(name, native, is_in_primary_key)| SourceColumn {
                name,
                is_in_primary_key,
                kind: kind_of(&native),
                native,
                places: None,
            })
            .collect())
    }
}

#[async_trait]
impl Source for Sqlite {
    async fn describe(&mut self, table: &str) -> Result<Vec<SourceColumn>> {
        Some(self.columns(table).await?)
            .filter(|columns| !columns.is_empty())
            .ok_or_else(no_such_table)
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
        let mut found = values
            .into_iter()
            .fold(sqlx::query(AssertSqlSafe(text)), |query, value| query.bind(value))
            .fetch(&mut self.0);
        while let Some(row) = found.try_next().await? {
            for column in 0..listed.len() {
                let value = row.try_get_raw(column)?;
                match value.type_info().name() {
                    _ if value.is_null() => rows.null()?,
                    "INTEGER" if rows.kind(column) == ColumnType::Timestamp => {
                        let seconds: i64 = row.try_get_unchecked(column)?;
                        rows.text(
                            &jiff::Timestamp::from_second(seconds)
                                .map_or(seconds.to_string(), |time| time.to_string()),
                        )?
                    }
                    "REAL" => rows.float(row.try_get_unchecked(column)?)?,
                    "BLOB" => {
                        let bytes = row
                            .try_get_unchecked::<&[u8], _>(column)?
                            .iter()
                            .map(|byte| format!("{byte:02x}"));
                        rows.text(&format!("\\x{}", bytes.collect::<String>()))?
                    }
                    _ => rows.text(row.try_get_unchecked(column)?)?,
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
        self.0.execute("BEGIN IMMEDIATE").await?;
        for statement in SQL.preparation(export, &self.columns(export.table).await?) {
            self.0.execute(AssertSqlSafe(statement)).await?;
        }
        let delete = match &export.within {
            None => sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))),
            Some((name, first, last)) => {
                // Exports spell times in one zone, so their texts are in order but for the offset.
                let delete = sqlx::query(AssertSqlSafe(format!(
                    "DELETE FROM {table} WHERE {} BETWEEN ? AND ? || '~'",
                    SQL.name(name)
                )));
                delete.bind(first.text(export.zone, false)).bind(last.text(export.zone, false))
            }
        };
        Ok(delete.execute(&mut self.0).await.map(drop)?)
    }

    async fn insert(&mut self, export: &Export<'_>, rows: &RecordBatch) -> Result<()> {
        let columns = rows
            .columns()
            .iter()
            .map(|column| texts_of(column, export.zone, true))
            .collect::<Result<Vec<_>>>()?;
        let (mut cells, at_once): (Vec<_>, _) = (
            columns.iter().map(|column| column.iter()).collect(),
            (VALUES_PER_INSERT / columns.len()).max(1),
        );
        for start in (0..rows.num_rows()).step_by(at_once) {
            let count = at_once.min(rows.num_rows() - start);
            let marks = vec![format!("({})", vec!["?"; columns.len()].join(",")); count].join(",");
            let mut insert = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO {} ({}) VALUES {marks}",
                SQL.table(export.table),
                SQL.names(export, &[])
            )));
            for (column, (_, kind)) in (0..count).flat_map(|_| export.columns.iter().enumerate()) {
                insert = match cells[column].next().flatten() {
                    // SQLite's own reading of a float may be off by its last bit.
                    Some(text) if *kind == ColumnType::Float => {
                        insert.bind(text.parse::<f64>().ok())
                    }
                    cell => insert.bind(cell),
                };
            }
            insert.execute(&mut self.0).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        Ok(self.0.execute("COMMIT").await.map(drop)?)
    }
}

//! MySQL and MariaDB. Values travel as text, in a session whose zone is UTC.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;
use shukei_model::{ColumnType, Connection, Zone};
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use sqlx::{AssertSqlSafe, Executor, Row};

use super::counterpart;
use super::spelling::fitted;
use super::{
    Destination, Dialect, Export, Read, RowBuilder, Source, SourceColumn, no_such_table, texts_of,
};
use crate::{Result, StepError};

/// A statement takes 65,535 values, and by default 16 MiB.
const VALUES_PER_INSERT: usize = 20_000;
const BYTES_PER_INSERT: usize = 2 << 20;

const SQL: Dialect = Dialect {
    quote: '`',
    type_name: |kind| match kind {
        ColumnType::Text => "LONGTEXT CHARACTER SET utf8mb4".to_owned(),
        ColumnType::Int => "BIGINT".to_owned(),
        ColumnType::Decimal(digits, places) => format!("DECIMAL({digits}, {places})"),
        ColumnType::Float => "DOUBLE".to_owned(),
        ColumnType::Bool => "BOOLEAN".to_owned(),
        ColumnType::Date => "DATE".to_owned(),
        ColumnType::Timestamp => "DATETIME(6)".to_owned(),
    },
};

pub(super) struct MySql {
    connection: MySqlConnection,
    /// Of the table that is being exported to.
    present: Vec<SourceColumn>,
}

fn is_zoned(column: &SourceColumn) -> bool {
    column.native.starts_with("timestamp")
}

impl MySql {
    pub async fn connect(address: &Connection) -> Result<Self> {
        let mut connection = super::connect::<MySqlConnectOptions>(address).await?;
        // Otherwise a value that does not fit is cut, with only a warning.
        let session = "SET time_zone = '+00:00', sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), net_write_timeout = 600";
        connection.execute(session).await?;
        Ok(Self { connection, present: Vec::new() })
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<SourceColumn>> {
        let (schema, table) =
            table.split_once('.').map_or((None, table), |(schema, table)| (Some(schema), table));
        let columns = sqlx::query_as(
            "SELECT CAST(column_name AS CHAR), CAST(data_type AS CHAR), CAST(column_type AS CHAR),
                    CAST(coalesce(numeric_precision, 0) AS SIGNED), CAST(coalesce(numeric_scale, 0) AS SIGNED),
                    CAST(column_key = 'PRI' AS SIGNED)
             FROM information_schema.columns WHERE table_schema = coalesce(?, database()) AND table_name = ? ORDER BY ordinal_position",
        );
        let columns: Vec<(String, String, String, i64, i64, i64)> =
            columns.bind(schema).bind(table).fetch_all(&mut self.connection).await?;
        let described =
            columns.into_iter().map(|(name, family, native, digits, places, is_key)| {
                let kind = match family.as_str() {
                    "bigint" if native.contains("unsigned") => ColumnType::Decimal(38, 0),
                    "bit" if digits == 64 => ColumnType::Decimal(38, 0),
                    // `BOOLEAN` is only a name for `tinyint(1)`, which may well hold a 2.
                    "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" | "bit" => {
                        ColumnType::Int
                    }
                    "decimal" => ColumnType::decimal_holding(digits as u32, places as u32)
                        .unwrap_or(ColumnType::Text),
                    "float" | "double" => ColumnType::Float,
                    "date" => ColumnType::Date,
                    "datetime" | "timestamp" => ColumnType::Timestamp,
                    _ => ColumnType::Text,
                };
                let places = match kind {
                    ColumnType::Timestamp => Some(
                        native
                            .split(['(', ')'])
                            .nth(1)
                            .and_then(|places| places.parse().ok())
                            .unwrap_or(0),
                    ),
                    ColumnType::Int | ColumnType::Decimal(..) => Some(places as u32),
                    _ => None,
                };
                SourceColumn { name, native, kind, places, is_in_primary_key: is_key == 1 }
            });
        Ok(described.collect())
    }

    /// The zone that a column's times are spelt in.
    fn zone_of<'a>(&self, name: &str, own: &'a Zone) -> &'a Zone {
        static UTC: Zone = Zone::UTC;
        if counterpart(&self.present, name).is_some_and(is_zoned) { &UTC } else { own }
    }
}

fn as_text(column: &SourceColumn) -> String {
    let (name, native) =
        (SQL.name(&column.name), column.native.split(['(', ' ']).next().unwrap_or_default());
    match native {
        "bit" => format!("CAST({name} + 0 AS CHAR)"),
        // By itself it is spelt with only six digits.
        "float" => format!("CAST({name} + 0e0 AS CHAR)"),
        // As PostgreSQL spells bytes.
        _ if native.ends_with("blob") || native.ends_with("binary") => {
            format!("CONCAT(CHAR(92 USING utf8mb4), 'x', LOWER(HEX({name})))")
        }
        "geometry" | "point" | "linestring" | "polygon" => format!("ST_AsText({name})"),
        // A zero date stands for none.
        "timestamp" => format!("IF(YEAR({name}) > 0, CONCAT({name}, '+00'), NULL)"),
        "date" | "datetime" => format!("IF(YEAR({name}) > 0, CAST({name} AS CHAR), NULL)"),
        _ => format!("CAST({name} AS CHAR)"),
    }
}

#[async_trait]
impl Source for MySql {
    async fn describe(&mut self, table: &str) -> Result<Vec<SourceColumn>> {
        Some(self.columns(table).await?)
            .filter(|columns| !columns.is_empty())
            .ok_or_else(no_such_table)
    }

    async fn read(&mut self, read: &Read<'_>, rows: &mut RowBuilder<'_>) -> Result<()> {
        let listed: Vec<_> = read.columns.iter().map(as_text).collect();
        let mut text = format!("SELECT {} FROM {}", listed.join(", "), SQL.table(read.table));
        let mut value = None;
        if let Some((column, bound)) = &read.since {
            let name = SQL.name(&column.name);
            text += &match (bound, column.kind) {
                // Compared with a text, a number would go through a float.
                (super::Bound::Number(_), _) => {
                    format!(" WHERE {name} >= CAST(? AS DECIMAL(38, 0)) OR {name} IS NULL")
                }
                (super::Bound::Text(_), _) => {
                    format!(" WHERE CAST({name} AS BINARY) >= ? OR {name} IS NULL")
                }
                _ => format!(" WHERE {name} >= ? OR {name} IS NULL OR {name} = 0"),
            };
            value = Some(if is_zoned(column) {
                bound.text(&Zone::UTC, false)
            } else {
                bound.lowered(read.zone).text(read.zone, false)
            });
        }
        let query = value
            .into_iter()
            .fold(sqlx::query(AssertSqlSafe(text)), |query, value| query.bind(value));
        let mut found = query.fetch(&mut self.connection);
        while let Some(row) = found.try_next().await? {
            for (position, column) in read.columns.iter().enumerate() {
                match row.try_get_unchecked::<Option<&str>, _>(position)? {
                    Some(text)
                        if column.native.starts_with("float")
                            && let Ok(single) = text.parse::<f32>() =>
                    {
                        rows.text(&single.to_string())?
                    }
                    Some(text) => rows.text(text)?,
                    None => rows.null()?,
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for MySql {
    async fn begin(&mut self, export: &Export<'_>) -> Result<()> {
        let table = SQL.table(export.table);
        // It is held until the connection closes.
        let lock = sqlx::query_scalar::<_, Option<i64>>(
            "SELECT CAST(GET_LOCK(MD5(CONCAT('shukei', coalesce(database(), ''), ?)), 600) AS SIGNED)",
        );
        if lock.bind(&table).fetch_one(&mut self.connection).await? != Some(1i64) {
            return Err(StepError::Unavailable(format!(
                "another export to {table} is still running"
            )));
        }
        // Defining a table ends a transaction, so that comes first.
        for statement in SQL.preparation(export, &self.columns(export.table).await?) {
            self.connection.execute(AssertSqlSafe(statement)).await?;
        }
        self.present = self.columns(export.table).await?;
        let (schema, name) = export
            .table
            .split_once('.')
            .map_or((None, export.table), |(schema, name)| (Some(schema), name));
        let engine = sqlx::query_scalar::<_, String>("SELECT CAST(engine AS CHAR) FROM information_schema.tables JOIN information_schema.engines USING (engine)
                WHERE table_schema = coalesce(?, database()) AND table_name = ? AND transactions <> 'YES'");
        if let Some(engine) =
            engine.bind(schema).bind(name).fetch_optional(&mut self.connection).await?
        {
            return Err(StepError::Refused(format!(
                "{table} is a {engine} table, which a failed export would leave half written; make it InnoDB"
            )));
        }
        self.connection.execute("START TRANSACTION").await?;
        let delete = match &export.within {
            None => sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))),
            Some((name, first, last)) => {
                let (delete, zone) = (
                    format!("DELETE FROM {table} WHERE {} BETWEEN ? AND ?", SQL.name(name)),
                    self.zone_of(name, export.zone),
                );
                sqlx::query(AssertSqlSafe(delete))
                    .bind(first.text(zone, false))
                    .bind(last.text(zone, false))
            }
        };
        Ok(delete.execute(&mut self.connection).await.map(drop)?)
    }

    async fn insert(&mut self, export: &Export<'_>, rows: &RecordBatch) -> Result<()> {
        let columns = rows.columns().iter().zip(export.columns).map(|(column, (name, _))| {
            texts_of(
                &fitted(column, counterpart(&self.present, name))?,
                self.zone_of(name, export.zone),
                false,
            )
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let bytes: usize = columns.iter().map(|column| column.values().len()).sum();
        let at_once = (VALUES_PER_INSERT / columns.len())
            .min(rows.num_rows() * BYTES_PER_INSERT / bytes.max(1))
            .max(1);
        let mut cells: Vec<_> = columns.iter().map(|column| column.iter()).collect();
        for start in (0..rows.num_rows()).step_by(at_once) {
            let count = at_once.min(rows.num_rows() - start);
            let marks = vec![format!("({})", vec!["?"; columns.len()].join(",")); count].join(",");
            let mut insert = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO {} ({}) VALUES {marks}",
                SQL.table(export.table),
                SQL.names(export, &self.present)
            )));
            for _ in 0..count {
                insert = cells
                    .iter_mut()
                    .filter_map(Iterator::next)
                    .fold(insert, |insert, cell| insert.bind(cell));
            }
            insert.execute(&mut self.connection).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        Ok(self.connection.execute("COMMIT").await.map(drop)?)
    }
}

//! PostgreSQL, read and written with `COPY`.

mod binary;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use binary::Wire;
use futures::TryStreamExt;
use shukei_model::{ColumnType, Connection};
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, Executor};

use super::counterpart;
use super::spelling::fitted;
use super::{
    Bound, Destination, Dialect, Export, Read, RowBuilder, Source, SourceColumn, no_such_table,
    texts_of,
};
use crate::Result;

const ZONED: &str = "timestamp with time zone";
const ZONELESS: &str = "timestamp without time zone";
/// What a `numeric` that states no precision is taken for.
const ANY_NUMERIC: ColumnType = ColumnType::Decimal(38, 9);

const SQL: Dialect = Dialect {
    quote: '"',
    type_name: |kind| match kind {
        ColumnType::Text => "text".to_owned(),
        ColumnType::Int => "bigint".to_owned(),
        ColumnType::Decimal(digits, places) => format!("numeric({digits}, {places})"),
        ColumnType::Float => "double precision".to_owned(),
        ColumnType::Bool => "boolean".to_owned(),
        ColumnType::Date => "date".to_owned(),
        ColumnType::Timestamp => ZONED.to_owned(),
    },
};

pub(super) struct Postgres {
    connection: PgConnection,
    /// Of the table that is being exported to.
    present: Vec<SourceColumn>,
}

impl Postgres {
    pub async fn connect(address: &Connection) -> Result<Self> {
        let mut connection = super::connect::<PgConnectOptions>(address).await?;
        // A process that freezes must not hold its lock for ever.
        connection.execute("SET idle_in_transaction_session_timeout = '10min'").await?;
        Ok(Self { connection, present: Vec::new() })
    }

    /// A domain is described as the type that it is based on.
    async fn columns(&mut self, table: &str) -> Result<Vec<SourceColumn>> {
        let columns = sqlx::query_as(
            "SELECT attname::text, format_type(coalesce(nullif(typbasetype, 0), atttypid), NULL), greatest(atttypmod, typtypmod),
             EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey))
             FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
             WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        );
        let columns: Vec<(String, String, i32, bool)> =
            columns.bind(SQL.table(table)).fetch_all(&mut self.connection).await?;
        let described = columns.into_iter().map(|(name, native, modifier, is_in_primary_key)| {
            let kind = match native.as_str() {
                "smallint" | "integer" | "bigint" => ColumnType::Int,
                "numeric" if modifier < 4 => ANY_NUMERIC,
                "numeric" => {
                    let modifier = modifier as u32 - 4;
                    ColumnType::decimal_holding(modifier >> 16, modifier & 0xffff)
                        .unwrap_or(ColumnType::Text)
                }
                "real" | "double precision" => ColumnType::Float,
                "boolean" => ColumnType::Bool,
                "date" => ColumnType::Date,
                ZONED | ZONELESS => ColumnType::Timestamp,
                _ => ColumnType::Text,
            };
            let places = match kind {
                ColumnType::Timestamp => modifier.try_into().ok(),
                ColumnType::Decimal(_, places) if modifier >= 4 => Some(places.into()),
                _ => None,
            };
            SourceColumn { name, native, kind, places, is_in_primary_key }
        });
        Ok(described.collect())
    }
}

/// Both kinds of timestamp take a time with its offset: one heeds the offset, and the other drops it.
fn cast_of(bound: &Bound, column: &SourceColumn) -> &'static str {
    match (bound, column.native.as_str()) {
        (Bound::Time(_), ZONELESS) => ZONELESS,
        (Bound::Time(_), _) => ZONED,
        (Bound::Date(_), _) => "date",
        (Bound::Number(_), _) if column.kind == ColumnType::Int => "bigint",
        (Bound::Number(_), _) => "numeric",
        (Bound::Text(_), _) => "text COLLATE \"C\"",
    }
}

#[async_trait]
impl Source for Postgres {
    async fn describe(&mut self, table: &str) -> Result<Vec<SourceColumn>> {
        Some(self.columns(table).await?)
            .filter(|columns| !columns.is_empty())
            .ok_or_else(no_such_table)
    }

    async fn read(&mut self, read: &Read<'_>, rows: &mut RowBuilder<'_>) -> Result<()> {
        let wires: Vec<_> = read
            .columns
            .iter()
            .enumerate()
            .map(|(position, column)| Wire::of(column, rows.kind(position)))
            .collect();
        let listed = read
            .columns
            .iter()
            .zip(&wires)
            .map(|(column, wire)| SQL.name(&column.name) + wire.cast());
        let mut query = format!(
            "SELECT {} FROM {}",
            listed.collect::<Vec<_>>().join(", "),
            SQL.table(read.table)
        );
        if let Some((column, bound)) = &read.since {
            // `COPY` takes no parameters, but a setting can be bound.
            let value =
                if column.native == ZONED { bound.clone() } else { bound.lowered(read.zone) };
            sqlx::query("SELECT set_config('shukei.cursor', $1, false)")
                .bind(value.text(read.zone, true))
                .execute(&mut self.connection)
                .await?;
            let (name, own_cast) = (
                SQL.name(&column.name),
                if matches!(bound, Bound::Text(_)) { "::text" } else { "" },
            );
            query += &format!(
                " WHERE {name}{own_cast} >= current_setting('shukei.cursor')::{} OR {name} IS NULL",
                cast_of(bound, column)
            );
        }
        let mut messages = self
            .connection
            .copy_out_raw(&format!("COPY ({query}) TO STDOUT (FORMAT binary)"))
            .await?;
        while let Some(message) = messages.try_next().await? {
            binary::read_row(&message, &wires, read.zone, rows)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for Postgres {
    async fn begin(&mut self, export: &Export<'_>) -> Result<()> {
        let table = SQL.table(export.table);
        self.connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        sqlx::query("SELECT pg_advisory_xact_lock(hashtext('shukei export'), hashtext($1))")
            .bind(&table)
            .execute(&mut self.connection)
            .await?;
        for statement in SQL.preparation(export, &self.columns(export.table).await?) {
            self.connection.execute(AssertSqlSafe(statement)).await?;
        }
        self.present = self.columns(export.table).await?;
        let delete = match &export.within {
            None => sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))),
            Some((name, first, last)) => {
                let column = counterpart(&self.present, name).ok_or_else(no_such_table)?;
                let (name, kind) = (SQL.name(&column.name), cast_of(first, column));
                let delete = sqlx::query(AssertSqlSafe(format!(
                    "DELETE FROM {table} WHERE {name} BETWEEN $1::{kind} AND $2::{kind}"
                )));
                delete.bind(first.text(export.zone, true)).bind(last.text(export.zone, true))
            }
        };
        Ok(delete.execute(&mut self.connection).await.map(drop)?)
    }

    async fn insert(&mut self, export: &Export<'_>, rows: &RecordBatch) -> Result<()> {
        let columns = rows
            .columns()
            .iter()
            .zip(export.columns)
            .map(|(column, (name, _))| {
                texts_of(&fitted(column, counterpart(&self.present, name))?, export.zone, true)
            })
            .collect::<Result<Vec<_>>>()?;
        let (mut cells, mut csv): (Vec<_>, _) =
            (columns.iter().map(|column| column.iter()).collect(), String::new());
        for _ in 0..rows.num_rows() {
            // Only a null is without quotes.
            for cell in cells.iter_mut().filter_map(Iterator::next) {
                cell.inspect(|text| csv.extend(["\"", &text.replace('"', "\"\""), "\""]));
                csv.push(',');
            }
            csv.replace_range(csv.len() - 1.., "\n");
        }
        let statement = format!(
            "COPY {} ({}) FROM STDIN (FORMAT csv)",
            SQL.table(export.table),
            SQL.names(export, &self.present)
        );
        let mut copy = self.connection.copy_in_raw(&statement).await?;
        copy.send(csv.into_bytes()).await?;
        Ok(copy.finish().await.map(drop)?)
    }

    async fn commit(&mut self) -> Result<()> {
        Ok(self.connection.execute("COMMIT").await.map(drop)?)
    }
}

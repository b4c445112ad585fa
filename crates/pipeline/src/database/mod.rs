//! Other people's databases. A new kind implements [`Source`] or [`Destination`], and is added to
//! [`source`] or [`destination`] and to the schemes that `connections` takes.

mod builder;
mod mysql;
mod postgres;
mod spelling;
mod sqlite;

use std::path::Path;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
pub use builder::RowBuilder;
use shukei_model::{ColumnType, Connection, Zone};
pub use spelling::Bound;
pub(crate) use spelling::texts_of;
use tokio_util::sync::CancellationToken;

use crate::{Result, StepError};

const CONNECT_TIME: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
pub struct SourceColumn {
    pub name: String,
    /// Its type as its database names it.
    pub native: String,
    /// The type that holds all of its values.
    pub kind: ColumnType,
    /// Of a number or of a time's seconds, where the database would round to them.
    pub places: Option<u32>,
    pub is_in_primary_key: bool,
}

pub struct Read<'a> {
    pub table: &'a str,
    pub columns: &'a [SourceColumn],
    /// Only rows in which this column is null or at least the bound. More do no harm.
    pub since: Option<(&'a SourceColumn, Bound)>,
    /// Of timestamps that name none.
    pub zone: &'a Zone,
}

#[async_trait]
pub trait Source: Send {
    /// Fails if there is no such table.
    async fn describe(&mut self, table: &str) -> Result<Vec<SourceColumn>>;

    /// Gives `rows` each value of each row, all from one moment of the database.
    async fn read(&mut self, read: &Read<'_>, rows: &mut RowBuilder<'_>) -> Result<()>;
}

pub struct Export<'a> {
    pub table: &'a str,
    pub columns: &'a [(String, ColumnType)],
    /// Only the rows in which this column lies between these bounds are replaced, and not all.
    pub within: Option<(&'a str, Bound, Bound)>,
    /// Of timestamps that name none.
    pub zone: &'a Zone,
}

/// One transaction. Dropped before its commit, it leaves the table's rows as they were.
#[async_trait]
pub trait Destination: Send {
    /// Creates the table or the columns that are missing, waits for any other export to it, and
    /// deletes the rows that are to be replaced.
    async fn begin(&mut self, export: &Export<'_>) -> Result<()>;

    async fn insert(&mut self, export: &Export<'_>, rows: &RecordBatch) -> Result<()>;

    async fn commit(&mut self) -> Result<()>;
}

pub(crate) async fn source(
    address: &Connection,
    folder: &Path,
    abandon: &CancellationToken,
) -> Result<Box<dyn Source>> {
    Ok(match address.scheme() {
        "sqlite" => Box::new(sqlite::Sqlite::open(address, folder, false, abandon)?),
        "mysql" | "mariadb" => Box::new(mysql::MySql::connect(address).await?),
        _ => Box::new(postgres::Postgres::connect(address).await?),
    })
}

pub(crate) async fn destination(
    address: &Connection,
    folder: &Path,
    abandon: &CancellationToken,
) -> Result<Box<dyn Destination>> {
    Ok(match address.scheme() {
        "sqlite" => Box::new(sqlite::Sqlite::open(address, folder, true, abandon)?),
        "mysql" | "mariadb" => Box::new(mysql::MySql::connect(address).await?),
        _ => Box::new(postgres::Postgres::connect(address).await?),
    })
}

/// Signs in to a database. A file of SQLite's may be for an export to create.
pub async fn check(address: &Connection, folder: &Path) -> Result<()> {
    match address.scheme() {
        "sqlite" => Ok(()),
        _ => source(address, folder, &CancellationToken::new()).await.map(drop),
    }
}

/// Statements are not logged, since they may hold rows.
async fn connect<O: sqlx::ConnectOptions<Connection: Sized>>(
    address: &Connection,
) -> Result<O::Connection> {
    let options = address.0.parse::<O>()?.disable_statement_logging();
    let silent = |_| StepError::Unavailable("the database does not answer".to_owned());
    Ok(tokio::time::timeout(CONNECT_TIME, options.connect()).await.map_err(silent)??)
}

fn no_such_table() -> StepError {
    StepError::Refused("there is no such table, or this user cannot see it".to_owned())
}

/// The column of a destination that takes `name`.
fn counterpart<'a>(present: &'a [SourceColumn], name: &str) -> Option<&'a SourceColumn> {
    let exact = present.iter().find(|column| column.name == name);
    exact.or_else(|| present.iter().find(|column| column.name.eq_ignore_ascii_case(name)))
}

/// How a database spells names and types.
struct Dialect {
    quote: char,
    type_name: fn(ColumnType) -> String,
}

impl Dialect {
    fn name(&self, name: &str) -> String {
        let quote = self.quote;
        format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
    }

    /// A dot parts a schema from its table.
    fn table(&self, name: &str) -> String {
        name.splitn(2, '.').map(|part| self.name(part)).collect::<Vec<_>>().join(".")
    }

    fn names(&self, export: &Export, present: &[SourceColumn]) -> String {
        let names = export.columns.iter().map(|(name, _)| {
            self.name(counterpart(present, name).map_or(name, |column| &column.name))
        });
        names.collect::<Vec<_>>().join(", ")
    }

    /// The statements that give a table, which has the `present` columns, all of the export's.
    fn preparation(&self, export: &Export, present: &[SourceColumn]) -> Vec<String> {
        let missing =
            export.columns.iter().filter(|(name, _)| counterpart(present, name).is_none());
        let (table, missing) = (
            self.table(export.table),
            missing.map(|(name, kind)| format!("{} {}", self.name(name), (self.type_name)(*kind))),
        );
        match present {
            [] => {
                vec![format!("CREATE TABLE {table} ({})", missing.collect::<Vec<_>>().join(", "))]
            }
            _ => missing.map(|column| format!("ALTER TABLE {table} ADD COLUMN {column}")).collect(),
        }
    }
}

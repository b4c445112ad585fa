//! Each table's accepted events, in order, until everything that reads them has moved on.

use std::collections::BTreeMap;
use std::io::Cursor;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use shukei_db::{Db, Tx, sql};
use shukei_model::Table;
use shukei_stream::{Changes, Watermarks};

use crate::{Result, ServiceError};

const BATCHES_PER_READ: usize = 4096;
const BYTES_PER_READ: i64 = 32 << 20;

pub(super) struct Batch {
    pub table: String,
    /// The microsecond at which it was accepted, which no other batch of the table shares.
    pub position: i64,
    source: String,
    is_behind: bool,
    body: Vec<u8>,
}

impl Batch {
    pub fn tell(&self, watermarks: &mut Watermarks, times: &[i64]) {
        let was_known = watermarks.observe(&self.table, &self.source, times, self.position);
        if !self.is_behind {
            watermarks.expect_no_more(&self.table);
        } else if !was_known {
            watermarks.expect(&self.table, self.position);
        }
    }
    /// With the columns that the table has now.
    pub fn rows(&self, table: &Table) -> Result<RecordBatch> {
        Ok(Changes::conform(&decode(&self.body)?, &shukei_formats::table_schema(table))?)
    }
}

pub(super) fn encode(rows: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(rows)?;
    Ok(writer.into_inner()?)
}

pub(super) fn decode(body: &[u8]) -> Result<RecordBatch> {
    let first = StreamReader::try_new(Cursor::new(body), None)?.next();
    Ok(first.ok_or_else(|| ServiceError::Broken("stored events are unreadable".to_owned()))??)
}

/// How far each stage of a log has got.
#[derive(Default, Clone, Copy)]
pub(super) struct Marks {
    pub head: i64,
    /// Repeats are gone up to here, and nothing but the lander reads further.
    pub sifted: i64,
    pub landed: i64,
    pub trimmed: i64,
}

pub(super) async fn marks(db: &Db, table: &str) -> Result<Marks> {
    let row = db
        .read_one(
            sql("SELECT head, sifted, landed, trimmed FROM event_logs WHERE name = ?").bind(table),
        )
        .await?;
    row.map_or(Ok(Marks::default()), |row| {
        Ok(Marks {
            head: row.get(0)?,
            sifted: row.get(1)?,
            landed: row.get(2)?,
            trimmed: row.get(3)?,
        })
    })
}

/// The next batches of some tables, in order. Each table's are after one position, and up to another.
pub(super) async fn read(db: &Db, wanted: &BTreeMap<String, (i64, i64)>) -> Result<Vec<Batch>> {
    let within = |columns, table: &str, (after, up_to): (i64, i64)| {
        let statement = sql(columns).then("FROM event_batches WHERE name = ? AND position > ? AND position <= ? ORDER BY position");
        statement.bind(table).bind(after).bind(up_to)
    };
    let mut sizes = Vec::<(i64, i64)>::new();
    for (table, &range) in wanted.iter().filter(|(_, (after, up_to))| after < up_to) {
        for row in db
            .read(
                within("SELECT position, bytes", table, range)
                    .then("LIMIT ?")
                    .bind(BATCHES_PER_READ as i64),
            )
            .await?
        {
            sizes.push((row.get(0)?, row.get(1)?));
        }
    }
    sizes.sort_unstable();
    let mut room = BYTES_PER_READ;
    let fitting = sizes.iter().take(BATCHES_PER_READ).take_while(|(_, bytes)| {
        room -= bytes;
        room + bytes > 0
    });
    let Some(&(last, _)) = fitting.last() else { return Ok(Vec::new()) };
    let mut batches = Vec::new();
    for (table, &(after, up_to)) in wanted {
        for row in db
            .read(within(
                "SELECT position, source, body, is_behind",
                table,
                (after, up_to.min(last)),
            ))
            .await?
        {
            batches.push(Batch {
                table: table.clone(),
                position: row.get(0)?,
                source: row.get(1)?,
                body: row.get(2)?,
                is_behind: row.get(3)?,
            });
        }
    }
    batches.sort_by_key(|batch| batch.position);
    Ok(batches)
}

/// Removes the batches up to a position, and says how many events they had.
pub(super) async fn remove(tx: &Tx, table: &str, up_to: i64) -> shukei_db::Result<i64> {
    let removed =
        sql("DELETE FROM event_batches WHERE name = ? AND position <= ? RETURNING events, bytes");
    let (mut events, mut bytes) = (0, 0);
    for row in tx.rows(removed.bind(table).bind(up_to)).await? {
        (events, bytes) = (events + row.get::<i64>(0)?, bytes + row.get::<i64>(1)?);
    }
    tx.execute(
        sql("UPDATE event_logs SET bytes = bytes - ? WHERE name = ?").bind(bytes).bind(table),
    )
    .await?;
    Ok(events)
}

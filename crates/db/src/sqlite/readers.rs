//! Reads. Nearly all take microseconds, far less than handing them to another thread would, so each
//! starts on its caller's thread and moves only if it turns out to be long.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tokio::sync::Semaphore;

use super::{connect, statement};
use crate::{DbError, Result, Row, Sql};

const LONGEST_IN_PLACE: Duration = Duration::from_millis(1);
const STEPS_BETWEEN_LOOKS: i32 = 1000;
const LONG_READS_AT_ONCE: usize = 4;

pub(super) struct Readers {
    file: PathBuf,
    idle: Mutex<Vec<Connection>>,
    long_turns: Semaphore,
}

impl Readers {
    pub fn new(file: PathBuf) -> Arc<Self> {
        let long_turns = Semaphore::new(LONG_READS_AT_ONCE);
        Arc::new(Self { file, idle: Mutex::default(), long_turns })
    }

    pub async fn read(self: &Arc<Self>, statement: Sql) -> Result<Vec<Row>> {
        tokio::task::consume_budget().await;
        match self.run(&statement, Some(Instant::now() + LONGEST_IN_PLACE)) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => {}
            rows => return Ok(rows?),
        }
        let (_turn, readers) = (self.long_turns.acquire().await, self.clone());
        let reading = tokio::task::spawn_blocking(move || readers.run(&statement, None));
        Ok(reading.await.map_err(DbError::new)??)
    }

    fn run(&self, statement: &Sql, deadline: Option<Instant>) -> rusqlite::Result<Vec<Row>> {
        let idle = self.idle.lock().pop();
        let mut connection =
            idle.map_or_else(|| connect(&self.file, OpenFlags::SQLITE_OPEN_READ_ONLY), Ok)?;
        let is_late = deadline.map(|deadline| move || Instant::now() > deadline);
        connection.progress_handler(STEPS_BETWEEN_LOOKS, is_late)?;
        let outcome = statement::run(statement, &connection);
        self.idle.lock().push(connection);
        Ok(outcome?.0)
    }
}

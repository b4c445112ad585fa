//! All that differs between the databases: locking, binding a list, and wake-ups.

use async_trait::async_trait;

use crate::{Result, Row, Sql, Topic};

/// What a statement gave, and how many rows it changed.
pub(crate) type Outcome = (Vec<Row>, u64);

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    async fn read(&self, statement: Sql) -> Result<Vec<Row>>;

    /// Waits until no other process is writing.
    async fn begin(&self) -> Result<Box<dyn Transaction>>;

    /// Whether it runs within this process. Its transactions then block their thread, and no
    /// statement fails for its values alone.
    fn is_embedded(&self) -> bool;

    /// Tells other processes, without waiting. If that fails, their sweep finds the work.
    fn announce(&self, topic: Topic);

    /// Starts to hear other processes. A gap in hearing them ends with a wake-up on every topic.
    fn hear_others(&self) -> Result<()>;

    /// Waits for announcements to leave.
    async fn flush(&self) {}
}

#[async_trait]
pub(crate) trait Transaction: Send {
    async fn run(&mut self, statement: Sql) -> Result<Outcome>;

    /// Runs statements that define tables, written with SQLite's types.
    async fn define(&mut self, script: &str) -> Result<()>;

    /// Commits or rolls back, and gives up the turn. After an error, a commit may have happened.
    async fn end(&mut self, commit: bool) -> Result<()>;
}

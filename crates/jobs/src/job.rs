use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub type JobId = i64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// For a condition, such as its data.
    Waiting,
    Queued,
    Running,
    Succeeded,
    /// It failed for good, and stays until it is sent again or its retention ends.
    Dead,
    Cancelled,
}

impl State {
    pub const ALL: [State; 6] =
        [Self::Waiting, Self::Queued, Self::Running, Self::Succeeded, Self::Dead, Self::Cancelled];

    pub fn name(self) -> &'static str {
        ["waiting", "queued", "running", "succeeded", "dead", "cancelled"][self as usize]
    }

    pub(crate) fn named(name: &str) -> Self {
        Self::ALL.into_iter().find(|state| state.name() == name).unwrap_or(Self::Cancelled)
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Dead | Self::Cancelled)
    }
}

#[derive(Debug, Clone, Default)]
pub struct NewJob {
    pub owner: i64,
    /// A job whose key is taken is not added.
    pub once_key: Option<String>,
    pub schedule_id: Option<i64>,
    pub parent_id: Option<JobId>,
    pub payload: String,
}

/// Jobs that are claimed and completed together.
#[derive(Debug, Clone, Default)]
pub struct NewBatch {
    pub lane: String,
    /// Whose turn the batch takes.
    pub tenant: String,
    pub due_at: Option<Timestamp>,
    pub jobs: Vec<NewJob>,
}

/// A job as its handler sees it.
#[derive(Debug, Clone)]
pub struct Job {
    pub id: JobId,
    pub owner: i64,
    pub payload: String,
    /// When it was enqueued, or last sent again.
    pub sent_at: Timestamp,
    /// In earlier batches.
    pub(crate) attempts: u32,
    /// Since it was last sent.
    pub failures: u32,
}

#[derive(Debug, Clone, Default)]
pub struct Output {
    /// What it stored, which is kept for as long as the job is.
    pub object: Option<String>,
    pub result: Option<String>,
    /// For the handler's follow-ups. It is not stored.
    pub handoff: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    /// For the job's owner.
    pub note: String,
    /// For the operator alone.
    pub detail: Option<String>,
}

impl Failure {
    pub fn new(note: impl Into<String>) -> Self {
        Self { note: note.into(), detail: None }
    }
}

/// What became of a job's attempt.
#[derive(Debug, Clone)]
pub enum Verdict {
    Done(Output),
    /// It may work next time.
    Retry(Failure),
    /// It would fail again.
    Fail(Failure),
    /// Run it again once `mark` has changed, or else at `until`. This uses up no attempt.
    Wait {
        mark: String,
        until: Timestamp,
        note: String,
    },
    /// It was not tried. Queue it again after this long.
    Later(std::time::Duration),
}

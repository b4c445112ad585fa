//! On-demand reports come one by one. The small ones that are waiting at the same moment are built
//! as a batch all the same, from one scan and into one object. A large one never holds them up.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use shukei_jobs::{Claim, Handler, NewBatch, Outage, Output, Verdict};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::build::{Builder, Size};

type Waiting = (Arc<Claim>, oneshot::Sender<Vec<Verdict>>);

pub(crate) struct OnDemand {
    small: Arc<Small>,
    large_turns: Semaphore,
}

struct Small {
    builder: Builder,
    waiting: Mutex<Vec<Waiting>>,
    turns: Semaphore,
}

impl OnDemand {
    pub fn new(builder: Builder, cores: usize) -> Self {
        let small = Small { builder, waiting: Mutex::default(), turns: Semaphore::new(cores) };
        Self { small: Arc::new(small), large_turns: Semaphore::new(2 * cores + 2) }
    }
}

impl Small {
    /// A claim that gets no answer, as after a panic, is built alone.
    async fn build_those_waiting(self: Arc<Self>) {
        let _turn = self.turns.acquire().await;
        let waiting = std::mem::take(&mut *self.waiting.lock());
        let Some((first, _)) = waiting.first() else { return };
        let jobs = waiting.iter().flat_map(|(claim, _)| claim.jobs.iter().cloned()).collect();
        let all = Arc::new(Claim { jobs, ..Claim::clone(first) });
        let built = self.builder.build(all, Size::Small, CancellationToken::new()).await;
        let mut verdicts = built.unwrap_or_default().into_iter();
        for (claim, answer) in waiting {
            let own = Vec::from_iter(verdicts.by_ref().take(claim.jobs.len()));
            let _ = answer.send(own);
        }
    }
}

#[async_trait]
impl Handler for OnDemand {
    async fn run(
        &self,
        claim: Arc<Claim>,
        abandon: CancellationToken,
    ) -> Result<Vec<Verdict>, Outage> {
        // One that may have crashed its worker must not take others with it again.
        if claim.crashes == 0 && !claim.suspect && claim.jobs.len() == 1 {
            let (answer, answered) = oneshot::channel();
            self.small.waiting.lock().push((claim.clone(), answer));
            tokio::spawn(self.small.clone().build_those_waiting());
            if let Ok(verdicts) = answered.await
                && matches!(verdicts[..], [Verdict::Done(_)])
            {
                return Ok(verdicts);
            }
        }
        let _turn = self.large_turns.acquire().await;
        self.small.builder.run(claim, abandon).await
    }

    fn follow_ups(&self, claim: &Claim, verdicts: &[Verdict]) -> Vec<NewBatch> {
        self.small.builder.follow_ups(claim, verdicts)
    }

    fn discard(&self, output: &Output) {
        self.small.builder.discard(output);
    }
}

//! Wake-ups, as this process hears them.

use tokio::sync::watch;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// A batch may be ready, or has a new deadline.
    Work,
    /// Some jobs have finished.
    Finished,
    /// When schedules are due may have changed.
    Schedules,
    /// The embedded broker has new messages, or a partition is free.
    Messages,
    /// A table has accepted events.
    Events,
    /// Streams have events to read, or are to be replayed.
    Sifted,
}

impl Topic {
    pub(crate) const ALL: [Topic; 6] =
        [Self::Work, Self::Finished, Self::Schedules, Self::Messages, Self::Events, Self::Sifted];
}

/// By topic, how many times other processes have been heard from.
#[derive(Default)]
pub(crate) struct Topics([watch::Sender<u64>; Topic::ALL.len()]);

impl Topics {
    pub fn raised_here(&self, topic: Topic) {
        self.0[topic as usize].send_modify(|_| {});
    }

    pub fn raised_elsewhere(&self, topic: Topic) {
        self.0[topic as usize].send_modify(|count| *count += 1);
    }

    pub fn listen(&self, topic: Topic) -> Listener {
        let receiver = self.0[topic as usize].subscribe();
        let from_others = *receiver.borrow();
        Listener { receiver, from_others }
    }
}

pub struct Listener {
    receiver: watch::Receiver<u64>,
    from_others: u64,
}

impl Listener {
    /// Waits for a wake-up since the last, and says whether any came from another process.
    pub async fn next(&mut self) -> bool {
        if self.receiver.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        let from_others = *self.receiver.borrow_and_update();
        std::mem::replace(&mut self.from_others, from_others) != from_others
    }
}

//! How a worker learns that a lane is worth a look.

use std::time::Duration;

use jiff::Timestamp;
use shukei_bus::{Bus, Consumer, Delivery, Incoming};
use shukei_db::{DbError, Listener, Result, Topic};

use crate::Jobs;
use crate::relay::{Ticket, workers_of};

/// A message may name a batch that, by this host's clock, is not quite due.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

pub(crate) struct Doorbell {
    store: Listener,
    broker: Option<Consumer>,
    unanswered: Option<Delivery>,
}

impl Doorbell {
    pub fn new(jobs: &Jobs, broker: Option<&Bus>, lane: &str) -> Result<Self> {
        let Some(bus) = broker else {
            return Ok(Self {
                store: jobs.db.listen(Topic::Work)?,
                broker: None,
                unanswered: None,
            });
        };
        let broker = Some(bus.subscribe(workers_of(lane).map_err(DbError::new)?));
        Ok(Self { store: jobs.db.listen_here(Topic::Work), broker, unanswered: None })
    }

    /// With a broker, the relay keeps the timers.
    pub fn must_wake_for(&self, deadline: Timestamp, now: Timestamp) -> bool {
        self.broker.is_none() || deadline <= now + CLOCK_SKEW
    }

    /// A worker without room takes no message, so that the broker gives them to others. Safe to cancel.
    pub async fn ring(&mut self, has_room: bool) {
        let Some(broker) = self.broker.as_mut().filter(|_| has_room && self.unanswered.is_none())
        else {
            self.store.next().await;
            return;
        };
        tokio::select! {
            _ = self.store.next() => {}
            incoming = broker.next() => match incoming {
                Incoming::Joined => {}
                Incoming::Message(delivery) => match serde_json::from_slice::<Ticket>(&delivery.message.body) {
                    Ok(_) => self.unanswered = Some(delivery),
                    Err(error) => _ = tokio::spawn(async move { delivery.dead_letter(&error.to_string()).await }),
                },
            },
        }
    }

    /// The worker has looked, and what it claimed is durable. So a long job never meets a broker's timeout.
    pub fn answered(&mut self) {
        if let Some(ticket) = self.unanswered.take() {
            ticket.ack();
        }
    }

    pub async fn close(self) {
        drop(self.unanswered);
        if let Some(broker) = self.broker {
            broker.close().await;
        }
    }
}

//! A member of a group, as its user sees it: the same on every broker, and never disconnected for long.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::binder::Binder;
use crate::{BusError, Destination, Group, Message, Result};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const CLOSING_TIME: Duration = Duration::from_secs(5);

pub struct Consumer {
    incoming: mpsc::UnboundedReceiver<Incoming>,
    members: Vec<JoinHandle<()>>,
}

pub enum Incoming {
    /// The member has joined its group, at first or after a gap in which the broker may have been wiped.
    Joined,
    Message(Delivery),
}

/// Dropped without an acknowledgement, it comes again, as do those after it.
pub struct Delivery {
    pub message: Message,
    /// Where a broker numbers them. Messages are in order only within one.
    pub partition: i64,
    receipt: Receipt,
}

/// From joining the group to leaving it.
struct Session {
    dead_letters: (Arc<dyn Binder>, Destination),
    /// A message has been given back, so those behind it must not overtake it.
    is_spoilt: AtomicBool,
}

struct Receipt {
    handled: Option<oneshot::Sender<()>>,
    session: Arc<Session>,
}

impl Receipt {
    fn is_awaited(&self) -> bool {
        self.handled.as_ref().is_some_and(|handled| !handled.is_closed())
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.session.is_spoilt.fetch_or(self.is_awaited(), Ordering::SeqCst);
    }
}

impl Delivery {
    /// Call it only once the message's effect is durable.
    pub fn ack(mut self) {
        let _ = self.receipt.handled.take().map(|handled| handled.send(()));
    }

    /// Sets aside a message that can never be handled, and acknowledges it once the copy is durable.
    pub async fn dead_letter(mut self, why: &str) -> Result<()> {
        let (binder, destination) = &self.receipt.session.dead_letters;
        self.message
            .headers
            .insert("error".to_owned(), why[..why.floor_char_boundary(1000)].to_owned());
        binder.publish(destination, std::slice::from_ref(&self.message)).await?;
        tracing::warn!(to = destination.name(), why, "a message was set aside");
        self.ack();
        Ok(())
    }
}

/// Where a binder puts what it receives.
pub(crate) struct Inlet {
    incoming: mpsc::UnboundedSender<Incoming>,
    session: Arc<Session>,
}

impl Inlet {
    pub fn joined(&self) {
        let _ = self.incoming.send(Incoming::Joined);
    }

    /// Gives `receipt` back once the message is handled. Dropping the future withdraws the
    /// message, unless the user has it already.
    pub fn offer<R>(
        &self,
        message: Message,
        partition: i64,
        receipt: R,
    ) -> impl Future<Output = Result<R>> + use<R> {
        let (handled, outcome) = oneshot::channel();
        let delivery = Delivery {
            partition,
            message,
            receipt: Receipt { handled: Some(handled), session: self.session.clone() },
        };
        let _ = self.incoming.send(Incoming::Message(delivery));
        outcome.map(|outcome| {
            outcome.map(|()| receipt).map_err(|_| BusError::unavailable("a message was given back"))
        })
    }

    pub async fn closed(&self) {
        self.incoming.closed().await;
    }
}

impl Consumer {
    pub(crate) fn start(
        binder: &Arc<dyn Binder>,
        previous: Option<&Arc<dyn Binder>>,
        group: Group,
    ) -> Self {
        let (sender, incoming) = mpsc::unbounded_channel();
        let members = std::iter::once(binder).chain(previous).map(|from| {
            tokio::spawn(stay_joined(from.clone(), binder.clone(), group.clone(), sender.clone()))
        });
        Self { members: members.collect(), incoming }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Incoming {
        loop {
            match self.incoming.recv().await.expect("members run until the consumer is closed") {
                Incoming::Message(Delivery { receipt, .. })
                    if !receipt.is_awaited()
                        || receipt.session.is_spoilt.load(Ordering::SeqCst) => {}
                incoming => return incoming,
            }
        }
    }

    /// Safe to cancel.
    pub async fn next_message(&mut self) -> Delivery {
        loop {
            if let Incoming::Message(delivery) = self.next().await {
                return delivery;
            }
        }
    }

    /// Leaves the group, and waits for its acknowledgements to reach the broker.
    pub async fn close(self) {
        drop(self.incoming);
        let _ = tokio::time::timeout(CLOSING_TIME, futures::future::join_all(self.members)).await;
    }
}

async fn stay_joined(
    binder: Arc<dyn Binder>,
    publisher: Arc<dyn Binder>,
    group: Group,
    incoming: mpsc::UnboundedSender<Incoming>,
) {
    let mut delay = FIRST_RETRY;
    loop {
        let session = Session {
            dead_letters: (publisher.clone(), group.dead_letters()),
            is_spoilt: false.into(),
        };
        let (inlet, began) =
            (Inlet { incoming: incoming.clone(), session: session.into() }, Instant::now());
        let (Err(error), false) =
            (binder.consume(&group, &inlet).await, inlet.incoming.is_closed())
        else {
            return;
        };
        tracing::warn!(%error, group = group.full_name(), "joining the group again");
        delay = if began.elapsed() > LONGEST_RETRY {
            FIRST_RETRY
        } else {
            LONGEST_RETRY.min(delay * 2)
        };
        let pause = delay.mul_f64(rand::random_range(0.5..=1.0));
        if tokio::time::timeout(pause, inlet.closed()).await.is_ok() {
            return;
        }
    }
}

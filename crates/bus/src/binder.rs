use async_trait::async_trait;

use crate::consumer::Inlet;
use crate::{Destination, Group, Message, Records, Result, Start};

/// One kind of broker. Every call creates what it needs there, so a wiped broker mends itself.
#[async_trait]
pub(crate) trait Binder: Send + Sync {
    /// Returns once all are durable, in order. After an error, any of them may be.
    async fn publish(&self, destination: &Destination, messages: &[Message]) -> Result<()>;

    async fn declare(&self, group: &Group) -> Result<()>;

    /// Offers the group's messages to `inlet`, holding no more than its prefetch, and acknowledges
    /// each once it is handled. Returns when `inlet` closes, and fails when a message is dropped
    /// or the broker lets go. Either way, what was not acknowledged goes back to the group.
    async fn consume(&self, group: &Group, inlet: &Inlet) -> Result<()>;

    /// Unless it `follows`, the stream ends with the last message that there was at the call.
    async fn read(&self, destination: &Destination, start: Start, follows: bool)
    -> Result<Records>;

    async fn lag(&self, group: &Group) -> Result<u64>;
}
